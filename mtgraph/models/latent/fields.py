"""What makes factors predictable: Gaussian processes over features or space, and random effects.

Each is a *field*, a term of the factors' prior mean. With bⱼ(x) the q basis functions of field j,

    z = Σⱼ bⱼ(x) Wⱼ + ε,    ε ~ N(0, I),    each row of Wⱼ ~ N(0, Ωⱼ).

A Gaussian process has Nyström's basis on cluster centres, and a random effect has a column for each
level. Ω is a full (k, k) matrix, so each field finds its own directions among the factors, and one
that explains nothing shrinks to 0. The means of all the W are solved for together, by conjugate
gradients. Their variances take every row to be as informative as the average one, which makes them
diagonal in a fixed basis.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Self

import numpy as np
from scipy import sparse
from sklearn.cluster import KMeans

from mtgraph.kernels.functions import matern
from mtgraph.rows import Array, Matrix

LEAST_ROWS = 3  # distinct rows in a cluster, so that no saved centre is a training row
PSEUDO_WEIGHTS = 1.0  # of value 0, added to the estimate of Ω, so that a field needs evidence
START_VARIANCE = 0.1
LEAST_VARIANCE = 1e-5
NEGLIGIBLE = 1e-3  # a basis function with less variance than this over all the rows is dropped


@dataclass(frozen=True, eq=False)
class SmoothBasis:
    """The basis of a Gaussian process with a Matérn 3/2 kernel, over some `columns` of features.

    Attributes
    ----------
    lengths : (c,)
        What each column is divided by.
    centres : (r, c)
        In those units.
    mixing, mean : (r, q) and (q,)
        They make the kernel's columns a basis that is centred and orthogonal on the training rows.
    reach : float
        The share of the prior's variance that the basis holds, at a typical training row.
    """

    columns: Array
    lengths: Array
    centres: Array
    mixing: Array
    mean: Array
    reach: float

    @classmethod
    def of(cls, X: Array, weights: Array, columns: Array, lengths: Array, centres: Array) -> Self:
        centres = centres / lengths
        values, vectors = np.linalg.eigh(matern(centres, centres)[0])
        is_kept = values > 1e-8 * values[-1]
        whitening = vectors[:, is_kept] / np.sqrt(values[is_kept])
        basis = matern(X[:, columns] / lengths, centres)[0] @ whitening
        mean = weights @ basis / weights.sum()
        basis -= mean
        values, vectors = np.linalg.eigh(basis.T @ (weights[:, None] * basis))
        vectors = vectors[:, values > NEGLIGIBLE]
        found = cls(columns, lengths, centres, whitening @ vectors, mean @ vectors, 0.0)
        reach = weights @ found._held(found.basis(X)) / weights.sum()
        return replace(found, reach=float(reach))

    def basis(self, X: Array) -> Matrix:
        """(n, q)"""
        return matern(X[:, self.columns] / self.lengths, self.centres)[0] @ self.mixing - self.mean

    def novelty(self, basis: Matrix) -> Array:
        """(n,): the share of the prior's variance that a row has for being far from the centres."""
        return np.maximum(self.reach - self._held(basis), 0)

    def _held(self, basis: Array) -> Array:
        return ((basis + self.mean) ** 2).sum(axis=1)


@dataclass(frozen=True, eq=False)
class LevelBasis:
    """The basis of a random effect, whose one column holds codes below `count`, or -1 if new."""

    columns: Array
    count: int

    def basis(self, X: Array) -> Matrix:
        """(n, count)"""
        codes = np.rint(X[:, self.columns[0]]).astype(np.intp)
        rows = np.flatnonzero(codes >= 0)
        return sparse.csr_array((np.ones(len(rows)), (rows, codes[rows])), (len(X), self.count))

    def novelty(self, basis: Matrix) -> Array:
        """(n,): 1 for a new level, which has all the prior's variance."""
        return 1 - basis.sum(axis=1)


@dataclass(frozen=True, eq=False)
class Field:
    """A basis, and what is known of its weights W.

    Attributes
    ----------
    prior : (k, k)
        Ω.
    mean : (q, k)
    variances, axes : (q, r) and (r, k)
        Row i of W has the covariance ``axes.T @ diag(variances[i]) @ axes``.
    """

    shape: SmoothBasis | LevelBasis
    prior: Array
    mean: Array
    variances: Array
    axes: Array

    @classmethod
    def unknown(cls, shape: SmoothBasis | LevelBasis, size: int, n_factors: int) -> Self:
        """The field before it has seen any rows."""
        identity, zeros = np.eye(n_factors), np.zeros((size, n_factors))
        return cls(shape, START_VARIANCE * identity, zeros, zeros, identity)

    def covariance(self, squares: Matrix) -> Array:
        """(n, k, k): of ``basis @ W``, given the `squares` (n, q) of the basis."""
        outer = self.axes[:, :, None] * self.axes[:, None, :]
        return np.tensordot(squares @ self.variances, outer, 1)

    def transformed(self, matrix: Array) -> Self:
        """The same field, for the factors ``z @ matrix``."""
        prior = matrix.T @ self.prior @ matrix
        return replace(self, prior=prior, mean=self.mean @ matrix, axes=self.axes @ matrix)

    def informed(self, sizes: Array, information: Array) -> Self:
        """With the variances that follow from `sizes` (q,) rows, each of `information` (k, k)."""
        root = np.linalg.cholesky(self.prior + LEAST_VARIANCE * np.eye(len(self.prior)))
        gains, vectors = np.linalg.eigh(root.T @ information @ root)
        variances = 1 / (1 + sizes[:, None] * np.maximum(gains, 1e-12))
        return replace(self, variances=variances, axes=(root @ vectors).T)

    def evidence(self) -> float:
        """The log Bayes factor for the field: its prior's density at 0, over its posterior's."""
        standard = np.linalg.solve(self.axes.T, self.mean.T).T
        return float((standard**2 / self.variances + np.log(self.variances)).sum() / 2)

    def with_likelier_prior(self) -> Self:
        """MacKay's update (1992): the weights' squares, over the number that the data determine."""
        determined = (1 - self.variances).sum(axis=0) + PSEUDO_WEIGHTS
        scaled = np.linalg.solve(self.axes.T, self.mean.T) / np.sqrt(determined)[:, None]
        values, vectors = np.linalg.eigh(scaled @ scaled.T)
        root = np.sqrt(np.clip(values, 0.5, 2))[:, None] * vectors.T @ self.axes
        return replace(self, prior=root.T @ root)


def predicted(fields: Sequence[Field], X: Array, n_factors: int) -> tuple[Array, Array]:
    """The mean (n, k) and covariance (n, k, k) of the factors of new rows."""
    mean, covariance = np.zeros((len(X), n_factors)), np.tile(np.eye(n_factors), (len(X), 1, 1))
    for field in fields:
        basis = field.shape.basis(X)
        mean += basis @ field.mean
        covariance += field.covariance(basis**2)
        covariance += field.shape.novelty(basis)[:, None, None] * field.prior
    return mean, covariance


def confounded(covariances: Array, terms: Array) -> Array:
    """(n, k, k): the covariance of ``terms @ A``, if A's columns have `covariances` (k, d, d)."""
    return np.vecdot(terms @ covariances, terms).T[..., None] * np.eye(len(covariances))


def smooths(
    X: Array,
    weights: Array,
    columns: Array,
    scales: Array,
    ranges: Sequence[float],
    max_centres: int,
    seed: int,
) -> Iterator[SmoothBasis]:
    """A Gaussian process for each of `ranges`, in units of `scales`, if there are rows enough."""
    centres = cluster_centres(X[:, columns] / scales, max_centres, seed) * scales
    if len(centres) > 2:
        for length in ranges:
            yield SmoothBasis.of(X, weights, columns, length * scales, centres)


def cluster_centres(points: Array, most: int, seed: int) -> Array:
    """The means of up to `most` clusters, each of at least `LEAST_ROWS` distinct points."""
    points = np.unique(points, axis=0)
    if (count := min(most, len(points) // LEAST_ROWS)) < 2:
        return points[:0]
    labels = KMeans(count, init="random", n_init=1, max_iter=10, random_state=seed).fit(points)
    labels = labels.labels_
    sizes = np.bincount(labels)
    members = sparse.csr_array((1 / sizes[labels], (labels, np.arange(len(points)))))
    return (members @ points)[sizes >= LEAST_ROWS]
