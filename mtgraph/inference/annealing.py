"""Monte Carlo answers from Gibbs chains that start independent and are slowly coupled.

Chains that fall far behind are replaced by copies of better ones, so that separate modes end up
with their fair share of the chains. Every row uses the same random numbers.
"""

from collections.abc import Callable
from functools import cached_property

import numpy as np

from mtgraph.inference.couplings import is_quadratic, softened, strengths
from mtgraph.inference.engine import Beliefs, Detail
from mtgraph.inference.gibbs import BlockChains, Chains, SpinChains
from mtgraph.inference.graph import FactorGraph
from mtgraph.inference.junction import JunctionTree
from mtgraph.rows import Array

Uniforms = Callable[[], Array]
"""Fresh random numbers (n or 1, chains, m) at each call."""

_THINNING = 2
_MAX_SAMPLING_CHAINS = 32
_BURN_IN = 64
_GREEDY_SWEEPS = 6


class Annealing:
    """Estimates for one graph. A row in which no chain finds an allowed outcome is impossible."""

    def __init__(self, graph: FactorGraph) -> None:
        self.graph = graph
        m = graph.n_targets
        is_dense = is_quadratic(graph) and len(graph.scopes) >= max(3 * m, m * m / 200)
        self._kind: type[Chains] = SpinChains if is_dense else BlockChains

    @cached_property
    def _independent(self) -> JunctionTree:
        return JunctionTree(FactorGraph(self.graph.n_states), list(range(self.graph.n_targets)))

    def beliefs(self, unary: Array, tables: Array, detail: Detail) -> Beliefs:
        """Log Z by annealed importance sampling, and marginals from the sweeps that follow."""
        n, uniforms = len(unary), self._uniforms(0, 1, self._kind.n_chains)
        chains, log_z = self._couple(unary, tables, uniforms, self._kind.n_sweeps)
        _, marginals, joint = Beliefs.zeros(self.graph, n, detail)
        n_readings = chains.n_sweeps // _THINNING
        for _ in range(n_readings if detail > Detail.LOG_PARTITION else 0):
            _move_on(chains, uniforms)
            marginals += chains.conditionals()
            for codes in chains.codes.swapaxes(0, 1) if detail is Detail.TABLES else ():
                joint[np.c_[:n], self.graph.table_entries(codes)] += 1 / chains.n_chains
        share = np.isfinite(log_z)[:, None] / n_readings
        return Beliefs(log_z, share * marginals, share * joint)

    def sample(self, unary: Array, tables: Array, seeds: Array) -> Array:
        """Thinned draws. The uniforms `seeds` (n or 1, size, m) only seed the chains."""
        streams, size, m = seeds.shape
        n_chains = int(np.clip(size, 2, _MAX_SAMPLING_CHAINS))
        uniforms = self._uniforms(int(seeds.flat[0] * 2**53) if size else 0, streams, n_chains)
        chains, _ = self._couple(unary, tables, uniforms, _BURN_IN)
        draws = np.empty((len(unary), size, m), np.intp)
        for start in range(0, size, n_chains):
            _move_on(chains, uniforms)
            draws[:, start : start + n_chains] = chains.codes[:, : size - start]
        return draws

    def mode(self, unary: Array, tables: Array) -> Array:
        """The best outcome after cooling the chains, then max-product moves on their blocks."""
        n, uniforms = len(unary), self._uniforms(0, 1, self._kind.n_chains)
        squares = np.sum(strengths(self.graph, np.where(np.isinf(tables), 0, tables)) ** 2, axis=1)
        scale = np.sqrt(np.where(squares > 0, squares / self.graph.n_targets, 1))[:, None]
        unary, tables = unary / scale, tables / scale  # so the mode does not depend on the units
        chains, _ = self._couple(unary, tables, uniforms, self._kind.n_sweeps // 8)
        for heat in [*np.geomspace(1, 0.1, chains.n_sweeps), *[0.0] * _GREEDY_SWEEPS]:
            chains.sweep(uniforms(), np.ones(n), heat)
        scores = self.graph.unary_score(unary, chains.codes) + chains.table_scores()
        return chains.codes[np.arange(n), scores.argmax(axis=1)]

    def _uniforms(self, seed: int, streams: int, n_chains: int) -> Uniforms:
        rng = np.random.default_rng(seed)
        return lambda: rng.random((streams, n_chains, self.graph.n_targets))

    def _couple(
        self, unary: Array, tables: Array, uniforms: Uniforms, n_sweeps: int
    ) -> tuple[Chains, Array]:
        """Chains brought from no tables to full ones, and the estimate of log Z (n,)."""
        n, finite = len(unary), softened(unary, tables)
        codes = self._independent.sample(unary, np.empty(0), uniforms())
        chains = self._kind(self.graph, unary, finite, codes)
        log_weights = np.zeros(codes.shape[:2])
        log_weights += self._independent.log_partition(unary, np.empty(0))[:, None]
        # Steps are even for small scores, and geometric for those that saturate early.
        reach = np.log(2 + np.abs(finite).max(axis=1, initial=0)) + np.zeros(n)
        previous = np.zeros(n)
        for progress in np.linspace(0, 1, n_sweeps + 1)[1:]:
            strength = np.expm1(reach * progress) / np.expm1(reach)
            log_weights += (strength - previous)[:, None] * chains.table_scores()
            _resample(chains, log_weights, below=0.5)
            chains.sweep(uniforms(), strength, 1.0)
            previous = strength
        if np.isinf(tables).any():
            log_weights[np.isinf(self.graph.table_score(tables, codes))] = -np.inf
        _resample(chains, log_weights, below=2)
        return chains, log_weights[:, 0]


def _move_on(chains: Chains, uniforms: Uniforms) -> None:
    for _ in range(_THINNING):
        chains.sweep(uniforms(), np.ones(len(chains.codes)), 1.0)


def _resample(chains: Chains, log_weights: Array, below: float) -> None:
    """Systematic resampling, in the rows whose effective share of chains is `below` a bound."""
    n_chains, top = log_weights.shape[1], log_weights.max(axis=1, keepdims=True)
    weights = np.exp(log_weights - np.where(np.isinf(top), 0, top))
    means = weights.mean(axis=1)
    rows = np.flatnonzero(means**2 < below * np.mean(weights**2, axis=1))
    if len(rows):
        ends = weights[rows].cumsum(axis=1) / means[rows, None]
        points = np.arange(n_chains) + 0.5
        chains.replace(rows, (ends[:, None, :-1] <= points[:, None]).sum(axis=2))
        log_weights[rows] = top[rows] + np.log(means[rows, None])
