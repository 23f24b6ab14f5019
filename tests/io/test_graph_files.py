import networkx as nx
import pytest

import mtgraph as mt
from mtgraph.data.targets import encode


@pytest.mark.parametrize(
    "text",
    [
        "source,target\na,b\nb,01\n",
        "\ufeffMy graph\n\nChild ; Parent ; weight\r\nb;a;0,5\r\n\r\n01;b;1\r\n",
        "a\tb\nb\t01",
        "# a comment\na b\nb  01\n",
    ],
)
def test_edge_lists(write, text):
    assert list(mt.io.read_graph(write(text)).edges) == [("a", "b"), ("b", "01")]


def test_a_name_on_its_own_is_a_node(write):
    graph = mt.io.read_graph(write("source,target\nred oak,\n"))
    assert (list(graph), list(graph.edges)) == (["red oak"], [])


def test_an_adjacency_matrix_is_not_taken_for_edges(write):
    with pytest.raises(ValueError, match=r"line 1.*source,target"):
        mt.io.read_graph(write(",a,b\na,0,1\nb,0,0\n"))


@pytest.mark.parametrize("kind", [nx.Graph, nx.DiGraph])
def test_graphml(tmp_path, kind):
    nx.write_graphml(kind([("a", "b")]), tmp_path / "g.graphml")
    graph = mt.io.read_graph(tmp_path / "g.graphml")
    assert (type(graph), list(graph.edges)) == (kind, [("a", "b")])


@pytest.mark.parametrize("text", ["<a/>", "<a>", '<!DOCTYPE a [<!ENTITY e "x">]><a>&e;</a>'])
def test_bad_graphml(write, text):
    with pytest.raises(ValueError, match="ML"):
        mt.io.read_graph(write(text, "g.graphml"))


def test_obo(write):
    text = (
        "[Term]\nid: A\n[Term]\nid: B\n\nis_a: A ! parent\nrelationship: part_of C\n\n"
        "[Term]\nid: C\n\n[Term]\nid: D\nis_obsolete: true\n"
    )
    graph = mt.io.read_graph(write(text, "terms.obo"))
    assert (list(graph), list(graph.edges)) == (["A", "B", "C"], [("A", "B")])


FORMER_IDS = """
[Term]\nid: top
[Term]\nid: A\nalt_id: A2\nis_a: top
[Term]\nid: B\nis_a: A2
[Term]\nid: old\nis_obsolete: true\nreplaced_by: older
[Term]\nid: older\nis_obsolete: true\nreplaced_by: A ! the present term
[Term]\nid: split\nis_obsolete: true\nreplaced_by: A\nreplaced_by: B
"""


def test_former_ids_count_for_their_term(write, tmp_path):
    graph = mt.io.read_graph(write(FORMER_IDS, "terms.obo"))
    assert list(graph.edges) == [("top", "A"), ("A", "B")]
    assert graph.graph["aliases"] == {"A2": "A", "old": "A", "older": "A"}
    tags = ["A", "A|A2", "A", "B", "A2", "A2", "old", "old|A", "top", "top"]
    data = mt.read(write("x,tags\n" + "".join(f"0,{cell}\n" for cell in tags)), "tags")
    mt.save(mt.Hierarchy(graph, alpha=0).fit(data.X, data.Y), tmp_path / "m.mtg")
    p = mt.load(tmp_path / "m.mtg").predict_distribution(data.X)
    marginals = p.marginals().iloc[0]
    assert sorted(marginals.index) == ["A", "B", "top"]
    assert marginals["A"] / marginals["top"] == pytest.approx(0.8, abs=0.01)
    assert encode(p.space, data.Y)[:, p.space.column("A")].tolist() == [1] * 8 + [0] * 2
