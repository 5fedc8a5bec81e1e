"""Timers. The runtime keeps their time, and their tasks run where handlers do."""

from collections.abc import Callable
from typing import Any

from . import _native
from ._handlers import AnyDispatcher, AsyncDispatcher, finished, is_async
from ._life import Life, Registration
from ._owner import Owner


class Timer(Registration):
    def __init__(
        self, runtime: Owner, life: Life, seconds: float, repeats: bool, task: Callable[[], Any]
    ) -> None:
        life.check_open("every" if repeats else "after")
        self._timer, self._task, self._repeats = _native.Timer(), task, repeats
        self._dispatcher: AnyDispatcher
        if is_async(task):
            self._dispatcher = own = AsyncDispatcher(self._run_async)
            self._token, own.close_registration = own.token, self.close
            life.others[own] = set()
            super().__init__(life, self._timer, own, takes_messages=True, keeps=runtime)
        else:
            self._dispatcher = shared = life.timer_thread()
            self._token = shared.expect(self._run)
            super().__init__(life, self._timer, takes_messages=True, keeps=runtime)
        try:
            self._timer.start(runtime._native, seconds, repeats, self._dispatcher.waker.port, self._token)
        except BaseException:
            self.close()
            raise

    def close(self) -> None:
        """The task does not begin again. This does not wait for a run that has begun."""
        super().close()
        if not isinstance(self._dispatcher, AsyncDispatcher):
            self._dispatcher.waker.callbacks.pop(self._token, None)

    def _run(self, _: None) -> None:
        try:
            if self._parts:
                finished(self._task())
        finally:
            self._go_on()

    async def _run_async(self, _: None) -> None:
        try:
            if self._parts:
                finished(await self._task())
        finally:
            self._go_on()

    def _go_on(self) -> None:
        if self._repeats:
            self._timer.rearm()
        else:
            self.close()
