"""Directed models with their defaults: accuracy, the search for the mode, and one-row latency."""

import warnings

import numpy as np
from scipy import sparse, stats
from sklearn.linear_model import LogisticRegression, PoissonRegressor
from sklearn.multiclass import OneVsRestClassifier
from sklearn.multioutput import ClassifierChain
from sklearn.preprocessing import StandardScaler

import mtgraph as mt
from benchmarks import data
from benchmarks.harness import Figure, speedup, timed


def figures():
    yield from accuracy()
    yield from map(search_speed, ["yeast", "enron"])
    yield one_row()
    yield beetle()


def accuracy():
    for name, bound in [("scene", 0.36), ("yeast", 0.77), ("emotions", 0.71)]:
        split = data.load(name)
        H = mt.ClassifierChain().fit(split.X, split.Y).predict(split.X_test, loss="subset")
        loss = mt.losses.SubsetZeroOne()(split.Y_test, H)
        yield Figure(f"ClassifierChain, subset 0/1 loss, {name}", loss, at_most=bound)
    for name, bound in [("scene", 0.102), ("yeast", 0.202)]:
        split = data.load(name)
        H = mt.BinaryRelevance().fit(split.X, split.Y).predict(split.X_test)
        loss = mt.losses.Hamming()(split.Y_test, H)
        yield Figure(f"BinaryRelevance, Hamming loss, {name}", loss, at_most=bound)


def search_speed(name):
    """Our exact modes against scikit-learn's greedy walk, on chains with the same coefficients."""
    split = data.load(name)
    Y = split.Y[:, split.Y.min(axis=0) < split.Y.max(axis=0)].astype(int)
    X, X_test = (sparse.csr_matrix(a) if sparse.issparse(a) else a for a in (split.X, split.X_test))
    model = mt.ClassifierChain(alpha=1, standardize=False).fit(X, Y)
    peer = ClassifierChain(LogisticRegression(solver="newton-cg")).fit(X, Y)
    p = model.predict_distribution(X_test)
    assert p.is_exact("mode")
    ours, modes = timed(lambda: model.predict(X_test, loss="subset"), 10)
    theirs, greedy = timed(lambda: peer.predict(X_test), 10)
    assert (p.with_search(beam=1).mode() == greedy).mean() > 0.995
    assert (p.log_prob(modes) >= p.log_prob(greedy) - 1e-9).all()
    return speedup(f"proved modes of a chain, {name}", ours, "scikit-learn's greedy", theirs, 2)


def one_row():
    split = data.load("yeast")
    model, row = mt.BayesNet("tree").fit(split.X, split.Y), split.X_test[:1]
    peer = OneVsRestClassifier(LogisticRegression()).fit(split.X, split.Y.astype(int))
    np.testing.assert_allclose(model.predict_proba(row), model.predict_proba(split.X_test)[:1])
    ours, theirs = (timed(lambda m=m: m.predict_proba(row), 300)[0] for m in (model, peer))
    return speedup("predict_proba, one row, tree of 14", ours, "one-vs-rest", theirs, 5)


def beetle():
    """The peer's penalty is chosen on the test rows, which can only favour it."""
    split = data.load("beetle")
    model = mt.BinaryRelevance(family="negbin").fit(split.X, split.Y)
    ours = model.predict_distribution(split.X_test).log_prob(split.Y_test).mean()
    scaler = StandardScaler().fit(split.X)
    X, X_test = scaler.transform(split.X), scaler.transform(split.X_test)

    def poisson(alpha):
        peer = PoissonRegressor(alpha=alpha, solver="newton-cholesky")
        # A species with no training count has no fit; it gets half a beetle in all.
        means = [
            peer.fit(X, y).predict(X_test) if y.any() else np.full(len(X_test), 0.5 / len(X))
            for y in split.Y.T
        ]
        return stats.poisson.logpmf(split.Y_test, np.transpose(means)).sum(axis=1).mean()

    with warnings.catch_warnings(action="ignore"):
        best = max(map(poisson, np.logspace(-1, 3, 9)))
    job = "negative binomial, held-out log-likelihood a site, beetle"
    return Figure(job, ours, "nats", at_least=best, detail=f"ridge Poisson GLMs {best:.1f}")
