"""Shrinkage in the canonical coordinates of the targets (Breiman and Friedman 1997).

The prediction is ``T⁻¹ G T A x``: A is a ridge fit, T takes the targets to their canonical
coordinates, and the diagonal G keeps a share of each. The three models differ only in G.
"""

from collections.abc import Callable, Iterator
from dataclasses import KW_ONLY
from functools import partial
from numbers import Integral
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from mtgraph._util.parameters import check_penalty
from mtgraph.data.training import TrainingData, ample_rows
from mtgraph.fitting.linear import LinearMap
from mtgraph.fitting.out_of_fold import out_of_fold
from mtgraph.models.parameters import estimator_dataclass
from mtgraph.models.regression.base import LinearRegressor
from mtgraph.models.regression.residuals import (
    deviations,
    observed_mean,
    overall_error,
    principal_axes,
)
from mtgraph.models.regression.ridge import FactorisedRidge, ridge_solver
from mtgraph.rows import Array, Matrix

# Shrinking across targets does part of the penalty's work, so "auto" also tries weaker ones,
# where a factorisation makes that cheap.
ALPHA_FACTORS = (1.0, 0.3, 0.1, 0.01)
MAX_RANKS_TRIED = 12

Shares: TypeAlias = Callable[[Array, float, float], list[Array]]
"""The candidates for G (k,), given the squared correlations and the numbers of slopes and rows."""


class Coordinates(NamedTuple):
    """The k canonical coordinates of a fit, the best predicted first."""

    linear: LinearMap
    mean: Array
    forward: Array  # (m, k)
    backward: Array  # (k, m)
    squared_correlations: Array
    n_rows: float

    def shrunk(self, shares: Array) -> LinearMap:
        """The fit with `shares` (k,) kept of the coordinates."""
        coef, intercept, dropped = self.linear.coef, self.linear.intercept, 1 - shares
        return LinearMap(
            coef - coef @ self.forward * dropped @ self.backward,
            intercept - (intercept - self.mean) @ self.forward * dropped @ self.backward,
        )

    def predictions(self, shares: Array, X: Matrix) -> Array:
        """(K, n, m): those of `shrunk`, for each of K `shares`."""
        fitted = self.linear(X)
        return fitted - (fitted - self.mean) @ self.forward @ (
            (1 - shares)[..., None] * self.backward
        )


def canonical_coordinates(data: TrainingData, fits: list[LinearMap]) -> Iterator[Coordinates]:
    """Solve ``YᵀŶ t = c² YᵀY t`` for each fit. Collinear targets have fewer coordinates."""
    weights, seen, scale = data.counts, ~np.isnan(data.Y), deviations(data)
    counts = weights @ seen

    def whitened(Y: Array) -> tuple[Array, Array, Array, Array]:
        """The mean, the maps to and from uncorrelated targets, and their products with X."""
        centred = Y - (mean := observed_mean(Y, weights))
        variances, axes = principal_axes(centred * np.sqrt(weights)[:, None] / scale)
        varies = variances > 1e-11 * weights.sum()
        axes, lengths = axes[:, varies], np.sqrt(variances[varies])
        forward, backward = axes / lengths / scale[:, None], (axes * lengths).T * scale
        return mean, forward, backward, (centred @ forward).T * weights @ data.X

    def filled(fitted: Array) -> Array:
        # A missing value has no residual, so the observed ones are scaled up to make up for it.
        residuals = np.where(seen, data.Y - fitted, 0)
        return fitted + residuals * np.sqrt(weights.sum() / np.maximum(counts, 1e-300))

    shared = whitened(data.Y) if seen.all() else None
    for linear in fits:
        mean, forward, backward, products = shared or whitened(filled(linear(data.X)))
        overlap = products @ (linear.coef @ forward)
        squares, rotation = np.linalg.eigh(-(overlap + overlap.T) / 2)
        maps = forward @ rotation, rotation.T @ backward
        yield Coordinates(linear, mean, *maps, np.clip(-squares, 1e-12, 1), float(counts.mean()))


class ShrunkFit(NamedTuple):
    """The chosen penalty and G, and their out-of-fold predictions (n, m)."""

    coordinates: Coordinates
    alpha: float
    shares: Array
    held_out: Array

    @property
    def linear(self) -> LinearMap:
        return self.coordinates.shrunk(self.shares)


def fit_shrunk(data: TrainingData, alpha: Any, shares: Shares, n_jobs: int | None) -> ShrunkFit:
    """Choose the penalty and the candidate for G together, on inner folds."""
    solver = ridge_solver(data, n_jobs)
    is_free = check_penalty(alpha) is None and isinstance(solver, FactorisedRidge)
    alphas = np.outer(ALPHA_FACTORS if is_free else 1.0, solver.penalties(alpha, shared=True))
    sizes = [float(solver.degrees_of_freedom(penalty).mean()) for penalty in alphas]

    def candidates(coordinates: Coordinates, n_slopes: float) -> Array:
        return np.array(shares(coordinates.squared_correlations, n_slopes, coordinates.n_rows))

    def fit_predict(penalties: slice, kept: slice, training: TrainingData, X: Matrix) -> Array:
        solve = ridge_solver(training, n_jobs).solve
        fits = canonical_coordinates(training, [*map(solve, alphas[penalties])])
        sized = zip(fits, sizes[penalties], strict=True)
        return np.array([fit.predictions(candidates(fit, size)[kept], X) for fit, size in sized])

    sample = data.sample(ample_rows(data.X.shape[1] * data.Y.shape[1]))
    shape = len(alphas), len(shares(np.ones(0), 0, 1))
    trials = out_of_fold(partial(fit_predict, slice(None), slice(None)), sample, shape)
    errors = np.array([overall_error(predictions, sample) for predictions in trials])
    penalty, candidate = np.unravel_index(errors.argmin(), errors.shape)
    held_out = trials[penalty, candidate]
    if sample is not data:
        only = slice(penalty, penalty + 1), slice(candidate, candidate + 1)
        held_out = out_of_fold(partial(fit_predict, *only), data, (1, 1))[0, 0]
    (best,) = canonical_coordinates(data, [solver.solve(alphas[penalty])])
    chosen = candidates(best, sizes[penalty])[candidate]
    return ShrunkFit(best, float(alphas[penalty, 0]), chosen, held_out)


def curds_and_whey(squares: Array, n_slopes: float, n_rows: float) -> list[Array]:
    """The `Shares` of `CurdsAndWhey`."""
    r = min(n_slopes / n_rows, 1 - 1e-6)
    spread = (1 - r) ** 2 * squares + r**2 * (1 - squares)
    return [(1 - r) * np.maximum(squares - r, 0) / spread]


@estimator_dataclass
class CanonicalShrinkage(LinearRegressor):
    """A subclass supplies G, in `_shares`.

    Parameters
    ----------
    alpha : "auto" or float
        The ridge penalty of A, which the targets share. 0 gives least squares, as published.

    The other parameters are those of any `Model`.

    Attributes
    ----------
    canonical_correlations_ : (k,)
        Largest first.
    shrinkage_ : (k,)
        The diagonal of G.
    """

    alpha: Any = "auto"

    def _shares(self, squares: Array, n_slopes: float, n_rows: float) -> list[Array]:
        """This model's `Shares`. The number of slopes is the effective one, under the penalty."""
        raise NotImplementedError

    def _fit_linear(self, data: TrainingData) -> tuple[LinearMap, Array]:
        fit = fit_shrunk(data, self.alpha, self._shares, self.n_jobs)
        self.alpha_, self.shrinkage_ = fit.alpha, fit.shares
        self.canonical_correlations_ = np.sqrt(fit.coordinates.squared_correlations)
        return fit.linear, fit.held_out


class CurdsAndWhey(CanonicalShrinkage):
    """Shrink each canonical coordinate by the share that generalised cross-validation gives.

    With c its correlation and r slopes a row, that is
    ``(1 - r) (c² - r)₊ / ((1 - r)² c² + r² (1 - c²))``. See `CanonicalShrinkage` for the rest.

    Examples
    --------
    >>> from sklearn.datasets import load_linnerud
    >>> CurdsAndWhey(alpha=0).fit(*load_linnerud(return_X_y=True)).shrinkage_.round(2)
    array([0.88, 0.  , 0.  ])
    """

    def _shares(self, squares: Array, n_slopes: float, n_rows: float) -> list[Array]:
        return curds_and_whey(squares, n_slopes, n_rows)


class Ficyreg(CanonicalShrinkage):
    """Filtered canonical y-variate regression (van der Merwe and Zidek 1980).

    With p slopes, m targets and n rows, a coordinate keeps ``(c² - v)₊ / (c² (1 - v))``, where
    ``v = (p - m - 1)₊ / n``. See `CanonicalShrinkage` for the rest.

    Examples
    --------
    >>> from sklearn.datasets import load_linnerud
    >>> Ficyreg().fit(*load_linnerud(return_X_y=True)).coef_.shape
    (3, 3)
    """

    def _shares(self, squares: Array, n_slopes: float, n_rows: float) -> list[Array]:
        v = np.clip((n_slopes - len(squares) - 1) / n_rows, 0, 1 - 1e-6)
        return [np.maximum(squares - v, 0) / (squares * (1 - v))]


@estimator_dataclass
class ReducedRank(CanonicalShrinkage):
    """Keep the best predicted canonical coordinates unshrunk, and drop the others.

    Parameters
    ----------
    rank : "auto" or int
        How many to keep; `rank_` holds the choice. See `CanonicalShrinkage` for the rest.

    Examples
    --------
    >>> from sklearn.datasets import load_linnerud
    >>> model = ReducedRank(rank=1).fit(*load_linnerud(return_X_y=True))
    >>> int(np.linalg.matrix_rank(model.coef_, tol=1e-9))
    1
    """

    rank: Any = "auto"
    _: KW_ONLY
    alpha: Any = "auto"

    @property
    def rank_(self) -> int:
        """The number of coordinates that are kept."""
        return int(self.shrinkage_.sum())

    def _shares(self, squares: Array, n_slopes: float, n_rows: float) -> list[Array]:
        return [1.0 * (np.arange(len(squares)) < rank) for rank in self._ranks()]

    def _ranks(self) -> list[int]:
        if isinstance(self.rank, Integral) and int(self.rank) >= 1:
            return [int(self.rank)]
        if self.rank != "auto":
            raise ValueError(f"rank must be 'auto' or a whole number >= 1, not {self.rank!r}.")
        most = min(self.space_.n_targets, len(self.encoder_.scale))
        return sorted({round(most ** (k / (MAX_RANKS_TRIED - 1))) for k in range(MAX_RANKS_TRIED)})
