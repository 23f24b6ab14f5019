"""The splits of a forest as plain arrays, and the walk from a row to its leaves."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np
from scipy import sparse

from mtgraph.fitting.tree_kernels import Features, Splits, walk
from mtgraph.rows import Array, Matrix, dense, map_blocks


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
    >>> children, features = np.int32([[~0, ~1]]), np.int32([0])
    >>> stump = Trees(np.int32([0]), children, features, np.array([0.5]), n_features=1)
    >>> Trees.joined([stump, stump]).leaves(np.array([[0.0], [1.0]]))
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
    def of(cls, splits: Splits, n_features: int) -> Self:
        """The trees that have filled `splits`."""
        parts = splits.children, splits.features, splits.thresholds
        children, features, thresholds = (part[: splits.ends[-1]].copy() for part in parts)
        return cls(splits.roots, children, features, thresholds, n_features)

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
            block, splits = dense(X[rows]), (self.children, features, self.thresholds)
            return walk(Features.of(block), len(block), self.roots, *splits).T

        return map_blocks(of_block, X.shape[0], X.shape[1] // 2 + self.n_trees // 8, n_jobs)

    def membership(self, leaves: Array) -> Matrix:
        """`leaves` (n, T) as a CSR array (n, `n_leaves`) whose rows average over the trees."""
        starts = np.arange(len(leaves) + 1) * self.n_trees
        shares = np.full(leaves.size, 1 / self.n_trees)
        return sparse.csr_array((shares, leaves.ravel(), starts), (len(leaves), self.n_leaves))
