"""Targets that are independent given a few Gaussian factors, which are integrated out.

Every query is an average over values of the factors, of what independent targets give in closed
form. Without evidence, one target sees the factors through one Gaussian number, and the trapezoid
rule integrates that. Otherwise the values are scrambled Sobol points, from Laplace's approximation
to the factors' posterior, with importance weights. The points come in independent replicates, whose
disagreement is the error (Owen, 2013, chapter 17).
"""

from collections.abc import Callable
from functools import lru_cache
from typing import Any, NamedTuple

import numpy as np
from scipy import special

from mtgraph.data.targets import TargetSpace
from mtgraph.distributions.derived import BaseKind, averages, likeliest, likelihood, states
from mtgraph.distributions.given_factors import GivenFactors, GivenLabels
from mtgraph.distributions.kind import Answer, cached, in_small_blocks, split_rows
from mtgraph.distributions.logspace import log, log_mean, normalise
from mtgraph.distributions.outcomes import best_outcomes, is_repeat
from mtgraph.distributions.random_stream import RandomStream
from mtgraph.distributions.responses import Responses
from mtgraph.inference.weighted import STANDARD_ERRORS, WeightedOutcomes, choose
from mtgraph.rows import Array, Lazy

N_REPLICATES, N_POINTS = 8, 32  # the points of each replicate, at the least effort
N_NODES, NODE_RANGE = 48, 7.0  # of the trapezoid rule
WIDENING = 1.1  # of Laplace's approximation, whose tails are too light
MAX_NEWTON_STEPS = 30
N_CANDIDATES = 8  # that a search scores with care, beyond those that it returns
N_MODES = 128  # values of the factors, whose likeliest outcomes are a search's candidates
MAX_PREDICTORS = 2**23  # in one row's points


class Predictors(NamedTuple):
    """With standard normal factors z, the linear predictors are ``mean + z @ root.T @ loadings.T``.

    Attributes
    ----------
    mean : (n, m)
    root : (n, k, k)
    noise : (n, m)
        The variance that each has of its own, from the uncertainty of its coefficients.
    """

    mean: Array
    root: Array
    noise: Array


class Points(NamedTuple):
    """D values of the factors, in replicates of equal size that follow each other.

    Attributes
    ----------
    predictors : (n, D, m)
    weights : (n, replicates, D / replicates), each row summing to 1
    log_mass : (n,)
    factors : (n, D, k), standard; None for the nodes of single targets
    """

    predictors: Array
    weights: Array
    log_mass: Array
    factors: Any = None

    @property
    def flat_weights(self) -> Array:
        """(n, D)"""
        return self.weights.reshape(self.predictors.shape[:2])

    def sums(self, values: Array) -> Array:
        """(n, replicates, c): each replicate's part of the mean of `values` (n, D, c)."""
        by_replicate = values.reshape(*self.weights.shape, values.shape[2])
        return (self.weights[:, :, None] @ by_replicate)[:, :, 0]

    def estimate(self, sums: Array, scale: Array | float = 1.0) -> Answer:
        """The total of `sums`, with its largest error in units of `scale`, by the delta method."""
        total, count = sums.sum(axis=1), sums.shape[1]
        departures = sums - self.weights.sum(axis=2)[..., None] * total[:, None]
        errors = np.sqrt((departures**2).sum(axis=1) * count / (count - 1))
        worst = (errors / np.maximum(scale, 1e-300)).max(axis=1, initial=0)
        return Answer(total, exact=False, error=STANDARD_ERRORS * worst)


class Latent(BaseKind):
    """Targets with these `responses` to their `predictors`, and `loadings` (m, k).

    Above its `knees` (m,), a predictor grows only as a logarithm, before the `offset` is added.
    """

    row_fields = ("predictors", "offset", "levels")
    levels: Any = None  # those of a `shortfall`, which are split along with the rows

    def __init__(
        self,
        space: TargetSpace,
        responses: Responses,
        loadings: Array,
        knees: Array,
        predictors: Predictors | Lazy,
        offset: Array | None = None,
    ) -> None:
        super().__init__(space, len(predictors if isinstance(predictors, Lazy) else predictors[0]))
        self.responses, self.loadings, self.knees = responses, loadings, knees
        self.predictors: Any = predictors
        self.offset = offset

    def log_mass(self) -> Answer:
        def scale(part: Latent) -> Answer:
            if part.log_weights is None:
                return Answer(np.zeros(len(part)), exact=True)
            return Answer(
                part.log_weights[:, part.space.code_of_state == 0].sum(axis=1), exact=True
            )

        return self._by_evidence(scale, Latent._weighed_mass)

    def sample(self, size: int, stream: RandomStream) -> Answer:
        def from_prior(part: Latent) -> Answer:
            levels = stream[0].stratified(len(part), size, self.n_factors)
            factors = special.ndtri(np.maximum(levels, 1e-300))
            return Answer(part.targets().draw_along(factors, part.directions(), stream), exact=True)

        def resampled(part: Latent) -> Answer:
            points = part.points()
            chosen = choose(points.flat_weights, stream[0].uniform(len(part), size))
            drawn = part.targets().draw(
                np.take_along_axis(points.predictors, chosen[..., None], 1), stream
            )
            return part._moments().with_values(drawn)

        return self._by_evidence(from_prior, resampled)

    def state_marginals(self) -> Answer:
        return self._average(GivenFactors.state_shares)

    def marginals(self) -> Answer:
        if self.space.is_discrete:
            return super().marginals()
        columns, codes = self.space.marginal_columns
        return self._average(lambda targets, at: targets.shares(at)[..., columns, codes])

    def mean(self) -> Answer:
        if self.space.is_discrete:
            return super().mean()
        return (found := self._moments()).with_values(found.values[0])

    def variance(self) -> Answer:
        if self.space.is_discrete:
            return super().variance()
        return (found := self._moments()).with_values(found.values[1])

    def shortfall(self, levels: Array) -> Answer:
        if self.space.is_discrete:
            return super().shortfall(levels)

        def over(part: Latent, points: Points) -> Answer:
            gaps = points.sums(part.targets().shortfalls(points.predictors, part.levels))
            scale = np.maximum(2 * np.sqrt(part.variance().values), 1e-9 * gaps.sum(axis=1))
            return points.estimate(gaps, scale)

        return self.replace(levels=levels).for_each_target(over)

    def covariance(self, columns: list[int]) -> Answer:
        points, variance = self.points(), self.variance()
        means = self.targets().moments(points.predictors)[0][..., columns]
        centred = means - points.flat_weights[:, None] @ means
        parts = centred.reshape(*points.weights.shape, len(columns))
        sums = (points.weights[..., None] * parts).mT @ parts
        spreads = np.sqrt(variance.values[:, columns])
        is_diagonal = np.equal.outer(columns, columns)
        scale = np.where(is_diagonal, np.inf, spreads[:, :, None] * spreads[:, None] * 4)
        scale = scale.reshape(len(self), is_diagonal.size)
        found = points.estimate(sums.reshape(*sums.shape[:2], scale.shape[1]), scale)
        between = found.values.reshape(len(self), len(columns), len(columns))
        values = np.where(is_diagonal, variance.values[:, columns, None], between)
        return self._marked(found.with_values(values, variance))

    def joint(self, columns: list[int]) -> Answer:
        if len(columns) == 1:
            count = max(self.space.n_states[columns[0]], 2)
            return self._average(lambda targets, at: targets.shares(at)[..., columns[0], :count])
        points = self.points()
        shares = self.targets().shares(points.predictors)
        sizes = np.where(self.space.n_states, self.space.n_states, 2)

        def table(targets: list[int]) -> Array:
            product = np.ones((*shares.shape[:2], 1))
            for j in targets:
                both = product[..., None] * shares[:, :, j, None, : sizes[j]]
                product = both.reshape(*shares.shape[:2], product.shape[2] * sizes[j])
            return product.reshape(*points.weights.shape, product.shape[2])

        # In two halves, so that the sum over points is a matrix product.
        half = len(columns) // 2
        sums = (points.weights[..., None] * table(columns[:half])).mT @ table(columns[half:])
        return self._marked(points.estimate(sums.reshape(*sums.shape[:2], sizes[columns].prod())))

    def weighted_outcomes(self) -> WeightedOutcomes:
        if not averages.is_enumerable(self.space):
            return super().weighted_outcomes()
        return WeightedOutcomes(self.space.outcomes()[None], *self._table())

    def entropy(self) -> Answer:
        if averages.is_enumerable(self.space):
            found = super().entropy()
            return found.with_error(found.error * np.log(self.space.n_outcomes))
        return likelihood.sampled_entropy(self, 125, likelihood.rough_log_scores)

    def top_k(self, k: int) -> Answer:
        return in_small_blocks(self, lambda part: part.search(k))

    def is_possible(self) -> Array:
        return (
            self.targets().log_likelihoods(self.predictors[0][:, None]).min(axis=(1, 2)) > -np.inf
        )

    @property
    def n_factors(self) -> int:
        return self.loadings.shape[1]

    @property
    def work_per_row(self) -> int:
        return self._n_points * N_REPLICATES * self.space.n_targets // 2

    @property
    def work_per_listed_row(self) -> int:
        return max(super().work_per_listed_row, self.work_per_row)

    @cached
    def targets(self) -> GivenFactors:
        """The targets, for any value of the factors."""
        typical, _, noise = self.predictors
        evidence = self.log_weights, self.known
        are_plain = self.responses.are_logistic and not np.isfinite(self.knees).any()
        return (GivenLabels if are_plain else GivenFactors)(
            self.space, self.responses, self.knees, typical, noise, self.offset, *evidence
        )

    @cached
    def laplace(self) -> tuple[Array, Array]:
        """The likeliest standard factors (n, k) under the evidence, and the precision there.

        The derivatives are differences, which serve any family and any evidence on its states.
        """
        identity, width = np.eye(self.n_factors), 1e-3 * self._predictor_scales
        directions = self.directions()
        mode = np.zeros((len(self), self.n_factors))
        precision, step = np.tile(identity, (len(self), 1, 1)), np.zeros_like(mode)
        best, rows = np.full(len(self), -np.inf), np.flatnonzero(self.is_possible())
        for _ in range(MAX_NEWTON_STEPS):
            if not rows.size:
                break
            part, trial = self[rows], mode[rows] + step[rows]
            around = part.predictors_at(trial[:, None]) + np.outer([-1, 0, 1], width)
            low, here, high = np.moveaxis(part.targets().log_likelihoods(around), 1, 0)
            height = here.sum(axis=1) - (trial**2).sum(axis=1) / 2
            is_better = (height >= best[rows]) & np.isfinite(low + high).all(axis=1)
            step[rows[~is_better]] /= 4
            moved, (low, here, high) = rows[is_better], (v[is_better] for v in (low, here, high))
            mode[moved], best[moved], along = trial[is_better], height[is_better], directions[moved]
            curvature = np.maximum(2 * here - low - high, 0) / width**2
            precision[moved] = identity + (curvature[..., None] * along).mT @ along
            gradient = ((high - low) / (2 * width))[:, None] @ along - mode[moved, None]
            step[moved] = np.linalg.solve(precision[moved], gradient.mT)[..., 0]
            gains = np.einsum("nk,nkl,nl->n", step[rows], precision[rows], step[rows])
            rows = rows[gains > 1e-4]
        return mode, precision

    # Values of the factors.

    @property
    def _n_points(self) -> int:
        affordable = MAX_PREDICTORS // (N_REPLICATES * N_POINTS * self.space.n_targets)
        return N_POINTS * min(4**self.effort, 2 ** max(affordable.bit_length() - 1, 0))

    @property
    def _predictor_scales(self) -> Array:
        sizes = np.linalg.norm(self.loadings, axis=1)
        return np.where(sizes > 0, sizes, 1.0)

    @cached
    def directions(self) -> Array:
        """(n, m, k): how far each standard factor moves each predictor."""
        return self.loadings @ self.predictors[1]

    def predictors_at(self, factors: Array) -> Array:
        """(n, D, m): the predictors at standard `factors` (n or 1, D, k)."""
        mean, root, _ = self.predictors
        return mean[:, None] + (factors @ root.mT) @ self.loadings.T

    @cached
    def points(self) -> Points:
        """Sobol points from the factors' prior or, under evidence, from near their posterior."""
        return self._with_predictors(*self._weighted_factors())

    @cached
    def _weighted_factors(self) -> tuple[Array, Array, Array]:
        centre = np.zeros((len(self), self.n_factors))
        root = np.tile(np.eye(self.n_factors), (len(self), 1, 1))
        if (rows := np.flatnonzero(self._is_informed())).size:
            centre[rows], precision = self[rows].laplace()
            root[rows] = WIDENING * np.linalg.inv(np.linalg.cholesky(precision))
        return self._factors_from(centre, root)

    def points_near(self, points: Points, weights: Array) -> Points:
        """New points, from a Gaussian fitted to these with other `weights` (n, D)."""
        centre = (weights[:, None] @ points.factors)[:, 0]
        spread = points.factors - centre[:, None]
        covariance = (weights[..., None] * spread).mT @ spread
        # Toward the prior's, if few points have weight.
        shrinkage = np.minimum(self.n_factors * np.vecdot(weights, weights) + 0.01, 1)[
            :, None, None
        ]
        covariance += shrinkage * (np.eye(self.n_factors) - covariance)
        root = WIDENING * np.linalg.cholesky(covariance).mT
        return self._with_predictors(*self._factors_from(centre, root))

    def _with_predictors(self, weights: Array, log_mass: Array, factors: Array) -> Points:
        return Points(self.predictors_at(factors), weights, log_mass, factors)

    def _factors_from(self, centre: Array, root: Array) -> tuple[Array, Array, Array]:
        """`Points` but for their predictors, at ``centre + normals @ root`` (triangular)."""
        standard = _sobol_normals(self.seed, self._n_points, self.n_factors)
        factors = centre[:, None] + standard @ root
        log_weights = (standard**2 - factors**2).sum(axis=2) / 2
        log_weights += np.log(np.diagonal(root, axis1=1, axis2=2)).sum(axis=1)[:, None]
        if self.has_evidence:
            log_weights += self.targets().log_likelihood_along(factors, self.directions())
        log_total, weights = normalise(log_weights)
        weights = weights.reshape(len(self), N_REPLICATES, self._n_points)
        return weights, log_total - np.log(len(standard)), factors

    def nodes(self) -> Points:
        """The trapezoid rule for each target alone. Its even and its odd nodes are replicates."""
        count = N_NODES * self._n_points // N_POINTS
        nodes = np.linspace(-NODE_RANGE, NODE_RANGE, count + 1)[:-1].reshape(-1, 2).T
        weights = np.exp(-(nodes**2) / 2)
        spread = np.linalg.norm(self.directions(), axis=2)
        predictors = self.predictors[0][:, None] + nodes.reshape(-1, 1) * spread[:, None]
        weights = np.broadcast_to(weights / weights.sum(), (len(self), *weights.shape))
        return Points(predictors, weights, np.zeros(len(self)))

    def _is_informed(self) -> Array:
        """(n,): the rows that have any evidence."""
        is_informed = np.zeros(len(self), bool)
        if self.log_weights is not None:
            is_informed |= states.is_swayed(self.space, self.log_weights).any(axis=1)
        if self.known is not None:
            is_informed |= ~np.isnan(self.known).all(axis=1)
        return is_informed

    def _by_evidence(
        self, without: Callable[["Latent"], Answer], under: Callable[["Latent"], Answer]
    ) -> Answer:
        return split_rows(self, self.has_evidence and self._is_informed(), under, without)

    def for_each_target(self, query: Callable[["Latent", Points], Answer]) -> Answer:
        """A `query` about single targets, with the points that suit each row."""
        return self._marked(
            self._by_evidence(
                lambda part: query(part, part.nodes()), lambda part: query(part, part.points())
            )
        )

    def _average(self, statistic: Callable[[GivenFactors, Array], Array]) -> Answer:
        """The mean of probabilities (n, D, c), each of which is about one target."""
        found = self.for_each_target(
            lambda part, points: points.estimate(
                points.sums(statistic(part.targets(), points.predictors))
            )
        )
        return found.with_values(np.minimum(found.values, 1.0))

    def _marked(self, estimate: Answer) -> Answer:
        """Without factors there is nothing to integrate."""
        return estimate if self.n_factors else Answer(estimate.values, exact=True)

    def _weighed_mass(self) -> Answer:
        weights, log_mass, _ = self._weighted_factors()
        ratios = N_REPLICATES * weights.sum(axis=2)
        error = STANDARD_ERRORS * ratios.std(axis=1, ddof=1) / np.sqrt(N_REPLICATES)
        return self._marked(Answer(log_mass, exact=False, error=error))

    @cached
    def _moments(self) -> Answer:
        """The means and variances, (n, m)."""

        def over(part: Latent, points: Points) -> Answer:
            means, variances = part.targets().moments(points.predictors)
            sums = points.sums(means)
            variance = points.sums(variances + (means - sums.sum(axis=1)[:, None]) ** 2).sum(axis=1)
            scale = np.maximum(2 * np.sqrt(variance), 1e-9 * np.abs(sums).sum(axis=1))
            found = points.estimate(np.nan_to_num(sums), np.nan_to_num(scale))
            return found.with_values((sums.sum(axis=1), variance))

        return self.for_each_target(over)

    # Whole outcomes.

    def _table(self) -> Answer:
        return self.joint(list(range(self.space.n_targets)))

    def search(self, k: int) -> Answer:
        """The best of all outcomes, or of some draws and of the modes at each point."""
        if averages.is_enumerable(self.space):
            table = self._table()
            outcomes = best_outcomes(self.space.outcomes()[None], log(table.values), k)
            return table.with_values(outcomes)
        points = self.points()
        picked = choose(points.flat_weights, self.stream.uniform(len(self), N_MODES))
        predictors = np.take_along_axis(points.predictors, picked[..., None], axis=1)
        predictors[:, 0] = predictors.mean(axis=1)
        modes = self.targets().modes(predictors)
        draws = self.sample(4 * k, self.stream).values
        if not self.space.is_discrete:
            return likeliest.among(self, np.concatenate([modes[:, :32], draws], axis=1), k)
        log_shares = log(self.targets().state_shares(predictors))
        candidates = np.concatenate([modes, draws], axis=1)
        return likeliest.among(self, shortlist(self.space, candidates, log_shares, k), k)


def shortlist(space: TargetSpace, candidates: Array, log_shares: Array, k: int) -> Array:
    """Those `candidates` (n, K, m) for the `k` best that are worth an integral of their own.

    They are ranked roughly, by the states' `log_shares` (n, D, S) at some draws of the factors.
    """
    chosen = (candidates[..., space.target_of_state] == space.code_of_state) * 1.0
    scores = np.maximum(log_shares, -700) @ chosen.mT
    rough = log_mean(scores, np.ones(scores.shape[:2]))
    rough[is_repeat(candidates)] = -np.inf
    return best_outcomes(candidates, rough, k + N_CANDIDATES)[0]


@lru_cache(maxsize=16)
def _sobol_normals(seed: int, n_points: int, n_factors: int) -> Array:
    """(replicates × n_points, k)"""
    if not n_factors:
        return np.zeros((N_REPLICATES * n_points, 0))
    stream = RandomStream((seed,), shared=True)
    parts = [stream[r].stratified_singles(1, n_points, n_factors)[0].T for r in range(N_REPLICATES)]
    return special.ndtri(np.vstack(parts).astype(np.float64))
