import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse
from sklearn.ensemble import ExtraTreesRegressor
from sklearn.tree import DecisionTreeRegressor

from mtgraph.fitting.forest import WIDE, Forest, grow_trees, split_targets
from mtgraph.rows import dense

rng = np.random.default_rng(0)
X, NEW = rng.normal(size=(2, 60, 30)) * (rng.random((2, 60, 30)) < 0.3)
Y, WEIGHTS = rng.normal(size=(60, 3)), rng.uniform(1, 3, 60)


def grown(X, targets, weights=WEIGHTS, **options):
    defaults = {"n_trees": 10, "leaf_size": 1, "seed": 0, "n_jobs": 1}
    return grow_trees(X, targets, weights, **(defaults | options))


@pytest.mark.parametrize("form", [np.asarray, sparse.csr_array])
def test_a_forest_of_its_own_targets_tends_to_scikit_learns(form):
    targets = 3 * X[:, :3] + Y
    trees = grown(X, targets, n_trees=1000, leaf_size=2, n_tried=lambda _: 15)
    forest = Forest.of(trees, trees.leaves(X), form(targets), WEIGHTS)
    peer = ExtraTreesRegressor(1000, min_samples_leaf=2, max_features=15, random_state=0)
    expected = peer.fit(X, targets, WEIGHTS).predict(NEW)
    assert type(forest.values) is type(form(Y))
    assert np.std(dense(forest(NEW)) - expected) < 0.08 * expected.std()


def test_a_split_on_switches_is_the_best_of_all():
    switches = 1.0 * (X > 0)
    trees = grown(switches, Y, max_depth=1, n_tried=lambda n_columns: n_columns)
    best = DecisionTreeRegressor(max_depth=1).fit(switches, Y, WEIGHTS).tree_.feature[0]
    assert (trees.features == best).all()


def test_trees_depend_on_neither_format_nor_threads_nor_units():
    wide = np.hstack([X, NEW, -np.abs(X), 2 + NEW[:, :1]])
    expected = grown(wide, Y, leaf_size=2)
    other = grown(sparse.csr_array(wide), 1e30 * Y + 1e33, 1e-60 * WEIGHTS, leaf_size=2, n_jobs=2)
    assert_array_equal(other.thresholds, expected.thresholds)
    assert np.bincount(expected.leaves(wide).ravel()).min() == 2


def test_growth_stops_where_the_targets_or_the_features_are_all_alike():
    switch = 1.0 * (X[:, :1] > 0)
    assert grown(np.hstack([switch, X[:, 1:3]]), 0.3 * switch).n_leaves == 20
    assert grown(np.hstack([switch, 0 * X]), Y, n_tried=lambda _: 2).n_leaves == 20


def test_a_long_tail_does_not_end_a_tree_at_its_root():
    skewed = np.exp(2 * Y[:, :1])
    assert (grown(skewed, Y, n_trees=100, leaf_size=3).roots >= 0).mean() > 0.9


def test_targets_past_one_trees_room_still_guide_the_splits():
    targets = np.c_[0.01 * rng.normal(size=(60, 20)), X[:, 7] > 0]
    trees = grown(1.0 * (X > 0), targets, max_depth=1, n_tried=lambda n_columns: n_columns)
    assert (trees.features == 7).all()


def test_trees_on_the_fullest_columns_of_wide_features_read_the_right_ones():
    wide = sparse.hstack([sparse.csr_array((60, WIDE)), sparse.csr_array(X)], format="csr")
    widths = []
    trees = grown(wide, Y, n_trees=1, n_tried=lambda n_columns: widths.append(n_columns) or 50)
    assert widths == [2000]
    assert (trees.features >= WIDE).all()
    assert len(np.unique(trees.leaves(wide))) == trees.n_leaves == 60


def test_the_summary_of_many_targets_keeps_the_differences_between_rows():
    many = Y @ rng.normal(size=(3, 50)) + 5
    summary, centred = split_targets(many, 0, most=4), many - many.mean(axis=0)
    assert summary.shape == (60, 4)
    assert_allclose(summary @ summary.T, centred @ centred.T, atol=1e-8)
