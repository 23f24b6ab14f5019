"""Moments of targets with missing values, and the covariance of held-out errors.

The errors' correlations R are estimated pair by pair and shrunk to ``(1 - s) R + s I``. The share s
is the larger of Schäfer and Strimmer's (2005) and the one with the best held-out likelihood.
"""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from mtgraph.data.training import TrainingData
from mtgraph.kernels.ridge_path import weighted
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


def held_out_errors(predictions: Array, data: TrainingData) -> Array:
    """(n, m): Y less its out-of-fold `predictions`, with NaN where either is.

    A target that only one fold observes has no such errors, and would seem certain. It gets those
    of its mean.
    """
    errors = data.Y - predictions
    if np.isnan(errors[0]).any() and (unpredicted := np.isnan(errors).all(axis=0)).any():
        Y = data.Y[:, unpredicted]
        errors[:, unpredicted] = Y - observed_mean(Y, data.weights)
    return errors


def residual_covariance(residuals: Array, data: TrainingData, used: Array | bool = True) -> Array:
    """(m, m), positive semi-definite, from `residuals` (n, m) with NaN, whose mean counts as 0."""
    return pending_covariance(residuals, data, used)()


def pending_covariance(
    residuals: Array, data: TrainingData, used: Array | bool = True
) -> Callable[[], Array]:
    """A call that gives `residual_covariance`. It holds the residuals, but neither X nor Y."""
    counts = data.counts
    is_ample = counts.sum() >= AMPLE_ROWS * residuals.shape[1]
    halves = [] if is_ample else list(data.held_out(2) * data.weights)
    return partial(_covariance, residuals, counts, halves, data.error_inflation, used)


def _covariance(
    residuals: Array, weights: Array, halves: list[Array], inflation: float, used: Array | bool
) -> Array:
    is_gap = np.isnan(residuals)
    if has_gaps := is_gap.any():
        residuals = np.where(is_gap, 0, residuals)
    scaled = weighted(residuals, np.sqrt(weights))
    products = scaled.T @ scaled
    squares = products.diagonal().copy()
    if has_gaps:
        correlation, counts = _pairwise_correlation(products, scaled, ~is_gap, weights)
        scale = np.sqrt(squares / np.maximum(counts.diagonal(), 1e-300))
    else:
        correlation = _rescaled(products, 1 / np.sqrt(np.where(squares > 0, squares, 1)))
        scale = np.sqrt(squares / (counts := weights.sum()))
    is_ample = weights.sum() >= AMPLE_ROWS * np.count_nonzero(scale)
    least = 0.0 if is_ample or len(halves) < 2 else _likeliest_shrinkage(residuals, scale, halves)
    if isinstance(used, np.ndarray):
        # Only each target's neighbours are inverted, so a sparse graph needs less shrinkage.
        least *= used.mean(axis=1).max()
    correlation = shrunk_correlation(correlation, counts, used, least)
    if has_gaps:
        # Pairs estimated on different rows can give a negative eigenvalue. Its size measures their
        # error, so it is raised as far above 0 as it was below.
        lift = 2 * max(-np.linalg.eigvalsh(correlation)[0], 0)
        correlation = (correlation + lift * np.eye(len(scale))) / (1 + lift)
    return _rescaled(correlation, scale * np.sqrt(inflation))


def shrunk_correlation(
    correlation: Array, counts: Any, used: Array | bool = True, least: float = 0.0
) -> Array:
    """Correlations (m, m) less the share of them that is sampling noise.

    `counts` are the rows behind them: one number, or (m, m). The share (Schäfer and Strimmer 2005)
    is measured on the pairs that the mask `used` marks, and is at `least` as given.
    """
    terms = np.square(correlation)  # the one large array that this makes
    np.fill_diagonal(terms, 0)
    pairs = used if np.isscalar(counts) else used & (counts > 0)
    signal = terms.sum(where=pairs)
    np.square(np.subtract(1, terms, out=terms), out=terms)
    np.fill_diagonal(terms, 0)
    noise = np.divide(terms, counts, out=terms, where=pairs).sum(where=pairs)
    shrunk = np.multiply(correlation, 1 - max(noise / max(noise, signal, 1e-300), least), out=terms)
    np.fill_diagonal(shrunk, 1)
    return shrunk


def _likeliest_shrinkage(residuals: Array, scale: Array, halves: list[Array]) -> float:
    """The shrinkage under which each half of the rows is likeliest, given the other's correlations.

    A density depends on the small eigenvalues, which few rows understate even if each correlation
    is well estimated. Halves are used because the residuals of one fit are not independent, which
    makes smaller folds favour too little shrinkage.
    """
    n_targets, inverse = np.count_nonzero(scale), 1 / np.where(scale > 0, scale, np.inf)
    parts = [residuals[w > 0] * np.sqrt(w[w > 0] / w.sum())[:, None] * inverse for w in halves]
    is_wide = max(map(len, parts)) < n_targets
    grams = [part @ part.T if is_wide else part.T @ part for part in parts]
    between = parts[0] @ parts[1].T if is_wide else None
    loss, kept = np.zeros(len(SHRINKAGES)), 1 - SHRINKAGES
    for seen, unseen in (0, 1), (1, 0):
        # `along` is the unseen half's variance on each axis of the seen one, times the eigenvalue.
        values, vectors = np.linalg.eigh(grams[seen])
        if between is None:
            along = values * (vectors * (grams[unseen] @ vectors)).sum(axis=0)
        else:
            along = np.square((between if seen else between.T) @ vectors).sum(axis=0)
        variances = np.outer(kept, values) + SHRINKAGES[:, None]
        loss += np.log(variances).sum(axis=1) + (n_targets - len(values)) * np.log(SHRINKAGES)
        loss += (grams[unseen].trace() - kept * (along / variances).sum(axis=1)) / SHRINKAGES
    return float(SHRINKAGES[loss.argmin()])


def _pairwise_correlation(
    products: Array, scaled: Array, seen: Array, weights: Array
) -> tuple[Array, Array]:
    """(m, m) twice: each pair's correlation about 0 where both are seen, and those rows' weight."""
    counts, lengths = (seen.T * weights) @ seen, np.sqrt(scaled.T**2 @ seen)
    # On a row or two in common, any pair looks perfectly correlated.
    trust = counts / (counts + 3)
    products *= trust / max(trust.max(), 1e-300)
    return products / np.maximum(lengths * lengths.T, 1e-300), counts


def _rescaled(matrix: Array, factors: Array) -> Array:
    """`matrix` (m, m), with its rows and columns multiplied by `factors` in place."""
    matrix *= factors
    matrix *= factors[:, None]
    return matrix
