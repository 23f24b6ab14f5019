"""Kernel ridge regression on pairs."""

import numpy as np

from mtgraph.models.dyadic.base import DyadicRidge
from mtgraph.models.dyadic.spectral import KernelProblem, leave_row_out
from mtgraph.rows import Array


class KroneckerRidge(DyadicRidge):
    """Kernel ridge on cells, whose kernel is that of their rows times that of their columns.

    Parameters
    ----------
    alpha : "auto" or float
        The penalty in ``K ⊗ G + alpha I``. That product is never formed.
    kernel : "auto", "linear", "rbf" or "precomputed"
        ``"auto"`` takes the better of linear and RBF. Precomputed kernels get no intercept.
    setting : "auto", "cell", "row", "column" or "both"
        What will be new at prediction, and so what is left out to choose `alpha` and `kernel`.
        ``"auto"`` weighs new rows, new columns and both alike; if Y has NaN, it is ``"both"``.
    standardize : bool
    random_state : int, RandomState or None
        Seeds the folds and the subsample of the search.

    Attributes
    ----------
    alpha_, kernel_
    dual_coef_ : (n, m)

    Examples
    --------
    >>> rng = np.random.default_rng(0)
    >>> X, Z = rng.normal(size=(30, 2)), rng.normal(size=(20, 2))
    >>> Y = X @ Z.T
    >>> model = KroneckerRidge().fit(X[:25], Y[:25, :15], column_features=Z[:15])
    >>> round(model.score(X[25:], Y[25:, 15:], column_features=Z[15:]), 3)
    1.0
    """

    _closed_forms = ("cell", "row", "column")

    def _typical_penalties(self, row_scale: float, column_scale: float) -> Array:
        return np.array([row_scale * (column_scale or 1.0)])

    def _gains(self, problem: KernelProblem, penalties: Array) -> Array:
        return 1 / (problem.eigenvalues + penalties[0])

    def _leave_out(self, problem: KernelProblem, penalties: Array, setting: str) -> Array:
        gains = self._gains(problem, penalties)
        if setting == "cell":
            return problem.leave_cell_out(gains)
        # In one side's eigenbasis, the model is separate ridge regressions on the other side.
        shrinkage, U, V = gains * problem.eigenvalues, problem.rows.vectors, problem.columns.vectors
        if setting == "row":
            return leave_row_out(problem.rows, shrinkage, problem.Y @ V) @ V.T
        return U @ leave_row_out(problem.columns, shrinkage.T, problem.Y.T @ U).T
