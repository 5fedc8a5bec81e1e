"""Metadata is pairs of bytes on the wire, and a dict of text in Python. No error here shows any of it."""

import contextlib
from collections.abc import Mapping, Sequence
from typing import Any

Text = str | bytes
Metadata = Mapping[str, Text | Sequence[Text]] | Mapping[bytes, Text | Sequence[Text]]
Pairs = list[tuple[bytes, bytes]]


def to_pairs(metadata: Metadata) -> Pairs:
    """A list of values repeats its name."""
    if not hasattr(metadata, "items"):
        raise TypeError(f"metadata must be a mapping, not {type(metadata).__name__}")
    pairs = []
    for name, values in metadata.items():
        for value in values if isinstance(values, list | tuple) and values else [values]:
            pairs.append((encoded(name), encoded(value)))
    return pairs


def from_pairs(pairs: Pairs) -> dict[str, Any]:
    """A name that is repeated gets the list of its values."""
    lists: dict[str, list[str]] = {}
    for name, value in pairs:
        lists.setdefault(_decoded(name), []).append(_decoded(value))
    return {name: values[0] if len(values) == 1 else values for name, values in lists.items()}


def _decoded(text: bytes) -> str:
    return text.decode(errors="surrogateescape")


def encoded(text: object, what: str = "each name and value of metadata") -> bytes:
    if isinstance(text, bytes | bytearray):
        return bytes(text)
    if not isinstance(text, str):
        raise TypeError(f"{what} must be str or bytes, not {type(text).__name__}")
    if text.isascii():
        return text.encode()
    with contextlib.suppress(UnicodeError):  # That error would carry the text.
        if _decoded(escaped := text.encode(errors="surrogateescape")) == text:
            return escaped
    raise ValueError(f"{what} must be free of surrogates that would not arrive as they are")
