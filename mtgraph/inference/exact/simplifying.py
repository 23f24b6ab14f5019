"""Exact answers on a graph that is too wide as it stands, for the rows whose scores narrow it."""

from collections.abc import Iterator
from functools import lru_cache
from typing import NamedTuple

import numpy as np

from mtgraph.errors import IntractableError
from mtgraph.inference.engine import Beliefs, Detail, Fallback
from mtgraph.inference.exact.contraction import Contraction
from mtgraph.inference.exact.junction import JunctionTree
from mtgraph.inference.exact.planning import LARGE, QUICK, dense_core, exact_engine
from mtgraph.inference.exact.reduction import Reduction
from mtgraph.inference.graph import FactorGraph
from mtgraph.rows import BLOCK_CELLS, Array, stop_if_cancelled

_SEARCH_FIRST = 2**27  # beyond this cost, an integer program often proves a mode sooner
_MODE_BUDGET = LARGE // 8  # and beyond this one, a mode is not worth its proof


class _Group(NamedTuple):
    """Rows that share a reduction, its engine, and their scores for it."""

    rows: Array
    reduction: Reduction
    engine: JunctionTree | Contraction
    known: Array | None
    constant: Array
    scores: tuple[Array, Array]


class Simplifying:
    """The `Engine` that simplifies each row, and is exact if what is left is within `budget`.

    Other rows go to `fallback`, or without one raise `IntractableError`.
    """

    def __init__(self, graph: FactorGraph, budget: float, fallback: Fallback | None) -> None:
        self.graph, self.budget, self.fallback = graph, budget, fallback
        self.exact = fallback is None
        self.work_per_row = BLOCK_CELLS if fallback is None else fallback.work_per_row

    def exact_rows(self, unary: Array, tables: Array, detail: Detail = Detail.UNARY) -> Array:
        rest = np.ones(len(unary), bool)
        for _ in self._plans(unary, tables, rest, detail):
            pass
        return ~rest

    def is_possible(self, unary: Array, tables: Array) -> Array:
        if (
            self.fallback
            and self.budget > QUICK
            and self.fallback.finds_outcome(unary, tables).all()
        ):
            return np.ones(len(unary), bool)  # without the seconds that a plan may take
        possible, rest = np.empty(len(unary), bool), np.ones(len(unary), bool)
        for group in self._groups(unary, tables, rest):
            found = group.engine.is_possible(*group.scores)
            possible[group.rows] = found & (group.constant > -np.inf)
        if self.fallback and rest.any():
            possible[rest] = self.fallback.is_possible(*_of_rows(unary, tables, rest))
        return possible

    def log_partition(self, unary: Array, tables: Array) -> Array:
        log_z, rest = np.empty(len(unary)), np.ones(len(unary), bool)
        for group in self._groups(unary, tables, rest):
            log_z[group.rows] = group.constant + group.engine.log_partition(*group.scores)
        if self.fallback and rest.any():
            log_z[rest] = self.fallback.log_partition(*_of_rows(unary, tables, rest))
        return log_z

    def marginals(self, unary: Array, tables: Array) -> tuple[Array, Array]:
        log_z, marginals = np.empty(len(unary)), np.empty(unary.shape)
        rest = np.ones(len(unary), bool)
        for group in self._groups(unary, tables, rest):
            found = Beliefs(*group.engine.marginals(*group.scores), np.empty(0))
            found = group.reduction.beliefs(found, group.constant, group.known)
            log_z[group.rows], marginals[group.rows] = found[:2]
        if self.fallback and rest.any():
            log_z[rest], marginals[rest] = self.fallback.marginals(*_of_rows(unary, tables, rest))
        return log_z, marginals

    def beliefs(self, unary: Array, tables: Array, weights: Array | None = None) -> Beliefs:
        result = Beliefs.zeros(self.graph, len(unary), Detail.TABLES)
        rest = np.ones(len(unary), bool)
        for group in self._groups(unary, tables, rest, Detail.TABLES):
            found = group.engine.beliefs(*group.scores)
            result.store(group.rows, group.reduction.beliefs(found, group.constant, group.known))
        if self.fallback and rest.any():
            result.store(rest, self.fallback.beliefs(*_of_rows(unary, tables, rest)))
        return result.summed(weights)

    def mode(self, unary: Array, tables: Array) -> tuple[Array, Array]:
        codes = np.empty((len(unary), self.graph.n_targets), np.intp)
        proved, rest = np.ones(len(unary), bool), np.ones(len(unary), bool)
        for group in self._groups(unary, tables, rest):
            rows, cost = group.rows, group.engine.cost
            if self.fallback and cost > _SEARCH_FIRST:
                codes[rows], proved[rows] = self.fallback.mode(*_of_rows(unary, tables, rows))
                if cost > _MODE_BUDGET or proved[rows].all():
                    continue
            best = group.engine.mode(*group.scores)[0]
            codes[rows] = group.reduction.outcomes(best[:, None], group.known)[:, 0]
            proved[rows] = True
        if self.fallback and rest.any():
            codes[rest], proved[rest] = self.fallback.mode(*_of_rows(unary, tables, rest))
        return codes, proved

    def sample(self, unary: Array, tables: Array, uniforms: Array) -> Array:
        uniforms = self.graph.kernel_uniforms(uniforms, len(unary))
        codes = np.empty((len(unary), *uniforms.shape[1:]), np.intp)
        rest = np.ones(len(unary), bool)
        for group in self._groups(unary, tables, rest):
            row_uniforms = uniforms if len(uniforms) == 1 else uniforms[group.rows]
            draws = group.engine.sample(*group.scores, row_uniforms[..., group.reduction.targets])
            codes[group.rows] = group.reduction.outcomes(draws, group.known)
        if self.fallback and rest.any():
            row_uniforms = uniforms if len(uniforms) == 1 else uniforms[rest]
            codes[rest] = self.fallback.sample(*_of_rows(unary, tables, rest), row_uniforms)
        return codes

    def _groups(
        self, unary: Array, tables: Array, rest: Array, detail: Detail = Detail.UNARY
    ) -> Iterator[_Group]:
        """The rows that are within the budget, group by group. They are cleared in `rest`."""
        for rows, reduction, engine, known in self._plans(unary, tables, rest, detail):
            constant, *scores = reduction.scores(*_of_rows(unary, tables, rows), known)
            yield _Group(rows, reduction, engine, known, constant, (scores[0], scores[1]))

    def _plans(
        self, unary: Array, tables: Array, rest: Array, detail: Detail
    ) -> Iterator[tuple[Array, Reduction, JunctionTree | Contraction, Array | None]]:
        unary, _ = self.graph.kernel_inputs(unary, tables)
        tables = np.asarray(tables, np.float64)
        for rows, reduction, known, budget in self._candidates(unary, tables, rest, detail):
            stop_if_cancelled()
            try:
                engine = exact_engine(reduction.graph, budget)
            except IntractableError:
                if self.fallback is None and known is None:
                    raise
                continue
            rest[rows] = False
            yield rows, reduction, engine, known

    def _candidates(
        self, unary: Array, tables: Array, rest: Array, detail: Detail
    ) -> Iterator[tuple[Array, Reduction, Array | None, float]]:
        """Rows that are still in `rest`, a reduction to try, their known states, and a budget.

        Rows that know the same targets are tried first, all together. Only those that stay too wide
        are simplified further, since that depends on which states they know.
        """
        graph, allowed = self.graph, unary > -np.inf
        n_left = np.add.reduceat(allowed, graph.unary_starts[:-1], axis=1, dtype=np.intp)
        bits, free = np.log2(np.maximum(n_left, 1)), n_left > 1
        is_dense = dense_core(graph, bits, self.budget).any(axis=1)
        for rows in _equal_rows(free, ~is_dense & (free.sum(axis=1) < graph.n_targets)):
            known = graph.last_state(allowed[rows])
            reduction = _without_known(graph, free[rows[0]].tobytes())
            yield rows, reduction, known * ~free[rows], min(self.budget, QUICK)

        split = tables.ndim == 1 and detail is not Detail.TABLES
        shared, forbidden = tables.tobytes() if split else b"", np.atleast_2d(tables == -np.inf)
        is_pairwise = np.diff(graph.member_starts).max(initial=0) <= 2
        if self.fallback and is_pairwise and not (split and _splits(graph, shared)):
            # Evidence on a graph of pairs that forbid nothing removes only its own targets.
            candidates = rest & (~is_dense | forbidden.any(axis=1))
        else:
            candidates = rest.copy()
        patterns = allowed if len(forbidden) == 1 else np.hstack([allowed, forbidden])
        for rows in _equal_rows(patterns, candidates):
            mask = shared or np.where(forbidden[rows[0] % len(forbidden)], -np.inf, 0.0).tobytes()
            reduction = _simplified(graph, allowed[rows[0]].tobytes(), mask, split=split)
            yield rows, reduction, None, self.budget


def _of_rows(unary: Array, tables: Array, rows: Array) -> tuple[Array, Array]:
    return unary[rows], tables[rows] if np.ndim(tables) == 2 and len(tables) > 1 else tables


def _equal_rows(patterns: Array, among: Array) -> list[Array]:
    """The rows `among` (n,), in groups with equal `patterns` (n, k) of booleans."""
    rows = np.flatnonzero(among)
    if not len(rows):
        return []
    packed = np.ascontiguousarray(np.packbits(patterns[rows], axis=1))
    _, which, counts = np.unique(
        packed.view(f"V{packed.shape[1]}").ravel(), return_inverse=True, return_counts=True
    )
    return np.split(rows[np.argsort(which, kind="stable")], np.cumsum(counts)[:-1])


@lru_cache(maxsize=64)
def _without_known(graph: FactorGraph, free: bytes) -> Reduction:
    allowed = np.repeat(np.frombuffer(free, bool), graph.n_states)
    allowed[graph.unary_starts[:-1]] = True
    return Reduction(graph, allowed, np.zeros(graph.n_table), split=False)


@lru_cache(maxsize=16)
def _simplified(graph: FactorGraph, allowed: bytes, tables: bytes, *, split: bool) -> Reduction:
    return Reduction(graph, np.frombuffer(allowed, bool), np.frombuffer(tables), split=split)


def _splits(graph: FactorGraph, tables: bytes) -> bool:
    """Whether a table has an axis of rank one, even without evidence."""
    return _simplified(graph, np.ones(graph.n_unary, bool).tobytes(), tables, split=True).is_split
