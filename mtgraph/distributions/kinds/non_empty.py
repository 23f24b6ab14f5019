"""Any distribution, given that at least one label or count is on.

Most answers are the original's, divided by the probability that something is on. Where nearly all
the mass is on the empty set that would lose all precision, so such rows of labels are instead
split by their first label that is on.
"""

from collections.abc import Callable

import numpy as np

from mtgraph.data.targets import TargetSpace
from mtgraph.distributions.derived import BaseKind, averages, likeliest, passes, states
from mtgraph.distributions.kind import Answer, Kind, cached
from mtgraph.distributions.kinds.mixture import Mixture
from mtgraph.distributions.logspace import finite_or_zero, log, normalise
from mtgraph.distributions.random_stream import RandomStream
from mtgraph.inference.weighted import WeightedOutcomes
from mtgraph.rows import Array
from mtgraph.rules import at_least
from mtgraph.rules.allowed import Allowed

NON_EMPTY = at_least(1)
REDRAWS = 8
# The least probability that an exact answer, and an estimate, may be divided by.
MIN_SHARE, MIN_SHARE_OF_ESTIMATE = 1e-6, 0.02


def exclude_empty(original: Kind) -> "NonEmpty":
    """`original` without the outcome in which every target is off."""
    return (NonEmptyLabels if original.space.is_discrete else NonEmpty)(original)


class NonEmpty(BaseKind):
    """For counts: the original's weighted outcomes, less the empty ones."""

    row_fields = ("original",)

    def __init__(self, original: Kind) -> None:
        super().__init__(original.space, len(original))
        self.original = original

    def log_mass(self) -> Answer:
        before, share = self._unrestricted().log_mass(), self._log_share()
        return before.with_values(before.values + share.values + self._conditioned()[1], share)

    def sample(self, size: int, stream: RandomStream) -> Answer:
        return averages.over_outcomes(self, WeightedOutcomes.pick, stream.uniform(len(self), size))

    def weighted_outcomes(self) -> WeightedOutcomes:
        listed = self._unrestricted().weighted_outcomes()
        weights = listed.weights * (listed.outcomes > 0).any(axis=2)
        if not weights.any(axis=1).all():
            raise ValueError("A row is so surely empty that no sample of it has anything on.")
        error = listed.error / np.sqrt(weights.sum(axis=1))  # from as many fewer draws
        return WeightedOutcomes(listed.outcomes, normalise(log(weights))[1], listed.exact, error)

    @property
    def work_per_row(self) -> int:
        return self.original.work_per_row

    @cached
    def _conditioned(self) -> tuple[Kind, Array | float]:
        return self.original.given_where_consistent(self.log_weights, self.known)

    def _unrestricted(self) -> Kind:
        """The original under this distribution's evidence."""
        return self._conditioned()[0]

    @cached
    def _log_share(self) -> Answer:
        """(n,): the log-probability, under `_unrestricted`, that something is on."""
        empty = self._unrestricted().log_prob(np.zeros((len(self), self.space.n_targets)))
        left = -np.expm1(np.fmin(empty.values, 0.0))
        error = np.minimum(empty.error, 1e3) * (1 - left) / np.maximum(left, 1e-300)
        # Evidence that leaves only the empty outcome gives one estimate twice, and no error.
        return Answer(log(left), empty.exact, np.where(empty.values == 0, 0.0, error))


class NonEmptyLabels(NonEmpty):
    """For labels. It is exact where the original is, however likely the empty set."""

    @cached
    def log_mass(self) -> Answer:
        log_mass = super().log_mass()
        return self._mended(log_mass, lambda rows: _by_first_label(self._unrestricted()[rows])[0])

    def sample(self, size: int, stream: RandomStream) -> Answer:
        """Rejection sampling, and then the split for the draws that are still empty."""
        first = self._unrestricted().sample(size, stream[0])
        # Any row may come to need the split, whose weights are estimates if it is intractable.
        samples, exact = first.values.copy(), first.exact_by_row & self.is_tractable()
        for attempt in range(1, REDRAWS + 2):
            is_empty = ~samples.any(axis=2)
            if not (rows := np.flatnonzero(is_empty.any(axis=1))).size:
                break
            source = self._unrestricted()[rows]
            source = source if attempt <= REDRAWS else _by_first_label(source)[1]
            again = source.sample(size, stream[attempt])
            # Each empty draw gives way to the next new one that is not, while those last.
            is_full, is_empty = again.values.any(axis=2), is_empty[rows]
            n_filled = np.minimum(is_full.sum(axis=1), is_empty.sum(axis=1))[:, None]
            places, draws = np.nonzero(is_empty & (is_empty.cumsum(axis=1) <= n_filled))
            is_taken = is_full & (is_full.cumsum(axis=1) <= n_filled)
            samples[rows[places], draws] = again.values[is_taken]
            exact[rows] &= again.exact
        return Answer(samples, exact, first.error)

    def log_scores(self, outcomes: Array) -> Answer:
        scores = self._unrestricted().log_scores(outcomes)
        return scores.with_values(np.where(outcomes.any(axis=2), scores.values, -np.inf))

    def marginals(self) -> Answer:
        on = self._rescaled(lambda kind: kind.marginals(), error_power=1.0)
        is_possible = self.log_mass().values > -np.inf
        return on.with_values(np.minimum(on.values, 1.0) * is_possible[:, None])

    def state_marginals(self) -> Answer:
        return states.from_labels(self.marginals(), self.log_mass())

    def size_moments(self, on_scores: Array, off_scores: Array) -> Answer:
        return self._rescaled(lambda kind: kind.size_moments(on_scores, off_scores))

    def count_probabilities(self) -> Answer:
        counts = self._rescaled(lambda kind: kind.count_probabilities())
        counts.values[:, 0] = 0.0
        return counts.with_values(normalise(log(counts.values))[1])

    def mode(self) -> Answer:
        best = self._unrestricted().mode()
        mode, proved = best.values.copy(), best.exact_by_row
        if (rows := np.flatnonzero(~mode.any(axis=1))).size:
            two = self._unrestricted()[rows].top_k(2)
            outcomes, proved[rows] = two.values[0], two.exact
            mode[rows] = outcomes[np.arange(len(rows)), outcomes.any(axis=2).argmax(axis=1)]
        return Answer(mode, proved)

    def top_k(self, k: int) -> Answer:
        top = self._unrestricted().top_k(k + 1)
        return top.with_values(likeliest.among(self, top.values[0], k).values, self.log_mass())

    def weighted_outcomes(self) -> WeightedOutcomes:
        return averages.enumerated_or_sampled(self)

    def allowed(self) -> Allowed:
        return super().allowed().with_rules(NON_EMPTY)

    def is_tractable(self) -> Array | bool:
        return self._unrestricted().is_tractable()

    def _rescaled(self, query: Callable[[Kind], Answer], error_power: float = 0.5) -> Answer:
        """A `query` to which the empty set adds nothing.

        The error of a histogram grows by the root of the scale, as fewer of its draws count.
        """
        before, share = query(self._unrestricted()), self._log_share()
        scale = np.exp(-np.maximum(finite_or_zero(share.values), -700))
        before = before.with_error(before.error * scale**error_power)
        after = before.with_values((before.values.T * scale).T, share)
        return self._mended(
            after, lambda rows: query(_by_first_label(self._unrestricted()[rows])[1])
        )

    def _mended(self, answer: Answer, by_split: Callable[[Array], Answer]) -> Answer:
        """`answer`, with ``by_split(rows)`` where too little is left beside the empty set."""
        least = np.log(np.where(answer.exact, MIN_SHARE, MIN_SHARE_OF_ESTIMATE))
        is_possible = self._unrestricted().log_mass().values > -np.inf
        if not (rows := np.flatnonzero(is_possible & (self._log_share().values < least))).size:
            return answer
        return answer.with_rows(rows, by_split(rows))


def _by_first_label(kind: Kind) -> tuple[Answer, Mixture]:
    """The log mass of the non-empty sets, and the mixture over which label is the first on."""
    cases = _first_label_cases(kind.space, kind.ancestral_order)
    masses = passes.log_masses(kind, cases)
    log_mass, weights = normalise(masses.values)
    parts = [kind.given(case[None]) for case in cases]
    return masses.with_values(log_mass), Mixture(parts, weights if masses.exact is True else None)


def _first_label_cases(space: TargetSpace, order: Array) -> Array:
    """(m, S) log-weights: row i allows the outcomes whose first label on is ``order[i]``."""
    first = np.arange(space.n_targets)[:, None]
    places, on = np.argsort(order)[space.target_of_state], space.code_of_state > 0
    return np.where(np.where(on, places < first, places == first), -np.inf, 0.0)
