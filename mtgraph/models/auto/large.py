"""What changes when the rows or the labels are too many for the usual members."""

import math
from typing import Any, TypeVar

from scipy import sparse

from mtgraph.data.targets.taxonomy import observed_cells
from mtgraph.data.training import TrainingData
from mtgraph.models.auto.task import Task
from mtgraph.models.hierarchy.label_tree import LabelTree

Fit = TypeVar("Fit")

N_LABEL_TREES = 3  # at effort 1
# Members hold a number for each row and label. Beyond so many labels, so many cells are too many.
MAX_CELLS = {2000: 2**23, 256: 2**26, 64: 2**28}

CHEAP_LANDMARKS = 6000
MOST_ROWS, SOME_ROWS = 0.6, 0.08  # as shares that are landmarks


def suits_label_trees(data: TrainingData) -> bool:
    """Whether the labels are so many that label trees alone should serve, and if they can."""
    (n_rows, n_labels), space = data.Y.shape, data.space
    is_large = any(n_labels > m and n_rows * n_labels > cells for m, cells in MAX_CELLS.items())
    is_plain = space.is_binary and not space.hierarchy and not space.without_on
    return is_large and is_plain and not observed_cells(data.Y)[1].nnz


def fit_label_trees(
    data: TrainingData, effort: float, n_jobs: int | None, verbose: Any
) -> LabelTree:
    """The trees for `data`, whose X is in raw units."""
    trees = LabelTree(
        math.ceil(N_LABEL_TREES * effort),
        weighting=data.weighting,
        n_jobs=n_jobs,
        random_state=data.seed,
        verbose=verbose,
    )
    return trees.fit(data.X, data.targets, data.weights, data.groups)


def within_budget(landmark_fits: dict[str, Fit], task: Task) -> dict[str, Fit]:
    """Those of the fits on landmarks, the best first, that add enough for their cost.

    A kernel's cost is cubic in the landmarks, and its gain falls as other members see more rows.
    """
    share, is_sparse = task.n_validation / len(task.data), sparse.issparse(task.data.X)
    if task.n_validation <= CHEAP_LANDMARKS or (share >= MOST_ROWS and not is_sparse):
        return landmark_fits
    if share < (MOST_ROWS if is_sparse else SOME_ROWS):
        return {}
    kept = next(iter(landmark_fits)), "neighbours" if share >= MOST_ROWS else None
    return {name: fit for name, fit in landmark_fits.items() if name in kept}
