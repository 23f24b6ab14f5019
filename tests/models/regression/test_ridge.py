import pickle

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy import sparse
from sklearn.kernel_ridge import KernelRidge
from sklearn.linear_model import LinearRegression, Ridge
from sklearn.model_selection import LeaveOneOut, cross_val_predict

import mtgraph as mt
from mtgraph.data.training import TrainingData
from mtgraph.fitting.linear import LinearPath
from mtgraph.kernels import ridge_path
from mtgraph.models.regression import ridge
from mtgraph.models.regression.residuals import residual_covariance


def simulate(n_rows, n_features):
    rng = np.random.default_rng(0)
    X = rng.normal(1, 1, (n_rows, n_features))
    return X, X[:, :3] + rng.normal(size=(n_rows, 3)) * [0.1, 1, 10], rng.uniform(1, 3, n_rows)


@pytest.mark.parametrize("shape", [(30, 5), (15, 40)])
@pytest.mark.parametrize("form", [np.asarray, sparse.csr_array])
@pytest.mark.parametrize("work", [0, 1e12], ids=["iterative", "factorised"])
def test_each_target_is_ridge_on_its_observed_rows(shape, form, work, monkeypatch):
    monkeypatch.setattr(ridge, "MAX_FACTORISATION_WORK", work)
    X, Y, weights = simulate(*shape)
    Y[:4, 1] = np.nan
    model = mt.JointRidge(2.0, standardize=False, weighting="repeats").fit(form(X), Y, weights)
    for j, seen in enumerate(~np.isnan(Y).T):
        theirs = Ridge(2.0).fit(X[seen], Y[seen, j], weights[seen])
        assert_allclose(model.coef_[j], theirs.coef_, atol=1e-6)
        assert_allclose(model.intercept_[j], theirs.intercept_, atol=1e-5)


@pytest.mark.parametrize("shape", [(20, 4), (12, 30)])
@pytest.mark.parametrize("alpha", [0.0, 3.0])
def test_variances_are_those_of_refits_without_each_row(shape, alpha):
    X, Y, weights = simulate(*shape)
    peer = Ridge(alpha) if alpha else LinearRegression()
    errors = [
        peer.fit(X[~out], Y[~out], weights[~out]).predict(X[out])[0] - Y[out][0]
        for out in np.eye(len(X), dtype=bool)
    ]
    model = mt.JointRidge(alpha, standardize=False, weighting="repeats").fit(X, Y, weights)
    expected = np.average(np.square(errors), axis=0, weights=weights)
    assert_allclose(model.covariance_.diagonal(), expected, rtol=1e-6)


def test_noisier_targets_get_larger_penalties_with_either_criterion(monkeypatch):
    X, Y, _ = simulate(400, 40)
    pooled = mt.JointRidge().fit(X, Y).alpha_
    assert pooled[0] < pooled[1] < pooled[2]
    monkeypatch.setattr(ridge_path, "MIN_POOLED_ROWS", np.inf)
    assert_allclose(np.log10(mt.JointRidge().fit(X, Y).alpha_), np.log10(pooled), atol=0.34)


def test_rows_of_high_leverage_keep_their_exact_errors():
    X, Y, weights = simulate(300, 6)
    X[:3] *= 30  # a fit passes near these rows, but misses them by far without them
    path, alphas = LinearPath(X, Y, weights, weights), np.array([0.01, 10, 1e4])
    exact = [weights @ path.left_out_residuals(alpha) ** 2 for alpha in alphas[:, None]]
    assert_allclose(path.errors(alphas), exact, rtol=0.01)


@pytest.mark.parametrize("form", [np.asarray, sparse.csr_array, pd.DataFrame])
def test_predictions_are_the_means_of_the_distribution(form):
    X, Y, _ = simulate(30, 4)
    X[0, 0] = np.nan
    model = mt.JointRidge().fit(form(X), pd.DataFrame(Y, columns=list("abc")))
    pd.testing.assert_frame_equal(
        model.predict(form(X)), model.predict_distribution(form(X)).mean()
    )


def test_rbf_features_give_kernel_ridge():
    X, Y, _ = simulate(40, 3)
    model = mt.JointRidge(0.1, features="rbf", standardize=False).fit(X, Y)
    theirs = KernelRidge(0.1, kernel="rbf", gamma=model.encoder_.kernel.gamma)
    expected = theirs.fit(X, Y - model.intercept_).predict(X + 0.3) + model.intercept_
    assert_allclose(model.predict(X + 0.3), expected, atol=1e-6)


def test_covariance_is_positive_definite_with_gaps_and_more_targets_than_rows():
    rng = np.random.default_rng(0)
    residuals = rng.normal(size=(15, 40)) + 2 * rng.normal(size=(15, 1))
    gappy = np.where(rng.random(residuals.shape) < 0.5, np.nan, residuals)
    for given in (residuals, gappy):
        covariance = residual_covariance(given, TrainingData(np.eye(15), given, None, np.ones(15)))
        assert np.linalg.eigvalsh(covariance)[0] > 0.01
        assert_allclose(covariance.diagonal(), np.nanmean(given**2, axis=0))


@pytest.mark.parametrize("way", ["read", "pickled", "saved"])
def test_a_covariance_of_more_targets_than_rows_waits_until_it_is_needed(way, tmp_path):
    rng = np.random.default_rng(0)
    X, Y = rng.normal(size=(12, 2)), rng.normal(size=(12, 30)) + rng.normal(size=(12, 1))
    residuals = Y - cross_val_predict(Ridge(alpha=1), X, Y, cv=LeaveOneOut())
    model = mt.JointRidge(alpha=1, standardize=False).fit(X[:, ::-1], -Y[:, :20])
    model.fit(X, Y).predict(X)
    assert not isinstance(vars(model)["covariance_"], np.ndarray)
    expected = residual_covariance(
        residuals, TrainingData(X, Y, None, np.ones(12), seed=model.seed_)
    )
    X[:] = Y[:] = 0
    if way == "pickled":
        model = pickle.loads(pickle.dumps(model))
    elif way == "saved":
        mt.save(model, tmp_path / "model")
        model = mt.load(tmp_path / "model")
    if way != "read":  # the copy holds the matrix, and not the residuals
        assert isinstance(vars(model)["covariance_"], np.ndarray)
    assert_allclose(model.covariance_, expected)
    assert not hasattr(mt.JointRidge(), "covariance_")


@pytest.mark.parametrize("shape", [(30, 2), (30, 5), (15, 40)])
@pytest.mark.parametrize("form", [np.asarray, sparse.csr_array])
def test_a_huge_column_does_not_hide_the_others(shape, form):
    rng = np.random.default_rng(0)
    X = rng.normal(size=shape) * (rng.random(shape) < 0.6)
    Y, weights = X[:, :2] + rng.normal(size=(len(X), 2)), rng.integers(1, 3, len(X))
    # At either size the first slope is as good as unpenalised.
    large, huge = (X * np.r_[size, np.ones(shape[1] - 1)] for size in (1e3, 1e9))
    expected = Ridge(1.0, solver="svd").fit(large, Y, weights).predict(large)
    model = mt.JointRidge(alpha=1.0, standardize=False).fit(form(huge), Y, sample_weight=weights)
    assert_allclose(model.predict(form(huge)), expected, atol=1e-5)
