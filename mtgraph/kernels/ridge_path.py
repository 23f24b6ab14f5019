"""Ridge regression's errors on left-out rows, without refitting.

With a kernel or Gram matrix ``K = U diag(λ) Uᵀ``, the fit at the penalty α is ``H y``, where
``H = U diag(λ / (λ + α)) Uᵀ``. A fit without row i misses it by ``(y - H y)ᵢ / (1 - Hᵢᵢ)`` (Allen
1974), so one eigendecomposition serves every penalty: that is `RidgePath`.
"""

from functools import cached_property
from typing import NamedTuple

import numpy as np
from scipy import linalg

from mtgraph.rows import Array, Matrix, Rows, map_blocks

MIN_POOLED_ROWS = 100
MAX_POOLED_LEVERAGE, MAX_ABOVE_MEAN = 0.25, 0.05


class Spectrum(NamedTuple):
    """The positive eigenvalues (r,) of a kernel, and their vectors (n, r)."""

    values: Array
    vectors: Matrix

    @classmethod
    def of(cls, gram: Array) -> "Spectrum":
        """Decompose a symmetric matrix. If it is indefinite, this is the nearest true kernel."""
        return cls(*np.linalg.eigh(gram)).positive()

    def positive(self) -> "Spectrum":
        """Without the eigenvalues that are negative, or are rounding errors."""
        keep = self.values > 1e-13 * self.values.max()
        return Spectrum(self.values[keep], self.vectors[:, keep])


class RidgePath:
    """Ridge regressions of the columns of `Y` (n, m), none missing, at any penalty.

    A penalty `alpha` is (m,), or (1,) for all columns.

    Parameters
    ----------
    spectrum : Spectrum
        Its vectors are orthonormal under the weights.
    weights : (n,), optional
    leaving : (n,), optional
        The weight that goes when a row is left out: by default its own, but its copies may go too.
    intercept : bool
        Whether `Y` and the vectors were centred, by an intercept that has no penalty.
    """

    def __init__(
        self,
        spectrum: Spectrum,
        Y: Array,
        weights: Array | None = None,
        leaving: Array | None = None,
        *,
        intercept: bool = False,
    ) -> None:
        (self.values, self.axes), self.Y, self.intercept = spectrum, Y, intercept
        self.weights = np.ones(len(Y)) if weights is None else weights
        self.leaving = self.weights if leaving is None else leaving
        self.loadings = self.axes.T @ weighted(Y, self.weights)

    def fitted(self, alpha: Array) -> Array:
        """(n, m): the predictions of the fit to all rows."""
        return self.axes @ (self._kept(alpha) * self.loadings)

    def degrees_of_freedom(self, alpha: Array) -> Array:
        """The effective number of slopes, the trace of H."""
        return self._kept(alpha).sum(axis=0)

    def left_out_residuals(self, alpha: Array) -> Array:
        """(n, m): each row's error in a fit without it; NaN if an intercept has no other row."""
        lost = self._lost(alpha)
        residuals, slack = self.axes @ (lost * self.loadings), self._leverages @ lost
        residuals += self._unpenalised[0]
        slack += self._unpenalised[1]
        slack[slack <= 0] = np.nan
        return np.divide(residuals, slack, out=residuals)

    def errors(self, alphas: Array) -> Array:
        """(A, m): the leave-one-out sum of squared errors at each of `alphas` (A,).

        Where many rows have little leverage, those all count as having their mean leverage, as in
        generalised cross-validation (Golub, Heath and Wahba 1979), so that a penalty takes no pass
        over them. That mean is weighted by their squared residuals. Other rows' errors are exact.
        """
        lost, (residuals, slack) = self._lost(alphas), self._unpenalised
        typical = self.weights @ slack / self.weights.sum()
        is_pooled = slack[:, 0] > max(typical[0] - MAX_ABOVE_MEAN, 1 - MAX_POOLED_LEVERAGE)
        pooled = self.weights * is_pooled
        if (pooled / self.leaving).sum() < MIN_POOLED_ROWS:
            return self._sums_of_squares(slice(None), lost)[0]
        rows = np.flatnonzero(~is_pooled)
        left_out, fitted = self._sums_of_squares(rows, lost) if len(rows) else (0, 0)
        squares = residuals**2
        rest = self.weights @ squares + lost.T**2 @ self.loadings**2 - fitted
        squares += 1e-200  # a perfect fit weighs all rows alike
        squares = weighted(squares, pooled)
        mean_slack = (slack.T @ squares + lost.T @ (self._leverages.T @ squares)) / (
            is_pooled @ squares
        )
        return left_out + np.maximum(rest, 0) / mean_slack**2

    def _sums_of_squares(self, rows: Rows, lost: Array) -> Array:
        """(2, A, m): of the errors of some rows when each is left out, and when none is."""
        residuals, slack = (values[rows].T for values in self._unpenalised)
        slack = slack + lost.T @ self._leverages[rows].T
        weights = np.empty((len(slack), 2, slack.shape[1]))
        weights[:, 1] = self.weights[rows]
        weights[:, 0] = weights[:, 1] / np.where(slack > 0, slack, np.nan) ** 2
        axes, residuals = self.axes[rows].T, residuals.copy()

        def sums(penalties: slice) -> Array:
            steps = lost.T[penalties, None] * self.loadings.T
            shape = len(steps), *residuals.shape
            missed = (steps.reshape(shape[0] * shape[1], len(axes)) @ axes).reshape(shape)
            missed += residuals
            return weights[penalties] @ np.square(missed, out=missed).mT

        return map_blocks(sums, len(slack), self.loadings.size + residuals.size).swapaxes(0, 1)

    def _kept(self, alpha: Array) -> Array:
        return self.values[:, None] / (self.values[:, None] + alpha)

    def _lost(self, alpha: Array) -> Array:
        """``1 - _kept``, never quite 0: for a fit through every row, the errors are 0 / 0 there."""
        alpha = np.maximum(alpha, 1e-14 * self.values.min(initial=np.inf))
        return alpha / (self.values[:, None] + alpha)

    @cached_property
    def _leverages(self) -> Array:
        """(n, r): what each axis adds to Hᵢᵢ, if it is kept whole."""
        return weighted(self.axes**2, self.leaving)

    @cached_property
    def _unpenalised(self) -> tuple[Array, Array]:
        """The residuals (n, m) and the slack ``1 - Hᵢᵢ`` (n, 1) of least squares."""
        slack = 1 - self.intercept / self.weights.sum() * self.leaving
        slack -= self._leverages @ np.ones(len(self.values))
        fitted = self.axes @ self.loadings
        return self._without_rounding(np.subtract(self.Y, fitted, out=fitted), slack[:, None])

    def _without_rounding(self, residuals: Array, slack: Array) -> tuple[Array, Array]:
        """A subclass that allows a penalty of 0 must clear the rows that are fitted exactly."""
        return residuals, slack


def weighted(rows: Matrix, weights: Array) -> Matrix:
    """Each of the `rows` times its weight. If all are 1, that is `rows` itself."""
    return rows if (weights == 1).all() else rows * weights[:, None]


def invert(root: Array) -> Array:
    """The inverse of ``root @ root.T``, in the memory of that lower Cholesky factor."""
    inverse = linalg.get_lapack_funcs("potri", [root])(root, lower=True, overwrite_c=True)[0]
    for start in range(0, len(inverse), 256):  # LAPACK fills one triangle; strips need no copy
        strip = slice(start, start + 256)
        inverse[strip, start:] += np.tril(inverse[start:, strip], -1).T
    return inverse
