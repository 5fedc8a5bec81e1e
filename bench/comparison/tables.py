"""The results as Markdown."""

from collections.abc import Iterable, Sequence

from .model import CaseResult, Results
from .targets import Verdict, verdicts

OVERSUBSCRIBED = "†"
SWEEPS = {
    "mailboxes": "Mailboxes on one endpoint, a message to each in turn",
    "endpoints": "Endpoints, a message over each in turn",
    "threads": "Progress threads on each side, with as many sending threads",
}


def table(head: Sequence[str], rows: Iterable[Sequence[str]]) -> str:
    def line(cells: Sequence[str]) -> str:
        return "| " + " | ".join(" ".join(cell.split()).replace("|", "\\|") for cell in cells) + " |\n"

    body = "".join(map(line, rows))
    return line(head) + "|" + "---|" * len(head) + "\n" + body if body else ""


def digits(value: float) -> str:
    return f"{value:,.0f}" if value >= 999.5 else f"{value:.3g}"


def scaled(value: float, units: Sequence[str], step: int = 1000) -> str:
    while value >= step - 0.5 and len(units) > 1:
        value, units = value / step, units[1:]
    return f"{digits(value)} {units[0]}"


def size_text(size: int) -> str:
    return scaled(size, ("B", "KiB", "MiB"), 1024)


def quantity(case: CaseResult, value: float) -> str:
    if case["unit"] == "us":
        return scaled(value, ("µs", "ms", "s"))
    if case["unit"] != "per_second":
        return digits(value)
    if case["kind"] == "rate" and case["amount"] >= 4096:
        return scaled(value * case["amount"], ("B/s", "kB/s", "MB/s", "GB/s"))
    return scaled(value, ("/s", "k/s", "M/s"))


def cell(case: CaseResult | None, contender: str = "verbline", figure: str = "value") -> str:
    """The median, and half the range of the runs as a share of it."""
    if case is None or contender not in case["outcomes"]:
        return case["absent"].get(contender, "").partition(":")[0] if case else ""
    outcome = case["outcomes"][contender]
    median = outcome["median"][figure]
    text = quantity(case, median)
    if len(outcome["runs"]) > 1 and median > 0:
        text += f" ±{50 * (outcome['most'][figure] - outcome['least'][figure]) / median:.0f}%"
    return f"{text} {OVERSUBSCRIBED}" if outcome["oversubscribed"] else text


def target_row(results: Results, verdict: Verdict) -> list[str]:
    case = results["cases"].get(verdict["case"])
    peer, figure, measured = verdict["peer"], verdict["figure"], verdict["measured"]
    theirs = ratio = ""
    if case and peer and measured is not None:
        ratio = f"{digits(measured)} ×"
        theirs = f"{peer} {cell(case, peer, figure) if peer in case['outcomes'] else cell(case, figure=peer)}"
    ours = cell(case, figure=figure)
    result = "**missed**" if verdict["result"] == "missed" else verdict["result"]
    if OVERSUBSCRIBED in ours + theirs:
        result += ", oversubscribed"
    where = results["places"][verdict["case"].partition("/")[0]]["title"]
    return [where, verdict["what"], ours, theirs, ratio, verdict["target"], result]


def target_table(results: Results) -> str:
    rows = (target_row(results, verdict) for verdict in verdicts(results))
    return table(("where", "what", "verbline", "best peer", "ratio", "target", "result"), rows)


def of_kind(results: Results, kind: str) -> list[tuple[str, CaseResult]]:
    """With the title of each one's place; by place, then amount."""
    cases = sorted(
        (case for case in results["cases"].values() if case["kind"] == kind), key=lambda c: c["amount"]
    )
    return [
        (place["title"], case)
        for name, place in results["places"].items()
        for case in cases
        if case["place"] == name
    ]


def size_table(results: Results, kind: str) -> str:
    rows = []
    for where, case in of_kind(results, kind):
        peers = [name for name in (*case["outcomes"], *case["absent"]) if name != "verbline"]
        modes = {name: f" ({outcome['mode']})" for name, outcome in case["outcomes"].items()}
        ours = cell(case) + modes.get("verbline", "")
        theirs = "<br>".join(f"{peer} {cell(case, peer)}{modes.get(peer, '')}" for peer in peers)
        worst = (min if kind == "rate" else max)(case["ratios"].values(), default=None)
        rows.append(
            [where, size_text(case["amount"]), ours, theirs, "" if worst is None else f"{digits(worst)} ×"]
        )
    return table(("where", "size", "verbline", "peers", "ratio to the best"), rows)


def figure_table(results: Results, kind: str, amount: str, figures: dict[str, str]) -> str:
    rows = (
        [where, f"{case['amount']:,}", *(cell(case, figure=figure) for figure in figures)]
        for where, case in of_kind(results, kind)
    )
    return table(("where", amount, *figures.values()), rows)


def markdown(results: Results, plots: dict[str, str]) -> str:
    """`plots` maps a kind of case to the link of its plot."""

    def by_size(kind: str) -> str:
        plot = f"![{kind} against size]({plots[kind]})\n\n" if kind in plots else ""
        return plot + size_table(results, kind)

    legend = (
        "\nEach figure is the median of its runs, ± half their range. Messages are 32 bytes unless stated.\n"
        "A ratio to a peer is the median over all pairs of runs, so not quite that of the two figures.\n"
        f"{OVERSUBSCRIBED} marks more busy threads than cores. libfabric's round trip is a mean.\n"
    )
    counts = {"value": "instructions", "frames": "frames", "doorbells": "doorbells"}
    counts |= {"system_calls": "system calls", "allocations": "allocations"}
    recovery = {
        "value": "gap p50",
        "p99": "gap p99",
        "bare": "bare reconnect p50",
        "bare_p99": "bare reconnect p99",
    }
    places = ([p["title"], p["machine"], p["versions"], p["date"]] for p in results["places"].values())
    sections = {
        "Targets": target_table(results) + legend,
        "Machine": table(("where", "machine", "versions", "date"), places),
        "Rate against size": by_size("rate"),
        "Round trip against size": by_size("latency"),
        "Round trip at a fixed offered load": figure_table(
            results, "load", "messages a second", {"value": "p50", "p99": "p99", "p999": "p99.9"}
        ),
        **{title: figure_table(results, kind, kind, {"value": "rate"}) for kind, title in SWEEPS.items()},
        "Recovery": figure_table(results, "recovery", "bytes", recovery),
        "Counts a message": figure_table(results, "counts", "bytes", counts),
        "Verbs work a message": figure_table(
            results, "work-requests", "bytes", {"value": "work requests", "doorbells": "doorbells"}
        ),
    }
    return "\n".join(f"### {title}\n\n{body}" for title, body in sections.items() if body)
