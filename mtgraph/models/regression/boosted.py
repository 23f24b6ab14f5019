"""Boosted trees for real-valued targets, with the number of trees that suits each.

The folds are boosted side by side, a round of trees at a time. A target drops out once a round no
longer lowers its out-of-fold error. The fit to all rows then repeats those rounds.
"""

from functools import partial
from math import ceil

import numpy as np
from scipy import sparse

from mtgraph.data.training import TrainingData
from mtgraph.fitting.boosting import BoostedTrees, Booster, Columns, Schedule
from mtgraph.fitting.out_of_fold import combine_folds
from mtgraph.models.regression.residuals import deviations, observed_mean
from mtgraph.rows import Array, map_threads

MAX_TREES = 1000  # at effort 1, for all targets together
FIRST_ROUND = 10  # trees for each target; later rounds are longer
LEAST_GAIN = 0.001  # the share of its squared error that a round must take off a target


class Boosting:
    """Chooses the rounds on `n_folds`, whose predictions (n, m) are then `held_out`."""

    def __init__(self, data: TrainingData, effort: float, n_folds: int, n_jobs: int | None) -> None:
        self._data, self._X = data, Columns.of(data.X)
        self._means, self._units = observed_mean(data.Y, data.weights), deviations(data)
        self._Y = np.asfortranarray((data.Y - self._means) / self._units)
        self._schedule = _schedule(*data.Y.shape)
        self._rounds: list[tuple[int, Array]] = []
        scores = self._choose_rounds(data.splits(n_folds), ceil(MAX_TREES * effort), n_jobs)
        self.held_out = self._means + self._units * scores

    def refit(self) -> BoostedTrees:
        """The model of all the rows."""
        booster = self._booster(self._data.counts, 0)
        for n_trees, targets in self._rounds:
            booster.grow(n_trees, targets)
        model = booster.model()
        values = model.values @ sparse.diags_array(self._units)
        return BoostedTrees(model.trees, values, self._means + self._units * model.intercept)

    def _choose_rounds(self, splits: Array, n_left: int, n_jobs: int | None) -> Array:
        Y, weights = self._Y, self._data.counts * (1 - splits)
        boosters = [self._booster(part, stream) for stream, part in enumerate(weights, 1)]
        is_seen = weights @ ~np.isnan(Y) > 0

        def of_fold(fold: int, rows: Array) -> Array:
            return np.where(is_seen[fold], boosters[fold].scores[rows], np.nan)

        def assess() -> tuple[Array, Array]:
            scores = combine_folds(of_fold, splits, np.broadcast_to(np.nan, Y.shape))
            return scores, observed_mean((scores - Y) ** 2, self._data.weights)

        (scores, errors), targets = assess(), np.arange(Y.shape[1])
        while n_left and targets.size:
            each = FIRST_ROUND * (1 + len(self._rounds) // 4)
            n_trees = min(each * ceil(len(targets) / self._schedule.n_chosen), n_left)
            map_threads(partial(Booster.grow, n_trees=n_trees, targets=targets), boosters, n_jobs)
            self._rounds.append((n_trees, targets))
            before, (scores, errors) = errors, assess()
            targets = targets[errors[targets] < (1 - LEAST_GAIN) * before[targets]]
            n_left -= n_trees
        return scores

    def _booster(self, weights: Array, stream: int) -> Booster:
        generator = np.random.default_rng([self._data.seed, stream])
        intercept = observed_mean(self._Y, weights)
        return Booster(self._X, self._Y, weights, intercept, self._schedule, generator)


def _schedule(n_rows: int, n_targets: int) -> Schedule:
    """More rows make steps surer, and so longer. Targets share trees only if they are many."""
    return Schedule(
        depth=6,
        n_tried=96,
        n_chosen=min(ceil(n_targets / 8), 8),
        most_rows=max(1000, n_rows // 32),
        rate=float(np.clip(0.12 * (n_rows / 500) ** 0.25, 0.12, 0.3)),
        penalty=1.0,
        is_logistic=False,
    )
