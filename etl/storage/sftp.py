"""A folder on an SFTP server."""

from __future__ import annotations

import io
import posixpath
import re
import stat
import sys
from collections.abc import Iterable, Iterator
from contextlib import AbstractContextManager, contextmanager, suppress
from dataclasses import replace
from pathlib import Path
from typing import Any, BinaryIO
from urllib.parse import unquote

from etl.core.ranges import RangeFile
from etl.core.store import Blob, Conflict, Store, open_source
from etl.errors import Error, OutputError, SourceError, UsageError
from etl.storage.bucket import shared_client
from etl.storage.sftp_session import Session
from etl.storage.transfer import Retries, changed
from etl.storage.unfinished import find_unfinished, unfinished_name
from etl.units import KIB, MIB
from etl.values.frozen import frozen

_URL = re.compile(r"(sftp://(?:([^:/]+)@)?(?:\[([\w:.]+)\]|([\w.-]+))(?::(\d{1,5}))?)(/.*)?", re.DOTALL)
_BLOCK_BYTES = 2 * MIB  # This much is under way at once, so that distance does not slow a transfer.
_PACKET_BYTES = 32 * KIB


@frozen
class SftpStore(Store):
    """A blob's stamp is its time, in whole seconds, and its size."""

    url: str  # The server's, with no slash at its end.
    address: tuple[str, str, str]  # The user, the host and the port.
    root: str  # It starts with a slash. `/~` is the folder that the login starts in.

    conditional_writes = True
    renames = True

    @classmethod
    def at(cls, location: str) -> SftpStore:
        """The store at `sftp://user@host:port/path`."""
        parts = _URL.fullmatch(location)
        # In `sftp://ann:123/abc@host`, what looks like a port and a path is a password.
        if parts is None or (parts[5] and not parts[2] and "@" in location):
            cure = (
                "Write it like sftp://user@host/path. A password goes in ETL_SFTP_PASSWORD, not in the URL."
            )
            raise UsageError("the SFTP location is not valid", place=location, cure=cure)
        url, user, numeric_host, host, port, path = parts.groups("")
        return cls(url, (unquote(user), numeric_host or host, port), path.rstrip("/") or "/")

    def location(self, name: str = "") -> str:
        return self.url + (posixpath.join(self.root, name) if name else self.root)

    def within(self, name: str) -> SftpStore:
        return replace(self, root=posixpath.join(self.root, name).rstrip("/") or "/")

    def split(self) -> tuple[SftpStore, str]:
        parent, name = posixpath.split(self.root)
        return replace(self, root=parent), name

    def is_folder(self) -> bool:
        status = self._status("")
        return status is not None and _is_folder(status)

    def find(self, name: str) -> Blob | None:
        status = self._status(name)
        return None if status is None or _is_folder(status) else self._blob(name, status)

    def entries(self, folder: str, *, deep: bool) -> Iterator[Blob | str]:
        listing = []
        with self._using(SourceError, folder) as sftp:
            try:
                listing = sftp.listdir_attr(self._path(folder))
                if not listing:  # OpenSSH lists nothing of a folder that may be read and not entered.
                    sftp.stat(self._path(folder).rstrip("/") + "/.")
            except OSError:  # Servers differ in what they say of a folder that is not there.
                if self.within(folder).is_folder():
                    raise
        for status in listing:
            name = folder + status.filename
            is_link = stat.S_ISLNK(status.st_mode or 0)
            target = self._status(name) if is_link else status
            # A link to a folder is followed only to a set depth, since it may lead in a circle.
            if target is not None and not _is_folder(target):
                yield self._blob(name, target)
            elif target is not None and not (is_link and deep):
                yield name + "/"
            else:
                yield Blob(self, name, 0)

    def open(self, blob: Blob) -> BinaryIO:
        version = blob if blob.stamp else self.find(blob.name)

        def read_at(position: int, count: int) -> bytes:
            end = position + min(count, _BLOCK_BYTES)
            packets = [(at, min(_PACKET_BYTES, end - at)) for at in range(position, end, _PACKET_BYTES)]
            with self._using(SourceError, blob.name) as sftp:
                try:
                    # A handle of its own, since paramiko keeps what it fetched in vain until that is closed.
                    with sftp.open(self._path(blob.name), "rb") as file:
                        data = b"".join(file.readv(packets))
                        now = self._blob(blob.name, file.stat())
                except (FileNotFoundError, EOFError):
                    if self.find(blob.name) == version:
                        raise
                    raise changed(blob.location) from None
            if now != version or len(data) != end - position:
                raise changed(blob.location)
            return data

        return io.BufferedReader(RangeFile(blob.size, read_at), _BLOCK_BYTES // 2)

    def put(self, source: Path | Blob, name: str, *, new: bool = False) -> None:
        retries = Retries()
        while True:
            with self._uploaded(source, name) as hidden:
                if self.rename(hidden, name, new=new):
                    return
            if not retries.pause():
                raise self._swept(name)

    def commit(self, source: Path, name: str, replacing: Blob | None) -> None:
        """SFTP has no conditional write, so each writer removes its rivals' uploads before it checks.

        Of two writers, one finds the other's upload. It either removes that, so that the other's rename
        fails, or it comes after that rename, and its own check fails. No lock is left behind by a kill.
        """
        retries = Retries()
        while True:
            with self._uploaded(source, name) as hidden:
                is_later = replacing is None or self._make_later(hidden, replacing)
                self._remove(each for each in find_unfinished(self, [name]) if each != hidden)
                if self.find(name) != replacing:
                    raise Conflict(name)
                if is_later and self._rename(hidden, name, "posix_rename" if replacing else "rename"):
                    return
                self._remove([hidden])
            if not retries.pause(jitter=True):
                raise self._swept(name)

    def rename(self, old: str, name: str, *, new: bool = False) -> bool:
        if self.find(name) is None:
            with suppress(Conflict):  # The name has been taken since.
                return self._rename(old, name, "rename")
        if new:
            raise Conflict(name)
        try:
            return self._rename(old, name, "posix_rename")
        except _CannotReplace:
            self._remove([name])
            return self._rename(old, name, "rename")

    def delete(self, names: Iterable[str]) -> None:
        folders = set()
        for name in names:
            self._remove([name])
            while name := name.rpartition("/")[0]:
                folders.add(name)
        for folder in sorted(folders, reverse=True):
            with self._using(OutputError, folder) as sftp, suppress(OSError):  # It may still hold something.
                _change(sftp, "rmdir", self._path(folder))

    def abandon_uploads(self, names: Iterable[str]) -> None:
        self._remove(find_unfinished(self, names))

    def _using(self, kind: type[Error], name: str) -> AbstractContextManager[Any]:
        session: Session = shared_client(Session, ("ETL_SFTP_", "SSH_AUTH_SOCK", "HOME"), *self.address)
        return session.using(kind, self.location(name))

    def _path(self, name: str) -> str:
        return re.sub(r"^/~(?=/|$)", ".", posixpath.join(self.root, name).rstrip("/") or "/")

    def _status(self, name: str) -> Any:
        with self._using(SourceError, name) as sftp, suppress(FileNotFoundError):
            return sftp.stat(self._path(name))
        return None

    def _blob(self, name: str, status: Any) -> Blob:
        return Blob(self, name, status.st_size, f"{status.st_mtime or 0}-{status.st_size}")

    @contextmanager
    def _uploaded(self, source: Path | Blob, name: str) -> Iterator[str]:
        """Write the file under a hidden name and give that. It is removed if anything fails."""
        hidden = unfinished_name(name)
        try:
            with open_source(source) as reader, self._using(OutputError, name) as sftp:
                with _create(sftp, self._path(hidden)) as file:
                    while block := reader.read(_BLOCK_BYTES):
                        # paramiko looks at the answers to pipelined writes only during one that is not.
                        file.set_pipelined(True)
                        file.write(block[:-1])
                        file.set_pipelined(False)
                        file.write(block[-1:])
                # paramiko ignores a failure to close, which is when some servers store the file.
                stored = self.find(hidden)
                if stored is not None and stored.size != reader.tell():
                    raise OSError(f"only {stored.size:,} of {reader.tell():,} bytes are stored")
            yield hidden
        except BaseException:
            with suppress(Error):  # If the server is away, the next run does this.
                self._remove([hidden])
            raise

    def _make_later(self, hidden: str, old: Blob) -> bool:
        """Give the upload a later second than the file it replaces, so that no two versions share a stamp."""
        later = _seconds(old) + 1
        if (upload := self.find(hidden)) and _seconds(upload) < later:
            with self._using(OutputError, hidden) as sftp, suppress(OSError):  # Or the clock sees to it.
                sftp.utime(self._path(hidden), (later, later))
            upload = self.find(hidden)
        return upload is not None and _seconds(upload) >= later

    def _rename(self, old: str, name: str, method: str) -> bool:
        """Whether `old` was there. The protocol's own `rename` never replaces; `posix_rename` does."""
        with self._using(OutputError, name) as sftp:
            try:
                _change(sftp, method, self._path(old), self._path(name))
            except OSError as error:
                if self.find(old) is None:
                    return False
                if method == "rename" and self.find(name) is not None:
                    raise Conflict(name) from None
                if method == "posix_rename" and re.search("(?i)support|implement", str(error)):
                    problem = "the server cannot replace a file in one step"
                    cure = "Write single files, or deliver to it with --state-dir."
                    raise _CannotReplace(problem, place=self.location(name), cure=cure) from None
                raise
        return True

    def _remove(self, names: Iterable[str]) -> None:
        for name in names:
            with self._using(OutputError, name) as sftp, suppress(FileNotFoundError):
                _change(sftp, "remove", self._path(name))

    def _swept(self, name: str) -> OutputError:
        cure = "Run the same command again, once nothing else removes hidden files there."
        return OutputError(
            "the upload keeps vanishing before its rename", place=self.location(name), cure=cure
        )


class _CannotReplace(OutputError):
    """The server lacks OpenSSH's extension for that."""


def _change(sftp: Any, method: str, *arguments: str) -> Any:
    """Make a request that changes the server, and tell audit hooks, as Python does for a local change."""
    sys.audit("etl.sftp", method, *arguments)
    return getattr(sftp, method)(*arguments)


def _create(sftp: Any, path: str) -> Any:
    try:
        return _change(sftp, "open", path, "wb")
    except FileNotFoundError:
        _make_folder(sftp, posixpath.dirname(path))
        return _change(sftp, "open", path, "wb")


def _make_folder(sftp: Any, path: str) -> None:
    try:
        sftp.stat(path)
    except FileNotFoundError:
        if (parent := posixpath.dirname(path)) not in ("", path):
            _make_folder(sftp, parent)
        try:
            _change(sftp, "mkdir", path)
        except PermissionError:
            raise
        except OSError:
            sftp.stat(path)  # Another run may have just made it.


def _is_folder(status: Any) -> bool:
    return stat.S_ISDIR(status.st_mode or 0)


def _seconds(blob: Blob) -> int:
    return int(blob.stamp.partition("-")[0])
