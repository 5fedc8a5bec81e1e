"""Each command of verbline-bench, run as a user would. BUILD names the CMake build."""

import json
import os
import pty
import subprocess
import unittest
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

BENCH = str(Path(os.environ["BUILD"]) / "bin/verbline-bench")
SHM = f"shm://bench-test-{os.getpid()}"
TCP = "tcp://127.0.0.1:0"
BRIEFLY = "--seconds 0.05 --warmup 0.01"


def bench(arguments: str) -> subprocess.CompletedProcess[str]:
    return subprocess.run(
        [BENCH, *arguments.split()], capture_output=True, text=True, timeout=100, check=False
    )


class Commands(unittest.TestCase):
    @contextmanager
    def server(self, arguments: str) -> Iterator[tuple[str, subprocess.Popen[str]]]:
        with subprocess.Popen(
            [BENCH, "serve", *arguments.split()], stdout=subprocess.PIPE, text=True
        ) as server:
            try:
                assert server.stdout
                yield server.stdout.readline().removeprefix("listening on ").strip(), server
            finally:
                server.terminate()

    def measure(self, arguments: str) -> dict[str, Any]:
        done = bench(f"{arguments} --json")
        self.assertEqual(done.returncode, 0, done.stderr)
        return dict(json.loads(done.stdout))

    def test_one_server_answers_every_command_on_each_transport_and_threading(self) -> None:
        for listen, threads in ((SHM, 0), (TCP, 0), (SHM, 2), (TCP, 1)):
            with (
                self.subTest(listen=listen, threads=threads),
                self.server(f"{listen} --threads {threads}") as (address, server),
            ):
                peer = f"{address} --threads {threads}"
                rate = self.measure(f"rate {peer} {BRIEFLY} --endpoints 3 --mailboxes 2 --idle-endpoints 2")
                self.assertGreater(rate["messages"], 0)
                self.assertAlmostEqual(rate["messages_per_second"] * rate["seconds"] / rate["messages"], 1)
                latency = self.measure(f"latency {peer} {BRIEFLY}")
                self.assertTrue(0 < latency["round_trip_p50_us"] <= latency["round_trip_p999_us"])
                self.assertEqual(self.measure(f"call {peer} {BRIEFLY} --in-flight 8")["in_flight"], 8)
                for way in ("--group", "--group --blocking"):
                    self.assertGreater(
                        self.measure(f"call {peer} --seconds 0.5 --warmup 0 {way}")["calls"], 0
                    )
                recovery = self.measure(f"recovery {peer} --breaks 3")
                self.assertEqual(recovery["breaks"], 3)
                self.assertNotIn("bare_reconnect_p50_us", recovery)
                self.assertEqual(self.measure(f"idle {peer} {BRIEFLY} --endpoints 20")["endpoints"], 20)
                for direction in ("", "--write"):
                    pages = self.measure(f"transfer {peer} {BRIEFLY} --pages 100 {direction}")
                    self.assertEqual(pages["size"], 16384)
                    moved = pages["transfers"] * 100 * 16384
                    self.assertEqual(pages["copied_bytes"], moved if listen == TCP else 0)
                server.terminate()
                self.assertEqual(server.wait(60), 0)

    def test_each_size_travels_as_the_type_that_suits_it(self) -> None:
        types = {"8": "struct", "9": "std::string", "32K": "struct", "32769": "Buffer", "1M": "Buffer"}
        with self.server(SHM) as (address, _):
            for size, expected in types.items():
                for command in ("rate", "latency", "call"):
                    with self.subTest(size=size, command=command):
                        self.assertEqual(
                            self.measure(f"{command} {address} --size {size} {BRIEFLY}")["type"], expected
                        )

    def test_each_style_of_traffic_arrives_intact(self) -> None:
        with self.server(f"{SHM} --busy-poll") as (address, _):
            for command in ("rate", "latency", "call"):
                with self.subTest(command):
                    run = f"{command} {address} {BRIEFLY} --busy-poll"
                    self.assertEqual(
                        self.measure(f"{run} --size 4K --headers-only")["type"], "std::string_view"
                    )
                    self.assertEqual(self.measure(f"{run} --size 64K --headers-only")["type"], "Buffer")
                    self.assertIn("string_view", self.measure(f"{run} --size 100K --mixed")["type"])

    def test_round_trips_run_beside_large_messages(self) -> None:
        for listen, threads in ((SHM, 0), (TCP, 1)):
            with self.subTest(listen), self.server(listen) as (address, _):
                result = self.measure(f"latency {address} --threads {threads} --beside 64K --seconds 1")
                self.assertGreater(result["round_trips"], 0)
                self.assertGreater(result["bulk_bytes_per_second"], 0)

    def test_several_application_threads_share_the_outboxes(self) -> None:
        with self.server(f"{SHM} --threads 2") as (address, _):
            rate = self.measure(f"rate {address} {BRIEFLY} --threads 2 --endpoints 4 --senders 3")
            self.assertGreater(rate["messages"], 0)

    def test_a_load_that_cannot_be_sent_shows_as_latency(self) -> None:
        with self.server(SHM) as (address, _):
            result = self.measure(f"latency {address} --load 1e9 --seconds 0.2 --warmup 0")
            self.assertLess(result["sent_per_second"], result["offered_per_second"] / 2)
            # All were due at the start, and the last one left after 0.2 s, unless the whole run stalled.
            self.assertGreater(result["round_trips"], 0)
            self.assertGreater(result["round_trip_p999_us"], 100_000)

    def test_a_terminal_gets_progress_and_a_table_and_once_ends_the_server(self) -> None:
        screen, terminal = pty.openpty()
        with self.server(f"{TCP} --once") as (address, server):
            command = [BENCH, "rate", address, *BRIEFLY.split()]
            subprocess.run(command, stdout=terminal, stderr=terminal, timeout=100, check=True)
            self.assertEqual(server.wait(60), 0)
        os.close(terminal)
        shown = b""
        with suppress(OSError):  # the end of a terminal's output
            while chunk := os.read(screen, 4096):
                shown += chunk
        os.close(screen)
        self.assertRegex(shown.decode(), r"(?s)\[[# ]+\] \d+ messages.*message rate +[\d.]+ [kMG]?/s")

    def test_every_subscriber_of_a_fan_out_gets_every_message(self) -> None:
        for arguments in ("verbline", "verbline --buffers --scheme shm", "zeromq"):
            with self.subTest(arguments):
                command = [str(Path(BENCH).with_name("fan-out")), *arguments.split(), "--seconds", "0.05"]
                result = json.loads(subprocess.check_output(command, timeout=100))
                self.assertEqual(result["subscribers"], 8)
                self.assertGreater(result["messages_per_second"], 0)

    def test_a_bad_option_is_named_before_anything_is_dialled(self) -> None:
        for arguments, named in {
            "rate": "ADDRESS",
            f"rate {SHM} --size 0": "--size",
            f"rate {SHM} --size 1G": "--size",
            f"rate {SHM} --size big": "--size",
            f"rate {SHM} --seconds nan": "--seconds",
            f"rate {SHM} --threads -1": "--threads",
            f"rate {SHM} --spin always": "--spin",
            f"rate {SHM} --endpoints 2 --senders 2": "--threads",
            f"rate {SHM} --endpoints 1000 --mailboxes 1000": "--mailboxes",
            f"latency {SHM} --beside 1K": "--beside",
            f"rate {SHM} --mixed --headers-only": "--mixed",
            f"call {SHM} --in-flight 0": "--in-flight",
        }.items():
            with self.subTest(arguments):
                done = bench(arguments)
                self.assertEqual((done.returncode, done.stdout), (2, ""))
                self.assertIn(named, done.stderr)

    def test_a_bad_address_fails_with_the_reason(self) -> None:
        done = bench("rate udp://127.0.0.1:1")
        self.assertEqual((done.returncode, done.stdout), (1, ""))
        self.assertIn("udp", done.stderr)


if __name__ == "__main__":
    unittest.main()
