"""What can be sent, and what happens to what cannot."""

import ctypes
import enum
import gc
import pickle
import weakref
from dataclasses import dataclass, field
from typing import Annotated

import numpy
import pytest
from conftest import LONG, eventually, fails

import verbline
from verbline.types import compiled


class Colour(enum.IntEnum):
    red = 1


class Point(ctypes.Structure):
    message_name = "test.Point"
    _fields_ = [("x", ctypes.c_double), ("tag", ctypes.c_uint8)]


@dataclass
class Tree:
    message_name = "test.Tree"
    label: str | None
    branches: list["Tree"]


@dataclass(frozen=True, kw_only=True)
class Everything:
    small: verbline.int8
    wide: verbline.uint64
    ratio: verbline.float32
    flag: bool
    colour: Annotated[Colour, "uint8"]
    pair: Annotated[list[bytes], 2]
    tree: Tree


@dataclass
class First:
    message_name = "test.Item"
    id: int


@dataclass
class Second:
    message_name = "test.Item"
    message_required = 1
    id: int
    tags: list[str] = field(default_factory=lambda: ["plain"])


EVERYTHING = Everything(
    small=-128,
    wide=2**64 - 1,
    ratio=0.5,
    flag=True,
    colour=Colour.red,
    pair=[b"", b"x"],
    tree=Tree(None, [Tree("é", [])]),
)


def through(pair, sent_as, value, received_as=None):
    with pair.server.mailbox("box", received_as or sent_as) as mailbox:
        pair.endpoint.outbox("box", sent_as).send(value)
        return mailbox.receive(LONG)


def test_values_arrive_equal(pair):
    for kind, value in [
        (int, -(2**63)),
        (float, 1e300),
        (bool, False),
        (str, ""),
        (str, "é" * 100_000),
        (bytes, b"\0" * 70_000),
        (list[int], []),
        (list[int], [1, -2]),
        (list[list[bool]], [[True], []]),
        (int | None, None),
        (Everything, EVERYTHING),
        (list[First], [First(1)]),
    ]:
        assert through(pair, kind, value) == value
    assert through(pair, Point, Point(1.5, 7)).tag == 7
    assert through(pair, bytes, numpy.arange(3, dtype="u1"), str) == "\0\1\2"


def test_signatures_are_those_of_cpp():
    assert compiled(Everything).signature == (
        "struct{int8, uint64, float32, bool, enum<uint8>, array<string, 2>, "
        "test.Tree{optional<string>, vector<test.Tree>}}"
    )
    assert compiled(Point).signature == "test.Point(size 16, alignment 8)"


def test_fields_can_be_appended_on_either_side(pair):
    assert through(pair, First, First(1), Second) == Second(1, ["plain"])
    assert through(pair, list[Second], [Second(2, ["x"])], list[First]) == [First(2)]
    pair.server.serve("grow", Second, Second, lambda item: Second(item.id + len(item.tags)))
    assert pair.endpoint.caller("grow", First, First).call(First(1), LONG) == First(2)


def test_a_bad_value_raises_and_leaves_the_outbox_usable(pair):
    loop = Tree(None, [])
    loop.branches.append(loop)
    for kind, bad, error in [
        (int, "1", TypeError),
        (int, 1.0, TypeError),
        (int, 2**63, OverflowError),
        (verbline.uint8, -1, OverflowError),
        (verbline.int8, 128, OverflowError),
        (str, b"x", TypeError),
        (str, "\ud800", UnicodeError),
        (bytes, "x", TypeError),
        (bool, 1, TypeError),
        (verbline.float32, 1e300, OverflowError),
        (list[int], iter([1]), TypeError),
        (verbline.Buffer, numpy.array([None]), TypeError),
        (list[str], "abc", TypeError),
        (Annotated[list[int], 2], [1], ValueError),
        (First, Second(1), TypeError),
        (Point, b"x" * 16, TypeError),
        (Tree, loop, ValueError),
        (verbline.Buffer, numpy.zeros((9, 9))[:, 0], ValueError),
    ]:
        outbox = pair.endpoint.outbox("unused", kind)
        with pytest.raises(error):
            outbox.send(bad)
        assert (outbox.sent, outbox.error) == (0, None)
    for kind in (dict, object, list, tuple[int], int | str, Annotated[int, "int7"]):
        with pytest.raises(TypeError, match="not a message type"):
            pair.server.mailbox("unused", kind)


def test_another_type_is_refused_and_bad_bytes_cost_one_message(pair):
    mailbox = pair.server.mailbox("texts", str)
    wrong = pair.endpoint.outbox("texts", int)
    with fails("type_mismatch", "takes string, not int64") as failure:
        wrong.send(1)
        wrong.flush(LONG)
    assert pickle.loads(pickle.dumps(failure.error)).code is verbline.Errc.type_mismatch

    outbox = pair.endpoint.outbox("texts", bytes)
    for message in (b"before", b"\xff", b"after"):
        outbox.send(message)
    outbox.flush(LONG)
    assert mailbox.drain() == ["before"]
    with fails("malformed", "utf-8"):
        mailbox.drain()
    assert mailbox.drain() == ["after"]
    with fails("malformed", "Colour"):
        through(pair, enum.IntEnum("Other", {"blue": 2}), 2, Colour)


def test_a_large_array_is_lent_until_confirmed_and_received_without_a_copy(pair):
    outbox = pair.endpoint.outbox("arrays", verbline.Buffer)
    array = numpy.zeros(1 << 20)
    outbox.send(array)
    array[5] = 7  # its mailbox does not exist yet, so only a copy would miss this
    alive = weakref.ref(array)
    del array
    gc.collect()
    assert alive() is not None

    buffer = pair.server.mailbox("arrays", verbline.Buffer).receive(LONG)
    first, second = numpy.frombuffer(buffer), numpy.frombuffer(buffer.slice(40, 8))
    del buffer
    assert (len(first), first[5]) == (1 << 20, 7)
    second[0] = 8
    assert first[5] == 8
    eventually(lambda: alive() is None)
    assert bytes(through(pair, verbline.Buffer, b"")) == b""
