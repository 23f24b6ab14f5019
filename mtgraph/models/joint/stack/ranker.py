"""A softmax that shares each row's mass between the listed sets and a model of all outcomes."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
from scipy import optimize, sparse
from scipy.special import expit, log_expit, logit

from mtgraph.distributions.discrete import normalise
from mtgraph.models.joint.leaf_sets import indicators, one_hot
from mtgraph.models.joint.stack.task import Task
from mtgraph.rows import Array, Matrix

MAX_TRAINING_CELLS = 2**22
PENALTY = 1.0


@dataclass(frozen=True, eq=False)
class Ranker:
    """K sets, by their `labels` (K, M) as CSR and their training `counts` (K,).

    A set's score is its log-probability if the labels were independent, plus its `terms` by `coef`.
    """

    labels: Matrix
    counts: Array
    prior: Array
    coef: Array

    def __call__(self, logits: Array, set_scores: Sequence[Array]) -> Array:
        """(n, K + 1): the probability of each set, and last the share of the other model."""
        terms = self.terms(logits, set_scores, self.counts[None])
        return normalise(terms[0] + np.tensordot(self.coef, terms[1:], 1))[1]

    def terms(
        self, logits: Array, set_scores: Sequence[Array], counts: Array, dtype: type = float
    ) -> Array:
        """(1 + F, n, K + 1), given the members' `set_scores` and `counts` (n or 1, K)."""
        on, sizes = expit(logits), self.labels.sum(axis=1)
        independent = logits @ self.labels.T + log_expit(-logits).sum(axis=1, keepdims=True)
        of_sets = [
            independent,
            independent,
            on @ self.labels.T - sizes / 2 - (on**2).sum(axis=1, keepdims=True) / 2,
            self.labels @ logit(self.prior) + np.log1p(-self.prior).sum(),
            np.log(counts + 0.1),
            counts <= 1,
            (sizes == 0) & (counts == 0),
            sizes - self.prior.sum(),
        ]
        for scores in set_scores:
            of_sets += [4 * scores, np.arcsinh(scores / 0.01)]
        entropy = -(on * log_expit(logits) + (1 - on) * log_expit(-logits)).sum(axis=1)
        of_rest = [4.0, entropy]
        terms = np.zeros((len(of_sets) + len(of_rest), len(logits), len(sizes) + 1), dtype)
        for number, term in enumerate(of_sets):
            terms[number, :, :-1] = term
        for number, term in enumerate(of_rest, len(of_sets)):
            terms[number, :, -1] = term
        return terms


def fit_ranker(
    task: Task, logits: Array, set_scores: Sequence[Array], log_probs: Array
) -> tuple[Ranker, Array]:
    """The ranker for held-out scores, beside a model that gives the rows `log_probs`.

    Also returns the mean log-loss of the mixture and of that model alone, and the latter's share.
    """
    n_sets, complete = len(task.sets), ~np.isnan(task.data.Y[: len(logits)]).any(axis=1)
    rows = np.flatnonzero(complete)[: MAX_TRAINING_CELLS // n_sets]
    members = one_hot(task.set_of_row, np.ones(len(task.data)), n_sets + 1)[:, :-1]
    labels = sparse.csr_array(indicators(task.data.space, task.sets), dtype=float)
    ranker = Ranker(labels, task.data.weights @ members, task.prior, np.empty(0))
    counts = (task.outside @ members)[task.folds[rows]]
    terms = ranker.terms(logits[rows], [scores[rows] for scores in set_scores], counts, np.float32)
    # A set that only the row's own fold shows would not be on the list.
    terms[0, :, :-1][(counts == 0) & (ranker.counts > 0)] = -np.inf
    own, weights, every = task.set_of_row[rows], task.data.weights[rows], np.arange(len(rows))
    listed, total = np.where(own < n_sets, 0, -np.inf), weights.sum()
    flat = terms[1:].reshape(len(terms) - 1, -1)

    def explain(coef: Array) -> tuple[Array, Array, Array]:
        """Each row's log-likelihood, its shares, and the posterior of the list and the rest."""
        scores = terms[0] + (coef.astype(np.float32) @ flat).reshape(terms.shape[1:])
        ways = np.column_stack([scores[every, own] + listed, scores[:, -1] + log_probs[rows]])
        (log_total, shares), (log_own, posterior) = (
            normalise(np.maximum(scores, scores.max(1, keepdims=True) - 50)),
            normalise(ways),
        )
        return log_own - log_total, shares, posterior

    def objective(coef: Array) -> tuple[float, Array]:
        log_likelihood, errors, posterior = explain(coef)
        errors[every, own] -= posterior[:, 0]
        errors[:, -1] -= posterior[:, 1]
        errors *= weights[:, None]
        value = PENALTY / 2 * coef @ coef - weights @ log_likelihood
        return value / total, (flat @ errors.ravel() + PENALTY * coef) / total

    coef = optimize.minimize(
        objective,
        np.zeros(len(flat)),
        jac=True,
        method="L-BFGS-B",
        options={"maxiter": 200, "maxcor": 30, "ftol": 1e-7},
    ).x
    log_likelihood, shares, _ = explain(coef)
    return replace(ranker, coef=coef), np.array(
        [-log_likelihood, -log_probs[rows], shares[:, -1]]
    ) @ weights / total
