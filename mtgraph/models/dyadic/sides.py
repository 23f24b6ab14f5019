"""The rows or the columns of a dyadic problem, as a kernel sees them."""

from collections.abc import Callable, Hashable
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd
from scipy import sparse
from sklearn.utils.extmath import row_norms

from mtgraph.data.features import FeatureEncoder, fit_encoder
from mtgraph.data.tables import as_pandas, is_plain_count, preview
from mtgraph.kernels.functions import gaussian
from mtgraph.kernels.ridge_path import Spectrum
from mtgraph.rows import Array, Matrix, dense

MAX_KERNEL_SIZE = 15_000


@dataclass(frozen=True, eq=False)
class KernelSide:
    """How new objects compare with the `size` training objects of one side.

    Attributes
    ----------
    kernel : "linear", "rbf", "precomputed" or "identity"
    points : (size, d) or None
        The standardised training features, for the first two kernels.
    spread : float
        Their mean squared distance from their centre.
    labels : tuple or None
        The names of the columns of a precomputed kernel.
    asymmetry : float
        The typical length of a row of K - Kᵀ, relative to the diagonal.
    """

    kernel: str
    size: int
    encoder: FeatureEncoder | None = None
    points: Matrix = None
    spread: float = 1.0
    labels: tuple[Hashable, ...] | None = None
    asymmetry: float = 0.0

    def read(self, given: Any, what: str, owner: str) -> Matrix:
        """New objects as `similarities` takes them."""
        if self.encoder is None:
            return _read_kernel(given, self.labels, self.size, what)
        return self.encoder.lazy(given, owner=owner).inputs[0]

    def similarities(self, objects: Matrix) -> Array:
        """(len(objects), size): the kernel between new objects and the training objects."""
        if self.encoder is None:
            return objects
        return self._between(self._standardized(objects), self.points)

    def times(self, coef: Array) -> Callable[[Matrix], Array]:
        """``similarities(objects) @ coef``. A linear kernel of few features is never formed."""
        if not self._is_low_rank(self.size):
            return lambda objects: self.similarities(objects) @ coef
        slopes, bias = self.points.T @ coef / self.spread, coef.sum(axis=0)
        return lambda objects: self._standardized(objects) @ slopes + bias

    def gram(self, given: Array | None, rows: Array, columns: Array) -> Matrix:
        """A block of the training kernel, which is `given` if it is precomputed."""
        if self.kernel == "identity":
            return sparse.eye_array(self.size, format="csr")[rows][:, columns]
        if given is not None:
            return given[np.ix_(rows, columns)]
        return self._between(self.points[rows], self.points[columns])

    def spectrum(self, given: Array | None, objects: Array) -> Spectrum:
        """The spectrum of the kernel among some training `objects`."""
        if self.kernel == "identity":
            return Spectrum(np.ones(len(objects)), sparse.eye_array(len(objects), format="csr"))
        if self._is_low_rank(len(objects)):
            scaled = dense(self.points[objects]) / np.sqrt(self.spread)
            U, roots, _ = np.linalg.svd(np.c_[scaled, np.ones(len(objects))], full_matrices=False)
            return Spectrum(roots**2, U).positive()
        return Spectrum.of(self.gram(given, objects, objects))

    def check_size(self, n_objects: int) -> None:
        """Refuse a `spectrum` that is too large. Its vectors are dense even if `points` are not."""
        width = self.points.shape[1] if self._is_low_rank(n_objects) else n_objects
        if self.kernel != "identity" and n_objects * width > MAX_KERNEL_SIZE**2:
            most = min(MAX_KERNEL_SIZE**2 // n_objects, (n_objects - 1) // 2)
            raise ValueError(
                f"A kernel among {n_objects:,} objects is past the limit of {MAX_KERNEL_SIZE:,}. "
                f"Use kernel='linear' on at most {most:,} features, or mt.MatrixCompletion."
            )

    def _standardized(self, objects: Matrix) -> Matrix:
        assert self.encoder is not None
        return self.encoder.standardize(self.encoder.expand(objects))

    def _is_low_rank(self, n_objects: int) -> bool:
        return self.kernel == "linear" and 2 * self.points.shape[1] < n_objects

    def with_kernel(self, kernel: str) -> "KernelSide":
        return self if self.encoder is None else replace(self, kernel=kernel)

    def _between(self, A: Matrix, B: Matrix) -> Array:
        # The constant lets each row and each column have a bias.
        if self.kernel == "linear":
            return dense(A @ B.T) / self.spread + 1
        return gaussian(A, B, 0.5 / self.spread) + 1


def fit_side(
    given: Any, size: int, what: str, *, precomputed: bool, standardize: bool
) -> tuple[KernelSide, Array | None]:
    """The side that `given` describes, and its symmetric kernel if that is precomputed."""
    if precomputed:
        labels = tuple(given.index.tolist()) if isinstance(given, pd.DataFrame) else None
        gram = _read_kernel(given, labels, size, what, n_rows=size)
        _check_similarities(gram, what)
        asymmetry = float(np.linalg.norm(gram - gram.T) * np.sqrt(size) / gram.trace())
        side = KernelSide("precomputed", size, labels=labels, asymmetry=asymmetry)
        return side, (gram + gram.T) / 2
    encoder, points = encode_features(given, size, what, standardize=standardize)
    spread = row_norms(points, squared=True).mean() - np.sum(points.mean(axis=0) ** 2)
    varies = spread > 1e-12 * row_norms(points, squared=True).max()
    spread = float(spread) if varies else 1.0
    return KernelSide("linear", size, encoder, points.copy(), spread), None


def encode_features(
    given: Any, size: int, what: str, *, standardize: bool = True
) -> tuple[FeatureEncoder, Matrix]:
    """An encoder for the features of `size` objects, and their standardised values."""
    given = given if hasattr(given, "shape") or hasattr(given, "__len__") else np.asarray(given)
    if (found := given.shape[0] if hasattr(given, "shape") else len(given)) != size:
        raise ValueError(f"{what} has {found} rows, but Y needs {size}: one for each object.")
    return fit_encoder(given, None, np.ones(size), standardize=standardize, features=None, seed=0)


def rows_by_label(table: Any, labels: Any, what: str) -> Any:
    """The rows of a frame that has `labels` in its index, in that order; else `table` as it is."""
    table = as_pandas(table)
    if labels is None or not is_labelled(table):
        return table
    wanted = pd.Index(labels, tupleize_cols=False)
    found = wanted.isin(table.index)
    if table.index.equals(wanted) or (not found.any() and is_plain_count(wanted)):
        return table
    if not found.all():
        raise ValueError(f"{what} has no entry for {preview(wanted[~found].unique())}.")
    if table.index.has_duplicates:
        repeated = table.index[table.index.duplicated()]
        raise ValueError(f"{what} has more than one entry for {preview(repeated)}.")
    return table.loc[wanted]


def is_labelled(table: Any) -> bool:
    """Whether `table` is a frame with row labels of its own."""
    return isinstance(table, pd.DataFrame) and not is_plain_count(table.index)


def _read_kernel(given: Any, labels: Any, size: int, what: str, n_rows: int | None = None) -> Array:
    if isinstance(given := as_pandas(given), pd.DataFrame):
        given = rows_by_label(given.T, labels, what).T
    gram = np.asarray(dense(given), dtype=np.float64)
    if gram.ndim != 2 or gram.shape != (n_rows or len(gram), size):
        raise ValueError(
            f"The kernel {what} has the shape {gram.shape}, but ({n_rows or 'n_new'}, {size}) was "
            f"expected: a column for each of the {size} training objects."
        )
    if not np.isfinite(gram).all():
        row, column = np.argwhere(~np.isfinite(gram))[0]
        raise ValueError(f"The kernel {what} is NaN or infinite in row {row}, column {column}.")
    return gram


def _check_similarities(gram: Array, what: str) -> None:
    if np.linalg.norm(gram - gram.T) > 0.5 * np.linalg.norm(gram):
        raise ValueError(
            f"The kernel {what} is far from symmetric. Its rows and columns must list the same "
            "objects in the same order; for features, leave kernel='auto'."
        )
    if gram.diagonal().mean() <= max(0.5 * gram.mean(), 0):
        raise ValueError(
            f"The kernel {what} says that objects are unlike themselves. Fill in its diagonal, or "
            "turn distances D into similarities, as with exp(-D / D.mean())."
        )
