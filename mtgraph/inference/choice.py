"""Pick the engine for a graph."""

from functools import lru_cache

from mtgraph.errors import IntractableError
from mtgraph.inference.approximate import Approximate
from mtgraph.inference.engine import Engine
from mtgraph.inference.exact import AUTO_CELLS, EXACT_CELLS, exact_engine
from mtgraph.inference.graph import FactorGraph
from mtgraph.inference.narrowing import Narrowing


@lru_cache(maxsize=64)
def engine_for(graph: FactorGraph, inference: str = "auto") -> Engine:
    """The engine for `graph`, compiled once for each structure.

    Parameters
    ----------
    inference : {"auto", "exact", "approximate"}
        ``"auto"`` is exact where that is quick, also for rows whose evidence narrows a wide
        graph. ``"exact"`` accepts more work, and beyond it raises `IntractableError`.

    Examples
    --------
    >>> engine = engine_for(FactorGraph([2, 2], [(0, 1)]))
    >>> import numpy as np
    >>> engine.marginals(np.zeros((1, 4)), np.log([1, 2, 3, 4]))[1].round(2)
    array([[0.3, 0.7, 0.4, 0.6]])
    """
    if inference not in ("auto", "exact", "approximate"):
        raise ValueError(f"inference must be 'auto', 'exact' or 'approximate', not {inference!r}.")
    if inference == "exact":
        return exact_engine(graph, EXACT_CELLS)
    if inference == "approximate":
        return Approximate(graph)
    try:
        return exact_engine(graph, AUTO_CELLS)
    except IntractableError:
        return Narrowing(graph)
