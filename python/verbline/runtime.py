"""The Runtime, and what it keeps open."""

import asyncio
import logging
import multiprocessing.util
import os
import weakref
from collections.abc import Awaitable, Callable, Iterable, Mapping, Sequence
from typing import Any, Self, TypeVar

from . import _native
from ._handlers import AnyDispatcher, Dispatcher, dispatcher_for, finished, is_async, log
from .calls import Service
from .channels import Closing, Mailbox, Stream
from .endpoint import Endpoint, State
from .types import compiled

T = TypeVar("T")
U = TypeVar("U")
Keys = Mapping[str, str | bytes]
_LEVELS = (logging.DEBUG, logging.INFO, logging.WARNING, logging.ERROR)


class Registration(Closing):
    """A handler. It stays until it or its runtime is closed, whether or not you keep this."""

    def __init__(
        self, runtime: "Runtime", *parts: AnyDispatcher | _native.Registration | _native.Listener
    ) -> None:
        self._open, self._parts = runtime._open, list(parts)
        self._open.add(self)

    def close(self) -> None:
        """Does not wait for a handler that is running."""
        self._open.discard(self)
        parts, self._parts = self._parts, []
        for part in parts:
            part.close()


class Listener(Registration):
    """It takes new peers until it or its runtime is closed. Its endpoints live on."""

    def __init__(self, runtime: "Runtime", listener: _native.Listener) -> None:
        super().__init__(runtime, listener)
        self._listener = listener
        self._runtime = runtime

    @property
    def address(self) -> str:
        """As connect takes it: with the real port, and for a wildcard every usable address."""
        return self._listener.address()


class Runtime:
    """Owns the progress threads and the pool. The keywords are the members of C++'s Config.

    `keys` maps names to secrets, and log lines go to the logger "verbline". A function given as a handler
    runs on a thread of its own, one call at a time. An async def runs as a task for each call, on the event
    loop that is running when you give it, or else on one of its own. `admit` names the keys whose holders
    may use a mailbox, service or stream.
    """

    def __init__(self, *, keys: Keys | None = None, **config: Any) -> None:
        self._open: set[Registration] = set()
        chores = Dispatcher(lambda line: log.log(_LEVELS[line[0]], "%s", line[1]))
        least_level = sum(not log.isEnabledFor(level) for level in _LEVELS[:2])
        try:
            settings = {**config, "keys": list((keys or {}).items())}
            self._native = _native.Runtime(settings, chores.waker.port, chores.token, least_level)
        except BaseException:
            chores.close()
            raise
        # Through its registrations, this keeps a runtime alive while it listens or serves.
        self._finalizer = weakref.finalize(self, _shut_down, self._native, self._open, chores, os.getpid())
        if multiprocessing.parent_process():  # whose children leave by os._exit
            multiprocessing.util.Finalize(self, self._finalizer, exitpriority=0)

    def close(self, linger: float | None = 5) -> None:
        """Closes every endpoint and waits up to `linger` for them. Leaving the interpreter does that too."""
        self._native.shutdown(linger)
        self._finalizer()

    shutdown = close

    async def close_async(self, linger: float | None = 5) -> None:
        await asyncio.to_thread(self.close, linger)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.close_async()

    def listen(self, address: str, *, thread: int | None = None) -> Listener:
        """HOST:PORT for every transport, or with rdma://, tcp:// or shm://. Port 0 picks a free one."""
        return Listener(self, self._native.listen(address, thread))

    def connect(self, address: str, *, sources: Sequence[str] = (), thread: int | None = None) -> Endpoint:
        """Does not wait. `sources` are local addresses to dial from."""
        return self._endpoint(self._native.connect(address, sources, thread))

    def keep_connected(self, address: str, connected: Callable[[Endpoint], object]) -> Registration:
        """Dials again after each endpoint has ended, and gives each that connects to `connected`."""
        dispatcher = dispatcher_for(connected, lambda peer: (self._endpoint(peer),))
        return self._register(dispatcher, self._native.keep_connected, address)

    def on_state_change(self, changed: Callable[[Endpoint, State], object]) -> Registration:
        """For dialled and accepted endpoints alike."""
        dispatcher = dispatcher_for(changed, lambda change: (self._endpoint(change[0]), State(change[1])))
        return self._register(dispatcher, self._native.on_state_change)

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
        return Mailbox(self, self._native.mailbox(name, compiled(message), options), name)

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
    ) -> Registration:
        """What the handler returns is the reply, and what it raises fails the call with `remote_error`."""
        types, options = (compiled(request), compiled(reply)), _options(window_bytes, max_bytes, admit)
        return self._register(
            Service(self, *types, handler).dispatcher, self._native.serve, name, *types, options
        )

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
    ) -> Registration:
        """Gives the handler each Stream that a peer opens. To serve many at once, make it an async def."""
        types, options = (compiled(sent), compiled(received)), _options(window_bytes, max_bytes, admit)
        dispatcher = dispatcher_for(
            _failing_on_error(handler), lambda opened: (Stream(self, opened, name, *types),)
        )
        return self._register(dispatcher, self._native.accept, name, *types, options)

    def set_keys(self, keys: Keys) -> None:
        """Dials use the first. Endpoints whose key is gone fail with `refused`."""
        self._native.set_keys(list(keys.items()))

    def allocate(self, size: int) -> _native.Buffer:
        """Uninitialised pool memory, which peers on this host read directly."""
        return self._native.allocate(size)

    def register_memory(self, memory: Any, *, pin: bool = False) -> _native.Buffer:
        """Lends anything that has the buffer protocol, so that RDMA pins it once however often it is used."""
        return self._native.lend(memory, pin)

    def metrics(self) -> str:
        """Prometheus text."""
        return self._native.metrics()

    def _endpoint(self, endpoint: _native.Endpoint) -> Endpoint:
        return Endpoint(self, endpoint)

    def _register(
        self, dispatcher: AnyDispatcher, register: Callable[..., _native.Registration], *arguments: object
    ) -> Registration:
        try:
            return Registration(
                self, register(*arguments, dispatcher.waker.port, dispatcher.token), dispatcher
            )
        except BaseException:
            dispatcher.close()
            raise


def _options(
    window_bytes: int | None, max_bytes: int | None, admit: Iterable[str] | None
) -> _native.MailboxOptions:
    if isinstance(admit, str):
        raise TypeError("admit takes a list of key names")
    return _native.MailboxOptions(window_bytes, max_bytes, None if admit is None else list(admit))


def _failing_on_error(handler: Callable[[Stream[T, U]], Any]) -> Callable[[Stream[T, U]], Any]:
    def call(stream: Stream[T, U]) -> None:
        try:
            finished(handler(stream))
        except BaseException as error:
            stream.fail(repr(error))
            raise

    async def call_async(stream: Stream[T, U]) -> None:
        try:
            await handler(stream)
        except BaseException as error:
            stream.fail(repr(error))
            raise

    return call_async if is_async(handler) else call


def _shut_down(
    runtime: _native.Runtime, still_open: set[Registration], chores: Dispatcher, owner: int
) -> None:
    if os.getpid() == owner:
        runtime.shutdown(5)
        while still_open:
            still_open.pop().close()
        chores.waker.dispatch()  # the last log lines, and memory to give back
        chores.close()
