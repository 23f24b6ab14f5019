"""What the commonest labels learn for themselves, beyond the calibration that all labels share.

Label j's logit zⱼ gains ``aⱼ + bⱼ (zⱼ - logit πⱼ) + Σₖ cⱼₖ (sₖⱼ - mⱼ) + Σᵢ dⱼᵢ (σ(zᵢ) - πᵢ)``. Here
π are the priors, sₖ member k's scores and m their mean. So the label has its own slope, weighs the
members in its own way, and sees the other labels' probabilities, as in stacking. Ridge keeps the
correction small, so one Newton step of logistic regression comes close to it, and leaving a fold
out only takes that fold's share from the gradient and the Hessian.
"""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from scipy.special import expit, logit

from mtgraph.models.auto.task import Task
from mtgraph.rows import Array

MAX_LABELS = 64
# On a and b; on c; and on d. A probability is multiplied by 4, the slope of its logit.
OWN_PENALTY, MEMBER_PENALTY, OTHERS_PENALTY = 30.0, 50.0, 100.0


@dataclass(frozen=True, eq=False)
class Refinement:
    """Corrections to the logits of J `columns` of the marginals, which have the priors `prior`.

    Attributes
    ----------
    own, others : (J, 2 + members) and (J, J)
        Each column's weights for its own terms, and for the probabilities of all J.
    """

    columns: Array
    prior: Array
    own: Array
    others: Array

    def __call__(self, logits: Array, scores: Mapping[str, Array]) -> Array:
        """(n, M): the calibrated `logits` of the members' `scores`, refined."""
        own, others = _terms(logits, scores, self.columns, self.prior)
        refined = logits.copy()
        refined[:, self.columns] += np.einsum("njf,jf->nj", own, self.own) + others @ self.others.T
        return refined


def fit_refinement(
    task: Task, logits: Array, scores: Mapping[str, Array]
) -> tuple[Refinement | None, Array]:
    """The refinement of held-out `logits`, and what it makes of them without each row's fold.

    If it explains no more of the errors than it would of noise, then None and the `logits`.
    """
    columns = np.argsort(-(task.prior * (1 - task.prior)).round(9), kind="stable")[:MAX_LABELS]
    rows, prior = slice(len(logits)), task.prior[columns]
    errors = np.nan_to_num(task.labels[rows, columns] - expit(logits[:, columns]))
    errors *= task.data.weights[rows, None]
    own, others = _terms(logits, scores, columns, prior)
    penalties = OWN_PENALTY, MEMBER_PENALTY, OTHERS_PENALTY
    ridge = np.diag(np.repeat(penalties, [2, len(scores), len(columns)]))
    steps = [
        _newton_step(
            np.hstack([own[:, j], others]), errors[:, j], ridge, task.coarse_folds[:, rows]
        )
        for j in range(len(columns))
    ]
    if sum(step.excess for step in steps) <= 0:
        return None, logits
    coef, refined = np.array([step.coef for step in steps]), logits.copy()
    refined[:, columns] += np.column_stack([step.held_out for step in steps])
    return Refinement(columns, prior, *np.hsplit(coef, [own.shape[2]])), refined


class _Step(NamedTuple):
    """The terms' weights (F,), and each row's sum (n,) of the terms, weighted without its fold.

    The `excess` is twice the gain in log-likelihood, less the degrees of freedom.
    """

    coef: Array
    held_out: Array
    excess: float


def _newton_step(terms: Array, errors: Array, ridge: Array, folds: Array) -> _Step:
    # If p is right, |y - p| / 2 has the mean p (1 - p). If p is too sure, it keeps the step short.
    scaled = terms * np.sqrt(np.abs(errors) / 2)[:, None]
    hessians = np.array([(rows := scaled[held]).T @ rows for held in folds])
    gradients = folds * errors @ terms
    hessian, gradient = hessians.sum(axis=0) + ridge, gradients.sum(axis=0)
    without = np.linalg.solve(hessian - hessians, (gradient - gradients)[..., None])[..., 0]
    inverse = np.linalg.inv(hessian)
    coef, degrees = inverse @ gradient, len(ridge) - (inverse * ridge).sum()
    return _Step(coef, (without @ terms.T).sum(axis=0, where=folds), gradient @ coef - degrees)


def _terms(
    logits: Array, scores: Mapping[str, Array], columns: Array, prior: Array
) -> tuple[Array, Array]:
    """Each column's own (n, J, 2 + members), and those (n, J) that all of them see."""
    logits = logits[:, columns]
    members = np.dstack([member[:, columns] for member in scores.values()])
    departures = 4 * (members - members.mean(axis=2, keepdims=True))
    own = np.dstack([np.ones_like(logits), logits - logit(prior), departures])
    return own, 4 * (expit(logits) - prior)
