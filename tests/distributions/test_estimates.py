"""Estimates on long chains and mixed networks: their values, their errors and their refusals."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import special, stats

import mtgraph as mt
from mtgraph.data.targets import TargetSpace
from mtgraph.distributions.derived import BaseKind
from mtgraph.distributions.directed import directed_kind
from mtgraph.distributions.facades import distribution_of
from mtgraph.distributions.kind import Answer
from mtgraph.distributions.kinds.mixture import Mixture
from mtgraph.distributions.kinds.ranking import PlackettLuce
from mtgraph.distributions.kinds.sequential import Sequential
from mtgraph.inference.chain import Chain
from tests.distributions.networks import factors_of, joint, lazy, numeric_space, random_model


def directed(factors, scores, inference="auto"):
    return distribution_of(directed_kind(factors, lazy(scores), inference, chain=True))


def chain(effects, scores, inference="auto"):
    edges = np.transpose(np.triu_indices(len(effects), 1))
    space = TargetSpace.of_states([2] * len(effects))
    return directed(factors_of(space, edges, np.triu(effects, 1)), scores, inference)


class Noisy(BaseKind):
    """Its one label's marginal is the effort that it was given, and its error halves with each."""

    row_fields = ("errors",)

    def __init__(self, errors, inference="auto"):
        super().__init__(TargetSpace.of_states([2]), len(errors))
        self.errors, self.inference = np.array(errors), inference

    def log_mass(self):
        return Answer(np.zeros(len(self)), exact=True)

    def sample(self, size, stream):
        return Answer(np.zeros((len(self), size, 1), np.int8), exact=True)

    def state_marginals(self):
        shares = np.tile([1 - self.effort / 10, self.effort / 10], (len(self), 1))
        return Answer(shares, exact=False, error=self.errors / 2**self.effort)

    def mode(self):
        return Answer(np.zeros((len(self), 1), np.int8), exact=False, error=self.errors)


def test_each_row_gets_the_least_effort_that_meets_the_tolerance():
    p = mt.Distribution(Noisy([0.04, 0.3, 0.06, 0.8]))
    assert_allclose(p.marginals()[:, 0], [0, 0.3, 0.1, 0.4])
    assert_allclose(p.error(), [0.04, 0.3 / 8, 0.03, 0.05])


def test_a_mixture_raises_the_effort_of_a_component_by_its_weight():
    weights = np.array([[0.9, 0.1], [0.1, 0.9]])
    p = mt.Distribution(Mixture([Noisy([0.0, 0.0]), Noisy([0.4, 0.4])], weights))
    assert_allclose(p.marginals()[:, 0], [0, 0.3])


@pytest.mark.parametrize("query", ["marginals", "mean", "decode"])
def test_rows_beyond_the_budget_are_refused_by_name(query):
    p = mt.Distribution(Noisy([0.04, 0.9, 0.1, 2]), pd.Index(list("abcd")))
    with pytest.raises(mt.IntractableError, match=r"rows 'b', 'd'\. Use inference=\"approximate\""):
        getattr(p, query)()
    assert_array_equal(p.error() > 0.05, [False, True, False, True])
    assert p.mode().shape == p.decode("subset").shape == (4, 1)


def test_approximate_inference_gives_the_best_effort_with_a_warning():
    with pytest.warns(mt.ApproximationWarning, match="row 1"):
        found = mt.Distribution(Noisy([0.04, 0.9], "approximate")).marginals()
    assert_allclose(found[:, 0], [0, 0.4])


def test_exact_answers_have_no_error():
    p = directed(*random_model(np.random.default_rng(0), [2] * 5))
    for query in "marginals", "mode", "entropy", "log_partition", "mean", "f1":
        assert_array_equal(p.error(query), 0)


@pytest.mark.parametrize("n_states", [[2] * 14, [3, 2, 2, 3, 2, 2, 2, 2]])
def test_evidence_below_unknown_labels(n_states):
    rng = np.random.default_rng(0)
    factors, scores = random_model(rng, n_states, n_rows=6)
    outcomes, late = factors.network.space.outcomes(), factors.network.order[-len(n_states) // 2 :]
    evidence = np.full((6, len(n_states)), np.nan)
    evidence[1:, late] = rng.integers(2, size=(5, len(late)))  # far from what the model expects
    fits = ~(np.abs(outcomes - evidence[:, None]) > 0).any(axis=2)
    log_joint = np.where(fits, joint(factors, scores), -np.inf)
    p = directed(factors, scores, "approximate")
    given, (targets, codes) = p.condition(evidence), p.space.marginal_columns
    expected = special.softmax(log_joint, axis=1) @ (outcomes[:, targets] == codes)
    found, error = given.marginals(), given.error()
    assert (np.abs(found - expected).max(axis=1) <= error).all()
    assert (error <= 0.05).all()
    assert_array_equal(found > 0, expected > 0)
    assert_allclose(given[[4, 0]].marginals(), found[[4, 0]], atol=1e-12)
    with pytest.warns(mt.ApproximationWarning, match="missing cells"):
        assert_allclose(p.log_prob(evidence), special.logsumexp(log_joint, axis=1), atol=0.25)
    draws = given.sample(4000, random_state=0)
    assert_allclose((draws[..., targets] == codes).mean(axis=1), expected, atol=0.07)


@pytest.mark.parametrize("n_signs", [1, 10])
def test_a_rare_cause_of_the_evidence_is_found(n_signs):
    """No draw from the prior has it, and all weigh the same, so weighting alone looks perfect."""
    m, slope = 30, 1 + 14 / n_signs
    effects, scores = np.zeros((m, m)), np.zeros((1, m))
    effects[0, -n_signs:], scores[0, 0], scores[0, -n_signs:] = slope, -12, -slope
    p = chain(effects, scores)
    odds = -12 + n_signs * (np.log(0.5) - special.log_expit(-slope))
    evidence = np.where(np.arange(m) >= m - n_signs, 1.0, np.nan)[None]
    assert_allclose(p.condition(evidence).marginals()[0, 0], special.expit(odds), atol=0.02)
    expected = n_signs * special.log_expit(-slope) + np.logaddexp(0, odds)
    log_mass = p.condition(evidence).kind.with_effort(2).block().log_mass()
    assert abs(log_mass.values - expected) <= log_mass.error < 2


def test_a_mode_that_no_chain_can_reach_shows_in_the_error():
    m = 30
    effects, scores = np.zeros((m, m)), np.zeros((1, m))
    # Labels 1 to 5 copy the rare label 0, and the last is evidence for them.
    effects[0, 1:6], effects[0, -1] = 60, 25
    scores[0, 0], scores[0, 1:6], scores[0, -1] = -22, -30, -25
    p = chain(effects, scores).condition({m - 1: 1})
    assert p.error() > 0.9  # the truth is 0.91, where the chains see 0
    with pytest.raises(mt.IntractableError, match="row 0"):
        p.marginals()


def test_a_precise_child():
    deviation = 0.01
    space, seen = numeric_space("binary", "gaussian", "gaussian"), np.array([-0.5, 1.0, 3.0])
    slopes = [[0, 2, 0], [0, 0, 1], [0, 0, 0]]
    factors = factors_of(space, [(0, 1), (1, 2)], slopes, dispersion=np.array([1, 1, deviation**2]))
    p = directed(factors, np.zeros((3, 3))).condition({2: seen})
    on = special.expit((seen**2 - (seen - 2) ** 2) / (2 + 2 * deviation**2))
    means = p.mean()
    assert (np.abs(means[:, 0] - on) <= np.minimum(p.error("mean"), 0.03)).all()
    assert_allclose(means[:, 1], seen, atol=deviation / 5)


def test_a_count_above_an_unlikely_one():
    space, counts = numeric_space("poisson", "poisson"), np.arange(200)
    p = directed(factors_of(space, [(0, 1)], [[0, 1], [0, 0]]), [[1, 2]]).condition({1: 110})
    terms = stats.poisson(np.e).logpmf(counts) + stats.poisson(np.e**2 * (1 + counts)).logpmf(110)
    assert abs(p.mean()[0, 0] - special.softmax(terms) @ counts) <= p.error("mean") < 0.2


@pytest.mark.parametrize("is_compiled", [True, False])
def test_nothing_possible_gets_the_probability_zero(is_compiled):
    rng, m = np.random.default_rng(0), 14
    edges = np.transpose(np.triu_indices(m, 1))
    factors = factors_of(
        TargetSpace.of_states([2] * m), edges, np.triu(rng.normal(0, 0.3, (m, m)), 1)
    )
    scores = rng.normal(-6, 1, (2, m))
    p, exact = directed(factors, scores, "approximate"), directed(factors, scores)
    if not is_compiled:
        p = mt.Distribution(Sequential(factors, lazy(scores), "approximate"))
    assert_allclose(p.marginal(3, 9), exact.marginal(3, 9), rtol=0.05)
    found, expected = p.count_probabilities(), exact.count_probabilities()
    assert_allclose(np.log(found), np.log(expected), atol=1.5 if is_compiled else 6)
    given = p.condition({m - 1: 1, m - 2: 0})
    assert (given.marginals()[:, :-2] > 0).all()
    assert_array_equal(given.count_probabilities() > 0, [[False, *[True] * (m - 1), False]] * 2)


def test_the_samplers_of_a_long_chain_agree_with_enumeration():
    factors, scores = random_model(np.random.default_rng(1), [2] * 14, strength=0.7, n_rows=20)
    first = {int(factors.network.order[0]): 1}
    for evidence in {}, first:
        p, exact = (
            directed(factors, scores, i).condition(evidence) for i in ("approximate", "auto")
        )
        assert (np.abs(p.marginals() - exact.marginals()).max(axis=1) <= p.error()).all()
        assert (np.abs(p.entropy() - exact.entropy()) <= p.error("entropy")).all()
        assert_allclose(p.risk(exact.mode(), "f1"), exact.risk(exact.mode(), "f1"), atol=0.01)
        assert exact.regret(p.decode("f1"), "f1").max() < 0.003
        assert_allclose(p.count_probabilities(), exact.count_probabilities(), atol=0.04)


@pytest.mark.parametrize("n_asked", [2, 3, 5])
def test_tables_and_events_of_a_long_chain_agree_with_enumeration(n_asked):
    rng = np.random.default_rng(n_asked)
    factors, scores = random_model(rng, [2] * 14, n_rows=40)
    first, *others = factors.network.order.tolist()
    asked = rng.permutation(others)[:n_asked].tolist()
    p, exact = (directed(factors, scores, i) for i in ("approximate", "auto"))
    for evidence in {}, {first: rng.integers(2, size=40)}:
        for targets in asked, [*asked[1:], first]:
            found, expected = (q.condition(evidence).marginal(*targets) for q in (p, exact))
            assert_allclose(found, expected, atol=0.015)
            assert_array_equal(found > 0, expected > 0)
    event = {target: rng.integers(2, size=40) for target in asked}
    assert_allclose(p.probability(event), exact.probability(event), atol=0.015)
    assert p.probability(event).all()
    assert_allclose(p.probability({first: 1}), exact.probability({first: 1}), rtol=1e-9)


@pytest.mark.parametrize("family", ["poisson", "negbin"])
def test_the_median_of_a_huge_mean(family):
    factors = factors_of(numeric_space(family), [], [[0]], dispersion=1e-3)
    p = directed(factors, np.log([[4e11], [3e17]]))
    assert_allclose(p[0].quantile(0.5), 4e11, rtol=1e-3)
    with pytest.raises(ValueError, match=r"row 1 is 3e\+17"):
        p.quantile(0.5)


@pytest.mark.parametrize(
    "model",
    [mt.AutoClassifier, mt.Ensemble, mt.LabelPowerset, mt.JointForest, mt.BernoulliMixture],
)
def test_a_model_hands_its_inference_to_its_distribution(model):
    rng = np.random.default_rng(0)
    X, Y = rng.normal(size=(40, 2)), rng.integers(2, size=(40, 3))
    fitted = model().fit(X, Y)
    for inference in "auto", "approximate":
        p = fitted.set_params(inference=inference).predict_distribution(X).non_empty()
        assert p.kind.block().accepts_any_error == (inference == "approximate")
    with pytest.raises(ValueError, match="inference must be"):
        fitted.set_params(inference="fast").predict(X)


def test_the_estimates_of_a_ranking_have_errors():
    space = TargetSpace(tuple(range(9)), ("rank",) * 9, ((),) * 9)
    p = mt.Distribution(PlackettLuce(space, np.zeros((1, 9))))
    assert 0 < np.abs(p.covariance()[0].diagonal() - 80 / 12).max() <= p.error("covariance")
    assert p.error("mean") == 0


@pytest.mark.parametrize("has_forbidden_pair", [False, True])
def test_a_sampled_graph_keeps_rare_events_apart_from_impossible_ones(has_forbidden_pair):
    rng = np.random.default_rng(0)
    logits = rng.normal(-6, 1, (2, 12))
    pairs = {(a, b): np.diag([0, rng.normal(0, 0.3)]) for a in range(12) for b in range(a)}
    if has_forbidden_pair:
        pairs[1, 0] = np.diag([0, -np.inf])
    exact, sampled = (
        mt.FactorDistribution.from_scores(logits, pairs, inference=inference).condition({2: 0})
        for inference in ("exact", "approximate")
    )
    table, counts = sampled.marginal(0, 1, 2, 3), sampled.count_probabilities()
    assert_allclose(table, exact.marginal(0, 1, 2, 3), atol=0.02)
    assert_allclose(counts, exact.count_probabilities(), atol=0.02)
    assert not table[:, :, :, 1].any()
    assert not counts[:, 12].any()
    if has_forbidden_pair:
        assert not table[:, 1, 1].any()
    else:
        assert table[:, :, :, 0].all()
        assert counts[:, :12].all()


def test_weighted_labels_equal_the_draws_of_the_general_sampler():
    rng, m = np.random.default_rng(0), 9
    model = Chain(np.full(m, 2), rng.permutation(m), np.triu(rng.normal(size=(m, m)), 1))
    scores, tilt = 3 * rng.normal(size=(6, m)), rng.normal(size=(6, m, 2))
    tilt[rng.random((6, m)) < 0.4] = 0
    tilt[np.arange(6), np.arange(6), np.arange(6) % 2] = -np.inf
    inputs, levels = (scores, tilt.reshape(6, -1)), rng.random((1, m, 300), np.float32)
    outcomes, log_weights = model.draw_weighted(*inputs, levels)
    expected = model.draw(*inputs, np.ascontiguousarray(1.0 - levels.mT, np.float64))
    assert_array_equal(outcomes, expected[0])
    assert_allclose(log_weights, expected[1], atol=1e-3)
    marginals = model.estimate_labels(*inputs, rng.random((1, m, 50_000), np.float32))[1]
    assert_allclose(marginals, model.enumerate(*inputs, 2**m)[1], atol=0.02)


def test_a_mixture_estimates_a_row_alike_in_any_company():
    rng = np.random.default_rng(0)
    parts = [chain(rng.normal(size=(20, 20)), rng.normal(size=(3, 20))).kind for _ in range(2)]
    p = mt.Distribution(Mixture(parts, np.array([[0.05, 0.95], [0.3, 0.7], [0.9, 0.1]])))
    assert_allclose(p.entropy(), [p[row].entropy()[0] for row in range(3)], rtol=1e-9)


def test_non_empty_draws_of_a_long_chain_that_is_mostly_empty():
    rng = np.random.default_rng(0)
    effects, scores = rng.normal(size=(10, 10)), rng.normal(size=(3, 10)) - [[2], [4], [9]]
    drawn = chain(effects, scores, "approximate").non_empty().sample(4000, random_state=0)
    assert drawn.any(axis=2).all()
    assert_allclose(drawn.mean(axis=1), chain(effects, scores).non_empty().marginals(), atol=0.03)


def test_is_exact_does_not_ask_again_what_was_just_answered(monkeypatch):
    rng = np.random.default_rng(0)
    p = chain(rng.normal(size=(20, 20)) / 4, rng.normal(size=(2, 20)))
    p.decode("subset")
    assert p.is_exact("subset")
    assert not p.is_exact("f1")
    p.marginals()
    assert p.condition(dict.fromkeys(range(10), 0)).is_exact()
    monkeypatch.setattr(type(p.kind), "state_marginals", None)
    assert not p.is_exact()
