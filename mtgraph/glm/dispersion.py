"""Estimate each response's dispersion, given its fitted means."""

import numpy as np
from scipy import special

from mtgraph.glm.likelihood import Likelihood
from mtgraph.glm.newton import Shrinkage
from mtgraph.rows import Array

NEGATIVE_BINOMIAL_RANGE = (1e-6, 1e3)
NEGLIGIBLE_PENALTY = 1e-5  # it stands in for none


def pearson_dispersion(data: Likelihood, shrinkage: Shrinkage, W: Array) -> Array:
    """Pearson's statistic over the residual degrees of freedom. It is never zero."""
    scores, y, weights = data.scores(W), data.Y[..., 0], _weights(data)
    squares = (y - data.family.mean(scores)) ** 2 / data.family.variance(scores)
    total = weights.sum(axis=0)
    # Weights that sum to less than the number of rows do not count rows.
    n_rows = np.maximum(np.maximum(total, np.count_nonzero(weights, axis=0)), 1)
    left = np.maximum(1 - _degrees_of_freedom(data, shrinkage, W) / n_rows, 1 / n_rows)
    estimate = (weights * squares).sum(axis=0) / np.maximum(total * left, 1e-300)
    size = np.abs(y * (weights > 0)).max(axis=0) if data.family.name == "gaussian" else 1.0
    return np.where(total > 0, np.maximum(estimate, (1e-7 * np.where(size, size, 1)) ** 2), 1.0)


def _degrees_of_freedom(data: Likelihood, shrinkage: Shrinkage, W: Array) -> Array:
    """The trace of the hat matrix, taking the centred columns as uncorrelated."""
    first, second = data.at(W).moments()
    spread = np.maximum(second - first**2 / np.maximum(first[0], 1e-300), 0)[1:]
    used = W[1:] != 0
    return 1 + (used * spread / np.maximum(spread + shrinkage.ridge[1:], 1e-300)).sum(axis=(0, 2))


def negative_binomial_dispersion(data: Likelihood, shrinkage: Shrinkage, W: Array) -> Array:
    """The likeliest dispersion within `NEGATIVE_BINOMIAL_RANGE`.

    Penalised responses get Cox and Reid's adjustment. Without it, on few rows, a small dispersion
    weakens the penalty, the closer fit lowers the dispersion again, and it collapses to Poisson.
    """
    from scipy.optimize.elementwise import find_root

    means, counts, weights = data.family.mean(data.scores(W)), data.Y[..., 0], _weights(data)
    strength = shrinkage.ridge if shrinkage.lasso is None else shrinkage.ridge + shrinkage.lasso
    is_penalised = strength.max(axis=(0, 2)) > NEGLIGIBLE_PENALTY
    spent = (_degrees_of_freedom(data, shrinkage, W) - 1) * is_penalised
    information = weights * means / (1 + data.dispersion * means)
    leverage = spent * information / np.maximum(information.sum(axis=0), 1e-300)

    def score(log_dispersion: Array, responses: Array) -> Array:
        size, y, mean = np.exp(-log_dispersion), counts[:, responses], means[:, responses]
        terms = special.digamma(y + size) - special.digamma(size) - np.log1p(mean / size)
        terms += (mean - y) / (size + mean)
        adjustment = leverage[:, responses] * mean / (2 * size * (size + mean))
        return size * (1 + size) * (weights[:, responses] * terms - adjustment).sum(axis=0)

    responses = np.arange(counts.shape[1])
    low, high = np.log(NEGATIVE_BINOMIAL_RANGE)
    found = find_root(score, (low, high), args=(responses,), tolerances={"xatol": 1e-9})
    at_bound = np.where(score(np.full(len(responses), low), responses) >= 0, low, high)
    return np.exp(np.where(found.success, found.x, at_bound))


def _weights(data: Likelihood) -> Array:
    return np.ones(data.Y.shape[:2]) if data.weights is None else data.weights[..., 0]
