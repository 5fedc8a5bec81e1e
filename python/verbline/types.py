"""Which Python types are message types, and what each is in C++."""

import ctypes
import dataclasses
import enum
import functools
import types
import typing
from collections.abc import Callable
from typing import Annotated, Any

from . import _native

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
    "_Form", "signed unsigned real boolean text bytes buffer raw nothing list array optional fields", start=0
)
_INTEGERS = {f"{sign}int{8 * size}": size for sign in ("", "u") for size in (1, 2, 4, 8)}
_REALS = {"float32": 4, "float64": 8}
_SIMPLE = {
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
    names: tuple[str, ...] = ()
    defaults: tuple[object, ...] = ()


class _Description:
    def __init__(self, whole: Any) -> None:
        self.nodes: list[_Node] = []
        self._indexes: dict[Any, int] = {}
        self._add(whole)

    def _add(self, hint: Any) -> int:
        if hint not in self._indexes:
            node, parts = _describe(hint)
            self._indexes[hint] = len(self.nodes)
            self.nodes.append(node)
            node.parts = [self._add(part) for part in parts]
        return self._indexes[hint]

    def signature(self, index: int = 0, outer: tuple[int, ...] = ()) -> str:
        node = self.nodes[index]
        if node.form == _Form.fields and index in outer:
            return node.name
        parts = ", ".join(self.signature(part, (*outer, index)) for part in node.parts)
        forms: dict[int, str] = {
            _Form.fields: f"{node.name}{{{parts}}}",
            _Form.array: f"array<{parts}, {node.count}>",
            _Form.list: f"vector<{parts}>",
            _Form.optional: f"optional<{parts}>",
        }
        return forms.get(node.form, node.name)

    def fixed_size(self, index: int = 0) -> int:
        """0 if it varies."""
        node = self.nodes[index]
        if node.form == _Form.array:
            return node.count * self.fixed_size(node.parts[0]) if node.count else 1
        if node.form == _Form.fields:
            sizes = [self.fixed_size(part) for part in node.parts] or [1]
            return sum(sizes) if all(sizes) else 0
        return node.count


def _describe(hint: Any) -> tuple[_Node, list[Any]]:
    """Its node, and the types of its parts."""
    detail = None
    if typing.get_origin(hint) is Annotated:
        hint, detail, *_ = typing.get_args(hint)
    origin, parts = typing.get_origin(hint), list(typing.get_args(hint))
    if hint in _SIMPLE:
        return _Node(*_SIMPLE[hint]), []
    if origin is list and len(parts) == 1:
        return (_Node(_Form.array, detail) if isinstance(detail, int) else _Node(_Form.list)), parts
    if origin in (typing.Union, types.UnionType) and len(parts) == 2 and type(None) in parts:
        return _Node(_Form.optional), [part for part in parts if part is not type(None)]
    if hint is float and (name := detail or "float64") in _REALS:
        return _Node(_Form.real, _REALS[name], name), []
    if isinstance(hint, type) and issubclass(hint, int):
        is_enum = issubclass(hint, enum.Enum)
        if (name := detail or ("int32" if is_enum else "int64")) in _INTEGERS:
            form = _Form.unsigned if name.startswith("u") else _Form.signed
            shown = f"enum<{name}>" if is_enum else name
            return _Node(form, _INTEGERS[name], shown, hint if is_enum else None), []
    if isinstance(hint, type) and issubclass(hint, ctypes.Structure) and ctypes.sizeof(hint):
        size, name = ctypes.sizeof(hint), getattr(hint, "message_name", hint.__name__)
        return _Node(_Form.raw, size, f"{name}(size {size}, alignment {ctypes.alignment(hint)})", hint), []
    if isinstance(hint, type) and dataclasses.is_dataclass(hint):
        return _describe_dataclass(hint)
    raise TypeError(
        f"{hint!r} is not a message type: use bytes, str, int, float, bool, verbline.Buffer, a dataclass, "
        "or list[T] or T | None of one"
    )


def _describe_dataclass(cls: Any) -> tuple[_Node, list[Any]]:
    fields = dataclasses.fields(cls)
    required = getattr(cls, "message_required", len(fields))
    names = tuple(field.name for field in fields)
    if {"message_name", "message_required"} & set(names) or not all(field.init for field in fields):
        raise TypeError(
            f"{cls.__name__}: every field must be an argument of __init__, and message_name and "
            "message_required must be ClassVars or have no annotation"
        )
    if not 0 <= required <= len(fields):
        raise TypeError(f"{cls.__name__}.message_required must be from 0 to {len(fields)}")
    defaults = tuple(_default_of(cls, field) for field in fields[required:])
    hints = typing.get_type_hints(cls, localns={cls.__name__: cls}, include_extras=True)
    node = _Node(_Form.fields, required, getattr(cls, "message_name", "struct"), cls, [], names, defaults)
    return node, [hints[name] for name in names]


def _default_of(cls: type, field: "dataclasses.Field[Any]") -> object:
    if field.default_factory is not dataclasses.MISSING:
        return field.default_factory()
    if field.default is dataclasses.MISSING:
        raise TypeError(f"{cls.__name__}.{field.name} comes after message_required, so it needs a default")
    return field.default


def _compile(hint: Any) -> _native.Type:
    description = _Description(hint)
    return _native.Type(description.nodes, description.signature(), min(description.fixed_size(), 1 << 31))


compiled: Callable[[Any], _native.Type] = functools.lru_cache(maxsize=1024)(_compile)
