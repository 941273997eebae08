"""Settings that keep Arrow small. Only our own processes get those that cannot be undone."""

from __future__ import annotations

import gc
import importlib.util
import os
import sys
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import Any

from etl.units import MIB

# With an arena for each thread, what one thread frees is of no use to the next: 45 MiB more.
# With Arrow's decay of one second, pages go back to the kernel only to be faulted in again.
_ALLOCATOR = {
    "ARROW_DEFAULT_MEMORY_POOL": "jemalloc",
    "JE_ARROW_MALLOC_CONF": "narenas:1,dirty_decay_ms:10000",
}
_PANDAS_BYTES = 36 * MIB
_M_TRIM_THRESHOLD, _M_MMAP_THRESHOLD = -1, -3
_TRIM_SECONDS = 0.02
_TURN_SECONDS = 0.0002
_COLLECTING_SHARE = 0.05  # of the run's time, at most, for collections that do not help
_MIMALLOC_BYTES = 40 * MIB
_DRIVER_BYTES = dict.fromkeys(["s3", "s3a", "postgres", "postgresql", "mysql", "mariadb"], 26 * MIB)
_DRIVER_BYTES |= {"mssql": 50 * MIB, "oracle": 50 * MIB, "duckdb": 120 * MIB}  # with SQLAlchemy
_DRIVER_BYTES |= dict.fromkeys(["az", "abfs", "abfss", "gs", "sftp"], 40 * MIB)
_pandas_kept_out = False


class _Refusal:
    def __init__(self, package: str) -> None:
        self.package = package

    def find_spec(self, name: str, *_: Any) -> None:
        if name == self.package:
            raise ModuleNotFoundError(name, name=name)


@contextmanager
def _hiding(package: str) -> Iterator[None]:
    refusal: Any = _Refusal(package)
    sys.meta_path.insert(0, refusal)
    try:
        yield
    finally:
        sys.meta_path.remove(refusal)


def load_arrow() -> None:
    """Import pyarrow with jemalloc, which holds 40 MiB less than the default pool."""
    if "pyarrow" in sys.modules:
        return
    settings = {
        name: value
        for name, value in _ALLOCATOR.items()
        if name not in os.environ and sys.platform == "linux"
    }
    os.environ.update(settings)
    try:
        import pyarrow

        pyarrow.default_memory_pool()
    finally:
        for name in settings:
            del os.environ[name]


def load_arrow_alone() -> None:
    """For a process that runs no code but ours. Without NumPy and pandas, pyarrow starts a third sooner."""
    with _hiding("numpy"):
        load_arrow()
        import pyarrow.compute  # noqa: F401

        keep_pandas_out()


def keep_freed_pages() -> None:
    """For a process that ends with its run, and before Arrow is loaded. `Trimmer` alone gives pages back."""
    _ALLOCATOR["JE_ARROW_MALLOC_CONF"] = "narenas:1,dirty_decay_ms:-1,background_thread:false"


def reuse_blocks(kept_bytes: int) -> None:
    """glibc hands each freed block of input back to the kernel, which must then clear it for the next."""
    if sys.platform == "linux":
        import ctypes

        with suppress(AttributeError):
            mallopt = ctypes.CDLL(None).mallopt
            mallopt(_M_MMAP_THRESHOLD, 6 * MIB)
            mallopt(_M_TRIM_THRESHOLD, kept_bytes)


def keep_pandas_out() -> None:
    """pyarrow imports pandas, where it is installed, the first time that it converts any value."""
    global _pandas_kept_out
    if "pandas" not in sys.modules:
        import pyarrow

        with _hiding("pandas"):
            # Its C++ looks when it infers a type, and its Python, without NumPy, when it gives a time.
            pyarrow.array([0]).view(pyarrow.timestamp("ns")).to_pylist()
        _pandas_kept_out = True


@contextmanager
def short_turns() -> Iterator[None]:
    """Beside a thread that runs Python, another waits a whole turn for the lock after each call of Arrow."""
    usual = sys.getswitchinterval()
    if usual < 2 * _TURN_SECONDS:  # Another run has shortened them, and will restore them.
        yield
        return
    sys.setswitchinterval(_TURN_SECONDS)
    try:
        yield
    finally:
        sys.setswitchinterval(usual)


def library_bytes(*locations: object) -> int:
    """The memory that libraries will take beyond the usual, for a run between these locations."""
    import pyarrow

    pandas = not _pandas_kept_out and "pandas" not in sys.modules and importlib.util.find_spec("pandas")
    schemes = {
        each.partition("://")[0].partition("+")[0]
        for each in locations
        if isinstance(each, str) and "://" in each
    }
    greedy: bool = pyarrow.default_memory_pool().backend_name == "mimalloc"
    return (
        _PANDAS_BYTES * bool(pandas)
        + _MIMALLOC_BYTES * greedy
        + sum(_DRIVER_BYTES.get(each, 0) for each in schemes)
    )


def release_memory() -> None:
    import pyarrow

    with suppress(NotImplementedError):
        pyarrow.default_memory_pool().release_unused()
    if sys.platform == "linux":
        import ctypes

        with suppress(AttributeError):
            ctypes.CDLL(None).malloc_trim(0)


def resident_bytes() -> int:
    with suppress(OSError), open("/proc/self/statm", "rb", buffering=0) as sizes:
        return int(sizes.read(128).split()[1]) * os.sysconf("SC_PAGE_SIZE")
    return 0


class Trimmer:
    """Allocators keep freed memory, which is quicker. Near the limit, this has them give it back."""

    _next_collection = 0.0  # for the whole process, since a pass may be short

    def __init__(self, limit_bytes: int) -> None:
        self._done = threading.Event()
        self._thread = threading.Thread(target=self._watch, name="etl-trim", daemon=True)
        self.limit(limit_bytes)

    def limit(self, limit_bytes: int) -> None:
        """Also starts `peak_bytes` afresh."""
        self._limit_bytes = self._level_bytes = limit_bytes
        self._trim()
        self.peak_bytes = resident_bytes()

    def _trim(self) -> int:
        if (resident := resident_bytes()) > self._level_bytes:
            release_memory()
            if resident_bytes() > self._limit_bytes:
                self._collect()
            # The user's own code may hold plenty.
            self._level_bytes = max(self._limit_bytes, resident_bytes() + 8 * MIB)
        return resident

    def _collect(self) -> None:
        """Python collects cycles by their count, not their size. An HTTP client's spent pages pile up."""
        if gc.isenabled() and (start := time.monotonic()) >= self._next_collection:
            gc.collect()
            release_memory()
            if resident_bytes() > self._limit_bytes:  # It did not help, and may not the next time.
                Trimmer._next_collection = start + (time.monotonic() - start) / _COLLECTING_SHARE

    def _watch(self) -> None:
        while not self._done.wait(_TRIM_SECONDS):
            self.peak_bytes = max(self.peak_bytes, self._trim())

    def __enter__(self) -> Trimmer:
        self._thread.start()
        return self

    def __exit__(self, *_: object) -> None:
        self._done.set()
        self._thread.join()
