"""The k likeliest outcomes: by enumeration, among candidates, or from modes under evidence."""

import numpy as np

from mtgraph._util.parameters import check_query_size
from mtgraph.distributions.derived.likelihood import log_probs
from mtgraph.distributions.derived.states import sum_by_target
from mtgraph.distributions.kind import Answer, Kind, in_small_blocks, stack_answers
from mtgraph.distributions.logspace import finite_or_zero, normalise
from mtgraph.distributions.outcomes import best_outcomes, is_repeat
from mtgraph.rows import Array

N_FIRST_SPLITS = 16  # that are searched first, for a score that the others must be able to reach


def first(top: Answer) -> Answer:
    """The mode, from an answer to `top_k`."""
    return Answer(top.values[0][:, 0], top.exact)


def by_enumeration(kind: Kind, k: int) -> Answer:
    """The scores are summed here, so this is exact even where `log_mass` is an estimate."""

    def best(part: Kind) -> Answer:
        outcomes = part.space.outcomes()[None]
        scores = part.log_scores(outcomes)
        log_mass = finite_or_zero(normalise(scores.values)[0])
        return scores.with_values(best_outcomes(outcomes, scores.values - log_mass[:, None], k))

    return in_small_blocks(kind, best)


def among(kind: Kind, candidates: Array, k: int) -> Answer:
    """The best of `candidates` (n, K, m), which may repeat. Nothing is proved."""
    found = log_probs(kind, candidates)
    scores = np.where(is_repeat(candidates), -np.inf, found.values)
    return Answer(best_outcomes(candidates, scores, k), exact=False, error=found.error)


def by_sampling(kind: Kind, k: int) -> Answer:
    return among(kind, kind.sample(max(4 * k, 256), kind.stream).values, k)


def by_partition(kind: Kind, k: int, quick: Kind | None = None) -> Answer:
    """Lawler's method (1972), for a discrete kind that has a `mode` of its own.

    Taking a part's best outcome splits the rest of that part by the first target that differs
    from it. The next best outcome is the best of one of all the parts so far. There is a
    part for each target, so where the mode has no proof a `quick` copy of `kind` may rank them.
    A split's best outcome weighs no more than all of it, so marginals rule most splits out.
    """
    space, n_rows, n_targets = kind.space, len(kind), kind.space.n_targets
    if k > 1:
        check_query_size(n_targets, "top_k()")
    targets, codes = space.target_of_state, space.code_of_state
    outcomes = np.zeros((n_rows, k, n_targets), space.dtype)
    scores = np.full((n_rows, k), -np.inf)
    # The states of the part that each outcome came from, and the best score in each of its splits.
    allowed = np.ones((n_rows, k, len(targets)), bool)
    pending = np.full((n_rows, k, n_targets), -np.inf)
    every = np.arange(n_rows)

    def split(rows: Array, rank: Array | int, differing: Array) -> Array:
        """The states left to outcomes that first differ from that of `rank` in one target."""
        same, at = outcomes[rows, rank][:, targets] == codes, differing[:, None]
        return allowed[rows, rank] & np.where(targets < at, same, (targets > at) | ~same)

    def search_splits(rank: int, mask: Array) -> None:
        rows, differing = np.nonzero(mask)

        def best(part: slice) -> Answer:
            return _best_within(ranker[rows[part]], split(rows[part], rank, differing[part]))

        if rows.size:
            found = stack_answers(best, len(rows), kind.work_per_row)
            pending[rows, rank, differing] = found.values[1]
            proved[rows[~found.exact]] = False

    best = _best_within(kind, allowed[:, 0])
    (outcomes[:, 0], scores[:, 0]), proved = best.values, best.exact_by_row
    ranker = kind if quick is None or proved.all() else quick
    for rank in range(1, k):
        n_choices = sum_by_target(space, allowed[:, rank - 1].astype(np.int32))
        is_open = n_choices > 1
        if n_targets > 2 * N_FIRST_SPLITS and np.all(kind.is_tractable()):
            bounds = _masses_that_differ(kind, allowed[:, rank - 1], outcomes[:, rank - 1])
            is_first = bounds >= _kth_largest(np.where(is_open, bounds, -np.inf), N_FIRST_SPLITS)
            search_splits(rank - 1, is_open & is_first)
            is_open &= ~is_first & (bounds >= _kth_largest(pending, k - rank) - 1e-9)
        search_splits(rank - 1, is_open)
        place = pending.reshape(n_rows, k * n_targets).argmax(axis=1)
        parent, differing = np.divmod(place, n_targets)
        scores[:, rank] = pending[every, parent, differing]
        pending[every, parent, differing] = -np.inf
        allowed[:, rank] = split(every, parent, differing) & (scores[:, rank, None] > -np.inf)
        outcomes[:, rank], scores[:, rank] = _best_within(kind, allowed[:, rank]).values
    return normalised(kind, Answer(best_outcomes(outcomes, scores, k), proved))


def normalised(kind: Kind, best: Answer) -> Answer:
    """An answer to `top_k`, from the `best` outcomes (n, k, m) and their scores (n, k)."""
    (outcomes, scores), log_mass = best.values, kind.log_mass()
    return best.with_values((outcomes, scores - finite_or_zero(log_mass.values)[:, None]), log_mass)


def _masses_that_differ(kind: Kind, states: Array, outcome: Array) -> Array:
    """(n, m): within the `states` (n, S), at least the log mass at which each target differs."""
    space, found = kind.space, kind.given(np.where(states, 0.0, -np.inf)).sum_product()
    log_mass, shares = found.values
    others = sum_by_target(
        space, shares * (outcome[:, space.target_of_state] != space.code_of_state)
    )
    bounds = log_mass[:, None] + np.log(others + 1e-9)  # against rounding
    return np.where(found.exact_by_row[:, None], bounds, np.inf)


def _kth_largest(values: Array, k: int) -> Array:
    """(n, 1), of each row's `values` (n, ...)."""
    return np.partition(values.reshape(len(values), values[:1].size or k), -k, axis=1)[:, -k, None]


def _best_within(kind: Kind, states: Array) -> Answer:
    """The best outcome (n, m) that takes only the `states` (n, S), and its score (n,)."""
    limited = kind.given(np.where(states, 0.0, -np.inf))
    mode = limited.mode()
    scores = limited.log_scores(mode.values[:, None])
    return mode.with_values((mode.values, scores.values[:, 0]), scores)
