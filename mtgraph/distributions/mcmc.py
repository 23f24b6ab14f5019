"""Draws from a directed model whose evidence lies below unknown targets.

Likelihood weighting draws those targets without a look at the evidence, so that a few draws may
take all the weight. Its draws then start Markov chains, which do look. The evidence's probability
comes from both samples, by bridge sampling (Bennett, 1976; Meng and Wong, 1996).
"""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
from scipy.special import expit

from mtgraph.data.targets import TargetSpace
from mtgraph.distributions.logspace import finite_or_zero, normalise
from mtgraph.distributions.network import Conditional
from mtgraph.distributions.random_stream import RandomStream
from mtgraph.distributions.walks import Walk, Walker
from mtgraph.inference.chain import Run
from mtgraph.inference.diagnostics import N_ISLANDS, island_error, missed_odds
from mtgraph.inference.weighted import MANY_EVENTS, WeightedOutcomes, sampling_error
from mtgraph.rows import Array, stop_if_cancelled

N_SCOUTS = 3
_SCORED = 4  # a chain's last draws, whose mean score stands for its mode's
_SMALLEST_STEP = 1e-4  # as a share of a target's standard deviation given its parents


class Schedule(NamedTuple):
    """The chains in each island, the draws kept of each, and the sweeps between two draws."""

    n_chains: int
    n_kept: int
    thinning: int

    @property
    def burn_in(self) -> int:
        return self.n_kept * self.thinning // 4

    @property
    def n_draws(self) -> int:
        return N_ISLANDS * self.n_chains * self.n_kept


def weighting_errors(log_weights: Array, extremes: Array) -> tuple[Array, Array]:
    """The errors (n,) of probabilities, and of the log mass, from draws with `log_weights` (n, K).

    Outcomes that were never drawn have a prior probability of up to 3 / K. They may weigh as much
    as the heaviest of some `extremes` (n, J), as a rare cause of the evidence would.
    """
    size = log_weights.shape[1]
    log_total, weights = normalise(log_weights)
    heaviest = np.fmax.reduce(extremes, axis=1) - finite_or_zero(log_total)
    unseen = 3 * np.exp(np.minimum(heaviest, 100))
    spread = 3 * np.sqrt(np.maximum(np.vecdot(weights, weights) - 1 / size, 0))
    error = np.hypot(sampling_error(weights), unseen / MANY_EVENTS)
    return np.minimum(error, 1), np.hypot(spread, np.log1p(unseen))


def first_outcomes(pool: Walk, extremes: Walk, schedule: Schedule) -> Array:
    """(n, chains, m): where the chains start. Each island has its own part of the `pool`."""
    n_rows, size, m = pool.outcomes.shape
    shape = n_rows * N_ISLANDS, size // N_ISLANDS
    weights = normalise(pool.log_weights.reshape(shape))[1]
    islands = WeightedOutcomes(pool.outcomes.reshape(*shape, m), weights, exact=False)
    starts = islands.thinned(schedule.n_chains).reshape(n_rows, N_ISLANDS * schedule.n_chains, m)
    heaviest = extremes.outcomes[np.arange(n_rows), extremes.log_weights.argmax(axis=1), None]
    return np.concatenate([starts, extremes.outcomes[:, : N_SCOUTS - 1], heaviest], axis=1)


def as_walk(space: TargetSpace, weigh: Callable[[Array], Array], pool: Walk, run: Run) -> Walk:
    """The islands' draws, equally weighted so that they sum to the evidence's probability."""
    n_rows, n_chains, n_kept, m = run.outcomes.shape
    kept, size = run.outcomes[:, :-N_SCOUTS], (n_chains - N_SCOUTS) * n_kept
    shares = run.shares[:, :-N_SCOUTS]
    estimate = shares.mean(axis=1)
    last = run.outcomes[:, :, -_SCORED:].reshape(n_rows, n_chains * _SCORED, m)
    scores = weigh(last).reshape(n_rows, n_chains, _SCORED).mean(axis=2)
    missed = missed_odds(estimate, run.shares, scores, N_SCOUTS)
    error = np.maximum(island_error(shares), _error_of_numbers(space, kept))
    error = np.minimum(error + missed + 3 / size, 1)
    log_mass, mass_error = _bridge(pool.log_weights, run.log_weights[:, :-N_SCOUTS])
    return Walk(
        kept.reshape(n_rows, size, m),
        np.repeat(log_mass[:, None] - np.log(size), size, axis=1),
        conditionals={},
        error=np.hypot(error / MANY_EVENTS, 1 / np.sqrt(size)),
        mass_error=mass_error + np.log1p(missed),
        marginals=(estimate, error),
    )


def _error_of_numbers(space: TargetSpace, outcomes: Array) -> Array:
    """(n,): that of the numeric targets' means, and of their being above 0."""
    numbers = outcomes[..., space.n_states == 0].astype(np.float64)
    numbers -= numbers[:, :1, :1]  # so that a known target is exactly constant
    spread = np.maximum(2 * numbers.std(axis=(1, 2), keepdims=True), 1e-300)
    statistics = numbers / spread, outcomes[..., space.has_presence] > 0
    return island_error(np.concatenate([values.mean(axis=2) for values in statistics], axis=2))


def _bridge(prior: Array, posterior: Array) -> tuple[Array, Array]:
    """The log mass z and its error (n,), from the log-weights w of the two kinds of draws.

    It solves ``mean(expit(w - z) over the prior's) = mean(expit(z - w) over the posterior's)``.
    """
    shape = len(prior), N_ISLANDS
    log_total = normalise(prior)[0]
    prior = prior.reshape(*shape, prior.shape[1] // N_ISLANDS)
    posterior = posterior.reshape(*shape, np.prod(posterior.shape[1:]) // N_ISLANDS)
    z = finite_or_zero(log_total) - np.log(prior[:1].size or 1)
    for _ in range(8):
        terms = expit(prior - z[:, None, None]), expit(z[:, None, None] - posterior)
        ahead, behind = (term.mean(axis=2) + 1e-300 for term in terms)
        step = np.log(ahead.mean(axis=1) / behind.mean(axis=1))
        z += 0.8 * step
    errors = (island_error((a / a.mean(axis=1)[:, None])[..., None]) for a in (ahead, behind))
    is_possible = log_total > -np.inf
    return np.where(is_possible, z, -np.inf), (np.hypot(*errors) + np.abs(step)) * is_possible


class Sweeper:
    """Markov chains for factors of any kind, from the outcomes `starts` (n, chains, m).

    A discrete target is redrawn given all others (Gibbs). A number gets two Metropolis-Hastings
    moves: a fresh draw given its parents, and a step of a random scale, for precise children.
    """

    def __init__(self, walker: Walker, starts: Array) -> None:
        self.walker, self.factors, self.network = walker, walker.factors, walker.network
        self.values = np.moveaxis(starts, 2, 0).copy()
        self.inputs = np.empty((self.network.input_starts[-1], *starts.shape[:2]))
        for target, values in enumerate(self.values):
            self._set(target, values)
        self.children = self.network.adjacency.tolil().rows
        self.is_free = np.broadcast_to(walker.n_choices > 1, (len(starts), len(self.values)))

    def run(self, schedule: Schedule, stream: RandomStream) -> Run:
        space, (m, n_rows, n_chains) = self.walker.space, self.values.shape
        outcomes = np.empty((n_rows, n_chains, schedule.n_kept, m), space.dtype)
        shares = np.zeros((n_rows, n_chains, space.starts[-1]))
        n_sweeps = schedule.n_kept * schedule.thinning
        for sweep in range(-schedule.burn_in, n_sweeps):
            for target in self.network.order.tolist():
                stop_if_cancelled()
                step_stream = stream[sweep + schedule.burn_in][target]
                if space.n_states[target]:
                    states = slice(*space.starts[target : target + 2])
                    redrawn = self._redraw(target, step_stream)
                    shares[..., states] += redrawn * (sweep >= 0) / n_sweeps
                elif self.is_free[:, target].any():
                    self._move(target, step_stream)
            outcomes[:, :, max(sweep, 0) // schedule.thinning] = np.moveaxis(self.values, 0, 2)
        flat = outcomes.reshape(n_rows, n_chains * schedule.n_kept, m)
        return Run(outcomes, self.walker.likelihoods(flat).reshape(outcomes.shape[:3]), shares)

    def _redraw(self, target: int, stream: RandomStream) -> Array:
        """Returns the probabilities (n, chains, states) that the target was drawn from."""
        shape, states = self.values.shape[1:], np.arange(self.walker.space.n_states[target])
        if not self.is_free[:, target].any():
            return self.values[target, ..., None] == states
        scores = self.walker.state_scores(target, self._conditional(target)) + np.stack(
            [self._children_at(target, np.full(shape, state)) for state in states], axis=2
        )
        shares = normalise(scores.reshape(-1, len(states)))[1].reshape(scores.shape)
        below = shares.cumsum(axis=2)
        levels = stream.uniform(*shape)[..., None] * below[..., -1:]
        self._set(target, (below[..., :-1] <= levels).sum(axis=2))
        return shares

    def _move(self, target: int, stream: RandomStream) -> None:
        conditional, now = self._conditional(target), self.values[target].copy()
        levels, scales, steps, *tests = np.moveaxis(stream[0].uniform(*now.shape, 5), 2, 0)
        below = self._children_at(target, now)

        def offer(values: Array, log_ratio: Any, test: Array) -> None:
            after = self._children_at(target, values)
            with np.errstate(invalid="ignore"):  # from one impossible outcome to another
                is_taken = (np.log1p(-test) < after - below + log_ratio) & self.is_free[:, [target]]
            np.copyto(now, values, where=is_taken)
            np.copyto(below, after, where=is_taken)

        offer(conditional.draw(levels[:1] if stream.shared else levels, stream[1]), 0.0, tests[0])
        steps = (4 * steps - 2) * np.sqrt(conditional.variance())
        if self.walker.space.is_count[target]:
            steps = np.sign(steps) * np.ceil(np.abs(steps) ** scales)
        else:  # a value of exactly 0 is an atom, which no step could return to
            steps = steps * _SMALLEST_STEP**scales * (now != 0)
        with np.errstate(invalid="ignore"):
            log_ratio = conditional.log_density(now + steps) - conditional.log_density(now)
        offer(np.where(log_ratio > -np.inf, now + steps, now), log_ratio, tests[1])
        self._set(target, now)

    def _children_at(self, target: int, values: Array) -> Array:
        """(n, chains): the log-density of the target's children, once it is set to `values`."""
        self._set(target, values)
        total = np.zeros(self.values.shape[1:])
        for child in self.children[target]:
            total += self.walker.log_scores(child, self._conditional(child), self.values[child])
        return total

    def _conditional(self, target: int) -> Conditional:
        return self.walker.conditional(target, self.inputs)

    def _set(self, target: int, values: Array) -> None:
        self.values[target] = values
        self.walker.write_inputs(target, self.values[target], self.inputs)
