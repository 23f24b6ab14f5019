"""What a fit is given, and what it returns."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
from scipy import sparse

from mtgraph.errors import Option, OptionError
from mtgraph.families import Family, resolve
from mtgraph.glm.design import Basis
from mtgraph.glm.products import sparse_scores
from mtgraph.rows import Array, Matrix, dense, linear_scores

SMALL_WORK = 100_000  # multiplications in a pass, below which full precision is as good as free


class Problem:
    """T regressions on the same n rows. The caller has checked the values and scaled the columns.

    Parameters
    ----------
    X : (n, d) array or sparse matrix
        The features; d may be 0. Sparse features stay sparse.
    Y : (n, T) array or sparse matrix
        The responses, with states as codes. NaN is left out, and a binary response may be a
        fraction. If all have the same K > 2 states or are categorical, an (n, T, K) array may give
        each state's share instead.
    families : one for all responses, or a sequence of T
        Names, or objects of `mtgraph.families` or statsmodels. Multi-state ones need `n_states`.
    Z : (n, q) array or sparse matrix, optional
        Parent columns, which have a penalty of their own. They hold no NaN.
    allowed : (q, T) boolean array or sparse matrix, optional
        The parent columns that each response may use; by default all.
    mask : (n, T) boolean array or sparse matrix, optional
        The cells that count; by default all. The others cost no time.
    weights : (n,) or (n, T) array, optional
    offset : (n,) or (n, T) array, optional
        Added to the scores. It has no effect on a categorical response.
    names : sequence of T, optional
        What warnings call the responses.
    unit_weight : float, optional
        What one row weighs in a pseudo-count; by default 1, or a typical weight if that is less.
    """

    def __init__(
        self,
        X: Matrix,
        Y: Matrix,
        families: Any = "binary",
        *,
        Z: Matrix | None = None,
        allowed: Matrix | None = None,
        mask: Matrix | None = None,
        weights: Array | None = None,
        offset: Array | None = None,
        names: Sequence[Any] | None = None,
        unit_weight: float | None = None,
    ) -> None:
        self.n_rows, self.n_responses = Y.shape[:2]
        self.X = sparse.csr_array(X) if sparse.issparse(X) else np.asarray(X, float)
        self.Y = _by_column(Y)
        self.Z = np.empty((self.n_rows, 0)) if Z is None else _by_column(_sparse_if_thin(Z))
        if allowed is None:
            allowed = np.ones((self.Z.shape[1], self.n_responses), bool)
        self.allowed = _by_column(allowed)
        self.mask = None if mask is None else sparse.csc_array(mask != 0)
        self.weights = None if weights is None else np.reshape(weights, (self.n_rows, -1))
        self.offset = None if offset is None else np.reshape(offset, (self.n_rows, -1))
        self.unit_weight = unit_weight
        self.names = range(self.n_responses) if names is None else names
        if isinstance(families, list | tuple):
            resolved = {key: resolve(f) for key, f in {id(f): f for f in families}.items()}
            self.families = tuple(resolved[id(family)] for family in families)
        else:
            self.families = (resolve(families),) * self.n_responses
        self._bases: dict[tuple[Any, ...], Basis] = {}

    @cached_property
    def widths(self) -> Array:
        """(T,): the number of scores that each response has."""
        return np.array([family.width for family in self.families], int)

    @property
    def work(self) -> int:
        """The multiplications in one pass over the data."""
        return (self.X.size + self.Z.size + self.n_rows) * int(self.widths.sum())

    @cached_property
    def suits_float32(self) -> bool:
        """Whether it is large enough for float32 to pay, and its squares cannot overflow."""
        values: list[Any] = [A.data if sparse.issparse(A) else A for A in (self.X, self.Z)]
        return self.work >= SMALL_WORK and all(
            part.min(initial=0) > -1e10 and part.max(initial=0) < 1e10 for part in values
        )

    def basis(self, rows: Array, dtype: Any, *, rotate: bool, complete: bool = False) -> Basis:
        """The `Basis` of some sorted distinct rows. A search and a fit share that of them all."""
        is_whole = len(rows) == self.n_rows
        key = dtype, rotate and not sparse.issparse(self.X), complete
        if is_whole and (known := self._bases.get(key)) is not None:
            return known
        if is_whole:
            self._bases = {}  # only the latest is kept, since each is a copy of X
        weights = None if self.weights is None else self.weights[rows].mean(axis=1)
        weights = weights if weights is not None and weights.any() else None
        X = self.X if is_whole else self.X[rows]
        basis = Basis(X, dtype, rotate=rotate, weights=weights, complete=complete)
        if is_whole:
            self._bases[key] = basis
        return basis


def _sparse_if_thin(Z: Matrix) -> Matrix:
    """Many parents that are seldom on, as in a long chain, are faster to multiply if sparse."""
    if sparse.issparse(Z) or np.shape(Z)[1] <= 64:
        return Z
    is_on = np.ravel(Z.T != 0)
    if np.count_nonzero(is_on) >= 0.05 * len(is_on):
        return Z
    columns, rows = np.divmod(np.flatnonzero(is_on), len(Z))  # several times faster than scipy
    return sparse.csc_array((Z[rows, columns], (rows, columns)), Z.shape)


def _by_column(matrix: Matrix) -> Matrix:
    return sparse.csc_array(matrix) if sparse.issparse(matrix) else np.asarray(matrix)


@dataclass(frozen=True)
class Penalty:
    """``alpha * (l1_ratio * |w|₁ + (1 - l1_ratio) / 2 * |w|²)``; intercepts are free.

    It is added to the weighted sum of negative log-likelihoods, in which a dispersion that is a
    scale, as the Gaussian's and the Gamma's are, counts as 1.

    Attributes
    ----------
    alpha : float or (T,) array
        For the features.
    parent_alpha : float or (T,) array, optional
        For the parent columns; by default `alpha`.
    l1_ratio : float
    """

    alpha: Any = 1.0
    parent_alpha: Any = None
    l1_ratio: float = 0.0

    def __post_init__(self) -> None:
        if self.parent_alpha is None:
            object.__setattr__(self, "parent_alpha", self.alpha)
        for alpha in (self.alpha, self.parent_alpha):
            if not np.all(np.isfinite(alpha) & (np.asarray(alpha) >= 0)):
                raise OptionError(
                    f"A penalty must be finite and at least 0, not {alpha}.",
                    "Correct {}.",
                    Option("alpha"),
                )
        if not 0 <= self.l1_ratio <= 1:
            raise OptionError("", "{} is not between 0 and 1.", Option("l1_ratio", self.l1_ratio))

    def by_response(self, n_responses: int) -> Array:
        """(2, T): each response's `alpha` and `parent_alpha`."""
        both = (self.alpha, self.parent_alpha)
        return np.array([np.broadcast_to(alpha, n_responses) for alpha in both], float)


@dataclass(frozen=True)
class Coefficients:
    """Fitted regressions. Response t owns the score columns ``starts[t]:starts[t + 1]``, of C.

    Attributes
    ----------
    coef, parent_coef : (d, C) and (q, C)
        Arrays; or float32 CSR arrays, if they are large and mostly zero.
    intercept : (C,) array
    dispersion : (T,) array
        1 for a family that has none.
    starts : (T + 1,) integer array
    separated : (T,) boolean array
        The responses that had no unpenalised optimum, and got `SEPARATION_ALPHA` instead.
    auxiliary : (T,) array, optional
        Each family's second parameter, such as a Tweedie's power; NaN if it has none.
    """

    coef: Matrix
    parent_coef: Matrix
    intercept: Array
    dispersion: Array
    starts: Array
    separated: Array
    auxiliary: Array | None = None

    def scores(self, X: Matrix, Z: Matrix | None = None, offset: Array | None = None) -> Array:
        """(n, C) linear scores. Without `Z` the parents are left out; `offset` is as in fitting."""
        if sparse.issparse(self.coef):
            scores = sparse_scores(X, self.coef) + self.intercept
        else:
            scores = linear_scores(self.coef, self.intercept, X)
        if Z is not None:
            scores += dense(Z @ self.parent_coef)
        if offset is not None:
            scores += offset[:, None] if offset.ndim == 1 else offset[:, self.owners]
        return scores

    def fitted(self, family: Family, responses: Any) -> Family:
        """The `family` of one or more `responses`, with their auxiliary parameters."""
        if self.auxiliary is None:
            return family
        values = self.auxiliary[responses]
        return family.with_auxiliary(values if values.ndim else float(values))

    def columns(self, response: int) -> slice:
        """The score columns of one response."""
        return slice(int(self.starts[response]), int(self.starts[response + 1]))

    @property
    def owners(self) -> Array:
        """(C,): the response that owns each score column."""
        return np.repeat(np.arange(len(self.dispersion)), np.diff(self.starts))
