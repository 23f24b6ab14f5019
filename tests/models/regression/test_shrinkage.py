import numpy as np
import pytest
from numpy.testing import assert_allclose
from sklearn.linear_model import LinearRegression
from statsmodels.multivariate.cancorr import CanCorr

import mtgraph as mt


def low_rank(n_rows, rank=2):
    rng = np.random.default_rng(1)
    slopes = rng.normal(size=(15, rank)) @ rng.normal(size=(rank, 6)) / 4
    X = rng.normal(size=(n_rows, 15))
    return X, X @ slopes + rng.normal(size=(n_rows, 6)) + 5, X @ slopes + 5


@pytest.mark.parametrize(
    ("model", "share"),
    [
        (mt.CurdsAndWhey(0), lambda c: 0.75 * (c - 0.25) / (0.75**2 * c + 0.25**2 * (1 - c))),
        (mt.Ficyreg(0), lambda c: (c - 8 / 60) / (c * (1 - 8 / 60))),
        (mt.ReducedRank(2, alpha=0), lambda c: np.arange(6) < 2),
    ],
)
def test_canonical_shrinkage_against_statsmodels_coordinates(model, share):
    X, Y, _ = low_rank(60)
    canonical, mean = CanCorr(Y, X), Y.mean(axis=0)
    T, G = canonical.y_cancoef, np.maximum(share(canonical.cancorr**2), 0)
    expected = mean + (LinearRegression().fit(X, Y).predict(X) - mean) @ T * G @ np.linalg.inv(T)
    assert_allclose(model.fit(X, Y).predict(X), expected)
    assert_allclose(model.canonical_correlations_, canonical.cancorr)


@pytest.mark.parametrize("model", [mt.CurdsAndWhey(), mt.Ficyreg(), mt.ReducedRank()], ids=repr)
def test_canonical_shrinkage_beats_least_squares_and_ignores_units(model):
    X, Y, truth = low_rank(1050)
    ours, theirs = (m.fit(X[:50], Y[:50]).predict(X[50:]) for m in (model, LinearRegression()))
    assert np.mean((ours - truth[50:]) ** 2) < 0.75 * np.mean((theirs - truth[50:]) ** 2)
    units = 10.0 ** np.arange(-6, 6, 2)
    rescaled = model.fit(X[:50], Y[:50] * units, groups=np.arange(50)).predict(X)
    assert_allclose(
        rescaled / units, model.fit(X[:50], Y[:50], groups=np.arange(50)).predict(X), atol=0.1
    )


def test_the_rank_is_found():
    assert mt.ReducedRank().fit(*low_rank(300)[:2]).rank_ == 2


@pytest.mark.parametrize("towards", ["zero", "mean", [1, 2, 3, 4, 5]])
def test_james_stein_formula(towards):
    Y = np.random.default_rng(0).normal(np.arange(5), 1, (4, 5))
    y = Y.mean(axis=0)
    v, free = {"zero": (0, 3), "mean": (y.mean(), 2)}.get(str(towards), (np.arange(1, 6), 3))
    expected = v + max(1 - free * 2 / 4 / np.sum((y - v) ** 2), 0) * (y - v)
    model = mt.JamesStein(towards, noise_variance=2).fit(np.zeros((4, 1)), Y)
    assert_allclose(model.predict([[0]])[0], expected)


def test_james_stein_estimates_the_noise_without_bias():
    Y = np.random.default_rng(0).normal(1, 2, (6, 5))
    distance = np.sum(Y.mean(axis=0) ** 2 / (Y.var(axis=0, ddof=1) / 6))
    assert_allclose(mt.JamesStein("zero").fit(0 * Y, Y).level_factor_, 1 - 3 / distance)


@pytest.mark.parametrize("n_targets", [2, 3, 10])
def test_james_stein_beats_the_raw_estimate_from_three_targets(n_targets):
    draws = np.random.default_rng(0).normal(0.5, 1, (60, 1, n_targets))
    model = mt.JamesStein("zero", noise_variance=1)
    shrunk = np.array([model.fit([[0]], y).predict([[0]]) for y in draws])
    ratio = np.sum((shrunk - 0.5) ** 2) / np.sum((draws - 0.5) ** 2)
    assert ratio == pytest.approx(1) if n_targets == 2 else ratio < 0.85


def test_james_stein_shares_slopes():
    rng = np.random.default_rng(0)
    X = rng.normal(size=(40, 10))
    Y = X.sum(axis=1, keepdims=True) + rng.normal(size=(40, 8))
    shrunk, raw = (
        np.mean((m.fit(X, Y).coef_ - 1) ** 2) for m in (mt.JamesStein(), mt.JointRidge())
    )
    assert shrunk < 0.5 * raw


def test_many_targets_in_few_rows_take_a_short_cut_to_the_same_fit(monkeypatch):
    rng = np.random.default_rng(0)
    X = rng.normal(size=(30, 3))
    Y = X @ rng.normal(size=(3, 50)) + rng.normal(size=(30, 50))
    plain = mt.CurdsAndWhey().fit(X, Y)
    monkeypatch.setattr("mtgraph.models.regression.residuals.MANY_TARGETS", 10)
    assert_allclose(mt.CurdsAndWhey().fit(X, Y).predict(X), plain.predict(X), atol=1e-8)
