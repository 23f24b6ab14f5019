"""Label matrices from one column that lists each row's tags or paths."""

from collections import Counter
from collections.abc import Sequence

import networkx as nx
import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from mtgraph import graphs
from mtgraph.io.cells import TEXT, flags, without_missing
from mtgraph.io.files import MAX_DEPTH, check_limit, check_shape

_TAG_MARKS = "|;,"
_PATH_MARKS = ">/"  # in this order, for "Home > TV/Audio"


def find_marks(cells: pa.Array, tags: str | None, paths: str | None) -> tuple[str | None, ...]:
    """The marks between labels and between levels, where not given; None if there is none."""
    distinct = without_missing(cells).drop_null().unique()[:10_000].to_pylist()
    if any(cell.startswith("[") and cell.endswith("]") for cell in distinct):
        return tags or ",", paths
    if tags is None and paths is None:
        tags = _tag_mark(distinct)
        parts = {part.strip() for cell in distinct for part in cell.split(tags or "\n")}
        return tags, _path_mark(parts)
    present = [mark for mark in "|;" if mark != paths and any(mark in cell for cell in distinct)]
    return tags or next(iter(present), None), paths


def _tag_mark(distinct: list[str]) -> str | None:
    """Tags recur in other company; the halves of a plain value such as "sand, fine" do not."""
    for mark in _TAG_MARKS:
        parts = Counter(part for cell in distinct for part in {p.strip() for p in cell.split(mark)})
        if any(mark in cell for cell in distinct) and (mark == "|" or max(parts.values()) > 1):
            return mark
    return None


def _path_mark(distinct: set[str]) -> str | None:
    """Paths share their first steps; "km/h" and "m/h" do not."""
    for mark in _PATH_MARKS:
        paths = [[step.strip() for step in cell.split(mark) if step.strip()] for cell in distinct]
        roots = Counter(path[0] for path in paths if path)
        if any(len(path) > 1 and roots[path[0]] > 1 for path in paths):
            return mark
    return None


def split_labels(cells: pa.Array, mark: str | None) -> pa.Array:
    """Each cell as a list of labels; null where the cell says that they are unknown."""
    known = pc.if_else(pc.equal(cells, ""), cells, without_missing(cells))
    # A list that Python or JSON wrote into the cell: ['a', 'b'].
    unquoted = pc.replace_substring_regex(known, r"""^\[['"]?|['"]?\]$|['"]?(,) ?['"]""", r"\1")
    is_list = pc.and_(pc.starts_with(known, "["), pc.ends_with(known, "]"))
    return pc.split_pattern(pc.if_else(is_list, unquoted, known), mark or "\n")


def listed_labels(lists: pa.Array) -> tuple[np.ndarray, pa.Array]:
    """The row and the text of every label in the lists."""
    labels = pc.utf8_trim_whitespace(lists.flatten().cast(TEXT))
    is_label = flags(pc.not_equal(labels, ""))
    return pc.list_parent_indices(lists).to_numpy()[is_label], labels.filter(is_label)


def from_tags(lists: pa.Array) -> pd.DataFrame:
    """A column of 0 and 1 for each tag, in sorted order."""
    rows, labels = listed_labels(lists)
    names = sorted(labels.unique().to_pylist())
    columns = pc.index_in(labels, pa.array(names, TEXT)).to_numpy()
    return indicator_frame(rows, columns, flags(lists.is_null()), names)


def from_path_lists(lists: pa.Array, mark: str) -> tuple[nx.DiGraph, pd.DataFrame]:
    """The hierarchy that the paths spell out, and its labels closed upwards."""
    rows, labels = listed_labels(lists)
    check_shape(len(lists), len(labels.unique()))
    check_limit(pc.max(pc.count_substring(labels, mark)).as_py(), MAX_DEPTH, "levels in a path")
    by_row = np.split(np.array(labels), np.searchsorted(rows, np.arange(1, len(lists))))
    graph, Y = graphs.from_paths(by_row, sep=mark)
    rows, columns = Y.to_numpy().nonzero()
    return graph, indicator_frame(rows, columns, flags(lists.is_null()), Y.columns)


def indicator_frame(
    rows: np.ndarray, columns: np.ndarray, is_unknown: np.ndarray, names: Sequence[str]
) -> pd.DataFrame:
    """1 at each (row, column), 0 elsewhere, and NaN across the unknown rows."""
    check_shape(len(is_unknown), len(names))
    Y = np.zeros((len(is_unknown), len(names)), np.float64 if is_unknown.any() else np.int8, "F")
    Y[rows, columns] = 1
    if is_unknown.any():
        Y[is_unknown] = np.nan
    return pd.DataFrame(Y, columns=list(names), copy=False)


def closed_upwards(Y: pd.DataFrame, graph: nx.DiGraph) -> pd.DataFrame:
    """`Y` with every ancestor of a label that is on switched on too."""
    values = np.array(Y.to_numpy(), order="F")
    column = {name: j for j, name in enumerate(Y.columns)}
    for child in reversed(list(nx.topological_sort(graph))):
        is_on = values[:, column[child]] == 1
        for parent in graph.predecessors(child):
            values[is_on, column[parent]] = 1
    return pd.DataFrame(values, index=Y.index, columns=Y.columns, copy=False)
