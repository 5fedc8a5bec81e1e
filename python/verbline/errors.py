"""What a failure raises."""

import enum
from typing import Any


class Errc(enum.StrEnum):
    """The kind of a failure. Each equals its name, as in error.code == "timed_out"."""

    bad_address = enum.auto()
    bad_config = enum.auto()
    no_device = enum.auto()
    out_of_memory = enum.auto()
    address_in_use = enum.auto()
    unreachable = enum.auto()
    refused = enum.auto()
    version_mismatch = enum.auto()
    no_such_mailbox = enum.auto()
    mailbox_exists = enum.auto()
    mailbox_closed = enum.auto()
    type_mismatch = enum.auto()
    too_large = enum.auto()
    malformed = enum.auto()
    timed_out = enum.auto()
    closed = enum.auto()
    peer_closed = enum.auto()
    peer_lost = enum.auto()
    peer_restarted = enum.auto()
    would_deadlock = enum.auto()
    remote_error = enum.auto()
    cancelled = enum.auto()
    revoked = enum.auto()
    unsupported = enum.auto()
    too_slow = enum.auto()


class Error(Exception):
    """Its text names the operation, the peer, the cause and, where one is known, the fix.

    Its code decides which subclass it is, if any.
    """

    def __new__(cls, code: str, *_: Any, **__: Any) -> "Error":
        kind = _KINDS.get(code, cls) if cls is Error else cls
        return (OSError if issubclass(kind, OSError) else Exception).__new__(kind)

    def __init__(self, code: str, sentence: str, may_have_run: bool = False) -> None:
        self.args = (code, sentence, may_have_run)  # OSError's own __init__ would take the code for an errno.
        self.code = Errc(code)
        self.may_have_run = may_have_run
        """Of a failed call: False means that the handler did not run and never will."""

    def __str__(self) -> str:
        return str(self.args[1])


class TimedOutError(Error, TimeoutError):
    """The time ran out: `timed_out`."""


class PeerError(Error, ConnectionError):
    """The peer could not be reached, would not have us, or has gone."""


class ClosedError(Error):
    """This handle, or the mailbox at its other end, is closed: `closed` or `mailbox_closed`."""


class RemoteError(Error):
    """The peer's handler failed the call or the stream: `remote_error`."""


class ConfigError(Error, ValueError):
    """A setting, an option or an address is wrong: `bad_config` or `bad_address`."""


_KINDS: dict[str, type[Error]] = {
    Errc.timed_out: TimedOutError,
    Errc.unreachable: PeerError,
    Errc.refused: PeerError,
    Errc.version_mismatch: PeerError,
    Errc.peer_closed: PeerError,
    Errc.peer_lost: PeerError,
    Errc.peer_restarted: PeerError,
    Errc.closed: ClosedError,
    Errc.mailbox_closed: ClosedError,
    Errc.remote_error: RemoteError,
    Errc.bad_config: ConfigError,
    Errc.bad_address: ConfigError,
}
