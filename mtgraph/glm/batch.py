"""Responses of one family on the same rows: their arrays, start, penalty and solution."""

from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
from scipy import sparse

from mtgraph.families import Dispersion, Family
from mtgraph.glm.coordinates import coordinate_step
from mtgraph.glm.design import Basis, Columns
from mtgraph.glm.dispersion import pearson_dispersion, shape_dispersion, with_both_shapes
from mtgraph.glm.likelihood import Likelihood
from mtgraph.glm.logistic import minimise_logistic
from mtgraph.glm.newton import Shrinkage, minimise
from mtgraph.glm.problem import Coefficients, Problem
from mtgraph.glm.separation import PSEUDO_COUNT, unseen_probability
from mtgraph.rows import Array, Matrix, dense, one_row

MAX_DISPERSION_ROUNDS = 20
STEP_RATIO = 5  # steps of `minimise_logistic` that cost as much as one of Newton's
MAX_REPLACED_STEPS = 16


class Tally(NamedTuple):
    """Weighted sums over rows: (T,) of 1 and of the weight, (S, T, K) of `Family.statistics`."""

    total: Array
    squares: Array
    sums: Array


class Batch:
    """The `responses` of a problem on some `rows`, in the solver's layout.

    `share` (rows, responses) scales the weights, as a fold does. Outcomes that are never seen get
    `pseudo_count` between them, spread over all rows, so that intercepts stay finite. If these
    rows are a block of many, `tally` is that of them all.
    """

    def __init__(
        self,
        problem: Problem,
        basis: Basis,
        rows: Array,
        responses: Array,
        share: Array | None = None,
        pseudo_count: float = PSEUDO_COUNT,
        tally: Tally | None = None,
    ) -> None:
        self.basis, self.rows, self.responses = basis, rows, responses
        self.family = problem.families[responses[0]]
        self.dtype = basis.columns.matrix.dtype
        allowed = np.zeros((0, len(responses)), bool)
        if problem.allowed.size:  # it is often an empty sparse matrix, which is slow to index
            allowed = dense(problem.allowed[:, responses]).astype(bool)
        self.parents = np.flatnonzero(allowed.any(axis=1))
        self.allowed = allowed[self.parents]
        Y, weights = self.observations(problem)
        if share is not None:
            weights = share[..., None] if weights is None else share[..., None] * weights
            weights = weights.astype(self.dtype, order="C")
        self.tally = tally or _tally(self.family, Y, weights)
        unit = problem.unit_weight or one_row(self.tally.total, self.tally.squares)[:, None]
        Y, self.average = _smoothed(self.family, Y, self.tally, pseudo_count * unit)
        offset = None if self.family.is_shift_invariant else self._by_cell(problem.offset)
        presence = self.tally.sums[-1, :, 0] / np.maximum(self.tally.total, 1e-30)
        dispersion = self.family.start_dispersion(self.average[:, 0], presence)
        family = self.family.with_auxiliary(np.full(len(responses), self.family.auxiliary))
        parents = self._parent_columns(problem.Z)
        self.data = Likelihood(family, basis.columns, parents, Y, weights, offset, dispersion)

    def observations(self, problem: Problem) -> tuple[Array, Array | None]:
        """The responses and weights as `Likelihood` takes them, with no gaps."""
        Y = _block(problem.Y, self.rows, self.responses).astype(self.dtype, order="C")
        Y = Y.reshape(*Y.shape[:2], -1)
        mask = ~np.isnan(Y[..., :1])
        if problem.mask is not None:
            mask &= _block(problem.mask, self.rows, self.responses)[..., None]
        weights = self._by_cell(problem.weights)
        if not mask.all():
            weights = mask.astype(self.dtype) if weights is None else weights * mask
            Y = np.where(mask, Y, 1)
        if self.family.support.is_multistate and problem.Y.ndim == 2:
            Y = (np.arange(self.family.n_states) == Y).astype(self.dtype)
        return Y, weights

    def start(self, earlier: Coefficients | None = None) -> Array:
        """Parameters that predict each response's average, or those of an earlier fit."""
        shape = (self.basis.columns.size + len(self.parents), len(self.responses), -1)
        if earlier is None:
            W = np.zeros((*shape[:2], self.family.width), self.dtype)
            W[0] = self.family.start(self.average) - self._typical_offset()
            return W
        columns = self.score_columns(earlier.starts)
        coef = _block(earlier.coef, self.basis.kept, columns)
        features = self.basis.from_features(earlier.intercept[columns], coef)
        parents = _block(earlier.parent_coef, self.parents, columns)
        parents = parents * self.allowed.repeat(self.family.width, axis=1)
        return np.vstack([features, parents], dtype=self.dtype).reshape(shape)

    def resume(self, earlier: Coefficients | None) -> Array:
        """`start`, which also takes up the shapes of an earlier fit where they are slow to find."""
        if earlier is not None and earlier.auxiliary is not None and self.family.has_auxiliary:
            family = earlier.fitted(self.family, self.responses)
            is_seen, theirs = self.tally.sums[0, :, 0] > 0, earlier.dispersion[self.responses]
            dispersion = np.where(is_seen, theirs, self.data.dispersion)
            self.data = replace(self.data, family=family, dispersion=dispersion)
        return self.start(earlier)

    def score_columns(self, starts: Array) -> Array:
        """The columns of `Coefficients` that belong to these responses."""
        return (starts[self.responses, None] + np.arange(self.family.width)).ravel()

    def shrinkage(self, alphas: Array, l1_ratio: float) -> Shrinkage:
        """The penalty on each parameter, for the (2, T) feature and parent `alphas`."""
        sizes = [1, self.basis.columns.size - 1, len(self.parents)]
        by_kind = np.vstack([np.zeros_like(alphas[0]), alphas], dtype=self.dtype)
        alpha = by_kind.repeat(sizes, axis=0)[..., None]
        if self.family.has_tied_slopes:  # its one slope appears in every score
            alpha /= max(self.family.width, 1)
        free = np.ones(alpha.shape, bool)
        free[self.basis.columns.size :, :, 0] = self.allowed
        l1_ratio = float(l1_ratio)
        return Shrinkage(alpha * (1 - l1_ratio), alpha * l1_ratio if l1_ratio else None, free)

    def solve(
        self, shrinkage: Shrinkage, W: Array, tolerance: float, max_iter: int
    ) -> tuple[Array, Array]:
        """The optimum from the start W, and (T,) whether each response converged.

        The dispersion that goes with it is left in ``data.dispersion``, and any auxiliary parameter
        in ``data.family``.
        """
        is_logistic = self.family.is_softmax and not self.family.is_shift_invariant
        if is_logistic and self.dtype == np.float32 and shrinkage.lasso is None:
            return self._solve_logistic(shrinkage, W, tolerance, max_iter)
        step = (
            coordinate_step if shrinkage.lasso is not None and self._is_large_and_sparse else None
        )
        W, converged = minimise(self.data, shrinkage, W, tolerance, max_iter, own_step=step)
        if self.family.has_scale:
            self.data = replace(self.data, dispersion=pearson_dispersion(self.data, shrinkage, W))
        if self.family.dispersion_role is not Dispersion.SHAPE:
            return W, converged
        for _ in range(MAX_DISPERSION_ROUNDS):
            before, rtol = self.data, 10 * tolerance**0.5
            if self.family.has_auxiliary:
                is_seen = self.tally.sums[0, :, 0] > 0
                self.data = with_both_shapes(self.family, before, shrinkage, W, is_seen, tolerance)
                change = before.family.auxiliary - self.data.family.auxiliary
                if np.abs([change, np.log(before.dispersion / self.data.dispersion)]).max() < rtol:
                    break
            else:
                self.data = replace(before, dispersion=shape_dispersion(before, shrinkage, W))
                if np.allclose(before.dispersion, self.data.dispersion, rtol, atol=1e-7):
                    break
            W, converged = minimise(self.data, shrinkage, W, tolerance, max_iter)
        return W, converged

    def _solve_logistic(
        self, shrinkage: Shrinkage, W: Array, tolerance: float, max_iter: int
    ) -> tuple[Array, Array]:
        """Conjugate gradients replace the first steps, and Newton's method ends what is left."""
        replaced = min(max_iter, MAX_REPLACED_STEPS)
        W, converged = minimise_logistic(self.data, shrinkage, W, tolerance, STEP_RATIO * replaced)
        if max_iter > replaced and (left := np.flatnonzero(~converged)).size:
            rest = self.data.take(left), shrinkage.take(left), W.take(left, axis=1)
            W[:, left], converged[left] = minimise(*rest, tolerance, max_iter - replaced)
        return W, converged

    @property
    def _is_large_and_sparse(self) -> bool:
        """Whether it is the kind of problem for `coordinate_step`. Only large ones use float32."""
        is_plain = self.family.width == 1 and not (
            self.family.is_shift_invariant or self.parents.size
        )
        return is_plain and self.dtype == np.float32 and sparse.issparse(self.basis.columns.matrix)

    def _by_cell(self, values: Array | None) -> Array | None:
        """(n, 1) or (n, T) values of the problem, as (rows, responses, 1)."""
        if values is None:
            return None
        columns = self.responses if values.shape[1] > 1 else np.zeros_like(self.responses)
        return _block(values, self.rows, columns).astype(self.dtype, order="C")[..., None]

    def _parent_columns(self, Z: Matrix) -> Columns | None:
        if not len(self.parents):
            return None
        if not sparse.issparse(Z):
            return Columns(_block(Z, self.rows, self.parents), self.dtype)
        Z = Z[:, self.parents]
        return Columns(Z if len(self.rows) == Z.shape[0] else Z[self.rows], self.dtype)

    def _typical_offset(self) -> Any:
        if self.data.offset is None:
            return 0
        total = np.maximum(self.tally.total, 1e-30)[:, None]
        return self.data.weighted(self.data.offset).sum(axis=0) / total


def _block(matrix: Matrix, rows: Array, columns: Array) -> Array:
    """Some sorted distinct rows and some columns, dense. It may be a view."""
    if sparse.issparse(matrix):
        matrix = matrix[:, columns]
        if len(rows) < matrix.shape[0] / 32:
            return dense(matrix[rows])
        matrix = dense(matrix)  # selecting many rows of a CSC matrix is slower
        return matrix if len(rows) == len(matrix) else matrix[rows]
    if len(rows) < len(matrix):
        return matrix[np.ix_(rows, columns)]
    if len(columns) and (np.diff(columns) == 1).all():
        return matrix[:, columns[0] : columns[-1] + 1]
    # `take` is faster, but would first copy all of a matrix that is stored by column.
    return matrix.take(columns, 1) if matrix.flags.c_contiguous else matrix[:, columns]


def _tally(family: Family, Y: Array, weights: Array | None) -> Tally:
    def sums(values: Array) -> Array:
        return np.einsum("ntk->tk", values if weights is None else values * weights).astype(float)

    total = np.full(Y.shape[1], len(Y)) if weights is None else weights.sum(0)[:, 0]
    squares = total if weights is None else sums(weights)[:, 0]
    return Tally(total, squares, np.array([sums(part) for part in family.statistics(Y)]))


def _smoothed(family: Family, Y: Array, tally: Tally, pseudo_weight: Any) -> tuple[Array, Array]:
    """Y with a little mass on the outcomes that it lacks, and its weighted average (T, ...)."""
    total = tally.total[:, None]
    average = tally.sums[0] / np.maximum(total, 1e-30)
    needed, lacking = family.unseen(tally.sums)
    if not needed.any():
        return Y, average
    mass = needed * unseen_probability(total, pseudo_weight)
    if Y.dtype == np.float32:  # 1 - mass must differ from 1
        mass = needed * np.maximum(mass, 1e-6)
    smoothed = Y * (1 - mass).astype(Y.dtype) + (mass * lacking).astype(Y.dtype)
    return smoothed, average * (1 - mass) + mass * lacking
