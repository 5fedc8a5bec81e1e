"""What an editor and a type checker see of the package."""

import ast
import inspect
import os
import re
import subprocess
import sys
from pathlib import Path

import verbline

ROOT = Path(__file__).parents[2]


def test_mypy_accepts_the_examples_of_the_docs_and_catches_mistakes(tmp_path):
    pages = [ROOT / "README.md", *(ROOT / "docs").glob("*.md")]
    blocks = [
        block
        for page in pages
        for block in re.findall(r"(?<!-->\n)^```python\n(.*?)^```", page.read_text(), re.M | re.S)
    ]
    assert len(blocks) >= 4
    for number, block in enumerate(blocks):
        (tmp_path / f"block{number}.py").write_text(block)
    (tmp_path / "wrong.py").write_text(
        "import verbline\n"
        "runtime = verbline.Runtime(hartbeat=1)\n"
        "runtime.topic('numbers', int).publish('one')\n"
    )
    command = [sys.executable, "-m", "mypy", "--config-file", ROOT / "pyproject.toml", "."]
    report = subprocess.run(
        command,
        cwd=tmp_path,
        env=os.environ | {"MYPYPATH": str(ROOT / "python")},
        capture_output=True,
        text=True,
    )
    assert re.findall(r"^(\S+): error", report.stdout, re.M) == ["wrong.py:2", "wrong.py:3"], report


def test_the_typed_settings_are_those_of_the_extension():
    source = ast.parse(inspect.getsource(verbline.Runtime))
    typed = next(node for node in ast.walk(source) if getattr(node, "name", "") == "__init__")
    taken = re.findall(
        r"(?<!#define )VERBLINE_SET\((\w+)\)", (ROOT / "python/native/runtime.cpp").read_text()
    )
    assert {argument.arg for argument in typed.args.kwonlyargs} == set(taken)


def test_every_public_name_has_a_docstring():
    public = {name: getattr(verbline, name) for name in verbline.__all__}
    for owner, kind in list(public.items()):
        if inspect.isclass(kind):
            own = {
                name for base in kind.__mro__ if base.__module__.startswith("verbline") for name in vars(base)
            }
            public |= {f"{owner}.{name}": getattr(kind, name) for name in own if not name.startswith("_")}
    documentable = {
        name: each
        for name, each in public.items()
        if inspect.isclass(each) or inspect.isroutine(each) or isinstance(each, property)
    }
    assert "Stream.flush_async" in documentable
    assert [name for name, each in documentable.items() if not each.__doc__] == []
