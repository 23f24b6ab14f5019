"""Exact inference on wide graphs, a row at a time, by the matrix products of a contraction tree.

It keeps messages and never cliques, and sums weights by BLAS where a junction tree sums logs.

Weights span less than logs do. One below `FLOOR` times its table's largest is raised to that, and
the share of Z that this adds is at most ``FLOOR * scale(table) * scale(outside) / Z`` an entry.
The pass down the tree gives these bounds. If they allow an error above rounding, the slice is done
again in logs, so the answer is exact for any scores.
"""

import math
import threading
from collections.abc import Iterator
from contextlib import nullcontext
from functools import cached_property

import numpy as np
from scipy.special import expit

from mtgraph.inference.engine import Beliefs, Detail
from mtgraph.inference.exact.contraction_kernels import FLOOR, LOG, MAX, SCALED
from mtgraph.inference.exact.contraction_program import Program
from mtgraph.inference.exact.contraction_tree import ContractionTree
from mtgraph.inference.exact.junction import workspace
from mtgraph.inference.graph import FactorGraph
from mtgraph.inference.weighted import choose
from mtgraph.rows import BLOCK_CELLS, Array, stop_if_cancelled

# The largest log(scale * outside scale / Z) that is harmless. The bound is for one entry of a sum;
# 1e-40 leaves room for all entries of all sums.
_SAFE_GAP = math.log(1e-40 / FLOOR)
_LARGE_MEMORY = 2**25
_large_workspaces = threading.Semaphore(2)  # however many threads there are


class Contraction:
    """The exact `Engine` that follows `tree`, which was found within `budget`."""

    exact = True

    def __init__(self, graph: FactorGraph, tree: ContractionTree, budget: float) -> None:
        self.graph, self.tree, self.cost, self.budget = graph, tree, tree.cost, budget
        self.work_per_row = int(min(max(tree.cost / 64, graph.n_unary), BLOCK_CELLS))
        self._slice_shape = graph.n_states[list(tree.sliced)].tolist()

    @cached_property
    def _program(self) -> Program:
        return Program(self.graph, self.tree)

    def exact_rows(self, unary: Array, tables: Array, detail: Detail = Detail.UNARY) -> Array:
        return np.ones(len(unary), bool)

    def log_partition(self, unary: Array, tables: Array) -> Array:
        log_z = np.full(len(unary), -np.inf)
        for row, _, part in self._slices(unary, tables):
            log_z[row] = np.logaddexp(log_z[row], part.log_partition())
        return log_z

    def is_possible(self, unary: Array, tables: Array) -> Array:
        possible = np.zeros(len(unary), bool)
        for row, _, part in self._slices(unary, tables):
            possible[row] = possible[row] or part.collect(SCALED) > -np.inf
        return possible

    def marginals(self, unary: Array, tables: Array) -> tuple[Array, Array]:
        return self._beliefs(unary, tables, self.graph.n_unary)[:2]

    def beliefs(self, unary: Array, tables: Array, weights: Array | None = None) -> Beliefs:
        return self._beliefs(unary, tables, self.graph.n_unary + self.graph.n_table).summed(weights)

    def mode(self, unary: Array, tables: Array) -> tuple[Array, Array]:
        codes = np.zeros((len(unary), self.graph.n_targets), np.intp)
        best = np.full(len(unary), -np.inf)
        for row, _, part in self._slices(unary, tables):
            if (score := part.collect(MAX)) > best[row]:
                best[row], codes[row] = score, part.trace(np.zeros((1, codes.shape[1])))[0]
        return codes, np.ones(len(unary), bool)

    def sample(self, unary: Array, tables: Array, uniforms: Array) -> Array:
        uniforms = self.graph.kernel_uniforms(uniforms, len(unary))
        uniforms = np.broadcast_to(uniforms, (len(unary), *uniforms.shape[1:]))
        codes, chosen = np.zeros(uniforms.shape, np.intp), np.zeros(uniforms.shape[:2], np.intp)
        if self.tree.sliced:  # first draw each outcome's slice
            masses = np.empty((len(unary), math.prod(self._slice_shape)))
            for row, number, part in self._slices(unary, tables):
                masses[row, number] = part.log_partition()
            top = masses.max(axis=1, keepdims=True)
            weights = np.exp(masses - np.where(top > -np.inf, top, 0))
            chosen = choose(weights, uniforms[..., self.tree.sliced[0]])
        for row, number, part in self._slices(unary, tables):
            if (draws := chosen[row] == number).any():
                codes[row, draws] = part.sample(uniforms[row, draws])
        return codes

    def _beliefs(self, unary: Array, tables: Array, size: int) -> Beliefs:
        """With the marginals of the first `size` entries of the layout."""
        log_z, flat = np.full(len(unary), -np.inf), np.zeros((len(unary), size))
        for row, _, part in self._slices(unary, tables):
            mass, shares = part.marginals()
            if mass > -np.inf:
                total = np.logaddexp(log_z[row], mass)
                found = np.bincount(part.entries, shares, size)[:size]
                # Not exp(mass - total), whose rounding grows with log Z.
                flat[row] *= expit(log_z[row] - mass)
                flat[row] += found * expit(mass - log_z[row])
                log_z[row] = total
        return Beliefs(log_z, flat[:, : self.graph.n_unary], flat[:, self.graph.n_unary :])

    def _slices(self, unary: Array, tables: Array) -> Iterator[tuple[int, int, "_Slice"]]:
        """Each slice of each row, with their numbers. They share their memory."""
        unary, tables = self.graph.kernel_inputs(unary, tables)
        ones, memory_size = np.zeros(self.graph.n_unary), self._program.memory_size
        with _large_workspaces if memory_size > _LARGE_MEMORY else nullcontext():
            memory = workspace(memory_size)
            for row in range(len(unary)):
                scores = np.concatenate([unary[row], tables[min(row, len(tables) - 1)], ones])
                for number, states in enumerate(np.ndindex(*self._slice_shape)):
                    stop_if_cancelled()
                    given = dict(zip(self.tree.sliced, states, strict=True))
                    yield row, number, _Slice(self._program, memory, scores, given)


class _Slice:
    """One row's `scores`, with the sliced targets in `given` states."""

    def __init__(
        self, program: Program, memory: Array, scores: Array, given: dict[int, int]
    ) -> None:
        self._program, self._memory, self._given = program, memory, given
        shifts = program.slice_strides @ np.array(list(given.values()), np.intp)
        self.entries = program.entries + shifts[program.owners]
        self._scores, self._tops = self._below_top(scores[self.entries])
        self._arithmetic, self._raised = SCALED, False

    def collect(self, arithmetic: int) -> float:
        """The pass up the tree: log Z or the best score. In SCALED it may be only a bound."""
        program, memory, values = self._program, self._memory, self._scores
        self._arithmetic, self._raised = arithmetic, False
        if self._tops.min() == -np.inf:
            return -np.inf
        if arithmetic == SCALED:
            values = np.exp(values)
            too_small = (values < FLOOR) & (self._scores > -np.inf)
            values[too_small], self._raised = FLOOR, too_small.any()
        memory[program.addresses], memory[program.starts[: len(self._tops)] - 1] = values, 0.0
        self._raised |= program.upward.run(memory, arithmetic)
        log_scale, root = memory[program.starts[-1] - 1 : program.starts[-1] + 1]
        return log_scale + self._logs(root) + self._tops.sum()

    def log_partition(self) -> float:
        log_z = self.collect(SCALED)
        if self._raised and log_z > -np.inf and not self._distribute():
            return self.collect(LOG)
        return log_z

    def marginals(self) -> tuple[float, Array]:
        """Log Z, and the probability of each of `entries`."""
        if (log_z := self.collect(SCALED)) == -np.inf:
            return log_z, np.zeros(len(self.entries))
        if not self._distribute():
            log_z = self.collect(LOG)
            self._distribute()
        program = self._program
        shares = np.exp(
            self._below_top(self._scores + self._logs(self._memory[program.addresses]))[0]
        )
        return log_z, shares / np.add.reduceat(shares, program.firsts)[program.owners]

    def sample(self, uniforms: Array) -> Array:
        if self.collect(SCALED) == -np.inf:
            return np.zeros(uniforms.shape, np.intp)
        if self._raised:
            self.collect(SCALED if self._distribute() else LOG)
        return self.trace(uniforms)

    def trace(self, uniforms: Array) -> Array:
        """Outcomes (size, m), after `collect`."""
        codes = self._program.trace(self._memory, self._arithmetic, uniforms)
        codes[:, list(self._given)] = list(self._given.values())
        return codes

    def _distribute(self) -> bool:
        """The pass down the tree. False if the floor may have changed the answer."""
        memory, scales = self._memory, self._program.starts - 1
        inside = memory[scales]
        memory[scales[-1]], memory[scales[-1] + 1] = 0.0, float(self._arithmetic == SCALED)
        raised = self._program.downward.run(memory, self._arithmetic) or self._raised
        return not raised or (inside + memory[scales]).max() - inside[-1] < _SAFE_GAP

    def _below_top(self, scores: Array) -> tuple[Array, Array]:
        """Scores of `entries`, less each leaf's largest; and those."""
        tops = np.maximum.reduceat(scores, self._program.firsts)
        return scores - np.where(tops > -np.inf, tops, 0)[self._program.owners], tops

    def _logs(self, values: Array) -> Array:
        with np.errstate(divide="ignore"):
            return np.log(values) if self._arithmetic == SCALED else values
