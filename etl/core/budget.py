"""How the memory budget is divided between workers, queues and buffers."""

from __future__ import annotations

import os
import resource
import sys
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from etl.errors import DataError, UsageError
from etl.units import KIB, MIB, show_size
from etl.values.frozen import frozen

MIN_BYTES = 160 * MIB
# Measured: the interpreter with Arrow's code paged in, and what the allocators keep in hand.
_BASE_BYTES = 100 * MIB
_THREAD_BYTES = 30 * MIB
_PROCESS_BYTES = 48 * MIB
_MIN_SPARE_BYTES = 24 * MIB
_FILE_BYTES = 750  # its name, checksum and size wait in memory for the manifest
_ALWAYS_FILES = 25_000
_LEAST_RECORDS = 16  # even one long string is held about this many times on its way through


@frozen
class Budget:
    total_bytes: int
    spare_bytes: int
    workers: int
    max_record_bytes: int
    asked_chunk_bytes: int | None = None
    start_bytes: int | None = None  # what the process held before, if the budget spans several runs

    @classmethod
    def divide(
        cls,
        total_bytes: int | None = None,
        workers: int | None = None,
        max_record_bytes: int | None = None,
        chunk_bytes: int | None = None,
    ) -> Budget:
        total = total_bytes or default_bytes()
        if total < MIN_BYTES:
            raise UsageError(
                f"{show_size(total)} is too little for Python and Arrow",
                place="--memory",
                cure="Use --memory 160MiB or more.",
            )
        if max_record_bytes and max_record_bytes > total // _LEAST_RECORDS:
            raise UsageError(
                f"records of {show_size(max_record_bytes)} do not fit in {show_size(total)}",
                place="--max-record-size",
                cure=f"Use --memory {-(-max_record_bytes * 64 // MIB)}MiB.",
            )
        # Parsed JSON can take 36 times its size.
        return cls(
            total, total - _BASE_BYTES, workers or cores(), max_record_bytes or total // 64, chunk_bytes
        )

    def less(self, size: int) -> Budget:
        """What is left once `size` bytes are spoken for."""
        return replace(self, spare_bytes=max(self.spare_bytes - size, _MIN_SPARE_BYTES))

    def for_functions(self) -> Budget:
        """Rows as Python objects take many times their input, and each worker holds a chunk of them."""
        return replace(self, asked_chunk_bytes=self.asked_chunk_bytes or min(self.chunk_bytes, MIB))

    def beside_files(self, files: int) -> Budget:
        return self.less(files * _FILE_BYTES)

    def require_files(self, files: int) -> None:
        if files > max((self.spare_bytes - 2 * _MIN_SPARE_BYTES) // _FILE_BYTES, _ALWAYS_FILES):
            needed = self.total_bytes - self.spare_bytes + 2 * _MIN_SPARE_BYTES + 2 * files * _FILE_BYTES
            raise DataError(
                f"{files:,} files or more are too many to keep track of in {show_size(self.total_bytes)}",
                place="--memory",
                cure="Use a coarser --partition-by or larger files,"
                f" or --memory {_rounded_up(needed)}MiB for twice as many.",
            )

    def beside_processes(self) -> Budget:
        return self.less(self.processes * _PROCESS_BYTES)

    @property
    def threads(self) -> int:
        return max(1, min(self.workers, self.spare_bytes // _THREAD_BYTES))

    @property
    def processes(self) -> int:
        """How many worker processes fit. One alone would gain nothing, so that counts as none."""
        fitting = min(self.workers, (self.spare_bytes - _MIN_SPARE_BYTES) // _PROCESS_BYTES)
        return fitting if fitting > 1 else 0

    @property
    def chunk_bytes(self) -> int:
        """Input decoded in one go. Past 2 MiB, chunks gain no speed and the allocator keeps more."""
        each = self.spare_bytes // self.threads
        return self.asked_chunk_bytes or (
            2 * MIB if each >= 64 * MIB else MIB if each >= 40 * MIB else 512 * KIB
        )

    @property
    def trim_bytes(self) -> int:
        """The growth past which freed memory goes back to the system."""
        return max(self.spare_bytes * 3 // 4, min(self.spare_bytes - 28 * MIB, self.spare_bytes * 7 // 8))

    def trim_level(self, start_bytes: int) -> int:
        """The same as a resident size. Libraries often take less than was set aside for them."""
        return max(start_bytes + self.trim_bytes, self.total_bytes * 13 // 16 - 8 * MIB)

    @property
    def group_bytes(self) -> int:
        """Decoded rows in one row group. One fills while each thread encodes another."""
        return min(self.spare_bytes // (4 * (self.threads + 1)), 128 * MIB)

    @property
    def queue_bytes(self) -> int:
        """Decoded rows that wait for the coordinator."""
        return self.spare_bytes // 12

    @property
    def conveyor_bytes(self) -> int:
        """Rows that are being encoded, or wait to be."""
        return self.threads * self.group_bytes * 9 // 8

    def require(self, size: int, what: str, place: str) -> None:
        """Refuse something that must be held whole and does not fit in half of the spare memory."""
        if size > self.spare_bytes // 2:
            enough = _rounded_up(self.total_bytes - self.spare_bytes + 2 * size)
            raise DataError(
                f"{what} takes about {show_size(size)}, too much for {show_size(self.total_bytes)} in all",
                place=place,
                cure=f"Use --memory {enough}MiB.",
            )


def _rounded_up(size: int) -> int:
    """In MiB."""
    return size // (32 * MIB) * 32 + 32


def cores() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def default_bytes() -> int:
    limits = (limit // 2 for limit in _container_limits())
    return max(MIN_BYTES, min([(128 + 64 * cores()) * MIB, *limits]))


def _container_limits() -> list[int]:
    files = [Path("/sys/fs/cgroup/memory.max"), Path("/sys/fs/cgroup/memory/memory.limit_in_bytes")]
    with suppress(OSError):
        own = Path(Path("/proc/self/cgroup").read_text().rpartition("::/")[2].strip())
        files += [Path("/sys/fs/cgroup", group, "memory.max") for group in (own, *own.parents)]
    limits = []
    for file in files:
        with suppress(OSError, ValueError):  # absent, or "max"
            limits.append(int(file.read_text()))
    return limits


def peak_bytes(*, shared: bool = True) -> int:
    """This process's highest resident size; without `shared`, less the libraries that others map too."""
    try:
        lines = Path("/proc/self/status").read_text().splitlines()
        kib = {line.split(":")[0]: int(line.split()[1]) for line in lines if line.endswith("kB")}
        return (kib["VmHWM"] - (0 if shared else kib["RssFile"])) * KIB
    except (OSError, KeyError):
        return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * (1 if sys.platform == "darwin" else KIB)
