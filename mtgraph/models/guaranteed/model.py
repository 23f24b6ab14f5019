"""`Guaranteed`: a model, and a threshold on its scores that was calibrated on held-out rows."""

import copy
from collections.abc import Iterable, Iterator
from dataclasses import KW_ONLY, field
from numbers import Integral, Real
from typing import Any, Self

import numpy as np
import pandas as pd
import sklearn
from sklearn.utils.metaestimators import available_if
from sklearn.utils.validation import check_is_fitted

from mtgraph import losses
from mtgraph._util.progress import progress
from mtgraph.data.features import encoded_once
from mtgraph.data.tables import index_of, require_in_memory
from mtgraph.data.targets import Targets, TargetSpace, encode
from mtgraph.data.training import N_FOLDS, RawData
from mtgraph.errors import Option, OptionError
from mtgraph.models.base import Model
from mtgraph.models.guaranteed.abstention import Risk
from mtgraph.models.guaranteed.bounds import Coverage
from mtgraph.models.guaranteed.label_sets import LabelSets, Precision, Recall
from mtgraph.models.guaranteed.promise import Forecast, HeldOut, Promise
from mtgraph.models.guaranteed.risk_control import Units
from mtgraph.models.meta.base import SingleWrapper, fit_clone
from mtgraph.models.parameters import estimator_dataclass
from mtgraph.rows import Array, dense

PROMISES: dict[str, type[Promise]] = {p.name: p for p in (Recall, Precision, Coverage, Risk)}


@estimator_dataclass
class Guaranteed(SingleWrapper):
    """A model that keeps one promise on new rows, even if its probabilities are wrong.

    `fit` calibrates on out-of-fold predictions. `calibrate` takes a fitted model and new rows,
    which makes the promise exact if those and the later rows are exchangeable.

    Parameters
    ----------
    model : any of mtgraph's models of features
        By default `BinaryRelevance`. Its rules and its hierarchy bind the label sets.
    recall : float
        `predict` gives the smallest label sets whose mean recall a row is at least this. A row with
        no true label does not count.
    precision : float
        `predict` gives the most labels of which, with `confidence`, this share is right.
    coverage : float
        `predict_bounds` holds all of a row's targets at once, in this share of rows.
    risk : float
        `predict` gives NaN in the rows that it passes on to a person. With `confidence`, the mean
        `loss` of the others is at most this.
    loss : name, loss object, function or dict by target
        What `risk` is in; by default the model's own.
    confidence : float
        For `precision` and `risk`: the share of calibration samples after which the promise holds.
    cv : int, or a scikit-learn splitter or list of splits
        The folds of `fit`. A number keeps groups and near copies together.

    Attributes
    ----------
    model_ : the fitted model
    threshold_ : float
        On the promise's own score.

    Examples
    --------
    >>> import mtgraph as mt
    >>> X, Y = mt.datasets.election_survey()
    >>> model = mt.BinaryRelevance(alpha=1).fit(X[:400], Y[:400])
    >>> promised = Guaranteed(model, coverage=0.9).calibrate(X[400:], Y[400:])
    >>> low, high = promised.predict_bounds(X[400:])
    >>> float(((low <= Y[400:]) & (Y[400:] <= high)).all(axis=1).mean().round(2))
    0.9
    """

    model: Any = None
    _: KW_ONLY
    recall: float | None = None
    precision: float | None = None
    coverage: float | None = None
    risk: float | None = None
    confidence: float = 0.9
    cv: Any = N_FOLDS
    n_jobs: int | None = field(default=None, init=False)

    has_promise = True  # which a model around this one would not keep

    def calibrate(
        self, X: Any, Y: Any, sample_weight: Any = None, groups: Any = None, *, offset: Any = None
    ) -> Self:
        """Take `model` as already fitted, and keep the promise by rows that it has never seen.

        The arguments are those of `fit`. After `fit`, this calibrates `model_` anew.
        """
        is_fitted = self._checked_template().__sklearn_is_fitted__()
        model = self.template if is_fitted else getattr(self, "model_", self.template)
        check_is_fitted(model, msg="calibrate needs a fitted model. Fit it first, or call fit.")
        require_in_memory(X)
        space = model.space_
        raw = RawData(X, Y, sample_weight, groups, offset).checked(Targets(space, encode(space, Y)))
        raw = raw.weighted(model.weighting if self.weighting == "auto" else self.weighting)
        promise = self._promise(space)
        usable = self._usable(promise, raw)
        threshold = self._threshold(promise, raw, [(model, usable * raw.weights)])
        model = copy.copy(model)  # a later fit of the user's object must not void the promise
        self._begin_fit(space, needs_offset=model.needs_offset_)
        self.model_, self.threshold_, self.n_outputs_ = model, threshold, space.n_targets
        return self

    def predict(self, X: Any, loss: Any = None, offset: Any = None) -> Any:
        """The promised label sets, or the decisions with NaN in the rows that are passed on.

        Under `coverage`, or given a `loss` other than that of `risk`, it is the model's own
        prediction, of which nothing is promised.
        """
        check_is_fitted(self)
        space = self.space_
        promise = self._promise(space) if self.promises_for(loss) else None
        if isinstance(promise, LabelSets):
            with encoded_once(X):
                on = promise.predict(Forecast(self.model_, X, offset), self.threshold_)
            return self._in_form_of_y(space.decode_labels(on, index_of(X)))
        if isinstance(promise, Risk):
            with encoded_once(X):
                decisions, _, sureness = promise.decide(Forecast(self.model_, X, offset))
            return _without(decisions, ~(sureness > self.threshold_))
        return self.model_.predict(X, self.loss if loss is None else loss, offset)

    @available_if(lambda self: self.coverage is not None)
    def predict_bounds(self, X: Any, offset: Any = None) -> tuple[Any, Any]:
        """``(low, high)``, each (n, m). Labels in `low` are surely on, and outside `high` off."""
        check_is_fitted(self)
        require_in_memory(X)
        promise = self._promise(self.space_)
        assert isinstance(promise, Coverage)
        with encoded_once(X):
            bounds = promise.bounds(Forecast(self.model_, X, offset), self.threshold_)
        low, high = (self._in_form_of_y(self.space_.decode(codes, index_of(X))) for codes in bounds)
        return low, high

    def promises_for(self, loss: Any) -> bool:
        """Whether the promise still applies when `loss` is asked for: None, or that of `risk`."""
        if loss is None:
            return True
        return repr(losses.for_space(loss, self.space_)) == repr(self._promise(self.space_).loss)

    def score(self, X: Any, y: Any, sample_weight: Any = None, offset: Any = None) -> float:
        """As in scikit-learn. Under `risk` it is the model's score, on all the rows."""
        check_is_fitted(self)
        scored: Any = super() if self.risk is None and self.coverage is None else self.model_
        return scored.score(X, y, sample_weight, offset)

    @property
    def _has_distribution(self) -> bool:  # type: ignore[override]
        return hasattr(self.template, "predict_distribution")

    @property
    def _binary_only(self) -> bool:  # type: ignore[override]
        return self.recall is not None or self.precision is not None

    def _has_marginals(self) -> bool:
        return hasattr(self.template, "predict_proba")

    def _read_targets(self, Y: Any, observed: Any, names: Any) -> Targets:
        return self._checked_template().as_member.read_targets(Y, observed, names)

    def _checked_template(self) -> Model:
        if not isinstance(self.template, Model):
            raise ValueError(
                f"{self.template!r} is not one of mtgraph's models of features. "
                "mt.BinaryRelevance(estimator=...) takes any scikit-learn classifier."
            )
        return self.template

    def _promise(self, space: TargetSpace) -> Promise:
        asked = {name: level for name in PROMISES if (level := getattr(self, name)) is not None}
        if len(asked) != 1:
            raise ValueError(
                "Guaranteed takes exactly one of recall, precision, coverage and risk, "
                f"but got {' and '.join(asked) or 'none'}."
            )
        ((name, level),) = asked.items()
        _check_level(name, level, np.inf if name == "risk" else 1)
        _check_level("confidence", self.confidence, 1)
        loss = None
        if name == "risk":
            loss = losses.for_space(self.default_loss, space)
        elif self.loss is not None and name != "coverage":
            raise OptionError(f"A promise of {name} has no loss.", "Leave out {}.", Option("loss"))
        promise = PROMISES[name](float(level), self.confidence, loss)
        promise.check(space)
        return promise

    def _fit_members(self, raw: RawData) -> None:
        if np.isscalar(self.cv) and not (isinstance(self.cv, Integral) and int(self.cv) > 1):
            raise ValueError(f"cv must be 2 or more folds, or a splitter, not {self.cv!r}.")
        promise = self._promise(raw.Y.space)
        usable = self._usable(promise, raw)
        self.model_ = fit_clone(self.template, raw)
        self.threshold_ = self._threshold(promise, raw, self._folds(raw, usable))

    def _folds(self, raw: RawData, usable: Array) -> Iterator[tuple[Any, Array]]:
        """A model for each fold, with the weight (n,) that it has not seen of each usable row."""
        trained, held_out = self._splits(raw)
        folds = np.flatnonzero((held_out * usable).any(axis=1))
        if not folds.size:
            raise ValueError("No row can be held out: the rows are all alike, or of one group.")
        for fold in progress(folds, "Calibrating", self.verbose):
            yield self._fit_fold(raw, trained[fold]), raw.weights * held_out[fold] * usable

    def _splits(self, raw: RawData) -> tuple[Array, Array]:
        """(folds, n) twice: the share of each row that a fold trains on, and holds out."""
        if not isinstance(self.cv, Integral):
            splits = sklearn.model_selection.check_cv(self.cv).split(raw.X, raw.Y.codes, raw.groups)
            rows = np.arange(len(raw.weights))
            masks = np.array([[np.isin(rows, rows[part]) for part in split] for split in splits])
            return masks[:, 0], masks[:, 1] / masks[:, 1].sum(axis=0).clip(min=1)
        held_out = self._held_out(raw, int(self.cv))
        return 1 - held_out, held_out

    def _usable(self, promise: Promise, raw: RawData) -> Array:
        """(n,): the rows to calibrate on. A row with NaN would seem to lose less than it does."""
        if raw.Y.is_soft:
            raise ValueError(f"{promise} needs labels of 0 and 1, and not fractions.")
        Y = dense(raw.Y.codes)
        usable = (raw.weights > 0) & ~np.isnan(Y).any(axis=1)
        rows = np.flatnonzero(usable)
        promise.require_enough(Y[rows], _units(raw, rows, raw.weights[rows]))
        return usable

    def _threshold(
        self, promise: Promise, raw: RawData, folds: Iterable[tuple[Any, Array]]
    ) -> float:
        parts = []
        for model, weights in folds:
            held = raw[rows := np.flatnonzero(weights)]
            with encoded_once(held.X):
                forecast, Y = Forecast(model, held.X, held.offset), dense(held.Y.codes)
                parts.append((promise.scores(forecast, Y), Y, rows, weights[rows]))
        scores, Y, rows, weights = map(np.concatenate, zip(*parts, strict=True))
        units = _units(raw, rows, weights)
        return promise.threshold(HeldOut(scores, Y, units, forecast.allowed()))


def _units(raw: RawData, rows: Array, weights: Array) -> Units:
    if raw.groups is not None:
        return Units(weights, raw.groups[rows], "groups")
    return Units(weights, rows if raw.weighting == "sampling" else None, "rows")


def _check_level(name: str, level: Any, limit: float) -> None:
    if not isinstance(level, Real) or not 0 < float(level) < limit:
        allowed = "lie strictly between 0 and 1" if limit == 1 else "be a positive number"
        raise ValueError(f"{name} must {allowed}, not {level!r}.")


def _without(decisions: Any, rows: Array) -> Any:
    """`decisions` with NaN in the mask `rows`. The type does not depend on whether any is."""
    if isinstance(decisions, pd.DataFrame):
        if all(dtype.kind in "biuf" for dtype in decisions.dtypes):
            values = _without(decisions.to_numpy(np.float64), rows)
            return pd.DataFrame(values, decisions.index, decisions.columns)
        columns = {
            j: _without(decisions.iloc[:, j].to_numpy(), rows) for j in range(decisions.shape[1])
        }
        return pd.DataFrame(columns, decisions.index).set_axis(decisions.columns, axis=1)
    values = dense(decisions)
    values = values.astype(np.float64 if values.dtype.kind in "biuf" else object)
    values[rows] = np.nan
    return values
