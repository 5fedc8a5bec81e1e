"""bench/compare: its verdicts, its choice of modes, and whole runs. BUILD names the CMake build."""

import json
import os
import re
import subprocess
import sys
import tempfile
import unittest
from pathlib import Path

from comparison.contenders import RATE
from comparison.hosts import ROOT, LocalHost
from comparison.model import (
    Case,
    CaseResult,
    Mode,
    Outcome,
    Place,
    PlaceResult,
    Results,
    compare,
    median_interval,
)
from comparison.runner import Effort, Runner, Stage
from comparison.tables import target_table
from comparison.targets import verdicts

PLACE = Place("tcp", "TCP", "tcp")


def printing(label: str, rate: float, busy: tuple[int, int] = (1, 1)) -> Mode:
    return Mode(label, "", f"echo '{json.dumps({'messages_per_second': rate})}'", RATE, busy=busy)


FAILING = Mode("failing", "", "sh -c 'echo out of order; exit 1'", RATE)


class InScratch(unittest.TestCase):
    def setUp(self) -> None:
        self.scratch = Path(self.enterContext(tempfile.TemporaryDirectory()))


class Verdicts(InScratch):
    def results(self, missing: dict[str, str], **contenders: list[Mode]) -> Results:
        """Of the TCP case of 1 MiB, whose target is 1 times the better of UCX and ZeroMQ."""
        host = LocalHost(self.scratch / "host")
        core = [min(os.sched_getaffinity(0))]
        case = Case(PLACE, "rate", 1 << 20, "per_second", contenders)
        self.case: CaseResult = Runner(
            Stage(host, host, (core, core), missing), case, Effort(0.1, 2, 2)
        ).measure()
        place = PlaceResult(title="TCP", transport="tcp", machine="", versions="", date="")
        results = Results(places={"tcp": place}, cases={case.name: self.case})
        self.verdict = next(verdict for verdict in verdicts(results) if verdict["case"] == case.name)
        return results

    def test_the_target_is_set_by_the_best_mode_of_the_best_peer(self) -> None:
        zeromq = [printing("slow", 50), FAILING, printing("fast", 200, busy=(2, 2))]
        results = self.results({}, verbline=[printing("", 100)], UCX=[printing("", 80)], ZeroMQ=zeromq)
        self.assertEqual((self.verdict["peer"], self.verdict["measured"]), ("ZeroMQ", 0.5))
        self.assertEqual(
            self.case["outcomes"]["ZeroMQ"]["tried"], {"slow": 50, "failing": "out of order", "fast": 200}
        )
        self.assertIn("**missed**, oversubscribed", target_table(results))

    def test_beating_every_peer_meets_the_target(self) -> None:
        self.results({}, verbline=[printing("", 100)], UCX=[printing("", 80)], ZeroMQ=[printing("", 50)])
        self.assertEqual((self.verdict["result"], self.verdict["measured"]), ("met", 1.25))

    def test_no_target_is_met_without_one_of_its_peers(self) -> None:
        modes = [printing("", 1)]
        self.results({"UCX": "not installed"}, verbline=[printing("", 100)], UCX=modes, ZeroMQ=modes)
        self.assertEqual(self.verdict["result"], "not measured (UCX not installed)")

    def test_a_rate_of_zero_is_a_failed_run(self) -> None:
        self.results({}, verbline=[printing("", 100)], UCX=[printing("", 0)], ZeroMQ=[printing("", 1)])
        self.assertEqual(self.verdict["result"], "not measured (UCX failed: it printed a figure of 0)")

    def test_one_failed_run_of_verbline_voids_its_figure(self) -> None:
        modes = [printing("", 1)]
        self.results({}, verbline=[printing("", 100), FAILING], UCX=modes, ZeroMQ=modes)
        self.assertEqual(self.verdict["result"], "not measured (verbline failed: out of order)")


class Ratios(unittest.TestCase):
    @staticmethod
    def outcome(*values: float) -> Outcome:
        runs = [{"value": value, "round": float(number)} for number, value in enumerate(values) if value]
        return Outcome(
            mode="", commands=[], oversubscribed=False, runs=runs, median={}, least={}, most={}, tried={}
        )

    def test_a_ratio_is_that_of_the_two_figures_of_the_median_round(self) -> None:
        found = compare(self.outcome(20, 300, 10, 500, 90), self.outcome(10, 100, 10, 100, 20))
        assert found
        self.assertEqual((found["ours"], found["theirs"], found["ratio"]), (300, 100, 3))

    def test_a_round_without_one_of_its_runs_is_left_out(self) -> None:
        found = compare(self.outcome(1, 2000, 1, 1), self.outcome(1, 0, 1, 1))
        assert found
        self.assertEqual((found["pairs"], found["ratio"]), (3, 1))

    def test_the_interval_is_the_sign_tests(self) -> None:
        for count, ranks in {5: [], 6: [1, 6], 9: [2, 8], 15: [4, 12], 41: [14, 28]}.items():
            self.assertEqual(median_interval([float(rank) for rank in range(1, count + 1)]), ranks)


class WholeRuns(InScratch):
    def compare(self, *arguments: str | Path) -> subprocess.CompletedProcess[str]:
        """Without UCX, and with the build as it is."""
        fixed = ("--build", os.environ["BUILD"], "--no-build", "--ucx", self.scratch / "absent")
        command = [str(word) for word in (sys.executable, ROOT / "bench/compare", *fixed, *arguments)]
        return subprocess.run(command, capture_output=True, text=True, timeout=200, check=False)

    def test_sections_run_here_and_through_a_remote_shell_and_merge(self) -> None:
        here, there = self.scratch / "here", self.scratch / "there"
        done = self.compare("--quick", "--out", here, "shm/mailboxes/16", "tcp/coroutines")
        self.assertEqual(done.returncode, 0, done.stderr)

        in_place_of_ssh = """sh -c 'exec sh -c "$1"'"""
        hosts = ("--hosts", "a", "b", "--address", "127.0.0.1", "--remote-shell", in_place_of_ssh)
        done = self.compare("--quick", "--out", there, *hosts, "net/rate/32")
        self.assertEqual(done.returncode, 1)
        self.assertIn("UCX not installed", done.stderr)

        done = self.compare("--no-run", "--out", here, "--merge", there / "results.json")
        self.assertEqual(done.returncode, 0, done.stderr)
        cases = json.loads((here / "results.json").read_text())["cases"]
        self.assertEqual(list(cases), ["shm/mailboxes/16", "tcp/coroutines/32", "net/rate/32"])
        self.assertGreater(cases["tcp/coroutines/32"]["ratios"]["gRPC"], 0)
        self.assertGreater(cases["net/rate/32"]["ratios"]["ZeroMQ"], 0)
        self.assertIn("![rate against size](rate.svg)", (here / "report.md").read_text())
        self.assertIn("ZeroMQ", (here / "rate.svg").read_text())

    def test_every_way_with_the_default_config_gives_a_figure(self) -> None:
        done = self.compare("--quick", "--out", self.scratch, "shm/ways/32", "tcp/ways-one-core/16384")
        self.assertEqual(done.returncode, 0, done.stderr)
        report = (self.scratch / "report.md").read_text()
        self.assertEqual(len(re.findall(r"`co_await async_call` \|.* ×", report)), 2)

    def test_bad_input_is_named(self) -> None:
        (self.scratch / "other.json").write_text("[]")
        for arguments, named in {
            ("shm/speed",): "shm/speed",
            ("--hosts", "a", "b"): "--address",
            ("--quick", "--docs"): "--quick",
            ("--no-run", "--merge", str(self.scratch / "other.json")): "other.json",
        }.items():
            with self.subTest(arguments):
                done = self.compare("--out", self.scratch, *arguments)
                self.assertNotEqual(done.returncode, 0)
                self.assertIn(named, done.stderr.splitlines()[-1])


if __name__ == "__main__":
    unittest.main()
