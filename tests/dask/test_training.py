import dask
import dask.array as da
import dask.dataframe as dd
import networkx as nx
import numpy as np
import pandas as pd
import pytest
from dask.callbacks import Callback
from numpy.testing import assert_allclose
from scipy import sparse
from sklearn.base import clone
from sklearn.feature_extraction.text import HashingVectorizer, TfidfVectorizer
from sklearn.linear_model import LogisticRegression
from sklearn.preprocessing import FunctionTransformer

import mtgraph as mt
from mtgraph.dask import training

N, CHUNKS = 700, (300, 0, 390, 10)
rng = np.random.default_rng(0)
X = rng.normal(size=(N, 4)) * [1, 10, 0.1, 1] + np.linspace(0, 2, N)[:, None]
SCORES = (X - X.mean(0)) / X.std(0) @ rng.normal(size=(4, 4)) / 2 + rng.normal(size=(N, 1))
Y = (SCORES + rng.logistic(size=SCORES.shape) > 0).astype(int)
WEIGHTS, OFFSET = rng.integers(0, 4, N) * (np.arange(N) < 690), rng.normal(size=N) / 2
CHAIN, TREE = nx.path_graph(4, nx.DiGraph), nx.DiGraph([(0, 1), (0, 2), (1, 3), (4, 0)])


def lazy(values, chunks=CHUNKS):
    if isinstance(values, pd.DataFrame | pd.Series):
        return dd.from_pandas(values, npartitions=3)
    return da.from_array(values, chunks=(chunks, *(3,) * (values.ndim - 1)), asarray=False)


def assert_same_fit(model, X, Y, tolerance=1e-5, **extra):
    expected = clone(model).fit(X, Y, **extra)
    by_row = {name: lazy(values, 250) for name, values in extra.items()}
    found = clone(model).fit(lazy(X), lazy(Y), **by_row)
    assert found.space_.states == expected.space_.states
    assert_allclose(found.coef_, expected.coef_, atol=tolerance)
    p, q = (m.predict_distribution(X, extra.get("offset")) for m in (found, expected))
    assert_allclose(p.log_prob(Y), q.log_prob(Y), atol=10 * tolerance)
    return found, expected


@pytest.mark.parametrize(
    "model",
    [
        mt.BinaryRelevance(alpha=30, standardize=False),
        mt.BinaryRelevance(alpha=0),
        mt.BayesNet(CHAIN, alpha=30, l1_ratio=0.9),
        mt.ClassifierChain(alpha=30),
        mt.Hierarchy(TREE, alpha=30),
        mt.CRF(CHAIN, alpha=30),
        mt.CRF(CHAIN, alpha=0),
        mt.CRF(nx.Graph(), alpha=30),
        mt.CRF(CHAIN, alpha=30, inference="approximate"),
    ],
    ids=repr,
)
def test_the_fit_equals_that_in_memory(model):
    gappy = np.where(np.random.default_rng(1).random(X.shape) < 0.05, np.nan, X)
    assert_same_fit(model, gappy, Y, sample_weight=WEIGHTS, offset=OFFSET)


@pytest.mark.parametrize("model", [mt.ClassifierChain(), mt.Hierarchy(TREE), mt.CRF(CHAIN)])
def test_sparse_blocks_with_a_feature_and_a_label_that_only_the_last_row_has(model):
    last = np.arange(N) == N - 1
    features = sparse.csr_array(np.column_stack([X * (X > 1.5), last]))
    labels = sparse.csr_array(np.column_stack([Y[:, :2], 0 * last, last]))
    assert_same_fit(model.set_params(alpha=1), features, labels, 1e-4)


def test_edges_that_depend_on_x_are_centred_on_all_the_rows():
    found, expected = assert_same_fit(mt.CRF(CHAIN, alpha=30, edge_features=True), X, Y)
    pd.testing.assert_frame_equal(found.edges(), expected.edges(), atol=1e-5)


def test_states_and_levels_come_from_all_the_rows(monkeypatch):
    monkeypatch.setattr("mtgraph.dask.survey.HEAD_ROWS", 5)
    soil = ["clay"] * 150 + ["sand", None] * 274 + ["peat", "ash"]
    features = pd.DataFrame({"u": X[:, 0], "soil": soil, "late": [np.nan] * 600 + [*X[600:, 1]]})
    size = pd.cut(SCORES[:, 1], [-99, -1, 1, 99], labels=["S", "M", "L"])
    colour = [*np.array(["red", "tan"])[Y[:-1, 0]], "blue"]
    labels = pd.DataFrame({"colour": colour, "size": size, "code": [*Y[:-1, 2], 7]})
    for model in mt.ClassifierChain(alpha=3), mt.CRF(nx.path_graph(labels.columns), alpha=3):
        found, _ = assert_same_fit(model, features, labels, 1e-4)
    assert found.space_.states == (("blue", "red", "tan"), ("S", "M", "L"), (0, 1, 7))
    assert found.encoder_.names[2:] == ["soil=ash", "soil=clay", "soil=peat", "soil=sand"]


def test_categories_that_differ_between_blocks_are_united():
    frame = pd.DataFrame({"soil": ["sand", "clay"] * 340 + ["peat"] * 20, "y": Y[:, 0]})
    unknown = lazy(frame).astype({"soil": "category"})
    found = mt.BinaryRelevance(alpha=1).fit(unknown[["soil"]], unknown["y"])
    expected = mt.BinaryRelevance(alpha=1).fit(frame[["soil"]], frame["y"])
    assert_allclose(found.predict_proba(frame), expected.predict_proba(frame), atol=1e-6)


def test_counts_and_real_values_as_parents_and_children():
    rng, means = np.random.default_rng(2), np.exp(SCORES / 2)
    counts = rng.poisson(means[:, :2] * rng.gamma(2, size=(N, 2)))
    values = np.column_stack([counts, 50 * SCORES[:, 2], rng.gamma(3, means[:, 3])])
    family = dict(enumerate(["poisson", "negbin", "gaussian", "gamma"]))
    found, expected = assert_same_fit(mt.BayesNet(CHAIN, family=family, alpha=5), X, values, 1e-4)
    assert_allclose(found.dispersion_, expected.dispersion_, rtol=1e-4)
    assert_allclose(found.factors_.network.ranges, expected.factors_.network.ranges)


def few_rows_a_coefficient(n_features):
    rng = np.random.default_rng(4)
    features = rng.normal(size=(N, n_features))
    scores = features @ rng.normal(size=(n_features, 2)) / np.sqrt(n_features)
    values = scores[:, 0] + rng.normal(size=N), rng.gamma(4, np.exp(scores[:, 1] / 3))
    return features, np.column_stack(values)


def halves(values):
    return da.from_array(values, chunks=(N // 2, *values.shape[1:]))


@pytest.mark.parametrize(
    ("extra", "sample_rows"),
    [
        ({"sample_weight": WEIGHTS, "offset": OFFSET}, 150),
        ({"groups": np.char.add("site", (np.arange(N) % 90).astype(str))}, 150),
        ({}, N),
    ],
)
def test_a_dispersion_from_inner_folds_equals_that_in_memory(extra, sample_rows, monkeypatch):
    monkeypatch.setattr(training, "SAMPLE_ROWS", (sample_rows, sample_rows))
    features, values = few_rows_a_coefficient(25)
    values[::7, 1] = np.nan
    rows = np.random.default_rng(5).integers(300, size=N)  # copies, in different blocks
    features, values = features[rows], values[rows]
    model = mt.ClassifierChain(family={0: "gaussian", 1: "gamma"}, alpha=20)
    expected = clone(model).fit(features, values, **extra).dispersion_
    found = model.fit(halves(features), halves(values), **extra).dispersion_
    assert_allclose(found, expected, rtol=1e-4)


def test_a_lone_group_counts_as_no_grouping():
    features, values = few_rows_a_coefficient(120)
    model = mt.BinaryRelevance(family="gaussian", alpha=20)
    expected = clone(model).fit(features, values[:, 0]).dispersion_
    model.fit(halves(features), halves(values[:, 0]), groups=halves(np.full(N, "site")))
    assert_allclose(model.dispersion_, expected, rtol=1e-4)


def test_with_too_many_rows_to_list_each_block_has_its_own_folds(monkeypatch):
    """The fit's own residuals would give a much smaller dispersion."""
    features, values = few_rows_a_coefficient(120)
    model = mt.BinaryRelevance(family="gaussian", alpha=20)
    expected = clone(model).fit(features, values[:, 0]).dispersion_
    monkeypatch.setattr("mtgraph.data.folds.MAX_LISTED_KEYS", 100)
    found = model.fit(halves(features), halves(values[:, 0])).dispersion_
    assert_allclose(found, expected, rtol=0.08)


def test_an_exclusive_hierarchy_fits_and_checks_every_row(monkeypatch):
    monkeypatch.setattr("mtgraph.dask.survey.HEAD_ROWS", 5)
    graph, labels = mt.graphs.from_paths(np.array(["a/x", "a/y", "b", "a"])[SCORES.argmax(1)])
    model = mt.Hierarchy(graph, exclusive=True, alpha=3)
    assert_same_fit(model, X, labels)
    labels.iloc[-1] = 1
    with pytest.raises(ValueError, match=r"In block 3.*one path a row"):
        model.fit(lazy(X), lazy(labels))


def test_gaps_in_y_are_fitted_unless_they_need_em():
    gappy = np.where(np.random.default_rng(3).random(Y.shape) < 0.2, np.nan, Y)
    assert_same_fit(mt.BinaryRelevance(alpha=3), X, gappy)
    assert_same_fit(mt.CRF(CHAIN, alpha=3), X, gappy)
    assert_same_fit(mt.BayesNet(CHAIN, alpha=3), X, np.column_stack([Y[:, :3], gappy[:, 3]]))
    one_gap = np.vstack([Y[:-1], [1, np.nan, 0, 0]])
    for model in (
        mt.BayesNet(CHAIN, alpha=3),
        mt.Hierarchy(TREE, alpha=3),
        mt.CRF(CHAIN, alpha=3, inference="approximate"),
    ):
        with pytest.raises(ValueError, match=r"Target 1 is missing .* needs EM"):
            model.fit(lazy(X), lazy(one_gap))


def test_separation_is_judged_on_all_the_rows():
    separated = (X[:, 0] > 1).astype(int)
    with pytest.warns(UserWarning, match="Target 0 is perfectly separated"):
        mt.BinaryRelevance(alpha=0).fit(lazy(X[:, :1], N), lazy(separated, N))
    separated[X[:, 0].argmax()] = 0
    assert_same_fit(mt.BinaryRelevance(alpha=0), X[:, :1], separated)


@pytest.mark.parametrize(
    "model", [mt.BayesNet("auto"), mt.CRF(), mt.Hierarchy(nx.DiGraph([(0, 1)]))]
)
def test_automatic_choices_are_those_in_memory_if_the_sample_is_everything(model, monkeypatch):
    monkeypatch.setattr(training, "SAMPLE_ROWS", (N, N))
    found, expected = assert_same_fit(model, X, Y, groups=np.arange(N) // 7)
    assert_allclose(found.alpha_, expected.alpha_)


def test_a_penalty_from_a_sample_is_applied_to_all_the_rows():
    found = mt.BinaryRelevance().fit(lazy(X), lazy(Y))
    expected = mt.BinaryRelevance(alpha=found.alpha_).fit(X, Y)
    assert_allclose(found.coef_, expected.coef_, atol=1e-5)
    assert 0.2 < found.alpha_ / mt.BinaryRelevance().fit(X, Y).alpha_ < 5


def test_kernel_features_and_transformers_that_need_no_fit(monkeypatch):
    texts = pd.Series(np.array(["good fine", "bad", "so so", "fine"])[Y[:, 0] + 2 * Y[:, 1]])
    hashed = mt.BinaryRelevance(alpha=3, features=HashingVectorizer(n_features=32))
    assert_same_fit(hashed, texts, Y)
    monkeypatch.setattr(training, "SAMPLE_ROWS", (N, N))
    assert_same_fit(mt.BinaryRelevance(alpha=3, features="rbf"), X, Y, 1e-3)


def test_rows_are_paired_by_position_however_they_are_split():
    expected = mt.BinaryRelevance(alpha=1).fit(X[X[:, 0] > 0], Y[X[:, 0] > 0]).coef_
    keep = lazy(X)[:, 0] > 0
    features, labels = lazy(X)[keep], Y[X[:, 0] > 0]
    for given in lazy(Y)[keep], lazy(labels, 77), lazy(pd.DataFrame(labels)), labels.tolist():
        assert_allclose(mt.BinaryRelevance(alpha=1).fit(features, given).coef_, expected, atol=1e-6)


def test_frames_with_equally_many_blocks_of_other_lengths():
    labels = dd.from_dask_array(lazy(Y, 300).rechunk({1: -1}))
    found = mt.BinaryRelevance(alpha=1).fit(lazy(pd.DataFrame(X)), labels)
    assert_allclose(found.coef_, mt.BinaryRelevance(alpha=1).fit(X, Y).coef_, atol=1e-6)


def test_columns_of_one_parquet_table_and_new_names(tmp_path):
    table = pd.DataFrame(np.hstack([X, Y]), columns=list("uvwxabcd"))
    dd.from_pandas(table, npartitions=9).to_parquet(tmp_path)
    stored, model = dd.read_parquet(tmp_path), mt.BinaryRelevance(alpha=1)
    model.fit(stored[list("uvwx")], stored[["a"]], stored["b"] + 1, target_names=["z"])
    assert model.feature_names_in_.tolist() == list("uvwx")
    assert model.space_.names == ("z",)
    assert_allclose(model.coef_, clone(model).fit(X, Y[:, :1], Y[:, 1] + 1).coef_, atol=1e-6)


def test_shuffled_rows_keep_their_targets():
    table = lazy(pd.DataFrame({"u": X[:, 0], "key": WEIGHTS, "y": Y[:, 0]}))
    expected = mt.BinaryRelevance(alpha=1).fit(X[:, :1], Y[:, 0]).coef_
    for moved in table.shuffle("key"), table.set_index("key"):
        found = mt.BinaryRelevance(alpha=1).fit(moved[["u"]], moved["y"])
        assert_allclose(found.coef_, expected, atol=1e-6)


def test_a_fit_takes_few_passes():
    passes = []
    with Callback(start=passes.append):
        mt.BinaryRelevance().fit(lazy(X), lazy(Y))
    assert len(passes) <= 30


@pytest.mark.parametrize(
    ("fit", "message"),
    [
        (lambda: mt.LabelPowerset().fit(lazy(X), lazy(Y)), "will not load"),
        (lambda: mt.Ensemble().fit(lazy(X), Y), "will not load"),
        (lambda: mt.CRF().fit(X, lazy(Y)), "will not load"),
        (lambda: mt.CRF().fit(lazy(X)), "y is None"),
        (lambda: mt.CRF().fit(dask.delayed(X), Y), "Pass a Dask array or frame"),
        (lambda: mt.BayesNet(estimator=LogisticRegression()).fit(lazy(X), Y), "estimator="),
        (lambda: mt.CRF(features=TfidfVectorizer()).fit(lazy(X), Y), "HashingVectorizer"),
        (lambda: mt.CRF().fit(lazy(X), Y, observed=Y > 0), "by NaN"),
        (lambda: mt.LabelTree().fit(lazy(X), Y, offset=OFFSET), "takes no offset"),
        (lambda: mt.CRF().fit(lazy(X), Y[1:]), "X has 700 rows but Y has 699"),
    ],
)
def test_what_cannot_be_done_is_refused_before_any_work(fit, message):
    def scheduler(*args, **kwargs):
        pytest.fail("The collection was computed.")

    with dask.config.set(scheduler=scheduler), pytest.raises(ValueError, match=message):
        fit()


def test_bad_rows_are_named_with_their_block():
    model, bad = mt.BinaryRelevance(), np.vstack([X[:-1], [0, np.inf, 0, 0]])
    with pytest.raises(ValueError, match="In block 3: Feature 'x1' is infinite in row 9"):
        model.fit(lazy(bad), lazy(Y))
    with pytest.raises(ValueError, match="zero throughout"):
        model.fit(lazy(X), lazy(Y), np.zeros(N))
    with pytest.raises(ValueError, match="different texts in most rows"):
        model.fit(lazy(pd.DataFrame({"id": [f"n{k}" for k in range(N)]})), Y)


@pytest.mark.parametrize("ids", [np.arange(N), [f"n{k}" for k in range(N)]], ids=["whole", "text"])
def test_an_id_is_not_learned_from_but_one_that_each_block_repeats_is(ids):
    table = pd.DataFrame(X).add_prefix("x").assign(id=ids, site=np.arange(N) % 350)
    blocks = dd.from_pandas(table, npartitions=2)
    found, expected = (mt.BinaryRelevance(alpha=1).fit(rows, Y) for rows in (blocks, table))
    assert found.encoder_.names == expected.encoder_.names == ["x0", "x1", "x2", "x3", "site"]
    assert_allclose(found.predict_proba(blocks).compute(), expected.predict_proba(table), atol=1e-4)


@pytest.mark.parametrize("target_names", [None, ["c", "d", "e", "f"]])
def test_columns_of_y_keep_their_meaning_under_former_or_new_names(target_names):
    graph = nx.DiGraph([("c", "d"), ("c", "e")], aliases={"old": "c"})
    labels = pd.DataFrame(Y, columns=["old", "c", "d", "e"])
    found, expected = (
        mt.Hierarchy(graph, alpha=1).fit(rows, labels, target_names=target_names).predict_proba(X)
        for rows in (lazy(X), X)
    )
    assert_allclose(found, expected, atol=1e-4)


def test_a_transformer_gets_new_columns_in_their_training_order():
    table = pd.DataFrame(X).add_prefix("x")
    model = mt.BinaryRelevance(features=FunctionTransformer(np.asarray)).fit(lazy(table), Y)
    assert_allclose(model.predict_proba(table.iloc[:, ::-1]), model.predict_proba(table))
