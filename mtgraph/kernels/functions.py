"""Distances and kernels between rows, dense or sparse, and Nyström features from landmarks.

Distances are computed here, because scikit-learn's checks cost more than one row's kernel does.
"""

from dataclasses import dataclass
from typing import Self

import numpy as np
import sklearn
from scipy import sparse
from sklearn.utils.extmath import row_norms

from mtgraph.rows import Array, Matrix, dense


def squared_distances(A: Matrix, B: Matrix) -> Array:
    """(a, b): the squared Euclidean distance from each row of `A` to each row of `B`."""
    squares = dense(A @ B.T)
    squares *= -2
    squares += row_norms(A, squared=True)[:, None]
    squares += row_norms(B, squared=True)
    return np.maximum(squares, 0, out=squares)


def gaussian(A: Matrix, B: Matrix, gamma: float) -> Array:
    """(a, b): the Gaussian or RBF kernel, ``exp(-gamma r²)`` at the distance r."""
    kernel = squared_distances(A, B)
    kernel *= -gamma
    return np.exp(kernel, out=kernel)


def matern(A: Matrix, B: Matrix) -> tuple[Array, Array]:
    """(a, b) twice: the Matérn 3/2 kernel ``(1 + r) exp(-r)``, and its derivative in r²."""
    kernel = squared_distances(A, B)  # in place from here: new arrays would double the time
    slope = np.negative(np.sqrt(kernel, out=kernel))
    kernel += 1
    kernel *= np.exp(slope, out=slope)
    slope *= -0.5
    return kernel, slope


def scaled_columns(X: Matrix, factors: Array) -> Matrix:
    """`X` with each column multiplied by its factor."""
    return X @ sparse.diags_array(factors) if sparse.issparse(X) else X * factors


@dataclass(frozen=True, eq=False, kw_only=True)
class Geometry:
    """A distance between rows.

    Attributes
    ----------
    column_weights : (d,)
    unit_rows : bool
        Whether rows are scaled to length 1, so that only their directions count.
    squared : bool
        ``exp(-gamma distance)`` is the Gaussian kernel if so, and else the exponential.
    """

    column_weights: Array
    unit_rows: bool
    squared: bool

    def points(self, X: Matrix) -> Matrix:
        """The rows of `X` as `distances` takes them."""
        points = scaled_columns(X, self.column_weights)
        return sklearn.preprocessing.normalize(points) if self.unit_rows and X.shape[0] else points

    def distances(self, points: Matrix, landmarks: Matrix) -> Array:
        squares = squared_distances(points, landmarks)
        return squares if self.squared else np.sqrt(squares + 1e-9)  # the root magnifies rounding

    def __str__(self) -> str:
        return "directions" if self.unit_rows else "positions"


@dataclass(frozen=True, eq=False)
class KernelMap:
    """Nyström features (Williams and Seeger 2001), whose products approximate a Gaussian kernel k.

    They are ``k(x, landmarks) @ whitening``, with ``whitening = k(landmarks, landmarks)^(-1/2)``.
    """

    landmarks: Matrix
    whitening: Array
    gamma: float

    holds_training_rows = True

    def __post_init__(self) -> None:
        if self.whitening.shape[0] != self.landmarks.shape[0]:
            raise ValueError("A kernel map needs one row of whitening for each landmark.")

    @classmethod
    def of(cls, landmarks: Matrix, gamma: float) -> Self:
        values, vectors = np.linalg.eigh(gaussian(landmarks, landmarks, gamma))
        return cls(landmarks, vectors / np.sqrt(np.maximum(values, 1e-12)) @ vectors.T, gamma)

    def __call__(self, X: Matrix) -> Array:
        return gaussian(X, self.landmarks, self.gamma) @ self.whitening
