"""Reading ARFF and LIBSVM, beside liac-arff and scikit-learn; and refusing files past a limit."""

import gzip
import tempfile
from pathlib import Path

import arff
import numpy as np
import pandas as pd
from sklearn.datasets import load_svmlight_file

import mtgraph as mt

from . import data
from .harness import Figure, peak_memory, speedup, timed


def figures():
    files = data.path("files")
    with tempfile.TemporaryDirectory() as scratch:
        values = np.random.default_rng(0).normal(size=(20_000, 100)).round(6)
        frame = pd.DataFrame(values).add_prefix("x")
        for name in ["mulan/emotions.arff", "meka/Music.arff", "mulan/hierarchical-test.arff"]:
            yield dense_arff(files / name)
        yield dense_arff(write_arff(frame, Path(scratch, "20000x100.arff")))
        yield libsvm(files / "libsvm/yeast_test.txt")
        yield from refusal(Path(scratch, "oversized.csv.gz"))


def write_arff(frame, path):
    attributes = "".join(f"@attribute {name} numeric\n" for name in frame)
    path.write_text(f"@relation r\n{attributes}@data\n{frame.to_csv(header=False, index=False)}")
    return path


def dense_arff(path):
    ours, found = timed(lambda: mt.read(path), repeats=7)
    theirs, loaded = timed(lambda: arff.loads(path.read_text()), repeats=7)
    names = [name for name, _ in loaded["attributes"]]
    expected = pd.DataFrame(loaded["data"], columns=names).replace({"no": "0", "yes": "1"})
    both = pd.concat([found.X, found.Y], axis=1)
    np.testing.assert_array_equal(both[names], expected.astype(float))
    return speedup(f"dense ARFF, {path.name}", ours, "liac-arff", theirs, at_least=2)


def libsvm(path):
    ours, found = timed(lambda: mt.read(path), repeats=7)
    theirs, (X, _) = timed(lambda: load_svmlight_file(path, multilabel=True), repeats=7)
    assert (found.X != X).nnz == 0
    return speedup(f"LIBSVM, {path.name}", ours, "scikit-learn", theirs)


def refusal(path):
    path.write_bytes(gzip.compress(b"0,0\n" * 2**22) * 640)

    def refuse():
        try:
            mt.read(path)
        except ValueError as error:
            return str(error)

    peak, (seconds, message) = peak_memory(lambda: timed(refuse, repeats=1))
    assert "limit" in message
    yield Figure("refuse a gzip file that unpacks to 10 GiB", seconds, "s", at_most=10)
    yield Figure("memory for that refusal", peak / 2**20, "MiB", at_most=256)
