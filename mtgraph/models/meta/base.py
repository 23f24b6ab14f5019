"""Models that are made of other models, to which they hand X as it was given."""

import warnings
from collections.abc import Hashable
from dataclasses import KW_ONLY, field, replace
from typing import Any

import numpy as np
from sklearn.base import clone
from sklearn.utils.validation import check_is_fitted

from mtgraph._util.parameters import is_auto
from mtgraph.data.targets import Targets
from mtgraph.data.training import RawData, TrainingData
from mtgraph.errors import BrokenRuleWarning
from mtgraph.models.base import Model
from mtgraph.models.contributions import LinearTerms
from mtgraph.models.directed.bayes_net import BinaryRelevance
from mtgraph.models.parameters import estimator_dataclass
from mtgraph.rows import Array, Lazy, computed


@estimator_dataclass
class Wrapper(Model):
    """A subclass supplies `template`, `_fitted` and `_fit_members`."""

    _: KW_ONLY
    verbose: Any = None
    standardize: bool = field(default=True, init=False)
    features: Any = field(default=None, init=False)

    _takes_offset = True  # the members refuse one if they must

    def _fit_raw(self, raw: RawData) -> None:
        of_members = getattr(self.template, "weighting", "auto")
        raw = raw.weighted(of_members if is_auto(self.weighting) else self.weighting)
        self._begin_fit(raw.Y.space, needs_offset=raw.offset is not None)
        self._fit_members(raw)

    @property
    def template(self) -> Any:
        """An unfitted member, which says what the targets are."""
        raise NotImplementedError

    @property
    def default_loss(self) -> Any:
        return getattr(self.template, "default_loss", None) if self.loss is None else self.loss

    def _fitted(self) -> Any:
        """A member that was fitted on all the rows."""
        raise NotImplementedError

    def _fit_members(self, raw: RawData) -> None:
        raise NotImplementedError

    @property
    def encoder_(self) -> Any:  # type: ignore[override]
        return self._fitted().encoder_

    @property
    def n_features_in_(self) -> int:  # type: ignore[override]
        return self._fitted().n_features_in_

    def _features(self, X: Any, *, copy: bool = False) -> Lazy:
        check_is_fitted(self)
        return self._fitted().as_member.features(X, copy=copy)

    def _linear_terms(self, X: Any) -> LinearTerms:
        check_is_fitted(self)
        return self._fitted().as_member.linear_terms(X)

    def _random_levels(self) -> dict[Hashable, tuple[str, ...]]:
        return self._fitted().as_member.random_levels()

    def _read_targets(self, Y: Any, observed: Any, names: Any) -> Targets:
        return require_distribution(self.template).as_member.read_targets(Y, observed, names)

    def _kinds(self) -> set[str]:
        template = self.template
        return template.as_member.kinds() if isinstance(template, Model) else super()._kinds()


class SingleWrapper(Wrapper):
    """Around one `model`, by default `BinaryRelevance`, whose fitted clone is `model_`."""

    model: Any
    model_: Any

    @property
    def template(self) -> Any:
        return BinaryRelevance() if self.model is None else self.model

    def _fitted(self) -> Any:
        return self.model_

    def _query(self, X: Any, offset: Any, *, copy: bool = False) -> Any:
        check_is_fitted(self)
        return self.model_.as_member.query(X, offset, copy=copy)

    def _held_out(self, raw: RawData, n_folds: int) -> Array:
        """(folds, n): `TrainingData.splits` of the rows as `model_` encodes them."""
        X = raw.X if raw.weights.all() else raw[np.flatnonzero(raw.weights)].X
        features = self.encoder_.standardize(computed(self._fitted().as_member.features(X)))
        data = raw.encoded(features, self.seed_).with_related_rows_grouped()
        shares = data.splits(n_folds)
        shares = _in_whole_rows(shares, data) if data.has_replicates() else shares
        held_out = np.zeros((len(shares), len(raw.weights)))
        held_out[:, raw.weights > 0] = shares
        return held_out

    def _fit_fold(self, raw: RawData, shares: Array) -> Any:
        """A clone of `model`, fitted on these `shares` (n,) of the rows."""
        weights = raw.weights * shares
        # The fit on all the rows has already named those that break a rule.
        with warnings.catch_warnings(action="ignore", category=BrokenRuleWarning):
            return fit_clone(self.template, replace(raw, weights=weights)[weights > 0])


def _in_whole_rows(held_out: Array, data: TrainingData) -> Array:
    """The same folds, where each takes whole copies of a row and not a share of every copy.

    Rows of weight 1 then keep it, which an `estimator` that takes no weights needs.
    """
    ranks = data.distinct_rows()
    totals, order = np.bincount(ranks, data.weights), np.argsort(ranks, kind="stable")
    before = np.empty(len(data))  # the weight of each row's earlier copies
    before[order] = data.weights[order].cumsum() - data.weights[order]
    before -= (totals.cumsum() - totals)[ranks]
    taken = ((held_out.cumsum(axis=0) * totals[ranks] - before) / data.weights).clip(0, 1)
    return np.diff(taken.round(6), axis=0, prepend=0)


def fit_clone(model: Any, raw: RawData) -> Any:
    """A clone of `model`, fitted on `raw`. Under "auto" it reads the weights as `raw` does."""
    model = clone(model)
    if is_auto(model.weighting) and (raw.weights != 1).any():
        model.set_params(weighting=raw.weighting)
    return model.fit(raw.X, raw.Y, raw.weights, raw.groups, offset=raw.offset)


def require_distribution(model: Any) -> Any:
    """`model`, if it is one of ours that gives a distribution, and predicts by that alone."""
    if not isinstance(model, Model) or not hasattr(model, "predict_distribution"):
        raise ValueError(
            f"{model!r} gives no distribution. Use an mtgraph model that does; "
            "mt.BinaryRelevance(estimator=...) takes any scikit-learn classifier."
        )
    if getattr(model, "has_promise", False):
        raise ValueError(
            "Inside another model, the promise would be lost. Put it outside, so that it sees "
            "the final predictions, as in mt.Guaranteed(mt.Constrained(model, rules))."
        )
    if getattr(model, "has_thresholds", False):
        raise ValueError(
            "Inside another model, the thresholds would be lost. Put them outside, so that the "
            "tuning sees the final marginals: mt.TunedThresholds(mt.Constrained(model, rules))."
        )
    return model
