"""Directed models, ``P(y | x) = Πᵢ P(yᵢ | x, parents of i)``: on any graph, on none, on a chain.

With every earlier target as a parent this is the probabilistic classifier chain (Dembczyński, Cheng
and Hüllermeier, 2010).
"""

from typing import Any

import numpy as np

from mtgraph._util.parameters import check_limit
from mtgraph.data.tables import preview
from mtgraph.data.targets import TargetSpace
from mtgraph.data.training import TrainingData
from mtgraph.distributions.network import Network
from mtgraph.models.directed.base import DirectedModel
from mtgraph.models.parameters import GraphParameters, estimator_dataclass
from mtgraph.rows import Array
from mtgraph.structure.learn import learn_edges

MAX_CHAINED = 10_000  # each target has a slope for every earlier one


@estimator_dataclass
class BayesNet(GraphParameters, DirectedModel):
    """One GLM for each target, given x and its parents in a directed acyclic graph.

    Parameters
    ----------
    graph : networkx graph, "tree" or "auto"
        Its nodes are Y's column names, or column numbers. ``"tree"`` learns the best tree given x,
        and ``"auto"`` also chooses the width.

    `DirectedModel` describes the other parameters and the attributes.

    Examples
    --------
    >>> import mtgraph as mt
    >>> X, Y = [[0]] * 8, [[0, 0]] * 3 + [[0, 1], [1, 0]] + [[1, 1]] * 3
    >>> model = mt.BayesNet(mt.graphs.chain(2), alpha=0).fit(X, Y)
    >>> model.predict_distribution([[0]]).condition({0: 1}).marginals().round(2)
    array([[1.  , 0.75]])
    """

    graph: Any = "tree"

    def _network(self, data: TrainingData) -> Network:
        edges = learn_edges(
            self.graph,
            data,
            directed=True,
            max_treewidth=self.max_treewidth,
            required_edges=self.required_edges,
            forbidden_edges=self.forbidden_edges,
            n_jobs=self.n_jobs,
        )
        return Network.of(data.space, data.Y, edges)


class BinaryRelevance(DirectedModel):
    """One GLM for each target, given x alone. `DirectedModel` describes the parameters.

    Examples
    --------
    >>> import mtgraph as mt
    >>> model = mt.BinaryRelevance(alpha=0).fit([[0]] * 4, [[1, 1], [1, None], [1, None], [0, 0]])
    >>> model.predict_proba([[0]]).round(2)
    array([[0.75, 0.5 ]])
    """

    @property
    def _takes_fractions(self) -> bool:  # type: ignore[override]
        return self.estimator is None

    def _network(self, data: TrainingData) -> Network:
        return Network.of(data.space, data.Y)


@estimator_dataclass
class ClassifierChain(DirectedModel):
    """One GLM for each target, given x and all the targets before it.

    Parameters
    ----------
    order : sequence of targets, "random" or None
        By default, the order of Y's columns. Results always come in that order.

    `DirectedModel` describes the other parameters and the attributes.

    Attributes
    ----------
    order_ : list
        The targets in the order of the chain.

    Examples
    --------
    >>> import mtgraph as mt
    >>> Y = [[0, 0]] * 8 + [[0, 1]] + [[1, 0]] * 5 + [[1, 1]] * 6
    >>> model = mt.ClassifierChain(alpha=0).fit([[0]] * 20, Y)
    >>> model.predict([[0]]), model.predict([[0]], loss="subset"), model.predict([[0]], loss="f1")
    (array([[1, 0]]), array([[0, 0]]), array([[1, 1]]))
    """

    order: Any = None

    _is_chain = True

    @property
    def order_(self) -> list[Any]:
        return [self.space_.names[column] for column in self.factors_.network.order]

    def _network(self, data: TrainingData) -> Network:
        order = _columns_in_order(self.order, data.space, data.seed)
        check_limit(len(order), MAX_CHAINED, "targets in the chain", "Use mt.BayesNet('auto').")
        edges = order[np.column_stack(np.triu_indices(len(order), 1))]
        return Network.of(data.space, data.Y, edges, order)


def fit_member(member: DirectedModel, data: TrainingData) -> Any:
    """Fit a model that is part of another, on features that are already standardised."""
    member.set_params(standardize=False, weighting=data.weighting, random_state=data.seed)
    return member.fit(data.X, data.targets, data.weights, data.groups)


def _columns_in_order(order: Any, space: TargetSpace, seed: int) -> Array:
    every = np.arange(space.n_targets)
    if order is None:
        return every
    if isinstance(order, str) and order == "random":
        return np.random.default_rng(seed).permutation(every)
    if isinstance(order, str) or not np.iterable(order):
        raise ValueError(f"order must be None, 'random' or a list of the targets, not {order!r}.")
    # As in scikit-learn, column numbers serve too, unless the names are numbers themselves.
    by_number = set(order) <= set(every.tolist()) and not set(order) & set(space.names)
    columns = np.array([t if by_number else space.column(t) for t in order], np.int64)
    if (wrong := np.flatnonzero(np.bincount(columns, minlength=len(every)) != 1)).size:
        culprits = preview(space.names[column] for column in wrong)
        raise ValueError(f"order must list each target once, which it does not for {culprits}.")
    return columns
