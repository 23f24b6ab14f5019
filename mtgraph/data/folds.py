"""How `TrainingData` deals its rows into inner folds.

The units of a split are the groups or, without any, the distinct rows. They are put in an order
that depends only on their content, and dealt round the folds. So folds are balanced in Y, and
change with neither the order of the rows nor the way in which they are cut into blocks.
"""

from dataclasses import dataclass, replace
from functools import cached_property, lru_cache
from typing import Self

import numpy as np
from scipy import sparse

from mtgraph.rows import Array, Matrix

MISSING_CODE = -np.pi  # stands for NaN in a key; no state or count equals it
ROWS_PER_DESIGN = 1.5  # more distinct rows than this for each distinct x are replicates
MAX_LISTED_KEYS = 2**20


def row_keys(X: Matrix, Y: Matrix, seed: int) -> Array:
    """(n,) complex: random projections of Y (real) and X (imaginary), equal for equal rows."""
    in_x, in_y = _directions(X.shape[1], Y.shape[1], seed)
    if np.isnan(of_targets := Y @ in_y).any():
        Y = Y.copy()
        values = Y.data if sparse.issparse(Y) else Y
        values[np.isnan(values)] = MISSING_CODE
        of_targets = Y @ in_y
    return of_targets + 1j * (X @ in_x)


@lru_cache(maxsize=2)  # every fold and block of a fit asks for the same
def _directions(n_features: int, n_targets: int, seed: int) -> tuple[Array, Array]:
    in_x = np.random.default_rng([seed, 0]).standard_normal(n_features)
    return in_x, np.random.default_rng([seed, 1]).random(n_targets)


@dataclass(frozen=True)
class FoldUnits:
    """All that the folds of some rows depend on.

    Attributes
    ----------
    keys : (n,)
        The `row_keys`, or the labels of the groups.
    weights : (n,)
    seed : int
    """

    keys: Array
    weights: Array
    seed: int

    @property
    def are_groups(self) -> bool:
        return not np.iscomplexobj(self.keys)

    @cached_property
    def x_ranks(self) -> Array:
        """(n,): without groups, the rank of each row's X among the distinct ones."""
        return dense_ranks(self.keys.imag)

    @cached_property
    def ranks(self) -> Array:
        """(n,): the turn at which each row's unit is dealt.

        The largest groups come first. Distinct rows are ordered by Y and then by X.
        """
        if not self.are_groups:
            y_ranks = dense_ranks(self.keys.real)
            if y_ranks.max() == len(y_ranks) - 1:
                return y_ranks
            return np.unique(y_ranks * len(y_ranks) + self.x_ranks, return_inverse=True)[1]
        _, groups = np.unique(self.keys, return_inverse=True)
        shuffled = np.random.default_rng(self.seed).permutation(groups.max() + 1)
        largest_first = np.lexsort([shuffled, -np.bincount(groups, self.weights).round(9)])
        return np.argsort(largest_first)[groups]

    def has_replicates(self) -> bool:
        """Whether X takes so few values that equal rows are separate observations."""
        if self.are_groups:
            return False
        most = ROWS_PER_DESIGN * (self.x_ranks.max() + 1)
        return bool(len(self.keys) > most and self.ranks.max() + 1 > most)

    def held_out(self, n_folds: int, unit_weight: float) -> Array:
        """(n_folds or fewer, n): see `TrainingData.held_out`."""
        if self.has_replicates():
            return _deal_replicates(self.ranks, self.weights / unit_weight, n_folds)
        folds = self.ranks % n_folds
        return (folds == np.arange(folds.max() + 1)[:, None]).astype(np.float64)

    def distinct(self) -> Self:
        """Each key once, in order, with its total weight. Their folds are those of the rows."""
        keys, places = np.unique(self.keys, return_inverse=True)
        return replace(self, keys=keys, weights=np.bincount(places, self.weights))

    def joined(self, other: Self) -> Self:
        """The `distinct` keys of both. Once they are more than `MAX_LISTED_KEYS`, none is kept."""
        both = np.concatenate([self.keys, other.keys]), np.r_[self.weights, other.weights]
        joined = type(self)(*both, self.seed).distinct()
        if len(self.keys) and len(other.keys) and len(joined.keys) <= MAX_LISTED_KEYS:
            return joined
        return replace(self, keys=self.keys[:0], weights=self.weights[:0])


def dense_ranks(keys: Array) -> Array:
    """Dense ranks, in which keys that differ only by rounding are equal."""
    rising, ranks = keys[order := keys.argsort()], np.zeros(len(keys), np.int64)
    ranks[order[1:]] = (rising[1:] - rising[:-1] > 1e-12 * np.abs(keys).max()).cumsum()
    return ranks


def first_places(ranks: Array) -> Array:
    """Where each of the ranks 0, 1, 2... first occurs. It needs no sort."""
    places = np.full(ranks.max() + 1, len(ranks))
    np.minimum.at(places, ranks, np.arange(len(ranks)))
    return places


def _deal_replicates(distinct: Array, counts: Array, n_folds: int) -> Array:
    """Deal the copies of each distinct row round the folds, one at a time."""
    copies = np.ceil(np.bincount(distinct, counts) - 1e-9).clip(min=1)
    ends, fold = np.cumsum(copies), np.arange(min(n_folds, int(copies.sum())))[:, None]
    dealt = np.ceil((ends - fold) / n_folds) - np.ceil((ends - copies - fold) / n_folds)
    return (dealt / copies)[:, distinct]
