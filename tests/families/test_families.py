import numpy as np
import pytest
import statsmodels.api as sm

import mtgraph as mt
from mtgraph.families import Binary, Gaussian, resolve
from tests.glm.common import FAMILIES, each_family, simulate

links = sm.families.links


@each_family
def test_samples_agree_with_mean_variance_and_cdf(family):
    scores = 0.8 - 0.7 * np.arange(family.width)
    levels = (np.arange(20_000) + 0.5) / 20_000
    samples = family.quantile(levels, scores, 0.4)
    assert samples.mean() == pytest.approx(family.mean(scores), rel=2e-3)
    assert samples.var() == pytest.approx(family.variance(scores, 0.4), rel=5e-3)
    assert (samples <= 1).mean() == pytest.approx(family.cdf(1, scores, 0.4), abs=1e-4)


@pytest.mark.parametrize("family", FAMILIES[:7], ids=str)
def test_density_equals_statsmodels(family):
    scores = np.linspace(-2, 2, 6).reshape(3, 2, 1)
    y = family.quantile(np.array([0.2, 0.9]), scores, 0.4)
    peer = family.to_statsmodels(0.4)
    scale = 0.4 if family.name in ("gaussian", "gamma") else 1
    expected = peer.loglike_obs(y, peer.link.inverse(scores[..., 0]), scale=scale)
    np.testing.assert_allclose(family.log_density(y, scores, 0.4), expected)


@pytest.mark.parametrize("family", [f for f in FAMILIES if f.n_states], ids=str)
def test_extreme_scores_give_finite_normalised_probabilities(family):
    scores = np.array([[-1000.0], [0], [1000]]) - np.arange(family.width)
    log_probabilities = family.log_probabilities(scores)
    assert np.isfinite(log_probabilities).all()
    np.testing.assert_allclose(np.exp(log_probabilities).sum(axis=1), 1)


@pytest.mark.parametrize("name", ["poisson", "negbin"])
def test_count_quantiles_invert_the_cdf_at_any_mean(name):
    rng = np.random.default_rng(0)
    family, levels = resolve(name), rng.random((500, 3))
    scores, dispersion = rng.uniform(-8, 13, (500, 1, 1)), np.array([1e-6, 0.5, 30])
    counts = family.quantile(levels, scores, dispersion)
    assert (family.cdf(counts, scores, dispersion) >= levels).all()
    assert (family.cdf(counts - 1, scores, dispersion) < levels).all()


def test_statsmodels_families_convert():
    assert resolve(sm.families.Binomial(links.CLogLog())) == Binary(link="cloglog")
    assert resolve(sm.families.NegativeBinomial(alpha=3)).dispersion_bounds == (3, 3)
    assert resolve(sm.families.Gaussian(links.Log())) == Gaussian(link="log")
    assert resolve("ordinal", 5).width == 4


@pytest.mark.parametrize(
    ("family", "message"),
    [
        ("poison", "Unknown family 'poison'.*poisson"),
        (sm.families.Tweedie(), "power must lie between 1 and 2, not at 1.0"),
        (sm.families.InverseGaussian(), "Unknown family .InverseGaussian"),
        (sm.families.Binomial(links.Cauchy()), "no cauchy link: use logit or probit"),
    ],
)
def test_other_families_are_refused(family, message):
    with pytest.raises(ValueError, match=message):
        resolve(family)


@each_family
def test_mode_shortfall_and_draws_agree_with_the_quantiles(family):
    scores = 1.3 - 0.7 * np.arange(family.width)
    levels = (np.arange(20_000) + 0.5) / 20_000
    samples = family.quantile(levels, scores, 0.4)
    for y in -1.0, 1.0, 2.5:
        expected = np.maximum(y - samples, 0).mean()
        assert family.shortfall(y, scores, 0.4) == pytest.approx(expected, abs=1e-3)
    peak = family.log_density(family.mode(scores, 0.4), scores, 0.4)
    assert peak >= family.log_density(samples, scores, 0.4).max()
    for shared in True, False:
        draws = family.draw(levels, scores, 0.4, np.random.default_rng(0), shared=shared)
        assert draws.mean() == pytest.approx(samples.mean(), rel=0.02)
        assert draws.var() == pytest.approx(samples.var(), rel=0.05)


@pytest.mark.parametrize("family", [*FAMILIES, Gaussian(link="log")], ids=str)
def test_derivatives_are_those_of_the_density(family):
    rng = np.random.default_rng(0)
    scores = rng.normal(size=(30, 2, 1)) / 2 - 0.7 * np.arange(family.width)
    dispersion = np.ones(2) if family.has_scale else np.array([0.3, 2.0])
    y = family.quantile(rng.random((30, 2)), scores, dispersion)
    Y = np.eye(family.n_states)[y.astype(int)] if family.support.is_multistate else y[..., None]
    step = 1e-5 * rng.normal(size=scores.shape)
    before, here, after = (family.derivatives(scores + k * step, Y, dispersion) for k in (-1, 0, 1))
    low, high = (family.log_density(y, scores + k * step, dispersion) for k in (-1, 1))
    np.testing.assert_allclose(after.loss - before.loss, low - high, atol=1e-12)
    np.testing.assert_allclose(2 * (here.slope * step).sum(axis=2), low - high, atol=1e-12)
    if family.link_function == family.links[0]:  # other links use the expected curvature
        bend = here.curvature * step if here.product is None else here.product(step)
        np.testing.assert_allclose(2 * bend, after.slope - before.slope, atol=1e-12)


def test_a_shape_has_the_slopes_of_its_density_and_variance():
    family, y, scores = resolve("negbin"), np.arange(6.0), np.linspace(-1, 2, 6)[:, None]
    ends = 0.7 * np.exp([[-1e-5], [1e-5]])
    changes = [family.log_density(y, scores, ends), np.log(family.variance(scores, ends))]
    slopes = family.dispersion_slopes(y, family.mean(scores), 0.7)
    np.testing.assert_allclose(slopes, np.diff(changes, axis=1)[:, 0] / 2e-5, rtol=1e-6)


@pytest.mark.parametrize(
    ("family", "name"),
    [(Binary(link="probit"), "probit"), (mt.families.Ordinal(), "ordinal")],
)
def test_a_model_takes_an_object_as_it_takes_a_name(family, name, tmp_path):
    X, Y = simulate(resolve(name, 4), m=2)
    model = mt.ClassifierChain(family={0: family, 1: name}, alpha=1.0).fit(X, Y)
    mt.save(model, tmp_path / "model.mtg")
    loaded = mt.load(tmp_path / "model.mtg")
    assert loaded.family[0] == family
    expected = mt.ClassifierChain(family=name, alpha=1.0).fit(X, Y)
    np.testing.assert_array_equal(loaded.predict_proba(X), expected.predict_proba(X))


def test_a_class_is_not_taken_for_an_object():
    with pytest.raises(ValueError, match=r"write Binary\(\)"):
        resolve(Binary)


@pytest.mark.parametrize("name", ["poisson", "negbin", "gaussian", "gamma"])
def test_densities_are_scipys_inside_the_support_and_out(name):
    family, scores = resolve(name), np.array([-9.0, 0.3, 12.0])[:, None, None]
    y = np.array([-1, 0, 0.5, 1, 7, 1e5, np.nan])
    expected = mt.families.Numeric.log_density(family, y, scores, 0.4)
    np.testing.assert_allclose(family.log_density(y, scores, 0.4), expected, rtol=1e-9)
