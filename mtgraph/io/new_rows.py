"""Read new rows as the training rows were read: nothing about them is guessed again."""

import warnings
from collections.abc import Sequence
from dataclasses import replace

import pandas as pd

from mtgraph.data.parsing import Category, ColumnType, Number
from mtgraph.data.tables import preview
from mtgraph.io.data import Data, Layout, Options
from mtgraph.io.roles import assemble, columns_of, find_ids, renamed, share_decimal_marks
from mtgraph.io.spreadsheet import summaries
from mtgraph.io.table import Table, find_columns, match_names, without


def to_data_like(table: Table, like: Layout, options: Options) -> Data:
    """The columns of `table` that `like` names, with the types that they had then."""
    if not table.has_header:
        table = _named_by_position(table, like)
    given, names = columns_of(table, options), list(table.columns)
    id_column = like.id_column if options.id_column is None else options.id_column or None
    wanted = like.label_sources or like.targets
    found = dict(zip(like.features, find_columns(like.features, names), strict=True))
    found |= match_names(wanted if id_column is None else [*wanted, id_column], names)
    if id_column not in found and options.id_column is not False:
        ids = find_ids(table, given, without(names, found.values()), options)
        id_column = next(iter(ids), None)
        found |= {name: name for name in ids[:1]}
    ids = [found[name] for name in found if name == id_column]
    summaries.refuse_footnotes_and_totals(list(given.values()), ids, like.text)
    columns = renamed(given, found)
    layout = replace(
        like,
        targets=() if like.label_sources else tuple(name for name in wanted if name in found),
        label_column=like.label_column if like.label_column in found else None,
        levels=like.levels if any(name in found for name in like.levels) else (),
        id_column=id_column,
    )
    types = _saved_types(layout, table)
    numbers = [columns[name] for name, found in types.items() if isinstance(found, Number)]
    share_decimal_marks(numbers, numbers)
    return assemble(columns, types, layout, options)


def _saved_types(layout: Layout, table: Table) -> dict[str, ColumnType]:
    saved: dict[str, ColumnType] = dict.fromkeys(layout.text, Category()) | dict(layout.types)
    types = {name: saved.get(name, Number()) for name in (*layout.features, *layout.targets)}
    decimal = layout.decimal if _may_share_decimal(table, layout) else None
    return {
        name: Number(found.unit, found.decimal or decimal) if isinstance(found, Number) else found
        for name, found in types.items()
    }


def _may_share_decimal(table: Table, like: Layout) -> bool:
    """A workbook, or a file with commas between its cells, has its own way to write numbers."""
    if table.separator is None:
        return False
    return table.separator == like.sep or (like.decimal == "," and table.separator != ",")


def _named_by_position(table: Table, like: Layout) -> Table:
    if not like.unnamed:
        raise ValueError(f"line {table.lines[0]} should be a header that names the columns.")
    without_targets = without(like.unnamed, [*like.label_sources, *like.targets])
    for names in (like.unnamed, without_targets, like.features):
        if len(names) == len(table.columns):
            return replace(table, columns=dict(zip(names, table.columns.values(), strict=True)))
    raise ValueError(
        f"it has {len(table.columns)} columns, but the training file had {len(like.features)} "
        f"features among {len(like.unnamed)} columns."
    )


def conformed(data: Data, like: Layout) -> Data:
    """`data` with exactly the features and targets of `like`; or its own, if that names none."""
    if like.numbered or data.layout.numbered:
        if like.numbered != data.layout.numbered:
            raise ValueError("only one of this file and the training file is in LIBSVM's format.")
        return data
    X, Y, names = data.X, data.Y, data.layout.features
    if names != like.features:
        place = {name: j for j, name in enumerate(names)}
        columns = [place[name] for name in find_columns(like.features, names)]
        is_frame = isinstance(X, pd.DataFrame)
        X = X.iloc[:, columns].set_axis(like.features, axis=1) if is_frame else X[:, columns]
    if Y is not None and like.targets and data.layout.targets != like.targets:
        Y = _with_targets(data, like.targets)
    return replace(data, X=X, Y=Y, layout=replace(like, id_column=data.layout.id_column))


def _with_targets(data: Data, targets: Sequence[str]) -> pd.DataFrame | None:
    Y = data.Y
    if not isinstance(Y, pd.DataFrame):
        Y = pd.DataFrame(Y.toarray(), columns=data.layout.targets)
    if not data.layout.label_sources:
        found = {name: target for target, name in match_names(targets, list(Y.columns)).items()}
        return Y.rename(columns=found).reindex(columns=targets) if found else None
    known = {name: match_names([name], targets).get(name) for name in without(Y.columns, targets)}
    if unseen := [name for name, target in known.items() if target is None]:
        warnings.warn(
            f"Labels that training never saw are left out: {preview(unseen)}.", stacklevel=2
        )
    # A row that lists its labels says that the others are off.
    complete = Y.reindex(columns=targets, fill_value=0)
    for name in without(known, unseen):
        complete[known[name]] = complete[known[name]].clip(lower=Y[name].to_numpy())
    return complete.mask(Y.isna().all(axis=1), axis=0)
