"""A fitted attribute that is costly, and that many users never read."""

from typing import Any


class Deferred:
    """An attribute that may be set to a function, whose result replaces it when it is first read.

    Unlike a ``cached_property`` it is state: it is saved, and loaded as a plain value.
    """

    def __set_name__(self, owner: type, name: str) -> None:
        self.name = name

    def __get__(self, instance: Any, owner: type | None = None) -> Any:
        if instance is None:
            return self
        if self.name not in (state := vars(instance)):
            raise AttributeError(
                f"{type(instance).__name__} has no {self.name} until it is fitted."
            )
        if callable(value := state[self.name]):
            value = state[self.name] = value()
        return value

    def __set__(self, instance: Any, value: Any) -> None:
        vars(instance)[self.name] = value

    def __delete__(self, instance: Any) -> None:
        del vars(instance)[self.name]
