"""--if-exists merge, second half: from the staged rows to the change that leaves one row for each key."""

from __future__ import annotations

from collections import Counter, deque
from dataclasses import replace
from itertools import chain, islice

import pyarrow as pa
import pyarrow.compute as pc

from etl.core.batch import Batch
from etl.core.log import Log
from etl.core.sorting import Blocks
from etl.core.sorting import Run as SortedRun
from etl.core.source import Source
from etl.dataset.change import Change
from etl.dataset.manifest import MergeState, State
from etl.dataset.naming import last_numbers
from etl.dataset.window import LEAST
from etl.engine import readback
from etl.engine.local import Engine
from etl.engine.stages import Outcome, Stages
from etl.errors import DataError, UsageError, unknown_name
from etl.operations.incremental import can_read_keys, open_window
from etl.operations.matching import Matching
from etl.operations.merge_input import MergeInput, Rows
from etl.operations.missed import ReadAgain
from etl.operations.removing import Remover, with_one_file
from etl.operations.tombstones import Tombstones
from etl.operations.versions import Stored, Versions, sort_bytes
from etl.sources.dataset import DatasetSource
from etl.sources.tables import TableSource
from etl.steps.deletions import lacks_column
from etl.steps.keys import RowKey, fingerprints
from etl.steps.names import Drop
from etl.steps.newest import Newest
from etl.steps.positions import horizon
from etl.steps.removal import Removal, Remove
from etl.steps.request import Steps
from etl.units import count
from etl.writing.form import Sink

_GUARDED_ROWS = 1000  # A smaller dataset may lose any share of its rows.


class Merge:
    """One merge into one dataset. `complete` says that the source has given all its rows."""

    def __init__(self, given: MergeInput, outcome: Outcome, state: State, *, complete: bool) -> None:
        run = self._run = given.run
        assert run.plan.merge is not None
        self._asked = run.plan.merge
        self._given, self._outcome, self._state, self._complete = given, outcome, state, complete
        self._folder = run.destination.work.path
        self._rows = given.rows(outcome)
        fields = [each for each in outcome.schema if each.name not in given.extras]
        self._schema = pa.schema(fields, outcome.schema.metadata)
        self._versions = self._find_versions()
        self._old = Removal(self._folder, run.base.files if run.base else ())
        self._new = Removal(self._folder, self._rows.snapshot.files)
        self._outdated = 0
        self._tombstones = None
        if state.cursor and state.cursor.kind:
            # The window that appends have kept is of use only to keep erased rows out.
            before = run.base.cursor if run.base and (state.merge or state.erased) else None
            cursor = state.cursor._replace(window=before.window if before else None, passed=None)
            self._tombstones = Tombstones(self._folder, self._versions.key, cursor, open_window(run, cursor))

    def change(self, source: Source) -> Change:
        """Fails if too many rows would go."""
        run, base = self._run, self._run.base
        condition = self._check_condition()
        stored = Stored(run, self._versions, self._old) if base and base.rows else None
        matching = self._match(source, stored)
        deleted = matching.deleted + matching.absent + (stored.older_rows if stored else 0)
        self._guard(matching, deleted)
        change = Change(run.form.stored, self._schema, self._outcome.open_schema)
        if stored and base:
            schema = self._schema if self._rows.snapshot.rows and not base.open_schema else base.schema
            change = Remover(run, self._old, self._new).change(schema)
        if base is None or self._rows.snapshot.rows > self._new.listed().total():
            winners = self._winners(change)
            change = replace(change, schema=winners.schema, add=[*change.add, winners.staged])
        self._count(matching, deleted)
        change = self._with_state(change, condition)
        return with_one_file(run, change) if base else change

    def _check_condition(self) -> str | None:
        """A mistyped name must not pass for a night with no deletions. Gives a condition that has passed."""
        condition, (store, snapshot) = self._given.deleted_when, self._rows
        before = self._run.base.state.merge if self._run.base else None
        proven = before.deleted_when if before else None
        if condition is None or not snapshot.rows or condition.text == proven:
            return proven
        if not snapshot.open_schema:
            lacking = set(self._outcome.absent).intersection(self._given.extras)
            condition.schema(pa.schema([each for each in snapshot.schema if each.name not in lacking]))
        else:
            paths = {column.path: "--deleted-when" for column in condition.columns}
            deque(readback.batches(self._run.engine, store, snapshot, snapshot.files, paths), 0)
        return condition.text

    def _find_versions(self) -> Versions:
        run, given, outcome, cursor = self._run, self._given, self._outcome, self._state.cursor
        schema, column = None if outcome.open_schema else self._schema, given.cursor
        for name in given.key if schema else ():
            if name not in self._schema.names:
                raise unknown_name("column", name, self._schema.names, place="--key")
        if not (cursor and cursor.kind):
            return Versions(RowKey(given.key, schema))
        if run.plan.incremental is None:
            column = run.base.state.merge.cursor if run.base and run.base.state.merge else cursor.column
        if schema is not None and column not in schema.names:
            column = None
        if column is None and run.plan.incremental and self._rows.snapshot.rows and not given.unique:
            raise _lacks_cursor(cursor.column)
        before = run.base.cursor if run.base else None
        reached = before.position if before and before.position is not None else horizon(cursor.kind)
        return Versions(RowKey(given.key, schema), column, cursor.kind, reached)

    def _match(self, source: Source, stored: Stored | None) -> Matching:
        run, base, mirrors = self._run, self._run.base, self._asked.deletes
        truth = None
        if mirrors and (run.result.rows_rejected or not self._complete) and can_read_keys(run.plan):
            assert isinstance(source, TableSource)
            truth = self._newest_keys(self._all_keys(source))
        new = self._newest_rows()
        first = list(islice(new, 2))
        old: SortedRun = iter(())
        if stored and base and base.shared and not mirrors:
            news = Blocks(self._folder)
            news.extend(chain(first, new), sort_bytes(run))
            first, new = [], map(news.read, range(len(news)))
            old = stored.only(news)
        elif stored and (mirrors or first[1:]):
            old = stored.all()
        elif stored and base:
            settled = bool(base.state.merge and base.state.merge.rows == base.rows)
            old = stored.among(first[0]["key"] if first else pa.array([], pa.int64()), settled=settled)
        wins = mirrors or run.plan.incremental is None
        matching = Matching(self._old, self._new, stored.history if stored else None, wins)
        matching.run(old, chain(first, new), truth, mirrors=mirrors, complete=self._complete)
        if matching.absent and run.result.rows_rejected and truth is None:
            raise DataError(
                f"the source lacks {count(matching.absent, 'key')}, and a bad row may hold one of them",
                place="--deletes",
                cure="Correct the bad rows, which a run without --max-rejects shows.",
            )
        return matching

    def _all_keys(self, table: TableSource) -> Rows:
        """Raises ReadAgain if the rows behind the cursor have a new column too, or need a wider type."""
        base, may_widen = self._run.base, self._run.plan.widen and not self._complete
        if may_widen and base and not base.open_schema and self._schema.names != base.schema.names:
            raise ReadAgain
        try:
            return self._given.all_keys(table, self._outcome)
        except DataError:
            if may_widen:
                raise ReadAgain from None
            raise

    def _newest_keys(self, rows: Rows) -> SortedRun:
        newest = Newest(self._folder, sort_bytes(self._run), lambda ordinals: None)
        for batch, found in self._versions.read(self._run, *rows, ()):
            newest.add(found.append_column("deletes", self._deletions(batch)))
        return newest.sorted()

    def _newest_rows(self) -> SortedRun:
        """The newest version of each key in the run. The others are listed to go."""
        run, tombstones = self._run, self._tombstones
        newest = Newest(self._folder, sort_bytes(run), self._new.add)
        base = run.base
        compares = base and base.rows and (base.open_schema or self._schema.equals(base.schema))
        lacking, has_rows = self._columns_to_look_for(), False
        names = () if compares or lacking or self._given.deleted_when else self._versions.names
        for batch, found in self._versions.read(run, *self._rows, names):
            deletes, positions = self._deletions(batch), found["position"]
            has_rows |= deletes.false_count > 0
            self._require_cursor(batch)
            if not run.plan.incremental:  # The later row wins, whatever cursor the dataset has had.
                found = found.set_column(2, "position", pa.repeat(LEAST, len(batch)))
            if lacking and deletes.false_count:
                upserts = batch.filter(pc.invert(deletes))
                lacking = [name for name in lacking if not _shows(upserts, name, self._outcome)]
            prints = fingerprints(batch, self._given.extras) if compares else pa.nulls(len(batch), pa.int64())
            found = found.append_column("deletes", deletes).append_column("fingerprint", prints)
            if tombstones and run.plan.incremental and not self._asked.deletes:
                # A deletion in the future would keep its key out until then.
                reached = pc.min_element_wise(positions, horizon(self._versions.kind))
                tombstones.add(batch.filter(deletes), reached.filter(deletes))
                outdated = tombstones.outdate(batch, positions)
                self._outdated += outdated.true_count
                self._new.add(found["ordinal"].filter(outdated))
                found = found.filter(pc.invert(outdated))
            newest.add(found)
        self._require_named(has_rows=has_rows)
        if lacking and has_rows:
            raise lacks_column(lacking[0], run.plan.output.location)
        return newest.sorted()

    def _require_named(self, *, has_rows: bool) -> None:
        """Only deletions may lack a column that an option names. A row that --where dropped may be none."""
        run, steps = self._run, self._given.steps
        filters = [*steps.where.columns] if steps.where and run.result.rows_dropped else []
        for name in () if run.plan.steps.names_proven else self._outcome.unseen:
            if has_rows or any(name in (each.path[0], ".".join(each.path)) for each in filters):
                cure = "Check the name. Only deletions may do without it."
                raise DataError(
                    f"the input lacks the column {name!r}", place=run.plan.output.location, cure=cure
                )

    def _require_cursor(self, batch: Batch) -> None:
        """Where there is no schema to show it."""
        column, given = self._versions.cursor, self._given
        if column and self._run.plan.incremental and not (given.unique or batch.has((column,))):
            raise _lacks_cursor(column)

    def _columns_to_look_for(self) -> list[str]:
        """The dataset's columns that the input may lack."""
        run, base, store = self._run, self._run.base, self._run.destination.store
        if self._asked.allows_missing_columns or not (base and base.rows and store):
            return []
        if not base.open_schema:
            return [name for name in self._outcome.absent if name not in self._given.extras]
        # Where rows have keys of their own, the dataset's columns are those that all its first rows have.
        rows = list(islice(readback.rows(run.engine, store, base, base.files), _GUARDED_ROWS))
        return [name for name in rows[0] if all(name in row for row in rows)]

    def _deletions(self, batch: Batch) -> pa.Array:
        condition = self._given.deleted_when
        if condition is None:
            return pa.repeat(False, len(batch))
        return batch.attempt(condition.mask, Log(0))[1]

    def _guard(self, matching: Matching, deleted: int) -> None:
        run, limit = self._run, self._asked.max_deletes
        rows = run.base.rows if run.base else 0
        empties = rows > 0 and rows + matching.inserted == deleted
        problem = f"this run would delete {deleted:,} of its {count(rows, 'row')}"
        cure = "Check that the source is complete. If that is meant, add"
        if empties and not run.plan.output.allow_empty:
            raise DataError(problem, place=run.plan.output.location, cure=f"{cure} --allow-empty.")
        if limit is None:
            too_many = rows > _GUARDED_ROWS and 2 * deleted > rows and not empties
        else:
            too_many = deleted > (limit if isinstance(limit, int) else limit * rows)
        if too_many:
            raise DataError(problem, place=run.plan.output.location, cure=f"{cure} --max-deletes {deleted}.")

    def _winners(self, change: Change) -> Outcome:
        """The run's rows that are to be published, in their partitions."""
        run, given, (store, snapshot) = self._run, self._given, self._rows
        numbered = run.form.stored["header"] or run.form.stored["footer"]  # These may hold a file's number.
        if given.form.stored == run.form.stored and not (given.extras or numbered or self._new.listed()):
            return self._outcome
        gone, before = set(change.remove), run.base.files if run.base else ()
        numbers = Counter(last_numbers(entry for entry in before if entry.rows and entry not in gone))
        numbers.update(file.partition for staged in change.add for file in staged.files)
        # These rows have displaced others, so none may be set aside now.
        engine = Engine(run.engine.budget, run.engine.journal, run.engine.progress)
        steps = Steps(gate=Remove(self._new, snapshot.files), shaping=(Drop(given.extras),))
        stages = Stages(engine, DatasetSource(store, snapshot, engine.budget), steps)
        sink = Sink(run.form, numbered_after=numbers, at_least_one=run.base is None)
        return stages.write(sink, change.schema, open_schema=change.open_schema)

    def _count(self, matching: Matching, deleted: int) -> None:
        result, staged = self._run.result, self._rows.snapshot.rows
        result.rows_written = staged - self._new.listed().total()
        result.rows_inserted = matching.inserted
        result.rows_updated = result.rows_written - matching.inserted
        result.rows_deleted = deleted
        skipped = matching.replaced - result.rows_updated + matching.outdated + self._outdated
        result.rows_skipped += skipped
        result.rows_dropped += staged - result.rows_written - skipped

    def _with_state(self, change: Change, condition: str | None) -> Change:
        base = self._run.base
        rows = (base.rows if base else 0) - change.removed_rows + change.added_rows
        merged = MergeState(
            list(self._given.key), rows, self._versions.cursor, self._asked.deletes, condition
        )
        state = replace(self._state, merge=merged)
        if self._tombstones is None:
            return replace(change, state=state)
        cursor, files = self._tombstones.save(self._run.destination.run)
        return replace(change, state=replace(state, cursor=cursor), state_files=files)


def _lacks_cursor(column: str) -> UsageError:
    problem = f"the rows lack the cursor {column!r}, so nothing would say which version is newer"
    return UsageError(problem, place="--cursor", cure="Keep that column in the rows.")


def _shows(batch: Batch, name: str, outcome: Outcome) -> bool:
    """Whether the rows have this column. With a schema, a column that the input lacks has become null."""
    if outcome.open_schema:
        return batch.has((name,))
    column = batch.column((name,))
    return isinstance(column, list) or column.null_count < len(column)
