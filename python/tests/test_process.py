"""The package as a guest of the interpreter: the GIL, signals, exit and fork."""

import asyncio
import ctypes
import gc
import os
import signal
import subprocess
import sys
import textwrap
import threading
from pathlib import Path

import pytest
from conftest import BIN, LONG, eventually, listening

import verbline

SERVING = """
import asyncio, contextlib, multiprocessing, os, sys, threading, time, verbline
def ask(address):
    with verbline.Runtime() as own:
        caller = own.connect(address).caller("double", int, int)
        return caller.call(1, 60) + asyncio.run(caller.call_async(2, 60))
def serve():
    runtime = verbline.Runtime()
    runtime.serve("double", int, int, lambda number: 2 * number)
    address = runtime.listen("127.0.0.1:0").address
    caller = runtime.connect(address).caller("double", int, int)
    assert caller.call(1) == 2
    return runtime, address, caller
"""


def script(tmp_path, body):
    path = tmp_path / "script.py"
    indented = textwrap.indent(textwrap.dedent(body), "    ")
    path.write_text(
        f"{SERVING}if __name__ == '__main__':\n    runtime, address, caller = serve()\n{indented}"
    )
    return sys.executable, path


def test_holding_the_gil_past_recovery_timeout_keeps_the_endpoints(address):
    quick = {"heartbeat": 0.05, "link_timeout": 0.5, "recovery_timeout": 0.5}
    peer = f"""if True:
        import verbline, sys, time
        runtime = verbline.Runtime(**{quick})
        endpoint = runtime.connect(sys.argv[1])
        assert len(endpoint.caller("echo", verbline.Buffer, verbline.Buffer).call(bytes(1 << 20))) == 1 << 20
        print(endpoint.state, endpoint.stats.recoveries)
    """
    with verbline.Runtime(**quick) as runtime:
        runtime.serve("echo", verbline.Buffer, verbline.Buffer, lambda buffer: buffer)
        greeted = threading.Event()
        runtime.on_state_change(lambda *_: greeted.set())
        command = [sys.executable, "-c", peer, runtime.listen(address).address]
        with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as process:
            ctypes.PyDLL(None).sleep(4)  # a PyDLL keeps the GIL
            assert process.communicate(timeout=LONG)[0] == "connected 0\n"
        assert greeted.wait(LONG)


@pytest.mark.parametrize(
    "wait",
    [
        "runtime.mailbox('empty', int).receive()",
        "runtime.connect(address).caller('absent', int, int).call(1)",
        "box = runtime.mailbox('full', int); out = runtime.connect(address).outbox('full', int)\n"
        "while True: out.send(1)",
        "asyncio.run(runtime.mailbox('empty', int).receive_async())",
        "runtime.group([]).wait_ready()",
        "runtime.group([]).caller('double', int, int).call(1)",
        "topic = runtime.topic('quiet', int); runtime.connect(address).subscribe('quiet', int).receive()",
        "topic = runtime.topic('full', int, when_slow='wait', max_bytes=1000)\n"
        "unread = runtime.connect(address).subscribe('full', int)\nwhile True: topic.publish(1)",
    ],
)
def test_ctrl_c_ends_a_wait(start, tmp_path, wait):
    body = "threading.Timer(0.3, print, ['waiting'], {'flush': True}).start()\n"
    body += f"try:\n{textwrap.indent(wait, ' ')}\n"
    body += "except KeyboardInterrupt:\n print(caller.call(2), flush=True)\n"
    body += " with contextlib.suppress(verbline.Error):\n  runtime.close(0)"
    process = start(*script(tmp_path, body), preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL))
    assert process.stdout.readline() == "waiting\n"
    process.send_signal(signal.SIGINT)
    assert process.stdout.readline() == "4\n"
    assert process.wait(LONG) == 0


def test_leaving_with_everything_in_use_is_quiet_and_delivers_what_was_sent(tmp_path):
    with verbline.Runtime() as runtime:
        mailbox = runtime.mailbox("last", verbline.Buffer)
        body = f"""
            def busy():
                try:
                    while True:
                        caller.call(1)
                except verbline.Error:
                    time.sleep(100)
            async def hang(_):
                await asyncio.Future()
            runtime.serve("hang", int, int, hang)
            runtime.serve("pool", int, int, abs, workers=3)
            runtime.every(0.001, int)
            runtime.every(0.001, lambda: asyncio.run(asyncio.sleep(0)))
            runtime.after(600, int)
            group = runtime.group([address])
            group.on_change(int)
            assert group.caller("pool", int, int).call(-1) == 1
            topic = runtime.topic("news", int)
            news = runtime.connect(address).subscribe("news", int)
            news.wait_subscribed()
            for _ in range(3):
                threading.Thread(target=busy, daemon=True).start()
            parent = runtime.connect("{runtime.listen("127.0.0.1:0").address}")
            parent.outbox("last", verbline.Buffer).send(bytes(1 << 20))
        """
        for _ in range(5):
            done = subprocess.run(script(tmp_path, body), capture_output=True, timeout=LONG)
            assert (done.returncode, done.stderr) == (0, b"")
            assert len(mailbox.receive(LONG)) == 1 << 20


@pytest.mark.parametrize("method", ["fork", "spawn", "forkserver"])
def test_multiprocessing_children_make_runtimes_of_their_own(tmp_path, method):
    body = f"""
        with multiprocessing.get_context("{method}").Pool(2) as pool:
            assert pool.map(ask, [address] * 6) == [6] * 6
        assert caller.call(3) == 6
    """
    subprocess.run(script(tmp_path, body), check=True, timeout=LONG)


def test_leaving_while_a_handler_decodes_does_not_crash(tmp_path):
    body = """
        import dataclasses
        Item = dataclasses.make_dataclass("Item", [("number", int)])
        mailbox = runtime.mailbox("items", list[Item])
        outbox = runtime.connect(address).outbox("items", list[Item])
        for _ in range(20):
            outbox.send([Item(1)] * 50_000)
        threading.Thread(target=lambda: [0 for _ in mailbox], daemon=True).start()
        time.sleep(0.02)
    """
    for _ in range(5):
        subprocess.run(script(tmp_path, body), check=True, timeout=LONG)


def test_a_child_of_multiprocessing_delivers_what_it_sent(tmp_path):
    body = """
        def send():
            global own
            own = verbline.Runtime()
            own.connect(address).outbox("box", int).send(7)
        mailbox = runtime.mailbox("box", int)
        multiprocessing.get_context("fork").Process(target=send).start()
        assert mailbox.receive(30) == 7
    """
    subprocess.run(script(tmp_path, body), check=True, timeout=LONG)


def test_a_wait_in_a_signal_handler_does_not_strand_the_one_beneath(tmp_path):
    body = """
        import signal
        mailbox, outbox = runtime.mailbox("box", int), runtime.connect(address).outbox("box", int)
        signal.signal(signal.SIGALRM, lambda *_: (outbox.send(7), outbox.flush(), caller.call(1)))
        signal.setitimer(signal.ITIMER_REAL, 0.1)
        assert mailbox.receive() == 7
    """
    subprocess.run(script(tmp_path, body), check=True, timeout=LONG)


def test_a_forked_child_is_told_of_fork_and_exits_cleanly(tmp_path):
    body = """
        mailbox = runtime.mailbox("box", int)
        group, topic, timer = runtime.group([address]), runtime.topic("news", int), runtime.every(0.001, int)
        balanced, news = group.caller("double", int, int), runtime.connect(address).subscribe("news", int)
        news.wait_subscribed()
        if os.fork() == 0:
            for use in (
                lambda: caller.call(1), mailbox.receive, runtime.metrics, runtime.status, runtime.endpoints,
                lambda: runtime.drain(1), lambda: runtime.after(0, int), lambda: runtime.group([]),
                group.members, group.wait_ready, lambda: group.set([]), lambda: balanced.call(1),
                lambda: topic.publish(1), news.receive, news.wait_subscribed,
            ):
                try:
                    use()
                except verbline.Error as error:
                    print("fork" in str(error), flush=True)
            for handle in (group, topic, news, timer, runtime):
                handle.close()
            sys.exit(0)
        assert os.wait()[1] == 0 and caller.call(3) == balanced.call(3) == 6
        topic.publish(7)
        assert news.receive() == 7
    """
    done = subprocess.run(script(tmp_path, body), check=True, timeout=LONG, capture_output=True, text=True)
    assert done.stdout.split() == ["True"] * 15


def test_a_closed_or_collected_runtime_leaves_no_thread_or_descriptor(start):
    def held():
        gc.collect()
        return [len(list(Path("/proc/self", name).iterdir())) for name in ("task", "fd")]

    async def hang(_):
        pass

    def use():
        runtime = verbline.Runtime()
        runtime.connect(server).caller("echo", str, str).call("", LONG)
        with verbline.Runtime() as other:
            other.serve("a", int, int, abs)
            other.accept("b", int, int, hang)
            other.serve("c", int, int, abs, workers=3)
            other.every(0.001, int)
            other.after(LONG, asyncio.Event().wait)
            other.group([other.listen("127.0.0.1:0").address]).on_change(int)

    server = listening(start(BIN / "verbline-asio", "serve", f"shm://leaks-{os.getpid()}"))
    use()
    before = held()
    for _ in range(10):
        use()
    eventually(lambda: all(now <= then for now, then in zip(held(), before, strict=True)))
