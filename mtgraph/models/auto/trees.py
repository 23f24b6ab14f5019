"""The members that are made of trees.

The forest is of extra trees. Each is grown without some folds, and so can give them held-out
scores. Gradient boosting suits labels that follow sharp rules on a few features.
"""

from dataclasses import dataclass, replace

import numpy as np
from scipy import sparse
from scipy.special import logit

from mtgraph.distributions.outcomes import as_keys
from mtgraph.fitting.boosting import BoostedTrees, Booster, Columns, Schedule
from mtgraph.fitting.forest import (
    MAX_DEPTH,
    Forest,
    fullest_columns,
    grow_trees,
    one_hot,
    split_targets,
)
from mtgraph.fitting.trees import Trees
from mtgraph.models.auto.members import FoldMean, fit_fold_mean, total_log_loss
from mtgraph.models.auto.task import Scores, Task
from mtgraph.rows import Array, Matrix, Rows, dense

SHARE_LEFT_OUT = 0.3

LEARNING_RATE = 0.15
MANY_ROWS = 10_000
MOST_ROUNDS, ROUND_ROWS = 15, 200_000  # further rounds of boosting; and those times the rows
MIN_GAIN = 0.01  # the share of the held-out log-loss by which a round earns another
TREE_WORK = 400_000  # the rows that choose a boosted tree's splits, times the splits that it tries


@dataclass(frozen=True, eq=False)
class ForestMember:
    """A forest on some `columns` of X, whose `leaves` hold the shares of the P distinct rows of Y.

    `labels` (P, M) and `sets` (P, K) turn those shares into scores.
    """

    columns: Array
    leaves: Forest
    labels: Matrix
    sets: Matrix
    leaf_size: int

    def __call__(self, X: Matrix) -> Scores:
        shares = self.leaves(X[:, self.columns])
        return Scores(dense(shares @ self.labels), dense(shares @ self.sets))

    def __str__(self) -> str:
        return f"{self.leaves.trees.n_trees} extra trees, leaves of {self.leaf_size} or more rows"


def fit_forest(
    task: Task, n_trees: int, leaf_size: int, n_jobs: int | None
) -> tuple[ForestMember, Scores]:
    """The member, whose leaves count all rows, and its held-out scores."""
    columns, n_folds = fullest_columns(task.data.X), len(task.fine_folds)
    X, weights = task.data.X[:, columns], task.data.weights
    targets = split_targets(task.imputed, task.data.seed)
    # Batch b of the trees leaves out folds b, b + 1, ... (cyclically): SHARE_LEFT_OUT of them.
    lags = (np.arange(n_folds) - np.arange(n_folds)[:, None]) % n_folds
    left_out = (lags < SHARE_LEFT_OUT * n_folds - 1e-9) & (n_folds > 1)
    batches = [
        grow_trees(
            X[rows],
            targets[rows],
            weights[rows],
            n_trees=-(-n_trees // n_folds),
            leaf_size=leaf_size,
            max_depth=MAX_DEPTH,
            seed=seed,
            n_jobs=n_jobs,
        )
        for seed, rows in enumerate(~left_out[:, task.folds], task.data.seed)
    ]
    keys: Array = as_keys(task.data.Y.astype(np.float32))
    _, first, pattern_of_row = np.unique(keys, return_index=True, return_inverse=True)
    patterns = one_hot(pattern_of_row, len(first))
    reached = np.hsplit(Trees.joined(batches).leaves(X, n_jobs), n_folds)
    sizes = np.array([batch.n_leaves for batch in batches])

    def forest_of(kept: Array, rows: Rows) -> Forest:
        """The `kept` batches, with leaves that count only some `rows`."""
        dropped = np.cumsum(sizes * ~kept).tolist()  # the leaves that no longer come before each
        places = np.flatnonzero(kept)
        leaves = np.hstack([reached[at][rows] - dropped[at] for at in places])
        trees = Trees.joined([batches[at] for at in places])
        return Forest.of(trees, leaves, patterns[rows], weights[rows])

    leaves = forest_of(np.ones(n_folds, bool), slice(None))
    labels, sets = sparse.csr_array(task.imputed[first]), task.in_set[first]
    member = ForestMember(columns, leaves, labels, sets, leaf_size)

    def without(fold: int) -> ForestMember:
        if n_folds == 1:
            return member
        return replace(member, leaves=forest_of(left_out[:, fold], task.folds != fold))

    return member, task.held_out_scores(task.fine_folds, without, with_sets=True)


def fit_boosting(task: Task, n_trees: int, n_jobs: int | None) -> tuple[FoldMean, Scores]:
    """One model without each fold, and the held-out scores.

    Sharp rules take far more than `n_trees`, so rounds of a third as many follow while they gain.
    """
    X = Columns.of(task.data.X)
    # Most rare features say nothing, and a split on one peels off few rows.
    depth = 4 if task.is_table and len(task.data) < MANY_ROWS else 6
    n_tried = 32 * max(round((8 if task.is_table else 12) * len(X.places) ** 0.5 / 32), 4)
    schedule = Schedule(
        depth=depth,
        n_tried=n_tried,
        n_chosen=3 + len(task.prior) // 16,
        most_rows=max(TREE_WORK // n_tried, 1000),
        rate=LEARNING_RATE,
        penalty=1.0,
        is_logistic=True,
        n_reused=n_tried // 2,
    )
    round_size, n_rounds = -(-n_trees // 3), min(MOST_ROUNDS, ROUND_ROWS // len(task.data))

    def boost(weights: Array, generator: np.random.Generator) -> BoostedTrees:
        intercept = logit(task.frequencies(weights))
        booster = Booster(X, task.labels, weights, intercept, schedule, generator)
        held = np.flatnonzero(weights[: task.n_validation] == 0)

        def loss_after(n_more: int) -> float:
            booster.grow(n_more)
            return total_log_loss(task.labels[held], booster.scores[held], task.data.weights[held])

        loss = loss_after(n_trees - round_size)
        for _ in range(1 + n_rounds):
            before, loss = loss, loss_after(round_size)
            if loss >= (1 - MIN_GAIN) * before:
                break
        return booster.model()

    return fit_fold_mean(task, boost, f"{n_trees} or more boosted trees of depth {depth}", n_jobs)
