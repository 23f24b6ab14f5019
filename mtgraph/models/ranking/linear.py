"""Fit a linear score for each label: as logistic GLMs, or by Newton's method on a surrogate."""

import warnings
from collections.abc import Callable, Iterable
from dataclasses import KW_ONLY, dataclass, replace
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
from sklearn.exceptions import ConvergenceWarning

from mtgraph import glm
from mtgraph._util.parameters import check_penalty, is_auto
from mtgraph._util.search import STEP, follow_path
from mtgraph.data.training import TrainingData
from mtgraph.families import Binary, Categorical, Family
from mtgraph.fitting.penalty import penalty_for
from mtgraph.glm.design import Basis, Columns
from mtgraph.glm.newton import Shrinkage, minimise
from mtgraph.models.ranking.surrogates import Surrogate
from mtgraph.rows import Array, Matrix

ENOUGH_HELD_OUT = 2000  # rows, after which no further fold is fitted
MAX_PENALTIES = 18
TOLERANCE, MAX_ITER = 1e-9, 200
TRIAL_TOLERANCE, MAX_TRIAL_ITER = 1e-4, 30


@dataclass(frozen=True)
class RankingProblem:
    """What a ranker minimises on `data`: the `surrogate`, with `weights` (n,) for the rows.

    Attributes
    ----------
    errors : function from scores (n, m) to (n,)
        What an automatic choice minimises on held-out rows.
    is_pairwise
        Whether the surrogate depends only on the differences between a row's scores.
    """

    data: TrainingData
    surrogate: Surrogate
    weights: Array
    errors: Callable[[Array], Array]
    _: KW_ONLY
    is_pairwise: bool = True

    @cached_property
    def held_out(self) -> Array:
        """(k, n): the share of each row that each fold holds out. Many rows need fewer folds."""
        folds = self.data.held_out()
        return folds[: 1 + np.searchsorted(np.cumsum(folds.sum(axis=1)), ENOUGH_HELD_OUT)]

    def held_out_error(self, scores_by_fold: Iterable[Array]) -> float:
        """The total error of each fold's rows, under the scores (n, m) fitted without them."""
        errors = [self.errors(scores) for scores in scores_by_fold]
        return float(np.sum(self.held_out * errors * self.data.weights))


class LinearScores(NamedTuple):
    """`coef` (d, k) and `intercept` (k,) for standardised features, and the penalty behind them."""

    coef: Matrix
    intercept: Array
    alpha: float


def fit_logistic(
    data: TrainingData, Y: Array, weights: Array, alpha: Any, l1_ratio: float, n_jobs: int | None
) -> LinearScores:
    """A logistic regression for each column of `Y`."""
    problem = glm.Problem(data.X, Y, "binary", weights=weights)
    penalty = penalty_for(problem, data, alpha, l1_ratio, n_jobs)
    fitted = glm.fit(problem, penalty, n_jobs=n_jobs)
    return LinearScores(fitted.coef, fitted.intercept, float(penalty.alpha))


def fit_surrogate(problem: RankingProblem, alpha: Any, l1_ratio: Any) -> LinearScores:
    """The scores of least penalised surrogate loss."""
    data, weights = problem.data, problem.weights
    l1_ratio = 0.0 if is_auto(l1_ratio) else l1_ratio
    glm.Penalty(check_penalty(alpha) or 0.0, l1_ratio=l1_ratio)  # checks both
    basis = Basis(data.X, float, rotate=l1_ratio == 0, weights=weights if weights.any() else None)
    n_labels = data.space.n_targets
    family = Categorical(n_states=n_labels) if problem.is_pairwise else Binary()
    objective = _Objective(family, basis.columns, problem.surrogate, weights[:, None])
    W = np.zeros((basis.columns.size, 1, n_labels))
    if is_auto(alpha):
        alpha, W = _search(objective, problem, l1_ratio, W)
    W, converged = minimise(objective, _shrinkage(W, alpha, l1_ratio), W, TOLERANCE, MAX_ITER)
    if not converged.all():
        warnings.warn("The fit did not converge. Raise alpha.", ConvergenceWarning, stacklevel=4)
    intercept, coef = basis.to_all_features(W[:, 0])
    return LinearScores(coef, intercept, float(alpha))


@dataclass(frozen=True)
class _Objective:
    """A `newton.Objective` of one response, with a score for each label."""

    family: Family
    columns: Columns
    surrogate: Surrogate
    weights: Array

    def at(self, W: Array, damping: float = 0.0) -> "_Expansion":
        return _Expansion(self, W)

    def take(self, responses: Array) -> "_Objective":
        return self


class _Expansion:
    def __init__(self, objective: _Objective, W: Array) -> None:
        self._columns, self._weights = objective.columns, objective.weights
        self._rows = objective.surrogate(self._columns.forward(W[:, 0]))
        self.value = self._rows.loss @ self._weights

    def gradient(self) -> Array:
        return self._columns.backward(self._weights * self._rows.slope)[:, None]

    def hessian_product(self, V: Array) -> Array:
        assert self._rows.product is not None
        change = self._rows.product(self._columns.forward(V[:, 0]))
        return self._columns.backward(self._weights * change)[:, None]

    def moments(self) -> Array:
        return np.array(self._columns.moments(self._weights * self._rows.curvature))[:, :, None]


def _shrinkage(W: Array, alpha: float, l1_ratio: float) -> Shrinkage:
    on_features = alpha * (np.arange(len(W)) > 0)[:, None, None]
    # Without a tiny ridge, a label that always comes first would have an infinite intercept.
    ridge = np.maximum(on_features * (1 - l1_ratio), glm.SEPARATION_ALPHA)
    return Shrinkage(ridge, on_features * l1_ratio if l1_ratio else None, ridge > 0)


def _search(
    objective: _Objective, problem: RankingProblem, l1_ratio: float, W: Array
) -> tuple[float, Array]:
    """The penalty with the least held-out error, and the mean of its fits on the folds."""
    folds = problem.held_out
    trained = [replace(objective, weights=objective.weights * (1 - f[:, None])) for f in folds]
    fits, mean_fits = [W] * len(folds), {}

    def held_out_error(alpha: float) -> float:
        shrinkage = _shrinkage(W, alpha, l1_ratio)
        for fold, training in enumerate(trained):
            start = fits[fold]
            fits[fold], _ = minimise(training, shrinkage, start, TRIAL_TOLERANCE, MAX_TRIAL_ITER)
        mean_fits[alpha] = np.mean(fits, axis=0)
        return problem.held_out_error(objective.columns.forward(fit[:, 0]) for fit in fits)

    heavy = _heavy_penalty(objective.at(W), problem.data.X.shape[1], l1_ratio)
    strongest = np.ceil(np.log10(heavy) / STEP)
    alpha = follow_path(held_out_error, 10 ** (STEP * (strongest - np.arange(MAX_PENALTIES))))
    return alpha, mean_fits[alpha]


def _heavy_penalty(at_zero: _Expansion, n_features: int, l1_ratio: float) -> float:
    """A penalty that holds the slopes near 0. It does not depend on the features' origin."""
    first, second = at_zero.moments()
    means = first / np.maximum(first[0], 1e-300)
    if l1_ratio:
        gradient = at_zero.gradient()
        size = np.abs(gradient - means * gradient[0]).max() / l1_ratio
    else:
        size = 10 * (second - means * first).mean(axis=2).sum() / n_features
    return size if size > 1e-12 else 1.0
