"""A directed graph over the targets, and the factors P(target | x, parents) that go with it."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import Any, ClassVar, Self

import networkx as nx
import numpy as np
from scipy import sparse

from mtgraph.data.targets import TargetSpace
from mtgraph.distributions.random_stream import RandomStream
from mtgraph.families import Family
from mtgraph.inference import FactorGraph
from mtgraph.rows import Array, Matrix


@dataclass(frozen=True, eq=False)
class Network:
    """Which targets are whose parents, and the q *inputs* through which they act.

    A target with states has a 0/1 input for each state but its first. A Gaussian target acts
    through its value, a Gamma one through its log, a Tweedie one through its square root, and a
    count through ``log(1 + count)``. The last three are held within their training range, so that
    no chain of large draws can explode.

    A child has its own offset, so a parent that grew with exposure would pass that on a second
    time. Where there are offsets, those three therefore act as *rates*: divided by their row's
    exposure, ``exp(offset - typical offset)``. A Gaussian parent acts less that difference.

    Attributes
    ----------
    edges : (E, 2)
        The columns of each parent and its child.
    order : (m,)
        The targets, parents first.
    ranges : (2, m)
        The least and greatest value through which each target acts.
    typical_offsets : (m,) or None
        The mean training offset of each target that acts without its own, and NaN for the others.
    """

    space: TargetSpace
    edges: Array
    order: Array
    ranges: Array
    typical_offsets: Array | None = None

    def __post_init__(self) -> None:
        m = self.space.n_targets
        if not np.array_equal(np.sort(self.order), np.arange(m)) or self.ranges.shape != (2, m):
            raise ValueError("A network needs an order of all its targets, and a range for each.")
        if self.typical_offsets is not None and self.typical_offsets.shape != (m,):
            raise ValueError("A network needs a typical offset for each target, or for none.")
        if self.edges.shape[1:] != (2,) or not ((self.edges >= 0) & (self.edges < m)).all():
            raise ValueError(f"A network's edges are pairs of columns below {m}.")
        if (np.diff(np.argsort(self.order)[self.edges]) <= 0).any():
            raise ValueError("A network's order must put parents before their children.")

    @classmethod
    def of(
        cls, space: TargetSpace, Y: Matrix, edges: Array | None = None, order: Array | None = None
    ) -> Self:
        """The network for training codes `Y` and acyclic `edges`, by default none."""
        edges = np.empty((0, 2), np.int64) if edges is None else edges
        if order is None:
            linked = list(nx.topological_sort(nx.DiGraph(edges.tolist())))
            alone = np.setdiff1d(np.arange(space.n_targets), linked)
            order = np.array([*linked, *alone], np.int64)
        ranges = np.array([[-np.inf], [np.inf]]).repeat(space.n_targets, axis=1)
        if (held := space.is_skewed).any():
            seen = np.array([np.fmin.reduce(Y[:, held]), np.fmax.reduce(Y[:, held])])
            ranges[:, held] = np.nan_to_num(seen, nan=1.0)
        return cls(space, edges, order, ranges)

    @cached_property
    def adjacency(self) -> sparse.csc_array:
        """(m, m): 1 from each parent's row to its child's column."""
        shape = (self.space.n_targets,) * 2
        return sparse.csc_array((np.ones(len(self.edges), np.float32), self.edges.T), shape=shape)

    def parents(self, target: int) -> Array:
        """The columns of a target's parents, ascending."""
        return _rows_of_column(self.adjacency, target)

    @cached_property
    def input_starts(self) -> Array:
        """(m + 1,): where each target's inputs begin."""
        n_states = self.space.n_states
        return np.concatenate([[0], np.cumsum(np.where(n_states, n_states - 1, 1))])

    @cached_property
    def input_owners(self) -> Array:
        """(q,): the target behind each input."""
        return np.repeat(np.arange(self.space.n_targets), np.diff(self.input_starts))

    @cached_property
    def allowed(self) -> sparse.csc_array:
        """(q, m): the inputs that each target sees."""
        if not len(self.edges):  # sparse indexing would take a tenth of a small fit's time
            return sparse.csc_array((len(self.input_owners), self.space.n_targets), dtype=bool)
        return self.adjacency[self.input_owners].sorted_indices().astype(bool)

    def seen_by(self, target: int) -> Array:
        """The inputs that one target sees, ascending."""
        return _rows_of_column(self.allowed, target)

    @cached_property
    def input_names(self) -> list[str]:
        """(q,), such as ``"size=XL"`` and ``"log1p(beetles)"``."""
        names = []
        for target, name in enumerate(self.space.names):
            if self.space.is_multistate[target]:
                names += [f"{name}={state}" for state in self.space.states[target][1:]]
            else:
                value = f"{name} / exposure" if self.is_rate[target] else name
                value = f"{name} - offset" if self.is_shifted[target] else value
                names.append(self.space.support(target).parent_term.format(value))
        return names

    @cached_property
    def is_rate(self) -> Array:
        """(m,): the targets that act per unit of exposure."""
        return self._has_offset & self.space.is_skewed

    @cached_property
    def is_shifted(self) -> Array:
        """(m,): the targets that act less their offset."""
        return self._has_offset & ~self.space.is_skewed

    @property
    def _has_offset(self) -> Array:
        if self.typical_offsets is None:
            return np.zeros(self.space.n_targets, bool)
        return ~np.isnan(self.typical_offsets)

    def exposures(self, offset: Array | None) -> Array | None:
        """(n, m): what divides each target in a row with that `offset`; None if nothing does."""
        if offset is None or not self.is_rate.any():
            return None
        return np.exp(np.where(self.is_rate, offset - self.typical_offsets, 0).clip(-300, 300))

    def shifts(self, offset: Array | None) -> Array | None:
        """(n, m): what is taken from each target in a row with that `offset`; None if nothing."""
        if offset is None or not self.is_shifted.any():
            return None
        return np.where(self.is_shifted, offset - self.typical_offsets, 0)

    def rates(self, codes: Matrix, offset: Array | None) -> Matrix:
        """(n, m): `codes`, divided by their `exposures` and less their `shifts`."""
        if (exposures := self.exposures(offset)) is not None:
            codes = codes / exposures
        return codes if (shifts := self.shifts(offset)) is None else codes - shifts

    def inputs_from(self, target: int, values: Array) -> Array:
        """(its inputs, ...): how one target's `rates` (...) act on its children. NaN stays NaN."""
        if n_states := self.space.n_states[target]:
            holds = np.equal.outer(np.arange(1, n_states), values)
            return np.where(np.isnan(values), np.nan, holds)
        if (as_parent := self.space.support(target).as_parent) is None:
            return values[None]
        return as_parent(np.clip(values, *self.ranges[:, target])[None])

    def inputs(self, codes: Matrix, offset: Array | None = None) -> Matrix:
        """(n, q): the inputs for the codes (n, m) of all targets. It may be `codes` itself."""
        if self.space.is_binary:
            return codes
        rates = self.rates(codes, offset)
        return np.vstack([self.inputs_from(*pair) for pair in enumerate(rates.T)]).T

    def cases(self, target: int) -> Array:
        """(seen inputs, R): the inputs for each joint state of the parents, the last fastest."""
        parents = self.parents(target)
        if not len(parents):
            return np.empty((0, 1))
        states = zip(parents, self.space.outcomes(list(parents)).T, strict=True)
        return np.vstack([self.inputs_from(*pair) for pair in states])

    def upstream(self, marked: Array) -> Array:
        """(n, m): the `marked` cells (n, m), and those of their ancestors."""
        reached = np.array(marked.T, order="C")
        for target in self.order[::-1] if len(self.edges) else []:
            reached[self.parents(target)] |= reached[target]
        return reached.T

    @cached_property
    def table_size(self) -> float:
        """The number of entries in the tables of all targets given their parents."""
        bits = np.log2(self.space.n_states)
        return float(np.exp2(np.minimum(bits + bits @ self.adjacency, 100)).sum())

    @cached_property
    def factor_graph(self) -> FactorGraph:
        """A factor over each target's parents and then itself; none at all if there is no edge."""
        targets = range(self.space.n_targets if len(self.edges) else 0)
        return FactorGraph(self.space.n_states, tuple((*self.parents(t), t) for t in targets))


@dataclass(frozen=True)
class Conditional:
    """The distribution of a target given x and its parents: a `family` at `scores` (..., width).

    Results have the shape (...), unless they say otherwise.
    """

    family: Family
    scores: Array
    dispersion: Any = 1.0

    def mean(self) -> Array:
        return self.family.mean(self.scores)

    def variance(self) -> Array:
        return self.family.variance(self.scores, self.dispersion)

    def quantile(self, q: float) -> Array:
        return self.family.quantile(q, self.scores, self.dispersion)

    def log_density(self, values: Array) -> Array:
        return self.family.log_density(values, self.scores, self.dispersion)

    def log_probabilities(self) -> Array:
        """(..., states). A count has the states off and on."""
        return self.family.log_probabilities(self.scores, self.dispersion)

    def mode(self) -> Array:
        return self.family.mode(self.scores, self.dispersion)

    def shortfall(self, levels: Array) -> Array:
        """``E[max(levels - y, 0)]``."""
        return self.family.shortfall(levels, self.scores, self.dispersion)

    def draw(self, levels: Array, stream: RandomStream) -> Array:
        """Values from uniform `levels` and, where those are too slow to invert, `stream`."""
        generator = stream.generator()
        return self.family.draw(
            levels, self.scores, self.dispersion, generator, shared=stream.shared
        )


@dataclass(frozen=True, eq=False)
class Factors:
    """P(target | x, parents) for each target of a network.

    A subclass supplies `from_features` and `conditional`, and may speed up what follows from them.
    """

    network: Network

    budget: ClassVar[int]
    """The number of outcomes times targets that is cheap to list for one row."""
    n_draws: ClassVar[int]
    """The number of samples behind an estimate."""

    def from_features(self, X: Matrix, offset: Array | None) -> Matrix:
        """The *base*: what the factors need to know of each row of features in raw units."""
        raise NotImplementedError

    def inputs_from(self, target: int, values: Array, base: Matrix) -> Array:
        """(its inputs, n or 1, K): how one target's codes (n or 1, K) act on its children."""
        return self.network.inputs_from(target, values)

    def conditional(self, target: int, base: Matrix, inputs: Array) -> Conditional:
        """One target's conditional (n, K), given the `inputs` that it sees (seen, n or 1, K)."""
        raise NotImplementedError

    def separate_conditionals(self, base: Matrix) -> Iterator[tuple[Array, Conditional]]:
        """For a network without edges: groups of g targets, each with their conditional (n, g)."""
        for target in range(self.network.space.n_targets):
            yield np.array([target]), self.conditional(target, base, np.empty((0, 1, 1)))

    def tables(self, base: Matrix) -> Array:
        """(n, table size): the log of each target's table given its parents, end to end."""
        tables = []
        for target in range(self.network.space.n_targets):
            table = self.conditional(
                target, base, self.network.cases(target)[:, None]
            ).log_probabilities()
            tables.append(table.reshape(len(table), table.shape[1] * table.shape[2]))
        return np.hstack(tables)


def _rows_of_column(matrix: sparse.csc_array, column: int) -> Array:
    return matrix.indices[matrix.indptr[column] : matrix.indptr[column + 1]]
