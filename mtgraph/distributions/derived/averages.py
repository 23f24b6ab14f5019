"""Queries as averages over a kind's weighted outcomes: exact if those are all the outcomes."""

from collections.abc import Callable

import numpy as np

from mtgraph.data.targets import TargetSpace
from mtgraph.distributions.kind import Answer, Kind, stack_answers
from mtgraph.distributions.logspace import normalise
from mtgraph.inference.weighted import MANY_EVENTS, WeightedOutcomes, sampling_error, sum_by_group
from mtgraph.losses.sizes import size_factors
from mtgraph.rows import Array

MAX_ENUMERATED = 2**14
N_DRAWS = 2000
MAX_DRAWN_VALUES = 2**23  # in one row's sample, which bounds its memory


def is_enumerable(space: TargetSpace) -> bool:
    """Whether the targets have few enough joint outcomes to list."""
    return space.is_discrete and space.n_outcomes <= MAX_ENUMERATED


def n_draws(kind: Kind, usual: int = N_DRAWS, max_values: int = MAX_DRAWN_VALUES) -> int:
    """The size of a sample at the kind's effort: a multiple of the `usual` one."""
    most = max_values // (kind.space.n_targets * usual)
    return usual * max(min(4**kind.effort, most), 1)


def enumerated_or_sampled(kind: Kind) -> WeightedOutcomes:
    """Every outcome with its probability if they are few, and else equally weighted draws."""
    if is_enumerable(kind.space):
        outcomes = kind.space.outcomes()[None]
        scores = kind.log_scores(outcomes)
        return WeightedOutcomes(outcomes, normalise(scores.values)[1], scores.exact, scores.error)
    size = n_draws(kind)
    draws, weights = kind.sample(size, kind.stream), np.full((len(kind), size), 1 / size)
    error = np.hypot(sampling_error(weights), draws.error / MANY_EVENTS)
    return WeightedOutcomes(draws.values, weights, exact=False, error=error)


def over_outcomes(kind: Kind, statistic: Callable[..., Array], *inputs: Array) -> Answer:
    """``statistic(weighted outcomes, *their rows of inputs)``, a few rows at a time."""

    def on_rows(rows: slice) -> Answer:
        listed = kind[rows].weighted_outcomes()
        values = statistic(listed, *(values[rows] for values in inputs))
        return Answer(values, listed.exact, listed.error)

    return stack_answers(on_rows, len(kind), kind.work_per_listed_row)


def for_each_target(kind: Kind, statistic: Callable[..., Array], *inputs: Array) -> Answer:
    """`over_outcomes` for many separate statistics, the worst of which is further off than one."""
    found = over_outcomes(kind, statistic, *inputs)
    return found.with_error(MANY_EVENTS * found.error)


def expectation(kind: Kind, function: Callable[[Array], Array]) -> Answer:
    """(n, c): the mean of `function`, which maps outcomes (n or 1, K, m) to (n or 1, K, c)."""
    return for_each_target(kind, lambda listed: listed.expect(function(listed.outcomes)))


def state_marginals(kind: Kind) -> Answer:
    targets, codes = kind.space.target_of_state, kind.space.code_of_state
    return expectation(kind, lambda outcomes: outcomes[..., targets] == codes)


def marginals(kind: Kind) -> Answer:
    targets, codes = kind.space.marginal_columns
    return expectation(kind, lambda y: _as_states(kind.space, y)[..., targets] == codes)


def joint(kind: Kind, columns: list[int]) -> Answer:
    sizes = np.where(kind.space.has_presence, 2, kind.space.n_states)[columns]

    def table(listed: WeightedOutcomes) -> Array:
        codes = _as_states(kind.space, listed.outcomes)[..., columns].astype(np.intp)
        places = np.ravel_multi_index(tuple(np.moveaxis(codes, -1, 0)), sizes)
        return listed.histogram(places, sizes.prod())

    return over_outcomes(kind, table)


def count_probabilities(kind: Kind) -> Answer:
    def histogram(listed: WeightedOutcomes) -> Array:
        return listed.histogram((listed.outcomes > 0).sum(axis=2), kind.space.n_targets + 1)

    return over_outcomes(kind, histogram)


def size_moments(kind: Kind, on_scores: Array, off_scores: Array) -> Answer:
    def moments(listed: WeightedOutcomes) -> Array:
        on = listed.outcomes > 0
        sizes, groups = np.unique(on.sum(axis=2), return_inverse=True)
        by_size = sum_by_group(on, listed.weights, groups.reshape(on.shape[:2]), len(sizes))
        return size_factors(on_scores, off_scores, sizes, kind.space.n_targets) @ by_size

    return over_outcomes(kind, moments)


def mean(kind: Kind) -> Answer:
    return expectation(kind, kind.space.numbers)


def variance(kind: Kind) -> Answer:
    def mean_square(listed: WeightedOutcomes) -> Array:
        numbers = kind.space.numbers(listed.outcomes)
        return listed.expect((numbers - listed.expect(numbers)[:, None]) ** 2)

    return for_each_target(kind, mean_square)


def covariance(kind: Kind, columns: list[int]) -> Answer:
    def mean_product(listed: WeightedOutcomes) -> Array:
        numbers = kind.space.numbers(listed.outcomes)[..., columns]
        centred = numbers - listed.expect(numbers)[:, None]
        return (listed.weights[..., None] * centred).mT @ centred

    return over_outcomes(kind, mean_product)


def quantile(kind: Kind, q: float) -> Answer:
    def first_to_reach(listed: WeightedOutcomes) -> Array:
        order = np.argsort(listed.outcomes, axis=1)
        below = np.take_along_axis(listed.weights[..., None], order, axis=1).cumsum(axis=1)
        place = np.take_along_axis(order, (below >= q - 1e-12).argmax(axis=1)[:, None], axis=1)
        return np.take_along_axis(listed.outcomes, place, axis=1)[:, 0]

    return for_each_target(kind, first_to_reach)


def shortfall(kind: Kind, levels: Array) -> Answer:
    def mean_gap(listed: WeightedOutcomes, levels: Array) -> Array:
        return listed.expect(np.maximum(levels[:, None] - kind.space.numbers(listed.outcomes), 0))

    return for_each_target(kind, mean_gap, levels)


def precedence(kind: Kind) -> Answer:
    def ahead(outcomes: Array) -> Array:
        numbers = kind.space.numbers(outcomes)
        signs = np.sign(numbers[..., None, :] - numbers[..., None])
        return (1 + signs.reshape(*outcomes.shape[:2], m * m)) / 2

    m = kind.space.n_targets
    shares = expectation(kind, ahead)
    return shares.with_values(shares.values.reshape(len(kind), m, m))


def _as_states(space: TargetSpace, outcomes: Array) -> Array:
    """The outcomes, with each count as off or on."""
    return (
        np.where(space.has_presence, outcomes > 0, outcomes)
        if space.has_presence.any()
        else outcomes
    )
