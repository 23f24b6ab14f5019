"""Scores as costs, which is how searches compare outcomes."""

from typing import NamedTuple

import numpy as np

from mtgraph.inference.approximate.couplings import of_rows
from mtgraph.inference.graph import FactorGraph
from mtgraph.rows import Array

PROHIBITIVE = 1e8
"""A greater cost, as of a score of -1e30, would drown the others in rounding: it counts as inf."""


class Costs(NamedTuple):
    """How far each score is below the best of its target or its table; inf where it is forbidden.

    No cost is negative, so an outcome that costs c selects no entry that costs more.
    """

    unary: Array
    """(n, n_unary)"""
    tables: Array
    """(1 or n, n_table)"""

    @classmethod
    def of(cls, graph: FactorGraph, unary: Array, tables: Array) -> "Costs":
        return cls(_shortfall(unary, graph.unary_starts), _shortfall(tables, graph.table_starts))

    @classmethod
    def of_constraints(cls, unary: Array, tables: Array) -> "Costs":
        """0 for whatever the scores allow."""
        return cls(*(np.where(scores > -np.inf, 0.0, np.inf) for scores in (unary, tables)))

    def take(self, rows: Array | slice) -> "Costs":
        return Costs(self.unary[rows], of_rows(self.tables, rows))

    def row(self, row: int) -> "Costs":
        return self.take(slice(row, row + 1))

    def up_to(self, most: float) -> "Costs":
        """The same, with every cost above `most` forbidden."""
        return Costs(*(np.where(part > most, np.inf, part) for part in self))

    def has_forbidden_entries(self) -> Array:
        """(n,): whether a row's tables forbid anything."""
        return np.broadcast_to((self.tables == np.inf).any(axis=1), len(self.unary))

    def largest(self) -> Array:
        """(n,): the largest finite cost, or 1 if that is 0."""
        unary, tables = (part.max(axis=1, where=part < np.inf, initial=0) for part in self)
        largest = np.maximum(unary, tables)
        return np.where(largest > 0, largest, 1.0)

    def typical(self) -> Array:
        """(n,): the mean finite cost above 0 of the states, or else of the tables, or else 1."""
        typical = np.ones(1)
        for part in self.tables, self.unary:
            counts = (part > 0) & (part < np.inf)
            means = part.sum(axis=1, where=counts) / np.maximum(counts.sum(axis=1), 1)
            typical = np.where(means > 0, means, typical)
        return typical

    def cheapest_states(self, graph: FactorGraph) -> Array:
        """(n, m): each target's best state on its own."""
        return np.ascontiguousarray(graph.last_state(self.unary == 0))


def _shortfall(scores: Array, starts: Array) -> Array:
    best = np.maximum.reduceat(scores, starts[:-1], axis=1)
    return np.repeat(np.where(best > -np.inf, best, 0), np.diff(starts), axis=1) - scores
