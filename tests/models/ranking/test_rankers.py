import numpy as np
import pandas as pd
import pytest
from scipy import optimize, sparse, special
from sklearn.base import clone
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import cross_val_score
from sklearn.utils.estimator_checks import check_estimator

import mtgraph as mt

RANKERS = [
    mt.WeightedBinaryRelevance(),
    mt.WeightedBinaryRelevance("exponential"),
    mt.WeightedBinaryRelevance("exponential", n_stumps=30),
    mt.PairwiseRanker(),
    mt.PairwiseRanker("exponential"),
    mt.PairwiseRanker("hinge"),
    mt.PairwiseRanker("exponential", n_stumps=30),
]
each_ranker = pytest.mark.parametrize("model", RANKERS, ids=repr)


def simulate(n=60, gaps=0.0):
    rng = np.random.default_rng(0)
    X = rng.normal(size=(n, 3)) * (rng.random((n, 3)) < 0.8)
    Y = 1.0 * (3 * X @ rng.normal(size=(3, 4)) + rng.logistic(size=(n, 4)) > 0)
    return X, np.where(rng.random(Y.shape) < gaps, np.nan, Y)


def row_weights(Y):
    pairs = (Y == 1).sum(axis=1) * (Y == 0).sum(axis=1)
    return (pairs > 0) / pairs.clip(min=1)


def test_weighted_logistic_is_weighted_logistic_regression():
    X, Y = simulate()
    model = mt.WeightedBinaryRelevance(alpha=0.5, standardize=False).fit(X, Y)
    peers = [LogisticRegression(C=2, tol=1e-10).fit(X, y, row_weights(Y)) for y in Y.T]
    expected = np.column_stack([peer.decision_function(X) for peer in peers])
    np.testing.assert_allclose(model.predict(X), expected, atol=1e-5)


@pytest.mark.parametrize(
    ("model", "phi"),
    [
        (mt.WeightedBinaryRelevance("exponential"), None),
        (mt.PairwiseRanker(), lambda margin: np.logaddexp(0, -margin)),
        (mt.PairwiseRanker("exponential"), lambda margin: np.exp(-margin)),
        (mt.PairwiseRanker("hinge"), lambda margin: special.huber(1, np.maximum(1.5 - margin, 0))),
    ],
)
def test_the_fit_minimises_the_stated_objective(model, phi):
    X, Y = simulate(gaps=0.1)

    def objective(parameters):
        W = parameters.reshape(4, 4)
        S = W[0] + X @ W[1:]
        if phi is None:
            loss = np.nansum(np.exp((1 - 2 * Y) * S), axis=1)
        else:
            pairs = (Y == 1)[:, :, None] & (Y == 0)[:, None]
            loss = (pairs * phi(S[:, :, None] - S[:, None])).sum(axis=(1, 2))
        return row_weights(Y) @ loss + np.sum(W[1:] ** 2) / 2

    model.set_params(alpha=1.0, standardize=False).fit(X, Y)
    best = optimize.minimize(objective, np.zeros(16)).fun
    assert objective(np.r_[[model.intercept_], model.coef_.T]) == pytest.approx(best)


def test_the_first_stump_is_the_best_by_brute_force():
    X, Y = simulate(30)
    model = mt.WeightedBinaryRelevance("exponential", n_stumps=1, standardize=False).fit(X, Y)

    def least_loss(above):
        masses = [[(row_weights(Y) * side) @ y for y in (Y, 1 - Y)] for side in (above, ~above)]
        return np.sqrt(np.prod(masses, axis=1)).sum()

    found = X[:, model.stumps_.features[0]] > model.stumps_.thresholds[0]
    assert least_loss(found) == pytest.approx(min(least_loss(x > t) for x in X.T for t in x))


@pytest.mark.parametrize("make", [mt.WeightedBinaryRelevance, mt.PairwiseRanker])
def test_stumps_and_kernels_learn_what_lines_cannot(make):
    X = np.random.default_rng(0).uniform(-1, 1, (300, 2))
    Y = np.c_[abs(X) < 0.5, abs(X) > 0.5]
    for options, low, high in [
        ({}, 0.4, 0.6),
        ({"n_stumps": "auto"}, 0.95, 1),
        ({"features": "rbf"}, 0.95, 1),
    ]:
        model = make("exponential", **options).fit(X[:150], Y[:150])
        assert low <= model.score(X[150:], Y[150:]) <= high


@each_ranker
def test_weights_sparsity_and_saving_keep_the_answer(model, tmp_path):
    X, Y = simulate(gaps=0.1)
    counts = np.arange(60) % 3
    expected = clone(model).fit(X.repeat(counts, axis=0), Y.repeat(counts, axis=0)).predict(X)
    mt.save(clone(model).fit(sparse.csr_array(X), Y, counts), tmp_path / "model.mtg")
    found = mt.load(tmp_path / "model.mtg").predict(sparse.csr_array(X))
    np.testing.assert_allclose(found, expected, atol=1e-3)


@each_ranker
def test_labels_that_never_vary_and_scorers(model):
    X, Y = simulate()
    Y = pd.DataFrame(Y).add_prefix("y").assign(never=0, always=1, unknown=np.nan)
    scores = clone(model).fit(X, Y).predict(X)
    assert np.isfinite(scores).all(axis=None)
    assert (scores["always"] > scores["never"]).all()
    assert cross_val_score(model, X, Y, cv=2, scoring=mt.losses.scorer("rank")).min() > -0.2
    assert np.isfinite(clone(model).fit(X, np.zeros((60, 3))).predict(X)).all()


def test_an_l1_penalty_drops_features():
    X, Y = simulate(200)
    noise = np.random.default_rng(1).normal(size=(200, 20))
    model = mt.PairwiseRanker(l1_ratio=1).fit(np.c_[X, noise], Y)
    assert np.mean(model.coef_[:, 3:] == 0) > 0.5
    assert model.coef_[:, :3].any(axis=0).all()


def test_bad_input_names_its_cause():
    X, Y = simulate()
    for message, call in {
        "surrogate must be": lambda: mt.WeightedBinaryRelevance("hinge").fit(X, Y),
        "needs surrogate='exponential'": lambda: mt.PairwiseRanker(n_stumps=5).fit(X, Y),
        "alpha must be": lambda: mt.PairwiseRanker(alpha=-1).fit(X, Y),
        "binary": lambda: mt.PairwiseRanker().fit(X, Y.cumsum(axis=1)),
        "only orders labels": lambda: mt.PairwiseRanker().fit(X, Y).predict(X, loss="f1"),
    }.items():
        with pytest.raises(ValueError, match=message):
            call()


@pytest.mark.parametrize(
    "model", [mt.WeightedBinaryRelevance(), mt.PairwiseRanker(), mt.LabelRanker()], ids=repr
)
def test_scikit_learn_contract(model):
    check_estimator(model, on_skip=None)


def test_boosting_stops_early_on_noise_and_goes_on_while_it_gains():
    rng = np.random.default_rng(0)
    X = rng.normal(size=(300, 6))
    model = mt.WeightedBinaryRelevance("exponential", n_stumps="auto")
    one_threshold = (X[:, :1] * [1, -1, 1] > 0) ^ (rng.random((300, 3)) < 0.15)
    assert model.fit(X, one_threshold).n_stumps_ < 50
    assert model.fit(X, X @ rng.normal(size=(6, 8)) > 0).n_stumps_ > 120


def test_an_automatic_l1_ratio_is_ridge():
    X, Y = mt.datasets.election_survey()
    auto, ridge = (mt.PairwiseRanker(alpha=1, l1_ratio=r).fit(X, Y) for r in ("auto", 0))
    assert np.array_equal(auto.coef_, ridge.coef_)
