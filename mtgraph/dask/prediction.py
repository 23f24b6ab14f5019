"""Apply a fitted model to each block of a Dask collection, lazily."""

import warnings
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from typing import Any

import dask
import numpy as np
import pandas as pd

from mtgraph.dask.dispatch import is_dask
from mtgraph.dask.parts import Parts, aligned, is_frame, parts_of, shared
from mtgraph.data.tables import take_rows
from mtgraph.rows import count_rows


def map_rows(predict: Callable[..., Any], X: Any, offset: Any) -> Any:
    """``predict(X, offset=offset)``: a Dask frame where that gives a frame, else a Dask array."""
    parts = parts_of(X)
    blocks = aligned(parts, {"offset": offset}, lazily=True)
    empty = _empty_result(predict, X, offset, blocks[0])
    job = shared(partial(_predict_block, predict, empty))
    if not isinstance(empty, pd.DataFrame):
        return _array([dask.delayed(_call)(job, *block) for block in blocks], parts, empty)
    import dask.dataframe as dd

    if is_frame(X) and (offset is None or np.isscalar(offset) or _in_step(X, offset)):
        # Dask then knows that the result has the rows of X, and joins the two without a shuffle.
        options = {"align_dataframes": False, "enforce_metadata": False}
        return dd.map_partitions(_call_on, X, offset, job, meta=empty, **options)
    ends = np.cumsum([0, *(parts.lengths or [0] * len(blocks))]).tolist()
    divisions = X.divisions if is_frame(X) else None
    if parts.lengths and all(parts.lengths):
        divisions = (*ends[:-1], ends[-1] - 1)
    tasks = [dask.delayed(_call)(job, *block, at) for block, at in zip(blocks, ends, strict=False)]
    with dask.config.set({"dataframe.convert-string": False}):  # keep the types of the targets
        return dd.from_delayed(tasks, empty, divisions, verify_meta=False)


def _in_step(X: Any, other: Any) -> bool:
    return is_frame(other) and (other.npartitions, other.divisions) == (X.npartitions, X.divisions)


def _predict_block(predict: Callable[..., Any], empty: Any, X: Any, offset: Any, at: int) -> Any:
    if not count_rows(X):
        return empty
    result = predict(X) if offset is None else predict(X, offset=offset)
    if at and isinstance(result, pd.DataFrame):
        result.index += at
    return result


def _call(job: Callable[..., Any], X: Any, offset: Any, at: int = 0) -> Any:
    return job(X, offset, at)


def _call_on(X: Any, offset: Any, job: Callable[..., Any]) -> Any:
    return job(X, offset, 0)


def _empty_result(predict: Callable[..., Any], X: Any, offset: Any, first: tuple) -> Any:
    """A result of no rows, for its columns and types. It also reports bad arguments at once."""
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")  # a made-up row has unseen levels
        result = None
        with suppress(Exception):  # a user's transformer may accept only real rows
            result = _predict_block(predict, None, _made_up_row(X), _made_up_row(offset), 0)
        if result is None:
            heads = dask.compute(*(dask.delayed(take_rows)(part, slice(1)) for part in first))
            result = predict(heads[0]) if offset is None else predict(heads[0], offset=heads[1])
    return take_rows(result, slice(0))


def _made_up_row(table: Any) -> Any:
    if is_frame(table):
        from dask.dataframe.dispatch import make_meta, meta_nonempty

        return meta_nonempty(make_meta(table)).iloc[:1]
    return np.zeros((1, *table.shape[1:])) if is_dask(table) else take_rows(table, slice(1))


def _array(tasks: list[Any], parts: Parts, empty: Any) -> Any:
    import dask.array as da
    from dask.highlevelgraph import HighLevelGraph

    name, columns = f"predicted-{tasks[0].key}", empty.shape[1:]
    layer: Any = {(name, k, *(0 for _ in columns)): task.key for k, task in enumerate(tasks)}
    chunks = tuple(parts.lengths or [np.nan] * len(tasks)), *((size,) for size in columns)
    return da.Array(HighLevelGraph.from_collections(name, layer, tasks), name, chunks, meta=empty)
