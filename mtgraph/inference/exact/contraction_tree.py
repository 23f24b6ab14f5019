"""Orders in which to multiply a model's tables, two at a time: contraction trees.

A target is summed out as soon as no other table holds it, so each step is a matrix product, and
only its result, a message, is stored. An elimination order gives a first tree. Simulated annealing
then rotates ``(a b) c`` into ``(a c) b`` (Kalachev, Panteleev and Yung 2021). If the messages do
not fit in memory, a few targets are *sliced*: the tree is run once for each of their joint states.
"""

import heapq
import itertools
import math
from collections.abc import Iterable
from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple, Self

import numpy as np

from mtgraph._util.jit import kernel
from mtgraph.errors import IntractableError
from mtgraph.inference.exact.ordering import best_elimination, too_wide
from mtgraph.inference.graph import FactorGraph
from mtgraph.rows import Array, stop_if_cancelled

TERMS_PER_ENTRY = 48
"""A matrix product adds up this many terms in the time that one entry of a message takes."""
STEP_COST = 64
"""The overhead of a step, in entries."""
_FEW_HOLDERS, _SMALL_TABLE = 8, 1024
_COLDEST, _MOVES_PER_CALL = 0.05, 2**22


class ContractionTree(NamedTuple):
    """Step i multiplies the two tables ``steps[i]`` into table ``len(leaf_scopes(graph)) + i``."""

    steps: list[tuple[int, int]]
    sliced: tuple[int, ...]
    cost: float
    """The work for one row, over all slices, in entries of messages."""


def leaf_scopes(graph: FactorGraph) -> list[tuple[int, ...]]:
    """The tables of the graph's layout, then a table of ones for each target in no factor."""
    alone = np.setdiff1d(np.arange(graph.n_targets), graph.members).tolist()
    return [*((v,) for v in range(graph.n_targets)), *graph.scopes, *((v,) for v in alone)]


class Network:
    """Tables that are multiplied step by step, as sets of targets."""

    def __init__(self, n_states: list[int], scopes: Iterable[Iterable[int]]) -> None:
        self.n_states = n_states
        self.scopes = [frozenset(scope) for scope in scopes]
        self.left = set(range(len(self.scopes)))
        self.holders: list[set[int]] = [set() for _ in n_states]
        self.steps: list[tuple[int, int]] = []
        for table, scope in enumerate(self.scopes):
            for target in scope:
                self.holders[target].add(table)

    def size(self, scope: Iterable[int]) -> int:
        return math.prod([self.n_states[target] for target in scope])

    def result(self, a: int, b: int) -> frozenset[int]:
        first, second = self.scopes[a], self.scopes[b]
        return (first | second) - {v for v in first & second if len(self.holders[v]) == 2}

    def multiply(self, a: int, b: int) -> int:
        scope, table = self.result(a, b), len(self.scopes)
        for target in self.scopes[a] | self.scopes[b]:
            self.holders[target] -= {a, b}
        for target in scope:
            self.holders[target].add(table)
        self.left ^= {a, b, table}
        self.scopes.append(scope)
        self.steps.append((a, b))
        return table

    def absorb(self) -> None:
        """Take the small steps whose result is no larger than an operand: they need no search."""
        table = 0
        while table < len(self.scopes):
            if table in self.left:
                n_entries = self.size(self.scopes[table])
                near = (itertools.islice(self.holders[v], _FEW_HOLDERS) for v in self.scopes[table])
                for other in sorted(set(itertools.chain(*near)) - {table}):
                    larger = max(n_entries, self.size(self.scopes[other]))
                    if self.size(self.result(table, other)) <= larger <= _SMALL_TABLE:
                        self.multiply(table, other)
                        break
            table += 1
        self.combine([table for table in self.left if not self.scopes[table]])

    def combine(self, tables: Iterable[int]) -> None:
        """Multiply `tables` into one, small ones first."""
        heap = sorted((self.size(self.scopes[table]), table) for table in tables)
        while len(heap) > 1:
            table = self.multiply(heapq.heappop(heap)[1], heapq.heappop(heap)[1])
            heapq.heappush(heap, (self.size(self.scopes[table]), table))


@dataclass(frozen=True)
class TreeSearch:
    """A contraction tree that is being improved.

    Attributes
    ----------
    absorbed : Network
        After the steps that need no search. The tables that it has left are this tree's leaves.
    children : (steps, 2)
        Nodes are the leaves and then the steps, of which the last is the root.
    scopes : (nodes, words)
        Bit sets. The targets of a word have equally many states, so counting bits gives a size.
    targets : (64 words,)
        The target of each bit.
    powers : (words, 65)
        The size of a table over 0 to 64 of a word's targets.
    fixed_entries : int
        Those of the tables and messages of `absorbed`.
    """

    absorbed: Network
    children: Array
    scopes: Array
    targets: list[int]
    powers: Array
    fixed_entries: int
    sliced: tuple[int, ...] = ()

    @classmethod
    def start(cls, graph: FactorGraph, limit: float, *, effort: float) -> Self:
        """From the best order that `effort` finds. Past `limit` entries, `IntractableError`."""
        absorbed = Network(graph.n_states.tolist(), leaf_scopes(graph))
        absorbed.absorb()
        leaves = [tuple(sorted(absorbed.scopes[table])) for table in sorted(absorbed.left)]
        core = FactorGraph(graph.n_states, tuple(filter(None, leaves)))
        elimination = best_elimination(core, limit, effort=effort)
        if elimination.neighbours:
            raise IntractableError(too_wide(elimination.width))
        network = Network(absorbed.n_states, leaves)
        for target in elimination.order:
            network.combine(network.holders[target])
        network.combine(network.left)

        used, targets = np.unique(core.members), []
        for states in np.unique(graph.n_states[used]):
            same = used[graph.n_states[used] == states].tolist()
            targets += same + [-1] * (-len(same) % 64)
        bit_of = {target: bit for bit, target in enumerate(targets)}
        held = np.zeros((len(network.scopes), len(targets)), bool)
        for node, scope in enumerate(network.scopes):
            held[node, [bit_of[target] for target in scope]] = True
        scopes = np.packbits(held, axis=1, bitorder="little").view("<u8").astype(np.uint64)
        with np.errstate(over="ignore"):
            powers = graph.n_states[targets[::64], None] ** np.arange(65.0)
        children = np.array(network.steps, np.intp).reshape(-1, 2)
        fixed_entries = sum(map(absorbed.size, absorbed.scopes))
        return cls(absorbed, children, scopes, targets, powers, fixed_entries)

    @cached_property
    def cost(self) -> float:
        entries, terms = self._sizes
        overhead = self.fixed_entries + STEP_COST * (len(self.absorbed.scopes) + len(self.children))
        one_slice = float(entries.sum() + terms.sum() / TERMS_PER_ENTRY + overhead)
        return self.absorbed.size(self.sliced) * one_slice

    @property
    def memory(self) -> float:
        """The entries of all tables and messages, and of the workspace for the largest."""
        entries = self._sizes[0]
        return float(self.fixed_entries + entries.sum() + 2 * entries.max(initial=0))

    def annealed(self, n_sweeps: int, hottest: float, seed: int) -> Self:
        """After `n_sweeps` of a move for each step, cooling from `hottest`."""
        children, scopes = self.children.copy(), self.scopes.copy()
        temperatures = 1 / np.linspace(1 / hottest, 1 / _COLDEST, n_sweeps)
        rng = np.random.default_rng(seed)
        for part in np.array_split(temperatures, 1 + n_sweeps * len(children) // _MOVES_PER_CALL):
            stop_if_cancelled()
            _anneal(children, scopes, self.powers, part, int(rng.integers(2**62)))
        return replace(self, children=children, scopes=scopes)

    def with_a_slice(self) -> Self:
        """Slice one more target: that which adds least work for the memory that it saves."""
        entries, terms = self._sizes
        held = np.unpackbits(self.scopes.astype("<u8").view(np.uint8), axis=1, bitorder="little")
        touched = held[self.children[:, 0]] | held[self.children[:, 1]]
        states, work = np.repeat(self.powers[:, 1], 64), terms / TERMS_PER_ENTRY
        holding = np.einsum("n,nv->v", entries, held[len(self.absorbed.left) :])
        repeated = 1 - (holding + np.einsum("n,nv->v", work, touched)) / (entries + work).sum()
        added = np.log1p((states - 1) * np.maximum(repeated, 0)) + 0.01
        saved = -np.log1p(-(1 - 1 / states) * holding / entries.sum())
        bit, scopes = int(np.argmax(saved / added)), self.scopes.copy()
        scopes[:, bit // 64] &= ~np.uint64(1 << bit % 64)
        return replace(self, scopes=scopes, sliced=(*self.sliced, self.targets[bit]))

    def tree(self) -> ContractionTree:
        n_leaves, children = len(self.absorbed.left), self.children.tolist()
        downward, stack = [], [len(self.scopes) - 1]
        while stack:
            if (node := stack.pop()) >= n_leaves:
                downward.append(node)
                stack += children[node - n_leaves]
        tables, steps = dict(enumerate(sorted(self.absorbed.left))), self.absorbed.steps[:]
        for table, node in enumerate(reversed(downward), len(self.absorbed.scopes)):
            a, b = children[node - n_leaves]
            steps.append((tables[a], tables[b]))
            tables[node] = table
        return ContractionTree(steps, self.sliced, self.cost)

    @cached_property
    def _sizes(self) -> tuple[Array, Array]:
        """For each step, the entries of its result and the terms that it adds up."""
        words, (a, b) = np.arange(len(self.powers)), self.children.T
        results, operands = self.scopes[len(self.absorbed.left) :], self.scopes[a] | self.scopes[b]
        entries, terms = (self.powers[words, np.bitwise_count(s)] for s in (results, operands))
        return entries.prod(axis=1), terms.prod(axis=1)


@kernel
def _count(word: np.uint64) -> np.uint64:
    """The number of set bits. The compiler turns this into one instruction."""
    u = np.uint64
    word -= (word >> u(1)) & u(0x5555555555555555)
    word = (word & u(0x3333333333333333)) + ((word >> u(2)) & u(0x3333333333333333))
    return (((word + (word >> u(4))) & u(0x0F0F0F0F0F0F0F0F)) * u(0x0101010101010101)) >> u(56)


@kernel
def _anneal(children: Array, scopes: Array, powers: Array, temperatures: Array, seed: int) -> None:
    """Sweep over the steps at each temperature, with Metropolis moves on log cost.

    A rotation changes two steps and one message. It is judged by their cost alone, so that cheap
    parts of the tree stay in good order, ready to take work from dear ones.
    """
    n_leaves, n_words = len(scopes) - len(children), scopes.shape[1]
    entries, terms = np.ones(len(children)), np.ones(len(children))
    for step in range(len(children)):
        a, b = children[step, 0], children[step, 1]
        for w in range(n_words):
            entries[step] *= powers[w, _count(scopes[n_leaves + step, w])]
            terms[step] *= powers[w, _count(scopes[a, w] | scopes[b, w])]
    random = np.uint64(seed)
    for temperature in temperatures:
        for upper in range(len(children)):
            random = random * np.uint64(6364136223846793005) + np.uint64(1442695040888963407)
            side, turn = np.intp(random >> np.uint64(63)), np.intp(random >> np.uint64(62)) & 1
            if children[upper, side] < n_leaves:
                side = 1 - side
            lower = children[upper, side] - n_leaves
            if lower < 0:
                continue
            a, b, c = children[lower, turn], children[lower, 1 - turn], children[upper, 1 - side]
            size, lower_terms, upper_terms = 1.0, 1.0, 1.0
            for w in range(n_words):
                joined = scopes[a, w] | scopes[c, w]
                kept = joined & (scopes[b, w] | scopes[n_leaves + upper, w])
                size *= powers[w, _count(kept)]
                lower_terms *= powers[w, _count(joined)]
                upper_terms *= powers[w, _count(kept | scopes[b, w])]
            old = entries[lower] + (terms[lower] + terms[upper]) / TERMS_PER_ENTRY
            new = size + (lower_terms + upper_terms) / TERMS_PER_ENTRY
            uniform = ((random >> np.uint64(30)) & np.uint64(2**32 - 1)) / 2.0**32
            if new > old and new * uniform**temperature > old:
                continue
            children[lower, 1 - turn], children[upper, 1 - side] = c, b
            entries[lower], terms[lower], terms[upper] = size, lower_terms, upper_terms
            for w in range(n_words):
                outside = scopes[b, w] | scopes[n_leaves + upper, w]
                scopes[n_leaves + lower, w] = (scopes[a, w] | scopes[c, w]) & outside
