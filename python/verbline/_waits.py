"""Threads and asyncio alike wait on the descriptor of a Port, where progress threads leave events."""

import asyncio
import contextlib
import contextvars
import itertools
import os
import select
import threading
import time
import weakref
from collections.abc import AsyncIterator, Callable
from typing import Any, Protocol, TypeVar

from . import _native
from .errors import Error

T = TypeVar("T")
Attempt = Callable[[], T | None]  # None: not yet
_GRACE = 5  # This bounds the wait after an interrupt, which may have swallowed the event.
_SLICE = 0.002  # Awaits that are ready at once keep the loop from turning for up to twice this many seconds.
_LONGEST = 9e9  # More seconds than this mean no limit, as they do in the extension.


class Source(Protocol):
    def alarm(self) -> _native.Alarm: ...


class EndsWithLoop(Protocol):
    """A dispatcher that runs its handlers on an event loop."""

    token: int

    def end_with_loop(self) -> None: ...


class Waker:
    """Gives each event of its Port to the callback that has its token, if one still does."""

    def __init__(self) -> None:
        self.port = _native.Port()
        self.callbacks: dict[int, Callable[[Any], object]] = {}
        self.futures: dict[int, asyncio.Future[Any]] = {}  # a shorter way, for calls
        self.tokens = itertools.count(1)
        self.dispatchers: set[EndsWithLoop] = set()  # These end when this waker's loop is closed.
        self.is_watched = False

    def expect(self, callback: Callable[[Any], object]) -> int:
        token = next(self.tokens)
        self.callbacks[token] = callback
        return token

    def dispatch(self) -> None:
        for token, value in self.port.take():
            if (future := self.futures.get(token)) is not None:
                if future.done():  # Its waiter was cancelled, and may want to know that the event came.
                    del self.futures[token]
                else:
                    future.set_result(value)
            elif callback := self.callbacks.get(token):
                callback(value)

    def sleep(self, seconds: float | None = None) -> None:
        poller = select.poll()
        poller.register(self.port, select.POLLIN)
        poller.poll(None if seconds is None else 1000 * min(seconds, 3600))
        self.dispatch()


_threads = threading.local()
_loops: dict[int, Waker] = {}  # by the id of each loop that is open


def _forget_the_parent() -> None:
    vars(_threads).clear()
    _loops.clear()


os.register_at_fork(after_in_child=_forget_the_parent)


def thread_waker() -> Waker:
    if not hasattr(_threads, "waker"):
        _threads.waker = Waker()
    waker: Waker = _threads.waker
    return waker


def release_thread_waker() -> None:
    """Its descriptor closes once no wait of this thread uses it."""
    waker = vars(_threads).get("waker")
    if waker and not waker.callbacks:
        del _threads.waker
        waker.port.close()


class _Reader:
    """Only its loop holds it, and drops it when it is closed. The loop itself may be kept much longer."""

    def __init__(self, key: int, waker: Waker) -> None:
        self._key, self._waker, self._loops = key, waker, _loops

    def dispatch(self) -> None:
        self._waker.dispatch()

    def __del__(self) -> None:
        if self._loops.get(self._key) is self._waker:
            del self._loops[self._key]
        self._waker.port.close()


def loop_waker(loop: asyncio.AbstractEventLoop) -> Waker:
    waker = _loops.get(id(loop))
    if waker is None:
        waker = _loops[id(loop)] = Waker()
        weakref.finalize(loop, lambda key: _loops.pop(key, None), id(loop))
        # The reader would otherwise keep the context of whichever task happened to wait first.
        contextvars.Context().run(loop.add_reader, waker.port.fileno(), _Reader(id(loop), waker).dispatch)
    return waker


class _Pace(threading.local):
    """Tells whether this thread's loop has turned, at the cost of one callback in each slice."""

    due = 0.0
    has_turned = True

    def note_turn(self) -> None:
        self.has_turned = True


_pace = _Pace()


def loop_is_overdue() -> bool:
    """If so, an await lets the loop turn first. Were it to do that last, a cancel could lose its result."""
    if (now := time.monotonic()) < _pace.due:
        return False
    is_overdue = not _pace.has_turned
    if not is_overdue:
        _pace.due, _pace.has_turned = now + _SLICE, False
        asyncio.get_running_loop().call_soon(_pace.note_turn)
    return is_overdue


async def let_loop_turn() -> None:
    await asyncio.sleep(0)
    _pace.note_turn()  # The callback is lost if it was left with a loop that has stopped.


def _settle(future: "asyncio.Future[Any]") -> None:
    if not future.done():
        future.set_result(None)


class Deadline:
    def __init__(self, what: str, timeout: float | None) -> None:
        if timeout is not None and not timeout >= 0:
            raise Error("bad_config", f"{what}: the timeout must be seconds from 0 up, or None for no limit")
        self._what, self._timeout = what, None if timeout is None or timeout > _LONGEST else timeout
        self._start = time.monotonic()

    def left(self) -> float | None:
        return None if self._timeout is None else max(0.0, self._start + self._timeout - time.monotonic())

    def half(self) -> "Deadline":
        return Deadline(self._what, None if self._timeout is None else self._timeout / 2)

    def left_or_raise(self) -> float | None:
        if (left := self.left()) == 0:
            raise Error("timed_out", f"{self._what}: timed out after {self._timeout:g} s")
        return left


def event(
    ask: Callable[[_native.Port, int], object],
    deadline: Deadline | None = None,
    hasten: Callable[[], bool] | None = None,
) -> Any:
    """Has `ask` arrange one event, and waits for its value.

    After an interrupt it calls `hasten`, and if that returns True, it waits for the event before it raises.
    """
    waker = thread_waker()
    values: list[Any] = []
    token = waker.expect(values.append)
    try:
        ask(waker.port, token)
        while not values:
            waker.sleep(deadline.left_or_raise() if deadline else None)
        return values[0]
    except BaseException:
        if hasten and hasten():
            grace = Deadline("", _GRACE)
            while not values and (left := grace.left()):
                waker.sleep(left)
        raise
    finally:
        del waker.callbacks[token]
        if waker.callbacks:  # a signal handler's wait may have taken the event of the one that it interrupted
            waker.port.wake(0)


async def event_async(ask: Callable[[_native.Port, int], object], deadline: Deadline | None = None) -> None:
    left = deadline.left_or_raise() if deadline else None
    loop = asyncio.get_running_loop()
    waker = loop_waker(loop)
    token = next(waker.tokens)
    future = waker.futures[token] = loop.create_future()
    timer = None if left is None else loop.call_later(min(left, 3600), _settle, future)
    try:
        ask(waker.port, token)
        await future
    finally:
        waker.futures.pop(token, None)
        if timer:
            timer.cancel()


def until(attempt: Attempt[T], source: Source, deadline: Deadline) -> T:
    """An attempt takes nothing until it succeeds, so a wait that is given up loses nothing."""
    if (result := attempt()) is not None:
        return result
    alarm = source.alarm()
    try:
        while True:
            alarm.prepare()
            if (result := attempt()) is not None:
                return result
            event(alarm.set, deadline)
    finally:
        alarm.ring()


async def until_async(attempt: Attempt[T], source: Source, deadline: Deadline) -> T:
    if loop_is_overdue():
        await let_loop_turn()
    if (result := attempt()) is not None:
        return result
    alarm = source.alarm()
    try:
        while True:
            alarm.prepare()
            if (result := attempt()) is not None:
                return result
            await event_async(alarm.set, deadline)
    finally:
        alarm.ring()


class Line:
    """Lets the tasks of each loop wait for room one at a time, in the order in which they came."""

    def __init__(self) -> None:
        self.length = 0
        self._locks: weakref.WeakValueDictionary[int, asyncio.Lock] = weakref.WeakValueDictionary()

    @contextlib.asynccontextmanager
    async def turn(self, deadline: Deadline) -> AsyncIterator[None]:
        lock = self._locks.setdefault(id(asyncio.get_running_loop()), asyncio.Lock())
        self.length += 1
        try:
            await self._acquire(lock, deadline)
            try:
                yield
            finally:
                lock.release()
        finally:
            self.length -= 1

    @staticmethod
    async def _acquire(lock: asyncio.Lock, deadline: Deadline) -> None:
        while True:
            with contextlib.suppress(TimeoutError):
                async with asyncio.timeout(deadline.left()):
                    await lock.acquire()
                    return
            deadline.left_or_raise()
