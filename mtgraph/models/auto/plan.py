"""Which members are fitted, and how large, by rules on the size and sparsity of the data."""

from collections.abc import Callable, Mapping
from dataclasses import replace
from functools import partial
from typing import Any, TypeAlias

import numpy as np
from scipy import sparse

from mtgraph.kernels.functions import Geometry
from mtgraph.models.auto.geometry import Ranked, Whitened
from mtgraph.models.auto.kernel import AnyGeometry, fit_kernel, fit_neighbours
from mtgraph.models.auto.members import fit_linear
from mtgraph.models.auto.perceptron import fit_perceptrons
from mtgraph.models.auto.task import Scores, Task
from mtgraph.models.auto.trees import fit_boosting, fit_forest
from mtgraph.models.auto.words import MAX_FLAT_LABELS, fit_words
from mtgraph.models.hierarchy.words import inverse_document_frequency

Plan: TypeAlias = dict[str, Callable[[], tuple[Any, Scores]]]

# At effort 1.
VALIDATION_ROWS = 10_000
TREE_ROWS = 1_500_000  # the forest's trees times its rows
LINEAR_WORK = 10**8  # stored features times labels
NETWORK_WORK = 2 * 10**6  # steps times the sum of features and labels
BOOSTED_TREES = 150

LEAST_VALIDATION_ROWS = 1000
CHEAP_LANDMARKS = 6000
MOST_ROWS, SOME_ROWS = 0.6, 0.08  # as shares that are landmarks
MAX_BOOSTED_LABELS = 64
MAX_BOOSTED_VALUES, MAX_BOOSTED_COLUMNS = 2**25, 2000  # of X; past both, few splits find anything
MAX_FOREST_ROWS = 200_000  # beyond, it adds nothing to boosting and the network
MIN_NETWORK_ROWS, MIN_NETWORK_CELLS = 15_000, 2**22  # either is enough to learn hidden features
MAX_NETWORK_ENDS = 20_000  # features and labels


def most_validation_rows(effort: float) -> int:
    """The rows that may be landmarks. The time is cubic in them."""
    return max(int(VALIDATION_ROWS * min(effort, effort**0.33)) + 100, LEAST_VALIDATION_ROWS)


def plan_members(task: Task, words: Geometry | None, effort: float, n_jobs: int | None) -> Plan:
    """Each member's fit, by name. `words` is the geometry of X, if that is mostly words."""
    (n_rows, n_features), n_labels = task.data.X.shape, len(task.prior)
    is_tf_idf = words is not None and not words.unit_rows
    plan = within_budget(_on_landmarks(task, words if is_tf_idf else None), task)
    if n_rows <= MAX_FOREST_ROWS or not task.n_apart:
        n_trees = int(np.clip(TREE_ROWS / n_rows, 30, 300) * effort) + 1
        plan["forest"] = partial(fit_forest, task, n_trees, max(3, n_rows // 10_000), n_jobs)
    if task.coarse_folds[:, : task.n_validation].all(axis=1).any():  # the rest need a second fold
        return plan
    if words is not None:
        plan["words"] = partial(fit_words, task, words, n_jobs)
    n_steps = _network_steps(task, is_tf_idf=is_tf_idf)
    # Of a hierarchy's many rare labels, regressions find nothing that the networks do not.
    is_redundant = n_steps is not None and not _has_ample_rows(task)
    most_work = LINEAR_WORK * effort / (4 if is_redundant else 1)
    is_cheap = n_labels <= MAX_FLAT_LABELS or task.data.X.size * n_labels <= most_work
    # Dummy variables can pass for words, so those get both linear members.
    if not is_tf_idf and (is_cheap or (words is None and not is_redundant)):
        plan["linear"] = partial(fit_linear, task, n_jobs)
    if task.n_apart:  # one model takes the place of five, and has more to learn
        effort *= 3
    is_narrow = n_rows * n_features <= MAX_BOOSTED_VALUES or n_features <= MAX_BOOSTED_COLUMNS
    if n_labels <= MAX_BOOSTED_LABELS and is_narrow:
        plan["boosting"] = partial(fit_boosting, task, int(BOOSTED_TREES * effort) + 1, n_jobs)
    if n_steps is not None:
        plan["networks"] = partial(fit_perceptrons, task, int(n_steps * effort) + 1, n_jobs)
    return plan


def is_promising(task: Task, name: str, explained: Mapping[str, float]) -> bool:
    """Whether to fit a planned member, given what those before it have `explained`.

    Boosting is slow, and seldom helps unless the forest beats the Gaussian kernel.
    """
    is_smooth = explained.get("forest", 1) <= explained.get("Gaussian kernel", -1)
    return name != "boosting" or task.n_apart > 0 or not is_smooth


def _on_landmarks(task: Task, tf_idf: Geometry | None) -> Plan:
    """The kernels, the best first, and the neighbours. `tf_idf` is given if X is weighted words."""
    X, weights = task.data.X, task.data.weights
    near: AnyGeometry
    plan: Plan
    if tf_idf is not None:  # its rows have one length, so positions would add nothing to angles
        near = replace(tf_idf, unit_rows=True)
        plan = {"Gaussian kernel": partial(fit_kernel, task, near, with_sets=True)}
    elif sparse.issparse(X):
        rarity = inverse_document_frequency((X != 0).sum(axis=0), X.shape[0])
        near = Geometry(column_weights=rarity, unit_rows=True, squared=True)
        positions = Geometry(column_weights=np.ones(X.shape[1]), unit_rows=False, squared=True)
        plan = {
            "direction kernel": partial(fit_kernel, task, near, with_sets=True),
            "Gaussian kernel": partial(fit_kernel, task, positions, with_sets=False),
        }
    else:
        whitened = Whitened.of(X, weights)
        near = replace(whitened, unit_rows=True)
        plan = {"Gaussian kernel": partial(fit_kernel, task, whitened, with_sets=True)}
    votes: Plan = {"neighbours": partial(fit_neighbours, task, near)}
    if task.is_table:
        ranked = Ranked.of(X, weights)
        plan["Laplacian kernel"] = partial(fit_kernel, task, ranked, with_sets=True)
        votes["neighbours by rank"] = partial(fit_neighbours, task, ranked)
    has_second_fold = np.ptp(task.folds[: task.n_validation]) > 0
    return plan | votes if has_second_fold else plan


def within_budget(on_landmarks: Plan, task: Task) -> Plan:
    """Those of the members on landmarks that add enough for their cost.

    A kernel's cost is cubic in the landmarks, and its gain falls as other members see more rows.
    """
    share, is_sparse = task.n_validation / len(task.data), sparse.issparse(task.data.X)
    if task.n_validation <= CHEAP_LANDMARKS or (share >= MOST_ROWS and not is_sparse):
        return on_landmarks
    if share < (MOST_ROWS if is_sparse else SOME_ROWS):
        return {}
    best_kernel = next(iter(on_landmarks))
    kept = {best_kernel, "neighbours"} if share >= MOST_ROWS else {best_kernel}
    return {name: fit for name, fit in on_landmarks.items() if name in kept}


def _network_steps(task: Task, *, is_tf_idf: bool) -> int | None:
    """At effort 1; None if networks would not earn their cost."""
    n_rows, n_ends = len(task.data), task.data.X.shape[1] + len(task.prior)
    if n_ends > MAX_NETWORK_ENDS:
        return None
    n_steps = min(n_rows // 2, NETWORK_WORK // n_ends, int(np.clip(n_rows // 20, 3000, 10_000)))
    if _has_ample_rows(task):
        return n_steps
    # On few rows, more steps add nothing to the kernels.
    return n_steps // 3 if task.data.space.hierarchy and not is_tf_idf else None


def _has_ample_rows(task: Task) -> bool:
    """For a network. A hierarchy's cells do not count, as most follow from their parents."""
    n_rows, n_features = task.data.X.shape
    has_many_cells = task.labels.size >= MIN_NETWORK_CELLS and not task.data.space.hierarchy
    return (n_rows >= MIN_NETWORK_ROWS or has_many_cells) and n_rows >= 20 * n_features
