"""Read the truth and the decisions that a metric compares, with no fitted model to go by."""

from typing import Any

import numpy as np
import pandas as pd

from mtgraph.data.parsing import Category, LabelLists
from mtgraph.data.parsing.text import cell_text
from mtgraph.data.tables import (
    as_numbers,
    as_table,
    column_names,
    preview,
    require_same_rows,
    select_columns,
    within_zero_one,
)
from mtgraph.data.targets import Targets, TargetSpace, encode, read_targets
from mtgraph.data.targets.cells import evidently_lists, find_lists, indicators, parsed, with_labels
from mtgraph.data.targets.states import as_truth, off_and_on
from mtgraph.rows import Matrix, dense


def align(
    Y: Any, H: Any, *, needs: str, decides_numbers: bool
) -> tuple[TargetSpace, Matrix, Matrix]:
    """The space that `Y` and `H` share, and their codes. Two frames are matched by column name."""
    truth, decisions = as_table(Y), as_table(H)
    require_same_rows(Y=truth, **{"The prediction": decisions})
    truth, decisions = _with_lists_as_columns(truth, decisions)
    names = column_names(truth, "Y") if isinstance(truth, pd.DataFrame) else None
    if names is not None and isinstance(decisions, pd.DataFrame) and truth.shape[1] > 1:
        decisions = select_columns(decisions, names, "The prediction")
    if truth.shape != decisions.shape:
        raise ValueError(
            f"Y has the shape {truth.shape}, but the prediction has {decisions.shape}."
        )
    space = TargetSpace.of_states([2] * truth.shape[1], names)
    y, h = _numbers(truth), _numbers(decisions)
    if y is not None and h is not None:
        if needs != "numeric" and within_zero_one(y) and (decides_numbers or within_zero_one(h)):
            return space, y, h
        is_signed = needs == "any" and (_are_signs(y) or _are_signs(h))
        if needs in ("numeric", "any") and not is_signed:
            return space.as_real(), y, h
    is_vector = truth.shape[1] == 1 and np.ndim(Y) == 1
    truth = _frame(truth)
    if decides_numbers:
        found = _read(truth, space, needs, is_vector=is_vector)
        return found.space, found.codes, encode(space.as_real(), decisions)
    both = pd.concat(_in_one_coding(truth, _frame(decisions), needs), ignore_index=True)
    found = _read(both, space, needs, is_vector=is_vector)
    return found.space, found.codes[: len(truth)], found.codes[len(truth) :]


def one_marginal_a_label(Y: Any, marginals: Any) -> tuple[Any, Any]:
    """`Y` and `marginals`, in which each label has one column of the same name.

    Of the two columns that ``predict_proba`` gives for a 1-D y, that of the "on" class is kept.
    A marginal named ``"u=yes"`` is renamed ``u``, and Y then says whether `u` has that state.
    """
    truth, scores = as_table(Y), as_table(marginals)
    if isinstance(scores, np.ndarray) and scores.shape[1] == 2 and truth.shape[1] == 1:
        space = read_targets(Y).space
        if space.form == "vector" and space.is_binary:
            return Y, scores[:, (space.class_order or (0, 1)).index(1)]
    if not (isinstance(truth, pd.DataFrame) and isinstance(scores, pd.DataFrame)):
        return Y, marginals
    truth, new_names = truth.copy(deep=False), {}
    for name in truth.columns.difference(scores.columns, sort=False):
        found = [column for column in scores.columns if str(column).startswith(f"{name}=")]
        if len(found) != 1:
            continue
        states = parsed(truth[name], name, Category()).astype(object)
        is_on = states.map(cell_text) == found[0].removeprefix(f"{name}=")
        others = states[~is_on].dropna().unique()
        if len(others) > 1 or (not is_on.any() and any(map(as_truth, others))):
            raise ValueError(
                f"The marginals are of {found[0]!r}, but Y holds {preview(others)} there. "
                "Write its states as they were in training."
            )
        truth[name], new_names[found[0]] = is_on.astype(float).where(states.notna()), name
    return (truth, scores.rename(columns=new_names)) if new_names else (Y, marginals)


def _read(frame: pd.DataFrame, space: TargetSpace, needs: str, *, is_vector: bool) -> Targets:
    given = frame[0] if is_vector else frame
    return read_targets(given, _families(frame, space, needs), names=space.names)


def _with_lists_as_columns(truth: Any, decisions: Any) -> tuple[Any, Any]:
    """Lists of labels as indicators, with a column for each label of either side."""
    sides = truth, decisions
    one_column = [side.shape[1] == 1 and _numbers(side) is None for side in sides]
    if not any(one_column) or not all(one_column[j] or _is_wide_frame(sides[j]) for j in (0, 1)):
        return sides
    if all(one_column) and not any(map(evidently_lists, sides)):
        return sides
    found = [find_lists(side) for side in sides]
    lists = found[0] or found[1] or LabelLists()
    frames = [indicators(s, lists) if s.shape[1] == 1 else s for s in sides]
    names = frames[0].columns.union(frames[1].columns, sort=False)
    if not all(one_column) and len(names) == frames[0].shape[1] + frames[1].shape[1]:
        return sides
    return with_labels(frames[0], names), with_labels(frames[1], names)


def _is_wide_frame(table: Any) -> bool:
    return isinstance(table, pd.DataFrame) and table.shape[1] > 1


def _in_one_coding(truth: pd.DataFrame, decisions: pd.DataFrame, needs: str) -> list[pd.DataFrame]:
    """Labels as 0 and 1 if the two sides write off and on differently, as with -1 and 0."""
    ours, theirs = _values(truth), _values(decisions)
    if needs == "numeric" or ours <= theirs or theirs <= ours:
        return [truth, decisions]
    if (labels := _as_labels(truth, decisions)) is not None:
        return labels
    is_declared = any(
        isinstance(d, pd.CategoricalDtype) for d in [*truth.dtypes, *decisions.dtypes]
    )
    if len(ours) == len(theirs) == 2 and {0, 1} in (ours, theirs) and not is_declared:
        raise ValueError(
            f"Y holds {preview(sorted(ours, key=str))}, but the prediction holds "
            f"{preview(sorted(theirs, key=str))}. Write both in one coding, as 0 and 1 or by "
            "Binary(on=...); or give Y the dtype 'category' if these are all different classes."
        )
    if len(ours | theirs) > 3 and truth.shape[1] > 1:  # each column may have a coding of its own
        pairs = [(truth[[j]], decisions[[j]]) for j in truth.columns]
        recoded = [
            (_values(y).isdisjoint(_values(h)) and _as_labels(y, h)) or [y, h] for y, h in pairs
        ]
        return [pd.concat(side, axis=1) for side in zip(*recoded, strict=True)]
    return [truth, decisions]


def _as_labels(*sides: pd.DataFrame) -> list[pd.DataFrame] | None:
    """The `sides` as 0 and 1, if each has an evident "on"."""
    labels = []
    for side in sides:
        values = _values(side)
        if pair := off_and_on(values):
            on = [pair[1]]
        elif len(values) < 2 and None not in map(as_truth, values):
            on = [value for value in values if as_truth(value)]
        else:
            return None
        labels.append(side.isin(on).astype(float).where(side.notna()))
    return labels


def _values(frame: pd.DataFrame) -> set[Any]:
    return set().union(*(column.dropna().unique().tolist() for _, column in frame.items()))


def _numbers(table: Any) -> Matrix | None:
    """`as_numbers`, without copying an array: metrics only read it, a block at a time."""
    is_plain = isinstance(table, np.ndarray) and table.dtype.kind in "biuf"
    return table if is_plain else as_numbers(table)


def _are_signs(values: Matrix) -> bool:
    return isinstance(values, np.ndarray) and not ((abs(values) != 1) & (values == values)).any()


def _frame(table: Any) -> pd.DataFrame:
    return pd.DataFrame(dense(table)).set_axis(range(table.shape[1]), axis=1)


def _families(frame: pd.DataFrame, space: TargetSpace, needs: str) -> dict[Any, str]:
    """Numbers stay numbers where the loss takes them, or where they are not whole."""

    def family(column: pd.Series) -> str:
        column = column.dropna().infer_objects()
        if column.dtype.kind in "iuf" and (needs in ("numeric", "any") or np.any(column % 1)):
            return "gaussian"
        return "ordinal" if getattr(column.dtype, "ordered", False) else "categorical"

    return {name: family(frame[column]) for column, name in enumerate(space.names)}
