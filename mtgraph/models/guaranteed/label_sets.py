"""Promises about label sets: recall and precision.

Each label has a score, and a threshold t is the price of predicting one. A row's set is the one of
the greatest ``Σ (score - t)`` that the rules allow: without rules, the labels above t. For a given
total size these sets have the most expected recall if the score is ``E[yⱼ / |Y|]``, and the most
expected precision if it is the marginal.
"""

from abc import abstractmethod
from dataclasses import replace
from functools import lru_cache

import numpy as np
from scipy import sparse

from mtgraph.data.targets import TargetSpace
from mtgraph.distributions.kind import Kind
from mtgraph.distributions.statistics import KindStatistics
from mtgraph.losses.sizes import SizeExpansion, expand
from mtgraph.models.guaranteed.promise import JITTER, Forecast, HeldOut, Promise, jitter
from mtgraph.models.guaranteed.risk_control import MARGIN, ROUNDING, Candidates, Sample
from mtgraph.rows import Array
from mtgraph.rules.allowed import Allowed

# From a price that no label is worth to one at which every label is.
PRICES = np.r_[2.0, 0.5 ** np.arange(0.5, 8, 0.5), 0.5 ** np.arange(8, 24, 2), -JITTER]
FEW_LABELS = 8  # an exact score takes a pass for each of these, and a rough one about five in all


class LabelSets(Promise):
    """A promise whose answers are label sets."""

    def check(self, space: TargetSpace) -> None:
        space.require_multilabel(str(self))

    def scores(self, forecast: Forecast, Y: Array) -> Array:
        return forecast.map(self._untied, work=self._work(forecast))

    def predict(self, forecast: Forecast, threshold: float) -> sparse.csr_array:
        """(n, m): the label sets."""
        allowed = forecast.allowed()

        def sets(block: Kind, keys: Array) -> sparse.csr_array:
            scores = self._untied(block, keys)
            return sparse.csr_array(best_sets(scores, threshold, allowed))

        return forecast.map(sets, work=self._work(forecast))

    @abstractmethod
    def worth(self, block: Kind) -> Array:
        """(n, m): each label's score, from 0 to 1."""

    def _untied(self, block: Kind, keys: Array) -> Array:
        return self.worth(block) + jitter(keys, block.space.n_targets)

    def _work(self, forecast: Forecast) -> int:
        return 4 * forecast.space.n_targets


class Recall(LabelSets):
    """The mean recall of a row is at least `level`, by conformal risk control.

    Under rules a lower price can swap labels out, so recall may fall again, and the loosest sets
    need not be the best. The search therefore walks down from the highest price, to the first that
    keeps the promise on the very sets that would be predicted.
    """

    name = "recall"
    counted = "a true label and every target observed"

    def worth(self, block: Kind) -> Array:
        expansion = _shares(block.space.n_targets)
        return np.maximum(
            expansion.coefficients[:, 0] @ expansion.moments(KindStatistics(block)), 0
        )

    def counts(self, Y: Array) -> Array:
        return np.asarray(Y.any(axis=1))

    def is_kept(self, sample: Sample) -> bool:
        return sample.conformal_risk() <= 1 - self.level + ROUNDING

    def threshold(self, held_out: HeldOut) -> float:
        scores, Y, units, allowed = held_out
        n_true = Y.sum(axis=1)

        def missed(H: Array, rows: Array | slice) -> Array:
            return (Y[rows] > H).sum(axis=1) / np.maximum(n_true[rows], 1)

        reachable, high, strict = 0.0, PRICES[0], None
        for low in PRICES:
            loose = best_sets(scores, low, allowed)
            losses = missed(loose, slice(None))
            if self.is_kept(sample := units.sample(n_true > 0, losses)):
                break
            reachable, high, strict = max(reachable, 1 - sample.conformal_risk()), low, loose
        else:
            best = np.floor(1000 * reachable + ROUNDING) / 1000
            raise self.out_of_reach(best or None, "with label sets that obey the rules")
        # Bisection. A set that is best at both ends is best between them, so few rows stay open.
        rows = np.arange(0 if strict is None else len(Y))
        while strict is not None and high - low > MARGIN:
            if not (rows := rows[(strict[rows] != loose[rows]).any(axis=1)]).size:
                break
            middle, tried = (high + low) / 2, losses.copy()
            H = best_sets(scores[rows], middle, allowed)
            tried[rows] = missed(H, rows)
            if self.is_kept(units.sample(n_true > 0, tried)):
                low, loose[rows], losses = middle, H, tried
            else:
                high, strict[rows] = middle, H
        return float(low - MARGIN)


class Precision(LabelSets):
    """With `confidence`, the share `level` of all predicted labels is right, by Learn then Test.

    The labels of a row are not independent, so the unit is the row, and its size their number.
    """

    name = "precision"

    def worth(self, block: Kind) -> Array:
        return block.marginals().values

    def is_kept(self, sample: Sample) -> bool:
        return replace(sample, is_zero_one=True).p_value(1 - self.level) <= 1 - self.confidence

    def threshold(self, held_out: HeldOut) -> float:
        scores, Y, units, allowed = held_out
        is_false = Y == 0

        def sample_at(threshold: float) -> Sample:
            H = best_sets(scores, threshold, allowed)
            wrong = np.count_nonzero(H & is_false, axis=1)
            return replace(units.sample(np.count_nonzero(H, axis=1), wrong), is_zero_one=True)

        weights = np.repeat(units.weights, Y.shape[1])
        candidates = Candidates(scores.ravel(), weights, sample_at, units.weights.sum())
        if (found := candidates.loosest(1 - self.level, self.confidence)) is not None:
            return found
        lower = (level for level in np.arange(99, 0, -1) / 100 if level < self.level)
        kept = (v for v in lower if candidates.loosest(1 - v, self.confidence) is not None)
        why = f"with confidence {self.confidence:g} from this model and these rows"
        raise self.out_of_reach(next(kept, None), why)


def best_sets(scores: Array, price: float, allowed: Allowed) -> Array:
    """(n, m) booleans: the allowed sets of the greatest total of `scores` less `price` a label."""
    price = max(price, PRICES[-1])
    H = scores > price
    if allowed.binds and (rows := np.flatnonzero(~allowed.holds(H.view(np.int8)))).size:
        H[rows] = allowed.best(scores[rows] - price)[0]
    return H


@lru_cache(maxsize=16)
def _shares(n_targets: int) -> SizeExpansion:
    """1 / s, to about 1% beyond a few labels. The promise holds for any score, and terms are dear.

    That is the trapezoid rule for ``∫ exp(-u s) du`` in log u, whose last term is all of its tail.
    """
    if n_targets <= FEW_LABELS:
        return expand(np.reciprocal, n_targets, two_sided=False)
    step = 1.4
    rates = 2 * np.exp(-np.arange(0, np.log(8 * n_targets) + step, step))
    weights = step * rates
    weights[-1] /= 1 - np.exp(-step)
    rates[-1] /= 1 + np.exp(-step)
    return SizeExpansion(-rates, np.zeros(len(rates)), weights[:, None], converged=False)
