"""One fitted response as a statsmodels results object."""

import warnings
from collections.abc import Sequence
from functools import partial
from typing import Any

import numpy as np
from scipy import sparse

from mtgraph.glm.cells import derivatives
from mtgraph.glm.families import Family
from mtgraph.rows import Array, Matrix, check_size, dense


def statsmodels_results(
    family: Family,
    X: Matrix,
    y: Array,
    coef: Array,
    intercept: Any,
    *,
    terms: Sequence[str],
    target: str = "y",
    states: Sequence[Any] | None = None,
    penalty: Any = 0.0,
    dispersion: float = 1.0,
    weights: Array | None = None,
    groups: Array | None = None,
    offset: Array | None = None,
    title: str | None = None,
) -> Any:
    """The results of ``GLM``, ``MNLogit`` or ``OrderedModel`` at the given coefficients.

    The covariance is the inverse of the penalised information, or a sandwich if there are weights
    or groups. Rows with a NaN in `X` or `y`, or with no weight, are left out.

    Parameters
    ----------
    X : (n, p) array or sparse matrix
        Features and parents in the units to report, with no constant column.
    y : (n,) array
        Values, or the codes of states.
    coef, intercept : (p, width) and (width,) arrays
        In the units of `X`.
    terms, target, states
        The names of the columns, of the response and of its states.
    penalty : float or (p,) array
        The ridge penalty on each term in these units: ``alpha * (1 - l1_ratio) * scale ** 2``
        for a column that was divided by ``scale``.
    weights, groups, offset : (n,) arrays, optional
        Sampling weights, the labels of clusters, and the offset of the fit.
    title : str, optional
        The default title of ``summary()``.
    """
    import pandas as pd

    n_rows, n_terms = X.shape
    check_size((max(n_rows, n_terms * family.width), n_terms * family.width))
    X = np.asarray(dense(X), float)
    kept = ~np.isnan(y) & ~np.isnan(X).any(axis=1) & (True if weights is None else weights > 0)
    weights, groups, offset = (
        None if values is None else np.asarray(values)[kept] for values in (weights, groups, offset)
    )
    design = pd.DataFrame(np.insert(X[kept], 0, 1, axis=1), columns=["const", *map(str, terms)])
    response = pd.Series(y[kept], name=str(target), dtype=float)
    W = np.vstack([np.ravel(intercept), np.reshape(coef, (n_terms, family.width))]).astype(float)
    ridge = np.append(0, np.broadcast_to(penalty, n_terms))

    scores = design.to_numpy() @ W + (0 if offset is None else offset[:, None])
    covariance = _covariance(
        family, design.to_numpy(), response.to_numpy(), scores, ridge, dispersion, weights, groups
    )
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")  # about fits, and none is made here
        if family.is_multistate:
            states = range(family.n_states) if states is None else states
            build = _multinomial if family.name == "categorical" else _ordered
            results = build(design, response, W, covariance, list(map(str, states)), offset)
        else:
            results = _glm(family, design, response, W, covariance, dispersion, weights, offset)
    inner = results._results
    inner.cov_type = "cluster" if groups is not None else "nonrobust" if weights is None else "HC0"
    inner.cov_params_default = inner.normalized_cov_params * inner.scale
    if title is not None:
        inner.summary = partial(inner.summary, title=title)
    return results


def _covariance(
    family: Family,
    design: Array,
    y: Array,
    scores: Array,
    ridge: Array,
    dispersion: float,
    weights: Array | None,
    groups: Array | None,
) -> Array:
    """The covariance of the (p, width) parameters, flattened."""
    width, w = family.width, np.ones((len(y), 1)) if weights is None else weights[:, None]
    Y = (y[:, None] == np.arange(family.n_states)) * 1.0 if family.is_multistate else y[:, None]
    at = partial(derivatives, family, scores[:, None], dispersion=np.array([dispersion]))
    slopes = at(Y[:, None]).slope
    # As in statsmodels, a GLM reports the expected information.
    cells = at(Y[:, None] if family.is_multistate else family.mean(scores)[:, None, None])
    hessian = np.empty((len(ridge), width, len(ridge), width))
    for k, unit in enumerate(np.eye(width)):
        row = cells.curvature if cells.product is None else cells.product(unit + 0 * cells.slope)
        for j in range(width):
            hessian[:, k, :, j] = design.T @ (w * row[:, :, j] * design)
    share = width if family.name == "ordinal" else 1
    hessian = hessian.reshape(len(ridge) * width, -1) + np.diag(ridge.repeat(width) / share)
    free = _free_parameters(family, len(ridge))
    bread = free @ _inverse(free.T @ hessian @ free) @ free.T
    if weights is None and groups is None:
        return bread * (dispersion if family.name in ("gaussian", "gamma") else 1)
    pulls = (design[:, :, None] * (w[..., None] * slopes)).reshape(len(y), -1)
    if groups is None:
        return bread @ (pulls.T @ pulls) @ bread
    names, cluster = np.unique(groups, return_inverse=True)
    pulls = sparse.csr_array((np.ones(len(y)), (cluster, np.arange(len(y))))) @ pulls
    small_sample = (
        len(names) / max(len(names) - 1, 1) * (len(y) - 1) / max(len(y) - free.shape[1], 1)
    )
    return bread @ (pulls.T @ pulls) @ bread * small_sample


def _free_parameters(family: Family, n_terms: int) -> Any:
    """The map from the free parameters to all (p, width): ordinal slopes are tied."""
    if family.name != "ordinal":
        return sparse.eye_array(n_terms * family.width, format="csr")
    slopes = [np.ones((family.width, 1))] * (n_terms - 1)
    return sparse.csr_array(sparse.block_diag([sparse.eye_array(family.width), *slopes]))


def _inverse(matrix: Array) -> Array:
    """A pseudo-inverse that does not depend on the units of the terms."""
    scale = np.sqrt(np.where(matrix.diagonal() > 0, matrix.diagonal(), 1))
    outer = np.outer(scale, scale)
    return np.linalg.pinv(matrix / outer, rcond=1e-13, hermitian=True) / outer


def _glm(
    family: Family,
    design: Any,
    y: Any,
    W: Array,
    covariance: Array,
    dispersion: float,
    weights: Array | None,
    offset: Array | None,
) -> Any:
    from statsmodels.genmod.generalized_linear_model import GLM, GLMResults, GLMResultsWrapper

    model = GLM(y, design, family.to_statsmodels(dispersion), offset=offset, var_weights=weights)
    scale = dispersion if family.name in ("gaussian", "gamma") else 1.0
    results = GLMResults(model, W[:, 0], covariance / scale, scale)
    results.method, results.fit_history = "Newton", {"iteration": 0}
    return GLMResultsWrapper(results)


def _multinomial(
    design: Any, y: Any, W: Array, covariance: Array, states: list[str], offset: Array | None
) -> Any:
    """Contrasts with the first state. An offset cancels in them."""
    import pandas as pd
    from statsmodels.discrete import discrete_model as discrete

    shares = pd.DataFrame(np.eye(len(states))[y.astype(int)], columns=states)
    model = discrete.MNLogit(shares, design, check_rank=False)
    model._ynames_map = dict(enumerate(states))
    model.data.ynames = y.name
    contrasts = np.eye(len(states))[1:] - np.eye(len(states))[0]
    # statsmodels orders its covariance by state, then by term.
    blocks = covariance.reshape(*W.shape, *W.shape)
    blocks = np.einsum("ak,pkql,bl->apbq", contrasts, blocks, contrasts, optimize=True)
    fit = _likelihood_results(model, W @ contrasts.T, blocks.reshape(len(contrasts) * len(W), -1))
    return discrete.MultinomialResultsWrapper(discrete.MultinomialResults(model, fit))


def _ordered(
    design: Any, y: Any, W: Array, covariance: Array, states: list[str], offset: Array | None
) -> Any:
    """Slopes, then the first threshold and the logs of the gaps between thresholds."""
    import pandas as pd
    from statsmodels.miscmodels import ordinal_model as ordinal

    labels = pd.Series(pd.Categorical.from_codes(y.astype(int), states, ordered=True), name=y.name)
    terms = design.iloc[:, 1:] if len(W) > 1 else None
    model = ordinal.OrderedModel(labels, terms, offset=offset, distr="logit", hasconst=False)
    width, gaps = W.shape[1], -np.diff(W[0])
    entries = np.eye(W.size)
    by_gap = (entries[: width - 1] - entries[1:width]) / gaps[:, None]
    jacobian = np.vstack([entries[width::width], -entries[0], by_gap])
    params = np.concatenate([W[1:, 0], -W[0, :1], np.log(gaps)])
    fit = _likelihood_results(model, params, jacobian @ covariance @ jacobian.T)
    results = ordinal.OrderedResults(model, fit)
    results.hasconst = 0
    return ordinal.OrderedResultsWrapper(results)


def _likelihood_results(model: Any, params: Array, covariance: Array) -> Any:
    from statsmodels.base.model import LikelihoodModelResults

    fit = LikelihoodModelResults(model, params, covariance)
    fit.mle_retvals, fit.mle_settings = {"converged": True}, {"optimizer": "newton"}
    fit.cov_type = "nonrobust"
    return fit
