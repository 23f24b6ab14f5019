"""Arithmetic on log-probabilities, in which ``-inf`` stands for the impossible."""

import numpy as np

from mtgraph.rows import Array


def finite_or_zero(log_mass: Array) -> Array:
    """What to subtract to normalise, so that an impossible row stays ``-inf`` and not NaN."""
    return np.where(log_mass > -np.inf, log_mass, 0.0)


def normalise(scores: Array) -> tuple[Array, Array]:
    """The log-sum-exp (n,) and softmax (n, K) of each row: ``-inf`` and zeros if impossible."""
    peak = finite_or_zero(scores.max(axis=1))
    weights = np.exp(scores - peak[:, None])
    total = weights.sum(axis=1)
    weights /= np.maximum(total, 1.0)[:, None]
    return peak + log(total), weights


def log(values: Array) -> Array:
    """The logarithm, quietly ``-inf`` at 0."""
    with np.errstate(divide="ignore"):
        return np.log(values)


def log_mean(log_probs: Array, weights: Array) -> Array:
    """(n, K): the log of the mean of ``exp(log_probs)`` (n, C, K) by `weights` (n, C)."""
    scores = log_probs + log(weights)[:, :, None]
    peak = finite_or_zero(scores.max(axis=1))
    return peak + log(np.exp(scores - peak[:, None]).sum(axis=1))


def sigmoid(scores: Array) -> Array:
    """Several times as fast as scipy's."""
    values = np.maximum(scores, -700, order="C")
    np.exp(np.negative(values, out=values), out=values)
    values += 1
    return np.reciprocal(values, out=values)


def log_sigmoid(logits: Array) -> Array:
    """Several times as fast as scipy's."""
    tail = np.exp(-np.abs(logits))
    return np.minimum(logits, 0.0) - np.log1p(tail, out=tail)
