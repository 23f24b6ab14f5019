"""The rule for estimates: effort rises, row by row, until the error is within tolerance.

A kind answers at its `Kind.effort`, and says how far off each row may be. Rows beyond tolerance are
asked again with four times the work, up to `Kind.max_effort`. Those that are left are refused,
unless the model has ``inference="approximate"``. What happens to a row depends on that row alone.
"""

import warnings
from collections.abc import Callable
from contextlib import nullcontext
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from mtgraph._util.progress import working
from mtgraph.data.tables import preview
from mtgraph.distributions.kind import Answer, Kind
from mtgraph.errors import ApproximationWarning, IntractableError
from mtgraph.inference.diagnostics import TOLERANCE, TOLERANCE_IN_NATS
from mtgraph.rows import Array, dense, map_blocks, row_blocks


class Tolerance(NamedTuple):
    """The error that is allowed: `absolute`, or a `share` of its value if that is more."""

    absolute: float
    share: float = 0.0

    def is_missed(self, answer: Answer) -> Array:
        """(n,)"""
        limit = self.absolute
        if self.share:
            limit = np.maximum(limit, self.share * np.abs(answer.values))
        return ~(answer.error_by_row <= limit)


PROBABILITY = Tolerance(TOLERANCE)
NATS = Tolerance(TOLERANCE_IN_NATS)
ENTROPY = Tolerance(TOLERANCE_IN_NATS, share=TOLERANCE)


class Query(NamedTuple):
    """``ask(block, *its rows of the inputs)``, and how it is held to the rule.

    Attributes
    ----------
    work : int
        What it adds to `Kind.work_per_row`.
    is_search : bool
        A search returns the best that it found, and is never refused.
    """

    ask: Callable[..., Answer]
    tolerance: Tolerance = PROBABILITY
    work: int = 0
    is_search: bool = False

    def refined(self, block: Kind, *inputs: Array) -> Answer:
        """The answer at the least effort that meets the tolerance, or else at the greatest."""
        answer = self.ask(block, *inputs)
        if answer.exact is True:
            return answer
        for effort in range(block.effort + 1, block.max_effort + 1):
            if not (rows := np.flatnonzero(self.tolerance.is_missed(answer))).size:
                break
            harder = block.with_effort(effort)
            parts = [rows[part] for part in row_blocks(len(rows), harder.work_per_row + self.work)]
            found = [self.ask(harder[part], *(a[part] for a in inputs)).arrays() for part in parts]
            stacked = tuple(map(np.concatenate, zip(*found, strict=True)))
            answer = answer.with_rows(rows, Answer.of_arrays(stacked))
        return answer

    def run(
        self,
        kind: Kind,
        *inputs: Any,
        keep: Callable[[Answer], Any],
        index: pd.Index | None = None,
        n_jobs: int | None = 1,
    ) -> Any:
        """Stack ``keep(the refined answer)`` over blocks. Refuse, or warn of, rows that stay off.

        The first block with such rows ends the query, so that no time goes into the others.
        """
        missed: list[int] = []

        def on_rows(rows: slice) -> Any:
            block = kind.block(rows)
            answer = self.refined(block, *(dense(values[rows]) for values in inputs))
            if answer.exact is not True and (is_off := self.tolerance.is_missed(answer)).any():
                places = (rows.start + np.flatnonzero(is_off)).tolist()
                if not (self.is_search or block.accepts_any_error):
                    raise IntractableError(
                        f'{self._shortfall(places, index)} Use inference="approximate" for the '
                        "best effort, or p.error() to find all such rows."
                    )
                missed.extend(places)
            return keep(answer)

        with working("Predicting") if len(kind) > 1 else nullcontext():
            result = map_blocks(on_rows, len(kind), kind.work_per_row + self.work, n_jobs)
        if missed:
            message = f"{self._shortfall(sorted(missed), index)} p.error() says by how much."
            warnings.warn(message, ApproximationWarning, stacklevel=4)
        return result

    def _shortfall(self, rows: list[int], index: pd.Index | None) -> str:
        names = preview(rows if index is None else index[rows], 20)
        return (
            f"With all the effort that its budget allows, the estimate may be off by more than "
            f"{self.tolerance.absolute:g} in row{'s' * (len(rows) > 1)} {names}."
        )
