"""A queue that the application reads."""

from . import _native
from ._owner import Owner
from .channels import Closing, In, Receiving
from .endpoint import Endpoint


class Mailbox(Receiving[In], Closing):
    """A named queue with many senders, from Runtime.mailbox. It closes when it is collected."""

    def __init__(self, runtime: Owner, receiver: _native.Receiver, name: str) -> None:
        self._begin_receiving(runtime, receiver, f"mailbox {name!r}")

    def receive_from(self, timeout: float | None = None) -> tuple[In, Endpoint]:
        """As receive, with the sender."""
        value, sender = self._receive_labelled(timeout)
        return value, Endpoint(self._runtime, sender)

    async def receive_from_async(self, timeout: float | None = None) -> tuple[In, Endpoint]:
        """As receive_from, for asyncio."""
        value, sender = await self._receive_labelled_async(timeout)
        return value, Endpoint(self._runtime, sender)

    def close(self) -> None:
        """Frees the name and fails its senders. What it had accepted can still be received."""
        self._receiver.refuse_more()
