"""New values of Y as codes, in a `TargetSpace` that is already known."""

from collections.abc import Hashable
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd
from scipy import sparse

from mtgraph.data.tables import (
    as_numbers,
    as_table,
    column_names,
    preview,
    select_columns,
    within_zero_one,
)
from mtgraph.data.targets.cells import indicators, parsed, with_labels
from mtgraph.data.targets.space import Targets, TargetSpace
from mtgraph.data.targets.taxonomy import merge_aliases
from mtgraph.errors import Option, OptionError
from mtgraph.families import support_of
from mtgraph.rows import Array, Matrix, dense


def encode(
    space: TargetSpace,
    Y: Any,
    *,
    partial: bool = False,
    literal: bool = False,
    fractions: bool = False,
) -> Matrix:
    """The codes (n, m) of the observed `Y`, with all that a hierarchy implies.

    With `partial`, a frame may leave targets out. With `literal`, a Y that has every column is not
    closed, so that a label without its parent stays the impossible outcome that it is. With
    `fractions`, labels may be soft.
    """
    if isinstance(Y, Targets):
        return Y.codes
    Y = _with_lists_as_columns(space, Y)
    if space.hierarchy is None:
        return encode_as_given(space, Y, partial=partial, fractions=fractions)
    table, n_given = as_table(Y, space.n_targets), space.n_targets - space.hierarchy.n_added
    if isinstance(table, pd.DataFrame) and space.named:
        table = _with_present_names(table, dict(space.hierarchy.aliases))
        has_all = partial or space.columns.isin(table.columns).all()
    else:
        table = as_table(Y, n_given) if table.shape[1] != space.n_targets else table
        has_all = table.shape[1] != n_given or n_given == space.n_targets
    codes = encode_as_given(space if has_all else _first(space, n_given), table, partial=partial)
    return codes if literal and has_all else space.hierarchy.close(codes)


def encode_as_given(
    space: TargetSpace,
    Y: Any,
    *,
    partial: bool = False,
    fractions: bool = False,
    unseen: float | None = None,
) -> Matrix:
    """The codes (n, m) of each cell of `Y`, such as a decision's.

    With `fractions`, labels may be soft. `unseen` is the code for a value that is no state.
    """
    table = as_table(Y, space.n_targets)
    if isinstance(table, pd.DataFrame) and space.named:
        if partial:
            for name in column_names(table, "Y"):
                space.column(name)
            table = table.reindex(columns=space.columns)
        table = select_columns(table, space.names, "Y")
    if table.shape[1] != space.n_targets:
        raise ValueError(f"Y has {table.shape[1]} columns, for {space.n_targets} targets.")
    if space.values_are_codes and (codes := as_numbers(table)) is not None:
        if _are_plainly_valid(space, codes):
            return codes
        table = codes
    frame = table if isinstance(table, pd.DataFrame) else pd.DataFrame(dense(table))
    return np.column_stack(
        [
            encode_column(space, j, values, fractions=fractions, unseen=unseen)
            for j, (_, values) in enumerate(frame.items())
        ]
    )


def encode_column(
    space: TargetSpace,
    column: int,
    values: Any,
    *,
    fractions: bool = False,
    unseen: float | None = None,
) -> Array:
    """The codes of one target's `values`. See `encode_as_given`."""
    values, name, states = pd.Series(values), space.names[column], space.states[column]
    cell_type = space.cell_type_of.get(column)
    if not states:
        return _checked_numbers(parsed(values, name, cell_type), name, space.kinds[column])
    found, distinct = pd.factorize(values)
    code_of: dict[Any, Any] = {state: code for code, state in enumerate(states)}
    if cell_type is not None and not code_of.keys() >= set(distinct.tolist()):
        found, distinct = pd.factorize(parsed(values, name, cell_type))
    distinct = distinct.tolist()
    if fractions and space.support(column).is_label:
        code_of |= {v: v for v in distinct if isinstance(v, float) and 0 <= v <= 1}
    if unseen is None and (unknown := [value for value in distinct if value not in code_of]):
        raise ValueError(
            f"Target {name!r} has no state {preview(unknown)}. Its states are {preview(states)}."
        )
    return np.array([*(code_of.get(value, unseen) for value in distinct), np.nan])[found]


def _with_lists_as_columns(space: TargetSpace, Y: Any) -> Any:
    if space.lists is None or (table := as_table(Y)).shape[1] > 1 or as_numbers(table) is not None:
        return Y
    listed = indicators(table, space.lists)
    for label in listed.columns:
        space.column(label)
    return with_labels(listed, space.columns)


def _with_present_names(table: pd.DataFrame, aliases: dict[Hashable, Hashable]) -> pd.DataFrame:
    if aliases.keys().isdisjoint(table.columns) or (codes := as_numbers(table)) is None:
        return table
    codes, names = merge_aliases(codes, list(table.columns), aliases)
    return pd.DataFrame(codes, table.index, names)


def _first(space: TargetSpace, n_targets: int) -> TargetSpace:
    """A hierarchy's space without the nodes at its end, which the training Y had no column for."""
    fields = {name: getattr(space, name)[:n_targets] for name in ("names", "kinds", "states")}
    return replace(space, hierarchy=None, **fields)


def _are_plainly_valid(space: TargetSpace, codes: Matrix) -> bool:
    """A quick test of all the numbers at once. If they fail it, each column is checked alone."""
    if space.is_binary:
        return within_zero_one(codes)
    kinds = set(space.kinds)
    if len(kinds) > 1 or space.starts[-1] or sparse.issparse(codes):
        return False
    return bool((support_of(kinds.pop()).accepts(codes) | np.isnan(codes)).all())


def _checked_numbers(values: pd.Series, name: Hashable, kind: str) -> Array:
    numbers = pd.to_numeric(values, errors="coerce").to_numpy(np.float64, na_value=np.nan)
    support = support_of(kind)
    valid, need = support.accepts(numbers), support.description
    if (bad := np.flatnonzero(~valid & values.notna().to_numpy())).size:
        raise OptionError(
            f"Target {name!r} is {kind}, which needs {need}, but row {bad[0]} holds "
            f"{preview([values.iloc[bad[0]]])}.",
            "Correct it, or declare another {}.",
            Option("family"),
        )
    return numbers
