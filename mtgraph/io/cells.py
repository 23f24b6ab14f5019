"""Whole arrays of text cells: split from lines, and read as numbers, truth values or text."""

import re
import unicodedata
from collections.abc import Collection, Iterable
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from mtgraph.io.files import MAX_CELLS, MAX_ROWS, check_limit
from mtgraph.io.names import folded, quoted

TEXT = pa.large_string()
# "None" is not among them: it is a common level of a category.
MISSING = ["", "?", "NA", "N/A", "n/a", "#N/A", "<NA>", "NaN", "nan", "NAN", "NULL", "null"]
_MISSING = pa.array(MISSING, TEXT)
_NULL = pa.scalar(None, TEXT)
_TRUTH_WORDS = {"true": 1, "false": 0, "yes": 1, "no": 0, "1": 1, "0": 0}
_TRUTH_LETTERS = [{"t": 1, "f": 0, "true": 1, "false": 0}, {"y": 1, "n": 0, "yes": 1, "no": 0}]
_MISSING_WORDS = {folded(word) for word in MISSING}
_MOST_LEVELS = 100  # a column with more is prose, in which spelling may vary


def _number_pattern(decimal: str, thousands: str) -> str:
    whole = rf"(\d+|[1-9]\d{{0,2}}([{thousands} ']\d{{3}})+)"
    return rf"[+-]?({whole}([{decimal}]\d*)?|[{decimal}]\d+)([eE][+-]?\d+)?"


_NUMBER = {".": _number_pattern(".", ","), ",": _number_pattern(",", ".")}
_COMMA_NUMBER = re.compile(_NUMBER[","])
_ANY_NUMBER = f"({_NUMBER['.']}|{_NUMBER[',']})"
_DRESSED_NUMBER = rf"[(<>~$€£-]* ?{_ANY_NUMBER} ?[%)€-]?"


def check_text_size(text: str, separator: str) -> None:
    if len(text) > MAX_ROWS:
        check_limit(text.count("\n"), MAX_ROWS, "lines")
        check_limit(text.count(separator), MAX_CELLS, "cells")


def split_lines(text: str, separator: str) -> pa.Array:
    """The lines of `text`, once it is known that its cells are within the limits."""
    check_text_size(text, separator)
    return pc.split_pattern(pa.array([text], TEXT), "\n").flatten()


def flags(condition: pa.Array) -> np.ndarray:
    return condition.fill_null(False).to_numpy(zero_copy_only=False)


def matching(cells: pa.Array, pattern: str) -> np.ndarray:
    return flags(pc.match_substring_regex(cells, f"^(?:{pattern})$"))


def is_number(cells: pa.Array) -> np.ndarray:
    return matching(cells, _ANY_NUMBER)


def without_missing(cells: pa.Array) -> pa.Array:
    return pc.if_else(pc.is_in(cells, _MISSING), _NULL, cells)


def cast(cells: pa.Array, kind: pa.DataType) -> np.ndarray | None:
    """The cells as plainly written numbers, NaN for null; None if any is something else."""
    try:
        cells[:16].cast(kind)  # a failing cast is slow, and most fail at once
        return cells.cast(kind).to_numpy(zero_copy_only=False)
    except pa.ArrowInvalid:
        return None


def parse_numbers(cells: pa.Array, kind: pa.DataType, lines: np.ndarray, what: str) -> np.ndarray:
    """The cells as finite numbers or NaN, or an error with the line of the first that is not."""
    values = cast(cells, kind)
    if values is not None and not np.isinf(values).any():
        return values
    first, stop = 0, len(cells)
    while stop - first > 1:  # Arrow does not say where a cast failed
        middle = (first + stop) // 2
        values = cast(cells[first:middle], kind)
        bad = values is None or np.isinf(values).any()
        first, stop = (first, middle) if bad else (middle, stop)
    raise ValueError(f"line {lines[first]}: {quoted(cells[first].as_py())} is not {what}.")


def truth_values(levels: Iterable[str], is_binary: bool = False) -> list[int] | None:
    """0 or 1 for each level, if they are all ways to write no and yes."""
    words = [folded(level) for level in levels]
    for letters in [{}, *_TRUTH_LETTERS]:
        meaning = _TRUTH_WORDS | letters
        # A lone "F" or "N" is as likely to be a sex or a direction.
        is_sure = is_binary or not letters or {0, 1} <= {letters.get(word) for word in words}
        if is_sure and meaning.keys() >= set(words):
            return [meaning[word] for word in words]
    return None


def as_text(cells: pa.Array) -> Any:
    return pd.array(without_missing(cells), dtype="str")


def refuse_respellings(cells: pa.Array, lines: np.ndarray, column: str) -> None:
    """ "Clay" among "clay" is likely a slip, but the genotypes "AA" and "Aa" differ: ask."""
    counts = cells.drop_null().value_counts()
    commonest_first = np.argsort(-counts.field("counts").to_numpy(), stable=True)
    seen: dict[str, str] = {}
    for level in counts.field("values").take(commonest_first).to_pylist():
        usual = seen.setdefault(folded(level).rstrip(".\0"), level)
        if usual != level and len(level.split()) <= 3:
            raise ValueError(
                f"line {lines[pc.index(cells, level).as_py()]}, column {column!r}: {quoted(level)} "
                f"is also written {quoted(usual)}. Use one spelling, or pass text=[{column!r}] if "
                "they differ in meaning."
            )


def convert(
    columns: dict[str, pa.Array],
    lines: np.ndarray,
    *,
    decimal: str | None,
    usual_decimal: str | None,
    numeric: Collection[str],
    targets: Collection[str],
) -> tuple[dict[str, Any], str | None]:
    """Each column of text as numbers, 0 and 1, or text; and the decimal mark, if it is known.

    Columns in `numeric` may not be text. Without `decimal`, the columns that can be read in one
    way only settle it for the others, and `usual_decimal` does unless they contradict it.
    """
    parsed = [_Column(name, cells, lines, name in numeric) for name, cells in columns.items()]
    marks = {decimal} if decimal else {column.decimal for column in parsed} - {None}
    if usual_decimal and marks <= {usual_decimal}:
        decimal, marks = usual_decimal, {usual_decimal}
    paired = {word for column in parsed if truth_values(column.words) for word in column.words}
    values = {
        column.name: column.numbers(marks, decimal)
        if column.readings
        else column.truths_or_text(column.name in targets or paired >= set(column.words))
        for column in parsed
    }
    return values, marks.pop() if len(marks) == 1 else None


class _Column:
    """A column's cells, and the numbers that they are under each decimal mark that fits them."""

    def __init__(self, name: str, cells: pa.Array, lines: np.ndarray, is_numeric: bool) -> None:
        self.name, self.lines, self.is_numeric = name, lines, is_numeric
        self.cells, plain = cells, cast(cells, pa.float64())
        if plain is None or np.isnan(plain).any():
            self.cells = without_missing(cells)
            plain = cast(self.cells, pa.float64())
        self.readings = self._readings(plain)
        self.decimal = next(iter(self.readings)) if len(self.readings) == 1 else None
        levels = self.cells[:0] if self.readings else self.cells.drop_null().unique()
        self.levels = levels.to_pylist() if len(levels) <= _MOST_LEVELS else []
        self.words = [word for word in map(folded, self.levels) if word not in _MISSING_WORDS]

    def _readings(self, plain: np.ndarray | None) -> dict[str, np.ndarray]:
        if plain is not None:
            if not all(map(_COMMA_NUMBER.fullmatch, self.cells[:16].drop_null().to_pylist())):
                return {".": plain}
            if not pc.any(pc.match_substring(self.cells, ".")).as_py():
                return {".": plain, ",": plain}
        cells = self._plain_digits()
        filled = cells.drop_null()
        marks = [mark for mark, pattern in _NUMBER.items() if matching(filled, pattern).all()]
        if not marks and plain is not None:
            return {".": plain}
        return {mark: _read_numbers(cells, mark) for mark in marks}

    def _plain_digits(self) -> pa.Array:
        if pc.all(pc.string_is_ascii(self.cells)).as_py():
            return self.cells
        return pc.replace_substring(pc.utf8_normalize(self.cells, "NFKC"), "−", "-")

    def numbers(self, marks: set[Any], decimal: str | None) -> Any:
        if decimal and decimal not in self.readings:
            row = self._first_unlike(_NUMBER[decimal])
            raise self._error(row, f"is not a number with decimal={decimal!r}.")
        values = self.readings[decimal or self.decimal or self._settle(marks)]
        if np.isinf(values).any():
            raise self._error(np.isinf(values).argmax(), "is infinite. Correct or empty the cell.")
        whole = ((values == np.rint(values)) & (np.abs(values) < 2**53)).all()
        return values.astype(np.int64) if whole else values

    def _settle(self, marks: set[Any]) -> str:
        """The decimal mark of a column, such as 1,234 or 1.234, that can be read with either."""
        differs = np.abs(self.readings["."]) != np.abs(self.readings[","])
        differs &= ~np.isnan(self.readings["."])
        if not differs.any() or marks == {"."}:
            return "."
        row = differs.argmax()
        has_comma = "," in self.cells[row].as_py()
        if marks == ({","} if has_comma else set()):
            return "," if has_comma else "."
        raise self._error(row, "may have decimals or thousands. Pass decimal='.' or decimal=','.")

    def truths_or_text(self, is_binary: bool) -> Any:
        if truth := truth_values(self.words, is_binary or self.is_numeric):
            meaning = dict(zip(self.words, truth, strict=True))
            codes = pc.index_in(self.cells, pa.array(self.levels, TEXT))
            by_level = pa.array([meaning.get(folded(level)) for level in self.levels])
            return by_level.take(codes).to_numpy(zero_copy_only=False)
        self._refuse_spoiled_numbers()
        if self.levels:
            refuse_respellings(self.cells, self.lines, self.name)
        return as_text(self.cells)

    def _refuse_spoiled_numbers(self) -> None:
        cells = self._plain_digits()
        n_filled = len(cells) - cells.null_count
        if self.is_numeric or 2 * matching(cells, _DRESSED_NUMBER).sum() >= n_filled:
            mark = max(_NUMBER, key=lambda mark: matching(cells, _NUMBER[mark]).sum())
            problem = (
                "is not a number, as this column was in training. Correct or empty the cell."
                if self.is_numeric
                else "is not a number like the rest. Correct or empty the cell, or pass "
                f"text=[{self.name!r}] if the column holds categories."
            )
            raise self._error(self._first_unlike(_NUMBER[mark]), problem)

    def _first_unlike(self, pattern: str) -> int:
        return int(
            (flags(self.cells.is_valid()) & ~matching(self._plain_digits(), pattern)).argmax()
        )

    def _error(self, row: Any, problem: str) -> ValueError:
        cell = quoted(self.cells[row].as_py())
        return ValueError(f"line {self.lines[row]}, column {self.name!r}: {cell} {problem}")


def _read_numbers(cells: pa.Array, decimal: str) -> np.ndarray:
    digits = pc.replace_substring_regex(cells, "[, ']" if decimal == "." else "[. ']", "")
    return pc.replace_substring(digits, ",", ".").cast(pa.float64()).to_numpy(zero_copy_only=False)


def cell_text(value: Any) -> str:
    """A spreadsheet's value as it would be typed."""
    if isinstance(value, float) and value.is_integer() and abs(value) < 2**53:
        return str(int(value))
    return unicodedata.normalize("NFC", str(value))
