"""What is known about some of the targets."""

import math
from collections.abc import Mapping
from itertools import product
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from mtgraph.data.tables import as_pandas, require_same_order, require_same_rows
from mtgraph.data.targets.encoding import encode, encode_column
from mtgraph.data.targets.space import TargetSpace
from mtgraph.rows import Array, dense

MAX_ALTERNATIVES = 1000
_COLLECTIONS = set | frozenset | list | tuple | range


class Evidence(NamedTuple):
    """Evidence for n rows, or for one row that stands for all.

    Attributes
    ----------
    log_weights : (n, S) or None
        A log-weight for each state of each discrete target; ``-inf`` rules the state out.
    known : (n, m) or None
        The values of numeric targets, and NaN elsewhere.
    """

    log_weights: Array | None = None
    known: Array | None = None


def read_evidence(
    space: TargetSpace, evidence: Any, n_rows: int, index: pd.Index | None = None
) -> list[Evidence]:
    """Read ``{target: value, set of values or array of one value a row}``, or (n, m) with NaN.

    The result is disjoint alternatives: one, unless a count is given a set of values.
    """
    evidence = as_pandas(evidence)
    if isinstance(evidence, pd.Series) and space.named and evidence.index.isin(space.names).all():
        evidence = evidence if evidence.name in space.names else evidence.to_dict()
    if not isinstance(evidence, Mapping):
        require_same_order(index, evidence, "The evidence")
        codes = dense(encode(space, evidence, partial=True, literal=True))
        return [evidence_from_codes(space, _for_rows(codes, n_rows))]
    require_same_rows(**{f"The evidence on {name!r}": value for name, value in evidence.items()})
    columns, sets = {}, {}
    for target, value in evidence.items():
        column, value = space.column(target), as_pandas(value)
        if isinstance(value, _COLLECTIONS):
            sets[column] = _codes_of_set(space, column, list(value))
        else:
            require_same_order(index, value, f"The evidence on {target!r}")
            by_row = isinstance(value, np.ndarray | pd.Series) and value.ndim
            columns[column] = encode_column(space, column, value if by_row else [value])
    n_given = max((len(_for_rows(codes, n_rows)) for codes in columns.values()), default=1)
    codes = np.full((n_given, space.n_targets), np.nan)
    for column, values in columns.items():
        codes[:, column] = values
    return _alternatives(space, codes, sets)


def _alternatives(space: TargetSpace, codes: Array, sets: dict[int, Array]) -> list[Evidence]:
    counts = {column: values for column, values in sets.items() if not space.states[column]}
    if math.prod(map(len, counts.values())) > MAX_ALTERNATIVES:
        raise ValueError(
            f"The sets of counts make more than {MAX_ALTERNATIVES} combinations. For the chance of "
            "a range, give probability() a function, such as lambda beetles: beetles > 0."
        )
    banned = np.zeros(space.starts[-1], bool)
    for column in sets.keys() - counts.keys():
        banned |= (space.target_of_state == column) & ~np.isin(space.code_of_state, sets[column])
    alternatives = []
    for values in product(*counts.values()):
        codes[:, list(counts)] = values
        log_weights, known = evidence_from_codes(space, codes)
        alternatives.append(
            Evidence(None if log_weights is None else np.where(banned, -np.inf, log_weights), known)
        )
    return alternatives


def evidence_from_codes(space: TargetSpace, codes: Array) -> Evidence:
    """The evidence that each cell of `codes` (n, m) is as given, NaN aside."""
    log_weights = known = None
    if space.starts[-1]:
        given = codes[:, space.target_of_state]
        log_weights = np.where((given != space.code_of_state) & ~np.isnan(given), -np.inf, 0.0)
    if not space.is_discrete:
        known = np.where(space.n_states == 0, codes, np.nan)
    return Evidence(log_weights, known)


def _codes_of_set(space: TargetSpace, column: int, values: list[Any]) -> Array:
    name = space.names[column]
    if space.is_continuous[column]:
        raise ValueError(f"Target {name!r} is real-valued: give one value for it, not a set.")
    if not values or len(set(values)) < len(values):
        raise ValueError(
            f"The list for {name!r} is empty or repeats a value, but a list is a set of allowed "
            "values. For one value a row, pass a numpy array or a pandas series."
        )
    return encode_column(space, column, values)


def _for_rows(codes: Array, n_rows: int) -> Array:
    if len(codes) not in (1, n_rows):
        raise ValueError(f"The evidence has {len(codes)} rows, but the distribution has {n_rows}.")
    return codes
