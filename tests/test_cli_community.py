"""A community analysis on the command line, from files to figures."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

import mtgraph as mt

DATA = "plots.csv --targets species.csv"


@pytest.fixture
def run(command):
    rng = np.random.default_rng(0)
    X = pd.DataFrame(rng.normal(size=(90, 3)).round(2), columns=["pH", "x", "y"])
    X = X.assign(site=np.resize(list("abcdef"), 90)).rename(index="p{}".format)
    height, hidden = np.linspace(-1, 1, 8), rng.normal(size=(90, 1))
    counts = rng.poisson(np.exp(1 + np.outer(X.pH, height) / 2 + hidden * np.resize([1, -1], 8)))
    Y = pd.DataFrame(counts, X.index, [f"sp{j}" for j in range(8)])
    X.to_csv("plots.csv", index_label="id")
    Y[::-1].to_csv("species.csv", index_label="id")
    pd.DataFrame({"height": height}, Y.columns)[::-1].to_csv("traits.csv", index_label="species")
    return command


def test_the_results_are_the_librarys(run):
    options = "--family poisson --traits traits.csv --spatial x,y --random-effects site"
    assert "The model is LatentFactors" in run(f"fit {DATA} {options} --groups site -o m.mtg").err
    run(f"results m.mtg {DATA} --colour site --format svg -o out")
    drawn = {"coefficients", "correlation", "ordination", "residuals", "trait_effects", "variance"}
    assert {path.stem for path in Path("out").glob("*.svg")} == drawn

    data, traits = mt.read("plots.csv", "species.csv"), pd.read_csv("traits.csv", index_col=0)
    model = mt.LatentFactors("auto", "poisson", None, traits, ["x", "y"], "site").fit(
        data.X, data.Y
    )
    for name, expected in [
        ("ordination", model.ordination(data.X, data.Y)),
        ("correlation", model.correlation()),
        ("variance", model.variance_partition(data.X)),
    ]:
        assert_allclose(pd.read_csv(f"out/{name}.csv", index_col=0), expected, atol=1e-6)
    effects = pd.read_csv("out/trait_effects.csv").set_index("term")
    assert effects.estimate["pH"] == pytest.approx(0.5, abs=0.15)
    assert f"factors: {model.n_factors_}" in run("show m.mtg --plot correlation.png").out


def test_other_models_have_coefficients_and_residuals(run):
    run(f"fit {DATA} --family negbin --model independent --features linear -o m.mtg")
    run(f"results m.mtg {DATA} -o out")
    assert {path.stem for path in Path("out").iterdir()} == {"coefficients", "residuals"}
    assert "--targets" in run("results m.mtg plots.csv -o out", 1).err


def test_coefficients_take_the_weights_and_groups_of_the_fit(run):
    X = pd.read_csv("plots.csv", index_col=0).assign(n=np.resize([1, 5, 2, 9], 90))
    X.to_csv("plots.csv")
    run(f"fit {DATA} --family poisson --model independent --weights n --groups site -o m.mtg")
    run(f"results m.mtg {DATA} -o out")
    Y, columns = pd.read_csv("species.csv", index_col=0)[::-1], ["estimate", "low", "high"]
    expected = mt.load("m.mtg").coefficients(X, Y, X["n"], groups=X["site"])
    assert_allclose(pd.read_csv("out/coefficients.csv")[columns], expected[columns])


def test_marks_for_missing_values_hold_in_the_traits_too(run):
    traits = pd.read_csv("traits.csv")
    traits.loc[0, "height"] = -999
    traits.to_csv("traits.csv", index=False)
    run(f"fit {DATA} --family poisson --traits traits.csv --missing -999 --factors 1 -o m.mtg")
    assert mt.load("m.mtg").traits["height"].isna().tolist() == [True] + [False] * 7


def test_results_never_replace_an_input(run):
    run(f"fit {DATA} --family poisson --model independent -o m.mtg")
    before = Path("species.csv").rename("residuals.csv").read_text()
    assert "input" in run("results m.mtg plots.csv --targets residuals.csv -o .", 1).err
    assert Path("residuals.csv").read_text() == before


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ("--traits none.csv", "no file or sheet none.csv"),
        ("--traits plots.csv", "no row for 'sp0'"),
        ("--spatial x,north", "north"),
        ("--random-effects id", "read as the rows' ids"),
        ("--model chain --factors 2", "takes no --factors"),
    ],
)
def test_a_wrong_option_is_named(run, options, message):
    assert message in run(f"fit {DATA} --family poisson {options} -o m.mtg", 1).err
