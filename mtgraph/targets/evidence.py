"""What is known about some of the targets."""

from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from mtgraph.rows import Array, dense
from mtgraph.tables import as_pandas
from mtgraph.targets.space import TargetSpace

_COLLECTIONS = set | frozenset | list | tuple | range


class Evidence(NamedTuple):
    """Evidence for n rows, or for one row that stands for all.

    Attributes
    ----------
    tilt : (n, S) or None
        A log-weight for each state of each discrete target; ``-inf`` rules the state out.
    known : (n, m) or None
        The values of numeric targets, and NaN elsewhere.
    """

    tilt: Array | None = None
    known: Array | None = None


def read_evidence(space: TargetSpace, evidence: Any, n_rows: int) -> Evidence:
    """Read ``{target: value, set of values or array of one value a row}``, or (n, m) with NaN."""
    if not isinstance(evidence, Mapping):
        codes = dense(space.encode(evidence, partial=True))
        return evidence_from_codes(space, _for_rows(codes, n_rows))
    columns, sets = {}, {}
    for target, value in evidence.items():
        column, value = space.column(target), as_pandas(value)
        if isinstance(value, _COLLECTIONS):
            sets[column] = allowed_states(space, column, value)
        else:
            by_row = isinstance(value, np.ndarray | pd.Series) and value.ndim
            columns[column] = space.encode_column(column, value if by_row else [value])
    n_given = max((len(_for_rows(codes, n_rows)) for codes in columns.values()), default=1)
    codes = np.full((n_given, space.n_targets), np.nan)
    for column, values in columns.items():
        codes[:, column] = values
    tilt, known = evidence_from_codes(space, codes)
    for column, allowed in sets.items():
        assert tilt is not None
        tilt[:, space.starts[column] + np.flatnonzero(~allowed)] = -np.inf
    return Evidence(tilt, known)


def evidence_from_codes(space: TargetSpace, codes: Array) -> Evidence:
    """The evidence that each cell of `codes` (n, m) is as given, NaN aside."""
    tilt = known = None
    if space.starts[-1]:
        given = codes[:, space.target_of_state]
        tilt = np.where((given != space.code_of_state) & ~np.isnan(given), -np.inf, 0.0)
    if not space.is_discrete:
        known = np.where(space.n_states == 0, codes, np.nan)
    return Evidence(tilt, known)


def allowed_states(space: TargetSpace, column: int, values: Any) -> Array:
    """A mask over the states of one discrete target, true for those among `values`."""
    name, values = space.names[column], list(values)
    if not space.states[column]:
        raise ValueError(f"Target {name!r} is numeric: give one value for it, not a set.")
    if len(set(values)) < len(values):
        raise ValueError(
            f"The list for {name!r} repeats a value, but a list is a set of allowed values. "
            "For one value a row, pass a numpy array or a pandas series."
        )
    return np.isin(np.arange(space.n_states[column]), space.encode_column(column, values))


def _for_rows(codes: Array, n_rows: int) -> Array:
    if len(codes) not in (1, n_rows):
        raise ValueError(f"The evidence has {len(codes)} rows, but the distribution has {n_rows}.")
    return codes
