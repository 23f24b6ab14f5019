"""What a fit keeps: the targets' coefficients and the fields, and nothing of any one row."""

from dataclasses import dataclass
from functools import cached_property
from typing import Self

import numpy as np

from mtgraph.data.targets import TargetSpace
from mtgraph.distributions.given_factors import bent
from mtgraph.distributions.kinds.latent import Latent, Predictors
from mtgraph.distributions.responses import Responses
from mtgraph.families.links import LOG
from mtgraph.models.latent.design import FixedTerms
from mtgraph.models.latent.fields import Field, confounded, predicted
from mtgraph.models.latent.variational import Fit
from mtgraph.rows import Array, Lazy, Matrix, dense, map_blocks

LOWEST_KNEE = 0.9  # a quantile of the fitted predictors
N_NODES, N_HALVINGS = 12, 5


@dataclass(frozen=True, eq=False)
class LatentPosterior:
    """A fitted model of m targets, with d terms and k factors, on the scale of the links.

    Attributes
    ----------
    mean, covariance : (m, d + k) and (m, d + k, d + k)
        Of each target's coefficients, and then its loadings.
    knees : (m,)
        Above these, predictors grow slowly. See `GivenFactors`.
    confounding : (k, d, d)
        As in `Fit`.
    """

    responses: Responses
    terms: FixedTerms
    fields: tuple[Field, ...]
    mean: Array
    covariance: Array
    knees: Array
    confounding: Array

    @classmethod
    def of(cls, fit: Fit, terms: FixedTerms, X: Array) -> Self:
        """From a `fit` to the encoded rows `X`."""
        units, responses = fit.likelihood.units[:, None], fit.likelihood.responses
        mean, covariance = units * fit.targets.mean, units[..., None] ** 2 * fit.targets.covariance
        fields, knees = tuple(fit.fields), np.full(len(mean), np.inf)
        found = cls(responses, terms, fields, mean, covariance, knees, fit.confounding)
        is_log = np.array([family.link_function is LOG for family in responses.families])
        if is_log.any():
            knees[is_log] = found._matched_knees(fit, X, np.flatnonzero(is_log))
        return found

    @cached_property
    def loadings(self) -> Array:
        """(m, k): for factors whose unexplained part has unit variance."""
        return np.ascontiguousarray(self.mean[:, len(self.terms) :])

    def predictors(self, features: Matrix) -> Predictors:
        """For new rows, whose factors are not known."""
        X, (m, k) = dense(features), self.loadings.shape
        factors, spread = predicted(self.fields, X, k)
        inputs = np.hstack([terms := self.terms(X), factors])
        spread += confounded(self.confounding, terms)
        moments = inputs[:, :, None] * inputs[:, None]
        moments[:, len(self.terms) :, len(self.terms) :] += spread
        noise = moments.reshape(len(X), self.covariance[0].size) @ self.covariance.reshape(m, -1).T
        return Predictors(inputs @ self.mean.T, np.linalg.cholesky(spread), noise)

    def kind(self, space: TargetSpace, X: Lazy, offset: Array | None) -> Latent:
        """The lazy distribution of new rows."""
        predictors = Lazy(self.predictors, X)
        return Latent(space, self.responses, self.loadings, self.knees, predictors, offset)

    def _matched_knees(self, fit: Fit, X: Array, targets: Array) -> Array:
        """The highest knees at which predictions for the training rows do not exceed their total.

        Under a log link, the factors' Gaussian tail beyond all that was seen would dominate the
        mean. Each knee lies among the target's highest fitted values.
        """

        def moments(rows: slice) -> tuple[Array, Array]:
            mean, root, _ = self.predictors(X[rows])
            return mean[:, targets], np.linalg.norm(self.loadings[targets] @ root, axis=2)

        mean, spread = map_blocks(moments, len(X), self.covariance[0].size + self.loadings.size)
        data = fit.likelihood
        weights = fit.weights[:, None] * data.is_observed[:, targets]
        totals = (weights * data.Y[:, targets]).sum(axis=0)
        offset = 0 if data.offset is None else data.offset[:, targets]
        weights *= np.exp(self.responses.thresholds[targets, 0] + offset)
        low, high = np.quantile(fit.predictors()[:, targets], [LOWEST_KNEE, 1], axis=0)
        nodes, shares = np.polynomial.hermite_e.hermegauss(N_NODES)
        for _ in range(N_HALVINGS):
            knees, expected = (low + high) / 2, np.zeros(len(targets))
            for node, share in zip(nodes, shares / shares.sum(), strict=True):
                expected += share * (weights * np.exp(bent(mean + node * spread, knees))).sum(
                    axis=0
                )
            low, high = np.where(expected > totals, [low, knees], [knees, high])
        return high
