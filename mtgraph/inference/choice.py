"""Pick the engine for a graph."""

from functools import lru_cache

from mtgraph.errors import IntractableError
from mtgraph.inference.engine import Engine
from mtgraph.inference.graph import FactorGraph
from mtgraph.inference.junction import JunctionTree
from mtgraph.inference.ordering import best_elimination

AUTO_CELLS = 2**23
"""``"auto"`` is exact up to this many clique entries: a complete graph of 22 labels."""
EXACT_CELLS = 2**27
"""``"exact"`` goes on to this many, which take a few GiB: a complete graph of 26."""


@lru_cache(maxsize=64)
def engine_for(graph: FactorGraph, inference: str = "auto") -> Engine:
    """The engine for `graph`, compiled once for each structure."""
    elimination = best_elimination(graph, EXACT_CELLS if inference == "exact" else AUTO_CELLS)
    if elimination.neighbours:
        raise IntractableError(f"The graph is too wide: width {elimination.width} or more.")
    return JunctionTree(graph, elimination.order)
