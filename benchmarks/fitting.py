"""Fitting speed beside scikit-learn and statsmodels, at an objective that is no worse."""

import numpy as np
import statsmodels.api as sm
from scipy import sparse
from sklearn.linear_model import LogisticRegression
from sklearn.multiclass import OneVsRestClassifier
from sklearn.multioutput import ClassifierChain
from sklearn.preprocessing import scale

import mtgraph as mt
from benchmarks.data import load
from benchmarks.harness import Figure, speedup, timed

SETS = ["emotions", "scene", "yeast", "cal500", "enron", "bibtex", "corel5k"]
SOLVERS = ["lbfgs", "liblinear", "newton-cg", "newton-cholesky"]


def prepared(name):
    """Dense features scaled, and constant labels dropped."""
    data = load(name)
    X = data.X.astype(float)
    return X if sparse.issparse(X) else scale(X), data.Y[:, data.Y.std(axis=0) > 0].astype(int)


def fastest_peer(X, Y):
    """scikit-learn's logistic regression with the solver that is fastest on a sample of labels."""
    sample = Y[:, :: max(Y.shape[1] // 6, 1)]
    solvers = SOLVERS if X.shape[1] <= 500 else SOLVERS[:-1]  # its Hessians take too long
    peers = [LogisticRegression(solver=solver, max_iter=1000) for solver in solvers]
    return min(peers, key=lambda p: timed(lambda: OneVsRestClassifier(p).fit(X, sample), 9, 0.3)[0])


def objective(design, Y, coef, intercept):
    scores = design @ coef + intercept
    return (np.logaddexp(0, scores) - Y * scores).sum() + (coef**2).sum() / 2


def peer_objective(design, Y, estimators):
    coef = [np.pad(e.coef_[0], (0, design.shape[1] - e.coef_.size)) for e in estimators]
    return objective(design, Y, np.transpose(coef), [e.intercept_[0] for e in estimators])


def own_objective(model, X, Y):
    squares = (model.coef_**2).sum() + (model.edges()["effect"] ** 2).sum()
    return squares / 2 - model.predict_distribution(X).log_prob(Y).sum()


def race(model, peer, X, Y, design):
    """Our time and the peer's."""
    model.fit(X, Y)  # which may compile
    ours, _ = timed(lambda: model.fit(X, Y), repeats=7)
    theirs, _ = timed(lambda: peer.fit(X, Y), repeats=7, budget=1.0)
    assert own_objective(model, X, Y) <= peer_objective(design, Y, peer.estimators_) * (1 + 1e-6)
    return ours, theirs


def labels():
    independent, searched, chained = [], [], []
    for name in SETS:
        X, Y = prepared(name)
        base, options = fastest_peer(X, Y), {"alpha": 1, "standardize": False, "n_jobs": 1}
        peer = f"scikit-learn ({base.solver})"
        ours, theirs = race(mt.BinaryRelevance(**options), OneVsRestClassifier(base), X, Y, X)
        independent.append(theirs / ours)
        yield speedup(f"BinaryRelevance fit, {name}", ours, peer, theirs, at_least=4)
        ours, _ = timed(lambda X=X, Y=Y: mt.BinaryRelevance(n_jobs=1).fit(X, Y), repeats=5)
        searched.append(theirs / ours)
        yield speedup(f"BinaryRelevance fit with its penalty search, {name}", ours, peer, theirs)
        design = sparse.hstack([X, Y], "csr") if sparse.issparse(X) else np.hstack([X, Y])
        ours, theirs = race(mt.ClassifierChain(**options), ClassifierChain(base), X, Y, design)
        chained.append(theirs / ours)
        yield speedup(f"ClassifierChain fit, {name}", ours, peer, theirs)
    for job, ratios, bound in (
        ("BinaryRelevance fit", independent, 10),
        ("BinaryRelevance fit with its penalty search", searched, 6),
        ("ClassifierChain fit", chained, 8),
    ):
        detail = f"{len(SETS)} data sets; scikit-learn's fastest solver for each, at C = 1"
        mean = np.exp(np.mean(np.log(ratios)))
        yield Figure(f"{job}, geometric mean", mean, "x", at_least=bound, detail=detail)


def automatic_penalty():
    data = load("delicious")
    X, Y = data.X.astype(float), data.Y.astype(int)
    base = fastest_peer(X, Y)
    ours, model = timed(lambda: mt.BinaryRelevance(n_jobs=1).fit(X, Y), repeats=1)
    theirs, peer = timed(lambda: OneVsRestClassifier(base).fit(X, Y), repeats=1)
    wrong, peer_wrong = ((data.Y_test != fit.predict(data.X_test)).mean() for fit in (model, peer))
    assert wrong <= peer_wrong * 1.01
    job = "BinaryRelevance fit with its penalty search, delicious"
    yield speedup(job, ours, f"scikit-learn ({base.solver}, C = 1)", theirs, at_least=5)


def counts():
    rng = np.random.default_rng(0)
    X = rng.normal(size=(1000, 20))
    Y = rng.poisson(np.exp(1 + X @ rng.normal(0, 0.15, (20, 200))))
    design = sm.add_constant(X)
    model = mt.BinaryRelevance(family="poisson", alpha=1e-6, n_jobs=1)
    ours, _ = timed(lambda: model.fit(X, Y), repeats=7)
    theirs, fits = timed(lambda: [sm.GLM(y, design, sm.families.Poisson()).fit() for y in Y.T])
    means = np.transpose([fit.fittedvalues for fit in fits])
    np.testing.assert_allclose(model.predict_distribution(X).mean(), means, rtol=1e-4)
    yield speedup("fit of 200 Poisson targets", ours, "a loop of statsmodels.GLM", theirs, 10)


def figures():
    yield from labels()
    yield from automatic_penalty()
    yield from counts()
