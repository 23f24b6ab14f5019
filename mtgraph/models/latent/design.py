"""From encoded features to the terms that each target has a coefficient for, and to the fields."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from mtgraph.models.latent.fields import LevelBasis, SmoothBasis, smooths
from mtgraph.rows import Array

MAX_CURVED = 30  # with more numeric features than this, responses are straight
BEND = 1.5  # standard deviations from the mean, beyond which a square goes on as a straight line
FEATURE_RANGES = (0.5,)  # of the Gaussian processes, in root mean square distances from the centre
SPATIAL_RANGES = (0.5, 0.1)
MAX_FEATURE_CENTRES, MAX_SPATIAL_CENTRES = 100, 400
SQUARE_SCALE = 0.25  # so that a square's prior starts narrower than a slope's
LIMIT_STEP = 0.25  # standard deviations


@dataclass(frozen=True, eq=False)
class FixedTerms:
    """A constant, the standardised features in `columns`, and the squares of some of those.

    Attributes
    ----------
    centre, scale : one for each of `columns`
    curved : the places in `columns` of the features that have a square
    square_means, limits : (c,) and (2, c), for those
        They are clamped to the limits, just beyond the training rows, since a curve says nothing
        of what lies outside its data (Phillips, Anderson and Schapire, 2006).
    """

    columns: Array
    centre: Array
    scale: Array
    curved: Array
    square_means: Array
    limits: Array

    @classmethod
    def of(cls, X: Array, weights: Array, columns: Array, scale: Array, curved: Array) -> Self:
        """`curved` is a mask over `columns`."""
        centre = np.average(X[:, columns], axis=0, weights=weights)
        values = ((X[:, columns] - centre) / scale)[:, curved]
        means = weights @ _squares(values) / weights.sum()
        # On a grid, so that a limit is no row's own value.
        step = LIMIT_STEP * _spreads(values, weights)
        ends = np.floor(values.min(axis=0) / step), np.ceil(values.max(axis=0) / step)
        return cls(columns, centre, scale, np.flatnonzero(curved), means, step * np.array(ends))

    def __len__(self) -> int:
        return 1 + len(self.columns) + len(self.curved)

    def __call__(self, X: Array) -> Array:
        """(n, terms)"""
        straight = (X[:, self.columns] - self.centre) / self.scale
        straight[:, self.curved] = np.clip(straight[:, self.curved], *self.limits)
        squares = _squares(straight[:, self.curved]) - self.square_means
        return np.hstack([np.ones((len(X), 1)), straight, squares])


def field_shapes(
    X: Array, weights: Array, curved: Array, spatial: Array, grouping: dict[int, int], seed: int
) -> list[SmoothBasis | LevelBasis]:
    """The fields over the `curved` and `spatial` columns, and the columns of so many levels."""
    shapes: list[SmoothBasis | LevelBasis] = [
        LevelBasis(np.array([j]), n) for j, n in grouping.items()
    ]
    if len(curved):
        scales = _spreads(X[:, curved], weights) * np.sqrt(len(curved))
        shapes += smooths(X, weights, curved, scales, FEATURE_RANGES, MAX_FEATURE_CENTRES, seed)
    if np.ptp(X[:, spatial], axis=0).any():  # coordinates share their unit
        scales = np.full(len(spatial), np.linalg.norm(_spreads(X[:, spatial], weights)))
        shapes += smooths(X, weights, spatial, scales, SPATIAL_RANGES, MAX_SPATIAL_CENTRES, seed)
    return shapes


def _spreads(X: Array, weights: Array) -> Array:
    centred = X - np.average(X, axis=0, weights=weights)
    return np.sqrt(np.average(centred**2, axis=0, weights=weights))


def _squares(values: Array) -> Array:
    """Huber's function, so that an outlying feature cannot make a prediction explode."""
    held = np.minimum(np.abs(values), BEND)
    return SQUARE_SCALE * held * (2 * np.abs(values) - held)
