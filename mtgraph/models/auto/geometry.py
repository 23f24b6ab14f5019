"""Two distances between dense rows. They use no labels, so held-out scores stay honest.

Members that measure distance differently make different errors, and gain more from being combined
than kernels of different shapes on one distance do.
"""

from dataclasses import dataclass
from typing import Self

import numpy as np

from mtgraph._util.jit import kernel
from mtgraph.kernels.functions import squared_distances
from mtgraph.rows import Array, Matrix, dense

MAX_ROWS = 2000  # that a geometry is learned from

POWER = 0.3  # a half would whiten fully
FLOOR = 0.1  # of the mean variance, so that faint components stay faint
# The rows that chose the axes would differ from new ones along too many of them.
ROWS_PER_AXIS = 5

N_KNOTS = 33
TILE = 256  # landmarks


@dataclass(frozen=True, eq=False)
class Whitened:
    """Squared Euclidean distance, after the main principal components are partly shrunk.

    Many features that say the same thing then count for little more than one. Component k is scaled
    by ``λₖ ** -POWER``, relative to the faint ones, which are left alone.

    Attributes
    ----------
    axes, cuts : (d, r) and (r,)
        The components, and the share of each that is taken away.
    unit_rows : bool
        Whether rows are then scaled to length 1, so that only their directions count.
    """

    centre: Array
    axes: Array
    cuts: Array
    unit_rows: bool = False

    holds_training_rows = True

    @classmethod
    def of(cls, X: Array, weights: Array) -> Self:
        X, shares = X[:MAX_ROWS], weights[:MAX_ROWS] / weights[:MAX_ROWS].sum()
        centre = shares @ X
        rows, is_wide = (X - centre) * np.sqrt(shares)[:, None], X.shape[1] > len(X)
        values, vectors = np.linalg.eigh(rows @ rows.T if is_wide else rows.T @ rows)
        n_axes = min(int((values > 1e-9 * values[-1]).sum()), len(X) // ROWS_PER_AXIS)
        largest, vectors = values[::-1][:n_axes], vectors[:, ::-1][:, :n_axes]
        axes = rows.T @ vectors / np.sqrt(largest) if is_wide else vectors
        variances = largest + FLOOR * values.sum() / X.shape[1]
        return cls(centre, np.ascontiguousarray(axes), 1 - (variances[-1:] / variances) ** POWER)

    def points(self, X: Matrix) -> Array:
        """The rows of `X` as `distances` takes them."""
        points = dense(X) - self.centre
        points -= points @ self.axes * self.cuts @ self.axes.T
        if self.unit_rows:
            points /= np.maximum(np.linalg.norm(points, axis=1, keepdims=True), 1e-6)
        return points

    def distances(self, points: Array, landmarks: Array) -> Array:
        return squared_distances(points, landmarks)

    def __str__(self) -> str:
        return f"partly whitened {'directions' if self.unit_rows else 'positions'}"


@dataclass(frozen=True, eq=False)
class Ranked:
    """Manhattan distance between the features' ranks, interpolated between `knots` (d, Q).

    Its kernel is the limit of a forest of random splits (Balog and others 2016): it follows the
    features one by one, and ignores their scales and outliers.
    """

    knots: Array

    holds_training_rows = True

    @classmethod
    def of(cls, X: Matrix, weights: Array) -> Self:
        columns = dense(X[:MAX_ROWS]).T
        order = np.argsort(columns, axis=1)
        shares = np.cumsum(weights[order], axis=1) / weights[:MAX_ROWS].sum()
        levels = np.linspace(0, 1, N_KNOTS) - 1e-9
        places = np.column_stack([(shares < level).sum(axis=1) for level in levels])
        return cls(np.take_along_axis(columns, np.take_along_axis(order, places, 1), 1))

    def points(self, X: Matrix) -> Array:
        """The rows of `X` as `distances` takes them: from 0 to 1, in single precision."""
        return _ranks(np.ascontiguousarray(dense(X), float), np.ascontiguousarray(self.knots))

    def distances(self, points: Array, landmarks: Array) -> Array:
        return _manhattan(points, landmarks)

    def __str__(self) -> str:
        return "Manhattan distances between ranks"


@kernel
def _ranks(X: Array, knots: Array) -> Array:
    """A value that equals several knots gets the middle of them."""
    ranks, last = np.empty(X.shape, np.float32), knots.shape[1] - 1
    for i in range(X.shape[0]):
        for j in range(X.shape[1]):
            below = equal = 0
            for q in range(last + 1):
                below += knots[j, q] < X[i, j]
                equal += knots[j, q] == X[i, j]
            if equal or below == 0 or below > last:
                rank = min(max(below + (equal - 1) / 2, 0), last)
            else:
                low, high = knots[j, below - 1], knots[j, below]
                rank = below - (high - X[i, j]) / (high - low)
            ranks[i, j] = np.rint(rank / last * 1024) / 1024  # so that sums of them are exact
    return ranks


@kernel
def _manhattan(A: Array, B: Array) -> Array:
    """A tile of `B` at a time, transposed, so that the inner loop runs along it in the cache."""
    distances = np.empty((A.shape[0], B.shape[0]))
    tile, sums = np.zeros((B.shape[1], TILE), np.float32), np.empty(TILE, np.float32)
    for start in range(0, B.shape[0], TILE):
        size = min(TILE, B.shape[0] - start)
        for k in range(size):
            for j in range(B.shape[1]):
                tile[j, k] = B[start + k, j]
        for i in range(A.shape[0]):
            sums[:] = 0
            for j in range(A.shape[1]):
                value = A[i, j]
                for k in range(TILE):
                    sums[k] += abs(value - tile[j, k])
            for k in range(size):
                distances[i, start + k] = sums[k]
    return distances
