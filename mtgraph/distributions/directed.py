"""The kind of distribution that answers best for a directed model."""

from functools import partial
from typing import cast

import numpy as np

from mtgraph.distributions.base import Distribution
from mtgraph.distributions.block import remembered
from mtgraph.distributions.factor import FactorDistribution
from mtgraph.distributions.gaussian import GaussianDistribution
from mtgraph.distributions.glm_factors import GLMFactors
from mtgraph.distributions.independent import IndependentDistribution
from mtgraph.distributions.network import Factors, Network
from mtgraph.distributions.noise import Noise
from mtgraph.distributions.sequential import SequentialDistribution
from mtgraph.distributions.sequential_labels import ChainDistribution, SequentialLabels
from mtgraph.errors import IntractableError
from mtgraph.inference import engine_for
from mtgraph.rows import Array, Lazy, interleaved

MAX_TABLE_CELLS = {"auto": 2**18, "exact": 2**24, "approximate": -np.inf}
FEW_OUTCOMES = 2**16  # listing these is quicker than filling large tables
MAX_SEPARATE_NORMALS = 256  # more than these do not pay for a covariance matrix of zeros


def directed_distribution(
    factors: Factors, base: Lazy, inference: str = "auto", chain: bool = False
) -> Distribution:
    """P(Y | x) for the `base` of each row. A discrete `chain` is never tabulated."""
    if inference not in MAX_TABLE_CELLS:
        raise ValueError(f"inference must be 'auto', 'exact' or 'approximate', not {inference!r}.")
    network, space = factors.network, factors.network.space
    has_edges = len(network.edges) > 0
    linear = factors if isinstance(factors, GLMFactors) else None
    if linear and linear.is_normal and (has_edges or space.n_targets <= MAX_SEPARATE_NORMALS):
        mean = Lazy(partial(_times, linear.total_effects), base)
        return GaussianDistribution(space, mean, linear.covariance)
    if not space.is_discrete and not has_edges:
        return IndependentDistribution(factors, base)
    if not (chain and has_edges) and is_narrow(network, inference):
        return TabulatedNetwork(factors, base, "exact" if inference == "exact" else "auto")
    if linear and linear.is_softmax and linear.chain.is_moderate:
        p: SequentialDistribution = ChainDistribution(linear, base, inference)
    else:
        kind = SequentialLabels if space.is_discrete else SequentialDistribution
        p = kind(factors, base, inference)
    if inference == "exact" and not p._lists_everything:
        if chain and is_narrow(network, inference):
            return TabulatedNetwork(factors, base, inference)
        raise IntractableError(
            f"The graph is too wide for exact inference (its width is at least "
            f"{np.diff(network.adjacency.indptr).max()}), or it links numeric targets that are not "
            "all Gaussian. Use inference='auto' for weighted samples, or a sparser graph."
        )
    return p


def is_narrow(network: Network, inference: str = "auto") -> bool:
    """Whether to tabulate the factors for a junction tree."""
    space = network.space
    if not space.is_discrete or not len(network.edges):
        return space.is_discrete
    limit = MAX_TABLE_CELLS[inference]
    if inference == "auto" and space.n_outcomes <= FEW_OUTCOMES:
        limit = 2**12
    if network.table_cells > limit + 64 * space.starts[-1]:
        return False
    try:
        return engine_for(network.factor_graph, inference).exact
    except IntractableError:
        return False


class TabulatedNetwork(FactorDistribution):
    """A narrow network, whose tables are filled only for the queries that need them."""

    _row_fields = ("base",)  # type: ignore[assignment]

    def __init__(self, factors: Factors, base: Lazy, inference: str) -> None:
        network = factors.network
        super().__init__(network.space, network.factor_graph, base, base, inference, directed=True)
        self.factors = factors
        self.base: Array = base  # type: ignore[assignment]  # computed in a block

    @remembered
    def _conditionals(self) -> Array:
        return self.factors.tables(self.base)

    @property
    def _tables(self) -> Array:
        return self._conditionals() if self.graph.scopes else np.empty(0)

    def _state_scores(self) -> Array:
        shape = len(self), self.graph.n_unary
        return np.zeros(shape) if self.graph.scopes else self._conditionals()

    def _log_mass(self) -> Array:
        return np.zeros(len(self)) if self.tilt is None else super()._log_mass()

    def _is_possible(self) -> Array:
        if self.tilt is None:  # no factor is ever 0
            return np.ones(len(self), bool)
        return self._by_target(self.tilt > -np.inf).min(axis=1) > 0

    @property
    def _forest(self) -> GLMFactors | None:
        """The factors, if their shortcuts apply."""
        factors = self.factors
        applies = isinstance(factors, GLMFactors) and factors.is_logistic_forest
        return cast(GLMFactors, factors) if applies and self.tilt is None else None

    def _marginals(self) -> Array:
        if self._forest is None:
            return super(FactorDistribution, self)._marginals()
        return self._forest.forest_marginals(self.base)

    def _state_marginals(self) -> Array:
        if self._forest is None:
            return super()._state_marginals()
        on = self._marginals()
        return interleaved(1 - on, on)

    def _mode(self) -> tuple[Array, Array]:
        if self._forest is None:
            return super()._mode()
        return self._forest.forest_modes(self.base), np.ones(len(self), bool)

    def _sample(self, size: int, noise: Noise) -> Array:
        if self._forest is None:
            return super()._sample(size, noise)
        uniforms = noise.uniform(1 if noise.shared else len(self), size, self.space.n_targets)
        return self._forest.forest_samples(self.base, np.require(uniforms, None, ["C", "W"]))


def _times(matrix: Array, rows: Array) -> Array:
    return rows @ matrix
