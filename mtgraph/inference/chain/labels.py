"""Sampling kernels for a chain of binary labels, which stand in the order of the chain.

Label j's log-odds are its entry of ``scores``, plus ``effects[i, j]`` for each earlier label i that
is on. ``gains`` (n, 2 m) multiply the probabilities of off and on, and are the evidence.
"""

import numpy as np

from mtgraph._util.jit import kernel
from mtgraph.rows import Array

TILE = 128  # draws made together, each in one lane of the processor's vectors
ONE = np.uint64(1)  # loops vectorise over unsigned indices, which cannot wrap around
F = np.float32


@kernel
def draw_labels(
    order: Array, pulls: Array, scores: Array, levels: Array, outcomes: Array, sums: Array
) -> None:
    """Ancestral samples in single precision, from `levels` (n or 1, m, size) in [0, 1).

    `pulls` is the transpose of ``effects``. If it has rows, `outcomes` (n, m, size) gets the draws
    by `order`. `sums` gets sums over the draws, of what each label does given its drawn parents:
    if it is (n, 3, m), of P(off), P(on) and P(on)²; if (n, 2, 1), of their entropy and its square.
    """
    m, size = len(order), levels.shape[2]
    on, logits, entropy = np.zeros((m, TILE), F), np.empty(TILE, F), np.empty(TILE, F)
    parents = np.empty(m, np.int64)  # the earlier labels that are on in some draw
    for row in range(len(scores)):
        for start in range(0, size, TILE):
            count, n_parents = np.uint64(min(TILE, size - start)), 0
            entropy[:] = 0
            for label in range(m):
                _add_parents(logits, scores[row, label], pulls, label, on, parents[:n_parents])
                level = levels[min(row, len(levels) - 1), label, start:]
                total_off, total_on, squares, hits = F(0), F(0), F(0), F(0)
                for draw in range(count):
                    odds = _exp_of_minus(abs(logits[draw]))
                    likelier = F(1) / (F(1) + odds)
                    p = likelier if logits[draw] > 0 else likelier * odds
                    total_off += likelier * odds if logits[draw] > 0 else likelier
                    total_on, squares = total_on + p, squares + p * p
                    on[label, draw] = hit = F(1) if level[draw] < p else F(0)
                    hits += hit
                if hits:
                    parents[n_parents], n_parents = label, n_parents + 1
                if sums.shape[1] == 3:
                    sums[row, 0, label] += total_off
                    sums[row, 1, label] += total_on
                    sums[row, 2, label] += squares
                elif sums.shape[1] == 2:
                    for draw in range(count):
                        entropy[draw] += _entropy(abs(logits[draw]))
            for draw in range(count if sums.shape[1] == 2 else np.uint64(0)):
                sums[row, 0, 0] += entropy[draw]
                sums[row, 1, 0] += np.float64(entropy[draw]) ** 2
            for label in parents[: n_parents if len(outcomes) else 0]:
                drawn = outcomes[row, order[label], start:]
                for draw in range(count):
                    drawn[draw] = on[label, draw] > 0


@kernel
def weigh_draws(
    order: Array,
    pulls: Array,
    scores: Array,
    shifts: Array,
    levels: Array,
    outcomes: Array,
    log_weights: Array,
    means: Array,
) -> None:
    """Likelihood weighting: `draw_labels`, steered by `shifts` (n, m) to the log-odds.

    An infinite shift holds its label. `log_weights` (n, size) makes up for the steering, taking
    the favoured state's gain to be 1. If it has rows, `means` (n, m) gets the draws' weighted mean,
    in which a label that comes after all the evidence counts by its probability.
    """
    m, size = len(order), levels.shape[2]
    on, shares, logits = np.zeros((m, TILE), F), np.zeros((m, TILE), F), np.empty(TILE, F)
    parents, logs = np.empty(m, np.int64), np.empty(TILE, F)
    for row in range(len(scores)):
        first_logits, shift, last = scores[row].copy(), shifts[row], 0
        for label in range(m):
            last = label if shift[label] else last
            for later in range(label + 1, m if shift[label] == np.inf else 0):
                first_logits[later] += pulls[later, label]
        peak, total = F(-np.inf), 0.0
        for start in range(0, size, TILE):
            count, n_parents = np.uint64(min(TILE, size - start)), 0
            logs[:] = 0
            for label in range(m):
                _add_parents(logits, first_logits[label], pulls, label, on, parents[:n_parents])
                steer, sign = shift[label], F(-1) if shift[label] > 0 else F(1)
                for draw in range(count if steer else np.uint64(0)):
                    logs[draw] -= _softplus(sign * logits[draw])
                if np.isinf(steer):
                    continue
                for draw in range(count if steer else np.uint64(0)):
                    logs[draw] += _softplus(sign * (logits[draw] + steer))
                level, hits = levels[min(row, len(levels) - 1), label, start:], F(0)
                for draw in range(count):
                    odds = _exp_of_minus(abs(logits[draw] + steer))
                    p = (F(1) if logits[draw] + steer > 0 else odds) / (F(1) + odds)
                    on[label, draw] = hit = F(1) if level[draw] < p else F(0)
                    shares[label, draw], hits = hit if label < last else p, hits + hit
                if hits:
                    parents[n_parents], n_parents = label, n_parents + 1
            kept = log_weights[row, start:]
            for draw in range(count):
                kept[draw] = logs[draw]
            for label in parents[: n_parents if len(outcomes) else 0]:
                drawn = outcomes[row, order[label], start:]
                for draw in range(count):
                    drawn[draw] = on[label, draw] > 0
            if len(means):
                peak, total = _add_to_means(logs[:count], shares, peak, total, means[row])
        for label in range(m):
            if np.isinf(shift[label]) and len(means):
                means[row, label] = shift[label] > 0
            if shift[label] == np.inf and len(outcomes):
                outcomes[row, order[label]] = 1


@kernel
def _add_to_means(
    logs: Array, shares: Array, peak: np.float32, total: float, means: Array
) -> tuple[np.float32, float]:
    """Add draws to running `means`, of a `total` weight relative to the greatest, ``exp(peak)``."""
    highest = max(peak, logs.max())
    before, added = total * np.exp(peak - highest), F(0)
    for draw in range(len(logs)):
        logs[draw] = _exp_of_minus(highest - logs[draw])
        added += logs[draw]
    for label in range(len(means)):
        weighted = F(0)
        for draw in range(len(logs)):
            weighted += logs[draw] * shares[label, draw]
        means[label] = (means[label] * before + weighted) / (before + added)
    return highest, before + added


@kernel
def weigh_cases(pulls: Array, scores: Array, levels: Array, cases: Array, sums: Array) -> None:
    """Likelihood weighting: `sums` (n, K) gets the draws' weights for `cases` (n or 1, K, m).

    A case holds some labels at 0 or 1, and has -1 for those to draw, as `draw_labels` does. It
    keeps the draws of the case before it, up to the first label at which the two differ.
    """
    m, size = levels.shape[1:]
    on, chances, logits = np.zeros((m, TILE), F), np.empty((m, TILE), F), np.empty(TILE, F)
    parents, weights = np.empty(m, np.int64), np.empty(TILE)
    for row in range(len(scores)):
        row_cases = cases[min(row, len(cases) - 1)]
        for start in range(0, size, TILE):
            count, n_walked, n_parents = np.uint64(min(TILE, size - start)), 0, 0
            for number in range(len(row_cases)):
                case, first, stop = row_cases[number], 0, m
                while first < n_walked and case[first] == row_cases[number - 1, first]:
                    first += 1
                while stop > first and case[stop - 1] < 0:  # later labels change no weight
                    stop -= 1
                while n_parents and parents[n_parents - 1] >= first:
                    n_parents -= 1
                for label in range(first, stop):
                    _add_parents(logits, scores[row, label], pulls, label, on, parents[:n_parents])
                    level, held = levels[min(row, len(levels) - 1), label, start:], case[label]
                    sign, hits = F(1) if held else F(-1), F(0)
                    for draw in range(count):
                        odds = _exp_of_minus(abs(logits[draw]))
                        p = (F(1) if sign * logits[draw] > 0 else odds) / (F(1) + odds)
                        drawn = F(1) if level[draw] < p else F(0)
                        on[label, draw] = hit = drawn if held < 0 else F(held)
                        chances[label, draw], hits = p, hits + hit
                    if hits:
                        parents[n_parents], n_parents = label, n_parents + 1
                n_walked, weights[:] = stop, 1.0
                for label in range(stop):
                    for draw in range(count if case[label] >= 0 else np.uint64(0)):
                        weights[draw] *= chances[label, draw]
                total = 0.0
                for draw in range(count):
                    total += weights[draw]
                sums[row, number] += total


@kernel
def _add_parents(
    logits: Array, score: float, pulls: Array, label: int, on: Array, parents: Array
) -> None:
    """Four parents at a time, which spares three of four passes over `logits`."""
    for draw in range(TILE):
        logits[draw] = score
    rest = len(parents) % 4
    for a in parents[:rest]:
        for draw in range(TILE):
            logits[draw] += pulls[label, a] * on[a, draw]
    for at in range(rest, len(parents), 4):
        a, b, c, d = parents[at], parents[at + 1], parents[at + 2], parents[at + 3]
        u, v, w, x = pulls[label, a], pulls[label, b], pulls[label, c], pulls[label, d]
        for draw in range(TILE):
            logits[draw] += u * on[a, draw] + v * on[b, draw] + w * on[c, draw] + x * on[d, draw]


@kernel
def _exp_of_minus(x: np.float32) -> np.float32:
    """``exp(-x)`` for x ≥ 0, to five digits and above 0. Unlike `np.exp`, it vectorises."""
    x = x if x < F(80) else F(80)
    halvings = np.rint(x * F(1 / np.log(2)))
    t = halvings * F(np.log(2)) - x
    y = F(1) + t * (F(1) + t * (F(1 / 2) + t * (F(1 / 6) + t * (F(1 / 24) + t * F(1 / 120)))))
    return y * np.int32((127 - np.int32(halvings)) << 23).view(F)


@kernel
def _log1p(x: np.float32) -> np.float32:
    """``log(1 + x)`` for x in [0, 1], likewise: the series of 2 atanh."""
    z = x / (F(2) + x)
    s = z * z
    return z * (F(2) + s * (F(2 / 3) + s * (F(2 / 5) + s * (F(2 / 7) + s * F(2 / 9)))))


@kernel
def _softplus(x: np.float32) -> np.float32:
    return (x if x > 0 else F(0)) + _log1p(_exp_of_minus(abs(x)))


@kernel
def _entropy(x: np.float32) -> np.float32:
    """That of a label with the log-odds x ≥ 0."""
    odds = _exp_of_minus(x)
    return _log1p(odds) + (x if x < F(80) else F(0)) * odds / (F(1) + odds)


@kernel
def count_by_size(bits: Array, sizes: Array) -> Array:
    """(n, m + 1, m): how many draws have each size and each label on.

    `bits` (n, m, size / 64) are the packed draws, and `sizes` (n, size) their numbers of labels on.
    """
    n_rows, m, n_words = bits.shape
    counts, of_size = np.zeros((n_rows, m + 1, m)), np.empty((m + 1, n_words), np.uint64)
    for row in range(n_rows):
        of_size[:] = 0
        for draw in range(np.uint64(sizes.shape[1])):
            of_size[sizes[row, draw], draw >> np.uint64(6)] |= ONE << (draw & np.uint64(63))
        for size in range(sizes[row].min(), sizes[row].max() + 1):
            for label in range(m):
                total = np.uint64(0)
                for word in range(n_words):
                    total += _count_bits(of_size[size, word] & bits[row, label, word])
                counts[row, size, label] = total
    return counts


@kernel
def _count_bits(x: np.uint64) -> np.uint64:
    """The compiler knows this idiom, and makes it one instruction."""
    x -= (x >> ONE) & np.uint64(0x5555555555555555)
    x = (x & np.uint64(0x3333333333333333)) + ((x >> np.uint64(2)) & np.uint64(0x3333333333333333))
    x = (x + (x >> np.uint64(4))) & np.uint64(0x0F0F0F0F0F0F0F0F)
    return (x * np.uint64(0x0101010101010101)) >> np.uint64(56)


@kernel
def gibbs_labels(
    effects: Array,
    factors: Array,
    scores: Array,
    gains: Array,
    seeds: Array,
    starts: Array,
    burn_in: int,
    thinning: int,
    outcomes: Array,
    log_weights: Array,
    shares: Array,
) -> None:
    """Gibbs sampling from `starts` (n, chains, m). `factors` are ``exp(±effects)`` (2, m, m).

    Every `thinning` sweeps add to `outcomes` (n, chains, T, m), with the `log_weights` that
    likelihood weighting would give. `shares` (n, chains, 2 m) sums P(state | all other labels).
    """
    n_rows, n_chains, n_kept, m = outcomes.shape
    # Given its parents: the probability of each label's present state, and that of the other.
    same, other, y = np.empty(m), np.empty(m), np.empty(m)
    for row in range(n_rows):
        gain = gains[row]
        for chain in range(n_chains):
            counter = np.uint64(seeds[min(row, len(seeds) - 1), chain])
            y[:] = starts[row, chain]
            _start(effects, scores[row], y, same, other)
            for sweep in range(-burn_in, n_kept * thinning):
                for label in range(m):
                    now = int(y[label])
                    stay, move = gain[2 * label + now], gain[2 * label + 1 - now]
                    if move:
                        raising, lowering = factors[now, label], factors[1 - now, label]
                        move *= other[label]
                        stay *= same[label] * _flip_cost(label, raising, lowering, y, same, other)
                        counter += np.uint64(0x9E3779B97F4A7C15)
                        if _uniform(counter) * (stay + move) < move:
                            _flip(label, raising, lowering, y, same, other)
                    if sweep >= 0 and stay + move > 0:
                        shares[row, chain, 2 * label + now] += stay / (stay + move)
                        shares[row, chain, 2 * label + 1 - now] += move / (stay + move)
                if sweep >= 0 and not sweep % thinning:
                    for label in range(m):
                        outcomes[row, chain, sweep // thinning, label] = y[label] > 0
                    log_weights[row, chain, sweep // thinning] = _log_weight(gain, y, same, other)


@kernel
def _start(effects: Array, scores: Array, y: Array, same: Array, other: Array) -> None:
    same[:] = scores
    for label in range(len(y)):
        logit = max(min(same[label] * (2 * y[label] - 1), 300.0), -300.0)
        same[label], other[label] = 1 / (1 + np.exp(-logit)), 1 / (1 + np.exp(logit))
        for later in range(np.uint64(label + 1), np.uint64(len(y) if y[label] else 0)):
            same[later] += effects[label, later]


@kernel
def _flip_cost(
    label: int, raising: Array, lowering: Array, y: Array, same: Array, other: Array
) -> float:
    """By what factor a flip of `label` would divide the probability of all later labels."""
    product = 1.0
    for later in range(np.uint64(label) + ONE, np.uint64(len(y))):
        up, down = raising[later], lowering[later]
        product *= same[later] + other[later] * (down if y[later] > 0 else up)
    return product


@kernel
def _flip(label: int, raising: Array, lowering: Array, y: Array, same: Array, other: Array) -> None:
    for later in range(np.uint64(label) + ONE, np.uint64(len(y))):
        up, down = raising[later], lowering[later]
        moved = other[later] * (down if y[later] > 0 else up)
        scale = 1 / (same[later] + moved)
        same[later], other[later] = same[later] * scale, moved * scale
    y[label], same[label], other[label] = 1 - y[label], other[label], same[label]


@kernel
def _log_weight(gain: Array, y: Array, same: Array, other: Array) -> float:
    weight, total = 1.0, 0.0
    for label in range(len(y)):
        now = int(y[label])
        weight *= same[label] * gain[2 * label + now] + other[label] * gain[2 * label + 1 - now]
        if weight < 1e-100:
            weight, total = 1.0, total + np.log(weight)
    return total + np.log(weight)


@kernel
def _uniform(counter: np.uint64) -> float:
    """SplitMix64 (Steele, Lea and Flood, 2014). Having no state, it can give rows equal numbers."""
    bits = (counter ^ (counter >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
    bits = (bits ^ (bits >> np.uint64(27))) * np.uint64(0x94D049BB133111EB)
    return np.int64((bits ^ (bits >> np.uint64(31))) >> np.uint64(11)) * 2.0**-53


@kernel
def weigh_counts(effects: Array, scores: Array, gains: Array, levels: Array, counts: Array) -> None:
    """Add to `counts` (n, m + 1) a run of a particle filter for each of `levels` (runs, m, m + 1).

    It keeps one prefix for each number of labels on. Where two prefixes reach the same number, one
    is drawn by its weight and takes both weights (Fearnhead and Clifford, 2003). So every count
    gets a probability, however seldom a sample would have it.
    """
    m = scores.shape[1]
    logits, weights = np.empty((m + 1, m)), np.empty(m + 1)
    for row in range(len(scores)):
        for level in levels:
            logits[0], weights[:], weights[0] = scores[row], 0.0, 1.0
            for label in range(m):
                for count in range(label, -1, -1):
                    odds = np.exp(max(min(logits[count, label], 300.0), -300.0))
                    off = weights[count] / (1 + odds)
                    on = off * odds * gains[row, 2 * label + 1]
                    weights[count] = off * gains[row, 2 * label]
                    weights[count + 1] += on
                    if count == label or level[label, count] * weights[count + 1] < on:
                        for later in range(np.uint64(label) + ONE, np.uint64(m)):
                            logits[count + 1, later] = logits[count, later] + effects[label, later]
                weights /= max(weights.sum(), 1e-300)
            counts[row] += weights / len(levels)
