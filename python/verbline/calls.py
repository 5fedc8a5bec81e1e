"""Both ends of a call."""

import asyncio
import contextvars
import functools
from collections.abc import Callable, Mapping
from typing import TYPE_CHECKING, Any, Generic, TypeVar

from . import _native
from ._handlers import AnyDispatcher, AsyncDispatcher, Dispatcher, finished, is_async, log
from ._waits import Deadline, event, loop_waker, until, until_async
from .errors import Error

if TYPE_CHECKING:
    from .endpoint import Endpoint
    from .runtime import Runtime

T = TypeVar("T")
Reply = TypeVar("Reply")


class Caller(Generic[T, Reply]):
    """From Endpoint.caller. A call runs at most once, and exactly once through broken links."""

    def __init__(self, runtime: "Runtime", caller: _native.Caller, name: str) -> None:
        self._runtime, self._caller, self._title = runtime, caller, f"call to {name!r}"

    def call(
        self, request: T, timeout: float | None = None, metadata: Mapping[str, str] | None = None
    ) -> Reply:
        """Waits for the reply. An Error says whether the call may_have_run, and Ctrl-C cancels it."""
        deadline, pairs = Deadline(self._title, timeout), list(metadata.items()) if metadata else []
        started: list[int] = []

        def start(port: _native.Port, token: int) -> None:
            attempt = functools.partial(self._start, request, deadline, pairs, port, token)
            started.append(until(attempt, self._caller, deadline))

        try:
            outcome = event(start)
        except BaseException:
            for call in started:
                self._caller.cancel(call)
            raise
        return self._reply_in(outcome)

    async def call_async(
        self, request: T, timeout: float | None = None, metadata: Mapping[str, str] | None = None
    ) -> Reply:
        """Cancelling it cancels the call, which its handler is told."""
        pairs = list(metadata.items()) if metadata else []
        loop = asyncio.get_running_loop()
        waker = loop_waker(loop)
        token = next(waker.tokens)
        future = waker.futures[token] = loop.create_future()
        call = None
        try:
            call = self._caller.start(request, timeout, pairs, waker.port, token)
            if call is None:
                deadline = Deadline(self._title, timeout)
                attempt = functools.partial(self._start, request, deadline, pairs, waker.port, token)
                call = await until_async(attempt, self._caller, deadline)
            outcome = await future
        except BaseException:
            if call is not None:
                self._caller.cancel(call)
            raise
        finally:
            del waker.futures[token]
        return self._reply_in(outcome)

    def _start(
        self, request: T, deadline: Deadline, pairs: list[tuple[str, str]], port: _native.Port, token: int
    ) -> int | None:
        return self._caller.start(request, deadline.left(), pairs, port, token)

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
    def metadata(self) -> dict[str, str]:
        return dict(self._request.metadata())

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


_current: contextvars.ContextVar[tuple["Runtime", _native.Request]] = contextvars.ContextVar(
    "verbline.request"
)


def current_request() -> Request:
    """The call that this handler is serving. Raises LookupError elsewhere."""
    return Request(*_current.get())


class Service:
    """Answers each request with what its handler returns, or fails it with what that raises."""

    def __init__(
        self, runtime: "Runtime", request: _native.Type, reply: _native.Type, handler: Callable[[Any], Any]
    ) -> None:
        self._runtime, self._request_type, self._reply_type = runtime, request, reply
        self._handler = handler
        self.dispatcher: AnyDispatcher = (
            AsyncDispatcher(self._serve_async, self._cancel_with)
            if is_async(handler)
            else Dispatcher(self._serve)
        )

    def _serve(self, request: _native.Request) -> None:
        if request.cancelled():  # while it waited its turn
            return request.fail(b"the call had been given up")
        previous = _current.set((self._runtime, request))
        try:
            reply = finished(self._handler(request.decode(self._request_type)))
            request.reply(self._reply_type, self._runtime._native, reply)
        except BaseException as error:
            self._fail(request, error)
        finally:
            _current.reset(previous)

    def _cancel_with(self, request: _native.Request, task: "asyncio.Task[None]") -> None:
        waker = self.dispatcher.waker
        token = waker.expect(lambda _: task.cancel())
        task.add_done_callback(lambda _: waker.callbacks.pop(token))
        request.on_cancel(waker.port, token)

    async def _serve_async(self, request: _native.Request) -> None:
        _current.set((self._runtime, request))
        try:
            reply = await self._handler(request.decode(self._request_type))
            request.reply(self._reply_type, self._runtime._native, reply)
        except asyncio.CancelledError:
            request.fail(b"the handler was cancelled")
            raise
        except Exception as error:
            self._fail(request, error)

    @staticmethod
    def _fail(request: _native.Request, error: BaseException) -> None:
        log.info("a handler failed its call", exc_info=error)
        request.fail(f"{type(error).__name__}: {error}".encode(errors="backslashreplace"))
