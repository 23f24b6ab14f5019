"""The probability of an event that is given as values or as a Python function of the targets."""

import inspect
from collections.abc import Callable, Hashable, Iterator, Mapping, Sequence
from functools import partial
from typing import Any

import numpy as np

from mtgraph.data.targets import TargetSpace
from mtgraph.distributions.derived import averages
from mtgraph.distributions.kind import Answer, Kind
from mtgraph.rows import Array

MAX_TABULATED_BITS = 14


def probability_of_cases(cases: Sequence[Any], kind: Kind, rows: Array) -> Answer:
    """(n,): the share of the mass that disjoint `cases` of evidence leave. The block has `rows`."""
    total = Answer(0.0, exact=True)
    for case in cases:
        evidence = (part if part is None or len(part) == 1 else part[rows] for part in case)
        share = kind.probability(*evidence)
        total = total.with_values(total.values + share.values, share)
    return total.with_values(np.minimum(total.values, 1.0))


def event_query(
    space: TargetSpace, event: Callable[..., Any]
) -> tuple[Callable[[Kind], Answer], int]:
    """A query for the probability (n,) that `event` is true, and the work that it adds to a row.

    It sums the joint table of the targets that the function reads, if that is small. They are found
    by running the function until it asks for no new one.
    """
    test, columns = _taking_a_mapping(event, space), list[int]()
    while (sizes := space.n_states[columns]).all() and np.log2(sizes).sum() <= MAX_TABULATED_BITS:
        cases = space.outcomes(columns) if columns else np.zeros((1, 0), int)
        try:
            holds = _evaluate(test, space, columns, cases)
        except _NeedsTarget as needed:
            columns.append(needed.column)
        else:
            return partial(_from_table, columns, holds), len(holds)
    return partial(_from_outcomes, test), 0


class _NeedsTarget(Exception):
    def __init__(self, column: int) -> None:
        self.column = column


class _Values(np.ndarray):
    """A target's values. ``~`` means "not" and ``+`` counts, whether labels are boolean or 0 and 1.

    In plain numpy, ``~1`` is true and ``True + True`` is 1.
    """

    def __invert__(self) -> Any:
        return self == 0

    def __add__(self, other: Any) -> Any:
        return np.add(1 * self, other)

    def __sub__(self, other: Any) -> Any:
        return np.subtract(1 * self, other)

    def __hash__(self) -> int:  # type: ignore[override]
        return hash(self.item())


class _Outcome(Mapping[Hashable, Any]):
    """The values of targets, by name or attribute: one each, or an array each."""

    def __init__(self, space: TargetSpace, columns: list[int], codes: Array) -> None:
        self._space, self._columns, self._codes = space, columns, codes

    def __getitem__(self, target: Hashable) -> Any:
        column = self._space.column(target)
        if column not in self._columns:
            raise _NeedsTarget(column)
        codes = self._codes.T[self._columns.index(column)]
        values = np.asarray(self._space.column_values(column, codes))
        return values.view(_Values) if values.ndim or values.dtype.kind in "bi" else values.item()

    __getattr__ = __getitem__

    def __iter__(self) -> Iterator[Hashable]:
        return iter(self._space.names)

    def __len__(self) -> int:
        return self._space.n_targets


Test = Callable[[_Outcome], Any]


def _taking_a_mapping(event: Callable[..., Any], space: TargetSpace) -> Test:
    parameters = inspect.signature(event).parameters.values()
    if any(parameter.kind is parameter.VAR_KEYWORD for parameter in parameters):
        return lambda outcome: event(**{str(name): outcome[name] for name in outcome})
    names = [parameter.name for parameter in parameters if parameter.default is parameter.empty]
    if len(names) == 1 and names[0] not in space.names:
        return event
    return lambda outcome: event(**{name: outcome[name] for name in names})


def _evaluate(test: Test, space: TargetSpace, columns: list[int], cases: Array) -> Array:
    """(K,): whether the event holds in each of `cases` (K, len(columns))."""
    try:
        holds = np.asarray(test(_Outcome(space, columns, cases)))
        if holds.shape == (len(cases),):
            return holds.astype(bool)
    except (ValueError, TypeError, AttributeError):
        pass  # written for single values, with `and`, `if` or a method of strings
    return np.array([bool(test(_Outcome(space, columns, case))) for case in cases])


def _from_table(columns: list[int], holds: Array, kind: Kind) -> Answer:
    if not columns:
        return Answer(np.full(len(kind), float(holds[0])), exact=True)
    table = kind.joint(columns)
    return table.with_values(table.values @ holds)


def _from_outcomes(test: Test, kind: Kind) -> Answer:
    def holds(outcomes: Array) -> Array:
        m = outcomes.shape[2]
        found = _evaluate(test, kind.space, list(range(m)), outcomes.reshape(-1, m))
        return found.reshape(*outcomes.shape[:2], 1)

    share = averages.expectation(kind, holds)
    return share.with_values(share.values[:, 0])
