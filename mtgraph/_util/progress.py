"""Progress bars, on standard error. With `verbose` None, they show on a terminal after a delay."""

import sys
import threading
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from typing import Any, TypeVar

from tqdm import tqdm

from mtgraph.rows import steps_taken

Item = TypeVar("Item")

DELAY, REFRESH = 2.0, 0.25  # seconds

_outermost = threading.Lock()


def progress(
    items: Iterable[Item], description: str, verbose: Any, total: int | None = None
) -> Iterable[Item]:
    """`items`, counted on a bar."""
    if verbose is None:
        return tqdm(items, description, total, leave=False, disable=None, delay=DELAY)
    return tqdm(items, description, total, disable=not verbose)


@contextmanager
def working(description: str, verbose: Any = None) -> Iterator[None]:
    """Show the time and the steps of work whose length is unknown, if no other work does."""
    if not _outermost.acquire(blocking=False):
        yield
        return
    done = threading.Event()
    display = None
    try:
        if verbose or (verbose is None and sys.stderr is not None and sys.stderr.isatty()):
            display = threading.Thread(target=_show, args=(description, steps_taken(), done))
            display.start()
        yield
    finally:
        _outermost.release()
        if display is not None:
            done.set()
            display.join()


def _show(description: str, first: int, done: threading.Event) -> None:
    layout = "{desc} [{elapsed}]"
    with tqdm(desc=description, bar_format=layout, leave=False, delay=DELAY, miniters=0) as bar:
        while not done.wait(REFRESH):
            if n_steps := steps_taken() - first:
                bar.bar_format = "{desc}: {n:,} steps [{elapsed}]"
            bar.update(n_steps - bar.n)
