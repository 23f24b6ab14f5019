"""What families of numbers share: one score, which a link turns into the mean."""

from abc import abstractmethod
from typing import Any

import numpy as np

from mtgraph.families.base import Derivatives, Family, fisher_scoring
from mtgraph.families.discrete import SATURATED
from mtgraph.rows import Array


class Numeric(Family):
    """A family of counts or real numbers, described in terms of its mean.

    A subclass sets `name`, `support`, `links` and `dispersion_role`, and defines `variance_at`,
    `half_deviance`, `to_scipy`, `mode` and `shortfall`. If its dispersion is a shape, it also
    defines `dispersion_slopes`, or else has an auxiliary parameter, with which `shapes.py`
    estimates it. The rest follows, and is overridden only for speed: scipy takes about a
    millisecond to freeze a distribution.
    """

    @property
    def dispersion_bounds(self) -> tuple[float, float]:
        """The range in which a shape is estimated. Equal bounds fix it."""
        return 1e-6, 1e3

    @property
    def auxiliary_bounds(self) -> tuple[float, float]:
        """The same for the auxiliary parameter."""
        return self.auxiliary, self.auxiliary

    def auxiliary_log_prior(self) -> Any:
        """A weak prior, which keeps a rare target's penalised estimate away from those bounds."""
        return 0.0

    @abstractmethod
    def variance_at(self, mean: Array, dispersion: Any) -> Array:
        """The variance, given the mean."""

    @abstractmethod
    def half_deviance(self, y: Array, mean: Array, dispersion: Any) -> Array:
        """``log p(y | mean = y) - log p(y | mean)``. A pseudo-count can make a count fractional."""

    def to_scipy(self, mean: Array, dispersion: Any) -> Any:
        """The frozen ``scipy.stats`` distribution, for the queries that are not overridden."""
        raise NotImplementedError(f"{type(self).__name__} must define to_scipy.")

    def curvature_ratio(self, y: Array, mean: Array, dispersion: Any) -> Any:
        """The observed information over the expected. At 1, Newton's method is Fisher scoring,
        which reaches the same optimum in more steps."""
        return 1.0

    def dispersion_slopes(self, y: Array, mean: Array, dispersion: Any) -> tuple[Array, Array]:
        """The derivatives of the log-likelihood and of the log-variance, in the log of a shape."""
        raise NotImplementedError(f"{type(self).__name__} must define dispersion_slopes.")

    def mean(self, scores: Array) -> Array:
        return self.link_function.mean(scores[..., 0])

    def variance(self, scores: Array, dispersion: Any = 1.0) -> Array:
        return self.variance_at(self.mean(scores), dispersion)

    def log_density(self, y: Array, scores: Array, dispersion: Any = 1.0) -> Array:
        frozen = self.to_scipy(self.mean(scores), dispersion)
        return frozen.logpdf(y) if self.support.is_continuous else frozen.logpmf(y)

    def log_probabilities(self, scores: Array, dispersion: Any = 1.0) -> Array:
        off = self.log_zero(self.mean(scores), dispersion)
        return np.stack([off, np.log(-np.expm1(off))], axis=-1)

    def log_zero(self, mean: Array, dispersion: Any) -> Array:
        """``log P(y = 0)``."""
        if self.support.is_continuous:
            return np.full_like(mean, -np.inf)
        return self.to_scipy(mean, dispersion).logpmf(0)

    def cdf(self, y: Array, scores: Array, dispersion: Any = 1.0) -> Array:
        return self.to_scipy(self.mean(scores), dispersion).cdf(y)

    def quantile(self, levels: Any, scores: Array, dispersion: Any = 1.0) -> Array:
        values = self.to_scipy(self.mean(scores), dispersion).ppf(levels)
        return np.maximum(values, 0) if self.support.is_count else values  # scipy's is -1 at 0

    def derivatives(self, scores: Array, Y: Array, dispersion: Array) -> Derivatives:
        shape = 1.0 if self.has_scale else dispersion[:, None]
        family = self.for_targets(np.s_[:, None])
        expected, mean = fisher_scoring(
            self.link_function,
            scores,
            Y,
            variance=lambda mean: family.variance_at(mean, shape),
            half_deviance=lambda mean: family.half_deviance(Y, mean, shape),
        )
        ratio = family.curvature_ratio(Y, mean, shape)
        return expected._replace(curvature=expected.curvature * ratio)

    def start(self, average: Array) -> Array:
        with np.errstate(all="ignore"):  # an average that no score gives starts from a score of 0
            scores = self.link_function.score(average)
        return np.where(np.isfinite(scores), scores, 0)

    def statistics(self, Y: Array) -> list[Array]:
        return [Y, (Y > 0).astype(Y.dtype)] if self.has_auxiliary else [Y]

    def unseen(self, sums: Array) -> tuple[Array, Array]:
        always_zero = (sums[0] == 0) & self.support.has_presence
        return always_zero, always_zero * 1.0

    def is_saturated(self, scores: Array) -> Array:
        return (self.mean(scores) < np.exp(SATURATED)) & self.support.has_presence

    def least_dispersion(self, size: Any) -> Any:
        return super().least_dispersion(size) if self.has_scale else self.dispersion_bounds[0]

    def moment_dispersion(self, y: Array, mean: Array, weights: Array) -> float:
        """The method of moments, for any predictor's `mean` and a variance linear in dispersion."""
        least = self.variance_at(mean, 0.0)
        excess = weights @ ((y - mean) ** 2 - least)
        estimate = excess / max(weights @ (self.variance_at(mean, 1.0) - least), 1e-12)
        most = np.inf if self.has_scale else self.dispersion_bounds[1]
        return float(np.clip(estimate, self.least_dispersion(np.abs(y).max()), most))
