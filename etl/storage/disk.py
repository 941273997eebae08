"""The system calls behind durability and the one-step publish."""

from __future__ import annotations

import errno
import os
import sys
from collections.abc import Collection, Iterable
from pathlib import Path
from typing import Any, BinaryIO

_MANY_FILES = 32  # past this, one sync of the whole filesystem is far quicker than one a file
_AT_FDCWD = -100
_EXCHANGE = 2  # RENAME_EXCHANGE on Linux, RENAME_SWAP on macOS
UNSUPPORTED = {errno.EINVAL, errno.ENOSYS, errno.ENOTSUP, errno.EXDEV, errno.EBUSY, errno.EPERM, errno.EMLINK}


def _libc(function: str, *arguments: Any) -> None:
    import ctypes

    call = getattr(ctypes.CDLL(None, use_errno=True), function, None)
    if call is None or call(*arguments):
        code = errno.ENOSYS if call is None else ctypes.get_errno()
        raise OSError(code, os.strerror(code))


def _syncs_everything(paths: Collection[str | Path]) -> bool:
    return len(paths) > _MANY_FILES and sys.platform == "linux"


def sync(paths: Collection[str | Path]) -> None:
    """Put files or folders, all of one filesystem, on the disk."""
    together = _syncs_everything(paths)
    for path in paths:
        descriptor = os.open(path, os.O_RDONLY)
        try:
            if together:
                _libc("syncfs", descriptor)
                return
            os.fsync(descriptor)
        except OSError as error:
            if error.errno != errno.EINVAL:  # some filesystems have no sync for folders
                raise
        finally:
            os.close(descriptor)


class Unsynced:
    """Paths to sync. It holds no more of them than the sync needs."""

    def __init__(self, paths: Iterable[str | Path] = ()) -> None:
        self._paths: list[str | Path] = []
        for path in paths:
            self.add(path)

    def add(self, path: str | Path) -> None:
        if not _syncs_everything(self._paths):
            self._paths.append(path)

    def sync(self) -> None:
        sync(self._paths)


def start_writeback(descriptor: int) -> None:
    """Have the disk begin on what was written, so that the final sync finds little left to do."""
    if hasattr(os, "posix_fadvise"):
        os.posix_fadvise(descriptor, 0, 0, os.POSIX_FADV_DONTNEED)


def exchange(a: Path, b: Path) -> None:
    """Swap two folders in one step."""
    sys.audit("etl.exchange", a, b)
    if sys.platform == "darwin":
        _libc("renamex_np", bytes(a), bytes(b), _EXCHANGE)
    else:
        _libc("renameat2", _AT_FDCWD, bytes(a), _AT_FDCWD, bytes(b), _EXCHANGE)


def write_fully(stream: BinaryIO, data: Any) -> None:
    """Standard output may be unbuffered, and then takes what it has room for."""
    view = memoryview(data)
    while len(view):
        view = view[stream.write(view) or 0 :]


def append(path: str | Path, *parts: Any) -> None:
    """Three system calls, where `open` takes seven and lets go of Python's lock for each."""
    descriptor = os.open(path, os.O_WRONLY | os.O_APPEND | os.O_CREAT, 0o666)
    try:
        written = os.writev(descriptor, parts)
        if written < sum(map(len, parts)):
            with open(descriptor, "ab", closefd=False) as file:
                file.write(b"".join(parts)[written:])
    finally:
        os.close(descriptor)
