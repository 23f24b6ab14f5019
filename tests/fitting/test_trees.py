from dataclasses import replace

import numpy as np
import pytest
from numpy.testing import assert_array_equal
from scipy import sparse

from mtgraph.fitting.forest import grow_trees
from mtgraph.fitting.trees import Trees

rng = np.random.default_rng(0)
X, NEW = rng.normal(size=(2, 60, 30)) * (rng.random((2, 60, 30)) < 0.3)
Y = rng.normal(size=(60, 3))


def grown(targets, **options):
    return grow_trees(X, targets, np.ones(60), n_trees=3, leaf_size=1, seed=0, n_jobs=1, **options)


def leaf_of(trees, node, x):
    while node >= 0:
        node = trees.children[node, int(x[trees.features[node]] > trees.thresholds[node])]
    return ~node


@pytest.mark.parametrize("form", [np.asarray, sparse.csr_array])
def test_rows_reach_the_leaves_that_the_splits_lead_to(form):
    parts = [grown(Y, max_depth=1), grown(np.ones_like(Y)), grown(Y)]
    starts = np.cumsum([0, *(part.n_leaves for part in parts[:-1])])
    expected = [
        [start + leaf_of(part, root, x) for x in NEW]
        for part, start in zip(parts, starts, strict=True)
        for root in part.roots
    ]
    trees = Trees.joined(parts)
    assert [part.n_leaves for part in parts] == [6, 3, 180]
    assert_array_equal(trees.leaves(form(NEW)).T, expected)
    assert trees.leaves(form(NEW[:0])).shape == (0, 9)


@pytest.mark.parametrize(
    ("field", "value"),
    [("roots", 10**6), ("children", 0), ("children", -(10**6)), ("features", 30), ("features", -1)],
)
def test_indices_that_would_derail_the_walk_are_refused(field, value):
    trees = grown(Y)
    with pytest.raises(ValueError, match="decision trees"):
        replace(trees, **{field: np.full_like(getattr(trees, field), value)})
