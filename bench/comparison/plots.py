"""Rate and round trip against size, drawn by gnuplot: one panel for each place."""

import shutil
import subprocess
import sys
from pathlib import Path

from .model import CaseResult, Results
from .tables import of_kind, size_text

AXES = {"rate": ("messages a second", "%.0s%c"), "latency": ("round trip, µs", "%.7g")}
COLOURS = {
    "verbline": "#0072b2",
    "UCX": "#d55e00",
    "libfabric": "#009e73",
    "ZeroMQ": "#cc79a7",
    "ib_read_bw": "#e69f00",
}
PANEL_PIXELS = 400
TICKS = (32, 512, 4 << 10, 64 << 10, 1 << 20)


def panel(title: str, cases: list[CaseResult]) -> str:
    curves: dict[str, str] = {}
    for case in cases:
        for name, outcome in case["outcomes"].items():
            point = (
                case["amount"],
                outcome["median"]["value"],
                outcome["least"]["value"],
                outcome["most"]["value"],
            )
            curves[name] = curves.get(name, "") + " ".join(map(str, point)) + "\n"
    ticks = ", ".join(f"'{size_text(size)}' {size}" for size in TICKS)
    styles = ", ".join(
        f"'-' with yerrorlines title '{name}' lc '{COLOURS.get(name, '#555555')}' lw 2 pt {5 + 2 * index}"
        for index, name in enumerate(curves)
    )
    points = "".join(f"{curve}e\n" for curve in curves.values())
    quoted = title.replace("'", "''")
    return f"set title '{quoted}'\nset xtics ({ticks})\nplot {styles}\n{points}"


def script(kind: str, panels: dict[str, list[CaseResult]]) -> str:
    label, number_format = AXES[kind]
    return f"""
set encoding utf8
set terminal svg size {PANEL_PIXELS * len(panels)},360 noenhanced font 'sans,12' background 'white'
set multiplot layout 1,{len(panels)}
set logscale xy
set xrange [16:{8 << 20}]
set format y '{number_format}'
set ylabel '{label}'
set grid lc '#bbbbbb'
set key {"bottom left Left reverse" if kind == "rate" else "top left Left reverse"}
{"".join(panel(title, cases) for title, cases in panels.items())}
unset multiplot
"""


def draw(results: Results, folder: Path) -> list[str]:
    """Writes KIND.svg, and returns the kinds that it drew."""
    if not shutil.which("gnuplot"):
        print("No plots: install gnuplot-nox.", file=sys.stderr)
        return []
    drawn = []
    for kind in AXES:
        panels: dict[str, list[CaseResult]] = {}
        for title, case in of_kind(results, kind):
            if case["outcomes"]:
                panels.setdefault(title, []).append(case)
        if panels:
            picture = subprocess.run(
                ["gnuplot"], input=script(kind, panels).encode(), stdout=subprocess.PIPE, check=True
            )
            (folder / f"{kind}.svg").write_bytes(picture.stdout)
            drawn.append(kind)
    return drawn
