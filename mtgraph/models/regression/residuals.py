"""Moments of targets with missing values, and the covariance of held-out errors.

The errors' correlations R are estimated pair by pair and shrunk to ``(1 - s) R + s I``. The share s
is the larger of Schäfer and Strimmer's (2005) and the one with the best held-out likelihood.
"""

import numpy as np

from mtgraph.data.training import TrainingData
from mtgraph.rows import Array

AMPLE_ROWS = 20  # for each target: with so many, the small eigenvalues of R are reliable
MANY_TARGETS = 400
SHRINKAGES = np.geomspace(1e-4, 1, 41)


def observed_mean(values: Array, weights: Array) -> Array:
    """The weighted mean of each column of (..., n, m) without its NaN; 0 if that leaves nothing."""
    if not np.isnan(total := weights @ values).any():
        return total / weights.sum()
    seen = ~np.isnan(values)
    return weights @ np.where(seen, values, 0) / np.maximum(weights @ seen, 1e-300)


def deviations(data: TrainingData) -> Array:
    """(m,): each target's standard deviation, or 1 if it is constant."""
    centred = data.Y - observed_mean(data.Y, data.weights)
    varies = np.fmax.reduce(data.Y) > np.fmin.reduce(data.Y)
    return np.where(varies, np.sqrt(observed_mean(centred**2, data.weights)), 1.0)


def principal_axes(Y: Array) -> tuple[Array, Array]:
    """The eigenvalues of ``YᵀY``, rising, and its axes (m, k). A wide Y has only n of them."""
    if Y.shape[1] <= max(len(Y), MANY_TARGETS):
        return np.linalg.eigh(Y.T @ Y)
    axes, roots, _ = np.linalg.svd(Y.T, full_matrices=False)
    return roots[::-1] ** 2, axes[:, ::-1]


def overall_error(predictions: Array, data: TrainingData) -> Array:
    """The log of the mean squared errors of (..., n, m), averaged over targets: free of units."""
    errors = observed_mean((data.Y - predictions) ** 2, data.weights) / deviations(data) ** 2
    return np.log(errors + 1e-12).mean(axis=-1).round(9)  # so that rounding breaks no tie


def residual_covariance(residuals: Array, data: TrainingData, used: Array | bool = True) -> Array:
    """(m, m), positive semi-definite, from `residuals` (n, m) with NaN, whose mean counts as 0."""
    correlation, counts = _pairwise_correlation(residuals, data.counts)
    scale = np.sqrt(observed_mean(residuals**2, data.weights))
    least = _likeliest_shrinkage(residuals[:, scale > 0] / scale[scale > 0], data)
    # On a sparse graph only each target's neighbours are inverted, so less shrinkage is needed.
    least *= np.broadcast_to(used, counts.shape).mean(axis=1).max()
    correlation = shrunk_correlation(correlation, counts, used, least)
    if np.isnan(residuals).any():
        # Pairs estimated on different rows can give a negative eigenvalue. Its size measures their
        # error, so it is raised as far above 0 as it was below.
        lift = 2 * max(-np.linalg.eigvalsh(correlation)[0], 0)
        correlation = (correlation + lift * np.eye(len(scale))) / (1 + lift)
    correlation *= data.error_inflation * scale
    correlation *= scale[:, None]
    return correlation


def shrunk_correlation(
    correlation: Array, counts: Array, used: Array | bool = True, least: float = 0.0
) -> Array:
    """Correlations (m, m) from `counts` (m, m) rows, less the share of them that is sampling noise.

    The share (Schäfer and Strimmer 2005) is measured on the pairs that the mask `used` marks, and
    is at `least` as given.
    """
    pairs = np.triu((counts > 0) & used, 1)
    squares = correlation[pairs] ** 2
    noise = ((1 - squares) ** 2 / counts[pairs]).sum()
    shrunk = correlation * (1 - max(noise / max(noise, squares.sum(), 1e-300), least))
    np.fill_diagonal(shrunk, 1.0)
    return shrunk


def _likeliest_shrinkage(scaled: Array, data: TrainingData) -> float:
    """The shrinkage under which each half of the rows is likeliest, given the other's correlations.

    A density depends on the small eigenvalues, which few rows understate even if each correlation
    is well estimated. Halves are used because the residuals of one fit are not independent, which
    makes smaller folds favour too little shrinkage.
    """
    n_targets, scaled = scaled.shape[1], np.nan_to_num(scaled)
    if data.counts.sum() >= AMPLE_ROWS * n_targets or len(halves := data.held_out(2)) < 2:
        return 0.0
    loss, parts = np.zeros(len(SHRINKAGES)), halves * data.weights
    parts = [scaled[w > 0] * np.sqrt(w[w > 0] / w.sum())[:, None] for w in parts]
    for seen, unseen in (parts, parts[::-1]):
        _, roots, axes = np.linalg.svd(seen, full_matrices=False)
        along = ((unseen @ axes.T) ** 2).sum(axis=0)
        variances = np.outer(1 - SHRINKAGES, roots**2) + SHRINKAGES[:, None]
        loss += (np.log(variances) + along / variances).sum(axis=1)
        loss += (n_targets - len(roots)) * np.log(SHRINKAGES)
        loss += ((unseen**2).sum() - along.sum()) / SHRINKAGES
    return float(SHRINKAGES[loss.argmin()])


def _pairwise_correlation(residuals: Array, weights: Array) -> tuple[Array, Array]:
    """(m, m) twice: each pair's correlation about 0 where both are seen, and those rows' weight."""
    seen = ~np.isnan(residuals)
    scaled = np.where(seen, residuals, 0) * np.sqrt(weights)[:, None]
    products = scaled.T @ scaled
    if seen.all():
        counts = np.broadcast_to(weights.sum(), products.shape)
        lengths = np.sqrt(products.diagonal())[:, None]
    else:
        counts, lengths = (seen.T * weights) @ seen, np.sqrt(scaled.T**2 @ seen)
        # On a row or two in common, any pair looks perfectly correlated.
        trust = counts / (counts + 3)
        products *= trust / max(trust.max(), 1e-300)
    lengths = np.maximum(lengths, 1e-150)
    products /= lengths
    products /= lengths.T
    np.fill_diagonal(products, 1.0)
    return products, counts
