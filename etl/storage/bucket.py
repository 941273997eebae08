"""What object stores share: a flat list of keys, whose slashes only look like folders."""

from __future__ import annotations

import io
import itertools
import os
import threading
from abc import abstractmethod
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from pathlib import Path
from typing import Any, BinaryIO, Self

from etl.core.ranges import RangeFile
from etl.core.store import Blob, Conflict, Store, open_source
from etl.errors import UsageError
from etl.storage.transfer import Retries, changed
from etl.units import MIB
from etl.values.frozen import frozen

ABSENT = "*"  # In place of the stamp that a write expects to find: there must be no object.
MARK = "etl_write"  # The key of the metadata that tells which write made an object.
_RANGE_BYTES = 4 * MIB

_lock = threading.Lock()
_clients: dict[tuple[Any, ...], tuple[dict[str, str], Any]] = {}


def _forget_clients() -> None:
    """A forked child must not talk on its parent's connections."""
    global _lock
    _lock = threading.Lock()
    _clients.clear()


os.register_at_fork(after_in_child=_forget_clients)


def shared_client(make: Callable[..., Any], variables: str | tuple[str, ...], *arguments: str) -> Any:
    """One `make(*arguments)` for all threads, made anew when a variable that starts so has changed."""
    settings = {name: os.environ.get(name, "") for name in list(os.environ) if name.startswith(variables)}
    key = (make, *arguments)
    with _lock:
        if key not in _clients or _clients[key][0] != settings:
            _clients[key] = settings, make(*arguments)
        return _clients[key][1]


@frozen
class BucketStore(Store):
    """The keys that begin with `root`. Keys are taken letter for letter, so `/a` and `a` are two objects."""

    url: str  # The bucket's, with no slash at its end.
    bucket: str
    root: str  # It is empty, or ends with a slash.

    conditional_writes = True
    concurrency = 8

    @abstractmethod
    def head(self, name: str) -> Blob | None:
        """The object of this name, if there is one."""

    @abstractmethod
    def write(self, source: Path | Blob, name: str, expected: str | None) -> None:
        """Store the object, and raise Conflict if its present stamp is not the `expected` one, if any."""

    def put(self, source: Path | Blob, name: str, *, new: bool = False) -> None:
        if not self.key(name):
            raise UsageError("a file needs a name after the bucket's", place=self.location())
        self.write(source, name, ABSENT if new else None)

    def commit(self, source: Path, name: str, replacing: Blob | None) -> None:
        self.write(source, name, replacing.stamp if replacing else ABSENT)

    @staticmethod
    def root_at(path: str) -> str:
        """The root for what follows the bucket's name and its slash in a URL."""
        return path.removesuffix("/") + "/" if path else ""

    def key(self, name: str) -> str:
        return self.root + name if name else self.root[:-1]

    def location(self, name: str = "") -> str:
        return f"{self.url}/{self.key(name)}" if name or self.root else self.url

    def within(self, name: str) -> Self:
        return replace(self, root=self.root + self.root_at(name))

    def split(self) -> tuple[Self, str]:
        parent, slash, name = self.key("").rpartition("/")
        return replace(self, root=parent + slash), name

    def find(self, name: str) -> Blob | None:
        blob = self.head(name) if self.key(name) else None
        if blob is not None and blob.size == 0 and self.within(name).is_folder():
            return None  # Some tools mark a folder with an empty object of its name.
        return blob

    def is_folder(self) -> bool:
        return any(self.entries("", deep=False))

    def walk(self, depth: int | None = None) -> Iterator[Blob]:
        # A folder's marker is listed before the folder's files, so empty objects are held back to the end.
        empty: dict[str, Blob] = {}
        for blob in super().walk(depth):
            folder = blob.name
            while empty and (folder := folder.rpartition("/")[0]):
                empty.pop(folder, None)
            if blob.size:
                yield blob
            elif blob.name and not blob.name.endswith("/"):
                empty[blob.name] = blob
        yield from empty.values()


class SimpleBucketStore(BucketStore):
    """An object store made of four calls to a library that retries by itself."""

    @abstractmethod
    def describe(self, name: str) -> tuple[Blob, dict[str, str]] | None:
        """The object of this name and its metadata, if there is one."""

    @abstractmethod
    def read_range(self, blob: Blob, position: int, count: int) -> bytes:
        """Bytes of that very version."""

    @abstractmethod
    def upload(self, file: BinaryIO, name: str, expected: str | None, mark: str) -> None:
        """As `write`, with `mark` in the object's metadata."""

    @abstractmethod
    def remove(self, name: str) -> None:
        """Delete one object, if it exists."""

    def head(self, name: str) -> Blob | None:
        found = self.describe(name)
        return found[0] if found else None

    def open(self, blob: Blob) -> BinaryIO:
        version = blob if blob.stamp else self.head(blob.name)
        if version is None or version.size != blob.size:
            raise changed(blob.location)

        def read_at(position: int, count: int) -> bytes:
            count = min(count, _RANGE_BYTES)
            data = self.read_range(version, position, count)
            if len(data) != count:  # A server that ignores the range must not pass off other bytes as these.
                raise changed(blob.location)
            return data

        return io.BufferedReader(RangeFile(blob.size, read_at), MIB)

    def write(self, source: Path | Blob, name: str, expected: str | None) -> None:
        mark, retries = os.urandom(16).hex(), Retries()
        while True:
            try:
                with open_source(source) as file:
                    return self.upload(file, name, expected, mark)
            except Conflict:
                # If an answer is lost, the library's next try is refused because the first took effect.
                found = self.describe(name)
                if found and found[1].get(MARK) == mark:
                    return None
                if expected is not None or not retries.pause(jitter=True):
                    raise

    def delete(self, names: Iterable[str]) -> None:
        remaining = iter(names)
        with ThreadPoolExecutor(self.concurrency, "etl-delete") as pool:
            while some := list(itertools.islice(remaining, 1000)):
                list(pool.map(self.remove, some))
