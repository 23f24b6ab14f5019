"""Each cell's negative log-likelihood, and its first two derivatives in the scores.

Scores are (n, T, width). Y is (n, T, 1), or the shares (n, T, K) of multi-state responses.
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from mtgraph.glm.families import MAX_LOG_MEAN, Family
from mtgraph.rows import Array

# statsmodels' inverse links reach exactly 0 or 1, or overflow, beyond these scores.
_SCORE_RANGE = {
    "probit": (-7.5, 7.5),
    "cloglog": (-30.0, 3.4),
    "log": (-30.0, MAX_LOG_MEAN),
    "identity": (-np.inf, np.inf),
}


class Derivatives(NamedTuple):
    """`loss` is (n, T), up to a constant; `slope` and `curvature` are shaped as the scores.

    Where a cell has several scores, `curvature` is only a diagonal guide to their Hessian, and
    `product` multiplies by it.
    """

    loss: Array
    slope: Array
    curvature: Array
    product: Callable[[Array], Array] | None = None

    def stiffened(self, caution: float) -> "Derivatives":
        """With a curvature that lets no cell ask for its score to move by over 1 / `caution`."""
        curvature = np.maximum(self.curvature, caution * np.abs(self.slope))
        if (product := self.product) is None:
            return self._replace(curvature=curvature)
        extra = curvature - self.curvature
        return self._replace(curvature=curvature, product=lambda V: product(V) + extra * V)


def derivatives(family: Family, scores: Array, Y: Array, dispersion: Array) -> Derivatives:
    """The unweighted terms of every cell. `dispersion` (T,) matters to the negative binomial."""
    if family.name == "categorical":
        return _softmax(scores, Y)
    if family.name == "ordinal":
        return _cumulative_logit(scores, Y)
    if family.link == "logit":
        return _logit(scores, Y)
    if family.name == "poisson":
        return _poisson(scores, Y)
    return _exponential_family(family, scores, Y, dispersion)


def _logit(scores: Array, Y: Array) -> Derivatives:
    # In place, since these few passes are a good part of a fit.
    odds = np.clip(scores, -60, 60)
    np.exp(odds, out=odds)
    total = odds + 1
    loss = np.log(total)
    loss -= Y * np.minimum(scores, 60)
    if scores.max(initial=0) > 60:
        loss += (1 - Y) * np.maximum(scores - 60, 0)
    mean = np.divide(odds, total, out=odds)
    curvature = np.divide(mean, total, out=total)
    return Derivatives(loss[..., 0], np.subtract(mean, Y, out=mean), curvature)


def _poisson(scores: Array, Y: Array) -> Derivatives:
    """Half the deviance, which unlike the likelihood stays small beside large counts."""
    mean = np.exp(np.clip(scores, -MAX_LOG_MEAN, 700))
    slope = mean - Y
    loss = np.log(np.maximum(Y, 1e-300))
    loss -= scores
    loss *= Y
    loss += slope
    return Derivatives(loss[..., 0], slope, mean)


def _softmax(scores: Array, Y: Array) -> Derivatives:
    shifted = scores - scores.max(axis=-1, keepdims=True)
    shares = np.exp(np.maximum(shifted, -60))  # subnormal numbers are slow
    total = np.einsum("ntk->nt", shares)
    shares /= total[..., None]

    def product(V: Array) -> Array:
        return shares * (V - np.einsum("ntk,ntk->nt", shares, V)[..., None])

    loss = np.log(total) - np.einsum("ntk,ntk->nt", Y, shifted)
    return Derivatives(loss, shares - Y, shares * (1 - shares), product)


def _cumulative_logit(scores: Array, Y: Array) -> Derivatives:
    """A state's probability is a logistic term for each of its two thresholds, and one for their
    gap: see `Family.log_probabilities`. Thresholds out of order give a NaN loss."""
    beside = Y[..., :-1] + Y[..., 1:]
    flat = _logit(scores[..., None], np.zeros(1))
    loss = (beside * flat.loss - Y[..., 1:] * scores).sum(axis=-1)
    slope = beside * flat.slope[..., 0] - Y[..., 1:]
    curvature = beside * flat.curvature[..., 0]

    gaps, inner = -np.diff(scores, axis=-1), Y[..., 1:-1]
    loss -= (inner * np.log(-np.expm1(-gaps))).sum(axis=-1)
    push = 1 / np.expm1(gaps)
    stiffness = inner * push * (1 + push)

    def spread(by_gap: Array) -> Array:
        return np.diff(by_gap, axis=-1, prepend=0, append=0)

    def product(V: Array) -> Array:
        return curvature * V - spread(stiffness * np.diff(V, axis=-1))

    return Derivatives(loss, slope - spread(inner * push), curvature, product)


def _exponential_family(family: Family, scores: Array, Y: Array, dispersion: Array) -> Derivatives:
    """Half the deviance, from a statsmodels family.

    The curvature is Fisher's information, made exact where Fisher scoring is slow to converge.
    """
    model = family.to_statsmodels(dispersion[:, None])
    inside = np.clip(scores, *_SCORE_RANGE[family.link])
    mean = model.link.inverse(inside)
    rate = mean if family.link == "log" else model.link.inverse_deriv(inside)
    gain = rate / model.variance(mean)
    slope = (mean - Y) * gain
    loss = model.resid_dev(Y, mean) ** 2 / 2
    if family.link == "identity":  # a floor at rounding, or a perfect fit would improve for ever
        loss += (np.finfo(Y.dtype).eps * Y) ** 2
    if (scores != inside).any():  # beyond the range the loss goes on as a straight line
        loss += np.maximum(slope * (scores - inside), 0)
    curvature = rate * gain
    if family.name == "negbin":
        curvature *= gain * (1 + dispersion[:, None] * Y)
    elif family.name == "gamma":
        curvature *= gain * Y
    return Derivatives(loss[..., 0], slope, curvature)
