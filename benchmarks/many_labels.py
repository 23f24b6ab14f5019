"""Many labels: `LabelTree` against napkinXC and Omikuji on citeulike, and 50,000 labels in 4 GiB.

Each job has a fresh process and one thread, and is timed in processor time. Every library has its
defaults, but for the number of trees. Omikuji reads its rows from a file, and takes them back one
at a time. mtgraph's kernels are compiled beforehand, on a few rows. `AutoClassifier` is measured
last, on citeulike and on delicious, whose labels form no groups.
"""

import os
import tempfile
import time
from pathlib import Path
from typing import NamedTuple

import numpy as np
from scipy import sparse
from sklearn.datasets import dump_svmlight_file
from sklearn.feature_extraction.text import TfidfTransformer

import mtgraph as mt
from benchmarks import harness
from benchmarks.data import Split, load
from benchmarks.harness import Figure, duration, in_own_process, speedup, timed

K = 5
SINGLE_ROWS = 500


class Result(NamedTuple):
    """Seconds to fit, and for a row's top five in a batch and alone; sizes in bytes."""

    fit: float
    batch: float
    one_row: float
    one_frame: float | None
    precision: np.ndarray
    file: int
    memory: int = 0


class Ours:
    def __init__(self, data, folder, n_trees=1):
        self.data, self.folder, self.model = data, folder, mt.LabelTree(n_trees, n_jobs=1)
        few = mt.LabelTree(leaf_size=8, n_jobs=1).fit(data.X[:2000], data.Y[:2000, :64])
        few.predict_top(data.X[:1])

    def fit(self):
        self.model.fit(self.data.X, self.data.Y)

    def save(self):
        mt.save(self.model, self.folder / "model.mtg")

    def prepared(self, X):
        return X

    def top(self, X):
        return self.model.predict_top(X, K)[0]

    def top_as_frame(self, X):
        return self.model.predict_distribution(X).top_labels(K)


class Napkin:
    def __init__(self, data, folder):
        from napkinxc.models import PLT

        self.X, self.Y = self.prepared(data.X), sparse.csr_matrix(data.Y, dtype=np.float32)
        self.model = PLT(str(folder), threads=1, seed=0)

    def fit(self):
        self.model.fit(self.X, self.Y)

    def save(self):
        """Fitting has written the model."""

    def prepared(self, X):
        return sparse.csr_matrix(X)

    def top(self, X):
        return self.model.predict(X, top_k=K)


class Omikuji:
    def __init__(self, data, folder):
        self.folder, self.rows = folder, folder.with_name("rows.txt")
        with self.rows.open("wb") as file:
            file.write(b"%d %d %d\n" % (*data.X.shape, data.Y.shape[1]))
            dump_svmlight_file(data.X, sparse.csr_matrix(data.Y), file, multilabel=True)

    def fit(self):
        from omikuji import Model

        settings = Model.default_hyper_param()
        settings.n_trees = 1
        self.model = Model.train_on_data(str(self.rows), settings, n_threads=1)
        self.model.init_prediction_thread_pool(1)

    def save(self):
        self.model.save(str(self.folder))

    def prepared(self, X):
        pairs = list(zip(X.indices.tolist(), X.data.tolist(), strict=True))
        return [pairs[X.indptr[row] : X.indptr[row + 1]] for row in range(X.shape[0])]

    def top(self, rows):
        return [[label for label, _ in self.model.predict(row, top_k=K)] for row in rows]


def figures():
    ours, three = (in_new_process(citeulike, Ours, n_trees) for n_trees in (1, 3))
    peers = {"napkinXC": in_new_process(citeulike, Napkin)}
    peers["Omikuji"] = in_new_process(citeulike, Omikuji)
    for k, bound in (1, 0.63), (5, 0.385):
        theirs = {name: peer.precision[k - 1] for name, peer in peers.items()}
        yield Figure(
            f"citeulike: P@{k}",
            ours.precision[k - 1],
            at_least=round(max(theirs.values()), 4),
            detail="; ".join(f"{name} {value:.3f}" for name, value in theirs.items()),
        )
        detail = f"fit {duration(three.fit)}"
        yield Figure(
            f"citeulike, three trees: P@{k}", three.precision[k - 1], "", bound, None, detail
        )
    for name, peer in peers.items():
        yield speedup(f"citeulike: fit, against {name}", ours.fit, name, peer.fit, 2)
        job = f"citeulike, against {name}: top five"
        yield speedup(f"{job} in a batch, a row", ours.batch, name, peer.batch, 4)
        yield speedup(f"{job} of one row", ours.one_row, name, peer.one_row, 2)
    yield Figure("citeulike: top five of one row, as a frame", ours.one_frame * 1e6, "µs")
    for field, job, bound in ("file", "file", 25), ("memory", "peak memory of the process", 700):
        detail = "; ".join(f"{name} {getattr(p, field) / 1e6:.0f} MB" for name, p in peers.items())
        yield Figure(f"citeulike: {job}", getattr(ours, field) / 1e6, "MB", None, bound, detail)

    large, job = in_new_process(simulated, Ours), "50,000 labels, 200,000 rows, 100,000 words"
    detail = f"P@1 {large.precision[0]:.3f}; file {large.file / 1e6:.0f} MB"
    yield Figure(f"{job}: fit", large.fit, "s", detail=detail)
    yield Figure(f"{job}: peak memory", large.memory / 2**30, "GiB", at_most=4)
    for field, how in ("batch", "in a batch"), ("one_row", "of one row"):
        seconds = getattr(large, field)
        ratio = seconds / getattr(ours, field)
        yield Figure(
            f"{job}: top five {how}, over citeulike's", ratio, "x", None, 3, duration(seconds)
        )
    yield from auto_on_citeulike(ours)
    yield from auto_on_delicious()


def auto_on_citeulike(one_tree):
    data, job = citeulike(), "citeulike, AutoClassifier"
    seconds, model = timed(lambda: mt.AutoClassifier(n_jobs=1).fit(data.X, data.Y), repeats=1)
    yield Figure(f"{job}: fit", seconds, "s", at_most=10)
    seconds, top = timed(lambda: model.predict_distribution(data.X_test).top_labels(K))
    values = precision(data.Y_test, top["label"])
    for k in 1, K:
        yield Figure(f"{job}: P@{k}", values[k - 1], at_least=round(one_tree.precision[k - 1], 4))
    seconds /= data.X_test.shape[0]
    yield Figure(f"{job}: top five in a batch, a row", seconds * 1e6, "µs", at_most=100)


def auto_on_delicious():
    data, job = load("delicious"), "delicious, AutoClassifier"
    seconds, model = timed(lambda: mt.AutoClassifier(n_jobs=1).fit(data.X, data.Y), repeats=1)
    yield Figure(f"{job}: fit", seconds, "s", at_most=60)
    seconds, decisions = timed(lambda: model.predict(data.X_test, loss="f1"), repeats=1)
    f1, detail = 1 - mt.losses.FBeta()(data.Y_test, decisions), f"decided in {duration(seconds)}"
    yield Figure(f"{job}: F1", f1, at_least=0.39, detail=detail)


def precision(Y, top):
    """(K,): the share of each row's first 1, 2... `top` labels that are on."""
    hits = Y[np.arange(Y.shape[0]).repeat(K), np.ravel(top)].reshape(-1, K)
    return hits.mean(axis=0).cumsum() / np.arange(1, K + 1)


def in_new_process(*arguments):
    peak, result = in_own_process(race, *arguments)
    return result._replace(memory=peak)


def race(make_data, library, *options):
    harness.clock, data = time.process_time, make_data()
    os.dup2(os.open(os.devnull, os.O_WRONLY), 1)  # Omikuji prints its progress
    with tempfile.TemporaryDirectory() as temporary:
        (folder := Path(temporary, "model")).mkdir()
        entrant = library(data, folder, *options)
        fitting, _ = timed(entrant.fit, repeats=1)
        entrant.save()
        batch, n_rows = entrant.prepared(data.X_test), data.X_test.shape[0]
        rows = [entrant.prepared(data.X_test[[row]]) for row in range(SINGLE_ROWS)]
        entrant.top(rows[0])
        seconds, top = timed(lambda: entrant.top(batch), repeats=5)

        def alone(query):
            return timed(lambda: [query(row) for row in rows], repeats=5)[0] / SINGLE_ROWS

        return Result(
            fitting,
            seconds / n_rows,
            alone(entrant.top),
            alone(entrant.top_as_frame) if library is Ours else None,
            precision(data.Y_test, top),
            sum(path.stat().st_size for path in folder.rglob("*")),
        )


def citeulike():
    return load("citeulike")


def simulated(n_rows=200_000, n_test=5000, n_labels=50_000, n_words=100_000, n_topics=1000):
    """Texts of 40 words. A row has a topic, and up to five of its labels, each with its own words.

    Labels are drawn in proportion to their rank to the power -0.8, and other words by Zipf's law.
    """
    rng, size = np.random.default_rng(0), n_rows + n_test
    shares = (np.arange(n_labels) + 1.0).reshape(-1, n_topics).T ** -0.8
    topics = rng.choice(n_topics, (size, 1), p=shares.sum(axis=1) / shares.sum())
    bounds = (shares / shares.sum(axis=1, keepdims=True)).cumsum()
    places = np.searchsorted(bounds, topics + rng.random((size, 5))).clip(max=n_labels - 1)
    labels = rng.permutation(n_labels)[places]
    of_labels = rng.integers(n_words, size=(n_labels, 8))[
        labels.repeat(2, 1), rng.integers(8, size=(size, 10))
    ]
    of_topic = rng.integers(n_words, size=(n_topics, 50))[topics, rng.integers(50, size=(size, 6))]
    common = (n_words ** rng.random((size, 24))).astype(np.int64) - 1

    def counted(columns, width):
        cells = np.arange(size).repeat(columns.shape[1]), columns.ravel()
        return sparse.csr_array((np.ones(columns.size), cells), (size, width))

    counts = counted(np.hstack([of_labels, of_topic, common]), n_words)
    X, Y = (
        sparse.csr_array(TfidfTransformer().fit_transform(counts)),
        counted(labels, n_labels).sign(),
    )
    return Split(X[:n_rows], Y[:n_rows], X[n_rows:], Y[n_rows:], {})
