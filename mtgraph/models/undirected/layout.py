"""The score of an outcome, as weights on indicators and on products of two."""

from functools import partial
from typing import NamedTuple

import numpy as np

from mtgraph.data.targets import TargetSpace
from mtgraph.distributions.kinds.factor import FactorProduct
from mtgraph.inference import Engine, FactorGraph
from mtgraph.inference.exact.split import SplitProduct
from mtgraph.inference.graph import runs
from mtgraph.rows import Array, Lazy, Matrix, linear_scores


class PairLayout:
    """An outcome scores ``scores @ z + couplings @ (z[left] * z[right])``.

    z is its K indicators, which are the columns of `marginals`: one for a binary target, else one
    for each state. Each of the `edges` (E, 2) couples every indicator of one end with every
    indicator of the other, which makes P pairs.
    """

    def __init__(self, space: TargetSpace, edges: Array) -> None:
        self.space, self.edges = space, edges
        self.graph = FactorGraph(space.n_states, tuple(edges.tolist()))
        self.owners, self.codes = space.marginal_columns
        self.states = space.starts[self.owners] + self.codes
        widths, (a, b) = np.bincount(self.owners), edges.T
        first, sizes = np.cumsum(widths) - widths, widths[a] * widths[b]
        edge, place = runs(sizes)
        self.edge_of_pair = edge
        down, across = np.divmod(place, widths[b[edge]])
        self.left, self.right = first[a[edge]] + down, first[b[edge]] + across
        within = self.codes[self.left] * space.n_states[b[edge]] + self.codes[self.right]
        self.entries = self.graph.table_starts[edge] + within
        self.n_columns, self.n_pairs = len(self.owners), len(edge)

    def unary(self, scores: Array) -> Array:
        """The engines' ``unary`` for `scores` (n, K)."""
        unary = np.zeros((len(scores), self.graph.n_unary))
        unary[:, slice(1, None, 2) if self.space.is_binary else self.states] = scores
        return unary

    def tables(self, couplings: Array) -> Array:
        """The engines' ``tables`` for `couplings` (P,) or (n, P)."""
        tables = np.zeros((*couplings.shape[:-1], self.graph.n_table))
        tables[..., self.entries] = couplings
        return tables

    def indicators(self, Y: Array) -> Array:
        """(n, K): z for the codes `Y`, and 0 for a missing target."""
        return ((Y if self.space.is_binary else Y[:, self.owners]) == self.codes).astype(np.float64)

    def pair_sums(self, A: Array, B: Array) -> Array:
        """(P,): the sum over rows of ``A[:, left] * B[:, right]``."""
        if self.n_columns**2 < 100 * self.n_pairs:
            return (A.T @ B)[self.left, self.right]
        return np.einsum("np,np->p", A[:, self.left], B[:, self.right])


class PairScores(NamedTuple):
    """The linear functions of x that give a `PairLayout` its scores and couplings.

    Attributes
    ----------
    intercept, coef : (K,) and (d, K)
    couplings : (P,), at x = 0
    edge_coef : (d, P), or None if the couplings do not depend on x
    average_couplings : (P,), at the average x, if they do
    """

    intercept: Array
    coef: Matrix
    couplings: Array
    edge_coef: Array | None = None
    average_couplings: Array | None = None

    def distribution(
        self, layout: PairLayout, X: Lazy, offset: Array | None, inference: str
    ) -> FactorProduct:
        """P(Y | x) for the rows of `X`."""
        unary = Lazy(partial(self._unary, layout), X, offset)
        by_row = Lazy(partial(self._tables, layout), X)
        tables = layout.tables(self.couplings) if self.edge_coef is None else by_row
        return FactorProduct(layout.space, layout.graph, unary, tables, inference)

    def _unary(self, layout: PairLayout, X: Matrix, offset: Array | None) -> Array:
        offset = None if offset is None else offset[:, layout.owners]
        scores = linear_scores(self.coef, self.intercept, X, offset)
        return scores if layout.space.is_binary else layout.unary(scores)

    def _tables(self, layout: PairLayout, X: Matrix) -> Array:
        return layout.tables(linear_scores(self.edge_coef, self.couplings, X))


def row_cost(engine: Engine, *, shared_tables: bool = True) -> float:
    """The work of exact inference on one row, in table entries; infinite if it is not exact."""
    entries = 2 * getattr(engine, "cost", np.inf)
    return entries / 32 if shared_tables and isinstance(engine, SplitProduct) else entries
