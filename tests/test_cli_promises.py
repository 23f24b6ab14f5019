"""--guarantee and --value-of-information give the library's answers."""

import pytest
from numpy.testing import assert_allclose, assert_array_equal

import mtgraph as mt
from tests import test_cli
from tests.test_cli import X, Y, table

run = test_cli.run

FIT = "fit survey.csv --targets -3 --model independent --alpha 1 -o model.mtg"
PREDICT = "predict model.mtg survey.csv"


def promised(**promise):
    return mt.Guaranteed(mt.BinaryRelevance(alpha=1), **promise).fit(X, Y)


def test_label_sets_and_what_voids_their_promise(run):
    run(f"{FIT} --guarantee recall=0.9")
    assert_array_equal(table(run(PREDICT)), promised(recall=0.9).predict(X))
    assert "does not cover" in run(f"{PREDICT} --loss f1").err
    assert "recall=0.9" in run("show model.mtg").out


def test_bounds_come_in_pairs(run):
    run(f"{FIT} --guarantee coverage=0.8")
    found, (low, high) = table(run(PREDICT)), promised(coverage=0.8).predict_bounds(X)
    assert found.columns[:2].tolist() == ["conservative_low", "conservative_high"]
    assert_array_equal(found.iloc[:, ::2], low)
    assert_array_equal(found.iloc[:, 1::2], high)
    is_held = (low <= Y) & (high >= Y)
    measured = table(run("evaluate model.mtg survey.csv"))["value"]
    assert measured["coverage"] == pytest.approx(is_held.all(axis=1).mean())
    by_target = table(run("evaluate model.mtg survey.csv --by-target"))
    assert_allclose(by_target["coverage"], is_held.mean())


def test_rows_that_are_passed_on_are_blank(run):
    run(f"{FIT} --guarantee risk=0.5 --loss subset --confidence 0.8")
    expected = promised(risk=0.5, loss="subset", confidence=0.8).predict(X)
    output, n_passed = run(f"{PREDICT} --loss subset"), expected.isna().all(axis=1).sum()
    assert_array_equal(table(output), expected)
    assert 0 < n_passed == output.out.count(",,,\n") < 300
    assert f"{n_passed} of 300 rows" in output.err
    assert ".0" not in output.out


def test_value_of_information(run):
    run(FIT)
    expected = mt.BinaryRelevance(alpha=1).fit(X, Y).predict_distribution(X)
    found = table(run(f"{PREDICT} --value-of-information --loss f1"))
    assert_allclose(found, expected.value_of_information("f1"), atol=1e-9)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ("--guarantee recall", "one promise"),
        ("--guarantee recal=0.9", "one promise"),
        ("--guarantee recall=90%", "one promise"),
        ("--guarantee recall=0.9 --guarantee precision=0.5", "one promise"),
        ("--guarantee recall=90", "between 0 and 1"),
        ("--guarantee coverage=0.999", "at least 999"),
        ("--guarantee recall=0.9 --confidence 0.9", "--confidence goes with"),
        ("--loss f1", "--loss goes with"),
        ("--guarantee precision=0.95", "can is --guarantee precision=0."),
    ],
)
def test_bad_promises_are_named(run, options, message):
    assert message in run(f"{FIT} {options}", status=1).err
