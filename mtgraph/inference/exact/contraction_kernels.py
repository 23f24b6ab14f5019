"""Run a contraction tree's instructions on one row, within one array of `memory`.

A table lies at an offset of `memory`, and the entry before it holds the log of its scale. Three
kinds of arithmetic share the instructions:

- SCALED holds weights, divided by the table's largest. A positive weight is never stored below
  `FLOOR`, so no product underflows: a zero is a true zero, and any other entry an upper bound.
- LOG holds log-weights. It is right for any scores, but several times slower.
- MAX holds log-weights too, and takes the largest term in place of the sum.
"""

import math

import numpy as np

from mtgraph._util.jit import kernel
from mtgraph.rows import Array

SCALED, LOG, MAX = range(3)
FLOOR = 1e-150

# An instruction is one of
#   (PRODUCT, out, left, right, batch, rows, inner, columns, transposed): out (batch, rows, columns)
#       is left (batch, rows, inner) times right (batch, inner, columns); one may be `transposed`;
#   (MOVE, out, source, size, first axis, first outer axis, last axis + 1, 0, 0): reorder a table's
#       axes, each given as (length, stride in the source, stride in `out`), and rescale it;
#   (COPY, out, source, size, 0, ...).
PRODUCT, MOVE, COPY = range(3)
NEITHER, LEFT, RIGHT = range(3)

SMALL_PRODUCT = 256
"""A product of fewer terms is not worth a call of BLAS."""
_EXP_SERIES = tuple(1 / math.factorial(k) for k in range(9, -1, -1))
_COLUMNS = 1024  # sums of exponentials that are kept at a time
_LANES = 32  # small products that are done side by side
_NEGLIGIBLE = -40.0  # a term this far below the largest changes no digit of their sum
_SHORT = 8  # loops up to this long gain nothing from vectors


@kernel
def run(instructions: Array, axes: Array, memory: Array, arithmetic: int) -> bool:
    """Carry out `instructions`, and tell whether a weight was raised to `FLOOR`."""
    raised = False
    for index in range(len(instructions)):
        step = instructions[index]
        kind, out, source = step[0], step[1], step[2]
        if kind == PRODUCT:
            multiply(step, memory, arithmetic, 0, step[4] * step[5])
        elif kind == MOVE:
            raised |= _move(step, axes, memory, arithmetic)
        else:
            for entry in range(-1, step[3]):
                memory[out + entry] = memory[source + entry]
    return raised


@kernel
def multiply(step: Array, memory: Array, arithmetic: int, first: int, stop: int) -> None:
    """A PRODUCT's rows from `first` to `stop`, counted through all of its batch."""
    out, left, right, n_rows, n_inner, n = step[1], step[2], step[3], step[5], step[6], step[7]
    memory[out - 1] = memory[left - 1] + memory[right - 1]
    row_stride, a_stride = (1, n_rows) if step[8] == LEFT else (n_inner, 1)
    b_stride, column_stride = (1, n_inner) if step[8] == RIGHT else (n, 1)
    by_rows = column_stride == 1 and n > _SHORT
    if not by_rows and arithmetic != LOG and n_rows * n_inner * n < SMALL_PRODUCT:
        strides = row_stride, a_stride, b_stride, column_stride
        for batch in range(first // n_rows, -(-stop // n_rows), _LANES):
            _multiply_small(step, strides, memory, arithmetic, batch, min(batch + _LANES, step[4]))
        return
    batch, row, u = first // n_rows, first % n_rows, np.uintp  # unsigned indices never wrap
    for line in range(first, stop):
        a, b = left + batch * n_rows * n_inner + row * row_stride, right + batch * n_inner * n
        c = u(out + line * n)
        if by_rows:
            for j in range(u(n)):
                memory[c + j] = 0.0 if arithmetic == SCALED else -np.inf
            for k in range(n_inner):
                factor, d = memory[a + k * a_stride], u(b + k * n)
                if arithmetic != SCALED and factor > -np.inf:
                    for j in range(u(n)):
                        term, best = factor + memory[d + j], memory[c + j]
                        memory[c + j] = term if term > best else best
                elif arithmetic == SCALED and factor > 0:
                    for j in range(u(n)):
                        memory[c + j] += factor * memory[d + j]
            if arithmetic == LOG and n_inner > 1:
                _soften(memory, (a, a_stride, b, out + line * n), n_inner, n)
        else:
            for j in range(u(n)):
                d = u(b) + j * u(column_stride)
                pair = u(a), u(a_stride), d, u(b_stride)
                memory[c + j] = _dot(memory, pair, u(n_inner), arithmetic)
        batch, row = (batch + 1, 0) if row + 1 == n_rows else (batch, row + 1)


@kernel
def _multiply_small(
    step: Array, strides: tuple[int, ...], memory: Array, arithmetic: int, first: int, stop: int
) -> None:
    """Tiny matrices, with the batch as the innermost loop, since all the others are short."""
    n_rows, n_inner, n, u = step[5], step[6], step[7], np.uintp
    a_size, b_size, c_size = u(n_rows * n_inner), u(n_inner * n), u(n_rows * n)
    for row in range(n_rows):
        for j in range(n):
            for k in range(n_inner):
                a = u(step[2] + row * strides[0] + k * strides[1])
                b, c = u(step[3] + k * strides[2] + j * strides[3]), u(step[1] + row * n + j)
                for batch in range(u(first), u(stop)):
                    x, y = memory[a + batch * a_size], memory[b + batch * b_size]
                    at = c + batch * c_size
                    if arithmetic == SCALED:
                        memory[at] = x * y + (memory[at] if k else 0.0)
                    else:
                        memory[at] = max(x + y, memory[at] if k else -np.inf)


@kernel
def _share(term: float, largest: float) -> float:
    """exp(term - largest), as the 64th power of a short series. Unlike `math.exp` it vectorises."""
    gap = min(term, largest) - largest
    power, small = 0.0, max(gap, _NEGLIGIBLE) / 64
    for coefficient in _EXP_SERIES:
        power = power * small + coefficient
    for _ in range(6):
        power *= power
    return power if gap > _NEGLIGIBLE else 0.0


@kernel
def _soften(memory: Array, places: tuple[int, ...], n_inner: int, n: int) -> None:
    """Turn a row of a product's largest terms into the logs of its sums."""
    (a, a_stride, b, c), totals, u = places, np.empty(min(n, _COLUMNS)), np.uintp
    for first in range(0, n, _COLUMNS):
        width, tops = u(min(_COLUMNS, n - first)), u(c + first)
        totals[:] = 0.0
        for k in range(n_inner):
            factor, d = memory[a + k * a_stride], u(b + k * n + first)
            for j in range(width):
                totals[j] += _share(factor + memory[d + j], memory[tops + j])
        for j in range(width):
            if totals[j] > 1:
                memory[tops + j] += math.log(totals[j])


@kernel
def _dot(memory: Array, pair: tuple[np.uintp, ...], n: np.uintp, arithmetic: int) -> float:
    a, a_stride, b, b_stride = pair
    total, best = 0.0, -np.inf
    if arithmetic == SCALED:
        for k in range(n):
            total += memory[a + k * a_stride] * memory[b + k * b_stride]
        return total
    for k in range(n):
        best = max(best, memory[a + k * a_stride] + memory[b + k * b_stride])
    if arithmetic == MAX or n == 1 or best == -np.inf:
        return best
    for k in range(n):
        total += _share(memory[a + k * a_stride] + memory[b + k * b_stride], best)
    return best + math.log(max(total, 1.0))


@kernel
def _offsets(axes: Array, first: int, last: int) -> Array:
    """(entries, 2): the offsets in the source and the result, with the first axis fastest."""
    size = 1
    for axis in range(first, last):
        size *= axes[axis, 0]
    offsets, count = np.zeros((size, 2), np.uintp), 1
    for axis in range(first, last):
        for entry in range(count * (axes[axis, 0] - 1)):
            offsets[count + entry, 0] = offsets[entry, 0] + np.uintp(axes[axis, 1])
            offsets[count + entry, 1] = offsets[entry, 1] + np.uintp(axes[axis, 2])
        count *= axes[axis, 0]
    return offsets


@kernel
def _move(step: Array, axes: Array, memory: Array, arithmetic: int) -> bool:
    """The inner axes make a tile that is compact on both sides, so it stays in the cache."""
    out, source, size = np.uintp(step[1]), np.uintp(step[2]), np.uintp(step[3])
    tile, corners = _offsets(axes, step[4], step[5]), _offsets(axes, step[5], step[6])
    scale, raised = 1.0, False
    if arithmetic == SCALED:
        # Floats that are not negative sort as their bits do, and integer extremes vectorise.
        bits, top, least = memory.view(np.uint64), np.uint64(0), np.uint64(2**63)
        for entry in range(size):
            word = bits[source + entry] & np.uint64(2**63 - 1)
            top, least = max(top, word), min(least, word - np.uint64(1))
        if top > 0:
            scale = 1 / np.uint64(top).view(np.float64)
            raised = bool(np.uint64(least).view(np.float64) * scale < FLOOR)
    memory[step[1] - 1] = memory[step[2] - 1] - math.log(scale)
    for corner in range(len(corners)):
        origin, goal = source + corners[corner, 0], out + corners[corner, 1]
        for entry in range(len(tile)):
            value = memory[origin + tile[entry, 0]]
            lowest = FLOOR if raised and value > 0 else -np.inf
            memory[goal + tile[entry, 1]] = max(value * scale, lowest)
    return raised


@kernel
def trace(
    steps: Array, axes: Array, memory: Array, arithmetic: int, uniforms: Array, codes: Array
) -> None:
    """Draw `codes` (size, m) from the root down; in MAX, take the best. `memory` is left as it is.

    A step is (left table, right table, the target whose uniform it uses, PRODUCT, MOVE). Table v is
    the unary scores of target v, so the entry that is drawn in it is that target's state.
    """
    entries, terms = np.zeros(2 * len(steps) + 1, np.intp), np.empty(steps[:, 9].max())
    for draw in range(len(codes)):
        for index in range(len(steps) - 1, -1, -1):
            product, move = steps[index, 3:12], steps[index, 12:]
            n_rows, n_inner, n = product[5], product[6], product[7]
            entry = 0
            for axis in range(move[4], move[6]):
                state = entries[len(steps) + 1 + index] // axes[axis, 2] % axes[axis, 0]
                entry += state * axes[axis, 1]
            a, b = entry // n * n_inner, entry // (n * n_rows) * n_inner * n + entry % n
            for k in range(n_inner):
                x, y = memory[product[2] + a + k], memory[product[3] + b + k * n]
                terms[k] = x * y if arithmetic == SCALED else x + y
            k = _choose(terms[:n_inner], arithmetic, uniforms[draw, steps[index, 2]])
            entries[steps[index, 0]], entries[steps[index, 1]] = a + k, b + k * n
        for target in range(codes.shape[1]):
            codes[draw, target] = entries[target]


@kernel
def _choose(terms: Array, arithmetic: int, uniform: float) -> int:
    chosen, total = 0, 0.0
    for k in range(len(terms)):
        if terms[k] > terms[chosen]:
            chosen = k
    if arithmetic == MAX or len(terms) == 1:
        return chosen
    best = terms[chosen]
    for k in range(len(terms)):
        if arithmetic == LOG:
            terms[k] = math.exp(terms[k] - best)
        total += terms[k]
    left = uniform * total
    for k in range(len(terms)):
        if terms[k] > 0 and left >= 0:
            chosen = k
        left -= terms[k]
    return chosen
