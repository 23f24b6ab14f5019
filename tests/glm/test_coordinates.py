"""Large sparse lassos, which are fitted by coordinate descent."""

import numpy as np
import pytest
from scipy import sparse
from scipy.special import expit

from mtgraph import glm

MEANS = {"binary": expit, "poisson": np.exp, "gaussian": lambda scores: scores}


@pytest.mark.parametrize("l1_ratio", [1.0, 0.5])
@pytest.mark.parametrize("family", MEANS)
def test_the_fit_meets_the_conditions_for_an_optimum(family, l1_ratio):
    rng, alpha = np.random.default_rng(0), 3.0
    X = sparse.csr_array((rng.random((2000, 400)) < 2 / np.arange(3, 403)) * rng.random(400))
    means = MEANS[family](X @ (rng.normal(size=(400, 8)) * (rng.random((400, 8)) < 0.1)) - 1)
    draws = {"binary": lambda p: rng.binomial(1, p), "poisson": rng.poisson, "gaussian": rng.normal}
    Y, weights = 1.0 * draws[family](means), rng.integers(1, 3, 2000) * 1.0
    problem = glm.Problem(X, Y, family, weights=weights)
    assert problem.suits_float32
    fitted = glm.fit(problem, glm.Penalty(alpha, l1_ratio=l1_ratio))
    coef = sparse.csr_array(fitted.coef).toarray()
    residuals = weights[:, None] * (Y - MEANS[family](X @ coef + fitted.intercept))
    pull = (X.T @ residuals - alpha * (1 - l1_ratio) * coef) / (alpha * l1_ratio)
    assert 0.01 < (coef != 0).mean() < 0.6
    assert abs(residuals.sum(axis=0)).max() < 0.1
    assert abs(pull).max() < 1.05
    assert abs(pull - np.sign(coef))[coef != 0].max() < 0.05
