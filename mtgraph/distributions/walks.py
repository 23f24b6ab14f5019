"""Walk through a directed model's targets, parents first: draw, weigh or list their values."""

from collections.abc import Callable
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from mtgraph.distributions.derived.states import is_swayed
from mtgraph.distributions.kind import Answer, Kind, without_repeats
from mtgraph.distributions.logspace import normalise
from mtgraph.distributions.network import Conditional, Factors
from mtgraph.distributions.outcomes import best_outcomes
from mtgraph.distributions.random_stream import RandomStream
from mtgraph.inference.chain import TIE
from mtgraph.rows import Array, Matrix


class Walk(NamedTuple):
    """K outcomes for each row, their log-weights (n, K), and each target's conditional in them.

    Attributes
    ----------
    error, mass_error : float or (n,)
        As in `WeightedOutcomes`; and that of the log of the total weight.
    marginals : (n, S) and (n,)
        Those of the states and their error, if Markov chains gave better ones than the outcomes'.
    """

    outcomes: Array
    log_weights: Array
    conditionals: dict[int, Conditional]
    error: Any = 0.0
    mass_error: Any = 0.0
    marginals: tuple[Array, Array] | None = None


class Walker:
    """The outcomes of `factors` that agree with the evidence of a block. `base` is the block's."""

    def __init__(self, factors: Factors, base: Matrix, block: Kind) -> None:
        self.factors, self.network, self.base = factors, factors.network, base
        self.space, self.n_rows = block.space, len(block)
        self.log_weights, self.known = block.log_weights, block.known

    # What the evidence leaves.

    @cached_property
    def n_choices(self) -> Array:
        """(n or 1, m): how many values each target may still take."""
        n_states = self.space.n_states
        choices = n_states[None] if self._allowed is None else self._count_states(self._allowed)
        numeric = np.inf if self.known is None else np.where(np.isnan(self.known), np.inf, 1)
        return np.where(n_states > 0, choices, numeric)

    @cached_property
    def n_outcomes(self) -> Array:
        """(n,)"""
        with np.errstate(over="ignore"):
            return np.full(self.n_rows, np.maximum(self.n_choices, 1).prod(axis=1))

    @cached_property
    def has_evidence(self) -> Array:
        """(n, m): the cells that the evidence says something about."""
        mask = np.zeros((self.n_rows, self.space.n_targets), bool)
        if self.log_weights is not None:
            mask |= self._count_states(self.log_weights != 0) > 0
        return mask if self.known is None else mask | ~np.isnan(self.known)

    @cached_property
    def is_evenly_weighted(self) -> Array:
        """(n,): whether all draws weigh the same, as no evidence lies below an unknown parent."""
        if self.log_weights is None and self.known is None:
            return np.ones(self.n_rows, bool)
        has_open_parent = (self.n_choices > 1).astype(np.float32) @ self.network.adjacency > 0
        is_telling = self.has_evidence.copy()
        if self.log_weights is not None:
            is_telling[:, self.space.n_states > 0] = is_swayed(self.space, self.log_weights)
        return ~(is_telling & has_open_parent).any(axis=1)

    def listed_outcomes(self, places: Array | None = None) -> Array:
        """(n or 1, K, m): what the evidence allows, the first target of the order fastest.

        A row with fewer than K outcomes repeats them. `places` (n, K) picks some from the list.
        """
        order, starts = self.network.order, self.space.starts
        radix = np.maximum(self.n_choices[: self.n_rows], 1).astype(np.int32)
        strides = (radix[:, order].cumprod(axis=1) // radix[:, order])[:, np.argsort(order)]
        if places is None:
            places = np.arange(self.n_outcomes.max(initial=1), dtype=np.int32)[None]
        codes = places[..., None] // strides[:, None].astype(np.int32) % radix[:, None]
        if (allowed := self._allowed) is not None:
            allowed_first = np.argsort(2 * self.space.target_of_state - allowed, kind="stable")
            states = np.minimum(starts[:-1] + codes, starts[-1] - 1)
            codes = self.space.code_of_state[np.take_along_axis(allowed_first[:, None], states, 2)]
        if self.known is not None:
            codes = np.where(self.space.n_states > 0, codes, self.known[:, None])
        return codes.astype(self.space.dtype)

    # Walks.

    def draw(self, size: int, stream: RandomStream) -> Walk:
        """Likelihood weighting (Shachter and Peot, 1990): draws that agree with the evidence."""
        levels = stream.stratified(self.n_rows, size, self.space.n_targets)

        def choose(target: int, conditional: Conditional) -> tuple[Array, Any]:
            if conditional.family.n_states:
                scores = self.state_scores(target, conditional)
                log_mass, shares = normalise(scores.reshape(-1, scores.shape[2]))
                below = shares.cumsum(axis=1).reshape(scores.shape)
                codes = (below[..., :-1] <= levels[..., target, None] * below[..., -1:]).sum(axis=2)
                return codes, 0 if self.log_weights is None else log_mass.reshape(scores.shape[:2])
            known = np.nan if self.known is None else self.known[:, target, None]
            if np.isnan(known).all():
                return conditional.draw(levels[..., target], stream[target]), 0
            free, log_density = (
                np.isnan(known),
                conditional.log_density(np.nan_to_num(known, nan=1)),
            )
            drawn = conditional.draw(levels[..., target], stream[target]) if free.any() else known
            return np.where(free, drawn, known), np.where(free, 0, log_density)

        return self._walk(size, choose)

    def weigh(self, outcomes: Array) -> Walk:
        """Given `outcomes` (n or 1, K, m), weighted by their probabilities and the evidence's."""

        def choose(target: int, conditional: Conditional) -> tuple[Array, Any]:
            values = outcomes[..., target]
            return values, self.log_scores(target, conditional, values)

        return self._walk(outcomes.shape[1], choose)

    def likelihoods(self, outcomes: Array) -> Array:
        """(n, K): the log-weights that `draw` would give `outcomes` (n, K, m)."""

        def choose(target: int, conditional: Conditional) -> tuple[Array, Any]:
            values, is_seen = outcomes[..., target], self.has_evidence[:, [target]]
            if not is_seen.any():
                return values, 0
            if not conditional.family.n_states:
                return values, np.where(is_seen, conditional.log_density(values), 0)
            return values, np.logaddexp.reduce(self.state_scores(target, conditional), axis=2)

        return self._walk(outcomes.shape[1], choose).log_weights

    def list_all(self) -> Walk:
        """`listed_outcomes`, with no weight on a row's repeats."""
        walk = self.weigh(self.listed_outcomes())
        walk.log_weights[np.arange(walk.outcomes.shape[1]) >= self.n_outcomes[:, None]] = -np.inf
        return walk

    def beam_search(self, width: int, k: int) -> Answer:
        """The `k` best discrete outcomes (n, k, m) and their scores (n, k), among `width` prefixes.

        They are proved if no prefix that was dropped could have beaten them.
        """
        network, n_rows, every = self.network, self.n_rows, np.arange(self.n_rows)[:, None]
        outcomes = np.zeros((n_rows, 1, self.space.n_targets), self.space.dtype)
        inputs = np.zeros((network.input_starts[-1], n_rows, 1))
        scores, dropped = np.zeros((n_rows, 1)), np.full(n_rows, -np.inf)
        for target in network.order.tolist():
            conditional = self.factors.conditional(
                target, self.base, inputs[network.seen_by(target)]
            )
            grown = scores[..., None] + self.state_scores(target, conditional)
            flat = grown.reshape(n_rows, grown.shape[1] * grown.shape[2])
            ranking = np.argsort(-flat, axis=1, kind="stable")
            if self.log_weights is not None:  # what a dropped prefix could have gained here
                dropped += self.log_weights[:, self._states(target)].max(axis=1)
            if flat.shape[1] > width:
                dropped = np.maximum(dropped, flat[every[:, 0], ranking[:, width]])
            members, codes = np.divmod(ranking[:, :width], grown.shape[2])
            scores = flat[every, ranking[:, :width]]
            outcomes, inputs = outcomes[every, members], inputs[:, every, members]
            outcomes[..., target] = codes
            self.write_inputs(target, codes, inputs)
        outcomes, scores = best_outcomes(outcomes, scores, k)
        return Answer((outcomes, scores), dropped <= scores[:, -1] + TIE)

    def expect(
        self, walk: Walk, drawn: Callable[..., Array], expected: Callable[..., Array]
    ) -> tuple[Array, Array, Array]:
        """The mean of ``drawn(target, values)`` (n, K, c) for each target, side by side.

        Where no evidence lies downstream, ``expected(target, conditional)``, its mean given the
        parents, takes its place. That is Rao-Blackwellisation: the same estimate with less noise.
        Also returns the means' standard errors, and the means of `expected` alone.
        """
        weights = normalise(walk.log_weights)[1][..., None]
        conditionals = walk.conditionals or self.weigh(walk.outcomes).conditionals
        upstream, parts = self.network.upstream(self.has_evidence), []
        for target, conditional in sorted(conditionals.items()):
            values = expected(target, conditional)
            mean = prior = (weights * values).sum(axis=1)
            if upstream[:, target].any():
                observed = drawn(target, walk.outcomes[..., target, None])
                values = np.where(upstream[:, target, None, None], observed, values)
                mean = (weights * values).sum(axis=1)
            parts.append((mean, np.linalg.norm(weights * (values - mean[:, None]), axis=1), prior))
        means, errors, priors = map(np.hstack, zip(*parts, strict=True))
        return means, errors, priors

    # One target at a time. `inputs` (q, n, K) are how all the targets act on their children.

    def conditional(self, target: int, inputs: Array) -> Conditional:
        seen = self.network.seen_by(target)
        if not len(seen):
            return self.factors.conditional(target, self.base, np.empty((0, 1, 1)))
        is_run = seen[-1] - seen[0] < len(seen)  # as in a chain, and a slice makes no copy
        given = inputs[seen[0] : seen[-1] + 1] if is_run else inputs[seen]
        return self.factors.conditional(target, self.base, given)

    def write_inputs(self, target: int, values: Array, inputs: Array) -> None:
        inputs[self._inputs(target)] = self.factors.inputs_from(target, values, self.base)

    def log_scores(self, target: int, conditional: Conditional, values: Array) -> Array:
        """(n, K): the log-density of a target's `values`, with the evidence on its states."""
        if not conditional.family.n_states:
            return conditional.log_density(values)
        codes = values[..., None].astype(np.intp)
        return np.take_along_axis(self.state_scores(target, conditional), codes, axis=2)[..., 0]

    def state_scores(self, target: int, conditional: Conditional) -> Array:
        """(n, K, states): a discrete target's log-probabilities, with the evidence."""
        if self.log_weights is None:
            return conditional.log_probabilities()
        return conditional.log_probabilities() + self.log_weights[:, None, self._states(target)]

    def _walk(self, size: int, choose: Callable[[int, Conditional], tuple[Array, Any]]) -> Walk:
        """``choose(target, conditional)`` gives its values (n or 1, size) and log-weights."""
        network, conditionals = self.network, {}
        values = np.empty((self.space.n_targets, self.n_rows, size), self.space.dtype)
        inputs = np.empty((network.input_starts[-1], self.n_rows, size))
        log_weights = np.zeros((self.n_rows, size))
        for target in network.order.tolist():
            conditionals[target] = self.conditional(target, inputs)
            values[target], log_weight = choose(target, conditionals[target])
            log_weights += log_weight
            self.write_inputs(target, values[target], inputs)
        return Walk(np.ascontiguousarray(np.moveaxis(values, 0, 2)), log_weights, conditionals)

    @cached_property
    def _allowed(self) -> Array | None:
        """(n or 1, S): the states that the evidence leaves."""
        return None if self.log_weights is None else without_repeats(self.log_weights) > -np.inf

    def _count_states(self, mask: Array) -> Array:
        """(n, m): how many of each target's states are in `mask`; 0 for a numeric target."""
        running = np.pad(mask.cumsum(axis=1, dtype=np.int32), [(0, 0), (1, 0)])
        return np.diff(running[:, self.space.starts], axis=1)

    def _states(self, target: int) -> slice:
        return slice(*self.space.starts[target : target + 2])

    def _inputs(self, target: int) -> slice:
        return slice(*self.network.input_starts[target : target + 2])
