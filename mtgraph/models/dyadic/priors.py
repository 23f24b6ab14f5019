"""The prior of one side of a completed matrix, whose mean is a regression on side features.

The regression uses the features' leading principal directions, found by subspace iteration (Halko,
Martinsson and Tropp 2011). Sparse features are centred only inside products, and the iteration
runs on their shorter side, so nothing dense is as large as they would be.
"""

from collections.abc import Callable

import numpy as np
from scipy import linalg

from mtgraph.rows import Array, Matrix, beside

FEATURE_DIRECTIONS = 256
SPARE_DIRECTIONS, POWER_STEPS = 10, 5
VECTORS_AT_ONCE = 32
FLOOR = 1e-8  # of variances, for values of variance 1


class Centred:
    """Products with a matrix (n, d) less the means of its columns."""

    def __init__(self, X: Matrix) -> None:
        self.X, self.centre = X, X.mean(axis=0)

    def forward(self, coef: Array) -> Array:
        return self.X @ coef - self.centre @ coef

    def backward(self, values: Array) -> Array:
        return self.X.T @ (values - values.mean(axis=0))

    def among_columns(self, vectors: Array) -> Array:
        """``XᵀX @ vectors``."""
        return np.hstack([self.backward(self.forward(part)) for part in _in_parts(vectors)])

    def among_rows(self, vectors: Array) -> Array:
        """``XXᵀ @ vectors``."""
        return np.hstack([self.forward(self.backward(part)) for part in _in_parts(vectors)])


class Components:
    """The leading principal components of features (n, d): ``design @ directions``, centred.

    The `design` is the features themselves, unless they outnumber the objects.
    """

    def __init__(self, features: Matrix, seed: int) -> None:
        self.features, (n, d) = Centred(features), features.shape
        self.design, self._dual = features, None
        if d <= FEATURE_DIRECTIONS:
            self.directions = np.eye(d)
        elif d <= n:
            self.directions = _leading_eigenpairs(self.features.among_columns, d, seed)[1]
        else:
            values, vectors = _leading_eigenpairs(self.features.among_rows, n, seed)
            self._dual = vectors / np.sqrt(values)
            self.design = self.features.among_rows(self._dual)
            self.directions = np.eye(len(values))

    def prior(self, width: int, more: Array | None = None) -> "Prior":
        """A prior that regresses on the components, and on any `more` features (n, p)."""
        if more is None:
            return Prior(self.design, self.directions, width)
        directions = linalg.block_diag(self.directions, np.eye(more.shape[1]))
        return Prior(beside(self.design, more), directions, width)

    def in_features(self, prior: "Prior") -> tuple[Array, Array]:
        """Coefficients (d, w) and intercept (w,) of a `prior` that has no more features."""
        coef = prior.coef if self._dual is None else self.features.backward(self._dual @ prior.coef)
        return coef, prior.intercept - self.features.centre @ coef


class Prior:
    """A Gaussian over one side's vectors. Its `means` (n, width) are a ridge regression.

    Its `coef` (d, width) on the `design` (n, d) keep to some orthonormal `directions` (d, k).
    """

    def __init__(self, design: Matrix, directions: Array, width: int) -> None:
        self.design, (n, d) = Centred(design), design.shape
        self.values, vectors = _eigenpairs(directions.T @ self.design.among_columns(directions))
        self.directions = directions @ vectors
        self.penalty = max(self.values.sum() / n, FLOOR)
        self.precision = np.diag(np.r_[1.0, np.full(width - 1, np.sqrt(width))])
        self.intercept, self.coef = np.zeros(width), np.zeros((d, width))
        self.means = np.zeros((n, width))

    def learn(self, means: Array, total_covariance: Array) -> None:
        """Update the regression and covariance by EM, and the penalty by MacKay's (1992) rule."""
        gains = 1 / (self.values + self.penalty)
        along = gains[:, None] * (self.directions.T @ self.design.backward(means))
        self.intercept, self.coef = means.mean(axis=0), self.directions @ along
        self.means = self.intercept + self.design.forward(self.coef)
        residuals, size = means - self.means, along.T @ along
        scatter = total_covariance + residuals.T @ residuals + self.penalty * size
        self.precision = np.linalg.inv(scatter / len(means) + FLOOR * np.eye(len(size)))
        freedom = len(size) * (gains @ self.values)
        self.penalty = (freedom + FLOOR) / (np.sum(self.precision * size) + FLOOR)


def _in_parts(vectors: Array) -> list[Array]:
    """A few columns at a time, so that a product along the longer side stays small."""
    return np.array_split(vectors, vectors.shape[1] // VECTORS_AT_ONCE + 1, axis=1)


def _eigenpairs(gram: Array) -> tuple[Array, Array]:
    """Those of a Gram matrix, rising, but for rounding errors."""
    values, vectors = np.linalg.eigh(gram)
    keep = values > max(1e-13 * values.max(initial=0), FLOOR**2)
    return values[keep], vectors[:, keep]


def _leading_eigenpairs(
    times: Callable[[Array], Array], size: int, seed: int
) -> tuple[Array, Array]:
    """Up to `FEATURE_DIRECTIONS` of them, for a Gram matrix that is known by its products."""
    count = min(FEATURE_DIRECTIONS + SPARE_DIRECTIONS, size)
    basis = np.random.default_rng(seed).standard_normal((size, count))
    for _ in range(POWER_STEPS * (count < size)):
        basis = linalg.lu(times(basis), permute_l=True, overwrite_a=True, check_finite=False)[0]
    basis = linalg.qr(basis, mode="economic", overwrite_a=True, check_finite=False)[0]
    values, vectors = _eigenpairs(basis.T @ times(basis))
    return values[-FEATURE_DIRECTIONS:], basis @ vectors[:, -FEATURE_DIRECTIONS:]
