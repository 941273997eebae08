"""Taking up the cursor that a dataset has saved, and saving it again."""

from __future__ import annotations

import shutil
import tempfile
from collections.abc import Sequence
from contextlib import ExitStack, closing, suppress
from pathlib import Path
from typing import NamedTuple

import pyarrow.compute as pc

from etl.core.source import Source
from etl.dataset.manifest import CursorState, Snapshot, require_whole
from etl.dataset.window import LEAST, Window, WindowWriter
from etl.engine import readback
from etl.engine.stages import Outcome
from etl.errors import UsageError
from etl.operations import missed
from etl.operations.plan import Plan
from etl.operations.recall import keys_from, recall_of
from etl.operations.run import Run
from etl.sources.tables import TableSource
from etl.steps import positions
from etl.steps.cursor import Cursor, Incremental, Memory, NotAhead
from etl.steps.recent import Identity
from etl.steps.where_syntax import meaning, parse

_MERGE = "Go on with --if-exists merge, or export it once more with --if-exists replace."
_AFRESH = "Export it once more with --if-exists replace and this --cursor; then append."


class Saved(NamedTuple):
    """The cursor's state to commit, and its new files."""

    state: CursorState | None
    files: dict[str, Path]


def open_cursor(run: Run, resources: ExitStack) -> Cursor | None:
    """The step that lets new rows through. Refuses a cursor that is not the dataset's."""
    asked, base, place = run.plan.incremental, run.base, run.plan.output.location
    saved = base.cursor if base and base.cursor and base.cursor.kind else None
    if run.plan.whole_because:
        _read_whole(run)
    if asked is None:
        if saved and run.plan.output.if_exists == "append":
            cure = f"Add --cursor {saved.column}. For a backfill, use --if-exists replace-partitions."
            raise UsageError("it has a cursor, and without it rows could come twice", place=place, cure=cure)
        return None
    _refuse_other_condition(run, asked, saved)
    if run.plan.merge:
        cursor = _for_merge(run, asked, saved)
        return resources.enter_context(closing(cursor))
    if base and base.state.merge:
        raise UsageError("it was merged, so it keeps no record of appended rows", place=place, cure=_MERGE)
    if base and base.rows and not base.cursor:
        raise UsageError("it has rows but no cursor, so they would come twice", place=place, cure=_AFRESH)
    if saved and (saved.column != asked.column or (asked.key and asked.key != tuple(saved.key))):
        problem = f"its cursor is {saved.column!r}, with the key {','.join(saved.key) or 'of all columns'}"
        raise UsageError(problem, place=place, cure=_AFRESH)
    if saved is None:
        saved, memory = CursorState(asked.column, asked.key, passed=0), Memory()
    elif asked.lookback == "all":
        memory = _whole_memory(run, saved)
        saved = CursorState(saved.column, saved.key, saved.kind, columns=saved.columns)
    else:
        memory = _memory(run, saved)
    cursor = Cursor(asked.lookback, saved, memory, run.destination.work.path)
    return resources.enter_context(closing(cursor))


def _refuse_other_condition(run: Run, asked: Incremental, saved: CursorState | None) -> None:
    """A mirror compares all keys, and a lookback that the user chose is taken at its word."""
    if (
        not (saved and saved.where)
        or asked.lookback is not None
        or (run.plan.merge and run.plan.merge.deletes)
    ):
        return
    where = run.plan.steps.where
    if where is None or meaning(where.tree) != meaning(parse(saved.where, "--where")):
        raise UsageError(
            f"its cursor has passed the rows that the last --where, {saved.where!r}, left out",
            place=run.plan.output.location,
            cure="Run once with --lookback all to add them, or with another --lookback to do without.",
        )


def _for_merge(run: Run, asked: Incremental, saved: CursorState | None) -> Cursor:
    """A cursor that lets all rows from its floor on through."""
    assert run.plan.merge is not None
    if saved and saved.column != asked.column:
        cure = "To change it, export once with --if-exists replace."
        raise UsageError(f"its cursor is {saved.column!r}", place=run.plan.output.location, cure=cure)
    memory = Memory()
    merged = run.base.state.merge if run.base else None
    # A mirror is set against every row's key and cursor value, and otherwise against every row.
    can_compare = can_read_keys(run.plan) and not (merged and merged.cursor is None)
    if saved is None or asked.lookback == "all" or (run.plan.merge.deletes and not can_compare):
        saved = CursorState(asked.column, ())
    elif missed.is_erased(run) and not run.plan.merge.deletes:
        memory = _memory(run, saved)  # If appends came before, only their window knows the erased rows.
    elif saved.floor is not None:
        lower = _asked_floor(run, saved)
        memory = Memory(floor=saved.floor if lower is None else lower)
    cursor = Cursor(asked.lookback, saved, memory, run.destination.work.path)
    cursor.remembers = False
    return cursor


def can_read_keys(plan: Plan) -> bool:
    """Whether all of the source's keys can be read without its rows."""
    return bool(plan.intake.table or plan.intake.query) and not (plan.steps.has_functions or plan.steps.pipe)


def _memory(run: Run, saved: CursorState) -> Memory:
    """The saved window; or, for a lookback that reaches behind it, what the files show."""
    floor = _asked_floor(run, saved)
    if floor is not None and not missed.is_erased(run) and (recall := recall_of(run, saved)):
        return recall.memory(run, saved, floor)
    identity = Identity.of(saved.column, tuple(saved.key))
    return Memory(open_window(run, saved), identity, LEAST if saved.floor is None else saved.floor)


def _whole_memory(run: Run, saved: CursorState) -> Memory:
    if recall := recall_of(run, saved, by_contents=True):
        return recall.memory(run, saved, LEAST)
    problem = "the files do not hold the source's rows as they were, so nothing says which they lack"
    raise UsageError(problem, place="--lookback all", cure=_AFRESH)


def _asked_floor(run: Run, saved: CursorState) -> int | None:
    """Where --lookback reaches, if that is behind the saved floor."""
    lookback = run.plan.incremental.lookback if run.plan.incremental else None
    if lookback is None or lookback == "all" or saved.position is None:
        return None
    floor = saved.position - positions.span(saved.kind or "", saved.position, lookback)
    return max(floor, LEAST) if saved.floor is not None and floor < saved.floor else None


def _read_whole(run: Run) -> None:
    """A table that lacks the job's cursor takes the place of its dataset, unless that was built with one."""
    said, held = f"table {run.plan.intake.table} {run.plan.whole_because}", run.destination.snapshot
    if held and held.cursor and run.plan.output.if_exists != "fail":
        problem = f"it has the cursor {held.cursor.column!r}, but {said}"
        cure = "Give it one as --cursor TABLE=COLUMN, or dump it on its own with --if-exists replace."
        raise UsageError(problem, place=run.plan.output.location, cure=cure)
    if held and held.state.erased and run.plan.output.if_exists != "fail":
        cure = "Delete them in the source or filter with --where, and dump it alone with --if-exists replace."
        problem = f"{said}, so the rows that were erased from it would come back"
        raise UsageError(problem, place=run.plan.output.location, cure=cure)
    run.result.notices.append(f"{said}, so it is read whole")


def follow(run: Run, cursor: Cursor, source: Source) -> None:
    """Tell the cursor what the source knows of its rows."""
    if cursor.saved.kind is None and cursor.remembers:  # Otherwise the saved digests fix the key.
        cursor.key = cursor.key or source.key
    if not isinstance(source, TableSource):
        assert run.plan.incremental is not None
        if run.plan.merge and run.plan.incremental.lookback is None and not missed.is_erased(run):
            cursor.floor = LEAST  # A late row that the source has given is merged like any other.
        return
    refuse_shared_key(run, source, cursor.key)
    cursor.table_columns = lambda: source.columns
    cursor.oldest_transaction = source.oldest_transaction()


def refuse_shared_key(run: Run, table: TableSource, saved: Sequence[str]) -> None:
    """A key that an earlier run took from the table is no longer trusted once the table has heirs."""
    if saved and tuple(saved) == table.shared_key and not run.plan.key:
        names = ",".join(saved)
        raise UsageError(
            f"other tables inherit from it, so the saved key {names} may repeat and hide their rows",
            place=table.name,
            cure=f"If it is unique over all of them, add --key {names}."
            " If not, export once more with --if-exists replace.",
        )


def finish(run: Run, cursor: Cursor | None, source: Source, outcome: Outcome) -> Saved:
    """Fails if the cursor has missed rows."""
    if cursor is None and run.plan.merge:
        return Saved(run.base.cursor if run.base else None, {})
    if cursor is None:
        return _after_backfill(run, outcome)
    assert run.plan.incremental is not None
    # A lookback that the user chose is taken at its word, except in the run that lengthens it.
    checks = run.plan.incremental.lookback in (None, "all") or _asked_floor(run, cursor.saved) is not None
    total = None
    if isinstance(source, TableSource):
        total = _check_table(run, cursor, source, counts=checks)
    elif checks:
        missed.check_late_input(run, cursor, source)
    state, files = cursor.finish(run.destination.run)
    if state.kind:
        passed = None if state.passed is None else state.passed + cursor.seen.rows_passed
        state = state._replace(behind=None if total is None else total - cursor.rows_ahead(), passed=passed)
        state = state._replace(where=run.plan.steps.where.text if run.plan.steps.where else None)
    return Saved(state, files)


def _check_table(run: Run, cursor: Cursor, table: TableSource, *, counts: bool) -> int | None:
    """Gives the number of the table's rows, if that is known."""
    read = run.engine.counted[0].checkpoint.tally.counts.read
    if cursor.since is None:
        return read
    if run.plan.merge and run.plan.merge.deletes:  # It compares all keys.
        return None
    has_near_rows = cursor.seen.rows > cursor.seen.rows_behind
    total = table.count() if counts or not has_near_rows else None
    behind = None if total is None else total - read + cursor.seen.rows_behind
    missed.check_restore(run, cursor, table, behind)
    if counts and behind is not None:
        missed.check_late_rows(run, cursor, table, behind)
    return total


def backfill_guards(run: Run) -> list[NotAhead]:
    """The step for a backfill whose rows `_after_backfill` will not recognise in the files."""
    base, steps = run.base, run.plan.steps
    saved = base.cursor if base and run.plan.output.if_exists == "replace-partitions" else None
    if base is None or saved is None or saved.position is None or base.state.merge:
        return []
    if saved.key:
        shown = base.open_schema or {saved.column, *saved.key} <= set(base.schema.names)
    else:
        shown = not (steps.has_functions or steps.pipe or steps.shaping or steps.select or steps.exclude)
    return [] if shown and readback.can_read(base) else [NotAhead(saved)]


def _after_backfill(run: Run, outcome: Outcome) -> Saved:
    """A backfill can write rows that the cursor has not reached. They go into its window."""
    saved = run.base.cursor if run.base else None
    if not (saved and saved.kind and outcome.staged.rows):
        return Saved(saved, {})
    written, staged = Snapshot(run.form.stored, outcome.schema, outcome.open_schema), outcome.staged
    if readback.can_read(written):
        writer, window = WindowWriter(run.destination.work.path), open_window(run, saved)
        identity = Identity.of(saved.column, tuple(saved.key))
        batches = readback.batches(
            run.engine, staged.store, written, staged.entries(), readback.whole(identity.names)
        )
        with suppress(UsageError):
            for keys in keys_from(batches, saved, identity, LEAST if saved.floor is None else saved.floor):
                writer.add(keys.filter(pc.invert(identity.found(keys, window))) if window else keys)
            for part in window.records() if window else ():
                writer.add(part["key"], part["rows"])
            return Saved(*writer.save(saved._replace(passed=None), run.destination.run))
    run.result.notices.append(
        f"the files do not show the cursor {saved.column!r} and its key,"
        " so a row that no append has seen yet would come again"
    )
    return Saved(saved, {})


def open_window(run: Run, saved: CursorState) -> Window | None:
    """A local copy of the cursor's file."""
    store, folder = run.destination.state_store, run.destination.work.path
    if not (saved.window and store):
        return None
    cure = "It is the cursor's file. Restore it, or run once with --lookback all."
    require_whole(store, [saved.window], cure)
    blob = store.find(saved.window.path)
    assert blob is not None
    copy = tempfile.TemporaryFile(dir=folder)  # noqa: SIM115
    with blob.open() as file:
        shutil.copyfileobj(file, copy)
    return Window(copy, folder)
