"""Finds the programs that take part, and builds or installs those that it can."""

import os
import re
import shlex
import shutil
import subprocess
import sys
from dataclasses import dataclass
from pathlib import Path

from .hosts import Host, RunError

UCX_PACKAGE = "ucx=1.22"
ADVICE = {
    "UCX": "install micromamba, or give --ucx",
    "ZeroMQ": "install libzmq3-dev and configure the build again",
    "gRPC": "install libgrpc++-dev and configure the build again",
    "libfabric": "install libfabric-bin",
    "ib_send_bw": "install perftest",
    "ib_read_bw": "install perftest",
    "ib_send_lat": "install perftest",
    "ib_read_lat": "install perftest",
    "Open MPI": "install openmpi-bin and libopenmpi-dev, and configure the build again",
    "iceoryx": "install iceoryx and libiceoryx-binding-c-dev, and configure the build again",
}


@dataclass(frozen=True)
class Programs:
    """Paths are the same on every host."""

    build: Path
    ucx: Path

    def built(self, name: str) -> str:
        return shlex.quote(str(self.build / name))

    def command_of(self, contender: str) -> str:
        if contender.startswith("ib_"):
            return contender
        peers = {
            "UCX": shlex.quote(str(self.ucx)),
            "ZeroMQ": self.built("bin/zeromq-rate"),
            "gRPC": self.built("bin/grpc-calls"),
            "libfabric": "fi_pingpong",
            "Open MPI": self.built("bin/pipe-mpi"),
            "iceoryx": self.built("bin/pipe-iceoryx"),
        }
        return peers.get(contender, self.built("bin/verbline-bench"))


def build_helpers(build: Path) -> None:
    peers = ("asio-calls", "fan-out", "zeromq-rate", "grpc-calls")
    helpers = (*peers, "message-pump", "extent-pump", "strict_verbs", "bench_certificate")
    pipes = (f"pipe-{name}" for name in ("verbline", "sockets", "ring", "ucx", "mpi", "iceoryx"))
    for target in ("verbline-bench", "verbline_venv", *helpers, *pipes):
        command = ["cmake", "--build", str(build), "--target", target]
        done = subprocess.run(command, capture_output=True, text=True, check=False)
        if done.returncode != 0:
            problem = f"cannot build {target} in {build}:\n{(done.stdout + done.stderr)[-1000:].strip()}"
            if target == "verbline-bench":
                raise RunError(f"{problem}\n`tools/dev bench` sets the build up.")
            print(problem, file=sys.stderr)


def find_ucx(install: bool) -> Path:
    """Prefers conda-forge's UCX: Debian 12's is years older, and aborts on Soft-RoCE."""
    prefix = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "verbline" / "ucx"
    own = prefix / "bin/ucx_perftest"
    if install and not own.exists() and shutil.which("micromamba"):
        print(f"Installing {UCX_PACKAGE} from conda-forge into {prefix}", file=sys.stderr)
        create = ["micromamba", "create", "-qy", "-p", str(prefix), "-c", "conda-forge", UCX_PACKAGE]
        subprocess.run(create, stdout=sys.stderr, check=False)
    return own if own.exists() else Path(shutil.which("ucx_perftest") or "ucx_perftest")


def missing_on(host: Host, programs: Programs) -> dict[str, str]:
    """The peers that `host` lacks, each with what to do about it."""
    checks = (f"command -v {programs.command_of(peer)} >/dev/null || echo {peer}" for peer in ADVICE)
    lacking = host.run(f"sh -c {shlex.quote('; '.join(checks))}").splitlines()
    return {peer: f"not installed: {advice}" for peer, advice in ADVICE.items() if peer in lacking}


def versions_on(host: Host, programs: Programs) -> str:
    package = "dpkg-query -Wf '${Version}'"
    commands = {
        "UCX": f"{shlex.quote(str(programs.ucx.with_name('ucx_info')))} -v",
        "libfabric": "fi_info --version",
        "ZeroMQ": "pkg-config --modversion libzmq",
        "gRPC": f"{package} libgrpc++-dev",
        "Open MPI": f"{package} libopenmpi-dev",
        "iceoryx": f"{package} iceoryx",
        "perftest": f"{package} perftest",
    }
    found = []
    for peer, command in commands.items():
        try:
            version = re.search(r"\d+(\.\d+)+", host.run(command))
        except RunError:
            continue
        if version:
            found.append(f"{peer} {version[0]}")
    return ", ".join(found)


def describe_machine(host: Host) -> str:
    script = "sed -n 's/^model name.*: //p;T;q' /proc/cpuinfo; echo Linux $(uname -r)"
    return ", ".join(host.run(f"sh -c {shlex.quote(script)}").splitlines())
