import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse
from sklearn.linear_model import LogisticRegression

import mtgraph as mt

X, Y = mt.datasets.synthetic("dependent", 600)


def test_powerset_is_a_softmax_over_the_label_sets():
    p = mt.LabelPowerset(alpha=2, standardize=False).fit(X, Y).predict_distribution(X)
    softmax = LogisticRegression(C=0.5, tol=1e-10).fit(X, 2 * Y[:, 0] + Y[:, 1])
    assert_allclose(p.marginal(0, 1).reshape(-1, 4), softmax.predict_proba(X), atol=1e-4)


def test_powerset_keeps_unseen_sets_possible():
    seen = Y.sum(axis=1) < 2
    p = mt.LabelPowerset().fit(X[seen], Y[seen]).predict_distribution(X[:5])
    assert (p.log_prob([[1, 1]]) < -5).all()
    assert_array_equal(p.condition({0: 1, 1: 1}).mode(), 1)


@pytest.mark.parametrize("model", [mt.LabelPowerset, mt.ExactFPlugin])
def test_rows_with_gaps_are_used(model):
    # b is mostly hidden where a is on, so the complete rows alone would give P(a) = .5.
    labels = np.tile([[1, 1], [1, np.nan], [1, np.nan], [0, 0]], (100, 1))
    marginals = model().fit(np.zeros((400, 1)), labels).predict_proba([[0]])
    assert_allclose(marginals, [[0.75, 0.75]], atol=0.02)


def test_the_plug_in_finds_the_best_decision_for_f():
    labels = np.repeat([[0, 0], [0, 1], [1, 0], [1, 1]], [400, 50, 250, 300], axis=0)
    model = mt.ExactFPlugin().fit(np.zeros((1000, 1)), labels)
    assert model.predict([[0]]).tolist() == [[1, 1]]
    assert model.predict([[0]], loss="hamming").tolist() == [[1, 0]]
    assert not hasattr(model, "predict_distribution")
    with pytest.raises(ValueError, match="no joint distribution"):
        model.predict([[0]], loss="subset")


@pytest.mark.filterwarnings("ignore:.*separat")
def test_powerset_without_a_penalty_is_the_maximum_likelihood_fit():
    labels = [[1, 1, 0], [1, None, 0], [1, None, 0], [0, 0, 0]]
    p = mt.LabelPowerset(alpha=0).fit(np.zeros((4, 1)), labels).predict_distribution([[0]])
    assert_allclose(p.marginals(), [[0.75, 0.75, 0]], atol=1e-3)
    assert p.condition({2: 1}).mode()[0, 2] == 1


def test_the_plug_in_takes_one_label_as_a_vector():
    assert mt.ExactFPlugin().fit(X, Y[:, 0]).predict_proba(X).shape == (len(X), 2)


def test_powerset_refuses_many_sets_with_many_features():
    sets = np.arange(512)[:, None] >> np.arange(9) & 1
    with pytest.raises(ValueError, match="512 label sets with 200,000 features"):
        mt.LabelPowerset().fit(sparse.eye_array(512, 200_000), sets)


def test_the_unseen_share_is_how_often_new_rows_have_a_new_set():
    labels = np.random.default_rng(0).random((5400, 10)) < 0.2
    sets = labels @ 2 ** np.arange(10)
    model = mt.LabelPowerset(alpha=1).fit(np.zeros((400, 1)), labels[:400])
    share_of_new = 1 - np.isin(sets[400:], sets[:400]).mean()
    assert share_of_new > 0.15
    assert model.unseen_share_ == pytest.approx(share_of_new, abs=0.04)


@pytest.mark.parametrize("jitter", [0, 0.05])
@pytest.mark.parametrize("model", [mt.LabelPowerset(), mt.JointForest(10)], ids=repr)
def test_copies_of_a_row_do_not_make_its_label_set_look_common(model, jitter):
    rng = np.random.default_rng(0)
    X = rng.normal(size=(200, 10))
    Y = X + rng.logistic(size=X.shape) > 0
    copies = X.repeat(3, axis=0) + jitter * rng.normal(size=(600, 10))
    expected = model.fit(X, Y).unseen_share_
    assert model.fit(copies, Y.repeat(3, axis=0)).unseen_share_ == pytest.approx(expected, abs=0.01)


@pytest.mark.parametrize("form", [np.asarray, sparse.csr_array])
def test_a_powerset_that_starts_on_a_sample_ends_at_the_fit_to_all_rows(form, monkeypatch):
    rng = np.random.default_rng(0)
    X, weights = rng.normal(size=(3000, 3)), rng.integers(1, 3, 3000)
    Y = X @ rng.normal(size=(3, 5)) + rng.logistic(size=(3000, 5)) > 1
    model = mt.LabelPowerset(alpha=1, standardize=False)
    expected = model.fit(X, Y, weights).predict_distribution(X).log_prob(Y)
    monkeypatch.setattr("mtgraph.models.label_sets.seen_sets.SAMPLE_SCORES", 0)
    monkeypatch.setattr("mtgraph.models.label_sets.seen_sets.MIN_SAMPLE", 100)
    found = model.fit(form(X), Y, weights).predict_distribution(X).log_prob(Y)
    assert 0 < np.abs(found - expected).mean() < 0.02


def test_too_many_label_sets_are_refused():
    rng = np.random.default_rng(0)
    with pytest.raises(ValueError, match=r"too many .*ClassifierChain"):
        mt.LabelPowerset().fit(rng.normal(size=(11_000, 1)), rng.integers(2, size=(11_000, 30)))
