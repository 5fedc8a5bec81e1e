"""The cases of the Python package."""

import shlex
from collections.abc import Iterator

from .contenders import Contenders, json_figures
from .hosts import ROOT
from .model import Case, Mode

ARRAY = 64 << 20
SMALL_ARRAY = 1_000_000
SHUFFLED = 512 << 20


def python_cases(contenders: Contenders) -> Iterator[Case]:
    place = contenders.place

    def modes(script: str, size: int, libraries: dict[str, str]) -> list[Mode]:
        """Every library here has threads of its own, so none is pinned."""
        path = shlex.quote(str(ROOT / "bench/python" / script))
        program = f"{contenders.programs.built('venv/bin/python')} -B {path}"
        found = []
        for library, label in libraries.items():
            server, client = (
                f"{program} {role} {library} {place.server_ip}:$PORT --size {size}"
                " --seconds $SECS --warmup $WARMUP"
                for role in ("serve", "run")
            )
            alone = script == "shuffle.py"
            read = json_figures(value="per_second")
            found.append(
                Mode(
                    label,
                    "" if alone else server,
                    client,
                    read,
                    "" if alone else "listening",
                    busy=(2, 2),
                    pinned=False,
                )
            )
        return found

    def case(
        kind: str,
        script: str,
        size: int,
        peer: str,
        libraries: dict[str, str],
        seconds: float,
        lent: bool = False,
    ) -> Case:
        entries = {
            "verbline": modes(script, size, {"verbline-lent": "lent"} if lent else {"verbline": "defaults"}),
            peer: modes(script, size, libraries),
        }
        return Case(place, kind, size, "per_second", entries, seconds)

    yield case(
        "python-rate", "messages.py", 32, "pyzmq", {"zeromq": "default", "zeromq-long": "long queue"}, 0.5
    )
    yield case("python-rate", "messages.py", ARRAY, "pyzmq", {"zeromq": "no copies"}, 1, lent=True)
    yield case("python-rate", "messages.py", SMALL_ARRAY, "pyzmq", {"zeromq": "no copies"}, 0.5, lent=True)
    yield case("python-blocking", "round_trips.py", 32, "pyzmq", {"zeromq": "PAIR", "zeromq-req": "REQ"}, 0.5)
    yield case("python-copied-rate", "messages.py", ARRAY, "pyzmq", {"zeromq-copied": "copied when sent"}, 1)
    yield case(
        "python-calls",
        "calls.py",
        32,
        "grpc.aio",
        {"grpc": "default stack", "grpc-minimal": "minimal stack"},
        0.5,
    )
    yield case("dask-shuffle", "shuffle.py", SHUFFLED, "Dask's TCP", {"tcp": "default"}, 1.5)
    yield case("dask-tasks", "shuffle.py", 1000, "Dask's TCP", {"tcp": "default"}, 1.5)
    records = {
        "verbline": modes("messages.py", 32, {"verbline-records": "defaults"}),
        "pyzmq": modes("messages.py", 32, {"zeromq-records": "pickle"}),
    }
    yield Case(place, "python-records", 32, "per_second", records, 0.5)
