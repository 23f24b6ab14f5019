import contextlib
import io
import subprocess
import sys
from pathlib import Path

import networkx as nx
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import mtgraph as mt

X, Y = (frame[:300] for frame in mt.datasets.election_survey())
Y = Y[["conservative", "republican", "votes_dole"]]
FIT = "fit survey.csv --targets conservative,republican,votes_dole --graph edges.csv -o model.mtg"


@pytest.fixture
def run(command):
    X.join(Y).rename(index="p{}".format).to_csv("survey.csv", index_label="id")
    Path("edges.csv").write_text("source,target\nrepublican,votes_dole\n")
    return command


def table(output):
    return pd.read_csv(io.StringIO(output.out), index_col=0)


@pytest.fixture(scope="module")
def model():
    return mt.BayesNet(nx.DiGraph([("republican", "votes_dole")])).fit(X, Y)


def test_the_commands_give_the_librarys_answers(run, model):
    assert run(FIT).out == ""
    marginals = table(run("predict model.mtg survey.csv --marginals"))
    assert marginals.index[:2].tolist() == ["p0", "p1"]
    assert_allclose(marginals, model.predict_proba(X))
    assert_array_equal(table(run("predict model.mtg survey.csv --loss f1")), model.predict(X, "f1"))
    draws = table(run("sample model.mtg survey.csv -n 3 --seed 1"))
    assert_array_equal(draws[Y.columns], model.predict_distribution(X).sample(3, 1).reshape(-1, 3))
    assert "republican votes_dole" in run("show model.mtg --plot graph.png").out
    assert Path("graph.png").stat().st_size


def test_filled_targets_are_evidence_only_when_asked(run, model):
    mt.save(model, "model.mtg")
    X[:2].assign(republican=["yes", ""]).to_csv("new.csv", index=False, sep=";", decimal=",")
    p = model.predict_distribution(X[:2])
    given = p.condition([[None, 1, None], [None] * 3])
    for option, expected in [("", p), ("--given", given)]:
        found = pd.read_csv(io.StringIO(run(f"predict model.mtg new.csv --marginals {option}").out))
        assert_allclose(found, expected.marginals())


def test_offsets_and_weights_are_not_features(run):
    rows = "x,effort,w,n\n0,0,1,2\n0,0.693147181,1,4\n0,1.098612289,1,6\n0,0,0,50\n"
    Path("counts.csv").write_text(rows)
    Path("new.csv").write_text("x,effort\n0,2.302585093\n")
    run("fit counts.csv --targets n --family poisson --offset effort --weights w -o model.mtg")
    assert float(run("predict model.mtg new.csv").out.split()[1]) == pytest.approx(20)


def test_compare_reports_each_model_and_loss(run):
    line = "compare survey.csv --targets -3 --model chain --loss log,f1 --cv 2 --plot c.png"
    found = table(run(line))
    assert found.index.tolist() == ["chain", "independent"]
    assert found.loc["chain", "log_high"] < 0


def test_text_stays_text_in_a_spreadsheet(run):
    Path("odd.csv").write_text("id,x,=cmd\n@a,1,+b\n@b,2,-c\n")
    run("fit odd.csv --targets =cmd -o model.mtg")
    header, first, _ = run("predict model.mtg odd.csv").out.splitlines()
    assert header == "id,'=cmd"
    assert first in ("'@a,'+b", "'@a,'-c")


@pytest.mark.parametrize(
    ("line", "status", "message"),
    [
        ("fit survey.csv -o m.mtg", 1, "Give --targets"),
        ("fit survey.csv --targets age -o m.mtg", 1, "--family"),
        ("fit survey.csv --targets nope -o m.mtg", 1, "nope"),
        ("fit survey.csv --targets -3 -o survey.csv", 1, "one of the input files"),
        ("fit survey.csv --targets -3 -o no/m.mtg", 1, "no folder"),
        ("fit survey.csv --targets -3 --model chain --graph tree -o m.mtg", 1, "takes no --graph"),
        ("fit survey.csv --targets -3 --drop nope -o m.mtg", 1, "no column 'nope'"),
        ("fit survey.csv --targets -3 --graph tre -o m.mtg", 1, "a file, tree or auto"),
        ("fit survey.csv --targets -3 --weights id -o m.mtg", 1, "'id' needs a number"),
        ("fit survey.csv --targets -3 --on nope=1 -o m.mtg", 1, "no column 'nope'"),
        ("fit survey.csv --targets -3 --missing 9,99 -o m.mtg", 1, "one number or two"),
        ("fit absent.csv -o m.mtg", 2, "does not exist"),
        ("predict survey.csv survey.csv", 1, "survey.csv"),
        ("frobnicate", 2, "No such command"),
    ],
)
def test_an_error_is_one_line(run, line, status, message):
    output = run(line, status)
    assert output.out == ""
    assert output.err.splitlines()[-1].startswith("error: ")
    assert message in output.err.splitlines()[-1]


def test_an_unforeseen_error_is_one_line(run, monkeypatch):
    monkeypatch.setattr(mt, "read", lambda *_, **__: {}["key"])
    assert run(FIT, 1).err == "error: KeyError: 'key'\n"


@pytest.mark.parametrize(
    ("rows", "advice"),
    [
        ("x,depth,a\n1,3,1\n2,deep,0\n3,4,1\n", "--text depth"),
        ("x,a,b\n1,x,\n2,,x\n3,x,x\n", "--blanks absent"),
        ("x,a\n03/04/2024,1\n05/06/2024,0\n", "--no-dayfirst"),
        ("x;a\n950;1\n1.200;0\n", "--decimal ,"),
        ("x,a\n1,p q\n2,p\n3,q\n", "--no-tags"),
        ("x,a\n1,p/q|r\n2,p/s\n", "--no-paths"),
        ("x,note,a\n" + "".join(f"{i % 3},n{i},{i % 2}\n" for i in range(12)), "--drop note"),
    ],
)
def test_advice_can_be_followed(run, rows, advice):
    Path("t.csv").write_text(rows)
    line = "fit t.csv --targets a -o m.mtg "
    assert advice in run(line, 1).err
    run(line + advice)
    run("predict m.mtg t.csv")


@pytest.mark.parametrize("model", ["bayes-net", "hierarchy"])
@pytest.mark.parametrize("name", ["Votes_Dole", "votes dole"])
def test_a_respelt_node_is_named(run, model, name):
    Path("edges.csv").write_text(f"republican,{name}\n")
    assert f"{name!r}, but the target is 'votes_dole'" in run(f"{FIT} --model {model}", 1).err


def test_an_ontology_is_a_hierarchy(run):
    Path("edges.csv").write_text("opinion,republican\nopinion,votes_dole\n")
    assert "--model hierarchy" in run(FIT, 1).err
    Path("terms.obo").write_text("[Term]\nid: top\n[Term]\nid: republican\nis_a: top\n")
    run(FIT.replace("edges.csv", "terms.obo"))
    assert list(mt.load("model.mtg").graph_.edges) == [("top", "republican")]


def test_one_path_a_row_gives_one_path_a_draw(run):
    Path("t.csv").write_text("x,k\n" + "0,a/x\n1,a/y\n0,b/z\n1,b/w\n" * 5)
    for option, is_exclusive in [("", True), ("--no-exclusive", False)]:
        run(f"fit t.csv --targets k -o m.mtg {option}")
        draws = table(run("sample m.mtg t.csv -n 5 --seed 0"))
        assert (draws.filter(like="/").sum(axis=1) <= 1).all() == is_exclusive


def test_a_model_from_python_keeps_its_levels_and_states(run):
    features = pd.DataFrame({"k": pd.Categorical([1, 2, 3] * 6)})
    targets = pd.DataFrame({"a": ["yes", "no", "no"] * 6, "b": [0, 1, 1] * 5 + [1, 0, 1]})
    fitted = mt.BayesNet(nx.DiGraph([("a", "b")]), alpha=0.1).fit(features, targets)
    mt.save(fitted, "m.mtg")
    features.assign(a="yes").to_csv("new.csv", index_label="id")
    p = fitted.predict_distribution(features)
    for option, expected in [("", p), ("--given", p.condition({"a": "yes"}))]:
        assert_allclose(
            table(run(f"predict m.mtg new.csv --marginals {option}")), expected.marginals()
        )


SHOP = "sku,mass,sold,pet,risk,kept\n" + "".join(
    f"{7 * row},{mass},2024-03-0{row % 5 + 1},{pet},{risk},{'yes' if row < 3 else 'no'}\n"
    for row, (mass, pet, risk) in enumerate(
        zip(
            ["-999", *["2 kg"] * 9],
            ["cat"] * 2 + ["dog"] * 8,
            ["low"] * 4 + ["medium"] * 3 + ["high"] * 3,
            strict=True,
        )
    )
)
DECLARED = "shop.csv --targets -3 --missing -999 --on pet=cat,kept=no --order risk=low,medium,high"


def test_inspect_and_fit_show_what_was_understood(run):
    Path("shop.csv").write_text(SHOP)
    found = table(run(f"inspect {DECLARED}")).fillna("")
    assert list(found.itertuples(name=None)) == [
        ("sku", "id", "id", ""),
        ("mass", "feature", "number", "in kg; 10% missing"),
        ("sold", "feature", "date", "in days since 1970-01-01"),
        ("pet", "target", "binary", "dog, cat; on: cat"),
        ("risk", "target", "ordinal", "low < medium < high"),
        ("kept", "target", "binary", "yes, no; on: no"),
    ]
    shown = run(f"fit {DECLARED} -o m.mtg").err
    assert all(detail in shown for detail in found["detail"])
    assert mt.load("m.mtg").describe()["detail"].tolist() == found["detail"].tolist()


def test_declared_states_decide_the_answers(run):
    Path("shop.csv").write_text(SHOP)
    run(f"fit {DECLARED} --drop sold --model independent --alpha 0 -o m.mtg")
    marginals = table(run("predict m.mtg shop.csv --marginals"))
    assert_allclose(marginals.iloc[0], [0.2, 0.4, 0.3, 0.3, 0.7], atol=1e-4)


def test_a_wide_table_is_abridged(run):
    wide = pd.DataFrame(0.5, range(4), [f"c{j}" for j in range(40)])
    wide.assign(price=["$1", "$2"] * 2, a=[0, 1, 1, 0]).to_csv("wide.csv", index=False)
    shown = run("fit wide.csv --targets a -o m.mtg").err
    assert "in $" in shown
    assert "and 31 more columns" in shown


def test_a_sparse_file_is_inspected_by_its_own_names(run):
    Path("t.svm").write_text("0 1:1\n1 2:1\n")
    assert table(run("inspect t.svm")).index.tolist() == [1, 2, 0, 1]


def test_levels_are_a_hierarchy(run):
    Path("t.csv").write_text("x,kind,item\n" + "0,pet,cat\n0,pet,dog\n0,tool,saw\n0,tool,\n" * 3)
    run("fit t.csv --levels kind,item --alpha 0 -o m.mtg")
    marginals = pd.read_csv(io.StringIO(run("predict m.mtg t.csv --marginals").out)).iloc[0]
    expected = {"pet": 0.5, "pet/cat": 0.25, "pet/dog": 0.25, "tool": 0.5, "tool/saw": 0.25}
    assert marginals.to_dict() == pytest.approx(expected, abs=0.02)


@pytest.mark.parametrize(
    "line",
    [
        "inspect survey.csv --targets -3",
        "predict model.mtg survey.csv",
        "sample model.mtg survey.csv --seed 0",
        "compare survey.csv --targets -2 --model chain --loss log --cv 2",
        "show model.mtg",
    ],
)
def test_any_result_can_go_to_a_file(run, line):
    run(FIT)
    expected = run(line).out.splitlines()
    assert run(f"{line} -o out.txt").out == ""
    written = Path("out.txt").read_text().splitlines()
    assert (written[0], len(written)) == (expected[0], len(expected))
    assert "one of the input files" in run(f"{line} -o {line.split()[1]}", 1).err


def test_standard_streams_are_utf8_in_any_locale(run, monkeypatch):
    rows = "id,x,森\nŁódź,0.5,1\n東京,1.5,0\n".encode()
    streams = [io.TextIOWrapper(io.BytesIO(content), "cp1252") for content in (rows, rows, b"")]
    monkeypatch.setattr(sys, "stdin", streams[0])
    run("fit - --targets 森 --alpha 0.01 -o m.mtg")
    monkeypatch.setattr(sys, "stdin", streams[1])
    with contextlib.redirect_stdout(streams[2]):
        run("predict m.mtg -")
    streams[2].flush()
    assert streams[2].buffer.getvalue().decode() == "id,森\nŁódź,1\n東京,0\n"


def test_a_model_from_python_reads_its_units_and_dates(run):
    days = pd.date_range("2024-03-01", periods=8)
    features = pd.DataFrame({"mass": [f"{row % 3} kg" for row in range(8)], "day": days})
    fitted = mt.BinaryRelevance(alpha=0.1).fit(
        features, pd.DataFrame({"a": [0, 0, 1, 0, 1, 1, 0, 1]})
    )
    mt.save(fitted, "m.mtg")
    features.to_csv("new.csv", index_label="id")
    expected = fitted.predict_distribution(features).marginals()
    assert_allclose(table(run("predict m.mtg new.csv --marginals")), expected)


def test_the_demo_shows_the_graph_winning(run):
    *_, graph, independent = run("demo").out.splitlines()
    assert float(graph.split()[1]) < float(independent.split()[1]) - 0.3


def test_help_imports_no_numerical_library():
    code = "import sys, mtgraph.cli as c; c.main(['--help']); sys.exit('numpy' in sys.modules)"
    subprocess.run([sys.executable, "-c", code], check=True, capture_output=True)


@pytest.mark.parametrize(
    "options", ["--model auto", "--model forest", "--model auto-regressor", "--features rbf"]
)
def test_a_model_with_training_rows_is_refused_before_its_fit(run, monkeypatch, options):
    monkeypatch.setattr("mtgraph.models.base.Model.fit", lambda *_, **__: pytest.fail("it fitted"))
    error = run(f"fit survey.csv --targets -3 {options} -o model.mtg", 1).err
    assert "--training-rows" in error
    assert "--model bayes-net" in error
    assert not Path("model.mtg").exists()


def test_training_rows_are_saved_on_request(run):
    run("fit survey.csv --targets -3 --model forest --training-rows -o model.mtg")
    assert isinstance(mt.load("model.mtg"), mt.JointForest)


def test_targets_that_are_numbered_can_be_given(command):
    rows = zip(X["age"], Y.to_numpy(), strict=True)
    lines = (f"{','.join(map(str, y.nonzero()[0]))} 1:{age}\n" for age, y in rows)
    Path("survey.svm").write_text("".join(lines))
    alone, given = (
        table(command(f"compare survey.svm --model chain --loss log --cv 2 {option}"))["log"]
        for option in ("", "--given 1")
    )
    assert (given < alone).all()


def test_results_of_an_exclusive_hierarchy_are_its_residuals(command):
    X.assign(party=Y["republican"].map({0: "left", 1: "right"}), vote=Y["votes_dole"]).to_csv(
        "levels.csv", index=False
    )
    command("fit levels.csv --levels party,vote -o model.mtg")
    command("results model.mtg levels.csv -o out")
    assert {path.stem for path in Path("out").iterdir()} == {"residuals"}


@pytest.mark.parametrize("targets", ["tags", "republican,votes_dole"])
def test_evaluate_fills_in_the_ancestors_of_the_true_labels(command, targets):
    leaves = Y[["republican", "votes_dole"]]
    tags = leaves.apply(lambda row: "|".join(row.index[row == 1]), axis=1)
    X.join(tags.rename("tags") if targets == "tags" else leaves).to_csv("leaves.csv", index=False)
    Path("tree.csv").write_text("source,target\nright,republican\nright,votes_dole\n")
    command(f"fit leaves.csv --targets {targets} --graph tree.csv --model hierarchy -o model.mtg")
    found = table(command("evaluate model.mtg leaves.csv"))["value"]
    wrong = mt.load("model.mtg").predict(X) - leaves.assign(right=leaves.max(axis=1))
    assert found["hamming"] == pytest.approx(wrong.abs().mean(axis=None))


def test_a_model_from_python_may_have_numbers_as_its_targets_names(command):
    numbered = Y.set_axis([10, 20, 30], axis=1)
    mt.save(model := mt.ClassifierChain(alpha=1).fit(X, numbered), "model.mtg")
    X.join(numbered[[20]]).to_csv("rows.csv", index_label="id")
    found = table(command("predict model.mtg rows.csv --given --marginals"))
    assert_allclose(found, model.predict_distribution(X).condition(numbered[[20]]).marginals())


def test_tuned_thresholds_are_not_dropped_for_evidence(run):
    mt.save(mt.TunedThresholds(mt.BinaryRelevance(alpha=1)).fit(X, Y), "model.mtg")
    assert "--loss" in run("predict model.mtg survey.csv --given", 1).err
