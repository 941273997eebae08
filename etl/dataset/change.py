"""What a run hands to a destination, and what a destination asks of the files."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import field
from pathlib import Path
from typing import Any, NamedTuple

import pyarrow as pa

from etl.core.encoder import FileFacts
from etl.core.store import Blob, Store
from etl.dataset.manifest import Entry, Snapshot, State
from etl.values.frozen import frozen


@frozen
class FileRules:
    """How files must be written for a destination."""

    formats: tuple[str, ...] = ()  # those that it takes, the default first; empty for any
    many_files: bool = False  # files may roll and be partitioned, and later runs may add to them
    streamed: bool = False  # bytes go out as they are made
    checksums: bool = False
    keeps_partition_columns: bool = False  # in the files, as well as in their paths
    declares_schema: bool = False  # its types hold while it has no rows, and each file may have its own codec

    def stored_schema(self, schema: pa.Schema) -> pa.Schema:
        """The types to write. A destination that lacks one overrides this, to widen it or to refuse it."""
        return schema


class StagedFile(NamedTuple):
    """A finished file under its work name."""

    partition: str
    name: str
    rows: int
    size: int
    sha256: str
    facts: FileFacts | None = None  # only if its name is to show them


@frozen
class Staged:
    """The files that one pass wrote, in the order of their rows."""

    store: Store
    files: Sequence[StagedFile]
    rewritten: bool = False  # they hold older rows, from files that the same change removes
    # By partition, the one file that they were made from. They take its place in the order of the rows.
    in_place_of: Mapping[str, Entry] = field(default_factory=dict)

    @property
    def rows(self) -> int:
        return sum(file.rows for file in self.files)

    def entries(self) -> list[Entry]:
        """For reading them like a dataset's own files."""
        return [Entry(file.name, file.rows, file.size, file.sha256, file.partition) for file in self.files]

    def locate(self, file: StagedFile) -> Path | Blob:
        return self.store.local_path(file.name) or Blob(self.store, file.name, file.size)


@frozen
class Change:
    """One commit. The snapshot's files that it does not remove stay, and the added ones follow them."""

    form: Mapping[str, Any]
    schema: pa.Schema
    open_schema: bool
    add: Sequence[Staged] = ()
    remove: Sequence[Entry] = ()
    state: State = field(default_factory=State)
    state_files: Mapping[str, Path] = field(default_factory=dict)  # new files that the state names
    same_rows: bool = False  # the added files hold just the rows of the removed ones

    @property
    def added_rows(self) -> int:
        return sum(staged.rows for staged in self.add)

    @property
    def removed_rows(self) -> int:
        return sum(entry.rows for entry in self.remove)

    def in_order(self, base: Snapshot | None, added: Sequence[Entry]) -> tuple[list[Entry], int]:
        """The new list of files, and up to which of them rewriting has lost the order of the rows."""
        places = {entry: [entry] for entry in (base.files if base else ())}
        places.update((entry, []) for entry in self.remove)
        entries, at_end, unordered_at_end = iter(added), [], 0
        for staged in self.add:
            for file in staged.files:
                if file.partition in staged.in_place_of:
                    places[staged.in_place_of[file.partition]].append(next(entries))
                    continue
                at_end.append(next(entries))
                if staged.rewritten:
                    unordered_at_end = len(at_end)
        files = [entry for place in places.values() for entry in place]
        unordered = sum(len(places[entry]) for entry in base.files[: base.unordered_files]) if base else 0
        return files + at_end, len(files) + unordered_at_end if unordered_at_end else unordered
