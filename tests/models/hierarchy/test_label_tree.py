"""`LabelTree`, on texts about topics whose tags go together."""

from dataclasses import replace

import dask.array as da
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse
from sklearn.feature_extraction.text import TfidfTransformer

import mtgraph as mt
from mtgraph.models.hierarchy import clustering, tree_fitting

N_TOPICS, PER_TOPIC, N_WORDS = 16, 20, 1000
N_LABELS = N_TOPICS * PER_TOPIC


def texts(n_rows, seed):
    """Counts of words, and tags. Tag j belongs to the topic ``j % N_TOPICS``, and has its words."""
    rng = np.random.default_rng(seed)
    topics = rng.integers(N_TOPICS, size=(n_rows, 1))
    tags = topics + N_TOPICS * (PER_TOPIC * rng.random((n_rows, 3)) ** 2).astype(int)
    of_tags = np.where(rng.random(tags.shape) < 0.7, 400 + tags, rng.integers(N_WORDS, size=3))
    of_topic = 100 + 10 * topics + rng.integers(10, size=(n_rows, 2))
    common = (N_WORDS ** rng.random((n_rows, 20))).astype(int) - 1

    def counted(columns, width):
        rows = np.arange(n_rows).repeat(columns.shape[1])
        return sparse.csr_array((np.ones(len(rows)), (rows, columns.ravel())), (n_rows, width))

    return counted(np.hstack([of_tags, of_topic, common]), N_WORDS), counted(tags, N_LABELS).sign()


X, Y = texts(2000, 0)
X_NEW, Y_NEW = texts(300, 1)


def precision(model, X=X_NEW):
    top = model.predict_distribution(X).top_labels(2)
    return Y_NEW[top.index.to_numpy(), top["label"].to_numpy()].mean()


@pytest.fixture(scope="module")
def one_tree():
    return mt.LabelTree(leaf_size=PER_TOPIC).fit(X, Y)


@pytest.fixture(scope="module")
def deep_trees():
    return mt.LabelTree(3, leaf_size=2, alpha=0.2).fit(X, Y)


@pytest.fixture(params=["one_tree", "deep_trees"])
def model(request):
    return request.getfixturevalue(request.param)


@pytest.mark.parametrize(("n_labels", "leaf_size"), [(1, 5), (5, 5), (6, 5), (7, 1), (50_000, 64)])
def test_the_shape_is_balanced(n_labels, leaf_size):
    sizes = np.bincount(clustering.tree_shape(n_labels, leaf_size)[-n_labels:])
    sizes = sizes[sizes > 0]
    assert len(sizes) == -(-n_labels // leaf_size)
    assert sizes.max() <= min(leaf_size, sizes.min() + 1)


def test_it_finds_the_topics(one_tree):
    topics = one_tree.forest_.labels.reshape(N_TOPICS, PER_TOPIC) % N_TOPICS
    assert np.mean([np.bincount(cluster).max() for cluster in topics]) > 0.85 * PER_TOPIC


def test_it_is_as_precise_as_a_regression_for_each_label(one_tree):
    assert precision(one_tree) > precision(mt.BinaryRelevance(alpha=1).fit(X, Y)) - 0.01


def test_its_probabilities_are_calibrated(one_tree):
    P, truth = one_tree.predict_proba(X_NEW), Y_NEW.toarray()
    for low, high in (0, 0.1), (0.1, 0.5), (0.5, 1):
        cells = (low < P) & (high >= P)
        assert_allclose(P[cells].mean(), truth[cells].mean(), rtol=0.25)


@pytest.mark.parametrize("k", [1, 5, 200, 400])
def test_the_search_finds_the_greatest_marginals(model, k):
    p = model.predict_distribution(X_NEW[:40])
    top, P = p.top_labels(k), p.marginals()
    assert_allclose(top["probability"], -np.sort(-P)[:, :k].ravel())
    assert_allclose(top["probability"], P[top.index, top["label"]])
    assert not top.reset_index().duplicated(["index", "label"]).any()
    assert_array_equal(p[7].top_labels(k), top.loc[[7]])


@pytest.mark.parametrize("cost", [1, 50, 1000, np.linspace(0.5, 9, N_LABELS)])
def test_hamming_decisions_are_thresholds(model, cost):
    H = model.predict(X_NEW, loss=mt.losses.Hamming(false_negative=cost))
    assert_array_equal(H.toarray(), model.predict_proba(X_NEW) > 1 / (1 + cost))


@pytest.mark.parametrize("beta", [1, 5])
@pytest.mark.parametrize("non_empty", [False, True])
def test_f_decisions_from_a_shortlist_are_nearly_the_best_and_say_so(model, beta, non_empty):
    p, loss = model.predict_distribution(X_NEW[:20]), mt.losses.FBeta(beta)
    p = p.subject_to(mt.rules.at_least(1)) if non_empty else p
    in_full = mt.Distribution(p.kind)
    assert in_full.regret(p.decode(loss), loss).mean() < 0.002
    assert in_full.is_exact(loss)
    assert not p.is_exact(loss)
    assert_allclose(p.top_labels(3)["probability"], in_full.top_labels(3)["probability"])
    assert_array_equal(p.decode().toarray(), in_full.decode().toarray())


def test_a_row_with_many_labels_gets_a_longer_shortlist():
    kinds = np.eye(2)[np.arange(60) % 2]
    labels = kinds @ (np.arange(300) < [[200], [3]])
    p = mt.LabelTree().fit(kinds, labels).predict_distribution(kinds[:3])
    for H in p.decode("f1"), p.decode(), p.non_empty().decode():
        assert_array_equal(H, labels[:3])


def test_rules_from_an_iterator_are_obeyed():
    features = np.random.default_rng(0).normal(size=(80, 3))
    labels = np.random.default_rng(1).random((80, 4)) < 0.8
    p = mt.LabelTree().fit(features, labels).predict_distribution(features[:5])
    rules = [mt.rules.excludes(0, 1)]
    assert not mt.rules.holds(rules, p.decode()).any()
    assert mt.rules.holds(rules, p.subject_to(iter(rules)).decode()).all()


def test_evidence_lifts_the_labels_of_its_topic(one_tree):
    p = one_tree.predict_distribution(sparse.csr_array((1, N_WORDS))).condition({3: 1})
    top = p.top_labels(4)["label"]
    assert top.iloc[0] == 3
    assert (top % N_TOPICS == 3).all()
    assert p.decode()[0, 3] == 1


def test_counts_are_weighted_as_tf_idf_is(one_tree):
    tfidf = TfidfTransformer().fit(X)
    model = mt.LabelTree(leaf_size=PER_TOPIC).fit(tfidf.transform(X), Y)
    assert model.words_.idf is None
    assert abs(precision(model, tfidf.transform(X_NEW)) - precision(one_tree)) < 0.04
    expected = tfidf.transform(X_NEW.log1p()).toarray()
    assert_allclose(one_tree.weighted_features(X_NEW).toarray(), expected, atol=1e-9)


def test_numbers_beside_words_neither_swamp_them_nor_are_lost(one_tree):
    def widened(words, labels):
        numbers = 1e3 * np.random.default_rng(0).normal(size=(words.shape[0], 4))
        numbers[:, 0] = 2000 + 20 * labels[:, [0]].toarray()[:, 0] + numbers[:, 0] / 1e3
        return sparse.hstack([words, numbers], format="csr")

    model, new = mt.LabelTree(leaf_size=PER_TOPIC).fit(widened(X, Y), Y), widened(X_NEW, Y_NEW)
    assert precision(model, new) > precision(one_tree) - 0.02
    assert np.abs(model.predict_proba(new)[:, 0] - Y_NEW.toarray()[:, 0]).mean() < 0.01


def test_dense_and_sparse_words_agree():
    models = [mt.LabelTree(alpha=0.3).fit(form, Y) for form in (X, X.toarray())]
    assert abs(precision(models[0]) - precision(models[1], X_NEW.toarray())) < 0.02


def test_dense_features_in_any_units():
    rng = np.random.default_rng(0)
    centres, classes = rng.normal(size=(40, 8)), rng.integers(40, size=1000)
    features = (centres[classes] + 0.2 * rng.normal(size=(1000, 8))) * np.logspace(-3, 3, 8) + 1e3
    model = mt.LabelTree(leaf_size=8).fit(features[:800], np.eye(40)[classes[:800]])
    assert (model.predict_proba(features[800:]).argmax(axis=1) == classes[800:]).mean() > 0.95


def test_tags_as_lists_keep_their_names_and_no_inner_node_shows():
    tags = pd.Series([[f"t{j}" for j in Y[[row]].indices] for row in range(300)])
    model = mt.LabelTree(leaf_size=16, alpha=0.3).fit(X[:300], tags)
    p, names = model.predict_distribution(X_NEW[:3]), set(tags.explode())
    assert set(p.marginals()) == names
    labels, probabilities = model.predict_top(X_NEW[:3])
    assert labels.ravel().tolist() == p.top_labels(5)["label"].tolist()
    assert_allclose(probabilities, [p.marginals().loc[row, labels[row]] for row in range(3)])


def test_pruning_drops_the_small_slopes_and_little_precision(one_tree):
    whole = mt.LabelTree(leaf_size=PER_TOPIC, prune=0).fit(X, Y)
    kept, every = one_tree.forest_.coef.toarray(), whole.forest_.coef.toarray()
    assert_allclose(kept[kept != 0], every[kept != 0], rtol=1e-4)
    assert np.abs(kept[kept != 0]).min() > one_tree.prune > np.abs(every[kept == 0]).mean() > 0
    assert np.abs(every[kept == 0]).max() < max(one_tree.prune, np.abs(every).max() / 40)
    assert precision(one_tree) > precision(whole) - 0.015


def test_path_slopes_add_up_the_gates_above_a_label(deep_trees):
    forest, expected = deep_trees.forest_, 0
    for tree, node in enumerate(forest.leaves[:, 5]):
        while node:
            expected += forest.coef[:, [tree * len(forest.parent) + node]].toarray() / 3
            node = forest.parent[node]
    assert_allclose(forest.path_slopes(np.array([5])).toarray(), expected, atol=1e-5)


def test_threads_and_the_order_of_rows_change_nothing(one_tree):
    again = mt.LabelTree(leaf_size=PER_TOPIC, n_jobs=3).fit(X[::-1], Y[::-1])
    assert_allclose(again.predict_proba(X_NEW), one_tree.predict_proba(X_NEW), atol=1e-4)


def test_labels_that_are_never_or_always_on():
    labels = np.hstack([Y[:200, :8].toarray(), np.zeros((200, 8)), np.ones((200, 1))])
    P = mt.LabelTree(leaf_size=2).fit(X[:200], labels).predict_proba(X_NEW)
    assert P[:, 8:16].mean() < 0.01
    assert P[:, 16].min() > 0.99


@pytest.mark.parametrize("gathered", [2**24, 20_000])
def test_it_fits_on_dask_blocks_that_are_more_than_the_sample(monkeypatch, gathered):
    monkeypatch.setattr("mtgraph.dask.training.SAMPLE_ROWS", (500, 500))
    monkeypatch.setattr(tree_fitting, "MAX_GATHERED", gathered)  # less than the root's rows
    weighted = TfidfTransformer().fit(X)
    features, new = sparse.csr_array(weighted.transform(X)), weighted.transform(X_NEW)
    blocks = [da.from_array(sparse.csr_matrix(A), (700, -1), asarray=False) for A in (features, Y)]
    for alpha in 0.3, "auto":
        model = mt.LabelTree(leaf_size=80, alpha=alpha)
        expected = model.fit(features, Y).predict_proba(new)
        found = model.fit(*blocks).predict_proba(new)
        assert np.abs(found - expected).sum() < (0.05 if alpha == 0.3 else 0.4) * expected.sum()


@pytest.mark.parametrize("option", ["n_trees", "leaf_size", "alpha", "prune"])
def test_a_bad_option_is_named(option):
    with pytest.raises(ValueError, match=option):
        mt.LabelTree(**{option: -1}).fit(X[:50], Y[:50])


def test_units_beyond_float32_are_refused():
    with pytest.raises(ValueError, match="Change its units"):
        mt.LabelTree().fit(1e-45 * np.arange(4)[:, None], np.eye(4))


def test_a_missing_label_is_refused():
    with pytest.raises(ValueError, match="'b' has missing values"):
        mt.LabelTree().fit([[0], [1], [2]], pd.DataFrame({"a": [0, 1, 1], "b": [1, None, 0]}))


def test_damaged_trees_are_refused(one_tree):
    forest = one_tree.forest_
    for change in {"parent": forest.parent[::-1]}, {"labels": forest.labels + 1}:
        with pytest.raises(ValueError, match="not the trees"):
            replace(forest, **change)
