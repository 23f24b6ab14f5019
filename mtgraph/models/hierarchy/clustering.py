"""Learn a label tree by balanced spherical 2-means, as Parabel does (Prabhu and others, 2018).

A label stands for the direction of the sum of its rows. The labels are halved again and again,
which puts them in an order. A node of the tree is a stretch of that order, so the tree's shape
depends on the number of labels alone.
"""

from itertools import pairwise

import numpy as np
from scipy import sparse
from sklearn.preprocessing import normalize

from mtgraph._util.jit import kernel
from mtgraph._util.partitions import Partitions
from mtgraph.data.training import TrainingData
from mtgraph.rows import Array, map_threads

HALVINGS_PER_LEVEL = 7
MAX_ROUNDS = 20
MIN_GAIN = 1e-4  # in the mean cosine between a label and its centre


def tree_shape(n_labels: int, leaf_size: int) -> Array:
    """(N,): each node's parent, level by level. The root has -1, and the leaves come last."""
    halvings = _halvings(n_labels, leaf_size)
    depth = -(-(len(halvings) - 1) // HALVINGS_PER_LEVEL)
    kept = np.linspace(0, len(halvings) - 1, depth + 1).round().astype(int)
    levels = [*(halvings[level] for level in kept), np.arange(n_labels + 1)]
    parents, first = [np.array([-1])], 0
    for above, below in pairwise(levels):
        parents.append(first + np.searchsorted(above, below[:-1], side="right") - 1)
        first += len(above) - 1
    return np.concatenate(parents)


def label_directions(blocks: Partitions[TrainingData], used: Array | None) -> sparse.csr_array:
    """(m, d): the weighted sum of each label's rows, at unit length. Y is sparse.

    A mask `used` (d,) limits it to some features.
    """

    def by_label(block: TrainingData) -> sparse.csr_array:
        shares = sparse.csr_array(block.Y.T * block.weights, dtype=np.float32)
        return sparse.csr_array(shares @ block.X.astype(np.float32))

    sums = blocks.sum(by_label)
    if used is not None:
        sums.data *= used[sums.indices]
    return sparse.csr_array(normalize(sums, copy=False)) if sums.nnz else sums


def label_order(
    directions: sparse.csr_array, leaf_size: int, rng: np.random.Generator, n_jobs: int | None
) -> Array:
    """(m,): the label at each leaf of `tree_shape`."""
    n_labels, n_features = directions.shape
    rows = directions.indptr.astype(np.int64), directions.indices, directions.data
    order = np.arange(n_labels)
    for bounds, finer in pairwise(_halvings(n_labels, leaf_size)):
        middles = np.setdiff1d(finer, bounds)
        places = np.searchsorted(bounds, middles)
        stretches = [order[bounds[place - 1] : bounds[place]] for place in places]
        for labels in stretches:
            rng.shuffle(labels)
        jobs = list(zip(stretches, middles - bounds[places - 1], strict=True))
        map_threads(lambda job: _halve(*rows, n_features, *job), jobs, n_jobs)
    return order


def _halvings(n_labels: int, leaf_size: int) -> list[Array]:
    """The bounds of the stretches after 0, 1, 2... halvings. The last hold up to `leaf_size`."""
    n_clusters = -(-n_labels // leaf_size)
    counts = 2 ** np.arange((n_clusters - 1).bit_length() + 1)
    clusters = (np.unique(np.arange(count + 1) * n_clusters // count) for count in counts)
    return [bounds * n_labels // n_clusters for bounds in clusters]


@kernel
def _halve(
    starts: Array, features: Array, values: Array, n_features: int, labels: Array, n_first: int
) -> None:
    """Reorder the shuffled `labels`, so that the first `n_first` are alike, and so are the rest."""
    sums, cosines = np.zeros((n_features, 2), np.float32), np.zeros((len(labels), 2))
    sides, wanted = np.full(len(labels), -1), (np.arange(len(labels)) >= n_first).astype(np.int64)
    order, best = np.arange(len(labels)), -np.inf
    for _ in range(MAX_ROUNDS):
        for place in np.flatnonzero(sides != wanted):  # only labels that move change the sums
            label, side, has_left = labels[place], wanted[place], np.float32(sides[place] >= 0)
            for entry in range(np.uint64(starts[label]), np.uint64(starts[label + 1])):
                sums[np.uint32(features[entry]), side] += values[entry]
                sums[np.uint32(features[entry]), 1 - side] -= has_left * values[entry]
            sides[place] = side
        squares = np.full(2, 1e-12)
        for member, label in enumerate(labels):
            first = second = itself = np.float32(0)
            for entry in range(np.uint64(starts[label]), np.uint64(starts[label + 1])):
                first += values[entry] * sums[np.uint32(features[entry]), 0]
                second += values[entry] * sums[np.uint32(features[entry]), 1]
                itself += values[entry] * values[entry]
            cosines[member, 0], cosines[member, 1] = first, second
            squares[sides[member]] += cosines[member, sides[member]]
            cosines[member, sides[member]] -= itself  # else it would favour its present side
        lengths = np.sqrt(np.abs(squares))
        if lengths.sum() < best + MIN_GAIN * len(labels):
            break
        best = lengths.sum()
        order = np.argsort(cosines[:, 1] / lengths[1] - cosines[:, 0] / lengths[0])
        wanted[order[:n_first]], wanted[order[n_first:]] = 0, 1
    labels[:] = labels[order]
