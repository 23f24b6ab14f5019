"""The states of one discrete target: which there are, their order, and which of two is "on".

Sorting only lays states out. Order and "on" come from the values themselves, or are declared.
"""

import re
from collections.abc import Collection, Hashable, Sequence
from numbers import Real
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from mtgraph.data.parsing import Column
from mtgraph.data.parsing.text import cell_text, folded
from mtgraph.data.parsing.truth import as_whole, truth_values
from mtgraph.data.tables import preview
from mtgraph.errors import Option, OptionError, Remedy
from mtgraph.families import Binary, Categorical, Family, Ordinal, support_of

MAX_UNDECLARED_INTEGERS = 20
_REGRESSOR = Remedy("mt.AutoRegressor()", "--model auto-regressor")  # not all models take a family
OFF_AND_ON = frozenset(
    tuple(pair.split("/"))
    for pair in [
        *("0/1", "0.0/1.0", "-1/1", "-1/+1", "-/+", "−/+", "false/true", "f/t", "off/on"),
        *("absent/present", "absence/presence", "negative/positive", "neg/pos", "no/yes", "n/y"),
        *("nein/ja", "nee/ja", "nej/ja", "nei/ja", "non/oui", "no/si", "no/sí", "no/sì"),
        *("não/sim", "nao/sim", "nie/tak", "нет/да", "否/是", "falsch/wahr", "faux/vrai"),
        *("✗/✓", "✘/✔", "❌/✅", "☐/☑", "disabled/enabled", "without/with"),
    ]
)
_NEGATION = re.compile(r"not?[ _-]|not|non[ _-]?|[iu]n-?")


class States(NamedTuple):
    """A target's kind, and its values in the order of their codes. With `has_on`, code 1 is on."""

    kind: str
    values: tuple[Any, ...] = ()
    has_on: bool = False

    @property
    def has_order(self) -> bool:
        are_words = len(self.values) > 1 and isinstance(self.values[0], str)
        return self.has_on or support_of(self.kind).is_ordered or not are_words


def off_and_on(values: Collection[Any]) -> tuple[Any, Any] | None:
    """Two `values` as (off, on), if it is evident which is which.

    Examples
    --------
    >>> off_and_on(["Active", "inactive"]), off_and_on([1, -1]), off_and_on(["cat", "dog"])
    (('inactive', 'Active'), (-1, 1), None)
    """
    if len(values) != 2:
        return None
    first, second = values
    for pair in (first, second), (second, first):
        off, on = (folded(cell_text(value)) for value in pair)
        is_negated = off.endswith(on) and _NEGATION.fullmatch(off.removesuffix(on))
        if is_negated or (off, on) in OFF_AND_ON:
            return pair
    return None


def as_truth(value: Any) -> int | None:
    """0 or 1 for a value that says off or on by itself, as "no" does."""
    word = folded(cell_text(value))
    return next((pair.index(word) for pair in OFF_AND_ON if word in pair), None)


def values_in(column: pd.Series, name: Hashable) -> list[Any]:
    """The distinct values or the categories, sorted unless the column has an order of its own."""
    has_categories = isinstance(column.dtype, pd.CategoricalDtype)
    found = (column.cat.categories if has_categories else column.unique()).tolist()
    values = [v.item() if isinstance(v, np.generic) else v for v in found if not pd.isna(v)]
    if values and all(isinstance(value, bool) for value in values):
        return [False, True]
    if all(isinstance(value, Real) for value in values):
        if not np.isfinite(values).all():
            raise ValueError(f"Target {name!r} holds infinity. Use NaN for what was not observed.")
        if all(float(value).is_integer() for value in values):
            values = [int(value) for value in values]
    elif not all(isinstance(value, str) for value in values):
        raise ValueError(
            f"Unknown label type in target {name!r}: {preview(values)}. "
            "States are all strings or all numbers."
        )
    return values if _is_ordered(column) else sorted(values)


def find_states(
    column: pd.Series, values: list[Any], name: Hashable, family: Family | None
) -> States:
    """What the `values` of a `column` mean, given its declared `family`, if any."""
    if family is not None and family.declared_order:
        return _in_declared_order(values, name, family.declared_order)
    if family is not None and family.declared_on is not None:
        return _with_declared_on(values, name, family.declared_on)
    is_label = family is not None and family.support.is_label
    are_numbers = all(isinstance(value, Real) for value in values)
    if are_numbers and set(values) <= {0, 1}:
        are_booleans = bool(values) and isinstance(values[0], bool)
        return States(Binary.name, (False, True) if are_booleans else (0, 1), has_on=True)
    if are_numbers and is_label and min(values) >= 0 and max(values) <= 1:  # soft labels
        return States(Binary.name, (0, 1), has_on=True)
    if is_label and len(values) != 2:
        raise _not_binary(values, name)
    if are_numbers and not is_label and not isinstance(column.dtype, pd.CategoricalDtype):
        _refuse_measurements(values, int(column.count()), name, is_declared=family is not None)
    if pair := off_and_on(values):
        return States(Categorical.name, pair, has_on=True)
    is_ordered = family.support.is_ordered if family else _is_ordered(column)
    if is_ordered and len(values) > 1 and not (are_numbers or _is_ordered(column)):
        raise missing_order_error("An ordinal family", name, tuple(values))
    return States(Ordinal.name if is_ordered and values[1:] else Categorical.name, tuple(values))


def with_shared_pairs(columns: list[list[Any]]) -> list[list[Any]]:
    """In a table of -1 and 1, or of "no" and "yes", a constant column is a label like the rest."""
    varying = {tuple(values) for values in columns if len(values) > 1 and set(values) != {0, 1}}

    def completed(value: Any) -> list[Any]:
        hosts = [values for values in varying if value in values]
        return list(hosts[0]) if len(hosts) == 1 and len(hosts[0]) == 2 else [value]

    return [completed(*values) if len(values) == 1 else values for values in columns]


def missing_on_error(purpose: str, name: Hashable, states: tuple[Any, ...]) -> OptionError:
    """The error for something that needs the "on" state of a target that has none."""
    return OptionError(
        f"{purpose} needs to know which state of target {name!r} is on: {preview(states)}.",
        "Declare it, as in {}.",
        Remedy(
            f"family={{{name!r}: mt.families.Binary(on={states[1]!r})}}, or give the column as "
            "booleans",
            Option("on", {name: states[1]}).as_flag(),
        ),
    )


def missing_order_error(purpose: str, name: Hashable, states: tuple[Any, ...]) -> OptionError:
    """The error for something that needs an order among states that have none."""
    return OptionError(
        f"{purpose} needs an order, but in target {name!r}, {preview(states)} have no order.",
        "Give one, lowest first: {}.",
        Remedy(
            f"family={{{name!r}: mt.families.Ordinal([...])}}, or an ordered pandas categorical",
            Option("order", {name: "LOWEST,...,HIGHEST"}).as_flag(),
        ),
    )


def _is_ordered(column: pd.Series) -> bool:
    return bool(getattr(column.dtype, "ordered", False))


def _as_written_in(values: list[Any], declared: Any) -> Any:
    """The value that `declared` stands for: reading makes numbers of "2", "2 stars" and "yes"."""
    if not (isinstance(declared, str) and values) or isinstance(values[0], str):
        return declared.item() if isinstance(declared, np.generic) else declared
    if truth := truth_values([declared], is_binary=True):
        return bool(truth[0]) if isinstance(values[0], bool) else truth[0]
    numerals = Column.of("", [declared]).numerals
    if numerals is None or np.isnan(numerals.values[0]):
        return declared
    return as_whole(numerals.values).item()


def _in_declared_order(values: list[Any], name: Hashable, declared: Sequence[Any]) -> States:
    order = tuple(_as_written_in(values, state) for state in declared)
    if strays := [value for value in values if value not in order]:
        raise ValueError(
            f"Target {name!r} holds {preview(strays)}, which its order {preview(order)} lacks."
        )
    return States(Ordinal.name, order, has_on=off_and_on(order) == order)


def _with_declared_on(values: list[Any], name: Hashable, declared: Any) -> States:
    on = _as_written_in(values, declared)
    if set(values) < {0, 1} and on in (0, 1):
        values = [0, 1]
    if len(values) > 2:
        raise _not_binary(values, name)
    others = [value for value in values if value != on]
    if len(others) != 1:
        problem = "so its off state is unknown" if not others else f"and not on={declared!r}"
        raise ValueError(f"Target {name!r} holds only {preview(values)}, {problem}.")
    pair = others[0], next((value for value in values if value == on), on)
    return States(Binary.name if pair == (0, 1) else Categorical.name, pair, has_on=True)


def _not_binary(values: list[Any], name: Hashable) -> ValueError:
    is_real = any(isinstance(value, float) for value in values)
    return ValueError(
        f"Only binary classification is supported. Target {name!r} is declared binary, but it "
        f"holds {'the continuous values ' * is_real}{preview(values)}."
    )


def _refuse_measurements(
    values: list[Any], n_observed: int, name: Hashable, *, is_declared: bool
) -> None:
    """Raise for numbers that are unlikely to be classes."""
    are_many = len(values) > max(MAX_UNDECLARED_INTEGERS, n_observed // 2)
    if any(value % 1 for value in values) and (are_many or not is_declared):
        raise OptionError(
            f"Target {name!r} is continuous ({preview(values, 3)}).",
            "Declare it with {} or {}, soft labels with {} or classes with {}, for all targets or "
            "by target, as in {}. Or use a regressor, such as {}.",
            *(
                Option("family", family)
                for family in ("gaussian", "gamma", "binary", "categorical")
            ),
            Option("family", {name: "gaussian"}),
            _REGRESSOR,
        )
    if not is_declared and len(values) > min(MAX_UNDECLARED_INTEGERS, max(n_observed // 2, 10)):
        raise OptionError(
            f"Target {name!r} has {len(values)} different integers.",
            "Declare counts with {} or {}, and classes with {}. Or use a regressor, such as {}.",
            *(Option("family", family) for family in ("poisson", "negbin", "categorical")),
            _REGRESSOR,
        )
