"""Large ridge logistic fits, which use float32 and conjugate gradients, against scikit-learn."""

import numpy as np
import pytest
from scipy import sparse
from scipy.special import expit
from sklearn.linear_model import LogisticRegression

from mtgraph import glm
from mtgraph.glm.batch import Batch
from mtgraph.glm.logistic import minimise_logistic

N, D, M = 1200, 40, 7


def correlated(rng):
    return rng.normal(size=(N, D)) + 2 * rng.normal(size=(N, 1))


def documents(rng):
    """Counts of words, in rows of very different lengths."""
    return sparse.csr_array(rng.poisson(0.3 * rng.lognormal(size=(N, 1)), (N, D)), dtype=float)


def ill_conditioned(rng):
    """Sparse, and so neither centred nor rotated."""
    return sparse.csr_array(rng.normal(size=(N, 5)).repeat(8, 1) + 0.02 * rng.normal(size=(N, D)))


def labels(X, rng):
    """From common to rare, and the last one separable."""
    scores = X @ rng.normal(size=(D, M))
    scores = (scores - scores.mean(axis=0)) / scores.std(axis=0)
    Y = rng.random((N, M)) < expit(2 * scores - np.linspace(0, 7, M))
    Y[:, -1] = scores[:, -1] > 0.1
    return Y.astype(float)


def batch_of(problem):
    rows = np.arange(N)
    return Batch(problem, problem.basis(rows, np.float32, rotate=True), rows, np.arange(M))


def objective(X, y, weights, alpha, coef, intercept):
    scores = X @ coef + intercept
    return weights @ (np.logaddexp(0, scores) - y * scores) + alpha * coef @ coef / 2


def least(X, y, weights, alpha):
    peer = LogisticRegression(C=1 / alpha, solver="newton-cholesky", tol=1e-11, max_iter=500)
    peer.fit(X, y, weights)
    return objective(X, y, weights, alpha, peer.coef_[0], peer.intercept_[0])


@pytest.mark.parametrize("alpha", [0.01, 1, 1000])
@pytest.mark.parametrize("features", [correlated, documents, ill_conditioned])
def test_each_objective_is_the_least(features, alpha):
    rng = np.random.default_rng(0)
    X = features(rng)
    Y, weights = labels(X, rng), rng.exponential(size=N)
    seen = rng.random((N, M)) < 0.9
    problem = glm.Problem(X, np.where(seen, Y, np.nan), weights=weights)
    assert problem.suits_float32
    fitted = glm.fit(problem, glm.Penalty(alpha))
    for t in range(M):
        case = X, Y[:, t], weights * seen[:, t], alpha
        found = objective(*case, fitted.coef[:, t], fitted.intercept[t])
        assert found == pytest.approx(least(*case), rel=2e-6)


def test_a_chain_with_offsets_has_no_gradient_left():
    rng = np.random.default_rng(1)
    X, allowed = documents(rng), np.triu(np.ones((M, M), bool), 1)
    Y, offset = labels(X, rng), 3 * rng.normal(size=(N, M))
    fitted = glm.fit(glm.Problem(X, Y, Z=Y, allowed=allowed, offset=offset), glm.Penalty(2, 0.5))
    errors = Y - expit(fitted.scores(X, Y, offset))
    assert not fitted.parent_coef[~allowed].any()
    np.testing.assert_allclose(X.T @ errors / 2, fitted.coef, atol=0.01)
    np.testing.assert_allclose(Y.T @ errors * allowed / 0.5, fitted.parent_coef, atol=0.02)


@pytest.mark.parametrize("intercept", [-200, -15, 30, 1000])
def test_a_start_at_which_the_loss_is_flat_still_leads_to_the_optimum(intercept):
    rng = np.random.default_rng(2)
    X = correlated(rng)
    problem = glm.Problem(X, labels(X, rng))
    cold = glm.fit(problem, glm.Penalty())
    start = glm.fit(problem, glm.Penalty())
    start.intercept[:] = intercept
    np.testing.assert_allclose(glm.fit(problem, glm.Penalty(), start).coef, cold.coef, atol=2e-3)


def test_a_response_whose_line_search_fails_is_not_called_converged():
    rng = np.random.default_rng(4)
    X = correlated(rng)
    batch = batch_of(glm.Problem(X, labels(X, rng)))
    start = batch.start()
    start[1:, 0] = 1e30  # whose squares overflow
    W, converged = minimise_logistic(
        batch.data, batch.shrinkage(np.ones((2, M)), 0), start, 1e-6, 80
    )
    assert converged.tolist() == [False] + [True] * (M - 1)
    np.testing.assert_array_equal(W[:, 0], start[:, 0])


@pytest.mark.parametrize("features", [correlated, documents])
def test_easy_problems_need_no_newton_steps(features):
    rng = np.random.default_rng(3)
    X = features(rng)
    batch = batch_of(glm.Problem(X, labels(X, rng)))
    arguments = batch.data, batch.shrinkage(np.full((2, M), 10), 0), batch.start(), 1e-6
    assert minimise_logistic(*arguments, max_steps=30)[1].all()
    assert not minimise_logistic(*arguments, max_steps=3)[1].any()


def test_heavy_weights_fit_as_a_weak_penalty_does():
    rng = np.random.default_rng(0)
    X = correlated(rng)
    Y = labels(X, rng)
    heavy = glm.fit(glm.Problem(X, Y, weights=np.full(N, 1e8)), glm.Penalty(1.0))
    weak = glm.fit(glm.Problem(X, Y), glm.Penalty(1e-8))
    np.testing.assert_allclose(heavy.coef[:, -1], weak.coef[:, -1], rtol=0.01, atol=0.05)
