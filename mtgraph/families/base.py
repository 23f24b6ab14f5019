"""What every family supplies: to queries, to the solver and to statsmodels."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from enum import Enum, auto
from typing import Any, ClassVar, NamedTuple, Self

import numpy as np

from mtgraph.families.links import Link
from mtgraph.families.supports import Support
from mtgraph.rows import Array

# The solver stops on a gain that is small relative to the loss. Unless a deviance has a floor at
# its rounding error, a perfect fit goes on improving for ever.
ROUNDING = float(np.finfo(np.float64).eps)


class Dispersion(Enum):
    """The part that a family's dispersion plays, which decides how it is estimated."""

    NONE = auto()
    """The mean fixes the variance."""
    SCALE = auto()
    """It multiplies the variance, so coefficients do not depend on it. Pearson's estimate."""
    SHAPE = auto()
    """It changes the coefficients, and is estimated in turn with them by maximum likelihood."""


class Derivatives(NamedTuple):
    """Each cell's negative log-likelihood, and its first two derivatives in the scores.

    `loss` is (n, T), up to a constant; `slope` and `curvature` are shaped as the scores. Where a
    cell has several scores, `curvature` only approximates the diagonal of their Hessian, and
    `product` multiplies by the Hessian itself.
    """

    loss: Array
    slope: Array
    curvature: Array
    product: Callable[[Array], Array] | None = None

    def damped(self, damping: float) -> "Derivatives":
        """With enough curvature that no cell's own Newton step exceeds 1 / `damping`."""
        curvature = np.maximum(self.curvature, damping * np.abs(self.slope))
        if (product := self.product) is None:
            return self._replace(curvature=curvature)
        extra = curvature - self.curvature
        return self._replace(curvature=curvature, product=lambda V: product(V) + extra * V)


class Estimates(NamedTuple):
    """One fitted regression, to be reported by statsmodels.

    Attributes
    ----------
    design, y : frame (n, p) whose first column is the constant, and series (n,)
    coef : (p, width)
    covariance : (p * width, p * width), of the flattened `coef`
    weights : (n,), which count repeats unless `is_sampled`
    shape_covariance : (2, p + 2), optional
        Of the log-dispersion and the auxiliary parameter, with `coef` and then with each other.
    """

    design: Any
    y: Any
    coef: Array
    covariance: Array
    dispersion: float
    states: list[str]
    weights: Array
    offset: Array | None
    is_sampled: bool
    shape_covariance: Array | None = None


@dataclass(frozen=True, kw_only=True)
class Family(ABC):
    """The distribution of one target, given its linear scores.

    Methods take `scores` of shape (..., width), and return (...) unless they say otherwise. Values,
    levels and `dispersion` broadcast against (...). States are coded 0, 1, 2 and so on.

    Parameters
    ----------
    link : str, optional
        The name of one of the family's `links`; by default the first.
    """

    link: str = ""

    name: ClassVar[str]
    """What ``family=`` calls it, and the kind of its targets in a `TargetSpace`."""
    support: ClassVar[Support]
    links: ClassVar[tuple[Link, ...]]
    dispersion_role: ClassVar[Dispersion]
    statsmodels_name: ClassVar[str | None] = None
    """Its twin in ``statsmodels.genmod.families``, if it has one."""
    auxiliary_name: ClassVar[str | None] = None
    """The field of a second parameter that each target has, if any. None there means estimated."""
    has_orthogonal_shapes: ClassVar[bool] = True
    """Whether estimating those two parameters leaves the coefficients' errors as they are."""
    has_tied_slopes: ClassVar[bool] = False
    """Whether its scores differ only by their intercepts."""
    is_shift_invariant: ClassVar[bool] = False
    """Whether adding one number to all its scores changes nothing."""

    def __post_init__(self) -> None:
        names = [link.name for link in self.links]
        if not self.link:
            object.__setattr__(self, "link", names[0])
        elif self.link not in names:
            raise ValueError(
                f"The {self.name} family has no {self.link} link: use {' or '.join(names)}. "
                f"family={self.name!r} gives the {names[0]} link."
            )

    @classmethod
    def aliases(cls) -> dict[str, "Family"]:
        """More lower-case names for ``family=``, and the family that each stands for."""
        return {}

    def with_states(self, n_states: int) -> "Family":
        """This family, for a target that has `n_states`."""
        return self

    @property
    def link_function(self) -> Link:
        """The `Link` that `link` names."""
        return next(link for link in self.links if link.name == self.link)

    @property
    def n_states(self) -> int:
        """The number of states, or 0 for numbers."""
        return 0

    @property
    def width(self) -> int:
        """The number of scores."""
        return 1

    @property
    def has_dispersion(self) -> bool:
        """Whether the variance has a parameter of its own."""
        return self.dispersion_role is not Dispersion.NONE

    @property
    def has_scale(self) -> bool:
        """Whether that parameter is a factor on the variance."""
        return self.dispersion_role is Dispersion.SCALE

    @property
    def twin_has_scale(self) -> bool:
        """Whether statsmodels takes the dispersion as its ``scale``."""
        return self.has_scale

    @property
    def has_auxiliary(self) -> bool:
        """Whether it has a second parameter beside its dispersion, as a Tweedie has its power."""
        return self.auxiliary_name is not None

    @property
    def auxiliary(self) -> Any:
        """That parameter, or where its estimate starts. NaN if there is none."""
        return np.nan

    def with_auxiliary(self, values: Any) -> Self:
        """This family with that parameter fixed. `values` broadcast as a dispersion does."""
        return replace(self, **{self.auxiliary_name: values}) if self.auxiliary_name else self

    def for_targets(self, targets: Any) -> Self:
        """This family for some of its `targets`, if each has its own auxiliary parameter."""
        return self.with_auxiliary(self.auxiliary[targets]) if np.ndim(self.auxiliary) else self

    @property
    def declared_order(self) -> Sequence[Any]:
        """The target's values from lowest to highest, if the user listed them."""
        return ()

    @property
    def declared_on(self) -> Any:
        """The target's value that counts as on, or None unless the user named it."""
        return None

    @property
    def is_softmax(self) -> bool:
        """Whether the log-odds between states are linear in the scores."""
        return False

    # Queries.

    @abstractmethod
    def mean(self, scores: Array) -> Array:
        """The expected value, or the expected code of a state."""

    @abstractmethod
    def variance(self, scores: Array, dispersion: Any = 1.0) -> Array:
        """The variance of the value, or of the code of a state."""

    @abstractmethod
    def log_density(self, y: Array, scores: Array, dispersion: Any = 1.0) -> Array:
        """The log-probability or log-density of `y`, which has no NaN."""

    @abstractmethod
    def log_probabilities(self, scores: Array, dispersion: Any = 1.0) -> Array:
        """(..., states). A number has the states off, at 0, and on."""

    @abstractmethod
    def cdf(self, y: Array, scores: Array, dispersion: Any = 1.0) -> Array:
        """P(target ≤ y)."""

    @abstractmethod
    def quantile(self, levels: Any, scores: Array, dispersion: Any = 1.0) -> Array:
        """The inverse of `cdf`, as floats."""

    @abstractmethod
    def mode(self, scores: Array, dispersion: Any = 1.0) -> Array:
        """The likeliest value."""

    @abstractmethod
    def shortfall(self, y: Array, scores: Array, dispersion: Any = 1.0) -> Array:
        """``E[max(y - target, 0)]``, from which absolute and pinball losses follow."""

    def draw(
        self,
        levels: Array,
        scores: Array,
        dispersion: Any,
        generator: np.random.Generator,
        *,
        shared: bool,
    ) -> Array:
        """Random values, by inverting uniform `levels` or, where that is slow, from `generator`.

        With `shared`, the numbers taken from `generator` must not depend on the scores, so that a
        row's draws are the same whichever rows come with it.
        """
        return self.quantile(np.maximum(levels, 1e-300), scores, dispersion)

    # Fitting. Scores are (n, T, width), for n rows of T targets. Y is (n, T, 1), or each state's
    # share (n, T, K) if the support is multi-state.

    @abstractmethod
    def derivatives(self, scores: Array, Y: Array, dispersion: Array) -> Derivatives:
        """The unweighted terms of every cell, at `dispersion` (T,). A scale counts as 1."""

    @abstractmethod
    def start(self, average: Array) -> Array:
        """(T, width): the scores that predict the `average` (T, ...) of Y."""

    def statistics(self, Y: Array) -> list[Array]:
        """Y, then any other arrays of its shape whose sums over rows `unseen` needs."""
        return [Y]

    @abstractmethod
    def unseen(self, sums: Array) -> tuple[Array, Array]:
        """Which targets (T, 1) lack an outcome, and so have no finite intercept, and the value of
        Y (T, ...) to add a little of. `sums` are the weighted sums of the `statistics`."""

    @abstractmethod
    def is_saturated(self, scores: Array) -> Array:
        """Whether some outcome is all but impossible, as it becomes under perfect separation."""

    # The dispersion. Estimates are made of sums over cells, so they add over blocks of rows.

    def start_dispersion(self, average: Array, presence: Array) -> Array:
        """(T,): where estimates start, given each target's `average` and its share above 0."""
        return np.ones(len(average))

    def pearson_squares(self, y: Array, scores: Array) -> Array:
        """The squared Pearson residuals at a dispersion of 1. Their mean estimates a scale."""
        return (y - self.mean(scores)) ** 2 / self.variance(scores)

    def least_dispersion(self, size: Any) -> Any:
        """The floor on an estimate, for values up to `size`: a perfect fit still has a density."""
        return 1e-14

    # statsmodels.

    @classmethod
    def from_statsmodels(cls, twin: Any) -> Self:
        """The family with the link, and any other parameters, of its statsmodels `twin`."""
        theirs = type(twin.link).__name__.lower()
        ours = {link.statsmodels_name.lower(): link.name for link in cls.links}
        return cls(link=ours.get(theirs, theirs))

    def to_statsmodels(self, dispersion: Any = 1.0) -> Any:
        """A new statsmodels family."""
        if self.statsmodels_name is None:
            raise ValueError(f"statsmodels has no GLM family like {self.name!r}.")
        from statsmodels.genmod import families

        return getattr(families, self.statsmodels_name)(self.link_function.to_statsmodels())

    def statsmodels_results(self, fit: Estimates) -> Any:
        """The statsmodels results object for `fit`."""
        from statsmodels.genmod.generalized_linear_model import GLM, GLMResults, GLMResultsWrapper

        twin = self.to_statsmodels(fit.dispersion)
        weights = {"var_weights" if fit.is_sampled else "freq_weights": fit.weights}
        model = GLM(fit.y, fit.design, twin, offset=fit.offset, **weights)
        scale = fit.dispersion if self.twin_has_scale else 1.0
        results = GLMResults(model, fit.coef[:, 0], fit.covariance / scale, scale)
        results.fit_history = {"iteration": 0}
        return GLMResultsWrapper(results)


def fisher_scoring(
    link: Link,
    scores: Array,
    Y: Array,
    variance: Callable[[Array], Array],
    half_deviance: Callable[[Array], Array],
) -> tuple[Derivatives, Array]:
    """A GLM's derivatives with the expected curvature, and the means (McCullagh and Nelder, 1989).

    With μ' the derivative of the mean in the score, the slope is (μ - y) μ' / V(μ), and the
    curvature is μ'² / V(μ). `variance` and `half_deviance` are functions of the mean.
    """
    inside = np.clip(scores, *link.bounds)
    mean = link.mean(inside)
    rate = link.slope(inside, mean)
    gain = rate / variance(mean)
    slope, loss = (mean - Y) * gain, half_deviance(mean)
    if (scores != inside).any():  # beyond the bounds the loss goes on as a straight line
        loss = loss + np.maximum(slope * (scores - inside), 0)
    return Derivatives(loss[..., 0], slope, rate * gain), mean


def targets_by_family(families: Sequence[Family]) -> dict[Family, Array]:
    """The targets of each of the `families` (m,), which come in the order of their first."""
    targets: dict[Family, list[int]] = {}
    for target, family in enumerate(families):
        targets.setdefault(family, []).append(target)
    return {family: np.array(columns) for family, columns in targets.items()}


def likelihood_results(model: Any, params: Array, covariance: Array) -> Any:
    """What the results of a statsmodels `model` are made from, as if it had fitted `params`."""
    from statsmodels.base.model import LikelihoodModelResults

    results = LikelihoodModelResults(model, params, covariance)
    results.mle_retvals, results.mle_settings = {"converged": True}, {"optimizer": "newton"}
    results.cov_type = "nonrobust"
    return results
