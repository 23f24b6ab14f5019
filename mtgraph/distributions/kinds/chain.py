"""A sequential model of logistic and softmax factors, on the kernels of `inference.chain`.

This is the probabilistic classifier chain (Dembczyński, Cheng and Hüllermeier, 2010).
"""

from typing import Any, Self

import numpy as np

from mtgraph.distributions import mcmc, rare
from mtgraph.distributions.derived import averages, likelihood, passes, states
from mtgraph.distributions.glm_factors import GLMFactors
from mtgraph.distributions.kind import Answer, cached, in_small_blocks
from mtgraph.distributions.kinds.sequential import LISTING, Sequential
from mtgraph.distributions.logspace import log, normalise
from mtgraph.distributions.random_stream import ExtremeStream, RandomStream
from mtgraph.distributions.walks import Walk
from mtgraph.inference.chain import ModeSearch, Run
from mtgraph.inference.weighted import MANY_EVENTS, STANDARD_ERRORS, WeightedOutcomes, even_error
from mtgraph.losses.sizes import size_factors
from mtgraph.rows import Array, Lazy

BUDGET = 2**20
MAX_JOINT_BY_PASSES = 5  # each further target doubles the passes
MIN_SINGLES = 32  # fewer draws than this would leave the vectors of `Chain.draw_labels` empty
STRATIFIED_ERRORS = 2.2  # standard errors of independent draws, which Sobol's points beat by far
COUNT_RUNS = 8
MAX_FILTERED = 512  # labels: tables by size take their square, and `rough_counts` their cube
# By effort: first longer chains, and then more, for modes between which they do not move.
SCHEDULES = None, *(mcmc.Schedule(*s) for s in [(2, 32, 2), (8, 32, 3), (32, 16, 8), (256, 8, 12)])
MAX_PRODUCTS = 2**33  # in one row's Gibbs sweeps


class CompiledChain(Sequential):
    """Passes under evidence are cheap here, so queries use them."""

    factors: GLMFactors

    def __init__(self, factors: GLMFactors, base: Lazy, inference: str = "auto") -> None:
        super().__init__(factors, base, inference)
        self.chain = factors.chain
        self.budget = BUDGET * LISTING[inference]

    @cached
    def scores(self) -> Array:
        """What `Chain` takes."""
        return self.factors.chain_scores(self.base)

    @property
    def n_draws(self) -> int:
        """Fewer for many labels, each draw of which costs more; more to make up for weighting."""
        n_draws = 1024 if self.space.n_targets <= 32 else 512
        return averages.n_draws(self, 4 * n_draws if self.has_evidence else n_draws)

    @property
    def schedule(self) -> mcmc.Schedule | None:
        if not self.chain.has_gibbs:
            return super().schedule
        m, (least, *more) = self.space.n_targets, SCHEDULES[1 : self.effort + 1] or [None]
        affordable = [s for s in more if s and s.n_draws * s.thinning * m * m <= MAX_PRODUCTS]
        return [least, *affordable][-1]

    def run_chains(self, starts: Array, schedule: mcmc.Schedule, stream: RandomStream) -> Run:
        if not self.chain.has_gibbs:
            return super().run_chains(starts, schedule, stream)
        seeds = stream.generator().integers(
            2**63, size=(1 if stream.shared else len(self), starts.shape[1])
        )
        sweeps = schedule.burn_in, schedule.n_kept, schedule.thinning
        return self.chain.gibbs(self.scores(), self.log_weights, starts, seeds, sweeps)

    def rough_counts(self) -> Array:
        if not self.chain.is_binary or (m := self.space.n_targets) > MAX_FILTERED:
            return super().rough_counts()
        uniforms = self.stream.generator().random((COUNT_RUNS, m, m + 1))
        return self.chain.rough_counts(self.scores(), self.log_weights, uniforms)

    def draw(self, size: int, stream: RandomStream) -> Walk:
        shape, inputs = (len(self), size, self.space.n_targets), (self.scores(), self.log_weights)
        if size < MIN_SINGLES or not self.chain.is_binary or isinstance(stream, ExtremeStream):
            outcomes, log_weights = self.chain.draw(*inputs, stream.stratified(*shape))
        elif self.walker().is_evenly_weighted.all():
            outcomes = self.chain.draw_labels(*inputs, stream.stratified_singles(*shape))
            log_weights = np.repeat(self.log_mass().values[:, None], size, axis=1)
        else:
            levels = stream.stratified_singles(*shape)
            outcomes, log_weights = self.chain.draw_weighted(*inputs, levels)
        return Walk(outcomes.astype(self.space.dtype, copy=False), log_weights, {})

    def weigh(self, outcomes: Array) -> Array:
        return self.log_scores(outcomes).values

    def list_all(self) -> Walk:
        log_mass, _, probabilities = _enumerate(self, listing=True)
        return Walk(self.walker().listed_outcomes(), log(probabilities) + log_mass[:, None], {})

    def listed_probabilities(self) -> Array:
        return _enumerate(self, listing=True)[2]

    def total_weight(self) -> Answer:
        (log_mass, _, error), exact, _ = self._sums()
        return Answer(log_mass, exact, error)

    def best(self, k: int) -> Answer:
        codes, scores, proved = self.chain.best(self.scores(), self.log_weights, k, self.search)
        may_retry = not proved.all() and self.search == ModeSearch()
        if may_retry and (rows := np.flatnonzero(~proved & self.is_tractable())).size:
            rest, search = self[rows], ModeSearch(max_nodes=max(self.budget, ModeSearch.max_nodes))
            found = self.chain.best(rest.scores(), rest.log_weights, k, search)
            codes[rows], scores[rows], proved[rows] = found
        return Answer((codes.astype(self.space.dtype), scores), proved)

    def log_scores(self, outcomes: Array) -> Answer:
        return likelihood.with_evidence(
            self, self.chain.log_probs(self.scores(), outcomes), outcomes
        )

    def sum_product(self) -> Answer:
        return self._sums().with_values(self._sums().values[:2])

    @cached
    def _sums(self) -> Answer:
        """`sum_product`, and then the error of the log mass."""

        def listed(part: Self) -> Answer:
            return Answer((*_enumerate(part, listing=False)[:2], np.zeros(len(part))), exact=True)

        def weighted(part: Self) -> Answer:
            return in_small_blocks(part, _by_gibbs) if part.schedule else _by_weighting(part)

        return self.by_method(
            listed, _by_labels if self.chain.is_binary else _by_weighting, weighted
        )

    def entropy(self) -> Answer:
        def even(part: Self) -> Answer:
            values, error = part.chain.label_entropy(*_label_inputs(part))
            return Answer(values, exact=False, error=STANDARD_ERRORS * error + 2 / part.n_draws)

        if not self.chain.is_binary:
            return super().entropy()
        return self.by_method(Sequential.entropy, even, Sequential.entropy)

    def state_marginals(self) -> Answer:
        return self.sum_product().with_values(self.sum_product().values[1])

    def joint(self, columns: list[int]) -> Answer:
        def listed(part: Self) -> Answer:
            return passes.joint(part, columns)

        def weighted(part: Self) -> Answer:
            return rare.joint(part, columns)

        def even(part: Self) -> Answer:
            codes = part.space.outcomes(columns)
            cases = np.full((1, len(codes), part.space.n_targets), -1)
            cases[..., columns] = codes
            table, is_allowed = _by_cases(part, cases), _is_allowed(part, part.log_mass().values)
            if part.log_weights is not None:
                is_allowed = is_allowed[:, part.space.starts[columns] + codes].min(axis=2)
            shares = table.values / table.values.sum(axis=1, keepdims=True)  # against rounding
            return table.with_values(np.where(is_allowed, shares, 0.0))

        if len(columns) == 1:
            return states.table(self, columns[0])
        if len(columns) > MAX_JOINT_BY_PASSES:
            return super().joint(columns)
        return self.by_method(listed, even if self.chain.is_binary else weighted, weighted)

    def probability(self, log_weights: Array | None, known: Array | None) -> Answer:
        def exact(part: Self) -> Answer:
            return likelihood.as_probability(part.log_mass())

        def weighted(part: Self) -> Answer:
            is_off, is_on = (part.log_weights[:, None, state::2] == 0 for state in (0, 1))
            found = _by_cases(part.replace(log_weights=None), np.where(is_off & is_on, -1, is_on))
            return found.with_values(found.values[:, 0] * part.is_possible())

        if self.has_evidence or not self.chain.is_binary:
            return super().probability(log_weights, known)
        return self.given(log_weights).by_method(exact, exact, weighted)

    def covariance(self, columns: list[int]) -> Answer:
        return self._by_cost(passes.covariance, averages.covariance, columns)

    def size_moments(self, on_scores: Array, off_scores: Array) -> Answer:
        def listed(part: Self) -> Answer:
            return passes.size_moments(part, on_scores, off_scores)

        def weighted(part: Self) -> Answer:
            return averages.size_moments(part, on_scores, off_scores)

        def even(part: Self) -> Answer:
            by_size = part.chain.labels_by_size(*_label_inputs(part))
            factors = size_factors(on_scores, off_scores, np.arange(m + 1), m)
            return Answer(factors @ by_size, exact=False, error=even_error(part.n_draws))

        m = self.space.n_targets
        if self.chain.is_binary and m <= MAX_FILTERED:
            return self.by_method(listed, lambda part: in_small_blocks(part, even), weighted)
        return self.by_method(listed, weighted, weighted)

    def weighted_outcomes(self) -> WeightedOutcomes:
        is_even = self.walker().is_evenly_weighted & ~self.is_tractable()
        if not (self.chain.is_binary and is_even.all()):
            return super().weighted_outcomes()
        outcomes = self.chain.draw_labels(*_label_inputs(self))
        weights = np.broadcast_to(1 / self.n_draws, outcomes.shape[:2])
        return WeightedOutcomes(outcomes, weights, exact=False, error=even_error(self.n_draws))

    @property
    def work_per_row(self) -> int:
        work = int(self.space.n_outcomes) // 512 if self.lists_everything else self.n_draws // 4
        return super().work_per_row + work


def _enumerate(kind: CompiledChain, *, listing: bool) -> tuple[Array, Array, Array]:
    most = int(kind.walker().n_outcomes.max(initial=1))
    return kind.chain.enumerate(kind.scores(), kind.log_weights, most, listing=listing)


def _label_inputs(kind: CompiledChain) -> tuple[Array, Any, Array]:
    levels = kind.stream.stratified_singles(len(kind), kind.n_draws, kind.space.n_targets)
    return kind.scores(), kind.log_weights, levels


def _by_labels(kind: CompiledChain) -> Answer:
    """For binary labels whose draws weigh evenly."""
    marginals, error = kind.chain.label_marginals(*_label_inputs(kind))
    log_mass = kind.log_mass().values
    if kind.log_weights is not None:
        marginals *= _is_allowed(kind, log_mass)
    error = STRATIFIED_ERRORS * error + 1 / kind.n_draws
    return Answer((log_mass, marginals, np.zeros(len(kind))), exact=False, error=error)


def _by_cases(kind: CompiledChain, cases: Array) -> Answer:
    """For the same rows. Weights lie in [0, 1], so their mean varies no more than a histogram."""
    values = kind.chain.case_probabilities(*_label_inputs(kind), cases)
    return Answer(values, exact=False, error=even_error(kind.n_draws))


def _by_weighting(kind: CompiledChain) -> Answer:
    size, chain, m = kind.n_draws, kind.chain, kind.space.n_targets
    if chain.is_binary:
        log_weights, marginals = chain.estimate_labels(*_label_inputs(kind))
    else:
        levels = kind.stream.stratified(len(kind), size, m)
        log_weights, marginals = chain.estimate(kind.scores(), kind.log_weights, levels)
    log_mass = normalise(log_weights)[0] - np.log(size)
    error, mass_error = mcmc.weighting_errors(log_weights, kind.extremes().log_weights)
    marginals *= (is_allowed := _is_allowed(kind, log_mass))
    if (is_allowed & (marginals == 0)).any():
        priors = chain.estimate(kind.scores(), None, kind.stream.stratified(1, MIN_SINGLES, m))[1]
        marginals = rare.filled_shares(marginals, priors, is_allowed, kind.space.n_states, size)
    return Answer((log_mass, marginals, mass_error), exact=False, error=MANY_EVENTS * error)


def _by_gibbs(kind: CompiledChain) -> Answer:
    walk = kind.estimate(kind.stream)
    assert walk.marginals is not None
    log_mass, (marginals, error) = normalise(walk.log_weights)[0], walk.marginals
    marginals = marginals * _is_allowed(kind, log_mass)
    return Answer((log_mass, marginals, walk.mass_error), exact=False, error=error)


def _is_allowed(kind: CompiledChain, log_mass: Array) -> Array:
    """(n, 1 or S): the states that the evidence leaves."""
    is_possible = (log_mass > -np.inf)[:, None]
    return is_possible if kind.log_weights is None else is_possible & (kind.log_weights > -np.inf)
