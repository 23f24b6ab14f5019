"""The size and shape of a regressor's errors, from its out-of-fold residuals.

An error is ``s(x) g(z)`` for a standard normal z. The size s follows a forest of the squared
residuals and, for a target that is never negative, a power of its prediction. The shape g is the
quantile function of the residuals over s. Each target takes the s with the least pinball loss.

Where such a target is 0 its error could have been any lower, so that residual is censored, and the
quantiles are those of Kaplan and Meier's (1958) estimator.
"""

from dataclasses import dataclass, replace
from itertools import product
from typing import Any, NamedTuple

import numpy as np
from scipy.special import log_ndtr, ndtr

from mtgraph.data.training import FEW_FOLDS, TrainingData
from mtgraph.distributions.kinds.copula import Copula, Warp
from mtgraph.distributions.kinds.normal import CONSTANT_DEVIATION, Spread
from mtgraph.fitting.forest import Forest
from mtgraph.fitting.out_of_fold import out_of_fold
from mtgraph.models.regression.members import fit_forest
from mtgraph.models.regression.residuals import held_out_errors, observed_mean, residual_covariance
from mtgraph.rows import Array, Matrix, beside

LEAF_SIZE = 10
SHARES = (0.0, 0.5, 0.75, 0.9, 0.98)
POWERS = (0.0, 0.5, 1.0)
LEAST_LEVEL = 0.1  # of the target's mean: added to a prediction, so that its power is never 0
_UPPER_KNOTS = np.array([0.33, 0.674, 1.0, 1.3, 1.645, 2.0, 2.4, 2.9])
KNOTS = np.r_[-_UPPER_KNOTS[::-1], 0, _UPPER_KNOTS]
LEVELS = ndtr(KNOTS)
TAIL_STEP, TAIL_GROWTH = 0.5, np.array([1.0, 3, 12, 60])  # the pieces past the last knots
PRIOR_ROWS = 20  # the weight of a normal shape, against the rows'
TRIAL_ROWS = 4000


@dataclass(frozen=True, eq=False)
class ErrorScale:
    """Factors (n, m) on the errors.

    Attributes
    ----------
    forest, shares : Forest and (m,)
        These shares of the variance follow the forest.
    powers, levels : (m,) each
        The factors also grow as these powers of the predictions, in units of `levels`.
    """

    forest: Forest
    shares: Array
    powers: Any
    levels: Any

    def __call__(self, X: Matrix, means: Array) -> Array:
        return _sizes(self.forest(beside(X, means)), means / self.levels, self.shares, self.powers)


class Errors(NamedTuple):
    """Their `scale`, their shape, the `correlation` of their scores, and a typical `covariance`."""

    scale: ErrorScale
    warp: Warp
    correlation: Array
    covariance: Array


class _Residuals(NamedTuple):
    """One target's observed values and their predictions, (n,) each, with the forest's squares."""

    values: Array
    means: Array
    squares: Array
    counts: Array


def fit_errors(data: TrainingData, means: Array, n_trees: int, n_jobs: int | None) -> Errors:
    """The errors of out-of-fold `means` (n, m), which are NaN where no fold predicts."""
    residuals = held_out_errors(means, data)
    means = np.where(np.isnan(means), data.Y - residuals, means)
    forest, squares = _fit_squares(data, means, residuals, n_trees, n_jobs)
    lowest, highest = np.fmin.reduce(data.Y), np.fmax.reduce(data.Y)
    is_never_negative = (lowest >= 0) & (highest > lowest)
    levels = np.where(is_never_negative, observed_mean(data.Y, data.weights), 1.0)
    shares, powers = np.zeros((2, len(levels)))
    values = np.empty((len(levels), len(KNOTS)))
    for j, is_cut in enumerate(is_never_negative):
        rows = ~np.isnan(residuals[:, j])
        of_target = _Residuals(data.Y[rows, j], means[rows, j], squares[rows, j], data.counts[rows])
        shares[j], powers[j], values[j] = _fit_target(of_target, levels[j], is_cut=is_cut)
    values *= np.sqrt(data.error_inflation)
    warp, means = Warp(*_with_long_tails(values), is_never_negative), np.nan_to_num(means)
    sizes = _sizes(squares, means / levels, shares, powers)
    scores = np.where(np.isnan(residuals), np.nan, _scores(data, means, sizes, warp))
    return Errors(
        ErrorScale(forest, shares, powers, levels),
        warp,
        Spread(residual_covariance(scores, data)).correlation,
        residual_covariance(residuals / sizes, data),
    )


def _fit_squares(
    data: TrainingData, means: Array, residuals: Array, n_trees: int, n_jobs: int | None
) -> tuple[Forest, Array]:
    """A forest of the squared residuals over their mean, and its out-of-fold values (n, m)."""
    variances = observed_mean(residuals**2, data.weights)
    squares = np.nan_to_num(residuals**2 / np.where(variances > 0, variances, np.nan), nan=1.0)
    errors = replace(data, X=beside(data.X, np.nan_to_num(means)), Y=squares)

    def fit(training: TrainingData) -> Forest:
        # Splits on the squares themselves would chase a few outliers.
        roots = replace(training, Y=training.Y**0.25)
        return fit_forest(roots, training.Y, n_trees, LEAF_SIZE, n_jobs)

    expected = out_of_fold(lambda training, X: fit(training)(X), errors, n_folds=FEW_FOLDS)
    return fit(errors), np.nan_to_num(expected, nan=1.0)


def _sizes(squares: Array, relative_means: Array, shares: Any, powers: Any) -> Array:
    by_level = (np.maximum(relative_means, 0) + LEAST_LEVEL) ** powers
    return np.sqrt(1 + shares * (squares - 1)) * by_level


def _fit_target(residuals: _Residuals, level: float, *, is_cut: bool) -> tuple[float, float, Array]:
    """The share and the power with the least pinball loss, and g (K,) for them."""

    def shape(part: _Residuals, share: float, power: float) -> tuple[Array, Array]:
        sizes = _sizes(part.squares, part.means / level, share, power)
        is_censored = is_cut & (part.values == 0)
        return sizes, _quantiles((part.values - part.means) / sizes, part.counts, is_censored)

    def pinball_loss(choice: tuple[float, float]) -> float:
        sizes, values = shape(trial, *choice)
        quantiles = trial.means[:, None] + sizes[:, None] * values
        misses = trial.values[:, None] - (np.maximum(quantiles, 0) if is_cut else quantiles)
        return trial.counts @ np.maximum(LEVELS * misses, (LEVELS - 1) * misses).sum(axis=1)

    if not len(residuals.values):
        return 0.0, 0.0, CONSTANT_DEVIATION * KNOTS
    trial = _Residuals(*(part[:: len(part) // TRIAL_ROWS + 1] for part in residuals))
    share, power = min(product(SHARES, POWERS if is_cut else [0.0]), key=pinball_loss)
    return share, power, shape(residuals, share, power)[1]


def _quantiles(residuals: Array, counts: Array, is_censored: Array) -> Array:
    """(K,): increasing quantiles at `LEVELS`, of residuals that are upper bounds if censored."""
    order = np.lexsort((~is_censored, residuals))
    residuals, counts, is_censored = residuals[order], counts[order], is_censored[order]
    # From the top down, each exact residual takes its share of the probability that is left.
    taken = np.where(is_censored, 0, counts / counts.cumsum())
    taken[0] = 1
    below = np.cumprod(1 - taken[::-1])[::-1]
    middles = (below + np.r_[below[1:], 1]) / 2
    n_rows = min(counts.sum(), len(counts))
    # As for a new row among n + 1, so that few rows do not make the intervals too narrow.
    levels = 0.5 + (LEVELS - 0.5) * (n_rows + 1) / n_rows
    found = np.interp(levels, middles[taken > 0], residuals[taken > 0])
    # A normal shape smooths the slopes, and takes over in the tails that the rows do not reach.
    slopes, middle = np.diff(found) / np.diff(KNOTS), len(KNOTS) // 2
    deviation = np.sqrt(np.average(residuals**2, weights=counts))
    typical = (found[-5] - found[4]) / (KNOTS[-5] - KNOTS[4]) or deviation
    is_beyond = np.maximum(levels[1:], 1 - levels[:-1]) > 1 - 2 / n_rows
    for piece in np.flatnonzero(is_beyond[middle:]) + middle:
        slopes[piece] = max(slopes[piece], slopes[piece - 1], typical)
        slopes[-1 - piece] = max(slopes[-1 - piece], slopes[-piece], typical)
    slopes += (typical - slopes) * PRIOR_ROWS / (PRIOR_ROWS + n_rows)
    least = 1e-9 * np.abs(found).max() or CONSTANT_DEVIATION
    rises = np.r_[0, np.cumsum(np.maximum(slopes, least) * np.diff(KNOTS))]
    return found[middle] + rises - rises[middle]


def _with_long_tails(values: Array) -> tuple[Array, Array]:
    """More knots, and g at them. Ever steeper ends keep one outlier from ruling a likelihood."""
    beyond = KNOTS[-1] + TAIL_STEP * np.arange(1, len(TAIL_GROWTH) + 1)
    slopes, reach = np.diff(values) / np.diff(KNOTS), TAIL_STEP * TAIL_GROWTH.cumsum()
    low, high = values[:, :1] - slopes[:, :1] * reach[::-1], values[:, -1:] + slopes[:, -1:] * reach
    return np.r_[-beyond[::-1], KNOTS, beyond], np.hstack([low, values, high])


def _scores(data: TrainingData, means: Array, sizes: Array, warp: Warp) -> Array:
    """(n, m): each value's normal score. That of a censored one is the mean below its bound."""

    def on_block(block: Copula, Y: Array) -> Array:
        scores = block.scores_of(Y).clip(-5, 5)
        tail_means = -np.exp(-(scores**2) / 2 - log_ndtr(scores)) / np.sqrt(2 * np.pi)
        return np.where(warp.is_never_negative & (Y == 0), tail_means, scores)

    return Copula(data.space, means, sizes, warp, np.eye(means.shape[1])).map(on_block, data.Y)
