"""The targets of a latent factor model once the factors are fixed, when they are independent."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from mtgraph.data.targets import TargetSpace
from mtgraph.distributions.logspace import finite_or_zero, log, log_sigmoid
from mtgraph.distributions.random_stream import RandomStream
from mtgraph.distributions.responses import FamilyScores, Responses
from mtgraph.inference.approximate.couplings import logits
from mtgraph.rows import Array


@dataclass(frozen=True, eq=False)
class GivenFactors:
    """n rows and their evidence. Each method takes D values of their predictors, (n, D, m).

    Attributes
    ----------
    knees : (m,)
        Above these a predictor grows only as a logarithm, before the `offset` is added.
    typical, noise : (n, m)
        Each predictor's mean, and the variance that it has apart from the factors.
    log_weights, known
        As in `Kind`.
    """

    space: TargetSpace
    responses: Responses
    knees: Array
    typical: Array
    noise: Array
    offset: Array | None
    log_weights: Array | None
    known: Array | None

    def _groups(self, predictors: Array) -> Iterator[FamilyScores]:
        gains, dispersions = self._noise_effects
        for family, targets, scores, _ in self.responses.scores_by_family(self._bent(predictors)):
            if family.n_states:
                scores *= self.responses.take(gains, targets)[..., None]
            yield FamilyScores(family, targets, scores, self.responses.take(dispersions, targets))

    @cached_property
    def _noise_effects(self) -> tuple[Array, Array]:
        return self.responses.with_noise(self._bent(self.typical[:, None]), self.noise[:, None])

    def _bent(self, predictors: Array) -> Array:
        if np.isfinite(self.knees).any():
            predictors = bent(predictors, self.knees)
        return predictors if self.offset is None else predictors + self.offset[:, None]

    def _state_scores(self, group: FamilyScores) -> Array:
        """(n, D, T, states): the log-probability of each state, and the evidence on it."""
        scores = group.family.log_probabilities(group.scores, group.dispersion)
        if self.log_weights is not None and group.family.n_states:
            scores += self.log_weights[:, None, self._states(group)]
        return scores

    def _states(self, group: FamilyScores) -> Array:
        return self.space.starts[group.targets, None] + np.arange(group.family.n_states)

    def log_likelihoods(self, predictors: Array) -> Array:
        """(n, D, m): of each target's evidence."""
        found = np.zeros(predictors.shape)
        for group in self._groups(predictors):
            if group.family.n_states and self.log_weights is not None:
                found[..., group.targets] = _log_sum(self._state_scores(group))
            elif not group.family.n_states and self.known is not None:
                is_known = ~np.isnan(known := self.known[:, None, group.targets])
                y = np.where(is_known, known, 1)
                densities = group.family.log_density(y, group.scores, group.dispersion)
                found[..., group.targets] = np.where(is_known, densities, 0)
        return found

    def shares(self, predictors: Array) -> Array:
        """(n, D, m, the most states): each state's probability. A number is off or on."""
        found = np.zeros((*predictors.shape, max(self.space.n_states.max(), 2)))
        for group in self._groups(predictors):
            scores = self._state_scores(group)
            if self.log_weights is not None:
                scores -= finite_or_zero(_log_sum(scores))[..., None]
            shares = np.exp(scores, out=scores)
            if self.known is not None and not group.family.n_states:
                known = self.known[:, None, group.targets, None]
                shares = np.where(np.isnan(known), shares, (known > 0) == [0, 1])
            if shares.shape == found.shape:
                return shares
            found[:, :, group.targets, : shares.shape[3]] = shares
        return found

    def state_shares(self, predictors: Array) -> Array:
        """(n, D, S)"""
        shares = self.shares(predictors)
        if self.space.is_binary:
            return shares.reshape(*shares.shape[:2], self.space.starts[-1])
        return shares[..., self.space.target_of_state, self.space.code_of_state]

    def _numbers(
        self, predictors: Array, if_free: Callable[[FamilyScores], Array], if_known: Any = None
    ) -> Array:
        """(n, D, m): a statistic of each numeric target, by default its value if it is known."""
        found = np.zeros(predictors.shape)
        for group in self._groups(predictors):
            if not group.family.n_states:
                found[..., group.targets] = if_free(group)
        if self.known is None:
            return found
        known = self.known[:, None]
        return np.where(np.isnan(known), found, known if if_known is None else if_known)

    def moments(self, predictors: Array) -> tuple[Array, Array]:
        """The means and variances, (n, D, m)."""
        space = self.space
        mean = self._numbers(predictors, lambda c: c.family.mean(c.scores))
        variance = self._numbers(predictors, lambda c: c.family.variance(c.scores, c.dispersion), 0)
        if (has_states := space.n_states > 0).any():
            shares, starts = self.state_shares(predictors), space.starts[:-1][has_states]
            first, second = (
                np.add.reduceat(shares * space.state_numbers**power, starts, axis=2)
                for power in (1, 2)
            )
            mean[..., has_states] = first
            variance[..., has_states] = np.maximum(second - first**2, 0)
        return mean, variance

    def shortfalls(self, predictors: Array, levels: Array) -> Array:
        """(n, D, m): ``E[max(levels - y, 0)]``, for `levels` (n, m)."""
        space, levels = self.space, levels[:, None]
        found = self._numbers(
            predictors,
            lambda c: c.family.shortfall(levels[..., c.targets], c.scores, c.dispersion),
            None if self.known is None else np.maximum(levels - self.known[:, None], 0),
        )
        if (has_states := space.n_states > 0).any():
            gaps = np.maximum(levels[..., space.target_of_state] - space.state_numbers, 0)
            starts = space.starts[:-1][has_states]
            found[..., has_states] = np.add.reduceat(
                self.state_shares(predictors) * gaps, starts, 2
            )
        return found

    def modes(self, predictors: Array) -> Array:
        """(n, D, m)"""
        modes = self._numbers(predictors, lambda c: c.family.mode(c.scores, c.dispersion))
        modes += self.shares(predictors).argmax(axis=3) * (self.space.n_states > 0)
        return modes.astype(self.space.dtype)

    def draw(self, predictors: Array, stream: RandomStream) -> Array:
        """(n, D, m): one outcome at each of the predictors."""
        levels = stream[1].stratified(len(predictors), *predictors.shape[1:])

        def drawn(group: FamilyScores) -> Array:
            family, targets, scores, dispersion = group
            group_levels, source = levels[: len(scores)][..., targets], stream[2 + int(targets[0])]
            if not (stream.shared and len(predictors)):
                return family.draw(
                    group_levels, scores, dispersion, source.generator(), shared=False
                )
            # A row's dispersion decides how many random numbers it takes, so each starts afresh.
            rows = zip(scores, dispersion, strict=True)
            return np.stack(
                [family.draw(group_levels[0], *r, source.generator(), shared=True) for r in rows]
            )

        outcomes = self._numbers(predictors, drawn)
        if self.space.starts[-1]:
            shares = self.shares(predictors)
            below, codes = np.zeros(predictors.shape), np.zeros(predictors.shape)
            for state in range(shares.shape[3] - 1):
                below += shares[..., state]
                codes += (below <= levels) & (state + 1 < self.space.n_states)
            outcomes += codes
        return outcomes.astype(self.space.dtype)

    # For `factors` (n or 1, D, k) that move the predictors along `directions` (n, m, k).

    def draw_along(self, factors: Array, directions: Array, stream: RandomStream) -> Array:
        """`draw`, where the evidence favours no state."""
        return self.draw(self.typical[:, None] + factors @ directions.mT, stream)

    def log_likelihood_along(self, factors: Array, directions: Array) -> Array:
        """(n, D): that of all the evidence."""
        return self.log_likelihoods(self.typical[:, None] + factors @ directions.mT).sum(axis=2)


class GivenLabels(GivenFactors):
    """Binary labels under the logit link, which need one logit each and no table of states.

    Draws and importance weights are in single precision, which is several times as fast.
    """

    def log_likelihoods(self, predictors: Array) -> Array:
        if self.log_weights is None:
            return np.zeros(predictors.shape)
        signs, leads, peaks = self._evidence
        logs = _log_shares(self._logits(predictors) * signs, leads)
        return np.where(leads > 0, logs, 0.0) + peaks

    def log_likelihood_along(self, factors: Array, directions: Array) -> Array:
        if self.log_weights is None or not factors.shape[2]:  # without factors it is exact
            return super().log_likelihood_along(factors, directions)
        signs, leads, peaks = self._evidence
        logs = _log_shares(self._logits_along(factors, directions, signs), leads)
        return (logs @ (leads.mT > 0).astype(np.float32))[..., 0] + peaks.sum(axis=2)

    def shares(self, predictors: Array) -> Array:
        steered, shares = self._logits(predictors), np.empty((*predictors.shape, 2))
        if self.log_weights is not None:
            steered += logits(self.log_weights)[:, None]
        odds = np.exp(np.clip(steered, -700, 700, out=steered), out=steered)
        shares[..., 0] = off = 1 / (1 + odds)
        np.multiply(odds, off, out=shares[..., 1])
        if self.log_weights is not None:
            shares *= (self.log_weights > -np.inf).reshape(len(shares), 1, *shares.shape[2:])
        return shares

    def draw_along(self, factors: Array, directions: Array, stream: RandomStream) -> Array:
        """A label is on if its logit exceeds a logistic variate."""
        n_rows, m = self.typical.shape
        levels = stream[1].stratified_singles(n_rows, factors.shape[1], m)
        variates = np.ascontiguousarray(log(levels / (1 - levels)).mT)
        return (self._logits_along(factors, directions) > variates).view(np.int8)

    @cached_property
    def _evidence(self) -> tuple[Array, Array, Array]:
        """(n, 1, m) each: 1 if it favours on and else -1; by how much; that state's log-weight."""
        assert self.log_weights is not None
        steers = logits(self.log_weights)[:, None]
        peaks = np.maximum(self.log_weights[:, None, ::2], self.log_weights[:, None, 1::2])
        return np.where(steers > 0, 1.0, -1.0), np.abs(steers), peaks

    def _logits(self, predictors: Array) -> Array:
        found = self._bent(predictors) + self.responses.thresholds[:, 0]
        found *= self._noise_effects[0]
        return found

    def _logits_along(self, factors: Array, directions: Array, signs: Array | float = 1.0) -> Array:
        slopes = directions.mT * self._noise_effects[0] * signs
        found = factors.astype(np.float32) @ slopes.astype(np.float32)
        found += np.clip(self._logits(self.typical[:, None]) * signs, -1e30, 1e30).astype(
            np.float32
        )
        return found


def _log_shares(favoured: Array, leads: Array) -> Array:
    """(n, D, m): ``log(p + (1 - p) exp(-leads))``, for p's logits and `leads` (n, 1, m) > 0."""
    found = log_sigmoid(favoured)
    if (soft := np.flatnonzero(((leads > 0) & (leads < np.inf)).any(axis=(0, 1)))).size:
        found[..., soft] -= log_sigmoid(favoured[..., soft] + leads[..., soft])
    return found


def bent(predictors: Array, knees: Array) -> Array:
    """The `predictors` (..., m), growing only as a logarithm above their `knees` (m,)."""
    below = np.minimum(predictors, knees)
    excess = predictors - below
    return np.add(below, np.log1p(excess, out=excess), out=below)


def _log_sum(scores: Array) -> Array:
    """The log-sum-exp over a short last axis."""
    total = scores[..., 0]
    for state in range(1, scores.shape[-1]):
        total = np.logaddexp(total, scores[..., state])
    return total
