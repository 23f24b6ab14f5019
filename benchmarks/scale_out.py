"""Fits on a Dask cluster whose workers cannot hold the data, one of which dies on the way."""

import logging
import os
import re
import tempfile
import time
from pathlib import Path

import dask
import dask.array as da
import networkx as nx
import numpy as np
from distributed import Client, LocalCluster
from sklearn.base import clone

import mtgraph as mt
from benchmarks.harness import Figure, duration

N_BLOCKS, BLOCK_ROWS, N_FEATURES, N_LABELS = 120, 37_500, 40, 3
N_WORKERS, WORKER_BYTES = 2, 700e6  # the libraries alone take half of this
# By default Dask's workers return each temporary array to the system, which halves their speed.
KEEP_FREED_MEMORY = {
    f"distributed.nanny.pre-spawn-environ.MALLOC_{name}_THRESHOLD_": 2**25
    for name in ("TRIM", "MMAP")
}
# A worker that pauses this close to its limit never resumes, having no task results to spill.
NEVER_PAUSE = {"distributed.worker.memory.pause": False}
CHAIN = nx.path_graph(N_LABELS, nx.DiGraph)
MODELS = [
    mt.BinaryRelevance(alpha=10),
    mt.Hierarchy(nx.balanced_tree(2, 1, nx.DiGraph), alpha=10),
    mt.CRF(CHAIN, alpha=10),
]


def write(folder):
    """Correlated features, and labels that also share a hidden cause."""
    rng = np.random.default_rng(0)
    coef = rng.normal(size=(N_FEATURES, N_LABELS)) / N_FEATURES**0.5
    labels = []
    for block in range(N_BLOCKS):
        X = rng.normal(size=(BLOCK_ROWS, N_FEATURES)) + rng.normal(size=(BLOCK_ROWS, 1))
        noise = rng.normal(size=(BLOCK_ROWS, 1)) + rng.logistic(size=(BLOCK_ROWS, N_LABELS))
        np.save(folder / f"{block}.npy", X)
        labels.append((X @ coef + noise > 1).astype(np.int8))
    Y = np.vstack(labels)
    with dask.config.set(scheduler="synchronous"):
        da.to_npy_stack(folder / "Y", da.from_array(Y, (BLOCK_ROWS, -1)))
    return Y


def features(folder, fatal_read=None):
    """X from its files. Reads are counted in the file ``reads``, and one may kill its worker."""

    def read(block_id):
        with open(folder / "reads", "ab", buffering=0) as log:
            log.write(b".")
            if log.tell() == fatal_read:
                os._exit(1)
        return np.load(folder / f"{block_id[0]}.npy")

    (folder / "reads").write_bytes(b"")
    chunks = (BLOCK_ROWS,) * N_BLOCKS, (N_FEATURES,)
    return da.map_blocks(read, chunks=chunks, meta=np.empty((0, 0)))


def peak_bytes():
    """On Linux. `resource` would give a restarted worker the peak of the process that began it."""
    return 1024 * int(re.search(r"VmHWM:\s*(\d+)", Path("/proc/self/status").read_text())[1])


def compared(job, model, folder, X, Y, fatal_read=None):
    """The figures for a fit on the cluster, against the same fit in memory."""
    start = time.perf_counter()
    found = clone(model).fit(features(folder, fatal_read), da.from_npy_stack(folder / "Y"))
    middle = time.perf_counter()
    expected = clone(model).fit(X, Y)
    detail = f"{duration(middle - start)}; in memory {duration(time.perf_counter() - middle)}"
    yield Figure(f"{job}: passes", (folder / "reads").stat().st_size / N_BLOCKS, detail=detail)
    gap = np.abs(found.predict_proba(X[::100]) - expected.predict_proba(X[::100])).max()
    yield Figure(f"{job}: largest gap to the in-memory marginals", gap, at_most=1e-3)


def figures():
    options = {"host": "127.0.0.1", "dashboard_address": None, "silence_logs": logging.CRITICAL}
    with (
        tempfile.TemporaryDirectory() as name,
        dask.config.set(KEEP_FREED_MEMORY | NEVER_PAUSE),
        LocalCluster(N_WORKERS, threads_per_worker=1, memory_limit=WORKER_BYTES, **options) as pool,
        Client(pool) as client,
    ):
        folder = Path(name)
        Y, workers = write(folder), set(client.run(os.getpid).values())
        X = np.vstack([np.load(folder / f"{block}.npy") for block in range(N_BLOCKS)])
        job = "Dask: size of X over all workers' memory limit"
        detail = f"{N_BLOCKS} blocks of {X.nbytes / N_BLOCKS / 1e6:.0f} MB"
        yield Figure(job, X.nbytes / (N_WORKERS * WORKER_BYTES), "x", at_least=1, detail=detail)
        for model in MODELS:
            yield from compared(f"Dask {type(model).__name__}", model, folder, X, Y)
        peak = max(client.run(peak_bytes).values()) / 1e6
        yield Figure("Dask: a worker's peak memory", peak, "MB", at_most=WORKER_BYTES / 1e6)
        yield Figure("Dask: workers lost to memory", len(workers - _alive(client)), at_most=0)
        job, fatal_read = "Dask BayesNet, losing a worker", int(7.5 * N_BLOCKS)
        yield from compared(job, mt.BayesNet(CHAIN, alpha=10), folder, X, Y, fatal_read)
        yield Figure(f"{job}: workers restarted", len(workers - _alive(client)), at_least=1)


def _alive(client):
    client.wait_for_workers(N_WORKERS)
    return set(client.run(os.getpid).values())
