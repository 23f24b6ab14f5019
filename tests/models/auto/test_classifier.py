import networkx as nx
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse
from scipy.special import expit, softmax

import mtgraph as mt
from tests.models.auto.simulations import curved

DIAMOND = nx.DiGraph([(0, 1), (0, 2), (1, 3), (2, 3)])


def quick(graph=None):
    return mt.AutoClassifier(graph, effort=0.1)


def test_it_comes_close_to_the_true_distribution():
    (X, Y, _), (X_new, Y_new, truth) = curved(800), curved(1000, seed=1)
    model = quick().fit(X, Y)
    log_loss = -model.predict_distribution(X_new).log_prob(Y_new).mean()
    assert log_loss < -truth.mean() + 0.1
    assert model.summary().loc["whole", "log_loss"] == pytest.approx(log_loss, abs=0.12)
    assert model.summary()["weight"].sum() == pytest.approx(1)


def test_it_matches_a_linear_model_where_that_is_true():
    rng = np.random.default_rng(0)
    X = rng.normal(size=(9000, 6))
    Y = rng.logistic(size=(9000, 4)) < 2 * X @ rng.normal(size=(6, 4))
    ours, linear = (
        -model.fit(X[:4000], Y[:4000]).predict_distribution(X[4000:]).log_prob(Y[4000:]).mean()
        for model in (quick(), mt.BinaryRelevance())
    )
    assert ours < 1.015 * linear


def test_every_member_is_fitted():
    X = np.random.default_rng(0).normal(size=(300, 2))
    Y = np.column_stack([X[:, 0] > 0, (X > 0).all(axis=1)])
    explained = quick(nx.DiGraph([(0, 1)])).fit(X, Y).summary()["explained"].dropna()
    kernels = {"Gaussian kernel", "Laplacian kernel"}
    assert {*explained.index} >= kernels | {"forest", "neighbours", "linear", "networks"}
    assert explained.drop("networks").between(0.7, 1).all()


def test_words_are_read_from_sparse_counts():
    rng = np.random.default_rng(0)
    Y = rng.integers(2, size=(500, 3))
    topics = 0.15 * Y @ np.eye(3).repeat(20, axis=1)
    X = sparse.csr_array(rng.poisson(0.01 + np.hstack([topics, np.zeros((500, 200))])))
    model = quick().fit(X[:300], Y[:300])
    assert (model.predict(X[300:]) == Y[300:]).mean() > 0.86


def test_all_queries_describe_one_distribution():
    X = np.random.default_rng(0).normal(size=(400, 6))
    Y = np.eye(6, dtype=int)[(2 * X + np.random.default_rng(1).gumbel(size=X.shape)).argmax(axis=1)]
    Y[::9, 1] = 1
    model = quick().fit(X, Y)
    assert model.combination_.lists_empty_set
    p, outcomes = model.predict_distribution(X[:7]), model.space_.outcomes()
    table = np.exp([p.log_prob(outcome[None]) for outcome in outcomes]).T
    listed = mt.TableDistribution(outcomes, table)
    assert_allclose(table.sum(axis=1), 1)
    for ours, theirs in [(p, listed), (p.condition({1: 0}), listed.condition({1: 0}))]:
        assert_allclose(ours.marginals(), theirs.marginals(), atol=1e-9)
        assert_allclose(ours.count_probabilities(), theirs.count_probabilities(), atol=1e-9)
        for loss in ("subset", "f1"):
            assert_array_equal(ours.decode(loss), theirs.decode(loss))
    assert_allclose(p[3].marginals(), p.marginals()[3:4])


@pytest.mark.parametrize(("n_empty", "low", "high"), [(0, 0, 0.01), (60, 0.15, 0.25)])
def test_the_empty_set_gets_the_mass_that_it_has_in_training(n_empty, low, high):
    rng = np.random.default_rng(0)
    X, Y = rng.normal(size=(300, 2)), np.eye(6, dtype=int)[rng.integers(6, size=300)]
    Y[:n_empty] = 0
    p = quick().fit(X, Y).predict_distribution(X)
    assert low < np.exp(p.log_prob(np.zeros((1, 6)))).mean() < high


def test_many_species_share_a_hidden_factor():
    rng = np.random.default_rng(0)
    X, hidden = rng.normal(size=(500, 2)), rng.normal(size=(500, 1))
    scores = X @ rng.normal(size=(2, 40)) + 2 * hidden * rng.choice([-1, 1], 40) - 1
    Y = rng.random((500, 40)) < expit(scores)
    models = quick(), mt.ClassifierChain(), mt.BinaryRelevance()
    ours, chain, separate = (
        -model.fit(X[:150], Y[:150]).predict_distribution(X[150:]).log_prob(Y[150:]).mean()
        for model in models
    )
    assert ours < min(chain + 0.5, separate - 4)


def test_states_that_depend_on_each_other_with_gaps():
    rng = np.random.default_rng(0)
    X = rng.normal(size=(900, 2))
    first = (X[:, :1] * [-1, 0, 1] + rng.gumbel(size=(900, 3))).argmax(axis=1)
    second = np.where(rng.random(900) < 0.8, first, rng.integers(3, size=900))
    Y = pd.DataFrame({"a": np.array(list("xyz"))[first], "b": np.array(list("uvw"))[second]})
    model = quick().fit(X, Y.mask(rng.random(Y.shape) < 0.35))
    p = model.predict_distribution(X[:50])
    assert model.combination_.ranker is None  # so the chain alone is on trial
    assert np.abs(p.marginal("a") - softmax(X[:50, :1] * [-1, 0, 1], axis=1)).mean() < 0.05
    assert p.condition({"a": "z"}).marginal("b")[:, 2].mean() == pytest.approx(0.87, abs=0.1)


def test_sharp_rules_among_irrelevant_features_call_for_boosting():
    X = np.random.default_rng(0).random((800, 15))
    Y = np.column_stack([(X[:, 0] > 0.5) & (X[:, 1] < 0.7), np.abs(X[:, 2] - 0.5) < 0.2])
    model = mt.AutoClassifier(effort=0.2).fit(X[:400], Y[:400])
    assert "boosting" in model.summary().index
    assert (model.predict(X[400:]) == Y[400:]).mean() > 0.98


def test_replicates_give_their_frequencies():
    Y = np.repeat([[0, 0], [0, 1], [1, 0], [1, 1]], [160, 20, 100, 120], axis=0)
    p = quick().fit(np.zeros((400, 1)), Y).predict_distribution([[0]])
    assert_allclose(p.marginal(0, 1).ravel(), [0.4, 0.05, 0.25, 0.3], atol=0.01)


def test_a_dozen_rows_of_words():
    Y = pd.DataFrame({"size": ["S", "S", "S", "XL"], "colour": ["red", "red", "green", "blue"]})
    model = quick().fit(np.zeros((12, 1)), pd.concat([Y] * 3))
    assert model.predict([[0]], loss="subset").iloc[0].tolist() == ["S", "red"]


def test_groups_keep_near_copies_from_flattering_the_members():
    rng = np.random.default_rng(0)
    groups = np.arange(40).repeat(6)
    X = rng.normal(size=(40, 5))[groups] + 0.01 * rng.normal(size=(240, 5))
    Y = rng.integers(2, size=(40, 3))[groups]
    each_alone = np.arange(240)
    assert quick().fit(X, Y, groups=each_alone).summary()["explained"].max() > 0.9
    assert quick().fit(X, Y).summary()["explained"].max() < 0.1
    assert quick().fit(X, Y, groups=groups).summary()["explained"].max() < 0.1


def test_a_lone_group_is_no_grouping():
    X, Y, _ = curved(60)
    grouped = quick().fit(X, Y, groups=np.zeros(60))
    assert_array_equal(grouped.predict_proba(X), quick().fit(X, Y).predict_proba(X))


@pytest.mark.parametrize("density", [0.1, 0.6])
def test_weights_repeat_rows_and_formats_agree(density):
    rng = np.random.default_rng(0)
    X = rng.poisson(2, (90, 30)) * (rng.random((90, 30)) < density)
    Y, weights = X[:, :3] + rng.normal(size=(90, 3)) > 0.5, rng.integers(3, size=90)
    weighted = quick().fit(sparse.csc_array(X), Y, weights).predict_proba(sparse.coo_array(X))
    repeated = quick().fit(X.repeat(weights, 0), Y.repeat(weights, 0)).predict_proba(X)
    assert_allclose(weighted, repeated, atol=1e-4)


def test_a_hierarchy_is_never_contradicted():
    X, Y, _ = curved(300)
    Y = np.column_stack([0 * Y[:, 0], Y[:, :2], Y.all(axis=1)])
    model = quick(DIAMOND).fit(X, Y)
    p, allows = model.predict_distribution(X[:40]), model.space_.taxonomy.allows
    on = p.marginals()
    assert all((on[:, child] <= on[:, parent]).all() for parent, child in DIAMOND.edges)
    assert allows(p.sample(20, random_state=0).reshape(-1, 4)).all()
    assert all(allows(p.decode(loss)).all() for loss in ("hamming", "subset", "f1"))
    assert (p.decode("hamming")[:, 1:3] == Y[:40, 1:3]).mean() > 0.7


@pytest.mark.parametrize("effort", [0, -1, "high", np.nan])
def test_effort_is_a_positive_number(effort):
    with pytest.raises(ValueError, match="effort"):
        mt.AutoClassifier(effort=effort).fit([[0], [1]], [0, 1])
