"""Imputation and scaling, by weighted statistics that agree for sparse and dense input."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy import sparse

from mtgraph._util.partitions import Partitions, itemwise
from mtgraph.rows import Array, Matrix, dense, row_blocks

# A sparse column whose mean is this many scales from 0 has few zeros, so centring it costs little.
FAR = 5
MIN_WORDS = 5
# If log |x| has the variance s², then k values misjudge their column's size by a factor of about
# exp(s² / k). Too small a scale costs far more than too large a one, hence a power of that.
WIDENING, MAX_LOG_VARIANCE = 3, 5
FEW_VALUES, MANY_COLUMNS = 30, 20


@dataclass(frozen=True, eq=False)
class Scaling:
    """Per column: the value that replaces NaN, and the `center` and `scale` that fitting uses."""

    fill: Array
    center: Array
    scale: Array

    def __post_init__(self) -> None:
        if not self.fill.shape == self.center.shape == self.scale.shape:
            raise ValueError("Scaling needs one fill, center and scale for each feature.")

    def impute(self, X: Matrix) -> Matrix:
        """`X` with NaN filled. It may be `X` itself."""
        if surely_finite(X):
            return X
        missing = np.isnan(X.data if sparse.issparse(X) else X)
        if not sparse.issparse(X):
            return np.where(missing, self.fill, X)
        return _with_values(X, np.where(missing, self.fill[X.indices], X.data))

    def standardize(self, X: Matrix) -> Matrix:
        """``(X - center) / scale``. See `shifted` for sparse X."""
        moved = shifted(X, self.center)
        if (self.scale == 1).all():
            return moved
        if sparse.issparse(moved):
            return _with_values(moved, moved.data / self.scale[moved.indices])
        return np.divide(moved, self.scale, out=None if moved is X else moved)

    def except_in(self, columns: slice) -> "Scaling":
        """The scaling that leaves those `columns` as they are."""
        center, scale = self.center.copy(), self.scale.copy()
        center[columns], scale[columns] = 0, 1
        return Scaling(self.fill, center, scale)

    def to_raw(self, coef: Matrix, intercept: Array) -> tuple[Matrix, Array]:
        """Coefficients (d, k) and intercepts (k,) of standardised features, in raw units."""
        if sparse.issparse(coef):
            raw = sparse.diags_array(1 / self.scale, dtype=coef.dtype) @ coef
        else:
            raw = coef / self.scale[:, None]
        return raw, intercept - raw.T @ self.center


def surely_finite(X: Matrix) -> bool:
    """A quick test, which any NaN or infinity fails, and so may numbers past 10¹⁵⁰."""
    values = (X.data if sparse.issparse(X) else X).ravel("K")
    return math.isfinite(np.vdot(values, values))


def fit_scaling(X: Matrix, weights: Array, *, standardize: bool) -> Scaling:
    """Impute weighted means, and scale most columns by their standard deviation.

    That would blow up rare words. So a two-valued column is scaled by its range, and a mostly-zero
    one by the root mean square of its other values. Among many columns of few values, some have
    only tiny ones by chance, and a new value would look huge: so such scales are widened. TF-IDF is
    weighted already, and is left alone. Sparse columns are centred only if they lie `FAR` from 0.
    `weights` are positive.
    """
    return fit_partitioned_scaling(Partitions([(X, weights)]), standardize=standardize)


def fit_partitioned_scaling(
    blocks: Partitions[tuple[Matrix, Array]], *, standardize: bool
) -> Scaling:
    """`fit_scaling` for blocks of X, each with its weights, in two passes or three."""
    merge = itemwise(np.add, np.add, np.fmin, np.fmax, np.logical_or)
    observed, sums, low, high, is_sparse = blocks.reduce(merge, _totals, standardize)
    observed = np.maximum(observed, 1e-300)
    mean = sums / observed
    fill = np.where(_are_ticks(blocks, mean), 0.0, mean)
    if not standardize:
        return Scaling(fill, np.zeros_like(mean), np.ones_like(mean))

    width = np.where(high > low, high - low, 1.0)
    spread, inside, zeros = blocks.sum(_spreads, mean, low, high, width)
    two_valued, mostly_zero = inside == 0, zeros > (0.5 + 1e-9) * observed
    squares = spread + observed * (mean / width) ** 2
    variance = np.where(
        mostly_zero, squares / np.maximum(observed - zeros, 1e-300), spread / observed
    )
    scale = np.where(two_valued, width, width * np.sqrt(variance))
    # A column that varies only by rounding is constant: scaling would turn noise into a feature.
    size = np.maximum(np.abs(low), np.abs(high))
    constant = ~(high - low > 1e-14 * size)
    scale = np.where(constant, np.where(size > 0, size, 1.0), scale)
    is_fraction = (size <= 1) & ~(two_valued & (width == 1)) & ~constant
    is_normalised = _normalised_columns(blocks, is_fraction, mostly_zero)
    is_amount, n_values = mostly_zero & ~constant & ~is_normalised, np.maximum(observed - zeros, 1)
    is_rare = is_amount & (n_values < np.where(two_valued, 2, FEW_VALUES))
    if is_rare.sum() >= MANY_COLUMNS:
        variance_of_logs = _variance_of_logs(blocks, is_amount & ~two_valued)
        scale[is_rare] *= np.exp(WIDENING * variance_of_logs / n_values[is_rare])
    scale[is_normalised] = 1.0
    return Scaling(fill, mean * (np.abs(mean) > FAR * scale) if is_sparse else mean, scale)


def _variance_of_logs(blocks: Partitions[tuple[Matrix, Array]], is_pooled: Array) -> float:
    """The variance of log |x| within a column, pooled over the nonzero values of some columns."""
    if not is_pooled.any():
        return 0.0
    counts, sums, squares = blocks.sum(_log_moments, np.flatnonzero(is_pooled))
    freedom = max(np.maximum(counts - 1, 0).sum(), 1)
    return min((squares - sums**2 / counts).sum() / freedom, MAX_LOG_VARIANCE)


def _log_moments(block: tuple[Matrix, Array], columns: Array) -> tuple[Array, ...]:
    X, weights = sparse.csr_array(block[0][:, columns]), block[1]
    is_given = np.abs(X.data) > 0  # neither 0 nor NaN
    logs = np.log(np.abs(X.data), out=np.zeros(len(X.data)), where=is_given)
    return tuple(_with_values(X, is_given * logs**power).T @ weights for power in range(3))


def _are_ticks(blocks: Partitions[tuple[Matrix, Array]], mean: Array) -> Array:
    """(d,): the columns that hold only 1 and NaN. As in a file, a blank among ticks is 0."""
    if not (may_be := np.abs(mean - 1) <= 1e-12).any():
        return may_be
    blanks, others = blocks.sum(_blanks_and_others, np.flatnonzero(may_be))
    may_be[may_be] = (blanks > 0) & (others == 0)
    return may_be


def _blanks_and_others(block: tuple[Matrix, Array], columns: Array) -> tuple[Array, Array]:
    X, weights = block[0][:, columns], block[1]
    return (
        _column_sums(X, weights, lambda x, _: x != x),
        _column_sums(X, weights, lambda x, _: (x == x) & (x != 1)),
    )


def _normalised_columns(
    blocks: Partitions[tuple[Matrix, Array]], is_fraction: Array, mostly_zero: Array
) -> Array:
    """(d,): the columns in which the rows have unit length, as TF-IDF's do, if most are sparse.

    Each text of a row adds 1 to its squared length. Dense fractions may be words or other features.
    """
    words = is_fraction & mostly_zero
    if words.sum() > max(MIN_WORDS, is_fraction.sum() / 2):
        candidates = np.column_stack([is_fraction, words])
        n_whole, n_filled = blocks.sum(_whole_lengths, 1.0 * candidates)
        if (is_normalised := n_whole > 0.95 * n_filled).any():
            return candidates[:, is_normalised.argmax()]
    return np.zeros_like(words)


def _whole_lengths(block: tuple[Matrix, Array], candidates: Array) -> tuple[Array, Array]:
    """For each set of columns: the weight of the rows whose squared length is 1, 2..., or not 0."""
    X, weights = block
    values = np.nan_to_num(X.data if sparse.issparse(X) else X).clip(-1, 1) ** 2
    lengths = (_with_values(X, values) if sparse.issparse(X) else values) @ candidates
    is_whole = (lengths > 0.5) & (abs(lengths - lengths.round()) < 1e-3)
    return weights @ is_whole, weights @ (lengths > 0)


def sparing_center(X: Matrix, weights: Array) -> Array:
    """(d,): each column's mean, or 0 for a mostly-zero column of sparse X."""
    mean = X.T @ weights / weights.sum()
    return mean * ((X != 0).T @ weights > weights.sum() / 2) if sparse.issparse(X) else mean


def shifted(X: Matrix, center: Array) -> Matrix:
    """``X - center``. Sparse X stays sparse, unless this fills most of its columns."""
    if not center.any():
        return X
    if not sparse.issparse(X) or np.count_nonzero(center) > len(center) / 2:
        return dense(X) - center
    return X - sparse.csr_array(np.ones((X.shape[0], 1))) @ sparse.csr_array(center[None])


def _totals(block: tuple[Matrix, Array], with_extremes: bool) -> tuple[Any, ...]:
    """Each column's observed weight, its sum and its extremes; and whether X is sparse."""
    X, weights = block
    observed = weights.sum()
    if np.isnan(sums := X.T @ weights).any():
        observed = _column_sums(X, weights, lambda x, _: x == x)
        sums = _column_sums(X, weights, lambda x, _: np.nan_to_num(x))
    low, high = _column_extremes(X) if with_extremes else (0, 0)
    return observed, sums, low, high, sparse.issparse(X)


def _spreads(
    block: tuple[Matrix, Array], mean: Array, low: Array, high: Array, width: Array
) -> tuple[Array, Array, Array]:
    """Each column's sum of squares, if it has a value strictly inside its range, and its zeros."""
    X, weights = block

    def squares(x: Array, j: Any) -> Array:
        # Relative to the range, so that no square overflows or vanishes.
        shares = x - mean[j]
        shares /= width[j]
        np.square(shares, out=shares)
        return shares if surely_finite(shares) else np.fmax(shares, 0)  # which makes NaN 0

    def is_inside(x: Array, j: Any) -> Array:
        return (x > low[j]) & (x < high[j])

    # For most dense features, the first few rows settle it.
    is_settled = not sparse.issparse(X) and is_inside(X[:32], slice(None)).any(axis=0).all()
    inside = np.ones(len(mean)) if is_settled else _column_sums(X, weights, is_inside)
    has_zeros = sparse.issparse(X) or (X == 0).any()
    zeros = _column_sums(X, weights, lambda x, _: x == 0) if has_zeros else np.zeros(len(mean))
    return _column_sums(X, weights, squares), inside, zeros


def _with_values(X: Matrix, values: Array) -> Matrix:
    return sparse.csr_array((values, X.indices, X.indptr), shape=X.shape)


def _column_sums(X: Matrix, weights: Array, term: Callable[[Array, Any], Array]) -> Array:
    """The weighted sum down each column of ``term(values, their columns)``."""
    n_rows, n_features = X.shape
    all_columns = slice(None)
    if not sparse.issparse(X):
        blocks = row_blocks(n_rows, n_features)
        return np.sum([weights[rows] @ term(X[rows], all_columns) for rows in blocks], axis=0)
    stored = np.repeat(weights, np.diff(X.indptr))
    has_zeros = np.bincount(X.indices, minlength=n_features) < n_rows
    zeros = has_zeros * (weights.sum() - np.bincount(X.indices, stored, n_features))
    sums = np.bincount(X.indices, stored * term(X.data, X.indices), n_features)
    return sums + zeros * term(np.zeros(n_features), all_columns)


def _column_extremes(X: Matrix) -> tuple[Array, Array]:
    """The least and greatest value of each column; NaN for a column with none."""
    if not sparse.issparse(X):
        return np.fmin.reduce(X), np.fmax.reduce(X)
    has_zeros = np.bincount(X.indices, minlength=X.shape[1]) < X.shape[0]
    low, high = np.where(has_zeros, 0.0, np.nan), np.where(has_zeros, 0.0, np.nan)
    np.fmin.at(low, X.indices, X.data)
    np.fmax.at(high, X.indices, X.data)
    return low, high
