"""Files as their users have them, against the counts that their publishers' tools give."""

import networkx as nx
import numpy as np
import pytest
from scipy import sparse
from sklearn.datasets import load_svmlight_file

import mtgraph as mt

# file, targets=, rows, features, targets, non-zero targets, edges
FILES = [
    ("clus/ImCLEF07A_Test.arff", None, 1006, 80, 96, 3018, 88),
    ("clus/eisen_FUN.valid.arff", None, 529, 79, 461, 4791, 443),
    ("clus/eisen_GO.valid.arff", None, 528, 79, 3573, 19557, 5034),
    ("clus/pheno_FUN.train.arff", None, 656, 69, 455, 6022, 437),
    ("dyadic/nr_admat_dgc.txt", 54, 26, 0, 54, 90, None),
    ("dyadic/nr_simmat_dg.txt", "dyadic/nr_admat_dgc.txt", 26, 26, 54, 90, None),
    ("dyadic/nr_simmat_dc.txt", None, 54, 54, 0, 0, None),
    ("ecology/St_1_trees.csv", None, 600, 2, 0, 0, None),
    ("ecology/Xt_1_trees.csv", "ecology/Yt_1_trees.csv", 600, 3, 63, 2260, None),
    ("ecology/mite.env.csv", "ecology/mite.csv", 70, 5, 35, 1058, None),
    ("libsvm/yeast_test.txt", None, 917, 103, 14, 3899, None),
    ("meka/Enron.arff.bz2", None, 1702, 1001, 53, 5750, None),
    ("meka/Music.arff", None, 592, 71, 6, 1107, None),
    ("meka/Music_missing_classes.arff", None, 592, 71, 6, 0, None),
    ("meka/solar_flare.arff", None, 323, 10, 3, 75, None),
    ("meka/thyroid-L7.arff", None, 9172, 29, 7, 2481, None),
    ("mulan/emotions.arff", None, 593, 72, 6, 1108, None),
    ("mulan/enron-test.arff", None, 579, 1001, 53, 1947, None),
    ("mulan/hierarchical-test.arff", None, 800, 82, 364, 5704, 351),
    ("mulan/medical-train.arff", None, 333, 1449, 45, 418, None),
    ("regression/enb.arff", -2, 768, 8, 2, 1536, None),
    ("regression/scpf.arff", -3, 1137, 23, 3, None, None),
    ("regression/sf1.arff", -3, 323, 10, 3, 75, None),
    ("xc/bibtex_test.txt", None, 2515, 1836, 159, 6078, None),
]


@pytest.fixture
def folder(public_data):
    return public_data.path("files")


def count_positives(Y):
    if Y is None or sparse.issparse(Y):
        return 0 if Y is None else Y.nnz
    cells = Y.astype(object)
    return (cells.notna() & (cells != 0) & (cells != "NEG")).to_numpy().sum()


@pytest.mark.parametrize("expected", FILES, ids=lambda row: row[0])
def test_published_counts(folder, expected):
    name, targets, n_rows, n_features, n_targets, n_positives, n_edges = expected
    data = mt.read(folder / name, folder / targets if isinstance(targets, str) else targets)
    assert data.X.shape == (n_rows, n_features) == (n_rows, len(data.feature_names))
    assert len(data.target_names) == n_targets
    assert data.Y is None if not n_targets else data.Y.shape == (n_rows, n_targets)
    assert n_positives in (None, count_positives(data.Y))
    assert (data.graph and data.graph.number_of_edges()) == n_edges


@pytest.mark.parametrize(
    ("name", "n_missing"),
    [
        ("clus/eisen_FUN.valid.arff", 796),
        ("meka/thyroid-L7.arff", 14629),
        ("mulan/hierarchical-test.arff", 1463),
        ("regression/scpf.arff", 9255),
        ("ecology/mite.env.csv", 0),
    ],
)
def test_missing_features(folder, name, n_missing):
    assert mt.read(folder / name).X.isna().to_numpy().sum() == n_missing


def test_a_level_called_none_is_kept(folder):
    data = mt.read(folder / "ecology/mite.env.csv", folder / "ecology/mite.csv")
    assert (data.X["Shrub"] == "None").sum() == 19
    assert data.Y.to_numpy().sum() == 9800


def test_libsvm_values_equal_scikit_learns(folder):
    path = folder / "libsvm/yeast_test.txt"
    X, labels = load_svmlight_file(path, multilabel=True, zero_based=False)
    data = mt.read(path)
    np.testing.assert_array_equal(data.X.toarray(), X.toarray())
    assert [tuple(np.flatnonzero(row)) for row in data.Y.toarray()] == labels


def test_sparse_arff_equals_the_prepared_arrays(folder, public_data):
    data, prepared = mt.read(folder / "mulan/enron-test.arff"), public_data.load("enron")
    np.testing.assert_array_equal(data.X.toarray(), prepared.X_test.toarray())
    np.testing.assert_array_equal(data.Y.toarray(), prepared.Y_test)


def test_gene_ontology(folder):
    graph = mt.io.read_graph(folder / "obo/goslim_generic.obo")
    assert (len(graph), graph.number_of_edges()) == (149, 148)
    assert graph.nodes["GO:0008150"]["name"] == "biological_process"
    assert not nx.ancestors(graph, "GO:0008150")
    assert nx.descendants(graph, "GO:0008150")
