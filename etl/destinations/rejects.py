"""The file of bad rows. It is written before the commit, so that no kill can lose them."""

from __future__ import annotations

import json
import os
import shutil
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any, BinaryIO

from etl import storage
from etl.core.ranges import RangeFile
from etl.core.store import Blob
from etl.dataset.manifest import CLAIM
from etl.destinations.base import Destination
from etl.destinations.stored import mirror_access
from etl.destinations.workspace import REJECTING
from etl.storage import disk
from etl.storage.local import is_special_file
from etl.units import MIB


@contextmanager
def keeping_rejects(
    parts: Sequence[Path], named: str | None, destination: Destination
) -> Iterator[str | None]:
    """Around a commit: store the bad rows durably, and say where.

    A named file is replaced, or grows with an append.
    """
    if destination.output.adds:
        _take_back(destination)
    if not parts and named is None:
        yield None
        return
    location = named or destination.rejects_location
    filesystem = destination.output.filesystem if named is None or "://" in location else None
    if not storage.is_remote(location, filesystem) and is_special_file(location):
        with open(location, "ab") as stream:
            _copy(parts, stream)
    else:
        folder, name, old = _find(location, filesystem)
        kept = old.size if old and destination.output.adds else 0
        repeated = old and destination.is_own and _ends_with(old, parts)
        if (parts and not repeated) or (old and not destination.output.adds):
            if named and destination.output.adds:
                _note(destination, location, kept, kept + sum(part.stat().st_size for part in parts))
            folder.commit(_joined(old, kept, parts, destination), name, old)
    yield location if parts else None
    with suppress(OSError):
        (destination.work.path / REJECTING).unlink()


def _find(location: str, filesystem: Any) -> tuple[storage.Store, str, Blob | None]:
    remote = storage.is_remote(location, filesystem)
    folder, name = storage.locate(location if remote else os.path.realpath(location), filesystem).split()
    return folder, name, folder.find(name)


def _joined(old: Blob | None, kept: int, parts: Sequence[Path], destination: Destination) -> Path:
    """A work file with the first `kept` bytes of the old one, and then the parts."""
    whole = destination.work.path / "rejects"
    whole.unlink(missing_ok=True)
    whole.touch(0o600)  # Bad rows are raw data, which no --select or transform has cleaned.
    with whole.open("wb") as file:
        if old and kept:
            with old.open() as earlier:
                shutil.copyfileobj(RangeFile.part_of(earlier, 0, kept), file)
        _copy(parts, file)
    if old and (path := old.local_path()):
        mirror_access(path, whole)
    return whole


def _note(destination: Destination, location: str, kept: int, size: int) -> None:
    """As long as the dataset's run is one of those noted, the bytes past `kept` belong to no commit."""
    runs = [destination.snapshot and destination.snapshot.run, destination.run + CLAIM]
    note = destination.work.path / REJECTING
    note.write_text(
        json.dumps([location if "://" in location else os.path.abspath(location), runs, kept, size])
    )
    disk.sync([note, note.parent])


def _take_back(destination: Destination) -> None:
    """Remove the lines of a run that was stopped before its commit."""
    note = destination.work.path / REJECTING
    try:
        location, runs, kept, size = json.loads(note.read_bytes())
    except (FileNotFoundError, ValueError):
        return
    if (destination.snapshot and destination.snapshot.run) in runs and not destination.is_own:
        folder, name, old = _find(location, destination.output.filesystem if "://" in location else None)
        if old and old.size == size:
            folder.commit(_joined(old, kept, (), destination), name, old)
    note.unlink()


def _ends_with(old: Blob, parts: Sequence[Path]) -> bool:
    start = old.size - sum(part.stat().st_size for part in parts)
    with old.open() as earlier:
        earlier.seek(max(start, 0))
        for part in parts:
            with part.open("rb") as lines:
                while data := lines.read(MIB):
                    if earlier.read(len(data)) != data:
                        return False
    return True


def _copy(parts: Sequence[Path], file: BinaryIO) -> None:
    for part in parts:
        with part.open("rb") as lines:
            shutil.copyfileobj(lines, file)
