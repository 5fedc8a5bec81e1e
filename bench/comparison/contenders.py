"""The command lines of verbline and its peers, in each mode worth trying, and how to read their output."""

import json
import re
import shlex
from collections.abc import Callable
from dataclasses import dataclass, replace

from .hosts import ROOT
from .model import Figures, Mode, Place
from .programs import Programs

Reader = Callable[[str, str], Figures]
LARGE = 32 << 10  # above this, verbline sends Buffers


def json_figures(**keys: str) -> Reader:
    """Reads the last line of JSON that either side printed; `keys` maps our names to its."""

    def read(client: str, server: str) -> Figures:
        printed = json.loads(re.findall(r"^\{.*\}$", server + client, re.MULTILINE)[-1])
        return {name: float(printed[key]) for name, key in keys.items()}

    return read


def in_bytes(modes: list[Mode], size: int) -> list[Mode]:
    """The same modes, giving bytes a second in place of messages."""

    def scaled(read: Reader) -> Reader:
        def read_scaled(client: str, server: str) -> Figures:
            figures = read(client, server)
            return {**figures, "value": figures["value"] * size}

        return read_scaled

    return [replace(mode, read=scaled(mode.read)) for mode in modes]


def last_row(output: str, first: int) -> list[str]:
    """The cells of the last line that begins with the number `first`."""
    return str(re.findall(rf"^\s*{first}\s.*", output, re.MULTILINE)[-1]).split()


def round_trip(one_way: str, mean_one_way: str) -> Figures:
    mean = 2 * float(mean_one_way)
    return {"value": 2 * float(one_way), "mean": mean, "pace": 1e6 / mean}


RATE = json_figures(value="messages_per_second")
CALLS = json_figures(value="calls_per_second")
ROUND_TRIP = json_figures(
    value="round_trip_p50_us", mean="round_trip_mean_us", p99="round_trip_p99_us", p999="round_trip_p999_us"
)


@dataclass(frozen=True)
class Contenders:
    place: Place
    programs: Programs

    def address(self) -> str:
        if self.place.transport == "shm":
            return "shm://bench-$PORT"
        return f"{self.place.transport}://{self.place.server_ip}:$PORT"

    def verbline(self, label: str, both: str, command: str, read: Reader) -> Mode:
        """`both` holds the options of both sides, `command` the client's command with its own."""
        bench = self.programs.command_of("verbline")
        length = "" if command.startswith("recovery") else " --seconds $SECS --warmup $WARMUP"
        server = f"{bench} serve {self.address()} --once {both}"
        return Mode(
            label, server, f"{bench} {command}{length} {both} --json {self.address()}", read, "listening"
        )

    def verbline_modes(self, command: str, read: Reader) -> list[Mode]:
        """The default Config, with threads = 0. An emulated device needs the CPU that polling takes."""
        if self.place.emulated:
            return [self.verbline("waiting", "", command, read)]
        return [self.verbline("polling", "--busy-poll", command, read)]

    def verbline_rate(self, size: int, options: str = "--headers-only") -> list[Mode]:
        if size > LARGE and self.place.emulated:  # 64 MiB in flight would take seconds to drain
            options += " --outbox 8M"
        return self.verbline_modes(f"rate --size {size} {options}", RATE)

    def verbline_with_windows(self, size: int) -> list[Mode]:
        return [
            replace(mode, label=f"{window}iB window")
            for window in ("64K", "256K", "1M", "4M")
            for mode in self.verbline_rate(size, f"--headers-only --window {window}")
        ]

    def verbline_coroutines(self, serve_by: str) -> list[Mode]:
        server, client = (
            f"{self.programs.built('bin/asio-calls')} {role} {self.address()}"
            f" --seconds $SECS --warmup $WARMUP --serve-by {serve_by}"
            for role in ("serve", "call")
        )
        return [Mode(serve_by, server, client, CALLS, "listening")]

    def verbline_work_requests(self) -> list[Mode]:
        def read(client: str, server: str) -> Figures:
            sent = json_figures(measured="messages", warmup="warmup_messages")(client, server)
            totals = [re.findall(r"doorbells=(\d+) requests=(\d+)", side)[-1] for side in (client, server)]
            doorbells, requests = (
                sum(map(int, column)) / sum(sent.values()) for column in zip(*totals, strict=True)
            )
            return {"value": requests, "doorbells": doorbells}

        mode = self.verbline_modes("rate", read)[0]
        preload = f"env LD_PRELOAD={self.programs.built('lib/strict_verbs.so')}"
        return [replace(mode, server=f"{preload} {mode.server}", client=f"{preload} {mode.client}")]

    def verbline_counts(self, options: str = "") -> list[Mode]:
        guard = f"{shlex.quote(str(ROOT / 'bench/counts/guard'))} --report-only {options}"
        names = ("frames", "doorbells", "allocations", "system_calls")
        read = json_figures(value="instructions", **{name: name for name in names})
        command = f"{guard} {self.programs.built('bin/message-pump')} {self.address()}"
        return [Mode("callgrind", "", command, read, busy=(0, 1))]

    def fan_out(self, arguments: str, subscribers: int, label: str = "default") -> Mode:
        """The publisher starts its own subscribers, and they all share the cores."""
        command = (
            f"{self.programs.built('bin/fan-out')} {arguments} --subscribers {subscribers} --seconds $SECS"
        )
        read = json_figures(value="messages_per_second", peak="publisher_peak_bytes")
        return Mode(label, "", command, read, busy=(0, subscribers + 2), pinned=False)

    def perftest(self, program: str, size: int) -> list[Mode]:
        def read(client: str, _server: str) -> Figures:
            cells = last_row(client, size)
            if program == "ib_read_lat":  # it alone reports the whole round trip
                return round_trip(str(float(cells[4]) / 2), str(float(cells[5]) / 2))
            if program.endswith("_lat"):
                return round_trip(cells[4], cells[5])
            # Of its two columns, take the one that is printed with more digits.
            rate = float(cells[4]) * 1e6 if size < 10_000 else float(cells[3]) * (1 << 20) / size
            return {"value": rate, "pace": rate}

        options = {"events": "-e", "polling": ""}
        if program.endswith("_bw"):
            # $COUNT is a multiple of 16. -Q moderates completions, and -l posts a list.
            options["events, moderated"] = "-e -Q 16"
            if size <= 64 << 10:
                options["events, post list, moderated"] = "-e -l 16 -Q 16"
                if not self.place.emulated:
                    options["polling, post list, moderated"] = "-l 16 -Q 16"
            if program == "ib_send_bw" and size <= 4096:
                options["events, post list, moderated, deep queues"] = "-e -l 16 -Q 16 -t 512 -r 2048"
        if size <= 64:
            options |= {f"{label}, inline": f"{option} -I {size}" for label, option in options.items()}
        modes = []
        for label, option in options.items():
            server, client = (
                f"{program} -R -F {f'-d {device}' if device else ''} -p $PORT -s {size} -n $COUNT {option}"
                for device in self.place.devices
            )
            client += f" {self.place.server_ip}"
            modes.append(Mode(label, f"stdbuf -oL {server}", client, read, "Waiting for client"))
        return modes

    def ucx(self, test: str, size: int) -> list[Mode]:
        def read(client: str, _server: str) -> Figures:
            cells = re.findall(r"^\s*\d+,.*", client, re.MULTILINE)[-1].split(",")
            if test == "ucp_am_lat":
                return round_trip(cells[1], cells[3])
            return {"value": float(cells[7]), "pace": float(cells[7])}

        modes = []
        for label, (settings, options) in self._ucx_settings(test, size).items():
            server, client = (
                f"env {settings} {self._ucx_device(device)} {self.programs.command_of('UCX')} -p $PORT"
                for device in self.place.devices
            )
            client += (
                f" -t {test} -s {size} -n $COUNT -w $((COUNT / 8 + 1)) -f -v {options} {self.place.server_ip}"
            )
            modes.append(Mode(label, f"stdbuf -oL {server}", client, read, "Waiting for connection"))
        return modes

    def _ucx_device(self, device: str) -> str:
        if self.place.transport == "tcp" and self.place.one_host:
            return "UCX_NET_DEVICES=lo"
        return f"UCX_NET_DEVICES={device}:1" if device else ""

    def _ucx_settings(self, test: str, size: int) -> dict[str, tuple[str, str]]:
        """For each mode, the environment and the client's options."""
        if self.place.transport == "rdma":
            verbs = "UCX_TLS=rc_verbs,ud_verbs"
            modes = {"rc_verbs, polling": (verbs, ""), "rc_verbs, sleeping": (verbs, "-I -E sleep")}
            if test == "ucp_am_bw":
                modes["rc_verbs, sleeping, 512 outstanding"] = (verbs, "-I -E sleep -O 512")
            return modes if self.place.emulated else {"rc, polling": ("UCX_TLS=rc", ""), **modes}
        if self.place.transport == "tcp":
            modes = {"tcp": ("UCX_TLS=tcp", "")}
            if size > 4096:
                segments = "UCX_TLS=tcp UCX_TCP_TX_SEG_SIZE=256k UCX_TCP_RX_SEG_SIZE=256k"
                modes["tcp, 256 KiB segments"] = (segments, "")
                modes["tcp, 256 KiB segments, eager"] = (f"{segments} UCX_RNDV_THRESH=inf", "")
            return modes
        modes = {name: (f"UCX_TLS={name},self", "") for name in ("posix", "sysv")}
        if size > 4096:
            modes["posix and cma"] = ("UCX_TLS=posix,cma,self", "")
        elif test == "ucp_am_bw":
            modes["posix, long FIFO"] = ("UCX_TLS=posix,self UCX_MM_FIFO_SIZE=4096", "")
        return modes

    def libfabric(self, size: int) -> list[Mode]:
        def read(client: str, _server: str) -> Figures:
            one_way = client.strip().splitlines()[-1].split()[-2]  # it gives the mean alone
            return round_trip(one_way, one_way)

        provider = {"rdma": "verbs -e msg", "shm": "shm -e rdm", "tcp": "tcp -e msg"}[self.place.transport]
        server, client = (
            f"fi_pingpong -p {provider} {f'-d {device}' if device else ''} -S {size} -I $COUNT"
            for device in self.place.devices
        )
        label = provider.replace(" -e", ",")
        return [Mode(label, f"{server} -B $PORT", f"{client} -P $PORT {self.place.server_ip}", read)]

    def zeromq(self, size: int) -> list[Mode]:
        """Each side has an application thread and an I/O thread."""
        if size > LARGE:
            options = {"copying": "--hwm 16", "zero-copy": "--hwm 16 --zero-copy"}
        else:
            options = {"default": "", "long queue": "--hwm 20000"}
        modes = []
        for label, option in options.items():
            server, client = (
                f"{self.programs.command_of('ZeroMQ')} {role} {self.address()} --size {size}"
                f" --seconds $SECS --warmup $WARMUP {option}"
                for role in ("pull", "push")
            )
            modes.append(Mode(label, server, client, RATE, "listening", busy=(2, 2)))
        return modes + [self.unpinned(modes[-1])] if self.place.one_host else modes

    def grpc(self, *, tls: bool = False) -> list[Mode]:
        modes = []
        security = f"--tls {self.programs.built('bench/tls.pem')}" if tls else ""
        for label, option in {"default stack": "", "minimal stack": "--minimal-stack"}.items():
            server, client = (
                f"{self.programs.command_of('gRPC')} {role} {self.place.server_ip}:$PORT"
                f" --seconds $SECS --warmup $WARMUP {option} {security}"
                for role in ("serve", "call")
            )
            modes.append(Mode(label, server, client, CALLS, "listening"))
        return modes + [self.unpinned(modes[-1])] if self.place.one_host else modes

    @staticmethod
    def unpinned(mode: Mode) -> Mode:
        return replace(mode, label=f"{mode.label}, unpinned", pinned=False)
