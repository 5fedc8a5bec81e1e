"""What a service needs besides its calls: timers, workers, timeouts for each endpoint, and its status."""

import asyncio
import contextvars
import gc
import json
import queue
import signal
import sys
import threading

import pytest
from conftest import LONG, as_async, both_kinds, eventually, fails, listening

import verbline


@pytest.fixture
def runtime():
    with verbline.Runtime() as made:
        yield made


def pass_some_time(runtime):
    """The runtime's own timers say that it has passed."""
    passed = threading.Event()
    runtime.after(0.05, passed.set)
    assert passed.wait(LONG)


@both_kinds
def test_after_runs_once_in_its_context_and_then_lets_go(runtime, kind):
    tenant, runs, before = contextvars.ContextVar("tenant"), [], len(runtime._life.open)
    tenant.set("registered")
    runtime.after(0, kind(lambda: runs.append(tenant.get())))
    runtime.after(LONG, kind(lambda: runs.append("closed"))).close()
    eventually(lambda: runs)
    pass_some_time(runtime)
    assert runs == ["registered"]
    eventually(lambda: len(runtime._life.open) == before + 1)  # The timers' thread is left.


@both_kinds
def test_every_outlives_an_exception_and_can_close_itself(runtime, caplog, kind):
    runs, made = [], queue.Queue()

    def tick():
        runs.append(None)
        if len(runs) == 3:
            made.get(timeout=LONG).close()
        raise ValueError("a tick failed")

    made.put(runtime.every(0.001, kind(tick)))
    eventually(lambda: caplog.text.count("ValueError: a tick failed") == 3)
    pass_some_time(runtime)
    assert len(runs) == 3


def test_a_slow_task_neither_overlaps_itself_nor_builds_a_backlog(runtime):
    async def run():
        loops, passed = [], asyncio.Event()

        async def stuck():
            loops.append(asyncio.get_running_loop())
            await asyncio.Future()

        runtime.every(0.001, stuck)
        runtime.after(0.05, as_async(passed.set))
        await passed.wait()
        assert loops == [asyncio.get_running_loop()]

    asyncio.run(run())
    assert not runtime._life.open


def test_a_timer_that_is_closed_while_it_waits_its_turn_does_not_run(runtime):
    go_on, runs = threading.Event(), []
    runtime.after(0, lambda: go_on.wait(LONG))
    with runtime.after(0.001, lambda: runs.append(None)), verbline.Runtime() as clock:
        pass_some_time(clock)
    go_on.set()
    pass_some_time(runtime)
    assert runs == []


def test_many_timers_share_a_thread_and_keep_their_runtime():
    threads, runtime = queue.Queue(), verbline.Runtime()
    for _ in range(2000):
        runtime.after(0.01, lambda: threads.put(threading.current_thread()))
    del runtime
    gc.collect()
    (thread,) = {threads.get(timeout=LONG) for _ in range(2000)}
    eventually(lambda: (gc.collect(), not thread.is_alive())[1])


def test_bad_timers_are_refused(runtime):
    for use in (lambda: runtime.every(0, print), lambda: runtime.after(-1, print)):
        with fails("bad_config"):
            use()
    with pytest.raises(TypeError):
        runtime.after(1, None)
    runtime.close()
    with fails("closed"):
        runtime.after(1, print)


def test_workers_run_so_many_calls_at_once_and_no_more(pair):
    together, threads = threading.Barrier(4), set()

    def meet(_):
        threads.add(threading.current_thread())
        together.wait(LONG)
        return verbline.current_request().metadata["name"]

    async def run():
        caller = pair.endpoint.caller("meet", int, str)
        return await asyncio.gather(*(caller.call_async(0, LONG, {"name": name}) for name in "abcdefghijkl"))

    pair.server.serve("meet", int, str, meet, workers=4)
    assert "".join(asyncio.run(run())) == "abcdefghijkl"
    assert len(threads) == 4
    pair.server.close()
    eventually(lambda: not any(thread.is_alive() for thread in threads))


def test_a_close_waits_for_every_worker(pair):
    mailbox, together = pair.client.mailbox("done", int), threading.Barrier(3)

    def relay(stream):
        together.wait(LONG)
        eventually(lambda: not registration._parts)  # The close has begun.
        stream.peer.outbox("done", int).send(stream.receive())

    registration = pair.server.accept("relay", int, int, relay, workers=3)
    streams = [pair.endpoint.stream("relay", int, int) for _ in range(3)]
    for number, stream in enumerate(streams):
        stream.send(number)
        stream.flush(LONG)
    pair.server.close()
    assert sorted(mailbox.drain()) == [0, 1, 2]


@pytest.mark.parametrize(("handler", "workers"), [(id, 0), (id, 1025), (id, "2"), (as_async(id), 2)])
def test_a_bad_number_of_workers_is_refused(runtime, handler, workers):
    for register in (runtime.serve, runtime.accept):
        with fails("bad_config", "workers"):
            register("name", int, int, handler, workers=workers)


FROZEN = """if True:
    import sys, time, verbline
    runtime = verbline.Runtime()
    print(runtime.listen(sys.argv[1]).address, flush=True)
    peers = [runtime.connect(address) for address in sys.argv[2:]]
    time.sleep(600)
"""


def test_timeouts_hold_for_their_own_endpoints_alone(address, start):
    hasty = verbline.Timeouts(link=0.5, heartbeat=0.05, recovery=0.1)
    with verbline.Runtime(recovery_timeout=None) as runtime:
        states = queue.Queue()
        listeners = [runtime.listen("tcp://127.0.0.1:0", timeouts=each) for each in (hasty, None)]
        process = start(sys.executable, "-c", FROZEN, address, *(each.address for each in listeners))
        target = listening(process)
        patient, dialled = runtime.connect(target), runtime.connect(target, timeouts=hasty)
        runtime.keep_connected(target, states.put, timeouts=hasty)
        group = runtime.group([target], timeouts=hasty)
        group.wait_ready(1, LONG)
        eventually(lambda: [each.state for each in runtime.endpoints()] == 6 * ["connected"])
        endpoints, kept, (member,) = runtime.endpoints(), states.get(timeout=LONG), group.members()
        process.send_signal(signal.SIGSTOP)
        eventually(lambda: sum(each.state == "failed" for each in endpoints) == 4)
        assert [each.error.code for each in (dialled, kept, member)] == 3 * ["peer_lost"]
        assert patient.error is None
        process.kill()


def test_bad_timeouts_are_refused(runtime):
    for use in (runtime.connect, runtime.listen):
        with pytest.raises(TypeError, match="Timeouts"):
            use("127.0.0.1:1", timeouts={"link": 1})
        for bad in (0, -1):
            with fails("bad_config"):
                use("127.0.0.1:1", timeouts=verbline.Timeouts(link=bad))


def test_endpoints_and_status_show_who_is_connected(pair):
    with pair.server.mailbox("box", int), pair.endpoint.outbox("box", int) as outbox:
        outbox.send(1)
        outbox.flush(LONG)
        assert pair.client.endpoints() == [pair.endpoint]
        status = json.loads(pair.server.status())
    assert [(each["peer"], each["state"]) for each in status["endpoints"]] == [("client", "connected")]
    assert [(each["name"], each["messages"]) for each in status["mailboxes"]] == [("box", 1)]
    pair.endpoint.close()
    eventually(lambda: pair.client.endpoints() == pair.server.endpoints() == [])


def test_the_status_is_served_to_those_who_are_admitted(pair):
    with pair.server.serve_status(admit=["operator"]), fails("refused"):
        pair.endpoint.caller("verbline.status", bool, str).call(True, LONG)
    pair.server.serve_status()
    assert json.loads(pair.endpoint.caller("verbline.status", bool, str).call(True, LONG))["name"] == "server"


def test_a_caller_works_again_once_its_service_is_back(pair):
    caller = pair.endpoint.caller("call", int, int)
    with pair.server.serve("call", int, int, abs):
        assert caller.call(-1, LONG) == 1
    with pytest.raises(verbline.Error):
        caller.call(-2, 0.1)
    pair.server.serve("call", int, int, abs)
    assert caller.call(-3, LONG) == 3
