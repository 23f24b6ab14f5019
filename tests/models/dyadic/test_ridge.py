import numpy as np
import pandas as pd
import pytest
from scipy import sparse
from sklearn.kernel_ridge import KernelRidge
from sklearn.metrics import roc_auc_score
from sklearn.metrics.pairwise import euclidean_distances, rbf_kernel
from sklearn.model_selection import cross_val_score
from sklearn.utils.estimator_checks import check_estimator

import mtgraph as mt

each_model = pytest.mark.parametrize("make", [mt.KroneckerRidge, mt.TwoStepRidge])


def simulate(n=9, m=7, noise=0.1):
    rng = np.random.default_rng(0)
    X, Z = rng.normal(size=(n, 3)), rng.normal(size=(m, 3))
    return X, X @ Z.T + noise * rng.normal(size=(n, m)), Z


def kernels():
    X, Y, Z = simulate()
    return rbf_kernel(X), Y, rbf_kernel(Z)


def with_gaps(Y, share):
    return np.where(np.random.default_rng(1).random(Y.shape) < share, np.nan, Y)


@pytest.mark.parametrize("share", [0, 0.3, 0.8])
def test_kronecker_is_kernel_ridge_on_the_observed_cells(share):
    K, Y, G = kernels()
    Y = with_gaps(Y[:7, :5], share)
    seen = ~np.isnan(Y).ravel()
    pairs = np.kron(K[:, :7], G[:, :5])[:, seen]
    training = np.kron(K[:7, :7], G[:5, :5])[seen][:, seen]
    peer = KernelRidge(alpha=0.3, kernel="precomputed").fit(training, Y.ravel()[seen])
    expected = peer.predict(pairs).reshape(9, 7)
    model = mt.KroneckerRidge(0.3, kernel="precomputed").fit(K[:7, :7], Y, G[:5, :5])
    np.testing.assert_allclose(model.predict(K[:, :7], G[:, :5]), expected, atol=1e-8)
    np.testing.assert_allclose(model.predict(K[:, :7]), expected[:, :5], atol=1e-8)


def test_two_step_is_two_kernel_ridges():
    K, Y, G = kernels()
    first = KernelRidge(alpha=0.3, kernel="precomputed").fit(K, Y).predict(K[:4])
    second = KernelRidge(alpha=2, kernel="precomputed").fit(G, first.T).predict(G[:3])
    model = mt.TwoStepRidge((0.3, 2), kernel="precomputed").fit(K, Y, G)
    np.testing.assert_allclose(model.predict(K[:4], G[:3]), second.T)


@each_model
def test_without_column_features_it_is_kernel_ridge(make):
    K, Y, _ = kernels()
    expected = KernelRidge(alpha=0.3, kernel="precomputed").fit(K, Y).predict(K)
    np.testing.assert_allclose(make(0.3, kernel="precomputed").fit(K, Y).predict(K), expected)


@each_model
@pytest.mark.parametrize("setting", ["cell", "row", "column", "both"])
@pytest.mark.parametrize("low_rank", [False, True])
def test_leave_out_formulas_equal_refitting(make, setting, low_rank):
    X, _, Z = simulate()
    K, Y, G = kernels()
    K, G = (X @ X.T, Z @ Z.T) if low_rank else (K, G)
    model = make(0.3, kernel="precomputed").fit(K, Y, G)
    if (make, setting) == (mt.KroneckerRidge, "both"):
        with pytest.raises(ValueError, match="DyadicKFold"):
            model.predict_left_out(K, Y, G, setting)
        return
    shortcut = model.predict_left_out(K, Y, G, setting)
    for i, j in [(0, 0), (4, 2), (8, 6)]:
        rows = (np.arange(9) != i) | (setting in ("cell", "column"))
        columns = (np.arange(7) != j) | (setting in ("cell", "row"))
        hidden = Y.copy()
        hidden[i, j] = np.nan
        model.fit(K[rows][:, rows], hidden[rows][:, columns], G[columns][:, columns])
        assert shortcut[i, j] == pytest.approx(model.predict(K[:, rows], G[:, columns])[i, j])


@each_model
def test_an_unobserved_row_or_column_is_a_new_one(make):
    K, Y, G = kernels()
    expected = make(0.3, kernel="precomputed").fit(K[1:, 1:], Y[1:, 1:], G[1:, 1:])
    Y[0] = Y[:, 0] = np.nan
    found = make(0.3, kernel="precomputed").fit(K, Y, G).predict(K)
    np.testing.assert_allclose(found, expected.predict(K[:, 1:], G[:, 1:]))


@each_model
@pytest.mark.parametrize("share", [0, 0.6])
@pytest.mark.parametrize("curved", [False, True])
def test_defaults_predict_new_rows_and_columns_in_any_units(make, share, curved):
    X, Y, Z = simulate(70, 60)
    Y = 1000 + (np.outer(np.cos(X[:, 0]), Z[:, 0] ** 2) if curved else Y)
    X, Z = (X[:, :1], Z[:, :1]) if curved else (X * [1e4, 1, 1e-4] + 5, Z)
    model = make().fit(X[10:], with_gaps(Y[10:, 10:], share), column_features=Z[10:])
    assert model.kernel_ == ("rbf" if curved else "linear")
    assert model.score(X[:10], Y[:10, :10], column_features=Z[:10]) > 0.97


@each_model
@pytest.mark.parametrize("setting", ["cell", "row", "column", "both"])
def test_more_noise_gets_a_larger_penalty(make, setting):
    model = make(kernel="rbf", setting=setting)
    quiet, loud = (np.prod(model.fit(*simulate(30, 30, noise)).alpha_) for noise in (0.01, 5))
    assert loud > 100 * quiet


@each_model
def test_sparse_features_and_labelled_frames_give_the_plain_answer(make):
    X, Y, Z = simulate()
    names = list("abcdefg")
    expected = make(kernel="rbf").fit(X, Y, Z).predict(X)
    model = make(kernel="rbf").fit(X, pd.DataFrame(Y, columns=names), pd.DataFrame(Z, names)[::-1])
    np.testing.assert_allclose(model.predict(X)[names], expected)
    np.testing.assert_allclose(model.predict(X, pd.DataFrame(Z, names)[::-1])[names], expected)
    found = make(kernel="rbf").fit(sparse.csr_array(X), Y, sparse.coo_array(Z)).predict(X)
    np.testing.assert_allclose(found, expected, atol=1e-7)

    K, Y, G = kernels()
    expected = make(kernel="precomputed").fit(K, Y, G).predict(K)
    G = pd.DataFrame(G, names, names).iloc[::-1, [3, 1, 2, 0, 4, 6, 5]]
    model = make(kernel="precomputed").fit(K, pd.DataFrame(Y, columns=names), G)
    np.testing.assert_allclose(model.predict(K, G)[names], expected)


@each_model
def test_published_similarities_just_work(make, public_data):
    found = public_data.arrays("dti_gpcr")
    K, Y, G = found["row_kernel"], found["Y"], found["column_kernel"]
    model = make(kernel="precomputed", setting="row").fit(K[::2, ::2], Y[::2], G)
    symmetric, as_given = model.predict(K[1::2, ::2]), model.predict(K[1::2, ::2], G)
    assert np.corrcoef(symmetric.ravel(), as_given.ravel())[0, 1] > 0.99
    assert roc_auc_score(Y[1::2].ravel(), as_given.ravel()) > 0.8


@each_model
def test_bad_input_names_its_cause(make):
    K, Y, G = kernels()
    model = make(kernel="precomputed")
    for message, call in {
        r"column_features has the shape \(9, 9\), but \(7, 7\)": lambda: model.fit(K, Y, K),
        r"X has the shape \(9, 4\), but \(9, 9\)": lambda: model.fit(K[:, :4], Y, G),
        r"\(n_new, 9\)": lambda: model.fit(K, Y, G).predict(K[:, :4]),
        r"\(n_new, 7\)": lambda: model.fit(K, Y, G).predict(K, G[:, :4]),
        "distances": lambda: model.fit(euclidean_distances(K), Y, G),
        "far from symmetric": lambda: model.fit(np.roll(np.eye(9), 1, 0), Y, G),
        "row 0, column 0": lambda: model.fit(K * np.nan, Y, G),
        "pass column_features= to fit": lambda: model.fit(K, Y).predict(K, G),
        "has 9 rows, but Y needs 7": lambda: make().fit(K, Y, K),
        "Unknown setting": lambda: make(setting="rows").fit(K, Y, G),
        "Unknown kernel": lambda: make(kernel="cubic").fit(K, Y, G),
        "positive number": lambda: make(alpha=0).fit(K, Y, G),
    }.items():
        with pytest.raises(ValueError, match=message):
            call()


@each_model
def test_scikit_learn_tools_and_saving(make, tmp_path):
    check_estimator(make(), on_skip=None)
    X, Y, Z = simulate(30)
    assert cross_val_score(make(kernel="precomputed"), X @ X.T, Y, cv=3).min() > 0.95
    model = make().fit(X, Y, Z)
    mt.save(model, tmp_path / "model.mtg", training_rows=True)
    np.testing.assert_array_equal(
        mt.load(tmp_path / "model.mtg").predict(X, Z), model.predict(X, Z)
    )


@pytest.mark.parametrize(
    ("n_features", "Y", "message"),
    [
        (30_000, np.arange(100_000.0), "at most 2,250 features, or mt.MatrixCompletion"),
        (5, sparse.eye_array(100_000), "sparse Y of 10,000,000,000 cells"),
    ],
)
def test_sparse_input_that_would_fill_the_memory_is_refused(n_features, Y, message):
    with pytest.raises(ValueError, match=message):
        mt.TwoStepRidge().fit(sparse.eye_array(100_000, n_features), Y)
