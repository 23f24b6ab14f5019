"""The model that the command fits unless it is told which."""

from typing import NamedTuple

import numpy as np
import pandas as pd

from mtgraph.data.targets import Targets
from mtgraph.rows import dense

MAX_GRAPH_TARGETS = 200  # the search for a graph looks at every pair
MAX_FLAT_LABELS = 500


class Choice(NamedTuple):
    """The name of a model's class, and why it suits."""

    name: str
    reason: str


def choose_model(targets: Targets, *, has_text: bool, needs_glms: bool) -> Choice:
    """For targets whose relations are not declared. Some options apply only to plain GLMs."""
    space = targets.space
    if space.n_targets > MAX_FLAT_LABELS and are_labels(targets) and not needs_glms:
        return Choice("LabelTree", f"there are {space.n_targets:,} labels")
    if space.n_targets > MAX_GRAPH_TARGETS:
        return Choice("BinaryRelevance", f"{space.n_targets:,} targets are too many for a graph")
    if has_text:
        return Choice("BinaryRelevance", "the features include free text")
    return Choice("BayesNet", "it learns how the targets relate")


def are_labels(targets: Targets) -> bool:
    """Whether every cell is on or off."""
    space = targets.space
    return space.is_multilabel and not (space.missing or targets.is_soft)


def is_never_empty(targets: Targets) -> bool:
    """Whether no row is known to have every label off."""
    space = targets.space
    if not space.is_multilabel or targets.is_soft or space.n_targets < 2:
        return False
    totals = np.ravel(dense(targets.codes.sum(axis=1)))
    return bool(pd.notna(totals).any() and (totals != 0).all())
