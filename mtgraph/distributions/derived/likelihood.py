"""The log-probabilities of outcomes, and the entropy."""

from collections.abc import Callable
from typing import Any

import numpy as np
from scipy.special import entr

from mtgraph.data.targets import evidence_from_codes
from mtgraph.distributions.derived.averages import n_draws, over_outcomes
from mtgraph.distributions.kind import Answer, Kind, in_small_blocks, stack_answers
from mtgraph.distributions.logspace import finite_or_zero
from mtgraph.inference.weighted import STANDARD_ERRORS
from mtgraph.rows import Array


def log_prob(kind: Kind, codes: Array) -> Answer:
    """Complete discrete rows by their scores, and others by the mass that they leave."""
    missing = np.isnan(codes)
    if not kind.space.is_discrete:
        return _normalised(kind, _log_mass_given(kind, codes))
    outcomes = np.where(missing, 0, codes).astype(kind.space.dtype)
    found = log_probs(kind, outcomes[:, None])
    found = found.with_values(found.values[:, 0])
    if not (rows := np.flatnonzero(missing.any(axis=1))).size:
        return found
    part = kind[rows]
    return found.with_rows(rows, _normalised(part, _log_mass_given(part, codes[rows])))


def log_probs(kind: Kind, outcomes: Array) -> Answer:
    """(n, K): the log-probabilities of complete `outcomes` (n or 1, K, m)."""
    found = _normalised(kind, kind.log_scores(outcomes))
    if kind.space.is_discrete:  # an estimated mass may fall short
        return found.with_values(np.minimum(found.values, 0.0))
    return found


def probability(kind: Kind, log_weights: Array | None, known: Array | None) -> Answer:
    return as_probability(_normalised(kind, _log_mass_under(kind, log_weights, known)))


def as_probability(log_prob: Answer) -> Answer:
    """The exponential of a log-probability (n,), whose error in nats becomes a probability too."""
    values = np.exp(log_prob.values)
    if log_prob.exact is True:
        return log_prob.with_values(values)
    error = values * np.expm1(np.minimum(log_prob.error, 700))
    return Answer(values, log_prob.exact, np.where(log_prob.error < 700, np.minimum(error, 1), 1))


def log_scores_by_evidence(kind: Kind, outcomes: Array, *, for_mean: bool = False) -> Answer:
    """Each outcome's score is the mass that is left once it is given.

    The error is the largest of a row's scores or, `for_mean`, that of their mean.
    """
    n_rows, (_, n_outcomes, n_targets) = len(kind), outcomes.shape
    flat = np.broadcast_to(outcomes, (n_rows, n_outcomes, n_targets)).reshape(-1, n_targets)
    rows = np.repeat(np.arange(n_rows), n_outcomes)

    def scores(part: slice) -> Answer:
        return _log_mass_given(kind[rows[part]], flat[part].astype(np.float64))

    found = stack_answers(scores, len(flat), kind.work_per_row)
    shape = n_rows, n_outcomes
    values, exact, error = (array.reshape(shape) for array in found.arrays())
    error = error.mean(axis=1) if for_mean else error.max(axis=1, initial=0)
    return Answer(values, exact.all(axis=1), error)


def rough_log_scores(kind: Kind, outcomes: Array) -> Answer:
    """For `sampled_entropy`, where each draw's score needs a sample of its own.

    The draws make most of the error, and growing both samples at once would square the work.
    """
    rough = kind.with_effort(max(kind.effort - 2, 0))
    return log_scores_by_evidence(rough, outcomes, for_mean=True)


def with_evidence(kind: Kind, scores: Array, outcomes: Array) -> Answer:
    """`log_scores` of discrete `outcomes`, from their exact `scores` (n, K) without evidence."""
    if kind.log_weights is not None:
        targets = np.unique(kind.space.target_of_state[kind.log_weights.any(axis=0)])
        states = kind.space.starts[targets] + outcomes[..., targets]
        scores = scores + np.take_along_axis(kind.log_weights[:, None], states, axis=2).sum(axis=2)
    return Answer(scores, exact=True)


def listed_entropy(kind: Kind) -> Answer:
    """For a kind whose `weighted_outcomes` hold each outcome once."""
    return over_outcomes(kind, lambda listed: entr(listed.weights).sum(axis=1))


def sampled_entropy(
    kind: Kind, usual_size: int = 500, log_scores: Callable[[Any, Array], Answer] | None = None
) -> Answer:
    """Minus the mean log-probability of some draws, by the kind's own `log_scores` or by these."""

    def estimate(part: Kind) -> Answer:
        draws = part.sample(size, part.stream)
        if log_scores is None:
            found = log_probs(part, draws.values)
        else:
            found = _normalised(part, log_scores(part, draws.values))
        spread = finite_or_zero(found.values).std(axis=1)
        error = found.error + spread * (STANDARD_ERRORS / np.sqrt(size) + draws.error)
        return Answer(-found.values.mean(axis=1), exact=False, error=error)

    size = n_draws(kind, usual_size)
    return in_small_blocks(kind, estimate)


def _log_mass_given(kind: Kind, codes: Array) -> Answer:
    """(n,): the mass of the outcomes that agree with `codes`, which may contradict the evidence."""
    return _log_mass_under(kind, *evidence_from_codes(kind.space, codes))


def _log_mass_under(kind: Kind, log_weights: Array | None, known: Array | None) -> Answer:
    given, penalty = kind.given_where_consistent(log_weights, known)
    log_mass = given.log_mass()
    return log_mass.with_values(log_mass.values + penalty)


def _normalised(kind: Kind, scores: Answer) -> Answer:
    """`scores` (n,) or (n, K), less the kind's log mass."""
    log_mass = kind.log_mass()
    return scores.with_values((scores.values.T - finite_or_zero(log_mass.values)).T, log_mass)
