"""Hierarchies of labels from their paths."""

from collections.abc import Iterable
from typing import Any

import networkx as nx
import numpy as np
import pandas as pd


def from_paths(paths: Iterable[Any], sep: str = "/") -> tuple[nx.DiGraph, pd.DataFrame]:
    """A hierarchy and its labels, from one path, a list of paths or None for each row.

    Nodes are named by their full path, so one name under two parents stays two labels.

    Examples
    --------
    >>> graph, Y = from_paths(["fruit/other", ["tool/other", "fruit"], None])
    >>> Y.columns.tolist()
    ['fruit', 'fruit/other', 'tool', 'tool/other']
    >>> Y.to_numpy().tolist()
    [[1, 1, 0, 0], [1, 0, 1, 1], [0, 0, 0, 0]]
    """
    rows = paths if isinstance(paths, pd.Series) else pd.Series(list(paths), dtype=object)
    listed = rows.reset_index(drop=True).explode().dropna()
    codes, distinct = pd.factorize(listed)
    lineages = [_lineage(str(path), sep) for path in distinct]
    graph = nx.DiGraph()
    graph.add_nodes_from(sorted({node for lineage in lineages for node in lineage}))
    for lineage in lineages:
        nx.add_path(graph, lineage)
    column = {node: position for position, node in enumerate(graph)}
    on_path = np.zeros((len(distinct), len(graph)), dtype=np.int8)
    for code, lineage in enumerate(lineages):
        on_path[code, [column[node] for node in lineage]] = 1
    Y = np.zeros((len(rows), len(graph)), dtype=np.int8)
    np.maximum.at(Y, listed.index.to_numpy(), on_path[codes])
    return graph, pd.DataFrame(Y, index=rows.index, columns=list(graph))


def _lineage(path: str, sep: str) -> list[str]:
    steps = [step.strip() for step in path.split(sep) if step.strip()]
    return [sep.join(steps[: depth + 1]) for depth in range(len(steps))]
