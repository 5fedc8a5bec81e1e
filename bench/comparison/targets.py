"""What verbline sets out to reach, and whether the results do."""

import operator
from dataclasses import dataclass
from typing import Literal, TypedDict

from .model import CaseResult, Results, Transport, ratio

MIB = 1 << 20
PERFTEST = ("ib_send_bw", "ib_read_bw")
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


def count_targets(transport: Transport) -> list[Target]:
    return [
        Target(transport, "counts/32", "instructions a message, send plus receive", "≤", 100),
        Target(transport, "counts/32", "frames a message", "≤", 0.01, figure="frames"),
        Target(transport, "counts/32", "allocations a message", "≤", 0, figure="allocations"),
        Target(transport, "idle/1000", "CPU of 1,000 idle endpoints, % of a core", "<", 1),
    ]


TARGETS = [
    Target("rdma", "rate/32", "rate", "≥", 50, ("ib_send_bw", "UCX")),
    Target("rdma", "rate/32", "rate", "≥", 25, ("ib_send_bw",)),
    Target("rdma", "latency/32", "round trip", "≤", 1.15, ("ib_send_lat",)),
    Target("rdma", "latency/32", "round trip, mean", "<", 1, ("libfabric",), figure="mean"),
    Target("rdma", "rate/4096", "4 KiB", "≥", 0.9, PERFTEST),
    Target("rdma", "rate/65536", "64 KiB", "≥", 0.9, PERFTEST),
    Target("rdma", f"rate/{MIB}", "1 MiB", "≥", 0.9, PERFTEST),
    Target("rdma", f"rate/{MIB}", "1 MiB", "≥", 0.9, ("ib_read_bw",)),
    Target("rdma", "work-requests/32", "work requests a message, both sides", "≤", 0.01),
    Target("rdma", "recovery/32", "gap across a broken link", "≤", 2, over="bare"),
    Target("shm", "rate/32", "rate", "≥", 5, ("UCX",)),
    Target("shm", "latency/32", "round trip", "≤", 1.1, ("UCX",)),
    Target("shm", f"rate/{MIB}", "1 MiB", "≥", 1, ("UCX",)),
    Target("shm", "default-config/32", "rate, default Config", "≥", 2, ("UCX",)),
    Target("shm", "calls/32", "calls, 64 in flight, to one-way messages", "≥", 1, ("UCX",)),
    *count_targets("shm"),
    Target("tcp", "rate/32", "rate", "≥", 5, ("ZeroMQ",)),
    Target("tcp", "latency/32", "round trip", "≤", 1, ("UCX",)),
    Target("tcp", f"rate/{MIB}", "1 MiB", "≥", 1, ("UCX", "ZeroMQ")),
    Target("tcp", "crowd/10000", "rate of one endpoint among 10,000", "≥", 0.9, ("verbline alone",)),
    *count_targets("tcp"),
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
        ratios = {peer: ratio(outcomes["verbline"], outcomes[peer], target.figure) for peer in target.peers}
        worst = min if case["unit"] == "per_second" else max
        verdict["peer"], measured = worst(ratios.items(), key=operator.itemgetter(1))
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
