"""A model that scores each outcome by its targets and by pairs of them."""

from dataclasses import KW_ONLY
from functools import lru_cache
from typing import Any

import networkx as nx
import numpy as np
import pandas as pd
from scipy import sparse
from sklearn.utils.validation import check_is_fitted

from mtgraph import glm
from mtgraph._util.parameters import check_penalty
from mtgraph.data.targets import TargetSpace
from mtgraph.data.training import TrainingData
from mtgraph.distributions.kinds.factor import FactorProduct
from mtgraph.graphs import from_edge_columns
from mtgraph.models.base import Model
from mtgraph.models.parameters import GraphParameters, InferenceParameters, estimator_dataclass
from mtgraph.models.undirected.layout import PairLayout, PairScores
from mtgraph.rows import Array, Lazy
from mtgraph.structure.learn import learn_edges
from mtgraph.structure.residuals import column_families


@estimator_dataclass
class UndirectedModel(GraphParameters, InferenceParameters, Model):
    """The graph, the fitted scores and the inference of `CRF` and `StructuredSVM`.

    Attributes
    ----------
    graph_ : networkx.Graph
    coef_, intercept_ : (K, d) and (K,)
        In raw units. A binary target has one row, and any other one for each state.
    edge_coef_, edge_intercept_ : (P, d) or (P, 0), and (P,)
        The same for the rows of `edges`. Edges that do not depend on x have no coefficients.
    """

    graph: Any = None
    _: KW_ONLY
    family: Any = None
    alpha: Any = "auto"
    verbose: Any = None

    _has_slopes = True

    @property
    def graph_(self) -> nx.Graph:
        return from_edge_columns(self.edge_columns_, self.space_.names, directed=False)

    def edges(self) -> pd.DataFrame:
        """What each edge adds to the score of an outcome in which both its ends are on.

        Each row has the ``source`` and ``target`` of an edge, the ``term`` and ``response`` that
        name their states, and the ``effect``. In a CRF on binary targets that is the log odds ratio
        given x and all other targets; with `edge_features`, at the average x.
        """
        check_is_fitted(self)
        layout, states = self._layout, self.space_.marginal_names.map(str)
        names = self.space_.columns
        ends = {"source": layout.owners[layout.left], "target": layout.owners[layout.right]}
        table = pd.DataFrame({end: names[targets] for end, targets in ends.items()})
        return table.assign(
            term=states[layout.left], response=states[layout.right], effect=self.edge_effects_
        )

    @property
    def _layout(self) -> PairLayout:
        return _layout_of(self.space_, self.edge_columns_.tobytes())

    def _learn_layout(self, data: TrainingData) -> PairLayout:
        data.space.require(data.space.n_states > 0, type(self).__name__, "discrete")
        for alpha in np.ravel(self.alpha).tolist():
            check_penalty(alpha)
        self.edge_columns_ = learn_edges(
            nx.Graph() if self.graph is None else self.graph,
            data,
            directed=False,
            max_treewidth=self.max_treewidth,
            required_edges=self.required_edges,
            forbidden_edges=self.forbidden_edges,
            n_jobs=self.n_jobs,
        )
        return self._layout

    def _store(self, fitted: PairScores) -> None:
        """Keep a fit to the standardised features, in raw units."""
        coef, self.intercept_ = self.encoder_.to_raw(fitted.coef, fitted.intercept)
        self.coef_, self.edge_coef_ = coef.T, np.empty((len(fitted.couplings), 0))
        self.edge_effects_ = self.edge_intercept_ = fitted.couplings
        if fitted.average_couplings is not None:
            coef, self.edge_intercept_ = self.encoder_.to_raw(fitted.edge_coef, fitted.couplings)
            self.edge_coef_, self.edge_effects_ = coef.T, fitted.average_couplings

    def _distribution(self, X: Lazy, offset: Array | None) -> FactorProduct:
        layout, edge_coef, couplings = self._layout, self.edge_coef_, self.edge_intercept_
        # Edges that a penalty switched off would only make inference harder.
        if not (is_nonzero := (couplings != 0) | edge_coef.any(axis=1)).all():
            edges = np.bincount(layout.edge_of_pair, is_nonzero) > 0
            pairs = edges[layout.edge_of_pair]
            edge_coef, couplings = edge_coef[pairs], couplings[pairs]
            layout = _layout_of(self.space_, layout.edges[edges].tobytes())
        by_x = edge_coef.T if edge_coef.size else None
        fitted = PairScores(self.intercept_, self.coef_.T, couplings, by_x)
        return fitted.distribution(layout, X, offset, self._inference(layout))

    def _inference(self, layout: PairLayout) -> str:
        return self.inference


def independent_problem(data: TrainingData) -> glm.Problem:
    """The GLMs of a model without edges. Their score columns are the layout's."""
    families, names = column_families(data.space), data.space.names
    return glm.Problem(
        data.X, data.Y, families, weights=data.weights, offset=data.offset, names=names
    )


def feature_spread(data: TrainingData) -> float:
    """The average feature's sum of squares about its mean: the scale that penalties act on."""
    X, weights = data.X, data.weights
    squares = (X.power(2) if sparse.issparse(X) else X**2).T @ weights
    spread = (squares - (X.T @ weights) ** 2 / weights.sum()).sum()
    # Rounded, so that sparse and dense features agree.
    return float(f"{spread / X.shape[1]:.6g}") if spread > 1e-9 * squares.sum() else 1.0


@lru_cache(maxsize=16)
def _layout_of(space: TargetSpace, edges: bytes) -> PairLayout:
    return PairLayout(space, np.frombuffer(edges, np.int64).reshape(-1, 2))
