"""Outboxes, mailboxes and streams."""

from collections.abc import AsyncIterator, Callable, Iterator
from typing import TYPE_CHECKING, Any, Generic, Self, TypeVar

from . import _native
from ._waits import Attempt, Deadline, until, until_async
from .errors import Error

if TYPE_CHECKING:
    from .endpoint import Endpoint
    from .runtime import Runtime

In = TypeVar("In")
Out = TypeVar("Out")


class Closing:
    def close(self) -> None:
        raise NotImplementedError

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()


class Sending(Generic[Out]):
    def _begin_sending(self, runtime: "Runtime", sender: _native.Sender, title: str) -> None:
        self._runtime, self._sender, self._title = runtime, sender, title
        self._try_send: Callable[[Out], bool] = sender.try_send_function()

    def try_send(self, message: Out) -> bool:
        """Never waits. False if there is no room; raises once it is closed."""
        return self._try_send(message)

    def send(self, message: Out, timeout: float | None = None) -> None:
        """Waits while there is no room. Leave a Buffer's bytes unchanged until the message is confirmed."""
        if not self._try_send(message):
            until(self._sending(message), self._sender, Deadline(f"send to {self._title}", timeout))

    async def send_async(self, message: Out, timeout: float | None = None) -> None:
        """If it is cancelled, nothing was sent."""
        if not self._try_send(message):
            deadline = Deadline(f"send to {self._title}", timeout)
            await until_async(self._sending(message), self._sender, deadline)

    def flush(self, timeout: float | None = None) -> None:
        """Waits until all that was sent is confirmed."""
        until(self._flushing(), self._sender, Deadline(f"flush to {self._title}", timeout))

    async def flush_async(self, timeout: float | None = None) -> None:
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

    def _sending(self, message: Out) -> Attempt[bool]:
        return lambda: self._try_send(message) or None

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

    def _begin_receiving(self, runtime: "Runtime", receiver: _native.Receiver, title: str) -> None:
        self._runtime, self._receiver, self._title = runtime, receiver, title

    def receive(self, timeout: float | None = None) -> In:
        """Waits for a message. Raises `timed_out`, or `closed` once no more can come."""
        message: In = self._take(False, False, timeout)[0]
        return message

    async def receive_async(self, timeout: float | None = None) -> In:
        """If it is cancelled, no message is lost."""
        message: In = (await self._take_async(False, False, timeout))[0]
        return message

    def drain(self, timeout: float | None = 0) -> list[In]:
        """All that waits, after up to `timeout` for the first; empty if none came. The fast way."""
        try:
            return self._take(True, False, timeout)
        except Error as error:
            return self._nothing_if(error, "timed_out")

    async def drain_async(self, timeout: float | None = None) -> list[In]:
        try:
            return await self._take_async(True, False, timeout)
        except Error as error:
            return self._nothing_if(error, "timed_out")

    def __iter__(self) -> Iterator[In]:
        """Every message, until it is closed and empty."""
        try:
            while True:
                yield self.receive()
        except Error as error:
            self._nothing_if(error, "closed")

    async def __aiter__(self) -> AsyncIterator[In]:
        try:
            while True:
                yield await self.receive_async()
        except Error as error:
            self._nothing_if(error, "closed")

    @staticmethod
    def _nothing_if(error: Error, code: str) -> list[In]:
        if error.code != code:
            raise error
        return []

    def _take(self, everything: bool, senders: bool, timeout: float | None) -> list[Any]:
        take = self._receiver.take
        return take(everything, senders) or until(
            lambda: take(everything, senders) or None, self._receiver, self._deadline(timeout)
        )

    async def _take_async(self, everything: bool, senders: bool, timeout: float | None) -> list[Any]:
        take = self._receiver.take
        return take(everything, senders) or await until_async(
            lambda: take(everything, senders) or None, self._receiver, self._deadline(timeout)
        )

    def _deadline(self, timeout: float | None) -> Deadline:
        return Deadline(f"receive from {self._title}", timeout)


class Outbox(Sending[Out], Closing):
    """One sending end of a peer's mailbox, from Endpoint.outbox."""

    def __init__(self, runtime: "Runtime", sender: _native.Sender, name: str) -> None:
        self._begin_sending(runtime, sender, f"mailbox {name!r}")

    def close(self) -> None:
        """Drops nothing that was sent, and does not wait."""
        self._sender.close()


class Mailbox(Receiving[In], Closing):
    """A named queue with many senders, from Runtime.mailbox. It closes when it is collected."""

    def __init__(self, runtime: "Runtime", receiver: _native.Receiver, name: str) -> None:
        self._begin_receiving(runtime, receiver, f"mailbox {name!r}")

    def receive_from(self, timeout: float | None = None) -> tuple[In, "Endpoint"]:
        """As receive, with the sender."""
        message, sender = self._take(False, True, timeout)[0]
        return message, self._runtime._endpoint(sender)

    async def receive_from_async(self, timeout: float | None = None) -> tuple[In, "Endpoint"]:
        message, sender = (await self._take_async(False, True, timeout))[0]
        return message, self._runtime._endpoint(sender)

    def close(self) -> None:
        """Frees the name and fails its senders. What it had accepted can still be received."""
        self._receiver.refuse_more()


class Stream(Sending[Out], Receiving[In], Closing, Generic[Out, In]):
    """One two-way conversation. Iteration ends only at the peer's finish(); any other end raises."""

    def __init__(
        self,
        runtime: "Runtime",
        stream: _native.OpenStream,
        name: str,
        sent: _native.Type,
        received: _native.Type,
    ) -> None:
        self._stream, sender, receiver = stream.open(runtime._native, sent, received)
        self._begin_sending(runtime, sender, f"stream {name!r}")
        self._begin_receiving(runtime, receiver, f"stream {name!r}")

    @property
    def metadata(self) -> dict[str, str]:
        """The opener's, on both sides."""
        return dict(self._stream.metadata())

    @property
    def peer(self) -> "Endpoint":
        return self._runtime._endpoint(self._stream.peer())

    def finish(self) -> None:
        """Ends this direction after what was sent. The other goes on."""
        self._stream.finish()

    def fail(self, reason: str) -> None:
        """Ends both directions. The peer gets what was sent, and then `remote_error` with the reason."""
        self._stream.fail(reason)

    def close(self) -> None:
        """Ends both directions, as collecting it does: as a failure, unless it was finished."""
        self._sender.close()
        self.fail("the stream was closed")
