"""Whether rules can hold together, and which rows break them."""

from dataclasses import replace
from typing import Any

import numpy as np

from mtgraph.data.tables import as_table
from mtgraph.data.targets import Targets, TargetSpace, read_targets
from mtgraph.data.targets.states import as_truth
from mtgraph.families import Categorical
from mtgraph.rows import Array, Matrix, dense, map_blocks
from mtgraph.rules.allowed import Allowed
from mtgraph.rules.base import Rule, as_rules, constraints_of
from mtgraph.rules.hierarchy import hierarchy_rules


def holds(rules: Any, H: Any) -> Array:
    """(n,): whether each row of `H` obeys all the `rules`.

    A missing cell gets the benefit of the doubt, rule by rule.

    Parameters
    ----------
    rules : a rule, or a list of them
    H : array, sparse matrix or frame of shape (n, m)
        Decisions, samples or observed targets.

    Examples
    --------
    >>> import mtgraph as mt
    >>> mt.rules.holds([mt.rules.implies(0, 1)], [[1, 1], [1, 0], [1, None]])
    array([ True, False,  True])
    """
    targets, rules = read_targets(as_table(H)), as_rules(rules)
    space, codes = _with_unseen_states(targets, rules)
    return rows_that_obey(space, rules, codes)


def _with_unseen_states(targets: Targets, rules: tuple[Rule, ...]) -> tuple[TargetSpace, Matrix]:
    """With the states that no row has: any that `rules` name, and "no" beside a constant "yes"."""
    space, codes = targets.space, targets.codes
    columns = {str(name): column for column, name in enumerate(space.names)}
    kinds, states = list(space.kinds), list(space.states)
    for label in (str(label) for rule in rules for label in rule.labels):
        name, _, state = label.partition("=")
        column = None if label in columns else columns.get(name)
        if column is not None and state not in map(str, states[column]):
            kinds[column], states[column] = Categorical.name, (*states[column], state)
    for column, seen in enumerate(space.states):
        if len(seen) == 1 and len(states[column]) <= 2 and (is_on := as_truth(*seen)) is not None:
            pair = (*states[column], "")[:2]
            states[column] = pair[::-1] if is_on else pair
            codes[:, column] += is_on
    return replace(space, kinds=tuple(kinds), states=tuple(states)), codes


def rows_that_obey(space: TargetSpace, rules: tuple[Rule, ...], codes: Matrix) -> Array:
    """`holds` for what is already encoded."""
    are_met = constraints_of(space, rules).are_met
    return map_blocks(lambda rows: are_met(dense(codes[rows])), codes.shape[0], space.n_targets)


def checked(space: TargetSpace, given: Any) -> tuple[Rule, ...]:
    """The rules that a user has `given`, if they apply to `space` and allow some outcome."""
    rules = as_rules(given)
    needed = [*hierarchy_rules(space), *dict.fromkeys(rules)]
    allowed, no_gains = Allowed(space, tuple(needed)), np.zeros((1, space.starts[-1]))
    all_off = np.zeros(space.n_targets, space.dtype)
    if constraints_of(space, allowed.rules).are_met(all_off) or allowed.search(no_gains)[1][0]:
        return rules
    # Drop every rule without which the others still conflict (Chinneck and Dravnieks 1991).
    for rule in allowed.rules:
        others = [other for other in needed if other != rule]
        if constraints_of(space, tuple(others)).solve(no_gains[0]) is None:
            needed = others
    if len(needed) == 1:
        raise ValueError(f"No outcome of these {space.n_targets} targets obeys {needed[0]!r}.")
    raise ValueError(f"These rules contradict each other: {' and '.join(map(repr, needed))}.")
