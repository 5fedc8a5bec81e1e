"""The types that travel as another: each is described by that type, and a function for each way."""

import collections
import dataclasses
import enum
import functools
import operator
import pickle
import typing
from collections.abc import Callable
from typing import TYPE_CHECKING, Any, Literal, TypeAlias

from .._native import Buffer
from . import tensors

Convert = Callable[[Any], Any]

if TYPE_CHECKING:

    class Pickled(Any): ...  # type: ignore[misc]

else:

    class Pickled:
        """The type of a message or field that may be any object. It needs a runtime with a key or tls."""


Hint: TypeAlias = Any


@dataclasses.dataclass(frozen=True)
class Struct:
    """A tuple that travels as the C++ struct of that name."""

    name: str
    fields: tuple[tuple[str, Hint], ...]


@dataclasses.dataclass(frozen=True)
class Maybe:
    """That type or None, where `|` cannot say so."""

    part: Hint


@dataclasses.dataclass(frozen=True)
class Coded:
    """Bytes that travel as the C++ type whose Codec has that name."""

    name: str


@dataclasses.dataclass(frozen=True)
class Conversion:
    wire: Hint
    to_wire: Convert | None
    from_wire: Convert | None


codecs: dict[Hint, Conversion] = {}

_TENSOR = Struct("verbline.Tensor", (("dtype", str), ("shape", list[int]), ("data", Buffer)))
PICKLE = Struct("verbline.Pickled", (("pickle", bytes), ("buffers", list[Buffer])))


def conversion_of(hint: Hint) -> Conversion | None:
    if isinstance(hint, Conversion):
        return hint
    origin, parts = typing.get_origin(hint), typing.get_args(hint)
    cls = origin or hint
    if not isinstance(cls, type):
        return _of_literal(parts) if origin is Literal else None
    if cls in codecs:
        return codecs[cls]
    if cls is Pickled:
        return Conversion(PICKLE, _pickle, lambda parts: pickle.loads(parts[0], buffers=parts[1]))
    if cls is tensors.class_of("numpy", "ndarray"):
        return Conversion(_TENSOR, tensors.from_numpy, tensors.to_numpy)
    if cls is tensors.class_of("torch", "Tensor"):
        return Conversion(_TENSOR, tensors.from_torch, tensors.to_torch)
    if origin is tuple and parts[1:] == (...,):
        return Conversion(_generic(list, parts[:1]), lambda value: list(exactly(tuple, value)), tuple)
    if origin is frozenset:
        return Conversion(_generic(set, parts), None, frozenset)
    if origin is collections.OrderedDict:
        return Conversion(_generic(dict, parts), None, collections.OrderedDict)
    if issubclass(cls, enum.Enum) and not issubclass(cls, int):
        return _of_enum(cls)
    if issubclass(cls, tuple) and hasattr(cls, "_fields"):
        return _of_named_tuple(cls)
    return _of_typed_dict(cls) if typing.is_typeddict(cls) else None


def hints_of(cls: type) -> dict[str, Hint]:
    return typing.get_type_hints(cls, localns={cls.__name__: cls}, include_extras=True)


def _generic(origin: Any, parts: tuple[Hint, ...]) -> Hint:
    return origin[parts]


def exactly(cls: type, value: Any) -> Any:
    if not isinstance(value, cls):
        raise TypeError(f"expected {cls.__name__}, not {type(value).__name__}")
    return value


# A large array or Buffer stays out of the pickle, so it is copied once or lent.
def _pickle(value: object) -> tuple[bytes, list[memoryview]]:
    buffers: list[pickle.PickleBuffer] = []
    return pickle.dumps(value, protocol=5, buffer_callback=buffers.append), [each.raw() for each in buffers]


def _of_literal(choices: tuple[Any, ...]) -> Conversion:
    def check(value: Any) -> Any:
        if not any(type(value) is type(choice) and value == choice for choice in choices):
            raise ValueError(f"expected one of {', '.join(map(repr, choices))}")
        return value

    return Conversion(functools.reduce(operator.or_, dict.fromkeys(map(type, choices))), check, check)


def _of_enum(cls: type[enum.Enum]) -> Conversion:
    kinds = {type(member.value) for member in cls}
    if kinds == {int}:
        make_enum: Any = enum.IntFlag if issubclass(cls, enum.Flag) else enum.IntEnum
        wire = make_enum(cls.__name__, {name: member.value for name, member in cls.__members__.items()})
        return Conversion(wire, lambda member: exactly(cls, member).value, lambda number: cls(int(number)))
    if kinds != {str}:
        raise TypeError(f"{cls.__name__} is not a message type: its values must be all int or all str")
    if issubclass(cls, str):  # Then a plain string equals its member.
        return Conversion(str, lambda member: cls(exactly(str, member)).value, cls)
    return Conversion(str, lambda member: exactly(cls, member).value, cls)


def _of_named_tuple(cls: Any) -> Conversion:
    hints = hints_of(cls)
    if set(cls._fields) - set(hints):
        raise TypeError(f"{cls.__name__} is not a message type: give it annotations, with typing.NamedTuple")
    struct = Struct(cls.__name__, tuple((name, hints[name]) for name in cls._fields))
    return Conversion(struct, functools.partial(exactly, cls), functools.partial(tuple.__new__, cls))


# A key that may be missing is an optional field. Its value is boxed, since that may be None too.
def _of_typed_dict(cls: Any) -> Conversion:
    hints, optional = hints_of(cls), set(cls.__optional_keys__)
    for name, hint in hints.items():  # With postponed annotations, the class does not know of these marks.
        if (mark := typing.get_origin(hint)) in (typing.Required, typing.NotRequired):
            optional.add(name) if mark is typing.NotRequired else optional.discard(name)

    def to_wire(value: Any) -> tuple[Any, ...]:
        for name in exactly(dict, value).keys() ^ hints.keys():
            if name not in optional:
                raise ValueError(f"{cls.__name__} {'needs' if name in hints else 'has no'} key {name!r}")
        return tuple(
            ((value[name],) if name in value else None) if name in optional else value[name] for name in hints
        )

    def from_wire(parts: tuple[Any, ...]) -> dict[str, Any]:
        pairs = [
            (name, part) for name, part in zip(hints, parts, strict=True) if name not in optional or part
        ]
        return {name: part[0] if name in optional else part for name, part in pairs}

    def wire_of(name: str, hint: Hint) -> Hint:
        boxed = Conversion(hint, operator.itemgetter(0), lambda value: (value,))
        return Maybe(boxed) if name in optional else hint

    return Conversion(
        Struct(cls.__name__, tuple((name, wire_of(name, hints[name])) for name in hints)), to_wire, from_wire
    )
