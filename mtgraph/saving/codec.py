"""Any model as JSON and arrays, and back.

None, booleans, strings, finite numbers and lists are themselves. Every other value is
``{kind: parts}``. The names of the kinds and the order of their parts are the file format.

Reading has two stages, with the migrations between them: `Unpacker` gives a tree in which objects
are still records, and `build` calls their constructors.
"""

import dataclasses
import inspect
import io
import math
from collections.abc import Sequence
from functools import cached_property, partial
from typing import Any

import numpy as np
from sklearn.base import BaseEstimator

from mtgraph.saving import foreign, privacy
from mtgraph.saving.records import Record, Unbuilt, rewrite
from mtgraph.saving.registry import find_class, name_of
from mtgraph.saving.values import KINDS, kind_of

_FOREIGN = "foreign.skops"
_PLAIN = (type(None), bool, int, str)


class Packer:
    """Turns values into JSON, setting arrays and other libraries' objects aside as members.

    Unless `training_rows` is set, it refuses any object that holds some.
    """

    def __init__(self, *, training_rows: bool = False) -> None:
        self._training_rows = training_rows
        self._arrays: dict[int, tuple[str, np.ndarray]] = {}  # by identity: each is stored once
        self._foreign: list[Any] = []

    def pack(self, value: Any, where: str) -> Any:
        """The JSON form of `value`. `where` names it in an error."""
        if type(value) in _PLAIN or (type(value) is float and math.isfinite(value)):
            return value
        if type(value) is list:
            return [self.pack(item, where) for item in value]
        if isinstance(value, np.ndarray) and not value.dtype.hasobject:
            entry = f"{len(self._arrays)}.npy", value
            return {"array": self._arrays.setdefault(id(value), entry)[0]}
        if name := name_of(type(value)):
            if not self._training_rows and privacy.holds_rows(value):
                raise privacy.refusal(f"{where} ({type(value).__name__})")
            return {"own": [name, *self._pack_fields(value, where)]}
        if kind := kind_of(value):
            return {kind: self.pack(list(KINDS[kind].parts(value)), where)}
        if inspect.isroutine(value) or isinstance(value, partial):
            raise ValueError(
                f"{where} is a Python function, and a saved model holds no code. Replace it before "
                "saving, as in model.set_params(loss=None), and set it again after loading."
            )
        if type(value).__module__.partition(".")[0] == "mtgraph":
            raise ValueError(f"{where} is a {type(value).__name__}, which no saved model can hold.")
        if not self._training_rows and (holder := privacy.holder_within(value)) is not None:
            raise privacy.refusal(f"{where} ({type(holder).__name__})")
        self._foreign.append(value)
        return {"foreign": len(self._foreign) - 1}

    def _pack_fields(self, value: Any, where: str) -> list[dict[str, Any]]:
        return [
            {name: self.pack(field, f"{where}.{name}") for name, field in group.items()}
            for group in _arguments_and_state(value)
        ]

    def members(self) -> dict[str, bytes]:
        members = {name: _write_array(array) for name, array in self._arrays.values()}
        return members | ({_FOREIGN: foreign.dumps(self._foreign)} if self._foreign else {})


class Unpacker:
    """Reads a `Packer`'s JSON and members as a tree of values and records."""

    def __init__(self, members: dict[str, bytes], trusted: Sequence[str | type]) -> None:
        self._arrays = {n: _read_array(members[n]) for n in members if n.endswith(".npy")}
        self._foreign = foreign.loads(members[_FOREIGN], trusted) if _FOREIGN in members else []
        self._n_records = 0

    def unpack(self, packed: Any) -> Any:
        if isinstance(packed, list):
            return [self.unpack(item) for item in packed]
        if not isinstance(packed, dict):
            return packed
        ((kind, parts),) = packed.items()
        if kind == "array":
            return self._arrays[parts]
        if kind == "foreign":
            return self._foreign[parts]
        if kind == "own":
            name, arguments, state = parts
            self._n_records += 1
            return Record(name, {k: self.unpack(part) for k, part in (arguments | state).items()})
        if kind not in KINDS:
            raise ValueError(f"it holds a {kind!r}, which this release lacks. Upgrade mtgraph.")
        n_before = self._n_records
        parts = self.unpack(parts)
        if self._n_records > n_before and kind not in ("tuple", "dict"):
            return Unbuilt(kind, parts)
        return KINDS[kind].build(*parts)


def build(tree: Any) -> Any:
    """The objects that an `Unpacker`'s tree describes, made and checked by their constructors."""
    return rewrite(tree, _construct, lambda kind, parts: KINDS[kind].build(*parts))


def _construct(record: Record) -> Any:
    cls = find_class(record.name)
    parameters = inspect.signature(cls).parameters
    value = cls(**{name: field for name, field in record.fields.items() if name in parameters})
    for name, field in record.fields.items():
        if name in parameters:
            continue
        if not (isinstance(value, BaseEstimator) and _is_state(cls, name)):
            raise ValueError(f"{record.name} has no {name!r} in this release. Upgrade mtgraph.")
        setattr(value, name, field)
    return value


def _arguments_and_state(value: Any) -> tuple[dict[str, Any], dict[str, Any]]:
    """What the constructor takes, and what fitting added."""
    if not isinstance(value, BaseEstimator):
        return {f.name: getattr(value, f.name) for f in dataclasses.fields(value) if f.init}, {}
    state = {name: getattr(value, name) for name in vars(value) if _is_state(type(value), name)}
    return value.get_params(deep=False), state


def _is_state(cls: type, name: str) -> bool:
    """Fitted attributes end in an underscore. Caches are computed again."""
    is_computed = isinstance(getattr(cls, name, None), cached_property | property)
    return name.endswith("_") and not name.startswith("__") and not is_computed


def _write_array(array: np.ndarray) -> bytes:
    buffer = io.BytesIO()
    # Products round differently in the other memory order, so a strided array keeps its own.
    np.save(buffer, array if array.flags.forc else array.copy("K"), allow_pickle=False)
    return buffer.getvalue()


def _read_array(content: bytes) -> np.ndarray:
    buffer = io.BytesIO(content)
    np.lib.format.read_magic(buffer)
    shape, _, dtype = np.lib.format.read_array_header_1_0(buffer)
    if dtype.hasobject or math.prod(shape) * max(dtype.itemsize, 1) != len(content) - buffer.tell():
        raise ValueError("an array in it is not the plain numbers that its header declares.")
    buffer.seek(0)
    return np.load(buffer, allow_pickle=False).astype(dtype.newbyteorder("="), copy=False)
