"""Runs a case: trials of every mode, then a fixed number of rounds with the best of each contender."""

import math
import statistics
import time
from collections.abc import Callable
from dataclasses import dataclass, field

from .hosts import Host, Job, RunError, wait_for
from .model import Case, CaseResult, Figures, Mode, Outcome, compare, is_rate

# Beyond the length of a run. Some of the peers' modes hang now and then, so they get less.
PATIENCE_SECONDS = 60
COUNTED_PATIENCE_SECONDS = 7
TIMEOUT_STATUS = 124


class TooSlowError(RunError):
    pass


@dataclass(frozen=True)
class Stage:
    """The two ends of a place. `cores` holds each side's; on one host they share them when not pinned."""

    server: Host
    client: Host
    cores: tuple[list[int], list[int]]
    missing: dict[str, str]


@dataclass(frozen=True)
class Effort:
    seconds: float
    repeats: int  # rounds
    peer_finalists: int  # how many of a peer's modes are repeated; verbline gets one
    modes: int = 100  # how many are tried
    trials: int = 1  # runs of each mode to choose the finalists by; they count for nothing else


@dataclass
class Entry:
    contender: str
    mode: Mode
    pace: float = 0  # iterations a second, once known
    runs: list[Figures] = field(default_factory=list)
    failure: str = ""

    def over_runs(self, summary: Callable[[list[float]], float]) -> Figures:
        names = [name for name in self.runs[0] if name not in ("pace", "round")]
        return {name: summary([run[name] for run in self.runs]) for name in names}

    def median(self) -> float:
        return self.over_runs(statistics.median)["value"]


def last_words(job: Job) -> str:
    lines = [line.strip() for line in job.output().splitlines() if line.strip("-+* \t")]
    return " / ".join(lines[-2:])[-300:] or f"exit status {job.status()}"


class Runner:
    def __init__(self, stage: Stage, case: Case, effort: Effort) -> None:
        self._stage = stage
        self._case = case
        self._effort = effort
        self._seconds = max(effort.seconds, case.least_seconds)
        self._paces: dict[str, float] = {}  # of each contender's latest run

    def measure(self) -> CaseResult:
        case = self._case
        absent = {name: why for name, why in self._stage.missing.items() if name in case.contenders}
        fields = {
            name: [Entry(name, mode) for mode in modes[: self._effort.modes]]
            for name, modes in case.contenders.items()
            if name not in absent
        }
        finalists = [entry for name, entries in fields.items() for entry in self._finalists(name, entries)]
        tried: dict[str, dict[str, float | str]] = {
            name: {entry.mode.label: entry.median() if entry.runs else entry.failure for entry in entries}
            for name, entries in fields.items()
        }
        for entry in finalists:
            entry.runs = []
        for number in range(min(self._effort.repeats, case.most_repeats)):
            for entry in finalists[:: -1 if number % 2 else 1]:  # so that none always runs first
                self._sample(entry, number)

        outcomes = {}
        for name, entries in fields.items():
            if ranked := self._ranked([entry for entry in finalists if entry.contender == name]):
                outcomes[name] = self._outcome(ranked[0], tried[name])
            else:
                absent[name] = "failed: " + next(entry.failure for entry in entries if entry.failure)
        ours = outcomes.get("verbline")
        ratios = {
            name: found["ratio"]
            for name, each in outcomes.items()
            if ours and each is not ours and (found := compare(ours, each))
        }
        return CaseResult(
            place=case.place.name,
            kind=case.kind,
            amount=case.amount,
            unit=case.unit,
            outcomes=outcomes,
            absent=absent,
            ratios=ratios,
        )

    def _finalists(self, contender: str, entries: list[Entry]) -> list[Entry]:
        if len(entries) == 1:
            return entries
        for _ in range(self._effort.trials):
            for entry in entries:
                if not entry.failure:
                    self._sample(entry, -1)
        return self._ranked(entries)[: 1 if contender == "verbline" else self._effort.peer_finalists]

    def _ranked(self, entries: list[Entry]) -> list[Entry]:
        """A peer's failed run is only left out. One of verbline's may be a lost message: no figure then."""
        if any(entry.failure and entry.contender.startswith("verbline") for entry in entries):
            return []
        measured = [entry for entry in entries if entry.runs]
        return sorted(measured, key=Entry.median, reverse=is_rate(self._case.unit))

    def _outcome(self, best: Entry, tried: dict[str, float | str]) -> Outcome:
        busy, cores = best.mode.busy, [len(side) for side in self._stage.cores]
        if best.mode.one_core:
            oversubscribed = False  # every contender is, and the table says so
        elif self._case.place.one_host and not best.mode.pinned:
            oversubscribed = sum(busy) > len({*self._stage.cores[0], *self._stage.cores[1]})
        else:
            oversubscribed = busy[0] > cores[0] or busy[1] > cores[1]
        return Outcome(
            mode=best.mode.label,
            commands=[best.mode.server, best.mode.client],
            oversubscribed=oversubscribed,
            runs=best.runs,
            median=best.over_runs(statistics.median),
            least=best.over_runs(min),
            most=best.over_runs(max),
            tried={**tried, best.mode.label: best.median()},
        )

    def _sample(self, entry: Entry, round_number: int) -> None:
        """Adds a run. A program that runs for a count is paced to last as long as the others."""
        try:
            for _ in range(3):
                count = self._count(entry)
                figures = self._first_run(entry) if entry.contender not in self._paces else self._run(entry)
                if "pace" not in figures:
                    break
                entry.pace = self._paces[entry.contender] = figures["pace"]
                if self._count(entry) <= 5 * count:
                    break
            entry.runs.append({**figures, "round": round_number})
        except RunError as error:
            entry.failure = str(error)

    def _first_run(self, entry: Entry) -> Figures:
        """The pace is still a guess, which may be far too high for this machine."""
        try:
            return self._run(entry)
        except TooSlowError:
            if not entry.mode.counted:
                raise
            entry.pace = self._case.guessed_pace / 100
            return self._run(entry)

    def _count(self, entry: Entry) -> int:
        pace = entry.pace or self._paces.get(entry.contender, self._case.guessed_pace)
        count = round(pace * self._seconds)
        return max(5, count) if count < 16 else count // 16 * 16  # as perftest and its post lists need

    def _limit(self, mode: Mode) -> float:
        counted = COUNTED_PATIENCE_SECONDS * (2 if self._case.place.emulated else 1)
        return 3 * self._seconds + (counted if mode.counted else PATIENCE_SECONDS)

    def _start(self, side: int, entry: Entry, port: int) -> Job:
        stage, mode = self._stage, entry.mode
        shared = self._case.place.one_host and not mode.pinned
        cores = stage.cores[0] + stage.cores[1] if shared else stage.cores[side]
        cores = stage.cores[0][:1] if mode.one_core else cores
        pin = "" if self._case.place.emulated else f"taskset -c {','.join(map(str, cores))} "
        count = self._count(entry)
        variables = f"PORT={port} COUNT={count} SECS={self._seconds} WARMUP={min(self._seconds / 4, 0.5)}"
        host, command = ((stage.server, mode.server), (stage.client, mode.client))[side]
        return host.start(pin + command, self._limit(mode) + (5 if side == 0 else 0), variables)

    def _run(self, entry: Entry) -> Figures:
        port = self._stage.server.unused_port()
        server = self._start(0, entry, port) if entry.mode.server else None
        try:
            client = self._run_client(entry, port, server)
            if server:
                wait_for(server.ended, 10)
            try:
                figures = entry.mode.read(client.output(), server.output() if server else "")
            except (LookupError, ValueError, ZeroDivisionError) as error:
                raise RunError(f"no figure in its output: {last_words(client)}") from error
            # A peer may exit with success and print a rate of 0, to which there is no ratio.
            if self._case.unit not in ("count", "percent") and not 0 < figures["value"] < math.inf:
                raise RunError(f"it printed a figure of {figures['value']:g}")
            return figures
        finally:
            if server:
                server.stop()

    def _run_client(self, entry: Entry, port: int, server: Job | None) -> Job:
        if server:
            server.wait_for_output(entry.mode.ready, PATIENCE_SECONDS)
        # Some peers say nothing when they listen, or say it too early, and their clients do not wait.
        for pause in (0.05, 0.3, 1, 2) if entry.mode.counted else (0,):
            time.sleep(pause)
            if server and server.ended():
                raise RunError(f"server: {last_words(server)}")
            client = self._start(1, entry, port)
            try:
                wait_for(client.ended, self._limit(entry.mode) + 5)
            finally:
                client.stop()
            if client.status() == 0:
                return client
            if client.status() == TIMEOUT_STATUS:
                raise TooSlowError("it did not finish in time")
        raise RunError(last_words(client))
