"""What a model predicts."""

from collections.abc import Hashable, Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd

from mtgraph.data.tables import as_pandas, preview, require_same_order
from mtgraph.data.targets import encode
from mtgraph.distributions.base import Distribution
from mtgraph.plot.canvas import POSITIVE, axes, legend, short, text

MAX_CURVES = 8
MAX_AVERAGED_ROWS = 200
N_POINTS = 25
LABEL_SHAPE, TITLE_SHAPE = (45, 2), (105, 8)  # letters in a line, and lines


def label_sets(p: Distribution, row: int = 0, k: int = 8, ax: Any = None) -> Any:
    """The `k` likeliest joint outcomes of one row.

    If they are too long to list, each is shown by how it differs from the likeliest.
    """
    outcomes, log_probs = (values[0] for values in p[row].top_k(k))
    possible = log_probs > -np.inf
    listed = [_parts(p, outcome) for outcome in outcomes[possible]]
    names, title = [_listing(parts, *LABEL_SHAPE) for parts in listed], ""
    if any(name.endswith(" more") for name in names):
        first = listed[0]
        title = f"The likeliest: {_listing(first, *TITLE_SHAPE)}"
        names = ["the likeliest"]
        names += [_listing(_changes(first, parts), *LABEL_SHAPE) for parts in listed[1:]]
    ax = axes(ax, 8, 1 + 0.45 * len(names) + 0.15 * len(title.splitlines()))
    ax.set_title(title, size=8, loc="right", multialignment="left")
    bars = ax.barh(range(len(names)), np.exp(log_probs[possible]), color=POSITIVE, tick_label=names)
    ax.bar_label(bars, fmt="%.3g", padding=3, size=8)
    ax.invert_yaxis()
    ax.margins(x=0.12)
    ax.set_xlabel("probability")
    return ax.figure


def richness(p: Distribution, Y: Any = None, ax: Any = None) -> Any:
    """Each row's number of labels on, with its 90% interval; and the true number, given `Y`."""
    ax = axes(ax, 7, 4)
    probabilities = np.asarray(p.count_probabilities())
    expected = probabilities @ np.arange(probabilities.shape[1])
    order, places = np.argsort(expected), np.arange(len(p))
    low, high = ((probabilities.cumsum(axis=1) < q).sum(axis=1)[order] for q in (0.05, 0.95))
    edges = np.arange(len(p) + 1) - 0.5
    ax.stairs(high, edges, baseline=low, fill=True, color=POSITIVE, alpha=0.2, label="90% interval")
    ax.plot(places, expected[order], color=POSITIVE, marker="." * (len(p) == 1), label="expected")
    if Y is not None:
        require_same_order(p.index, Y, "Y")
        codes = encode(p.space, Y)
        counts = np.where((codes != codes).sum(axis=1), np.nan, (codes > 0).sum(axis=1))
        ax.scatter(places, counts[order], 8, "black", label="observed", zorder=3)
    ax.set(xlabel="rows, by expected number", ylabel="number of targets present", xticks=[])
    ax.locator_params(axis="y", integer=True)
    ax.legend(frameon=False)
    return ax.figure


def effects(
    model: Any,
    X: Any,
    feature: Hashable,
    targets: Sequence[Hashable] | None = None,
    ax: Any = None,
    offset: Any = None,
) -> Any:
    """Each target's mean as one feature varies, averaged over up to 200 rows of `X`.

    A model from `mt.bootstrap` also gets 90% bands. By default the eight targets that change most
    are drawn.
    """
    X = pd.DataFrame(as_pandas(X))
    if feature not in X:
        raise ValueError(f"Unknown feature {feature!r}. The features are {preview(X.columns)}.")
    is_number, values = X[feature].dtype.kind in "iuf", X[feature].dropna()
    grid = np.linspace(values.min(), values.max(), N_POINTS) if is_number else values.unique()
    rows = np.unique(np.linspace(0, len(X) - 1, MAX_AVERAGED_ROWS).astype(int))
    varied = X.iloc[np.tile(rows, len(grid))].copy()
    varied[feature] = np.repeat(grid, len(rows))
    if np.ndim(offset):
        offset = np.asarray(offset)[np.tile(rows, len(grid))]
    has_bands = getattr(model, "bootstrap", False)

    def curves(fit: Any) -> Any:
        means = fit.predict_distribution(varied, offset).mean()
        return np.reshape(np.asarray(means), (len(grid), len(rows), -1)).mean(axis=1)

    middle, *ends = model.interval(curves, 0.9) if has_bands else [curves(model)] * 3
    space = model.space_
    low, high = np.clip(ends, 0, 1) if space.is_binary else ends
    widest = np.argsort(-np.ptp(middle, axis=0), kind="stable")[:MAX_CURVES]
    columns = widest if targets is None else [space.column(target) for target in targets]

    ax, lines = axes(ax, 7.5, 4), []
    band, opacity = (ax.fill_between, 0.15) if is_number else (ax.vlines, 1)
    for place, j in enumerate(columns):
        x = grid if is_number else np.arange(len(grid)) + 0.5 * ((place + 0.5) / len(columns) - 0.5)
        lines += ax.plot(x, middle[:, j], "-" if is_number else "o")
        if has_bands:
            band(x, low[:, j], high[:, j], color=lines[-1].get_color(), alpha=opacity)
    if not is_number:
        ax.set_xticks(range(len(grid)), map(text, grid))
    ax.set(xlabel=text(feature), ylabel="probability" if space.is_binary else "mean")
    legend(ax, lines, [space.names[j] for j in columns])
    return ax.figure


def _parts(p: Distribution, outcome: Any) -> dict[Any, str]:
    """By target: the name of each label that is on, and the value of every other target."""
    are_labels = (p.space.n_states > 0) & ~p.space.is_multistate
    return {
        name: short(name) if is_label else f"{short(name)}={short(value)}"
        for name, is_label, value in zip(p.space.names, are_labels, outcome, strict=True)
        if value or not is_label
    }


def _changes(first: Mapping[Any, str], other: Mapping[Any, str]) -> dict[Any, str]:
    added = {name: f"+ {part}" for name, part in other.items() if first.get(name) != part}
    return added | {name: f"− {part}" for name, part in first.items() if name not in other}


def _listing(parts: Mapping[Any, str], width: int, n_lines: int) -> str:
    """The `parts` in a few lines that break between them, and the number that did not fit."""
    lines: list[list[str]] = [[]]
    for place, part in enumerate(parts.values()):
        if lines[-1] and len(", ".join([*lines[-1], part])) > width:
            if len(lines) == n_lines:
                lines[-1].append(f"and {len(parts) - place} more")
                break
            lines.append([])
        lines[-1].append(part)
    return ",\n".join(map(", ".join, lines)) or "(none)"
