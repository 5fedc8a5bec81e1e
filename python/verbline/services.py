"""The answering end of a call."""

import asyncio
from collections.abc import Callable
from typing import Any

from . import _native
from ._handlers import (
    CANCELLED,
    RAISED,
    AnyDispatcher,
    AsyncDispatcher,
    Dispatcher,
    current_call,
    finished,
    log,
    threads_for,
)
from ._metadata import from_pairs
from ._owner import Owner
from .channels import reason_bytes
from .endpoint import Endpoint

_UNDECODED = object()


class Request:
    """What a handler can know of its call, from current_request."""

    def __init__(self, runtime: Owner, request: _native.Request) -> None:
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
    def sender(self) -> Endpoint:
        """The endpoint through which the call came."""
        return Endpoint(self._runtime, self._request.sender())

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
        runtime: Owner,
        name: str,
        request: _native.Type,
        reply: _native.Type,
        handler: Callable[[Any], Any],
        workers: int | None,
    ) -> None:
        self._runtime, self._name, self._request_type, self._reply_type = runtime, name, request, reply
        self._handler, self._is_void = handler, reply.signature == "void"
        threads = threads_for(handler, workers)
        self.dispatcher: AnyDispatcher = (
            Dispatcher(self._serve, threads)
            if threads
            else AsyncDispatcher(self._serve_async, self._cancel_with)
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
