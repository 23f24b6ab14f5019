"""From a file of text to tags, by the command."""

import io
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from sklearn.metrics import f1_score

import mtgraph as mt
from tests.data.test_text import CUES, TEXTS, Y
from tests.test_cli import run, table  # noqa: F401

# ruff: noqa: F811 (`run` is a fixture)

TAGS = ["|".join(Y.columns[row == 1]) for row in Y.to_numpy()]
TICKETS = pd.DataFrame({"body": TEXTS, "tags": TAGS})
FIT = "fit train.csv --targets tags -o model.mtg"


@pytest.fixture
def fitted(run):
    TICKETS[:200].to_csv("train.csv", index=False)
    TICKETS[200:].to_csv("test.csv", index=False)
    assert "The model is BinaryRelevance" in run(FIT).err
    return mt.load("model.mtg")


def test_tags_and_top_labels(run, fitted):
    tags = pd.read_csv(io.StringIO(run("predict model.mtg test.csv --tags").out), na_filter=False)
    assert tags["tags"].tolist() == TAGS[200:]
    top = table(run("predict model.mtg test.csv --top 2"))
    assert [top.index.name, *top.columns] == ["row", "rank", "label", "probability"]
    assert top.index[:4].tolist() == [1, 1, 2, 2]
    assert_allclose(top["probability"][::2], fitted.predict_proba(TEXTS[200:]).max(axis=1))
    assert "not both" in run("predict model.mtg test.csv --top 2 --tags", 2).err


def test_evaluate_counts_blank_rows_and_tags_that_the_model_lacks(run, fitted):
    tags = np.roll(np.char.replace(TAGS[200:], "praise", "spam"), 1)
    TICKETS[200:].assign(tags=np.char.replace(tags, "billing", "Billing")).to_csv(
        "test.csv", index=False
    )
    output = run("evaluate model.mtg test.csv --loss f1")
    assert output.out.startswith("metric,value\n")
    assert "'spam'" in output.err
    truth = pd.Series(tags).str.get_dummies()[["billing", "delivery", "spam"]].assign(praise=0)
    H = fitted.predict(TEXTS[200:], "f1").assign(spam=0)[truth.columns]
    assert table(output)["value"]["f1_micro"] == pytest.approx(f1_score(truth, H, average="micro"))
    by_target = table(run("evaluate model.mtg test.csv --by-target"))
    assert by_target["support"].to_dict() == truth.sum().to_dict()
    TICKETS[["body"]].to_csv("new.csv", index=False)
    assert "none of the targets" in run("evaluate model.mtg new.csv", 1).err


def test_evaluate_measures_numbers(run):
    run("fit survey.csv --targets age,republican --family age=gaussian -o model.mtg")
    data = pd.read_csv("survey.csv")
    errors = table(run("predict model.mtg survey.csv"))["age"].to_numpy() - data["age"]
    found = table(run("evaluate model.mtg survey.csv"))["value"]
    assert found["squared"] == pytest.approx((errors**2).mean())


def test_evaluate_takes_states_from_a_second_file(run):
    data = pd.read_csv("survey.csv")
    truth = data[["republican"]].assign(life=pd.cut(data["age"], 3, labels=["a", "b", "c"]))
    data[["income", "education"]].to_csv("features.csv", index=False)
    truth.to_csv("truth.csv", index=False)
    run("fit features.csv --targets truth.csv --model independent -o model.mtg")
    truth = truth.astype({"life": str})
    truth.loc[0, "life"] = "unseen"
    truth.to_csv("truth.csv", index=False)
    wrong = pd.read_csv(io.StringIO(run("predict model.mtg features.csv").out)) != truth
    evaluate = "evaluate model.mtg features.csv"
    assert "give it with --targets" in run(evaluate, 1).err
    found = table(run(f"{evaluate} --targets truth.csv"))["value"]
    assert_allclose(found, [wrong.mean(axis=None), wrong.any(axis=1).mean()])
    assert_allclose(
        table(run(f"{evaluate} --targets truth.csv --by-target"))["hamming"], wrong.mean()
    )
    assert "one of the input files" in run(f"{evaluate} --targets truth.csv -o truth.csv", 1).err


def test_a_second_file_of_targets_is_matched_by_name_in_any_case(run):
    data = pd.read_csv("survey.csv")
    data[["education"]].to_csv("features.csv", index=False)
    data[["age", "income"]].to_csv("truth.csv", index=False)
    run("fit features.csv --targets truth.csv --model ridge -o model.mtg")
    expected = run(evaluate := "evaluate model.mtg features.csv --targets truth.csv").out
    data[["income", "age"]].rename(columns=str.upper).to_csv("truth.csv", index=False)
    assert run(evaluate).out == expected
    data[["age"]].to_csv("truth.csv", index=False)
    assert "No row has a value for 'income'" in run(evaluate).err
    data[["republican"]].to_csv("truth.csv", index=False)
    assert "has none of the targets" in run(evaluate, 1).err


def test_quantiles_of_numbers(run):
    run("fit survey.csv --targets age,income --model ridge -o model.mtg")
    p = mt.load("model.mtg").predict_distribution(pd.read_csv("survey.csv"))
    found = table(run("predict model.mtg survey.csv --quantiles 0.05,0.95"))
    assert found.columns.tolist() == ["age_q0.05", "age_q0.95", "income_q0.05", "income_q0.95"]
    assert_allclose(found.iloc[:, ::2], p.quantile(0.05))
    assert_allclose(found.iloc[:, 1::2], p.quantile(0.95))
    assert "not in the range" in run("predict model.mtg survey.csv --quantiles 5,95", 2).err
    assert "--quantiles" in run("predict model.mtg survey.csv --marginals", 1).err


def test_effort_goes_to_the_models_that_take_it(run):
    fit = "fit survey.csv --targets age --effort 0.01 --training-rows -o model.mtg --model"
    run(f"{fit} auto-regressor")
    assert mt.load("model.mtg").effort == 0.01
    assert "takes no --effort" in run(f"{fit} ridge", 1).err


@pytest.mark.parametrize("blank", ["", '""'])
def test_blank_long_and_unquoted_documents_are_rows(run, fitted, blank):
    lines = ["body", "late, w1, w2", blank, '"fee, ' + "w1 " * 10**5 + '"', "love, w3", '""']
    Path("new.csv").write_text("\n".join(lines) + "\n\n")
    texts = ["late, w1, w2", "", lines[3].strip('"'), "love, w3", ""]
    found = pd.read_csv(io.StringIO(run("predict model.mtg new.csv --marginals").out))
    assert_allclose(found, fitted.predict_proba(texts))


def test_explain_gives_each_tags_cue(run, fitted):
    words = table(run("explain model.mtg test.csv --top 1"))
    assert len(words) == Y[200:].to_numpy().sum()
    assert (words["feature"] == words["target"].map(CUES)).all()


def test_words_and_tags_that_look_like_formulas_stay_text(run):
    cells = {
        "body": [t.replace("fee", "=") for t in TEXTS],
        "tags": np.char.replace(TAGS, "b", "@"),
    }
    pd.DataFrame(cells).to_csv("train.csv", index=False)
    run(FIT)
    assert ",'@illing,'=," in run("explain model.mtg train.csv --top 1").out
    assert "\n'@illing|delivery" in run("predict model.mtg train.csv --tags").out


def test_the_empty_set_is_ruled_out_only_if_no_row_is_empty(run, fitted):
    assert fitted.predict("w1 w2").sum(axis=1).item() == 0
    TICKETS[TICKETS["tags"] != ""].to_csv("train.csv", index=False)
    run(FIT)
    assert mt.load("model.mtg").predict("w1 w2").sum(axis=1).item() == 1
    assert "penalty" in run("show model.mtg").out


def test_thousands_of_tags_get_a_label_tree(run):
    numbers = np.random.default_rng(0).permutation(np.arange(3600) % 600).reshape(-1, 2)
    cells = {
        "body": [f"on w{a} and w{b}" for a, b in numbers],
        "tags": [f"t{a}|t{b}" for a, b in numbers],
    }
    pd.DataFrame(cells).to_csv("train.csv", index=False)
    assert "The model is LabelTree" in run(FIT).err
    assert table(run("evaluate model.mtg train.csv"))["value"]["p@1"] > 0.9
    assert "w7" in run("explain model.mtg train.csv --targets t7 --top 1").out
