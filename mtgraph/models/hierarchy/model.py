"""Labels in a tree or a DAG, with probabilities and predictions that never contradict it."""

from dataclasses import KW_ONLY, field, replace
from functools import partial
from typing import Any

import networkx as nx
import numpy as np
import pandas as pd
from scipy import sparse
from sklearn.utils.validation import check_is_fitted

from mtgraph import losses
from mtgraph._util.parameters import check_not_negative, is_penalised
from mtgraph._util.partitions import Partitions
from mtgraph._util.progress import progress
from mtgraph.data.features import FeatureEncoder, shifted
from mtgraph.data.tables import index_of
from mtgraph.data.targets import Targets, read_targets
from mtgraph.data.targets.taxonomy import Taxonomy, cells_where, observed_cells, without
from mtgraph.data.training import TrainingData
from mtgraph.distributions.base import Distribution
from mtgraph.distributions.glm_factors import GLMFactors
from mtgraph.distributions.kind import Kind
from mtgraph.distributions.kinds.gates import hierarchy_kind
from mtgraph.distributions.network import Network
from mtgraph.fitting.em import impute
from mtgraph.glm.pruning import least_slope, pruned
from mtgraph.graphs import from_edge_columns
from mtgraph.models.directed.base import DirectedModel
from mtgraph.models.directed.missing import refuse_em
from mtgraph.models.hierarchy.descent import likely_labels
from mtgraph.models.hierarchy.gates import Forks, Gates
from mtgraph.models.parameters import estimator_dataclass
from mtgraph.rows import Array, Lazy, Matrix, computed, map_blocks
from mtgraph.rules.hierarchy_targets import require_one_path, with_hierarchy

EM_ROUNDS = 6
MAX_DRAWS = 64  # of one row's latent labels
MAX_COMPLETED = 2**19  # entries in the completed X and Y, unless one draw a row is more


@estimator_dataclass
class Hierarchy(DirectedModel):
    """Each label learns from the rows where its parents are on, and is on only if they are.

    Y may mark the most specific labels alone: their ancestors are filled in. A node that Y lacks
    becomes a further column of the results. NaN marks a label as unknown.

    Parameters
    ----------
    graph : networkx.DiGraph
        A tree, a forest or a DAG, with edges from parent to child.
    exclusive : bool
        Whether each row has at most one path. Each label then leads to one of its children, or to
        none, by a softmax. The graph must be a tree or a forest.
    prune : float
        With sparse X, a large model drops the slopes that are smaller than this, for rows of unit
        length, and stores the rest sparse. 0 keeps them all.

    Each level has its own automatic penalty.

    Attributes
    ----------
    graph_ : networkx.DiGraph
    coef_, intercept_ : (m, d) and (m,)
        Each label's log-odds given its parents; if `exclusive`, against stopping at its parent.
        Large coefficients that are pruned, or mostly zero, are sparse.
    alpha_ : float, or one for each regression

    Examples
    --------
    >>> import mtgraph as mt
    >>> paths = ["fruit/other"] * 3 + ["fruit/apple"] + ["tool/other"] * 2 + ["tool/saw"] * 4
    >>> graph, Y = mt.graphs.from_paths(paths * 100)
    >>> p = mt.Hierarchy(graph, exclusive=True).fit([[0]] * 1000, Y).predict_distribution([[0]])
    >>> p.marginals().round(2)
       fruit  fruit/apple  fruit/other  tool  tool/other  tool/saw
    0    0.4          0.1          0.3   0.6         0.2       0.4
    >>> p.deepest(0.5).round(2)
      label  probability
    0  tool          0.6
    """

    graph: Any
    exclusive: bool = False
    _: KW_ONLY
    prune: float = 0.05
    family: Any = field(default=None, init=False)

    _binary_only = True
    _is_regression = False

    def _read_targets(self, Y: Any, observed: Any, names: Any) -> Targets:
        targets = read_targets(Y, None, observed, names)
        return with_hierarchy(targets, self.graph, exclusive=self.exclusive)

    def _fit(self, data: TrainingData, all_rows: Partitions[TrainingData] | None = None) -> None:
        check_not_negative(self.prune, "prune")
        self.gates_ = (Forks if self.exclusive else Gates)(data.space)
        self._distribution_of(Lazy(lambda X: X, data.X[:0]))  # a bad `inference` fails at once
        self._fit_gates(data, all_rows.map(_checked_block) if all_rows else None)
        if (latent := _latent_labels(data.space.taxonomy, data.Y)).nnz:
            self._fit_by_em(data, latent)
        if self.prune and sparse.issparse(data.X) and isinstance(self.factors_, GLMFactors):
            self.factors_ = _pruned(self.factors_, data, self.encoder_, self.prune)

    def _fit_gates(
        self, data: TrainingData, all_rows: Partitions[TrainingData] | None = None
    ) -> None:
        by_gate, mask = self.gates_.regressions(data)
        network = Network.of(by_gate.space, by_gate.Y)
        blocks = all_rows.map(self.gates_.regressions) if all_rows else None
        is_smoothed = data.offset is None and (
            self.estimator is not None or is_penalised(self.alpha)
        )
        to_fit = self.gates_.varying(by_gate, mask) if is_smoothed and not all_rows else mask
        self._fit_factors(by_gate, network, to_fit, self.gates_.penalty_groups(by_gate), blocks)
        if is_smoothed:
            self.factors_ = self.gates_.smoothed(
                self.factors_, blocks or Partitions([(by_gate, mask)])
            )

    def _fit_by_em(self, data: TrainingData, latent: sparse.csr_array) -> None:
        """Monte Carlo EM, from the gates that were fitted without the `latent` labels."""
        n_incomplete = np.count_nonzero(np.diff(latent.indptr))
        entries_per_draw = n_incomplete * (data.X.size / len(data) + data.space.n_targets)
        most_draws = MAX_DRAWS if self.estimator is None else 1  # one draw needs no weights
        n_draws = int(np.clip(MAX_COMPLETED // entries_per_draw, 1, most_draws))
        X = Lazy(partial(_in_raw_units, self.encoder_), data.X)
        data = replace(data, Y=sparse.csr_array(data.Y))
        for _ in progress(range(EM_ROUNDS), "EM", self.verbose):
            p = Distribution(self._distribution(X, data.offset), n_jobs=self.n_jobs)
            filled = impute(data, p, n_draws, data.seed, latent)
            self._fit_gates(replace(filled, Y=data.space.taxonomy.close(filled.Y)))

    def predict(self, X: Any, loss: Any = None, offset: Any = None) -> Any:
        """The decision of least expected `loss` among the label sets that the hierarchy allows."""
        check_is_fitted(self)
        if offset is not None or not self._can_descend(self.loss if loss is None else loss):
            return super().predict(X, loss, offset)
        features, space, gates = self._features(X), self.space_, self._regressions().coefficients

        def decide(rows: slice) -> sparse.csr_array:
            return likely_labels(space.taxonomy, gates, computed(features[rows]))

        return space.decode_labels(map_blocks(decide, len(features), 256, self.n_jobs), index_of(X))

    def _can_descend(self, loss: Any) -> bool:
        hierarchy, factors = self.space_.taxonomy, self.factors_
        is_large = isinstance(factors, GLMFactors) and sparse.issparse(factors.coefficients.coef)
        is_plain = hierarchy.is_forest and not hierarchy.exclusive and not self.needs_offset_
        is_hamming = losses.for_space(loss, self.space_) is losses.get("hamming")
        return is_large and is_plain and is_hamming

    def _distribution(self, X: Lazy, offset: Array | None) -> Kind:
        return self._distribution_of(Lazy(partial(self.gates_.logits, self.factors_), X, offset))

    def _distribution_of(self, logits: Lazy) -> Kind:
        return hierarchy_kind(self.space_, logits, self.inference)

    # What was learned.

    @property
    def graph_(self) -> nx.DiGraph:
        return from_edge_columns(self.space_.taxonomy.edges, self.space_.names, directed=True)

    @property
    def coef_(self) -> Matrix:
        return self.gates_.of_scores(super().coef_.T).T

    @property
    def intercept_(self) -> Array:
        return self.gates_.of_scores(super().intercept_[None])[0]

    def edges(self) -> pd.DataFrame:
        """The ``source`` and ``target`` of each edge. A parent is a gate, with no slope."""
        return pd.DataFrame(list(self.graph_.edges), columns=["source", "target"])

    def _responses(self, Y: Array) -> Array:
        """A label's gate is a regression on the rows where its parents are on."""
        if self.space_.taxonomy.exclusive:
            raise ValueError("With exclusive=True a label has no regression of its own: see coef_.")
        return np.where(self.space_.taxonomy.has_parents(Y == 1), Y, np.nan)


def _pruned(
    factors: GLMFactors, data: TrainingData, encoder: FeatureEncoder, tolerance: float
) -> GLMFactors:
    fitted = factors.coefficients
    if not (least := least_slope(data.X, data.weights, len(fitted.intercept), tolerance)):
        return factors
    means = _in_raw_units(encoder, (data.X.T @ data.weights / data.weights.sum())[None])[0]
    coef, intercept = pruned(fitted.coef, fitted.intercept, least / encoder.scale[:, None], means)
    no_parents = sparse.csr_array(fitted.parent_coef.shape, dtype=np.float32)  # gates have none
    fitted = replace(fitted, coef=coef, parent_coef=no_parents, intercept=intercept)
    return replace(factors, coefficients=fitted)


def _latent_labels(hierarchy: Taxonomy, Y: Matrix) -> sparse.csr_array:
    """(n, m): the missing labels that the rest of their row says something about.

    Those are the ones above a label that is known to be off, and on one path those beside it too.
    Leaving them out would bias a gate upwards, since a descendant can show that a missing label is
    on, but never that it is off.
    """
    on, missing = observed_cells(Y)
    if not missing.nnz:
        return missing
    possible = on + missing
    off = without(hierarchy.opened(possible), possible)
    if not hierarchy.exclusive:
        return missing * hierarchy.with_ancestors(off)
    # On one path, a row is informative if a label beyond its known steps is off.
    off, n_known, is_root = off.tocoo(), np.diff(on.indptr), hierarchy.n_parents == 0
    is_informative = (n_known == 0) & (possible @ is_root < is_root.sum())
    is_informative[off.row[hierarchy.depth[off.col] >= n_known[off.row]]] = True
    return cells_where(missing, is_informative[missing.tocoo().row])


def _checked_block(data: TrainingData) -> TrainingData:
    """Refuse what `with_hierarchy` would, and what needs EM."""
    if data.space.taxonomy.exclusive:
        require_one_path(data.space, data.Y)
    if (latent := _latent_labels(data.space.taxonomy, data.Y)).nnz:
        refuse_em(data.space, latent.sum(axis=0), "while a label that depends on it is off")
    return data


def _in_raw_units(encoder: FeatureEncoder, X: Matrix) -> Matrix:
    if encoder.kernel:
        return X
    return shifted(X @ sparse.diags_array(encoder.scale), -encoder.scaling.center)
