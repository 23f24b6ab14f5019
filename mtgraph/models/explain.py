"""Reading a directed model or a CRF: each target's regression, with intervals that hold."""

import warnings
from collections import defaultdict
from collections.abc import Hashable, Iterator, Sequence
from dataclasses import replace
from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from scipy import sparse
from sklearn.utils.validation import check_is_fitted

from mtgraph._util.parameters import is_penalised
from mtgraph.data.features import FeatureEncoder
from mtgraph.data.tables import index_of, preview
from mtgraph.data.targets import Targets, encode
from mtgraph.data.training import RawData
from mtgraph.errors import NoIntervalsWarning
from mtgraph.families import Family
from mtgraph.glm.information import Regression
from mtgraph.glm.refit import NoIntervalsError, Refit, half_width, refit, varying_columns
from mtgraph.glm.results import Labels, coefficient_table, statsmodels_results
from mtgraph.models.base import Model
from mtgraph.rows import Array, Matrix, dense

METHODS = {"ML": "unpenalised", "Firth": "Firth's method", "Penalised": "the model's, no intervals"}


class Terms(NamedTuple):
    """p terms of a regression: their `values` (n, p), and the model's `coef` (p, width)."""

    names: Sequence[Any]
    values: Matrix
    coef: Array


class NodeRegression(NamedTuple):
    """One target's regression in raw units, as the model fitted it.

    Attributes
    ----------
    coef, intercept : (d, width) and (width,)
    others
        The terms for the other targets that it adjusts for.
    label
        What the title calls it.
    """

    family: Family
    coef: Array
    intercept: Array
    others: Terms
    dispersion: float = 1.0
    label: str = "GLM"
    auxiliary: float = np.nan


class Report(NamedTuple):
    """One target's regression, ready to be shown. `reasons` say why intervals are lacking."""

    data: Regression
    fit: Refit
    labels: Labels
    title: str
    reasons: list[str]

    def table(self) -> pd.DataFrame:
        return coefficient_table(self.data, self.fit, self.labels)


class Explained(Model):
    """Adds `glm` and `coefficients` to a model that supplies `_node`, and has an `alpha`."""

    alpha: Any

    def _node(self, target: int, Y: Array, offset: Array | None) -> NodeRegression:
        """The regression of one column, with its terms' values taken from the codes `Y` (n, m)."""
        raise NotImplementedError

    def _responses(self, Y: Array) -> Array:
        """The codes `Y`, with NaN where a target's regression does not apply."""
        return Y

    @property
    def has_glms(self) -> bool:
        """Whether the factors are GLMs, and not some other `estimator`."""
        return getattr(self, "estimator", None) is None

    @property
    def _is_smooth(self) -> bool:
        return self.has_glms

    def glm(
        self,
        target: Hashable,
        X: Any,
        Y: Any,
        sample_weight: Any = None,
        offset: Any = None,
        groups: Any = None,
    ) -> Any:
        """One target's regression as statsmodels results, in raw units and with named terms.

        It is fitted again without the penalty, by Firth's method if need be, so that intervals and
        p-values hold. Where none can, they are NaN, and a `NoIntervalsWarning` says why.

        Pass what `fit` was given: a model keeps no training data. Errors are sandwich errors under
        sampling weights or groups, or if rows are near copies or run on in time. Rows that lack the
        target or a target among its terms are left out. The first level of each categorical feature
        is its reference.
        """
        (report,) = self._reports([target], RawData(X, Y, sample_weight, groups, offset))
        return statsmodels_results(report.data, report.fit, report.labels, report.title)

    def coefficients(
        self, X: Any, Y: Any, sample_weight: Any = None, offset: Any = None, groups: Any = None
    ) -> pd.DataFrame:
        """Each target's `glm` in a frame: ``target``, ``term``, ``estimate``, ``low``, ``high``.

        The intervals are at 95%. Each later state of a categorical target is set against the first,
        as ``target=state``. An ordinal target has a constant for each threshold, ``const>state``.

        Examples
        --------
        >>> import mtgraph as mt
        >>> X, Y = mt.datasets.election_survey()
        >>> table = mt.BinaryRelevance().fit(X, Y).coefficients(X, Y)
        >>> table.query("target == 'republican' and term == 'income'").round(2).values
        array([['republican', 'income', 0.06, 0.04, 0.09]], dtype=object)
        """
        check_is_fitted(self)
        reports = self._reports(self.space_.names, RawData(X, Y, sample_weight, groups, offset))
        return pd.concat(list(map(Report.table, reports)), ignore_index=True)

    def _reports(self, targets: Sequence[Hashable], given: RawData) -> Iterator[Report]:
        """Each target's report, and at the end one warning for each reason to lack intervals."""
        check_is_fitted(self)
        codes = dense(encode(self.space_, given.Y, fractions=self._takes_fractions))
        lacking = defaultdict(list)
        offset = self._offset(given.offset, len(codes))
        raw = given.checked(Targets(self.space_, codes)).weighted(self.weighting)
        features, responses = self.encoder_.transform(raw.X), self._responses(codes)
        if raw.groups is None and is_penalised(self.alpha):
            inputs = self.encoder_.matrix(raw.X)[raw.weights > 0]
            raw = raw.clustered(self.encoder_.unexpanded(inputs), self.seed_)
        index = index_of(raw.X) if index_of(raw.X) is not None else index_of(given.Y)
        index = pd.RangeIndex(len(codes)) if index is None else index
        for column in map(self.space_.column, targets):
            name, node = self.space_.names[column], self._node(column, codes, offset)
            terms = _all_terms(self.encoder_, features, node)
            data, rows = _complete_rows(
                node.family, terms.values, responses[:, column], raw, column
            )
            if not len(rows):
                raise ValueError(f"No row has both the target {name!r} and all of its terms.")
            labels = Labels(name, terms.names, self.space_.states[column] or (), index[rows])
            report = self._report(node, data, labels, terms.coef)
            for reason in report.reasons:
                lacking[reason].append(name)
            yield report
        for reason, names in lacking.items():
            warnings.warn(f"Target {preview(names)}: {reason}", NoIntervalsWarning, stacklevel=3)

    def _report(
        self, node: NodeRegression, data: Regression, labels: Labels, coef: Array
    ) -> Report:
        try:
            seen, seen_labels = _with_seen_states(data, labels)
            fit = refit(seen, corrected=is_penalised(self.alpha))
        except NoIntervalsError as error:
            fit = Refit.without_errors(coef, node.dispersion, node.auxiliary)
            reasons = [f"no intervals can hold, because {error}. The estimates are the model's."]
        else:
            data, labels, reasons = seen, seen_labels, []
            terms = np.array(labels.terms, object)
            if (collinear := ~fit.is_known & varying_columns(data.design)).any():
                reasons.append(
                    f"the terms {preview(terms[collinear])} are collinear, so none of them has an "
                    "interval. Drop one."
                )
            if (chance := self._chance_edges(data, fit, len(node.others.names))).any():
                fit = fit._replace(is_known=fit.is_known & ~chance)
                reasons.append(
                    "a learned edge that may be the best of many by chance has no interval. "
                    "Declare the graph, or learn it from other rows and pass it as graph=."
                )
        given = f"x and {preview(node.others.names, 5)}" if len(node.others.names) else "x alone"
        title = f"{node.label} of {labels.target} given {given} ({METHODS[fit.method]})"
        return Report(data, fit, labels, title, reasons)

    def _chance_edges(self, data: Regression, fit: Refit, n_others: int) -> Array:
        """(p,): the terms of learned edges that Bonferroni's test over all pairs does not confirm.

        A search picks the pairs that look strongest, so a weak edge's estimate is exaggerated.
        """
        n_terms, n_targets = len(fit.coef), self.space_.n_targets
        if not isinstance(getattr(self, "graph", None), str) or not n_others:
            return np.zeros(n_terms, bool)
        estimates, errors = fit.contrasts(data.contrasts)
        level = 1 - 0.05 / (n_targets * (n_targets - 1) / 2)
        is_weak = np.abs(estimates) < half_width(errors, fit.degrees_of_freedom, level)
        return is_weak.all(axis=0) & (np.arange(n_terms) >= n_terms - n_others)


def _all_terms(encoder: FeatureEncoder, features: Matrix, node: NodeRegression) -> Terms:
    """The constant, the features and the other targets. The constant absorbs each first level."""
    coef, intercept, kept = node.coef.copy(), node.intercept, np.ones(len(node.coef), bool)
    sizes = [len(c.levels) for c in encoder.columns.categories if c.levels and not encoder.kernel]
    for first, end in pairwise(len(encoder.columns.numeric) + np.cumsum([0, *sizes])):
        intercept = intercept + coef[first]
        coef[first:end], kept[first] = coef[first:end] - coef[first], False
    names = [name for name, keep in zip(encoder.names, kept, strict=True) if keep]
    parts = [np.ones((features.shape[0], 1)), features[:, kept], node.others.values]
    is_sparse = any(map(sparse.issparse, parts))
    return Terms(
        ["const", *map(str, names), *map(str, node.others.names)],
        sparse.hstack(list(map(sparse.csr_array, parts)), "csr") if is_sparse else np.hstack(parts),
        np.vstack([intercept, coef[kept], node.others.coef]),
    )


def _complete_rows(
    family: Family, design: Matrix, y: Array, raw: RawData, column: int
) -> tuple[Regression, Array]:
    """The regression on the rows that have a weight and no NaN, and the positions of those."""
    rows = np.flatnonzero(~np.isnan(y + design.sum(axis=1)) & (raw.weights > 0))
    weights, is_sampled = raw.weights[rows], raw.weighting == "sampling"
    data = Regression(
        family,
        design[rows],
        y[rows].astype(np.float64),
        weights * len(rows) / weights.sum() if is_sampled else weights,
        None if raw.offset is None else raw.offset[rows, column],
        None if raw.groups is None else raw.groups[rows],
        is_sampled,
    )
    return data, rows


def _with_seen_states(data: Regression, labels: Labels) -> tuple[Regression, Labels]:
    """Without the states that no row has, of whose coefficients the rows say nothing."""
    if not data.family.support.is_multistate:
        return data, labels
    seen, codes = np.unique(data.y.astype(int), return_inverse=True)
    return (
        replace(data, family=data.family.with_states(len(seen)), y=codes * 1.0),
        labels._replace(states=[labels.states[code] for code in seen]),
    )
