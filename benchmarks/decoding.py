"""Decisions for each loss from one fit: their accuracy, and the cost of exact F decoding."""

import networkx as nx
import numpy as np

import mtgraph as mt
from benchmarks.data import load
from benchmarks.harness import Figure, duration, timed

# Hamming and subset 0/1 loss, as published for Dembczyński's tutorial, and of the Bayes decisions.
PUBLISHED = {
    ("independent", mt.BinaryRelevance): (0.4232, 0.6723),
    ("dependent", mt.BinaryRelevance): (0.3470, 0.5499),
    ("independent", mt.LabelPowerset): (0.4232, 0.6725),
    ("dependent", mt.LabelPowerset): (0.3610, 0.5146),
    ("xor", mt.LabelPowerset): (0.0143, 0.0195),
}
BAYES_DEPENDENT = 0.346, 0.513


def synthetic(problem, model, references, margin, source):
    X, Y = mt.datasets.synthetic(problem, 10_000, random_state=0)
    X_test, Y_test = mt.datasets.synthetic(problem, 500_000, random_state=1)
    p = model().fit(X, Y).predict_distribution(X_test)
    for name, reference in zip(["hamming", "subset"], references, strict=True):
        value = mt.losses.get(name)(Y_test, p.decode(name))
        job = f"{problem} problem, {model.__name__}, {name} loss"
        at_least = reference - margin if model is mt.BinaryRelevance else None
        yield Figure(job, value, "", at_least, reference + margin, f"{source} {reference}")


def f1(data, H):
    return 1 - mt.losses.FBeta()(data.Y_test, H)


def f1_on_public_data():
    for name, target in [("scene", 0.744), ("yeast", 0.654), ("enron", 0.60)]:
        data = load(name)
        plug_in, chain = (
            f1(data, model.fit(data.X, data.Y).predict(data.X_test, loss="f1"))
            for model in (mt.ExactFPlugin(), mt.ClassifierChain())
        )
        detail = f"ExactFPlugin {plug_in:.4f}, ClassifierChain {chain:.4f}"
        yield Figure(
            f"{name}, F1, the better of two", max(plug_in, chain), "", target, None, detail
        )
    data = load("medical")
    p = mt.BinaryRelevance(l1_ratio=1).fit(data.X, data.Y).predict_distribution(data.X_test)
    job = "medical, F1, BinaryRelevance with L1 and non_empty()"
    yield Figure(job, f1(data, p.non_empty().decode("f1")), at_least=0.81)


def f1_cost():
    rng = np.random.default_rng(0)
    tables = {edge: rng.normal(size=(2, 2)) for edge in nx.random_labeled_tree(100, seed=0).edges}
    p = mt.FactorDistribution.from_scores(rng.normal(size=(1000, 100)), tables)
    p.decode("f1")  # compile the kernels
    marginals, decoding = timed(p.marginals, 20)[0], timed(lambda: p.decode("f1"), 20)[0]
    detail = f"{duration(decoding)} against {duration(marginals)}"
    job = "exact F1 decoding over marginals, 1,000 rows, tree of 100"
    yield Figure(job, decoding / marginals, "x", at_most=50, detail=detail)


def figures():
    for (problem, model), references in PUBLISHED.items():
        yield from synthetic(problem, model, references, 0.01, "published")
    yield from synthetic("dependent", mt.ClassifierChain, BAYES_DEPENDENT, 0.005, "Bayes")
    yield from f1_on_public_data()
    yield from f1_cost()
