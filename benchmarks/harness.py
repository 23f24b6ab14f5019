"""What every benchmark module shares: timing, and the figures that it yields.

A module has a generator ``figures()`` of `Figure`. Run it with ``python -m benchmarks NAME``.
"""

import multiprocessing
import os
import resource
import sys
import time
import tracemalloc
from concurrent.futures import ProcessPoolExecutor
from dataclasses import dataclass

# Processor time is steadier on a busy machine; published figures use the wall clock.
clock = time.process_time if os.environ.get("BENCHMARK_CLOCK") == "cpu" else time.perf_counter


@dataclass(frozen=True)
class Figure:
    """One measurement, with the bound that it should meet, if any."""

    job: str
    value: float
    unit: str = ""
    at_least: float | None = None
    at_most: float | None = None
    detail: str = ""

    @property
    def met(self):
        return (self.at_least is None or self.value >= self.at_least) and (
            self.at_most is None or self.value <= self.at_most
        )


def timed(job, repeats=3, budget=2.0):
    """The best time of `job` in seconds, and its result. Repeats stop once `budget` is spent."""
    times = []
    while len(times) < repeats and sum(times) < budget:
        start = clock()
        result = job()
        times.append(clock() - start)
    return min(times), result


def duration(seconds):
    for unit, size in [("s", 1), ("ms", 1e-3), ("µs", 1e-6)]:
        if seconds >= size or unit == "µs":
            return f"{seconds / size:,.{0 if seconds >= 100 * size else 2}f} {unit}"
    raise AssertionError


def speedup(job, ours, peer, theirs, at_least=None):
    """The figure for taking `ours` seconds where `peer` takes `theirs`."""
    detail = f"{duration(ours)}; {peer} {duration(theirs)}"
    return Figure(job, theirs / ours, "x", at_least=at_least, detail=detail)


def peak_memory(job):
    """The most bytes that `job` holds at once, in arrays and Python objects, and its result."""
    tracemalloc.start()
    try:
        result = job()
        return tracemalloc.get_traced_memory()[1], result
    finally:
        tracemalloc.stop()


def in_own_process(job, *arguments):
    """The peak resident bytes of a new process that runs `job`, and the job's result."""
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as process:
        return process.submit(_with_peak, job, *arguments).result()


def _with_peak(job, *arguments):
    result, unit = job(*arguments), 1 if sys.platform == "darwin" else 1024
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * unit, result
