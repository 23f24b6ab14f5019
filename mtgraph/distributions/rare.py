"""Probabilities for the events that are too rare to show in a sample.

If no factor of a model is ever 0, all that the evidence allows is possible. A histogram would give
much of it the probability 0. Conditional probabilities take its place, or fill its empty bins.
"""

from functools import reduce

import numpy as np

from mtgraph.distributions.derived import averages
from mtgraph.distributions.kind import Answer, Kind, stack_answers
from mtgraph.distributions.logspace import normalise
from mtgraph.distributions.walks import Walker
from mtgraph.rows import Array

MAX_SCORED_CASES = 9
TINY = 1e-300


def joint(kind: Kind, columns: list[int]) -> Answer:
    """A small discrete table as its mean given all other targets; any other as a histogram."""
    space = kind.space
    if space.is_discrete and np.prod(space.n_states[columns], dtype=float) <= MAX_SCORED_CASES:
        cases = space.outcomes(columns)

        def on_rows(rows: slice) -> Answer:
            listed = (part := kind[rows]).weighted_outcomes()
            outcomes = np.repeat(listed.outcomes[:, :, None], len(cases), axis=2)
            outcomes[..., columns] = cases
            shape = len(part), outcomes.shape[1] * len(cases), space.n_targets
            scores = part.log_scores(outcomes.reshape(shape)).values.reshape(-1, len(cases))
            tables = normalise(scores)[1].reshape(outcomes.shape[:3])
            return Answer(listed.expect(tables), listed.exact, listed.error)

        return stack_answers(on_rows, len(kind), kind.work_per_listed_row * len(cases))
    return filled_joint(kind, columns)


def filled_joint(kind: Kind, columns: list[int]) -> Answer:
    """A histogram, whose empty cells get what independent targets would give."""
    found = averages.joint(kind, columns)
    if found.exact is True or found.values.all():
        return found
    (targets, codes), shown = kind.space.marginal_columns, kind.marginals().values
    tables = [shown[:, targets == column] for column in columns]
    # Of two states, the marginals show only the later.
    tables = [
        np.hstack([1 - t, t]) if codes[targets == c][0] else t
        for c, t in zip(columns, tables, strict=True)
    ]
    independent = reduce(_outer, tables)
    return filled(found, independent, independent > 0, averages.n_draws(kind))


def filled(histogram: Answer, guess: Array, is_possible: Array, n_draws: int) -> Answer:
    """`histogram` (n, bins), with a `guess` in the possible bins that none of `n_draws` fell in."""
    sizes = np.array([guess.shape[1]])
    return histogram.with_values(
        filled_shares(histogram.values, guess, is_possible, sizes, n_draws)
    )


def filled_shares(
    shares: Array, guess: Array, is_possible: Array, sizes: Array, n_draws: int
) -> Array:
    """The same for several histograms side by side, each of `sizes` bins."""
    is_empty = is_possible & (shares == 0) & shares.any(axis=1, keepdims=True)
    added = np.where(is_empty, np.clip(guess, TINY, 1 / n_draws), 0.0)
    sizes = sizes[sizes > 0]
    totals = 1 + np.add.reduceat(added, np.cumsum(sizes) - sizes, axis=1)
    return (shares + added) / np.repeat(totals, sizes, axis=1)


def independent_counts(on: Array) -> Array:
    """(n, m + 1): P(s labels are on), were they independent with the probabilities `on` (n, m)."""
    counts = np.zeros((len(on), on.shape[1] + 1))
    counts[:, 0] = 1
    for p in on.T[..., None]:
        counts = counts * (1 - p) + np.roll(counts, 1, axis=1) * p
    return counts


def possible_counts(walker: Walker) -> Array:
    """(n or 1, m + 1): whether the evidence lets s targets be on."""
    is_free = walker.n_choices > 1
    is_on = np.zeros((walker.n_rows, walker.space.n_targets), bool)
    if walker.log_weights is not None:
        is_on[:, walker.space.n_states > 0] = np.isinf(walker.log_weights[:, ::2])
    if walker.known is not None:
        is_on |= walker.known > 0
    return counts_within(is_on, is_free)


def counts_within(is_on: Array, is_free: Array) -> Array:
    """(n, m + 1): whether s labels can be on, if some (n, m) must be and some others may be."""
    extra = np.arange(is_on.shape[1] + 1) - is_on.sum(axis=1, keepdims=True)
    return (extra >= 0) & (extra <= is_free.sum(axis=1, keepdims=True))


def _outer(first: Array, second: Array) -> Array:
    table = first[:, :, None] * second[:, None]
    return table.reshape(len(table), first.shape[1] * second.shape[1])
