"""Operations that have begun, and the threads that drive those which nobody waits for yet."""

import datetime
import queue
import threading
from collections.abc import Callable
from typing import Any

import torch
import torch.distributed as dist

from .. import _native
from ..errors import Error
from .tensors import Operands

_completing = threading.local()  # Its `depth` counts the futures whose callbacks this thread is running.


def wait_for(work: _native.Work, seconds: float) -> None:
    try:
        work.wait(seconds)
    except Error as error:
        raise as_torch_error(error) from error


def as_torch_error(error: Error) -> Exception:
    kind = (
        ValueError if error.code == "bad_config" and "disagree" not in str(error) else dist.DistBackendError
    )
    made: Exception = kind(f"verbline: {error}")
    return made


class Work(dist.Work):
    """Whichever thread sees it end first puts its results in place."""

    def __init__(
        self, parts: list[_native.Work], operands: Operands, result: Callable[[], list[Any]], timeout: float
    ) -> None:
        super().__init__()
        self._parts, self._operands, self._make_result, self._timeout = parts, operands, result, timeout
        self._lock = threading.Lock()
        self._outcome: list[Any] | Exception | None = None
        self._promise: Any = None
        self._future: Any = None

    def wait(self, timeout: datetime.timedelta | None = None) -> bool:
        self.drive(timeout.total_seconds() if timeout else self._timeout)
        if isinstance(self._outcome, Exception):
            raise self._outcome
        return True

    def drive(self, seconds: float) -> None:
        if self._outcome is not None:
            return
        failure = None
        try:
            for part in self._parts:
                wait_for(part, seconds)
        except (ValueError, RuntimeError) as error:
            failure = error
        with self._lock:
            if self._outcome is not None:
                return
            try:
                if failure is None:
                    self._operands.copy_back()
                self._outcome = failure or self._make_result()
            except (ValueError, RuntimeError) as error:
                self._outcome = error
            promise = self._promise
        if promise is not None:
            _completing.depth = getattr(_completing, "depth", 0) + 1
            try:
                promise.set_result(None)
            finally:
                _completing.depth -= 1

    # C++ sees a future as failed only if a callback has raised.
    def get_future(self) -> Any:
        if getattr(_completing, "depth", 0):  # A callback may wait for it, on the thread that would drive it.
            self.drive(self._timeout)
        with self._lock:
            if self._future is None:
                self._promise = torch.futures.Future()
                self._future = self._promise.then(lambda _: self.result())
                if self._outcome is not None:
                    self._promise.set_result(None)
            return self._future

    def result(self) -> list[Any]:
        if isinstance(self._outcome, Exception):
            raise self._outcome
        if self._outcome is None:
            raise RuntimeError("the work has not completed; wait for it first")
        return self._outcome

    def is_completed(self) -> bool:
        return self._outcome is not None

    def is_success(self) -> bool:
        return isinstance(self._outcome, list)

    def exception(self) -> Exception | None:
        return self._outcome if isinstance(self._outcome, Exception) else None

    def _source_rank(self) -> int:
        return self._parts[0].source()

    source_rank = _source_rank

    def synchronize(self) -> None:
        self.wait()


class Driver:
    """A thread that waits for each work in turn, from the first that it is given until it is stopped."""

    def __init__(self, name: str) -> None:
        self._name = name
        self._queue: queue.SimpleQueue[tuple[Work, float] | None] = queue.SimpleQueue()
        self._thread: threading.Thread | None = None
        self._lock = threading.Lock()

    def add(self, work: Work, seconds: float) -> None:
        with self._lock:
            if self._thread is None:
                self._thread = threading.Thread(target=self._run, name=self._name, daemon=True)
                self._thread.start()
            self._queue.put((work, seconds))

    def stop(self, patience: float | None) -> None:
        self._queue.put(None)
        if self._thread is not None and self._thread is not threading.current_thread():
            self._thread.join(patience)

    def _run(self) -> None:
        while (item := self._queue.get()) is not None:
            item[0].drive(item[1])
            del item
