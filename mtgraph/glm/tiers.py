"""Sort responses into tiers that may want different penalties, without fitting them.

A few responses are each a tier. Many are too costly to search one by one, so they are sorted by the
gradient g of the likelihood at zero slopes. With the Hessian H, and slopes whose prior variance is
1 / α, ``E|g|² = tr H + tr H² / α``. This is the score test of Goeman, van de Geer and van
Houwelingen (2006), read as an estimate of 1 / α. It only proposes: held-out rows decide.
"""

import numpy as np

from mtgraph.glm.batch import Batch
from mtgraph.glm.design import Basis
from mtgraph.glm.packing import map_batches
from mtgraph.glm.problem import Problem
from mtgraph.rows import Array

FEW_RESPONSES = 10
STANDARD_ERRORS = 3  # by which a response must differ from the typical one
TIER_RATIO = 4  # of the prior variances of neighbouring tiers
MAX_TIER = 2  # on each side of the typical one


def signal_tiers(problem: Problem, groups: Array, n_jobs: int | None) -> Array:
    """(T,): tiers, numbered from 0, each of which lies within one of `groups`."""
    levels, sizes = np.arange(len(groups)), np.bincount(groups)
    crowded = np.flatnonzero(sizes[groups] > FEW_RESPONSES)

    def measure(basis: Basis, rows: Array, members: Array) -> tuple[Array, Array]:
        return crowded[members], _prior_variance(Batch(problem, basis, rows, crowded[members]))

    estimates, single = np.zeros((2, len(groups))), problem.suits_float32
    for responses, found in map_batches(
        measure, problem, crowded, single=single, rotate=True, n_jobs=n_jobs
    ):
        estimates[:, responses] = found
    for group in np.flatnonzero(sizes > FEW_RESPONSES):
        levels[groups == group] = MAX_TIER + _levels(*estimates[:, groups == group])
    return np.unique(groups * len(groups) + levels, return_inverse=True)[1]


def _prior_variance(batch: Batch) -> Array:
    """(2, T): the estimate of 1 / α, and its standard error under no signal, which may be inf."""
    null, features = batch.data.at(batch.start()), slice(1, batch.basis.columns.size)
    first, second = null.moments().astype(float)
    gradient = null.gradient().astype(float)
    means = first[features] / np.maximum(first[0], 1e-30)
    # H counts as diagonal, as it is when dense features are rotated to their principal axes.
    curvature = np.maximum(second[features] - first[features] * means, 0)
    squares = ((gradient[features] - means * gradient[0]) ** 2).sum(axis=(0, 2))
    if not batch.family.n_states:  # the mean deviance stands for the dispersion
        squares /= np.maximum(2 * null.value / np.maximum(batch.tally.total, 1e-30), 1e-300)
    size = np.sqrt((curvature**2).sum(axis=(0, 2)))
    lacks_outcome = batch.family.unseen(batch.tally.sums)[0][:, 0]
    is_known = (size > 1e-12) & ~(lacks_outcome & (batch.family.width == 1))
    size = np.where(is_known, size, np.inf)
    excess = squares - curvature.sum(axis=(0, 2))
    return np.array([excess / size**2, np.where(is_known, np.sqrt(2) / size, np.inf)])


def _levels(variance: Array, error: Array) -> Array:
    """By how many factors of `TIER_RATIO` each variance surely exceeds the typical one."""
    if not (is_known := np.isfinite(error)).any():
        return np.zeros(len(error), int)
    typical = max(np.median(variance[is_known]), np.median(error[is_known]) / TIER_RATIO)
    margin = STANDARD_ERRORS * error
    surely = np.clip(typical, variance - margin, np.maximum(variance, 0) + margin)
    return (
        np.round(np.log(surely / typical) / np.log(TIER_RATIO))
        .clip(-MAX_TIER, MAX_TIER)
        .astype(int)
    )
