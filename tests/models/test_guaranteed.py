"""Each promise is kept on simulated rows whose truth is known, by a model that is wrong."""

import re
from itertools import product

import networkx as nx
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse, stats
from scipy.special import expit
from sklearn.base import clone
from sklearn.dummy import DummyClassifier
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import ShuffleSplit
from sklearn.preprocessing import FunctionTransformer

import mtgraph as mt
from mtgraph.errors import BrokenRuleWarning
from mtgraph.models.guaranteed.label_sets import Recall
from mtgraph.models.guaranteed.risk_control import Candidates, Sample

SLOPES = 1.5 * np.random.default_rng(0).normal(size=(4, 6))


def labels(n_rows, seed):
    """Six labels that share a hidden cause."""
    rng = np.random.default_rng(seed)
    X = rng.normal(size=(n_rows, 4))
    logits = X @ SLOPES - 1.5 + rng.normal(size=(n_rows, 1))
    return X, (rng.random(logits.shape) < expit(logits)).astype(int)


def recall(Y, H, weights=None):
    Y, H = np.asarray(Y), np.asarray(H)
    counted = Y.any(axis=1) * (1 if weights is None else weights)
    return np.average((Y * H).sum(axis=1) / Y.sum(axis=1).clip(1), weights=counted)


def coverage(model, X, Y):
    low, high = model.predict_bounds(X)
    return np.asarray((low <= Y) & (high >= Y)).all(axis=1).mean()


def selective_risk(loss, Y, H):
    answered = ~np.isnan(H).any(axis=1)
    return mt.losses.get(loss)(Y[answered], H[answered])


def level_in(error):
    return float(re.search(r"can is \w+=([\d.]+)\.$", str(error.value))[1])


TRAIN, HELD, NEW = labels(300, 1), labels(3000, 2), labels(10_000, 3)


@pytest.fixture(scope="module")
def fitted():
    return mt.BinaryRelevance(alpha=20).fit(*TRAIN)  # too timid, and blind to the hidden cause


def test_recall_sets_are_those_of_conformal_risk_control_by_hand(fitted):
    X, Y = labels(200, 4)
    outcomes, p = np.array(list(product([0, 1], repeat=6))), fitted.predict_proba(X)
    joint = np.where(outcomes, p[:, None], 1 - p[:, None]).prod(axis=2)
    scores, n = joint @ (outcomes / outcomes.sum(axis=1, keepdims=True).clip(1)), Y.any(1).sum()
    enough = [t for t in scores[Y > 0] if recall(Y, scores >= t) * n / (n + 1) >= 0.9]
    model = mt.Guaranteed(fitted, recall=0.9).calibrate(X, Y)
    assert_array_equal(model.predict(X), scores >= max(enough))


@pytest.mark.parametrize("n_labels", [9, 20, 300])
def test_the_recall_score_of_many_labels_is_right_to_about_one_percent(n_labels):
    sizes = np.arange(1, n_labels + 1)
    sure = mt.FactorDistribution.from_scores(np.where(sizes[:, None] >= sizes, 50.0, -50.0))
    assert_allclose(Recall(0.9, 0.9, None).worth(sure.kind.block())[:, 0], 1 / sizes, rtol=0.011)


@pytest.mark.parametrize("promise", ["recall", "coverage"])
def test_the_mean_is_kept_even_with_few_rows(fitted, promise):
    X, Y = (part[:2000] for part in NEW)
    kept = []
    for seed in range(100):
        x, y = labels(40, seed)
        rows = np.flatnonzero(y.any(axis=1) | (promise == "coverage"))[:9]
        model = mt.Guaranteed(fitted, **{promise: 0.8}).calibrate(x[rows], y[rows])
        kept.append(recall(Y, model.predict(X)) if promise == "recall" else coverage(model, X, Y))
    assert 0.8 - 2 * stats.sem(kept) < np.mean(kept) < 0.88


@pytest.mark.parametrize("loss", [None, "subset", "hamming", "f1"])
def test_precision_and_risk_hold_with_their_confidence(fitted, loss):
    (X, Y), level = (part[:5000] for part in NEW), {"subset": 0.55, "hamming": 0.15}.get(loss, 0.3)
    promise = {"precision": 1 - level} if loss is None else {"risk": level, "loss": loss}
    risks = []
    for seed in range(20):
        H = mt.Guaranteed(fitted, **promise).calibrate(*labels(1500, seed + 10)).predict(X)
        risks.append(1 - Y[H > 0].mean() if loss is None else selective_risk(loss, Y, H))
    assert np.mean(np.array(risks) > level) <= 0.1
    assert np.mean(risks) > 0.8 * level


@pytest.mark.parametrize("case", ["coins", "rare and heavy", "fractions"])
def test_a_true_hypothesis_is_seldom_rejected(case):
    rng, p_values = np.random.default_rng(0), []
    for _ in range(1000):
        sizes = (
            np.ones(150) if case != "rare and heavy" else rng.choice([1.0, 9], 150, p=[0.9, 0.1])
        )
        losses = {
            "coins": rng.random(150) < 0.2,
            "rare and heavy": (sizes > 1) * sizes * (rng.random(150) < 0.4),
            "fractions": rng.beta(0.5, 2, 150),
        }[case]
        p_values.append(Sample(sizes, losses, np.ones(150), 1, case == "coins").p_value(0.2))
    assert np.mean(np.array(p_values) <= 0.1) <= 0.1


def test_coin_flips_get_the_binomial_test():
    sample = Sample(np.ones(2), np.array([0.0, 1]), np.array([93.0, 7]), is_zero_one=True)
    assert sample.p_value(0.12) == pytest.approx(stats.binom.cdf(7, 100, 0.12))


def test_trying_many_thresholds_finds_no_promise_by_luck():
    rng, scores, found = np.random.default_rng(0), -np.arange(1000.0), 0
    for _ in range(300):
        lost = 1.0 * (rng.random(1000) < 0.2)

        def above(threshold, lost=lost):
            ones = np.ones((scores > threshold).sum())
            return Sample(ones, lost[: len(ones)], ones, is_zero_one=True)

        found += Candidates(scores, np.ones(1000), above, 1000).loosest(0.2, 0.9) is not None
    assert found <= 0.11 * 300


@pytest.mark.parametrize(
    "model",
    [
        mt.ClassifierChain(alpha=1),
        mt.WeightedBinaryRelevance(alpha=1),
        mt.StructuredSVM(None, alpha=1),
        mt.ExactFPlugin(alpha=1),
        mt.JointForest(n_estimators=4),
        mt.BinaryRelevance(estimator=DummyClassifier()),  # every row ties
    ],
    ids=lambda model: type(model).__name__,
)
def test_any_model_keeps_its_promise_and_ties_do_not_overshoot(model):
    model, (X, Y) = clone(model).fit(*TRAIN), NEW
    sets = mt.Guaranteed(model, recall=0.9).calibrate(*HELD)
    assert 0.9 <= recall(HELD[1], sets.predict(HELD[0])) < 0.901
    H = sets.predict(X)
    assert recall(Y, H) == pytest.approx(0.9, abs=0.015)
    assert_array_equal(sets.predict(X[7:3:-1]), H[7:3:-1])
    bounds = mt.Guaranteed(model, coverage=0.8).calibrate(*HELD)
    assert 0.8 <= coverage(bounds, *HELD) < 0.801
    assert coverage(bounds, X, Y) > 0.78
    assert hasattr(sets, "predict_distribution") == hasattr(model, "predict_distribution")


@pytest.mark.parametrize(
    "cv", [3, ShuffleSplit(3, test_size=0.4, random_state=0)], ids=["folds", "own"]
)
def test_fit_calibrates_on_rows_that_the_model_has_not_seen(cv):
    model = mt.Guaranteed(mt.JointForest(n_estimators=20), recall=0.9, cv=cv).fit(*labels(900, 5))
    assert recall(NEW[1][:3000], model.predict(NEW[0][:3000])) == pytest.approx(0.9, abs=0.03)


def mixed(n_rows, seed):
    X, Y = labels(n_rows, seed)
    rng = np.random.default_rng(seed)
    grade = np.digitize(X[:, 1] + rng.normal(size=n_rows), [-1, 0, 1])
    return X, pd.DataFrame(
        {
            "label": Y[:, 0],
            "count": rng.negative_binomial(2, expit(X[:, 0])),
            "mass": X[:, 2] + rng.standard_t(3, n_rows),
            "grade": grade,
        }
    )


@pytest.mark.parametrize("targets", [["count"], ["mass"], ["label", "count", "mass", "grade"]])
def test_bounds_cover_labels_counts_and_numbers_at_once(targets):
    family = {"label": "binary", "count": "poisson", "mass": "gaussian", "grade": "ordinal"}
    (X, Y), (X_new, Y_new) = mixed(3000, 0), mixed(8000, 1)
    model = mt.BinaryRelevance(alpha=1, family={name: family[name] for name in targets})
    model = mt.Guaranteed(model, coverage=0.9, cv=2).fit(X, Y[targets])
    assert coverage(model, X_new, Y_new[targets]) == pytest.approx(0.9, abs=0.02)
    low, high = model.predict_bounds(X_new)
    assert (low <= high).all(axis=None)
    assert low.dtypes.equals(Y[targets].dtypes)
    assert (low.drop(columns="mass", errors="ignore") >= 0).all(axis=None)


RULES = [mt.rules.excludes(0, [1, 2]), mt.rules.at_most(3), mt.rules.at_least(1)]


def obeying(n_rows, seed):
    X, Y = labels(n_rows, seed)
    return X[kept := mt.rules.holds(RULES, Y)], Y[kept]


def test_rules_win_and_an_unreachable_promise_gives_the_level_that_is():
    model, (X, Y) = mt.Constrained(mt.BinaryRelevance(alpha=1), RULES), obeying(8000, 3)
    model, held = model.fit(*obeying(300, 1)), obeying(4000, 2)
    with pytest.raises(mt.OptionError, match="obey the rules") as error:
        mt.Guaranteed(model, recall=0.99).calibrate(*held)
    with pytest.raises(mt.OptionError):
        mt.Guaranteed(model, recall=level_in(error) + 0.002).calibrate(*held)
    for level in 0.8, level_in(error):
        H = mt.Guaranteed(model, recall=level).calibrate(*held).predict(X)
        assert mt.rules.holds(RULES, H).all()
        assert recall(Y, H) == pytest.approx(level, abs=0.015)
    H = mt.Guaranteed(model, precision=0.7).calibrate(*held).predict(X)
    assert mt.rules.holds(RULES, H).all()
    assert 0.7 < Y[H > 0].mean() < 0.76


def test_the_mean_recall_is_kept_by_sets_that_are_not_nested():
    model, (X, Y) = mt.Constrained(mt.BinaryRelevance(alpha=1), RULES), obeying(500, 3)
    model = mt.Guaranteed(model.fit(*obeying(300, 1)), recall=0.7)
    samples = np.random.default_rng(0).integers(len(Y), size=(60, 100))
    kept = [recall(Y, model.calibrate(X[rows], Y[rows]).predict(X)) for rows in samples]
    assert 0.7 - 2 * stats.sem(kept) < np.mean(kept) < 0.72


def test_recall_may_peak_before_the_loosest_sets():
    rng = np.random.default_rng(0)
    X, Y = rng.normal(size=(3000, 1)), np.zeros((3000, 4), int)
    Y[np.arange(3000), rng.choice(4, 3000, p=[0.4, 0.2, 0.2, 0.2])] = 1
    model = mt.Constrained(mt.BinaryRelevance(alpha=1), mt.rules.excludes(0, [1, 2, 3])).fit(X, Y)
    # The model now overrates the three labels that a low price swaps in for the first.
    Y[np.arange(3000) % 3 > 0] = [1, 0, 0, 0]
    H = mt.Guaranteed(model, recall=0.7).calibrate(X, Y).predict(X)
    assert recall(Y, H) == pytest.approx(0.7, abs=0.002)
    assert recall(Y, [0, 1, 1, 1]) < 0.3


def test_rules_outside_a_promise_are_refused():
    with pytest.raises(ValueError, match=r"mt.Guaranteed\(mt.Constrained"):
        mt.Constrained(mt.Guaranteed(recall=0.9), RULES).fit(*TRAIN)


def test_broken_rules_are_named_once():
    with pytest.warns(BrokenRuleWarning) as caught:
        mt.Guaranteed(mt.Constrained(mt.BinaryRelevance(alpha=1), RULES), recall=0.6).fit(*TRAIN)
    assert len(caught) == 1


def test_a_hierarchys_sets_and_bounds_are_closed():
    graph, (X, Y) = nx.DiGraph([(0, 1), (0, 2), (1, 3), (2, 3), (4, 5)]), labels(1500, 0)
    Y[:, 4] = Y[:, 5]  # a child that ties with its parent
    model, (parents, children) = mt.Hierarchy(graph, alpha=1), np.transpose(graph.edges)
    for H in (
        mt.Guaranteed(model, recall=0.9, cv=2).fit(X, Y).predict(X),
        mt.Guaranteed(model, precision=0.8, cv=2).fit(X, Y).predict(X),
        *mt.Guaranteed(model, coverage=0.7, cv=2).fit(X, Y).predict_bounds(X),
    ):
        assert H[:, children].any()
        assert (H[:, parents] >= H[:, children]).all()


@pytest.mark.parametrize(
    ("promise", "needed"),
    [
        ({"recall": 0.9}, 9),
        ({"coverage": 0.99}, 99),
        ({"precision": 0.9}, 22),  # 0.9²² is the first power below 0.1
        ({"risk": 0.02, "loss": "subset", "confidence": 0.95}, 149),
    ],
)
def test_too_few_rows_is_an_error_that_says_how_many(promise, needed):
    X = np.tile([[5.0], [-5.0]], (80, 1)) + np.linspace(0, 1, 160)[:, None]
    Y = np.tile(np.eye(2, dtype=int), (80, 1))
    model = mt.Guaranteed(mt.BinaryRelevance(alpha=1).fit(X, Y), **promise)
    model.calibrate(X[:needed], Y[:needed])
    for method in model.calibrate, model.fit:
        with pytest.raises(ValueError, match=f"at least {needed} calibration rows.* {needed - 1}"):
            method(X[: needed - 1], Y[: needed - 1])


@pytest.mark.parametrize(("name", "level"), [("precision", 0.995), ("risk", 0.02)])
def test_a_promise_beyond_the_model_gives_a_level_within_it(fitted, name, level):
    with pytest.raises(mt.OptionError, match="cannot be promised") as error:
        mt.Guaranteed(fitted, **{name: level}).calibrate(*labels(600, 0))
    mt.Guaranteed(fitted, **{name: level_in(error)}).calibrate(*labels(600, 0))


@pytest.mark.parametrize("promise", [{"recall": 0.9}, {"precision": 0.7}, {"risk": 0.15}])
def test_a_weight_is_a_repeat_and_a_group_is_one_unit(fitted, promise):
    (X, Y), model = labels(500, 0), mt.Guaranteed(fitted, **promise)
    repeats = np.random.default_rng(0).integers(4, size=500)
    rows = np.repeat(np.arange(500), repeats)
    repeated = model.calibrate(X[rows], Y[rows]).predict(NEW[0])
    assert_array_equal(model.calibrate(X, Y, repeats).predict(NEW[0]), repeated)
    with pytest.raises(ValueError, match=r"calibration groups.* has 3"):
        model.calibrate(X, Y, groups=np.arange(500) % 3)


def test_copies_within_groups_add_no_evidence(fitted):
    (X, Y), model = labels(30, 0), mt.Guaranteed(fitted, recall=0.8)
    rows, alone = np.repeat(np.arange(30), 20), model.calibrate(X, Y).threshold_
    assert model.calibrate(X[rows], Y[rows], groups=rows).threshold_ == pytest.approx(alone)
    assert model.calibrate(X[rows], Y[rows]).threshold_ > alone


def test_sampling_weights_move_the_promise_to_their_population(fitted):
    def weights(Y):
        return np.where(Y.sum(axis=1) > 2, 2.5, 0.1)

    model = mt.Guaranteed(fitted, recall=0.8).calibrate(*HELD, weights(HELD[1]))
    H = model.predict(NEW[0])
    assert recall(NEW[1], H, weights(NEW[1])) == pytest.approx(0.8, abs=0.015)
    assert recall(NEW[1], H) > 0.83


def test_gaps_in_y_do_not_make_bounds_too_narrow(fitted):
    Y = np.where(np.random.default_rng(0).random(HELD[1].shape) < 0.2, np.nan, HELD[1])
    model = mt.Guaranteed(fitted, coverage=0.8).calibrate(HELD[0], Y)
    assert coverage(model, *NEW) == pytest.approx(0.8, abs=0.03)


def test_rows_of_numbers_are_passed_on_where_they_are_noisy():
    rng = np.random.default_rng(0)
    X = rng.normal(size=(6000, 2))
    Y = rng.poisson(np.exp(0.7 * X))
    model = mt.Guaranteed(mt.BinaryRelevance(family="poisson"), risk=0.65, loss="absolute", cv=2)
    H = model.fit(X[:3000], Y[:3000]).predict(X[3000:])
    assert 0.5 < selective_risk("absolute", Y[3000:], H) < 0.65
    assert np.isnan(H).any()


@pytest.mark.parametrize("promise", [{"recall": 0.9}, {"risk": 0.3}])
def test_a_call_encodes_its_rows_once_and_the_next_call_anew(promise):
    calls, X = [], NEW[0][:50].copy()
    counting = FunctionTransformer(lambda X: calls.append(len(X)) or X + 0)
    model = mt.BinaryRelevance(alpha=1, features=counting).fit(*TRAIN)
    promised = mt.Guaranteed(model, **promise).calibrate(*HELD)
    calls.clear()
    model.explain(X)
    before = promised.predict(X)
    X[:] = X[::-1].copy()
    assert_array_equal(promised.predict(X), before[::-1])
    assert calls == [50] * 3


def test_answers_have_the_form_of_y():
    X, Y = labels(1000, 0)
    frame = pd.DataFrame(X, index=[f"r{row}" for row in range(1000)])
    words = pd.DataFrame(np.where(Y, "yes", "no"), frame.index, list("abcdef"))
    model = mt.Guaranteed(mt.BinaryRelevance(alpha=1), risk=0.15, cv=2)
    H = model.fit(frame, words).predict(frame)
    passed = H.isna().all(axis=1)
    assert 0 < passed.mean() < 1
    assert (H[~passed] == model.model_.predict(frame)[~passed]).all(axis=None)
    assert np.isnan(model.fit(X, Y[:, 0]).predict(X)).ndim == 1
    model.set_params(risk=None, recall=0.9)
    H = model.fit(X, sparse.csr_array(Y)).predict(X)
    assert sparse.issparse(H)
    assert model.predict(X[:0]).shape == (0, 6)
    assert recall(Y, H.toarray()) == pytest.approx(0.9, abs=0.02)


@pytest.mark.parametrize("promise", [{"precision": 0.7}, {"coverage": 0.9}, {"risk": 0.9}])
def test_a_calibrated_model_saves_and_outlives_a_refit(promise, tmp_path):
    inner = mt.BinaryRelevance(alpha=1).fit(*TRAIN)
    model = mt.Guaranteed(inner, **promise).calibrate(*HELD)
    ask = "predict_bounds" if "coverage" in promise else "predict"
    expected = getattr(model, ask)(TRAIN[0])
    inner.fit(TRAIN[0], 1 - TRAIN[1])
    mt.save(model, tmp_path / "model.mtg")
    assert_allclose(getattr(mt.load(tmp_path / "model.mtg"), ask)(TRAIN[0]), expected)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({}, "exactly one.*none"),
        ({"recall": 0.9, "risk": 0.1}, "recall and risk"),
        ({"recall": 90}, "between 0 and 1"),
        ({"risk": 0}, "positive"),
        ({"precision": 0.9, "confidence": 1}, "confidence must"),
        ({"recall": 0.9, "loss": "f1"}, "no loss"),
        ({"recall": 0.9, "cv": 1}, "cv must"),
        ({"recall": 0.9, "model": LogisticRegression()}, "not one of mtgraph's"),
        ({"recall": 0.9, "model": mt.JointRidge()}, "needs binary"),
    ],
)
def test_bad_parameters_are_named(options, message):
    with pytest.raises(ValueError, match=message):
        mt.Guaranteed(**options).fit(*TRAIN)


def test_calibrate_needs_a_fitted_model_and_bounds_need_an_order():
    with pytest.raises(ValueError, match="needs a fitted model"):
        mt.Guaranteed(recall=0.9).calibrate(*TRAIN)
    with pytest.raises(ValueError, match="order"):
        mt.Guaranteed(coverage=0.9).fit(TRAIN[0], np.array(["x", "y", "z"] * 100))
