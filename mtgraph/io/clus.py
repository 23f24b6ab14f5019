"""Clus's hierarchical attribute, which declares a tree or a DAG and lists each row's labels."""

from itertools import pairwise

import networkx as nx
import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from mtgraph.io.arff_syntax import Attribute
from mtgraph.io.cells import TEXT, flags
from mtgraph.io.files import MAX_DEPTH
from mtgraph.io.labels import closed_upwards, indicator_frame, listed_labels
from mtgraph.io.names import quoted

_ROOT = "root"


def read_hierarchy(
    attribute: Attribute, places: np.ndarray, lines: np.ndarray
) -> tuple[nx.DiGraph, pd.DataFrame]:
    """The declared hierarchy without its artificial root, and the labels closed upwards."""
    graph = _declared_graph(attribute)
    texts = pa.array(list(attribute.levels), TEXT).take(
        pa.array(places, from_pandas=True).cast(pa.int64())
    )
    rows, labels = listed_labels(pc.split_pattern(texts, "@"))
    columns = pc.index_in(labels, pa.array(list(graph), TEXT))
    is_declared = flags(columns.is_valid())
    if len(strays := np.flatnonzero(~is_declared & flags(pc.not_equal(labels, _ROOT)))):
        raise ValueError(
            f"line {lines[rows[strays[0]]]}: the label {quoted(labels[strays[0]].as_py())} is not "
            f"in the hierarchy on line {attribute.line}."
        )
    Y = indicator_frame(
        rows[is_declared], columns.drop_null().to_numpy(), np.isnan(places), list(graph)
    )
    return graph, closed_upwards(Y, graph)


def _declared_graph(attribute: Attribute) -> nx.DiGraph:
    entries = [entry.strip() for entry in attribute.declaration.split(",")]
    paths = [entry.split("/") for entry in entries if entry]
    if not paths or max(map(len, paths)) > MAX_DEPTH:
        raise ValueError(f"line {attribute.line}: a hierarchy has 1 to {MAX_DEPTH} levels.")
    graph = nx.DiGraph()
    # A tree is written as full paths; a DAG as parent/child pairs, which start from "root".
    is_dag = all(len(path) == 2 for path in paths) and any(path[0] == _ROOT for path in paths)
    for path in paths:
        nodes = path if is_dag else ["/".join(path[: end + 1]) for end in range(len(path))]
        graph.add_nodes_from(nodes)
        graph.add_edges_from(pairwise(nodes))
    if not nx.is_directed_acyclic_graph(graph):
        node = nx.find_cycle(graph)[0][0]
        raise ValueError(f"line {attribute.line}: {quoted(node)} is its own ancestor.")
    if is_dag:
        graph.remove_node(_ROOT)
    return graph
