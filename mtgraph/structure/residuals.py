"""Cross-fitted residuals: what is left of each target after a GLM on x that did not see its row.

Targets depend on each other given x where these residuals correlate (Zhang and Zhang, 2010).
"""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from scipy import sparse

from mtgraph import glm
from mtgraph.data.targets import TargetSpace
from mtgraph.data.training import TrainingData
from mtgraph.families import Binary, Categorical, Family, NegativeBinomial, resolve
from mtgraph.families.base import targets_by_family
from mtgraph.fitting.out_of_fold import combine_folds
from mtgraph.fitting.penalty import penalty_for
from mtgraph.rows import Array, dense

_MAX_STEPS = 8  # of Newton's method: these fits only rank and compare


@dataclass(frozen=True)
class Residuals:
    """Observed minus expected, in the K columns of `TargetSpace.marginal_columns`.

    Attributes
    ----------
    values, variances : (n, K)
        The variances are those that the fit expects. Both are 0 where `observed` is.
    observed : (n, K) of 0 and 1
    """

    values: Array
    variances: Array
    observed: Array

    def __getitem__(self, rows: Array) -> "Residuals":
        return Residuals(self.values[rows], self.variances[rows], self.observed[rows])


class FoldRegressions:
    """One GLM for each target, on x and any parents, fitted without each fold in turn.

    `held_out` (folds, n) is the share of each row's weight that each fold holds out. `terms`
    (n, t) are further functions of x, with a penalty of their own; they take the parents' place.
    The `penalty` is by default the best on as many of the data's inner folds.
    """

    def __init__(
        self,
        data: TrainingData,
        held_out: Array,
        n_jobs: int | None = None,
        *,
        terms: Array | None = None,
        penalty: glm.Penalty | None = None,
    ) -> None:
        space, weights = data.space, data.counts
        self.owners, codes = space.marginal_columns
        self.X, self.Y, self.space, self.offset = data.X, dense(data.Y), space, data.offset
        self.weights, self.held_out, self.n_jobs, self.terms = weights, held_out, n_jobs, terms
        self.families = column_families(space)
        values = self.Y[:, self.owners]
        self.observed = 1.0 - np.isnan(values)
        self.is_state = space.n_states[self.owners] > 0
        self.values = np.where(self.is_state, values == codes, np.nan_to_num(values))
        if penalty is None:
            problem = self._problem(weights)
            penalty = penalty_for(problem, data, "auto", 0.0, n_jobs, n_folds=len(held_out))
        self.penalty = replace(penalty, parent_alpha=1.0) if terms is None else penalty
        self.all_rows = self._fit(self._problem(weights), None)
        self.by_fold = [
            self._fit(self._problem(weights * (1 - held)), self.all_rows) for held in held_out
        ]

    def residuals(self, *, held_out: bool = True) -> Residuals:
        """Each row's residuals, from the fits that did not see it or from the fit to all rows."""
        scores = self.all_rows.scores(self.X, self.terms, self.offset)
        if held_out and len(self.by_fold) > 1:
            scores = combine_folds(
                lambda fold, rows: self._scores(self.by_fold[fold], rows, self.terms),
                self.held_out,
                scores,
            )
        means, values = np.zeros_like(scores), np.zeros_like(scores)
        for family, targets, columns in self._by_family():
            family_scores, flat = scores[:, columns], columns.ravel()
            if family.support.is_skewed:
                values[:, flat] = self._rank_residuals(family, targets, flat, family_scores)
                continue
            if family.width > 1:
                found = np.exp(family.log_probabilities(family_scores))
            else:
                found = family.mean(family_scores)
            means[:, flat] = found.reshape(len(family_scores), -1)
            values[:, flat] = self.values[:, flat] - means[:, flat]
        counted = self.observed * self._varies()
        variances = np.where(self.is_state, means * (1 - means), self._average(values**2))
        return Residuals(counted * values, counted * variances, self.observed)

    def _rank_residuals(
        self, family: Family, targets: Array, columns: Array, scores: Array
    ) -> Array:
        """Probability-scale residuals, P(less than y) - P(more than y) (Li and Shepherd, 2012).

        A long tail cannot dominate them. If the family is wrong their mean drifts with the score,
        so a quadratic trend in the score is taken out.
        """
        y, dispersion = self.values[:, columns], self.all_rows.dispersion[targets].clip(1e-8)
        family = self.all_rows.fitted(family, targets)
        below = y - 1 if family.support.is_count else np.where(y == 0, -1, y)
        values = family.cdf(y, scores, dispersion) + family.cdf(below, scores, dispersion) - 1
        basis = (scores - scores.mean(axis=0)).clip(-8, 8) ** np.arange(3)
        weighted = basis * (self.weights[:, None] * self.observed[:, columns])[..., None]
        inverse = np.linalg.pinv(np.einsum("ntp,ntq->tpq", weighted, basis), 1e-10)
        trend = np.einsum("tpq,tq->tp", inverse, np.einsum("ntq,nt->tq", weighted, values))
        return values - np.einsum("ntp,tp->nt", basis, trend)

    def parent_columns(self) -> Array:
        """(n, K): the targets as inputs. Numbers are standardised, and missing is the mean."""
        values = self.values.copy()
        if self.offset is not None:  # without it, or the children would count it twice
            offset = self.offset - self.weights @ self.offset / self.weights.sum()
            is_real = (self.space.n_states == 0) & ~self.space.is_skewed
            values /= np.exp(offset * self.space.is_skewed)[:, self.owners]
            values -= (offset * is_real)[:, self.owners]
        for column, target in enumerate(self.owners):
            if as_parent := self.space.support(target).as_parent:
                seen = self.observed[:, column] > 0
                values[seen, column] = as_parent(values[seen, column])
        means = self._average(values)
        spreads = np.sqrt(self._average((values - means) ** 2))
        values = np.where(self.observed, values, means)
        return np.where(self.is_state, values, (values - means) / np.where(spreads, spreads, 1))

    def held_out_log_likelihood(self, fold: int, parents: Array, edges: Array) -> Array:
        """(n,): of the rows in `fold` under the directed `edges` (E, 2), and 0 for other rows."""
        held, fitted = self.held_out[fold], self.by_fold[fold]
        fitted = replace(fitted, parent_coef=sparse.csr_array((len(self.owners),) * 2))
        if len(edges):
            m = self.space.n_targets
            allowed = sparse.csr_array((np.ones(len(edges), bool), edges.T), shape=(m, m))
            training = self.weights * (1 - held)
            problem = self._problem(training, Z=parents, allowed=allowed[self.owners])
            fitted = self._fit(problem, fitted)
        return self._log_likelihood(fitted, held > 0, parents)

    def held_out_total(self) -> float:
        """The log-likelihood of all the rows given x, each from the fits that did not see it."""
        return sum(
            (self.weights * held) @ self._log_likelihood(fitted, held > 0, self.terms)
            for fitted, held in zip(self.by_fold, self.held_out, strict=True)
        )

    def _log_likelihood(
        self, fitted: glm.Coefficients, rows: Array, parents: Array | None
    ) -> Array:
        result = np.zeros(len(rows))
        scores, Y = self._scores(fitted, rows, parents), self.Y[rows]
        for family, targets, columns in self._by_family():
            seen = ~np.isnan(Y[:, targets])
            y, dispersion = np.where(seen, Y[:, targets], 1), fitted.dispersion[targets]
            if family.has_scale:  # training residuals understate a wide fit's dispersion
                weights = self.weights[rows, None] * seen
                squares = weights * family.pearson_squares(y, scores[:, columns])
                dispersion = squares.sum(axis=0) / np.maximum(weights.sum(axis=0), 1e-300)
            cells = fitted.fitted(family, targets).log_density(
                y, scores[:, columns], np.maximum(dispersion, 1e-200)
            )
            result[rows] += np.where(seen, cells, 0).sum(axis=1)
        return result

    def _problem(self, weights: Array, **parents: Any) -> glm.Problem:
        parents = parents or {"Z": self.terms}
        return glm.Problem(
            self.X, self.Y, self.families, weights=weights, offset=self.offset, **parents
        )

    def _fit(self, problem: glm.Problem, start: glm.Coefficients | None) -> glm.Coefficients:
        steps = _MAX_STEPS * (4 if start is None else 1)
        return glm.fit(problem, self.penalty, start, max_iter=steps, n_jobs=self.n_jobs)

    def _scores(self, fitted: glm.Coefficients, rows: Array, parents: Array | None = None) -> Array:
        Z, offset = (None if part is None else part[rows] for part in (parents, self.offset))
        return fitted.scores(self.X[rows], Z, offset)

    def _by_family(self) -> list[tuple[Family, Array, Array]]:
        """Each family, its targets (t,) and their score columns (t, width)."""
        return [
            (family, targets, self.all_rows.starts[targets, None] + range(family.width))
            for family, targets in targets_by_family(self.families).items()
        ]

    def _average(self, values: Array) -> Array:
        totals = self.weights @ self.observed
        return self.weights @ (values * self.observed) / np.where(totals, totals, 1)

    def _varies(self) -> Array:
        seen = self.observed > 0
        highest = self.values.max(axis=0, where=seen, initial=-np.inf)
        return highest > self.values.min(axis=0, where=seen, initial=np.inf)


def column_families(space: TargetSpace) -> list[Family]:
    """For each target, a family with one score for each of its marginal columns.

    Counts may be overdispersed, which a Poisson fit would take for dependence.
    """

    def family(kind: str, n_states: int, is_count: bool) -> Family:
        if n_states:
            return Binary() if n_states == 2 else Categorical(n_states=n_states)
        return NegativeBinomial() if is_count else resolve(kind)

    return list(map(family, space.kinds, space.n_states.tolist(), space.is_count))


def pair_sums(left: Array, right: Array, weights: Array) -> Array:
    """(K, K): the weighted sum over rows of each product of two columns."""
    if left is right:
        scaled = left * np.sqrt(weights)[:, None]
        return scaled.T @ scaled  # half the work
    return left.T @ (right * weights[:, None])
