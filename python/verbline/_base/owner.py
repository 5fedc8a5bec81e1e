"""What a handle knows of the Runtime that made it."""

from typing import Protocol

from .._native import Runtime as NativeRuntime
from .._native import Type


class Owner(Protocol):
    """Every handle holds its Runtime, because a Runtime closes when it is collected."""

    _native: NativeRuntime

    def _type_of(self, hint: object) -> Type: ...
