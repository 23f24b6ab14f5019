"""Members, calibration, dependence, ranker and rival as one distribution."""

from collections.abc import Mapping
from dataclasses import dataclass, replace

import numpy as np

from mtgraph.data.targets import Targets, TargetSpace
from mtgraph.distributions.base import Distribution
from mtgraph.distributions.kind import Kind
from mtgraph.distributions.kinds.deferred import Deferred
from mtgraph.distributions.kinds.mixture import Mixture
from mtgraph.distributions.kinds.non_empty import exclude_empty
from mtgraph.distributions.kinds.table import Table
from mtgraph.models.auto.calibration import Calibration, fit_calibration
from mtgraph.models.auto.dependence import MatchedGates, ResidualChain, fit_chain, fit_gates
from mtgraph.models.auto.ranker import SetRanker, fit_ranker
from mtgraph.models.auto.refinement import Refinement, fit_refinement
from mtgraph.models.auto.rivals import Rival, entrants, race
from mtgraph.models.auto.task import Scores, Task
from mtgraph.rows import Array, Lazy, Matrix

CALIBRATION_OPTIMISM = 3.0  # in nats: about the number of its weights that the penalty leaves free


@dataclass(frozen=True, eq=False)
class Combination:
    """From the members' scores to P(Y | x).

    Attributes
    ----------
    sets : (K, m)
        Without a `ranker`, there are none.
    lists_empty_set : bool
        Whether the empty set, which no training row shows, gets mass only from the ranker.
    log_loss, unlisted_share : float
        On held-out rows: the mean joint log-loss, and the mean weight of `dependence` beside the
        listed sets.
    """

    space: TargetSpace
    calibration: Calibration
    dependence: ResidualChain | MatchedGates
    ranker: SetRanker | None
    sets: Array
    lists_empty_set: bool
    log_loss: float
    unlisted_share: float
    rival: Rival | None = None
    refinement: Refinement | None = None

    def parameters(self, X: Matrix, scores: Mapping[str, Scores]) -> Array:
        """Side by side: the scores of `dependence`, the ranker's shares, and the rival's inputs."""
        logits = self.calibration(label_scores := _label_scores(scores))
        if self.refinement:
            logits = self.refinement(logits, label_scores)
        shares = [self.ranker(logits, _set_scores(scores))] if self.ranker else []
        inputs = [self.rival.inputs(X, logits)] if self.rival else []
        return np.hstack([self.dependence.scores(logits), *shares, *inputs])

    def distribution(self, parameters: Array) -> Kind:
        widths = len(self.calibration.prior), len(self.sets) + 1 if self.ranker else 0
        scores, shares, inputs = np.hsplit(parameters, np.cumsum(widths))
        parts = [self.dependence.distribution(np.ascontiguousarray(scores))]
        weights = np.ones((len(scores), 1))
        if self.rival:
            parts.append(self.rival.distribution(inputs))
        if self.lists_empty_set:
            parts = [exclude_empty(part) for part in parts]
        if self.ranker:
            shares = np.maximum(shares, 1e-100)
            listed = shares[:, :-1].sum(axis=1, keepdims=True)
            parts.insert(0, Table(self.space, self.sets, shares[:, :-1] / listed))
            weights = np.hstack([listed, shares[:, -1:]])
        if self.rival:
            share = self.rival.share
            weights = np.column_stack([(1 - share) * weights, np.full(len(scores), share)])
        return Mixture(parts, weights) if len(parts) > 1 else parts[0]

    def deferred(self, parameters: Lazy) -> Kind:
        """`distribution`, for `parameters` that are computed a block at a time."""
        work = 4 * int(self.space.starts[-1]) + len(self.sets)
        if self.rival:
            no_rows = np.empty((0, self.rival.model.n_features_in_))
            work += self.rival.distribution(no_rows).work_per_row
        return Deferred(self.space, self.distribution, parameters, work)


def fit_combination(task: Task, scores: Mapping[str, Scores], n_jobs: int | None) -> Combination:
    """Learn it from the members' held-out `scores`."""
    calibration, logits = fit_calibration(task, label_scores := _label_scores(scores))
    refinement, logits = fit_refinement(task, logits, label_scores)
    stack, log_probs = _fit_stack(task, calibration, logits, _set_scores(scores), n_jobs)
    stack = replace(stack, refinement=refinement)
    # The calibration and the ranker have seen these rows, as a rival will not have.
    optimism = CALIBRATION_OPTIMISM + (len(stack.ranker.coef) if stack.ranker else 0)
    log_probs -= optimism / task.data.weights[: len(logits)].sum(where=~np.isnan(log_probs))
    for rival in entrants(task, scores, logits, n_jobs, may_be_empty=not stack.lists_empty_set):
        if winner := race(task, rival, logits, log_probs):
            return replace(stack, rival=winner.rival, log_loss=stack.log_loss - winner.gain)
    return stack


def _fit_stack(
    task: Task,
    calibration: Calibration,
    logits: Array,
    set_scores: Mapping[str, Array],
    n_jobs: int | None,
) -> tuple[Combination, Array]:
    """One without a rival, and the held-out log-probability of each validation row, or NaN."""
    space, weights = task.data.space, task.data.weights[: task.n_validation]
    dependence, log_probs = (
        fit_gates(task, logits) if space.hierarchy else fit_chain(task, logits, n_jobs)
    )
    plain = Combination(
        space,
        calibration,
        dependence,
        ranker=None,
        sets=task.sets[:0],
        lists_empty_set=False,
        log_loss=_log_loss(log_probs, weights),
        unlisted_share=1.0,
    )
    if not len(task.sets):
        return plain, log_probs
    rest = log_probs
    if never_empty := not (task.set_of_row == len(task.sets) - 1).any():
        p = Distribution(dependence.distribution(dependence.scores(logits)))
        log_empty = p.log_prob(Targets(space, np.zeros((1, space.n_targets))))
        rest = log_probs - np.log(-np.expm1(np.minimum(log_empty, -1e-9)))
    fit = fit_ranker(task, logits, set_scores, rest)
    # Akaike's criterion: a nat for each parameter.
    if np.nansum(weights * (fit.log_probs - log_probs)) <= len(fit.ranker.coef):
        return plain, log_probs
    ranked = replace(
        plain,
        ranker=fit.ranker,
        sets=task.sets,
        lists_empty_set=never_empty,
        log_loss=_log_loss(fit.log_probs, weights),
        unlisted_share=fit.other_share,
    )
    return ranked, fit.log_probs


def _log_loss(log_probs: Array, weights: Array) -> float:
    rows = ~np.isnan(log_probs)
    return -float(np.average(log_probs[rows], weights=weights[rows]))


def _label_scores(scores: Mapping[str, Scores]) -> dict[str, Array]:
    return {name: member.labels for name, member in scores.items()}


def _set_scores(scores: Mapping[str, Scores]) -> dict[str, Array]:
    return {name: member.sets for name, member in scores.items() if member.sets.shape[1]}
