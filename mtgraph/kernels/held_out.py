"""Kernel ridge regression's errors on held-out folds, from one Cholesky factor ``K + αI = L Lᵀ``.

Both functions take that `gram` matrix, which they overwrite, and the rows' `folds`, in ascending
order.
"""

from itertools import pairwise

import numpy as np
from scipy import linalg

from mtgraph.rows import Array


def fit_leaving_folds_out(gram: Array, Y: Array, folds: Array) -> tuple[Array, Array]:
    """The dual coefficients (n, m), and each row's residuals when its fold is left out.

    With G the inverse of `gram`, the residuals of the rows f are ``G[f, f]⁻¹ (G Y)[f]`` (An, Liu
    and Venkatesh 2007). Those blocks of G come from L⁻¹, and the rest of it is never formed.
    """
    root = _cholesky(gram)
    dual = linalg.cho_solve((root, True), Y, check_finite=False)
    inverse = linalg.get_lapack_funcs("trtri", [root])(root, lower=True, overwrite_c=True)[0]
    residuals = np.empty_like(dual)
    for rows in _slices(folds):
        columns = inverse[rows.start :, rows]
        block = _cholesky(columns.T @ columns)
        residuals[rows] = linalg.cho_solve((block, True), dual[rows], check_finite=False)
    return dual, residuals


def forward_residuals(gram: Array, Y: Array, folds: Array) -> Array:
    """(n, m): each row's residuals in a fit to the folds before its own, at half the cost.

    They are ``L[f, f] (L⁻¹ Y)[f]``, the innovations of a prequential forecast (Dawid 1984).
    """
    root = _cholesky(gram)
    whitened = linalg.solve_triangular(root, Y, lower=True, check_finite=False)
    return np.vstack([root[rows, rows] @ whitened[rows] for rows in _slices(folds)])


def _cholesky(gram: Array) -> Array:
    # The transpose is in LAPACK's order, so that nothing is copied.
    return linalg.cholesky(gram.T, lower=True, overwrite_a=True, check_finite=False)


def _slices(folds: Array) -> list[slice]:
    starts = np.unique(folds, return_index=True)[1]
    return [slice(*ends) for ends in pairwise([*starts, len(folds)])]
