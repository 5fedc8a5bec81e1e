"""Where the application's handlers run, since no progress thread may."""

import asyncio
import inspect
import logging
import threading
from collections.abc import Callable, Coroutine
from typing import Any

from ._waits import Waker, loop_waker

log = logging.getLogger("verbline")


def is_async(handler: Callable[..., Any]) -> bool:
    if not callable(handler):
        raise TypeError(f"a handler must be a function or an async def, not {type(handler).__name__}")
    return inspect.iscoroutinefunction(handler) or inspect.iscoroutinefunction(type(handler).__call__)


def finished(result: object) -> object:
    """What a handler returned, which must not be work that nobody will do."""
    if inspect.iscoroutine(result):
        result.close()
        raise TypeError("the handler returned a coroutine: give an async def, or a functools.partial of one")
    return result


class Dispatcher:
    """Calls `deliver` with each event for `token`, in turn, on a thread of its own."""

    def __init__(self, deliver: Callable[[Any], object]) -> None:
        self._deliver = deliver
        self._open = True
        self.waker = Waker()
        self.token = self.waker.expect(self._guarded)
        threading.Thread(target=self._run, name="verbline", daemon=True).start()

    def _run(self) -> None:
        while self._open:
            self.waker.sleep()

    def _guarded(self, value: object) -> None:
        try:
            self._deliver(value)
        except BaseException:  # sys.exit() too would end only this thread
            log.exception("a handler raised")

    def close(self) -> None:
        """A handler that is running goes on, and its thread then ends."""
        self._open = False
        self.waker.callbacks.pop(self.token, None)
        self.waker.port.wake(0)


class AsyncDispatcher:
    """Makes a task of each event for `token`: on the running loop, or else on one in a thread of its own."""

    def __init__(
        self,
        deliver: Callable[[Any], Coroutine[Any, Any, None]],
        if_it_waits: Callable[[Any, "asyncio.Task[None]"], None] | None = None,
    ) -> None:
        self._deliver, self._if_it_waits = deliver, if_it_waits
        self._fresh: list[tuple[object, asyncio.Task[None]]] = []
        self._waiting: set[asyncio.Task[None]] = set()
        self._stop: asyncio.Future[None] | None = None
        try:
            self._loop = asyncio.get_running_loop()
        except RuntimeError:
            self._start_loop()
        self.waker = loop_waker(self._loop)
        self.token = self.waker.expect(self._spawn)

    def _start_loop(self) -> None:
        runner = asyncio.Runner(loop_factory=asyncio.new_event_loop)
        self._loop = runner.get_loop()
        self._stop = stop = self._loop.create_future()
        loop_waker(self._loop)  # while no other thread uses the loop

        def run() -> None:
            with runner:
                self._loop.run_until_complete(stop)

        threading.Thread(target=run, name="verbline", daemon=True).start()

    def _spawn(self, value: object) -> None:
        if not self._fresh:
            self._loop.call_soon(self._loop.call_soon, self._keep_those_that_wait)
        self._fresh.append((value, self._loop.create_task(self._deliver(value))))

    def _keep_those_that_wait(self) -> None:
        """Most tasks end in their first step, and need no watching."""
        fresh, self._fresh = self._fresh, []
        for value, task in fresh:
            if task.done():
                self._reap(task)
                continue
            self._waiting.add(task)
            task.add_done_callback(self._reap)
            if self._if_it_waits:
                self._if_it_waits(value, task)

    def _reap(self, task: "asyncio.Task[None]") -> None:
        self._waiting.discard(task)
        if not task.cancelled() and (error := task.exception()):
            log.error("a handler raised", exc_info=error)

    def close(self) -> None:
        """Tasks on the application's loop go on, and those on our own are cancelled."""
        self.waker.callbacks.pop(self.token, None)
        if self._stop is not None:
            self._loop.call_soon_threadsafe(self._stop.set_result, None)


AnyDispatcher = Dispatcher | AsyncDispatcher


def dispatcher_for(handler: Callable[..., Any], arguments: Callable[[Any], tuple[Any, ...]]) -> AnyDispatcher:
    """Calls a function or an async def with the arguments that each event stands for."""

    async def deliver(value: object) -> None:
        await handler(*arguments(value))

    return (
        AsyncDispatcher(deliver)
        if is_async(handler)
        else Dispatcher(lambda value: finished(handler(*arguments(value))))
    )
