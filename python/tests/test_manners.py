"""The package does what a Python programmer expects of any library."""

import asyncio
import copy
import ctypes
import importlib.metadata
import pickle
import subprocess
import sys
import time

import numpy
import pytest
from conftest import LONG, fails

import verbline


def test_the_version_is_the_distributions():
    assert verbline.__version__ == importlib.metadata.version("verbline")


def test_errors_can_be_caught_by_their_kind(pair):
    pair.server.serve("call", int, int, lambda _: verbline.current_request().fail("no"))
    closed = pair.endpoint.outbox("box", int)
    closed.close()
    with verbline.Runtime(secret="sesame") as guarded:
        stranger = pair.client.connect(guarded.listen("127.0.0.1:0").address)
        for kinds, use in [
            ((verbline.TimedOutError, TimeoutError), lambda: pair.server.mailbox("box", int).receive(0)),
            (
                (verbline.TimedOutError, TimeoutError),
                lambda: pair.endpoint.caller("absent", int, int).call(0, 0),
            ),
            ((verbline.PeerError, ConnectionError), stranger.wait_connected),
            ((verbline.ClosedError,), lambda: closed.send(1)),
            ((verbline.RemoteError,), lambda: pair.endpoint.caller("call", int, int).call(0)),
            ((verbline.ConfigError, ValueError), lambda: pair.client.connect("no address")),
        ]:
            with pytest.raises(verbline.Error) as raised:
                use()
            assert all(isinstance(raised.value, kind) for kind in kinds)


@pytest.mark.parametrize("code", verbline.Errc)
def test_an_error_survives_a_copy_and_a_pickle(code):
    error = verbline.Error(code, "what went wrong", may_have_run=True)
    for other in (error, copy.copy(error), pickle.loads(pickle.dumps(error))):
        assert (type(other), other.code, str(other)) == (type(error), code, "what went wrong")
        assert other.may_have_run


@pytest.mark.parametrize("name", ["receive", "receive_from", "send", "flush", "wait_connected"])
def test_an_await_that_is_always_ready_lets_a_timeout_fire_and_loses_nothing(pair, name):
    mailbox, outbox, count = pair.server.mailbox("box", int), pair.endpoint.outbox("box", int), 2000
    for number in range(count):
        outbox.send(number)
    outbox.flush(LONG)
    use = {
        "receive": mailbox.receive_async,
        "receive_from": mailbox.receive_from_async,
        "send": lambda: outbox.send_async(outbox.sent),
        "flush": outbox.flush_async,
        "wait_connected": pair.endpoint.wait_connected_async,
    }[name]
    done = []

    async def run():
        async with asyncio.timeout(0.01):
            while len(done) < count:
                done.append(await use())
                time.sleep(0.001)

    with pytest.raises(TimeoutError):
        asyncio.run(run())
    outbox.flush(LONG)
    first, end = len(done) * name.startswith("receive"), count + len(done) * (name == "send")
    assert mailbox.drain() == list(range(first, end))


def test_sends_keep_their_order_while_they_let_the_loop_turn(pair, monkeypatch):
    monkeypatch.setattr("verbline._base.waits._SLICE", 0)
    mailbox, outbox = pair.server.mailbox("box", int), pair.endpoint.outbox("box", int)

    async def run():
        async with asyncio.TaskGroup() as tasks:
            for number in range(1000):
                tasks.create_task(outbox.send_async(number))
                if number % 7 == 0:
                    await asyncio.sleep(0)

    asyncio.run(run())
    outbox.flush(LONG)
    assert mailbox.drain() == list(range(1000))


def test_a_blocking_call_to_a_handler_on_its_own_loop_would_deadlock(pair):
    runs = []

    async def note(number):
        runs.append(number)

    async def run():
        pair.server.serve("note", int, None, note)
        caller = pair.endpoint.caller("note", int, None)
        with fails("would_deadlock", "call_async") as failure:
            caller.call(1, LONG)
        assert not failure.error.may_have_run
        await asyncio.to_thread(caller.call, 2, LONG)
        with verbline.Runtime() as namesake:
            namesake.serve("note", int, None, runs.append)
            pair.server.connect(namesake.listen("127.0.0.1:0").address).caller("note", int, None).call(
                3, LONG
            )

    asyncio.run(run())
    assert runs == [2, 3]


@pytest.mark.parametrize(("workers", "answer"), [(1, "would_deadlock"), (2, "answered")])
def test_a_handler_can_call_itself_only_with_another_worker(pair, workers, answer):
    caller = pair.endpoint.caller("again", bool, str)

    def handle(again):
        try:
            return caller.call(False, LONG) if again else "answered"
        except verbline.Error as error:
            return error.code.value

    pair.server.serve("again", bool, str, handle, workers=workers)
    assert caller.call(True, LONG) == answer


def test_a_buffer_is_made_and_sliced_as_a_bytearray_is_but_its_slices_share():
    assert [bytes(verbline.Buffer(*source)) for source in [(), (2,), (numpy.uint8([1]),)]] == [
        b"",
        b"\0\0",
        b"\1",
    ]
    assert bytes(verbline.Buffer(numpy.int64(5))) == bytes(5)
    source = bytearray(b"abcdef")
    buffer = verbline.Buffer(source)
    for where in (slice(1, 3), slice(-2, None), slice(4, 2), slice(99, None), slice(None)):
        assert bytes(buffer[where]) == source[where]
    middle = buffer[2:4]
    middle[:], buffer[-1] = b"XY", ord("Z")
    assert (bytes(buffer), buffer[0], list(middle), source) == (b"abXYeZ", ord("a"), list(b"XY"), b"abcdef")
    for error, use in [
        (IndexError, lambda: buffer[6]),
        (ValueError, lambda: buffer[::2]),
        (ValueError, lambda: verbline.Buffer(-1)),
        (OverflowError, lambda: verbline.Buffer(1 << 70)),
        (TypeError, lambda: verbline.Buffer("text")),
        (TypeError, lambda: verbline.Buffer(ctypes.c_char_p(b"a pointer"))),
    ]:
        with pytest.raises(error):
            use()


def out_of_band(buffer):
    apart = []
    text = pickle.dumps(buffer, 5, buffer_callback=apart.append)
    assert len(text) < 100
    return pickle.loads(text, buffers=apart)


@pytest.mark.parametrize(
    "duplicate",
    [
        copy.copy,
        copy.deepcopy,
        out_of_band,
        *(lambda it, n=n: pickle.loads(pickle.dumps(it, n)) for n in (0, 4, 5)),
    ],
)
def test_a_copy_of_a_buffer_has_bytes_of_its_own_and_can_be_sent(pair, duplicate):
    mailbox, outbox = (
        pair.server.mailbox("box", verbline.Buffer),
        pair.endpoint.outbox("box", verbline.Buffer),
    )
    original = pair.client.allocate(1 << 20)
    original[0] = 1
    other = duplicate(original)
    original[0] = 2
    outbox.send(other)
    other[0] = 3
    assert type(other) is verbline.Buffer and bytes(mailbox.receive(LONG)) == b"\1".ljust(1 << 20, b"\0")


def test_a_buffer_over_read_only_memory_cannot_be_changed():
    with verbline.Runtime() as runtime, pytest.raises(TypeError, match="read-only"):
        runtime.register_memory(b"fixed")[1:][0] = 0


def test_a_close_leaves_no_thread_or_descriptor_though_everything_is_still_referenced():
    script = """if True:
        import asyncio, gc, os, threading, verbline
        gc.disable()
        def held():
            return threading.active_count(), len(os.listdir("/proc/self/fd"))
        async def double(number):
            return 2 * number
        def prepare(runtime):
            kept.extend([runtime, runtime.serve("a", int, int, abs, workers=2)])
            kept.append(runtime.serve("b", int, int, double))
            peer = runtime.connect(runtime.listen("127.0.0.1:0").address)
            kept.extend(peer.caller(name, int, int) for name in "ab")
            return kept[-2:]
        async def use():
            async with verbline.Runtime() as runtime:
                assert [await caller.call_async(3) for caller in prepare(runtime)] == [3, 6]
            kept.append(asyncio.get_running_loop())
        kept, before = [], held()
        for _ in range(5):
            asyncio.run(use())
            assert held() == before
            with verbline.Runtime() as runtime:
                assert [caller.call(3) for caller in prepare(runtime)] == [3, 6]
                buffer = runtime.allocate(1 << 20)
            del buffer
            assert held() == before
    """
    subprocess.run([sys.executable, "-c", script], check=True, timeout=LONG)
