"""Distributions over all outcomes that start from calibrated logits: a chain, or gates."""

from dataclasses import dataclass, replace

import numpy as np
from scipy.special import expit, log_expit

from mtgraph import glm
from mtgraph.distributions.base import Distribution
from mtgraph.distributions.directed import directed_distribution
from mtgraph.distributions.hierarchy import hierarchy_distribution
from mtgraph.distributions.network import Network
from mtgraph.distributions.regressions import Regressions
from mtgraph.models.joint.directed_fit import families_of
from mtgraph.models.joint.stack.task import Task
from mtgraph.rows import Array, Lazy
from mtgraph.targets import TargetSpace

N_FOLDS = 5
MAX_PARENTS = 400
MAX_CHAINED_COLUMNS = 2000
MAX_STEPS = 20


@dataclass(frozen=True, eq=False)
class ResidualChain:
    """Each target's scores move with how far the targets before it are from what was expected."""

    factors: Regressions
    penalty: float

    def scores(self, logits: Array) -> Array:
        """(n, M): each column's score while all earlier targets are in their first states."""
        space, fitted = self.factors.network.space, self.factors.coefficients
        expected = expit(logits[:, space.marginal_columns[1] > 0])
        return _state_scores(space, logits) + fitted.intercept - expected @ fitted.parent_coef

    def distribution(self, scores: Array) -> Distribution:
        return directed_distribution(self.factors, Lazy(np.asarray, scores), chain=True)

    def __str__(self) -> str:
        return f"chain on the residuals, penalty {self.penalty:.3g}"


@dataclass(frozen=True, eq=False)
class MatchedGates:
    """The gates of a hierarchy that give the calibrated marginals, as far as any can."""

    space: TargetSpace

    def scores(self, logits: Array) -> Array:
        """(n, m): each label's log-odds given that its parents are on."""
        taxonomy, wanted = self.space.taxonomy, log_expit(logits)
        log_gates = np.zeros_like(wanted)
        for level in range(taxonomy.depth.max() + 1):
            labels = np.flatnonzero(taxonomy.depth == level)
            above = (taxonomy.lineages[labels] @ log_gates.T).T
            log_gates[:, labels] = np.minimum(wanted[:, labels] - above, -1e-3)
        return log_gates - np.log(-np.expm1(log_gates))

    def distribution(self, scores: Array) -> Distribution:
        return hierarchy_distribution(self.space, scores)

    def __str__(self) -> str:
        return "gates of the hierarchy"


def fit_dependence(
    task: Task, logits: Array, n_jobs: int | None
) -> tuple[ResidualChain | MatchedGates, Array]:
    """The model for held-out `logits`, and the held-out log-probability of each judged row."""
    space, Y = task.data.space, task.data.Y[: len(logits)]
    if not space.hierarchy:
        return _fit_chain(task, logits, n_jobs)
    gates = MatchedGates(space)
    signed = np.where(Y == 1, 1, -1) * gates.scores(logits)
    return gates, log_expit(signed).sum(1, where=space.taxonomy.has_parents(Y == 1) & (Y >= 0))


def _fit_chain(task: Task, logits: Array, n_jobs: int | None) -> tuple[ResidualChain, Array]:
    """A target of many states is fitted as each state against its commonest (Begg and Gray)."""
    data, labels = task.data[: len(logits)], task.labels[: len(logits)]
    space, folds = data.space, task.folds[: len(logits)] % N_FOLDS
    owners, codes = space.marginal_columns
    starts = np.searchsorted(owners, np.arange(space.n_targets + 1))
    is_state = space.n_states[owners] != 2
    commonest = np.lexsort([-task.prior, owners])[starts[:-1]][owners]
    scores = _state_scores(space, logits)
    compared = ~is_state | (
        (labels + labels[:, commonest] == 1) & (commonest != np.arange(len(owners)))
    )
    network = _network(task, np.add.reduceat(task.prior * (1 - task.prior), starts[:-1]))
    residuals = np.nan_to_num(labels - expit(logits))[:, codes > 0]

    def problem(weights: Array) -> glm.Problem:
        return glm.Problem(
            np.empty((len(data), 0)),
            np.where(compared, labels, np.nan),
            Z=residuals,
            allowed=network.allowed[:, owners],
            weights=weights,
            offset=scores - is_state * scores[:, commonest],
        )

    def fit(weights: Array, start: glm.Coefficients | None = None) -> glm.Coefficients:
        return glm.fit(problem(weights), penalty, start, max_iter=MAX_STEPS, n_jobs=n_jobs)

    held_out = folds == np.unique(folds)[:, None]
    penalty = glm.choose_penalty(problem(data.weights), held_out, n_jobs=n_jobs)
    fitted, moved = fit(data.weights), scores.copy()
    for held in held_out:
        refitted = fit(data.weights * ~held, fitted)
        moved[held] += residuals[held] @ refitted.parent_coef + refitted.intercept
    families = families_of(TargetSpace.of_states(space.n_states))
    each = {"dispersion": np.ones(len(families)), "separated": np.zeros(len(families), bool)}
    factors = Regressions(network, families, replace(fitted, starts=starts, **each))
    peak = np.where(
        is_state[starts[:-1]],
        np.logaddexp.reduceat(moved, starts[:-1], axis=1),
        np.logaddexp(0, moved[:, starts[:-1]]),
    )
    log_probs = np.nansum(labels * moved, axis=1) - peak.sum(axis=1, where=~np.isnan(data.Y))
    return ResidualChain(factors, float(np.mean(penalty.parent_alpha))), log_probs


def _state_scores(space: TargetSpace, logits: Array) -> Array:
    """A label's logit as it is, and a state's as the log-probability that a softmax takes."""
    return np.where(space.n_states[space.marginal_columns[0]] == 2, logits, log_expit(logits))


def _network(task: Task, variances: Array) -> Network:
    """The targets that vary most, and so tell most, come first."""
    data = task.data
    order = np.argsort(-(variances * (data.weights @ ~np.isnan(data.Y))).round(9), kind="stable")
    n_parents = min(len(order), MAX_PARENTS) * (len(task.prior) <= MAX_CHAINED_COLUMNS)
    edges = order[np.column_stack(np.triu_indices(n_parents, 1, len(order)))]
    return Network.of(data.space, data.Y, edges, order)
