"""The design times a few dense columns, which is most of the time of a fit.

Both kernels keep their sums in vector registers. The sparse one takes under half of scipy's time.
The dense one lays the design out once, where BLAS does so again for every product.
"""

from collections.abc import Callable
from functools import cached_property
from typing import Any

import numba
import numpy as np
from numba.core import cgutils
from numba.extending import intrinsic
from scipy import sparse

from mtgraph._util.jit import LINE, add_line, kernel
from mtgraph.rows import Array, Matrix

PANEL = 64
"""The most dense columns that the sparse kernel multiplies in one pass."""
TILE_WIDTH = 6  # columns of `LINE` sums each, which fit the registers of AVX2 and of NEON
# Past these sizes, of the design and of the other matrices, BLAS is as fast.
MAX_TILED_DESIGN, MAX_TILED_ENTRIES, MAX_TILED_WIDTH = 2**21, 2**20, 36


class Multiplier:
    """A dense or CSR matrix A that is to multiply many dense ones: ``Multiplier(A) @ B``."""

    def __init__(self, matrix: Matrix) -> None:
        self._matrix, self._is_sparse = matrix, sparse.issparse(matrix)

    def __matmul__(self, B: Array) -> Array:
        A, width = self._matrix, B.shape[1]
        if A.dtype != np.float32 or not self._kernel_pays(width):
            return A @ B
        if len(B) != A.shape[1]:
            raise ValueError(f"A matrix of shape {A.shape} cannot multiply one of {B.shape}.")
        result = np.empty((A.shape[0], width), np.float32)
        multiply: Callable[..., None] = _sparse_product if self._is_sparse else _tiled_product
        multiply(*self._layout, np.ascontiguousarray(B, np.float32), result)
        return result

    def _kernel_pays(self, width: int) -> bool:
        A = self._matrix
        if self._is_sparse:  # a mostly empty line for each of many rows would flood the cache
            return width > LINE // 4 or (width > 1 and A.shape[1] <= 2**15)
        is_small = A.size <= MAX_TILED_DESIGN and max(A.shape) * width <= MAX_TILED_ENTRIES
        return is_small and 1 < width <= MAX_TILED_WIDTH

    @cached_property
    def _layout(self) -> tuple[Array, ...]:
        A = self._matrix
        if self._is_sparse:
            return np.asarray(A.indptr, np.int64), np.asarray(A.indices, np.int32), A.data
        if A.flags.f_contiguous:
            return (_tiles(A.ravel("F"), A.shape, (1, len(A))),)
        return (_tiles(A.ravel(), A.shape, (A.shape[1], 1)),)


def sparse_scores(X: Matrix, coef: Matrix) -> Array:
    """``X @ coef``, dense, for sparse `coef`. scipy would first copy all of it to X's types."""
    scores, coef = np.zeros((X.shape[0], coef.shape[1])), coef.tocsr()
    _scatter_rows(*csr_parts(X, coef), coef.indptr, coef.indices, coef.data, scores)
    return scores


def csr_parts(X: Matrix, coef: Matrix) -> tuple[Array, Array, Array]:
    """The CSR arrays of `X`, for a kernel that looks its columns up among the rows of `coef`."""
    if X.shape[1] != coef.shape[0]:
        raise ValueError(f"X has {X.shape[1]} features, for coefficients of {coef.shape[0]}.")
    X = sparse.csr_array(X)
    return X.indptr.astype(np.int64), X.indices.astype(np.int64), X.data.astype(np.float64)


@kernel
def _scatter_rows(
    starts: Array,
    features: Array,
    values: Array,
    firsts: Array,
    columns: Array,
    W: Array,
    out: Array,
) -> None:
    for row in range(len(out)):
        scores = out[row]
        for entry in range(starts[row], starts[row + 1]):
            value, feature = values[entry], features[entry]
            for k in range(np.uint64(firsts[feature]), np.uint64(firsts[feature + 1])):
                scores[np.uint32(columns[k])] += value * W[k]


@intrinsic
def panel_on_stack(typing_context: Any) -> Any:
    """Room for a panel's or a tile's sums. Unlike an allocated array, it can live in registers."""

    def build(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        size = max(PANEL, TILE_WIDTH * LINE)
        return cgutils.alloca_once(builder, context.get_value_type(numba.float32), size=size)

    return numba.types.CPointer(numba.float32)(), build


@kernel
def _aligned_zeros(size: int) -> Array:
    space = np.zeros(size + LINE, np.float32)
    skip = LINE - np.int64(space.ctypes.data) // 4 % LINE
    return space[skip : skip + size]


@kernel
def _tiles(entries: Array, shape: tuple[int, int], steps: tuple[int, int]) -> Array:
    """Each `LINE` rows of a matrix, transposed and flat. `steps` lead along its flat `entries`."""
    n_rows, n_columns = shape
    tiles = _aligned_zeros((n_rows + LINE - 1) // LINE * LINE * n_columns)
    for top in range(0, n_rows, LINE):
        for k in range(n_columns):
            source, target = top * steps[0] + k * steps[1], top * n_columns + k * LINE
            for lane in range(min(LINE, n_rows - top)):
                tiles[np.uint64(target + lane)] = entries[np.uint64(source + lane * steps[0])]
    return tiles


@kernel
def _tiled_product(tiles: Array, B: Array, out: Array) -> None:
    sums = numba.carray(panel_on_stack(), (TILE_WIDTH, LINE))  # type: ignore[call-arg]
    depth, width = B.shape
    strips = _aligned_zeros((width + TILE_WIDTH) * depth)  # of B, each of `TILE_WIDTH` columns
    for first in range(0, width, TILE_WIDTH):
        for k in range(depth):
            for j in range(min(TILE_WIDTH, width - first)):
                strips[np.uint64(first * depth + k * TILE_WIDTH + j)] = B[k, np.uint64(first + j)]
    for top in range(0, len(out), LINE):
        for first in range(0, width, TILE_WIDTH):
            for j in range(TILE_WIDTH):
                for lane in range(LINE):
                    sums[j, lane] = 0
            for k in range(depth):
                for j in range(TILE_WIDTH):
                    factor = strips[np.uint64(first * depth + k * TILE_WIDTH + j)]
                    add_line(sums, j, factor, tiles, top * depth + k * LINE)
            for j in range(min(TILE_WIDTH, width - first)):
                for lane in range(min(LINE, len(out) - top)):
                    out[np.uint64(top + lane), np.uint64(first + j)] = sums[j, lane]


@kernel
def _sparse_product(starts: Array, indices: Array, values: Array, B: Array, out: Array) -> None:
    sums = numba.carray(panel_on_stack(), PANEL)  # type: ignore[call-arg]

    def multiply(first: int, n_lines: int) -> None:
        """This is compiled anew for each `n_lines`, so that its loops unroll."""
        width, stride = min(n_lines * LINE, B.shape[1] - first), n_lines * LINE
        panel = _aligned_zeros(len(B) * stride)
        for row in range(len(B)):
            source, target = B[row, first:], panel[row * stride :]
            for j in range(width):
                target[j] = source[j]
        for row in range(len(out)):
            for j in range(stride):
                sums[j] = 0
            # Unsigned indices spare the test for negative ones.
            for k in range(np.uint64(starts[row]), np.uint64(starts[row + 1])):
                value, start = values[k], np.int64(indices[k]) * stride
                for line in range(n_lines):
                    add_line(sums, line, value, panel, start + line * LINE)
            target = out[row, first:]
            for j in range(width):
                target[j] = sums[j]

    for first in range(0, B.shape[1], PANEL):
        left = B.shape[1] - first
        if left <= LINE:
            multiply(first, 1)
        elif left <= 2 * LINE:
            multiply(first, 2)
        elif left <= 3 * LINE:
            multiply(first, 3)
        else:
            multiply(first, 4)
