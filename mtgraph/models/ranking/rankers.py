"""Multi-label rankers, which minimise a convex surrogate of the rank loss.

The surrogate is a sum over a row's pairs of a true and a false label, or over its labels alone.
Both weigh a row by ``1 / (true labels × false labels)``. Only the second is consistent for the rank
loss (Dembczyński, Kotłowski and Hüllermeier, 2012), and it costs m terms a row, not m².
"""

from collections.abc import Callable
from dataclasses import KW_ONLY, field
from functools import partial
from typing import Any, ClassVar

import numpy as np
from sklearn.utils import Tags

from mtgraph import losses
from mtgraph._util.parameters import check_limit, is_auto
from mtgraph.data.tables import index_of, preview, require_same_rows
from mtgraph.data.targets import TargetSpace, encode
from mtgraph.data.training import TrainingData
from mtgraph.losses.ranking import pair_weight
from mtgraph.models.base import Model
from mtgraph.models.parameters import PenaltyParameters, estimator_dataclass
from mtgraph.models.ranking.linear import RankingProblem, fit_logistic, fit_surrogate
from mtgraph.models.ranking.stumps import boost
from mtgraph.models.ranking.surrogates import (
    Surrogate,
    label_exponential,
    pair_exponential,
    pair_logistic,
)
from mtgraph.rows import Array, computed, dense, linear_scores, map_blocks

MAX_PAIRS = 2 * 10**9  # of a true and a false label, in all the rows


@estimator_dataclass
class Ranker(PenaltyParameters, Model):
    """Scores that put a row's true labels before its false ones.

    A subclass lists its `_surrogates`, where None stands for a plain logistic regression a label.
    """

    surrogate: str = "logistic"
    _: KW_ONLY
    n_stumps: Any = None
    verbose: Any = None
    loss: Any = field(default=None, init=False)

    _binary_only = True
    _has_distribution = False
    _is_pairwise: ClassVar[bool]
    _surrogates: ClassVar[dict[str, Callable[[Array], Surrogate] | None]]

    def predict(self, X: Any, loss: Any = None, offset: Any = None) -> Any:
        """Scores (n, m), higher first. They serve any ranking `loss`, and no other."""
        features = self._features(X)
        self._offset(offset, len(features))
        if loss is not None and not isinstance(
            losses.get(loss), losses.RankLoss | losses.PrecisionAtK
        ):
            raise ValueError(
                f"{type(self).__name__} only orders labels, so it cannot decide for {loss!r}. "
                "mt.BinaryRelevance decides for any loss."
            )

        def on_rows(rows: slice) -> Array:
            block = computed(features[rows])
            if not hasattr(self, "stumps_"):
                return linear_scores(self.coef_.T, self.intercept_, block)
            return self.stumps_(self.encoder_.standardize(block))

        scores = map_blocks(on_rows, len(features), 256 + self.space_.n_targets, self.n_jobs)
        return self._in_form_of_y(self.space_.label(scores, index_of(X)))

    def decision_function(self, X: Any) -> Any:
        """The scores of `predict`, under the name that scikit-learn's ranking metrics ask for."""
        scores = self.predict(X)
        return -scores if self.space_.class_order else scores  # they judge the later class

    def score(self, X: Any, y: Any, sample_weight: Any = None, offset: Any = None) -> float:
        """One minus the normalised rank loss."""
        require_same_rows(X=X, Y=y, sample_weight=sample_weight)
        scores = self.predict(X, offset=offset)
        return 1 - losses.RankLoss()(encode(self.space_, y), scores, sample_weight)

    def _uses_inner_folds(self, space: TargetSpace) -> bool:
        return is_auto(self.alpha) or self.n_stumps is not None

    def _fit(self, data: TrainingData) -> None:
        self._check_parameters()
        Y, make_surrogate = dense(data.Y), self._surrogates[self.surrogate]
        n_on, n_seen = (Y == 1).sum(axis=1), (~np.isnan(Y)).sum(axis=1)
        if self._is_pairwise and self.surrogate != "exponential":  # whose sum over pairs factorises
            way_out = "Use surrogate='exponential', or mt.WeightedBinaryRelevance."
            check_limit(n_on @ (n_seen - n_on), MAX_PAIRS, "pairs of labels to rank", way_out)
        weights = data.weights * pair_weight(n_on, n_seen)

        def errors(scores: Array) -> Array:
            return losses.RankLoss().evaluate(data.space, Y, scores)

        if make_surrogate is None:
            fitted = fit_logistic(data, Y, weights, self.alpha, self.l1_ratio, self.n_jobs)
        else:
            problem = RankingProblem(
                data, make_surrogate(Y), weights, errors, is_pairwise=self._is_pairwise
            )
            if self.n_stumps is not None:
                self.stumps_ = boost(problem, self.n_stumps, self.verbose)
                self.n_stumps_ = len(self.stumps_.steps)
                return
            fitted = fit_surrogate(problem, self.alpha, self.l1_ratio)
        coef, self.intercept_ = self.encoder_.to_raw(fitted.coef, fitted.intercept)
        self.coef_, self.alpha_ = coef.T, fitted.alpha

    def _check_parameters(self) -> None:
        if self.surrogate not in self._surrogates:
            raise ValueError(
                f"surrogate must be one of {preview(self._surrogates)}, not {self.surrogate!r}."
            )
        if self.n_stumps is None:
            return
        if self.n_stumps != "auto" and not (
            isinstance(self.n_stumps, int | np.integer) and self.n_stumps > 0
        ):
            raise ValueError(f"n_stumps must be None, 'auto' or 1 or more, not {self.n_stumps!r}.")
        if self.surrogate != "exponential":
            raise ValueError("Boosting over stumps needs surrogate='exponential'.")

    def _has_marginals(self) -> bool:
        return False

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.estimator_type = None  # a classifier would predict labels
        return tags


class WeightedBinaryRelevance(Ranker):
    """One score a label, fitted with each row weighted by ``1 / (true labels × false labels)``.

    That weight makes it consistent for the normalised rank loss. `predict` gives scores.

    Parameters
    ----------
    surrogate : "logistic" or "exponential"
    alpha : "auto" or float
    l1_ratio : float
    n_stumps : None, "auto" or int
        Boost the exponential surrogate over this many stumps, in place of a linear score.
    standardize, features, n_jobs, random_state, verbose
        As in `Model`.

    Attributes
    ----------
    coef_, intercept_, alpha_ : (m, d), (m,) and float, if linear
    n_stumps_ : int, if boosted

    Examples
    --------
    >>> X, Y = [[0.0], [1.0], [2.0], [3.0]], [[1, 0, 0], [1, 0, 0], [0, 1, 1], [0, 0, 1]]
    >>> WeightedBinaryRelevance(alpha=0.1).fit(X, Y).predict([[0.5], [2.5]]).argmax(axis=1)
    array([0, 2])
    """

    _is_pairwise = False
    _surrogates: ClassVar = {"logistic": None, "exponential": label_exponential}


class PairwiseRanker(Ranker):
    """One score a label, fitted to the mean loss of each row's (true, false) pairs.

    Memory grows with the labels and not with their pairs. `predict` gives scores.

    Parameters
    ----------
    surrogate : "logistic", "exponential" or "hinge"
        The hinge's corner is rounded between the margins 0.5 and 1.5.
    alpha, l1_ratio, n_stumps, standardize, features, n_jobs, random_state, verbose
        As in `WeightedBinaryRelevance`. With stumps this is AdaBoost.MR.

    Attributes
    ----------
    coef_, intercept_, alpha_ : (m, d), (m,) and float, if linear
    n_stumps_ : int, if boosted

    Examples
    --------
    >>> X, Y = [[0.0], [1.0], [2.0], [3.0]], [[1, 0, 0], [1, 0, 0], [0, 1, 1], [0, 0, 1]]
    >>> PairwiseRanker("exponential", n_stumps=10).fit(X, Y).score(X, Y)
    1.0
    """

    _is_pairwise = True
    _surrogates: ClassVar = {
        "logistic": pair_logistic,
        "exponential": pair_exponential,
        "hinge": partial(pair_logistic, hinge=True),
    }
