"""Carry a softmax over many classes from a sample to all the rows, without holding their scores.

Newton's method keeps several numbers for each row and class. L-BFGS needs only the gradient
``Xᵀ(P - Y)``, which adds over blocks of rows, and from the sample's fit it takes few passes.
"""

import warnings
from dataclasses import replace

import numpy as np
from scipy.special import softmax

from mtgraph import glm
from mtgraph.data.training import TrainingData
from mtgraph.fitting.forest import one_hot
from mtgraph.fitting.lbfgs import minimise
from mtgraph.glm.design import Basis
from mtgraph.rows import BLOCK_CELLS, Array, dense, map_threads, stop_if_cancelled

MAX_PASSES = 100
TOLERANCE = 1e-4
N_SHARDS = 8  # of the rows, each of which a thread sums over
MAX_PASS_WORK = 10**11  # multiplications, of which a score's exponential counts for 20
MAX_COEFFICIENTS = 2**23  # L-BFGS holds some forty copies of them


def can_refine(data: TrainingData) -> bool:
    """Whether the one target of `data` has a softmax whose passes are affordable."""
    n_classes, X = int(data.space.n_states[0]), data.X
    work = n_classes * (X.size + 20 * len(data))
    return n_classes > 2 and work <= MAX_PASS_WORK and n_classes * X.shape[1] <= MAX_COEFFICIENTS


def refined_softmax(
    start: glm.Coefficients,
    penalty: glm.Penalty,
    data: TrainingData,
    sample: TrainingData,
    n_jobs: int | None,
) -> glm.Coefficients:
    """The fit to `data`, whose one target shows all its classes, from the `start` on a `sample`."""
    rotate = penalty.l1_ratio == 0
    basis = Basis(data.X, np.float32, rotate=rotate, weights=data.weights, complete=True)
    X, weights, n_classes = basis.columns.matrix, data.weights, len(start.intercept)
    observed = dense(X.T @ (one_hot(data.Y[:, 0].astype(np.intp), n_classes) * weights[:, None]))

    # The intercepts start by matching the classes' totals, since the sample lacks some classes.
    W = basis.from_features(start.intercept, dense(start.coef))
    columns, shares = basis.on(sample.X).columns, softmax(start.scores(sample.X), axis=1)
    expected = shares * (sample.weights * weights.sum() / sample.weights.sum())[:, None]
    ratios = observed[0] / np.maximum(expected.sum(axis=0), 1e-12)
    W[0] += np.log(ratios)
    # A diagonal Hessian, with each class's features centred where that class is likely.
    first, second = columns.moments(expected * ratios + 1e-12)
    centres = first[1:] / first[0]
    alphas = np.full(W.shape, max(penalty.alpha, glm.SEPARATION_ALPHA))
    alphas[0] = 0
    curvature = np.vstack([first[0], np.maximum(second[1:] - first[1:] * centres, 0)]) + alphas

    def precondition(gradient: Array) -> Array:
        G = gradient.reshape(W.shape)
        slopes = (G[1:] - centres * G[0]) / curvature[1:]
        return np.vstack([G[0] / curvature[0] - (centres * slopes).sum(axis=0), slopes]).ravel()

    size = max(BLOCK_CELLS // n_classes, len(W))
    shards = np.array_split(np.arange(0, len(data), size), N_SHARDS)

    def loss(parameters: Array) -> tuple[float, Array]:
        single = parameters.reshape(W.shape).astype(np.float32)

        def of_shard(firsts: Array) -> tuple[float, Array]:
            value, gradient = 0.0, np.zeros(W.shape)
            for rows in (slice(first, first + size) for first in firsts):
                stop_if_cancelled()
                scores = X[rows] @ single
                scores -= (top := scores.max(axis=1, keepdims=True))
                # Subnormal numbers are slow.
                totals = np.exp(np.maximum(scores, -60, out=scores), out=scores).sum(axis=1)
                value += weights[rows] @ (np.log(totals) + top[:, 0])
                gradient += (X[rows].T * (weights[rows] / totals).astype(np.float32)) @ scores
            return value, gradient

        values, gradients = zip(*map_threads(of_shard, shards, n_jobs), strict=True)
        return sum(values) - np.vdot(observed, single), (sum(gradients) - observed).ravel()

    ridge, lasso = (alphas.ravel() * share for share in (1 - penalty.l1_ratio, penalty.l1_ratio))
    passes = range(MAX_PASSES)
    found, is_done = minimise(loss, W.ravel(), ridge, lasso, precondition, TOLERANCE, passes)
    if not is_done:
        warnings.warn("The softmax over label sets did not converge. Raise alpha.", stacklevel=5)
    intercept, coef = basis.to_all_features(found.reshape(W.shape))
    return replace(start, intercept=intercept, coef=coef)
