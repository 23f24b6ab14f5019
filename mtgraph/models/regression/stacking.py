"""Stacked generalisation (Wolpert 1992) across targets (Godbole and Sarawagi 2004).

The second level of models sees x and the first level's predictions of every target.
"""

from dataclasses import KW_ONLY, dataclass, replace
from typing import Any

import numpy as np

from mtgraph._util.parameters import check_limit
from mtgraph.data.features import Scaling
from mtgraph.data.targets import Targets
from mtgraph.data.training import TrainingData, ample_rows
from mtgraph.distributions.kind import Kind
from mtgraph.distributions.kinds.normal import Normal
from mtgraph.fitting.out_of_fold import combine_folds, out_of_fold
from mtgraph.models.directed.bayes_net import BinaryRelevance, fit_member
from mtgraph.models.parameters import PenaltyParameters, estimator_dataclass
from mtgraph.models.regression.base import LabelsOrNumbers, require_observed
from mtgraph.models.regression.residuals import (
    deviations,
    held_out_errors,
    observed_mean,
    residual_covariance,
)
from mtgraph.rows import Array, Lazy, Matrix, beside

LABEL_UNIT = 0.25  # of probability: the slope of the logistic function, so about 1 in log-odds
MAX_COLUMNS = 6000  # each is a feature of every target


@dataclass(frozen=True, eq=False)
class StackedLevels:
    """The two fitted models, and the `scaling` of what passes between them."""

    first: Any
    scaling: Scaling
    second: Any

    def inputs(self, X: Matrix) -> Matrix:
        """What the second level sees, for standardised `X`."""
        return beside(X, self.scaling.standardize(_predictions(self.first, X)))

    def means(self, X: Matrix) -> Array:
        return _predictions(self.second, self.inputs(X))


@estimator_dataclass
class Stacking(PenaltyParameters, LabelsOrNumbers):
    """One model for each target, given x and a first model's predictions of all the targets.

    The second level learns from out-of-fold predictions, so it trusts the first as far as new rows
    will bear out. Labels are independent given x; numbers are jointly normal.

    Parameters
    ----------
    estimator : scikit-learn estimator, optional
        Takes the place of the GLMs on both levels.
    alpha, l1_ratio
        As in `BinaryRelevance`. Both levels use the penalty that suits the first.
    family : None, name, statsmodels family, or dict of them by target
        By default the targets are labels if they hold only 0 and 1, or words, or if `estimator`
        is a classifier; other numbers are Gaussian.

    The other parameters are those of any `Model`.

    Examples
    --------
    >>> import mtgraph as mt
    >>> X, Y = mt.datasets.election_survey()
    >>> Stacking(alpha=1).fit(X, Y).predict_proba(X).shape
    (944, 5)
    """

    estimator: Any = None
    _: KW_ONLY
    family: Any = None

    _binary_labels_only = False

    def _fit(self, data: TrainingData) -> None:
        n_columns, way_out = len(data.space.marginal_columns[0]), "Use mt.KernelDependency."
        check_limit(n_columns, MAX_COLUMNS, "targets and states for Stacking", way_out)
        is_gaussian = data.space.is_real.all()
        if is_gaussian:
            require_observed(data)
        first = self._fit_level(data, self.alpha)
        self.alpha_ = getattr(first, "alpha_", self.alpha)
        self.levels_ = self._stack(first, data)
        self.covariance_ = None
        if is_gaussian:  # only refitting both levels gives errors on truly unseen rows
            data = data.sample(ample_rows(data.Y.shape[1] * (data.X.shape[1] + data.Y.shape[1])))
            held_out = out_of_fold(
                lambda rest, X: self._stack(self._fit_level(rest, self.alpha_), rest).means(X), data
            )
            self.covariance_ = residual_covariance(held_out_errors(held_out, data), data)

    def _stack(self, first: Any, data: TrainingData) -> StackedLevels:
        held_out = data.splits()

        def predict(fold: int, rows: Array) -> Array:
            level = self._fit_level(data.reweighted(1 - held_out[fold]), self.alpha_)
            return _predictions(level, data.X[rows])

        unseen = combine_folds(predict, held_out, _predictions(first, data.X))
        # Scaled by the targets' units and not their own spread, which would magnify a poor model.
        units = np.full(unseen.shape[1], LABEL_UNIT) if data.space.is_discrete else deviations(data)
        centre = observed_mean(unseen, data.weights)
        scaling = Scaling(centre, centre, units)
        stacked = replace(data, X=beside(data.X, scaling.standardize(unseen)))
        # Not tuned again: each row's new features were fitted to the other folds' targets, so
        # cross-validation on them would be optimistic.
        return StackedLevels(first, scaling, self._fit_level(stacked, self.alpha_))

    def _fit_level(self, data: TrainingData, alpha: Any) -> Any:
        return fit_member(self._level().set_params(alpha=alpha), data)

    def _level(self) -> BinaryRelevance:
        return BinaryRelevance(
            family=self.family, l1_ratio=self.l1_ratio, estimator=self.estimator, n_jobs=self.n_jobs
        )

    def _distribution(self, X: Lazy, offset: Array | None) -> Kind:
        X = Lazy(self.encoder_.standardize, X)
        if self.covariance_ is None:
            return self.levels_.second.as_member.distribution(Lazy(self.levels_.inputs, X), None)
        return Normal(self.space_, Lazy(self.levels_.means, X), self.covariance_)

    def _read_targets(self, Y: Any, observed: Any, names: Any) -> Targets:
        if self.estimator is None:
            return super()._read_targets(Y, observed, names)
        return self._level().as_member.read_targets(Y, observed, names)

    def _kinds(self) -> set[str]:
        return super()._kinds() if self.estimator is None else self._level().as_member.kinds()


def _predictions(model: Any, X: Matrix) -> Array:
    """A level's marginals, or its means if some targets are numbers."""
    p = model.predict_distribution(X)
    return np.nan_to_num(np.asarray(p.marginals() if model.space_.is_discrete else p.mean()))
