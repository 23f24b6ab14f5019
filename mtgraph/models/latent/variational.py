"""Fit latent factors by Gaussian variational inference, in the targets and the rows alike.

    ηᵢⱼ = θⱼ · (xᵢ, zᵢ),    θⱼ ~ N(Γ tⱼ, Σ),    zᵢ ~ N(the fields at row i, I)

Here xᵢ are row i's terms, the first a constant, and tⱼ are target j's traits, the first a constant.
Each θⱼ and each zᵢ has a Gaussian posterior of full covariance. A round takes one natural-gradient
step (Khan and Lin, 2017) in the targets and one in the rows, and then estimates Γ, Σ and the
fields' priors by empirical Bayes. The likelihood cannot tell z from ``z R + x A``, so plain ascent
would crawl along R and A: each round sets them outright (Luttinen and Ilin, 2010). The loadings of
a factor that the data do not need shrink to 0, and it is dropped.
"""

import warnings
from collections.abc import Sequence
from dataclasses import dataclass, replace
from operator import matmul
from typing import Any

import numpy as np
from scipy.linalg import block_diag
from scipy.sparse.linalg import LinearOperator, cg
from sklearn.exceptions import ConvergenceWarning
from sklearn.utils.extmath import randomized_svd

from mtgraph._util.progress import progress
from mtgraph.models.latent.fields import Field, LevelBasis, SmoothBasis, confounded
from mtgraph.models.latent.likelihood import MAX_SHAPE_ROWS, Likelihood
from mtgraph.models.latent.prior import SharedPrior
from mtgraph.rows import Array, map_blocks, stop_if_cancelled

WARM_ROUNDS = 4  # without factors, whose start is what those rounds leave unexplained
MAX_ROUNDS = 60
TOLERANCE = 0.003  # on a round's change in the predictors, in standard errors of a cell
UNSETTLED = 0.05  # a last change above this is more than a slow drift
MEMORY = 0.3  # the share of a cell's curvature that is kept from the round before
MAX_STEP = 1.0  # the root mean square change in one row's or one target's predictors
# A factor is dropped when its log Bayes factor and its loadings' variance are both below these.
LEAST_EVIDENCE, LEAST_UNCERTAINTY = 1.0, 0.01


@dataclass(frozen=True, eq=False)
class Gaussians:
    """Independent Gaussian vectors: their `mean` (n, p) and `covariance` (n, p, p)."""

    mean: Array
    covariance: Array

    def second_moments(self) -> Array:
        """(n, p, p)"""
        return self.covariance + self.mean[:, :, None] * self.mean[:, None, :]

    def transformed(self, matrix: Array) -> "Gaussians":
        """Of ``vectors @ matrix``."""
        return Gaussians(self.mean @ matrix, matrix.T @ self.covariance @ matrix)


class Fit:
    """The state of a fit, with d terms and k factors.

    Attributes
    ----------
    targets : Gaussians of size d + k
        The coefficients, then the loadings.
    rows : Gaussians of size k
    fields : list of Field
        Empty while there are no factors for them to act on.
    prior : SharedPrior
    confounding : (k, d, d)
        The covariance of each factor's regression on the terms, which the coefficients absorb.
    """

    def __init__(
        self,
        likelihood: Likelihood,
        X: Array,
        terms: Array,
        traits: Array,
        shapes: Sequence[SmoothBasis | LevelBasis],
        n_jobs: int | None,
    ) -> None:
        self.likelihood, self.terms, self.n_jobs = likelihood, terms, n_jobs
        self.weights, self.shapes = likelihood.weights, shapes
        self.bases = [shape.basis(X) for shape in shapes]
        self.squares = [basis**2 for basis in self.bases]
        (n, d), m = terms.shape, len(traits)
        self.d = d
        self.targets = Gaussians(np.zeros((m, d)), np.zeros((m, d, d)))
        self.targets.mean[:, 0] = likelihood.start
        self.rows = Gaussians(np.zeros((n, 0)), np.zeros((n, 0, 0)))
        self.fields: list[Field] = []
        self.prior = SharedPrior.start(traits, likelihood.start, d)
        self.slope = self.curvature = np.empty(0)
        self.confounding = np.zeros((0, d, d))
        self.n_rounds = 0

    @property
    def n_factors(self) -> int:
        return self.rows.mean.shape[1]

    def run(self, n_factors: int, seed: int, *, prune: bool, verbose: Any) -> None:
        """Fit, from `n_factors`. With `prune`, those that die are dropped."""
        for number in progress(range(MAX_ROUNDS), "latent factors", verbose):
            stop_if_cancelled()
            if number == WARM_ROUNDS and n_factors:
                self._add_factors(n_factors, seed)
            before = self.predictors()
            self._update_cells(shapes=number % 3 == 2)
            self._update_targets()
            self.prior = self.prior.updated(self.targets.mean, self.targets.covariance)
            if self.n_factors:
                self._rotate(self._update_rows(), prune=prune and number > 2 * WARM_ROUNDS)
                self.prior = self.prior.updated(self.targets.mean, self.targets.covariance)
            before -= self.predictors()
            squares = np.einsum("nm,nm,nm->n", before, before, self.curvature)
            change = np.sqrt(self.weights @ squares / self.likelihood.totals.sum())
            self.n_rounds = number + 1
            if number > 3 * WARM_ROUNDS and change < TOLERANCE:
                return
        if change / self._rate > UNSETTLED:
            warnings.warn(
                f"LatentFactors had not settled after {MAX_ROUNDS} rounds. Often the family has "
                'too little spread: for counts try family="negbin", or "zinb" for extra zeros.',
                ConvergenceWarning,
                stacklevel=2,
            )

    def evidence(self, axes: Array) -> Array:
        """(k,): the log Bayes factor for the loadings ``λ @ axes``, given the factors' values."""
        squares = (self.targets.mean[:, self.d :] @ axes) ** 2
        noise = _along(self.targets.covariance[:, self.d :, self.d :], axes)
        spread = _along(self.prior.covariance[self.d :, self.d :], axes)
        expected = (self.prior.mean[:, self.d :] @ axes) ** 2
        # Savage and Dickey's ratio: the prior's density at 0, over the posterior's.
        return (squares / noise - expected / spread + np.log(noise / spread)).sum(axis=0) / 2

    def raises_bound(self, axes: Array) -> Array:
        """(k,): whether that `evidence` also pays for the information in the factors' values."""
        of_rows = np.linalg.inv(axes).T
        left = _along(self.rows.covariance, of_rows) / (of_rows**2).sum(axis=0)
        margin = np.log(self.likelihood.totals.sum())  # as in BIC, for the prior's two parameters
        return self.evidence(axes) > margin - self.weights @ np.log(left) / 2

    @property
    def _rate(self) -> float:
        """The step size. A fit that takes many rounds usually oscillates, which half steps stop."""
        return 1.0 if self.n_rounds < MAX_ROUNDS / 2 else 0.5

    def _inputs(self, rows: slice = slice(None)) -> Array:
        return np.hstack([self.terms[rows], self.rows.mean[rows]])

    def predictors(self) -> Array:
        """(n, m): the posterior means of η."""
        return self._inputs() @ self.targets.mean.T

    def _input_moments(self, rows: slice) -> Array:
        """(n, p (p + 1) / 2): the upper triangle of the second moments of (x, z)."""
        inputs = self._inputs(rows)
        first, second = np.triu_indices(inputs.shape[1])
        moments = inputs[:, first] * inputs[:, second]
        if k := self.n_factors:  # the factors' triangle comes last
            moments[:, -k * (k + 1) // 2 :] += _upper(self.rows.covariance[rows])
        return moments

    def _update_cells(self, *, shapes: bool) -> None:
        """Each cell's expected slope and curvature; with `shapes`, the dispersions first."""
        loadings, m = self.targets.mean[:, self.d :], len(self.targets.mean)
        covariances = _upper(self.targets.covariance, doubled=True).T
        products = _upper(loadings[:, :, None] * loadings[:, None], doubled=True).T

        def moments(rows: slice) -> tuple[Array, Array]:
            variance = self._input_moments(rows) @ covariances
            variance += _upper(self.rows.covariance[rows]) @ products
            return self._inputs(rows) @ self.targets.mean.T, np.maximum(variance, 0)

        if shapes and self.likelihood.has_shapes:
            spaced = slice(None, None, -(-len(self.terms) // MAX_SHAPE_ROWS))
            self.likelihood.update_shapes(spaced, *moments(spaced))
        self.slope, curvature = map_blocks(
            lambda rows: self.likelihood.derivatives(rows, *moments(rows)),
            len(self.terms),
            max(4 * m, len(covariances)),
            self.n_jobs,
        )
        if self.curvature.size:  # it may rise at once, which only shortens the steps
            self.curvature *= MEMORY
            self.curvature += (1 - MEMORY) * curvature
            np.maximum(curvature, self.curvature, out=curvature)
        self.curvature = curvature

    def _update_targets(self) -> None:
        """A Newton step for each target. The cells' slopes follow it, to first order."""
        (n, d), (m, p), k = self.terms.shape, self.targets.mean.shape, self.n_factors
        inputs, mean = self._inputs(), self.targets.mean
        weighted = self.weights[:, None] * inputs
        packed = np.zeros((m, p * (p + 1) // 2))
        for start in range(0, n, size := max(2**21 // p**2, 1)):
            rows = slice(start, start + size)
            packed += self.curvature[rows].T @ (
                self._input_moments(rows) * self.weights[rows, None]
            )
        precision = np.linalg.inv(self.prior.covariance)
        covariance = np.linalg.inv(_symmetric(packed, p) + precision)
        spread = self.curvature.T @ (self.weights[:, None] * _upper(self.rows.covariance))
        gradient = self.slope.T @ weighted - (mean - self.prior.mean) @ precision
        gradient[:, d:] -= _times(_symmetric(spread, k), mean[:, d:])
        step = _limited(_times(covariance, gradient), inputs.T @ weighted / self.weights.sum())
        step *= self._rate
        self.targets = Gaussians(mean + step, covariance)
        self.slope -= self.curvature * (inputs @ step.T)

    def _update_rows(self) -> Array:
        """A Newton step for the rows and fields together. It returns E[ε εᵀ], (k, k)."""
        (n, d), (m, p), k = self.terms.shape, self.targets.mean.shape, self.n_factors
        loadings, covariance = self.targets.mean[:, d:], self.targets.covariance
        moments = Gaussians(loadings, covariance[:, d:, d:]).second_moments()
        precision = _symmetric(self.curvature @ _upper(moments), k)
        from_targets = (self.curvature @ covariance[:, d:].reshape(m, k * p)).reshape(n, k, p)
        gradient = self.slope @ loadings - _times(from_targets, self._inputs())
        conditional = np.linalg.inv(precision + np.eye(k))
        # Under a prior mean f, a row's factors have the posterior mean `free + conditional @ f`.
        centre = self._field_means()
        step = self._rate * _times(conditional, gradient - self.rows.mean + centre)
        free = (
            self.rows.mean + _limited(step, loadings.T @ loadings / m) - _times(conditional, centre)
        )
        information = np.eye(k) - conditional
        shift, self.confounding = self._update_fields(free, information)
        centre = self._field_means()
        residuals = free - _times(information, centre + self.terms @ shift)
        of_fields = np.zeros((n, k, k))
        for field, squares in zip(self.fields, self.squares, strict=True):
            of_fields += field.covariance(squares)
        self.rows = Gaussians(
            centre + residuals, conditional + conditional @ of_fields @ conditional
        )
        shear = np.eye(p)
        shear[d:, :d] = shift.T
        self.targets = self.targets.transformed(shear)
        of_fields += confounded(self.confounding, self.terms)  # as in REML
        moments = Gaussians(
            residuals, conditional + information @ of_fields @ information
        ).second_moments()
        return np.tensordot(self.weights, moments, 1) / self.weights.sum()

    def _field_means(self) -> Array:
        parts = zip(self.bases, self.fields, strict=True)
        return sum((basis @ field.mean for basis, field in parts), np.zeros_like(self.rows.mean))

    def _update_fields(self, free: Array, information: Array) -> tuple[Array, Array]:
        """Solve for the fields and for A. It returns A (d, k), and its columns' covariances."""
        d, k, weights = self.d, self.n_factors, self.weights[:, None]
        average = np.tensordot(self.weights, information, 1) / weights.sum()
        fields = [
            field.informed(self.weights @ squares, average)
            for field, squares in zip(self.fields, self.squares, strict=True)
        ]
        # Moving x A out of the factors adds A λ to each target's coefficients, against their prior.
        scatter = self.prior.scatter(self.targets.mean, self.targets.covariance)
        precision = np.linalg.inv(self.prior.covariance)
        bases = [self.terms, *self.bases]
        ends = np.cumsum([basis.shape[1] for basis in bases])
        priors = [np.linalg.inv(field.axes.T @ field.axes) for field in fields]
        by_factor = np.linalg.inv(
            np.diag(average)[:, None, None] * (self.terms.T @ (weights * self.terms))
            + np.diag(scatter)[d:, None, None] * precision[:d, :d]
        )

        def parts(vector: Array) -> list[Array]:
            return np.split(vector.reshape(-1, k), ends[:-1])

        def gathered(by_row: Array) -> Array:
            return np.vstack([basis.T @ (weights * by_row) for basis in bases])

        def product(vector: Array) -> Array:
            shift, *means = blocks = parts(vector)
            total = sum(map(matmul, bases, blocks), np.zeros_like(free))
            pulls = [mean @ prior for mean, prior in zip(means, priors, strict=True)]
            pulls.insert(0, precision[:d, :d] @ shift @ scatter[d:, d:])
            return (gathered(_times(information, total)) + np.vstack(pulls)).ravel()

        def preconditioned(vector: Array) -> Array:
            shift, *means = parts(vector)
            pairs = zip(means, fields, strict=True)
            solved = [(mean @ f.axes.T * f.variances) @ f.axes for mean, f in pairs]
            return np.vstack([_times(by_factor, shift.T).T, *solved]).ravel()

        right = gathered(free)
        right[:d] -= (precision @ scatter)[:d, d:]
        start = np.vstack([np.zeros((d, k)), *(field.mean for field in fields)]).ravel()
        matrix, inverse = (
            LinearOperator((right.size,) * 2, function, dtype=float)
            for function in (product, preconditioned)
        )
        solution = cg(matrix, right.ravel(), start, rtol=1e-4, maxiter=8, M=inverse)[0]
        shift, *means = parts(solution)
        fields = [replace(field, mean=mean) for field, mean in zip(fields, means, strict=True)]
        self.fields = [self._with_new_prior(field) for field in fields]
        return shift, by_factor

    def _with_new_prior(self, field: Field) -> Field:
        """A smooth field that fits only noise is switched off, as it would blur the slopes."""
        is_tested = isinstance(field.shape, SmoothBasis) and self.n_rounds >= 3 * WARM_ROUNDS
        if is_tested and field.evidence() < np.log(self.weights.sum()):
            return replace(field, prior=0 * field.prior, mean=0 * field.mean)
        return field.with_likelier_prior()

    def _rotate(self, residual_moments: Array, *, prune: bool) -> None:
        """Whiten ε, and turn the factors to the principal axes of the loadings, strongest first."""
        d, root = self.d, np.linalg.cholesky(residual_moments)
        loadings = self.targets.mean[:, d:] @ root
        axes = np.linalg.eigh(loadings.T @ loadings)[1][:, ::-1]
        axes = axes * np.where((loadings @ axes).sum(axis=0) < 0, -1, 1)
        if prune:
            unsure = self.targets.covariance[:, d:, d:].mean(axis=0)
            is_open = _along(unsure, root @ axes) > LEAST_UNCERTAINTY
            axes = axes[:, is_open | (self.evidence(root @ axes) > LEAST_EVIDENCE)]
        of_rows, of_targets = np.linalg.solve(root.T, axes), block_diag(np.eye(d), root @ axes)
        self.rows = self.rows.transformed(of_rows)
        self.confounding = np.tensordot(of_rows.T**2, self.confounding, 1)
        self.fields = [field.transformed(of_rows) for field in self.fields if self.n_factors]
        self.targets = self.targets.transformed(of_targets)
        self.prior = self.prior.transformed(of_targets)

    def _add_factors(self, k: int, seed: int) -> None:
        """Start from the principal components of the Pearson residuals."""
        roots = np.sqrt(self.weights)[:, None]
        residuals = roots * np.clip(self.slope / np.sqrt(self.curvature + 1e-9), -3, 3)
        found = randomized_svd(residuals, k, random_state=seed)[0]
        scores = np.pad(found, ((0, 0), (0, k - found.shape[1]))) * np.sqrt(self.weights.sum())
        self.rows = Gaussians(0.7 * scores / roots, np.tile(np.eye(k) / 2, (len(scores), 1, 1)))
        padding = np.eye(self.d, self.d + k)
        self.targets, self.prior = self.targets.transformed(padding), self.prior.with_factors(k)
        sizes = (basis.shape[1] for basis in self.bases)
        self.fields = [Field.unknown(*pair, k) for pair in zip(self.shapes, sizes, strict=True)]


def _times(matrices: Array, vectors: Array) -> Array:
    return (matrices @ vectors[..., None])[..., 0]


def _along(covariances: Array, axes: Array) -> Array:
    """The variances along each column of `axes`."""
    return (covariances @ axes * axes).sum(axis=-2)


def _limited(steps: Array, metric: Array) -> Array:
    """`steps` (n, p), shortened to `MAX_STEP`: under a log link, Newton's can overshoot far."""
    lengths = np.sqrt(np.abs(np.vecdot(steps @ metric, steps)))
    return steps / np.maximum(lengths / MAX_STEP, 1)[:, None]


def _upper(matrices: Array, *, doubled: bool = False) -> Array:
    """The upper triangles. If one of two is `doubled`, their dot product is that of the wholes."""
    first, second = np.triu_indices(matrices.shape[-1])
    packed = matrices[:, first, second]
    return packed * (2 - (first == second)) if doubled else packed


def _symmetric(packed: Array, size: int) -> Array:
    """The inverse of `_upper`."""
    places = np.zeros((size, size), np.intp)
    first, second = np.triu_indices(size)
    places[first, second] = places[second, first] = np.arange(len(first))
    return packed.take(places, axis=1)
