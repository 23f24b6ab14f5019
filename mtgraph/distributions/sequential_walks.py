"""Walk through a directed model's targets, parents first, drawing or listing their values."""

from collections.abc import Callable
from functools import lru_cache
from typing import Any, NamedTuple, Self

import numpy as np

from mtgraph.distributions.base import Distribution
from mtgraph.distributions.block import remembered
from mtgraph.distributions.laws import Law
from mtgraph.distributions.logspace import normalise
from mtgraph.distributions.network import Factors
from mtgraph.distributions.noise import Noise
from mtgraph.rows import Array, Lazy, Matrix, count_rows

EXACT_EFFORT = 2**9  # how much more work inference="exact" accepts than "auto"


class Walk(NamedTuple):
    """K outcomes for each row, with their log-weights (n, K) and the law of each target in them."""

    outcomes: Array
    log_weights: Array
    laws: dict[int, Law]


class Walker(Distribution):
    """The outcomes of `factors` that agree with the evidence. `base` has one entry a row."""

    _row_fields = ("base",)

    def __init__(self, factors: Factors, base: Matrix | Lazy, inference: str = "auto") -> None:
        super().__init__(factors.network.space, count_rows(base))
        self.factors, self.network = factors, factors.network
        self.base: Matrix = base
        self.budget = listing_budget(factors.budget, inference)

    @property
    def n_draws(self) -> int:
        """The number of samples behind an estimate."""
        return self.factors.n_draws

    # What the evidence leaves.

    def _by_discrete_target(self, by_state: Array) -> Array:
        """(n, m): sums over each target's states, and 0 for a numeric one."""
        running = np.pad(by_state.cumsum(axis=1, dtype=np.int32), [(0, 0), (1, 0)])
        return np.diff(running[:, self.space.starts], axis=1)

    def _allowed(self) -> Array | None:
        """(n, S), or (1, S) if the rows share their evidence: the states that it leaves."""
        if self.tilt is None:
            return None
        return (self.tilt[:1] if self.tilt.strides[0] == 0 else self.tilt) > -np.inf

    @remembered
    def _n_choices(self) -> Array:
        """(n or 1, m): how many values each target may still take."""
        allowed = self._allowed()
        choices = (
            self.space.n_states[None] if allowed is None else self._by_discrete_target(allowed)
        )
        numeric = np.inf if self.known is None else np.where(np.isnan(self.known), np.inf, 1)
        return np.where(self.space.n_states > 0, choices, numeric)

    @remembered
    def _n_outcomes(self) -> Array:
        """(n,)"""
        with np.errstate(over="ignore"):
            return np.broadcast_to(np.maximum(self._n_choices(), 1).prod(axis=1), len(self))

    @property
    def _lists_everything(self) -> bool:
        """Whether the outcomes are few enough to list without any evidence."""
        return self.space.n_outcomes * self.space.n_targets <= self.budget

    def _listable(self) -> Array:
        """(n,): the rows whose outcomes are listed."""
        return self._n_outcomes() <= max(self.budget / self.space.n_targets, 1)

    def _touched(self) -> Array:
        """(n, m): the cells that the evidence says something about."""
        touched = np.zeros((len(self), self.space.n_targets), bool)
        if self.tilt is not None:
            touched |= self._by_discrete_target(self.tilt != 0) > 0
        return touched if self.known is None else touched | ~np.isnan(self.known)

    @remembered
    def _evenly_weighted(self) -> Array:
        """(n,): the rows in which every draw has the same weight."""
        if self.tilt is None and self.known is None:
            return np.ones(len(self), bool)
        has_open_parent = (self._n_choices() > 1).astype(np.float32) @ self.network.adjacency > 0
        return ~(self._touched() & has_open_parent).any(axis=1)

    # Walking through the targets.

    def _walk(self, size: int, decide: Callable[[int, Law], tuple[Array, Any]]) -> Walk:
        """Let ``decide(target, law)`` give each target's values (n or 1, size) and log-weights."""
        network, laws = self.network, {}
        values = np.empty((self.space.n_targets, len(self), size), self.space.dtype)
        inputs = np.empty((network.input_starts[-1], len(self), size))
        log_weights = np.zeros((len(self), size))
        for target in network.order.tolist():
            seen = network.seen_by(target)
            given = inputs[seen] if len(seen) else np.empty((0, 1, 1))
            laws[target] = self.factors.law(target, self.base, given)
            values[target], log_weight = decide(target, laws[target])
            log_weights += log_weight
            own = slice(*network.input_starts[target : target + 2])
            inputs[own] = network.inputs_from(target, values[target])
        return Walk(np.ascontiguousarray(np.moveaxis(values, 0, 2)), log_weights, laws)

    def _tilted(self, target: int, law: Law) -> Array:
        """(n, K, states): a discrete target's log-probabilities plus its tilt."""
        states = slice(*self.space.starts[target : target + 2])
        return law.log_probabilities() + (0 if self.tilt is None else self.tilt[:, None, states])

    def _draw(self, size: int, noise: Noise) -> Walk:
        """Draws that agree with the evidence."""
        levels = uniforms(noise, len(self), size, self.space.n_targets)

        def decide(target: int, law: Law) -> tuple[Array, Any]:
            if law.family.n_states:
                scores = self._tilted(target, law)
                log_mass, shares = normalise(scores.reshape(-1, scores.shape[2]))
                below = shares.cumsum(axis=1).reshape(scores.shape)
                codes = (below[..., :-1] <= levels[..., target, None] * below[..., -1:]).sum(axis=2)
                return codes, 0 if self.tilt is None else log_mass.reshape(scores.shape[:2])
            known = np.nan if self.known is None else self.known[:, target, None]
            if np.isnan(known).all():
                return law.draw(levels[..., target], noise[target]), 0
            free, log_density = np.isnan(known), law.log_density(np.nan_to_num(known, nan=1))
            drawn = law.draw(levels[..., target], noise[target]) if free.any() else known
            return np.where(free, drawn, known), np.where(free, 0, log_density)

        return self._walk(size, decide)

    def _weigh(self, outcomes: Array) -> Walk:
        """Given `outcomes` (n or 1, K, m), with their log-probabilities and tilts."""

        def decide(target: int, law: Law) -> tuple[Array, Any]:
            values = outcomes[..., target]
            if not law.family.n_states:
                return values, law.log_density(values)
            codes = values[..., None].astype(np.intp)
            return values, np.take_along_axis(self._tilted(target, law), codes, axis=2)[..., 0]

        return self._walk(outcomes.shape[1], decide)

    def _listed_outcomes(self, numbers: Array | None = None) -> Array:
        """(n or 1, K, m): what the evidence allows, the first target of the order fastest.

        A row with fewer than K outcomes repeats them. `numbers` (n, K) picks places in the list.
        """
        order, starts = self.network.order, self.space.starts
        radix = np.maximum(self._n_choices(), 1).astype(np.int32)
        strides = (radix[:, order].cumprod(axis=1) // radix[:, order])[:, np.argsort(order)]
        if numbers is None:
            numbers = np.arange(self._n_outcomes().max(initial=1), dtype=np.int32)[None]
        codes = numbers[..., None] // strides[:, None].astype(np.int32) % radix[:, None]
        if (allowed := self._allowed()) is not None:
            allowed_first = np.argsort(2 * self.space.target_of_state - allowed, kind="stable")
            places = np.minimum(starts[:-1] + codes, starts[-1] - 1)
            codes = self.space.code_of_state[np.take_along_axis(allowed_first[:, None], places, 2)]
        if self.known is not None:
            codes = np.where(self.space.n_states > 0, codes, self.known[:, None])
        return codes.astype(self.space.dtype)

    def _listed_probabilities(self) -> Array:
        """(n, K)"""
        return normalise(self._list().log_weights)[1]

    def _list(self) -> Walk:
        walk = self._weigh(self._listed_outcomes())
        walk.log_weights[np.arange(walk.outcomes.shape[1]) >= self._n_outcomes()[:, None]] = -np.inf
        return walk

    def _estimate(self) -> Walk:
        walk = self._draw(self.n_draws, self._noise)
        return walk._replace(log_weights=walk.log_weights - np.log(self.n_draws))

    def _from_walks(self, statistic: Callable[[Self, Walk], Any]) -> Any:
        """``statistic(rows, their walk)``, on listed or else sampled outcomes."""

        def on_rows(block: Self) -> Any:
            return block._where(
                block._listable(),
                lambda part: statistic(part, part._list()),
                lambda part: statistic(part, part._estimate()),
            )

        return self._by_scenario_rows(on_rows)


def listing_budget(budget: int, inference: str) -> int:
    """The number of outcomes times targets that a row may list, under a choice of `inference`."""
    return budget * {"auto": 1, "exact": EXACT_EFFORT, "approximate": 0}[inference]


def uniforms(noise: Noise, n_rows: int, size: int, n_targets: int) -> Array:
    """(n_rows, size, n_targets); or one row for all, as a Latin hypercube, if `noise` is shared."""
    if noise.shared:
        return _latin_hypercube(noise, size, n_targets)
    return noise.uniform(n_rows, size, n_targets)


@lru_cache(maxsize=8)
def _latin_hypercube(noise: Noise, size: int, n_targets: int) -> Array:
    generator = noise.generator()
    strata = np.arange(size)[None, :, None] + generator.random((1, size, n_targets))
    return generator.permuted(strata, axis=1) / size
