"""Figures as the tables and the chart of docs/benchmarks.md."""

import importlib
import re
from pathlib import Path

PAGE = Path(__file__).parents[1] / "docs" / "benchmarks.md"
HEADER = "| job | measured | target | detail |\n|---|--:|---|---|"
CHARTED = (
    "marginals a row",
    "mode and marginals a row",
    "BinaryRelevance fit",
    "ClassifierChain fit, geometric",
    "fit of 200 Poisson",
)


def run(name):
    """Print one module's figures as they come. Return its description, and them."""
    module, figures = importlib.import_module(f"benchmarks.{name}"), []
    print(f"\n{name}: {module.__doc__.splitlines()[0]}")
    for figure in module.figures():
        print(row(figure), flush=True)
        figures.append(figure)
    return module.__doc__, figures


def row(figure):
    digits = 4 if abs(figure.value) < 1 and figure.unit != "x" else 3
    value = f"{figure.value:,.0f}" if figure.value >= 1000 else f"{figure.value:.{digits}g}"
    unit = figure.unit if figure.unit in ("", "x", "%") else f" {figure.unit.strip()}"
    bounds = [("≥", figure.at_least), ("≤", figure.at_most)]
    target = ", ".join(f"{sign} {bound:,g}" for sign, bound in bounds if bound is not None)
    verdict = "" if figure.met else " **missed**"
    return f"| {figure.job} | {value}{unit} | {target}{verdict} | {figure.detail} |"


def write(name, description, figures):
    """Replace the module's section of the page, or add it; then redraw the chart."""
    section = "\n".join([f"## {name}", "", description.strip(), "", HEADER, *map(row, figures), ""])
    page, found = re.subn(
        rf"^## {name}\n.*?(?=\n## |\Z)",
        lambda _: section,
        PAGE.read_text("utf-8"),
        flags=re.M | re.S,
    )
    page = page if found else f"{page}\n{section}"
    PAGE.write_text(page, "utf-8")
    draw(page)


def draw(page):
    from matplotlib.figure import Figure

    found = re.findall(r"^\| ([^|]+) \| ([\d,.]+)x \|", page, re.M)
    ratios = {job: float(text.replace(",", "")) for job, text in found if job.startswith(CHARTED)}
    if not ratios:
        return
    ax = Figure((8, 1 + 0.27 * len(ratios)), layout="constrained").subplots()
    bars = ax.barh(list(ratios), ratios.values(), color="#2166ac", log=True)
    ax.bar_label(
        bars, [f"{ratio:,.{ratio < 20:d}f}x" for ratio in ratios.values()], padding=3, size=8
    )
    ax.set(xlim=(1, 3 * max(ratios.values())), xlabel="times faster than the peer, one thread")
    ax.tick_params(axis="y", labelsize=8)
    ax.spines[["top", "right"]].set_visible(False)
    ax.invert_yaxis()
    ax.figure.savefig(PAGE.with_suffix(".png"), dpi=100)
