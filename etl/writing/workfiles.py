"""The files that one pass writes, with the checksums by which a later run knows them to be undamaged."""

from __future__ import annotations

import os
from collections.abc import Callable, Iterable, Mapping
from functools import cached_property, partial
from pathlib import Path
from typing import Any, NamedTuple

from isal import isal_zlib

from etl.storage import disk
from etl.units import MIB

_WRITEBACK_BYTES = 4 * MIB


class Extent(NamedTuple):
    """A file's first `size` bytes, and their CRC-32."""

    size: int = 0
    crc: int = 0

    def plus(self, data: Any) -> Extent:
        return Extent(self.size + len(data), isal_zlib.crc32(data, self.crc))

    @classmethod
    def of(cls, path: str | Path, size: int | None = None) -> Extent:
        """Read from the file: all of it, or at most `size` bytes."""
        extent = cls()
        with open(path, "rb") as file:
            while data := file.read(MIB if size is None else min(MIB, size - extent.size)):
                extent = extent.plus(data)
        return extent


class WorkFiles:
    """Files that only grow. None stays open between two appends. Used from one thread at a time."""

    def __init__(self, folder: Callable[[], Path], extents: Mapping[str, Extent] | None = None) -> None:
        """Give `extents` if the pass can be resumed. The folder is made only when it is first needed."""
        self._folder = folder
        self._resumable = extents is not None
        self.extents = dict(extents or {})
        self._changed: set[str] = set()
        self._discarded: list[str] = []

    @classmethod
    def within(cls, folder: Path) -> WorkFiles:
        """For work that no later run goes on with."""
        return cls(partial(Path, folder))

    @cached_property
    def folder(self) -> Path:
        return self._folder()

    def path(self, name: str) -> str:
        return os.path.join(self.folder, name)

    def append(self, name: str, parts: Iterable[Any], *, lasting: bool = False) -> None:
        """The disk begins at once on a `lasting` file, so that the final sync finds little left to do."""
        descriptor = os.open(self.path(name), os.O_WRONLY | os.O_APPEND | os.O_CREAT, 0o666)
        try:
            written = 0
            for some in _in_groups(parts):
                written += _write(descriptor, some)
                for part in some if self._resumable else ():
                    self.extents[name] = self.extents.get(name, Extent()).plus(part)
            if lasting and written > _WRITEBACK_BYTES // 16:
                size = os.fstat(descriptor).st_size
                if size // _WRITEBACK_BYTES > (size - written) // _WRITEBACK_BYTES:
                    disk.start_writeback(descriptor)
        finally:
            os.close(descriptor)
        if self._resumable:
            self.extents.setdefault(name, Extent())
            self._changed.add(name)

    def adopt(self, name: str) -> None:
        """Take in a file that something else has written to the folder."""
        if self._resumable:
            self.extents[name] = Extent.of(self.path(name))
            self._changed.add(name)

    def discard(self, name: str) -> None:
        """Delete a file, as soon as no checkpoint needs it."""
        if self.extents.pop(name, None) is None:
            os.unlink(self.path(name))
        else:
            self._changed.discard(name)
            self._discarded.append(name)

    def take_changes(self) -> tuple[set[str], list[str]]:
        """Since the last call: the files to sync before a checkpoint, and those to delete after it."""
        changes = self._changed, self._discarded
        self._changed, self._discarded = set(), []
        return changes


def _in_groups(parts: Iterable[Any]) -> Iterable[list[Any]]:
    """A small file takes one system call, and a long footer is never held whole."""
    group, size = [], 0
    for part in parts:
        group.append(part)
        size += len(part)
        if size > MIB or len(group) > 500:
            yield group
            group, size = [], 0
    yield group


def _write(descriptor: int, parts: list[Any]) -> int:
    size = sum(map(len, parts))
    written = os.writev(descriptor, parts) if parts else 0
    if written < size:
        with open(descriptor, "ab", closefd=False) as file:
            file.write(b"".join(parts)[written:])
    return size
