"""Recognise a column that identifies the rows, from which nothing should be learned."""

import re
from collections.abc import Hashable

import numpy as np
import pyarrow as pa

from mtgraph.data.parsing.column import Column
from mtgraph.data.parsing.dates import is_date
from mtgraph.data.parsing.numerals import is_quantity
from mtgraph.data.parsing.text import LETTER, matching
from mtgraph.errors import Option

_ROW_NOUNS = {"site", "sample", "plot", "station", "subject", "patient", "name", "row", "index"}
_ID_WORDS = {"id", "identifier", "sku", "uuid", "guid", "isbn", "asin", "ean", "upc", "barcode"}
# These may also name a count or a category: "Plot No", but "atomic number".
_SERIAL_WORD = re.compile(
    r"#|no|num|\w*(number|nummer|nr)|code|key|ref|reference|serial|record|accession|obs|case|idx|"
    r"(customer|client|user|account|order|invoice|ticket|transaction|product|item|sample|member|"
    r"employee|student|respondent|participant)(id)?|(movie|doc|row|site|plot|patient|subject)id"
)
# Whole numbers under such a name are a feature, however regular they are.
_MEASURE_WORD = re.compile(
    r"[txyz]|[a-z][1-9]\d*|time|timestamp|date|day|doy|week|month|year|hour|age|depth|height|"
    r"length|width|size|area|distance|elevation|weight|mass|price|amount|count|score|value|temp\w*"
)
SAVED_INDEX = "Unnamed: 0"  # as pandas reads back the row labels that it wrote
_TITLES = {"title", "text", "description", "query", "word"}
MIN_ROWS_FOR_IDS = 10  # among fewer, any column may well have no repeats
FIRST_SERIAL, _LAST_YEAR = 1000, 2200
_TIMES = (1.9e7, 2.1e7), (1e9, 2.2e9), (1e12, 2.2e12)  # as 20240301, or Unix's in s or ms


def is_id(column: Column, *, is_first: bool = False) -> bool:
    """Whether the column's name says that it is an id and its values agree, or they leave no doubt.

    See `refuse_possible_id` for those that do.
    """
    words, is_long = _words(column.name), len(column) >= MIN_ROWS_FOR_IDS
    if words == ["id"] or column.name == SAVED_INDEX:
        return True
    if names_rows(column.name, is_first=is_first or is_long):
        is_nominal = words[-1] in _ID_WORDS or words[-1] in _ROW_NOUNS - {"name"}
        return is_key(column) and (
            is_nominal
            or _are_short(column, 2.25 if words == ["name"] else 1.5)
            or _are_codes(column)
        )
    if (values := _distinct_integers(column)) is not None:
        are_serials = values.min() >= FIRST_SERIAL and values.max() > _LAST_YEAR
        may_be_times = any(low <= values.min() and values.max() < high for low, high in _TIMES)
        return are_serials and not may_be_times and _fill_their_range(values)
    if not (is_first and column.is_text) or _TITLES.intersection(words) or column.numerals:
        return False
    cells = column.cells
    if len(cells) < 2 or not is_key(column) or is_quantity(cells).any() or is_date(cells).any():
        return False
    return _are_codes(column) or (is_long and _are_short(column, 1.5))


def refuse_possible_id(column: Column) -> None:
    """Raise for distinct whole numbers that run as ids do, under a name that does not say so."""
    values = _distinct_integers(column)
    if values is None or (values.min() >= FIRST_SERIAL and values.max() <= _LAST_YEAR):
        return
    steps = np.diff(values)
    counts_rows = (steps == 1).all() and values[0] in (0, 1)
    rises = values.min() >= FIRST_SERIAL and (steps > 0).all()
    if counts_rows or rises or _fill_their_range(values):
        raise column.error(
            None,
            "numbers the rows as an id would.",
            "Pass {} if it is one, or {} to learn from it.",
            Option("id_column", column.name),
            Option("id_column", False),
        )


def names_rows(name: Hashable, *, is_first: bool = False) -> bool:
    """Whether a name suggests an id. More names do so at the left edge of a table."""
    words = _words(name)
    if name == SAVED_INDEX:
        return True
    if not words:
        return False
    is_serial = is_first and bool(_SERIAL_WORD.fullmatch(words[-1]))
    return is_serial or words[-1] in _ID_WORDS or (len(words) == 1 and words[0] in _ROW_NOUNS)


def is_key(column: Column) -> bool:
    """Whether every row has a text, or a whole number, of its own."""
    if not (column.is_text or column.is_numeric) or _repeats_early(column):
        return False
    if len(column.distinct) < len(column):
        return False
    return not column.numerals or bool(matching(column.text, r"\d+(\.0)?").all())


def _words(name: Hashable) -> list[str]:
    """The words of "CustomerNumber", "plot_id" or "Order #"."""
    spaced = re.sub(r"(?<=[a-z])(?=[A-Z])", " ", str(name))
    return re.findall(r"[^\W_]+|#", spaced.casefold())


def _are_codes(column: Column) -> bool:
    """Such as YAL001C, or Plot 12."""
    return bool(matching(column.text, rf"{LETTER}(?:{LETTER}|[_.-])* ?\d\S*").all())


def _are_short(column: Column, n_words: float) -> bool:
    """Whether the cells average fewer words than this. Longer ones are titles."""
    return bool(np.mean([len(cell.split()) for cell in column.text[:1000].to_pylist()]) < n_words)


def _repeats_early(column: Column) -> bool:
    head = column.cells[:100]
    return len(head.unique()) < len(head)


def _distinct_integers(column: Column) -> np.ndarray | None:
    """The values, if they are enough whole numbers without repeats, and not named as a measure."""
    is_flat = column.is_text or pa.types.is_integer(column.cells.type)
    if not is_flat or len(column) < MIN_ROWS_FOR_IDS or not column.numerals:
        return None
    values = column.numerals.values
    if values.dtype.kind == "f" or any(map(_MEASURE_WORD.fullmatch, _words(column.name))):
        return None
    return None if _repeats_early(column) or len(np.unique(values)) < len(values) else values


def _fill_their_range(values: np.ndarray) -> bool:
    """Whether measurements over so short a range would have had ten ties or more."""
    n_pairs = len(values) * (len(values) - 1) / 2
    span = float(values.max()) - float(values.min()) + 1
    return bool(n_pairs / span >= 10 or span == len(values))
