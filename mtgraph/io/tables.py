"""From a table's columns to features, targets and ids."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import networkx as nx
import pandas as pd
import pyarrow as pa

from mtgraph.io import cells, labels, ticks
from mtgraph.io.data import Data, Layout, Options
from mtgraph.io.grid import Table
from mtgraph.io.ids import (
    find_ids,
    id_index,
)
from mtgraph.io.names import TargetChoice, find_columns, match_names, pick_targets, without


def to_data(table: Table, targets: TargetChoice, options: Options) -> Data:
    """Split a table into X and Y."""
    names = _kept(table, options)
    by_name = [] if isinstance(targets, int) else pick_targets(targets, names)
    others = without(names, by_name)
    ids = find_ids(table, options, others, abs(targets) if isinstance(targets, int) else 0)
    return _split(table, by_name or pick_targets(targets, without(names, ids)), ids, options)


def targets_to_data(table: Table, options: Options) -> Data:
    """A table that holds nothing but targets and, perhaps, ids."""
    names = _kept(table, options)
    ids = find_ids(table, options, names)
    return _split(table, without(names, ids), ids, options)


def _kept(table: Table, options: Options) -> list[str]:
    return without(table.columns, match_names(options.drop, list(table.columns)).values())


def _split(table: Table, chosen: list[str], ids: list[str], options: Options) -> Data:
    features = without(_kept(table, options), [*ids, *chosen])
    ignored = without(table.columns, [*features, *ids[:1], *chosen])
    if not table.has_header:
        table, chosen = _rename_targets(table, chosen)
    layout = Layout(
        features=tuple(features),
        targets=tuple(chosen),
        text=tuple(match_names(options.text, list(table.columns)).values()),
        id_column=next(iter(ids), None),
        unnamed=() if table.has_header else tuple(table.columns),
        ignored=tuple(ignored),
        sep=table.separator,
    )
    layout = _with_label_column(layout, table, options)
    if options.blanks is None and not layout.label_column:
        flat = [name for name in chosen if not pa.types.is_nested(table.columns[name].type)]
        ticks.refuse_ticks({name: table.columns[name] for name in flat}, table.lines)
    return _assemble(table, layout, options, ())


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
        id_column = next(iter(find_ids(table, options, without(names, found.values()))), None)
        found |= {} if id_column is None else {id_column: id_column}
    columns = {name: table.columns[column] for name, column in found.items()}
    if like.label_column in columns and columns[like.label_column].type == cells.TEXT:
        columns[like.label_column] = cells.without_missing(columns[like.label_column])
    layout = replace(
        like,
        targets=tuple(name for name in wanted if name in found),
        text=(*like.text, like.label_column) if like.label_column else like.text,
        label_column=like.label_column if like.label_column in found else None,
        id_column=id_column,
        decimal=like.decimal if _may_share_decimal(table, like) else None,
    )
    numeric = set(found) - set(layout.text)
    return _assemble(replace(table, columns=columns), layout, options, numeric)


def _may_share_decimal(table: Table, like: Layout) -> bool:
    """A workbook, or a file with commas between its cells, has its own way to write numbers."""
    if table.separator is None:
        return False
    return table.separator == like.sep or (like.decimal == "," and table.separator != ",")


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


def _assemble(table: Table, layout: Layout, options: Options, numeric: Any) -> Data:
    plain_targets = () if layout.label_column else layout.targets
    values, decimal = _values(table, layout, plain_targets, options, numeric)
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
    return Data(X, Y, graph, replace(layout, text=text, targets=targets, decimal=decimal))


def _is_text(values: Any) -> bool:
    is_coded = isinstance(values, pd.Categorical)
    return (values.categories if is_coded else values).dtype.kind == "O"


def _values(
    table: Table, layout: Layout, targets: Sequence[str], options: Options, numeric: Any
) -> tuple[dict[str, Any], str | None]:
    """The features and `targets` by name, and the decimal mark if it is known."""
    values, unread, as_written, is_target = {}, {}, set(layout.text), set(targets)
    for name in (*layout.features, *targets):
        column = table.columns[name]
        if pa.types.is_nested(column.type):
            raise ValueError(f"column {name!r} holds lists or records. Pass drop=[{name!r}].")
        if name in numeric and pa.types.is_dictionary(column.type):
            column = column.cast(cells.TEXT)
        if name in as_written:
            values[name] = cells.as_text(column.cast(cells.TEXT))
        elif name in is_target and options.blanks == "absent":
            unread[name] = ticks.blanks_as_zeros(column)
        elif table.is_typed and not (name in numeric and column.type == cells.TEXT):
            values[name] = column.to_pandas().array
        elif name in is_target and (name in numeric or options.blanks):
            unread[name] = ticks.ticks_as_ones(column)
        else:
            unread[name] = column
    converted, decimal = cells.convert(
        unread,
        table.lines,
        decimal=options.decimal,
        usual_decimal=layout.decimal,
        numeric=numeric,
        targets=is_target,
    )
    return values | converted, decimal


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
