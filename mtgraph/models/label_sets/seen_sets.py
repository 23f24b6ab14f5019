"""Models that treat each label set of the training rows as one class.

The label powerset (Boutell and others, 2004) is a softmax over those sets, and the joint forest
counts them in the leaves of extremely randomised trees (Geurts, Ernst and Wehenkel, 2006). Either
would call every other set impossible, so both mix in independent labels:

    P(y | x) = (1 - u) · table(y | x) + u · Πᵢ P(yᵢ | x)

where u, the share of rows whose set occurs once, estimates that of unseen sets (Good, 1953).
"""

import math
from dataclasses import KW_ONLY, field, replace
from functools import partial
from typing import Any

import numpy as np
from scipy import sparse

from mtgraph import glm
from mtgraph._util.parameters import check_count
from mtgraph.data.targets import TargetSpace
from mtgraph.data.training import TrainingData
from mtgraph.distributions.kind import Kind
from mtgraph.distributions.kinds.mixture import Mixture
from mtgraph.distributions.kinds.table import Table
from mtgraph.distributions.outcomes import as_keys
from mtgraph.fitting.em import impute
from mtgraph.fitting.forest import Forest, grow_trees, one_hot, split_targets, usual_tries
from mtgraph.fitting.trees import Trees
from mtgraph.glm.separation import PSEUDO_COUNT
from mtgraph.models.base import Model
from mtgraph.models.directed.bayes_net import BinaryRelevance, ClassifierChain, fit_member
from mtgraph.models.label_sets.softmax import can_refine, refined_softmax
from mtgraph.models.parameters import InferenceParameters, PenaltyParameters, estimator_dataclass
from mtgraph.models.states import indicators
from mtgraph.rows import Array, Lazy, Matrix, dense

N_IMPUTATIONS = 10
MIN_DISTINCT_ROWS = 40  # with fewer, equal rows are replicates, and new rows will repeat them
MAX_SCORES = 10**8  # rows times label sets, held at once
SAMPLE_SCORES, MIN_SAMPLE = 2**24, 10_000  # beyond both, the softmax starts on a sample
MAX_TREE_ROWS = 2**24  # summed over a forest's trees
MAX_COEFFICIENTS = 5 * 10**7
UNSMOOTHED = 1e-8  # scales the unseen share at alpha=0; with none, evidence could be impossible
SMOOTHING = 0.005  # a forest's weight on the sets' overall frequencies, so that none is impossible


def completed(data: TrainingData, n_jobs: int | None, alpha: float | str = "auto") -> TrainingData:
    """`data` with dense Y, and its missing labels imputed several times by a classifier chain."""
    data = replace(data, Y=dense(data.Y))
    if not np.isnan(data.Y).any():
        return data
    chain = fit_member(ClassifierChain(alpha=alpha, n_jobs=n_jobs), data)
    return impute(data, chain.predict_distribution(data.X), N_IMPUTATIONS, data.seed)


def _mean_of_completions(data: TrainingData) -> sparse.csr_array:
    """The matrix that averages the rows of `completed` that come from each row of `data`."""
    copies = np.where(np.isnan(data.Y.sum(axis=1)), N_IMPUTATIONS, 1)
    starts = np.append(0, copies.cumsum())
    return sparse.csr_array(((1 / copies).repeat(copies), np.arange(starts[-1]), starts))


def _independent_units(data: TrainingData, complete: TrainingData) -> Array | None:
    """For each `complete` row, its group or the row that it copies. None if each counts alone.

    A set that only one row's relatives repeat is no likelier to recur than one that was seen once.
    """
    if data.groups is not None:
        return complete.groups if np.ptp(data.groups) else None
    if data.has_replicates() or data.distinct_rows().max() < MIN_DISTINCT_ROWS:
        return None
    return complete.distinct_rows()


class SeenSetsModel(InferenceParameters, Model):
    """A subclass calls `_count_sets` and `_fit_independent`, and supplies `_set_probabilities`."""

    def _count_sets(self, data: TrainingData, complete: TrainingData) -> Array:
        """Set `outcomes_` and `unseen_share_`, and return each `complete` row's set."""
        codes = complete.Y.astype(complete.space.dtype)
        keys = as_keys(codes.astype(codes.dtype.newbyteorder(">")))  # these sort as the rows do
        _, firsts, set_of_row = np.unique(keys, return_index=True, return_inverse=True)
        self.outcomes_ = codes[firsts]
        counts = np.bincount(set_of_row, complete.counts)
        is_seen_once = counts < 1.5
        if (units := _independent_units(data, complete)) is not None:
            is_seen_once |= np.bincount(set_of_row, units != units[firsts][set_of_row]) == 0
        singletons = counts[is_seen_once].sum()
        share = float((singletons + PSEUDO_COUNT) / (counts.sum() + 2 * PSEUDO_COUNT))
        self.unseen_share_ = share if len(counts) < complete.space.n_outcomes else 0.0
        return set_of_row

    def _fit_independent(self, data: TrainingData, **penalty: Any) -> None:
        self.independent_ = fit_member(BinaryRelevance(n_jobs=self.n_jobs, **penalty), data)

    def _set_probabilities(self, X: Lazy) -> Lazy:
        """(n, K): of each of `outcomes_`, for standardised features."""
        raise NotImplementedError

    def _distribution(self, X: Lazy, offset: Array | None) -> Kind:
        X, share = Lazy(self.encoder_.standardize, X), self.unseen_share_
        table = Table(self.space_, self.outcomes_, self._set_probabilities(X))
        if not share:
            return table
        independent = self.independent_.as_member.distribution(X, None)
        return Mixture([table, independent], np.array([1 - share, share]))


@estimator_dataclass
class LabelPowerset(PenaltyParameters, SeenSetsModel):
    """A softmax over the label sets of the training rows. It serves any loss.

    The estimated share of unseen sets (next to none at ``alpha=0``) goes to independent labels, so
    that they stay possible. Missing labels are imputed several times over.

    Parameters
    ----------
    alpha, l1_ratio, estimator
        As in `BayesNet`. The other parameters are those of all models.

    Attributes
    ----------
    outcomes_ : (K, m) codes of the label sets
    unseen_share_ : float

    Examples
    --------
    >>> import mtgraph as mt
    >>> X, Y = mt.datasets.election_survey()
    >>> mt.LabelPowerset(alpha=10).fit(X, Y).predict(X, loss="jaccard").shape
    (944, 5)
    """

    _: KW_ONLY
    estimator: Any = None

    def _uses_inner_folds(self, space: TargetSpace) -> bool:
        return self.alpha != 0 or self.estimator is not None

    def _fit(self, data: TrainingData) -> None:
        complete = completed(data, self.n_jobs, self.alpha)
        set_of_row = self._count_sets(data, complete)
        n_sets = len(self.outcomes_)
        sets = replace(complete, Y=set_of_row[:, None] * 1.0, space=TargetSpace.of_states([n_sets]))
        n_rows = max(SAMPLE_SCORES // n_sets, MIN_SAMPLE)
        is_sampled = self.estimator is None and len(sets) > 2 * n_rows and can_refine(sets)
        if n_sets * (n_rows if is_sampled else len(sets)) > MAX_SCORES:
            raise ValueError(
                f"{n_sets:,} label sets in {len(data):,} rows are too many for LabelPowerset. "
                "Use mt.ClassifierChain or mt.BernoulliMixture."
            )
        if self.estimator is None and n_sets * data.X.shape[1] > MAX_COEFFICIENTS:
            raise ValueError(
                f"{n_sets:,} label sets with {data.X.shape[1]:,} features are too many for "
                "LabelPowerset. Use mt.ClassifierChain, or fewer features."
            )
        if not self.alpha:
            self.unseen_share_ *= UNSMOOTHED
        penalty = {"alpha": self.alpha, "l1_ratio": self.l1_ratio}
        softmax = BinaryRelevance(estimator=self.estimator, n_jobs=self.n_jobs, **penalty)
        sample = sets.sample(n_rows) if is_sampled else sets
        self.classifier_ = fit_member(softmax, sample)
        if is_sampled:
            factors: Any = softmax.factors_
            chosen = glm.Penalty(softmax.alpha_, l1_ratio=softmax.l1_ratio_)
            fitted = refined_softmax(factors.coefficients, chosen, sets, sample, self.n_jobs)
            softmax.factors_ = replace(factors, coefficients=fitted)
        self._fit_independent(data, **penalty)

    @property
    def alpha_(self) -> Any:
        """The softmax's penalty."""
        return self.classifier_.alpha_

    @property
    def coef_(self) -> Array:
        """(K, d), in raw units; one row if there are two sets."""
        return self.classifier_.coef_ / self.encoder_.scale

    def _set_probabilities(self, X: Lazy) -> Lazy:
        return Lazy(_state_marginals, self.classifier_.as_member.distribution(X, None))


@estimator_dataclass
class JointForest(SeenSetsModel):
    """Extremely randomised trees on all targets at once. It serves any loss.

    A label set's probability is its mean share in the leaves that a row reaches. The estimated
    share of unseen sets goes to independent labels, so that they stay possible. Missing labels are
    imputed several times over.

    Parameters
    ----------
    n_estimators, min_samples_leaf, max_features
        As in scikit-learn's ``ExtraTreesRegressor``, except that by default each split tries four
        times the square root of the number of features.

    The other parameters are those of any `Model`.

    Attributes
    ----------
    outcomes_ : (K, m) codes of the label sets
    unseen_share_ : float
        The weight of the independent labels.

    Examples
    --------
    >>> import mtgraph as mt
    >>> X, Y = [[0, 0], [0, 1], [1, 0], [1, 1]] * 9, [[0, 0], [0, 1], [1, 1], [1, 0]] * 9
    >>> mt.JointForest(10).fit(X, Y).predict([[1, 1]], loss="subset")
    array([[1, 0]])
    """

    n_estimators: int = 200
    _: KW_ONLY
    min_samples_leaf: float = 2
    max_features: Any = None
    standardize: bool = field(default=True, init=False)

    holds_training_rows = True

    def _fit(self, data: TrainingData) -> None:
        check_count(self.n_estimators, "n_estimators")
        complete = completed(data, self.n_jobs)
        set_of_row = self._count_sets(data, complete)
        # A row's completions are averaged: as separate rows, they alone would fill a leaf.
        means = _mean_of_completions(data)
        sets = means @ one_hot(set_of_row, len(self.outcomes_))
        targets = split_targets(means @ indicators(data.space, complete.Y), data.seed)

        def grow(part: int, rows: Any, n_trees: int) -> Forest:
            X, weights = data.X[rows], data.weights[rows]
            trees = grow_trees(
                X,
                targets[rows],
                weights,
                n_trees=n_trees,
                leaf_size=self._leaf_size(len(weights)),
                n_tried=self._n_tried,
                seed=data.seed + part,
                n_jobs=self.n_jobs,
            )
            return Forest.of(trees, trees.leaves(X, self.n_jobs), sets[rows], weights)

        # Many rows are dealt out among the trees, as in pasting (Breiman, 1999).
        n_rows, n_trees = len(data), self.n_estimators
        n_parts = min(math.ceil(n_rows * n_trees / MAX_TREE_ROWS), n_trees)
        owners = np.random.default_rng(data.seed).permutation(n_rows) % n_parts
        forests = [
            grow(part, np.flatnonzero(owners == part), len(range(part, n_trees, n_parts)))
            for part in range(n_parts)
        ]
        values = sparse.vstack([forest.values for forest in forests], format="csr")
        self.leaves_ = Forest(Trees.joined([forest.trees for forest in forests]), values)
        self.frequencies_ = data.weights @ sets / data.weights.sum()
        self._fit_independent(data)

    def _leaf_size(self, n_rows: int) -> int:
        if _is_share(size := self.min_samples_leaf) and size < 1:
            return math.ceil(size * n_rows)
        check_count(size, "min_samples_leaf, unless it is a share of the rows,")
        return int(size)

    def _n_tried(self, n_columns: int) -> int:
        if (tried := self.max_features) is None:
            return usual_tries(n_columns)
        if tried in ("sqrt", "log2"):
            return max(int(getattr(math, tried)(n_columns)), 1)
        if _is_share(tried):
            return max(int(tried * n_columns), 1)
        check_count(tried, "max_features, unless it is a share, 'sqrt' or 'log2',")
        return min(tried, n_columns)

    def _set_probabilities(self, X: Lazy) -> Lazy:
        return Lazy(partial(_smoothed, self.frequencies_), Lazy(self.leaves_, X))


def _is_share(value: Any) -> bool:
    return isinstance(value, float | np.floating) and 0 < float(value) <= 1


def _state_marginals(kind: Kind) -> Array:
    return kind.block().state_marginals().values


def _smoothed(frequencies: Array, shares: Matrix) -> Array:
    return (1 - SMOOTHING) * dense(shares) + SMOOTHING * frequencies
