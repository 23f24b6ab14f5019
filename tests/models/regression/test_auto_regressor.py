import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import optimize, sparse
from sklearn.gaussian_process.kernels import Matern

import mtgraph as mt
from mtgraph.models.regression.auto import _least_on_simplex
from mtgraph.models.regression.kernel_ridge import learn_relevance, negative_log_evidence


@pytest.fixture(scope="module")
def fitted():
    """A line, a wave, and noise whose size depends on x."""
    rng = np.random.default_rng(0)
    X = rng.uniform(-1, 1, (1300, 4))
    means = np.column_stack([X.sum(axis=1), np.sin(4 * X[:, 0]), 0 * X[:, 0]])
    deviations = np.where(X[:, 1:2] > 0, [0.3, 0.1, 1.0], [0.3, 0.1, 0.1])
    Y = means + deviations * rng.normal(size=means.shape)
    return mt.AutoRegressor(0.3).fit(X[:300], Y[:300]), X[300:], means[300:]


def test_each_target_gets_the_members_that_suit_it(fitted):
    model, X, means = fitted
    assert (np.sqrt(np.mean((model.predict(X) - means) ** 2, axis=0)) < [0.1, 0.1, 0.2]).all()
    table = model.summary()
    assert table["weight"].sum() == pytest.approx(1)
    assert table.loc["kernel ridge", "relative_rmse"] < table.loc["ridge", "relative_rmse"]
    assert model.weights_[:2, 0].sum() > 0.2 > model.weights_[:2, 1].sum()


def test_intervals_widen_where_the_noise_is(fitted):
    model, X, _ = fitted
    deviation = np.sqrt(model.predict_distribution(X).covariance(2)[:, 0, 0])
    assert deviation[X[:, 1] > 0.2].mean() > 2 * deviation[X[:, 1] < -0.2].mean()


def test_the_errors_have_the_size_of_the_noise(fitted):
    model, X, _ = fitted
    variances = model.predict_distribution(X).covariance().diagonal(axis1=1, axis2=2)
    assert_allclose(np.sqrt(variances.mean(axis=0)), [0.3, 0.1, 0.71], rtol=0.25)


@pytest.mark.parametrize(
    ("n_rows", "n_features", "noise"), [(30, 5, 1), (150, 10, 0.001), (150, 10, 3), (60, 100, 1)]
)
def test_on_linear_data_it_is_as_good_as_ridge(n_rows, n_features, noise):
    rng = np.random.default_rng(0)
    X = rng.normal(size=(n_rows + 1000, n_features))
    Y = X @ rng.normal(size=(n_features, 4)) + noise * rng.normal(size=(len(X), 4))
    ours, ridge = (
        np.std(model.fit(X[:n_rows], Y[:n_rows]).predict(X[n_rows:]) - Y[n_rows:])
        for model in (mt.AutoRegressor(0.3), mt.JointRidge())
    )
    assert ours < 1.03 * ridge


def test_threads_change_nothing():
    X, Y = np.random.default_rng(0).normal(size=(2, 80, 3))
    one, two = (mt.AutoRegressor(0.2, n_jobs=n).fit(X, (X > 0) + Y / 9).predict(Y) for n in (1, 2))
    assert_allclose(one, two, atol=1e-9)


def test_sparse_wide_weighted_input_and_progress(capsys):
    rng = np.random.default_rng(0)
    X = sparse.random_array((60, 500), density=0.02, rng=rng).tolil()
    X[:, 0] = y = rng.normal(size=(60, 1))
    model = mt.AutoRegressor(0.05, verbose=True).fit(X[:40], y[:40], rng.integers(3, size=40))
    assert model.score(X[40:], y[40:]) > 0.9
    assert "100%" in capsys.readouterr().err


def test_the_evidence_and_its_gradient():
    rng = np.random.default_rng(0)
    X, y, parameters = rng.normal(size=(20, 3)), rng.normal(size=20), rng.normal(size=5) / 2
    lengths = np.sqrt(3) / np.exp(parameters[0] + parameters[2:])
    kernel = Matern(lengths, nu=1.5)(X) + np.exp(parameters[1]) * np.eye(20)
    expected = 10 * np.log(y @ np.linalg.solve(kernel, y) / 20) + np.linalg.slogdet(kernel)[1] / 2
    value, _ = negative_log_evidence(parameters, X, y[:, None])
    assert value == pytest.approx(expected + parameters[2:] @ parameters[2:] / 2)
    Y = rng.normal(size=(20, 2))
    numeric = optimize.approx_fprime(parameters, lambda p: negative_log_evidence(p, X, Y)[0], 1e-6)
    assert_allclose(
        negative_log_evidence(parameters, sparse.csr_array(X), Y)[1], numeric, atol=1e-3
    )


def test_relevance_finds_the_feature_that_matters():
    X = np.random.default_rng(0).normal(size=(100, 5))
    relevance = learn_relevance(X, np.sin(2 * X[:, :1]))
    assert relevance[0] > 10 * relevance[1:].max()


def test_weights_are_the_optimum_on_the_simplex():
    errors = np.random.default_rng(0).normal(size=(4, 6)) + np.arange(4)[:, None]
    products = errors @ errors.T
    best = optimize.minimize(
        lambda w: w @ products @ w,
        np.full(4, 0.25),
        bounds=[(0, 1)] * 4,
        constraints={"type": "eq", "fun": lambda w: w.sum() - 1},
    )
    assert_allclose(_least_on_simplex(products), best.x, atol=1e-4)


def test_a_kernel_on_a_sample_of_the_rows_keeps_those_of_a_rare_target(monkeypatch):
    monkeypatch.setattr("mtgraph.models.regression.kernel_ridge.MAX_ROWS", 40)
    X = np.linspace(0, 6, 600)[:, None]
    truth = np.hstack([np.sin(X), np.cos(X)])
    Y = np.where(np.arange(600)[:, None] % [1, 30], np.nan, truth)
    model = mt.AutoRegressor(0.1).fit(X, Y)
    assert model.errors_[list(model.summary().index).index("kernel ridge")].max() < 0.2


def test_past_its_size_limits_it_samples_splits_and_leaves_a_member_out(monkeypatch):
    monkeypatch.setattr("mtgraph.models.regression.members.MAX_SPLIT_ROWS", 50)
    monkeypatch.setattr("mtgraph.models.regression.members.MAX_SHRUNK_RANK", 1)
    X = np.random.default_rng(0).normal(size=(300, 2))
    table = mt.AutoRegressor(0.1).fit(X, X > 0).summary()
    assert "curds and whey" not in table.index
    assert table.loc["deep trees", "relative_rmse"] < 0.7 * table.loc["ridge", "relative_rmse"]
