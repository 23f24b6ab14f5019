"""Gibbs sweeps over several Markov chains for each row."""

import math
from collections import defaultdict
from functools import lru_cache
from typing import Protocol

import numpy as np
from scipy.cluster.hierarchy import DisjointSet
from scipy.special import logit

from mtgraph.inference.couplings import Quadratic, logits
from mtgraph.inference.graph import FactorGraph
from mtgraph.inference.junction import JunctionTree
from mtgraph.inference.ordering import best_elimination, neighbours_of
from mtgraph.inference.subgraph import Subgraph
from mtgraph.jit import kernel
from mtgraph.rows import Array

_N_PARTITIONS = 3
_MAX_CLIQUE_CELLS = 32


class Chains(Protocol):
    """Chains that start at `codes` (n, chains, m). Tables are finite, and have 1 or n rows."""

    n_chains: int
    n_sweeps: int
    """How many chains, and sweeps in each phase, give good answers at a fair cost."""
    codes: Array

    def __init__(self, graph: FactorGraph, unary: Array, tables: Array, codes: Array) -> None: ...

    def sweep(self, uniforms: Array, weights: Array, heat: float) -> None:
        """Redraw every target from the scores ``(unary + weights * tables) / heat``.

        `uniforms` are (n or 1, chains, m), and `weights` (n,). Without heat, moves are greedy.
        """

    def table_scores(self) -> Array:
        """(n, chains): what the tables give each chain's outcome."""

    def conditionals(self) -> Array:
        """(n, n_unary): probabilities given the rest, averaged over the chains."""

    def replace(self, rows: Array, parents: Array) -> None:
        """In `rows` (k,), make each chain a copy of the one that `parents` (k, chains) names."""


class BlockChains:
    """For any graph: redraw a large tractable block at a time, exactly, by its junction tree."""

    n_chains, n_sweeps = 8, 64

    def __init__(self, graph: FactorGraph, unary: Array, tables: Array, codes: Array) -> None:
        self.graph, self.unary, self.tables, self.codes = graph, unary, tables, codes
        self._outcomes = codes.reshape(-1, graph.n_targets)
        self._partitions = _partitions(graph)
        self._turn = 0

    def sweep(self, uniforms: Array, weights: Array, heat: float) -> None:
        self._turn = (self._turn + 1) % _N_PARTITIONS
        uniforms = np.broadcast_to(uniforms, self.codes.shape).reshape(len(self._outcomes), 1, -1)
        unary, weights = (self.unary / heat, weights / heat) if heat else (self.unary, weights)
        for block, tree in self._partitions[self._turn]:
            scores = block.scores(unary, self.tables, self._outcomes, weights)
            if heat:
                drawn = tree.sample(*scores, uniforms[:, :, block.targets])[:, 0]
            else:
                drawn = tree.mode(*scores)[0]
            self._outcomes[:, block.targets] = drawn

    def table_scores(self) -> Array:
        return self.graph.table_score(self.tables, self.codes)

    def conditionals(self) -> Array:
        result = np.empty((len(self._outcomes), self.graph.n_unary))
        for block, tree in self._partitions[self._turn]:
            scores = block.scores(self.unary, self.tables, self._outcomes)
            result[:, block.states] = tree.marginals(*scores)[1]
        return result.reshape(*self.codes.shape[:2], -1).mean(axis=1)

    def replace(self, rows: Array, parents: Array) -> None:
        self.codes[rows] = self.codes[rows[:, None], parents]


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
    parts = DisjointSet()
    for target in targets:
        contacts = defaultdict(set)
        for other in neighbours[target]:
            if other in parts:
                contacts[parts[other]].add(other)
        if all(
            len(clique) == 1
            or (
                n_states[target] * math.prod([n_states[v] for v in clique]) <= _MAX_CLIQUE_CELLS
                and all(clique - neighbours[v] == {v} for v in clique)
            )
            for clique in contacts.values()
        ):
            parts.add(target)
            for part in contacts:
                parts.merge(target, part)
    return np.isin(np.arange(len(n_states)), list(parts))


class SpinChains:
    """For dense pairwise graphs of binary targets, whose tractable blocks would be tiny.

    Each target's field is kept up to date, so only a target that flips costs more than a glance.
    """

    n_chains, n_sweeps = 16, 128

    def __init__(self, graph: FactorGraph, unary: Array, tables: Array, codes: Array) -> None:
        self.codes = codes
        self._constant, linear, couplings, a, b = Quadratic.of(graph, tables)
        self._linear = linear[:, None]
        self._couplings = np.zeros((len(tables), graph.n_targets, graph.n_targets))
        self._couplings[:, a, b] = self._couplings[:, b, a] = couplings
        self._fields = codes @ self._couplings + self._linear
        self._logits = logits(unary)

    def sweep(self, uniforms: Array, weights: Array, heat: float) -> None:
        thresholds = heat * logit(uniforms) if heat else np.zeros_like(uniforms)
        _flip(self._logits, self._couplings, weights, thresholds, self.codes, self._fields)

    def table_scores(self) -> Array:
        twice = np.einsum("ncm,ncm->nc", self.codes, self._fields + self._linear)
        return twice / 2 + self._constant[:, None]

    def conditionals(self) -> Array:
        spins = np.tanh((self._logits[:, None] + self._fields) / 2).mean(axis=1)
        return np.stack([1 - spins, 1 + spins], axis=2).reshape(len(spins), -1) / 2

    def replace(self, rows: Array, parents: Array) -> None:
        for state in self.codes, self._fields:
            state[rows] = state[rows[:, None], parents]


@kernel
def _flip(
    logits: Array, couplings: Array, weights: Array, thresholds: Array, codes: Array, fields: Array
) -> None:
    n, n_chains, m = codes.shape
    for row in range(n):
        own, stream = min(row, len(couplings) - 1), min(row, len(thresholds) - 1)
        for chain in range(n_chains):
            for target in range(m):
                score = logits[row, target] + weights[row] * fields[row, chain, target]
                change = (score > thresholds[stream, chain, target]) - codes[row, chain, target]
                if change:
                    codes[row, chain, target] += change
                    for other in range(m):
                        fields[row, chain, other] += change * couplings[own, target, other]
