"""Queries about single discrete targets, which their states' marginals settle."""

import numpy as np

from mtgraph.data.targets import TargetSpace
from mtgraph.distributions.kind import Answer, Kind
from mtgraph.rows import Array


def marginals(kind: Kind) -> Answer:
    space, shares = kind.space, kind.state_marginals()
    if space.is_binary:
        return shares.with_values(np.ascontiguousarray(shares.values[:, 1::2]))
    targets, codes = space.marginal_columns
    return shares.with_values(shares.values[:, space.starts[targets] + codes])


def table(kind: Kind, column: int) -> Answer:
    """(n, states): the marginal of one target."""
    shares = kind.state_marginals()
    return shares.with_values(shares.values[:, slice(*kind.space.starts[column : column + 2])])


def mean(kind: Kind) -> Answer:
    space, shares = kind.space, kind.state_marginals()
    return shares.with_values(sum_by_target(space, shares.values * space.state_numbers))


def variance(kind: Kind) -> Answer:
    space, shares = kind.space, kind.state_marginals()
    means = sum_by_target(space, shares.values * space.state_numbers)
    deviations = space.state_numbers - means[:, space.target_of_state]
    return shares.with_values(sum_by_target(space, shares.values * deviations**2))


def quantile(kind: Kind, q: float) -> Answer:
    space, shares = kind.space, kind.state_marginals()
    below = shares.values.cumsum(axis=1) - space.target_of_state  # each earlier target adds 1
    codes = sum_by_target(space, (below < q - 1e-9).astype(np.int64))
    return shares.with_values(np.minimum(codes, space.n_states - 1))


def shortfall(kind: Kind, levels: Array) -> Answer:
    space, shares = kind.space, kind.state_marginals()
    gaps = levels[:, space.target_of_state] - space.state_numbers
    return shares.with_values(sum_by_target(space, shares.values * np.maximum(gaps, 0)))


def from_labels(on: Answer, log_mass: Answer) -> Answer:
    """`state_marginals` (n, 2m) of binary targets, from the probability that each is `on`."""
    shares = np.empty((len(on.values), 2 * on.values.shape[1]))
    np.subtract((log_mass.values > -np.inf)[:, None], on.values, out=shares[:, ::2])
    shares[:, 1::2] = on.values
    return on.with_values(shares)


def sum_by_target(space: TargetSpace, values: Array) -> Array:
    """(..., m): the sums of `values` (..., S) over each target's states."""
    return np.add.reduceat(values, space.starts[:-1], axis=-1)


def is_swayed(space: TargetSpace, log_weights: Array) -> Array:
    """(n, discrete targets): whether `log_weights` (n, S) do more than scale all states alike."""
    starts = space.starts[:-1][space.n_states > 0]
    differs = log_weights != log_weights[:, space.starts[space.target_of_state]]
    return np.logical_or.reduceat(differs | (log_weights == -np.inf), starts, axis=1)


def has_a_state(space: TargetSpace, log_weights: Array) -> Array:
    """(n,): whether `log_weights` (n, S) leave every target some state."""
    return sum_by_target(space, log_weights > -np.inf).min(axis=1) > 0
