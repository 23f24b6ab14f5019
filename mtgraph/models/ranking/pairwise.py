"""Rank labels by a loss on pairs of a true and a false label."""

from functools import partial
from typing import ClassVar

from mtgraph.models.ranking.base import Ranker
from mtgraph.models.ranking.surrogates import pair_exponential, pair_logistic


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
