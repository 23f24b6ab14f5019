"""The values that a target can take, and the term through which it acts as a parent.

These facts hold for every family on the same values, and for models that fit no GLM at all.
"""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from mtgraph.rows import Array

MAX_COUNT = 2.0**52  # floats hold every whole number up to here


@dataclass(frozen=True)
class Support:
    """A set of values.

    Attributes
    ----------
    description
        The values in words, for an error message.
    accepts
        Which of some numbers are among them. Targets with states are checked against their states.
    has_states
        The values are a few states, coded 0, 1, 2 and so on.
    is_multistate
        The states have names. Otherwise they are off and on.
    is_ordered
        The states have an order.
    is_count
        The values are counts.
    has_presence
        The values are numbers that are also "off" at 0, which has a probability, and "on" above it.
    is_continuous
        The values have a density, but for such a 0. Otherwise they are whole.
    as_parent, parent_term
        The function of a number that its children's scores are linear in, and its name. Without
        one, a number acts as itself.
    """

    description: str
    accepts: Callable[[Array], Array] = np.isfinite
    has_states: bool = False
    is_multistate: bool = False
    is_ordered: bool = False
    is_count: bool = False
    has_presence: bool = False
    is_continuous: bool = False
    as_parent: Callable[[Array], Array] | None = None
    parent_term: str = "{}"

    @property
    def is_label(self) -> bool:
        """Whether the values are just off and on."""
        return self.has_states and not self.is_multistate

    @property
    def is_skewed(self) -> bool:
        """Whether the values have a long right tail, which `as_parent` compresses."""
        return self.as_parent is not None

    @property
    def is_real(self) -> bool:
        """Whether the values are any real numbers."""
        return self.is_continuous and not self.is_skewed


def _is_count(values: Array) -> Array:
    return np.isfinite(values) & (values >= 0) & (values == np.round(values))


def _is_amount(values: Array) -> Array:
    return np.isfinite(values) & (values >= 0)


def _is_positive(values: Array) -> Array:
    return np.isfinite(values) & (values > 0)


LABELS = Support("two states", has_states=True)
CLASSES = Support("states", has_states=True, is_multistate=True)
LEVELS = Support("ordered states", has_states=True, is_multistate=True, is_ordered=True)
COUNTS = Support(
    "whole counts >= 0",
    _is_count,
    is_count=True,
    has_presence=True,
    as_parent=np.log1p,
    parent_term="log1p({})",
)
POSITIVE = Support(
    "positive numbers", _is_positive, is_continuous=True, as_parent=np.log, parent_term="log({})"
)
AMOUNTS = Support(
    "numbers >= 0",
    _is_amount,
    has_presence=True,
    is_continuous=True,
    as_parent=np.sqrt,  # unlike log1p, it gives the same model in grams as in tonnes
    parent_term="sqrt({})",
)
REAL = Support("finite numbers", is_continuous=True)
RANKS = Support("finite numbers")
