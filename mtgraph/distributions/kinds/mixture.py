"""A weighted mixture of distributions of any kinds."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from scipy.special import expit, logit

from mtgraph.distributions.derived import BaseKind, averages, likeliest
from mtgraph.distributions.derived.likelihood import log_probs, with_evidence
from mtgraph.distributions.kind import Answer, Kind, cached, in_small_blocks
from mtgraph.distributions.kinds.latent import Latent
from mtgraph.distributions.kinds.table import Table
from mtgraph.distributions.logspace import finite_or_zero, log, log_mean, normalise
from mtgraph.distributions.outcomes import best_outcomes, is_repeat
from mtgraph.distributions.random_stream import RandomStream
from mtgraph.inference.weighted import STANDARD_ERRORS, choose
from mtgraph.rows import Array, Lazy

N_CANDIDATES = 64
# Where each outcome's probability is an integral over latent factors:
N_COSTLY_CANDIDATES, N_COSTLY_DRAWS = 3, 48


class Mixture(BaseKind):
    """`components`, which share rows and targets, by `weights` (C,) or (n, C).

    Evidence reweights the components. A mean over outcomes is exact if theirs are. The mode is a
    search, exact only where it is proved. Without `weights`, each component counts by its own mass:
    they are then disjoint cases of one distribution.
    """

    row_fields = ("components", "weights")

    def __init__(self, components: Sequence[Kind], weights: Array | Lazy | None = None) -> None:
        super().__init__(components[0].space, len(components[0]))
        if weights is not None and not isinstance(weights, Lazy):
            weights = np.broadcast_to(weights, (len(self), len(components)))
        self.components = tuple(components)
        self.weights: Any = weights

    def parts(self) -> Sequence[Kind]:
        """The components under the evidence."""
        return [part for part, _ in self._conditioned()]

    @cached
    def posterior(self) -> Answer:
        """The log mass (n,), and the weights (n, C) under the evidence, with the latter's error."""
        if self.weights is not None and not self.has_evidence:
            return Answer((np.zeros(len(self)), self.weights), exact=True)
        terms, errors = self._log_terms()
        log_mass, weights = normalise(terms.values)
        # What each weight would gain if its term were as large as its error allows.
        gains = expit(logit(np.clip(weights, 1e-300, 1)) + errors) - weights
        error = np.where(errors > 0, np.abs(gains), 0.0).sum(axis=1)
        return Answer((log_mass - self._log_total().values, weights), terms.exact, error)

    def log_mass(self) -> Answer:
        posterior = self.posterior()
        log_mass, weights = posterior.values
        if np.all(posterior.exact):
            return posterior.with_values(log_mass)
        error = normalise(log(np.maximum(weights, 1e-300)) + self._log_terms()[1])[0]
        error = np.where(posterior.exact, 0.0, np.abs(error)) + self._log_total().error
        return Answer(log_mass, posterior.exact, error)

    def log_scores(self, outcomes: Array) -> Answer:
        is_discrete = self.space.is_discrete  # the evidence can then be added once, at the end
        parts = self.components if is_discrete else self.parts()
        by_part = self._normalised([part.log_scores(outcomes) for part in parts])
        scores = log_mean(by_part.values, self._prior())
        if is_discrete:
            scores = with_evidence(self, scores, outcomes).values
        return by_part.with_values(scores)

    def sample(self, size: int, stream: RandomStream) -> Answer:
        chosen = choose(self.posterior().values[1], stream[0].uniform(len(self), size))
        samples = np.empty((len(self), size, self.space.n_targets), self.space.dtype)
        exact, error = self.posterior().exact_by_row, self.posterior().error_by_row
        for number, part in enumerate(self.parts()):
            is_chosen = chosen == number
            counts = is_chosen.sum(axis=1)
            # A part that may be inexact is asked even if unchosen, lest exactness depend on luck.
            is_asked = (counts > 0) | np.logical_not(part.is_tractable())
            sizes = np.full(len(self), counts.max(initial=1))
            # Stratified draws depend on their number, which other rows must not set.
            if stream.shared:
                few = max(size // 8, min(size, N_CANDIDATES))
                sizes = np.where(counts > few, size, few)
            for asked in np.unique(sizes[is_asked]).tolist():
                rows = np.flatnonzero(is_asked & (sizes == asked))
                drawn = part[rows].sample(asked, stream[number + 1])
                places, draws = np.nonzero(is_chosen[rows])
                samples[rows[places], draws] = drawn.values[np.arange(asked) < counts[rows, None]]
                exact[rows] &= drawn.exact
                error[rows] += self.posterior().values[1][rows, number] * drawn.error
        return Answer(samples, exact, error)

    def marginals(self) -> Answer:
        return _at_most_one(self._average(lambda part: part.marginals()))

    def state_marginals(self) -> Answer:
        return _at_most_one(self._average(lambda part: part.state_marginals()))

    def joint(self, columns: list[int]) -> Answer:
        return self._average(lambda part: part.joint(columns))

    def count_probabilities(self) -> Answer:
        return self._average(lambda part: part.count_probabilities())

    def size_moments(self, on_scores: Array, off_scores: Array) -> Answer:
        return self._average(lambda part: part.size_moments(on_scores, off_scores))

    def mean(self) -> Answer:
        return self._average(lambda part: part.mean())

    def variance(self) -> Answer:
        centre = self.mean().values

        def about_the_centre(part: Kind) -> Answer:
            mean, within = part.mean(), part.variance()
            return within.with_values(within.values + (mean.values - centre) ** 2, mean)

        return self._average(about_the_centre)

    def covariance(self, columns: list[int]) -> Answer:
        centre = self.mean().values

        def about_the_centre(part: Kind) -> Answer:
            mean, within = part.mean(), part.covariance(columns)
            shift = (mean.values - centre)[:, columns]
            return within.with_values(within.values + shift[:, :, None] * shift[:, None, :], mean)

        return self._average(about_the_centre)

    def shortfall(self, levels: Array) -> Answer:
        return self._average(lambda part: part.shortfall(levels))

    def precedence(self) -> Answer:
        return self._average(lambda part: part.precedence())

    def entropy(self) -> Answer:
        has_control = _has_factors(self) and any(map(_is_control, self.components))
        if has_control and not averages.is_enumerable(self.space):
            return in_small_blocks(self, _entropy_by_control)
        return super().entropy()

    def mode(self) -> Answer:
        best = super().mode()
        if self.space.is_discrete:
            return best
        modes = [part.mode().values for part in self.parts()]
        return likeliest.first(likeliest.among(self, np.stack([*modes, best.values], axis=1), 1))

    def top_k(self, k: int) -> Answer:
        if not self.space.is_discrete:
            return likeliest.by_sampling(self, k)
        is_enumerable = averages.is_enumerable(self.space)
        if is_enumerable and self.space.n_outcomes <= 4 * N_CANDIDATES * k:
            return likeliest.by_enumeration(self, k)
        best = in_small_blocks(self, lambda block: _search(block, k))
        if is_enumerable and (unproved := np.flatnonzero(~best.exact)).size:
            return best.with_rows(unproved, likeliest.by_enumeration(self[unproved], k))
        return best

    def is_possible(self) -> Array:
        return self.posterior().values[1].sum(axis=1) > 0

    def is_tractable(self) -> Array | bool:
        return np.all(np.broadcast_arrays(*(part.is_tractable() for part in self.parts())), axis=0)

    @property
    def work_per_row(self) -> int:
        return sum(component.work_per_row for component in self.components)

    @cached
    def _conditioned(self) -> list[tuple[Kind, Array | float]]:
        if not self.has_evidence:
            return [(component, 0.0) for component in self.components]
        return [c.given_where_consistent(self.log_weights, self.known) for c in self.components]

    def _prior(self) -> Array:
        """(n, C): the weights before the evidence."""
        return normalise(self._masses())[1] if self.weights is None else self.weights

    def _masses(self) -> Array:
        return np.column_stack([component.log_mass().values for component in self.components])

    def _log_total(self) -> Answer:
        """(n,): what `_log_terms` sum to without evidence."""
        if self.weights is not None:
            return Answer(np.zeros(len(self)), exact=True)
        error = _errors([component.log_mass() for component in self.components]).max(axis=1)
        total = finite_or_zero(normalise(self._masses())[0])
        return Answer(total, error == 0, error * self.has_evidence)

    @cached
    def _log_terms(self) -> tuple[Answer, Array]:
        """(n, C): the log of each part's weight under the evidence, to a constant; its error."""
        after = [part.log_mass() for part in self.parts()]
        terms, errors = self._normalised(after), _errors(after)
        if self.weights is None:
            log_prior = self._masses()
        else:
            log_prior = log(self.weights)
            errors += _errors([component.log_mass() for component in self.components])
        return terms.with_values(log_prior + terms.values), np.minimum(errors, 1e3)

    def _normalised(self, scores: Sequence[Answer]) -> Answer:
        """(n, C, ...): each part's `scores` (n, ...), less its log mass before the evidence."""
        masses = [component.log_mass() for component in self.components]
        values = [
            (score.values.T - finite_or_zero(mass.values) + penalty).T
            for score, mass, (_, penalty) in zip(scores, masses, self._conditioned(), strict=True)
        ]
        return scores[0].with_values(np.stack(values, axis=1), *scores, *masses)

    def _average(self, query: Callable[[Kind], Answer]) -> Answer:
        total = self.posterior().with_values(0.0)
        for weight, part in zip(self.posterior().values[1].T, self.parts(), strict=True):
            answer = query(part)
            if answer.exact is not True:
                answer = answer.with_error(weight * np.minimum(answer.error, 1.0))
            weight = weight.reshape(-1, *[1] * (answer.values.ndim - 1))
            term = weight * np.where(weight > 0, answer.values, 0.0)
            total = total.with_values(total.values + term, answer)
        return total


def _errors(answers: Sequence[Answer]) -> Array:
    return np.column_stack([answer.error_by_row for answer in answers])


def _at_most_one(shares: Answer) -> Answer:
    return shares.with_values(np.minimum(shares.values, 1.0))


def _has_factors(mixture: Mixture) -> bool:
    return any(isinstance(part, Latent) for part in mixture.components)


def _is_control(part: Kind) -> bool:
    """Whether it is likely to score any outcome, and cheaply."""
    return not isinstance(part, Latent | Table)


def _entropy_by_control(mixture: Mixture) -> Answer:
    """Many draws scored by a cheap part, and a few to correct that: a control variate."""
    cheap = next(filter(_is_control, mixture.parts()))
    n_few = averages.n_draws(mixture, N_COSTLY_DRAWS)
    many = mixture.sample(32 * n_few, mixture.stream[0])
    few = mixture.sample(n_few, mixture.stream[1])
    rough = [finite_or_zero(log_probs(cheap, drawn.values).values) for drawn in (many, few)]
    true = log_probs(mixture, few.values)
    terms = rough[0], finite_or_zero(true.values) - rough[1]
    spread = np.sqrt(sum(term.var(axis=1) / term.shape[1] for term in terms))
    error = true.error + STANDARD_ERRORS * spread + rough[0].std(axis=1) * many.error
    return Answer(-sum(term.mean(axis=1) for term in terms), exact=False, error=error)


def _search(mixture: Mixture, k: int) -> Answer:
    """The best of the parts' best outcomes and of some draws, with a bound on all the others."""
    parts, posterior = mixture.parts(), mixture.posterior()
    size = N_COSTLY_CANDIDATES if _has_factors(mixture) else N_CANDIDATES
    tops = [_candidates(part, k, size // 2) for part in parts]
    draws = mixture.sample(size, mixture.stream).values
    candidates = np.concatenate([*(top.values[0] for top in tops), draws], axis=1)
    is_new, weights = ~is_repeat(candidates), posterior.values[1]
    scored = [log_probs(part, candidates) for part in parts]
    by_part = np.stack([scores.values for scores in scored], axis=1)
    # An unlisted outcome has at most the mass that is left, and trails each part's k-th best.
    left = np.maximum(1 - (np.exp(by_part) * is_new[:, None]).sum(axis=2), 0.0)
    kth = np.column_stack([np.where(top.exact, np.exp(top.values[1][:, -1]), 1.0) for top in tops])
    bound = (weights * np.minimum(left, kth)).sum(axis=1)
    scores = np.where(is_new, log_mean(by_part, weights), -np.inf)
    outcomes, scores = best_outcomes(candidates, scores, k)
    proved = (scores[:, -1] >= log(bound) - 1e-12) & (scores[:, 0] > -700)
    return Answer(None, proved).with_values((outcomes, scores), posterior, *scored)


def _candidates(part: Kind, k: int, n_listed: int) -> Answer:
    """A part's `k` best. A table gives more at no cost, which tightens the bound on the rest."""
    if isinstance(part, Table):
        return part.top_k(max(k, n_listed))
    if k > 1:
        return part.top_k(k)
    mode = part.mode()
    outcomes = mode.values[:, None]
    return mode.with_values((outcomes, log_probs(part, outcomes).values))
