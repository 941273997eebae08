"""A folder on a mounted disk."""

from __future__ import annotations

import os
import shutil
import stat
from collections.abc import Iterable, Iterator
from contextlib import suppress
from pathlib import Path, PurePosixPath
from typing import BinaryIO

from etl.core.store import Blob, Conflict, Store, open_source
from etl.storage import disk
from etl.values.frozen import frozen

INCOMING = ".etl-incoming"


@frozen
class LocalStore(Store):
    root: Path

    renames = True

    def location(self, name: str = "") -> str:
        return os.path.join(self.root, name).removeprefix("./") if name else str(self.root)

    def local_path(self, name: str = "") -> Path:
        return Path(self.location(name))

    def is_folder(self) -> bool:
        return self.root.is_dir()

    def within(self, name: str) -> LocalStore:
        return LocalStore(self.root / name)

    def split(self) -> tuple[LocalStore, str]:
        return LocalStore(self.root.parent), self.root.name

    def find(self, name: str) -> Blob | None:
        try:
            status = os.stat(self.location(name))
        except (FileNotFoundError, NotADirectoryError):
            return None
        if stat.S_ISDIR(status.st_mode):
            return None
        return Blob(self, name, status.st_size, f"{status.st_mtime_ns}-{status.st_ino}")

    def entries(self, folder: str, *, deep: bool) -> Iterator[Blob | str]:
        try:
            with os.scandir(self.location(folder)) as listing:
                found = list(listing)
        except (FileNotFoundError, NotADirectoryError):
            return
        except PermissionError:
            # A volume's root has such folders, which belong to the system and hold no data.
            if folder == "lost+found/" or any(part.startswith(".") for part in folder.split("/")):
                return
            raise
        for entry in found:
            name = folder + entry.name
            # A link to a folder is followed only to a set depth, since it may lead in a circle.
            if entry.is_dir(follow_symlinks=not deep):
                yield name + "/"
            else:
                yield self.find(name) or Blob(self, name, 0)

    def open(self, blob: Blob) -> BinaryIO:
        return open(self.location(blob.name), "rb")

    def put(self, source: Path | Blob, name: str, *, new: bool = False) -> None:
        target = self.root / name
        if new and os.path.lexists(target):
            raise Conflict(name)
        target.parent.mkdir(parents=True, exist_ok=True)
        incoming = target.with_name(f".{target.name[:200]}{INCOMING}")
        incoming.unlink(missing_ok=True)
        try:
            link_or_copy(source, incoming)
            incoming.replace(target)
        finally:
            incoming.unlink(missing_ok=True)

    def commit(self, source: Path, name: str, replacing: Blob | None) -> None:
        disk.sync([source])
        super().commit(source, name, replacing)

    def rename(self, old: str, name: str, *, new: bool = False) -> bool:
        if self.find(old) is None:
            return False
        if new and os.path.lexists(self.location(name)):
            raise Conflict(name)
        os.replace(self.location(old), self.location(name))
        return True

    def delete(self, names: Iterable[str]) -> None:
        for name in names:
            with suppress(FileNotFoundError):
                os.unlink(self.location(name))
            with suppress(OSError):  # stops at the first folder that still holds something
                while name := name.rpartition("/")[0]:
                    os.rmdir(self.location(name))

    def sync(self, names: Iterable[str]) -> None:
        folders = {self.root / folder for name in names for folder in PurePosixPath(name).parents}
        disk.sync([folder for folder in folders if folder.is_dir()])

    def abandon_uploads(self, names: Iterable[str]) -> None:
        paths = map(PurePosixPath, names)
        self.delete(str(path.with_name(f".{path.name[:200]}{INCOMING}")) for path in paths)


def link_or_copy(source: Path | Blob, target: str | Path) -> None:
    if path := source if isinstance(source, Path) else source.local_path():
        try:
            os.link(path, target)
            return
        except OSError as error:
            if error.errno not in disk.UNSUPPORTED:
                raise
    with open_source(source) as reader, open(target, "wb", opener=_private if path else None) as writer:
        shutil.copyfileobj(reader, writer)
    if path:
        with suppress(OSError):  # Some disks have no modes.
            shutil.copymode(path, target)
    disk.sync([target])


def _private(path: str, flags: int) -> int:
    return os.open(path, flags, 0o600)


def is_special_file(path: str) -> bool:
    with suppress(OSError, ValueError):
        mode = os.stat(path).st_mode
        return path.startswith(("/dev/std", "/dev/fd/")) or not (stat.S_ISREG(mode) or stat.S_ISDIR(mode))
    return False
