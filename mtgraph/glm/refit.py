"""Estimates whose intervals hold: one response, fitted again without a penalty.

A penalty pulls every coefficient towards 0 and towards its correlated neighbours, by an amount that
depends on the truth, so no interval around a penalised estimate keeps its level. The refit is by
maximum likelihood. Where that is biased by much of a standard error, or infinite because the
response is separated, it maximises ``log-likelihood + ½ log |information|`` instead (Firth, 1993),
which removes the leading term of the bias and is finite (Kosmidis and Firth, 2021).
"""

import warnings
from contextlib import suppress
from dataclasses import replace
from typing import Any, NamedTuple, cast

import numpy as np
from scipy import special

from mtgraph.families import Numeric
from mtgraph.families.base import Dispersion
from mtgraph.families.shapes import likeliest_shapes, shape_slopes
from mtgraph.glm.dispersion import likelihood_sums
from mtgraph.glm.fitting import fit
from mtgraph.glm.information import Information, Regression
from mtgraph.glm.problem import Penalty, Problem
from mtgraph.rows import Array, Matrix, check_size, dense

# The bias, in standard errors, that is left alone: usually, and if statsmodels' fit is wanted.
SMALL_BIAS, GROSS_BIAS = 0.5, 1.0
ROWS_PER_PARAMETER, EVENTS_PER_SLOPE = 3, 0.5  # the least at which simulated intervals held
MAX_SCALE_RATIO = 1.5  # beyond it the family is wrong, and Pearson's estimate is the safer one
COLLINEAR = 1e-12  # an eigenvalue of the terms' correlations that is only rounding
MAX_STEPS, MAX_HALVINGS, INTERCEPT_STEPS, TOLERANCE = 200, 20, 3, 1e-9


class NoIntervalsError(ValueError):
    """The rows cannot support intervals. The message says why, and goes on from "because"."""


class Refit(NamedTuple):
    """A regression's estimates, and their uncertainty.

    Attributes
    ----------
    coef, covariance : (p, width), and (p * width, p * width) for it flattened
    is_known : (p,)
        The terms for which `covariance` holds: not those that are constant or collinear.
    degrees_of_freedom
        Of Student's t, for an estimate over its standard error. Infinity is the normal.
    method, cov_type
        As a summary names them.
    auxiliary, shape_covariance
        The family's second parameter, and what `Estimates` holds of its uncertainty.
    """

    coef: Array
    covariance: Array
    is_known: Array
    dispersion: float
    degrees_of_freedom: float = np.inf
    method: str = "Penalised"
    cov_type: str = "none"
    auxiliary: float = np.nan
    shape_covariance: Array | None = None

    @classmethod
    def without_errors(cls, coef: Array, dispersion: float, auxiliary: float) -> "Refit":
        """Estimates of which nothing more is known."""
        nothing = np.broadcast_to(0.0, (coef.size, coef.size))
        return cls(coef, nothing, np.zeros(len(coef), bool), dispersion, auxiliary=auxiliary)

    def contrasts(self, of_scores: Array) -> tuple[Array, Array]:
        """The estimates (c, p) of some combinations `of_scores` (c, width), and their errors."""
        blocks = self.covariance.reshape(*self.coef.shape, *self.coef.shape)
        variances = np.einsum("ck,pkpl,cl->cp", of_scores, blocks, of_scores)
        return of_scores @ self.coef.T, np.sqrt(np.where(self.is_known, variances, np.nan))


def refit(data: Regression, *, corrected: bool = True) -> Refit:
    """Fit without a penalty, or raise `NoIntervalsError`.

    Parameters
    ----------
    corrected
        Whether to allow for a small sample in the estimates, a negative binomial's dispersion and
        a sandwich. If not, these are statsmodels' own, unless the bias is gross.
    """
    _require_enough(data)
    check_size((max(data.design.shape), data.design.shape[1], data.family.width**2))
    to_terms, is_known = _whitening(dense(data.design), data.weights)
    data, family = replace(data, design=data.design @ to_terms), data.family
    data, W, dispersion, is_separated = _maximum_likelihood(data, use_statsmodels=not corrected)
    most_bias = SMALL_BIAS if corrected else GROSS_BIAS
    needs_firth = is_separated or _bias(data, W, dispersion, to_terms) > most_bias
    if needs_firth:
        W = _firth(data, dispersion)
    if family.twin_has_scale and not (family.has_scale or corrected):
        dispersion = _scale(data, data.scores(W), corrected=False)
    elif corrected and family.has_auxiliary:
        data, dispersion = _adjusted_shapes(data, cast(Numeric, family), W, dispersion)
    elif corrected and family.dispersion_role is Dispersion.SHAPE:
        dispersion = _adjusted_shape(Information(data, W, dispersion))
    # As in statsmodels, a GLM reports the expected information, and other models the observed.
    centred = _with_observed_rates(data, W, dispersion) if needs_firth else W
    at = Information(data, centred, dispersion, observed=family.support.is_multistate)

    if family.has_scale:
        dispersion = _scale(data, data.scores(W), corrected=corrected)
    to_all = np.kron(to_terms, np.eye(family.width))
    covariance = to_all @ at.inverse @ to_all.T * (dispersion if family.has_scale else 1)
    freedom, cov_type = data.residual_freedom if family.has_dispersion else np.inf, "nonrobust"
    if data.is_sampled or data.groups is not None:
        least = covariance.diagonal() * needs_firth  # a separated fit leaves no residuals to spread
        sandwich, freedom, cov_type = _sandwich(at, corrected=corrected)
        covariance = to_all @ sandwich @ to_all.T
        covariance += np.diag(np.maximum(least - covariance.diagonal(), 0))
    method, of_shapes = "Firth" if needs_firth else "ML", None
    if not family.has_orthogonal_shapes:
        joint = _through_shapes(at, cast(Numeric, family), dispersion, to_terms)
        covariance, of_shapes = covariance + joint[:-2, :-2], joint[-2:]
    errors = freedom, method, cov_type
    return Refit(
        to_terms @ W, covariance, is_known, dispersion, *errors, data.family.auxiliary, of_shapes
    )


def has_enough_rows(n_rows: float, n_parameters: int, *, is_linear: bool) -> bool:
    """Whether an unpenalised fit's errors are near enough to normal. Least squares' always are."""
    return n_rows > n_parameters if is_linear else n_rows >= ROWS_PER_PARAMETER * n_parameters


def effective_size(weights: Array) -> float:
    """The number of equally weighted units that would be as precise (Kish, 1965)."""
    return float(weights.sum() ** 2 / (weights @ weights))


def half_width(errors: Any, degrees_of_freedom: float, level: float = 0.95) -> Any:
    """How far an interval reaches on each side of its estimate, given the standard `errors`."""
    return errors * special.stdtrit(min(degrees_of_freedom, 1e12), (1 + level) / 2)


def varying_columns(design: Matrix) -> Array:
    """(p,): whether each column differs between rows by more than rounding."""
    low, high = dense(design.min(axis=0)).ravel(), dense(design.max(axis=0)).ravel()
    return high - low > 1e-14 * np.maximum(np.abs(low), np.abs(high))


def _whitening(design: Array, weights: Array) -> tuple[Array, Array]:
    """The map (p, rank) to the terms from uncorrelated ones, and the terms that it identifies."""
    varies = varying_columns(design)
    shares, X = weights / weights.sum(), design[:, varies]
    center = shares @ X
    scale = np.sqrt(shares @ (X - center) ** 2)
    _, singular, axes = np.linalg.svd(
        np.sqrt(shares)[:, None] * (X - center) / scale, full_matrices=False
    )
    spans = singular**2 > COLLINEAR
    axes, singular = axes[spans].T, singular[spans]
    to_terms = np.zeros((len(varies), 1 + len(singular)))
    to_terms[varies, 1:] = axes / singular / scale[:, None]
    to_terms[0] = np.append(1, -center @ to_terms[varies, 1:])

    # A combination of coefficients is identified if it lies in the span of the rows.
    is_known, origin = varies.copy(), center / scale
    is_known[varies] = (axes**2).sum(axis=1) > 1 - 1e-8
    is_known[0] = np.allclose(axes @ (axes.T @ origin), origin, atol=1e-6)
    return to_terms, is_known


def _require_enough(data: Regression) -> None:
    family = data.family
    if np.ptp(data.y) == 0:
        raise NoIntervalsError("it never varies")
    n_rows = effective_size(data.weights) if data.is_sampled else data.weights.sum()
    n_intercepts = family.width - family.is_shift_invariant
    n_slopes = varying_columns(data.design).sum() * (1 if family.has_tied_slopes else n_intercepts)
    if not has_enough_rows(round(n_rows), n_intercepts + n_slopes, is_linear=family.has_scale):
        raise NoIntervalsError("there are too few rows to fit so many terms without a penalty")
    # A rare outcome holds only as much evidence as the rows that have it.
    commonest = np.bincount(np.unique(data.y, return_inverse=True)[1], data.weights).max()
    if n_rows * (1 - commonest / data.weights.sum()) < EVENTS_PER_SLOPE * n_slopes:
        raise NoIntervalsError("it is too rare to fit so many terms without a penalty")
    if data.clusters.max() == 0:
        raise NoIntervalsError("its rows are all in one group")


def _maximum_likelihood(
    data: Regression, *, use_statsmodels: bool
) -> tuple[Regression, Array, float, bool]:
    """`data` with its fitted family, the coefficients, the dispersion, and if it is separated."""
    X, Y = data.design[:, 1:], data.y[:, None]
    problem = Problem(X, Y, data.family, weights=data.weights, offset=data.offset)
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", ".* is perfectly separated")
        fitted = fit(problem, Penalty(0.0), use_statsmodels=use_statsmodels)
    W = np.vstack([fitted.intercept, dense(fitted.coef)])
    data = replace(data, family=fitted.fitted(data.family, 0))
    return data, W, float(fitted.dispersion[0]), bool(fitted.separated[0])


def _bias(data: Regression, W: Array, dispersion: float, to_terms: Array) -> float:
    """The largest bias of the maximum-likelihood estimates W, in standard errors."""
    if data.family.has_scale:
        return 0.0
    try:
        at = Information(data, W, dispersion)
    except np.linalg.LinAlgError:
        return np.inf
    variances = np.einsum(
        "ap,pkqk,aq->ak", to_terms, at.inverse.reshape(*W.shape, *W.shape), to_terms, optimize=True
    )
    return float((np.abs(to_terms @ at.firth_step()) / np.sqrt(variances + 1e-300)).max())


def _firth(data: Regression, dispersion: float) -> Array:
    """Firth's estimates, by scoring steps that are halved until they gain."""

    def objective(at: Information) -> float:
        return at.loss - at.log_determinant / 2

    def improved(at: Information) -> Information:
        step = at.firth_step()
        for length in 0.5 ** np.arange(MAX_HALVINGS):
            with suppress(np.linalg.LinAlgError), np.errstate(all="ignore"):
                trial = Information(data, at.W + length * step, dispersion)
                if objective(trial) < objective(at):
                    return trial
        return at

    W = np.zeros((data.design.shape[1], data.family.width))
    W[0] = data.family.start(np.average(data.Y, axis=0, weights=data.weights)[None])[0]
    W[0] -= 0 if data.offset is None else data.offset.mean()
    at = Information(data, W, dispersion)
    for _ in range(MAX_STEPS):
        before, at = at, improved(at)
        if objective(before) - objective(at) < TOLERANCE:
            break
    return at.W


def _with_observed_rates(data: Regression, W: Array, dispersion: float) -> Array:
    """W with its intercepts moved to fit the rows on average (Puhr et al., 2017).

    Firth's fit makes a rare outcome commoner than it is, and so would overstate the information.
    """
    at = Information(data, W, dispersion)
    with suppress(np.linalg.LinAlgError), np.errstate(all="ignore"):
        for _ in range(INTERCEPT_STEPS):
            step = np.linalg.pinv(at.curvatures.sum(axis=0), 1e-10) @ at.slopes.sum(axis=0)
            at = Information(data, np.vstack([at.W[0] - step, at.W[1:]]), dispersion)
    return at.W


def _scale(data: Regression, scores: Array, *, corrected: bool) -> float:
    """Pearson's estimate; if `corrected`, the restricted likelihood's where that is larger.

    They agree for a Gaussian. For a skewed family and few rows, Pearson's is usually too small.
    """
    from scipy.optimize import minimize_scalar

    family, n_free = data.family, data.free.shape[1]
    pearson = data.weights @ family.pearson_squares(data.y, scores) / data.residual_freedom
    pearson = float(max(pearson, family.least_dispersion(np.abs(data.y).max())))

    def loss(ratio: float) -> float:
        log_densities = family.log_density(data.y, scores, pearson * ratio)
        return -data.weights @ log_densities - n_free * np.log(ratio) / 2

    return pearson * minimize_scalar(loss, bounds=(1, MAX_SCALE_RATIO)).x if corrected else pearson


def _adjusted_shape(at: Information) -> float:
    """The dispersion that allows for the fitted coefficients (Cox and Reid, 1987)."""
    from scipy.optimize import brentq

    data, family, leverages = at.data, cast(Numeric, at.data.family), at.leverages
    means = family.mean(data.scores(at.W))

    def slope(log_shape: float) -> float:
        of_likelihood, of_variance = family.dispersion_slopes(data.y, means, np.exp(log_shape))
        return data.weights @ of_likelihood + leverages @ of_variance / 2

    low, high = np.log(family.dispersion_bounds)
    found = low if slope(low) <= 0 else high if slope(high) >= 0 else brentq(slope, low, high)
    return float(np.exp(found))


def _adjusted_shapes(
    data: Regression, declared: Numeric, W: Array, dispersion: float
) -> tuple[Regression, float]:
    """The same for a family that also has an auxiliary parameter, which is put in `data`."""
    cells = data.Y[:, None], data.scores(W)[:, None], data.weights[:, None]

    def log_likelihood(*trial: Array) -> Array:
        total, information = likelihood_sums(cells, declared, *trial)
        return total - len(W) / 2 * np.log(information)

    start = np.array([[dispersion], [data.family.auxiliary]])
    found = likeliest_shapes(declared, log_likelihood, start[0], start[1], np.ones(1, bool))
    return replace(data, family=declared.with_auxiliary(float(found[1][0]))), float(found[0][0])


def _through_shapes(
    at: Information, declared: Numeric, dispersion: float, to_terms: Array
) -> Array:
    """(p + 2, p + 2): the covariance that estimating two shapes gives the terms, and themselves.

    The rows' slopes in the shapes are regressed on their slopes in the coefficients. What is left
    is the information on the shapes, and the regression says how the coefficients move with them.
    A shape that is fixed, or has ended at a bound, counts as known.
    """
    data, family = at.data, cast(Numeric, at.data.family)
    low, high = np.transpose([declared.dispersion_bounds, declared.auxiliary_bounds])
    shapes = np.array([dispersion, family.auxiliary])
    is_free = (shapes > low * 1.001) & (shapes < high / 1.001)
    roots = np.sqrt(data.weights)[:, None]
    of_shapes = roots * shape_slopes(family, data.y, data.scores(at.W), dispersion) * is_free
    of_terms = -at.slopes / roots * data.design
    moves = np.linalg.lstsq(of_terms, of_shapes)[0]
    left = of_shapes - of_terms @ moves
    effects = np.vstack([-to_terms @ moves, np.eye(2)])
    return effects @ np.linalg.pinv(left.T @ left, 1e-12) @ effects.T


def _sandwich(at: Information, *, corrected: bool) -> tuple[Array, float, str]:
    """The robust covariance, its degrees of freedom and its name."""
    data, covariance = at.data, at.sandwich(corrected=corrected)
    sizes, n_rows = np.bincount(data.clusters, data.weights), data.weights.sum()
    freedom = max(effective_size(sizes) - 1, 1.0)
    if data.groups is None:
        return covariance, freedom, "HC2" if corrected else "HC0"
    if not corrected:
        covariance *= len(sizes) / (len(sizes) - 1) * (n_rows - 1) / data.residual_freedom
    return covariance, freedom, "cluster"
