"""The distribution that users query: names, frames, blocks of rows and threads around a `Kind`."""

import warnings
from collections.abc import Callable, Hashable, Mapping
from functools import partial
from operator import attrgetter
from typing import Any, Self

import numpy as np
import pandas as pd
from scipy import sparse

from mtgraph import losses
from mtgraph._util.frames import frame_of
from mtgraph._util.parameters import check_count, check_query_size
from mtgraph.data.tables import as_pandas, as_table, preview, require_same_order, select_columns
from mtgraph.data.targets import TargetSpace, encode, encode_as_given, read_evidence
from mtgraph.data.targets.states import missing_order_error
from mtgraph.distributions import statistics
from mtgraph.distributions.derived.information import value_of_information
from mtgraph.distributions.estimates import ENTROPY, NATS, Query
from mtgraph.distributions.events import event_query, probability_of_cases
from mtgraph.distributions.kind import Answer, Kind
from mtgraph.distributions.kinds.mixture import Mixture
from mtgraph.distributions.kinds.non_empty import NON_EMPTY, exclude_empty
from mtgraph.distributions.kinds.restricted import Restricted
from mtgraph.distributions.random_stream import RandomStream
from mtgraph.distributions.statistics import TYPICAL_QUERIES, decide
from mtgraph.errors import ApproximationWarning
from mtgraph.families.supports import MAX_COUNT
from mtgraph.rows import Array, check_size, dense, interleaved
from mtgraph.rules.checks import checked

_VALUES = attrgetter("values")


class Distribution:
    """P(Y | x) for a batch of n rows and m targets.

    It is lazy and immutable. A query scores one block of rows at a time, on `n_jobs` threads.
    2-D results are frames if the targets have names.

    Parameters
    ----------
    kind : Kind
        What works out the answers, on arrays.
    index : pandas.Index, optional
        The rows' labels.
    n_jobs : int, optional
        Threads for queries; by default, every core.

    Examples
    --------
    >>> import mtgraph as mt
    >>> p = mt.TableDistribution([[0, 0], [0, 1], [1, 0], [1, 1]], [0.40, 0.05, 0.25, 0.30])
    >>> p.marginals()
    array([[0.55, 0.35]])
    >>> p.mode(), p.decode("hamming"), p.decode("f1")
    (array([[0, 0]]), array([[1, 0]]), array([[1, 1]]))
    >>> p.condition({1: 1}).marginals().round(3)
    array([[0.857, 1.   ]])
    """

    _last_asked: tuple[Any, bool] = None, False  # "marginals" or a loss, and whether it was exact

    def __init__(
        self, kind: Kind, index: pd.Index | None = None, n_jobs: int | None = None
    ) -> None:
        self.kind, self.index, self.n_jobs = kind, index, n_jobs

    @classmethod
    def of_kind(cls, kind: Kind, index: pd.Index | None = None, n_jobs: int | None = None) -> Self:
        """An instance around a `kind`, whatever arguments the class's own constructor takes."""
        p = object.__new__(cls)
        p.kind, p.index, p.n_jobs = kind, index, n_jobs
        return p

    @property
    def space(self) -> TargetSpace:
        """The targets: their names and states."""
        return self.kind.space

    def __len__(self) -> int:
        return len(self.kind)

    def __getitem__(self, rows: Any) -> Self:
        """The distribution of some rows: a position, a slice, positions or a mask."""
        if not isinstance(rows, slice):
            rows = np.asarray(rows, None if np.size(rows) else int)
            rows = np.atleast_1d(np.arange(len(self))[rows])
        index = None if self.index is None else self.index[rows]
        return self.of_kind(self.kind[rows], index, self.n_jobs)

    def __repr__(self) -> str:
        rows, targets = f"{len(self):,} row{'s' * (len(self) != 1)}", self.space.names
        return f"<{type(self).__name__}: {rows}, targets {preview(targets, 5)}>"

    def marginals(self) -> Any:
        """(n, m): P(on), or P(the state that the column names). Others get a column a state."""
        self._require_states("marginals()")
        columns = self.space.marginal_names if self.space.named else None
        return self.space.label(self._noted("marginals", _coherent_marginals), self.index, columns)

    def marginal(self, *targets: Hashable) -> Array:
        """(n, states, ...): the joint table of `targets`. A count has the states off and on."""
        columns = [self.space.column(target) for target in targets]
        if not columns or len(set(columns)) < len(columns):
            raise ValueError(f"marginal() needs one or more different targets, not {targets}.")
        sizes = np.where(self.space.has_presence, 2, self.space.n_states)
        asked = np.isin(np.arange(len(sizes)), columns)
        self.space.require(~asked | (sizes > 0), "marginal()", "discrete or count")
        check_size(shape := (len(self), *sizes[columns].tolist()))
        tables = self._values(lambda block: block.joint(columns), work=int(np.prod(shape[1:])))
        return tables.reshape(shape)

    def probability(self, event: Any) -> Array:
        """(n,): the probability of ``{target: value or set of values}``, or of a function's truth.

        The function's parameters name targets, as in ``lambda cat, dog: cat != dog``; or its one
        parameter maps targets to values, as in ``lambda y: y["big cat"] != y["dog"]``.
        """
        if isinstance(event, Mapping):
            return self._probability_of_values(event)
        if not callable(event):
            raise ValueError(f"An event is a dict or a function of targets, not {event!r}.")
        query, work = event_query(self.space, event)
        answer = self._answer(query, work=work)
        if self.space.is_discrete:
            self._warn_if_usually_exact(answer, "probability", "This event's probability")
        return answer.values

    def top_labels(self, k: int, min_probability: float = 0.0) -> pd.DataFrame:
        """Each row's `k` likeliest labels: a long frame of ``rank``, ``label``, ``probability``.

        Its index holds the row's label, or else its position.
        """
        self._require_states("top_labels()")
        self.space.require_on("top_labels()")
        check_count(k, "k")
        labels, probabilities = self._best_labels(k)
        rows, ranks = np.nonzero(probabilities >= min_probability)
        columns = {
            "rank": ranks + 1,
            "label": self.space.marginal_names[labels[rows, ranks]],
            "probability": probabilities[rows, ranks],
        }
        index = pd.Index(rows, copy=False) if self.index is None else self.index[rows]
        return frame_of(columns, index)

    def deepest(self, min_probability: float = 0.5) -> pd.DataFrame:
        """The most specific labels that are that sure: a long frame of ``label``, ``probability``.

        Its index holds the row's label, or else its position. A row's likeliest label comes first,
        and a row in which nothing is that sure is absent. The targets need a hierarchy.
        """
        hierarchy = self.space.taxonomy
        if not 0 < min_probability <= 1:
            raise ValueError(f"min_probability must be above 0 and at most 1: {min_probability}.")

        def tips(answer: Answer) -> sparse.csr_array:
            marginals = answer.values
            return sparse.csr_array(marginals * hierarchy.tips(marginals >= min_probability))

        found = self._values(_coherent_marginals, keep=tips).tocoo()
        order = np.lexsort([-found.data, found.row])
        rows = found.row[order].astype(np.int64)
        columns = {"label": self.space.columns[found.col[order]], "probability": found.data[order]}
        return pd.DataFrame(columns, index=rows if self.index is None else self.index[rows])

    def count_probabilities(self) -> Any:
        """(n, m + 1): P(exactly s targets are on), such as species richness."""
        self.space.require_labels("count_probabilities()")
        check_query_size(self.space.n_targets, "count_probabilities()")
        values = self._values(lambda block: block.count_probabilities())
        return self.space.label(values, self.index, pd.RangeIndex(values.shape[1]))

    def mean(self) -> Any:
        """(n, m). Ordered states count as 0, 1, 2, ...; a mean of unordered words is NaN."""
        return self.space.label(self._values(lambda block: block.mean()), self.index)

    def quantile(self, q: float) -> Any:
        """(n, m): for each target, the least value with at least the share `q` at or below it.

        Words that have no order have no quantile: they give None, or an error if all do.
        """
        if np.ndim(q) or not 0 < q < 1:
            raise ValueError(f"q must be one number strictly between 0 and 1, not {q}.")
        space, unordered = self.space, list(self.space.without_order)
        if len(unordered) == space.n_targets:
            raise missing_order_error("quantile()", space.names[0], space.states[0])
        codes = self._values(lambda block: block.quantile(q))
        if (huge := np.argwhere((codes > MAX_COUNT) & space.is_count)).size:
            row, column = huge[0]
            raise ValueError(
                f"The quantile of {space.names[column]!r} in row {row_name(self.index, row)} is "
                f"{codes[row, column]:.3g}, too large for a count. Check that row's features."
            )
        quantiles = space.decode(codes, self.index)
        if unordered:
            quantiles = quantiles if space.named else quantiles.astype(object)
            quantiles[space.columns[unordered] if space.named else np.s_[:, unordered]] = None
        return quantiles

    def covariance(self, *targets: Hashable) -> Array:
        """(n, m, m), or (n, k, k) for k named `targets`."""
        columns = [self.space.column(target) for target in targets or self.space.names]
        check_size((len(self), len(columns), len(columns)))
        return self._values(lambda block: block.covariance(columns), work=len(columns) ** 2)

    def mode(self) -> Any:
        """(n, m): the likeliest joint outcome. Ties break the same way each time."""
        return self.space.decode(self._map(lambda block: block.mode().values), self.index)

    def top_k(self, k: int) -> tuple[Array, Array]:
        """The `k` likeliest outcomes (n, k, m), best first, and their log-probabilities (n, k).

        `k` is cut to the number of outcomes. Places beyond the possible ones have ``-inf``.
        """
        check_count(k, "k")
        k = int(min(k, self.space.n_outcomes))
        check_size((len(self), k, self.space.n_targets))
        work = k * self.kind.work_per_row
        answer = self._answer(
            lambda block: block.top_k(k), tolerance=NATS, work=work, is_search=True
        )
        if self.space.is_discrete and k > 2:
            self._warn_if_usually_exact(answer, "top_k", f"The order of the top {k} outcomes")
        outcomes, log_probs = answer.values
        return self.space.values(outcomes), log_probs

    def sample(self, size: int, random_state: Any = None) -> Array:
        """(n, size, m): independent draws."""
        check_count(size, "size")
        check_size((len(self), size, self.space.n_targets))
        seed = int(np.random.default_rng(random_state).integers(2**63))
        stream = RandomStream((seed,), shared=False)

        def draw(block: Kind, rows: Array) -> Answer:
            return block.sample(size, stream[int(rows[0]) if len(rows) else 0])

        return self._values(
            draw,
            np.arange(len(self)),
            keep=lambda draws: self.space.values(draws.values),
            work=size * self.space.n_targets,
        )

    def log_prob(self, Y: Any) -> Array:
        """(n,): the log-probability of `Y` (n, m) in nats. NaN cells are summed out."""
        require_same_order(self.index, Y, "Y")
        codes = self._for_each_row(encode(self.space, Y, literal=True), "Y")
        answer = self._answer(lambda block, y: block.log_prob(y), codes, tolerance=NATS)
        if not answer.exact.all() and (self.space.is_ranking or np.isnan(codes.sum())):
            self._warn_if_usually_exact(answer, "log_prob", "The sum over the missing cells")
        return answer.values

    def entropy(self) -> Array:
        """(n,), in nats."""
        return self._values(lambda block: block.entropy(), tolerance=ENTROPY)

    def condition(self, evidence: Any) -> Any:
        """The distribution given `evidence`.

        That is ``{target: value, set of values or array of one value a row}``, or (n, m) with NaN
        where nothing is known; a frame may hold just the known targets.
        """
        alternatives = read_evidence(self.space, evidence, len(self), self.index)
        cases = [self.kind.given(*case) for case in alternatives]
        given = cases[0] if len(cases) == 1 else Mixture(cases)
        if (row := given.first_impossible_row(self.n_jobs)) is not None:
            raise ValueError(
                f"The evidence on {preview(_targets_with_evidence(cases[0], row))} is impossible "
                f"in row {row_name(self.index, row)}: the model gives it probability 0."
            )
        return self._around(given)

    def non_empty(self) -> "Distribution":
        """The distribution given that at least one label is on."""
        self.space.require_labels("non_empty()")
        given = exclude_empty(self.kind)
        if (row := given.first_impossible_row(self.n_jobs)) is not None:
            raise ValueError(f"No label can be on in row {row_name(self.index, row)}.")
        return self._around(given)

    def subject_to(self, rules: Any) -> "Distribution":
        """The distribution given that `rules` hold. Its samples and decisions all obey them.

        `rules` is one of `mtgraph.rules`, or a list of them. The targets must be discrete.

        Examples
        --------
        >>> import mtgraph as mt
        >>> p = mt.FactorDistribution.from_scores(np.log([[3, 4]]))
        >>> q = p.subject_to([mt.rules.excludes(0, 1)])
        >>> q.marginals(), p.decode("f1"), q.decode("f1")
        (array([[0.375, 0.5  ]]), array([[1, 1]]), array([[0, 1]]))
        """
        if not (rules := checked(self.space, rules)):
            return self
        is_non_empty = rules == (NON_EMPTY,) and self.space.is_binary  # which needs no circuit
        given = exclude_empty(self.kind) if is_non_empty else Restricted(self.kind, rules)
        if (row := given.first_impossible_row(self.n_jobs)) is not None:
            raise ValueError(
                f"The rules cannot hold in row {row_name(self.index, row)}: given any evidence, "
                f"the model gives probability 0 to all that obeys {preview(rules)}."
            )
        return self._around(given)

    def reweight(self, scores: Any) -> tuple[Self, Array]:
        """Multiply by ``exp(scores)``; return the new distribution and its log normaliser (n,).

        The targets must be discrete. `scores` has one row, or one for each row. It has a column for
        each state of each target, or, if all are binary, one for each target's "on" state.
        """
        self.space.require(self.space.n_states > 0, "reweight()", "discrete")
        require_same_order(self.index, scores := as_pandas(scores), "scores")
        if isinstance(scores, pd.Series):  # one row
            scores = as_table(scores, len(scores))
        if (
            isinstance(scores, pd.DataFrame)
            and self.space.named
            and scores.shape[1] == self.space.n_targets
        ):
            scores = select_columns(scores, self.space.names, "scores")
        scores = np.array(scores, dtype=np.float64, ndmin=2)
        if self.space.is_binary and scores.shape[1] == self.space.n_targets:
            self.space.require_on("One score a target")
            scores = interleaved(np.zeros_like(scores), scores)
        if scores.shape[1:] != (self.space.starts[-1],) or not (scores < np.inf).all():
            raise ValueError("scores needs a number below +inf for each state, or binary target.")
        given = self.kind.given(self._for_each_row(scores, "scores"))
        return self._around(given), self._log_mass(given) - self._log_mass(self.kind)

    def decode(self, loss: Any = None) -> Any:
        """(n, m): the decision of least expected `loss`; scores if it is a ranking loss.

        `loss` is a name, a loss object, a function ``f(y, h)`` of one row, or ``{target: loss}``.
        The default is Hamming loss for discrete targets and squared loss for numeric ones.
        Labels and states obey any rules, evidence, hierarchy and factors of ``-inf``.
        """
        loss = self._loss(loss)
        space = loss.decision_space(self.space)
        best = partial(decide, loss=loss)
        if space.form == "sparse":
            return self._noted(loss, best, lambda H: sparse.csr_array(space.values(H.values)))
        return space.decode(self._noted(loss, best), self.index)

    def risk(self, H: Any, loss: Any = None) -> Array:
        """(n,): the expected `loss` of the decisions `H` (n, m)."""
        loss = self._loss(loss)
        require_same_order(self.index, H, "H")
        codes = self._for_each_row(encode_as_given(loss.decision_space(self.space), H), "H")

        def expected(block: Kind, decisions: Array) -> Answer:
            if np.isnan(decisions).any():
                raise ValueError("H has missing cells: a decision names a value for every target.")
            return statistics.risk(block, loss, decisions)

        return self._values(expected, codes)

    def regret(self, H: Any, loss: Any = None) -> Array:
        """(n,): how much more `loss` is expected of `H` than of `decode`'s decision."""
        return np.maximum(self.risk(H, loss) - self.risk(self.decode(loss), loss), 0.0)

    def value_of_information(self, loss: Any = None) -> Any:
        """(n, m): the fall in expected `loss` from learning each target before deciding.

        A row's largest is the target to ask a person about next. It warns if it is an estimate.

        Examples
        --------
        >>> import mtgraph as mt
        >>> p = mt.TableDistribution([[0, 0, 0], [1, 1, 0], [1, 1, 1]], [0.5, 0.4, 0.1])
        >>> p.value_of_information("subset").round(2)
        array([[0.4, 0.4, 0.1]])
        """
        answer = self._answer(partial(value_of_information, loss=self._loss(loss)))
        if not answer.exact.all():
            message = "The value of information is an estimate in some rows."
            warnings.warn(message, ApproximationWarning, stacklevel=2)
        return self.space.label(answer.values, self.index)

    def is_exact(self, query: Any = "marginals") -> bool:
        """Whether a query, by name, or a loss's decision is exact or proved for every row.

        It finds out by asking, so it costs about as much as the query, unless that is the
        `marginals` or the decision that was last asked for.
        """
        asked, was_exact = self._last_asked
        if isinstance(query, str) and query in TYPICAL_QUERIES:
            if isinstance(asked, str) and query == asked:
                return was_exact
            return bool(self._map(lambda block: statistics.exactness(block, query)).all())
        decision = self._decision(query)
        if self._loss(query) is asked:
            return was_exact
        return bool(self._map(lambda block: decision(block).exact_by_row).all())

    def error(self, query: Any = "marginals") -> Array:
        """(n,): 0 where a query is exact, and else an estimate of the row's largest error.

        The true error is within it in 95% of rows or more. It is in the query's units, so in nats
        for ``"log_partition"``. For a loss it is that of the probabilities behind the decision.
        It is 1 where nothing is known, as for a mode without a proof. The arguments and the cost
        are those of `is_exact`. It refuses no row, so it finds those that the query would refuse.
        """
        if isinstance(query, str) and query in TYPICAL_QUERIES:
            return self._map(lambda block: statistics.error_of(block, query))
        decision = Query(self._decision(query))
        return self._map(lambda block: statistics.stated_error(decision.refined(block)))

    def _best_labels(self, k: int) -> tuple[Array, Array]:
        """(n, k) each: the columns of each row's greatest marginals, and those marginals."""

        def best(answer: Answer) -> tuple[Array, Array]:
            order = np.argsort(-answer.values, axis=1, kind="stable")[:, :k]
            return order, np.take_along_axis(answer.values, order, axis=1)

        return self._values(_coherent_marginals, keep=best)

    def _decision(self, loss: Any) -> Callable[[Kind], Answer]:
        if isinstance(loss, str) and loss not in losses.NAMES:
            known = [*TYPICAL_QUERIES, *losses.NAMES]
            raise ValueError(f"Unknown query {loss!r}. Use one of {known}.")
        return partial(decide, loss=self._loss(loss))

    def _map(self, query: Callable[..., Any], *inputs: Any, work: int = 0) -> Any:
        """For searches, and for questions about exactness, which no tolerance applies to."""
        return self.kind.map(query, *inputs, work=work, n_jobs=self.n_jobs)

    def _values(
        self,
        ask: Callable[..., Answer],
        *inputs: Any,
        keep: Callable[[Answer], Any] = _VALUES,
        **options: Any,
    ) -> Any:
        """What to `keep` of an answer within tolerance. `options` are those of `Query`."""
        query = Query(ask, **options)
        return query.run(self.kind, *inputs, keep=keep, index=self.index, n_jobs=self.n_jobs)

    def _noted(
        self, query: Any, ask: Callable[[Kind], Answer], keep: Callable[[Answer], Any] = _VALUES
    ) -> Any:
        """`_values`, noting for `is_exact` what it would find out about the `query`."""
        are_exact = []

        def noting(block: Kind) -> Answer:
            answer = ask(block)
            are_exact.append(answer.exact is True or np.all(answer.exact))
            return answer

        values = Query(noting).run(self.kind, keep=keep, index=self.index, n_jobs=self.n_jobs)
        self._last_asked = query, all(are_exact)
        return values

    def _answer(self, ask: Callable[..., Answer], *inputs: Any, **options: Any) -> Answer:
        """`_values`, keeping each row's exactness."""
        return Answer.of_arrays(self._values(ask, *inputs, keep=Answer.arrays, **options))

    def _warn_if_usually_exact(self, answer: Answer, query: str, what: str) -> None:
        """Warn of estimates that ``is_exact(query)`` would not have told the user about."""
        estimated = np.flatnonzero(~answer.exact)
        # One row usually shows, at little cost, that the query is not exact anyway.
        if estimated.size and self[estimated[0]].is_exact(query) and self.is_exact(query):
            message = f"{what} is an estimate in some rows."
            warnings.warn(message, ApproximationWarning, stacklevel=3)

    def _around(self, kind: Kind) -> Any:
        """A distribution for a `kind` that was derived from this one's."""
        if type(kind) is type(self.kind):
            return self.of_kind(kind, self.index, self.n_jobs)
        return Distribution(kind.replace(seed=self.kind.seed), self.index, self.n_jobs)

    def _loss(self, loss: Any) -> losses.Loss:
        return losses.for_space(loss, self.space)

    def _probability_of_values(self, event: Mapping[Hashable, Any]) -> Array:
        space = self.space
        named = np.isin(np.arange(space.n_targets), [space.column(target) for target in event])
        purpose = "An event of exact values (use a function)"
        space.require(
            ~(named & space.is_continuous) | space.has_presence, purpose, "discrete or count"
        )
        cases = read_evidence(space, event, len(self), self.index)
        if (known := cases[0].known) is not None:  # of an amount, only 0 has a probability
            space.require(
                ~(space.is_continuous & (known > 0).any(axis=0)), purpose, "discrete or count"
            )
        return self._values(partial(probability_of_cases, cases), np.arange(len(self)))

    def _log_mass(self, kind: Kind) -> Array:
        query = Query(lambda block: block.log_mass(), NATS)
        return query.run(kind, keep=_VALUES, index=self.index, n_jobs=self.n_jobs)

    def _require_states(self, purpose: str) -> None:
        if not self.space.is_discrete:
            has_states = self.space.has_presence | (self.space.n_states > 0)
            self.space.require(has_states, purpose, "discrete or count")

    def _for_each_row(self, codes: Any, what: str) -> Any:
        if codes.shape[0] == 1:
            return np.broadcast_to(dense(codes), (len(self), codes.shape[1]))
        if codes.shape[0] != len(self):
            raise ValueError(
                f"{what} has {codes.shape[0]} rows, but the distribution has {len(self)}."
            )
        return codes


def row_name(index: pd.Index | None, row: int) -> str:
    """How a message names a row."""
    return str(row) if index is None else preview([index[row]])


def _coherent_marginals(block: Kind) -> Answer:
    """Marginals in which not even rounding lifts a label above its parent."""
    marginals, hierarchy = block.marginals(), block.space.hierarchy
    if hierarchy is None:
        return marginals
    return marginals.with_values(hierarchy.capped(marginals.values))


def _targets_with_evidence(kind: Kind, row: int) -> list[Hashable]:
    mask = np.zeros(kind.space.n_targets, bool)
    if kind.log_weights is not None:
        mask[kind.space.target_of_state[kind.log_weights[row] != 0]] = True
    if kind.known is not None:
        mask |= ~np.isnan(kind.known[row])
    return [kind.space.names[column] for column in np.flatnonzero(mask)]
