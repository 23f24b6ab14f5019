import tracemalloc

import numpy as np
import pandas as pd
import pytest
from scipy import sparse
from sklearn.linear_model import Ridge

import mtgraph as mt
from mtgraph.models.dyadic import priors


def simulate(n=60, m=40, noise=0.0):
    rng = np.random.default_rng(0)
    U, V = rng.normal(size=(n, 2)), rng.normal(size=(m, 2))
    truth = 50 + U @ V.T + U[:, :1] + V[:, 1]
    Y = np.where(rng.random((n, m)) < 0.5, truth + noise * rng.normal(size=(n, m)), np.nan)
    return U, V, truth, Y


def as_records(Y):
    rows, columns = np.nonzero(~np.isnan(Y))
    return rows, columns, Y[rows, columns]


@pytest.mark.parametrize(("noise", "bound"), [(0.0, 1e-3), (0.5, 0.3)])
def test_it_recovers_a_low_rank_matrix(noise, bound):
    *_, truth, Y = simulate(noise=noise)
    assert np.std(mt.MatrixCompletion().fit(Y).predict() - truth) < bound


def test_every_form_gives_the_same_fit():
    Y = simulate(12, 10, noise=0.5)[-1]
    rows, columns, values = as_records(Y)
    values[0] = Y[rows[0], columns[0]] = 0  # a stored zero is an observation
    expected = mt.MatrixCompletion(2).fit(Y).predict_pairs(rows, columns)
    for form in [
        pd.DataFrame(Y),
        np.where(np.isnan(Y), None, Y).tolist(),
        sparse.coo_array((values, (rows, columns))),
        sparse.csr_matrix((values, (rows, columns))),
        (rows, columns, values),
        list(zip(rows, columns, values, strict=True)),
        np.column_stack([rows, columns, values]),
        pd.DataFrame({"user": rows, "item": columns, "stars": values})[::-1],
    ]:
        found = mt.MatrixCompletion(2).fit(form).predict_pairs(rows, columns)
        np.testing.assert_allclose(found, expected, atol=1e-6)
    users = [f"u{row:02}" for row in rows]
    model = mt.MatrixCompletion(2).fit(list(zip(users, 7 * columns, values, strict=True)))
    np.testing.assert_allclose(model.predict_pairs(users, 7 * columns), expected)


def test_an_unseen_row_or_column_gets_the_bias_prediction():
    *_, truth, Y = simulate()
    model = mt.MatrixCompletion().fit(np.r_[Y, np.full((1, 40), np.nan)])
    for row in (60, 999):
        np.testing.assert_allclose(model.predict_pairs(row, range(40)), truth.mean(0), atol=1e-3)
    np.testing.assert_allclose(model.predict_pairs(range(60), 999), truth.mean(1), atol=1e-3)
    assert model.predict_pairs([999], [999]) == pytest.approx(truth.mean(), abs=1e-3)


def test_features_serve_cold_rows_and_columns():
    U, V, truth, Y = simulate(noise=0.1)
    Y[50:], Y[:, 30:] = np.nan, np.nan
    model = mt.MatrixCompletion().fit(Y, row_features=U, column_features=100 * V)
    assert np.std((model.predict() - truth)[50:, 30:]) < 0.1

    users = pd.DataFrame(U, index=[f"u{row}" for row in range(60)])
    rows, columns, values = as_records(Y)
    model.fit((users.index[rows], columns, values), row_features=users[49::-1], column_features=V)
    for new in users[50:], U[55:]:
        with pytest.raises(ValueError, match="Give their ids too"):
            model.predict(row_features=new)
    by_label = model.predict_pairs(["u55", "u0", "u55"], [35, 0, 1], row_features=users)
    by_place = model.predict_pairs(["u55", "u0", "u55"], [35, 0, 1], row_features=U[[55, 0, 55]])
    np.testing.assert_allclose(by_label, truth[[55, 0, 55], [35, 0, 1]], atol=0.3)
    np.testing.assert_allclose(by_place, by_label)


def tags(U, n_features):
    """Sparse features, of which the first two say something about the factors."""
    noise = sparse.random_array((len(U), n_features - 2), density=5 / n_features, rng=0)
    return sparse.hstack([sparse.csr_array(U * (U > 0)), noise], format="csr")


@pytest.mark.parametrize("n_features", [10, 40, 200], ids=["few", "tall", "wide"])
def test_sparse_features_give_the_answers_of_dense_ones(n_features, monkeypatch):
    monkeypatch.setattr(priors, "FEATURE_DIRECTIONS", 12)
    U, V, _, Y = simulate(noise=0.1)
    Y[50:], rows, columns = np.nan, tags(U, n_features), tags(V, n_features)

    def answers(form):
        model = mt.MatrixCompletion(3)
        model.fit(Y, row_features=form(rows), column_features=form(columns))
        return np.r_[model.predict(), model.predict([77, 78], row_features=form(rows[:2]))]

    np.testing.assert_allclose(answers(lambda X: X), answers(lambda X: X.toarray()), atol=1e-6)


@pytest.mark.parametrize("shape", [(300, 20), (300, 280), (100, 500)])
def test_the_prior_is_ridge_on_the_leading_components(shape):
    rng = np.random.default_rng(0)
    X = sparse.random_array(shape, density=0.2, rng=0, format="csr") * 0.95 ** np.arange(shape[1])
    components, vectors = priors.Components(sparse.csr_array(X), 0), rng.normal(size=(shape[0], 3))
    prior = components.prior(3)
    peer = Ridge(prior.penalty).fit(X.toarray(), vectors)
    prior.learn(vectors, np.eye(3))
    coef, intercept = components.in_features(prior)
    np.testing.assert_allclose(coef, peer.coef_.T, atol=1e-4)
    np.testing.assert_allclose(intercept, peer.intercept_, atol=1e-4)


def test_a_sparse_frame_is_matched_by_its_labels():
    U, _, _, Y = simulate(noise=0.1)
    ids, model = [f"u{row}" for row in range(60)], mt.MatrixCompletion(3)
    plain = pd.DataFrame(tags(U, 10).toarray(), ids).add_prefix("tag")
    answers = []
    for frame in plain, plain.astype(pd.SparseDtype(float, 0)):
        model.fit(pd.DataFrame(Y, ids)[:50], row_features=frame[49::-1])
        answers.append(model.predict(ids[50:], row_features=frame.iloc[::-1, ::-1]))
    pd.testing.assert_frame_equal(*answers)
    assert not model.rows_.encoder.scaling.center.any()  # which would have made it dense


def test_sparse_features_stay_sparse():
    U, *_, Y = simulate(n=400, m=10)
    features = tags(U, 20_000)
    tracemalloc.start()
    mt.MatrixCompletion(2).fit(Y, row_features=features)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 8 * 400 * 20_000 / 4


def test_top_k_lists_the_best_unobserved_cells():
    *_, truth, Y = simulate()
    model = mt.MatrixCompletion().fit(Y)
    top = model.top_k([3, 999], k=4)
    unseen = np.flatnonzero(np.isnan(Y[3]))
    assert top.loc[3, "column"].tolist() == unseen[np.argsort(-truth[3, unseen])[:4]].tolist()
    assert top.loc[999, "column"].tolist() == np.argsort(-truth.mean(axis=0))[:4].tolist()
    assert len(model.top_k(3, k=100)) == len(unseen)
    assert len(model.top_k(3, k=100, exclude_observed=False)) == 40


def test_ratings_stay_on_their_scale_and_survive_saving(tmp_path):
    U, *_, Y = simulate(noise=0.3)
    model = mt.MatrixCompletion().fit(np.round(Y - 47).clip(1, 5), row_features=U)
    assert (model.predict().min(), model.predict().max()) == (1, 5)
    mt.save(model, tmp_path / "model.mtg", training_rows=True)
    pd.testing.assert_frame_equal(mt.load(tmp_path / "model.mtg").top_k(0), model.top_k(0))


@pytest.mark.parametrize(
    "Y", [[[2.0]], [[2.0, np.nan], [np.nan, 2.0]], (["a"] * 2, ["b"] * 2, [1, 3])]
)
def test_tiny_input(Y):
    np.testing.assert_allclose(mt.MatrixCompletion().fit(Y).predict(), 2)


def test_bad_input_names_its_cause():
    model = mt.MatrixCompletion()
    log = pd.DataFrame({"user": [1, 2], "item": [5, 6], "stars": [4.0, 3.0], "time": [9, 9]})
    for message, call in {
        "no observed cell": lambda: model.fit(np.full((2, 2), np.nan)),
        "infinite in row 0, column 1": lambda: model.fit([[1, np.inf]]),
        "may be ids or values": lambda: model.fit(log),
        "must be numbers": lambda: model.fit([("a", "b", "good")]),
        "one entry a record": lambda: model.fit(([0, 1], [0], [1.0])),
        "Record 1 has no row id": lambda: model.fit((["a", None], [0, 1], [1, 2])),
        "row_features has 3 rows": lambda: model.fit(np.eye(2), row_features=np.eye(3)),
        "no entry for 'a'": lambda: model.fit((["a"], [0], [1]), row_features=np.eye(3)),
        "ids are like 0, 1": lambda: model.fit(np.eye(2)).predict_pairs(["0"], [0]),
        "2 rows for 3 columns": lambda: model.fit(np.eye(2)).predict_pairs([0, 1], [0, 1, 1]),
        "rank must be": lambda: mt.MatrixCompletion(-1).fit(np.eye(2)),
    }.items():
        with pytest.raises(ValueError, match=message):
            call()
