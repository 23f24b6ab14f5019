"""The exact F-measure plug-in, EFP (Dembczyński and others, 2013).

The general F-measure maximiser, GFM, needs only P(yᵢ = 1, Σ y = s | x) for each label i and size s,
and the probability of the empty set. This model estimates those directly, without a joint model.
"""

from dataclasses import KW_ONLY, replace
from typing import Any

import numpy as np

from mtgraph._util.parameters import check_limit
from mtgraph.data.targets import TargetSpace
from mtgraph.data.training import TrainingData
from mtgraph.distributions.kind import Kind
from mtgraph.distributions.kinds.sized import SizedMarginals
from mtgraph.models.base import Model
from mtgraph.models.directed.bayes_net import BinaryRelevance, fit_member
from mtgraph.models.label_sets.seen_sets import completed
from mtgraph.models.parameters import PenaltyParameters, estimator_dataclass
from mtgraph.rows import Array, Lazy

MAX_SCORES = 200_000  # of one row


@estimator_dataclass
class ExactFPlugin(PenaltyParameters, Model):
    """Estimate just what the F-measure needs: for each label, a softmax over P(on, set size).

    It has `predict` for any Fβ, rank or Hamming loss, and `predict_proba`, but no joint
    distribution. Missing labels are imputed several times over.

    Parameters
    ----------
    alpha, l1_ratio, estimator
        As in `BayesNet`. The other parameters are those of all models.

    Examples
    --------
    >>> import mtgraph as mt
    >>> X, Y = mt.datasets.election_survey()
    >>> model = mt.ExactFPlugin(alpha=10).fit(X, Y)
    >>> bool(mt.losses.FBeta()(Y, model.predict(X)) < 0.4)
    True
    """

    _: KW_ONLY
    loss: Any = "f1"
    estimator: Any = None

    _binary_only = True
    _has_distribution = False

    def _fit(self, data: TrainingData) -> None:
        data = completed(data, self.n_jobs)
        row_sizes = data.Y.sum(axis=1)
        sizes = np.union1d(row_sizes, [0, 1])
        check_limit(
            len(sizes) * data.space.n_targets,
            MAX_SCORES,
            "pairs of a label and a set size for ExactFPlugin",
            "Use mt.BinaryRelevance(loss='f1').",
        )
        self.sizes_ = sizes[1:].astype(np.int64)
        # A label's state is 0 if it is off, and else the rank of its row's size. A last, extra
        # label is always on, so that its state is the size itself, and 0 for the empty set.
        labels = np.column_stack([data.Y, np.ones(len(data))])
        states = labels * np.searchsorted(sizes, row_sizes)[:, None]
        space = TargetSpace.of_states([len(sizes)] * states.shape[1])
        model = BinaryRelevance(
            alpha=self.alpha, l1_ratio=self.l1_ratio, estimator=self.estimator, n_jobs=self.n_jobs
        )
        self.classifier_ = fit_member(model, replace(data, Y=states, space=space))

    @property
    def alpha_(self) -> Any:
        """The penalty of the softmax regressions."""
        return self.classifier_.alpha_

    def _distribution(self, X: Lazy, offset: Array | None) -> Kind:
        states = self.classifier_.as_member.distribution(Lazy(self.encoder_.standardize, X), None)
        return SizedMarginals(self.space_, self.sizes_, Lazy(_by_target, states))


def _by_target(states: Kind) -> Array:
    shape = len(states), states.space.n_targets, states.space.n_states[0]
    return states.block().state_marginals().values.reshape(shape)
