"""Recognise the columns that identify a table's rows."""

import warnings

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from mtgraph.io import cells
from mtgraph.io.data import Options
from mtgraph.io.grid import Table, names_rows
from mtgraph.io.names import find_columns, folded, without

_FEWEST_UNNAMED_IDS = 10  # among fewer rows, a category may well have no repeats


def find_ids(
    table: Table, options: Options, candidates: list[str], n_targets: int = 0
) -> list[str]:
    """Every column that identifies the rows, the most telling first."""
    row_names = [name for name in candidates if name in table.row_names]
    if options.id_column is False:
        return row_names
    others = without(candidates, [*row_names, *options.text])
    if options.id_column is not None:
        named = [name for name in others if names_rows(name, True) and _is_id(table, name)]
        chosen = find_columns([options.id_column], candidates)
        return list(dict.fromkeys([*chosen, *named, *row_names]))
    ids = [name for name in others if _is_id(table, name)] + row_names
    first, rest = next(iter(table.columns)), without(candidates, ids)
    if first in others and first in rest and len(rest) > n_targets + 1 and _counts(table, first):
        warnings.warn(
            f"The first column, {first!r}, counts the rows, so it is taken for an id. To learn "
            "from it, pass id_column=False or name another column in id_column=.",
            stacklevel=2,
        )
        ids.append(first)
    return ids


def id_index(column: pa.Array, name: str) -> pd.Index:
    """Ids as whole numbers if they are written as such, else as text: "007" keeps its zeros."""
    if column.type == cells.TEXT and cells.matching(column, r"(0|[1-9]\d{0,17})(\.0)?").all():
        column = pc.replace_substring(column, ".0", "").cast(pa.int64())
    return pd.Index(column.to_pandas(), name=name or None)


def is_key(column: pa.Array) -> bool:
    """Whether every row has a text, or a whole number, of its own."""
    if not _may_be_ids(column):
        return False
    column = column.cast(cells.TEXT)
    if len(cells.without_missing(column).drop_null().unique()) < len(column):
        return False
    return not cells.is_number(column).all() or bool(cells.matching(column, r"\d+(\.0)?").all())


def _is_id(table: Table, name: str) -> bool:
    is_first = name == next(iter(table.columns))
    if folded(name) == "id":
        return True
    is_named = names_rows(name, is_first and "" not in table.columns)
    if not (is_named or is_first) or not is_key(table.columns[name]):
        return False
    if is_named:
        return True
    column = table.columns[name].cast(cells.TEXT)
    is_number = cells.is_number(column)
    is_code = cells.matching(column, r"\pL[\pL_ .-]{0,20}\d\S*").all() and len(column) > 1
    is_name = cells.matching(column, r"\S+( \S+)?").all() and len(column) >= _FEWEST_UNNAMED_IDS
    return bool(len(table.columns) > 1 and not is_number.any() and (is_code or is_name))


def _counts(table: Table, name: str) -> bool:
    """Whether a column runs 1, 2, 3, ... or 0, 1, 2, ..."""
    column = table.columns[name]
    if len(column) < _FEWEST_UNNAMED_IDS or not _may_be_ids(column):
        return False
    values = cells.cast(column, pa.int64())
    return values is not None and values[0] in (0, 1) and bool((np.diff(values) == 1).all())


def _may_be_ids(column: pa.Array) -> bool:
    return column.type == cells.TEXT or pa.types.is_integer(column.type)
