"""Work out what the targets are, and their families, from training data and ``family=``."""

from collections.abc import Hashable, Mapping
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd
from scipy import sparse

from mtgraph.data.tables import (
    as_frame,
    as_numbers,
    as_table,
    column_names,
    distinct_names,
    missing_shares,
    omits_zeros,
    preview,
    require_same_rows,
    select_columns,
    sparse_columns,
    within_zero_one,
)
from mtgraph.data.targets.cells import find_lists, indicators, read_cells
from mtgraph.data.targets.encoding import encode, encode_as_given
from mtgraph.data.targets.space import Targets, TargetSpace
from mtgraph.data.targets.states import States, find_states, values_in, with_shared_pairs
from mtgraph.families import RANK, Binary, Family, Gaussian, kind_of, resolve, support_of
from mtgraph.rows import Matrix, dense


def read_targets(Y: Any, family: Any = None, observed: Any = None, names: Any = None) -> Targets:
    """Find what the columns of `Y` are, and encode them.

    Parameters
    ----------
    Y : array, sparse matrix or frame of shape (n, m) or (n,)
        One column may list each row's labels.
    family : name, `mtgraph.families` object, statsmodels family, or dict of them by target
    observed : boolean array or sparse matrix of shape (n, m)
        False marks a cell as not observed, as NaN does.
    names : sequence of length m
        Names for the columns.
    """
    if isinstance(Y, Targets):
        return Y
    if Y is None:
        raise ValueError("This model requires y to be passed, but the target y is None.")
    Y = as_frame(Y)
    table = as_table(Y)
    if lists := find_lists(table) if _may_list_labels(family) else None:
        Y = table = indicators(table, lists)
    if any(dtype.kind == "c" for dtype in set(_dtypes(table))):
        raise ValueError("Complex data not supported: Y holds complex numbers.")
    if 0 in table.shape:
        raise ValueError(f"Y is empty: its shape is {table.shape}.")
    space = TargetSpace.of_states([2] * table.shape[1], _names(Y, table, names))
    form = "sparse" if sparse.issparse(table) else "table" if _has_columns(Y) else "vector"
    mask = None if observed is None else _checked_mask(observed, table)
    space, codes = _read(table, replace(space, form=form, lists=lists), family, mask)
    missing = missing_shares(codes)
    if sum(share == 1 for _, share in missing) == space.n_targets:
        raise ValueError("Y has no observed cell: every value is NaN or None.")
    space = replace(space, missing=missing) if missing else space
    if form == "vector" and space.is_discrete:
        space = _as_in_scikit_learn(space)
    is_soft = family is not None and _has_fractions(space, codes)
    return Targets(space, codes, is_soft=is_soft)


def _read(
    table: Any, space: TargetSpace, family: Any, mask: Matrix | None
) -> tuple[TargetSpace, Matrix]:
    """Plain labels and plain numbers are read whole, and anything else by column."""
    kinds, families = _declared(space, family)
    is_plain = all(dtype.kind in "biuf" for dtype in set(_dtypes(table)))
    distinct = set(families) if isinstance(family, Mapping) else families[:1]
    are_labels = is_plain and all(
        f is None or (isinstance(f, Binary) and f.on is None) for f in distinct
    )
    if are_labels and (codes := _label_codes(table)) is not None:
        codes = codes if mask is None else _mark_missing(codes, mask)
        if within_zero_one(codes):
            states = tuple((False, True) if d.kind == "b" else (0, 1) for d in _dtypes(table))
            return replace(space, states=states), codes
    is_frame = isinstance(table, pd.DataFrame)
    if is_plain and mask is None and all(map(_is_numeric, distinct)):
        space = replace(space, kinds=tuple(map(str, kinds)), states=((),) * len(kinds))
        return space, encode(space, table.set_axis(space.columns, axis=1) if is_frame else table)
    frame = (table if is_frame else pd.DataFrame(dense(table))).set_axis(space.columns, axis=1)
    frame = frame if mask is None else frame.where(dense(mask))
    space = _by_column(frame, space, kinds, families)
    return space, encode_as_given(space, frame, fractions=True)


def _label_codes(table: Any) -> Matrix | None:
    if isinstance(table, pd.DataFrame) and all(map(omits_zeros, table.dtypes)):
        return sparse_columns([values for _, values in table.items()])
    return as_numbers(table)


def _by_column(
    frame: pd.DataFrame, space: TargetSpace, kinds: list[Any], families: list[Family | None]
) -> TargetSpace:
    names, given = space.names, (column for _, column in frame.items())
    types, columns = zip(*map(read_cells, given, names, families), strict=True)
    discrete = [j for j, family in enumerate(families) if not _is_numeric(family)]
    values = with_shared_pairs([values_in(columns[j], names[j]) for j in discrete])
    found = [States(kind) for kind in kinds]
    for j, distinct in zip(discrete, values, strict=True):
        found[j] = find_states(columns[j], distinct, names[j], families[j])
    return replace(
        space,
        kinds=tuple(states.kind for states in found),
        states=tuple(states.values for states in found),
        without_on=tuple(j for j in discrete if len(found[j].values) == 2 and not found[j].has_on),
        without_order=tuple(j for j in discrete if not found[j].has_order),
        cell_types=tuple((j, found) for j, found in enumerate(types) if found is not None),
    )


def _as_in_scikit_learn(space: TargetSpace) -> TargetSpace:
    """For 1-D y: the classes are sorted, and the later of two is on unless the other one is."""
    (states,) = space.states
    order = tuple(sorted(range(len(states)), key=states.__getitem__))
    return replace(
        space, without_on=(), class_order=() if states == tuple(sorted(states)) else order
    )


def _has_fractions(space: TargetSpace, codes: Matrix) -> bool:
    labels = np.flatnonzero(space.n_states == 2)
    return len(labels) > 0 and not within_zero_one(codes if space.is_binary else codes[:, labels])


def families_of(space: TargetSpace, family: Any = None) -> tuple[Family, ...]:
    """Each target's family: the one that `family` declares, or else the one of its kind."""

    def one(kind: str, n_states: int, declared: Any) -> Family:
        found = resolve(kind if declared is None else declared, n_states)
        return Binary() if n_states == 2 and found.support.is_multistate else found

    by_name = family if isinstance(family, Mapping) else dict.fromkeys(space.names, family)
    keys = list(
        zip(space.kinds, space.n_states.tolist(), map(by_name.get, space.names), strict=True)
    )
    distinct = {key: one(*key) for key in set(keys)}
    return tuple(distinct[key] for key in keys)


def has_unusual_link(family: Any) -> bool:
    """Whether `family` declares a link other than its default."""
    if family is None or kind_of(family) == RANK:
        return False
    found = resolve(family)
    return found.link_function != found.links[0]


def _has_columns(Y: Any) -> bool:
    return (Y.ndim if hasattr(Y, "ndim") else np.asarray(Y).ndim) == 2


def _dtypes(table: Any) -> list[Any]:
    return list(table.dtypes) if isinstance(table, pd.DataFrame) else [table.dtype] * table.shape[1]


def _names(Y: Any, table: Any, names: Any) -> tuple[Hashable, ...] | None:
    is_named = isinstance(Y, pd.DataFrame) or (isinstance(Y, pd.Series) and Y.name is not None)
    if names is None:
        return column_names(table, "Y") if is_named else None
    if len(names) != table.shape[1]:
        raise ValueError(f"There are {len(names)} target_names for {table.shape[1]} columns.")
    names = distinct_names(names, "target_names")
    if is_named and set(names) == set(table.columns) and names != tuple(table.columns):
        raise ValueError(
            f"target_names lists Y's own columns in another order: {preview(names)}. Leave it out."
        )
    return names


def _declared(space: TargetSpace, family: Any) -> tuple[list[str | None], list[Family | None]]:
    """Each target's declared kind and family. Ranks are read as any numbers are."""

    def one(given: Any) -> tuple[str | None, Family | None]:
        if given is None:
            return None, None
        return (RANK, Gaussian()) if kind_of(given) == RANK else (kind_of(given), resolve(given))

    if isinstance(family, Mapping):
        by_column = {space.column(target): given for target, given in family.items()}
        found = [one(by_column.get(column)) for column in range(space.n_targets)]
    else:
        found = [one(family)] * space.n_targets
    return [kind for kind, _ in found], [resolved for _, resolved in found]


def _may_list_labels(family: Any) -> bool:
    if family is None or isinstance(family, Mapping):
        return family is None
    return support_of(kind_of(family)).is_label


def _is_numeric(family: Family | None) -> bool:
    return family is not None and not family.support.has_states


def _checked_mask(observed: Any, table: Any) -> Matrix:
    mask = as_table(observed)
    require_same_rows(Y=table, observed=mask)
    if isinstance(mask, pd.DataFrame) and isinstance(table, pd.DataFrame) and table.shape[1] > 1:
        mask = select_columns(mask, column_names(table, "Y"), "observed")
    if mask.shape != table.shape:
        raise ValueError(f"observed has the shape {mask.shape}, but Y has {table.shape}.")
    mask = mask if sparse.issparse(mask) else np.asarray(mask)
    values = mask.data if sparse.issparse(mask) else mask
    if pd.isna(values).any() or pd.api.types.infer_dtype(np.ravel(values)) == "string":
        # Either would count as true.
        raise ValueError("observed must be true or false in every cell, with no text or NaN.")
    return mask.astype(bool)


def _mark_missing(codes: Matrix, mask: Matrix) -> Matrix:
    missing = ~dense(mask)
    if not sparse.issparse(codes):
        return np.where(missing, np.nan, codes)
    return codes + sparse.csr_array(missing) * np.nan
