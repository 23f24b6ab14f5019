"""What `read` returns, and how a user's words pick columns."""

import difflib
import unicodedata
from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from numbers import Integral
from typing import Any

import networkx as nx
import pandas as pd

from mtgraph.tables import some

Targets = int | str | Sequence[str] | None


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
    """

    X: Any
    Y: Any
    graph: nx.DiGraph | None
    layout: Layout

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


def folded(name: Any) -> str:
    """A name without the differences that typing brings: case, width and outer spaces."""
    return unicodedata.normalize("NFKC", str(name)).strip().casefold()


def match_names(wanted: Sequence[str], names: Sequence[str]) -> dict[str, str]:
    """For each wanted name that has one, its column: the same name, or the only one like it."""
    exact, spare = set(names), without(names, wanted)
    counts = Counter(map(folded, spare))
    alike = {folded(name): name for name in spare if counts[folded(name)] == 1}
    found = {name: name if name in exact else alike.pop(folded(name), None) for name in wanted}
    return {name: column for name, column in found.items() if column is not None}


def find_columns(wanted: Sequence[str], names: Sequence[str]) -> list[str]:
    """The column for each wanted name, or an error that suggests one."""
    found = match_names(wanted, names)
    for name in wanted:
        if name not in found:
            close = difflib.get_close_matches(str(name), names, n=1)
            hint = f"Did you mean {close[0]!r}?" if close else f"The columns are {some(names)}."
            raise ValueError(f"there is no column {name!r}. {hint}")
    return list(found.values())


def pick_targets(targets: Targets, names: Sequence[str]) -> list[str]:
    """The columns that `targets` stands for: names, the first few, or (negative) the last few."""
    if targets is None:
        return []
    if not isinstance(targets, int | Integral):
        return find_columns([targets] if isinstance(targets, str) else list(targets), names)
    count = int(targets)
    if abs(count) > len(names):
        raise ValueError(f"{abs(count)} targets are asked for, but it has {len(names)} columns.")
    return list(names[:count] if count >= 0 else names[count:])


def without(names: Iterable[str], unwanted: Iterable[str]) -> list[str]:
    excluded = set(unwanted)
    return [name for name in names if name not in excluded]


def repeated(names: Sequence[Any]) -> list[Any]:
    return [name for name, count in Counter(names).items() if count > 1]


def quoted(value: Any) -> str:
    """A value as a message shows it."""
    return repr(value[:60] + "..." if isinstance(value, str) and len(value) > 60 else value)
