"""The Runtime, and what it keeps open."""

import asyncio
import time
import weakref
from collections.abc import AsyncIterator, Awaitable, Callable, Iterable, Iterator, Mapping, Sequence
from typing import TYPE_CHECKING, Any, Self, TypeVar

from . import _native
from ._base.handlers import dispatcher_for
from ._base.options import Encryption, Timeouts, Tls, checked, count, key_names, listed, number_of, pem_texts
from ._life import Life, Linger, Registration, log_loss
from ._stream_handlers import cancelled_if_abandoned, iterating, serving_streams
from ._timers import Timer
from .endpoint import Endpoint, State, Stream
from .errors import Error
from .groups import Balance, Group
from .mailboxes import Mailbox
from .services import Service
from .topics import Topic, WhenSlow
from .transfers import Permit, Share, directions_of
from .types import compiled

T = TypeVar("T")
U = TypeVar("U")
Keys = Mapping[str, str | bytes]


class Listener(Registration):
    """It takes new peers until it or its runtime is closed. Its endpoints live on."""

    def __init__(self, runtime: "Runtime", listener: _native.Listener) -> None:
        super().__init__(runtime._life, listener)
        self._listener = listener
        self._runtime = runtime

    @property
    def address(self) -> str:
        """As connect takes it: with the real port, and for a wildcard every usable address."""
        return self._listener.address()


class Runtime:
    """Owns the progress threads and the pool. The keywords are the members of C++'s Config.

    `keys` maps names to secrets, and log lines go to the logger "verbline". A function given as a handler
    runs on a thread of its own, one call at a time, or on as many as `workers` says, up to 1,024. An async
    def runs as a task for each call, on the event loop that is running when you give it, or else on one of
    its own. Either way, each call gets a fresh copy of the context in which you gave it. `admit` names the
    keys, or with `tls` the identities, whose holders may use a mailbox, service, stream or topic.
    """

    if TYPE_CHECKING:  # The extension has the defaults, and raises `bad_config` for a name that it lacks.

        def __init__(
            self,
            *,
            name: str = ...,
            threads: int = ...,
            cores: Sequence[int] = ...,
            spin: float | None = ...,
            max_pool_bytes: int = ...,
            max_message_bytes: int = ...,
            max_decoded_bytes: int = ...,
            max_endpoints: int = ...,
            max_channels: int = ...,
            max_streams: int = ...,
            max_rails: int = ...,
            connect_timeout: float | None = ...,
            link_timeout: float | None = ...,
            heartbeat: float | None = ...,
            recovery_timeout: float | None = ...,
            ack_timeout: float | None = ...,
            remote_read: bool = ...,
            traffic_class: int | None = ...,
            secret: str | bytes = ...,
            keys: Keys | None = ...,
            allow: Sequence[str] | None = ...,
            shm_any_user: bool = ...,
            tls: Tls | None = ...,
            encryption: Encryption | str = ...,
        ) -> None: ...

    else:

        def __init__(self, **config: Any) -> None:
            self._start(**config)

    def _start(
        self,
        *,
        keys: Keys | None = None,
        allow: Sequence[str] | None = None,
        tls: Tls | None = None,
        encryption: Encryption | str = Encryption.automatic,
        **config: Any,
    ) -> None:
        config["encryption"] = number_of(encryption, Encryption, "encryption")
        if tls is not None:
            config["tls"] = pem_texts(tls)
        if keys is not None:
            config["keys"] = _key_list(keys)
        if allow is not None:
            config["allow"] = allow
        self._has_secret = "secret" in config
        self._proves_peers = self._has_secret or keys is not None or tls is not None
        self._life = Life(config)
        self._native = self._life.native
        # Through its registrations, this keeps a runtime alive while it listens or serves.
        self._finalizer = weakref.finalize(self, self._life.close_and_log)
        self._finalizer.atexit = False  # That would come before some of the application's exit code.

    def close(self, linger: Linger = ...) -> None:
        """Lets handlers finish what has arrived, closes every endpoint and waits for them.

        By default it waits while there is progress, and a `linger` is a hard limit instead. Ctrl-C aborts
        what is left. It raises if messages were lost that no send, flush or `error` has reported.
        """
        if loss := self._life.close(linger):
            raise loss

    shutdown = close

    async def close_async(self, linger: Linger = ...) -> None:
        """Cancelling it aborts what is left."""
        if loss := await self._life.close_async(linger):
            raise loss

    def drain(self, limit: float | None) -> bool:
        """Closes the listeners, tells their peers to go elsewhere, and waits until all have gone.

        Each peer first finishes its calls and streams. False if the time ran out. The drain then goes on
        until the runtime is closed, as it does after Ctrl-C.
        """
        for pause in self._life.draining(limit):
            if pause is None:
                return True
            time.sleep(pause)
        return False

    async def drain_async(self, limit: float | None) -> bool:
        """As drain, and this loop's handlers run meanwhile. Cancelling it ends only the wait."""
        for pause in self._life.draining(limit):
            if pause is None:
                return True
            await asyncio.sleep(pause)
        return False

    def __enter__(self) -> Self:
        return self

    def __exit__(self, kind: object, passing: BaseException | None, traceback: object) -> None:
        _report(self._life.close(...), passing)

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, kind: object, passing: BaseException | None, traceback: object) -> None:
        _report(await self._life.close_async(...), passing)

    def listen(
        self, address: str, *, thread: int | None = None, timeouts: Timeouts | None = None
    ) -> Listener:
        """HOST:PORT for every transport, or with rdma://, tcp:// or shm://. Port 0 picks a free one."""
        return Listener(self, self._native.listen(address, thread, checked(timeouts)))

    def connect(
        self,
        address: str,
        *,
        sources: Sequence[str] = (),
        thread: int | None = None,
        timeouts: Timeouts | None = None,
        expect_identity: str = "",
    ) -> Endpoint:
        """Does not wait. `sources` are local addresses to dial from.

        With `tls`, the peer's certificate must name `expect_identity`, or else the host. "*" takes any.
        """
        options = _dialling(sources, thread, timeouts, expect_identity)
        return Endpoint(self, self._native.connect(address, options))

    def keep_connected(
        self,
        address: str,
        connected: Callable[[Endpoint], object],
        *,
        sources: Sequence[str] = (),
        thread: int | None = None,
        timeouts: Timeouts | None = None,
        expect_identity: str = "",
    ) -> Registration:
        """Dials again after each endpoint has ended, and gives each that connects to `connected`."""
        options = _dialling(sources, thread, timeouts, expect_identity)
        dispatcher = dispatcher_for(connected, lambda peer: (Endpoint(self, peer),))
        self._life.others[dispatcher] = set()
        return self._life.register(dispatcher, self._native.keep_connected, address, options)

    def group(
        self,
        addresses: Iterable[str],
        *,
        balance: Balance | str = Balance.least_busy,
        resolve_every: float | None = 5,
        sources: Sequence[str] = (),
        thread: int | None = None,
        timeouts: Timeouts | None = None,
        expect_identity: str = "",
    ) -> Group:
        """Does not wait. Each of up to 4,096 entries is a server, or a name whose addresses are servers."""
        group = _native.Group(
            self._native,
            listed(addresses, "addresses"),
            number_of(balance, Balance, "balance"),
            resolve_every,
            _dialling(sources, thread, timeouts, expect_identity),
        )
        return Group(self, self._life, group)

    def endpoints(self) -> list[Endpoint]:
        """Those that have not ended, dialled and accepted alike, and the oldest first."""
        return [Endpoint(self, endpoint) for endpoint in self._native.endpoints()]

    def on_state_change(self, changed: Callable[[Endpoint, State], object]) -> Registration:
        """For dialled and accepted endpoints alike."""
        dispatcher = dispatcher_for(changed, lambda change: (Endpoint(self, change[0]), State(change[1])))
        self._life.others[dispatcher] = set()
        return self._life.register(dispatcher, self._native.on_state_change)

    def mailbox(
        self,
        name: str,
        message: type[T],
        *,
        window_bytes: int | None = None,
        max_bytes: int | None = None,
        admit: Iterable[str] | None = None,
    ) -> Mailbox[T]:
        """A queue that you read."""
        options = _options(window_bytes, max_bytes, admit)
        return Mailbox(self, self._native.mailbox(name, self._type_of(message), options), name)

    def serve(
        self,
        name: str,
        request: type[T],
        reply: type[U] | None,
        handler: Callable[[T], U | Awaitable[U]],
        *,
        window_bytes: int | None = None,
        max_bytes: int | None = None,
        admit: Iterable[str] | None = None,
        workers: int | None = None,
    ) -> Registration:
        """What the handler returns is the reply.

        What it raises is logged here, and the caller gets `remote_error` without its text. To tell the caller
        why, use current_request().fail.
        """
        types, options = (
            (self._type_of(request), self._type_of(reply)),
            _options(window_bytes, max_bytes, admit),
        )
        dispatcher = Service(self, name, *types, handler, workers).dispatcher
        self._life.services.add(dispatcher)
        registration = self._life.register(
            dispatcher, self._native.serve, name, *types, options, takes_messages=True
        )
        self._life.served[name] = registration
        return registration

    def accept(
        self,
        name: str,
        sent: type[T],
        received: type[U],
        handler: Callable[[Stream[T, U]], object],
        *,
        window_bytes: int | None = None,
        max_bytes: int | None = None,
        admit: Iterable[str] | None = None,
        workers: int | None = None,
        cancel_when_left: bool = True,
    ) -> Registration:
        """Gives the handler each Stream that a peer opens. An async def or `workers` serves many at once.

        If the peer leaves without finish(), a send or a receive raises, and that is not logged as an error.
        An async def that has read everything and awaits something else is cancelled, if `cancel_when_left`.
        """
        if cancel_when_left:
            handler = cancelled_if_abandoned(handler, self._life)
        types, options = (
            (self._type_of(sent), self._type_of(received)),
            _options(window_bytes, max_bytes, admit),
        )
        readers: set[_native.Receiver] = set()
        dispatcher = dispatcher_for(
            serving_streams(handler, readers), lambda opened: (Stream(self, opened, name, *types),), workers
        )
        self._life.others[dispatcher] = readers
        return self._life.register(
            dispatcher, self._native.accept, name, *types, options, takes_messages=True
        )

    def serve_stream(
        self,
        name: str,
        request: type[T],
        reply: type[U],
        handler: Callable[[T], Iterator[U] | AsyncIterator[U]],
        *,
        window_bytes: int | None = None,
        max_bytes: int | None = None,
        admit: Iterable[str] | None = None,
        workers: int | None = None,
    ) -> Registration:
        """Gives a generator the first message of each stream, sends what it yields, and finishes the stream.

        When the peer leaves, an async generator is cancelled, and a plain one is closed at its next yield.
        """
        return self.accept(
            name,
            reply,
            request,
            iterating(handler),
            window_bytes=window_bytes,
            max_bytes=max_bytes,
            admit=admit,
            workers=workers,
            cancel_when_left=False,
        )

    def topic(
        self,
        name: str,
        message: type[T],
        *,
        when_slow: WhenSlow | str = WhenSlow.disconnect,
        max_bytes: int | None = None,
        history: int = 0,
        admit: Iterable[str] | None = None,
        patience: float | None = 1,
    ) -> Topic[T]:
        """Peers get its messages through Endpoint.subscribe, beginning with the last `history` of them.

        A subscriber may fall `max_bytes` behind, which is 64 MiB by default. It then holds up the publisher
        for `patience` seconds, and after that `when_slow` applies.
        """
        publisher = _native.Publisher(
            self._native,
            name,
            self._type_of(message),
            number_of(when_slow, WhenSlow, "when_slow"),
            max_bytes,
            count(history, "history"),
            key_names(admit),
            patience,
        )
        return Topic(self, publisher, name)

    def after(self, delay: float, task: Callable[[], object]) -> Registration:
        """Runs a function or an async def once. The functions of a runtime's timers share one thread."""
        return Timer(self, self._life, delay, False, task)

    def every(self, period: float, task: Callable[[], object]) -> Registration:
        """As after, once in each period. Periods that end while the task is due or running are left out."""
        return Timer(self, self._life, period, True, task)

    def set_keys(self, keys: Keys) -> None:
        """Dials use the first. Endpoints whose key is gone fail with `refused`."""
        if not (pairs := _key_list(keys)) and not self._has_secret:
            raise Error("bad_config", "set_keys: with no keys and no secret, the runtime would admit anyone")
        self._native.set_keys(pairs)

    def set_tls(self, tls: Tls) -> None:
        """Replaces `tls` for the endpoints that connect from now on. The others go on."""
        self._native.set_tls(pem_texts(tls))

    def allocate(self, size: int) -> _native.Buffer:
        """Zeros in pool memory, which peers on this host read directly. A send lends it, as `lend` does."""
        return self._native.allocate(size)

    def allocate_uninitialised(self, size: int) -> _native.Buffer:
        """As allocate, without the cost of clearing. It may hold any earlier message, so write all of it."""
        return self._native.allocate_uninitialised(size)

    def register_memory(
        self,
        memory: Any,
        *,
        pin: bool = False,
        cpu_access: bool = True,
        dmabuf_fd: int | None = None,
        dmabuf_offset: int = 0,
        devices: Iterable[str] = (),
    ) -> _native.Buffer:
        """Lends memory that has the buffer protocol or DLPack, and keeps it pinned between uses.

        The options are those of MemoryOptions. A GPU's tensor needs pin=True and cpu_access=False.
        """
        names = [devices] if isinstance(devices, str) else list(devices)
        descriptor = -1 if dmabuf_fd is None else dmabuf_fd
        return self._native.borrow(memory, bool(pin), bool(cpu_access), descriptor, dmabuf_offset, names)

    def share(self, memory: Any, permit: Permit, *, admit: Iterable[str] | None = None) -> Share:
        """Lets every peer use the memory, so Share.remote may be passed on to others."""
        return Share(
            self, _native.share_with_all(self._native, memory, *directions_of(permit), key_names(admit))
        )

    def _type_of(self, hint: object) -> _native.Type:
        message_type, unpickles = compiled(hint)
        if unpickles and not self._proves_peers:
            raise Error(
                "bad_config",
                "a Pickled message can run any code, so it needs a runtime with a secret, keys or tls",
            )
        return message_type

    def metrics(self) -> str:
        """Prometheus text."""
        return self._native.metrics()

    def status(self) -> str:
        """JSON: each endpoint with its state, path, channels, backlog and last error, and each mailbox."""
        return self._native.status()

    def serve_status(self, *, admit: Iterable[str] | None = None) -> Registration:
        """Lets peers read status(), as verbline-top does. It answers even while the interpreter is busy."""
        return Registration(self._life, self._native.serve_status(key_names(admit)), keeps=self)


def _report(loss: Error | None, passing: BaseException | None) -> None:
    """A loss does not hide an exception that is passing already."""
    if loss and passing is None:
        raise loss
    if loss:
        log_loss(loss)


def _key_list(keys: Keys) -> list[tuple[str, str | bytes]]:
    if not isinstance(keys, Mapping):
        raise Error("bad_config", "keys must map names to secrets, each a str or bytes")
    return list(keys.items())


def _options(
    window_bytes: int | None, max_bytes: int | None, admit: Iterable[str] | None
) -> _native.MailboxOptions:
    return _native.MailboxOptions(window_bytes, max_bytes, key_names(admit))


def _dialling(
    sources: Sequence[str], thread: int | None, timeouts: Timeouts | None, expect_identity: str
) -> _native.ConnectOptions:
    return _native.ConnectOptions(sources, thread, checked(timeouts), expect_identity)
