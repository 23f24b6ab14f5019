"""Passes over training data that is held by Dask."""

import functools
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

import dask
import numpy as np

from mtgraph._util.partitions import Block, Mapped, Partitions
from mtgraph.dask.parts import aligned, parts_of, shared
from mtgraph.data.training import RawData
from mtgraph.errors import prefixed
from mtgraph.rows import count_rows

FAN_IN = 8  # results that one task merges


@dataclass(frozen=True)
class DaskPartitions(Partitions[Block]):
    """Each `reduce` is one pass, with one task for each block, which starts again from the source.

    Nothing stays on the workers, so there is nothing for a restart to lose. A task cuts its block
    into pieces of `piece_rows`, and takes each through the `stages`. One that returns None drops
    the piece. Given a `sample`, as its share and its seed, a piece keeps only so many of its rows.
    """

    sources: list[tuple[Any, ...]]
    stages: tuple[tuple[Callable, tuple], ...] = ()
    piece_rows: int = 2**62
    sample: tuple[float, int] | None = None

    @classmethod
    def of(cls, raw: RawData) -> "DaskPartitions[RawData]":
        others = {
            "Y": raw.Y,
            "sample_weight": raw.weights,
            "groups": raw.groups,
            "offset": raw.offset,
        }
        return DaskPartitions(aligned(parts_of(raw.X), others))

    def map(self, function: Callable[..., Mapped], *args: Any) -> "DaskPartitions[Mapped]":
        stages = (*self.stages, (function, args))
        return DaskPartitions(self.sources, stages, self.piece_rows, self.sample)

    def reduce(self, merge: Callable[[Any, Any], Any], function: Callable, *args: Any) -> Any:
        recipe = replace(self.map(function, *args), sources=[])
        job = shared(functools.partial(_reduce_block, recipe, merge))
        results = [dask.delayed(_run)(job, k, *source) for k, source in enumerate(self.sources)]
        while len(results) > 1:
            groups = [results[at : at + FAN_IN] for at in range(0, len(results), FAN_IN)]
            results = [dask.delayed(_merged)(merge, *group) for group in groups]
        if (result := results[0].compute()) is None:
            raise ValueError("X has no rows, or sample_weight is zero throughout.")
        return result


def _run(job: Callable, *args: Any) -> Any:
    return job(*args)


def _reduce_block(recipe: DaskPartitions, merge: Callable, number: int, *tables: Any) -> Any:
    block, size, result = RawData(*tables), recipe.piece_rows, None
    block.require_same_rows()
    for start in range(0, n_rows := count_rows(block.X), size):
        value: Any = block if size >= n_rows else block[start : start + size]
        if recipe.sample:
            share, seed = recipe.sample
            drawn = np.random.default_rng([seed, number, start]).random(count_rows(value.X)) < share
            value = value[drawn] if drawn.any() else None
        try:
            for function, args in recipe.stages:
                value = None if value is None else function(value, *args)
        except ValueError as error:  # its row numbers count from the start of the piece
            place = f", from its row {start}" if start else ""
            raise prefixed(f"In block {number}{place}: ", error) from None
        result = _merged(merge, result, value)
    return result


def _merged(merge: Callable, *results: Any) -> Any:
    found = [result for result in results if result is not None]
    return functools.reduce(merge, found) if found else None
