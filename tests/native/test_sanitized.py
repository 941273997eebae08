"""The kernels' tests again, with each access to memory checked, and on the code for other processors."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from etl.native import build
from tests.tools import ROOT

CHECKS = ["-fsanitize=address,undefined", "-fno-sanitize-recover=all", "-Wall", "-Wextra", "-Werror"]
TESTS = "(test_kernels or damaged_text or quick_parse or first_look) and not fallback"


@pytest.mark.skipif(sys.platform != "linux" or not shutil.which("gcc"), reason="needs GCC on Linux")
def test_no_kernel_leaves_its_buffers():
    for name in ("etl", "tests"):
        shutil.copytree(ROOT / name, name, ignore=shutil.ignore_patterns("__pycache__", "*.so"))
    shutil.copy(ROOT / "pyproject.toml", ".")
    library = Path("etl/native", build.library_path().name)
    subprocess.run(build.command(["gcc", "-U__SSE2__", *CHECKS], library), check=True)
    runtimes = [
        subprocess.check_output(["gcc", f"-print-file-name={name}"], text=True).strip()
        for name in ("libasan.so", "libstdc++.so.6")
    ]
    settings = {
        "LD_PRELOAD": " ".join(runtimes),
        "ASAN_OPTIONS": "detect_leaks=0",
        "ARROW_DEFAULT_MEMORY_POOL": "system",
        "PYTHONMALLOC": "malloc",
    }
    files = ["native/test_kernels.py", "formats/test_splitting.py", "formats/test_fast_paths.py"]
    done = subprocess.run(
        [sys.executable, "-m", "pytest", "-qs", "-k", TESTS, *(f"tests/{each}" for each in files)],
        env=os.environ | settings,
        capture_output=True,
        text=True,
        timeout=600,
    )
    assert done.returncode == 0, done.stdout[-3000:] + done.stderr[:5000]
