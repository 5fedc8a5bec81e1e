"""What verbline sets out to reach, and whether the results do."""

import operator
from dataclasses import dataclass
from typing import Literal, TypedDict

from .cases import RING_SIZES, SHM_RATE_SIZES, SIZES
from .in_python import ARRAY, SHUFFLED, SMALL_ARRAY
from .model import CaseResult, Results, Transport, against_best
from .ordinary import VALUE_SIZES
from .paged import EXTENTS, PAGE

MIB = 1 << 20
PERFTEST = ("ib_send_bw", "ib_read_bw")
SHM_RATES = {32: 20.0, **dict.fromkeys(RING_SIZES, 1.2)}  # times UCX's, where more than once
RELATIONS = {"≥": operator.ge, "≤": operator.le, "<": operator.lt}


@dataclass(frozen=True)
class Target:
    transport: Transport
    case: str  # without its place
    what: str
    relation: Literal["≥", "≤", "<"]
    limit: float
    peers: tuple[str, ...] = ()  # the limit is on the ratio to the best of these; none: on the figure itself
    figure: str = "value"
    over: str = ""  # or on the ratio to this other figure of the same runs


def socket_targets(transport: Transport) -> list[Target]:
    return [
        Target(transport, "counts/32", "instructions a message, send plus receive", "≤", 60),
        Target(transport, "counts/32", "frames a message", "≤", 0.01, figure="frames"),
        Target(transport, "counts/32", "allocations a message", "≤", 0, figure="allocations"),
        Target(transport, "lone-counts/32", "instructions a lone message, both sides", "≤", 600),
        Target(transport, "call-counts/32", "instructions a call", "≤", 400),
        Target(transport, "group-calls/32", "calls through a group", "≥", 0.9, ("verbline, plain Caller",)),
        Target(transport, "one-core/32", "blocking calls on one core", "≥", 0.7, ("socket",)),
        Target(transport, "idle/1000", "CPU of 1,000 idle endpoints, % of a core", "<", 1),
        Target(transport, f"beside/{MIB}", "round trip beside bulk, in its KiB", "≤", 512, figure="kib"),
        Target(transport, f"beside/{MIB}", "share of its rate that bulk keeps", "≥", 0.9, figure="share"),
    ]


def page_targets(transport: Transport, peer: str, limit: float) -> list[Target]:
    return [
        target
        for way in ("read", "write")
        for target in (
            Target(transport, f"{way}-pages/{PAGE}", f"{way} of scattered pages", "≥", limit, (peer,)),
            Target(transport, f"{way}-pages/{PAGE}", f"bytes copied in a {way}", "≤", 0, figure="copied"),
        )
    ]


def extent_targets(transport: Transport) -> list[Target]:
    return [
        Target(transport, f"extents/{EXTENTS[0]}", f"instructions an extent, {way}", "≤", 250, figure=figure)
        for way, figure in (("read", "value"), ("write", "write"))
    ]


def window_targets(transport: Transport) -> list[Target]:
    return [
        Target(
            transport, f"windows/{size}", f"default window, {size} bytes", "≥", 0.9, ("verbline, window set",)
        )
        for size in (32, 4096)
    ]


TARGETS = [
    Target("rdma", "rate/32", "rate", "≥", 50, ("ib_send_bw", "UCX")),
    Target("rdma", "link-share/32", "share of the link's byte rate", "≥", 0.75, ("ib_send_bw",)),
    Target("rdma", "latency/32", "round trip", "≤", 1.1, ("ib_send_lat",)),
    Target("rdma", "latency/4096", "round trip, 4 KiB", "≤", 1.15, ("ib_send_lat",)),
    Target("rdma", "latency/65536", "round trip, 64 KiB", "≤", 1.15, ("ib_send_lat",)),
    Target("rdma", "one-page/4096", "reading one page, default Config", "≤", 1.5, ("ib_read_lat",)),
    *(
        Target("rdma", f"rate/{size}", f"rate, {size} bytes", "≥", 0.97, PERFTEST)
        for size in (4096, 65536, MIB)
    ),
    Target("rdma", "work-requests/32", "work requests a message, both sides", "≤", 0.01),
    Target("rdma", "recovery/32", "gap across a broken link", "≤", 2, over="bare"),
    *window_targets("rdma"),
    *page_targets("rdma", "ib_read_bw", 0.9),
    Target("rdma", f"even-rails/{32 * MIB}", "two rails", "≥", 1.7, ("verbline, one rail",)),
    Target("rdma", f"uneven-rails/{32 * MIB}", "two uneven rails", "≥", 0.85, ("verbline, each rail alone",)),
    *(
        Target("shm", f"rate/{size}", f"rate, {size} bytes", "≥", SHM_RATES.get(size, 1), ("UCX",))
        for size in SHM_RATE_SIZES
    ),
    *(
        Target("shm", f"others-rate/{size}", f"rate, {size} bytes", "≥", 0.85, ("bare ring",))
        for size in RING_SIZES
    ),
    *(
        Target("shm", f"latency/{size}", f"round trip, {size} bytes", "≤", 1.1 if size == 32 else 1, ("UCX",))
        for size in SIZES
    ),
    *window_targets("shm"),
    Target("shm", "default-config/32", "rate, default Config", "≥", 2, ("UCX",)),
    Target("shm", "calls/32", "calls, 64 in flight, to one-way messages", "≥", 1.5, ("UCX",)),
    Target("shm", "blocking/32", "blocking call, default Config", "≤", 2, ("UCX",)),
    Target("shm", "receiving/32", "send and receive, default Config", "≤", 2, ("UCX",)),
    *socket_targets("shm"),
    *(
        Target("shm", f"{way}-pages-registered/{PAGE}", f"{way} of registered pages", "≥", 1, ("UCX",))
        for way in ("read", "write")
    ),
    *page_targets("shm", "UCX", 1),
    *extent_targets("shm"),
    Target("tcp", "rate/32", "rate", "≥", 5, ("ZeroMQ",)),
    Target("tcp", "fan-out/8", "a topic with 8 subscribers", "≥", 5, ("ZeroMQ",)),
    Target("tcp", "latency/32", "round trip", "≤", 1, ("UCX",)),
    Target("tcp", f"rate/{MIB}", "1 MiB", "≥", 1, ("UCX", "ZeroMQ")),
    Target("tcp", "crowd/10000", "rate of one endpoint among 10,000", "≥", 0.9, ("verbline alone",)),
    Target("tcp", "calls/32", "calls, 64 in flight", "≥", 20, ("gRPC",)),
    Target("tcp", "blocking/32", "blocking call, default Config", "≤", 1.1, ("UCX",)),
    Target("tcp", "coroutines/32", "calls from coroutines", "≥", 0.7, ("verbline, callbacks",)),
    Target("tcp", "coroutines/32", "calls from coroutines", "≥", 10, ("gRPC",)),
    *(
        Target("tcp", f"{way}-rate/{size}", f"{what}, {size} bytes, default Config", "≥", limit, ("socket",))
        for way, what, limit in (
            ("string", "strings", 0.7),
            ("vector", "vectors", 0.7),
            ("moved", "moved strings", 0.95),
        )
        for size in VALUE_SIZES
    ),
    *window_targets("tcp"),
    *socket_targets("tcp"),
    Target("tcp", "python-rate/32", "Python, rate", "≥", 3, ("pyzmq",)),
    Target("tcp", "python-calls/32", "Python, calls with 64 in flight", "≥", 10, ("grpc.aio",)),
    Target("tcp", f"python-rate/{ARRAY}", "Python, 64 MiB lent arrays", "≥", 1, ("pyzmq",)),
    Target("tcp", f"python-rate/{SMALL_ARRAY}", "Python, 1 MB lent arrays", "≥", 1.43, ("pyzmq",)),
    Target("tcp", "python-blocking/32", "Python, blocking round trips a second", "≥", 2, ("pyzmq",)),
    Target("tcp", f"dask-shuffle/{SHUFFLED}", "Dask, a shuffle", "≥", 1, ("Dask's TCP",)),
]


class Verdict(TypedDict):
    case: str
    what: str
    target: str
    figure: str
    peer: str  # the best one
    measured: float | None  # the ratio, or the figure itself
    result: str  # "met", "missed", or "not measured" and why


def has_target(transport: Transport, case: str) -> bool:
    return any(target.transport == transport and case.endswith(f"/{target.case}") for target in TARGETS)


def judge(target: Target, name: str, case: CaseResult | None) -> Verdict:
    rivals = " and ".join(target.peers) or ("bare reconnect" if target.over else "")
    goal = f"{target.relation} {target.limit:g}"
    if rivals:
        goal += f" × {'best of ' if len(target.peers) > 1 else ''}{rivals}"
    verdict = Verdict(
        case=name,
        what=target.what,
        target=goal,
        figure=target.figure,
        peer="",
        measured=None,
        result="not measured",
    )
    if case is None:
        return verdict
    for contender in ("verbline", *target.peers):
        if contender not in case["outcomes"]:
            verdict["result"] += f" ({contender} {case['absent'].get(contender, 'was not run')})"
            return verdict

    outcomes = case["outcomes"]
    measured = outcomes["verbline"]["median"][target.figure]
    if target.peers:
        best = against_best(case, target.peers, target.figure)
        if best is None:
            return verdict
        verdict["peer"], measured = best[0], best[1]["ratio"]
    elif target.over:
        verdict["peer"] = target.over
        measured /= outcomes["verbline"]["median"][target.over]
    verdict["measured"] = measured
    verdict["result"] = "met" if RELATIONS[target.relation](measured, target.limit) else "missed"
    return verdict


def verdicts(results: Results) -> list[Verdict]:
    return [
        judge(target, f"{name}/{target.case}", results["cases"].get(f"{name}/{target.case}"))
        for name, place in results["places"].items()
        for target in TARGETS
        if target.transport == place["transport"]
    ]
