"""The structure of a discrete graphical model, as flat index arrays."""

import itertools
import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy import sparse

from mtgraph.rows import Array, check_size


@dataclass(frozen=True, eq=False)
class FactorGraph:
    """Targets with a few states each, and the groups of them that share a table.

    One flat layout serves log-potentials, marginals and observed statistics. It has `n_unary`
    entries, for every state of every target in order, and then `n_table` entries, for each
    factor's table in C order. Engines take the two parts as ``unary``, of shape (n, n_unary), and
    ``tables``, of shape (n_table,) if all rows share them and (n, n_table) if not.

    Parameters
    ----------
    n_states : (m,) integers
    scopes : tuple of tuples
        The targets of each factor, one for each axis of its table.

    Examples
    --------
    >>> graph = FactorGraph([2, 3], [(0, 1)])
    >>> graph.n_unary, graph.n_table
    (5, 6)
    >>> graph.entries(np.array([[1, 2]]))
    array([[ 1,  4, 10]])
    """

    n_states: Array
    scopes: tuple[tuple[int, ...], ...] = ()

    def __post_init__(self) -> None:
        object.__setattr__(self, "n_states", np.array(self.n_states, dtype=np.intp))
        object.__setattr__(self, "scopes", tuple(tuple(map(int, s)) for s in self.scopes))
        if self.n_states.ndim != 1 or (self.n_states < 1).any():
            raise ValueError("n_states must give each target at least one state.")
        m = self.n_targets
        for scope in self.scopes:
            if not scope or len(set(scope)) < len(scope) or min(scope) < 0 or max(scope) >= m:
                raise ValueError(f"The factor {scope} must name distinct targets among {m}.")
        sizes = self._per_factor(np.multiply, self.n_states[self.members].astype(float))
        check_size((int(min(sizes.sum() + self.n_states.sum(dtype=float), 2.0**62)),))

    def __eq__(self, other: object) -> bool:
        return isinstance(other, FactorGraph) and self._key == other._key

    def __hash__(self) -> int:
        return hash(self._key)

    @cached_property
    def _key(self) -> tuple[bytes, ...]:
        return self.n_states.tobytes(), self.member_starts.tobytes(), self.members.tobytes()

    @property
    def n_targets(self) -> int:
        return len(self.n_states)

    @cached_property
    def n_unary(self) -> int:
        return int(self.unary_starts[-1])

    @cached_property
    def n_table(self) -> int:
        return int(self.table_starts[-1])

    @cached_property
    def unary_starts(self) -> Array:
        """(m + 1,): where each target's states start in ``unary``."""
        return _starts(self.n_states)

    @cached_property
    def code_of_state(self) -> Array:
        """(n_unary,): each state's number within its target."""
        return runs(self.n_states)[1]

    def last_state(self, mask: Array) -> Array:
        """(n, m): the code of each target's last state in `mask` (n, n_unary), or else 0."""
        return np.maximum.reduceat(mask * self.code_of_state, self.unary_starts[:-1], axis=1)

    @cached_property
    def table_starts(self) -> Array:
        """(n_factors + 1,): where each factor's table starts in ``tables``."""
        return _starts(self._per_factor(np.multiply, self.n_states[self.members]))

    @cached_property
    def members(self) -> Array:
        """All scopes, end to end."""
        return np.fromiter(itertools.chain.from_iterable(self.scopes), np.intp)

    @cached_property
    def member_starts(self) -> Array:
        """(n_factors + 1,): where each factor's scope starts in `members`."""
        return _starts(np.fromiter(map(len, self.scopes), np.intp))

    @cached_property
    def member_factors(self) -> Array:
        """For each of `members`, its factor."""
        return np.repeat(np.arange(len(self.scopes)), np.diff(self.member_starts))

    @cached_property
    def member_strides(self) -> Array:
        """For each of `members`, the step in its factor's table from one state to the next."""
        strides = np.ones_like(self.members)
        ends = self.member_starts[1:][self.member_factors]
        later_axes = ends - 1 - np.arange(len(strides))
        for count in range(1, later_axes.max(initial=0) + 1):
            (at,) = np.nonzero(later_axes == count)
            strides[at] = strides[at + 1] * self.n_states[self.members[at + 1]]
        return strides

    @cached_property
    def strides(self) -> sparse.csr_array:
        """(n_factors, m): `member_strides` as a matrix."""
        parts = self.member_strides, self.members, self.member_starts
        return sparse.csr_array(parts, shape=(len(self.scopes), self.n_targets), copy=True)

    @cached_property
    def adjacency(self) -> sparse.csr_array:
        """(m, m): 1 where two targets, or one target twice, are in the same factor."""
        touches = self.strides.astype(bool)
        return (touches.T @ touches).tocsr().astype(np.int32)

    def table_entries(self, codes: Array) -> Array:
        """(..., n_factors): the entry of ``tables`` that outcomes `codes` (..., m) select."""
        flat = codes.reshape(math.prod(codes.shape[:-1]), self.n_targets)
        entries = (self.strides @ flat.T).T + self.table_starts[:-1]
        return entries.reshape(*codes.shape[:-1], len(self.scopes))

    def entries(self, codes: Array) -> Array:
        """(n, m + n_factors): the entries of the whole layout that `codes` (n, m) select."""
        return np.hstack([codes + self.unary_starts[:-1], self.table_entries(codes) + self.n_unary])

    def statistics(self, codes: Array) -> sparse.csr_array:
        """(n, n_unary + n_table): 1 at the `entries` of `codes` (n, m), else 0."""
        entries = self.entries(codes)
        starts = np.arange(len(codes) + 1) * entries.shape[1]
        shape = len(codes), self.n_unary + self.n_table
        return sparse.csr_array((np.ones(entries.size), entries.ravel(), starts), shape=shape)

    def score(self, unary: Array, tables: Array, codes: Array) -> Array:
        """(n, ...): the sum of the log-potentials that outcomes `codes` (n, ..., m) select."""
        return self.unary_score(unary, codes) + self.table_score(tables, codes)

    def unary_score(self, unary: Array, codes: Array) -> Array:
        return _sum_at(unary, codes + self.unary_starts[:-1])

    def table_score(self, tables: Array, codes: Array) -> Array:
        return _sum_at(np.atleast_2d(tables), self.table_entries(codes))

    def table(self, tables: Array, factor: int) -> Array:
        """A view of one factor's part of `tables` (..., n_table), with an axis for each target."""
        start, stop = self.table_starts[factor : factor + 2]
        shape = self.n_states[list(self.scopes[factor])]
        return tables[..., start:stop].reshape(*tables.shape[:-1], *shape)

    def kernel_inputs(self, unary: Array, tables: Array) -> tuple[Array, Array]:
        """Scores as kernels take them: checked, contiguous, and `tables` with 1 or n rows."""
        unary, tables = (
            np.require(a, np.float64, ["C", "W"]) for a in (unary, np.atleast_2d(tables))
        )
        fitting = (1, self.n_table), (len(unary), self.n_table)
        if unary.shape[1:] != (self.n_unary,) or tables.shape not in fitting:
            raise ValueError(
                f"Scores of shapes {unary.shape} and {tables.shape} do not fit a graph with "
                f"{self.n_unary} unary and {self.n_table} table entries."
            )
        return unary, tables

    def kernel_uniforms(self, uniforms: Array, n_rows: int) -> Array:
        """Random numbers for samples, likewise."""
        uniforms = np.require(uniforms, np.float64, ["C", "W"])
        if len(uniforms) not in (1, n_rows) or uniforms.shape[2:] != (self.n_targets,):
            raise ValueError(f"uniforms must have shape (n or 1, size, m), not {uniforms.shape}.")
        return uniforms

    def _per_factor(self, operation: np.ufunc, values: Array) -> Array:
        with np.errstate(over="ignore"):
            return operation.reduceat(values, self.member_starts[:-1])


def runs(lengths: Array) -> tuple[Array, Array]:
    """For runs of these `lengths`, end to end: each item's run, and its place in that run."""
    owners = np.repeat(np.arange(len(lengths)), lengths)
    return owners, np.arange(len(owners)) - _starts(lengths)[owners]


def strides_of(n_states: Sequence[int], axes: Sequence[int]) -> dict[int, int]:
    """The stride of each target in a C-ordered table over `axes`, the fastest first."""
    strides, stride = {}, 1
    for target in reversed(axes):
        strides[target] = stride
        stride *= n_states[target]
    return strides


def _sum_at(scores: Array, entries: Array) -> Array:
    """Sum `scores` (n or 1, k) over the last axis of `entries` (n, ..., j)."""
    firsts = np.arange(len(scores)).reshape(-1, *[1] * (entries.ndim - 1)) * scores.shape[1]
    return scores.ravel()[entries + firsts].sum(axis=-1)


def _starts(sizes: Array) -> Array:
    return np.concatenate([[0], np.cumsum(sizes)]).astype(np.intp)
