import numpy as np
import pytest
from scipy import sparse
from sklearn.ensemble import ExtraTreesRegressor

import mtgraph as mt

rng = np.random.default_rng(0)
X = rng.normal(size=(300, 3))
Y = np.column_stack([X[:, 0] * X[:, 1] > 0, X[:, 2] + rng.normal(size=300) > 0]) * 1.0


@pytest.mark.parametrize("tried", [3, 1.0, 0.7, "sqrt", "log2", 50])
def test_marginals_tend_to_scikit_learns_predictions(tried):
    weights, options = np.arange(100) % 3 + 1, {"min_samples_leaf": 1, "max_features": tried}
    model = mt.JointForest(500, **options).fit(X[:100], Y[:100], weights)
    peer = ExtraTreesRegressor(500, random_state=0, **options).fit(X[:100], Y[:100], weights)
    assert np.abs(model.predict_proba(X[100:]) - peer.predict(X[100:])).mean() < 0.025


@pytest.mark.parametrize(("size", "n_rows"), [(5, 5), (0.025, 8)])
def test_a_leaf_size_is_a_number_or_a_share_of_the_rows(size, n_rows):
    model = mt.JointForest(20, min_samples_leaf=size).fit(X, Y)
    leaves = model.leaves_.trees.leaves(model.encoder_.standardize(X))
    assert np.bincount(leaves.ravel()).min() == n_rows


@pytest.mark.parametrize(
    ("name", "value"),
    [
        ("n_estimators", 0),
        ("min_samples_leaf", 0),
        ("min_samples_leaf", 1.5),
        ("max_features", "all"),
        ("max_features", 0.0),
    ],
)
def test_impossible_parameters_are_refused(name, value):
    with pytest.raises(ValueError, match=name):
        mt.JointForest(**{name: value}).fit(X, Y)


def test_no_class_is_impossible_where_the_leaves_are_pure():
    assert mt.JointForest(10).fit(X, X[:, 0] > 0).predict_proba(X).min() > 0


def test_unseen_sets_stay_possible_but_rare():
    repeated = Y[:, [0, 0, 1]]
    model = mt.JointForest(10).fit(sparse.csr_array(X), repeated)
    unseen = model.predict_distribution(X).probability({0: 1, 1: 0})
    assert len(model.outcomes_) == 4
    assert ((unseen > 0) & (unseen < 0.01)).all()


def test_gaps_are_filled_from_the_other_labels():
    repeated = Y[:, [0, 0]]
    repeated[::2, 1] = np.nan
    predicted = mt.JointForest(30).fit(X[:200], repeated[:200]).predict(X[200:])
    assert (predicted[:, 1] == Y[200:, 0]).mean() > 0.85


def test_many_rows_are_dealt_out_among_the_trees(monkeypatch):
    monkeypatch.setattr("mtgraph.models.label_sets.seen_sets.MAX_TREE_ROWS", 100 * 50)
    model = mt.JointForest(50).fit(X, Y)
    assert model.leaves_.trees.n_trees == 50
    assert model.leaves_.trees.n_leaves <= 50 * 100 / 2
    new = np.random.default_rng(1).normal(size=(500, 3))
    errors = [
        np.mean((forest.predict_proba(new)[:, 0] - (new[:, 0] * new[:, 1] > 0)) ** 2)
        for forest in (model, mt.JointForest(50).fit(X[:100], Y[:100]))
    ]
    assert errors[0] < errors[1] < 0.25  # so it learns from more rows than one tree sees


@pytest.mark.parametrize("form", [np.array, sparse.csr_array])
def test_imputed_copies_of_a_row_do_not_fill_a_leaf(form):
    partial = np.where(np.arange(300)[:, None] % 2 == [0, 1], np.nan, Y)
    model = mt.JointForest(5, min_samples_leaf=8).fit(X, form(partial))
    leaves = model.leaves_.trees.leaves(model.encoder_.standardize(X))
    assert np.bincount(leaves.ravel()).min() == 8
    assert np.allclose(model.leaves_.values.sum(axis=1), 1)
