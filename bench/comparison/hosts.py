"""Where commands run: this machine, a host behind a remote shell, or a guest."""

import itertools
import os
import random
import re
import socket
import subprocess
import time
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]


class RunError(Exception):
    """Something could not be measured; the text says why."""


def wait_for(condition: Callable[[], bool], seconds: float) -> bool:
    deadline = time.monotonic() + seconds
    while not condition():
        if time.monotonic() > deadline:
            return False
        time.sleep(0.02)
    return True


def read_if_there(path: Path) -> str:
    return path.read_text(errors="replace") if path.exists() else ""


@dataclass
class Job:
    host: "Host"
    log: Path
    status: Callable[[], int | None]  # None while it runs

    def output(self) -> str:
        return re.sub(r"^pid \d+\n", "", read_if_there(self.log), count=1, flags=re.MULTILINE)

    def ended(self) -> bool:
        return self.status() is not None

    def wait_for_output(self, text: str, seconds: float) -> None:
        wait_for(lambda: text in self.output() or self.ended(), seconds)

    def stop(self) -> None:
        pid = re.search(r"^pid (\d+)$", read_if_there(self.log), re.MULTILINE)
        if pid and not self.ended():
            self.host.start(f"sh -c 'kill {pid[1]}'", 10)
            wait_for(self.ended, 10)


class Host(ABC):
    def __init__(self, folder: Path) -> None:
        folder.mkdir(parents=True)
        self.folder = folder
        self._jobs = itertools.count()
        self._ports = itertools.count(random.randrange(20000, 28000))

    def start(self, command: str, limit: float, variables: str = "") -> Job:
        """Every job ends by itself after `limit` seconds, even if this program is gone."""
        script = f'echo "pid $$"\n{variables}\nexec timeout -k 2 {limit:.0f} {command}\n'
        return self._launch(script, self.folder / str(next(self._jobs)))

    def run(self, command: str, limit: float = 60) -> str:
        job = self.start(command, limit)
        wait_for(job.ended, limit + 10)
        if job.status() != 0:
            raise RunError(job.output().strip() or f"`{command}` did not finish")
        return job.output().strip()

    def unused_port(self) -> int:
        return next(self._ports)

    @abstractmethod
    def _launch(self, script: str, stem: Path) -> Job: ...


class ShellHost(Host):
    """`shell` runs its last argument as a script, as `ssh HOST` does."""

    def __init__(self, folder: Path, shell: list[str]) -> None:
        super().__init__(folder)
        self._shell = shell

    def _launch(self, script: str, stem: Path) -> Job:
        log = stem.with_suffix(".output")
        with log.open("w") as output:
            process = subprocess.Popen(
                [*self._shell, script], stdin=subprocess.DEVNULL, stdout=output, stderr=output
            )
        return Job(self, log, process.poll)


class LocalHost(ShellHost):
    def __init__(self, folder: Path) -> None:
        super().__init__(folder, ["sh", "-c"])

    def unused_port(self) -> int:
        with socket.create_server(("127.0.0.1", 0)) as probe:
            return int(probe.getsockname()[1])


class Guest(Host):
    """Hands its jobs to guest-agent."""

    def __init__(self, folder: Path, alive: Callable[[], bool]) -> None:
        super().__init__(folder)
        self._alive = alive

    def _launch(self, script: str, stem: Path) -> Job:
        def status() -> int | None:
            text = read_if_there(stem.with_suffix(".status"))
            if text.endswith("\n"):
                return int(text)
            return None if self._alive() else 125

        stem.write_text(script)
        stem.rename(stem.with_suffix(".job"))
        return Job(self, stem.with_suffix(".output"), status)


@contextmanager
def guest_pair(folder: Path) -> Iterator[tuple[Host, Host]]:
    """Boots two Soft-RoCE guests."""
    folder.mkdir()
    log = folder / "rxe-vm.log"
    with log.open("w") as output:
        machine = subprocess.Popen(
            [ROOT / "tools/lab/rxe-vm", "--pair", Path(__file__).with_name("guest-agent")],
            env={"LIMIT": "3600", **os.environ, "XCHG": str(folder), "DRIVER": "rxe"},
            stdout=output,
            stderr=output,
        )
    try:
        first, second = (Guest(folder / f"guest{n}", lambda: machine.poll() is None) for n in (1, 2))
        greetings = [guest.start("true", 60) for guest in (first, second)]
        wait_for(lambda: all(job.ended() for job in greetings), 600)
        if any(job.status() != 0 for job in greetings):
            raise RunError(f"the guests did not boot: {log.read_text().strip()}")
        yield first, second
        if machine.poll() is not None:
            raise RunError(f"a guest stopped: {log.read_text().strip()}")
    finally:
        (folder / "finished").touch()
        if not wait_for(lambda: machine.poll() is not None, 15):
            machine.terminate()
            machine.wait()
