"""A narrow directed model, as the product of its conditional probability tables."""

from typing import Any

import numpy as np

from mtgraph.distributions.derived import states
from mtgraph.distributions.glm_factors import GLMFactors
from mtgraph.distributions.kind import Answer, Kind, cached
from mtgraph.distributions.kinds.factor import FactorProduct
from mtgraph.distributions.network import Factors
from mtgraph.distributions.random_stream import RandomStream
from mtgraph.inference.exact.ancestral import AncestralPass, ancestral_pass
from mtgraph.inference.exact.contraction import Contraction
from mtgraph.inference.exact.junction import JunctionTree
from mtgraph.rows import Array, Lazy, interleaved
from mtgraph.rules.allowed import Allowed

_TERMS_PER_ENTRY = 6  # a pass from the roots adds so many while an engine takes a clique's entry


class TabulatedNetwork(FactorProduct):
    """Its tables are filled only for the queries that need them. `base` has one entry a row.

    Without evidence, marginals take one pass from the roots, and a forest of logistic factors
    needs no tables for that.
    """

    row_fields = ("base",)

    def __init__(self, factors: Factors, base: Lazy, inference: str) -> None:
        network = factors.network
        super().__init__(network.space, network.factor_graph, base, base, inference, directed=True)
        self.factors = factors
        self.base: Any = base

    @cached
    def prior_potentials(self) -> tuple[Array, Array]:
        tables = self.factors.tables(self.base)
        if self.graph.scopes:
            return np.zeros((len(self), self.graph.n_unary)), tables
        return tables, np.empty(0)

    def log_mass(self) -> Answer:
        return super().log_mass() if self.has_evidence else Answer(np.zeros(len(self)), exact=True)

    def marginals(self) -> Answer:
        if (forest := self._forest) is None:
            return states.marginals(self)
        return Answer(forest.forest_marginals(self.base), exact=True)

    def state_marginals(self) -> Answer:
        if self._forest is not None:
            on = self.marginals()
            return on.with_values(interleaved(1 - on.values, on.values))
        if (down := self._ancestral) is None:
            return super().state_marginals()
        tables = self.graph.kernel_inputs(*self.prior_potentials())[1]
        return Answer(down.marginals(tables), exact=True)

    def mode(self) -> Answer:
        if (forest := self._forest) is None:
            return super().mode()
        return Answer(forest.forest_modes(self.base), exact=True)

    def sample(self, size: int, stream: RandomStream) -> Answer:
        if (forest := self._forest) is None:
            return super().sample(size, stream)
        uniforms = np.require(self.uniforms(size, stream), requirements=["C", "W"])
        return Answer(forest.forest_samples(self.base, uniforms), exact=True)

    def is_possible(self) -> Array:
        if self.log_weights is None:  # no factor is ever 0
            return np.ones(len(self), bool)
        return states.has_a_state(self.space, self.log_weights)

    def allowed(self) -> Allowed:
        return Kind.allowed(self)  # no table forbids anything, so none need be filled

    @property
    def _forest(self) -> GLMFactors | None:
        """The factors, if their shortcuts apply."""
        factors = self.factors
        if self.log_weights is None and isinstance(factors, GLMFactors):
            return factors if factors.is_logistic_forest else None
        return None

    @property
    def _ancestral(self) -> AncestralPass | None:
        """The pass from the roots, if it applies and is quicker than the engine."""
        engine = self.engine
        if (
            self.log_weights is None
            and self.graph.scopes
            and isinstance(engine, JunctionTree | Contraction)
        ):
            return ancestral_pass(self.graph, _TERMS_PER_ENTRY * engine.cost)
        return None
