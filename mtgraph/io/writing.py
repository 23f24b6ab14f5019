"""Results as CSV."""

import os
from typing import IO, Any

import pandas as pd

from mtgraph.io.files import FilePath, replacing

_PLAIN_NUMBER = r"[+-]?[0-9]+(\.[0-9]+)?"


def write_csv(
    frame: pd.DataFrame, destination: FilePath | IO[str], *, index: bool | None = None
) -> None:
    """Write a frame as comma-separated UTF-8 in which text stays text in a spreadsheet.

    A name, id or value that would be run as a formula gets an apostrophe before it, which `read`
    takes off again.

    Parameters
    ----------
    frame : DataFrame
    destination : path or open text file
        An existing file is replaced only once the new one is whole.
    index : bool, optional
        Whether to write the index first. By default, unless it only numbers the rows.

    Examples
    --------
    >>> import sys
    >>> write_csv(pd.DataFrame({"note": ["=1+1"], "change": [-2]}), sys.stdout)
    note,change
    '=1+1,-2
    """
    if index is None:
        index = frame.index.name is not None or not isinstance(frame.index, pd.RangeIndex)
    if index:
        names = ["" if name is None else name for name in frame.index.names]
        frame = frame.reset_index(names=names, allow_duplicates=True)
    safe = pd.DataFrame({j: _inert(frame.iloc[:, j]) for j in range(frame.shape[1])})
    header = _inert(pd.Series(list(frame.columns), dtype=object)).tolist()
    options = {"header": header, "index": False, "lineterminator": "\n"}
    if isinstance(destination, str | os.PathLike):
        with replacing(destination) as file:
            safe.to_csv(file, encoding="utf-8", **options)
    else:
        safe.to_csv(destination, **options)


def _inert(values: pd.Series) -> Any:
    if values.dtype.kind != "O":
        return values.array
    # A bare carriage return is written without quotes, and would start a new row.
    text = values.astype("str").str.replace(r"\r\n?", "\n", regex=True)
    is_formula = text.str.match(r"'*\s*[=+@-]") & ~text.str.fullmatch(_PLAIN_NUMBER)
    return text.mask(is_formula, "'" + text).array
