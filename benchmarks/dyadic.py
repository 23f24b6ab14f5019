"""Dyadic prediction and matrix completion: accuracy and speed."""

import numpy as np
from sklearn.kernel_ridge import KernelRidge
from sklearn.metrics import roc_auc_score
from sklearn.metrics.pairwise import rbf_kernel

import mtgraph as mt
from benchmarks import data
from benchmarks.harness import Figure, duration, speedup, timed

MODELS = (mt.KroneckerRidge, mt.TwoStepRidge)


def figures():
    yield from drug_targets()
    yield from ratings()
    yield from against_scikit_learn()
    yield from large_fit()


def drug_targets():
    found = data.arrays("dti_gpcr")
    Y, K, G = found["Y"], found["row_kernel"], found["column_kernel"]
    rows, columns = (np.arange(size) % 3 == 0 for size in Y.shape)
    settings = [
        ("new rows", rows, ~columns, 0.89),
        ("new columns", ~rows, columns, 0.82),
        ("both new", rows, columns, 0.84),
    ]
    for make in MODELS:
        model = make(kernel="precomputed")
        model.fit(K[~rows][:, ~rows], Y[~rows][:, ~columns], G[~columns][:, ~columns])
        for setting, i, j, bound in settings:
            predicted = model.predict(K[i][:, ~rows], column_features=G[j][:, ~columns])
            auc = roc_auc_score(Y[i][:, j].ravel(), predicted.ravel())
            yield Figure(f"dti_gpcr, {make.__name__}, {setting}: AUC", auc, at_least=bound)


def ratings():
    found = data.arrays("movielens_small")
    train, test = np.where(found["entry_split"] == 0, found["Y"], np.nan), found["entry_split"] == 2
    variants = [
        ("", mt.MatrixCompletion(), None, 0.855),
        (" with genres", mt.MatrixCompletion(), found["column_features"], None),
        (", biases only", mt.MatrixCompletion(rank=0), None, None),
    ]
    for variant, model, genres, bound in variants:
        seconds, _ = timed(lambda m=model, Z=genres: m.fit(train, column_features=Z), repeats=1)
        errors = model.predict_pairs(*np.nonzero(test)) - found["Y"][test]
        yield Figure(f"movielens_small{variant}: RMSE", np.sqrt(np.mean(errors**2)), at_most=bound)
        yield Figure(f"movielens_small{variant}: fit", seconds, "s", at_most=30)


def simulated(size):
    rng = np.random.default_rng(0)
    X, Z = rng.normal(size=(2, size, 5))
    Y = np.tanh(X) @ np.sin(Z).T + rng.normal(size=(size, size))
    return rbf_kernel(X), Y, rbf_kernel(Z)


def against_scikit_learn():
    K, Y, G = simulated(50)
    ours, model = timed(lambda: mt.KroneckerRidge(1.0, kernel="precomputed").fit(K, Y, G))
    theirs, peer = timed(lambda: KernelRidge(kernel="precomputed").fit(np.kron(K, G), Y.ravel()))
    np.testing.assert_allclose(model.dual_coef_.ravel(), peer.dual_coef_, atol=1e-8)
    yield speedup("Kronecker ridge, 50 x 50: fit", ours, "scikit-learn", theirs, 2)


def large_fit():
    K, Y, G = simulated(2000)
    floor, _ = timed(lambda: (np.linalg.eigh(K), np.linalg.eigh(G)), repeats=1)
    for make in MODELS:
        seconds, _ = timed(lambda make=make: make(kernel="precomputed").fit(K, Y, G), repeats=1)
        yield Figure(
            f"{make.__name__}, 2,000 x 2,000 with its search: over two eigendecompositions",
            seconds / floor,
            "x",
            at_most=4,
            detail=f"{duration(seconds)} and {duration(floor)}",
        )
