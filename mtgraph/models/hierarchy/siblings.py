"""The gates of one node's children, which learn from the same rows and are fitted together.

A node is on in a row if any label below it is. Its gate is a ridge logistic regression on the rows
in which its parent is on (Jasinska and others, 2016).
"""

from dataclasses import dataclass, replace
from typing import NamedTuple, Self

import numpy as np
from scipy import sparse
from scipy.special import logit

from mtgraph import glm
from mtgraph.distributions.logspace import log_sigmoid, sigmoid
from mtgraph.glm.dual import LogisticFit, fit_by_dual_ascent
from mtgraph.rows import Array, Matrix, dense, stop_if_cancelled

MIN_DUAL_ENTRIES = 500  # of X, for dual ascent to pay
MIN_CALIBRATION = 8, 200  # gates, and held-out cells that are on
CALIBRATION_PENALTY = 5.0
TYPICAL_COUNT = 30
MIN_STRETCH = 0.25


class Tally(NamedTuple):
    """The weight of some rows, of those in which each gate is on (k,), and X's sums (d,)."""

    total: float
    on: Array
    features: Array

    @property
    def log_odds(self) -> Array:
        """(k,): each gate's base rate, with half a row of each outcome."""
        return logit((self.on + 0.5) / (self.total + 1))

    @property
    def means(self) -> Array:
        return self.features / (self.total or 1)

    @property
    def varies(self) -> Array:
        return (self.on > 0) & (self.on < self.total * (1 - 1e-12))


@dataclass(frozen=True)
class Siblings:
    """The rows that reach one node, and which of its k children are `on` (n, k) in each."""

    X: Matrix
    on: Array
    weights: Array

    def __getitem__(self, rows: Array) -> Self:
        return type(self)(self.X[rows], self.on[rows], self.weights[rows])

    def compact(self) -> tuple[Self, Array]:
        """With only the features that occur, and their columns."""
        if not sparse.issparse(X := self.X):
            return self, np.arange(X.shape[1])
        occurs = np.zeros(X.shape[1], bool)
        occurs[X.indices] = True
        used, places = np.flatnonzero(occurs), np.cumsum(occurs, dtype=np.int32) - 1
        X = sparse.csr_array((X.data, places[X.indices], X.indptr), (X.shape[0], len(used)))
        return replace(self, X=X), used

    def tally(self) -> Tally:
        return Tally(self.weights.sum(), self.weights @ self.on, self.X.T @ self.weights)

    def problem(self) -> glm.Problem:
        return glm.Problem(self.X, 1.0 * self.on, weights=self.weights)

    def fit(self, alpha: float, tally: Tally, lasso: float = 0.0) -> LogisticFit:
        """A gate that never varies has its base rate, and no slopes."""
        stop_if_cancelled()
        if (varies := tally.varies).all():
            return _solve(self, alpha, lasso)
        coef, intercept = np.zeros((self.X.shape[1], len(varies)), np.float32), tally.log_odds
        if varies.any():
            varying = replace(self, on=self.on[:, varies])
            coef[:, varies], intercept[varies] = _solve(varying, alpha, lasso)
        return LogisticFit(coef, intercept)


def _solve(siblings: Siblings, alpha: float, lasso: float) -> LogisticFit:
    X, on, weights = siblings.X, siblings.on, siblings.weights
    suits_dual = sparse.issparse(X) and X.nnz >= MIN_DUAL_ENTRIES and alpha > 0
    if suits_dual and (found := fit_by_dual_ascent(X, on, weights, alpha, lasso)):
        return found
    penalty = glm.Penalty(alpha + lasso, l1_ratio=lasso and lasso / (alpha + lasso))
    fitted = glm.fit(siblings.problem(), penalty)
    return LogisticFit(dense(fitted.coef), fitted.intercept)


class Trial(NamedTuple):
    """A `fit`, the `tally` of its rows, and other rows that were `held_out`."""

    fit: LogisticFit
    tally: Tally
    held_out: Siblings


class Calibration(NamedTuple):
    """Platt's scaling, shared by the gates of a level, and varying with a gate's count of rows.

    One penalty cannot suit all the gates: it ranks rows best where it shrinks the rare ones' scores
    too much. So a score's distance from its gate's base rate is stretched, and then shifted.
    Both are linear in the gate's `_traits`, and so fold into its slopes and intercept.
    """

    stretch: Array = np.zeros(2)
    shift: Array = np.zeros(4)

    @classmethod
    def of(cls, trials: list[Trial], *, is_wanted: bool) -> tuple[Self, float]:
        """The calibration of the held-out rows, and their negative log-likelihood under it."""
        scores, terms, on, weights = map(np.concatenate, zip(*map(_cells, trials), strict=True))
        n_gates, calibration = sum(trial.tally.varies.sum() for trial in trials), cls()
        if is_wanted and n_gates >= MIN_CALIBRATION[0] and on.sum() >= MIN_CALIBRATION[1]:
            problem = glm.Problem(terms, 1.0 * on[:, None], weights=weights, offset=scores)
            fitted = glm.fit(problem, glm.Penalty(CALIBRATION_PENALTY))
            scores = fitted.scores(terms, offset=scores)[:, 0]
            calibration = cls(fitted.coef[:2, 0], np.append(fitted.intercept, fitted.coef[2:, 0]))
        return calibration, float(-weights @ log_sigmoid(np.where(on, scores, -scores)))

    def apply(self, fit: LogisticFit, tally: Tally) -> LogisticFit:
        traits = _traits(fit, tally) * tally.varies[:, None]
        stretch = np.maximum(traits[:, :2] @ self.stretch, MIN_STRETCH - 1)
        intercept = fit.intercept + stretch * (fit.intercept - tally.log_odds) + traits @ self.shift
        return LogisticFit(fit.coef * (1 + stretch).astype(fit.coef.dtype), intercept)


def _traits(fit: LogisticFit, tally: Tally) -> Array:
    """(k, 4): 1; each gate's log count and base rate; and the mean score's gap from that rate."""
    counts = np.log((np.minimum(tally.on, tally.total - tally.on) + 1) / TYPICAL_COUNT)
    typical = fit.intercept + tally.means.astype(np.float32) @ fit.coef
    return np.column_stack([np.ones(len(counts)), counts, tally.log_odds, typical - tally.log_odds])


def _cells(trial: Trial) -> tuple[Array, Array, Array, Array]:
    """The scores, calibration terms, outcomes and weights of a sample of the held-out cells.

    Nearly all cells are off and score low. Few of those are drawn, and they weigh more.
    """
    fit, tally, held_out = trial
    scores = held_out.X @ fit.coef + fit.intercept
    chances = np.where(held_out.on, 1.0, np.minimum(0.02 + 10 * sigmoid(scores), 1.0))
    is_drawn = np.random.default_rng(0).random(scores.shape) < chances
    rows, gates = np.nonzero(is_drawn & tally.varies)
    scores, traits = scores[rows, gates], _traits(fit, tally)[gates]
    terms = np.hstack([(scores - tally.log_odds[gates])[:, None] * traits[:, :2], traits[:, 1:]])
    return scores, terms, held_out.on[rows, gates], held_out.weights[rows] / chances[rows, gates]
