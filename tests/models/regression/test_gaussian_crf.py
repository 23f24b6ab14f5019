import networkx as nx
import numpy as np
import pytest
from numpy.testing import assert_allclose

import mtgraph as mt
from mtgraph.fitting.covariance_selection import select_covariance


def simulate(graph, n_rows=1500):
    rng = np.random.default_rng(0)
    precision = np.eye(len(graph)) - 0.4 * nx.to_numpy_array(graph)
    X = rng.normal(size=(n_rows, 2))
    noise = rng.multivariate_normal(np.zeros(len(graph)), np.linalg.inv(precision), n_rows)
    return X, 3 * X[:, :1] + noise, precision


def test_covariance_selection_gives_the_published_example():
    # Hastie, Tibshirani and Friedman, The Elements of Statistical Learning, section 17.3.1.
    S = np.array([[10.0, 1, 5, 4], [1, 10, 2, 6], [5, 2, 10, 3], [4, 6, 3, 10]])
    adjacent = nx.to_numpy_array(nx.cycle_graph(4)) + np.eye(4) > 0
    fitted = select_covariance(S, adjacent)[0]
    assert_allclose(fitted[adjacent], S[adjacent])
    assert_allclose(np.linalg.inv(fitted)[~adjacent], 0, atol=1e-10)
    assert_allclose([fitted[0, 2], fitted[1, 3]], [1.31, 0.87], atol=0.005)


def test_a_declared_graph_recovers_the_precision():
    X, Y, precision = simulate(graph := nx.cycle_graph(5))
    model = mt.GaussianCRF(graph).fit(X, Y)
    assert_allclose(model.precision_, precision, atol=0.1)
    assert_allclose(model.precision_ @ model.covariance_, np.eye(5), atol=1e-8)
    assert_allclose(model.edges()["partial_correlation"], [0.4] * 5, atol=0.06)


@pytest.mark.parametrize("how", ["tree", "auto"])
def test_a_learned_graph_holds_the_dependence_given_x(how):
    X, Y, _ = simulate(graph := nx.path_graph(5))
    assert nx.utils.edges_equal(mt.GaussianCRF(how).fit(X, Y).graph_.edges, graph.edges)


def test_a_neighbour_corrects_a_mean_that_gaps_have_biased():
    rng = np.random.default_rng(0)
    a = rng.normal(size=400)
    Y = np.column_stack([a, np.where(a > 0.3, np.nan, a + 0.1 * rng.normal(size=400))])
    joined, alone = (
        mt.GaussianCRF(graph).fit(np.zeros((400, 1)), Y).predict([[0]])[0, 1]
        for graph in (nx.path_graph(2), nx.Graph())
    )
    assert alone == pytest.approx(np.nanmean(Y[:, 1]))
    assert joined == pytest.approx(a.mean(), abs=0.05)


@pytest.mark.parametrize("graph", [nx.star_graph(39), nx.barabasi_albert_graph(40, 3, seed=0)])
def test_the_sparse_solver_agrees_with_the_sweeps(graph, monkeypatch):
    rng = np.random.default_rng(0)
    S = np.corrcoef(rng.normal(size=(40, 200)) + rng.normal(size=200))
    graph.add_node(40)
    S = np.pad(S, (0, 1)) + np.diag([0] * 40 + [1])
    adjacent = nx.to_numpy_array(graph, range(41)) + np.eye(41) > 0
    swept = select_covariance(S, adjacent)
    monkeypatch.setattr("mtgraph.fitting.covariance_selection.MAX_SWEPT", 0)
    covariance, precision = select_covariance(S, adjacent)
    assert_allclose(covariance, swept[0], atol=2e-3)
    assert_allclose(precision, swept[1], atol=5e-3)
    assert_allclose(covariance @ precision, np.eye(41), atol=1e-10)
    assert not precision[~adjacent].any()


def test_a_long_path_of_strong_edges_multiplies_their_correlations():
    S = np.full((50, 50), 0.999) + 0.001 * np.eye(50)
    distances = abs(np.subtract.outer(range(50), range(50)))
    covariance, precision = select_covariance(S, distances <= 1)
    assert_allclose(covariance, 0.999**distances, atol=1e-3)
    assert_allclose(covariance @ precision, np.eye(50), atol=1e-8)


@pytest.mark.parametrize("edges", [[], [(0, 1), (1, 2), (2, 0), (2, 3), (3, 4), (4, 0)]])
def test_equal_targets_among_many_leave_the_other_edges_alone(edges):
    rng = np.random.default_rng(0)
    Z = rng.normal(size=(500, 310)) + rng.normal(size=(500, 1))
    Z[:, 1:3] = Z[:, :1] + 1e-5 * Z[:, 1:3]
    graph = nx.empty_graph(310)
    graph.add_edges_from(edges)
    S, adjacent = np.corrcoef(Z.T), nx.to_numpy_array(graph) + np.eye(310) > 0
    assert_allclose(select_covariance(S, adjacent)[0][adjacent], S[adjacent], atol=3e-3)
