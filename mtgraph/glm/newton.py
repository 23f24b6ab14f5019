"""Truncated Newton's method for many independent penalised problems at once.

Parameters are (p, T, width): p columns with the intercept first, for each of T responses. Every
response has its own step lengths and stops by itself, but they share each pass over the data.
The data is seen only through `Expansion`, whose quantities all add over blocks of rows.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from typing import Protocol

import numpy as np

from mtgraph.glm.families import Family
from mtgraph.rows import Array

# A rare label's first Newton steps overshoot by far, unless its few positive rows are given more
# curvature than they have.
CAUTION = (1 / 4, 1 / 8, 1 / 16, 1 / 32, 1 / 64)
STRAGGLERS = 0.2  # the share of responses for which conjugate gradients do not wait
MAX_HALVINGS = 30
MAX_CONJUGATE_STEPS = 200


class Expansion(Protocol):
    """A loss around some parameters."""

    value: Array
    """(T,)"""

    def gradient(self) -> Array:
        """(p, T, width)."""

    def hessian_product(self, V: Array) -> Array:
        """(p, T, width)."""

    def moments(self) -> Array:
        """(2, p, T, width): the Hessian's row for the intercept, and its diagonal."""


class Objective(Protocol):
    """A convex loss for each of T responses."""

    @property
    def family(self) -> Family: ...

    def at(self, W: Array, caution: float = 0.0) -> Expansion:
        """With `caution`, the Hessian overstates the curvature of badly predicted cells."""

    def take(self, responses: Array) -> "Objective":
        """The losses of some of the responses."""


@dataclass(frozen=True)
class Shrinkage:
    """The penalty on each parameter, and whether it may leave zero. All are (p, T, 1)."""

    ridge: Array
    lasso: Array | None
    free: Array

    def value(self, W: Array) -> Array:
        value = _dot(self.ridge * W, W) / 2
        return value if self.lasso is None else value + _dot(self.lasso * np.sign(W), W)

    def take(self, responses: Array) -> "Shrinkage":
        lasso = None if self.lasso is None else self.lasso.take(responses, axis=1)
        return Shrinkage(self.ridge.take(responses, 1), lasso, self.free.take(responses, 1))

    def steepest(self, W: Array, gradient: Array) -> tuple[Array, Array]:
        """The penalised loss's least subgradient, and the parameters that it lets move."""
        gradient = (gradient + self.ridge * W) * self.free
        if self.lasso is None:
            return gradient, self.free
        at_zero = gradient - np.clip(gradient, -self.lasso, self.lasso)
        gradient = np.where(W == 0, at_zero, gradient + self.lasso * np.sign(W))
        return gradient, (W != 0) | (gradient != 0) | ((self.lasso == 0) & self.free)

    def move(self, W: Array, step: Array, gradient: Array) -> Array:
        """``W + step``, except that an L1 penalty stops a parameter at zero."""
        if self.lasso is None:
            return W + step
        side = np.where(W == 0, -np.sign(gradient), np.sign(W))
        return np.where(((W + step) * side <= 0) & (self.lasso > 0), 0, W + step)


@np.errstate(all="ignore")  # a step that overflows is rejected by its value
def minimise(
    objective: Objective, shrinkage: Shrinkage, start: Array, tolerance: float, max_iter: int
) -> tuple[Array, Array]:
    """The parameters of least penalised loss, and (T,) whether each response converged.

    A response stops after a step that was expected to gain under `tolerance` times its loss.
    """
    family, result, W = objective.family, start.copy(), start
    active = np.arange(W.shape[1])
    running = np.ones(len(active), bool)
    damping = np.full(len(active), 0.0 if shrinkage.lasso is None else 0.1, W.dtype)
    cautions = iter(() if W[1:].any() else CAUTION)
    here = objective.at(W, next(cautions, 0))
    value = here.value + shrinkage.value(W)
    for _ in range(max_iter):
        gradient, free = shrinkage.steepest(W, _tied(family, here.gradient()))
        model = replace(shrinkage, free=free & running[:, None])
        step, gain = _newton_step(family, here, gradient, model, damping, value, tolerance)
        last = running & ~(gain > tolerance * value)
        result[:, active[last]] = shrinkage.move(W, step, gradient)[:, last]
        running &= ~last
        if not running.any():
            break
        if running.mean() <= 0.75:
            keep = np.flatnonzero(running)
            objective, shrinkage = objective.take(keep), shrinkage.take(keep)
            W, step, gradient = (a.take(keep, axis=1) for a in (W, step, gradient))
            active, running, value, damping = (a[keep] for a in (active, running, value, damping))
        step *= running[:, None]
        expand = partial(objective.at, caution=next(cautions, 0))
        W, here, lower, length = _line_search(expand, shrinkage, W, step, gradient, value)
        result[:, active[running]] = W[:, running]
        running &= lower < value  # otherwise rounding hides what is left to gain
        damping = np.where(length == 1, damping / 4, damping * 4 / np.maximum(length, 0.1))
        value = lower
    return result, ~np.isin(np.arange(result.shape[1]), active[running])


def _line_search(
    expand: Callable[[Array], Expansion],
    shrinkage: Shrinkage,
    W: Array,
    step: Array,
    gradient: Array,
    value: Array,
) -> tuple[Array, Expansion, Array, Array]:
    """Halve each step until it gains: the new parameters, expansion and value, and the lengths."""
    length = np.ones(W.shape[1], W.dtype)
    rounding = 8 * np.finfo(W.dtype).eps * np.abs(value)
    for halvings in range(MAX_HALVINGS + 1):
        moved = shrinkage.move(W, step * length[:, None], gradient)
        there = expand(moved)
        lower = there.value + shrinkage.value(moved)
        promised = np.minimum(_dot(gradient, moved - W), 0)
        failed = ~(lower <= value + 0.01 * promised + rounding) & (length > 0)
        if not failed.any():
            break
        length[failed] *= 0.5 ** (1 + halvings // 4) if halvings < MAX_HALVINGS - 1 else 0
    return moved, there, lower, length


def _newton_step(
    family: Family,
    here: Expansion,
    gradient: Array,
    shrinkage: Shrinkage,
    damping: Array,
    value: Array,
    tolerance: float,
) -> tuple[Array, Array]:
    """The step, by conjugate gradients that are more exact near the optimum, and its (T,) gain."""
    moments = here.moments()
    ridge = shrinkage.ridge
    if shrinkage.lasso is not None:  # the Hessian alone may be singular
        ridge = ridge + _tied(family, damping[:, None] * moments[1])
    precondition = _preconditioner(family, moments, ridge, shrinkage)
    step, residual = np.zeros_like(gradient), -gradient
    direction = precondition(residual)
    size = _dot(residual, direction)
    forcing = np.clip(np.sqrt(size / value), 1e-3, 0.1)
    goal = np.maximum(size * forcing, 0.01 * tolerance * value)
    stragglers = int(STRAGGLERS * np.count_nonzero(size > goal))
    for _ in range(MAX_CONJUGATE_STEPS):
        product = _tied(family, here.hessian_product(direction))
        product += ridge * direction
        length = _ratio(size, _dot(direction, product))
        step += length * direction
        residual -= length * product
        preconditioned = precondition(residual)
        size, previous = _dot(residual, preconditioned), size
        if np.count_nonzero(size > goal) <= stragglers:
            break
        size[size < 1e-4 * goal] = 0  # going on would only amplify rounding
        direction *= _ratio(size, previous)
        direction += preconditioned
    return step, np.where(size > goal, 10 * size, 0) - _dot(gradient, step) / 2


def _preconditioner(
    family: Family, moments: Array, ridge: Array, shrinkage: Shrinkage
) -> Callable[[Array], Array]:
    """The inverse Hessian, if columns were uncorrelated once centred on their weighted means."""
    first, second = moments
    total = first[0] + 1e-20
    means = first / total
    means[0] = 0
    spread = np.maximum(second - means * first, 100 * np.finfo(first.dtype).eps * second)
    inverse = shrinkage.free / (spread + ridge + 1e-20)
    # Adding the same to every state's score changes nothing, and ridge wants their sum at zero.
    centred = family.name == "categorical" and shrinkage.lasso is None

    def precondition(residual: Array) -> Array:
        if centred:
            residual = residual - residual.mean(axis=2, keepdims=True)
        result = _tied(family, _tied(family, residual - means * residual[0]) * inverse)
        result[0] -= np.einsum("ptk,ptk->tk", means, result)
        return result - result.mean(axis=2, keepdims=True) if centred else result

    return precondition


def _tied(family: Family, V: Array) -> Array:
    """Project V, in place, so that an ordinal response's scores differ only by their intercepts."""
    if family.name == "ordinal":
        V[1:] = V[1:].mean(axis=2, keepdims=True)
    return V


def _dot(A: Array, B: Array) -> Array:
    return np.einsum("ptk,ptk->t", A, B)


def _ratio(top: Array, bottom: Array) -> Array:
    return np.where(bottom > 0, top / bottom, 0)[:, None]
