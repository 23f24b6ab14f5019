"""The rows that a model fits on, raw and encoded, and the inner folds of every automatic choice."""

from dataclasses import dataclass, replace
from functools import cached_property, lru_cache
from typing import Any, ClassVar, Self

import numpy as np
import pandas as pd
from scipy import sparse
from sklearn.utils import check_random_state

from mtgraph._util.partitions import Partitions, itemwise
from mtgraph.data.folds import FoldUnits, row_keys
from mtgraph.data.relatives import find_relatives
from mtgraph.data.tables import (
    as_frame,
    as_pandas,
    require_in_memory,
    require_same_rows,
    select_columns,
    take_rows,
    with_rows,
)
from mtgraph.data.targets import Targets, TargetSpace
from mtgraph.data.weights import read_weights
from mtgraph.rows import Array, Matrix, Rows, check_size, check_weights, dense, one_row, weight_sums

N_FOLDS = 5
SOFT_DRAWS = 16
MIN_CLUSTERS = 6
FEW_FOLDS = 3  # for a model that is costly to refit
MIN_SAMPLE, ROWS_PER_PARAMETER = 100_000, 200
RARE_SHARE = 0.25  # of a sample: what its rare outcomes may take between them


def ample_rows(n_parameters: int) -> int:
    """The rows beyond which more of them could gain only about 1/400 of a nat on a new row.

    Estimating p parameters from n rows costs ``p / 2n`` nats (Akaike, 1973).
    """
    return max(MIN_SAMPLE, ROWS_PER_PARAMETER * int(n_parameters))


@dataclass(frozen=True)
class RawData:
    """The arguments of `fit` that have an entry for each row, with X as the user gave it."""

    X: Any
    Y: Any
    weights: Any = None
    groups: Any = None
    offset: Any = None
    weighting: str = "auto"

    def require_same_rows(self) -> None:
        """Raise if the row labels of any two arguments disagree."""
        others = {"sample_weight": self.weights, "groups": self.groups, "offset": self.offset}
        require_same_rows(X=self.X, Y=self.Y, **others)

    def checked(self, targets: Targets) -> Self:
        """With `targets` as Y, and with weights, groups and offset as in `TrainingData`."""
        n_rows = targets.codes.shape[0]
        self.require_same_rows()
        require_in_memory(self.weights)
        require_in_memory(self.groups)
        return type(self)(
            with_rows(self.X, n_rows),
            targets,
            check_weights(self.weights, n_rows),
            check_groups(self.groups, n_rows),
            check_offset(self.offset, targets.space, n_rows),
        )

    def weighted(self, weighting: Any, *, scale_matters: bool = True) -> Self:
        """The checked rows, with the weights and `weighting` that `read_weights` gives."""
        weights, meaning = read_weights(
            self.weights, len(self.weights), weighting, scale_matters=scale_matters
        )
        return replace(self, weights=weights, weighting=meaning)

    def encoded(self, features: Matrix, seed: int) -> "TrainingData":
        """The checked rows of positive weight. `features` has only those rows."""
        Y, space = self.Y.codes, self.Y.space
        data = TrainingData(
            None, Y, space, self.weights, self.groups, self.offset, seed, self.weighting
        )
        return replace(data if self.weights.all() else data[self.weights > 0], X=features)

    def clustered(self, features: Matrix, seed: int) -> Self:
        """With any near copies or runs as `groups`, for standard errors. See `encoded`."""
        data = self.encoded(features, seed).with_related_rows_grouped()
        if self.groups is not None or (found := data.groups) is None:
            return self
        if found.max() < MIN_CLUSTERS - 1:  # a short series: the spread of two blocks says little
            found = np.arange(len(found)) * MIN_CLUSTERS // len(found)
        groups = np.zeros(len(self.weights), np.int64)
        groups[self.weights > 0] = found
        return replace(self, groups=groups)

    def __getitem__(self, rows: Rows) -> Self:
        return type(self)(*(take_rows(values, rows) for values in vars(self).values()))


@dataclass(frozen=True)
class TrainingData:
    """What a model fits on. Rows of weight 0 are gone.

    Attributes
    ----------
    X : (n, d) float64 array or CSR array
        Standardised features. It may be the user's own array: never write to it.
    Y : (n, m) float64 array or CSR array
        Codes, NaN where unobserved. It is sparse only for sparse binary input.
    weights : (n,)
        In units of rows.
    groups : (n,) integers or None
    offset : (n, m) or None
    weighting : {"repeats", "sampling"}
        Under ``"sampling"`` each row is one observation, however heavy.
    error_inflation : float
        A new row's error variance over a held-out row's. It exceeds 1 for a short time series.
    """

    X: Matrix
    Y: Matrix
    space: TargetSpace
    weights: Array
    groups: Array | None = None
    offset: Array | None = None
    seed: int = 0
    weighting: str = "repeats"
    error_inflation: float = 1.0

    by_row: ClassVar[tuple[str, ...]] = ("X", "Y", "weights", "groups", "offset")

    @property
    def targets(self) -> Targets:
        """Y in the form that another model's `fit` takes."""
        return Targets(self.space, self.Y)

    @property
    def unit_weight(self) -> float:
        """The weight that counts as one row: 1, unless the weights are typically smaller."""
        return float(one_row(*weight_sums(self.weights)))

    @property
    def counts(self) -> Array:
        """(n,): the weights as numbers of rows."""
        return self.weights / self.unit_weight

    def __len__(self) -> int:
        return len(self.weights)

    def __getitem__(self, rows: Rows) -> Self:
        values = {name: getattr(self, name) for name in self.by_row}
        return replace(self, **{name: v[rows] for name, v in values.items() if v is not None})

    def reweighted(self, factors: Array) -> Self:
        """With each weight times its factor, and without the rows whose factor is 0."""
        return replace(self, weights=self.weights * factors)[factors > 0]

    # Samples, which bound the work on many rows.

    def sample(self, size: int) -> Self:
        """At most `size` rows that stand for all: see `sampling_factors`."""
        return self if len(self) <= size else self.reweighted(self.sampling_factors(size))

    def sampling_factors(self, size: int) -> Array:
        """(n,): what the weights are multiplied by in a sample. At most `size` are not 0.

        Rows are drawn at even steps of their running weight, in the order of their ranks. So the
        labels keep their proportions, and the order of the rows does not matter. Rows that have a
        rare outcome are drawn more often, and weigh that much less.
        """
        total, share = self.weights.sum(), RARE_SHARE / len(self.space.marginal_columns[0])
        boosts = (share * total * self._rarity()).clip(1, len(self) / size)
        order, draws = self.distinct_rows().argsort(kind="stable"), np.empty(len(self))
        passed = np.cumsum((self.weights * boosts)[order])
        passed = passed * (size / passed[-1]) + np.random.default_rng(self.seed).random()
        draws[order] = np.diff(np.floor(passed), prepend=0)
        # Uneven sampling weights may hold fewer rows' worth of evidence than there are draws.
        return draws / boosts * min(self.unit_weight, total / size) / self.weights

    def _rarity(self) -> Array:
        """(n,): 1 over the total weight of each row's rarest outcome.

        An outcome is a state, or whether a number is 0. Those of a seldom observed target are rare.
        """
        if sparse.issparse(self.Y):
            on = self.Y > 0
            return dense((on / np.maximum(self.weights @ on, 1e-300)).max(axis=1)).ravel()
        rarity = np.zeros(len(self))
        with_states = set(np.flatnonzero(self.space.n_states > 2))
        for target, y in enumerate(self.Y.T):
            seen = np.flatnonzero(~np.isnan(y))
            outcomes = (y[seen] if target in with_states else y[seen] != 0).astype(np.intp)
            totals = np.bincount(outcomes, self.weights[seen])
            rarity[seen] = np.maximum(rarity[seen], 1 / totals[outcomes])
        return rarity

    def with_drawn_labels(self) -> Self:
        """Each row as `SOFT_DRAWS` lighter rows, with soft labels drawn independently as 0 or 1.

        The draws are a Latin hypercube, so each label keeps its mean to within one draw. A row's
        draws stay in one group.
        """
        rank, (n_rows, m) = self.distinct_rows(), self.Y.shape
        check_size(shape := (rank.max() + 1, SOFT_DRAWS, m))
        rng = np.random.default_rng(self.seed)
        levels = (rng.random(shape).argsort(axis=1) + rng.random(shape)) / SOFT_DRAWS
        grouped = replace(self, groups=rank if self.groups is None else self.groups)
        copies = grouped[np.repeat(np.arange(n_rows), SOFT_DRAWS)]
        Y, is_label = dense(copies.Y), self.space.n_states == 2
        Y = np.where(is_label & ~np.isnan(Y), levels[rank].reshape(-1, m) < Y, Y)
        return replace(copies, Y=Y, weights=copies.weights / SOFT_DRAWS).merged()

    # Inner folds.

    def with_related_rows_grouped(self, inputs: Matrix | None = None) -> Self:
        """With near copies, replicates or runs of rows as `groups`, unless it has groups.

        Where X is an expansion, such as a kernel map, `inputs` are the columns that it came from.
        """
        if self.groups is not None:
            return self
        rows = self if inputs is None or inputs is self.X else replace(self, X=inputs)
        # Y may be wider than its space, as pairwise preferences are.
        is_numeric = np.zeros(self.Y.shape[1], bool)
        if not self.space.is_ranking:
            is_numeric[: self.space.n_targets] = self.space.n_states == 0
        found = find_relatives(rows.X, self.Y, is_numeric, rows.fold_units())
        if found.groups is None:
            return self  # which keeps the ranks that were just found
        return replace(self, groups=found.groups, error_inflation=found.inflation)

    def fold_units(self) -> FoldUnits:
        """What no fold divides: the groups or, without any, the distinct rows."""
        return self._equal_rows if self.groups is None else self._units(self.groups)

    def _units(self, keys: Array) -> FoldUnits:
        sizes = np.ones(len(self)) if self.weighting == "sampling" else self.weights
        return FoldUnits(keys, sizes, self.seed)

    def folds(self, n_folds: int = N_FOLDS) -> Array:
        """(n,): each row's fold, from 0 up. With fewer groups or distinct rows there are fewer.

        Copies of a row share a fold, as do the rows of a group. Folds are balanced in Y, and do not
        depend on the order of the rows or the units of X.
        """
        return self.fold_units().ranks % n_folds

    def held_out(self, n_folds: int = N_FOLDS) -> Array:
        """(n_folds or fewer, n): the share of each row's weight that each fold holds out.

        This is `folds`, as 0 and 1, unless X takes few values. Equal rows are then replicates and
        not copies: held out together, their outcome would never have been seen at their x.
        """
        units = self.fold_units()
        return units.held_out(n_folds, one_row(*weight_sums(units.weights)))

    def splits(self, n_folds: int = N_FOLDS) -> Array:
        """The folds of `held_out` that leave something to train on. There may be none."""
        held_out = self.held_out(n_folds)
        return held_out[(held_out < 1).any(axis=1)]

    def has_replicates(self) -> bool:
        """Whether X takes so few values that equal rows are separate observations."""
        return self.fold_units().has_replicates()

    # Equal rows. Merging them makes a weight equal to repeating the row, even in a solver that
    # visits or draws rows one at a time.

    def distinct_rows(self) -> Array:
        """(n,): the rank of each row among the distinct rows, ordered by Y and then by X."""
        return self._equal_rows.ranks

    @cached_property
    def _equal_rows(self) -> FoldUnits:
        return self._units(row_keys(self.X, self.Y, self.seed))

    def merged(self) -> Self:
        """Each distinct row once in each group, with its total weight, in the order of the ranks.

        Rows with different offsets stay apart.
        """
        keys = self.distinct_rows()
        for labels in self.groups, self.offset:
            if labels is not None:
                codes = np.unique(labels, axis=0, return_inverse=True)[1].ravel()
                keys = np.unique(keys * len(self) + codes, return_inverse=True)[1]
        _, first, places = np.unique(keys, return_index=True, return_inverse=True)
        return replace(self[first], weights=np.bincount(places, self.weights))

    def merged_by_fold(self, n_folds: int) -> Self:
        """Each distinct row once in each fold that holds out some of it. `groups` are the folds."""
        held_out = self.held_out(n_folds)
        folds, rows = np.nonzero(held_out)
        weights = held_out[folds, rows] * self.weights[rows]
        return replace(self[rows], weights=weights, groups=folds).merged()


@dataclass(frozen=True)
class BlockFolds:
    """The inner folds of rows that come in blocks: those that the rows would have in one block.

    Past `MAX_LISTED_KEYS` groups or distinct rows, each block is dealt into folds on its own.

    Attributes
    ----------
    keys, shares : (k,) and (n_folds, k)
        The sorted keys of the units, and `TrainingData.held_out` for each.
    n_units : int
        The number of groups or distinct rows.
    """

    keys: Array
    shares: Array
    n_units: int

    @classmethod
    def of(cls, blocks: Partitions[TrainingData]) -> Self:
        def summary(block: TrainingData) -> tuple[FoldUnits, Array, int]:
            distinct = (units := block.fold_units()).distinct()
            return distinct, weight_sums(units.weights), len(distinct.keys)

        units, sums, at_most = blocks.reduce(itemwise(FoldUnits.joined, np.add, np.add), summary)
        if not len(units.keys):
            return cls(units.keys, np.empty((N_FOLDS, 0)), at_most)
        return cls(units.keys, units.held_out(N_FOLDS, one_row(*sums)), units.ranks.max() + 1)

    @property
    def n_folds(self) -> int:
        return len(self.shares)

    def held_out(self, block: TrainingData, fold: int) -> Array:
        """(n,): the share of each row of `block` that `fold` holds out."""
        if not len(self.keys):
            return 1.0 * (block.folds() == fold)
        return self.shares[fold, np.searchsorted(self.keys[:-1], block.fold_units().keys)]


def check_groups(groups: Any, n_rows: int) -> Array | None:
    """(n,): the groups as integers."""
    if groups is None:
        return None
    if np.shape(groups) != (n_rows,):
        raise ValueError(f"groups has the shape {np.shape(groups)}, for {n_rows} rows.")
    codes, _ = pd.factorize(np.asarray(as_pandas(groups)), sort=True)
    if (codes < 0).any():
        raise ValueError(f"groups is missing in row {codes.argmin()}: give every row a group.")
    return codes


def check_offset(offset: Any, space: TargetSpace, n_rows: int) -> Array | None:
    """(n, m): an offset that was given for each row, or for each cell."""
    if offset is None:
        return None
    offset = as_frame(offset)
    if isinstance(offset, pd.DataFrame) and space.named and offset.shape[1] > 1:
        offset = select_columns(offset, space.names, "offset")
    values = np.array(offset, dtype=np.float64)
    shape = n_rows, space.n_targets
    if values.shape not in [(), (n_rows,), (n_rows, 1), shape]:
        raise ValueError(f"offset has the shape {values.shape}, not ({n_rows},) or {shape}.")
    values = np.broadcast_to(values[:, None] if values.ndim == 1 else values, shape)
    if (bad := np.argwhere(~np.isfinite(values))).size:
        raise ValueError(
            f"offset is not finite in row {bad[0, 0]}, target {space.names[bad[0, 1]]!r}. "
            "It is on the link scale, such as log(exposure), so an exposure must be positive."
        )
    return values


def draw_seed(random_state: Any) -> int:
    """One seed from scikit-learn's `random_state`: None, a number or a ``RandomState``."""
    draw = _draw_seed_once if isinstance(random_state, int) else _draw_seed
    return draw(random_state)


def _draw_seed(random_state: Any) -> int:
    return int(check_random_state(random_state).randint(2**31 - 1))


_draw_seed_once = lru_cache(_draw_seed)  # seeding a ``RandomState`` is slow beside a small fit
