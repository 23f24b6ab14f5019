"""Last rows that are not data: totals, and notes below the table."""

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from mtgraph.io.cells import MISSING, cast, flags, is_number, without_missing
from mtgraph.io.names import folded, quoted

_TOTALS = {"total", "totals", "grand total", "sum"}
_MEANS = {"mean", "average"}
_FEWEST_TERMS = 4  # a sum of fewer numbers is easily matched by chance


def refuse_footer(columns: list[pa.Array], lines: np.ndarray, has_ids: bool) -> None:
    """Raise if the last row seems not to be data. `has_ids` speaks of the first column."""
    first, line = columns[0], lines[-1]
    last = first[-1].as_py()
    if _is_called_summary(first) or _holds_sums(columns):
        raise ValueError(f"line {line} sums up the other rows. Remove it, or move it up if data.")
    if has_ids and len(first) > 1 and pc.index(first, "").as_py() == len(first) - 1:
        raise ValueError(f"line {line} alone has no id, like a row of totals. Remove or name it.")
    if _is_note(columns):
        raise ValueError(
            f"line {line} ({quoted(last)}) looks like a note below the table. Remove it, or write "
            "NA in its empty cells if it is data."
        )


def _is_called_summary(cells: pa.Array) -> bool:
    last = cells[-1].as_py()
    word = folded(last).rstrip(":")
    # "average" may be a grade, unless it closes a list of names.
    is_summary = word in _TOTALS or (word in _MEANS and len(cells.unique()) == len(cells) > 5)
    return is_summary and 0 < pc.index(cells, last).as_py() == len(cells) - 1


def _holds_sums(columns: list[pa.Array]) -> bool:
    """Whether each number in the last row is its column's sum."""
    n_telling = 0
    for column in columns:
        if not column[-1].as_py():
            continue
        values = cast(without_missing(column), pa.float64())
        if values is None or not np.isfinite(values[-1]):
            continue
        terms = values[:-1][np.isfinite(values[:-1])]
        if not np.isclose(terms.sum(), values[-1], rtol=1e-3, atol=0):
            return False
        n_telling += bool(values[-1] and np.count_nonzero(terms) >= _FEWEST_TERMS)
    return n_telling > 1


def _is_note(columns: list[pa.Array]) -> bool:
    """Whether the last row has only a first cell, of a form that no fuller row's has."""
    first, *others = columns
    if first[-1].as_py() in MISSING or any(column[-1].as_py() for column in others):
        return False
    is_fuller = np.zeros(len(first), bool)
    for column in others:
        is_fuller |= flags(pc.not_equal(column, ""))
    if is_number(first[-1:])[0] or not is_fuller.any():
        return False
    forms = pc.replace_substring_regex(pc.replace_substring_regex(first, r"\pL+", "a"), r"\d+", "0")
    usual = forms.filter(is_fuller).unique().to_pylist()
    may_be_prose = len(usual) > 3 and len(others) < 3
    return forms[-1].as_py() not in usual and not may_be_prose
