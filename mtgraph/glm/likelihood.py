"""The likelihood of a block of rows, as the sums that the optimiser asks for."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from mtgraph._util.partitions import Partitions
from mtgraph.families import Family
from mtgraph.glm.design import Columns
from mtgraph.rows import Array


@dataclass(frozen=True)
class Likelihood:
    """T responses of one family on n rows. It is a `newton.Objective`.

    Attributes
    ----------
    family
        With each response's auxiliary parameter (T,), if it has one.
    features, parents
        The parameters (p, T, width) have a row for each of their columns, the intercept's first.
    Y : (n, T, 1), or the shares (n, T, K) of multi-state responses
    weights, offset : (n, T, 1) or None
    dispersion : (T,)
    """

    family: Family
    features: Columns
    parents: Columns | None
    Y: Array
    weights: Array | None
    offset: Array | None
    dispersion: Array

    @property
    def partitions(self) -> Partitions["Likelihood"]:
        """Its rows as one block. Code that sums over them also serves a `SummedLikelihood`."""
        return Partitions([self])

    def at(self, W: Array, damping: float = 0.0) -> "LikelihoodAt":
        """The negative log-likelihood and its derivatives at the parameters W."""
        return LikelihoodAt(self, W, damping)

    def take(self, responses: Array) -> "Likelihood":
        """The same for some of the responses."""

        def select(values: Array | None) -> Array | None:
            return None if values is None else values.take(responses, axis=1)

        return replace(
            self,
            family=self.family.for_targets(responses),
            Y=self.Y.take(responses, axis=1),
            weights=select(self.weights),
            offset=select(self.offset),
            dispersion=self.dispersion[responses],
        )

    def scores(self, W: Array) -> Array:
        """(n, T, width), with the offset."""
        return self.forward(W) if self.offset is None else self.forward(W) + self.offset

    def forward(self, W: Array) -> Array:
        """The design times (p, T, width)."""
        flat = W.reshape(len(W), -1)
        result = self.features.forward(flat[: self.features.size])
        if self.parents is not None:
            result += self.parents.forward(flat[self.features.size :])
        return result.reshape(len(result), *W.shape[1:])

    def backward(self, R: Array) -> Array:
        """The design's transpose times (n, T, width)."""
        flat = R.reshape(len(R), -1)
        result = self.features.backward(flat)
        if self.parents is not None:
            result = np.concatenate([result, self.parents.backward(flat)])
        return result.reshape(-1, *R.shape[1:])

    def moments(self, H: Array) -> Array:
        """(2, p, T, width): `backward`, and the same with the design's squares."""
        flat = H.reshape(len(H), -1)
        parts = [part.moments(flat) for part in (self.features, self.parents) if part is not None]
        return np.concatenate(parts, axis=1).reshape(2, -1, *H.shape[1:])

    def weighted(self, values: Array) -> Array:
        """`values` (n, T, any) times the weights."""
        return values if self.weights is None else values * self.weights


class LikelihoodAt:
    """A `Likelihood` at some parameters. It is a `quadratic.Expansion`."""

    def __init__(self, data: Likelihood, W: Array, damping: float) -> None:
        self._data = data
        self._derivatives = data.family.derivatives(data.scores(W), data.Y, data.dispersion)
        if damping and data.family.n_states:
            self._derivatives = self._derivatives.damped(damping)
        self._curvature = data.weighted(self._derivatives.curvature)
        self.value = _column_sums(data.weighted(self._derivatives.loss[..., None])[..., 0])

    @property
    def hessian_factors(self) -> tuple[Any, Array]:
        """Aᵀ (p, n) and h (n, T, 1) in ``Aᵀ diag(h) A``, for one score and no parents."""
        return self._data.features.transposed, self._curvature

    def gradient(self) -> Array:
        return self._data.backward(self._data.weighted(self._derivatives.slope))

    def hessian_product(self, V: Array) -> Array:
        change = self._data.forward(V)
        if self._derivatives.product is not None:
            return self._data.backward(self._data.weighted(self._derivatives.product(change)))
        change *= self._curvature
        return self._data.backward(change)

    def moments(self) -> Array:
        return self._data.moments(self._curvature)


def _column_sums(values: Array) -> Array:
    """Sums over rows, in short runs so that float32 loses little."""
    in_runs = len(values) // 32 * 32
    runs = values[:in_runs].reshape(32, -1).sum(axis=0).reshape(-1, values.shape[1])
    return runs.sum(axis=0, dtype=float) + values[in_runs:].sum(axis=0, dtype=float)
