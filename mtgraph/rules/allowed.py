"""What the decisions of a block of rows may be, and the best of those for a decoder.

Each search starts from the best decision under fewer rules, which is often allowed. The other rows
are solved on a circuit, or one by one as integer programs where the rules are too dense for that.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from scipy import sparse

from mtgraph.data.targets import TargetSpace
from mtgraph.inference import FactorGraph, engine_for
from mtgraph.inference.exact.circuit import circuit_for
from mtgraph.inference.linear import SLACK
from mtgraph.rows import Array, Rows, interleaved, stop_if_cancelled
from mtgraph.rules.base import TIE, Rule, SizedGains, constraints_of


@dataclass(frozen=True, eq=False)
class Allowed:
    """The outcomes that obey `rules`, and select no banned state and no forbidden table entry.

    Attributes
    ----------
    banned : (n, S) booleans, or None
        What evidence rules out.
    graph, forbidden : a factor graph, and (n or 1, n_table) booleans; or None
        The entries of ``-inf``.
    """

    space: TargetSpace
    rules: tuple[Rule, ...] = ()
    banned: Any = None
    graph: Any = None
    forbidden: Any = None

    @classmethod
    def in_any(cls, parts: Sequence["Allowed"]) -> "Allowed":
        """What binds all of `parts`, and so binds their mixture."""
        first, *others = parts
        rules = tuple(rule for rule in first.rules if all(rule in part.rules for part in others))
        has_graph = all(part.graph == first.graph for part in others)
        forbidden = _in_all([part.forbidden for part in parts]) if has_graph else None
        banned = _in_all([part.banned for part in parts])
        return cls(first.space, rules, banned, first.graph if has_graph else None, forbidden)

    def with_rules(self, *rules: Rule) -> "Allowed":
        return replace(self, rules=tuple(dict.fromkeys(self.rules + rules)))

    def with_scores(self, unary: Array | None) -> "Allowed":
        """Without the states at which `unary` (n, S) is ``-inf``."""
        if unary is None or unary.min(initial=0) > -np.inf:
            return self
        banned = unary == -np.inf
        return replace(self, banned=banned if self.banned is None else banned | self.banned)

    def with_tables(self, graph: FactorGraph, tables: Array) -> "Allowed":
        """Without the entries at which `tables` are ``-inf``. Only their factors are kept."""
        if tables.min(initial=0) > -np.inf:
            return self
        forbidden = np.atleast_2d(tables == -np.inf)
        is_hard = np.logical_or.reduceat(forbidden.any(axis=0), graph.table_starts[:-1])
        hard = FactorGraph(graph.n_states, tuple(graph.scopes[f] for f in np.flatnonzero(is_hard)))
        kept = np.repeat(is_hard, np.diff(graph.table_starts))
        return replace(self, graph=hard, forbidden=forbidden[:, kept])

    @property
    def binds(self) -> bool:
        return bool(self.rules) or self.banned is not None or self.graph is not None

    def __getitem__(self, rows: Rows) -> "Allowed":
        banned = None if self.banned is None else self.banned[rows]
        is_shared = self.forbidden is None or len(self.forbidden) == 1
        return replace(
            self, banned=banned, forbidden=self.forbidden if is_shared else self.forbidden[rows]
        )

    def holds(self, H: Array) -> Array:
        """(n,): whether each row's decision (n, m) is allowed."""
        return self.among(H[:, None])[:, 0]

    def among(self, outcomes: Array) -> Array:
        """(n or 1, K): which of `outcomes` (n or 1, K, m) are allowed."""
        space, flat = self.space, outcomes.reshape(-1, outcomes.shape[2])
        if len(self.rules) == 1:
            holds = self.rules[0].holds(space, flat).reshape(outcomes.shape[:2])
        else:
            holds = constraints_of(space, self.rules).are_met(outcomes)
        if self.banned is not None:
            holds = holds & ~_selects(self.banned, outcomes.astype(np.intp) + space.starts[:-1])
        if self.graph is not None:
            entries = self.graph.table_entries(outcomes.astype(np.intp))
            holds = holds & ~_selects(self.forbidden, entries)
        return holds

    def best(self, gains: Array) -> tuple[Array, Array]:
        """The allowed label sets (n, m) of the greatest total `gains` (n, m), and if proved."""
        shortcuts = (rule.best(self.space, gains) for rule in self.rules)
        H = next((H for H in shortcuts if H is not None), gains > TIE).astype(np.int8)
        proved = np.ones(len(H), bool)
        if self.binds and (rows := np.flatnonzero(~self.holds(H))).size:
            H[rows], proved[rows] = self[rows].best_states(_of_states(gains[rows]))
        return H, proved

    def best_states(self, gains: Array) -> tuple[Array, Array]:
        """`best` for any discrete targets, from a gain for each state (n, S)."""
        if not self.rules and self.graph is not None:  # an engine reaches wider graphs
            codes, proved = engine_for(self.graph).mode(*self._scores(gains))
            rows = np.flatnonzero(~self.holds(codes))
        else:
            codes = np.zeros((len(gains), self.space.n_targets), np.intp)
            proved, rows = np.ones(len(gains), bool), np.arange(len(gains))
        if rows.size:
            codes[rows], is_found = self[rows].search(gains[rows])
            proved[rows] = True
            if not is_found.all():
                raise self._contradiction()
        return codes.astype(self.space.dtype), proved

    def best_by_size(self, gains: SizedGains) -> tuple[Array, Array | bool]:
        """`best`, for gains that depend on the size of the set."""
        shortcuts = (rule.best_by_size(self.space, gains) for rule in self.rules)
        H, proved = next(filter(None, shortcuts), None) or (gains.best(), True)
        if self.binds and (rows := np.flatnonzero(~self.holds(H))).size:
            proved = np.broadcast_to(proved, len(H)).copy()
            H[rows], proved[rows] = self[rows].search_sizes(gains, rows, H[rows].sum(axis=1)), True
        return H, proved

    def search(self, gains: Array, size: int | None = None) -> tuple[Array, Array]:
        """The best outcomes (n, m) for `gains` (n, S), with `size` labels on; and if found."""
        space, graph = self.space, self.graph or FactorGraph(self.space.n_states)
        constraints, (unary, tables) = constraints_of(space, self.rules), self._scores(gains)
        # Sizes up to a power of two share a circuit.
        max_size = None if size is None else max(2 ** int(size).bit_length(), 8)
        if circuit := circuit_for(graph, constraints, max_size):
            codes, values = circuit.mode(unary, tables, size)
            return codes, values > -np.inf
        if size is not None:
            is_on = sparse.csr_array(space.code_of_state[None] * 1.0)
            constraints = constraints.with_rows(is_on, np.array([size]), np.array([size]))
        codes = np.zeros((len(gains), space.n_targets), np.intp)
        is_found = np.zeros(len(gains), bool)
        for row, row_tables in enumerate(np.broadcast_to(tables, (len(gains), graph.n_table))):
            stop_if_cancelled()
            found = constraints.without(graph, np.flatnonzero(row_tables)).solve(unary[row])
            if found is not None:
                codes[row], is_found[row] = found, True
        return codes, is_found

    def search_sizes(self, gains: SizedGains, rows: Array, guesses: Array) -> Array:
        """(n, m): the best sets for those `rows` of `gains`, trying each one's guess of size first.

        A size's best set without the rules bounds its best with them, and all the labels together
        bound every larger size. So few sizes need a search.
        """
        n, m, terms = len(rows), self.space.n_targets, gains.terms[rows]
        H = np.zeros((n, m), np.int8)
        values = np.where(self.holds(H), gains.of_empty[rows], -np.inf)

        def try_size(size: int, part: Array) -> Array:
            """Keep the better sets of this size. Return the rows that a larger one may improve."""
            in_size = gains.by_size[size - 1] @ terms[part]
            ties = np.where(size < H[part].sum(axis=1), -SLACK, SLACK)  # they go to fewer labels
            bounds = np.partition(in_size, m - size, axis=1)[:, m - size :].sum(axis=1)
            if (tried := np.flatnonzero(bounds > values[part] + ties)).size:
                sets, is_found = self[part[tried]].search(_of_states(in_size[tried]), size)
                totals = np.vecdot(sets, in_size[tried])
                wins = is_found & (totals > values[part[tried]] + ties[tried])
                H[part[tried[wins]]], values[part[tried[wins]]] = sets[wins], totals[wins]
            return part[in_size.sum(axis=1) > values[part] - SLACK]

        largest = int(Allowed(self.space, self.rules).search(_of_states(np.ones((1, m))))[0].sum())
        guesses, left = np.minimum(guesses, largest), np.arange(n)
        for size in np.unique(guesses[guesses > 0]):
            try_size(size, np.flatnonzero(guesses == size))
        for size in range(1, largest + 1):
            is_new = guesses[left] != size
            if not (left := np.union1d(left[~is_new], try_size(size, left[is_new]))).size:
                break
        if (values == -np.inf).any():
            raise self._contradiction()
        return H

    def _scores(self, gains: Array) -> tuple[Array, Array]:
        """`gains` and what is ruled out, as log-potentials."""
        unary = gains if self.banned is None else np.where(self.banned, -np.inf, gains)
        if self.forbidden is None:
            return unary, np.empty(0)
        tables = np.where(self.forbidden, -np.inf, 0.0)
        return unary, tables[0] if len(tables) == 1 else tables

    def _contradiction(self) -> ValueError:
        parts = [*map(repr, self.rules)]
        parts += ["the evidence"] * (self.banned is not None)
        parts += ["the factors"] * (self.graph is not None)
        return ValueError(f"In some row, no decision obeys {' and '.join(parts)}.")


def _of_states(gains: Array) -> Array:
    """(n, 2 m), from the `gains` of labels. Ties go to off."""
    return interleaved(np.full(gains.shape, TIE), gains)


def _selects(marked: Array, places: Array) -> Array:
    """(n or 1, K): whether any of `places` (n or 1, K, j) is `marked` (n or 1, c)."""
    return np.asarray(np.take_along_axis(marked[:, None], places, axis=2).any(axis=2))


def _in_all(masks: list[Array | None]) -> Array | None:
    if any(mask is None for mask in masks):
        return None
    return np.logical_and.reduce(np.broadcast_arrays(*masks))  # type: ignore[arg-type]
