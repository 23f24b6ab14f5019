"""The commands and their options. The work is imported late, so that --help answers at once."""

from collections.abc import Callable
from typing import Any

import click

import mtgraph as mt

MODELS = {
    "bayes-net": "BayesNet",
    "independent": "BinaryRelevance",
    "chain": "ClassifierChain",
    "crf": "CRF",
    "latent": "LatentFactors",
    "hierarchy": "Hierarchy",
    "label-tree": "LabelTree",
    "powerset": "LabelPowerset",
    "mixture": "BernoulliMixture",
    "forest": "JointForest",
    "auto": "AutoClassifier",
    "ridge": "JointRidge",
    "gaussian-crf": "GaussianCRF",
    "auto-regressor": "AutoRegressor",
}
FILE = click.Path(exists=True, dir_okay=False)
DATA = click.Path(exists=True, dir_okay=False, allow_dash=True)
NEW_FILE = click.Path(dir_okay=False, writable=True)


def _all(*decorators: Callable[..., Any]) -> Callable[..., Any]:
    def decorate(command: Any) -> Any:
        for decorator in reversed(decorators):
            command = decorator(command)
        return command

    return decorate


_reading = _all(
    click.option("--id-column", metavar="COLUMN", help="The rows' ids; recognised by default."),
    click.option("--no-id-column", is_flag=True, help="Take no named column for ids."),
    click.option(
        "--blanks",
        type=click.Choice(["absent", "unobserved"]),
        help="What an empty target cell means.",
    ),
    click.option("--missing", metavar="MARKS", multiple=True, help="Further marks for no value."),
    click.option("--sep", metavar="MARK", help="The mark between cells; recognised by default."),
    click.option("--decimal", metavar="MARK", help="The decimal mark; recognised by default."),
    click.option("--dayfirst/--no-dayfirst", default=None, help="Whether 03/04 is in April."),
    click.option("--header/--no-header", default=None, help="Whether the first row holds names."),
    click.option("--sheet", help="The sheet of a workbook."),
    click.option("--encoding", help="For text that is not UTF-8, such as cp1252."),
)
_training = _all(
    click.argument("data", type=DATA),
    click.option(
        "--targets",
        help="Columns (a,b,c), a count of first or last (-3) columns, a second file or a sheet.",
    ),
    click.option("--levels", metavar="COLUMNS", help="A hierarchy's columns, from the top down."),
    click.option("--graph", help="A file of edges under the header source,target; tree; or auto."),
    click.option(
        "--family",
        help="poisson, negbin, zinb, gaussian, gamma, tweedie, categorical or ordinal; "
        "or a=poisson,b=gamma.",
    ),
    click.option("--on", metavar="TARGET=STATE", multiple=True, help="Which of two states is on."),
    click.option(
        "--order", metavar="TARGET=LOW,...,HIGH", multiple=True, help="An ordinal target's states."
    ),
    click.option(
        "--exclusive/--no-exclusive",
        default=None,
        help="Whether each row has one path in the hierarchy; so by default for a path a cell.",
    ),
    click.option("--alpha", type=float, help="The penalty; chosen from the data by default."),
    click.option("--l1-ratio", type=float, help="From 0 for ridge to 1 for the lasso."),
    click.option(
        "--features",
        type=click.Choice(["linear", "quadratic", "spline", "rbf"]),
        help="Let the response to features bend; or, in a latent model, keep it linear.",
    ),
    click.option("--effort", type=float, help="Sizes an auto model's fit; 1 by default."),
    click.option("--factors", type=click.IntRange(0), help="How many; learned by default."),
    click.option("--traits", metavar="FILE", help="A file or sheet with a row for each target."),
    click.option("--spatial", metavar="X,Y", multiple=True, help="The rows' coordinates."),
    click.option(
        "--random-effects", metavar="COLUMNS", multiple=True, help="Plots, sites or years."
    ),
    click.option("--weights", metavar="COLUMN", help="Row weights."),
    click.option(
        "--weighting",
        type=click.Choice(["auto", "repeats", "sampling"]),
        help="Whether a weight is a number of observations, or only relative, as in a survey.",
    ),
    click.option("--groups", metavar="COLUMN", help="Rows that must stay in one fold."),
    click.option("--offset", metavar="COLUMN", help="On the link scale, such as log(effort)."),
    click.option("--tags", metavar="MARK", help="The mark between tags in one target column."),
    click.option("--no-tags", is_flag=True, help="Keep each target cell whole."),
    click.option("--paths", metavar="MARK", help="The mark between the levels of a path."),
    click.option("--no-paths", is_flag=True, help="Keep each label whole."),
    click.option("--text", metavar="COLUMN", multiple=True, help="Keep a column as written."),
    click.option("--drop", metavar="COLUMN", multiple=True, help="Leave a column out."),
    _reading,
)
_fitting = _all(
    _training,
    click.option(
        "--model", type=click.Choice(list(MODELS)), help="By default, what suits the data."
    ),
    click.option("--rules", type=FILE, help="A file of rules, under the header rule,labels."),
    click.option(
        "--guarantee",
        metavar="PROMISE=LEVEL",
        multiple=True,
        help="One of recall=0.9, precision=0.9, coverage=0.9 or risk=0.1.",
    ),
    click.option("--loss", help="What a guarantee of risk is in: hamming, subset, f1, ..."),
    click.option("--confidence", type=float, help="Of a precision or a risk; by default 0.9."),
    click.option(
        "--training-rows",
        is_flag=True,
        help="Allow a model that training rows can be read back from.",
    ),
)
_output = click.option(
    "-o", "--output", type=NEW_FILE, help="Write to this file, not to standard output."
)
_applying = _all(
    click.argument("model", type=FILE), click.argument("data", type=DATA), _output, _reading
)
_querying = _all(
    _applying,
    click.option("--given", is_flag=True, help="Take the filled target cells as evidence."),
)
_loss = click.option(
    "--loss", help="Decide for this loss: hamming, subset, f1, jaccard, squared, ..."
)
_targets_apart = click.option(
    "--targets", help="A second file or a sheet, if DATA does not hold the targets."
)


def _levels(context: click.Context, option: click.Parameter, text: str | None) -> list[float]:
    level: Any = click.FloatRange(0, 1, min_open=True, max_open=True)
    return [level(item, option, context) for item in text.split(",")] if text else []


@click.group(context_settings={"help_option_names": ["-h", "--help"]})
@click.version_option(mt.__version__)
def commands() -> None:
    """Multi-target prediction: fit P(Y | x) once, then query it for any loss."""


@commands.command()
def demo() -> None:
    """Run the main job on a survey that comes with statsmodels."""
    from mtgraph.cli.demo import run

    run()


@commands.command()
@_fitting
@_output
def inspect(model: str | None, output: str | None, training_rows: bool, **options: Any) -> None:
    """Write as CSV what each column of DATA is taken to mean, without a fit."""
    from mtgraph.cli import training

    training.inspect(training.Training(**options), model and MODELS[model], output)


@commands.command()
@_fitting
@click.option("-o", "--output", type=NEW_FILE, required=True, help="Where to save the model.")
def fit(model: str | None, output: str, training_rows: bool, **options: Any) -> None:
    """Fit a model to DATA and save it."""
    from mtgraph.cli import training

    training.fit(
        training.Training(**options), model and MODELS[model], output, training_rows=training_rows
    )


@commands.command()
@_training
@click.option(
    "--model",
    "models",
    type=click.Choice(list(MODELS)),
    multiple=True,
    help="Repeat for several. Independent targets are always included.",
)
@click.option("--loss", "--losses", "losses", multiple=True, help="Such as hamming,f1,log.")
@click.option(
    "--cv", type=click.IntRange(2), default=5, show_default=True, help="The number of folds."
)
@click.option("--given", metavar="TARGETS", help="Targets that are known at prediction: a,b.")
@click.option("--plot", type=NEW_FILE, help="Also draw the comparison in this picture file.")
@_output
def compare(
    models: tuple[str, ...],
    losses: tuple[str, ...],
    cv: int,
    given: str | None,
    plot: str | None,
    output: str | None,
    **options: Any,
) -> None:
    """Cross-validate models on DATA, against independent targets."""
    from mtgraph.cli import training

    classes = {name: MODELS[name] for name in models}
    job = training.Training(**options)
    training.compare(job, classes, ",".join(losses), cv, given, output=output, plot=plot)


@commands.command()
@_querying
@_loss
@click.option("--marginals", is_flag=True, help="Write probabilities instead of decisions.")
@click.option(
    "--value-of-information",
    is_flag=True,
    help="Write how much of the loss each target would save, were it known first.",
)
@click.option("--top", type=click.IntRange(1), metavar="K", help="Write the K likeliest labels.")
@click.option(
    "--quantiles", metavar="LEVELS", callback=_levels, help="Write these quantiles: 0.05,0.5,0.95."
)
@click.option("--tags", is_flag=True, help="Write the decisions in one column, as a|b.")
def predict(**options: Any) -> None:
    """Write MODEL's predictions for DATA as CSV."""
    for rivals in (
        ("loss", "marginals", "top", "quantiles"),
        ("value-of-information", "marginals", "top", "quantiles", "tags"),
    ):
        if len(given := [name for name in rivals if options[name.replace("-", "_")]]) > 1:
            raise click.UsageError(f"Give --{given[0]} or --{given[1]}, not both.")
    from mtgraph.cli import querying

    querying.predict(**options)


@commands.command()
@_applying
@_loss
@_targets_apart
@click.option("--by-target", is_flag=True, help="Write a row for each target.")
def evaluate(**options: Any) -> None:
    """Measure MODEL's predictions against the targets in DATA, as CSV."""
    from mtgraph.cli import evaluating

    evaluating.evaluate(**options)


@commands.command()
@_applying
@_loss
@click.option(
    "--top", type=click.IntRange(1), default=5, show_default=True, help="Features for each label."
)
@click.option("--targets", help="Labels to explain in every row, predicted or not: a,b.")
def explain(**options: Any) -> None:
    """Write the words or features behind each label that MODEL predicts for DATA, as CSV."""
    from mtgraph.cli import querying

    querying.explain(**options)


@commands.command()
@_querying
@click.option(
    "-n", "--size", type=click.IntRange(1), default=1, show_default=True, help="Draws for each row."
)
@click.option("--seed", type=click.IntRange(0), help="Makes the draws repeatable.")
def sample(**options: Any) -> None:
    """Write draws of the targets for each row of DATA as CSV."""
    from mtgraph.cli import querying

    querying.sample(**options)


@commands.command()
@click.argument("model", type=FILE)
@click.argument("data", type=DATA)
@_targets_apart
@click.option("--colour", metavar="COLUMN", help="What to colour the ordination's rows by.")
@click.option(
    "--format",
    "picture_format",
    type=click.Choice(["png", "pdf", "svg"]),
    default="png",
    show_default=True,
    help="Of the figures.",
)
@click.option(
    "-o",
    "--output",
    type=click.Path(file_okay=False),
    required=True,
    help="The folder to write in.",
)
@_reading
def results(**options: Any) -> None:
    """Write MODEL's coefficients, residuals and any ordination on DATA, as tables and figures."""
    from mtgraph.cli.results import write_results

    write_results(**options)


@commands.command()
@click.argument("model", type=FILE)
@click.option(
    "--plot", type=NEW_FILE, help="Also draw the graph, or the correlations, in this file."
)
@_output
def show(model: str, plot: str | None, output: str | None) -> None:
    """Describe what MODEL has learned."""
    from mtgraph.cli import querying

    querying.show(model, output=output, plot=plot)
