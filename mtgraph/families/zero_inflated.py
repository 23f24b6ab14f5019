"""The zero-inflated negative binomial (Lambert, 1992; Greene, 1994).

A share π of the rows are 0 whatever their features. The others are negative binomial with mean λ.
The score is the log of the overall mean μ = (1 - π) λ, so that offsets, totals and slopes mean what
they do for every other count.
"""

from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy import special

from mtgraph.families.base import Derivatives, Dispersion, Estimates, likelihood_results
from mtgraph.families.counts import NegativeBinomial
from mtgraph.families.links import LOG
from mtgraph.families.numeric import Numeric
from mtgraph.families.registry import register
from mtgraph.families.supports import COUNTS
from mtgraph.rows import Array

INFLATIONS = 2e-4, 0.999
_COUNT = NegativeBinomial()


@register
@dataclass(frozen=True)
class ZeroInflated(Numeric):
    """A negative binomial count with extra zeros, and a log link for its overall mean.

    Parameters
    ----------
    inflation : float, optional
        The share of rows that are 0 whatever their features. By default each target's is estimated.
    """

    inflation: Any = None

    name = "zinb"
    support = COUNTS
    links = (LOG,)
    dispersion_role = Dispersion.SHAPE
    auxiliary_name = "inflation"
    has_orthogonal_shapes = False

    def __post_init__(self) -> None:
        super().__post_init__()
        if not np.all((self.auxiliary > 0) & (self.auxiliary < 1)):
            raise ValueError(f"The inflation must lie between 0 and 1, not at {self.inflation}.")

    @property
    def auxiliary(self) -> Any:
        return 0.1 if self.inflation is None else self.inflation

    @property
    def auxiliary_bounds(self) -> tuple[float, float]:
        return INFLATIONS if self.inflation is None else (self.inflation, self.inflation)

    @property
    def dispersion_bounds(self) -> tuple[float, float]:
        return 1e-4, 1e3

    def auxiliary_log_prior(self) -> Any:
        return np.log1p(-self.auxiliary)

    def variance_at(self, mean: Array, dispersion: Any) -> Array:
        return mean + mean**2 * (dispersion + self.auxiliary) / (1 - self.auxiliary)

    def half_deviance(self, y: Array, mean: Array, dispersion: Any) -> Array:
        above_zero = _COUNT.half_deviance(y, mean / (1 - self.auxiliary), dispersion)
        return np.where(y > 0, above_zero, -self.log_zero(mean, dispersion))

    def derivatives(self, scores: Array, Y: Array, dispersion: Array) -> Derivatives:
        """With the expected curvature, since that of a zero can be negative."""
        inside, y = scores[..., 0].clip(*LOG.bounds).astype(float), Y[..., 0]
        mean, kept = np.exp(inside), 1 - self.auxiliary
        rate = mean / kept
        zero = kept * np.exp(_COUNT.log_zero(rate, dispersion))
        counted = zero / (self.auxiliary + zero)  # the chance that a zero is no extra one
        pull = rate / (1 + dispersion * rate)
        slope = np.where(y > 0, (1 - y / rate) * pull, counted * pull)
        curvature = np.maximum(kept * pull - self.auxiliary * counted * pull**2, 0)
        loss = self.half_deviance(y, mean, dispersion)
        loss += np.maximum(slope * (scores[..., 0] - inside), 0)
        return Derivatives(loss, slope[..., None], curvature[..., None])

    def log_zero(self, mean: Array, dispersion: Any) -> Array:
        kept = 1 - self.auxiliary
        return np.log1p(kept * np.expm1(_COUNT.log_zero(mean / kept, dispersion)))

    def log_density(self, y: Array, scores: Array, dispersion: Any = 1.0) -> Array:
        mean, kept, size = self.mean(scores), 1 - self.auxiliary, 1 / dispersion
        odds, count = dispersion * mean / kept, np.maximum(y, 1.0, dtype=float)
        ways = -np.log(count) - special.betaln(count, size)
        above_zero = np.log(kept) + ways - count * np.log1p(1 / odds) - size * np.log1p(odds)
        return np.where(
            y > 0, above_zero, np.where(y == 0, self.log_zero(mean, dispersion), -np.inf)
        )

    def cdf(self, y: Array, scores: Array, dispersion: Any = 1.0) -> Array:
        counted = _COUNT.cdf(y, self._count_scores(scores), dispersion)
        return self.auxiliary * (np.asarray(y) >= 0) + (1 - self.auxiliary) * counted

    def quantile(self, levels: Any, scores: Array, dispersion: Any = 1.0) -> Array:
        left = self._count_levels(levels)
        counts = _COUNT.quantile(np.maximum(left, 1e-300), self._count_scores(scores), dispersion)
        return np.where(left > 0, counts, 0)

    def mode(self, scores: Array, dispersion: Any = 1.0) -> Array:
        peak = _COUNT.mode(self._count_scores(scores), dispersion)
        at_zero = self.log_zero(self.mean(scores), dispersion)
        return np.where(self.log_density(peak, scores, dispersion) > at_zero, peak, 0)

    def shortfall(self, y: Array, scores: Array, dispersion: Any = 1.0) -> Array:
        counted = _COUNT.shortfall(y, self._count_scores(scores), dispersion)
        return self.auxiliary * np.maximum(y, 0) + (1 - self.auxiliary) * counted

    def draw(
        self,
        levels: Array,
        scores: Array,
        dispersion: Any,
        generator: np.random.Generator,
        *,
        shared: bool,
    ) -> Array:
        left = self._count_levels(levels)
        counts = _COUNT.draw(left, self._count_scores(scores), dispersion, generator, shared=shared)
        return counts * (left > 0)

    def statsmodels_results(self, fit: Estimates) -> Any:
        """``ZeroInflatedNegativeBinomialP``'s. Its parameters are the logit of π, the coefficients
        of λ, whose constant is greater than that of μ by -log(1 - π), and the dispersion."""
        from statsmodels.discrete import count_model

        share, n_terms = float(self.auxiliary), len(fit.coef)
        params = np.concatenate([[special.logit(share)], fit.coef[:, 0], [fit.dispersion]])
        params[1] -= np.log1p(-share)
        jacobian = np.roll(np.eye(n_terms + 2), 1, axis=0)  # ours end in log-dispersion and π
        jacobian[:2, -1] = 1 / (share * (1 - share)), 1 / (1 - share)
        jacobian[-1] *= fit.dispersion
        joint = np.pad(fit.covariance, (0, 2))
        joint[-2:] = np.nan if fit.shape_covariance is None else fit.shape_covariance
        joint[:, -2:] = joint[-2:].T
        covariance = jacobian @ np.nan_to_num(joint) @ jacobian.T
        unknown = np.abs(jacobian) @ np.isnan(joint.diagonal()) > 0
        covariance[unknown] = covariance[:, unknown] = np.nan

        model = count_model.ZeroInflatedNegativeBinomialP(fit.y, fit.design, offset=fit.offset)
        found = likelihood_results(model, params, covariance)
        results = count_model.ZeroInflatedNegativeBinomialResults(model, found)
        # statsmodels would work out both likelihoods without the weights.
        results._cache = {"llf": fit.weights @ model.loglikeobs(params), "llnull": np.nan}
        return count_model.ZeroInflatedNegativeBinomialResultsWrapper(results)

    def _count_scores(self, scores: Array) -> Array:
        return (scores[..., 0] - np.log1p(-self.auxiliary))[..., None]

    def _count_levels(self, levels: Any) -> Array:
        return np.maximum(levels - self.auxiliary, 0) / (1 - self.auxiliary)
