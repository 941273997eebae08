"""The file of bad rows. It is written before the commit, so that no kill can lose them."""

from __future__ import annotations

import json
import os
import shutil
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import BinaryIO

from etl import storage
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
    if not parts and named is None:
        yield None
        return
    location = named or destination.rejects_location
    filesystem = destination.output.filesystem if named is None or "://" in location else None
    remote = storage.is_remote(location, filesystem)
    if not remote and is_special_file(location):
        with open(location, "ab") as stream:
            _copy(parts, stream)
    else:
        place = storage.locate(location if remote else os.path.realpath(location), filesystem)
        _store(parts, place, destination, grows=bool(named) and destination.output.adds)
    yield location if parts else None
    with suppress(OSError):
        (destination.work.path / REJECTING).unlink()


def _store(parts: Sequence[Path], place: storage.Store, destination: Destination, *, grows: bool) -> None:
    folder, name = place.split()
    old, whole = folder.find(name), destination.work.path / "rejects"
    kept = _published_bytes(old, parts, destination) if old and grows else 0
    if not parts and (old is None or (grows and kept == old.size)):
        return
    whole.unlink(missing_ok=True)
    whole.touch(0o600)  # Bad rows are raw data, which no --select or transform has cleaned.
    with whole.open("wb") as file:
        if old and kept:
            with old.open() as earlier:
                shutil.copyfileobj(earlier, file)
            file.truncate(file.seek(kept))
        _copy(parts, file)
    if old and (path := old.local_path()):
        mirror_access(path, whole)
    if grows:
        base = destination.snapshot and destination.snapshot.run
        note = destination.work.path / REJECTING
        # While the dataset's run is one of these, the bytes past `kept` belong to no commit.
        runs = [base, destination.run + CLAIM]
        note.write_text(json.dumps([folder.location(name), runs, kept, whole.stat().st_size]))
        disk.sync([note, note.parent])
    folder.commit(whole, name, old)


def _published_bytes(old: Blob, parts: Sequence[Path], destination: Destination) -> int:
    """The file's size without the lines of a stopped run that this one does again."""
    with suppress(FileNotFoundError, ValueError):
        location, runs, kept, size = json.loads((destination.work.path / REJECTING).read_bytes())
        base = destination.snapshot and destination.snapshot.run
        if (location, size) == (old.location, old.size) and base in runs and not destination.is_own:
            return int(kept)
    start = old.size - sum(part.stat().st_size for part in parts)
    return start if destination.is_own and start >= 0 and _goes_on_with(old, start, parts) else old.size


def _goes_on_with(old: Blob, start: int, parts: Sequence[Path]) -> bool:
    with old.open() as earlier:
        earlier.seek(start)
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
