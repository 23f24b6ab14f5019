"""Kernel ridge regression over the rows, and then over the columns."""

import numpy as np

from mtgraph.models.dyadic.base import DyadicRidge
from mtgraph.models.dyadic.settings import SETTINGS
from mtgraph.models.dyadic.spectral import KernelProblem, Spectrum, leave_row_out
from mtgraph.rows import Array


class TwoStepRidge(DyadicRidge):
    """Two kernel ridge regressions: the dual coefficients are ``(K + a I)⁻¹ Y (G + b I)⁻¹``.

    Parameters
    ----------
    alpha : "auto", float or (float, float)
        The penalties a and b. Without column features there is no second step, and b is 0.
    kernel, setting, standardize, random_state
        As in `KroneckerRidge`.

    Attributes
    ----------
    alpha_ : (float, float)
    kernel_
    dual_coef_ : (n, m)

    Examples
    --------
    >>> rng = np.random.default_rng(0)
    >>> X, Z = rng.normal(size=(30, 2)), rng.normal(size=(20, 2))
    >>> model = TwoStepRidge(setting="column").fit(X, X @ Z[:15].T, column_features=Z[:15])
    >>> model.predict(X, column_features=Z[15:]).shape
    (30, 5)
    """

    _closed_forms = SETTINGS

    def _typical_penalties(self, row_scale: float, column_scale: float) -> Array:
        return np.array([row_scale, column_scale])

    def _gains(self, problem: KernelProblem, penalties: Array) -> Array:
        return 1 / np.outer(
            problem.rows.values + penalties[0], problem.columns.values + penalties[1]
        )

    def _leave_out(self, problem: KernelProblem, penalties: Array, setting: str) -> Array:
        if setting == "cell":
            return problem.leave_cell_out(self._gains(problem, penalties))
        first = _step(problem.rows, penalties[0], problem.Y, leave_out=setting != "column")
        return _step(problem.columns, penalties[1], first.T, leave_out=setting != "row").T


def _step(spectrum: Spectrum, penalty: float, Y: Array, *, leave_out: bool) -> Array:
    shrinkage = (spectrum.values / (spectrum.values + penalty))[:, None]
    if leave_out:
        return leave_row_out(spectrum, shrinkage, Y)
    return spectrum.vectors @ (shrinkage * (spectrum.vectors.T @ Y))
