"""Dual ascent and pruning, against scikit-learn and dense arithmetic."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse
from scipy.special import expit
from sklearn.linear_model import LogisticRegression
from sklearn.preprocessing import normalize

from mtgraph import glm
from mtgraph.glm.dual import LANES, fit_by_dual_ascent
from mtgraph.glm.pruning import least_slope, pruned

rng = np.random.default_rng(0)
X = sparse.csr_array(normalize(sparse.random_array((600, 200), density=0.05, rng=rng).tocsr()))
Y = rng.random((600, LANES + 3)) < expit(X @ rng.normal(0, 4, (200, LANES + 3)) - 2)
WEIGHTS = rng.integers(1, 4, 600) * 1.0


@pytest.mark.parametrize("alpha", [0.1, 1, 30])
def test_it_finds_the_ridge_fit_with_a_free_intercept(alpha):
    coef, intercept = fit_by_dual_ascent(X, Y, WEIGHTS, alpha)
    for j in 0, LANES + 2:
        peer = LogisticRegression(C=1 / alpha, tol=1e-8, max_iter=1000).fit(X, Y[:, j], WEIGHTS)
        errors = expit(X @ coef[:, j] + intercept[j]) - peer.predict_proba(X)[:, 1]
        assert np.abs(errors).mean() < 0.005


def test_it_finds_the_elastic_net_fit():
    coef, intercept = fit_by_dual_ascent(X, Y, WEIGHTS, 0.1, lasso=0.4)
    peer = glm.fit(glm.Problem(X, 1.0 * Y, weights=WEIGHTS), glm.Penalty(0.5, l1_ratio=0.8))
    assert np.abs(expit(X @ coef + intercept) - expit(peer.scores(X))).mean() < 0.01  # ridge: 0.05
    assert (coef == 0).mean() == pytest.approx((peer.coef == 0).mean(), abs=0.03)


def test_it_gives_up_on_long_rows_rather_than_answer_wrongly():
    assert fit_by_dual_ascent(1000 * X[:, :20], Y, WEIGHTS, 1.0) is None


@pytest.mark.parametrize("form", [np.array, sparse.csr_array])
def test_pruning_keeps_the_large_slopes_and_the_mean_score(form):
    coef, (least, means) = rng.normal(size=(30, 7)).astype(np.float32), rng.random((2, 30))
    kept, intercept = pruned(form(coef), np.ones(7), least[:, None], means)
    assert_array_equal(kept.toarray(), coef * (np.abs(coef) > least[:, None]))
    assert_allclose(means @ kept + intercept, means @ coef + 1, atol=1e-5)


def test_the_limit_follows_the_units_and_spares_small_models():
    assert least_slope(X, WEIGHTS, 10, 0.3) == 0
    assert_allclose(least_slope(10 * X, WEIGHTS, 10**4, 0.3), 0.03, rtol=1e-3)
