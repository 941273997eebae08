"""A Delta or Iceberg table as OUT.

A commit notes what it is about to add, puts the files and our state in place, and has the library make
them count in one step. Then it removes what no reader can need. Replaced files stay, for time travel.
"""

from __future__ import annotations

import os
import time
from collections.abc import Callable, Mapping
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, suppress
from dataclasses import KW_ONLY, dataclass, replace
from pathlib import Path
from typing import Self

import pyarrow as pa

from etl import lake, storage
from etl.core.options import flag
from etl.dataset.change import Change, FileRules
from etl.dataset.hive import Key
from etl.dataset.manifest import Entry, Snapshot
from etl.dataset.naming import is_litter, new_run
from etl.destinations.base import Output, unfinished
from etl.destinations.in_place import overtaken
from etl.destinations.stored import StoredDestination
from etl.errors import DataError, Error, OutputError, UsageError
from etl.lake import checks, partitions, records, state
from etl.lake.evidence import tag
from etl.lake.state import Saved
from etl.lake.statistics import DataFile
from etl.lake.table import PARQUET, Commit, Table, TableSnapshot
from etl.lake.types import TypeRules
from etl.storage import Blob, Conflict, Store, disk
from etl.storage.local import link_or_copy
from etl.values.frozen import frozen
from etl.values.standard import standard_schema

_ATTEMPTS = 20  # at a commit, while other programs keep committing
_SAVED_OPTIONS = ("compression", "timezone")


@frozen
class _Rules(FileRules):
    _: KW_ONLY
    types: TypeRules

    def stored_schema(self, schema: pa.Schema) -> pa.Schema:
        return self.types.stored_schema(schema)


def _rules_of(table: Table) -> FileRules:
    return _Rules(
        formats=(PARQUET,),
        many_files=True,
        checksums=True,
        keeps_partition_columns=table.keeps_partition_columns,
        declares_schema=True,
        types=table.type_rules(),
    )


def _table_of(output: Output, *, to_write: bool) -> Table:
    found = None if output.catalog else lake.format_at(storage.locate(output.location, output.filesystem))
    format = output.table_format or found
    assert format is not None
    if found and found != format:
        problem = f"it holds a table of the format {found}, and --format is {format}"
        raise UsageError(problem, place=output.location, cure="Leave --format out, or choose another OUT.")
    lake.refuse_filesystem(output.filesystem)
    return lake.table_at(format, output.location, output.catalog, to_write=to_write)


def _read_to_write(table: Table) -> TableSnapshot | None:
    snapshot = table.read()
    if snapshot and snapshot.unwritable:
        raise table.refusal(" and ".join(snapshot.unwritable), "write to")
    return snapshot


class TableDestination(StoredDestination):
    keeps_history = True

    def __init__(self, output: Output, resources: ExitStack) -> None:
        self._table = _table_of(output, to_write=True)
        if output.catalog:
            output = replace(output, location=self._table.store.location().rstrip("/"))
        super().__init__(output, resources)
        self.library_bytes = self._table.library_bytes
        self._base: TableSnapshot | None = None
        self._saved = Saved()
        self._committed: int | None = None  # the number of a commit that `_base` does not show yet

    @classmethod
    def accepts(cls, output: Output) -> bool:
        return True  # It is asked last, when a dataset has declined the folder.

    @classmethod
    def peek(cls, output: Output) -> tuple[Store, Snapshot | None]:
        table = _table_of(output, to_write=False)
        return table.store, state.peek(table)

    @classmethod
    def rules_for(cls, output: Output) -> FileRules:
        table = _table_of(output, to_write=False)
        _read_to_write(table)
        return _rules_of(table)

    @classmethod
    def irregularities(cls, store: Store, snapshot: Snapshot) -> list[str]:
        assert isinstance(snapshot, TableSnapshot)
        doubt = (
            state.doubts(store, snapshot) if all(store.find(each.path) for each in snapshot.files) else None
        )
        return [doubt.problem] if doubt else []

    @classmethod
    def open(cls, output: Output, resources: ExitStack) -> Self:
        self = cls(output, resources)
        self._read()
        if self._base is None:
            self._refuse_other_files()
            return self
        self.is_own = self._saved.run in self._marked().get("runs", ())
        if output.if_exists == "fail" and not self.is_own:
            raise self._exists("Add --if-exists replace, append, merge or replace-partitions.")
        return self

    def _read(self) -> None:
        table = self._table
        base, self._saved = _read_to_write(table), Saved()
        if base and self._committed not in (None, base.state_number):
            raise overtaken(self.store)
        if base:
            with ExitStack() as lenience:
                if not self.output.adds:  # Replacing the table is the cure for a damaged state.
                    lenience.enter_context(suppress(DataError))
                self._saved = state.read_saved(self.store, base.state_number) or Saved()
            base = state.with_saved(base, self._saved)
            if self.output.adds and (doubt := state.doubts(self.store, base)):
                raise doubt
        self._base, self._committed = base, None
        self.rules = _rules_of(table)

    @property
    def snapshot(self) -> TableSnapshot | None:  # type: ignore[override]
        """After a commit the log is read again, but only once the table is asked about."""
        if self._committed is not None:
            self._read()
        return self._base

    def _refuse_other_files(self) -> None:
        """The table's vacuum would delete them."""
        ours = {name for _, pending in records.pending(self.store) for name in pending["added"]}
        for blob in self.store.walk():
            of_a_stopped_run = blob.name in ours or (ours and blob.name.startswith("metadata/"))
            if not (is_litter(blob.name) or of_a_stopped_run):
                problem = f"it is no {self._table.title} table, and holds {blob.name!r}"
                raise OutputError(problem, place=self.output.location, cure="Choose another OUT.")
        if self.local and self.local.is_file():
            raise OutputError("it is a file, and a table is a folder", place=self.output.location)

    def _commit_of(self, change: Change) -> Commit:
        base, schema = self.snapshot, self.rules.stored_schema(change.schema)
        keys = tuple(map(Key.parse, change.form["partition_by"]))
        same_columns = base and standard_schema(schema).equals(standard_schema(base.declared))
        moves_days = (
            base and any(key.part for key in keys) and base.form["timezone"] != change.form["timezone"]
        )
        return Commit(
            schema,
            keys,
            change.form["timezone"],
            max(time.time_ns(), base.state_number + 1 if base else 0),
            self._named(change),
            change.remove,
            same_rows=change.same_rows,
            reshapes=not (base and same_columns and base.keys == keys) or bool(moves_days),
        )

    def _named(self, change: Change) -> list[DataFile]:
        """A table has a schema without files, so one with no rows is left out."""
        named: list[DataFile] = []
        for staged in change.add:
            for file in (each for each in staged.files if each.rows):
                folder = self._table.data_folder + partitions.plain_path(file.partition)
                path = f"{folder.rstrip('/')}/part-{len(named):05}-{self.run}.parquet".lstrip("/")
                entry = Entry(path, file.rows, file.size, file.sha256, file.partition)
                named.append(DataFile(entry, staged.locate(file)))
        return named

    def check(self, change: Change) -> None:
        for name in filter(change.form.get, ("file_name", "done_file")):
            raise UsageError("a table's log names its files", place=flag(name), cure="Leave it out.")
        base, commit = self.snapshot, self._commit_of(change)
        checks.check(self._table, base, commit)
        if base and base.misplaced and self.output.adds:
            by_partition = self.output.if_exists == "replace-partitions"
            if by_partition or any(entry.path in base.misplaced for entry in commit.remove):
                raise self._table.refusal("files of an earlier partition spec", "rewrite rows of")
        self._refuse_emptying(change)

    def commit(self, change: Change, proceed: Callable[[], None]) -> list[Entry]:
        base, commit = self.snapshot, self._commit_of(change)
        saved = self._to_save(change, commit)
        is_news = commit.add or commit.remove or commit.reshapes or saved.state != self._saved.state
        leftovers = self._leftovers(base.state_number if base else 0, committing=bool(is_news))
        if is_news:
            self._publish(change, commit, saved, leftovers, proceed)
        else:
            proceed()
        self.home.finished, self.is_own, self.run = True, False, new_run()
        self._tidy(leftovers)
        return [file.entry for file in commit.add]

    def _publish(
        self, change: Change, commit: Commit, saved: Saved, leftovers: _Leftovers, proceed: Callable[[], None]
    ) -> None:
        """Adds to `leftovers` what is of no more use afterwards."""
        if base := self._base:
            superseded = set(base.state.files).difference(change.state.files)
            leftovers.names += [*records.names_of(base.state_number), *(each.path for each in superseded)]
        own = self._put_in_place(change, commit, saved, leftovers)
        self._mark(runs=[self.run, self._saved.run] if self.is_own else [self.run])
        proceed()
        try:
            self._make_count(commit)
        except Conflict:
            self._tidy(_Leftovers(own, [commit.state_number]))
            raise overtaken(self.store) from None
        self._committed = commit.state_number
        leftovers.names.append(records.name_of(commit.state_number, records.PENDING))

    def _to_save(self, change: Change, commit: Commit) -> Saved:
        base = self._base
        with_rows = [replace(each, files=[file for file in each.files if file.rows]) for each in change.add]
        files, unordered = replace(change, add=with_rows).in_order(base, [file.entry for file in commit.add])
        return Saved(
            self.run,
            {name: change.form[name] for name in _SAVED_OPTIONS},
            [each.name for each in change.schema if pa.types.is_null(each.type)],
            {tag(entry): entry.sha256 for entry in files},
            unordered,
            bool(base and base.shared and self.output.adds),
            change.state.stored(),
        )

    def _leftovers(self, base_number: int, *, committing: bool) -> _Leftovers:
        """What stopped runs left. Those that began where this one did can still commit until it has."""
        found = _Leftovers([], [])
        live = {entry.path for entry in self._base.listed()} if self._base else set()
        for number, pending in records.pending(self.store):
            if number == base_number:
                found.names += [*pending["leftovers"], records.name_of(number, records.PENDING)]
                found.numbers += pending["lost"]
            elif committing:
                if pending["base"] == base_number and live.isdisjoint(pending["added"]):
                    found.names += pending["added"]
                    found.numbers.append(number)
                found.names += records.names_of(number)
        return found

    def _put_in_place(self, change: Change, commit: Commit, saved: Saved, leftovers: _Leftovers) -> list[str]:
        """Store the files durably, where no reader looks until the log names them. Gives their names."""
        base, number, store = self._base, commit.state_number, self.store
        base_number, removed = base.state_number if base else 0, set(commit.remove)
        kept = [entry for entry in (base.files if base else ()) if entry not in removed]
        older = state.read_evidence(store, base_number if kept else 0)
        evidence = older.after(store, commit.schema, kept, commit.add, commit.remove)
        files: dict[str, Path | Blob] = {file.entry.path: file.source for file in commit.add}
        files |= change.state_files
        pending = {"base": base_number, "makes_table": base is None, "added": list(files)}
        pending |= {"leftovers": leftovers.names, "lost": leftovers.numbers}
        name = records.name_of(number, records.PENDING)
        store.commit(records.draft(self.work.path, records.PENDING, pending), name, None)
        for sort, content in ((records.STATE, saved), (records.ROWS, evidence)):
            files[records.name_of(number, sort)] = records.draft(self.work.path, sort, vars(content))
        if self.local:
            _link(files, self.local)
        else:
            with ThreadPoolExecutor(store.concurrency) as pool:
                list(pool.map(store.put, files.values(), files))
        return [*files, records.name_of(number, records.PENDING)]

    def _make_count(self, commit: Commit) -> None:
        """Commit, after other programs' commits if need be. Raises Conflict if they are in the way."""
        for _ in range(_ATTEMPTS):
            try:
                return self._table.commit(commit)
            except Conflict:
                newer = self._table.read()
            except (Error, OSError) as error:
                raise unfinished(error, "The commit may or may not have happened.") from error
            if newer and _shows(newer, commit):  # Only the answer was lost.
                return None
            if not (self._base and newer and checks.may_follow(commit, self._base, newer)):
                break
            self._table.check_removals(commit)
            self._table.discard(commit.state_number)
        raise Conflict

    def _tidy(self, leftovers: _Leftovers) -> None:
        """What cannot be removed now harms no reader, and the next run tries again."""
        with suppress(Error, OSError):
            for number in leftovers.numbers:
                self._table.discard(number)
            self.store.abandon_uploads(leftovers.names if leftovers.numbers else ())
            # The notes go last, since they say what else is to go.
            for are_notes in (False, True):
                self.store.delete(name for name in leftovers.names if records.is_pending(name) == are_notes)


@dataclass
class _Leftovers:
    names: list[str]
    numbers: list[int]  # of commits that can no longer succeed


def _shows(snapshot: TableSnapshot, commit: Commit) -> bool:
    added = {file.entry.path for file in commit.add}
    return snapshot.state_number == commit.state_number or any(each.path in added for each in snapshot.files)


def _link(files: Mapping[str, Path | Blob], root: Path) -> None:
    """No draft is needed, since the names are new and nobody looks for them yet."""
    folders = {str(root)}
    paths = [os.path.join(root, name) for name in files]
    for path, source in zip(paths, files.values(), strict=True):
        folder = os.path.dirname(path)
        os.makedirs(folder, exist_ok=True)
        link_or_copy(source, path)
        while folder not in folders:
            folders.add(folder)
            folder = os.path.dirname(folder)
    disk.sync([*paths, *folders])
    disk.sync([root.parent])
