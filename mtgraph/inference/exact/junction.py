"""Exact inference by bucket elimination (Dechter 1999), compiled once into table operations.

Eliminating target v sends ``m(rest) = log Σ_v exp(the sum of the tables that hold v)`` to the next
bucket, or the maximum over v for the mode. The buckets form a junction tree (Lauritzen and
Spiegelhalter 1988), and a pass back down it gives marginals and samples.
"""

import math
import threading
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from mtgraph.inference.engine import Beliefs, Detail
from mtgraph.inference.exact import junction_kernels as kernels
from mtgraph.inference.exact.junction_kernels import ADD, COPY, ELIMINATE
from mtgraph.inference.graph import FactorGraph, strides_of
from mtgraph.rows import BLOCK_CELLS, Array, stop_if_cancelled

_VECTOR_LANES = 32
_MAX_LANES = 224
_ROUNDING = 1e-16
_CACHED_ENTRIES = 2**20
_MAX_WORKSPACE = 2**23  # unless a single row needs more
_this_thread = threading.local()


class JunctionTree:
    """The exact `Engine`, for eliminating the targets of `graph` in `order`.

    Ties between modes go to the lowest state, target by target from the end of `order`.
    """

    exact = True

    def __init__(self, graph: FactorGraph, order: list[int]) -> None:
        program = _Program(graph, order)
        self.graph = graph
        self.n_entries = program.n_entries + 1  # and a line of scratch
        self.cost = self.n_entries / 2  # about the entries of its cliques
        self._steps = np.array(program.steps, np.intp).reshape(-1, 9)
        self._axes = np.array(program.axes, np.intp).reshape(-1, 2)
        self._eliminations = self._steps[self._steps[:, 0] == ELIMINATE]
        self._largest = int(np.max(self._steps[:, 3] * self._steps[:, 7], initial=1))
        self._root = graph.n_unary + graph.n_table
        vectors = max(min(_CACHED_ENTRIES // self.n_entries, _MAX_LANES) // _VECTOR_LANES, 1)
        self._lanes = max(min(vectors * _VECTOR_LANES, _MAX_WORKSPACE // self.n_entries), 1)
        groups = BLOCK_CELLS // (self._lanes * max(graph.n_unary, self.n_entries // 64, 64))
        self.work_per_row = BLOCK_CELLS // (self._lanes * max(groups, 1))

    def exact_rows(self, unary: Array, tables: Array, detail: Detail = Detail.UNARY) -> Array:
        return np.ones(len(unary), bool)

    def is_possible(self, unary: Array, tables: Array) -> Array:
        return self.log_partition(unary, tables) > -np.inf

    def log_partition(self, unary: Array, tables: Array) -> Array:
        log_z = np.empty(len(unary))
        for rows, work, _ in self._collect(unary, tables):
            log_z[rows] = work[self._root, : rows.stop - rows.start]
        return log_z

    def marginals(self, unary: Array, tables: Array) -> tuple[Array, Array]:
        log_z, marginals = np.empty(len(unary)), np.empty(unary.shape)
        for _ in self._calibrate(unary, tables, log_z, marginals):
            pass
        return log_z, marginals

    def beliefs(self, unary: Array, tables: Array, weights: Array | None = None) -> Beliefs:
        n, graph = len(unary), self.graph
        log_z, marginals = np.empty(n), np.empty(unary.shape)
        joint = np.empty((n, graph.n_table)) if weights is None else np.zeros(graph.n_table)
        for rows, work in self._calibrate(unary, tables, log_z, marginals):
            if weights is None:
                kernels.unload(work, graph.n_unary, rows.start, joint)
            else:
                joint += work[graph.n_unary : self._root, : rows.stop - rows.start] @ weights[rows]
        return Beliefs(log_z, marginals, joint)

    def mode(self, unary: Array, tables: Array) -> tuple[Array, Array]:
        codes = self._trace(unary, tables, np.zeros((1, 1, self.graph.n_targets)), best=True)
        return codes[:, 0], np.ones(len(unary), bool)

    def sample(self, unary: Array, tables: Array, uniforms: Array) -> Array:
        uniforms = self.graph.kernel_uniforms(uniforms, len(unary))
        return self._trace(unary, tables, uniforms, best=False)

    def count_probabilities(self, unary: Array, tables: Array) -> Array:
        """(n, m + 1) for binary targets, from the Fourier transform of the number that are on."""
        n_counts = self.graph.n_targets + 1
        roots = np.exp(-2j * np.pi * np.fft.rfftfreq(n_counts))
        n_passes = -(-len(roots) // int(np.clip(_MAX_WORKSPACE // 2 // self.n_entries, 1, 64)))
        passes = np.array_split(roots, n_passes)
        spectrum = np.empty((len(unary), len(roots)), complex)
        for rows, work, places in self._collect(unary, tables):
            program, n = (self._steps, self._axes, places, work, self._root), rows.stop - rows.start
            parts = []
            for batch in passes:
                stop_if_cancelled()
                parts.append(kernels.expect_powers(*program, self.graph.n_unary, batch, n))
            spectrum[rows] = np.hstack(parts)
        counts = np.fft.irfft(spectrum, n_counts)
        return np.where(counts > _ROUNDING * n_counts**0.5, counts, 0.0)

    def _collect(
        self, unary: Array, tables: Array, *, best: bool = False
    ) -> Iterator[tuple[slice, Array, Array]]:
        """Each group of rows that fills the lanes, with the workspace after its upward pass."""
        unary, tables = self.graph.kernel_inputs(unary, tables)
        filled = len(unary) if len(unary) < 8 else -(-len(unary) // 8) * 8  # whole vectors
        lanes = max(min(self._lanes, filled), 1)
        work = workspace(self.n_entries * lanes).reshape(self.n_entries, lanes)
        places = np.empty(self._largest, np.uint32)
        for start in range(0, len(unary), lanes):
            kernels.load(unary, start, work, 0)
            kernels.load(tables, start, work, self.graph.n_unary)
            work[self._root] = 0
            kernels.collect(self._steps, self._axes, places, work, best)
            yield slice(start, min(start + lanes, len(unary))), work, places

    def _calibrate(
        self, unary: Array, tables: Array, log_z: Array, marginals: Array
    ) -> Iterator[tuple[slice, Array]]:
        """As `_collect`, after the downward pass too. Fills `log_z` and `marginals` on the way."""
        for rows, work, places in self._collect(unary, tables):
            log_z[rows] = work[self._root, : rows.stop - rows.start]
            kernels.distribute(self._steps, self._axes, places, work, self._root)
            kernels.unload(work, 0, rows.start, marginals)
            yield rows, work

    def _trace(self, unary: Array, tables: Array, uniforms: Array, *, best: bool) -> Array:
        codes = np.empty((len(unary), *uniforms.shape[1:]), np.intp)
        for rows, work, _ in self._collect(unary, tables, best=best):
            row_uniforms = uniforms[rows] if len(uniforms) > 1 else uniforms
            kernels.trace(self._eliminations, self._axes, work, row_uniforms, codes[rows])
        return codes


def workspace(size: int) -> Array:
    """Memory that starts on a cache line. A thread reuses its own: fresh pages are slow."""
    memory = getattr(_this_thread, "memory", np.empty(0))
    if len(memory) < size:
        memory = np.empty(size + 8)
        memory = memory[-memory.ctypes.data % 64 // 8 :]
        if size <= _MAX_WORKSPACE:
            _this_thread.memory = memory
    return memory[:size]


class Table(NamedTuple):
    """The `size` lines of a workspace from `start` on, for the joint states of `scope`."""

    size: int
    start: int
    scope: tuple[int, ...]


class _Program:
    """The steps that eliminate all targets. The workspace begins with the graph's own layout."""

    def __init__(self, graph: FactorGraph, order: list[int]) -> None:
        self.n_states: list[int] = graph.n_states.tolist()
        self.steps: list[tuple[int, ...]] = []
        self.axes: list[tuple[int, int]] = []
        self.n_entries = 0
        buckets = [[self._allocate((target,))] for target in range(graph.n_targets)]
        rank = np.argsort(order).tolist().__getitem__
        for scope in graph.scopes:
            buckets[min(scope, key=rank)].append(self._allocate(scope))
        root = self._allocate(())
        for target in order:
            message = self._eliminate(self._combine(buckets[target]), target)
            if message.scope:
                buckets[min(message.scope, key=rank)].append(message)
            else:
                self._broadcast(ADD, root, message)

    def _allocate(self, scope: tuple[int, ...]) -> Table:
        table = Table(math.prod([self.n_states[target] for target in scope]), self.n_entries, scope)
        self.n_entries += table.size
        return table

    def _combine(self, tables: list[Table]) -> Table:
        """Add tables up, small ones first, so that a clique costs about twice its size."""
        total, *others = sorted(tables)
        for table in others:
            if table.size >= total.size:
                total, table = table, total
            extra = tuple([target for target in table.scope if target not in total.scope])
            if extra:
                grown = self._allocate(extra + total.scope)
                self._broadcast(COPY, grown, total)
                total = grown
            self._broadcast(ADD, total, table)
        return total

    def _broadcast(self, kind: int, table: Table, operand: Table) -> None:
        strides, first = strides_of(self.n_states, operand.scope), len(self.axes)
        self.axes += [(self.n_states[v], strides.get(v, 0)) for v in reversed(table.scope)]
        self.steps.append(
            (kind, table.start, operand.start, operand.size, first, len(self.axes), 0, 0, 0)
        )

    def _eliminate(self, table: Table, target: int) -> Table:
        message = self._allocate(tuple([other for other in table.scope if other != target]))
        strides, first = strides_of(self.n_states, table.scope), len(self.axes)
        eliminated = target, self.n_states[target], strides.pop(target)
        self.axes += strides.items()
        step = ELIMINATE, table.start, message.start, message.size, first, len(self.axes)
        self.steps.append((*step, *eliminated))
        return message
