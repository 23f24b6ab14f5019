"""Ordination, residual correlations and the partition of variance.

The fit's factors include a smooth function of the features. These summaries count that as the
features' effect, and call the rest residual: ε, the spatial fields and the random effects.
"""

from collections.abc import Hashable
from typing import Any

import numpy as np
import pandas as pd

from mtgraph._util.parameters import check_limit
from mtgraph.data.features import FeatureEncoder
from mtgraph.distributions.kind import Kind
from mtgraph.models.latent.fields import Field, SmoothBasis, predicted
from mtgraph.models.latent.posterior import LatentPosterior
from mtgraph.models.latent.variational import Fit
from mtgraph.rows import Array, Lazy, computed, dense

LEAST_SHARE = 0.01  # of the residual variance, in a factor that is reported
MAX_CORRELATED = 20_000


def is_over_features(field: Field, spatial: Array) -> bool:
    """Whether a field is a smooth function of features, and not of the `spatial` columns."""
    return isinstance(field.shape, SmoothBasis) and field.shape.columns[0] not in spatial


def residual_axes(fit: Fit, X: Array, spatial: Array) -> tuple[Array, int]:
    """A (k, k) such that the residual factors are A times standard ones, and how many are clear.

    They are the principal axes of the loadings, and each points where most of its loadings do.
    The clear ones come first. The others help predictions a little, but should not be interpreted.
    """
    covariance = np.eye(fit.n_factors)
    for field in fit.fields:
        if not is_over_features(field, spatial):
            covariance += _spread(field, X, fit.weights)
    root, loadings = np.linalg.cholesky(covariance), fit.targets.mean[:, fit.d :]
    strengths, axes = np.linalg.eigh(root.T @ loadings.T @ loadings @ root)
    axes = root @ axes * np.where((loadings @ root @ axes).sum(axis=0) < 0, -1, 1)
    is_clear = fit.raises_bound(axes) & (strengths > LEAST_SHARE * strengths.sum())
    return axes[:, np.lexsort([-strengths, ~is_clear])], int(is_clear.sum())


def correlation(posterior: LatentPosterior, axes: Array, n_clear: int) -> Array:
    """(m, m): the covariance that the clear factors give, over each target's expected spread."""
    check_limit(len(posterior.mean), MAX_CORRELATED, "targets to correlate", "Compare loadings_.")
    loadings, responses = posterior.loadings @ axes[:, :n_clear], posterior.responses
    has_noise = [family.link_function.has_units for family in responses.families]
    variances = _through_loadings(posterior, axes @ axes.T) + has_noise * responses.dispersions
    loadings /= np.sqrt(np.maximum(variances, 1e-300))[:, None]
    values = loadings @ loadings.T
    np.fill_diagonal(values, 1)
    return values


def residual_factors(
    posterior: LatentPosterior, kind: Kind, features: Lazy, spatial: Array
) -> Array:
    """(n, k): the likeliest factors under the `kind`'s evidence, less the features' part."""
    fields = [field for field in posterior.fields if not is_over_features(field, spatial)]

    def on_block(block: Any, X: Lazy) -> Array:
        expected = predicted(fields, dense(computed(X)), block.n_factors)[0]
        return expected + np.einsum("nkl,nl->nk", block.predictors[1], block.laplace()[0])

    return kind.map(on_block, features)


def feature_sources(encoder: FeatureEncoder) -> list[Hashable]:
    """For each encoded feature, the column of X that it comes from."""
    if encoder.kernel is not None:
        return ["features"] * len(encoder.names)
    if encoder.transformer is not None:
        return encoder.names
    columns = encoder.columns
    places = [*columns.numeric, *(c.column for c in columns.categories for _ in c.levels)]
    places += [*columns.flagged, *(text.column for text in columns.texts for _ in text.terms)]
    places += [places[curve.column] for curve in encoder.curves for _ in curve.names("")]
    return [columns.labels[place] for place in places]


def variance_partition(
    posterior: LatentPosterior, X: Array, sources: list[Hashable], spatial: Array
) -> pd.DataFrame:
    """A row of shares for each target. `sources` names each column of `X`."""
    k, weights = posterior.loadings.shape[1], np.ones(len(X))
    curves = [field for field in posterior.fields if is_over_features(field, spatial)]

    def variance_over(rows: Array) -> Array:
        inputs = np.hstack([posterior.terms(rows), predicted(curves, rows, k)[0]])
        inputs -= inputs.mean(axis=0)
        return np.vecdot(posterior.mean @ (inputs.T @ inputs), posterior.mean) / len(rows)

    alone = {
        name: variance_over(np.where([source == name for source in sources], X, X.mean(axis=0)))
        for name in dict.fromkeys(sources[column] for column in posterior.terms.columns)
    }
    scale = variance_over(X) / np.maximum(sum(alone.values()), 1e-300)
    parts = [(name, variance * scale) for name, variance in alone.items()]
    others: dict[Hashable, Array] = {}
    for field in posterior.fields:
        if not is_over_features(field, spatial):
            name = (
                "spatial"
                if isinstance(field.shape, SmoothBasis)
                else sources[field.shape.columns[0]]
            )
            variance = _through_loadings(posterior, _spread(field, X, weights))
            others[name] = others.get(name, 0) + variance
    parts += [*others.items(), ("factors", _through_loadings(posterior, np.eye(k)) + 1e-300)]
    names, columns = zip(*parts, strict=True)
    shares = np.maximum(np.column_stack(columns), 0)
    headings = pd.Index(names, tupleize_cols=False)
    return pd.DataFrame(shares / shares.sum(axis=1, keepdims=True), columns=headings)


def _spread(field: Field, X: Array, weights: Array) -> Array:
    """(k, k): the expected covariance of a field's values over the rows of `X`."""
    basis, shares = field.shape.basis(X), weights / weights.sum()
    values = basis @ field.mean
    values -= shares @ values
    uncertainty = field.covariance((shares @ basis**2)[None])[0]
    uncertainty += shares @ field.shape.novelty(basis) * field.prior
    return values.T @ (shares[:, None] * values) + uncertainty


def _through_loadings(posterior: LatentPosterior, covariance: Array) -> Array:
    """(m,): each target's expected variance from factors of this `covariance` (k, k)."""
    d, loadings = len(posterior.terms), posterior.loadings
    unsure = (posterior.covariance[:, d:, d:] * covariance).sum(axis=(1, 2))
    return np.vecdot(loadings @ covariance, loadings) + unsure
