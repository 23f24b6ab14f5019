"""The pairwise conditional random field on labels (Ghamrawi and McCallum, 2005)."""

from dataclasses import KW_ONLY
from typing import Any

import numpy as np

from mtgraph import glm, losses
from mtgraph._util.parameters import is_auto
from mtgraph._util.partitions import Partitions
from mtgraph.data.targets import TargetSpace
from mtgraph.data.training import FEW_FOLDS, TrainingData
from mtgraph.fitting.penalty import penalty_for
from mtgraph.inference import engine_for
from mtgraph.models.explain import Explained, NodeRegression, Terms
from mtgraph.models.parameters import estimator_dataclass
from mtgraph.models.undirected.base import (
    UndirectedModel,
    feature_spread,
    independent_problem,
)
from mtgraph.models.undirected.crf_fitting import Trainer
from mtgraph.models.undirected.layout import PairLayout, PairScores, row_cost
from mtgraph.models.undirected.likelihood import JointLikelihood, Objective, PseudoLikelihood
from mtgraph.rows import Array, dense
from mtgraph.structure.residuals import column_families

MANY_ROWS = 3000  # from here on, one fold is enough to choose the edges' penalty
LEAST_ALPHA = 1e-5  # of the features' spread: separable data would drive it to 0, ever more slowly
# The true likelihood is affordable if one row, or all of them, take up to this many clique entries.
ROW_COST, PASS_COST = 2**16, 2**28


@estimator_dataclass
class CRF(UndirectedModel, Explained):
    """P(y | x) ∝ exp(a linear score for each target + a coupling for each edge).

    It maximises the conditional likelihood of the observed cells. On a graph too wide for that it
    maximises the pseudo-likelihood, with L1 on the edges and stochastic EM for missing cells.

    Parameters
    ----------
    graph : networkx graph, "tree" or "auto"
        Its nodes are Y's column names, or column numbers. Directions are ignored.
    alpha : "auto" or float
        The penalty. ``"auto"`` chooses one for the features and one for the edges, by held-out
        likelihood; 0 is the maximum-likelihood fit.
    l1_ratio : float
        From 0 for ridge to 1 for the lasso.
    edge_features : bool
        Whether the couplings are linear in x too.
    margin : loss, optional
        Train by softmax-margin, which adds this loss inside log Z. It sharpens decisions at the
        cost of calibrated probabilities.
    inference : {"auto", "exact", "approximate"}
        ``"exact"`` insists on the true likelihood, and ``"approximate"`` on the pseudo-likelihood.
    family, loss, standardize, features, n_jobs, random_state, verbose
        As in every model. Targets are binary or have states.

    Attributes
    ----------
    alpha_ : float, or (m,) if the targets differ in it
    edge_alpha_, edge_feature_alpha_ : float
    objective_ : "likelihood" or "pseudo-likelihood"

    Examples
    --------
    >>> import mtgraph as mt
    >>> X, Y = [[0]] * 10, [[0, 0]] + [[0, 1]] * 2 + [[1, 0]] * 3 + [[1, 1]] * 4
    >>> model = mt.CRF(mt.graphs.chain(2), alpha=0).fit(X, Y)
    >>> model.predict_distribution([[0]]).marginal(0, 1).round(3)
    array([[[0.1, 0.2],
            [0.3, 0.4]]])
    """

    graph: Any = "tree"
    _: KW_ONLY
    l1_ratio: float = 0.0
    edge_features: bool = False
    margin: Any = None

    _takes_offset = True
    _fits_out_of_core = True

    def _uses_inner_folds(self, space: TargetSpace) -> bool:
        return is_auto(self.alpha) or isinstance(self.graph, str)

    def _fit(self, data: TrainingData, all_rows: Partitions[TrainingData] | None = None) -> None:
        layout = self._learn_layout(data)
        objective, problem = self._objective(layout, len(data)), independent_problem(data)
        is_pseudo = isinstance(objective, PseudoLikelihood)
        self.objective_ = "pseudo-likelihood" if is_pseudo else "likelihood"
        penalty = penalty_for(
            problem,
            data,
            self.alpha,
            self.l1_ratio,
            self.n_jobs,
            n_folds=FEW_FOLDS,
            may_differ=True,
        )
        alphas = np.full(3, np.median(penalty.alpha) or np.max(penalty.alpha))
        ratios = penalty.alpha / alphas[0] if np.ptp(penalty.alpha) else 1.0
        if layout.n_pairs or self.margin is not None:
            alphas = self._fit_jointly(data, all_rows, objective, alphas, ratios, penalty.l1_ratio)
        else:
            problems = all_rows.map(independent_problem) if all_rows else None
            fitted = glm.fit(problem, penalty, n_jobs=self.n_jobs, all_rows=problems)
            self._store(PairScores(fitted.intercept, fitted.coef, np.empty(0)))
        alpha, self.edge_alpha_, self.edge_feature_alpha_ = alphas.tolist()
        self.alpha_ = alpha * ratios

    def _fit_jointly(
        self,
        data: TrainingData,
        all_rows: Partitions[TrainingData] | None,
        objective: Objective,
        alphas: Array,
        ratios: Any,
        l1_ratio: float,
    ) -> Array:
        """Start from independent GLMs at `alphas`, and return the penalties that were used.

        Each target's penalty on the features is its entry in `ratios` times the first of them.
        """
        least = LEAST_ALPHA * feature_spread(data) ** (1 - l1_ratio / 2)
        alpha = max(alphas[0] or 1.0, least)
        positive = glm.Penalty(alpha * ratios, l1_ratio=l1_ratio)
        start = glm.fit(independent_problem(data), positive, n_jobs=self.n_jobs)
        trainer = Trainer(
            data,
            objective,
            start,
            edge_features=self.edge_features,
            l1_ratio=l1_ratio,
            ratios=ratios,
            n_jobs=self.n_jobs,
            all_rows=all_rows,
        )
        if is_auto(self.alpha) and objective.layout.n_pairs:
            held_out = data.held_out(FEW_FOLDS)[: 1 if len(data) >= MANY_ROWS else None]
            alphas = trainer.choose(alpha, least, held_out)
        self._store(trainer.fit(alphas, self.verbose))
        return alphas

    def _objective(self, layout: PairLayout, n_rows: int) -> Objective:
        margin = None
        if self.margin is not None:
            margin = losses.for_space(self.margin, layout.space).as_margin(layout.space)
        engine = engine_for(layout.graph, self.inference)
        cost = row_cost(engine, shared_tables=not self.edge_features)
        # What a narrow graph costs is affordable however many targets it has.
        narrow_cost = 8 * (layout.graph.n_unary + layout.graph.n_table)
        limit = max(ROW_COST, PASS_COST / n_rows) + narrow_cost
        if self.inference == "exact" or cost <= limit:
            return JointLikelihood(layout, margin, engine)
        return PseudoLikelihood(layout, margin, edge_features=self.edge_features)

    def _node(self, target: int, Y: Array, offset: Array | None) -> NodeRegression:
        if self.edge_coef_.size:
            raise ValueError(
                "With edge_features, a target given the others is no GLM on x and them."
            )
        layout = self._layout
        columns = np.flatnonzero(layout.owners == target)
        couplings = np.zeros((layout.n_columns, len(columns)))
        is_neighbour = np.zeros(layout.n_columns, bool)
        for near, far in (layout.left, layout.right), (layout.right, layout.left):
            pairs = layout.owners[near] == target
            couplings[far[pairs], near[pairs] - columns[0]] = self.edge_intercept_[pairs]
            is_neighbour[far[pairs]] = True
        z = np.where(np.isnan(Y)[:, layout.owners], np.nan, layout.indicators(Y))
        # The constant absorbs the first state of each neighbour that has an indicator for it.
        is_first = is_neighbour & (layout.codes == 0)
        intercept = self.intercept_[columns] + couplings[is_first].sum(axis=0)
        firsts = np.searchsorted(layout.owners, layout.owners)
        couplings -= couplings[firsts] * is_first[firsts, None]
        kept = is_neighbour & ~is_first
        return NodeRegression(
            column_families(self.space_)[target],
            dense(self.coef_[columns]).T.astype(np.float64),
            intercept,
            Terms(self.space_.marginal_names[kept].tolist(), z[:, kept], couplings[kept]),
            label="Pseudo-likelihood GLM",
        )
