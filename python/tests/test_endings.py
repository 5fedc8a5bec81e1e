"""Nothing is lost in silence at an interrupt, a close, a fork or the exit."""

import asyncio
import gc
import queue
import signal
import subprocess
import sys
import textwrap
import threading

import pytest
from conftest import LONG, eventually, fails, nobody

import verbline


def fill(endpoint, kind, messages):
    outbox = endpoint.outbox("box", kind)
    for message in messages:
        outbox.send(message)
    outbox.flush(LONG)


class Interrupting:
    """Sends one Ctrl-C, just after the call that takes the messages."""

    def __init__(self, mailbox):
        self._mailbox, self._receiver = mailbox, mailbox._receiver
        mailbox._receiver = self

    def __getattr__(self, name):
        return getattr(self._receiver, name)

    def take(self, *arguments):
        taken = self._receiver.take(*arguments)
        self._mailbox._receiver = self._receiver
        signal.raise_signal(signal.SIGINT)
        return taken


@pytest.fixture
def ctrl_c():
    previous = signal.signal(signal.SIGINT, signal.default_int_handler)
    yield
    signal.signal(signal.SIGINT, previous)


@pytest.mark.parametrize("drain", [lambda box: box.drain(), lambda box: asyncio.run(box.drain_async())])
def test_an_interrupted_drain_keeps_its_messages_their_senders_and_their_turn(pair, ctrl_c, drain):
    mailbox = pair.server.mailbox("box", str)
    with verbline.Runtime(name="other") as other:
        fill(pair.endpoint, bytes, [b"a", b"b"])
        fill(other.connect(pair.server.listen("127.0.0.1:0").address), bytes, [b"c", b"d", b"\xff", b"e"])
    for _ in range(2):
        Interrupting(mailbox)
        with pytest.raises(KeyboardInterrupt):
            drain(mailbox)
    first = [mailbox.receive_from(0) for _ in range(3)]
    assert [(text, peer.peer_name) for text, peer in first] == [
        ("a", "client"),
        ("b", "client"),
        ("c", "other"),
    ]
    assert mailbox.drain() == ["d"]
    with fails("malformed"):
        mailbox.drain()
    assert mailbox.drain() == ["e"]


def test_the_drain_after_an_interrupt_gives_all_that_waits(pair, ctrl_c):
    mailbox = pair.server.mailbox("box", int)
    fill(pair.endpoint, int, [1, 2])
    Interrupting(mailbox)
    with pytest.raises(KeyboardInterrupt):
        mailbox.drain()
    fill(pair.endpoint, int, [3])
    mailbox.close()
    assert mailbox.drain() == [1, 2, 3]
    with fails("closed"):
        mailbox.drain()


def test_iteration_goes_on_after_an_exception(pair, ctrl_c):
    mailbox = pair.server.mailbox("box", str)
    fill(pair.endpoint, bytes, [b"lost", b"a", b"\xff", b"b", b"\xff", b"c"])
    mailbox.close()
    messages = iter(mailbox)
    Interrupting(mailbox)
    with pytest.raises(KeyboardInterrupt):
        next(messages)
    assert next(messages) == "a"
    with fails("malformed"):
        next(messages)
    assert next(messages) == "b"

    async def run():
        messages = aiter(mailbox)
        with fails("malformed"):
            await anext(messages)
        return [message async for message in messages]

    assert asyncio.run(run()) == ["c"]


def run_script(tmp_path, text, *arguments):
    (tmp_path / "script.py").write_text(textwrap.dedent(text))
    command = [sys.executable, tmp_path / "script.py", *arguments]
    return subprocess.run(command, capture_output=True, text=True, timeout=LONG, check=True)


def test_iteration_over_what_was_inherited_raises(tmp_path):
    script = """
        import asyncio, os, verbline
        async def read(source):
            return [message async for message in source]
        runtime = verbline.Runtime()
        runtime.accept("stream", int, int, lambda stream: stream.finish())
        peer = runtime.connect(runtime.listen("127.0.0.1:0").address)
        sources = peer.stream("stream", int, int), runtime.mailbox("box", int)
        if os.fork() == 0:
            for source in sources:
                for use in (list, lambda source: asyncio.run(read(source))):
                    try:
                        use(source)
                    except verbline.Error as error:
                        print(error.code, flush=True)
        else:
            assert os.wait()[1] == 0
    """
    assert run_script(tmp_path, script).stdout.split() == ["unsupported"] * 4


EXITING = """
    import atexit, multiprocessing, sys, threading
    def say(word):
        outbox.send(word)
    def after_main(word):
        threading.main_thread().join()
        if word == "first use":
            begin()
        say(word)
    def begin():
        global outbox
        import verbline
        outbox = verbline.Runtime().connect(sys.argv[1]).outbox("words", str)
    def main(word):
        atexit.register(say, "before")
        if word != "first use":
            begin()
        atexit.register(say, "after")
        threading.Thread(target=after_main, args=[word]).start()
    if __name__ == "__main__":
        if sys.argv[2] == "main":
            main(sys.argv[3])
        else:
            multiprocessing.get_context(sys.argv[2]).Process(target=main, args=[sys.argv[3]]).start()
"""


@pytest.mark.parametrize("process", ["main", "spawn", "fork", "forkserver"])
@pytest.mark.parametrize("word", ["thread", "first use"])
def test_the_runtime_outlasts_the_exit_code(tmp_path, process, word):
    with verbline.Runtime() as runtime:
        words = runtime.mailbox("words", str)
        assert (
            run_script(tmp_path, EXITING, runtime.listen("127.0.0.1:0").address, process, word).stderr == ""
        )
        heard = words.drain()
    # Only later Pythons run atexit in a child that was forked.
    assert heard == [word, "after", "before"] or (process.startswith("fork") and heard == [word])


def test_a_runtime_that_is_made_by_an_atexit_handler_delivers(tmp_path):
    script = """
        import atexit, sys
        @atexit.register
        def goodbye():
            global runtime
            import asyncio, verbline
            async def send():
                async with verbline.Runtime() as own:
                    own.connect(sys.argv[1]).outbox("words", str).send("async")
            asyncio.run(send())
            runtime = verbline.Runtime()
            runtime.connect(sys.argv[1]).outbox("words", str).send("left open")
    """
    with verbline.Runtime() as runtime:
        words = runtime.mailbox("words", str)
        assert run_script(tmp_path, script, runtime.listen("127.0.0.1:0").address).stderr == ""
        assert words.drain() == ["async", "left open"]


def losing():
    runtime = verbline.Runtime(connect_timeout=0.05)
    runtime.connect(nobody()).outbox("box", int).send(1)
    return runtime


def losses_in(caplog):
    return [record for record in caplog.records if record.levelname == "ERROR" and "lost" in record.message]


def test_a_close_raises_its_loss_once():
    async def leave(runtime):
        async with runtime:
            pass

    for close in (
        lambda runtime: runtime.close(),
        lambda runtime: runtime.close(0),
        lambda runtime: runtime.__exit__(None, None, None),
        lambda runtime: asyncio.run(runtime.close_async()),
        lambda runtime: asyncio.run(leave(runtime)),
    ):
        runtime = losing()
        with pytest.raises(verbline.Error):
            close(runtime)
        runtime.close()


def test_a_loss_that_cannot_be_raised_is_logged(caplog, tmp_path):
    with pytest.raises(KeyError), losing():
        raise KeyError
    assert len(losses_in(caplog)) == 1
    losing()
    gc.collect()
    assert len(losses_in(caplog)) == 2
    script = f"""
        import logging, verbline
        logging.basicConfig(level="ERROR")
        runtime = verbline.Runtime(connect_timeout=0.05)
        runtime.connect("{nobody()}").outbox("box", int).send(1)
    """
    assert "ERROR:verbline:closing a runtime lost messages" in run_script(tmp_path, script).stderr


@pytest.mark.parametrize("linger", [..., None, float("inf"), 1e300, 10**400], ids=lambda each: str(each)[:8])
def test_a_close_waits_for_a_listener_that_comes_later(linger):
    address = nobody()
    with (
        verbline.Runtime(connect_timeout=None if linger is ... else linger) as client,
        verbline.Runtime() as server,
    ):
        peer, mailbox = client.connect(address), server.mailbox("box", int)
        peer.outbox("box", int).send(1)
        peer.close(linger)
        closer = threading.Thread(target=client.close, args=[linger])
        closer.start()
        server.listen(address)
        assert mailbox.receive(LONG if linger is ... else linger) == 1
        closer.join()


@pytest.mark.parametrize("timeout", [float("inf"), 1e300, 10**400], ids=lambda each: str(each)[:8])
def test_a_very_long_timeout_is_no_limit(pair, timeout):
    pair.server.serve("call", int, bool, lambda _: verbline.current_request().remaining is None)
    caller = pair.endpoint.caller("call", int, bool)
    assert caller.call(0, timeout) and asyncio.run(caller.call_async(0, timeout))


@pytest.mark.parametrize("close", [lambda it: it.close(), lambda it: asyncio.run(it.close_async())])
def test_ctrl_c_ends_a_close(caplog, ctrl_c, monkeypatch, close):
    def pauses():
        while True:
            yield 0.001
            signal.raise_signal(signal.SIGINT)
            yield LONG

    monkeypatch.setattr("verbline._life._pauses", pauses)
    runtime = verbline.Runtime(connect_timeout=None)
    peer = runtime.connect(nobody())
    peer.outbox("box", int).send(1)
    with pytest.raises(KeyboardInterrupt):
        close(runtime)
    assert (peer.state, len(losses_in(caplog))) == ("failed", 1)


@pytest.mark.parametrize("is_async", [False, True])
def test_a_relay_that_closes_passes_on_what_it_has_confirmed(pair, is_async):
    mailbox = pair.server.mailbox("box", int)
    relay = verbline.Runtime()
    outbox = relay.connect(pair.server.listen("127.0.0.1:0").address).outbox("box", int)

    def forward(stream):
        eventually(lambda: not registration._parts)  # The close has begun.
        for number in stream:
            outbox.send(number)
        stream.finish()

    async def forward_async(stream):
        await asyncio.to_thread(forward, stream)

    registration = relay.accept("relay", int, int, forward_async if is_async else forward)
    peer = pair.client.connect(relay.listen("127.0.0.1:0").address)
    streams = [peer.stream("relay", int, int) for _ in range(3)]
    for index, stream in enumerate(streams):
        for number in range(100):
            stream.send(100 * index + number)
        stream.flush(LONG)
        stream.finish()
    relay.close()
    assert sorted(mailbox.drain()) == list(range(300))


def test_a_close_waits_for_no_idle_stream_and_not_for_its_own_handler(pair, monkeypatch):
    monkeypatch.setattr("verbline._life.PATIENCE", 100 * LONG)
    closed = queue.Queue()

    async def idle(stream):
        await stream.send_async(0)
        await stream.receive_async()

    pair.server.accept("idle", int, int, idle)
    pair.server.accept("close", int, int, lambda _: closed.put(pair.server.close()))
    with pair.endpoint.stream("idle", int, int) as stream:
        stream.receive(LONG)
        with pair.endpoint.stream("close", int, int):
            assert closed.get(timeout=LONG) is None


def test_sends_that_wait_together_keep_their_order(pair):
    mailbox = pair.server.mailbox("box", int, window_bytes=300)
    outbox = pair.endpoint.outbox("box", int, max_bytes=300)

    async def read():
        return [await mailbox.receive_async(LONG) for _ in range(1000)]

    async def main():
        return (await asyncio.gather(read(), *map(outbox.send_async, range(1000))))[0]

    assert asyncio.run(main()) == list(range(1000))


def test_a_send_from_a_finalizer_at_exit_raises_the_usual_error():
    script = """
        import verbline
        class Client:
            def __init__(self):
                self.runtime = verbline.Runtime()
                self.outbox = self.runtime.connect("shm://nobody-at-exit").outbox("box", int)
                self.error = verbline.Error
            def __del__(self):
                try:
                    self.outbox.send(1)
                except self.error:
                    print("refused")
        client = Client()
    """
    done = subprocess.run([sys.executable, "-c", textwrap.dedent(script)], capture_output=True, timeout=LONG)
    assert (done.returncode, done.stdout) == (0, b"refused\n")


def test_a_cancel_reaches_a_peer_that_has_stopped_reading(pair):
    streams = queue.Queue()
    release = threading.Event()
    pair.server.accept("talk", str, str, lambda stream: (streams.put(stream), release.wait(LONG)))
    near = pair.endpoint.stream("talk", str, str, window_bytes=1000)
    far = streams.get(timeout=LONG)
    while near.try_send("x" * 1000):
        pass
    near.cancel()
    eventually(lambda: far.error is not None)
    assert far.error.code == "cancelled"
    release.set()

    outbox = pair.endpoint.outbox("nowhere", int)
    outbox.send(1)
    outbox.cancel()
    with fails("cancelled"):
        outbox.flush(LONG)
