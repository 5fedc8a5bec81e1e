"""The package's modules can be read from the bottom up."""

import ast
import graphlib
from pathlib import Path

PACKAGE = Path(__file__).parents[1] / "verbline"


def imported_by(source):
    """It also finds imports that are hidden in a function or behind TYPE_CHECKING."""
    names = set()
    for node in ast.walk(ast.parse(source)):
        if isinstance(node, ast.Import):
            names |= {alias.name for alias in node.names}
        elif isinstance(node, ast.ImportFrom):
            module = ".".join(filter(None, ["verbline" if node.level else None, node.module]))
            names |= {f"{module}.{alias.name}" for alias in node.names}
    modules = {path.stem for path in PACKAGE.iterdir()}
    inner = {f"{name}.".split(".")[1] for name in names if name.split(".")[0] == "verbline"}
    return {name if name in modules else "__init__" for name in inner}


def test_every_form_of_import_is_found():
    source = "from . import calls, Error\nif False:\n from .runtime import Runtime\n import os, verbline.dask"
    assert imported_by(source) == {"calls", "__init__", "runtime", "dask"}


def test_no_modules_import_each_other_in_a_cycle():
    graph = {path.stem: imported_by(path.read_text()) for path in PACKAGE.glob("*.py*")}
    order = list(graphlib.TopologicalSorter(graph).static_order())  # A cycle raises, and names its modules.
    assert order.index("channels") < order.index("endpoint") < order.index("runtime")
