"""A mixture of fitted models, ``P(Y | x) = Σₖ wₖ Pₖ(Y | x)``.

The default is an ensemble of classifier chains (Read et al., 2011), averaged as distributions and
not by votes. With `bootstrap` it is bagging, by the Bayesian bootstrap (Rubin, 1981).
"""

import warnings
from collections.abc import Callable, Hashable, Sequence
from dataclasses import KW_ONLY
from typing import Any, NoReturn

import numpy as np
import pandas as pd
from joblib import Parallel, delayed
from sklearn.utils.validation import check_is_fitted

from mtgraph._util.progress import progress
from mtgraph.data.targets import Targets
from mtgraph.data.training import RawData
from mtgraph.distributions.kinds.mixture import Mixture
from mtgraph.errors import NoIntervalsWarning
from mtgraph.glm.refit import effective_size, half_width
from mtgraph.models.directed.bayes_net import ClassifierChain
from mtgraph.models.meta.base import Wrapper, fit_clone, require_distribution
from mtgraph.models.meta.resampling import (
    NO_REFITS,
    resampled,
    spread_factor,
    unpenalised,
    with_clusters,
)
from mtgraph.models.parameters import InferenceParameters, estimator_dataclass
from mtgraph.rows import check_weights

N_DEFAULT_CHAINS = 5


@estimator_dataclass
class Ensemble(InferenceParameters, Wrapper):
    """The mixture of several models' distributions, which answers every query that they do.

    Parameters
    ----------
    models : list of models
        By default five chains in random orders.
    weights : one number for each model
        By default equal.
    bootstrap : bool
        Fit each model on its own Bayesian bootstrap of the rows, or of the groups.
    n_jobs : int or None
        Members are fitted by joblib, and so on its Dask backend if that is active.

    Attributes
    ----------
    models_ : list of the fitted members
    weights_ : their weights, which sum to 1
    refits_ : list
        Under `bootstrap`, the members fitted again with next to no penalty, for `interval`.
    spread_factor_ : float
        From the refits' standard deviation to a standard error.

    Examples
    --------
    >>> import mtgraph as mt
    >>> X, Y = mt.datasets.election_survey()
    >>> chains = [mt.ClassifierChain(order="random", random_state=seed) for seed in range(3)]
    >>> mt.Ensemble(chains).fit(X, Y).predict(X, loss="f1").shape
    (944, 5)
    """

    models: Sequence[Any] | None = None
    _: KW_ONLY
    weights: Any = None
    bootstrap: bool = False

    def _members(self) -> Sequence[Any]:
        if self.models is None:
            seeds = range(N_DEFAULT_CHAINS)
            return [ClassifierChain(order="random", random_state=seed) for seed in seeds]
        return self.models

    @property
    def template(self) -> Any:
        members = self._members()
        return members[0] if isinstance(members, Sequence) and members else members

    @property
    def default_loss(self) -> Any:
        return self.loss  # the members' may differ

    def _linear_terms(self, X: Any) -> NoReturn:
        raise ValueError("An Ensemble has no one set of slopes. Ask a member to explain instead.")

    def _fitted(self) -> Any:
        return self.models_[0]

    def _read_targets(self, Y: Any, observed: Any, names: Any) -> Targets:
        """Y as all the members read it; closed under a hierarchy, if one of them has any."""
        require_distribution(self.template)  # `models` may be no list of models at all
        members = {id(model): require_distribution(model) for model in self._members()}
        readings = [model.as_member.read_targets(Y, observed, names) for model in members.values()]
        m = min(each.space.n_targets for each in readings)  # a hierarchy may add labels
        if len({(each.space.kinds[:m], each.space.states[:m]) for each in readings}) > 1:
            raise ValueError("The models declare different families. Give them all the same one.")
        return next((each for each in readings if each.space.hierarchy), readings[0])

    def _fit_members(self, raw: RawData) -> None:
        members = list(self._members())
        weights = check_weights(self.weights, len(members), "weights")
        raw = with_clusters(raw, self.seed_) if self.bootstrap else raw
        self.models_ = self._fit_each(members, raw, "Fitting members")
        self.weights_ = weights / weights.sum()
        self.refits_: list[Any] = []
        self.spread_factor_ = 1.0
        if self.bootstrap and (factor := spread_factor(self.models_, raw)) is not None:
            self.refits_ = self._fit_each(list(map(unpenalised, members)), raw, "Refitting")
            self.spread_factor_ = factor

    def _fit_each(self, models: list[Any], raw: RawData, task: str) -> list[Any]:
        generator = np.random.default_rng(self.seed_)
        fits = Parallel(self.n_jobs, prefer="threads", return_as="generator")(
            delayed(fit_clone)(model, resampled(raw, generator) if self.bootstrap else raw)
            for model in models
        )
        return list(progress(fits, task, self.verbose, len(models)))

    def effects(
        self, X: Any, feature: Hashable, sample_weight: Any = None, offset: Any = None
    ) -> pd.DataFrame:
        """The members' mean `effects`. A bootstrap adds 95% intervals: ``_low``, ``_high``.

        A bootstrap's estimates and intervals are those of `interval`.
        """
        if not self.bootstrap:
            check_is_fitted(self)
            return self._mean([m.effects(X, feature, sample_weight, offset) for m in self.models_])
        mean, low, high = self.interval(lambda fit: fit.effects(X, feature, sample_weight, offset))
        return pd.concat([mean, low.add_suffix("_low"), high.add_suffix("_high")], axis=1)

    def interval(
        self, statistic: Callable[[Any], Any], level: float = 0.95
    ) -> tuple[Any, Any, Any]:
        """A bootstrap's estimate of ``statistic(fitted model)``, and the two ends of its interval.

        They come from the `refits_`, as penalised fits would all share one bias. If there are none,
        the estimate is the members' mean, the ends are NaN, and a `NoIntervalsWarning` says why.

        Parameters
        ----------
        statistic : function
            From a fitted model to a number, an array or a frame.
        level : float
        """
        check_is_fitted(self)
        if not self.bootstrap or not 0 < level < 1:
            raise ValueError("An interval needs bootstrap=True, and a level between 0 and 1.")
        values = [statistic(model) for model in self.refits_ or self.models_]
        mean = self._mean(values)
        if not self.refits_:
            warnings.warn(NO_REFITS, NoIntervalsWarning, stacklevel=2)
            return mean, mean * np.nan, mean * np.nan
        n_fits = effective_size(self.weights_)
        # The mean of a few fits has an error of its own, and their spread is itself an estimate.
        variance = (
            self._mean([(value - mean) ** 2 for value in values]) * (n_fits + 1) / (n_fits - 1)
        )
        reach = half_width(self.spread_factor_ * variance**0.5, n_fits - 1, level)
        return mean, mean - reach, mean + reach

    def _mean(self, values: list[Any]) -> Any:
        return sum(weight * value for weight, value in zip(self.weights_, values, strict=True))

    def _query(self, X: Any, offset: Any, *, copy: bool = False) -> Any:
        check_is_fitted(self)
        members = [model.as_member.query(X, offset, copy=copy).kind for model in self.models_]
        return self._for_users(Mixture(members, self.weights_), X)
