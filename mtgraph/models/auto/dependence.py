"""From calibrated logits to a distribution over all outcomes: a chain, or a hierarchy's gates.

In the chain, label j has the logit ``zⱼ + aⱼ·u(z) + Σᵢ bⱼᵢ (yᵢ - σ(zᵢ))``, over the earlier labels
i. Here z are the calibrated logits and u their main components. So it learns only how errors go
together, and a strong penalty leaves the calibrated marginals as they are.
"""

from dataclasses import dataclass, replace

import numpy as np
from scipy import sparse
from scipy.special import expit, log_expit
from sklearn.utils.extmath import randomized_svd

from mtgraph import glm
from mtgraph.data.targets import TargetSpace, families_of
from mtgraph.distributions.base import Distribution
from mtgraph.distributions.directed import directed_kind
from mtgraph.distributions.glm_factors import GLMFactors
from mtgraph.distributions.kind import Kind
from mtgraph.distributions.kinds.gates import hierarchy_kind
from mtgraph.distributions.network import Network
from mtgraph.fitting.em import impute
from mtgraph.models.auto.task import Task
from mtgraph.models.states import by_state, holds, indicators, log_normalised
from mtgraph.rows import Array, Lazy, Matrix

MAX_PARENTS = 300
MAX_CHAINED_COLUMNS = 2000  # beyond these, labels are independent
N_COMPONENTS = 16
N_FACTORS = 8
TARGETS_PER_STRETCH = 8
MIN_ALPHA = 10.0
MAX_STEPS = 20
EM_ROUNDS = 3
CHEAP_CELLS, ENOUGH_ROWS = 2**19, 2000  # past so many labels in all, so many rows are scored


@dataclass(frozen=True, eq=False)
class ResidualChain:
    """A classifier chain in which each target is regressed on the residuals of those before it.

    Once those are known, x may matter more or less than it did. So the `factors` also have slopes
    for the main components of the logits, whose `loadings` are (2 M, R).
    """

    factors: GLMFactors
    loadings: Array
    penalty: float

    def scores(self, logits: Array) -> Array:
        """(n, M): each column's score while all earlier targets are in their first states."""
        space, fitted = self.factors.network.space, self.factors.coefficients
        expected = expit(logits[:, space.marginal_columns[1] > 0])
        shifts = fitted.scores(logit_features(logits) @ self.loadings, -expected)
        return _state_scores(space, logits) + shifts

    def distribution(self, scores: Array) -> Kind:
        return directed_kind(self.factors, Lazy(np.asarray, scores), chain=True)

    def __str__(self) -> str:
        if not len(self.factors.network.edges):
            return "independent targets"
        return f"chain on the residuals, penalty {self.penalty:.3g}"


def fit_chain(task: Task, logits: Array, n_jobs: int | None) -> tuple[ResidualChain, Array]:
    """The chain for held-out `logits`, and the held-out log-probability of each validation row.

    That is NaN for the rows of the folds that were not worth a refit.
    """
    fitter = _Fitter(task, logits, n_jobs)
    data, space = fitter.data, task.data.space
    parents = observed = fitter.parents(data.Y)
    fitted = fitter.fit(parents, data.weights)
    # A missing parent starts with a residual of 0, which dilutes its slope. EM then draws it.
    for seed in range(data.seed, data.seed + EM_ROUNDS) if np.isnan(data.Y).any() else ():
        chain = fitter.chain(fitted)
        p = Distribution(chain.distribution(chain.scores(logits)), n_jobs=n_jobs)
        parents = fitter.parents(impute(data, p, 1, seed).Y)
        fitted = fitter.fit(parents, data.weights, fitted)
    scores = _state_scores(space, logits)
    is_scored = np.zeros(len(logits), bool)
    for held in fitter.held_out:
        refitted = fitter.fit(parents, data.weights * ~held, fitted)
        scores[held] += refitted.scores(fitter.X[held], observed[held])
        is_scored |= held
        if logits.size > CHEAP_CELLS and is_scored.sum() >= ENOUGH_ROWS:
            break
    log_probs = log_normalised(space, by_state(space, scores)).sum(1, where=holds(space, data.Y))
    return fitter.chain(fitted), np.where(is_scored, log_probs, np.nan)


class _Fitter:
    """Logistic regressions of the validation rows' labels on their parents' residuals."""

    def __init__(self, task: Task, logits: Array, n_jobs: int | None) -> None:
        self.data, self.held_out = task.data[: len(logits)], task.coarse_folds[:, : len(logits)]
        self.network, self.expected, self.n_jobs = _network(task), expit(logits), n_jobs
        data, space = self.data, task.data.space
        self.codes = TargetSpace.of_states(space.n_states)
        self.loadings = main_components(task, logits)
        self.X = logit_features(logits) @ self.loadings
        self.responses, self.offset = _as_binary(task, _state_scores(space, logits))
        self.basis, allowed = _parent_basis(self.network, self._residuals(data.Y), data.weights)
        self.allowed = allowed[:, space.marginal_columns[0]]
        problem = self._problem(self.parents(data.Y), data.weights)
        chosen = glm.choose_penalty(problem, self.held_out, n_jobs=n_jobs)
        # Each fold's logits come from different fits, and a weak penalty would fit that difference.
        self.penalty = replace(chosen, alpha=max(chosen.alpha, MIN_ALPHA))

    def parents(self, Y: Array) -> Array:
        """(n, B): what the regressions see of the codes `Y`."""
        return self._residuals(Y) @ self.basis

    def fit(
        self, parents: Array, weights: Array, start: glm.Coefficients | None = None
    ) -> glm.Coefficients:
        problem = self._problem(parents, weights)
        return glm.fit(problem, self.penalty, start, max_iter=MAX_STEPS, n_jobs=self.n_jobs)

    def chain(self, fitted: glm.Coefficients) -> ResidualChain:
        """The regressions gathered by target, with a slope for each parent."""
        m = self.codes.n_targets
        by_target = replace(
            fitted,
            parent_coef=self.basis @ fitted.parent_coef,
            starts=np.searchsorted(self.codes.marginal_columns[0], np.arange(m + 1)),
            dispersion=np.ones(m),
            separated=np.zeros(m, bool),
        )
        factors = GLMFactors(self.network, families_of(self.codes), by_target)
        return ResidualChain(factors, self.loadings, float(np.mean(self.penalty.parent_alpha)))

    def _residuals(self, Y: Array) -> Array:
        residuals = np.nan_to_num(indicators(self.codes, Y) - self.expected)
        return residuals[:, self.codes.marginal_columns[1] > 0]

    def _problem(self, parents: Array, weights: Array) -> glm.Problem:
        shared = {"allowed": self.allowed, "weights": weights, "offset": self.offset}
        return glm.Problem(self.X, self.responses, Z=parents, **shared)


def _state_scores(space: TargetSpace, logits: Array) -> Array:
    """A label's logit as it is, and a state's as the log-probability that a softmax takes."""
    return np.where(space.n_states[space.marginal_columns[0]] == 2, logits, log_expit(logits))


def logit_features(logits: Array) -> Array:
    """(n, 2 M): the logits, and the probabilities on about the same scale."""
    return np.hstack([logits, 4 * expit(logits)])


def main_components(task: Task, logits: Array) -> Array:
    """(2 M, R): those of the `logit_features`, in which rare labels' logits count for less."""
    features = logit_features(logits)
    scale = np.r_[2 * np.sqrt(task.prior * (1 - task.prior)), np.ones(len(task.prior))]
    centred = (features - features.mean(axis=0)) * scale
    *_, axes = randomized_svd(
        centred, min(*centred.shape, N_COMPONENTS), random_state=task.data.seed
    )
    return scale[:, None] * axes.T


def _as_binary(task: Task, scores: Array) -> tuple[Array, Array]:
    """Responses and offsets (n, M) for logistic regressions, which unlike a softmax take offsets.

    Each state of a larger target is set against its commonest, on the rows that have either.
    """
    space, owners = task.data.space, task.data.space.marginal_columns[0]
    commonest = np.lexsort([-task.prior.round(9), owners])[np.searchsorted(owners, owners)]
    labels, is_state = task.labels[: len(scores)], space.n_states[owners] != 2
    compared = ~is_state | (labels + labels[:, commonest] == 1)
    return np.where(compared, labels, np.nan), scores - is_state * scores[:, commonest]


def _network(task: Task) -> Network:
    """The chain's order and edges. The targets of most variance come first, as the best parents."""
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


@dataclass(frozen=True, eq=False)
class MatchedGates:
    """A hierarchy's conditional probabilities, chosen to give the calibrated marginals.

    A label's is its marginal divided by the chance that its parents are on, capped just below 1.
    """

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

    def distribution(self, scores: Array) -> Kind:
        return hierarchy_kind(self.space, scores)

    def __str__(self) -> str:
        return "gates of the hierarchy"


def fit_gates(task: Task, logits: Array) -> tuple[MatchedGates, Array]:
    """The gates, and the log-probability that held-out `logits` give each validation row."""
    space, Y = task.data.space, task.data.Y[: len(logits)]
    gates = MatchedGates(space)
    reached = space.taxonomy.has_parents(Y == 1) & ~np.isnan(Y)
    return gates, log_expit(np.where(Y == 1, 1, -1) * gates.scores(logits)).sum(1, where=reached)
