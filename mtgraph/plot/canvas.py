"""What the plots share."""

from typing import Any

import matplotlib.pyplot as plt

POSITIVE, NEGATIVE, FAINT = "#2166ac", "#d6604d", "#999999"


def axes(ax: Any, width: float = 6.0, height: float = 4.0) -> Any:
    """`ax`, or the axes of a new figure."""
    if ax is None:
        ax = plt.subplots(figsize=(width, height), layout="constrained")[1]
    ax.spines[["top", "right"]].set_visible(False)
    return ax


def text(name: Any) -> str:
    """A user's name for something, which matplotlib will not read as a formula."""
    return str(name).replace("$", r"\$")


def legend(ax: Any, handles: list[Any], names: Any) -> None:
    """A legend beside the axes, where it hides nothing."""
    ax.legend(handles, map(text, names), loc="center left", bbox_to_anchor=(1, 0.5), frameon=False)
