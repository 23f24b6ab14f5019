"""Linear maps, and their ridge fits at every penalty from one eigendecomposition."""

from dataclasses import dataclass

import numpy as np
from scipy import sparse
from sklearn.utils.extmath import row_norms

from mtgraph.data.features import shifted, sparing_center
from mtgraph.kernels.ridge_path import RidgePath, Spectrum, weighted
from mtgraph.rows import Array, Matrix, check_size, dense, linear_scores


@dataclass(frozen=True, eq=False)
class LinearMap:
    """The map ``X @ coef + intercept``, with `coef` (d, m) and `intercept` (m,)."""

    coef: Array
    intercept: Array

    def __call__(self, X: Matrix) -> Array:
        return linear_scores(self.coef, self.intercept, X)

    def then(self, matrix: Array, shift: Array) -> "LinearMap":
        """This map, followed by ``@ matrix + shift``."""
        return LinearMap(self.coef @ matrix, self.intercept @ matrix + shift)


class LinearPath(RidgePath):
    """The `RidgePath` of `Y` (n, m) on the features `X` (n, d), with an intercept.

    It decomposes ``XᵀX`` or ``XXᵀ``, whichever is smaller, unless one column is so large that
    their rounding errors would hide the others. The penalty may be 0.
    """

    def __init__(self, X: Matrix, Y: Array, weights: Array, leaving: Array) -> None:
        self.mean, Y = _centred(Y, weights)
        self.shift = None  # the mean that is left in sparse X: its products are corrected by it
        if sparse.issparse(X):
            self.X = shifted(X, origin := sparing_center(X, weights))
            self.shift = self.X.T @ weights / weights.sum()
            self.centre = origin + self.shift
        else:
            self.centre, self.X = weights @ X / weights.sum(), X
            if np.abs(self.centre).max(initial=0) > 1e-14 * np.abs(X[0]).max(initial=0):
                self.centre, self.X = _centred(X, weights)  # standardised X needs no such copy
        self.is_primal = X.shape[0] > X.shape[1]
        values, self.vectors = self._decompose(weights)
        axes = self.X @ self.vectors if self.is_primal else self.vectors
        if self.is_primal and self.shift is not None:
            axes -= self.shift @ self.vectors
        super().__init__(Spectrum(values, axes), Y, weights, leaving, intercept=True)

    def solve(self, alpha: Array) -> LinearMap:
        """The fit to all rows."""
        if self.is_primal:
            coef = self.vectors @ (self._kept(alpha) * self.loadings)
        else:
            dual = self.vectors @ (self.loadings / (self.values[:, None] + alpha))
            dual *= self.weights[:, None]
            coef = (dual.T @ self.X).T
            if self.shift is not None:
                coef -= np.outer(self.shift, dual.sum(axis=0))
        return LinearMap(coef, self.mean - self.centre @ coef)

    def _decompose(self, weights: Array) -> tuple[Array, Array]:
        """The positive eigenvalues (r,), and the map from X to the axes, or else the axes."""
        scaled = weighted(self.X, root := np.sqrt(weights))
        gram = dense(scaled.T @ scaled if self.is_primal else scaled @ scaled.T)
        noise = 1e-14 * gram.trace()
        if (shift := self.shift) is not None and self.is_primal:
            gram -= np.outer(weights.sum() * shift, shift)
        elif shift is not None:
            along = root * (self.X @ shift - shift @ shift / 2)
            gram -= np.c_[along, root] @ np.c_[root, along].T
        values, vectors = np.linalg.eigh(gram)
        # Centring leaves a wide X one eigenvalue of 0.
        if values.searchsorted(100 * noise) > (not self.is_primal) and _has_huge_column(scaled):
            return self._decompose_by_svd(scaled, root)
        first = values.searchsorted(noise, side="right")
        values, vectors = values[first:], vectors[:, first:]
        return values, vectors / (np.sqrt(values) if self.is_primal else root[:, None])

    def _decompose_by_svd(self, scaled: Matrix, root: Array) -> tuple[Array, Array]:
        check_size(scaled.shape)
        centred = scaled if self.shift is None else dense(scaled) - np.outer(root, self.shift)
        _, sizes, directions = np.linalg.svd(centred, full_matrices=False)
        kept, self.is_primal = sizes > 1e-14 * sizes[0], True
        return sizes[kept] ** 2, directions[kept].T / sizes[kept]

    def _without_rounding(self, residuals: Array, slack: Array) -> tuple[Array, Array]:
        is_fitted = slack[:, 0] <= 1e-7
        residuals[is_fitted] = slack[is_fitted] = 0
        return residuals, slack


def _has_huge_column(X: Matrix) -> bool:
    squares = row_norms(X.T, squared=True)
    squares = np.sort(squares[squares > 0])
    return len(squares) > 1 and squares[-1] > 1e8 * squares[len(squares) // 4]


def _centred(values: Array, weights: Array) -> tuple[Array, Array]:
    """The columns' means, and the columns less those. A constant becomes exactly 0."""
    centred = values - values[0]
    centred -= (offset := weights @ centred / weights.sum())
    return values[0] + offset, centred
