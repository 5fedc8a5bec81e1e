"""The places of the comparison, and setting each one up."""

import datetime
import os
import shlex
import subprocess
import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

from .hosts import ROOT, Host, LocalHost, ShellHost, guest_pair
from .model import Place, PlaceResult
from .programs import Programs, describe_machine, missing_on, versions_on
from .runner import Stage

CORES_A_SIDE = 8  # the most that any case keeps busy

LOCAL_PLACES = [
    Place(
        "rxe",
        "Soft-RoCE (emulated)",
        "rdma",
        "192.0.2.1",
        one_host=False,
        emulated=True,
        devices=("rxe0", "rxe0"),
    ),
    Place("shm", "shm", "shm"),
    Place("tcp", "TCP loopback", "tcp"),
]


def remote_places(server_ip: str, server_device: str, client_device: str) -> list[Place]:
    devices = (server_device, client_device)
    return [
        Place("rdma", "RDMA, two hosts", "rdma", server_ip, one_host=False, devices=devices),
        Place("net", "TCP, two hosts", "tcp", server_ip, one_host=False),
    ]


def commit() -> str:
    command = ["git", "-C", str(ROOT), "describe", "--always", "--dirty", "--exclude=*"]
    try:
        return subprocess.run(command, capture_output=True, text=True, check=True).stdout.strip()
    except (OSError, subprocess.CalledProcessError):
        return "(unknown commit)"


def busy_cores() -> float:
    def idle_seconds() -> float:
        return float(Path("/proc/uptime").read_text().split()[1])

    before = idle_seconds()
    time.sleep(0.5)
    return (os.cpu_count() or 1) - (idle_seconds() - before) / 0.5


def allowed_cores(host: Host) -> list[int]:
    cores: list[int] = []
    for span in host.run("grep Cpus_allowed_list /proc/self/status").split()[-1].split(","):
        first, _, last = span.partition("-")
        cores += range(int(first), int(last or first) + 1)
    return cores[:CORES_A_SIDE]


@dataclass(frozen=True)
class Setting:
    programs: Programs
    cores: list[int]  # empty: the first that we may use
    hosts: list[str]  # server and client; empty: this machine
    remote_shell: str

    @contextmanager
    def stage(self, place: Place, folder: Path) -> Iterator[tuple[Stage, PlaceResult]]:
        if self.hosts:
            server, client = (
                ShellHost(folder / side, [*shlex.split(self.remote_shell), name])
                for side, name in zip(("server", "client"), self.hosts, strict=True)
            )
            cores = (self.cores or allowed_cores(server), self.cores or allowed_cores(client))
            missing = missing_on(server, self.programs) | missing_on(client, self.programs)
            machine = (
                f"{describe_machine(server)} and {describe_machine(client)}; cores a side: {len(cores[0])}"
            )
            yield Stage(server, client, cores, missing), self._record(place, server, machine)
            return
        local = LocalHost(folder / "local")
        missing = missing_on(local, self.programs)  # guests see this machine's files
        machine = f"{describe_machine(local)}, {os.cpu_count()} cores"
        if (busy := busy_cores()) > 0.5:
            print(f"Other programs keep {busy:.1f} cores busy, which may spoil the figures.", file=sys.stderr)
            machine += f", {busy:.1f} of them busy with other programs"
        if place.emulated:
            with guest_pair(folder / "guests") as (first, second):
                machine += f"; two QEMU guests of one emulated CPU, Linux {first.run('uname -r')}"
                yield Stage(first, second, ([0], [0]), missing), self._record(place, local, machine)
            return
        usable = self.cores or sorted(os.sched_getaffinity(0))[: 2 * CORES_A_SIDE]
        half = len(usable) // 2
        machine += f"; cores a side: {half}"
        yield (
            Stage(local, local, (usable[:half], usable[half : 2 * half]), missing),
            self._record(place, local, machine),
        )

    def _record(self, place: Place, host: Host, machine: str) -> PlaceResult:
        return PlaceResult(
            title=place.title,
            transport=place.transport,
            machine=machine,
            versions=f"verbline {commit()}, {versions_on(host, self.programs)}",
            date=datetime.datetime.now(datetime.UTC).date().isoformat(),
        )
