"""A run's private folder. Its lock is OUT's lock, and dies with the process."""

from __future__ import annotations

import fcntl
import hashlib
import os
import shutil
import stat
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

from etl.errors import OutputError

SUFFIX = ".etl-work"
JOURNAL = "journal"
MARKER = "publishing"
REJECTING = "rejecting"
_LOCK = "lock"


class Workspace:
    """Made and locked when `path` is first used. Closing removes all but what the next run needs."""

    def __init__(self, path: Path, out: str, kept: tuple[str, ...] = (JOURNAL, MARKER, REJECTING)) -> None:
        self.finished = False  # the run has published, so the next one needs nothing
        self._kept = kept
        self._path = path
        self._out = out
        self._locks: ExitStack | None = None
        self._made: list[Path] = []

    @classmethod
    def beside(cls, out: Path, name: str) -> Workspace:
        """On OUT's own disk, so that publishing moves no data. `/tmp` is often memory."""
        inside = out.is_dir() and (is_mount(out) or not os.access(out.parent, os.W_OK))
        stem = out.name if len(os.fsencode(out.name)) < 200 else _digest(out.name)
        return cls(out / SUFFIX if inside else out.with_name(f".{stem}{SUFFIX}"), name)

    @classmethod
    def elsewhere(cls, folder: str | None, out: str | None) -> Workspace:
        """For the named OUT, or else for this run alone."""
        usual = "/var/tmp" if os.access("/var/tmp", os.W_OK) else "/tmp"
        root, prefix = Path(folder or os.environ.get("TMPDIR") or usual).absolute(), f"etl-{os.geteuid()}-"
        if out is not None:
            return cls(root / f"{prefix}{_digest(out)}{SUFFIX}", out)
        for stale in root.glob(f"{prefix}once-*{SUFFIX}"):
            with suppress(OSError, OutputError), cls(stale, "", ()) as workspace:
                workspace.acquire()
        return cls(root / f"{prefix}once-{os.urandom(8).hex()}{SUFFIX}", str(root), ())

    def __enter__(self) -> Workspace:
        return self

    def __exit__(self, kind: object, *_: object) -> None:
        if self._locks is None:
            return
        with self._locks, suppress(OSError):
            for entry in self._path.iterdir():
                if entry.name in (*self._kept, _LOCK):
                    continue
                if entry.is_dir():
                    shutil.rmtree(entry)
                else:
                    entry.unlink()
            if self.finished and kind is None:  # This comes last, since a kill until now is a failed run.
                (self._path / MARKER).unlink(missing_ok=True)
            self._locks.close()
            for folder in [self._path, *self._made]:
                folder.rmdir()
        self._locks = None

    @property
    def path(self) -> Path:
        self.acquire()
        return self._path

    def acquire(self) -> None:
        while self._locks is None:
            self._made = [folder for folder in self._path.parents if not folder.exists()]
            try:
                self._path.mkdir(0o700, parents=True, exist_ok=True)
                self._locks = self._lock()
            except FileNotFoundError:
                # In a folder that we may write to, this means that the last run has just removed it.
                if self._made or not os.access(self._path.parent, os.W_OK):
                    raise

    def _lock(self) -> ExitStack:
        with ExitStack() as locks:
            descriptor = os.open(self._path, os.O_RDONLY | os.O_DIRECTORY | os.O_NOFOLLOW)
            locks.callback(os.close, descriptor)
            # Release 0.2 locks only the folder, and one of its runs may outlast an upgrade.
            _flock(descriptor, self._out)
            status = os.fstat(descriptor)
            # Checkpoints are trusted when they are read back, so only we may have written them.
            if status.st_uid != os.geteuid() and status.st_uid != _own_uid(self._path):
                raise OutputError("it belongs to another user", place=str(self._path), cure="Remove it.")
            if not os.path.samestat(status, os.stat(self._path)):
                raise FileNotFoundError
            locks.enter_context(locked(self._path / _LOCK, self._out))
            return locks.pop_all()

    def inherit_from(self, folder: Path) -> None:
        """Have files made here get the group and access lists that they would get in `folder`."""
        with suppress(OSError):
            if (status := folder.stat()).st_mode & stat.S_ISGID:
                os.chown(self.path, -1, status.st_gid)
                os.chmod(self.path, 0o700 | stat.S_ISGID)
        with suppress(OSError, AttributeError):
            os.setxattr(
                self.path, "system.posix_acl_default", os.getxattr(folder, "system.posix_acl_default")
            )


@contextmanager
def locked(path: Path, out: str) -> Iterator[None]:
    """Lock a file that exists only meanwhile. NFS shares a lock only on a file that is open for writing."""
    while True:
        with open(os.open(path, os.O_RDWR | os.O_CREAT | os.O_NOFOLLOW, 0o666), "wb") as file:
            _flock(file.fileno(), out)
            status = os.fstat(file.fileno())
            try:
                current = os.path.samestat(status, os.stat(path))
            except FileNotFoundError:
                current = False
            if not current:  # Its last holder removed it after we had opened it.
                continue
            if not status.st_size:
                with suppress(OSError):  # After a kill, another user's run must be able to take it over.
                    os.fchmod(file.fileno(), 0o666)
            try:
                yield
            finally:
                with suppress(OSError):
                    path.unlink()
            return


def _flock(descriptor: int, out: str) -> None:
    try:
        fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except BlockingIOError:
        raise OutputError(
            "another run is writing to it", place=out, cure="Wait for that run to end.", retryable=True
        ) from None


def _own_uid(folder: Path) -> int:
    """The owner of the files that we make there. A network disk may map users."""
    import tempfile

    with tempfile.TemporaryFile(dir=folder) as file:
        return os.fstat(file.fileno()).st_uid


def is_mount(folder: Path) -> bool:
    """Also for a bind mount within one filesystem, which `ismount` cannot see."""
    with suppress(OSError):
        escaped = os.fsencode(folder).replace(b"\\", b"\\134").replace(b" ", b"\\040")
        if any(line.split()[4] == escaped for line in Path("/proc/self/mountinfo").read_bytes().splitlines()):
            return True
    return folder.is_mount()


def _digest(text: str) -> str:
    return hashlib.sha256(os.fsencode(text)).hexdigest()[:16]
