"""Logistic regressions on short sparse rows, by stochastic dual coordinate ascent (SDCA).

The method is that of Shalev-Shwartz and Zhang (2013). Each row i holds a guess pᵢ at its own fitted
probability, and the slopes are always ``w = Σ cᵢ (yᵢ - pᵢ) xᵢ / α``, for row weights c. A visit
moves pᵢ towards σ(w·xᵢ + b) by the share ``1 / (1 + h cᵢ |xᵢ|² / α)`` of the way, where h is the
greatest p (1 - p) on that way. The intercept b is free, by the method of multipliers. With a
lasso penalty λ beside the ridge penalty α, each slope is that sum moved λ / α towards zero
(Shalev-Shwartz and Zhang 2016).

The responses share their rows, so a visit serves `LANES` of them at once, in vector registers. On
TF-IDF this takes under a third of the time of `glm.fit`. It is slow where |x|² / α is large, and
then gives up.
"""

from typing import NamedTuple

import numba
import numpy as np
from scipy import sparse
from scipy.special import logit

from mtgraph._util.jit import kernel
from mtgraph.glm.products import panel_on_stack
from mtgraph.rows import Array

LANES = 32
MAX_PASSES = 60
TOLERANCE = 0.08  # of Σ |σ - p|, as a share of Σ |y - p|
INTERCEPT_SHARE = 0.1  # the squared size of the constant feature, as a share of a row's


class LogisticFit(NamedTuple):
    """The slopes (d, T) and intercepts (T,) of T regressions."""

    coef: Array
    intercept: Array


def fit_by_dual_ascent(
    X: sparse.csr_array, Y: Array, weights: Array, alpha: float, lasso: float = 0.0
) -> LogisticFit | None:
    """The fit of each column of the booleans `Y` (n, T), which all vary; None if it is too slow."""
    (n_rows, n_features), n_responses = X.shape, Y.shape[1]
    rows = X.indptr.astype(np.int64), X.indices.astype(np.uint32), X.data.astype(np.float32)
    steps, rates = (weights / alpha).astype(np.float32), weights @ Y / weights.sum()
    threshold = np.float32(lasso / alpha)
    order = np.random.default_rng(0).permutation(n_rows)
    fit = LogisticFit(np.empty((n_features, n_responses), np.float32), np.empty(n_responses))
    for first in range(0, n_responses, LANES):
        part = slice(first, min(first + LANES, n_responses))
        lanes = np.resize(np.arange(n_responses)[part], LANES)  # spare lanes repeat the others
        guesses = Y.take(lanes, axis=1).astype(np.float32)
        coef = np.zeros((n_features, LANES), np.float32)
        intercept = logit(rates[lanes]).astype(np.float32)
        state = order.copy(), guesses.ravel(), coef.ravel(), intercept
        if not _ascend(*rows, steps, threshold, *state):
            return None
        if lasso:
            coef -= coef.clip(-threshold, threshold)
        width = part.stop - first
        fit.coef[:, part], fit.intercept[part] = coef[:, :width], intercept[:width]
    return fit


@kernel
def _ascend(
    starts: Array,
    features: Array,
    values: Array,
    steps: Array,
    threshold: np.float32,
    order: Array,
    guesses: Array,
    coef: Array,
    intercept: Array,
) -> bool:
    """Pass over the rows until the fit settles. `guesses` start as Y, and the sums `coef` as 0."""
    one, half, lanes = np.float32(1), np.float32(0.5), np.uint64(LANES)
    lengths = np.zeros(len(order), np.float32)
    for row in range(len(order)):
        # Summed in `lengths`, the terms' order would depend on how near that lies to `values`.
        length = np.float32(0)
        for entry in range(starts[row], starts[row + 1]):
            length += values[entry] ** 2
        lengths[row] = length
    constant = np.float32(INTERCEPT_SHARE * max(lengths.mean(), 1e-6))
    work = numba.carray(panel_on_stack(), LANES)  # type: ignore[call-arg]
    bias = numba.carray(panel_on_stack(), LANES)
    gaps = numba.carray(panel_on_stack(), LANES)
    sizes = numba.carray(panel_on_stack(), LANES)
    centre, state = intercept.copy(), np.uint64(1)
    for _ in range(MAX_PASSES):
        for lane in range(LANES):
            bias[lane], gaps[lane], sizes[lane] = intercept[lane], 0, 0
        for row in order:
            entries = range(np.uint64(starts[row]), np.uint64(starts[row + 1]))
            for lane in range(LANES):
                work[lane] = bias[lane]
            for entry in entries:
                value, at = values[entry], features[entry] * lanes
                for lane in range(LANES):
                    total = coef[at + np.uint64(lane)]
                    work[lane] += value * (total - min(max(total, -threshold), threshold))
            step, at = steps[row], np.uint64(row) * lanes
            stiffness = step * (lengths[row] + constant)
            for lane in range(LANES):
                guess, fitted = guesses[at + np.uint64(lane)], _sigmoid(work[lane])
                nearest = min(max(half, min(guess, fitted)), max(guess, fitted))
                change = (fitted - guess) / (one + stiffness * nearest * (one - nearest))
                guesses[at + np.uint64(lane)] = guess + change
                gaps[lane] += step * abs(fitted - guess)
                sizes[lane] += step * min(guess, one - guess)
                work[lane] = -step * change
                bias[lane] += constant * work[lane]
            for entry in entries:
                value, at = values[entry], features[entry] * lanes
                for lane in range(LANES):
                    coef[at + np.uint64(lane)] += value * work[lane]
        gap = size = 0.0
        for lane in range(LANES):
            gap, size, intercept[lane] = gap + gaps[lane], size + sizes[lane], bias[lane]
        if gap <= TOLERANCE * size:
            return True
        # Centring the intercept's penalty on its present value removes that penalty in the limit.
        centre, intercept[:] = intercept.copy(), intercept + (intercept - centre)
        for place in range(len(order) - 1, 0, -1):  # a shuffle, by Knuth's congruential generator
            state = state * np.uint64(6364136223846793005) + np.uint64(1442695040888963407)
            other = (state >> np.uint64(32)) * np.uint64(place + 1) >> np.uint64(32)
            order[place], order[other] = order[other], order[place]
    return False


@kernel
def _sigmoid(score: np.float32) -> np.float32:
    """By ``exp(x) = exp(x / 32)³²`` and Taylor's series, since numba's `exp` does not vectorise."""
    one = np.float32(1)
    x = min(max(score, np.float32(-20)), np.float32(20)) * np.float32(-1 / 32)
    power = np.float32(1 / 24) + x * (np.float32(1 / 120) + x * np.float32(1 / 720))
    power = one + x * (one + x * (np.float32(1 / 2) + x * (np.float32(1 / 6) + x * power)))
    for _ in range(5):
        power *= power
    return one / (one + power)
