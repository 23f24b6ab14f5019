import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import sparse
from scipy.special import expit
from sklearn.ensemble import HistGradientBoostingClassifier, HistGradientBoostingRegressor

from mtgraph.fitting.boosting import Booster, Columns, Schedule

rng = np.random.default_rng(0)
SWITCHES, WEIGHTS = rng.integers(2, size=(300, 6)) * 1.0, rng.uniform(1, 3, 300)
SIGNAL = 2 * SWITCHES[:, 0] * SWITCHES[:, 1] - SWITCHES[:, 2]


def booster_of(X, Y, weights, intercept, *, is_logistic=False, depth=3, most_rows=10**6):
    schedule = Schedule(depth, 32, 2, most_rows, 0.3, 1.0, is_logistic)
    return Booster(Columns.of(X), Y, weights, intercept, schedule, np.random.default_rng(0))


@pytest.mark.parametrize("is_logistic", [False, True])
def test_on_one_switch_it_is_scikit_learns_booster(is_logistic):
    X, y = SWITCHES[:, :1], 1.0 * (SIGNAL > 0)
    cls = HistGradientBoostingClassifier if is_logistic else HistGradientBoostingRegressor
    peer = cls(max_iter=4, learning_rate=0.3, l2_regularization=1.0).fit(X, y, WEIGHTS)
    mean = np.average(y, weights=WEIGHTS)
    start = np.log(mean / (1 - mean)) if is_logistic else mean
    booster = booster_of(X, y[:, None], WEIGHTS, np.array([start]), is_logistic=is_logistic)
    booster.grow(4)
    expected = peer.decision_function(X) if is_logistic else peer.predict(X)
    assert_allclose(booster.model()(X)[:, 0], expected, atol=1e-6)


@pytest.mark.parametrize("form", [np.asarray, sparse.csr_array])
def test_the_model_gives_the_running_scores_of_all_rows(form, monkeypatch):
    monkeypatch.setattr("mtgraph.fitting.boosting.MAX_DENSE_VALUES", 300 * 40)
    X = form(rng.normal(size=(300, 80)) * (rng.random((300, 80)) < 0.2))
    Y, weights = rng.normal(size=(300, 5)), WEIGHTS * (np.arange(300) % 4 > 0)
    booster = booster_of(X, Y, weights, np.arange(5.0), most_rows=100)
    booster.grow(30)
    booster.grow(3, np.array([4]))
    assert booster.model().trees.n_trees == 33
    assert_allclose(booster.model()(X), booster.scores, atol=1e-12)


def test_it_reaches_every_target_and_ignores_gaps_and_rows_of_no_weight():
    truth = np.column_stack([SIGNAL, -SIGNAL, SWITCHES[:, 3:]])
    Y, weights = np.where(rng.random(truth.shape) < 0.3, np.nan, expit(truth)), WEIGHTS.copy()
    Y[:50], weights[:50] = 0, 0
    booster = booster_of(SWITCHES, Y, weights, np.zeros(5), is_logistic=True)
    booster.grow(300)
    assert_allclose(booster.scores, truth, atol=0.05)


def test_each_level_takes_the_switch_that_leaves_the_least_error():
    y = SIGNAL + rng.normal(size=300)
    booster = booster_of(SWITCHES, y[:, None], WEIGHTS, np.zeros(1))
    booster.grow(1)

    def gain(features):
        cells = SWITCHES[:, features].astype(int) @ 2 ** np.arange(len(features))
        return np.sum(np.bincount(cells, WEIGHTS * y) ** 2 / (np.bincount(cells, WEIGHTS) + 1))

    expected = []
    for _ in range(3):
        expected.append(max(range(6), key=lambda feature: gain([*expected, feature])))
    assert booster.model().trees.features[[0, 1, 3]].tolist() == expected


@pytest.mark.parametrize("usual", [0.0, 1.0])
def test_a_switch_that_seldom_moves_is_found_at_once(usual):
    X = np.where(np.arange(300)[:, None] < 3, 1 - usual, usual)
    booster = booster_of(X, X, WEIGHTS, np.array([usual]), depth=1)
    booster.grow(25)
    assert_allclose(booster.scores, X, atol=0.01)
