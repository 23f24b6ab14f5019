"""Fill in a matrix from its observed cells."""

from collections.abc import Hashable
from dataclasses import KW_ONLY, dataclass
from functools import cached_property
from typing import Any, Self

import numpy as np
import pandas as pd
from scipy import sparse
from sklearn.base import BaseEstimator
from sklearn.utils.validation import check_is_fitted

from mtgraph._util.parameters import check_count
from mtgraph._util.progress import working
from mtgraph.data.features import FeatureEncoder
from mtgraph.data.schema import encoder_rows, schema_frame
from mtgraph.data.tables import as_array, as_pandas, preview, require_same_rows
from mtgraph.data.training import draw_seed
from mtgraph.models.dyadic.factors import SideBeliefs, cell_values, factorise
from mtgraph.models.dyadic.records import read_records
from mtgraph.models.dyadic.sides import encode_features, is_labelled, rows_by_label
from mtgraph.models.parameters import estimator_dataclass
from mtgraph.rows import Array, Matrix, count_rows, linear_scores, map_blocks

MAX_RATING_LEVELS = 21


@dataclass(frozen=True, eq=False)
class Embedding:
    """The rows or the columns of a completed matrix.

    Attributes
    ----------
    ids : tuple of n
    vectors : (n + 1, 1 + rank)
        Each id's bias and factors. The last is the average, which stands for an unseen id.
    encoder, coef, intercept
        The map from side features to vectors, if there were any.
    """

    ids: tuple[Hashable, ...]
    vectors: Array
    encoder: FeatureEncoder | None
    coef: Array
    intercept: Array

    @cached_property
    def index(self) -> pd.Index:
        return pd.Index(self.ids, tupleize_cols=False)

    def find(self, ids: Any, side: str, features: Any = None) -> tuple[Array, Array]:
        """The places of `ids` in a table of vectors, and that table. An unseen id's place is -1."""
        ids = _as_ids(ids)
        places = self.index.get_indexer(ids)
        is_mismatched = (ids.inferred_type == "string") != (self.index.inferred_type == "string")
        if is_mismatched and len(ids) and (places < 0).all():
            raise ValueError(
                f"The {side} ids are like {preview(self.ids, 3)}, not {preview(ids, 3)}."
            )
        if features is None or not (unseen := places < 0).any():
            return places, self.vectors
        if self.encoder is None:
            raise ValueError(f"The model was fitted without {side}_features, so it takes none.")
        given = rows_by_label(features, ids[unseen], f"{side}_features")
        matrix = self.encoder.transform(given)
        if given is features and matrix.shape[0] == len(ids):
            matrix = matrix[unseen]
        if matrix.shape[0] != unseen.sum():
            raise ValueError(
                f"{side}_features has {matrix.shape[0]} rows. Give one for each of the {len(ids)} "
                "ids, or a frame whose index holds the new ids."
            )
        places[unseen] = len(self.vectors) + np.arange(unseen.sum())
        return places, np.r_[self.vectors, linear_scores(self.coef, self.intercept, matrix)]


@estimator_dataclass
class MatrixCompletion(BaseEstimator):
    """A bias for each row and column, plus low rank. The penalties are learned from the data.

    A row or column with no observed cell is predicted from its side features. With none, it is
    taken to be average, which leaves the other side's bias.

    Parameters
    ----------
    rank : int
        The most factors to use; those that are not needed vanish. 0 leaves only the biases.
    random_state : int, RandomState or None
    verbose : bool or None

    Attributes
    ----------
    rows_, columns_ : Embedding
    observed_ : sparse (n, m)
        Which cells were given, so that `top_k` can pass over them.

    Examples
    --------
    >>> Y = np.add.outer([0.0, 1, 2, 3, 4], [1.0, 2, 3, 4])
    >>> Y[1, 2] = np.nan
    >>> MatrixCompletion().fit(Y).predict_pairs([1], [2]).round(1)
    array([4.])
    """

    rank: int = 20
    _: KW_ONLY
    random_state: Any = 0
    verbose: Any = None

    holds_training_rows = True  # `observed_` says who rated what

    def fit(self, Y: Any, *, row_features: Any = None, column_features: Any = None) -> Self:
        """Learn from the observed cells.

        Parameters
        ----------
        Y : matrix or records
            An array or frame (n, m) with NaN; a sparse matrix, whose stored cells are the observed
            ones; or records, as a tuple ``(rows, columns, values)`` or a table of those three.
        row_features, column_features : (n, d) and (m, e), optional
            A frame is matched to the ids by its index, and anything else by position.
        """
        if not isinstance(self.rank, int | np.integer) or self.rank < 0:
            raise ValueError(f"rank must be a whole number from 0 up, not {self.rank!r}.")
        with working("Fitting MatrixCompletion", self.verbose):
            self._fit(Y, as_pandas(row_features), as_pandas(column_features))
        return self

    def _fit(self, Y: Any, *given: Any) -> None:
        records = read_records(Y, *given)
        seed = draw_seed(self.random_state)
        sides = [
            _RecordSide(places, ids, features, name)
            for places, ids, features, name in zip(
                records[:2], records.ids, given, ["row_features", "column_features"], strict=True
            )
        ]
        values = records.values
        centre, scale = values.mean(), values.std() or 1.0
        beliefs = factorise(
            (sides[0].places, sides[1].places),
            (values - centre) / scale,
            [side.active_features for side in sides],
            self.rank,
            seed,
            self.verbose,
        )
        self.centre_, self.scale_, self.named_ = float(centre), float(scale), records.named
        levels = np.unique(values)
        is_rating = len(levels) <= min(MAX_RATING_LEVELS, len(values) // 10)
        self.bounds_ = levels[[0, -1]] if is_rating else np.array([-np.inf, np.inf])
        self.rows_, self.columns_ = map(_RecordSide.embed, sides, beliefs)
        shape = len(self.rows_.vectors), len(self.columns_.ids)
        self.observed_ = sparse.csr_array((np.ones(len(values), bool), records[:2]), shape)

    def predict_pairs(
        self, rows: Any, columns: Any, *, row_features: Any = None, column_features: Any = None
    ) -> Array:
        """(k,): the cells of k pairs of ids. One id on either side goes with all on the other.

        Features describe ids that `fit` did not see: a frame indexed by id, or a row for each id.
        """
        check_is_fitted(self)
        require_same_rows(rows=rows, columns=columns)
        i, left = self.rows_.find(rows, "row", row_features)
        j, right = self.columns_.find(columns, "column", column_features)
        if len(i) != len(j) and 1 not in (len(i), len(j)):
            raise ValueError(
                f"There are {len(i)} rows for {len(j)} columns: give one of each a pair."
            )
        if (i < 0).any() or (j < 0).any():
            self._refuse_unmatched(_as_ids(rows), _as_ids(columns), i, j)
        i, j = np.broadcast_arrays(i, j)
        return map_blocks(
            lambda part: self._in_units(cell_values(left[i[part]], right[j[part]])),
            len(i),
            left.shape[1],
        )

    def predict(self, rows: Any = None, *, row_features: Any = None) -> Any:
        """(k, m): every cell of the `rows` with these ids, by default all."""
        check_is_fitted(self)
        ids = self.rows_.index if rows is None else _as_ids(rows)
        if rows is None and row_features is not None and _has_others(row_features, ids):
            raise ValueError("row_features describe new rows. Give their ids too, as rows=.")
        places, vectors = self.rows_.find(ids, "row", row_features)
        cells = map_blocks(
            lambda part: self._in_units(self._full_rows(vectors[places[part]])),
            len(ids),
            len(self.columns_.ids),
        )
        return pd.DataFrame(cells, ids, self.columns_.index) if self.named_ else cells

    def top_k(
        self, rows: Any, k: int = 10, *, row_features: Any = None, exclude_observed: bool = True
    ) -> pd.DataFrame:
        """Each row's `k` highest cells: a frame of ``rank``, ``column``, ``value``, by row id."""
        check_is_fitted(self)
        check_count(k, "k")
        ids, n_columns = _as_ids(rows), len(self.columns_.ids)
        places, vectors = self.rows_.find(ids, "row", row_features)
        k = min(k, n_columns)

        def best(part: slice) -> tuple[Array, Array]:
            cells = self._full_rows(vectors[places[part]])
            if exclude_observed:  # the last row of observed_ is empty, and serves unseen ids
                seen = self.observed_[np.minimum(places[part], len(self.rows_.ids))]
                cells[seen.nonzero()] = -np.inf
            top = np.sort(np.argpartition(-cells, k - 1, axis=1)[:, :k])
            order = np.argsort(-np.take_along_axis(cells, top, axis=1), kind="stable")
            top = np.take_along_axis(top, order, axis=1)
            return top, np.take_along_axis(cells, top, axis=1)

        columns, cells = map_blocks(best, len(ids), n_columns)
        row, rank = np.nonzero(cells > -np.inf)
        table = {
            "rank": rank + 1,
            "column": self.columns_.index[columns[row, rank]],
            "value": self._in_units(cells[row, rank]),
        }
        return pd.DataFrame(table, index=ids[row])

    def describe(self) -> pd.DataFrame:
        """What the model understood of the ids, their features and the values."""
        check_is_fitted(self)
        rows: list[Any] = []
        for name, side in ("row", self.rows_), ("column", self.columns_):
            rows += [(name, "id", "id", f"{len(side.ids):,} ids"), *encoder_rows(side.encoder)]
        return schema_frame([*rows, ("value", "target", "gaussian", "")])

    def _refuse_unmatched(self, rows: pd.Index, columns: pd.Index, i: Array, j: Array) -> None:
        """A new id is average, but ids that match nothing, or only the other side, are a slip."""
        known = self.rows_.index, self.columns_.index
        is_swapped = rows.isin(known[1]).all() and columns.isin(known[0]).all()
        if is_swapped or ((i < 0).all() and (j < 0).all() and max(len(i), len(j)) > 1):
            raise ValueError(
                f"The ids {preview(rows, 3)} and {preview(columns, 3)} are not this model's rows "
                f"({preview(known[0], 3)}) and columns ({preview(known[1], 3)}). Pass rows first; "
                "describe new ids by row_features= and column_features=."
            )

    def _full_rows(self, left: Array) -> Array:
        right = self.columns_.vectors[:-1]
        return left[:, :1] + right[:, 0] + left[:, 1:] @ right[:, 1:].T

    def _in_units(self, cells: Array) -> Array:
        return np.clip(self.centre_ + self.scale_ * cells, *self.bounds_)


class _RecordSide:
    """One side of the training records. Its `active` objects are those with an observed cell."""

    def __init__(self, places: Array, ids: pd.Index, features: Any, name: str) -> None:
        self.ids = ids
        self.active, self.places = np.unique(places, return_inverse=True)
        self.encoder: FeatureEncoder | None = None
        self.features: Matrix = np.zeros((len(ids), 0))
        if features is not None:
            given = rows_by_label(features, ids, name)
            self.encoder, self.features = encode_features(given, len(ids), name)
        self.active_features = self.features[self.active]

    def embed(self, beliefs: SideBeliefs) -> Embedding:
        coef, intercept = beliefs.regression()
        vectors = np.r_[linear_scores(coef, intercept, self.features), [beliefs.means.mean(axis=0)]]
        vectors[self.active] = beliefs.means
        if self.encoder is not None:
            coef, intercept = self.encoder.to_raw(coef, intercept)
        return Embedding(tuple(self.ids.tolist()), vectors, self.encoder, coef, intercept)


def _has_others(features: Any, ids: pd.Index) -> bool:
    """Whether `features` are evidently of other objects than those with these `ids`."""
    if is_labelled(features := as_pandas(features)):
        return not features.index.isin(ids).all()
    return count_rows(features) != len(ids)


def _as_ids(ids: Any) -> pd.Index:
    return pd.Index(np.atleast_1d(as_array(ids))).infer_objects()
