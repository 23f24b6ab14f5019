"""Decide which responses are solved together, and on which rows."""

from collections import defaultdict
from collections.abc import Callable
from functools import partial
from typing import NamedTuple, TypeVar

import numpy as np
from scipy import sparse

from mtgraph.families import Family
from mtgraph.glm.design import Basis
from mtgraph.glm.problem import Problem
from mtgraph.glm.products import PANEL
from mtgraph.rows import Array, Matrix, map_threads

Result = TypeVar("Result")

# A rough model of a pass over the data, in dense multiplications.
CALL_COST = 500_000  # the interpreter's share
CELL_COST = 30  # the arithmetic on one score
SPARSE_COST = 4  # one stored entry
READ_COST = 8  # reading the design costs as much as this many responses


class Pack(NamedTuple):
    """Rows, and the positions of the responses that are solved on them."""

    rows: Array
    members: Array


def map_batches(
    function: Callable[[Basis, Array, Array], Result],
    problem: Problem,
    responses: Array,
    *,
    single: bool,
    rotate: bool,
    n_jobs: int | None,
) -> list[Result]:
    """``function(basis, rows, positions in responses)`` for each batch that the problem needs.

    With `single`, logistic and softmax responses use float32. Threads do not change the batches.
    """

    def run(pack: Pack) -> list[Result]:
        by_family = _by_family(problem, responses, pack.members)
        dtype = np.float32 if single and all(f.is_softmax for f in by_family) else np.float64
        basis = problem.basis(pack.rows, dtype, rotate=rotate)
        chunks: list[Array] = []
        for family, members in by_family.items():
            size = max(_batch_width(basis.columns.matrix) // max(family.width, 1), 1)
            chunks += np.split(np.array(members), range(size, len(members), size))
        return map_threads(partial(function, basis, pack.rows), chunks, n_jobs)

    packs = _pack(problem, responses) if len(responses) else []
    # A pack of several batches keeps the threads busy by itself.
    large = [run(pack) for pack in packs if len(pack.members) > PANEL]
    small = map_threads(run, [pack for pack in packs if len(pack.members) <= PANEL], n_jobs)
    return [result for results in large + small for result in results]


def map_families(
    function: Callable[[Basis, Array, Array], Result],
    problem: Problem,
    responses: Array,
    *,
    rotate: bool,
) -> list[Result]:
    """As `map_batches`, with as few batches as can be, and a basis that serves other rows too."""
    if not len(responses):
        return []
    rows = np.arange(problem.n_rows)
    basis = problem.basis(rows, np.float64, rotate=rotate, complete=True)
    by_family = _by_family(problem, responses, np.arange(len(responses)))
    return [function(basis, rows, np.array(members)) for members in by_family.values()]


def _by_family(problem: Problem, responses: Array, members: Array) -> dict[Family, list[int]]:
    by_family = defaultdict(list)
    for member in members:
        by_family[problem.families[responses[member]]].append(member)
    return by_family


def _batch_width(X: Matrix) -> int:
    """Enough score columns to fill vector registers, and few enough to stay near the caches."""
    length = max(X.shape[0], min(X.shape[1], X.size), 1)
    return int(np.clip(2**17 // length // PANEL * PANEL, min(PANEL, max(2**24 // length, 8)), 512))


def _pack(problem: Problem, responses: Array) -> list[Pack]:
    """Group `responses` by the rows that count for them.

    Groups are merged, with zero weights to fill the gaps, while that makes a pass cheaper.
    """
    X = problem.X
    per_row = X.size / X.shape[0] * (SPARSE_COST if sparse.issparse(X) else 1)
    widths = problem.widths[responses]

    def cost(n_rows: int, width: int) -> float:
        return CALL_COST + n_rows * (per_row + CELL_COST) * (width + READ_COST)

    packs: list[Pack] = []
    for group in sorted(_same_rows(problem, responses), key=lambda group: -len(group.rows)):
        if packs:
            last = packs[-1]
            rows = _union(last.rows, group.rows)
            ours, theirs = widths[last.members].sum(), widths[group.members].sum()
            apart = cost(len(last.rows), ours) + cost(len(group.rows), theirs)
            if cost(len(rows), ours + theirs) <= apart:
                packs[-1] = Pack(rows, np.concatenate([last.members, group.members]))
                continue
        packs.append(group)
    return [Pack(rows if len(rows) else np.arange(1), np.sort(members)) for rows, members in packs]


def _union(first: Array, second: Array) -> Array:
    """As ``np.union1d``, but merging the sorted runs is much faster than its hashing."""
    both = np.sort(np.concatenate([first, second]), kind="stable")
    return np.concatenate([both[:1], both[1:][both[1:] > both[:-1]]])


def _same_rows(problem: Problem, responses: Array) -> list[Pack]:
    Y, mask = problem.Y, problem.mask
    has_missing = (
        not sparse.issparse(Y) and Y.ndim == 2 and Y.dtype.kind == "f" and np.isnan(Y).any()
    )
    if mask is None and not has_missing:
        return [Pack(np.arange(problem.n_rows), np.arange(len(responses)))]
    if mask is None:
        mask = sparse.csc_array(~np.isnan(Y))
    mask = mask if mask.has_sorted_indices else mask.sorted_indices()
    groups = defaultdict(list)
    for position, response in enumerate(responses):
        rows = mask.indices[mask.indptr[response] : mask.indptr[response + 1]]
        groups[rows.tobytes()].append(position)
    return [Pack(np.frombuffer(key, mask.indices.dtype), np.array(m)) for key, m in groups.items()]
