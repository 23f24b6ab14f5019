"""Gibbs sweeps over several Markov chains for each row.

A sweep redraws each target from its distribution given all others (Geman and Geman 1984), or a
whole tractable block of targets at once (blocked Gibbs; Jensen, Kjærulff and Kong 1995).
"""

import math
from collections import defaultdict
from collections.abc import Callable
from functools import lru_cache
from typing import NamedTuple, Protocol

import numpy as np
import scipy

from mtgraph.inference.approximate.subgraph import Subgraph
from mtgraph.inference.exact.junction import JunctionTree
from mtgraph.inference.exact.ordering import best_elimination, neighbours_of
from mtgraph.inference.graph import FactorGraph
from mtgraph.rows import Array, stop_if_cancelled

_N_PARTITIONS = 3
_MAX_CLIQUE_ENTRIES = 32
Uniforms = Callable[[int], Array]
"""So many fresh random numbers for each chain: (n or 1, chains, count)."""


class Reading(NamedTuple):
    """Each chain's mean probability of each state given the rest, as `shares` (n, chains, n_unary).

    `sharpened` gives them with less noise, at some cost.
    """

    shares: Array
    sharpened: Callable[[], Array]


class Chains(Protocol):
    """Chains that start at `codes` (n, chains, m). Tables are finite, and have 1 or n rows."""

    n_warming: int
    n_reading: int
    """How many sweeps to anneal, and then to read, give good answers at a fair cost."""

    def __init__(self, graph: FactorGraph, unary: Array, tables: Array, codes: Array) -> None: ...

    @staticmethod
    def cost(graph: FactorGraph) -> float:
        """Roughly the nanoseconds of one chain's sweep."""

    @property
    def codes(self) -> Array:
        """(n, chains, m): where the chains are."""

    def sweep(self, uniforms: Uniforms, unary: Array, weights: Array) -> None:
        """Redraw every target from the scores ``unary + weights * tables``. `weights` is (n,)."""

    def mirror(self, uniforms: Uniforms, unary: Array, weights: Array) -> None:
        """Offer each chain its opposite outcome, which sweeps cannot reach under strong couplings.

        Known targets stay as they are.
        """

    def advance(self, uniforms: Uniforms, n_sweeps: int, *, mirrors: bool = True) -> None:
        """Sweep, and then mirror, under the chains' own scores."""

    def read(self, uniforms: Uniforms, n_sweeps: int, *, mirrors: bool) -> Reading:
        """Sweep under the chains' own scores, and note the marginals on the way."""

    def unary_scores(self, unary: Array) -> Array:
        """(n, chains): what a finite `unary` gives each chain's outcome."""

    def table_scores(self) -> Array:
        """(n, chains): what the tables give it."""

    def replace(self, rows: Array, parents: Array) -> None:
        """In `rows` (k,), make each chain a copy of the one that `parents` (k, chains) names."""


class BlockChains:
    """For any graph: redraw a large tractable block at a time, exactly, by its junction tree."""

    n_warming, n_reading = 16, 48

    def __init__(self, graph: FactorGraph, unary: Array, tables: Array, codes: Array) -> None:
        self.graph, self.unary, self.tables, self.codes = graph, unary, tables, codes
        self._outcomes = codes.reshape(-1, graph.n_targets)
        self._partitions = _partitions(graph)
        self._turn = 0
        self._ends = np.add(*state_range(graph, unary))

    @staticmethod
    def cost(graph: FactorGraph) -> float:
        return 10.0 * (graph.n_unary + graph.n_table)

    def sweep(self, uniforms: Uniforms, unary: Array, weights: Array) -> None:
        stop_if_cancelled()
        self._turn = (self._turn + 1) % _N_PARTITIONS
        levels = np.broadcast_to(uniforms(self.graph.n_targets), self.codes.shape)
        levels = levels.reshape(len(self._outcomes), 1, -1)
        for block, tree in self._partitions[self._turn]:
            scores = block.scores(unary, self.tables, self._outcomes, weights)
            drawn = tree.sample(*scores, levels[:, :, block.targets])
            self._outcomes[:, block.targets] = drawn[:, 0]

    def mirror(self, uniforms: Uniforms, unary: Array, weights: Array) -> None:
        opposite, tables = self._ends - self.codes, weights[:, None] * self.tables
        before, after = (self.graph.score(unary, tables, y) for y in (self.codes, opposite))
        is_taken = after > before + np.log1p(-uniforms(1)[..., 0])
        np.copyto(self.codes, opposite, where=is_taken[..., None])

    def advance(self, uniforms: Uniforms, n_sweeps: int, *, mirrors: bool = True) -> None:
        weights = np.ones(len(self.unary))
        for _ in range(n_sweeps):
            self.sweep(uniforms, self.unary, weights)
        if mirrors:
            self.mirror(uniforms, self.unary, weights)

    def read(self, uniforms: Uniforms, n_sweeps: int, *, mirrors: bool) -> Reading:
        total, n_readings = np.zeros((len(self._outcomes), self.graph.n_unary)), n_sweeps // 2
        for _ in range(n_readings):
            self.advance(uniforms, 2, mirrors=mirrors)
            for block, tree in self._partitions[self._turn]:
                scores = block.scores(self.unary, self.tables, self._outcomes)
                total[:, block.states] += tree.marginals(*scores)[1]
        shares = total.reshape(*self.codes.shape[:2], -1) / n_readings
        return Reading(shares, lambda: shares)

    def unary_scores(self, unary: Array) -> Array:
        return self.graph.unary_score(unary, self.codes)

    def table_scores(self) -> Array:
        return self.graph.table_score(self.tables, self.codes)

    def replace(self, rows: Array, parents: Array) -> None:
        self.codes[rows] = self.codes[rows[:, None], parents]


def state_range(graph: FactorGraph, unary: Array) -> tuple[Array, Array]:
    """(n, 1, m) twice: each target's first allowed state, and its last."""
    starts, allowed = graph.unary_starts[:-1], np.isfinite(unary)
    first = np.minimum.reduceat(np.where(allowed, graph.code_of_state, graph.n_unary), starts, 1)
    last = graph.last_state(allowed)
    return np.minimum(first, last)[:, None], last[:, None]


@lru_cache(maxsize=8)
def _partitions(graph: FactorGraph) -> list[list[tuple[Subgraph, JunctionTree]]]:
    """Several ways to cut the targets into blocks, so that most neighbours share one at times."""
    neighbours, rng = neighbours_of(graph), np.random.default_rng(0)
    partitions = []
    for _ in range(_N_PARTITIONS):
        left, blocks = rng.permutation(graph.n_targets), []
        while len(left):
            free = _grow_block(graph.n_states.tolist(), neighbours, left.tolist())
            block = Subgraph(graph, free)
            order = best_elimination(block.graph, math.inf).order
            blocks.append((block, JunctionTree(block.graph, order)))
            left = left[~free[left]]
        partitions.append(blocks)
    return partitions


def _grow_block(n_states: list[int], neighbours: dict[int, set[int]], targets: list[int]) -> Array:
    """Take each target that meets every connected part so far in a small clique: no fill-in."""
    parts = scipy.cluster.hierarchy.DisjointSet()
    for target in targets:
        contacts = defaultdict(set)
        for other in neighbours[target]:
            if other in parts:
                contacts[parts[other]].add(other)
        if all(
            len(clique) == 1
            or (
                n_states[target] * math.prod([n_states[v] for v in clique]) <= _MAX_CLIQUE_ENTRIES
                and all(clique - neighbours[v] == {v} for v in clique)
            )
            for clique in contacts.values()
        ):
            parts.add(target)
            for part in contacts:
                parts.merge(target, part)
    return np.isin(np.arange(len(n_states)), list(parts))
