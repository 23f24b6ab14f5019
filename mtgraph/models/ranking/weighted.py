"""Rank labels by one weighted classifier each."""

from typing import ClassVar

from mtgraph.models.ranking.base import Ranker
from mtgraph.models.ranking.surrogates import label_exponential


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
