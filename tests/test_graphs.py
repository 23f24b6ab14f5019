import networkx as nx
import numpy as np
import pandas as pd
import pytest
from numpy import nan
from numpy.testing import assert_array_equal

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


def test_paths_as_people_type_them():
    paths = pd.Series([" a > b ", ["a>b>c", "d"], None, "", []], index=list("vwxyz"))
    graph, Y = graphs.from_paths(paths, sep=">")
    assert list(graph.edges) == [("a", "a>b"), ("a>b", "a>b>c")]
    assert list(Y.index) == list("vwxyz")
    assert_array_equal(Y, [[1, 1, 0, 0], [1, 1, 1, 1], *np.zeros((3, 4))])
    assert_array_equal(graphs.from_paths(paths, sep=">", sparse=True)[1].toarray(), Y)


def test_an_earlier_graph_keeps_its_columns():
    graph, Y = graphs.from_paths(["a/b", "c"])
    same, later = graphs.from_paths(["a/new", "other", "c"], graph=graph)
    assert list(same) == list(later) == list(Y)
    assert_array_equal(later, [[1, 0, 0], [0, 0, 0], [0, 0, 1]])


def test_partial_paths_leave_what_lies_below_unknown():
    graph = graphs.from_paths(["a/b/c", "a/d"])[0]
    Y = graphs.from_paths(["a", ["a", "a/d"], "a/b", None, "a/new"], partial=True, graph=graph)[1]
    expected = [[1, nan, nan, nan], [1, 0, 0, 1], [1, 1, nan, 0], [nan] * 4, [1, 0, 0, 0]]
    assert_array_equal(Y, expected)


def test_a_level_that_holds_the_separator_is_not_merged_with_a_path():
    table = pd.DataFrame({"kind": ["TV/Audio", "TV"], "item": [None, "Audio"]})
    with pytest.raises(ValueError, match="would both be named 'TV/Audio'"):
        graphs.from_levels(table)
    graph, Y = graphs.from_levels(table, sep=">")
    assert list(graph.edges) == [("TV", "TV>Audio")]
    assert Y["TV/Audio"].tolist() == [1, 0]
