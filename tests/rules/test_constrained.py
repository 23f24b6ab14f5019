"""Rules in a model, in a file and on the command line."""

import io

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse

import mtgraph as mt
from mtgraph.cli import main

rules = mt.rules
RULES = [rules.excludes("calm", ["joy", "anger"]), rules.at_least(1), rules.at_most(2)]
TYPED = "rule,labels\nexcludes,calm|joy|anger\nat_least 1,\nat_most 2,\n"


@pytest.fixture(scope="module")
def data():
    rng = np.random.default_rng(0)
    X = pd.DataFrame(rng.normal(size=(400, 4)), columns=list("uvwz"))
    Y = (X + 2 * rng.normal(size=X.shape) > 1).astype(int)
    Y.columns = ["calm", "joy", "anger", "fear"]
    kept = rules.holds(RULES, Y)
    return X[kept], Y[kept]


@pytest.mark.parametrize(
    "model",
    [
        mt.BinaryRelevance(alpha=1, loss="f1"),
        mt.ClassifierChain(alpha=1),
        mt.LabelPowerset(alpha=1),
        mt.Ensemble([mt.BinaryRelevance(alpha=1), mt.CRF(alpha=1)]),
    ],
    ids=lambda model: type(model).__name__,
)
def test_it_predicts_as_its_model_does_under_the_rules_and_saves(model, data, tmp_path):
    X, Y = data
    mt.save(mt.Constrained(model, RULES).fit(X, Y), tmp_path / "model.mtg")
    loaded = mt.load(tmp_path / "model.mtg")
    p = model.fit(X, Y).predict_distribution(X).subject_to(RULES)
    assert loaded.rules == RULES
    assert_allclose(loaded.predict_proba(X), p.marginals())
    assert_array_equal(loaded.predict(X), p.decode(model.loss))
    assert rules.holds(RULES, loaded.predict(X)).all()


def test_models_around_it_keep_the_rules(data):
    X, Y = data
    inner = mt.Constrained(mt.BinaryRelevance(alpha=1), RULES)
    assert not rules.holds(RULES, mt.TunedThresholds(inner.model).fit(X, Y).predict(X)).all()
    for outer in mt.TunedThresholds(inner), mt.Ensemble([inner, inner]):
        assert rules.holds(RULES, outer.fit(X, Y).predict(X)).all()
    with pytest.raises(ValueError, match="thresholds would be lost"):
        mt.Constrained(mt.TunedThresholds(), RULES).fit(X, Y)


def test_sparse_labels_by_column_number(data):
    X, Y = data
    model = mt.Constrained(mt.BinaryRelevance(alpha=1), [rules.excludes(0, [1, 2]), RULES[1]])
    H = model.fit(X, sparse.csr_array(Y)).predict(X)
    assert rules.holds(model.rules, H).all()
    assert_array_equal(H.toarray(), model.fit(X, Y).predict(X))


def test_rules_on_words(data):
    X, Y = data
    pet, size = (
        np.where(Y["calm"], "cat", "dog"),
        np.where(Y["calm"], "S", np.resize(["M", "L"], len(Y))),
    )
    words = pd.DataFrame({"pet": pet, "size": size}, Y.index)
    small_cats = [rules.implies("pet=cat", "size=S"), rules.excludes("pet=dog", "size=S")]
    model = mt.Constrained(mt.BinaryRelevance(alpha=1), small_cats).fit(X, words)
    marginals, H = model.predict_proba(X), model.predict(X)
    assert_allclose(marginals["size=S"], 1 - marginals["pet=dog"])
    assert_array_equal(H["pet"] == "cat", H["size"] == "S")
    few = pd.DataFrame({"pet": ["cat", "dog"], "size": ["M", "M"]})  # no row is S
    assert rules.holds(small_cats, few).tolist() == [False, True]


def test_states_beside_means_are_part_of_an_allowed_outcome():
    p = mt.FactorDistribution.from_scores([[0.0, 0.1, -3.0, -3.0]])
    p = p.subject_to(rules.exactly_one([0, 1, 2]))
    H = p.decode({0: "hamming", 1: "hamming", 2: "hamming", 3: "squared"})
    assert_allclose(H, [[0, 1, 0, p.marginals()[0, 3]]])


def test_a_warning_counts_and_names_the_rows_that_break_a_rule(data):
    X, Y = (table[:50].set_axis([f"r{i}" for i in range(50)]).astype(float) for table in data)
    Y.loc[["r3", "r7"]], Y.loc["r9"], Y.loc["r11"] = [1, 1, 0, 0], 0, [np.nan, 0, 0, 0]
    message = r"3 of 50 training rows .* in rows 'r3', 'r7'; at_least\(1\) in row 'r9'\."
    with pytest.warns(mt.BrokenRuleWarning, match=message) as caught:
        mt.Constrained(mt.BinaryRelevance(alpha=1), RULES).fit(X, Y)
    assert caught[0].filename == __file__


@pytest.mark.parametrize(
    "text",
    [
        TYPED,
        TYPED.partition("\n")[2],
        "\ufeffOur rules\r\n\r\nRule;Labels\r\nExcludes; calm | joy | anger\r\nAt least 1;\r\n"
        "at-most(2)\r\n;\r\n",
        "# agreed\nnote\tlabels\trule\nby design, see above\tcalm|joy|anger|\texcludes\n"
        "\t\tat_least 1\n\t\tat_most 2",
        'rule,labels\n"excludes",calm,joy,anger\nat_least 1\nat_most 2,,,\n',
    ],
)
def test_a_file_as_people_type_it(text, tmp_path):
    (path := tmp_path / "rules.csv").write_bytes(text.encode())
    assert mt.io.read_rules(path) == RULES


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("rule,labels\nexclude,a|b", "line 2 has 'exclude', which is not a rule"),
        ("rule,labels\nat_most,3", "line 2 has 'at_most'.*such as at_most 3"),
        ("rule,labels\nat_most 1.5,", "line 2 has 'at_most 1.5'"),
        ("rule,labels\nimplies,a|b\n,c|d", "line 3 has ''"),
        ("rule,labels\nimplies,a b", r"line 2 needs two or more labels with \|"),
        ("rule,labels\n", "it has no rule"),
    ],
)
def test_a_bad_file_names_the_line(text, message, tmp_path):
    (path := tmp_path / "rules.csv").write_text(text)
    with pytest.raises(ValueError, match=message):
        mt.io.read_rules(path)


def test_the_command_fits_with_rules(data, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    pd.concat(data, axis=1).to_csv("data.csv", index=False)
    (tmp_path / "rules.csv").write_text(TYPED)
    main(
        [
            "fit",
            "data.csv",
            "--targets",
            "-4",
            "--model",
            "independent",
            "--rules",
            "rules.csv",
            "-o",
            "model.mtg",
        ]
    )
    capsys.readouterr()
    main(["predict", "model.mtg", "data.csv"])
    assert rules.holds(RULES, pd.read_csv(io.StringIO(capsys.readouterr().out))).all()
    main(["show", "model.mtg"])
    assert "rule: at_most(2)" in capsys.readouterr().out
