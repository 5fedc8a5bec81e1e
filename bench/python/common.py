"""The command line of the benchmarks in Python."""

import argparse
import json


def parse(libraries: list[str], description: str | None) -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument("role", choices=["serve", "run"])
    parser.add_argument("library", choices=libraries)
    parser.add_argument("address", help="HOST:PORT; serve listens there")
    parser.add_argument("--size", type=int, default=32, help="of a message")
    parser.add_argument("--seconds", type=float, default=3)
    parser.add_argument("--warmup", type=float, default=0.2)
    return parser.parse_args()


def listening() -> None:
    print("listening", flush=True)


def report(per_second: float) -> None:
    print(json.dumps({"per_second": per_second}), flush=True)
