"""Work out what the columns of X are, from the training rows."""

from collections.abc import Hashable, Mapping
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from scipy import sparse

from mtgraph.data.features.columns import (
    Categories,
    FeatureColumns,
    as_feature_table,
    is_documents,
    plain_levels,
)
from mtgraph.data.features.text import fit_vocabulary
from mtgraph.data.parsing import (
    Category,
    Column,
    ColumnType,
    Date,
    FreeText,
    Number,
    infer_type,
    is_id,
)
from mtgraph.data.parsing.ids import FIRST_SERIAL, MIN_ROWS_FOR_IDS, is_key, names_rows
from mtgraph.data.parsing.inferring import is_free_text
from mtgraph.data.tables import (
    are_digits,
    column_names,
    holds_text,
    index_of,
    is_sparse_frame,
    missing_shares,
    preview,
)
from mtgraph.errors import Option, OptionError, Remedy
from mtgraph.rows import Array

MAX_DIGIT_LEVELS = 20
_DATES = ("date", "datetime", "datetime64")
_NUMERIC = ("boolean", "decimal", "empty", "floating", "integer", "mixed-integer-float")


class Tally(NamedTuple):
    """The `values` of a column that is not numeric. Each stands for `counts` rows of `weights`."""

    values: pd.Series
    weights: Array
    counts: Array | int = 1


def fit_columns(X: Any, weights: Array) -> FeatureColumns:
    """Decide what each column of `X` is: a number, a date, a category, free text or an id."""
    table = as_feature_table(X)
    plain, texts = read_columns(table)
    if is_documents(X):
        plain, texts = replace(plain, types=((0, FreeText()),)), {}
    ids = find_ids(table) if isinstance(table, pd.DataFrame) else ()
    tallies = {j: Tally(values, weights) for j, values in texts.items() if j not in ids}
    name = getattr(index_of(table), "name", None)
    plain = replace(plain, ids=ids, index_name=name if isinstance(name, str) else None)
    columns = with_texts(plain, tallies)
    return replace(columns, missing=_missing_shares(table, columns))


def read_columns(X: Any) -> tuple[FeatureColumns, dict[int, pd.Series]]:
    """The columns of `X` as if all were numbers or dates, and by position the others' values."""
    table = as_feature_table(X)
    if table.shape[1] == 0:
        raise ValueError(
            f"X has 0 feature(s) (shape={table.shape}) while a minimum of 1 is required. "
            "For a model without features, pass one column of zeros."
        )
    is_frame = isinstance(table, pd.DataFrame)
    plain = FeatureColumns(table.shape[1], column_names(table, "X") if is_frame else None)
    if not is_frame and table.dtype.kind in "biuf":
        return plain, {}
    frame = pd.DataFrame(table)
    kinds = {
        j: pd.api.types.infer_dtype(frame.iloc[:, j])
        for j, dtype in enumerate(frame.dtypes)
        if dtype.kind not in "biuf"
    }
    dates = tuple((j, Date()) for j, kind in kinds.items() if kind in _DATES)
    texts = {j: frame.iloc[:, j] for j, kind in kinds.items() if kind not in _NUMERIC + _DATES}
    return replace(plain, types=dates), texts


def with_texts(plain: FeatureColumns, tallies: Mapping[int, Tally]) -> FeatureColumns:
    """The result of `read_columns`, with the type or the levels of each of its other columns."""
    types, categories = dict(plain.types), []
    for j, tally in sorted(tallies.items()):
        name, values = plain.labels[j], tally.values
        if not isinstance(values.dtype, pd.CategoricalDtype):
            if (found := _text_type(tally, name)) != Category():
                types[j] = found
                continue
            values = pd.Series(found.parse(Column.of(name, values)))
        categories.append(_fit_categories(values, j, tally.weights))
    return replace(plain, categories=tuple(categories), types=tuple(sorted(types.items())))


def free_text(columns: FeatureColumns) -> list[int]:
    """The positions of the columns of text that no level sums up, and that have no vocabulary."""
    return [j for j, found in columns.types if found == FreeText()]


def with_vocabularies(columns: FeatureColumns, X: Any, weights: Array) -> FeatureColumns:
    """`columns`, with the terms of its free text, from the rows of positive weight."""
    if not (positions := free_text(columns)):
        return columns
    frame = pd.DataFrame(as_feature_table(X))[weights > 0]
    texts = tuple(fit_vocabulary(j, frame.iloc[:, j]) for j in positions)
    types = tuple((j, found) for j, found in columns.types if j not in positions)
    columns = replace(columns, types=types, texts=texts)
    for j in (text.column for text in texts if not text.terms):
        name = columns.labels[j]
        if not (columns.terms.stop and is_free_text(Column.of(name, frame.iloc[:, j]))):
            in_python = "Drop it if it is an id, or give it the dtype 'category' if it has levels."
            in_command = (
                f"Leave it out with {Option('drop', name).as_flag()}, or name it in --id-column."
            )
            problem = f"Feature {name!r} has different texts in most rows, with no word in common."
            raise OptionError(problem, "{}", Remedy(in_python, in_command))
    return columns


def _text_type(tally: Tally, name: Hashable) -> ColumnType:
    values = tally.values
    if not holds_text(values):
        if values.map(pd.api.types.is_list_like).any():
            raise TypeError(f"In feature {name!r}, each argument must be a string or a number.")
        raise _mixed_types(values, name)
    # A few copies of each value tell as much as all of them.
    column = Column.of(name, values.repeat(np.minimum(tally.counts, MIN_ROWS_FOR_IDS)))
    found, is_mixed = infer_type(column), pd.api.types.infer_dtype(values) != "string"
    if is_mixed and isinstance(found, Category):
        raise _mixed_types(values, name)
    n_levels = len(column.distinct)
    if found == Number() and not is_mixed and n_levels and are_digits(column):
        if n_levels > MAX_DIGIT_LEVELS:
            raise ValueError(
                f"Feature {name!r} holds whole numbers as text, which may be amounts or codes. "
                "Convert it with pandas.to_numeric, or give it the dtype 'category'."
            )
        return Category()
    is_near_unique = n_levels >= MIN_ROWS_FOR_IDS and not column.has_repeats
    return FreeText() if found == Category() and is_near_unique else found


def _mixed_types(values: pd.Series, name: Hashable) -> ValueError:
    kinds = sorted({type(value).__name__ for value in values.dropna()})
    return ValueError(
        f"Feature {name!r} holds values of type {preview(kinds)}. A feature is all numbers, all "
        "dates or all strings: convert it, or drop it."
    )


def _fit_categories(values: pd.Series, column: int, weights: Array) -> Categories:
    codes, distinct = pd.factorize(values, sort=True)
    levels = plain_levels(distinct)
    totals = np.bincount(codes[codes >= 0], weights[codes >= 0], minlength=len(levels))
    # Ties go by name, so that the order in which categories are listed changes no answer.
    tied = np.flatnonzero(totals == totals.max(initial=0)).tolist()
    return Categories(column, levels, min(tied, key=lambda code: str(levels[code]), default=-1))


def find_ids(frame: pd.DataFrame) -> tuple[int, ...]:
    """The columns that would be ids in a file, unless there is nothing else to learn from."""
    if len(frame) < MIN_ROWS_FOR_IDS:
        return ()
    ids = []
    for j, (name, dtype) in enumerate(frame.dtypes.items()):
        if (
            dtype.kind in "iuOU"
            and isinstance(name, str)
            and _may_be_id(values := frame.iloc[:, j])
        ):
            column = Column.of(name, values)
            ids += [j] if is_key(column) and is_id(column) else []
    return tuple(ids) if len(ids) < frame.shape[1] else ()


def _may_be_id(values: pd.Series) -> bool:
    """A quick test, which spares most columns of a wide frame a closer look."""
    is_named_so = names_rows(values.name, is_first=True)
    if values.dtype.kind in "iu":
        return is_named_so or (pd.notna(first := values.iloc[0]) and first >= FIRST_SERIAL)
    return is_named_so and holds_text(values)


def _missing_shares(table: Any, columns: FeatureColumns) -> tuple[tuple[int, float], ...]:
    if sparse.issparse(table):
        return missing_shares(sparse.csr_array(table))
    if isinstance(table, np.ndarray) and table.dtype.kind in "biuf":
        return missing_shares(table)
    frame = pd.DataFrame(table)
    if is_sparse_frame(frame):  # its mask would be as large as the dense frame
        counts = np.array([values.array.isna().sum() for _, values in frame.items()])
    else:
        counts = pd.isna(frame).to_numpy().sum(axis=0)
    shares = counts / max(len(frame), 1)
    texts = {
        c.column: Category() for c in columns.categories if holds_text(frame.iloc[:, c.column])
    }
    for j, found in (texts | dict(columns.types)).items():
        shares[j] = pd.isna(found.parse(Column.of(columns.labels[j], frame.iloc[:, j]))).mean()
    return tuple((int(j), float(shares[j])) for j in np.flatnonzero(shares))
