"""Run a junction tree's steps on many rows at once.

The workspace has a line for each table entry and a *lane* for each row, so the innermost loops
vectorise. The upward pass works in logs, which makes it right for any scores, and leaves in each
clique P(eliminated target | the clique's other targets). Marginals and samples follow from those;
for the mode they are 0 or 1.
"""

import math

import numpy as np

from mtgraph._util.jit import kernel
from mtgraph.rows import Array

# A step is (kind, table, operand, size, first axis, last axis + 1, target, states, stride).
# COPY and ADD broadcast the `size` entries at `operand` into `table`; their axes are (length,
# stride in the operand), fastest first. ELIMINATE sums `target` out of `table`, into the `size`
# entries at `operand`; its axes are (other target, stride in the table).
COPY, ADD, ELIMINATE = range(3)

# Series come four terms at a time, highest first: a short chain of dependent steps is faster.
_EXP_SERIES = tuple(tuple(1 / math.factorial(k + j) for j in range(4)) for k in (12, 8, 4, 0))
_ATANH_SERIES = tuple(tuple(1 / (2 * (k + j) + 1) for j in range(4)) for k in (12, 8, 4, 0))
_LN_2 = math.log(2)
_TILE = 32  # lines transposed at a time, so that they stay in the cache


@kernel
def _series(coefficients: tuple[tuple[float, ...], ...], x: float) -> float:
    total, square = 0.0, x * x
    for a, b, c, d in coefficients:
        total = total * (square * square) + ((a + b * x) + (c + d * x) * square)
    return total


@kernel
def _exp(x: float) -> float:
    """exp(x) for x <= 0, and 0 for NaN. Unlike the C library's, it vectorises."""
    power = np.floor(x * (1 / _LN_2) + 0.5)
    series = _series(_EXP_SERIES, x - power * _LN_2)
    exponent_bits = np.float64(power + (2.0**52 + 1023)).view(np.int64) << 52
    return series * np.int64(exponent_bits).view(np.float64) if x > -708 else 0.0


@kernel
def _log1p(x: float) -> float:
    """log(1 + x) for x in [0, 1], likewise."""
    ratio = x / (2 + x)
    return 2 * ratio * _series(_ATANH_SERIES, ratio * ratio)


@kernel
def logistic_tables(scores: Array, columns: Array, shifts: Array) -> Array:
    """(n, 2 R): log P(off) and log P(on) for the R log-odds ``scores[:, columns] + shifts``."""
    tables, logits = np.empty((len(scores), 2 * len(columns))), np.empty(len(columns))
    for row in range(len(scores)):
        for case in range(len(columns)):
            logits[case] = scores[row, columns[case]] + shifts[case]
        for case in range(len(columns)):
            logit = logits[case]
            shared = _log1p(_exp(-abs(logit)))
            tables[row, 2 * case] = -shared - (logit if logit > 0 else 0.0)
            tables[row, 2 * case + 1] = -shared + (0.0 if logit > 0 else logit)
    return tables


@kernel
def _locate(axes: Array, first: int, last: int, operand: int, places: Array) -> int:
    """Fill `places` with the operand's entry for each entry of a table, and count them."""
    places[0] = operand
    count = 1
    for axis in range(first, last):
        shift = axes[axis, 1]
        for entry in range(count * (axes[axis, 0] - 1)):
            places[count + entry] = places[entry] + shift
        count *= axes[axis, 0]
    return count


@kernel
def _reduce_binary(flat: Array, first: int, length: int, message: int, best: bool) -> None:
    """`_reduce` for two states, whose entries are two successive runs of `length`."""
    off, on, out = np.uintp(first), np.uintp(first + length), np.uintp(message)  # no wraparound
    for k in range(np.uintp(length)):
        a, b = flat[off + k], flat[on + k]
        odds = 0.0 if best else _exp(-abs(a - b))
        likelier = 1 / (1 + odds)
        flat[out + k] = (b if b > a else a) + _log1p(odds)
        flat[off + k] = odds * likelier if b > a else likelier
        flat[on + k] = likelier if b > a else odds * likelier


@kernel
def _reduce(work: Array, first: int, states: int, stride: int, message: int, best: bool) -> None:
    """Sum or maximise over one target's states. The last line of `work` is scratch."""
    lanes, total, stop = work.shape[1], len(work) - 1, first + states * stride
    for lane in range(lanes):
        work[message, lane], work[total, lane] = -np.inf, 0.0
    for entry in range(first, stop, stride):
        for lane in range(lanes):
            work[message, lane] = max(work[message, lane], work[entry, lane])
    for entry in range(first, stop, stride):
        for lane in range(lanes):
            gap = work[entry, lane] - work[message, lane]
            weight = (gap == 0) * (1 - work[total, lane]) if best else _exp(gap)
            work[entry, lane] = weight
            work[total, lane] += weight
    if not best:
        for entry in range(first, stop, stride):
            for lane in range(lanes):
                work[entry, lane] /= max(work[total, lane], 1.0)
        for lane in range(lanes):
            work[message, lane] += math.log(work[total, lane])


@kernel
def load(scores: Array, start: int, work: Array, first: int) -> None:
    """Copy the rows of `scores` from `start` on into the lanes of the lines from `first` on.

    The last row fills any lanes that are left, so a single row is shared by all.
    """
    lines, (n, size) = work[first:], scores.shape
    if n == 1:
        for entry in range(size):
            shared = scores[0, entry]
            for lane in range(work.shape[1]):
                lines[entry, lane] = shared
        return
    for tile in range(0, size, _TILE):
        for lane in range(work.shape[1]):
            row = min(start + lane, n - 1)
            for entry in range(np.uintp(tile), np.uintp(min(tile + _TILE, size))):
                lines[entry, lane] = scores[row, entry]


@kernel
def collect(steps: Array, axes: Array, places: Array, work: Array, best: bool) -> None:
    """The upward pass: sum-product, or max-product if `best`."""
    lanes, flat = work.shape[1], work.reshape(-1)
    for step in range(len(steps)):
        kind, table, operand, size = steps[step, 0], steps[step, 1], steps[step, 2], steps[step, 3]
        if kind == ELIMINATE:
            states, stride = steps[step, 7], steps[step, 8]
            for outer in range(0, size, stride):
                first, message = table + outer * states, operand + outer
                if states == 2:
                    _reduce_binary(flat, first * lanes, stride * lanes, message * lanes, best)
                    continue
                for inner in range(stride):
                    _reduce(work, first + inner, states, stride, message + inner, best)
            continue
        for entry in range(_locate(axes, steps[step, 4], steps[step, 5], operand, places)):
            source = places[entry]
            if lanes == 1:
                flat[table + entry] = flat[source] + (flat[table + entry] if kind == ADD else 0)
            elif kind == COPY:
                for lane in range(work.shape[1]):
                    work[table + entry, lane] = work[source, lane]
            else:
                for lane in range(work.shape[1]):
                    work[table + entry, lane] += work[source, lane]


@kernel
def distribute(steps: Array, axes: Array, places: Array, work: Array, root: int) -> None:
    """The downward pass: every table becomes the marginal distribution of its targets."""
    lanes, flat = work.shape[1], work.reshape(-1)
    for lane in range(lanes):
        work[root, lane] = work[root, lane] > -np.inf
    for step in range(len(steps) - 1, -1, -1):
        kind, table, operand, size = steps[step, 0], steps[step, 1], steps[step, 2], steps[step, 3]
        if kind == ELIMINATE:
            states, stride = steps[step, 7], steps[step, 8]
            for outer in range(0, size, stride):
                for state in range(states):
                    run = np.uintp((table + outer * states + state * stride) * lanes)
                    message = np.uintp((operand + outer) * lanes)
                    for k in range(np.uintp(stride * lanes)):
                        flat[run + k] *= flat[message + k]
            continue
        flat[operand * lanes : (operand + size) * lanes] = 0.0
        for entry in range(_locate(axes, steps[step, 4], steps[step, 5], operand, places)):
            source = places[entry]
            if lanes == 1:
                flat[source] += flat[table + entry]
                continue
            for lane in range(lanes):
                work[source, lane] += work[table + entry, lane]


@kernel
def sum_products(terms: Array, work: Array, first: int, one: int) -> None:
    """For each of `terms` (T, 3), add to one line the product of two others.

    The lines from `first` up to `one` hold logs, and start as their exponentials. Line `one` starts
    as 1, and the rest as 0.
    """
    lanes, flat = work.shape[1], work.reshape(-1)
    flat[: first * lanes], flat[(one + 1) * lanes :], work[one] = 0.0, 0.0, 1.0
    for k in range(np.uintp(first * lanes), np.uintp(one * lanes)):
        flat[k] = _exp(flat[k])
    for term in range(len(terms)):
        total, left, right = terms[term, 0], terms[term, 1], terms[term, 2]
        for lane in range(lanes):
            work[total, lane] += work[left, lane] * work[right, lane]


@kernel
def unload(work: Array, first: int, start: int, result: Array) -> None:
    """Copy lines from `first` on into the rows of `result` from `start` on."""
    lines, (n, size) = work[first:], result.shape
    for tile in range(0, size, _TILE):
        for lane in range(min(work.shape[1], n - start)):
            for entry in range(np.uintp(tile), np.uintp(min(tile + _TILE, size))):
                result[start + lane, entry] = lines[entry, lane]


@kernel
def trace(steps: Array, axes: Array, work: Array, uniforms: Array, codes: Array) -> None:
    """Draw `codes` (rows, size, m) from the root down, given the ELIMINATE `steps` alone."""
    lanes, n_draws, n_targets = codes.shape
    drawn, entries = np.empty((n_targets, lanes), np.uint32), np.empty(lanes, np.uintp)
    for draw in range(n_draws):
        for step in range(len(steps) - 1, -1, -1):
            target, states, stride = steps[step, 6], steps[step, 7], steps[step, 8]
            for lane in range(lanes):
                entries[lane] = steps[step, 1]
            for axis in range(steps[step, 4], steps[step, 5]):
                other, shift = axes[axis, 0], np.uintp(axes[axis, 1])
                for lane in range(lanes):
                    entries[lane] += drawn[other, lane] * shift
            for lane in range(lanes):
                left, chosen = uniforms[min(lane, len(uniforms) - 1), draw, target], 0
                for state in range(states):
                    probability = work[entries[lane] + np.uintp(state * stride), lane]
                    chosen = state if (probability > 0) & (left >= 0) else chosen
                    left -= probability
                drawn[target, lane] = chosen
        for lane in range(lanes):
            for target in range(n_targets):
                codes[lane, draw, target] = drawn[target, lane]


@kernel
def expect_powers(
    steps: Array,
    axes: Array,
    places: Array,
    work: Array,
    root: int,
    n_unary: int,
    bases: Array,
    n: int,
) -> Array:
    """(n, len(bases)): E[base ** (the number of binary targets that are on)] in the first n lanes.

    It repeats the upward pass with products for sums, averaging by the conditionals in `work`.
    """
    width = len(bases)
    result = np.empty((n, width), np.complex128)
    powers = np.empty((len(work), width), np.complex128)
    for lane in range(n):
        for entry in range(root + 1):
            for k in range(width):
                powers[entry, k] = bases[k] if entry < n_unary and entry % 2 else 1
        for step in range(len(steps)):
            kind, table, operand = steps[step, 0], steps[step, 1], steps[step, 2]
            stride = steps[step, 8]
            if kind == ELIMINATE:
                for entry in range(steps[step, 3]):
                    off = table + 2 * entry - entry % stride
                    p, q = work[off, lane], work[off + stride, lane]
                    for k in range(width):
                        powers[operand + entry, k] = (
                            p * powers[off, k] + q * powers[off + stride, k]
                        )
                continue
            for entry in range(_locate(axes, steps[step, 4], steps[step, 5], operand, places)):
                source = places[entry]
                for k in range(width):
                    earlier = powers[table + entry, k] if kind == ADD else 1
                    powers[table + entry, k] = earlier * powers[source, k]
        for k in range(width):
            result[lane, k] = powers[root, k] if work[root, lane] > -np.inf else 0
    return result
