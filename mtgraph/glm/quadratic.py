"""The quadratic model behind a Newton step, minimised by preconditioned conjugate gradients."""

from collections.abc import Callable
from typing import Protocol, TypeAlias

import numpy as np

from mtgraph.families import Family
from mtgraph.rows import Array

Inverter: TypeAlias = Callable[[Array], Callable[[Array], Array]]
"""From the Hessian's diagonal to a preconditioner, in place of dividing by it."""

MAX_STEPS = 200
STRAGGLERS = 0.2  # the iteration stops when at most this share of the responses is unfinished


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


class Quadratic:
    """An expansion's Hessian, plus `ridge`, plus `marquardt` (T,) times its own diagonal."""

    def __init__(
        self,
        family: Family,
        here: Expansion,
        ridge: Array,
        marquardt: Array | None,
        invert: Inverter | None = None,
    ) -> None:
        self._family, self._here, self._invert = family, here, invert
        first, second = here.moments()
        self._ridge = (
            ridge if marquardt is None else ridge + tied(family, marquardt[:, None] * second)
        )
        self._means, self._diagonal = centred_diagonal(first, second, self._ridge)
        # Adding the same to every state's score changes nothing, and ridge wants their sum at zero.
        self._centred = family.is_shift_invariant and marquardt is None

    def times(self, V: Array) -> Array:
        """The product with (p, T, width)."""
        product = tied(self._family, self._here.hessian_product(V))
        product += self._ridge * V
        return product

    def step(
        self, gradient: Array, free: Array, loss: Array, tolerance: float
    ) -> tuple[Array, Array]:
        """The Newton step in the `free` parameters, and (T,) the gain that it may have missed.

        It is rough far from the optimum, and finer as the gain falls relative to `loss`.
        """
        precondition = self._preconditioner(free)
        step, residual = np.zeros_like(gradient), -gradient
        direction = precondition(residual)
        size = dot(residual, direction)
        goal = np.maximum(size * np.clip(np.sqrt(size / loss), 1e-3, 0.1), 0.01 * tolerance * loss)
        stragglers = int(STRAGGLERS * np.count_nonzero(size > goal))
        for _ in range(MAX_STEPS):
            product = self.times(direction)
            length = _ratio(size, dot(direction, product))
            step += length * direction
            residual -= length * product
            preconditioned = precondition(residual)
            size, previous = dot(residual, preconditioned), size
            if np.count_nonzero(size > goal) <= stragglers:
                break
            size[size < 1e-4 * goal] = 0  # going on would only amplify rounding
            direction *= _ratio(size, previous)
            direction += preconditioned
        return step, np.where(size > goal, 10 * size, 0)

    def _preconditioner(self, free: Array) -> Callable[[Array], Array]:
        """The inverse, if the columns were uncorrelated once centred on their weighted means."""
        if self._invert is not None:
            return self._invert(self._diagonal)
        family, means, inverse = self._family, self._means, free / self._diagonal

        def precondition(residual: Array) -> Array:
            if self._centred:
                residual = residual - residual.mean(axis=2, keepdims=True)
            result = tied(family, tied(family, residual - means * residual[0]) * inverse)
            result[0] -= np.einsum("ptk,ptk->tk", means, result)
            return result - result.mean(axis=2, keepdims=True) if self._centred else result

        return precondition


def centred_diagonal(first: Array, second: Array, ridge: Array) -> tuple[Array, Array]:
    """From `Expansion.moments`: the columns' means, and the Hessian's diagonal once centred."""
    means = first / (first[0] + 1e-20)
    means[0] = 0
    rounding = 100 * np.finfo(first.dtype).eps * second
    return means, np.maximum(second - means * first, rounding) + ridge + 1e-20


def tied(family: Family, V: Array) -> Array:
    """Project V, in place, so that its slopes are equal if the family ties them."""
    if family.has_tied_slopes:
        V[1:] = V[1:].mean(axis=2, keepdims=True)
    return V


def dot(A: Array, B: Array) -> Array:
    """(T,): each response's inner product."""
    return np.einsum("ptk,ptk->t", A, B)


def _ratio(top: Array, bottom: Array) -> Array:
    return np.where(bottom > 0, top / bottom, 0)[:, None]
