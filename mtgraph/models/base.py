"""What all models share: checking input, the fitted attributes, and prediction as a query."""

from collections.abc import Callable, Hashable, Mapping
from dataclasses import KW_ONLY, field, replace
from functools import partial
from typing import Any, ClassVar, NamedTuple, Self

import numpy as np
import pandas as pd
from sklearn.utils.metaestimators import available_if
from sklearn.utils.validation import check_is_fitted

from mtgraph import losses
from mtgraph._util.parameters import check_count, is_penalised
from mtgraph._util.progress import working
from mtgraph.dask import dispatch
from mtgraph.data.features import FeatureEncoder, encoded_once, fit_encoder
from mtgraph.data.schema import describe_fitted
from mtgraph.data.tables import index_of, preview, require_in_memory, require_same_rows
from mtgraph.data.targets import (
    Targets,
    TargetSpace,
    encode_as_given,
    has_unusual_link,
    read_targets,
)
from mtgraph.data.training import RawData, TrainingData, check_offset, draw_seed
from mtgraph.distributions.effects import Feature, average_effects
from mtgraph.distributions.facades import distribution_of
from mtgraph.distributions.kind import Kind
from mtgraph.families import Binary, kind_of, support_of
from mtgraph.inference import check_inference
from mtgraph.models.contributions import LinearTerms, contributions, slopes_in
from mtgraph.models.parameters import estimator_dataclass
from mtgraph.models.scikit_learn import ScikitLearnEstimator
from mtgraph.rows import Array, Lazy, check_weights, computed


class Member(NamedTuple):
    """What a model that is made of other models may ask of them. `Model` describes each call."""

    read_targets: Callable[[Any, Any, Any], Targets]
    kinds: Callable[[], set[str]]
    features: Callable[..., Lazy]
    query: Callable[..., Any]
    distribution: Callable[[Lazy, Array | None], Kind]
    linear_terms: Callable[[Any], LinearTerms]
    random_levels: Callable[[], dict[Hashable, tuple[str, ...]]]


@estimator_dataclass
class Model(ScikitLearnEstimator):
    """A scikit-learn estimator of P(Y | x).

    A model supplies `_fit` and `_distribution`. It declares its own parameters as dataclass
    fields, and `family` and `verbose` again if it takes them.

    Parameters
    ----------
    loss : name, loss object, function or dict by target
        What `predict` decides for. By default Hamming loss, or squared loss on numeric targets.
    family : name, statsmodels family, or dict of them by target
        Declares counts and real values.
    standardize : bool
        Whether to scale the features, so that their units do not change the answer.
    features : None, "quadratic", "spline", "rbf" or a scikit-learn transformer
        The words let the response to numeric features bend.
        A transformer receives X as it was given.
    weighting : {"auto", "repeats", "sampling"}
        What `sample_weight` means: that the row was observed so many times, or that it was observed
        once and only the ratios matter. ``"auto"`` reads fractions as sampling weights, and whole
        numbers that average at most 10 as repeats. It refuses larger ones, if that could matter.
    n_jobs : int or None
        Threads for fitting and inference; by default all cores.
    random_state : int, RandomState or None
        Seeds inner folds and Monte Carlo queries.
    verbose : bool or None
        Whether to show progress. By default a long fit shows it on a terminal.
    """

    _: KW_ONLY
    loss: Any = None
    standardize: bool = True
    features: Any = None
    weighting: str = "auto"
    n_jobs: int | None = None
    random_state: Any = 0
    family: Any = field(default=None, init=False)
    verbose: Any = field(default=None, init=False)

    __metadata_request__fit: ClassVar = {"groups": True}  # for the inner folds
    _takes_offset: ClassVar[bool] = False
    _takes_links: ClassVar[bool] = False
    _takes_fractions: ClassVar[bool] = False
    _has_distribution: ClassVar[bool] = True
    _has_slopes: ClassVar[bool] = False  # for each target, in `coef_`
    _fits_out_of_core: ClassVar[bool] = False

    def __init_subclass__(cls, **kwargs: Any) -> None:
        super().__init_subclass__(**kwargs)
        if "predict" in vars(cls):
            cls.predict = dispatch.lazily_on_dask(cls.predict)  # type: ignore[method-assign]

    def fit(
        self,
        X: Any,
        Y: Any = None,
        sample_weight: Any = None,
        groups: Any = None,
        *,
        offset: Any = None,
        observed: Any = None,
        target_names: Any = None,
        y: Any = None,
    ) -> Self:
        """Learn P(Y | x).

        Parameters
        ----------
        X : array, sparse matrix or frame of shape (n, d)
            NaN is imputed, categories are one-hot coded, and free text, or a list of strings,
            becomes TF-IDF. If it is a Dask array or frame, some models fit without loading it, and
            the others refuse it.
        Y : array, sparse matrix or frame of shape (n, m) or (n,)
            NaN or None means not observed.
        sample_weight : (n,)
            Repeats of the row, or sampling weights: see `weighting`.
        groups : (n,)
            Rows of one group stay together in inner folds.
        offset : (n,) or (n, m)
            Added to the linear predictors, in GLM models. Prediction then needs one too.
        observed : boolean (n, m)
            Marks the observed cells of a sparse Y.
        target_names : (m,)
            Names for the columns of a Y that has none.
        y
            scikit-learn's name for `Y`.
        """
        if offset is not None and not self._takes_offset:
            raise ValueError(f"{type(self).__name__} takes no offset; mt.BayesNet does.")
        raw = RawData(X, y if Y is None else Y, sample_weight, groups, offset)
        with working(f"Fitting {type(self).__name__}", self.verbose):
            if self._fits_out_of_core and dispatch.is_dask(X) and raw.Y is not None:
                self._fit_out_of_core(raw, observed, target_names)
            else:
                self._fit_raw(raw.checked(self._read_targets(raw.Y, observed, target_names)))
        self.n_outputs_ = self.space_.n_targets  # set last: it marks the model as fitted
        return self

    @available_if(lambda self: self._has_distribution)
    def predict_distribution(self, X: Any, offset: Any = None) -> Any:
        """P(Y | x) for each row of `X`, as a `Distribution` to query."""
        require_in_memory(X)
        return self._query(X, offset, copy=True)

    @dispatch.lazily_on_dask
    def predict(self, X: Any, loss: Any = None, offset: Any = None) -> Any:
        """The decision of least expected `loss`, by default the model's own, in the form of Y."""
        decisions = self._query(X, offset).decode(self.default_loss if loss is None else loss)
        return self._in_form_of_y(decisions)

    @available_if(lambda self: self._has_marginals())
    @dispatch.lazily_on_dask
    def predict_proba(self, X: Any, offset: Any = None) -> Any:
        """The marginals (n, m). If Y was 1-D, a column for each class."""
        p = self._query(X, offset)
        if p.space.form != "vector":
            return p.marginals()
        by_state = p.marginal(p.space.names[0])
        return by_state[:, p.space.class_order] if p.space.class_order else by_state

    def describe(self) -> pd.DataFrame:
        """What the model understood of each column of X and Y. See `mtgraph.describe`."""
        check_is_fitted(self)
        types = self.layout_.types if hasattr(self, "layout_") else ()
        return describe_fitted(self.encoder_, self.space_, types, self._random_levels())

    @available_if(lambda self: self._has_distribution)
    def effects(
        self, X: Any, feature: Hashable, sample_weight: Any = None, offset: Any = None
    ) -> pd.DataFrame:
        """A feature's total effect on each marginal, or numeric target's mean, averaged over X.

        It includes what passes through `features` and through other targets, which a coefficient
        does not. The frame has a row for each marginal. For a number its one column is the slope
        for each unit, and for a switch, which has two values, the change from off to on. A
        categorical feature has a column for each level, against the first.

        Parameters
        ----------
        feature : name or column number
        """
        require_in_memory(X)
        require_same_rows(X=X, sample_weight=sample_weight, offset=offset)
        weights = check_weights(sample_weight, len(self._features(X)))
        labels, grouping = self.encoder_.columns.labels, self._random_levels()
        if any(feature in (name, labels.index(name)) for name in grouping):
            raise ValueError(f"{feature!r} is a random effect, and has no slope or contrasts.")
        column = Feature.of(X, feature, self.encoder_)
        query = partial(self._query, offset=offset)
        return average_effects(query, self.encoder_, column, weights, is_smooth=self._is_smooth)

    def explain(
        self, X: Any, top: int = 5, targets: Any = None, *, loss: Any = None, offset: Any = None
    ) -> pd.DataFrame:
        """In a linear model, the features that add most to each label that is predicted on.

        A contribution is to the target's linear predictor, such as its log-odds, given the targets
        that it depends on. It is measured from a word or level being absent, and from a number's
        training mean. Numeric targets are always explained, and others by their predicted state.

        Parameters
        ----------
        top : int
            The most features for each row and target.
        targets : names or column numbers, optional
            Labels to explain in every row, whether or not they are predicted on.
        loss, offset
            As in `predict`.

        Returns
        -------
        frame
            ``target``, ``feature`` and ``contribution``, the greatest first. Its index holds the
            row's label, or else its position.
        """
        require_in_memory(X)
        check_count(top, "top")
        with encoded_once(X):
            terms, predicted = self._linear_terms(X), self.predict(X, loss, offset)
        space = self.space_
        of_decisions = space.as_real(space.n_states == 0)  # the mean of a count is no count
        decisions = encode_as_given(of_decisions, predicted)
        named = targets if targets is None or pd.api.types.is_list_like(targets) else [targets]
        table = contributions(terms, self.encoder_, space, decisions, top, named)
        return table if (index := index_of(X)) is None else table.set_axis(index[table.index])

    @property
    def default_loss(self) -> Any:
        """What `predict` decides for unless told: `loss`, or else that of a model inside."""
        return self.loss

    @property
    def as_member(self) -> Member:
        """For those who write models: this one, as a part of a larger one."""
        return Member(
            self._read_targets,
            self._kinds,
            self._features,
            self._query,
            self._distribution,
            self._linear_terms,
            self._random_levels,
        )

    def _linear_terms(self, X: Any) -> LinearTerms:
        """What `explain` multiplies."""
        features = self._features(X)
        if not self._has_slopes or (coef := getattr(self, "coef_", None)) is None:
            raise ValueError(
                f"This {type(self).__name__} has no slopes for each target, so it cannot explain "
                "a prediction. Fit a linear model, such as BinaryRelevance."
            )
        return LinearTerms(computed(features), slopes_in(coef, self.space_))

    def _random_levels(self) -> dict[Hashable, tuple[str, ...]]:
        """The levels of each column that is a random effect. `encoder_` sees only their numbers."""
        return {}

    @property
    def _is_smooth(self) -> bool:
        """Whether the distribution is known to change without jumps as the features do."""
        return False

    def _fit_raw(self, raw: RawData) -> None:
        """Encode the features, and call `_fit`."""
        raw = raw.weighted(self.weighting, scale_matters=self._weight_scale_matters(raw.Y.space))
        self._begin_fit(raw.Y.space, needs_offset=raw.offset is not None)
        transformer, standardize = self._preprocessing()
        if transformer is not None and not raw.weights.all():  # it would learn from those rows
            raw = raw[np.flatnonzero(raw.weights)]
        encoder, features = fit_encoder(
            raw.X,
            raw.Y.codes,
            raw.weights,
            standardize=standardize,
            features=transformer,
            seed=self.seed_,
        )
        self._keep_encoder(encoder)
        data = raw.encoded(features, self.seed_)
        if self._uses_inner_folds(data.space):
            if data.groups is not None and not np.ptp(data.groups):  # it could not be held out
                data = replace(data, groups=None)
            if encoder.kernel or encoder.curves:
                features = encoder.unexpanded(encoder.matrix(raw.X)[raw.weights > 0])
            data = data.with_related_rows_grouped(features)
        self._fit(data.with_drawn_labels() if raw.Y.is_soft and not self._takes_fractions else data)

    def _fit_out_of_core(self, raw: RawData, observed: Any, names: Any) -> None:
        """`_fit_raw` for a Dask X, whose targets are found by a first pass over it."""
        given = dispatch.surveyed(self, raw, observed, names)
        targets = self._read_targets(given.Y, None, names)
        if targets.is_soft and not self._takes_fractions:
            raise ValueError("Only BinaryRelevance fits soft labels block by block.")
        space = replace(targets.space, missing=())  # these rows are no fair sample
        scale_matters = self._weight_scale_matters(space)
        weighting = given.weights.meaning(self.weighting, scale_matters=scale_matters)
        self._begin_fit(space, needs_offset=raw.offset is not None)
        encoder, sample, all_rows = given.encode(space, self.standardize, self.seed_, weighting)
        self._keep_encoder(encoder)
        self._fit(sample, all_rows)  # type: ignore[call-arg]

    def _preprocessing(self) -> tuple[Any, bool]:
        """The `features` and `standardize` that apply."""
        return self.features, self.standardize

    def _fit(self, data: TrainingData) -> None:
        """Set the fitted attributes. `encoder_.to_raw` puts coefficients in raw units.

        A model with `_fits_out_of_core` also takes `all_rows`, as `Partitions` of `TrainingData`.
        `data` is then a sample, for what a fit only chooses or starts from, such as its graph.
        """
        raise NotImplementedError

    def _distribution(self, X: Lazy, offset: Array | None) -> Kind:
        """The lazy distribution for features `X` in raw units, over `space_`.

        It must hold arrays and not the model, so that refitting leaves it unchanged.
        """
        raise NotImplementedError

    def _read_targets(self, Y: Any, observed: Any, names: Any) -> Targets:
        """Y as `fit` would understand it. The model need not be fitted."""
        return read_targets(Y, self.family, observed, names)

    def _weight_scale_matters(self, space: TargetSpace) -> bool:
        """Whether the fit changes with the weights' scale, as all but maximum likelihood does."""
        return self._uses_inner_folds(space) or is_penalised(getattr(self, "alpha", None))

    def _uses_inner_folds(self, space: TargetSpace) -> bool:
        """Whether the fit may choose or measure anything on held-out rows."""
        return True

    def _keep_encoder(self, encoder: FeatureEncoder) -> None:
        self.encoder_ = encoder
        if encoder.transformer is None:
            self.n_features_in_ = encoder.columns.count

    def _begin_fit(self, space: TargetSpace, *, needs_offset: bool) -> None:
        if self._binary_only:
            purpose = f"Only binary classification is supported. {type(self).__name__}"
            space.require(space.n_states == 2, purpose, "binary")
            space.require_on(type(self).__name__)
        if self.loss is not None:
            losses.for_space(self.loss, space)
        if not self._takes_links and any(map(has_unusual_link, self._families())):
            raise ValueError(
                f"{type(self).__name__} fits only each family's usual link. Name the family "
                "alone, as 'binary' or 'gaussian', or use mt.BayesNet."
            )
        for name in [name for name in vars(self) if name.endswith("_")]:
            delattr(self, name)
        self.space_ = space
        self.needs_offset_ = needs_offset
        self.seed_ = draw_seed(self.random_state)

    def _query(self, X: Any, offset: Any, *, copy: bool = False) -> Any:
        """The `Distribution` for X as the user gave it. Unless `copy`, it may be a view of X."""
        if offset is not None:
            require_same_rows(X=X, offset=offset)
        features = self._features(X, copy=copy)
        kind = self._distribution(features, self._offset(offset, len(features)))
        return self._for_users(kind, X)

    def _for_users(self, kind: Kind, X: Any) -> Any:
        inference = check_inference(getattr(self, "inference", kind.inference))
        kind = kind.replace(seed=self.seed_, inference=inference)
        return distribution_of(kind, index_of(X), self.n_jobs)

    def _features(self, X: Any, *, copy: bool = False) -> Lazy:
        if not self.__sklearn_is_fitted__():
            check_is_fitted(self)
        return self.encoder_.lazy(X, copy=copy, owner=type(self).__name__)

    def _offset(self, offset: Any, n_rows: int) -> Array | None:
        if self.needs_offset_ and offset is None:
            raise ValueError(
                f"The targets {preview(self.space_.names, 3)} were fitted with an offset: "
                "pass offset= for the new rows too."
            )
        if offset is not None and not self.needs_offset_:
            raise ValueError("The model was fitted without an offset, so it takes none to predict.")
        return check_offset(offset, self.space_, n_rows)

    def _in_form_of_y(self, decisions: Any) -> Any:
        return np.array(decisions)[:, 0] if self.space_.form == "vector" else decisions

    def _families(self) -> list[Any]:
        return list(self.family.values()) if isinstance(self.family, Mapping) else [self.family]

    def _kinds(self) -> set[str]:
        try:
            return {
                Binary.name if family is None else kind_of(family) for family in self._families()
            }
        except ValueError:  # `fit` reports it; scikit-learn asks for tags before that
            return {Binary.name}

    def _has_marginals(self) -> bool:
        return all(s.has_states or s.has_presence for s in map(support_of, self._kinds()))
