"""Inference on a probabilistic classifier chain (Dembczyński, Cheng and Hüllermeier 2010).

``P(y | x) = Π P(yⱼ | x, y₁..yⱼ₋₁)``, each a linear softmax. Short chains are enumerated.
Long ones are sampled, parents first or by Gibbs sweeps under evidence, and searched for modes.
"""

from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple, TypeAlias

import numpy as np

from mtgraph._util.parameters import check_count
from mtgraph.inference.approximate.couplings import logits
from mtgraph.inference.chain.kernels import draw_outcomes, enumerate_outcomes
from mtgraph.inference.chain.labels import (
    count_by_size,
    draw_labels,
    gibbs_labels,
    weigh_cases,
    weigh_counts,
    weigh_draws,
)
from mtgraph.inference.chain.search import (
    LOOKAHEAD,
    beam_search,
    branch_and_bound,
    score_labels,
    score_outcomes,
)
from mtgraph.rows import Array, interleaved, row_blocks, stop_if_cancelled

FIRST_NODES = 2048  # most rows are proved within these, and need no beam to start from
RESCUE_BEAM = 16
MAX_PULL = 300.0  # odds that the parents move by more could leave the range of a float
MAX_SCORE = 500.0  # in weighted draws
_NO_OUTCOMES = np.empty((0, 0, 0), np.int8)
Found: TypeAlias = tuple[Array, Array, Array]
"""Outcomes (n, k, m), best first; their scores with the evidence (n, k); if proved (n,)."""


class Run(NamedTuple):
    """What some Markov chains for each row have seen.

    Attributes
    ----------
    outcomes : (n, chains, T, m)
    log_weights : (n, chains, T)
        Those that likelihood weighting would give the outcomes.
    shares : (n, chains, S)
        The mean probability of each state, given all other targets.
    """

    outcomes: Array
    log_weights: Array
    shares: Array


@dataclass(frozen=True)
class ModeSearch:
    """How to look for the mode. `ChainDistribution.with_search` explains the fields."""

    beam: int | None = None
    cutoff: float = 0.0
    max_nodes: int = 2**14

    def __post_init__(self) -> None:
        check_count(self.beam, "beam", optional=True)
        check_count(self.max_nodes, "max_nodes")
        if not 0 <= self.cutoff <= 1:
            raise ValueError(f"cutoff is a probability between 0 and 1, not {self.cutoff!r}.")


class Chain:
    """Targets whose scores are linear in the states of those before them in `order`.

    Each state but a target's first owns a *column*; columns follow `order`. Queries take `scores`
    (n, columns), the log-odds against the first state when all earlier targets are in theirs.
    Everything else is by target, not by place in the chain: outcomes, and `evidence` (n, S) or
    None. That is a kind's `log_weights`: what is added to each state's log-probability.
    Here "log-weights" are the importance weights of draws.

    Parameters
    ----------
    n_states, order : (m,)
    effects : (columns, columns)
        What a state adds to the scores of later targets.

    Examples
    --------
    >>> chain = Chain(np.array([2, 2]), np.array([0, 1]), np.array([[0, np.log(3)], [0, 0]]))
    >>> chain.enumerate(np.zeros((1, 2)), None, 4)[1]
    array([[0.5  , 0.5  , 0.375, 0.625]])
    """

    def __init__(self, n_states: Array, order: Array, effects: Array) -> None:
        sizes = n_states[order]
        self.order, self.places = np.array(order, np.int64), np.argsort(order)
        self.starts = np.concatenate([[0], np.cumsum(sizes - 1)])
        if effects.shape != (self.starts[-1],) * 2:
            raise ValueError(f"effects is {effects.shape}, for {self.starts[-1]} columns.")
        self.effects = np.array(effects, np.float64, order="C")
        self.firsts = np.cumsum(sizes) - sizes
        self.place_of_state = np.repeat(np.arange(len(sizes)), sizes)
        self.states = np.argsort(np.repeat(self.places, n_states), kind="stable")
        self.state_places = np.argsort(self.states)

    @cached_property
    def is_moderate(self) -> bool:
        """Whether `enumerate`, `draw` and `estimate`, which multiply odds, can be trusted."""
        strongest = np.sort(np.abs(self.effects), axis=0)[-32:]  # no listing frees more parents
        return bool(strongest.sum(axis=0).max(initial=0) <= MAX_PULL)

    @cached_property
    def is_binary(self) -> bool:
        return bool((np.diff(self.starts) == 1).all())

    @cached_property
    def has_gibbs(self) -> bool:
        """Whether `gibbs`, which multiplies all the effects of a label, can be trusted."""
        return self.is_binary and np.abs(self.effects).sum(axis=1).max() <= 2 * MAX_PULL

    @cached_property
    def _greatest_pull(self) -> float:
        return float(np.abs(self.effects).sum(axis=0).max(initial=0))

    @cached_property
    def factors(self) -> Array:
        return np.exp(self.effects)

    @cached_property
    def _single_pulls(self) -> Array:
        return np.array(self.effects.T, np.float32, order="C")

    @cached_property
    def _factors_and_inverses(self) -> Array:
        return np.exp([self.effects, -self.effects])

    @cached_property
    def pulls(self) -> Array:
        """(2, columns + 1, LOOKAHEAD): the centre and radius of what the columns from each one on
        may add to each of the next. The radius is infinite for a target of over two states."""
        pulls = np.zeros((2, len(self.effects) + 1, LOOKAHEAD))
        widths = np.diff(self.starts)
        pulls[1, :-1, 0] = np.repeat(np.where(widths > 1, np.inf, 0), widths)
        for ahead in range(1, min(LOOKAHEAD, len(self.effects))):
            half = self.effects.diagonal(ahead) / 2
            later = pulls[:, 1 : len(half) + 1, ahead - 1]
            pulls[:, : len(half), ahead] = later + np.array([half, abs(half)])
        return pulls

    def log_probs(self, scores: Array, outcomes: Array) -> Array:
        """(n, K): the log-probabilities of `outcomes` (n or 1, K, m), without evidence."""
        scores, codes = self._checked(scores), outcomes.take(self.order, axis=2)
        found = np.full((len(scores), codes.shape[1]), -np.inf)
        if self.is_binary and self._greatest_pull < MAX_PULL:
            found = score_labels(self.factors, scores, np.ascontiguousarray(codes, np.int8))
            found[np.abs(scores).max(axis=1) > MAX_PULL] = -np.inf
        if (rows := np.flatnonzero((found == -np.inf).any(axis=1))).size:
            codes = np.ascontiguousarray(codes[rows] if len(codes) > 1 else codes, np.int32)
            found[rows] = score_outcomes(self.starts, self.effects, scores[rows], codes)
        return found

    def enumerate(
        self, scores: Array, evidence: Array | None, most: int, *, listing: bool = False
    ) -> tuple[Array, Array, Array]:
        """The log mass (n,) and marginals (n, S) of rows that allow at `most` so many outcomes.

        With `listing`, also their probabilities (n, most), the chain's first target fastest.
        """
        shifted, shift = self._shifted(evidence, len(scores))
        log_mass, marginals = np.empty(len(scores)), np.zeros(shifted.shape)
        leaves = np.zeros((len(scores), most * listing))
        work = np.empty((3 + np.diff(self.starts).max(), most))
        inputs = self.starts, self.effects, self.factors, self._checked(scores), shifted
        enumerate_outcomes(*inputs, shifted > -np.inf, work, log_mass, marginals, leaves)
        return log_mass + shift, marginals.take(self.state_places, axis=1), leaves

    def draw(self, scores: Array, evidence: Array | None, uniforms: Array) -> tuple[Array, Array]:
        """Outcomes (n, size, m) and log-weights (n, size), for `uniforms` (n or 1, size, m)."""
        outcomes = np.zeros((len(scores), *uniforms.shape[1:]), np.int32)
        log_weights = self._draw(scores, evidence, uniforms, outcomes, np.empty((0, 0)))
        return outcomes, log_weights

    def estimate(
        self, scores: Array, evidence: Array | None, uniforms: Array
    ) -> tuple[Array, Array]:
        """The log-weights of `draw`, and the marginals (n, S) that its outcomes estimate."""
        means = np.zeros(scores.shape)
        log_weights = self._draw(scores, evidence, uniforms, np.empty((0, 0, 0), np.int32), means)
        return log_weights, self._marginals(means)

    def _marginals(self, means: Array) -> Array:
        """(n, S), from those of the columns."""
        marginals = np.insert(np.minimum(means, 1), self.starts[:-1], 0, axis=1)
        marginals[:, self.firsts] = (1 - np.add.reduceat(marginals, self.firsts, axis=1)).clip(0)
        return marginals.take(self.state_places, axis=1)

    # For binary labels. `levels` (n or 1, m, size) are uniform, in single precision. Only labels
    # whose parents are all known may have evidence, which then just adds to their scores.

    def draw_labels(self, scores: Array, evidence: Array | None, levels: Array) -> Array:
        """(n, size, m): independent draws."""
        outcomes = np.zeros((len(scores), *levels.shape[1:]), np.int8)
        self._draw_labels(scores, evidence, levels, outcomes, (0, 0))
        return outcomes.mT

    def label_marginals(
        self, scores: Array, evidence: Array | None, levels: Array
    ) -> tuple[Array, Array]:
        """The marginals (n, S) that draws estimate, and their largest standard error (n,)."""
        sums = self._draw_labels(scores, evidence, levels, _NO_OUTCOMES, (3, len(self.order)))
        off, on, squares = sums.take(self.places, axis=2).swapaxes(0, 1) / levels.shape[2]
        variance = np.maximum(squares - on**2, 0).max(axis=1) / levels.shape[2]
        return interleaved(off / (off + on), on / (off + on)), np.sqrt(variance)

    def labels_by_size(self, scores: Array, evidence: Array | None, levels: Array) -> Array:
        """(n, m + 1, m): P(s labels are on, and this one is), from a multiple of 64 draws.

        Each label's shares are scaled to sum to `label_marginals`, which is less noisy.
        """
        m, size = levels.shape[1:]
        on = np.zeros((len(scores), m, size), np.int8)
        sums = self._draw_labels(scores, evidence, levels, on, (3, m))
        totals = sums[:, 1].take(self.places, axis=1)
        bits = np.packbits(on, axis=2, bitorder="little").view("<u8")
        counts = count_by_size(bits, on.sum(axis=1, dtype=np.int8 if m < 128 else np.int32))
        counts *= (totals / size / np.maximum(counts.sum(axis=1), 1))[:, None]
        return counts

    def label_entropy(
        self, scores: Array, evidence: Array | None, levels: Array
    ) -> tuple[Array, Array]:
        """The mean over draws of the labels' entropies given their parents; its standard error."""
        sums = self._draw_labels(scores, evidence, levels, _NO_OUTCOMES, (2, 1))
        mean, square = sums[..., 0].T / levels.shape[2]
        return mean, np.sqrt(np.maximum(square - mean**2, 0) / levels.shape[2])

    def case_probabilities(
        self, scores: Array, evidence: Array | None, levels: Array, cases: Array
    ) -> Array:
        """(n, K), all above 0: those of `cases` (n or 1, K, m), in which -1 stands for either."""
        cases = np.ascontiguousarray(cases.take(self.order, axis=2), np.int8)
        ranks = np.lexsort(cases[0].T[::-1]) if len(cases) == 1 else np.arange(cases.shape[1])
        scores, sums = self._single_scores(scores, evidence), np.zeros((len(scores), len(ranks)))
        weigh_cases(self._single_pulls, scores, levels, cases.take(ranks, axis=1), sums)
        return sums.take(np.argsort(ranks), axis=1) / levels.shape[2]

    def _draw_labels(
        self, scores: Array, evidence: Array | None, levels: Array, outcomes: Array, shape: tuple
    ) -> Array:
        scores, sums = self._single_scores(scores, evidence), np.zeros((len(scores), *shape))
        draw_labels(self.order, self._single_pulls, scores, levels, outcomes, sums)
        return sums

    def _single_scores(self, scores: Array, evidence: Array | None) -> Array:
        scores = self._checked(scores)
        if evidence is not None:
            scores = scores + logits(evidence).take(self.order, axis=1)
        return np.clip(scores, -1e30, 1e30).astype(np.float32)

    # For binary labels under any evidence.

    def draw_weighted(self, scores: Array, evidence: Array, levels: Array) -> tuple[Array, Array]:
        """`draw`, in single precision and several times as fast."""
        outcomes = np.zeros((len(scores), *levels.shape[1:]), np.int8)
        return outcomes.mT, self._weigh_draws(scores, evidence, levels, outcomes, np.empty((0, 0)))

    def estimate_labels(self, scores: Array, evidence: Array, levels: Array) -> tuple[Array, Array]:
        """`estimate`, likewise."""
        means = np.zeros(scores.shape)
        log_weights = self._weigh_draws(scores, evidence, levels, _NO_OUTCOMES, means)
        return log_weights, self._marginals(means)

    def _weigh_draws(
        self, scores: Array, evidence: Array, levels: Array, outcomes: Array, means: Array
    ) -> Array:
        scores = np.clip(self._checked(scores), -MAX_SCORE, MAX_SCORE).astype(np.float32)
        shifted, shift = self._shifted(evidence, len(scores))
        shifts = logits(np.where(shifted < -1e30, -np.inf, shifted)).astype(np.float32)
        log_weights = np.empty((len(scores), levels.shape[2]))
        inputs = self.order, self._single_pulls, scores, shifts, levels
        weigh_draws(*inputs, outcomes, log_weights, means)
        return log_weights + np.reshape(shift, (-1, 1))

    def gibbs(
        self,
        scores: Array,
        evidence: Array,
        starts: Array,
        seeds: Array,
        sweeps: tuple[int, int, int],
    ) -> Run:
        """Chains from `starts` (n, chains, m), driven by integer `seeds` (n or 1, chains).

        `sweeps` are those of the burn-in, the number of draws to keep, and those between two.
        """
        (burn_in, n_kept, thinning), (shifted, shift) = sweeps, self._shifted(evidence, len(scores))
        shape = *starts.shape[:2], n_kept
        run = Run(
            np.empty((*shape, len(self.order)), np.int8),
            np.empty(shape),
            np.zeros((*shape[:2], len(self.states))),
        )
        model = self.effects, self._factors_and_inverses, self._checked(scores), np.exp(shifted)
        starts = np.ascontiguousarray(starts.take(self.order, axis=2), np.int8)
        # A few chains at a time, so that no call is too long to interrupt.
        for part in row_blocks(shape[1], len(scores) * n_kept * thinning * len(self.order) // 8):
            found = Run(*(np.ascontiguousarray(array[:, part]) for array in run))
            chains = np.ascontiguousarray(seeds[:, part]), np.ascontiguousarray(starts[:, part])
            stop_if_cancelled()
            gibbs_labels(*model, *chains, burn_in, thinning, *found)
            for array, piece in zip(run, found, strict=True):
                array[:, part] = piece
        return Run(
            run.outcomes.take(self.places, axis=3),
            run.log_weights + np.reshape(shift, (-1, 1, 1)),
            run.shares.take(self.state_places, axis=2) / (n_kept * thinning),
        )

    def rough_counts(self, scores: Array, evidence: Array | None, uniforms: Array) -> Array:
        """(n, m + 1): P(s labels are on), also far in the tails. `uniforms` is (runs, m, m + 1)."""
        counts = np.zeros((len(scores), len(self.order) + 1))
        gains = np.exp(self._shifted(evidence, len(scores))[0])
        weigh_counts(self.effects, self._checked(scores), gains, uniforms, counts)
        return counts

    # Searches.

    def best(self, scores: Array, evidence: Array | None, k: int, search: ModeSearch) -> Found:
        """The `k` best outcomes that `search` finds. Its cut-off applies to the mode alone."""
        scores, (shifted, shift) = self._checked(scores), self._shifted(evidence, len(scores))
        if search.beam is not None:
            codes, best, proved = self._beam(scores, shifted, max(search.beam, k), k)
        elif k == 1 and (search.cutoff or search.max_nodes <= FIRST_NODES):
            codes, best, proved = self._improve(scores, shifted, self._none(scores, 1), search)
        else:
            codes, best, proved = self._search(scores, shifted, k, search.max_nodes * min(k, 4))
        return codes.take(self.places, axis=2), best + np.reshape(shift, (-1, 1)), proved

    def _search(self, scores: Array, shifted: Array, k: int, max_nodes: int) -> Found:
        """A short search, and for the rows that it leaves open a long one from a beam's best."""
        short = ModeSearch(max_nodes=FIRST_NODES)
        codes, best, proved = self._improve(scores, shifted, self._none(scores, k), short)
        if (rows := np.flatnonzero(~proved)).size:
            rest = scores[rows], shifted[rows]
            start = self._beam(*rest, RESCUE_BEAM + k - 1, k)
            codes[rows], best[rows], proved[rows] = self._improve(
                *rest, start, ModeSearch(max_nodes=max_nodes)
            )
        return codes, best, proved

    def _none(self, scores: Array, k: int) -> Found:
        codes = np.zeros((len(scores), k, len(self.order)), np.int32)
        return codes, np.full((len(scores), k), -np.inf), np.zeros(len(scores), bool)

    def _beam(self, scores: Array, shifted: Array, width: int, k: int) -> Found:
        found = self._none(scores, k)
        beam_search(self.starts, self.effects, scores, shifted, int(width), *found)
        return found

    def _improve(self, scores: Array, shifted: Array, found: Found, search: ModeSearch) -> Found:
        """Branch and bound, in place."""
        log_cutoff = np.log(search.cutoff) if search.cutoff else -np.inf
        max_nodes = found[0].shape[1] * len(self.order) + int(search.max_nodes)
        inputs = self.starts, self.effects, self.pulls, scores, shifted
        branch_and_bound(*inputs, log_cutoff, max_nodes, *found)
        return found

    def _draw(
        self, scores: Array, evidence: Array | None, uniforms: Array, outcomes: Array, means: Array
    ) -> Array:
        odds = np.exp(np.clip(self._checked(scores), -MAX_SCORE, MAX_SCORE))
        log_weights = np.zeros((len(scores), uniforms.shape[1]))
        shifted, shift = self._shifted(evidence, len(scores))
        steered = np.where(shifted < 0, self.place_of_state + 1, 0).max(axis=1)
        inputs = self.order, self.factors, odds, np.exp(shifted), steered, uniforms
        draw_outcomes(self.starts, *inputs, outcomes, log_weights, means)
        return log_weights + np.reshape(shift, (-1, 1))

    def _shifted(self, evidence: Array | None, n_rows: int) -> tuple[Array, Array | float]:
        """The evidence in the chain's order, each target's peak at 0; and what that took off."""
        if evidence is None:
            return np.zeros((n_rows, len(self.states))), 0.0
        shifted = evidence.take(self.states, axis=1)
        peaks = np.maximum.reduceat(shifted, self.firsts, axis=1)
        shifted -= np.where(peaks > -np.inf, peaks, 0).take(self.place_of_state, axis=1)
        return shifted, peaks.sum(axis=1)

    def _checked(self, scores: Array) -> Array:
        if scores.shape[1:] != (self.starts[-1],):
            raise ValueError(f"scores is {scores.shape}, for {self.starts[-1]} columns.")
        return np.require(scores, np.float64, ["C", "W"])
