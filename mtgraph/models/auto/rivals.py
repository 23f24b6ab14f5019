"""Parametric models of the whole outcome, which join the mixture if held-out rows ask for one.

The stack learns each label's marginal first, and the dependence from what is left. That wastes rows
when a simple joint model is true. So such a rival is scored on one fold after another, until it is
clear whether an even mixture with it beats the stack: a race (Maron and Moore 1993).
"""

import warnings
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from typing import Any, NamedTuple, Self

import numpy as np
from scipy.special import softmax
from sklearn.base import clone
from sklearn.exceptions import ConvergenceWarning

from mtgraph.distributions.derived.averages import is_enumerable
from mtgraph.distributions.derived.likelihood import log_probs
from mtgraph.distributions.kind import Kind
from mtgraph.models.auto.dependence import logit_features, main_components
from mtgraph.models.auto.task import Scores, Task
from mtgraph.models.base import Model
from mtgraph.models.directed.bayes_net import ClassifierChain
from mtgraph.models.latent.model import LatentFactors
from mtgraph.rows import Array, Lazy, Matrix, Rows, dense, map_blocks

MIN_GAIN = 0.003  # of the log-loss: a rival slows every query, and factors make them inexact
STANDARD_ERRORS = 2.0  # that end a race early
SHARES = np.linspace(0.025, 0.975, 20)

# With more rows, the stack's own chain learns as much as the factors do.
MAX_LATENT_CELLS, MAX_LATENT_LABELS = 2**19, 1000
MAX_OWN_FEATURES, N_COMPONENTS = 12, 8

MAX_CHAIN_WORK = 2**26  # rows times labels times a regression's inputs
LINEAR_MARGIN = 0.05  # of the best member's gain in squared error, that the linear one may lack
LUCK = 8.0  # or so many rows' squared errors, if that is more
FEW_ROWS_EACH = 5  # for each feature


@dataclass(frozen=True, eq=False)
class Rival:
    """A fitted `model`, and its `share` of the mixture.

    It sees the standardised features or, with `loadings` (2 M, R), the logits' main components.
    """

    model: Model
    loadings: Array | None = None
    share: float = 0.5

    def inputs(self, X: Matrix, logits: Array) -> Array:
        """(n, d), from the squashed features."""
        if self.loadings is None:
            return np.sinh(dense(X))
        return logit_features(logits) @ self.loadings

    def distribution(self, inputs: Array) -> Kind:
        return self.model.as_member.distribution(Lazy(np.ascontiguousarray, inputs), None)

    def fitted(self, task: Task, inputs: Array, rows: Rows) -> Self:
        """To some `rows` of the task, all of whose `inputs` are given."""
        data = task.data[rows]
        # Held-out rows judge the fit, however it ended.
        with warnings.catch_warnings(action="ignore", category=ConvergenceWarning):
            model = clone(self.model).fit(inputs[rows], data.targets, data.weights, data.groups)
        return replace(self, model=model)

    def __str__(self) -> str:
        name = "latent factors" if isinstance(self.model, LatentFactors) else "a linear chain"
        return f"{name} on the {'features' if self.loadings is None else 'calibrated logits'}"


class Winner(NamedTuple):
    """A `rival` that is fitted to all rows, and the held-out log-loss a row that it saves."""

    rival: Rival
    gain: float


def entrants(
    task: Task,
    scores: Mapping[str, Scores],
    logits: Array,
    n_jobs: int | None,
    *,
    may_be_empty: bool,
) -> Iterator[Rival]:
    """The rivals that have a chance, and are cheap enough, unfitted."""
    space, (n_rows, n_features), n_labels = task.data.space, task.data.X.shape, len(task.prior)
    if space.hierarchy or space.n_targets == 1:
        return
    shared: dict[str, Any] = {"weighting": "repeats", "verbose": False, "n_jobs": n_jobs}
    shared["random_state"] = task.data.seed
    is_small = n_rows == len(logits) and logits.size <= MAX_LATENT_CELLS
    is_small &= n_labels <= MAX_LATENT_LABELS
    # Few labels keep their exact answers. Factors cannot say that some label is always on.
    if is_small and space.is_binary and not is_enumerable(space) and may_be_empty:
        if n_features <= MAX_OWN_FEATURES:
            yield Rival(LatentFactors(**shared))
        else:
            loadings = np.ascontiguousarray(main_components(task, logits)[:, :N_COMPONENTS])
            yield Rival(LatentFactors(features="linear", **shared), loadings)
    is_cheap = n_rows * n_labels * (n_features + n_labels) <= MAX_CHAIN_WORK
    if "linear" in scores and is_cheap and task.is_table and _looks_linear(task, scores):
        yield Rival(ClassifierChain(**shared))


def _looks_linear(task: Task, scores: Mapping[str, Scores]) -> bool:
    """Whether the linear member is about as good as the best.

    It is nearly a lasso, which trails ridge if rows are few and all features matter. There it need
    only beat the forest.
    """
    explained = {name: task.explained(member) for name, member in scores.items()}
    (n_rows, n_features), best = task.data.X.shape, max(explained.values())
    if n_rows < FEW_ROWS_EACH * n_features and explained["linear"] > explained.get("forest", 1):
        return True
    return explained["linear"] >= best - max(LINEAR_MARGIN * best, LUCK / n_rows)


def race(task: Task, rival: Rival, logits: Array, stack: Array) -> Winner | None:
    """The `rival`, if it adds to the stack.

    `stack` is the held-out log-probability of each validation row, or NaN if it has none.
    """
    data, inputs = task.data, rival.inputs(task.data.X, logits)
    is_scored = ~np.isnan(stack) & ~np.isnan(data.Y[: len(stack)]).any(axis=1)
    ratios, verdict = np.full(len(stack), np.nan), 0.0  # of the two log-probabilities
    for held in task.refit_folds:
        if held.all() or not (rows := np.flatnonzero(held[: len(stack)] & is_scored)).size:
            continue
        kind = rival.fitted(task, inputs, ~held).distribution(inputs[rows])
        ratios[rows] = _log_probs(kind, data.Y[rows]) - stack[rows]
        seen = np.flatnonzero(~np.isnan(ratios))
        margins = _gains(ratios[seen], 0.5) + MIN_GAIN * stack[seen]
        verdict = _in_standard_errors(margins, data.weights[seen])
        if abs(verdict) > STANDARD_ERRORS:
            break
    if verdict <= 0:
        return None
    weights, gains = data.weights[seen], _gains(ratios[seen, None], SHARES)
    share = float(softmax(weights @ gains) @ SHARES)  # its posterior mean
    gain = float(np.average(_gains(ratios[seen], share), weights=weights))
    return Winner(replace(rival.fitted(task, inputs, slice(None)), share=share), gain)


def _log_probs(kind: Kind, Y: Array) -> Array:
    def on_rows(rows: slice) -> Array:
        return log_probs(kind.block(rows), Y[rows, None].astype(kind.space.dtype)).values[:, 0]

    return map_blocks(on_rows, len(Y), kind.work_per_row)


def _gains(ratios: Array, share: Array | float) -> Array:
    """What a row's log-probability gains when the rival has this `share`."""
    return np.logaddexp(np.log1p(-share), np.log(share) + ratios)


def _in_standard_errors(values: Array, weights: Array) -> float:
    """The mean of `values`. A pseudo-row that is one nat off keeps a few from seeming sure."""
    mean = np.average(values, weights=weights)
    return float(mean * weights.sum() / np.sqrt(weights @ (values - mean) ** 2 + 1))
