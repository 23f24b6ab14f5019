"""Dyadic prediction and matrix completion: accuracy and speed."""

from functools import partial

import numpy as np
from scipy import sparse
from sklearn.kernel_ridge import KernelRidge
from sklearn.metrics import roc_auc_score
from sklearn.metrics.pairwise import rbf_kernel

import mtgraph as mt
from benchmarks import data
from benchmarks.harness import Figure, duration, peak_memory, speedup, timed

MODELS = (mt.KroneckerRidge, mt.TwoStepRidge)


def figures():
    yield from drug_targets()
    yield from ratings()
    yield from sparse_features()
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


def sparse_features(n_rows=20_000, n_features=100_000, n_columns=300):
    """Each row has 30 words, a third of them from its topic. The last 500 rows have no cell."""
    rng = np.random.default_rng(0)
    topics, shape = rng.integers(20, size=n_rows), (n_rows, 30)
    on_topic = 50 * topics[:, None] + rng.integers(50, size=shape)
    words = np.where(rng.random(shape) < 1 / 3, on_topic, rng.integers(n_features, size=shape))
    cells = np.arange(n_rows).repeat(30), words.ravel()
    features = sparse.csr_array((np.ones(words.size), cells), (n_rows, n_features))
    truth = rng.normal(size=(20, 4))[topics] @ rng.normal(size=(4, n_columns))
    cells = np.arange(n_rows - 500).repeat(10), rng.integers(n_columns, size=10 * (n_rows - 500))
    Y = sparse.coo_array((rng.normal(truth[cells], 0.5), cells), truth.shape)
    fit = partial(mt.MatrixCompletion().fit, Y, row_features=features)
    seconds, (size, model) = timed(lambda: peak_memory(fit), repeats=1)
    job = f"MatrixCompletion, {n_rows:,} rows of {n_features:,} sparse features"
    yield Figure(f"{job}: fit", seconds, "s", at_most=30)
    dense_size = f"as dense features they would take {8 * n_rows * n_features / 2**20:,.0f} MiB"
    yield Figure("  peak memory", size / 2**20, "MiB", at_most=512, detail=dense_size)
    errors = model.predict(range(n_rows - 500, n_rows)) - truth[-500:]
    yield Figure("  RMSE of rows with no cell, relative", errors.std() / truth.std(), at_most=0.5)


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
