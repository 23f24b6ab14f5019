"""Factors that are generalised linear models."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
from scipy import sparse

from mtgraph.distributions.logspace import sigmoid
from mtgraph.distributions.network import Conditional, Factors
from mtgraph.families import Binary, Family, Gaussian
from mtgraph.families.base import targets_by_family
from mtgraph.glm import Coefficients
from mtgraph.inference.chain import Chain
from mtgraph.inference.exact import forest
from mtgraph.inference.exact.junction_kernels import logistic_tables
from mtgraph.rows import Array, Matrix, check_size, dense


class _Cases(NamedTuple):
    """The R joint states of the parents, over all targets of one family."""

    family: Family
    columns: Array
    """(R, width): the score columns of each case's target."""
    shifts: Array
    """(R, width): what the parents add to them."""
    entries: Array
    """(R, states): where the case stands in the tables."""


@dataclass(frozen=True, eq=False)
class GLMFactors(Factors):
    """A GLM for each target, in raw units.

    The base is the scores (n, C) without the parents', and then the exposures (n, m) if any parent
    acts as a rate. A Gaussian parent's shift is linear, so it is in those scores already.
    """

    families: tuple[Family, ...]
    coefficients: Coefficients

    budget = 2**16
    n_draws = 2000

    def __post_init__(self) -> None:
        fitted, widths = self.coefficients, [family.width for family in self.families]
        n_states = [family.n_states for family in self.families]
        if not (
            np.array_equal(n_states, self.network.space.n_states)
            and np.array_equal(fitted.starts, np.cumsum([0, *widths]))
            and fitted.parent_coef.shape == (self.network.input_starts[-1], sum(widths))
            and fitted.coef.shape[1:] == fitted.intercept.shape == (sum(widths),)
        ):
            raise ValueError("The families and coefficients do not fit the network.")

    def from_features(self, X: Matrix, offset: Array | None) -> Array:
        scores = self.coefficients.scores(X, None, offset)
        if (shifts := self.network.shifts(offset)) is not None:
            scores = scores - shifts[:, self.network.input_owners] @ self.slopes
        exposures = self.network.exposures(offset)
        return scores if exposures is None else np.hstack([scores, exposures])

    def inputs_from(self, target: int, values: Array, base: Array) -> Array:
        if self.network.is_rate[target]:
            values = values / base[:, None, self.coefficients.starts[-1] + target]
        return self.network.inputs_from(target, values)

    @cached_property
    def slopes(self) -> sparse.csc_array:
        """(q, C): the parents' coefficients, with an entry for every input that a target sees."""
        seen = self.network.allowed[:, self.coefficients.owners]
        columns = np.repeat(np.arange(seen.shape[1]), np.diff(seen.indptr))
        values: Any = (
            dense(self.coefficients.parent_coef[seen.indices, columns]) if seen.nnz else []
        )
        return sparse.csc_array((values, seen.indices, seen.indptr), seen.shape, np.float64)

    def slopes_of(self, target: int) -> Array:
        """(seen inputs, width)"""
        first, stop = self.slopes.indptr[self.coefficients.starts[target : target + 2]]
        return self.slopes.data[first:stop].reshape(self.families[target].width, -1).T

    def conditional(self, target: int, base: Array, inputs: Array) -> Conditional:
        from_features = base[:, None, self.coefficients.columns(target)]
        scores = from_features + np.tensordot(inputs, self.slopes_of(target), (0, 0))
        return self._conditional(self.families[target], target, scores)

    def separate_conditionals(self, base: Array) -> Iterator[tuple[Array, Conditional]]:
        for family, targets in self._by_family.items():
            scores = base[:, self._score_columns(family, targets)]
            yield targets, self._conditional(family, targets, scores)

    def _conditional(self, family: Family, targets: Any, scores: Array) -> Conditional:
        family = self.coefficients.fitted(family, targets)
        return Conditional(family, scores, self.coefficients.dispersion[targets])

    def tables(self, base: Array) -> Array:
        if self._is_logistic:
            _, columns, shifts, _ = self._cases[0]
            return logistic_tables(np.ascontiguousarray(base), columns[:, 0], shifts[:, 0])
        parts = [c.family.log_probabilities(base[:, c.columns] + c.shifts) for c in self._cases]
        if len(parts) == 1:
            return parts[0].reshape(len(base), self._cases[0].entries.size)
        tables = np.empty((len(base), sum(cases.entries.size for cases in self._cases)))
        for cases, part in zip(self._cases, parts, strict=True):
            tables[:, cases.entries] = part
        return tables

    @cached_property
    def _by_family(self) -> dict[Family, Array]:
        return targets_by_family(self.families)

    @property
    def _is_logistic(self) -> bool:
        return list(self._by_family) == [Binary()]

    def _score_columns(self, family: Family, targets: Array) -> Array:
        return self.coefficients.starts[targets, None] + np.arange(family.width)

    @cached_property
    def _cases(self) -> list[_Cases]:
        shifts = [self.network.cases(t).T @ self.slopes_of(t) for t in range(len(self.families))]
        owners = np.repeat(np.arange(len(shifts)), [len(shift) for shift in shifts])
        sizes = self.network.space.n_states[owners]
        firsts = np.cumsum(sizes) - sizes
        return [
            _Cases(
                family,
                self._score_columns(family, owners[mine]),
                np.vstack([shifts[target] for target in targets]),
                firsts[mine, None] + np.arange(family.n_states),
            )
            for family, targets in self._by_family.items()
            for mine in [np.isin(owners, targets)]
        ]

    # Logistic and softmax factors compile to a `Chain`.

    @cached_property
    def is_softmax(self) -> bool:
        return all(family.is_softmax for family in self._by_family)

    @cached_property
    def _chain_inputs(self) -> Array:
        """The inputs in the order of the chain. Each is a column of it."""
        places = np.argsort(self.network.order)[self.network.input_owners]
        return np.argsort(places, kind="stable")

    def chain_scores(self, scores: Array) -> Array:
        """Score columns (n, C) as the chain's: log-odds against each target's first state."""
        network, starts, inputs = self.network, self.coefficients.starts, self._chain_inputs
        if self._is_logistic:
            return scores.take(inputs, axis=1)
        owners = network.input_owners[inputs]
        has_first = np.diff(starts)[owners] > 1
        state_columns = starts[owners] + inputs - network.input_starts[owners] + has_first
        return scores.take(state_columns, axis=1) - scores.take(starts[owners], axis=1) * has_first

    @cached_property
    def chain(self) -> Chain:
        check_size(self.slopes.shape, 32)
        effects = self.chain_scores(self.slopes.toarray()[self._chain_inputs])
        return Chain(self.network.space.n_states, self.network.order, effects)

    # In a forest of logistic factors, queries without evidence need no junction tree.

    @cached_property
    def is_logistic_forest(self) -> bool:
        n_parents = np.diff(self.network.adjacency.indptr)
        return self._is_logistic and n_parents.max() <= 1

    @cached_property
    def _forest(self) -> tuple[Array, Array]:
        """Each label's parent or -1, and that parent's coefficient."""
        parents = np.full(len(self.families), -1)
        parents[self.network.edges[:, 1]] = self.network.edges[:, 0]
        return parents, self.slopes.sum(axis=0)

    def forest_marginals(self, base: Array) -> Array:
        """(n, m): P(on), if `is_logistic_forest`."""
        on = sigmoid(base)
        if len(self.network.edges):
            parents, slopes = self._forest
            forest.pass_down(self.network.order, parents, on, sigmoid(base + slopes))
        return on

    def forest_samples(self, base: Array, uniforms: Array) -> Array:
        """(n, size, m), if `is_logistic_forest`."""
        parents, slopes = self._forest
        given = sigmoid(base), sigmoid(base + slopes)
        return forest.draw(self.network.order, parents, *given, uniforms)

    def forest_modes(self, base: Array) -> Array:
        """(n, m), if `is_logistic_forest`."""
        return forest.modes(self.network.order, self._forest[0], self.tables(base))

    # Gaussian factors with the identity link are jointly normal.

    @cached_property
    def is_normal(self) -> bool:
        return list(self._by_family) == [Gaussian()]

    @cached_property
    def total_effects(self) -> Array:
        """(m, m): how a change in one target's own term moves each target, if `is_normal`."""
        check_size(self.slopes.shape, 32)
        return np.linalg.inv(np.eye(len(self.families)) - self.slopes.toarray())

    @cached_property
    def covariance(self) -> Array:
        """(m, m), if `is_normal`."""
        return self.total_effects.T * self.coefficients.dispersion @ self.total_effects
