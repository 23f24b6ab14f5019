import networkx as nx
import numpy as np
import pytest
from scipy import sparse
from scipy.special import expit

import mtgraph as mt
from benchmarks.graphs import planted_tree, shared_cause
from mtgraph.data.targets import read_targets
from mtgraph.data.training import TrainingData
from mtgraph.structure.learn import learn_edges


def learn(graph, X, Y, family=None, weights=None, offset=None, directed=False, **options):
    targets = read_targets(Y, family)
    weights = np.ones(X.shape[0]) if weights is None else weights
    data = TrainingData(X, targets.codes, targets.space, weights, offset=offset)
    return set(map(tuple, learn_edges(graph, data, directed=directed, **options).tolist()))


def dense_labels(n=1500, m=7):
    rng = np.random.default_rng(0)
    Y = np.zeros((n, m))
    for j in range(m):
        Y[:, j] = rng.random(n) < expit((2 * Y[:, :j] - 1) @ rng.choice([-0.8, 0.8], j))
    return rng.normal(size=(n, 2)), Y


def width(edges):
    moral = nx.moral_graph(nx.DiGraph(list(edges)))
    return nx.approximation.treewidth_min_fill_in(moral)[0]


@pytest.mark.parametrize("graph", ["tree", "auto"])
def test_a_planted_tree_is_recovered_despite_gaps(graph):
    X, Y, edges = planted_tree(12, 2500)
    Y = np.where(np.random.default_rng(1).random(Y.shape) < 0.1, np.nan, Y)
    assert learn(graph, X, Y) == edges


def test_a_directed_tree_gives_each_target_one_parent_on_sparse_input():
    X, Y, edges = planted_tree(10, 1500)
    found = learn("tree", sparse.csr_array(X), sparse.csr_array(Y), directed=True)
    assert nx.is_arborescence(nx.DiGraph(list(found)))
    assert {tuple(sorted(edge)) for edge in found} == edges


@pytest.mark.parametrize("seed", range(3))
def test_dependence_that_x_explains_gives_no_edges(seed):
    X, Y = shared_cause(10, 1500, seed)
    assert np.corrcoef(Y.T).min() > 0.2
    assert learn("auto", X, Y) == set()


def test_every_kind_of_target_finds_its_partner():
    rng, n = np.random.default_rng(0), 1200
    X, u = rng.normal(size=(n, 2)), rng.normal(size=(3, n))
    x = X[:, 0]
    Y = np.column_stack(
        [
            np.digitize(x + u[0] + rng.logistic(size=n), [-1, 1]),
            rng.poisson(np.exp(0.5 * x + 0.7 * u[0])),
            1000 * (x + u[1] + rng.normal(size=n)),
            x + 2 * u[1] + rng.logistic(size=n) > 0,
            rng.gamma(3, np.exp(0.5 * x + 0.5 * u[2])),
            rng.poisson(np.exp(0.5 * x + 0.5 * u[2])),
            np.zeros(n),
        ]
    )
    family = {1: "negbin", 2: "gaussian", 4: "gamma", 5: "poisson"}
    assert learn("auto", X, Y, family) == {(0, 1), (2, 3), (4, 5)}


def test_a_shared_exposure_is_no_dependence():
    rng = np.random.default_rng(0)
    X, offset = rng.normal(size=(600, 1)), np.tile(rng.normal(size=(600, 1)), 3)
    Y = rng.poisson(np.exp(1 + offset))
    assert learn("auto", X, Y, "poisson", offset=offset) == set()
    assert len(learn("auto", X, Y, "poisson")) >= 2


def test_a_weight_equals_repeating_the_row():
    X, Y = dense_labels(300)
    weights = np.random.default_rng(0).integers(1, 4, len(X))
    repeated = learn("auto", X.repeat(weights, axis=0), Y.repeat(weights, axis=0))
    assert learn("auto", X, Y, weights=1.0 * weights) == repeated != set()


def test_the_width_follows_the_data_up_to_its_limit():
    X, Y = dense_labels()
    found = [learn("auto", X, Y, directed=True, max_treewidth=limit) for limit in (1, 2, None)]
    assert [width(edges) for edges in found[:2]] == [1, 2]
    assert width(found[2]) > 3
    assert nx.is_directed_acyclic_graph(nx.DiGraph(list(found[2])))


@pytest.mark.parametrize("graph", ["tree", "auto"])
def test_required_and_forbidden_edges(graph):
    X, Y, edges = planted_tree(8, 1000)
    a, b = min(edges)
    options = {"required_edges": [(7, 0), (6, 0)], "forbidden_edges": [(b, a)]}
    found = learn(graph, X, Y, directed=True, **options)
    assert found >= {(7, 0), (6, 0)}
    assert not found & {(a, b), (b, a)}
    assert nx.is_directed_acyclic_graph(nx.DiGraph(list(found)))


@pytest.mark.parametrize(
    ("graph", "options", "message"),
    [
        ("forest", {}, "'tree', 'auto'"),
        ("auto", {"max_treewidth": 0}, "max_treewidth"),
        ("auto", {"required_edges": (0, 1)}, "pairs"),
        ("auto", {"required_edges": [(0, 9)]}, "node 9"),
        ("auto", {"required_edges": [(0, 1), (1, 0)]}, "cycle"),
        ("auto", {"required_edges": [(0, 1)], "forbidden_edges": [(0, 1)]}, "both"),
        ("auto", {"required_edges": [(0, 2), (1, 2)], "max_treewidth": 1}, "width 2"),
        (nx.DiGraph(), {"max_treewidth": 2}, "learned graph"),
    ],
)
def test_bad_options_are_named(graph, options, message):
    with pytest.raises(ValueError, match=message):
        learn(graph, *dense_labels(50, 3), directed=True, **options)


@pytest.mark.parametrize("n", [1, 2, 4])
def test_a_few_rows_are_enough_to_answer(n):
    X, Y = np.zeros((n, 1)), np.eye(4, 3)[:n]
    assert len(learn("tree", X, Y)) == 2
    assert learn("auto", X, Y) == set()


def test_many_weak_pairs_give_edges_where_the_surest_alone_gain_nothing():
    rng = np.random.default_rng(2)
    Y = rng.normal(size=(400, 60)) + 0.4 * rng.normal(size=(400, 1))
    assert len(learn("auto", np.zeros((400, 1)), Y, "gaussian")) > 60


@pytest.mark.parametrize("seed", [0, 3])
def test_a_weak_factor_common_to_many_targets_gets_edges(seed):
    rng = np.random.default_rng(seed)
    X = rng.normal(size=(1400, 5))
    Y = X @ rng.normal(size=(5, 60)) * 0.4 + 0.4 * rng.normal(size=(1400, 1))
    Y += rng.normal(size=Y.shape)
    linked, separate = (
        mt.BayesNet(graph, family="gaussian").fit(X[:400], Y[:400]).predict_distribution(X[400:])
        for graph in ("auto", nx.DiGraph())
    )
    assert np.mean(linked.log_prob(Y[400:]) - separate.log_prob(Y[400:])) > 0.5


def chain_of_many(strength, n=300, m=1100):
    """Real targets, each correlated with the last, and too many for every pair to be searched."""
    rng = np.random.default_rng(0)
    X, errors = rng.normal(size=(n, 2)), rng.normal(size=(n, m))
    for j in range(1, m):
        errors[:, j] += strength * errors[:, j - 1]
    return X, X[:, :1] + errors


def test_screening_keeps_the_true_edges_of_many_targets():
    assert learn("auto", *chain_of_many(0.6), "gaussian") == {(j, j + 1) for j in range(1099)}


def test_screening_finds_no_edges_among_many_independent_targets():
    assert learn("auto", *chain_of_many(0), "gaussian") == set()


def test_a_screened_tree_spans_clusters_and_obeys_its_constraints(monkeypatch):
    monkeypatch.setattr("mtgraph.structure.pairs.MAX_UNSCREENED", 0)
    monkeypatch.setattr("mtgraph.structure.pairs.BLOCK_PAIRS", 1000)
    rng = np.random.default_rng(0)
    Y = rng.normal(size=(300, 2)).repeat(40, axis=1) + rng.normal(size=(300, 80))
    Y[:, 6], Y[:, 50] = Y[:, 5], np.digitize(Y[:, 50], [-1, 1])
    Y[rng.random(Y.shape) < 0.1] = np.nan
    options = {"required_edges": [(45, 70)], "forbidden_edges": [(5, 6)]}
    family = dict.fromkeys(range(80), "gaussian") | {50: "categorical"}
    found = learn("tree", np.zeros((300, 1)), Y, family, **options)
    assert nx.is_tree(nx.Graph(list(found)))
    assert len(found) == 79
    assert sum(a < 40 <= b for a, b in found) == 1
    assert (45, 70) in found
    assert (5, 6) not in found
