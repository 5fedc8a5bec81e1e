"""A queue that the application reads."""

from . import _native
from ._owner import Owner
from .channels import Closing, In, Receiving, Runs
from .endpoint import Endpoint


class Mailbox(Receiving[In], Closing):
    """A named queue with many senders, from Runtime.mailbox. It closes when it is collected."""

    def __init__(self, runtime: Owner, receiver: _native.Receiver, name: str) -> None:
        self._begin_receiving(runtime, receiver, f"mailbox {name!r}")

    def receive_from(self, timeout: float | None = None) -> tuple[In, Endpoint]:
        """As receive, with the sender."""
        values: list[In] = []
        runs: Runs = []
        if not self._receiver.take(False, values, runs):
            self._wait(False, values, runs, timeout)
        return values[0], Endpoint(self._runtime, runs[0][1])

    async def receive_from_async(self, timeout: float | None = None) -> tuple[In, Endpoint]:
        values: list[In] = []
        runs: Runs = []
        if not self._receiver.take(False, values, runs):
            await self._wait_async(False, values, runs, timeout)
        return values[0], Endpoint(self._runtime, runs[0][1])

    def close(self) -> None:
        """Frees the name and fails its senders. What it had accepted can still be received."""
        self._receiver.refuse_more()
