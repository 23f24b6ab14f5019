"""Labels at the leaves of a tree of gates, whose inner nodes are latent and summed out.

A label is on if every gate on its path is open, so labels that share a branch go together.
Evidence on the labels leaves the gates independent, with new probabilities, which one pass up the
tree finds. Marginals, samples, counts and the likeliest outcomes then take a pass each.
"""

from functools import lru_cache
from typing import Any

import numpy as np

from mtgraph._util.jit import kernel, strict_kernel
from mtgraph.data.targets import TargetSpace
from mtgraph.distributions.derived import BaseKind, likelihood, states
from mtgraph.distributions.kind import Answer, cached
from mtgraph.distributions.kinds.factor import FactorProduct
from mtgraph.distributions.logspace import log_sigmoid, sigmoid
from mtgraph.distributions.random_stream import RandomStream
from mtgraph.inference import FactorGraph
from mtgraph.rows import Array, Lazy

NEGLIGIBLE = 1e-40  # a count that is less likely than this is dropped from a product


class LatentGates(BaseKind):
    """Each node's `logits` (n, N) given its `parent` (N,). `leaves` (m,) are the labels' nodes.

    Parents are sorted, and the leaves are the last nodes. Node 0 is the root, and is always on.
    """

    row_fields = ("logits",)

    def __init__(
        self, space: TargetSpace, parent: Array, leaves: Array, logits: Array | Lazy
    ) -> None:
        super().__init__(space, len(logits))
        self.parent, self.leaves = parent, leaves
        self.logits: Any = logits

    def log_mass(self) -> Answer:
        return Answer(self._posterior()[0], exact=True)

    def marginals(self) -> Answer:
        log_mass, logits = self._posterior()
        reach = sigmoid(logits)
        reach[:, 0], reach[logits == -np.inf] = log_mass > -np.inf, 0.0
        _multiply_down(self.parent, reach)
        return Answer(reach.take(self.leaves, axis=1), exact=True)

    def state_marginals(self) -> Answer:
        return states.from_labels(self.marginals(), self.log_mass())

    def sample(self, size: int, stream: RandomStream) -> Answer:
        opens = sigmoid(self._posterior()[1])
        firsts = np.searchsorted(
            self.parent[1:], np.arange(len(self.parent) - len(self.leaves) + 1)
        )
        outcomes = np.zeros((len(self), size, len(self.leaves)), np.int8)
        labels, generator = np.argsort(self.leaves), stream.generator()
        for row in range(len(self)):
            generator = stream.generator() if stream.shared else generator
            _draw(firsts + 1, labels, opens[row], generator, outcomes[row])
        return Answer(outcomes, exact=True)

    def log_scores(self, outcomes: Array) -> Answer:
        scores = np.empty((len(self), outcomes.shape[1]))
        on = np.broadcast_to(outcomes > 0, (*scores.shape, len(self.leaves)))
        _score(self.parent, self.leaves, *self._open_and_empty(self.logits), on, scores)
        return likelihood.with_evidence(self, scores, outcomes)

    def count_probabilities(self) -> Answer:
        log_mass, logits = self._posterior()
        counts = np.zeros((len(self), len(self.leaves) + 1))
        _count(self.parent, np.exp(log_sigmoid(logits)), np.exp(log_sigmoid(-logits)), counts)
        return Answer(counts * (log_mass > -np.inf)[:, None], exact=True)

    def mode(self) -> Answer:
        on = np.zeros((len(self), len(self.parent)), np.int8)
        _choose(self.parent, len(self.leaves), *self._open_and_empty(self._posterior()[1]), on)
        _multiply_down(self.parent, on)
        return Answer(on.take(self.leaves, axis=1), exact=True)

    def top_k(self, k: int) -> Answer:
        outcomes, scores = (
            np.zeros((len(self), k, len(self.leaves)), np.int8),
            np.empty((len(self), k)),
        )
        gates = self._open_and_empty(self._posterior()[1])
        _list_best(self.parent, np.argsort(self.leaves), *gates, outcomes, scores)
        return Answer(
            (outcomes, scores + np.where(self.is_possible(), 0, -np.inf)[:, None]), exact=True
        )

    def is_tractable(self) -> bool:
        return True

    @cached
    def as_factors(self) -> FactorProduct:
        """Over the labels, and then the inner nodes but the root."""
        space, graph, nodes = _factor_graph(
            *(a.astype(np.intp).tobytes() for a in (self.parent, self.leaves))
        )
        logits, is_top = self.logits[:, nodes], self.parent[nodes] == 0
        gates = np.stack([log_sigmoid(-logits), log_sigmoid(logits)], axis=2)
        unary = np.where(is_top[:, None], gates, 0.0).reshape(len(self), graph.n_unary)
        if self.log_weights is not None:
            unary[:, : self.log_weights.shape[1]] += self.log_weights
        tables = np.tile([0.0, -np.inf, 0.0, 0.0], (len(self), len(graph.scopes), 1))
        tables[..., 2:] = gates[:, ~is_top]
        return FactorProduct(space, graph, unary, tables.reshape(len(self), graph.n_table))

    @cached
    def _posterior(self) -> tuple[Array, Array]:
        """The log mass (n,), and the gates' logits (n, N) under the evidence."""
        if self.log_weights is None:
            return np.zeros(len(self)), self.logits
        if_off, if_on = np.zeros((2, *self.logits.shape))
        if_off[:, self.leaves] = self.log_weights[:, ::2]
        if_on[:, self.leaves] = self.log_weights[:, 1::2]
        log_open, log_shut = log_sigmoid(self.logits), log_sigmoid(-self.logits)
        return if_on[:, 0], _weigh(self.parent, log_open, log_shut, if_on, if_off)

    def _open_and_empty(self, logits: Array) -> tuple[Array, Array]:
        """(n, N) each: given its parent, log P(a node is on), and log P(no label below it is)."""
        log_open, log_empty = log_sigmoid(logits), log_sigmoid(-logits)
        _add_barren(self.parent, len(self.leaves), log_open, log_empty)
        return log_open, log_empty


@lru_cache(maxsize=8)
def _factor_graph(parents: bytes, leaves: bytes) -> tuple[TargetSpace, FactorGraph, Array]:
    """Each target's node, and a factor that ties it to its parent unless that is the root."""
    parent, labels = np.frombuffer(parents, np.intp), np.frombuffer(leaves, np.intp)
    nodes = np.r_[labels, 1 : len(parent) - len(labels)]
    targets, children = np.r_[-1, np.argsort(nodes)], np.flatnonzero(parent[nodes])
    scopes = zip(targets[parent[nodes[children]]].tolist(), children.tolist(), strict=True)
    space = TargetSpace.of_states([2] * len(nodes))
    return space, FactorGraph(space.n_states, tuple(scopes)), nodes


@kernel
def _multiply_down(parent: Array, values: Array) -> None:
    for row in values:
        for node in range(1, len(parent)):
            row[node] *= row[parent[node]]


@kernel
def _draw(
    firsts: Array, labels: Array, opens: Array, generator: np.random.Generator, outcomes: Array
) -> None:
    """Try only the children of open nodes, which start at `firsts`. Each leaf has its `labels`."""
    n_inner = len(firsts) - 1
    stack = np.empty(n_inner, np.intp)
    for outcome in outcomes:
        stack[0], depth = 0, 1
        while depth:
            depth -= 1
            for child in range(firsts[stack[depth]], firsts[stack[depth] + 1]):
                if generator.random() >= opens[child]:
                    continue
                if child < n_inner:
                    stack[depth], depth = child, depth + 1
                else:
                    outcome[labels[child - n_inner]] = 1


@kernel
def _weigh(parent: Array, log_open: Array, log_shut: Array, if_on: Array, if_off: Array) -> Array:
    """The new logits. `if_on` and `if_off` become the log mass below each node in that state."""
    logits = np.zeros(log_open.shape)
    for row in range(len(logits)):
        for node in range(len(parent) - 1, 0, -1):
            on = log_open[row, node] + if_on[row, node]
            off = log_shut[row, node] + if_off[row, node]
            logits[row, node] = on - off if on > -np.inf else -np.inf
            if if_on[row, node] or if_off[row, node]:
                if_on[row, parent[node]] += np.logaddexp(on, off)
                if_off[row, parent[node]] += if_off[row, node]
    return logits


@kernel
def _add_barren(parent: Array, n_labels: int, log_open: Array, log_empty: Array) -> None:
    """Add to the chance that each inner node is shut that of being open with nothing on below."""
    n_inner = len(parent) - n_labels
    for row in range(len(log_open)):
        below = np.zeros(n_inner)
        for node in range(len(parent) - 1, 0, -1):
            if node < n_inner:
                barren = log_open[row, node] + below[node]
                log_empty[row, node] = np.logaddexp(log_empty[row, node], barren)
            below[parent[node]] += log_empty[row, node]


@kernel
def _score(
    parent: Array, leaves: Array, log_open: Array, log_empty: Array, on: Array, scores: Array
) -> None:
    """The nodes above a label that is on are open, and their other children are empty."""
    is_needed = np.empty(len(parent), np.bool_)
    for row, outcome in np.ndindex(scores.shape):
        is_needed[:], total = False, 0.0
        for label, node in enumerate(leaves):
            while on[row, outcome, label] and node and not is_needed[node]:
                is_needed[node], node = True, parent[node]
        is_needed[0] = True
        for node in range(1, len(parent)):
            if is_needed[parent[node]]:
                total += log_open[row, node] if is_needed[node] else log_empty[row, node]
        scores[row, outcome] = total


@kernel
def _choose(parent: Array, n_labels: int, log_open: Array, log_empty: Array, on: Array) -> None:
    """Mark the nodes that have a label on in the mode, if their parent has.

    Each child takes the better of nothing and its best label set. If all take nothing, the one
    that loses least must yield, so that its parent has a label.
    """
    n_inner = len(parent) - n_labels
    for row in range(len(on)):
        totals, best_gain = np.zeros(n_inner), np.full(n_inner, -np.inf)
        best_child = np.searchsorted(parent, np.arange(n_inner))
        for node in range(len(parent) - 1, 0, -1):
            filled, above = log_open[row, node], parent[node]
            if node < n_inner:
                filled += totals[node] + min(best_gain[node], 0.0)
                on[row, best_child[node]] = 1
            gain = filled - log_empty[row, node] if filled > -np.inf else -np.inf
            on[row, node] = gain > 0
            totals[above] += max(filled, log_empty[row, node])
            if gain >= best_gain[above]:
                best_gain[above], best_child[above] = gain, node
        on[row, 0] = 1


@kernel
def _list_best(
    parent: Array, labels: Array, log_open: Array, log_empty: Array, outcomes: Array, scores: Array
) -> None:
    """Each node keeps the k best label sets below it but the empty one, as its children join.

    A set is a number: -1 if empty, a label, or else the union of the two in its row of `unions`.
    """
    (n_rows, k, m), n_inner = outcomes.shape, len(parent) - len(labels)
    unions, stack = np.empty((m + k * len(parent), 2), np.intp), np.empty(len(parent) + 1, np.intp)
    for row in range(n_rows):
        best, sets = np.full((n_inner + 1, k), -np.inf), np.full((n_inner + 1, k), -1)
        of_none, n_sets = np.zeros(n_inner), m
        for node in range(len(parent) - 1, 0, -1):
            above, slot = parent[node], min(node, n_inner)  # the last list serves each leaf in turn
            if node >= n_inner:
                best[slot, 0], sets[slot, 0] = 0.0, labels[node - n_inner]
            joined, pairs = scores[row], unions[n_sets : n_sets + k]
            for rank in range(k):
                joined[rank] = best[above, rank] + log_empty[row, node]
                pairs[rank, 0], pairs[rank, 1] = sets[above, rank], -1
            for rank in range(k if node < n_inner else 1):
                filled, new = log_open[row, node] + best[slot, rank], sets[slot, rank]
                _offer(joined, pairs, filled + of_none[above], -1, new)
                for other in range(k // (rank + 1)):  # k others beat any later pair
                    _offer(joined, pairs, filled + best[above, other], sets[above, other], new)
            for rank in range(k):
                best[above, rank], sets[above, rank] = joined[rank], n_sets + rank
            of_none[above], n_sets = of_none[above] + log_empty[row, node], n_sets + k
        pairs = unions[n_sets - k : n_sets]  # the root's, since its children came last
        _offer(scores[row], pairs, of_none[0], -1, -1)
        for rank in range(k):
            stack[0], depth = n_sets - k + rank, 1
            while depth:
                part, depth = stack[depth - 1], depth - 1
                if part >= m:
                    stack[depth], stack[depth + 1] = unions[part, 0], unions[part, 1]
                    depth += 2
                elif part >= 0:
                    outcomes[row, rank, part] = 1


@strict_kernel
def _offer(scores: Array, pairs: Array, score: float, first: int, second: int) -> None:
    """Put a pair in its place among those of the highest `scores`, if it has one."""
    place = len(scores) - 1
    if score > scores[place]:
        while place and score > scores[place - 1]:
            scores[place] = scores[place - 1]
            pairs[place, 0], pairs[place, 1] = pairs[place - 1, 0], pairs[place - 1, 1]
            place -= 1
        scores[place], pairs[place, 0], pairs[place, 1] = score, first, second


@kernel
def _count(parent: Array, opens: Array, shuts: Array, counts: Array) -> None:
    """Each node's distribution of counts is the convolution of its children's."""
    n_inner = len(parent) - (counts.shape[1] - 1)
    for row in range(len(counts)):
        below = [np.ones(1) for _ in range(n_inner)]
        for node in range(len(parent) - 1, 0, -1):
            of_node = opens[row, node] * (below[node] if node < n_inner else np.array([0.0, 1.0]))
            of_node[0] += shuts[row, node]
            others = below[parent[node]]
            both = np.zeros(len(of_node) + len(others) - 1)
            for count, probability in enumerate(of_node):
                for more in range(len(others)):
                    both[count + more] += probability * others[more]
            length = len(both)
            while length > 2 and both[length - 1] < NEGLIGIBLE:
                length -= 1
            below[parent[node]] = both[:length]
        counts[row, : len(below[0])] = below[0]
