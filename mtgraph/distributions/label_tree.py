"""The distribution of a `LabelTree`: top labels and decisions by search, and all else in full."""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
from scipy import sparse

from mtgraph import losses
from mtgraph.data.targets import TargetSpace
from mtgraph.distributions.base import Distribution
from mtgraph.distributions.kind import Answer, Kind
from mtgraph.distributions.kinds.deferred import Deferred
from mtgraph.distributions.kinds.factor import FactorProduct
from mtgraph.distributions.kinds.label_tree import LatentGates
from mtgraph.distributions.kinds.mixture import Mixture
from mtgraph.distributions.kinds.non_empty import MIN_SHARE, NON_EMPTY, exclude_empty
from mtgraph.distributions.tree_search import LabelForest
from mtgraph.inference import FactorGraph
from mtgraph.rows import Array, Lazy, Matrix, computed, interleaved, map_blocks
from mtgraph.rules.base import TIE
from mtgraph.rules.checks import checked

MAX_SEARCHED = 256  # top labels; for more, scoring the whole tree is as quick
MIN_THRESHOLD = 0.01  # the same for Hamming decisions
MAX_EXACT_F = 256  # labels; beyond, the F-measure chooses among a shortlist
SHORTLIST = 64
SHORTLIST_SHARE = 0.05  # of the best label's probability, that a label needs for F₁
WORK_PER_SEARCH = 512


class LabelTrees(Deferred):
    """The mean of a `forest`'s trees, for the features `X`; if `non_empty`, given some label."""

    def __init__(
        self, space: TargetSpace, forest: LabelForest, X: Lazy, *, non_empty: bool = False
    ) -> None:
        in_full = partial(_in_full, space, forest)
        build = partial(_not_empty, in_full) if non_empty else in_full
        super().__init__(space, build, X, work=3 * len(forest.intercept))
        self.forest, self.non_empty = forest, non_empty


class LabelTreeDistribution(Distribution):
    """P(Y | x) from a `LabelTree`. Without evidence, top labels and decisions search the trees.

    Top labels and Hamming decisions are exact. Beyond 256 labels an F decision is the best among a
    row's likeliest labels, and is not proved.
    """

    kind: LabelTrees

    def non_empty(self) -> Distribution:
        if (kind := self.kind).has_evidence:
            return super().non_empty()
        given = LabelTrees(self.space, kind.forest, kind.parameters, non_empty=True)
        return self._around(given.replace(seed=kind.seed, inference=kind.inference))

    def subject_to(self, rules: Any) -> Distribution:
        rules = checked(self.space, rules)  # a tuple, as an iterator can be read only once
        return self.non_empty() if rules == (NON_EMPTY,) else super().subject_to(rules)

    def decode(self, loss: Any = None) -> Any:
        loss, kind, space = self._loss(loss), self.kind, self.space
        if self._uses_shortlist(loss):
            on = self._by_search(partial(_best_for_f, kind, loss))
        elif (thresholds := self._thresholds(loss)) is not None:
            on = self._by_search(partial(_above, kind.forest, thresholds))
        elif kind.non_empty and not kind.has_evidence and loss is losses.get("hamming"):
            on = self._likely_or_best()
        else:
            return super().decode(loss)
        self._last_asked = loss, not self._uses_shortlist(loss)
        return space.decode_labels(on, self.index)

    def _decision(self, loss: Any) -> Callable[[Kind], Answer]:
        in_full = super()._decision(loss)
        if self._uses_shortlist(self._loss(loss)):  # only its exactness is asked for
            return lambda block: Answer(np.zeros(len(block)), exact=False)
        return in_full

    def _best_labels(self, k: int) -> tuple[Array, Array]:
        kind, k = self.kind, min(k, self.space.n_targets)
        if kind.has_evidence or k > MAX_SEARCHED:
            return super()._best_labels(k)
        labels, probabilities = self._by_search(lambda X: kind.forest.best_labels(X, k))
        if not kind.non_empty:
            return labels, probabilities
        if (share := np.exp(self._log_mass(kind))[:, None]).min(initial=1) < MIN_SHARE:
            return super()._best_labels(k)
        return labels, np.minimum(probabilities / share, 1.0)

    def _likely_or_best(self) -> sparse.csr_array:
        """(n, m): the labels that are likelier than not, and at least the likeliest."""
        k, m = SHORTLIST // 2, self.space.n_targets
        while True:
            labels, probabilities = self._best_labels(k)
            chosen = 2 * probabilities - 1 > TIE
            if k >= m or not chosen[:, -1].any():
                return _label_sets(labels, chosen | (np.arange(chosen.shape[1]) == 0), m)
            k *= 4

    def _uses_shortlist(self, loss: losses.Loss) -> bool:
        is_large = self.space.n_targets > MAX_EXACT_F
        return is_large and type(loss) is losses.FBeta and not self.kind.has_evidence

    def _thresholds(self, loss: losses.Loss) -> Array | None:
        """(m,): the marginals above which labels are chosen, if a search for them pays."""
        if self.kind.has_evidence or self.kind.non_empty or type(loss) is not losses.Hamming:
            return None
        false_positive, false_negative = loss.costs(self.space)
        thresholds = (false_positive + TIE) / np.maximum(false_positive + false_negative, TIE)
        return thresholds if thresholds.min() > MIN_THRESHOLD else None

    def _by_search(self, search: Callable[[Matrix], Any]) -> Any:
        X = self.kind.parameters
        if len(self) == 1:  # cutting a sparse row out would take longer than the search
            return search(computed(X))
        return map_blocks(
            lambda rows: search(computed(X[rows])), len(self), WORK_PER_SEARCH, self.n_jobs
        )


def _in_full(space: TargetSpace, forest: LabelForest, X: Matrix) -> Kind:
    by_tree = zip(forest.leaves, forest.logits(X).swapaxes(0, 1).copy(), strict=True)
    if not forest.parent[-1]:  # the root's children are the labels, which are independent
        leaves, logits = next(by_tree)
        unary = interleaved(np.zeros((len(logits), len(leaves))), logits[:, leaves])
        return FactorProduct(space, FactorGraph(space.n_states), unary)
    trees = [LatentGates(space, forest.parent, *tree) for tree in by_tree]
    return trees[0] if len(trees) == 1 else Mixture(trees, np.full(len(trees), 1 / len(trees)))


def _not_empty(build: Callable[[Matrix], Kind], X: Matrix) -> Kind:
    return exclude_empty(build(X))


def _above(forest: LabelForest, thresholds: Array, X: Matrix) -> sparse.csr_array:
    """(n, m): true where a label's probability passes its threshold."""
    k = SHORTLIST
    while True:
        labels, probabilities = forest.best_labels(X, k, least=thresholds.min())
        if (labels[:, -1] < 0).all():
            return _label_sets(labels, probabilities > thresholds[labels], len(thresholds))
        k *= 4


def _best_for_f(
    kind: LabelTrees, loss: losses.FBeta, X: Matrix, k: int = SHORTLIST
) -> sparse.csr_array:
    """(n, m): the best sets among each row's `k` likeliest labels, or more if it takes many."""
    share, m = SHORTLIST_SHARE * 2 / (1 + loss.beta**2), kind.space.n_targets
    labels = kind.forest.best_labels(X, k, least_share=share)[0]
    moments, of_empty = kind.forest.size_moments(X, labels, np.exp(loss.expansion(k).on_scores))
    if kind.non_empty:  # that scales the worth of all other sets alike
        of_empty = np.full(len(labels), -1.0)
    chosen = (loss.best_sets(moments, np.ascontiguousarray(of_empty)) > 0) & (labels >= 0)
    if k >= m or not (is_crowded := chosen.sum(axis=1) > k / 2).any():
        return _label_sets(labels, chosen, m)
    rest, again = np.flatnonzero(~is_crowded), np.flatnonzero(is_crowded)
    parts = _label_sets(labels[rest], chosen[rest], m), _best_for_f(kind, loss, X[again], 4 * k)
    return sparse.vstack(parts, format="csr")[np.argsort(np.r_[rest, again])]


def _label_sets(labels: Array, chosen: Array, n_labels: int) -> sparse.csr_array:
    """(n, m): true at the `labels` (n, k) that are `chosen` (n, k)."""
    starts = np.append(0, chosen.sum(axis=1).cumsum())
    parts = np.ones(starts[-1], bool), labels[chosen], starts
    sets = sparse.csr_array(parts, (len(labels), n_labels))
    sets.sort_indices()
    return sets
