"""One peer, and a stream to it. Each of the two gives out the other, so they share a module."""

import enum
from collections.abc import Callable, Iterable
from typing import Any, Generic, NamedTuple, TypeVar

from . import _native
from ._base.metadata import Metadata, from_pairs, to_pairs
from ._base.owner import Owner
from ._base.waits import Deadline, until, until_async
from ._life import Linger
from .calls import Caller
from .channels import Closing, In, Out, Outbox, Receiving, Sending, reason_bytes
from .errors import Error
from .topics import Subscription
from .transfers import Permit, RemoteMemory, Share, Transfer, checked_remote, directions_of

T = TypeVar("T")
U = TypeVar("U")
# Each may also be an array or a tensor.
Extents = Iterable[Any]
Pages = Iterable[Any]


class State(enum.StrEnum):
    """What an endpoint is doing. `closed` and `failed` are final, and each member equals its name."""

    connecting = enum.auto()
    connected = enum.auto()
    recovering = enum.auto()
    closing = enum.auto()
    closed = enum.auto()
    failed = enum.auto()


class EndpointStats(NamedTuple):
    """What an endpoint has counted since it was made."""

    messages_sent: int
    messages_received: int
    recoveries: int
    frames_replayed: int
    credit_stalls: int


class Stream(Sending[Out], Receiving[In], Closing, Generic[Out, In]):
    """One two-way exchange. Iteration ends only at the peer's finish(); any other end raises."""

    def __init__(
        self,
        runtime: Owner,
        stream: _native.OpenStream,
        name: str,
        sent: _native.Type,
        received: _native.Type,
    ) -> None:
        self._stream, self._sender, receiver = stream.open(runtime._native, sent, received)
        self._begin_sending(runtime, self._sender, f"stream {name!r}")
        self._begin_receiving(runtime, receiver, f"stream {name!r}")
        self._has_ended = False  # This side has finished, failed or cancelled it.

    @property
    def metadata(self) -> dict[str, Any]:
        """The opener's, on both sides. Each value is a str, or a list of them if its name was repeated."""
        return from_pairs(self._stream.metadata())

    @property
    def peer(self) -> "Endpoint":
        """The endpoint that carries it."""
        return Endpoint(self._runtime, self._stream.peer())

    def finish(self) -> None:
        """Ends this direction after what was sent. The other goes on."""
        self._has_ended = True
        self._stream.finish()

    def fail(self, reason: str) -> None:
        """Ends both directions. The peer gets what was sent, and then `remote_error` with the reason."""
        self._stream.fail(reason_bytes(reason))
        self._has_ended = True

    def cancel(self) -> None:
        """Ends both directions now with `cancelled`, and drops what has not been delivered."""
        self._has_ended = True
        self._stream.cancel()

    def close(self) -> None:
        """Cancels it, as collecting it does. After finish or fail, what was sent is still delivered."""
        self._sender.close()
        self.fail("the stream was closed")


def stream_opener(
    runtime: Owner,
    peer: _native.Endpoint | _native.Group,
    name: str,
    sent: type[T],
    received: type[U],
    metadata: Metadata | None,
    window_bytes: int | None,
) -> Callable[[], Stream[T, U]]:
    """It checks the arguments now, so that a group need not wait for a member in order to refuse them."""
    if not isinstance(name, str):  # The extension's own error would show the metadata.
        raise TypeError(f"a stream's name must be a str, not {type(name).__name__}")
    types, pairs = (
        (runtime._type_of(sent), runtime._type_of(received)),
        to_pairs(metadata) if metadata else [],
    )
    return lambda: Stream(runtime, peer.stream(name.encode(), *types, pairs, window_bytes), name, *types)


class Endpoint:
    """A handle to one peer, which outlives its links. Collecting it does not close it."""

    def __init__(self, runtime: Owner, endpoint: _native.Endpoint) -> None:
        self._runtime, self._endpoint = runtime, endpoint

    def outbox(self, mailbox: str, message: type[T], *, max_bytes: int | None = None) -> Outbox[T]:
        """A wrong name or type is reported later, by send or flush."""
        sender = self._endpoint.outbox(
            self._runtime._native, mailbox, self._runtime._type_of(message), max_bytes
        )
        return Outbox(self._runtime, sender, mailbox)

    def caller(self, service: str, request: type[T], reply: type[U] | None) -> Caller[T, U]:
        """A `reply` of None is C++'s void."""
        caller = self._endpoint.caller(
            self._runtime._native, service, self._runtime._type_of(request), self._runtime._type_of(reply)
        )
        return Caller(self._runtime, caller, service, self._endpoint)

    def stream(
        self,
        name: str,
        sent: type[T],
        received: type[U],
        metadata: Metadata | None = None,
        *,
        window_bytes: int | None = None,
    ) -> Stream[T, U]:
        """Opens a stream to the peer's Runtime.accept. `window_bytes` fixes how far it may send ahead."""
        return stream_opener(self._runtime, self._endpoint, name, sent, received, metadata, window_bytes)()

    def subscribe(self, topic: str, message: type[T]) -> Subscription[T]:
        """Subscribes to the peer's Runtime.topic. A wrong name or type is reported later, by a wait."""
        return Subscription(self._runtime, self._endpoint, topic, self._runtime._type_of(message))

    def share(self, memory: Any, permit: Permit) -> Share:
        """Lets this peer use anything that has the buffer protocol or DLPack. Send it Share.remote."""
        return Share(
            self._runtime, self._endpoint.share(self._runtime._native, memory, *directions_of(permit))
        )

    def read(
        self, into: Any, remote: RemoteMemory, extents: Extents, *, timeout: float | None = None
    ) -> Transfer:
        """Begins to read. An extent is (local offset, remote offset, size); any N x 3 integer array does too.

        After `timeout` the transfer is cancelled, and ends with `timed_out`.
        """
        return self._begin(self._endpoint.transfer, False, into, remote, extents, timeout)

    def write(
        self, source: Any, remote: RemoteMemory, extents: Extents, *, timeout: float | None = None
    ) -> Transfer:
        """Begins to write, with extents as for read."""
        return self._begin(self._endpoint.transfer, True, source, remote, extents, timeout)

    def read_pages(
        self,
        into: Any,
        remote: RemoteMemory,
        local_pages: Pages,
        remote_pages: Pages,
        page_bytes: int,
        *,
        timeout: float | None = None,
    ) -> Transfer:
        """Begins to read each of the remote pages into the local one beside it. Pages count from 0."""
        pages = local_pages, remote_pages, page_bytes
        return self._begin(self._endpoint.transfer_pages, False, into, remote, *pages, timeout)

    def write_pages(
        self,
        source: Any,
        remote: RemoteMemory,
        local_pages: Pages,
        remote_pages: Pages,
        page_bytes: int,
        *,
        timeout: float | None = None,
    ) -> Transfer:
        """Begins to write, with pages as for read_pages."""
        pages = local_pages, remote_pages, page_bytes
        return self._begin(self._endpoint.transfer_pages, True, source, remote, *pages, timeout)

    def _begin(
        self,
        begin: Callable[..., _native.Transfer],
        write: bool,
        local: Any,
        remote: RemoteMemory,
        *rest: object,
    ) -> Transfer:
        return Transfer(
            self._runtime, begin(self._runtime._native, write, local, checked_remote(remote), *rest)
        )

    def wait_connected(self, timeout: float | None = None) -> None:
        """Waits through `connecting` and `recovering`. Raises `timed_out`, or why it ended."""
        until(self._connected, self._endpoint, Deadline(f"connect to {self.peer_address}", timeout))

    async def wait_connected_async(self, timeout: float | None = None) -> None:
        """As wait_connected, for asyncio."""
        await until_async(
            self._connected, self._endpoint, Deadline(f"connect to {self.peer_address}", timeout)
        )

    wait_async = wait_connected_async

    def _connected(self) -> bool | None:
        return self._endpoint.is_connected() or None

    def close(self, linger: Linger = ...) -> None:
        """Does not wait. It closes once both sides' messages are confirmed.

        By default it fails only once they stop moving. A `linger` is a hard limit instead.
        """
        self._endpoint.close(linger)

    def replace_link(self) -> None:
        """Breaks the link as a fault would, for drills."""
        self._endpoint.replace_link()

    @property
    def state(self) -> State:
        """What it is doing now."""
        return State(self._endpoint.state())

    @property
    def error(self) -> Error | None:
        """Why it failed."""
        return self._endpoint.error()

    @property
    def id(self) -> int:
        """Never reused in a runtime."""
        return self._endpoint.id()

    @property
    def peer_name(self) -> str:
        """The `name` of the peer's runtime, or its host's; empty until it has connected."""
        return self._endpoint.peer_name()

    @property
    def peer_instance(self) -> int:
        """Changes when the peer restarts."""
        return self._endpoint.peer_instance()

    @property
    def peer_address(self) -> str:
        """With the scheme of the transport in use."""
        return self._endpoint.peer_address()

    @property
    def peer_key(self) -> str:
        """Our name of the key that the peer proved; empty for `secret` or none."""
        return self._endpoint.peer_key()

    @property
    def peer_identity(self) -> str:
        """The first URI of its certificate, else its DNS name; without certificates, its `peer_key`."""
        return self._endpoint.peer_identity()

    @property
    def encrypted(self) -> bool:
        """False until it has connected, and on shared memory without `shm_any_user`."""
        return self._endpoint.encrypted()

    @property
    def stats(self) -> EndpointStats:
        """Its counters."""
        return EndpointStats(*self._endpoint.stats())

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Endpoint) and self._runtime is other._runtime and self.id == other.id

    def __hash__(self) -> int:
        return self.id

    def __repr__(self) -> str:
        return f"<Endpoint {self.id} to {self.peer_address!r}, {self.state}>"
