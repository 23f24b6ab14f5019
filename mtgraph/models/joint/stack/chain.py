"""A chain that starts from calibrated logits, and learns only how their errors go together."""

from dataclasses import dataclass, replace

import numpy as np
from scipy import sparse
from scipy.special import expit, log_expit

from mtgraph import glm
from mtgraph.distributions.base import Distribution
from mtgraph.distributions.directed import directed_distribution
from mtgraph.distributions.network import Network
from mtgraph.distributions.regressions import Regressions
from mtgraph.models.joint.directed_fit import families_of
from mtgraph.models.joint.stack.task import Task
from mtgraph.models.joint.states import by_state, holds, log_normalised
from mtgraph.rows import Array, Lazy, Matrix
from mtgraph.targets import TargetSpace

MAX_PARENTS = 300
MAX_CHAINED_COLUMNS = 2000  # beyond these, labels are independent
N_FACTORS = 8
TARGETS_PER_STRETCH = 8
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
        if not len(self.factors.network.edges):
            return "independent targets"
        return f"chain on the residuals, penalty {self.penalty:.3g}"


def fit_chain(task: Task, logits: Array, n_jobs: int | None) -> tuple[ResidualChain, Array]:
    """The chain for held-out `logits`, and the held-out log-probability of each judged row."""
    data, labels = task.data[: len(logits)], task.labels[: len(logits)]
    space, network = data.space, _network(task)
    owners, codes = space.marginal_columns
    scores = _state_scores(space, logits)
    responses, offset = _as_binary(task, labels, scores)
    residuals = np.nan_to_num(labels - expit(logits))[:, codes > 0]
    basis, allowed = _parent_basis(network, residuals, data.weights)
    X, Z = np.empty((len(data), 0)), residuals @ basis

    def problem(weights: Array) -> glm.Problem:
        return glm.Problem(
            X, responses, Z=Z, allowed=allowed[:, owners], weights=weights, offset=offset
        )

    def fit(weights: Array, start: glm.Coefficients | None = None) -> glm.Coefficients:
        return glm.fit(problem(weights), penalty, start, max_iter=MAX_STEPS, n_jobs=n_jobs)

    held_out = task.held_out[:, : len(data)]
    penalty = glm.choose_penalty(problem(data.weights), held_out, n_jobs=n_jobs)
    fitted = fit(data.weights)
    for held in held_out:
        scores[held] += fit(data.weights * ~held, fitted).scores(X[held], Z[held])
    m = space.n_targets
    by_target = replace(
        fitted,
        parent_coef=basis @ fitted.parent_coef,
        starts=np.searchsorted(owners, np.arange(m + 1)),
        dispersion=np.ones(m),
        separated=np.zeros(m, bool),
    )
    factors = Regressions(network, families_of(TargetSpace.of_states(space.n_states)), by_target)
    log_probs = log_normalised(space, by_state(space, scores)).sum(1, where=holds(space, data.Y))
    return ResidualChain(factors, float(np.mean(penalty.parent_alpha))), log_probs


def _state_scores(space: TargetSpace, logits: Array) -> Array:
    """A label's logit as it is, and a state's as the log-probability that a softmax takes."""
    return np.where(space.n_states[space.marginal_columns[0]] == 2, logits, log_expit(logits))


def _as_binary(task: Task, labels: Array, scores: Array) -> tuple[Array, Array]:
    """Responses and offsets (n, M) for logistic regressions, which unlike a softmax take offsets.

    Each state of a larger target is set against its commonest, on the rows that have either.
    """
    space, owners = task.data.space, task.data.space.marginal_columns[0]
    commonest = np.lexsort([-task.prior.round(9), owners])[np.searchsorted(owners, owners)]
    is_state = space.n_states[owners] != 2
    compared = ~is_state | (labels + labels[:, commonest] == 1)
    return np.where(compared, labels, np.nan), scores - is_state * scores[:, commonest]


def _network(task: Task) -> Network:
    """The targets that vary most, and so tell most, come first."""
    data = task.data
    variances = np.bincount(data.space.marginal_columns[0], task.prior * (1 - task.prior))
    order = np.argsort(-(variances * (data.weights @ ~np.isnan(data.Y))).round(9), kind="stable")
    n_parents = min(len(order), MAX_PARENTS) * (len(task.prior) <= MAX_CHAINED_COLUMNS)
    edges = order[np.column_stack(np.triu_indices(n_parents, 1, len(order)))]
    return Network.of(data.space, data.Y, edges, order)


def _parent_basis(network: Network, residuals: Array, weights: Array) -> tuple[Matrix, Matrix]:
    """Combinations (q, B) of the residuals to regress on, and the targets (B, m) that see each.

    Besides its parents one by one, each stretch of the chain sees the main components of all
    before it. Ridge then shrinks least along these, which suits dependence of low rank.
    """
    scale = (np.sqrt(np.average(residuals**2, axis=0, weights=weights)) + 0.03) ** -0.5
    bases, allowed = [sparse.diags_array(scale)], [network.allowed]
    if len(network.edges):
        covariance = (residuals * scale).T * weights @ (residuals * scale)
        places = np.argsort(network.order)
        firsts = range(TARGETS_PER_STRETCH, min(len(places), MAX_PARENTS + 1), TARGETS_PER_STRETCH)
        stretches = np.searchsorted(firsts, places, side="right") - 1
        for stretch, first in enumerate(firsts):
            seen = network.seen_by(network.order[first])
            sizes, vectors = np.linalg.eigh(covariance[np.ix_(seen, seen)])
            excess = np.maximum(sizes[-N_FACTORS:] / (sizes.sum() + 1e-12) * len(sizes) - 1, 0)
            bases.append(np.zeros((len(scale), len(excess))))
            bases[-1][seen] = scale[seen, None] * vectors[:, -N_FACTORS:] * np.sqrt(excess)
            allowed.append(sparse.csr_array(np.tile(stretches == stretch, (len(excess), 1))))
    return sparse.hstack(bases, format="csr"), sparse.vstack(allowed, format="csc")
