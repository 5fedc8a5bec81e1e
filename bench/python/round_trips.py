"""Blocking round trips a second, one at a time. Each side sends and receives on its main thread."""

import time
from argparse import Namespace
from collections.abc import Callable
from typing import Any

import zmq
from common import listening, parse, report

import verbline

Send = Callable[[bytes], Any]
Receive = Callable[[], Any]


def answer(send: Send, receive: Receive) -> None:
    while message := receive():
        send(message)


def ask(options: Namespace, send: Send, receive: Receive) -> None:
    message = bytes(options.size)

    def rate(seconds: float) -> float:
        count, start = 0, time.perf_counter()
        while (elapsed := time.perf_counter() - start) < seconds or count == 0:
            send(message)
            if receive() != message:
                raise RuntimeError("an answer was damaged")
            count += 1
        return count / elapsed

    rate(options.warmup)
    report(rate(options.seconds))
    send(b"")


def with_verbline(options: Namespace) -> None:
    with verbline.Runtime() as runtime:
        mailbox = runtime.mailbox("pipe", bytes)
        if options.role == "serve":
            runtime.listen(f"tcp://{options.address}")
            listening()
            first, client = mailbox.receive_from()
            send = client.outbox("pipe", bytes).send
            send(first)
            answer(send, mailbox.receive)
        else:
            ask(
                options,
                runtime.connect(f"tcp://{options.address}").outbox("pipe", bytes).send,
                mailbox.receive,
            )


def with_zeromq(options: Namespace) -> None:
    serves = options.role == "serve"
    kind = zmq.PAIR if options.library == "zeromq" else zmq.REP if serves else zmq.REQ
    with zmq.Context() as context, context.socket(kind) as socket:
        send = super(zmq.Socket, socket).send  # Socket.send is a wrapper in Python around this
        if serves:
            socket.bind(f"tcp://{options.address}")
            listening()
            answer(send, socket.recv)
        else:
            socket.connect(f"tcp://{options.address}")
            ask(options, send, socket.recv)


if __name__ == "__main__":
    given = parse(["verbline", "zeromq", "zeromq-req"], __doc__)
    (with_verbline if given.library == "verbline" else with_zeromq)(given)
