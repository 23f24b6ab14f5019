"""The whole way from a user's X to the matrix that a model sees."""

from collections.abc import Hashable, Iterator
from contextlib import contextmanager, suppress
from contextvars import ContextVar
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from scipy import sparse
from sklearn.base import clone

from mtgraph._util.partitions import Partitions
from mtgraph.data.features.columns import FeatureColumns, as_feature_table
from mtgraph.data.features.curves import N_KNOTS, Curve, fit_curves, with_curves
from mtgraph.data.features.inferring import fit_columns, with_vocabularies
from mtgraph.data.features.kernel import fit_kernel_map
from mtgraph.data.features.missing import with_missing_indicators
from mtgraph.data.features.scaling import Scaling, fit_scaling, surely_finite
from mtgraph.data.features.transformers import as_input, input_names
from mtgraph.kernels.functions import KernelMap
from mtgraph.rows import Array, Lazy, Matrix, computed, map_blocks

BUILT_IN = (*N_KNOTS, "rbf")

# An X, and its matrix by each encoder that has read it.
_shared: ContextVar[tuple[Any, dict["FeatureEncoder", Matrix]]] = ContextVar("shared")


@contextmanager
def encoded_once(X: Any) -> Iterator[None]:
    """Let the queries within share one encoding of `X`, which is most of their time on text."""
    token = _shared.set((X, {}))
    try:
        yield
    finally:
        _shared.reset(token)


@dataclass(frozen=True, eq=False)
class FeatureEncoder:
    """A user's transformer, then levels and terms, curves, imputation and a kernel map, as needed.

    The result, "the features", is in raw units, as fitted coefficients are. Fitting sees
    `standardize` of it, and `to_raw` converts what it learns. `input_names` are the columns of
    the frame that the `transformer` was fitted on, and `columns` are then those of its output.
    """

    columns: FeatureColumns
    scaling: Scaling
    transformer: Any = None
    kernel: KernelMap | None = None
    input_names: tuple[Hashable, ...] | None = None
    curves: tuple[Curve, ...] = ()

    @property
    def names(self) -> list[Hashable]:
        """The name of each feature."""
        if self.kernel is not None:
            return [f"rbf{j}" for j in range(self.kernel.whitening.shape[1])]
        if hasattr(self.transformer, "get_feature_names_out") and self.columns.names is None:
            with suppress(AttributeError):  # a pipeline has the method even if its steps do not
                return list(self.transformer.get_feature_names_out())
        names = self.columns.matrix_names
        return names + [name for curve in self.curves for name in curve.names(names[curve.column])]

    @property
    def scale(self) -> Array:
        """What `standardize` divides each feature by."""
        return self.scaling.scale if self.kernel is None else np.ones(len(self.names))

    def matrix(self, X: Any, owner: str = "the model") -> Matrix:
        """`X` as numbers: transformed and coded, but not yet imputed or expanded."""
        if self.transformer is not None:
            X = self.transformer.transform(as_input(self.transformer, X, self.input_names))
        return finite_matrix(X, self.columns, owner)

    def lazy(self, X: Any, *, copy: bool = False, owner: str = "the model") -> Lazy:
        """Check `X` now, and compute its features by block of rows. `copy` detaches them from X."""
        shared, matrices = _shared.get((None, {}))
        matrices = matrices if shared is X else {}
        if (matrix := matrices.get(self)) is None:
            matrix = matrices[self] = self.matrix(X, owner)
        return Lazy(self.expand, matrix.copy() if copy else matrix)

    def transform(self, X: Any) -> Matrix:
        """The features (n, d) of `X`: a float64 array or CSR array."""
        return computed(self.lazy(X))

    def expand(self, matrix: Matrix) -> Matrix:
        """The features for a `matrix`."""
        matrix = self.scaling.impute(with_curves(matrix, self.curves))
        if (kernel := self.kernel) is None:
            return matrix
        scaled = self.scaling.standardize(matrix)
        return map_blocks(lambda rows: kernel(scaled[rows]), scaled.shape[0], 256)

    def unexpanded(self, matrix: Matrix) -> Matrix:
        """A `matrix`, standardised, with no curves or kernel map."""
        filled = self.scaling.impute(with_curves(matrix, self.curves))
        return self.scaling.standardize(filled)[:, : matrix.shape[1]]

    def standardize(self, features: Matrix) -> Matrix:
        """Features as fitting sees them. Kernel features share one scale, and are left alone."""
        return self.scaling.standardize(features) if self.kernel is None else features

    def with_kernel(self, matrix: Matrix, Y: Matrix, seed: int) -> "FeatureEncoder":
        """With an RBF map fitted on a `matrix`, and on its rows' codes `Y`."""
        return replace(self, kernel=fit_kernel_map(self.standardize(self.expand(matrix)), Y, seed))

    def to_raw(self, coef: Matrix, intercept: Array) -> tuple[Matrix, Array]:
        """Coefficients (d, k) and intercepts (k,) of standardised features, in raw units."""
        return self.scaling.to_raw(coef, intercept) if self.kernel is None else (coef, intercept)


def fit_encoder(
    X: Any, Y: Matrix, weights: Array, *, standardize: bool, features: Any, seed: int
) -> tuple[FeatureEncoder, Matrix]:
    """Fit an encoder, and return it with the standardised features of the rows of positive weight.

    `Y` holds the targets' codes, and `features` is None, a built-in's name or a transformer.
    """
    built_in = features if isinstance(features, str) and features in BUILT_IN else None
    transformer = names = None
    if features is not None and built_in is None:
        if not (hasattr(features, "fit_transform") or hasattr(features, "transform")):
            raise ValueError(
                f"features must be None, {', '.join(map(repr, BUILT_IN))} or a transformer, "
                f"not {features!r}."
            )
        transformer, names = clone(features), input_names(X)
        X = as_input(transformer, X, names)
        if hasattr(transformer, "fit_transform"):
            X = transformer.fit_transform(X, Y)
        else:
            X = transformer.fit(X, Y).transform(X)
        if (n_rows := as_feature_table(X).shape[0]) != len(weights):
            raise ValueError(
                f"features= turned {len(weights)} rows into {n_rows}. A text vectoriser that is "
                "given a table reads its column names: in a ColumnTransformer, name the column "
                "as 'text', not as ['text']."
            )
    columns, X = fit_columns(X, weights), as_feature_table(X)
    columns = with_vocabularies(columns, X, weights)
    if Y is not None:
        unflagged = {*columns.ids, *(text.column for text in columns.texts)}
        candidates = [column for column, _ in columns.missing if column not in unflagged]
        columns = with_missing_indicators(columns, candidates, Partitions([(X, Y, weights)]))
    matrix = finite_matrix(X, columns)
    if not weights.all():
        matrix, Y, weights = matrix[weights > 0], Y[weights > 0], weights[weights > 0]
    curves: tuple[Curve, ...] = ()
    if built_in in N_KNOTS:
        curves = fit_curves(matrix, len(columns.numeric), weights, built_in)
    scaling = fit_scaling(with_curves(matrix, curves), weights, standardize=standardize)
    scaling = scaling.except_in(columns.terms)
    encoder = FeatureEncoder(columns, scaling, transformer, input_names=names, curves=curves)
    if built_in == "rbf":
        encoder = encoder.with_kernel(matrix, Y, seed)
    return encoder, encoder.standardize(encoder.expand(matrix))


def finite_matrix(X: Any, columns: FeatureColumns, owner: str = "the model") -> Matrix:
    """`FeatureColumns.matrix` of `X`, refused if it holds an infinity."""
    matrix = columns.matrix(X, owner)
    if (
        not surely_finite(matrix)
        and np.isinf(matrix.data if sparse.issparse(matrix) else matrix).any()
    ):
        rows, features = (abs(matrix) == np.inf).nonzero()
        raise ValueError(
            f"Feature {columns.matrix_names[features[0]]!r} is infinite in row {rows[0]}. "
            "Give it a finite value, or NaN to have it imputed."
        )
    return matrix
