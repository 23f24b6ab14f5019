"""Linear constraints on the states of discrete targets: check, list and solve them.

An outcome meets them if ``lower <= A z <= upper``, where z is 1 at each target's state and 0 at its
others. The best such outcome is an integer program (as in Roth and Yih 2004).
"""

from collections import defaultdict
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np
from scipy import sparse
from scipy.optimize import Bounds, LinearConstraint, milp

from mtgraph._util.jit import kernel
from mtgraph.inference.graph import FactorGraph
from mtgraph.rows import Array

SLACK = 1e-9  # what rounding may add to a sum over targets
MAX_LISTED = 2**14
_MAX_PARTIAL_SUMS = 2**23
_LARGEST_GAIN = 1e4  # gains are scaled to this, since the solver stops at an absolute gap of 1e-6
_MIN_CLIQUE = 4  # smaller ones are as cheap pair by pair
_INFEASIBLE = 2  # a status of `milp`


class Terms(NamedTuple):
    """What each target adds to each constraint that it is in: T terms, in the targets' order.

    Attributes
    ----------
    starts : (m + 1,)
        Where each target's terms start.
    rows : (T,)
        The constraints.
    weights : (T, most states)
    least_after, most_after : (T,)
        What all later targets can add to that constraint.
    """

    starts: Array
    rows: Array
    weights: Array
    least_after: Array
    most_after: Array


@dataclass(frozen=True, eq=False)
class Constraints:
    """R constraints on m targets with S states in all. Equal ones share what is compiled for them.

    Parameters
    ----------
    n_states : (m,)
    matrix : (R, S)
    lower, upper : (R,)

    Examples
    --------
    >>> both_on = sparse.csr_array([[0.0, 1.0, 0.0, 1.0]])
    >>> Constraints(np.array([2, 2]), both_on, np.zeros(1), np.ones(1)).outcomes.tolist()
    [[0, 0], [0, 1], [1, 0]]
    """

    n_states: Array
    matrix: sparse.csr_array
    lower: Array
    upper: Array

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Constraints) and self._key == other._key

    def __hash__(self) -> int:
        return hash(self._key)

    @cached_property
    def _key(self) -> tuple[bytes, ...]:
        entries = self.matrix.indptr, self.matrix.indices, self.matrix.data
        return tuple(a.tobytes() for a in (self.n_states, *entries, self.lower, self.upper))

    @cached_property
    def starts(self) -> Array:
        """(m + 1,): where each target's states start."""
        return np.r_[0, np.cumsum(self.n_states)]

    @cached_property
    def entries(self) -> tuple[Array, Array]:
        """The target and the code that each stored entry of `matrix` is about."""
        targets = np.searchsorted(self.starts, self.matrix.indices, side="right") - 1
        return targets, self.matrix.indices - self.starts[targets]

    @cached_property
    def terms(self) -> Terms:
        (targets, codes), m = self.entries, len(self.n_states)
        rows = np.repeat(np.arange(len(self.lower)), np.diff(self.matrix.indptr))
        pairs, term = np.unique(rows * m + targets, return_inverse=True)
        rows, targets = np.divmod(pairs, m)
        weights = np.zeros((len(pairs), self.n_states.max()))
        np.add.at(weights, (term, codes), self.matrix.data)
        last = np.searchsorted(rows, rows, side="right") - 1
        is_state = np.arange(weights.shape[1]) < self.n_states[targets, None]
        least = weights.min(axis=1, where=is_state, initial=np.inf).cumsum()
        most = weights.max(axis=1, where=is_state, initial=-np.inf).cumsum()
        order = np.argsort(targets, kind="stable")
        fields = rows, weights, least[last] - least, most[last] - most
        starts = np.searchsorted(targets[order], np.arange(m + 1))
        return Terms(starts, *(field[order] for field in fields))

    def with_cliques(self) -> "Constraints":
        """The same, but states that exclude each other pair by pair become one sum of at most 1.

        A circuit then needs one counter in place of a table over them all.
        """
        matrix = self.matrix
        rows = np.flatnonzero((np.diff(matrix.indptr) == 2) & (self.upper == 1) & (self.lower <= 0))
        entries = matrix.indptr[rows, None] + np.arange(2)
        is_pair = (matrix.data[entries] == 1).all(axis=1)
        pairs = matrix.indices[entries[is_pair]].tolist()
        cliques, is_covered = _cover_by_cliques(pairs)
        if not cliques:
            return self
        kept = np.setdiff1d(np.arange(len(self.lower)), rows[is_pair][is_covered])
        rest = Constraints(self.n_states, matrix[kept], self.lower[kept], self.upper[kept])
        states, starts = np.concatenate(cliques), np.cumsum([0, *map(len, cliques)])
        shape = len(cliques), matrix.shape[1]
        sums = sparse.csr_array((np.ones(len(states)), states, starts), shape=shape)
        return rest.with_rows(sums, np.full(len(cliques), -np.inf), np.ones(len(cliques)))

    def with_targets(self, n_states: Array) -> "Constraints":
        """The same constraints, on targets with these `n_states`, of which these are the first."""
        if len(n_states) == len(self.n_states):
            return self
        entries = self.matrix.data, self.matrix.indices, self.matrix.indptr
        matrix = sparse.csr_array(entries, (len(self.lower), n_states.sum()))
        return Constraints(n_states, matrix, self.lower, self.upper)

    def with_rows(self, matrix: sparse.csr_array, lower: Array, upper: Array) -> "Constraints":
        """These constraints and some more."""
        stacked = sparse.vstack([self.matrix, matrix], format="csr")
        return Constraints(
            self.n_states, stacked, np.r_[self.lower, lower], np.r_[self.upper, upper]
        )

    def without(self, graph: FactorGraph, entries: Array) -> "Constraints":
        """These constraints, and that an outcome selects none of some `entries` of the tables."""
        factors = np.searchsorted(graph.table_starts, entries, side="right") - 1
        members = graph.strides[factors]
        sizes, targets = np.diff(members.indptr), members.indices
        codes = np.repeat(entries - graph.table_starts[factors], sizes) // members.data
        states = self.starts[targets] + codes % self.n_states[targets]
        shape = len(entries), graph.n_unary
        selected = sparse.csr_array((np.ones(len(states)), states, members.indptr), shape=shape)
        return self.with_rows(selected, np.full(len(entries), -np.inf), sizes - 1)

    def are_met(self, codes: Array) -> Array:
        """(...): whether outcomes (..., m) meet all. NaN counts as what suits each constraint."""
        flat = np.require(codes.reshape(-1, codes.shape[-1]), requirements=["C", "W"])
        rows = self.matrix.indptr.astype(np.intp), *self.entries, self.matrix.data
        return _are_met(flat, *rows, self.lower - SLACK, self.upper + SLACK).reshape(
            codes.shape[:-1]
        )

    @cached_property
    def outcomes(self) -> Array | None:
        """(K, m): all that meet the constraints, or None if there are over `MAX_LISTED`."""
        terms = self.terms
        prefixes = np.zeros((1, 0), np.min_scalar_type(-self.n_states.max()))
        sums = np.zeros((1, len(self.lower)))
        for target, n_states in enumerate(self.n_states):
            # Some prefixes lead nowhere, so more are kept than may be listed.
            if len(sums) > 2 * MAX_LISTED or sums.size * n_states > _MAX_PARTIAL_SUMS:
                return None
            of_target = slice(*terms.starts[target : target + 2])
            rows = terms.rows[of_target]
            grown = sums[:, None, rows] + terms.weights[of_target, :n_states].T
            is_open = grown + terms.least_after[of_target] <= self.upper[rows] + SLACK
            is_open &= grown + terms.most_after[of_target] >= self.lower[rows] - SLACK
            kept, codes = np.nonzero(is_open.all(axis=2))
            prefixes = np.column_stack([prefixes[kept], codes.astype(prefixes.dtype)])
            sums = sums[kept]
            sums[:, rows] = grown[kept, codes]
        return prefixes if len(prefixes) <= MAX_LISTED else None

    def solve(self, gains: Array) -> Array | None:
        """(m,): the outcome of the greatest total `gains` (S,), if any. ``-inf`` bans a state."""
        m, starts, is_allowed = len(self.n_states), self.starts, gains > -np.inf
        gains = np.where(is_allowed, gains, 0.0)
        states = sparse.csr_array((np.ones(len(gains)), np.arange(len(gains)), starts))
        found = milp(
            -gains / (np.abs(gains).max() or 1.0) * _LARGEST_GAIN,
            integrality=1,
            bounds=Bounds(0, is_allowed * 1.0),
            constraints=[
                LinearConstraint(self.matrix, self.lower, self.upper),
                LinearConstraint(states, 1, 1),
            ],
            options={"mip_rel_gap": 0},
        )
        if found.status == _INFEASIBLE:
            return None
        if not found.success:
            raise RuntimeError(f"The search for an allowed outcome failed: {found.message}")
        chosen = found.x.round()
        if self.are_met(codes := np.flatnonzero(chosen) - starts[:-1]):
            return codes
        # The solver forgives a small breach, which a rule must not: forbid it, and ask again.
        others = self.with_rows(sparse.csr_array(chosen[None]), np.zeros(1), np.array([m - 1]))
        return others.solve(np.where(is_allowed, gains, -np.inf))


def _cover_by_cliques(pairs: list[list[int]]) -> tuple[list[list[int]], Array]:
    """Cliques of the graph of `pairs`, grown greedily, and a mask of the pairs that lie in one."""
    neighbours: dict[int, set[int]] = defaultdict(set)
    for first, second in pairs:
        neighbours[first].add(second)
        neighbours[second].add(first)
    cliques: list[list[int]] = []
    places: dict[int, set[int]] = defaultdict(set)  # the cliques that each node is in
    for first, second in pairs:
        if places[first].isdisjoint(places[second]):
            clique, candidates = [first, second], neighbours[first] & neighbours[second]
            while candidates:
                clique.append(min(candidates))
                candidates = (candidates & neighbours[clique[-1]]) - {clique[-1]}
            if len(clique) >= _MIN_CLIQUE:
                for node in clique:
                    places[node].add(len(cliques))
                cliques.append(clique)
    return cliques, np.array([not places[a].isdisjoint(places[b]) for a, b in pairs], bool)


@kernel
def _are_met(
    outcomes: Array,
    starts: Array,
    targets: Array,
    codes: Array,
    weights: Array,
    lower: Array,
    upper: Array,
) -> Array:
    met = np.ones(len(outcomes), np.bool_)
    for outcome in range(len(outcomes)):
        for row in range(len(lower)):
            least = most = 0.0
            for entry in range(starts[row], starts[row + 1]):
                code, weight = outcomes[outcome, targets[entry]], weights[entry]
                is_missing = code != code
                least += min(weight, 0.0) if is_missing else weight * (code == codes[entry])
                most += max(weight, 0.0) if is_missing else weight * (code == codes[entry])
            if least > upper[row] or most < lower[row]:
                met[outcome] = False
                break
    return met
