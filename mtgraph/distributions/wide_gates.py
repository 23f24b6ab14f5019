"""Approximations for gates in a DAG that is too wide for a junction tree.

General-purpose chains of single flips hardly move under a hierarchy's constraints, so these work
from the roots down.
"""

import numpy as np
from scipy import sparse

from mtgraph.data.targets.taxonomy import Taxonomy
from mtgraph.rows import Array
from mtgraph.rules.hierarchy import best_allowed, flippable

MAX_ROUNDS = 4


def likely_set(hierarchy: Taxonomy, gains: Array, log_shut: Array, marginals: Array) -> Array:
    """(n, m): a closed set with a high total of `gains`, plus `log_shut` of the labels it reaches.

    Charging each label's `log_shut` to one parent understates that total by a linear function,
    whose best closed set is a minimum cut. Each round charges a parent that is off, if there is
    one, which makes the bound tight at the last set. So the total never falls.
    """
    on, rows = np.zeros(gains.shape, np.int8), np.arange(len(gains))
    for _ in range(MAX_ROUNDS):
        charges = _to_weakest_parents(hierarchy, log_shut[rows], on[rows] + marginals[rows])
        better = best_allowed(hierarchy, _finite(gains[rows] + charges))
        moved = (better != on[rows]).any(axis=1)
        on[rows] = better
        if not (rows := rows[moved]).size:
            break
    return on


def neighbours(hierarchy: Taxonomy, on: Array, costs: Array, count: int) -> Array:
    """(n, count or fewer, m): the sets `on` with one label flipped, of the least `costs`."""
    flips = np.argsort(np.where(flippable(hierarchy, on > 0), costs, np.inf), axis=1, kind="stable")
    return on[:, None] ^ (flips[:, :count, None] == np.arange(on.shape[1]))


def _to_weakest_parents(hierarchy: Taxonomy, values: Array, strengths: Array) -> Array:
    """(n, m): the sum of the `values` of the children whose weakest parent each label is."""
    if not len(hierarchy.edges):
        return np.zeros(values.shape)
    by_child = sparse.csc_array(hierarchy.adjacency)
    children = np.flatnonzero(hierarchy.n_parents)
    ranks = np.argsort(strengths, axis=1, kind="stable")
    places = np.argsort(ranks, axis=1)[:, by_child.indices]
    weakest = np.minimum.reduceat(places, by_child.indptr[children], axis=1)
    bins = np.take_along_axis(ranks, weakest, axis=1) + values.shape[1] * np.c_[: len(values)]
    return np.bincount(bins.ravel(), values[:, children].ravel(), values.size).reshape(values.shape)


def _finite(gains: Array) -> Array:
    """An infinite gain as one that outweighs all the others of its row."""
    total = np.abs(gains).sum(axis=1, where=np.isfinite(gains), keepdims=True) + 1
    return np.clip(np.nan_to_num(gains), -total, total)
