"""The commands that fit: from options and files to models."""

import os
import re
from dataclasses import replace
from functools import cached_property
from inspect import signature
from textwrap import shorten
from typing import Any

import networkx as nx
import numpy as np
import pandas as pd
from scipy import sparse

import mtgraph as mt
from mtgraph.cli import choosing, community, files, promises
from mtgraph.cli.commands import MODELS
from mtgraph.cli.families import FamilyOptions
from mtgraph.data.features.inferring import fit_columns, free_text
from mtgraph.data.parsing.text import folded
from mtgraph.data.schema import describe
from mtgraph.data.tables import preview
from mtgraph.data.targets import Targets, read_targets
from mtgraph.errors import Option, OptionError
from mtgraph.io.source import Source
from mtgraph.io.table import find_columns
from mtgraph.saving import privacy

SETTINGS = ("alpha", "l1_ratio", "features", "exclusive", "weighting", "effort")
MAX_SHOWN = 10  # columns of each role
MAX_WIDTH = 120


class Training:
    """The data and the model settings that the options describe."""

    def __init__(self, data: str, targets: str | None, graph: str | None, **options: Any) -> None:
        settings = {name: options.pop(name) for name in SETTINGS}
        self.settings = {name: value for name, value in settings.items() if value is not None}
        declared = FamilyOptions(options.pop("family"), options.pop("on"), options.pop("order"))
        latent = {name: options.pop(name) for name in community.OPTIONS}
        roles = {name: options.pop(name) for name in ("weights", "groups", "offset")}
        levels = files.listed(options.pop("levels"))
        options["text"] = [*options["text"], *declared.worded_targets]
        self.promise = promises.parse(*(options.pop(name, None) for name in promises.OPTIONS))
        rules = options.pop("rules", None)
        self.rules = rules and mt.io.read_rules(rules, encoding=options["encoding"])
        found = files.read(data, _targets(targets), levels=levels, **options)
        if found.Y is None:
            raise ValueError(f"{data} does not say which columns are targets. Give --targets.")
        if family := declared.family(found.target_names):
            self.settings["family"] = family
        self.latent = community.latent_settings(latent, data, found.X, options)
        self.settings |= self.latent
        self.inputs = [data, targets, graph, rules, latent["traits"]]
        self.X, self.Y, self.layout = found.X, found.Y, found.layout
        parts = {"feature": (found.X, found.feature_names), "target": (found.Y, found.target_names)}
        self.sparse_names = {
            role: names for role, (part, names) in parts.items() if sparse.issparse(part)
        }
        self.target_names = None if isinstance(found.Y, pd.DataFrame) else found.target_names
        self.graph, self.is_hierarchy = graph or found.graph, not graph and found.graph is not None
        self.has_one_path = bool(self.is_hierarchy and self.layout.paths and not self.layout.tags)
        self.has_graph_option = bool(graph)
        self.extra_nodes: list[str] = []  # those of a graph file that are not targets
        if graph and graph not in ("tree", "auto"):
            self._read_graph(graph, found.target_names, options["encoding"])
        self.by_row: dict[str, Any] = {
            role: self._take_column(name) for role, name in roles.items()
        }
        if self.by_row["groups"] is None:
            self.by_row["groups"] = found.groups
        for role in ("weights", "offset"):
            if (column := self.by_row[role]) is not None:
                files.require_numbers(column, role)

    def _read_graph(self, path: str, targets: Any, encoding: str | None) -> None:
        if not os.path.isfile(path):
            raise ValueError(f"There is no file {path}. --graph takes a file, tree or auto.")
        graph = mt.io.read_graph(path, encoding=encoding)
        named = {str(target): target for target in targets}
        alike = {_squeezed(name): name for name in named}
        self.extra_nodes = [node for node in graph if node not in named]
        for node in self.extra_nodes:
            if target := alike.get(_squeezed(node)):
                raise ValueError(
                    f"{path} has {node!r}, but the target is {target!r}. Spell them alike."
                )
        self.graph = nx.relabel_nodes(graph, named)
        self.is_hierarchy = Source(path).suffix == ".obo" or "exclusive" in self.settings

    def _take_column(self, wanted: str | None) -> pd.Series | None:
        if wanted is None:
            return None
        if not isinstance(self.X, pd.DataFrame):
            raise ValueError(f"A sparse file has no column {wanted!r} to set apart.")
        if wanted == self.X.index.name:
            return self.X.index.to_series()
        (name,) = find_columns([wanted], list(self.X.columns))
        return self.X[name] if name in self.latent.get("random_effects", ()) else self.X.pop(name)

    @cached_property
    def targets(self) -> Targets:
        """Y as a model would read it; sparse, if it was a column of tags."""
        family = self.settings.get("family")
        if self.layout.label_column and self.Y.shape[1] > 1 and family is None:
            return read_targets(sparse.csr_array(self.Y.to_numpy()), None, None, self.Y.columns)
        return read_targets(self.Y, family, None, self.target_names)

    @cached_property
    def has_text(self) -> bool:
        is_frame = isinstance(self.X, pd.DataFrame)
        return is_frame and bool(free_text(fit_columns(self.X, np.ones(len(self.X)))))

    def default_model(self) -> choosing.Choice:
        if self.latent:
            return choosing.Choice("LatentFactors", "only it takes those options")
        if self.is_hierarchy:
            return choosing.Choice("Hierarchy", "the labels form a hierarchy")
        if self.graph is not None:
            return choosing.Choice("BayesNet", "it takes the graph")
        needs_glms = self.by_row["offset"] is not None or bool(
            {"l1_ratio", "family"} & {*self.settings}
        )
        return choosing.choose_model(self.targets, has_text=self.has_text, needs_glms=needs_glms)

    def chosen_model(self, name: str | None) -> Any:
        """The model of that class; or the default, announced."""
        if name is not None:
            return self.model(name, strict=True)
        name, reason = self.default_model()
        model = self.model(name, strict=True)
        files.note(f"The model is {name}, as {reason}. --model chooses another.")
        return model

    def evident_rules(self) -> list[Any]:
        """At least one label, if the rows are tagged and none lacks a tag."""
        is_tagged = self.has_text or (self.layout.label_column and not self.is_hierarchy)
        if not (is_tagged and choosing.is_never_empty(self.targets)):
            return []
        files.note("Every row has a label, so every prediction will have one.")
        return [mt.rules.at_least(1)]

    def model(self, name: str, *, strict: bool) -> Any:
        """The model of that class. If `strict`, an option that it cannot use is an error."""
        model_class = getattr(mt, name)
        takes = signature(model_class).parameters
        settings = dict(self.settings)
        if self.graph is not None and ("graph" in takes or self.has_graph_option):
            settings["graph"] = self.graph
        elif name == "Hierarchy":
            raise ValueError("A hierarchy needs --graph, or targets that are paths.")
        elif name in ("BayesNet", "CRF", "GaussianCRF"):
            settings["graph"] = "auto"
        if name == "Hierarchy":
            settings.setdefault("exclusive", self.has_one_path)
        elif self.extra_nodes and "graph" in takes:
            raise ValueError(
                f"The graph has {preview(self.extra_nodes)}, which the targets lack. Correct the "
                "names, put the header source,target above the edges, or add --model hierarchy "
                "for a taxonomy."
            )
        if settings.get("features") == "linear" and name != "LatentFactors":
            del settings["features"]  # the others have no curves unless asked
        if settings.get("family") == getattr(model_class, "family", None):
            settings.pop("family", None)
        if strict and (unused := [setting for setting in settings if setting not in takes]):
            advice = "takes no {}, --on or --order." if unused[0] == "family" else "takes no {}."
            raise OptionError(name, advice, Option(unused[0].removeprefix("n_")))
        return model_class(**{key: value for key, value in settings.items() if key in takes})

    def attach_layout(self, model: Any) -> None:
        """Save with the model how to read new rows: as these were, less weights and groups."""
        names = {role: getattr(column, "name", None) for role, column in self.by_row.items()}
        model.offset_column_, layout = names["offset"], self.layout
        if isinstance(self.X, pd.DataFrame):
            weights, groups = (
                names[role] if names[role] in layout.features else None  # else the rows' ids
                for role in ("weights", "groups")
            )
            needed = {*self.X.columns, model.offset_column_}
            features = tuple(name for name in layout.features if name in needed)
            layout = replace(layout, features=features, weights=weights, groups=groups)
        model.layout_ = layout

    def describe(self, model: Any) -> pd.DataFrame:
        """What `model` will take each column to mean."""
        table = describe(self.X, self.Y, getattr(model, "family", None), types=self.layout.types)
        table["column"] = table["column"].astype(str)
        for role, names in self.sparse_names.items():
            table.loc[table["role"] == role, "column"] = list(map(str, names))
        return table

    def report(self) -> None:
        """Say what was read, so that nothing is filled in or set aside in silence."""
        rows, features = self.X.shape
        facts = [f"{rows:,} rows", f"{features:,} features", f"{self.Y.shape[1]:,} targets"]
        if self.layout.id_column is not None:
            facts.append(f"ids in {self.layout.id_column or 'the first column'}")
        if ignored := [name for name in dict.fromkeys(self.layout.ignored) if name]:
            facts.append(f"without {preview(ignored)}")
        if n_missing := files.count_missing(self.Y):
            facts.append(f"{n_missing:,} target cells not observed")
        files.note(f"Read {', '.join(facts)}.")
        files.note_imputation(self.X)


def inspect(training: Training, name: str | None, output: str | None) -> None:
    files.check_outputs([output], training.inputs)
    model = training.chosen_model(name)
    training.report()
    files.write_table(training.describe(model), output)


def fit(training: Training, name: str | None, output: str, *, training_rows: bool) -> None:
    files.check_outputs([output], training.inputs)
    model = training.chosen_model(name)
    if not training_rows:
        privacy.check_before_fit(model)
    training.report()
    files.note(_abridged(training.describe(model)))
    Y = training.targets if isinstance(model, mt.LabelTree) else training.Y
    rules = list(training.rules or ())
    if name is None and not training.promise:  # a promise may need the empty set
        rules += training.evident_rules()
    if rules:
        model = mt.Constrained(model, rules)
    if training.promise:
        model = mt.Guaranteed(model, **training.promise)
    by_row = training.by_row
    model.fit(
        training.X,
        Y,
        by_row["weights"],
        by_row["groups"],
        offset=by_row["offset"],
        target_names=training.target_names,
    )
    training.attach_layout(model)
    mt.save(model, output, training_rows=training_rows)
    files.note(f"Saved {shorten(repr(model), MAX_WIDTH, placeholder=' ...)')} to {output}.")


def compare(
    training: Training,
    classes: dict[str, str],
    losses: str,
    cv: int,
    given: str | None,
    *,
    output: str | None,
    plot: str | None,
) -> None:
    files.check_outputs([output, plot], training.inputs)
    if not classes:
        default = training.default_model().name
        classes = {label: name for label, name in MODELS.items() if name == default}
    models: dict[Any, Any] = {
        label: training.model(name, strict=len(classes) == 1) for label, name in classes.items()
    }
    names = {str(name): name for name in training.target_names or training.Y.columns}
    known = [names.get(name, name) for name in files.listed(given)]
    training.report()
    table = mt.compare(
        models,
        training.X,
        training.Y,
        files.listed(losses) or None,
        cv,
        groups=training.by_row["groups"],
        given=known,
        sample_weight=training.by_row["weights"],
        offset=training.by_row["offset"],
        target_names=training.target_names,
    )
    files.write_table(table.round(5), output)
    if plot:
        mt.plot.comparison(table).savefig(plot)


def _abridged(table: pd.DataFrame) -> str:
    """A description in a few lines. Columns that differ from the others are kept first."""
    is_repeat = table.duplicated(["role", "type", "detail"])
    shown = table.loc[is_repeat.sort_values(kind="stable").index].groupby("role").head(MAX_SHOWN)
    widths = [shown[name].str.len().max() for name in ("column", "role", "type")] + [0]
    lines = [
        "  " + "  ".join(map(str.ljust, row, widths))[:MAX_WIDTH].rstrip()
        for row in shown.sort_index().itertuples(index=False)
    ]
    if n_hidden := len(table) - len(shown):
        lines.append(f"  and {n_hidden:,} more columns, which mtgraph inspect lists")
    return "\n".join(lines)


def _squeezed(name: str) -> str:
    return re.sub(r"[\s_]", "", folded(name))


def _targets(text: str | None) -> Any:
    if text is None or os.path.isfile(text) or "," not in text:
        return int(text) if text and re.fullmatch(r"-?\d+", text) else text
    return files.listed(text)
