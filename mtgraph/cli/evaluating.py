"""The command that measures a saved model on rows whose targets are known."""

from typing import Any

import numpy as np
import pandas as pd

import mtgraph as mt
from mtgraph.cli import files
from mtgraph.cli.querying import Query
from mtgraph.data.tables import preview
from mtgraph.data.targets import TargetSpace, encode
from mtgraph.evaluation.report import cellwise_report
from mtgraph.io.table import match_names
from mtgraph.rows import dense


def evaluate(loss: str | None, *, by_target: bool, **options: Any) -> None:
    query = Query(is_truth=True, **options)
    model, space, Y = query.model, query.model.space_, query.found.Y
    if Y is None:
        raise ValueError(
            f"{options['data']} has none of the targets: {preview(space.names)}. "
            "If another file or sheet has them, give it with --targets."
        )
    has_bounds = getattr(model, "coverage", None) is not None
    if has_bounds:
        H = query.framed(model.predict(query.X, loss, query.offset))
    else:
        query.require_one_decision("evaluate", H := query.decisions(loss))
    if not isinstance(Y, pd.DataFrame):
        Y = pd.DataFrame(dense(Y), H.index, query.found.target_names)
    Y, H = Y.rename(columns=str), H.rename(columns=str)
    if query.layout.label_column:
        Y, H = _with_the_same_labels(space, Y, H)
    else:
        if unobserved := list(Y.columns[Y.isna().all()]):
            files.note(
                f"No row has a value for {preview(unobserved)}, which the figures leave out."
            )
        if space.is_multilabel:  # which state is on may have been declared
            Y, H = (_as_codes(space, table) for table in (Y, H))
    if not space.is_discrete or (by_target and not space.is_multilabel):
        table = cellwise_report(Y, H, space.n_states == 0, by_target=by_target)
    else:
        marginals = None
        if hasattr(model, "predict_distribution") and space.is_multilabel:
            marginals = query.marginals().set_axis(H.columns[: space.n_targets], axis=1)
            marginals = marginals.reindex(columns=H.columns, fill_value=0)
        table = mt.report(Y[H.columns], H, marginals, by_target=by_target)
    if has_bounds:
        truth = Y.iloc[:, : space.n_targets] if space.is_multilabel else _as_codes(space, Y)
        table["coverage"] = _coverage(query, truth, by_target=by_target)
    files.write_table(pd.DataFrame(table), query.output)


def _with_the_same_labels(
    space: TargetSpace, Y: pd.DataFrame, H: pd.DataFrame
) -> tuple[pd.DataFrame, pd.DataFrame]:
    """A label that one side lacks is off there, so one that the model never saw is missed."""
    is_unknown, known = Y.isna().all(axis=1).to_numpy(), list(H.columns)
    strangers = [name for name in Y.columns if name not in H.columns]
    respelt = {name: match for name in strangers for match in match_names([name], known).values()}
    aliases = dict(space.hierarchy.aliases) if space.hierarchy else {}
    respelt |= {name: str(aliases[name]) for name in strangers if name in aliases}
    if respelt:
        Y = Y.rename(columns=respelt).T.groupby(level=0).max().T
    if unseen := [name for name in strangers if name not in respelt]:
        files.note(f"The model does not know {preview(unseen)}, which count as missed.")
    Y, H = (side.reindex(columns=[*known, *unseen], fill_value=0) for side in (Y, H))
    if space.hierarchy:  # a tag stands for its ancestors too
        Y = pd.concat([_as_codes(space, Y[known]), Y[unseen]], axis=1)
    return Y.mul(np.where(is_unknown, np.nan, 1), axis=0) if is_unknown.any() else Y, H


def _as_codes(space: TargetSpace, table: pd.DataFrame) -> pd.DataFrame:
    """With a column for each target, even those of a hierarchy that the `table` only implies."""
    codes = encode(space, table.rename(columns={str(name): name for name in space.names}))
    return pd.DataFrame(dense(codes), table.index, space.columns.astype(str))


def _coverage(query: Query, truth: pd.DataFrame, *, by_target: bool) -> Any:
    """The share of each target's observed cells that the bounds hold, or that of complete rows."""
    space, bounds = query.model.space_, query.model.predict_bounds(query.X, query.offset)
    low, high = (_as_codes(space, query.framed(side)).to_numpy() for side in bounds)
    is_held = ((truth >= low) & (truth <= high)).astype(float).where(truth.notna())
    return is_held.mean() if by_target else is_held.min(axis=1, skipna=False).mean()
