"""The contenders in bench/pipes, which all take the same options."""

import shlex
from dataclasses import dataclass, replace

from .contenders import Contenders, Reader, json_figures
from .hosts import ROOT
from .model import Mode

MEDIAN = json_figures(value="round_trip_p50_us")


@dataclass(frozen=True)
class Pipes:
    """For one piece of work, given by `options`."""

    contenders: Contenders
    options: str
    read: Reader

    def mode(self, program: str, way: str, label: str, before: str = "") -> Mode:
        command = f"{before} {self.contenders.programs.built(f'bin/pipe-{program}')}"
        server, client = (
            f"{command} {role} {self.contenders.address()} --way {way} {self.options}"
            " --seconds $SECS --warmup $WARMUP"
            for role in ("serve", "run")
        )
        return Mode(label, server, client, self.read, "listening")

    def verbline(self, way: str) -> list[Mode]:
        return [self.mode("verbline", way, "default Config")]

    def socket(self, way: str = "reused") -> list[Mode]:
        label = "TCP" if self.contenders.place.transport == "tcp" else "Unix"
        return [self.mode("sockets", way, label if way == "reused" else f"{label}, new strings")]

    def ring(self) -> list[Mode]:
        return [self.mode("ring", kib, f"{kib} KiB") for kib in ("256", "1024", "4096")]

    def ucx(self, way: str) -> list[Mode]:
        """It is built against Debian's UCX, and runs with the library that ucx_perftest has."""
        library = shlex.quote(str(self.contenders.programs.ucx.parent.parent / "lib"))
        settings = {name: f"UCX_TLS={name},self" for name in ("posix", "sysv")}
        if way == "messages":
            settings["posix, long FIFO"] = "UCX_TLS=posix,self UCX_MM_FIFO_SIZE=4096"
        elif way.endswith("registered"):
            settings["posix and cma"] = "UCX_TLS=posix,cma,self"
        return [
            self.mode("ucx", way, label, f"env LD_LIBRARY_PATH={library} {setting}")
            for label, setting in settings.items()
        ]

    def mpi(self) -> list[Mode]:
        mpirun = (
            "mpirun -np 2 --allow-run-as-root --use-hwthread-cpus --bind-to hwthread"
            " --mca oob_tcp_if_include lo --mca pml ob1 --mca btl self,vader"
        )
        eager = "--mca btl_vader_eager_limit 65536 --mca btl_vader_max_send_size 65536"
        return [
            replace(self.mode("mpi", way, f"{way}{label}", f"{mpirun} {option}"), server="", pinned=False)
            for way in (("send", "isend") if "--one-way" in self.options else ("send",))
            for label, option in {"": "", ", eager to 64 KiB": eager}.items()
        ]

    def iceoryx(self) -> list[Mode]:
        roudi = shlex.quote(str(ROOT / "bench/pipes/with-roudi"))
        modes = (self.mode("iceoryx", queue, f"queue of {queue}") for queue in ("256", "32"))
        return [replace(mode, server=f"{roudi} {mode.server}") for mode in modes]
