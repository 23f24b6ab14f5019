"""Gradient boosting (Friedman 2001) of oblivious trees, for labels and numbers alike.

An oblivious tree asks the same question at every node of a level (Kohavi 1994), so its leaves are
the cells of a table, and what it learns in one cell's rows carries over to the others. Each tree
picks its questions from a random pool of features and thresholds. Both suit few rows.

A tree fits the errors of a few targets, which are drawn by the size of those errors. Each leaf
takes a Newton step on the squared error or the log-loss, ``Σ w (y - ŷ) / (Σ w h + λ)``, where h is
1 or ``ŷ (1 - ŷ)``. A missing value has no weight.

The pool is summed as one vector, and nothing is sorted or binned. On dense data that is over 20
times as fast as a loop over scikit-learn's trees.
"""

from dataclasses import dataclass
from typing import NamedTuple, Self

import numpy as np
from scipy import sparse
from scipy.special import expit

from mtgraph._util.jit import kernel
from mtgraph.fitting.extra_trees import TIE
from mtgraph.fitting.forest import MAX_SPARSE_COLUMNS, fullest_columns
from mtgraph.fitting.trees import Trees
from mtgraph.rows import Array, Matrix, dense, map_blocks, stop_if_cancelled

STAGE = 25  # trees between one look at the targets' errors and the next
MAX_DENSE_VALUES = 2**26  # that sparse X is turned into
MAX_STEP = 4.0  # of a leaf's logit
RECENT_STAGES = 4
MAX_MOVE = 0.2  # of a reused threshold, as a share of the gap between two rows


@dataclass(frozen=True, eq=False)
class BoostedTrees:
    """`intercept` (m,), plus the mean over the trees of `values` (leaves, m), as CSR."""

    trees: Trees
    values: Matrix
    intercept: Array

    def __post_init__(self) -> None:
        if self.values.shape != (self.trees.n_leaves, len(self.intercept)):
            raise ValueError("Boosted trees need a value for each leaf and target.")

    def __call__(self, X: Matrix) -> Array:
        values, n_trees = self.values, self.trees.n_trees

        def total(rows: slice) -> Array:
            leaves = np.ascontiguousarray(self.trees.leaves(X[rows]).T)
            return _sum_leaves(leaves, values.indptr, values.indices, values.data, values.shape[1])

        return map_blocks(total, X.shape[0], n_trees // 2) / n_trees + self.intercept


class Pools(NamedTuple):
    """(trees, candidates) twice: the splits that each tree may use."""

    features: Array
    thresholds: Array


class Columns(NamedTuple):
    """What boosting sees of X: all if it is dense, and else its fullest columns, at `places`."""

    values: Array
    means: Array
    places: Array
    n_features: int

    @classmethod
    def of(cls, X: Matrix) -> Self:
        places = fullest_columns(X, min(MAX_SPARSE_COLUMNS, MAX_DENSE_VALUES // X.shape[0] + 1))
        with np.errstate(over="ignore"):
            values = np.ascontiguousarray(dense(X[:, places].astype(np.float32)))
        return cls(values, values.mean(axis=0, dtype=np.float64), places, X.shape[1])

    def draw(self, rows: Array, shape: tuple[int, int], generator: np.random.Generator) -> Pools:
        """Features in even shares, each with a threshold between its values in two `rows`."""
        n_columns = len(self.places)
        laps = np.tile(np.arange(n_columns), (shape[0] * shape[1] // n_columns + 1, 1))
        features = np.resize(generator.permuted(laps, axis=1), shape)
        one, other = self.values[generator.choice(rows, (2, *shape)), features]
        # Most pairs agree on a mostly-constant feature, whose other values lie towards the mean.
        other = np.where(one == other, self.means[features], other)
        thresholds = one + generator.random(shape) * (other - one)
        return Pools(features.astype(np.uint32), thresholds.astype(np.float32))


class Schedule(NamedTuple):
    """How each tree is grown.

    Attributes
    ----------
    n_tried : int
        The size of its pool. A multiple of 32 is fastest.
    n_chosen : int
        The targets that it fits.
    most_rows : int
        The rows that choose its splits. All rows choose its steps.
    rate, penalty : float
        The share of each step that is taken, and λ.
    n_reused : int
        So many of the pool lie near splits that recent trees chose, which sharpens thresholds.
    """

    depth: int
    n_tried: int
    n_chosen: int
    most_rows: int
    rate: float
    penalty: float
    is_logistic: bool
    n_reused: int = 0


class Booster:
    """A fit to `Y` (n, m) that starts from `intercept` (m,), and grows on request.

    Rows of weight 0 are scored too, so their `scores` show when to stop.
    """

    def __init__(
        self,
        X: Columns,
        Y: Array,
        weights: Array,
        intercept: Array,
        schedule: Schedule,
        generator: np.random.Generator,
    ) -> None:
        self._X, self._Y, self._weights = X, np.ascontiguousarray(Y.T, np.float64), weights * 1.0
        self._intercept, self._schedule, self._generator = intercept, schedule, generator
        self._scores = np.repeat(intercept[:, None], len(Y), axis=1)
        self._rows = generator.permutation(np.flatnonzero(weights).astype(np.uint32))
        self._stages: list[_Stage] = []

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
        features = self._X.places[np.vstack([stage.features for stage in self._stages])]
        thresholds = np.vstack([stage.thresholds for stage in self._stages])
        trees = Trees.oblivious(features, thresholds, self._X.n_features)
        values = sparse.vstack([stage.values(len(self._Y)) for stage in self._stages], format="csr")
        return BoostedTrees(trees, values * trees.n_trees, self._intercept)

    def _choose(self, n_trees: int, targets: Array) -> Array:
        """(n_trees, k): each tree's targets, drawn without replacement: the first k of a race."""
        if len(targets) <= self._schedule.n_chosen:
            return np.tile(targets, (n_trees, 1))
        rows = self._rows[: self._schedule.most_rows]
        Y, scores = (values[np.ix_(targets, rows)] for values in (self._Y, self._scores))
        errors = np.nan_to_num(Y - (expit(scores) if self._schedule.is_logistic else scores))
        sizes = np.sqrt(errors**2 @ self._weights[rows]) + 1e-9
        times = self._generator.exponential(size=(n_trees, len(targets))) / sizes
        return np.sort(targets[times.argsort(axis=1)[:, : self._schedule.n_chosen]], axis=1)

    def _grow_stage(self, targets: Array) -> None:
        schedule, (n_trees, k) = self._schedule, targets.shape
        pools = self._X.draw(self._rows, (n_trees, schedule.n_tried), self._generator)
        if self._stages and schedule.n_reused:
            self._reuse_splits(pools)
        n_sampled = min(schedule.most_rows, len(self._rows))
        starts = self._generator.integers(len(self._rows), size=(n_trees, 1))
        samples = self._rows.take(starts + np.arange(n_sampled), mode="wrap")
        stage = _Stage(
            targets,
            np.empty((n_trees, schedule.depth), np.uint32),
            np.empty((n_trees, schedule.depth), np.float32),
            np.empty((n_trees, 2**schedule.depth, k)),
        )
        data = self._X.values, self._Y, self._weights
        _boost(*data, self._scores, pools, samples, schedule, stage)
        self._stages.append(stage)

    def _reuse_splits(self, pools: Pools) -> None:
        """Fill the start of each pool with recent splits, most of them moved only a little."""
        generator, shape = self._generator, (len(pools.features), self._schedule.n_reused)
        recent = self._stages[-RECENT_STAGES:]
        features = np.concatenate([stage.features.ravel() for stage in recent])
        thresholds = np.concatenate([stage.thresholds.ravel() for stage in recent])
        drawn = generator.integers(len(features), size=shape)
        one, other = self._X.values[generator.choice(self._rows, (2, *shape)), features[drawn]]
        moves = MAX_MOVE * (one - other) * generator.random(shape) ** 3
        pools.features[:, : shape[1]] = features[drawn]
        pools.thresholds[:, : shape[1]] = thresholds[drawn] + moves


class _Stage(NamedTuple):
    """Trees: their `targets` (T, k), each level's split (T, depth), and `steps` (T, leaves, k)."""

    targets: Array
    features: Array
    thresholds: Array
    steps: Array

    def values(self, n_targets: int) -> Matrix:
        """(T × leaves, n_targets) CSR: the steps, without those of empty leaves."""
        trees, leaves, places = found = self.steps.nonzero()
        n_trees, n_leaves, _ = self.steps.shape
        cells = trees * n_leaves + leaves, self.targets[trees, places]
        return sparse.csr_array((self.steps[found], cells), (n_trees * n_leaves, n_targets))


@kernel
def _sum_leaves(leaves: Array, starts: Array, targets: Array, values: Array, m: int) -> Array:
    """(n, m): the sums of a CSR array's rows at `leaves` (T, n). A sparse product is slower."""
    sums = np.zeros((leaves.shape[1], m))
    for tree in range(len(leaves)):
        for row, leaf in enumerate(leaves[tree]):
            for entry in range(starts[leaf], starts[leaf + 1]):
                sums[row, targets[entry]] += values[entry]
    return sums


@kernel
def _boost(
    X: Array,
    Y: Array,
    weights: Array,
    scores: Array,
    pools: Pools,
    samples: Array,
    schedule: Schedule,
    stage: _Stage,
) -> None:
    """Fill in the `stage`, and add its steps to the `scores`, which like `Y` are (m, n)."""
    n_rows, (n_trees, n_leaves, k) = len(X), stage.steps.shape
    gradients, curvatures = np.empty((k, n_rows)), np.empty((k, n_rows))
    sides = np.empty((samples.shape[1], schedule.n_tried), np.float32)
    derivatives = np.empty((samples.shape[1], k + 1), np.float32)
    leaves, limit = np.empty(n_rows, np.uint32), MAX_STEP if schedule.is_logistic else np.inf
    for tree in range(n_trees):
        for j, target in enumerate(stage.targets[tree]):
            for row in range(n_rows):
                y, score = Y[target, row], scores[target, row]
                mean = 1 / (1 + np.exp(-score)) if schedule.is_logistic else score
                slope = mean * (1 - mean) if schedule.is_logistic else 1.0
                gradients[j, row] = 0.0 if np.isnan(y) else weights[row] * (y - mean)
                curvatures[j, row] = 0.0 if np.isnan(y) else weights[row] * slope
        features, thresholds = pools.features[tree], pools.thresholds[tree]
        for i, row in enumerate(samples[tree]):
            for at in range(len(features)):
                sides[i, at] = X[row, features[at]] > thresholds[at]
            curvature = 0.0
            for j in range(k):
                derivatives[i, j], curvature = gradients[j, row], curvature + curvatures[j, row]
            derivatives[i, k] = curvature / k
        for level, at in enumerate(_best_splits(sides, derivatives, schedule)):
            stage.features[tree, level] = features[at]
            stage.thresholds[tree, level] = thresholds[at]
        features, thresholds = stage.features[tree], stage.thresholds[tree]
        for row in range(n_rows):
            leaf = 0
            for level in range(schedule.depth):
                leaf = 2 * leaf + (X[row, features[level]] > thresholds[level])
            leaves[row] = leaf
        for j, target in enumerate(stage.targets[tree]):
            sums, steps = np.zeros((n_leaves, 2)), stage.steps[tree]
            for row in range(n_rows):
                sums[leaves[row], 0] += gradients[j, row]
                sums[leaves[row], 1] += curvatures[j, row]
            for leaf in range(n_leaves):
                step = sums[leaf, 0] / (sums[leaf, 1] + schedule.penalty)
                steps[leaf, j] = schedule.rate * max(min(step, limit), -limit)
            for row in range(n_rows):
                scores[target, row] += steps[leaves[row], j]


@kernel
def _best_splits(sides: Array, derivatives: Array, schedule: Schedule) -> Array:
    """For each level in turn, the candidate with the greatest ``Σ G² / (H + λ)`` over new nodes.

    `sides` (n, candidates) are 0 or 1. `derivatives` (n, k + 1) are k gradients and a curvature,
    whose sums over a node are G and H.
    """
    (n_rows, n_tried), k = sides.shape, derivatives.shape[1] - 1
    chosen, nodes = np.empty(schedule.depth, np.int64), np.zeros(n_rows, np.uint32)
    zero, penalty = np.float32(0), np.float32(schedule.penalty)
    for level in range(schedule.depth):
        sums = np.zeros((1 << level, k + 1, n_tried), np.float32)
        totals, gains = np.zeros((1 << level, k + 1), np.float32), np.zeros(n_tried, np.float32)
        for row in range(n_rows):
            for j in range(k + 1):
                node, derivative = nodes[row], derivatives[row, j]
                totals[node, j] += derivative
                for at in range(n_tried):
                    sums[node, j, at] += derivative * sides[row, at]
        for node in range(len(sums)):
            for j in range(k if totals[node, k] else 0):
                total, size = totals[node, j], totals[node, k]
                for at in range(n_tried):
                    right, right_size = sums[node, j, at], sums[node, k, at]
                    left, left_size = total - right, max(size - right_size, zero)
                    gains[at] += left**2 / (left_size + penalty) + right**2 / (right_size + penalty)
        best = 0
        for at in range(n_tried):
            best = at if gains[at] > gains[best] * TIE else best
        chosen[level] = best
        for row in range(n_rows):
            nodes[row] = 2 * nodes[row] + (sides[row, best] > 0)
    return chosen
