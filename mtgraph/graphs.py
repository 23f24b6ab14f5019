"""Build and check graphs over the targets. They are plain networkx graphs.

Examples
--------
>>> import mtgraph as mt
>>> list(mt.graphs.chain(["a", "b", "c"]).edges)
[('a', 'b'), ('b', 'c')]
"""

from collections.abc import Hashable, Iterable, Sequence
from itertools import combinations, pairwise
from typing import Any

import networkx as nx
import numpy as np
import pandas as pd
from scipy.sparse import csr_array

from mtgraph._util.parameters import check_limit
from mtgraph.data.parsing.text import cell_text
from mtgraph.data.tables import as_pandas, preview
from mtgraph.data.targets.taxonomy import in_every_row, indicator, without
from mtgraph.errors import OptionError, Remedy
from mtgraph.rows import Array, check_size

__all__ = ["chain", "complete", "from_levels", "from_paths", "grid", "star"]

Nodes = int | Iterable[Hashable]

MAX_COMPLETE = 3000  # networkx takes hundreds of bytes for an edge


def chain(targets: Nodes) -> nx.DiGraph:
    """Each target leads to the next. `targets` is their names, or their number."""
    names = _names(targets)
    return _graph(names, pairwise(names))


def star(center: Hashable, leaves: Iterable[Hashable]) -> nx.DiGraph:
    """`center` leads to each of the `leaves`."""
    others = [leaf for leaf in leaves if leaf != center]
    return _graph([center, *others], ((center, leaf) for leaf in others))


def grid(targets: Nodes, n_columns: int) -> nx.DiGraph:
    """Targets laid out row by row, each leading to the one on its right and the one below."""
    names = _names(targets)
    if n_columns < 1 or len(names) % n_columns:
        raise ValueError(f"{len(names)} targets do not fill rows of {n_columns} columns.")
    across = [pair for at, pair in enumerate(pairwise(names), start=1) if at % n_columns]
    return _graph(names, [*across, *zip(names, names[n_columns:], strict=False)])


def complete(targets: Nodes) -> nx.DiGraph:
    """Each target leads to all later ones."""
    names = _names(targets)
    way_out = "Use mt.ClassifierChain, or graph='auto'."
    check_limit(len(names), MAX_COMPLETE, "targets in the complete graph", way_out)
    return _graph(names, combinations(names, 2))


def from_paths(
    paths: Iterable[Any],
    sep: str = "/",
    *,
    partial: bool = False,
    graph: nx.DiGraph | None = None,
    sparse: bool = False,
) -> tuple[nx.DiGraph, Any]:
    """A hierarchy and its labels Y, from one path, a list of paths or None for each row.

    Nodes are named by their full path, so one name under two parents stays two labels.

    Parameters
    ----------
    partial : bool
        A path that stops at an inner node means "not labelled further", so that all below it is
        NaN, as is a row with no path. By default it means "none of the children".
    graph : networkx.DiGraph, optional
        An earlier result, whose columns Y keeps. A new path counts as far as the graph has it.
    sparse : bool
        Give Y as a CSR array and not as a frame. Its ``target_names`` are ``list(graph)``.

    Examples
    --------
    >>> graph, Y = from_paths(["fruit/other", ["tool/other", "fruit"], None])
    >>> Y.columns.tolist()
    ['fruit', 'fruit/other', 'tool', 'tool/other']
    >>> Y.to_numpy().tolist()
    [[1, 1, 0, 0], [1, 0, 1, 1], [0, 0, 0, 0]]
    >>> from_paths(["tool"], partial=True, graph=graph)[1].to_numpy()
    array([[ 0.,  0.,  1., nan]], dtype=float32)
    """
    rows = _rows(as_pandas(paths))
    listed = rows.reset_index(drop=True).explode().dropna()
    codes, distinct = pd.factorize(listed)
    lineages = [_lineage(str(path), sep) for path in distinct]
    chosen = indicator(np.column_stack([listed.index, codes]), (len(rows), len(distinct)))
    return _hierarchy(lineages, chosen, rows.index, graph, partial=partial, sparse=sparse)


def from_levels(
    table: Any,
    sep: str = "/",
    *,
    partial: bool = False,
    graph: nx.DiGraph | None = None,
    sparse: bool = False,
) -> tuple[nx.DiGraph, Any]:
    """`from_paths` for a table with one column for each level, from the top down.

    A path ends at its first blank or missing cell. `sep` joins the levels in the nodes' names.

    Examples
    --------
    >>> table = pd.DataFrame({"kind": ["pet", "pet", "tool"], "item": ["cat", "dog", None]})
    >>> graph, Y = from_levels(table)
    >>> list(graph.edges)
    [('pet', 'pet/cat'), ('pet', 'pet/dog')]
    >>> Y.to_numpy().tolist()
    [[1, 1, 0, 0], [1, 0, 1, 0], [0, 0, 0, 1]]
    """
    frame = pd.DataFrame(as_pandas(table))
    by_level = np.column_stack([pd.factorize(level)[0] for _, level in frame.items()])
    _, firsts, codes = np.unique(by_level, axis=0, return_index=True, return_inverse=True)
    distinct = frame.iloc[firsts].astype(object).iterrows()
    lineages = [_lineage_of_levels(row, sep, frame.index.name or "row") for _, row in distinct]
    _refuse_shared_names(lineages, sep)
    chosen = indicator(np.c_[np.arange(len(frame)), codes], (len(frame), len(firsts)))
    return _hierarchy(lineages, chosen, frame.index, graph, partial=partial, sparse=sparse)


def _lineage_of_levels(row: pd.Series, sep: str, place: Any) -> list[str]:
    steps = ["" if pd.isna(cell) else cell_text(cell).strip() for cell in row]
    depth = [*steps, ""].index("")
    if any(steps[depth:]):
        raise ValueError(
            f"At {place} {row.name!r}, the level {row.index[depth]!r} is blank "
            "but a lower one is not. Fill it in, or give the levels from the top down."
        )
    return [sep.join(steps[: end + 1]) for end in range(depth)]


def _refuse_shared_names(lineages: list[list[str]], sep: str) -> None:
    """A level "TV/Audio" would get the name of the level "Audio" below "TV"."""
    parents: dict[str, str] = {}
    for parent, node in (edge for lineage in lineages for edge in pairwise(["", *lineage])):
        if parents.setdefault(node, parent) != parent:
            raise OptionError(
                f"Two different labels would both be named {node!r}, since a level holds {sep!r}.",
                "Join the levels with another mark, as in {}.",
                Remedy('sep=">", or paths=">" in mt.read', "--paths '>'"),
            )


def _hierarchy(
    lineages: list[list[str]],
    chosen: csr_array,
    index: pd.Index,
    graph: nx.DiGraph | None,
    *,
    partial: bool,
    sparse: bool,
) -> tuple[nx.DiGraph, Any]:
    """The graph and Y, where `chosen` (rows, lineages) says which paths each row has."""
    graph = _graph_of_paths(lineages) if graph is None else graph
    column = {node: position for position, node in enumerate(graph)}
    Y = (chosen @ _members(lineages, column)).sign()
    if partial:
        # A path that leaves the graph is known to take none of the children that the graph has.
        ends = chosen @ _members([lineage[-1:] for lineage in lineages], column)
        is_blank = chosen @ np.array([len(lineage) for lineage in lineages]) == 0
        Y = Y + _unlabelled(graph, column, Y, ends, is_blank) * np.nan
    Y = Y.astype(np.float32 if partial else np.int8)
    if sparse:
        return graph, Y
    check_size(Y.shape, Y.dtype.itemsize)
    return graph, pd.DataFrame(Y.toarray(), index=index, columns=list(graph), copy=False)


def edge_columns(graph: Any, names: Sequence[Hashable], *, directed: bool) -> Array:
    """Check a user's `graph`, and return its distinct edges (E, 2) as sorted column numbers.

    If `directed`, the graph must have no cycle; an undirected one is directed away from the first
    column of each component, which is faithful only for a forest. Otherwise directions are dropped.
    """
    if not isinstance(graph, nx.Graph):
        raise ValueError(
            f"graph must be a networkx graph, not {graph!r}. Edges make one: nx.DiGraph([(a, b)])."
        )
    column = {name: position for position, name in enumerate(names)}
    if unknown := [node for node in graph if node not in column]:
        raise ValueError(
            f"The graph has the node {preview(unknown)}, which Y lacks. Nodes are Y's column "
            f"names, or its column numbers if it has none: {preview(names)}. scikit-learn's "
            "cross_val_predict drops the names when it predicts probabilities: number the nodes."
        )
    if loops := list(nx.nodes_with_selfloops(graph)):
        raise ValueError(
            f"The graph has a cycle from {preview(loops)} to itself. Remove that edge."
        )
    edges = graph.edges()
    if directed and graph.is_directed():
        _require_acyclic(graph)
    elif directed:
        edges = _directed_forest(nx.Graph(graph), column)
    pairs = np.array([(column[a], column[b]) for a, b in edges], dtype=np.int64).reshape(-1, 2)
    return np.unique(pairs if directed else np.sort(pairs, axis=1), axis=0)


def from_edge_columns(edges: Array, names: Sequence[Hashable], *, directed: bool) -> nx.Graph:
    """The graph over all `names` whose edges (E, 2) are given as column numbers."""
    named = ((names[a], names[b]) for a, b in edges.tolist())
    return _graph(names, named, nx.DiGraph if directed else nx.Graph)


def _require_acyclic(graph: nx.DiGraph) -> None:
    if not nx.is_directed_acyclic_graph(graph):
        nodes = [edge[0] for edge in nx.find_cycle(graph)]
        path = " -> ".join(map(repr, [*nodes, nodes[0]]))
        raise ValueError(f"The graph has a cycle: {path}. Remove or reverse one of these edges.")


def _directed_forest(graph: nx.Graph, column: dict[Hashable, int]) -> list[tuple[Any, Any]]:
    if len(graph) and not nx.is_forest(graph):
        raise OptionError(
            "This model is directed, and the undirected graph has a cycle.",
            "Give directions, or use {}.",
            Remedy("mt.CRF", "--model crf"),
        )
    roots = [min(nodes, key=column.__getitem__) for nodes in nx.connected_components(graph)]
    return [edge for root in roots for edge in nx.bfs_edges(graph, root)]


def _names(targets: Nodes) -> list[Hashable]:
    return list(targets) if isinstance(targets, Iterable) else list(range(targets))


def _graph(nodes: Iterable[Hashable], edges: Iterable[Any], kind: type = nx.DiGraph) -> Any:
    graph = kind()
    graph.add_nodes_from(nodes)
    graph.add_edges_from(edges)
    return graph


def _rows(paths: Any) -> pd.Series:
    if isinstance(paths, pd.DataFrame) and paths.shape[1] == 1:
        return paths.iloc[:, 0]
    if isinstance(paths, str | pd.DataFrame):
        raise ValueError("paths must be a list or a series, with a path or paths for each row.")
    return paths if isinstance(paths, pd.Series) else pd.Series(list(paths), dtype=object)


def _lineage(path: str, sep: str) -> list[str]:
    steps = [step.strip() for step in path.split(sep) if step.strip()]
    return [sep.join(steps[: depth + 1]) for depth in range(len(steps))]


def _graph_of_paths(lineages: list[list[str]]) -> nx.DiGraph:
    nodes = sorted({node for lineage in lineages for node in lineage})
    return _graph(nodes, (edge for lineage in lineages for edge in pairwise(lineage)))


def _members(groups: list[Any], column: dict[Any, int]) -> csr_array:
    """(groups, columns): 1 for the nodes of each group that have a column."""
    pairs = [
        (at, column[node]) for at, nodes in enumerate(groups) for node in nodes if node in column
    ]
    return indicator(pairs, (len(groups), len(column)))


def _unlabelled(
    graph: nx.DiGraph, column: dict[Any, int], Y: csr_array, ends: csr_array, is_blank: Array
) -> csr_array:
    """The cells below each path's end, unless another path goes on from it, and blank rows."""
    below = _members([nx.descendants(graph, node) for node in graph], column)
    stops = without(ends, (Y @ below.T).sign())
    blank = csr_array(in_every_row(is_blank, len(column)).T)
    return stops @ below + blank
