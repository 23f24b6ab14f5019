"""From a table's columns to features, targets and ids."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, Literal

import networkx as nx
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from mtgraph.io import cells, labels
from mtgraph.io.data import (
    Data,
    Layout,
    Targets,
    find_columns,
    folded,
    match_names,
    pick_targets,
    without,
)
from mtgraph.io.grid import Table, names_rows

_FEWEST_UNNAMED_IDS = 10  # among fewer rows, a category may well have no repeats


@dataclass(frozen=True)
class Options:
    """The arguments of `read` that say how to read a table."""

    id_column: str | Literal[False] | None = None
    tags: str | Literal[False] | None = None
    paths: str | None = None
    text: Sequence[str] = ()
    header: bool | None = None
    sep: str | None = None
    decimal: str | None = None
    sheet: str | None = None
    encoding: str | None = None


def to_data(table: Table, targets: Targets, options: Options) -> Data:
    """Split a table into X and Y."""
    names = list(table.columns)
    by_name = [] if isinstance(targets, int) else pick_targets(targets, names)
    ids = _find_ids(table, options, without(names, by_name))
    chosen = by_name or pick_targets(targets, without(names, ids))
    if not table.has_header:
        table, chosen = _rename_targets(table, chosen)
    layout = Layout(
        features=tuple(without(table.columns, [*ids, *chosen])),
        targets=tuple(chosen),
        text=tuple(match_names(options.text, list(table.columns)).values()),
        id_column=next(iter(ids), None),
        unnamed=() if table.has_header else tuple(table.columns),
    )
    return _assemble(table, _with_label_column(layout, table, options), options.decimal, ())


def targets_to_data(table: Table, options: Options) -> Data:
    """A table that holds nothing but targets and, perhaps, ids."""
    n_ids = len(_find_ids(table, options, list(table.columns)))
    return to_data(table, len(table.columns) - n_ids, options)


def to_data_like(table: Table, like: Layout, options: Options) -> Data:
    """The columns of `table` that `like` names, read as they were then."""
    if not table.has_header:
        table = _rename_by_position(table, like)
    id_column = like.id_column if options.id_column is None else options.id_column or None
    wanted = [like.label_column] if like.label_column else list(like.targets)
    names = list(table.columns)
    found = dict(zip(like.features, find_columns(like.features, names), strict=True))
    found |= match_names(wanted if id_column is None else [*wanted, id_column], names)
    if id_column not in found and options.id_column is not False:
        id_column = next(iter(_find_ids(table, options, without(names, found.values()))), None)
        found |= {} if id_column is None else {id_column: id_column}
    columns = {name: table.columns[column] for name, column in found.items()}
    if like.label_column in columns and columns[like.label_column].type == cells.TEXT:
        columns[like.label_column] = cells.without_missing(columns[like.label_column])
    layout = replace(
        like,
        targets=tuple(name for name in wanted if name in found),
        label_column=like.label_column if like.label_column in found else None,
        id_column=id_column,
    )
    numeric = set(found) - set(like.text)
    return _assemble(replace(table, columns=columns), layout, options.decimal, numeric)


def _rename_targets(table: Table, chosen: list[str]) -> tuple[Table, list[str]]:
    renamed = {name: f"y{j}" for j, name in enumerate(chosen)}
    columns = {renamed.get(name, name): column for name, column in table.columns.items()}
    return replace(table, columns=columns), list(renamed.values())


def _rename_by_position(table: Table, like: Layout) -> Table:
    if not like.unnamed:
        raise ValueError(f"line {table.lines[0]} should be a header that names the columns.")
    without_targets = without(like.unnamed, [like.label_column or "", *like.targets])
    for names in (like.unnamed, without_targets, like.features):
        if len(names) == len(table.columns):
            return replace(table, columns=dict(zip(names, table.columns.values(), strict=True)))
    raise ValueError(
        f"it has {len(table.columns)} columns, but the training file had {len(like.features)} "
        f"features among {len(like.unnamed)} columns."
    )


def _find_ids(table: Table, options: Options, candidates: list[str]) -> list[str]:
    """Every column that identifies the rows, the most telling first."""
    row_names = [name for name in candidates if name in table.row_names]
    if options.id_column is False:
        return row_names
    if options.id_column is not None:
        return list(dict.fromkeys([*find_columns([options.id_column], candidates), *row_names]))
    others = without(candidates, [*row_names, *options.text])
    return [name for name in others if _is_id(table, name)] + row_names


def _is_id(table: Table, name: str) -> bool:
    is_first = name == next(iter(table.columns))
    if folded(name) == "id":
        return True
    if not (is_first or names_rows(name)):
        return False
    column = table.columns[name]
    if column.type != cells.TEXT and not pa.types.is_integer(column.type):
        return False
    column = column.cast(cells.TEXT)
    if len(cells.without_missing(column).drop_null().unique()) < len(column):
        return False
    is_number = cells.is_number(column)
    if names_rows(name):
        return not is_number.all() or bool(cells.matching(column, r"\d+(\.0)?").all())
    is_code = cells.matching(column, r"\pL[\pL_ .-]{0,20}\d\S*").all() and len(column) > 1
    is_name = cells.matching(column, r"\S+( \S+)?").all() and len(column) >= _FEWEST_UNNAMED_IDS
    return bool(len(table.columns) > 1 and not is_number.any() and (is_code or is_name))


def _with_label_column(layout: Layout, table: Table, options: Options) -> Layout:
    """`layout`, noting whether its one target column lists tags or paths."""
    is_asked = bool(options.tags or options.paths)
    if is_asked and len(layout.targets) > 1:
        raise ValueError("tags= and paths= split one column. Name just that column in targets=.")
    if len(layout.targets) != 1 or (options.tags is False and not is_asked):
        return layout
    column, tags, paths = table.columns[layout.targets[0]], options.tags or None, options.paths
    if not _holds_lists(column):
        if not (is_asked or (column.type == cells.TEXT and _has_words(column))):
            return layout
        tags, paths = labels.find_marks(column.cast(cells.TEXT), tags, paths)
        if not (tags or paths):
            return layout
    return replace(layout, label_column=layout.targets[0], tags=tags, paths=paths)


def _holds_lists(column: pa.Array) -> bool:
    return pa.types.is_list(column.type) or pa.types.is_large_list(column.type)


def _has_words(column: pa.Array) -> bool:
    return not cells.is_number(cells.without_missing(column).drop_null()).all()


def _assemble(table: Table, layout: Layout, decimal: str | None, numeric: Any) -> Data:
    plain_targets = () if layout.label_column else layout.targets
    values = _values(table, [*layout.features, *plain_targets], layout.text, decimal, numeric)
    index = pd.RangeIndex(len(table.lines))
    if layout.id_column is not None:
        index = id_index(table.columns[layout.id_column], layout.id_column)
    X = pd.DataFrame({name: values[name] for name in layout.features}, index)
    graph, Y = None, None
    if layout.label_column:
        graph, Y = _listed_targets(table, layout)
        Y.index = index
    elif plain_targets:
        Y = pd.DataFrame({name: values[name] for name in plain_targets}, index)
    text = tuple(name for name, column in values.items() if _is_text(column))
    text += tuple(name for name in layout.text if name == layout.label_column)
    targets = () if Y is None else tuple(Y.columns)
    return Data(X, Y, graph, replace(layout, text=text, targets=targets))


def _is_text(values: Any) -> bool:
    return values.dtype.kind == "O"


def _values(
    table: Table, names: list[str], text: Sequence[str], decimal: str | None, numeric: Any
) -> dict[str, Any]:
    if table.is_typed:
        return {name: table.columns[name].to_pandas().array for name in names}
    as_written = set(text)
    unknown = {name: table.columns[name] for name in names if name not in as_written}
    values = cells.convert(unknown, table.lines, decimal, numeric)
    return values | {
        name: cells.as_text(table.columns[name]) for name in names if name in as_written
    }


def _listed_targets(table: Table, layout: Layout) -> tuple[nx.DiGraph | None, pd.DataFrame]:
    lists = table.columns[layout.targets[0]]
    if not _holds_lists(lists):
        lists = labels.split_labels(lists.cast(cells.TEXT), layout.tags)
    rows, listed = labels.listed_labels(lists)
    if layout.label_column not in layout.text:
        cells.refuse_respellings(listed, table.lines[rows], layout.targets[0])
    if layout.paths and len(listed):
        return labels.from_path_lists(lists, layout.paths)
    return None, labels.from_tags(lists)


def id_index(column: pa.Array, name: str) -> pd.Index:
    """Ids as whole numbers if they are written as such, else as text: "007" keeps its zeros."""
    if column.type == cells.TEXT and cells.matching(column, r"(0|[1-9]\d{0,17})(\.0)?").all():
        column = pc.replace_substring(column, ".0", "").cast(pa.int64())
    return pd.Index(column.to_pandas(), name=name or None)
