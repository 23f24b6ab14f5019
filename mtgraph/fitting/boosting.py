"""Gradient boosting (Friedman 2001) of extremely randomised trees, for labels and numbers alike.

Each tree fits the errors of a few targets, which are drawn by the size of those errors. Each leaf
takes a Newton step on the squared error or the log-loss, ``Σ w (y - ŷ) / (Σ w h + λ)``, where h is
1 or ``ŷ (1 - ŷ)``. A missing value has no weight. Random thresholds make the sum of the trees
smooth, which suits few rows.
"""

from dataclasses import dataclass

import numpy as np
from scipy import sparse
from scipy.special import expit

from mtgraph.fitting.tree_kernels import MAX_TARGETS, Features, Growth, Splits, boost_trees
from mtgraph.fitting.trees import Trees
from mtgraph.rows import Array, Matrix, dense, map_blocks, stop_if_cancelled

STAGE = 25  # trees between one look at the targets' errors and the next


@dataclass(frozen=True, eq=False)
class BoostedTrees:
    """`intercept` (m,), plus the mean over the trees of `values` (leaves, m), as CSR."""

    trees: Trees
    values: Matrix
    intercept: Array

    def __call__(self, X: Matrix) -> Array:
        def total(rows: slice) -> Array:
            return dense(self.trees.membership(self.trees.leaves(X[rows])) @ self.values)

        return map_blocks(total, X.shape[0], self.trees.n_trees // 4) + self.intercept


@dataclass(frozen=True)
class Schedule:
    """A tree fits `n_chosen` targets, on `most_rows` or fewer, and takes `rate` of each step."""

    growth: Growth
    rate: float
    n_chosen: int
    most_rows: int
    is_logistic: bool


class Booster:
    """A fit to `Y` (n, m) that starts from `intercept` (m,), and grows on request.

    Rows of weight 0 are scored too, so their `scores` show when to stop.
    """

    def __init__(
        self,
        X: Features,
        Y: Array,
        weights: Array,
        intercept: Array,
        schedule: Schedule,
        generator: np.random.Generator,
    ) -> None:
        self._X, self._Y, self._weights = X, np.array(Y.T, np.float64, order="C"), weights * 1.0
        self._intercept, self._schedule, self._generator = intercept, schedule, generator
        self._scores = np.repeat(intercept[:, None], len(Y), axis=1)
        self._rows = np.flatnonzero(weights).astype(np.uint32)
        self._trees: list[Trees] = []
        self._values: list[Matrix] = []

    @property
    def scores(self) -> Array:
        """(n, m): the predictions so far; logits, for labels."""
        return self._scores.T

    def grow(self, n_trees: int, targets: Array | None = None) -> None:
        """Add trees for some `targets`, or for all."""
        targets = np.arange(len(self._Y)) if targets is None else targets
        for start in range(0, n_trees, STAGE):
            stop_if_cancelled()
            self._grow_stage(self._choose(min(STAGE, n_trees - start), targets))

    def model(self) -> BoostedTrees:
        """The trees so far."""
        trees = Trees.joined(self._trees)
        values = sparse.vstack(self._values, format="csr") * trees.n_trees
        return BoostedTrees(trees, values, self._intercept)

    def _choose(self, n_trees: int, targets: Array) -> Array:
        """(n_trees, k): each tree's targets, drawn without replacement: the first k of a race."""
        n_chosen = min(self._schedule.n_chosen, MAX_TARGETS)
        if len(targets) <= n_chosen:
            return np.tile(targets, (n_trees, 1))
        means = (expit if self._schedule.is_logistic else np.asarray)(self._scores[targets])
        sizes = np.sqrt(np.nan_to_num(self._Y[targets] - means) ** 2 @ self._weights) + 1e-9
        times = self._generator.exponential(size=(n_trees, len(targets))) / sizes
        return np.sort(targets[times.argsort(axis=1)[:, :n_chosen]], axis=1)

    def _grow_stage(self, chosen: Array) -> None:
        schedule, n_sampled = self._schedule, min(self._schedule.most_rows, len(self._rows))
        splits = Splits.empty(len(chosen), n_sampled, schedule.growth)
        steps = np.zeros((len(chosen) + len(splits.features), chosen.shape[1]))
        data = self._X, self._Y, self._weights, self._scores, schedule.is_logistic
        state = self._generator.integers(2**64, size=1, dtype=np.uint64)
        how = n_sampled, schedule.rate, schedule.growth, state
        boost_trees(*data, chosen, self._rows, *how, splits, steps)
        trees = Trees.of(splits, self._X.n_columns)
        self._trees.append(trees)
        targets = chosen.repeat(np.diff(splits.ends) + 1, axis=0)
        starts = np.arange(trees.n_leaves + 1) * chosen.shape[1]
        values = steps[: trees.n_leaves].flatten(), targets.ravel(), starts
        self._values.append(sparse.csr_array(values, (trees.n_leaves, len(self._Y))))
