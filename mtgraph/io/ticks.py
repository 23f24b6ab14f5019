"""Target columns that are ticked where a label is present, and left empty elsewhere."""

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from mtgraph.io.cells import TEXT, flags, truth_values, without_missing
from mtgraph.io.names import folded

_TICKS = ["x", "×", "✓", "✔", "√", "+", "*", "•", "present"]


def ticks_as_ones(column: pa.Array) -> pa.Array:
    if column.type != TEXT:
        return column
    is_tick = pc.is_in(pc.utf8_lower(column), pa.array(_TICKS, TEXT))
    return pc.if_else(is_tick, pa.scalar("1", TEXT), column)


def blanks_as_zeros(column: pa.Array) -> pa.Array:
    return pc.if_else(_is_blank(column), pa.scalar("0", TEXT), ticks_as_ones(column.cast(TEXT)))


def refuse_ticks(targets: dict[str, pa.Array], lines: np.ndarray) -> None:
    """Ask what empty cells mean where, read as gaps, they leave labels that are always on."""
    gapped = [name for name, column in targets.items() if _is_blank(column).any()]
    if not gapped:
        return
    words = {name: _first_words(column) for name, column in targets.items()}
    ticked = [name for name in gapped if words[name] and words[name] <= set(_TICKS)]
    if not ticked and all(len(found) <= 1 for found in words.values()):
        written = set().union(*words.values())
        ticked = gapped if written and 0 not in (truth_values(written, True) or []) else []
    if ticked:
        raise ValueError(
            f"line {lines[_is_blank(targets[ticked[0]]).argmax()]}, column {ticked[0]!r}: the "
            "targets are ticked or left empty, and never say no. Pass blanks='absent' if an empty "
            "cell means 0, or blanks='unobserved' if nobody looked."
        )


def _is_blank(column: pa.Array) -> np.ndarray:
    is_empty = flags(pc.equal(column, "")) if column.type == TEXT else False
    return flags(column.is_null(nan_is_null=True)) | is_empty


def _first_words(column: pa.Array) -> set[str]:
    levels = without_missing(column.unique()[:20].cast(TEXT)).drop_null()
    return {folded(level).removesuffix(".0") for level in levels.to_pylist()}
