"""One logistic regression, shared by all labels, that turns the members' scores into logits.

It is Platt scaling (Platt 1999) with several scores: ``logit = mean + Σ coef[name] term[name]``,
where the first is the logit of the members' mean score. A penalty pulls towards that mean, or
towards one member's own logit if that does better alone. Its strength is the one that makes the
labels likeliest (MacKay 1992), so a few rows cannot spoil a member that is already right.
"""

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np
from scipy.special import expit, log_expit, logit, softmax

from mtgraph import glm
from mtgraph.models.auto.task import Task
from mtgraph.rows import Array, map_blocks, row_blocks

MAX_OFF_LABELS = 200_000
PENALTIES = 10 ** np.arange(0.5, 3.6, 0.5)
TEMPERATURE = 5.0  # the nats by which a member must lead for its pull to be e times another's
LOGISTIC_MEMBERS = "linear", "words", "boosting"  # whose scores are probabilities, tails and all


@dataclass(frozen=True, eq=False)
class Calibration:
    """Corrections to the members' plain mean.

    Attributes
    ----------
    prior : (M,)
    parent : (M,)
        Each label's parent in a hierarchy, or else itself.
    coef : dict
        The weight of each of `_terms`, by name.
    """

    prior: Array
    parent: Array
    coef: dict[str, float]
    intercept: float

    def __call__(self, scores: Mapping[str, Array], prior: Array | None = None) -> Array:
        """(n, M): logits for each member's `scores` (n, M)."""
        terms = _terms(scores, self.prior if prior is None else prior, self.parent)
        start = terms["mean"] + self.intercept
        return sum((coef * terms[name] for name, coef in self.coef.items()), start)


def fit_calibration(task: Task, scores: Mapping[str, Array]) -> tuple[Calibration, Array]:
    """The calibration for the members' held-out `scores`, and the logits that it gives them."""
    first = next(iter(scores.values()))
    n_rows, n_labels = first.shape
    parent, hierarchy = np.arange(n_labels), task.data.space.hierarchy
    if hierarchy:
        parent = np.where(hierarchy.parent < n_labels, hierarchy.parent, parent)
    priors, labels = task.frequencies(task.training_weights), task.labels[:n_rows]
    # Most labels are plainly off. Those are sampled, and weighted by 1 / their chance.
    chance = np.where(labels == 1, 1, np.minimum(MAX_OFF_LABELS / labels.size + np.abs(first), 1))
    chance *= min(2 * MAX_OFF_LABELS / chance.sum(), 1)
    kept = (np.random.default_rng(task.data.seed).random(labels.shape) < chance) & ~np.isnan(labels)

    def inputs(rows: slice) -> tuple[dict[str, Array], Array]:
        return {name: member[rows] for name, member in scores.items()}, priors[task.folds[rows]]

    def sample(rows: slice) -> Array:
        terms = _terms(*inputs(rows), parent).values()
        return np.column_stack([np.broadcast_to(t, kept[rows].shape)[kept[rows]] for t in terms])

    names = list(_terms(*inputs(slice(1)), parent))
    terms = np.vstack([sample(rows) for rows in row_blocks(n_rows, n_labels)])
    weights = (task.data.weights[:n_rows, None] / chance)[kept]
    y, is_mean = labels[kept], np.equal(names, "mean")
    alone = np.flatnonzero(is_mean | np.strings.endswith(names, "own logit"))
    centre = np.zeros(len(names))
    log_likelihoods = weights @ log_expit((2 * y - 1)[:, None] * terms[:, alone])
    centre[alone] = softmax(log_likelihoods / TEMPERATURE)
    start = terms @ centre
    problem = glm.Problem(terms, y[:, None], weights=weights, offset=start)
    fitted = glm.fit(problem, glm.Penalty(_penalty(terms, y, weights, expit(start))), max_iter=30)
    coef = dict(zip(names, (fitted.coef[:, 0] + centre - is_mean).tolist(), strict=True))
    calibration = Calibration(task.prior, parent, coef, float(fitted.intercept[0]))
    return calibration, map_blocks(lambda rows: calibration(*inputs(rows)), n_rows, n_labels)


def _penalty(terms: Array, y: Array, weights: Array, start: Array) -> float:
    """Its posterior geometric mean, by Laplace's approximation at the probabilities `start`."""
    curvatures = weights * start * (1 - start)
    centred = terms - curvatures @ terms / max(curvatures.sum(), 1e-300)
    sizes, axes = np.linalg.eigh(centred.T * curvatures @ centred)
    slopes, sizes = (weights * (y - start)) @ centred @ axes, np.maximum(sizes, 0)
    penalties = PENALTIES[:, None]
    evidence = (slopes**2 / (sizes + penalties) - np.log1p(sizes / penalties)).sum(axis=1) / 2
    return float(np.exp(softmax(evidence) @ np.log(PENALTIES)))


def _terms(scores: Mapping[str, Array], prior: Array, parent: Array) -> dict[str, Array]:
    """Arrays that broadcast to (n, M). A probability is multiplied by 4, the slope of its logit."""
    mean = np.mean(list(scores.values()), axis=0)
    terms = {"mean": _soft_logit(mean, 0.01), "prior": logit(prior)}
    softness = 0.1 * np.sqrt(prior * (1 - prior))
    for member, values in scores.items():
        terms[f"{member}: score"] = 4 * values
        terms[f"{member}: logit"] = _soft_logit(values, softness)
        if member in LOGISTIC_MEMBERS:
            terms[f"{member}: own logit"] = _soft_logit(values, 1e-4)
    # Labels compete, so the scores of the others in the row matter too.
    peak = mean.max(axis=1, keepdims=True)
    terms["row peak"] = 4 * peak
    terms["row total"] = np.log(np.maximum(mean, 0).sum(axis=1, keepdims=True) + 0.1)
    terms["share of peak"] = 4 * np.clip(mean / np.maximum(peak, 0.02), -1, 1)
    if (parent != np.arange(len(parent))).any():
        terms["parent's mean"] = terms["mean"][:, parent]
        terms["parent's prior"] = terms["prior"][..., parent]
    return terms


def _soft_logit(p: Array, softness: Array | float) -> Array:
    """The logit of `p`, except within about `softness` of 0 and 1, and finite beyond them."""
    return np.arcsinh(p / softness) - np.arcsinh((1 - p) / softness)
