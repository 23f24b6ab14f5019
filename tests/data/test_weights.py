"""One meaning of weights, in the fit and in its automatic choices."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from sklearn.base import clone
from sklearn.preprocessing import KBinsDiscretizer

import mtgraph as mt
from mtgraph.data.targets import TargetSpace
from mtgraph.data.training import TrainingData
from mtgraph.data.weights import read_weights
from tests.models.catalogue import CASES, X, answers


def noise(n_rows=300):
    rng = np.random.default_rng(0)
    features = np.hstack([np.eye(3)[rng.integers(3, size=n_rows)] for _ in range(3)])
    return features, rng.integers(2, size=(n_rows, 8))


@pytest.mark.parametrize(
    ("weights", "meaning"),
    [([1, 1], "repeats"), ([19, 1], "repeats"), ([0.5, 2], "sampling"), ([700.5, 3], "sampling")],
)
def test_auto_reads_the_evident_meaning(weights, meaning):
    assert read_weights(weights, 2, "auto")[1] == meaning


@pytest.mark.parametrize("weights", [[20, 1, 30], [0, 0, 11]])
def test_auto_refuses_large_whole_numbers(weights):
    with pytest.raises(ValueError, match=r'weighting="repeats".*weighting="sampling"'):
        read_weights(weights, 3, "auto")


def test_an_unknown_meaning_is_refused():
    with pytest.raises(ValueError, match="weighting must be"):
        mt.BinaryRelevance(weighting="survey").fit(*noise())


@pytest.mark.parametrize(
    "model",
    [mt.BayesNet("auto"), mt.BayesNet("auto", alpha=0), mt.JointRidge(0), mt.Ensemble()],
    ids=repr,
)
def test_a_fit_that_depends_on_the_meaning_asks_for_it(model):
    with pytest.raises(ValueError, match="weighting="):
        model.fit(*noise(), np.full(300, 1000))


@pytest.mark.parametrize(
    "model", [mt.BinaryRelevance(alpha=0), mt.CRF(mt.graphs.chain(1), alpha=0)]
)
def test_maximum_likelihood_needs_no_meaning(model):
    model.fit([[0], [0], [1], [1]], [[0], [1], [0], [1]], [700, 300, 300, 700])
    assert_allclose(model.predict_proba([[0], [1]]), [[0.3], [0.7]], atol=1e-5)


def test_sampling_weights_invent_no_edges():
    features, Y = noise()
    plain = mt.BayesNet("auto").fit(features, Y)
    weighted = mt.BayesNet("auto", weighting="sampling").fit(features, Y, np.full(300, 1000))
    assert not weighted.graph_.edges
    assert_allclose(weighted.predict_proba(features), plain.predict_proba(features))


@pytest.mark.parametrize("name", ["chain", "crf", "powerset", "mixture", "hierarchy", "ensemble"])
def test_the_scale_of_sampling_weights_does_not_matter(name):
    weights = np.random.default_rng(0).lognormal(size=len(X))
    small, large = (
        answers(clone(CASES[name].model).fit(X, CASES[name].Y, weights * scale))
        for scale in (2**-10, 2**10)
    )
    assert_allclose(small, large)


@pytest.mark.parametrize("on_wrapper", [True, False])
def test_a_wrapper_and_its_members_read_weights_alike(on_wrapper):
    (features, Y), weights = noise(), np.arange(300) + 1
    alone = mt.BinaryRelevance(weighting="sampling")
    wrapped = (
        mt.Ensemble([mt.BinaryRelevance()], weighting="sampling")
        if on_wrapper
        else mt.Ensemble([alone])
    )
    assert_allclose(
        *(m.fit(features, Y, weights).predict_proba(features) for m in (alone, wrapped))
    )


def test_no_fold_divides_a_heavy_sampled_row():
    Y, space = np.arange(10.0)[:, None], TargetSpace.of_states([10])
    data = TrainingData(np.zeros((10, 1)), Y, space, np.full(10, 5.0), weighting="sampling")
    assert set(data.held_out().flat) == {0, 1}


def test_dask_reads_weights_as_memory_does():
    da = pytest.importorskip("dask.array")
    (features, Y), weights = noise(), np.r_[np.full(299, 500), 0.5]
    lazy, eager = (
        mt.BinaryRelevance(alpha=20).fit(given, Y, weights).coef_
        for given in (da.from_array(features, (100, -1)), features)
    )
    assert_allclose(lazy, eager, atol=1e-5)
    with pytest.raises(ValueError, match="weighting="):
        mt.BinaryRelevance().fit(da.from_array(features, (100, -1)), Y, weights.round())


@pytest.mark.parametrize(
    "kind",
    [
        mt.LabelPowerset,
        mt.WeightedBinaryRelevance,
        mt.PairwiseRanker,
        mt.LabelRanker,
    ],
)
def test_a_fit_on_which_the_meanings_agree_does_not_ask(kind):
    rng = np.random.default_rng(0)
    features, weights = rng.normal(size=(200, 2)), rng.integers(50, 150, 200)
    Y = (features + 2 * rng.normal(size=(200, 2)) > 0) + (kind is mt.LabelRanker) * 1
    unasked, sampled = (
        kind(alpha=0, weighting=weighting).fit(features, Y, weights).predict(features[:20])
        for weighting in ("auto", "sampling")
    )
    assert_allclose(unasked, sampled, atol=1e-3)


def test_a_transformer_learns_nothing_from_rows_of_weight_zero():
    rng = np.random.default_rng(0)
    x = np.r_[rng.normal(size=100), 50.0][:, None]
    y = 1 * (x > rng.logistic(size=x.shape))
    model = mt.BinaryRelevance(alpha=1, features=KBinsDiscretizer(4, strategy="uniform"))
    weighted = model.fit(x, y, np.arange(101) < 100).predict_proba(x)
    np.testing.assert_allclose(weighted, model.fit(x[:100], y[:100]).predict_proba(x))
