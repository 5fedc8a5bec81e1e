"""Topics: every subscriber gets every message, or is told what it has missed."""

import asyncio
import concurrent.futures
import dataclasses
import gc
import sys

import pytest
from conftest import LONG, both_ways, eventually, fails, listening

import verbline

PADDING = "x" * 1000
BEYOND_ANY_WINDOW = 20_000


@dataclasses.dataclass
class Event:
    number: int
    text: str = PADDING


def subscribed(pair, kind=Event):
    subscription = pair.endpoint.subscribe("events", kind)
    subscription.wait_subscribed(LONG)
    return subscription


def test_each_subscriber_gets_all_in_order_through_breaks_until_the_close(pair):
    topic = pair.server.topic("events", Event, when_slow="wait", max_bytes=100_000)
    first, second = subscribed(pair), subscribed(pair)
    assert topic.subscribers == 2

    async def read():
        return [event.number async for event in second]

    with concurrent.futures.ThreadPoolExecutor() as pool, topic:
        readers = [pool.submit(lambda: [event.number for event in first]), pool.submit(asyncio.run, read())]
        for number in range(5000):
            topic.publish(Event(number), LONG)
            if number % 1000 == 500:
                eventually(lambda breaks=number // 1000: pair.endpoint.stats.recoveries == breaks)
                pair.endpoint.wait_connected(LONG)
                pair.endpoint.replace_link()
    assert [reader.result() for reader in readers] == 2 * [list(range(5000))]
    assert (first.missed, second.missed) == (0, 0)
    with fails("closed"):
        topic.try_publish(Event(0))
    pair.server.topic("events", int)


@both_ways
def test_history_joins_the_live_stream(pair, way):
    topic = pair.server.topic("events", int, history=3)
    for number in range(10):
        way(topic, "publish")(number)
    subscription = pair.endpoint.subscribe("events", int)
    way(subscription, "wait_subscribed")(LONG)
    assert topic.try_publish(10)
    del topic
    gc.collect()
    assert list(subscription) == [7, 8, 9, 10]


def overrun(pair, when_slow):
    with pair.server.topic("events", Event, when_slow=when_slow, max_bytes=100_000, patience=0.01) as topic:
        subscription = subscribed(pair)
        for number in range(BEYOND_ANY_WINDOW):
            topic.publish(Event(number), LONG)
    return subscription


def test_a_slow_subscriber_is_cut_off_after_all_that_it_was_sent(pair):
    numbers = []
    with fails("too_slow"):
        for event in overrun(pair, verbline.WhenSlow.disconnect):
            numbers.append(event.number)
    assert numbers and numbers == list(range(len(numbers)))


def test_a_subscriber_that_skips_is_told_where_and_how_much(pair):
    subscription, last, received = overrun(pair, "skip"), -1, 0

    async def rest():
        return await subscription.receive_with_missed_async(LONG)

    while last != BEYOND_ANY_WINDOW - 1:
        event, missed = subscription.receive_with_missed(LONG) if received % 50 else asyncio.run(rest())
        assert event.number == last + 1 + missed
        last, received = event.number, received + 1
    assert subscription.missed == BEYOND_ANY_WINDOW - received > 0


def test_a_drain_counts_what_it_missed(pair):
    subscription, events = overrun(pair, "skip"), []
    with fails("closed"):
        while True:
            events += subscription.drain(LONG)
    assert subscription.missed == BEYOND_ANY_WINDOW - len(events) > 0


def test_a_publish_that_is_given_up_publishes_nothing_and_the_rest_keep_their_order(pair):
    topic = pair.server.topic("events", Event, when_slow="wait", max_bytes=10_000)
    subscription, count = subscribed(pair), 0
    with fails("timed_out", "events"):
        while True:
            topic.publish(Event(count), 0.2)
            count += 1

    async def publish_all():
        with topic:
            await asyncio.gather(*(topic.publish_async(Event(count + more)) for more in range(100)))

    async def run():
        nonlocal count
        with pytest.raises(TimeoutError):
            while True:
                await asyncio.wait_for(topic.publish_async(Event(count)), 0.2)
                count += 1
        publishing = asyncio.create_task(publish_all())
        numbers = [event.number async for event in subscription]
        await publishing
        return numbers

    assert asyncio.run(run()) == list(range(count + 100))


def test_a_buffer_is_copied_when_it_is_published(pair):
    topic = pair.server.topic("events", verbline.Buffer, history=1)
    early, data = subscribed(pair, verbline.Buffer), bytearray(b"a" * (1 << 20))
    topic.publish(data)
    data[:] = b"changed"
    for subscription in (early, subscribed(pair, verbline.Buffer)):
        assert bytes(subscription.receive(LONG)) == b"a" * (1 << 20)


def test_closing_or_dropping_a_subscription_unsubscribes_and_ends_its_wait(pair):
    topic = pair.server.topic("events", Event)
    closed, dropped = subscribed(pair), subscribed(pair)

    async def run():
        waiting = asyncio.create_task(closed.receive_async(LONG))
        await asyncio.sleep(0)
        closed.close()
        with fails("closed"):
            await waiting

    asyncio.run(run())
    eventually(lambda: topic.subscribers == 1)
    del dropped
    eventually(lambda: topic.subscribers == 0)


@both_ways
def test_a_subscription_that_is_refused_says_why(pair, way):
    with pair.server.topic("numbers", int), pair.server.topic("private", int, admit=["admin"]):
        for code, name, kind in [("type_mismatch", "numbers", str), ("refused", "private", int)]:
            subscription = pair.endpoint.subscribe(name, kind)
            with fails(code):
                way(subscription, "wait_subscribed")(LONG)
            with fails(code):
                list(subscription)


def test_bad_options_and_messages_are_refused():
    with verbline.Runtime(max_message_bytes=1 << 20) as runtime, runtime.topic("events", bytes) as topic:
        for option in ({"when_slow": "drop"}, {"history": -1}, {"max_bytes": 0}):
            with fails("bad_config", *option):
                runtime.topic("other", int, **option)
        with fails("mailbox_exists"):
            runtime.topic("events", int)
        with fails("too_large"):
            topic.publish(bytes(2 << 20))
        with pytest.raises(TypeError):
            topic.publish(1)


PUBLISHER = """if True:
    import sys, time, verbline
    runtime = verbline.Runtime()
    topic = runtime.topic("events", int)
    print(runtime.listen(sys.argv[1]).address, flush=True)
    while not topic.subscribers:
        time.sleep(0.002)
    for number in range(50_000):
        topic.publish(number)
    time.sleep(int(sys.argv[2]))
"""


def test_a_publisher_that_exits_delivers_what_it_published(address, start):
    with verbline.Runtime() as runtime:
        publisher = start(sys.executable, "-c", PUBLISHER, address, 0)
        subscription = runtime.connect(listening(publisher)).subscribe("events", int)
        assert [subscription.receive(LONG) for _ in range(50_000)] == list(range(50_000))
        assert publisher.wait(LONG) == 0


def test_a_killed_publisher_does_not_look_like_the_end_of_its_topic(address, start):
    with verbline.Runtime(recovery_timeout=None) as runtime:
        publisher = start(sys.executable, "-c", PUBLISHER, address, 600)
        subscription = runtime.connect(listening(publisher)).subscribe("events", int)
        subscription.receive(LONG)
        publisher.kill()
        with fails("peer_lost"):
            list(subscription)


def test_a_killed_subscriber_holds_up_nobody(address, start):
    subscriber = """if True:
        import sys, time, verbline
        subscription = verbline.Runtime().connect(sys.argv[1]).subscribe("events", str)
        time.sleep(600)
    """
    with verbline.Runtime(recovery_timeout=None) as runtime:
        topic = runtime.topic("events", str, when_slow="wait", max_bytes=10_000)
        process = start(sys.executable, "-c", subscriber, runtime.listen(address).address)
        eventually(lambda: topic.subscribers == 1)
        while topic.try_publish(PADDING):
            pass
        process.kill()
        for _ in range(BEYOND_ANY_WINDOW):
            topic.publish(PADDING, LONG)
        assert topic.subscribers == 0
        eventually(lambda: not runtime.endpoints())
