"""The contract of a kind of distribution: queries on arrays, each with its own exactness."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from functools import wraps
from typing import Any, ClassVar, NamedTuple, Self, TypeVar

import numpy as np

from mtgraph.data.targets import TargetSpace
from mtgraph.distributions.random_stream import RandomStream
from mtgraph.inference.weighted import WeightedOutcomes
from mtgraph.rows import Array, Rows, computed, dense, map_blocks
from mtgraph.rules.allowed import Allowed
from mtgraph.rules.hierarchy import hierarchy_rules

Value = TypeVar("Value")
MAX_EFFORT = 4


class Answer(NamedTuple):
    """What a query returns for n rows.

    Attributes
    ----------
    values : an array, or a tuple of arrays, with rows first
    exact : bool, or (n,) booleans
        Whether the values are exact or, for a search, proved to be the best.
    error : float, or (n,) floats
        What an estimate's largest error stays within, in 95% of rows or more: in nats for
        logarithms, and else as a probability. A statistic of numbers gives it as a share of twice
        their standard deviation, which is at most 1 for a label. It is 0 if nothing was estimated.
    """

    values: Any
    exact: Any
    error: Any = 0.0

    def with_values(self, values: Any, *sources: "Answer | WeightedOutcomes") -> "Answer":
        """`values` from this answer and other `sources`: exact if all are, and errors add up."""
        exact, error = self.exact, self.error
        for source in sources:
            exact, error = exact & source.exact, error + source.error
        return Answer(values, exact, error)

    def with_error(self, error: Any) -> "Answer":
        """The same answer, where `with_values` would misjudge its `error`."""
        return Answer(self.values, self.exact, error)

    def with_rows(self, rows: Array, other: "Answer") -> "Answer":
        """A copy in which `rows` are those of `other`."""
        arrays = tuple(map(np.array, self.arrays()))
        for array, new in zip(arrays, other.arrays(), strict=True):
            array[rows] = new
        return Answer.of_arrays(arrays)

    @property
    def exact_by_row(self) -> Array:
        """(n,)"""
        return np.full(len(self._parts[0]), self.exact)

    @property
    def error_by_row(self) -> Array:
        """(n,)"""
        return np.full(len(self._parts[0]), self.error, np.float64)

    def arrays(self) -> tuple[Array, ...]:
        """The answer as arrays with rows first, which can be stacked."""
        return *self._parts, self.exact_by_row, self.error_by_row

    @classmethod
    def of_arrays(cls, arrays: tuple[Array, ...]) -> "Answer":
        """The inverse of `arrays`."""
        return cls(arrays[0] if len(arrays) == 3 else arrays[:-2], *arrays[-2:])

    @property
    def _parts(self) -> tuple[Array, ...]:
        return self.values if isinstance(self.values, tuple) else (self.values,)


class UndefinedQueryError(ValueError):
    """A kind has no answer to a query, not even an estimate."""


def cached(method: Callable[[Any], Value]) -> Callable[[Any], Value]:
    """Compute a block's method once. Callers must not write to the result."""

    @wraps(method)
    def recall(kind: "Kind") -> Value:
        if method not in kind.cache:
            kind.cache[method] = method(kind)
        return kind.cache[method]

    return recall


class Kind(ABC):
    """P(Y | x) for n rows, over m targets with S states in all. Outcomes are codes.

    A kind is lazy and immutable. Queries are asked only of a *block*: few enough rows to work on
    at once, with every `Lazy` computed. No query fails or gives NaN on an impossible row.

    The one primitive is evidence. `given` multiplies the distribution by ``exp(log_weights)`` and
    fixes numeric targets at `known`, without computing anything, and every query honours the two.

    To write a kind, subclass `derived.BaseKind`, which needs only `log_mass` and `sample`.

    Attributes
    ----------
    row_fields : the names of the attributes that have an entry for each row
        Each is None, or an array, sparse matrix, `Lazy` or kind of n rows, or a tuple of these.
    log_weights : (n, S) or None
        A score for each state; ``-inf`` rules the state out.
    known : (n, m) or None
        The values of numeric targets, and NaN elsewhere.
    seed : int
        The seed of the draws behind estimates.
    effort : int
        An estimate should take about ``4 ** effort`` times its usual work. `estimates` raises it.
    inference : {"auto", "exact", "approximate"}
    """

    row_fields: ClassVar[tuple[str, ...]] = ()
    effort = 0
    inference = "auto"

    def __init__(self, space: TargetSpace, n_rows: int) -> None:
        self.space, self.n_rows = space, n_rows
        self.log_weights: Any = None
        self.known: Any = None
        self.seed = 0
        self.cache: dict[Any, Any] = {}

    # Queries, for a block.

    @abstractmethod
    def log_mass(self) -> Answer:
        """(n,): the log of the total weight, evidence included; ``-inf`` if it is impossible."""

    @abstractmethod
    def sample(self, size: int, stream: RandomStream) -> Answer:
        """(n, size, m) of ``space.dtype``: independent draws."""

    @abstractmethod
    def log_scores(self, outcomes: Array) -> Answer:
        """(n, K): the terms of `log_mass` for complete `outcomes` (n or 1, K, m)."""

    @abstractmethod
    def log_prob(self, codes: Array) -> Answer:
        """(n,): the log-probability of `codes` (n, m), with NaN cells summed out."""

    @abstractmethod
    def state_marginals(self) -> Answer:
        """(n, S): the probability of each state; 0 in an impossible row."""

    @abstractmethod
    def sum_product(self) -> Answer:
        """`log_mass` and `state_marginals`, which one pass often gives, with the latter's error."""

    @abstractmethod
    def marginals(self) -> Answer:
        """(n, columns), as `TargetSpace.marginal_columns` lays them out."""

    @abstractmethod
    def joint(self, columns: list[int]) -> Answer:
        """(n, K): the flat joint table of some targets. A count has the states off and on."""

    @abstractmethod
    def probability(self, log_weights: Array | None, known: Array | None) -> Answer:
        """(n,): the share of the mass that more evidence leaves. Its scores are 0 or ``-inf``."""

    @abstractmethod
    def count_probabilities(self) -> Answer:
        """(n, m + 1): P(exactly s targets are on)."""

    @abstractmethod
    def size_moments(self, on_scores: Array, off_scores: Array) -> Answer:
        """(n, Q, m): ``E[yᵢ exp(on_scores[q] s + off_scores[q] (m - s))]``, with s labels on."""

    @abstractmethod
    def mean(self) -> Answer:
        """(n, m), as numbers."""

    @abstractmethod
    def variance(self) -> Answer:
        """(n, m)"""

    @abstractmethod
    def covariance(self, columns: list[int]) -> Answer:
        """(n, k, k), for k targets."""

    @abstractmethod
    def quantile(self, q: float) -> Answer:
        """(n, m), as codes."""

    @abstractmethod
    def shortfall(self, levels: Array) -> Answer:
        """(n, m): ``E[max(levels - y, 0)]``."""

    @abstractmethod
    def precedence(self) -> Answer:
        """(n, m, m): P(yᵢ < yⱼ), with a tie counting half."""

    @abstractmethod
    def entropy(self) -> Answer:
        """(n,), in nats."""

    @abstractmethod
    def mode(self) -> Answer:
        """(n, m): the likeliest outcome."""

    @abstractmethod
    def top_k(self, k: int) -> Answer:
        """The likeliest outcomes (n, k, m), best first, and their log-probabilities (n, k)."""

    @abstractmethod
    def weighted_outcomes(self) -> WeightedOutcomes:
        """All the outcomes, or a sample. Ask for as few rows as `work_per_listed_row` allows."""

    @abstractmethod
    def is_possible(self) -> Array:
        """(n,): whether the evidence leaves any outcome."""

    # Structure, for rules.

    def allowed(self) -> Allowed:
        """What a decision may be: it obeys the hierarchy, the evidence and what binds inner kinds.

        A kind adds what it forbids by design, and not what merely has probability 0.
        """
        alike = (kind for kind in self._inner_kinds() if kind.space.names == self.space.names)
        if inner := [kind.allowed() for kind in alike]:
            return Allowed.in_any(inner).with_scores(self.log_weights)
        return Allowed(self.space, hierarchy_rules(self.space)).with_scores(self.log_weights)

    def as_factors(self) -> "Kind | None":
        """The same weights as a `FactorProduct`, if there is one. Rules are compiled with it.

        It may have latent targets after this kind's own, which are to be summed out.
        """
        return None

    # Costs. They choose methods and the sizes of blocks, and never say what is exact.

    @abstractmethod
    def is_tractable(self) -> Array | bool:
        """Whether `sum_product` under more evidence is a better way than `weighted_outcomes`."""

    @property
    @abstractmethod
    def work_per_row(self) -> int:
        """About how many numbers one row takes to work on. It must not compute any `Lazy`."""

    @property
    @abstractmethod
    def work_per_listed_row(self) -> int:
        """The same for `weighted_outcomes`."""

    @property
    def ancestral_order(self) -> Array:
        """(m,): the targets in an order in which evidence on the first few costs least."""
        return np.arange(self.space.n_targets)

    # Effort. The kinds in `row_fields` share it.

    @property
    def max_effort(self) -> int:
        """The budget: the greatest `effort` that a row may be given."""
        return min((kind.max_effort for kind in self._inner_kinds()), default=MAX_EFFORT)

    @property
    def accepts_any_error(self) -> bool:
        """Whether the user would rather have the best effort than a refusal."""
        inner = (kind.accepts_any_error for kind in self._inner_kinds())
        return self.inference == "approximate" or any(inner)

    def with_effort(self, effort: int) -> Self:
        def raised(value: Any) -> Any:
            return value.with_effort(effort) if isinstance(value, Kind) else value

        return self._with_rows(slice(None), raised).replace(effort=effort)

    def _inner_kinds(self) -> list["Kind"]:
        fields = (getattr(self, name) for name in self.row_fields)
        values = (v for field in fields for v in (field if isinstance(field, tuple) else (field,)))
        return [value for value in values if isinstance(value, Kind)]

    # Rows and evidence. These also work before the kind is cut into blocks.

    def __len__(self) -> int:
        return self.n_rows

    def __getitem__(self, rows: Rows) -> Self:
        """The rows in a slice or an array of positions."""
        return self._with_rows(rows, lambda value: value[rows])

    def block(self, rows: Rows = slice(None)) -> "Kind":
        """Those rows, ready for queries."""
        return self._with_rows(
            rows,
            lambda value: value.block(rows) if isinstance(value, Kind) else computed(value[rows]),
        )

    def map(
        self, query: Callable[..., Any], *inputs: Any, work: int = 0, n_jobs: int | None = 1
    ) -> Any:
        """Stack the arrays ``query(block, *its rows of inputs)``, which take `work` more a row."""

        def on_rows(rows: slice) -> Any:
            return query(self.block(rows), *(dense(values[rows]) for values in inputs))

        return map_blocks(on_rows, self.n_rows, self.work_per_row + work, n_jobs)

    def replace(self, **changes: Any) -> Self:
        """A copy with some attributes changed."""
        changed = object.__new__(type(self))  # copy.copy would double a one-row query's overhead
        vars(changed).update(vars(self), cache={}, **changes)
        return changed

    def given(self, log_weights: Array | None, known: Array | None = None) -> Self:
        """This distribution with more evidence, for each row or in one row for all."""
        changes = {}
        if log_weights is not None:
            if self.log_weights is not None:
                log_weights = log_weights + without_repeats(self.log_weights)
            changes["log_weights"] = self._for_each_row(log_weights)
        if known is not None:
            if self.known is not None:
                known = _merged(self.space, without_repeats(self.known), known)
            changes["known"] = self._for_each_row(known)
        return self.replace(**changes)

    def given_where_consistent(
        self, log_weights: Array | None, known: Array | None
    ) -> tuple[Self, Array | float]:
        """`given`, without an error where `known` contradicts the values that are known already.

        Those rows keep their values. The second result is ``-inf`` for them, and 0 for the rest.
        """
        if known is None or self.known is None:
            return self.given(log_weights, known), 0.0
        clash = (np.abs(known - self.known) > 0).any(axis=1)
        known = np.where(np.isnan(self.known), known, self.known)
        return self.given(log_weights, known), np.where(clash, -np.inf, 0.0)

    def first_impossible_row(self, n_jobs: int | None) -> int | None:
        """The first row in which the evidence leaves no outcome, if there is one."""
        rows = np.flatnonzero(~self.map(lambda block: block.is_possible(), n_jobs=n_jobs))
        return int(rows[0]) if rows.size else None

    @property
    def has_evidence(self) -> bool:
        return self.log_weights is not None or self.known is not None

    @property
    def stream(self) -> RandomStream:
        """The random numbers behind estimates, which are the same for every row."""
        return RandomStream((self.seed,), shared=True)

    def _for_each_row(self, values: Array) -> Array:
        return np.broadcast_to(values, (self.n_rows, values.shape[1]))

    def _with_rows(self, rows: Rows, take: Callable[[Any], Any]) -> Self:
        fields = {
            name: tuple(map(take, value)) if isinstance(value, tuple) else take(value)
            for name in ("log_weights", "known", *self.row_fields)
            if (value := getattr(self, name)) is not None
        }
        n_rows = len(range(self.n_rows)[rows] if isinstance(rows, slice) else rows)
        return self.replace(n_rows=n_rows, **fields)


AnyKind = TypeVar("AnyKind", bound=Kind)


def stack_answers(query: Callable[[slice], Answer], n_rows: int, work_per_row: int) -> Answer:
    """Join ``query(rows)`` over slices that are small enough for `work_per_row`."""
    return Answer.of_arrays(map_blocks(lambda rows: query(rows).arrays(), n_rows, work_per_row))


def in_small_blocks(kind: AnyKind, query: Callable[[AnyKind], Answer]) -> Answer:
    """`query` on a few rows of a block at a time: few enough to hold their weighted outcomes."""
    if len(kind) == 1:
        return query(kind)
    return stack_answers(lambda rows: query(kind[rows]), len(kind), kind.work_per_listed_row)


def split_rows(
    kind: AnyKind,
    mask: Array | bool,
    where_true: Callable[[AnyKind], Answer],
    elsewhere: Callable[[AnyKind], Answer],
) -> Answer:
    """One query on the rows in `mask` and another on the rest, so that no row affects another."""
    if not isinstance(mask, np.ndarray):
        return where_true(kind) if mask else elsewhere(kind)
    if not mask.any():
        return elsewhere(kind)
    if mask.all():
        return where_true(kind)
    inside, outside = np.flatnonzero(mask), np.flatnonzero(~mask)
    parts = zip(where_true(kind[inside]).arrays(), elsewhere(kind[outside]).arrays(), strict=True)
    back = np.argsort(np.concatenate([inside, outside]))
    return Answer.of_arrays(tuple(np.concatenate(pair)[back] for pair in parts))


def without_repeats(evidence: Array) -> Array:
    """One row of `evidence` if it is broadcast from one, and else all of it."""
    return evidence[:1] if evidence.strides[0] == 0 else evidence


def _merged(space: TargetSpace, old: Array, new: Array) -> Array:
    if (clash := np.argwhere(np.abs(old - new) > 0)).size:
        row, column = clash[0]
        raise ValueError(
            f"The evidence on {space.names[column]!r} contradicts earlier evidence in row {row}."
        )
    return np.where(np.isnan(new), old, new)
