"""Rewriting just those files of a dataset that lose rows."""

from __future__ import annotations

from collections import Counter
from collections.abc import Collection, Iterable, Sequence
from dataclasses import replace

import pyarrow as pa

from etl.core.log import Log
from etl.dataset.change import Change, Staged
from etl.dataset.manifest import Entry, Snapshot, require_whole
from etl.dataset.naming import last_numbers
from etl.engine import readback
from etl.engine.rewrite import rewrite
from etl.engine.stages import Stages
from etl.operations.run import Run
from etl.sources.dataset import DatasetSource
from etl.steps.removal import Removal, Remove
from etl.steps.request import Steps
from etl.storage import Store
from etl.writing.form import Form, Sink


class Remover:
    """Stages a dataset's files without the rows of a removal.

    A merge gives `unchanged`, which gets the new versions that equal the old, which then stay.
    """

    def __init__(self, run: Run, removal: Removal, unchanged: Removal | None = None) -> None:
        assert run.base is not None and run.destination.store is not None
        self._run = run
        self._base: Snapshot = run.base
        self._store: Store = run.destination.store
        self._removal = removal
        self._unchanged = unchanged

    def change(self, schema: pa.Schema, whole: Sequence[Entry] = ()) -> Change:
        """The files of `whole` go unread. If `schema` is wider than the dataset's, no file stays."""
        base, certain = self._base, self._removal.certain()
        gone = {*whole, *(entry for entry, rows in certain.items() if rows == entry.rows)}
        others = [entry for entry in base.files if entry.rows and entry not in gone]
        widens = not (base.open_schema or schema.equals(base.schema))
        # One file is checked while the next is looked into.
        touched = require_whole(self._store, others if widens else self._touched(others, gone))
        gone.update(touched)
        numbers = Counter(last_numbers(entry for entry in others if entry not in gone))
        added = (
            self._at_once(touched, schema, numbers) if self._unchanged else self._in_place(touched, numbers)
        )
        removed = [entry for entry in base.files if entry in gone]
        return Change(base.form, schema, base.open_schema, added, removed, base.state)

    def _touched(self, files: Sequence[Entry], gone: Collection[Entry]) -> Iterable[Entry]:
        certain, listed = self._removal.certain(), self._removal.listed()
        losing = (entry for entry in files if certain[entry] or (listed[entry] and self._differs(entry)))
        if not self._base.form["file_name"]:
            return losing
        partitions = {entry.partition for entry in [*losing, *gone]}  # Such files are numbered without gaps.
        return [entry for entry in files if entry.partition in partitions]

    def _gate(self, files: Sequence[Entry]) -> Remove:
        in_paths = [key.name for key in self._base.keys if key.part]
        return Remove(self._removal, files, self._unchanged, in_paths)

    def _differs(self, entry: Entry) -> bool:
        """Whether any new version differs from the file's. It reads no further than to the first."""
        gate = self._gate([entry])
        batches = readback.batches(self._run.engine, self._store, self._base, [entry])
        return any(sum(map(len, gate.apply(batch, Log(0)))) < len(batch) for batch in batches)

    def _at_once(self, files: Sequence[Entry], schema: pa.Schema, numbers: Counter[str]) -> list[Staged]:
        """After a merge the order of the rows means nothing. Files do not grow, so the next stays small."""
        form = self._run.form
        if not files:
            return []
        max_rows = form.rolling.max_rows or max(entry.rows for entry in files)
        form = replace(form, rolling=replace(form.rolling, max_rows=max_rows))
        return [self._rewritten(files, form, schema, numbers)]

    def _in_place(self, files: Sequence[Entry], numbers: Counter[str]) -> list[Staged]:
        """Each file keeps its place, since that says which of a key's versions is newer."""
        added = []
        for each in _rounds(files):
            staged = self._rewritten(each, self._run.form, self._base.schema, numbers)
            added.append(replace(staged, in_place_of={entry.partition: entry for entry in each}))
            numbers.update(file.partition for file in staged.files)
        return added

    def _rewritten(
        self, files: Sequence[Entry], form: Form, schema: pa.Schema, numbers: Counter[str]
    ) -> Staged:
        engine, store, gate = self._run.engine, self._store, self._gate(files)
        return rewrite(
            engine, store, self._base, files, form, schema=schema, numbered_after=numbers, gate=gate
        )


def _rounds(files: Sequence[Entry]) -> list[list[Entry]]:
    """One pass takes one file of each partition."""
    rounds: list[list[Entry]] = []
    done: Counter[str] = Counter()
    for entry in files:
        if done[entry.partition] == len(rounds):
            rounds.append([])
        rounds[done[entry.partition]].append(entry)
        done[entry.partition] += 1
    return rounds


def with_one_file(run: Run, change: Change) -> Change:
    """A dataset with no rows has one file, for its schema. One with rows has no such file."""
    base, store = run.base, run.destination.store
    assert base is not None and store is not None
    if base.rows - change.removed_rows + change.added_rows:
        return replace(change, remove=[*change.remove, *(entry for entry in base.files if not entry.rows)])
    if not base.rows and change.schema.equals(base.schema):
        return change
    stages = Stages(run.engine, DatasetSource(store, base, run.engine.budget, []), Steps())
    empty = stages.write(Sink(run.form, at_least_one=True), change.schema, open_schema=change.open_schema)
    return replace(change, add=[empty.staged], remove=base.files)
