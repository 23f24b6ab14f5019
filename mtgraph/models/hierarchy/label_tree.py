"""Thousands of labels, in a tree that is learned from the data."""

from dataclasses import KW_ONLY, replace
from typing import Any

import numpy as np
from scipy import sparse

from mtgraph._util.parameters import check_count, check_not_negative, check_penalty, is_auto
from mtgraph._util.partitions import Partitions
from mtgraph._util.progress import progress
from mtgraph.data.features.scaling import Scaling
from mtgraph.data.targets import TargetSpace
from mtgraph.data.targets.taxonomy import observed_cells
from mtgraph.data.training import TrainingData
from mtgraph.distributions.kind import Kind
from mtgraph.distributions.label_tree import LabelTrees
from mtgraph.distributions.tree_search import LabelForest
from mtgraph.glm.pruning import least_slope
from mtgraph.models.base import Model
from mtgraph.models.contributions import LinearTerms
from mtgraph.models.hierarchy.clustering import label_directions, label_order, tree_shape
from mtgraph.models.hierarchy.tree_fitting import Gates, Level, Tree, TreeFitter
from mtgraph.models.hierarchy.words import BagOfWords
from mtgraph.models.parameters import InferenceParameters, estimator_dataclass
from mtgraph.rows import Array, Lazy, Matrix, check_size, computed

MAX_DECADES = 30  # slopes are float32


@estimator_dataclass
class LabelTree(InferenceParameters, Model):
    """A probabilistic label tree, for thousands of labels (Jasinska and others, 2016).

    It clusters the labels into a tree, and fits a logistic gate for each node on the rows that
    have a label below its parent. A label's probability is the product of the gates on its path.
    The inner nodes are latent, and show in no result.

    Parameters
    ----------
    n_trees : int
        The trees to average. Three are a little more accurate than one, at three times the cost.
    leaf_size : int
        The most labels that share a parent.
    alpha : "auto" or float
        The ridge penalty. ``"auto"`` chooses one for each level, and calibrates the level's gates,
        by held-out likelihood.
    prune : float
        A large model drops the slopes that are smaller than this, for rows of unit length.
        0 keeps them all.
    standardize : bool
        Whether to scale the features, and to weight counts of words as TF-IDF.

    Attributes
    ----------
    forest_ : the trees, and their gates
    alpha_ : (levels,)

    Examples
    --------
    >>> import mtgraph as mt
    >>> X = np.eye(6).repeat(10, axis=0)
    >>> p = mt.LabelTree(leaf_size=2).fit(X, X).predict_distribution(X[[0, 59]])
    >>> p.top_labels(1)["label"].tolist()
    [0, 5]
    """

    n_trees: int = 1
    _: KW_ONLY
    leaf_size: int = 64
    alpha: Any = "auto"
    prune: float = 0.25
    verbose: Any = None

    _binary_only = True
    _fits_out_of_core = True

    def _uses_inner_folds(self, space: TargetSpace) -> bool:
        return is_auto(self.alpha)

    def _fit(self, data: TrainingData, all_rows: Partitions[TrainingData] | None = None) -> None:
        check_count(self.n_trees, "n_trees")
        check_count(self.leaf_size, "leaf_size")
        check_not_negative(self.prune, "prune")
        alpha = check_penalty(self.alpha)
        if all_rows and all_rows.sum(len) == len(data):  # the sample is all there is
            all_rows = None
        scaling, self.words_ = self.encoder_.scaling, None
        if (extreme := np.flatnonzero(abs(np.log10(self.encoder_.scale)) > MAX_DECADES)).size:
            raise ValueError(
                f"Feature {self.encoder_.names[extreme[0]]!r} varies on a scale outside "
                f"1e±{MAX_DECADES}, where LabelTree's slopes would overflow. Change its units."
            )
        if self.encoder_.kernel is None:
            self.words_ = BagOfWords.find(data.X, data.weights, scaling, reweigh=self.standardize)
        data = _prepared(data, self.words_, scaling).merged()
        all_rows = all_rows.map(_prepared, self.words_, scaling) if all_rows else None

        trees = self._trees(data, all_rows or Partitions([data]))
        fitters = [TreeFitter(tree, data, all_rows, self.n_jobs) for tree in trees]
        if alpha is None:
            levels = fitters[0].choose_levels()
        else:
            levels = [Level(alpha) for _ in trees[0].levels()]
        least = least_slope(data.X, data.weights, len(trees[0].parent), self.prune)
        gates = [fitter.fit(levels, least) for fitter in progress(fitters, "Trees", self.verbose)]
        self.alpha_ = np.array([level.alpha for level in levels])
        self.forest_ = self._forest(trees, gates)

    def _trees(self, data: TrainingData, blocks: Partitions[TrainingData]) -> list[Tree]:
        n_labels, rng = data.space.n_targets, np.random.default_rng(data.seed)
        parent = tree_shape(n_labels, self.leaf_size)
        if n_labels <= self.leaf_size:  # there is only one flat tree
            return [Tree(parent, np.arange(n_labels))]
        # Two rows share few words, so a number that is in all of them would decide the clusters.
        directions = label_directions(blocks, self.words_.is_word if self.words_ else None)
        return [
            Tree(parent, label_order(directions, self.leaf_size, rng, self.n_jobs))
            for _ in range(self.n_trees)
        ]

    def _forest(self, trees: list[Tree], gates: list[Gates]) -> LabelForest:
        """The `gates` in raw units. The list is emptied, to spare memory."""
        intercept = np.concatenate([each.intercept for each in gates])
        coef = sparse.hstack([gates.pop(0).coef for _ in trees], format="csc").tocsr()
        encoder = self.encoder_
        if self.words_:
            encoder = replace(encoder, scaling=self.words_.scaling(encoder.scaling))
        if encoder.scaling.center.any() or (encoder.scale != 1).any():  # else spare two copies
            coef, intercept = encoder.to_raw(coef, intercept)
            coef.sort_indices()
        labels = np.array([tree.labels for tree in trees])
        return LabelForest(trees[0].parent, labels, coef, intercept)

    def _distribution(self, X: Lazy, offset: Array | None) -> Kind:
        weighted = Lazy(self.words_.weigh, X) if self.words_ else X
        return LabelTrees(self.space_, self.forest_, weighted)

    def predict_top(self, X: Any, k: int = 5) -> tuple[Array, Array]:
        """(n, k) each: every row's likeliest labels, best first, and their probabilities.

        This is ``predict_distribution(X).top_labels(k)`` as arrays, on one thread. It is for
        serving single rows, where making a frame takes longer than the search.
        """
        check_count(k, "k")
        features, k = self.weighted_features(X), min(k, self.space_.n_targets)
        check_size((features.shape[0], k), itemsize=16)
        labels, probabilities = self.forest_.best_labels(features, k)
        if self.space_.named:
            labels = self.space_.columns[labels.ravel()].to_numpy().reshape(labels.shape)
        return labels, probabilities

    def _linear_terms(self, X: Any) -> LinearTerms:
        def slopes(label: int, state: int) -> Array:
            return self.forest_.path_slopes(np.array([label])).toarray()[:, 0]

        return LinearTerms(self.weighted_features(X), slopes)

    def weighted_features(self, X: Any) -> Matrix:
        """(n, d): the values that the gates' slopes multiply."""
        features = computed(self._features(X))
        return self.words_.weigh(features) if self.words_ else features


def _prepared(data: TrainingData, words: BagOfWords | None, scaling: Scaling) -> TrainingData:
    """With its words weighted, and Y as a sparse matrix of the labels that are on."""
    on, unknown = observed_cells(data.Y)
    if unknown.nnz:
        raise ValueError(
            f"LabelTree needs every label to be on or off, but "
            f"{data.space.names[unknown.indices[0]]!r} has missing values (NaN). Fill them with 0 "
            "if they mean that it is off, or use mt.BinaryRelevance, which leaves them out."
        )
    return replace(data, X=words.standardized(data.X, scaling) if words else data.X, Y=on)
