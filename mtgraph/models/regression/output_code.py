"""Regress on a code of the targets, and decode the prediction."""

from dataclasses import KW_ONLY, replace
from functools import partial
from typing import Any, Protocol

import numpy as np
from scipy.special import logit

from mtgraph import glm
from mtgraph.data.training import TrainingData
from mtgraph.distributions.kind import Kind
from mtgraph.distributions.kinds.normal import Normal
from mtgraph.fitting.linear import LinearMap
from mtgraph.fitting.out_of_fold import out_of_fold
from mtgraph.models.parameters import estimator_dataclass
from mtgraph.models.regression.base import LabelsOrNumbers, independent_labels, require_observed
from mtgraph.models.regression.residuals import held_out_errors, residual_covariance
from mtgraph.models.regression.ridge import fit_ridge
from mtgraph.rows import Array, Lazy, Matrix, dense

CALIBRATION_VALUES = 2**20


class Decoder(Protocol):
    """Fitted state that turns codes (n, k) into estimates of the targets' means (n, m)."""

    def __call__(self, codes: Array, /) -> Array: ...


@estimator_dataclass
class OutputCodeModel(LabelsOrNumbers):
    """Ridge regression of a code. A subclass supplies `_code`, and may tune its decoder.

    Numbers are normal around the decoded prediction. Labels are independent, with probabilities
    that a logistic fit to held-out predictions gives.
    """

    n_components: int | None = None
    _: KW_ONLY
    alpha: Any = "auto"
    family: Any = None

    _shares_alpha = False

    def _code(self, Y: Array, data: TrainingData) -> tuple[Array, Decoder]:
        """The codes (n, k) of `Y`, with nothing missing, and their decoder."""
        raise NotImplementedError

    def _tuned(self, decoder: Any, held_out: Array, data: TrainingData) -> Decoder:
        """The decoder, adapted to the errors of the `held_out` codes."""
        return decoder

    def _fit(self, data: TrainingData) -> None:
        self._require_binary_or_gaussian()
        data = replace(data, Y=dense(data.Y))
        if not data.space.is_binary:
            require_observed(data)
        linear, self.alpha_, self.decoder_, held_out = self._fit_code(data)
        self.linear_ = LinearMap(*self.encoder_.to_raw(linear.coef, linear.intercept))
        self.n_components_ = len(linear.intercept)
        if np.isnan(data.Y).any():  # the imputation saw every row, so those were not truly held out
            held_out = out_of_fold(self._fit_predict, data)
        if data.space.is_binary:
            self.calibration_ = _calibrate(held_out, data)
        else:
            self.covariance_ = residual_covariance(held_out_errors(held_out, data), data)

    def _fit_code(self, data: TrainingData) -> tuple[LinearMap, Array, Decoder, Array]:
        Y = data.Y
        if np.isnan(Y).any():
            guess = fit_ridge(data, self.alpha, self.n_jobs).linear(data.X)
            Y = np.where(np.isnan(Y), guess.clip(0, 1) if data.space.is_binary else guess, Y)
        codes, decoder = self._code(Y, data)
        linear, alpha, held_out = fit_ridge(
            replace(data, Y=codes), self.alpha, self.n_jobs, shared=self._shares_alpha
        )
        held_out = np.where(np.isnan(held_out), codes, held_out)
        decoder = self._tuned(decoder, held_out, data)
        return linear, alpha, decoder, decoder(held_out)

    def _fit_predict(self, training: TrainingData, X: Matrix) -> Array:
        linear, _, decoder, _ = self._fit_code(training)
        return decoder(linear(X))

    def _distribution(self, X: Lazy, offset: Array | None) -> Kind:
        means = Lazy(self.decoder_, Lazy(self.linear_, X))
        if not self.space_.is_binary:
            return Normal(self.space_, means, self.covariance_)
        return independent_labels(self.space_, Lazy(partial(_log_odds, *self.calibration_), means))


def _calibrate(scores: Array, data: TrainingData) -> tuple[Array, Array]:
    """Slopes on `_terms`, and each label's intercept (m,), from one logistic fit (Platt 1999).

    Rare labels could not support slopes of their own, so a label enters only by its frequency.
    """
    on, seen = data.weights @ (data.Y == 1), data.weights @ ~np.isnan(data.Y)
    prior = logit((on + 0.5) / (seen + 1))
    rows = slice(None, None, scores.size // CALIBRATION_VALUES + 1)
    Y = np.where(np.isnan(scores[rows]), np.nan, data.Y[rows])
    terms = [*_terms(np.nan_to_num(scores[rows])), np.broadcast_to(prior, Y.shape)]
    problem = glm.Problem(
        np.column_stack([term.ravel() for term in terms]),
        Y.reshape(-1, 1),
        weights=data.weights[rows].repeat(Y.shape[1]),
    )
    fitted = glm.fit(problem, glm.Penalty(0.1))
    return fitted.coef[:-1, 0], fitted.intercept + fitted.coef[-1] * prior


def _terms(scores: Array) -> list[Array]:
    return [scores, logit(scores.clip(0.01, 0.99))]


def _log_odds(slopes: Array, intercepts: Array, scores: Array) -> Array:
    return np.tensordot(slopes, _terms(scores), 1) + intercepts
