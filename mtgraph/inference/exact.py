"""Compile an exact engine, if the graph allows one."""

from functools import lru_cache

from mtgraph.errors import IntractableError
from mtgraph.inference.graph import FactorGraph
from mtgraph.inference.junction import JunctionTree
from mtgraph.inference.ordering import best_elimination
from mtgraph.inference.split import SplitProduct

AUTO_CELLS = 2**23
"""``"auto"`` is exact up to this many clique entries: a complete graph of 22 labels."""
EXACT_CELLS = 3 * 2**26
"""``"exact"`` goes on to this many, which take up to 4 GiB: a complete graph of 26."""


@lru_cache(maxsize=64)
def exact_engine(graph: FactorGraph, limit: int) -> JunctionTree:
    """The engine for `graph`, or `IntractableError` if its cliques pass `limit` entries."""
    # However many targets there are, a junction tree no larger than the scores is affordable.
    elimination = best_elimination(graph, limit + graph.n_unary + graph.n_table)
    if elimination.neighbours:
        raise IntractableError(
            f"The graph is too wide for exact inference: the best elimination order found has "
            f"width {elimination.width} or more, and needs tables of over {limit:,} entries. "
            "Use inference='auto' for an approximation, or a sparser graph."
        )
    kind = SplitProduct if SplitProduct.pays(graph, elimination.cells) else JunctionTree
    return kind(graph, elimination.order)
