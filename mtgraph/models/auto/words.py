"""The linear members for bags of words, which see them as TF-IDF.

Their rows are short, so dual ascent fits them in a few passes. Few labels get an elastic net each.
Many share the gates of a label tree, which is quicker, and better for the rare ones.
"""

import math
from dataclasses import dataclass
from functools import partial

import numpy as np
from scipy import sparse
from scipy.special import expit, logit

from mtgraph import glm
from mtgraph._util.search import descend
from mtgraph.data.training import TrainingData
from mtgraph.glm.dual import LANES, LogisticFit
from mtgraph.glm.products import sparse_scores
from mtgraph.glm.pruning import mean_square_length
from mtgraph.kernels.functions import Geometry
from mtgraph.models.auto.members import FoldMean, fit_fold_mean, total_log_loss
from mtgraph.models.auto.task import Scores, Squashing, Task
from mtgraph.models.hierarchy.label_tree import LabelTree
from mtgraph.models.hierarchy.siblings import Siblings
from mtgraph.models.hierarchy.words import BagOfWords
from mtgraph.rows import Array, Matrix, map_threads

MAX_FLAT_LABELS = 2 * LANES
OTHERS_LENGTH = 0.7  # at most, of the columns beside a text of length 1
SEARCH_ROWS = 5000  # held-out rows that are enough to choose the penalties
# The ridge and lasso penalties for rows of unit length, in decades. Less ridge would be slow.
FIRST_TRIAL, BOUNDS = (-1, -1), ((-2, -2), (2, 1))


def word_geometry(data: TrainingData, squashing: Squashing) -> Geometry | None:
    """What turns the squashed features into TF-IDF, if most of them are words.

    Words that come weighted keep their weights, and their rows' lengths.
    """
    if not squashing.is_sparse:
        return None
    X = squashing.scaling.standardize(sparse.csr_array(data.X))
    if (words := BagOfWords.find(X, data.weights, squashing.scaling, reweigh=True)) is None:
        return None
    if words.idf is not None:
        weights = np.where(words.is_word, words.idf, 1.0)
        return Geometry(column_weights=weights, unit_rows=True, squared=True)
    others = mean_square_length(X[:, ~words.is_word], data.weights) ** 0.5
    weights = np.where(words.is_word, 1.0, min(OTHERS_LENGTH / others, 1.0))
    return Geometry(column_weights=weights, unit_rows=False, squared=True)


def fit_words(
    task: Task, geometry: Geometry, n_jobs: int | None
) -> tuple["WordMember | FoldMean", Scores]:
    """The member, and its held-out scores."""
    points = sparse.csr_array(geometry.points(task.data.X))
    if len(task.prior) <= MAX_FLAT_LABELS or np.isnan(task.labels).any():
        return _fit_flat(task, geometry, points, n_jobs)
    grow = partial(_grow_tree, task, geometry, points)
    return fit_fold_mean(task, grow, "a label tree on TF-IDF", n_jobs)


@dataclass(frozen=True, eq=False)
class WordMember:
    """An elastic-net logistic regression for each column of the marginals. `coef` is CSR."""

    geometry: Geometry
    coef: Matrix
    intercept: Array
    ridge: float
    lasso: float

    def __call__(self, X: Matrix) -> Scores:
        logits = sparse_scores(self.geometry.points(X), self.coef) + self.intercept
        return Scores(expit(logits), np.empty((X.shape[0], 0)))

    def __str__(self) -> str:
        return f"logistic regressions on TF-IDF, ridge {self.ridge:.3g}, lasso {self.lasso:.3g}"


def _fit_flat(
    task: Task, geometry: Geometry, points: Matrix, n_jobs: int | None
) -> tuple[WordMember, Scores]:
    weights, folds = task.data.weights, task.refit_folds
    ridge, lasso = _choose_penalties(task, points, n_jobs)

    def fit(rows: Array) -> WordMember:
        coef, intercept = _solve(points[rows], task.labels[rows], weights[rows], ridge, lasso)
        return WordMember(geometry, sparse.csr_array(coef), intercept, ridge, lasso)

    member, *without = map_threads(fit, [np.ones(len(weights), bool), *~folds], n_jobs)
    return member, task.held_out_scores(folds, without.__getitem__, with_sets=False)


def _choose_penalties(task: Task, points: Matrix, n_jobs: int | None) -> tuple[float, float]:
    """The ridge and lasso penalties of least held-out log-loss, for a sample of the labels."""
    weights, folds = task.data.weights, task.refit_folds
    commonest = np.argsort(-task.prior.round(9), kind="stable")
    labels = task.labels[:, commonest[:: math.ceil(len(commonest) / LANES)]]
    folds = folds[: np.searchsorted(folds.sum(axis=1).cumsum(), SEARCH_ROWS) + 1]
    length, unit = mean_square_length(points, weights), task.data.unit_weight

    def penalties(position: Array) -> tuple[float, float]:
        ridge, lasso = unit * 10**position * [length, length**0.5]
        return float(ridge), float(lasso)

    def loss(position: Array, held: Array) -> float:
        fitted = _solve(points[~held], labels[~held], weights[~held], *penalties(position))
        logits = points[held] @ fitted.coef + fitted.intercept
        return total_log_loss(labels[held], logits, weights[held]) / unit

    def total(position: Array) -> float:
        return sum(map_threads(partial(loss, position), list(folds), n_jobs))

    return penalties(descend(total, FIRST_TRIAL, axes=[1, 0, 1], bounds=BOUNDS))


def _solve(X: Matrix, labels: Array, weights: Array, ridge: float, lasso: float) -> LogisticFit:
    if np.isnan(labels).any():  # dual ascent takes no gaps
        penalty = glm.Penalty(ridge + lasso, l1_ratio=lasso / (ridge + lasso))
        fitted = glm.fit(glm.Problem(X, labels, weights=weights), penalty, max_iter=30)
        return LogisticFit(fitted.coef, fitted.intercept)
    siblings = Siblings(X, labels == 1, weights)
    return siblings.fit(ridge, siblings.tally(), lasso)


@dataclass(frozen=True, eq=False)
class WordTree:
    """Logits from a label `tree` that was fitted on the points of `geometry`."""

    geometry: Geometry
    tree: LabelTree

    def __call__(self, X: Matrix) -> Array:
        return logit(self.tree.predict_proba(self.geometry.points(X)))


def _grow_tree(
    task: Task, geometry: Geometry, points: Matrix, weights: Array, generator: np.random.Generator
) -> WordTree:
    seed, on = int(generator.integers(2**31)), sparse.csr_array(task.labels)
    tree = LabelTree(
        standardize=False, weighting="repeats", n_jobs=1, random_state=seed, verbose=False
    )
    return WordTree(geometry, tree.fit(points, on, weights, task.folds))
