"""The latent kind against dense quadrature over two factors: values, and the errors it states."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import special, stats

import mtgraph as mt
from mtgraph import families
from mtgraph.data.targets import TargetSpace
from mtgraph.distributions.kinds.latent import Latent, Predictors
from mtgraph.distributions.responses import Responses
from tests import oracle as naive
from tests.distributions.networks import numeric_space

_nodes, _weights = np.polynomial.hermite_e.hermegauss(60)
GRID = np.stack(np.meshgrid(_nodes, _nodes), axis=-1).reshape(-1, 2)
MASS = np.outer(_weights, _weights).ravel() / _weights.sum() ** 2


def latent(space, n_rows=3, size=1.0, noise=0.0):
    """A distribution, and its predictors (n, points, m) on the grid."""
    rng, m = np.random.default_rng(space.n_targets), space.n_targets
    loadings, mean = size * rng.normal(size=(m, 2)), rng.normal(size=(n_rows, m)) / 2
    root = np.tril(np.eye(2) + 0.2 * rng.normal(size=(n_rows, 2, 2)))
    kinds = tuple(map(families.resolve, space.kinds))
    responses = Responses(kinds, np.zeros((m, 1)), np.full(m, 0.5), np.full(m, np.nan))
    predictors = Predictors(mean, root, np.full(mean.shape, noise))
    kind = Latent(space, responses, loadings, np.full(m, np.inf), predictors)
    return mt.Distribution(kind), mean[:, None] + GRID @ root.mT @ loadings.T


def labels(m, n_rows=3):
    return latent(TargetSpace.of_states([2] * m), n_rows)


def log_likelihood(scores, Y):
    return special.log_expit(scores * (2 * Y[:, None] - 1)).sum(axis=2)


@pytest.mark.parametrize("is_given", [False, True])
def test_every_query_on_few_labels(is_given):
    p, scores = labels(4)
    outcomes = p.space.outcomes()
    table = np.stack([np.exp(log_likelihood(scores, y[None])) @ MASS for y in outcomes], axis=1)
    oracle = naive.Oracle([2] * 4, table)
    if is_given:
        p, oracle = p.condition({0: 1}), oracle.where(outcomes[:, 0] == 1)
    mean = oracle.marginals()
    second = np.einsum("nk,ki,kj->nij", oracle.joint, oracle.outcomes, oracle.outcomes)
    assert (np.abs(p.marginals() - mean).max(axis=1) <= p.error() + 1e-4).all()
    assert_allclose(p.covariance(), second - mean[..., None] * mean[:, None], atol=0.01)
    assert_allclose(p.marginal(3, 0, 2), oracle.table(3, 0, 2), atol=0.01)
    sizes = outcomes.sum(axis=1)[:, None] == np.arange(5)
    assert_allclose(p.count_probabilities(), oracle.joint @ sizes, atol=0.01)
    assert_allclose(p.entropy(), special.entr(oracle.joint).sum(axis=1), atol=0.02)
    assert_allclose(np.exp(p.top_k(3)[1]), -np.sort(-oracle.joint)[:, :3], atol=0.01)
    assert_allclose(p.sample(4000, 0).mean(axis=1), mean, atol=0.035)
    risk = oracle.risk(naive.f_beta, p.decode("f1"))
    assert_allclose(risk, oracle.least_risk(naive.f_beta), atol=0.005)
    assert (p.subject_to([mt.rules.at_most(1)]).decode("hamming").sum(axis=1) <= 1).all()
    assert not any(map(p.is_exact, ["marginals", "mode", "log_prob", "f1"]))


def test_many_labels_are_within_their_stated_errors():
    p, scores = labels(30, n_rows=40)
    Y = p.sample(1, 0)[:, 0].astype(float)
    truth = special.logsumexp(log_likelihood(scores, Y), b=MASS, axis=1)
    assert_allclose(p.log_prob(Y), truth, atol=0.05)
    Y[:, 12:] = np.nan
    posterior = MASS * np.exp(log_likelihood(scores[..., :12], Y[:, :12]))
    truth = np.einsum("nd,ndm->nm", posterior, special.expit(scores)) / posterior.sum(1)[:, None]
    given = p.condition(Y)
    assert (np.abs(given.marginals() - truth)[:, 12:].max(axis=1) <= given.error()).mean() >= 0.9


def test_the_search_finds_the_mode_of_too_many_labels_to_list():
    p, scores = labels(15)
    logs = [special.log_expit(sign * scores) for sign in (-1, 1)]
    halves = [p.space.outcomes(range(size)) for size in (7, 8)]
    first, second = (
        np.exp(logs[0][..., part] @ (1 - y.T) + logs[1][..., part] @ y.T)
        for y, part in zip(halves, [slice(7), slice(7, None)], strict=True)
    )
    table = ((MASS[:, None] * first).mT @ second).reshape(3, -1)
    assert_allclose(p.log_prob(p.mode()), np.log(table.max(axis=1)), atol=0.03)
    assert_allclose(p.entropy(), special.entr(table).sum(axis=1), atol=0.4)


@pytest.mark.parametrize("is_given", [False, True])
def test_mixed_targets(is_given):
    p, scores = latent(numeric_space("poisson", "gaussian", "binary"), size=0.25)
    count, number = stats.poisson(np.exp(scores[..., 0])), stats.norm(scores[..., 1], 0.5**0.5)
    means = np.stack([count.mean(), number.mean(), special.expit(scores[..., 2])], axis=2)
    mass = np.tile(MASS, (3, 1))
    assert_allclose(
        p.log_prob([[2, 0.3, np.nan]] * 3),
        np.log((count.pmf(2) * number.pdf(0.3)) @ MASS),
        atol=0.02,
    )
    if is_given:
        p, mass, means[..., 1] = p.condition({1: 0.3}), mass * number.pdf(0.3), 0.3
        mass /= mass.sum(axis=1, keepdims=True)
    mean = np.einsum("nd,ndm->nm", mass, means)
    spreads = np.sqrt(np.diagonal(p.covariance(), axis1=1, axis2=2))
    assert (np.abs(p.mean() - mean) <= 2 * spreads * p.error("mean")[:, None] + 1e-4).all()
    assert_allclose(p.marginal(0)[:, 0], (mass * count.pmf(0)).sum(axis=1), atol=0.01)
    between = (mass * means[..., 0] * means[..., 2]).sum(axis=1) - mean[:, 0] * mean[:, 2]
    assert_allclose(p.covariance()[:, 0, 2], between, atol=0.02)
    assert_allclose(p.sample(5000, 0).mean(axis=1), mean, rtol=0.05, atol=0.05)
    H = np.tile([2.5, 0.0, 1.0], (3, 1))
    gaps = sum(abs(y - 2.5) * count.pmf(y) for y in range(200))
    found = p.kind.block().shortfall(H).values[:, 0]
    assert_allclose(2 * found + mean[:, 0] - 2.5, (mass * gaps).sum(axis=1), atol=0.03)
    high = p.quantile(0.8)[:, :1]
    assert ((mass * count.cdf(high)).sum(axis=1) > 0.79).all()
    assert ((mass * count.cdf(high - 1)).sum(axis=1) < 0.81).all()


def test_noise_widens_a_gaussian_exactly():
    space = numeric_space("gaussian", "gaussian")
    plain, noisy = (latent(space, noise=noise)[0] for noise in (0.0, 0.3))
    assert_allclose(noisy.covariance() - plain.covariance(), [0.3 * np.eye(2)] * 3, atol=1e-6)


def test_a_row_is_answered_alike_in_any_company():
    p = latent(numeric_space("negbin", "binary"), noise=0.2)[0].condition([[np.nan, 1]] * 3)
    assert_allclose(p[[2]].mean(), p.mean()[2:])
    assert_array_equal(p[[2]].quantile(0.9), p.quantile(0.9)[2:])


def test_impossible_evidence_is_refused():
    given = labels(3)[0].condition({0: 1})
    assert (given.log_prob([[0, 1, 1]] * 3) == -np.inf).all()
    with pytest.raises(ValueError, match="impossible"):
        given.condition({0: 0})


def test_rules_on_too_many_labels_to_list():
    p, scores = labels(16, n_rows=1)
    on = special.expit(scores[0])
    allowed = MASS * (1 - on[:, 0] * on[:, 1])
    assert p.subject_to([mt.rules.at_most(3)]).sample(50, 0).sum(axis=2).max() == 3
    ruled = p.subject_to([mt.rules.excludes(0, [1])])
    assert_allclose(ruled.marginals()[0, 2:], allowed @ on[:, 2:] / allowed.sum(), atol=0.05)


def test_rules_that_hold_often_in_one_row_and_seldom_in_another():
    p, scores = labels(16, n_rows=2)
    shifts = np.array([[-2.0], [1.5]])
    p = mt.Distribution(p.kind.replace(offset=np.tile(shifts, 16)))
    outcomes = p.space.outcomes()
    outcomes = outcomes[outcomes.sum(axis=1) <= 3]
    on, off = (special.log_expit(sign * (scores + shifts[..., None])) for sign in (1, -1))
    table = MASS @ np.exp(on @ outcomes.T + off @ (1 - outcomes).T)
    assert table[0].sum() > 0.3 > 0.02 > table[1].sum()
    table /= table.sum(axis=1, keepdims=True)
    ruled = p.subject_to([mt.rules.at_most(3)])
    assert (np.abs(ruled.marginals() - table @ outcomes).max(axis=1) <= ruled.error()).all()
    assert_allclose(ruled[1].marginals(), ruled.marginals()[1:])
    found = (ruled.mode()[:, None] == outcomes).all(axis=2)
    assert_allclose(table[found], table.max(axis=1), rtol=0.05)


def test_labels_have_the_answers_of_the_general_route():
    rng = np.random.default_rng(0)
    log_weights = rng.choice([0, 0, -1.5, 2, -np.inf], (3, 6, 2))
    log_weights[np.isinf(log_weights).all(axis=2)] = 0
    kind = latent(TargetSpace.of_states([2] * 6), noise=0.5)[0].kind
    kind = kind.replace(offset=rng.normal(size=(3, 6))).given(log_weights.reshape(3, 12))
    general = kind.replace(knees=np.full(6, 1e6))
    assert type(kind.targets()) is not type(general.targets())
    for query in "log_mass", "state_marginals":
        assert_allclose(*(getattr(k, query)().values for k in (kind, general)), atol=1e-4)
