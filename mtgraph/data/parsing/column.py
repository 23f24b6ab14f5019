"""A column as it arrived, with what is needed to read it and to say what is wrong with it."""

import re
from collections.abc import Hashable, Sequence
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from mtgraph.data.parsing.numerals import Numerals, read_numerals
from mtgraph.data.parsing.text import (
    TEXT,
    cell_text,
    flags,
    folded,
    matching,
    quoted,
    replaced,
    without_missing,
)
from mtgraph.errors import Option, OptionError

SAMPLE_SIZE = 1000
"""So many distinct values show whether a column is worth a closer look."""
MAX_LEVELS = 100
"""A column with more distinct values is not looked at one value at a time."""


class Notation(NamedTuple):
    """What is known of how numbers and dates are written, from outside the column.

    Attributes
    ----------
    decimal, dayfirst
        As the user declared them.
    decimals_seen
        The decimal marks that the table's columns prove.
    has_semicolons
        Whether they separate the cells, as they do where a point marks thousands.
    """

    decimal: str | None = None
    dayfirst: bool | None = None
    decimals_seen: frozenset[str] = frozenset()
    has_semicolons: bool = False


class Column:
    """A name and its cells: trimmed text, or values of a type that the source stated.

    `lines` holds each row's line in its file, and is None for a column of a frame.
    """

    def __init__(
        self,
        name: Hashable,
        cells: pa.Array,
        lines: np.ndarray | None = None,
        notation: Notation | None = None,
    ) -> None:
        self.name, self.cells, self.lines = name, cells, lines
        self.notation = notation or Notation()

    @classmethod
    def of(cls, name: Hashable, values: Any) -> "Column":
        """From a pandas series, or anything that makes one."""
        return cls(name, as_cells(values))

    def __len__(self) -> int:
        return len(self.cells)

    @property
    def is_text(self) -> bool:
        return self.cells.type == TEXT

    @property
    def is_numeric(self) -> bool:
        return pa.types.is_integer(self.cells.type) or pa.types.is_floating(self.cells.type)

    @cached_property
    def text(self) -> pa.Array:
        """The cells as text, whatever their type."""
        if pa.types.is_nested(self.cells.type):
            advice = Option("drop", [self.name])
            raise self.error(None, "holds lists or records.", "Pass {}.", advice)
        if pa.types.is_temporal(self.cells.type):
            texts = self.cells.to_pandas().astype("str").to_numpy(object)
            return pa.array(texts, TEXT, mask=self.is_blank)
        return self.cells.cast(TEXT)

    @cached_property
    def filled(self) -> pa.Array:
        """`text`, with null where it is missing."""
        return without_missing(self.text)

    @cached_property
    def distinct(self) -> pa.Array:
        """The different values of `filled`."""
        return self.filled.unique().drop_null()

    @property
    def has_repeats(self) -> bool:
        """Whether values recur as levels do. Among a few dozen, one repeat in ten is enough."""
        n_levels, n_filled = len(self.distinct), len(self) - self.filled.null_count
        return n_levels <= (0.5 if n_levels > 50 else 0.9) * n_filled

    @cached_property
    def words(self) -> frozenset[str]:
        """`distinct` without regard to case; empty if there are over `MAX_LEVELS`."""
        are_few = len(self.distinct) <= MAX_LEVELS
        return frozenset(map(folded, self.distinct.to_pylist() if are_few else []))

    def mentions(self, pattern: str) -> bool:
        """Whether `pattern` is in the first distinct values. It spares compiling longer ones."""
        return bool(re.search(pattern, "\n".join(self.distinct[:SAMPLE_SIZE].to_pylist())))

    @cached_property
    def is_blank(self) -> np.ndarray:
        """Where nothing at all is written, not even NA."""
        is_null = flags(self.cells.is_null())
        return is_null | flags(pc.equal(self.cells, "")) if self.is_text else is_null

    @cached_property
    def numerals(self) -> Numerals | None:
        """The cells as numbers, if they all are."""
        if not self.is_numeric:
            return read_numerals(self.text)
        values = self.cells.to_numpy(zero_copy_only=False)
        return Numerals({".": values, ",": values})

    def by_level(self, values: Sequence[Any] | np.ndarray) -> np.ndarray:
        """Each row's entry in `values`, which follow `distinct`; NaN where it is missing."""
        levels = pc.index_in(self.filled, self.distinct).fill_null(-1).to_numpy()
        return np.append(np.asarray(values, np.float64), np.nan)[levels]

    def row_of(self, text: str) -> int:
        return pc.index(self.text, text).as_py()

    def error(self, row: Any, problem: str, advice: str = "", *options: Option) -> ValueError:
        """An error about the cell in `row`, or about the whole column if that is None."""
        subject = f"column {self.name!r}"
        if row is not None:
            place = f"row {row}" if self.lines is None else f"line {self.lines[row]}"
            subject = f"{place}, {subject}: {quoted(self.cells[int(row)].as_py())}"
        if self.lines is None and options:
            keywords = " and ".join(dict.fromkeys(f"{option.name}=" for option in options))
            return ValueError(
                f"In {subject} {problem} Convert the column first, or give it the dtype "
                f"'category' if it holds levels. For a file, mt.read takes {keywords}."
            )
        return OptionError(f"{subject} {problem}", advice, *options)


def as_cells(values: Any) -> pa.Array:
    """An Arrow array or a series as `Column` holds it. Values of mixed types become text."""
    if not isinstance(values, pa.Array | pa.ChunkedArray):
        values = _from_series(pd.Series(values))
    dtype = values.type
    if dtype in (pa.string(), pa.string_view(), TEXT):
        values = pc.utf8_trim_whitespace(values.cast(TEXT))
    elif pa.types.is_boolean(dtype):
        values = values.cast(pa.int64())
    elif pa.types.is_decimal(dtype) or pa.types.is_null(dtype):
        values = values.cast(pa.float64())
    return values.combine_chunks() if isinstance(values, pa.ChunkedArray) else values


def with_missing(cells: pa.Array, marks: Sequence[str]) -> pa.Array:
    """`cells` with NA or NaN for each of the user's own `marks`. -999 also stands for -999.0."""
    if pa.types.is_integer(cells.type) or pa.types.is_floating(cells.type):
        numbers = pd.to_numeric(pd.Series(marks), errors="coerce")
        is_marked = np.isin(cells.to_numpy(zero_copy_only=False), numbers)
        return (
            replaced(cells.cast(pa.float64(), safe=False), is_marked, np.nan)
            if is_marked.any()
            else cells
        )
    if not (cells.type == TEXT or pa.types.is_dictionary(cells.type)):
        return cells
    pattern = "|".join(map(_spellings, marks))
    is_marked = matching(cells.cast(TEXT), pattern)
    return replaced(cells.cast(TEXT), is_marked, "NA") if is_marked.any() else cells


def _spellings(mark: str) -> str:
    """A pattern for `mark`, and if it is a number, for that number with either decimal mark."""
    number = re.fullmatch(r"(-?\d+)(?:\.(\d*?)0*)?", mark)
    if number is None:
        return rf"\Q{mark}\E"
    return f"{number[1]}[.,]{number[2]}0*" if number[2] else f"{number[1]}(\\.0*|,00?)?"


def _from_series(series: pd.Series) -> pa.Array | pa.ChunkedArray:
    try:
        return pa.array(series, from_pandas=True)
    except (pa.ArrowInvalid, pa.ArrowTypeError, OverflowError):
        texts = series.astype(object).map(cell_text, na_action="ignore")
        return pa.array(texts, TEXT, from_pandas=True)
