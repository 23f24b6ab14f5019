"""AutoClassifier past its limits of size, which are lowered here."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse

import mtgraph as mt
from mtgraph.models.auto import large
from tests.models.auto.test_words import tagged_texts


@pytest.fixture
def few_cells(monkeypatch):
    monkeypatch.setattr(large, "MAX_CELLS", {64: 1000})


@pytest.mark.usefixtures("few_cells")
def test_label_trees_alone_serve_very_many_labels(tmp_path):
    texts, Y = tagged_texts(1500, 80)
    model = mt.AutoClassifier().fit(texts[:1200], sparse.csr_array(Y[:1200]))
    assert model.summary().index.tolist() == ["label trees"]
    p = model.predict_distribution(texts[1200:])
    best = p.top_labels(1)["label"].to_numpy()
    assert_array_equal(best, np.argmax(p.marginals(), axis=1))
    assert Y[np.arange(1200, 1500), best].mean() > 0.9
    assert sparse.issparse(model.predict(texts[1200:]))
    mt.save(model, tmp_path / "model.mtg", training_rows=True)
    assert_allclose(mt.load(tmp_path / "model.mtg").predict_proba(texts[1200:]), p.marginals())


@pytest.mark.usefixtures("few_cells")
def test_missing_labels_keep_the_members():
    texts, Y = tagged_texts(150, 65)
    Y = np.where(np.eye(*Y.shape), np.nan, Y)
    assert "words" in mt.AutoClassifier(effort=0.01).fit(texts, Y).summary().index
