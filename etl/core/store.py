"""What every store can do."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import BinaryIO, NamedTuple

_WORK_FOLDER = ".etl-work/"


class Conflict(Exception):
    """A conditional write found something other than what it expected."""


class Blob(NamedTuple):
    """One version of one file."""

    store: Store
    name: str
    size: int
    stamp: str = ""  # changes when the content does
    whole_size: int = 0  # if `size` covers only its start

    @property
    def location(self) -> str:
        return self.store.location(self.name)

    def local_path(self) -> Path | None:
        """Where the file lies on this machine's own disks, if it does."""
        return self.store.local_path(self.name)

    def open(self) -> BinaryIO:
        return self.store.open(self._replace(size=self.whole_size or self.size, whole_size=0))


def open_source(source: Path | Blob) -> BinaryIO:
    """A reader of what is to be put."""
    return source.open("rb") if isinstance(source, Path) else source.open()


class Store(ABC):
    """A tree of files. Names are relative to its root and use `/`; the empty name is the root itself."""

    # Of two runs that race with `commit` or `put(new=True)`, at most one succeeds.
    # Without it, the check and the write are two steps, and only a lock keeps runs apart.
    conditional_writes = False
    # `put` writes under a temporary name and renames, and folders exist even when they are empty.
    # Without it, an object appears whole by itself and a folder is only a prefix of names.
    renames = False
    # How many files are worth sending or fetching at once.
    concurrency = 1

    @abstractmethod
    def location(self, name: str = "") -> str:
        """The path or URL that users know this name by."""

    @abstractmethod
    def within(self, name: str) -> Store:
        """The store rooted at a folder of this one."""

    @abstractmethod
    def split(self) -> tuple[Store, str]:
        """The store one level up, and this one's name in it."""

    @abstractmethod
    def find(self, name: str) -> Blob | None:
        """The file of this name, if there is one."""

    @abstractmethod
    def entries(self, folder: str, *, deep: bool) -> Iterator[Blob | str]:
        """The files in a folder, and the names of its folders. A folder's name is empty or ends with `/`.

        If `deep`, everything below is wanted, so a store may give a folder's files instead of its name.
        """

    @abstractmethod
    def open(self, blob: Blob) -> BinaryIO:
        """A seekable reader."""

    @abstractmethod
    def put(self, source: Path | Blob, name: str, *, new: bool = False) -> None:
        """Store a finished file in one step, leaving `source` as it is. If `new`, never overwrite."""

    @abstractmethod
    def delete(self, names: Iterable[str]) -> None:
        """Remove these files, where they exist."""

    def commit(self, source: Path, name: str, replacing: Blob | None) -> None:
        """A durable `put` that raises Conflict unless the file is still `replacing`, or still absent."""
        if self.find(name) != replacing:
            raise Conflict(name)
        self.put(source, name)
        self.sync([name])

    def rename(self, old: str, name: str, *, new: bool = False) -> bool:
        """If the store `renames`: move a file within its folder, or return False if it is not there."""
        raise NotImplementedError

    def walk(self, depth: int | None = None) -> Iterator[Blob]:
        """Every file outside work folders, or those whose names have up to `depth` parts."""
        folders = [""]
        while folders:
            for entry in self.entries(folders.pop(), deep=depth is None):
                if isinstance(entry, Blob):
                    if _WORK_FOLDER not in entry.name:
                        yield entry
                elif not entry.endswith(_WORK_FOLDER) and (depth is None or entry.count("/") < depth):
                    folders.append(entry)

    def local_path(self, name: str = "") -> Path | None:
        """Where the file lies on this machine's own disks, if it does."""
        return None

    def settings(self) -> dict[str, str] | None:
        """The endpoint and credentials for a library with a client of its own, so that it looks for none."""
        return None

    def is_folder(self) -> bool:
        """Whether the root exists as a folder, or as a prefix of some file's name."""
        return next(self.walk(), None) is not None

    def sync(self, names: Iterable[str]) -> None:  # noqa: B027
        """Make the appearance or removal of these names durable."""

    def abandon_uploads(self, names: Iterable[str]) -> None:  # noqa: B027
        """Discard what a killed `put` left under these names."""
