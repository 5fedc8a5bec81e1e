"""Containers, unions, arrays, codecs and pickles."""

import collections
import dataclasses
import enum
import fractions
from typing import Annotated, Literal, NamedTuple, NewType, NotRequired, TypedDict

import numpy
import pytest

import verbline

UserId = NewType("UserId", int)


class Point(NamedTuple):
    x: float
    tags: frozenset[str]


class Options(TypedDict):
    name: str
    seed: NotRequired[int | None]


class Colour(enum.Enum):
    RED = "red"


class Level(enum.Enum):
    LOW = 1


class Access(enum.Flag):
    READ = 1
    WRITE = 2


@dataclasses.dataclass
class Batch:
    step: int
    layers: dict[str, list[numpy.ndarray]]


@pytest.fixture
def channel():
    with verbline.Runtime(secret="sesame") as runtime:
        peer = runtime.connect(runtime.listen("127.0.0.1:0").address)

        def open_both(sent, received=None):
            mailbox = runtime.mailbox("box", received or sent)
            return peer.outbox("box", sent), mailbox

        yield open_both


@pytest.mark.parametrize(
    ("hint", "values", "refused"),
    [
        (dict[str, int], [{}, {"b": 1, "a": 2}], [{1: 1}, [("a", 1)]]),
        (collections.OrderedDict[int, str], [collections.OrderedDict([(2, "a"), (1, "")])], [None]),
        (set[int], [set(), {1, 5}], [[1]]),
        (set[frozenset[tuple[int, ...]]], [{frozenset({(1, 2)})}], [[1]]),
        (Access, [Access(0), Access.READ | Access.WRITE], [3]),
        (verbline.float32 | float, [0.1], ["a"]),
        (tuple[int, str], [(1, "a")], [(1,), [1, "a"]]),
        (tuple[()], [()], [(1,)]),
        (tuple[float, ...], [(), (1.5, 2.5)], [[1.5]]),
        (Point, [Point(1.5, frozenset("ab"))], [(1.5, frozenset())]),
        (
            Options,
            [{"name": ""}, {"name": "a", "seed": None}, {"name": "a", "seed": 0}],
            [{}, {"name": "", "z": 1}],
        ),
        (float | int | str | None, [1, 1.0, "1", None], [b""]),
        (list[int] | list[str], [[1], ["a"], []], [[1, "a"]]),
        (Literal["a", 2, None], ["a", 2, None], ["b", 2.0]),
        (Colour, [Colour.RED], ["red", 1]),
        (Level, [Level.LOW], [1]),
        (UserId, [7], ["7"]),
        (Annotated[int, {"doc": "no hash"}, "uint8"], [255], [256]),
    ],
)
def test_a_value_arrives_equal_or_is_refused(channel, hint, values, refused):
    outbox, mailbox = channel(hint)
    for value in refused:
        with pytest.raises((TypeError, ValueError, OverflowError)):
            outbox.send(value)
    for value in values:
        outbox.send(value)
        arrived = mailbox.receive(5)
        assert arrived == value and type(arrived) is type(value)


def test_the_order_of_a_union_counts(channel):
    outbox, _mailbox = channel(int | str, str | int)
    with pytest.raises(verbline.Error) as raised:
        outbox.send(1)
        outbox.flush(5)
    assert raised.value.code == "type_mismatch"


def test_a_repeated_key_is_malformed(channel):
    class Twin(str):
        __hash__ = object.__hash__

    outbox, mailbox = channel(dict[str, int])
    outbox.send({Twin("a"): 1, Twin("a"): 2})
    with pytest.raises(verbline.Error, match="does not decode"):
        mailbox.receive(5)


def test_arrays_arrive_with_their_dtype_and_shape(channel):
    outbox, mailbox = channel(numpy.ndarray)
    for array in [
        numpy.arange(60_000.0).reshape(200, 300).T,
        numpy.empty((0, 3), "int8"),
        numpy.array(7),
        numpy.array(["2027-01-04"], "datetime64[ms]"),
        numpy.array(["ab", "c"]),
        numpy.arange(3, dtype=">u2"),
    ]:
        outbox.send(array)
        arrived = mailbox.receive(5)
        assert (arrived.dtype, arrived.shape) == (array.dtype, array.shape) and (arrived == array).all()
        assert arrived.flags.writeable
    for refused in numpy.array([object()]), numpy.zeros(1, "i1,i4"), numpy.ma.ones(1), [1]:
        with pytest.raises(TypeError):
            outbox.send(refused)


@pytest.mark.parametrize(
    ("dtype", "shape"), [("object", [1]), ("i4,i4", [1]), ("int64", [2]), ("int64", [-1, -1])]
)
def test_a_forged_array_is_malformed(channel, dtype, shape):
    forged = dataclasses.make_dataclass(
        "Forged",
        [("dtype", str), ("shape", list[int]), ("data", verbline.Buffer)],
        namespace={"message_name": "verbline.Tensor"},
    )
    outbox, mailbox = channel(forged, numpy.ndarray)
    outbox.send(forged(dtype, shape, bytes(8)))
    with pytest.raises(verbline.Error, match="does not decode"):
        mailbox.receive(5)


def test_an_error_names_the_field(channel):
    outbox, _mailbox = channel(Batch)
    with pytest.raises(TypeError, match=r"^Batch.layers\['ffn'\]\[1\]: expected a numpy.ndarray, not str"):
        outbox.send(Batch(1, {"ffn": [numpy.ones(1), "oops"]}))


def test_a_message_lands_whole_or_not_at_all(channel):
    outbox, mailbox = channel(Batch)
    outbox.send(verbline.lend(Batch(7, {"a": [numpy.ones(9000), numpy.ones(2)]})))
    first = numpy.zeros(9000)
    with pytest.raises(ValueError, match=r"target.layers\['a'\]\[1\]"):
        mailbox.receive_into(Batch(0, {"a": [first, numpy.zeros(3)]}), 5)
    assert not first.any()
    landed = mailbox.receive_into(Batch(0, {"a": [first, numpy.zeros(2)]}), 5)
    assert landed.step == 7 and landed.layers["a"][0] is first and first.all()


def test_a_codec_makes_a_message_type(channel):
    verbline.register_codec(
        fractions.Fraction,
        "fraction",
        lambda value: str(value).encode(),
        lambda data: fractions.Fraction(data.decode()),
    )
    outbox, mailbox = channel(fractions.Fraction)
    outbox.send(fractions.Fraction(1, 3))
    assert mailbox.receive(5) == fractions.Fraction(1, 3)


def test_a_pickle_needs_a_proved_peer(channel):
    with verbline.Runtime() as unguarded, pytest.raises(verbline.ConfigError, match="secret"):
        unguarded.serve("run", list[verbline.Pickled], int, len)
    outbox, mailbox = channel(verbline.Pickled)
    outbox.send({"colour": Colour.RED, "array": numpy.arange(50_000)})
    arrived = mailbox.receive(5)
    assert arrived["colour"] is Colour.RED and arrived["array"][-1] == 49_999


def test_pages_and_extents_come_from_any_integers():
    cache, ours = numpy.arange(8, dtype="uint8").repeat(16), numpy.zeros(128, "uint8")
    with verbline.Runtime() as runtime, runtime.share(cache, "read_write") as share:
        peer = runtime.connect(runtime.listen("127.0.0.1:0").address)
        peer.read_pages(ours, share.remote, range(2), numpy.array([3, 0, 7], "int16")[::-2], 16).wait(5)
        peer.read(ours, share.remote, numpy.array([[32], [80], [16]], "uint8").T, timeout=5).wait()
        peer.write_pages(ours, share.remote, [0], [1], 16).wait(5)
        for pages in numpy.array([-1], "int8"), numpy.ones(1), [1, 2], [2**63]:
            with pytest.raises((TypeError, ValueError)):
                peer.read_pages(ours, share.remote, [0], pages, 16)
    assert list(ours[:64:16]) == [7, 3, 5, 0] and cache[16] == 7


@pytest.mark.parametrize("hint", [set[set[int]], dict[verbline.float32, int], set[tuple[int, list[int]]]])
def test_keys_that_could_not_arrive_are_refused_when_declared(channel, hint):
    with pytest.raises(TypeError, match="a key or a member of a set"):
        channel(hint)
