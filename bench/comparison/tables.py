"""The results as Markdown."""

from collections.abc import Callable, Iterable, Sequence

from .model import CaseResult, Comparison, Results, against_best, compare
from .ordinary import WAY_SIZES, WAYS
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


def byte_rate(value: float) -> str:
    return scaled(value, ("B/s", "kB/s", "MB/s", "GB/s"))


def quantity(case: CaseResult, value: float, figure: str = "value") -> str:
    if figure in OWN_UNITS:
        return OWN_UNITS[figure](value)
    if case["unit"] == "us":
        return scaled(value, ("µs", "ms", "s"))
    if case["unit"] == "bytes_per_second":
        return byte_rate(value)
    if case["unit"] != "per_second":
        return digits(value)
    if case["kind"].endswith("rate") and case["amount"] >= 4096:
        return byte_rate(value * case["amount"])
    return scaled(value, ("/s", "k/s", "M/s"))


OWN_UNITS: dict[str, Callable[[float], str]] = {
    "kib": lambda value: f"{digits(value)} KiB",
    "share": digits,
    "copied": digits,
    "bulk": byte_rate,
    "peak": lambda value: size_text(round(value)),
}


def marked(case: CaseResult, contender: str, text: str) -> str:
    return f"{text} {OVERSUBSCRIBED}" if case["outcomes"][contender]["oversubscribed"] else text


def pair_cells(case: CaseResult, peer: str, found: Comparison) -> list[str]:
    """Ours, theirs and the ratio, all of one pair of runs."""
    theirs = f"{peer} ({case['outcomes'][peer]['mode']}) {quantity(case, found['theirs'])}"
    interval = f" ({' to '.join(map(digits, found['interval']))})" if found["interval"] else ""
    return [
        marked(case, "verbline", quantity(case, found["ours"])),
        marked(case, peer, theirs),
        f"{digits(found['ratio'])} ×{interval}",
    ]


def cell(case: CaseResult | None, contender: str = "verbline", figure: str = "value") -> str:
    """The median, and the range of the runs."""
    if case is None or contender not in case["outcomes"]:
        return case["absent"].get(contender, "").partition(":")[0] if case else ""
    outcome = case["outcomes"][contender]
    text = quantity(case, outcome["median"][figure], figure)
    if len(outcome["runs"]) > 1:
        least, most = (quantity(case, end[figure], figure) for end in (outcome["least"], outcome["most"]))
        text += f" ({least} to {most})"
    return marked(case, contender, text)


def target_row(results: Results, verdict: Verdict) -> list[str]:
    case = results["cases"].get(verdict["case"])
    peer, figure, measured = verdict["peer"], verdict["figure"], verdict["measured"]
    ours, theirs, ratio = cell(case, figure=figure), "", ""
    if case and peer in case["outcomes"] and (best := against_best(case, [peer], figure)):
        ours, theirs, ratio = pair_cells(case, *best)
    elif case and peer and measured is not None:
        theirs, ratio = f"{peer} {cell(case, figure=peer)}", f"{digits(measured)} ×"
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


def peer_table(results: Results, kind: str, amount: str = "size") -> str:
    rows = []
    for where, case in of_kind(results, kind):
        best = against_best(case, (name for name in case["outcomes"] if name != "verbline"))
        cells = pair_cells(case, *best) if best else [cell(case), "", ""]
        cells[1] += "".join(f"<br>{name} {cell(case, name)}" for name in case["absent"] if name != "verbline")
        rows.append([where, size_text(case["amount"]) if amount == "size" else f"{case['amount']:,}", *cells])
    return table(("where", amount, "verbline", "best peer", "ratio (95% interval)"), rows)


def each_peer_table(results: Results, kind: str) -> str:
    rows = (
        [where, size_text(case["amount"]), *pair_cells(case, *found)]
        for where, case in of_kind(results, kind)
        for peer in case["outcomes"]
        if peer != "verbline" and (found := against_best(case, [peer]))
    )
    return table(("where", "size", "verbline", "peer", "ratio (95% interval)"), rows)


def ways_table(results: Results, kind: str) -> str:
    """A row for each way, with its round trip at each size and the ratio to a plain socket's."""

    def way_cell(case: CaseResult | None, way: str) -> str:
        outcomes = case["outcomes"] if case else {}
        if case is None or way not in outcomes or "socket" not in outcomes:
            return cell(case, way)
        found = compare(outcomes[way], outcomes["socket"])
        return f"{quantity(case, found['ours'])}, {digits(found['ratio'])} ×" if found else ""

    rows = (
        [place["title"], what, *(way_cell(case, f"verbline {way}") for case in cases)]
        for name, place in results["places"].items()
        if any(cases := [results["cases"].get(f"{name}/{kind}/{size}") for size in WAY_SIZES])
        for way, what in WAYS.items()
    )
    return table(("where", "way", *map(size_text, WAY_SIZES)), rows)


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
        return plot + peer_table(results, kind)

    counts = {"value": "instructions", "frames": "frames", "doorbells": "doorbells"}
    counts |= {"system_calls": "system calls", "allocations": "allocations"}
    recovery = {
        "value": "gap p50",
        "p99": "gap p99",
        "bare": "bare reconnect p50",
        "bare_p99": "bare reconnect p99",
    }
    beside = {"value": "p50", "kib": "in which the stream moves", "p99": "p99"}
    beside |= {"bulk": "the stream's rate", "share": "share of its rate alone"}
    extents = {"value": "instructions to read", "write": "to write"}
    extents |= {"read_bytes": "bytes of memory to read", "write_bytes": "to write"}
    places = ([p["title"], p["machine"], p["versions"], p["date"]] for p in results["places"].values())
    sections = {
        "Machine": table(("where", "machine", "versions", "date"), places),
        "A blocking call with the default Config, beside a round trip": peer_table(results, "blocking"),
        "`send` and `receive` on both sides with the default Config": peer_table(results, "receiving"),
        "Blocking calls a second, with both sides on one core": peer_table(results, "one-core"),
        "Each way's round trip with the default Config, and its ratio to a plain socket's": ways_table(
            results, "ways"
        ),
        "The same with both sides on one core": ways_table(results, "ways-one-core"),
        "A stream of strings with the default Config": peer_table(results, "string-rate"),
        "The same with vectors": peer_table(results, "vector-rate"),
        "The same with new strings that are moved in": peer_table(results, "moved-rate"),
        "Reading one page with the default Config": peer_table(results, "one-page"),
        "Rate against size": by_size("rate"),
        "Round trip against size": by_size("latency"),
        "Small messages' bytes a second, beside 64 KiB messages": peer_table(results, "link-share"),
        "Rate beside Open MPI, iceoryx and a bare ring": each_peer_table(results, "others-rate"),
        "The same when the receiver reads every cache line": each_peer_table(results, "others-read-rate"),
        "Round trip beside the same": each_peer_table(results, "others-latency"),
        "Calls a second, 64 in flight": each_peer_table(results, "calls"),
        "The same through a group of one": each_peer_table(results, "group-calls"),
        "Calls a second between Asio coroutines, 64 in flight": each_peer_table(results, "coroutines"),
        "The same, with `co_spawn` for each call instead of `co_serve`": each_peer_table(results, "spawning"),
        "Encrypted: messages a second": peer_table(results, "encrypted-rate"),
        "Encrypted: a round trip": peer_table(results, "encrypted-latency"),
        "Encrypted: calls a second, 64 in flight": peer_table(results, "encrypted-calls"),
        "A topic's messages a second, each to all subscribers": peer_table(results, "fan-out", "subscribers"),
        "The same with Buffers of 1 MiB": figure_table(
            results, "fan-out-buffers", "subscribers", {"value": "rate", "peak": "the publisher's memory"}
        ),
        "A 32-byte round trip beside a stream of large messages": figure_table(
            results, "beside", "their bytes", beside
        ),
        "The default window against the best fixed one": peer_table(results, "windows"),
        "With a progress thread on each side": peer_table(results, "default-config"),
        "Round trip when each side reads and echoes what it got": figure_table(
            results, "echo", "bytes", {"value": "p50", "p99": "p99"}
        ),
        "Mixed sizes in uneven bursts to 8 mailboxes, read all through": figure_table(
            results, "mixed", "most bytes", {"value": "rate"}
        ),
        "One busy endpoint among idle ones": peer_table(results, "crowd", "endpoints"),
        "Idle endpoints": figure_table(results, "idle", "endpoints", {"value": "% of a core"}),
        "Round trip at a fixed offered load": figure_table(
            results, "load", "messages a second", {"value": "p50", "p99": "p99", "p999": "p99.9"}
        ),
        **{title: figure_table(results, kind, kind, {"value": "rate"}) for kind, title in SWEEPS.items()},
        "Reading 4,096 scattered pages": peer_table(results, "read-pages"),
        "Writing 4,096 scattered pages": peer_table(results, "write-pages"),
        "Reading them from `register_memory`": peer_table(results, "read-pages-registered"),
        "Writing them to `register_memory`": peer_table(results, "write-pages-registered"),
        "One transfer over two rails of the same speed": peer_table(results, "even-rails"),
        "One transfer over two rails, one at a quarter of the speed": peer_table(results, "uneven-rails"),
        "Python: messages, and numpy arrays that are lent": peer_table(results, "python-rate"),
        "Python: numpy arrays that are copied when sent": peer_table(results, "python-copied-rate"),
        "Python: blocking round trips a second": peer_table(results, "python-blocking"),
        "Python: dataclasses a second": peer_table(results, "python-records"),
        "Python: asyncio calls a second, 64 in flight": peer_table(results, "python-calls"),
        "Dask: rounds of small tasks a second": peer_table(results, "dask-tasks", "tasks"),
        "Dask: shuffles a second, on one host by the best path": peer_table(results, "dask-shuffle"),
        "Counts an extent, both sides": figure_table(results, "extents", "extents", extents),
        "Recovery": figure_table(results, "recovery", "bytes", recovery),
        "Counts a message": figure_table(results, "counts", "bytes", counts),
        "Counts a message that travels alone": figure_table(results, "lone-counts", "bytes", counts),
        "Counts a call, 64 in flight": figure_table(results, "call-counts", "bytes", counts),
        "Verbs work a message": figure_table(
            results, "work-requests", "bytes", {"value": "work requests", "doorbells": "doorbells"}
        ),
    }
    return "\n".join(f"### {title}\n\n{body}" for title, body in sections.items() if body)
