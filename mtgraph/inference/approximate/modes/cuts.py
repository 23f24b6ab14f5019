"""Proved modes of binary labels whose pairs all attract: they are minimum cuts.

See Greig, Porteous and Seheult (1989).
"""

import numpy as np
from scipy import sparse
from scipy.sparse import csgraph

from mtgraph.inference.approximate.couplings import QuadraticForm, logits, softened, sum_into
from mtgraph.inference.graph import FactorGraph
from mtgraph.rows import Array

_MAX_CAPACITY = 2**29  # scipy's flows are 32-bit integers, and wrap silently


def cut_mode(graph: FactorGraph, unary: Array, tables: Array) -> tuple[Array, Array]:
    """Modes (n, m) of a quadratic model, for the rows (n,) in which no coupling repels."""
    n, m = len(unary), graph.n_targets
    _, linear, couplings, a, b = QuadraticForm.of(graph, softened(unary, tables))
    attractive = np.broadcast_to((couplings >= 0).all(axis=1), n).copy()
    codes = np.zeros((n, m), np.intp)
    if attractive.any():
        # J a b = J a - J a (1 - b): an arc from a to b, cut when a is on and b is off.
        couplings = np.broadcast_to(couplings, (n, len(a)))[attractive]
        leaving, entering = sum_into(couplings, a, m), sum_into(couplings, b, m)
        gains = (logits(unary) + linear)[attractive] + leaving
        bound = 2 * (leaving + entering)  # a larger gain decides its target all the same
        bound = np.where(bound, bound, bound.max(axis=1, keepdims=True) + 1)
        gains = np.clip(gains, -bound, bound)
        codes[attractive] = _source_side(gains, couplings, a, b)
    return codes, attractive


def _source_side(gains: Array, couplings: Array, a: Array, b: Array) -> Array:
    """(n, m): the targets on the source's side of a minimum cut; all rows form one network."""
    n, m = gains.shape
    source, sink, first = n * m, n * m + 1, m * np.c_[:n]
    targets = first + np.arange(m)
    tails = np.hstack([first + a, first + b, np.full((n, m), source), targets]).ravel()
    heads = np.hstack([first + b, first + a, targets, np.full((n, m), sink)]).ravel()
    spare = np.hstack([couplings, 0 * couplings, np.maximum(gains, 0), np.maximum(-gains, 0)])

    def network(capacities: Array) -> sparse.csr_array:
        parts = capacities.astype(np.int32).ravel(), (tails, heads)
        return sparse.csr_array(parts, shape=(sink + 1, sink + 1))

    # Capacities must be integers. A second round, in finer units, sends what rounding left over.
    most = np.maximum(spare.max(axis=1, keepdims=True), 1e-200)
    for _ in range(2):
        unit = most / _MAX_CAPACITY
        capacities = np.floor(np.clip(spare, 0, most) / unit)
        flow = csgraph.maximum_flow(network(capacities), source, sink).flow
        sent = flow[tails, heads].reshape(spare.shape)
        spare, most = spare - sent * unit, unit * spare.shape[1]
    residual = network(capacities > sent)
    residual.eliminate_zeros()
    reached = np.zeros(sink + 1, bool)
    reached[csgraph.breadth_first_order(residual, source, return_predecessors=False)] = True
    return reached[:source].reshape(n, m)
