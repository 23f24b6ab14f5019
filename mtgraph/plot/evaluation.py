"""How good a model is."""

from typing import Any

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
from scipy import special

from mtgraph.distributions.base import Distribution
from mtgraph.evaluation.residuals import residuals as quantile_residuals
from mtgraph.plot.canvas import FAINT, NEGATIVE, POSITIVE, axes, legend, name_points, text
from mtgraph.rows import Array

MAX_CURVES = 8
MAX_POINTS = 3000
MAX_NAMED = 5


def calibration(table: pd.DataFrame, ax: Any = None) -> Any:
    """The frame of `mt.calibration`, for its eight commonest labels. Larger dots hold more rows."""
    ax, lines = axes(ax, 7, 4.5), []
    positives = (table["observed"] * table["weight"]).groupby(table["label"], sort=False).sum()
    labels = positives.nlargest(MAX_CURVES).index
    ax.plot([0, 1], [0, 1], color=FAINT, linestyle=":")
    for label in labels:
        bins = table[table["label"] == label]
        lines += ax.plot(bins["predicted"], bins["observed"], linewidth=1, alpha=0.7)
        sizes = 3 + 90 * bins["weight"] / table["weight"].max()
        ax.scatter(bins["predicted"], bins["observed"], sizes, color=lines[-1].get_color())
    ax.set(xlabel="predicted probability", ylabel="observed share")
    legend(ax, lines, labels)
    return ax.figure


def comparison(table: pd.DataFrame) -> Any:
    """The frame of `mt.compare`: each model's difference from independent targets, by loss."""
    losses = [loss for loss in table if f"{loss}_difference" in table]
    size = 1.5 + 2.3 * len(losses), 1.4 + 0.4 * len(table)
    figure, panels = plt.subplots(
        1, len(losses), figsize=size, sharey=True, squeeze=False, layout="constrained"
    )
    places = np.arange(len(table))
    for ax, loss in zip(map(axes, panels[0]), losses, strict=True):
        low, high = table[f"{loss}_low"], table[f"{loss}_high"]
        colours = np.select([high < 0, low > 0], [POSITIVE, NEGATIVE], FAINT)
        ax.axvline(0, color=FAINT, linewidth=0.7)
        ax.hlines(places, low, high, colours)
        ax.scatter(table[f"{loss}_difference"], places, color=colours)
        ax.set_title(text(loss))
        ax.locator_params(axis="x", nbins=4)
    panels[0, 0].set(
        yticks=places, yticklabels=map(text, table.index), ylim=(len(table) - 0.5, -0.5)
    )
    figure.supxlabel("loss minus that of independent targets, with its 95% interval", size=10)
    return figure


def residuals(p: Distribution, Y: Any, random_state: Any = 0) -> Any:
    """Three checks of `mt.residuals`, which are standard normal if the model is right.

    The first panel shows a wrong family as a bend. The second shows a wrong trend or spread, as
    lines that leave their dotted levels. The third names the targets whose mean or spread is off by
    more than chance, at 5% for all targets together. Rows that the model has not seen are the test.
    """
    return residual_panels(p, np.asarray(quantile_residuals(p, Y, random_state), float))


def residual_panels(p: Distribution, values: Array) -> Any:
    """The figure of `residuals`, for their `values` (n, m)."""
    if not (is_seen := ~np.isnan(values)).any():
        raise ValueError("Y has no observed cell, so there are no residuals to draw.")
    figure, panels = plt.subplots(1, 3, figsize=(11, 3.8), layout="constrained")
    first, second, third = map(axes, panels)

    ordered = np.sort(values[is_seen])
    normal = special.ndtri((np.arange(len(ordered)) + 0.5) / len(ordered))
    shown = np.unique(np.searchsorted(normal, np.linspace(normal[0], normal[-1], 400)))
    first.axline((0, 0), slope=1, color=FAINT, linestyle=":")
    first.scatter(normal[shown], ordered[shown], 6, POSITIVE)
    first.set(xlabel="standard normal quantile", ylabel="quantile residual")

    # Targets differ in their units, so a prediction counts by its rank among its target's.
    means = pd.DataFrame(np.asarray(p.mean(), float))
    ranks = ((means.rank(method="first").to_numpy() - 0.5) / len(p))[is_seen]
    cells = pd.DataFrame({"rank": ranks, "residual": values[is_seen]})
    cells = cells.dropna()  # classes have no mean
    drawn = cells.sample(min(len(cells), MAX_POINTS), random_state=0)
    second.scatter(drawn["rank"], drawn["residual"], 4, FAINT, alpha=0.4, linewidths=0)
    bins = cells.groupby((cells["rank"] * np.clip(len(cells) // 100, 2, 10)).astype(int))
    for level in 0.05, 0.5, 0.95:
        second.axhline(special.ndtri(level), color="black", linestyle=":", linewidth=0.8)
        second.plot(bins["rank"].mean(), bins["residual"].quantile(level), color=POSITIVE)
    second.set(xlabel="rank of the predicted mean", ylabel="residual: 5%, median and 95%")

    _by_target(third, pd.DataFrame(values, columns=list(p.space.names)))
    return figure


def _by_target(ax: Any, values: pd.DataFrame) -> None:
    values = values.loc[:, values.count() > 1]
    n_rows, points = values.count().to_numpy(), np.column_stack([values.mean(), values.std()])
    of_spread = special.chdtr(n_rows - 1, (n_rows - 1) * points[:, 1] ** 2)
    of_mean = special.ndtr(-np.abs(points[:, 0]) * np.sqrt(n_rows))
    tails = np.min([of_mean, of_spread, 1 - of_spread], axis=0)
    is_off = 4 * len(points) * tails < 0.05
    ax.axvline(0, color=FAINT, linestyle=":")
    ax.axhline(1, color=FAINT, linestyle=":")
    ax.scatter(*points.T, 14, np.where(is_off, NEGATIVE, POSITIVE), alpha=0.8, linewidths=0)
    ax.set(xlabel="a target's mean residual", ylabel="its standard deviation")
    ax.set_title(f"{is_off.sum()} of {len(points)} targets are off by more than chance", size=9)
    ax.margins(0.15)
    ax.locator_params(nbins=5)
    worst = np.argsort(tails, kind="stable")[: min(is_off.sum(), MAX_NAMED)]
    name_points(ax, points[worst], values.columns[worst], 7)
