"""The usual measures of predictions, in one table."""

from typing import Any

import numpy as np
import pandas as pd

from mtgraph import losses
from mtgraph.data.targets import TargetSpace
from mtgraph.losses.aligning import align, one_marginal_a_label
from mtgraph.rows import Array, Matrix, dense, row_blocks

RANKS = (1, 3, 5)


def report(Y: Any, H: Any, marginals: Any = None, *, by_target: bool = False) -> Any:
    """Measure the decisions `H`, and labels' probabilities `marginals`, against the truth `Y`.

    Cells of `Y` that are NaN do not count. A mean over labels leaves out those for which the
    measure is undefined: F1 of a label that is never on nor predicted, and AUC of a constant one.

    Parameters
    ----------
    Y, H, marginals : (n, m)
        Frames are matched by column name.
    by_target : bool
        Whether to measure each target alone.

    Returns
    -------
    Series
        The losses ``hamming`` and ``subset``. For labels that are on or off, also the scores ``f1``
        (the mean over rows), ``f1_micro`` and ``f1_macro``; and given `marginals`, ``auc`` (the
        mean over labels), ``p@1``, ``p@3`` and ``p@5``. If a target has fractions in `Y` or `H`,
        the means over the targets of the measures below.
    frame, if `by_target`
        Each label's ``support`` (the rows in which it is on), ``hamming``, ``precision``,
        ``recall``, ``f1`` and, given `marginals`, ``auc``. Unless all are labels: ``squared``,
        ``absolute`` and ``r2`` for a target with fractions, and ``hamming`` for the others.

    Examples
    --------
    >>> report([[1, 0], [1, 1]], [[1, 0], [1, 0]]).round(2).to_dict()
    {'hamming': 0.25, 'subset': 0.5, 'f1': 0.83, 'f1_micro': 0.8, 'f1_macro': 0.5}
    """
    space, truth, decisions = align(Y, H, needs="discrete", decides_numbers=False)
    if marginals is not None:
        space.require_labels("report() of marginals")
    if not space.is_discrete or (by_target and not space.is_multilabel):
        y, h = (pd.DataFrame(dense(codes), columns=space.columns) for codes in (truth, decisions))
        if not space.is_discrete and (y.isin([0, 1]) | y.isna()).all(axis=None):
            raise ValueError("Y holds labels, but H holds fractions. Pass those as the marginals.")
        return cellwise_report(y, h, space.n_states == 0, by_target=by_target)
    values = {} if by_target else {"hamming": losses.Hamming()(Y, H)}
    if not by_target:
        values["subset"] = losses.SubsetZeroOne()(Y, H)
    if marginals is not None or space.is_multilabel:
        hits, n_true, n_predicted, n_observed = _counts(truth, decisions)
        table = {
            "support": n_true,
            "hamming": _ratio(n_true + n_predicted - 2 * hits, n_observed),
            "precision": _ratio(hits, n_predicted),
            "recall": _ratio(hits, n_true),
            "f1": _ratio(2 * hits, n_true + n_predicted),
        }
        frame = pd.DataFrame(table, pd.Index(space.columns, name="target"))
        if marginals is not None:
            labels, marginals = one_marginal_a_label(Y, marginals)
            frame["auc"] = _auc(*align(labels, marginals, needs="binary", decides_numbers=True))
        if by_target:
            return frame
        values["f1"] = 1 - losses.FBeta()(Y, H)
        values["f1_micro"] = float(_ratio(2 * hits.sum(), (n_true + n_predicted).sum()))
        values["f1_macro"] = frame["f1"].mean()
        if marginals is not None:
            values["auc"] = frame["auc"].mean()
            values |= {f"p@{k}": 1 - losses.PrecisionAtK(k)(labels, marginals) for k in RANKS}
    return pd.Series(values, name="value").rename_axis("metric")


def cellwise_report(Y: pd.DataFrame, H: pd.DataFrame, is_numeric: Array, *, by_target: bool) -> Any:
    """Squared loss, absolute loss and R² of the numeric targets, and Hamming loss of the others."""
    parts = {}
    if is_numeric.any():
        numbers = Y[H.columns[is_numeric]].astype(float)
        errors, variance = numbers - H.loc[:, is_numeric].to_numpy(float), numbers.var(ddof=0)
        parts = {"squared": (errors**2).mean(), "absolute": errors.abs().mean()}
        parts["r2"] = 1 - parts["squared"] / variance.where(variance > 0)
    if states := [name for name in H.columns[~is_numeric] if Y[name].notna().any()]:
        parts["hamming"] = pd.Series({j: losses.Hamming()(Y[[j]], H[[j]]) for j in states})
    table = pd.DataFrame(parts, H.columns).rename_axis("target")
    return table if by_target else table.mean().rename("value").rename_axis("metric")


def _counts(truth: Matrix, decisions: Matrix) -> Array:
    """(4, m): each label's rows that are on in both, in `truth`, in `decisions`; and observed."""
    counts = np.zeros((4, truth.shape[1]), np.int64)
    for rows in row_blocks(*truth.shape):
        y, h = dense(truth[rows]), dense(decisions[rows])
        observed = y == y
        is_true, is_predicted = y > 0, (h > 0) & observed
        counts += np.sum([is_true & is_predicted, is_true, is_predicted, observed], axis=1)
    return counts


def _auc(space: TargetSpace, truth: Matrix, scores: Matrix) -> pd.Series:
    """The share of a label's pairs of an on row and an off row that are in order; a tie is half."""
    areas = np.empty(space.n_targets)
    for columns in row_blocks(space.n_targets, truth.shape[0]):
        y, h = (np.asarray(dense(cells[:, columns]), float).T for cells in (truth, scores))
        disorder = losses.RankLoss().evaluate(space, y, h)  # with the labels as its rows
        areas[columns] = np.where((y == 0).any(axis=1) & (y == 1).any(axis=1), 1 - disorder, np.nan)
    return pd.Series(areas, space.columns)


def _ratio(top: Any, bottom: Any) -> Array:
    return top / np.where(bottom > 0, bottom, np.nan)
