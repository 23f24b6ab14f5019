"""Inference on a chain of linear softmax factors: enumeration, ancestral sampling and search."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from mtgraph.inference.chain_kernels import draw_labels, draw_outcomes, enumerate_outcomes
from mtgraph.inference.chain_search import beam_search, branch_and_bound, score_outcomes
from mtgraph.rows import Array

FIRST_NODES = 2048  # most rows are proved within these, and need no beam to start from
RESCUE_BEAM = 16
MAX_PULL = 300.0  # odds that the parents move by more could leave the range of a float


@dataclass(frozen=True)
class Search:
    """How to look for the mode. `SequentialLabels.with_search` explains the fields."""

    beam: int | None = None
    cutoff: float = 0.0
    max_nodes: int = 2**14

    def __post_init__(self) -> None:
        for name, count in [("beam", self.beam), ("max_nodes", self.max_nodes)]:
            if count is not None and not (isinstance(count, int | np.integer) and count > 0):
                raise ValueError(f"{name} must be a positive whole number, not {count!r}.")
        if not 0 <= self.cutoff <= 1:
            raise ValueError(f"cutoff is a probability between 0 and 1, not {self.cutoff!r}.")


class Chain:
    """Targets whose scores are linear in the states of those before them in `order`.

    Each state but a target's first owns a *column*; columns follow `order`. Queries take `scores`
    (n, columns), the log-odds against the first state when all earlier targets are in theirs.
    Everything else is by target, not by place in the chain: `tilt` (n, S) or None, and outcomes.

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
    def factors(self) -> Array:
        return np.exp(self.effects)

    def log_probs(self, scores: Array, outcomes: Array) -> Array:
        """(n, K): the log-probabilities of `outcomes` (n or 1, K, m), without any tilt."""
        codes = np.ascontiguousarray(outcomes.take(self.order, axis=2), np.int32)
        return score_outcomes(self.starts, self.effects, self._checked(scores), codes)

    def enumerate(
        self, scores: Array, tilt: Array | None, most: int, *, listing: bool = False
    ) -> tuple[Array, Array, Array]:
        """The log mass (n,) and marginals (n, S) of rows that allow at `most` so many outcomes.

        With `listing`, also their probabilities (n, most), the chain's first target fastest.
        """
        tilts, shift = self._tilts(tilt, len(scores))
        log_mass, marginals = np.empty(len(scores)), np.zeros(tilts.shape)
        leaves = np.zeros((len(scores), most * listing))
        work = np.empty((3 + np.diff(self.starts).max(), most))
        inputs = self.starts, self.effects, self.factors, self._checked(scores), tilts
        enumerate_outcomes(*inputs, tilts > -np.inf, work, log_mass, marginals, leaves)
        return log_mass + shift, marginals.take(self.state_places, axis=1), leaves

    def draw(self, scores: Array, tilt: Array | None, uniforms: Array) -> tuple[Array, Array]:
        """Outcomes (n, size, m) and log-weights (n, size), for `uniforms` (n or 1, size, m)."""
        outcomes = np.zeros((len(scores), *uniforms.shape[1:]), np.int32)
        log_weights = self._draw(scores, tilt, uniforms, outcomes, np.empty((0, 0)))
        return outcomes, log_weights

    def estimate(self, scores: Array, tilt: Array | None, uniforms: Array) -> tuple[Array, Array]:
        """The log-weights of `draw`, and the marginals (n, S) that its outcomes estimate."""
        means = np.zeros(scores.shape)
        log_weights = self._draw(scores, tilt, uniforms, np.empty((0, 0, 0), np.int32), means)
        marginals = np.insert(np.minimum(means, 1), self.starts[:-1], 0, axis=1)
        marginals[:, self.firsts] = (1 - np.add.reduceat(marginals, self.firsts, axis=1)).clip(0)
        return log_weights, marginals.take(self.state_places, axis=1)

    def beam(
        self, scores: Array, tilt: Array | None, width: int, k: int
    ) -> tuple[Array, Array, Array]:
        """A beam's `k` best outcomes (n, k, m), their tilted scores, and whether that is proved."""
        tilts, shift = self._tilts(tilt, len(scores))
        codes, best, proved = self._beam(self._checked(scores), tilts, width, k)
        return codes.take(self.places, axis=2), best + np.reshape(shift, (-1, 1)), proved

    def mode(self, scores: Array, tilt: Array | None, search: Search) -> tuple[Array, Array]:
        """The best outcome found (n, m), and whether it is proved to be the best (n,)."""
        if search.beam is not None:
            codes, _, proved = self.beam(scores, tilt, search.beam, 1)
            return codes[:, 0], proved
        given = self._checked(scores), self._tilts(tilt, len(scores))[0]
        nothing = np.zeros((len(scores), len(self.order)), np.int32), np.full(len(scores), -np.inf)
        at_first = search.max_nodes if search.cutoff else min(search.max_nodes, FIRST_NODES)
        codes, proved = self._improve(*given, *nothing, search.cutoff, at_first)
        if at_first < search.max_nodes and (rows := np.flatnonzero(~proved)).size:
            rest = given[0][rows], given[1][rows]
            start, best, _ = self._beam(*rest, RESCUE_BEAM, 1)
            codes[rows], proved[rows] = self._improve(
                *rest, start[:, 0], best[:, 0], 0.0, search.max_nodes
            )
        return codes.take(self.places, axis=1), proved

    def _beam(self, scores: Array, tilts: Array, width: int, k: int) -> tuple[Array, Array, Array]:
        codes = np.zeros((len(scores), k, len(self.order)), np.int32)
        found = codes, np.full((len(scores), k), -np.inf), np.zeros(len(scores), bool)
        beam_search(self.starts, self.effects, scores, tilts, int(width), *found)
        return found

    def _improve(
        self, scores: Array, tilts: Array, codes: Array, best: Array, cutoff: float, max_nodes: int
    ) -> tuple[Array, Array]:
        """Branch and bound, from the outcomes `codes` whose scores are `best`."""
        found = np.array(codes, order="C"), np.array(best), np.zeros(len(scores), bool)
        limits = np.log(cutoff) if cutoff else -np.inf, len(self.order) + int(max_nodes)
        branch_and_bound(self.starts, self.effects, scores, tilts, *limits, *found)
        return found[0], found[2]

    def _draw(
        self, scores: Array, tilt: Array | None, uniforms: Array, outcomes: Array, means: Array
    ) -> Array:
        odds = np.exp(np.clip(self._checked(scores), -500, 500))
        log_weights = np.zeros((len(scores), uniforms.shape[1]))
        if tilt is None and (np.diff(self.starts) == 1).all():
            draw_labels(self.order, self.factors, odds, uniforms, outcomes, means)
            return log_weights
        tilts, shift = self._tilts(tilt, len(scores))
        steered = np.where(tilts < 0, self.place_of_state + 1, 0).max(axis=1)
        inputs = self.starts, self.order, self.factors, odds, np.exp(tilts), steered, uniforms
        draw_outcomes(*inputs, outcomes, log_weights, means)
        return log_weights + np.reshape(shift, (-1, 1))

    def _tilts(self, tilt: Array | None, n_rows: int) -> tuple[Array, Array | float]:
        """The tilts in the chain's order with each target's peak at 0, and what that took off."""
        if tilt is None:
            return np.zeros((n_rows, len(self.states))), 0.0
        tilts = tilt.take(self.states, axis=1)
        peaks = np.maximum.reduceat(tilts, self.firsts, axis=1)
        tilts -= np.where(peaks > -np.inf, peaks, 0).take(self.place_of_state, axis=1)
        return tilts, peaks.sum(axis=1)

    def _checked(self, scores: Array) -> Array:
        if scores.shape[1:] != (self.starts[-1],):
            raise ValueError(f"scores is {scores.shape}, for {self.starts[-1]} columns.")
        return np.require(scores, np.float64, ["C", "W"])
