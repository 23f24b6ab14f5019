"""The design matrix in the form that the solver multiplies fastest."""

from functools import cached_property
from typing import Any

import numpy as np
from scipy import sparse

from mtgraph.jit import kernel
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

    def forward(self, W: Array) -> Array:
        """``A @ W``."""
        return _product(self.matrix, W)

    def backward(self, R: Array) -> Array:
        """``A.T @ R``."""
        return _product(self.transposed, R)

    def moments(self, H: Array) -> tuple[Array, Array]:
        """``A.T @ H`` and ``(A * A).T @ H``."""
        first = self.backward(H)
        return first, first if self._squares is None else _product(self._squares, H)

    @cached_property
    def _squares(self) -> Matrix | None:
        if sparse.issparse(self.matrix):
            return None if (self.matrix.data == 1).all() else self.transposed.power(2)
        return self.transposed**2


class Basis:
    """The features of some rows, as columns that give the same fit with less work.

    The first column is the intercept's. Sparse features lose the columns that are empty in these
    rows. Dense features are centred and, where the penalty is indifferent to it, rotated to their
    principal axes, in which the Hessian is nearly diagonal and there are at most n columns.
    """

    def __init__(self, X: Matrix, dtype: Any, rotate: bool, weights: Array | None) -> None:
        self.kept = np.arange(X.shape[1])
        self.axes: Array | None = None
        if sparse.issparse(X):
            self.kept = np.flatnonzero(np.bincount(X.indices, minlength=X.shape[1]))
            self.centre = np.zeros(len(self.kept))
            ones = sparse.csr_array(np.ones((X.shape[0], 1)))
            X = X if len(self.kept) == X.shape[1] else X[:, self.kept]
            self.columns = Columns(sparse.hstack([ones, X], format="csr"), dtype)
            return
        self.centre = X.mean(axis=0) if weights is None else weights @ X / weights.sum()
        X = X - self.centre
        if rotate and 1 < min(X.shape) <= MAX_ROTATED:
            self.axes = _principal_axes(X if weights is None else X * np.sqrt(weights)[:, None])
            X = X @ self.axes
        self.columns = Columns(np.hstack([np.ones((len(X), 1)), X], dtype=dtype), dtype)

    def to_features(self, W: Array) -> tuple[Array, Array]:
        """The intercepts and the coefficients of the `kept` features, for parameters (p, C)."""
        coef = W[1:] if self.axes is None else self.axes @ W[1:]
        return W[0] - self.centre @ coef, coef

    def from_features(self, intercept: Array, coef: Array) -> Array:
        """The inverse of `to_features`."""
        rotated = coef if self.axes is None else self.axes.T @ coef
        return np.vstack([intercept + self.centre @ coef, rotated])


def _principal_axes(X: Array) -> Array:
    """Orthonormal columns that span the rows of X."""
    if X.shape[0] >= X.shape[1]:
        return np.linalg.eigh(X.T @ X)[1]
    values, vectors = np.linalg.eigh(X @ X.T)
    if values[1] > 1e-9 * values[-1]:  # only centring's null direction is lost to rounding
        return X.T @ (vectors[:, 1:] / np.sqrt(values[1:]))
    return np.linalg.svd(X, full_matrices=False)[2].T


def _product(A: Matrix, B: Array) -> Array:
    if isinstance(A, np.ndarray) or A.dtype != np.float32 or B.shape[1] < 8:
        return A @ B
    result = np.zeros((A.shape[0], B.shape[1]), np.float32)
    starts, indices = np.asarray(A.indptr, np.int32), np.asarray(A.indices, np.int32)
    _add_sparse_product(starts, indices, A.data, np.ascontiguousarray(B), result)
    return result


@kernel
def _add_sparse_product(starts: Array, indices: Array, values: Array, B: Array, out: Array) -> None:
    """``out += A @ B`` for CSR A. Four entries at a time spare most loads and stores of `out`."""
    for row in range(len(out)):
        k, stop = starts[row], starts[row + 1]
        while k + 4 <= stop:
            a, b, c, d = values[k], values[k + 1], values[k + 2], values[k + 3]
            p, q, r, s = indices[k], indices[k + 1], indices[k + 2], indices[k + 3]
            for j in range(out.shape[1]):
                out[row, j] += a * B[p, j] + b * B[q, j] + c * B[r, j] + d * B[s, j]
            k += 4
        for rest in range(k, stop):
            a, p = values[rest], indices[rest]
            for j in range(out.shape[1]):
                out[row, j] += a * B[p, j]
