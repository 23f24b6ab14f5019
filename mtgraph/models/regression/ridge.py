"""Ridge regression of targets with missing values, with the choice of its penalties.

Targets that are observed in the same rows share one factorisation, which also gives their
leave-one-out errors. Data that is too large for that, or has groups, goes to the GLM solver.
"""

from typing import Any, NamedTuple, TypeAlias

import numpy as np

from mtgraph import glm
from mtgraph._util.parameters import check_penalty
from mtgraph.data.training import TrainingData
from mtgraph.distributions.outcomes import group_patterns
from mtgraph.fitting.linear import LinearMap, LinearPath
from mtgraph.fitting.out_of_fold import out_of_fold
from mtgraph.models.parameters import estimator_dataclass
from mtgraph.models.regression.base import LinearRegressor
from mtgraph.models.regression.residuals import observed_mean
from mtgraph.rows import Array, Matrix, Rows, dense, map_threads

# With fewer rows, errors at the chosen penalty are too optimistic, so each fold chooses its own.
NESTED_ROWS = 20
# A fit that nearly interpolates may do well by chance. It is charged so many nats, over its
# residual degrees of freedom.
INTERPOLATION_COST = 12
MAX_INFLUENCE = 30  # nats: a cap on what one target adds to the others' choice of a penalty
MAX_FACTORISATION_WORK = 2 * 10**11
MAX_FACTORISATION_SIZE = 2**27
RELATIVE_ALPHAS = np.logspace(2, -10, 37)  # of the features' total sum of squares

Part: TypeAlias = tuple[Rows, Rows]  # some rows, and the targets that are observed in just those
ALL = slice(None)


@estimator_dataclass
class JointRidge(LinearRegressor):
    """Ridge regression in which the targets share one factorisation of X.

    Parameters
    ----------
    alpha : "auto" or float
        A number means what it does in scikit-learn's ``Ridge``. "auto" gives each target its own
        by leave-one-out error, leaning on the other targets where its own rows say little. With
        `groups`, or data too large to factorise, inner folds decide.
    features : None, "rbf" or a transformer
        "rbf" makes this kernel ridge regression.

    The other parameters are those of any `Model`.

    Attributes
    ----------
    alpha_ : (m,)
    coef_ : (m, d)
    intercept_ : (m,)
    covariance_ : (m, m)

    Examples
    --------
    >>> model = JointRidge(alpha=0).fit([[0], [1], [2]], [[1.0, 0], [3, -1], [5, None]])
    >>> model.predict([[3]])
    array([[ 7., -3.]])
    """

    alpha: Any = "auto"

    def _fit_linear(self, data: TrainingData) -> tuple[LinearMap, Array]:
        linear, self.alpha_, held_out = fit_ridge(data, self.alpha, self.n_jobs)
        return linear, held_out


class RidgeFit(NamedTuple):
    """A fit, its penalties (m,), and its predictions (n, m) for rows that it did not see."""

    linear: LinearMap
    alpha: Array
    held_out: Array


def fit_ridge(
    data: TrainingData, alpha: Any = "auto", n_jobs: int | None = 1, *, shared: bool = False
) -> RidgeFit:
    """Fit each target on its observed rows. With `shared`, "auto" picks one penalty for all."""
    solver = ridge_solver(data, n_jobs)
    alphas = solver.penalties(alpha, shared=shared)

    def choose_and_predict(training: TrainingData, X: Matrix) -> Array:
        inner = ridge_solver(training, n_jobs)
        return inner.solve(inner.penalties(alpha, shared=shared))(X)

    if check_penalty(alpha) is None and data.distinct_rows().max() < NESTED_ROWS:
        return RidgeFit(solver.solve(alphas), alphas, out_of_fold(choose_and_predict, data))
    return RidgeFit(solver.solve(alphas), alphas, solver.held_out(alphas))


def ridge_solver(data: TrainingData, n_jobs: int | None = 1) -> "IterativeRidge":
    """The solver that suits the data. Leaving single rows out would not respect groups."""
    parts: list[Part] = [(ALL, ALL)]
    lengths = [len(data)]
    if (is_gap := np.isnan(data.Y)).any():
        batches = group_patterns(~is_gap.T)
        found = [(rows, targets) for batch in batches for targets, rows in zip(*batch, strict=True)]
        parts, lengths = [*found], [len(rows) for rows, _ in found]
    shapes = [(n_rows, min(n_rows, data.X.shape[1])) for n_rows in lengths]
    if (
        data.groups is None
        and sum(rank**2 * (n + 4 * rank) for n, rank in shapes) <= MAX_FACTORISATION_WORK
        and sum(n * rank for n, rank in shapes) <= max(MAX_FACTORISATION_SIZE, data.X.size)
    ):
        return FactorisedRidge(data, n_jobs, parts)
    return IterativeRidge(data, n_jobs)


class IterativeRidge:
    """Ridge regression of any size, by the GLM solver and inner folds. Penalties are (m,)."""

    def __init__(self, data: TrainingData, n_jobs: int | None) -> None:
        self.data, self.n_jobs = data, n_jobs

    def penalties(self, alpha: Any, *, shared: bool) -> Array:
        """The penalties for a user's `alpha`."""
        given = check_penalty(alpha)
        chosen = self._choose(shared=shared) if given is None else given
        return np.full(self.data.Y.shape[1], chosen)

    def solve(self, alpha: Array) -> LinearMap:
        fitted = glm.fit(self._problem(), glm.Penalty(alpha), n_jobs=self.n_jobs)
        return LinearMap(dense(fitted.coef), fitted.intercept)

    def held_out(self, alpha: Array) -> Array:
        """(n, m): out-of-sample predictions, at least for the observed cells."""
        return out_of_fold(
            lambda training, X: IterativeRidge(training, self.n_jobs).solve(alpha)(X), self.data
        )

    def degrees_of_freedom(self, alpha: Array) -> Array:
        """(m,): the effective number of slopes, estimated from training and held-out errors."""
        Y, weights = self.data.Y, self.data.weights
        seen, unseen = (
            observed_mean((Y - guess) ** 2, weights)
            for guess in (self.solve(alpha)(self.data.X), self.held_out(alpha))
        )
        leverage = 1 - np.sqrt(seen / np.maximum(unseen, 1e-300))
        return np.maximum(self.data.counts @ ~np.isnan(Y) * leverage - 1, 0)

    def _choose(self, *, shared: bool) -> Any:
        n_targets = self.data.Y.shape[1]
        groups = None if shared or n_targets > 32 else np.arange(n_targets)
        return glm.choose_penalty(
            self._problem(),
            self.data.held_out(),
            groups=groups,
            may_differ=not shared,
            n_jobs=self.n_jobs,
        ).alpha

    def _problem(self) -> glm.Problem:
        return glm.Problem(self.data.X, self.data.Y, "gaussian", weights=self.data.weights)


class FactorisedRidge(IterativeRidge):
    """One `LinearPath` for each of `parts`."""

    def __init__(self, data: TrainingData, n_jobs: int | None, parts: list[Part]) -> None:
        super().__init__(data, n_jobs)
        leaving = _leaving_weights(data)

        def factorise(part: Part) -> tuple[Rows, Rows, LinearPath]:
            rows, targets = part
            weights = data.weights[rows]
            X = data.X if len(weights) == len(data) else data.X[rows]
            return *part, LinearPath(X, data.Y[_cells(rows, targets)], weights, leaving[rows])

        self.parts = map_threads(factorise, parts, n_jobs)

    def solve(self, alpha: Array) -> LinearMap:
        coef, intercept = np.zeros((self.data.X.shape[1], len(alpha))), np.zeros(len(alpha))
        for _, targets, path in self.parts:
            fitted = path.solve(alpha[targets])
            coef[:, targets], intercept[targets] = fitted.coef, fitted.intercept
        return LinearMap(coef, intercept)

    def held_out(self, alpha: Array) -> Array:
        predictions = self.data.Y.copy()
        for rows, targets, path in self.parts:
            predictions[_cells(rows, targets)] -= path.left_out_residuals(alpha[targets])
        return predictions

    def degrees_of_freedom(self, alpha: Array) -> Array:
        degrees = np.zeros(len(alpha))
        for _, targets, path in self.parts:
            degrees[targets] = path.degrees_of_freedom(alpha[targets])
        return degrees

    def _choose(self, *, shared: bool) -> Any:
        size = max((path.values.sum() for *_, path in self.parts), default=0)
        alphas = RELATIVE_ALPHAS * (size or 1.0)
        log_likelihood = np.zeros((len(alphas), self.data.Y.shape[1]))
        for _, targets, path in self.parts:
            errors = np.fmax(path.errors(alphas), 1e-300)
            n_rows = (path.weights / path.leaving).sum()
            log_likelihood[:, targets] = -n_rows / 2 * np.log(errors / errors.min(axis=0))
            spare = np.maximum(n_rows - 1 - path.degrees_of_freedom(alphas), 1e-3)
            log_likelihood[:, targets] -= INTERPOLATION_COST / spare[:, None]
        log_likelihood -= log_likelihood.max(axis=0)
        if shared:
            support = log_likelihood.mean(axis=1, keepdims=True)
        else:  # one target's choice is noisy, so it is pooled with the average target's
            support = log_likelihood + log_likelihood.clip(-MAX_INFLUENCE).mean(
                axis=1, keepdims=True
            )
        return alphas[support.round(6).argmax(axis=0)]


def _cells(rows: Rows, targets: Rows) -> tuple[Rows, Rows]:
    return rows if isinstance(rows, slice) else rows[:, None], targets


def _leaving_weights(data: TrainingData) -> Array:
    """(n,): the weight that leaves with each row: all its copies', or one of its replicates'."""
    copies = data.distinct_rows()
    if copies.max() == len(data) - 1 and (data.weights == 1).all():
        return data.weights
    weights = np.bincount(copies, data.weights)[copies]
    if not data.has_replicates():
        return weights
    return data.weights if data.weighting == "sampling" else np.minimum(weights, data.unit_weight)
