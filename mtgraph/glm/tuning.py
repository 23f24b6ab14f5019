"""Choose the penalty by held-out likelihood."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
from scipy import sparse

from mtgraph._util.search import STEP, descend
from mtgraph.glm.batch import Batch
from mtgraph.glm.design import Basis
from mtgraph.glm.packing import map_batches
from mtgraph.glm.problem import Penalty, Problem
from mtgraph.glm.tiers import FEW_RESPONSES, signal_tiers
from mtgraph.rows import Array, dense, map_threads, one_row, weight_sums

TRIALS = 32  # pairs of a response and a fold that decide a group's penalty
MANY_ROWS = 10_000  # beyond this many distinct rows, one fold for each response is enough
TOLERANCE = 1e-3
MAX_ITER = 30
OWN_GAIN, OWN_STEP_GAIN = 3.0, 1.0  # nats that earn a tier its own penalty, and each step to it


def choose_penalty(
    problem: Problem,
    held_out: Array,
    l1_ratio: float | Sequence[float] = 0.0,
    *,
    groups: Array | None = None,
    may_differ: bool = False,
    n_jobs: int | None = 1,
) -> Penalty:
    """The feature and parent penalties with the best held-out likelihood.

    The search walks downhill from a guess in steps of half a decade, with warm starts, on a sample
    of the pairs of a response and a fold. It draws no random numbers.

    Parameters
    ----------
    held_out : (k, n) array
        The share of each row's weight that each fold holds out.
    l1_ratio : float, or several to choose from
    groups : (T,) array, optional
        Responses with the same value share their penalties. By default those of one family do,
        and all that have states.
    may_differ : bool
        Whether responses leave their group's penalties when held-out rows clearly ask for others.

    Returns
    -------
    Penalty
        Of floats if all responses share them, otherwise of (T,) arrays.
    """
    if groups is None:
        groups = np.array(["states" if f.n_states else f.name for f in problem.families])
    groups = np.unique(groups, return_inverse=True)[1]
    held_out = np.asarray(held_out) if len(held_out) else np.zeros((1, problem.n_rows))
    tiers = signal_tiers(problem, groups, n_jobs) if may_differ else groups
    found = [
        _search(_Trials(problem, held_out, groups, tiers, ratio, n_jobs))
        for ratio in np.atleast_1d(l1_ratio).tolist()
    ]
    return min(found, key=lambda pair: pair[0])[1]


def _search(trials: "_Trials") -> tuple[float, Penalty]:
    """The least held-out loss, and its penalty."""
    tiers = trials.tiers
    axes = [0, 1, 0] if any(len(batch.parents) for batch in trials.batches) else [0]
    position = descend(trials.shared_loss, trials.guess(), axes=axes)[:, trials.group_of_tier]
    if tiers.max() > trials.group_of_tier.max():
        position = _own_positions(trials, position, axes[:2])
    alphas = 10 ** position[[0, max(axes)]][:, tiers] * trials.units
    alpha, parent_alpha = (float(a[0]) if np.ptp(a) == 0 else a for a in alphas)
    loss = trials.shares @ trials.loss(trials.nearest_tried(position))
    return loss, Penalty(alpha, parent_alpha, trials.l1_ratio)


def _own_positions(trials: "_Trials", shared: Array, axes: list[int]) -> Array:
    """(2, tiers): `shared`, but for the tiers that gain `OWN_GAIN` by walking on alone."""
    at_shared = trials.loss(trials.nearest_tried(shared))
    # A tier with no clearly better trial starts at the shared penalty, whose neighbours are fitted.
    best = trials.best_tried()
    is_better = trials.loss(best) < at_shared - OWN_STEP_GAIN
    start = np.where(is_better, best, trials.nearest_tried(shared))
    separate = descend(trials.loss, start, axes=axes, min_gain=OWN_STEP_GAIN)
    gain = at_shared - trials.loss(trials.nearest_tried(separate))
    return np.where(gain > OWN_GAIN, separate, shared)


class _Trials:
    """Responses fitted without a fold each. A position is (2, tiers) powers of ten."""

    def __init__(
        self,
        problem: Problem,
        held_out: Array,
        groups: Array,
        tiers: Array,
        l1_ratio: float,
        n_jobs: int | None,
    ) -> None:
        self.tiers, self.l1_ratio, self.n_jobs = tiers, l1_ratio, n_jobs
        self.group_of_tier = groups[np.unique(tiers, return_index=True)[1]]
        self.units = _units(problem) ** l1_ratio if l1_ratio else 1.0
        responses, folds, self.shares = _sample(problem, groups, tiers, len(held_out))
        # Gains are judged in nats, so rows whose weights are only relative count as one each.
        by_row = np.ones(1) if problem.weights is None else problem.weights.sum(axis=1)
        self.unit_weight = one_row(*weight_sums(by_row))

        def prepare(basis: Basis, rows: Array, members: Array) -> tuple[Batch, Array, Array]:
            held = held_out[np.ix_(folds[members], rows)].T.astype(float)
            batch = Batch(problem, basis, rows, responses[members], 1 - held)
            Y, weights = batch.observations(problem)
            weights = held[..., None] * (1 if weights is None else weights)
            if batch.family.is_shift_invariant:
                # Leave out the states that the training folds lack: their held-out loss measures
                # the pseudo-count, not the penalty.
                seen = np.einsum("ntk->tk", batch.data.weighted(Y)) > 0
                weights *= (Y * seen).sum(axis=2, keepdims=True)
            return batch, Y, weights.astype(Y.dtype, order="C")

        single, rotate = problem.suits_float32, l1_ratio == 0
        prepared = map_batches(
            prepare, problem, responses, single=single, rotate=rotate, n_jobs=n_jobs
        )
        self.batches = [batch for batch, _, _ in prepared]
        self.held = [(Y, weights) for _, Y, weights in prepared]
        self.parameters = [batch.start() for batch in self.batches]
        self.latest: dict[int, tuple[Array, Array]] = {}  # each batch's penalties and losses
        self.known: list[dict[tuple[float, ...], float]] = [{} for _ in self.group_of_tier]
        self.owners = tiers[np.concatenate([batch.responses for batch in self.batches])]

    def guess(self) -> Array:
        """(2, groups): the penalties that match the information in an average column."""
        sums = np.hstack(list(map(_information, self.batches, self.parameters)))
        groups, sums = self.group_of_tier[self.owners], sums * self.shares[self.owners]
        total, count = np.array([np.bincount(groups, row) for row in sums]).reshape(2, 2, -1)
        information = np.log10(np.where(total > 1e-12, total / np.maximum(count, 1), 1))
        return np.round(information * (1 - self.l1_ratio / 2) / STEP) * STEP

    def shared_loss(self, by_group: Array) -> Array:
        """Each group's loss, when all its tiers are at one position."""
        losses = self.loss(by_group[:, self.group_of_tier])
        return np.bincount(self.group_of_tier, self.shares * losses)

    def loss(self, position: Array) -> Array:
        """Each tier's held-out negative log-likelihood."""
        places = list(zip(self.known, map(tuple, position.round(9).T), strict=True))
        if any(place not in known for known, place in places):
            for (known, place), loss in zip(places, self._fit(position), strict=True):
                known.setdefault(place, loss)
        return np.array([known[place] for known, place in places])

    def best_tried(self) -> Array:
        """For each tier, the position of the least known loss."""
        return np.array([min(known, key=known.__getitem__) for known in self.known]).T

    def nearest_tried(self, position: Array) -> Array:
        """For each tier, the position nearest to this one whose loss is known."""
        tried = [np.array(list(known)) for known in self.known]
        pairs = zip(tried, position.T, strict=True)
        return np.array([at[abs(at - wanted).sum(axis=1).argmin()] for at, wanted in pairs]).T

    def _fit(self, position: Array) -> Array:
        alphas = 10 ** position[:, self.tiers] * self.units

        def run(index: int) -> Array:
            batch = self.batches[index]
            penalties = alphas[:, batch.responses]
            if index in self.latest and np.array_equal(penalties, self.latest[index][0]):
                return self.latest[index][1]  # its tiers have stopped walking
            shrinkage = batch.shrinkage(penalties, self.l1_ratio)
            W, _ = batch.solve(shrinkage, self.parameters[index], TOLERANCE, MAX_ITER)
            self.parameters[index] = W
            self.latest[index] = penalties, _held_out_loss(batch, W, *self.held[index])
            return self.latest[index][1]

        losses = map_threads(run, range(len(self.batches)), self.n_jobs)
        return np.bincount(self.owners, np.concatenate(losses)) / self.unit_weight


def _sample(
    problem: Problem, groups: Array, tiers: Array, n_folds: int
) -> tuple[Array, Array, Array]:
    """The response and the fold of each trial, and (tiers,) what a trial counts for in its group.

    A group's responses are sampled evenly. A small tier gets more trials, which count for less.
    """
    responses, folds, shares = [], [], np.ones(tiers.max() + 1)
    folds_each = 1 if _has_many_rows(problem) else n_folds
    for group in range(groups.max() + 1):
        members = np.flatnonzero(groups == group)
        width = problem.widths[members].mean()
        budget, sampled = max(int(TRIALS / max(width, 1)), 2), members
        if len(members) > TRIALS and (informative := members[_is_ever_on(problem, members)]).size:
            sampled = informative
        each, n_dealt = min(budget / len(sampled), folds_each), 0
        for tier in np.unique(tiers[members]):
            in_tier = sampled[tiers[sampled] == tier]
            in_tier = in_tier if len(in_tier) else members[tiers[members] == tier]
            least = min(folds_each, budget) if len(members) > FEW_RESPONSES else 1
            count = max(round(each * len(in_tier)), least)
            responses.append(in_tier[np.arange(count) * len(in_tier) // count])
            folds.append((n_dealt + np.arange(count)) % n_folds)
            shares[tier], n_dealt = each * len(in_tier) / count, n_dealt + count
    return np.concatenate(responses), np.concatenate(folds), shares


def _is_ever_on(problem: Problem, responses: Array) -> Array:
    """A response that is always 0 says nothing about the penalty."""
    Y = problem.Y
    if sparse.issparse(Y):
        return (abs(Y[:, responses]) > 0).sum(axis=0) > 0
    return ((Y > 0) | (Y < 0)).any(axis=0).reshape(problem.n_responses, -1).any(axis=1)[responses]


def _has_many_rows(problem: Problem) -> bool:
    """Copies count once, so that a weight equals repeating its row."""
    if problem.n_rows <= MANY_ROWS:
        return False
    keys = (problem.X @ np.cos(np.arange(problem.X.shape[1]))).astype(np.float32)
    if problem.weights is not None:
        keys = keys[problem.weights.any(axis=1)]
    return len(np.unique(keys)) > MANY_ROWS


def _units(problem: Problem) -> Array:
    """The spread of each response with the identity link, by which L1 must scale; else 1."""
    units = np.ones(problem.n_responses)
    for response, family in enumerate(problem.families):
        if family.link_function.has_units:
            y = dense(problem.Y[:, [response]])[:, 0].astype(float)
            weights = ~np.isnan(y) * (1.0 if problem.weights is None else problem.weights.mean(1))
            if weights.any():
                units[response] = np.cov(np.nan_to_num(y), aweights=weights, ddof=0) ** 0.5 or 1
    return units


def _information(batch: Batch, W: Array) -> Array:
    """(4, T): the centred Hessian's trace over features and over parents, and their numbers."""
    first, second = batch.data.at(W).moments().astype(float)
    spread = np.maximum(second - first**2 / np.maximum(first[0], 1e-30), 0).sum(axis=2)
    size = batch.basis.columns.size
    n_features = np.full(len(batch.responses), len(batch.basis.kept))
    traces = spread[1:size].sum(axis=0), (spread[size:] * batch.allowed).sum(axis=0)
    return np.array([*traces, n_features, batch.allowed.sum(axis=0)])


def _held_out_loss(batch: Batch, W: Array, Y: Array, weights: Array) -> Array:
    family = batch.data.family
    if not family.has_dispersion:
        return replace(batch.data, Y=Y, weights=weights).at(W).value
    if not family.has_scale:
        log_density = family.log_density(Y[..., 0], batch.data.scores(W), batch.data.dispersion)
        return -(weights[..., 0] * log_density).sum(axis=0)
    # The likelihood at the dispersion that suits the held-out rows, which is free of units.
    deviance = replace(batch.data, Y=Y, weights=weights).at(W).value
    return weights.sum(axis=(0, 2)) / 2 * np.log(np.maximum(deviance, 1e-300))
