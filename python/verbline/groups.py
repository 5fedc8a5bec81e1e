"""One caller over many servers."""

import enum
import weakref
from collections.abc import Callable, Iterable
from typing import TypeVar

from . import _native
from ._base.handlers import dispatcher_for
from ._base.metadata import Metadata
from ._base.options import count, listed
from ._base.owner import Owner
from ._base.waits import Attempt, Deadline, until, until_async
from ._life import Life, Registration
from .calls import Caller
from .channels import Closing
from .endpoint import Endpoint, Stream, stream_opener
from .errors import Error

T = TypeVar("T")
U = TypeVar("U")


class Balance(enum.StrEnum):
    """Which member gets a call that has no affinity. `first` is the first healthy one in the list."""

    least_busy = enum.auto()
    round_robin = enum.auto()
    first = enum.auto()


class Group(Closing):
    """Interchangeable servers, from Runtime.group. It keeps an endpoint to each, through their restarts."""

    def __init__(self, runtime: Owner, life: Life, group: _native.Group) -> None:
        self._runtime, self._life, self._group = runtime, life, group
        self._watchers: weakref.WeakSet[Registration] = weakref.WeakSet()
        self._alarms: weakref.WeakSet[_native.Alarm] = weakref.WeakSet()

    def set(self, addresses: Iterable[str]) -> None:
        """Replaces the list, for discovery of your own. Members that leave finish their calls and streams."""
        self._group.set(listed(addresses, "addresses"))

    def members(self) -> list[Endpoint]:
        """Those that take calls now, in the order of the list."""
        return [Endpoint(self._runtime, member) for member in self._group.members()]

    def wait_ready(self, members: int = 1, timeout: float | None = None) -> None:
        """Waits until so many members take calls. A `timed_out` says what is wrong with the others."""
        try:
            until(self._readiness(members), _Waiting(self), Deadline("wait for members", timeout))
        except Error as error:
            self._explain(error, members)

    async def wait_ready_async(self, members: int = 1, timeout: float | None = None) -> None:
        """As wait_ready, for asyncio."""
        try:
            await until_async(self._readiness(members), _Waiting(self), Deadline("wait for members", timeout))
        except Error as error:
            self._explain(error, members)

    wait_async = wait_ready_async

    def _readiness(self, members: int) -> Attempt[bool]:
        count(members, "members")
        return lambda: self._group.is_ready(members) or None

    def _explain(self, error: Error, members: int) -> None:
        """It returns if the members have come after all."""
        if error.code != "timed_out":
            raise error
        try:
            self._group.check_ready(members)
        except Error as cause:
            if cause.code != "timed_out":
                raise
            before, state, troubles = str(cause).partition("the group has")  # What comes before says 0 s.
            raise Error("timed_out", f"{error}: {state + troubles or before}") from None

    def on_change(self, changed: Callable[[], object]) -> Registration:
        """Calls a function or an async def after members() has changed. It keeps the group alive."""
        dispatcher = dispatcher_for(changed, lambda _: ())
        self._life.others[dispatcher] = set()
        registration = self._life.register(dispatcher, self._group.on_change, keeps=self)
        self._watchers.add(registration)
        return registration

    def caller(self, service: str, request: type[T], reply: type[U] | None) -> Caller[T, U]:
        """Each call goes to a healthy member, and moves to another whenever it cannot have run."""
        caller = self._group.caller(
            self._runtime._native, service, self._runtime._type_of(request), self._runtime._type_of(reply)
        )
        return Caller(self._runtime, caller, service)

    def stream(
        self,
        name: str,
        sent: type[T],
        received: type[U],
        metadata: Metadata | None = None,
        *,
        window_bytes: int | None = None,
    ) -> Stream[T, U]:
        """Opens a stream to one member. It waits connect_timeout for one, and then raises `unreachable`."""
        opener = stream_opener(self._runtime, self._group, name, sent, received, metadata, window_bytes)
        try:
            self.wait_ready(1, self._runtime._native.connect_timeout())
        except Error as error:
            raise _for_stream(name, error) from None
        return opener()

    async def stream_async(
        self,
        name: str,
        sent: type[T],
        received: type[U],
        metadata: Metadata | None = None,
        *,
        window_bytes: int | None = None,
    ) -> Stream[T, U]:
        """As stream, for asyncio."""
        opener = stream_opener(self._runtime, self._group, name, sent, received, metadata, window_bytes)
        try:
            await self.wait_ready_async(1, self._runtime._native.connect_timeout())
        except Error as error:
            raise _for_stream(name, error) from None
        return opener()

    def close(self) -> None:
        """Does not wait. Its endpoints close after their calls and streams, once its Callers are gone."""
        for registration in list(self._watchers):
            registration.close()
        self._group.close()
        for alarm in list(self._alarms):
            alarm.ring()


class _Waiting:
    """A Caller may keep the group going after a close, so that must end the waits itself."""

    def __init__(self, group: Group) -> None:
        self._group = group

    def alarm(self) -> _native.Alarm:
        self._group._alarms.add(alarm := self._group._group.alarm())
        return alarm


def _for_stream(name: str, error: Error) -> Error:
    return Error("unreachable", f"stream {name!r}: {error}") if error.code == "timed_out" else error
