"""The splits of a forest as plain arrays, and the walk from a row to its leaves."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np
from scipy import sparse

from mtgraph._util.jit import kernel
from mtgraph.rows import Array, Matrix, dense, map_blocks

WALKS = 256  # that are under way at once


@dataclass(frozen=True, eq=False)
class Trees:
    """T trees with S splits and S + T leaves in all.

    A node is a split's position, or ``~leaf`` for a leaf. Leaves are numbered across the forest,
    tree after tree.

    Attributes
    ----------
    roots : (T,) int32
    children : (S, 2) int32
        Where a row goes if its feature is at most the threshold, and where if it is greater.
    features : (S,) int32
    thresholds : (S,) float64
    n_features : int

    Examples
    --------
    >>> stumps = Trees.oblivious(np.array([[0], [0]]), np.array([[0.5], [0.7]]), n_features=1)
    >>> stumps.leaves(np.array([[0.0], [1.0]]))
    array([[0, 2],
           [1, 3]], dtype=int32)
    """

    roots: Array
    children: Array
    features: Array
    thresholds: Array
    n_features: int

    holds_training_rows = True  # the splits on the way to a leaf describe its few rows

    def __post_init__(self) -> None:
        n_splits = self.features.size
        nodes = self.roots, self.children
        if not (
            self.roots.ndim == 1
            and self.children.shape == (n_splits, 2)
            and self.features.shape == self.thresholds.shape == (n_splits,)
            and all(indices.dtype == np.int32 for indices in (*nodes, self.features))
            and self.thresholds.dtype == np.float64
            and all(((-self.n_leaves <= node) & (node < n_splits)).all() for node in nodes)
            and ((self.features >= 0) & (self.features < self.n_features)).all()
            # Children come after their parents, so every walk ends.
            and ((self.children < 0) | (self.children > np.arange(n_splits)[:, None])).all()
        ):
            raise ValueError("These arrays do not describe decision trees.")

    @classmethod
    def oblivious(cls, features: Array, thresholds: Array, n_features: int) -> Self:
        """Full trees with one split a level, (T, depth). A leaf's turns are its binary digits."""
        n_trees, depth = features.shape
        n_splits, tree = 2**depth - 1, np.arange(n_trees, dtype=np.int32)[:, None]
        levels = np.repeat(np.arange(depth), 2 ** np.arange(depth))
        below = np.arange(1, 2 * n_splits + 1, dtype=np.int32)  # numbered as in a heap
        leaves = tree * (n_splits + 1) + below - n_splits
        return cls(
            tree.ravel() * n_splits,
            np.where(below < n_splits, tree * n_splits + below, ~leaves).reshape(-1, 2),
            features[:, levels].astype(np.int32).ravel(),
            thresholds[:, levels].astype(np.float64).ravel(),
            n_features,
        )

    @classmethod
    def joined(cls, parts: Sequence["Trees"]) -> Self:
        """The trees of all the `parts`, in that order."""
        roots: list[Array] = []
        children: list[Array] = []
        n_splits = n_leaves = 0
        for part in parts:
            for nodes, renumbered in [(part.roots, roots), (part.children, children)]:
                renumbered.append(np.where(nodes >= 0, nodes + n_splits, nodes - n_leaves))
            n_splits, n_leaves = n_splits + part.features.size, n_leaves + part.n_leaves
        return cls(
            np.concatenate(roots),
            np.concatenate(children),
            np.concatenate([part.features for part in parts]),
            np.concatenate([part.thresholds for part in parts]),
            parts[0].n_features,
        )

    @property
    def n_trees(self) -> int:
        return len(self.roots)

    @property
    def n_leaves(self) -> int:
        return self.features.size + self.roots.size

    def leaves(self, X: Matrix, n_jobs: int | None = 1) -> Array:
        """(n, T) int32: the leaf that each row of dense or CSR `X`, free of NaN, reaches."""
        if X.shape[1] != self.n_features:
            raise ValueError(f"X has {X.shape[1]} features, and the trees {self.n_features}.")
        features = self.features
        if sparse.issparse(X):  # only the columns in use are made dense, a block at a time
            used = np.bincount(features, minlength=self.n_features) > 0
            X, features = X[:, used], (np.cumsum(used, dtype=np.int32) - 1)[features]

        def of_block(rows: slice) -> Array:
            with np.errstate(over="ignore"):  # trees are grown on single-precision values
                block = np.array(dense(X[rows]), np.float32, order="C")
            return _walk(block, self.roots, self.children, features, self.thresholds).T

        return map_blocks(of_block, X.shape[0], X.shape[1] // 2 + self.n_trees // 8, n_jobs)

    def membership(self, leaves: Array) -> Matrix:
        """`leaves` (n, T) as a CSR array (n, `n_leaves`) whose rows average over the trees."""
        starts = np.arange(len(leaves) + 1) * self.n_trees
        shares = np.full(leaves.size, 1 / self.n_trees)
        return sparse.csr_array((shares, leaves.ravel(), starts), (len(leaves), self.n_leaves))


@kernel
def _walk(X: Array, roots: Array, children: Array, features: Array, thresholds: Array) -> Array:
    """(T, n): the leaf of each row in each tree.

    Many walks take a step each in turn, so that none waits for its own last load or branch.
    """
    n_rows = len(X)
    leaves = np.empty(len(roots) * n_rows, np.int32)
    walks = np.empty((WALKS, 3), np.int64)  # the node, the row and the place in `leaves`
    tree = row = n_started = n_walking = 0
    while n_walking or n_started < len(leaves):
        while n_walking < WALKS and n_started < len(leaves):
            leaves[n_started] = ~roots[tree]
            walks[n_walking, 0], walks[n_walking, 1] = roots[tree], row
            walks[n_walking, 2] = n_started
            n_started, n_walking = n_started + 1, n_walking + (roots[tree] >= 0)
            tree, row = (tree, row + 1) if row + 1 < n_rows else (tree + 1, 0)
        n_kept = 0
        for at in range(n_walking):
            split, its_row, place = np.uint64(walks[at, 0]), walks[at, 1], walks[at, 2]
            goes_right = X[np.uint64(its_row), np.uint64(features[split])] > thresholds[split]
            node = children[split, np.uint64(goes_right)]
            leaves[np.uint64(place)] = ~node
            kept = np.uint64(n_kept)
            walks[kept, 0], walks[kept, 1], walks[kept, 2] = node, its_row, place
            n_kept += node >= 0
        n_walking = n_kept
    return leaves.reshape(len(roots), n_rows)
