"""The value of information (Howard, 1966): what learning one target first would save.

With R the expected loss of the best decision, target j is worth ``R(P) - E[R(P given yⱼ)]``. The
expectation is a sum over a discrete target's states, and a quadrature over a number's quantiles.
"""

from functools import partial

import numpy as np

from mtgraph.data.targets import TargetSpace
from mtgraph.distributions import statistics
from mtgraph.distributions.derived import averages, passes
from mtgraph.distributions.derived.states import sum_by_target
from mtgraph.distributions.kind import Answer, Kind, split_rows
from mtgraph.distributions.kinds.factor import FactorProduct
from mtgraph.distributions.kinds.independent import Independent
from mtgraph.distributions.kinds.normal import Normal
from mtgraph.inference import FactorGraph
from mtgraph.inference.weighted import WeightedOutcomes
from mtgraph.losses import Loss
from mtgraph.losses.cellwise import CellLoss
from mtgraph.rows import Array, map_blocks, row_blocks

N_QUANTILES = 32


def value_of_information(kind: Kind, loss: Loss) -> Answer:
    """(n, m): the fall in expected `loss` from learning each target before deciding."""
    if isinstance(loss, CellLoss) and _are_separate(kind):
        return _separate_risks(kind, loss)
    if isinstance(loss, CellLoss) and kind.space.is_discrete and not kind.allowed().rules:
        return split_rows(
            kind,
            kind.is_tractable(),
            partial(_by_evidence, loss=loss),
            lambda part: averages.for_each_target(part, partial(_from_pairs, kind.space, loss)),
        )
    return _by_evidence(kind, loss)


def _by_evidence(kind: Kind, loss: Loss) -> Answer:
    space, now = kind.space, _least_risk(kind, loss)
    after, sources = np.empty((len(kind), space.n_targets)), []
    if (discrete := space.n_states > 0).any():
        sources.append(_after_states(kind, loss))
        after[:, discrete] = sources[-1].values
    if not space.is_discrete:
        sources.append(_after_numbers(kind, loss))
        after[:, ~discrete] = sources[-1].values
    found = now.with_values(np.maximum(now.values[:, None] - after, 0), *sources)
    return found.with_error(np.max([part.error_by_row for part in (now, *sources)], axis=0))


def _from_pairs(space: TargetSpace, loss: CellLoss, listed: WeightedOutcomes) -> Array:
    """(n, m). The decisions need only marginals, which one list gives under each state in turn."""
    graph, n_rows = FactorGraph(space.n_states), len(listed.weights)
    holds = (listed.outcomes[..., space.target_of_state] == space.code_of_state) * 1.0
    shares = listed.expect(holds)

    def least_risk(masses: Array) -> Array:
        unary = np.log(masses.reshape(-1, masses.shape[-1]) + 1e-300)
        return _least_risk(FactorProduct(space, graph, unary), loss).values.reshape(
            masses.shape[:-1]
        )

    def given(states: slice) -> Array:
        return least_risk((listed.weights[..., None] * holds[..., states]).mT @ holds).T

    risks = map_blocks(given, shares.shape[1], n_rows * shares.shape[1]).T
    return np.maximum(least_risk(shares)[:, None] - sum_by_target(space, shares * risks), 0)


def _are_separate(kind: Kind) -> bool:
    """Whether the targets are evidently independent, and no rule ties their decisions."""
    has_no_edges = isinstance(kind, FactorProduct) and not kind.graph.scopes
    return (has_no_edges or isinstance(kind, Independent)) and not kind.allowed().rules


def _separate_risks(kind: Kind, loss: CellLoss) -> Answer:
    """A separate target tells nothing of the others, and saves all of its own risk."""
    best, weights = statistics.decide(kind, loss), loss.target_weights(kind.space)
    risks = loss.cell_risks(statistics.KindStatistics(kind), best.values.astype(np.float64))
    return best.with_values(risks * weights / weights.sum())


def _least_risk(kind: Kind, loss: Loss) -> Answer:
    """(n,): the expected loss of the best decision; 0 in a row whose evidence is impossible."""

    def of_best(possible: Kind) -> Answer:
        best = statistics.decide(possible, loss)
        risk = statistics.risk(possible, loss, best.values.astype(np.float64))
        return risk.with_values(risk.values, best.with_error(0.0))

    return split_rows(
        kind, kind.is_possible(), of_best, lambda rest: Answer(np.zeros(len(rest)), exact=True)
    )


def _after_states(kind: Kind, loss: Loss) -> Answer:
    """(n, discrete targets): the least risk that is expected once each is known."""
    space, shares = kind.space, kind.state_marginals()
    owner, risks = space.target_of_state, []
    # One target's evidence at a time would be many small calls, and all of it S² numbers.
    for part in row_blocks(len(owner), len(owner)):
        is_rival = (owner[part, None] == owner) & (
            space.code_of_state[part, None] != space.code_of_state
        )
        log_weights = np.where(is_rival, -np.inf, 0.0)
        risks.append(passes.under_each(kind, log_weights, lambda p, _: _least_risk(p, loss), ()))
    weighted = shares.values * np.hstack([risk.values for risk in risks])
    totals = np.add.reduceat(weighted, space.starts[:-1][space.n_states > 0], axis=1)
    error = np.max([risk.error_by_row for risk in (shares, *risks)], axis=0)
    return shares.with_values(totals, *risks).with_error(error)


def _after_numbers(kind: Kind, loss: Loss) -> Answer:
    """(n, numeric targets): the same, as a mean over evenly spaced quantiles of each."""
    # What a normal target turns out to be moves the others, but leaves their spread the same.
    one_will_do = isinstance(kind, Normal) and loss.is_shift_invariant
    size = 1 if one_will_do else N_QUANTILES
    quantiles = np.stack([kind.quantile((k + 0.5) / size).values for k in range(size)], axis=1)
    found = []
    for column in np.flatnonzero(kind.space.n_states == 0):
        is_new = np.diff(quantiles[:, :, column], prepend=np.nan) != 0  # those of a count repeat
        rows, known = np.nonzero(is_new)[0], np.full((is_new.sum(), kind.space.n_targets), np.nan)
        known[:, column] = quantiles[:, :, column][is_new]
        risk = _least_risk(kind[rows].given_where_consistent(None, known)[0], loss)
        places = is_new.cumsum().reshape(is_new.shape) - 1
        found.append([risk.values[places].mean(axis=1), risk.error_by_row[places].mean(axis=1)])
    risks, errors = np.stack(found, axis=2)
    return Answer(risks, one_will_do, errors.max(axis=1))
