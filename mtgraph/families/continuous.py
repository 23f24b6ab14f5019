"""Families of real numbers."""

from typing import Any

import numpy as np
from scipy import special

from mtgraph.families.base import ROUNDING, Dispersion
from mtgraph.families.links import IDENTITY, LOG
from mtgraph.families.numeric import Numeric
from mtgraph.families.registry import register
from mtgraph.families.supports import POSITIVE, REAL
from mtgraph.rows import Array


@register
class Gaussian(Numeric):
    """Any real number. The dispersion is its variance.

    Parameters
    ----------
    link : "identity" or "log"
    """

    name = "gaussian"
    support = REAL
    links = (IDENTITY, LOG)
    dispersion_role = Dispersion.SCALE
    statsmodels_name = "Gaussian"

    def variance_at(self, mean: Array, dispersion: Any) -> Array:
        return dispersion * np.ones_like(mean)

    def half_deviance(self, y: Array, mean: Array, dispersion: Any) -> Array:
        rounding = (ROUNDING * y) ** 2
        return (y - mean) ** 2 / (2 * dispersion) + rounding

    def to_scipy(self, mean: Array, dispersion: Any) -> Any:
        from scipy import stats

        return stats.norm(mean, np.sqrt(dispersion))

    def log_density(self, y: Array, scores: Array, dispersion: Any = 1.0) -> Array:
        return -((y - self.mean(scores)) ** 2 / dispersion + np.log(2 * np.pi * dispersion)) / 2

    def quantile(self, levels: Any, scores: Array, dispersion: Any = 1.0) -> Array:
        return self.mean(scores) + np.sqrt(dispersion) * special.ndtri(levels)

    def mode(self, scores: Array, dispersion: Any = 1.0) -> Array:
        return self.mean(scores)

    def shortfall(self, y: Array, scores: Array, dispersion: Any = 1.0) -> Array:
        spread = np.sqrt(dispersion)
        z = (y - self.mean(scores)) / spread
        return spread * (z * special.ndtr(z) + np.exp(-(z**2) / 2) / np.sqrt(2 * np.pi))

    def least_dispersion(self, size: Any) -> Any:
        return (1e-7 * np.where(size, size, 1)) ** 2


@register
class Gamma(Numeric):
    """A positive number with a log link. The dispersion is its squared coefficient of variation."""

    name = "gamma"
    support = POSITIVE
    links = (LOG,)
    dispersion_role = Dispersion.SCALE
    statsmodels_name = "Gamma"

    def variance_at(self, mean: Array, dispersion: Any) -> Array:
        return dispersion * mean**2

    def half_deviance(self, y: Array, mean: Array, dispersion: Any) -> Array:
        ratio = np.maximum(y / mean, 1e-300)
        return np.maximum(ratio - 1 - np.log(ratio), ROUNDING) / dispersion

    def curvature_ratio(self, y: Array, mean: Array, dispersion: Any) -> Any:
        return y / mean

    def to_scipy(self, mean: Array, dispersion: Any) -> Any:
        from scipy import stats

        return stats.gamma(1 / dispersion, scale=mean * dispersion)

    def log_density(self, y: Array, scores: Array, dispersion: Any = 1.0) -> Array:
        shape, scale, amount = 1 / dispersion, self.mean(scores) * dispersion, np.maximum(y, 0)
        of_amount = np.where(y < 0, -np.inf, special.xlogy(shape - 1, amount))
        return of_amount - special.gammaln(shape) - amount / scale - shape * np.log(scale)

    def quantile(self, levels: Any, scores: Array, dispersion: Any = 1.0) -> Array:
        return self.mean(scores) * dispersion * special.gammaincinv(1 / dispersion, levels)

    def mode(self, scores: Array, dispersion: Any = 1.0) -> Array:
        return np.maximum(self.mean(scores) * (1 - dispersion), 0)

    def shortfall(self, y: Array, scores: Array, dispersion: Any = 1.0) -> Array:
        # Weighting each value by itself gives a Gamma distribution whose shape is greater by 1.
        mean, shape = self.mean(scores), 1 / dispersion
        scaled = np.maximum(y, 0) * shape / mean
        return y * special.gammainc(shape, scaled) - mean * special.gammainc(shape + 1, scaled)

    def draw(
        self,
        levels: Array,
        scores: Array,
        dispersion: Any,
        generator: np.random.Generator,
        *,
        shared: bool,
    ) -> Array:
        factors = generator.gamma(1 / dispersion, dispersion, levels.shape)
        return np.maximum(self.mean(scores) * factors, 1e-300)
