"""Label ranking: each row's target is an order of the labels.

Ranking by pairwise comparison (Hüllermeier and others, 2008) fits a logistic regression for each
pair of labels. The Plackett-Luce model (Cheng, Dembczyński and Hüllermeier, 2010) draws the labels
one by one without replacement, each with probability proportional to ``exp(score)``.
"""

from dataclasses import KW_ONLY, field
from functools import partial
from typing import Any

import numpy as np
from scipy import sparse, special
from sklearn.utils import Tags

from mtgraph._util.parameters import check_limit, is_auto
from mtgraph.data.tables import index_of, require_same_rows
from mtgraph.data.targets import Targets, TargetSpace, encode
from mtgraph.data.training import TrainingData
from mtgraph.distributions.kinds.ranking import PlackettLuce
from mtgraph.losses.ranking import KendallTau, positions_of
from mtgraph.models.base import Model
from mtgraph.models.parameters import InferenceParameters, PenaltyParameters, estimator_dataclass
from mtgraph.models.ranking.linear import RankingProblem, fit_logistic, fit_surrogate
from mtgraph.models.ranking.preferences import (
    comparisons,
    count_wins,
    holds_preferences,
    read_rankings,
)
from mtgraph.models.ranking.surrogates import bradley_terry, plackett_luce
from mtgraph.rows import Array, Lazy, check_weights, computed, linear_scores, map_blocks

_MIN_PROBABILITY = 1e-9  # keeps the scores of a certain order finite
_MAX_COUPLING_STEPS = 100
MAX_PAIRED_LABELS, MAX_COMPARISONS = 1000, 2**28


@estimator_dataclass
class LabelRanker(PenaltyParameters, InferenceParameters, Model):
    """Predict a ranking of the labels. `Y` and `predict` hold positions, 1 first.

    Only the order of a row's positions counts: they may tie, and NaN leaves a label unranked. A
    row may instead be a list of preferences ``(winner, loser)``, which need not be consistent.
    `predict_distribution` gives a `RankingDistribution`.

    Parameters
    ----------
    method : "pairwise" or "plackett-luce"
        One logistic regression for each pair of labels, which then vote; or one score a label,
        fitted to the likelihood of whole rankings.
    alpha : "auto" or float
    l1_ratio : float
    standardize, features, n_jobs, random_state
        As in `Model`.

    Attributes
    ----------
    coef_, intercept_ : (k, d) and (k,)
        For each label, or for each pair i < j the log-odds that i comes first.
    alpha_ : float

    Examples
    --------
    >>> X = [[0.0], [1.0], [2.0], [3.0]]
    >>> Y = [[1, 2, 3], [1, np.nan, 2], [2, 2, 1], [3, 2, 1]]
    >>> LabelRanker(alpha=0.1).fit(X, Y).predict([[0.0], [3.0]])
    array([[1, 2, 3],
           [3, 2, 1]])
    """

    method: str = "pairwise"
    _: KW_ONLY
    loss: Any = field(default=None, init=False)

    family = "rank"

    def predict(self, X: Any, loss: Any = None, offset: Any = None) -> Any:
        """Positions (n, m) of the best expected Kendall's tau, or the decision for `loss`."""
        if loss not in (None, "kendall", KendallTau()):
            return super().predict(X, loss, offset)
        features = self._features(X)
        self._offset(offset, len(features))

        def on_rows(rows: slice) -> Array:
            scores = linear_scores(self.coef_.T, self.intercept_, computed(features[rows]))
            # Coupling would keep the order of the votes, so it can be skipped.
            return positions_of(_votes(scores) if self.method_ == "pairwise" else scores)

        positions = map_blocks(on_rows, len(features), len(self.intercept_), self.n_jobs)
        return self._in_form_of_y(self.space_.decode(positions, index_of(X)))

    def score(self, X: Any, y: Any, sample_weight: Any = None, offset: Any = None) -> float:
        """Kendall's tau, over the pairs that each row of `y` puts in order."""
        require_same_rows(X=X, Y=y, sample_weight=sample_weight)
        predicted = self.predict(X, offset=offset)
        if not holds_preferences(y):
            values, counts = KendallTau().by_row(encode(self.space_, y), predicted)
        else:
            wins, positions = count_wins(y, self.space_).tocoo(), np.asarray(predicted)
            winners, losers = np.divmod(wins.col, self.space_.n_targets)
            wrong = positions[wins.row, winners] > positions[wins.row, losers]
            counts = (totals := wins.sum(axis=1)) > 0
            values = np.bincount(wins.row, wins.data * wrong, len(totals)) / totals.clip(min=1)
        weights = counts * check_weights(sample_weight, len(counts))
        return float(1 - 2 * np.average(values, weights=weights)) if weights.any() else np.nan

    def _read_targets(self, Y: Any, observed: Any, names: Any) -> Targets:
        return read_rankings(Y, observed, names)

    def _uses_inner_folds(self, space: TargetSpace) -> bool:
        return is_auto(self.alpha)

    def _fit(self, data: TrainingData) -> None:
        m, penalty = data.space.n_targets, (self.alpha, self.l1_ratio)
        if self.method not in ("pairwise", "plackett-luce"):
            raise ValueError(f"method must be 'pairwise' or 'plackett-luce', not {self.method!r}.")
        self.method_ = self.method if m > 1 else "plackett-luce"
        if self.method_ == "pairwise":
            way_out, n_pairs = "Use method='plackett-luce'.", m * (m - 1) // 2
            check_limit(m, MAX_PAIRED_LABELS, "labels to compare in pairs", way_out)
            check_limit(n_pairs * len(data), MAX_COMPARISONS, "pairs in all the rows", way_out)
            shares, counts = comparisons(data.Y, m)
            fitted = fit_logistic(
                data, shares, data.weights[:, None] * counts, *penalty, self.n_jobs
            )
        else:
            loss = bradley_terry(data.Y, m) if sparse.issparse(data.Y) else plackett_luce(data.Y)
            problem = RankingProblem(data, loss, data.weights, lambda scores: loss(scores).loss)
            fitted = fit_surrogate(problem, *penalty)
        coef, self.intercept_ = self.encoder_.to_raw(fitted.coef, fitted.intercept)
        self.coef_, self.alpha_ = coef.T, fitted.alpha

    def _distribution(self, X: Lazy, offset: Array | None) -> PlackettLuce:
        scores = Lazy(partial(linear_scores, self.coef_.T, self.intercept_), X)
        if self.method_ == "pairwise":
            scores = Lazy(_couple, scores)
        return PlackettLuce(self.space_, scores)

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.estimator_type = tags.regressor_tags = None
        return tags


def _votes(log_odds: Array) -> Array:
    """(n, m): the expected number of labels that each beats, by the `log_odds` of pairs i < j."""
    m = int(np.sqrt(2 * log_odds.shape[1])) + 1
    first, second = np.triu_indices(m, 1)
    eye = sparse.eye_array(m, format="csr")
    probabilities = special.expit(log_odds).clip(_MIN_PROBABILITY, 1 - _MIN_PROBABILITY)
    return probabilities @ (eye[first] - eye[second]) + np.arange(m)


def _couple(log_odds: Array) -> Array:
    """(n, m): the Plackett-Luce scores under which each label wins as many `_votes`.

    This is pairwise coupling (Hastie and Tibshirani, 1998): a Bradley-Terry fit to each row's
    pairwise probabilities. Each row has its own small Hessian, which is solved directly.
    """
    votes = _votes(log_odds)
    scores, active, m = np.zeros(votes.shape), np.arange(len(votes)), votes.shape[1]
    for _ in range(_MAX_COUPLING_STEPS):
        probabilities = special.expit(scores[active, :, None] - scores[active, None])
        shortfall = votes[active] + 0.5 - probabilities.sum(axis=2)  # 0.5 is against itself
        if not (unsettled := np.abs(shortfall).max(axis=1) > 1e-11).any():
            break
        active = active[unsettled]
        probabilities, shortfall = probabilities[unsettled], shortfall[unsettled]
        curvature = probabilities * (1 - probabilities)
        hessian = np.eye(m) * (curvature.sum(axis=2)[..., None] + 1e-13) - curvature + 1 / m
        scores[active] += np.linalg.solve(hessian, shortfall[..., None])[..., 0]
    return scores
