"""Cross-validate models under several losses, against independent targets.

A difference's interval is a paired t interval over the test rows, with cluster-robust errors
(Liang and Zeger, 1986) if there are groups.
"""

from collections.abc import Hashable, Mapping, Sequence
from dataclasses import replace
from numbers import Integral
from typing import Any

import joblib
import numpy as np
import pandas as pd
from sklearn.base import clone
from sklearn.pipeline import Pipeline

from mtgraph import losses as loss_functions
from mtgraph._util.parameters import is_auto
from mtgraph._util.progress import progress
from mtgraph.data.features import fit_encoder
from mtgraph.data.targets import Targets, TargetSpace, encode_as_given, read_targets
from mtgraph.data.training import RawData, TrainingData
from mtgraph.errors import Option, OptionError
from mtgraph.evaluation.splitters import StratifiedKFold
from mtgraph.glm.refit import half_width
from mtgraph.losses.scorer import LogLoss, decisions_for, final_step
from mtgraph.models.base import Model
from mtgraph.models.directed.bayes_net import BinaryRelevance
from mtgraph.models.hierarchy.model import Hierarchy
from mtgraph.models.meta.base import Wrapper, fit_clone
from mtgraph.models.parameters import PenaltyParameters
from mtgraph.models.ranking.label_ranker import LabelRanker
from mtgraph.rows import Array, dense

BASELINE = "independent"


def compare(
    models: Mapping[Hashable, Any],
    X: Any,
    Y: Any,
    losses: Sequence[Any] | Mapping[str, Any] | None = None,
    cv: Any = 5,
    *,
    groups: Any = None,
    given: Sequence[Hashable] = (),
    sample_weight: Any = None,
    weighting: str = "auto",
    offset: Any = None,
    target_names: Any = None,
    n_jobs: int | None = None,
    random_state: Any = 0,
    verbose: bool | None = None,
) -> pd.DataFrame:
    """The held-out losses of `models`. Each is fitted once a fold, and decoded for each loss.

    Parameters
    ----------
    models : dict of models by name
        Ours, scikit-learn's, or pipelines. If one is a `Hierarchy`, all read Y as it does.
        Otherwise one that declares no `family` reads Y as the first of ours does.
    losses : list of losses, or dict of them by name
        By default those that suit the targets, and ``"log"``.
    cv : number of folds, splitter, or list of (train, test) positions
        A number gives shuffled, stratified folds that keep each of the `groups` whole. Without
        groups, copies and near copies of a row stay together, and so do runs of rows in time.
    weighting : {"auto", "repeats", "sampling"}
        What `sample_weight` means, as in a model.
    given : targets
        Their true values are evidence at prediction. Losses that split by cell then score only the
        other targets; losses of a whole row, such as F1, still score all of it.

    Returns
    -------
    A frame with a row for each model and baseline, and for each loss the columns ``loss``,
    ``loss_difference``, ``loss_low`` and ``loss_high``. The last three are the difference from
    independent targets with the model's own features, penalty and estimator, with its 95% interval.
    The interval pairs rows, or groups, and so shows the noise of the test rows, not that of
    refitting. The log loss of a model with no distribution is NaN.

    Examples
    --------
    >>> import mtgraph as mt
    >>> X, Y = mt.datasets.election_survey()
    >>> table = mt.compare({"chain": mt.ClassifierChain()}, X, Y, losses=["log"])
    >>> table.index.tolist(), bool(table.loc["chain", "log_high"] < 0)
    (['chain', 'independent'], True)
    """
    if not isinstance(models, Mapping) or not models:
        raise ValueError("models must be a dict of models by name, such as {'tree': model}.")
    ours = [model for model in map(_last_step, models.values()) if isinstance(model, Model)]
    ours.sort(key=lambda model: not isinstance(_unwrapped(model), Hierarchy))
    targets = (
        ours[0].as_member.read_targets(Y, None, target_names)
        if ours
        else read_targets(Y, names=target_names)
    )
    raw = RawData(X, Y, sample_weight, groups, offset).checked(targets)
    raw = raw.weighted(_weighting(weighting, ours))
    if targets.is_soft:
        raise ValueError("Losses judge labels that are on or off, but Y holds fractions: round it.")
    named = _named_losses(losses, targets.space)
    known = [
        targets.space.column(target) for target in ([given] if isinstance(given, str) else given)
    ]
    if len(set(known)) == targets.space.n_targets:
        raise ValueError("given names every target, which leaves none to predict.")
    contenders, baseline_of = _with_baselines(models, targets.space)

    units = raw.groups
    if isinstance(cv, Integral):
        cv = int(cv)
        if groups is None:
            groups = units = _related_rows(raw, cv)
        cv = StratifiedKFold(cv, shuffle=True, random_state=random_state)
    stratify_by = targets if isinstance(cv, StratifiedKFold) else Y
    splits = list(cv.split(raw.X, stratify_by, groups) if hasattr(cv, "split") else cv)
    pairs = [
        (model, replace(raw, Y=_targets_of(model, Y, target_names, targets)))
        for model in contenders.values()
    ]
    jobs = [(model, rows, train, test) for model, rows in pairs for train, test in splits]
    results = joblib.Parallel(n_jobs, prefer="threads", return_as="generator")(
        joblib.delayed(_held_out_losses)(model, rows[train], rows[test], named, known)
        for model, rows, train, test in jobs
    )
    by_job = iter(list(progress(results, "Comparing", verbose, len(jobs))))
    by_row = {name: np.concatenate([next(by_job) for _ in splits], axis=-1) for name in contenders}
    tested = np.concatenate([test for _, test in splits])
    units = tested if units is None else units[tested]
    rows = {
        name: _summary(named, by_row[name], by_row[baseline_of[name]], raw.weights[tested], units)
        for name in contenders
    }
    return pd.DataFrame.from_dict(rows, orient="index").rename_axis("model")


def _last_step(model: Any) -> Any:
    return model[-1] if isinstance(model, Pipeline) else model


def _unwrapped(model: Any) -> Any:
    return _unwrapped(model.template) if isinstance(model, Wrapper) else model


def _targets_of(model: Any, Y: Any, names: Any, shared: Targets) -> Targets:
    """Y as `model` reads it, if it declares a family. Otherwise it takes the `shared` reading."""
    inner = _unwrapped(model := _last_step(model))
    if not isinstance(inner, Model) or inner.family is None or shared.space.hierarchy:
        return shared
    return model.as_member.read_targets(Y, None, names)


def _weighting(asked: str, models: list[Model]) -> str:
    """What the weights mean: as `asked`, or else as the models agree."""
    declared = {model.weighting for model in models} - {"auto"}
    return declared.pop() if is_auto(asked) and len(declared) == 1 else asked


def _related_rows(raw: RawData, n_folds: int) -> Array | None:
    """(n,): a group for each row, if any row would give away another's targets."""
    codes, ones = raw.Y.codes, np.ones(len(raw.weights))
    try:
        _, X = fit_encoder(raw.X, codes, ones, standardize=True, features=None, seed=0)
    except (TypeError, ValueError):  # only a model's own transformer reads it, as with text
        keys = pd.util.hash_pandas_object(pd.DataFrame(raw.X).astype(str), index=False)
        X = pd.factorize(keys)[0][:, None].astype(np.float64)
        data = TrainingData(X, codes, raw.Y.space, ones)
    else:
        data = TrainingData(X, codes, raw.Y.space, ones).with_related_rows_grouped()
    if data.has_replicates():
        return None
    groups = data.distinct_rows() if data.groups is None else data.groups
    return groups if n_folds <= len(np.unique(groups)) < len(groups) else None


def _named_losses(losses: Any, space: TargetSpace) -> dict[str, Any]:
    if losses is None and space.is_ranking:
        losses = ["kendall"]
    if losses is None:
        losses = ["hamming", "subset", "f1"][: 2 + space.is_multilabel] if space.is_discrete else []
        if not space.is_discrete and loss_functions.Squared().applies_to(space).all():
            losses = ["squared", "absolute"]
        losses = [*losses, "log"]
    if not isinstance(losses, Mapping):
        listed = losses if isinstance(losses, list | tuple) else [losses]
        losses = {getattr(loss, "__name__", str(loss)): loss for loss in listed}
    return {
        name: LogLoss() if loss in ("log", LogLoss()) else loss_functions.for_space(loss, space)
        for name, loss in losses.items()
    }


def _with_baselines(
    models: Mapping[Hashable, Any], space: TargetSpace
) -> tuple[dict[Hashable, Any], dict[Hashable, Hashable]]:
    """The models and their baselines by name, and the name of each one's baseline."""
    contenders = dict(models)
    baseline_of: dict[Hashable, Hashable] = {}
    name_of = {_fingerprint(model): name for name, model in models.items()}
    for name, model in models.items():
        baseline = _baseline(model, space)
        wanted = BASELINE if BASELINE not in contenders else f"{BASELINE} ({name}'s features)"
        label = name_of.setdefault(_fingerprint(baseline), wanted)
        contenders.setdefault(label, baseline)
        baseline_of[name] = label
        baseline_of.setdefault(label, label)
    return contenders, baseline_of


def _fingerprint(model: Any) -> str:
    return model.__repr__(N_CHAR_MAX=10**6)


def _baseline(model: Any, space: TargetSpace) -> Any:
    """The model without its edges. One that has none is set against the default GLMs."""
    if isinstance(model, Pipeline):
        return Pipeline([*model.steps[:-1], (model.steps[-1][0], _baseline(model[-1], space))])
    if isinstance(model, Wrapper):
        return _baseline(model.template, space)
    if space.is_ranking:  # positions have no independent model: compare with no features
        return LabelRanker(alpha=1e9)
    if isinstance(model, Model):
        shared = ["family", "features", "standardize", "weighting"]
        if isinstance(model, PenaltyParameters) and not isinstance(model, BinaryRelevance):
            shared += ["alpha", "l1_ratio", "estimator", "random_state"]
        settings = {name: getattr(model, name) for name in shared if hasattr(model, name)}
        if settings.get("features") == "linear":  # GLMs have no curves to turn off
            settings["features"] = None
        return BinaryRelevance(**settings)
    return BinaryRelevance(
        family=None if space.is_discrete else dict(zip(space.names, space.kinds, strict=True))
    )


def _fit(model: Any, train: RawData) -> Any:
    if isinstance(model, Model):
        return fit_clone(model, train)
    space, codes = train.Y.space, dense(train.Y.codes)
    if isinstance(model, Pipeline):
        front = clone(model[:-1]) if len(model) > 1 else Pipeline([("features", "passthrough")])
        inner = replace(train, X=front.fit_transform(train.X, codes))
        return Pipeline([*front.steps, (model.steps[-1][0], _fit(model[-1], inner))])
    if np.isnan(codes).any() or train.offset is not None:
        raise ValueError(
            f"{model!r} is not an mtgraph model: it takes no offset or missing targets."
        )
    weights = {} if (train.weights == 1).all() else {"sample_weight": train.weights}
    values = space.values(codes)
    return clone(model).fit(train.X, values[:, 0] if space.form == "vector" else values, **weights)


def _held_out_losses(
    model: Any, train: RawData, test: RawData, losses: dict[str, Any], known: list[int]
) -> Array:
    """(losses, 2, n): each test row's loss, and how much it counts."""
    model, X = final_step(_fit(model, train), test.X)
    space, truth = test.Y.space, test.Y.codes
    extra = {} if test.offset is None else {"offset": test.offset}
    p = model.predict_distribution(X, **extra) if hasattr(model, "predict_distribution") else None
    others = truth
    if known:
        if p is None:
            raise OptionError(
                f"{model!r} has no distribution to condition,", "as {} needs.", Option("given")
            )
        is_known = np.isin(np.arange(space.n_targets), known)
        p = p.condition(Targets(space, np.where(is_known, dense(truth), np.nan)))
        others = np.where(is_known, np.nan, dense(truth))

    def score(loss: Any) -> Any:
        if loss.scores_distribution:
            unknown = np.full((2, truth.shape[0]), np.nan)
            return unknown if p is None else loss.by_row(Targets(space, others), p)
        loss.check(space)  # each model may read Y in its own way
        H = decisions_for(loss, model, X, **extra) if p is None else p.decode(loss)
        scored = others if loss.splits_by_target else truth
        return loss.by_row_of_codes(space, scored, encode_as_given(loss.decision_space(space), H))

    return np.array([score(loss) for loss in losses.values()])


def _summary(
    losses: dict[str, Any], by_row: Array, baseline: Array, weights: Array, units: Array
) -> dict[str, float]:
    means, differences = {}, {}
    for name, (values, _), (reference, counts) in zip(losses, by_row, baseline, strict=True):
        scored = counts * weights > 0
        shares = (counts * weights)[scored] / (counts * weights).sum()
        means[name] = float(shares @ values[scored])
        difference, margin = _paired((values - reference)[scored], shares, units[scored])
        differences[f"{name}_difference"] = difference
        differences[f"{name}_low"], differences[f"{name}_high"] = (
            difference - margin,
            difference + margin,
        )
    return means | differences


def _paired(differences: Array, shares: Array, units: Array) -> tuple[float, float]:
    """The weighted mean, and the half-width of its 95% interval, clustered by unit."""
    mean = shares @ differences
    influence = np.bincount(np.unique(units, return_inverse=True)[1], shares * (differences - mean))
    freedom = max(len(influence) - 1, 1)
    error = np.sqrt(influence @ influence * len(influence) / freedom)
    return float(mean), float(half_width(error, freedom))
