"""Make a model smaller without changing its distribution.

Arc consistency (Mackworth 1977) drops each state that some table forbids whatever the other targets
do. A target left with one state leaves the graph. An axis along which a table has rank one,
``f(x, v) = g(x) + h(v)`` in logs, leaves that table, and h joins the unary scores of v.
"""

import numpy as np

from mtgraph._util.jit import kernel
from mtgraph.inference.engine import Beliefs, Detail
from mtgraph.inference.graph import FactorGraph
from mtgraph.rows import Array

_ROUNDING = 2e-15  # rank one must hold to the last digits: this is no approximation

Layout = tuple[Array, Array, Array, Array, Array]
"""`table_starts` and `member_starts`; then each member's stride, states and first unary entry."""


class Reduction:
    """What is left of `full`, given its `allowed` states (n_unary,) and `tables` (n_table,).

    It serves all scores that forbid the same states and entries. With `split`, axes of rank one
    leave their tables, and it serves these `tables` only.

    Rows may differ in the states that they know. Build it with those targets in state 0 and with
    tables of zeros, and give its methods `known` (n, m): their states, and 0 for other targets.

    Attributes
    ----------
    possible : bool
        False proves that no outcome is allowed. `graph` then has no targets.
    graph : FactorGraph
        Over the targets with several states left. Factors of one such target are folded away.
    targets : array
        Those targets, in `full`.
    is_split : bool
        Whether an axis left its table, so that `beliefs` cannot give the tables' marginals.

    Examples
    --------
    >>> chain, equal = FactorGraph([2, 2, 2], [(0, 1), (1, 2)]), [0, -np.inf, -np.inf, 0]
    >>> first_is_on = np.array([False, True, True, True, True, True])
    >>> reduction = Reduction(chain, first_is_on, np.array([*equal, 0, 1, 2, 5]))
    >>> reduction.targets, reduction.outcomes(np.array([[[0]]]))
    (array([2]), array([[[1, 1, 0]]]))
    """

    def __init__(
        self, full: FactorGraph, allowed: Array, tables: Array, *, split: bool = True
    ) -> None:
        members, firsts = full.members, full.unary_starts[:-1]
        layout = (
            *(full.table_starts, full.member_starts, full.member_strides),
            *(full.n_states[members], firsts[members]),
        )
        allowed, tables = np.array(allowed, bool), np.require(tables, np.float64, ["C", "W"])
        _prune(layout, tables, allowed)
        self.possible = bool(np.logical_or.reduceat(allowed, firsts).all())
        if not self.possible:
            allowed = np.isin(np.arange(full.n_unary), firsts)
        n_left = np.add.reduceat(allowed, firsts, dtype=np.intp)
        is_free = n_left > 1
        # A pinned axis is read at one state, that of its factor's pivot, and leaves the table.
        pinned, shifts = ~is_free[members], np.zeros(full.n_unary)
        pivots = _pivots(layout, tables, allowed)
        if split and self.possible:
            _split(layout, tables, allowed, pivots, pinned, shifts)
        self.is_split = bool((pinned & is_free[members]).any())

        self.targets, renamed = np.flatnonzero(is_free), np.cumsum(is_free) - 1
        arity = np.bincount(full.member_factors[~pinned], minlength=len(full.scopes))
        kept, ends = renamed[members[~pinned]].tolist(), np.cumsum(arity)
        spans = zip(ends[arity > 1].tolist(), arity[arity > 1].tolist(), strict=True)
        graph = FactorGraph(n_left[is_free], tuple(tuple(kept[e - k : e]) for e, k in spans))
        self.graph, self._full = graph, full

        # Each entry that is still needed has a place in the new layout, or after it: a constant.
        constant = graph.n_unary + graph.n_table
        states = np.flatnonzero(allowed)
        varies = np.repeat(is_free, n_left)
        entries = np.flatnonzero(_needed(layout, allowed, pivots, pinned))
        factors = np.searchsorted(full.table_starts, entries, side="right") - 1
        starts = np.full(len(arity), constant)
        starts[arity == 1] = graph.unary_starts[np.array(kept, np.intp)[ends[arity == 1] - 1]]
        starts[arity > 1] = graph.n_unary + graph.table_starts[:-1]
        ranks = np.arange(len(entries)) - np.searchsorted(factors, factors)
        state_places = np.where(varies, np.cumsum(varies) - 1, constant)
        owners = np.repeat(np.arange(full.n_targets), n_left)
        self._states = np.column_stack([states, owners, state_places])
        self._entries = np.column_stack([entries, factors, starts[factors] + ranks])
        self._codes, self._first_codes = states - firsts[owners], np.cumsum(n_left) - n_left
        self._shifts = np.bincount(state_places, shifts[states], constant + 1)
        self._shifts[-1] = 0.0 if self.possible else -np.inf

    def scores(
        self, unary: Array, tables: Array, known: Array | None = None
    ) -> tuple[Array, Array, Array]:
        """A constant (n,) that log Z and every score lose; ``unary`` and ``tables`` for `graph`."""
        size, width = self.graph.n_unary, len(self._shifts)
        unary, by_row = self._full.kernel_inputs(unary, tables)
        of_states, of_tables = self._offsets(known)
        joint = _gather(by_row, self._entries, of_tables, width)
        flat = _gather(unary, self._states, of_states, width) + self._shifts + joint
        is_shared = np.ndim(tables) == 1 and known is None
        return flat[:, -1], flat[:, :size], joint[0 if is_shared else slice(None), size:-1]

    def outcomes(self, codes: Array, known: Array | None = None) -> Array:
        """(n, size, m): the outcomes of `full` that `codes` (n, size, ·) of `graph` stand for."""
        places = np.tile(self._first_codes, (*codes.shape[:-1], 1))
        places[..., self.targets] += codes
        return self._codes[places] + (0 if known is None else known[:, None])

    def beliefs(self, found: Beliefs, constant: Array, known: Array | None = None) -> Beliefs:
        """Those of `full`, from those of `graph`; without tables if `found` has ``empty(0)``."""
        has_tables, size = found.tables.ndim == 2, self.graph.n_unary
        log_z, offsets = found.log_partition + constant, self._offsets(known)
        flat = np.ones((len(log_z), len(self._shifts)))
        flat[:, :size] = found.unary
        if has_tables:
            flat[:, size:-1] = found.tables
        flat[log_z == -np.inf] = 0.0
        result = Beliefs.zeros(
            self._full, len(log_z), Detail.TABLES if has_tables else Detail.UNARY
        )
        _scatter(flat, self._states, offsets[0], result.unary)
        if has_tables:
            _scatter(flat, self._entries, offsets[1], result.tables)
        return result._replace(log_partition=log_z)

    def _offsets(self, known: Array | None) -> tuple[Array, Array]:
        """(n or 1, ·): how far the known states move each target's entries, and each factor's."""
        full = self._full
        known = (
            np.zeros((1, full.n_targets), np.intp) if known is None else np.array(known, order="C")
        )
        return known, _table_offsets(full.member_starts, full.members, full.member_strides, known)


@kernel
def _table_offsets(starts: Array, members: Array, strides: Array, known: Array) -> Array:
    offsets = np.zeros((len(known), len(starts) - 1), np.intp)
    for row in range(len(known)):
        for factor in range(len(starts) - 1):
            for member in range(starts[factor], starts[factor + 1]):
                offsets[row, factor] += known[row, members[member]] * strides[member]
    return offsets


@kernel
def _gather(scores: Array, links: Array, offsets: Array, width: int) -> Array:
    """(n, width): add up `scores` by `links`, which are (entry, its owner, its new place)."""
    flat = np.zeros((max(len(scores), len(offsets)), width))
    for row in range(len(flat)):
        of_row, moved = scores[min(row, len(scores) - 1)], offsets[min(row, len(offsets) - 1)]
        for link in range(len(links)):
            flat[row, links[link, 2]] += of_row[links[link, 0] + moved[links[link, 1]]]
    return flat


@kernel
def _scatter(flat: Array, links: Array, offsets: Array, result: Array) -> None:
    """The reverse of `_gather`: each entry takes the value at its new place."""
    for row in range(len(flat)):
        moved = offsets[min(row, len(offsets) - 1)]
        for link in range(len(links)):
            result[row, links[link, 0] + moved[links[link, 1]]] = flat[row, links[link, 2]]


@kernel
def _state(layout: Layout, member: int, entry: int) -> int:
    """The unary entry of `member`'s state at an `entry`, counted from its own table's start."""
    return layout[4][member] + entry // layout[2][member] % layout[3][member]


@kernel
def _is_live(layout: Layout, allowed: Array, factor: int, entry: int) -> bool:
    for member in range(layout[1][factor], layout[1][factor + 1]):
        if not allowed[_state(layout, member, entry)]:
            return False
    return True


@kernel
def _prune(layout: Layout, tables: Array, allowed: Array) -> None:
    """Make `allowed` arc consistent, in sweeps up and down the factors that may have news."""
    table_starts, member_starts, _, n_states, firsts = layout
    n_factors = len(table_starts) - 1
    checked, changed = np.zeros(n_factors, np.intp), np.ones(len(allowed), np.intp)
    supported, clock, settled, upward = np.zeros(len(allowed), np.intp), 1, False, False
    while not settled:
        settled, upward = True, not upward
        for turn in range(n_factors):
            factor = turn if upward else n_factors - 1 - turn
            first, last, start = member_starts[factor], member_starts[factor + 1], 0
            for member in range(first, last):
                start = max(start, changed[firsts[member]])
            if start <= checked[factor]:
                continue
            clock += 1
            checked[factor], start = clock, table_starts[factor]
            for entry in range(table_starts[factor + 1] - start):
                if tables[start + entry] > -np.inf and _is_live(layout, allowed, factor, entry):
                    for member in range(first, last):
                        supported[_state(layout, member, entry)] = clock
            for member in range(first, last):
                for state in range(firsts[member], firsts[member] + n_states[member]):
                    if allowed[state] and supported[state] < clock:
                        allowed[state], changed[firsts[member]], settled = False, clock, False


@kernel
def _pivots(layout: Layout, tables: Array, allowed: Array) -> Array:
    """Each factor's largest entry among those whose states are allowed."""
    starts = layout[0]
    pivots = np.zeros(len(starts) - 1, np.intp)
    for factor in range(len(pivots)):
        best = -np.inf
        for entry in range(starts[factor + 1] - starts[factor]):
            score = tables[starts[factor] + entry]
            if score > best and _is_live(layout, allowed, factor, entry):
                best, pivots[factor] = score, entry
    return pivots


@kernel
def _split(
    layout: Layout, tables: Array, allowed: Array, pivots: Array, pinned: Array, shifts: Array
) -> None:
    """Pin each axis of rank one, and add its share of the table to `shifts` (n_unary,)."""
    table_starts, member_starts, strides, n_states, firsts = layout
    for factor in range(len(pivots)):
        table, pivot = tables[table_starts[factor] : table_starts[factor + 1]], pivots[factor]
        first, last = member_starts[factor], member_starts[factor + 1]
        n_free = 0
        for member in range(first, last):
            n_free += not pinned[member]
        for member in range(first, last):
            if pinned[member] or n_free < 2:
                continue
            home, separates = _state(layout, member, pivot), True
            for entry in range(len(table)):
                if separates and _is_live(layout, allowed, factor, entry):
                    step = (_state(layout, member, entry) - home) * strides[member]
                    found = table[entry]
                    implied = table[entry - step] + (table[pivot + step] - table[pivot])
                    slack = _ROUNDING * (1 + min(abs(found), abs(implied)) + abs(table[pivot]))
                    separates = found == implied or abs(found - implied) <= slack
            if separates:
                pinned[member], n_free = True, n_free - 1
                for state in range(firsts[member], firsts[member] + n_states[member]):
                    shifts[state] += table[pivot + (state - home) * strides[member]] - table[pivot]


@kernel
def _needed(layout: Layout, allowed: Array, pivots: Array, pinned: Array) -> Array:
    """(n_table,): whether an entry's states are allowed, and the pivot's on each pinned axis."""
    starts, member_starts = layout[0], layout[1]
    needed = np.zeros(starts[-1], np.bool_)
    for factor in range(len(pivots)):
        for entry in range(starts[factor + 1] - starts[factor]):
            keep = _is_live(layout, allowed, factor, entry)
            for member in range(member_starts[factor], member_starts[factor + 1]):
                if keep and pinned[member]:
                    keep = _state(layout, member, entry) == _state(layout, member, pivots[factor])
            needed[starts[factor] + entry] = keep
    return needed
