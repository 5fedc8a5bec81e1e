"""The calling end of a call."""

import asyncio
import contextlib
import functools
from typing import Generic, TypeVar

from . import _native
from ._handlers import is_handler_thread
from ._life import served_by_this_thread
from ._metadata import Metadata, Pairs, Text, encoded, to_pairs
from ._owner import Owner
from ._waits import Deadline, Line, event, loop_waker, until, until_async
from .errors import Error

T = TypeVar("T")
Reply = TypeVar("Reply")
Extras = tuple[Pairs, bytes, bool] | None


def _extras(metadata: Metadata | None, affinity: Text, idempotent: bool) -> Extras:
    return to_pairs(metadata) if metadata else [], encoded(affinity, "an affinity"), bool(idempotent)


class Caller(Generic[T, Reply]):
    """From Endpoint.caller or Group.caller. A call runs at most once, and exactly once through broken links.

    In a group, calls with the same `affinity` go to the same member for as long as that is healthy. A call
    that is `idempotent` tries another member even if it may have run, and so runs at most three times.
    """

    def __init__(
        self, runtime: Owner, caller: _native.Caller, name: str, peer: _native.Endpoint | None = None
    ) -> None:
        self._runtime, self._caller, self._title = runtime, caller, f"call to {name!r}"
        self._name, self._peer, self._line = name, peer, Line()

    def call(
        self,
        request: T,
        timeout: float | None = None,
        metadata: Metadata | None = None,
        *,
        affinity: Text = "",
        idempotent: bool = False,
    ) -> Reply:
        """Waits for the reply. An Error says whether the call may_have_run, and Ctrl-C cancels it.

        It raises `would_deadlock` if the endpoint leads to a handler that only this thread could run.
        """
        deadline = Deadline(self._title, timeout)
        extras = _extras(metadata, affinity, idempotent) if metadata or idempotent or affinity != "" else None
        if self._peer is not None and is_handler_thread():
            self._refuse_deadlock(self._peer, deadline)
        started: list[int] = []

        def start(port: _native.Port, token: int) -> None:
            call = self._caller.start(request, deadline.left(), extras, port, token)
            if isinstance(call, int):
                return started.append(call)
            try:
                attempt = functools.partial(self._start, call, deadline, extras, port, token)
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
        self,
        request: T,
        timeout: float | None = None,
        metadata: Metadata | None = None,
        *,
        affinity: Text = "",
        idempotent: bool = False,
    ) -> Reply:
        """Cancelling it cancels the call, which its handler is told."""
        extras = _extras(metadata, affinity, idempotent) if metadata or idempotent or affinity != "" else None
        loop = asyncio.get_running_loop()
        waker = loop_waker(loop)
        token = next(waker.tokens)
        future = waker.futures[token] = loop.create_future()
        call = None
        try:
            call = self._caller.start(request, timeout, extras, waker.port, token)
            if not isinstance(call, int):
                waiting = call
                try:
                    deadline = Deadline(self._title, timeout)
                    attempt = functools.partial(self._start, waiting, deadline, extras, waker.port, token)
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

    def _refuse_deadlock(self, peer: _native.Endpoint, deadline: Deadline) -> None:
        if not (lives := served_by_this_thread(self._name)):
            return
        with contextlib.suppress(Error):  # The call itself reports that.
            until(lambda: peer.is_connected() or None, peer, deadline)
        if any(life.instance == peer.peer_instance() for life in lives):
            raise Error(
                "would_deadlock",
                f"{self._title}: only this thread could run its handler; use call_async or workers",
            )

    def _start(
        self, request: _native.Outgoing, deadline: Deadline, extras: Extras, port: _native.Port, token: int
    ) -> int | None:
        return self._caller.start_waiting(request, deadline.left(), extras, port, token)

    def _reply_in(self, outcome: _native.Reply | Error) -> Reply:
        if isinstance(outcome, Error):
            raise outcome
        reply: Reply = self._caller.decode(outcome)
        return reply
