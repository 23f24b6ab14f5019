import numpy as np
import pytest
import statsmodels.api as sm

from mtgraph.glm import Family
from tests.glm.common import FAMILIES, each_family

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
    family, levels = Family(name), rng.random((500, 3))
    scores, dispersion = rng.uniform(-8, 13, (500, 1, 1)), np.array([1e-6, 0.5, 30])
    counts = family.quantile(levels, scores, dispersion)
    assert (family.cdf(counts, scores, dispersion) >= levels).all()
    assert (family.cdf(counts - 1, scores, dispersion) < levels).all()


def test_statsmodels_families_convert():
    assert Family.of(sm.families.Binomial(links.CLogLog())) == Family("binary", "cloglog")
    assert Family.of(sm.families.NegativeBinomial(alpha=3)) == Family("negbin")
    assert Family.of(sm.families.Gaussian(links.Log())) == Family("gaussian", "log")
    assert Family.of("ordinal", 5).width == 4


@pytest.mark.parametrize(
    ("family", "message"),
    [
        ("poison", "Unknown family 'poison'.*poisson"),
        (sm.families.Tweedie(), "Unknown family 'Tweedie'"),
        (sm.families.Binomial(links.Cauchy()), "no cauchy link: use logit or probit"),
    ],
)
def test_other_families_are_refused(family, message):
    with pytest.raises(ValueError, match=message):
        Family.of(family)
