"""``--guarantee``: from the options to a promise, and from a promise's answers to a table."""

from collections.abc import Callable
from typing import Any

import pandas as pd

from mtgraph.cli import files
from mtgraph.models.guaranteed.model import PROMISES, Guaranteed

OPTIONS = ("guarantee", "loss", "confidence")


def parse(
    guarantees: tuple[str, ...] | None, loss: str | None, confidence: float | None
) -> dict[str, Any]:
    """The parameters of `Guaranteed` that the `OPTIONS` ask for, if any."""
    name, _, level = (part.strip().lower() for part in ",".join(guarantees or ()).partition("="))
    if guarantees and (name not in PROMISES or not level.replace(".", "", 1).isdecimal()):
        raise ValueError(
            "--guarantee takes one promise, such as recall=0.9, precision=0.9, coverage=0.9 or "
            f"risk=0.1, and not {' '.join(guarantees)}."
        )
    if loss is not None and name != "risk":
        raise ValueError("Here --loss goes with --guarantee risk=. Give others to mtgraph predict.")
    if confidence is not None and name not in ("precision", "risk"):
        raise ValueError("--confidence goes with --guarantee precision= or risk=.")
    given = {name: float(level), "loss": loss, "confidence": confidence} if guarantees else {}
    return {key: value for key, value in given.items() if value is not None}


def answers(
    model: Guaranteed, X: Any, offset: Any, as_frame: Callable[[Any], pd.DataFrame]
) -> pd.DataFrame:
    """Label sets; or two bounds for each target; or decisions, blank where they are passed on."""
    if model.coverage is not None:
        low, high = map(as_frame, model.predict_bounds(X, offset))
        return files.side_by_side([low.add_suffix("_low"), high.add_suffix("_high")])
    table = as_frame(model.predict(X, offset=offset))
    if model.risk is None:
        return table
    n_passed = table.isna().all(axis=1).sum()
    files.note(f"{n_passed:,} of {len(table):,} rows are left blank, for a person to decide.")
    numbers = table.select_dtypes("float").fillna(0)
    is_whole = ((numbers % 1 == 0) & (numbers.abs() < 2**53)).all()
    return table.astype(dict.fromkeys(numbers.columns[is_whole], "Int64"))  # 1, and not 1.0
