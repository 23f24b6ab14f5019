"""The F-measure of a row: ``F = (1 + β²) Σ yᵢhᵢ / (β² s + k)``, for s true labels and k chosen.

Its decoder is the general F-measure maximiser, GFM (Dembczyński, Waegeman, Cheng and Hüllermeier
2011). In a set of size k, label i gains ``(1 + β²) E[yᵢ / (β² s + k)]`` whatever the others are, so
the best set of each size holds the labels of highest gain. `sizes` gives those expectations.
"""

from dataclasses import dataclass
from functools import lru_cache, partial
from typing import NamedTuple

import numpy as np

from mtgraph._util.jit import kernel
from mtgraph._util.parameters import check_query_size
from mtgraph.data.targets import TargetSpace
from mtgraph.inference import Engine
from mtgraph.losses.base import Loss
from mtgraph.losses.margin import MAX_LISTED, Margin, Search
from mtgraph.losses.sizes import SizeExpansion, expand
from mtgraph.losses.statistics import Statistics
from mtgraph.rows import Array, interleaved

_LINEARISATIONS = 3


@dataclass(frozen=True)
class FBeta(Loss):
    """One minus the F-measure of each row; a larger `beta` favours recall.

    Two empty label sets have F = 1. The decision is exact wherever the marginals are.

    Examples
    --------
    >>> FBeta()([[1, 1, 0], [0, 0, 0]], [[1, 0, 1], [0, 0, 0]])
    0.25
    """

    beta: float = 1.0

    is_share = True

    def __post_init__(self) -> None:
        if not 0 < self.beta < np.inf:
            raise ValueError(f"beta must be a positive number, not {self.beta}.")

    def evaluate(self, space: TargetSpace, Y: Array, H: Array) -> Array:
        hits, n_true, n_predicted = overlap(Y, H)
        total = self.beta**2 * n_true + n_predicted
        return np.where(total > 0, 1 - (1 + self.beta**2) * hits / np.maximum(total, 1e-300), 0.0)

    def decide(self, p: Statistics) -> tuple[Array, Array | bool]:
        check_query_size(p.space.n_targets, "an F or Jaccard decision")
        expansion = self.expansion(p.space.n_targets)
        gains = _Gains(
            terms=np.ascontiguousarray(expansion.moments(p)),
            by_size=np.ascontiguousarray(expansion.coefficients.T),
            of_empty=_empty_probability(p),
            beta=self.beta,
        )
        decisions, proved = p.allowed.best_by_size(gains)
        return decisions, proved & expansion.converged

    def risk(self, p: Statistics, H: Array) -> Array:
        expansion = self.expansion(p.space.n_targets)
        sizes = H.sum(axis=1).astype(np.intp)
        gains = np.einsum(
            "nqm,nm,qn->n", expansion.moments(p), H, expansion.coefficients[:, sizes - 1]
        )
        return 1 - np.where(sizes > 0, gains, _empty_probability(p))

    def best_sets(self, moments: Array, of_empty: Array) -> Array:
        """(n, k): the best sets of k labels, from the `moments` (n, Q, k) of ``expansion(k)``.

        `of_empty` (n,) is what the empty set is worth: the probability that no label is on.
        """
        by_size = np.ascontiguousarray(self.expansion(moments.shape[2]).coefficients.T)
        return _Gains(np.ascontiguousarray(moments), by_size, of_empty, self.beta).best()

    def expansion(self, n_targets: int) -> SizeExpansion:
        """What a true label is worth in a decision of each size from 1 to m."""
        return _expansion(float(self.beta), n_targets)

    def as_margin(self, space: TargetSpace) -> Margin:
        return FMargin(self, space, judges_overlap=True)


class _Gains(NamedTuple):
    """The expected F of every label set, as `SizedGains`."""

    terms: Array
    by_size: Array
    of_empty: Array
    beta: float

    def best(self) -> Array:
        most = float(self.beta**2 * len(self.by_size))
        return _best_top_sets(self.terms, self.by_size, self.of_empty, most)


class FMargin(Margin):
    """One minus F, which depends only on the numbers of true and of false labels decided on.

    Without edges this is the margin of reverse multi-label learning (Petterson and Caetano 2010).
    """

    work_per_target = 16

    def search(self, engine: Engine, *, non_empty: bool) -> Search | None:
        if not engine.graph.scopes:
            return partial(self._without_edges, non_empty=non_empty)
        if self.space.n_outcomes > MAX_LISTED:
            return partial(self._with_edges, engine, non_empty=non_empty)
        return None

    def _without_edges(
        self, unary: Array, _: Array, Y: Array, truth: Array, *, non_empty: bool
    ) -> tuple[Array, Array]:
        """Exact: the outcome has the best few true labels and the best few false ones."""
        (n, m), beta2 = Y.shape, self.loss.beta**2
        gains = unary[:, 1::2] - unary[:, ::2]
        (true_ranks, true_gains), (false_ranks, false_gains) = (
            _prefixes(np.where(np.equal(Y, state), gains, -np.inf)) for state in (1, 0)
        )
        n_true = (Y == 1).sum(axis=1, keepdims=True)
        best, counts = np.full(n, -np.inf), np.zeros((2, n), np.intp)
        for hits in range(n_true.max() + 1):
            total = beta2 * n_true + hits + np.arange(m + 1)
            f = np.where(total > 0, (1 + beta2) * hits / np.maximum(total, 1e-300), 1)
            values = true_gains[:, [hits]] + false_gains - f
            if non_empty and not hits:
                values[~(np.isnan(Y) * truth).any(axis=1), 0] = -np.inf
            better = values.max(axis=1) > best
            best[better] = values[better].max(axis=1)
            counts[0, better], counts[1, better] = hits, values[better].argmax(axis=1)
        on = (true_ranks < counts[0, :, None]) | (false_ranks < counts[1, :, None])
        return np.where(np.isnan(Y), truth, on), np.ones(n, bool)

    def _with_edges(
        self,
        engine: Engine,
        unary: Array,
        tables: Array,
        Y: Array,
        truth: Array,
        *,
        non_empty: bool,
    ) -> tuple[Array, Array]:
        """Not proved: modes under the loss, linearised at the last outcome tried."""
        graph, space, beta2 = engine.graph, self.space, self.loss.beta**2
        best, best_value = truth.copy(), graph.score(unary, tables, truth)
        H = self._without_edges(unary, tables, Y, truth, non_empty=non_empty)[0]
        true, observed = Y == 1, ~np.isnan(Y)
        for _ in range(_LINEARISATIONS):
            total = np.maximum((beta2 * true + H * observed).sum(axis=1, keepdims=True), beta2)
            hits = (H * true).sum(axis=1, keepdims=True)
            slopes = (1 + beta2) / total * (hits / total - true) * observed
            H = engine.mode(unary + interleaved(np.zeros_like(slopes), slopes), tables)[0]
            values = graph.score(unary, tables, H) + self.loss.evaluate(space, Y, H)
            values[non_empty & ~H.any(axis=1)] = -np.inf
            best[values > best_value] = H[values > best_value]
            best_value = np.maximum(best_value, values)
        return best, np.zeros(len(Y), bool)


def overlap(Y: Array, H: Array) -> tuple[Array, Array, Array]:
    """For each row's observed cells: how many are on in both, in `Y` and in `H`."""
    true, predicted = Y > 0, (H > 0) & ~np.isnan(Y)
    return (true & predicted).sum(axis=1), true.sum(axis=1), predicted.sum(axis=1)


def _empty_probability(p: Statistics) -> Array:
    return p.probability_of(np.zeros((1, p.space.n_targets)))


def _prefixes(gains: Array) -> tuple[Array, Array]:
    """Each column's rank in its row (n, m), and the sums of the best 0, 1, ... m (n, m + 1)."""
    order = np.argsort(-gains, axis=1, kind="stable")
    sums = np.take_along_axis(gains, order, axis=1).cumsum(axis=1)
    return np.argsort(order, axis=1), np.pad(sums, [(0, 0), (1, 0)])


@lru_cache(maxsize=16)
def _expansion(beta: float, n_targets: int) -> SizeExpansion:
    k = np.arange(1, n_targets + 1)
    return expand(lambda s: (1 + beta**2) / (beta**2 * s + k), n_targets, two_sided=False)


@kernel
def _best_top_sets(moments: Array, by_size: Array, empty_values: Array, most: float) -> Array:
    """For each size, the best set holds the labels of highest gain. Return the best of these.

    `most` is beta² m. From size k to a larger j, a gain falls at least by (most + k) / (most + j),
    which rules out most sizes once a coarse scan has found a good one.
    """
    n_rows, n_terms, n_labels = moments.shape
    decisions = np.zeros((n_rows, n_labels), np.int8)
    gains, bounds = np.empty(n_labels), np.empty(n_labels + 1)
    falls = 1 / (most + np.arange(n_labels + 1))
    for row in range(n_rows):
        best, best_size, order = empty_values[row], 0, np.arange(n_labels)
        bounds[:] = np.inf
        for step in (n_labels // 8 + 1, 1):
            for size in range(1, n_labels + 1, step):
                if bounds[size] < best - 1e-9:
                    continue
                gains[:] = 0.0
                for term in range(n_terms):
                    coefficient = by_size[size - 1, term]
                    for label in range(n_labels):
                        gains[label] += coefficient * moments[row, term, label]
                if gains.sum() < best - 1e-9:
                    bounds[size:] = -np.inf
                    break
                _shell_sort(order, gains, n_labels // 3 if size == 1 else 0)
                _shell_sort(order, gains, 1)  # the order changes little from one size to the next
                value = 0.0
                for place in range(size):
                    value += gains[order[place]]
                total, bounds[size] = value, -np.inf
                for larger in range(size + 1, n_labels + 1):
                    total += gains[order[larger - 1]]
                    bounds[larger] = min(bounds[larger], total * (most + size) * falls[larger])
                if value > best + (1e-9 if size > best_size else -1e-9):  # ties go to fewer labels
                    best, best_size = value, size
                    decisions[row] = 0
                    for place in range(size):
                        decisions[row, order[place]] = 1
    return decisions


@kernel
def _shell_sort(order: Array, gains: Array, gap: int) -> None:
    """Insertion passes at shrinking gaps, highest gain first. A last gap of 1 sorts fully."""
    while gap > 0:
        for place in range(gap, len(order)):
            label = order[place]
            while place >= gap and gains[order[place - gap]] < gains[label]:
                order[place] = order[place - gap]
                place -= gap
            order[place] = label
        gap //= 3
