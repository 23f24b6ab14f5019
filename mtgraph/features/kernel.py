"""RBF features: scikit-learn's Nystroem map, kept as arrays."""

from dataclasses import dataclass

import numpy as np
from scipy import sparse
from sklearn.kernel_approximation import Nystroem
from sklearn.metrics.pairwise import euclidean_distances, rbf_kernel

from mtgraph.rows import Array, Matrix, dense

MAX_LANDMARKS = 1000
TRIAL_ROWS = 600
RELATIVE_GAMMAS = (0.25, 0.5, 1.0, 2.0, 4.0)


@dataclass(frozen=True, eq=False)
class KernelMap:
    """``exp(-gamma |x - landmarks|²) @ whitening``. The landmarks are scaled training rows."""

    landmarks: Matrix
    whitening: Array
    gamma: float

    def __post_init__(self) -> None:
        if self.whitening.shape[0] != self.landmarks.shape[0]:
            raise ValueError("A kernel map needs one row of whitening for each landmark.")

    def __call__(self, X: Matrix) -> Array:
        if not X.shape[0]:
            return np.zeros((0, self.whitening.shape[1]))
        return rbf_kernel(X, self.landmarks, gamma=self.gamma) @ self.whitening


def fit_kernel_map(X: Matrix, Y: Matrix, seed: int) -> KernelMap:
    """Draw landmarks from scaled `X`, with the width that best predicts the codes `Y`."""
    rows = np.random.default_rng(seed).permutation(X.shape[0])[:TRIAL_ROWS]
    gamma = _choose_gamma(X[rows], dense(Y[rows]))
    n_landmarks = min(MAX_LANDMARKS, X.shape[0])
    nystroem = Nystroem(gamma=gamma, n_components=n_landmarks, random_state=seed).fit(X)
    landmarks = nystroem.components_
    landmarks = sparse.csr_array(landmarks) if sparse.issparse(landmarks) else landmarks
    return KernelMap(landmarks, nystroem.normalization_.T, gamma)


def _choose_gamma(X: Matrix, Y: Array) -> float:
    """The multiple of 1 / mean squared distance at which kernel ridge has the least LOO error."""
    distances = euclidean_distances(X, squared=True)
    observed = ~np.isnan(Y)
    mean = np.nansum(Y, axis=0) / np.maximum(observed.sum(axis=0), 1)
    centred = np.where(observed, Y - mean, 0.0)
    centred /= np.maximum(np.abs(centred).max(axis=0), 1e-300)
    gammas = np.array(RELATIVE_GAMMAS) / (distances.mean() or 1.0)
    errors = [_leave_one_out_error(np.exp(-gamma * distances), centred) for gamma in gammas]
    return float(gammas[np.argmin(errors)])


def _leave_one_out_error(kernel: Array, Y: Array) -> float:
    values, vectors = np.linalg.eigh(kernel)
    rotated = vectors.T @ Y
    errors = []
    for penalty in np.logspace(-3, 1, 5):
        inverse = 1 / (np.maximum(values, 0) + penalty)
        residuals = vectors @ (inverse[:, None] * rotated) / (vectors**2 @ inverse)[:, None]
        errors.append(np.mean(residuals**2))
    return float(min(errors))
