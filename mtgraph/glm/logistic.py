"""Ridge logistic regressions in float32, by preconditioned nonlinear conjugate gradients.

The direction is ``d ← β d - z``, where z is the preconditioned gradient g, and β = z·Δg / d·Δg
(Hestenes and Stiefel, 1952; Nocedal and Wright, 2006, section 5.2). The scores are linear along d,
so the line search needs no product with the design. A step therefore costs about what one inner
step of `newton` does, but takes up the new curvature at once and never starts afresh, so fewer are
needed. That fails where the Hessian is ill-conditioned: such responses are left to `newton`.

Arrays are (n, T) or (p, T). Every response has its own steps, but they share each pass.
"""

from typing import NamedTuple

import numpy as np
from scipy import sparse

from mtgraph._util.jit import LINE, kernel
from mtgraph.glm.likelihood import Likelihood
from mtgraph.glm.newton import Shrinkage
from mtgraph.glm.quadratic import centred_diagonal
from mtgraph.rows import Array

# The steps that compute the preconditioner anew. The curvature changes most after a cold start.
COLD_REFRESH, WARM_REFRESH = (0, 4, 12, 30, 50), (0, 12, 30, 50)
FLATNESS = 0.4  # a line search ends where the slope has fallen to this share of its first size
MAX_TRIALS = 30  # in one line search
DAMPING = 1 / 256  # as in `Derivatives.damped`: without it, a step from a flat start has no bound


class _Point(NamedTuple):
    """(n, T) each: the scores, and the weighted loss's first two derivatives in them."""

    scores: Array
    slope: Array
    curvature: Array


class _Line(NamedTuple):
    """(T,) each, along a direction: the objective's slope, and the penalty's two derivatives."""

    descent: Array
    ridge_slope: Array
    ridge_curvature: Array


class _Preconditioner(NamedTuple):
    """The inverse of the Hessian H, if it were diagonal but for the intercept and one `axis`.

    In sparse data the columns rise together with the length of a row, which gives H one eigenvalue
    far above the rest. Deflation (Nicolaides, 1987) solves along that direction exactly.

    Attributes
    ----------
    means, inverse : (p, T)
        Of the columns, and of the diagonal once they are centred.
    axis, image : (p, T)
        A direction v with vᵀHv = 1, and Hv; or zeros.
    """

    means: Array
    inverse: Array
    axis: Array
    image: Array


@np.errstate(all="ignore")  # a response that overflows is reported as unfinished
def minimise_logistic(
    data: Likelihood, shrinkage: Shrinkage, start: Array, tolerance: float, max_steps: int
) -> tuple[Array, Array]:
    """The parameters (p, T, 1) of least penalised loss, and (T,) whether each response converged.

    A response stops when the last eighth of its steps, and at least two, have gained under
    `tolerance` times its loss between them.
    """
    result, converged = start.copy(), np.zeros(start.shape[1], bool)
    active: Array = np.arange(len(converged))
    gains: Array = np.zeros((max_steps, len(active)))
    W, scores = start[..., 0].copy(), data.scores(start)[..., 0]
    ridge, free = shrinkage.ridge[..., 0], shrinkage.free[..., 0]
    gradient, direction = np.zeros_like(W), np.zeros_like(W)
    point, observed = _Point(*(np.empty_like(scores) for _ in range(3))), _observed(data)
    _move(scores, scores, np.zeros(len(active), W.dtype), *observed, point)
    refresh = WARM_REFRESH if W[1:].any() else COLD_REFRESH
    for step in range(max_steps):
        if step in refresh:
            preconditioner = _preconditioner(data, point.curvature, ridge, free)
            # Twice the intercept's curvature is somewhat under the loss, and needs no logarithms.
            enough = tolerance * (2 / preconditioner.inverse[0] + _inner(ridge * W, W) / 2)
        of_loss = data.backward(point.slope)
        line = _next_direction(of_loss, W, ridge, preconditioner, gradient, direction)
        scores, point = point.scores, _Point(scores, point.slope, point.curvature)
        change = data.forward(direction)
        length, gains[step] = _search(scores, change, line, enough, *observed, point)
        W += length * direction
        recent = gains[step - max(step // 8, 1) : step + 1].sum(axis=0) if step else np.inf
        # Steps that stall on a steep slope gain little too.
        recent = np.maximum(recent, -line.descent / 10)
        running = recent >= enough
        if np.count_nonzero(running) > len(running) / 2 and step < max_steps - 1:
            continue
        is_sound = np.isfinite(gains[step])
        result[:, active[is_sound], 0], converged[active] = W[:, is_sound], recent < enough
        if not (keep := np.flatnonzero(running)).size or step == max_steps - 1:
            break
        data, point = data.take(keep), _Point(*(part.take(keep, 1) for part in point))
        preconditioner = _Preconditioner(*(part.take(keep, 1) for part in preconditioner))
        active, W, ridge, free, gradient, direction, enough, gains = (
            part.take(keep, -1)
            for part in (active, W, ridge, free, gradient, direction, enough, gains)
        )
        scores, observed = np.empty_like(point.scores), _observed(data)
    return result, converged


def _preconditioner(
    data: Likelihood, curvature: Array, ridge: Array, free: Array
) -> _Preconditioner:
    first, second = data.moments(curvature)
    means, diagonal = centred_diagonal(first, second, ridge)
    inverse = free / diagonal
    if not sparse.issparse(data.features.matrix):
        zeros = np.zeros_like(means)
        return _Preconditioner(means, inverse, zeros, zeros)
    axis = first * inverse
    axis[0] = -_inner(means, axis)  # so that it is conjugate to the intercept
    image = data.backward(curvature * data.forward(axis)) + ridge * axis
    scale = 1 / np.sqrt(_inner(axis, image) + 1e-20)
    return _Preconditioner(means, inverse, axis * scale, image * scale)


def _inner(A: Array, B: Array) -> Array:
    return np.einsum("pt,pt->t", A, B)


def _observed(data: Likelihood) -> tuple[Array, Array]:
    """Y and the weights, flat. No weights are an empty array, so that the kernels compile once."""
    Y = data.Y.ravel()
    return Y, Y[:0] if data.weights is None else data.weights.ravel()


@kernel
def _zeros(size: int) -> Array:
    return np.zeros(size, np.float32)


@kernel
def _next_direction(
    of_loss: Array, W: Array, ridge: Array, P: _Preconditioner, gradient: Array, direction: Array
) -> _Line:
    """Update `gradient` and `direction`. `of_loss` is the loss's own gradient, and is used up."""
    p, T = W.shape
    for j in range(p):
        for t in range(T):
            of_loss[j, t] += ridge[j, t] * W[j, t]
    z = _preconditioned(of_loss, P)
    top, bottom, size, slope = _zeros(T), _zeros(T), _zeros(T), _zeros(T)
    for j in range(p):
        for t in range(T):
            g, change = of_loss[j, t], of_loss[j, t] - gradient[j, t]
            top[t] += z[j, t] * change
            bottom[t] += direction[j, t] * change
            size[t] += z[j, t] * g
            slope[t] += direction[j, t] * g
            gradient[j, t] = g
    beta, descent, ridge_slope, ridge_curvature = _zeros(T), _zeros(T), _zeros(T), _zeros(T)
    for t in range(T):
        # Start afresh unless the new direction would clearly lead downhill.
        if top[t] > 0 and bottom[t] > 0 and top[t] / bottom[t] * slope[t] < size[t] / 2:
            beta[t] = top[t] / bottom[t]
        descent[t] = beta[t] * slope[t] - size[t]
    for j in range(p):
        for t in range(T):
            d = direction[j, t] = beta[t] * direction[j, t] - z[j, t]
            ridge_slope[t] += ridge[j, t] * d * W[j, t]
            ridge_curvature[t] += ridge[j, t] * d * d
    return _Line(descent, ridge_slope, ridge_curvature)


@kernel
def _preconditioned(gradient: Array, P: _Preconditioner) -> Array:
    (p, T), (means, inverse, axis, image) = gradient.shape, P
    z, of_intercept = np.empty_like(gradient), gradient[0]
    along, surplus, shift = _zeros(T), _zeros(T), _zeros(T)
    for j in range(p):
        for t in range(T):
            along[t] += axis[j, t] * gradient[j, t]
    for j in range(p):
        for t in range(T):
            rest = gradient[j, t] - means[j, t] * of_intercept[t] - image[j, t] * along[t]
            move = z[j, t] = rest * inverse[j, t]
            surplus[t] += image[j, t] * move
            shift[t] += means[j, t] * move
    for t in range(T):
        z[0, t] -= shift[t]
        along[t] -= surplus[t]
    for j in range(p):
        for t in range(T):
            z[j, t] += axis[j, t] * along[t]
    return z


@kernel
def _search(
    scores: Array,
    change: Array,
    line: _Line,
    enough: Array,
    Y: Array,
    weights: Array,
    point: _Point,
) -> tuple[Array, Array]:
    """Move `point` to near the lowest point along `change`, by Newton's method within a bracket.

    The results (T,) are the lengths of the steps, and their gains. Both are NaN where it failed.
    """
    (descent, ridge_slope, ridge_curvature), T = line, change.shape[1]
    length, gain, low, high = _zeros(T), _zeros(T), _zeros(T), _zeros(T)
    curvature = _curvature_along(change, point.curvature)
    for t in range(T):
        length[t], high[t] = -descent[t] / (curvature[t] + ridge_curvature[t] + 1e-30), np.inf
    for _ in range(MAX_TRIALS):
        slope, is_done = _move(scores, change, length, Y, weights, point), True
        for t in range(T):
            slope[t] += ridge_slope[t] + length[t] * ridge_curvature[t]
            is_steep = abs(slope[t]) > -FLATNESS * descent[t]
            if is_steep and not 0 < length[t] * abs(slope[t]) < enough[t] / 100:
                gain[t], is_done = np.nan, False
            else:
                gain[t] = -length[t] * (descent[t] + slope[t]) / 2
        if is_done:
            return length, gain
        curvature = _curvature_along(change, point.curvature)
        for t in range(T):
            if np.isnan(gain[t]):
                (low if slope[t] < 0 else high)[t] = length[t]
                newton = length[t] - slope[t] / (curvature[t] + ridge_curvature[t])
                newton = min(newton, 4 * length[t])
                length[t] = newton if low[t] < newton < high[t] else (low[t] + high[t]) / 2
    for t in range(T):
        if np.isnan(gain[t]):
            length[t] = np.nan
    return length, gain


# A row of few responses would not fill a vector register, so these kernels take runs of rows.


@kernel
def _run_length(n_responses: int) -> int:
    return LINE * max(64 // n_responses, 1) * n_responses


@kernel
def _totals(sums: Array, n_responses: int) -> Array:
    totals = _zeros(n_responses)
    for start in range(0, len(sums), n_responses):
        for t in range(n_responses):
            totals[t] += sums[start + t]
    return totals


@kernel
def _curvature_along(change: Array, curvature: Array) -> Array:
    """(T,): the loss's curvature along `change`."""
    sums, u, h = _zeros(_run_length(change.shape[1])), change.flat, curvature.flat
    for start in range(0, change.size, len(sums)):
        for i in range(min(len(sums), change.size - start)):
            sums[i] += h[start + i] * u[start + i] * u[start + i]
    return _totals(sums, change.shape[1])


@kernel
def _move(
    scores: Array, change: Array, length: Array, Y: Array, weights: Array, point: _Point
) -> Array:
    """Set `point` for ``scores + length * change``. The result (T,) is the slope along `change`."""
    T, one, least = len(length), np.float32(1), np.float32(DAMPING)
    sums, lengths = _zeros(_run_length(T)), _zeros(_run_length(T))
    for start in range(0, len(sums), T):
        for t in range(T):
            lengths[start + t] = length[t]
    before, u, is_weighted = scores.flat, change.flat, len(weights) > 0
    after, slope, curvature = point.scores.flat, point.slope.flat, point.curvature.flat
    for start in range(0, len(Y), len(sums)):
        for i in range(min(len(sums), len(Y) - start)):
            at = np.uint64(start + i)
            score, weight = before[at] + lengths[i] * u[at], weights[at] if is_weighted else one
            odds = _exp(-abs(score))
            likelier = one / (one + odds)
            other = odds * likelier  # which does not cancel, as 1 - likelier would
            residual = weight * (one - Y[at] - other if score > 0 else other - Y[at])
            sums[i] += residual * u[at]
            after[at], slope[at] = score, residual
            curvature[at] = max(weight * other * likelier, least * abs(residual))
    return _totals(sums, T)


@kernel
def _exp(x: np.float32) -> np.float32:
    """For x ≤ 0, as a power of 2 times Taylor's series, since numba's does not vectorise."""
    single = np.float32
    x = max(x, single(-60))
    power = np.rint(x * single(1 / np.log(2)))
    x -= power * single(np.log(2))
    series = single(1 / 24) + x * (single(1 / 120) + x * single(1 / 720))
    series = single(1) + x * (single(1) + x * (single(1 / 2) + x * (single(1 / 6) + x * series)))
    return series * np.int32((power + single(127)) * single(2**23)).view(np.float32)
