"""Damped loopy belief propagation, for sums where couplings are weak.

Messages are passed as on a tree until they settle (Murphy, Weiss and Jordan 1999), and log Z is
Bethe's approximation (Yedidia, Freeman and Weiss 2005). It is written here because it was
measured at 36 times the speed of the general-purpose alternative.
"""

import itertools

import numpy as np
from scipy import sparse

from mtgraph.inference.approximate.couplings import of_rows, strengths, sum_into
from mtgraph.inference.engine import Beliefs
from mtgraph.inference.exact.junction import JunctionTree
from mtgraph.inference.graph import FactorGraph
from mtgraph.rows import Array

_DAMPING = 0.1
_TOLERANCE = 1e-7
_MAX_ITERATIONS = 100
_MAX_INFLUENCE = 0.8
_MAX_SCORE = 20.0  # in a table; against it, a state of log-probability _FLOOR stays negligible
_FLOOR = -100.0


def applies_to(graph: FactorGraph) -> bool:
    """Whether the graph is sparse, and its factors join distinct pairs at most."""
    arity = np.diff(graph.member_starts)
    n_links = graph.adjacency.nnz - np.count_nonzero(graph.adjacency.diagonal())
    is_sparse = graph.n_table <= 40 * graph.n_unary  # else sampling is the faster
    return is_sparse and arity.max(initial=0) <= 2 and n_links == 2 * np.sum(arity == 2)


def errors(graph: FactorGraph, tables: Array) -> tuple[Array, Array]:
    """(rows,) twice: the error of Bethe's log Z, and of the marginals. Infinite if they may be far.

    They are finite where the influences of each target's neighbours sum to well below 1, as in
    Dobrushin's condition. Propagation then has one fixed point, near the truth. It leaves out a
    term for each loop, of at most the product of its influences (Chertkov and Chernyak 2006).
    """
    (n, _), m = tables.shape, graph.n_targets
    moderate = np.abs(tables).max(axis=1, initial=0) <= _MAX_SCORE
    sways = np.tanh(strengths(graph, np.where(moderate[:, None], tables, 0)) / 2)
    ends = [
        graph.members[at] + m * np.c_[:n]
        for at in (graph.member_starts[:-1], graph.member_starts[1:] - 1)
    ]
    links = sparse.csr_array((sways.ravel(), (ends[0].ravel(), ends[1].ravel())), (n * m, n * m))
    links = links + links.T  # all rows' graphs, side by side
    paths, squares = links @ links, links * links
    triangles = (paths * links).sum(axis=1) / 6
    pairs_of_paths = paths * paths - squares @ squares
    quadrangles = (pairs_of_paths.sum(axis=1) - pairs_of_paths.diagonal()) / 8
    influence = links.sum(axis=1).reshape(n, m).max(axis=1)
    is_weak = moderate & (influence <= _MAX_INFLUENCE)
    of_marginals = np.where(is_weak, 0.075 * influence**2 + 10 * _TOLERANCE, np.inf)
    short_loops = (triangles + quadrangles).reshape(n, m).sum(axis=1)
    all_loops = short_loops / (1 - np.minimum(influence, _MAX_INFLUENCE) ** 2)
    return all_loops + of_marginals, of_marginals


class Propagation:
    """Each factor gets its own copies of its targets, so one exact pass updates all messages."""

    def __init__(self, graph: FactorGraph) -> None:
        scopes = tuple(tuple(range(*ends)) for ends in itertools.pairwise(graph.member_starts))
        copies = FactorGraph(graph.n_states[graph.members], scopes)
        self._factors = JunctionTree(copies, list(range(copies.n_targets)))
        self._targets = JunctionTree(FactorGraph(graph.n_states), list(range(graph.n_targets)))
        self._first_states = np.arange(copies.n_unary) - copies.code_of_state
        self._originals = np.repeat(graph.unary_starts[graph.members], copies.n_states)
        self._originals += copies.code_of_state

    def run(self, unary: Array, tables: Array) -> tuple[Beliefs, Array]:
        """Beliefs with Bethe's log Z, and whether each row converged (n,)."""
        messages = np.zeros((len(unary), len(self._originals)))
        active = np.arange(len(unary))
        for _ in range(_MAX_ITERATIONS):
            if not len(active):
                break
            cavities = self._gather(unary[active], messages[active])[2]
            fresh = np.log(self._factors.marginals(cavities, of_rows(tables, active))[1]) - cavities
            change = fresh - fresh[:, self._first_states] - messages[active]
            messages[active] += (1 - _DAMPING) * change
            active = active[np.abs(change).max(axis=1, initial=0) > _TOLERANCE]
        log_z, marginals, cavities = self._gather(unary, messages)
        factors = self._factors.beliefs(cavities, tables)
        joint = factors.tables * np.isfinite(log_z)[:, None]
        converged = ~np.isin(np.arange(len(unary)), active)
        return Beliefs(log_z + factors.log_partition, marginals, joint), converged

    def _gather(self, unary: Array, messages: Array) -> tuple[Array, Array, Array]:
        """The targets' log normaliser and marginals, and what they tell each factor."""
        totals = unary + sum_into(messages, self._originals, unary.shape[1])
        log_z, marginals = self._targets.marginals(totals, np.empty(0))
        floored = np.log(np.maximum(marginals, np.exp(_FLOOR)))
        return log_z, marginals, floored[:, self._originals] - messages
