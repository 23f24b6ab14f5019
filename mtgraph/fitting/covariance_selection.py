"""Covariance selection (Dempster, 1972): the likeliest covariance whose inverse is 0 off a graph.

Given correlations S, its inverse K minimises ``tr(S K) - log det K``, and it equals S on the edges
and the diagonal. Few targets are regressed on their neighbours in turn, which needs no step sizes
however collinear they are. But a sweep costs m², and a long path of strong edges takes very many.
For such a path, or many targets, L-BFGS moves the entries of a sparse K, from those of Chow and
Liu's (1968) tree.
"""

import warnings

import numpy as np
from scipy import sparse
from scipy.sparse.csgraph import minimum_spanning_tree
from scipy.sparse.linalg import SuperLU, splu

from mtgraph._util.jit import kernel
from mtgraph.fitting.lbfgs import minimise
from mtgraph.rows import Array, dense, row_blocks, with_int32_indices

MAX_SWEPT = 300  # targets
MAX_STEPS = 1000
TOLERANCE = 1e-8
NUGGET = 1e-6  # without it, the rounding in K at two equal targets hides all other gains


def select_covariance(correlation: Array, adjacent: Array) -> tuple[Array, Array]:
    """The matrix that equals `correlation` where `adjacent`, and its inverse, which is 0 elsewhere.

    All are (m, m), and `adjacent` includes the diagonal.
    """
    may_sweep = len(adjacent) <= MAX_SWEPT or adjacent.all()
    if may_sweep and (fitted := _swept(correlation, adjacent)) is not None:
        return fitted, adjacent * np.linalg.inv(fitted)
    edges = np.argwhere(np.triu(adjacent, 1))
    return _SparseFit(len(adjacent), edges, (1 - NUGGET) * correlation[tuple(edges.T)]).solve()


def _swept(correlation: Array, adjacent: Array) -> Array | None:
    """The fitted matrix, or None if the sweeps do not settle."""
    fitted, neighbours = correlation.copy(), adjacent & ~np.eye(len(adjacent), dtype=bool)
    for _ in range(MAX_STEPS):
        before = fitted.copy()
        for target in np.flatnonzero(~adjacent.all(axis=1)):
            near = np.flatnonzero(neighbours[target])
            slopes = np.linalg.solve(fitted[np.ix_(near, near)], correlation[near, target])
            row = np.where(adjacent[target], correlation[target], slopes @ fitted[near])
            fitted[target] = fitted[:, target] = row
        if np.abs(fitted - before).max() < 1e-10:
            return fitted
    return None


class _SparseFit:
    """K as a vector of `entries`: its diagonal, and then its value at each of the `edges`."""

    def __init__(self, size: int, edges: Array, correlations: Array) -> None:
        self.size, self.edges = size, edges
        self.rows, self.columns = (np.r_[np.arange(size), end] for end in edges.T)
        self.observed = np.r_[np.ones(size), correlations]
        self.copies = np.where(self.rows == self.columns, 1.0, 2.0)
        one = np.ones(len(edges))
        self.pair_inverses = np.linalg.inv(_two_by_two(one, correlations, one))
        self.covariance = np.zeros((size, size))
        self.start = self._on_strongest_tree(correlations)
        # Each target's place in an order of elimination that keeps the factors sparse.
        self.place = _factorise(self._matrix(self.start, np.arange(size)), "MMD_AT_PLUS_A").perm_c

    def solve(self) -> tuple[Array, Array]:
        """The covariance, and K."""
        none, steps = np.zeros_like(self.start), range(MAX_STEPS)
        entries, done = minimise(
            self.loss, self.start, none, none, self.precondition, TOLERANCE, steps
        )
        if not done:
            warnings.warn("The covariance did not converge. Use fewer edges.", stacklevel=6)
        precision = self._matrix(entries, np.arange(self.size))
        factors = _factorise(precision, "MMD_AT_PLUS_A")
        for rows in row_blocks(self.size, self.size):
            units = np.eye(rows.stop - rows.start, self.size, rows.start)
            self.covariance[rows] = factors.solve(units.T).T
        return self.covariance, precision.toarray()

    def loss(self, entries: Array) -> tuple[float, Array]:
        try:
            factors = _factorise(self._matrix(entries, self.place), "NATURAL")
        except RuntimeError:
            return np.inf, entries
        L, pivots, order = factors.L, factors.U.diagonal(), np.argsort(factors.perm_c)
        _selected_inverse(order, L.indptr, order[L.indices], L.data, pivots, self.covariance)
        fitted = self.covariance[self.place[self.rows], self.place[self.columns]]
        value = (self.copies * self.observed) @ entries - np.log(pivots).sum()
        return value, self.copies * (self.observed - fitted)

    def precondition(self, gradient: Array) -> Array:
        """The sum of the Newton steps that each target and each edge would take on its own."""
        (a, b), of_targets = self.edges.T, gradient[: self.size]
        blocks = _two_by_two(of_targets[a], gradient[self.size :] / 2, of_targets[b])
        steps = self.pair_inverses @ blocks @ self.pair_inverses
        shared = np.bincount(np.r_[a, b], np.r_[steps[:, 0, 0], steps[:, 1, 1]], self.size)
        return np.r_[of_targets + shared, steps[:, 0, 1]]

    def _on_strongest_tree(self, correlations: Array) -> Array:
        """The exact solution for a spanning forest, which is a sum over its edges."""
        costs = sparse.csr_array((2 - abs(correlations), self.edges.T), (self.size,) * 2)
        tree = minimum_spanning_tree(with_int32_indices(costs))
        in_tree = dense(tree[tuple(self.edges.T)]) > 0
        added = (self.pair_inverses[:, 0, 0] - 1) * in_tree
        diagonal = 1 + np.bincount(self.edges.ravel(), added.repeat(2), self.size)
        # No edge starts at 0, since a factorisation would leave it out.
        return np.r_[diagonal, self.pair_inverses[:, 0, 1] * in_tree + 0.1 / self.size**2]

    def _matrix(self, entries: Array, place: Array) -> sparse.csc_array:
        places = place[self.rows].astype(np.int32), place[self.columns].astype(np.int32)
        half = sparse.csc_array((entries * self.copies / 2, places), (self.size,) * 2)
        return half + half.T


def _two_by_two(first: Array, between: Array, second: Array) -> Array:
    return np.column_stack([first, between, between, second]).reshape(-1, 2, 2)


def _factorise(matrix: sparse.csc_array, ordering: str) -> SuperLU:
    """``L D Lᵀ``, or SuperLU's own `RuntimeError` unless `matrix` is positive definite."""
    factors = splu(matrix, ordering, 0, options={"SymmetricMode": True})
    if (factors.perm_r != factors.perm_c).any() or factors.U.diagonal().min() <= 0:
        raise RuntimeError("The matrix is not positive definite.")
    return factors


@kernel
def _selected_inverse(
    order: Array, starts: Array, below: Array, L: Array, pivots: Array, inverse: Array
) -> None:
    """Fill in the `inverse` of ``L D Lᵀ`` wherever L has an entry: Takahashi's recurrence."""
    for column in range(len(order) - 1, -1, -1):
        target, entries = order[column], range(starts[column], starts[column + 1])
        variance = 1 / pivots[column]
        for i in entries:
            if below[i] != target:
                total = 0.0
                for j in entries:
                    if below[j] != target:
                        total -= L[j] * inverse[below[i], below[j]]
                inverse[target, below[i]] = inverse[below[i], target] = total
                variance -= L[i] * total
        inverse[target, target] = variance
