"""Decide what a column holds, from its training rows."""

from dataclasses import dataclass
from typing import Any, ClassVar, Protocol

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from mtgraph.data.parsing.column import MAX_LEVELS, SAMPLE_SIZE, Column
from mtgraph.data.parsing.dates import Date, find_date, is_date_type
from mtgraph.data.parsing.numbers import are_codes, find_number, refuse_spoiled_numbers
from mtgraph.data.parsing.text import MISSING, UNSPACED_LETTERS, folded, quoted
from mtgraph.data.parsing.truth import Boolean, Ticks, find_ticks, is_boolean, is_ticked_with_ones
from mtgraph.errors import Option


class ColumnType(Protocol):
    """What a column holds. `name` and `detail` say so in words."""

    name: ClassVar[str]

    @property
    def detail(self) -> str: ...

    def parse(self, column: Column) -> Any:
        """Each row's value: numbers with NaN where missing, or a pandas array of text."""


@dataclass(frozen=True)
class Category:
    """Levels, kept as they are written."""

    name: ClassVar[str] = "category"
    detail: ClassVar[str] = ""

    def parse(self, column: Column) -> Any:
        return column.filled.to_pandas().array


@dataclass(frozen=True)
class FreeText(Category):
    """Sentences or titles, most of which occur once."""

    name: ClassVar[str] = "text"


def infer_type(column: Column, *, is_target: bool = False) -> ColumnType:
    """What the cells hold. A stated type is kept: categories stay so, even if they are numbers.

    Raises
    ------
    ValueError
        If the cells can be read in more than one way, or a few do not fit the rest.
    """
    if is_date_type(column.cells.type):
        return Date()
    if not (column.is_text or column.is_numeric):
        return Category()
    if (numerals := column.numerals) and _has_numbers(column):
        if are_codes(column, numerals, is_target=is_target):
            return Category()
        is_ticked = not (is_target or numerals.unit) and is_ticked_with_ones(column)
        return Ticks() if is_ticked else find_number(column, numerals)
    if ticks := find_ticks(column, is_target=is_target):
        return ticks
    if is_boolean(column, is_binary=is_target):
        return Boolean()
    if date := find_date(column):
        return date
    refuse_spoiled_numbers(column)
    if is_free_text(column):
        return FreeText()
    if len(column.distinct) <= MAX_LEVELS:
        refuse_respellings(column)
    return Category()


def is_free_text(column: Column) -> bool:
    """Whether most cells occur once and have several words, or many differ and are sentences."""
    levels, has_repeats = column.distinct, column.has_repeats
    if len(levels) < 3 or (has_repeats and len(levels) <= MAX_LEVELS):
        return False
    starts = pc.utf8_slice_codeunits(levels[:: len(levels) // SAMPLE_SIZE + 1], 0, 200)
    spaces = pc.count_substring_regex(starts, rf"\s+|[{UNSPACED_LETTERS}]{{2}}").to_numpy()
    if has_repeats:
        return bool(spaces.mean() >= 4)
    return bool(spaces.mean() >= 2 or (len(levels) >= 10 and (spaces > 0).mean() >= 0.5))


def refuse_respellings(column: Column) -> None:
    """Raise if a level is written in two ways. "Clay" may be a slip, but "AA" and "Aa" differ."""
    counts = column.filled.drop_null().value_counts()
    commonest_first = np.argsort(-counts.field("counts").to_numpy(), stable=True)
    seen: dict[str, str] = {}
    for level in counts.field("values").take(commonest_first).to_pylist():
        usual = seen.setdefault(folded(level).rstrip(".\0"), level)
        if usual != level and len(level.split()) <= 3:
            raise column.error(
                column.row_of(level),
                f"is also written {quoted(usual)}.",
                "Use one spelling, or pass {} if they differ in meaning.",
                Option("text", [column.name]),
            )


def _has_numbers(column: Column) -> bool:
    """False if all that is written is placeholders such as "None", which are then levels."""
    values = column.numerals.values if column.numerals else np.zeros(0)
    if not (column.is_text and np.isnan(values[:1]).all() and np.isnan(values).all()):
        return True
    return pc.all(pc.is_in(column.cells.drop_null(), pa.array(MISSING)), min_count=0).as_py()
