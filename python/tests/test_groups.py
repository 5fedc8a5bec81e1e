"""Groups and drains: where calls go, and what a restart or a death costs."""

import asyncio
import collections
import concurrent.futures
import contextlib
import gc
import itertools
import queue
import sys
import threading
import uuid

import pytest
from conftest import LONG, both_ways, eventually, fails, listening, nobody

import verbline


class Server:
    def __init__(self, name, address, runs):
        self.runtime = verbline.Runtime(name=name)
        self.runtime.serve("who", int, str, lambda number: runs.append(number) or name)
        self.runtime.accept("name", str, int, lambda stream: (stream.send(name), stream.finish()))
        self.address = self.runtime.listen(address).address


class Fleet:
    def __init__(self, address, client):
        self.client, self.runs = client, []
        self.servers = [Server(name, another(address), self.runs) for name in "abc"]
        self.addresses = [server.address for server in self.servers]

    def group(self, **options):
        group = self.client.group(self.addresses, **options)
        group.wait_ready(3, LONG)
        return group


def another(address):
    return f"shm://python-{uuid.uuid4()}" if address.startswith("shm") else address


@pytest.fixture
def fleet(address):
    with verbline.Runtime() as client:
        made = Fleet(address, client)
        yield made
    for server in made.servers:
        server.runtime.close()


def names(group):
    return [member.peer_name for member in group.members()]


@both_ways
def test_the_balance_decides_who_gets_a_call(fleet, way):
    def shares(balance):
        call = way(fleet.group(balance=balance).caller("who", int, str), "call")
        eventually(lambda: balance == "first" or {call(0, LONG) for _ in range(3)} == set("abc"))
        return collections.Counter(call(0, LONG) for _ in range(30))

    assert shares(verbline.Balance.round_robin) == {"a": 10, "b": 10, "c": 10}
    assert shares("first") == {"a": 30}


@both_ways
def test_a_key_stays_with_its_member_and_only_those_of_one_that_leaves_move(fleet, way):
    group = fleet.group()
    call = way(group.caller("who", int, str), "call")
    homes = {key: call(0, LONG, affinity=key) for key in map(str, range(100))}
    assert set(homes.values()) == set("abc")
    assert homes == {key: call(0, LONG, affinity=key.encode()) for key in homes}
    group.set(fleet.addresses[:2])
    eventually(lambda: names(group) == ["a", "b"])
    assert {home for key, home in homes.items() if call(0, LONG, affinity=key) != home} == {"c"}


@pytest.mark.parametrize("is_async", [False, True])
def test_on_change_follows_the_members_and_keeps_its_group(fleet, is_async):
    changes = queue.Queue()

    async def changed():
        changes.put(None)

    group = fleet.group()
    group.on_change(changed if is_async else lambda: changes.put(None))
    group.set(iter(fleet.addresses[1:]))
    while names(group) != ["b", "c"]:
        changes.get(timeout=LONG)
    member = group.members()[0]
    del group
    gc.collect()
    assert member.caller("who", int, str).call(0, LONG) == "b"
    changes = queue.Queue()
    fleet.servers[1].runtime.close()
    changes.get(timeout=LONG)


@both_ways
def test_a_stream_goes_to_a_member_or_says_that_there_is_none(fleet, way):
    group = fleet.client.group(fleet.addresses[1:2])
    stream = way(group, "stream")("name", int, str, {"name": "value"})
    assert (list(stream), stream.peer.peer_name, stream.metadata) == (["b"], "b", {"name": "value"})
    with verbline.Runtime(connect_timeout=0.05) as hasty, fails("unreachable", "'name'"):
        way(hasty.group([nobody()]), "stream")("name", int, str)


@both_ways
def test_a_wait_for_members_names_the_one_that_is_missing(fleet, way):
    absent = nobody()
    wait = way(fleet.client.group([fleet.addresses[0], absent]), "wait_ready")
    wait(1, LONG)
    with fails("timed_out", absent) as failure:
        wait(2, 0.05)
    assert "after 0.05 s: the group has 1 of 2" in str(failure.error)
    fleet.servers.append(Server("d", absent, []))
    wait(2, LONG)


def test_no_call_fails_or_runs_twice_through_a_rolling_restart(fleet):
    group, numbers, stop = fleet.group(), itertools.count(), threading.Event()
    caller = group.caller("who", int, str)

    def load():
        while not stop.is_set():
            caller.call(next(numbers), LONG)

    async def load_async():
        while not stop.is_set():
            await asyncio.gather(*(caller.call_async(next(numbers), LONG) for _ in range(8)))

    with concurrent.futures.ThreadPoolExecutor() as pool:
        loads = [pool.submit(load), pool.submit(asyncio.run, load_async())]
        try:
            for turn in range(9):
                old, so_far = fleet.servers[turn % 3], len(fleet.runs)
                eventually(
                    lambda so_far=so_far: len(fleet.runs) > so_far + 50 or any(each.done() for each in loads)
                )
                assert old.runtime.drain(LONG) if turn % 2 else asyncio.run(old.runtime.drain_async(LONG))
                fleet.servers[turn % 3] = Server(f"new{turn}", old.address, fleet.runs)
                old.runtime.close()
                group.wait_ready(3, LONG)
        finally:
            stop.set()
        assert [each.result() for each in loads] == [None, None]
    assert sorted(fleet.runs) == list(range(next(numbers)))
    assert names(group) == ["new6", "new7", "new8"]


def test_a_drain_waits_for_a_call_and_goes_on_after_its_wait_has_ended(pair):
    async def run():
        began, go_on = asyncio.Event(), asyncio.Event()

        async def slow(number):
            began.set()
            await go_on.wait()
            return number

        pair.server.serve("slow", int, int, slow)
        call = asyncio.create_task(pair.endpoint.caller("slow", int, int).call_async(7, LONG))
        await began.wait()
        assert not pair.server.drain(0) and not await pair.server.drain_async(0.02)
        with pytest.raises(TimeoutError):
            await asyncio.wait_for(pair.server.drain_async(None), 0.02)
        go_on.set()
        assert await pair.server.drain_async(LONG) and await call == 7

    asyncio.run(run())
    assert pair.server.endpoints() == []


HANGING = """if True:
    import sys, time, verbline
    runtime = verbline.Runtime(name="doomed")
    runtime.serve("who", int, str, lambda _: (print("running", flush=True), time.sleep(600)))
    print(runtime.listen(sys.argv[1]).address, flush=True)
    time.sleep(600)
"""


@both_ways
@pytest.mark.parametrize("idempotent", [False, True])
def test_a_call_on_a_killed_member_moves_only_if_it_is_idempotent(fleet, address, start, way, idempotent):
    doomed = start(sys.executable, "-c", HANGING, another(address))
    patient = verbline.Timeouts(recovery=None)  # So only proof of the death can end the call.
    group = fleet.client.group([listening(doomed), fleet.addresses[0]], balance="first", timeouts=patient)
    group.wait_ready(2, LONG)
    call = way(group.caller("who", int, str), "call")
    threading.Thread(target=lambda: (doomed.stdout.readline(), doomed.kill())).start()
    if idempotent:
        assert call(1, LONG, idempotent=True) == "a"
    else:
        with fails("peer_lost", "doomed") as failure:
            call(1, LONG)
        assert failure.error.may_have_run
    assert call(2, LONG) == "a"
    assert fleet.runs == [1, 2] if idempotent else fleet.runs == [2]


def test_a_call_that_waits_for_a_member_can_be_cancelled_and_never_runs(fleet):
    group = fleet.client.group([])
    caller = group.caller("who", int, str)

    async def run():
        for wait in (caller.call_async(1), group.wait_ready_async(), group.stream_async("name", int, str)):
            with pytest.raises(TimeoutError):
                await asyncio.wait_for(wait, 0.01)
        waiting = asyncio.create_task(caller.call_async(2, LONG))
        await asyncio.sleep(0)
        group.set(fleet.addresses[:1])
        assert await waiting == "a"

    asyncio.run(run())
    assert fleet.runs == [2]


def test_large_requests_are_copied_or_lent(fleet):
    for server in fleet.servers:
        server.runtime.serve("sum", verbline.Buffer, int, lambda data: sum(bytes(data)[::4096]))
    caller, data = fleet.group().caller("sum", verbline.Buffer, int), bytearray(b"\1" * (1 << 20))
    assert [caller.call(each, LONG) for each in 3 * [data, verbline.lend(data)]] == 6 * [256]
    data.clear()  # This raises while it is lent.


def test_a_close_ends_waits_and_the_last_caller_ends_the_endpoints(fleet):
    group = fleet.group()
    caller, members = group.caller("who", int, str), group.members()

    async def run():
        waiting = asyncio.create_task(group.wait_ready_async(4, LONG))
        await asyncio.sleep(0)
        group.close()
        with fails("closed"):
            await waiting

    asyncio.run(run())
    for use in (group.members, lambda: group.set([]), lambda: group.caller("who", int, str)):
        with fails("closed"):
            use()
    assert caller.call(0, LONG) in "abc"
    del caller
    eventually(lambda: [member.state for member in members] == 3 * ["closed"])


def test_closing_the_runtime_ends_a_groups_waits():
    async def run():
        runtime = verbline.Runtime(connect_timeout=None)
        group = runtime.group([])
        waits = [
            group.wait_ready_async(),
            group.stream_async("s", int, int),
            group.caller("c", int, int).call_async(0),
        ]
        tasks = [asyncio.create_task(wait) for wait in waits]
        await asyncio.sleep(0)
        with contextlib.suppress(verbline.Error):
            await runtime.close_async(0)
        return [error.code for error in await asyncio.gather(*tasks, return_exceptions=True)]

    assert asyncio.run(run()) == 3 * ["closed"]


def test_bad_arguments_are_refused_and_change_nothing(fleet):
    group = fleet.group()
    for words, use in {
        "least_busy": lambda: fleet.client.group([], balance="random"),
        "resolve_every": lambda: fleet.client.group([], resolve_every=0),
        "members": lambda: group.wait_ready(-1),
        "seconds": lambda: fleet.servers[0].runtime.drain(-1),
    }.items():
        with fails("bad_config", words):
            use()
    with fails("bad_address"):
        group.set(["carrier-pigeon://loft"])
    with pytest.raises(verbline.Error, match="4,?096"):
        group.set(f"shm://{number}" for number in range(4097))
    with pytest.raises(TypeError, match="list of addresses"):
        group.set(fleet.addresses[0])
    with pytest.raises(TypeError, match="affinity"):
        group.caller("who", int, str).call(0, affinity=0)
    assert names(group) == ["a", "b", "c"]
