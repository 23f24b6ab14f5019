"""Kernel ridge regression with a Matérn kernel that learns how much each feature matters.

That is automatic relevance determination: a factor for each feature is chosen to maximise a
Gaussian process's marginal likelihood, or evidence (Rasmussen and Williams 2006, chapter 5). The
regression is then ridge on Nyström features, ``k(x, landmarks) L⁻ᵀ``, where ``L Lᵀ`` is the kernel
among the landmarks.
"""

from dataclasses import dataclass, replace

import numpy as np
from scipy import linalg, optimize, sparse

from mtgraph.data.training import TrainingData
from mtgraph.fitting.linear import LinearMap
from mtgraph.kernels.functions import matern, scaled_columns, squared_distances
from mtgraph.kernels.ridge_path import invert
from mtgraph.models.regression.residuals import deviations
from mtgraph.models.regression.ridge import ridge_solver
from mtgraph.rows import Array, Matrix, map_blocks

MAX_ITERATIONS = 30
MAX_ROWS = 50_000  # for each target: with so few landmarks, more rows cost memory and add little
RELEVANCE_SPREAD = 1.0  # the prior's standard deviation for the log of a feature's relevance


@dataclass(frozen=True, eq=False)
class MaternRidge:
    """`dual` applied to the kernel between ``x * relevance`` (d,) and the `landmarks` (L, d)."""

    relevance: Array
    landmarks: Matrix
    dual: LinearMap

    holds_training_rows = True

    def __call__(self, X: Matrix) -> Array:
        def predict(rows: slice) -> Array:
            return self.dual(matern(scaled_columns(X[rows], self.relevance), self.landmarks)[0])

        return map_blocks(predict, X.shape[0], self.landmarks.shape[0])


def fit_matern_ridge(
    data: TrainingData, imputed: Array, n_landmarks: int, n_trial_rows: int, n_jobs: int | None
) -> MaternRidge:
    """Learn the kernel on some rows of `imputed`, a Y with no NaN, and then fit on many more."""
    order = np.random.default_rng(data.seed).permutation(len(data))
    trial = order[:n_trial_rows]
    relevance = learn_relevance(data.X[trial], imputed[trial] / deviations(data))
    X = scaled_columns(data.X, relevance)
    landmarks = X[order[:n_landmarks]]
    among = matern(landmarks, landmarks)[0]
    root = linalg.cholesky(among + 1e-8 * np.eye(len(among)), lower=True)
    if len(data) > MAX_ROWS:
        seen = ~np.isnan(data.Y[order])
        rows = order[(seen & (seen.cumsum(axis=0) <= MAX_ROWS)).any(axis=1)]
        data, X = data[rows], X[rows]
    kernel = map_blocks(lambda block: matern(X[block], landmarks)[0], len(data), len(among))
    features = linalg.solve_triangular(root, kernel.T, lower=True, overwrite_b=True).T
    solver = ridge_solver(replace(data, X=features), n_jobs)
    linear = solver.solve(solver.penalties("auto", shared=False))
    dual = linalg.solve_triangular(root, linear.coef, lower=True, trans="T")
    return MaternRidge(relevance, landmarks, LinearMap(dual, linear.intercept))


def learn_relevance(X: Matrix, Y: Array) -> Array:
    """(d,): the factors on the features under which a Gaussian process finds `Y` likeliest."""
    typical = np.sqrt(squared_distances(X, X).mean())
    Y = (Y - Y.mean(axis=0))[:, np.ptp(Y, axis=0) > 1e-9]
    if not Y.size or typical < 1e-6:
        return np.ones(X.shape[1])
    relative = np.zeros(X.shape[1])
    # A column that is empty in these rows stays at its prior.
    used = np.unique(X.nonzero()[1]) if sparse.issparse(X) else slice(None)
    X = X[:, used]
    start = np.r_[0.0, np.log(0.05), np.zeros(X.shape[1])]
    bounds = [(-5, 5), (-14, 5), *[(-6, 6)] * X.shape[1]]
    best = optimize.minimize(
        negative_log_evidence,
        start,
        (X / typical, Y),
        method="L-BFGS-B",
        jac=True,
        bounds=bounds,
        options={"maxiter": MAX_ITERATIONS, "ftol": 1e-4},
    ).x
    relative[used] = best[2:]
    return np.exp(best[0] + relative) / typical


def negative_log_evidence(parameters: Array, X: Matrix, Y: Array) -> tuple[float, Array]:
    """Its value and gradient, with each target at its best amplitude, plus the prior.

    The `parameters` are logs: of the common relevance, of the noise, and of each feature's
    relevance relative to the common one.
    """
    common, log_noise, relative = parameters[0], parameters[1], parameters[2:]
    Z, n_rows = scaled_columns(X, np.exp(common + relative)), len(Y)
    kernel, slope = matern(Z, Z)
    kernel[np.diag_indices(n_rows)] += np.exp(log_noise)
    root = linalg.cholesky(kernel.T, lower=True, overwrite_a=True, check_finite=False)
    half_log_determinant, inverse = np.log(root.diagonal()).sum(), invert(root).T
    duals = inverse @ Y
    fits = (duals * Y).sum(axis=0)
    # Correlated targets count as fewer: m² over the sum of their squared correlations.
    units = Y / np.linalg.norm(Y, axis=0)
    products = units.T @ units if Y.shape[1] <= n_rows else units @ units.T  # of equal norm
    n_targets = Y.shape[1] ** 2 / (products**2).sum()

    value = n_rows / 2 * np.log(fits / n_rows).mean() + half_log_determinant
    by_kernel = inverse  # twice the gradient in the kernel, which takes the inverse's memory
    by_kernel -= (duals * (n_rows / Y.shape[1] / fits)) @ duals.T
    by_distance = np.multiply(by_kernel, slope, out=slope)
    by_feature = 2 * ((Z**2).T @ by_distance.sum(axis=1) - (Z * (by_distance @ Z)).sum(axis=0))
    by_noise = by_kernel.trace() * np.exp(log_noise) / 2
    gradient = n_targets * np.r_[by_feature.sum(), by_noise, by_feature]
    gradient[2:] += relative / RELEVANCE_SPREAD**2
    return n_targets * value + relative @ relative / (2 * RELEVANCE_SPREAD**2), gradient
