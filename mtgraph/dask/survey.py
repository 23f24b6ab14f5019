"""The first pass: the states of the targets and the levels of the features, from all the rows."""

from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from scipy import sparse

from mtgraph.dask.parts import stacked
from mtgraph.data.features.columns import FeatureColumns
from mtgraph.data.features.inferring import Tally, find_ids, free_text, read_columns, with_texts
from mtgraph.data.parsing.ids import MIN_ROWS_FOR_IDS
from mtgraph.data.tables import as_numbers, as_table, take_rows, within_zero_one
from mtgraph.data.training import RawData
from mtgraph.rows import Array, count_rows

HEAD_ROWS = 1000
MAX_NUMERIC_STATES = 1000  # a column with more values is no set of states
MAX_LEVELS = 1_000_000
TEXT_HINT = "Drop it if it is an id; for free text in Dask, pass features=HashingVectorizer()."


class Survey(NamedTuple):
    """What some blocks hold.

    Attributes
    ----------
    n_rows, n_weighted, n_stored
        The number of rows, of those with a positive weight, and of the cells that X and Y store.
    Y
        The first rows of Y, and enough others to show every value of a discrete target.
    columns
        The features, without their categories.
    levels
        By categorical feature: a frame of each ``value``, its ``weight`` and its ``count``.
    ids
        By column that is an id in every block: its lowest values, which show whether
        blocks repeat each other's. None if the blocks are too short to tell.
    """

    n_rows: int
    n_weighted: int
    n_stored: int
    Y: Any
    columns: FeatureColumns
    levels: dict[int, pd.DataFrame]
    ids: dict[int, Array] | None

    @classmethod
    def of(cls, piece: RawData) -> "Survey":
        columns, texts = read_columns(piece.X)
        levels = {
            column: _tally(
                pd.DataFrame({"value": values.array, "weight": piece.weights, "count": 1})
            )
            for column, values in texts.items()
        }
        sizes = len(piece.weights), int((piece.weights > 0).sum()), piece.X.size + piece.Y.size
        return cls(*sizes, _representative_rows(piece.Y), columns, levels, _ids(piece.X))

    def merged(self, other: "Survey") -> "Survey":
        levels, ids = self.levels | other.levels, _common_ids(self.ids, other.ids)
        for column in self.levels.keys() & other.levels.keys():
            levels[column] = _tally(stacked(self.levels[column], other.levels[column]))
            if column in (ids or ()):  # enough to refuse it, should a later block repeat an id
                levels[column] = levels[column].head(MAX_LEVELS + 1)
            elif len(levels[column]) > MAX_LEVELS:
                raise ValueError(
                    f"Feature {self.columns.labels[column]!r} has over {MAX_LEVELS:,} levels. "
                    + TEXT_HINT
                )
        return Survey(
            self.n_rows + other.n_rows,
            self.n_weighted + other.n_weighted,
            self.n_stored + other.n_stored,
            _representative_rows(stacked(self.Y, other.Y)),
            self.columns,
            levels,
            ids,
        )

    def fitted_columns(self) -> FeatureColumns:
        """What `fit_columns` finds on all the rows."""
        tallies = {
            column: Tally(rows["value"], rows["weight"].to_numpy(), rows["count"].to_numpy())
            for column, rows in self.levels.items()
            if column not in (self.ids or ())
        }
        columns = with_texts(replace(self.columns, ids=tuple(sorted(self.ids or ()))), tallies)
        for column in free_text(columns):
            raise ValueError(
                f"Feature {columns.labels[column]!r} has different texts in most rows. {TEXT_HINT}"
            )
        return columns


def _tally(rows: pd.DataFrame) -> pd.DataFrame:
    return rows.groupby("value", observed=True, sort=False, dropna=False, as_index=False).sum()


def _ids(X: Any) -> dict[int, Array] | None:
    if not isinstance(X, pd.DataFrame) or len(X) < MIN_ROWS_FOR_IDS:
        return None
    return {j: X.iloc[:, j].sort_values().head(HEAD_ROWS).to_numpy() for j in find_ids(X)}


def _common_ids(
    first: dict[int, Array] | None, second: dict[int, Array] | None
) -> dict[int, Array] | None:
    if first is None or second is None:
        return second if first is None else first
    return {
        j: np.union1d(first[j], second[j])[:HEAD_ROWS]
        for j in first.keys() & second.keys()
        if set(first[j]).isdisjoint(second[j])
    }


def _representative_rows(Y: Any) -> Any:
    """The first rows of `Y`, and the first row with each value of each discrete target."""
    table, rows = as_table(Y), [np.arange(min(HEAD_ROWS, count_rows(Y)))]
    if sparse.issparse(table):  # a complex number pairs a column with a value
        cells = table.tocoo()
        rows.append(cells.row[_firsts(pd.Series(cells.col + 1j * np.nan_to_num(cells.data)))])
    elif (codes := as_numbers(table)) is not None and within_zero_one(codes):
        rows += [(codes == 0).argmax(axis=0), (codes == 1).argmax(axis=0)]
    else:
        for _, column in pd.DataFrame(table).items():
            is_numeric = column.dtype.kind in "iuf"
            rows.append(_firsts(column)[: MAX_NUMERIC_STATES if is_numeric else None])
    return take_rows(Y, np.unique(np.concatenate(rows)))


def _firsts(values: pd.Series) -> Array:
    return np.flatnonzero(~values.duplicated())
