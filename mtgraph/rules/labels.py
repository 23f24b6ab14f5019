"""The rules that users state: which labels exclude or imply others, and how many may be on."""

import difflib
from collections.abc import Hashable, Iterable
from dataclasses import dataclass
from functools import lru_cache
from numbers import Integral
from typing import Any

import numpy as np
from scipy import sparse
from scipy.optimize import LinearConstraint

from mtgraph.data.tables import preview
from mtgraph.data.targets import TargetSpace
from mtgraph.rules.base import Rule


def excludes(label: Hashable, others: Any) -> Rule:
    """If `label` is on, none of `others` is. That is one label or a list, which may be on together.

    A label is a name, a column number, or a state such as ``"size=XL"``.

    Examples
    --------
    >>> excludes("neutral", ["joy", "anger"])
    excludes('neutral', ['joy', 'anger'])
    """
    return Excludes(_plain(label), _labels(others))


def implies(label: Hashable, others: Any) -> Rule:
    """If `label` is on, so are all of `others`: one label or a list.

    Examples
    --------
    >>> implies("dog", "animal")
    implies('dog', ['animal'])
    """
    return Implies(_plain(label), _labels(others))


def exactly_one(among: Any = None) -> Rule:
    """Exactly one of the labels `among` is on; by default, of all.

    Examples
    --------
    >>> exactly_one(["S", "M", "L"])
    exactly_one(['S', 'M', 'L'])
    """
    return LabelCount(1, 1, _among(among))


def at_most(k: int, among: Any = None) -> Rule:
    """At most `k` of the labels `among` are on; by default, of all.

    Examples
    --------
    >>> at_most(3)
    at_most(3)
    """
    return LabelCount(0, _count(k), _among(among))


def at_least(k: int, among: Any = None) -> Rule:
    """At least `k` of the labels `among` are on; by default, of all.

    Examples
    --------
    >>> at_least(1, among=["a", "b"])
    at_least(1, among=['a', 'b'])
    """
    return LabelCount(_count(k), None, _among(among))


@dataclass(frozen=True)
class _Pairwise(Rule):
    """A condition on `label` and each of `others`."""

    label: Hashable
    others: tuple[Hashable, ...]

    def __repr__(self) -> str:
        return f"{type(self).__name__.lower()}({self.label!r}, [{preview(self.others)}])"

    @property
    def labels(self) -> tuple[Hashable, ...]:
        return self.label, *self.others

    def pairs(self, space: TargetSpace, sign: int, most: int) -> LinearConstraint:
        """``label + sign * other <= most``, for each other."""
        if self.label in self.others:
            raise ValueError(f"The rule {self!r} has {self.label!r} on both sides.")
        k = len(self.others)
        weights = sparse.hstack([np.ones((k, 1)), sign * sparse.eye_array(k)], format="csr")
        return _on_labels(self, space, weights, -np.inf, most)


@dataclass(frozen=True, repr=False)
class Excludes(_Pairwise):
    def constraints(self, space: TargetSpace) -> LinearConstraint:
        return self.pairs(space, sign=1, most=1)


@dataclass(frozen=True, repr=False)
class Implies(_Pairwise):
    def constraints(self, space: TargetSpace) -> LinearConstraint:
        return self.pairs(space, sign=-1, most=0)


@dataclass(frozen=True)
class LabelCount(Rule):
    """From `least` to `most` of the labels `among` are on. None is no limit, or all 0/1 labels."""

    least: int
    most: int | None
    among: tuple[Hashable, ...] | None

    def __repr__(self) -> str:
        labels = "" if self.among is None else f"[{preview(self.among)}]"
        if self.least == self.most == 1:
            return f"exactly_one({labels})"
        start = f"at_least({self.least}" if self.most is None else f"at_most({self.most}"
        return f"{start}{labels and ', among='}{labels})"

    @property
    def labels(self) -> tuple[Hashable, ...]:
        return self.among or ()

    def constraints(self, space: TargetSpace) -> LinearConstraint:
        bounds = self.least, np.inf if self.most is None else self.most
        if self.among is not None:
            return _on_labels(self, space, sparse.csr_array(np.ones((1, len(self.among)))), *bounds)
        space.require_on(repr(self))
        return LinearConstraint((space.n_states == 2)[space.marginal_columns[0]] * 1.0, *bounds)


def _on_labels(
    rule: Rule, space: TargetSpace, weights: sparse.csr_array, lower: float, upper: float
) -> LinearConstraint:
    """``lower <= weights @ (the rule's labels) <= upper``, on the columns of `marginals`."""
    known = _columns_by_name(space)
    for label in rule.labels:
        if label not in known:
            names = {str(name).casefold(): name for name in space.marginal_names}
            alike = difflib.get_close_matches(str(label).casefold(), names, 1)
            hint = f"Did you mean {names[alike[0]]!r}? " if alike else ""
            raise ValueError(
                f"The rule {rule!r} names the unknown label {label!r}. "
                f"{hint}The labels are {preview(space.marginal_names)}."
            )
    columns, signs = np.array([known[label] for label in rule.labels]).T
    entries = weights.data * signs[weights.indices], columns[weights.indices], weights.indptr
    matrix = sparse.csr_array(entries, shape=(weights.shape[0], len(space.marginal_names)))
    constant = weights @ (signs < 0)
    return LinearConstraint(matrix, lower - constant, upper - constant)


@lru_cache(maxsize=8)
def _columns_by_name(space: TargetSpace) -> dict[Hashable, tuple[int, int]]:
    """Each label's column and sign, by name; and where that is no other's, as text or by position.

    Two states share a column, so the first is one minus it, and has the sign -1.
    """
    names, targets = space.marginal_names.tolist(), space.marginal_columns[0].tolist()
    has_numbers = any(isinstance(name, Integral) for name in space.names)
    known: dict[Hashable, tuple[int, int]] = {}
    for column, target in enumerate(targets):
        if space.n_states[target] == 2:
            name = space.names[target]
            for state, sign in zip(space.states[target], (-1, 1), strict=True):
                known[f"{name}={state}"] = column, sign
            if target not in space.without_on:  # so "sold" will do for "sold=yes"
                known[name] = known[name if has_numbers else target] = column, 1
    known |= {str(name): (column, 1) for column, name in enumerate(names)}
    return known | {name: (column, 1) for column, name in enumerate(names)}


def _plain(label: Any) -> Hashable:
    if not isinstance(label, Hashable):
        raise ValueError(f"A rule needs one label here, a name or a column number, not {label!r}.")
    return label.item() if isinstance(label, np.generic) else label


def _labels(labels: Any) -> tuple[Hashable, ...]:
    if isinstance(labels, str) or not isinstance(labels, Iterable):
        return (_plain(labels),)
    labels = sorted(labels, key=str) if isinstance(labels, set | frozenset) else labels
    if not (listed := tuple(dict.fromkeys(map(_plain, labels)))):
        raise ValueError("A rule's list of labels is empty.")
    return listed


def _among(labels: Any) -> tuple[Hashable, ...] | None:
    return None if labels is None else _labels(labels)


def _count(k: Any) -> int:
    if isinstance(k, bool) or not isinstance(k, Integral) or int(k) < 0:
        raise ValueError(f"k must be a number of labels, 0 or more, not {k!r}.")
    return int(k)
