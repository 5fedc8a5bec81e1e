"""The cases of the default Config and blocking calls, as a reader of the guide would write them."""

from collections.abc import Iterator
from dataclasses import replace

from .contenders import RATE, Contenders
from .model import Case, Mode
from .pipes import MEDIAN, Pipes

WAYS = {
    "call-string": "`call`, a string",
    "call-fields": "`call`, a struct with fields",
    "call-protobuf": "`call`, protobuf",
    "call-c": "`verbline_call`, from C",
    "coroutine": "`co_await async_call`",
    "string": "`send` and `receive` on both sides",
    "flush": "`send` and `flush`",
    "stream": "a message each way on a `Stream`",
    "new-stream": "the same on a new `Stream` each time",
}
WAY_SIZES = (32, 16 << 10, 1 << 20)
VALUE_SIZES = (64 << 10, 1 << 20, 16 << 20)


def on_one_core(contenders: dict[str, list[Mode]]) -> dict[str, list[Mode]]:
    return {name: [replace(mode, one_core=True) for mode in modes] for name, modes in contenders.items()}


def ordinary_cases(contenders: Contenders, echoes: Case) -> Iterator[Case]:
    """`echoes` is the case of the 32-byte round trip."""
    place = contenders.place
    for kind, way in (("blocking", "call"), ("receiving", "receive")):
        ours = Pipes(contenders, "", MEDIAN).verbline(way)
        yield replace(echoes, kind=kind, contenders={"verbline": ours, "UCX": echoes.contenders["UCX"]})
    if place.one_host:
        counted = Pipes(contenders, "", RATE)
        entries = {"verbline": counted.verbline("call"), "socket": counted.socket()}
        yield Case(place, "one-core", 32, "per_second", on_one_core(entries))
    for size in WAY_SIZES:
        pipes = Pipes(contenders, f"--size {size}", MEDIAN)
        entries = {**{f"verbline {way}": pipes.verbline(way) for way in WAYS}, "socket": pipes.socket()}
        yield Case(place, "ways", size, "us", entries, most_repeats=3)
        if place.one_host:
            yield Case(place, "ways-one-core", size, "us", on_one_core(entries), most_repeats=3)
    for way in ("string", "vector", "moved"):
        for size in VALUE_SIZES:
            pipes = Pipes(contenders, f"--one-way --size {size}", RATE)
            socket = pipes.socket("fresh" if way == "moved" else "reused")
            entries = {"verbline": pipes.verbline(way), "socket": socket}
            yield Case(place, f"{way}-rate", size, "per_second", entries, least_seconds=0.25, most_repeats=7)
