"""`etl delete`: erase rows in one commit."""

from __future__ import annotations

import time
from collections.abc import Sequence
from contextlib import ExitStack
from dataclasses import replace
from datetime import datetime, timedelta

import pyarrow as pa
import pyarrow.compute as pc

from etl.core.log import Log
from etl.core.progress import Progress
from etl.dataset.change import Change
from etl.dataset.hive import PARTS
from etl.dataset.manifest import Entry, Snapshot
from etl.engine import readback
from etl.errors import UsageError
from etl.operations.incremental import open_window
from etl.operations.plan import Plan
from etl.operations.removing import Remover, with_one_file
from etl.operations.result import Result
from etl.operations.run import Run, accounted, lock, publish, start
from etl.operations.tombstones import Tombstones
from etl.operations.verify import require_snapshot
from etl.operations.versions import Versions
from etl.sources.dataset import DatasetSource
from etl.steps.keys import RowKey
from etl.steps.removal import Removal
from etl.steps.where import Where
from etl.storage import Store
from etl.units import count

_NOT_YET = (
    "this is no erasure yet: the rows stay in the table's older versions"
    " until its own vacuum or snapshot expiry removes their files"
)


def delete(plan: Plan, progress: Progress, older_than: timedelta | None, *, dry_run: bool) -> Result:
    started = time.monotonic()
    plan = replace(plan, output=replace(plan.output, erases=True))
    with accounted(plan, progress), ExitStack() as resources:
        require_snapshot(plan.output)
        run = start(plan, lock(plan, progress, resources), progress, resources)
        run.engine.journal.begin(None)
        erasure = _Erasure(run, older_than)
        result = run.result
        if dry_run:
            result.notices.append(f"changed nothing, and would touch {count(len(erasure.files), 'file')}")
            progress.tell(result.notices[0])
        else:
            change = erasure.change()
            run.destination.check(change)
            if run.destination.keeps_history and change.remove:
                result.notices.append(_NOT_YET)
            publish(run, change)
    result.seconds = round(time.monotonic() - started, 3)
    return result


class _Erasure:
    """Finds the rows, and counts them in the run's result."""

    def __init__(self, run: Run, older_than: timedelta | None) -> None:
        assert run.base is not None and run.destination.store is not None
        self._run = run
        self._base: Snapshot = run.base
        self._store: Store = run.destination.store
        self._refuse_mirror()
        source = DatasetSource(self._store, self._base, run.engine.budget)
        self._condition = condition = self._checked_condition(older_than)
        opposite = Where(f"not ({condition.text})", run.zone)
        files = (entry for entry in self._base.files if entry.rows)
        possible = [entry for entry in files if condition.may_match(source.ranges(entry))]
        self._whole = [entry for entry in possible if not opposite.may_match(source.ranges(entry))]
        whole = set(self._whole)
        self._removal = self._find([entry for entry in possible if entry not in whole])
        self.files = [*self._whole, *self._removal.listed()]
        run.result.rows_deleted = sum(entry.rows for entry in whole) + self._removal.listed().total()

    def _refuse_mirror(self) -> None:
        if self._base.state.merge and self._base.state.merge.deletes:
            raise UsageError(
                "it mirrors its source with --deletes, so the next run would bring the rows back",
                place=self._run.plan.output.location,
                cure="Delete them in the source, or leave them out of the mirror with its --where.",
            )

    def _checked_condition(self, older_than: timedelta | None) -> Where:
        run, base = self._run, self._base
        texts = [run.plan.steps.where.text] if run.plan.steps.where else []
        if older_than is not None:
            texts.append(_before(base, datetime.now(run.zone) - older_than))
        condition = Where(" and ".join(f"({text})" for text in texts) if texts[1:] else texts[0], run.zone)
        if not base.open_schema:
            parts = [(key.name, key.part_type) for key in base.keys if key.part]
            condition.schema(pa.schema([*base.schema, *parts]))
        return condition

    def _find(self, files: Sequence[Entry]) -> Removal:
        run, condition = self._run, self._condition
        removal = Removal(run.destination.work.path, files)
        paths = {column.path: "--where" for column in condition.columns}
        for batch in readback.batches(run.engine, self._store, self._base, files, paths) if files else ():
            _, matches = batch.attempt(condition.mask, Log(0))
            removal.add(pc.add(pc.indices_nonzero(matches).cast(pa.int64()), run.result.rows_read))
            run.result.rows_read += len(batch)
        return removal

    def change(self) -> Change:
        run, base, state = self._run, self._base, self._base.state
        change = with_one_file(run, Remover(run, self._removal).change(base.schema, self._whole))
        if not self.files:
            return change
        merge = state.merge
        if merge and merge.rows == base.rows:
            merge = merge._replace(rows=base.rows - run.result.rows_deleted)
        elif merge:
            merge = merge._replace(rows=None)
        return self._with_tombstones(replace(change, state=replace(state, merge=merge, erased=True)))

    def _with_tombstones(self, change: Change) -> Change:
        """An append knows the rows near its cursor by its window. A merge must be told of them."""
        run, base = self._run, self._base
        merge, cursor = base.state.merge, base.cursor
        if not (merge and cursor and cursor.kind and cursor.position is not None):
            return change
        key = RowKey(tuple(merge.key), None if base.open_schema else base.schema)
        versions = Versions(key, merge.cursor, cursor.kind)
        tombstones = Tombstones(run.destination.work.path, key, cursor, open_window(run, cursor))
        paths = {column.path: "--where" for column in self._condition.columns}
        paths |= {(name,): "--key" for name in versions.names}
        for batch in readback.batches(run.engine, self._store, base, self.files, paths):
            erased = batch.filter(self._condition.mask(batch))
            positions = (
                versions.positions(erased) if merge.cursor else pa.repeat(cursor.position, len(erased))
            )
            tombstones.add(erased, pc.add(positions, 1))
            if ahead := erased.filter(pc.greater(positions, cursor.position)):
                tombstones.add(ahead, pa.repeat(cursor.position + 1, len(ahead)))
        saved, files = tombstones.save(run.destination.run)
        return replace(change, state=replace(change.state, cursor=saved), state_files=files)


def _before(base: Snapshot, moment: datetime) -> str:
    """A condition that only the one partition around this time must be read for."""
    for key in base.keys:
        type = base.schema.field(key.column).type if key.column in base.schema.names else pa.null()
        time = moment.isoformat() if getattr(type, "tz", None) else moment.replace(tzinfo=None).isoformat()
        earlier = f"`{key.column}` < '{moment.date() if pa.types.is_date(type) else time}'"
        if key.part:
            part = moment.year if key.part == "year" else repr(time[: PARTS[key.part]])
            return f"`{key.name}` < {part} or (`{key.name}` == {part} and {earlier})"
        if pa.types.is_date(type) or pa.types.is_timestamp(type):
            return earlier
    cure = "Use --where with a date, such as --where \"created_at < '2026-01-01'\"."
    raise UsageError("the dataset is not partitioned by a time", place="--older-than", cure=cure)
