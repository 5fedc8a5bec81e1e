"""Times collectives and a weight update beside Gloo and Open MPI, and prints tables for the docs.

Run it with the Python that `tools/dev torch` has set up, after building collective-times and
collective-times-mpi. The two backends take turns in the same processes, and each figure is a median.
"""

import contextlib
import functools
import json
import multiprocessing
import os
import socket
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import torch
import torch.distributed as dist

import verbline

BIN = Path(os.environ.get("BUILD", Path(__file__).parents[2] / "build")) / "bin"
ROUNDS = 5
WORKS = [
    "all-reduce, 40 B",
    "barrier",
    "all-reduce, 256 KB",
    "broadcast, 256 KB",
    "all-reduce, 20 MB",
    "all-gather, 20 MB",
]
Times = list[float]  # in microseconds


def in_turns(repeats: int, *runs: Callable[[], object]) -> Times:
    """The first round warms up."""
    rounds: list[Times] = [[] for _ in runs]
    for _ in range(ROUNDS + 1):
        for times, run in zip(rounds, runs, strict=True):
            dist.barrier()
            start = time.perf_counter()
            for _ in range(repeats):
                run()
            dist.barrier()
            times.append((time.perf_counter() - start) / repeats * 1e6)
    return [statistics.median(times[1:]) for times in rounds]


def collectives(_transport: str) -> list[Times]:
    groups = dist.group.WORLD, dist.new_group(backend="gloo")
    tiny, middling, large = torch.zeros(10), torch.zeros(64_000), torch.zeros(5_000_000)
    part = torch.zeros(len(large) // dist.get_world_size())
    works: list[tuple[int, Callable[[Any], object]]] = [
        (100, lambda group: dist.all_reduce(tiny, group=group)),
        (100, dist.barrier),
        (30, lambda group: dist.all_reduce(middling, group=group)),
        (30, lambda group: dist.broadcast(middling, 0, group)),
        (3, lambda group: dist.all_reduce(large, group=group)),
        (3, lambda group: dist.all_gather_single(large, part, group)),
    ]
    return [
        in_turns(repeats, *(functools.partial(work, group) for group in groups)) for repeats, work in works
    ]


def weights(transport: str) -> list[Times]:
    """200 MB in 400 tensors go from rank 0 into the others' own."""
    gloo, is_trainer = dist.new_group(backend="gloo"), dist.get_rank() == 0
    state = {f"layer.{index}": torch.zeros(249_000 if index % 2 else 1000) for index in range(400)}
    with verbline.Runtime() as runtime:
        topic = runtime.topic("weights", dict[str, torch.Tensor])
        address = [runtime.listen(f"{transport}127.0.0.1:0").address]
        dist.broadcast_object_list(address)
        if not is_trainer:
            subscription = runtime.connect(address[0]).subscribe("weights", dict[str, torch.Tensor])
            subscription.wait_subscribed()

        def ours() -> None:
            topic.publish(state) if is_trainer else subscription.receive_into(state)

        def theirs() -> None:
            for work in [dist.broadcast(tensor, 0, gloo, async_op=True) for tensor in state.values()]:
                work.wait()

        return [in_turns(1, ours, theirs)]


def in_ranks(size: int, transport: str, measure: Callable[[str], list[Times]]) -> list[Times]:
    context = multiprocessing.get_context("fork")
    results = context.SimpleQueue()

    def main(rank: int, folder: str) -> None:
        os.environ |= {"VERBLINE_TRANSPORT": transport.removesuffix("://"), "GLOO_SOCKET_IFNAME": "lo"}
        torch.set_num_threads(1)
        dist.init_process_group("verbline", f"file://{folder}/store", world_size=size, rank=rank)
        times = measure(transport)
        dist.destroy_process_group()
        if rank == 0:
            results.put(times)

    with tempfile.TemporaryDirectory() as folder:
        ranks = [context.Process(target=main, args=(rank, folder)) for rank in range(size)]
        for process in ranks:
            process.start()
        for process in ranks:
            process.join()
    if any(process.exitcode for process in ranks):
        sys.exit("a rank failed")
    times: list[Times] = results.get()
    return times


def from_cpp(size: int, transport: str) -> Any:
    with contextlib.ExitStack() as stack:
        ports = [
            stack.enter_context(socket.create_server(("127.0.0.1", 0))).getsockname()[1] for _ in range(size)
        ]
    addresses = [f"{transport}127.0.0.1:{port}" for port in ports]
    ranks = [
        subprocess.Popen([BIN / "collective-times", str(rank), *addresses], stdout=subprocess.PIPE)
        for rank in range(size)
    ]
    return json.loads([process.communicate(timeout=300)[0] for process in ranks][0])


def from_mpi(size: int, transport: str) -> Any:
    command = f"mpirun -np {size} --allow-run-as-root --oversubscribe --use-hwthread-cpus --mca pml ob1"
    command += " --mca oob_tcp_if_include lo --mca btl_tcp_if_include lo"
    command += f" --mca btl self,{'tcp' if transport else 'vader'}"
    return json.loads(
        subprocess.check_output([*command.split(), str(BIN / "collective-times-mpi")], timeout=300)
    )


def shown(microseconds: float) -> str:
    return f"{microseconds:.3g} µs" if microseconds < 999 else f"{microseconds / 1000:.3g} ms"


def main() -> None:
    places = {"shm": "", "TCP": "tcp://"}
    print(
        "| where | ranks | what | from torch | Gloo | ratio | from C++ | Open MPI | ratio |\n"
        + "|---" * 9
        + "|"
    )
    for where, transport in places.items():
        for size in 2, 4:
            columns = (
                in_ranks(size, transport, collectives),
                from_cpp(size, transport),
                from_mpi(size, transport),
            )
            for work, (ours, gloo), cpp, mpi in zip(WORKS, *columns, strict=True):
                cells = (
                    shown(ours),
                    shown(gloo),
                    f"{ours / gloo:.2f}",
                    shown(cpp),
                    shown(mpi),
                    f"{cpp / mpi:.2f}",
                )
                print(f"| {where} | {size} | {work} | {' | '.join(cells)} |", flush=True)
    print("\n| where | a topic and `receive_into` | Gloo's broadcasts | ratio |\n" + "|---" * 4 + "|")
    for where, transport in places.items():
        [(ours, gloo)] = in_ranks(4, transport, weights)
        print(f"| {where} | {shown(ours)} | {shown(gloo)} | {ours / gloo:.2f} |", flush=True)


if __name__ == "__main__":
    main()
