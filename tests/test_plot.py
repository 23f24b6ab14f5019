import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

import mtgraph as mt

X, Y = mt.datasets.election_survey()


@pytest.fixture(autouse=True)
def _no_window():
    plt.switch_backend("agg")
    yield
    plt.close("all")


def drawn(figure):
    figure.canvas.draw()
    return figure.axes[0]


def test_a_graph_shows_names_as_text_and_effects():
    named = Y[["republican", "votes_dole", "conservative"]].set_axis([r"$\oops$", "b", "c"], axis=1)
    model = mt.BayesNet(mt.graphs.chain(named.columns[:2])).fit(X, named)
    ax = drawn(mt.plot.graph(model))
    effect = f"{model.edges()['effect'].item():+.2f}"
    assert {label.get_text() for label in ax.texts} == {r"\$\oops\$", "b", effect, ""}
    assert "1 without edges" in ax.get_title()


def test_label_sets_and_richness_draw_the_probabilities():
    p = mt.TableDistribution(pd.DataFrame({"a": [0, 1, 1], "b": [0, 0, 1]}), [0.2, 0.5, 0.3])
    ax = drawn(mt.plot.label_sets(p))
    assert [label.get_text() for label in ax.get_yticklabels()] == ["a", "a, b", "(none)"]
    assert_allclose([bar.get_width() for bar in ax.patches], [0.5, 0.3, 0.2])
    assert_allclose(drawn(mt.plot.richness(p, [[1, 0]])).lines[0].get_ydata(), 1.1)


def test_effect_curves_lie_within_their_bands():
    model = mt.bootstrap(mt.BinaryRelevance(alpha=1), X, Y, 10)
    ax = drawn(mt.plot.effects(model, X, "income", ["republican"]))
    curve, band = ax.lines[0].get_ydata(), ax.collections[0].get_paths()[0].vertices[:, 1]
    assert (np.diff(curve) > 0).all()
    assert band.min() < curve[0] < curve[-1] < band.max()
    slope = model.effects(X, "income").loc["republican"]
    assert 0 < slope["income_low"] < slope["income"] < slope["income_high"]


def test_tables_are_drawn_point_for_point():
    pairs = mt.dependence(X, Y)
    assert sum(len(c.get_offsets()) for c in drawn(mt.plot.dependence(pairs)).collections) == 10
    bins = mt.calibration([[1], [0], [1], [1]], [[0.2], [0.2], [0.9], [0.9]])
    assert_allclose(drawn(mt.plot.calibration(bins)).lines[1].get_xydata(), [[0.2, 0.5], [0.9, 1]])
    table = mt.compare({"chain": mt.ClassifierChain(alpha=1)}, X, Y, ["log"], 2)
    points = drawn(mt.plot.comparison(table)).collections[1].get_offsets()
    assert_allclose(points[:, 0], table["log_difference"])
