import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import sparse
from sklearn.gaussian_process.kernels import Matern
from sklearn.kernel_ridge import KernelRidge
from sklearn.metrics.pairwise import cosine_distances, rbf_kernel

from mtgraph.kernels.functions import Geometry, gaussian, matern
from mtgraph.kernels.held_out import fit_leaving_folds_out, forward_residuals
from mtgraph.kernels.ridge_path import RidgePath, Spectrum

rng = np.random.default_rng(0)
X, Y = rng.normal(size=(300, 3)), rng.normal(size=(300, 2))


@pytest.mark.parametrize("form", [np.asarray, sparse.csr_array])
def test_kernels_are_scikit_learns(form):
    A, B, weights = X[:5], X[3:9], np.array([1.0, 2, 3])
    assert_allclose(gaussian(form(A), form(B), 0.3), rbf_kernel(A, B, gamma=0.3))
    assert_allclose(matern(form(A), form(B))[0], Matern(3**0.5, nu=1.5)(A, B))
    geometry = Geometry(column_weights=weights, unit_rows=True, squared=True)
    found = geometry.distances(geometry.points(form(A)), geometry.points(form(B)))
    assert_allclose(found, 2 * cosine_distances(A * weights, B * weights), atol=1e-12)
    assert gaussian(form(A[:0]), form(B), 0.3).shape == (0, 6)


def refitted_residuals(K, Y, alpha, folds):
    residuals = np.empty_like(Y)
    for out in folds == np.unique(folds)[:, None]:
        peer = KernelRidge(alpha, kernel="precomputed").fit(K[~out][:, ~out], Y[~out])
        residuals[out] = Y[out] - peer.predict(K[out][:, ~out])
    return residuals


@pytest.mark.parametrize("K", [rbf_kernel(X[:20]), X[:20] @ X[:20].T], ids=["full", "low rank"])
def test_the_path_gives_the_errors_of_refits(K):
    path, alphas = RidgePath(Spectrum.of(K), Y[:20]), np.array([0.01, 3])
    expected = refitted_residuals(K, Y[:20], alphas, np.arange(20))
    assert_allclose(path.left_out_residuals(alphas), expected, atol=1e-8)
    assert_allclose(path.errors(alphas).diagonal(), (expected**2).sum(axis=0))


def test_one_factor_gives_the_errors_of_refits_without_each_fold():
    K, folds = rbf_kernel(X), np.repeat([0, 2, 3], [90, 1, 209])
    dual, residuals = fit_leaving_folds_out(K + 0.5 * np.eye(300), Y, folds)
    assert_allclose(dual, KernelRidge(0.5, kernel="precomputed").fit(K, Y).dual_coef_)
    assert_allclose(residuals, refitted_residuals(K, Y, 0.5, folds))


def test_forward_residuals_are_those_of_a_fit_to_the_earlier_folds():
    K = rbf_kernel(X)
    residuals = forward_residuals(K + 0.5 * np.eye(300), Y, np.arange(300) // 100)
    peer = KernelRidge(0.5, kernel="precomputed").fit(K[:100, :100], Y[:100])
    assert_allclose(residuals[:100], Y[:100])
    assert_allclose(residuals[100:200], Y[100:200] - peer.predict(K[100:200, :100]))
