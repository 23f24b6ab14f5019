"""A directed model that is never tabulated: its targets are drawn or listed one after another."""

from collections.abc import Callable
from typing import Any, Self

import numpy as np

from mtgraph.distributions import mcmc, rare
from mtgraph.distributions.derived import BaseKind, averages, likeliest, likelihood
from mtgraph.distributions.kind import Answer, cached, in_small_blocks, split_rows, stack_answers
from mtgraph.distributions.logspace import finite_or_zero, normalise
from mtgraph.distributions.network import Conditional, Factors
from mtgraph.distributions.random_stream import ExtremeStream, RandomStream
from mtgraph.distributions.walks import Walk, Walker
from mtgraph.inference.chain import ModeSearch, Run
from mtgraph.inference.weighted import (
    MANY_EVENTS,
    STANDARD_ERRORS,
    WeightedOutcomes,
    choose,
    even_error,
)
from mtgraph.rows import Array, Lazy, Matrix, count_rows, stop_if_cancelled

# How much listing each choice of `inference` accepts, against the factors' own budget.
LISTING = {"auto": 1, "exact": 2**9, "approximate": 0}
N_EXTREMES = 32
# By effort. Sweeps over factors of any kind are slow, so weighting gets two tries first.
SCHEDULES = None, None, mcmc.Schedule(16, 16, 1), mcmc.Schedule(32, 32, 1), mcmc.Schedule(64, 32, 2)
MAX_EVALUATIONS = 2**27  # of conditionals, in one row's Markov chains


class Sequential(BaseKind):
    """The product of `factors`, of any families. `base` has one entry a row.

    A row whose evidence leaves few outcomes has them listed, and its averages are exact. Other
    rows are sampled parents first. Their `sample` and `log_mass` are still exact while the evidence
    covers the parents of all that it covers. Beyond that, draws are weighted by the likelihood of
    the evidence and, at greater effort, moved by Markov chains.

    Attributes
    ----------
    budget : int
        The number of outcomes times targets that a row may list.
    search : ModeSearch
        How `mode` and `top_k` search, if all targets are discrete.
    """

    row_fields = ("base",)

    def __init__(self, factors: Factors, base: Matrix | Lazy, inference: str = "auto") -> None:
        super().__init__(factors.network.space, count_rows(base))
        self.factors = factors
        self.base: Any = base
        self.inference, self.budget = inference, factors.budget * LISTING[inference]
        self.search = ModeSearch()

    # The steps that a subclass may do faster.

    @property
    def n_draws(self) -> int:
        """The number of samples behind an estimate."""
        return averages.n_draws(self, self.factors.n_draws)

    @property
    def schedule(self) -> mcmc.Schedule | None:
        """That of the Markov chains at this effort, if there are any."""
        per_sweep = self.space.n_targets + 2 * len(self.factors.network.edges)
        most = MAX_EVALUATIONS / per_sweep
        affordable = (
            s for s in SCHEDULES[self.effort :: -1] if s and s.n_draws * s.thinning <= most
        )
        return next(affordable, None)

    def run_chains(self, starts: Array, schedule: mcmc.Schedule, stream: RandomStream) -> Run:
        return mcmc.Sweeper(self.walker(), starts).run(schedule, stream)

    def rough_counts(self) -> Array:
        """(n, m + 1): `count_probabilities` for the counts that no draw has."""
        return rare.independent_counts(self.marginals().values)

    def draw(self, size: int, stream: RandomStream) -> Walk:
        """Weighted draws that agree with the evidence."""
        return self.walker().draw(size, stream)

    def weigh(self, outcomes: Array) -> Array:
        """(n, K): the log-probabilities of `outcomes` (n or 1, K, m), and the evidence's."""
        return self.walker().weigh(outcomes).log_weights

    def list_all(self) -> Walk:
        """Every outcome that agrees with the evidence."""
        return self.walker().list_all()

    def listed_probabilities(self) -> Array:
        """(n, K): the probabilities of `list_all`'s outcomes."""
        return normalise(self.list_all().log_weights)[1]

    def total_weight(self) -> Answer:
        """`log_mass`, as a sum over listed or drawn outcomes."""
        return self.over_walks(lambda _, walk: (normalise(walk.log_weights)[0], walk.mass_error))

    def best(self, k: int) -> Answer:
        """The `k` best outcomes and their scores, by ever wider beams until they are proved."""
        search = self.search
        # No more than 1 / cutoff prefixes of one length reach the cut-off.
        asked = search.beam or (int(1 / search.cutoff) if search.cutoff else 0)
        widest = max(search.max_nodes // (4 * self.space.n_targets), 1)
        if search == ModeSearch():
            widest = max(widest, int(self.walker().n_outcomes[self.is_tractable()].max(initial=1)))
        width = max(asked or min(4, widest), k)
        best = _beam_search(self, width, k)
        while not asked and width < widest and (rows := np.flatnonzero(~best.exact)).size:
            width = min(8 * width, widest)
            best = best.with_rows(rows, _beam_search(self[rows], width, k))
        return best

    # Queries.

    @cached
    def log_mass(self) -> Answer:
        def any_weight(part: Self) -> Answer:
            return Answer(part.draw(1, part.stream).log_weights[:, 0], exact=True)

        if not self.has_evidence:
            return Answer(np.zeros(len(self)), exact=True)
        is_even = self.walker().is_evenly_weighted
        return split_rows(self, is_even, any_weight, lambda part: part.total_weight())

    def sample(self, size: int, stream: RandomStream) -> Answer:
        def ancestral(part: Self) -> Answer:
            return Answer(part.draw(size, stream).outcomes, exact=True)

        def resampled(part: Self) -> Answer:
            def on_rows(rows: slice) -> Answer:
                return _resample(part[rows], size, stream[0 if stream.shared else rows.start])

            return stack_answers(on_rows, len(part), part.work_per_listed_row)

        return split_rows(self, self.walker().is_evenly_weighted, ancestral, resampled)

    def log_scores(self, outcomes: Array) -> Answer:
        def on_rows(rows: slice) -> Answer:
            of_rows = outcomes if len(outcomes) == 1 else outcomes[rows]
            return Answer(self[rows].weigh(of_rows), exact=True)

        if not self.space.is_discrete:
            return super().log_scores(outcomes)
        return stack_answers(on_rows, len(self), outcomes[:1].size // 8)

    def state_marginals(self) -> Answer:
        return self._state_shares(self.space.n_states)

    def marginals(self) -> Answer:
        space = self.space
        if space.is_discrete:
            return super().marginals()
        sizes = np.where(space.n_states > 0, space.n_states, 2 * space.has_presence)
        shares, (targets, codes) = self._state_shares(sizes), space.marginal_columns
        states = (np.cumsum(sizes) - sizes)[targets] + codes
        return shares.with_values(shares.values.take(states, axis=1, mode="clip"))

    def mean(self) -> Answer:
        def numbers(target: int) -> Array:
            return self.space.state_numbers[slice(*self.space.starts[target : target + 2])]

        def drawn(target: int, values: Array) -> Array:
            return numbers(target)[values.astype(np.intp)] if len(numbers(target)) else values

        def expected(target: int, conditional: Conditional) -> Array:
            if conditional.family.n_states:
                return np.exp(conditional.log_probabilities()) @ numbers(target)[:, None]
            return conditional.mean()[..., None]

        def means(part: Self, walk: Walk) -> tuple[Array, Array]:
            values, errors, _ = part.walker().expect(walk, drawn, expected)
            spread = 2 * part.space.numbers(walk.outcomes).std(axis=1)
            shares = np.divide(errors, spread, out=np.zeros(errors.shape), where=spread > 0)
            return values, part.error_of_means(walk, shares)

        return super().mean() if self.space.is_discrete else self.over_walks(means)

    def entropy(self) -> Answer:
        def entropy(part: Self, walk: Walk) -> tuple[Array, Array]:
            log_mass, weights = normalise(walk.log_weights)
            is_listed = part.is_tractable().all()
            scores = walk.log_weights if is_listed else part.log_scores(walk.outcomes).values
            mean = np.vecdot(weights, scores := finite_or_zero(scores))
            spread = np.sqrt(np.vecdot(weights, (scores - mean[:, None]) ** 2))
            return np.maximum(log_mass - mean, 0.0), walk.mass_error + 2.5 * spread * walk.error

        if not self.space.is_discrete:
            return likelihood.sampled_entropy(self)
        return self.over_walks(entropy)

    def count_probabilities(self) -> Answer:
        def sampled(part: Self) -> Answer:
            found = averages.count_probabilities(part)
            is_possible = rare.possible_counts(part.walker())
            return rare.filled(found, part.rough_counts(), is_possible, part.n_draws)

        return split_rows(self, self.is_tractable(), averages.count_probabilities, sampled)

    # One walk over the outcomes is cheaper than several under evidence.

    def joint(self, columns: list[int]) -> Answer:
        def listed(part: Self) -> Answer:
            return averages.joint(part, columns)

        return split_rows(self, self.is_tractable(), listed, lambda part: rare.joint(part, columns))

    def covariance(self, columns: list[int]) -> Answer:
        return averages.covariance(self, columns)

    def size_moments(self, on_scores: Array, off_scores: Array) -> Answer:
        return averages.size_moments(self, on_scores, off_scores)

    @cached
    def mode(self) -> Answer:
        return likeliest.first(self.best(1)) if self.space.is_discrete else super().mode()

    def top_k(self, k: int) -> Answer:
        if not self.space.is_discrete:
            return likeliest.by_sampling(self, k)
        return likeliest.normalised(self, self.best(k))

    def weighted_outcomes(self) -> WeightedOutcomes:
        def listing(part: Self, walk: Walk) -> WeightedOutcomes:
            weights = normalise(walk.log_weights)[1]
            return WeightedOutcomes(walk.outcomes, weights, part.is_tractable(), walk.error)

        def padded(part: Self, walk: Walk) -> tuple[tuple[Array, Array], Any]:
            spare = (0, size - walk.outcomes.shape[1])
            outcomes = np.pad(walk.outcomes, [(0, 0), spare, (0, 0)], mode="edge")
            outcomes = np.broadcast_to(outcomes, (len(part), *outcomes.shape[1:]))
            return (outcomes, np.pad(listing(part, walk).weights, [(0, 0), spare])), walk.error

        if (is_listed := self.is_tractable()).all():
            return listing(self, self.list_all())
        is_even = self.walker().is_evenly_weighted
        if not is_listed.any() and (is_even.all() or not is_even.any()):
            return listing(self, self.estimate(self.stream))
        size = self._most_outcomes
        found = self.over_walks(padded)
        return WeightedOutcomes(found.values[0], found.values[1], found.exact, found.error)

    def is_possible(self) -> Array:
        return np.full(len(self), self.walker().n_choices.all(axis=1))  # no factor is ever 0

    @cached
    def is_tractable(self) -> Array:
        """(n,): the rows whose outcomes are listed."""
        return self.walker().n_outcomes <= max(self.budget / self.space.n_targets, 1)

    @property
    def lists_everything(self) -> bool:
        """Whether the outcomes are few enough to list without any evidence."""
        return self.space.n_outcomes * self.space.n_targets <= self.budget

    @property
    def work_per_listed_row(self) -> int:
        return self._most_outcomes * max(self.space.n_targets // 8, 1)

    @property
    def ancestral_order(self) -> Array:
        return np.asarray(self.factors.network.order)

    @cached
    def walker(self) -> Walker:
        return Walker(self.factors, self.base, self)

    # Estimates.

    def estimate(self, stream: RandomStream) -> Walk:
        """Draws whose weights sum to an estimate of the mass. All rows or none weigh evenly."""
        stop_if_cancelled()
        is_even = self.walker().is_evenly_weighted.all()
        if not is_even and (schedule := self.schedule):
            pool = self.draw(self.replace(effort=self.effort - 1).n_draws, stream)
            starts = mcmc.first_outcomes(pool, self.extremes(), schedule)
            run = self.run_chains(starts, schedule, stream[self.space.n_targets])
            return mcmc.as_walk(self.space, self.weigh, pool, run)
        pool = self.draw(self.n_draws, stream)
        if is_even:
            errors = np.full(len(self), even_error(self.n_draws)), np.zeros(len(self))
        else:
            errors = mcmc.weighting_errors(pool.log_weights, self.extremes().log_weights)
        log_weights = pool.log_weights - np.log(self.n_draws)
        return pool._replace(log_weights=log_weights, error=errors[0], mass_error=errors[1])

    def extremes(self) -> Walk:
        """Weighted draws from the far ends of each target's distribution."""
        with np.errstate(all="ignore"):
            return self.draw(N_EXTREMES, ExtremeStream((self.seed,), shared=True))

    def over_walks(self, statistic: Callable[[Self, Walk], tuple[Any, Any]]) -> Answer:
        """``statistic(rows, their walk)``, values and an error, on listed or sampled outcomes."""

        def listed(part: Self) -> Answer:
            return Answer(statistic(part, part.list_all())[0], exact=True)

        def sampled(part: Self) -> Answer:
            values, error = statistic(part, part.estimate(part.stream))
            return Answer(values, exact=False, error=error)

        return in_small_blocks(self, lambda part: part.by_method(listed, sampled, sampled))

    def by_method(
        self,
        listed: Callable[[Self], Answer],
        even: Callable[[Self], Answer],
        weighted: Callable[[Self], Answer],
    ) -> Answer:
        """One query for rows that are listed, one for those that weigh evenly, one for the rest."""

        def sampled(part: Self) -> Answer:
            return split_rows(part, part.walker().is_evenly_weighted, even, weighted)

        return split_rows(self, not len(self) or self.is_tractable(), listed, sampled)

    def error_of_means(self, walk: Walk, standard_errors: Array) -> Array:
        """(n,): the largest error of means (n, c), whose `standard_errors` suit even draws."""
        if not self.walker().is_evenly_weighted.all():
            return MANY_EVENTS * walk.error
        return STANDARD_ERRORS * standard_errors.max(axis=1) + 2 / self.n_draws

    @property
    def _most_outcomes(self) -> int:
        """In any row's walk."""
        n_draws = max(self.n_draws, self.schedule.n_draws if self.schedule else 0)
        return int(np.where(self.is_tractable(), self.walker().n_outcomes, n_draws).max(initial=1))

    def _state_shares(self, sizes: Array) -> Answer:
        """(n, sum of `sizes`): each state's probability, with counts as off or on."""

        def drawn(target: int, values: Array) -> Array:
            return np.minimum(np.ceil(values), sizes[target] - 1) == np.arange(sizes[target])

        def expected(target: int, conditional: Conditional) -> Array:
            return np.exp(conditional.log_probabilities()) if sizes[target] else np.empty((1, 1, 0))

        def shares(part: Self, walk: Walk) -> tuple[Array, Array]:
            values, errors, priors = part.walker().expect(walk, drawn, expected)
            owners = np.repeat(np.arange(len(sizes)), sizes)
            has_states = part.space.n_states[owners] > 0
            if walk.marginals is not None:
                values[:, has_states] = walk.marginals[0]
            if not part.is_tractable().all():
                is_possible = np.full(values.shape, part.walker().n_choices[:, owners] > 1)
                if part.log_weights is not None:
                    is_possible[:, has_states] &= part.log_weights > -np.inf
                values = rare.filled_shares(values, priors, is_possible, sizes, part.n_draws)
            return np.minimum(values, 1.0), part.error_of_means(walk, errors)

        return self.over_walks(shares)


def _resample(kind: Sequential, size: int, stream: RandomStream) -> Answer:
    """Draws from the list of outcomes, or else from a pool of weighted draws."""

    def from_list(part: Sequential) -> Answer:
        places = choose(part.listed_probabilities(), stream[0].uniform(len(part), size))
        return Answer(part.walker().listed_outcomes(places), exact=True)

    def from_pool(part: Sequential) -> Answer:
        walk = part.estimate(stream[1])
        pool = WeightedOutcomes(walk.outcomes, normalise(walk.log_weights)[1], exact=False)
        draws = pool.pick(stream[2].uniform(len(part), size))
        return Answer(draws, exact=False, error=MANY_EVENTS * walk.error)

    return split_rows(kind, kind.is_tractable(), from_list, from_pool)


def _beam_search(kind: Sequential, width: int, k: int) -> Answer:
    work = width * max(kind.space.n_targets // 8, 1)
    return stack_answers(lambda rows: kind[rows].walker().beam_search(width, k), len(kind), work)
