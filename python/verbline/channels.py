"""Outboxes, and the sending and receiving that streams share with outboxes and mailboxes."""

import asyncio
import dataclasses
from collections.abc import AsyncIterator, Callable, Iterator
from typing import Any, Generic, Self, TypeVar

from . import _native
from ._base.landing import land
from ._base.owner import Owner
from ._base.tensors import is_tensor
from ._base.waits import Attempt, Deadline, Line, let_loop_turn, loop_is_overdue, until, until_async
from .errors import Error

In = TypeVar("In")
Out = TypeVar("Out")
# Each pair says at which index a run of messages begins, and who sent them or how many were missed before.
Runs = list[tuple[int, Any]]


def lend(value: Any) -> Any:
    """Marks memory, or all the Buffers and tensors in a message, to be sent without a copy above 32 KiB.

    The peer reads it after send has returned, so leave it unchanged until flush, or the call, has returned.
    """
    has_parts = isinstance(value, dict | list | tuple) or dataclasses.is_dataclass(value)
    return _native.Lent(
        value, not has_parts and (not is_tensor(value) or getattr(value.dtype, "hasobject", False))
    )


def reason_bytes(reason: str) -> bytes:
    if not isinstance(reason, str):
        raise TypeError(f"the reason must be a str, not {type(reason).__name__}")
    return reason.encode(errors="backslashreplace")


class Closing:
    def close(self) -> None:
        raise NotImplementedError

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        self.close()


class Offering(Generic[Out]):
    """How outboxes, streams and topics wait for room."""

    def _begin_sending(self, runtime: Owner, sender: _native.Sender | _native.Publisher, title: str) -> None:
        self._runtime, self._outlet, self._title = runtime, sender, title
        self._try_send: Callable[[Out], bool] = sender.try_send_function()
        self._offer: Callable[[Out], _native.Outgoing | None] = sender.offer_function()
        self._line = Line()

    def _wait_to_send(self, waiting: _native.Outgoing, timeout: float | None) -> None:
        try:
            until(self._sending(waiting), self._outlet, Deadline(f"send to {self._title}", timeout))
        finally:
            waiting.discard()  # A traceback would keep what it has borrowed.

    async def _send_in_turn(
        self, message: Out, waiting: _native.Outgoing | None, timeout: float | None
    ) -> None:
        try:
            deadline = Deadline(f"send to {self._title}", timeout)
            async with self._line.turn(deadline):
                if waiting is None and loop_is_overdue():
                    await let_loop_turn()
                if (waiting := waiting or self._offer(message)) is not None:
                    await until_async(self._sending(waiting), self._outlet, deadline)
        finally:
            if waiting is not None:
                waiting.discard()

    def _sending(self, message: _native.Outgoing) -> Attempt[bool]:
        return lambda: self._outlet.try_send_waiting(message) or None


class Sending(Offering[Out]):
    _sender: _native.Sender

    def try_send(self, message: Out) -> bool:
        """Never waits. False if there is no room; raises once it is closed."""
        return self._try_send(message)

    def send(self, message: Out, timeout: float | None = None) -> None:
        """Waits while there is no room. The message is copied, apart from memory that is lent."""
        offer = self._offer  # Python is slow to call an attribute as if it were a method.
        if (waiting := offer(message)) is not None:
            self._wait_to_send(waiting, timeout)

    async def send_async(self, message: Out, timeout: float | None = None) -> None:
        """If it is cancelled, nothing was sent. Sends that wait keep the order in which they began."""
        offer, waiting = self._offer, None
        if self._line.length or loop_is_overdue() or (waiting := offer(message)) is not None:
            await self._send_in_turn(message, waiting, timeout)

    def flush(self, timeout: float | None = None) -> None:
        """Waits until all that was sent is confirmed, and so until what it lent is yours again."""
        until(self._flushing(), self._sender, Deadline(f"flush to {self._title}", timeout))

    async def flush_async(self, timeout: float | None = None) -> None:
        """As flush, for asyncio."""
        await until_async(self._flushing(), self._sender, Deadline(f"flush to {self._title}", timeout))

    @property
    def sent(self) -> int:
        """How many messages it has taken."""
        return self._sender.sent()

    @property
    def confirmed(self) -> int:
        """At least this many have reached the peer's mailbox."""
        return self._sender.confirmed()

    @property
    def error(self) -> Error | None:
        """Why it has closed, once `confirmed` is final."""
        return self._sender.error()

    def _flushing(self) -> Attempt[bool]:
        sent = self.sent
        self._sender.begin_flush()

        def attempt() -> bool | None:
            error = self.error
            if self.confirmed >= sent:
                return True
            if error:
                raise error
            return None

        return attempt


class Receiving(Generic[In]):
    """A message that does not decode raises `malformed` in its turn, and the next can still be received."""

    def _begin_receiving(self, runtime: Owner, receiver: _native.Receiver, title: str) -> None:
        self._runtime, self._receiver, self._title = runtime, receiver, title

    def receive(self, timeout: float | None = None) -> In:
        """Waits for a message. Raises `timed_out`, or `closed` once no more can come."""
        values: list[In] = []
        if not self._receiver.take(False, values, None):
            self._wait(False, values, None, timeout)
        return values[0]

    async def receive_async(self, timeout: float | None = None) -> In:
        """If it is cancelled, no message is lost."""
        values: list[In] = []
        if loop_is_overdue() or not self._receiver.take(False, values, None):
            await self._wait_async(False, values, None, timeout)
        return values[0]

    def receive_into(self, target: In, timeout: float | None = None) -> In:
        """Waits for a message, and copies its tensors and Buffers into those at the same places in `target`.

        It returns the message, with the target's in place of its own. If a name, shape or dtype differs it
        raises ValueError, the target is unchanged, and the message is the next to be received.
        """
        return self._land(*self._receive_labelled(timeout), target)

    async def receive_into_async(self, target: In, timeout: float | None = None) -> In:
        """As receive_into, for asyncio. The loop does not turn during the copy."""
        return self._land(*await self._receive_labelled_async(timeout), target)

    def _land(self, message: In, label: Any, target: In) -> In:
        try:
            return land(message, target)
        except BaseException:
            self._receiver.put_back([message], [(0, label)])
            raise

    # In these two, nothing may be called between the end of the try and the return. Python raises a signal's
    # exception after a call, and it would take the messages with it.
    def drain(self, timeout: float | None = 0) -> list[In]:
        """All that waits, after up to `timeout` for the first; empty if none came. The fast way."""
        values: list[In] = []
        runs: Runs = []
        try:
            if not self._receiver.take(True, values, runs):
                self._wait(True, values, runs, timeout)
        except BaseException as error:
            self._receiver.put_back(values, runs)
            if not _is(error, "timed_out"):
                raise
            return []
        return values

    async def drain_async(self, timeout: float | None = None) -> list[In]:
        """As drain, but by default it waits for the first message. If it is cancelled, none is lost."""
        values: list[In] = []
        runs: Runs = []
        try:
            if loop_is_overdue() or not self._receiver.take(True, values, runs):
                await self._wait_async(True, values, runs, timeout)
            # asyncio.run answers Ctrl-C by cancelling its task, whose result it then drops.
            if (task := asyncio.current_task()) and task.cancelling():
                await asyncio.sleep(0)
        except BaseException as error:
            self._receiver.put_back(values, runs)
            if not _is(error, "timed_out"):
                raise
            return []
        return values

    def __iter__(self) -> Iterator[In]:
        """Every message, until it is closed and empty."""
        return _Messages(self)

    def __aiter__(self) -> AsyncIterator[In]:
        return _Messages(self)

    def _receive_labelled(self, timeout: float | None) -> tuple[In, Any]:
        values: list[In] = []
        runs: Runs = []
        if not self._receiver.take(False, values, runs):
            self._wait(False, values, runs, timeout)
        return values[0], runs[0][1]

    async def _receive_labelled_async(self, timeout: float | None) -> tuple[In, Any]:
        values: list[In] = []
        runs: Runs = []
        if loop_is_overdue() or not self._receiver.take(False, values, runs):
            await self._wait_async(False, values, runs, timeout)
        return values[0], runs[0][1]

    def _wait(self, everything: bool, values: list[In], runs: Runs | None, timeout: float | None) -> None:
        take = self._receiver.take
        until(lambda: take(everything, values, runs) or None, self._receiver, self._deadline(timeout))

    async def _wait_async(
        self, everything: bool, values: list[In], runs: Runs | None, timeout: float | None
    ) -> None:
        take = self._receiver.take
        await until_async(
            lambda: take(everything, values, runs) or None, self._receiver, self._deadline(timeout)
        )

    def _deadline(self, timeout: float | None) -> Deadline:
        return Deadline(f"receive from {self._title}", timeout)


def _is(error: BaseException, code: str) -> bool:
    return isinstance(error, Error) and error.code == code


class _Messages(Generic[In]):
    """A generator would not do: after one exception it would end, as if every message had been read."""

    def __init__(self, source: Receiving[In]) -> None:
        self._source = source

    def __iter__(self) -> Self:
        return self

    def __aiter__(self) -> Self:
        return self

    def __next__(self) -> In:
        try:
            return self._source.receive()
        except Error as error:
            if error.code != "closed":
                raise
        raise StopIteration

    async def __anext__(self) -> In:
        try:
            return await self._source.receive_async()
        except Error as error:
            if error.code != "closed":
                raise
        raise StopAsyncIteration


class Outbox(Sending[Out], Closing):
    """One sending end of a peer's mailbox, from Endpoint.outbox."""

    def __init__(self, runtime: Owner, sender: _native.Sender, name: str) -> None:
        self._sender = sender
        self._begin_sending(runtime, sender, f"mailbox {name!r}")

    def close(self) -> None:
        """Drops nothing that was sent, and does not wait."""
        self._sender.close()

    def cancel(self) -> None:
        """Closes it with `cancelled`, and drops what the mailbox has not accepted yet. It does not wait."""
        self._sender.cancel()
