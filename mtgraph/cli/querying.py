"""The commands that use a saved model."""

import re
from dataclasses import replace
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd

import mtgraph as mt
from mtgraph.cli import files, promises
from mtgraph.data.features import encoded_once
from mtgraph.data.tables import index_of, preview
from mtgraph.data.targets import encode_as_given
from mtgraph.distributions.outcomes import as_keys
from mtgraph.io.table import find_columns
from mtgraph.models.base import Model
from mtgraph.rows import dense

MAX_SHOWN = 40


class Query:
    """A saved model, and the rows of a file as it needs them."""

    def __init__(
        self,
        model: str,
        data: str,
        output: str | None,
        *,
        given: bool = False,
        is_truth: bool = False,
        is_training: bool = False,
        **reading: Any,
    ) -> None:
        """If the file `is_truth`, a blank cell lists no labels, and unknown labels are kept.

        If it `is_training`, X also has the columns of the fit's weights and groups.
        """
        files.check_outputs([output], [model, data, reading.get("targets")])
        self.output, self._has_noted = output, False
        self.model = _load(model)
        layout = getattr(self.model, "layout_", None) or _layout_of(self.model)
        if is_truth and layout.label_sources:
            reading["blanks"] = reading["blanks"] or "absent"
            layout = replace(layout, targets=()) if layout.label_column else layout
        if is_training:
            apart = filter(None, (layout.weights, layout.groups))
            layout = replace(layout, features=tuple(dict.fromkeys((*layout.features, *apart))))
        found = files.read(data, like=layout, **reading)
        if isinstance(found.Y, pd.DataFrame):  # a file's names are text, and a model's need not be
            names = {str(name): name for name in self.model.space_.names}
            found = replace(found, Y=found.Y.rename(columns=names))
        self.layout, self.found = layout, found
        self.X, self.evidence = found.X, found.Y if given else None
        if given and found.Y is None:
            raise ValueError(f"--given needs a column of {data} that is named after a target.")
        column = self.model.offset_column_ if self.model.needs_offset_ else None
        self.offset = None if column is None else files.require_numbers(self.X[column], "offset")
        files.note_imputation(self.X)

    @cached_property
    def distribution(self) -> Any:
        if not hasattr(self.model, "predict_distribution"):
            raise ValueError(f"{type(self.model).__name__} gives decisions, and no distribution.")
        p = self.model.predict_distribution(self.X, self.offset)
        return p if self.evidence is None else p.condition(self.evidence)

    def decisions(self, loss: str | None) -> pd.DataFrame:
        model = self.model
        if isinstance(model, mt.Guaranteed):
            if self.evidence is None and model.promises_for(loss):
                return promises.answers(model, self.X, self.offset, self.framed)
            files.note(
                "The guarantee does not cover these decisions: leave out --loss and --given."
            )
        if isinstance(model, mt.TunedThresholds) and self.evidence is not None and not loss:
            raise ValueError("The thresholds were not tuned for --given. Name a --loss to use it.")
        # A model's own `predict` may do more than decode, as that of tuned thresholds does.
        has_own_way = type(model).predict is not Model.predict
        has_distribution = hasattr(model, "predict_distribution")
        with encoded_once(self.X):
            if self.evidence is None and (has_own_way or not has_distribution):
                values = model.predict(self.X, loss, self.offset)
            else:
                values = self.distribution.decode(loss or model.default_loss)
            if has_distribution:
                self.note_estimate(loss or model.default_loss)
        return self.framed(values)

    def marginals(self) -> pd.DataFrame:
        if (p := self.distribution).space.is_real.any():
            raise ValueError("Real-valued targets have no --marginals. Ask for --quantiles.")
        values = p.marginals()
        self.note_estimate("marginals")
        return self.framed(values, p.space.marginal_names)

    def quantiles(self, levels: list[float]) -> pd.DataFrame:
        """A column for each target and level, such as ``load_q0.05``."""
        tables = [self.framed(self.distribution.quantile(q)).add_suffix(f"_q{q}") for q in levels]
        self.note_estimate("quantile")
        return files.side_by_side(tables)

    def note_estimate(self, query: Any, rows: slice | None = None) -> None:
        """Say so, once, if the answer to `query` is not exact."""
        p = self.distribution if rows is None else self.distribution[rows]
        if not self._has_noted and not p.is_exact(query):
            self._has_noted = True
            files.note("Some of these answers are estimates, or not proved best.")

    def weights_and_groups(self) -> tuple[Any, Any]:
        """Those of the fit, in a file that `is_training`."""
        weights, groups = self.layout.weights, self.layout.groups
        return (
            None if weights is None else files.require_numbers(self.X[weights], "weights"),
            self.found.groups if groups is None else self.X[groups],
        )

    def require_one_decision(self, purpose: str, decisions: pd.DataFrame) -> None:
        """Refuse a guarantee's bounds, and rows that it passes on."""
        if decisions.shape[1] > self.model.space_.n_targets or decisions.isna().any(axis=None):
            raise ValueError(
                f"{purpose} needs a decision for every row, which this model's guarantee does not "
                "give. Pass another --loss to decide without it."
            )

    def row_names(self) -> pd.Index:
        """For results with several lines a row: the ids, or else the rows' numbers from 1."""
        ids = index_of(self.X)
        if ids is None or (isinstance(ids, pd.RangeIndex) and ids.name is None):
            return pd.RangeIndex(1, self.X.shape[0] + 1, name="row")
        return ids

    def write_by_row(self, table: pd.DataFrame) -> None:
        """Write a long frame, whose index holds the rows' ids or their positions."""
        ids, names = index_of(self.X), self.row_names()
        files.write_table(
            table if names is ids else table.set_axis(names[table.index]), self.output
        )

    def framed(self, values: Any, columns: pd.Index | None = None) -> pd.DataFrame:
        """`values` with the rows' ids, and with `columns`: by default, the targets."""
        if isinstance(values, pd.DataFrame):
            return values
        columns = self.model.space_.columns if columns is None else columns
        return pd.DataFrame(dense(values), index_of(self.X), columns)


def predict(
    loss: str | None,
    top: int | None,
    quantiles: list[float] | None,
    *,
    marginals: bool,
    tags: bool,
    value_of_information: bool,
    **options: Any,
) -> None:
    query = Query(**options)
    if top:
        query.write_by_row(query.distribution.top_labels(top))
        query.note_estimate("marginals", slice(1))
    elif quantiles:
        files.write_table(query.quantiles(quantiles), query.output)
    elif value_of_information:
        values = query.distribution.value_of_information(loss or query.model.default_loss)
        files.write_table(query.framed(values), query.output)
    elif tags:
        files.write_table(_as_tags(query, query.decisions(loss)), query.output)
    else:
        files.write_table(query.marginals() if marginals else query.decisions(loss), query.output)


def _as_tags(query: Query, decisions: pd.DataFrame) -> pd.DataFrame:
    """Each row's labels in one cell. A path stands for its ancestors too."""
    space, layout = query.model.space_, query.layout
    space.require_multilabel("--tags")
    query.require_one_decision("--tags", decisions)
    names = space.columns.astype(str)
    mark = next((m for m in (layout.tags or "|", *"|;,\t") if not any(m in n for n in names)), "|")
    on = dense(encode_as_given(space, decisions)) == 1
    if space.hierarchy and (layout.paths or layout.levels):
        on = space.taxonomy.tips(on)
    _, firsts, set_of_row = np.unique(
        as_keys(np.packbits(on, axis=1)), return_index=True, return_inverse=True
    )
    labels = names.to_numpy(object)
    cells = np.array([mark.join(labels[on[row]]) for row in firsts], object)
    return pd.DataFrame({layout.label_column or "tags": cells[set_of_row]}, decisions.index)


def explain(loss: str | None, top: int, targets: str | None, **options: Any) -> None:
    query = Query(**options)
    names = {str(name): name for name in query.model.space_.names}
    wanted = [names[name] for name in find_columns(files.listed(targets), list(names))]
    table = query.model.explain(query.X, top, wanted or None, loss=loss, offset=query.offset)
    query.write_by_row(table)


def sample(size: int, seed: int | None, **options: Any) -> None:
    query = Query(**options)
    p = query.distribution
    query.note_estimate("sample")
    draws = p.sample(size, seed).reshape(len(p) * size, p.space.n_targets)
    table = pd.DataFrame(draws, columns=p.space.columns)
    table.insert(0, "draw", np.tile(np.arange(1, size + 1), len(p)), allow_duplicates=True)
    files.write_table(table.set_axis(query.row_names().repeat(size)), query.output)


def show(path: str, *, output: str | None, plot: str | None) -> None:
    files.check_outputs([output, plot], [path])
    model = _load(path)
    space = model.space_
    kinds = ", ".join(f"{n} {kind}" for kind, n in pd.Series(space.kinds).value_counts().items())
    lines = [
        repr(model),
        f"features: {preview(model.encoder_.columns.labels)}",
        f"targets: {preview(space.names)} ({kinds})",
    ]
    if isinstance(model, mt.Guaranteed):
        model = model.model_
    if isinstance(model, mt.Constrained):
        lines += [f"rule: {rule!r}" for rule in model.rules_]
        model = model.model_
    if hasattr(model, "alpha_"):
        lines.append(f"penalty: {np.median(model.alpha_):.3g}")
    if has_factors := isinstance(model, mt.LatentFactors):
        lines += [f"factors: {model.n_factors_}", "mtgraph results writes its tables and figures."]
    elif hasattr(model, "summary"):
        lines += ["", model.summary().to_string(na_rep="", float_format="{:.4f}".format)]
    elif hasattr(model, "edges") and getattr(model, "estimator", None) is None:
        edges = model.edges()
        table = edges.to_string(index=False, max_rows=MAX_SHOWN)
        lines += ["", table] if len(edges) else ["edges: none"]
    files.write_text("\n".join(lines), output)
    if plot:
        (mt.plot.correlation if has_factors else mt.plot.graph)(model).savefig(plot)


def _load(path: str) -> Any:
    model = mt.load(path)
    if not isinstance(model, Model) or not model.__sklearn_is_fitted__():
        raise ValueError(f"{path} holds {model!r}, which is not a fitted model of features.")
    return model


def _layout_of(model: Any) -> mt.io.Layout:
    """How to read files for a model that was fitted in Python."""
    columns, targets = model.encoder_.columns, tuple(map(str, model.space_.names))
    if model.encoder_.transformer is not None or model.needs_offset_:
        raise ValueError("This model needs its own transformer's input, or an offset: use Python.")
    if columns.names is None:
        raise ValueError("This model was fitted on an array, so it knows no column names to read.")
    levels = {str(columns.labels[each.column]): each.levels for each in columns.categories}
    levels |= dict(zip(targets, model.space_.states, strict=True))
    text = tuple(name for name, found in levels.items() if any(isinstance(v, str) for v in found))
    # The model reads these itself, by the types that it saved.
    typed = (*dict(columns.types), *columns.ids, *(each.column for each in columns.texts))
    text += tuple(str(columns.labels[j]) for j in typed)
    for name, found in model.as_member.random_levels().items():
        if not all(re.fullmatch(r"0|[1-9]\d*", level) for level in found):
            text += (str(name),)
    return mt.io.Layout(tuple(map(str, columns.names)), targets, text=text)
