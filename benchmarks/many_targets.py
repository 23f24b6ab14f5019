"""Graphs that are learned over 5,000 targets from 1,000 rows of 20 features, on one thread."""

import networkx as nx
import numpy as np

import mtgraph as mt
from benchmarks.harness import Figure, in_own_process, timed

N_ROWS, N_FEATURES, N_TARGETS = 1000, 20, 5000


def simulate(n_targets, coupling, *, real):
    """A random tree, X, and targets that depend on x and, by `coupling`, on their parent."""
    rng = np.random.default_rng(0)
    tree = nx.bfs_tree(nx.random_labeled_tree(n_targets, seed=0), 0)
    X = rng.normal(size=(N_ROWS, N_FEATURES))
    scores = X @ rng.normal(0, N_FEATURES**-0.5, (N_FEATURES, n_targets))
    noise = (rng.normal if real else rng.logistic)(size=scores.shape)
    for parent, child in nx.bfs_edges(tree, 0):
        is_on = scores[:, parent] + noise[:, parent] > 0
        noise[:, child] += coupling * (noise[:, parent] / 2 if real else 2 * is_on - 1)
    return tree, X, scores + noise if real else (scores + noise > 0).astype(np.int8)


def fit(name, coupling):
    """The seconds of a fit and of its first queries, and its numbers of edges and of true ones."""
    model, real = getattr(mt, name)("auto", n_jobs=1), name == "GaussianCRF"
    model.fit(*simulate(10, 1, real=real)[1:])  # loads the kernels
    tree, X, Y = simulate(N_TARGETS, coupling, real=real)
    seconds = timed(lambda: model.fit(X, Y), repeats=1)[0]
    p = model.predict_distribution(X[:100])
    queries = timed(lambda: (p.mean(), p.mode(), p.log_prob(Y[:100])), repeats=1)[0]
    edges, planted = model.graph_.edges, tree.to_undirected()
    return seconds, queries, len(edges), sum(planted.has_edge(*edge) for edge in edges)


def figures():
    for name in "BayesNet", "CRF", "GaussianCRF":
        job = f"{name}('auto'), {N_TARGETS:,} targets"
        peak, (seconds, queries, n_edges, n_true) = in_own_process(fit, name, 1)
        detail = f"then means, modes and log_prob of 100 rows in {queries:.1f} s"
        yield Figure(f"{job}: fit", seconds, "s", at_most=60, detail=detail)
        yield Figure(f"{job}: peak resident memory", peak / 2**30, "GiB", at_most=1.5)
        detail = f"of {N_TARGETS - 1:,}, and {n_edges - n_true} false ones"
        yield Figure(f"{job}: planted edges found", n_true, at_least=4950, detail=detail)
    n_edges = in_own_process(fit, "BayesNet", 0)[1][2]
    yield Figure(f"BayesNet('auto'), {N_TARGETS:,} independent targets: edges", n_edges, at_most=0)
