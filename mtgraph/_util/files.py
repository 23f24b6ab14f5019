"""What data files and saved models share: atomic writes, and errors that name the file."""

import os
import shutil
import uuid
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import IO

from mtgraph.errors import prefixed

FilePath = str | os.PathLike[str]


@contextmanager
def errors_naming(path: FilePath) -> Iterator[None]:
    """Put the file's name before the message of any ValueError."""
    try:
        yield
    except ValueError as error:
        raise prefixed(f"{path}: ", error) from error.__cause__


@contextmanager
def replacing(path: FilePath) -> Iterator[IO[bytes]]:
    """A new file that takes the place of `path` only once it is whole and on disk."""
    target = Path(path).expanduser().resolve()
    if not target.parent.is_dir():
        raise FileNotFoundError(f"Cannot write {path}: there is no folder {target.parent}.")
    if target.exists() and not target.is_file():  # a pipe or a device must not be replaced
        with target.open("wb") as file:
            yield file
        return
    draft = target.with_name(f".{uuid.uuid4().hex}.part")
    try:
        with draft.open("xb") as file:
            if target.exists():
                shutil.copymode(target, draft)
            yield file
            file.flush()
            os.fsync(file.fileno())
        draft.replace(target)
    finally:
        draft.unlink(missing_ok=True)
