"""Copies the tensors and Buffers of a message into the receiver's own, once all are known to fit."""

import copy
import dataclasses
from collections.abc import Callable
from typing import Any, TypeVar, cast

from .._native import Buffer, copy_memory, size_of_memory
from .tensors import class_of, is_tensor

T = TypeVar("T")
Copies = list[Callable[[], object]]


def land(message: T, target: T) -> T:
    copies: Copies = []
    landed = _plan(message, target, "target", copies)
    for run in copies:
        run()
    return cast(T, landed)


def _plan(value: Any, target: Any, place: str, copies: Copies) -> Any:
    """Gives the value as it will be, with the target's memory in it."""
    if isinstance(value, Buffer):
        _require(size_of_memory(target) == len(value), place, f"does not have {len(value)} writable bytes")
        copies.append(lambda: copy_memory(target, value))
        return target
    for module, name in ("torch", "Tensor"), ("numpy", "ndarray"):
        if (cls := class_of(module, name)) is not None and isinstance(value, cls):
            _require(isinstance(target, cls), place, f"is no {module}.{name}")
            copies.append(_plan_tensor(value, target, place, is_torch=module == "torch"))
            return target
    if isinstance(value, dict) and (place == "target" or _holds_memory(value)):
        _require(isinstance(target, dict), place, "is no dict")
        for key in value.keys() ^ target.keys():
            _require(False, f"{place}[{key!r}]", "is missing" if key in value else "is not in the message")
        return type(value)(
            (key, _plan(part, target[key], f"{place}[{key!r}]", copies)) for key, part in value.items()
        )
    if isinstance(value, list | tuple) and _holds_memory(value):
        _require(isinstance(target, list | tuple) and len(target) == len(value), place, "has another length")
        parts = [_plan(part, target[at], f"{place}[{at}]", copies) for at, part in enumerate(value)]
        return getattr(type(value), "_make", type(value))(parts)
    if dataclasses.is_dataclass(value) and _holds_memory(value):
        _require(type(target) is type(value), place, f"is no {type(value).__name__}")
        landed = copy.copy(value)
        for name in (field.name for field in dataclasses.fields(value)):
            part = getattr(value, name)
            if _holds_memory(part):
                object.__setattr__(
                    landed, name, _plan(part, getattr(target, name), f"{place}.{name}", copies)
                )
        return landed
    return value


def _holds_memory(value: Any) -> bool:
    if isinstance(value, dict):
        return any(map(_holds_memory, value.values()))
    if isinstance(value, list | tuple):
        return any(map(_holds_memory, value))
    if dataclasses.is_dataclass(value):
        return any(_holds_memory(getattr(value, field.name)) for field in dataclasses.fields(value))
    return isinstance(value, Buffer) or is_tensor(value)


def _plan_tensor(value: Any, target: Any, place: str, *, is_torch: bool) -> Callable[[], object]:
    ours, theirs = (target.dtype, tuple(target.shape)), (value.dtype, tuple(value.shape))
    _require(ours == theirs, place, f"is {ours[0]} {ours[1]}, and the message has {theirs[0]} {theirs[1]}")
    if not is_torch:
        _require(target.flags.writeable, place, "is read-only")
        return lambda: target.__setitem__(..., value)
    _require(target.layout == value.layout and not target.is_meta, place, "has no dense memory")
    steps = zip(target.shape, target.stride(), strict=True)
    _require(not target.numel() or all(size == 1 or step for size, step in steps), place, "is expanded")
    return lambda: target.detach().copy_(value)


def _require(holds: bool, place: str, otherwise: str) -> None:
    if not holds:
        raise ValueError(f"receive_into: {place} {otherwise}")
