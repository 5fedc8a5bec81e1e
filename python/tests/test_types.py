"""What can be sent, and what happens to what cannot."""

import ctypes
import enum
import functools
import gc
import pickle
import weakref
from dataclasses import InitVar, dataclass, field, make_dataclass
from decimal import Decimal
from typing import Annotated

import numpy
import pytest
from conftest import BIN, LONG, eventually, fails, listening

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
    assert through(pair, list[float], numpy.arange(2, dtype="f4")) == [0, 1]
    assert through(pair, bytes, numpy.arange(3, dtype="u1"), str) == "\0\1\2"


def test_signatures_are_those_of_cpp():
    assert compiled(Everything)[0].signature == (
        "Everything{small: int8, wide: uint64, ratio: float32, flag: bool, "
        "colour: enum Colour: uint8{red = 1}, pair: array<string, 2>, "
        "tree: test.Tree{label: optional<string>, branches: vector<test.Tree>}}"
    )
    assert compiled(Point)[0].signature == "test.Point{x: float64, tag: uint8}"


def structure(name, *fields, base=ctypes.Structure, **attributes):
    return type(name, (base,), {"_fields_": list(fields), **attributes})


Side = enum.IntEnum("Side", {"BUY": 1, "SELL": 2, "SHORT": 3})
Level = structure("Level", ("venue", ctypes.c_uint8), ("price", ctypes.c_double))


class Quote(ctypes.Structure):
    _fields_ = [
        ("symbol", ctypes.c_char * 3),
        ("side", ctypes.c_uint8),
        ("levels", Level * 2),
        ("firm", ctypes.c_bool),
    ]
    side: Side


def test_a_structure_matches_the_cpp_struct_with_the_same_members(start, address):
    with verbline.Runtime() as runtime:
        server = runtime.connect(listening(start(BIN / "python_types_peer", address)))
        sent = Quote(b"abc", Side.BUY, (Level(1, 1.5), Level(2, 2.5)), True)
        turned = Quote(b"abc", Side.SELL, (Level(2, 2.5), Level(1, 1.5)), True)
        quotes = server.caller("turn", list[Quote], list[Quote]).call([sent, turned], LONG)
        assert list(map(bytes, quotes)) == [bytes(turned), bytes(sent)]

        newer = structure("Quote", ("size", ctypes.c_int), base=Quote, message_required=4)
        [quote] = server.caller("turn", list[newer], list[newer]).call([newer(b"x", 1, size=7)], LONG)
        assert (quote.symbol, quote.side, quote.size) == (b"x", Side.SELL, 0)

        renumbered = enum.IntEnum("Side", {"SELL": 1, "BUY": 2})
        other = structure("Quote", *Quote._fields_, __annotations__={"side": renumbered})
        with fails("type_mismatch", 'enumerator "buy"'):
            server.caller("turn", list[other], list[other]).call([], LONG)


def test_a_structure_sends_its_values_and_no_padding(pair):
    sent = Point.from_buffer_copy(b"\xee" * 16)
    sent.x, sent.tag = 0, 7
    assert bytes(through(pair, Point, sent)) == bytes(8) + b"\7" + bytes(7)
    same = make_dataclass(
        "Same", [("x", float), ("tag", verbline.uint8)], namespace={"message_name": "test.Point"}
    )
    assert through(pair, Point, sent, same) == same(0, 7)
    assert compiled(verbline.RemoteMemory)[0].signature.count("uint64") == 3


def test_a_structure_with_an_address_or_an_unclear_layout_is_refused():
    either = structure("Either", ("whole", ctypes.c_int), base=ctypes.Union)
    addresses = (ctypes.c_char_p, ctypes.c_wchar_p, ctypes.c_void_p, ctypes.py_object, ctypes.CFUNCTYPE(None))
    for ctype in (*addresses, ctypes.POINTER(Point), either, ctypes.c_longdouble, ctypes.c_int.__ctype_be__):
        inner = structure("Inner", ("field", ctype))
        for kind in (inner, structure("Outer", ("all", inner * 2)), structure("Derived", base=inner)):
            with pytest.raises(TypeError, match="not a message type"):
                compiled(kind)
    with pytest.raises(TypeError, match="bit-field"):
        compiled(structure("Flags", ("urgent", ctypes.c_int, 1)))
    with pytest.raises(TypeError, match="big-endian"):
        compiled(structure("Foreign", ("number", ctypes.c_int), base=ctypes.BigEndianStructure))


def test_names_are_compared(pair):
    def payment(*names):
        return make_dataclass("Payment", [(name, int) for name in names])

    before, renamed = payment("payer", "payee"), payment("source", "payee")
    assert through(pair, before, before(1, 2), renamed) == renamed(1, 2)
    for index, (sent, received, words) in enumerate(
        [
            (before, payment("payee", "payer"), 'field "payee"'),
            (make_dataclass("Other", [("payer", int), ("payee", int)]), before, "not named Payment"),
            (enum.IntEnum("Command", {"red": 1}), Colour, "takes enum Colour"),
            (enum.IntEnum("Colour", {"RED": 2}), Colour, 'enumerator "red"'),
        ]
    ):
        with pair.server.mailbox(f"names{index}", received), fails("type_mismatch", words):
            outbox = pair.endpoint.outbox(f"names{index}", sent)
            outbox.send(sent(1, 2) if hasattr(sent, "__match_args__") else next(iter(sent)))
            outbox.flush(LONG)


@pytest.mark.parametrize("options", [{}, {"frozen": True}, {"slots": True}, {"kw_only": True}])
def test_a_dataclass_is_not_initialised_again(pair, options):
    @dataclass(**options)
    class Price:
        cents: int
        scale: InitVar[int]
        text: str = field(init=False)

        def __post_init__(self, scale):
            object.__setattr__(self, "cents", self.cents * scale)
            object.__setattr__(self, "text", f"{self.cents} cents")

    price = Price(cents=5, scale=100)
    assert through(pair, Price, price) == price


def test_what_a_dataclass_would_lose_is_refused(pair):
    @dataclass
    class Derived(First):
        dry_run: bool

    @dataclass
    class Total:
        count: int

        def __post_init__(self):
            self.twice = 2 * self.count

    class Spare:
        __slots__ = ("twice",)

    slotted = make_dataclass("Slotted", [("count", int)], bases=(Total, Spare), slots=True)
    for kind, value, words in [
        (First, Derived(1, True), "exactly First"),
        (Total, Total(1), "Total.twice is not a field"),
        (slotted, slotted(1), "Slotted.twice is not a field"),
    ]:
        with pytest.raises(TypeError, match=words):
            pair.endpoint.outbox("unused", kind).send(value)
    with pytest.raises(TypeError, match="built-in type"):
        compiled(make_dataclass("Table", [("name", str)], bases=(dict,)))
    with pytest.raises(TypeError, match="setter"):
        compiled(type("Checked", (First,), {"id": property(lambda _: 1, lambda _, __: None)}))

    class Declared(Total):
        message_omitted = ("twice",)

        @functools.cached_property
        def thrice(self):
            return 3 * self.count

    value = Declared(1)
    assert value.thrice == 3
    assert vars(through(pair, Declared, value)) == {"count": 1}


def test_a_number_arrives_as_the_same_member_of_an_enum(pair):
    access = enum.IntFlag("Access", {"read": 1, "write": 2})
    assert through(pair, Colour, 1) is Colour.red
    assert through(pair, access, access.read | access.write) == 3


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
        (list[int], (1, 2), TypeError),
        (list[None], [1], TypeError),
        (float, 2**53 + 1, ValueError),
        (float, Decimal("0.1"), ValueError),
        (Colour, 99, ValueError),
        (Colour, Side.BUY, TypeError),
        (Quote, Quote.from_buffer_copy(b"\2" * ctypes.sizeof(Quote)), ValueError),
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
    for kind in (dict, object, list, tuple, dict[str, object], Annotated[int, "int7"]):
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
        through(pair, enum.IntEnum("Colour", {"blue": 2}), 2, Colour)


def test_a_large_array_is_lent_until_confirmed_and_received_without_a_copy(pair):
    outbox = pair.endpoint.outbox("arrays", verbline.Buffer)
    array = numpy.zeros(1 << 20)
    outbox.send(verbline.lend(array))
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


@pytest.mark.parametrize(
    "values",
    [numpy.array([2**53 + 1]), numpy.array([1 + 2j]), numpy.ones((2, 1)), numpy.ma.array([1.0], mask=[True])],
)
def test_numpy_values_that_a_float_would_change_are_refused(pair, values):
    with pytest.raises((TypeError, ValueError)):
        pair.endpoint.outbox("floats", list[float]).send(values)
