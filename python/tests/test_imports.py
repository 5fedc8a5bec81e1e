"""The package's modules can be read from the bottom up."""

import ast
import graphlib
import importlib.util
from pathlib import Path

ROOT = Path(__file__).parents[1]
MODULES = {
    ".".join(path.relative_to(ROOT).with_suffix("").parts).removesuffix(".__init__"): path
    for pattern in ("*.py", "*.pyi")
    for path in (ROOT / "verbline").rglob(pattern)
}


def imported_by(source, package):
    """It also finds imports that are hidden in a function or behind TYPE_CHECKING."""
    names = set()
    for node in ast.walk(ast.parse(source)):
        if isinstance(node, ast.Import):
            names |= {alias.name for alias in node.names}
        elif isinstance(node, ast.ImportFrom):
            module = importlib.util.resolve_name("." * node.level + (node.module or ""), package)
            names |= {f"{module}.{alias.name}" for alias in node.names}
    return {name if name in MODULES else name.rpartition(".")[0] for name in names} & MODULES.keys()


def test_every_form_of_import_is_found():
    source = "from .. import calls, Error\nif False:\n from .waits import Line\n import os, verbline.dask"
    expected = {"verbline.calls", "verbline", "verbline._base.waits", "verbline.dask"}
    assert imported_by(source, "verbline._base") == expected


def test_no_modules_import_each_other_in_a_cycle():
    graph = {
        name: imported_by(path.read_text(), ".".join(path.parent.relative_to(ROOT).parts))
        for name, path in MODULES.items()
    }
    order = list(graphlib.TopologicalSorter(graph).static_order())  # A cycle raises, and names its modules.
    assert (
        order.index("verbline.channels") < order.index("verbline.endpoint") < order.index("verbline.runtime")
    )
    below = {
        used for name, uses in graph.items() if "._base" in name for used in uses if "._base" not in used
    }
    assert below == {"verbline._native", "verbline.errors"}
