"""From a model's `alpha` and `l1_ratio` to the penalty of its GLMs."""

from typing import Any

import numpy as np

from mtgraph import glm
from mtgraph._util.parameters import check_penalty, is_auto
from mtgraph.data.training import N_FOLDS, TrainingData, ample_rows
from mtgraph.rows import Array


def penalty_for(
    problem: glm.Problem,
    data: TrainingData,
    alpha: Any,
    l1_ratio: Any,
    n_jobs: int | None,
    *,
    n_folds: int = N_FOLDS,
    groups: Array | None = None,
    may_differ: bool = False,
    tries_lasso: bool = False,
) -> glm.Penalty:
    """The penalty as given, or for ``"auto"`` the best on inner folds of `data`.

    `groups` (T,) and `may_differ` say which responses share it, as in `glm.choose_penalty`.
    An `l1_ratio` of ``"auto"`` is ridge, unless the search `tries_lasso` and finds it better.
    """
    ratios = [l1_ratio]
    if is_auto(l1_ratio):
        l1_ratio, ratios = 0.0, [0.0, 1.0] if tries_lasso else [0.0]
    if may_differ and np.ndim(alpha):  # such as the `alpha_` of an earlier fit
        if np.shape(alpha) != (problem.n_responses,):
            raise ValueError(
                f"alpha has the shape {np.shape(alpha)}, for {problem.n_responses} targets."
            )
        return glm.Penalty(np.array(alpha, float), l1_ratio=l1_ratio)
    if (given := check_penalty(alpha)) is not None:
        return glm.Penalty(given, l1_ratio=l1_ratio)
    glm.Penalty(l1_ratio=l1_ratio)  # refuses a bad ratio before the search
    width = max(family.width for family in problem.families)
    size = ample_rows(width * (problem.X.shape[1] + problem.Z.shape[1]))
    if len(data) > size and problem.mask is None:  # a mask may leave a response few rows
        factors = data.sampling_factors(size)
        problem, data = _reweighted(problem, factors), data.reweighted(factors)
    held_out = data.held_out(n_folds)
    return glm.choose_penalty(
        problem, held_out, ratios, groups=groups, may_differ=may_differ, n_jobs=n_jobs
    )


def _reweighted(problem: glm.Problem, factors: Array) -> glm.Problem:
    """As `TrainingData.reweighted`."""
    rows = np.flatnonzero(factors)
    return glm.Problem(
        problem.X[rows],
        problem.Y[rows],
        problem.families,
        Z=problem.Z[rows],
        allowed=problem.allowed,
        weights=factors[rows, None] * (1 if problem.weights is None else problem.weights[rows]),
        offset=None if problem.offset is None else problem.offset[rows],
        unit_weight=problem.unit_weight,
    )
