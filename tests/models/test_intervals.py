"""The intervals of `glm`, `coefficients` and a bootstrap, on simulations whose truth is known."""

import networkx as nx
import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
from scipy import sparse, special
from sklearn.preprocessing import PolynomialFeatures
from sklearn.tree import DecisionTreeClassifier

import mtgraph as mt
from benchmarks.calibration.defaults import in_time, near_copies


def labels(rng, logits):
    return (rng.random(np.shape(logits)) < special.expit(logits)) * 1


def strong_slope(rng):
    X = rng.normal(size=(300, 10))
    return X, 1.5 * X[:, 0], 1.5


def treatment(rng):
    X = np.column_stack([rng.random(500) < 0.5, rng.normal(size=(500, 20))])
    return X, X[:, 0] - 0.5, 1.0


def correlated_null(rng):
    X = rng.normal(size=(300, 10))
    X[:, 0] = 0.8 * X[:, 1] + 0.6 * X[:, 0]
    return X, X[:, 1], 0.0


@pytest.mark.parametrize("design", [strong_slope, treatment, correlated_null])
def test_intervals_survive_the_penalty(design):
    rng = np.random.default_rng(0)
    X, logits, truth = design(rng)
    Y = labels(rng, np.tile(logits[:, None], 150))  # each target is one more trial
    table = mt.BinaryRelevance(alpha=100).fit(X, Y).coefficients(X, Y)
    assert list(table) == ["target", "term", "estimate", "low", "high"]
    first = table[table.term == "x0"]
    assert 0.92 <= ((first.low < truth) & (truth < first.high)).mean() <= 0.98
    plain = sm.Logit(Y[:, 0], sm.add_constant(X)).fit(disp=0).conf_int()[1]
    assert (first.high - first.low).iloc[0] < 1.1 * np.ptp(plain)


def pair(n=600, seed=0):
    rng = np.random.default_rng(seed)
    X = pd.DataFrame({"x": rng.normal(size=n), "z": rng.normal(size=n)}, np.arange(n) * 2 + 5)
    a = labels(rng, X.x)
    return X, pd.DataFrame({"a": a, "b": labels(rng, X.z + 2 * a - 1)}, X.index)


EDGE = nx.DiGraph([("a", "b")])


@pytest.mark.parametrize(
    "model", [mt.BayesNet(EDGE), mt.ClassifierChain(l1_ratio=1), mt.CRF(EDGE), mt.Hierarchy(EDGE)]
)
def test_every_model_reports_the_unpenalised_regression(model):
    X, Y = pair()
    design, rows = sm.add_constant(X).assign(a=Y.a), X.index
    if isinstance(model, mt.Hierarchy):
        Y, design, rows = Y.assign(b=Y.a * Y.b), sm.add_constant(X), rows[Y.a == 1]
    results = model.set_params(alpha=50).fit(X, Y).glm("b", X, Y)
    peer = sm.Logit(Y.b[rows], design.loc[rows]).fit(disp=0)
    pd.testing.assert_frame_equal(results.conf_int(), peer.conf_int(), atol=1e-5)
    pd.testing.assert_index_equal(results.resid_response.index, rows)
    table = model.coefficients(X, Y).query("target == 'b'").set_index("term")
    np.testing.assert_allclose(table[["low", "high"]], peer.conf_int(), atol=1e-5)


@pytest.mark.parametrize("model", [mt.ClassifierChain(), mt.CRF(mt.graphs.chain(["kind", "b"]))])
def test_states_are_set_against_the_first(model):
    X, Y = pair()
    kind = np.array(["p", "q", "r"])[Y.a + labels(np.random.default_rng(1), X.z)]
    Y = pd.DataFrame({"kind": kind, "b": Y.b})
    table = model.fit(X, Y).coefficients(X, Y)
    assert list(table.target.unique()) == ["kind=q", "kind=r", "b"]
    assert list(table.query("target == 'b'").term) == ["const", "x", "z", "kind=q", "kind=r"]
    errors = (table.high - table.estimate)[table.target != "b"] / special.ndtri(0.975)
    np.testing.assert_allclose(errors, model.glm("kind", X, Y).bse.T.to_numpy().ravel())


def test_an_ordinal_target_has_thresholds_and_one_slope_a_term():
    X, Y = pair()
    Y = Y.sum(axis=1).to_frame("grade")
    model = mt.BinaryRelevance(family="ordinal").fit(X, Y)
    table = model.coefficients(X, Y).set_index("term")
    assert list(table.index) == ["const>0", "const>1", "x", "z"]
    np.testing.assert_allclose(table[["low", "high"]][2:], model.glm("grade", X, Y).conf_int()[:2])


def test_a_separated_target_gets_finite_intervals():
    X, Y = pair(60)
    Y = Y.assign(a=(X.x > 0) * 1)
    results = mt.BinaryRelevance().fit(X, Y).glm("a", X, Y)
    assert "Firth" in str(results.summary())
    assert 0 < results.conf_int().loc["x", 0] < results.conf_int().loc["x", 1] < 50


@pytest.mark.parametrize("form", [np.asarray, sparse.csr_array])
def test_more_features_than_rows_give_no_intervals(form):
    rng = np.random.default_rng(0)
    X, Y = form(rng.normal(size=(40, 60))), labels(rng, np.zeros((40, 2)))
    model = mt.BinaryRelevance(alpha=1).fit(X, Y)
    with pytest.warns(mt.NoIntervalsWarning, match="Target 0, 1: .* too few rows"):
        table = model.coefficients(X, Y)
    assert table[["low", "high"]].isna().all(axis=None)
    np.testing.assert_allclose(table.estimate[table.term != "const"], model.coef_.ravel())
    with pytest.warns(mt.NoIntervalsWarning):
        results = model.glm(0, X, Y)
    assert results.pvalues.isna().all()
    assert "no intervals" in str(results.summary())


def test_a_vocabulary_is_listed_and_not_handed_to_statsmodels():
    X, Y = sparse.eye_array(40, 20_000, format="csr"), np.arange(40) % 2
    model = mt.BinaryRelevance(alpha=1).fit(X, Y)
    with pytest.warns(mt.NoIntervalsWarning), pytest.raises(ValueError, match="coefficients"):
        model.glm(model.space_.names[0], X, Y)
    with pytest.warns(mt.NoIntervalsWarning) as caught:
        assert len(model.coefficients(X, Y)) == 20_001
    assert caught[0].filename == __file__


def test_a_count_parent_is_a_rate_in_the_refit_too():
    rng = np.random.default_rng(0)
    X, offset = rng.normal(size=(300, 1)), rng.normal(1, 1, 300)
    Y = rng.poisson(np.exp(offset[:, None] + X) * rng.gamma(2, size=(300, 1)), (300, 2))
    model = mt.ClassifierChain(family="poisson", alpha=0).fit(X, Y, offset=offset)
    slope = model.glm(1, X, Y, offset=offset).params.iloc[-1]
    assert slope == pytest.approx(model.edges().effect.item())


def test_collinear_features_are_named():
    X, Y = pair()
    X = X.assign(twice=2 * X.x)
    with pytest.warns(mt.NoIntervalsWarning, match="'x', 'twice' are collinear"):
        results = mt.BinaryRelevance().fit(X, Y).glm("a", X, Y)
    assert list(results.bse.dropna().index) == ["const", "z"]


def test_a_learned_edge_has_an_interval_only_if_chance_cannot_explain_it():
    X, Y = pair()
    noise = labels(np.random.default_rng(1), np.zeros((len(X), 20)))
    Y = Y.join(pd.DataFrame(noise, X.index).add_prefix("noise"))
    model = mt.BayesNet("tree", required_edges=[("noise0", "noise1")]).fit(X, Y)
    with pytest.warns(mt.NoIntervalsWarning, match="learned edge"):
        table = model.coefficients(X, Y).dropna()
    edges = table[table.term.isin(Y.columns)]
    assert [{*edge} for edge in zip(edges.target, edges.term, strict=True)] == [{"a", "b"}]


def test_errors_follow_the_meaning_of_the_weights():
    X, Y, counts = [[0], [0], [1], [1]], [[0], [1], [0], [1]], [700, 300, 300, 700]
    model = mt.BinaryRelevance(weighting="repeats").fit(X, Y, counts)
    assert model.glm(0, X, Y, counts).bse["x0"] == pytest.approx(0.0976, abs=1e-4)
    with pytest.raises(ValueError, match="weighting"):
        mt.BinaryRelevance().fit(X, Y).glm(0, X, Y, counts)
    fits = mt.bootstrap(model, X, Y, 60, sample_weight=counts)
    effect = fits.effects(X, 0).iloc[0]
    assert effect.x0 == pytest.approx(0.4, abs=0.01)
    assert effect.x0_high - effect.x0 == pytest.approx(1.96 * np.sqrt(2 * 0.21 / 1000), rel=0.25)


@pytest.mark.parametrize("alpha", [0, "auto"])
def test_a_negative_binomial_keeps_the_dispersion_that_it_was_given(alpha):
    X, _ = pair(200)
    Y = np.random.default_rng(1).negative_binomial(2, 2 / (2 + np.exp(X)))
    family = sm.families.NegativeBinomial(alpha=5)
    model = mt.BinaryRelevance(family=family, alpha=alpha).fit(X, Y)
    results, peer = model.glm(0, X, Y), sm.GLM(Y[:, 0], sm.add_constant(X), family).fit()
    np.testing.assert_allclose([*model.dispersion_, results.family.alpha], 5)
    np.testing.assert_allclose([results.params, results.bse], [peer.params, peer.bse], atol=1e-5)


def test_a_bootstraps_effects_cover_despite_the_penalty():
    rng, hits = np.random.default_rng(0), []
    for _ in range(4):
        X, slopes = rng.normal(size=(60, 5)), rng.normal(0.5, 1, 90)
        p = special.expit(X[:, :1] * slopes)
        fits = mt.bootstrap(mt.BinaryRelevance(alpha=10), X, labels(rng, special.logit(p)), 20)
        table, truth = fits.effects(X, 0), (p * (1 - p)).mean(axis=0) * slopes
        hits.append((table.x0_low < truth) & (truth < table.x0_high))
    assert 0.92 <= np.mean(hits) <= 0.98


@pytest.mark.parametrize(
    ("model", "n_rows"),
    [(mt.BinaryRelevance(estimator=DecisionTreeClassifier()), 50), (mt.CRF(EDGE, alpha=1), 10)],
)
def test_a_bootstrap_that_cannot_shed_its_bias_gives_no_intervals(model, n_rows):
    X, Y = pair(n_rows)
    fits = mt.bootstrap(model, X, Y, 3)
    with pytest.warns(mt.NoIntervalsWarning, match="no fits without a penalty"):
        table = fits.effects(X, "x")
    assert list(table.dropna(axis=1)) == ["x"]


@pytest.mark.parametrize("design", [near_copies, in_time])
def test_related_rows_count_as_groups_unasked(design):
    model, covered = mt.BinaryRelevance(family="gaussian", alpha=1), []
    for seed in range(6):
        X, noise, _ = design(np.random.default_rng(seed), 4)
        table = model.fit(X, noise).coefficients(X, noise)
        covered.append(np.mean((table["low"] < 0) & (table["high"] > 0)))
    assert np.mean(covered) > 0.85
    # The bootstrap's intervals are about as wide.
    effects = mt.bootstrap(model, X, noise, 15).effects(X[:1], 0)
    slopes = table[table["term"] == "x0"]
    ratio = np.mean(effects["x0_high"] - effects["x0_low"]) / np.mean(
        slopes["high"] - slopes["low"]
    )
    assert 0.7 < ratio < 1.5


def test_a_penalised_model_reports_the_terms_of_its_transformer():
    rng = np.random.default_rng(0)
    X, squares = rng.normal(size=(300, 2)), PolynomialFeatures(include_bias=False)
    y = labels(rng, X[:, 0] * X[:, 1])
    found = mt.BinaryRelevance(features=squares).fit(X, y).coefficients(X, y)
    expected = mt.BinaryRelevance().fit(Z := squares.fit_transform(X), y).coefficients(Z, y)
    assert found["term"].tolist() == ["const", "x0", "x1", "x0^2", "x0 x1", "x1^2"]
    pd.testing.assert_frame_equal(found.drop(columns="term"), expected.drop(columns="term"))
