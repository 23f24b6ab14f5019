"""A weighted mixture of distributions of any kinds."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from mtgraph.distributions.base import Distribution
from mtgraph.distributions.block import remembered
from mtgraph.distributions.discrete import DiscreteDistribution
from mtgraph.distributions.logspace import finite_or_zero, log, log_mean, normalise
from mtgraph.distributions.noise import Noise
from mtgraph.distributions.outcomes import best_outcomes, is_repeat
from mtgraph.distributions.table import TableDistribution
from mtgraph.inference.weighted import choose
from mtgraph.rows import Array, Lazy

N_CANDIDATES = 64


def mix(components: Sequence[Distribution], weights: Array | Lazy) -> Distribution:
    """The mixture of `components`, which share rows and targets, by `weights` (C,) or (n, C)."""
    if not isinstance(weights, Lazy):
        weights = np.broadcast_to(weights, (len(components[0]), len(components)))
    discrete = all(isinstance(component, DiscreteDistribution) for component in components)
    return (DiscreteMixture if discrete else MixtureDistribution)(components, weights)


def union(cases: Sequence[Distribution]) -> Distribution:
    """One distribution, given that one of several disjoint `cases` of its evidence holds."""
    return mix(cases, normalise(np.column_stack([case._log_mass_by_block() for case in cases]))[1])


class MixtureDistribution(Distribution):
    """A mixture. Evidence reweights its components; a mean over outcomes is exact if theirs are."""

    _row_fields = ("components", "weights")

    def __init__(self, components: Sequence[Any], weights: Array | Lazy) -> None:
        super().__init__(components[0].space, len(components[0]))
        self.components = tuple(components)
        self.weights: Any = weights

    @property
    def _cells(self) -> int:
        return sum(component._cells for component in self.components)

    @remembered
    def _parts(self) -> Sequence[Any]:
        """The components under the evidence."""
        if self.tilt is None and self.known is None:
            return self.components
        return [component._given(self.tilt, self.known) for component in self.components]

    @remembered
    def _posterior(self) -> tuple[Array, Array]:
        """The log mass (n,), and the weights (n, C) under the evidence."""
        if self._parts() is self.components:
            return np.zeros(len(self)), self.weights
        ratios = [
            part._log_mass() - finite_or_zero(component._log_mass())
            for part, component in zip(self._parts(), self.components, strict=True)
        ]
        return normalise(log(self.weights) + np.column_stack(ratios))

    def _average(self, statistic: Callable[[Any], Array]) -> Array:
        total: Any = 0.0
        for weight, part in zip(self._posterior()[1].T, self._parts(), strict=True):
            values = statistic(part)
            weight = weight.reshape(-1, *[1] * (values.ndim - 1))
            total = total + weight * np.where(weight > 0, values, 0.0)
        return total

    @property
    def _exact(self) -> bool:
        return all(part._exact for part in self._parts())

    def _is_exact(self, query: str) -> Array | bool:
        if query in ("mode", "top_k", "entropy", "quantile"):
            return False
        weights_exact = self._parts() is self.components or self._exact
        return weights_exact and all(np.all(part._is_exact(query)) for part in self._parts())

    def _log_mass(self) -> Array:
        return self._posterior()[0]

    def _sample(self, size: int, noise: Noise) -> Array:
        chosen = choose(self._posterior()[1], noise[0].uniform(len(self), size))
        samples = np.empty((len(self), size, self.space.n_targets), self.space.dtype)
        for number, part in enumerate(self._parts()):
            mine = chosen == number
            if (rows := np.flatnonzero(mine.any(axis=1))).size:
                counts = mine[rows].sum(axis=1)
                drawn = part._take(rows)._sample(int(counts.max()), noise[number + 1])
                samples[mine] = drawn[np.arange(counts.max()) < counts[:, None]]
        return samples

    def _is_possible(self) -> Array:
        return self._posterior()[1].sum(axis=1) > 0

    def _mode(self) -> tuple[Array, Array]:
        modes = [part._mode()[0] for part in self._parts()]
        candidates = np.stack([*modes, super()._mode()[0]], axis=1)
        best = best_outcomes(candidates, self._log_probs(candidates), 1)[0]
        return best[:, 0], np.zeros(len(self), bool)

    def _marginals(self) -> Array:
        return np.minimum(self._average(lambda part: part._marginals()), 1.0)

    def _state_marginals(self) -> Array:
        return np.minimum(self._average(lambda part: part._state_marginals()), 1.0)

    def _joint(self, columns: list[int]) -> Array:
        return self._average(lambda part: part._joint(columns))

    def _count_probabilities(self) -> Array:
        return self._average(lambda part: part._count_probabilities())

    def _size_moments(self, on_scores: Array, off_scores: Array) -> Array:
        return self._average(lambda part: part._size_moments(on_scores, off_scores))

    def _mean(self) -> Array:
        return self._average(lambda part: part._mean())

    def _variance(self) -> Array:
        mean = self._mean()
        return self._average(lambda part: part._variance() + (part._mean() - mean) ** 2)

    def _covariance(self, columns: list[int]) -> Array:
        mean = self._mean()

        def about_the_mean(part: Any) -> Array:
            shift = (part._mean() - mean)[:, columns]
            return part._covariance(columns) + shift[:, :, None] * shift[:, None, :]

        return self._average(about_the_mean)

    def _shortfall(self, levels: Array) -> Array:
        return self._average(lambda part: part._shortfall(levels))


class DiscreteMixture(MixtureDistribution, DiscreteDistribution):
    """A mixture over discrete targets. Its mode is a search, exact only where it is proved."""

    def _is_exact(self, query: str) -> Array | bool:
        if query in ("mode", "top_k", "entropy"):
            return DiscreteDistribution._is_exact(self, query)
        return super()._is_exact("marginals" if query == "quantile" else query)

    @property
    def _enumerable(self) -> bool:
        return super()._enumerable and all(np.all(c._is_exact("log_prob")) for c in self.components)

    def _sum_product(self) -> tuple[Array, Array]:
        return self._log_mass(), self._state_marginals()

    def _log_scores(self, outcomes: Array) -> Array:
        scores = np.stack([component._log_probs(outcomes) for component in self.components], axis=1)
        return log_mean(scores, self.weights)

    def _mode(self) -> tuple[Array, Array]:
        outcomes, _, proved = self._top_k(1)
        return outcomes[:, 0], proved

    def _top_k(self, k: int) -> tuple[Array, Array, Array]:
        if self._enumerable and self.space.n_outcomes <= 4 * N_CANDIDATES * k:
            return self._top_k_by_enumeration(k)
        outcomes, log_probs, proved = self._by_scenario_rows(lambda block: block._search(k))
        if self._enumerable and (unproved := np.flatnonzero(~proved)).size:
            found = self._take(unproved)._top_k_by_enumeration(k)
            outcomes[unproved], log_probs[unproved], proved[unproved] = found
        return outcomes, log_probs, proved

    def _search(self, k: int) -> tuple[Array, Array, Array]:
        """The best of the components' best outcomes and some samples, with a bound on the rest."""
        tops = [_candidates(part, k) for part in self._parts()]
        draws = self._sample(N_CANDIDATES, self._noise)
        candidates = np.concatenate([*(top[0] for top in tops), draws], axis=1)
        fresh = ~is_repeat(candidates)
        by_part = np.stack([part._log_probs(candidates) for part in self._parts()], axis=1)
        weights = self._posterior()[1]
        # An unlisted outcome has at most the mass that is left, and trails each part's k-th best.
        left = np.maximum(1 - (np.exp(by_part) * fresh[:, None]).sum(axis=2), 0.0)
        trailing = np.column_stack([np.where(top[2], np.exp(top[1][:, -1]), 1.0) for top in tops])
        bound = (weights * np.minimum(left, trailing)).sum(axis=1)
        log_probs = np.where(fresh, log_mean(by_part, weights), -np.inf)
        outcomes, log_probs = best_outcomes(candidates, log_probs, k)
        bounded = (log_probs[:, -1] >= log(bound) - 1e-12) & (log_probs[:, 0] > -700)
        return outcomes, log_probs, bounded & self._is_exact("log_prob")


def _candidates(part: Any, k: int) -> tuple[Array, Array, Array]:
    """A part's `k` best. A table gives more at no cost, which tightens the bound on the rest."""
    if isinstance(part, TableDistribution):
        return part._top_k(max(k, N_CANDIDATES // 2))
    if k > 1:
        return part._top_k(k)
    mode, proved = part._mode()
    return mode[:, None], part._log_probs(mode[:, None]), proved
