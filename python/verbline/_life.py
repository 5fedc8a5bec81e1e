"""How a runtime ends: when it is closed, when it is collected, or after the application's exit code."""

import asyncio
import atexit
import contextlib
import contextvars
import functools
import json
import logging
import multiprocessing
import multiprocessing.util
import os
import sys
import threading
import time
import weakref
from collections.abc import Callable, Generator, Iterable, Iterator
from types import EllipsisType
from typing import Any, Protocol

from . import _native
from ._handlers import AnyDispatcher, AsyncDispatcher, Dispatcher, log
from ._waits import Deadline, release_thread_waker
from .channels import Closing
from .errors import Error

Linger = float | EllipsisType | None  # The ellipsis lingers while there is progress.
Pauses = Generator[float, None, None]

PATIENCE = 5.0  # A close waits this many seconds for handlers that make no progress.
_LEVELS = (logging.DEBUG, logging.INFO, logging.WARNING, logging.ERROR)

_lives: dict["Life", None] = {}  # These have not ended, and the oldest is first.


def _log_line(line: tuple[int, str, int]) -> None:
    level, text, dropped = line
    log.log(_LEVELS[level], "%s", text)
    if dropped:
        log.warning("%d log lines were dropped, because Python did not keep up with them", dropped)


def _pauses() -> Iterator[float]:
    pause = 0.0001
    while True:
        yield pause
        pause = min(pause * 1.5, 0.02)


class Part(Protocol):
    def close(self) -> None: ...


class Registration(Closing):
    """A handler. It stays until it, its runtime or its event loop is closed, whether or not you keep this."""

    def __init__(
        self,
        life: "Life",
        *parts: Part,
        takes_messages: bool = False,
        keeps: object = None,
    ) -> None:
        self._open = life.open
        self._parts: list[Any] = list(parts)
        self._takes_messages: bool = takes_messages
        self._kept = keeps  # This stays alive while the registration is open.
        self._open.add(self)

    def close(self) -> None:
        """Takes nothing new. The handler still gets what has arrived, and this does not wait for that."""
        self._open.discard(self)
        parts, self._parts, self._kept = self._parts, [], None
        for part in parts:
            part.close()


class Life:
    """What a Runtime needs in order to end. It refers to the Runtime only through open registrations."""

    def __init__(self, settings: dict[str, Any]) -> None:
        self.open: set[Registration] = set()
        self.services: weakref.WeakSet[AnyDispatcher] = weakref.WeakSet()
        # Each has the receivers of the streams that its handlers are serving, if they serve any.
        self.others: weakref.WeakKeyDictionary[AnyDispatcher, set[_native.Receiver]] = (
            weakref.WeakKeyDictionary()
        )
        self._owner = os.getpid()
        self.served: weakref.WeakValueDictionary[str, Registration] = weakref.WeakValueDictionary()
        self.is_closing = False
        self._timer_thread: Dispatcher | None = None
        self._timer_lock = threading.RLock()
        self._chores = contextvars.Context().run(Dispatcher, _log_line)
        least_level = sum(not log.isEnabledFor(level) for level in _LEVELS[:2])
        try:
            self.native = _native.Runtime(settings, self._chores.waker.port, self._chores.token, least_level)
        except BaseException:
            self._chores.close()
            raise
        _lives[self] = None
        _prepare_for_exit()

    def register(
        self,
        dispatcher: AnyDispatcher,
        register: Callable[..., _native.Registration],
        *arguments: object,
        takes_messages: bool = False,
        keeps: object = None,
    ) -> Registration:
        try:
            native = register(*arguments, dispatcher.waker.port, dispatcher.token)
        except BaseException:
            dispatcher.close()
            raise
        registration = Registration(self, native, dispatcher, takes_messages=takes_messages, keeps=keeps)
        if isinstance(dispatcher, AsyncDispatcher):
            dispatcher.close_registration = registration.close
        return registration

    @functools.cached_property
    def instance(self) -> int:
        """What its peers see as peer_instance."""
        return int(json.loads(self.native.status())["instance"])

    def check_open(self, what: str) -> None:
        if os.getpid() != self._owner:
            raise Error(
                "unsupported", f"{what}: the runtime came through fork(); make a new one in the child"
            )
        if self not in _lives:
            raise Error("closed", f"{what}: the runtime is closed")

    def timer_thread(self) -> Dispatcher:
        """All timers whose task is a plain function share it, since a program may have thousands."""
        with self._timer_lock:
            if self._timer_thread is None:
                self._timer_thread = contextvars.Context().run(Dispatcher, id)
                self.others[self._timer_thread] = set()
                Registration(self, self._timer_thread, takes_messages=True)
            return self._timer_thread

    def draining(self, limit: float | None) -> Iterator[float | None]:
        """Yields how long to sleep, and None once it has drained. It ends when the time has run out."""
        deadline = Deadline("drain", limit)
        for pause in _pauses():
            if self.native.drain():
                yield None
            if (left := deadline.left()) == 0:
                return
            yield min(pause, left or pause)

    def close(self, linger: Linger) -> Error | None:
        """It gives the loss, if there was one."""
        losses: list[Error] = []
        with contextlib.closing(self._closing(linger, True, losses)) as pauses:
            for pause in pauses:
                time.sleep(pause)
        return losses[0] if losses else None

    async def close_async(self, linger: Linger) -> Error | None:
        losses: list[Error] = []
        with contextlib.closing(self._closing(linger, False, losses)) as pauses:
            for pause in pauses:
                await asyncio.sleep(pause)
        return losses[0] if losses else None

    def close_and_log(self, linger: Linger = ...) -> None:
        """This is for where nobody could catch an exception."""
        if loss := self.close(linger):
            log_loss(loss)

    def _closing(self, linger: Linger, blocking: bool, losses: list[Error]) -> Pauses:
        """Yields how long to sleep, so threads and asyncio share it. An interrupt aborts what is left."""
        deadline = Deadline("close", None if isinstance(linger, EllipsisType) else linger)
        if self not in _lives or os.getpid() != self._owner:
            return
        patience = PATIENCE if linger is ... else float("inf")
        self.is_closing, shutdowns = True, []
        try:
            try:
                # Handlers run first, so that they can still reply and pass messages on.
                takers = self._close_registrations(only_takers=True)
                yield from self._handlers(takers, blocking, patience, deadline.half(), draining=False)
                shutdowns.append(self.native.shutdown(linger if linger is ... else deadline.left()))
                for pause in _pauses():
                    if shutdowns[0].done():
                        break
                    yield pause
            except BaseException:
                shutdowns.append(self.native.shutdown(0))
                raise
            finally:
                losses += filter(None, [shutdown.loss() for shutdown in shutdowns])
                self._close_registrations(only_takers=False)
            # What streams had received can still be read, and no more of it can come.
            yield from self._handlers(list(self.others), blocking, patience, deadline, draining=True)
        except BaseException:
            for loss in losses:
                log_loss(loss)
            raise
        finally:
            self._end(blocking)

    def _close_registrations(self, only_takers: bool) -> list[AnyDispatcher]:
        """It gives the dispatchers that are not going on."""
        for registration in list(self.open):
            if registration._takes_messages or not only_takers:
                registration.close()
        going_on = {part for registration in list(self.open) for part in registration._parts}
        return [dispatcher for dispatcher in (*self.services, *self.others) if dispatcher not in going_on]

    def _readers(self, dispatchers: Iterable[AnyDispatcher]) -> list[_native.Receiver]:
        return [reader for dispatcher in dispatchers for reader in list(self.others.get(dispatcher, ()))]

    def _handlers(
        self,
        dispatchers: list[AnyDispatcher],
        blocking: bool,
        patience: float,
        deadline: Deadline,
        draining: bool,
    ) -> Pauses:
        """Waits for handlers while they make progress.

        Until the streams have ended, a handler that waits for its next message is not waited for. Reading
        does not count as progress then either, since a peer could keep that up for ever.
        """
        progress, since = None, 0.0
        for pause in _pauses():
            if deadline.left() == 0 or not any(
                self._working(each, blocking, draining) for each in dispatchers
            ):
                return
            reads = sum(reader.takes() for reader in self._readers(dispatchers)) if draining else 0
            if (latest := (reads, sum(each.completed for each in dispatchers))) != progress:
                progress, since = latest, time.monotonic()
            elif time.monotonic() - since > patience:
                return
            yield pause

    def _working(self, dispatcher: AnyDispatcher, blocking: bool, draining: bool) -> int:
        starved = 0 if draining else sum(reader.is_starved() for reader in self._readers([dispatcher]))
        return max(0, dispatcher.unfinished(blocking) - starved)

    def _end(self, blocking: bool) -> None:
        if _lives.pop(self, "ended already"):
            return
        serving = [dispatcher for dispatcher, readers in list(self.others.items()) if readers]
        if left := sum(self._working(dispatcher, blocking, True) for dispatcher in serving):
            log.warning("the runtime was closed before %d handlers had finished with their streams", left)
        for dispatcher in (*self.services, *self.others):
            is_idle = not dispatcher.unfinished(blocking)
            dispatcher.give_up()
            if is_idle:
                dispatcher.join(PATIENCE)
        self._chores.close()
        self._chores.join(PATIENCE)  # It has the last log lines.
        if not _lives:
            release_thread_waker()


def served_by_this_thread(service: str) -> list[Life]:
    """The runtimes that cannot answer a call to that service while this thread waits."""
    return [
        life
        for life in list(_lives)
        if (registration := life.served.get(service))
        and any(
            isinstance(part, Dispatcher | AsyncDispatcher) and part.needs_this_thread()
            for part in registration._parts
        )
        and life._owner == os.getpid()
    ]


def log_loss(loss: Error) -> None:
    log.error("closing a runtime lost messages: %s", loss)


def _close_all() -> None:
    """The newest goes first. Ctrl-C aborts the one that lingers and all that are left."""
    linger: Linger = ...
    while lives := [life for life in list(_lives) if life._owner == os.getpid()]:
        try:
            lives[-1].close_and_log(linger)
        except KeyboardInterrupt:
            linger = 0


class _AfterAtexit:
    """atexit drops the arguments of its handlers once all of them have run, whenever they were registered.

    The interpreter and its daemon threads still work at that point.
    """

    latest: "weakref.ref[_AfterAtexit] | None" = None

    def __del__(self) -> None:
        _close_all()


def _close_after_other_threads() -> None:
    this = threading.current_thread()
    while others := [
        each for each in threading.enumerate() if each is not this and not each.daemon and each.is_alive()
    ]:
        others[0].join()
    _close_all()


def _start_closing_thread() -> None:
    threading.Thread(target=_close_after_other_threads, name="verbline", daemon=False).start()


def _leaves_without_atexit() -> bool:
    """multiprocessing's forked children leave by os._exit, and only later Pythons run atexit before that."""
    method = multiprocessing.get_start_method(allow_none=True)
    launcher = sys.modules.get(
        "multiprocessing.forkserver" if method == "forkserver" else "multiprocessing.popen_fork"
    )
    return (
        multiprocessing.parent_process() is not None and method != "spawn" and not hasattr(launcher, "atexit")
    )


_prepared_children: dict[int, object] = {}  # These processes have, or will start, a closing thread.


def _prepare_for_exit() -> None:
    if _AfterAtexit.latest is None or _AfterAtexit.latest() is None:
        last = _AfterAtexit()
        _AfterAtexit.latest = weakref.ref(last)
        atexit.register(id, last)
    claim = object()  # Only one thread may win, since two closing threads would wait for each other.
    if _leaves_without_atexit() and _prepared_children.setdefault(os.getpid(), claim) is claim:
        # Such a child runs its finalizers, and then waits for its threads.
        if multiprocessing.util.is_exiting():
            _start_closing_thread()
        else:
            multiprocessing.util.Finalize(None, _start_closing_thread, exitpriority=0)


def _prepare_child(_: object) -> None:
    """A child of the fork server may make runtimes as it imports, before it knows its parent."""
    if any(life._owner == os.getpid() for life in list(_lives)):
        _prepare_for_exit()


multiprocessing.util.register_after_fork(Life, _prepare_child)
