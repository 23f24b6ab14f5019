"""Orders in which to eliminate targets. An order costs the number of entries in its cliques.

The cheapest of several heuristics wins: minimum degree, a sweep in reverse Cuthill-McKee order, and
many runs of randomised, weighted minimum fill-in (Kjærulff 1990; Kask and others 2011).
"""

import heapq
import math
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field

import numpy as np
from scipy.sparse import csgraph

from mtgraph._util.jit import kernel
from mtgraph.inference.graph import FactorGraph
from mtgraph.rows import Array

_WIDEST = 48  # no budget reaches a clique of more targets
_LOW_COST = 256  # below this, no better order would be noticed
_MAX_MIN_FILL_TARGETS = 4096  # min-fill's time and memory are quadratic
_MAX_RUNS, _MAX_VISITS = 2000, 2**17
_VISIT_COST = 2**10  # what min-fill spends on a target, counted so as to stay well below the saving


@dataclass
class Elimination:
    """An elimination order, followed until its tables hold more than `limit` entries in all."""

    n_states: list[int]
    neighbours: dict[int, set[int]]
    """Of the targets that are left."""
    limit: float
    order: list[int] = field(default_factory=list)
    cost: int = 0
    width: int = 0

    def eliminate(self, target: int) -> bool:
        """Remove `target` and join its neighbours. False if that passes the limit."""
        others = self.neighbours[target]
        self.cost += self.n_states[target] * math.prod([self.n_states[u] for u in others])
        self.width = max(self.width, len(others))
        if self.cost > self.limit:
            return False
        for other in others:
            self.neighbours[other] |= others
            self.neighbours[other] -= {other, target}
        del self.neighbours[target]
        self.order.append(target)
        return True

    def branch(self, limit: float) -> "Elimination":
        neighbours = {target: set(others) for target, others in self.neighbours.items()}
        return Elimination(self.n_states, neighbours, limit, self.order[:], self.cost, self.width)

    def follow(self, order: Iterable[int]) -> "Elimination":
        for target in order:
            if not self.eliminate(target):
                break
        return self

    def by_degree(self, up_to: float = math.inf) -> Iterator[int]:
        """The target with the fewest neighbours, again and again, while it has at most `up_to`."""
        heap = [(len(others), target) for target, others in self.neighbours.items()]
        heapq.heapify(heap)
        while heap and heap[0][0] <= up_to:
            degree, target = heapq.heappop(heap)
            if target in self.neighbours and degree == len(others := self.neighbours[target]):
                yield target
                for other in others:
                    heapq.heappush(heap, (len(self.neighbours[other]), other))


def neighbours_of(graph: FactorGraph) -> dict[int, set[int]]:
    """For each target, the others with which it shares a factor."""
    indices, ends = graph.adjacency.indices.tolist(), graph.adjacency.indptr.tolist()
    return {v: set(indices[ends[v] : ends[v + 1]]) - {v} for v in range(graph.n_targets)}


def too_wide(width: int) -> str:
    """Why exact inference is refused."""
    return (
        f"The graph is too wide for exact inference: the best elimination order found has width "
        f"{width} or more. Use inference='auto' for an approximation, or a sparser graph."
    )


def best_elimination(graph: FactorGraph, limit: float, *, effort: float = math.inf) -> Elimination:
    """The cheapest of several orders. If none fits in `limit` entries, `neighbours` is not empty.

    The search takes less work than the order's cost, and than `effort`.
    """
    core = Elimination(graph.n_states.tolist(), neighbours_of(graph), limit)
    core.follow(core.by_degree(up_to=2))  # these never widen a graph
    if not core.neighbours or core.cost > limit:
        return core
    best = core.branch(limit)
    best.follow(best.by_degree())
    if min(map(len, core.neighbours.values())) > _WIDEST:
        return best

    def cheaper(order: Iterable[int]) -> Elimination:
        candidate = core.branch(_to_beat(best)).follow(v for v in order if v in core.neighbours)
        return best if candidate.neighbours else candidate

    by_distance = csgraph.reverse_cuthill_mckee(graph.adjacency, symmetric_mode=True).tolist()
    for sweep in by_distance, range(graph.n_targets):  # these suit grids
        best = cheaper(sweep)
    if _to_beat(best) > _LOW_COST and len(core.neighbours) <= _MAX_MIN_FILL_TARGETS:
        best = cheaper(_best_min_fill(core, _to_beat(best) - core.cost, effort))
    return best


def _to_beat(best: Elimination) -> float:
    return best.limit if best.neighbours else best.cost


def _best_min_fill(core: Elimination, cost: float, effort: float) -> list[int]:
    """The best order found below `cost`, or none."""
    targets = np.array(list(core.neighbours))
    pairs = [(a, b) for a, others in core.neighbours.items() for b in others if a < b]
    edges = np.searchsorted(targets, np.array(pairs, np.intp).reshape(-1, 2))
    bits, rng = np.log2(np.array(core.n_states)[targets]), np.random.default_rng(0)
    size = len(targets)
    best: list[int] = []
    for run in range(min(_MAX_RUNS, _MAX_VISITS // size)):
        if (run - 1) * size * _VISIT_COST > min(cost, effort) or (run >= 32 and not best):
            break
        noise = rng.choice([0.01, 0.3, 1.0]) * rng.random(size)
        order, found = _min_fill(edges, bits, noise, rng.choice([0.0, 0.3, 1.0]), float(cost))
        if found < cost:
            best, cost = targets[order].tolist(), found
    return best


@kernel
def _min_fill(
    edges: Array, bits: Array, noise: Array, size_weight: float, limit: float
) -> tuple[Array, float]:
    """An order and its cost, abandoned at `limit`.

    The next target has the least sum of its `noise`, `size_weight` times the bits of its
    neighbours, and its fill-in: the edges that it would add, each weighing its ends' bits' product.
    """
    n = len(bits)
    linked, lists = np.zeros((n, n), np.bool_), np.empty((n, n), np.intp)
    degrees, scores = np.zeros(n, np.intp), noise.copy()
    graph = linked, lists, degrees
    for edge in range(len(edges)):
        _link(graph, edges[edge, 0], edges[edge, 1], bits, size_weight, scores)
    order, cost = np.zeros(n, np.intp), 0.0
    for turn in range(n):
        target = 0
        for other in range(n):
            if scores[other] < scores[target]:
                target = other
        others, clique_bits = lists[target, : degrees[target]], bits[target]
        for a in others:
            clique_bits += bits[a]
        order[turn], cost = target, cost + 2.0**clique_bits
        if cost >= limit:
            break
        for a in others:
            for b in others:
                if a < b and not linked[a, b]:
                    _link(graph, a, b, bits, size_weight, scores)
        for a in others:
            place = 0
            for k in range(degrees[a]):
                if lists[a, k] == target:
                    place = k
                elif not linked[target, lists[a, k]]:
                    scores[a] -= bits[target] * bits[lists[a, k]]
            degrees[a] -= 1
            lists[a, place] = lists[a, degrees[a]]
            scores[a] -= size_weight * bits[target]
        scores[target] = np.inf
    return order, cost


@kernel
def _link(
    graph: tuple[Array, Array, Array],
    a: int,
    b: int,
    bits: Array,
    size_weight: float,
    scores: Array,
) -> None:
    """Add an edge, and keep every target's score up to date."""
    linked, lists, degrees = graph
    for near, far in (a, b), (b, a):
        for k in range(degrees[near]):
            other = lists[near, k]
            if linked[far, other]:
                scores[other] -= bits[a] * bits[b] / 2  # it is met from both ends
            else:
                scores[near] += bits[far] * bits[other]
    for near, far in (a, b), (b, a):
        linked[near, far], lists[near, degrees[near]] = True, far
        degrees[near] += 1
        scores[near] += size_weight * bits[far]
