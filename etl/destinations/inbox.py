"""A folder that belongs to someone else, who keeps other files there and takes ours away.

Nothing of ours stays in it. The manifest, and with it the cursor, lives in the user's state folder. Files
are uploaded under hidden names, the manifest is committed, and only then are they renamed one by one.
"""

from __future__ import annotations

import json
import re
import shutil
import time
from collections.abc import Callable, Iterable
from contextlib import ExitStack, suppress
from dataclasses import asdict, field
from pathlib import Path
from typing import Any, Self

from etl import storage
from etl.core.store import Conflict, Store
from etl.dataset import manifest as manifests
from etl.dataset.change import Change, FileRules
from etl.dataset.manifest import NAME, Entry, Manifest
from etl.dataset.naming import RUN_PATTERN, name_files, new_run
from etl.destinations.base import Destination, Output, unfinished
from etl.destinations.stored import StoredDestination
from etl.destinations.workspace import SUFFIX, Workspace
from etl.errors import Error, OutputError, UsageError
from etl.storage import disk
from etl.storage.local import INCOMING
from etl.values.frozen import frozen

_DELIVERY = "delivery.json"
_PROGRESS = "progress.json"
_UNCONFIRMED = "unconfirmed"
_COPIES = "sent"


@frozen
class Delivery:
    """What one commit does to the inbox. It is written down before the first upload."""

    inbox: str
    run: str
    names: list[str] = field(default_factory=list)  # These are in the order in which they appear.
    replaceable: list[str] = field(default_factory=list)  # These may take the place of a file.
    withdrawn: list[str] = field(default_factory=list)  # These are older files, removed if still there.

    def hidden(self, number: int) -> str:
        return self._beside(self.names[number], str(number))

    def witness(self, name: str) -> str:
        """An empty hidden file. While it is there, the owner has not cleared our hidden files away."""
        return self._beside(name, "witness")

    def witnesses(self) -> set[str]:
        return set(map(self.witness, self.names))

    def all_hidden(self) -> set[str]:
        return self.witnesses().union(map(self.hidden, range(len(self.names))))

    def _beside(self, name: str, label: str) -> str:
        folder, slash, _ = name.rpartition("/")
        return f"{folder}{slash}.{self.run}-{label}{INCOMING}"


class InboxDestination(StoredDestination):
    """Its `store` has copies of the latest delivery, since the files themselves may be gone at any time."""

    rules = FileRules(many_files=True, checksums=True)
    rewrites = False
    snapshot: Manifest | None

    def __init__(self, output: Output, resources: ExitStack, folder: Path) -> None:
        self._inbox = storage.locate(output.location, output.filesystem)
        self.folder = self._inbox
        self._folder = folder
        self._state = storage.locate(str(folder))
        if not self._inbox.renames:
            cure = "Use a folder on SFTP or on a disk."
            raise UsageError("this storage cannot rename files", place="--state-dir", cure=cure)
        inbox_path = self._inbox.local_path()
        if inbox_path and folder.is_relative_to(inbox_path.resolve()):
            raise UsageError("it lies in OUT", place="--state-dir", cure="Choose a folder of your own.")
        self._address = str(inbox_path.resolve()) if inbox_path else self._inbox.location()
        self.local = None
        self.home = resources.enter_context(Workspace(folder / SUFFIX, output.location))
        self.home.acquire()
        work = self.home
        if output.work_dir:
            work = resources.enter_context(Workspace.elsewhere(output.work_dir, str(folder)))
        Destination.__init__(self, output, work)

    @classmethod
    def accepts(cls, output: Output) -> bool:
        return output.state_dir is not None

    @classmethod
    def open(cls, output: Output, resources: ExitStack) -> Self:
        assert output.state_dir is not None
        self = cls(output, resources, Path(output.state_dir).resolve())
        self.snapshot = manifests.read(self._state)
        last = self._last_delivery()
        self.store = self._copies(self.snapshot.run if self.snapshot else "none")
        self._refuse_if_unconfirmed()
        if last and self.snapshot and last.run == self.snapshot.run:
            self.is_own = bool(last.names) and last.run in self._marked().get("runs", ())
            self._finish(last)
        elif last and last.inbox == self._address:
            self._undo(last)
        if self.snapshot and output.if_exists == "fail" and not self.is_own:
            cure = "Add --if-exists append to send what is new, or replace to send everything."
            raise OutputError("files have been delivered to it already", place=output.location, cure=cure)
        return self

    @property
    def state_store(self) -> Store:
        return self._state

    @property
    def rejects_location(self) -> str:
        return self._state.location(f"rejects-{self.run}.jsonl")

    def check(self, change: Change) -> None:
        place = self.output.location
        if any(staged.rewritten for staged in change.add):
            cure = "To send everything again, use --if-exists replace."
            raise OutputError("files that have been delivered cannot be rewritten", place=place, cure=cure)
        if change.removed_rows and not change.added_rows and not self.output.allow_empty:
            raise self._would_empty()
        delivery = self._plan(change, self._added(change))
        for name in set(delivery.names).difference(delivery.replaceable):
            if self._inbox.find(name):
                cure = "Wait until it is taken, or choose another --file-name."
                raise OutputError("it exists already", place=self._inbox.location(name), cure=cure)

    def commit(self, change: Change, proceed: Callable[[], None]) -> list[Entry]:
        repeated = self._already_delivered(change)
        if repeated or self._changes_nothing(change):
            proceed()
            self.home.finished = True
            return repeated
        added = self._added(change)
        delivery = self._plan(change, added)
        self._write(_DELIVERY, asdict(delivery))
        try:
            self._keep_copies(delivery, change)
            self._upload(delivery, 0)
            self._mark(runs=[self.run])
            proceed()
        except BaseException:
            with suppress(Error, OSError):  # If the inbox is away, the next run does this.
                self._undo(delivery)
            raise
        self._commit_manifest(change, added)
        self._finish(delivery)
        self.home.finished = True
        self.store, self.run, self.is_own = self._copies(delivery.run), new_run(), False
        return added

    def _kept(self, change: Change) -> list[Entry]:
        removed = set(change.remove)
        return [entry for entry in self.snapshot.files if entry not in removed] if self.snapshot else []

    def _added(self, change: Change) -> list[Entry]:
        files = (file for staged in change.add for file in staged.files)
        return list(name_files(files, self._kept(change), change.form, self.run, reuses=True))

    def _plan(self, change: Change, added: list[Entry]) -> Delivery:
        names, removed = [entry.path for entry in added], {entry.path for entry in change.remove}
        replaceable = [name for name in names if self.output.if_exists == "replace" or name in removed]
        return Delivery(self._address, self.run, names, replaceable, sorted(removed.difference(names)))

    def _changes_nothing(self, change: Change) -> bool:
        has_files = change.remove or any(staged.files for staged in change.add)
        return not has_files and self.snapshot is not None and self.snapshot.state == change.state

    def _already_delivered(self, change: Change) -> list[Entry]:
        """The same files, if a stopped run of this command delivered them. An append checks this itself."""
        new = [(file.partition, file.sha256) for staged in change.add for file in staged.files]
        if not (self.snapshot and self.is_own and new and change.remove):
            return []
        last = list(self.snapshot.files[-len(new) :])
        return last if [(entry.partition, entry.sha256) for entry in last] == new else []

    def _copies(self, run: str) -> Store:
        return self._state.within(f"{_COPIES}/{run}")

    def _keep_copies(self, delivery: Delivery, change: Change) -> None:
        (self._folder / _COPIES).mkdir(0o700, exist_ok=True)
        copies = self._copies(delivery.run)
        sources = (staged.locate(file) for staged in change.add for file in staged.files)
        for source, name in zip(sources, delivery.names, strict=True):
            copies.put(source, name)
        for name, path in change.state_files.items():
            self._state.put(path, name)
        written = [*map(copies.location, delivery.names), *map(self._state.location, change.state_files)]
        disk.sync(written)
        self._state.sync(f"{_COPIES}/{delivery.run}/{name}" for name in delivery.names)

    def _upload(self, delivery: Delivery, first: int) -> None:
        """Put each file from the `first` on under its hidden name, unless it is there."""
        empty = self.home.path / "empty"
        empty.touch()
        for witness in set(map(delivery.witness, delivery.names[first:])):
            self._inbox.put(empty, witness)
        copies = self._copies(delivery.run)
        for number in range(first, len(delivery.names)):
            if self._inbox.find(delivery.hidden(number)) is None:
                self._inbox.put(Path(copies.location(delivery.names[number])), delivery.hidden(number))
        self._inbox.sync(delivery.witnesses())

    def _commit_manifest(self, change: Change, added: list[Entry]) -> None:
        now = time.strftime("%Y-%m-%dT%H:%M:%SZ", time.gmtime())
        files = [*self._kept(change), *added]
        new = Manifest(change.form, change.schema, change.open_schema, files, change.state, self.run, now)
        new.write(self.home.path / "manifest")
        try:
            self._state.commit(self.home.path / "manifest", NAME, self._state.find(NAME))
        except OSError as error:
            raise unfinished(error, "No file has been delivered yet.") from error
        self.snapshot = new

    def _finish(self, delivery: Delivery) -> None:
        """Carry out a delivery that is committed, from wherever it stopped."""
        progress = self._read(_PROGRESS) or {}
        if progress.get("run") != delivery.run:
            progress = {"renamed": 0}
        if progress.get("finished"):
            return
        first = progress["renamed"]
        if progress.get("renaming") and self._inbox.find(delivery.hidden(first)) is None:
            self._account_for(delivery, first)
            first += 1
        try:
            self._note(delivery, first)
            if delivery.run != self.run:  # The run that began it was stopped.
                self._abandon(delivery.all_hidden())
                self._upload(delivery, first)
            self._rename_all(delivery, first)
            self._inbox.delete([*delivery.withdrawn, *delivery.witnesses()])
            self._tidy()
            self._write(_PROGRESS, {"run": delivery.run, "renamed": len(delivery.names), "finished": True})
        except (Error, OSError) as error:
            raise unfinished(error, "Some files may have been delivered, each of them whole.") from error

    def _rename_all(self, delivery: Delivery, first: int) -> None:
        replaceable = set(delivery.replaceable)
        for number, name in enumerate(delivery.names[first:], first):
            self._note(delivery, number, renaming=True)
            try:
                if self._inbox.rename(delivery.hidden(number), name, new=name not in replaceable):
                    self._inbox.sync([name])
                    continue
                problem = "its upload was removed before it could be renamed"
            except Conflict:
                problem = "another file has taken this name, and must go first"
            self._note(delivery, number)
            raise OutputError(problem, place=self._inbox.location(name))
        self._note(delivery, len(delivery.names))

    def _account_for(self, delivery: Delivery, number: int) -> None:
        """A run stopped at this file's rename, and its upload is gone. Fail unless that shows the rename."""
        name, copies = delivery.names[number], self._copies(delivery.run)
        if self._inbox.find(delivery.witness(name)):
            return
        assert self.snapshot is not None
        entry = next(each for each in reversed(self.snapshot.files) if each.path == name)
        if manifests.damage(self._inbox, entry) is None:
            return
        self._write(_UNCONFIRMED, {"file": self._inbox.location(name), "copy": copies.location(name)})
        self._note(delivery, number + 1)
        self._refuse_if_unconfirmed()

    def _refuse_if_unconfirmed(self) -> None:
        if doubt := self._read(_UNCONFIRMED):
            raise OutputError(
                "a run stopped while it renamed this file, and the inbox has been cleared of hidden files"
                " too, so there is no telling whether it was delivered",
                place=doubt["file"],
                cure=f"Ask the inbox's owner. If it did not arrive, upload {doubt['copy']} yourself."
                f" Then remove {self._state.location(_UNCONFIRMED)} and run the same command again.",
            )

    def _undo(self, delivery: Delivery) -> None:
        """Remove what a delivery that was never committed has left."""
        self._abandon(delivery.all_hidden())
        self._inbox.delete(delivery.all_hidden())
        self._tidy()

    def _abandon(self, hidden: Iterable[str]) -> None:
        with suppress(Error):  # Some inboxes cannot be listed.
            self._inbox.abandon_uploads(hidden)

    def _tidy(self) -> None:
        """Remove from the state folder what belongs to other commits than the latest."""
        latest = self.snapshot.run if self.snapshot else None
        listed = {entry.path for entry in self.snapshot.state.files} if self.snapshot else set()
        for folder in self._folder.glob(f"{_COPIES}/*"):
            if re.fullmatch(RUN_PATTERN, folder.name) and folder.name != latest:
                shutil.rmtree(folder)
        for blob in self._state.walk(1):
            if re.match(rf"\.?_\w+-{RUN_PATTERN}", blob.name) and blob.name not in listed:
                self._state.delete([blob.name])

    def _last_delivery(self) -> Delivery | None:
        stored = self._read(_DELIVERY)
        last = Delivery(**stored) if stored else None
        if self.snapshot and not (last and last.inbox == self._address):
            owner = f"the inbox {last.inbox}" if last else "a dataset"
            cure = f"Give each inbox its own. If this one has only moved, correct `inbox` in {_DELIVERY}."
            raise UsageError(f"{self._folder} belongs to {owner}", place="--state-dir", cure=cure)
        return last

    def _note(self, delivery: Delivery, renamed: int, *, renaming: bool = False) -> None:
        self._write(_PROGRESS, {"run": delivery.run, "renamed": renamed, "renaming": renaming})

    def _read(self, name: str) -> Any:
        try:
            return json.loads((self._folder / name).read_bytes())
        except FileNotFoundError:
            return None
        except ValueError:
            cure = "Restore it from a backup."
            raise OutputError("it is damaged", place=self._state.location(name), cure=cure) from None

    def _write(self, name: str, value: dict[str, Any]) -> None:
        draft = self.home.path / "draft"
        draft.write_text(json.dumps(value, indent=1))
        disk.sync([draft])
        draft.replace(self._folder / name)
        disk.sync([self._folder])
