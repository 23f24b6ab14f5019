"""The marginals of a Bayesian network without evidence, in one pass from its roots.

If children are eliminated before their parents, each table sums to 1 and every message is 1. So a
junction tree needs no pass up, and no logs. The pass down takes each clique's distribution,
``P(target, separator) = P(separator) P(target | parents)``, and sums it to the separators below.
"""

import heapq
import math
from collections import Counter, defaultdict
from collections.abc import Iterator
from functools import cached_property, lru_cache

import numpy as np

from mtgraph.inference.exact import junction_kernels as kernels
from mtgraph.inference.exact.junction import Table, workspace
from mtgraph.inference.exact.ordering import Elimination, neighbours_of
from mtgraph.inference.graph import FactorGraph, strides_of
from mtgraph.rows import Array

Scope = tuple[int, ...]
_LANES = 32
_MAX_TERMS = 2**20  # each is listed, in 12 bytes


class AncestralPass:
    """For a `graph` whose factor j is P(target j | the rest of its scope).

    `separators` holds each target's neighbours at its elimination, the first eliminated first.
    """

    def __init__(self, graph: FactorGraph, separators: dict[int, Scope]) -> None:
        self.graph, self._n_states = graph, graph.n_states.tolist()
        self._n_entries = graph.n_unary + graph.n_table
        self._one = self._allocate(())
        # Over the joint states of a scope, the first table gets the product of the other two.
        self._sums: list[tuple[Scope, Table, Table, Table]] = []
        rank = {target: place for place, target in enumerate(separators)}.__getitem__
        below: dict[int, list[Table]] = defaultdict(list)
        for target, separator in separators.items():
            given = self._allocate(separator) if separator else self._one
            if separator:
                below[min(separator, key=rank)].append(given)
            factor = self._table(graph.n_unary + graph.table_starts[target], graph.scopes[target])
            tables = [self._table(graph.unary_starts[target], (target,)), *sorted(below[target])]
            for place, table in enumerate(tables, 1):
                # A larger table that holds this one's targets is quicker to sum than the clique.
                holders = (t for t in tables[place:] if set(t.scope) >= set(table.scope))
                if holder := next(holders, None):
                    self._sums.append((holder.scope, table, holder, self._one))
                else:
                    self._sums.append(((*separator, target), table, given, factor))
        self.n_terms = sum(self._size(scope) for scope, *_ in self._sums)

    def marginals(self, tables: Array) -> Array:
        """(n, n_unary), from the logs (n, n_table) of the conditional probabilities."""
        n_unary, lanes = self.graph.n_unary, max(min(len(tables), _LANES), 1)
        marginals = np.empty((len(tables), n_unary))
        work = workspace(self._n_entries * lanes).reshape(self._n_entries, lanes)
        for start in range(0, len(tables), lanes):
            kernels.load(tables, start, work, n_unary)
            kernels.sum_products(self._terms, work, n_unary, self._one.start)
            kernels.unload(work, 0, start, marginals)
        return marginals

    @cached_property
    def _terms(self) -> Array:
        """(n_terms, 3): the entries that each joint state of each sum selects, roots first."""
        terms = []
        for scope, *tables in reversed(self._sums):
            strides = [strides_of(self._n_states, table.scope) for table in tables]
            steps = np.array([[of_table.get(v, 0) for of_table in strides] for v in scope])
            states = np.indices([self._n_states[v] for v in scope]).reshape(len(scope), -1)
            terms.append(states.T @ steps + [table.start for table in tables])
        return np.concatenate(terms).astype(np.uint32)

    def _size(self, scope: Scope) -> int:
        return math.prod([self._n_states[target] for target in scope])

    def _table(self, start: int, scope: Scope) -> Table:
        return Table(self._size(scope), start, scope)

    def _allocate(self, scope: Scope) -> Table:
        table = self._table(self._n_entries, scope)
        self._n_entries += table.size
        return table


@lru_cache(maxsize=16)
def ancestral_pass(graph: FactorGraph, most_terms: float) -> AncestralPass | None:
    """The pass for `graph`, unless it would add up more than `most_terms` products for a row."""
    limit, separators = min(most_terms, _MAX_TERMS), {}
    elimination = Elimination(graph.n_states.tolist(), neighbours_of(graph), limit)
    for target in _children_first(graph, elimination.neighbours):
        separators[target] = tuple(sorted(elimination.neighbours[target]))
        if not elimination.eliminate(target):
            return None
    found = AncestralPass(graph, separators)
    return found if found.n_terms <= limit else None


def _children_first(graph: FactorGraph, neighbours: dict[int, set[int]]) -> Iterator[int]:
    """Of the targets whose children have gone, one with few `neighbours`, again and again."""
    n_children = Counter(parent for scope in graph.scopes for parent in scope[:-1])
    heap = sorted((len(neighbours[v]), v) for v in neighbours if not n_children[v])
    while heap:
        degree, target = heapq.heappop(heap)
        if degree < len(neighbours[target]):
            heapq.heappush(heap, (len(neighbours[target]), target))
            continue
        yield target
        for parent in graph.scopes[target][:-1]:
            n_children[parent] -= 1
            if not n_children[parent]:
                heapq.heappush(heap, (len(neighbours[parent]), parent))
