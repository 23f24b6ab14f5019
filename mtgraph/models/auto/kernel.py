"""The members that compare a row with landmarks, which are the validation rows.

One is kernel ridge regression of the labels and sets. The other is a vote of the nearest landmarks,
a Nadaraya-Watson estimate whose width adapts to each row: it sees finer detail than one width can.
"""

from dataclasses import dataclass
from functools import cached_property
from typing import TypeAlias

import numpy as np
from scipy import sparse

from mtgraph._util.search import descend
from mtgraph.kernels.functions import Geometry
from mtgraph.kernels.held_out import fit_leaving_folds_out, forward_residuals
from mtgraph.models.auto.geometry import Ranked, Whitened
from mtgraph.models.auto.task import Scores, Task
from mtgraph.rows import Array, Matrix, map_blocks

AnyGeometry: TypeAlias = Geometry | Ranked | Whitened

TRIAL_ROWS, TRIAL_COLUMNS = 1200, 64
WARM_SHARE = 0.3  # of the trial rows: the errors of these first ones would favour smooth fits
GAMMAS = 2.0 ** np.arange(-4, 6, 0.5)  # in units of 1 / the mean distance
PENALTIES = 10.0 ** np.arange(-2, 2.1, 0.5)
FIRST_TRIAL = 3, 9  # places in the grids of penalties and gammas

SHARPNESS = 3.5
N_NEAREST = 10


@dataclass(frozen=True, eq=False)
class KernelMember:
    """``exp(-gamma distance) @ dual + mean``, for the labels and then the sets."""

    geometry: AnyGeometry
    landmarks: Matrix
    gamma: float
    penalty: float
    dual: Array
    mean: Array
    n_labels: int

    holds_training_rows = True

    @cached_property
    def _double_dual(self) -> Array:
        """In single precision, as `dual` is saved, a row's sums would vary with its batch."""
        return np.asarray(self.dual, np.float64)

    def __call__(self, X: Matrix) -> Scores:
        def on_rows(rows: slice) -> Array:
            distances = self.geometry.distances(self.geometry.points(X[rows]), self.landmarks)
            return np.exp(-self.gamma * distances) @ self._double_dual + self.mean

        return Scores.split(map_blocks(on_rows, X.shape[0], len(self.dual) // 16), self.n_labels)

    def __str__(self) -> str:
        return (
            f"{self.geometry}, gamma {self.gamma:.3g}, penalty {self.penalty:.3g}, "
            f"{len(self.dual):,} landmarks"
        )


def fit_kernel(
    task: Task, geometry: AnyGeometry, *, with_sets: bool
) -> tuple[KernelMember, Scores]:
    """The member, whose landmarks are the validation rows, and its held-out scores."""
    rows, n_labels = np.argsort(task.folds[: task.n_validation], kind="stable"), len(task.prior)
    points, folds = geometry.points(task.data.X[rows]), task.folds[rows]
    weights = task.data.weights[rows] / task.data.weights[rows].mean()
    targets = task.imputed[rows]
    if with_sets:
        targets = np.hstack([targets, task.in_set[rows].toarray()])
    mean = weights @ targets / len(rows)
    centred = (targets - mean).astype(np.float32)
    distances, few = _among(geometry, points), rows < TRIAL_ROWS
    gamma, penalty = _tune(
        distances[few][:, few], centred[few, :n_labels], weights[few], folds[few]
    )
    with_ones = np.column_stack([centred, np.ones(len(rows), np.float32)])
    gram = _gram(distances, gamma, penalty / weights, out=distances)
    dual, residuals = fit_leaving_folds_out(gram, with_ones, folds)
    member = KernelMember(geometry, points, gamma, penalty, dual[:, :-1].copy(), mean, n_labels)
    # The mean must leave the fold out too. The residuals of the column of ones carry that shift.
    outside = task.training_weights[:, rows]
    shifts = outside @ centred / np.maximum(outside.sum(axis=1, keepdims=True), 1e-300)
    held_out = np.empty_like(centred)
    held_out[rows] = targets - residuals[:, :-1] + residuals[:, -1:] * shifts[folds]
    return member, Scores.split(held_out, n_labels)


def _among(geometry: AnyGeometry, points: Matrix) -> Array:
    """(L, L): the distances between `points`, in single precision."""
    return map_blocks(
        lambda rows: geometry.distances(points[rows], points).astype(np.float32),
        points.shape[0],
        points.shape[0] // 16,
    )


def _gram(distances: Array, gamma: float, ridge: Array, out: Array) -> Array:
    np.multiply(distances, np.float32(-gamma), out=out)
    # The floor keeps the products clear of subnormal numbers, which are slow.
    np.exp(np.maximum(out, -16, out=out), out=out)
    out.flat[:: len(out) + 1] += np.maximum(ridge, 1e-6 * len(out))
    return out


def _tune(distances: Array, targets: Array, weights: Array, folds: Array) -> tuple[float, float]:
    """Walk downhill in held-out squared error, over the grid of widths and penalties."""
    distances = np.ascontiguousarray(distances)
    gammas, gram = GAMMAS / max(float(distances.mean()), 1e-3), np.empty_like(distances)
    counted = weights * (np.arange(len(weights)) >= int(WARM_SHARE * len(weights)))
    if targets.shape[1] > TRIAL_COLUMNS:  # a random projection keeps sums of squares
        shape = targets.shape[1], TRIAL_COLUMNS
        targets = targets @ np.random.default_rng(0).standard_normal(shape, np.float32)

    def log_error(places: Array) -> float:
        penalty, gamma = PENALTIES[int(places[0])], gammas[int(places[1])]
        _gram(distances, gamma, penalty / weights, out=gram)
        return np.log(counted @ (forward_residuals(gram, targets, folds) ** 2).sum(axis=1) + 1e-300)

    bounds = 0, [len(PENALTIES) - 1, len(GAMMAS) - 1]
    best = descend(log_error, FIRST_TRIAL, step=1, bounds=bounds, min_gain=5e-4, interpolate=False)
    return float(gammas[int(best[1])]), float(PENALTIES[int(best[0])])


@dataclass(frozen=True, eq=False)
class NeighbourMember:
    """Landmarks with their `weights`, and `votes` (L, M + K) for the labels and then the sets.

    Attributes
    ----------
    sharpness : float
        The fall in a vote's log-weight for each standard deviation of the distances.
    radii : (L,)
        Taken off the distances, so that a landmark in a crowd is not every row's neighbour
        (Conneau and others 2018).
    """

    geometry: AnyGeometry
    landmarks: Matrix
    weights: Array
    votes: Matrix
    n_labels: int
    sharpness: float
    radii: Array | float

    holds_training_rows = True

    def __call__(self, X: Matrix) -> Scores:
        def on_rows(rows: slice) -> Array:
            distances = self.geometry.distances(self.geometry.points(X[rows]), self.landmarks)
            return _shares(distances - self.radii, self.weights, self.sharpness) @ self.votes

        values = map_blocks(on_rows, X.shape[0], len(self.weights) // 4)
        return Scores.split(values, self.n_labels)

    def __str__(self) -> str:
        return f"votes of the nearest of {len(self.weights):,} landmarks"


def fit_neighbours(task: Task, geometry: AnyGeometry) -> tuple[NeighbourMember, Scores]:
    """The member, whose landmarks are the validation rows, and its held-out scores."""
    data, n_labels = task.data[: task.n_validation], len(task.prior)
    votes = sparse.hstack(
        [sparse.csr_array(task.imputed[: len(data)]), task.in_set[: len(data)]], format="csr"
    )
    distances = _among(geometry, points := geometry.points(data.X))
    k = min(N_NEAREST, len(data) - 1)
    nearest = map_blocks(
        lambda rows: np.partition(distances[rows], k)[:, : k + 1], len(data), len(data)
    )
    radii = nearest.mean(axis=1) / 2
    held_out = np.empty((len(data), votes.shape[1]), np.float32)
    for held in task.fine_folds[:, : len(data)]:
        shares = _shares((distances[held] - radii)[:, ~held], data.weights[~held], SHARPNESS)
        held_out[held] = shares @ votes[~held].astype(np.float32)
    member = NeighbourMember(geometry, points, data.weights, votes, n_labels, SHARPNESS, radii)
    return member, Scores.split(held_out, n_labels)


def _shares(distances: Array, weights: Array, sharpness: float) -> Array:
    """(n, L): each landmark's share of the vote, in the memory of `distances`."""
    distances -= distances.min(axis=1, keepdims=True)
    distances *= -sharpness / (distances.std(axis=1, keepdims=True) + 1e-6)
    shares = np.exp(np.maximum(distances, -60, out=distances), out=distances)
    shares *= (weights / weights.max()).astype(shares.dtype)
    shares /= shares.sum(axis=1, keepdims=True)
    return shares
