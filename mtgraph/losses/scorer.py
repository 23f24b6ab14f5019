"""Losses as scikit-learn scorers."""

from dataclasses import dataclass
from typing import Any, ClassVar

import numpy as np
from scipy import sparse

from mtgraph.data.tables import as_table, require_same_order, require_same_rows
from mtgraph.data.targets import encode, encode_as_given
from mtgraph.data.targets.cells import indicators, with_labels
from mtgraph.data.targets.space import Targets, TargetSpace
from mtgraph.data.targets.states import off_and_on
from mtgraph.rows import Array, Matrix, check_weights, dense

UNSEEN_STATE_LOSS = -np.log(np.finfo(np.float64).eps)  # where scikit-learn's log_loss stops


@dataclass(frozen=True)
class Scorer:
    """Minus a loss, so that higher is better. Works on pipelines, searches and foreign models."""

    loss: Any

    def __call__(
        self, estimator: Any, X: Any, Y: Any, sample_weight: Any = None, offset: Any = None
    ) -> float:
        require_same_rows(X=X, Y=Y, sample_weight=sample_weight, offset=offset)
        model, X = final_step(estimator, X)
        extra = {} if offset is None else {"offset": offset}
        if self.loss.scores_distribution:
            if not hasattr(model, "predict_distribution"):
                raise ValueError(f"The log loss needs a distribution, which {model!r} lacks.")
            values, counts = _log_losses(Y, model.predict_distribution(X, **extra))
            return -mean_loss(values, counts, sample_weight)
        decisions = decisions_for(self.loss, model, X, **extra)
        space = getattr(model, "space_", None)
        if space is None or (truth := _known_codes(space, Y)) is None:
            return -self.loss(Y, decisions, sample_weight)
        codes = encode_as_given(self.loss.decision_space(space), decisions)
        values, counts = self.loss.by_row_of_codes(space, truth, codes)
        return -mean_loss(values, counts, sample_weight)

    def _accept_sample_weight(self) -> bool:
        """scikit-learn's searches ask each of several scorers, before they pass weights on."""
        return True

    def get_metadata_routing(self) -> Any:
        """With scikit-learn's routing on, weights and offsets that a search is given come here."""
        from sklearn.utils.metadata_routing import MetadataRequest

        request = MetadataRequest(owner=type(self).__name__)
        request.score.add_request(param="sample_weight", alias=True)
        request.score.add_request(param="offset", alias=True)
        return request


@dataclass(frozen=True)
class LogLoss:
    """Minus the log-probability of the observed cells, in nats a row.

    It scores a distribution and not a decision, so there is nothing to decode.

    Examples
    --------
    >>> import mtgraph as mt
    >>> p = mt.TableDistribution([[0, 0], [1, 1]], [0.5, 0.5])
    >>> round(mt.losses.LogLoss()([[1, 1]], p), 3)
    0.693
    """

    scores_distribution: ClassVar[bool] = True
    splits_by_target: ClassVar[bool] = False

    def __call__(self, Y: Any, p: Any, sample_weight: Any = None) -> float:
        require_same_order(p.index, sample_weight, "sample_weight")
        require_same_rows(Y=Y, sample_weight=sample_weight)
        return mean_loss(*self.by_row(Y, p), sample_weight)

    def by_row(self, Y: Any, p: Any) -> tuple[Array, Array]:
        """Each row's loss (n,), and how much that row counts in the mean (n,)."""
        require_same_order(p.index, Y, "Y")
        codes = encode(p.space, Y)
        n_missing = (codes != codes).sum(axis=1)  # unlike np.isnan, this takes sparse codes
        return -p.log_prob(Targets(p.space, codes)), 1.0 * (n_missing < codes.shape[1])

    def scorer(self) -> Scorer:
        """A scikit-learn scorer: the mean log-probability."""
        return Scorer(self)


def _known_codes(space: TargetSpace, Y: Any) -> Matrix | None:
    """`Y` in the states of a model, whose order and "on" then hold; None if it has others."""
    if space.hierarchy:
        return encode(space, Y)
    if not space.starts[-1] or space.lists:
        return None
    codes = encode_as_given(space, Y, unseen=np.inf)
    return None if (codes == np.inf).sum() else codes


def _log_losses(Y: Any, p: Any) -> tuple[Array, Array]:
    """`LogLoss.by_row`, at a fixed cost for each state that the training fold lacked."""
    space = p.space
    if space.hierarchy or not space.starts[-1] or sparse.issparse(Y):
        return LogLoss().by_row(Y, p)
    if space.lists and (table := as_table(Y)).shape[1] == 1:
        listed = indicators(table, space.lists)
        codes = with_labels(listed, space.columns).to_numpy()
        n_unseen = listed.drop(columns=list(space.names), errors="ignore").sum(axis=1).to_numpy()
    else:
        codes = encode_as_given(space, Y, unseen=np.inf)
        n_unseen, codes = np.isinf(codes).sum(axis=1), np.where(np.isinf(codes), np.nan, codes)
    values, counts = LogLoss().by_row(Targets(space, codes), p)
    return values + UNSEEN_STATE_LOSS * n_unseen, np.maximum(counts, n_unseen > 0)


def mean_loss(values: Array, counts: Array, sample_weight: Any) -> float:
    """The mean of what `by_row` gives."""
    weights = counts * check_weights(sample_weight, len(values))
    if not weights.any():
        raise ValueError("Y has no observed cell to score.")
    return float(np.average(values[weights > 0], weights=weights[weights > 0]))


def final_step(estimator: Any, X: Any) -> tuple[Any, Any]:
    """The model inside any fitted pipelines and searches, and `X` as it gets there."""
    while True:
        if hasattr(estimator, "best_estimator_"):
            estimator = estimator.best_estimator_
        elif hasattr(estimator, "steps"):
            X = estimator[:-1].transform(X) if len(estimator) > 1 else X
            estimator = estimator[-1]
        else:
            return estimator, X


def decisions_for(loss: Any, model: Any, X: Any, **extra: Any) -> Any:
    """The best that `model` offers for `loss`. A foreign model knows of no losses."""
    if hasattr(model, "space_"):
        return model.predict(X, loss=loss, **extra)
    if not (loss.decides_numbers and loss.needs == "binary"):
        return model.predict(X, **extra)
    scores = (getattr(model, "predict_proba", None) or model.decision_function)(X)
    if isinstance(scores, list):
        pairs = zip(scores, model.classes_, strict=True)
        return np.column_stack([by_class[:, _on_column(classes)] for by_class, classes in pairs])
    return dense(as_table(scores))


def _on_column(classes: Any) -> int:
    """Which of a scikit-learn model's sorted `classes` is on."""
    pair = off_and_on(listed := list(classes))
    return listed.index(pair[1]) if pair else -1
