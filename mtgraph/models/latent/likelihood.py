"""The expected log-likelihood of each cell, when its linear predictor is Gaussian.

Gauss-Hermite quadrature gives the expected slope and curvature, which are all that a Gaussian
variational fit needs of a family (Opper and Archambeau, 2009). The fit works in standard units: a
predictor is 0 at a typical value, and a target that has units has a spread of 1.
"""

from typing import cast

import numpy as np

from mtgraph.data.training import TrainingData
from mtgraph.distributions.responses import FamilyScores, Responses
from mtgraph.families import Derivatives, Family, Numeric
from mtgraph.families.shapes import likeliest_shapes
from mtgraph.rows import Array, dense

NODES, NODE_WEIGHTS = np.polynomial.hermite_e.hermegauss(5)
NODE_WEIGHTS /= NODE_WEIGHTS.sum()
PSEUDO_ROWS = 0.5  # of each outcome that a target never shows, to start from
LEAST_NOISE = 1e-6  # of a target's variance: a perfect fit would make its precision singular
MAX_SHAPE_ROWS = 2000


class Likelihood:
    """The observed targets, and the thresholds and dispersions that are fitted to them.

    Attributes
    ----------
    units : (m,)
        What a predictor in standard units is multiplied by.
    start : (m,)
        The predictors that give each target's average.
    is_varied : (m,)
        Whether a target shows every outcome, so that a shape can be estimated.
    responses : Responses
    """

    def __init__(self, data: TrainingData, families: tuple[Family, ...]) -> None:
        Y, m = dense(data.Y), len(families)
        self.is_observed = ~np.isnan(Y)
        self.weights, self.offset = data.weights, data.offset
        self.totals = np.maximum(self.weights @ self.is_observed, 1e-300)
        self.Y = np.where(self.is_observed, Y, np.nan_to_num(np.fmax.reduce(Y), nan=0.0))
        self.Y[:, ~self.is_observed.any(axis=0) & (data.space.n_states == 0)] = 1
        self.units = np.ones(m)
        auxiliaries = np.array([family.auxiliary for family in families], float)
        self.is_varied = np.zeros(m, bool)
        width = max(family.width for family in families)
        self.responses = Responses(families, np.zeros((m, width)), np.ones(m), auxiliaries)
        self.start = np.zeros(m)
        for family, targets in self.responses.by_family.items():
            self._begin(family, targets)
        self._least_dispersions = LEAST_NOISE * self.responses.dispersions

    def derivatives(self, rows: slice, mean: Array, variance: Array) -> tuple[Array, Array]:
        """The expected slope of the log-likelihood, and minus its curvature, both (n, m)."""
        slope, curvature = np.zeros_like(mean), np.zeros_like(mean)
        centre, spread = self._raw(rows, mean, variance)
        for node, weight in zip(NODES, NODE_WEIGHTS, strict=True):
            for group in self.responses.scores_by_family(centre + node * spread):
                found = self._derivatives(rows, group)
                columns = group.targets if len(group.targets) < len(self.units) else slice(None)
                if found.product is None:
                    first, second = found.slope[..., 0], found.curvature[..., 0]
                else:  # the scores of one cell move together
                    first = found.slope.sum(axis=2)
                    second = found.product(np.ones_like(found.slope)).sum(axis=2)
                share = weight / group.dispersion if group.family.has_scale else weight
                slope[:, columns] -= share * first
                curvature[:, columns] += share * second
        scale = self.is_observed[rows] * self.units
        return slope * scale, np.maximum(curvature, 0) * scale * self.units

    @property
    def has_shapes(self) -> bool:
        """Whether there are any dispersions or thresholds to fit."""
        return any(f.has_dispersion or f.width > 1 for f in self.responses.by_family)

    def update_shapes(self, rows: slice, mean: Array, variance: Array) -> None:
        """One Newton step for the dispersions and thresholds, from the predictors of `rows`."""
        centre, spread = self._raw(rows, mean, variance)
        weights = self.weights[rows, None] * self.is_observed[rows]
        dispersions, thresholds = self.responses.dispersions, self.responses.thresholds
        for group in self.responses.scores_by_family(np.stack([centre - spread, centre + spread])):
            of_family = weights[:, group.targets]
            if group.family.has_auxiliary:
                self._update_both_shapes(rows, group, of_family)
            elif group.family.has_dispersion:
                dispersions[group.targets] = self._dispersions(rows, group, of_family)
            if (width := group.family.width) > 1:
                thresholds[group.targets, :width] += self._threshold_steps(rows, group, of_family)

    def _begin(self, family: Family, targets: Array) -> None:
        """Start each target at its average."""
        bound = family.with_auxiliary(self.responses.auxiliaries[targets])
        Y, totals = self._outcomes(slice(None), family, targets), self.totals[targets, None]
        weights = self.weights[:, None] * self.responses.take(self.is_observed, targets)
        sums = np.stack([np.einsum("nt,ntk->tk", weights, part) for part in family.statistics(Y)])
        is_lacking, lacking = family.unseen(sums)
        self.is_varied[targets] = ~is_lacking[:, 0]
        extra = PSEUDO_ROWS * is_lacking
        average = (sums[0] + extra * lacking) / (totals + extra)
        scores = family.start(average)
        if self.offset is not None:
            scores -= np.average(self.offset[:, targets], axis=0, weights=self.weights)[:, None]
        if family.has_scale:
            squares = family.pearson_squares(Y[..., 0], family.start(average))
            scale = (weights * squares).sum(axis=0) / totals[:, 0]
            scale = np.maximum(scale, family.least_dispersion(np.abs(Y[..., 0]).max(axis=0)))
            self.responses.dispersions[targets] = scale
            if family.link_function.has_units:
                self.units[targets] = np.sqrt(scale)
        elif family.has_dispersion:
            presence = ((weights[..., None] * (Y > 0)).sum(axis=0) + extra) / (totals + extra)
            start = bound.start_dispersion(average[:, 0], presence[:, 0])
            self.responses.dispersions[targets] = np.clip(
                start, *cast(Numeric, family).dispersion_bounds
            )
        # Labels and counts share an origin, so that being rare can inform a target's other terms.
        if not family.support.is_continuous:
            self.start[targets] = scores.mean(axis=1) - scores.mean()
        self.responses.thresholds[targets, : family.width] = scores - self.start[targets, None]

    def _raw(self, rows: slice, mean: Array, variance: Array) -> tuple[Array, Array]:
        centre = mean * self.units
        if self.offset is not None:
            centre += self.offset[rows]
        return centre, np.sqrt(variance) * self.units

    def _outcomes(self, rows: slice, family: Family, targets: Array) -> Array:
        Y = self.responses.take(self.Y[rows], targets)[..., None]
        return 1.0 * (np.arange(family.n_states) == Y) if family.support.is_multistate else Y

    def _derivatives(self, rows: slice, group: FamilyScores) -> Derivatives:
        Y = self._outcomes(rows, group.family, group.targets)
        return group.family.derivatives(group.scores, Y, group.dispersion)

    def _dispersions(self, rows: slice, group: FamilyScores, weights: Array) -> Array:
        family, y, step = group.family, self.Y[rows][:, group.targets], 0.05
        low, here, high = (
            (weights * family.log_density(y, group.scores, group.dispersion * np.exp(change))).sum(
                axis=(0, 1)
            )
            for change in (-step, 0, step)
        )
        slope, curvature = (high - low) / (2 * step), (2 * here - low - high) / step**2
        found = group.dispersion * np.exp(slope / np.maximum(curvature, np.abs(slope) + 1e-9))
        if family.has_scale:
            return np.maximum(found, self._least_dispersions[group.targets])
        found = np.clip(found, *cast(Numeric, family).dispersion_bounds)
        return np.where(self.is_varied[group.targets], found, group.dispersion)

    def _update_both_shapes(self, rows: slice, group: FamilyScores, weights: Array) -> None:
        targets, responses = group.targets, self.responses
        declared, y = cast(Numeric, responses.families[targets[0]]), self.Y[rows][:, targets]

        def log_likelihood(dispersions: Array, auxiliaries: Array, subset: Array) -> Array:
            families = map(declared.with_auxiliary, auxiliaries)
            given = y[:, subset], group.scores[:, :, subset]
            found = (f.log_density(*given, d) for f, d in zip(families, dispersions, strict=True))
            return np.stack(
                [(weights[:, subset] * cell).mean(axis=0).sum(axis=0) for cell in found]
            )

        start = group.dispersion, responses.auxiliaries[targets], self.is_varied[targets]
        found = likeliest_shapes(declared, log_likelihood, *start, max_steps=1, tolerance=0.05)
        responses.dispersions[targets], responses.auxiliaries[targets] = found

    def _threshold_steps(self, rows: slice, group: FamilyScores, weights: Array) -> Array:
        """(T, width). They keep the thresholds in order, and leave the mean to the intercept."""
        width = group.family.width
        slope, hessian = np.zeros((len(group.targets), width)), np.eye(width)
        for scores in group.scores:
            found = self._derivatives(rows, group._replace(scores=scores))
            assert found.product is not None
            products = [found.product(np.broadcast_to(e, scores.shape)) for e in np.eye(width)]
            slope += np.einsum("nt,ntk->tk", weights, found.slope)
            hessian = hessian + np.einsum("nt,lntk->tkl", weights, np.stack(products))
        steps = -np.linalg.solve(hessian, slope[..., None])[..., 0]
        gaps = -np.diff(self.responses.thresholds[group.targets, :width])
        closing = (np.diff(steps) / gaps).max(axis=1, keepdims=True)
        steps /= np.maximum(2 * closing, 1) * np.where(gaps.min(axis=1) < 1e-3, np.inf, 1)[:, None]
        return steps - steps.mean(axis=1, keepdims=True)
