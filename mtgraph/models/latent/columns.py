"""The columns of X that are coordinates or groups, and the table of traits."""

from collections.abc import Hashable
from dataclasses import dataclass
from numbers import Integral
from typing import Any, NamedTuple, Self

import numpy as np
import pandas as pd

from mtgraph.data.features import FeatureEncoder, fit_encoder
from mtgraph.data.features.columns import as_feature_table
from mtgraph.data.parsing import Column, Number
from mtgraph.data.parsing.text import MISSING
from mtgraph.data.tables import as_frame, holds_text, is_plain_count, preview
from mtgraph.data.targets import TargetSpace
from mtgraph.errors import Option, OptionError
from mtgraph.rows import Array, dense


@dataclass(frozen=True, eq=False)
class StudyDesign:
    """The positions in X of the `spatial` columns and of the `groups`, with each one's `levels`.

    `names` are all the columns of X, if it was a frame.
    """

    names: tuple[Hashable, ...] | None = None
    spatial: tuple[int, ...] = ()
    groups: tuple[int, ...] = ()
    levels: tuple[tuple[str, ...], ...] = ()

    @classmethod
    def of(cls, X: Any, weights: Array, spatial: Any, random_effects: Any) -> Self:
        if spatial is None and random_effects is None:
            return cls()
        table = as_feature_table(X)
        frame = _as_frame(table)
        places = _positions(frame, spatial, "spatial")
        groups = _positions(frame, random_effects, "random_effects")
        if len({*places, *groups}) < len(places) + len(groups):
            raise ValueError("spatial and random_effects name one column twice.")
        levels = tuple(_levels(frame.iloc[:, j], weights) for j in groups)
        return cls(tuple(frame) if frame is table else None, places, groups, levels)

    def coded(self, X: Any) -> Any:
        """`X` with its coordinates checked, and each level as its number, or -1 if it is new."""
        if not (self.spatial or self.groups):
            return X
        table = as_feature_table(X)
        frame = _as_frame(table).copy(deep=False)
        levels_of = dict(zip(self.groups, self.levels, strict=True))
        for j in self.groups + self.spatial:
            place = j
            if self.names is not None and isinstance(table, pd.DataFrame):
                place = frame.columns.get_indexer_for([self.names[j]])[0]
            if 0 <= place < frame.shape[1]:  # the encoder reports a column that is not there
                values = frame.iloc[:, place]
                if j in levels_of:
                    frame.isetitem(
                        place, 1.0 * pd.Index(levels_of[j]).get_indexer(_spelled(values))
                    )
                else:
                    frame.isetitem(place, _coordinates(values))
        return frame if isinstance(table, pd.DataFrame) else frame.to_numpy()


class Traits(NamedTuple):
    """The `names` of t traits, the `design` (m, 1 + t), and the `scales` that it is divided by.

    The design is a constant, and then the centred traits. Each first level is left out.
    """

    names: tuple[str, ...]
    design: Array
    scales: Array


def read_traits(traits: Any, space: TargetSpace) -> Traits:
    """The targets' rows of the user's table, encoded as features are."""
    constant = np.ones((space.n_targets, 1))
    if traits is None:
        return Traits((), constant, np.zeros(0))
    frame = as_frame(traits)
    frame = frame.to_frame() if isinstance(frame, pd.Series) else frame
    if not isinstance(frame, pd.DataFrame):
        raise ValueError("traits must be a frame with a row for each target, indexed by its name.")
    names = [str(name).strip() for name in space.names]
    if is_plain_count(frame.index) and frame.shape[1] > 1 and holds_text(frame.iloc[:, 0]):
        first = frame.iloc[:, 0].astype(str).str.strip()
        frame = frame.set_index(frame.columns[0]) if first.isin(names).any() else frame
    frame = frame.set_axis([str(name).strip() for name in frame.index])
    if lacking := [name for name in names if name not in frame.index]:
        raise OptionError(
            f"The traits have no row for {preview(lacking)}. They have {preview(frame.index, 3)}.",
            "Give {} a row for each target, under its name.",
            Option("traits"),
        )
    if len(frame := frame.loc[names]) > len(names):
        twice = frame.index[frame.index.duplicated()].unique()
        raise ValueError(f"The traits have more than one row for {preview(twice)}.")
    weights = np.ones(len(frame))
    encoder, values = fit_encoder(frame, None, weights, standardize=True, features=None, seed=0)
    kept = np.flatnonzero(first_levels(encoder) != np.arange(values.shape[1]))
    values, labels = dense(values)[:, kept], tuple(str(encoder.names[j]) for j in kept)
    return Traits(labels, np.hstack([constant, values - values.mean(axis=0)]), encoder.scale[kept])


def first_levels(encoder: FeatureEncoder) -> Array:
    """For each encoded feature that is a level, the place of its column's first; else -1."""
    firsts, start = np.full(len(encoder.names), -1), len(encoder.columns.numeric)
    for categories in encoder.columns.categories if encoder.kernel is None else ():
        firsts[start : start + len(categories.levels)] = start
        start += len(categories.levels)
    return firsts


def _as_frame(table: Any) -> pd.DataFrame:
    return table if isinstance(table, pd.DataFrame) else pd.DataFrame(dense(table))


def _positions(frame: pd.DataFrame, columns: Any, option: str) -> tuple[int, ...]:
    """Of one column or several, by name or else by number."""
    if columns is None:
        return ()
    positions = []
    for column in [columns] if isinstance(columns, str | Integral) else columns:
        if isinstance(column, Hashable) and column in frame.columns:
            positions.append(list(frame.columns).index(column))
        elif isinstance(column, Integral) and 0 <= int(column) < frame.shape[1]:
            positions.append(int(column))
        else:
            raise OptionError(
                f"X has no column {column!r}. It has {preview(frame.columns)}.",
                "{} takes columns of X.",
                Option(option),
            )
    return tuple(positions)


def _spelled(values: pd.Series) -> Array:
    """Each level as text, so that 2001, 2001.0 and "2001" are one. A missing level is ""."""
    codes, distinct = pd.factorize(values)
    texts = [
        str(int(level)) if isinstance(level, float) and level.is_integer() else str(level).strip()
        for level in distinct.tolist()
    ]
    return np.array([*("" if text in MISSING else text for text in texts), ""], object)[codes]


def _levels(values: pd.Series, weights: Array) -> tuple[str, ...]:
    texts, advice = _spelled(values), "Leave it out of {}."
    if (missing := np.flatnonzero((texts == "") & (weights > 0))).size:
        raise ValueError(
            f"The random effect {values.name!r} is missing in row {missing[0]}: give it a level."
        )
    levels = sorted(set(texts[weights > 0]))
    if len(levels) == 1:
        problem = f"The random effect {values.name!r} has only one level, so nothing varies by it."
        raise OptionError(problem, advice, Option("random_effects"))
    if len(levels) == np.count_nonzero(weights):
        raise OptionError(
            f"The random effect {values.name!r} has one level for each row, and each row has its "
            "own factors already.",
            advice,
            Option("random_effects"),
        )
    return tuple(levels)


def _coordinates(values: pd.Series) -> Array:
    try:
        numbers = Number().parse(Column.of(values.name, values)).astype(np.float64)
    except ValueError as error:
        raise ValueError(f"The coordinate {values.name!r} must be a number. {error}") from None
    if (missing := np.flatnonzero(~np.isfinite(numbers))).size:
        raise ValueError(
            f"The coordinate {values.name!r} is missing in row {missing[0]}. A spatial model needs "
            "the place of every row."
        )
    return numbers
