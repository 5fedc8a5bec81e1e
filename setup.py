"""Builds the extension with the project's CMake files.

CMAKE_ARGS holds further arguments for CMake, and VERBLINE_EXTENSION names an extension that is built already.
"""

import os
import re
import shlex
import shutil
import subprocess
import sys
from pathlib import Path

import pybind11
from setuptools import Extension, setup
from setuptools.command.build_ext import build_ext

ROOT = Path(__file__).resolve().parent
WORK = Path(os.environ.get("VERBLINE_WHEEL_WORK", ROOT / "build/wheel"))


def environments_to_ignore() -> list[str]:
    """A conda environment without spdlog may still have an fmt, which does not fit the system's spdlog."""
    prefixes = {os.environ.get("CONDA_PREFIX", ""), sys.base_prefix}
    conda = [Path(prefix) for prefix in prefixes if prefix and Path(prefix, "conda-meta").is_dir()]
    return sorted(str(prefix) for prefix in conda if not (prefix / "include/spdlog").is_dir())


class BuildWithCMake(build_ext):
    def build_extension(self, extension: Extension) -> None:
        target = Path(self.get_ext_fullpath(extension.name))
        target.parent.mkdir(parents=True, exist_ok=True)
        self.copy_file(os.environ.get("VERBLINE_EXTENSION") or self.compile(), str(target))

    def compile(self) -> str:
        if shutil.which("cmake") is None:
            raise SystemExit(
                "verbline cannot be built without CMake 3.23 or later (on Debian: apt install cmake)"
            )
        folder = Path(self.build_temp).resolve()
        settings = [f"-DPython_EXECUTABLE={sys.executable}", f"-Dpybind11_DIR={pybind11.get_cmake_dir()}"]
        settings += ["-DVERBLINE_BUILD_PYTHON=ON", "-DVERBLINE_BUILD_PROGRAMS=OFF", "-DVERBLINE_INSTALL=OFF"]
        settings += [f"-DCMAKE_IGNORE_PREFIX_PATH={';'.join(environments_to_ignore())}"]
        settings += shlex.split(os.environ.get("CMAKE_ARGS", ""))
        subprocess.run(["cmake", "-S", str(ROOT), "-B", str(folder), *settings], check=True)
        jobs = os.environ.get("CMAKE_BUILD_PARALLEL_LEVEL") or str(len(os.sched_getaffinity(0)))
        subprocess.run(
            ["cmake", "--build", str(folder), "-j", jobs, "--target", "verbline_python"], check=True
        )
        return str(folder / "lib/_native.so")


WORK.mkdir(parents=True, exist_ok=True)
setup(
    version=re.findall(r"^  VERSION (\S+)", (ROOT / "CMakeLists.txt").read_text(), re.MULTILINE)[0],
    packages=["verbline", "verbline._base", "verbline._torch"],
    package_dir={"verbline": os.path.relpath(ROOT / "python/verbline")},
    package_data={"verbline": ["py.typed", "*.pyi"]},
    include_package_data=False,
    ext_modules=[Extension("verbline._native", [])],
    cmdclass={"build_ext": BuildWithCMake},
    options={"build": {"build_base": str(WORK)}, "egg_info": {"egg_base": os.path.relpath(WORK)}},
)
