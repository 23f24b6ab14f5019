"""The prior that the targets share, ``θⱼ ~ N(Γ tⱼ, Σ)``, and its estimate by empirical Bayes.

Each row of Γ is N(0, τ Σ), and is integrated out. The traits share one τ, which is learned, so
traits that predict nothing do no harm.
"""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np
from scipy.linalg import block_diag

from mtgraph.rows import Array

MEAN_SPREAD = 4.0  # τ for the constant trait
START_LOADING = 0.3  # the variance of a loading, before any data
PSEUDO_TARGETS = 1.0  # with coefficients of a usual size, so that no variance collapses


@dataclass(frozen=True, eq=False)
class SharedPrior:
    """The prior of m targets' p coefficients, of which the first d are of terms.

    Attributes
    ----------
    traits : (m, t), standardised, after a constant
    effects, covariance : Γ (t, p) and Σ (p, p)
    usual : (d,)
        The variances that Σ leans toward when the targets are few.
    trait_spread : float
        τ.
    """

    traits: Array
    effects: Array
    covariance: Array
    usual: Array
    trait_spread: float

    @classmethod
    def start(cls, traits: Array, intercepts: Array, n_terms: int) -> Self:
        usual = np.r_[1 + intercepts.var(), np.full(n_terms - 1, 1 / n_terms)]
        effects = np.zeros((traits.shape[1], n_terms))
        return cls(traits, effects, np.diag(usual), usual, 1 / traits.shape[1])

    @property
    def mean(self) -> Array:
        """(m, p)"""
        return self.traits @ self.effects

    def scatter(self, means: Array, covariances: Array) -> Array:
        """(p, p): the expected sum of squares about the prior's mean, Γ's own included."""
        residuals = means - self.mean
        of_effects = self.effects.T @ (self.penalties[:, None] * self.effects)
        return residuals.T @ residuals + covariances.sum(axis=0) + of_effects

    def updated(self, means: Array, covariances: Array) -> Self:
        """The likeliest prior for posteriors of these `means` (m, p) and `covariances`."""
        (m, p), t = means.shape, self.traits.shape[1]
        inverse = np.linalg.inv(self.traits.T @ self.traits + np.diag(self.penalties))
        found = replace(self, effects=inverse @ self.traits.T @ means)
        scatter = found.scatter(means, covariances)
        variances = np.diag(scatter) / m
        d = len(self.usual)
        # Correlations count as 0 in some further targets, the more as there are more to estimate.
        n_further = p + d**2 / 4
        extra = n_further * variances
        extra[:d] += PSEUDO_TARGETS * np.maximum(self.usual - variances[:d], 0)
        covariance = (scatter + np.diag(extra + 1e-10)) / (m + n_further)
        spread = self.trait_spread
        if t > 1:
            precision, gains = np.linalg.inv(covariance), (inverse @ self.traits.T)[1:]
            noise = (gains**2).sum(axis=0) @ np.tensordot(covariances, precision, 2)
            squares = ((found.effects[1:] @ precision) * found.effects[1:]).sum() + noise
            determined = t - 1 - np.trace(inverse[1:, 1:]) / spread
            spread = float(np.clip(squares / (p * max(determined, 1e-9)), 1e-6, 1e3))
        return replace(found, covariance=covariance, trait_spread=spread)

    def with_factors(self, k: int) -> Self:
        """With the loadings of `k` new factors."""
        covariance = block_diag(self.covariance, START_LOADING * np.eye(k))
        return replace(self, effects=np.pad(self.effects, ((0, 0), (0, k))), covariance=covariance)

    def transformed(self, matrix: Array) -> Self:
        """Of ``θ @ matrix``."""
        covariance = matrix.T @ self.covariance @ matrix
        return replace(self, effects=self.effects @ matrix, covariance=covariance)

    @property
    def penalties(self) -> Array:
        """(t,): 1 / τ for each row of Γ."""
        return 1 / np.r_[MEAN_SPREAD, np.full(self.traits.shape[1] - 1, self.trait_spread)]
