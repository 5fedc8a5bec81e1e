"""Finds the pointers and the padding in memory that is more than plain numbers.

The format that the buffer protocol gives is the last resort, because numpy leaves trailing padding out of
it, and ctypes describes a union or a packed structure as bytes.
"""

import ctypes
import functools
import math
import platform
import re
from typing import Any

_VALUE = b"\xff"
_MOST_CLASSES = 1024
_X87_BYTES = 10
_HAS_X87 = platform.machine() in ("x86_64", "i386", "i686")
_POINTERS = "the memory holds pointers or Python objects, whose addresses mean nothing to a peer"

masks_of_classes: dict[type, bytes | None] = {}
"""The extension reads this before it calls mask_of."""


def mask_of(owner: Any, buffer_format: bytes | None) -> bytes | None:
    """One record's worth of bytes that are zero for padding, or None if it has none. Refuses pointers."""
    if isinstance(owner, memoryview) and owner.format.lstrip("@") != "P":
        owner = owner.obj
    if isinstance(owner, ctypes.Structure | ctypes.Union | ctypes.Array | ctypes._SimpleCData):
        element: Any = type(owner)
        while issubclass(element, ctypes.Array):
            element = element._type_
        if len(masks_of_classes) >= _MOST_CLASSES:
            masks_of_classes.clear()
        mask = masks_of_classes[type(owner)] = _if_padded(_ctypes_mask(element))
        return mask
    if hasattr(getattr(owner, "dtype", None), "hasobject"):
        return _numpy_record_mask(owner.dtype)
    if re.search(rb"[OPzX&]|Z(?![efdg])", re.sub(rb":[^:]*:", b"", buffer_format or b"")):
        raise TypeError(_POINTERS)
    return None


def _if_padded(mask: bytes) -> bytes | None:
    return mask if 0 in mask else None


def _long_double_mask(size: int) -> bytes:
    return (_VALUE * _X87_BYTES).ljust(size, b"\0") if _HAS_X87 else _VALUE * size


def _overlaid(size: int, members: list[tuple[int, bytes]]) -> bytes:
    """Members may overlap, as those of a union do."""
    bits = 0
    for offset, mask in members:
        bits |= int.from_bytes(mask, "little") << 8 * offset
    return bits.to_bytes(max(size, (bits.bit_length() + 7) // 8), "little")[:size]


def _ctypes_mask(kind: Any) -> bytes:
    size = ctypes.sizeof(kind)
    if issubclass(kind, ctypes.Array):
        return _ctypes_mask(kind._type_) * int(kind._length_)
    if issubclass(kind, ctypes.Structure | ctypes.Union):
        members = [
            (vars(base)[name].offset, _ctypes_mask(member))
            for base in kind.__mro__
            for name, member, *_ in vars(base).get("_fields_", ())
        ]
        # A name that is used twice hides where its first member lies.
        is_hidden = any(
            len({field[0] for field in fields}) != len(fields)
            for fields in (vars(base).get("_fields_", ()) for base in kind.__mro__)
        )
        return _VALUE * size if is_hidden else _overlaid(size, members)
    code: Any = getattr(kind, "_type_", "P")
    if not issubclass(kind, ctypes._SimpleCData) or code in "OPzZX":
        raise TypeError(_POINTERS)
    return _long_double_mask(size) if code == "g" else _VALUE * size


@functools.lru_cache(maxsize=_MOST_CLASSES)
def _numpy_record_mask(dtype: Any) -> bytes | None:
    if dtype.hasobject:
        raise TypeError(_POINTERS)
    return _if_padded(_numpy_mask(dtype))


def _numpy_mask(dtype: Any) -> bytes:
    size: int = dtype.itemsize
    if dtype.subdtype:
        return _numpy_mask(dtype.base) * math.prod(map(int, dtype.shape))
    if dtype.names is not None:
        return _overlaid(
            size, [(offset, _numpy_mask(member)) for member, offset, *_ in dtype.fields.values()]
        )
    if dtype.char in "gG" and dtype.isnative:
        return _long_double_mask(size) if dtype.char == "g" else 2 * _long_double_mask(size // 2)
    return _VALUE * size
