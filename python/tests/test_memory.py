"""What is copied, what is lent, and when lent memory is the application's again.

A message waits at its sender until its mailbox exists, so a change before then shows whether it was copied.
"""

import asyncio
import ctypes
import mmap
import pickle
import platform
import threading
from dataclasses import dataclass

import numpy
import pytest
from conftest import LONG, fails

import verbline
from verbline import Buffer, lend

SIZE = 1 << 18


def read_only(array):
    view = array[:]
    view.flags.writeable = False
    return view


def first_byte_after_change(pair, sent, memory):
    pair.endpoint.outbox("box", Buffer).send(sent)
    memoryview(memory)[0] = 7
    return memoryview(pair.server.mailbox("box", Buffer).receive(LONG))[0]


@pytest.mark.parametrize(
    "form",
    [lambda array: array, read_only, memoryview, lambda array: memoryview(array).toreadonly()],
)
@pytest.mark.parametrize("unpickled", [False, True])
def test_memory_that_can_change_is_copied(pair, form, unpickled):
    array = numpy.zeros(SIZE, "u1")
    if unpickled:  # Such an array is writable, although its base is bytes.
        array = pickle.loads(pickle.dumps(array, protocol=4))
    assert first_byte_after_change(pair, form(array), array) == 0


def test_a_read_only_mapping_is_copied(pair, tmp_path):
    (tmp_path / "file").write_bytes(bytes(SIZE))
    with (tmp_path / "file").open("r+b") as file:
        sent, memory = mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ), mmap.mmap(file.fileno(), 0)
    assert first_byte_after_change(pair, sent, memory) == 0


@pytest.mark.parametrize("lent", [False, True])
def test_a_received_buffer_is_copied_unless_it_is_lent(pair, lent):
    pair.endpoint.outbox("first", Buffer).send(bytes(SIZE))
    received = pair.server.mailbox("first", Buffer).receive(LONG)
    assert first_byte_after_change(pair, lend(received) if lent else received, received) == (7 if lent else 0)


@pytest.mark.parametrize("way", ["lend", "register_memory", "allocate", "allocate_uninitialised", "slice"])
def test_memory_is_lent_on_request(pair, way):
    memory = getattr(pair.client, way)(SIZE) if way.startswith("allocate") else bytearray(SIZE)
    forms = {
        "lend": lend,
        "register_memory": pair.client.register_memory,
        "slice": lambda memory: pair.client.register_memory(memory).slice(0, SIZE // 2),
    }
    assert first_byte_after_change(pair, forms.get(way, lambda same: same)(memory), memory) == 7


def test_a_view_of_bytes_is_lent(pair):
    view, outbox = memoryview(bytes(SIZE)), pair.endpoint.outbox("box", Buffer)
    outbox.send(view)
    with pytest.raises(BufferError):
        view.release()
    with pair.server.mailbox("box", Buffer):
        outbox.flush(LONG)
    view.release()


def test_allocate_gives_zeros(pair):
    numpy.frombuffer(pair.client.allocate_uninitialised(SIZE), "u1")[:] = 1
    assert bytes(pair.client.allocate(SIZE)) == bytes(SIZE)


@dataclass
class Frames:
    frames: list[Buffer]


def test_requests_replies_and_streams_are_copied(pair):
    state = numpy.zeros(SIZE, "u1")

    def step(request):
        state[:] = memoryview(request.frames[0])[0]
        return state

    async def run():
        caller, array, calls = pair.endpoint.caller("step", Frames, Buffer), numpy.zeros(SIZE, "u1"), []
        stream = pair.endpoint.stream("stream", Buffer, int)
        stream.send(array)
        for number in range(40):
            array[:] = number
            calls.append(asyncio.create_task(caller.call_async(Frames([array]), LONG)))
            await asyncio.sleep(0)
        pair.server.serve("step", Frames, Buffer, step)
        pair.server.accept("stream", int, Buffer, lambda s: (s.send(max(bytes(s.receive()))), s.finish()))
        assert await stream.receive_async(LONG) == 0
        return [set(bytes(reply)) for reply in await asyncio.gather(*calls)]

    assert asyncio.run(run()) == [{number} for number in range(40)]


def test_a_message_that_waits_for_room_is_encoded_once(pair):
    class Counted:
        reads = 0

        def __index__(self):
            self.reads += 1
            return 1

    async def run():
        outbox, number = pair.endpoint.outbox("box", int, max_bytes=64), Counted()
        while outbox.try_send(0):
            pass
        sending = asyncio.create_task(outbox.send_async(number))
        await asyncio.sleep(0)
        assert not sending.done()
        with pair.server.mailbox("box", int):
            await sending
            await outbox.flush_async(LONG)
        return number.reads

    assert asyncio.run(run()) == 1


@pytest.mark.parametrize("way", ["flush", "call", "read", "write", "revoke", "revoke after use"])
@pytest.mark.parametrize("is_async", [False, True])
def test_no_export_is_left(pair, way, is_async):
    mailbox, outbox = pair.server.mailbox("box", Buffer), pair.endpoint.outbox("box", Buffer)
    pair.server.serve("size", Buffer, int, len)
    caller = pair.endpoint.caller("size", Buffer, int)
    outbox.send(b"")
    far_end = mailbox.receive_from(LONG)[1]
    share = far_end.share(bytearray(SIZE), "read_write")

    def used(ours):
        far_end.read(bytearray(SIZE), ours.remote, [(0, 0, SIZE)]).wait(LONG)
        return ours

    uses = {
        "flush": lambda lent: (outbox.send(lent) or outbox, "flush"),
        "call": lambda lent: (caller, "call", lent),
        "read": lambda lent: (pair.endpoint.read(lent, share.remote, [(0, 0, SIZE)]), "wait"),
        "write": lambda lent: (pair.endpoint.write(lent, share.remote, [(0, 0, SIZE)]), "wait"),
        "revoke": lambda lent: (pair.endpoint.share(lent, "read"), "revoke"),
        "revoke after use": lambda lent: (used(pair.endpoint.share(lent, "read")), "revoke"),
    }

    async def run():
        for _ in range(100):
            memory = mmap.mmap(-1, SIZE)
            handle, wait, *arguments = uses[way](lend(memory))
            if is_async:
                await getattr(handle, f"{wait}_async")(*arguments)
            else:
                getattr(handle, wait)(*arguments)
            memory.close()
            mailbox.drain()

    asyncio.run(run())


def test_a_flush_that_fails_leaves_no_export(pair):
    with pair.server.mailbox("box", int):
        for _ in range(20):
            outbox, memory = pair.endpoint.outbox("box", Buffer), mmap.mmap(-1, SIZE)
            with fails("type_mismatch"):
                outbox.send(lend(memory))
                outbox.flush(LONG)
            memory.close()


def test_a_send_that_times_out_leaves_no_export(pair):
    outbox, memory = pair.endpoint.outbox("absent", Buffer, max_bytes=64), mmap.mmap(-1, SIZE)
    while outbox.try_send(bytes(SIZE)):
        pass
    with fails("timed_out") as failure:
        outbox.send(lend(memory), timeout=0)
    assert failure.error.__traceback__
    memory.close()


@pytest.mark.parametrize("ending", ["timeout", "cancel"])
@pytest.mark.parametrize("served", [False, True])
def test_a_call_that_is_given_up_leaves_no_export(pair, ending, served):
    go_on = threading.Event()
    if served:
        pair.server.serve("slow", Buffer, bool, lambda _: go_on.wait(LONG))
    caller = pair.endpoint.caller("slow", Buffer, bool)

    async def run():
        for _ in range(10):
            memory = mmap.mmap(-1, SIZE)
            call = asyncio.create_task(
                caller.call_async(lend(memory), 0.005 if ending == "timeout" else None)
            )
            await asyncio.sleep(0)
            if ending == "cancel":
                call.cancel()
            with pytest.raises(verbline.Error if ending == "timeout" else asyncio.CancelledError):
                await call
            memory.close()

    try:
        asyncio.run(run())
    finally:
        go_on.set()


class Hidden(ctypes.Union):
    _fields_ = [("number", ctypes.c_uint64), ("text", ctypes.c_char_p)]


class Packed(ctypes.Structure):
    _pack_ = 1
    _fields_ = [("flag", ctypes.c_uint8), ("next", ctypes.POINTER(ctypes.c_int))]


class Derived(Packed):
    _fields_ = [("more", ctypes.c_int)]


@pytest.mark.parametrize(
    "value",
    [
        numpy.zeros(2, [("text", "O")]),
        numpy.zeros(SIZE, [("outer", [("number", "i4"), ("inner", "O", (2,))])]),
        memoryview(numpy.zeros(2, [("text", "O")])),
        memoryview(bytes(8)).cast("P"),
        (ctypes.c_void_p * 2)(),
        (ctypes.c_wchar_p * 2 * 2)(),
        ctypes.pointer(ctypes.c_int()),
        ctypes.py_object(1),
        ctypes.CFUNCTYPE(None)(),
        Hidden(),
        (Derived * 2)(),
    ],
    ids=lambda value: type(value).__name__,
)
def test_memory_that_holds_pointers_is_refused(value):
    with verbline.Runtime() as runtime:
        peer = runtime.connect(runtime.listen("127.0.0.1:0").address)
        sends = [peer.outbox("box", kind).send for kind in (Buffer, bytes)]
        for use in (*sends, lend, runtime.register_memory, lambda memory: peer.share(memory, "read")):
            with pytest.raises(TypeError, match="pointers"):
                use(value)


class Gappy(ctypes.Structure):
    _fields_ = [("Oz", ctypes.c_uint8), ("P", ctypes.c_uint32), ("X", ctypes.c_uint16)]


@pytest.mark.parametrize("count", [3, SIZE // 12])
def test_only_the_values_of_records_travel(pair, count):
    mailbox, outbox = pair.server.mailbox("box", Buffer), pair.endpoint.outbox("box", Buffer)
    memory = bytearray(b"\1" * 12 * count)
    aligned = numpy.frombuffer(memory, numpy.dtype([("Oz", "u1"), ("P", "u4"), ("X", "u2")], align=True))
    expected = b"\1\0\0\0\1\1\1\1\1\1\0\0" * count
    for value, arrives in [
        (aligned, expected),
        (lend(aligned), expected),
        ((Gappy * count).from_buffer(memory), expected),
        (aligned[["Oz"]], b"\1".ljust(12, b"\0") * count),
        (numpy.frombuffer(memory, "S12"), memory),
        (numpy.frombuffer(memory, "u1, u1, (5,)u2"), memory),
    ]:
        outbox.send(value)
        assert bytes(mailbox.receive(LONG)) == arrives
    assert set(memory) == {1}


@pytest.mark.skipif(platform.machine() != "x86_64", reason="only there has a long double padding")
def test_only_the_value_of_a_long_double_travels(pair):
    pair.endpoint.outbox("box", Buffer).send(numpy.frombuffer(b"\1" * 32, "g"))
    assert bytes(pair.server.mailbox("box", Buffer).receive(LONG)) == (b"\1" * 10 + bytes(6)) * 2
