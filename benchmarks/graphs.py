"""Learned structure, the CRF and the structured SVM."""

import numpy as np
from scipy.special import expit
from sklearn.linear_model import LogisticRegression
from sklearn.multiclass import OneVsRestClassifier
from sklearn.preprocessing import StandardScaler
from sklearn.svm import SVC

import mtgraph as mt
from benchmarks import data
from benchmarks.harness import Figure, duration, speedup, timed


def figures():
    yield from structure()
    yield from crf()
    yield from svm()


def structure():
    X, Y, planted = planted_tree(30, 5000)
    for model in mt.BayesNet, mt.CRF:
        for graph in "tree", "auto":
            found = {tuple(sorted(edge)) for edge in model(graph).fit(X, Y).graph_.edges}
            job = f"{model.__name__}({graph!r}): wrong edges, planted tree of 30"
            yield Figure(job, len(found ^ planted), at_most=0)
        kept = [len(model("auto").fit(*shared_cause(30, 5000, s)).graph_.edges) for s in range(5)]
        job = f"{model.__name__}('auto'): most edges kept where x explains all, 5 data sets"
        yield Figure(job, max(kept), at_most=1)
    X, Y, planted = planted_tree(1000, 5000)
    seconds, model = timed(lambda: mt.BayesNet("tree").fit(X, Y), repeats=1)
    right = len({tuple(sorted(edge)) for edge in model.graph_.edges} & planted)
    yield Figure("BayesNet('tree'), 1,000 labels", seconds, "s", detail=f"{right} of 999 edges")


def crf():
    yeast, graph = data.load("yeast"), mt.graphs.complete(14)
    X = StandardScaler().fit_transform(yeast.X)
    ours, _ = timed(lambda: mt.CRF(graph, alpha=1, standardize=False).fit(X, yeast.Y))
    theirs, _ = timed(
        lambda: OneVsRestClassifier(LogisticRegression(max_iter=1000)).fit(X, yeast.Y)
    )
    detail = f"{duration(ours)}; scikit-learn {duration(theirs)}"
    yield Figure("full CRF on yeast: time over one-vs-rest", ours / theirs, "x", None, 25, detail)
    full, independent = (
        model.fit(yeast.X, yeast.Y).predict_distribution(yeast.X_test).log_prob(yeast.Y_test).mean()
        for model in (mt.CRF(graph), mt.BinaryRelevance())
    )
    job = "full CRF on yeast: test log-likelihood over binary relevance"
    yield Figure(job, full - independent, "nats", 2.2, detail=f"{full:.3f}; {independent:.3f}")


def svm():
    for name, hamming, f1 in ("scene", 0.105, 0.72), ("yeast", 0.205, 0.64):
        split = data.load(name)
        yield from svm_without_edges(name, StandardScaler().fit_transform(split.X), split.Y)
        model = mt.StructuredSVM(mt.graphs.complete(split.Y.shape[1])).fit(split.X, split.Y)
        loss = mt.losses.Hamming()(split.Y_test, model.predict(split.X_test))
        yield Figure(f"SVM on {name}, full graph: Hamming loss", loss, at_most=hamming)
        model = mt.StructuredSVM(loss="f1").fit(split.X, split.Y)
        loss = mt.losses.FBeta()(split.Y_test, model.predict(split.X_test))
        yield Figure(f"SVM on {name}, F loss, no edges: F1", 1 - loss, at_least=f1)


def svm_without_edges(name, X, Y, alpha=10):
    ours, model = timed(lambda: mt.StructuredSVM(alpha=alpha, standardize=False).fit(X, Y))
    theirs, best = timed(lambda: per_label_svm_objective(X, Y, alpha))
    excess = 100 * abs(model.objective_ / best - 1)
    yield Figure(f"SVM on {name}, no edges: objective off per-label SVMs", excess, "%", at_most=1)
    yield speedup(f"SVM on {name}, no edges: fit", ours, "scikit-learn's SVC", theirs)


def per_label_svm_objective(X, Y, alpha):
    total = 0.0
    for y in Y.T:
        seen = ~np.isnan(y)
        peer = SVC(kernel="linear", C=1 / alpha).fit(X[seen], y[seen])
        margins = (2 * y[seen] - 1) * (X[seen] @ peer.coef_[0] + peer.intercept_)
        total += np.maximum(1 - margins, 0).sum() + alpha / 2 * (peer.coef_**2).sum()
    return total


def planted_tree(n_labels, n_rows, seed=0):
    """Labels that depend on x and on one parent each, and the tree's edges."""
    rng = np.random.default_rng(seed)
    X, Y = rng.normal(size=(n_rows, 5)), np.zeros((n_rows, n_labels), int)
    scores = X @ rng.normal(0.3, 0.4, (5, n_labels)) + rng.logistic(size=Y.shape)
    order, edges = rng.permutation(n_labels).tolist(), set()
    for place, child in enumerate(order):
        if place:
            parent = order[rng.integers(place)]
            scores[:, child] += rng.choice([-1.5, 1.5]) * (Y[:, parent] - 0.5)
            edges.add((min(parent, child), max(parent, child)))
        Y[:, child] = scores[:, child] > 0
    return X, Y, edges


def shared_cause(n_labels, n_rows, seed=0):
    """Labels that are strongly correlated, but independent given x."""
    rng = np.random.default_rng(seed)
    X = rng.normal(size=(n_rows, 5))
    chances = expit(X @ rng.normal(1, 0.2, (5, n_labels)))
    return X, (rng.random(chances.shape) < chances).astype(int)
