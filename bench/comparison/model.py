"""What is measured, and the form of the results."""

import statistics
from collections.abc import Callable
from dataclasses import dataclass
from typing import Literal, TypedDict

Transport = Literal["rdma", "shm", "tcp"]
Unit = Literal["per_second", "us", "percent", "count"]

# What one run gave. "value" ranks the modes; a program that runs for a count gives its "pace" a second.
Figures = dict[str, float]


@dataclass(frozen=True)
class Place:
    name: str
    title: str
    transport: Transport
    server_ip: str = "127.0.0.1"
    one_host: bool = True
    emulated: bool = False
    devices: tuple[str, str] = ("", "")  # RDMA devices of the server and the client; empty: the tool's choice


@dataclass(frozen=True)
class Mode:
    """One way to run a contender. Its commands may use $PORT, and $SECS or $COUNT for the length of a run."""

    label: str
    server: str  # empty: none
    client: str
    read: Callable[[str, str], Figures]  # from the output of the client and of the server
    ready: str = ""  # what the server prints when it listens
    busy: tuple[int, int] = (1, 1)  # threads of the server and of the client
    pinned: bool = True  # on one host: each side keeps to its half of the cores

    @property
    def counted(self) -> bool:
        return "$COUNT" in self.client


@dataclass(frozen=True)
class Case:
    """One piece of work, which each contender does in each of its modes."""

    place: Place
    kind: str
    amount: int  # the size, or what the kind sweeps over
    unit: Unit
    contenders: dict[str, list[Mode]]
    least_seconds: float = 0
    most_repeats: int = 100
    guessed_pace: float = 0  # iterations a second, for a first run

    @property
    def name(self) -> str:
        return f"{self.place.name}/{self.kind}/{self.amount}"


class Outcome(TypedDict):
    """Of a contender in its best mode."""

    mode: str
    commands: list[str]
    oversubscribed: bool
    runs: list[Figures]
    median: Figures
    least: Figures
    most: Figures
    tried: dict[str, float | str]  # each mode's median, or why it failed


def ratio(ours: Outcome, theirs: Outcome, figure: str = "value") -> float:
    """The median over every pair of runs.

    A virtual machine's cores are near each other in one run and far apart in the next. Two medians may then
    come from different placements, whereas among the pairs the unequal ones cancel out.
    """
    return statistics.median(our[figure] / their[figure] for our in ours["runs"] for their in theirs["runs"])


class CaseResult(TypedDict):
    place: str
    kind: str
    amount: int
    unit: Unit
    outcomes: dict[str, Outcome]
    absent: dict[str, str]  # contenders without a figure, and why
    ratios: dict[str, float]  # of verbline to each other contender


class PlaceResult(TypedDict):
    title: str
    transport: Transport
    machine: str
    versions: str
    date: str


class Results(TypedDict):
    places: dict[str, PlaceResult]
    cases: dict[str, CaseResult]
