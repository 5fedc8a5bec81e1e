"""What handlers may be, what they see, and what of theirs reaches a peer or a log."""

import asyncio
import contextvars
import functools
import logging
import queue
import threading
import traceback

import dask
import pytest
from conftest import LONG, as_async, both_kinds, errors_in, eventually, fails
from distributed.comm import listen

import verbline

SECRET = "classified"


def test_metadata_arrives_equal(pair):
    seen = queue.Queue()
    pair.server.serve("call", int, None, lambda _: seen.put(verbline.current_request().metadata))
    pair.server.accept("stream", int, int, lambda stream: seen.put(stream.metadata))
    sent = {"plain": "é", "\udcfe": "\udcff", "escape": r"\xff", "twice": ["a", "b"], "": ""}
    for metadata, arrives in [(sent, sent), ({b"\xfe": b"\xff"}, {"\udcfe": "\udcff"})]:
        pair.endpoint.caller("call", int, None).call(0, LONG, metadata)
        with pair.endpoint.stream("stream", int, int, metadata):
            assert [seen.get(timeout=LONG), seen.get(timeout=LONG)] == [arrives, arrives]


@pytest.mark.parametrize(
    ("timeout", "metadata"),
    [
        (1, {"token": SECRET, "attempt": 2}),
        (1, {"token": SECRET, 2: "attempt"}),
        (1, {"token": SECRET, "none": []}),
        (1, {"token": SECRET + "\ud800"}),
        (1, {"token": SECRET + "\udcc3\udca9"}),
        (1, SECRET),
        ("1", {"token": SECRET}),
        ({"token": SECRET}, None),
    ],
)
def test_bad_arguments_are_refused_and_not_shown(pair, timeout, metadata):
    caller = pair.endpoint.caller("call", str, int)
    for use in (
        lambda: caller.call(SECRET, timeout, metadata),
        lambda: asyncio.run(caller.call_async(SECRET, timeout, metadata)),
        lambda: pair.endpoint.stream("stream" if timeout == 1 else None, int, int, metadata),
    ):
        with pytest.raises((TypeError, ValueError)) as raised:
            use()
        assert SECRET not in "".join(traceback.format_exception(raised.value)) + repr(raised.value)


def test_a_request_that_does_not_decode_is_not_shown(pair, caplog):
    pair.server.serve("call", str, int, len)
    with fails("remote_error", "does not decode") as failure:
        pair.endpoint.caller("call", bytes, int).call(SECRET.encode() + b"\xff", LONG)
    assert "does not decode" in caplog.text
    assert SECRET not in caplog.text + str(failure.error)


def generator(*_):
    yield


async def async_generator(*_):
    yield


class Yielding:
    __call__ = generator


@pytest.mark.parametrize("handler", [generator, async_generator, Yielding(), functools.partial(Yielding())])
def test_a_handler_that_yields_is_refused(handler):
    with verbline.Runtime() as runtime:
        for register in (
            functools.partial(runtime.serve, "name", int, None),
            functools.partial(runtime.accept, "name", int, int),
            functools.partial(runtime.keep_connected, runtime.listen("127.0.0.1:0").address),
            runtime.on_state_change,
        ):
            with pytest.raises(TypeError, match="must not yield"):
                register(handler)


@both_kinds
@pytest.mark.parametrize(
    ("work", "word"), [(generator, "generator"), (async_generator, "generator"), (as_async(id), "coroutine")]
)
def test_work_that_nothing_would_run_fails_its_call_or_stream(pair, caplog, kind, work, word):
    pair.server.serve("call", int, None, kind(lambda value: work(value)))
    pair.server.accept("stream", int, int, kind(lambda stream: work(stream)))
    with fails("remote_error"):
        pair.endpoint.caller("call", int, None).call(0, LONG)
    with fails("remote_error", "exception"):
        pair.endpoint.stream("stream", int, int).receive(LONG)
    eventually(lambda: [word in str(error) for error in errors_in(caplog)] == [True, True])


@both_kinds
def test_a_service_without_a_reply_must_return_none(pair, caplog, kind):
    pair.server.serve("call", int, None, kind(lambda number: number))
    with fails("remote_error"):
        pair.endpoint.caller("call", int, None).call(0, LONG)
    assert "returned int" in str(*errors_in(caplog))


@both_kinds
@pytest.mark.parametrize("exception", [ValueError, SystemExit])
def test_an_exception_goes_to_the_log_and_not_to_the_peer(pair, caplog, kind, exception):
    def handle(_):
        raise exception(SECRET)

    pair.server.serve("call", int, int, kind(handle))
    pair.server.accept("stream", int, int, kind(handle))
    for use in 2 * [
        lambda: pair.endpoint.caller("call", int, int).call(0, LONG),
        lambda: pair.endpoint.stream("stream", int, int).receive(LONG),
    ]:
        with fails("remote_error", "the server has logged") as failure:
            use()
        assert SECRET not in str(failure.error) and exception.__name__ not in str(failure.error)
    eventually(lambda: [str(error) for error in errors_in(caplog)] == [SECRET] * 4)


@both_kinds
def test_fail_sends_its_text(pair, caplog, kind):
    service = pair.server.serve(
        "call", int, int, kind(lambda _: verbline.current_request().fail("no such key"))
    )
    with fails("remote_error", "no such key"):
        pair.endpoint.caller("call", int, int).call(0, LONG)
    service.close()
    pair.server.close()
    assert errors_in(caplog) == []


@both_kinds
def test_each_call_gets_a_copy_of_the_context_of_registration(pair, kind):
    tenant = contextvars.ContextVar("tenant", default="nobody")

    def swap(_):
        seen = tenant.get()
        tenant.set("an earlier call")
        return seen

    async def unrelated():
        tenant.set("unrelated")
        await pair.server.mailbox("box", int).drain_async(0.001)

    async def run():
        await asyncio.create_task(unrelated())
        tenant.set("registered")
        pair.server.serve("call", int, str, kind(swap))
        pair.server.accept("stream", str, int, kind(lambda stream: (stream.send(swap(0)), stream.finish())))
        tenant.set("later")
        for _ in range(2):
            assert await pair.endpoint.caller("call", int, str).call_async(0, LONG) == "registered"
            assert await pair.endpoint.stream("stream", int, str).receive_async(LONG) == "registered"

    asyncio.run(run())


def test_a_handler_that_is_registered_in_a_call_does_not_see_that_call(pair, caplog):
    def register(_):
        pair.server.accept("stream", int, int, lambda _: verbline.current_request())

    pair.server.serve("call", int, None, register)
    pair.endpoint.caller("call", int, None).call(0, LONG)
    with fails("remote_error"):
        pair.endpoint.stream("stream", int, int).receive(LONG)
    eventually(lambda: [type(error) for error in errors_in(caplog)] == [LookupError])


@pytest.mark.parametrize("manager", ["run", "close"])
def test_a_registration_ends_with_its_loop(pair, manager):
    caller, began, failures = pair.endpoint.caller("call", int, int), asyncio.Event(), queue.Queue()

    async def hang(_):
        began.set()
        await asyncio.Future()

    def call():
        with pytest.raises(verbline.Error) as raised:
            caller.call(0, LONG)
        failures.put(raised.value.code)

    async def run():
        pair.server.serve("call", int, int, hang)
        threading.Thread(target=call).start()
        await began.wait()

    if manager == "run":
        asyncio.run(run())
    else:
        loop = asyncio.new_event_loop()
        loop.run_until_complete(run())
        loop.close()
    assert failures.get(timeout=2 * LONG) == "remote_error"
    with fails("mailbox_closed"):
        caller.call(0, LONG)
    pair.server.serve("call", int, int, abs)


def test_closing_a_registration_runs_what_has_arrived(pair):
    go_on, read = threading.Event(), queue.Queue()
    registration = pair.server.accept(
        "stream", int, int, lambda s: go_on.wait(LONG) and read.put(s.receive())
    )
    streams = [pair.endpoint.stream("stream", int, int) for _ in range(5)]
    for number, stream in enumerate(streams):
        stream.send(number)
        stream.flush(LONG)
    registration.close()
    go_on.set()
    assert [read.get(timeout=LONG) for _ in streams] == list(range(5))


def test_closing_a_service_lets_its_tasks_reply(pair):
    began, go_on = threading.Event(), threading.Event()

    async def slow(number):
        began.set()
        await asyncio.to_thread(go_on.wait, LONG)
        return number

    service = pair.server.serve("call", int, int, slow)
    threading.Thread(target=lambda: (began.wait(LONG), service.close(), go_on.set())).start()
    assert pair.endpoint.caller("call", int, int).call(3, LONG) == 3


@pytest.mark.parametrize(
    "config",
    [
        {"secret": ""},
        {"secret": b""},
        {"secret": None},
        {"keys": {}},
        {"keys": ""},
        {"allow": []},
        {"allow": ()},
    ],
)
def test_an_empty_guard_is_refused(config):
    async def run():
        await listen("verbline://127.0.0.1", None)

    with fails("bad_config", *config):
        verbline.Runtime(**config)
    with dask.config.set({"distributed.comm.verbline": config}), fails("bad_config", *config):
        asyncio.run(run())


def test_the_last_key_can_be_removed_only_beside_a_secret():
    with verbline.Runtime(keys={"a": "1"}, allow=None) as runtime, fails("bad_config", "anyone"):
        runtime.set_keys({})
    with verbline.Runtime(keys=None, secret="2") as runtime:
        runtime.set_keys({})


def test_log_lines_that_are_dropped_are_counted(caplog, monkeypatch):
    blocked, go_on = threading.Event(), threading.Event()
    monkeypatch.setattr(
        logging.getLogger("verbline"), "filters", [lambda _: blocked.set() or go_on.wait(LONG)]
    )
    with verbline.Runtime() as runtime:
        peer = runtime.connect(runtime.listen("127.0.0.1:0").address)

        def warn(name):
            with runtime.mailbox(name, str), fails("type_mismatch"):
                outbox = peer.outbox(name, int)
                outbox.send(0)
                outbox.flush(LONG)

        warn("first")
        assert blocked.wait(LONG)
        warn("kept")
        for _ in range(10_000):  # The library limits its own warnings, so these fill the queue.
            runtime._life._chores.waker.port.wake(0)
        warn("dropped")
        go_on.set()
    assert "log lines were dropped" in caplog.text
