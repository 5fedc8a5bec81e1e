"""Both ends of a call."""

import asyncio
import functools
from collections.abc import Callable
from typing import TYPE_CHECKING, Any, Generic, TypeVar

from . import _native
from ._handlers import (
    CANCELLED,
    RAISED,
    AnyDispatcher,
    AsyncDispatcher,
    Dispatcher,
    current_call,
    finished,
    is_async,
    log,
)
from ._metadata import Metadata, Pairs, from_pairs, to_pairs
from ._waits import Deadline, Line, event, loop_waker, until, until_async
from .channels import reason_bytes
from .errors import Error

if TYPE_CHECKING:
    from .endpoint import Endpoint
    from .runtime import Runtime

T = TypeVar("T")
Reply = TypeVar("Reply")
_UNDECODED = object()


class Caller(Generic[T, Reply]):
    """From Endpoint.caller. A call runs at most once, and exactly once through broken links."""

    def __init__(self, runtime: "Runtime", caller: _native.Caller, name: str) -> None:
        self._runtime, self._caller, self._title = runtime, caller, f"call to {name!r}"
        self._line = Line()

    def call(self, request: T, timeout: float | None = None, metadata: Metadata | None = None) -> Reply:
        """Waits for the reply. An Error says whether the call may_have_run, and Ctrl-C cancels it."""
        deadline, pairs = Deadline(self._title, timeout), to_pairs(metadata) if metadata else []
        started: list[int] = []

        def start(port: _native.Port, token: int) -> None:
            call = self._caller.start(request, deadline.left(), pairs, port, token)
            if isinstance(call, int):
                return started.append(call)
            try:
                attempt = functools.partial(self._start, call, deadline, pairs, port, token)
                started.append(until(attempt, self._caller, deadline))
            finally:
                call.discard()  # A traceback would keep what it has borrowed.

        def cancel() -> bool:
            """What the request has lent is the caller's again only once the call has ended."""
            for call in started:
                self._caller.cancel(call)
            return bool(started)

        return self._reply_in(event(start, None, cancel))

    async def call_async(
        self, request: T, timeout: float | None = None, metadata: Metadata | None = None
    ) -> Reply:
        """Cancelling it cancels the call, which its handler is told."""
        pairs = to_pairs(metadata) if metadata else []
        loop = asyncio.get_running_loop()
        waker = loop_waker(loop)
        token = next(waker.tokens)
        future = waker.futures[token] = loop.create_future()
        call = None
        try:
            call = self._caller.start(request, timeout, pairs, waker.port, token)
            if not isinstance(call, int):
                waiting = call
                try:
                    deadline = Deadline(self._title, timeout)
                    attempt = functools.partial(self._start, waiting, deadline, pairs, waker.port, token)
                    async with self._line.turn(deadline):  # Each bit of room would else wake them all.
                        call = await until_async(attempt, self._caller, deadline)
                finally:
                    waiting.discard()
            outcome = await future
        except BaseException as error:
            if isinstance(call, int):
                self._caller.cancel(call)
                if (
                    isinstance(error, asyncio.CancelledError)
                    and future.cancelled()
                    and token in waker.futures
                ):
                    # What the request has lent is the caller's again only once the call has ended.
                    ended = waker.futures[token] = loop.create_future()
                    await ended
            raise
        finally:
            waker.futures.pop(token, None)
        return self._reply_in(outcome)

    def _start(
        self, request: _native.Outgoing, deadline: Deadline, pairs: Pairs, port: _native.Port, token: int
    ) -> int | None:
        return self._caller.start_waiting(request, deadline.left(), pairs, port, token)

    def _reply_in(self, outcome: _native.Reply | Error) -> Reply:
        if isinstance(outcome, Error):
            raise outcome
        reply: Reply = self._caller.decode(outcome)
        return reply


class Request:
    """What a handler can know of its call, from current_request."""

    def __init__(self, runtime: "Runtime", request: _native.Request) -> None:
        self._runtime, self._request = runtime, request

    @property
    def metadata(self) -> dict[str, Any]:
        """Each value is a str, or a list of them if its name was repeated."""
        return from_pairs(self._request.metadata())

    @property
    def remaining(self) -> float | None:
        """At most this long until the caller gives up."""
        return self._request.remaining()

    @property
    def cancelled(self) -> bool:
        """Whether the caller has cancelled, timed out or gone. An async handler's task is then cancelled."""
        return self._request.cancelled()

    @property
    def sender(self) -> "Endpoint":
        return self._runtime._endpoint(self._request.sender())

    def fail(self, reason: str) -> None:
        """The caller gets `remote_error` with this text. What the handler then returns is ignored."""
        self._request.fail(reason_bytes(reason))


def current_request() -> Request:
    """The call that this handler is serving. Raises LookupError elsewhere."""
    if (call := current_call.get()) is None:
        raise LookupError("current_request() works only in the handler of a call")
    return Request(*call)


class Service:
    """Answers each request with what its handler returns. If that raises, it fails the call and logs why."""

    def __init__(
        self,
        runtime: "Runtime",
        name: str,
        request: _native.Type,
        reply: _native.Type,
        handler: Callable[[Any], Any],
    ) -> None:
        self._runtime, self._name, self._request_type, self._reply_type = runtime, name, request, reply
        self._handler, self._is_void = handler, reply.signature == "void"
        self.dispatcher: AnyDispatcher = (
            AsyncDispatcher(self._serve_async, self._cancel_with)
            if is_async(handler)
            else Dispatcher(self._serve)
        )

    def _serve(self, request: _native.Request) -> None:
        if request.cancelled():  # while it waited its turn
            return request.fail(b"the call had been given up")
        current_call.set((self._runtime, request))
        value = _UNDECODED
        try:
            value = request.decode(self._request_type)
            self._reply(request, self._handler(value))
        except BaseException as error:
            self._fail(request, value, error)

    def _cancel_with(self, request: _native.Request, task: "asyncio.Task[None]") -> None:
        waker = self.dispatcher.waker
        token = waker.expect(lambda _: task.cancel())
        task.add_done_callback(lambda _: waker.callbacks.pop(token))
        request.on_cancel(waker.port, token)

    async def _serve_async(self, request: _native.Request) -> None:
        current_call.set((self._runtime, request))
        value = _UNDECODED
        try:
            value = request.decode(self._request_type)
            self._reply(request, await self._handler(value))
        except (asyncio.CancelledError, GeneratorExit):
            request.fail(CANCELLED.encode())
            raise
        except Exception as error:
            self._fail(request, value, error)
        except BaseException:  # The loop decides what an exit means, and the dispatcher logs it.
            request.fail(RAISED.encode())
            raise

    def _reply(self, request: _native.Request, reply: object) -> None:
        try:
            if self._is_void and reply is not None:
                raise TypeError(
                    f"the service's reply is None, but its handler returned {type(reply).__name__}"
                )
            request.reply(self._reply_type, self._runtime._native, reply)
        except TypeError:
            finished(reply)  # For a coroutine or a generator, this says more.
            raise

    def _fail(self, request: _native.Request, value: object, error: BaseException) -> None:
        if value is _UNDECODED:  # That error may quote the request.
            log.error("a request to %r does not decode as %s", self._name, self._request_type.signature)
            request.fail(b"the request does not decode as the service's type")
        else:
            log.error("the handler of %r raised", self._name, exc_info=error)
            request.fail(RAISED.encode())
