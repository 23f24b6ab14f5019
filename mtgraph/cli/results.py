"""The command that writes what a model has learned into a folder of tables and figures."""

from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd

import mtgraph as mt
from mtgraph._util.files import replacing
from mtgraph.cli import files
from mtgraph.cli.querying import Query
from mtgraph.io.table import find_columns
from mtgraph.models.explain import Explained
from mtgraph.models.meta.base import SingleWrapper
from mtgraph.plot.evaluation import residual_panels

DOTS_PER_INCH = 200


class Result(NamedTuple):
    """A table, and how to draw it if it has a figure."""

    name: str
    table: Any
    draw: Callable[[], Any] | None = None


def write_results(output: str, picture_format: str, colour: str | None, **options: Any) -> None:
    inputs = [options[name] for name in ("model", "data", "targets")]
    files.check_outputs([output], inputs)
    query = Query(output=None, is_training=True, **options)
    if query.found.Y is None:
        raise ValueError(f"{options['data']} has none of the targets. Give them with --targets.")
    if colour and not isinstance(query.X, pd.DataFrame):
        raise ValueError(f"A sparse file has no column {colour!r} to colour by.")
    (column,) = find_columns([colour], query.layout.features) if colour else [None]
    results = list(_results(query, column))

    folder = Path(output)
    folder.mkdir(exist_ok=True)
    tables = {folder / f"{each.name}.csv": each.table for each in results}
    figures = {folder / f"{each.name}.{picture_format}": each.draw for each in results if each.draw}
    files.check_outputs(map(str, [*tables, *figures]), inputs)
    for path, table in tables.items():
        files.write_table(table, str(path))
    for path, draw in figures.items():
        figure = draw()
        with replacing(path) as file:
            figure.savefig(file, format=picture_format, dpi=DOTS_PER_INCH)
        plt.close(figure)
    files.note(f"Wrote {', '.join(sorted(path.name for path in [*tables, *figures]))} in {output}.")


def _results(query: Query, colour: Any) -> Iterator[Result]:
    model, X, Y, p = query.model, query.X, query.found.Y, query.distribution
    while isinstance(model, SingleWrapper):
        model = model.model_
    residuals = pd.DataFrame(np.asarray(mt.residuals(p, Y)), p.index, p.space.columns)
    yield Result("residuals", residuals, partial(residual_panels, p, residuals.to_numpy()))
    if isinstance(model, mt.LatentFactors):
        yield from _of_latent_factors(model, query, colour)
    elif isinstance(model, Explained) and model.has_glms and not getattr(model, "exclusive", False):
        weights, groups = query.weights_and_groups()
        yield _drawn("coefficients", model.coefficients(X, Y, weights, query.offset, groups))


def _of_latent_factors(model: Any, query: Query, colour: Any) -> Iterator[Result]:
    X, Y = query.X, query.found.Y
    yield _drawn("coefficients", model.coefficients())
    if model.traits is not None:
        yield _drawn("trait_effects", model.trait_effects())
    names = pd.Index(model.space_.names, name="target")
    shares = pd.DataFrame(model.variance_partition(X)).set_axis(names)
    yield Result("variance", shares, partial(mt.plot.variance, shares))
    if not model.n_factors_:
        files.note("The model has no factors, and so no ordination or correlations.")
        return
    factors = [f"factor {k + 1}" for k in range(model.n_factors_)]
    rows = np.asarray(model.ordination(X, Y, offset=query.offset))
    biplot = partial(mt.plot.ordination, model, X, Y, colour=colour, offset=query.offset)
    yield Result("ordination", pd.DataFrame(rows, getattr(X, "index", None), factors), biplot)
    yield Result("loadings", pd.DataFrame(np.asarray(model.loadings_), names, factors))
    correlation = pd.DataFrame(np.asarray(model.correlation()), names, names)
    yield Result("correlation", correlation, partial(mt.plot.correlation, model))


def _drawn(name: str, table: pd.DataFrame) -> Result:
    return Result(name, table.reset_index(drop=True), partial(mt.plot.coefficients, table))
