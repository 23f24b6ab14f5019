"""How each target responds to one linear predictor: its family, thresholds and dispersion."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np

from mtgraph.families import Binary, Family
from mtgraph.families.base import targets_by_family
from mtgraph.rows import Array


class FamilyScores(NamedTuple):
    """The T `targets` of one family, with their `scores` (..., T, width) and `dispersion`."""

    family: Family
    targets: Array
    scores: Array
    dispersion: Array


@dataclass(frozen=True, eq=False)
class Responses:
    """The scores of target j are ``thresholds[j] + η``, for its linear predictor η.

    Attributes
    ----------
    families : (m,)
    thresholds : (m, the greatest width)
        Only an ordinal target uses more than the first.
    dispersions, auxiliaries : (m,)
        An auxiliary parameter is NaN where the family has none.
    """

    families: tuple[Family, ...]
    thresholds: Array
    dispersions: Array
    auxiliaries: Array

    def __post_init__(self) -> None:
        if not len(self.families) == len(self.thresholds) == len(self.dispersions):
            raise ValueError("Each target needs a family, thresholds and a dispersion.")

    @cached_property
    def by_family(self) -> dict[Family, Array]:
        """The targets of each family."""
        return targets_by_family(self.families)

    @cached_property
    def are_logistic(self) -> bool:
        """Whether all targets are binary, under the logit link."""
        return all(isinstance(family, Binary) and family.is_softmax for family in self.by_family)

    def take(self, values: Array, targets: Array) -> Array:
        """``values[..., targets]``, without a copy if one family has them all."""
        return values if len(targets) == len(self.families) else values[..., targets]

    def scores_by_family(self, predictors: Array) -> Iterator[FamilyScores]:
        """For linear `predictors` (..., m)."""
        for family, targets in self.by_family.items():
            thresholds = self.thresholds[targets, : family.width]
            scores = self.take(predictors, targets)[..., None] + thresholds
            bound = family.with_auxiliary(self.auxiliaries[targets])
            yield FamilyScores(bound, targets, scores, self.dispersions[targets])

    def with_noise(self, predictors: Array, noise: Array) -> tuple[Array, Array]:
        """What stands for independent errors of the variance `noise` in `predictors` (..., m).

        The results are factors on the scores, and dispersions. Probabilities move toward the
        middle, as they do exactly under a probit link (MacKay, 1992). A number keeps its mean, and
        its dispersion, if it has one, grows to match the variance.
        """
        gains, dispersions = np.ones(noise.shape), np.empty(noise.shape)
        for family, targets, scores, dispersion in self.scores_by_family(predictors):
            link, variances = family.link_function, self.take(noise, targets)
            if family.n_states:
                steepness = 2 * np.pi * link.slope(np.zeros(1), link.mean(np.zeros(1))) ** 2
                gains[..., targets] = 1 / np.sqrt(1 + steepness * variances)
            elif family.has_dispersion:
                scores = np.clip(scores, *link.bounds)
                # A variance is linear in its dispersion, and a long step loses no digits.
                low, high = (family.variance(scores, dispersion * times) for times in (1, 1e12))
                added = variances * link.slope(scores[..., 0], family.mean(scores)) ** 2
                dispersion = dispersion * (1 + added / np.maximum((high - low) / 1e12, 1e-300))
            dispersions[..., targets] = dispersion
        return gains, dispersions
