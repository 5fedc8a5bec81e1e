"""Paged transfers: many blocks at once between this side's memory and memory that the peer has shared."""

import ctypes
from typing import Literal

from . import _native
from ._base.owner import Owner
from ._base.waits import Deadline, event, event_async, until, until_async
from .channels import Closing
from .errors import Error

Permit = Literal["read", "write", "read_write"]


class _ShareName(ctypes.Structure):
    message_name = "ShareName"
    _fields_ = [("_endpoint", ctypes.c_uint64), ("_share", ctypes.c_uint64), ("size", ctypes.c_uint64)]


class RemoteMemory(ctypes.Structure):
    """Names a Share at its owner. A message type. That of Endpoint.share needs the same endpoint."""

    message_name = "verbline.RemoteMemory"
    _anonymous_ = ["_name"]
    _fields_ = [("_name", _ShareName)]
    size: int


class Share(Closing):
    """Memory that peers may use, from Endpoint.share or Runtime.share. Collecting it revokes it."""

    def __init__(self, runtime: Owner, share: _native.Share) -> None:
        self._runtime, self._share = runtime, share

    @property
    def remote(self) -> RemoteMemory:
        """What to send the peer."""
        return RemoteMemory.from_buffer_copy(self._share.remote())

    def revoke(self) -> None:
        """Waits, at most link_timeout + 1 s, until no transfer can change or read the memory."""
        event(self._share.revoke)

    async def revoke_async(self) -> None:
        """As revoke, for asyncio."""
        await event_async(self._share.revoke)

    def close(self) -> None:
        """Revokes it, and waits as revoke does."""
        self.revoke()

    async def __aexit__(self, *_: object) -> None:
        await self.revoke_async()


class Transfer:
    """From Endpoint.read or write. Once it is done, the local memory is yours again."""

    def __init__(self, runtime: Owner, transfer: _native.Transfer) -> None:
        self._runtime, self._transfer = runtime, transfer

    @property
    def done(self) -> bool:
        """Whether it has ended, well or not."""
        return self._transfer.done()

    def cancel(self) -> None:
        """Does not wait. It ends with `cancelled`, unless it has succeeded meanwhile."""
        self._transfer.cancel()

    def wait(self, timeout: float | None = None) -> None:
        """Raises why it failed. `timed_out`, or an interrupted wait, leaves it running."""
        until(lambda: self.done or None, self._transfer, Deadline("a transfer", timeout))
        self._transfer.check()

    async def wait_async(self, timeout: float | None = None) -> None:
        """As wait, for asyncio."""
        await until_async(lambda: self.done or None, self._transfer, Deadline("a transfer", timeout))
        self._transfer.check()


def directions_of(permit: Permit) -> tuple[bool, bool]:
    """Whether it allows reads, and writes."""
    if not isinstance(permit, str) or permit not in ("read", "write", "read_write"):
        raise Error("bad_config", "the permit must be 'read', 'write' or 'read_write'")
    return permit != "write", permit != "read"


def checked_remote(remote: RemoteMemory) -> RemoteMemory:
    if not isinstance(remote, RemoteMemory):
        raise TypeError(f"expected a RemoteMemory, not {type(remote).__name__}")
    return remote
