from dataclasses import replace

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse

from mtgraph.data.targets import TargetSpace, read_targets
from mtgraph.data.training import TrainingData

rng = np.random.default_rng(0)
SPACE = TargetSpace.of_states([2, 2])
DATA = TrainingData(
    rng.normal(size=(60, 3)), rng.integers(2, size=(60, 2)) * 1.0, SPACE, np.ones(60)
)


def test_folds_ignore_order_and_keep_copies_together():
    rows = np.r_[rng.permutation(60), 0:20]
    assert_array_equal(DATA[rows].folds(5), DATA.folds(5)[rows])
    assert_array_equal(np.bincount(DATA.folds(5)), 12)


def test_folds_keep_groups_whole():
    groups = np.arange(60) // 4
    data = TrainingData(DATA.X, DATA.Y, SPACE, DATA.weights, groups)
    assert len(set(zip(groups, data.folds(5), strict=True))) == 15
    assert_array_equal(data.held_out(5).argmax(axis=0), data.folds(5))


def test_replicates_are_spread_over_the_folds():
    data = TrainingData(np.zeros((60, 1)), DATA.Y, SPACE, DATA.weights)
    shares = data.held_out(5)
    assert_allclose(shares.sum(axis=0), 1)
    assert_allclose(shares.sum(axis=1), 12)
    assert shares.min() > 0


def test_merging_makes_a_weight_equal_to_repeating_the_row():
    repeats = rng.integers(1, 4, 60)
    repeated = DATA[rng.permutation(np.repeat(np.arange(60), repeats))].merged()
    weighted = replace(DATA, weights=repeats * 1.0).merged()
    assert len(repeated) == 60
    for name in "X", "Y", "weights":
        assert_array_equal(getattr(repeated, name), getattr(weighted, name))


def test_merging_keeps_groups_and_offsets_apart():
    copies = replace(DATA[[0] * 6], groups=np.array([0, 0, 0, 1, 1, 1]))
    assert copies.merged().weights.tolist() == [3, 3]
    offset = np.outer([0, 0, 1, 0, 0, 0], [1.0, 1.0])
    assert replace(copies, offset=offset).merged().weights.tolist() == [2, 1, 3]


def test_merging_by_fold_keeps_the_weight_of_each_outcome_and_fold():
    merged = replace(DATA, X=np.zeros((60, 1))).merged_by_fold(5)
    assert len(merged) == 4 * 5
    assert_allclose(np.bincount(merged.groups, merged.weights), 12)
    assert_allclose(merged.weights @ merged.Y, DATA.Y.sum(axis=0))


def test_a_split_trains_on_what_it_does_not_hold_out():
    for shares in DATA.splits():
        assert_array_equal(DATA.reweighted(1 - shares).X, DATA.X[shares == 0])
    assert len(DATA.splits()) == 5
    assert len(DATA[[0, 0]].splits()) == 0


def test_a_sample_keeps_the_labels_in_proportion_and_treats_a_weight_as_repeats():
    weights = np.r_[40, np.ones(59, int)]
    weighted = replace(DATA, weights=1.0 * weights).sample(33)
    repeated = DATA[rng.permutation(np.repeat(np.arange(60), weights))].sample(33)
    weighted, repeated = weighted.merged(), repeated.merged()
    assert_array_equal(weighted.X, repeated.X)
    assert_allclose(weighted.weights, repeated.weights)
    assert_allclose(weighted.weights.sum(), 33)
    assert_allclose(weighted.weights @ weighted.Y, weights @ DATA.Y / 3, atol=2)
    assert DATA.sample(60) is DATA


@pytest.mark.parametrize(
    ("family", "rare", "others"),
    [
        ("binary", 0, [1]),
        ("binary", 1, [np.nan]),
        ("categorical", 2, [0, 1, 3]),
        ("poisson", 3, [0]),
        ("gaussian", 0.5, [np.nan]),
    ],
)
def test_a_sample_keeps_any_rare_outcome(family, rare, others):
    y = np.r_[np.full(20, rare), np.resize(others, 9980)]
    targets = read_targets(y[:, None], family)
    X = np.arange(10_000.0)[:, None]
    sample = TrainingData(X, targets.codes, targets.space, np.ones(10_000)).sample(1000)
    assert np.count_nonzero(sample.X < 20) >= 19


def test_a_sample_of_sparse_labels_is_that_of_dense_ones():
    Y = (np.arange(600)[:, None] < [300, 4]) * 1.0
    data = TrainingData(np.arange(600.0)[:, None], Y, SPACE, np.ones(600))
    factors = replace(data, Y=sparse.csr_array(Y)).sampling_factors(100)
    assert_allclose(factors, data.sampling_factors(100))


def test_a_sample_holds_no_more_evidence_than_its_rows():
    uneven = replace(DATA, weights=np.r_[np.ones(5), np.full(55, 0.001)], weighting="sampling")
    assert uneven.sample(50).weights.sum() <= uneven.weights.sum() + 1e-9


def test_a_sample_keeps_a_rare_label_at_a_lower_weight():
    Y = np.column_stack([rng.random(10_000) < 0.5, np.arange(10_000) < 20]) * 1.0
    sample = TrainingData(rng.normal(size=(10_000, 1)), Y, SPACE, np.ones(10_000)).sample(1000)
    assert sample.Y[:, 1].sum() >= 19
    assert_allclose(np.average(sample.Y, 0, sample.weights), Y.mean(axis=0), rtol=0.06)
