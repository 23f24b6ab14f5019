"""The table of families, and the family that a ``family=`` argument stands for."""

import inspect
from typing import Any, TypeVar

from mtgraph.families.base import Family
from mtgraph.families.supports import RANKS, Support

RANK = "rank"
"""The one kind of target that has no family: a ranking is not fitted position by position."""

_REQUIRED = ("name", "support", "links", "dispersion_role")
_FAMILIES: dict[str, type[Family]] = {}

FamilyClass = TypeVar("FamilyClass", bound=type[Family])


def register(cls: FamilyClass) -> FamilyClass:
    """A class decorator that lets ``family=`` take a family, and models with it be saved."""
    lacking = [name for name in _REQUIRED if not hasattr(cls, name)]
    if lacking or inspect.isabstract(cls):
        lacking += sorted(cls.__abstractmethods__)
        raise TypeError(f"The family {cls.__name__} must define {', '.join(lacking)}.")
    other = _FAMILIES.get(cls.name, cls)
    # Running a definition again, as a notebook does, replaces it.
    if (other.__module__, other.__qualname__) != (cls.__module__, cls.__qualname__):
        raise ValueError(f"There is already a family {other.__name__} named {cls.name!r}.")
    _FAMILIES[cls.name] = cls
    return cls


def registered() -> tuple[type[Family], ...]:
    """Every family's class."""
    return tuple(_FAMILIES.values())


def resolve(family: Any, n_states: int = 0) -> Family:
    """The `Family` for a name, a statsmodels family or a `Family`, with `n_states` if given."""
    if isinstance(family, str):
        family = _from_name(family)
    elif isinstance(family, type):
        raise ValueError(f"family= takes an object, not a class: write {family.__name__}().")
    elif not isinstance(family, Family):
        family = _from_statsmodels(family)
    elif _FAMILIES.get(family.name) is not type(family):
        raise ValueError(
            f"The family {type(family).__name__} is not registered. Give it a name of its own, "
            "and decorate it with mt.families.register."
        )
    return family.with_states(int(n_states)) if n_states else family


def kind_of(family: Any) -> str:
    """The kind of target that a ``family=`` argument declares."""
    return RANK if isinstance(family, str) and family == RANK else resolve(family).name


def support_of(kind: str) -> Support:
    """The values that a target of this `kind` can take."""
    if kind == RANK:
        return RANKS
    if kind not in _FAMILIES:
        raise _unknown(kind)
    return _FAMILIES[kind].support


def _from_name(name: str) -> Family:
    if cls := _FAMILIES.get(name) or _FAMILIES.get(name.lower()):
        return cls()
    for cls in _FAMILIES.values():
        if family := cls.aliases().get(name.lower()):
            return family
    raise _unknown(name)


def _from_statsmodels(twin: Any) -> Family:
    """Told by its class's name, since statsmodels is slow to import."""
    for cls in _FAMILIES.values():
        if cls.statsmodels_name == type(twin).__name__ and hasattr(twin, "link"):
            return cls.from_statsmodels(twin)
    raise _unknown(type(twin).__name__)


def _unknown(name: str) -> ValueError:
    return ValueError(
        f"Unknown family {name!r}. Use one of {', '.join(map(repr, sorted(_FAMILIES)))}, 'probit', "
        "'cloglog', or a statsmodels family of these kinds. For another, see mt.families.register."
    )
