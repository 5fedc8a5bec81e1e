"""What a failure raises."""

import enum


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
    """Its text names the operation, the peer, the cause and, where one is known, the fix."""

    def __init__(self, code: str, sentence: str, may_have_run: bool = False) -> None:
        super().__init__(code, sentence, may_have_run)
        self.code = Errc(code)
        self.may_have_run = may_have_run
        """Of a failed call: False means that the handler did not run and never will."""

    def __str__(self) -> str:
        return str(self.args[1])
