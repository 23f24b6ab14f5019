"""Compile a contraction tree into instructions for `contraction_kernels`.

Each table is stored once, with its axes in the order that its one product needs. The pass back down
the tree overwrites it with its *outside*: the product of all other tables, summed over the targets
that it lacks, which is the derivative of Z by its entries (Darwiche 2003).
"""

import itertools
import math

import numpy as np

from mtgraph.inference.exact import contraction_kernels as kernels
from mtgraph.inference.exact.contraction_kernels import COPY, LEFT, MOVE, NEITHER, PRODUCT, RIGHT
from mtgraph.inference.exact.contraction_tree import ContractionTree, Network, leaf_scopes
from mtgraph.inference.graph import FactorGraph, runs, strides_of
from mtgraph.rows import Array, stop_if_cancelled

Axes = list[int]
"""Targets, from a table's slowest axis to its fastest."""

_RUN = 32  # a tile has runs of this many entries on both sides
_WORTH_PYTHON = 2**15  # the terms of a product that pay for a call of its own
_TERMS_PER_CALL = 2**26  # Ctrl-C is noticed between calls


class Program:
    """The passes over one slice of `tree`.

    Attributes
    ----------
    memory_size : int
        The entries of the array that they work in.
    starts : array
        Where each table lies in it: the leaves, then the steps' results, and last the root.
    upward, downward : Pass
    addresses, entries, owners, firsts : arrays
        Each leaf entry's place in memory; its place in the graph's layout, in the first slice (the
        tables of ones follow the layout); its leaf; and each leaf's first entry.
    slice_strides : (leaves, sliced targets)
        How the states of the sliced targets move each leaf's `entries`.
    """

    def __init__(self, graph: FactorGraph, tree: ContractionTree) -> None:
        self._n_states: list[int] = graph.n_states.tolist()
        scopes = leaf_scopes(graph)
        network = Network(self._n_states, [set(scope) - set(tree.sliced) for scope in scopes])
        for a, b in tree.steps:
            network.multiply(a, b)
        sizes = [network.size(scope) for scope in network.scopes]
        room = (np.array([*sizes, max(sizes)]) + 8) // 8 * 8  # with a scale, in whole cache lines
        *starts, product, spare = (8 + np.cumsum([0, *room])).tolist()
        self.starts = np.array(starts)
        self.memory_size = spare + max(min(sizes[a], sizes[b]) for a, b in tree.steps)

        # `made` is each table's axes as it arises, and `stored` as it is kept.
        made, stored = [[v for v in scope if v not in tree.sliced] for scope in scopes], {}
        upward, downward, shapes = [], [], []
        for table, pair in enumerate(tree.steps, len(scopes)):
            a, b = sorted(pair, key=sizes.__getitem__)
            kept, in_a, in_b = network.scopes[table], network.scopes[a], network.scopes[b]
            batch = [v for v in made[b] if v in in_a and v in kept]
            inner = [v for v in made[b] if v not in kept]
            rows, columns = ([v for v in made[t] if v not in in_a & in_b] for t in (a, b))
            stored[a], stored[b] = batch + rows + inner, batch + inner + columns
            made.append(batch + rows + columns)
            shapes.append((a, b, [*inner, 0][0], *map(network.size, (batch, rows, inner, columns))))
        stored[len(sizes) - 1] = []

        self._axes: list[tuple[int, int, int]] = []
        for table, (a, b, _, n, i, k, j) in enumerate(shapes, len(scopes)):
            left, right, result = starts[a], starts[b], starts[table]
            upward += [
                (PRODUCT, product, left, right, n, i, k, j, NEITHER),
                (MOVE, result, product, *self._reordering(made[table], stored[table]), 0, 0),
            ]
            downward += [  # read from the end
                (COPY, left, spare, sizes[a], 0, 0, 0, 0, 0),
                (PRODUCT, right, left, product, n, k, i, j, LEFT),
                (PRODUCT, spare, product, right, n, i, j, k, RIGHT),
                (MOVE, product, result, *self._reordering(stored[table], made[table]), 0, 0),
            ]
        axes = np.array(self._axes, np.intp).reshape(-1, 3)
        self.upward = Pass(np.array(upward, np.intp), axes)
        self.downward = Pass(np.array(downward[::-1], np.intp), axes)
        steps = np.hstack([np.array(shapes)[:, :3], np.reshape(upward, (len(shapes), -1))])
        self._tracing = steps, axes
        self._place_leaves(scopes, stored, tree.sliced)

    def trace(self, memory: Array, arithmetic: int, uniforms: Array) -> Array:
        """Outcomes (size, m) after the upward pass. Sliced targets are left at 0."""
        codes, terms = np.empty(uniforms.shape, np.intp), 16 * int(self._tracing[0][:, 9].sum())
        for first in range(0, len(codes), size := max(_TERMS_PER_CALL // terms, 1)):
            stop_if_cancelled()
            part = slice(first, first + size)
            kernels.trace(*self._tracing, memory, arithmetic, uniforms[part], codes[part])
        return codes

    def _reordering(self, source: Axes, result: Axes) -> tuple[int, int, int, int]:
        """A MOVE's size and its range of axes."""
        before, after = strides_of(self._n_states, source), strides_of(self._n_states, result)
        first = len(self._axes)
        tile = [v for v in after if min(before[v], after[v]) < _RUN]
        outer = [v for v in after if v not in tile]
        self._axes += [(self._n_states[v], before[v], after[v]) for v in tile + outer]
        size = math.prod([self._n_states[v] for v in source])
        return size, first, first + len(tile), len(self._axes)

    def _place_leaves(
        self, scopes: list[tuple[int, ...]], stored: dict[int, Axes], sliced: tuple[int, ...]
    ) -> None:
        parts, shifts, start = [], [], 0
        for leaf, scope in enumerate(scopes):
            strides, entries = strides_of(self._n_states, scope), np.array([start])
            for target in stored[leaf]:
                steps = strides[target] * np.arange(self._n_states[target])
                entries = np.add.outer(entries, steps).ravel()
            parts.append(entries)
            shifts.append([strides.get(target, 0) for target in sliced])
            start += strides[scope[0]] * self._n_states[scope[0]]
        sizes = np.array([len(part) for part in parts])
        self.entries, self.firsts = np.concatenate(parts), np.cumsum(sizes) - sizes
        self.owners, places = runs(sizes)
        self.addresses = self.starts[self.owners] + places
        self.slice_strides = np.array(shifts, np.intp)


class Pass:
    """Instructions, cut into calls: runs of small ones for a kernel, large products for BLAS."""

    def __init__(self, instructions: Array, axes: Array) -> None:
        self._axes = axes
        is_product = instructions[:, 0] == PRODUCT
        terms = np.where(is_product, instructions[:, 4:8].astype(float).prod(axis=1), 0)
        is_large = terms >= _WORTH_PYTHON
        work = np.cumsum(np.where(is_product, terms, instructions[:, 3])) // _TERMS_PER_CALL
        cuts = np.flatnonzero(is_large[1:] | is_large[:-1] | (np.diff(work) > 0)) + 1
        self._calls = [
            (instructions[first:stop], bool(is_large[first]))
            for first, stop in itertools.pairwise([0, *cuts, len(terms)])
        ]

    def run(self, memory: Array, arithmetic: int) -> bool:
        """Whether a weight was raised to the floor."""
        raised = False
        for instructions, is_large in self._calls:
            stop_if_cancelled()
            if is_large:
                _multiply(instructions[0], memory, arithmetic)
            else:
                raised |= kernels.run(instructions, self._axes, memory, arithmetic)
        return raised


def _multiply(step: Array, memory: Array, arithmetic: int) -> None:
    _, out, left, right, n, i, k, j, transposed = step.tolist()
    if arithmetic != kernels.SCALED or i * k * j < kernels.SMALL_PRODUCT or (k == 1 and j > 8):
        for first in range(0, n * i, size := max(_TERMS_PER_CALL // (k * j), 1)):
            stop_if_cancelled()
            kernels.multiply(step, memory, arithmetic, first, min(first + size, n * i))
        return

    def matrices(start: int, rows: int, columns: int, side: int) -> Array:
        table = memory[start : start + n * rows * columns]
        if transposed == side:
            return table.reshape(n, columns, rows).mT
        return table.reshape(n, rows, columns)

    a, b = matrices(left, i, k, LEFT), matrices(right, k, j, RIGHT)
    result = memory[out : out + n * i * j].reshape(n, i, j)
    memory[out - 1] = memory[left - 1] + memory[right - 1]
    for first in range(0, j, size := max(2**8 * _TERMS_PER_CALL // (n * i * k), 1)):
        stop_if_cancelled()
        np.matmul(a, b[..., first : first + size], out=result[..., first : first + size])
