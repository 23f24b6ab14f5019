"""The training data as every member sees it, and the scores that a member returns."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple, Self, TypeAlias

import numpy as np
from scipy import sparse

from mtgraph.data.features import Scaling, fit_scaling, sparing_center
from mtgraph.data.training import N_FOLDS, TrainingData
from mtgraph.distributions.outcomes import as_keys
from mtgraph.fitting.forest import one_hot
from mtgraph.fitting.out_of_fold import combine_folds
from mtgraph.models.states import indicators
from mtgraph.rows import Array, Matrix, dense

FINE_FOLDS = 2 * N_FOLDS  # for the members whose held-out scores need no refit
MAX_LISTED_SETS = 2048
MIN_REPEATED_SHARE = 0.05  # of rows whose set recurs, for sets to be worth listing
MAX_VALIDATION_LABELS = 2**24
MIN_APART_ROWS = 5000

MAX_SPARSE_DENSITY = 0.2
MAX_TABLE_COLUMNS = 256  # so few, though sparse, are a table's dummy variables rather than words


class Scores(NamedTuple):
    """A member's rough probabilities of each label (n, M) and each set (n, K or 0)."""

    labels: Array
    sets: Array

    @classmethod
    def split(cls, values: Array, n_labels: int) -> "Scores":
        """From the two side by side. If `values` has only the labels, there are no set scores."""
        return cls(values[:, :n_labels], values[:, n_labels:])


Member: TypeAlias = Callable[[Matrix], Scores]


@dataclass(frozen=True)
class Task:
    """Distinct rows in a random order, so that the first few are a fair sample.

    Attributes
    ----------
    data : TrainingData
        With dense Y. Its groups are the fine folds.
    labels : (n, M)
        0, 1 or NaN for each column of the marginals.
    sets : (K, m)
        The listed label sets, as codes. There may be none. If no row is empty, the last is.
    set_of_row : (n,)
        K for a row whose set is not listed.
    n_validation : int
        So many of the first rows are the validation rows, which get held-out scores.
    n_apart : int
        If the rows are many, so many of the first are unrelated to the rest, and include the
        validation rows. Else 0.
    """

    data: TrainingData
    labels: Array
    sets: Array
    set_of_row: Array
    n_validation: int
    n_apart: int

    @classmethod
    def of(cls, data: TrainingData, most_validation: int) -> Self:
        data, is_apart = _dealt(data, max(most_validation, MIN_APART_ROWS))
        order = np.random.default_rng(data.seed).permutation(len(data))
        order, n_apart = order[np.argsort(~is_apart[order], kind="stable")], int(is_apart.sum())
        data = replace(data, Y=dense(data.Y))[order]
        labels = indicators(data.space, data.Y)
        n_validation = min(
            n_apart or len(data), most_validation, MAX_VALIDATION_LABELS // labels.shape[1] + 1
        )
        return cls(data, labels, *_listed_sets(data), n_validation, n_apart)

    @property
    def is_table(self) -> bool:
        """Whether X is dense or has few columns, unlike a bag of words."""
        return not sparse.issparse(self.data.X) or self.data.X.shape[1] <= MAX_TABLE_COLUMNS

    @property
    def folds(self) -> Array:
        """(n,): each row's fine fold."""
        assert self.data.groups is not None
        return self.data.groups

    @cached_property
    def fine_folds(self) -> Array:
        """(10 or fewer, n): a mask of the rows that each fold holds out."""
        return self.folds == np.arange(self.folds.max() + 1)[:, None]

    @cached_property
    def coarse_folds(self) -> Array:
        """(5 or fewer, n): the same for pairs of fine folds."""
        coarse = self.folds % N_FOLDS
        return coarse == np.arange(coarse.max() + 1)[:, None]

    @cached_property
    def refit_folds(self) -> Array:
        """The coarse folds; or, as one refit is then enough, only the rows that are apart."""
        return np.arange(len(self.data))[None] < self.n_apart if self.n_apart else self.coarse_folds

    @cached_property
    def in_set(self) -> Matrix:
        """(n, K) CSR: 1 for each row's set, if that is listed."""
        return one_hot(self.set_of_row, len(self.sets) + 1)[:, :-1]

    @cached_property
    def training_weights(self) -> Array:
        """(fine folds, n): the weight of each row when each fold is left out."""
        return self.data.weights * ~self.fine_folds

    @cached_property
    def prior(self) -> Array:
        """(M,): each label's smoothed frequency."""
        return self.frequencies(self.data.weights)

    def frequencies(self, weights: Array) -> Array:
        """(..., M): the same under other `weights` (..., n)."""
        return (weights @ (self.labels == 1) + 0.25) / (weights @ ~np.isnan(self.labels) + 0.5)

    @cached_property
    def imputed(self) -> Array:
        """`labels` with the prior in place of NaN."""
        return np.where(np.isnan(self.labels), self.prior, self.labels)

    def explained(self, scores: Scores) -> float:
        """R² of held-out `scores`, over all labels together."""
        labels, weights = self.labels[: self.n_validation], self.data.weights[: self.n_validation]
        guesses = scores.labels, self.prior
        errors = [weights @ np.nansum((labels - p) ** 2, axis=1) for p in guesses]
        return float(1 - errors[0] / max(errors[1], 1e-300))

    def held_out_scores(
        self, folds: Array, without: Callable[[int], Member], *, with_sets: bool
    ) -> Scores:
        """The scores of the validation rows, each by ``without(its fold)``. `folds` are masks."""
        n_labels = len(self.prior)
        scores = combine_folds(
            lambda fold, rows: np.hstack(without(fold)(self.data.X[rows])),
            folds[:, : self.n_validation],
            np.broadcast_to(np.nan, (self.n_validation, n_labels + with_sets * len(self.sets))),
        )
        return Scores.split(scores.astype(np.float32), n_labels)


def _dealt(data: TrainingData, n_rows: int) -> tuple[TrainingData, Array]:
    """`data` merged within its fine folds, and a mask of about `n_rows` rows to set apart.

    None are, unless they and their relatives are a small share of the rows.
    """
    n_parts = (data.distinct_rows().max() + 1) // n_rows if len(data) >= N_FOLDS * n_rows else 0
    if n_parts >= N_FOLDS and not data.has_replicates():
        dealt = replace(data, groups=data.folds(FINE_FOLDS * n_parts)).merged()
        folds, parts = np.divmod(np.asarray(dealt.groups), n_parts)
        if (is_apart := parts == 0).mean() < 1.5 / N_FOLDS and folds.max() == FINE_FOLDS - 1:
            return replace(dealt, groups=folds), is_apart
    data = data.merged_by_fold(FINE_FOLDS)
    return data, np.zeros(len(data), bool)


def _listed_sets(data: TrainingData) -> tuple[Array, Array]:
    """The commonest sets of the complete rows, if sets recur, and each row's place among them."""
    complete = np.flatnonzero(~np.isnan(data.Y).any(axis=1))
    codes = data.Y[complete].astype(data.space.dtype)
    _, first, found = np.unique(as_keys(codes), return_index=True, return_inverse=True)
    recurs = np.bincount(found)[found] > 1
    if data.space.n_targets == 1 or len(complete) < len(data) / 2:
        recurs[:] = False
    n_listed = MAX_LISTED_SETS if recurs.sum() >= MIN_REPEATED_SHARE * len(data) else 0
    # Ties are broken by the rows' random order.
    order = np.lexsort([first, -np.bincount(found, data.weights[complete]).round(9)])
    sets, places = codes[first[order[:n_listed]]], np.argsort(order)[found]
    if n_listed and data.space.is_binary and codes.any(axis=1).all():
        places += places >= len(sets)
        sets = np.vstack([sets, np.zeros_like(sets[:1])])
    set_of_row = np.full(len(data), len(sets))
    set_of_row[complete] = np.minimum(places, len(sets))
    return sets, set_of_row


@dataclass(frozen=True, eq=False)
class Squashing:
    """Standardises features, and tames outliers by arcsinh.

    Mostly-zero data comes out sparse. The values decide that, and not their format, so that dense
    and sparse input agree.
    """

    scaling: Scaling
    is_sparse: bool

    @classmethod
    def of(cls, X: Matrix, weights: Array, terms: slice = slice(0)) -> Self:
        """The columns `terms` are TF-IDF, and are not rescaled."""
        density = (X != 0).T @ weights / weights.sum()
        is_sparse = bool(density.mean() < MAX_SPARSE_DENSITY)
        X = sparse.csr_array(X) if is_sparse else dense(X)
        scaling = replace(
            fit_scaling(X, weights, standardize=True), center=sparing_center(X, weights)
        )
        return cls(scaling.except_in(terms), is_sparse)

    def __call__(self, X: Matrix) -> Matrix:
        if not self.is_sparse:
            return _squashed(self.scaling.standardize(dense(X)))
        X = self.scaling.standardize(sparse.csr_array(X))
        return sparse.csr_array((_squashed(X.data), X.indices, X.indptr), X.shape)


def _squashed(values: Array) -> Array:
    # Trees and single precision would magnify rounding errors into different models.
    return np.arcsinh(values).round(7)
