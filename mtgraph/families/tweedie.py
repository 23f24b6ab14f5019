"""Tweedie's compound Poisson-Gamma family (Jørgensen, 1987): amounts with exact zeros.

With mean μ, dispersion φ and power p, a value is the sum of a Poisson number of Gamma terms:

    rate λ = μ^(2 - p) / (φ (2 - p)),  shape a = (2 - p) / (p - 1),  scale θ = μ / (λ a).

So P(0) = exp(-λ), and every other query is a series over the number of terms (Dunn and Smyth,
2005). A long series is a smooth bell, so every few terms stand for those between them, as in the
trapezoid rule. The cost of a value therefore does not grow with λ.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
from scipy import special

from mtgraph._util.jit import kernel
from mtgraph.families.base import ROUNDING, Dispersion
from mtgraph.families.counts import poisson_draws
from mtgraph.families.links import LOG
from mtgraph.families.numeric import Numeric
from mtgraph.families.registry import register
from mtgraph.families.supports import AMOUNTS
from mtgraph.rows import Array

POWERS = 1.05, 1.95  # nearer to 1, the likelihood has a spike for each rounding of the data
MAX_RATE = 1e10  # beyond it the Poisson probabilities are lost in rounding
SADDLEPOINT = 1e5  # from this many terms on, the saddlepoint density is the more precise
TINY = 1e-300


@register
@dataclass(frozen=True)
class Tweedie(Numeric):
    """An amount such as biomass or cover, with a log link and the variance ``dispersion μ^power``.

    It is exactly 0 with a probability that follows from its mean, and has a density above 0. Like a
    count it is "on" where it is present. Its mode is 0, the only value that has a probability.

    Parameters
    ----------
    power : float, optional
        Between 1, which is like a count, and 2, which is like a Gamma. By default each target's is
        estimated, from 1.05 to 1.95.
    """

    power: Any = None

    name = "tweedie"
    support = AMOUNTS
    links = (LOG,)
    dispersion_role = Dispersion.SHAPE
    auxiliary_name = "power"
    statsmodels_name = "Tweedie"

    def __post_init__(self) -> None:
        super().__post_init__()
        if not np.all((self.auxiliary > 1) & (self.auxiliary < 2)):
            raise ValueError(
                f"A Tweedie's power must lie between 1 and 2, not at {self.power}. "
                "family='tweedie' estimates it; 1 is 'poisson' and 2 is 'gamma'."
            )

    @classmethod
    def from_statsmodels(cls, twin: Any) -> Self:
        return replace(super().from_statsmodels(twin), power=float(twin.var_power))

    def to_statsmodels(self, dispersion: Any = 1.0) -> Any:
        from statsmodels.genmod import families

        return families.Tweedie(self.link_function.to_statsmodels(), float(self.auxiliary))

    @property
    def twin_has_scale(self) -> bool:
        return True

    @property
    def auxiliary(self) -> Any:
        return 1.5 if self.power is None else self.power

    @property
    def auxiliary_bounds(self) -> tuple[float, float]:
        return POWERS if self.power is None else (self.power, self.power)

    @property
    def dispersion_bounds(self) -> tuple[float, float]:
        return 1e-14, 1e14  # it has the units of y^(2 - power)

    def auxiliary_log_prior(self) -> Any:
        return 2 * np.log((self.auxiliary - 1) * (2 - self.auxiliary))

    def start_dispersion(self, average: Array, presence: Array) -> Array:
        """The one that gives as many zeros. A target never seen is as rare as its pseudo-count."""
        rate = -np.log1p(-np.where(presence > 0, presence, average).clip(1e-15, 0.99))
        return np.maximum(average, 1e-15) ** (2 - self.auxiliary) / (2 - self.auxiliary) / rate

    def variance_at(self, mean: Array, dispersion: Any) -> Array:
        return dispersion * mean**self.auxiliary

    def half_deviance(self, y: Array, mean: Array, dispersion: Any) -> Array:
        p, ratio = self.auxiliary, y / mean.astype(float)
        unit = (ratio ** (2 - p) / (2 - p) - ratio) / (1 - p) + 1 / (2 - p)
        return np.maximum(unit, ROUNDING * ratio) * mean ** (2 - p) / dispersion

    def curvature_ratio(self, y: Array, mean: Array, dispersion: Any) -> Any:
        return 2 - self.auxiliary + (self.auxiliary - 1) * y / mean

    def log_zero(self, mean: Array, dispersion: Any) -> Array:
        return -self._compound(mean, dispersion)[0]

    def log_density(self, y: Array, scores: Array, dispersion: Any = 1.0) -> Array:
        parts = np.broadcast_arrays(y, dispersion, self.auxiliary)
        at_own_mean = _saturated(*(np.array(part, float).ravel("F") for part in parts))
        deviance = self.half_deviance(np.maximum(y, 0), self.mean(scores), dispersion)
        return at_own_mean.reshape(parts[0].shape, order="F") - deviance

    def cdf(self, y: Array, scores: Array, dispersion: Any = 1.0) -> Array:
        return _cdf(y, *self._compound(self.mean(scores), dispersion))

    def shortfall(self, y: Array, scores: Array, dispersion: Any = 1.0) -> Array:
        rate, shape, scale = self._compound(self.mean(scores), dispersion)

        def of_gamma(shapes: Array, x: Array) -> Array:
            return x * special.gammainc(shapes, x) - shapes * special.gammainc(shapes + 1, x)

        y = np.maximum(y, 0)
        return y * np.exp(-rate) + scale * _over_terms(of_gamma, y / scale, rate, shape)

    def quantile(self, levels: Any, scores: Array, dispersion: Any = 1.0) -> Array:
        from scipy.optimize.elementwise import bracket_root, find_root

        def excess(log_y: Array, level: Array, *compound: Array) -> Array:
            return _cdf(np.exp(log_y), *compound) - level

        parts = np.broadcast_arrays(levels, *self._compound(self.mean(scores), dispersion))
        values = np.where(parts[0] >= 1, np.inf, 0.0)
        if (inside := (parts[0] > np.exp(-parts[1])) & (parts[0] < 1)).any():
            _, rate, shape, scale = args = tuple(part[inside] for part in parts)
            middle = np.log(np.maximum(rate, 1) * shape * scale)
            ends = bracket_root(excess, middle - 1, middle + 1, args=args, maxiter=8).bracket
            found = find_root(excess, ends, args=args, tolerances={"xatol": 1e-10})
            # A root that no float brackets is all but 0, or in a tail that rounds to 1.
            beyond = np.where(excess(middle, *args) > 0, TINY, np.inf)
            values[inside] = np.where(found.success, np.exp(found.x), beyond)
        return values

    def mode(self, scores: Array, dispersion: Any = 1.0) -> Array:
        return np.zeros(scores.shape[:-1])

    def draw(
        self,
        levels: Array,
        scores: Array,
        dispersion: Any,
        generator: np.random.Generator,
        *,
        shared: bool,
    ) -> Array:
        rate, shape, scale = self._compound(self.mean(scores), dispersion)
        shapes = shape * poisson_draws(levels, rate, generator, shared=shared)
        present, sums = shapes > 0, np.zeros(shapes.shape)
        if shared:
            uniforms = np.broadcast_to(generator.random(levels.shape), shapes.shape)
            sums[present] = special.gammaincinv(shapes[present], uniforms[present])
        else:
            sums[present] = generator.gamma(shapes[present])
        return np.maximum(sums * scale, TINY * present)

    def _compound(self, mean: Array, dispersion: Any) -> tuple[Array, Any, Array]:
        """The Poisson rate, and the shape and scale of a Gamma term."""
        p = self.auxiliary
        rate = np.minimum(mean ** (2 - p) / (dispersion * (2 - p)), MAX_RATE)
        shape = (2 - p) / (p - 1)
        return rate, shape, mean / (rate * shape)


def _cdf(y: Array, rate: Array, shape: Any, scale: Array) -> Array:
    above_zero = _over_terms(special.gammainc, np.maximum(y, 0) / scale, rate, shape)
    return np.minimum(np.exp(-rate) + above_zero, 1) * (np.asarray(y) >= 0)


def _over_terms(
    function: Callable[[Array, Array], Array], x: Array, rate: Array, shape: Any
) -> Array:
    """``Σ Poisson(j; rate) function(j shape, x)`` over j ≥ 1, for a `function` that is 0 at 0."""
    x, rate, shape = np.broadcast_arrays(x, rate, shape)
    total = np.zeros(x.size)
    cells = np.flatnonzero(x > 0)
    x, rates, shape = (part.ravel()[cells] for part in (x, rate, shape))
    reach, log_rates = 8 * np.sqrt(rates), np.log(rates)
    stride = np.maximum(np.floor(np.sqrt(rates / (1 + shape)) / 2), 1) ** (rates > 64)
    j = np.maximum(np.floor(rates - reach), 1)
    last = rates + reach + 10 * np.minimum(rates, 1) ** 0.1
    sums, masses, live = np.zeros(len(x)), np.zeros(len(x)), np.arange(len(x))
    while len(live):
        weights = np.exp(j * log_rates[live] - rates[live] - special.gammaln(j + 1))
        sums[live] += weights * function(j * shape[live], x[live])
        masses[live] += weights
        goes_on = j < last[live]
        j, live = (j + stride[live])[goes_on], live[goes_on]
    total[cells] = sums / masses * -np.expm1(-rates)
    return total.reshape(rate.shape)


@kernel
def _saturated(y: Array, dispersions: Array, powers: Array) -> Array:
    """The log-density of each y at a mean of y. At another mean it is half the deviance less.

    Neighbouring cells should share their power, since the log-gammas are kept until it changes.
    """
    result, kept, kept_for = np.zeros(len(y)), np.zeros(256), np.zeros(256)

    def log_gammas(j: float, shape: float) -> float:
        if j < len(kept) and kept_for[int(j)] == shape:
            return kept[int(j)]
        value = math.lgamma(j + 1) + math.lgamma(j * shape)
        if j < len(kept):
            kept[int(j)], kept_for[int(j)] = value, shape
        return value

    for i in range(len(y)):
        if y[i] <= 0:
            result[i] = 0 if y[i] == 0 else -np.inf
            continue
        p = powers[i]
        rate, shape = y[i] ** (2 - p) / (dispersions[i] * (2 - p)), (2 - p) / (p - 1)
        if rate > SADDLEPOINT:
            result[i] = -(math.log(2 * np.pi * dispersions[i]) + p * math.log(y[i])) / 2
            continue
        gain = math.log(rate) + shape * math.log(rate * shape)
        peak = max(np.round(rate), 1.0)
        stride = max(np.floor(np.sqrt(rate / (1 + shape)) / 2), 1.0) if rate > 64 else 1.0
        highest = peak * gain - log_gammas(peak, shape)
        total = 1.0
        for step in (stride, -stride):
            j, term = peak + step, 1.0
            while j >= 1 and term > 1e-13:
                term = math.exp(j * gain - log_gammas(j, shape) - highest)
                total += term
                j += step
        result[i] = highest + math.log(total * stride / y[i]) - rate * (1 + shape)
    return result
