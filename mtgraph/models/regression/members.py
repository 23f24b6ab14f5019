"""The regressors that `AutoRegressor` blends, except its boosted trees."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property
from math import ceil, isqrt
from typing import Any

import numpy as np

from mtgraph.data.training import TrainingData
from mtgraph.fitting.forest import Forest, grow_trees, split_targets
from mtgraph.fitting.linear import LinearMap
from mtgraph.models.regression.canonical import curds_and_whey, fit_shrunk
from mtgraph.models.regression.kernel_ridge import MaternRidge, fit_matern_ridge
from mtgraph.models.regression.residuals import (
    deviations,
    observed_mean,
)
from mtgraph.models.regression.ridge import ridge_solver
from mtgraph.rows import Array, Matrix

MEMBERS = ("ridge", "curds and whey", "kernel ridge", "deep trees", "ridge + trees")
TREE_ROWS = 10**6  # a forest's trees times its rows, at effort 1

MAX_SHRUNK_RANK = 1000
MAX_SPLIT_TARGETS = 16
MAX_SPLIT_FEATURES = 100
MAX_SPLIT_ROWS = 100_000
MAX_STORED_VALUES = 2**23


@dataclass(frozen=True, eq=False)
class Blend:
    """The sum of its `parts`, each a function of X, times their `weights` (parts, m)."""

    parts: tuple[Any, ...]
    weights: Array

    def __call__(self, X: Matrix) -> Array:
        return np.einsum("cnm,cm->nm", [part(X) for part in self.parts], self.weights)


def affordable_members(data: TrainingData) -> tuple[str, ...]:
    """`MEMBERS`, less Curds and Whey where its own inner folds would double the time."""
    is_large = min(data.X.shape) > MAX_SHRUNK_RANK
    return tuple(name for name in MEMBERS if name != "curds and whey" or not is_large)


class Members:
    """Fits each of `MEMBERS` to one set of rows. Forests get a `share` of their full size."""

    def __init__(self, data: TrainingData, effort: float, share: float, n_jobs: int | None) -> None:
        self.data, self.effort, self.n_jobs = data, effort, n_jobs
        self.n_trees = max(int(np.clip(TREE_ROWS / len(data), 30, 200) * effort * share), 5)

    def fit(self, name: str) -> Callable[[Matrix], Array]:
        fitters: dict[str, Callable[[], Any]] = {
            "ridge": lambda: self.ridge,
            "curds and whey": self._curds_and_whey,
            "kernel ridge": lambda: self.kernel_ridge,
            "deep trees": lambda: self._forest(self.imputed, leaf_size=1),
            "ridge + trees": self._corrected_ridge,
        }
        return fitters[name]()

    @cached_property
    def ridge(self) -> LinearMap:
        solver = ridge_solver(self.data, self.n_jobs)
        return solver.solve(solver.penalties("auto", shared=False))

    @cached_property
    def kernel_ridge(self) -> MaternRidge:
        n_landmarks = int(1000 * self.effort**0.5) + 1
        n_trial_rows = int(400 * self.effort**0.33) + 1
        imputed = self._imputed_by(self.ridge)
        return fit_matern_ridge(self.data, imputed, n_landmarks, n_trial_rows, self.n_jobs)

    @cached_property
    def imputed(self) -> Array:
        return self._imputed_by(self.kernel_ridge)

    def _imputed_by(self, predict: Callable[[Matrix], Array]) -> Array:
        Y, missing = self.data.Y, np.isnan(self.data.Y)
        return np.where(missing, predict(self.data.X), Y) if missing.any() else Y

    def _curds_and_whey(self) -> LinearMap:
        return fit_shrunk(self.data, "auto", curds_and_whey, self.n_jobs).linear

    def _forest(self, Y: Array, leaf_size: int) -> Forest:
        data = replace(self.data, Y=Y)
        return fit_forest(data, Y, self.n_trees, leaf_size, self.n_jobs)

    def _corrected_ridge(self) -> Blend:
        forest = self._forest(self.imputed - self.ridge(self.data.X), leaf_size=3)
        return Blend((self.ridge, forest), np.ones((2, self.data.Y.shape[1])))


def fit_forest(
    data: TrainingData, values: Array, n_trees: int, leaf_size: int, n_jobs: int | None
) -> Forest:
    """A forest that splits on a Y with no NaN, and whose leaves hold the means of `values` (n, m).

    On large data the leaves grow, to bound its size, and the splits come from a sample.
    """
    n_rows, n_targets = data.Y.shape
    leaf_size = max(leaf_size, n_rows * (n_targets + 3) * n_trees // MAX_STORED_VALUES)
    step = ceil(n_rows / MAX_SPLIT_ROWS)
    sample = data[::step]
    standardised = (sample.Y - observed_mean(data.Y, data.weights)) / deviations(data)
    trees = grow_trees(
        sample.X,
        split_targets(standardised, data.seed, MAX_SPLIT_TARGETS),
        sample.weights,
        n_trees=n_trees,
        leaf_size=ceil(leaf_size / step),
        n_tried=lambda n_columns: min(n_columns, max(MAX_SPLIT_FEATURES, isqrt(n_columns))),
        seed=data.seed,
        n_jobs=n_jobs,
    )
    return Forest.of(trees, trees.leaves(data.X, n_jobs), values, data.weights)
