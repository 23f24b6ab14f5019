"""The simplest member, sparse logistic regression, and the mean over folds that others use."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from scipy import sparse
from scipy.special import expit, log_expit

from mtgraph import glm
from mtgraph.models.auto.task import Scores, Task
from mtgraph.rows import Array, Matrix, Rows, map_threads

L1_RATIO = 0.9
MAX_STEPS = 30
MIN_ROWS_EACH = 20  # for each feature, so that the training loss can choose between two fits


@dataclass(frozen=True, eq=False)
class LinearMember:
    """An elastic-net logistic regression for each column of the marginals.

    With `unsquashes`, it is linear in the features as they were before `Squashing`.
    """

    coefficients: glm.Coefficients
    penalty: float
    unsquashes: bool

    def __call__(self, X: Matrix) -> Scores:
        logits = self.coefficients.scores(_unsquashed(X) if self.unsquashes else X)
        return Scores(expit(logits), np.empty((X.shape[0], 0)))

    def __str__(self) -> str:
        return f"elastic-net logistic regressions, penalty {self.penalty:.3g}"


def fit_linear(task: Task, n_jobs: int | None) -> tuple[LinearMember, Scores]:
    """The member and its held-out scores."""
    X, weights, folds = task.data.X, task.data.weights, task.refit_folds

    def problem_of(X: Matrix, rows: Rows = slice(None)) -> glm.Problem:
        return glm.Problem(X[rows], task.labels[rows], weights=weights[rows])

    def fit(problem: glm.Problem, start: glm.Coefficients | None) -> glm.Coefficients:
        return glm.fit(problem, penalty, start, max_iter=MAX_STEPS, n_jobs=n_jobs)

    def loss(X: Matrix, fitted: glm.Coefficients) -> float:
        rows = slice(task.n_validation)
        return total_log_loss(task.labels[rows], fitted.scores(X[rows]), weights[rows])

    whole = problem_of(X)
    # Kernels stand in for ridge only if they see all the rows.
    ratios = [L1_RATIO] if task.n_validation == len(weights) else [0.0, L1_RATIO]
    penalty = glm.choose_penalty(whole, task.coarse_folds, ratios, n_jobs=n_jobs)
    fitted, unsquashes = fit(whole, None), False
    # Squashing tames outliers, but bends an effect that is truly linear.
    if len(weights) >= MIN_ROWS_EACH * X.shape[1] > 0 and abs(X).max() > 1:
        straight = fit(problem_of(plain := _unsquashed(X)), fitted)
        if loss(plain, straight) < loss(X, fitted):
            X, fitted, unsquashes = plain, straight, True

    def without(fold: int) -> LinearMember:
        return replace(member, coefficients=fit(problem_of(X, ~folds[fold]), fitted))

    member = LinearMember(fitted, penalty.alpha, unsquashes)
    return member, task.held_out_scores(folds, without, with_sets=False)


def total_log_loss(labels: Array, logits: Array, weights: Array) -> float:
    """Of independent `labels` (n, M), summed over the observed ones and the weighted rows."""
    return -weights @ np.nansum(log_expit((2 * labels - 1) * logits), axis=1)


def _unsquashed(X: Matrix) -> Matrix:
    return X.sinh() if sparse.issparse(X) else np.sinh(X)


@dataclass(frozen=True, eq=False)
class FoldMean:
    """The mean of models fitted without a fold each, which saves a refit on all rows.

    Each of the `models` maps features to logits (n, M).
    """

    models: tuple[Any, ...]
    description: str

    def __call__(self, X: Matrix) -> Scores:
        mean = np.mean([expit(model(X)) for model in self.models], axis=0)
        return Scores.split(mean, mean.shape[1])

    def __str__(self) -> str:
        times = f"{len(self.models)} times " if len(self.models) > 1 else ""
        return times + self.description


def fit_fold_mean(
    task: Task,
    fit: Callable[[Array, np.random.Generator], Any],
    description: str,
    n_jobs: int | None,
) -> tuple[FoldMean, Scores]:
    """The member made by ``fit(row weights, generator)``, and its held-out scores."""

    def without(fold: int) -> Any:
        generator = np.random.default_rng([task.data.seed, fold])
        return fit(task.data.weights * ~task.refit_folds[fold], generator)

    models = map_threads(without, range(len(task.refit_folds)), n_jobs)
    held_out = task.held_out_scores(
        task.refit_folds, lambda fold: FoldMean((models[fold],), description), with_sets=False
    )
    return FoldMean(tuple(models), description), held_out
