"""Selective prediction: answer the rows of least expected loss, and pass the others on.

That order is Chow's rule (1970). Learn then Test finds how far down it the mean loss of the
answered rows stays within the promise.
"""

from dataclasses import replace
from typing import Any

import numpy as np

from mtgraph.data.targets import TargetSpace, encode_as_given
from mtgraph.distributions import statistics
from mtgraph.distributions.kind import Kind
from mtgraph.models.guaranteed.promise import Forecast, HeldOut, Promise, jitter
from mtgraph.models.guaranteed.risk_control import Candidates, Sample, Units
from mtgraph.rows import Array, dense


class Risk(Promise):
    """With `confidence`, the mean `loss` of the answered rows is at most `level`."""

    name = "risk"

    def check(self, space: TargetSpace) -> None:
        self.loss.check(space)

    def is_kept(self, sample: Sample) -> bool:
        sample = replace(sample, is_zero_one=self.loss.is_zero_one)
        return sample.p_value(self.level) <= 1 - self.confidence

    def require_enough(self, Y: Array, units: Units) -> None:
        # Other losses have units, so only their values will tell how many rows they need.
        if self.loss.is_share or not len(Y):
            super().require_enough(Y, units)

    def decide(self, forecast: Forecast) -> tuple[Any, Array, Array]:
        """The model's decisions, their codes (n, m), and how sure it is of each row (n,)."""
        decisions = forecast.model.predict(forecast.X, self.loss, forecast.offset)
        codes = encode_as_given(self.loss.decision_space(forecast.space), decisions)

        def sureness(block: Kind, keys: Array, H: Array) -> Array:
            risks = statistics.risk(block, self.loss, H).values
            return -risks - np.maximum(abs(risks), 1e-6) * jitter(keys)[:, 0]

        return decisions, codes, forecast.map(sureness, codes)

    def scores(self, forecast: Forecast, Y: Array) -> Array:
        _, codes, sureness = self.decide(forecast)
        lost = self.loss.evaluate(forecast.space, Y, dense(codes).astype(np.float64))
        return np.column_stack([sureness, lost])

    def threshold(self, held_out: HeldOut) -> float:
        (sureness, lost), units = held_out.scores.T, held_out.units
        counts, lost = ~np.isnan(lost), np.nan_to_num(lost)
        # Where the loss has no known bound, the largest seen must do.
        worst = max(self.loss.ceiling(held_out.allowed.space) or 0.0, lost.max())

        def sample_at(threshold: float) -> Sample:
            answered = counts & (sureness > threshold)
            sample = units.sample(answered, answered * lost)
            return replace(sample, worst=worst, is_zero_one=self.loss.is_zero_one)

        candidates = Candidates(sureness, units.weights, sample_at, units.weights.sum())
        if (found := candidates.loosest(self.level, self.confidence)) is not None:
            return found
        if not self.is_kept((everything := sample_at(-np.inf)).flawless()):
            raise self.too_few(everything, units)
        steps = np.arange(1, np.log(1.2 * worst / self.level) / np.log(1.04))
        higher = dict.fromkeys(float(f"{level:.2g}") for level in self.level * 1.04**steps)
        kept = (v for v in higher if candidates.loosest(v, self.confidence) is not None)
        why = f"with confidence {self.confidence:g} from this model and these rows"
        raise self.out_of_reach(next(kept, None), why)
