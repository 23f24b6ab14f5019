"""From rows of text, as a person laid them out, to named columns."""

import re
from collections.abc import Callable
from dataclasses import replace
from functools import partial

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from mtgraph.data.parsing.dates import is_date
from mtgraph.data.parsing.ids import SAVED_INDEX, names_rows
from mtgraph.data.parsing.numerals import is_number, is_quantity
from mtgraph.data.parsing.text import MISSING, TEXT, flags, shortened
from mtgraph.data.parsing.truth import truth_values
from mtgraph.data.tables import preview
from mtgraph.errors import Option, OptionError
from mtgraph.io.source import check_shape
from mtgraph.io.table import Table, repeated

ROWS = pa.large_list(TEXT)
_SAMPLE_ROWS = 100
_SAMPLE_COLUMNS = 100


def to_table(
    rows: pa.Array, lines: np.ndarray, *, header: bool | None, short_header: bool = False
) -> Table:
    """The table among `rows`, without the titles above it and its blank rows and columns.

    `short_header` allows R's habit of leaving the row names out of the header.
    """
    grid = _Grid(rows, lines)
    top = grid.first_table_row()
    first = grid.row(top)
    if short_header and header is not False and grid.has_short_header(top):
        first, header = ["", *first], True
    if header is None:
        header = _is_header(first, partial(grid.sample, top), grid.lines[top])
    if top and not header:
        raise grid.width_error(0, len(first))
    width = _extent(first) if header else grid.width
    columns = grid.columns(top + header, width)
    table = _table(first[:width] if header else None, columns, grid.lines[top:])
    within = lines[(lines > grid.lines[top]) & (lines < grid.lines[-1])]
    return replace(table, blank_lines=tuple(within[~np.isin(within, grid.lines)].tolist()))


def _table(header: list[str] | None, columns: list[pa.Array], lines: np.ndarray) -> Table:
    """`lines` begin with that of the header, if there is one."""
    names = header or [f"x{j}" for j in range(len(columns))]
    return Table(_named(names, columns, lines[0]), lines[bool(header) :], has_header=bool(header))


class _Grid:
    """The rows that are not blank, as offsets into one array of trimmed cells."""

    def __init__(self, rows: pa.Array, lines: np.ndarray) -> None:
        self.cells = pc.utf8_trim_whitespace(rows.flatten())
        offsets = rows.offsets.to_numpy()
        filled = np.flatnonzero(flags(pc.not_equal(self.cells, "")))
        filled_before = np.searchsorted(filled, offsets)
        keep = np.flatnonzero(np.diff(filled_before))
        if not len(keep):
            raise ValueError("the file is empty from line 1 on.")
        self.lines, self.starts = lines[keep], offsets[keep]
        self.lengths, self.n_filled = np.diff(offsets)[keep], np.diff(filled_before)[keep]
        self.extents = filled[filled_before[keep + 1] - 1] - self.starts + 1
        self.usual_length = np.sort(self.lengths)[len(keep) // 2]
        self.width = int(min(self.usual_length, self.extents.max()))

    def row(self, i: int) -> list[str]:
        return self.cells.slice(self.starts[i], self.lengths[i]).to_pylist()

    def first_table_row(self) -> int:
        """Titles and notes such as "Exported, 3 May" fill a cell or two of a wider table."""
        most_cells = 2 if self.width > 3 else 1
        is_note = (self.n_filled <= most_cells) & (self.extents < self.width)
        return int(is_note.argmin())

    def has_short_header(self, top: int) -> bool:
        below = slice(top + 1, None)
        one_more = (self.lengths[below] == self.lengths[top] + 1).all()
        return bool(one_more and (self.extents[below] > self.lengths[top]).any())

    def sample(self, top: int, j: int) -> list[str]:
        """Column `j`'s first few values below row `top`."""
        below = slice(top + 1, top + 1 + _SAMPLE_ROWS)
        return _present(self.cells.take(self.starts[below][self.lengths[below] > j] + j))

    def columns(self, top: int, width: int) -> list[pa.Array]:
        starts = self.starts[top:]
        if not len(starts):
            raise ValueError(f"there are no rows below the header on line {self.lines[top - 1]}.")
        check_shape(len(starts), width)
        ragged = (self.lengths[top:] < width) | (self.extents[top:] > width)
        # One separator too many may have shifted the cells, even if the last is blank.
        ragged |= self.lengths[top:] > max(width, self.usual_length)
        if ragged.any():
            raise self.width_error(top + ragged.argmax(), width)
        return [self.cells.take(starts + j) for j in range(width)]

    def width_error(self, i: int, width: int) -> ValueError:
        count = self.extents[i] if self.extents[i] > width or i == 0 else self.lengths[i]
        return ValueError(
            f"line {self.lines[i]} has {count} cells, but the table has {width} columns. Look for "
            "a note, a missing heading or cell, or a separator in a value that has no quotes."
        )


def _present(cells: pa.Array) -> list[str]:
    return [cell for cell in cells.to_pylist() if cell not in MISSING]


def _extent(row: list[str]) -> int:
    return max(j for j, cell in enumerate(row) if cell) + 1


def _are_values(cells: list[str]) -> np.ndarray:
    """Which cells could hardly be names: numbers, dates, yes or no, and marks for missing."""
    words = [cell in MISSING or truth_values([cell]) is not None for cell in cells]
    array = pa.array(cells, TEXT)
    found = is_number(array) | np.array(words, bool)
    if any(re.search(r"\b\d", cells[j]) for j in np.flatnonzero(~found)):
        found |= is_quantity(array) | is_date(array)
    return found


def _is_header(first: list[str], sample: Callable[[int], list[str]], line: int) -> bool:
    """``sample(j)`` gives the first few values below the cell ``first[j]``."""
    first = first[: _extent(first)]
    named = [cell for cell in first if cell]
    below = {}
    for j in np.flatnonzero(~_are_values(first))[:_SAMPLE_COLUMNS]:
        below[j] = sample(j)
        if names_rows(first[j]) or (below[j] and _are_values(below[j]).all()):
            return True
    if below and not is_number(pa.array(named, TEXT)).any():
        columns = range(min(len(first), _SAMPLE_COLUMNS))
        if any(first[j] and _resembles(first[j], sample(j)) for j in columns):
            raise _undecided(first, line)
        return True
    if not first[0] and not repeated(first) and _are_row_names(sample(0)):
        return True
    if any(first[j] in cells for j, cells in below.items()):
        return False
    if not below and not (len(named) > 2 and _counts_up(named)):
        return False
    raise _undecided(first, line)


def _resembles(cell: str, below: list[str]) -> bool:
    """Whether a cell in a row of words is like those below it: a class, tags or a sentence."""
    if not below:
        return False
    if cell in below or _labels(cell) & set().union(*map(_labels, below)):
        return True
    if re.search(r"\w\|\w|[!。！]$", cell):
        return True
    if re.search(r"\w ?[|>] ?\w", cell) and any(re.search("[|>]", each) for each in below):
        return True
    lengths = [len(each.split()) for each in below]
    return len(cell.split()) >= 3 and bool(np.median(lengths) >= 3)


def _labels(cell: str) -> set[str]:
    return {part.strip() for part in re.split(r"""[|;,>'"\[\]]""", cell)} - {""}


def _undecided(first: list[str], line: int) -> ValueError:
    problem = f"line {line} ({preview(map(shortened, first), 4)}) may be a header or a row of data."
    return OptionError(problem, "Pass {} or {}.", Option("header", True), Option("header", False))


def _are_row_names(cells: list[str]) -> bool:
    are_row_numbers = len(cells) > 1 and cells[0] in ("0", "1") and _counts_up(cells)
    return are_row_numbers or not (repeated(cells) or _are_values(cells).any())


def _counts_up(cells: list[str]) -> bool:
    """Whether the cells are consecutive whole numbers, like column numbers or years."""
    are_whole = all(cell.isdecimal() and len(cell) < 10 for cell in cells)
    return are_whole and bool((np.diff([int(cell) for cell in cells]) == 1).all())


def _named(names: list[str], columns: list[pa.Array], line: int) -> dict[str, pa.Array]:
    kept = [j for j, name in enumerate(names) if name or pc.max(columns[j]).as_py()]
    if nameless := [j for j in kept[1:] if not names[j]]:
        raise ValueError(
            f"line {line}: column {nameless[0] + 1} has no name. Give the table one header row."
        )
    if twice := repeated([names[j] for j in kept]):
        raise OptionError(
            f"line {line}: more than one column is named {preview(twice)}.",
            "Rename them, or pass {} if this line is data.",
            Option("header", False),
        )
    return {
        "" if names[j] == SAVED_INDEX and "" not in names else names[j]: columns[j] for j in kept
    }
