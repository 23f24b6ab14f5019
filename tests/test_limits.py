"""What grows faster than its input is refused at the limits that docs/limits.md states."""

import numpy as np
import pytest
from scipy import sparse

import mtgraph as mt

rng = np.random.default_rng(0)


def fit_labels(model, n_labels, n_rows=4):
    return model.fit(rng.normal(size=(n_rows, 1)), rng.integers(2, size=(n_rows, n_labels)))


def fit_reals(model, n_targets, first=0.5):
    Y = rng.normal(size=(3, n_targets))
    Y[0, 0] = first
    return model.fit(rng.normal(size=(3, 1)), Y)


def fit_rankings(n_labels, n_rows):
    Y = rng.random((n_rows, n_labels)).argsort(axis=1) + 1
    return mt.LabelRanker(alpha=1).fit(rng.normal(size=(n_rows, 1)), Y)


def many_labels():
    return mt.FactorDistribution.from_scores(np.zeros((1, 50_001)))


CASES = {
    "graph": (lambda: fit_labels(mt.BayesNet("auto"), 30_001), "30,000. Give a graph"),
    "chain": (lambda: fit_labels(mt.ClassifierChain(), 10_001), "10,000. Use mt.BayesNet"),
    "complete": (lambda: mt.graphs.complete(3001), "3,000. Use mt.ClassifierChain"),
    "covariance": (lambda: fit_reals(mt.JointRidge(), 20_001), "20,000. Use mt.BinaryRelevance"),
    "precision": (lambda: fit_reals(mt.GaussianCRF(), 12_001), "12,000. Use mt.BayesNet"),
    "gaps": (lambda: fit_reals(mt.GaussianCRF(), 2001, np.nan), "2,000. Use mt.BayesNet"),
    "stacking": (lambda: fit_labels(mt.Stacking(), 6001), "6,000. Use mt.KernelDependency"),
    "sizes": (
        lambda: mt.ExactFPlugin().fit(rng.normal(size=(450, 1)), np.tri(450)),
        "200,000. Use mt.BinaryRelevance",
    ),
    "ranked pairs": (
        lambda: fit_labels(mt.PairwiseRanker(), 10_000, 90),
        "2,000,000,000. Use surrogate='exponential'",
    ),
    "ranked labels": (lambda: fit_rankings(1001, 3), "1,000. Use method='plackett-luce'"),
    "comparisons": (lambda: fit_rankings(1000, 540), "268,435,456. Use method='plackett-luce'"),
    "tested pairs": (lambda: mt.dependence([[0], [1]], np.eye(2, 6001)), "6,000. Test some"),
    "tested cells": (
        lambda: mt.dependence(np.zeros((30_000, 1)), sparse.eye_array(30_000, 5000, format="csr")),
        "134,217,728. Test a sample",
    ),
    "f1": (lambda: many_labels().decode("f1"), "50,000. Use marginals"),
    "counts": (lambda: many_labels().count_probabilities(), "50,000. Use marginals"),
    "top_k": (lambda: many_labels().top_k(2), "50,000. Use marginals"),
}


@pytest.mark.parametrize(("job", "message"), CASES.values(), ids=CASES)
def test_the_error_gives_the_limit_and_the_way_out(job, message):
    with pytest.raises(ValueError, match=f"the limit is {message}"):
        job()


def test_latent_factors_refuse_too_many_correlations(monkeypatch):
    monkeypatch.setattr("mtgraph.models.latent.summaries.MAX_CORRELATED", 2)
    with pytest.raises(ValueError, match="Compare loadings_"):
        fit_labels(mt.LatentFactors(1), 3, 20).correlation()
