"""The work of the comparison, place by place."""

from collections.abc import Iterator
from dataclasses import replace

from .contenders import CALLS, RATE, ROUND_TRIP, Contenders, Reader, in_bytes, json_figures
from .in_python import python_cases
from .model import Case, Figures, Mode, Place
from .ordinary import ordinary_cases
from .paged import paged_cases
from .pipes import MEDIAN, Pipes
from .programs import Programs

SIZES = (32, 512, 4 << 10, 64 << 10, 1 << 20)
SHM_RATE_SIZES = (32, 128, 512, 2 << 10, 4 << 10, 16 << 10, 32 << 10, 64 << 10, 256 << 10, 1 << 20, 4 << 20)
EMULATED_SIZES = (32, 4 << 10, 64 << 10, 1 << 20)
RING_SIZES = (4 << 10, 16 << 10, 32 << 10)
HEARTBEAT_SECONDS = 5  # a run must be this long to include what idle endpoints cost


def cases_of(place: Place, programs: Programs) -> list[Case]:
    contenders = Contenders(place, programs)
    sizes = EMULATED_SIZES if place.emulated else SIZES
    cases = [rate(contenders, size) for size in (SHM_RATE_SIZES if place.transport == "shm" else sizes)]
    cases += [latency(contenders, size) for size in sizes]
    cases += [windows(contenders, size) for size in (32, 4 << 10)]
    cases += rdma_cases(contenders) if place.transport == "rdma" else socket_cases(contenders)
    cases += paged_cases(contenders)
    if not place.emulated:
        cases += sweeps(contenders)
    if place.transport == "tcp" and place.one_host:
        cases += python_cases(contenders)
        cases += fan_out_cases(contenders)
        cases += encrypted_cases(contenders)
    return cases


def guessed_pace(place: Place, size: int, round_trips: bool) -> float:
    """A peer's iterations a second, very roughly; the runner corrects it."""
    if place.emulated:
        seconds_each = (1e-3 if round_trips else 2e-4) + size / 5e7
    elif place.transport == "tcp":
        seconds_each = 5e-6 + size / 2e9
    else:
        seconds_each = 2e-7 + size / 1e10
    return 1 / seconds_each / (2 if round_trips else 1)


def rate(contenders: Contenders, size: int) -> Case:
    place = contenders.place
    entries = {"verbline": contenders.verbline_rate(size)}
    if place.transport == "rdma":
        entries["ib_send_bw"] = contenders.perftest("ib_send_bw", size)
        if size > 32:
            entries["ib_read_bw"] = contenders.perftest("ib_read_bw", size)
    if size == 32 or not place.emulated:
        entries["UCX"] = contenders.ucx("ucp_am_bw", size)
    if place.transport == "tcp":
        entries["ZeroMQ"] = contenders.zeromq(size)
    return Case(place, "rate", size, "per_second", entries, guessed_pace=guessed_pace(place, size, False))


def latency(contenders: Contenders, size: int) -> Case:
    place = contenders.place
    entries = {"verbline": contenders.verbline_modes(f"latency --size {size} --headers-only", ROUND_TRIP)}
    if place.transport == "rdma":
        entries["ib_send_lat"] = contenders.perftest("ib_send_lat", size)
    if not place.emulated:
        entries["UCX"] = contenders.ucx("ucp_am_lat", size)
    if size == 32 or place.transport == "tcp":
        entries["libfabric"] = contenders.libfabric(size)
    return Case(place, "latency", size, "us", entries, guessed_pace=guessed_pace(place, size, True))


def windows(contenders: Contenders, size: int) -> Case:
    entries = {
        "verbline": contenders.verbline_rate(size),
        "verbline, window set": contenders.verbline_with_windows(size),
    }
    return Case(contenders.place, "windows", size, "per_second", entries)


def rdma_cases(contenders: Contenders) -> Iterator[Case]:
    place = contenders.place
    filling = 64 << 10
    by_bytes = {
        "verbline": in_bytes(contenders.verbline_rate(32), 32),
        "ib_send_bw": in_bytes(contenders.perftest("ib_send_bw", filling), filling),
    }
    yield Case(
        place,
        "link-share",
        32,
        "bytes_per_second",
        by_bytes,
        guessed_pace=guessed_pace(place, filling, False),
    )
    counted = {"verbline": contenders.verbline_work_requests()}
    yield Case(place, "work-requests", 32, "count", counted, least_seconds=3, most_repeats=1)
    read = json_figures(
        value="gap_p50_us", p99="gap_p99_us", bare="bare_reconnect_p50_us", bare_p99="bare_reconnect_p99_us"
    )
    drill = contenders.verbline_modes("recovery --breaks 30", read)[:1]
    yield Case(place, "recovery", 32, "us", {"verbline": drill})


def socket_cases(contenders: Contenders) -> Iterator[Case]:
    place = contenders.place
    if place.one_host:
        for kind, options in (("counts", ""), ("lone-counts", "--alone"), ("call-counts", "--calls 64")):
            yield Case(
                place, kind, 32, "count", {"verbline": contenders.verbline_counts(options)}, most_repeats=1
            )
    beside = json_figures(
        value="round_trip_p50_us",
        p99="round_trip_p99_us",
        kib="round_trip_in_bulk_kib",
        bulk="bulk_bytes_per_second",
        share="bulk_share",
    )
    bulk = {"verbline": contenders.verbline_modes("latency --beside 1M", beside)}
    yield Case(place, "beside", 1 << 20, "us", bulk, least_seconds=0.3)
    yield from ordinary_cases(contenders, latency(contenders, 32))
    calls = contenders.verbline_modes("call --in-flight 64", CALLS)
    grouped = contenders.verbline_modes("call --in-flight 64 --group", CALLS)
    yield Case(place, "group-calls", 32, "per_second", {"verbline": grouped, "verbline, plain Caller": calls})
    if place.transport == "shm":
        one_way = rate(contenders, 32)
        threaded = replace(contenders.verbline("default Config", "--threads 1", "rate", RATE), busy=(1, 2))
        ours = [threaded, contenders.unpinned(threaded)]
        yield replace(one_way, kind="default-config", contenders={**one_way.contenders, "verbline": ours})
        replying = {"UCX, request and reply": Pipes(contenders, "--in-flight 64", RATE).ucx("messages")}
        yield replace(one_way, kind="calls", contenders={**one_way.contenders, **replying, "verbline": calls})
        yield from other_shm_peers(contenders)
    else:
        yield Case(place, "calls", 32, "per_second", {"verbline": calls, "gRPC": contenders.grpc()})
        waiting = contenders.verbline("waiting", "", "call --in-flight 64", CALLS)
        rivals = {"verbline, callbacks": [*calls, waiting], "gRPC": contenders.grpc()}
        for kind, serve_by in (("coroutines", "co_serve"), ("spawning", "co_spawn")):
            awaited = contenders.verbline_coroutines(serve_by)
            yield Case(place, kind, 32, "per_second", {"verbline": awaited, **rivals})
        crowd = {
            "verbline": contenders.verbline_modes("rate --idle-endpoints 9999", RATE),
            "verbline alone": contenders.verbline_modes("rate", RATE),
        }
        yield Case(place, "crowd", 10_000, "per_second", crowd, HEARTBEAT_SECONDS, most_repeats=3)

    def busier_side(client: str, server: str) -> Figures:
        sides = json_figures(client="client_cpu_percent", server="server_cpu_percent")(client, server)
        return {"value": max(sides.values()), **sides}

    idle = contenders.verbline("default spin", "", "idle --endpoints 1000", busier_side)
    yield Case(place, "idle", 1000, "percent", {"verbline": [idle]}, 2 * HEARTBEAT_SECONDS, most_repeats=1)


def encrypted_cases(contenders: Contenders) -> Iterator[Case]:
    def case(
        kind: str, size: int, command: str, read: Reader, peer: str, theirs: list[Mode] | None = None
    ) -> Case:
        sealed = contenders.verbline("polling", "--busy-poll --secret bench", command, read)
        entries = {"verbline": [sealed], peer: theirs or contenders.verbline_modes(command, read)}
        return Case(contenders.place, kind, size, "us" if read is ROUND_TRIP else "per_second", entries)

    yield case("encrypted-rate", 32, "rate --size 32 --headers-only", RATE, "verbline in the clear")
    socket = Pipes(contenders, "--one-way --size 1048576", RATE).mode("sockets", "tls", "TLS 1.3")
    yield case("encrypted-rate", 1 << 20, "rate --size 1M --headers-only", RATE, "OpenSSL", [socket])
    yield case(
        "encrypted-latency", 32, "latency --size 32 --headers-only", ROUND_TRIP, "verbline in the clear"
    )
    yield case(
        "encrypted-calls", 32, "call --in-flight 64", CALLS, "gRPC over TLS", contenders.grpc(tls=True)
    )


def fan_out_cases(contenders: Contenders) -> Iterator[Case]:
    queues = [contenders.fan_out(f"zeromq --hwm {mark}", 8, f"queues of {mark:,}") for mark in (1000, 10_000)]
    entries = {"verbline": [contenders.fan_out("verbline", 8)], "ZeroMQ": queues}
    yield Case(contenders.place, "fan-out", 8, "per_second", entries, least_seconds=1)
    for subscribers in (1, 8):
        entries = {"verbline": [contenders.fan_out("verbline --buffers", subscribers)]}
        yield Case(contenders.place, "fan-out-buffers", subscribers, "per_second", entries, least_seconds=1)


def other_shm_peers(contenders: Contenders) -> Iterator[Case]:
    """Apart from the cases against size, since two of them take long to start and the ring is no rival."""
    kinds = (
        ("others-rate", "--one-way", (32, *RING_SIZES)),
        ("others-read-rate", "--one-way --read-all", RING_SIZES),
        ("others-latency", "", (32, 4 << 10, 32 << 10)),
    )
    for kind, options, sizes in kinds:
        for size in sizes:
            pipes = Pipes(contenders, f"{options} --size {size}", RATE if options else MEDIAN)
            entries = {"verbline": [pipes.mode("verbline", "polled", "polling")], "bare ring": pipes.ring()}
            entries |= {"Open MPI": pipes.mpi(), "iceoryx": pipes.iceoryx()}
            yield Case(contenders.place, kind, size, "per_second" if options else "us", entries)


def sweeps(contenders: Contenders) -> Iterator[Case]:
    def alone(kind: str, amount: int, modes: list[Mode]) -> Case:
        return Case(
            contenders.place, kind, amount, "us" if kind == "load" else "per_second", {"verbline": modes}
        )

    for size in (4 << 10, 64 << 10):
        echo = contenders.verbline_modes(f"latency --size {size}", ROUND_TRIP)
        yield replace(alone("echo", size, echo), unit="us")
        yield alone("mixed", size, contenders.verbline_rate(size, "--mixed --mailboxes 8"))
    for kind, amounts in (("mailboxes", (1, 16, 256)), ("endpoints", (1, 10, 100, 1000))):
        for amount in amounts:
            case = alone(kind, amount, contenders.verbline_modes(f"rate --{kind} {amount}", RATE))
            yield replace(case, least_seconds=amount / 1000)  # many outboxes take a while to fill and drain
    for threads in (1, 2, 4):
        command = f"rate --endpoints {4 * threads} --senders {threads}"
        mode = replace(
            contenders.verbline("default spin", f"--threads {threads}", command, RATE), pinned=False
        )
        yield alone("threads", threads, [replace(mode, busy=(threads, 2 * threads))])
    for load in (10_000, 100_000, 1_000_000):
        yield alone("load", load, contenders.verbline_modes(f"latency --load {load}", ROUND_TRIP))
