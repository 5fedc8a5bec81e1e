"""One-way messages a second. The server sends without end, and the other side counts for a while.

Up to 32 KiB they are bytes, and above that numpy arrays, which the receiver makes into arrays again.
An array is copied when it is sent, except by verbline-lent and zeromq. A library whose name ends in -records
sends a dataclass of four fields instead, which pyzmq pickles.
"""

import contextlib
import dataclasses
import logging
import pickle
import time
from argparse import Namespace
from collections.abc import Callable
from typing import Any

import numpy
import zmq
from common import listening, parse, report

import verbline

LARGE = 32 << 10


@dataclasses.dataclass
class Token:
    request: int
    text: str
    log_probability: float
    is_last: bool


TOKEN = Token(123_456, "word", -0.25, False)


def payload(size: int) -> Any:
    return numpy.ones(size, dtype="u1") if size > LARGE else bytes(size)


def time_receiver(options: Namespace, receive: Callable[[], list[Any]]) -> None:
    def rate(seconds: float) -> float:
        count, start = 0, time.perf_counter()
        while (elapsed := time.perf_counter() - start) < seconds or count == 0:
            messages = receive()
            count += len(messages)
            if options.size > LARGE:
                messages = [numpy.frombuffer(message, dtype="u1") for message in messages]
            if messages[-1] != TOKEN if options.records else len(messages[-1]) != options.size:
                raise RuntimeError("a message has the wrong size")
        return count / elapsed

    receive()
    rate(options.warmup)
    report(rate(options.seconds))


def with_verbline(options: Namespace) -> None:
    kind: Any = Token if options.records else verbline.Buffer if options.size > LARGE else bytes
    runtime = verbline.Runtime()
    if options.role == "serve":
        starts = runtime.mailbox("start", bool)
        runtime.listen(f"tcp://{options.address}")
        listening()
        send, message = starts.receive_from()[1].outbox("messages", kind).send, payload(options.size)
        if options.library == "verbline-lent":
            message = verbline.lend(message)
        if options.records:
            message = TOKEN
        with contextlib.suppress(verbline.Error):
            while True:
                send(message)
    else:
        mailbox = runtime.mailbox("messages", kind)
        runtime.connect(f"tcp://{options.address}").outbox("start", bool).send(True)
        time_receiver(options, lambda: mailbox.drain(None))
    logging.disable()  # of the abort that ends the stream
    with contextlib.suppress(verbline.Error):
        runtime.close(0)


def with_zeromq(options: Namespace) -> None:
    large = options.size > LARGE
    copies = not large or options.library == "zeromq-copied"
    socket = zmq.Context().socket(zmq.PUSH if options.role == "serve" else zmq.PULL)
    socket.hwm = 2 if large else 100_000 if options.library in ("zeromq-long", "zeromq-records") else 1000
    socket.linger = 0
    if options.role == "serve":
        socket.bind(f"tcp://{options.address}")
        listening()
        # Socket.send is a wrapper in Python around this.
        send, message = super(zmq.Socket, socket).send, payload(options.size)
        send(pickle.dumps(TOKEN) if options.records else message, 0, copies)
        socket.sndtimeo = 1000
        with contextlib.suppress(zmq.Again):
            while options.records:
                send(pickle.dumps(TOKEN, 5))
            while True:
                send(message, 0, copies)
    else:
        socket.connect(f"tcp://{options.address}")
        receive, batch = socket.recv, range(1 if large else 1000)
        if options.records:
            time_receiver(options, lambda: [pickle.loads(receive()) for _ in batch])
        else:
            time_receiver(options, lambda: [receive(0, not large) for _ in batch])


if __name__ == "__main__":
    ways = [
        "verbline",
        "verbline-lent",
        "verbline-records",
        "zeromq",
        "zeromq-long",
        "zeromq-copied",
        "zeromq-records",
    ]
    given = parse(ways, __doc__)
    given.records = given.library.endswith("-records")
    (with_verbline if given.library.startswith("verbline") else with_zeromq)(given)
