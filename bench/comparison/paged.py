"""The cases of paged transfers."""

import json
import re
import shlex
from collections.abc import Iterator

from .contenders import ROUND_TRIP, Contenders, in_bytes, json_figures
from .hosts import ROOT
from .model import Case, Figures, Mode
from .pipes import Pipes

PAGE = 16 << 10
EXTENTS = (100_000, 1_000_000)
RAIL_MBIT = 24  # two together are under a third of what the guests' CPUs carry
RAIL_ADDRESSES = ("rdma://192.0.2.1:$PORT", "rdma://198.51.100.1:$PORT")


def paged_cases(contenders: Contenders) -> Iterator[Case]:
    place = contenders.place
    if place.transport != "tcp":
        yield pages(contenders, "read")
        yield pages(contenders, "write")
    if place.transport == "shm":
        yield pages(contenders, "read", registered=True)
        yield pages(contenders, "write", registered=True)
    if place.transport == "rdma":
        yield one_page(contenders)
    if place.emulated:
        yield from rails(contenders)
    if place.one_host:
        yield from (extents(contenders, count) for count in EXTENTS)


def pages(contenders: Contenders, direction: str, registered: bool = False) -> Case:
    place = contenders.place
    figures = {"value": "bytes_per_second", "copied": "copied_bytes"}
    suffix = "-registered" if registered else ""
    if place.transport == "shm":
        figures["memcpy"] = "memcpy_bytes_per_second"
        same_pages = Pipes(contenders, f"--size {PAGE}", json_figures(value="bytes_per_second"))
        peer = {"UCX": same_pages.ucx(("get" if direction == "read" else "put") + suffix)}
    else:
        peer = {"ib_read_bw": in_bytes(contenders.perftest("ib_read_bw", PAGE), PAGE)}
    command = f"transfer {'--write' if direction == 'write' else ''} {'--registered' if registered else ''}"
    entries = {"verbline": contenders.verbline_modes(command, json_figures(**figures)), **peer}
    # One transfer of ours takes about that long, and a peer's run should too.
    seconds, pace = (3, 1e3) if place.emulated else (0.3, 5e5)
    return Case(
        place, f"{direction}-pages{suffix}", PAGE, "bytes_per_second", entries, seconds, guessed_pace=pace
    )


def one_page(contenders: Contenders) -> Case:
    size = 4 << 10
    ours = contenders.verbline(
        "default Config", "--threads 1", f"transfer --pages 1 --size {size}", ROUND_TRIP
    )
    entries = {"verbline": [ours], "ib_read_lat": contenders.perftest("ib_read_lat", size)}
    return Case(
        contenders.place,
        "one-page",
        size,
        "us",
        entries,
        guessed_pace=1e3 if contenders.place.emulated else 1e5,
    )


def summed_rates(client: str, _server: str) -> Figures:
    reports = re.findall(r"^\{.*\}$", client, re.MULTILINE)
    return {"value": sum(json.loads(report)["bytes_per_second"] for report in reports)}


def rails(contenders: Contenders) -> Iterator[Case]:
    bench = contenders.programs.command_of("verbline")
    shaped = shlex.quote(str(ROOT / "bench/comparison/shaped"))
    both = ",".join(RAIL_ADDRESSES)

    def read(address: str, mib: int) -> str:
        return f"{bench} transfer --pages {mib} --size 1M --seconds 0.001 --warmup 0 --json {address}"

    def mode(second_mbit: int, label: str, client: str, once: str = "--once") -> list[Mode]:
        server = f"{shaped} {RAIL_MBIT}mbit {second_mbit}mbit {bench} serve {both} {once}"
        return [Mode(label, server, client, summed_rates, "listening")]

    def case(kind: str, second_mbit: int, rival: str, modes: list[Mode]) -> Case:
        entries = {"verbline": mode(second_mbit, "two rails", read(both, 32)), rival: modes}
        return Case(contenders.place, kind, 32 << 20, "bytes_per_second", entries, most_repeats=3)

    one = mode(RAIL_MBIT, "max_rails = 1", read(f"{both} --max-rails 1", 16))
    yield case("even-rails", RAIL_MBIT, "verbline, one rail", one)
    in_turn = f'sh -c "{read(RAIL_ADDRESSES[0], 16)} && {read(RAIL_ADDRESSES[1], 4)}"'
    each = mode(RAIL_MBIT // 4, "summed", in_turn, once="")
    yield case("uneven-rails", RAIL_MBIT // 4, "verbline, each rail alone", each)


def extents(contenders: Contenders, count: int) -> Case:
    guard = f"{shlex.quote(str(ROOT / 'bench/counts/extent-guard'))} --report-only"
    command = f"{guard} {contenders.programs.built('bin/extent-pump')} {contenders.address()} {count}"
    read = json_figures(value="read", write="write", read_bytes="read_bytes", write_bytes="write_bytes")
    mode = Mode("callgrind", "", command, read, busy=(0, 1))
    return Case(contenders.place, "extents", count, "count", {"verbline": [mode]}, most_repeats=1)
