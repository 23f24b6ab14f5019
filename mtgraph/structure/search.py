"""Propose edges among the screened pairs, strongest first, within a limit on the width."""

from collections.abc import Iterable, Iterator
from functools import reduce
from itertools import islice, takewhile, tee
from typing import NamedTuple

import numpy as np
from scipy import sparse
from scipy.sparse import csgraph

from mtgraph.rows import Array, with_int32_indices
from mtgraph.structure.pairs import PairStatistics, screen, strength

_LEAST_VARIANCE = 0.02  # the least share of a residual's variance that parents leave unexplained


class Constraints(NamedTuple):
    """The `required` edges (E, 2), the `forbidden` pairs (F, 2), and the edges' type."""

    required: Array
    forbidden: Array
    directed: bool


class Proposal(NamedTuple):
    """A parent for `child`, which has `rank` others before it. `strength` is like a z-score."""

    rank: int
    strength: float
    parent: int
    child: int


class EdgeSearch:
    """The edges that one set of rows suggests, all forwards in one `order` of the targets."""

    def __init__(
        self, statistics: PairStatistics, constraints: Constraints, n_jobs: int | None = 1
    ) -> None:
        required, forbidden, directed = constraints
        self.statistics, m = statistics, len(statistics.freedom)
        pairs, strengths, self.n_weak = screen(statistics, _symmetric(forbidden, m), n_jobs)
        self.costs = _symmetric(pairs, m, strengths.max(initial=0) + 2 - strengths)
        self.tree = self._spanning_tree(_symmetric(required, m))
        links = _symmetric(np.vstack([self.tree, required]), m)
        self.order = _order(links, required if directed else required[:0])
        self.place = np.argsort(self.order)
        self.required = self._forwards(required)
        self._selections = {
            child: _forward_selection(statistics, child, *self._possible_parents(child))
            for child in self.order[1:].tolist()
        }

    def tree_edges(self) -> Array:
        """(E, 2): the strongest spanning forest, each edge from its earlier end."""
        return self._forwards(self.tree)

    def proposals(self, n_parents: int, least_strength: float) -> list[Proposal]:
        """Each target's best earlier parents, each judged given those before. Best come first."""
        found: list[Proposal] = []
        for child, selection in self._selections.items():
            self._selections[child], steps = tee(selection)  # no step is worked out twice
            found += takewhile(lambda p: p.strength >= least_strength, islice(steps, n_parents))
        return sorted(found, key=lambda proposal: (proposal.rank, -proposal.strength))

    def _possible_parents(self, child: int) -> tuple[Array, Array]:
        """Those that are required, and its strongest partners among the targets before it."""
        entries = slice(*self.costs.indptr[child : child + 2])
        partners = self.costs.indices[entries][self.costs.data[entries].argsort(kind="stable")]
        earlier = partners[self.place[partners] < self.place[child]]
        return self.required[self.required[:, 1] == child, 0], earlier[: self.statistics.n_partners]

    def _spanning_tree(self, required: sparse.csr_array) -> Array:
        costs = self.costs - self.costs * required + required  # a required edge costs least
        tree = csgraph.minimum_spanning_tree(
            with_int32_indices(sparse.triu(costs, 1, "csr"))
        ).tocoo()
        return np.column_stack(tree.coords)[np.argsort(tree.data, kind="stable")].astype(np.int64)

    def _forwards(self, edges: Array) -> Array:
        is_backwards = self.place[edges[:, 0]] > self.place[edges[:, 1]]
        return np.where(is_backwards[:, None], edges[:, ::-1], edges)


def _forward_selection(
    statistics: PairStatistics, child: int, required: Array, candidates: Array
) -> Iterator[Proposal]:
    """The `candidates`, each the most partially correlated given `required` and those before."""
    targets = np.unique(np.concatenate([[child], required, candidates]))
    widths = statistics.starts[targets + 1] - statistics.starts[targets]
    owners, starts = np.repeat(targets, widths), np.cumsum(widths) - widths
    columns = np.repeat(statistics.starts[targets] - starts, widths) + np.arange(len(owners))
    of_child, is_candidate = np.flatnonzero(owners == child), targets != child
    correlation = statistics.correlations(columns[of_child], columns)
    information = statistics.information(columns[of_child], columns)
    freedom = statistics.freedom[targets] * statistics.freedom[child]

    def explain(explained: Array, parent: int) -> Array:
        """`explained`, with one more step of the Cholesky factorisation for each column."""
        is_candidate[targets == parent] = False
        places = np.flatnonzero(owners == parent)
        rows = statistics.correlations(columns[places], columns)
        for place, row in zip(places, rows, strict=True):
            loadings = row - explained[:, place] @ explained
            if loadings[place] > _LEAST_VARIANCE:
                explained = np.vstack([explained, loadings / np.sqrt(loadings[place])])
        return explained

    # The chosen parents' rows of a Cholesky factor.
    explained, weakest = reduce(explain, required, np.empty((0, len(columns)))), np.inf
    for rank in range(is_candidate.sum()):
        unexplained = np.maximum(1 - (explained**2).sum(axis=0), _LEAST_VARIANCE)
        partial = correlation - explained[:, of_child].T @ explained
        squares = (partial**2 * information / unexplained[of_child, None]).sum(axis=0) / unexplained
        strengths = strength(np.add.reduceat(squares, starts), freedom).round(6)
        best = np.where(is_candidate, strengths, -np.inf).argmax()
        weakest, parent = min(weakest, float(strengths[best])), int(targets[best])
        yield Proposal(rank, weakest, parent, child)
        explained = explain(explained, parent)


class Cliques:
    """The cliques that eliminating the targets from last to first makes, as edges are added.

    They bound the width of the graph with each target's parents joined. A clique's size is the sum
    of its targets' `sizes`, and a clique of more than two may not pass `limit`. A set of targets
    is an integer, with a bit for each `place`.
    """

    def __init__(self, place: Array, sizes: Array, limit: float) -> None:
        self.place, self.limit, self.earlier = place.tolist(), limit + 1e-9, [0] * len(place)
        self.of_size = {
            size: sum(1 << at for at in place[sizes == size].tolist())
            for size in np.unique(sizes).tolist()
        }

    def add(self, parent: int, child: int, *, force: bool = False) -> bool:
        """Add an edge if it fits, and say whether it did."""
        changed, at, new = {}, self.place[child], 1 << self.place[parent]
        while (earlier := self.earlier[at] | new) != self.earlier[at]:
            changed[at], clique = earlier, earlier | 1 << at
            total = sum(size * (clique & those).bit_count() for size, those in self.of_size.items())
            if total > self.limit and earlier.bit_count() > 1 and not force:
                return False
            at = earlier.bit_length() - 1
            new = earlier ^ 1 << at
        for at, earlier in changed.items():
            self.earlier[at] = earlier
        return True

    def fitting(self, required: Array, edges: Iterable[Iterable[int]]) -> Array:
        """(E, 2), sorted: all `required` edges, and each of the others that still fits."""
        kept = [edge for edge in required.tolist() if self.add(*edge, force=True)]
        kept += [edge for edge in edges if self.add(*edge)]
        return np.unique(np.array(kept, np.int64).reshape(-1, 2), axis=0)

    @property
    def width(self) -> int:
        return max(map(int.bit_count, self.earlier))


def _order(links: sparse.csr_array, precedence: Array) -> Array:
    """The targets by maximum cardinality search (Tarjan and Yannakakis, 1984).

    Next is the one with most `links` to those before, among those whose parents in `precedence`
    have all come. On a forest each target then has at most one earlier neighbour.
    """
    (parents, children), n_targets = precedence.T, links.shape[0]
    waiting = np.bincount(children, minlength=n_targets)
    n_links, order = np.zeros(n_targets), []
    for _ in range(n_targets):
        order.append(target := np.where(waiting, -np.inf, n_links).argmax())
        n_links[links.indices[links.indptr[target] : links.indptr[target + 1]]] += 1
        n_links[target] = -np.inf
        waiting[children[parents == target]] -= 1
    return np.array(order)


def _symmetric(pairs: Array, size: int, values: Array | float = 1.0) -> sparse.csr_array:
    """(size, size), with the `values` of the `pairs` (P, 2) on both sides of the diagonal."""
    half = sparse.csr_array((np.full(len(pairs), values), tuple(pairs.T)), (size, size))
    return half + half.T
