"""What every regressor promises."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy import sparse, stats
from sklearn.base import clone

import mtgraph as mt

EXACT = [
    mt.JointRidge(),
    mt.JamesStein(),
    mt.CurdsAndWhey(),
    mt.ReducedRank(),
    mt.Ficyreg(),
    mt.GaussianCRF(),
    mt.MeanRegularized(),
    mt.Stacking(),
    mt.KernelDependency(),
    mt.KernelDependency(kernel="rbf"),
    mt.CompressedSensing(),
]
every_model = pytest.mark.parametrize("model", [*EXACT, mt.AutoRegressor(effort=0.05)], ids=repr)
exact_models = pytest.mark.parametrize("model", EXACT, ids=repr)


def simulate(n_rows, n_features, missing=0.0):
    """Four targets with related slopes and correlated noise."""
    rng = np.random.default_rng(0)
    slopes = (1 + 0.5 * rng.normal(size=(n_features, 4))) / np.sqrt(n_features)
    X = rng.normal(size=(n_rows, n_features))
    Y = 3 + X @ slopes + 0.3 * (rng.normal(size=(n_rows, 4)) + rng.normal(size=(n_rows, 1)))
    return X, np.where(rng.random(Y.shape) < missing, np.nan, Y)


@every_model
def test_intervals_cover_and_evidence_helps_despite_gaps(model):
    X, Y = simulate(1300, 5)
    gappy = simulate(1300, 5, missing=0.25)[1]
    p, truth = clone(model).fit(X[:300], gappy[:300]).predict_distribution(X[300:]), Y[300:]
    assert 0.86 < np.mean((p.quantile(0.05) < truth) & (truth < p.quantile(0.95))) < 0.94
    given = p.condition({0: truth[:, 0], 1: truth[:, 1]})
    alone, helped = (np.mean((q.mean() - truth)[:, 2:] ** 2) for q in (p, given))
    assert helped < 0.85 * alone
    assert alone < (0.45 if getattr(model, "kernel", None) == "rbf" else 0.22)  # the noise is 0.18


@exact_models
def test_weights_repeat_rows_and_sparse_equals_dense_with_more_features_than_rows(model):
    X, Y = simulate(24, 40, missing=0.1)
    X[X < 0.3] = 0
    weights = np.arange(24) % 3
    repeated = clone(model).fit(X.repeat(weights, axis=0), Y.repeat(weights, axis=0))
    expected = repeated.predict_distribution(X)
    for form in (np.asarray, sparse.csc_array):
        p = clone(model).fit(form(X), Y, weights).predict_distribution(form(X))
        assert_allclose(p.mean(), expected.mean(), atol=2e-3)
        assert_allclose(p.covariance(), expected.covariance(), rtol=0.02, atol=2e-3)


@every_model
def test_constant_and_collinear_targets_fit_and_survive_saving(model, tmp_path):
    X, Y = simulate(40, 3)
    Y = pd.DataFrame({"a": Y[:, 0], "twice a": 2 * Y[:, 0], "b": Y[:, 1], "flat": 0.7})
    fitted = clone(model).fit(X, Y)
    mt.save(fitted, tmp_path / "model.mtg", training_rows=True)
    p = mt.load(tmp_path / "model.mtg").predict_distribution(X)
    pd.testing.assert_frame_equal(p.mean(), fitted.predict(X))
    assert_allclose(p.mean()["flat"], 0.7, atol=0.1)
    assert np.isfinite(p.log_prob(Y)).all()
    assert p[[]].mean().shape == (0, 4)


@every_model
def test_one_row_and_a_target_seen_once(model):
    assert_allclose(clone(model).fit([[1.0]], [[2.0, 2.0]]).predict([[5.0]]), 2, atol=1e-5)
    X, Y = simulate(20, 2)
    Y[1:, 0] = np.nan
    assert np.isfinite(clone(model).fit(X, Y).predict_distribution(X).quantile(0.9)).all()


@every_model
def test_groups_keep_near_copies_from_flattering_the_errors(model):
    rng = np.random.default_rng(0)
    groups = np.arange(80) // 4
    X = rng.normal(size=(20, 30))[groups] + 0.01 * rng.normal(size=(80, 30))
    Y = rng.normal(size=(20, 2))[groups] + 0.01 * rng.normal(size=(80, 2))
    fitted = clone(model).fit(X, Y, groups=groups)
    assert (fitted.covariance_.diagonal() > 0.5 * Y.var(axis=0)).all()


@every_model
def test_a_target_that_is_never_observed(model):
    X, Y = simulate(30, 2)
    Y = pd.DataFrame(Y, columns=list("abcd")).assign(c=np.nan)
    if isinstance(model, mt.MeanRegularized):
        predicted = clone(model).fit(X, Y).predict(X)
        assert_allclose(predicted["c"], predicted[list("abd")].mean(axis=1))
    else:
        with pytest.raises(ValueError, match="'c' is never observed"):
            clone(model).fit(X, Y)


@pytest.mark.parametrize(
    ("model", "message"),
    [
        (mt.JointRidge(-1), "alpha must be"),
        (mt.JointRidge(np.nan), "alpha must be"),
        (mt.MeanRegularized("all"), "pooling must be"),
        (mt.MeanRegularized(family={0: "gaussian", 1: "gamma"}), "all binary or all real"),
        (mt.ReducedRank(0), "rank must be"),
        (mt.JamesStein("median"), "towards must be"),
        (mt.JamesStein([1, 2, 3]), "each of the 2 targets"),
        (mt.JamesStein(noise_variance=-1), "at least 0"),
        (mt.KernelDependency(kernel="cubic"), "kernel must be"),
        (mt.CompressedSensing(0), "n_components must be"),
        (mt.AutoRegressor(0), "effort must be"),
    ],
)
def test_bad_settings_are_named(model, message):
    X, Y = simulate(20, 2)
    with pytest.raises(ValueError, match=message):
        model.fit(X, np.exp(Y[:, :2]))


@pytest.mark.parametrize("standardize", [True, False])
@pytest.mark.parametrize("model", EXACT[:7], ids=repr)
def test_a_sparse_column_far_from_zero_changes_nothing(model, standardize):
    X, Y = simulate(60, 6)
    X[:, 1:] *= X[:, 1:] > 0.5
    far = sparse.csr_array(X + 1.7e9 * np.eye(6)[0])
    model = clone(model).set_params(standardize=standardize)
    expected = model.fit(far.toarray(), Y).predict(far)
    assert_allclose(model.fit(far, Y).predict(far), expected, atol=1e-3)


@pytest.mark.parametrize("model", EXACT[:7], ids=repr)
def test_weights_that_sum_to_one_are_relative(model):
    X, Y = simulate(60, 3)
    plain, scaled = clone(model).fit(X, Y), clone(model).fit(X, Y, np.full(60, 1 / 60))
    assert_allclose(scaled.predict(X), plain.predict(X), atol=1e-5)
    assert_allclose(scaled.covariance_, plain.covariance_, atol=1e-5)


def shared_noise(n_rows, n_targets, n_features, seed):
    rng = np.random.default_rng(seed)
    X = rng.normal(size=(n_rows, n_features))
    noise = 1.5 * rng.normal(size=(n_rows, 1)) + rng.normal(size=(n_rows, n_targets))
    return X, X @ rng.normal(size=(n_features, n_targets)) + noise


@pytest.mark.parametrize("model", [mt.JointRidge(), mt.CurdsAndWhey()], ids=repr)
def test_correlations_help_the_density_with_more_targets_than_rows(model):
    X, Y = shared_noise(320, 40, 3, seed=0)
    p = clone(model).fit(X[:20], Y[:20]).predict_distribution(X[20:])
    alone = stats.norm(p.mean(), np.sqrt(p.covariance()[0].diagonal())).logpdf(Y[20:])
    assert p.log_prob(Y[20:]).mean() > alone.sum(axis=1).mean() + 10


@pytest.mark.parametrize("model", [mt.JointRidge(), mt.GaussianCRF()], ids=repr)
@pytest.mark.parametrize(("n_rows", "n_features"), [(6, 3), (10, 8)])
def test_a_handful_of_rows_is_no_worse_than_ignoring_x(model, n_rows, n_features):
    gains = []
    for seed in range(6):
        X, Y = shared_noise(200, 10, n_features, seed)
        seen, new = Y[:n_rows], Y[n_rows:]
        p = clone(model).fit(X[:n_rows], seen).predict_distribution(X[n_rows:])
        blind = stats.norm(seen.mean(axis=0), seen.std(axis=0, ddof=1)).logpdf(new)
        gains.append(p.log_prob(new).mean() / 10 - blind.mean())
    assert np.mean(gains) > -0.1


@every_model
def test_a_target_that_one_group_observes_does_not_seem_certain(model):
    X, Y = simulate(600, 5)
    gappy = np.where((np.arange(160)[:, None] >= 40) & (np.arange(4) == 3), np.nan, Y[:160])
    p = clone(model).fit(X[:160], gappy, groups=np.arange(160) // 40).predict_distribution(X[160:])
    assert np.mean((p.quantile(0.05) < Y[160:]) & (Y[160:] < p.quantile(0.95)), axis=0).min() > 0.8


@every_model
def test_a_lone_group_is_no_grouping(model):
    X, Y = simulate(60, 5)
    fits = (clone(model).fit(X, Y, groups=groups) for groups in (None, np.zeros(60)))
    assert_allclose(*(fit.predict_distribution(X).quantile(0.9) for fit in fits))
