"""Real-valued targets that are jointly normal. Every query is in closed form.

Given the targets k, the others have the mean ``μ + Σ·ₖ Σₖₖ⁻¹ (yₖ - μₖ)`` and the covariance
``Σ - Σ·ₖ Σₖₖ⁻¹ Σₖ·``. Rows that know the same targets share that linear algebra.
"""

from collections.abc import Iterator
from functools import cached_property
from typing import Any

import numpy as np
from scipy.linalg import cholesky, solve_triangular
from scipy.linalg.lapack import dpotrf
from scipy.special import ndtr, ndtri

from mtgraph.data.targets import TargetSpace
from mtgraph.distributions.derived import BaseKind
from mtgraph.distributions.kind import Answer, UndefinedQueryError
from mtgraph.distributions.outcomes import group_patterns
from mtgraph.distributions.random_stream import RandomStream
from mtgraph.rows import Array, Lazy

# Floors that give constant and collinear targets a finite density.
CONSTANT_DEVIATION = 1e-12
MIN_EIGENVALUE = 1e-10
_LOG_TWO_PI = np.log(2 * np.pi)


class Normal(BaseKind):
    """A normal distribution for each row, with correlations that the rows share.

    Parameters
    ----------
    space : TargetSpace
        m Gaussian targets.
    location : array or Lazy of shape (n, m)
        The means.
    covariance : (m, m)
        Positive semi-definite.
    scale : array or Lazy of shape (n, 1) or (n, m), optional
        Positive factors on the standard deviations.

    Examples
    --------
    >>> space = TargetSpace.of_states([2, 2]).as_real()
    >>> p = Normal(space, np.zeros((1, 2)), np.array([[1.0, 0.6], [0.6, 1.0]]))
    >>> given = p.given(None, np.array([[2.0, np.nan]]))
    >>> given.mean().values, given.covariance([1]).values
    (array([[2. , 1.2]]), array([[[0.64]]]))
    """

    row_fields = ("location", "scale")

    def __init__(
        self,
        space: TargetSpace,
        location: Array | Lazy,
        covariance: Array,
        scale: Array | Lazy | None = None,
    ) -> None:
        if covariance.shape != (space.n_targets,) * 2:
            raise ValueError(
                f"The covariance has the shape {covariance.shape}, for {space.n_targets} targets."
            )
        super().__init__(space, len(location))
        self.location: Any = location
        self.scale: Any = scale
        self.spread = Spread(covariance)

    @property
    def work_per_row(self) -> int:
        return 2 * self.space.n_targets

    def is_possible(self) -> Array:
        return np.ones(len(self), bool)

    def log_mass(self) -> Answer:
        log_density = np.zeros(len(self))
        for group in self._groups():
            whitened = group.whitened(self._residuals(group))
            log_density[group.rows] = -0.5 * (whitened**2).sum(axis=1) - group.log_volume
        log_density -= self._sum_where_known(np.log(self._deviations) + _LOG_TWO_PI / 2)
        return Answer(log_density, exact=True)

    def entropy(self) -> Answer:
        by_cell = np.log(self._deviations) + (_LOG_TWO_PI + 1) / 2
        entropy = by_cell.sum(axis=1) + np.log(self.spread.root.diagonal()).sum()
        for group in self._groups():
            entropy[group.rows] -= group.log_volume
        return Answer(entropy - self._sum_where_known(by_cell), exact=True)

    def mean(self) -> Answer:
        if self.known is None:
            return Answer(np.array(self.location), exact=True)
        shift = np.zeros(self.location.shape)
        for group in self._groups():
            pull = np.linalg.solve(group.among_known, self._residuals(group))
            shift[group.rows] = pull.mT @ group.correlations
        mean = np.where(np.isnan(self.known), self.location + self._deviations * shift, self.known)
        return Answer(mean, exact=True)

    def variance(self) -> Answer:
        share = np.ones(self.location.shape)
        for group in self._groups():
            share[group.rows] -= (group.correlations * group.slopes).sum(axis=1)[:, None]
        return Answer(np.maximum(share, 0) * self._free_deviations**2, exact=True)

    def covariance(self, columns: list[int]) -> Answer:
        left = np.tile(self.spread.correlation[np.ix_(columns, columns)], (len(self), 1, 1))
        for group in self._groups():
            explained = group.correlations[..., columns].mT @ group.slopes[..., columns]
            left[group.rows] -= explained[:, None]
        deviations = self._free_deviations[:, columns]
        return Answer(left * deviations[:, :, None] * deviations[:, None, :], exact=True)

    def mode(self) -> Answer:
        return self.mean()

    def top_k(self, k: int) -> Answer:
        raise UndefinedQueryError(
            "top_k() needs discrete or count targets. Use mode() or sample()."
        )

    def quantile(self, q: float) -> Answer:
        return Answer(self.mean().values + ndtri(q) * np.sqrt(self.variance().values), exact=True)

    def shortfall(self, levels: Array) -> Answer:
        gap, deviation = levels - self.mean().values, np.sqrt(self.variance().values)
        with np.errstate(over="ignore"):
            z = gap / np.maximum(deviation, np.finfo(float).tiny)
            density = np.exp(-0.5 * (z**2 + _LOG_TWO_PI))
        return Answer(gap * ndtr(z) + deviation * density, exact=True)

    def sample(self, size: int, stream: RandomStream) -> Answer:
        shape = len(self), size, self.space.n_targets
        white = stream.generator().standard_normal((1 if stream.shared else shape[0], *shape[1:]))
        draws = np.broadcast_to(white @ self.spread.root.T, shape).copy()
        # Taking from a free draw what its known cells explain leaves the conditional noise.
        for group in self._groups():
            free = draws[group.rows]
            seen = np.take_along_axis(free, group.columns[:, None, None, :], axis=3)
            draws[group.rows] = free - seen @ group.slopes[:, None]
        draws *= self._free_deviations[:, None]
        return Answer(self.mean().values[:, None] + draws, exact=True)

    @property
    def _deviations(self) -> Array:
        """(n, m): the standard deviations before any evidence."""
        shared = np.broadcast_to(self.spread.deviations, self.location.shape)
        return shared if self.scale is None else shared * self.scale

    @property
    def _free_deviations(self) -> Array:
        """The same, with 0 for the known cells."""
        return self._deviations if self.known is None else self._deviations * np.isnan(self.known)

    def _sum_where_known(self, values: Array) -> Array | float:
        return 0.0 if self.known is None else values.sum(axis=1, where=~np.isnan(self.known))

    def _residuals(self, group: "_Group") -> Array:
        """(P, k, r): how many deviations each known cell lies from its mean."""
        places = group.rows[:, None, :], group.columns[:, :, None]
        deviations = self.spread.deviations[places[1]]
        if self.scale is not None:
            deviations = deviations * np.broadcast_to(self.scale, self.location.shape)[places]
        return (self.known[places] - self.location[places]) / deviations

    def _groups(self) -> Iterator["_Group"]:
        if self.known is not None and len(self):
            for rows, columns in group_patterns(~np.isnan(self.known)):
                yield _Group(rows, columns, self.spread)


class _Group:
    """The linear algebra for a batch of `Patterns` of evidence, in standard units."""

    def __init__(self, rows: Array, columns: Array, spread: "Spread") -> None:
        self.rows, self.columns, self.spread = rows, columns, spread

    @cached_property
    def correlations(self) -> Array:
        """(P, k, m): of the known targets with all."""
        return self.spread.correlation[self.columns]

    @cached_property
    def among_known(self) -> Array:
        """(P, k, k)"""
        return self.spread.correlation[self.columns[:, :, None], self.columns[:, None, :]]

    @cached_property
    def root(self) -> Array:
        """(P, k, k): the Cholesky factor of `among_known`. Complete rows share one."""
        if self.columns.shape[1] == len(self.spread.deviations):
            return self.spread.root[None]
        return np.linalg.cholesky(self.among_known)

    def whitened(self, residuals: Array) -> Array:
        """(P, k, r): ``root⁻¹ residuals``."""
        if len(residuals) == 1:
            return solve_triangular(self.root[0], residuals[0], lower=True, check_finite=False)[
                None
            ]
        return np.linalg.solve(self.root, residuals)

    @property
    def log_volume(self) -> Array:
        """(P, 1): the log determinant of `root`."""
        return np.log(self.root.diagonal(axis1=1, axis2=2)).sum(axis=1, keepdims=True)

    @cached_property
    def slopes(self) -> Array:
        """(P, k, m): the regression of every target on the known ones."""
        return np.linalg.solve(self.among_known, self.correlations)


class Spread:
    """A covariance as deviations and correlations, factored once and only if a query needs it."""

    def __init__(self, covariance: Array) -> None:
        self.covariance = covariance
        variances = covariance.diagonal()
        self.deviations = np.sqrt(np.where(variances > 0, variances, CONSTANT_DEVIATION**2))

    @cached_property
    def correlation(self) -> Array:
        correlation = self.covariance / self.deviations
        correlation /= self.deviations[:, None]
        np.fill_diagonal(correlation, 1 - MIN_EIGENVALUE)
        fails = dpotrf(correlation.T)[1]  # many times quicker than the least eigenvalue
        np.fill_diagonal(correlation, 1.0)
        if fails:
            correlation /= 1 + max(MIN_EIGENVALUE - np.linalg.eigvalsh(correlation)[0], 0.0)
            np.fill_diagonal(correlation, 1.0)
        return correlation

    @cached_property
    def root(self) -> Array:
        return cholesky(self.correlation.T, check_finite=False).T
