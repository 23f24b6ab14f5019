"""`explain`: the features behind a prediction."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy.special import logit

import mtgraph as mt
from tests.data.test_text import CUES, MODEL, TEXTS, Y


@pytest.mark.parametrize(
    "model",
    [
        mt.BinaryRelevance(),
        mt.ClassifierChain(),
        mt.CRF(),
        mt.LabelTree(),
        mt.TunedThresholds(mt.BinaryRelevance(alpha=0.1)),
    ],
    ids=repr,
)
def test_each_predicted_tag_is_put_down_to_its_cue(model):
    X = pd.DataFrame({"body": TEXTS}).rename(index="t{}".format)
    table = model.fit(X, Y).explain(X[:30], top=1)
    decisions = model.predict(X[:30]).stack()
    assert list(zip(table.index, table["target"], strict=True)) == [*decisions.index[decisions > 0]]
    assert (table["feature"] == table["target"].map(CUES)).all()


def test_the_contributions_add_up_to_the_log_odds():
    model = mt.BinaryRelevance(alpha=0.1).fit(TEXTS, Y)
    table = model.explain(TEXTS[:20], top=1000, targets="delivery")
    by_row = table.groupby(level=0)["contribution"]
    expected = logit(model.predict_proba(TEXTS[:20])["delivery"]) - model.intercept_[1]
    assert_allclose(by_row.sum(), expected, atol=1e-4)
    assert by_row.is_monotonic_decreasing.all()


def test_a_number_counts_from_its_mean_and_a_level_only_where_present():
    rng = np.random.default_rng(0)
    X = pd.DataFrame({"year": rng.normal(2000, 1, 90), "soil": ["clay", "sand", "peat"] * 30})
    model = mt.JointRidge(alpha=1e-8).fit(X, pd.DataFrame({"y": 2 * X["year"]}))
    table = model.explain(X[:1]).set_index("feature")["contribution"]
    assert set(table.index) <= {"year", "soil=clay"}
    assert table["year"] == pytest.approx(2 * (X["year"][0] - X["year"].mean()))


@pytest.mark.parametrize("states", [["ant", "bee"], ["ant", "bee", "cod"]])
def test_a_state_is_put_down_to_its_own_words(states):
    y = pd.DataFrame({"kind": np.resize(states, 300)})
    texts = [f"{text} {kind} {text}" for text, kind in zip(TEXTS, y["kind"], strict=True)]
    table = mt.BinaryRelevance(alpha=0.1).fit(texts, y).explain(texts[:6], top=1)
    assert table["feature"].tolist() == y["kind"][:6].tolist()
    assert (table["target"] == "kind=" + table["feature"]).all()


def test_a_stem_is_shown_as_the_rows_own_word():
    forms = np.resize(["refund", "refunds", "refunded"], len(TEXTS))
    texts = [text.replace("fee", form) for text, form in zip(TEXTS, forms, strict=True)]
    model = mt.BinaryRelevance(alpha=0.1).fit(texts, Y)
    new = ["w1 refunds", "refunded w2", "refunding"]
    table = model.explain(new, top=99, targets="billing").groupby(level=0)
    assert table["feature"].first().tolist() == ["refunds", "refunded", "refun*"]
    expected = logit(model.predict_proba(new)["billing"]) - model.intercept_[0]
    assert_allclose(table["contribution"].sum(), expected, atol=1e-4)


def test_a_row_with_no_words_has_no_lines():
    table = MODEL.explain([""], targets=["billing"])
    assert table.empty
    assert list(table.columns) == ["target", "feature", "contribution"]


@pytest.mark.parametrize("model", [mt.JointForest(3), mt.LabelPowerset(alpha=1)], ids=repr)
def test_a_model_without_slopes_says_so(model):
    with pytest.raises(ValueError, match="no slopes for each target"):
        model.fit(TEXTS, Y).explain(TEXTS)


def test_the_contributions_to_a_count_add_up_to_its_log_mean():
    rng = np.random.default_rng(0)
    X = rng.normal(size=(100, 2))
    model = mt.BinaryRelevance(family="poisson", alpha=1).fit(X, rng.poisson(np.exp(X[:, :1])))
    totals = model.explain(X)["contribution"].groupby(level=0).sum()
    assert_allclose(totals, np.log(model.predict(X) / model.predict(X.mean(axis=0)[None]))[:, 0])
