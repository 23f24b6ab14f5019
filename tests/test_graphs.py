import networkx as nx
import pytest

from mtgraph import graphs


def test_builders_equal_networkx():
    assert nx.is_isomorphic(graphs.grid(12, 4).to_undirected(), nx.grid_2d_graph(3, 4))
    assert list(graphs.star("a", "abc").edges) == [("a", "b"), ("a", "c")]
    assert list(graphs.complete(3).edges) == [(0, 1), (0, 2), (1, 2)]


def test_edges_become_column_numbers():
    graph = nx.Graph([("c", "b"), ("b", "a")])
    assert graphs.edge_columns(graph, "bxca", directed=True).tolist() == [[0, 2], [0, 3]]
    both_ways = nx.DiGraph([("c", "b"), ("b", "c")])
    assert graphs.edge_columns(both_ways, "bc", directed=False).tolist() == [[0, 1]]


@pytest.mark.parametrize(
    ("graph", "message"),
    [
        (nx.DiGraph([("a", "b"), ("b", "a")]), "cycle: 'a' -> 'b' -> 'a'"),
        (nx.DiGraph([("a", "a")]), "'a' to itself"),
        (nx.cycle_graph("abc"), "Give directions"),
        (nx.DiGraph([("a", "z")]), "node 'z', which Y lacks"),
        ([("a", "b")], "networkx graph"),
    ],
)
def test_bad_graphs_name_their_cause(graph, message):
    with pytest.raises(ValueError, match=message):
        graphs.edge_columns(graph, "abc", directed=True)
