"""Targets with any number of states: multinomial logit, and proportional odds if ordered."""

from collections.abc import Sequence, Set
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from scipy import special

from mtgraph.families.base import Derivatives, Estimates, Family, likelihood_results
from mtgraph.families.discrete import Discrete, cumulative_log_probabilities, logistic_derivatives
from mtgraph.families.links import LOGIT
from mtgraph.families.registry import register
from mtgraph.families.supports import CLASSES, LEVELS
from mtgraph.rows import Array


@dataclass(frozen=True, kw_only=True)
class Multistate(Discrete):
    """A family that a fit shows each state's share, in place of a code."""

    n_states: int = 0

    links = (LOGIT,)

    def with_states(self, n_states: int) -> Family:
        return replace(self, n_states=n_states)

    def unseen(self, sums: Array) -> tuple[Array, Array]:
        lacking = sums[0] == 0
        n_lacking = lacking.sum(axis=1, keepdims=True)
        return n_lacking > 0, lacking / np.maximum(n_lacking, 1)

    def _with_weighted_likelihoods(self, results: Any, fit: Estimates) -> Any:
        """statsmodels' models of states take no weights, which its pseudo R² and tests need."""
        scores = fit.design.to_numpy() @ fit.coef + (
            0 if fit.offset is None else fit.offset[:, None]
        )
        totals = np.bincount(fit.y.astype(int), fit.weights)
        results._cache = {
            "llf": fit.weights @ self.log_density(fit.y.to_numpy(), scores),
            "llnull": special.xlogy(totals, totals / totals.sum()).sum(),
        }
        return results


@register
class Categorical(Multistate):
    """Unordered states, with ``P(y = k)`` the softmax of a score for each state.

    Parameters
    ----------
    n_states : int
        A model takes it from the data.
    """

    name = "categorical"
    support = CLASSES
    is_shift_invariant = True

    @property
    def width(self) -> int:
        return self.n_states

    @property
    def is_softmax(self) -> bool:
        return True

    def log_probabilities(self, scores: Array, dispersion: Any = 1.0) -> Array:
        return special.log_softmax(scores, axis=-1)

    def derivatives(self, scores: Array, Y: Array, dispersion: Array) -> Derivatives:
        shifted = scores - scores.max(axis=-1, keepdims=True)
        shares = np.exp(np.maximum(shifted, -60))  # subnormal numbers are slow
        total = np.einsum("ntk->nt", shares)
        shares /= total[..., None]

        def product(V: Array) -> Array:
            return shares * (V - np.einsum("ntk,ntk->nt", shares, V)[..., None])

        loss = np.log(total) - np.einsum("ntk,ntk->nt", Y, shifted)
        return Derivatives(loss, shares - Y, shares * (1 - shares), product)

    def start(self, average: Array) -> Array:
        scores = np.log(np.where(average > 0, average, 1))
        return scores - scores.mean(axis=1, keepdims=True)

    def statsmodels_results(self, fit: Estimates) -> Any:
        """``MNLogit``'s, which contrast each state with the first. An offset cancels in them."""
        import pandas as pd
        from statsmodels.discrete import discrete_model as discrete

        W, identity = fit.coef, np.eye(self.n_states)
        shares = pd.DataFrame(identity[fit.y.astype(int)], fit.y.index, fit.states)
        model = discrete.MNLogit(shares, fit.design, check_rank=False)
        model._ynames_map = dict(enumerate(fit.states))
        model.data.ynames = fit.y.name
        contrasts = identity[1:] - identity[0]
        # statsmodels orders its covariance by state, then by term.
        blocks = fit.covariance.reshape(*W.shape, *W.shape)
        blocks = np.einsum("ak,pkql,bl->apbq", contrasts, blocks, contrasts, optimize=True)
        covariance = blocks.reshape(len(contrasts) * len(W), -1)
        results = likelihood_results(model, W @ contrasts.T, covariance)
        results = self._with_weighted_likelihoods(discrete.MultinomialResults(model, results), fit)
        return discrete.MultinomialResultsWrapper(results)


@register
@dataclass(frozen=True)
class Ordinal(Multistate):
    """Ordered states, by proportional odds (McCullagh, 1980): ``logit P(y > k) = cₖ + x·w``.

    Parameters
    ----------
    order : sequence, optional
        The states, lowest first. Only numbers and ordered pandas categoricals can do without.
    n_states : int
        A model takes it from the data.
    """

    order: Sequence[Any] = ()

    name = "ordinal"
    support = LEVELS
    has_tied_slopes = True

    def __post_init__(self) -> None:
        super().__post_init__()
        order = tuple(self.order)
        if isinstance(self.order, str | Set) or len(set(order)) < len(order):
            raise ValueError(f"Ordinal takes a list of different states, not {self.order!r}.")
        object.__setattr__(self, "order", order)

    def with_states(self, n_states: int) -> Family:
        # One state has no threshold, and so would have no score at all.
        if n_states == 1:
            return Categorical(n_states=1)
        return replace(self, order=(), n_states=n_states)

    @property
    def declared_order(self) -> Sequence[Any]:
        return self.order

    @property
    def width(self) -> int:
        return self.n_states - 1

    def log_probabilities(self, scores: Array, dispersion: Any = 1.0) -> Array:
        return cumulative_log_probabilities(scores)

    def derivatives(self, scores: Array, Y: Array, dispersion: Array) -> Derivatives:
        """A state's probability has a logistic factor for each of its two thresholds, and a factor
        for the gap between them. Thresholds out of order give a NaN loss."""
        beside = Y[..., :-1] + Y[..., 1:]
        logistic = logistic_derivatives(scores[..., None], np.zeros(1))
        loss = (beside * logistic.loss - Y[..., 1:] * scores).sum(axis=-1)
        slope = beside * logistic.slope[..., 0] - Y[..., 1:]
        curvature = beside * logistic.curvature[..., 0]

        gaps, inner = -np.diff(scores, axis=-1), Y[..., 1:-1]
        loss -= (inner * np.log(-np.expm1(-gaps))).sum(axis=-1)
        gap_slope = 1 / np.expm1(gaps)
        gap_curvature = inner * gap_slope * (1 + gap_slope)

        def by_threshold(by_gap: Array) -> Array:
            return np.diff(by_gap, axis=-1, prepend=0, append=0)

        def product(V: Array) -> Array:
            return curvature * V - by_threshold(gap_curvature * np.diff(V, axis=-1))

        return Derivatives(loss, slope - by_threshold(inner * gap_slope), curvature, product)

    def start(self, average: Array) -> Array:
        above = average[:, :0:-1].cumsum(axis=1)[:, ::-1] / average.sum(axis=1, keepdims=True)
        return special.logit(np.clip(above, 1e-15, 1 - 1e-15))

    def statsmodels_results(self, fit: Estimates) -> Any:
        """``OrderedModel``'s: slopes, the first threshold, and the logs of the gaps after it."""
        import pandas as pd
        from statsmodels.miscmodels import ordinal_model as ordinal

        W, width = fit.coef, self.width
        labels = pd.Categorical.from_codes(fit.y.astype(int), fit.states, ordered=True)
        terms = fit.design.iloc[:, 1:] if len(W) > 1 else None
        model = ordinal.OrderedModel(
            pd.Series(labels, fit.y.index, name=fit.y.name),
            terms,
            fit.offset,
            "logit",
            hasconst=False,
        )
        gaps, entries = -np.diff(W[0]), np.eye(W.size)
        by_gap = (entries[: width - 1] - entries[1:width]) / gaps[:, None]
        jacobian = np.vstack([entries[width::width], -entries[0], by_gap])
        params = np.concatenate([W[1:, 0], -W[0, :1], np.log(gaps)])
        covariance = jacobian @ fit.covariance @ jacobian.T
        results = ordinal.OrderedResults(model, likelihood_results(model, params, covariance))
        results.hasconst = 0
        return ordinal.OrderedResultsWrapper(self._with_weighted_likelihoods(results, fit))
