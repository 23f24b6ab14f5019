"""Arrays of rows and their weights, and work on them in blocks: lazy, bounded and threaded.

Set `MAX_RESULT_BYTES` to change the size past which a result is refused.
"""

import itertools
import math
import os
import threading
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import CancelledError, Future, ThreadPoolExecutor, wait
from contextlib import contextmanager
from functools import cache, partial
from typing import Any, TypeAlias, TypeVar

import joblib
import numpy as np
from scipy import sparse
from threadpoolctl import ThreadpoolController

Array: TypeAlias = np.ndarray
Matrix: TypeAlias = Any
"""A 2-D numpy array or a scipy CSR array."""
Rows: TypeAlias = slice | np.ndarray
Item = TypeVar("Item")
Result = TypeVar("Result")

MAX_RESULT_BYTES = 8 * 2**30
BLOCK_CELLS = 2**18  # a block's working set stays near the processor's caches


class Lazy:
    """The rows of ``function(*inputs)``, computed only for the rows that are asked for.

    Each input has one entry a row (an array, a sparse matrix or another `Lazy`), or is None.
    """

    def __init__(self, function: Callable[..., Any], *inputs: Any) -> None:
        self.function = function
        self.inputs = inputs

    def __len__(self) -> int:
        return count_rows(self.inputs[0])

    def __getitem__(self, rows: Rows) -> "Lazy":
        return Lazy(self.function, *(None if part is None else part[rows] for part in self.inputs))


def computed(value: Any) -> Any:
    """Return `value`, evaluated if it is `Lazy`."""
    return value.function(*map(computed, value.inputs)) if isinstance(value, Lazy) else value


def count_rows(value: Any) -> int:
    """The number of rows of an array, sparse matrix, frame, list or `Lazy`."""
    return value.shape[0] if sparse.issparse(value) else len(value)


def dense(matrix: Matrix) -> Array:
    """`matrix` as a numpy array."""
    return matrix.toarray() if sparse.issparse(matrix) else matrix


def beside(X: Matrix, Z: Matrix) -> Matrix:
    """The columns of `X` and then those of `Z`; sparse if `X` is."""
    if sparse.issparse(X):
        return sparse.hstack([X, sparse.csr_array(Z)], format="csr")
    return np.hstack([X, dense(Z)])


def interleaved(off: Array, on: Array) -> Array:
    """(n, 2 m): a column for each state of m binary targets, from two arrays (n, m)."""
    return np.stack([off, on], axis=2).reshape(len(on), 2 * on.shape[1])


def with_int32_indices(X: Matrix) -> Matrix:
    """`X` as scikit-learn's trees and linear solvers need it, if it is sparse."""
    if not sparse.issparse(X):
        return X
    return sparse.csr_array((X.data, *sparse.safely_cast_index_arrays(X)), shape=X.shape)


def linear_scores(coef: Matrix, intercept: Array, X: Matrix, offset: Array | None = None) -> Array:
    """``X @ coef + intercept + offset``, for dense or sparse `X` (n, d) and `coef` (d, k)."""
    scores = dense(X @ coef) + intercept
    return scores if offset is None else scores + offset


def check_weights(given: Any, count: int, name: str = "sample_weight") -> Array:
    """(count,): finite weights, none negative and not all zero. None means ones."""
    if given is None:
        return np.ones(count)
    weights = np.ma.filled(np.asanyarray(given).astype(np.float64), np.nan)
    if weights.shape != (count,):
        raise ValueError(f"{name} has the shape {weights.shape}, where ({count},) is needed.")
    if (bad := np.flatnonzero(~np.isfinite(weights) | (weights < 0))).size:
        raise ValueError(f"{name} is {weights[bad[0]]} in row {bad[0]}: it must be >= 0.")
    if not weights.any():
        raise ValueError(f"{name} is zero throughout: at least one weight must be positive.")
    return weights


def weight_sums(weights: Array) -> Array:
    """What `one_row` takes. It adds over blocks of rows."""
    return np.array([weights.sum(), weights @ weights])


def one_row(total: Any, total_of_squares: Any) -> Any:
    """What one row weighs, for pseudo-counts: ``min(1, Σw² / Σw)``."""
    is_light = total_of_squares < total
    return np.where(is_light, total_of_squares / np.where(is_light, total, 1), 1.0)


def check_size(shape: tuple[int, ...], itemsize: int = 8) -> None:
    """Refuse a result that would pass `MAX_RESULT_BYTES`."""
    size = math.prod(map(int, shape)) * itemsize
    if size > MAX_RESULT_BYTES:
        raise ValueError(
            f"A result of shape {shape} is too large for memory: the limit is "
            f"{MAX_RESULT_BYTES / 2**30:g} GiB (mtgraph.rows.MAX_RESULT_BYTES). "
            "Ask for less, or for fewer rows at a time, as in p[:1000]."
        )


def row_blocks(n_rows: int, work_per_row: int) -> list[slice]:
    """Slices that cover the rows, at least one. They never depend on the number of threads."""
    size = int(min(max(BLOCK_CELLS // max(work_per_row, 1), 1), 8192))
    return [slice(start, min(start + size, n_rows)) for start in range(0, max(n_rows, 1), size)]


def map_blocks(
    function: Callable[[slice], Any], n_rows: int, work_per_row: int, n_jobs: int | None = 1
) -> Any:
    """Stack ``function(rows)`` over blocks of rows.

    `function` returns an array or a tuple of arrays, with rows first, or a sparse matrix.
    """
    head, *rest = row_blocks(n_rows, work_per_row)
    first = function(head)
    if not rest:
        return first
    if sparse.issparse(first):
        return sparse.vstack([first, *map_threads(function, rest, n_jobs)], format="csr")
    is_tuple = isinstance(first, tuple)
    results = []
    for part in first if is_tuple else [first]:
        check_size(shape := (n_rows, *part.shape[1:]), part.dtype.itemsize)
        results.append(np.empty(shape, part.dtype))

    def store(rows: slice, parts: Any) -> None:
        for result, part in zip(results, parts if is_tuple else [parts], strict=True):
            result[rows] = part

    store(head, first)
    map_threads(lambda rows: store(rows, function(rows)), rest, n_jobs)
    return tuple(results) if is_tuple else results[0]


def count_threads(n_jobs: int | None) -> int:
    """None means every core, or ``OMP_NUM_THREADS`` if set; other values are as in joblib."""
    if n_jobs is None:
        limit = os.environ.get("OMP_NUM_THREADS", "")
        return int(limit) if limit.isdigit() and int(limit) else _cores()
    return n_jobs if n_jobs > 0 else max(_cores() + 1 + n_jobs, 1)


def map_threads(
    function: Callable[[Item], Result], items: Sequence[Item], n_jobs: int | None
) -> list[Result]:
    """``[function(item) for item in items]`` on threads. A nested call stays on its thread."""

    def step(item: Item) -> Result:
        stop_if_cancelled()
        return function(item)

    n_threads = min(count_threads(n_jobs), len(items))
    if n_threads <= 1 or threading.current_thread().name.startswith(__name__):
        return [step(item) for item in items]
    # A pool for each call leaves nothing for a fork to break.
    cancelled = threading.Event()
    pool = ThreadPoolExecutor(
        n_threads, __name__, partial(setattr, _worker, "cancelled", cancelled)
    )
    with _single_threaded_blas():
        try:
            return [_result(future) for future in [pool.submit(step, item) for item in items]]
        finally:
            cancelled.set()
            pool.shutdown(cancel_futures=True)


def _result(future: Future[Result]) -> Result:
    # Ctrl-C does not end an untimed wait on Windows, nor anywhere once polars is imported.
    while not future.done():
        wait([future], timeout=0.2)
    return future.result()


def stop_if_cancelled() -> None:
    """Call this between the steps of long work: Ctrl-C itself reaches only the main thread."""
    next(_steps)
    if hasattr(_worker, "cancelled") and _worker.cancelled.is_set():
        raise CancelledError


def steps_taken() -> int:
    """A count that rises with each step of long work, in any thread."""
    return next(_steps) - next(_readings)


_steps, _readings = itertools.count(), itertools.count()
_worker = threading.local()
_cores = cache(joblib.cpu_count)
_thread_pools = cache(ThreadpoolController)
_blas_limit_held = threading.Lock()


@contextmanager
def _single_threaded_blas() -> Iterator[None]:
    # The limit is process-wide, so only one of several concurrent callers sets and restores it.
    if not _blas_limit_held.acquire(blocking=False):
        yield
        return
    try:
        with _thread_pools().limit(limits=1, user_api="blas"):
            yield
    finally:
        _blas_limit_held.release()
