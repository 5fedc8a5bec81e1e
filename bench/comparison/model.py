"""What is measured, and the form of the results."""

import math
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import Literal, TypedDict

Transport = Literal["rdma", "shm", "tcp"]
Unit = Literal["per_second", "us", "percent", "count", "bytes_per_second"]

# What one run gave. "value" ranks the modes; a program that runs for a count gives its "pace" a second.
# The runner adds its "round".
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
    one_core: bool = False  # both sides share the server's first core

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


class Comparison(TypedDict):
    """Of the pair of runs whose ratio is the median, so that `ratio` is `ours` over `theirs`."""

    ours: float
    theirs: float
    ratio: float
    interval: list[float]  # holds the true median with 95% confidence; empty for fewer than six pairs
    pairs: int


def is_rate(unit: Unit) -> bool:
    return unit.endswith("per_second")


def median_interval(ordered: list[float]) -> list[float]:
    """By the sign test, which assumes nothing about the distribution."""
    count = len(ordered)
    outside = 0
    while sum(math.comb(count, below) for below in range(outside + 1)) <= 0.025 * 2**count:
        outside += 1
    return [ordered[outside - 1], ordered[-outside]] if outside else []


def compare(ours: Outcome, theirs: Outcome, figure: str = "value") -> Comparison | None:
    """Pairs the runs of each round, since the machine's speed drifts from one to the next."""
    their_rounds = {run["round"]: run[figure] for run in theirs["runs"]}
    pairs = [
        (run[figure], their_rounds[run["round"]]) for run in ours["runs"] if run["round"] in their_rounds
    ]
    if not pairs:
        return None
    pairs.sort(key=lambda pair: pair[0] / pair[1])
    ratios = [our / their for our, their in pairs]
    middle = len(pairs) // 2
    return Comparison(
        ours=pairs[middle][0],
        theirs=pairs[middle][1],
        ratio=ratios[middle],
        interval=median_interval(ratios),
        pairs=len(pairs),
    )


class CaseResult(TypedDict):
    place: str
    kind: str
    amount: int
    unit: Unit
    outcomes: dict[str, Outcome]
    absent: dict[str, str]  # contenders without a figure, and why
    ratios: dict[str, float]  # of verbline to each other contender


def against_best(
    case: CaseResult, peers: Iterable[str], figure: str = "value"
) -> tuple[str, Comparison] | None:
    """The peer beside which verbline does worst."""
    outcomes = case["outcomes"]
    if "verbline" not in outcomes:
        return None
    compared = [
        (peer, found) for peer in peers if (found := compare(outcomes["verbline"], outcomes[peer], figure))
    ]
    compared.sort(key=lambda each: each[1]["ratio"], reverse=not is_rate(case["unit"]))
    return compared[0] if compared else None


class PlaceResult(TypedDict):
    title: str
    transport: Transport
    machine: str
    versions: str
    date: str


class Results(TypedDict):
    places: dict[str, PlaceResult]
    cases: dict[str, CaseResult]
