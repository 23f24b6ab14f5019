"""Group the rows of a mask by their pattern, so that each pattern is solved once."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from mtgraph.distributions.outcomes import as_keys
from mtgraph.rows import Array, row_blocks


class Patterns(NamedTuple):
    """P patterns, each of k marked `columns` (P, k) and found in r `rows` (P, r)."""

    rows: Array
    columns: Array


def group_patterns(marked: Array) -> Iterator[Patterns]:
    """The distinct rows of a mask (n, m), empty ones aside, in batches of one shape."""
    n_columns = marked.shape[1]
    _, pattern, repeats = np.unique(
        as_keys(np.packbits(marked, axis=1)), return_inverse=True, return_counts=True
    )
    shape = repeats[pattern] * (n_columns + 1) + marked.sum(axis=1)
    order = np.lexsort([pattern, shape])
    shapes, starts = np.unique(shape[order], return_index=True)
    for key, members in zip(shapes.tolist(), np.split(order, starts[1:]), strict=True):
        r, k = divmod(key, n_columns + 1)
        rows = members.reshape(-1, r)
        for part in row_blocks(len(rows), k * n_columns) if k else []:
            yield Patterns(rows[part], np.nonzero(marked[rows[part, 0]])[1].reshape(-1, k))
