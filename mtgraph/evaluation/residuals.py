"""Randomised quantile residuals (Dunn and Smyth, 1996), for any distribution.

A cell's residual is ``Φ⁻¹(u)``, with u uniform between P(target < y) and P(target ≤ y). If y comes
from the distribution then u is uniform on 0 to 1, for labels and counts as for real numbers.
"""

from typing import Any

import numpy as np
from scipy import special

from mtgraph.data.tables import require_same_order
from mtgraph.data.targets import encode
from mtgraph.distributions.base import Distribution
from mtgraph.distributions.kind import Kind
from mtgraph.distributions.random_stream import RandomStream
from mtgraph.rows import Array, dense, map_blocks

N_DRAWS, FEWER_DRAWS, MANY_TARGETS = 999, 199, 20
STEP = 1e-4  # of a real number, in standard deviations
LEAST_TAIL = 1e-10  # what a difference of shortfalls can still tell from 0


def residuals(p: Distribution, Y: Any, random_state: Any = 0) -> Any:
    """(n, m): each cell's residual under its marginal, standard normal if the model is right.

    A missing cell has NaN. Targets that depend on each other have correlated residuals. Unordered
    states count in the order of the model's. Where a number's marginal is not exact, y is ranked
    among 999 draws from it (199 beyond 20 such targets), which is as uniform but cannot tell how
    far beyond them all it lies.

    Parameters
    ----------
    p : Distribution
    Y : (n, m)
        What was observed in its rows.
    random_state : int, Generator or None

    Examples
    --------
    >>> import mtgraph as mt
    >>> X, Y = mt.datasets.election_survey()
    >>> p = mt.BinaryRelevance().fit(X, Y).predict_distribution(X)
    >>> mt.residuals(p, Y).to_numpy().std().round(1)
    np.float64(1.0)
    """
    if not isinstance(p, Distribution):
        raise TypeError(f"p is what predict_distribution returns, not a {type(p).__name__}.")
    require_same_order(p.index, Y, "Y")
    codes = dense(encode(p.space, Y)).astype(np.float64)
    if len(codes) != len(p):
        raise ValueError(f"Y has {len(codes)} rows, but the distribution has {len(p)}.")
    known = np.nan_to_num(codes)
    p.space.require((p.space.n_states == 0) | (known % 1 == 0).all(axis=0), "residuals()", "whole")
    # A stream of its own: Y may have been simulated from the same seed.
    generator = np.random.default_rng(np.random.default_rng(random_state).integers(2**63))
    stream = RandomStream((int(generator.integers(2**63)),), shared=False)

    n_numbers = int((p.space.n_states == 0).sum())
    n_draws = N_DRAWS if n_numbers <= MANY_TARGETS else FEWER_DRAWS
    # An estimated shortfall is costly and of no use here, so one row stands for the others.
    may_be_exact = n_numbers and p.kind.block(slice(0, 1)).shortfall(known[:1]).exact_by_row.all()

    def bounds(rows: slice) -> Array:
        block, y = p.kind.block(rows), known[rows]
        found = _by_shortfall(block, y) if may_be_exact else None
        if found is None and n_numbers:
            found = _by_rank(block, y, n_draws, stream[rows.start])
        return _with_states(block, y, np.empty((*y.shape, 2)) if found is None else found)

    work = p.kind.work_per_row + n_draws * n_numbers // 8
    below, at_most = np.moveaxis(map_blocks(bounds, len(p), work, p.n_jobs), 2, 0)
    levels = below + generator.random(codes.shape) * (at_most - below)
    values = special.ndtri(np.clip(levels, LEAST_TAIL, 1 - LEAST_TAIL))
    return p.space.label(np.where(np.isnan(codes), np.nan, values), p.index)


def _with_states(block: Kind, codes: Array, bounds: Array) -> Array:
    """`bounds` (n, m, 2), P(target < y) and P(target ≤ y), filled in for the discrete targets."""
    space, has_states = block.space, block.space.n_states > 0
    if has_states.any():
        totals = np.pad(block.state_marginals().values, ((0, 0), (1, 0))).cumsum(axis=1)
        firsts = space.starts[:-1][has_states]
        states = firsts + codes[:, has_states].astype(np.intp)
        for side in 0, 1:
            reached = np.take_along_axis(totals, states + side, axis=1)
            bounds[:, has_states, side] = reached - totals[:, firsts]
    return bounds


def _by_shortfall(block: Kind, y: Array) -> Array | None:
    """The slopes of ``E[max(y - target, 0)]`` on either side of y, or None if it is not exact."""
    if not (at := block.shortfall(y)).exact_by_row.all():
        return None
    spread = np.sqrt(block.variance().values)
    # A Gamma's or a Tweedie's density can be steep near 0, so the step shrinks there.
    at_zero = np.where(block.space.has_presence, 1e-200, STEP * spread)
    size = np.where(y == 0, at_zero, np.fmin(spread, np.abs(y)))
    step = np.where(block.space.is_continuous, STEP * np.where(size > 0, size, 1.0), 1.0)
    step = np.maximum(step, np.spacing(np.abs(y)))
    slopes = [(block.shortfall(to).values - at.values) / (to - y) for to in (y - step, y + step)]
    return np.stack(slopes, axis=2)


def _by_rank(block: Kind, y: Array, n_draws: int, stream: RandomStream) -> Array:
    """By y's rank among draws, of which it is one more if the model is right."""
    draws, y = block.sample(n_draws, stream).values, y[:, None]
    ranks = [(draws < y).sum(axis=1), (draws <= y).sum(axis=1) + 1]
    return np.stack(ranks, axis=2) / (n_draws + 1)
