"""Mailboxes, calls, streams and transfers, blocking and from asyncio."""

import asyncio
import queue
import threading

import numpy
import pytest
from conftest import LONG, eventually, fails

import verbline


def test_messages_come_once_and_in_order_through_breaks_and_a_narrow_window(pair):
    mailbox = pair.server.mailbox("numbers", int, window_bytes=4096)
    outbox = pair.endpoint.outbox("numbers", int)

    def send():
        for number in range(20_000):
            outbox.send(number)
            if number % 2000 == 1000:
                # Only a link that is up can be broken, and the sends can be far ahead of it.
                eventually(lambda breaks=number // 2000: pair.endpoint.stats.recoveries == breaks)
                pair.endpoint.wait_connected(LONG)
                pair.endpoint.replace_link()
        outbox.flush()
        mailbox.close()

    sender = threading.Thread(target=send)
    sender.start()
    assert mailbox.receive_from(LONG)[1].peer_name == "client"
    assert list(mailbox) == list(range(1, 20_000))
    sender.join()
    assert outbox.confirmed == 20_000
    eventually(lambda: pair.endpoint.stats.recoveries == 10)


def test_waits_time_out_and_take_nothing(pair):
    mailbox = pair.server.mailbox("numbers", int, window_bytes=100)
    with fails("timed_out", "numbers"):
        mailbox.receive(0.01)
    assert mailbox.drain(0.01) == []
    outbox = pair.endpoint.outbox("numbers", int)
    with fails("timed_out"):
        while True:
            outbox.send(outbox.sent, timeout=0.05)
    with fails("timed_out"):
        outbox.flush(0)
    assert [mailbox.receive(LONG) for _ in range(outbox.sent)] == list(range(outbox.sent))
    for timeout in (-1, float("nan")):
        with fails("bad_config"):
            mailbox.receive(timeout)
    outbox.close()
    with fails("closed", "close()"):
        outbox.send(1)
    eventually(lambda: outbox.confirmed == outbox.sent)


def test_a_cancelled_receive_loses_no_message(pair):
    async def run():
        mailbox = pair.server.mailbox("numbers", int)
        outbox = pair.endpoint.outbox("numbers", int)
        for number in range(300):
            waiting = asyncio.ensure_future(mailbox.receive_async())
            await asyncio.sleep(0)
            await outbox.send_async(number)
            if number % 2:
                await outbox.flush_async()
            assert (await mailbox.receive_async(LONG) if waiting.cancel() else waiting.result()) == number

    asyncio.run(run())


@pytest.mark.parametrize("is_async", [False, True])
def test_a_handler_replies_fails_and_knows_its_call(pair, is_async):
    def handle(number):
        request = verbline.current_request()
        assert (request.sender.peer_name, request.cancelled) == ("client", False)
        assert 0 < request.remaining <= LONG + 1
        return f"{12 // number}{request.metadata.get('unit', '')}"

    async def handle_async(number):
        await asyncio.sleep(0)
        return handle(number)

    service = pair.server.serve("share", int, str, handle_async if is_async else handle)
    caller = pair.endpoint.caller("share", int, str)
    assert caller.call(4, LONG, {"unit": "kg"}) == "3kg"
    with fails("remote_error", "exception") as failure:
        caller.call(0, LONG)
    assert failure.error.may_have_run
    assert asyncio.run(caller.call_async(6, LONG)) == "2"
    service.close()
    with fails("mailbox_closed"):
        caller.call(1, LONG)


def test_calls_beyond_the_window_wait_their_turn_and_run_once(pair):
    runs = []
    pair.server.serve("note", bytes, None, runs.append)
    caller = pair.endpoint.caller("note", bytes, None)
    requests = [b"%05d" % number * 1000 for number in range(2000)]

    async def run():
        return await asyncio.gather(*(caller.call_async(request, LONG) for request in requests))

    assert asyncio.run(run()) == [None] * 2000
    assert sorted(runs) == requests


def test_cancelling_a_call_cancels_its_handler(pair):
    async def run():
        events = asyncio.Queue()

        async def hang(_):
            events.put_nowait("began")
            try:
                await asyncio.Future()
            finally:
                events.put_nowait("ended")

        pair.server.serve("hang", int, int, hang)
        caller = pair.endpoint.caller("hang", int, int)
        call = asyncio.ensure_future(caller.call_async(1))
        assert await events.get() == "began"
        call.cancel()
        assert await events.get() == "ended"
        with fails("timed_out"):
            await caller.call_async(1, timeout=0.01)

    asyncio.run(run())


def test_streams_finish_or_say_why_not(pair):
    async def shout(stream):
        async for word in stream:
            await stream.send_async(f"{word.upper()}{stream.metadata['mark']}")
        stream.finish()

    pair.server.accept("shout", str, str, shout)
    streams = [pair.endpoint.stream("shout", str, str, {"mark": "!"}) for _ in range(50)]
    for number, stream in enumerate(streams):
        stream.send(f"a{number}")
        stream.finish()
    assert [list(stream) for stream in streams] == [[f"A{number}!"] for number in range(50)]
    with pair.endpoint.stream("shout", str, str) as stream, fails("remote_error", "exception"):
        stream.send("no mark")
        list(stream)
    with pair.endpoint.stream("absent", int, int) as stream:
        pass
    with fails("cancelled"):
        stream.receive()


def test_pages_move_both_ways_until_they_are_revoked(pair):
    names = pair.server.mailbox("names", verbline.RemoteMemory)
    theirs, ours = numpy.arange(1 << 16), numpy.zeros(1 << 16, dtype=int)
    share = pair.endpoint.share(theirs, "read_write")
    pair.endpoint.outbox("names", verbline.RemoteMemory).send(share.remote)
    remote, peer = names.receive_from(LONG)
    assert remote.size == theirs.nbytes
    peer.read(ours, remote, [(0, 800, 16), (16, 80, 8)]).wait(LONG)
    assert list(ours[:4]) == [100, 101, 10, 0]
    asyncio.run(peer.write(ours, remote, numpy.array([[8, 0, 8]])).wait_async(LONG))
    assert theirs[0] == 101
    with fails("bad_config", "read-only"):
        peer.read(bytes(8), remote, [(0, 0, 8)])
    with fails("bad_config", "out of range"):
        peer.read(ours, remote, [(0, 1 << 40, 8)]).wait(LONG)
    share.revoke()
    with fails("revoked"):
        peer.read(ours, remote, [(0, 0, 8)]).wait(LONG)


def test_keys_admission_states_and_redials(address, caplog):
    changes, dialled = queue.Queue(), queue.Queue()
    with verbline.Runtime(keys={"a": "1", "b": b"2"}) as server, verbline.Runtime(secret="1") as client:
        server.on_state_change(lambda peer, state: changes.put((peer.peer_key, state)))
        server.serve("admin", int, int, abs, admit=["b"])
        client.keep_connected(server.listen(address).address, dialled.put)
        first = dialled.get(timeout=LONG)
        assert changes.get(timeout=LONG) == ("a", "connected")
        with fails("refused", "admit"):
            first.caller("admin", int, int).call(1, LONG)
        first.close()
        second = dialled.get(timeout=LONG)
        assert second != first
        with fails("bad_config") as failure:
            server.set_keys({"a": "classified", "b": None})
        assert "classified" not in str(failure.error)
        server.set_keys({"b": "2"})
        eventually(lambda: second.error)
        assert second.error.code == "refused"
        eventually(lambda: "did not admit" in caplog.text)


@pytest.mark.parametrize(
    "config",
    [{"threads": 0}, {"threads": -1}, {"thraeds": 1}, {"heartbeat": "1"}, {"link_timeout": 0}, {"secret": 5}],
)
def test_a_bad_setting_is_named(config):
    with fails("bad_config", *config):
        verbline.Runtime(**config)
