"""Extremely randomised trees (Geurts, Ernst and Wehenkel 2006), for labels and numbers alike.

The trees are grown on a summary of the targets. If that is still wide, each few trees see their own
random projection of it (Joly, Geurts and Wehenkel 2014). The leaves are filled afterwards, with the
mean of anything that is known of the rows: the targets, or an indicator of each label set.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Self

import numpy as np
from scipy import sparse
from sklearn.utils.extmath import randomized_svd

from mtgraph._util.jit import LINE
from mtgraph.fitting.extra_trees import (
    COUNT,
    FIRST_TARGET,
    MAX_TARGETS,
    WEIGHT,
    Features,
    Growth,
    Splits,
    grow_tree,
)
from mtgraph.fitting.trees import Trees
from mtgraph.rows import Array, Matrix, map_threads, stop_if_cancelled

MAX_SPLIT_TARGETS = 24
MAX_SPARSE_COLUMNS = 2000
MAX_DEPTH = 100  # on sparse features a tree is otherwise nearly as deep as the rows are many
BATCH = 8  # trees that share a projection and a thread
WIDE = 10_000  # columns of sparse X, beyond which every forest keeps to those two limits


@dataclass(frozen=True, eq=False)
class Forest:
    """Trees, and the `values` (n_leaves, k) in their leaves, dense or CSR."""

    trees: Trees
    values: Matrix

    def __post_init__(self) -> None:
        if self.values.shape[0] != self.trees.n_leaves:
            raise ValueError("A forest needs one row of values for each leaf.")

    @classmethod
    def of(cls, trees: Trees, leaves: Array, values: Matrix, weights: Array) -> Self:
        """Give each leaf the weighted mean of the `values` (n, k) of the rows in it.

        `leaves` (n, T) are those that the rows reach.
        """
        in_leaf = trees.membership(leaves).T
        sums = in_leaf @ (sparse.diags_array(weights) @ values)
        return cls(trees, sparse.diags_array(1 / np.maximum(in_leaf @ weights, 1e-300)) @ sums)

    def __call__(self, X: Matrix) -> Matrix:
        """(n, k): the mean over the trees; CSR if the values are."""
        return self.trees.membership(self.trees.leaves(X)) @ self.values


def usual_tries(n_columns: int) -> int:
    """The features that a split tries by default."""
    return min(n_columns, int(4 * n_columns**0.5))


def grow_trees(
    X: Matrix,
    targets: Array,
    weights: Array,
    *,
    n_trees: int,
    leaf_size: int,
    seed: int,
    n_jobs: int | None,
    n_tried: Callable[[int], int] = usual_tries,
    max_depth: int | None = None,
) -> Trees:
    """Trees whose splits separate the `targets` (n, k). Of a wide sparse X they see only a part.

    `n_tried` gives the features that a split tries, from the number that the trees see.
    """
    (n_rows, n_features), columns = X.shape, np.arange(X.shape[1])
    if sparse.issparse(X) and n_features > WIDE:
        X, max_depth = X[:, columns := fullest_columns(X)], MAX_DEPTH
    features = Features.of(X)
    growth = Growth(int(n_tried(len(columns))), int(leaf_size), max_depth or n_rows)
    weights = weights / weights.mean()  # single precision needs moderate sizes
    targets = targets - weights @ targets / n_rows
    targets /= np.abs(targets).max() or 1

    def grow_batch(first: int) -> Trees:
        generator = np.random.default_rng([seed, first])
        state = generator.integers(2**64, size=1, dtype=np.uint64)
        sketch = _projected(targets, generator)
        vectors = np.zeros((n_rows, LINE), np.float32)
        vectors[:, COUNT], vectors[:, WEIGHT] = 1, weights
        vectors[:, FIRST_TARGET:][:, : sketch.shape[1]] = weights[:, None] * sketch
        splits = Splits.empty(min(BATCH, n_trees - first), n_rows, growth)
        for tree in range(len(splits.roots)):
            stop_if_cancelled()
            rows = np.arange(n_rows, dtype=np.uint32)
            grow_tree(features, rows, vectors, sketch.shape[1], growth, state, splits, tree)
        return splits.trees(len(columns))

    trees = Trees.joined(map_threads(grow_batch, range(0, n_trees, BATCH), n_jobs))
    return replace(trees, features=columns.astype(np.int32)[trees.features], n_features=n_features)


def _projected(targets: Array, generator: np.random.Generator) -> Array:
    """`targets` on as many random orthogonal axes as one tree can take."""
    if targets.shape[1] <= MAX_TARGETS:
        return targets
    return targets @ np.linalg.qr(generator.normal(size=(targets.shape[1], MAX_TARGETS)))[0]


def split_targets(Y: Array, seed: int, most: int = MAX_SPLIT_TARGETS) -> Array:
    """What the splits should separate: `Y` (n, m), or its first `most` principal components."""
    if min(Y.shape) <= most:
        return Y
    left, sizes, _ = randomized_svd(Y - Y.mean(axis=0), most, random_state=seed)
    return left * sizes


def fullest_columns(X: Matrix, most: int = MAX_SPARSE_COLUMNS) -> Array:
    """Of sparse X only the fullest columns: a split on a rare one peels off a row or two."""
    if not sparse.issparse(X):
        return np.arange(X.shape[1])
    return np.sort(np.argsort(-(X != 0).sum(axis=0), kind="stable")[:most])


def one_hot(classes: Array, n_classes: int) -> Matrix:
    """(n, n_classes) CSR: 1 in the column of each row's class."""
    n_rows = len(classes)
    return sparse.csr_array((np.ones(n_rows), classes, np.arange(n_rows + 1)), (n_rows, n_classes))
