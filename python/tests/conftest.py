import asyncio
import contextlib
import dataclasses
import os
import subprocess
import time
import uuid
from pathlib import Path

import pytest

import verbline

BIN = Path(os.environ.get("BUILD", Path(__file__).parents[2] / "build")) / "bin"
LONG = 60


@dataclasses.dataclass
class Pair:
    server: verbline.Runtime
    client: verbline.Runtime
    endpoint: verbline.Endpoint


@pytest.fixture(params=["shm", "tcp"])
def address(request):
    return f"shm://python-{uuid.uuid4()}" if request.param == "shm" else "tcp://127.0.0.1:0"


@pytest.fixture
def pair(address):
    with verbline.Runtime(name="server") as server, verbline.Runtime(name="client") as client:
        yield Pair(server, client, client.connect(server.listen(address).address))
        with contextlib.suppress(verbline.Error):  # A test may leave messages unsent.
            client.close(0)


@pytest.fixture
def start():
    """Starts programs, which end with the test."""
    processes = []

    def run(*command, **options):
        processes.append(
            subprocess.Popen(list(map(str, command)), stdout=subprocess.PIPE, text=True, **options)
        )
        return processes[-1]

    yield run
    for process in processes:
        process.kill()
        process.wait()
        process.stdout.close()


def as_async(handler):
    async def handle(*arguments):
        return handler(*arguments)

    return handle


both_kinds = pytest.mark.parametrize("kind", [lambda handler: handler, as_async], ids=["thread", "task"])


def errors_in(caplog):
    return [
        record.exc_info[1] for record in caplog.records if record.levelname == "ERROR" and record.exc_info
    ]


def nobody():
    return f"shm://nobody-{uuid.uuid4()}"


def awaited(handle, name):
    return lambda *arguments, **options: asyncio.run(getattr(handle, f"{name}_async")(*arguments, **options))


# way(handle, "name") is that blocking method, or its twin for asyncio.
both_ways = pytest.mark.parametrize("way", [getattr, awaited], ids=["blocking", "asyncio"])


def listening(process):
    return process.stdout.readline().split()[-1]


def eventually(holds):
    deadline = time.monotonic() + LONG
    while not holds():
        assert time.monotonic() < deadline
        time.sleep(0.002)


def fails(code, words=""):
    class Expected:
        def __enter__(self):
            return self

        def __exit__(self, kind, error, _):
            assert isinstance(error, verbline.Error), error
            assert (error.code, words in str(error)) == (code, True), error
            self.error = error
            return True

    return Expected()
