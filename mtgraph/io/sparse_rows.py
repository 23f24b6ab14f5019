"""Sparse rows written as pairs of a column number and a value."""

import numpy as np
import pyarrow as pa
from scipy import sparse

from mtgraph.io.cells import parse_numbers
from mtgraph.io.names import quoted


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
