"""Labels behind gates: each may be on only if all its parents are.

P(y) is the product, over the labels whose parents are all on, of a logistic gate's probability of
that label's state. In a tree this is the probabilistic label tree (Jasinska et al., 2016).
"""

from collections.abc import Callable
from functools import lru_cache
from typing import Any, NamedTuple, Self

import numpy as np
from scipy.special import entr

from mtgraph.data.targets import TargetSpace
from mtgraph.data.targets.taxonomy import Taxonomy
from mtgraph.distributions.derived import BaseKind, averages, likeliest, likelihood, states
from mtgraph.distributions.kind import Answer, Kind, cached, in_small_blocks, split_rows
from mtgraph.distributions.kinds.factor import FactorProduct
from mtgraph.distributions.kinds.paths import Paths
from mtgraph.distributions.logspace import finite_or_zero, log_sigmoid, normalise
from mtgraph.distributions.random_stream import RandomStream
from mtgraph.distributions.wide_gates import likely_set, neighbours
from mtgraph.inference import FactorGraph, engine_for
from mtgraph.inference.weighted import (
    MANY_EVENTS,
    STANDARD_ERRORS,
    WeightedOutcomes,
    sampling_error,
)
from mtgraph.rows import Array, Lazy, interleaved, map_blocks

MAX_DRAWN_VALUES = 2**25  # more than for other kinds, as these draws take little memory
MAX_TABLE_SIZE = 2**20  # a label's table doubles with each parent


def hierarchy_kind(space: TargetSpace, logits: Array | Lazy, inference: str = "auto") -> Kind:
    """The distribution over a `space` with a hierarchy, from each label's gate.

    `logits` (n, m) are each label's log-odds given that all its parents are on. If the hierarchy
    is exclusive they are against stopping at the parent, in a softmax with the siblings.
    """
    return Paths(space, logits) if space.taxonomy.exclusive else Gates(space, logits, inference)


class HeldGates(NamedTuple):
    """Evidence as gates that are held open or shut.

    Attributes
    ----------
    suffices : (n,)
        Whether that is all that the evidence does, so that the gates stay independent.
    log_mass : (n,)
        The evidence's log-probability, where it is.
    logits : (n, m)
        Infinite for the held gates.
    """

    suffices: Array
    log_mass: Array
    logits: Array


class Gates(BaseKind):
    """Independent gates. A label is on if its own gate is open, and those of all its ancestors.

    Marginals, samples and entropy have closed forms in any DAG, also under evidence that leaves
    the gates independent. All else is exact if the factor graph is narrow, and otherwise estimated.
    """

    row_fields = ("logits",)

    def __init__(self, space: TargetSpace, logits: Array | Lazy, inference: str = "auto") -> None:
        super().__init__(space, len(logits))
        self.logits: Any = logits
        self.hierarchy, self.inference = space.taxonomy, inference
        size = np.exp2(np.minimum(self.hierarchy.n_parents + 1, 100)).sum()
        has_tables = self.hierarchy.is_forest or size <= MAX_TABLE_SIZE or inference == "exact"
        self._table_size = int(size) if has_tables else 0
        if inference not in ("auto", "approximate"):  # refuse now what cannot be had
            engine_for(_factor_graph(self.hierarchy)[0], inference)

    @cached
    def log_mass(self) -> Answer:
        return self.by_best_method(
            lambda part: part.held().log_mass,
            FactorProduct.log_mass,
            lambda part: _weighted_draws(part, part.stream)[0],
        )

    def sample(self, size: int, stream: RandomStream) -> Answer:
        def resampled(part: Self) -> Answer:
            pool = _weighted_draws(part, stream[2])[1]
            draws = pool.pick(stream[3].uniform(len(part), size))
            return Answer(draws, exact=False, error=MANY_EVENTS * pool.error)

        return self.by_best_method(
            lambda part: _draws(part, size, stream[0]),
            lambda factored: factored.sample(size, stream[1]),
            resampled,
        )

    def log_scores(self, outcomes: Array) -> Answer:
        scores = _log_probs(self.hierarchy, self.logits, outcomes)
        return likelihood.with_evidence(self, scores, outcomes)

    def marginals(self) -> Answer:
        return self.by_best_method(_marginals, FactorProduct.marginals, averages.marginals)

    def state_marginals(self) -> Answer:
        if self._needs_tables:
            return self._factored().state_marginals()
        return states.from_labels(self.marginals(), self.log_mass())

    def sum_product(self) -> Answer:
        return self._factored().sum_product() if self._needs_tables else super().sum_product()

    def entropy(self) -> Answer:
        return self.by_best_method(_entropy, FactorProduct.entropy, likelihood.sampled_entropy)

    def size_moments(self, on_scores: Array, off_scores: Array) -> Answer:
        if self.is_tractable():
            return self._factored().size_moments(on_scores, off_scores)
        return averages.size_moments(self, on_scores, off_scores)

    def count_probabilities(self) -> Answer:
        if self.is_tractable():
            return self._factored().count_probabilities()
        return averages.count_probabilities(self)

    def mode(self) -> Answer:
        if self.is_tractable():
            return self._factored().mode()
        gains = logits = np.clip(self.logits, -700, 700)
        if self.log_weights is not None:
            (on, off), shifts = self._forced(), finite_or_zero(self.log_weights)
            gains = logits + shifts[:, 1::2] - shifts[:, ::2]
            gains = np.where(on, np.inf, np.where(off, -np.inf, gains))
        best = likely_set(self.hierarchy, gains, log_sigmoid(-logits), _marginals(self))
        return Answer(best, exact=False)

    def top_k(self, k: int) -> Answer:
        def search(part: Self) -> Answer:
            mode = part.mode().values
            near = neighbours(part.hierarchy, mode, np.abs(part.logits), 4 * k + 64)
            found = [mode[:, None], near, _draws(part, 4 * k + 128, part.stream)]
            return likeliest.among(part, np.concatenate(found, axis=1), k)

        return self._factored().top_k(k) if self.is_tractable() else in_small_blocks(self, search)

    def weighted_outcomes(self) -> WeightedOutcomes:
        if averages.is_enumerable(self.space) or self.is_tractable() or self.log_weights is None:
            return averages.enumerated_or_sampled(self)
        return _weighted_draws(self, self.stream)[1]

    def is_possible(self) -> Array:
        if self.log_weights is None or np.isinf(self.logits).any():
            return super().is_possible()
        return ~np.logical_and(*self._forced()).any(axis=1)

    def is_tractable(self) -> bool:
        if self.hierarchy.is_forest and self.inference != "approximate":
            return True
        if not self._table_size:
            return False
        return engine_for(_factor_graph(self.hierarchy)[0], self.inference).exact

    def as_factors(self) -> FactorProduct | None:
        return self._factored() if self.is_tractable() else None

    @property
    def work_per_row(self) -> int:
        return max(super().work_per_row, self._table_size // 4)

    @cached
    def held(self) -> HeldGates:
        if self.log_weights is None:
            return HeldGates(np.ones(len(self), bool), np.zeros(len(self)), self.logits)
        suffices = ((self.log_weights == 0) | (self.log_weights == -np.inf)).all(axis=1)
        if not suffices.any() and self.is_tractable():
            return HeldGates(suffices, np.zeros(len(self)), self.logits)
        on, off = self._forced()
        shut = off & self.hierarchy.has_parents(on)
        # Any other label that is off needs a parent that is off, or else it ties gates together.
        suffices &= ~(off & ~shut & self.hierarchy.has_parents(~off)).any(axis=1)
        log_mass = log_sigmoid(np.where(on, self.logits, -self.logits)).sum(axis=1, where=on | shut)
        log_mass[clash := (on & off).any(axis=1)] = -np.inf
        logits = np.where(on, np.inf, np.where(off, -np.inf, self.logits))
        return HeldGates(suffices | clash, log_mass, logits)

    def by_best_method(
        self,
        closed_form: Callable[[Self], Array],
        factored: Callable[[FactorProduct], Answer],
        weighted: Callable[[Self], Answer],
    ) -> Answer:
        """Each row by the first of these that is exact for it, or else by `weighted` draws."""
        rows: Any = self.held().suffices
        if rows.all():
            return Answer(closed_form(self), exact=True)
        if not rows.any() and self._table_size and np.all(rows := self._factored().is_tractable()):
            return factored(self._factored())
        if not np.any(rows):
            return in_small_blocks(self, weighted)

        def again(part: Self) -> Answer:
            return part.by_best_method(closed_form, factored, weighted)

        return split_rows(self, rows, again, again)

    @property
    def _needs_tables(self) -> bool:
        return not self.held().suffices.any() and self.is_tractable()

    @cached
    def _factored(self) -> FactorProduct:
        graph, all_off = _factor_graph(self.hierarchy)
        tables = np.tile(all_off, (len(self), 1))
        tables[:, graph.table_starts[1:] - 2] = log_sigmoid(-self.logits)
        tables[:, graph.table_starts[1:] - 1] = log_sigmoid(self.logits)
        log_weights = self.log_weights
        if log_weights is not None and not self.hierarchy.is_forest:
            # Spelling out all that the evidence implies narrows a wide graph.
            log_weights = np.where(interleaved(*self._forced()), -np.inf, log_weights)
        unary = np.zeros((len(self), graph.n_unary))
        factored = FactorProduct(self.space, graph, unary, tables, self.inference)
        return factored.replace(seed=self.seed, effort=self.effort, log_weights=log_weights)

    @cached
    def _forced(self) -> tuple[Array, Array]:
        """Masks of the labels that the evidence forces on, and off."""
        allowed = self.log_weights > -np.inf
        return self.hierarchy.lifted(~allowed[:, ::2]), ~self.hierarchy.capped(allowed[:, 1::2])


# Closed forms for independent gates, some of which are held.


def _marginals(gates: Gates) -> Array:
    held = gates.held()
    on = np.exp(gates.hierarchy.path_totals(log_sigmoid(held.logits)))
    on[held.log_mass == -np.inf] = 0.0
    return on


def _entropy(gates: Gates) -> Array:
    is_open = np.exp(log_sigmoid(gates.held().logits))
    is_reached = _marginals(gates) / np.maximum(is_open, 1e-300)
    return np.vecdot(is_reached, entr(is_open) + entr(1 - is_open))


def _draws(gates: Gates, size: int, stream: RandomStream) -> Array:
    uniforms = stream.uniform(len(gates), size, gates.space.n_targets)
    is_open = uniforms < np.exp(log_sigmoid(gates.held().logits))[:, None]
    on = gates.hierarchy.capped(is_open.reshape(-1, is_open.shape[2]))
    return on.reshape(is_open.shape).view(np.int8)


def _log_probs(hierarchy: Taxonomy, logits: Array, outcomes: Array) -> Array:
    def scores(part: slice) -> Array:
        on = outcomes[:, part] > 0
        reached = hierarchy.has_parents(on.reshape(-1, on.shape[2])).reshape(on.shape)
        totals = np.where(on, log_on, np.where(reached, log_off, 0.0)).sum(axis=2)
        return np.where((on & ~reached).any(axis=2), -np.inf, totals).T

    log_on, log_off = log_sigmoid(logits)[:, None], log_sigmoid(-logits)[:, None]
    return map_blocks(scores, outcomes.shape[1], logits.size).T


def _weighted_draws(gates: Gates, stream: RandomStream) -> tuple[Answer, WeightedOutcomes]:
    """Likelihood weighting: an estimate of the log mass (n,), and weighted `_draws`."""
    size = averages.n_draws(gates, max_values=MAX_DRAWN_VALUES)
    draws = _draws(gates, size, stream)
    proposal = _log_probs(gates.hierarchy, gates.held().logits, draws)
    log_total, weights = normalise(gates.log_scores(draws).values - finite_or_zero(proposal))
    spread = np.sqrt(np.maximum(np.vecdot(weights, weights) - 1 / size, 0))
    lost = np.where((log_total == -np.inf) & ~gates.held().suffices, np.inf, 0.0)
    log_mass = Answer(
        log_total - np.log(size), exact=False, error=STANDARD_ERRORS * spread + 3 / size + lost
    )
    return log_mass, WeightedOutcomes(
        draws, weights, exact=False, error=sampling_error(weights) + lost
    )


@lru_cache(maxsize=8)
def _factor_graph(hierarchy: Taxonomy) -> tuple[FactorGraph, Array]:
    """A factor over each label's parents and then itself, and tables that keep every label off."""
    by_child = hierarchy.adjacency.tocsc()
    parents = np.split(by_child.indices, by_child.indptr[1:-1])
    scopes = tuple((*label_parents, label) for label, label_parents in enumerate(parents))
    graph = FactorGraph(np.full(hierarchy.n_labels, 2), scopes)
    return graph, np.tile([0.0, -np.inf], graph.n_table // 2)
