"""From a new process to a saved model's first answer, over importing what it is built on."""

import os
import resource
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import pandas as pd

import mtgraph as mt
from benchmarks.harness import Figure, clock, duration

LIBRARIES = ["-c", "import sklearn.base, pandas, networkx, numba"]
ROUNDS = 7


def figures():
    with tempfile.TemporaryDirectory() as folder:
        jobs = dict(first_answers(Path(folder)))
        # As after an installation, all code has its bytecode: the first round writes it.
        env = os.environ | {"PYTHONPYCACHEPREFIX": folder, "PYTHONDONTWRITEBYTECODE": ""}
        commands = [LIBRARIES, *jobs.values()]
        rounds = [[seconds(command, env) for command in commands] for _ in range(ROUNDS)]
    floor, *times = np.min(rounds, axis=0)
    for job, ours in zip(jobs, times, strict=True):
        detail = f"{duration(ours)}; sklearn.base, pandas, networkx and numba {duration(floor)}"
        name = f"First answer of {job}, over the imports"
        yield Figure(name, ours / floor, "x", at_most=1.25, detail=detail)


def first_answers(folder):
    """Each job's name, and Python's arguments for it."""
    rng = np.random.default_rng(0)
    X = pd.DataFrame(rng.normal(size=(500, 10))).add_prefix("x")
    Y = (X @ rng.normal(size=(10, 5)) + rng.normal(size=(500, 5))).add_prefix("y")
    texts = [" ".join(f"word{k}" for k in row) for row in rng.integers(500, size=(500, 20))]
    row = X.iloc[0].to_dict()
    for name, model, query in [
        ("BinaryRelevance", mt.BinaryRelevance().fit(X, Y > 0), f"predict_proba({row})"),
        ("ClassifierChain", mt.ClassifierChain().fit(X, Y > 0), f"predict({row})"),
        ("JointRidge", mt.JointRidge().fit(X, Y), f"predict({row})"),
        ("a text model", mt.BinaryRelevance().fit(texts, Y > 0), f"predict_proba({texts[:1]})"),
    ]:
        mt.save(model, path := str(folder / f"{name}.mtg"))
        yield name, ["-c", f"import mtgraph as mt; mt.load({path!r}).{query}"]
    X[:5].to_csv(new := folder / "new.csv", index=False)
    yield "mtgraph predict", ["-m", "mtgraph", "predict", folder / "ClassifierChain.mtg", new]


def seconds(arguments, env):
    def now():
        if clock is time.process_time:
            return sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2])
        return clock()

    start = now()
    subprocess.run([sys.executable, *arguments], env=env, check=True, capture_output=True)
    return now() - start
