"""What the text formats share: lines, plain numbers, and sparse rows of index and value."""

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from scipy import sparse

from mtgraph.data.parsing.text import TEXT, cast, quoted
from mtgraph.io.source import MAX_CELLS, MAX_ROWS, check_limit


def split_lines(text: str, separator: str) -> pa.Array:
    """The lines of `text`, once it is known that its cells are within the limits."""
    if len(text) > MAX_ROWS:
        check_limit(text.count("\n"), MAX_ROWS, "lines")
        check_limit(text.count(separator), MAX_CELLS, "cells")
    return pc.split_pattern(pa.array([text], TEXT), "\n").flatten()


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


def parse_indices(texts: pa.Array, lines: np.ndarray, stop: int) -> np.ndarray:
    """Column numbers, each from 0 to below `stop`."""
    indices = parse_numbers(texts, pa.int64(), lines, "a whole number")
    if len(outside := np.flatnonzero((indices < 0) | (indices >= stop))):
        raise ValueError(
            f"line {lines[outside[0]]}: the index {indices[outside[0]]} is outside the limits, "
            f"0 to {stop - 1:,}."
        )
    return indices


def indices_and_values(
    pairs: pa.Array, lines: np.ndarray, form: str, stop: int
) -> tuple[np.ndarray, pa.Array]:
    """The column numbers and the value texts of `pairs`, an array of two-item lists."""
    if len(odd := np.flatnonzero(np.diff(pairs.offsets.to_numpy()) != 2)):
        entry = quoted(" ".join(pairs[odd[0]].as_py()))
        raise ValueError(f"line {lines[odd[0]]}: {entry} does not have the form {form}.")
    halves, firsts = pairs.flatten(), np.arange(0, 2 * len(pairs), 2)
    return parse_indices(halves.take(firsts), lines, stop), halves.take(firsts + 1)


def sparse_matrix(
    values: np.ndarray, rows: np.ndarray, columns: np.ndarray, lines: np.ndarray, width: int
) -> sparse.csr_array:
    """The matrix with these entries, and a row for each of `lines`."""
    positions = rows.astype(np.int32), columns.astype(np.int32)
    matrix = sparse.csr_array((values, positions), shape=(len(lines), width))
    if matrix.nnz < len(values):
        row = (np.diff(matrix.indptr) < np.bincount(rows, minlength=len(lines))).argmax()
        raise ValueError(f"line {lines[row]} gives the same index twice.")
    matrix.eliminate_zeros()
    return matrix
