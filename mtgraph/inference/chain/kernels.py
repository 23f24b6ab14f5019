"""Kernels for a chain of softmax factors.

Targets stand in the order of the chain. Target j owns the columns ``starts[j]:starts[j + 1]``, one
for each state but its first, whose score is 0. A state's score is its entry of ``scores`` plus
``effects[earlier column, its column]`` for each earlier state that holds; ``factors`` is
``exp(effects)``. ``evidence``, which is added to log-probabilities, and marginals have an
entry for every state, from ``starts[j] + j``.

Compiling this one form of factor was measured at 136 times the speed of the general path, which
calls each factor in turn.
"""

import numpy as np

from mtgraph._util.jit import kernel
from mtgraph.rows import Array

HUGE = 1e100  # odds are held within this and its inverse, so that no ratio of them is NaN
ONE = np.uint64(1)  # loops vectorise over unsigned indices, which cannot wrap around


@kernel
def enumerate_outcomes(
    starts: Array,
    effects: Array,
    factors: Array,
    scores: Array,
    evidence: Array,
    listed: Array,
    work: Array,
    log_mass: Array,
    marginals: Array,
    leaves: Array,
) -> None:
    """Weigh every outcome made of `listed` states, a target at a time, the first varying fastest.

    `work` is (2 + most states, most outcomes). `leaves` gets the probabilities if it has columns.
    """
    weights, totals, odds = work[0], work[1], work[2:]
    free = np.empty(len(starts), np.int64)
    for row in range(len(scores)):
        logits, given, is_listed = scores[row].copy(), evidence[row], listed[row]
        weights[0], mass, log_scale = 1.0, 1.0, 0.0
        size, n_free = int(np.int64(1)), 0  # a literal would compile each helper twice
        for target in range(len(starts) - 1):
            first, at = starts[target], starts[target] + target
            n_states = starts[target + 1] - first + 1
            peak, given_peak, n_listed, only = 0.0, given[at], int(is_listed[at]), 0
            for state in range(1, n_states):
                peak = max(peak, logits[first + state - 1])
                given_peak = max(given_peak, logits[first + state - 1] + given[at + state])
                if is_listed[at + state]:
                    n_listed, only = n_listed + 1, state
            if given_peak == -np.inf or not mass > 0:
                mass = 0.0
                break
            totals[:size].fill(np.exp(-peak))
            for state in range(1, n_states):
                column = first + state - 1
                _spread_odds(starts, factors, column, free[:n_free], is_listed, odds[state])
                _add_scaled(totals, odds[state], np.exp(logits[column] - peak), size)
            for prefix in range(size):
                totals[prefix] = weights[prefix] / totals[prefix]
            log_scale += np.log(mass) + given_peak - peak
            place, before, mass = 0, mass, 0.0
            for state in range(n_states):
                if is_listed[at + state]:
                    score = given[at + state] + (logits[first + state - 1] if state else 0.0)
                    scale = np.exp(score - given_peak) / before
                    mass += _extend(weights[place:], totals, odds[state], scale, size, state > 0)
                    place += size
            size = place
            if n_listed > 1:
                free[n_free], n_free = target, n_free + 1
            elif only:
                _add_scaled(logits, effects[first + only - 1], 1.0, len(logits))
        log_mass[row] = log_scale + np.log(mass)
        if mass > 0:
            for leaf in range(min(size, leaves.shape[1])):
                leaves[row, leaf] = weights[leaf] / mass
            _fold(starts, is_listed, weights, size, mass, marginals[row])


@kernel
def _spread_odds(
    starts: Array, factors: Array, column: int, free: Array, is_listed: Array, odds: Array
) -> None:
    """What each outcome of the `free` targets multiplies the odds of one later state by."""
    odds[0], size = 1.0, 1
    for target in free:
        first, at, n_listed = starts[target], starts[target] + target, 0
        for state in range(starts[target + 1] - first + 1):
            n_listed += is_listed[at + state]
        place = size * n_listed
        for state in range(starts[target + 1] - first, 0, -1):  # backwards: the source goes last
            if is_listed[at + state]:
                place -= size
                factor, part = factors[first + state - 1, column], odds[place:]
                for prefix in range(size):
                    part[prefix] = odds[prefix] * factor
        size *= n_listed


@kernel
def _add_scaled(total: Array, values: Array, scale: float, size: int) -> None:
    for at in range(size):
        total[at] += scale * values[at]


@kernel
def _extend(
    weights: Array, shares: Array, odds: Array, scale: float, size: int, has_odds: bool
) -> float:
    mass = 0.0
    for prefix in range(size):
        weight = scale * shares[prefix] * (odds[prefix] if has_odds else 1.0)
        weights[prefix] = weight
        mass += weight
    return mass


@kernel
def _fold(
    starts: Array, is_listed: Array, weights: Array, size: int, mass: float, marginals: Array
) -> None:
    """Sum the targets out of `weights` from the last to the first, noting each one's marginal."""
    for target in range(len(starts) - 2, -1, -1):
        states, n_listed = range(starts[target] + target, starts[target + 1] + target + 1), 0
        for state in states:
            n_listed += is_listed[state]
        size, place = size // n_listed, 0
        for state in states:
            if is_listed[state] and n_listed == 1:
                marginals[state] = 1.0
            elif is_listed[state]:
                part, total = weights[place:], 0.0
                for prefix in range(size):
                    total += part[prefix]
                marginals[state] = min(total / mass, 1.0)
                if place:
                    _add_scaled(weights, part, 1.0, size)
                place += size


@kernel
def _bounded(odds: float) -> float:
    return max(min(odds, HUGE), 1 / HUGE)


@kernel
def _weigh(log_weight: float, peak: float, total: float) -> tuple[float, float, float]:
    """For a running mean: the largest log-weight, the total relative to it, and the new share."""
    if log_weight > peak:
        total, peak = total * np.exp(peak - log_weight), log_weight
    weight = np.exp(log_weight - peak) if log_weight < peak else 1.0
    return peak, total + weight, weight / (total + weight)


@kernel
def draw_outcomes(
    starts: Array,
    order: Array,
    factors: Array,
    first_odds: Array,
    gains: Array,
    n_steered: Array,
    uniforms: Array,
    outcomes: Array,
    log_weights: Array,
    means: Array,
) -> None:
    """Ancestral samples, in which a row's first `n_steered` targets are steered by `gains`.

    `gains` is ``exp(evidence)``, and `log_weights` (n, size) makes up for the steering. If it
    has rows, `outcomes` (n, size, m) gets the samples by `order`, and `means` (n, columns) their
    weighted mean, in which each later target counts by its probability and not by its draw.
    """
    n_columns = np.uint64(starts[-1])
    odds, shares = np.empty(starts[-1]), np.empty(starts[-1])
    for row in range(len(first_odds)):
        peak, total_weight, source = -np.inf, 0.0, min(row, len(uniforms) - 1)
        for draw in range(uniforms.shape[1]):
            for column in range(n_columns):
                odds[column] = first_odds[row, column]
            weight, log_weight = 1.0, 0.0
            for target in range(np.uint64(len(order))):
                first, stop = np.uint64(starts[target]), np.uint64(starts[target + ONE])
                total, steered = 1.0, gains[row, first + target]
                for column in range(first, stop):
                    odds[column] = _bounded(odds[column])
                    shares[column] = odds[column] * gains[row, column + target + ONE]
                    total, steered = total + odds[column], steered + shares[column]
                left = uniforms[source, draw, target] * steered - gains[row, first + target]
                held = stop
                for column in range(first, stop):
                    if left >= 0 and shares[column] > 0:
                        left, held = left - shares[column], np.uint64(column)
                is_steered = target < n_steered[row]
                for column in range(first, stop):
                    shares[column] = column == held if is_steered else odds[column] / total
                if is_steered:
                    weight *= steered / total
                    if weight < 1 / HUGE:
                        weight, log_weight = 1.0, log_weight + np.log(weight)
                if held < stop:
                    for later in range(stop, n_columns):
                        odds[later] *= factors[held, later]
                    if len(outcomes):
                        outcomes[row, draw, order[target]] = held - first + ONE
            log_weights[row, draw] = log_weight = log_weight + np.log(weight)
            if len(means) and log_weight > -np.inf:
                peak, total_weight, step = _weigh(log_weight, peak, total_weight)
                for column in range(n_columns):
                    means[row, column] += step * (shares[column] - means[row, column])
