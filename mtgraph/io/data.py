"""What `read` is told, and what it returns."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Literal

import networkx as nx
import numpy as np
import pandas as pd

from mtgraph.data.parsing import ColumnType


@dataclass(frozen=True)
class Options:
    """The arguments of `read`, as a format's reader gets them."""

    targets: Any = None
    like: "Layout | None" = None
    levels: Sequence[str] = ()
    id_column: str | Literal[False] | None = None
    tags: str | Literal[False] | None = None
    paths: str | Literal[False] | None = None
    text: Sequence[str] = ()
    drop: Sequence[str] = ()
    blanks: str | None = None
    missing: Sequence[str] = ()
    header: bool | None = None
    sep: str | None = None
    decimal: str | None = None
    dayfirst: bool | None = None
    sheet: str | None = None


@dataclass(frozen=True)
class Layout:
    """How a training file was read, so that ``read(path, like=layout)`` reads new rows alike.

    Attributes
    ----------
    features, targets : tuple of str
        The columns of X and Y.
    text : tuple of str
        The columns that hold text, even if the new rows' values all look like numbers.
    id_column : str or None
        The column of ids; "" for row names without a heading.
    unnamed : tuple of str
        For a table without a header, the names given to its columns, in the file's order.
    label_column, tags, paths : str or None
        The one column that lists each row's labels, and the marks between labels and levels.
    numbered : tuple of int
        For files that number their columns: first feature, feature count and label count.
    ignored : tuple of str
        The columns that were set aside: further ids, and those in `drop`.
    sep, decimal : str or None
        The marks between cells and before decimals, for new rows that leave them in doubt.
    types : tuple of pairs
        The name and the type of each column that is neither plain numbers nor `text`.
    missing : tuple of str
        The marks for a missing value, besides the usual ones.
    levels : tuple of str
        The columns that hold a hierarchy, one for each level.
    weights, groups : str or None
        The columns that the command set apart for these, when it fitted a model.
    """

    features: tuple[str, ...] = ()
    targets: tuple[str, ...] = ()
    text: tuple[str, ...] = ()
    id_column: str | None = None
    unnamed: tuple[str, ...] = ()
    label_column: str | None = None
    tags: str | None = None
    paths: str | None = None
    numbered: tuple[int, ...] = ()
    ignored: tuple[str, ...] = ()
    sep: str | None = None
    decimal: str | None = None
    types: tuple[tuple[str, ColumnType], ...] = ()
    missing: tuple[str, ...] = ()
    levels: tuple[str, ...] = ()
    weights: str | None = None
    groups: str | None = None

    @property
    def label_sources(self) -> tuple[str, ...]:
        """The columns whose cells name the targets, if these are not columns themselves."""
        return (self.label_column,) if self.label_column else self.levels


@dataclass(frozen=True, eq=False, repr=False)
class Data:
    """A data set.

    Attributes
    ----------
    X : DataFrame or csr_array of shape (n_rows, n_features)
        A frame's index holds the rows' ids, if the file has any.
    Y : DataFrame or csr_array of shape (n_rows, n_targets), or None
        NaN where a target is not observed; None if no targets were named or found.
    graph : networkx.DiGraph or None
        The hierarchy of the targets, parent -> child.
    layout : Layout
        Pass it as `like=` to read another file in the same way.
    groups : array of shape (n_rows,), or None
        Each row's query, if the file is in LIBSVM's format and has ``qid``.
    """

    X: Any
    Y: Any
    graph: nx.DiGraph | None
    layout: Layout
    groups: np.ndarray | None = None

    @property
    def feature_names(self) -> Sequence[Any]:
        """The names of X's columns; their numbers in the file, if it gives no names."""
        if self.layout.numbered:
            first, count, _ = self.layout.numbered
            return range(first, first + count)
        return list(self.layout.features)

    @property
    def target_names(self) -> Sequence[Any]:
        """The names of Y's columns; their numbers, if the file gives no names."""
        return range(self.layout.numbered[2]) if self.layout.numbered else list(self.layout.targets)

    def __repr__(self) -> str:
        kind = "" if isinstance(self.X, pd.DataFrame) else "sparse "
        n_targets = 0 if self.Y is None else self.Y.shape[1]
        edges = "" if self.graph is None else f", {self.graph.number_of_edges():,} edges"
        n_rows, n_features = self.X.shape
        return f"Data({n_rows:,} rows, {n_features:,} {kind}features, {n_targets:,} targets{edges})"
