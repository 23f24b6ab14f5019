"""The structured support vector machine, with margin rescaling (Tsochantaridis and others 2005).

A row's hinge loss is ``max_h [cost(y, h) + score(x, h)] - score(x, y)``. The loss supplies the
cost, `margins` finds the maximum, and `frank_wolfe` solves the dual.
"""

import warnings
from collections.abc import Callable
from dataclasses import KW_ONLY, replace
from functools import partial
from typing import Any

import numpy as np
from sklearn.exceptions import ConvergenceWarning

from mtgraph import glm, losses
from mtgraph._util.parameters import check_penalty, is_auto
from mtgraph._util.progress import progress
from mtgraph._util.search import follow_path
from mtgraph.data.features import shifted, sparing_center
from mtgraph.data.training import FEW_FOLDS, TrainingData, ample_rows
from mtgraph.distributions.base import Distribution
from mtgraph.distributions.kinds.factor import FactorProduct
from mtgraph.inference import engine_for
from mtgraph.models.parameters import estimator_dataclass
from mtgraph.models.undirected.base import (
    UndirectedModel,
    feature_spread,
    independent_problem,
)
from mtgraph.models.undirected.frank_wolfe import DualSolver
from mtgraph.models.undirected.layout import PairLayout, PairScores, row_cost
from mtgraph.models.undirected.margins import LossAugmentedMode
from mtgraph.rows import Array, dense

MANY_ROWS = 3000  # from here on, one fold is enough to choose the penalty
N_PENALTIES = 10  # half a decade apart
MAX_ROUNDS, TRIAL_ROUNDS, TRIAL_TOLERANCE = 300, 25, 0.05
CUT_COST = 2**15  # clique entries that take about as long as one graph cut


@estimator_dataclass
class StructuredSVM(UndirectedModel):
    """Scores each outcome as a `CRF` does, so that the truth wins by a margin: the rival's loss.

    It minimises the weighted sum of hinge losses plus ``alpha / 2 * |coefficients|²``, in which
    the scores at the features' centre count a thousandth. It has no probabilities: `predict` gives
    the best outcome.

    Parameters
    ----------
    graph : None, networkx graph, "tree" or "auto"
        By default there are no edges. Directions are ignored.
    loss : name, loss object or function
        The margin. Hamming loss counts the wrong labels. Losses other than Hamming, subset 0/1 and
        Fβ need at most 16,384 joint outcomes.
    alpha : "auto" or float
        The penalty, above 0. ``"auto"`` chooses it by held-out `loss`.
    submodular : bool
        Whether edges may only attract, so that graph cuts decide exactly on any binary graph.
    tol : float
        The duality gap at which to stop, as a share of the objective.
    max_treewidth, required_edges, forbidden_edges, inference
        As in `CRF`.
    family, standardize, features, n_jobs, random_state, verbose
        As in every model. Targets are binary or have states.

    Attributes
    ----------
    alpha_, objective_ : float
    duality_gap_ : float
        The share of the objective that may be left to gain.
    gap_is_certified_ : bool
        Whether inference proved every row's worst rival. Otherwise the true gap may be larger.
    non_empty_ : bool
        Whether the empty label set is ruled out, as a rival and as a prediction. It is under Fβ and
        Jaccard loss if no training row is empty, because it could then only lose.

    Examples
    --------
    >>> import mtgraph as mt
    >>> X, Y = [[-2], [-1], [1], [2]], [[0, 1], [0, 1], [1, 0], [1, 0]]
    >>> model = mt.StructuredSVM(mt.graphs.chain(2), alpha=0.1).fit(X, Y)
    >>> model.predict([[3]]), model.gap_is_certified_
    (array([[1, 0]]), True)
    """

    _: KW_ONLY
    loss: Any = "hamming"
    submodular: bool = False
    tol: float = 0.005

    _has_distribution = False

    def predict(self, X: Any, loss: Any = None, offset: Any = None) -> Any:
        """The outcome of highest score, in the form of Y. It is the same for every `loss`."""
        p = self._query(X, offset)
        return self._in_form_of_y(self._allowed(p).decode("subset"))

    def _has_marginals(self) -> bool:
        return False

    def _fit(self, data: TrainingData) -> None:
        # The intercepts have a small penalty. Centring X and dropping its constant columns keeps
        # the fit from depending on where the features have their zero.
        varies = dense(data.X.max(axis=0)) > dense(data.X.min(axis=0))
        X = data.X if varies.all() else data.X[:, np.flatnonzero(varies)]
        data = replace(data, X=shifted(X, center := sparing_center(X, data.weights)))
        layout = self._learn_layout(data)
        if check_penalty(self.alpha) == 0 or not 0 < self.tol < 1:
            raise ValueError("A StructuredSVM needs alpha above 0, and tol between 0 and 1.")
        if self.submodular:
            data.space.require(data.space.n_states == 2, "submodular=True", "binary")
        engine = engine_for(layout.graph, self._inference(layout))
        margin, data = losses.for_space(self.loss, data.space).as_margin(data.space), data.merged()
        data = replace(data, Y=dense(data.Y))
        self.non_empty_ = margin.judges_overlap and bool((data.Y == 1).any(axis=1).all())
        augmented_mode = LossAugmentedMode(layout, engine, margin, non_empty=self.non_empty_)
        solver = partial(self._solver, augmented_mode, data, _filled(data, layout))
        if is_auto(self.alpha):
            sample = data.sample(ample_rows(layout.n_columns * data.X.shape[1] + layout.n_pairs))
            of_sample = solver
            if sample is not data:
                of_sample = partial(self._solver, augmented_mode, sample, _filled(sample, layout))
            # The same penalty for each row, since a weaker one would only slow the solver.
            scale = float(data.weights.sum() / sample.weights.sum())
            self.alpha_ = self._choose_alpha(of_sample, sample) * scale
        else:
            self.alpha_ = float(self.alpha)

        final = solver(data.weights)
        rounds = progress(iter(range(MAX_ROUNDS)), "SVM", self.verbose)
        self.objective_, self.duality_gap_, self.gap_is_certified_ = final.solve(
            self.alpha_, self.tol, rounds
        )
        coef = np.zeros((len(varies), layout.n_columns))
        coef[varies] = final.coef
        self._store(PairScores(final.intercept - center @ final.coef, coef, final.couplings))
        if self.duality_gap_ > self.tol:
            warnings.warn(
                f"The SVM stopped at a duality gap of {self.duality_gap_:.1%}. Raise alpha or tol.",
                ConvergenceWarning,
                stacklevel=3,
            )

    def _inference(self, layout: PairLayout) -> str:
        """The approximate engine finds the modes of attractive models exactly, by graph cuts."""
        prefers_cuts = self.submodular and self.inference == "auto"
        if prefers_cuts and row_cost(engine_for(layout.graph)) > CUT_COST:
            return "approximate"
        return self.inference

    def _solver(
        self, augmented_mode: LossAugmentedMode, data: TrainingData, truth: Array, weights: Array
    ) -> DualSolver:
        rows = weights > 0
        examples = data.X[rows], data.Y[rows], truth[rows], weights[rows]
        return DualSolver(
            augmented_mode,
            *examples,
            submodular=self.submodular,
            seed=data.seed,
            n_jobs=self.n_jobs,
        )

    def _choose_alpha(self, solver: Callable[[Array], DualSolver], data: TrainingData) -> float:
        """The penalty of least held-out loss. Each fold's solver starts from its last solution."""
        alphas = feature_spread(data) * 10 ** (1 - np.arange(N_PENALTIES) / 2)
        held_out = data.held_out(FEW_FOLDS) * data.weights
        if len(held_out) < 2:
            return float(alphas[N_PENALTIES // 2])
        held_out = held_out[: 1 if len(data) >= MANY_ROWS else None]
        solvers = [solver(data.weights - held) for held in held_out]

        def held_out_loss(alpha: float) -> float:
            for each in solvers:
                each.solve(alpha, TRIAL_TOLERANCE, range(TRIAL_ROUNDS))
            total = sum(map(partial(self._error, data), solvers, held_out))
            return round(total, 8)  # rounding error must not break a tie

        # A sum of losses between 0 and 1 has a standard error of about its root, at most.
        path = progress(alphas, "SVM penalty", self.verbose)
        return follow_path(held_out_loss, path, patience=3, standard_error=np.sqrt)

    def _error(self, data: TrainingData, solver: DualSolver, weights: Array) -> float:
        """The weighted sum of the losses of `solver`'s predictions."""
        layout, loss, held = solver.layout, solver.margin.loss, data[weights > 0]
        unary = layout.unary(held.X @ solver.coef + solver.intercept)
        tables, inference = layout.tables(solver.couplings), self._inference(layout)
        p = FactorProduct(data.space, layout.graph, unary, tables, inference)
        allowed = self._allowed(Distribution(p)).kind
        H = allowed.map(lambda block: block.mode().values, n_jobs=self.n_jobs)
        counts = weights[weights > 0] * loss.row_counts(data.space, ~np.isnan(held.Y))
        return counts @ np.nan_to_num(loss.evaluate(data.space, held.Y, H))

    def _allowed(self, p: Distribution) -> Distribution:
        return p.non_empty() if self.non_empty_ else p


def _filled(data: TrainingData, layout: PairLayout) -> Array:
    """Y as integers. A missing cell costs nothing, but its neighbours see its likeliest state."""
    missing, guesses = np.isnan(data.Y), np.zeros(data.Y.shape, np.intp)
    if missing.any() and layout.n_pairs:
        problem = independent_problem(data)
        penalty = glm.choose_penalty(problem, data.held_out(FEW_FOLDS))
        scores = glm.fit(problem, penalty).scores(data.X)
        alone = PairLayout(data.space, layout.edges[:0])
        guesses = engine_for(alone.graph).mode(alone.unary(scores), np.empty(0))[0]
    return np.where(missing, guesses, data.Y).astype(np.intp)
