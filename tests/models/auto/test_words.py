"""AutoClassifier on text, against scikit-learn's linear models."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.feature_extraction.text import CountVectorizer, TfidfVectorizer
from sklearn.multiclass import OneVsRestClassifier
from sklearn.svm import LinearSVC

import mtgraph as mt


def tagged_texts(n_rows, n_labels, n_telling=3):
    """A row has two tags, or one twice. It uses some of each tag's ten words, among six others."""
    rng = np.random.default_rng(0)
    tags = rng.integers(n_labels, size=(n_rows, 2))
    telling = 10 * tags.repeat(n_telling, axis=1) + rng.integers(10, size=(n_rows, 2 * n_telling))
    words = np.hstack([telling, rng.integers(max(10 * n_labels, 400), size=(n_rows, 6))])
    texts = [" ".join(f"w{word}" for word in rng.permutation(row)) for row in words]
    return texts, np.eye(n_labels, dtype=int)[tags].max(axis=1)


@pytest.mark.parametrize("n_labels", [6, 70])
def test_at_the_least_effort_it_matches_a_linear_svm(n_labels):
    texts, Y = tagged_texts(3000, n_labels, n_telling=2)
    X = TfidfVectorizer().fit_transform(texts)
    peer = OneVsRestClassifier(LinearSVC()).fit(X[:1000], Y[:1000]).predict(X[1000:])
    model = mt.AutoClassifier(effort=0.01).fit(texts[:1000], Y[:1000])
    assert ("label tree" in model.summary().loc["words", "chosen"]) == (n_labels > 64)
    assert (model.predict(texts[1000:]) != Y[1000:]).mean() < 1.1 * (peer != Y[1000:]).mean()


def test_a_number_beside_a_text_counts_and_the_terms_keep_their_weights():
    texts, Y = tagged_texts(600, 4)
    rng = np.random.default_rng(1)
    X = pd.DataFrame({"text": texts, "price": rng.normal(900, 200, 600)})
    X["share"] = rng.random(600) * (rng.random(600) < 0.3)  # could pass for a word
    Y = np.column_stack([Y, X["price"] > 950])
    model = mt.AutoClassifier(effort=0.01).fit(X[:400], Y[:400])
    assert_array_equal(model.squashing_.scaling.scale[model.encoder_.columns.terms], 1)
    assert (model.predict(X[400:]) == Y[400:]).mean(axis=0).min() > 0.9


def test_missing_labels_are_not_taken_for_absent():
    texts, Y = tagged_texts(900, 4)
    gapped = np.where(np.random.default_rng(1).random(Y.shape) < 0.5, np.nan, Y)
    model = mt.AutoClassifier(effort=0.01).fit(texts[:600], gapped[:600])
    assert model.summary().loc["words", "explained"] > 0.7
    assert (model.predict(texts[600:]) == Y[600:]).mean() > 0.95


def test_weights_repeat_counts_of_words_in_any_format():
    texts, Y = tagged_texts(150, 3)
    X, weights = CountVectorizer().fit_transform(texts), np.arange(150) % 3
    model = mt.AutoClassifier(effort=0.05)
    weighted, X = model.fit(X, Y, weights).predict_proba(X), X.toarray()
    repeated = model.fit(X.repeat(weights, 0), Y.repeat(weights, 0)).predict_proba(X)
    assert "words" in model.summary().index
    assert_allclose(weighted, repeated, atol=1e-3)


def test_a_saved_model_of_text_holds_one_kernel_in_single_precision(tmp_path):
    texts, Y = tagged_texts(300, 20)
    model = mt.AutoClassifier(effort=0.01).fit(texts, Y)
    mt.save(model, tmp_path / "model.mtg", training_rows=True)
    loaded = mt.load(tmp_path / "model.mtg")
    assert [m.dual.dtype for m in loaded.members_ if hasattr(m, "dual")] == [np.float32]
    together = model.predict_distribution(texts[:9]).log_prob(Y[:9])
    assert_allclose(loaded.predict_distribution(texts[:1]).log_prob(Y[:1]), together[:1], 1e-6)
