"""Test each pair of targets for dependence, with and without x.

The conditional test is the generalised covariance measure (Shah and Peters, 2020): the weighted sum
of the products of two targets' residuals, over its standard error. Intervals are on Fisher's z
scale, with a sandwich variance that does not assume normal residuals, and that is clustered if rows
come in groups (Liang and Zeger, 1986). Rare states get Fisher's exact test as well.
"""

from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from scipy import sparse
from scipy.special import stdtr, stdtrit

from mtgraph import glm
from mtgraph._util.parameters import check_limit
from mtgraph._util.progress import working
from mtgraph.data.features import fit_encoder
from mtgraph.data.features.columns import FeatureColumns, as_feature_table
from mtgraph.data.targets import TargetSpace, read_targets
from mtgraph.data.training import RawData, TrainingData
from mtgraph.graphs import edge_columns
from mtgraph.rows import Array, Matrix
from mtgraph.structure.residuals import FoldRegressions, Residuals, pair_sums
from mtgraph.structure.terms import regressions_with, rows_without_telling_gaps, select_terms

CONFIDENCE = 0.95
FEW_MEETINGS = 5  # expected rows with both states, below which a normal tail is a poor guide
MAX_COLUMNS, MAX_CELLS = 6000, 2**27  # of residuals


class _Tests(NamedTuple):
    """For each pair: the correlation, its interval, and the z-score and p-value of independence."""

    value: Array
    low: Array
    high: Array
    z: Array
    p: Array


@working("Testing dependence")
def dependence(
    X: Any,
    Y: Any,
    family: Any = None,
    sample_weight: Any = None,
    graph: Any = None,
    *,
    groups: Any = None,
    offset: Any = None,
    weighting: str = "auto",
) -> pd.DataFrame:
    """Each pair's correlation, beside the correlation that remains once x is accounted for.

    Only the second kind is a reason for an edge. It is the correlation of the held-out residuals of
    one GLM a target, on x and on the curves and products of x that the targets call for. For counts
    and Gamma targets both are rank correlations, which a few large values cannot dominate.

    Parameters
    ----------
    X, Y, family, sample_weight
        As in a model's `fit`. A pair is judged on the rows that observe both. The conditional test
        leaves out rows that lack a feature which moves several targets.
    graph : networkx graph, optional
        Test only the pairs that it joins.
    groups : (n,), optional
        Rows that may resemble each other, such as the plots of a site. Each group counts as one
        piece of evidence. By default near copies and runs in time are found, and grouped.
    offset : (n,) or (n, m), optional
        Added to the linear predictors, for both correlations.
    weighting : {"auto", "repeats", "sampling"}
        What `sample_weight` means, as in a model.

    Returns
    -------
    frame
        A row for each pair of `source` and `target`, surest conditional dependence first. A
        multi-state target appears by state, as ``size=XL``. ``marginal`` and ``conditional`` each
        come with a 95% interval (``_low``, ``_high``) and a p-value (``_p``), adjusted for the
        false discovery rate by Benjamini and Hochberg's method. A constant target has NaN.

    Examples
    --------
    >>> import mtgraph as mt
    >>> table = mt.dependence(*mt.datasets.election_survey())
    >>> table.loc[0, ["source", "target"]].tolist()
    ['republican', 'votes_dole']
    """
    targets = read_targets(Y, family)
    if targets.is_soft:
        raise ValueError("Y holds fractions: round them, or declare family='gaussian'.")
    space, n_columns = targets.space, len(targets.space.marginal_columns[0])
    way_out = "Test some columns of Y, or let mt.BayesNet('auto') find the strongest pairs."
    check_limit(n_columns, MAX_COLUMNS, "targets and states to test in pairs", way_out)
    n_cells = n_columns * targets.codes.shape[0]
    check_limit(n_cells, MAX_CELLS, "cells of Y to test", "Test a sample of the rows.")
    pairs = _pairs(space, graph)
    raw = RawData(X, Y, sample_weight, groups, offset).checked(targets).weighted(weighting)
    encoder, features = fit_encoder(
        raw.X, targets.codes, raw.weights, standardize=True, features=None, seed=0
    )
    data = raw.encoded(features, seed=0).with_related_rows_grouped()
    without_x = replace(data, X=np.empty((len(data), 0)))
    means = FoldRegressions(without_x, np.empty((0, len(data))), penalty=glm.Penalty())
    marginal = _test(means, data, pairs)

    terms = select_terms(data)
    gaps = _gaps(encoder.columns, raw.X)[raw.weights > 0]
    if gaps.sum() and not (rows := rows_without_telling_gaps(data, terms, gaps)).all():
        terms = select_terms(data := data[rows])
    conditional = _test(regressions_with(data, terms), data, pairs)

    table = {"source": space.marginal_names[pairs[0]], "target": space.marginal_names[pairs[1]]}
    for name, (value, low, high, _, p) in ("marginal", marginal), ("conditional", conditional):
        table |= {name: value, f"{name}_low": low, f"{name}_high": high, f"{name}_p": _adjusted(p)}
    order = np.lexsort([-np.abs(conditional.z), conditional.p])
    return pd.DataFrame(table).iloc[order].reset_index(drop=True)


def _pairs(space: TargetSpace, graph: Any) -> tuple[Array, ...]:
    """The two columns of each pair."""
    joined = np.triu(np.full((space.n_targets,) * 2, graph is None), 1)
    if graph is not None:
        joined[tuple(edge_columns(graph, space.names, directed=False).T)] = True
    owners = space.marginal_columns[0]
    return np.nonzero(joined[np.ix_(owners, owners)])


def _gaps(columns: FeatureColumns, X: Any) -> Matrix:
    """(n, d) CSR: the cells of the encoded features whose value is unknown."""
    matrix = columns.matrix(X)[:, : len(columns.numeric)]
    rows, features = (matrix != matrix).nonzero()  # only NaN differs from itself
    parts = [sparse.csr_array((np.ones(len(rows), bool), (rows, features)), matrix.shape)]
    for categories in columns.categories:
        is_gap = pd.DataFrame(as_feature_table(X)).iloc[:, [categories.column]].isna().to_numpy()
        parts.append(sparse.csr_array(is_gap)[:, np.zeros(len(categories.levels), int)])
    return sparse.hstack(parts, format="csr")


def _test(regressions: FoldRegressions, data: TrainingData, pairs: tuple[Array, ...]) -> _Tests:
    residuals, weights = regressions.residuals(), data.weights
    values, observed, expected = residuals.values, residuals.observed, residuals.variances
    # A repeated row adds its own noise each time. A sampling weight multiplies one row's.
    squares, twice = values**2, weights**2 if data.weighting == "sampling" else weights
    freedom = np.inf if data.groups is None else max(len(np.unique(data.groups)) - 1, 1)
    with np.errstate(divide="ignore", invalid="ignore"):
        sums_of_squares = pair_sums(squares, observed, weights)
        scale = np.sqrt(sums_of_squares * sums_of_squares.T)
        r = (pair_sums(values, values, weights) / scale).clip(-1 + 1e-12, 1 - 1e-12)
        product_variance = pair_sums(squares, squares, twice) / scale**2
        skew = pair_sums(squares * values, values, twice) / (sums_of_squares * scale)
        tails = pair_sums(squares**2, observed, twice) / sums_of_squares**2
        sandwich = (
            product_variance * (1 + r**2 / 2) - r * (skew + skew.T) + r**2 * (tails + tails.T) / 4
        )
        # The products of two rare labels that never occur together hardly vary, which would make
        # the test far too sure. So their variance is at least what independence implies.
        floor = pair_sums(expected, expected, twice) / scale**2
        clustered = 0.0 if data.groups is None else _clustered_variance(residuals, data) / scale**2
        variance = np.maximum(product_variance, clustered)
        sandwich *= variance / product_variance
        half_width = stdtrit(freedom, 0.5 + CONFIDENCE / 2) * np.sqrt(
            np.fmax(sandwich / (1 - r**2) ** 2, floor)
        )
        low, high = np.tanh(np.arctanh(r) - half_width), np.tanh(np.arctanh(r) + half_width)
        z = (r / np.sqrt(np.maximum(variance, floor)))[pairs]
        rows_per_unit = variance * scale**2 / pair_sums(squares, squares, weights)
    exact = _exact_p_values(regressions, residuals, pairs, np.fmax(rows_per_unit[pairs], 1))
    p_values = 2 * np.minimum(stdtr(freedom, -np.abs(z)), exact)
    return _Tests(r[pairs], low[pairs], high[pairs], z, p_values)


def _clustered_variance(residuals: Residuals, data: TrainingData) -> Array:
    """(K, K): of the weighted sum of each pair's products, from the spread of the groups' sums."""
    groups = pd.factorize(data.groups)[0]
    by_group = sparse.csr_array((data.weights, (groups, np.arange(len(data)))))
    n_groups, values = by_group.shape[0], residuals.values
    shares = by_group.sum(axis=1)[:, None] / data.weights.sum()
    variances = np.zeros((values.shape[1],) * 2)
    for column, column_values in enumerate(values.T):
        sums = (by_group * column_values).tocsr() @ values[:, column:]
        variances[column, column:] = ((sums - shares * sums.sum(axis=0)) ** 2).sum(axis=0)
    return np.maximum(variances, variances.T) * n_groups / max(n_groups - 1, 1)


def _exact_p_values(
    regressions: FoldRegressions, residuals: Residuals, pairs: tuple[Array, ...], unit: Array
) -> Array:
    """For each pair of rare states, the chance that they meet as often as they do; else 1.

    This is Fisher's exact test, in a population of the size that makes them meet as often as x
    predicts. `unit` is the number of rows that count as one, for each pair.
    """
    from scipy.stats import hypergeom

    weights, observed, (a, b) = regressions.weights, residuals.observed, pairs
    is_flipped = weights @ (regressions.values * observed) > weights @ observed / 2
    seen = observed * regressions.is_state * abs(is_flipped - regressions.values)
    chances = regressions.is_state * (seen - np.where(is_flipped, -1, 1) * residuals.values)
    totals, crossed = pair_sums(seen, observed, weights), pair_sums(seen, chances, weights)
    by_chance = pair_sums(chances, chances, weights)[pairs]
    # Four estimates of the count under independence. The last is doubly robust: right if either
    # target's regression is. Their maximum gives the most conservative test.
    expected = np.max(
        [by_chance, crossed[a, b], crossed[b, a], crossed[a, b] + crossed[b, a] - by_chance], axis=0
    )
    met, expected = np.floor(pair_sums(seen, seen, weights)[pairs] / unit + 1e-9), expected / unit
    rare = (met > np.maximum(expected, 1)) & (expected < FEW_MEETINGS)
    first, second = (
        np.ceil(total[rare] / unit[rare] - 1e-9) for total in (totals[a, b], totals[b, a])
    )
    population = np.floor(first * second / np.maximum(expected[rare], 1e-6) + 1e-6)
    population = np.maximum(population, first + second - met[rare])
    p_values = np.ones(len(met))
    p_values[rare] = hypergeom.sf(met[rare] - 1, population, first, second)
    return p_values


def _adjusted(p_values: Array) -> Array:
    """By Benjamini and Hochberg's method. NaN stays NaN."""
    from statsmodels.stats.multitest import fdrcorrection

    adjusted, tested = p_values.copy(), ~np.isnan(p_values)
    adjusted[tested] = fdrcorrection(p_values[tested])[1]
    return adjusted
