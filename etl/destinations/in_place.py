"""Publishing where no folder can be swapped, in the steps that docs/datasets.md lists.

The manifest is the truth, and writing it is the commit. An intent is written first, so that a later run
can finish or undo the publish. There is one protocol for a disk and one for an object store.
"""

from __future__ import annotations

import hashlib
import json
import os
import time
from abc import ABC, abstractmethod
from collections.abc import Callable, Collection, Iterable
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import replace
from datetime import datetime
from itertools import islice
from pathlib import Path

from etl.dataset import manifest as manifests
from etl.dataset.intent import Intent
from etl.dataset.manifest import CLAIM, NAME, SUCCESS, Manifest, State
from etl.destinations.base import unfinished
from etl.errors import Error, OutputError, SourceError
from etl.storage import Blob, Conflict, Store, disk
from etl.values.frozen import frozen

_LEASE_SECONDS = 15 * 60  # This is far longer than the deletes that follow a commit, and their retries.


@frozen
class Publication:
    """The way from one manifest to the next."""

    base: Manifest | None
    new: Manifest
    additions: Callable[[], Iterable[tuple[Path | Blob, str]]]  # each new file, with its final name
    command: str
    proceed: Callable[[], None]  # raises if the run has been stopped; afterwards it no longer stops

    @property
    def base_blob(self) -> Blob | None:
        return self.base.blob if self.base else None

    def added(self) -> list[str]:
        return [name for _, name in self.additions()]

    def aside(self) -> dict[str, str]:
        """For each old file whose name is used again, the hidden name that it has meanwhile."""
        reused = paths(self.base).intersection(self.added())
        return {
            name: f"{name.rpartition('/')[0]}/_{at}-{self.new.run}.old".lstrip("/")
            for at, name in enumerate(sorted(reused))
        }


def paths(manifest: Manifest | None) -> set[str]:
    return {entry.path for entry in manifest.listed()} if manifest else set()


def overtaken(store: Store) -> OutputError:
    cure = "Run the same command again."
    return OutputError("another run published to it first", place=store.location(), cure=cure, retryable=True)


class InPlace(ABC):
    """The steps that both protocols are made of."""

    def __init__(self, store: Store, home: Path) -> None:
        self.store = store
        self.home = home
        self._holder = hashlib.sha256(os.fsencode(f"{os.uname().nodename} {home}")).hexdigest()[:16]

    def refuse_if_held(self, base: Manifest | None, leftovers: Collection[Intent]) -> None:  # noqa: B027
        """Fail if a run that may be alive could still harm what we publish."""

    def recover(self, base: Manifest | None, leftovers: list[Intent]) -> list[Intent]:
        """Settle the intents that are known to be dead, and give the others."""
        return leftovers

    @abstractmethod
    def publish(self, publication: Publication, leftovers: Collection[Intent]) -> None:
        """Commit, and then settle the leftovers, whose runs can no longer commit."""

    def _intent(self, publication: Publication) -> Intent:
        if self.store.find(NAME) != publication.base_blob:
            raise overtaken(self.store)
        removed = paths(publication.base) - paths(publication.new)
        names = [*publication.added(), *publication.aside().values(), *removed]
        return Intent(publication.new.run, publication.command, names, self._holder)

    def _announce(self, intent: Intent) -> None:
        """Write the intent, or renew its lease."""
        leased = intent._replace(expires=int(time.time()) + _LEASE_SECONDS)
        self._put_text(intent.name, json.dumps(leased._asdict()))

    def _claim(self, base: Manifest, aside: dict[str, str], intent: Intent) -> Blob:
        """Commit the old data, under other names where need be. No earlier run can commit after this."""
        try:
            self._upload((blob, new) for old, new in aside.items() if (blob := self.store.find(old)))
        except SourceError:
            if self.store.find(NAME) != base.blob:  # A rival has replaced the files.
                raise Conflict from None
            raise
        if aside:  # Copying them may have taken long.
            self._announce(intent)
        run = intent.run + CLAIM
        files = [entry._replace(path=aside.get(entry.path, entry.path)) for entry in base.files]
        self._commit(replace(base, files=files, run=run), base.blob)
        claim = manifests.find_written_by(self.store, run)
        if claim is None:
            raise Conflict
        return claim

    def _upload(self, additions: Iterable[tuple[Path | Blob, str]]) -> None:
        remaining = iter(additions)
        pool = ThreadPoolExecutor(self.store.concurrency, "etl-upload")
        try:
            while some := list(islice(remaining, 1000)):
                if self.store.local_path():
                    disk.sync([source for source, _ in some if isinstance(source, Path)])
                list(pool.map(lambda each: self.store.put(*each, new=True), some))
                self.store.sync(name for _, name in some)
        finally:
            pool.shutdown(cancel_futures=True)

    def _commit(self, manifest: Manifest, replacing: Blob | None) -> None:
        source = self.home / "manifest"
        manifest.write(source)
        if manifest.blob and self.store.local_path():  # The old data keeps the time of its publish.
            published = datetime.fromisoformat(manifest.published_at).timestamp()
            os.utime(source, (published, published))
        self.store.commit(source, NAME, replacing)

    def _put_text(self, name: str, text: str, modified: float | None = None) -> None:
        source = self.home / "text"
        source.unlink(missing_ok=True)
        source.write_text(text)
        if modified is not None:
            os.utime(source, (modified, modified))
        if self.store.local_path():
            disk.sync([source])
        self.store.put(source, name)
        self.store.sync([name])

    def _settle(self, intents: Collection[Intent], current: Manifest | None) -> None:
        """Remove what runs that can no longer commit have left, and mark the dataset as whole."""
        named = {name for intent in intents for name in intent.names}
        self.store.abandon_uploads([*named, NAME, SUCCESS])
        self.store.delete(named - paths(current))
        if current and not current.is_claim:
            # To make, a later time would say that a failed run had published.
            earlier = self.store.local_path(NAME) if current.blob else None
            self._put_text(SUCCESS, "", earlier.stat().st_mtime if earlier else None)
        self.store.delete([intent.name for intent in intents])

    def _finish(self, intents: Collection[Intent], current: Manifest) -> None:
        try:
            self._settle(intents, current)
        except (Error, OSError) as error:
            raise unfinished(error, f"The new manifest is published, but not yet {SUCCESS}.") from error


class UnderLock(InPlace):
    """On a disk no other run is alive, so whatever goes wrong can be undone at once."""

    def recover(self, base: Manifest | None, leftovers: list[Intent]) -> list[Intent]:
        if leftovers:
            self._settle(leftovers, base)
        return []

    def publish(self, publication: Publication, leftovers: Collection[Intent]) -> None:
        base, replacing = publication.base, publication.base_blob
        intent, aside = self._intent(publication), publication.aside()
        try:
            self._announce(intent)
            self.store.delete([SUCCESS])
            if base and aside:
                publication.proceed()  # Readers are about to lose the old files.
                replacing = self._claim(base, aside, intent)
                self.store.delete(aside)
            self._upload(publication.additions())
            publication.proceed()
            self._commit(publication.new, replacing)
        except BaseException as error:
            current = self._undo(publication, intent)
            if isinstance(error, Conflict):
                raise overtaken(self.store) from None
            if isinstance(error, OSError) and current and current.run == intent.run:
                raise unfinished(error, "The new output is in place.") from error
            raise
        self._finish([intent], publication.new)

    def _undo(self, publication: Publication, intent: Intent) -> Manifest | None:
        """Gives the manifest that holds afterwards. If the disk fails again, the next run does this."""
        current = None
        with suppress(Error, OSError):
            current = manifests.read(self.store)
            if publication.base and current and current.run == intent.run + CLAIM:
                aside = publication.aside()
                self.store.delete(aside)
                self._upload((blob, old) for old, new in aside.items() if (blob := self.store.find(new)))
                self._commit(publication.base, current.blob)
                current = publication.base
            self._settle([intent], current)
        return current


class WithoutLock(InPlace):
    """On an object store runs may race. One wins by a conditional write, and none deletes the winner's files.

    Names from --file-name are contested, since a rival may choose the same ones. A run reserves those with a
    claim before it uploads, and after a failure leaves them for the next winner to remove.
    """

    def refuse_if_held(self, base: Manifest | None, leftovers: Collection[Intent]) -> None:
        """A run deletes files after each of its commits, and no condition can keep that from hitting ours."""
        last = next((each for each in leftovers if base and each.run == base.run.removesuffix(CLAIM)), None)
        if last is None or last.holder == self._holder:  # We have its lock, so it is dead.
            return
        if time.time() < last.expires and any(each.has_chosen_names for each in leftovers):
            free = time.strftime("%H:%M:%S UTC", time.gmtime(last.expires))
            raise OutputError(
                "another run is publishing to it",
                place=self.store.location(),
                cure=f"Run the same command again once that has ended or, if it was stopped, after {free}.",
                retryable=True,
            )

    def publish(self, publication: Publication, leftovers: Collection[Intent]) -> None:
        intent, replacing = self._intent(publication), publication.base_blob
        try:
            self._announce(intent)
            self.store.delete([SUCCESS])
            if intent.has_chosen_names:
                replacing = self._reserve_names(publication, intent, leftovers)
            self._upload(publication.additions())
            if intent.has_chosen_names:
                self._announce(intent)
            publication.proceed()
        except Conflict:
            raise self._give_way(intent) from None
        except BaseException:
            if not intent.has_chosen_names:
                with suppress(Error, OSError):  # If the store is away, the next run does this.
                    self._settle([intent], manifests.read(self.store))
            raise
        try:
            self._commit(publication.new, replacing)
        except Conflict:
            self._finish([intent], self._built_on_ours(publication, intent))
        except Error as error:  # A request that timed out may still take effect.
            raise unfinished(error, "The new output may or may not be published.") from error
        else:
            self._finish([*leftovers, intent], publication.new)

    def _reserve_names(self, publication: Publication, intent: Intent, leftovers: Collection[Intent]) -> Blob:
        aside = publication.aside()
        if aside:
            publication.proceed()  # Readers are about to lose the old files.
        nothing = replace(publication.new, files=(), state=State())
        claim = self._claim(publication.base or nothing, aside, intent)
        left = {name for each in leftovers for name in each.names}
        self.store.delete(left.intersection(publication.added()).union(aside))
        return claim

    def _built_on_ours(self, publication: Publication, intent: Intent) -> Manifest:
        """The answer to our commit may have been lost, so that its retry met our own or a later manifest."""
        current = manifests.read(self.store)
        own_names = () if intent.has_chosen_names else publication.added()
        if current and (current.run == intent.run or not paths(current).isdisjoint(own_names)):
            return current
        raise self._give_way(intent) from None

    def _give_way(self, intent: Intent) -> OutputError:
        if intent.has_chosen_names:
            self._announce(intent)  # The winner may have removed it before the last of our files arrived.
        else:
            self._settle([intent], manifests.read(self.store))
        return overtaken(self.store)
