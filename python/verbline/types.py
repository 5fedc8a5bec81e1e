"""Which Python types are message types, and what each is in C++."""

import ctypes
import dataclasses
import enum
import functools
import inspect
import re
import sys
import types
import typing
from collections.abc import Callable, Hashable, Iterator
from typing import Annotated, Any, TypeVar

from . import _native
from ._base import conversions
from ._base.conversions import Coded, Conversion, Convert, Maybe, Struct

T = TypeVar("T")

int8 = Annotated[int, "int8"]
int16 = Annotated[int, "int16"]
int32 = Annotated[int, "int32"]
uint8 = Annotated[int, "uint8"]
uint16 = Annotated[int, "uint16"]
uint32 = Annotated[int, "uint32"]
uint64 = Annotated[int, "uint64"]
float32 = Annotated[float, "float32"]

# In the order of Type::Form.
_Form = enum.IntEnum(
    "_Form",
    "signed unsigned real boolean text bytes buffer structure nothing list array optional fields "
    "tuple variant map set",
    start=0,
)
_INTEGERS = {f"{sign}int{8 * size}": size for sign in ("", "u") for size in (1, 2, 4, 8)}
_REALS = {"float32": 4, "float64": 8}
_WIDTH = re.compile(r"(u?int|float)\d+")  # Other metadata is none of ours.
_SIMPLE: dict[Any, tuple[int, int, str]] = {
    bool: (_Form.boolean, 1, "bool"),
    str: (_Form.text, 0, "string"),
    bytes: (_Form.bytes, 0, "string"),
    _native.Buffer: (_Form.buffer, 0, "Buffer"),
    None: (_Form.nothing, 1, "void"),
    type(None): (_Form.nothing, 1, "void"),
}


@dataclasses.dataclass
class _Node:
    form: int
    count: int = 0  # bytes if its size is fixed, elements of an array, or the fields that every version has
    name: str = ""
    maker: type | None = None
    parts: list[int] = dataclasses.field(default_factory=list)
    size: int = 0  # of its encoding, or 0 if that varies
    labels: list[tuple[str, int]] = dataclasses.field(default_factory=list)
    # codec.hpp describes the rest.
    defaults: tuple[object, ...] = ()
    names: tuple[str, ...] = ()
    attributes: frozenset[str] = frozenset()
    spare_slots: tuple[str, ...] = ()
    memory_size: int = 0
    runs: list[tuple[int, int]] = dataclasses.field(default_factory=list)
    bools: list[int] = dataclasses.field(default_factory=list)
    to_wire: Convert | None = None
    from_wire: Convert | None = None
    order_for: Callable[[type], tuple[int, ...]] | None = None


@dataclasses.dataclass(frozen=True)
class _Member:
    """The type of a ctypes.Structure's field, and the IntEnum that the field is annotated with."""

    ctype: Any
    enumeration: Any = None


class _Key:
    """A hint as a key. Python calls `int | str` and `str | int` equal, and metadata may have no hash."""

    def __init__(self, hint: Any) -> None:
        self.hint, self._text = hint, repr(hint)

    def __hash__(self) -> int:
        return hash(self._text)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, _Key) and self._text == other._text and self.hint == other.hint


class _Description:
    def __init__(self, whole: Any) -> None:
        self.nodes: list[_Node] = []
        self._indexes: dict[_Key, int] = {}
        self._add(whole)
        for index, node in enumerate(self.nodes):
            node.size = min(self._fixed_size(index), 1 << 31)
            if node.form in (_Form.map, _Form.set):
                self._check_key(node.parts[0], set())

    def _check_key(self, index: int, seen: set[int]) -> None:
        node = self.nodes[index]
        if node.name == "float32":
            raise TypeError("a key or a member of a set cannot hold float32, which would round two into one")
        if node.form in (_Form.list, _Form.array, _Form.map, _Form.set) and node.from_wire is None:
            raise TypeError("a key or a member of a set must be hashable: use tuple or frozenset")
        for part in set(node.parts) - seen:
            seen.add(part)
            self._check_key(part, seen)

    def _add(self, hint: Any) -> int:
        key = _Key(hint)
        if key not in self._indexes:
            node, parts = _describe(hint)
            self._indexes[key] = len(self.nodes)
            self.nodes.append(node)
            node.parts = [self._add(part) for part in parts]
        return self._indexes[key]

    def _fixed_size(self, index: int) -> int:
        node = self.nodes[index]
        if node.form == _Form.array:
            return node.count * self._fixed_size(node.parts[0]) if node.count else 1
        if node.form in (_Form.fields, _Form.structure, _Form.tuple):
            sizes = [self._fixed_size(part) for part in node.parts] or [1]
            return sum(sizes) if all(sizes) else 0
        return node.count


def _describe(hint: Any) -> tuple[_Node, list[Any]]:
    """Its node, and the types of its parts."""
    if isinstance(hint, _Member):
        return _describe_member(hint)
    hint, details = _unwrapped(hint)
    if (conversion := conversions.conversion_of(hint)) is not None:
        return _describe_conversion(conversion)
    origin, parts = typing.get_origin(hint), list(typing.get_args(hint))
    lengths = [detail for detail in details if type(detail) is int]
    if isinstance(hint, Struct):
        labels = [(name, position) for position, (name, _) in enumerate(hint.fields)]
        return _Node(_Form.tuple, len(labels), hint.name, labels=labels), [part for _, part in hint.fields]
    if isinstance(hint, Coded):
        return _Node(_Form.bytes, 0, hint.name), []
    if isinstance(hint, Maybe):
        return _Node(_Form.optional), [hint.part]
    if origin is None and isinstance(hint, Hashable) and hint in _SIMPLE:
        return _Node(*_SIMPLE[hint]), []
    if origin is list and len(parts) == 1:
        return (_Node(_Form.array, lengths[0]) if lengths else _Node(_Form.list)), parts
    if origin is tuple and hint is not typing.Tuple:  # noqa: UP006
        return _Node(_Form.tuple), parts
    if (origin, len(parts)) in ((dict, 2), (set, 1)):
        return _Node(_Form.map if origin is dict else _Form.set), parts
    if origin in (typing.Union, types.UnionType):
        return _describe_union(parts)
    if isinstance(hint, _Variant):
        return _Node(_Form.variant, order_for=functools.cache(hint.order_for)), list(hint.alternatives)
    detail = next((each for each in details if isinstance(each, str) and _WIDTH.fullmatch(each)), None)
    if hint is float and (name := detail or "float64") in _REALS:
        return _Node(_Form.real, _REALS[name], name), []
    if isinstance(hint, type) and issubclass(hint, int):
        is_enum = issubclass(hint, enum.Enum)
        if (name := detail or ("int32" if is_enum else "int64")) in _INTEGERS:
            return _describe_integer(name, hint if is_enum else None), []
    if isinstance(hint, type) and issubclass(hint, ctypes.Structure):
        return _describe_structure(hint)
    if isinstance(hint, type) and dataclasses.is_dataclass(hint):
        return _describe_dataclass(hint)
    raise TypeError(
        f"{hint!r} is not a message type: use bytes, str, int, float, bool, verbline.Buffer, a tensor, an "
        "enum, a dataclass, or a union, list, tuple, set or dict that names such types; for anything else "
        "there are verbline.register_codec and verbline.Pickled"
    )


def _unwrapped(hint: Any) -> tuple[Any, list[Any]]:
    """The type behind any aliases and marks, and the metadata of Annotated."""
    details: list[Any] = []
    while True:
        origin = typing.get_origin(hint)
        if origin in (Annotated, typing.Final, typing.Required, typing.NotRequired):
            hint, *more = typing.get_args(hint)
            details += more
        elif isinstance(hint, typing.NewType):
            hint = hint.__supertype__
        elif type(hint).__name__ == "TypeAliasType":
            hint = hint.__value__
        else:
            return hint, details


def _describe_conversion(conversion: Conversion) -> tuple[_Node, list[Any]]:
    def one_after(first: Convert | None, second: Convert | None) -> Convert | None:
        if first is None or second is None:
            return first or second
        inner, outer = first, second
        return lambda value: outer(inner(value))

    node, parts = _describe(conversion.wire)
    node.to_wire = one_after(conversion.to_wire, node.to_wire)
    node.from_wire = one_after(node.from_wire, conversion.from_wire)
    return node, parts


@dataclasses.dataclass(frozen=True)
class _Variant:
    alternatives: tuple[Any, ...]

    def order_for(self, cls: type) -> tuple[int, ...]:
        """An alternative of the value's own class is tried first, so that a 1 stays an int beside a float."""
        hints = [_unwrapped(hint)[0] for hint in self.alternatives]
        classes = [dict if typing.is_typeddict(hint) else typing.get_origin(hint) or hint for hint in hints]
        rounds = ["float32" in _unwrapped(hint)[1] for hint in self.alternatives]
        return tuple(sorted(range(len(hints)), key=lambda index: (classes[index] is not cls, rounds[index])))


def _describe_union(parts: list[Any]) -> tuple[_Node, list[Any]]:
    others = tuple(part for part in parts if part is not type(None))
    if len(others) == len(parts):
        return _describe(_Variant(others))
    return _Node(_Form.optional), [others[0] if len(others) == 1 else _Variant(others)]


def _describe_integer(name: str, enumeration: Any) -> _Node:
    node = _Node(_Form.unsigned if name.startswith("u") else _Form.signed, _INTEGERS[name], name, enumeration)
    if enumeration is not None:
        node.name = f"enum {enumeration.__name__}: {name}"
        # A label's value is 64 bits, read as signed.
        values = {label: ctypes.c_int64(member).value for label, member in enumeration.__members__.items()}
        node.labels = sorted(values.items(), key=lambda label: label[1])
    return node


def _describe_class(form: int, cls: Any, names: list[str]) -> _Node:
    """What dataclasses and ctypes structures have in common."""
    if {"message_name", "message_required", "message_omitted"} & set(names):
        raise TypeError(
            f"{cls.__name__}: message_name, message_required and message_omitted must be ClassVars "
            "or have no annotation"
        )
    if hasattr(cls, "message_fields"):
        raise TypeError(f"{cls.__name__}: every field travels, so there is no message_fields in Python")
    required = getattr(cls, "message_required", len(names))
    if not 0 <= required <= len(names):
        raise TypeError(f"{cls.__name__}.message_required must be from 0 to {len(names)}")
    omitted = getattr(cls, "message_omitted", ())
    if isinstance(omitted, str) or set(omitted) & set(names):
        raise TypeError(f"{cls.__name__}.message_omitted must be a tuple of attributes that are not fields")

    node = _Node(form, required, getattr(cls, "message_name", cls.__name__), cls)
    node.labels = [(name, position) for position, name in enumerate(names)]
    node.names = tuple(map(sys.intern, names))
    members = [
        member for base in cls.__mro__ if base.__module__ != "_ctypes" for member in vars(base).items()
    ]
    # The receiver computes a cached property again, and __orig_class__ only records a generic's arguments.
    cached = [name for name, member in members if isinstance(member, functools.cached_property)]
    node.attributes = frozenset((*node.names, *omitted, *cached, "__orig_class__"))
    slots = {name for name, member in members if inspect.ismemberdescriptor(member)}
    node.spare_slots = tuple(slots - node.attributes)
    return node


def _is_built_in(cls: type) -> bool:
    """Such a class keeps state of its own, which only its own __new__ can set up."""
    return inspect.isbuiltin(vars(cls).get("__new__"))


def _describe_dataclass(cls: Any) -> tuple[_Node, list[Any]]:
    fields = dataclasses.fields(cls)
    node = _describe_class(_Form.fields, cls, [field.name for field in fields])
    if inspect.isabstract(cls) or any(_is_built_in(base) for base in cls.__mro__[:-1]):
        raise TypeError(
            f"{cls.__name__} is abstract or extends a built-in type, so its fields cannot make one"
        )
    for name in node.names:
        member = inspect.getattr_static(cls, name, None)
        if inspect.isdatadescriptor(member) and not inspect.ismemberdescriptor(member):
            raise TypeError(f"{cls.__name__}.{name} has a setter, which would run again on arrival")
    node.defaults = tuple(_default_of(cls, field) for field in fields[node.count :])
    hints = conversions.hints_of(cls)
    return node, [hints[name] for name in node.names]


def _fields_of(cls: Any) -> Iterator[tuple[str, Any, int]]:
    """The name, type and offset of each field of a ctypes.Structure, those of its bases first."""
    for base in reversed(cls.__mro__):
        for name, ctype, *bits in vars(base).get("_fields_", ()):
            if bits:
                raise TypeError(
                    f"{cls.__name__}.{name} is a bit-field, which cannot travel: use a whole integer"
                )
            yield name, ctype, vars(base)[name].offset


def _values_in(ctype: Any, offset: int) -> Iterator[tuple[int, int, bool]]:
    """The offset and size of each run of values in a ctypes type, and whether they are bools."""
    if issubclass(ctype, ctypes.Structure):
        for _, field, within in _fields_of(ctype):
            yield from _values_in(field, offset + within)
    elif issubclass(ctype, ctypes.Array):
        element: Any = ctype._type_
        step, values = ctypes.sizeof(element), list(_values_in(element, 0))
        if len(values) == 1 and values[0][1] == step:
            yield offset, ctypes.sizeof(ctype), values[0][2]
        else:
            starts = range(offset, offset + ctypes.sizeof(ctype), step or 1)
            yield from ((start + at, size, are_bools) for start in starts for at, size, are_bools in values)
    else:
        yield offset, ctypes.sizeof(ctype), issubclass(ctype, ctypes.c_bool)


def _describe_structure(cls: Any) -> tuple[_Node, list[Any]]:
    fields = list(_fields_of(cls))
    if not fields or not all(ctypes.sizeof(ctype) for _, ctype, _ in fields):
        raise TypeError(f"{cls.__name__} is not a message type: it or one of its fields is empty")
    node = _describe_class(_Form.structure, cls, [name for name, _, _ in fields])
    node.memory_size = ctypes.sizeof(cls)
    for offset, size, are_bools in _values_in(cls, 0):
        if are_bools:
            node.bools += range(offset, offset + size)
        if node.runs and sum(node.runs[-1]) == offset:
            node.runs[-1] = (node.runs[-1][0], node.runs[-1][1] + size)
        else:
            node.runs.append((offset, size))
    try:
        hints = typing.get_type_hints(cls)
    except NameError:  # annotations are optional here, and may name what only a type checker imports
        hints = {}
    enums = {name: hint for name, hint in hints.items() if isinstance(hint, enum.EnumType)}
    return node, [_Member(ctype, enums.get(name)) for name, ctype, _ in fields]


def _describe_member(member: _Member) -> tuple[_Node, list[Any]]:
    ctype = member.ctype
    if issubclass(ctype, ctypes.Structure):
        return _describe_structure(ctype)
    if issubclass(ctype, ctypes.Array):
        return _Node(_Form.array, typing.cast(int, ctype._length_)), [
            _Member(ctype._type_, member.enumeration)
        ]
    code, size = getattr(ctype, "_type_", None), ctypes.sizeof(ctype)
    if size > 1 and getattr(ctype, "__ctype_be__", None) is ctype:
        raise TypeError(
            f"{ctype.__name__} is big-endian, so it is not a message type: use the host's byte order"
        )
    if code == "?":
        return _describe(bool)
    if code == "c":
        return _Node(_Form.signed, 1, "char"), []
    if code in ("f", "d"):
        return _Node(_Form.real, size, f"float{8 * size}"), []
    if code in tuple("bhilquBHILQ"):
        return _describe_integer(f"{'u' if str(code).isupper() else ''}int{8 * size}", member.enumeration), []
    raise TypeError(
        f"{ctype.__name__} is not a message type: a ctypes.Structure may hold numbers, arrays and "
        "structures, but no pointer, union or long double"
    )


def _default_of(cls: type, field: "dataclasses.Field[Any]") -> object:
    if field.default_factory is not dataclasses.MISSING:
        return field.default_factory()
    if field.default is dataclasses.MISSING:
        raise TypeError(f"{cls.__name__}.{field.name} comes after message_required, so it needs a default")
    return field.default


@functools.lru_cache(maxsize=1024)
def _compile(key: _Key) -> tuple[_native.Type, bool]:
    nodes = _Description(key.hint).nodes
    return _native.Type(nodes), any(node.name == conversions.PICKLE.name for node in nodes)


def compiled(hint: Any) -> tuple[_native.Type, bool]:
    """The message type, and whether it unpickles."""
    return _compile(_Key(hint))


def register_codec(cls: type[T], name: str, encode: Callable[[T], Any], decode: Callable[[bytes], T]) -> None:
    """Makes a class a message type, for the channels that are opened from now on.

    `encode` gives bytes. `name` is what both ends compare, and what a C++ Codec for the same bytes has.
    """
    if not (
        isinstance(cls, type) and isinstance(name, str) and name and callable(encode) and callable(decode)
    ):
        raise TypeError("register_codec takes a class, a name and two functions")
    conversions.codecs[cls] = Conversion(
        Coded(name), lambda value: encode(conversions.exactly(cls, value)), decode
    )
    _compile.cache_clear()
