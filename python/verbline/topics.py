"""One publisher's messages for many subscribers."""

import enum

from . import _native
from ._owner import Owner
from ._waits import Deadline, loop_is_overdue, until, until_async
from .channels import Closing, In, Offering, Out, Receiving


class WhenSlow(enum.StrEnum):
    """What happens to a slow subscriber: it gets `too_slow`, publish waits for it, or it misses messages."""

    disconnect = enum.auto()
    wait = enum.auto()
    skip = enum.auto()


class Topic(Offering[Out], Closing):
    """From Runtime.topic. Each subscriber gets each message once and in order. Collecting it closes it."""

    def __init__(self, runtime: Owner, publisher: _native.Publisher, name: str) -> None:
        self._publisher = publisher
        self._begin_sending(runtime, publisher, f"topic {name!r}")

    def try_publish(self, message: Out) -> bool:
        """Never waits. False if the topic is full; raises once it is closed."""
        return self._try_send(message)

    def publish(self, message: Out, timeout: float | None = None) -> None:
        """Waits while the topic is full. The message is copied once. Lend only what will not change."""
        offer = self._offer
        if (waiting := offer(message)) is not None:
            self._wait_to_send(waiting, timeout)

    async def publish_async(self, message: Out, timeout: float | None = None) -> None:
        """If it is cancelled, nothing was published. Those that wait keep the order in which they began."""
        offer, waiting = self._offer, None
        if self._line.length or loop_is_overdue() or (waiting := offer(message)) is not None:
            await self._send_in_turn(message, waiting, timeout)

    @property
    def subscribers(self) -> int:
        """How many there are now."""
        return self._publisher.subscribers()

    def close(self) -> None:
        """Frees the name, and does not wait. Subscribers get what was published, and then `closed`."""
        self._publisher.close()


class Subscription(Receiving[In], Closing):
    """From Endpoint.subscribe. Iteration ends once the topic is closed, and any other end raises."""

    def __init__(self, runtime: Owner, peer: _native.Endpoint, name: str, message: _native.Type) -> None:
        self._subscription, receiver = _native.subscribe(peer, name, message)
        self._begin_receiving(runtime, receiver, f"topic {name!r}")

    def wait_subscribed(self, timeout: float | None = None) -> None:
        """From then on every message arrives, or its absence is reported. Raises why the peer refused it."""
        until(self._subscribed, self._subscription, Deadline(f"subscribe to {self._title}", timeout))

    async def wait_subscribed_async(self, timeout: float | None = None) -> None:
        """As wait_subscribed, for asyncio."""
        await until_async(
            self._subscribed, self._subscription, Deadline(f"subscribe to {self._title}", timeout)
        )

    wait_async = wait_subscribed_async

    def _subscribed(self) -> bool | None:
        return self._subscription.is_subscribed() or None

    @property
    def missed(self) -> int:
        """How many messages it has missed in all, up to the last one that was received."""
        return self._receiver.missed()

    def receive_with_missed(self, timeout: float | None = None) -> tuple[In, int]:
        """As receive, with how many messages were missed just before this one."""
        return self._receive_labelled(timeout)

    async def receive_with_missed_async(self, timeout: float | None = None) -> tuple[In, int]:
        """As receive_with_missed, for asyncio."""
        return await self._receive_labelled_async(timeout)

    def close(self) -> None:
        """Unsubscribes, as collecting it does, and drops what has not been received."""
        self._subscription.close()
        self._receiver.close()
