"""From Dask input to what a model fits on: all the rows in blocks, and a sample in memory."""

from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
import pandas as pd
from sklearn.base import clone
from sklearn.feature_extraction import FeatureHasher
from sklearn.feature_extraction.text import HashingVectorizer
from sklearn.frozen import FrozenEstimator
from sklearn.utils import get_tags

from mtgraph._util.partitions import Partitions, itemwise
from mtgraph.dask.parts import is_frame, stacked
from mtgraph.dask.passes import DaskPartitions
from mtgraph.dask.survey import Survey
from mtgraph.data.features import FeatureEncoder
from mtgraph.data.features.columns import MAX_DENSE_LEVELS, FeatureColumns
from mtgraph.data.features.encoder import finite_matrix
from mtgraph.data.features.kernel import MAX_LANDMARKS
from mtgraph.data.features.missing import may_be_missing, with_missing_indicators
from mtgraph.data.features.scaling import fit_partitioned_scaling
from mtgraph.data.features.transformers import as_input
from mtgraph.data.tables import as_table
from mtgraph.data.targets import TargetSpace, encode
from mtgraph.data.training import RawData, TrainingData, check_groups, check_offset
from mtgraph.data.weights import WeightSummary
from mtgraph.rows import check_weights, count_rows

SAMPLE_ROWS = (5_000, 50_000)  # the least and the most
SAMPLE_CELLS = 2**23
PIECE_CELLS = 2**19  # a task's working memory is a small multiple of this
LEAST_PIECE_ROWS = 256


class DaskInput:
    """The arguments of `fit`, with X in Dask. Making it takes the first of four passes.

    Attributes
    ----------
    Y
        Some rows of Y, which show every state of every target.
    weights : WeightSummary
    """

    def __init__(self, raw: RawData, features: Any, target_names: Any) -> None:
        self._is_renamed = target_names is not None
        self._wants_kernel = isinstance(features, str) and features == "rbf"
        self._transformer = None if self._wants_kernel else _needing_no_fit(features)
        self._pieces = DaskPartitions.of(raw).map(_weighted_and_transformed, self._transformer)
        self._survey, self.weights, self._incomplete = self._pieces.reduce(
            itemwise(Survey.merged, WeightSummary.merged, set.union),
            lambda piece: (
                Survey.of(piece),
                WeightSummary.of(piece.weights),
                may_be_missing(piece.X),
            ),
        )
        self.Y = self._survey.Y
        has_names = self._transformer is not None and is_frame(raw.X) and raw.X.ndim == 2
        self._input_names = tuple(raw.X.columns.tolist()) if has_names else None

    def encode(
        self, space: TargetSpace, standardize: bool, seed: int, weighting: str
    ) -> tuple[FeatureEncoder, TrainingData, Partitions[TrainingData]]:
        """The encoder for all the rows, a sample of them with their own weights, and them all."""
        unit = self.weights.unit(weighting)
        coded = self._pieces.map(partial(_with_codes, is_renamed=self._is_renamed), space)
        columns = with_missing_indicators(
            self._survey.fitted_columns(),
            sorted(self._incomplete),
            coded.map(lambda piece: (piece.X, piece.Y, piece.weights / unit)),
        )
        piece_rows, sample_rows = self._sizes(columns, space)
        pieces = replace(coded, piece_rows=piece_rows).map(_as_numbers, columns, space, seed)
        pieces = pieces.map(_in_rows, unit, weighting)
        scaling = fit_partitioned_scaling(
            pieces.map(lambda p: (p.X, p.weights)), standardize=standardize
        )
        encoder = FeatureEncoder(columns, scaling, self._transformer, input_names=self._input_names)

        share = sample_rows / self._survey.n_weighted
        drawn = replace(pieces, sample=(share, seed)).reduce(
            _one_below_the_other, lambda rows: rows
        )
        if _is_one_group(drawn, pieces):  # it could not be held out
            drawn, pieces = _ungrouped(drawn), pieces.map(_ungrouped)
        if self._wants_kernel:
            encoder = encoder.with_kernel(drawn.X, drawn.Y, seed)
        sample = replace(
            _standardised(drawn, encoder), groups=check_groups(drawn.groups, len(drawn))
        )
        sample = sample.with_related_rows_grouped(encoder.unexpanded(drawn.X))
        return encoder, sample, pieces.map(_standardised, encoder)

    def _sizes(self, columns: FeatureColumns, space: TargetSpace) -> tuple[int, float]:
        """The number of rows in a piece, and in the sample."""
        n_levels = sum(len(categories.levels) for categories in columns.categories)
        n_scores = np.maximum(space.n_states - 1, 1).sum()
        width = self._survey.n_stored / self._survey.n_rows + n_scores
        width += min(n_levels, MAX_DENSE_LEVELS) + MAX_LANDMARKS * self._wants_kernel
        # Each piece makes a whole gradient, which should not outweigh it.
        cells = max(PIECE_CELLS, (columns.count + n_levels) * n_scores)
        sample_rows = np.clip(SAMPLE_CELLS / width, *SAMPLE_ROWS)
        return max(int(cells / width), LEAST_PIECE_ROWS), sample_rows


def _needing_no_fit(features: Any) -> Any:
    if features is None:
        return None
    # The tags of scikit-learn 1.6 wrongly say that its hashers need a fit.
    if isinstance(features, FrozenEstimator | HashingVectorizer | FeatureHasher) or (
        hasattr(features, "__sklearn_tags__") and not get_tags(features).requires_fit
    ):
        return clone(features)
    raise ValueError(
        f"features={features!r} cannot be fitted block by block. Use 'rbf' or a transformer that "
        "needs no fit, such as HashingVectorizer(); or fit it on a sample, and wrap it in "
        "sklearn.frozen.FrozenEstimator."
    )


def _weighted_and_transformed(piece: RawData, transformer: Any) -> RawData:
    given, n_rows = piece.weights, count_rows(piece.X)
    is_unused = given is not None and not np.asarray(given).any()
    weights = np.zeros(n_rows) if is_unused else check_weights(given, n_rows)
    X = piece.X if transformer is None else transformer.transform(as_input(transformer, piece.X))
    return replace(piece, X=X, weights=weights)


def _with_codes(piece: RawData, space: TargetSpace, *, is_renamed: bool) -> RawData:
    Y = as_table(piece.Y)
    if is_renamed and isinstance(Y, pd.DataFrame):
        Y = Y.set_axis(space.columns[: Y.shape[1]], axis=1)
    return replace(piece, Y=encode(space, Y, fractions=True))


def _as_numbers(
    piece: RawData, columns: FeatureColumns, space: TargetSpace, seed: int
) -> TrainingData | None:
    """The rows of positive weight. X is a matrix in raw units, and groups keep their labels."""
    weights = piece.weights
    check_groups(piece.groups, len(weights))
    groups = None if piece.groups is None else np.asarray(piece.groups)
    offset = check_offset(piece.offset, space, len(weights))
    X = finite_matrix(piece.X, columns)
    data = TrainingData(X, piece.Y, space, weights, groups, offset, seed)
    return data if weights.all() else data[weights > 0] if weights.any() else None


def _in_rows(data: TrainingData, unit: float, weighting: str) -> TrainingData:
    return replace(data, weights=data.weights / unit, weighting=weighting)


def _is_one_group(sample: TrainingData, pieces: Partitions[Any]) -> bool:
    if sample.groups is None or (sample.groups != (first := sample.groups[0])).any():
        return False
    return not pieces.sum(lambda piece: np.sum(piece.groups != first))


def _ungrouped(data: TrainingData) -> TrainingData:
    return replace(data, groups=None)


def _one_below_the_other(above: TrainingData, below: TrainingData) -> TrainingData:
    both = {name: stacked(getattr(above, name), getattr(below, name)) for name in above.by_row}
    return replace(above, **both)


def _standardised(data: TrainingData, encoder: FeatureEncoder) -> TrainingData:
    return replace(data, X=encoder.standardize(encoder.expand(data.X)))
