import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import optimize, sparse
from sklearn.linear_model import LogisticRegression, Ridge

import mtgraph as mt
from benchmarks.regression import pooling_errors


def tasks(n_tasks, binary):
    """Each row belongs to one task."""
    rng = np.random.default_rng(0)
    X, task = rng.normal(1, 1, (120, 3)), np.arange(120) % n_tasks
    y = X @ [1, -1, 0] + task / n_tasks * X[:, 2] + rng.normal(size=120)
    y = 1.0 * (y > 0.5) if binary else y
    return X, y, task, np.where(task[:, None] == np.arange(n_tasks), y[:, None], np.nan)


@pytest.mark.parametrize("binary", [False, True])
@pytest.mark.parametrize("n_tasks", [3, 10])
@pytest.mark.parametrize("form", [np.asarray, sparse.csr_array])
def test_the_stated_objective_is_minimised(binary, n_tasks, form):
    X, y, task, Y = tasks(n_tasks, binary)
    design = np.column_stack([np.ones(120), X - X.mean(axis=0)])

    def objective(flat):
        A = flat.reshape(n_tasks, 4)
        scores = (design * A[task]).sum(axis=1)
        losses = np.logaddexp(0, scores) - y * scores if binary else (y - scores) ** 2 / 2
        return losses.sum() + 0.5 / 2 * np.sum(A[:, 1:] ** 2) + 3 / 2 * np.sum((A - A.mean(0)) ** 2)

    best = optimize.minimize(objective, np.zeros(4 * n_tasks)).x.reshape(n_tasks, 4)
    model = mt.MeanRegularized(3, alpha=0.5, standardize=False).fit(form(X), Y)
    assert_allclose(model.coef_, best[:, 1:], atol=1e-4)
    assert_allclose(model.intercept_ + model.coef_ @ X.mean(axis=0), best[:, 0], atol=1e-4)


@pytest.mark.parametrize("binary", [False, True])
def test_the_ends_are_separate_and_pooled_models(binary):
    X, y, task, Y = tasks(3, binary)

    def peer(alpha, rows):
        model = LogisticRegression(C=1 / alpha, tol=1e-10) if binary else Ridge(alpha)
        return model.fit(X[rows], y[rows]).coef_.ravel()

    separate, pooled = (
        mt.MeanRegularized(pooling, alpha=2, standardize=False).fit(X, Y) for pooling in (0, np.inf)
    )
    assert_allclose(separate.coef_, [peer(2, task == j) for j in range(3)], atol=1e-5)
    assert_allclose(pooled.coef_, [peer(6, task >= 0)] * 3, atol=1e-5)


def test_pooling_wins_on_few_rows_and_loses_on_many():
    few, many = (pooling_errors(2.0, n_rows, repeats=20) for n_rows in (10, 1000))
    assert few[np.inf] < few[0]
    assert many[0] < many[np.inf]


def test_labels_that_never_vary():
    Y = np.column_stack([[0, 0, 1, 1], [0] * 4, [1] * 4])
    for pooling in ("auto", 0):
        model = mt.MeanRegularized(pooling).fit(np.zeros((4, 1)), Y)
        assert model.predict([[0]])[0, 1:].tolist() == [0, 1]
        assert_allclose(model.predict_distribution([[0]]).condition({1: 1}).marginals()[0, 1], 1)


def test_one_fold_of_many_cells_gives_the_error_variance(monkeypatch):
    monkeypatch.setattr("mtgraph.models.regression.mean_regularized.MANY_CELLS", 0)
    rng = np.random.default_rng(0)
    X = rng.normal(size=(2000, 1))
    model = mt.MeanRegularized().fit(X, X + rng.normal(size=(2000, 2)) * [1, 2])
    assert_allclose(model.covariance_.diagonal(), [1, 4], rtol=0.15)


@pytest.mark.parametrize("ratio", [10, 100, 10_000])
def test_targets_in_different_units_are_not_pooled(ratio):
    rng = np.random.default_rng(0)
    X = rng.normal(size=(60, 3))
    Y = (X @ rng.normal(size=(3, 3)) + rng.normal(size=(60, 3))) * [1 / ratio, 1, ratio]
    model = mt.MeanRegularized().fit(X, Y)
    least = np.mean((Ridge(0).fit(X, Y).predict(X) - Y) ** 2, axis=0)
    assert_allclose(np.mean((model.predict(X) - Y) ** 2, axis=0), least, rtol=0.1)
    assert_allclose(model.covariance_.diagonal(), least, rtol=0.4)
