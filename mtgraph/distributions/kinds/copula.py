"""Real-valued targets with errors of any shape, joined by a Gaussian copula (Sklar, 1959).

Each target is ``y = location + scale g(z)``. The *scores* z are jointly normal, and g is increasing
and piecewise linear, so a known value fixes its score and leaves the other scores normal.
Densities, quantiles and each target's moments are then in closed form.

A target that is never negative is cut off at 0, as in Tobin's (1958) model. A known 0 only bounds
its score from above. Rows with such evidence are sampled, by the method of Geweke, Hajivassiliou
and Keane (Train, 2009, section 5.6).
"""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property, partial
from typing import Any, NamedTuple, Self

import numpy as np
from scipy.special import log_ndtr, ndtr, ndtri, ndtri_exp

from mtgraph.data.targets import TargetSpace
from mtgraph.distributions.derived import BaseKind, averages, likeliest, likelihood
from mtgraph.distributions.kind import Answer, cached, split_rows, stack_answers
from mtgraph.distributions.kinds.normal import Normal
from mtgraph.distributions.logspace import normalise
from mtgraph.distributions.random_stream import RandomStream
from mtgraph.inference.weighted import STANDARD_ERRORS, WeightedOutcomes, sampling_error
from mtgraph.rows import Array, Lazy

FAR = 1e6  # a score that stands for infinity, and keeps products finite
# A prediction near or below 0 must not make positive values impossible.
LEAST_STRETCH = 0.25
MAX_FLOOR = 3.5
MASS_DRAWS = 64  # the weights vary little, so their mean needs few


@dataclass(frozen=True, eq=False)
class Warp:
    """For each of m targets, an increasing and piecewise linear function g of its score.

    Attributes
    ----------
    knots, values : (K,) and (m, K)
        Points on each g. Its first and last pieces go on for ever.
    is_never_negative : (m,)
    """

    knots: Array
    values: Array
    is_never_negative: Array

    def __post_init__(self) -> None:
        if self.values.shape != (len(self.is_never_negative), len(self.knots)) or not (
            (np.diff(self.knots) > 0).all() and (np.diff(self.values) > 0).all()
        ):
            raise ValueError("A warp needs increasing values at its knots, for each target.")

    @cached_property
    def slopes(self) -> Array:
        """(m, K - 1)"""
        return np.diff(self.values) / np.diff(self.knots)

    @cached_property
    def intercepts(self) -> Array:
        """(m, K - 1)"""
        return self.values[:, :-1] - self.slopes * self.knots[:-1]

    def __call__(self, scores: Array) -> Array:
        """g of `scores` (..., m)."""
        pieces = self._pieces(scores)
        return self.intercepts[pieces] + self.slopes[pieces] * scores

    def slope(self, scores: Array) -> Array:
        return self.slopes[self._pieces(scores)]

    def inverse(self, values: Array) -> Array:
        """The scores of `values` (..., m). NaN stays NaN."""
        pieces = np.arange(len(self.values)), (values[..., None] > self.values[:, 1:-1]).sum(-1)
        return (values - self.intercepts[pieces]) / self.slopes[pieces]

    def moments(
        self, mean: Any, deviation: Any, low: Array, high: Any = FAR
    ) -> tuple[Array, Array]:
        """(n, m) each: the mean and variance of ``g(clip(z, low, high))``, for a normal z."""
        mean, deviation, low, high = np.broadcast_arrays(mean, deviation, low, high)
        centre = self(mean.clip(low, high))  # moments about it lose no precision
        ends = np.r_[-FAR, self.knots[1:-1], FAR].clip(low[..., None], high[..., None])
        ends = (ends - mean[..., None]) / np.maximum(deviation, 1e-100)[..., None]
        below, density = ndtr(ends), np.exp(-(ends**2) / 2) / np.sqrt(2 * np.pi)
        # On each piece g is a + b u for a standard normal u, whose partial moments these are.
        mass, first = np.diff(below), -np.diff(density)
        second = mass - np.diff(ends * density)
        a = self.intercepts + self.slopes * mean[..., None] - centre[..., None]
        b = self.slopes * deviation[..., None]
        held = np.array([self(low), self(high)]) - centre
        held_mass = np.array([below[..., 0], 1 - below[..., -1]])
        shift = (a * mass + b * first).sum(axis=-1) + (held_mass * held).sum(axis=0)
        square = (a * a * mass + 2 * a * b * first + b * b * second).sum(axis=-1)
        square += (held_mass * held**2).sum(axis=0)
        return centre + shift, np.maximum(square - shift**2, 0)

    def _pieces(self, scores: Array) -> tuple[Array, Array]:
        return np.arange(len(self.values)), np.searchsorted(self.knots[1:-1], scores)


class _Margins(NamedTuple):
    """(n, m) each: ``y = location + scale g(max(z, floor))``, and its `mean`."""

    location: Array
    scale: Array
    floor: Array
    mean: Array


class Copula(BaseKind):
    """Predictions, plus errors of a shape and with correlations that the rows share.

    Parameters
    ----------
    space : TargetSpace
        m real-valued targets.
    means, scale : arrays or Lazy of shape (n, m)
        The predictions, and positive factors on the errors. Each target is then moved to have that
        mean; or stretched from 0, by `LEAST_STRETCH` at least, if it is never negative.
    warp : Warp
    correlation : (m, m)
        Of the scores.
    """

    row_fields = ("means", "scale")

    def __init__(
        self,
        space: TargetSpace,
        means: Array | Lazy,
        scale: Array | Lazy,
        warp: Warp,
        correlation: Array,
    ) -> None:
        super().__init__(space, len(means))
        self.means: Any = means
        self.scale: Any = scale
        self.warp = warp
        self.no_scores = Normal(space, np.empty((0, space.n_targets)), correlation)

    @property
    def work_per_row(self) -> int:
        return self.warp.values.size

    def is_possible(self) -> Array:
        return np.ones(len(self), bool)

    def log_mass(self) -> Answer:
        """A density in the known values, times the probability of those that are 0."""
        if self.known is None:
            return Answer(np.zeros(len(self)), exact=True)
        scores = self.scores()
        stretch = np.log(self.margins().scale * self.warp.slope(scores.known))
        density = scores.log_mass().values - stretch.sum(axis=1, where=~np.isnan(scores.known))
        zeros = split_rows(self, self.is_zero().sum(axis=1) > 1, _mass_of_zeros, _mass_of_one_zero)
        return zeros.with_values(density + zeros.values)

    def mean(self) -> Answer:
        if self.known is None:
            return Answer(np.array(self.margins().mean), exact=True)
        return self._by_evidence(_mean, averages.mean)

    def variance(self) -> Answer:
        return self._by_evidence(_variance, averages.variance)

    def quantile(self, q: float) -> Answer:
        return self._by_evidence(partial(_quantile, q=q), partial(averages.quantile, q=q))

    def shortfall(self, levels: Array) -> Answer:
        closed_form = Answer(_shortfall(self, levels), exact=True)
        if not (rows := np.flatnonzero(self.is_zero().any(axis=1))).size:
            return closed_form
        levels = np.broadcast_to(levels, self.means.shape)
        return closed_form.with_rows(rows, averages.shortfall(self[rows], levels[rows]))

    def entropy(self) -> Answer:
        return likelihood.sampled_entropy(self, log_scores=likelihood.rough_log_scores)

    def mode(self) -> Answer:
        return likeliest.first(likeliest.by_sampling(self, 1))

    def top_k(self, k: int) -> Answer:
        return self.no_scores.top_k(k)

    def sample(self, size: int, stream: RandomStream) -> Answer:
        def direct(part: Self) -> Array:
            return part.values(part.scores().sample(size, stream).values)

        def resampled(part: Self) -> Answer:
            def on_rows(rows: slice) -> Answer:
                block_stream = stream[0 if stream.shared else rows.start]
                pool = _weighted_draws(part[rows], block_stream[0])
                picked = pool.pick(block_stream[1].uniform(len(pool.weights), size))
                return Answer(picked, exact=False, error=pool.error)

            return stack_answers(on_rows, len(part), part.work_per_listed_row)

        return self._by_evidence(direct, resampled)

    def weighted_outcomes(self) -> WeightedOutcomes:
        return _weighted_draws(self, self.stream)

    # The scores behind a block.

    @cached
    def margins(self) -> _Margins:
        means, scale, is_cut = self.means, self.scale, self.warp.is_never_negative
        floor = np.where(is_cut, self.warp.inverse(-means / scale).clip(-FAR, MAX_FLOOR), -FAR)
        location = np.where(floor == MAX_FLOOR, -scale * self.warp(floor), means)
        found = location + scale * self.warp.moments(0.0, 1.0, floor)[0]
        wanted = np.where(is_cut, np.maximum(means, LEAST_STRETCH * found), means)
        stretch = np.divide(wanted, found, out=np.ones_like(found), where=is_cut & (found > 0))
        location = np.where(is_cut, location * stretch, location + wanted - found)
        return _Margins(location, scale * stretch, floor, wanted)

    @cached
    def is_zero(self) -> Array:
        """(n, m): the cells that are known to be cut off. A negative value counts as 0."""
        if self.known is None:
            return np.zeros(self.means.shape, bool)
        return self.warp.is_never_negative & (self.known <= 0)

    @cached
    def scores(self) -> Normal:
        """Their distribution, given the known values other than those zeros."""
        known = None
        if self.known is not None:
            known = np.where(self.is_zero(), np.nan, self.scores_of(self.known))
        location = np.zeros(self.means.shape)
        return self.no_scores.replace(n_rows=len(self), location=location, known=known)

    def scores_of(self, values: Array) -> Array:
        """(n, m), of `values` (n, m) that are not cut off."""
        margins = self.margins()
        return self.warp.inverse((values - margins.location) / margins.scale)

    def values(self, scores: Array) -> Array:
        """(n, K, m): the targets at `scores` (n, K, m), and those that are known as they are."""
        location, scale, floor, _ = (part[:, None] for part in self.margins())
        values = np.where(scores <= floor, 0.0, location + scale * self.warp(scores))
        return values if self.known is None else _or_known(values, self.known[:, None])

    def _by_evidence(
        self, closed_form: Callable[[Self], Array], sampled: Callable[[Self], Answer]
    ) -> Answer:
        has_zero = self.is_zero().sum(axis=1) > 0
        return split_rows(
            self, has_zero, sampled, lambda part: Answer(closed_form(part), exact=True)
        )


# Closed forms, for rows in which no target is known to be 0.


def _score_moments(kind: Copula) -> tuple[Array, Array]:
    return kind.scores().mean().values, np.sqrt(kind.scores().variance().values)


def _mean(kind: Copula) -> Array:
    location, scale, floor, _ = kind.margins()
    means = location + scale * kind.warp.moments(*_score_moments(kind), floor)[0]
    means = np.where(kind.warp.is_never_negative, np.maximum(means, 0), means)  # against rounding
    return _or_known(means, kind.known)


def _variance(kind: Copula) -> Array:
    margins = kind.margins()
    return margins.scale**2 * kind.warp.moments(*_score_moments(kind), margins.floor)[1]


def _quantile(kind: Copula, q: float) -> Array:
    mean, deviation = _score_moments(kind)
    return kind.values((mean + ndtri(q) * deviation)[:, None])[:, 0]


def _shortfall(kind: Copula, levels: Array) -> Array:
    """``levels - E[min(y, levels)]``, where they are above the floor."""
    location, scale, floor, _ = kind.margins()
    ceiling = kind.scores_of(levels).clip(floor, FAR)
    capped = location + scale * kind.warp.moments(*_score_moments(kind), floor, ceiling)[0]
    return np.maximum(levels - capped, 0)


def _mass_of_one_zero(kind: Copula) -> Answer:
    mean, deviation = _score_moments(kind)
    bounds = (kind.margins().floor - mean) / np.maximum(deviation, 1e-100)
    return Answer(log_ndtr(bounds).sum(axis=1, where=kind.is_zero()), exact=True)


def _or_known(values: Array, known: Array) -> Array:
    return np.where(np.isnan(known), values, known)


# Estimates, for the other rows.


def _bounded_scores(kind: Copula, size: int, stream: RandomStream) -> tuple[Array, Array]:
    """Scores (n, K, m) in which each zero's is below its floor, and their log-weights (n, K).

    They are the mean plus a Cholesky factor times noise. With the zeros first, each one's bound is
    a bound on its own noise, given the noise before it. The weight is the chance of meeting them.
    """
    scores, is_zero, m = kind.scores(), kind.is_zero(), kind.space.n_targets
    rows, order = np.arange(len(kind))[:, None], np.argsort(~is_zero, axis=1, kind="stable")
    covariance = scores.covariance(list(range(m))).values + 1e-12 * np.eye(m)
    root = np.linalg.cholesky(covariance[rows[..., None], order[..., None], order[:, None]])
    means = scores.mean().values
    bounds = np.where(is_zero, kind.margins().floor - means, np.inf)[rows, order]
    levels = np.maximum(stream.stratified(len(kind), size, m), 1e-300)
    noise = np.broadcast_to(ndtri(levels), (len(kind), *levels.shape[1:])).copy()
    log_weights = np.zeros(noise.shape[:2])
    for j in range(is_zero.sum(axis=1).max(initial=0)):
        so_far = (noise[..., :j] @ root[:, j, :j, None])[..., 0]
        log_chance = log_ndtr((bounds[:, j, None] - so_far) / root[:, j, j, None])
        noise[..., j] = ndtri_exp(log_chance + np.log(levels[..., j]))
        log_weights += log_chance
    return means[:, None] + noise @ root[rows, np.argsort(order, axis=1)].mT, log_weights


def _weighted_draws(kind: Copula, stream: RandomStream) -> WeightedOutcomes:
    scores, log_weights = _bounded_scores(kind, averages.n_draws(kind), stream)
    weights = normalise(log_weights)[1]
    return WeightedOutcomes(
        kind.values(scores), weights, exact=False, error=sampling_error(weights)
    )


def _mass_of_zeros(kind: Copula) -> Answer:
    def estimate(rows: slice) -> Answer:
        log_total, weights = normalise(_bounded_scores(kind[rows], size, kind.stream)[1])
        error = STANDARD_ERRORS * weights.std(axis=1) * np.sqrt(size)
        return Answer(log_total - np.log(size), exact=False, error=error)

    size = averages.n_draws(kind, MASS_DRAWS)
    return stack_answers(estimate, len(kind), size * kind.space.n_targets // 8)
