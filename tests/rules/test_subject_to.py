"""Random rules on every kind, by every route, against enumeration."""

from functools import partial

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

import mtgraph as mt
from mtgraph.data.targets import TargetSpace
from mtgraph.distributions.kinds.chain import CompiledChain
from mtgraph.inference import FactorGraph, linear
from mtgraph.rules.base import constraints_of
from tests import oracle as naive
from tests.distributions.kinds import KINDS, chain, factor, gates, table
from tests.distributions.networks import joint, lazy, random_model
from tests.distributions.test_contract import allowed_decisions, asymmetric

close = partial(assert_allclose, atol=1e-8)
rules = mt.rules
LOSSES = [
    ("hamming", naive.hamming),
    (mt.losses.Hamming(false_negative=4), partial(naive.hamming, false_negative=4)),
    ("subset", naive.subset),
    ("f1", naive.f_beta),
    (mt.losses.FBeta(3), partial(naive.f_beta, beta=3)),
    ("jaccard", naive.jaccard),
    (asymmetric, asymmetric),
]


def random_rule(rng, y):
    """A rule, and which of the outcomes `y` obey it."""
    first, *others = among = rng.permutation(y.shape[1])[: rng.integers(2, 6)].tolist()
    n_on, k = y[:, among].sum(axis=1), int(rng.integers(1, 3))
    return [
        (rules.excludes(first, others), (y[:, first] == 0) | ~y[:, others].any(axis=1)),
        (rules.implies(first, others[0]), y[:, first] <= y[:, others[0]]),
        (rules.exactly_one(among), n_on == 1),
        (rules.at_most(k, among), n_on <= k),
        (rules.at_least(k, among), n_on >= k),
        (rules.at_most(k + 1), y.sum(axis=1) <= k + 1),
    ][rng.integers(6)]


def under_random_rules(rng, p, oracle):
    """Up to three rules that leave every row some outcome."""
    chosen = []
    for _ in range(3):
        rule, obeys = random_rule(rng, oracle.outcomes)
        assert rules.holds(rule, oracle.outcomes).tolist() == obeys.tolist()
        if (oracle.joint @ obeys).all():
            chosen, oracle = [*chosen, rule], oracle.subject_to(obeys)
    return p.subject_to(chosen), oracle


def assert_equals_enumeration(p, oracle, losses):
    close(p.marginals(), oracle.marginals())
    assert oracle.probability_of(p.sample(50, random_state=0)).all()
    allowed = allowed_decisions(p, oracle)
    for loss, written_out in losses:
        H = p.decode(loss)
        assert (H[:, None] == allowed).all(axis=2).any(axis=1).all()
        close(oracle.risk(written_out, H), oracle.least_risk(written_out, allowed))
        assert p.is_exact(loss)


@pytest.fixture
def no_lists(monkeypatch):
    monkeypatch.setattr(linear, "MAX_LISTED", 0)
    constraints_of.cache_clear()
    yield
    constraints_of.cache_clear()


@pytest.mark.parametrize("seed", range(2))
@pytest.mark.parametrize("kind", KINDS)
def test_marginals_and_decisions_equal_enumeration(kind, seed):
    rng = np.random.default_rng([seed, *kind.encode()])
    assert_equals_enumeration(*under_random_rules(rng, *KINDS[kind](rng, 5)), LOSSES)


@pytest.mark.parametrize("seed", range(12))
def test_circuits_on_more_labels(seed):
    rng = np.random.default_rng(seed)
    p, oracle = under_random_rules(rng, *under_random_rules(rng, *factor(rng, 7, scale=2)))
    assert_equals_enumeration(p, oracle, LOSSES[1:4])


@pytest.mark.parametrize("seed", range(3))
def test_integer_programs_stand_in_for_circuits(seed, monkeypatch):
    monkeypatch.setattr("mtgraph.rules.allowed.circuit_for", lambda *_: None)
    rng = np.random.default_rng(seed)
    assert_equals_enumeration(*under_random_rules(rng, *factor(rng, 6)), LOSSES[:5])


@pytest.mark.usefixtures("no_lists")
def test_a_table_needs_no_list_of_the_allowed_outcomes():
    rng = np.random.default_rng(0)
    assert_equals_enumeration(*under_random_rules(rng, *table(rng, 5)), LOSSES)


def test_rules_name_the_states_of_a_target():
    rng, n_states = np.random.default_rng(0), [3, 2, 4]
    space, y = TargetSpace.of_states(n_states, list("abc")), naive.all_outcomes(n_states)
    unary = rng.normal(size=(30, 9))
    oracle = naive.Oracle(n_states, np.exp(unary[:, y + space.starts[:-1]].sum(axis=2)))
    oracle = oracle.subject_to(((y[:, 0] == 2) <= y[:, 1]) & ((y[:, 0] == 0) ^ (y[:, 2] == 3)))
    p = mt.FactorDistribution(space, FactorGraph(n_states), unary)
    p = p.subject_to([rules.implies("a=2", "b"), rules.exactly_one(["a=0", "c=3"])])
    close(p.marginals(), oracle.marginals())
    for loss, written_out in [("hamming", lambda y, h: np.mean(y != h)), (asymmetric, asymmetric)]:
        H = p.decode(loss).to_numpy()
        assert oracle.probability_of(H).all()
        close(oracle.risk(written_out, H), oracle.least_risk(written_out, y[oracle.allowed]))


def wide_chain(n_rows, m=16):
    factors, scores = random_model(np.random.default_rng(0), [2] * m, n_rows=n_rows)
    p = mt.Distribution(CompiledChain(factors, lazy(scores), "approximate"))
    return p, naive.Oracle([2] * m, np.exp(joint(factors, scores)))


@pytest.mark.usefixtures("no_lists")
@pytest.mark.filterwarnings("ignore::mtgraph.ApproximationWarning")
@pytest.mark.parametrize("has_circuit", [True, False])
def test_estimates_are_within_their_error_and_obey(has_circuit, monkeypatch):
    if not has_circuit:
        monkeypatch.setattr("mtgraph.distributions.kinds.filtered.circuit_for", lambda *_: None)
    monkeypatch.setattr("mtgraph.distributions.kind.MAX_EFFORT", 1)
    p, oracle = wide_chain(20)
    y, chosen = oracle.outcomes, [rules.at_most(6), rules.exactly_one(range(5))]
    oracle = oracle.subject_to((y.sum(axis=1) <= 6) & (y[:, :5].sum(axis=1) == 1))
    p = p.subject_to(chosen)
    assert not p.is_exact("marginals")
    assert (np.abs(p.marginals() - oracle.marginals()).max(axis=1) <= p.error()).mean() >= 0.95
    assert np.median(p.error()) < (0.1 if has_circuit else 0.2)  # with effort cut short
    assert oracle.probability_of(p.sample(20, random_state=0)).all()
    for loss in ["hamming", "subset", "f1", "jaccard", asymmetric]:
        assert rules.holds(chosen, p[:2].decode(loss)).all()


def test_a_rule_may_name_a_label_that_is_off():
    H = pd.DataFrame(naive.all_outcomes([2, 2]), columns=["a", "b"])
    assert rules.holds(rules.implies("a=0", "b"), H).tolist() == [False, True, True, True]
    assert rules.holds(rules.exactly_one(["a=0", "b=1"]), H).tolist() == [True, False, False, True]


@pytest.mark.parametrize(("off", "on"), [("no", "yes"), ("absent", "present"), (False, True)])
def test_a_row_alone_is_checked_as_it_is_among_others(off, on):
    H = pd.DataFrame([[off, off], [off, on], [on, off], [on, on]], columns=["a", "b"])
    for rule, expected in [
        (rules.at_most(1), [True, True, True, False]),
        (rules.implies("a", "b"), [True, True, False, True]),
        ([rules.implies(f"a={off}", "b"), rules.at_most(1)], [False, True, True, False]),
    ]:
        assert rules.holds(rule, H).tolist() == expected
        assert [rules.holds(rule, H[row : row + 1])[0] for row in range(4)] == expected


def test_exclusions_pair_by_pair_stay_exact_among_many_labels():
    logits = np.random.default_rng(0).normal(size=(3, 60))
    pairs = [rules.excludes(label, range(label + 1, 40)) for label in range(39)]
    p, odds = mt.FactorDistribution.from_scores(logits).subject_to(pairs), np.exp(logits[:, :40])
    close(p.marginals()[:, :40], odds / (1 + odds.sum(axis=1, keepdims=True)))
    assert p.is_exact("f1")


@pytest.mark.usefixtures("no_lists")
def test_estimates_in_a_hierarchy_are_within_their_error():
    p, oracle = gates(np.random.default_rng(0), 15, n_parents=2)
    p = mt.Distribution(p.kind.replace(inference="approximate")).subject_to(rules.at_most(2))
    oracle = oracle.subject_to(oracle.outcomes.sum(axis=1) <= 2)
    errors = np.abs(p.marginals() - oracle.marginals()).max(axis=1)
    assert ((errors > 1e-6) & (errors < p.error()) & (p.error() <= 0.05)).all()


@pytest.mark.usefixtures("no_lists")
def test_at_least_one_label_is_exact_wherever_the_marginals_are():
    p, oracle = gates(np.random.default_rng(0), 15, n_parents=2)
    p = mt.Distribution(p.kind.replace(inference="approximate")).subject_to(rules.at_least(1))
    close(p.marginals(), oracle.where(oracle.outcomes.any(axis=1)).marginals())


def test_rules_that_allow_few_outcomes_make_any_kind_exact():
    p, oracle = wide_chain(2)
    p = p.subject_to(rules.at_most(3))
    close(p.marginals(), oracle.subject_to(oracle.outcomes.sum(axis=1) <= 3).marginals())
    assert p.is_exact("f1")


@pytest.mark.parametrize("loss", ["hamming", "subset", "f1", "jaccard", asymmetric])
def test_a_pair_that_a_factor_forbids_is_never_decided(loss):
    p = mt.FactorDistribution.from_scores([[3, 3]], {(0, 1): [[0, 0], [0, -np.inf]]})
    assert p.decode(loss).sum() < 2
    assert p.decode("f1").sum() == 1
    assert p.is_exact(loss)


def test_each_row_has_its_own_forbidden_pairs():
    tables = np.array([[[0, 0], [0, -np.inf]], [[0, 0], [0, 0]], [[0, -np.inf], [0, -np.inf]]])
    p = mt.FactorDistribution.from_scores([[3, 3.1]] * 3, {(0, 1): tables})
    assert p.decode("f1").tolist() == [[0, 1], [1, 1], [1, 0]]


def test_evidence_and_non_empty_bind_decisions():
    p = mt.FactorDistribution.from_scores([[-3.0, -2.9, -3.1]])
    assert p.non_empty().decode("hamming").tolist() == [[0, 1, 0]]
    assert p.condition({2: 1}).decode(lambda y, h: h.sum()).tolist() == [[0, 0, 1]]
    assert p.condition({1: 0}).non_empty().decode("hamming").tolist() == [[1, 0, 0]]


def test_an_outcome_that_a_table_lacks_may_be_decided():
    p = mt.TableDistribution(np.eye(3, dtype=int))
    assert p.decode("hamming").tolist() == [[0, 0, 0]]
    assert p.subject_to(rules.at_most(2)).decode("hamming").tolist() == [[0, 0, 0]]


def test_the_order_of_rules_and_evidence_does_not_matter():
    p, _ = chain(np.random.default_rng(0), 5)
    first = p.subject_to(rules.at_most(2)).condition({0: 1}).subject_to(rules.implies(1, 2))
    second = p.non_empty().condition({0: 1}).subject_to([rules.implies(1, 2), rules.at_most(2)])
    close(first.marginals(), second.marginals())


@pytest.mark.parametrize(
    ("given", "message"),
    [
        (
            [rules.at_most(2), rules.implies("cat", "dog"), rules.exactly_one(["cat"]),
             rules.excludes("dog", "cat")],
            r"contradict each other: implies\('cat', \['dog'\]\) and exactly_one\(\['cat'\]\) and "
            r"excludes\('dog', \['cat'\]\)\.",
        ),
        (rules.at_least(4), r"No outcome of these 3 targets obeys at_least\(4\)"),
        (rules.implies("Dgo", "cat"), "unknown label 'Dgo'. Did you mean 'dog'"),
        (rules.excludes("cat", ["dog", "cat"]), "'cat' on both sides"),
        (rules.exactly_one(["fox"]), "cannot hold in row 'second'"),
        ("rules.csv", "is not a rule"),
    ],
)  # fmt: skip
def test_bad_rules_say_what_is_wrong(given, message):
    logits = pd.DataFrame({"cat": 0.0, "dog": 0.0, "fox": [0, -np.inf]}, ["first", "second"])
    with pytest.raises(ValueError, match=message):
        mt.FactorDistribution.from_scores(logits).subject_to(given)


def test_rules_whose_probability_underflows_stay_exact():
    logits = np.array([[-2000.0, -2001.0, -2002.0], [0.0, -1.0, -2.0]])
    p = mt.FactorDistribution.from_scores(logits).subject_to([rules.exactly_one(range(3))])
    close(p.marginals(), [np.exp(logits[1]) / np.exp(logits[1]).sum()] * 2)


@pytest.mark.usefixtures("no_lists")
def test_the_likeliest_sets_of_a_label_tree_that_is_too_large_to_list(monkeypatch):
    monkeypatch.setattr("mtgraph.distributions.derived.averages.MAX_ENUMERATED", 0)
    p, oracle = KINDS["latent gates"](np.random.default_rng(0), 7)
    p = p.subject_to([rules.excludes(0, 1)])
    oracle = oracle.subject_to(~oracle.outcomes[:, :2].all(axis=1))
    assert_equals_enumeration(p, oracle, LOSSES[:4])
    close(np.exp(p.top_k(3)[1]), -np.sort(-oracle.joint)[:, :3])
