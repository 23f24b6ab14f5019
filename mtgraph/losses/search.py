"""Losses with no formula for their best decision: enumerate if that is cheap, else search."""

from abc import abstractmethod
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property, lru_cache, partial
from typing import Any, ClassVar

import numpy as np

from mtgraph._util.jit import kernel
from mtgraph.data.targets import TargetSpace
from mtgraph.inference.weighted import WeightedOutcomes
from mtgraph.losses.base import Loss
from mtgraph.losses.f_measure import FBeta, overlap
from mtgraph.losses.hamming import Hamming, SubsetZeroOne
from mtgraph.losses.margin import Margin
from mtgraph.losses.statistics import Statistics, outcome_probabilities
from mtgraph.rows import Array
from mtgraph.rules.allowed import Allowed
from mtgraph.rules.base import TIE


class SearchedLoss(Loss):
    """A loss that tries every decision if there are at most `max_enumerated`."""

    max_enumerated: ClassVar[int]

    @abstractmethod
    def table(self, space: TargetSpace) -> Array:
        """(K, K): the loss for each outcome and each decision, in the order of `outcomes`."""

    @abstractmethod
    def search(self, p: Statistics) -> Array:
        """(n, m): good decisions."""

    def decide(self, p: Statistics) -> tuple[Array, Array | bool]:
        space = p.space
        if space.n_outcomes > self.max_enumerated:
            return self.search(p), False
        outcomes, table = space.outcomes(), self.table(space)

        def best(weighted: WeightedOutcomes, rows: Array) -> tuple[Array, Array]:
            risks = outcome_probabilities(space, weighted) @ table
            if p.allowed.binds:
                risks = np.where(p.allowed[rows].among(outcomes[None]), risks, np.inf)
            tied = risks <= risks.min(axis=1, keepdims=True) + TIE
            return outcomes[tied.argmax(axis=1)], np.full(len(risks), weighted.exact)

        return p.with_outcomes(best, np.arange(len(p)))


@dataclass(frozen=True)
class Jaccard(SearchedLoss):
    """One minus intersection over union of each row's label sets. Two empty sets lose 0.

    The decision is exact for up to 11 labels. Beyond that, single flips improve the best for F1.

    Examples
    --------
    >>> Jaccard()([[1, 1, 0, 0]], [[1, 0, 1, 1]])
    0.75
    """

    is_share = True
    max_enumerated = 2**11

    def evaluate(self, space: TargetSpace, Y: Array, H: Array) -> Array:
        hits, n_true, n_predicted = overlap(Y, H)
        return 1 - _jaccard(hits, n_true + n_predicted - hits)

    def table(self, space: TargetSpace) -> Array:
        return _jaccard_table(space.n_targets)

    def search(self, p: Statistics) -> Array:
        start = FBeta().decide_feasibly(p)[0]
        return p.with_outcomes(partial(_climb_jaccard, p.allowed), start, np.arange(len(p)))

    def as_margin(self, space: TargetSpace) -> Margin:
        return Margin(self, space, judges_overlap=True)


@dataclass(frozen=True)
class FunctionLoss(SearchedLoss):
    """A Python function ``f(y, h) -> float`` of one row, as a loss.

    It receives two arrays of the user's values: in a metric, the row's observed cells. The decision
    is exact for up to 1,024 joint outcomes. Beyond that it is the best of a few candidates.

    Examples
    --------
    >>> FunctionLoss(lambda y, h: abs(y.sum() - h.sum()))([[1, 1, 0]], [[0, 0, 1]])
    1.0
    """

    function: Callable[[Array, Array], float]

    needs = "any"
    max_enumerated = 2**10
    n_draws: ClassVar[int] = 100

    def evaluate(self, space: TargetSpace, Y: Array, H: Array) -> Array:
        pairs, inverse = np.unique(np.hstack([Y, H]), axis=0, return_inverse=True)
        Y, H = np.hsplit(pairs, 2)
        truths, decisions = space.values(np.nan_to_num(Y)), space.values(np.nan_to_num(H))
        if (missing := np.isnan(Y)).any():
            values = [
                self.function(y[~gap], h[~gap]) if not gap.all() else 0.0
                for y, h, gap in zip(truths, decisions, missing, strict=True)
            ]
        else:
            values = list(map(self.function, truths, decisions))
        return self._checked(values, truths, decisions)[inverse.ravel()]

    def table(self, space: TargetSpace) -> Array:
        if space not in self._tables:
            outcomes = space.values(space.outcomes())
            self._tables[space] = np.array([self._against_all(y, outcomes) for y in outcomes])
        return self._tables[space]

    @cached_property
    def _tables(self) -> dict[TargetSpace, Array]:
        """Kept so that all the blocks of one query share the function's calls."""
        return {}

    def _against_all(self, y: Array, decisions: Array) -> Array:
        return self._checked(
            [self.function(y, h) for h in decisions], [y] * len(decisions), decisions
        )

    def search(self, p: Statistics) -> Array:
        space = p.space
        starts = [p.quantile(q) for q in (0.5, 0.1, 0.2, 0.3, 0.4, 0.6, 0.7, 0.8, 0.9)]
        if space.is_discrete:
            starts += [Hamming().decide_feasibly(p)[0], SubsetZeroOne().decide_feasibly(p)[0]]
        else:
            starts += [np.where(space.is_continuous, p.mean(), starts[0])]
        if space.is_binary:
            starts += [FBeta(beta).decide_feasibly(p)[0] for beta in (0.5, 1.0, 2.0)]
        if space.is_discrete and p.allowed.binds:  # the last start is allowed
            starts = [np.where(p.allowed.holds(H)[:, None], H, starts[-1]) for H in starts]
        return p.with_outcomes(partial(self._best_candidate, space), np.stack(starts, axis=1))

    def _best_candidate(
        self, space: TargetSpace, weighted: WeightedOutcomes, candidates: Array
    ) -> Array:
        draws = weighted.thinned(self.n_draws)
        shape = (*candidates.shape[:2], self.n_draws, space.n_targets)
        Y = np.broadcast_to(draws[:, None], shape).reshape(-1, shape[3]).astype(np.float64)
        H = np.broadcast_to(candidates[:, :, None], shape).reshape(-1, shape[3])
        risks = self.evaluate(space, Y, H).reshape(shape[:3]).mean(axis=2)
        return candidates[np.arange(len(risks)), risks.argmin(axis=1)].astype(space.dtype)

    def _checked(self, values: list[Any], truths: Any, decisions: Any) -> Array:
        numbers = np.asarray(values, dtype=np.float64)
        if numbers.ndim != 1:
            raise ValueError("A loss function must return one number for a row, not an array.")
        if (bad := np.flatnonzero(~np.isfinite(numbers))).size:
            raise ValueError(
                f"The loss function returned {'NaN' if np.isnan(numbers[bad[0]]) else 'infinity'} "
                f"for y = {truths[bad[0]]} and h = {decisions[bad[0]]}. "
                "It must give a finite number for every pair, empty label sets included."
            )
        return numbers


def _jaccard(hits: Array, union: Array) -> Array:
    return np.where(union > 0, hits / np.maximum(union, 1), 1.0)


@lru_cache(maxsize=2)
def _jaccard_table(n_targets: int) -> Array:
    sets = np.arange(2**n_targets)
    hits, union = np.bitwise_count(sets[:, None] & sets), np.bitwise_count(sets[:, None] | sets)
    return 1 - _jaccard(hits, union)


def _climb_jaccard(
    allowed: Allowed, weighted: WeightedOutcomes, start: Array, places: Array
) -> Array:
    """Hill climbing: flip the label that gains most, until none does. `places` are the rows."""
    weights = np.array(weighted.weights, order="C")
    H, rows = np.array(start, bool, order="C"), np.arange(len(start))
    labels = np.flatnonzero(weighted.outcomes.any(axis=(0, 1)) | H.any(axis=0))  # no other gains
    on = np.array(weighted.outcomes.mT[:, labels], bool, order="C")
    while len(rows):
        gains = np.zeros((len(rows), H.shape[1]))
        gains[:, labels] = _flip_gains(on, weights, H.take(labels, axis=1), rows)
        if allowed.binds:
            _cancel_forbidden_flips(allowed[places[rows]], H[rows], gains)
        is_better = gains.max(axis=1) > 1e-9
        rows = rows[is_better]
        H[rows, gains[is_better].argmax(axis=1)] ^= True
    return H.astype(start.dtype)


def _cancel_forbidden_flips(allowed: Allowed, H: Array, gains: Array) -> None:
    """Set `gains` to 0, from the highest down, until each row's best flip is allowed."""
    rows = np.arange(len(H))
    while (rows := rows[gains[rows].max(axis=1) > 0]).size:
        labels = gains[rows].argmax(axis=1)
        flipped = H[rows] ^ (labels[:, None] == np.arange(H.shape[1]))
        is_forbidden = ~allowed[rows].holds(flipped.view(np.int8))
        rows = rows[is_forbidden]
        gains[rows, labels[is_forbidden]] = 0.0


@kernel
def _flip_gains(on: Array, weights: Array, H: Array, rows: Array) -> Array:
    """(len(rows), m): what flipping each label of `H` adds to the expected Jaccard index.

    `on` is (n or 1, m, K): with the outcomes last, every loop over them vectorises.
    """
    _, n_labels, size = on.shape
    gains = np.empty((len(rows), n_labels))
    # For each outcome: its labels outside and inside the decision, and what a true label adds to
    # the gain of putting it in and of taking it out.
    counts, slopes = np.empty((2, size), np.int32), np.empty((2, size))
    for place, row in enumerate(rows):
        source, n_decided = min(row, len(on) - 1), H[row].sum()
        counts[:] = 0
        for label in range(n_labels):
            side = int(H[row, label])
            for k in range(size):
                counts[side, k] += on[source, label, k]
        putting_in = taking_out = 0.0  # the gains where the label is false
        for k in range(size):
            hits, union, weight = counts[1, k], counts[0, k] + n_decided, weights[row, k]
            one_hit = 1 / max(union, 1)
            now = hits * one_hit if union else 1.0
            wider = hits / (union + 1) - now
            narrower = (hits / max(union - 1, 1) if union > 1 else 1.0) - now
            putting_in, taking_out = putting_in + weight * wider, taking_out + weight * narrower
            slopes[0, k], slopes[1, k] = weight * (one_hit - wider), -weight * (one_hit + narrower)
        for label in range(n_labels):
            side = int(H[row, label])
            gain = taking_out if side else putting_in
            for k in range(size):
                gain += slopes[side, k] * on[source, label, k]
            gains[place, label] = gain
    return gains
