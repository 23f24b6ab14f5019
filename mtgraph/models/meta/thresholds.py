"""Thresholds for micro and macro F, which do not split by row and so have no Bayes decoder.

A threshold maximises ``F = (1 + β²) hits / (β² positives + predicted)`` on out-of-fold marginals:
one for all labels, or one for each (SCut; Yang, 2001).
"""

from dataclasses import KW_ONLY, field
from numbers import Integral
from typing import Any

import numpy as np

from mtgraph._util.progress import progress
from mtgraph.data.training import N_FOLDS, RawData
from mtgraph.distributions.estimates import Query
from mtgraph.distributions.kind import Answer, Kind
from mtgraph.distributions.statistics import best_allowed
from mtgraph.fitting.out_of_fold import combine_folds
from mtgraph.models.meta.base import SingleWrapper, fit_clone
from mtgraph.models.parameters import estimator_dataclass
from mtgraph.rows import Array, dense

METRICS = {"micro": "micro", "micro_f1": "micro", "f1_micro": "micro"}
METRICS |= {"macro": "macro", "macro_f1": "macro", "f1_macro": "macro"}
MIN_POSITIVES = 3


@estimator_dataclass
class TunedThresholds(SingleWrapper):
    """Predict a label where its marginal passes a threshold that was tuned out of fold.

    Parameters
    ----------
    model : a model of binary targets
        By default `BinaryRelevance`.
    metric : "f1_micro" or "f1_macro"
        Micro F takes one threshold for all labels. Macro F takes one for each label; a label with
        fewer than three positive rows keeps the shared one.
    beta : float
        A larger value favours recall.
    n_folds : int
        At least 2.

    Attributes
    ----------
    model_ : the model, fitted on all rows
    thresholds_ : (m,)

    Examples
    --------
    >>> import mtgraph as mt
    >>> X, Y = mt.datasets.election_survey()
    >>> model = mt.TunedThresholds(mt.BinaryRelevance(alpha=1), "f1_macro").fit(X, Y)
    >>> bool((model.thresholds_ < 0.5).all())
    True
    """

    model: Any = None
    metric: str = "f1_micro"
    _: KW_ONLY
    beta: float = 1.0
    n_folds: int = N_FOLDS
    loss: Any = field(default=None, init=False)
    n_jobs: int | None = field(default=None, init=False)

    has_thresholds = True  # which a model around this one would not apply
    _binary_only = True

    def predict(self, X: Any, loss: Any = None, offset: Any = None) -> Any:
        """The thresholded labels; or, given a `loss`, the model's Bayes decision for that."""
        if loss is not None:
            return super().predict(X, loss, offset)
        p = self._query(X, offset)

        def decide(block: Kind) -> Answer:
            marginals = block.marginals()
            best = best_allowed(block, marginals.values - self.thresholds_)
            return marginals.with_values(best.values, best)

        on = Query(decide).run(p.kind, keep=lambda H: H.values, index=p.index, n_jobs=p.n_jobs)
        return self._in_form_of_y(p.space.decode_labels(on, p.index))

    def _fit_members(self, raw: RawData) -> None:
        if self.metric not in METRICS:
            raise ValueError(f"metric must be 'f1_micro' or 'f1_macro', not {self.metric!r}.")
        if not isinstance(self.n_folds, Integral) or self.n_folds < 2:
            raise ValueError(f"n_folds must be a whole number from 2 up, not {self.n_folds!r}.")
        raw = raw[np.flatnonzero(raw.weights)]
        self.model_ = fit_clone(self.template, raw)
        marginals, Y = self._held_out_marginals(raw), dense(raw.Y.codes)
        weights = raw.weights[:, None] * ~np.isnan(Y)
        hits = weights * np.nan_to_num(Y)  # a soft label counts by its probability
        shared = _best_threshold(marginals.ravel(), hits.ravel(), weights.ravel(), self.beta)
        self.thresholds_: Array = np.full(Y.shape[1], shared)
        if METRICS[self.metric] == "macro":
            for j in np.flatnonzero(hits.sum(axis=0) >= MIN_POSITIVES):
                label = marginals[:, j], hits[:, j], weights[:, j]
                self.thresholds_[j] = _best_threshold(*label, self.beta)

    def _held_out_marginals(self, raw: RawData) -> Array:
        if not len(held_out := self._held_out(raw, self.n_folds)):  # the rows are all alike
            return np.asarray(self.model_.predict_distribution(raw.X, raw.offset).marginals())

        def predict(fold: int, rows: Array) -> Array:
            model, held = self._fit_fold(raw, 1 - held_out[fold]), raw[rows]
            return model.predict_distribution(held.X, held.offset).marginals()

        shown = progress(held_out, "Tuning thresholds", self.verbose)
        return combine_folds(predict, shown, np.full(raw.Y.codes.shape, np.nan))


def _best_threshold(scores: Array, hits: Array, weights: Array, beta: float) -> float:
    """Midway between the two distinct scores at which the weighted F-measure peaks."""
    if not hits.any():
        return 0.5
    levels, level_of = np.unique(-scores.round(9), return_inverse=True)
    found, predicted = (np.bincount(level_of, values).cumsum() for values in (hits, weights))
    best = np.argmax((found / (beta**2 * hits.sum() + predicted)).round(12))
    return float(-(levels[best] + np.append(levels, 0.0)[best + 1]) / 2)
