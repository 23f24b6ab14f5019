import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse
from scipy.special import expit

import mtgraph as mt
from tests import oracle as naive
from tests.distributions.kinds import mix


def listed(probabilities):
    outcomes = [[int(digit) for digit in text] for text in probabilities]
    return mt.TableDistribution(outcomes, list(probabilities.values()))


def text(decisions):
    return "".join(map(str, decisions[0]))


THREE_ANSWERS = {"00": 0.40, "01": 0.05, "10": 0.25, "11": 0.30}


@pytest.mark.parametrize(
    ("probabilities", "marginal_mode", "joint_modes"),
    [
        ({"0000": 0.30, "0111": 0.17, "1011": 0.18, "1101": 0.17, "1110": 0.18}, "1111", ["0000"]),
        ({"0000": 0.02, "0011": 0.49, "1100": 0.49}, "0000", ["0011", "1100"]),
        (
            {"0000": 0.17} | dict.fromkeys(["0111", "1011", "1101", "1110", "1111"], 0.166),
            "1111",
            ["0000"],
        ),
        ({"01": 0.4, "10": 0.24, "11": 0.36}, "11", ["01"]),
    ],
)
def test_marginal_and_joint_modes_differ(probabilities, marginal_mode, joint_modes):
    p = listed(probabilities)
    assert text(p.decode("hamming")) == marginal_mode
    assert text(p.decode("subset")) in joint_modes


def test_three_losses_give_three_answers():
    p = listed(THREE_ANSWERS)
    assert [text(p.decode(loss)) for loss in ("subset", "hamming", "f1")] == ["00", "10", "11"]
    assert_allclose(p.risk([[1, 1]], "f1"), 0.5)


def test_evidence_differs_by_row():
    p = listed(THREE_ANSWERS)[[0, 0, 0]]
    given = p.condition([[1, None], [None, 1], [None, None]])
    assert_allclose(given.marginals(), [[1, 6 / 11], [6 / 7, 1], [0.55, 0.35]])
    assert_allclose(
        p.condition({0: np.array([1, 0, np.nan])}).marginals()[:, 1], [6 / 11, 1 / 9, 0.35]
    )


@pytest.fixture
def shirts():
    outcomes = pd.DataFrame({"size": ["S", "S", "XL", "M"], "sold": [True, False, True, True]})
    return mt.TableDistribution(outcomes, [0.4, 0.1, 0.3, 0.2])


def test_named_states_come_back_as_they_were_given(shirts):
    assert shirts.marginals().round(9).iloc[0].to_dict() == {
        "size=M": 0.2,
        "size=S": 0.5,
        "size=XL": 0.3,
        "sold": 0.9,
    }
    assert shirts.mode().iloc[0].tolist() == ["S", True]
    assert shirts.condition({"size": {"M", "XL"}}).mode().iloc[0].tolist() == ["XL", True]
    assert shirts.top_labels(2)["label"].tolist() == ["sold", "size=S"]
    assert_allclose(shirts.probability(lambda size, sold: sold and size != "S"), 0.5)
    assert shirts.decode({"sold": "squared"}).iloc[0].tolist() == ["S", pytest.approx(0.9)]


@pytest.mark.parametrize(
    ("query", "message"),
    [
        (lambda p: p.condition({"size": "L"}), "'size' has no state 'L'"),
        (lambda p: p.condition({"colour": 1}), "Unknown target 'colour'"),
        (
            lambda p: p.condition({"size": "M", "sold": False}),
            "'size', 'sold' is impossible in row 0",
        ),
        (lambda p: p.condition({"sold": [1, 1]}), "set of allowed values"),
        (lambda p: p.decode("f1"), "needs binary targets, which 'size' is not"),
        (lambda p: p.decode("f2"), "Unknown loss 'f2'.*'hamming'"),
        (lambda p: p.decode("log"), "nothing to decode"),
        (lambda p: p.decode(lambda y, h: np.nan), "returned NaN"),
        (lambda p: p.is_exact("marginls"), "Unknown query"),
        (lambda p: p.sample(10**12), "too large"),
        (lambda p: p.sample(0), "positive whole number"),
    ],
)
def test_bad_queries_name_their_cause(shirts, query, message):
    with pytest.raises(ValueError, match=message):
        query(shirts)


def test_a_table_merges_repeats_and_takes_sparse_probabilities():
    p = mt.TableDistribution(
        [[1, 0], [0, 1], [1, 0]], sparse.csr_matrix([[0.3, 0.4, 0.3], [0, 1, 0]])
    )
    assert_array_equal(p.mode(), [[1, 0], [0, 1]])
    with pytest.raises(ValueError, match="sum to 1"):
        mt.TableDistribution([[0], [1]], [0.5, 0.6])


def independent(rng, n_rows, m, shift=0.0):
    return mt.FactorDistribution.from_scores(2 * rng.normal(size=(n_rows, m)) + shift)


def test_f_decoding_is_exact_for_hundreds_of_labels():
    scores = np.random.default_rng(0).normal(-3, 2, 200)
    on, m = expit(scores), len(scores)
    # Δ[i, k] from the distribution of the number of other labels that are on.
    others = np.zeros((m, m))
    others[:, 0] = 1
    for j in range(m):
        step = np.where(np.arange(m) == j, 0.0, on[j])[:, None]
        others = others * (1 - step) + np.roll(others, 1, axis=1) * step
    sizes = np.arange(1, m + 1)
    gains = on[:, None] * (others @ (2 / (sizes[:, None] + sizes)))
    best = np.diag(np.sort(gains, axis=0)[::-1].cumsum(axis=0)).max()

    p = mt.FactorDistribution.from_scores(scores[None])
    H = p.decode("f1")[0]
    assert_allclose(gains[H == 1, H.sum() - 1].sum(), best, rtol=1e-9)
    assert_allclose(1 - p.risk([H], "f1"), best, rtol=1e-8)
    assert p.is_exact("f1")
    assert p.is_exact("rank")


def test_searches_say_so_and_come_close():
    p = independent(np.random.default_rng(0), 4, 12, shift=-1)
    outcomes = naive.all_outcomes([2] * 12)
    joint = np.exp(np.column_stack([p[row][[0] * 4096].log_prob(outcomes) for row in range(4)]))
    hits, sizes = outcomes @ outcomes.T.astype(float), outcomes.sum(axis=1)
    table = 1 - np.divide(
        hits, union := sizes[:, None] + sizes - hits, np.ones_like(hits), where=union > 0
    )
    least = (joint.T @ table).min(axis=1)
    for loss, slack in [("jaccard", 1e-3), (naive.jaccard, 0.03)]:
        assert not p.is_exact(loss)
        assert_allclose(p.risk(p.decode(loss), "jaccard"), least, atol=slack)


def test_a_mixture_proves_its_mode_only_when_it_can():
    rng = np.random.default_rng(0)
    sharp = mix(
        [mt.FactorDistribution.from_scores(20 * rng.normal(size=(3, 20))) for _ in range(2)],
        np.array([0.7, 0.3]),
    )
    assert sharp.is_exact("mode")
    assert_array_equal(sharp.mode(), mt.Distribution(sharp.kind.components[0]).mode())
    flat = mix(
        [mt.FactorDistribution.from_scores(0.1 * rng.normal(size=(3, 40))) for _ in range(4)],
        np.full(4, 0.25),
    )
    assert not flat.is_exact("mode")


def test_estimates_do_not_depend_on_the_batch():
    rng = np.random.default_rng(0)
    p = mix([independent(rng, 30, 20), independent(rng, 30, 20)], np.array([0.5, 0.5]))
    for query in (lambda q: q.entropy(), lambda q: q.decode("jaccard"), lambda q: q.mode()):
        assert_allclose(query(p)[[7, 3]], query(p[[7, 3]]))


@pytest.mark.parametrize("dtype", [int, bool])
@pytest.mark.parametrize(
    ("event", "expected"),
    [
        (lambda a, b: a + b == 2, 0.4),
        (lambda a, b: a - b == 1, 0.3),
        (lambda a, b: (a == 1) + (b == 1) == 2, 0.4),
        (lambda a, b: ~a | b, 0.7),
        (lambda a, b: ~a and b, 0.2),
        (lambda a, b: a and a + b == 2, 0.4),
        (lambda a, b: (a, b) in {(0, 0), (1, 1)}, 0.5),
    ],
)
def test_an_event_means_the_same_for_booleans_as_for_0_and_1(dtype, event, expected):
    outcomes = pd.DataFrame({"a": [0, 0, 1, 1], "b": [0, 1, 0, 1]}).astype(dtype)
    p = mt.TableDistribution(outcomes, [0.1, 0.2, 0.3, 0.4])
    assert_allclose(p.probability(event), expected)


def test_an_event_may_call_methods_of_strings(shirts):
    assert_allclose(shirts.probability(lambda size: size.startswith("X")), 0.3)


def test_a_series_is_one_row_whose_names_count(shirts):
    row = pd.Series({"sold": True, "size": "XL"})
    assert_allclose(np.exp(shirts.log_prob(row)), 0.3)
    p = mt.FactorDistribution.from_scores(pd.DataFrame({"a": [np.log(3)], "b": [0.0]}))
    row = pd.Series({"b": 0, "a": 1})
    assert_allclose(np.exp(p.log_prob(row)), 0.375)
    assert_allclose(p.risk(row, "hamming"), 0.375)
    assert_allclose(p.reweight(row * np.log(3))[0].marginals(), [[0.9, 0.5]])
