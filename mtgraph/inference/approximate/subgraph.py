"""The model that is left for some targets when the states of all others are given."""

import numpy as np

from mtgraph._util.jit import kernel
from mtgraph.inference.graph import FactorGraph, runs
from mtgraph.rows import Array


class Subgraph:
    """The `free` (m,) targets of `full`, with the factors that touch them.

    Attributes
    ----------
    graph : FactorGraph
        Over the free targets. A factor with one free target is folded into its unary scores.
    targets, states : arrays
        The free targets, and their unary entries, in `full`.
    factors : array
        The factors of `full` with a free target.
    """

    def __init__(self, full: FactorGraph, free: Array) -> None:
        self.targets = np.flatnonzero(free)
        self.states = np.flatnonzero(np.repeat(free, full.n_states))
        is_free = free[full.members]
        arity = np.bincount(full.member_factors[is_free], minlength=len(full.scopes))
        self.factors = np.flatnonzero(arity)
        renamed = (np.cumsum(free) - 1)[full.members[is_free]]
        ends = np.cumsum(arity)
        scopes = [
            renamed[end - k : end] for end, k in zip(ends[arity > 1], arity[arity > 1], strict=True)
        ]
        self.graph = FactorGraph(full.n_states[free], tuple(map(tuple, scopes)))

        self._given = full.strides[self.factors].multiply(~free).tocsr().astype(np.intp)
        self._given.eliminate_zeros()
        self._owners, local, self._offsets = _free_entries(full, self.factors, free)
        self._owner_starts = np.searchsorted(self._owners, np.arange(len(self.factors) + 1))
        starts = np.empty(len(arity), np.intp)
        starts[arity == 1] = self.graph.unary_starts[renamed[ends[arity == 1] - 1]]
        starts[arity > 1] = self.graph.n_unary + self.graph.table_starts[:-1]
        self._places = starts[self.factors][self._owners] + local

    def scores(
        self, unary: Array, tables: Array, codes: Array, weights: Array | None = None
    ) -> tuple[Array, Array]:
        """``unary`` and ``tables`` for `graph`, given the other targets' `codes` (n * k, m).

        Each row has k successive outcomes in `codes`. `weights` (n,) multiply its tables.
        """
        n, given, n_unary = len(unary), self._given, self.graph.n_unary
        flat = np.zeros((len(codes), n_unary + self.graph.n_table))
        flat[:, :n_unary] = np.repeat(unary[:, self.states], len(codes) // n, axis=0)
        _add_slices(
            tables,
            np.ones(n) if weights is None else weights,
            codes,
            (given.indptr.astype(np.intp), given.indices.astype(np.intp), given.data),
            (self._owner_starts, self._offsets, self._places),
            flat,
        )
        return flat[:, :n_unary], flat[:, n_unary:]


def _free_entries(full: FactorGraph, factors: Array, free: Array) -> tuple[Array, Array, Array]:
    """Each entry of `factors` whose given targets are in state 0: owner, rank there and place."""
    lengths = np.where(free[full.members], full.n_states[full.members], 1)
    sizes = np.multiply.reduceat(lengths, full.member_starts[:-1])[factors]
    owners, local = runs(sizes)
    factor = factors[owners]
    offsets, rest = full.table_starts[factor], local
    member = full.member_starts[factor + 1] - 1
    while rest.any():  # peel the digits off, last axis first
        rest, state = np.divmod(rest, lengths[member])
        offsets += state * full.member_strides[member]
        member = np.maximum(member - 1, 0)
    return owners, local, offsets


@kernel
def _add_slices(
    tables: Array,
    weights: Array,
    codes: Array,
    given: tuple[Array, Array, Array],
    entries: tuple[Array, Array, Array],
    flat: Array,
) -> None:
    given_starts, targets, strides = given
    entry_starts, offsets, places = entries
    for outcome in range(len(codes)):
        row = outcome * len(weights) // len(codes)
        source, weight = min(row, len(tables) - 1), weights[row]
        for factor in range(len(entry_starts) - 1):
            base = 0
            for k in range(given_starts[factor], given_starts[factor + 1]):
                base += codes[outcome, targets[k]] * strides[k]
            for k in range(entry_starts[factor], entry_starts[factor + 1]):
                flat[outcome, places[k]] += weight * tables[source, base + offsets[k]]
