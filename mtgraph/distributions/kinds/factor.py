"""A product of tables over a graph, queried through an inference engine."""

from functools import lru_cache
from typing import Any, ClassVar, Self

import numpy as np
from scipy import sparse
from scipy.special import expit

from mtgraph.data.targets import TargetSpace
from mtgraph.distributions import rare
from mtgraph.distributions.derived import BaseKind, averages, likeliest, likelihood, passes, states
from mtgraph.distributions.kind import Answer, cached, split_rows, stack_answers
from mtgraph.distributions.logspace import finite_or_zero
from mtgraph.distributions.random_stream import RandomStream
from mtgraph.inference import FactorGraph, counting_engine, engine_for, estimator_of
from mtgraph.inference.approximate.monte_carlo import Estimate
from mtgraph.inference.approximate.portfolio import STANDS_FOR_FORBIDDEN
from mtgraph.inference.engine import Detail
from mtgraph.rows import Array, Lazy, map_blocks
from mtgraph.rules.allowed import Allowed


class FactorProduct(BaseKind):
    """P(y) ∝ exp(the sum of the log-potentials that y selects).

    `FactorDistribution` describes the parameters, and `engine_for` says what `lone` means.
    """

    row_fields: ClassVar[tuple[str, ...]] = ("unary", "row_tables")

    def __init__(
        self,
        space: TargetSpace,
        graph: FactorGraph,
        unary: Array | Lazy,
        tables: Array | Lazy | None = None,
        inference: str = "auto",
        *,
        directed: bool = False,
        lone: bool = False,
    ) -> None:
        super().__init__(space, len(unary))
        tables = np.zeros(graph.n_table) if tables is None else tables
        is_shared = isinstance(tables, np.ndarray) and tables.ndim == 1
        self.graph, self.directed, self.inference, self.lone = graph, directed, inference, lone
        self.engine = engine_for(graph, inference, lone=lone)
        self.unary: Any = unary
        self.shared_tables: Any = tables if is_shared else None
        self.row_tables: Any = None if is_shared else tables

    @cached
    def prior_potentials(self) -> tuple[Array, Array]:
        """The log-potentials of the states (n, n_unary) and of the tables, before evidence."""
        tables = self.shared_tables if self.row_tables is None else self.row_tables
        if self.unary.shape[1] == self.graph.n_unary:
            return self.unary, tables
        unary = np.zeros((len(self), self.graph.n_unary))
        unary[:, 1::2] = self.unary
        return unary, tables

    @cached
    def potentials(self) -> tuple[Array, Array]:
        """The same with the evidence: what the engine takes."""
        unary, tables = self.prior_potentials()
        return unary if self.log_weights is None else unary + self.log_weights, tables

    @cached
    def is_tractable(self) -> Array | bool:
        """Evidence may narrow a wide graph, and so make the engine exact in some rows."""
        return self.engine.exact or self.engine.exact_rows(*self.potentials())

    @cached
    def log_mass(self) -> Answer:
        def exact(part: Self) -> Answer:
            return Answer(part.engine.log_partition(*part.potentials()), exact=True)

        def estimated(part: Self) -> Answer:
            beliefs, _, error = _estimate(part, Detail.LOG_PARTITION)
            return Answer(beliefs.log_partition, error == 0, error)

        return split_rows(self, self.is_tractable(), exact, estimated)

    @cached
    def sum_product(self) -> Answer:
        def exact(part: Self) -> Answer:
            return Answer(part.engine.marginals(*part.potentials()), exact=True)

        return split_rows(self, self.is_tractable(), exact, BaseKind.sum_product)

    def state_marginals(self) -> Answer:
        def exact(part: Self) -> Answer:
            return Answer(part.sum_product().values[1], exact=True)

        def estimated(part: Self) -> Answer:
            beliefs, _, error = _estimate(part, Detail.UNARY)
            return Answer(beliefs.unary, error == 0, error)

        return split_rows(self, self.is_tractable(), exact, estimated)

    def marginals(self) -> Answer:
        if not self.graph.scopes and self.log_weights is None and self._has_logits:
            return Answer(expit(self.unary), exact=True)
        return states.marginals(self)

    def sample(self, size: int, stream: RandomStream) -> Answer:
        def exact(part: Self) -> Answer:
            draws = part.engine.sample(*part.potentials(), part.uniforms(size, stream))
            return Answer(draws.astype(self.space.dtype), exact=True)

        def estimated(part: Self) -> Answer:
            _, draws, error = _estimate(part, Detail.UNARY, part.uniforms(size, stream))
            return Answer(draws.astype(self.space.dtype), exact=False, error=error)

        return split_rows(self, self.is_tractable(), exact, estimated)

    def log_scores(self, outcomes: Array) -> Answer:
        graph, (unary, tables) = self.graph, self.prior_potentials()
        n_rows, n_outcomes, n_targets = outcomes.shape
        n_terms = n_targets + len(graph.scopes)
        if n_rows == 1 and n_outcomes * n_terms <= 2**21:
            of_states, of_tables = _indicators(graph, outcomes.astype(np.int32).tobytes())
            scores = (of_states @ unary.T).T + (of_tables @ tables.T).T
        else:
            every = np.broadcast_to(outcomes, (len(self), n_outcomes, n_targets))
            scores = map_blocks(
                lambda part: graph.score(unary, tables, every[:, part]).T,
                n_outcomes,
                len(self) * n_terms,
            ).T
        return likelihood.with_evidence(self, scores, outcomes)

    def count_probabilities(self) -> Answer:
        if engine := counting_engine(self.engine):
            return Answer(engine.count_probabilities(*self.potentials()), exact=True)
        return split_rows(self, _has_no_zeros(self), _filled_counts, averages.count_probabilities)

    def joint(self, columns: list[int]) -> Answer:
        def sampled(part: Self, columns: list[int]) -> Answer:
            return split_rows(
                part,
                _has_no_zeros(part),
                lambda rows: rare.filled_joint(rows, columns),
                lambda rows: averages.joint(rows, columns),
            )

        if len(columns) == 1:
            return super().joint(columns)
        return self._by_cost(passes.joint, sampled, columns)

    def entropy(self) -> Answer:
        n_draws = int(np.clip(2**21 // (len(self.graph.scopes) + 1), 64, 1000))
        return split_rows(
            self,
            self.engine.exact or self.engine.exact_rows(*self.potentials(), Detail.TABLES),
            _entropy_from_beliefs,
            lambda part: likelihood.sampled_entropy(part, n_draws),
        )

    def mode(self) -> Answer:
        codes, proved = self.engine.mode(*self.potentials())
        return Answer(codes.astype(self.space.dtype), proved)

    def top_k(self, k: int) -> Answer:
        space = self.space
        if averages.is_enumerable(space) and space.n_outcomes <= 64 * k * space.n_targets:
            return likeliest.by_enumeration(self, k)
        quick = self.replace(engine=engine_for(self.graph, "approximate")) if self.lone else None
        return likeliest.by_partition(self, k, quick)

    def is_possible(self) -> Array:
        unary, tables = self.potentials()
        if not np.isinf(tables).any():
            return states.has_a_state(self.space, unary)
        return self.engine.is_possible(unary, tables)

    def allowed(self) -> Allowed:
        unary, tables = self.prior_potentials()
        return super().allowed().with_scores(unary).with_tables(self.graph, tables)

    def as_factors(self) -> Self:
        return self

    @property
    def max_effort(self) -> int:
        estimator = estimator_of(self.engine)
        return estimator.max_effort if estimator else super().max_effort

    @property
    def work_per_row(self) -> int:
        table_size = 0 if self.row_tables is None else self.graph.n_table
        return max(self.engine.work_per_row, table_size // 4)

    @property
    def _has_logits(self) -> bool:
        """Whether `unary` holds one logit a label."""
        return self.unary.shape[1] < self.graph.n_unary

    def uniforms(self, size: int, stream: RandomStream) -> Array:
        return stream.uniform(1 if stream.shared else len(self), size, self.space.n_targets)


def _estimate(kind: FactorProduct, detail: Detail, seeds: Array | None = None) -> Estimate:
    estimator = estimator_of(kind.engine)
    assert estimator is not None
    return estimator.estimate(*kind.potentials(), detail, kind.effort, seeds)


def _has_no_zeros(kind: FactorProduct) -> Array:
    """(n,): whether the tables forbid nothing, so that an empty bin is only a rare event."""
    return np.broadcast_to((kind.potentials()[1] > STANDS_FOR_FORBIDDEN).all(axis=-1), len(kind))


def _filled_counts(kind: FactorProduct) -> Answer:
    found = averages.count_probabilities(kind)
    if found.exact is True:
        return found
    allowed = kind.potentials()[0] > -np.inf
    off, on = allowed[:, ::2], allowed[:, 1::2]
    guess = rare.independent_counts(kind.marginals().values)
    return rare.filled(found, guess, rare.counts_within(~off, off & on), averages.n_draws(kind))


def _entropy_from_beliefs(kind: FactorProduct) -> Answer:
    """Log Z, less the expected log-potential."""

    def entropy(rows: slice) -> Answer:
        part = kind[rows]
        log_z, *beliefs = kind.engine.beliefs(*part.potentials())
        pairs = zip(beliefs, part.potentials(), strict=True)
        expected = sum(np.vecdot(shares, finite_or_zero(scores)) for shares, scores in pairs)
        return Answer(np.maximum(log_z - expected, 0.0), exact=True)

    return stack_answers(entropy, len(kind), kind.graph.n_table // 16)


@lru_cache(maxsize=2)
def _indicators(graph: FactorGraph, outcomes: bytes) -> tuple[sparse.csr_array, sparse.csr_array]:
    """The states and table entries that outcomes select. Enumeration asks in block after block."""
    selected = graph.statistics(np.frombuffer(outcomes, np.int32).reshape(-1, graph.n_targets))
    return selected[:, : graph.n_unary], selected[:, graph.n_unary :]
