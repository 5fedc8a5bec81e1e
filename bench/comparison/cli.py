"""Runs verbline and its peers in turn on the same work, and writes JSON, tables and plots."""

import argparse
import fnmatch
import ipaddress
import os
import sys
import tempfile
import time
from dataclasses import replace
from pathlib import Path

from . import store
from .cases import cases_of
from .hosts import ROOT, RunError
from .model import Case, Place, Results
from .programs import Programs, build_helpers, find_ucx
from .runner import Effort, Runner
from .stages import LOCAL_PLACES, Setting, remote_places
from .tables import cell, target_table
from .targets import has_target

EPILOG = """A SECTION is `targets` (what the table of targets needs), or the start of a case's name, with
wildcards if you like: shm, tcp/rate, '*/latency/32'. Results join those already in --out, replacing
cases that are run again. The exit status is 1 if something could not be measured; a missed target is only
reported."""


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="bench/compare", description=__doc__, epilog=EPILOG)
    add = parser.add_argument
    add("sections", nargs="*", metavar="SECTION", help="what to run; default: all")
    add("--list", action="store_true", help="name the cases and run nothing")
    add("--build", type=Path, default=ROOT / "build", metavar="DIR", help="the CMake build; default: build")
    add("--no-build", action="store_true", help="use its programs as they are")
    add("--out", type=Path, metavar="DIR", help="where results go; default: comparison in the build")
    add("--merge", type=Path, action="append", default=[], metavar="JSON", help="take in these results too")
    add("--no-run", action="store_true", help="only write tables and plots from earlier results")
    add(
        "--docs", action="store_true", help="rewrite the generated part of docs/performance.md, and its plots"
    )
    add("--repeats", type=int, metavar="N", help="rounds of runs; default: 3 to 41")
    add("--seconds", type=float, metavar="S", help="length of a run; default: 0.08 to 0.6")
    add("--quick", action="store_true", help="one short run of one mode: checks the set-up, measures little")
    add(
        "--cores", type=int, nargs="+", default=[], metavar="N", help="cores to use; on one host, half a side"
    )
    add("--ucx", type=Path, metavar="PATH", help="ucx_perftest; default: conda-forge's, by micromamba")
    add = parser.add_argument_group(
        "between two hosts", "Both need the build and the peers at the paths they have here."
    ).add_argument
    add("--hosts", nargs=2, default=[], metavar=("SERVER", "CLIENT"), help="as the remote shell knows them")
    add("--address", type=ipaddress.IPv4Address, metavar="IPV4", help="of the server on the fabric")
    add(
        "--devices",
        nargs=2,
        default=["", ""],
        metavar=("SERVER", "CLIENT"),
        help="RDMA devices for the peers",
    )
    add("--remote-shell", default="ssh -o BatchMode=yes", metavar="COMMAND", help="default: %(default)s")
    arguments = parser.parse_args()
    if bool(arguments.hosts) != bool(arguments.address):
        parser.error("--hosts and --address go together")
    if not all(device.replace("_", "").replace("-", "").isalnum() for device in arguments.devices if device):
        parser.error("--devices takes names such as mlx5_0")
    if arguments.repeats is not None and not 1 <= arguments.repeats <= 100:
        parser.error("--repeats must be from 1 to 100")
    if arguments.seconds is not None and not 0.01 <= arguments.seconds <= 600:
        parser.error("--seconds must be from 0.01 to 600")
    usable = os.sched_getaffinity(0)
    if (
        not arguments.hosts
        and not arguments.no_run
        and len(usable & set(arguments.cores or usable)) < max(2, len(arguments.cores))
    ):
        parser.error(f"the two sides need at least two different --cores of {sorted(usable)}")
    if arguments.quick and arguments.docs:
        parser.error("the figures of --quick are not fit for --docs")
    arguments.build = arguments.build.resolve()
    arguments.out = arguments.out or arguments.build / (
        "comparison-quick" if arguments.quick else "comparison"
    )
    return arguments


def in_section(case: Case, section: str) -> bool:
    if section == "targets":
        return has_target(case.place.transport, case.name)
    return fnmatch.fnmatchcase(f"{case.name}/", f"{section.rstrip('/')}/*")


def select(arguments: argparse.Namespace, programs: Programs) -> list[Case]:
    places = remote_places(str(arguments.address), *arguments.devices) if arguments.hosts else LOCAL_PLACES
    cases = [case for place in places for case in cases_of(place, programs)]
    for section in arguments.sections:
        if not any(in_section(case, section) for case in cases):
            raise RunError(f"no case is in the section '{section}'; --list names them")
    return [
        case for case in cases if any(in_section(case, section) for section in arguments.sections or ["*"])
    ]


def effort_for(case: Case, arguments: argparse.Namespace) -> Effort:
    if arguments.quick:
        return Effort(seconds=0.05, repeats=1, peer_finalists=1, modes=1)
    # Rounds are odd in number, so that one pair is the median. A round trip on one host varies the most.
    if not has_target(case.place.transport, case.name):
        effort = Effort(0.5, 3, 1, modes=1) if case.place.emulated else Effort(0.12, 7, 1)
    elif case.place.emulated:
        effort = Effort(0.6, 7, peer_finalists=1)
    elif case.kind in ("latency", "blocking", "receiving"):
        effort = Effort(0.08, 41, peer_finalists=1, trials=5)
    elif case.kind == "windows":
        effort = Effort(0.12, 25, peer_finalists=1, trials=3)
    else:
        effort = Effort(0.12, 11, peer_finalists=1, trials=3)
    return replace(
        effort, seconds=arguments.seconds or effort.seconds, repeats=arguments.repeats or effort.repeats
    )


def run_place(
    place: Place, cases: list[Case], setting: Setting, arguments: argparse.Namespace, results: Results
) -> bool:
    """Saves after each case. Returns whether every contender gave a figure."""
    complete = True
    with tempfile.TemporaryDirectory() as scratch, setting.stage(place, Path(scratch)) as (stage, record):
        results["places"][place.name] = record
        for case in cases:
            started = time.monotonic()
            print(f"{case.name:24}", end="", file=sys.stderr, flush=True)
            shortened = replace(case, least_seconds=0) if arguments.quick else case
            result = results["cases"][case.name] = Runner(
                stage, shortened, effort_for(case, arguments)
            ).measure()
            store.save(results, arguments.out)
            figures = ", ".join(f"{name} {cell(result, name)}" for name in result["outcomes"])
            print(f"{time.monotonic() - started:3.0f} s  {figures}", file=sys.stderr)
            for name, why in result["absent"].items():
                print(f"    {name} {why}", file=sys.stderr)
                complete = False
    return complete


def run(arguments: argparse.Namespace, results: Results) -> bool:
    ucx = arguments.ucx.absolute() if arguments.ucx else find_ucx(install=True)
    setting = Setting(
        Programs(arguments.build, ucx), arguments.cores, arguments.hosts, arguments.remote_shell
    )
    cases = select(arguments, setting.programs)
    if not arguments.no_build:
        build_helpers(arguments.build)
    complete = True
    for place in dict.fromkeys(case.place for case in cases):
        print(f"== {place.title}", file=sys.stderr)
        try:
            complete &= run_place(
                place, [case for case in cases if case.place == place], setting, arguments, results
            )
        except RunError as error:
            print(f"{place.title} was not measured: {error}", file=sys.stderr)
            complete = False
    return complete


def main() -> int:
    arguments = parse_arguments()
    try:
        named = select(arguments, Programs(arguments.build, find_ucx(install=False)))
        if arguments.list:
            print("\n".join(case.name for case in named))
            return 0
        earlier = arguments.out / "results.json"
        results = store.merge(([earlier] if earlier.exists() else []) + arguments.merge)
        complete = arguments.no_run or run(arguments, results)
        if not results["cases"]:
            raise RunError(f"there are no results in {arguments.out}")
        store.write_report(results, arguments.out)
        if arguments.docs:
            store.rewrite_docs(results)
    except (RunError, OSError) as error:
        print(f"bench/compare: {error}", file=sys.stderr)
        return 1
    except KeyboardInterrupt:
        return 130
    print(f"\n{target_table(results)}\nAll tables, plots and results.json are in {arguments.out}")
    return 0 if complete else 1
