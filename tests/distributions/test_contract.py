"""Every query on every discrete kind, against a full table."""

from functools import partial
from itertools import permutations

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy.special import entr

import mtgraph as mt
from mtgraph.distributions.derived import likeliest
from tests import oracle as naive
from tests.distributions.kinds import KINDS, N_ROWS

close = partial(assert_allclose, atol=1e-8)


@pytest.fixture(
    scope="module",
    params=[(kind, m) for kind in KINDS for m in (1, 2, 5)],
    ids=lambda case: f"{case[0]}, {case[1]} labels",
)
def case(request):
    kind, m = request.param
    return KINDS[kind](np.random.default_rng([m, len(kind)]), m)


def test_marginals_and_moments(case):
    p, oracle = case
    mean = oracle.joint @ oracle.outcomes
    second = np.einsum("nk,ki,kj->nij", oracle.joint, oracle.outcomes, oracle.outcomes)
    close(p.marginals(), oracle.marginals())
    close(p.mean(), mean)
    close(p.covariance(), second - mean[:, :, None] * mean[:, None])
    assert_array_equal(p.quantile(0.3), mean > 0.7)
    close(p.entropy(), entr(oracle.joint).sum(axis=1))
    assert all(map(p.is_exact, ["marginals", "mode", "entropy", "count_probabilities", "top_k"]))


def test_joint_tables_counts_and_events(case):
    p, oracle = case
    m = len(oracle.n_states)
    columns = [m - 1, 0, 2][: min(m, 3)]
    close(p.marginal(*columns), oracle.table(*columns))
    sizes = oracle.outcomes.sum(axis=1)
    close(p.count_probabilities(), oracle.joint @ (sizes[:, None] == np.arange(m + 1)))
    first, last = oracle.outcomes[:, 0], oracle.outcomes[:, -1]
    close(p.probability({0: 1}), oracle.joint @ first)
    close(p.probability({0: {0, 1}}), 1)
    close(p.probability(lambda y: y[0] or not y[m - 1]), oracle.joint @ (first | (1 - last)))
    close(p.probability(lambda y: sum(y.values()) >= 2), oracle.joint @ (sizes >= 2))


def test_likeliest_outcomes(case):
    p, oracle = case
    ranked = -np.sort(-oracle.joint, axis=1)
    close(oracle.probability_of(p.mode()), ranked[:, 0])
    outcomes, log_probs = p.top_k(4)
    close(np.exp(log_probs), ranked[:, :4])
    close(oracle.probability_of(outcomes) * (log_probs > -np.inf), ranked[:, :4])
    best = p.top_labels(1)
    close(best["probability"], oracle.marginals().max(axis=1))


def test_top_k_by_partition_equals_the_table(case):
    p, oracle = case
    k = min(6, len(oracle.outcomes))
    best = likeliest.by_partition(p.kind.block(), k)
    close(np.exp(best.values[1]), -np.sort(-oracle.joint, axis=1)[:, :k])
    assert best.exact.all()


def test_log_prob_sums_missing_cells_out(case):
    p, oracle = case
    Y = p.mode().astype(float)
    Y[1, 0] = Y[2] = np.nan
    fits = ((oracle.outcomes == Y[:, None]) | np.isnan(Y[:, None])).all(axis=2)
    close(p.log_prob(Y), np.log((oracle.joint * fits).sum(axis=1)))


def test_conditioning_differs_by_row_and_leaves_the_original(case):
    p, oracle = case
    evidence = np.full((N_ROWS, len(oracle.n_states)), np.nan)
    evidence[:2, -1] = p.mode()[:2, -1]
    fits = (oracle.outcomes[:, -1] == evidence[:, -1:]) | np.isnan(evidence[:, -1:])
    given, expected = p.condition(evidence), oracle.where(fits)
    close(given.marginals(), expected.marginals())
    close(expected.probability_of(given.mode()), expected.joint.max(axis=1))
    close(p.marginals(), oracle.marginals())


def test_reweighting(case):
    p, oracle = case
    scores = np.random.default_rng(0).normal(size=(N_ROWS, len(oracle.n_states)))
    factors = np.exp(scores @ oracle.outcomes.T)
    tilted, log_normaliser = p.reweight(scores)
    close(log_normaliser, np.log((oracle.joint * factors).sum(axis=1)))
    close(tilted.marginals(), oracle.where(factors).marginals())


def test_samples_follow_the_distribution(case):
    p, oracle = case
    samples = p.sample(4000, random_state=0)
    found = (samples[:, :, None] == oracle.outcomes).all(axis=3).mean(axis=1)
    assert_allclose(found, oracle.joint, atol=0.03)
    assert oracle.probability_of(samples).min() > 0
    assert_array_equal(samples, p.sample(4000, random_state=0))


def test_rows_can_be_selected(case):
    p, oracle = case
    for rows in (1, -1, slice(1, None), [2, 0, 2], np.array([True, False, True])):
        close(p[rows].marginals(), np.atleast_2d(oracle.marginals()[rows]))
    assert p[[]].marginals().shape == (0, len(oracle.n_states))


def asymmetric(y, h):
    return float((y.sum() - h.sum()) ** 2 + 3 * (y[0] > h[-1]))


def allowed_decisions(p, oracle):
    outcomes, hierarchy = oracle.outcomes[oracle.allowed], p.space.hierarchy
    if hierarchy is None:
        return outcomes
    parents, children = hierarchy.edges.T
    is_closed = (outcomes[:, parents] >= outcomes[:, children]).all(axis=1)
    n_ends = [len(set(np.flatnonzero(y)) - set(parents[y[children] > 0])) for y in outcomes]
    return outcomes[is_closed & (np.less(n_ends, 2) | (not hierarchy.exclusive))]


def test_no_decision_beats_the_decoders(case):
    p, oracle = case
    costs = np.arange(1, len(oracle.n_states) + 1)
    pairs = [
        ("hamming", naive.hamming),
        (
            mt.losses.Hamming(costs, 2, weights=costs),
            partial(naive.hamming, false_positive=costs, false_negative=2, weights=costs),
        ),
        ("subset", naive.subset),
        ("f1", naive.f_beta),
        (mt.losses.FBeta(0.3), partial(naive.f_beta, beta=0.3)),
        (mt.losses.FBeta(3), partial(naive.f_beta, beta=3)),
        ("jaccard", naive.jaccard),
        (asymmetric, asymmetric),
    ]
    other = np.random.default_rng(0).integers(2, size=p.mode().shape)
    for loss, written_out in pairs:
        least = oracle.least_risk(written_out, allowed_decisions(p, oracle))
        close(oracle.risk(written_out, p.decode(loss)), least)
        close(p.risk(other, loss), oracle.risk(written_out, other))
        close(p.regret(other, loss), np.maximum(oracle.risk(written_out, other) - least, 0))
        assert p.is_exact(loss)


@pytest.mark.parametrize("normalize", [True, False])
def test_no_order_beats_the_rank_decoder(case, normalize):
    p, oracle = case
    m = len(oracle.n_states)
    loss, written_out = mt.losses.RankLoss(normalize), partial(naive.rank, normalize=normalize)
    orders = np.array(list(permutations(range(m))))
    close(oracle.risk(written_out, p.decode(loss)), oracle.least_risk(written_out, orders))
    tied = np.random.default_rng(0).integers(3, size=(N_ROWS, m))
    close(p.risk(tied, loss), oracle.risk(written_out, tied))


def test_precision_at_k_takes_the_likeliest_labels(case):
    p, oracle = case
    loss, best = mt.losses.PrecisionAtK(2), np.sort(oracle.marginals(), axis=1)[:, -2:]
    close(p.risk(p.decode(loss), loss), 1 - best.mean(axis=1))


def test_splits_that_marginals_rule_out_hold_none_of_the_best(case, monkeypatch):
    monkeypatch.setattr(likeliest, "N_FIRST_SPLITS", 1)
    test_top_k_by_partition_equals_the_table(case)
