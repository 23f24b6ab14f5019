"""Evaluate a circuit, one row at a time.

Nodes are in order: the states, the tables' entries, a leaf of value 1, and then the inner nodes,
each after its children. The upward pass leaves on each edge its share of its node, and marginals
and samples follow from the shares. It multiplies probabilities, which is faster than adding logs,
and turns to logs in a row whose total is too small for that.
"""

import math

import numpy as np

from mtgraph._util.jit import kernel
from mtgraph.rows import Array

Edges = tuple[Array, Array, Array]
Starts = tuple[Array, Array]
"""Where each target's states start, and each table's entries."""
LEAST_TOTAL = 1e-150  # no node exceeds 1, so that what underflows is nothing beside this


@kernel
def _sum_upward(
    edges: Edges,
    roots: Array,
    groups: Starts,
    unary: Array,
    tables: Array,
    values: Array,
    shares: Array,
) -> None:
    """Sum-product. It leaves the logs of the `roots` in `values`."""
    starts, left, right = edges
    n_leaves = len(unary) + len(tables) + 1
    log_scale = _scale(groups[0], unary, values, True)
    log_scale += _scale(groups[1], tables, values[len(unary) :], False)
    values[n_leaves - 1] = 1.0
    for node in range(len(starts) - 1):
        first, stop, total = starts[node], starts[node + 1], 0.0
        for edge in range(first, stop):
            shares[edge] = values[left[edge]] * values[right[edge]]
            total += shares[edge]
        inverse = 1 / total if total > 1e-300 else 0.0
        values[n_leaves + node] = total if inverse else 0.0
        for edge in range(first, stop):
            shares[edge] *= inverse
    total = 0.0
    for root in roots:
        total += values[root]
    if not total > LEAST_TOTAL:
        _upward(edges, unary, tables, values, shares, False)
        return
    for root in roots:
        values[root] = np.log(values[root]) + log_scale


@kernel
def _scale(starts: Array, scores: Array, values: Array, to_sum: bool) -> float:
    """Exponentiate `scores`, scaling each group's sum or its peak to 1. Return the log scale."""
    log_scale, product = 0.0, 1.0
    for group in range(len(starts) - 1):
        entries = range(np.uintp(starts[group]), np.uintp(starts[group + 1]))
        peak, total = -np.inf, 0.0
        for entry in entries:
            peak = max(peak, scores[entry])
        for entry in entries:
            values[entry] = 1.0 if scores[entry] == peak else math.exp(scores[entry] - peak)
            total += values[entry]
        if to_sum:
            for entry in entries:
                values[entry] /= total
            product *= total
        log_scale += peak
        if product > 1e200:
            log_scale, product = log_scale + math.log(product), 1.0
    return log_scale + math.log(product)


@kernel
def _upward(
    edges: Edges, unary: Array, tables: Array, values: Array, shares: Array, best: bool
) -> None:
    """Sum-product in logs; or if `best` max-product, which leaves scores on the edges."""
    starts, left, right = edges
    n_leaves = len(unary) + len(tables) + 1
    for state in range(len(unary)):
        values[state] = unary[state]
    for entry in range(len(tables)):
        values[len(unary) + entry] = tables[entry]
    values[n_leaves - 1] = 0.0
    for node in range(len(starts) - 1):
        first, stop, peak = starts[node], starts[node + 1], -np.inf
        for edge in range(first, stop):
            shares[edge] = values[left[edge]] + values[right[edge]]
            peak = max(peak, shares[edge])
        values[n_leaves + node] = peak
        if best:
            continue
        total = 0.0
        for edge in range(first, stop):
            shares[edge] = 1.0 if shares[edge] == peak else math.exp(shares[edge] - peak)
            total += shares[edge]
        if total > 1:
            values[n_leaves + node] += math.log(total)
            for edge in range(first, stop):
                shares[edge] /= total


@kernel
def _workspace(edges: Edges, unary: Array, tables: Array) -> tuple[int, Array, Array]:
    """The number of leaves, and room for each node's value and each edge's share."""
    n_leaves = unary.shape[1] + tables.shape[1] + 1
    return n_leaves, np.empty(n_leaves + len(edges[0]) - 1), np.empty(len(edges[1]))


@kernel
def sums(
    edges: Edges,
    roots: Array,
    groups: Starts,
    unary: Array,
    tables: Array,
    weights: Array,
    n_wanted: int,
) -> tuple[Array, Array, Array]:
    """One upward pass, and a downward pass for each row of `weights`."""
    starts, left, right = edges
    n = len(unary)
    n_leaves, values, shares = _workspace(edges, unary, tables)
    log_z, of_roots = np.full(n, -np.inf), np.zeros((n, len(roots)))
    expected, flows = np.zeros((n, len(weights), n_wanted)), np.empty(len(values))
    for row in range(n):
        row_tables = tables[min(row, len(tables) - 1)]
        _sum_upward(edges, roots, groups, unary[row], row_tables, values, shares)
        for root in roots:
            log_z[row] = np.logaddexp(log_z[row], values[root])
        if log_z[row] == -np.inf:
            continue
        for place, root in enumerate(roots):
            of_roots[row, place] = math.exp(values[root] - log_z[row])
        for turn in range(len(weights)):
            flows[:] = 0.0
            for place, root in enumerate(roots):
                flows[root] = of_roots[row, place] * weights[turn, place]
            for node in range(len(starts) - 2, -1, -1):
                flow = flows[n_leaves + node]
                if flow != 0:
                    for edge in range(starts[node], starts[node + 1]):
                        flows[left[edge]] += flow * shares[edge]
                        flows[right[edge]] += flow * shares[edge]
            for leaf in range(n_wanted):
                expected[row, turn, leaf] = flows[leaf]
    return log_z, of_roots, expected


@kernel
def modes(
    edges: Edges, roots: Array, unary: Array, tables: Array, unary_starts: Array
) -> tuple[Array, Array]:
    n_leaves, values, scores = _workspace(edges, unary, tables)
    codes = np.zeros((len(unary), len(unary_starts) - 1), np.intp)
    best, owners = np.full(len(unary), -np.inf), _owners(unary_starts)
    stack = np.empty(len(values), np.intp)
    for row in range(len(unary)):
        _upward(edges, unary[row], tables[min(row, len(tables) - 1)], values, scores, True)
        for root in roots:
            if values[root] > best[row]:
                best[row], stack[0] = values[root], root
        if best[row] > -np.inf:
            _descend(edges, n_leaves, scores, np.empty(0), stack, owners, codes[row])
    return codes - unary_starts[:-1] * (best > -np.inf).reshape(-1, 1), best


@kernel
def samples(
    edges: Edges, roots: Array, groups: Starts, unary: Array, tables: Array, uniforms: Array
) -> Array:
    """For a circuit that does not count, and so has at most one root."""
    unary_starts = groups[0]
    n_leaves, values, shares = _workspace(edges, unary, tables)
    codes = np.zeros((len(unary), uniforms.shape[1], uniforms.shape[2]), np.intp)
    owners, stack = _owners(unary_starts), np.empty(len(values), np.intp)
    for row in range(len(unary) if len(roots) else 0):
        row_tables = tables[min(row, len(tables) - 1)]
        _sum_upward(edges, roots, groups, unary[row], row_tables, values, shares)
        for draw in range(uniforms.shape[1] if values[roots[0]] > -np.inf else 0):
            stack[0], levels = roots[0], uniforms[min(row, len(uniforms) - 1), draw]
            _descend(edges, n_leaves, shares, levels, stack, owners, codes[row, draw])
            for target in range(len(levels)):
                codes[row, draw, target] -= unary_starts[target]
    return codes


@kernel
def _owners(unary_starts: Array) -> Array:
    return np.searchsorted(unary_starts, np.arange(unary_starts[-1]), side="right") - 1


@kernel
def _descend(
    edges: Edges,
    n_leaves: int,
    shares: Array,
    uniforms: Array,
    stack: Array,
    owners: Array,
    states: Array,
) -> None:
    """Follow one edge of each node from ``stack[0]`` down: the best, or one drawn by `uniforms`.

    There may be more choices than uniforms. Each is rescaled to what its choice left undecided,
    which is uniform again, and they take turns.
    """
    starts, left, right = edges
    depth, turn, levels = 1, 0, uniforms.copy()
    while depth:
        depth -= 1
        node = stack[depth]
        if node < n_leaves:
            if node < len(owners):
                states[owners[node]] = node
            continue
        chosen = int(np.intp(starts[node - n_leaves]))  # signed, as `edge` is
        stop = np.intp(starts[node - n_leaves + 1])
        if not len(levels):
            for edge in range(chosen + 1, stop):
                chosen = edge if shares[edge] > shares[chosen] else chosen
        elif stop > chosen + 1:
            level = levels[turn]
            for edge in range(chosen, stop):
                if shares[edge] > 0 and level >= 0:
                    chosen, levels[turn] = edge, min(level / shares[edge], 1.0)
                level -= shares[edge]
            turn = turn + 1 if turn + 1 < len(levels) else 0
        stack[depth], stack[depth + 1] = left[chosen], right[chosen]
        depth += 2
