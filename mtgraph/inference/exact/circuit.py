"""Exact inference on a factor graph under linear constraints, compiled to an arithmetic circuit.

This is bucket elimination on sparse tables, with its trace kept (Darwiche 2003). A constraint on
one or two targets is a factor. A longer one has a *counter*: each table is also indexed by the part
of the constraint's sum that its targets make. Counters so add up along the elimination tree, and a
table keeps only the entries that can still meet the bounds.

Each entry is a node, whose value is ``Σ left * right`` over its edges. The leaves are the graph's
potentials. A junction tree would need a dense table over three counters for each addition.
"""

from functools import lru_cache, reduce
from typing import NamedTuple

import numpy as np

from mtgraph.inference.exact import circuit_kernels as kernels
from mtgraph.inference.exact.ordering import best_elimination
from mtgraph.inference.graph import FactorGraph
from mtgraph.inference.linear import SLACK, Constraints
from mtgraph.rows import Array

MAX_EDGES = 2**19
"""A few ms a row for marginals. `_EDGES_PER_STATE` more are allowed, so that size is no bar."""
_EDGES_PER_STATE = 16
_MAX_PAIRS = 2**24  # of entries that one product compares
_SPARSITY = 2**8  # how much smaller than its dense tables a circuit may turn out to be


class Circuit(NamedTuple):
    """Queries take log-potentials as an `Engine`'s do.

    Attributes
    ----------
    edges : the start of each inner node's edges, and each edge's left and right node
    roots : (R,)
        One node, or one for each of `sizes`; none if no outcome meets the constraints.
    sizes : (R,)
        The number of labels that are on, if the circuit counts them.
    """

    graph: FactorGraph
    edges: tuple[Array, Array, Array]
    roots: Array
    sizes: Array

    def sums(
        self, unary: Array, tables: Array, weights: Array | None = None, n_leaves: int = 0
    ) -> tuple[Array, Array, Array]:
        """Log Z (n,), the probability of each root (n, R), and expectations (n, T, n_leaves).

        Those are of a weight for the outcome's root, from `weights` (T, R), if it selects the leaf.
        """
        weights = (
            np.empty((0, len(self.roots))) if weights is None else np.array(weights, order="C")
        )
        scores = self.graph.kernel_inputs(unary, tables)
        return kernels.sums(self.edges, self.roots, self._groups, *scores, weights, n_leaves)

    def mode(self, unary: Array, tables: Array, size: int | None = None) -> tuple[Array, Array]:
        """The best outcome (n, m), of any `size` by default, and its score (n,) or ``-inf``."""
        roots = self.roots if size is None else self.roots[self.sizes == size]
        scores = self.graph.kernel_inputs(unary, tables)
        return kernels.modes(self.edges, roots, *scores, self.graph.unary_starts)

    def sample(self, unary: Array, tables: Array, uniforms: Array) -> Array:
        """Outcomes (n, size, m), determined by `uniforms` (n or 1, size, m) in [0, 1)."""
        scores = self.graph.kernel_inputs(unary, tables)
        uniforms = self.graph.kernel_uniforms(uniforms, len(unary))
        return kernels.samples(self.edges, self.roots, self._groups, *scores, uniforms)

    @property
    def _groups(self) -> kernels.Starts:
        return self.graph.unary_starts, self.graph.table_starts


@lru_cache(maxsize=32)
def circuit_for(
    graph: FactorGraph,
    constraints: Constraints,
    max_size: int | None = None,
    max_edges: int = MAX_EDGES,
) -> Circuit | None:
    """The circuit, or None if it would be too large.

    With a `max_size` it has a root for each number of labels on, up to that.

    Examples
    --------
    >>> from scipy import sparse
    >>> n_on = sparse.csr_array([[0.0, 1.0] * 3])
    >>> one_on = Constraints(np.full(3, 2), n_on, np.ones(1), np.ones(1))
    >>> circuit = circuit_for(FactorGraph([2, 2, 2]), one_on)
    >>> circuit.mode(np.array([[0.0, 1.0, 0.0, 3.0, 0.0, 2.0]]), np.empty(0))
    (array([[0, 1, 0]]), array([3.]))
    """
    budget = max_edges + _EDGES_PER_STATE * graph.n_unary
    try:
        return _Compiler(graph, constraints, max_size, budget).circuit()
    except _TooLargeError:
        return None


class _TooLargeError(Exception):
    pass


class _Table(NamedTuple):
    """K `nodes`, with `keys` (K, c) over c sorted `axes`: targets, and then counters.

    `covered` (3, c) has, for each axis, how many of the first tables with that axis are in this
    one, and the least and the most that they can add to it.
    """

    axes: Array
    keys: Array
    nodes: Array
    covered: Array


class _Compiler:
    def __init__(
        self, graph: FactorGraph, constraints: Constraints, max_size: int | None, budget: int
    ) -> None:
        if graph.n_table > budget:
            raise _TooLargeError
        self.graph, self.budget, self.edges_left = graph, budget, budget
        self.one = graph.n_unary + graph.n_table  # a leaf of value 1, after the potentials
        self.n_nodes = self.one + 1
        self.edges: list[tuple[Array, Array, Array]] = []
        self.bounds = [(-np.inf, np.inf)] * graph.n_targets
        self.terms: list[dict[int, Array]] = [{} for _ in range(graph.n_targets)]
        self.tables = [
            self._factor(scope, start + np.arange(stop - start))
            for scope, start, stop in zip(
                graph.scopes,
                graph.table_starts[:-1] + graph.n_unary,
                graph.table_starts[1:] + graph.n_unary,
                strict=True,
            )
        ]
        self._add_constraints(constraints)
        self.n_closing = len(self.bounds)  # the size's counter stays open, to index the roots
        if max_size is not None:
            is_on = {target: np.arange(n) > 0 for target, n in enumerate(graph.n_states)}
            self._add_counter(is_on, 0, max_size)
        self.tables += map(self._target, range(graph.n_targets))
        self.lower, self.upper = np.array(self.bounds, np.float64).T
        self.totals = np.zeros((3, len(self.bounds)))
        for table in self.tables:
            self.totals[:, table.axes] += table.covered
        self.totals[0, self.n_closing :] += 1

    def circuit(self) -> Circuit:
        order = self._order()
        rank = np.append(np.argsort(order), len(order))
        buckets: list[list[_Table]] = [[] for _ in range(len(order) + 1)]

        def place(table: _Table, earliest: int) -> None:
            ranks = rank[table.axes]
            buckets[ranks[ranks >= earliest].min(initial=len(order))].append(table)

        for table in self.tables:
            place(table, 0)
        for step, bucket in enumerate(buckets[:-1]):
            if bucket:
                bucket.sort(key=lambda table: len(table.nodes))
                place(reduce(self._product, bucket), step + 1)
        root = reduce(self._product, buckets[-1], self._factor((), np.array([self.one])))
        counts, left, right = map(np.concatenate, zip(*self.edges, strict=True))
        edges = tuple(a.astype(np.uint32) for a in (np.r_[0, counts.cumsum()], left, right))
        return Circuit(self.graph, edges, root.nodes, root.keys.sum(axis=1).astype(np.intp))  # type: ignore[arg-type]

    def _order(self) -> list[int]:
        """An order to eliminate the axes in, taking a counter for a target with as many states."""
        _, least, most = self.totals
        near_a_bound = np.minimum(self.upper - least, most - self.lower)
        n_values = np.clip(np.minimum(near_a_bound, most - least) + 1, 2, 16).astype(np.intp)
        n_values[: self.graph.n_targets] = self.graph.n_states
        scopes = {tuple(table.axes[table.axes < self.n_closing]) for table in self.tables}
        if any(np.log2(n_values[list(scope)]).sum() > 24 for scope in scopes):
            raise _TooLargeError
        axes = FactorGraph(n_values[: self.n_closing], tuple(sorted(scopes - {()})))
        elimination = best_elimination(axes, self.budget * _SPARSITY, effort=self.budget)
        if elimination.neighbours:
            raise _TooLargeError
        return elimination.order

    def _add_constraints(self, constraints: Constraints) -> None:
        matrix, (targets, codes) = constraints.matrix, constraints.entries
        for row, (lower, upper) in enumerate(np.c_[constraints.lower, constraints.upper]):
            terms: dict[int, Array] = {}
            for entry in range(*matrix.indptr[row : row + 2]):
                target = int(targets[entry])
                by_state = terms.setdefault(target, np.zeros(self.graph.n_states[target]))
                by_state[codes[entry]] += matrix.data[entry]
            # A bound that cannot be missed is dropped, which lets `_settled` merge more entries.
            lower = lower if sum(map(min, terms.values())) < lower - SLACK else -np.inf
            upper = upper if sum(map(max, terms.values())) > upper + SLACK else np.inf
            if len(terms) <= 2:
                sums = np.ravel(reduce(np.add.outer, terms.values(), np.zeros(())))
                is_met = (sums >= lower - SLACK) & (sums <= upper + SLACK)
                self.tables.append(self._factor(tuple(terms), np.where(is_met, self.one, -1)))
            elif (lower, upper) != (-np.inf, np.inf):
                self._add_counter(terms, lower, upper)

    def _add_counter(self, terms: dict[int, Array], lower: float, upper: float) -> None:
        for target, by_state in terms.items():
            self.terms[target][len(self.bounds)] = by_state
        self.bounds.append((lower, upper))

    def _factor(self, scope: tuple[int, ...], nodes: Array) -> _Table:
        """From a node for each joint state of `scope`, or -1 to rule it out."""
        axes = np.array(scope, np.intp)
        keys = np.indices(self.graph.n_states[axes].tolist()).reshape(len(axes), len(nodes)).T
        order, kept = np.argsort(axes), nodes >= 0
        covered = np.outer([1.0, 0.0, 0.0], np.ones(len(axes)))
        return _Table(axes[order], keys[kept][:, order] * 1.0, nodes[kept], covered)

    def _target(self, target: int) -> _Table:
        terms, codes = self.terms[target], np.arange(self.graph.n_states[target])
        keys = np.column_stack([codes, *terms.values()]) * 1.0
        covered = np.array([np.ones(keys.shape[1]), keys.min(axis=0), keys.max(axis=0)])
        nodes = self.graph.unary_starts[target] + codes
        return _Table(np.array([target, *terms]), keys, nodes, covered)

    def _product(self, first: _Table, second: _Table) -> _Table:
        """Pair the entries that agree on their common targets, and add their counters."""
        if len(first.nodes) * len(second.nodes) > _MAX_PAIRS:
            raise _TooLargeError
        axes = np.union1d(first.axes, second.axes)
        of_first, of_second = np.searchsorted(axes, first.axes), np.searchsorted(axes, second.axes)
        agree = np.ones((len(first.nodes), len(second.nodes)), bool)
        is_new = np.ones(len(second.axes), bool)
        for i, j in np.argwhere(first.axes[:, None] == second.axes):
            if first.axes[i] < self.graph.n_targets:
                agree &= first.keys[:, i, None] == second.keys[:, j]
                is_new[j] = False
        n_pairs = np.count_nonzero(agree)
        if n_pairs > 4 * self.edges_left or n_pairs * len(axes) > _MAX_PAIRS:
            raise _TooLargeError
        left, right = np.nonzero(agree)
        keys, covered = np.zeros((len(left), len(axes))), np.zeros((3, len(axes)))
        keys[:, of_first], covered[:, of_first] = first.keys[left], first.covered
        keys[:, of_second] += second.keys[right] * is_new
        covered[:, of_second] += second.covered
        return self._settled(_Table(axes, keys, first.nodes[left], covered), second.nodes[right])

    def _settled(self, pairs: _Table, right: Array) -> _Table:
        """Drop the pairs that must miss a bound, and make a node of those with the same future."""
        n_left, least, most = self.totals[:, pairs.axes] - pairs.covered
        lower, upper, keys = self.lower[pairs.axes], self.upper[pairs.axes], pairs.keys
        kept = ((keys + least <= upper + SLACK) & (keys + most >= lower - SLACK)).all(axis=1)
        # Once a lone bound is sure to be met, it does not matter by how much.
        floor = np.where(np.isinf(lower) & np.isfinite(upper), upper - most, -np.inf)
        ceiling = np.where(np.isinf(upper) & np.isfinite(lower), lower - least, np.inf)
        is_open = n_left > 0
        keys = np.minimum(np.maximum(keys[kept], floor), ceiling)[:, is_open].round(12)
        order = np.lexsort(keys.T) if is_open.any() else np.arange(len(keys))
        keys, is_first = keys[order], np.ones(len(keys), bool)
        is_first[1:] = (keys[1:] != keys[:-1]).any(axis=1)
        self.edges_left -= len(keys)
        if self.edges_left < 0:
            raise _TooLargeError
        counts = np.bincount(is_first.cumsum() - 1)
        self.edges.append((counts, pairs.nodes[kept][order], right[kept][order]))
        nodes = np.arange(self.n_nodes, self.n_nodes + len(counts))
        self.n_nodes += len(counts)
        return _Table(pairs.axes[is_open], keys[is_first], nodes, pairs.covered[:, is_open])
