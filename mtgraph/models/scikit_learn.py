"""What scikit-learn expects of a model beyond `fit` and `predict`: a score, classes and tags."""

import copy
from collections.abc import Callable
from typing import Any, ClassVar

import networkx as nx
import numpy as np
import pandas as pd
from sklearn.base import BaseEstimator
from sklearn.utils import ClassifierTags, RegressorTags, Tags

from mtgraph import losses
from mtgraph.data.features import FeatureEncoder
from mtgraph.data.tables import as_array, require_in_memory, require_same_rows
from mtgraph.data.targets import TargetSpace, encode, encode_as_given
from mtgraph.families import support_of
from mtgraph.rows import Array, check_weights, dense


class ScikitLearnEstimator(BaseEstimator):
    """The base of `Model`, which supplies what is only declared here."""

    space_: TargetSpace
    encoder_: FeatureEncoder
    predict: Callable[..., Any]

    _binary_only: ClassVar[bool] = False

    def _kinds(self) -> set[str]:
        """The kinds of target that the parameters declare."""
        raise NotImplementedError

    def score(self, X: Any, y: Any, sample_weight: Any = None, offset: Any = None) -> float:
        """As in scikit-learn: the share of wholly right rows, or the mean R² over targets."""
        from sklearn.metrics import r2_score  # slow to import

        require_in_memory(X)
        require_same_rows(X=X, Y=y, sample_weight=sample_weight)
        predicted = self.predict(X, **({} if offset is None else {"offset": offset}))
        if self.space_.hierarchy:  # y is closed, and gets the labels that it has no column for
            y, predicted = encode(self.space_, y), encode_as_given(self.space_, predicted)
        if self.space_.is_discrete:
            return 1 - losses.SubsetZeroOne()(y, predicted, sample_weight)
        real = self.space_.as_real(self.space_.n_states == 0)
        truth, guess = dense(encode(real, y)), dense(encode(real, predicted))
        weights = check_weights(sample_weight, len(truth))
        scores = [
            r2_score(truth[seen, j], guess[seen, j], sample_weight=weights[seen])
            for j, seen in enumerate(~np.isnan(truth).T)
            if seen.sum() > 1
        ]
        return float(np.mean(scores))

    @property
    def classes_(self) -> Any:
        """The states: (k,), sorted, for 1-D y; (m, 2) for binary targets; else an array each."""
        if not self.space_.is_discrete:
            raise AttributeError("A model of numeric targets has no classes_.")
        classes = [as_array(states) for states in self.space_.states]
        if self.space_.form == "vector":
            return classes[0][list(self.space_.class_order) or slice(None)]
        return as_array(self.space_.states) if self.space_.is_binary else _ClassesByTarget(classes)

    @property
    def feature_names_in_(self) -> Array:
        """The columns of the frame that the model was fitted on."""
        if self.encoder_.transformer is not None or self.encoder_.columns.names is None:
            raise AttributeError("The model was not fitted on a frame.")
        return np.array(self.encoder_.columns.names, dtype=object)

    def __repr__(self, N_CHAR_MAX: int = 700) -> str:
        shown = copy.copy(self)
        if isinstance(graph := vars(self).get("graph"), nx.Graph):
            shown.__dict__["graph"] = _Verbatim(f"<{graph}>")
        if isinstance(traits := vars(self).get("traits"), pd.DataFrame):
            shown.__dict__["traits"] = _Verbatim(f"<{len(traits)} by {traits.shape[1]} frame>")
        return BaseEstimator.__repr__(shown, N_CHAR_MAX)

    def __sklearn_is_fitted__(self) -> bool:
        return hasattr(self, "n_outputs_")

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        if all(support_of(kind).has_states for kind in self._kinds()):
            tags.estimator_type = "classifier"
            tags.classifier_tags = ClassifierTags(
                multi_class=not self._binary_only, multi_label=True
            )
        else:
            tags.estimator_type = "regressor"
            tags.regressor_tags = RegressorTags()
        tags.target_tags.required = tags.target_tags.multi_output = True
        tags.input_tags.sparse = tags.input_tags.allow_nan = True
        return tags


class _ClassesByTarget(list[Array]):
    @property
    def shape(self) -> tuple[int, ...]:
        """Only scikit-learn's `cross_val_predict` asks, after it has recoded Y."""
        raise ValueError(
            'cross_val_predict(method="predict_proba") works only for complete binary labels: it '
            "expects one column a target, and turns NaN into a class. Loop over the folds of "
            "mt.StratifiedKFold, or use mt.compare."
        )


class _Verbatim(str):
    __repr__ = str.__str__
