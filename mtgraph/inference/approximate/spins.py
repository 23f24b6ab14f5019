"""Gibbs sampling for dense pairwise graphs of binary targets, whose tractable blocks would be tiny.

Each target's *field*, what the others add to its log-odds, is kept up to date, so only a target
that flips costs more than one comparison.
"""

import numpy as np

from mtgraph._util.jit import kernel
from mtgraph.inference.approximate.couplings import QuadraticForm, logits
from mtgraph.inference.approximate.gibbs import Reading, Uniforms, state_range
from mtgraph.inference.diagnostics import island_error
from mtgraph.inference.graph import FactorGraph
from mtgraph.rows import Array, row_blocks, stop_if_cancelled

_SWEEPS_PER_CALL = 16
_MAX_SINGLE = 20.0  # with larger scores in a table, fields need double precision
_MAX_CORRECTED = 500  # targets; `_corrected` takes their cube
F = np.float32
_NO_SUMS = np.empty((0, 0, 0, 0), F)


def fits_single_precision(tables: Array) -> Array:
    """(rows,). Rows that differ in this must not share `SpinChains`."""
    return np.abs(tables).max(axis=1, initial=0) <= _MAX_SINGLE


class SpinChains:
    """`Chains` that redraw one target at a time."""

    n_warming, n_reading = 32, 192

    def __init__(self, graph: FactorGraph, unary: Array, tables: Array, codes: Array) -> None:
        dtype, m = F if fits_single_precision(tables).all() else np.float64, graph.n_targets
        self._constant, self._linear, couplings, a, b = QuadraticForm.of(graph, tables)
        self._couplings = np.zeros((len(tables), m, m), dtype)
        self._couplings[:, a, b] = self._couplings[:, b, a] = couplings
        self._unary, self._on = unary, codes.astype(dtype)
        self._linear = self._linear[:, None].astype(dtype)
        self._fields = self._on @ self._couplings + self._linear
        self._ends = np.add(*state_range(graph, unary)).astype(dtype)
        self._midway_fields = self._ends / 2 @ self._couplings + self._linear

    @staticmethod
    def cost(graph: FactorGraph) -> float:
        return graph.n_targets * (2 + graph.n_targets / 200)

    @property
    def codes(self) -> Array:
        return self._on.astype(np.intp)

    def sweep(self, uniforms: Uniforms, unary: Array, weights: Array) -> None:
        self._sweep(uniforms, 1, unary, weights, _NO_SUMS)

    def advance(self, uniforms: Uniforms, n_sweeps: int, *, mirrors: bool = True) -> None:
        weights = np.ones(len(self._on))
        self._sweep(uniforms, n_sweeps, self._unary, weights, _NO_SUMS)
        if mirrors:
            self.mirror(uniforms, self._unary, weights)

    def mirror(self, uniforms: Uniforms, unary: Array, weights: Array) -> None:
        # A quadratic changes by its slope at the midpoint, times the step.
        slopes = logits(unary) + weights[:, None] * self._midway_fields[:, 0]
        slopes = np.where(self._ends[:, 0] == 1, slopes, 0)
        gains = slopes.sum(axis=1)[:, None] - 2 * self._dot(slopes)
        rows, chains = np.nonzero(gains > np.log1p(-uniforms(1)[..., 0]))
        for state, total in (self._on, self._ends), (self._fields, 2 * self._midway_fields):
            state[rows, chains] = total[rows, 0] - state[rows, chains]

    def unary_scores(self, unary: Array) -> Array:
        return unary[:, ::2].sum(axis=1)[:, None] + self._dot(logits(unary))

    def table_scores(self) -> Array:
        twice = np.vecdot(self._on, self._fields) + np.vecdot(self._on, self._linear)
        return twice / 2 + self._constant[:, None]

    def read(self, uniforms: Uniforms, n_sweeps: int, *, mirrors: bool) -> Reading:
        n, n_chains, m = self._on.shape
        sums, weights = np.zeros((n, n_chains, 4, m), F), np.ones(n)
        for done in range(0, n_sweeps, _SWEEPS_PER_CALL):
            self._sweep(
                uniforms, min(_SWEEPS_PER_CALL, n_sweeps - done), self._unary, weights, sums
            )
            if mirrors:
                self.mirror(uniforms, self._unary, weights)
        off, on, drawn, slopes = np.moveaxis(sums, 2, 0)
        is_allowed, shares = np.isfinite(self._unary)[:, None], np.empty((n, n_chains, 2 * m))
        off, on = off * is_allowed[..., ::2], on * is_allowed[..., 1::2]
        total = np.maximum(np.add(off, on, dtype=np.float64), 1e-300)
        np.divide(off, total, out=shares[..., ::2])
        np.divide(on, total, out=shares[..., 1::2])
        rest = drawn / n_sweeps, slopes.mean(axis=1) / n_sweeps
        return Reading(shares, lambda: self._corrected(shares, *rest))

    def replace(self, rows: Array, parents: Array) -> None:
        for state in self._on, self._fields:
            state[rows] = state[rows[:, None], parents]

    def _corrected(self, shares: Array, drawn: Array, slopes: Array) -> Array:
        """`shares` with control variates (Dellaportas and Kontoyiannis, 2012), where that helps.

        A label's mean draw y and its mean probability p given the rest differ only by noise. Were
        p linear in the other labels, the marginals would be ``y + (I - slopes J)⁻¹ (p - y)``
        exactly, which removes the slow drift that the labels share.
        """
        n, _, m = drawn.shape
        if m > _MAX_CORRECTED:
            return shares
        on, shifts = shares[..., 1::2].astype(F), np.empty(drawn.shape, F)
        for rows in row_blocks(n, m * m):
            couplings = self._couplings[rows if len(self._couplings) > 1 else slice(None)]
            response = -slopes[rows, :, None] * couplings
            response[:, range(m), range(m)] = 1.02  # for 1, which might be singular
            steps = np.linalg.solve(response, (on - drawn)[rows].mT).mT
            shifts[rows] = slopes[rows, None] * (steps @ couplings)
        # No label is moved more than half of the way to 0 or 1.
        room = shares.mean(axis=1).reshape(n, m, 2).min(axis=2) / 2
        mean = shifts.mean(axis=1, dtype=np.float64)
        shifts = shifts - (mean - np.clip(mean, -room, room))[:, None]
        shifts *= ((island_error(on + shifts) < island_error(on))[:, None] & (room > 0))[:, None]
        corrected = shares.copy()
        corrected[..., ::2] -= shifts
        corrected[..., 1::2] += shifts
        return corrected

    def _dot(self, values: Array) -> Array:
        """(n, chains): the sum of the `values` (n, m) of the labels that are on."""
        return np.vecdot(self._on, values[:, None].astype(self._on.dtype)).astype(np.float64)

    def _sweep(
        self, uniforms: Uniforms, n_sweeps: int, unary: Array, weights: Array, sums: Array
    ) -> None:
        stop_if_cancelled()
        dtype, m = self._on.dtype, self._on.shape[2]
        levels = uniforms(n_sweeps * m).astype(F).clip(1e-30, 1 - 2.0**-24)
        thresholds = np.log(levels / (1 - levels)).reshape(*levels.shape[:2], n_sweeps, m)
        scores = logits(unary).clip(-1e30, 1e30).astype(dtype), self._couplings
        _flip(*scores, weights.astype(dtype), thresholds, self._on, self._fields, sums)


@kernel
def _flip(
    logits: Array,
    couplings: Array,
    weights: Array,
    thresholds: Array,
    on: Array,
    fields: Array,
    sums: Array,
) -> None:
    """Each sweep adds to `sums`, if it has rows: P(off), P(on), the draw, and P(off) P(on)."""
    n, n_chains, m = on.shape
    # A target flips where its sign, which is 1 while it is off, times its field passes its limit.
    field, signs, limits = np.empty(m, on.dtype), np.empty(m, on.dtype), np.empty(m, on.dtype)
    for row in range(n):
        matrix, stream = couplings[min(row, len(couplings) - 1)], min(row, len(thresholds) - 1)
        logit, scale = logits[row], F(1) / weights[row]
        for chain in range(n_chains):
            for target in range(m):
                field[target] = fields[row, chain, target]
                signs[target] = 1 - 2 * on[row, chain, target]
            for sweep in range(thresholds.shape[2]):
                for target in range(m):
                    threshold = thresholds[stream, chain, sweep, target]
                    limits[target] = signs[target] * (threshold - logit[target]) * scale
                for target in range(m):
                    sign = signs[target]
                    if sign * field[target] > limits[target]:
                        signs[target] = -sign
                        for other in range(m):
                            field[other] += sign * matrix[target, other]
                for target in range(m if len(sums) else 0):
                    score = F(logit[target] + field[target])
                    # exp(-|score|) as a 64th power, which vectorises
                    t = (abs(score) if abs(score) < F(40) else F(40)) * F(-1 / 64)
                    odds = F(1) + t * (F(1) + t * (F(1 / 2) + t * (F(1 / 6) + t * F(1 / 24))))
                    for _ in range(6):
                        odds *= odds
                    likelier = F(1) / (F(1) + odds)
                    sums[row, chain, 0, target] += likelier * odds if score > 0 else likelier
                    sums[row, chain, 1, target] += likelier if score > 0 else likelier * odds
                    sums[row, chain, 2, target] += F(signs[target] < 0)
                    sums[row, chain, 3, target] += likelier * likelier * odds
            for target in range(m):
                fields[row, chain, target] = field[target]
                on[row, chain, target] = signs[target] < 0
