"""The design matrix in the form that the solver multiplies fastest."""

import copy
from functools import cached_property
from typing import Any

import numpy as np
from scipy import linalg, sparse

from mtgraph.glm.products import Multiplier
from mtgraph.rows import Array, Matrix

MAX_ROTATED = 1500  # beyond this size an eigendecomposition costs more than it saves


class Columns:
    """A dense or sparse (n, p) matrix A, and its products with dense matrices."""

    def __init__(self, matrix: Matrix, dtype: Any) -> None:
        self.size = matrix.shape[1]
        if sparse.issparse(matrix):
            self.matrix = sparse.csr_array(matrix, dtype=dtype)
            self.transposed = self.matrix.T.tocsr()
        else:
            self.matrix = np.asarray(matrix, dtype)
            self.transposed = self.matrix.T
        self._forward, self._backward = Multiplier(self.matrix), Multiplier(self.transposed)

    def forward(self, W: Array) -> Array:
        """``A @ W``."""
        return self._forward @ W

    def backward(self, R: Array) -> Array:
        """``A.T @ R``."""
        return self._backward @ R

    def moments(self, H: Array) -> tuple[Array, Array]:
        """``A.T @ H`` and ``(A * A).T @ H``."""
        first = self.backward(H)
        return first, first if self._squares is None else self._squares @ H

    @cached_property
    def _squares(self) -> Multiplier | None:
        if sparse.issparse(self.matrix):
            return None if (self.matrix.data == 1).all() else Multiplier(self.transposed.power(2))
        return Multiplier(self.transposed**2)


class Basis:
    """The features of some rows, as columns that give the same fit with less work.

    The first column is the intercept's. Sparse features lose the columns that are empty in these
    rows. Dense features are centred and, where the penalty is indifferent to it, rotated to their
    principal axes, in which the Hessian is nearly diagonal and there are at most n columns.
    A `complete` basis loses nothing, and so serves other rows too.
    """

    def __init__(
        self, X: Matrix, dtype: Any, *, rotate: bool, weights: Array | None, complete: bool = False
    ) -> None:
        self.n_features, self.kept = X.shape[1], np.arange(X.shape[1])
        self.axes: Array | None = None
        if sparse.issparse(X):
            if not complete:
                self.kept = np.flatnonzero(np.bincount(X.indices, minlength=X.shape[1]))
            self.centre = np.zeros(len(self.kept))
            self.columns = _with_ones(X if len(self.kept) == X.shape[1] else X[:, self.kept], dtype)
            return
        self.centre = X.mean(axis=0) if weights is None else weights @ X / weights.sum()
        if rotate and 1 < min(X.shape) <= MAX_ROTATED and (len(X) >= X.shape[1] or not complete):
            X = _centred(X, self.centre, dtype)
            self.axes = _principal_axes(
                X if weights is None else X * np.sqrt(weights, dtype=X.dtype)[:, None]
            )
            self.columns = _with_ones(X @ self.axes, dtype)
        else:
            self.columns = _with_ones(X - self.centre, dtype)

    def on(self, X: Matrix) -> "Basis":
        """This `complete` basis, with the columns of other rows."""
        X = X - self.centre if self.centre.any() else X
        other = copy.copy(self)
        other.columns = _with_ones(X if self.axes is None else X @ self.axes, np.float64)
        return other

    def to_features(self, W: Array) -> tuple[Array, Array]:
        """The intercepts and the coefficients of the `kept` features, for parameters (p, C)."""
        coef = W[1:] if self.axes is None else self.axes @ W[1:]
        return W[0] - self.centre @ coef, coef

    def to_all_features(self, W: Array) -> tuple[Array, Array]:
        """As `to_features`, with coefficients of 0 for the features that were not kept."""
        coef = np.zeros((self.n_features, W.shape[1]))
        intercept, coef[self.kept] = self.to_features(W)
        return intercept, coef

    def from_features(self, intercept: Array, coef: Array) -> Array:
        """The inverse of `to_features`."""
        rotated = coef if self.axes is None else self.axes.T @ coef
        return np.vstack([intercept + self.centre @ coef, rotated])


def _with_ones(X: Matrix, dtype: Any) -> Columns:
    ones = np.ones((X.shape[0], 1), dtype)
    if sparse.issparse(X):
        return Columns(sparse.hstack([sparse.csr_array(ones), X], format="csr"), dtype)
    return Columns(np.hstack([ones, X], dtype=dtype), dtype)


def _centred(X: Array, centre: Array, dtype: Any) -> Array:
    """X less its `centre`: as `dtype` if that is safe to rotate, as columns of like size are."""
    if len(X) >= X.shape[1] and dtype != X.dtype:
        rounded = np.subtract(X, centre, out=np.empty(X.shape, dtype))
        sizes = np.einsum("nd,nd->d", rounded, rounded)
        if (sizes[sizes > 0] > 1e-4 * sizes.max()).all():
            return rounded
    return X - centre


def _principal_axes(X: Array) -> Array:
    """Orthonormal columns that span the rows of X."""
    if X.shape[0] >= X.shape[1]:
        return linalg.eigh(X.T @ X, driver="evd", check_finite=False)[1]
    values, vectors = np.linalg.eigh(X @ X.T)
    if values[1] > 1e-9 * values[-1]:  # full rank, but for the direction that centring removes
        return X.T @ (vectors[:, 1:] / np.sqrt(values[1:]))
    return np.linalg.svd(X, full_matrices=False)[2].T
