"""Large-neighbourhood search: the exact mode of one block of targets at a time, given the others.

It mends what single moves cannot, such as a wall of hundreds of targets across a grid.
"""

import numpy as np
from scipy.sparse import csgraph

from mtgraph.inference.exact.junction import JunctionTree
from mtgraph.inference.exact.ordering import best_elimination
from mtgraph.inference.exact.reduction import Reduction
from mtgraph.inference.graph import FactorGraph
from mtgraph.rows import Array, stop_if_cancelled

_MAX_ENTRIES = 2**22
_FIRST_SIZE, _LEAST_SIZE = 256, 24  # annealing itself solves smaller blocks
_PATIENCE = 3  # how often each target is in a block that gains nothing
_WORK_PER_CLIQUE_ENTRY, _WORK_PER_TARGET, _WORK_PER_ENTRY = 4, 2**16, 64


def block_search(
    graph: FactorGraph, unary: Array, tables: Array, codes: Array, work: float, seed: int
) -> Array:
    """An outcome (m,) no worse than `codes`, for one row's `unary` (1, ·) and `tables` (1, ·).

    A block is the targets nearest to the one that was tried least, as many as stay tractable.
    """
    rng, size = np.random.default_rng(seed), float(min(_FIRST_SIZE, graph.n_targets))
    tries, score = rng.random(graph.n_targets), graph.score(unary, tables, codes[None])
    while work > 0 and size >= _LEAST_SIZE and tries.min() < _PATIENCE:
        stop_if_cancelled()
        block = csgraph.breadth_first_order(graph.adjacency, tries.argmin())[0][: int(size)]
        found, cost = _best_on(block, graph, unary, tables, codes)
        work -= (
            _WORK_PER_CLIQUE_ENTRY * cost
            + _WORK_PER_TARGET * size
            + _WORK_PER_ENTRY * graph.n_table
        )
        if found is None:
            size *= 0.8
            continue
        if cost < _MAX_ENTRIES / 4 and len(block) == int(size):
            size *= 1.2
        tries[block[: len(block) // 2 + 1]] += 1  # those at the rim could hardly move
        if (better := graph.score(unary, tables, found[None])) > score:
            codes, score, tries[block] = found, better, tries[block] % 1 + 1
    return codes


def _best_on(
    block: Array, graph: FactorGraph, unary: Array, tables: Array, codes: Array
) -> tuple[Array | None, int]:
    """The best outcome that differs from `codes` only on `block`, if tractable; and its cost."""
    is_free = np.isin(np.arange(graph.n_targets), block)
    allowed = np.repeat(is_free, graph.n_states) & (unary[0] > -np.inf)
    allowed[graph.unary_starts[:-1] + codes] = True
    reduction = Reduction(graph, allowed, tables[0], split=False)
    elimination = best_elimination(reduction.graph, _MAX_ENTRIES, effort=0)
    if elimination.neighbours:
        return None, 0
    tree = JunctionTree(reduction.graph, elimination.order)
    best = tree.mode(*reduction.scores(unary, tables[0])[1:])[0]
    return reduction.outcomes(best[:, None])[0, 0], elimination.cost
