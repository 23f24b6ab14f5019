"""How good a model is."""

from typing import Any

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd

from mtgraph.plot.canvas import FAINT, NEGATIVE, POSITIVE, axes, legend, text

MAX_CURVES = 8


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
