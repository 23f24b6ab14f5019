"""Find rows that are not independent of each other, so that inner folds can keep them together.

A held-out row whose relative was trained on is too easy to predict. Every choice then favours
memorising, and every interval is too narrow. There are two kinds of relative.

*Near copies* lie together in x, with a gap around them that chance would not leave. Among
independent points in D dimensions, the distances to the j-th and the next neighbour have
``P(rⱼ / rⱼ₊₁ < t) = t^(j D)`` (Levina and Bickel, 2004). Distances are measured in a random
projection, and a few rows are probed before all are searched, so the cost is about linear.

*Runs* are rows in an order, usually time, along which both the features and the residuals of a
linear fit are autocorrelated. They are cut into contiguous blocks (Roberts et al., 2017). If the
only such feature is time itself, a curved trend would leave such residuals too, so they must also
be as rough as a random walk's.
"""

from typing import NamedTuple

import numpy as np
from scipy import sparse
from scipy.sparse.csgraph import connected_components
from scipy.spatial import KDTree

from mtgraph.data.folds import FoldUnits, dense_ranks, first_places, row_keys
from mtgraph.data.tables import within_zero_one
from mtgraph.rows import Array, Matrix, dense, row_blocks

MIN_UNITS = 20  # fewer clusters are kinds of row, which new rows will be of too
SKETCH_WIDTH = 24

N_PROBES = 64
N_NEIGHBOURS = 24  # a cluster of near copies is at most this large
MAX_GAP_RATIO = 0.4
GAP_LEVEL = 0.002  # the chance of a false gap, after each neighbour
MIN_COPIED_SHARE = 0.15  # of the rows
MAX_COPY_DISTANCE = 0.85  # squared, in Y, relative to that between mere neighbours
FEW_VALUES = 20
FEW_FEATURES = 5
VALUE_ROWS = 2000  # rows that show which values the features take

MIN_FEATURE_CORRELATION = 0.5
MIN_RESIDUAL_CORRELATION = 0.25
ROWS_PER_REGRESSOR, MAX_REGRESSORS = 8, 256
BLOCK_SPANS = 20  # a block is this many times as long as the autocorrelation lasts
WALK_GROWTH = 1.4, 4.0  # the range around a random walk's 2: see `_is_rough`


class Relatives(NamedTuple):
    """A group (n,) for each row, or None; and a new row's error variance over a held-out one's."""

    groups: Array | None = None
    inflation: float = 1.0


def find_relatives(X: Matrix, Y: Matrix, is_numeric: Array, equals: FoldUnits) -> Relatives:
    """The near copies or the runs among the rows. There are no groups if they seem independent.

    `X` is standardised, and `is_numeric` (m,) marks the targets that have no states. `equals`
    says which rows are equal. They count once, so a weight equals a repeat. Only runs depend on
    the order of the rows.
    """
    places, distinct, seed = equals.ranks, first_places(equals.ranks), equals.seed
    if len(distinct) < 2 * MIN_UNITS or not X.shape[1]:
        return Relatives()
    points, x_ranks = _sketch(X, SKETCH_WIDTH, seed), equals.x_ranks
    copies = _near_copies(X, Y, is_numeric, points, distinct, x_ranks, seed)
    units = places if copies is None else copies[places]
    first = distinct if copies is None else first_places(units)
    rows = np.sort(first)
    rows = rows[np.diff(x_ranks[rows], prepend=-1) != 0]  # to stay at one x is not to run on
    if (runs := _blocks(X, Y, points, rows, seed)) is not None:
        blocks, inflation = runs
        return Relatives(blocks[np.searchsorted(rows, first, side="right") - 1][units], inflation)
    return Relatives(None if copies is None else units)


def _sketch(matrix: Matrix, width: int, seed: int) -> Array:
    """At most `width` dense columns, in which the rows are about as far apart as in `matrix`."""
    if matrix.shape[1] <= width:
        return dense(matrix)
    return matrix @ np.random.default_rng([seed, 2]).uniform(-1, 1, (matrix.shape[1], width))


def _outcomes(Y: Matrix, seed: int, width: int = SKETCH_WIDTH) -> Array:
    """A sketch of Y that is free of units. A missing label is off, and a number at its mean."""
    if sparse.issparse(Y):
        return _sketch(
            sparse.csr_array((Y.data > 0, Y.indices, Y.indptr), Y.shape, float), width, seed
        )
    if within_zero_one(Y):  # scaling would blow up the rare labels
        return _sketch(1.0 * (Y > 0), width, seed)
    seen = ~np.isnan(Y)
    counts = np.maximum(seen.sum(axis=0), 1)
    centred = np.where(seen, Y - np.nansum(Y, axis=0) / counts, 0)
    spread = np.sqrt((centred**2).sum(axis=0) / counts)
    return _sketch(centred / np.where(spread > 0, spread, 1), width, seed)


# Near copies.


def _near_copies(
    X: Matrix, Y: Matrix, is_numeric: Array, points: Array, rows: Array, x_ranks: Array, seed: int
) -> Array | None:
    """A cluster for each of the distinct `rows`, if enough of them have copies."""
    # A random row stands for each x. The rows are ordered by Y, so the first would be an outlier.
    first = first_places(site_of_row := x_ranks[rows])
    if len(first) < MIN_UNITS:
        return None
    if len(first) < len(rows):
        shuffled = np.random.default_rng([seed, 3]).permutation(len(rows))
        first = shuffled[first_places(site_of_row[shuffled])]
    is_replicated = _share_in_company(site_of_row) >= MIN_COPIED_SHARE
    if is_replicated and _is_few_valued(
        X[rows[first[:: len(first) // VALUE_ROWS + 1]]], len(first)
    ):
        return None
    found, sites = [], points.take(rows[first], axis=0)
    if is_replicated or _probes_find_gaps(sites):
        clusters, strangers = _clusters(sites)
        clusters, strangers = clusters[site_of_row], first[strangers][:, site_of_row]
        if _are_copies(clusters, strangers, _outcomes(Y[rows], seed)):
            found.append(clusters)
    # With few features any row has close neighbours, and only its targets single out its copies.
    if X.shape[1] <= FEW_FEATURES and is_numeric.any():
        outcomes = _outcomes(Y[rows][:, is_numeric], seed)
        is_continuous = len(np.unique(outcomes[:, 0])) > len(rows) / N_NEIGHBOURS + FEW_VALUES
        if is_continuous and _probes_find_gaps(whole_rows := np.hstack([points[rows], outcomes])):
            clusters, strangers = _clusters(whole_rows)
            found += [clusters] * _are_copies(clusters, strangers, outcomes)
    return min(found, key=np.max, default=None)


def _share_in_company(clusters: Array) -> float:
    return float(np.mean(np.bincount(clusters)[clusters] > 1))


def _value_shares(X: Matrix) -> tuple[Array, Array]:
    """For each value but 0 of each column: the column, and the share of the rows that have it."""
    cells = sparse.coo_array(X)
    values, counts = np.unique(cells.col + 1j * cells.data.round(9), return_counts=True)
    return values.real.astype(int), counts / X.shape[0]


def _is_few_valued(X: Matrix, n_sites: int) -> bool:
    """Whether rows would have equal x by chance, as they do when the features are categories."""
    columns, shares = _value_shares(X)
    if np.bincount(columns, minlength=1).max() > FEW_VALUES:
        return False
    agreement = np.bincount(columns, shares**2) + (1 - np.bincount(columns, shares)) ** 2
    return bool(agreement.prod() * n_sites > 0.01)


def _probes_find_gaps(points: Array) -> bool:
    """Whether a few of the points suggest that searching them all is worthwhile."""
    centred = _centred(points).astype(np.float32)
    probes = np.linspace(0, len(points) - 1, min(N_PROBES, len(points))).astype(int)
    half_squares, k = np.einsum("nd,nd->n", centred, centred) / 2, _n_neighbours(points) + 1
    nearest = np.empty((len(probes), 0))
    for block in row_blocks(len(points), len(probes)):
        remoteness = centred[probes] @ centred[block].T
        np.subtract(half_squares[block], remoteness, out=remoteness)
        if block.start:  # few of the later points come nearer than those found
            is_nearer = (remoteness < nearest[:, -1:]).any(axis=0)
            remoteness = np.hstack([nearest, remoteness[:, is_nearer]])
        remoteness.partition(k - 1, axis=1)
        nearest = remoteness[:, :k]
    squares = np.sort(nearest, axis=1)[:, 1:] + half_squares[probes, None]
    distances = np.sqrt(np.maximum(squares, 1e-6 * half_squares[probes, None] + 1e-30))  # rounding
    may_have_gap = (distances[:, :-1] < MAX_GAP_RATIO * distances[:, 1:]).any(axis=1)
    least = MIN_COPIED_SHARE * len(probes)
    return bool(may_have_gap.sum() > least and np.count_nonzero(_n_copies(distances)) > least)


def _centred(values: Array) -> Array:
    return values - np.ones(len(values)) @ values / len(values)  # `mean` is slow on short rows


def _n_neighbours(points: Array) -> int:
    return min(N_NEIGHBOURS, len(points) // 4)


def _n_copies(distances: Array) -> Array:
    """(n,): how many of a point's neighbours, at rising `distances` (n, k), precede a gap."""
    logs, k = np.log(np.maximum(distances, 1e-300)), distances.shape[1]
    # The number of points within a radius grows as its D-th power.
    dimension = np.log(k / (k // 3)) / max(np.median(logs[:, -1] - logs[:, k // 3 - 1]), 1e-9)
    widths, counts = np.diff(logs, axis=1), np.arange(1, k)
    is_gap = widths > np.maximum(-np.log(MAX_GAP_RATIO), -np.log(GAP_LEVEL) / (counts * dimension))
    return (is_gap * counts).max(axis=1)


def _clusters(points: Array) -> tuple[Array, Array]:
    """Each point's cluster (n,), and (2, n) the nearest point beyond its copies and a later one."""
    # An approximate search still finds the copies, since they are far nearer than anything else.
    distances, found = KDTree(points).query(points, _n_neighbours(points) + 1, eps=10)
    n_copies, neighbours = _n_copies(distances[:, 1:]), found[:, 1:]
    rows, ranks = np.nonzero(np.arange(neighbours.shape[1]) < n_copies[:, None])
    links = sparse.csr_array(
        (np.ones(len(rows)), (rows, neighbours[rows, ranks])), [len(found)] * 2
    )
    beyond = np.minimum([n_copies, n_copies + 4], neighbours.shape[1] - 1)
    return connected_components(links)[1], neighbours[np.arange(len(points)), beyond]


def _are_copies(clusters: Array, strangers: Array, outcomes: Array) -> bool:
    """Whether many rows share a cluster, and resemble it in Y more than they do their neighbour."""
    sizes = np.bincount(clusters)
    if len(sizes) < MIN_UNITS or _share_in_company(clusters) < MIN_COPIED_SHARE:
        return False
    rows = np.flatnonzero(sizes[clusters] > 1)
    sums = np.column_stack([np.bincount(clusters, column) for column in outcomes.T])
    size = sizes[clusters[rows]]
    deviations = outcomes[rows] - sums[clusters[rows]] / size[:, None]
    to_copy = 2 * (deviations**2).sum(axis=1) * size / (size - 1)
    to_stranger, to_later = ((outcomes[rows] - outcomes[strangers[:, rows]]) ** 2).sum(axis=2)
    gains = np.bincount(clusters[rows], to_stranger - to_copy)
    is_clear = gains.sum() > 3 * np.sqrt(gains @ gains)
    # Under a smooth effect of x, the differences would go on growing past the nearest stranger.
    is_jump = gains.sum() > (to_later - to_stranger).sum()
    return bool(is_clear and is_jump and to_copy.sum() < MAX_COPY_DISTANCE * to_stranger.sum())


# Runs.


def _blocks(
    X: Matrix, Y: Matrix, points: Array, rows: Array, seed: int
) -> tuple[Array, float] | None:
    """A block for each of `rows`, and the inflation, if they run on from one to the next."""
    n_rows, points = len(rows), points if len(rows) == len(points) else points[rows]
    noise = 4 / np.sqrt(n_rows)  # four standard errors of an autocorrelation
    least = max(MIN_FEATURE_CORRELATION, noise)
    if n_rows < 2 * MIN_UNITS or not (_autocorrelation(points) > least).any():
        return None
    X, Y = X[rows], Y[rows]
    if _is_sorted(Y, seed):
        return None
    if np.bincount(_value_shares(X[:: n_rows // VALUE_ROWS + 1])[0]).max() <= FEW_VALUES:
        return None  # a factorial design is listed in an order, but was not observed in one
    width = min(n_rows // ROWS_PER_REGRESSOR, MAX_REGRESSORS)
    outcomes, is_monotone = _outcomes(Y, seed), _is_monotone(X)
    residuals = _residuals(outcomes, _sketch(X, width, seed))
    if np.quantile(_autocorrelation(residuals), 0.75) <= max(MIN_RESIDUAL_CORRELATION, noise):
        return None
    # Sorting by a feature says nothing that x does not.
    features = _sketch(X[:, ~is_monotone], SKETCH_WIDTH, seed)
    if features.shape[1] and _runs_on(features, _outcomes(Y, seed, width)) > least:
        running = np.hstack([features, residuals])
    elif _has_even_steps(dense(X[:, is_monotone])) and _is_rough(residuals):
        running = residuals
    else:
        return None
    # Under AR(1) with the correlation r, the autocorrelation lasts 1 / (1 - r) steps.
    n_blocks = max(int(n_rows * (1 - _autocorrelation(running).max()) / BLOCK_SPANS), 2)
    # The errors' variance is known only as well as from ν independent rows (Bartlett, 1935), so a
    # new error follows Student's t, whose variance is ν / (ν - 2). Too low an r costs far more
    # than too high a one, so r is raised by its bias (Kendall, 1954) and by its standard error.
    r = _autocorrelation(outcomes).mean()  # a fit's own residuals understate that of its errors
    r = min(r + (1 + 3 * r) / n_rows + np.sqrt((1 - r**2) / n_rows), 1)
    degrees = max(n_rows * (1 - r**2) / (1 + r**2), 4)
    return np.arange(n_rows) * n_blocks // n_rows, float(degrees / (degrees - 2))


def _runs_on(features: Array, outcomes: Array) -> float:
    """The features' autocorrelation, but for that which sorting by the targets would give them."""
    unexplained = _residuals(features, outcomes)
    return float(np.quantile(np.minimum(*map(_autocorrelation, (features, unexplained))), 0.75))


def _has_even_steps(monotone: Array) -> bool:
    """Whether some column mostly moves by one amount, as dates do and sorted draws do not."""
    steps = np.abs(np.diff(monotone, axis=0))
    usual = np.median(steps, axis=0)
    return bool((np.mean(np.abs(steps - usual) < 0.15 * usual, axis=0) > 0.5).any())


def _is_rough(series: Array) -> bool:
    """Whether most columns wander as a random walk does, and not as a curve with noise.

    Doubling the lag multiplies the mean square of second differences by 1 for noise, 2 for a walk,
    and 16 for a smooth curve. Noise plus a curve can match a walk at one doubling, but not at two.
    """
    squares = []
    for lag in 1, 2, 4:
        bends = (series[2 * lag :] - 2 * series[lag:-lag] + series[: -2 * lag]) ** 2
        # Without the cap, a few jumps would pass for a walk.
        squares.append(np.minimum(bends, np.quantile(bends, 0.9, axis=0)).mean(axis=0) + 1e-18)
    growth = np.median(np.divide(squares[1:], squares[:-1]), axis=1)
    return bool(((WALK_GROWTH[0] < growth) & (growth < WALK_GROWTH[1])).all())


def _autocorrelation(values: Array) -> Array:
    """Of each column with itself one row later; 0 for a constant."""
    centred = _centred(values)
    squares = np.einsum("nd,nd->d", centred, centred)
    varies = squares > 1e-18 * len(values)
    return varies * np.einsum("nd,nd->d", centred[1:], centred[:-1]) / np.where(varies, squares, 1)


def _residuals(values: Array, regressors: Array) -> Array:
    design = np.column_stack([np.ones(len(values)), regressors])
    return values - design @ np.linalg.lstsq(design, values)[0]


def _is_sorted(Y: Matrix, seed: int) -> bool:
    """Whether the rows are in the order of a target or of their total, or stacked by class."""
    label_sets = dense_ranks(row_keys(Y[:, :0], Y, seed).real)
    for values in [label_sets, Y.sum(axis=1), *([] if sparse.issparse(Y) else Y.T)]:
        seen = values[~np.isnan(values)]
        n_values, n_runs = len(np.unique(seen)), np.count_nonzero(np.diff(seen)) + 1
        is_stacked = n_runs < 1.1 * n_values < len(seen) / 2
        # A label may be on in one stretch of time. Regressing on it tells that from sorting.
        if n_values > 2 and (is_stacked or _is_monotone(seen)):
            return True
    return False


def _is_monotone(matrix: Matrix) -> Array:
    """Whether each column only rises, or only falls."""
    steps = matrix[1:] - matrix[:-1]
    return ((steps > 0).sum(axis=0) > 0) != ((steps < 0).sum(axis=0) > 0)
