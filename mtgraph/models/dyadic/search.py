"""Training data in parts, and the search for the penalties that predict held-out parts best."""

from collections.abc import Callable
from functools import cache
from typing import TypeAlias

import numpy as np

from mtgraph.models.dyadic.settings import cell_folds, count_units
from mtgraph.models.dyadic.sides import KernelSide
from mtgraph.models.dyadic.spectral import KernelProblem
from mtgraph.rows import Array

Error: TypeAlias = Callable[[Array], float]

SEARCH_CELLS = 500**2
SEARCH_OBJECTS = 1000
ENOUGH_TEST_CELLS = 10_000
INNER_FOLDS = 3


class Dyads:
    """Training data: the two sides, their precomputed kernels if any, and centred `Y`."""

    def __init__(self, sides: list[KernelSide], grams: list[Array | None], Y: Array) -> None:
        self.sides, self.grams, self.Y = sides, grams, Y

    def problem(self, objects: list[Array], Y: Array) -> KernelProblem:
        """The problem of fitting `Y` to some rows and some columns."""
        rows, columns = map(KernelSide.spectrum, self.sides, self.grams, objects)
        return KernelProblem(rows, columns, Y)

    def projections(
        self, problem: KernelProblem, new: list[Array], known: list[Array]
    ) -> list[Array]:
        """For each side, the kernel from `new` objects to the `known`, in their eigenbasis."""
        grams = map(KernelSide.gram, self.sides, self.grams, new, known)
        return [
            gram @ U for gram, (_, U) in zip(grams, [problem.rows, problem.columns], strict=True)
        ]


def held_out_error(
    data: Dyads,
    objects: list[Array],
    setting: str,
    gains: Callable[[KernelProblem, Array], Array],
    seed: int,
) -> Error:
    """The error of penalties on inner folds of some rows and columns, where no formula gives it."""
    Y = data.Y[np.ix_(*objects)]
    observed, folds, truths, n_tested = ~np.isnan(Y), [], [], 0
    n_folds = min(INNER_FOLDS, count_units(observed, setting))
    for train, test in cell_folds(observed, setting, n_folds, np.random.default_rng(seed)):
        if train.any() and test.any() and n_tested < ENOUGH_TEST_CELLS:
            (known, Y_train), (new, Y_test) = crop(Y, train, objects), crop(Y, test, objects)
            problem = data.problem(known, Y_train)
            folds.append((problem, data.projections(problem, new, known)))
            truths.append(Y_test)
            n_tested += test.sum()
    if not folds:
        return lambda penalties: 1.0
    tested = ~np.isnan(truth := np.concatenate(truths, axis=None))
    error = error_against(truth[tested])

    def of_penalties(penalties: Array) -> float:
        cells = [
            left @ problem.solve(gains(problem, penalties), rough=True) @ right.T
            for problem, (left, right) in folds
        ]
        return error(np.concatenate(cells, axis=None)[tested])

    return of_penalties


def crop(Y: Array, cells: Array, objects: list[Array]) -> tuple[list[Array], Array]:
    """The rows and columns among `objects` that have some of the `cells`, and those cells."""
    rows, columns = cells.any(axis=1), cells.any(axis=0)
    return [objects[0][rows], objects[1][columns]], np.where(cells, Y, np.nan)[
        np.ix_(rows, columns)
    ]


def subsample(observed: Array, rng: np.random.Generator) -> list[Array]:
    """Rows and columns to search on: at most `SEARCH_CELLS` cells, as near square as can be."""
    present = [np.flatnonzero(observed.any(axis=axis)) for axis in (1, 0)]
    shorter = min(*map(len, present), int(SEARCH_CELLS**0.5))
    size = min(SEARCH_CELLS // shorter, SEARCH_OBJECTS)
    return [np.sort(rng.permutation(objects)[:size]) for objects in present]


def descend(error: Error, typical: Array, least: float) -> tuple[float, Array]:
    """The best `error` and its penalties, of at least `least` times `typical`, by steps."""

    @cache
    def error_at(powers: tuple[float, ...]) -> float:
        return error(typical * 10.0 ** np.array(powers))

    best = (0.0,) * len(typical)
    axes = np.eye(len(typical))[typical > 0]
    for step in (1.0, 0.5, 0.25):
        while True:
            moves = np.clip(best + step * np.r_[axes, -axes], np.log10(least), 6)
            better = min(map(tuple, moves), key=error_at)
            if error_at(better) >= (1 - 1e-5) * error_at(best):
                break
            best = better
    return error_at(best), typical * 10.0 ** np.array(best)


def error_against(truth: Array) -> Error:
    """The root mean squared error. For two-valued `truth` it is multiplied by 1 - AUC.

    Interactions are judged by their order, which squared error alone serves badly.
    """
    on = truth == truth.max()
    is_two_valued = not on.all() and np.all(truth[~on] == truth.min())

    def error(predicted: Array) -> float:
        size = np.sqrt(np.mean((predicted - truth) ** 2))
        if not is_two_valued:
            return size
        ordered = np.searchsorted(np.sort(predicted[~on]), np.sort(predicted[on])).sum()
        return size * (1 - ordered / (on.sum() * (~on).sum() + 1))

    return error
