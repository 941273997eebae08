"""Compiles etl/native when a wheel is built. Where the system has no C compiler, pip fetches Zig's."""

import os
import runpy
import shlex
import subprocess
import sys
import sysconfig
import tempfile
from contextlib import suppress
from pathlib import Path

from hatchling.builders.hooks.plugin.interface import BuildHookInterface

KERNELS = runpy.run_path(str(Path(__file__).parent / "etl" / "native" / "build.py"))
SYSTEM = shlex.split(os.environ.get("CC") or "cc")
# Zig would use every instruction that this machine has, and an image may run on another.
ZIG = [sys.executable, "-m", "ziglang", "cc", "-mcpu=baseline"]


def compiles(compiler, library):
    with suppress(OSError):
        return subprocess.run(KERNELS["command"](compiler, library)).returncode == 0
    return False


class Kernels(BuildHookInterface):
    def dependencies(self):
        with tempfile.TemporaryDirectory() as folder:
            return [] if compiles(SYSTEM, Path(folder, "trial.so")) else ["ziglang>=0.13"]

    def initialize(self, version, build_data):
        library = KERNELS["library_path"]()
        if version != "editable":
            self.scratch = tempfile.TemporaryDirectory()
            library = Path(self.scratch.name, library.name)
            platform = sysconfig.get_platform().replace("-", "_").replace(".", "_")
            build_data.update(pure_python=False, tag=f"py3-none-{platform}")
            build_data["force_include"][str(library)] = f"etl/native/{library.name}"
        if not (compiles(SYSTEM, library) or compiles(ZIG, library)):
            sys.exit("etl's C kernels did not compile. HATCH_BUILD_NO_HOOKS=1 installs etl without them.")
        for earlier in set(library.parent.glob("kernels-*.so")) - {library}:
            earlier.unlink()
