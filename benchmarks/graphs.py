"""Learned structure, the CRF and the structured SVM."""

import numpy as np
from scipy.special import expit


def planted_tree(n_labels, n_rows, seed=0):
    """Labels that depend on x and on one parent each, and the tree's edges."""
    rng = np.random.default_rng(seed)
    X, Y = rng.normal(size=(n_rows, 5)), np.zeros((n_rows, n_labels), int)
    scores = X @ rng.normal(0.3, 0.4, (5, n_labels)) + rng.logistic(size=Y.shape)
    order, edges = rng.permutation(n_labels).tolist(), set()
    for place, child in enumerate(order):
        if place:
            parent = order[rng.integers(place)]
            scores[:, child] += rng.choice([-1.5, 1.5]) * (Y[:, parent] - 0.5)
            edges.add((min(parent, child), max(parent, child)))
        Y[:, child] = scores[:, child] > 0
    return X, Y, edges


def shared_cause(n_labels, n_rows, seed=0):
    """Labels that are strongly correlated, but independent given x."""
    rng = np.random.default_rng(seed)
    X = rng.normal(size=(n_rows, 5))
    chances = expit(X @ rng.normal(1, 0.2, (5, n_labels)))
    return X, (rng.random(chances.shape) < chances).astype(int)
