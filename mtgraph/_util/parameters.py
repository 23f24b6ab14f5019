"""Check the simple parameters that many models and queries share."""

from numbers import Integral, Real
from typing import Any

import numpy as np

MAX_QUERIED_TARGETS = 50_000


def is_auto(value: Any) -> bool:
    """Whether `value`, which may be an array, is ``"auto"``."""
    return isinstance(value, str) and value == "auto"


def is_penalised(alpha: Any) -> bool:
    """Whether `alpha`, which may be ``"auto"`` or one for each target, is anything but zero."""
    return bool((np.asarray(alpha, object) != 0).any())


def check_penalty(value: Any, name: str = "alpha", *, finite: bool = True) -> float | None:
    """A penalty as a number, or None for ``"auto"``."""
    if is_auto(value):
        return None
    if not isinstance(value, Real) or not float(value) >= 0 or (finite and np.isinf(float(value))):
        raise ValueError(f"{name} must be 'auto' or a number of at least 0, not {value!r}.")
    return float(value)


def check_count(value: Any, name: str, *, optional: bool = False) -> None:
    """Refuse all but whole numbers from 1 up, and None if it is `optional`."""
    if not (int(value) >= 1 if isinstance(value, Integral) else optional and value is None):
        allowed = "a positive whole number" + " or None" * optional
        raise ValueError(f"{name} must be {allowed}, not {value!r}.")


def check_not_negative(value: Any, name: str) -> None:
    """Refuse all but finite numbers from 0 up."""
    if not (isinstance(value, Real) and 0 <= float(value) < np.inf):
        raise ValueError(f"{name} must be a number of at least 0, not {value!r}.")


def check_positive(value: Any, name: str) -> None:
    """Refuse all but finite numbers above 0."""
    if not (isinstance(value, Real) and 0 < float(value) < np.inf):
        raise ValueError(f"{name} must be a positive number, not {value!r}.")


def check_limit(count: float, limit: int, what: str, way_out: str) -> None:
    """Refuse a `count` past the `limit` of work that grows faster than its input."""
    if count > limit:
        raise ValueError(f"There are {count:,.0f} {what}, and the limit is {limit:,}. {way_out}")


def check_query_size(n_targets: int, query: str) -> None:
    """Refuse a `query` whose time for one row grows with the square of the targets."""
    way_out = "Use marginals(), top_labels(k) or sample()."
    check_limit(n_targets, MAX_QUERIED_TARGETS, f"targets for {query}", way_out)
