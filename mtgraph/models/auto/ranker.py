"""A softmax that shares each row's mass between the listed sets and a model of all outcomes.

It is a conditional logit model (McFadden 1974) with K + 1 choices: the listed sets, and "the rest".
Then ``P(y | x) = share(y) + share(rest) q(y | x)``, where q is the model of all outcomes and an
unlisted y has no share of its own. The weights of the terms maximise the held-out likelihood.
"""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
from scipy import sparse
from scipy.special import expit, log_expit, logit

from mtgraph.distributions.logspace import normalise
from mtgraph.fitting import lbfgs
from mtgraph.models.auto.task import Task
from mtgraph.models.states import indicators
from mtgraph.rows import Array, Matrix

MAX_TRAINING_SCORES = 2**21
STARTING_ROWS = 300
PENALTY = 1.0
MAX_STEPS = 60
LOWEST_SCORE = -50  # below the row's best; lower ones give subnormal numbers, which are slow


class Terms(NamedTuple):
    """The scores (n, K + 1) are `start`, plus a weighted sum of the F named `values`."""

    start: Array
    names: list[str]
    values: Array


@dataclass(frozen=True, eq=False)
class SetRanker:
    """K sets, by their `labels` (K, M) as CSR and their training `counts` (K,).

    `coef` holds the weight of each of the `terms`, by name.
    """

    labels: Matrix
    counts: Array
    prior: Array
    coef: dict[str, float]

    def __call__(self, logits: Array, set_scores: Mapping[str, Array]) -> Array:
        """(n, K + 1): the probability of each set, and last the share of the other model."""
        terms = self.terms(logits, set_scores, self.counts[None], np.float64)
        coef = [self.coef[name] for name in terms.names]
        return normalise(terms.start + np.tensordot(coef, terms.values, 1))[1]

    def terms(
        self, logits: Array, set_scores: Mapping[str, Array], counts: Array, dtype: type
    ) -> Terms:
        """Given the members' `set_scores` and `counts` (n or 1, K)."""
        on, sizes = expit(logits), self.labels.sum(axis=1)
        # The log-probability if labels were independent, less what it is expected to be.
        independent = logits @ self.labels.T - (on * logits).sum(axis=1, keepdims=True)
        squared_distance = sizes - 2 * on @ self.labels.T + (on**2).sum(axis=1, keepdims=True)
        of_sets = {
            "independent": independent,
            "squared distance": squared_distance,
            "prior": self.labels @ logit(self.prior) - self.prior @ logit(self.prior),
            "log count": np.log(counts + 0.1),
            "seen at most once": counts <= 1,
            "unseen and empty": (sizes == 0) & (counts == 0),
            "size": sizes - self.prior.sum(),
        }
        for member, scores in set_scores.items():
            of_sets[f"{member}: score"] = 4 * scores
            of_sets[f"{member}: log score"] = np.arcsinh(scores / 0.01)
        entropy = -(on * logits + log_expit(-logits)).sum(axis=1)
        of_rest = {"rest": 4.0, "rest: entropy": entropy}
        names = [*of_sets, *of_rest]
        values: Array = np.zeros((len(names), len(logits), len(sizes) + 1), dtype)
        for name, term in zip(names, values, strict=True):
            if name in of_sets:
                term[:, :-1] = of_sets[name]
            else:
                term[:, -1] = of_rest[name]
        return Terms(values[names.index("independent")].copy(), names, values)


class RankerFit(NamedTuple):
    """A ranker, with what it does on held-out rows.

    Attributes
    ----------
    log_probs : (n,)
        Of the rows' outcomes under the mixture. NaN for the rows that it was not fitted on.
    other_share : float
        The mean share that it leaves to the other model.
    """

    ranker: SetRanker
    log_probs: Array
    other_share: float


def fit_ranker(
    task: Task, logits: Array, set_scores: Mapping[str, Array], log_probs: Array
) -> RankerFit:
    """The ranker for held-out scores, beside another model that gives the rows `log_probs`."""
    n_sets, complete = len(task.sets), ~np.isnan(task.data.Y[: len(logits)]).any(axis=1)
    rows = np.flatnonzero(complete & ~np.isnan(log_probs))[: MAX_TRAINING_SCORES // n_sets]
    labels = sparse.csr_array(indicators(task.data.space, task.sets), dtype=np.float64)
    ranker = SetRanker(labels, task.data.weights @ task.in_set, task.prior, {})
    counts = (task.training_weights @ task.in_set)[task.folds[rows]]
    set_scores = {member: scores[rows] for member, scores in set_scores.items()}
    terms = ranker.terms(logits[rows], set_scores, counts, np.float32)
    # Without the row's fold, a set that occurs only in that fold would not have been listed.
    terms.start[:, :-1][(counts == 0) & (ranker.counts > 0)] = -np.inf
    weights, log_probs = task.data.weights[rows], log_probs[rows]
    likelihood = _Likelihood(terms, task.set_of_row[rows], weights)
    # The likelihood is not concave. It is if each listed outcome must come from the list, so the
    # search starts from the optimum of that problem.
    few = slice(STARTING_ROWS)
    few_terms = Terms(terms.start[few], terms.names, terms.values[:, few])
    rough = _Likelihood(few_terms, task.set_of_row[rows[few]], weights[few])
    start = rough.maximise(np.zeros(len(terms.names)), np.where(rough.is_listed, -np.inf, 0), 1e-3)
    coef = likelihood.maximise(start, log_probs, 1e-5)
    by_row = np.full(len(logits), np.nan)
    by_row[rows], shares, _ = likelihood.at(coef, log_probs)
    ranker = replace(ranker, coef=dict(zip(terms.names, coef.tolist(), strict=True)))
    return RankerFit(ranker, by_row, float(np.average(shares[:, -1], weights=weights)))


class _Likelihood:
    """Of rows whose outcomes have these `places` on the list, or K if they are not listed."""

    def __init__(self, terms: Terms, places: Array, weights: Array) -> None:
        self.base, self.terms = terms.start, terms.values.reshape(len(terms.names), -1)
        self.observed, self.weights = (np.arange(len(places)), places), weights
        self.is_listed = (places < self.base.shape[1] - 1) & (self.base[self.observed] > -np.inf)

    def at(self, coef: Array, log_probs: Array) -> tuple[Array, Array, Array]:
        """Each row's log-likelihood, shares (n, K + 1), and posterior (n, 2) of list and rest."""
        scores = self.base + (coef.astype(np.float32) @ self.terms).reshape(self.base.shape)
        scores -= scores.max(axis=1, keepdims=True)
        listed = np.where(self.is_listed, scores[self.observed], -np.inf)
        log_observed, posterior = normalise(np.column_stack([listed, scores[:, -1] + log_probs]))
        log_total, shares = normalise(np.maximum(scores, LOWEST_SCORE, out=scores))
        return log_observed - log_total, shares, posterior

    def maximise(self, start: Array, log_probs: Array, tolerance: float) -> Array:
        """The penalised optimum, by L-BFGS with the inverse information as preconditioner."""
        shares = self.weights / self.weights.sum()
        ridge = np.full(len(start), PENALTY / self.weights.sum())
        inverse = np.linalg.inv(self._information(start) + np.diag(ridge))

        def loss(coef: Array) -> tuple[float, Array]:
            by_row, errors, posterior = self.at(coef, log_probs)
            errors[self.observed] -= posterior[:, 0]
            errors[:, -1] -= posterior[:, 1]
            errors *= shares[:, None].astype(np.float32)
            return -shares @ by_row, self.terms @ errors.ravel()

        steps = range(MAX_STEPS)
        return lbfgs.minimise(loss, start, ridge, 0 * ridge, inverse.dot, tolerance, steps)[0]

    def _information(self, coef: Array) -> Array:
        """(F, F): the terms' covariance under the shares, on average over some rows."""
        shares = self.at(coef, np.zeros(len(self.base)))[1][:200].astype(np.float64)
        terms = self.terms[:, : shares.size].reshape(len(coef), *shares.shape)
        centred = (terms - (terms * shares).sum(axis=2, keepdims=True)).reshape(len(coef), -1)
        return centred * shares.ravel() @ centred.T / len(shares) + 1e-3 * np.eye(len(coef))
