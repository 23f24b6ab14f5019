"""The fitted trees of a `LabelTree`, and queries that visit only their likely branches.

In one tree, a node's probability is the product of the gates on its path, so it bounds that of
every label below it. Best-first search therefore meets the labels in order (Dembczyński and others,
2016). Over several trees, a label's mean is at most its greatest probability in any of them. So the
search runs in all at once, looks each label up in the others, and stops when no node could beat the
labels that it has: Fagin's threshold algorithm. Unlike a beam, it misses nothing.
"""

from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np
from scipy import sparse

from mtgraph._util.jit import kernel, prefetch, strict_kernel
from mtgraph.glm.products import sparse_scores
from mtgraph.rows import Array, Matrix

FAINT = 0.01  # `size_moments` does not open a node that is less likely than this
WORDS_AT_ONCE = 32  # are looked up before any is used, so that their cache misses overlap

_Int = int | np.int64


class _Index(NamedTuple):
    """The trees as the kernels read them. A *run* is a feature's slopes in the children of a node.

    Node v of tree t has the column ``t N + v``. The runs of feature j are those from
    ``first_run[j]``; run r is below the column ``run_parent[r]``, from the entry ``run_start[r]``.
    """

    parent: Array
    first_child: Array
    labels: Array
    leaves: Array
    intercept: Array
    first_run: Array
    run_parent: Array
    run_start: Array
    columns: Array
    slopes: Array


class _Work(NamedTuple):
    """Rows as CSR, each column's logit, and the row in which each inner node was last scored."""

    starts: Array
    features: Array
    values: Array
    logits: Array
    scored_in: Array
    spans: Array


@dataclass(frozen=True, eq=False)
class LabelForest:
    """T trees of one shape, each with N nodes, whose last m are its leaves.

    Attributes
    ----------
    parent : (N,)
        Sorted, so siblings are neighbours. Node 0 is the root, which has -1 and is always on.
    labels : (T, m)
        The label at each leaf.
    coef, intercept : (d, T N) CSR array and (T N,)
        Each node's log-odds, given that its parent is on.
    """

    parent: Array
    labels: Array
    coef: sparse.csr_array
    intercept: Array

    def __post_init__(self) -> None:
        # The kernels check no index, and a file may be damaged.
        (n_trees, m), parent = self.labels.shape, self.parent
        if not (
            len(parent) > m
            and parent[0] == -1
            and np.array_equal(np.unique(parent[1:]), np.arange(len(parent) - m))
            and (np.diff(parent) >= 0).all()
            and (parent < np.arange(len(parent))).all()
            and (np.sort(self.labels) == np.arange(m)).all()
            and self.intercept.shape == self.coef.shape[1:] == (n_trees * len(parent),)
            and self.coef.format == "csr"
            and self.coef.has_canonical_format
        ):
            raise ValueError("These arrays are not the trees of a LabelTree.")

    @cached_property
    def leaves(self) -> Array:
        """(T, m): each label's node."""
        return np.argsort(self.labels) + len(self.parent) - self.labels.shape[1]

    def path_slopes(self, labels: Array) -> sparse.csr_array:
        """(d, k): the sum of the slopes on the path to each of `labels`, averaged over trees."""
        nodes, n_nodes = self.leaves[:, labels], len(self.parent)
        owners, pairs = np.broadcast_to(np.arange(len(labels)), nodes.shape), []
        while (nodes > 0).any():
            columns = nodes + n_nodes * np.arange(len(nodes))[:, None]
            pairs.append([columns[nodes > 0], owners[nodes > 0]])
            nodes = self.parent[np.maximum(nodes, 0)]
        places = np.hstack(pairs).astype(np.int32)
        shares = np.full(places.shape[1], 1 / len(nodes), np.float32)
        return self.coef @ sparse.csr_array((shares, places), (len(self.intercept), len(labels)))

    def logits(self, X: Matrix) -> Array:
        """(n, T, N): every gate's log-odds."""
        scores = sparse_scores(X, self.coef) + self.intercept
        return scores.reshape(len(scores), len(self.labels), len(self.parent))

    def best_labels(
        self, X: Matrix, k: int, least: float = 0.0, least_share: float = 0.0
    ) -> tuple[Array, Array]:
        """(n, k) each: the likeliest labels, best first, and their probabilities.

        Those below `least`, or below `least_share` of the row's best, are left as -1 and -1.
        """
        labels, probabilities = np.full((X.shape[0], k), -1), np.full((X.shape[0], k), -1.0)
        _search(self._index, *self._rows(X), float(least), least_share, labels, probabilities)
        return labels, probabilities

    def size_moments(self, X: Matrix, labels: Array, factors: Array) -> tuple[Array, Array]:
        """``E[yᵢ factors[q] ^ s]`` (n, Q, k) for `labels` (n, k), with s labels on; and P(s = 0).

        It is an approximation: a `FAINT` node that has none of `labels` below it counts as a label.
        """
        moments = np.zeros((*labels.shape, len(factors) + 1))
        totals = np.zeros((len(labels), len(factors) + 1))
        _moments(self._index, *self._rows(X), labels, np.append(factors, 0.0), moments, totals)
        return moments[:, :, :-1].transpose(0, 2, 1), totals[:, -1]

    def _rows(self, X: Matrix) -> tuple[Array, Array, Array]:
        if X.shape[1] != self.coef.shape[0]:
            raise ValueError(f"X has {X.shape[1]} features, for slopes of {self.coef.shape[0]}.")
        X = X if sparse.issparse(X) else sparse.csr_array(X)
        return X.indptr.astype(np.int64), X.indices.astype(np.int64), X.data.astype(np.float64)

    @cached_property
    def _index(self) -> _Index:
        coef, parent = self.coef, self.parent.astype(np.int64)
        first_child = np.searchsorted(parent, np.arange(len(parent) - self.labels.shape[1] + 1))
        roots = len(parent) * np.arange(len(self.labels))
        above = (roots[:, None] + parent).ravel().astype(np.int32)[coef.indices]
        begins = np.ones(coef.nnz + 1, bool)
        begins[1:-1], begins[coef.indptr] = above[1:] != above[:-1], True
        starts = np.flatnonzero(begins)
        return _Index(
            parent,
            first_child,
            self.labels.astype(np.int64),
            self.leaves,
            self.intercept.astype(np.float64),
            np.searchsorted(starts, coef.indptr).astype(np.uint32),
            np.append(above[starts[:-1]], np.int32(-2)),
            starts.astype(np.uint32),
            np.require(coef.indices, np.int32, "W"),
            np.require(coef.data, np.float32, "W"),
        )


@kernel
def _search(
    index: _Index,
    starts: Array,
    features: Array,
    values: Array,
    least: float,
    least_share: float,
    found: Array,
    probabilities: Array,
) -> None:
    (n_trees, n_labels), n_nodes = index.labels.shape, len(index.parent)
    n_inner, work = n_nodes - n_labels, _work_for(index, starts, features, values)
    waiting, seen_in = np.empty(n_trees * n_nodes), np.zeros(n_labels, np.int32)
    # For each open node: its probability, and the best child that is yet to be visited.
    reach, bounds = np.empty(n_trees * n_inner), np.empty(n_trees * n_inner)
    nexts = np.empty(n_trees * n_inner, np.int64)
    for row in range(len(found)):
        n_open, cutoff = np.int64(0), least
        while True:
            if n_open < n_trees:
                tree, node, probability = n_open, np.int64(0), 1.0
            else:
                place = np.argmax(bounds[:n_open])
                probability = bounds[place]
                if probability < cutoff:
                    break
                tree, node = divmod(nexts[place], n_nodes)
                waiting[nexts[place]] = np.nan
                nexts[place], gate = _best_child(index, tree, index.parent[node], waiting)
                bounds[place] = reach[place] * gate if gate >= 0 else -1.0
            if node < n_inner:
                _score_children(index, work, row, tree, node)
                for child in _children(index, tree, node):
                    waiting[child] = work.logits[child]
                nexts[n_open], gate = _best_child(index, tree, node, waiting)
                reach[n_open], bounds[n_open] = probability, probability * gate
                n_open += 1
                continue
            label = index.labels[tree, node - n_inner]
            if seen_in[label] != row + 1:
                seen_in[label] = row + 1
                for other in range(n_trees):
                    if other != tree:
                        probability += _look_up(index, work, row, other, label)
                if probability / n_trees >= cutoff:
                    _insert(found[row], probabilities[row], label, probability / n_trees)
                cutoff = max(least, probabilities[row, -1], least_share * probabilities[row, 0])


@kernel
def _work_for(index: _Index, starts: Array, features: Array, values: Array) -> _Work:
    scored_in = np.full((len(index.labels), len(index.first_child) - 1), -1)
    logits, spans = np.empty(len(index.intercept)), np.empty((WORDS_AT_ONCE, 2), np.uint64)
    return _Work(starts, features, values, logits, scored_in, spans)


@strict_kernel
def _children(index: _Index, tree: _Int, node: _Int) -> range:
    """The columns of a node's children. Unsigned indices spare the test for negative ones."""
    root = tree * len(index.parent)
    first, end = root + index.first_child[node], root + index.first_child[node + 1]
    return range(np.uint64(first), np.uint64(end))


@strict_kernel
def _score_children(index: _Index, work: _Work, row: int, tree: _Int, node: _Int) -> None:
    """Set the logits of a node's children, unless that was done for this `row`."""
    if work.scored_in[tree, node] == row:
        return
    work.scored_in[tree, node], column = row, tree * len(index.parent) + node
    for child in _children(index, tree, node):
        work.logits[child] = index.intercept[child]
    for first in range(work.starts[row], work.starts[row + 1], WORDS_AT_ONCE):
        n_words = min(WORDS_AT_ONCE, work.starts[row + 1] - first)
        for place in range(n_words):
            word = np.uint64(work.features[np.uint64(first + place)])
            run = np.uint64(index.first_run[word])
            n_runs = np.uint64(index.first_run[word + np.uint64(1)]) - run
            has_runs = n_runs > 0
            while n_runs > 1:  # a binary search, without branches
                half = n_runs >> np.uint64(1)
                run += half * np.uint64(index.run_parent[run + half] <= column)
                n_runs -= half
            is_found = np.uint64(has_runs & (index.run_parent[run] == column))
            work.spans[place, 0] = index.run_start[run]
            work.spans[place, 1] = index.run_start[run + is_found]
            prefetch(index.columns, work.spans[place, 0])
            prefetch(index.slopes, work.spans[place, 0])
        for place in range(n_words):
            value = work.values[np.uint64(first + place)]
            for entry in range(work.spans[place, 0], work.spans[place, 1]):
                work.logits[np.uint32(index.columns[entry])] += value * index.slopes[entry]


@strict_kernel
def _best_child(index: _Index, tree: _Int, node: _Int, waiting: Array) -> tuple[_Int, float]:
    """The column of the child whose logit is greatest and not NaN, and its gate; else -1 twice."""
    best, highest = np.int64(-1), -np.inf
    for child in _children(index, tree, node):
        if waiting[child] >= highest:
            best, highest = np.int64(child), waiting[child]
    return best, 1 / (1 + np.exp(-highest)) if best >= 0 else -1.0


@strict_kernel
def _look_up(index: _Index, work: _Work, row: int, tree: int, label: int) -> float:
    """A label's probability in one tree. Its ancestors' children get scored."""
    node, probability = index.leaves[tree, label], 1.0
    while node:
        _score_children(index, work, row, tree, index.parent[node])
        probability /= 1 + np.exp(-work.logits[tree * len(index.parent) + node])
        node = index.parent[node]
    return probability


@strict_kernel
def _insert(labels: Array, probabilities: Array, label: int, probability: float) -> None:
    """Keep the best in order. The earlier label wins a tie."""
    place = len(labels)
    while place and (probability, -label) > (probabilities[place - 1], -labels[place - 1]):
        place -= 1
        if place + 1 < len(labels):
            labels[place + 1], probabilities[place + 1] = labels[place], probabilities[place]
    if place < len(labels):
        labels[place], probabilities[place] = label, probability


@kernel
def _moments(
    index: _Index,
    starts: Array,
    features: Array,
    values: Array,
    wanted: Array,
    factors: Array,
    moments: Array,
    totals: Array,
) -> None:
    """With G the generating function of the count below a node that is on, a child with the gate g
    multiplies its parent's G by ``1 - g + g G``. A leaf's own G is the factor itself.
    """
    (n_trees, n_labels), n_nodes = index.labels.shape, len(index.parent)
    n_inner, terms = n_nodes - n_labels, range(len(factors))
    work = _work_for(index, starts, features, values)
    gates, reach = np.empty(n_nodes), np.ones(n_nodes)
    logits, scored_in = work.logits, work.scored_in
    below, product = np.empty((n_inner, len(factors))), np.empty(len(factors))
    for row in range(len(wanted)):
        places = np.flatnonzero(wanted[row] >= 0)
        for tree in range(n_trees):
            for place in places:
                _look_up(index, work, row, tree, wanted[row, place])
            for node in range(n_inner):
                if node and scored_in[tree, index.parent[node]] != row:
                    continue
                if reach[node] >= FAINT or scored_in[tree, node] == row:
                    _score_children(index, work, row, tree, node)
                    for child in range(index.first_child[node], index.first_child[node + 1]):
                        gates[child] = 1 / (1 + np.exp(-logits[tree * n_nodes + child]))
                        reach[child] = reach[node] * gates[child]
            for node in np.flatnonzero(scored_in[tree] == row)[::-1]:
                product[:] = 1.0
                for child in range(index.first_child[node], index.first_child[node + 1]):
                    gate, is_open = gates[child], child < n_inner and scored_in[tree, child] == row
                    for term in terms:
                        of_child = below[child, term] if is_open else factors[term]
                        product[term] *= 1 - gate + gate * of_child
                below[node] = product
            totals[row] += below[0] / n_trees
            for place in places:  # the whole G, times the share of it in which the path is on
                node, product[:] = index.leaves[tree, wanted[row, place]], below[0]
                while node:
                    for term in terms:
                        on = gates[node] * (below[node, term] if node < n_inner else factors[term])
                        product[term] *= on / max(1 - gates[node] + on, 1e-300)
                    node = index.parent[node]
                for term in terms:
                    moments[row, place, term] += product[term] / n_trees
