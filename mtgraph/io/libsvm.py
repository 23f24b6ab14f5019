"""LIBSVM's multi-label rows, "2,7 1:0.5 9:1", and the Extreme Classification header above them."""

import re

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from mtgraph.io import cells
from mtgraph.io.data import Data, Layout
from mtgraph.io.files import check_limit
from mtgraph.io.sparse_rows import indices_and_values, parse_indices, sparse_matrix

MAX_SPARSE_COLUMNS = 100_000_000
_HEADER = re.compile(r"\s*+(\d{1,18})[ \t]+(\d{1,18})[ \t]+(\d{1,18})[ \t]*+(?=\n|$)")
_FIRST_PAIR = re.compile(r"(#.*\n|[\d,\s+.-])*+(?<=\d):[\d.+-]")


def looks_like_libsvm(text: str) -> bool:
    """Whether nothing but numbers and comments come before a first "index:value"."""
    return bool(_FIRST_PAIR.match(text, 0, 2**16))


def read_libsvm(text: str, like: Layout | None) -> Data:
    """Sparse X and Y. Label k is column k; features count from 1 unless an index 0 is seen."""
    declared = _HEADER.match(text)
    _, n_features, n_labels = map(int, declared.groups()) if declared else [MAX_SPARSE_COLUMNS] * 3
    check_limit(max(n_features, n_labels), MAX_SPARSE_COLUMNS, "columns, declared on line 1,")
    content, lines = _rows(text, declared)
    (rows, entries), (label_rows, label_texts) = _tokens(content, lines)
    pairs = pc.split_pattern(entries, ":")
    columns, texts = indices_and_values(pairs, lines[rows], "index:value", n_features)
    values = cells.parse_numbers(texts, pa.float64(), lines[rows], "a number")
    labels = parse_indices(label_texts, lines[label_rows], n_labels)
    first = int(not declared and columns.min(initial=1) > 0)
    if like is not None and like.numbered:
        first, n_features, n_labels = like.numbered
    elif not declared:
        n_features = int(columns.max(initial=0)) + 1 - first
        n_labels = int(labels.max(initial=-1)) + 1
    # Features and labels beyond those of `like` were 0 in every training row.
    seen, known = (columns >= first) & (columns < first + n_features), labels < n_labels
    X = sparse_matrix(values[seen], rows[seen], columns[seen] - first, lines, n_features)
    ones = np.ones(known.sum(), np.int8)
    Y = sparse_matrix(ones, label_rows[known], labels[known], lines, n_labels)
    layout = Layout(numbered=(first, n_features, n_labels))
    return Data(X, Y if len(labels) else None, None, layout)


def _rows(text: str, declared: re.Match[str] | None) -> tuple[pa.Array, np.ndarray]:
    """The lines that are rows, and their numbers. A row of zeros is written as one space."""
    lines = cells.split_lines(text.removesuffix("\n"), ":")
    is_row = cells.flags(pc.equal(lines, " "))
    if "#" in text:
        lines = pc.replace_substring_regex(lines, "#.*", "")
    is_filled = cells.flags(pc.not_equal(pc.ascii_trim_whitespace(lines), ""))
    is_row = is_row | is_filled
    if declared:
        below = np.arange(len(lines)) > declared[0].count("\n")
        readings = [rows & below for rows in (is_filled, is_row, below)]
        is_row = next((rows for rows in readings if rows.sum() == int(declared[1])), readings[1])
        if is_row.sum() != int(declared[1]):
            raise ValueError(f"line 1 declares {declared[1]} rows, but {is_row.sum()} follow.")
    if not is_row.any():
        raise ValueError("there are no rows from line 1 on.")
    return lines.filter(is_row), np.flatnonzero(is_row) + 1


def _tokens(content: pa.Array, lines: np.ndarray) -> list[tuple[np.ndarray, pa.Array]]:
    """The row and the text of every pair, then of every label."""
    split = pc.ascii_split_whitespace(pc.replace_substring(content, ",", " "))
    tokens, rows = split.flatten(), pc.list_parent_indices(split).to_numpy()
    is_pair = cells.flags(pc.match_substring(tokens, ":"))
    is_label = ~is_pair & cells.flags(pc.not_equal(tokens, ""))
    if len(late := np.flatnonzero(is_pair[:-1] & is_label[1:] & (np.diff(rows) == 0))):
        raise ValueError(
            f"line {lines[rows[late[0]]]}: only index:value pairs may follow the first pair, "
            "and values need decimal points."
        )
    return [(rows[kind], tokens.filter(kind)) for kind in (is_pair, is_label)]
