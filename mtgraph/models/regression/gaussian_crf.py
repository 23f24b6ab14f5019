"""Linear means, and errors whose precision matrix is sparse on a graph.

The covariance is fitted by covariance selection (Dempster 1972), and missing targets by EM.
"""

from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from mtgraph._util.parameters import check_limit
from mtgraph.data.training import TrainingData
from mtgraph.distributions.kinds.normal import Spread
from mtgraph.distributions.outcomes import group_patterns
from mtgraph.fitting.covariance_selection import select_covariance
from mtgraph.fitting.linear import LinearMap
from mtgraph.graphs import from_edge_columns
from mtgraph.models.parameters import GraphParameters, estimator_dataclass
from mtgraph.models.regression.base import LinearRegressor, require_observed
from mtgraph.models.regression.residuals import (
    held_out_errors,
    residual_covariance,
    shrunk_correlation,
)
from mtgraph.models.regression.ridge import fit_ridge, ridge_solver
from mtgraph.rows import Array
from mtgraph.structure.learn import learn_edges

MAX_TARGETS = 12_000  # a covariance and a precision are kept for each pair
MAX_TARGETS_WITH_GAPS = 2000  # each step of EM is cubic in them
MAX_EM_STEPS = 30
MAX_FACTORISATION_WORK = 2**25  # targets times the square of the width


@estimator_dataclass
class GaussianCRF(GraphParameters, LinearRegressor):
    """Real-valued targets that, given x, depend on one another only along a graph's edges.

    The means are ridge fits. The covariance matches that of their held-out errors on the edges
    and the diagonal, and its inverse is 0 elsewhere. With missing values, EM lets a target also
    learn from the rows in which only its neighbours are observed.

    Parameters
    ----------
    graph : networkx graph, "tree" or "auto"
        Directions are ignored.
    alpha : "auto" or float
        As in `JointRidge`.
    max_treewidth, required_edges, forbidden_edges
        Guide a learned graph, as in `CRF`. Inference is exact at any width.

    The other parameters are those of any `Model`.

    Attributes
    ----------
    graph_ : networkx.Graph
    covariance_, precision_ : (m, m)

    Examples
    --------
    >>> import networkx as nx
    >>> from sklearn.datasets import load_linnerud
    >>> X, Y = load_linnerud(return_X_y=True, as_frame=True)
    >>> model = GaussianCRF(nx.Graph([("Weight", "Waist")])).fit(X, Y)
    >>> p = model.predict_distribution(X[:1])
    >>> (p.condition({"Weight": 250}).mean() > p.mean()).to_numpy()
    array([[ True,  True, False]])
    """

    graph: Any = "auto"

    def edges(self) -> pd.DataFrame:
        """Each edge's ``partial_correlation``: that of its targets, given x and all the others."""
        rows = []
        for source, target in self.graph_.edges:
            a, b = self.space_.column(source), self.space_.column(target)
            scale = np.sqrt(self.precision_[a, a] * self.precision_[b, b])
            rows.append((source, target, -self.precision_[a, b] / scale))
        return pd.DataFrame(rows, columns=["source", "target", "partial_correlation"])

    def _fit(self, data: TrainingData) -> None:
        require_observed(data)
        has_gaps = np.isnan(data.Y).any()
        check_limit(
            data.space.n_targets,
            MAX_TARGETS_WITH_GAPS if has_gaps else MAX_TARGETS,
            f"targets{' with gaps' if has_gaps else ''} for GaussianCRF",
            "Use mt.BayesNet(graph, family='gaussian').",
        )
        edges = self._edges(data)
        self.graph_ = from_edge_columns(edges, data.space.names, directed=False)
        adjacent = np.eye(data.space.n_targets, dtype=bool)
        adjacent[tuple(edges.T)] = adjacent[tuple(edges.T[::-1])] = True

        linear, self.alpha_, held_out = fit_ridge(data, self.alpha, self.n_jobs)
        residuals = held_out_errors(held_out, data)
        self._set_covariance(*_split(residual_covariance(residuals, data, adjacent)), adjacent)
        if len(edges) and has_gaps:
            linear = self._refine_by_em(data, linear, residuals, adjacent)
        self._set_coefficients(linear)

    def _set_covariance(self, deviations: Array, correlation: Array, adjacent: Array) -> None:
        self.covariance_, self.precision_ = select_covariance(correlation, adjacent)
        for units in deviations, deviations[:, None]:
            self.covariance_ *= units
            self.precision_ /= units

    def _edges(self, data: TrainingData) -> Array:
        width = self.max_treewidth
        if width is None and isinstance(self.graph, str):
            width = int((MAX_FACTORISATION_WORK / data.space.n_targets) ** 0.5)
        return learn_edges(
            self.graph,
            data,
            directed=False,
            max_treewidth=width,
            required_edges=self.required_edges,
            forbidden_edges=self.forbidden_edges,
            n_jobs=self.n_jobs,
        )

    def _refine_by_em(
        self, data: TrainingData, linear: LinearMap, residuals: Array, adjacent: Array
    ) -> LinearMap:
        """Impute the missing values and refit, in turn.

        Training errors understate those on new rows. The `optimism`, the first fit's held-out error
        less its training error, is added back at every step.
        """
        seen, means = ~np.isnan(data.Y), linear(data.X)
        optimism = np.nan_to_num(residuals - (data.Y - means))
        counts = (seen.T * data.counts) @ seen
        for _ in range(MAX_EM_STEPS):
            errors, unexplained = _fill(data.Y - means + optimism, self.precision_, data.weights)
            filled = replace(data, Y=means + errors - optimism, groups=None)
            linear, before = ridge_solver(filled, self.n_jobs).solve(self.alpha_), means
            means = linear(data.X)
            errors += before - means
            scatter = errors.T * data.weights @ errors + unexplained
            deviations, correlation = _split(scatter / data.weights.sum())
            shrunk = shrunk_correlation(correlation, counts, adjacent)
            self._set_covariance(deviations, shrunk, adjacent)
            if np.mean(((means - before) / deviations) ** 2) < 1e-6:
                break
        return linear


def _split(covariance: Array) -> tuple[Array, Array]:
    """The standard deviations, and the correlations."""
    spread = Spread(covariance)
    return spread.deviations, spread.correlation


def _fill(errors: Array, precision: Array, weights: Array) -> tuple[Array, Array]:
    """`errors` (n, m) with each NaN at its expectation, and their summed covariance (m, m).

    With the precision, the cost depends on the number of a row's missing values, not observed ones.
    """
    filled, unexplained = np.nan_to_num(errors), np.zeros(precision.shape)
    pull = filled @ precision
    for rows, columns in group_patterns(np.isnan(errors)):
        pairs = columns[:, :, None], columns[:, None, :]
        missing = rows[:, :, None], columns[:, None, :]
        covariances = np.linalg.inv(precision[pairs])
        filled[missing] = -pull[missing] @ covariances
        np.add.at(unexplained, pairs, weights[rows].sum(axis=1)[:, None, None] * covariances)
    return filled, unexplained
