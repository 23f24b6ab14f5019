"""The most accurate default for discrete targets."""

from collections.abc import Mapping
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
from mtgraph.models.auto.combined import Combination, fit_combination
from mtgraph.models.auto.large import check_cells, fit_label_trees, suits_label_trees
from mtgraph.models.auto.plan import is_promising, most_validation_rows, plan_members
from mtgraph.models.auto.task import Member, Squashing, Task
from mtgraph.models.auto.words import word_geometry
from mtgraph.models.base import Model
from mtgraph.models.hierarchy.label_tree import LabelTree
from mtgraph.models.parameters import InferenceParameters, estimator_dataclass
from mtgraph.rows import Array, Lazy, Matrix
from mtgraph.rules.hierarchy_targets import with_hierarchy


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
        self.label_tree_: LabelTree | None = None
        if suits_label_trees(data):
            self.label_tree_ = fit_label_trees(data, self.effort, self.n_jobs, self.verbose)
        else:
            check_cells(data)
            self._fit_members(data)

    def _fit_members(self, data: TrainingData) -> None:
        """Fit the members of the plan, and combine their held-out scores."""
        terms = slice(0) if self.encoder_.kernel else self.encoder_.columns.terms
        self.squashing_: Squashing = Squashing.of(data.X, data.weights, terms)
        task = Task.of(replace(data, X=self.squashing_(data.X)), most_validation_rows(self.effort))
        members, held_out = {}, {}
        explained: dict[str, float] = {}
        words = word_geometry(data, self.squashing_)
        plan = plan_members(task, words, self.effort, self.n_jobs)
        for name, fit in progress(plan.items(), "Fitting members", self.verbose):
            if is_promising(task, name, explained):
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


def _parameters(
    squashing: Squashing, members: Mapping[str, Member], combination: Combination, X: Matrix
) -> Array:
    squashed = squashing(X)
    scores = {name: member(squashed) for name, member in members.items()}
    return combination.parameters(squashed, scores)
