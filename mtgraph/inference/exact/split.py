"""Exact inference on small dense graphs by matrix products.

Cut the targets into two halves. With shared tables, the weight of an outcome is
``left[i] * shared[i, j] * right[j]``, where only the two short vectors depend on the row.

So Z is ``leftᵀ shared right``, and a block of rows takes one matrix product. That was measured at
53 times the speed of the general path, which is why this special case exists.
"""

import math
from collections.abc import Callable
from functools import cached_property

import numpy as np

from mtgraph._util.jit import kernel
from mtgraph.inference.engine import Beliefs, Engine
from mtgraph.inference.exact.junction import JunctionTree
from mtgraph.inference.graph import FactorGraph
from mtgraph.rows import BLOCK_CELLS, Array

_SMALLEST_SUM = 1e-200  # a smaller one may have lost terms to underflow


class SplitProduct(JunctionTree):
    """A `JunctionTree` with a shortcut for pairwise graphs whose tables are shared and finite.

    Other tables, and samples, go to the engine that `plan_general` finds when it is first needed.
    """

    def __init__(
        self, graph: FactorGraph, order: list[int], plan_general: Callable[[], Engine]
    ) -> None:
        super().__init__(graph, order)
        self._plan_general = plan_general
        bits = np.cumsum(np.log2(graph.n_states))
        cut = int(np.clip(np.argmin(np.abs(bits - bits[-1] / 2)) + 1, 1, graph.n_targets - 1))
        self._left, self._right = _Half(graph, 0, cut), _Half(graph, cut, graph.n_targets)
        self._pairs = _state_pairs(graph)
        outcomes = len(self._left.codes) + len(self._right.codes)
        self.work_per_row = min(outcomes, BLOCK_CELLS // 256)

    @cached_property
    def _general(self) -> Engine:
        return self._plan_general()

    @staticmethod
    def pays(graph: FactorGraph, n_entries: int) -> bool:
        """Whether this beats a junction tree whose cliques have `n_entries`."""
        if n_entries < 1000 or graph.n_targets > 24 or max(map(len, graph.scopes), default=0) != 2:
            return False
        outcomes = math.prod(graph.n_states.tolist())
        return graph.n_unary <= 100 and outcomes <= min(16 * n_entries, 2**22)

    def log_partition(self, unary: Array, tables: Array) -> Array:
        if not _is_shared(tables):
            return self._general.log_partition(unary, tables)
        return self.marginals(unary, tables)[0]

    def marginals(self, unary: Array, tables: Array) -> tuple[Array, Array]:
        if not _is_shared(tables):
            return self._general.marginals(unary, tables)
        return self._sum(unary, tables, None)[:2]

    def beliefs(self, unary: Array, tables: Array, weights: Array | None = None) -> Beliefs:
        if weights is None or not _is_shared(tables):
            return self._general.beliefs(unary, tables, weights)
        return self._sum(unary, tables, weights)

    def mode(self, unary: Array, tables: Array) -> tuple[Array, Array]:
        if not _is_shared(tables):
            return self._general.mode(unary, tables)
        left, shared, right = self._scores(unary, tables)
        best = np.full(left.shape[::-1], -np.inf)
        _max_plus(right.T.copy(), shared.T.copy(), best)
        i = np.argmax(best + left.T, axis=1)
        j = np.argmax(shared[i] + right.T, axis=1)
        return np.hstack([self._left.codes[i], self._right.codes[j]]), np.ones(len(unary), bool)

    def sample(self, unary: Array, tables: Array, uniforms: Array) -> Array:
        return self._general.sample(unary, tables, uniforms)

    def count_probabilities(self, unary: Array, tables: Array) -> Array:
        if not _is_shared(tables):
            return super().count_probabilities(unary, tables)
        left, shared, right = self._scores(unary, tables)
        for scores, axis in (left, 0), (shared, None), (right, 0):
            _exponentiate(scores, axis)
        left_sizes, right_sizes = self._left.codes.sum(axis=1), self._right.codes.sum(axis=1)
        by_size = np.eye(right_sizes.max() + 1)[right_sizes]
        counts = np.zeros((len(unary), self.graph.n_targets + 1))
        for size in range(left_sizes.max() + 1):
            mass = right * (shared[left_sizes == size].T @ left[left_sizes == size])
            counts[:, size : size + by_size.shape[1]] += mass.T @ by_size
        total = counts.sum(axis=1)
        counts /= np.maximum(total, _SMALLEST_SUM)[:, None]
        if (lost := total < _SMALLEST_SUM).any():
            counts[lost] = super().count_probabilities(unary[lost], tables)
        return counts

    def _scores(self, unary: Array, tables: Array) -> tuple[Array, Array, Array]:
        """The logs of left (I, n), shared (I, J) and right (J, n)."""
        unary, size = self.graph.kernel_inputs(unary, tables)[0], self.graph.n_unary
        pairs = np.bincount(self._pairs, tables, size * size).reshape(size, size)
        left, right = self._left, self._right
        shared = left.on @ pairs[left.states, right.states] @ right.on.T
        return left.scores(unary, pairs), shared, right.scores(unary, pairs)

    def _sum(self, unary: Array, tables: Array, weights: Array | None) -> Beliefs:
        left, shared, right = self._scores(unary, tables)
        log_z = _exponentiate(left, 0) + _exponentiate(shared, None) + _exponentiate(right, 0)
        left_mass, right_mass = left * (shared @ right), right * (shared.T @ left)
        total = left_mass.sum(axis=0)
        lost = total < _SMALLEST_SUM
        total[lost] = np.inf
        log_z += np.log(total)
        marginals = np.hstack([left_mass.T @ self._left.on, right_mass.T @ self._right.on])
        marginals /= total[:, None]
        joint = np.zeros(self.graph.n_table)
        if weights is not None:
            joint += self._pair_sums(shared * ((left * (weights / total)) @ right.T))
        if lost.any():
            redone = super().beliefs(
                unary[lost], tables, (lost if weights is None else weights)[lost]
            )
            log_z[lost], marginals[lost] = redone[:2]
            joint += redone.tables
        return Beliefs(log_z, marginals, joint)

    def _pair_sums(self, mass: Array) -> Array:
        """The sum of `mass` (I, J) over the outcomes that select each table entry."""
        left, right = self._left, self._right
        sums = np.zeros((self.graph.n_unary,) * 2)
        sums[left.states, right.states] = left.on.T @ mass @ right.on
        for half, of_half in (left, mass.sum(axis=1)), (right, mass.sum(axis=0)):
            sums[half.states, half.states] = (half.on.T * of_half) @ half.on
        return sums.ravel()[self._pairs]


class _Half:
    """Every outcome of a run of targets, as `codes` and as indicators `on` of its `states`."""

    def __init__(self, graph: FactorGraph, first: int, stop: int) -> None:
        self.starts = graph.unary_starts[first : stop + 1]
        self.states = slice(self.starts[0], self.starts[-1])
        self.codes = np.indices(graph.n_states[first:stop].tolist()).reshape(stop - first, -1).T
        self.on = np.zeros((len(self.codes), self.starts[-1] - self.starts[0]))
        np.put_along_axis(self.on, self.codes + self.starts[:-1] - self.starts[0], 1, axis=1)

    def scores(self, unary: Array, pairs: Array) -> Array:
        """(outcomes, n): the score within this half."""
        of_half = unary[:, self.states].T
        forbidden = np.isinf(of_half)  # kept out of the product, where 0 * -inf is NaN
        scores = self.on @ np.where(forbidden, 0, of_half)
        scores += ((self.on @ pairs[self.states, self.states]) * self.on).sum(axis=1)[:, None]
        if forbidden.any():
            scores[self.on @ forbidden > 0] = -np.inf
        return scores


def _is_shared(tables: Array) -> bool:
    return tables.ndim == 1 and bool(np.isfinite(tables).all())


def _state_pairs(graph: FactorGraph) -> Array:
    """For each table entry, its place in the upper triangle of a matrix of states by states."""
    places = []
    for scope in graph.scopes:
        states = np.indices(graph.n_states[list(scope)].tolist()).reshape(len(scope), -1)
        states += graph.unary_starts[list(scope), None]
        places.append(states.min(axis=0) * graph.n_unary + states.max(axis=0))
    return np.concatenate(places)


def _exponentiate(scores: Array, axis: int | None) -> Array:
    """Overwrite `scores` with exp(scores - top), and return top."""
    top = np.maximum(scores.max(axis=axis), np.finfo(float).min / 4)
    scores -= top
    np.exp(scores, out=scores)
    return top


@kernel
def _max_plus(a: Array, b: Array, result: Array) -> None:
    """The matrix product of `a` and `b`, with max for sum and sum for product."""
    for row in range(len(a)):
        for k in range(len(b)):
            term = a[row, k]
            for column in range(b.shape[1]):
                result[row, column] = max(result[row, column], term + b[k, column])
