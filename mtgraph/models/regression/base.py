"""What the regressors share: a normal distribution around their predictions."""

from dataclasses import KW_ONLY, field
from functools import partial
from typing import Any

import numpy as np
import pandas as pd
from sklearn.utils import Tags

from mtgraph._util.deferred import Deferred
from mtgraph._util.parameters import check_limit
from mtgraph.data.tables import as_numbers, as_table, index_of, preview, within_zero_one
from mtgraph.data.targets import Targets, TargetSpace, read_targets
from mtgraph.data.training import TrainingData
from mtgraph.distributions.kind import Kind
from mtgraph.distributions.kinds.factor import FactorProduct
from mtgraph.distributions.kinds.normal import Normal
from mtgraph.fitting.linear import LinearMap
from mtgraph.inference import FactorGraph
from mtgraph.models.base import Model
from mtgraph.models.parameters import estimator_dataclass
from mtgraph.models.regression.residuals import held_out_errors, pending_covariance
from mtgraph.rows import Array, Lazy, check_size, computed, linear_scores

MAX_TARGETS = 20_000


@estimator_dataclass
class LinearRegressor(Model):
    """Linear means with normal errors. A model supplies `_fit_linear`.

    Attributes
    ----------
    coef_ : (m, d)
        In the features' own units.
    intercept_ : (m,)
    covariance_ : (m, m)
        Of the errors on rows that the fit did not see. With more targets than rows, it is computed
        when it is first needed.
    """

    _: KW_ONLY
    alpha: Any = "auto"
    family: Any = field(default="gaussian", init=False)

    _has_slopes = True
    covariance_ = Deferred()

    def predict(self, X: Any, loss: Any = None, offset: Any = None) -> Any:
        """The decision of least expected `loss`, by default the means, in the form of Y."""
        is_plain = self.features is None and loss is None and self.loss is None and offset is None
        if not (is_plain and self.__sklearn_is_fitted__() and self.space_.is_real.all()):
            return super().predict(X, loss, offset)
        means = self._scores(self._features(X))  # one product, which needs no distribution
        check_size((len(means), self.space_.n_targets))
        return self._in_form_of_y(self.space_.label(computed(means), index_of(X)))

    def __getstate__(self) -> dict[str, Any]:
        getattr(self, "covariance_", None)  # so that no pickle holds the residuals
        return super().__getstate__()

    def _fit_linear(self, data: TrainingData) -> tuple[LinearMap, Array]:
        """The fit on standardised features, and its out-of-sample predictions (n, m)."""
        raise NotImplementedError

    def _fit(self, data: TrainingData) -> None:
        require_observed(data)
        linear, held_out = self._fit_linear(data)
        self._set_coefficients(linear)
        covariance = pending_covariance(held_out_errors(held_out, data), data)
        # Past that, the matrix is larger than the residuals, and costs more than all the rest.
        self.covariance_ = covariance if data.Y.shape[1] > len(data) else covariance()

    def _set_coefficients(self, linear: LinearMap) -> None:
        coef, self.intercept_ = self.encoder_.to_raw(linear.coef, linear.intercept)
        self.coef_ = coef.T

    def _scores(self, X: Lazy) -> Lazy:
        return Lazy(partial(linear_scores, self.coef_.T, self.intercept_), X)

    def _distribution(self, X: Lazy, offset: Array | None) -> Kind:
        return Normal(self.space_, self._scores(X), self.covariance_)


class LabelsOrNumbers(Model):
    """A model that classifies or regresses, as `family` says.

    If that is None, numbers other than 0 and 1 make it regress. scikit-learn takes it for a
    regressor until it is fitted on labels.
    """

    _binary_labels_only = True

    def _read_targets(self, Y: Any, observed: Any, names: Any) -> Targets:
        family = self.family
        if family is None and Y is not None and not isinstance(Y, Targets):
            table = as_table(Y)
            if isinstance(table, pd.DataFrame) or table.dtype == object:
                table = pd.DataFrame(table).infer_objects()
            numbers = as_numbers(table)
            family = None if numbers is None or within_zero_one(numbers) else "gaussian"
        return read_targets(Y, family, observed, names)

    def _require_binary_or_gaussian(self) -> None:
        if not self.space_.is_binary:
            is_real = self.space_.is_real
            fits = is_real if is_real.any() else self.space_.n_states == 2
            purpose = f"Only binary classification is supported. {type(self).__name__}"
            self.space_.require(fits, purpose, "all binary or all real-valued")

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        if tags.classifier_tags is not None:
            tags.classifier_tags.multi_class = not self._binary_labels_only
        return tags

    def _kinds(self) -> set[str]:
        if hasattr(self, "space_"):
            return set(self.space_.kinds)
        return {"gaussian"} if self.family is None else super()._kinds()


def independent_labels(space: TargetSpace, logits: Lazy) -> Kind:
    """Binary labels that are independent, with the given log-odds (n, m)."""
    return FactorProduct(space, FactorGraph(space.n_states), logits)


def require_observed(data: TrainingData) -> None:
    """Refuse targets that can have no covariance: too many, or one that is never observed."""
    way_out = "Use mt.BinaryRelevance(family='gaussian'), which keeps none."
    check_limit(data.space.n_targets, MAX_TARGETS, "targets for one covariance matrix", way_out)
    is_gap = np.isnan(data.Y)
    if is_gap.any() and (unseen := np.flatnonzero(is_gap.all(axis=0))).size:
        raise ValueError(
            f"Target {preview(data.space.names[j] for j in unseen)} is never observed. Drop it, or "
            "use mt.MeanRegularized, which predicts it from the other targets."
        )
