"""Simulated annealing for dense pairwise graphs of labels, by Metropolis flips.

Each label's field is kept up to date, so only a flip costs more than one comparison. In 32-bit
integers it is one short pass of vector instructions, and no rounding error builds up.
"""

import math

import numpy as np

from mtgraph._util.jit import kernel
from mtgraph.inference.approximate.couplings import QuadraticForm, logits, softened, sum_into
from mtgraph.inference.graph import FactorGraph
from mtgraph.rows import Array, stop_if_cancelled

_HOT, _COLD = 0.75, 0.12  # shares of the heat at which a spin glass freezes
_GREEDY_SWEEPS = 4
_MAX_FIELD = 2.0**29


def spin_search(graph: FactorGraph, unary: Array, tables: Array, n_sweeps: int, seed: int) -> Array:
    """The best outcomes (n, m) of runs from no labels, from all, and from random sets.

    More `n_sweeps` in all make both more runs and longer ones.
    """
    m, rng = graph.n_targets, np.random.default_rng(seed)
    _, linear, couplings, a, b = QuadraticForm.of(graph, softened(unary, tables))
    finite = couplings
    if np.isinf(tables).any():
        finite = QuadraticForm.of(graph, np.where(np.isinf(tables), 0, tables)).couplings
    reach = sum_into(np.abs(couplings), a, m) + sum_into(np.abs(couplings), b, m)
    linear = logits(unary) + linear
    is_free = np.abs(linear) < reach  # else the label's state does not depend on the others
    unit = np.maximum(reach.max(axis=1, keepdims=True), 1e-200) / _MAX_FIELD
    freezing = _freezing_heat(finite / unit, m)
    best, scores = (linear > 0).astype(np.intp, order="C"), np.full(len(unary), -np.inf)
    linear = np.rint(np.where(is_free, linear, 0) / unit).astype(np.int32, order="C")
    matrices = np.zeros((len(unit), m, m), np.int32)
    matrices[:, a, b] = matrices[:, b, a] = np.rint(couplings / unit)
    n_runs = max(math.isqrt(n_sweeps) // 2, 2)
    heats = np.r_[np.linspace(_HOT, _COLD, n_sweeps // n_runs), np.zeros(_GREEDY_SWEEPS)]
    for run in range(n_runs):
        stop_if_cancelled()
        start = rng.random(m) < (run if run < 2 else 0.5)
        slack = heats[:, None] * rng.standard_exponential((len(heats), m))
        _run(linear, matrices, np.ascontiguousarray(is_free), freezing, start, slack, best, scores)
    return best


def _freezing_heat(couplings: Array, m: int) -> Array:
    """(rows,): that of Sherrington and Kirkpatrick's model, with a few huge couplings cut down."""
    sizes = np.abs(couplings)
    most = 3 * np.quantile(sizes, 0.9, axis=1, keepdims=True)
    sizes = np.where(most >= 1, np.minimum(sizes, most), sizes)  # below one unit, it is 0
    return np.sqrt(np.sum(sizes**2, axis=1) / (8 * m))


@kernel
def _run(
    linear: Array,
    matrices: Array,
    is_free: Array,
    freezing: Array,
    start: Array,
    slack: Array,
    best: Array,
    scores: Array,
) -> None:
    """Improve `best` and their `scores`. A flip may lose up to `slack` (sweeps, m) × `freezing`."""
    m = len(start)
    for row in range(len(best)):
        source, free = min(row, len(matrices) - 1), np.flatnonzero(is_free[row]).astype(np.uint32)
        fields, score, heat = linear[row].copy(), 0, freezing[source]
        signs = np.ones(m, np.int32)  # what a flip would add to each label
        for label in range(m):
            if start[label] if is_free[row, label] else best[row, label] > 0:
                score, signs[label] = score + fields[label], -1
                fields += matrices[source, label]
        for sweep in range(len(slack)):
            for tried in free:
                sign = signs[tried]
                if sign * fields[tried] > -heat * slack[sweep, tried]:
                    score, signs[tried] = score + sign * fields[tried], -sign
                    if sign > 0:
                        for label in range(m):
                            fields[label] += matrices[source, tried, label]
                    else:
                        for label in range(m):
                            fields[label] -= matrices[source, tried, label]
            if score > scores[row]:
                scores[row] = score
                for label in range(m):
                    best[row, label] = signs[label] < 0
