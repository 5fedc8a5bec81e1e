"""The accepting end of a stream: what becomes of a handler's exception, and of one whose peer has left."""

import asyncio
import contextlib
import inspect
from collections.abc import Callable, Iterator
from typing import Any

from . import _native
from ._handlers import CANCELLED, RAISED, finished, is_a, is_async, log
from ._life import Life
from ._waits import loop_waker
from .endpoint import Stream
from .errors import Error

AnyStream = Stream[Any, Any]
Handler = Callable[[AnyStream], Any]

_NO_REQUEST = "the stream finished without a request"
_LEFT = ("cancelled", "mailbox_closed", "peer_closed", "peer_lost", "peer_restarted", "remote_error")


def serving_streams(handler: Handler, readers: set[_native.Receiver]) -> Handler:
    """An exception fails the stream, and the dispatcher logs it unless it says that the peer left."""

    @contextlib.contextmanager
    def serving(stream: AnyStream) -> Iterator[None]:
        readers.add(stream._receiver)
        try:
            yield
        except BaseException as error:
            stream.fail(CANCELLED if isinstance(error, asyncio.CancelledError | GeneratorExit) else RAISED)
            is_its_own = stream._sender.has_told_end() or stream._receiver.has_told_end()
            if not (is_its_own and isinstance(error, Error) and error.code in _LEFT):
                raise
            log.debug("a handler ended with its stream: %s", error)
        finally:
            readers.discard(stream._receiver)

    def call(stream: AnyStream) -> None:
        with serving(stream):
            finished(handler(stream))

    async def call_async(stream: AnyStream) -> None:
        with serving(stream):
            finished(await handler(stream))

    return call_async if is_async(handler) else call


@contextlib.contextmanager
def _cancelled_once_left(stream: AnyStream, should_cancel: Callable[[], bool | None]) -> Iterator[None]:
    """Once the peer has left, `should_cancel` is asked. After None it is asked at the next change."""
    task, waker = asyncio.current_task(), loop_waker(asyncio.get_running_loop())
    alarm = stream._receiver.alarm()

    def decide(_: None) -> None:
        alarm.prepare()
        if (verdict := should_cancel()) is None:
            alarm.set(waker.port, token)
        elif verdict and task:
            task.cancel()

    token = waker.expect(decide)
    watch = stream._stream.on_stop(waker.port, token)
    try:
        yield
    finally:
        del watch
        waker.callbacks.pop(token, None)
        alarm.ring()


def cancelled_if_abandoned(handler: Handler, life: Life) -> Handler:
    """A task is cancelled only if nothing else would tell it, and it has read all that was sent."""

    async def call(stream: AnyStream) -> Any:
        def should_cancel() -> bool | None:
            if life.is_closing or stream._has_ended or stream._line.length or stream._sender.has_told_end():
                return False
            return stream._receiver.has_failed_unseen()

        with _cancelled_once_left(stream, should_cancel):
            return await handler(stream)

    return call if is_async(handler) else handler


def iterating(generate: Callable[[Any], Any]) -> Handler:
    """Gives the generator the stream's first message, and sends what it yields."""

    def call(stream: AnyStream) -> None:
        for request in stream:
            with contextlib.closing(generate(request)) as replies:
                for reply in replies:
                    stream.send(reply)
            return stream.finish()
        return stream.fail(_NO_REQUEST)

    async def call_async(stream: AnyStream) -> None:
        with _cancelled_once_left(stream, lambda: True):
            async for request in stream:
                async with contextlib.aclosing(generate(request)) as replies:
                    async for reply in replies:
                        await stream.send_async(reply)
                return stream.finish()
            return stream.fail(_NO_REQUEST)

    if is_a(inspect.isasyncgenfunction, generate):
        return call_async
    if is_a(inspect.isgeneratorfunction, generate):
        return call
    raise TypeError("the handler of serve_stream must be a function or an async def that yields")
