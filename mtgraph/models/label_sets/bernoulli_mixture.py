"""The conditional Bernoulli mixture (Li, Wang, Pavlu and Aslam, 2016), fitted by generalised EM.

It is a mixture of experts under a softmax gate, in which each expert has independent targets.
"""

from dataclasses import KW_ONLY
from functools import partial
from typing import Any

import numpy as np
from scipy import sparse
from scipy.special import log_softmax, softmax

from mtgraph import glm
from mtgraph._util.parameters import check_count, check_penalty
from mtgraph._util.progress import progress
from mtgraph.data.targets import TargetSpace, families_of
from mtgraph.data.training import TrainingData, ample_rows
from mtgraph.distributions.kind import Kind
from mtgraph.distributions.kinds.factor import FactorProduct
from mtgraph.distributions.kinds.mixture import Mixture
from mtgraph.distributions.logspace import normalise
from mtgraph.families import Categorical
from mtgraph.fitting.penalty import penalty_for
from mtgraph.inference import FactorGraph
from mtgraph.models.base import Model
from mtgraph.models.parameters import InferenceParameters, PenaltyParameters, estimator_dataclass
from mtgraph.models.states import by_state, holds, log_normalised
from mtgraph.rows import Array, Lazy, check_size, dense, linear_scores

N_STARTS = 5
START_ROUNDS = 30
FIRST_NEWTON_STEPS, NEWTON_STEPS = 20, 2  # a later M step need only improve the fit
TOLERANCE = 1e-3  # of the log-likelihood, relative


@estimator_dataclass
class BernoulliMixture(PenaltyParameters, InferenceParameters, Model):
    """P(y | x) = Σₖ gateₖ(x) Πᵢ Pₖ(yᵢ | x), with linear logits throughout, fitted by EM.

    Marginals, conditioning, counts and the F-measure decision are exact for any number of labels.
    Missing labels are summed out, and a target may have more than two states.

    Parameters
    ----------
    n_components : int
    alpha : "auto" or float
        The penalty. ``"auto"`` chooses one for the experts and one for the gate, by held-out
        likelihood.
    l1_ratio : float
        From 0 for ridge to 1 for the lasso.
    max_iter : int
        The most rounds of EM.

    The other parameters are those of any `Model`.

    Attributes
    ----------
    alpha_, gate_alpha_ : float
    coef_, intercept_ : (K C, d) and (K C,)
        In raw units, expert after expert. Each has a row for each column of the marginals.
    gate_coef_, gate_intercept_ : (K, d) and (K,)
    n_iter_ : int

    Examples
    --------
    >>> import mtgraph as mt
    >>> X, Y = [[0]] * 400, [[1, 1, 0], [0, 0, 1]] * 200
    >>> p = mt.BernoulliMixture(2).fit(X, Y).predict_distribution([[0]])
    >>> p.marginals().round(1), p.condition({0: 1}).marginals().round(1)
    (array([[0.5, 0.5, 0.5]]), array([[1., 1., 0.]]))
    """

    n_components: int = 10
    _: KW_ONLY
    max_iter: int = 20
    verbose: Any = None

    def _fit(self, data: TrainingData) -> None:
        check_count(self.n_components, "n_components")
        check_count(self.max_iter, "max_iter")
        n_scores = self.n_components * (len(data.space.marginal_columns[0]) + 1)
        data = data.sample(ample_rows(n_scores * (data.X.shape[1] + 1)))
        check_size((len(data), self.n_components, int(data.space.starts[-1])), 16)
        steps = _Steps(data, self.n_components)
        responsibilities = steps.start()
        penalties = [self._penalty(problem, data) for problem in steps.problems(responsibilities)]
        fits: list[Any] = [None, None]
        log_likelihoods = [-np.inf]
        for _ in progress(range(self.max_iter), "EM", self.verbose):
            problems = steps.problems(responsibilities)
            n_steps = FIRST_NEWTON_STEPS if fits[0] is None else NEWTON_STEPS
            fits = [
                glm.fit(problem, penalty, start, max_iter=n_steps, n_jobs=self.n_jobs)
                for problem, penalty, start in zip(problems, penalties, fits, strict=True)
            ]
            by_row, responsibilities = steps.posterior(*fits)
            log_likelihoods.append(data.weights @ by_row)
            if log_likelihoods[-1] - log_likelihoods[-2] <= TOLERANCE * abs(log_likelihoods[-1]):
                break
        experts, gate = (self.encoder_.to_raw(fit.coef, fit.intercept) for fit in fits)
        self.coef_, self.intercept_ = experts[0].T, experts[1]
        self.gate_coef_, self.gate_intercept_ = gate[0].T, gate[1]
        self.alpha_, self.gate_alpha_ = (penalty.alpha for penalty in penalties)
        self.n_iter_ = len(log_likelihoods) - 1

    def _penalty(self, problem: glm.Problem, data: TrainingData) -> glm.Penalty:
        # An expert's rows are often separable, so that no unpenalised optimum exists.
        alpha = glm.SEPARATION_ALPHA if check_penalty(self.alpha) == 0 else self.alpha
        return penalty_for(problem, data, alpha, self.l1_ratio, self.n_jobs)

    def _distribution(self, X: Lazy, offset: Array | None) -> Kind:
        space, width = self.space_, len(self.space_.marginal_columns[0])
        graph = FactorGraph(space.n_states)

        def expert(columns: slice) -> Kind:
            scores = Lazy(
                partial(linear_scores, self.coef_[columns].T, self.intercept_[columns]), X
            )
            unary = scores if space.is_binary else Lazy(partial(by_state, space), scores)
            return FactorProduct(space, graph, unary)

        experts = [expert(slice(at, at + width)) for at in range(0, len(self.intercept_), width)]
        gate = Lazy(partial(linear_scores, self.gate_coef_.T, self.gate_intercept_), X)
        return Mixture(experts, Lazy(partial(softmax, axis=1), gate))


class _Steps:
    """The E and M steps. `responsibilities` (n, K) are each row's posterior over experts."""

    def __init__(self, data: TrainingData, n_components: int) -> None:
        self.data, self.size, space = data, n_components, data.space
        self.Y = dense(data.Y)
        self.holds = holds(space, self.Y)
        self.families = families_of(TargetSpace.of_states(space.n_states)) * n_components

    def start(self) -> Array:
        """Those of the best of a few mixtures that ignore the features."""
        data, states = self.data, sparse.csr_array(self.holds, dtype=np.float64)
        frequencies = (data.counts @ states + 0.5) / (data.counts.sum() + 1)

        def run(seed: int) -> tuple[float, Array]:
            generator = np.random.default_rng([data.seed, seed])
            counts, sizes = (
                frequencies * generator.exponential(size=(self.size, len(frequencies))),
                np.ones(self.size),
            )
            for _ in range(START_ROUNDS):
                log_tables = log_normalised(data.space, np.log(counts))
                by_row, responsibilities = normalise(
                    states @ log_tables.T + np.log(sizes / sizes.sum())
                )
                weighted = responsibilities.T * data.counts
                counts, sizes = weighted @ states + frequencies, weighted.sum(axis=1) + 1
            return round(data.weights @ by_row, 6), responsibilities

        return max(map(run, range(N_STARTS)), key=lambda start: start[0])[1]

    def problems(self, responsibilities: Array) -> tuple[glm.Problem, glm.Problem]:
        """The regressions of all experts, and of the gate."""
        data = self.data
        # Each expert also sees one row's worth of all the data, which keeps its logits finite.
        responsibilities = responsibilities + 1 / (data.counts.sum() + 1)
        responsibilities /= responsibilities.sum(axis=1, keepdims=True)
        weights = np.repeat(responsibilities * data.weights[:, None], data.space.n_targets, axis=1)
        unit = data.unit_weight / self.size  # the experts share one pseudo-count
        gate = Categorical(n_states=self.size)
        return (
            glm.Problem(
                data.X,
                np.tile(self.Y, self.size),
                self.families,
                weights=weights,
                unit_weight=unit,
            ),
            glm.Problem(data.X, responsibilities[:, None], [gate], weights=data.weights),
        )

    def posterior(self, experts: glm.Coefficients, gate: glm.Coefficients) -> tuple[Array, Array]:
        """Each row's log-likelihood, and its responsibilities."""
        X, space = self.data.X, self.data.space
        scores = by_state(space, experts.scores(X).reshape(len(self.Y), self.size, -1))
        by_expert = np.einsum("nks,ns->nk", log_normalised(space, scores), self.holds)
        return normalise(by_expert + log_softmax(gate.scores(X), axis=1))
