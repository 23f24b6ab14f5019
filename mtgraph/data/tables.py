"""Tell what kind of table a user passed, and match its rows and columns by their labels."""

from collections import Counter
from collections.abc import Mapping, Sequence
from itertools import combinations
from typing import Any

import narwhals as nw
import numpy as np
import pandas as pd
import pyarrow as pa
from scipy import sparse

from mtgraph.data.parsing import Column
from mtgraph.data.parsing.text import matching
from mtgraph.rows import Matrix, dense


def require_in_memory(table: Any) -> None:
    """Refuse a lazy collection, which numpy would load whole without a word."""
    if hasattr(type(table), "compute"):
        raise ValueError(
            "This needs data in memory, and will not load a lazy collection unasked: call "
            ".compute() on it or on a sample of it, or work block by block, with map_partitions or "
            "map_blocks. predict and predict_proba take a Dask X, as does fit in BinaryRelevance, "
            "BayesNet, ClassifierChain, Hierarchy and CRF."
        )


def as_pandas(table: Any) -> Any:
    """A table with named columns as its pandas twin, and a masked array with NaN where masked.

    Anything else in memory stays as it is.
    """
    if (type(table) is np.ndarray and not table.dtype.names) or isinstance(table, pd.DataFrame):
        return table
    require_in_memory(table)
    if _has_named_fields(table):
        return pd.DataFrame(table).reset_index(drop=True)
    if isinstance(table, np.ma.MaskedArray):
        return np.ma.filled(table.astype(float if table.dtype.kind in "biuf" else object), np.nan)
    if not hasattr(type(table), "to_pandas"):
        return table
    twin = table.to_pandas()
    if _came_from_pandas(table):
        return twin
    is_polars = nw.dependencies.is_polars_dataframe(table)
    if isinstance(twin, pd.Series):
        return _unordered(twin, is_pooled=nw.dependencies.is_polars_series(table))
    for j, dtype in enumerate(twin.dtypes if isinstance(twin, pd.DataFrame) else []):
        if isinstance(dtype, pd.CategoricalDtype):
            twin.isetitem(j, _unordered(twin.iloc[:, j], is_pooled=is_polars))
    return twin


def _has_named_fields(table: Any) -> bool:
    """Whether it is a structured array, or a list of named tuples or of a frame's rows."""
    if not (isinstance(table, list) and table):
        return isinstance(table, np.ndarray) and bool(table.dtype.names)
    row = table[0]
    is_labelled = isinstance(row, pd.Series) and row.index.inferred_type == "string"
    return is_labelled or (isinstance(row, tuple) and hasattr(row, "_fields"))


def _came_from_pandas(table: Any) -> bool:
    return isinstance(table, pa.Table | pa.RecordBatch) and bool(table.schema.pandas_metadata)


def _unordered(values: pd.Series, *, is_pooled: bool) -> pd.Series:
    """Without the order that a container gave: polars calls every Enum ordered, colours too."""
    if not isinstance(values.dtype, pd.CategoricalDtype):
        return values
    if values.cat.ordered:
        return values.cat.as_unordered()
    if is_pooled:  # polars' columns share one pool of categories
        values = values.cat.remove_unused_categories()
    return values.cat.reorder_categories(values.cat.categories.sort_values())


def as_frame(table: Any) -> Any:
    """`as_pandas`, and a frame for a dict of columns or of one row's values."""
    if not isinstance(table, Mapping) or sparse.issparse(table):  # a DOK matrix is a dict
        return as_pandas(table)
    columns = {name: as_pandas(values) for name, values in table.items()}
    if not any(map(pd.api.types.is_list_like, columns.values())):
        return pd.DataFrame([columns])
    require_same_rows(**{f"column {name!r}": values for name, values in columns.items()})
    labelled = [values.index for values in columns.values() if isinstance(values, pd.Series)]
    plain = {name: v.array if isinstance(v, pd.Series) else v for name, v in columns.items()}
    return pd.DataFrame(plain, labelled[0] if labelled else None)


def holds_text(values: pd.Series) -> bool:
    """Whether the cells are strings, perhaps beside numbers. Categories are already read."""
    if values.dtype.kind not in "OU" or isinstance(values.dtype, pd.CategoricalDtype):
        return False
    kind = pd.api.types.infer_dtype(values)
    if kind.startswith("mixed"):
        types = set(map(type, values.dropna()))
        return str in types and all(issubclass(t, str | int | float | np.number) for t in types)
    return kind == "string"


def are_digits(column: Column) -> bool:
    """Whether every cell is a bare whole number, as ``astype(str)`` writes the codes of levels."""
    return bool(matching(column.text.unique().drop_null(), r"-?\d+").all())


def as_array(values: Any) -> np.ndarray:
    """`values` as an array in which numbers that stand beside strings stay numbers."""
    array = np.asarray(values)
    mixed = array.dtype.kind in "US" and not isinstance(values, np.ndarray)
    return np.asarray(values, dtype=object) if mixed else array


def as_table(Y: Any, n_targets: int | None = None) -> Any:
    """`Y` as a 2-D array, sparse matrix or frame. A vector is a column, or else one row."""
    Y = as_frame(Y)
    if isinstance(Y, pd.Series | pd.Categorical):
        Y = pd.Series(Y)
        if 1 < len(Y) == n_targets and not is_plain_count(Y.index):  # a row, with its names
            return Y.to_frame().T.infer_objects()
        return Y.to_frame() if n_targets is None else as_table(Y.to_numpy(), n_targets)
    if isinstance(Y, pd.DataFrame) or (sparse.issparse(Y) and Y.ndim == 2):
        return Y
    try:
        table = as_array(dense(Y))
    except ValueError:
        raise ValueError(
            "The rows of Y differ in length. For a list of labels a row, pass pandas.Series(Y), "
            "or use scikit-learn's MultiLabelBinarizer."
        ) from None
    if table.ndim == 1:
        return table[None] if 1 < len(table) == n_targets else table[:, None]
    if table.ndim != 2:
        raise ValueError(f"Y must have one or two dimensions, not the shape {table.shape}.")
    return table


def as_numbers(table: Any) -> Matrix | None:
    """A copy of `table` in float64, or None unless all its columns are plainly numeric."""
    if isinstance(table, pd.DataFrame):
        numeric = all(dtype.kind in "biuf" for dtype in set(table.dtypes))
        return table.to_numpy(np.float64, na_value=np.nan, copy=True) if numeric else None
    if table.dtype.kind not in "biuf":
        return None
    if not sparse.issparse(table):
        return table.astype(np.float64)
    codes = sparse.csr_array(table, dtype=np.float64, copy=True)
    codes.sum_duplicates()
    codes.eliminate_zeros()
    return codes


def is_sparse_frame(table: Any) -> bool:
    """Whether `table` is a frame in which most columns are numbers that store no zeros."""
    if not isinstance(table, pd.DataFrame):
        return False
    return sum(map(omits_zeros, table.dtypes)) > table.shape[1] / 2


def omits_zeros(dtype: Any) -> bool:
    """Whether a column of this type is sparse. In one whose fill value is NaN, gaps are missing."""
    is_sparse = isinstance(dtype, pd.SparseDtype) and dtype.kind in "biuf"
    return is_sparse and pd.notna(dtype.fill_value) and dtype.fill_value == 0


def sparse_columns(columns: Sequence[Any]) -> Matrix:
    """Numeric columns, sparse or not, as a float64 CSR array. pandas' own needs one dtype."""
    arrays = [
        column.array if omits_zeros(column.dtype) else pd.arrays.SparseArray(column, fill_value=0)
        for column in columns
    ]
    values = np.concatenate([array.sp_values for array in arrays], dtype=np.float64)
    rows = np.concatenate([array.sp_index.indices for array in arrays])
    starts = np.cumsum([0, *(array.npoints for array in arrays)])
    matrix = sparse.csc_array((values, rows, starts), (len(arrays[0]), len(arrays))).tocsr()
    matrix.eliminate_zeros()
    return matrix


def within_zero_one(codes: Matrix) -> bool:
    """Whether every cell is 0, 1 or NaN."""
    values = codes.data if sparse.issparse(codes) else codes
    return bool(((values == 0) | (values == 1) | (values != values)).all())


def missing_shares(matrix: Matrix) -> tuple[tuple[int, float], ...]:
    """Each column that has NaN, and the share of its rows that do."""
    is_missing = np.isnan(matrix.data if sparse.issparse(matrix) else matrix)
    if not is_missing.any():
        return ()
    if sparse.issparse(matrix):
        counts = np.bincount(matrix.indices[is_missing])
    else:
        counts = is_missing.sum(axis=0)
    return tuple((int(j), float(counts[j] / matrix.shape[0])) for j in np.flatnonzero(counts))


def with_rows(X: Any, n_rows: int) -> Any:
    """`X` in a form that `take_rows` works on. It must have `n_rows` rows, as Y does."""
    X = as_frame(X)
    if sparse.issparse(X):
        X = X.tocsr()
    elif not isinstance(X, pd.DataFrame | pd.Series | list):
        X = np.atleast_1d(as_array(X))
    if (found := len(X) if isinstance(X, list) else X.shape[0]) != n_rows:
        raise ValueError(f"X has {found} rows but Y has {n_rows}: give one row for each.")
    return X


def index_of(table: Any) -> pd.Index | None:
    """The labels of a table's rows, which results carry."""
    if isinstance(table, pd.DataFrame | pd.Series):
        return table.index
    if type(table) is np.ndarray or not _came_from_pandas(table):
        return None
    stored = table.schema.pandas_metadata["index_columns"]
    return table.select([name for name in table.column_names if name in stored]).to_pandas().index


def require_same_rows(**tables: Any) -> None:
    """`require_same_order` for every two of the `tables` that have row labels."""
    labelled = [(what, table) for what, table in tables.items() if index_of(table) is not None]
    for (first, ours), (second, theirs) in combinations(labelled, 2):
        require_same_order(index_of(ours), theirs, second, first)


def require_same_order(
    ours: pd.Index | None, table: Any, what: str, other: str = "the other rows"
) -> None:
    """Rows pair up by position, so refuse a `table` whose row labels are not `ours`.

    A plain count from 0 is no labels at all, except beside the same numbers in another order.
    """
    if ours is None or (theirs := index_of(table)) is None:
        return
    if len(ours) != len(theirs) or ours.equals(theirs):
        return
    labels, others = ours.tolist(), theirs.tolist()
    if labels == others:  # `equals` tells one dtype of strings from another
        return
    if set(labels) == set(others):
        problem = f"the same row labels in another order than {other}"
    elif is_plain_count(ours) or is_plain_count(theirs):
        return
    else:
        problem = f"other row labels ({preview(theirs, 3)}) than {other} ({preview(ours, 3)})"
    raise ValueError(
        f"{what} has {problem}, and rows are paired by position. Align it first with "
        ".loc[index], or pass .reset_index(drop=True) on both if the order is right."
    )


def is_plain_count(index: pd.Index) -> bool:
    """Whether the labels are 0, 1, 2 and so on, as pandas gives to rows that have none."""
    return bool(index.equals(pd.RangeIndex(len(index))))


def take_rows(table: Any, rows: Any) -> Any:
    """The rows at these positions of a frame, list, array or CSR matrix.

    None and a number, which stand for every row, stay as they are.
    """
    if table is None or np.isscalar(table):
        return table
    if isinstance(table, list) and not isinstance(rows, slice):
        return [table[row] for row in np.arange(len(table))[rows]]
    return getattr(table, "iloc", table)[rows]


def column_names(frame: pd.DataFrame, what: str) -> tuple[Any, ...]:
    """The names of the columns, which must differ."""
    return distinct_names(frame.columns.tolist(), what)


def distinct_names(names: Any, what: str) -> tuple[Any, ...]:
    """`names` as plain Python values, which must differ."""
    plain = tuple(name.item() if isinstance(name, np.generic) else name for name in names)
    if len(set(plain)) < len(plain):
        repeated = [name for name, count in Counter(plain).items() if count > 1]
        raise ValueError(f"{what} has more than one column named {preview(repeated)}. Rename them.")
    return plain


def select_columns(frame: pd.DataFrame, names: tuple[Any, ...], what: str) -> pd.DataFrame:
    """The named columns of `frame`, in that order."""
    present = column_names(frame, what)
    if present == names:
        return frame
    position = {name: column for column, name in enumerate(present)}
    if missing := [name for name in names if name not in position]:
        raise ValueError(f"{what} lacks the column {preview(missing)}. It has {preview(present)}.")
    return frame.iloc[:, [position[name] for name in names]]


def preview(values: Any, limit: int = 8) -> str:
    """The first few of `values`, for a message."""
    values = list(values)
    shown = ", ".join(repr(v.item() if isinstance(v, np.generic) else v) for v in values[:limit])
    return shown + (f" and {len(values) - limit} more" if len(values) > limit else "")
