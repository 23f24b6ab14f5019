"""Inner folds keep related rows together unasked, and leave independent rows alone."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse
from sklearn.metrics import adjusted_rand_score

import mtgraph as mt
from benchmarks.calibration import defaults as simulated
from mtgraph.data.folds import FoldUnits, row_keys
from mtgraph.data.relatives import find_relatives

DESIGNS = [(simulated.near_copies, 150), (simulated.triplicates, 150), (simulated.in_time, 30)]
each_design = pytest.mark.parametrize(("design", "n_features"), DESIGNS)


def groups_of(X, Y):
    equals = FoldUnits(row_keys(X, 1.0 * Y, seed=0), np.ones(Y.shape[0]), seed=0)
    return find_relatives(X, 1.0 * Y, np.full(Y.shape[1], Y.dtype.kind == "f"), equals).groups


def independent_rows(n_features, noise, seed=0):
    rng = np.random.default_rng(seed)
    X = rng.normal(size=(500, n_features))
    scores = X @ rng.normal(size=(n_features, 2)) / np.sqrt(n_features)
    return X, scores + np.sin(2 * scores) + noise * rng.normal(size=scores.shape)


@pytest.mark.parametrize("design", [simulated.near_copies, simulated.triplicates])
@pytest.mark.parametrize("n_features", [2, 5, 300])
def test_the_true_groups_are_found_in_any_order(design, n_features):
    X, Y, true, *_ = simulated.related_rows(design, n_features, seed=0)
    found = groups_of(X, Y)
    assert adjusted_rand_score(true, found) > 0.75
    assert_array_equal(groups_of(X[::-1], Y[::-1]), found[::-1])


def test_edited_copies_of_sparse_documents_are_found():
    rng, true = np.random.default_rng(0), np.arange(300).repeat(2)
    words = (rng.random((300, 3000)) < 0.03)[true] ^ (rng.random((600, 3000)) < 0.0005)
    tags = sparse.csr_array(rng.random((300, 30)) < 0.1)[true]
    assert adjusted_rand_score(true, groups_of(sparse.csr_array(1.0 * words), tags)) > 0.9


def test_rows_in_time_go_by_blocks_only_if_the_errors_run_on_too():
    X, errors, _ = simulated.in_time(rng := np.random.default_rng(0), 10)
    assert_array_equal(groups_of(X, X[:, :4] + errors), np.arange(600) // 300)
    assert groups_of(X, X[:, :4] + rng.permutation(errors)) is None


@pytest.mark.parametrize("n_features", [1, 2, 5, 50])
@pytest.mark.parametrize("noise", [0.05, 1])
def test_independent_rows_get_no_groups_however_they_are_sorted(n_features, noise):
    X, Y = independent_rows(n_features, noise)
    for key in np.arange(len(X)), Y[:, 0], -Y[:, 1], Y.sum(axis=1), X[:, 0]:
        assert groups_of(X[key.argsort()], Y[key.argsort()]) is None
    by_class = np.lexsort((Y > 0).T)
    assert groups_of(X[by_class], Y[by_class] > 0) is None
    assert groups_of(X.round(), Y) is None


def test_levels_of_a_category_are_not_replicates():
    rng, level = np.random.default_rng(0), np.arange(300) // 3
    Y = rng.normal(size=(100, 2))[level] + 0.3 * rng.normal(size=(300, 2))
    assert groups_of(np.eye(100)[level], Y) is None


def test_sorting_by_a_feature_changes_no_answer():
    X, Y = independent_rows(1, 0.1)
    order, model = X[:, 0].argsort(), mt.JointRidge(features="rbf")
    assert_allclose(model.fit(X[order], Y[order]).predict(X), model.fit(X, Y).predict(X), atol=0.02)


@each_design
@pytest.mark.parametrize(
    "model",
    [mt.JointRidge(), mt.CurdsAndWhey(), mt.BinaryRelevance(family="gaussian")],
    ids=lambda model: type(model).__name__,
)
def test_intervals_hold(model, design, n_features):
    n_seeds = 8 if design is simulated.in_time else 1  # one series is worth a dozen rows
    covered = simulated.mean(simulated.coverage, model, design, n_features, n_seeds=n_seeds)
    assert 0.8 < covered < 0.97


def test_a_blends_intervals_hold_with_near_copies():
    assert simulated.coverage(mt.AutoRegressor(effort=0.05), simulated.near_copies, 10, 0) > 0.8


@each_design
def test_labels_are_predicted_as_well_as_with_groups(design, n_features):
    assert simulated.excess_over_groups(mt.BinaryRelevance(), design, n_features, 0) < 1.05


def test_dask_finds_the_same_groups():
    da = pytest.importorskip("dask.array")
    X, Y, *_ = simulated.related_rows(simulated.near_copies, 50, seed=0)
    lazy, eager = (mt.BinaryRelevance().fit(x, Y > 0) for x in (da.from_array(X, (200, -1)), X))
    assert_allclose(lazy.alpha_, eager.alpha_)


@pytest.mark.parametrize("seed", range(6))
@pytest.mark.parametrize("n_features", [1, 2])
def test_rounding_the_features_makes_no_replicates(n_features, seed):
    for noise in 0.05, 1:
        X, Y = independent_rows(n_features, noise, seed)
        assert groups_of(X.round(1), Y) is None


def test_intervals_hold_on_a_short_series():
    def coverage(seed):
        X, Y, _, X_new, Y_new = simulated.related_rows(simulated.in_time, 5, seed)
        p = mt.JointRidge().fit(X[:200], Y[:200]).predict_distribution(X_new)
        return np.mean((p.quantile(0.05) <= Y_new) & (Y_new <= p.quantile(0.95)))

    assert 0.82 < np.mean([coverage(seed) for seed in range(16)]) < 0.95


def test_a_series_whose_only_feature_is_time_goes_by_blocks():
    time, Y = np.arange(600.0)[:, None], simulated.in_time(np.random.default_rng(0), 1)[1]
    p = mt.JointRidge(features="rbf").fit(time[:400], Y[:400]).predict_distribution(time[400:])
    assert np.mean((p.quantile(0.05) <= Y[400:]) & (Y[400:] <= p.quantile(0.95))) > 0.8


@pytest.mark.parametrize("curve", [np.sin, np.sign, np.abs, lambda x: np.sin(8 * x)])
def test_a_curve_on_an_even_grid_is_no_series(curve):
    X, rng = np.linspace(-3, 3, 300)[:, None], np.random.default_rng(0)
    for noise in 0, *np.logspace(-4, 0, 13):
        assert groups_of(X, curve(X) + noise * rng.normal(size=(300, 2))) is None
