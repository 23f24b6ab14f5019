"""The joint species distribution model (Warton and others 2015; Ovaskainen and others 2017)."""

from collections.abc import Hashable
from dataclasses import KW_ONLY, replace
from numbers import Integral
from typing import Any, ClassVar

import numpy as np
import pandas as pd
from sklearn.utils import Tags
from sklearn.utils.validation import check_is_fitted

from mtgraph._util.parameters import is_auto
from mtgraph.data.tables import index_of, require_same_rows
from mtgraph.data.targets import TargetSpace, encode, evidence_from_codes, families_of
from mtgraph.data.training import RawData, TrainingData, ample_rows
from mtgraph.distributions.kind import Kind
from mtgraph.errors import Option, OptionError
from mtgraph.models.base import Model
from mtgraph.models.latent import slopes, summaries
from mtgraph.models.latent.columns import StudyDesign, read_traits
from mtgraph.models.latent.design import MAX_CURVED, FixedTerms, field_shapes
from mtgraph.models.latent.likelihood import Likelihood
from mtgraph.models.latent.posterior import LatentPosterior
from mtgraph.models.latent.variational import Fit
from mtgraph.models.parameters import InferenceParameters, estimator_dataclass
from mtgraph.rows import Array, Lazy, computed, dense

MAX_FACTORS = 16  # that "auto" starts from
MAX_TERMS = 300
MAX_COVARIANCES = 2**26  # numbers in all the targets' posterior covariances


@estimator_dataclass
class _PositionalOrder:
    """A dataclass orders its fields as its last base does, and `Model` has two of these."""

    n_factors: Any = "auto"
    family: Any = None
    features: Any = None


@estimator_dataclass
class LatentFactors(InferenceParameters, Model, _PositionalOrder):
    """Each target is a GLM in x and in a few hidden Gaussian factors of its row.

    The targets' coefficients share a learned prior, so rare targets borrow from common ones. It
    suits many targets that follow a few gradients, such as the species of a survey.

    Parameters
    ----------
    n_factors : "auto" or int
        ``"auto"`` starts from 16, and drops those that the data do not need.
    family : name, family, or dict of them by target
        Any but unordered classes.
    features : None, "linear", "quadratic", "spline", "rbf" or a scikit-learn transformer
        By default a target's response to each numeric feature is curved, and the factors vary
        smoothly with them all. Anything else gives only the terms that it names.
    traits : frame, optional
        A row for each target, by name. They predict the targets' coefficients.
    spatial : columns of X, optional
        Coordinates in one unit, over which the factors vary smoothly.
    random_effects : columns of X, optional
        Plots, sites or years, whose rows share a part of their factors. A new level is
        integrated out.

    Attributes
    ----------
    n_factors_ : int
        Under ``"auto"``, those that the data clearly show. Predictions also use fainter ones.
    loadings_ : (m, n_factors_)
        On the link scale, for factors of unit variance. The strongest comes first.
    n_iter_ : int
        The rounds that the fit took.

    Examples
    --------
    >>> rng = np.random.default_rng(0)
    >>> X, hidden = rng.normal(size=(200, 2)), rng.normal(size=(200, 1))
    >>> Y = rng.poisson(np.exp(X[:, :1] / 2 + hidden * np.linspace(-1, 1, 12)))
    >>> LatentFactors(family="poisson").fit(X, Y).n_factors_
    1
    """

    n_factors: Any = "auto"
    family: Any = None
    features: Any = None
    traits: Any = None
    spatial: Any = None
    random_effects: Any = None
    _: KW_ONLY
    verbose: Any = None

    _takes_offset: ClassVar[bool] = True
    _takes_links: ClassVar[bool] = True
    _takes_fractions: ClassVar[bool] = True

    def correlation(self) -> Any:
        """(m, m): the targets' correlations on the link scale, beyond what the features explain.

        They come from the factors, spatial terms and random effects. A target whose loadings are
        uncertain has correlations nearer 0. A Gaussian target's own noise counts too.
        """
        check_is_fitted(self)
        values = summaries.correlation(self.posterior_, self.axes_, self.n_factors_)
        return self.space_.label(values, self.space_.columns)

    def ordination(self, X: Any, Y: Any, offset: Any = None) -> Any:
        """(n, k): each row's likeliest factors, given its targets. They go with `loadings_`.

        The features' effects are left out, so this is a residual ordination. For an unconstrained
        one, fit on one column of zeros.
        """
        require_same_rows(X=X, Y=Y, offset=offset)
        features = self._features(X)
        codes = dense(encode(self.space_, Y)).astype(np.float64)
        if len(codes) != len(features):
            raise ValueError(f"Y has {len(codes)} rows, but X has {len(features)}.")
        kind = self._distribution(features, self._offset(offset, len(features)))
        kind = kind.given(*evidence_from_codes(self.space_, codes))
        spatial = self._places(self.study_.spatial)
        factors = summaries.residual_factors(self.posterior_, kind, features, spatial)
        names = pd.Index([f"factor {number + 1}" for number in range(self.n_factors_)])
        return self.space_.label(
            factors @ np.linalg.inv(self.axes_)[: self.n_factors_].T, index_of(X), names
        )

    def coefficients(self) -> pd.DataFrame:
        """A frame of ``target``, ``term``, ``estimate``, and a 95% interval, ``low`` and ``high``.

        A feature's term is the slope on the link scale at the features' means, curves and smooth
        part included, in raw units. A level is set against its feature's first. ``const`` is where
        that tangent meets 0.
        """
        check_is_fitted(self)
        return self.slopes_.frame("target")

    def trait_effects(self) -> pd.DataFrame:
        """How each of `coefficients` changes with each trait, when the other traits are held.

        A frame of ``trait``, ``term``, ``estimate``, and a 95% interval, ``low`` and ``high``.
        """
        check_is_fitted(self)
        if not self.trait_slopes_.owners:
            raise OptionError("The model has no traits.", "Fit it with {}.", Option("traits"))
        return self.trait_slopes_.frame("trait")

    def variance_partition(self, X: Any) -> pd.DataFrame:
        """Each target's shares of its variance on the link scale, over the rows of `X`.

        There is a column for each feature and each random effect, ``spatial`` if there are
        coordinates, and ``factors`` for the rest. Rows sum to 1. The features divide their joint
        share by how much each varies the target alone.
        """
        features = dense(computed(self._features(X)))
        if len(features) < 2:
            raise ValueError("A variance partition needs at least two rows of X.")
        sources = summaries.feature_sources(self.encoder_)
        spatial = self._places(self.study_.spatial)
        shares = summaries.variance_partition(self.posterior_, features, sources, spatial)
        return shares.set_axis(self.space_.columns)

    def _fit_raw(self, raw: RawData) -> None:
        study = StudyDesign.of(raw.X, raw.weights, self.spatial, self.random_effects)
        if (study.spatial or study.groups) and not self._keeps_columns:
            raise OptionError(
                "Transformed features no longer have columns for coordinates or random effects.",
                "Transform X beforehand, and leave {} out.",
                Option("features"),
            )
        self._study = study  # `_fit` keeps it, once the attributes of an earlier fit are gone
        try:
            super()._fit_raw(replace(raw, X=study.coded(raw.X)))
        finally:
            del self._study

    def _fit(self, data: TrainingData) -> None:
        self.study_ = self._study
        families = families_of(data.space, self.family)
        is_single = np.array([family.width == 1 or family.has_tied_slopes for family in families])
        purpose = "Only binary classification is supported, unless the classes have an order. "
        data.space.require(is_single, purpose + "LatentFactors", "binary, ordinal or numeric")
        n_factors = self._starting_factors(data.space)
        traits = read_traits(self.traits, data.space)
        self._check_size(data.X.shape[1], data.space.n_targets)
        if not self.study_.groups:  # each level needs its own rows
            data = data.sample(ample_rows(data.space.n_targets * (2 * data.X.shape[1] + n_factors)))
        data = data.merged()
        X, weights = self._raw_features(data), data.weights
        spatial, groups = (self._places(c) for c in (self.study_.spatial, self.study_.groups))
        terms = self._terms(X, weights, np.r_[spatial, groups])
        counts = dict(zip(groups.tolist(), map(len, self.study_.levels), strict=True))
        curved = terms.columns[terms.curved]
        shapes = field_shapes(X, weights, curved, spatial, counts, data.seed) if n_factors else []
        likelihood = Likelihood(data, families)
        fit = Fit(likelihood, X, terms(X), traits.design, shapes, self.n_jobs)
        fit.run(n_factors, data.seed, prune=is_auto(self.n_factors), verbose=self.verbose)
        self.posterior_ = LatentPosterior.of(fit, terms, X)
        self.axes_, n_clear = summaries.residual_axes(fit, X, spatial)
        self.n_factors_ = n_clear if is_auto(self.n_factors) else n_factors
        self.loadings_ = self.posterior_.loadings @ self.axes_[:, : self.n_factors_]
        contrasts = slopes.Contrasts.of(self.encoder_, self.posterior_, fit, X, spatial)
        self.slopes_ = slopes.target_slopes(contrasts, self.posterior_, fit, data.space)
        self.trait_slopes_ = slopes.trait_slopes(contrasts, self.posterior_, fit, traits)
        self.n_iter_ = fit.n_rounds

    def _distribution(self, X: Lazy, offset: Array | None) -> Kind:
        return self.posterior_.kind(self.space_, X, offset)

    def _features(self, X: Any, *, copy: bool = False) -> Lazy:
        if not self.__sklearn_is_fitted__():
            check_is_fitted(self)
        return super()._features(self.study_.coded(X), copy=copy)

    def _random_levels(self) -> dict[Hashable, tuple[str, ...]]:
        names = [self.encoder_.columns.labels[column] for column in self.study_.groups]
        return dict(zip(names, self.study_.levels, strict=True))

    def _preprocessing(self) -> tuple[Any, bool]:
        is_linear = isinstance(self.features, str) and self.features == "linear"
        return None if is_linear else self.features, self.standardize

    def _uses_inner_folds(self, space: TargetSpace) -> bool:
        return False

    @property
    def _is_smooth(self) -> bool:
        return self._keeps_columns

    @property
    def _keeps_columns(self) -> bool:
        """Whether the encoded features begin with the columns of X."""
        return self.features is None or (isinstance(self.features, str) and self.features != "rbf")

    def _starting_factors(self, space: TargetSpace) -> int:
        if is_auto(self.n_factors):
            return min(MAX_FACTORS, space.n_targets)
        least = 1 if self.study_.spatial or self.study_.groups else 0  # they act through factors
        if not (
            isinstance(self.n_factors, Integral) and least <= int(self.n_factors) <= space.n_targets
        ):
            raise ValueError(
                f"n_factors must be 'auto' or a whole number from {least} to {space.n_targets}, "
                f"the number of targets, not {self.n_factors!r}."
            )
        return int(self.n_factors)

    def _check_size(self, n_features: int, n_targets: int) -> None:
        most = min(MAX_TERMS, int(np.sqrt(MAX_COVARIANCES / n_targets)))
        if n_features > most:
            raise ValueError(
                f"LatentFactors takes at most {most} encoded features for {n_targets:,} targets, "
                f"not {n_features:,}. Reduce them, as with features=PCA(20), or give a column of "
                "many levels to random_effects."
            )

    def _raw_features(self, data: TrainingData) -> Array:
        if self.encoder_.kernel is not None:
            return dense(data.X)
        return dense(data.X) * self.encoder_.scale + self.encoder_.scaling.center

    def _places(self, columns: tuple[int, ...]) -> Array:
        """Where some numeric columns of X stand among the encoded features."""
        return np.searchsorted(self.encoder_.columns.numeric, np.array(columns, np.intp))

    def _terms(self, X: Array, weights: Array, reserved: Array) -> FixedTerms:
        """Of the features that vary, but for the `reserved` ones and their curves."""
        encoder = self.encoder_
        sources = np.arange(X.shape[1])
        if bent := [curve.column for curve in encoder.curves for _ in curve.names("")]:
            sources[-len(bent) :] = bent
        columns = np.flatnonzero(~np.isin(sources, reserved) & (np.ptp(X, axis=0) > 0))
        values = X[:, columns]
        is_curved = ((values > values.min(axis=0)) & (values < values.max(axis=0))).any(axis=0)
        is_curved &= self.features is None and is_curved.sum() <= MAX_CURVED
        return FixedTerms.of(X, weights, columns, encoder.scale[columns], is_curved)

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        if tags.classifier_tags is not None:
            tags.classifier_tags.multi_class = False
        return tags
