"""Monte Carlo answers from Gibbs chains that start independent and are slowly coupled.

Every row uses the same random numbers, so its answer does not depend on the batch.
"""

from functools import cached_property

import numpy as np
from scipy.special import logsumexp

from mtgraph.inference.couplings import is_quadratic, softened, strengths
from mtgraph.inference.engine import Beliefs, Detail
from mtgraph.inference.gibbs import BlockChains, Chains, SpinChains
from mtgraph.inference.graph import FactorGraph
from mtgraph.inference.junction import JunctionTree
from mtgraph.rows import Array

_THINNING = 2
_MAX_SAMPLING_CHAINS = 32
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
        n, noise = len(unary), _Noise(0, 1, self._kind.n_chains, self.graph.n_targets)
        chains, log_weights = self._couple(
            unary, softened(unary, tables), noise, self._kind.n_sweeps
        )
        allowed = self._allowed(unary, tables, chains.codes)
        log_z = logsumexp(np.where(allowed, log_weights, -np.inf), axis=1) - np.log(chains.n_chains)
        n_readings = chains.n_sweeps // _THINNING
        shares = allowed / np.maximum(allowed.sum(axis=1, keepdims=True), 1) / n_readings
        _, marginals, joint = Beliefs.zeros(self.graph, n, detail)
        for _ in range(n_readings if detail > Detail.LOG_PARTITION else 0):
            for _ in range(_THINNING):
                chains.sweep(noise(), np.ones(n), 1.0)
            marginals += chains.conditionals(shares)
            if detail is Detail.TABLES:
                self._count(chains.codes, shares, joint)
        return Beliefs(log_z, marginals, joint)

    def sample(self, unary: Array, tables: Array, uniforms: Array) -> Array:
        """Thinned draws from several chains, whose random numbers are seeded by `uniforms`."""
        n, (streams, size, m) = len(unary), uniforms.shape
        n_chains = int(np.clip(size, 2, _MAX_SAMPLING_CHAINS))
        noise = _Noise(int(uniforms.flat[0] * 2**53) if size else 0, streams, n_chains, m)
        chains, _ = self._couple(unary, softened(unary, tables), noise, 64)
        allowed = self._allowed(unary, tables, chains.codes)
        kept = np.where(allowed, np.arange(n_chains), allowed.argmax(axis=1)[:, None])
        draws = np.empty((n, size, m), np.intp)
        for start in range(0, size, n_chains):
            for _ in range(_THINNING):
                chains.sweep(noise(), np.ones(n), 1.0)
            draws[:, start : start + n_chains] = chains.codes[np.c_[:n], kept[:, : size - start]]
        return draws

    def mode(self, unary: Array, tables: Array) -> Array:
        """The best outcome after cooling the chains, then max-product moves on their blocks."""
        n, noise = len(unary), _Noise(0, 1, self._kind.n_chains, self.graph.n_targets)
        squares = np.sum(strengths(self.graph, np.where(np.isinf(tables), 0, tables)) ** 2, axis=1)
        scale = np.sqrt(np.where(squares > 0, squares / self.graph.n_targets, 1))[:, None]
        unary, tables = unary / scale, tables / scale  # so the mode does not depend on the units
        chains, _ = self._couple(unary, softened(unary, tables), noise, self._kind.n_sweeps // 8)
        for heat in [*np.geomspace(1, 0.1, chains.n_sweeps), *[0.0] * _GREEDY_SWEEPS]:
            chains.sweep(noise(), np.ones(n), heat)
        best = np.argmax(
            self.graph.unary_score(unary, chains.codes) + chains.table_scores(), axis=1
        )
        return chains.codes[np.arange(n), best]

    def _couple(
        self, unary: Array, tables: Array, noise: "_Noise", n_sweeps: int
    ) -> tuple[Chains, Array]:
        """Chains brought from no tables to full ones, and their log importance weights."""
        codes = self._independent.sample(unary, np.empty(0), noise())
        chains = self._kind(self.graph, unary, tables, codes)
        log_weights = self._independent.log_partition(unary, np.empty(0))[:, None]
        # Steps are even for small scores, and geometric for those that saturate early.
        reach = np.log(2 + np.abs(tables).max(axis=1, initial=0)) + np.zeros(len(unary))
        previous = np.zeros(len(unary))
        for progress in np.linspace(0, 1, n_sweeps + 1)[1:]:
            weights = np.expm1(reach * progress) / np.expm1(reach)
            log_weights = log_weights + (weights - previous)[:, None] * chains.table_scores()
            chains.sweep(noise(), weights, 1.0)
            previous = weights
        return chains, log_weights

    def _allowed(self, unary: Array, tables: Array, codes: Array) -> Array:
        """(n, chains): whether each chain's outcome has any probability."""
        if np.isfinite(tables).all():
            return np.isfinite(self.graph.unary_score(unary, codes))
        return np.isfinite(self.graph.score(unary, tables, codes))

    def _count(self, codes: Array, shares: Array, joint: Array) -> None:
        """Add each chain's share to the table entries that its outcome selects."""
        rows = np.c_[: len(codes)]
        for chain in range(codes.shape[1]):
            joint[rows, self.graph.table_entries(codes[:, chain])] += shares[:, [chain]]


class _Noise:
    """Fresh uniforms of one shape at each call."""

    def __init__(self, seed: int, *shape: int) -> None:
        self._rng, self._shape = np.random.default_rng(seed), shape

    def __call__(self) -> Array:
        return self._rng.random(self._shape)
