"""Choose the exact engine for a graph, before allocating a table.

Work is counted in table entries, of a few nanoseconds each, and never by the clock, so a graph
always gets the same plan. The search for a plan stops when it has cost about what it could save.
"""

import itertools
import math
from contextlib import suppress
from functools import lru_cache, partial

import numpy as np

from mtgraph.errors import IntractableError
from mtgraph.inference.exact.contraction import Contraction
from mtgraph.inference.exact.contraction_tree import TERMS_PER_ENTRY, ContractionTree, TreeSearch
from mtgraph.inference.exact.junction import JunctionTree
from mtgraph.inference.exact.ordering import Elimination, best_elimination, too_wide
from mtgraph.inference.exact.split import SplitProduct
from mtgraph.inference.graph import FactorGraph
from mtgraph.rows import Array

QUICK, LARGE = 2**23, 2**34
"""Budgets of work for one row: a fraction of a second, and a minute or two."""
MAX_MESSAGES = 2**28
"""The entries that a contraction holds at once: 2 GiB."""
MAX_CLIQUES = 3 * 2**26
"""The entries in a junction tree's cliques: up to 4 GiB, with its messages."""

_ROW_OVERHEAD = 2**15  # a contraction takes one row at a time, and a junction tree many
_TABLE_OVERHEAD = 2**8  # a clique this much larger than the tables is what pays for a search
_MAX_SEARCHED = 2**27  # tables times targets: the bits that a search holds
_MOVE_COST, _MAX_MOVES = 8, 2**28  # counted at about twice the time that a move takes
_FIRST_SWEEPS, _SLICE_SWEEPS = 64, 1024
_HOTTEST = 0.25, 0.5, 1.0  # rounds take turns, since no one temperature suits all graphs


def exact_engine(graph: FactorGraph, budget: float) -> JunctionTree | Contraction:
    """The fastest engine found for `graph`, or `IntractableError` if a row would pass `budget`."""
    found = _plan(graph, budget)
    if isinstance(found, str):
        raise IntractableError(found)
    return found


@lru_cache(maxsize=16)
def junction_tree(graph: FactorGraph, budget: float) -> JunctionTree | None:
    """A junction tree within `budget`, even where a contraction is faster."""
    if dense_core(graph, np.log2(graph.n_states)[None], budget).any():
        return None
    elimination = best_elimination(graph, _clique_limit(graph, budget))
    return None if elimination.neighbours else JunctionTree(graph, elimination.order)


def dense_core(graph: FactorGraph, bits: Array, budget: float) -> Array:
    """(n, m): targets that prove a row to be beyond `budget`, given log2 of their states (n, m).

    Each has so many neighbours among the others that it cannot be the first of them to go.
    """
    most = math.log2(TERMS_PER_ENTRY * (budget + graph.n_unary + graph.n_table))
    core = bits > 0
    while True:
        left = core & (most < (graph.adjacency @ (bits * core).T).T)
        if (left == core).all():
            return core
        core = left


def search_tree(graph: FactorGraph, budget: float, memory: float) -> ContractionTree:
    """The best tree found whose messages fit in `memory` entries, unless it is beyond `budget`."""
    # Annealing has been seen to turn an order of 2**11 times the budget into a tree within it.
    best, spent = TreeSearch.start(graph, budget * 2**14, effort=budget), 0
    for turn in itertools.count():
        n_sweeps = _FIRST_SWEEPS * 2 ** (turn // 2)
        spent += n_sweeps * max(len(best.children), 1)
        is_hopeless = best.cost > budget * max(2 ** (12 - turn), 4)
        if is_hopeless or spent > min(min(best.cost, 4 * budget) / _MOVE_COST, _MAX_MOVES):
            break
        found = best.annealed(n_sweeps, _HOTTEST[turn % len(_HOTTEST)], seed=turn)
        best = min(best, found, key=_cost)
    for turn in range(int(math.log2(budget))):  # each slice at least doubles the fixed costs
        if best.memory <= memory or best.fixed_entries > memory or best.cost > 2 * budget:
            break
        best = best.with_a_slice()
        best = min(best, best.annealed(min(n_sweeps, _SLICE_SWEEPS), 0.15, seed=turn), key=_cost)
    return best.tree() if best.memory <= memory else best.tree()._replace(cost=math.inf)


def _cost(search: TreeSearch) -> float:
    return search.cost


def _clique_limit(graph: FactorGraph, budget: float) -> float:
    # However many targets there are, a junction tree no larger than the scores is affordable.
    return min(budget, MAX_CLIQUES) + graph.n_unary + graph.n_table


@lru_cache(maxsize=64)
def _plan(graph: FactorGraph, budget: float) -> JunctionTree | Contraction | str:
    """An engine, or the reason that there is none: refusals are worth caching too."""
    if graph.adjacency.nnz > 16 * graph.n_targets:
        (core,) = dense_core(graph, np.log2(graph.n_states)[None], budget)
        if core.any():
            return too_wide(int((graph.adjacency @ core)[core].min()) - 1)
    effort = _worth_a_search(graph)
    elimination = best_elimination(graph, _clique_limit(graph, budget), effort=effort)
    general = partial(_general_engine, graph, budget, elimination)
    if not elimination.neighbours and SplitProduct.pays(graph, elimination.cost):
        return SplitProduct(graph, elimination.order, general)
    try:
        return general()
    except IntractableError as error:
        return str(error)


def _worth_a_search(graph: FactorGraph) -> float:
    """The entries of cliques above which a contraction tree is looked for."""
    n_tables = graph.n_targets + len(graph.scopes)
    if n_tables * graph.n_targets > _MAX_SEARCHED:
        return math.inf
    return 2 * _ROW_OVERHEAD + _TABLE_OVERHEAD * n_tables


def _general_engine(
    graph: FactorGraph, budget: float, elimination: Elimination
) -> JunctionTree | Contraction:
    cost = math.inf if elimination.neighbours else elimination.cost
    if cost > _worth_a_search(graph):
        with suppress(IntractableError):
            tree = search_tree(graph, min(budget, cost), MAX_MESSAGES)
            if tree.cost <= min(budget, cost - _ROW_OVERHEAD):
                return Contraction(graph, tree, budget)
    if elimination.neighbours:
        raise IntractableError(too_wide(elimination.width))
    return JunctionTree(graph, elimination.order)
