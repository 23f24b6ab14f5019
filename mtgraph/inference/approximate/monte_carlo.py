"""Sums and draws from annealed chains, each with its error.

Log Z comes from annealed importance sampling (Neal 2001): Z is estimated by the mean weight of the
chains. Marginals come from the sweeps that follow. `diagnostics` explains the errors.
"""

from typing import NamedTuple

import numpy as np

from mtgraph.inference.approximate.annealing import Annealing, against_mean, resample
from mtgraph.inference.approximate.couplings import of_rows, softened
from mtgraph.inference.approximate.gibbs import Chains, Uniforms, state_range
from mtgraph.inference.approximate.spins import fits_single_precision
from mtgraph.inference.diagnostics import N_ISLANDS, island_error, missed_odds
from mtgraph.inference.engine import Beliefs, Detail
from mtgraph.inference.graph import FactorGraph
from mtgraph.rows import Array, row_blocks


class _Effort(NamedTuple):
    """The chains in each island, and multiples of the usual sweeps to anneal and to read them."""

    chains: int
    warming: int
    reading: float


# Longer chains serve where they move slowly, and more of them where they stay in separate modes.
_EFFORTS = [_Effort(*e) for e in [(1, 1, 1), (2, 2, 1.5), (4, 8, 4), (32, 4, 1), (256, 4, 0.25)]]
_LOG_Z_WARMING = 4  # times the annealing sweeps, if only log Z is wanted
_BUDGET = 2**33  # nanoseconds, roughly, for one row at one effort
_N_SCOUTS, _N_SETTLED = 3, 4
_MAX_THINNING = 8


class Estimate(NamedTuple):
    """`Beliefs` and `draws` (n, size, m), and the `error` (n,) of what was asked for."""

    beliefs: Beliefs
    draws: Array
    error: Array

    @classmethod
    def zeros(cls, graph: FactorGraph, n: int, detail: Detail, size: int = 0) -> "Estimate":
        draws = np.zeros((n, size, graph.n_targets), np.intp)
        return cls(Beliefs.zeros(graph, n, detail), draws, np.zeros(n))

    def store(self, rows: Array, found: "Estimate") -> None:
        self.beliefs.store(rows, found.beliefs)
        self.draws[rows], self.error[rows] = found.draws, found.error


class MonteCarlo:
    """Estimates for one graph. Where no chain finds an allowed outcome, the error is infinite.

    Attributes
    ----------
    max_effort : int
        The greatest that is within the budget.
    """

    def __init__(self, graph: FactorGraph) -> None:
        self.graph, self._annealing = graph, Annealing(graph)
        self._kind = kind = self._annealing.kind
        sweeps = [
            e.chains * (e.warming * kind.n_warming + e.reading * kind.n_reading) for e in _EFFORTS
        ]
        self.max_effort = sum(N_ISLANDS * s * kind.cost(graph) <= _BUDGET for s in sweeps[1:])

    def estimate(
        self, unary: Array, tables: Array, detail: Detail, effort: int, seeds: Array | None = None
    ) -> Estimate:
        """With `seeds` (n or 1, size, m), which are uniform, also `size` thinned draws a row."""
        size, level = 0 if seeds is None else seeds.shape[1], min(effort, self.max_effort)
        seed = int(seeds.flat[0] * 2**53) if seeds is not None and seeds.size else 0
        result = Estimate.zeros(self.graph, len(unary), detail, size)
        is_single = np.broadcast_to(fits_single_precision(tables), len(unary))
        for group in np.flatnonzero(is_single), np.flatnonzero(~is_single):
            for block in row_blocks(len(group), _EFFORTS[level].chains * 8 * self.graph.n_unary):
                if len(rows := group[block]):
                    is_shared = seeds is None or len(seeds) == 1
                    key = (seed, level, 0 if is_shared else int(rows[0]))
                    streams = _Streams(np.random.default_rng(key), 1 if is_shared else len(rows))
                    scores = unary[rows], of_rows(tables, rows)
                    result.store(rows, self._estimate(*scores, streams, detail, level, size))
        return result

    def _estimate(
        self,
        unary: Array,
        tables: Array,
        streams: "_Streams",
        detail: Detail,
        level: int,
        size: int,
    ) -> Estimate:
        graph, kind, effort = self.graph, self._kind, _EFFORTS[level]
        found = Estimate.zeros(graph, len(unary), detail, size)
        uniforms = streams.of(N_ISLANDS * effort.chains)
        n_warming, n_reading = effort.warming * kind.n_warming, int(effort.reading * kind.n_reading)
        n_warming *= _LOG_Z_WARMING if detail is Detail.LOG_PARTITION else 1
        chains, log_weights = self._annealing.couple(
            unary, tables, uniforms, n_warming, from_uniform=level > 0
        )
        log_z, weights = against_mean(log_weights)
        # An island that found no allowed outcome takes over another's chains.
        resample(chains, np.where(log_weights > -np.inf, 0.0, -np.inf))
        codes = chains.codes
        if detail is Detail.LOG_PARTITION:
            shares = _shares(graph, codes)
            error = island_error(weights[..., None]) + 0.25 / codes.shape[1]
        else:
            reading = chains.read(uniforms, n_reading, mirrors=True)
            shares = reading.shares if size else reading.sharpened()
            error = island_error(shares) + 3 / (codes.shape[1] * n_reading)
            found.beliefs.unary[:] = shares.mean(axis=1) * (log_z > -np.inf)[:, None]
        n_sweeps = kind.n_warming * effort.warming
        missed, ends = self._scout(unary, tables, codes, shares.mean(axis=1), streams, n_sweeps)
        if detail is Detail.LOG_PARTITION:
            log_z = np.maximum(log_z, _log_weight(graph, unary, tables, ends))
        found.beliefs.log_partition[:] = log_z
        error += np.log1p(missed) if detail is Detail.LOG_PARTITION else np.minimum(missed, 1)
        found.error[:] = np.where((log_weights > -np.inf).all(axis=1), error, np.inf)
        found.draws[:] = _draws(chains, uniforms, size, n_reading)
        if detail is Detail.TABLES:
            count = max(codes.shape[1] * n_reading // 2, 1)
            for draw in _draws(chains, uniforms, min(count, 1024), n_reading).swapaxes(0, 1):
                found.beliefs.tables[np.c_[: len(unary)], graph.table_entries(draw)] += 1
            found.beliefs.tables[:] *= (log_z > -np.inf)[:, None] / min(count, 1024)
        return found

    def _scout(
        self,
        unary: Array,
        tables: Array,
        codes: Array,
        shares: Array,
        streams: "_Streams",
        n_sweeps: int,
    ) -> tuple[Array, Array]:
        """`missed_odds` (n,), and the outcomes (n, chains, m) at which these chains end.

        Scouts start with every target in its first, its middle and its last allowed state. They
        run beside a few settled chains, and none is offered the opposite outcome.
        """
        first, last = state_range(self.graph, unary)
        settled = codes[:, :: codes.shape[1] // _N_SETTLED]
        starts = np.concatenate([settled, first, (first + last + 1) // 2, last], axis=1)
        chains = self._kind(self.graph, unary, softened(unary, tables), starts)
        uniforms, finite = streams.of(starts.shape[1]), np.where(np.isinf(unary), 0.0, unary)
        chains.advance(uniforms, n_sweeps // 2, mirrors=False)
        before = chains.unary_scores(finite) + chains.table_scores()
        scout_shares = chains.read(uniforms, n_sweeps // 2, mirrors=False).shares
        scores = (before + chains.unary_scores(finite) + chains.table_scores()) / 2
        return missed_odds(shares, scout_shares, scores, _N_SCOUTS), chains.codes


class _Streams(NamedTuple):
    """Random numbers: one stream that all rows share, or one for each."""

    generator: np.random.Generator
    n_streams: int

    def of(self, n_chains: int) -> Uniforms:
        return lambda count: self.generator.random((self.n_streams, n_chains, count))


def _log_weight(graph: FactorGraph, unary: Array, tables: Array, codes: Array) -> Array:
    """(n,): that of the distinct outcomes among `codes` (n, K, m), which log Z cannot be below."""
    is_repeat = np.tril((codes[:, :, None] == codes[:, None]).all(axis=3), -1).any(axis=2)
    scores = np.column_stack([graph.score(unary, tables, one) for one in codes.swapaxes(0, 1)])
    return np.logaddexp.reduce(np.where(is_repeat, -np.inf, scores), axis=1)


def _shares(graph: FactorGraph, codes: Array) -> Array:
    """(n, chains, n_unary): 1 for the states that the chains are in."""
    shares = np.zeros((*codes.shape[:2], graph.n_unary))
    np.put_along_axis(shares, codes + graph.unary_starts[:-1], 1, axis=2)
    return shares


def _draws(chains: Chains, uniforms: Uniforms, size: int, n_sweeps: int) -> Array:
    """(n, size, m): the outcome of every chain in turn, spread over about `n_sweeps` or more."""
    n, n_chains, m = chains.codes.shape
    draws = np.empty((n, size, m), np.intp)
    thinning = int(np.clip(n_sweeps * n_chains // max(size, 1), 2, _MAX_THINNING))
    for start in range(0, size, n_chains):
        chains.advance(uniforms, thinning)
        count = min(size - start, n_chains)
        draws[:, start : start + count] = chains.codes[:, np.arange(count) * n_chains // count]
    return draws
