"""The mode as a 0/1 program over the local polytope (Wainwright and Jordan 2008), for HiGHS.

There is a variable for each state and each table entry. A target's states sum to 1, and each slice
of a table sums to the state that it belongs to. Where the linear relaxation is fractional, branch
and bound first looks among the states that it uses. Any better outcome costs the relaxation's bound
plus its own reduced costs, which rules out most entries before the second, complete search.
"""

import threading
from collections.abc import Callable
from concurrent.futures import Future, wait
from typing import Any, NamedTuple

import numpy as np
from scipy import optimize, sparse

from mtgraph.inference.graph import FactorGraph, runs
from mtgraph.rows import Array, stop_if_cancelled

_INFEASIBLE = 2  # a status of scipy's solvers
_LARGEST_COST, _SLACK = 1e3, 1e-5  # HiGHS's tolerances are absolute, near 1e-6
_WIDEST_RANGE = 1e5  # beyond it typical costs would vanish in those tolerances
_MAX_SECONDS = 8  # HiGHS counts no work within a node, so only the clock can bound that


class Found(NamedTuple):
    """An outcome (m,), if one was found. With none, `proved` says that no outcome is allowed."""

    codes: Array | None
    proved: bool


class IntegerProgram:
    """The program of `graph`. A search visits at most `max_nodes` nodes."""

    def __init__(self, graph: FactorGraph, max_nodes: int) -> None:
        self.graph, self.max_nodes = graph, max_nodes
        self._is_state = np.arange(graph.n_unary + graph.n_table) < graph.n_unary
        self._constraints = _local_polytope(graph)

    def cheapest(self, costs: Array, max_open: float) -> Found:
        """The outcome of least total `costs`: one row's, for the whole layout, none negative.

        It gives up if the relaxation leaves more than `max_open` targets open.
        """
        allowed = costs < np.inf
        costs = np.where(allowed, costs, 0)
        sizes = costs[costs > 0] if costs.any() else np.ones(1)
        if sizes.max() > _WIDEST_RANGE * np.median(sizes):
            return Found(None, proved=False)
        costs *= _LARGEST_COST / sizes.max()
        relaxed = self._relax(costs, allowed)
        if not relaxed.success:
            return Found(None, relaxed.status == _INFEASIBLE)
        n_open = self.graph.n_targets - np.sum(relaxed.x[self._is_state] > 1 - _SLACK)
        if not n_open:
            return Found(self._codes(relaxed), proved=True)
        if n_open > max_open:
            return Found(None, proved=False)
        best = self._branch(costs, allowed & ((relaxed.x > _SLACK) | ~self._is_state))
        if best.x is None:
            return self._found(self._branch(costs, allowed))
        may_win = relaxed.lower.marginals <= best.fun - relaxed.fun + 100 * _SLACK
        final = self._branch(costs, allowed & may_win)
        if final.x is not None and final.fun < best.fun:
            best = final
        return Found(self._codes(best), final.success)

    def any_outcome(self, allowed: Array) -> Found:
        """An outcome that selects only `allowed` places of the layout."""
        return self._found(self._branch(np.zeros(len(allowed)), allowed))

    def _relax(self, costs: Array, allowed: Array) -> optimize.OptimizeResult:
        return _interruptibly(
            optimize.linprog,
            c=costs,
            A_eq=self._constraints.A,
            b_eq=self._constraints.lb,
            bounds=np.c_[np.zeros(len(costs)), np.where(allowed, np.inf, 0)],
            options={"time_limit": _MAX_SECONDS},
        )

    def _branch(self, costs: Array, allowed: Array) -> optimize.OptimizeResult:
        return _interruptibly(
            optimize.milp,
            c=costs,
            integrality=self._is_state,
            bounds=optimize.Bounds(0, allowed),
            constraints=self._constraints,
            options={"mip_rel_gap": 0, "node_limit": self.max_nodes, "time_limit": _MAX_SECONDS},
        )

    def _found(self, result: optimize.OptimizeResult) -> Found:
        codes = None if result.x is None else self._codes(result)
        return Found(codes, result.success or result.status == _INFEASIBLE)

    def _codes(self, result: optimize.OptimizeResult) -> Array:
        return np.flatnonzero(result.x[self._is_state] > 0.5) - self.graph.unary_starts[:-1]


def _interruptibly(solver: Callable[..., Any], **arguments: Any) -> optimize.OptimizeResult:
    """HiGHS does not hear Ctrl-C, so it runs on a thread that can be left to reach its limits."""
    stop_if_cancelled()
    result: Future[optimize.OptimizeResult] = Future()

    def solve() -> None:
        try:
            result.set_result(solver(**arguments))
        except Exception as error:
            result.set_exception(error)

    threading.Thread(target=solve, daemon=True).start()
    while wait([result], timeout=0.1).not_done:
        stop_if_cancelled()
    return result.result()


def _local_polytope(graph: FactorGraph) -> optimize.LinearConstraint:
    m, lengths = graph.n_targets, graph.n_states[graph.members]
    first_rows = m + np.cumsum(lengths) - lengths  # a row for each state of each member
    members, places = runs(np.diff(graph.table_starts)[graph.member_factors])
    slices = first_rows[members] + places // graph.member_strides[members] % lengths[members]
    entries = graph.n_unary + graph.table_starts[graph.member_factors[members]] + places
    members, codes = runs(lengths)
    states = graph.unary_starts[graph.members[members]] + codes
    rows = np.r_[runs(graph.n_states)[0], slices, m + np.arange(len(states))]
    columns = np.r_[np.arange(graph.n_unary), entries, states]
    signs = np.repeat([1.0, -1.0], [graph.n_unary + len(entries), len(states)])
    totals = np.arange(m + len(states)) < m
    matrix = sparse.csc_array(
        (signs, (rows, columns)), (len(totals), graph.n_unary + graph.n_table)
    )
    return optimize.LinearConstraint(matrix, totals, totals)
