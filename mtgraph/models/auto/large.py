"""Label trees, which serve alone when the labels are too many for the members."""

import math
from typing import Any

from mtgraph._util.parameters import check_limit
from mtgraph.data.targets.taxonomy import observed_cells
from mtgraph.data.training import TrainingData
from mtgraph.models.hierarchy.label_tree import LabelTree

N_LABEL_TREES = 3  # at effort 1
# Members hold about 32 bytes for each cell, which is a row and a label.
MEMBER_CELLS_LIMIT = 2**28
# With more labels than a key, label trees take over beyond that many cells.
MAX_CELLS = {2000: 2**23, 256: 2**26, 64: MEMBER_CELLS_LIMIT}


def suits_label_trees(data: TrainingData) -> bool:
    """Whether the labels are so many that label trees alone should serve, and if they can."""
    (n_rows, n_labels), space = data.Y.shape, data.space
    is_large = any(n_labels > m and n_rows * n_labels > cells for m, cells in MAX_CELLS.items())
    is_plain = space.is_multilabel and not space.hierarchy
    return is_large and is_plain and not observed_cells(data.Y)[1].nnz


def check_cells(data: TrainingData) -> None:
    """Refuse more rows and labels than the members can hold."""
    if data.space.hierarchy:
        way_out = "Use mt.Hierarchy, or fewer rows."
    else:
        way_out = "Use mt.BinaryRelevance, or fewer rows. Over 64 labels that are all 0 or 1, "
        way_out += "with no gaps, have no such limit."
    n_cells = len(data) * len(data.space.marginal_columns[0])
    check_limit(n_cells, MEMBER_CELLS_LIMIT, "rows times labels for AutoClassifier", way_out)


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
