"""Biases plus low rank by variational Bayes, which learns every penalty along the way.

A cell is ``a + b + u·v`` plus noise. Each row has a Gaussian belief over (a, u) and each column
over (b, v). The two sides are updated in turn, as in alternating least squares, but each allows
for the other's uncertainty, so that factors which the data do not support shrink to zero (Lim
and Teh 2007). Side features set the mean of each side's prior (Agarwal and Chen 2009).
"""

from typing import Any

import numpy as np
from scipy import sparse
from sklearn.utils.extmath import randomized_svd

from mtgraph._util.progress import progress
from mtgraph.models.dyadic.priors import FLOOR, Components
from mtgraph.rows import Array, Matrix, check_size, row_blocks

MAX_SWEEPS = 60
TOLERANCE = 5e-3  # of a sweep's change in the predictions, relative to the noise
PATTERN_DIRECTIONS = 16


class SideBeliefs:
    """The `means` (n, w) and second moments (n, w²) of one side's vectors, bias first.

    `sums` and `counts` (n, other side) hold each cell's total and its number of records.
    """

    def __init__(
        self, sums: Matrix, counts: Matrix, features: Matrix, factors: Array, seed: int
    ) -> None:
        self.sums, self.counts = sums, counts
        self.means = np.c_[np.zeros(len(factors)), factors]
        n_objects, width = self.means.shape
        check_size((n_objects, width, width))
        self.moments = (self.means[:, :, None] * self.means[:, None]).reshape(n_objects, -1)
        self.total_covariance = np.zeros((width, width))
        self._components = Components(features, seed)
        self.prior = self._components.prior(width, _pattern_features(counts, seed))

    def update(self, other: "SideBeliefs", noise: float) -> float:
        """Refit this side given the `other`. Return the expected squared error, less Σy²."""
        width, error = self.means.shape[1], 0.0
        pull = self.prior.means @ self.prior.precision
        design = np.c_[np.ones(len(other.means)), other.means[:, 1:]]
        self.total_covariance = np.zeros((width, width))
        for rows in row_blocks(len(self.means), width**2):
            counts, sums = self.counts[rows], self.sums[rows]
            gram, totals = (counts @ other.moments).reshape(-1, width, width), counts @ other.means
            error += gram[:, 0, 0].sum() - 2 * (sums @ other.means[:, 0]).sum()
            # The other side's bias moves to the target, and a constant takes its place.
            target = sums @ design - np.c_[totals[:, 0], gram[:, 0, 1:]]
            gram[:, 0] = gram[:, :, 0] = np.c_[counts.sum(axis=1), totals[:, 1:]]
            covariance = np.linalg.inv(gram / noise + self.prior.precision)
            means = np.einsum("nij,nj->ni", covariance, target / noise + pull[rows])
            moments = covariance + means[:, :, None] * means[:, None]
            self.means[rows], self.moments[rows] = means, moments.reshape(len(means), -1)
            self.total_covariance += covariance.sum(axis=0)
            error += np.vdot(gram, moments) - 2 * np.vdot(target, means)
        self.prior.learn(self.means, self.total_covariance)
        return error

    def regression(self) -> tuple[Array, Array]:
        """Coefficients (d, w) and intercept (w,) for objects known only by their features."""
        prior = self._components.prior(self.means.shape[1])
        for _ in range(20):
            prior.learn(self.means, self.total_covariance)
        return self._components.in_features(prior)


def factorise(
    cells: tuple[Array, Array],
    values: Array,
    features: list[Any],
    rank: int,
    seed: int,
    verbose: Any,
) -> tuple[SideBeliefs, SideBeliefs]:
    """Beliefs about the rows and the columns, each of which has a record among `cells`.

    `values` have mean 0 and variance at most 1.
    """
    sums, counts = (sparse.csr_array((data, cells)) for data in (values, np.ones(len(values))))
    U, V = (u * np.sqrt(len(u) / max(rank, 1) ** 0.5) for u in _leading(sums, rank, seed))
    left = SideBeliefs(sums, counts, features[0], U, seed)
    right = SideBeliefs(sums.T.tocsr(), counts.T.tocsr(), features[1], V, seed)
    rng = np.random.default_rng(seed)
    probes = [rng.integers(size, size=5000) for size in sums.shape]
    noise, predicted = 0.1, np.zeros(5000)
    for _ in progress(range(MAX_SWEEPS), "Sweeps", verbose):
        left.update(right, noise)
        noise = max((values @ values + right.update(left, noise)) / len(values), FLOOR)
        before, predicted = predicted, cell_values(left.means[probes[0]], right.means[probes[1]])
        if np.mean((predicted - before) ** 2) < TOLERANCE**2 * noise:
            break
    return left, right


def cell_values(left: Array, right: Array) -> Array:
    """(n,): ``a + b + u·v`` for pairs of vectors (n, w)."""
    return left[:, 0] + right[:, 0] + np.einsum("nk,nk->n", left[:, 1:], right[:, 1:])


def _pattern_features(counts: Matrix, seed: int) -> Array:
    """How many cells each object has, and which: what people choose to rate shows their taste."""
    totals = counts.sum(axis=1)
    pattern = sparse.diags_array(totals**-0.5) @ counts
    parts = np.log(totals)[:, None], pattern @ _leading(pattern, PATTERN_DIRECTIONS, seed)[1]
    return np.hstack([(z - z.mean(axis=0)) / np.sqrt(z.var(axis=0).mean() + FLOOR) for z in parts])


def _leading(matrix: Matrix, count: int, seed: int) -> tuple[Array, Array]:
    """Up to `count` left and right singular vectors, as columns."""
    if not (count := min(count, *matrix.shape)):
        return np.zeros((matrix.shape[0], 0)), np.zeros((matrix.shape[1], 0))
    U, _, Vt = randomized_svd(matrix, count, random_state=seed)
    return U, Vt.T
