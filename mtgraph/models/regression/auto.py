"""The default regressor: a weighted blend of linear, kernel and tree models.

This is stacked regression (Breiman 1996): each target's weights are non-negative, sum to 1, and
minimise the squared error of the members' out-of-fold predictions.
"""

from dataclasses import KW_ONLY, field, replace
from typing import Any

import numpy as np
import pandas as pd
from scipy.optimize import nnls
from sklearn.utils.validation import check_is_fitted

from mtgraph._util.parameters import check_positive
from mtgraph._util.progress import progress
from mtgraph.data.training import FEW_FOLDS, N_FOLDS, TrainingData
from mtgraph.distributions.kind import Kind
from mtgraph.distributions.kinds.copula import Copula
from mtgraph.distributions.kinds.normal import Normal
from mtgraph.fitting.out_of_fold import combine_folds, out_of_fold
from mtgraph.models.base import Model
from mtgraph.models.parameters import InferenceParameters, estimator_dataclass
from mtgraph.models.regression.base import require_observed
from mtgraph.models.regression.boosted import Boosting
from mtgraph.models.regression.errors import fit_errors
from mtgraph.models.regression.gaps import fill_gaps, has_selective_gaps
from mtgraph.models.regression.members import Blend, Members, affordable_members
from mtgraph.models.regression.residuals import deviations, observed_mean
from mtgraph.rows import Array, Lazy, Matrix

MANY_ROWS = 2000  # from here on, few folds are enough
BOOSTED = "boosted trees"  # the member whose folds are fitted together
ERROR_TREES = 24  # at least, in the forest of the errors' sizes
PRIOR_ROWS = 10
LEAST_WEIGHT = 0.01


@estimator_dataclass
class AutoRegressor(InferenceParameters, Model):
    """Fit complementary regressors, and blend them by their out-of-fold errors.

    The members are ridge, Curds and Whey, kernel ridge that learns which features matter, a forest,
    a forest on ridge's residuals, and boosted trees. Each target gets its own weights. Its errors
    have the shape of its out-of-fold residuals, a size that may depend on x, and correlations with
    the other targets'. A target that is never negative in training stays so.

    Parameters
    ----------
    effort : float
        Scales the number of trees and kernel landmarks, and so roughly the time.

    The other parameters are those of any `Model`.

    Attributes
    ----------
    weights_ : (members, m)
        In the order of `summary`.
    covariance_ : (m, m)
        Of the errors in a typical row.

    Examples
    --------
    >>> X = np.linspace(0, 6, 40)[:, None]
    >>> model = AutoRegressor(effort=0.1).fit(X, np.hstack([np.sin(X), np.cos(X)]))
    >>> model.predict([[np.pi / 4]]).round(2)
    array([[0.71, 0.71]])
    >>> model.summary()["weight"].idxmax()
    'kernel ridge'
    """

    effort: float = 1.0
    _: KW_ONLY
    verbose: Any = None
    family: Any = field(default="gaussian", init=False)

    holds_training_rows = True

    def summary(self) -> pd.DataFrame:
        """Each member's ``weight`` and out-of-fold ``relative_rmse``, as means over the targets.

        An RMSE is relative to the target's standard deviation.
        """
        check_is_fitted(self)
        table = {"weight": self.weights_.mean(axis=1), "relative_rmse": self.errors_.mean(axis=1)}
        return pd.DataFrame(table, index=pd.Index(self.member_names_, name="member"))

    def _fit(self, data: TrainingData) -> None:
        check_positive(self.effort, "effort")
        require_observed(data)
        data = observed = data.merged()
        self.member_names_: tuple[str, ...] = (*affordable_members(data), BOOSTED)
        means, boosting = self._weigh_members(data)
        if (selective := np.flatnonzero(has_selective_gaps(data, means))).size:
            data, observed = (
                replace(data, Y=Y) for Y in fill_gaps(data, means, selective, self.n_jobs)
            )
            means, boosting = self._weigh_members(data)
        used = np.flatnonzero(self.weights_.any(axis=1))
        members = Members(data, self.effort, 1.0, self.n_jobs)
        names = progress([self.member_names_[at] for at in used], "Refitting", self.verbose)
        parts = [boosting.refit() if name == BOOSTED else members.fit(name) for name in names]
        self.blend_ = Blend(tuple(parts), self.weights_[used])
        errors = fit_errors(observed, means, max(members.n_trees // 4, ERROR_TREES), self.n_jobs)
        self.error_scale_, self.warp_, self.score_correlation_, self.covariance_ = errors

    def _weigh_members(self, data: TrainingData) -> tuple[Array, Boosting]:
        """Set `weights_` and `errors_`. The array (n, m) is the blend's out-of-fold predictions."""
        n_folds = N_FOLDS if len(data) < MANY_ROWS else FEW_FOLDS
        names = [name for name in self.member_names_ if name != BOOSTED]
        bar = iter(progress(range(n_folds + 1), "Fitting members", self.verbose))

        def fit_predict(training: TrainingData, X: Matrix) -> Array:
            next(bar)
            members = Members(training, self.effort, 0.25, self.n_jobs)
            return np.array([members.fit(name)(X) for name in names])

        held_out = out_of_fold(fit_predict, data, (len(names),), n_folds)
        next(bar)
        boosting = Boosting(data, self.effort, n_folds, self.n_jobs)
        held_out = np.concatenate([held_out, [boosting.held_out]])
        list(bar)
        squares = observed_mean((held_out - data.Y) ** 2, data.weights)
        self.errors_ = np.sqrt(squares) / deviations(data)
        self.weights_ = blend_weights(held_out, data)
        return held_out_blend(held_out, data, n_folds), boosting

    def _distribution(self, X: Lazy, offset: Array | None) -> Kind:
        X = Lazy(self.encoder_.standardize, X)
        means = Lazy(self.blend_, X)
        scale = Lazy(self.error_scale_, X, means)
        if self.warp_ is None:  # saved in format 1, with normal errors
            return Normal(self.space_, means, self.covariance_, scale)
        return Copula(self.space_, means, scale, self.warp_, self.score_correlation_)


def blend_weights(held_out: Array, data: TrainingData) -> Array:
    """(C, m): each target's weights, which sum to 1, for out-of-fold predictions (C, n, m).

    They minimise its squared error, with a pull towards the targets' average weights that fades as
    its rows grow in number. A member that no target has much use for gets none.
    """
    errors = np.nan_to_num(held_out - data.Y).transpose(2, 0, 1)
    products = (errors * data.weights) @ errors.mT
    least = products.diagonal(axis1=1, axis2=2).min(axis=1)
    scale = data.weights @ ~np.isnan(data.Y) / np.where(least > 0, least, np.inf)
    products *= scale[:, None, None]
    average = np.mean([_least_on_simplex(one) for one in products], axis=0)
    departure = np.eye(len(average)) - average[:, None]  # of weights that sum to 1
    pull = PRIOR_ROWS * departure.T @ departure
    weights = np.column_stack([_least_on_simplex(one + pull) for one in products])
    weights[weights.max(axis=1) < LEAST_WEIGHT] = 0
    return weights / weights.sum(axis=0)


def held_out_blend(held_out: Array, data: TrainingData, n_folds: int) -> Array:
    """(n, m): each fold blended by the other folds' weights. Its own would flatter its errors."""
    splits = data.splits(n_folds)

    def blend(fold: int, rows: Array) -> Array:
        others = replace(data, weights=data.weights * (1 - splits[fold]))
        return np.einsum("cnm,cm->nm", held_out[:, rows], blend_weights(held_out, others))

    return combine_folds(blend, splits, np.broadcast_to(np.nan, data.Y.shape))


def _least_on_simplex(products: Array) -> Array:
    """The weights w >= 0, of sum 1, that minimise ``w @ products @ w``."""
    # Scaled to sum 1, the minimiser of w @ products @ w / 2 - sum(w) over w >= 0 is the same.
    root = np.linalg.cholesky(products + 1e-9 * (products.trace() or 1) * np.eye(len(products)))
    weights, _ = nnls(root.T, np.linalg.solve(root, np.ones(len(root))))
    return weights / weights.sum()
