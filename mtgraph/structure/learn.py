"""Learn a graph from the dependence that remains given x.

A tree is the maximum spanning tree (Chow and Liu, 1968) of the residuals' pairwise dependence. A
wider graph adds parents by forward selection. Its width and its threshold on an edge's strength are
chosen by cross-validation, in which the whole search is repeated without each fold.
"""

from functools import cached_property
from typing import Any

import networkx as nx
import numpy as np
from scipy.special import ndtr, ndtri, pdtrc

from mtgraph._util.parameters import check_count, check_limit
from mtgraph.data.tables import preview
from mtgraph.data.targets import TargetSpace
from mtgraph.data.training import FEW_FOLDS, TrainingData, ample_rows
from mtgraph.graphs import edge_columns
from mtgraph.rows import Array
from mtgraph.structure.pairs import WEAK_STRENGTH, PairStatistics
from mtgraph.structure.residuals import FoldRegressions
from mtgraph.structure.search import Cliques, Constraints, EdgeSearch

MAX_COLUMNS = 30_000  # of residuals: every pair of them is screened
MAX_CELLS = 2**25  # of residuals: beyond them, the graph is learned on a sample of the rows
MAX_SCREENED_PARENTS = 8
MANY_ROWS = 10_000  # from here on, one fold judges a graph well enough
FAMILY_WISE_ERROR = 0.01  # the chance that independent targets pass the strictest threshold
LOOSER_STRENGTHS = (WEAK_STRENGTH, 1.5)  # z-scores: the thresholds that are tried next
LEAST_GAIN = 1.5  # in standard errors: what a larger graph must gain on held-out rows
# The most entries in all clique tables, by default. An undirected fit visits them at every step.
DIRECTED_TABLE_SIZE, UNDIRECTED_TABLE_SIZE = 2**17, 2**14


def learn_edges(
    graph: Any,
    data: TrainingData,
    *,
    directed: bool,
    max_treewidth: int | None = None,
    required_edges: Any = None,
    forbidden_edges: Any = None,
    n_jobs: int | None = None,
) -> Array:
    """The edges (E, 2) that a model's `graph` parameter stands for, as sorted column numbers.

    Parameters
    ----------
    graph : "tree", "auto" or a networkx graph
        ``"tree"`` spans the targets with the pairs whose residuals depend most. ``"auto"`` tries
        ever larger graphs while the held-out likelihood clearly improves, starting from no edges.
    directed : bool
        Whether the edges are (parent, child), with no cycle.
    max_treewidth : int, optional
        By default, a width at which exact inference is quick.
    required_edges, forbidden_edges : pairs of target names
        A forbidden pair is joined in neither direction, unless its reverse is required.
    """
    space = data.space
    if not isinstance(graph, str):
        if any(given is not None for given in (max_treewidth, required_edges, forbidden_edges)):
            raise ValueError(
                "max_treewidth, required_edges and forbidden_edges guide a learned graph: "
                "leave them out, or use graph='auto' or graph='tree'."
            )
        return edge_columns(graph, space.names, directed=directed)
    if graph not in ("tree", "auto"):
        raise ValueError(f"graph must be 'tree', 'auto' or a networkx graph, not {graph!r}.")
    check_count(max_treewidth, "max_treewidth", optional=True)
    constraints = _constraints(space, required_edges, forbidden_edges, directed=directed)
    if space.n_targets == 1:
        return constraints.required
    check_limit(
        n_columns := len(space.marginal_columns[0]),
        MAX_COLUMNS,
        "targets and states to learn a graph among",
        "Give a graph, or use mt.BinaryRelevance or mt.LabelTree.",
    )
    n_rows = min(ample_rows(n_columns * (data.X.shape[1] + n_columns)), MAX_CELLS // n_columns)
    learner = _Learner(data.sample(n_rows), constraints, max_treewidth, n_jobs)
    edges = learner.tree() if graph == "tree" else learner.best()
    return edges if directed else np.unique(np.sort(edges, axis=1), axis=0)


class _Learner:
    """Searches for edges on all rows, and again without each fold to validate the search."""

    def __init__(
        self,
        data: TrainingData,
        constraints: Constraints,
        max_treewidth: int | None,
        n_jobs: int | None,
    ) -> None:
        self.space, self.weights, self.held_out = data.space, data.counts, data.held_out(FEW_FOLDS)
        self.constraints, self.n_jobs = constraints, n_jobs
        self.n_pairs = self.space.n_targets * (self.space.n_targets - 1) / 2
        self.regressions = FoldRegressions(data, self.held_out, n_jobs)
        self.residuals = self.regressions.residuals()
        self.all_rows = self._search(self.weights)
        self.sizes, self.limit = _clique_limit(
            self.space, max_treewidth, directed=constraints.directed
        )
        self._check_required(max_treewidth)

    def tree(self) -> Array:
        return self._cliques(self.all_rows).fitting(
            self.all_rows.required, self.all_rows.tree_edges()
        )

    def best(self) -> Array:
        """Widen the graph while that pays, with the surest edges and then with weaker ones."""
        m, is_screened = self.space.n_targets, self.all_rows.statistics.is_screened
        strictest = float(-ndtri(FAMILY_WISE_ERROR / 2 / self.n_pairs))
        strengths, widest = [strictest, *LOOSER_STRENGTHS], max(min(int(self.limit), m) - 1, 1)
        if is_screened:  # the looser thresholds would give every target a parent by chance
            strengths.insert(1, float(-ndtri(FAMILY_WISE_ERROR / 2 / m)))
            widest = min(widest, MAX_SCREENED_PARENTS)
        widths = sorted({min(2**power, widest) for power in range(widest.bit_length() + 1)})
        best, best_fit, best_width = self._edges(self.all_rows, 0, np.inf), None, 0
        for strength in strengths if len(self.held_out) > 1 else ():
            for width in [width for width in widths if width >= best_width]:
                edges = self._edges(self.all_rows, width, strength)
                if np.array_equal(edges, best):
                    # A fold has fewer rows, so it may find these edges only at this threshold.
                    if is_screened and width == best_width:
                        fit = self._held_out_fit(width, strength)
                        best_fit = fit if self._is_gain(fit - best_fit) else best_fit
                    continue
                best_fit = self._held_out_fit(0, np.inf) if best_fit is None else best_fit
                fit = self._held_out_fit(width, strength)
                if self._is_gain(fit - best_fit):
                    best, best_fit, best_width = edges, fit, width
                # Many weak edges can pay together although one for each target does not.
                elif width > best_width and (best_width or strength == strictest):
                    break
            if not best_width and not self._has_many_weak_pairs():
                break
        return best

    def _has_many_weak_pairs(self) -> bool:
        """Whether more pairs look dependent than chance allows, even if none does clearly."""
        by_chance = self.n_pairs * 2 * ndtr(-WEAK_STRENGTH)
        return bool(pdtrc(self.all_rows.n_weak - 1, by_chance) < FAMILY_WISE_ERROR / 10)

    def _search(self, weights: Array) -> EdgeSearch:
        statistics = PairStatistics(self.residuals, weights, self.space)
        return EdgeSearch(statistics, self.constraints, self.n_jobs)

    @cached_property
    def _by_fold(self) -> list[EdgeSearch]:
        # Thousands of edges are as well judged on one fold as a few edges are on many rows.
        has_many_edges = self.all_rows.statistics.is_screened and self._has_many_weak_pairs()
        used = self.held_out[: 1 if has_many_edges or len(self.weights) >= MANY_ROWS else None]
        return [self._search(self.weights * (1 - held)) for held in used]

    @cached_property
    def _parents(self) -> Array:
        return self.regressions.parent_columns()

    def _cliques(self, search: EdgeSearch) -> Cliques:
        return Cliques(search.place, self.sizes, self.limit)

    def _edges(self, search: EdgeSearch, n_parents: int, strength: float) -> Array:
        proposed = [(p.parent, p.child) for p in search.proposals(n_parents, strength)]
        return self._cliques(search).fitting(search.required, proposed)

    def _held_out_fit(self, n_parents: int, strength: float) -> Array:
        """(folds, n): held-out log-likelihoods, of graphs that were found without those rows."""
        graphs = [self._edges(search, n_parents, strength) for search in self._by_fold]
        fit = self.regressions.held_out_log_likelihood
        return np.array([fit(fold, self._parents, edges) for fold, edges in enumerate(graphs)])

    def _is_gain(self, gains: Array) -> bool:
        """Whether held-out `gains` (folds, n) add up to clearly more than 0: a paired z-test."""
        weights = self.weights * self.held_out[: len(gains)]
        total = (weights * gains).sum()
        variance = (weights * (gains - total / weights.sum()) ** 2).sum()
        return bool(total > LEAST_GAIN * np.sqrt(variance) + 1e-6)

    def _check_required(self, max_treewidth: int | None) -> None:
        cliques = self._cliques(self.all_rows)
        cliques.fitting(self.all_rows.required, [])
        if max_treewidth is not None and cliques.width > max_treewidth:
            raise ValueError(
                f"The required edges alone were found to need width {cliques.width}: "
                f"require fewer, or raise max_treewidth from {max_treewidth}."
            )


def _clique_limit(
    space: TargetSpace, max_treewidth: int | None, *, directed: bool
) -> tuple[Array, float]:
    """What each target adds to the size of a clique, and the largest size: in targets or bits."""
    if max_treewidth is not None:
        return np.ones(space.n_targets), max_treewidth + 1
    table_size = DIRECTED_TABLE_SIZE if directed else UNDIRECTED_TABLE_SIZE
    return np.log2(np.maximum(space.n_states, 2)), max(np.log2(table_size / space.n_targets), 3)


def _constraints(
    space: TargetSpace, required_edges: Any, forbidden_edges: Any, *, directed: bool
) -> Constraints:
    required = _as_graph(required_edges, "required_edges", directed=directed)
    forbidden = _as_graph(forbidden_edges, "forbidden_edges", directed=directed)
    if both := [edge for edge in required.edges if forbidden.has_edge(*edge)]:
        raise ValueError(f"The edge {preview(both)} is both required and forbidden.")
    pairs = edge_columns(forbidden, space.names, directed=False)
    return Constraints(edge_columns(required, space.names, directed=directed), pairs, directed)


def _as_graph(edges: Any, name: str, *, directed: bool) -> nx.Graph:
    pairs = [] if edges is None else list(edges.edges() if isinstance(edges, nx.Graph) else edges)
    if bad := [p for p in pairs if not isinstance(p, tuple | list | np.ndarray) or len(p) != 2]:
        raise ValueError(
            f"{name} is a list of pairs of targets, as [(a, b)], not of {preview(bad)}."
        )
    return (nx.DiGraph if directed else nx.Graph)(map(tuple, pairs))
