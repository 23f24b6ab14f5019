"""How time and memory grow with rows, labels and threads, and how long starting takes."""

import os
import signal
import subprocess
import sys
import tempfile
import time
from functools import partial
from pathlib import Path

import networkx as nx
import numpy as np

import mtgraph as mt
from benchmarks.harness import Figure, duration, peak_memory, timed

COMMAND = str(Path(sys.executable).with_name("mtgraph"))


def tree_problem(n_rows, n_labels, n_features=20):
    """Labels that depend on x and on their parent in a random tree."""
    rng = np.random.default_rng(0)
    graph = nx.bfs_tree(nx.random_labeled_tree(n_labels, seed=0), 0)
    X = rng.normal(size=(n_rows, n_features))
    scores = X @ rng.normal(0, n_features**-0.5, (n_features, n_labels)) + rng.logistic(
        size=(n_rows, n_labels)
    )
    Y = (scores > 0.5).astype(np.int8)
    for parent, child in nx.bfs_edges(graph, 0):
        Y[:, child] = scores[:, child] + Y[:, parent] > 1
    return graph, X, Y


def fitted_tree(n_rows, n_labels):
    """Jobs on a directed model. The queries get each row ten times."""
    graph, X, Y = tree_problem(n_rows, n_labels)
    model = mt.BayesNet(graph, alpha=1, n_jobs=1).fit(X, Y)
    p = model.predict_distribution(np.tile(X, (10, 1)))
    return {"fit": partial(model.fit, X, Y), **queries(p)}


def undirected_tree(n_rows, n_labels):
    rng, edges = np.random.default_rng(0), nx.random_labeled_tree(n_labels, seed=0).edges
    unary = rng.normal(size=(n_rows, n_labels))
    tables = {edge: rng.normal(size=(2, 2)) for edge in edges}
    return queries(mt.FactorDistribution.from_scores(unary, tables, n_jobs=1))


def queries(p):
    return {"marginals": p.marginals, "mode": p.mode, "sample": partial(p.sample, 1)}


def costs(jobs):
    """Bytes and seconds for each job."""
    # A result that is dropped at once leaves its pages to the next run.
    return {
        name: (peak_memory(job)[0], timed(lambda job=job: job() is None, 5, 4)[0])
        for name, job in jobs.items()
    }


def growth():
    for what, jobs, small, large in [
        ("directed tree of 50, ten times the rows", fitted_tree, (5000, 50), (50_000, 50)),
        ("directed tree of 5,000 over one of 500", fitted_tree, (1000, 500), (1000, 5000)),
        ("undirected tree of 5,000 over one of 500", undirected_tree, (2000, 500), (2000, 5000)),
    ]:
        before, after = costs(jobs(*small)), costs(jobs(*large))
        for name in before:
            larger, slower = np.divide(after[name], before[name])
            detail = (
                f"{duration(before[name][1])} to {duration(after[name][1])}; memory {larger:.1f}x"
            )
            yield Figure(f"{name}, {what}", max(slower, larger), "x", at_most=12, detail=detail)


def a_million_rows():
    graph, X, Y = tree_problem(5000, 100)
    model, X = mt.BayesNet(graph, alpha=1, n_jobs=1).fit(X, Y), np.tile(X, (200, 1))
    peak, marginals = peak_memory(partial(model.predict_proba, X))
    job = "predict_proba, a million rows of 100 labels"
    yield Figure(f"{job}: memory over output", peak / marginals.nbytes, "x", at_most=2)
    del marginals
    for job, query in [
        ("predict_proba, a million rows of 100 labels", partial(model.predict_proba, X)),
        ("modes, 300,000 rows", partial(model.predict, X[:300_000], "subset")),
        ("F1 decisions, 20,000 rows", partial(model.predict, X[:20_000], "f1")),
    ]:
        model.set_params(n_jobs=1)
        one, alone = wall_time(query)
        model.set_params(n_jobs=2)
        two, shared = wall_time(query)
        assert np.array_equal(alone, shared)
        detail = f"{duration(one)} to {duration(two)}, identical results"
        yield Figure(f"{job}: two threads over one", one / two, "x", 1.6, detail=detail)


def wall_time(job, repeats=3):
    times = []
    for _ in range(repeats):
        result = None  # as in `costs`
        start, result = time.perf_counter(), job()
        times.append(time.perf_counter() - start)
    return min(times), result


def starting():
    run = partial(subprocess.run, check=True, capture_output=True)
    for job, command, bound in [
        ("import mtgraph", [sys.executable, "-c", "import mtgraph"], 1.5),
        (
            "import mtgraph, and a model",
            [sys.executable, "-c", "from mtgraph import BayesNet"],
            None,
        ),
        ("mtgraph --help", [COMMAND, "--help"], 0.3),
        ("mtgraph demo", [COMMAND, "demo"], None),
    ]:
        yield Figure(job, wall_time(partial(run, command))[0], "s", at_most=bound)
    with tempfile.TemporaryDirectory() as empty:
        cold = partial(run, [COMMAND, "demo"], env=os.environ | {"NUMBA_CACHE_DIR": empty})
        yield Figure("mtgraph demo, compiling every kernel", wall_time(cold, 1)[0], "s", at_most=30)


LONG_FIT = """
import mtgraph as mt
from benchmarks.scaling import tree_problem
graph, X, Y = tree_problem(100_000, 100, 100)
print(flush=True)
while True:
    mt.{}.fit(X, Y)
"""


def interrupting():
    for model in ["ClassifierChain(n_jobs=2)", "CRF(graph, n_jobs=2)", "AutoClassifier(n_jobs=2)"]:
        command = [sys.executable, "-c", LONG_FIT.format(model)]
        default = partial(signal.signal, signal.SIGINT, signal.SIG_DFL)  # a shell may have muted it
        with subprocess.Popen(
            command, stdout=subprocess.PIPE, stderr=subprocess.PIPE, preexec_fn=default
        ) as fit:
            fit.stdout.readline()
            time.sleep(5)
            fit.send_signal(signal.SIGINT)
            seconds, (_, errors) = wall_time(fit.communicate, 1)
        assert b"KeyboardInterrupt" in errors
        yield Figure(
            f"Ctrl-C stops {model.partition('(')[0]}, 100,000 rows of 100 labels",
            seconds,
            "s",
            at_most=5,
        )


def figures():
    yield from growth()
    yield from a_million_rows()
    yield from starting()
    yield from interrupting()
