"""Cross-validation splitters: over rows, balanced in every label; and over a matrix's cells.

`StratifiedKFold` is a greedy form of iterative stratification (Sechidis, Tsoumakas and Vlahavas,
2011). `DyadicKFold` has the four settings of Pahikkala et al. (2015).
"""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, ClassVar

import numpy as np
import pandas as pd
from scipy import sparse
from sklearn.model_selection import BaseCrossValidator
from sklearn.utils import check_random_state

from mtgraph._util.jit import kernel
from mtgraph.data.tables import as_numbers, as_table, require_same_rows, within_zero_one
from mtgraph.data.targets import Targets
from mtgraph.data.targets.cells import evidently_lists, find_lists, indicators
from mtgraph.data.training import check_groups, draw_seed
from mtgraph.models.dyadic.search import cell_folds, check_setting, count_units
from mtgraph.rows import Array, Matrix, dense

MAX_CLASSES = 20


class StratifiedKFold(BaseCrossValidator):
    """K folds that share out the positives of each label, the rarest first.

    A missing cell is neither on nor off, and missing cells are shared out too. Each state of a
    categorical target is balanced, and each quartile of a numeric one. Given `groups`, each stays
    in one fold; otherwise the folds' sizes differ by at most one.

    Examples
    --------
    >>> Y = [[1, 0], [1, 0], [0, 1], [0, 1], [0, None], [0, None]]
    >>> [test.tolist() for _, test in StratifiedKFold(2).split(Y, Y)]
    [[0, 2, 4], [1, 3, 5]]
    """

    __metadata_request__split: ClassVar = {"groups": True}

    def __init__(self, n_splits: int = 5, shuffle: bool = False, random_state: Any = None) -> None:
        if n_splits < 2:
            raise ValueError(f"n_splits must be at least 2, not {n_splits}.")
        self.n_splits = n_splits
        self.shuffle = shuffle
        self.random_state = random_state

    def get_n_splits(self, X: Any = None, y: Any = None, groups: Any = None) -> int:
        return self.n_splits

    def split(self, X: Any, y: Any = None, groups: Any = None) -> Iterator[tuple[Array, Array]]:
        """The training and test positions of each fold."""
        if y is None:
            raise ValueError("Stratified folds need Y: call split(X, Y).")
        require_same_rows(X=X, Y=y, groups=groups)
        strata = _strata(y)
        n_rows = strata.shape[0]
        units = check_groups(groups, n_rows)
        units = np.arange(n_rows) if units is None else units
        if units.max() + 1 < self.n_splits:
            what = "rows" if groups is None else "groups"
            raise ValueError(f"{units.max() + 1} {what} cannot fill {self.n_splits} folds.")
        by_unit = sparse.csr_array((np.ones(n_rows), (units, np.arange(n_rows)))) @ strata
        folds = self._assign(by_unit, np.bincount(units))[units]
        for fold in range(self.n_splits):
            yield np.flatnonzero(folds != fold), np.flatnonzero(folds == fold)

    def _assign(self, strata: Matrix, sizes: Array) -> Array:
        totals = np.maximum(strata.sum(axis=0), 1.0)
        rarity = dense(sparse.csr_array(strata.astype(bool).multiply(1 / totals)).max(axis=1))
        ties = np.arange(len(sizes))
        if self.shuffle:
            ties = check_random_state(self.random_state).permutation(ties)
        order = np.lexsort([ties, -rarity.ravel(), -sizes])
        parts = (strata.indptr.astype(np.int64), strata.indices.astype(np.int64), strata.data)
        return _deal(order, *parts, totals, sizes, self.n_splits)


def _strata(Y: Any) -> Matrix:
    """(n, strata): which labels, states, quartiles and missing cells each row has."""
    table = Y.codes if isinstance(Y, Targets) else as_table(Y)
    if lists := find_lists(table) if evidently_lists(table) else None:
        table = indicators(table, lists)
    codes = as_numbers(table)
    if codes is not None and within_zero_one(codes):
        return sparse.hstack(
            [sparse.csr_array(on) for on in (codes > 0, codes != codes)], "csr", float
        )
    rows = np.arange(table.shape[0])
    columns = [_classes(column) for _, column in pd.DataFrame(dense(table)).items()]
    return sparse.hstack(
        [sparse.csr_array((np.ones(len(rows)), (rows, c))) for c in columns], "csr"
    )


def _classes(column: pd.Series) -> Array:
    if column.dtype.kind in "iuf" and column.nunique() > MAX_CLASSES:
        column = np.ceil(4 * column.rank(pct=True))
    return pd.factorize(column, use_na_sentinel=False)[0]


@kernel
def _deal(
    order: Array, starts: Array, strata: Array, counts: Array, totals: Array, sizes: Array, k: int
) -> Array:
    """Give each unit to the open fold that has least of its strata, rare ones counting most."""
    folds = np.empty(len(order), np.int64)
    held, filled = np.zeros((k, len(totals))), np.zeros(k, np.int64)
    share, extra = divmod(sizes.sum(), k)
    for unit in order:
        room = share + ((filled > share).sum() < extra)
        best, least = int(filled.argmin()), np.inf
        for fold in range(k):
            if filled[fold] + sizes[unit] <= room:
                excess = 1e-9 * filled[fold] / room
                for at in range(starts[unit], starts[unit + 1]):
                    excess += counts[at] * held[fold, strata[at]] / totals[strata[at]] ** 1.5
                if excess < least:
                    best, least = fold, excess
        folds[unit] = best
        filled[best] += sizes[unit]
        for at in range(starts[unit], starts[unit + 1]):
            held[best, strata[at]] += counts[at]
    return folds


@dataclass(frozen=True)
class DyadicKFold:
    """Folds for the four settings of dyadic prediction, as masks over the cells of Y.

    Parameters
    ----------
    n_splits : int
    setting : "cell", "row", "column" or "both"
        What is new in a test fold. ``"both"`` crosses the folds of the rows with those of the
        columns, which makes ``n_splits²``, and trains on neither a test cell's row nor its column.
    shuffle : bool
    random_state : int, RandomState or None

    Examples
    --------
    >>> train, test = next(DyadicKFold(3, "both", shuffle=False).split(np.ones((3, 3))))
    >>> train + 2 * test
    array([[2, 0, 0],
           [0, 1, 1],
           [0, 1, 1]])
    """

    n_splits: int = 5
    setting: str = "cell"
    shuffle: bool = True
    random_state: Any = 0

    def __post_init__(self) -> None:
        check_setting(self.setting)
        if not isinstance(self.n_splits, int | np.integer) or self.n_splits < 2:
            raise ValueError(f"n_splits must be a whole number from 2 up, not {self.n_splits!r}.")

    def get_n_splits(self) -> int:
        """The number of pairs that `split` yields."""
        return self.n_splits**2 if self.setting == "both" else self.n_splits

    def split(self, Y: Any) -> Iterator[tuple[Array, Array]]:
        """Boolean masks (n, m) of training and test cells. Each observed cell is tested once.

        Fit on ``np.where(train, Y, np.nan)``, and score the predictions where `test` is true.
        """
        observed = np.asarray(pd.notna(dense(as_table(Y))))
        if (n_units := count_units(observed, self.setting)) < self.n_splits:
            raise ValueError(
                f"Y of shape {observed.shape} allows at most {n_units} folds in the setting "
                f"{self.setting!r}, but n_splits is {self.n_splits}."
            )
        rng = np.random.default_rng(draw_seed(self.random_state))
        return cell_folds(observed, self.setting, self.n_splits, rng if self.shuffle else None)
