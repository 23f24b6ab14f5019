"""Record figures in docs/benchmarks.csv, and from it fill in the tables of docs/benchmarks.md."""

import importlib
import re
from pathlib import Path

import pandas as pd
from matplotlib.figure import Figure

TABLE = Path(__file__).parents[1] / "docs" / "benchmarks.csv"
PAGE = TABLE.with_suffix(".md")
COLUMNS = ["section", "job", "measured", "target", "met", "detail"]
HEADLINES = [
    "marginals a row, tree of 100",
    "marginals of a single row, tree of 100",
    "mode and marginals a row, chain of 100",
    "BinaryRelevance fit, geometric mean",
    "BinaryRelevance fit with its penalty search, geometric mean",
    "ClassifierChain fit, geometric mean",
    "proved modes of a chain, yeast",
    "imclef07a: fit and probabilities",
    "scene: fit beside BOOMER",
    "AutoClassifier's fit beside 0.1.0, geometric mean",
    *(
        f"{peer}'s {measure} over ours, geometric mean"
        for peer in ("LightGBM", "CatBoost")
        for measure in ("fit", "Hamming loss", "log loss a label")
    ),
    "scene: Hamming loss",
    "scene: subset 0/1 loss",
    "scene: F1",
    "bibtex: F1",
    "cellcycle_FUN: average precision",
    "eisen_FUN: average precision",
    "eisen_GO: average precision",
    "imclef07a: average precision",
    "AutoRegressor over LightGBM, geometric mean",
    "AutoRegressor over CatBoost, geometric mean",
    "AutoRegressor's fit beside CatBoost, geometric mean",
    "AutoRegressor's fit beside 0.1.0, geometric mean",
    "AutoClassifier, a million rows",
    "AutoRegressor, a million rows",
    "BayesNet('auto'), 5,000 targets: fit",
    "the mode under rules",
    "trees: fit, on one thread",
    "citeulike: P@1",
    "citeulike: fit, against Omikuji",
    "citeulike, against Omikuji: top five in a batch, a row",
    "goemotions: micro F1",
    "goemotions: one row's probabilities, from a dict",
]


def run(section):
    """Print one module's figures as they come, and return them as rows of the table."""
    module, rows = importlib.import_module(f"benchmarks.{section}"), []
    print(f"\n{section}: {module.__doc__.splitlines()[0]}")
    for figure in module.figures():
        met = "" if not (target := bounds(figure)) else "yes" if figure.met else "no"
        rows.append([section, figure.job, measured(figure), target, met, figure.detail])
        print(*rows[-1][1:], sep=" | ", flush=True)
    return pd.DataFrame(rows, columns=COLUMNS)


def measured(figure):
    digits = 4 if abs(figure.value) < 1 and figure.unit != "x" else 3
    value = f"{figure.value:,.0f}" if figure.value >= 1000 else f"{figure.value:.{digits}g}"
    return value + (figure.unit if figure.unit in ("", "x", "%") else f" {figure.unit.strip()}")


def bounds(figure):
    given = [("≥", figure.at_least), ("≤", figure.at_most)]
    return ", ".join(f"{sign} {bound:,g}" for sign, bound in given if bound is not None)


def read():
    return pd.read_csv(TABLE, dtype=str, keep_default_na=False)


def write(rows):
    """Replace the sections that `rows` holds; then bring the page and its chart up to date."""
    table = read()
    table = pd.concat([table[~table["section"].isin(rows["section"])], rows])
    table = table.sort_values("section", kind="stable")
    table.to_csv(TABLE, index=False)
    PAGE.write_text(page_with(table), "utf-8")
    draw(headlines(table))


def headlines(table):
    found = table[table["job"].isin(HEADLINES)]
    return found.sort_values("job", key=lambda jobs: jobs.map(HEADLINES.index))


def page_with(table):
    """The page, with the tables under its two headings of figures taken from `table`."""
    page, missed = PAGE.read_text("utf-8"), table[table["met"] == "no"]
    for heading, rows in [
        ("Headline figures", headlines(table)[["section", "job", "measured", "detail"]]),
        (
            "Missed targets",
            missed[["job", "measured", "target", "detail"]],
        ),
    ]:
        lines = [rows.columns, ["---"] * rows.shape[1], *rows.to_numpy()]
        text = "".join(f"| {' | '.join(cells)} |\n" for cells in lines)
        start, end = re.search(rf"## {heading}\n[^|]*((?:\|.*\n)+)", page).span(1)
        page = page[:start] + text + page[end:]
    return page


def draw(rows):
    rows = rows[rows["measured"].str.endswith("x")]
    ratios = rows["measured"].str.replace("[,x]", "", regex=True).astype(float)
    ax = Figure((8, 1 + 0.27 * len(rows)), layout="constrained").subplots()
    bars = ax.barh(rows["section"] + ": " + rows["job"], ratios, color="#2166ac", log=True)
    ax.bar_label(bars, rows["measured"], padding=3, size=8)
    ax.set(xlim=(1, 3 * ratios.max()), xlabel="times faster than the peer, one thread")
    ax.tick_params(axis="y", labelsize=8)
    ax.spines[["top", "right"]].set_visible(False)
    ax.invert_yaxis()
    ax.figure.savefig(PAGE.with_suffix(".png"), dpi=100)
