"""Where the application's handlers run, since no progress thread may."""

import asyncio
import collections
import contextlib
import contextvars
import functools
import inspect
import logging
import os
import sys
import threading
import types
from collections.abc import Callable, Coroutine
from typing import Any

from . import _native
from ._options import count
from ._owner import Owner
from ._waits import Waker, loop_waker
from .errors import Error

log = logging.getLogger("verbline")

# These two sentences are all that a peer learns of an exception.
RAISED = "the handler raised an exception, which the server has logged"
CANCELLED = "the handler was cancelled"

current_call: contextvars.ContextVar[tuple[Owner, _native.Request] | None] = contextvars.ContextVar(
    "verbline.request", default=None
)

_MOST_WORKERS = 1024
_UNRUN = (types.CoroutineType, types.GeneratorType, types.AsyncGeneratorType)


def is_handler_thread() -> bool:
    """Whether handlers can run on this thread: it is a dispatcher's, or it runs an event loop."""
    return asyncio._get_running_loop() is not None or threading.current_thread().name == "verbline"


def is_a(kind: Callable[[Any], bool], handler: Callable[..., Any]) -> bool:
    """Applies one of inspect's tests to the function that a handler runs."""
    if not callable(handler):
        raise TypeError(f"a handler must be a function or an async def, not {type(handler).__name__}")
    while isinstance(handler, functools.partial):
        handler = handler.func
    return kind(handler) or kind(type(handler).__call__)


def is_async(handler: Callable[..., Any]) -> bool:
    """It refuses what cannot be a handler."""
    if is_a(inspect.isgeneratorfunction, handler) or is_a(inspect.isasyncgenfunction, handler):
        raise TypeError("a handler must not yield, since nothing would iterate over it; serve_stream does")
    return is_a(inspect.iscoroutinefunction, handler)


def finished(result: object) -> object:
    """What a handler returned, which must not be work that nobody will do."""
    if type(result) not in _UNRUN and (not hasattr(type(result), "__await__") or asyncio.isfuture(result)):
        return result
    if inspect.isgenerator(result) or inspect.isasyncgen(result):
        raise TypeError("the handler returned a generator, which nothing would iterate over")
    if inspect.iscoroutine(result):
        result.close()
    raise TypeError("the handler returned a coroutine that nothing would run: await it in an async def")


def _context_for_handlers() -> contextvars.Context:
    """A handler that is registered during a call does not serve that call."""
    context = contextvars.copy_context()
    context.run(current_call.set, None)
    return context


class Dispatcher:
    """Calls `deliver` with each event for `token`, in turn, on threads of its own."""

    def __init__(self, deliver: Callable[[Any], object], workers: int = 1) -> None:
        self._jobs: collections.deque[tuple[contextvars.Context, Callable[[Any], object], object]] = (
            collections.deque()
        )
        self._turn = threading.Lock()  # The thread that holds it takes the next job, or waits for one.
        self._ended = False
        self.completed = 0
        self.waker = Waker()
        self.token = self.expect(deliver)
        self._last_token = self.waker.expect(self._end)
        self._threads: list[threading.Thread] = []
        self._running: set[threading.Thread] = set()
        for _ in range(workers):
            self._start_thread()

    def expect(self, deliver: Callable[[Any], object]) -> int:
        """Gives a token whose events go to `deliver`, in the context of this call."""
        context, add = _context_for_handlers(), self._jobs.append
        return self.waker.expect(lambda value: add((context, deliver, value)))

    def _start_thread(self) -> None:
        thread = threading.Thread(target=self._run, name="verbline", daemon=True)
        self._running.add(thread)
        try:
            thread.start()
        except BaseException:
            self._running.discard(thread)
            self.close()
            raise
        self._threads.append(thread)

    def _run(self) -> None:
        try:
            while self._run_one():
                self.completed += 1
        finally:
            self._running.discard(threading.current_thread())

    def _run_one(self) -> bool:
        with self._turn:
            while not self._jobs:
                if self._ended:
                    return False
                self.waker.sleep()
            context, deliver, value = self._jobs.popleft()
        try:
            context.copy().run(deliver, value)
        except BaseException:  # sys.exit() too would end only this thread
            log.exception("a handler raised")
        return True

    def _end(self, _: object) -> None:
        self.waker.callbacks.clear()
        self.waker.port.close()
        self._ended = True

    def close(self) -> None:
        """The events that have come are still delivered, and the threads then end."""
        self.waker.port.wake(self._last_token)

    def unfinished(self, blocking: bool) -> int:
        """After close, it counts the handlers that whoever asks can wait for."""
        return len(self._running - {threading.current_thread()})

    def needs_this_thread(self) -> bool:
        return self._threads == [threading.current_thread()]

    def give_up(self) -> None:
        """A thread cannot be cancelled."""

    def join(self, timeout: float) -> None:
        for thread in self._threads:
            if thread is not threading.current_thread():
                thread.join(timeout)


class AsyncDispatcher:
    """Makes a task of each event for `token`: on the running loop, or else on one in a thread of its own."""

    def __init__(
        self,
        deliver: Callable[[Any], Coroutine[Any, Any, None]],
        if_it_waits: Callable[[Any, "asyncio.Task[None]"], None] | None = None,
    ) -> None:
        self._deliver, self._if_it_waits, self._context = deliver, if_it_waits, _context_for_handlers()
        self._fresh: list[tuple[object, asyncio.Task[None]]] = []
        self._waiting: set[asyncio.Task[None]] = set()
        self._thread: threading.Thread | None = None
        self._stop: asyncio.Future[None] | None = None
        self._ended = False
        self.completed = 0
        self.close_registration: Callable[[], None] | None = None
        try:
            self._loop = asyncio.get_running_loop()
        except RuntimeError:
            self._start_loop()
        else:
            _LoopWatch.add(self._loop, self)
        self.waker = loop_waker(self._loop)
        self.token = self.waker.expect(self._spawn)
        self._last_token = self.waker.expect(self._end)

    def _start_loop(self) -> None:
        runner = asyncio.Runner(loop_factory=asyncio.new_event_loop)
        self._loop = runner.get_loop()
        self._stop = stop = self._loop.create_future()
        loop_waker(self._loop)  # while no other thread uses the loop

        def run() -> None:
            with runner:
                while not stop.done():
                    with contextlib.suppress(SystemExit, KeyboardInterrupt):  # Its task's error is logged.
                        self._loop.run_until_complete(stop)

        self._thread = threading.Thread(target=run, name="verbline", daemon=True)
        self._thread.start()

    def _spawn(self, value: object) -> None:
        if not self._fresh:
            self._loop.call_soon(self._loop.call_soon, self._keep_those_that_wait)
        # A task copies the context in which it is made.
        create_task: Callable[[Any], asyncio.Task[None]] = self._loop.create_task
        self._fresh.append((value, self._context.run(create_task, self._deliver(value))))

    def _keep_those_that_wait(self) -> None:
        """Most tasks end in their first step, and need no watching."""
        for value, task in self._fresh:
            if task.done():
                self._reap(task)
                continue
            self._waiting.add(task)
            task.add_done_callback(self._reap_late)
            if self._if_it_waits:
                self._if_it_waits(value, task)
        self._fresh = []
        self._leave_if_done()

    def _reap(self, task: "asyncio.Task[None]") -> None:
        self.completed += 1
        if not task.cancelled() and (error := task.exception()):
            log.error("a handler raised", exc_info=error)

    def _reap_late(self, task: "asyncio.Task[None]") -> None:
        self._reap(task)
        self._waiting.discard(task)
        self._leave_if_done()

    def _end(self, _: object) -> None:
        del self.waker.callbacks[self.token], self.waker.callbacks[self._last_token]
        self._ended, self.close_registration = True, None
        self._leave_if_done()

    def _leave_if_done(self) -> None:
        if self._ended and not self._fresh and not self._waiting:
            self.waker.dispatchers.discard(self)
            self._stop_own_loop()

    def _stop_own_loop(self) -> None:
        if self._stop is not None and not self._stop.done():
            self._stop.set_result(None)

    def close(self) -> None:
        """The events that have come still get their tasks, and tasks go on."""
        self.waker.port.wake(self._last_token)

    def unfinished(self, blocking: bool) -> int:
        """After close, it counts the handlers that whoever asks can wait for."""
        own = None
        if asyncio._get_running_loop() is self._loop:
            if blocking:
                return 0
            own = asyncio.current_task()
        elif self._loop.is_closed() or (self._stop is None and not self._loop.is_running()):
            return 0
        backlog = int(not self._ended)
        return backlog + len(({task for _, task in self._fresh} | self._waiting) - {own})

    def needs_this_thread(self) -> bool:
        return asyncio._get_running_loop() is self._loop

    def give_up(self) -> None:
        """Tasks on the application's loop go on, and those on our own are cancelled."""
        if self._stop is not None:
            with contextlib.suppress(RuntimeError):  # The loop has ended already.
                self._loop.call_soon_threadsafe(self._stop_own_loop)

    def join(self, timeout: float) -> None:
        if self._thread and self._thread is not threading.current_thread():
            self._thread.join(timeout)

    def end_with_loop(self) -> None:
        """Nothing will run on the loop again, so no peer is left waiting for it."""
        if self.close_registration:
            self.close_registration()
        tasks = {task for _, task in self._fresh} | self._waiting
        self._fresh, self._waiting, self._ended = [], set(), True
        for task in tasks:
            coroutine: Any = task.get_coro()
            with contextlib.suppress(Exception):  # Its clean-up finds the loop closed.
                coroutine.close()


class _LoopWatch:
    """Ends the dispatchers of a loop when that is closed.

    asyncio has no hook for it, but a loop drops its readers then, and only a reader holds this object. A task
    would do for asyncio.run alone, and would hang a program that waits for all tasks.
    """

    def __init__(self, waker: Waker) -> None:
        self._waker, self._owner = waker, os.getpid()
        self._never_readable = _native.Port()

    @classmethod
    def add(cls, loop: asyncio.AbstractEventLoop, dispatcher: AsyncDispatcher) -> None:
        waker = loop_waker(loop)
        if not waker.is_watched:
            watch, waker.is_watched = cls(waker), True
            contextvars.Context().run(loop.add_reader, watch._never_readable.fileno(), id, watch)
        waker.dispatchers.add(dispatcher)

    def __del__(self, is_finalizing: Callable[[], bool] = sys.is_finalizing) -> None:
        if is_finalizing() or os.getpid() != self._owner:
            return
        dispatchers, self._waker.dispatchers = self._waker.dispatchers, set()
        for dispatcher in dispatchers:
            dispatcher.end_with_loop()
        self._waker.callbacks.clear()
        tokens = {dispatcher.token for dispatcher in dispatchers}
        if dropped := sum(token in tokens for token, _ in self._waker.port.take()):
            log.warning("an event loop was closed before it ran its handlers for %d calls or events", dropped)


AnyDispatcher = Dispatcher | AsyncDispatcher


def threads_for(handler: Callable[..., Any], workers: int | None) -> int:
    """How many threads run this handler. An async def has none."""
    if not is_async(handler):
        return 1 if workers is None else count(workers, "workers", 1, _MOST_WORKERS)
    if workers is not None:
        raise Error(
            "bad_config", "workers is for a plain function, since an async def's calls overlap already"
        )
    return 0


def dispatcher_for(
    handler: Callable[..., Any], arguments: Callable[[Any], tuple[Any, ...]], workers: int | None = None
) -> AnyDispatcher:
    """Calls a function or an async def with the arguments that each event stands for."""

    async def deliver(value: object) -> None:
        finished(await handler(*arguments(value)))

    if threads := threads_for(handler, workers):
        return Dispatcher(lambda value: finished(handler(*arguments(value))), threads)
    return AsyncDispatcher(deliver)
