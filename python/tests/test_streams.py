"""Handlers of streams: generators, and what happens when the peer leaves."""

import asyncio
import itertools
import queue
import sys
import threading

import pytest
from conftest import LONG, errors_in, eventually, fails

import verbline


def as_async_generator(generate):
    async def handle(request):
        replies = generate(request)
        try:
            for reply in replies:
                yield reply
        finally:
            replies.close()

    return handle


both_generators = pytest.mark.parametrize("kind", [lambda it: it, as_async_generator], ids=["thread", "task"])


@both_generators
def test_a_generator_streams_its_replies_and_then_finishes_or_fails(pair, caplog, kind):
    def divide(number):
        for divisor in range(number, number - 3, -1):
            yield str(12 // divisor)

    async def ask(number):
        async with pair.endpoint.stream("divide", int, str) as stream:
            await stream.send_async(number)
            return [reply async for reply in stream]

    pair.server.serve_stream("divide", int, str, kind(divide))
    assert asyncio.run(ask(4)) == ["3", "4", "6"]
    with fails("remote_error", "has logged"):
        asyncio.run(ask(1))
    with pair.endpoint.stream("divide", int, str) as stream, fails("remote_error", "without a request"):
        stream.finish()
        stream.receive(LONG)
    eventually(lambda: [type(error) for error in errors_in(caplog)] == [ZeroDivisionError])
    with pytest.raises(TypeError, match="yields"):
        pair.server.serve_stream("other", int, int, range)


@both_generators
@pytest.mark.parametrize("finishes", [False, True])
def test_an_endless_generator_is_closed_quietly_when_its_peer_leaves(pair, caplog, kind, finishes):
    closed = threading.Event()

    def count(first):
        try:
            yield from itertools.count(first)
        finally:
            closed.set()

    pair.server.serve_stream("count", int, int, kind(count))
    with pair.endpoint.stream("count", int, int) as stream:
        stream.send(5)
        if finishes:
            stream.finish()
        assert stream.receive(LONG) == 5
    assert closed.wait(LONG)
    pair.server.close()
    assert errors_in(caplog) == []


LEAVING = """if True:
    import sys, verbline
    stream = verbline.Runtime().connect(sys.argv[1]).stream("think", int, int)
    stream.send(1)
    stream.receive()
"""


@pytest.mark.parametrize("yields", [False, True])
@pytest.mark.parametrize("how", ["close", "cancel", "fail", "endpoint", "kill"])
def test_a_task_that_awaits_something_else_is_cancelled_when_its_peer_leaves(
    pair, caplog, start, yields, how
):
    events = queue.Queue()

    async def think(_):
        events.put("began")
        try:
            await asyncio.Future()
        except asyncio.CancelledError:
            events.put("cancelled")
            raise

    async def handle(stream):
        await think(await stream.receive_async())

    async def generate(request):
        yield await think(request)

    (pair.server.serve_stream if yields else pair.server.accept)(
        "think", int, int, generate if yields else handle
    )
    if how == "kill":
        leave = start(sys.executable, "-c", LEAVING, pair.server.listen("127.0.0.1:0").address).kill
    else:
        stream = pair.endpoint.stream("think", int, int)
        stream.send(1)
        leave = {"fail": lambda: stream.fail("bored"), "endpoint": pair.endpoint.close}.get(how) or getattr(
            stream, how
        )
    assert events.get(timeout=LONG) == "began"
    leave()
    assert events.get(timeout=LONG) == "cancelled"
    pair.server.close()
    assert errors_in(caplog) == []


@pytest.mark.parametrize("case", ["finished", "unread", "undecodable", "waiting", "opted out"])
def test_a_task_is_not_cancelled_if_that_would_lose_or_hide_something(pair, case):
    outcomes = queue.Queue()

    async def handle(stream):
        seen = [await stream.receive_async()]
        outcomes.put("began")
        if case != "waiting":
            await asyncio.to_thread(eventually, lambda: stream.peer.state == "closed")
            await asyncio.sleep(0.02)
        for _ in range(2):
            try:
                seen.append(await stream.receive_async())
            except verbline.Error as error:
                seen.append(error.code)
            await asyncio.sleep(0.02)
        outcomes.put(seen)

    pair.server.accept("read", str, str, handle, cancel_when_left=case != "opted out")
    stream = pair.endpoint.stream("read", bytes, bytes)
    for message in {"unread": [b"a", b"b"], "undecodable": [b"a", b"\xff"]}.get(case, [b"a"]):
        stream.send(message)
    stream.flush(LONG)
    assert outcomes.get(timeout=LONG) == "began"
    if case == "finished":
        stream.finish()
    pair.endpoint.close()
    end = "closed" if case == "finished" else "peer_closed"
    assert outcomes.get(timeout=LONG) == [
        "a",
        {"unread": "b", "undecodable": "malformed"}.get(case, end),
        end,
    ]


def test_the_failure_of_another_stream_is_still_logged(pair, caplog):
    def relay(stream):
        onward = stream.peer.stream("absent", int, int)
        onward.cancel()
        onward.receive()

    pair.server.accept("relay", int, int, relay)
    with fails("remote_error"):
        pair.endpoint.stream("relay", int, int).receive(LONG)
    eventually(lambda: [error.code for error in errors_in(caplog)] == ["cancelled"])
