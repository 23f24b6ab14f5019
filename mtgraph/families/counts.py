"""Families of counts."""

from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
from scipy import special

from mtgraph._util.jit import kernel
from mtgraph.families.base import ROUNDING, Derivatives, Dispersion, Family
from mtgraph.families.links import LOG, MAX_LOG_MEAN
from mtgraph.families.numeric import Numeric
from mtgraph.families.registry import register
from mtgraph.families.supports import COUNTS, MAX_COUNT
from mtgraph.rows import Array

SMALL_MEAN = 64.0  # above it, the draws behind an estimate come from a series
HUGE_MEAN = 1e9  # above it, scipy's search for a quantile fails or never ends


@register
class Poisson(Numeric):
    """A count with a log link, whose variance is its mean."""

    name = "poisson"
    support = COUNTS
    links = (LOG,)
    dispersion_role = Dispersion.NONE
    statsmodels_name = "Poisson"

    def variance_at(self, mean: Array, dispersion: Any) -> Array:
        return mean

    def half_deviance(self, y: Array, mean: Array, dispersion: Any) -> Array:
        return special.kl_div(y, mean)

    def derivatives(self, scores: Array, Y: Array, dispersion: Array) -> Derivatives:
        """In place. Half the deviance, unlike the likelihood, stays small beside large counts."""
        mean = np.exp(np.clip(scores, -MAX_LOG_MEAN, 700))
        slope = mean - Y
        loss = np.log(np.maximum(Y, 1e-300))
        loss -= scores
        loss *= Y
        loss += slope
        return Derivatives(loss[..., 0], slope, mean)

    def to_scipy(self, mean: Array, dispersion: Any) -> Any:
        from scipy import stats

        return stats.poisson(mean)

    def log_density(self, y: Array, scores: Array, dispersion: Any = 1.0) -> Array:
        (count, log_support), mean = _counts(y), self.mean(scores)
        return count * np.log(mean) - mean + (log_support - special.gammaln(count + 1))

    def log_zero(self, mean: Array, dispersion: Any) -> Array:
        return -mean

    def quantile(self, levels: Any, scores: Array, dispersion: Any = 1.0) -> Array:
        return _quantiles(self, levels, self.mean(scores), 0.0)

    def mode(self, scores: Array, dispersion: Any = 1.0) -> Array:
        return np.floor(self.mean(scores))

    def shortfall(self, y: Array, scores: Array, dispersion: Any = 1.0) -> Array:
        return y * self.cdf(y, scores) - self.mean(scores) * self.cdf(y - 1, scores)

    def draw(
        self,
        levels: Array,
        scores: Array,
        dispersion: Any,
        generator: np.random.Generator,
        *,
        shared: bool,
    ) -> Array:
        return poisson_draws(levels, self.mean(scores), generator, shared=shared)


@register
@dataclass(frozen=True, kw_only=True)
class NegativeBinomial(Numeric):
    """A count with a log link and the variance ``μ + dispersion μ²``, known as NB2.

    It is a Poisson count whose mean has a Gamma factor.

    Parameters
    ----------
    alpha : float, optional
        Fixes the dispersion. By default it is estimated.
    """

    alpha: float | None = None

    name = "negbin"
    support = COUNTS
    links = (LOG,)
    dispersion_role = Dispersion.SHAPE
    statsmodels_name = "NegativeBinomial"

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.alpha is not None and not 0 < self.alpha < np.inf:
            raise ValueError(f"A negative binomial's alpha must be positive, not {self.alpha}.")

    @classmethod
    def aliases(cls) -> dict[str, Family]:
        return {"negativebinomial": cls()}

    @classmethod
    def from_statsmodels(cls, twin: Any) -> Self:
        return replace(super().from_statsmodels(twin), alpha=float(twin.alpha))

    @property
    def dispersion_bounds(self) -> tuple[float, float]:
        return super().dispersion_bounds if self.alpha is None else (self.alpha, self.alpha)

    def variance_at(self, mean: Array, dispersion: Any) -> Array:
        return mean + dispersion * mean**2

    def half_deviance(self, y: Array, mean: Array, dispersion: Any) -> Array:
        size = 1 / dispersion
        excess = special.xlogy(y, y / mean) - (y + size) * np.log((y + size) / (mean + size))
        return np.maximum(excess, ROUNDING)

    def curvature_ratio(self, y: Array, mean: Array, dispersion: Any) -> Any:
        return (1 + dispersion * y) / (1 + dispersion * mean)

    def dispersion_slopes(self, y: Array, mean: Array, dispersion: Any) -> tuple[Array, Array]:
        size = 1 / dispersion
        in_size = special.digamma(y + size) - special.digamma(size) - np.log1p(mean / size)
        in_size += (mean - y) / (size + mean)
        return -size * in_size, mean / (size + mean)

    def to_scipy(self, mean: Array, dispersion: Any) -> Any:
        from scipy import stats

        return stats.nbinom(1 / dispersion, 1 / (1 + mean * dispersion))

    def to_statsmodels(self, dispersion: Any = 1.0) -> Any:
        from statsmodels.genmod import families

        return families.NegativeBinomial(self.link_function.to_statsmodels(), alpha=dispersion)

    def log_density(self, y: Array, scores: Array, dispersion: Any = 1.0) -> Array:
        (count, log_support), size = _counts(y), 1 / dispersion
        ways = special.gammaln(count + size) - special.gammaln(size) - special.gammaln(count + 1)
        odds = self.mean(scores) * dispersion
        return (ways + log_support) - count * np.log1p(1 / odds) - size * np.log1p(odds)

    def log_zero(self, mean: Array, dispersion: Any) -> Array:
        return -np.log1p(mean * dispersion) / dispersion

    def quantile(self, levels: Any, scores: Array, dispersion: Any = 1.0) -> Array:
        return _quantiles(self, levels, self.mean(scores), dispersion)

    def mode(self, scores: Array, dispersion: Any = 1.0) -> Array:
        return np.floor(np.maximum(self.mean(scores) * (1 - dispersion), 0))

    def shortfall(self, y: Array, scores: Array, dispersion: Any = 1.0) -> Array:
        # Weighting each count by itself gives 1 plus another negative binomial count.
        mean = self.mean(scores)
        weighted = self.to_scipy(mean * (1 + dispersion), dispersion / (1 + dispersion))
        return y * self.cdf(y, scores, dispersion) - mean * weighted.cdf(y - 1)

    def draw(
        self,
        levels: Array,
        scores: Array,
        dispersion: Any,
        generator: np.random.Generator,
        *,
        shared: bool,
    ) -> Array:
        means = self.mean(scores) * generator.gamma(1 / dispersion, dispersion, levels.shape)
        return poisson_draws(levels, means, generator, shared=shared)


def _counts(y: Array) -> tuple[Array, Array]:
    """`y`, with 0 for what is no count; and what that adds to a log-density, 0 or ``-inf``."""
    is_other = (y < 0) | (y > np.floor(y)) | (y == np.inf)
    return np.where(is_other, 0.0, y), np.where(is_other, -np.inf, 0.0)


def poisson_draws(
    levels: Array, means: Array, generator: np.random.Generator, *, shared: bool
) -> Array:
    """Shared draws invert the `levels`: for large means, by the Cornish-Fisher expansion."""
    levels, means = np.broadcast_arrays(levels, np.minimum(means, MAX_COUNT))
    if not shared:
        return generator.poisson(means) * 1.0
    large = means > SMALL_MEAN
    counts = _quantiles(Poisson(), levels, np.where(large, 1, means), 0.0)
    z, mean = special.ndtri(np.maximum(levels[large], 1e-15)), means[large]
    counts[large] = np.round(mean + z * np.sqrt(mean) + (z**2 - 1) / 6)
    return counts


def _quantiles(family: Numeric, levels: Any, means: Array, dispersions: Any) -> Array:
    """Negative binomial quantiles, which are Poisson's at a dispersion of 0."""
    parts = np.broadcast_arrays(levels, means, dispersions)
    levels, means, dispersions = (np.array(part, float).ravel() for part in parts)
    counts = _small_quantiles(levels, means, dispersions)
    if (huge := means > HUGE_MEAN).any():  # a Gamma variable of the same mean and variance
        scales = 1 + means[huge] * dispersions[huge]
        counts[huge] = np.round(special.gammaincinv(means[huge] / scales, levels[huge]) * scales)
    if (large := counts < 0).any():
        frozen = family.to_scipy(means[large], dispersions[large])
        counts[large] = np.maximum(frozen.ppf(levels[large]), 0)
    return counts.reshape(parts[0].shape)


@kernel
def _small_quantiles(levels: Array, means: Array, dispersions: Array) -> Array:
    """By summing the probabilities up from 0, or -1 where that would take long."""
    counts = np.full(len(levels), -1.0)
    for i in range(len(levels)):
        mean, dispersion = means[i], dispersions[i]
        mass = np.exp(-np.log1p(mean * dispersion) / dispersion if dispersion else -mean)
        if mass < 1e-280 or levels[i] >= 1:
            continue
        total, rate = mass, mean / (1 + mean * dispersion)
        for count in range(2000):
            if total >= levels[i]:
                counts[i] = count
                break
            mass *= rate * (1 + count * dispersion) / (count + 1)
            total += mass
    return counts
