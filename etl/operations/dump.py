"""`etl dump`: lock each OUT, stage each, and only then publish."""

from __future__ import annotations

import time
from contextlib import ExitStack, suppress
from dataclasses import replace
from glob import has_magic
from typing import TYPE_CHECKING

from etl import formats
from etl.core import usercode
from etl.core.progress import Progress
from etl.core.source import Source
from etl.dataset.change import Change, Staged
from etl.dataset.manifest import State
from etl.dataset.naming import last_numbers
from etl.engine.stages import Outcome, Stages
from etl.errors import Error, OutputError, UsageError, explained
from etl.operations import cut_lines, gates, incremental, joining, missed, tables
from etl.operations.plan import Plan
from etl.operations.result import Partial, Result
from etl.operations.run import Run, accounted, lock, publish, start
from etl.sources.appended import Ledger
from etl.sources.dataset import DatasetSource
from etl.sources.files import FileSource
from etl.sources.listing import identity
from etl.sources.opening import Intake, Opener
from etl.steps.cursor import Cursor
from etl.steps.request import Steps
from etl.steps.untaken import Untaken
from etl.version import __version__
from etl.writing import only
from etl.writing.form import Sink

if TYPE_CHECKING:
    from etl.operations.merge_input import MergeInput


def dump(plan: Plan, progress: Progress) -> Result:
    started, total = time.monotonic(), Result()
    with accounted(plan, progress), ExitStack() as resources:
        if plan.output.wait_seconds and plan.tables.patterns:
            plan = _after_waiting(plan, progress)
        with tables.each_table(plan) as plans:
            if plan.keep_going and len(plans) > 1:
                staged = _stage_those_that_can(plans, progress, resources, total)
            else:
                runs = [start(each, lock(each, progress, resources), progress, resources) for each in plans]
                staged = [(run, _stage_whole(run)) for run in runs]
        for done, (run, change) in enumerate(staged, 1):
            if plan.keep_going and len(plans) > 1:
                total.note(run.plan.output.location, _try_to_publish(run, change))
            else:
                total.add(publish(run, change))
            progress.outcome = f"{done:,} of {len(plans):,} outputs had been published."
    total.seconds = round(time.monotonic() - started, 3)
    Partial.check(total)
    return total


def _after_waiting(plan: Plan, progress: Progress) -> Plan:
    """Wait for the locks before the tables' snapshot is taken, or it would be older than what OUT holds."""
    deadline = time.monotonic() + plan.output.wait_seconds

    def with_time_left(plan: Plan) -> Plan:
        left = max(deadline - time.monotonic(), 0)
        return replace(plan, output=replace(plan.output, wait_seconds=left))

    with tables.each_table(plan) as plans:
        shared = [each for each in plans if each.database]
    for each in shared:
        with suppress(OutputError), ExitStack() as released:  # The run itself reports what is wrong.
            lock(with_time_left(each), progress, released)
    return with_time_left(plan)


def _stage_whole(run: Run) -> Change:
    """For a run with one commit."""
    _refuse_repeats(run)
    change = stage(run)
    gates.check_counts(run.plan, run.result)
    return change


def try_rows(run: Run) -> Outcome:
    """For a dry run: take the new rows to the engine, and work out no change."""
    _refuse_repeats(run)
    with ExitStack() as resources:
        cursor = incremental.open_cursor(run, resources)
        stages, merging = _open(run, _ledger(run, set()), cursor, resources)
        outcome = _write(run, stages, merging)
    run.result.notices += dict.fromkeys(stages.notices)
    _count(run, outcome.staged)
    gates.check_counts(run.plan, run.result)
    return outcome


def _refuse_repeats(run: Run) -> None:
    gates.refuse_without_state(run)
    if run.plan.output.if_exists == "append":
        gates.refuse_after_a_stop(run, stopped=bool(run.base and run.base.state.unfinished))


def _stage_those_that_can(
    plans: list[Plan], progress: Progress, resources: ExitStack, total: Result
) -> list[tuple[Run, Change]]:
    """The failures are noted in `total`."""
    staged = []
    for plan in plans:
        if total.outcomes:  # A failure may have spoilt the connection that the tables shared.
            plan = replace(plan, database=None)
        try:
            with explained(plan.output.location), ExitStack() as own:
                run = start(plan, lock(plan, progress, own), progress, own)
                staged.append((run, _stage_whole(run)))
                resources.push(own.pop_all())
        except Error as error:
            total.note(plan.output.location, error)
    return staged


def _try_to_publish(run: Run, change: Change) -> Result | Error:
    try:
        with explained(run.plan.output.location):
            return publish(run, change)
    except Error as error:
        return error


def stage(run: Run) -> Change:
    """Write the new rows to files under work names, and work out the change that publishes them.

    If a log turns out to have been caught in mid-line, this starts again and leaves that line out.
    """
    unfinished: set[str] = set()
    while True:
        try:
            change = _stage(run, _ledger(run, unfinished))
        except cut_lines.Unfinished as caught:
            unfinished |= caught.places
            run.engine.counted.clear()
        except missed.ReadAgain:
            assert run.plan.incremental is not None
            everything = replace(run.plan.incremental, lookback="all")
            run = replace(run, plan=replace(run.plan, incremental=everything))
            run.result.notices[:] = ["read all rows, since some that the dataset lacks are behind the cursor"]
            run.engine.counted.clear()
        else:
            run.destination.check(change)
            return change


def _stage(run: Run, ledger: Ledger) -> Change:
    base, partitioner = run.base, run.form.partitioner
    only.check(partitioner, base.schema if base and base.rows and not run.plan.widen else None)
    with ExitStack() as resources:
        cursor = incremental.open_cursor(run, resources)
        stages, merging = _open(run, ledger, cursor, resources)
        source = stages.source
        with cut_lines.watching(run, source, ledger):
            outcome = _write(run, stages, merging)
        cursor_state, state_files = incremental.finish(run, cursor, source, outcome)
        only.check(partitioner, outcome.schema)
        run.unseen.extend(outcome.unseen)
        run.result.notices += dict.fromkeys([*ledger.notices, *stages.notices])
        _count(run, outcome.staged)
        state = replace(base.state if base else State(), cursor=cursor_state, inputs=ledger.known)
        state = replace(state, notations={**stages.notations, **state.notations})
        if run.plan.output.accumulates:
            state = replace(state, unfinished=False)
        if merging:  # It may ask the database for all keys, so the connection must still be open.
            from etl.operations.merge import Merge

            cut_lines.refuse_cut_keys(run, source, ledger, merging.steps, merging.key)
            return Merge(merging, outcome, state, complete=not (cursor and cursor.since)).change(source)
    if state.merge and outcome.staged.rows:
        state = replace(state, merge=state.merge._replace(rows=None))
    removal = cut_lines.find_rows(run, source, ledger.cut_lines)
    return joining.change_of(run, outcome, state, state_files, removal)


def _open(
    run: Run, ledger: Ledger, cursor: Cursor | None, resources: ExitStack
) -> tuple[Stages, MergeInput | None]:
    """The source, with the steps that keep out the rows which OUT has already."""
    opener = _opener(run, ledger, cursor.since if cursor else None, resources)
    source = opener.open(_intake(run))
    run.engine.budget = opener.budget
    if run.steps.limit:
        _keep_files_unrecorded(run, ledger)
    if cursor:
        incremental.follow(run, cursor, source)
        cursor.new_files = ledger.new_files
        if isinstance(source, FileSource) and 0 < len(ledger.new_files) < len(source.files):
            source.joins = False  # The cursor goes by the one file that a batch comes from.
    elif isinstance(source, DatasetSource) and not run.plan.merge:
        ledger.refuse_rewritten(source)
    steps = replace(run.steps, gate=cursor, shaping=(*incremental.backfill_guards(run), *run.steps.shaping))
    if ledger.earlier:
        assert isinstance(source, FileSource)
        source.joins = False  # The step goes by the one file that a batch comes from.
        steps = replace(steps, shaping=(Untaken(ledger.earlier, run.zone), *steps.shaping))
    _resume(run, source, steps)
    if run.plan.merge is None:
        return Stages(run.engine, source, steps), None
    from etl.operations.merge_input import MergeInput

    merging = MergeInput.of(run, source, steps)
    return Stages(run.engine, source, merging.steps, merging.checks), merging


def _intake(run: Run) -> Intake:
    """With what OUT says of how CSV values are to be read."""
    intake, base = run.plan.intake, run.base
    # A CSV dataset must read back by its types, so a column that keeps a local spelling is text there.
    copies = (
        run.form.format.keeps_spelling and run.destination.rules.many_files and not run.steps.has_functions
    )
    keys = frozenset(key.column for key in run.form.partitioner.keys) if run.form.partitioner else frozenset()
    restyled = run.form.writing.style.families
    spelling = replace(intake.reading.spelling, infers=not copies, restyled=restyled, keys=keys)
    if base and base.rows:
        texts = frozenset(column.name for column in base.schema if column.type == "string")
        spelling = replace(spelling, saved=base.state.notations, text_columns=texts)
    return replace(intake, reading=replace(intake.reading, spelling=spelling))


def _keep_files_unrecorded(run: Run, ledger: Ledger) -> None:
    """A file that is cut short by --limit has not been taken in."""
    before = run.base.state.inputs if run.base else ()
    if ledger.appending and list(ledger.known) != list(before):
        cure = "Leave it out, or write the sample to another OUT."
        raise UsageError("the files would count as appended, with rows left out", place="--limit", cure=cure)
    ledger.known = before


def _ledger(run: Run, unfinished: set[str]) -> Ledger:
    plan, location = run.plan, run.plan.intake.location
    # A file that is named alone is merged whenever it is named.
    merges_new_files = bool(
        plan.merge and not plan.merge.deletes and (has_magic(location) or not formats.by_name(location))
    )
    return Ledger(
        plan.output.location,
        plan.steps.where.text if plan.steps.where else None,
        run.base.state.inputs if run.base else (),
        lambda: run.destination.work.path,
        recording=run.destination.rules.many_files and run.engine.writes and not plan.steps.limit,
        appending=plan.output.if_exists == "append" or merges_new_files,
        tails=plan.incremental is None and plan.merge is None,
        read_each=run.engine.read_each,
        unfinished=unfinished,
        upserts=bool(plan.merge and not plan.merge.deletes),
    )


def _opener(run: Run, ledger: Ledger, since: tuple[str, object] | None, resources: ExitStack) -> Opener:
    plan, destination = run.plan, run.destination
    outputs = [] if destination.rules.streamed else [plan.output.location]
    if plan.rejects is not None:
        inside = any((identity(plan.rejects) + "/").startswith(identity(each) + "/") for each in outputs)
        if inside and not plan.rejects.rpartition("/")[2].startswith("_"):
            raise UsageError("it would land in OUT", place="--rejects", cure="Choose a file outside it.")
        outputs.append(plan.rejects)
    return Opener(
        plan.budget,
        resources,
        lambda: destination.work.path,
        outputs,
        ledger=None if destination.rules.streamed else ledger,
        since=since,
        database=plan.database,
    )


def _resume(run: Run, source: Source, steps: Steps) -> None:
    """Take up the checkpoints of a stopped run, if all that they depend on is unchanged."""
    engine, destination = run.engine, run.destination
    if destination.rules.streamed or not engine.writes:
        return
    too_short = (source.total or 0) <= engine.checkpoint_bytes
    fingerprint = None
    has_memory = steps.gate or steps.limit or run.plan.merge
    if source.stamp and run.repeatable and not (has_memory or too_short or run.plan.spark):
        functions = (steps.row_functions, steps.batch_functions)
        code = usercode.fingerprint(functions) if steps.has_functions else "-"
        base = destination.snapshot and destination.snapshot.run
        fingerprint = code and f"{__version__} {run.plan.output.command} {source.stamp} {code} {base}"
    if notice := engine.journal.begin(fingerprint, expects_change=destination.is_own):
        engine.progress.tell(notice)
        run.told.append(notice)


def _write(run: Run, stages: Stages, merging: MergeInput | None) -> Outcome:
    base, appending = run.base, run.plan.output.if_exists == "append"
    sink = Sink(
        merging.form if merging else run.form,
        checksums=run.destination.rules.checksums,
        numbered_after=last_numbers(base.files) if base and base.rows and appending else {},
        stream=run.destination.stream,
        at_least_one=not (base and base.rows) or bool(run.plan.form.only),
    )
    if base is None or (base.open_schema and not base.rows):
        return stages.write(sink)
    # A dataset with no rows has no files to keep to, so its types may always widen.
    # So may those of a table whose cursor has met no row, since a transform has yet to show its columns.
    unmet = run.steps.has_functions and base.cursor is not None and base.cursor.kind is None
    widen = run.plan.widen or (not base.rows and (unmet or not run.form.rules.declares_schema))
    schema = merging.staged_schema(base) if merging else base.schema
    return stages.write(sink, schema, open_schema=base.open_schema, widen=widen)


def _count(run: Run, staged: Staged) -> None:
    result, tallies = run.result, [each.checkpoint.tally for each in run.engine.counted]
    result.rows_read = tallies[0].counts.read
    result.rows_written = staged.rows
    result.bytes_written = sum(file.size for file in staged.files)
    result.rows_rejected = sum(each.rejected for each in tallies)
    result.rows_skipped = sum(each.counts.skipped for each in tallies)
    result.rows_dropped = sum(each.counts.dropped for each in tallies)
    if run.plan.steps.pipe:  # A program does not say what it dropped.
        missing = result.rows_read - staged.rows - result.rows_rejected - result.rows_skipped
        result.rows_dropped = max(result.rows_dropped, missing)
    partitions = {file.partition for file in staged.files}
    older = (entry.partition for entry in run.base.files) if run.base else ()
    result.notices += only.idle(run.form.partitioner, partitions.union(older))
    if not run.form.rules.declares_schema and any("=/" in partition + "/" for partition in partitions):
        notice = "a partition's value is the empty string, which Spark cannot read; make it null for Spark"
        result.notices.append(notice)
