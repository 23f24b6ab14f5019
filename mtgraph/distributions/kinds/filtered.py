"""Rules on a distribution of any kind, by weighing a list of outcomes.

The list is exact if it has every outcome that the rules allow, or every one that is possible.
Otherwise it is those draws from the original, p, that obey. In a row where few do, it joins them
with draws from q, which seldom fail to: independent targets with p's marginals, under the rules.
Each draw then counts by ``p / (p + q)``, the balance heuristic of multiple importance sampling
(Veach and Guibas 1995).
"""

from collections.abc import Callable
from itertools import starmap
from typing import NamedTuple, TypeAlias

import numpy as np

from mtgraph.distributions.derived import BaseKind, averages, likeliest, likelihood
from mtgraph.distributions.kind import Answer, Kind, cached, in_small_blocks
from mtgraph.distributions.kinds.latent import N_MODES, Latent, Points, shortlist
from mtgraph.distributions.logspace import finite_or_zero, log, normalise
from mtgraph.distributions.outcomes import best_outcomes
from mtgraph.distributions.random_stream import RandomStream
from mtgraph.inference import FactorGraph
from mtgraph.inference.approximate import lookahead
from mtgraph.inference.exact.circuit import Circuit, circuit_for
from mtgraph.inference.weighted import MANY_EVENTS, WeightedOutcomes, choose, sampling_error
from mtgraph.rows import Array
from mtgraph.rules.allowed import Allowed
from mtgraph.rules.base import Rule, constraints_of
from mtgraph.rules.hierarchy import hierarchy_rules

_LEAST_MARGINAL = 1e-6  # an estimated marginal may be 0 where the rules need that state
_N_TRIALS, _COMMON = 64, 1 / 8  # if that share of so many draws obey, the others are just rejected
_N_REJECTABLE, _N_NEEDED = 4096, 3000  # draws at first; and twice those that meet the tolerance

Listing: TypeAlias = tuple[Answer, WeightedOutcomes]
"""A log mass, and the weighted outcomes that make it up."""


class UnderRules(BaseKind):
    """The `original`'s weights on the outcomes that obey `rules`, and 0 on the others."""

    row_fields = ("original",)

    def __init__(self, original: Kind, rules: tuple[Rule, ...]) -> None:
        super().__init__(original.space, len(original))
        self.original, self.rules = original, rules
        self.constraints = constraints_of(self.space, rules)

    @cached
    def unrestricted(self) -> Kind:
        """The original under this distribution's evidence."""
        return self.original.given(self.log_weights)

    def log_scores(self, outcomes: Array) -> Answer:
        scores = self.unrestricted().log_scores(outcomes)
        obeys = self.constraints.are_met(outcomes)
        return scores.with_values(np.where(obeys, scores.values, -np.inf))

    def allowed(self) -> Allowed:
        return super().allowed().with_rules(*self.rules)


class Filtered(UnderRules):
    """Every query is an average over `listing`."""

    def __init__(self, original: Kind, rules: tuple[Rule, ...]) -> None:
        # A hierarchy shortens the list, and no draw that breaks it is of any use.
        super().__init__(original, tuple(dict.fromkeys(hierarchy_rules(original.space) + rules)))

    @cached
    def listing(self) -> Listing:
        """The log mass, and the allowed outcomes. Ask for few rows, as for `weighted_outcomes`."""
        original = self.unrestricted()
        if self.circuit_given_factors():
            return self._sampled(_given_factors)
        if (outcomes := self.constraints.outcomes) is not None and len(outcomes):
            outcomes = outcomes[None].astype(self.space.dtype)
            scores = original.log_scores(outcomes)
            log_mass, weights = normalise(scores.values)
            listed = WeightedOutcomes(outcomes, weights, scores.exact, scores.error)
            return scores.with_values(log_mass), listed
        listed, before = original.weighted_outcomes(), original.log_mass()
        if not np.all(listed.exact):
            return self._sampled(Filtered._by_proposals)
        log_total, weights = normalise(
            log(listed.weights * self.constraints.are_met(listed.outcomes))
        )
        allowed = WeightedOutcomes(listed.outcomes, weights, exact=True)
        return before.with_values(before.values + log_total), allowed

    @cached
    def log_mass(self) -> Answer:
        return in_small_blocks(self, lambda part: part.listing()[0])

    def weighted_outcomes(self) -> WeightedOutcomes:
        return self.listing()[1]

    def sample(self, size: int, stream: RandomStream) -> Answer:
        uniforms = stream.uniform(len(self), size)
        return averages.for_each_target(self, WeightedOutcomes.pick, uniforms)

    def entropy(self) -> Answer:
        return in_small_blocks(self, _entropy)

    def top_k(self, k: int) -> Answer:
        return in_small_blocks(self, lambda part: _top_k(part, k))

    def mode(self) -> Answer:
        """Where the original's mode is allowed, its proof carries over."""
        best = likeliest.first(self.top_k(1))
        if np.all(best.exact):
            return best
        free = self.unrestricted().mode()
        rows = np.flatnonzero(free.exact & self.constraints.are_met(free.values))
        return best.with_rows(rows, Answer(free.values[rows], exact=True))

    def is_possible(self) -> Array:
        """One allowed outcome usually shows it. Where it does not, an estimate leaves a doubt."""
        witness, is_found = self.allowed().search(np.zeros((len(self), self.space.starts[-1])))
        scores = self.log_scores(witness[:, None].astype(self.space.dtype)).values[:, 0]
        if (rows := np.flatnonzero(is_found & (scores == -np.inf))).size:
            log_mass = self[rows].log_mass()
            is_found[rows] = (log_mass.values > -np.inf) | ~log_mass.exact_by_row
        return is_found

    @property
    def work_per_row(self) -> int:
        return self.original.work_per_row

    @property
    def work_per_listed_row(self) -> int:
        if (outcomes := self.constraints.outcomes) is not None:
            return max(outcomes.size // 8, len(outcomes))
        return 2 * self.unrestricted().work_per_listed_row

    def circuit_given_factors(self) -> Circuit | None:
        """For latent factors: that of the rules, which is exact at each value of the factors."""
        if not isinstance(self.original, Latent) or averages.is_enumerable(self.space):
            return None
        return circuit_for(FactorGraph(self.space.n_states), self.constraints)

    def _sampled(self, if_rare: Callable[["Filtered"], Listing]) -> Listing:
        """By rejection in the rows whose draws often obey, and by `if_rare` in the others."""
        trials = self.unrestricted().sample(_N_TRIALS, self.stream[2]).values
        affordable = averages.n_draws(self.replace(effort=self.max_effort), _N_REJECTABLE)
        shares = self.constraints.are_met(trials).mean(axis=1)
        is_common = shares >= max(_COMMON, _N_NEEDED / affordable)
        if is_common.all() or not is_common.any():
            return _by_rejection(self) if is_common.all() else if_rare(self)
        common, rare = np.flatnonzero(is_common), np.flatnonzero(~is_common)
        back = np.argsort(np.r_[common, rare])
        return _joined([_by_rejection(self[common]), if_rare(self[rare])], back)

    def _by_proposals(self) -> Listing:
        original, allowed = self.unrestricted(), self.allowed()
        drawn = original.weighted_outcomes()
        n_drawn = drawn.weights.shape[1]
        shares = original.state_marginals().values.copy()
        if hierarchy := self.space.hierarchy:  # a label's odds, given that its parents are on
            on = drawn.outcomes.reshape(-1, self.space.n_targets) > 0
            is_shut = hierarchy.has_parents(on) & ~on
            shares[:, ::2] = drawn.expect(is_shut.reshape(drawn.outcomes.shape)) + 1 / n_drawn
        unary = log(shares + _LEAST_MARGINAL)
        if allowed.banned is not None:
            unary[allowed.banned] = -np.inf
        outcomes, log_q = self._with_proposals(drawn.outcomes, unary)
        n_proposed = outcomes.shape[1] - n_drawn
        log_p = likelihood.log_probs(original, outcomes).values
        counts = np.pad(drawn.weights, [(0, 0), (0, n_proposed)], constant_values=1 / n_proposed)
        log_weights = log(counts) + log_p - finite_or_zero(np.logaddexp(log_p, log_q))
        log_weights[~self.constraints.are_met(outcomes)] = -np.inf
        if (lost := np.flatnonzero(log_weights.max(axis=1) == -np.inf)).size:
            # No draw obeys the rules in these rows, so search for an outcome that does. An estimate
            # from that one outcome reports an error over 1.
            outcomes[lost, 0], is_found = allowed[lost].search(unary[lost])
            log_weights[lost[is_found], 0] = -700.0
        log_share, weights = normalise(log_weights)
        # The original's own error, as of a Markov chain, grows as fewer of its draws obey.
        inherited = drawn.error * weights[:, :n_drawn].sum(axis=1)
        inherited /= np.sqrt(np.maximum(np.exp(log_share), 1 / n_drawn))
        error = np.maximum(sampling_error(weights), inherited)
        return _estimated(original.log_mass(), log_share, outcomes, weights, error)

    def _with_proposals(self, drawn: Array, unary: Array) -> tuple[Array, Array]:
        """`drawn` (n or 1, K, m) and then draws from q; and log q of all those that obey."""
        graph, no_tables = FactorGraph(self.space.n_states), np.empty(0)
        uniforms = self.stream[1].stratified(1, averages.n_draws(self), self.space.n_targets)
        # Under a hierarchy `unary` is conditional on the parents, so labels are drawn in order.
        if circuit := None if self.space.hierarchy else circuit_for(graph, self.constraints):
            proposed = circuit.sample(unary, no_tables, uniforms)
        else:
            proposed = lookahead.draw(self.constraints, unary, uniforms[0])
        drawn = np.broadcast_to(drawn, (len(self), *drawn.shape[1:]))
        outcomes = np.concatenate([drawn, proposed], axis=1, dtype=self.space.dtype)
        if not circuit:
            return outcomes, lookahead.log_probs(self.constraints, unary, outcomes)
        log_z = finite_or_zero(circuit.sums(unary, no_tables)[0])
        return outcomes, graph.unary_score(unary, outcomes) - log_z[:, None]


def _estimated(
    before: Answer, log_share: Array, outcomes: Array, weights: Array, error: Array
) -> Listing:
    """From the log mass `before` the rules, and the log-probability that they hold."""
    error = np.where(log_share > -np.inf, error, np.inf)
    in_nats = -log(np.maximum(1 - MANY_EVENTS * error, 0.0))
    log_mass = Answer(before.values + log_share, exact=False, error=before.error + in_nats)
    return log_mass, WeightedOutcomes(outcomes, weights, exact=False, error=error)


def _by_rejection(kind: Filtered) -> Listing:
    original, size = kind.unrestricted(), averages.n_draws(kind, _N_REJECTABLE)
    draws = original.sample(size, kind.stream)
    outcomes = np.ascontiguousarray(draws.values)
    log_share, weights = normalise(log(kind.constraints.are_met(outcomes) / size))
    inherited = draws.error / MANY_EVENTS / np.sqrt(np.maximum(np.exp(log_share), 1 / size))
    error = np.hypot(sampling_error(weights), inherited)
    return _estimated(original.log_mass(), log_share, outcomes, weights, error)


def _joined(parts: list[Listing], order: Array) -> Listing:
    """The rows of estimates, in `order`. Shorter lists are filled up with outcomes of no weight."""
    size = max(listed.weights.shape[1] for _, listed in parts)

    def arrays(log_mass: Answer, listed: WeightedOutcomes) -> tuple[Array, ...]:
        spare = 0, size - listed.weights.shape[1]
        outcomes = np.pad(listed.outcomes, [(0, 0), spare, (0, 0)], mode="edge")
        weights = np.pad(listed.weights, [(0, 0), spare])
        return log_mass.values, log_mass.error, outcomes, weights, np.asarray(listed.error)

    log_mass, in_nats, outcomes, weights, error = (
        np.concatenate(pair)[order] for pair in zip(*starmap(arrays, parts), strict=True)
    )
    listed = WeightedOutcomes(outcomes, weights, exact=False, error=error)
    return Answer(log_mass, exact=False, error=in_nats), listed


class _FactorsUnderRules(NamedTuple):
    """`points`; at each, the `unary` (n, D, S) of the targets and log P(the rules hold) (n, D)."""

    points: Points
    unary: Array
    log_allowed: Array

    def weighted(self) -> tuple[Array, Array]:
        """The log-probability (n,) that the rules hold, and the points' weights if they do."""
        return normalise(log(self.points.flat_weights) + self.log_allowed)


def _factors_under_rules(kind: Filtered, effort: int) -> tuple[_FactorsUnderRules, Circuit]:
    """Points that have been moved, in three steps, to where the rules are likely to hold."""
    latent, circuit = kind.unrestricted(), kind.circuit_given_factors()
    assert isinstance(latent, Latent)
    assert circuit is not None

    def at(points: Points) -> _FactorsUnderRules:
        unary = log(latent.targets().state_shares(points.predictors))
        log_allowed = circuit.sums(unary.reshape(-1, unary.shape[2]), np.empty(0))[0]
        return _FactorsUnderRules(points, unary, log_allowed.reshape(unary.shape[:2]))

    found = at(latent.with_effort(0).points())
    for step in 0, 0, effort:
        found = at(latent.with_effort(step).points_near(found.points, found.weighted()[1]))
    return found, circuit


def _given_factors(kind: Filtered) -> Listing:
    """One draw at each point. The points are as many as other kinds' draws, to meet tolerance."""
    found, circuit = _factors_under_rules(kind, kind.effort + 1)
    (log_share, weights), n_states, m = found.weighted(), found.unary.shape[2], kind.space.n_targets
    uniforms = kind.stream[1].uniform(*weights.shape, m).reshape(-1, 1, m)
    drawn = circuit.sample(found.unary.reshape(-1, n_states), np.empty(0), uniforms)
    outcomes = drawn.astype(kind.space.dtype).reshape(*weights.shape, m)
    before = Answer(found.points.log_mass, exact=False)
    return _estimated(before, log_share, outcomes, weights, sampling_error(weights))


def _modes_given_factors(kind: Filtered, k: int) -> Array:
    """(n, K, m): candidates for the `k` best, from the best allowed outcome at some points."""
    (found, circuit), n_rows, m = _factors_under_rules(kind, 0), len(kind), kind.space.n_targets
    picked = choose(found.weighted()[1], kind.stream.uniform(n_rows, N_MODES))
    unary, log_allowed = (a[np.c_[:n_rows], picked] for a in (found.unary, found.log_allowed))
    scores, size = (unary.reshape(-1, unary.shape[2]), np.empty(0)), -(-4 * k // N_MODES)
    uniforms = kind.stream[1].uniform(n_rows, N_MODES, size, m).reshape(-1, size, m)
    outcomes = [circuit.mode(*scores)[0][:, None], circuit.sample(*scores, uniforms)]
    candidates = (
        np.hstack(outcomes).astype(kind.space.dtype).reshape(n_rows, N_MODES * (size + 1), m)
    )
    # Every outcome selects m states, so this divides its probability by that of the rules.
    return shortlist(kind.space, candidates, unary - finite_or_zero(log_allowed)[..., None] / m, k)


def _entropy(kind: Filtered) -> Answer:
    log_mass, listed = kind.listing()
    log_probs = finite_or_zero(likelihood.log_probs(kind, listed.outcomes).values)
    entropy = -np.vecdot(listed.weights, log_probs)
    spread = np.sqrt(np.vecdot(listed.weights, (log_probs + entropy[:, None]) ** 2))
    error = log_mass.error + 3 * spread * np.minimum(listed.error, 1.0)
    return Answer(entropy, listed.exact, error)


def _top_k(kind: Filtered, k: int) -> Answer:
    if kind.circuit_given_factors():
        return likeliest.among(kind, _modes_given_factors(kind, k), k)
    listed = kind.listing()[1]
    if np.all(listed.exact):
        return Answer(best_outcomes(listed.outcomes, log(listed.weights), k), exact=True)
    return likeliest.among(kind, listed.outcomes, k)
