"""The names, kinds and states of the targets, and the way from codes back to their values."""

import math
from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from numbers import Real
from typing import Any

import numpy as np
import pandas as pd
from scipy import sparse

from mtgraph.data.parsing import ColumnType, LabelLists
from mtgraph.data.tables import as_array, distinct_names, preview
from mtgraph.data.targets.states import missing_on_error
from mtgraph.data.targets.taxonomy import Taxonomy
from mtgraph.families import RANK, Binary, Categorical, Gaussian, support_of
from mtgraph.families.supports import MAX_COUNT, Support
from mtgraph.rows import Array, Matrix, Rows, dense


@dataclass(frozen=True, eq=False)
class TargetSpace:
    """What the columns of Y are.

    Attributes
    ----------
    names
        Column names, or column numbers if `named` is false.
    kinds
        The name of each target's family, or ``"rank"``. What follows from it is in `support`.
    states
        The values of each discrete target in the order of their codes; empty if it is numeric.
    form
        How Y came, and so how predictions go back: ``"table"``, ``"vector"`` or ``"sparse"``.
    hierarchy
        If there is one, observed labels are closed under it, and every decision respects it.
    without_on
        The columns that have two states, of which neither is "on". In the others, code 1 is.
    without_order
        The columns whose states are words that have no order, and so no quantiles.
    class_order
        For 1-D y whose states are not sorted: their codes in the order of ``classes_``.
    cell_types, lists
        The column and the type of each target that came as text; or how one column listed them all.
    missing
        The column and the missing share of each target that had missing values in training.
    """

    names: tuple[Hashable, ...]
    kinds: tuple[str, ...]
    states: tuple[tuple[Any, ...], ...]
    named: bool = False
    form: str = "table"
    hierarchy: Taxonomy | None = None
    without_on: tuple[int, ...] = ()
    without_order: tuple[int, ...] = ()
    class_order: tuple[int, ...] = ()
    cell_types: tuple[tuple[int, ColumnType], ...] = ()
    lists: LabelLists | None = None
    missing: tuple[tuple[int, float], ...] = ()

    def __post_init__(self) -> None:
        if not len(self.names) == len(self.kinds) == len(self.states):
            raise ValueError("Each target needs one name, one kind and one list of states.")
        for kind, states in set(zip(self.kinds, self.states, strict=True)):
            if support_of(kind).has_states != bool(states):
                raise ValueError(f"A target of kind {kind!r} cannot have the states {states}.")
        if self.hierarchy and (self.hierarchy.n_labels != self.n_targets or not self.is_binary):
            raise ValueError("A hierarchy needs a binary target for each of its labels.")

    @classmethod
    def of_states(cls, n_states: Sequence[int] | Array, names: Any = None) -> "TargetSpace":
        """Discrete targets whose values are their codes."""
        states = {size: tuple(range(size)) for size in set(n_states)}
        return cls(
            tuple(range(len(n_states))) if names is None else distinct_names(names, "Y"),
            tuple(Binary.name if size == 2 else Categorical.name for size in n_states),
            tuple(map(states.__getitem__, n_states)),
            named=names is not None,
        )

    @property
    def n_targets(self) -> int:
        return len(self.names)

    @property
    def taxonomy(self) -> Taxonomy:
        """The `hierarchy`, for what cannot do without one."""
        if self.hierarchy is None:
            raise ValueError("These targets have no hierarchy: fit mt.Hierarchy(graph) to them.")
        return self.hierarchy

    @cached_property
    def n_states(self) -> Array:
        """(m,): 0 for a numeric target."""
        return np.array([len(states) for states in self.states], dtype=np.int64)

    @cached_property
    def starts(self) -> Array:
        """(m + 1,): where each target begins in the flat layout of all S states."""
        return np.concatenate([[0], np.cumsum(self.n_states)])

    @cached_property
    def target_of_state(self) -> Array:
        """(S,): the target that each state of the flat layout belongs to."""
        return np.repeat(np.arange(self.n_targets), self.n_states)

    @cached_property
    def code_of_state(self) -> Array:
        """(S,): the code of each state of the flat layout."""
        return np.arange(self.starts[-1]) - self.starts[self.target_of_state]

    @cached_property
    def is_discrete(self) -> bool:
        return bool(self.n_states.all())

    @cached_property
    def is_binary(self) -> bool:
        """Whether every target has two states."""
        return bool((self.n_states == 2).all())

    @property
    def is_multilabel(self) -> bool:
        """Whether every target has two states, of which one is "on"."""
        return self.is_binary and not self.without_on

    @cached_property
    def is_ranking(self) -> bool:
        """Whether the targets are the positions of labels in a ranking."""
        return RANK in self.kinds

    def support(self, column: int) -> Support:
        """The values that one target can take, and how it acts as a parent."""
        return support_of(self.kinds[column])

    @cached_property
    def is_count(self) -> Array:
        """(m,)"""
        return self._mask(lambda support: support.is_count)

    @cached_property
    def has_presence(self) -> Array:
        """(m,): the counts and amounts, which are also "off" at 0 and "on" above it."""
        return self._mask(lambda support: support.has_presence)

    @cached_property
    def is_continuous(self) -> Array:
        """(m,): the targets that have a density."""
        return self._mask(lambda support: support.is_continuous)

    @cached_property
    def is_real(self) -> Array:
        """(m,): the targets that may be any real number."""
        return self._mask(lambda support: support.is_real)

    @cached_property
    def is_skewed(self) -> Array:
        """(m,): the numbers that have a long right tail, as counts do."""
        return self._mask(lambda support: support.is_skewed)

    @cached_property
    def is_multistate(self) -> Array:
        """(m,): the targets whose states have names, and are not just off and on."""
        return self._mask(lambda support: support.is_multistate)

    @cached_property
    def is_ordered(self) -> Array:
        """(m,): the targets whose states have an order."""
        return self._mask(lambda support: support.is_ordered)

    def _mask(self, holds: Callable[[Support], bool]) -> Array:
        by_kind = {kind: holds(support_of(kind)) for kind in set(self.kinds)}
        return np.array([by_kind[kind] for kind in self.kinds], bool)

    @cached_property
    def n_outcomes(self) -> float:
        """The number of joint outcomes, or infinity if there are too many to matter."""
        if not self.is_discrete or np.log2(self.n_states).sum() > 62:
            return math.inf
        return int(self.n_states.prod())

    @cached_property
    def dtype(self) -> np.dtype:
        """The smallest type that holds a complete outcome's codes."""
        if not self.is_discrete:
            return np.dtype(np.float64)
        return np.dtype(np.int8 if self.n_states.max() < 128 else np.int32)

    def outcomes(self, columns: Sequence[int] | None = None) -> Array:
        """(K, len(columns)): the codes of every joint outcome, the last column varying fastest."""
        sizes = self.n_states if columns is None else self.n_states[list(columns)]
        strides = np.cumprod(np.r_[1, sizes[:0:-1]])[::-1]
        return (np.arange(sizes.prod())[:, None] // strides % sizes).astype(self.dtype)

    @cached_property
    def cell_type_of(self) -> dict[int, ColumnType]:
        """`cell_types`, by column."""
        return dict(self.cell_types)

    def column(self, target: Hashable) -> int:
        """The position of the target with this name."""
        if target not in self._positions:
            raise ValueError(f"Unknown target {target!r}. The targets are {preview(self.names)}.")
        return self._positions[target]

    def require(self, fits: Array, purpose: str, need: str) -> None:
        """Raise unless `fits` holds for every target."""
        if not fits.all():
            culprits = preview(self.names[column] for column in np.flatnonzero(~fits))
            verb = "is" if (~fits).sum() == 1 else "are"
            raise ValueError(f"{purpose} needs {need} targets, which {culprits} {verb} not.")

    def require_multilabel(self, purpose: str) -> None:
        """Raise unless the space `is_multilabel`."""
        self.require(self.n_states == 2, purpose, "binary")
        self.require_on(purpose)

    def require_labels(self, purpose: str) -> None:
        """Raise unless every target is either on or off, as labels and counts are."""
        self.require((self.n_states == 2) | self.has_presence, purpose, "binary or count")
        self.require_on(purpose)

    def require_on(self, purpose: str, among: Array | None = None) -> None:
        """Raise if a target of two states has no "on". The mask `among` limits the targets."""
        for column in self.without_on:
            if self.states[column] and (among is None or among[column]):
                raise missing_on_error(purpose, self.names[column], self.states[column])

    def as_real(self, columns: Array | None = None) -> "TargetSpace":
        """The space of scores or means for the targets in the mask `columns`, by default all."""
        real = np.ones(self.n_targets, bool) if columns is None else columns
        return replace(
            self,
            kinds=tuple(Gaussian.name if r else k for r, k in zip(real, self.kinds, strict=True)),
            states=tuple(() if r else s for r, s in zip(real, self.states, strict=True)),
            form="table" if self.form == "sparse" else self.form,
            hierarchy=None,
        )

    @cached_property
    def marginal_columns(self) -> tuple[Array, Array]:
        """The target and the code that each column of `marginals` is about; 1 for "on"."""
        single = (self.n_states == 2) | (self.n_states == 0)
        widths = np.where(single, 1, self.n_states)
        targets = np.repeat(np.arange(self.n_targets), widths)
        codes = np.arange(len(targets)) - (np.cumsum(widths) - widths)[targets]
        return targets, np.where(single[targets], 1, codes)

    @cached_property
    def marginal_names(self) -> pd.Index:
        """The names of the columns of `marginals`, such as ``"size=XL"``."""
        names = [
            f"{self.names[target]}={self.states[target][code]}"
            if self.is_multistate[target]
            else self.names[target]
            for target, code in zip(*self.marginal_columns, strict=True)
        ]
        return pd.Index(names, tupleize_cols=False)

    @cached_property
    def state_numbers(self) -> Array:
        """(S,): each state as a number: itself, or else its place in an order, or else NaN."""
        numbers: list[float] = []
        has_order = self.is_ordered | (self.n_states <= 2)
        has_order[list(self.without_on)] = self.is_ordered[list(self.without_on)]
        for is_ordered, states in zip(has_order, self.states, strict=True):
            if all(isinstance(state, Real) for state in states):
                numbers.extend(states)
            elif is_ordered:
                numbers.extend(range(len(states)))
            else:
                numbers.extend([math.nan] * len(states))
        return np.array(numbers, dtype=np.float64)

    def numbers(self, codes: Array) -> Array:
        """Complete outcomes (..., m) as floats, by `state_numbers`."""
        numbers = codes.astype(np.float64)
        if not self.values_are_codes:
            discrete = np.flatnonzero(self.n_states)
            states = self.starts[discrete] + codes[..., discrete].astype(np.intp)
            numbers[..., discrete] = self.state_numbers[states]
        return numbers

    def values(self, codes: Array) -> Array:
        """Complete outcomes (..., m) as one array of the user's values."""
        if self._shared_dtype is not None:
            capped = np.minimum(codes, MAX_COUNT) if self.is_count.any() else codes
            return capped.astype(self._shared_dtype)
        columns = [self.column_values(j, codes[..., j]) for j in range(self.n_targets)]
        kinds = {column.dtype.kind for column in columns}
        alike = len(kinds) == 1 or kinds <= set("bif")
        return np.stack(columns, axis=-1, dtype=None if alike else object)

    def column_values(self, column: int, codes: Array) -> Array:
        """One target's codes as the user's values."""
        if self.states[column]:
            return as_array(self.states[column])[codes.astype(np.intp)]
        if self.is_continuous[column]:
            return codes.astype(np.float64)
        return np.minimum(codes, MAX_COUNT).astype(np.int64)

    def decode(self, codes: Array, index: pd.Index | None = None) -> Any:
        """Complete outcomes (n, m) as the user's values: a frame if the targets have names."""
        if self._shared_dtype is not None or not self.named:
            return self.label(self.values(codes), index)
        columns = {j: self.column_values(j, codes[:, j]) for j in range(self.n_targets)}
        return pd.DataFrame(columns, index=index).set_axis(self.columns, axis=1)

    def decode_labels(self, on: Matrix, index: pd.Index | None) -> Any:
        """`decode` for a dense or sparse mask (n, m) of labels. It is sparse if Y was."""
        if self.form == "sparse":
            return sparse.csr_array(on, dtype=self.column_values(0, np.zeros(0)).dtype)
        return self.decode(dense(on).astype(np.int8, copy=False), index)

    def label(self, values: Array, index: pd.Index | None, columns: pd.Index | None = None) -> Any:
        """A 2-D result as a frame if the targets have names, else as it is."""
        if not self.named:
            return values
        names = self.columns if columns is None else columns
        return pd.DataFrame(values, index=index, columns=names, copy=False)

    @cached_property
    def _positions(self) -> dict[Hashable, int]:
        return {name: column for column, name in enumerate(self.names)}

    @cached_property
    def columns(self) -> pd.Index:
        """The names, as the columns of a frame."""
        return pd.Index(self.names, tupleize_cols=False)

    @cached_property
    def values_are_codes(self) -> bool:
        """Whether every target's states are 0, 1, 2 and so on, if it has any."""
        return all(states == tuple(range(len(states))) for states in set(self.states))

    @cached_property
    def _shared_dtype(self) -> np.dtype | None:
        """The type of every column of values, if they are just their codes and share one."""
        if not self.values_are_codes:
            return None
        types = [type(states[0]) if states else None for states in self.states]
        one_of_each = {pair: j for j, pair in enumerate(zip(self.kinds, types, strict=True))}
        dtypes = {self.column_values(j, np.zeros(0)).dtype for j in one_of_each.values()}
        return dtypes.pop() if len(dtypes) == 1 else None


@dataclass(frozen=True, eq=False)
class Targets:
    """Encoded Y. Any model's `fit` accepts it, so that folds and members share one space.

    If `is_soft`, the codes of some labels are probabilities.
    """

    space: TargetSpace
    codes: Matrix
    is_soft: bool = False

    def __getitem__(self, rows: Rows) -> "Targets":
        return replace(self, codes=self.codes[rows])
