"""Find the features whose being missing says something about the targets.

Imputation alone makes a missing value look like an average one. So a feature gets a column that
marks where it is missing (the missing-indicator method) if some target's mean or spread differs
between those rows and the others. The test is the score test, ``z² = n r²`` for their correlation
r, with Bonferroni's correction; a label must pass the likelihood-ratio (G) test too. Both need only
sums over rows, so data out of core gets the same columns.
"""

from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd
from scipy import sparse, special

from mtgraph._util.partitions import Partitions
from mtgraph.data.features.columns import FeatureColumns, as_feature_table
from mtgraph.data.parsing.text import MISSING
from mtgraph.data.tables import missing_shares, take_rows, within_zero_one
from mtgraph.rows import Array, Matrix, dense, row_blocks

LEVEL = 0.01  # the chance of any indicator, if all values are missing completely at random


def may_be_missing(X: Any) -> set[int]:
    """The columns that hold NaN, or a text that usually marks a missing value."""
    table = as_feature_table(X)
    if sparse.issparse(table):
        return {column for column, _ in missing_shares(sparse.csr_array(table))}
    frame = pd.DataFrame(table)
    texts = [j for j, dtype in enumerate(frame.dtypes) if dtype.kind not in "biuf"]
    marked = {
        j
        for j in texts
        if any(str(value).strip() in MISSING for value in frame.iloc[:, j].unique())
    }
    return marked | set(np.flatnonzero(frame.isna().any()).tolist())


def with_missing_indicators(
    columns: FeatureColumns, candidates: list[int], blocks: Partitions[tuple[Any, Matrix, Array]]
) -> FeatureColumns:
    """`columns`, with an indicator for each of the `candidates` that the test finds telling.

    A block holds X as `columns` reads it, the targets' codes, and the weights.
    """
    if not candidates:
        return columns
    sums, n_other_values = blocks.sum(_block_sums, columns, candidates)
    where_missing, total = sums[:, :-1], sums[:, -1:]
    n_rows = np.maximum(total[0], 1e-300)
    means, share = total[1:] / n_rows, where_missing[0] / n_rows
    variances = np.array([means[1] - means[0] ** 2, means[2] - means[1] ** 2])
    is_testable = (variances > 1e-12 * means[1:]) & (share * (1 - share) > 1e-12)
    noise = np.where(is_testable, n_rows * share * (1 - share) * variances, np.inf)
    excess = where_missing[1:3] - share * total[1:3]
    scores = excess**2 / noise
    # The normal tail is far too thin for a rare label, so labels must pass the G test too.
    is_label = (total[1] == total[2])[0] & (total[2] == total[3])[0]
    scores = np.where(is_label, np.minimum(scores, _g_statistic(where_missing, total)), scores)
    statistics = scores.max(axis=(0, 2))
    is_informative = statistics > special.chdtri(1, LEVEL / (2 * share.size))
    # In a column of ones and blanks, a blank is a 0 already.
    found = np.flatnonzero(is_informative & (n_other_values > 0))
    # Features that are always missing together need one column between them.
    first = {where_missing[:, at].tobytes(): at for at in found[::-1]}
    return replace(columns, flagged=tuple(candidates[at] for at in sorted(first.values())))


def _g_statistic(where_missing: Array, total: Array) -> Array:
    """(k, m): the likelihood-ratio statistic for the table of being missing by a label."""

    def log_likelihood(sums: Array) -> Array:
        n_rows, n_on, n_off = np.maximum([sums[0], sums[1], sums[0] - sums[1]], 0)
        return special.entr(n_rows) - special.entr(n_on) - special.entr(n_off)

    apart = log_likelihood(where_missing[:2]) + log_likelihood(total[:2] - where_missing[:2])
    return 2 * (apart - log_likelihood(total))


def _block_sums(
    block: tuple[Any, Matrix, Array], columns: FeatureColumns, candidates: list[int]
) -> tuple[Array, Array]:
    """`_sums`, a few rows at a time: a sparse X may have NaN in very many columns."""
    X, Y, weights = block
    pieces = Partitions(row_blocks(len(weights), len(candidates)))
    return pieces.sum(
        lambda rows: _sums(take_rows(X, rows), Y[rows], weights[rows], columns, candidates)
    )


def _sums(
    X: Any, Y: Matrix, weights: Array, columns: FeatureColumns, candidates: list[int]
) -> tuple[Array, Array]:
    """The sums (4, k + 1, m) of 1, y, y² and y⁴, and (k,) each candidate's values other than 1.

    The sums are over the observed y: where each candidate is missing, and then in all the rows.
    """
    values = columns.values_of(X, candidates)
    is_lacking = np.isnan(values)
    rows = np.column_stack([is_lacking, np.ones(len(values))]).T * weights

    def summed(terms: Array) -> Array:
        if not sparse.issparse(Y):
            return rows @ terms
        return dense(rows @ sparse.csr_array((terms, Y.indices, Y.indptr), Y.shape))

    y = Y.data if sparse.issparse(Y) else Y
    sums = np.empty((4, len(rows), Y.shape[1]))
    sums[0] = rows.sum(axis=1, keepdims=True)
    if (is_missing := np.isnan(y)).any():
        sums[0] -= summed(1.0 * is_missing)
        y = np.where(is_missing, 0, y)
    sums[1:] = summed(y)
    if not within_zero_one(y):  # a label is its own square
        sums[2:] = summed(squares := y**2), summed(squares**2)
    return sums, (~is_lacking & (values != 1)).sum(axis=0)
