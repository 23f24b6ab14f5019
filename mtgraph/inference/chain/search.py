"""Kernels that score a chain's outcomes and look for the best, laid out as in `kernels`.

Depth-first branch and bound proves the best. With a cut-off on a prefix's probability it is the
ε-approximate search of Dembczyński, Waegeman and Hüllermeier (2012). Beam search (Kumar and others
2013) is quicker, and may miss it.
"""

import numpy as np

from mtgraph._util.jit import kernel
from mtgraph.rows import Array

TIE = 1e-12
LOOKAHEAD = 32  # columns


@kernel
def score_outcomes(starts: Array, effects: Array, scores: Array, outcomes: Array) -> Array:
    """(n, K): the log-probabilities of `outcomes` (n or 1, K, m)."""
    totals = np.zeros((len(scores), outcomes.shape[1]))
    logits, n_columns = np.empty(scores.shape[1]), np.uint64(scores.shape[1])
    for row in range(len(scores)):
        source = min(row, len(outcomes) - 1)
        for number in range(outcomes.shape[1]):
            for column in range(n_columns):
                logits[column] = scores[row, column]
            score, product = 0.0, 1.0
            for target in range(len(starts) - 1):
                held = starts[target] + outcomes[source, number, target] - 1
                if held >= starts[target]:
                    score += logits[held]
                    for later in range(np.uint64(starts[target + 1]), n_columns):
                        logits[later] += effects[held, later]
            for target in range(len(starts) - 1):
                peak, total = _total(logits, starts[target], starts[target + 1])
                score, product = score - peak, product * total
                if product > 1e200:
                    score, product = score - np.log(product), 1.0
            totals[row, number] = score - np.log(product)
    return totals


@kernel
def score_labels(factors: Array, scores: Array, outcomes: Array) -> Array:
    """`score_outcomes` for binary labels, by products of odds; ``-inf`` if too small for that.

    `factors` is ``exp(effects)``, and all odds must stay within the range of a float. With no
    exponential for each label, this is several times as fast.
    """
    totals, m = np.empty((len(scores), outcomes.shape[1])), np.uint64(scores.shape[1])
    odds = np.empty(m)
    for row in range(len(scores)):
        source, first_odds = min(row, len(outcomes) - 1), np.exp(scores[row])
        for number in range(outcomes.shape[1]):
            for label in range(m):
                odds[label] = first_odds[label]
            of_on = total = 1.0
            for label in range(m):
                if outcomes[source, number, label]:
                    of_on *= odds[label] / (1 + odds[label])
                    for later in range(label + np.uint64(1), m):
                        odds[later] *= factors[label, later]
            for label in range(m):
                total *= 1.0 if outcomes[source, number, label] else 1 + odds[label]
            totals[row, number] = np.log(of_on) - np.log(total) if of_on > 1e-300 else -np.inf
    return totals


@kernel
def _total(scores: Array, first: int, stop: int) -> tuple[float, float]:
    """The largest of 0 and ``scores[first:stop]``, and the sum of ``exp(each - largest)``."""
    if stop == first + 1:
        return max(scores[first], 0.0), 1 + np.exp(-abs(scores[first]))
    peak = 0.0
    for column in range(first, stop):
        peak = max(peak, scores[column])
    total = np.exp(-peak)
    for column in range(first, stop):
        total += np.exp(scores[column] - peak)
    return peak, total


@kernel
def branch_and_bound(
    starts: Array,
    effects: Array,
    pulls: Array,
    scores: Array,
    evidence: Array,
    log_cutoff: float,
    max_nodes: int,
    best_codes: Array,
    best_scores: Array,
    proved: Array,
) -> None:
    """Depth-first search, likelier branch first, to improve on `best_codes` (n, k, m).

    No `evidence` is positive, so a prefix less `_least_cost` bounds its completions. A branch other
    than the likeliest is left out if it is below `log_cutoff`; that, or passing `max_nodes`, may
    leave a row unproved.
    """
    n_targets, n_columns = len(starts) - 1, np.uint64(scores.shape[1])
    # A line of scores for each number of states held, first ones aside.
    logits, n_held = np.empty((n_targets + 1, scores.shape[1])), np.zeros(n_targets + 1, np.int64)
    codes, branches = np.zeros(n_targets, np.int32), np.empty(evidence.shape[1])
    for row in range(len(scores)):
        to_beat, skipped = best_scores[row, -1] + TIE, -np.inf
        target, prefix, n_nodes, entering = 0, 0.0, 0, True
        for column in range(n_columns):
            logits[0, column] = scores[row, column]
        while target >= 0 and n_nodes <= max_nodes:
            first, stop, line = starts[target], starts[target + 1], n_held[target]
            at = first + target
            if entering:
                n_nodes += 1
                peak, total = _total(logits[line], first, stop)
                prefix -= peak + np.log(total)
                branches[at] = prefix + evidence[row, at]
                for column in range(first, stop):
                    state = column + target + 1
                    branches[state] = prefix + logits[line, column] + evidence[row, state]
            code = 0
            for other in range(1, stop - first + 1):
                if branches[at + other] > branches[at + code] + TIE:
                    code = other
            prefix, branches[at + code] = branches[at + code], -np.inf
            if not prefix > to_beat or (prefix < log_cutoff and not entering):
                target, skipped, entering = target - 1, max(skipped, prefix), False
                continue
            codes[target], entering = code, False
            if target == n_targets - 1:
                to_beat = _insert(codes, prefix, best_codes[row], best_scores[row]) + TIE
                continue
            if code:
                for later in range(np.uint64(stop), n_columns):
                    logits[line + 1, later] = logits[line, later] + effects[first + code - 1, later]
                line += 1
            if to_beat == -np.inf or prefix - _least_cost(logits, line, stop, pulls) > to_beat:
                target, entering = target + 1, True
                n_held[target] = line
        proved[row] = target < 0 and skipped <= to_beat


@kernel
def _least_cost(logits: Array, line: int, first: int, pulls: Array) -> float:
    """The least that the next labels take off a log-probability, given `Chain.pulls`."""
    cost = 0.0
    for ahead in range(np.uint64(min(LOOKAHEAD, logits.shape[1] - first))):
        middle = logits[line, np.uint64(first) + ahead] + pulls[0, first, ahead]
        slack = 1 - (abs(middle) + pulls[1, first, ahead]) * 0.185
        cost += (slack * slack) * (slack * slack) if slack > 0 else 0.0
    return 0.693 * cost  # for 0 <= s <= 1 / 0.185, log(1 + exp(-s)) > 0.693 (1 - 0.185 s)⁴


@kernel
def _insert(codes: Array, score: float, best_codes: Array, best_scores: Array) -> float:
    """Put an outcome in its place in a sorted list, unless it is there. Return the last score."""
    place = 0
    for rank in range(len(best_scores)):
        is_listed = abs(best_scores[rank] - score) < 1e-6
        for target in range(len(codes) * is_listed):
            is_listed &= best_codes[rank, target] == codes[target]
        if is_listed:
            return best_scores[-1]
        place += best_scores[rank] + TIE >= score
    for rank in range(len(best_scores) - 1, place - 1, -1):
        best_scores[rank] = best_scores[rank - 1] if rank > place else score
        source = best_codes[rank - 1] if rank > place else codes
        for target in range(len(codes)):
            best_codes[rank, target] = source[target]
    return best_scores[-1]


@kernel
def beam_search(
    starts: Array,
    effects: Array,
    scores: Array,
    evidence: Array,
    width: int,
    best_codes: Array,
    best_scores: Array,
    proved: Array,
) -> None:
    """Keep the `width` best prefixes, and fill `best_codes` (n, k, m) with the best outcomes.

    A row is proved if no prefix that was dropped beats the last of them.
    """
    n_targets = len(starts) - 1
    logits, values = np.empty(scores.shape[1]), np.empty((2, width + 1))
    # A prefix is its last state other than a first one, which links to the one before.
    tails = np.empty((2, width + 1), np.int64)
    added = np.empty(width + 1, np.int64)
    link_columns, links = np.empty((2, n_targets * width), np.int64)
    for row in range(len(scores)):
        values[0, 0], tails[0, 0], size, n_links, dropped = 0.0, -1, 1, 0, -np.inf
        for target in range(n_targets):
            first, stop = starts[target], starts[target + 1]
            old, new, n_kept = target % 2, 1 - target % 2, 0
            for member in range(size):
                for column in range(first, stop):
                    score, link = scores[row, column], tails[old, member]
                    while link >= 0:
                        score, link = score + effects[link_columns[link], column], links[link]
                    logits[column] = score
                peak, total = _total(logits, first, stop)
                prefix = values[old, member] - peak - np.log(total)
                for code in range(stop - first + 1):
                    column, place = first + code - 1, n_kept
                    value = prefix + evidence[row, first + target + code]
                    value += logits[column] if code else 0.0
                    while place and value > values[new, place - 1] + TIE:
                        values[new, place] = values[new, place - 1]
                        tails[new, place], added[place] = tails[new, place - 1], added[place - 1]
                        place -= 1
                    values[new, place], tails[new, place] = value, tails[old, member]
                    added[place] = column if code else -1
                    if n_kept == width:
                        dropped = max(dropped, values[new, width])
                    n_kept = min(n_kept + 1, width)
            size = n_kept
            for member in range(size):
                if added[member] >= 0:
                    link_columns[n_links], links[n_links] = added[member], tails[new, member]
                    tails[new, member], n_links = n_links, n_links + 1
        for rank in range(min(best_scores.shape[1], size)):
            best_scores[row, rank], link = values[n_targets % 2, rank], tails[n_targets % 2, rank]
            for target in range(n_targets - 1, -1, -1):
                if link >= 0 and link_columns[link] >= starts[target]:
                    best_codes[row, rank, target] = link_columns[link] - starts[target] + 1
                    link = links[link]
        proved[row] = dropped <= best_scores[row, -1] + TIE
