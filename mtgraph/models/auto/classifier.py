"""The most accurate default for discrete targets."""

from collections.abc import Callable, Mapping
from dataclasses import KW_ONLY, field, replace
from functools import partial
from typing import Any

import numpy as np
import pandas as pd
from sklearn.utils.validation import check_is_fitted

from mtgraph._util.parameters import check_positive
from mtgraph._util.progress import progress
from mtgraph.data.targets import Targets, read_targets
from mtgraph.data.training import TrainingData
from mtgraph.distributions.kind import Kind
from mtgraph.kernels.functions import Geometry
from mtgraph.models.auto.combined import Combination, fit_combination
from mtgraph.models.auto.kernel import landmark_plan
from mtgraph.models.auto.large import fit_label_trees, suits_label_trees, within_budget
from mtgraph.models.auto.members import fit_linear
from mtgraph.models.auto.perceptron import fit_perceptrons
from mtgraph.models.auto.task import Member, Scores, Squashing, Task
from mtgraph.models.auto.trees import fit_boosting, fit_forest
from mtgraph.models.auto.words import MAX_FLAT_LABELS, fit_words, word_geometry
from mtgraph.models.base import Model
from mtgraph.models.hierarchy.label_tree import LabelTree
from mtgraph.models.parameters import InferenceParameters, estimator_dataclass
from mtgraph.rows import Array, Lazy, Matrix
from mtgraph.rules.hierarchy_targets import with_hierarchy

# At effort 1.
VALIDATION_ROWS = 10_000
TREE_ROWS = 1_500_000  # the forest's trees times its rows
LINEAR_WORK = 10**8  # stored features times labels
NETWORK_WORK = 2 * 10**6  # steps times the sum of features and labels
BOOSTED_TREES = 150

LEAST_VALIDATION_ROWS = 1000
MAX_BOOSTED_LABELS = 64
MAX_BOOSTED_VALUES, MAX_BOOSTED_COLUMNS = 2**25, 2000  # of X; past both, few splits find anything
MAX_FOREST_ROWS = 200_000  # beyond, it adds nothing to boosting and the network
MIN_NETWORK_ROWS, MIN_NETWORK_CELLS = 15_000, 2**22  # either is enough to learn hidden features
MAX_NETWORK_ENDS = 20_000  # features and labels


@estimator_dataclass
class AutoClassifier(InferenceParameters, Model):
    """Kernel, tree, linear and latent models, combined on held-out rows into one distribution.

    It serves every loss from one fit, and takes binary and multi-state targets with missing values.
    It learns how much probability to give to label sets that training lacks, the empty set too.

    Parameters
    ----------
    graph : networkx.DiGraph, optional
        A hierarchy, with edges from parent to child. Results then never contradict it.
    effort : float
        Scales the number of trees and kernel landmarks, and so roughly the time.

    The other parameters are those of any `Model`.

    Examples
    --------
    >>> import mtgraph as mt
    >>> X, Y = mt.datasets.election_survey()
    >>> model = mt.AutoClassifier(effort=0.1).fit(X, Y)
    >>> model.predict(X, loss="f1").shape
    (944, 5)
    >>> list(model.summary().columns)
    ['chosen', 'explained', 'weight', 'log_loss']
    """

    graph: Any = None
    effort: float = 1.0
    _: KW_ONLY
    verbose: Any = None
    standardize: bool = field(default=False, init=False)  # `Squashing` needs to see the zeros

    holds_training_rows = True

    def summary(self) -> pd.DataFrame:
        """What was ``chosen`` for each part, with figures from held-out rows.

        A member has the share of the labels' variance that it ``explained`` alone. The parts of
        the final mixture have their mean ``weight``, and the row ``whole`` has the joint
        ``log_loss``.
        """
        check_is_fitted(self)
        if self.label_tree_ is not None:
            chosen = {"label trees": f"{self.label_tree_.n_trees} trees, and no other member"}
            return pd.DataFrame(
                {"chosen": chosen, "explained": np.nan, "weight": 1.0, "log_loss": np.nan}
            )
        combination = self.combination_
        members = zip(self.member_names_, self.members_, self.explained_, strict=True)
        rows = {name: {"chosen": str(member), "explained": e} for name, member, e in members}
        empty = ", never empty" if combination.lists_empty_set else ""
        rival = combination.rival
        stack = 1 - rival.share if rival else 1.0
        rows["any set"] = {
            "chosen": f"{combination.dependence}{empty}",
            "weight": stack * combination.unlisted_share,
        }
        rows["listed sets"] = {
            "chosen": f"{len(combination.sets):,} sets",
            "weight": stack * (1 - combination.unlisted_share),
        }
        if rival:
            rows["rival"] = {"chosen": str(rival), "weight": rival.share}
        rows["whole"] = {"chosen": "", "log_loss": combination.log_loss}
        return pd.DataFrame.from_dict(rows, orient="index")

    def _read_targets(self, Y: Any, observed: Any, names: Any) -> Targets:
        targets = read_targets(Y, None, observed, names)
        return targets if self.graph is None else with_hierarchy(targets, self.graph)

    def _fit(self, data: TrainingData) -> None:
        check_positive(self.effort, "effort")
        if suits_label_trees(data):
            self.label_tree_: LabelTree | None = fit_label_trees(
                data, self.effort, self.n_jobs, self.verbose
            )
            return
        terms = slice(0) if self.encoder_.kernel else self.encoder_.columns.terms
        self.label_tree_ = None
        self.squashing_: Squashing = Squashing.of(data.X, data.weights, terms)
        most_validation = int(VALIDATION_ROWS * min(self.effort, self.effort**0.33)) + 100
        most_validation = max(most_validation, LEAST_VALIDATION_ROWS)
        task = Task.of(replace(data, X=self.squashing_(data.X)), most_validation)
        members, held_out = {}, {}
        explained: dict[str, float] = {}
        words = word_geometry(data, self.squashing_)
        plan = _plan(task, words, self.effort, self.n_jobs)
        for name, fit in progress(plan.items(), "Fitting members", self.verbose):
            # Boosting is slow, and seldom helps unless the forest beats the Gaussian kernel.
            is_smooth = explained.get("forest", 1) <= explained.get("Gaussian kernel", -1)
            if name != "boosting" or task.n_apart or not is_smooth:
                members[name], held_out[name] = fit()
                explained[name] = task.explained(held_out[name])
        self.member_names_: tuple[str, ...] = tuple(members)
        self.members_: tuple[Member, ...] = tuple(members.values())
        self.explained_: Array = np.array(list(explained.values()))
        self.combination_: Combination = fit_combination(task, held_out, self.n_jobs)

    def _distribution(self, X: Lazy, offset: Array | None) -> Kind:
        if self.label_tree_ is not None:
            return self.label_tree_.as_member.distribution(X, None)
        members = dict(zip(self.member_names_, self.members_, strict=True))
        score = partial(_parameters, self.squashing_, members, self.combination_)
        return self.combination_.deferred(Lazy(score, X))


def _plan(
    task: Task, words: Geometry | None, effort: float, n_jobs: int | None
) -> dict[str, Callable[[], tuple[Any, Scores]]]:
    """The members to fit, by a rule that sees only the size and sparsity of the data."""
    X, (n_rows, n_labels) = task.data.X, task.labels.shape
    n_trees = int(np.clip(TREE_ROWS / n_rows, 30, 300) * effort) + 1
    is_weighted = words is not None and not words.unit_rows  # X is TF-IDF already
    plan = landmark_plan(task, words.column_weights if words and is_weighted else None)
    plan = within_budget(plan, task)
    if n_rows <= MAX_FOREST_ROWS or not task.n_apart:
        plan["forest"] = partial(fit_forest, task, n_trees, max(3, n_rows // 10_000), n_jobs)
    if task.coarse_folds[:, : task.n_validation].all(axis=1).any():  # the rest need a second fold
        return plan
    if words is not None:
        plan["words"] = partial(fit_words, task, words, n_jobs)
    is_large = n_rows >= MIN_NETWORK_ROWS or n_rows * n_labels >= MIN_NETWORK_CELLS
    has_ample_rows = is_large and n_rows >= 20 * X.shape[1]
    has_networks = X.shape[1] + n_labels <= MAX_NETWORK_ENDS and (
        has_ample_rows or bool(task.data.space.hierarchy and not is_weighted)
    )
    # Of a hierarchy's many rare labels, regressions find nothing that the networks do not.
    is_redundant = has_networks and not has_ample_rows
    most_work = LINEAR_WORK * effort / (4 if is_redundant else 1)
    is_cheap = n_labels <= MAX_FLAT_LABELS or X.size * n_labels <= most_work
    # Dummy variables can pass for words, so those get both linear members.
    if not is_weighted and (is_cheap or (words is None and not is_redundant)):
        plan["linear"] = partial(fit_linear, task, n_jobs)
    if task.n_apart:  # one model takes the place of five, and has more to learn
        effort *= 3
    is_narrow = n_rows * X.shape[1] <= MAX_BOOSTED_VALUES or X.shape[1] <= MAX_BOOSTED_COLUMNS
    if n_labels <= MAX_BOOSTED_LABELS and is_narrow:
        plan["boosting"] = partial(fit_boosting, task, int(BOOSTED_TREES * effort) + 1, n_jobs)
    if has_networks:
        most_steps = int(np.clip(n_rows // 20, 3000, 10_000))
        n_steps = min(n_rows // 2, NETWORK_WORK // (X.shape[1] + n_labels), most_steps)
        n_steps //= 1 if has_ample_rows else 3  # on few rows, more add nothing to the kernels
        plan["networks"] = partial(fit_perceptrons, task, int(n_steps * effort) + 1, n_jobs)
    return plan


def _parameters(
    squashing: Squashing, members: Mapping[str, Member], combination: Combination, X: Matrix
) -> Array:
    squashed = squashing(X)
    scores = {name: member(squashed) for name, member in members.items()}
    return combination.parameters(squashed, scores)
