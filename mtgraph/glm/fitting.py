"""Fit every response of a problem, and gather the coefficients."""

import warnings
from functools import partial
from typing import Any, NamedTuple

import numpy as np
from scipy import sparse

from mtgraph._util.partitions import Partitions
from mtgraph.glm.batch import Batch
from mtgraph.glm.design import Basis
from mtgraph.glm.likelihood import Likelihood
from mtgraph.glm.packing import map_batches, map_families
from mtgraph.glm.problem import SMALL_WORK, Coefficients, Penalty, Problem
from mtgraph.glm.separation import SEPARATION_ALPHA, lift_penalty, warn_separated
from mtgraph.glm.summed import SummedBatch
from mtgraph.rows import Array, Matrix, check_size, dense

MAX_ITER = 200
# Of a row's weight. Below it, the loss of a separable response is lost in rounding.
MIN_FLOAT32_ALPHA = 1e-4
MAX_DENSE_COEFFICIENTS = 2**22


class _Block(NamedTuple):
    """Some rows and columns of a matrix of coefficients."""

    rows: Array
    columns: Array
    values: Matrix


class _Solution(NamedTuple):
    responses: Array
    features: _Block
    parents: _Block
    intercept: Array
    dispersion: Array
    auxiliary: Array
    converged: Array
    separated: Array


def fit(
    problem: Problem,
    penalty: Penalty,
    start: Coefficients | None = None,
    *,
    max_iter: int | None = None,
    n_jobs: int | None = 1,
    all_rows: Partitions[Problem] | None = None,
    use_statsmodels: bool = True,
) -> Coefficients:
    """Minimise each response's weighted negative log-likelihood plus its penalty.

    Outcomes that a response never shows share half a row's weight, so that a constant label has
    finite coefficients. A response with no penalty is not smoothed, and is fitted by
    ``statsmodels.GLM`` if that has its family. If it is separated, it gets `SEPARATION_ALPHA`
    and a warning.

    Parameters
    ----------
    start : Coefficients, optional
        Where to begin: an earlier fit of the same shape.
    max_iter : int, optional
        Stop without complaint after the work of this many Newton steps.
    n_jobs : int or None
        Threads. The result does not depend on them.
    all_rows : Partitions of Problem, optional
        The rows to fit, if they are too many to hold. `problem` is then a sample of them, which
        only guides the search, and ``statsmodels.GLM`` is not used.
    use_statsmodels : bool
        If not, an unpenalised fit ends at the batched solution, which agrees to many digits.
    """
    alphas = penalty.by_response(problem.n_responses)
    starts = np.append(0, problem.widths.cumsum())
    has_parents = np.asarray(problem.allowed.sum(axis=0)).ravel() > 0
    is_penalised = (alphas[0] > 0) | (has_parents & (alphas[1] > 0))
    penalised, plain = np.flatnonzero(is_penalised), np.flatnonzero(~is_penalised)
    row_weight = 1.0 if problem.weights is None else max(problem.weights.mean(), 1.0)
    single = problem.suits_float32 and bool((alphas[0] >= MIN_FLOAT32_ALPHA * row_weight).all())
    make_batch = Batch if all_rows is None else partial(SummedBatch, all_rows)
    if all_rows is not None and start is None:
        gentle = np.where(alphas > 0, alphas, 1.0)
        start = fit(
            problem,
            Penalty(gentle[0], gentle[1], penalty.l1_ratio),
            max_iter=MAX_ITER,
            n_jobs=n_jobs,
        )

    def solve_penalised(basis: Basis, rows: Array, members: Array) -> _Solution:
        batch = make_batch(problem, basis, rows, penalised[members])
        shrinkage = batch.shrinkage(alphas[:, batch.responses], penalty.l1_ratio)
        tolerance = _tolerance(problem.work, batch.dtype)
        W, converged = batch.solve(shrinkage, batch.resume(start), tolerance, max_iter or MAX_ITER)
        return _solution(problem, batch, starts, W, converged, np.zeros_like(converged))

    def solve_plain(basis: Basis, rows: Array, members: Array) -> _Solution:
        batch = make_batch(problem, basis, rows, plain[members], pseudo_count=SEPARATION_ALPHA)
        W, converged, separated = _maximum_likelihood(
            batch, batch.start(start if all_rows else None)
        )
        if use_statsmodels and all_rows is None and batch.family.statsmodels_name:
            for response in np.flatnonzero(~separated & (batch.tally.total > 0)).tolist():
                _refine_with_statsmodels(batch, W, response)
        return _solution(problem, batch, starts, W, converged, separated)

    rotate = penalty.l1_ratio == 0
    if all_rows is None:
        solutions = map_batches(
            solve_penalised, problem, penalised, single=single, rotate=rotate, n_jobs=n_jobs
        )
        solutions += map_batches(solve_plain, problem, plain, single=False, rotate=True, n_jobs=1)
    else:
        solutions = map_families(solve_penalised, problem, penalised, rotate=rotate)
        solutions += map_families(solve_plain, problem, plain, rotate=True)
    _warn(problem, solutions, expect_convergence=max_iter is None)
    return _gather(problem, starts, solutions)


def _tolerance(work: int, dtype: Any) -> float:
    if dtype == np.float32:
        return 1e-7 if work < 10 * SMALL_WORK else 1e-6
    return 1e-15 if work < SMALL_WORK else 1e-9


def _maximum_likelihood(batch: Batch, start: Array) -> tuple[Array, Array, Array]:
    """The parameters, and for each response whether it converged and whether it is separated.

    A response is separated if its fitted values are extreme, and still move as a tiny penalty
    falls further.
    """
    converged = np.zeros(len(batch.responses), bool)

    def solve(alpha: float, W: Array) -> Array:
        alphas = np.full((2, len(batch.responses)), alpha)
        W, converged[:] = batch.solve(batch.shrinkage(alphas, 0), W, 1e-15, MAX_ITER)
        return W

    held, W = lift_penalty(solve, start)
    separated = batch.data.partitions.sum(_count_runaways, W, held) > 0
    W[:, separated] = held[:, separated]
    return W, converged | separated, separated


def _count_runaways(data: Likelihood, W: Array, held: Array) -> Array:
    """(T,): the rows whose scores are extreme at W, and are not those at `held`."""
    scores = data.scores(W)
    is_extreme = data.family.is_saturated(scores)
    moved = np.abs(scores - data.scores(held)).max(axis=2, initial=0) > 0.1
    return np.count_nonzero(data.weighted((is_extreme & moved)[..., None]), (0, 2))


def _refine_with_statsmodels(batch: Batch, W: Array, response: int) -> None:
    """Replace one response's parameters in W by those of ``statsmodels.GLM``."""
    from statsmodels.genmod.generalized_linear_model import GLM

    data = batch.data.take(np.array([response]))
    weights = np.ones(len(data.Y)) if data.weights is None else data.weights.ravel()
    rows = weights > 0
    check_size((len(rows), len(W)))
    parts = [part.matrix for part in (data.features, data.parents) if part is not None]
    design = np.hstack([dense(part) for part in parts])[rows]
    used = np.append(np.ones(data.features.size, bool), batch.allowed[:, response])
    # Rotation leaves rounding noise in the place of a collinear column.
    size = np.abs(design).max(axis=0)
    used &= size > 1e-12 * size.max()
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")  # statsmodels warns of separation at every perfect fit
        model = GLM(
            data.Y.ravel()[rows],
            design[:, used],
            family=data.family.for_targets(0).to_statsmodels(data.dispersion[0]),
            var_weights=weights[rows],
            offset=None if data.offset is None else data.offset.ravel()[rows],
        )
        params = model.fit(start_params=W[used, response, 0], scale=1.0).params
    W[:, response] = 0
    W[used, response, 0] = params


def _solution(
    problem: Problem, batch: Batch, starts: Array, W: Array, converged: Array, separated: Array
) -> _Solution:
    columns, n_features = batch.score_columns(starts), batch.basis.columns.size
    W = W.reshape(len(W), -1)
    intercept, coef = batch.basis.to_features(W[:n_features])

    def block(rows: Array, values: Array, height: int) -> _Block:
        if height * starts[-1] > MAX_DENSE_COEFFICIENTS and np.count_nonzero(values) < values.size:
            return _Block(rows, columns, sparse.csc_array(values, dtype=np.float32))
        return _Block(rows, columns, values)

    features = block(batch.basis.kept, coef, problem.X.shape[1])
    parents = block(batch.parents, W[n_features:], problem.Z.shape[1])
    shapes = batch.data.dispersion, batch.data.family.auxiliary
    return _Solution(batch.responses, features, parents, intercept, *shapes, converged, separated)


def _gather(problem: Problem, starts: Array, solutions: list[_Solution]) -> Coefficients:
    intercept, dispersion = np.zeros(starts[-1]), np.ones(problem.n_responses)
    auxiliary, separated = np.full_like(dispersion, np.nan), np.zeros(problem.n_responses, bool)
    for solution in solutions:
        intercept[solution.features.columns] = solution.intercept
        dispersion[solution.responses] = solution.dispersion
        auxiliary[solution.responses] = solution.auxiliary
        separated[solution.responses] = solution.separated
    features, parents = [s.features for s in solutions], [s.parents for s in solutions]
    solutions.clear()  # so that each block is freed once it is copied
    coef = _assemble(features, (problem.X.shape[1], starts[-1]))
    parent_coef = _assemble(parents, (problem.Z.shape[1], starts[-1]))
    if_any = None if np.isnan(auxiliary).all() else auxiliary
    return Coefficients(coef, parent_coef, intercept, dispersion, starts, separated, if_any)


def _assemble(blocks: list[_Block], shape: tuple[int, int]) -> Matrix:
    """One matrix from `blocks`, which is emptied. It is sparse if large and mostly zero."""
    size = shape[0] * int(shape[1])
    if size <= MAX_DENSE_COEFFICIENTS or sum(block.values.size for block in blocks) > size / 4:
        check_size(shape)
        matrix = np.zeros(shape)
        for rows, columns, values in blocks:
            matrix[np.ix_(rows, columns)] = dense(values)
        return matrix
    order = np.concatenate([block.columns for block in blocks]).astype(np.int32)
    for position, (rows, columns, values) in enumerate(blocks):
        part = sparse.csc_array(values, dtype=np.float32)
        entries = (part.data, rows.astype(np.int32)[part.indices], part.indptr)
        blocks[position] = _Block(
            rows, columns, sparse.csc_array(entries, (shape[0], len(columns)))
        )
    stacked = sparse.hstack([block.values for block in blocks], format="csc")
    blocks.clear()
    stacked = stacked[:, np.argsort(order)]
    return stacked.tocsr()


def _warn(problem: Problem, solutions: list[_Solution], *, expect_convergence: bool) -> None:
    def names(flags: list[Array]) -> str:
        found = sorted(t for s, f in zip(solutions, flags, strict=True) for t in s.responses[f])
        more = f" and {len(found) - 10} more" if len(found) > 10 else ""
        return ", ".join(repr(problem.names[t]) for t in found[:10]) + more

    if separated := names([solution.separated for solution in solutions]):
        warn_separated(separated)
    if expect_convergence and (unfinished := names([~s.converged for s in solutions])):
        warnings.warn(
            f"The fit of target {unfinished} did not converge. Raise alpha.",
            stacklevel=3,
        )
