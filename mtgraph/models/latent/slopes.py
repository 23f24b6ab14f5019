"""Slopes and trait effects, with intervals.

A slope is a linear function of a target's coefficients and loadings, so its posterior is Gaussian.
The variational posterior is too narrow in two ways, and both are added back. It takes the factors
as known, although by chance they are correlated with the features in any sample. And it takes the
shared prior's mean as known.

Trait effects are a random-effects meta-regression (Paule and Mandel, 1982; Knapp and Hartung, 2003)
on what each target's own data say, which is its posterior divided by the prior. The fit's own Γ is
shrunk toward 0 for the sake of prediction, and intervals around it would not cover.
"""

from collections.abc import Hashable
from dataclasses import dataclass
from typing import NamedTuple, Self

import numpy as np
import pandas as pd
from scipy import special
from scipy.sparse.linalg import LinearOperator, cg

from mtgraph.data.features import FeatureEncoder
from mtgraph.data.targets import TargetSpace
from mtgraph.models.latent.columns import Traits, first_levels
from mtgraph.models.latent.posterior import LatentPosterior
from mtgraph.models.latent.summaries import is_over_features
from mtgraph.models.latent.variational import Fit
from mtgraph.rows import Array

UPPER = 0.975
STEP = 1e-3  # of a difference, in standard deviations


@dataclass(frozen=True, eq=False)
class SlopeTable:
    """An `estimate` and its `margin`, for each of the `owners` (rows) and `terms` (columns)."""

    owners: tuple[Hashable, ...]
    terms: tuple[str, ...]
    estimate: Array
    margin: Array

    def frame(self, owner: str) -> pd.DataFrame:
        """The long table, with the owners under the heading `owner`."""
        estimate, margin = self.estimate.ravel(), self.margin.ravel()
        return pd.DataFrame(
            {
                owner: pd.Index(self.owners, tupleize_cols=False).repeat(len(self.terms)),
                "term": self.terms * len(self.owners),
                "estimate": estimate,
                "low": estimate - margin,
                "high": estimate + margin,
            }
        )


class Contrasts(NamedTuple):
    """The c reported terms. Target j's are ``vectors @ θⱼ``.

    Attributes
    ----------
    vectors : (c, d + k)
    factor_covariance : (c, k, k)
        The covariance of the factors' part of each.
    """

    names: tuple[str, ...]
    vectors: Array
    factor_covariance: Array

    @classmethod
    def of(
        cls, encoder: FeatureEncoder, posterior: LatentPosterior, fit: Fit, X: Array, spatial: Array
    ) -> Self:
        names, points, combination = _differences(encoder, posterior, X, fit.weights)
        by_term, k = combination @ posterior.terms(points), fit.n_factors
        # Each row's part in a regression of the factors on the terms.
        instruments = _within_groups(fit, spatial)
        gram = fit.terms.T @ (fit.weights[:, None] * instruments)
        parts = instruments @ np.linalg.solve(gram + np.eye(fit.d), by_term.T)
        by_factor = np.zeros((len(names), k))
        factor_covariance = (fit.weights @ parts**2)[:, None, None] * np.eye(k)
        for field, basis in zip(posterior.fields, fit.bases, strict=False):
            if is_over_features(field, spatial):
                local = combination @ field.shape.basis(points)
                by_factor += local @ field.mean
                factor_covariance += field.covariance(local**2)
            else:
                shared = basis.T @ (fit.weights[:, None] * parts)
                factor_covariance += (shared**2).sum(axis=0)[:, None, None] * field.prior
        return cls(names, np.hstack([by_term, by_factor]), factor_covariance)

    def variances(self, covariances: Array) -> Array:
        """(..., c), for `covariances` (..., d + k, d + k) of θ."""
        return np.vecdot(self.vectors @ covariances, self.vectors)

    def factor_variances(self, loadings: Array) -> Array:
        """(m, c), for `loadings` (m, k)."""
        return np.vecdot(loadings @ self.factor_covariance, loadings).T


def target_slopes(
    contrasts: Contrasts, posterior: LatentPosterior, fit: Fit, space: TargetSpace
) -> SlopeTable:
    """Each target's terms."""
    estimate, remaining, prior = _moments(contrasts, posterior, fit)
    variance = remaining + contrasts.factor_variances(posterior.loadings)
    traits = fit.prior.traits
    weights = _informativeness(remaining, prior) / prior * fit.likelihood.units[:, None] ** 2
    for term, unit_prior in enumerate(contrasts.variances(fit.prior.covariance)):
        precision = traits.T @ (weights[:, term, None] * traits)
        precision += np.diag(fit.prior.penalties) / unit_prior
        of_mean = np.vecdot(traits @ np.linalg.inv(precision), traits) * fit.likelihood.units**2
        variance[:, term] += (remaining / prior)[:, term] ** 2 * of_mean
    return SlopeTable(space.names, contrasts.names, estimate, special.ndtri(UPPER) * variance**0.5)


def trait_slopes(
    contrasts: Contrasts, posterior: LatentPosterior, fit: Fit, traits: Traits
) -> SlopeTable:
    """Each trait's effect on each term."""
    estimates, margins = np.zeros((2, len(traits.names), len(contrasts.names)))
    if traits.names:
        estimate, remaining, prior = _moments(contrasts, posterior, fit)
        share = _informativeness(remaining, prior)
        moved = (fit.targets.mean - fit.prior.mean) @ contrasts.vectors.T
        alone = estimate + fit.likelihood.units[:, None] * moved * (1 / share - 1)
        for term, factor_covariance in enumerate(contrasts.factor_covariance):
            gains, variance = _meta_regression(
                traits.design, alone[:, term], (remaining / share)[:, term]
            )
            loadings = gains @ posterior.loadings
            variance += np.vecdot(loadings @ factor_covariance, loadings)
            estimates[:, term] = (gains @ alone[:, term])[1:] / traits.scales
            margins[:, term] = np.sqrt(variance[1:]) / traits.scales
        n_spare = len(traits.design) - traits.design.shape[1]
        margins = margins * special.stdtrit(n_spare, UPPER) if n_spare > 0 else margins + np.inf
    return SlopeTable(traits.names, contrasts.names, estimates, margins)


def _within_groups(fit: Fit, spatial: Array) -> Array:
    """(n, d): the terms over the rows' covariance in an average factor, as in GLS."""
    shared = [
        (basis, np.trace(field.prior) / fit.n_factors)
        for field, basis in zip(fit.fields, fit.bases, strict=False)
        if not is_over_features(field, spatial)
    ]
    roots = np.sqrt(fit.weights)[:, None]

    def product(vector: Array) -> Array:
        V = vector.reshape(fit.terms.shape)
        return sum((size * roots * (B @ (B.T @ (roots * V))) for B, size in shared), V).ravel()

    covariance = LinearOperator((fit.terms.size,) * 2, product, dtype=float)
    found = cg(covariance, (roots * fit.terms).ravel(), rtol=1e-3, maxiter=100)[0]
    return found.reshape(fit.terms.shape) / roots


def _moments(
    contrasts: Contrasts, posterior: LatentPosterior, fit: Fit
) -> tuple[Array, Array, Array]:
    """(m, c) each: the posterior's mean and variance, and the prior's variance."""
    estimate, responses = posterior.mean @ contrasts.vectors.T, posterior.responses
    estimate[:, 0] += responses.thresholds.sum(axis=1) / [f.width for f in responses.families]
    prior = np.outer(fit.likelihood.units**2, contrasts.variances(fit.prior.covariance))
    return estimate, contrasts.variances(posterior.covariance), prior


def _informativeness(posterior_variance: Array, prior_variance: Array) -> Array:
    """The share of the prior's variance that a target's own data remove."""
    return np.maximum(1 - posterior_variance / prior_variance, 1e-3)


def _meta_regression(design: Array, values: Array, variances: Array) -> tuple[Array, Array]:
    """The matrix (t, m) that turns `values` into the estimates, and their variances (t,)."""
    n_spare, between = max(len(design) - design.shape[1], 1), 0.0
    for _ in range(20):
        weights = 1 / (variances + between)
        gram = design.T @ (weights[:, None] * design)
        inverse = np.linalg.inv(gram + 1e-9 * gram[0, 0] * np.eye(len(gram)))
        gains = inverse @ design.T * weights
        squares = (values - design @ (gains @ values)) ** 2
        if (excess := weights @ squares - n_spare) < 1e-3 * n_spare:
            break
        between += (1 + excess / n_spare) * excess / (weights**2 @ squares)
    return gains, np.diag(inverse).copy()


def _differences(
    encoder: FeatureEncoder, posterior: LatentPosterior, X: Array, weights: Array
) -> tuple[tuple[str, ...], Array, Array]:
    """The terms' names, some encoded rows (r, D), and the weights (c, r) that give the terms."""
    width = len(encoder.columns.matrix_names) if encoder.curves else X.shape[1]
    firsts, centre = first_levels(encoder), np.average(X[:, :width], axis=0, weights=weights)
    columns = posterior.terms.columns
    columns = columns[(columns < width) & (firsts[columns] != columns)]
    is_level = firsts[columns] >= 0
    steps = np.where(is_level, 1, STEP * encoder.scale[columns])
    moves = np.eye(width)[columns] - is_level[:, None] * np.eye(width)[firsts[columns].clip(0)]
    moves *= steps[:, None] / 2
    points = np.vstack([centre, centre + moves, centre - moves])
    slopes = np.hstack([np.zeros((len(steps), 1)), np.diag(1 / steps), -np.diag(1 / steps)])
    constant = np.eye(1, len(points)) - centre[columns] @ slopes
    names = ("const", *(str(encoder.names[column]) for column in columns))
    points = encoder.expand(points) if encoder.curves else points
    return names, points, np.vstack([constant, slopes])
