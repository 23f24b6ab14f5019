"""Directed factors that are a user's scikit-learn estimators."""

from dataclasses import dataclass
from itertools import islice
from typing import Any

import numpy as np
import sklearn
from scipy import sparse
from sklearn.base import BaseEstimator, clone, is_regressor
from sklearn.utils import get_tags
from sklearn.utils.validation import has_fit_parameter

from mtgraph._util.partitions import Partitions
from mtgraph._util.progress import progress
from mtgraph.data.features import FeatureEncoder
from mtgraph.data.features.transformers import needs_input_as_given
from mtgraph.data.training import FEW_FOLDS, TrainingData
from mtgraph.distributions.network import Conditional, Factors, Network
from mtgraph.families import Categorical, Family, Numeric
from mtgraph.families.shapes import likeliest_shapes
from mtgraph.fitting.out_of_fold import combine_folds
from mtgraph.glm.dispersion import likelihood_sums
from mtgraph.glm.separation import PSEUDO_COUNT, smoothed_frequencies
from mtgraph.models.directed.fitting import InputScaling
from mtgraph.rows import Array, Matrix, beside, dense, map_blocks, map_threads, with_int32_indices

FLOOR = 1e-12  # no state is impossible, so that any evidence can be conditioned on
LEAST_SHARE = 0.01  # of a target's average: the least mean that its shapes are estimated at
BATCH = 8  # targets that are fitted between updates of the progress bar


@dataclass(frozen=True, eq=False)
class EstimatorFactors(Factors):
    """An estimator for each target, which sees the standardised features and then its parents.

    Attributes
    ----------
    members
        A fitted estimator; or, for a target that never varied, its probabilities or its value.
    dispersion : (m,)
        Of each numeric target, from held-out residuals.
    """

    encoder: FeatureEncoder
    scaling: InputScaling
    families: tuple[Family, ...]
    members: tuple[Any, ...]
    dispersion: Array

    budget = 2**14
    n_draws = 512

    def from_features(self, X: Matrix, offset: Array | None) -> Matrix:
        return self.encoder.standardize(X)

    def conditional(self, target: int, base: Matrix, inputs: Array) -> Conditional:
        family, member, seen = (
            self.families[target],
            self.members[target],
            self.network.seen_by(target),
        )
        rows, draws, inverse = _distinct_cases(inputs, base.shape[0])
        parents = inputs[:, np.minimum(rows, inputs.shape[1] - 1), draws].T
        parents = (parents - self.scaling.center[seen]) / self.scaling.scale[seen]

        def predict(part: slice) -> Array:
            return _predict(member, beside(base[rows[part]], parents[part]), family.n_states)

        row_size = base.size // max(base.shape[0], 1) + len(seen)
        predicted = map_blocks(predict, len(rows), row_size // 16)[inverse]
        if family.n_states:
            return Conditional(Categorical(n_states=family.n_states), np.log(predicted))
        link = family.link_function
        scores = link.score(predicted if link.has_units else np.maximum(predicted, FLOOR))
        return Conditional(family, scores, self.dispersion[target])


@dataclass(frozen=True)
class EstimatorFitter:
    """Fits a clone of `estimator` for each target."""

    estimator: Any
    encoder: FeatureEncoder
    families: tuple[Family, ...]
    standardize: bool = True
    n_jobs: int | None = None
    verbose: Any = None

    def fit(
        self, data: TrainingData, network: Network, mask: Matrix | None = None
    ) -> EstimatorFactors:
        """Fit on the rows where a target is observed, and where `mask` (n, m) is true if given."""
        self._check(data)
        scaling = InputScaling.of(network, Partitions([data]), standardize=self.standardize)
        Y, Z = (
            sparse.csc_array(matrix) if sparse.issparse(matrix) else matrix
            for matrix in (data.Y, scaling(network, data.Y))
        )
        mask = None if mask is None else sparse.csc_array(mask)
        folds = None if network.space.is_discrete else data.folds(FEW_FOLDS)

        def fit_target(target: int) -> tuple[Any, Family, float]:
            y, family = dense(Y[:, [target]])[:, 0], self.families[target]
            is_used = True if mask is None else dense(mask[:, [target]])[:, 0] != 0
            rows = np.flatnonzero(~np.isnan(y) & is_used)
            design = beside(data.X, Z[:, network.seen_by(target)])[rows]
            y, weights = y[rows], data.weights[rows]
            member = self._fit_one(design, y, weights, family, data.seed)
            if not (isinstance(family, Numeric) and family.has_dispersion and len(rows)):
                return member, family, 1.0
            assert folds is not None
            return member, *self._shapes(design, y, weights, family, folds[rows])

        targets = iter(progress(range(len(self.families)), "Fitting targets", self.verbose))
        fitted = []
        while batch := list(islice(targets, BATCH)):
            fitted += map_threads(fit_target, batch, self.n_jobs)
        members, families, dispersion = zip(*fitted, strict=True)
        return EstimatorFactors(
            network, self.encoder, scaling, families, members, np.array(dispersion)
        )

    def _check(self, data: TrainingData) -> None:
        name, discrete = type(self.estimator).__name__, data.space.n_states > 0
        if not hasattr(self.estimator, "__sklearn_tags__"):
            raise ValueError(f"estimator must be a scikit-learn estimator, not {self.estimator!r}.")
        if is_regressor(self.estimator):
            data.space.require(~discrete, f"The regressor {name}", "numeric (see family=)")
        else:
            data.space.require(discrete, f"The classifier {name}", "discrete")
        if data.offset is not None:
            raise ValueError("An offset needs GLM factors: drop estimator=, or make it a feature.")
        if (data.weights != 1).any() and not has_fit_parameter(self.estimator, "sample_weight"):
            raise ValueError(f"{name} takes no sample_weight: use an estimator that does.")

    def _fit_one(self, design: Matrix, y: Array, weights: Array, family: Family, seed: int) -> Any:
        if len(np.unique(y)) < 2:
            if not family.n_states:
                return y[:1] if len(y) else np.ones(1)
            counts = np.bincount(y.astype(np.intp), weights, family.n_states)
            return smoothed_frequencies(counts, np.zeros(len(counts), np.intp), PSEUDO_COUNT)
        member = clone(self.estimator)
        unseeded = [
            k for k, v in member.get_params().items() if k.endswith("random_state") and v is None
        ]
        member.set_params(**dict.fromkeys(unseeded, seed))
        options = {"sample_weight": weights} if (weights != 1).any() else {}
        member.fit(_accepted(member, design), y.astype(int) if family.n_states else y, **options)
        if family.n_states and not hasattr(member, "predict_proba"):  # some gain it by fitting
            raise ValueError(
                f"{type(member).__name__} has no predict_proba. Wrap it in scikit-learn's "
                "CalibratedClassifierCV."
            )
        return member

    def _shapes(
        self, design: Matrix, y: Array, weights: Array, family: Numeric, folds: Array
    ) -> tuple[Family, float]:
        """The family and dispersion, on held-out rows: a forest's own residuals are too small."""
        held_out = folds == np.unique(folds)[:, None]

        def predict(fold: int, rows: Array) -> Array:
            training = ~held_out[fold]
            member = self._fit_one(design[training], y[training], weights[training], family, fold)
            return _predict(member, design[rows], 0)

        mean = combine_folds(predict, held_out, y[:, None])[:, 0]
        if not family.has_auxiliary:
            return family, family.moment_dispersion(y, mean, weights)
        average, presence = np.average([y, y > 0], axis=1, weights=weights)[:, None]
        # One value above a predicted mean of 0 would otherwise decide both estimates.
        scores = np.log(np.maximum(mean, max(LEAST_SHARE * average[0], FLOOR)))
        cells = y[:, None, None], scores[:, None, None], weights[:, None]
        dispersion, auxiliary = likeliest_shapes(
            family,
            lambda *trial: likelihood_sums(cells, family, *trial)[0],
            family.start_dispersion(average, presence),
            np.full(1, family.auxiliary),
            presence > 0,
        )
        return family.with_auxiliary(float(auxiliary[0])), float(dispersion[0])


def split_pipeline(estimator: Any) -> tuple[Any, Any]:
    """The first steps of a pipeline, if they read named columns or text; and the rest.

    Those steps need X as it was given, and would drop the parents, so they act as ``features=``.
    """
    steps = estimator.steps[:-1] if isinstance(estimator, sklearn.pipeline.Pipeline) else []
    end = max((k + 1 for k, (_, step) in enumerate(steps) if needs_input_as_given(step)), default=0)
    if not end:
        return None, estimator
    return estimator[:end], estimator[end:] if end < len(steps) else estimator[-1]


def needs_raw_values(estimator: Any) -> bool:
    """Whether any part of `estimator` refuses the negative numbers that centring makes."""
    if not isinstance(estimator, BaseEstimator):
        return False
    parts = [part for part in estimator.get_params().values() if isinstance(part, BaseEstimator)]
    return any(get_tags(part).input_tags.positive_only for part in [estimator, *parts])


def _predict(member: Any, design: Matrix, n_states: int) -> Array:
    """(n, n_states) probabilities, or (n, 1) means."""
    n_rows = design.shape[0]
    if isinstance(member, np.ndarray) or not n_rows:
        return np.ones((n_rows, max(n_states, 1))) * (member if n_rows else 1)
    if not n_states:
        return np.reshape(member.predict(_accepted(member, design)), (n_rows, 1))
    probabilities = np.zeros((n_rows, n_states))
    probabilities[:, member.classes_] = member.predict_proba(_accepted(member, design))
    return np.maximum(probabilities, FLOOR)


def _accepted(member: Any, design: Matrix) -> Matrix:
    """`design` in a form that the estimator takes."""
    if not sparse.issparse(design) or not get_tags(member).input_tags.sparse:
        return dense(design)
    return with_int32_indices(design)


def _distinct_cases(inputs: Array, n_rows: int) -> tuple[Array, Array, Array]:
    """The distinct cases among `inputs` (parents, rows, draws): their rows, draws and the inverse.

    Draws of mostly-off labels repeat often, and an estimator's predictions are slow.
    """
    shape = n_rows, inputs.shape[2]
    # Different inputs all but surely differ along a random direction.
    direction = np.random.default_rng(0).random(len(inputs)) + 1
    keys = np.broadcast_to((direction[:, None, None] * inputs).sum(axis=0), shape)
    order = np.argsort(keys, axis=1)
    is_new = np.diff(np.take_along_axis(keys, order, axis=1), axis=1, prepend=np.nan) != 0
    inverse = np.empty(shape, np.intp)
    np.put_along_axis(inverse, order, is_new.cumsum().reshape(shape) - 1, axis=1)
    return np.nonzero(is_new)[0], order[is_new], inverse
