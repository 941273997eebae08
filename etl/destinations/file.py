"""One file as OUT."""

from __future__ import annotations

import io
import os
from collections.abc import Callable
from contextlib import ExitStack, suppress
from pathlib import Path
from typing import Self

from etl.dataset.change import Change
from etl.dataset.manifest import Entry
from etl.destinations.base import Output
from etl.destinations.stored import StoredDestination, make_durable, mirror_access
from etl.destinations.workspace import is_mount
from etl.errors import OutputError
from etl.storage import Blob, Conflict, disk
from etl.storage.local import link_or_copy

_STAMP_BYTES = 64  # by which the compressed time within a workbook may change its size


class FileDestination(StoredDestination):
    """It has no snapshot, so a change adds one file, which takes the place of what is there."""

    def __init__(self, output: Output, resources: ExitStack) -> None:
        super().__init__(output, resources)
        self._folder, self._name = self.store.split()
        self.folder = self._folder
        self._old = self._folder.find(self._name)
        # The marker has the size that the last run was about to publish, and the stamp that it found.
        marker = self._marked()
        stamp = self._old and self._old.stamp
        self.is_own = bool(self._old and self._old.size in marker.get("sizes", ()) and marker["old"] != stamp)
        self._first_stamp = marker["old"] if self.is_own else stamp

    @classmethod
    def accepts(cls, output: Output) -> bool:
        return output.kind == "file"

    @classmethod
    def open(cls, output: Output, resources: ExitStack) -> Self:
        self, place = cls(output, resources), output.location
        if self.local and self.local.is_dir():
            raise OutputError("it is a folder", place=place, cure="For a dataset, end OUT with a slash.")
        if self._old and output.if_exists == "fail" and not self.is_own:
            raise self._exists("Add --if-exists replace to replace it.")
        if self.local and self._old and is_mount(self.local):
            cure = "Mount the folder that holds it instead."
            raise OutputError("a mounted file cannot be replaced in one step", place=place, cure=cure)
        return self

    def check(self, change: Change) -> None:
        (staged,) = change.add
        (file,) = staged.files
        if file.rows or self.output.allow_empty or not (self._old and self._old.size):
            return
        new = Blob(staged.store, file.name, file.size)
        if abs(self._old.size - new.size) <= _STAMP_BYTES and _content(self._old) == _content(new):
            return  # The old file has no rows either.
        raise self._would_empty()

    def commit(self, change: Change, proceed: Callable[[], None]) -> list[Entry]:
        (staged,) = change.add
        (file,) = staged.files
        new = self._old is None and self.output.if_exists == "fail"
        own_size = self._old.size if self._old and self.is_own else None
        self._mark(sizes=[file.size, own_size], old=self._first_stamp)
        try:
            if self.local:
                self._rename(staged.locate(file), self.local, proceed, new=new)
            else:
                self._folder.abandon_uploads([self._name])  # These are a killed run's.
                self._folder.put(staged.locate(file), self._name, new=new)
                proceed()
        except (Conflict, FileExistsError):
            raise self._exists("Something else wrote it during this run.") from None
        self.home.finished = True
        return [Entry(self.output.location, file.rows, file.size, file.sha256)]

    def _rename(self, source: Path | Blob, out: Path, proceed: Callable[[], None], *, new: bool) -> None:
        ready = self.home.path / "ready"
        ready.unlink(missing_ok=True)
        link_or_copy(source, ready)
        if self._old:
            mirror_access(out, ready)
        disk.sync([ready])
        if new and os.path.lexists(out):
            raise Conflict
        proceed()
        os.replace(ready, out)
        make_durable(out)


def _content(blob: Blob) -> object:
    """Without the time at which an archive or a workbook was made."""
    import zipfile

    with blob.open() as file:
        data = file.read()
    with suppress(zipfile.BadZipFile), zipfile.ZipFile(io.BytesIO(data)) as archive:
        members = [each for each in archive.infolist() if each.filename != "docProps/core.xml"]
        return [(each.CRC, each.file_size) for each in members]
    return data
