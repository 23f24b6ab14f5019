"""What the two kernel models share: input, the choice of penalties, and prediction."""

import math
from collections.abc import Callable
from dataclasses import KW_ONLY
from typing import Any, ClassVar, Self, TypeAlias

import numpy as np
import pandas as pd
from scipy import sparse
from sklearn.base import BaseEstimator, RegressorMixin
from sklearn.metrics import r2_score
from sklearn.utils import Tags
from sklearn.utils.validation import check_is_fitted

from mtgraph._util.parameters import is_auto
from mtgraph._util.progress import working
from mtgraph.dask.dispatch import lazily_on_dask
from mtgraph.data.schema import describe_fitted
from mtgraph.data.tables import as_table, index_of, preview, require_same_rows
from mtgraph.data.targets import encode, read_targets
from mtgraph.data.training import draw_seed
from mtgraph.models.dyadic.search import (
    Dyads,
    Error,
    check_setting,
    choose_penalties,
    crop,
    error_against,
    held_out_error,
    subsample,
)
from mtgraph.models.dyadic.sides import MAX_KERNEL_SIZE, KernelSide, fit_side, rows_by_label
from mtgraph.models.dyadic.spectral import KernelProblem
from mtgraph.models.parameters import estimator_dataclass
from mtgraph.rows import Array, check_size, dense, map_blocks

LeftOut: TypeAlias = Callable[[Array], Array]  # from penalties to leave-out predictions (n, m)

KERNELS = ("auto", "linear", "rbf", "precomputed")


@estimator_dataclass
class DyadicRidge(RegressorMixin, BaseEstimator):
    """A subclass says what its penalties do, in `_gains`, and gives its leave-out formulas."""

    alpha: Any = "auto"
    _: KW_ONLY
    kernel: str = "auto"
    setting: str = "auto"
    standardize: bool = True
    random_state: Any = 0

    holds_training_rows = True  # the targets, and the features behind the kernels
    _closed_forms: ClassVar[tuple[str, ...]]

    def fit(self, X: Any, Y: Any, column_features: Any = None) -> Self:
        """Learn the cells of `Y` from what is known of their rows and columns.

        Parameters
        ----------
        X : (n, d) features, or the (n, n) kernel of the rows
        Y : (n, m) numbers, NaN where unobserved
        column_features : (m, e) features, or the (m, m) kernel of the columns
            A frame is matched to Y's column names by its index. Without it each column is fitted
            on its own.
        """
        if self.kernel not in KERNELS:
            raise ValueError(f"Unknown kernel {self.kernel!r}. Use one of {preview(KERNELS)}.")
        if hasattr(self, "dual_coef_"):  # so that a fit that fails leaves the model unfitted
            delattr(self, "dual_coef_")
        with working(f"Fitting {type(self).__name__}"):
            data = self._read(X, Y, column_features)
            if self.setting != "auto":
                _check_possible(self.setting, data.sides[1])
            self._solve(*self._tune(data))
        return self

    @lazily_on_dask
    def predict(self, X: Any, column_features: Any = None) -> Any:
        """The cells of the rows `X`, in the training columns or else in new ones.

        Precomputed kernels are new by training: (n_new, n) and (m_new, m).
        """
        check_is_fitted(self, "dual_coef_")
        rows, columns = self.sides_
        objects, coef = rows.read(X, "X", type(self).__name__), self.training_columns_coef_
        if column_features is not None:
            _check_possible("column", columns)
            new = columns.read(column_features, "column_features", type(self).__name__)
            check_size((max(rows.size, objects.shape[0]), new.shape[0]))
            coef = self.dual_coef_ @ columns.similarities(new).T
        product = rows.times(coef)
        cells = map_blocks(lambda block: product(objects[block]), objects.shape[0], 256)
        cells += self.intercept_
        if column_features is not None:
            names = index_of(column_features)
            return pd.DataFrame(cells, index_of(X), names) if self.targets_.named else cells
        if self.targets_.form == "vector":
            return cells[:, 0]
        return self.targets_.label(cells, index_of(X))

    def predict_left_out(
        self, X: Any, Y: Any, column_features: Any = None, setting: str = "cell"
    ) -> Any:
        """(n, m): each cell of a complete `Y`, as a fit without its `setting` would predict it.

        The arguments are those of `fit`. It is a formula, and no refit: the penalties, the kernels
        and the intercept stay as they are.
        """
        check_is_fitted(self, "dual_coef_")
        data = self._read(X, Y, column_features).with_kernel(self.kernel_)
        _check_possible(setting, data.sides[1])
        if setting not in self._closed_forms or np.isnan(data.Y).any():
            raise ValueError(
                f"{type(self).__name__} has leave-out formulas for {preview(self._closed_forms)}, "
                "on a Y without NaN. Otherwise refit on the folds of mt.DyadicKFold."
            )
        problem = data.problem([np.arange(size) for size in data.Y.shape], data.Y)
        cells = self._leave_out(problem, setting)(np.atleast_1d(self.alpha_)) + data.intercept
        return data.space.label(cells, index_of(X))

    def score(self, X: Any, y: Any, column_features: Any = None) -> float:
        """R² over the observed cells of `y`, all taken together."""
        require_same_rows(X=X, Y=y)
        predicted = as_table(self.predict(X, column_features))
        space = read_targets(predicted, "gaussian").space
        truth, guess = encode(space, y), np.asarray(predicted)
        return float(r2_score(truth[~np.isnan(truth)], guess[~np.isnan(truth)]))

    def describe(self) -> pd.DataFrame:
        """What the model understood of each column of X and Y. See `mtgraph.describe`."""
        check_is_fitted(self, "dual_coef_")
        return describe_fitted(self.sides_[0].encoder, self.targets_)

    def _gains(self, problem: KernelProblem, penalties: Array) -> Array:
        """(r, s): what the model multiplies Y by in the eigenbases."""
        raise NotImplementedError

    def _leave_out(self, problem: KernelProblem, setting: str) -> LeftOut:
        """The leave-out formula for one of `_closed_forms`."""
        raise NotImplementedError

    def _typical_penalties(self, row_scale: float, column_scale: float) -> Array:
        """Penalties in the units of kernels with these diagonals; 0 if columns have none."""
        raise NotImplementedError

    def _read(self, X: Any, Y: Any, column_features: Any) -> Dyads:
        require_same_rows(X=X, Y=Y)
        if sparse.issparse(Y) and math.prod(Y.shape) > MAX_KERNEL_SIZE**2:
            raise ValueError(
                f"A sparse Y of {math.prod(Y.shape):,} cells is past the limit of "
                f"{MAX_KERNEL_SIZE**2:,}, as its zeros count too. Use mt.MatrixCompletion."
            )
        targets = read_targets(Y, "gaussian")
        space, Y = targets.space, dense(targets.codes)
        options = {"precomputed": self.kernel == "precomputed", "standardize": self.standardize}
        rows, row_gram = fit_side(X, len(Y), "X", **options)
        columns, column_gram = KernelSide("identity", Y.shape[1]), None
        if column_features is not None:
            names = space.names if space.named else None
            given = rows_by_label(column_features, names, "column_features")
            columns, column_gram = fit_side(given, Y.shape[1], "column_features", **options)
        intercept = 0.0 if rows.encoder is None else float(np.nanmean(Y))
        return Dyads([rows, columns], [row_gram, column_gram], Y - intercept, intercept, space)

    def _tune(self, data: Dyads) -> tuple[Dyads, Array]:
        """The data under the best kernel, and the best penalties for it."""
        seed, seen = draw_seed(self.random_state), ~np.isnan(data.Y)
        objects = subsample(seen, np.random.default_rng(seed))
        kernels = [self.kernel] if self.kernel != "auto" else ["linear", "rbf"]
        if any(side.points is not None and side.size > MAX_KERNEL_SIZE for side in data.sides):
            kernels = kernels[:1]
        for side, axis in zip(data.with_kernel(kernels[0]).sides, (1, 0), strict=True):
            side.check_size(int(seen.any(axis=axis).sum()))
        trials = []
        for kernel in kernels:
            trial = data.with_kernel(kernel)
            typical = self._typical_penalties(*map(_scale, trial.sides, trial.grams))
            if is_auto(self.alpha):
                # A penalty below a kernel's asymmetry would magnify it in predictions.
                least = max(1e-6, *(side.asymmetry for side in data.sides))
                validation = self._validation(trial, objects, seed)
                error, penalties = choose_penalties(validation, typical, least)
            else:
                penalties = _checked_penalties(self.alpha, typical)
                error = self._validation(trial, objects, seed)(penalties) if kernels[1:] else 0.0
            trials.append((error, trial, penalties))
        return min(trials, key=lambda trial: trial[0])[1:]

    def _validation(self, data: Dyads, objects: list[Array], seed: int) -> Error:
        """The error of penalties on some rows and columns: the product over the settings."""
        settings = [self.setting]
        if self.setting == "auto" and data.sides[1].kernel == "identity":
            settings = ["row"]
        elif (
            self.setting == "auto"
        ):  # with missing cells each costs refits, so try only the hardest
            settings = ["both"] if np.isnan(data.Y).any() else ["row", "column", "both"]
        errors = [self._error_in(setting, data, objects, seed) for setting in settings]
        return lambda penalties: float(np.prod([error(penalties) for error in errors]))

    def _error_in(self, setting: str, data: Dyads, objects: list[Array], seed: int) -> Error:
        Y = data.Y[np.ix_(*objects)]
        if not np.isnan(Y).any() and setting in self._closed_forms:
            predict, error = (
                self._leave_out(data.problem(objects, Y), setting),
                error_against(Y.ravel()),
            )
            return lambda penalties: error(predict(penalties).ravel())
        return held_out_error(data, objects, setting, self._gains, seed)

    def _solve(self, data: Dyads, penalties: Array) -> None:
        every = [np.arange(size) for size in data.Y.shape]
        known, Y = crop(data.Y, ~np.isnan(data.Y), every)
        problem = data.problem(known, Y)
        by_row = problem.rows.vectors @ problem.solve(self._gains(problem, penalties))
        coef = np.zeros(data.Y.shape)
        coef[np.ix_(*known)] = by_row @ problem.columns.vectors.T
        rows = data.sides[0]
        self.sides_, self.kernel_ = tuple(data.sides), rows.kernel
        self.targets_, self.intercept_ = data.space, data.intercept
        self.n_features_in_ = rows.size if rows.encoder is None else rows.encoder.columns.count
        self.alpha_ = tuple(penalties.tolist()) if len(penalties) > 1 else float(penalties[0])
        self.training_columns_coef_ = map_blocks(
            lambda block: data.sides[1].gram(data.grams[1], every[1][block], every[1]) @ coef.T,
            len(every[1]),
            256,
        ).T
        self.dual_coef_ = coef

    def __sklearn_is_fitted__(self) -> bool:
        return hasattr(self, "dual_coef_")

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.pairwise = self.kernel == "precomputed"
        tags.input_tags.allow_nan = self.kernel != "precomputed"
        tags.target_tags.multi_output = tags.input_tags.sparse = True
        return tags


def _check_possible(setting: str, columns: KernelSide) -> None:
    if check_setting(setting) in ("column", "both") and columns.kernel == "identity":
        raise ValueError("To predict new columns, pass column_features= to fit.")


def _scale(side: KernelSide, gram: Array | None) -> float:
    if side.kernel == "identity":
        return 0.0
    return 1.0 if gram is None else float(gram.diagonal().mean())


def _checked_penalties(alpha: Any, typical: Array) -> Array:
    values = np.atleast_1d(alpha)
    is_valid = values.dtype.kind in "iuf" and values.shape in [(1,), typical.shape]
    if not (is_valid and np.all((values > 0) & (values < np.inf))):
        pair = ", or one for the rows and one for the columns" * (len(typical) > 1)
        raise ValueError(f"alpha must be 'auto' or a positive number{pair}, not {alpha!r}.")
    return np.where(typical > 0, values, 0.0)
