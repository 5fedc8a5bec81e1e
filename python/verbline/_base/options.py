"""Options that several calls share."""

import dataclasses
import enum
from collections.abc import Iterable
from types import EllipsisType

from ..errors import Error


@dataclasses.dataclass(frozen=True, kw_only=True)
class Timeouts:
    """Each that is given overrides the runtime's link_timeout, heartbeat or recovery_timeout."""

    link: float | EllipsisType | None = ...
    heartbeat: float | EllipsisType | None = ...
    recovery: float | EllipsisType | None = ...


def checked(timeouts: Timeouts | None) -> Timeouts | None:
    if timeouts is not None and not isinstance(timeouts, Timeouts):
        raise TypeError(f"timeouts must be a verbline.Timeouts, not {type(timeouts).__name__}")
    return timeouts


@dataclasses.dataclass(frozen=True)
class Tls:
    """A certificate with any intermediates, its key, and the roots to trust. Each is PEM text."""

    certificate_chain: str | bytes
    private_key: str | bytes = dataclasses.field(repr=False)
    trusted_roots: str | bytes


class Encryption(enum.StrEnum):
    """With `messages`, RDMA READs stay in the clear. The stricter side's choice holds."""

    automatic = enum.auto()
    messages = enum.auto()
    off = enum.auto()


def pem_texts(tls: Tls) -> list[bytes]:
    if not isinstance(tls, Tls):
        raise Error("bad_config", f"tls must be a verbline.Tls, not {type(tls).__name__}")
    texts = dataclasses.asdict(tls)
    for name, text in texts.items():
        if not isinstance(text, str | bytes):
            raise Error(
                "bad_config", f"Tls.{name} must be PEM text, not {type(text).__name__}; read the file"
            )
    return [text.encode(errors="replace") if isinstance(text, str) else text for text in texts.values()]


def listed(names: Iterable[str], what: str) -> list[str]:
    """A lone str would pass for a list of its letters."""
    if isinstance(names, str | bytes):
        raise TypeError(f"expected a list of {what}, not one {type(names).__name__}")
    return list(names)


def key_names(admit: Iterable[str] | None) -> list[str] | None:
    return None if admit is None else listed(admit, "key names to admit")


def number_of(choice: str, kind: type[enum.StrEnum], option: str) -> int:
    """The members of `kind` are in the order of C++'s."""
    names = [member.value for member in kind]
    if choice not in names:
        raise Error("bad_config", f"{option} must be one of {', '.join(names)}")
    return names.index(choice)


def count(number: int, option: str, least: int = 0, most: int = 2**63 - 1) -> int:
    if not isinstance(number, int) or not least <= number <= most:
        raise Error("bad_config", f"{option} must be a whole number from {least} to {most:,}")
    return number
