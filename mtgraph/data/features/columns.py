"""Frames, arrays and sparse matrices to float64 columns, with categories and text coded."""

import copy
import warnings
from collections.abc import Hashable, Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd
from scipy import sparse

from mtgraph.data.features.text import Vocabulary
from mtgraph.data.parsing import Column, ColumnType, Number
from mtgraph.data.parsing.text import MISSING
from mtgraph.data.tables import (
    as_array,
    as_frame,
    is_sparse_frame,
    omits_zeros,
    preview,
    select_columns,
    sparse_columns,
)
from mtgraph.rows import Array, Matrix, beside

MAX_DENSE_LEVELS = 500


@dataclass(frozen=True, eq=False)
class Categories:
    """The levels of one categorical column, and the level that stands in for a missing one."""

    column: int
    levels: tuple[Any, ...]
    commonest: int


@dataclass(frozen=True, eq=False)
class FeatureColumns:
    """The columns that a model was fitted on. The matrix has numbers, levels, flags and terms.

    Attributes
    ----------
    types
        The position and the type of each column of dates or text that is no category.
    ids
        The positions of the columns that only identify the rows. The matrix leaves them out.
    missing
        The position and the missing share of each column that had missing values in training.
    index_name
        The name of the rows' labels.
    flagged
        The positions of the columns that each have a missing indicator in the matrix.
    texts
        The vocabulary of each column of free text.
    """

    count: int
    names: tuple[Hashable, ...] | None = None
    categories: tuple[Categories, ...] = ()
    types: tuple[tuple[int, ColumnType], ...] = ()
    ids: tuple[int, ...] = ()
    missing: tuple[tuple[int, float], ...] = ()
    index_name: str | None = None
    flagged: tuple[int, ...] = ()
    texts: tuple[Vocabulary, ...] = ()

    @property
    def labels(self) -> tuple[Hashable, ...]:
        """The names of the input's columns, made up where it had none."""
        return self.names or tuple(f"x{column}" for column in range(self.count))

    @cached_property
    def numeric(self) -> Array:
        """The positions of the input's numeric columns."""
        others = [*self.ids, *(c.column for c in self.categories), *(t.column for t in self.texts)]
        return np.delete(np.arange(self.count), others) if others else np.arange(self.count)

    @property
    def terms(self) -> slice:
        """The matrix's columns that stand for the terms of free text."""
        start = len(self.numeric) + sum(len(c.levels) for c in self.categories) + len(self.flagged)
        return slice(start, start + sum(len(text.terms) for text in self.texts))

    @property
    def matrix_names(self) -> list[Hashable]:
        """The names of the matrix's columns, such as ``"soil=clay"``."""
        labels = self.labels
        levels = [f"{labels[c.column]}={level}" for c in self.categories for level in c.levels]
        flags = [f"{labels[column]} is missing" for column in self.flagged]
        names = [*(labels[column] for column in self.numeric), *levels, *flags]
        terms = [term for text in self.texts for term in text.terms]
        if len(self.texts) > 1:
            terms = [f"{labels[text.column]}: {term}" for text in self.texts for term in text.terms]
        taken = set(names)
        return names + [f'"{term}"' if term in taken else term for term in terms]

    def matrix(self, X: Any, owner: str = "the model") -> Matrix:
        """`X` as a float64 array or CSR array, NaN kept. It may share memory with `X`."""
        table = self._aligned(X, owner)
        if not self.texts:
            return self._without_terms(table)
        if sparse.issparse(table):
            raise ValueError(f"X is a sparse matrix, but {owner} was fitted on the text itself.")
        frame = table if isinstance(table, pd.DataFrame) else pd.DataFrame(table)
        parts = [text(frame[frame.columns[text.column]]) for text in self.texts]
        if self.terms.start:
            parts.insert(0, sparse.csr_array(self._without_terms(frame)))
        return sparse.hstack(parts, format="csr") if len(parts) > 1 else parts[0]

    def _without_terms(self, table: Any) -> Matrix:
        matrix = self._coded(table)
        if not self.flagged:
            return matrix
        return beside(matrix, 1.0 * np.isnan(self.values_of(table, list(self.flagged))))

    def values_of(self, X: Any, positions: list[int]) -> Array:
        """(n, k): some columns of `X` as numbers, NaN where missing. Any level counts as 0."""
        table = self._aligned(X, "the model")
        if sparse.issparse(table):
            return sparse.csr_array(table, dtype=np.float64)[:, positions].toarray()
        if isinstance(table, np.ndarray) and table.dtype.kind in "biuf":
            return table[:, positions].astype(np.float64)
        frame, levels = pd.DataFrame(table), {c.column: c.levels for c in self.categories}
        return np.column_stack(
            [
                _nan_if_missing(frame.iloc[:, j], levels[j])
                if j in levels
                else self._parsed(j, frame.iloc[:, j])
                for j in positions
            ]
        )

    def _aligned(self, X: Any, owner: str) -> Any:
        """`X` as a table with the columns that it had in training."""
        if len(self.texts) == 1 == self.count - len(self.ids) and _is_vector(X):
            cells = [X] if isinstance(X, str) else X
            X = pd.DataFrame({self.labels[self.texts[0].column]: np.asarray(cells, object)})
        table = as_feature_table(X)
        if isinstance(table, pd.DataFrame) and self.names is not None:
            for name in (self.names[column] for column in self.ids):  # new rows need no id
                table = table if name in table else table.assign(**{str(name): 0})
            table = select_columns(table, self.names, "X")
        if table.shape[1] != self.count:
            raise ValueError(
                f"X has {table.shape[1]} features, but {owner} is expecting {self.count} "
                "features as input."
            )
        return table

    def _coded(self, table: Any) -> Matrix:
        if not (self.categories or self.ids or self.texts):
            return self._numbers(table)
        frame = pd.DataFrame(table)
        numbers = self._numbers(frame.iloc[:, self.numeric])
        if not self.categories:
            return numbers
        levels = sparse.hstack([self._one_hot(frame, c) for c in self.categories], format="csr")
        if sparse.issparse(numbers) or levels.shape[1] > MAX_DENSE_LEVELS:
            return sparse.hstack([sparse.csr_array(numbers), levels], format="csr")
        return np.hstack([numbers, levels.toarray()])

    def _numbers(self, table: Any) -> Matrix:
        if isinstance(table, sparse.csr_array) and table.has_canonical_format:
            matrix = copy.copy(table)  # scipy's constructor takes as long as a query on one row
            matrix.data = table.data.astype(np.float64, copy=False)
            return matrix
        if sparse.issparse(table):
            matrix = sparse.csr_array(table, dtype=np.float64)
            if not matrix.has_canonical_format:
                matrix = matrix.copy()
                matrix.sum_duplicates()
            return matrix
        if isinstance(table, np.ndarray) and table.dtype.kind in "biuf" and not self.types:
            return table.astype(np.float64, copy=False)
        frame = pd.DataFrame(table)
        dtypes, named = set(frame.dtypes), zip(self.numeric, frame.items(), strict=True)
        if any(map(omits_zeros, dtypes)) and is_sparse_frame(frame):
            return sparse_columns(
                [v if omits_zeros(v.dtype) else self._parsed(j, v) for j, (_, v) in named]
            )
        if (self.types and len(self.numeric)) or any(dtype.kind not in "biuf" for dtype in dtypes):
            return np.column_stack([self._parsed(j, values) for j, (_, values) in named])
        return frame.to_numpy(np.float64, na_value=np.nan)

    def _parsed(self, column: int, values: pd.Series) -> Array:
        """Numbers, as the column's type reads them."""
        name, found = self.labels[column], dict(self.types).get(column)
        if found is None and values.dtype.kind in "biuf":
            return values.to_numpy(np.float64, na_value=np.nan)
        if found is not None:
            return found.parse(Column.of(name, values)).astype(np.float64)
        try:
            return Number().parse(Column.of(name, values)).astype(np.float64)
        except ValueError as error:
            raise ValueError(f"Feature {name!r} was numeric in training. {error}") from None

    def _one_hot(self, frame: pd.DataFrame, categories: Categories) -> Matrix:
        found, distinct = pd.factorize(frame.iloc[:, categories.column])
        levels = plain_levels(distinct)
        code_of = {level: code for code, level in enumerate(categories.levels)}
        if not code_of.keys() >= set(levels):
            code_of = _with_other_spellings(code_of, levels, categories.commonest)
        if unseen := [level for level in levels if level not in code_of]:
            warnings.warn(
                f"Feature {self.labels[categories.column]!r} has levels that were not seen in "
                f"training: {preview(unseen)}. They count as none of the known levels.",
                stacklevel=2,
            )
        known = [code_of.get(level, -1) for level in levels]
        codes = np.array([*known, categories.commonest])[found]
        rows = np.flatnonzero(codes >= 0)
        shape = len(frame), len(categories.levels)
        return sparse.csr_array((np.ones(len(rows)), (rows, codes[rows])), shape=shape)


def is_documents(X: Any) -> bool:
    """Whether `X` is a list, a series or a vector of strings, some of which may be missing."""
    return _is_vector(X) and pd.api.types.infer_dtype(np.asarray(X, object)) == "string"


def _is_vector(X: Any) -> bool:
    if isinstance(X, list | tuple):
        return not any(map(pd.api.types.is_list_like, X[:1]))
    if hasattr(X, "shape"):
        return len(X.shape) == 1 and np.asarray(X[:1]).dtype.kind != "V"  # which has named fields
    return isinstance(X, str)


def as_feature_table(X: Any) -> Any:
    """`X` as a 2-D array, sparse matrix or pandas frame."""
    if type(X) is np.ndarray and X.ndim == 2 and X.dtype.kind in "biuf":
        return X
    table = as_frame(X)
    if not isinstance(table, str) and is_documents(table):
        named = isinstance(table, pd.Series) and isinstance(table.name, str)
        return table.to_frame() if named else np.asarray(table, object)[:, None]
    if isinstance(table, list) and table and isinstance(table[0], Mapping):
        table = pd.DataFrame(table)
    if not isinstance(table, pd.DataFrame) and not sparse.issparse(table):
        table = as_array(table)
    if table.ndim != 2:
        raise ValueError(
            f"X must have two dimensions, not the shape {table.shape}. Reshape your data: "
            "X.reshape(-1, 1) is one feature, and X.reshape(1, -1) one row."
        )
    dtypes = set(table.dtypes) if isinstance(table, pd.DataFrame) else [table.dtype]
    if any(dtype.kind == "c" for dtype in dtypes):
        raise ValueError("Complex data not supported: give real and imaginary parts as columns.")
    return table


def _nan_if_missing(values: pd.Series, known: tuple[Any, ...]) -> Array:
    """For a categorical column, whose `known` levels all count as 0."""
    found, distinct = pd.factorize(values)
    marks = set(MISSING).difference(known)
    is_mark = [isinstance(level, str) and level.strip() in marks for level in distinct]
    return np.where(np.array([*is_mark, True])[found], np.nan, 0.0)


def _with_other_spellings(
    code_of: dict[Any, int], levels: tuple[Any, ...], commonest: int
) -> dict[Any, int]:
    """As in training, outer spaces do not count, and a mark such as NA is a missing value."""
    known = dict.fromkeys(MISSING, commonest) | code_of
    texts = [level for level in levels if isinstance(level, str)]
    return {text: known[text.strip()] for text in texts if text.strip() in known} | code_of


def plain_levels(levels: pd.Index) -> tuple[Any, ...]:
    """Levels as JSON values: an interval or a date becomes its text."""
    return tuple(v if isinstance(v, str | int | float) else str(v) for v in levels.tolist())
