"""How strongly each pair of targets depends, and a screen that keeps the pairs worth searching.

A pair's χ² is ``(Σ w rₐ r_b)² / Var(Σ w rₐ r_b)``, summed over the columns of its residuals r.
Among many targets, each keeps only its strongest few partners, as in sure independence screening
(Fan and Lv, 2008). Pairs are visited in blocks, so memory grows only in proportion to the targets.
"""

from typing import Any, NamedTuple

import numpy as np
from scipy import sparse

from mtgraph.data.targets import TargetSpace
from mtgraph.rows import Array, Rows, map_threads
from mtgraph.structure.residuals import Residuals

MAX_UNSCREENED = 1000  # columns of residuals: with so few, every pair is kept
N_SCREENED = 32  # the partners that a target keeps
BLOCK_PAIRS = 2**21
WEAK_STRENGTH = 2.5


class PairStatistics:
    """The dependence between the columns of some `residuals`, on the rows that have weight.

    Attributes
    ----------
    owners, starts : (K,) and (m + 1,)
        Each column's target, and each target's first column.
    freedom : (m,)
        The k columns of a multi-state target have k - 1 degrees of freedom between them.
    is_screened : bool
    n_partners : int
        How many partners of a target are searched.
    """

    def __init__(self, residuals: Residuals, weights: Array, space: TargetSpace) -> None:
        self.owners = space.marginal_columns[0]
        self.starts = np.searchsorted(self.owners, np.arange(space.n_targets + 1))
        self.freedom = np.maximum(space.n_states - 1, 1)
        self.is_screened = is_screened = len(self.owners) > MAX_UNSCREENED
        self.n_partners = N_SCREENED if is_screened else space.n_targets
        dtype = np.float32 if is_screened else np.float64

        def by_column(values: Array) -> Array:
            return np.ascontiguousarray(values.T * np.sqrt(weights), dtype)

        residuals, weights = residuals[weights > 0], weights[weights > 0]
        precision = _ratio(weights @ residuals.observed, weights @ residuals.values**2)
        self._values = by_column(residuals.values * np.sqrt(precision))
        # The variance of a product is the mean of the one observed and the one that the fit
        # expects. The first alone would overrate two rare labels that never occur together, and the
        # second two that do so once.
        unit = precision * np.diff(self.starts)[self.owners] / self.freedom[self.owners] / 2**0.5
        self._variances = np.hstack(
            [by_column(residuals.values**2 * unit), by_column(residuals.variances * unit)]
        )
        self._total = float(weights.sum())
        self._observed = None if residuals.observed.all() else by_column(residuals.observed)
        self._tables: tuple[Array, Array] | None = None
        if not is_screened:
            every = slice(None)
            self._tables = self.correlations(every, every), self.information(every, every)

    def correlations(self, a: Rows, b: Rows) -> Array:
        """Of the columns `a` with the columns `b`, each pair on the rows that observe both."""
        if self._tables is not None:
            return self._tables[0][a][:, b]
        return _ratio(self._values[a] @ self._values[b].T, self._counts(a, b)).clip(-1, 1)

    def information(self, a: Rows, b: Rows) -> Array:
        """What turns the squares of `correlations` into χ²: about the number of rows."""
        if self._tables is not None:
            return self._tables[1][a][:, b]
        return _ratio(self._counts(a, b) ** 2, self._variances[a] @ self._variances[b].T)

    def strengths(self, first: int, last: int) -> Array:
        """(last - first, m): of those targets with each target, as in `strength`."""
        starts = self.starts[first : last + 1]
        block = slice(starts[0], starts[-1]), slice(None)
        chi2 = self.correlations(*block) ** 2 * self.information(*block)
        if len(self.owners) == len(self.freedom):
            return np.sqrt(chi2)
        chi2 = np.add.reduceat(np.add.reduceat(chi2, starts[:-1] - starts[0]), self.starts[:-1], 1)
        return strength(chi2, np.outer(self.freedom[first:last], self.freedom))

    def _counts(self, a: Rows, b: Rows) -> Array | float:
        return self._total if self._observed is None else self._observed[a] @ self._observed[b].T


class Screen(NamedTuple):
    """The `pairs` (P, 2) that were kept, sorted, and their `strengths` (P,).

    `n_weak` counts the pairs, kept or not, that are stronger than `WEAK_STRENGTH`.
    """

    pairs: Array
    strengths: Array
    n_weak: int


def screen(statistics: PairStatistics, forbidden: sparse.csr_array, n_jobs: int | None) -> Screen:
    """Each target's strongest partners, but for the pairs that are `forbidden` (m, m)."""
    m, n_kept = len(statistics.freedom), min(statistics.n_partners, len(statistics.freedom))
    size = max(BLOCK_PAIRS * m // len(statistics.owners) ** 2, 1)

    def of_block(first: int) -> tuple[Array, Array, int]:
        targets = np.arange(first, last := min(first + size, m))
        strengths = statistics.strengths(first, last)
        is_earlier = np.arange(m) < targets[:, None]
        n_weak = int(np.count_nonzero(is_earlier & (strengths > WEAK_STRENGTH)))
        strengths[forbidden[first:last].nonzero()] = strengths[targets - first, targets] = -np.inf
        # The best among the earlier targets keeps all of them connected, so that a tree spans them.
        earlier = np.where(is_earlier, strengths, -np.inf).argmax(axis=1)
        partners = np.c_[np.argpartition(strengths, -n_kept)[:, -n_kept:], earlier]
        keys = np.minimum(targets[:, None], partners) * m + np.maximum(targets[:, None], partners)
        return keys.ravel(), np.take_along_axis(strengths, partners, axis=1).ravel(), n_weak

    keys, found, n_weak = zip(*map_threads(of_block, range(0, m, size), n_jobs), strict=True)
    distinct, places = np.unique(np.concatenate(keys), return_index=True)
    # Rounding errors must not choose between equal edges.
    strengths = np.concatenate(found, dtype=np.float64)[places].round(6)
    is_allowed = np.isfinite(strengths)
    return Screen(np.c_[np.divmod(distinct[is_allowed], m)], strengths[is_allowed], sum(n_weak))


def strength(chi2: Array, freedom: Array) -> Array:
    """A χ² statistic as a |z|: exactly for one degree of freedom, else conservatively."""
    return np.sqrt(chi2) - np.sqrt(freedom - 1)


def _ratio(top: Any, bottom: Any) -> Array:
    out = np.zeros(np.broadcast(top, bottom).shape, np.result_type(top, bottom))
    return np.divide(top, bottom, out=out, where=bottom > 0)
