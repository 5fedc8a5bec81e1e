"""Python against each example in C++ and C, as one side or the other."""

import ctypes
import sys
import uuid
from dataclasses import dataclass
from pathlib import Path

import numpy
import pytest
from conftest import BIN, LONG, listening

import verbline
from verbline import uint32, uint64

HELLO = [sys.executable, Path(__file__).parents[2] / "examples/hello.py"]


@pytest.fixture
def runtime():
    with verbline.Runtime() as runtime:
        yield runtime


@pytest.mark.parametrize("other", [HELLO, [BIN / "verbline-hello"], [BIN / "verbline-hello-c"]])
def test_hello(start, other):
    for listens, sends in ((HELLO, other), (other, HELLO)):
        address = f"shm://hello-{uuid.uuid4()}"
        listener = start(*listens, "listen", address)
        assert start(*sends, "send", address).wait(LONG) == 0
        assert listener.stdout.readline().startswith("hello from shm://")


class Tick(ctypes.Structure):
    message_name = "example.Tick"
    _fields_ = [("number", ctypes.c_uint64), ("total", ctypes.c_uint64)]


def test_ticks(start, runtime, address):
    receiver = start(BIN / "verbline-recv", address)
    outbox = runtime.connect(listening(receiver)).outbox("ticks", Tick)
    for number in range(1, 10_001):
        outbox.send(Tick(number, 10_000))
    assert receiver.stdout.readline().startswith("received 10000 messages")
    receiver.wait(LONG)

    mailbox = runtime.mailbox("ticks", Tick)
    start(BIN / "verbline-send", runtime.listen(address).address, 10_000, 3)
    assert [mailbox.receive(LONG).number for _ in range(10_000)] == list(range(1, 10_001))


@dataclass
class Put:
    message_name = "kv.Put"
    message_required = 2
    key: str
    value: verbline.Buffer
    expiry: float | None = None  # the server lacks it


@dataclass
class Entry:
    message_name = "kv.Entry"
    version: uint64
    value: verbline.Buffer


def test_kv(start, runtime, address):
    server = runtime.connect(listening(start(BIN / "verbline-kv-server", address)))
    for version, value in enumerate((b"small", numpy.arange(100_000)), 1):
        assert server.caller("put", Put, uint64).call(Put("key", value, 1.5), LONG) == version
        entry = server.caller("get", str, Entry).call("key", LONG)
        assert (entry.version, bytes(entry.value)) == (version, bytes(value))


def test_asio(start, runtime, address):
    runtime.serve("echo", str, str, str.upper)
    assert start(BIN / "verbline-asio", "call", runtime.listen(address).address, "hi").stdout.read() == "HI\n"


@dataclass
class Prompt:
    message_name = "tokens.Prompt"
    text: str  # the server has a field more


def test_tokens(start, runtime, address):
    server = runtime.connect(listening(start(BIN / "verbline-tokens", "serve", address)))
    stream = server.stream("generate", Prompt, str)
    stream.send(Prompt("w"))
    assert list(stream) == [f"w{index}" for index in range(100)]


@dataclass
class Prefill:
    message_name = "cache.Prefill"
    request: uint64
    cache: verbline.RemoteMemory
    pages: list[uint32]


@dataclass
class Layer:
    message_name = "cache.Layer"
    request: uint64
    layer: uint32
    error: str


def test_prefill(start, runtime, address):
    server = runtime.connect(listening(start(BIN / "verbline-prefill", address)))
    cache, layers = numpy.zeros((8, 64, 16 << 10), dtype="u1"), runtime.mailbox("layers", Layer)
    with server.share(cache, "write") as share:
        server.outbox("prefill", Prefill).send(Prefill(1, share.remote, [41, 3]))
        assert [layers.receive(LONG) for _ in range(8)] == [Layer(1, layer, "") for layer in range(8)]
    assert all((cache[layer, 3] == 1 + 31 + 7 * layer + 1).all() for layer in range(8))
    assert numpy.count_nonzero(cache) == 8 * 2 * (16 << 10)
