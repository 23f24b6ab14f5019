"""The compiled loops that grow an extremely randomised tree, on dense or sparse rows.

A node tries a few features, each at a threshold drawn between its least and greatest value there,
so nothing is sorted or binned. It takes the split that most lowers the targets' squared error:

    ‖S - T w / W‖² (1 / w + 1 / (W - w))

where S and w sum the weighted targets and the weights on one side, and T and W on both.

A row's count, weight and targets lie in one vector, which is added to a sum in one step. That makes
a forest three to six times as fast to fit as scikit-learn's.
"""

from typing import Any, NamedTuple, Self

import numpy as np
from scipy import sparse

from mtgraph._util.jit import LINE, add_line, kernel, strict_kernel
from mtgraph.fitting.trees import Trees
from mtgraph.rows import Array, Matrix, dense

COUNT, WEIGHT, FIRST_TARGET = 0, 1, 2  # places in a row's vector
MAX_TARGETS = LINE - FIRST_TARGET

TIE = 1.0001  # gains this close are equal, so that rounding errors choose no split
MAX_DRAWS = 8  # of a large node's candidates, if none of them leaves enough rows on both sides
LARGE_NODE = 8  # in leaves
MIN_SPARSE_COLUMNS = 64


class Features(NamedTuple):
    """X in single precision, row after row: as CSR, or dense if there are no `starts`."""

    values: Array
    columns: Array
    starts: Array
    n_columns: int

    @classmethod
    def of(cls, X: Matrix) -> Self:
        columns, starts = np.empty(0, np.uint32), np.empty(0, np.uint64)
        with np.errstate(over="ignore"):
            if sparse.issparse(X) and X.shape[1] >= MIN_SPARSE_COLUMNS:
                (X := X.astype(np.float32)).sum_duplicates()
                values, columns = X.data, X.indices.astype(np.uint32)
                starts = X.indptr.astype(np.uint64)
            else:
                values = np.array(dense(X), np.float32, order="C").ravel()
        return cls(values, columns, starts, X.shape[1])


class Growth(NamedTuple):
    """The features that a split tries, the least rows in a leaf, and the most splits above it."""

    n_tried: int
    leaf_size: int
    max_depth: int


class Splits(NamedTuple):
    """Room for the arrays of `Trees`. Tree t has the splits from ``ends[t]`` to ``ends[t + 1]``."""

    roots: Array
    children: Array
    features: Array
    thresholds: Array
    ends: Array

    @classmethod
    def empty(cls, n_trees: int, n_rows: int, growth: Growth) -> Self:
        size = n_trees * min(n_rows // growth.leaf_size, 2 ** min(growth.max_depth, 32))
        indices = (np.empty(shape, np.int32) for shape in (n_trees, (size, 2), size))
        roots, children, features = indices
        return cls(roots, children, features, np.empty(size), np.zeros(n_trees + 1, np.int64))

    def trees(self, n_features: int) -> Trees:
        """The trees, once all are grown."""
        parts = self.children, self.features, self.thresholds
        children, features, thresholds = (part[: self.ends[-1]].copy() for part in parts)
        return Trees(self.roots, children, features, thresholds, n_features)


class _Candidates(NamedTuple):
    """The splits that a node tries, and the `sums` of the vectors on one side of each."""

    features: Array
    thresholds: Array
    lows: Array
    highs: Array
    sums: Array  # with a last row for the whole node


@strict_kernel
def _uniform(state: Array) -> float:
    """The next number in [0, 1) from Knuth's linear congruential generator."""
    state[0] = state[0] * np.uint64(6364136223846793005) + np.uint64(1442695040888963407)
    return np.int64(state[0] >> np.uint64(11)) / 2.0**53


@strict_kernel
def _draw(items: Array, place: int, state: Array) -> Any:
    """A step of a shuffle: swap one of ``items[place:]`` into `place`."""
    other = place + int(_uniform(state) * (len(items) - place))
    items[place], items[other] = items[other], items[place]
    return items[place]


@strict_kernel
def _value(X: Features, row: Any, feature: Any) -> Any:
    if not len(X.starts):
        return X.values[np.uint64(row * X.n_columns + feature)]
    low, size = np.int64(X.starts[row]), np.int64(X.starts[row + 1] - X.starts[row])
    while size > 1:
        low += size // 2 * (X.columns[np.uint64(low + size // 2)] <= feature)
        size -= size // 2
    return X.values[low] if size and X.columns[low] == feature else np.float32(0)


@strict_kernel
def _draw_thresholds(tried: _Candidates, state: Array) -> None:
    for at in range(len(tried.features)):
        low, high = tried.lows[at], tried.highs[at]
        threshold = np.float32(low + _uniform(state) * (high - low))
        tried.thresholds[at] = threshold if threshold < high else low


@strict_kernel
def _sum_dense(X: Features, rows: Array, vectors: Array, tried: _Candidates, state: Array) -> None:
    """Draw the thresholds, and sum the rows above each."""
    features, thresholds, lows, highs, sums = tried
    for row in rows:
        start = np.uint64(row * X.n_columns)
        for at in range(len(features)):
            value = X.values[start + features[at]]
            lows[at], highs[at] = min(lows[at], value), max(highs[at], value)
    _draw_thresholds(tried, state)
    for row in rows:
        start = np.uint64(row * X.n_columns)
        for at in range(len(features)):
            add_line(sums, at, X.values[start + features[at]] > thresholds[at], vectors, row * LINE)


@strict_kernel
def _sum_sparse(
    X: Features, rows: Array, vectors: Array, tried: _Candidates, state: Array, scratch: Any
) -> None:
    """Draw the thresholds, and sum the rows on the side of each that 0 is not on."""
    features, thresholds, lows, highs, sums = tried
    places, entries, ends = scratch
    for at in range(len(features)):
        places[features[at]] = at + 1
    n_found = np.uint64(0)
    for i in range(len(rows)):  # list the entries in tried columns, without a branch
        for entry in range(X.starts[rows[i]], X.starts[rows[i] + 1]):
            entries[n_found] = entry
            n_found += np.uint64(places[X.columns[entry]] > 0)
        ends[i + 1] = n_found
    for entry in entries[:n_found]:
        at, value = places[X.columns[entry]] - 1, X.values[entry]
        lows[at], highs[at] = min(lows[at], value), max(highs[at], value)
        sums[at, COUNT] += 1
    for at in range(len(features)):
        if sums[at, COUNT] < len(rows):
            lows[at], highs[at] = min(lows[at], np.float32(0)), max(highs[at], np.float32(0))
        sums[at, COUNT] = 0
    _draw_thresholds(tried, state)
    for i in range(len(rows)):
        for entry in entries[ends[i] : ends[i + 1]]:
            at = places[X.columns[entry]] - 1
            is_far = (X.values[entry] > thresholds[at]) != (thresholds[at] < 0)
            add_line(sums, at, is_far, vectors, rows[i] * LINE)
    for feature in features:
        places[feature] = 0


@strict_kernel
def _best(sums: Array, n_targets: int, growth: Growth) -> tuple[int, bool]:
    """The allowed candidate of the greatest gain, or -1, and whether any divides the rows."""
    whole = len(sums) - 1
    best, best_gain, divides = -1, -1.0, False
    for at in range(whole):
        fewer = min(sums[at, COUNT], sums[whole, COUNT] - sums[at, COUNT])
        weight, rest = sums[at, WEIGHT], sums[whole, WEIGHT] - sums[at, WEIGHT]
        divides |= fewer > 0
        if fewer >= growth.leaf_size and min(weight, rest) > 0:
            gain, share = 0.0, weight / sums[whole, WEIGHT]
            for lane in range(FIRST_TARGET, FIRST_TARGET + n_targets):
                gain += np.float64(sums[at, lane] - share * sums[whole, lane]) ** 2
            gain *= 1 / weight + 1 / rest
            if gain > best_gain * TIE:
                best, best_gain = at, gain
    return best, divides


@strict_kernel
def _is_pure(rows: Array, vectors: Array, n_targets: int) -> bool:
    """Whether the rows have the same targets, to within rounding."""
    first = rows[0]
    for row in rows:
        for lane in range(FIRST_TARGET, FIRST_TARGET + n_targets):
            one = np.float64(vectors[row, lane]) * vectors[first, WEIGHT]
            if abs(one - np.float64(vectors[first, lane]) * vectors[row, WEIGHT]) > 3e-7 * abs(one):
                return False
    return True


@strict_kernel
def _partition(X: Features, rows: Array, feature: int, threshold: float, spare: Array) -> int:
    """Put the rows that go left first, and count them. Each side keeps its order."""
    n_left = n_right = 0
    for row in rows:
        goes_right = _value(X, row, feature) > threshold
        rows[np.uint64(n_left)] = spare[np.uint64(n_right)] = row
        n_left, n_right = n_left + 1 - goes_right, n_right + goes_right
    for at in range(n_right):
        rows[np.uint64(n_left + at)] = spare[at]
    return n_left


@kernel
def grow_tree(
    X: Features,
    rows: Array,
    vectors: Array,
    n_targets: int,
    growth: Growth,
    state: Array,
    splits: Splits,
    tree: int,
) -> None:
    """Add the next `tree` to `splits`, from the `rows` (uint32), which it reorders.

    `vectors` (n, `LINE`) hold 1, the weight, and the weighted targets. `state` is the generator's.
    """
    is_sparse, n_tried = len(X.starts) > 0, growth.n_tried
    tried = _Candidates(
        np.empty(n_tried, np.uint32),
        np.empty(n_tried, np.float32),
        np.empty(n_tried, np.float32),
        np.empty(n_tried, np.float32),
        np.empty((n_tried + 1, LINE), np.float32),
    )
    scratch = (
        np.zeros(X.n_columns, np.uint32),
        np.empty(len(X.columns) + 1, np.uint64),
        np.zeros(len(rows) * is_sparse + 1, np.uint64),
    )
    spare, features = np.empty(len(rows), np.uint32), np.empty(X.n_columns, np.uint32)
    for feature in range(X.n_columns):
        features[feature] = feature
    n_splits = splits.ends[tree]
    n_leaves = tree + n_splits
    pending = [(0, len(rows), 0, -1, 0)]  # the rows, the depth, the parent and the side
    while len(pending):
        start, stop, depth, parent, side = pending.pop()
        here, best, n_drawn = rows[start:stop], -1, 0
        is_open = depth < growth.max_depth and len(here) >= 2 * growth.leaf_size
        is_open = is_open and not _is_pure(here, vectors, n_targets)
        while is_open:
            tried.sums.fill(0)
            for row in here:
                add_line(tried.sums, n_tried, 1, vectors, row * LINE)
            for at in range(n_tried):
                tried.features[at] = _draw(features, (n_drawn + at) % X.n_columns, state)
                tried.lows[at], tried.highs[at] = np.inf, -np.inf
            n_drawn += n_tried
            if is_sparse:
                _sum_sparse(X, here, vectors, tried, state, scratch)
            else:
                _sum_dense(X, here, vectors, tried, state)
            best, divides = _best(tried.sums, n_targets, growth)
            if divides:
                is_large = len(here) >= LARGE_NODE * growth.leaf_size
                is_open = best < 0 and is_large and n_drawn < MAX_DRAWS * n_tried
            else:
                is_open = n_drawn < X.n_columns
        if best < 0:
            node, n_leaves = ~n_leaves, n_leaves + 1
        else:
            node, n_splits = n_splits, n_splits + 1
            feature, threshold = tried.features[best], tried.thresholds[best]
            splits.features[node], splits.thresholds[node] = feature, threshold
            middle = start + _partition(X, here, feature, threshold, spare)
            pending.append((middle, stop, depth + 1, node, 1))
            pending.append((start, middle, depth + 1, node, 0))
        if parent < 0:
            splits.roots[tree] = node
        else:
            splits.children[parent, side] = node
    splits.ends[tree + 1] = n_splits
