"""Compare and rank lists of outcomes."""

import numpy as np

from mtgraph.rows import Array


def as_keys(outcomes: Array) -> Array:
    """Each outcome of (..., m) as one value that can be compared and sorted."""
    return np.ascontiguousarray(outcomes).view(f"V{outcomes.shape[-1] * outcomes.itemsize}")[..., 0]


def is_repeat(outcomes: Array) -> Array:
    """(n, K): whether an outcome of (n, K, m) already stands earlier in its row."""
    whole = as_keys(outcomes)
    order = np.argsort(whole, axis=1, kind="stable")
    ranked = np.take_along_axis(whole, order, axis=1)
    repeats = np.zeros(whole.shape, bool)
    np.put_along_axis(repeats, order[:, 1:], ranked[:, 1:] == ranked[:, :-1], axis=1)
    return repeats


def best_outcomes(outcomes: Array, scores: Array, k: int) -> tuple[Array, Array]:
    """The `k` of `outcomes` (n or 1, K, m) with the highest `scores` (n, K), and those scores."""
    if k == 1:
        order = scores.argmax(axis=1)[:, None]
    else:
        order = np.argsort(-scores, axis=1, kind="stable")[:, :k]
    best = np.take_along_axis(outcomes, order[..., None], axis=1)
    spare = (0, k - order.shape[1])
    return (
        np.pad(best, [(0, 0), spare, (0, 0)], mode="edge"),
        np.pad(np.take_along_axis(scores, order, axis=1), [(0, 0), spare], constant_values=-np.inf),
    )
