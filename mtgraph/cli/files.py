"""What every command reads and writes: files, standard input and standard output."""

import re
import sys
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

import mtgraph as mt
from mtgraph._util.files import replacing
from mtgraph._util.progress import working
from mtgraph.errors import Option, OptionError

STANDARD_STREAM = "-"
_REFUSABLE = ("id_column", "tags", "paths")  # --no-tags is tags=False


def read(path: str, targets: Any = None, **options: Any) -> mt.io.Data:
    """`mt.read`, with a command's options."""
    for name in _REFUSABLE:
        if options.pop(f"no_{name}", False):
            options[name] = False
    options["missing"] = [mark for marks in options["missing"] for mark in _marks(marks)]
    file = getattr(sys.stdin, "buffer", sys.stdin) if path == STANDARD_STREAM else path
    with working("Reading"):
        return mt.read(file, targets, **options)


def listed(text: str | None) -> list[str]:
    """The items between commas."""
    return [item.strip() for item in (text or "").split(",") if item.strip()]


def _marks(text: str) -> list[str]:
    if re.fullmatch(r"-?\d+,\d+", text):
        raise ValueError(
            f"--missing {text} may be one number or two. Repeat the option, or write a point."
        )
    return listed(text)


def check_outputs(outputs: Iterable[str | None], inputs: Iterable[str | None]) -> None:
    """Refuse, before the work is done, an output that would fail or destroy an input."""
    taken = {Path(name).resolve() for name in inputs if name}
    for name in outputs:
        if name is None or name == STANDARD_STREAM:
            continue
        if not Path(name).resolve().parent.is_dir():
            raise ValueError(f"There is no folder {Path(name).parent} to write {name} in.")
        if Path(name).resolve() in taken:
            raise ValueError(f"{name} is one of the input files. Write the result elsewhere.")


def write_table(table: pd.DataFrame, output: str | None) -> None:
    is_stream = output in (None, STANDARD_STREAM)
    is_on_screen = is_stream and sys.stdout.isatty()  # where a bar would break into the rows
    with working("Writing", False if is_on_screen else None):
        mt.io.write_csv(table, sys.stdout if is_stream else str(output))


def side_by_side(tables: list[pd.DataFrame]) -> pd.DataFrame:
    """The first column of each table, then the second of each, and so on."""
    places = np.arange(sum(table.shape[1] for table in tables)).reshape(len(tables), -1)
    return pd.concat(tables, axis=1).iloc[:, places.T.ravel()]


def write_text(text: str, output: str | None) -> None:
    if output is None or output == STANDARD_STREAM:
        print(text)
        return
    with replacing(output) as file:
        file.write(f"{text}\n".encode())


def note(message: str) -> None:
    print(message, file=sys.stderr)


def require_numbers(column: pd.Series, option: str) -> pd.Series:
    """`column`, once it is known to have a number in every row."""
    if column.dtype.kind not in "biuf" or column.isna().any():
        problem = f"Column {column.name!r} needs a number in every row,"
        raise OptionError(problem, "as the {}.", Option(option))
    return column


def count_missing(table: Any) -> int:
    is_frame = isinstance(table, pd.DataFrame)
    return int((table.isna().to_numpy() if is_frame else pd.isna(table.data)).sum())


def note_imputation(X: Any) -> None:
    if n_missing := count_missing(X):
        note(f"Missing feature cells: {n_missing:,}, imputed from the training rows.")
