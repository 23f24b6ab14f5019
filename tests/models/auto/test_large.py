"""AutoClassifier past its limits of size, which are lowered here."""

from types import SimpleNamespace

import networkx as nx
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse

import mtgraph as mt
from mtgraph.data.targets import TargetSpace
from mtgraph.data.training import TrainingData
from mtgraph.models.auto import large, plan, task
from tests.models.auto.simulations import curved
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


@pytest.mark.parametrize(
    ("graph", "way_out"), [(None, "BinaryRelevance"), (nx.DiGraph([(0, 1)]), "Hierarchy")]
)
def test_too_many_cells_for_the_members_are_refused_with_a_way_out(graph, way_out):
    n = 2**14 + 1
    Y = sparse.eye_array(n, format="csr") if graph else sparse.diags_array([np.nan] + [1] * (n - 1))
    Y = sparse.csr_array(Y + sparse.csr_array(([1], ([1], [0])), (n, n)))
    with pytest.raises(ValueError, match=f"rows times labels for AutoClassifier.*mt.{way_out}"):
        mt.AutoClassifier(graph).fit(np.arange(n)[:, None], Y)


@pytest.fixture
def few_apart(monkeypatch):
    monkeypatch.setattr(task, "MIN_APART_ROWS", 100)


@pytest.mark.usefixtures("few_apart")
@pytest.mark.parametrize(("n_groups", "n_refits"), [(200, 1), (12, 5)])
def test_rows_are_set_apart_with_their_groups_if_those_are_small(n_groups, n_refits):
    groups, rng = np.arange(1000) % n_groups, np.random.default_rng(0)
    X, Y = np.column_stack([groups, rng.random(1000)]), rng.integers(2, size=(1000, 2)) * 1.0
    data = TrainingData(X, Y, TargetSpace.of_states([2, 2]), np.ones(1000), groups)
    dealt = task.Task.of(data, 100)
    assert len(dealt.refit_folds) == n_refits
    assert dealt.refit_folds[:, : dealt.n_validation].any(axis=0).all()
    for held in [*dealt.refit_folds, *dealt.fine_folds]:
        assert held[: dealt.n_validation].any()
        assert not np.intersect1d(dealt.data.X[held, 0], dealt.data.X[~held, 0]).size


@pytest.mark.usefixtures("few_apart")
def test_one_refit_comes_close_to_the_true_distribution():
    (X, Y, _), (X_new, Y_new, truth) = curved(6000), curved(2000, seed=1)
    model = mt.AutoClassifier(effort=0.1).fit(X, Y)
    assert "times" not in model.summary().loc["boosting", "chosen"]
    assert model.predict_distribution(X_new).log_prob(Y_new).mean() > truth.mean() - 0.07


@pytest.mark.parametrize(
    ("n_rows", "form", "expected"),
    [
        (5000, sparse.csr_array, ["best", "other", "neighbours"]),
        (12_000, np.array, ["best", "other", "neighbours"]),
        (12_000, sparse.csr_array, ["best", "neighbours"]),
        (40_000, np.array, ["best"]),
        (40_000, sparse.csr_array, []),
        (200_000, np.array, []),
    ],
)
def test_landmarks_give_way_as_the_rows_grow(n_rows, form, expected):
    X = form(np.ones((n_rows, 1)))
    data = TrainingData(X, X, TargetSpace.of_states([2]), np.ones(n_rows))
    sizes = SimpleNamespace(data=data, n_validation=min(n_rows, 10_000))
    assert [*plan.within_budget(dict.fromkeys(["best", "other", "neighbours"]), sizes)] == expected
