"""LatentFactors on simulated communities, whose truth is known."""

import zipfile

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy import special
from sklearn.exceptions import ConvergenceWarning

import mtgraph as mt
from mtgraph.models.latent.fields import cluster_centres

NAMES = [f"sp{j}" for j in range(24)]


def community(n=300, seed=0):
    """X, the predictors, and their slopes (2, m) and loadings (m, 2)."""
    rng = np.random.default_rng(seed)
    slopes, loadings = rng.normal(size=(2, 24)) / 2, rng.normal(size=(24, 2)) * 0.7
    standard = rng.normal(size=(n, 2))
    scores = standard @ slopes + rng.normal(size=(n, 2)) @ loadings.T
    X = pd.DataFrame(standard * [1, 100] + [0, 500], columns=["ph", "height"])
    return X, pd.DataFrame(scores, columns=NAMES), slopes / [[1], [100]], loadings


def observed(scores, family):
    rng = np.random.default_rng(1)
    noise = rng.logistic(size=scores.shape)
    draws = {
        "binary": lambda: (scores + noise > 0) * 1,
        "ordinal": lambda: np.digitize(scores + noise, [-1.5, 0, 0.7]),
        "gaussian": lambda: scores + rng.normal(size=scores.shape),
        "poisson": lambda: rng.poisson(np.exp(scores)),
        "negbin": lambda: rng.poisson(np.exp(scores) * rng.gamma(2, 0.5, scores.shape)),
        "zinb": lambda: rng.poisson(np.exp(scores + 1)) * (rng.random(scores.shape) > 0.2),
        "gamma": lambda: np.exp(scores) * rng.gamma(2, 0.5, scores.shape),
        "tweedie": lambda: rng.gamma(rng.poisson(np.exp(scores / 2)), np.exp(scores / 2)),
    }
    return pd.DataFrame(draws[family](), columns=scores.columns)


def slope_table(model, column="estimate"):
    table = model.coefficients().pivot(index="term", columns="target", values=column)
    return table.loc[["ph", "height"], NAMES].to_numpy()


def relative_error(found, truth):
    return np.linalg.norm(found - truth) / np.linalg.norm(truth)


@pytest.mark.parametrize(
    "family", ["binary", "ordinal", "gaussian", "poisson", "negbin", "zinb", "gamma", "tweedie"]
)
def test_planted_factors_and_slopes_are_recovered_through_gaps(family):
    X, scores, slopes, loadings = community(600 if family in ("binary", "ordinal") else 300)
    Y = observed(scores, family)
    Y = Y.mask(np.random.default_rng(2).random(Y.shape) < 0.1)
    model = mt.LatentFactors(family=family).fit(X, Y)
    assert model.n_factors_ == 2
    assert relative_error(model.loadings_ @ model.loadings_.T, loadings @ loadings.T) < 0.4
    assert (
        (slope_table(model, "low") < slopes) & (slopes < slope_table(model, "high"))
    ).mean() > 0.8
    assert relative_error(slope_table(model), slopes) < 0.35


def test_mixed_targets_in_their_own_units_inform_each_other():
    X, scores, _, _ = community(400)
    family = dict(zip(NAMES, ["binary", "negbin", "gaussian", "ordinal"] * 6, strict=True))
    Y = pd.DataFrame({name: observed(scores[[name]], kind)[name] for name, kind in family.items()})
    found = []
    for table in Y, Y.assign(sp2=Y["sp2"] * 1000 + 5e4):
        model = mt.LatentFactors(family=family).fit(X[:300], table[:300])
        found.append(model.predict_distribution(X[300:]).log_prob(table[300:]).mean())
    assert_allclose(found[0], found[1] + np.log(1000), atol=0.02)
    alone = mt.BinaryRelevance(family=family).fit(X[:300], Y[:300])
    assert found[0] > alone.predict_distribution(X[300:]).log_prob(Y[300:]).mean() + 1


def test_independent_targets_get_no_factors():
    X = community()[0]
    Y = np.random.default_rng(3).poisson(2, (len(X), 20))
    model = mt.LatentFactors(family="poisson").fit(X, Y)
    assert model.n_factors_ == 0
    assert_allclose(model.correlation(), np.eye(20))
    assert model.ordination(X, Y).shape == (len(X), 0)
    assert mt.LatentFactors(0, "poisson").fit(X, Y).predict_distribution(X[:2]).is_exact("mean")


def test_the_ordination_and_correlations_are_the_planted_ones():
    X, scores, slopes, loadings = community()
    Y = observed(scores, "gaussian")
    model = mt.LatentFactors(family="gaussian").fit(X, Y)
    residual = scores.to_numpy() - (X.to_numpy() - [0, 500]) @ slopes
    assert relative_error(model.ordination(X, Y).to_numpy() @ model.loadings_.T, residual) < 0.4
    covariance = loadings @ loadings.T + np.eye(24)
    spreads = np.sqrt(np.diag(covariance))
    assert_allclose(model.correlation(), covariance / np.outer(spreads, spreads), atol=0.17)
    shares = np.column_stack([(slopes.T * [1, 100]) ** 2, (loadings**2).sum(axis=1)])
    found = model.variance_partition(X)
    assert list(found) == ["ph", "height", "factors"]
    assert np.abs(found - shares / shares.sum(axis=1, keepdims=True)).to_numpy().mean() < 0.05


def test_weights_repeat_rows_and_offsets_scale_means():
    X, scores, _, _ = community(80)
    rng = np.random.default_rng(4)
    offset, repeats = rng.normal(size=80), rng.integers(0, 3, 80)
    Y, rows = observed(scores.add(offset, axis=0), "poisson"), np.repeat(np.arange(80), repeats)
    weighted = mt.LatentFactors(family="poisson").fit(X, Y, repeats, offset=offset)
    repeated = mt.LatentFactors(family="poisson").fit(
        X.iloc[rows], Y.iloc[rows], offset=offset[rows]
    )
    means = weighted.predict(X, offset=offset)
    assert_allclose(means, repeated.predict(X, offset=offset), rtol=1e-5)
    assert_allclose(weighted.predict(X, offset=offset + np.log(2)), 2 * means)
    assert 0.8 < repeats @ means.sum(axis=1) / (repeats @ Y.sum(axis=1)) < 1.2


def test_defaults_follow_a_hump_and_linear_does_not():
    x = np.linspace(-2, 2, 300)[:, None]
    truth = special.expit(2 - 3 * (x - np.linspace(-1, 1, 10)) ** 2)
    Y = 1 * (np.random.default_rng(5).random(truth.shape) < truth)
    model = mt.LatentFactors().fit(x, Y)
    assert np.abs(model.predict_proba(x) - truth).mean() < 0.04
    assert_allclose(*model.predict_proba([[30.0], [300.0]]))  # clamped
    straight = mt.LatentFactors(features="linear").fit(x, Y).predict_proba(x)
    assert np.abs(straight - truth).mean() > 0.1


def test_traits_predict_slopes_whatever_their_order():
    rng = np.random.default_rng(6)
    traits = pd.DataFrame({"mass": rng.normal(50, 10, 24), "wings": ["long", "short"] * 12}, NAMES)
    slopes = 0.05 * (traits["mass"] - 50) + 0.6 * (traits["wings"] == "short")
    X, scores, old, _ = community()
    Y = observed(scores + np.outer(X["ph"], slopes - old[0]), "poisson")
    model = mt.LatentFactors(family="poisson", traits=traits[::-1].reset_index()).fit(X, Y)
    table = model.trait_effects().query("term == 'ph'").set_index("trait")
    assert_allclose(table["estimate"][["mass", "wings=short"]], [0.05, 0.6], rtol=0.2)
    assert (table["low"] > 0).all()


def surveyed(n=400):
    """Plots with effects of their own, on a spatial wave."""
    rng = np.random.default_rng(7)
    X, scores, _, _ = community(n)
    X = X.assign(east=rng.random(n), north=rng.random(n), plot=rng.integers(0, 20, n))
    scores += np.outer(np.sin(6 * X["east"]) + np.cos(5 * X["north"]), rng.normal(size=24))
    scores += np.outer(rng.normal(size=20)[X["plot"]], rng.normal(size=24))
    return X.assign(plot="p" + X["plot"].astype(str)), observed(scores, "gaussian")


def test_space_and_plots_predict_and_a_new_plot_is_integrated_out(tmp_path):
    X, Y = surveyed()
    model = mt.LatentFactors(family="gaussian", spatial=["east", "north"], random_effects="plot")
    model.fit(X[:300], Y[:300])
    known, new = (model.predict_distribution(rows) for rows in (X[300:], X[300:].assign(plot="?!")))
    for p, low, high in (known, 1.7, 2.3), (new, 2.3, 3.4):  # noise 1, factors 1 and plots about 1
        error = ((p.mean() - Y[300:]) ** 2).to_numpy().mean()
        assert low < error < high
        assert_allclose(np.trace(p.covariance().mean(axis=0)) / 24, error, rtol=0.2)
    shares = model.variance_partition(X)
    assert list(shares) == ["ph", "height", "plot", "spatial", "factors"]
    assert (shares[["plot", "spatial"]].mean() > 0.12).all()
    assert set(model.coefficients()["term"]) == {"const", "ph", "height"}

    mt.save(model, path := tmp_path / "model.mtg")
    assert_allclose(mt.load(path).predict(X[X.columns[::-1]]), model.predict(X))
    with zipfile.ZipFile(path) as file:
        shapes = [np.load(file.open(name)).shape for name in file.namelist() if ".npy" in name]
    assert not any(300 in shape for shape in shapes)


def test_a_centre_is_never_a_lone_row():
    points = np.vstack([np.random.default_rng(8).normal(size=(60, 2)), [[50, 50]] * 5])
    centres = cluster_centres(points, 20, seed=0)
    assert np.linalg.norm(centres[:, None] - points, axis=2).min() > 1e-3


@pytest.mark.parametrize(
    ("options", "changes", "message"),
    [
        ({"traits": pd.DataFrame({"mass": 1.0}, NAMES[1:])}, {}, "no row for 'sp0'"),
        (
            {"traits": pd.DataFrame({"mass": 1.0}, [*NAMES, "sp3"])},
            {},
            "more than one row for 'sp3'",
        ),
        ({"spatial": ["east", "up"]}, {}, "no column 'up'"),
        ({"spatial": ["east", "north"]}, {"east": [1, None] * 20}, "'east' is missing in row 1"),
        ({"spatial": "plot"}, {}, "'plot' must be a number"),
        ({"random_effects": "plot"}, {"plot": range(40)}, "one level for each row"),
        ({"random_effects": "plot"}, {"plot": "a"}, "only one level"),
        ({"random_effects": "plot"}, {"plot": ["a", "b", None, "a"] * 10}, "missing in row 2"),
        ({"n_factors": 25}, {}, "from 0 to 24"),
    ],
)
def test_bad_input_says_what_is_wrong(options, changes, message):
    X, Y = surveyed(40)
    with pytest.raises(ValueError, match=message):
        mt.LatentFactors(family="gaussian", **options).fit(X.assign(**changes), Y)


def test_a_fit_that_does_not_settle_says_so():
    X, scores, _, _ = community(60)
    with pytest.warns(ConvergenceWarning, match="negbin"):
        mt.LatentFactors(family="poisson").fit(X, 1000 * observed(scores, "poisson"))


def test_a_feature_or_a_place_that_never_varied_changes_nothing():
    X, scores, *_ = community(80)
    Y = observed(scores, "binary").iloc[:, :6]
    expected = mt.LatentFactors(1).fit(X, Y).predict_proba(X)
    model = mt.LatentFactors(1, spatial="east").fit(X.assign(rain=0.0, east=3.0), Y)
    assert_allclose(model.predict_proba(X.assign(rain=900.0, east=3.0)), expected, atol=1e-6)


def test_no_rows_of_counts_give_no_estimates():
    X, scores, *_ = community(60)
    model = mt.LatentFactors(1, family="negbin").fit(X, observed(scores, "negbin").iloc[:, :3])
    assert model.predict_distribution(X)[:0].quantile(0.5).shape == (0, 3)


def test_evidence_that_may_leave_only_zeros_is_answered_under_non_empty():
    X, scores, *_ = community(60)
    model = mt.LatentFactors(1, family="poisson").fit(X, observed(scores, "poisson").iloc[:, :2])
    p = model.predict_distribution(X[:1])
    joint = np.exp([p.log_prob([row]) for row in ([0, 1], [1, 0], [1, 1])])
    given = p.non_empty().condition({"sp0": {0, 1}, "sp1": {0, 1}})
    assert_allclose(np.exp(given.log_prob([[0, 1]])), joint[0] / joint.sum(), atol=0.01)
