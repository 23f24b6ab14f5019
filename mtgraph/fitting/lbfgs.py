"""Preconditioned L-BFGS (Liu and Nocedal, 1989), and OWL-QN (Andrew and Gao, 2007) for a lasso.

It serves losses whose Hessian products cost too much for `glm.newton`. It is written here because
scipy's L-BFGS-B takes neither a preconditioner nor an L1 penalty, and was four times slower.
"""

from collections import deque
from collections.abc import Callable, Iterable
from typing import NamedTuple

import numpy as np

from mtgraph.glm.newton import least_subgradient
from mtgraph.rows import Array, stop_if_cancelled

MEMORY = 12
SUFFICIENT_DECREASE = 1e-4  # Armijo's constant
MAX_BACKTRACKS = 20
STALLED_TOLERANCE = 1e-6  # a search that can go no further counts as converged within this


class _Update(NamedTuple):
    """A past `step`, the `change` in the gradient over it, and their inner product."""

    step: Array
    change: Array
    curvature: float


def minimise(
    loss: Callable[[Array], tuple[float, Array]],
    start: Array,
    ridge: Array,
    lasso: Array,
    precondition: Callable[[Array], Array],
    tolerance: float,
    steps: Iterable[int],
) -> tuple[Array, bool]:
    """The x that minimises ``loss(x) + ridge @ x² / 2 + lasso @ |x|``, and whether it was reached.

    `loss` gives a value and a gradient, and `precondition` multiplies by a guess at the inverse
    Hessian. The search ends when a step is expected to gain under `tolerance` of the objective.
    A step stays within one orthant, so that the lasso sets coefficients to exactly 0.
    """
    has_lasso = lasso.any()

    def evaluate(x: Array) -> tuple[float, Array]:
        """The whole objective, and the gradient of its smooth part."""
        value, gradient = loss(x)
        pull = ridge * x
        return value + pull @ x / 2 + (lasso @ np.abs(x) if has_lasso else 0), gradient + pull

    x, history = start, deque[_Update](maxlen=MEMORY)
    value, gradient = evaluate(x)
    for _ in steps:
        stop_if_cancelled()
        slope = least_subgradient(x, gradient, lasso) if has_lasso else gradient
        direction = -_inverse_hessian_times(slope, history, precondition)
        if has_lasso:
            orthant = np.where(x != 0, np.sign(x), -np.sign(slope))
            direction[(lasso > 0) & (x == 0) & (direction * orthant <= 0)] = 0
        if (expected_gain := -slope @ direction) <= tolerance * (abs(value) + tolerance):
            return x, True
        for backtracks in range(MAX_BACKTRACKS):
            trial = x + direction / 3**backtracks
            if has_lasso:
                trial[(lasso > 0) & (trial * orthant < 0)] = 0
            new_value, new_gradient = evaluate(trial)
            if new_value <= value + SUFFICIENT_DECREASE * min(slope @ (trial - x), 0):
                break
        else:
            break  # what is left to gain is lost in rounding
        step, change = trial - x, new_gradient - gradient
        if has_lasso:
            change[(lasso > 0) & (step == 0)] = 0
        if (curvature := step @ change) > 0:
            history.append(_Update(step, change, curvature))
        x, value, gradient = trial, new_value, new_gradient
    return x, bool(expected_gain <= STALLED_TOLERANCE * (abs(value) + 1))


def _inverse_hessian_times(
    vector: Array, history: deque[_Update], precondition: Callable[[Array], Array]
) -> Array:
    """Nocedal's two-loop recursion, around the preconditioner scaled to fit the last step."""
    vector, shares = vector.copy(), []
    for step, change, curvature in reversed(history):
        shares.append(step @ vector / curvature)
        vector -= shares[-1] * change
    vector = precondition(vector)
    if history:
        last = history[-1]
        vector *= last.curvature / (last.change @ precondition(last.change))
    for (step, change, curvature), share in zip(history, reversed(shares), strict=True):
        vector += (share - change @ vector / curvature) * step
    return vector
