"""Any discrete distribution, given that rules hold: P(y | x) times 0 or 1, and normalised again.

Each block takes the first of these routes that is open to it:

1. a mixture is restricted part by part;
2. a product of factors is compiled with the rules to a circuit;
3. `Filtered` lists the outcomes that the rules allow, or else those of a table;
4. `Filtered` estimates, by importance sampling.
"""

from collections.abc import Iterator

import numpy as np

from mtgraph.distributions.derived import BaseKind, averages, likeliest, passes
from mtgraph.distributions.kind import Answer, Kind, cached, in_small_blocks
from mtgraph.distributions.kinds.factor import FactorProduct
from mtgraph.distributions.kinds.filtered import Filtered, UnderRules
from mtgraph.distributions.kinds.mixture import Mixture
from mtgraph.distributions.kinds.non_empty import NON_EMPTY, NonEmpty
from mtgraph.distributions.logspace import finite_or_zero, log
from mtgraph.distributions.random_stream import RandomStream
from mtgraph.inference.exact.circuit import Circuit, circuit_for
from mtgraph.losses.sizes import size_factors
from mtgraph.rows import Array, Rows
from mtgraph.rules.base import Rule, constraints_of

_SMALL_CIRCUIT = 2**15  # edges; a larger one is slower than a list of the allowed outcomes
_FEW_SIZES = 16
_N_SPARE = 32  # candidates in a search, beyond those that it returns


class Restricted(BaseKind):
    """`original`, given `rules`. The route is chosen for each block, once its kind is known."""

    row_fields = ("original",)

    def __init__(self, original: Kind, rules: tuple[Rule, ...]) -> None:
        super().__init__(original.space, len(original))
        self.seed = original.seed
        if isinstance(original, Restricted):
            rules = tuple(dict.fromkeys(original.rules + rules))
            original = original.original.given(original.log_weights)
        self.original: Kind = original
        self.rules: tuple[Rule, ...] = rules

    def block(self, rows: Rows = slice(None)) -> Kind:
        original = self.original.block(rows).replace(seed=self.seed)
        parts = list(_restricted_parts(original, self.rules))
        combined = parts[0] if len(parts) == 1 else Mixture(parts)
        log_weights = None if self.log_weights is None else self.log_weights[rows]
        # The parts come from inside the original, and so may not know what the user asked of it.
        inference = "approximate" if self.accepts_any_error else combined.inference
        return combined.given(log_weights).replace(seed=self.seed, inference=inference)

    def log_mass(self) -> Answer:
        return self.block().log_mass()

    def sample(self, size: int, stream: RandomStream) -> Answer:
        return self.block().sample(size, stream)

    @property
    def work_per_row(self) -> int:
        return self.original.work_per_row


def _restricted_parts(kind: Kind, rules: tuple[Rule, ...]) -> Iterator[Kind]:
    """Kinds whose weights add up to those that `kind` gives to the allowed outcomes."""
    if isinstance(kind, NonEmpty | UnderRules):
        inner_rules = kind.rules if isinstance(kind, UnderRules) else (NON_EMPTY,)
        original = kind.original.given(kind.log_weights).replace(seed=kind.seed)
        yield from _restricted_parts(original, tuple(dict.fromkeys(inner_rules + rules)))
    elif isinstance(kind, Mixture) and np.all(kind.posterior().exact):
        log_mass, weights = kind.posterior().values
        is_first = kind.space.target_of_state == 0  # to weight all its states is to scale the whole
        for part, weight in zip(kind.parts(), weights.T, strict=True):
            scale = log_mass + log(weight) - finite_or_zero(part.log_mass().values)
            for restricted in _restricted_parts(part.replace(seed=kind.seed), rules):
                yield restricted.given(np.where(is_first, scale[:, None], 0.0))
    else:
        yield _restricted(kind, rules).replace(seed=kind.seed)


def _restricted(kind: Kind, rules: tuple[Rule, ...]) -> Kind:
    if isinstance(factored := kind.as_factors(), FactorProduct):
        graph, constraints = factored.graph, constraints_of(kind.space, rules)
        has_latents = graph.n_targets > kind.space.n_targets
        on_graph = constraints.with_targets(graph.n_states)
        needs_list = has_latents and not averages.is_enumerable(kind.space)  # to prove a mode
        circuit = None if needs_list else circuit_for(graph, on_graph, None, _SMALL_CIRCUIT)
        if circuit is None and constraints.outcomes is None:
            circuit = circuit_for(graph, on_graph)
        if circuit is not None:
            return (CompiledWithLatents if has_latents else Compiled)(kind, rules, circuit)
    return Filtered(kind, rules)


class Compiled(UnderRules):
    """A product of factors under rules, on their `circuit`. Every query is exact."""

    def __init__(self, original: Kind, rules: tuple[Rule, ...], circuit: Circuit) -> None:
        super().__init__(original, rules)
        self.circuit = circuit

    @cached
    def log_mass(self) -> Answer:
        return Answer(self.circuit.sums(*self._potentials())[0], exact=True)

    @cached
    def sum_product(self) -> Answer:
        log_mass, marginals = self._beliefs(int(self.space.starts[-1]))
        return Answer((log_mass, np.minimum(marginals, 1.0)), exact=True)

    def state_marginals(self) -> Answer:
        return Answer(self.sum_product().values[1], exact=True)

    def sample(self, size: int, stream: RandomStream) -> Answer:
        shape = 1 if stream.shared else len(self), size, self.circuit.graph.n_targets
        draws = self.circuit.sample(*self._potentials(), stream.uniform(*shape))
        draws = draws[..., : self.space.n_targets]
        return Answer(draws.astype(self.space.dtype), exact=True)

    def mode(self) -> Answer:
        codes = self.circuit.mode(*self._potentials())[0][:, : self.space.n_targets]
        return Answer(codes.astype(self.space.dtype), exact=True)

    def top_k(self, k: int) -> Answer:
        return likeliest.by_partition(self, k)

    def entropy(self) -> Answer:
        """Log Z, less the expected log-potential."""
        graph, (unary, tables) = self.circuit.graph, map(finite_or_zero, self._potentials())
        log_mass, beliefs = self._beliefs(graph.n_unary + graph.n_table)
        of_states, of_tables = np.hsplit(beliefs, [graph.n_unary])
        expected = np.vecdot(of_states, unary) + np.vecdot(of_tables, tables)
        return Answer(np.maximum(log_mass - expected, 0.0), exact=True)

    def count_probabilities(self) -> Answer:
        if (counting := self._counting()) is None:
            return averages.count_probabilities(self)
        counts = np.zeros((len(self), self.space.n_targets + 1))
        counts[:, counting.sizes] = counting.sums(*self._potentials())[1]
        return Answer(counts, exact=True)

    def size_moments(self, on_scores: Array, off_scores: Array) -> Answer:
        """Where the rules allow few sizes, from P(yᵢ = 1, s), which one upward pass gives."""
        m = self.space.n_targets
        largest = self.circuit.mode(self.space.code_of_state[None], np.zeros(self._n_table))[1][0]
        if largest > _FEW_SIZES or (counting := self._counting()) is None:
            return passes.size_moments(self, on_scores, off_scores)
        factors = size_factors(on_scores, off_scores, counting.sizes, m)
        by_size = counting.sums(*self._potentials(), np.eye(len(counting.sizes)), 2 * m)[2]
        return Answer(factors @ np.ascontiguousarray(by_size[..., 1::2]), exact=True)

    def is_possible(self) -> Array:
        return self.circuit.mode(*self._potentials())[1] > -np.inf

    def is_tractable(self) -> bool:
        return True

    @property
    def _n_table(self) -> int:
        return self.circuit.graph.n_table

    @cached
    def _potentials(self) -> tuple[Array, Array]:
        factored = self.unrestricted().as_factors()
        assert isinstance(factored, FactorProduct)
        return factored.potentials()

    def _beliefs(self, n_leaves: int) -> tuple[Array, Array]:
        weights = np.ones((1, len(self.circuit.roots)))
        log_mass, _, beliefs = self.circuit.sums(*self._potentials(), weights, n_leaves)
        return log_mass, beliefs[:, 0]

    def _counting(self) -> Circuit | None:
        """The circuit that has a root for each size."""
        return circuit_for(self.circuit.graph, self.constraints, self.space.n_targets)


class CompiledWithLatents(Compiled):
    """The same, where the factors have latent targets too. Sums and samples are still exact.

    With too many outcomes to list, the likeliest are a search, and entropy and counts estimates.
    """

    def mode(self) -> Answer:
        return likeliest.first(self.top_k(1))

    def top_k(self, k: int) -> Answer:
        if averages.is_enumerable(self.space):
            return likeliest.by_enumeration(self, k)
        return in_small_blocks(self, lambda part: part.search(k))

    def search(self, k: int) -> Answer:
        """The original's best outcomes are proved, if `k` of them obey. Others add candidates."""
        free = self.unrestricted().top_k(k + _N_SPARE)
        outcomes, log_probs = free.values
        n_obey = (self.constraints.are_met(outcomes) & (log_probs > -np.inf)).sum(axis=1)
        others = super().mode().values[:, None], self.sample(4 * k + _N_SPARE, self.stream).values
        found = likeliest.among(self, np.concatenate([outcomes, *others], axis=1), k)
        return Answer(found.values, free.exact & (n_obey >= k))

    def entropy(self) -> Answer:
        return BaseKind.entropy(self)

    def count_probabilities(self) -> Answer:
        return averages.count_probabilities(self)

    def size_moments(self, on_scores: Array, off_scores: Array) -> Answer:
        return passes.size_moments(self, on_scores, off_scores)
