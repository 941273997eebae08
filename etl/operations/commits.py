"""A run that commits many times under one lock. Each part of its input is appended like a small dump."""

from __future__ import annotations

import shlex
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import ExitStack
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import pyarrow as pa

from etl.core.progress import Progress
from etl.core.runtime import resident_bytes
from etl.dataset.change import Change
from etl.dataset.manifest import Entry
from etl.destinations.base import Destination
from etl.errors import DataError, UsageError
from etl.operations import gates, incremental
from etl.operations.compact import stage_merged
from etl.operations.dump import stage
from etl.operations.plan import Plan
from etl.operations.result import Result
from etl.operations.run import Run, accounted, lock, publish, start
from etl.sources.opening import Intake
from etl.steps.add import Add
from etl.units import MIB, count
from etl.writing.files import Rolling

_FILES_PER_MERGE = 16
_FILES_PER_LAST_MERGE = 4  # in a partition that has had no rows for so many commits:
_IDLE_COMMITS = 16
_MERGED_BYTES = 32 * MIB  # A larger file stays as it is, so that no commit waits long for a merge.
_MAX_NOTICES = 100


@dataclass
class Part:
    """The input of one commit. The fields after `intake` are set by the time that it runs out."""

    intake: Intake
    state: Any = None
    last: bool = False  # the whole input has ended


class Saved(NamedTuple):
    """What OUT tells the input: where to go on from, and what becomes of its rows."""

    state: Any
    since: tuple[str, object] | None
    keeps_rows: bool  # each row is written with its own keys, in their order


def dump_in_parts(plan: Plan, progress: Progress, parts: Callable[[Saved], Iterator[Part]]) -> Result:
    """`parts` is called once OUT is locked. It is asked for the next part when one has been committed."""
    started, total = time.monotonic(), Result()
    with accounted(plan, progress), ExitStack() as resources:
        destination = lock(plan, progress, resources)
        # Measured for each commit, what the earlier ones left behind would count as the host's own.
        plan = replace(plan, budget=replace(plan.budget, start_bytes=resident_bytes()))
        # Types follow all the rows of the run that makes a dataset, as they do with a single commit.
        asked_to_widen = plan.widen
        found = destination.snapshot
        widen_later = asked_to_widen or not (found and (found.rows or destination.rules.declares_schema))
        widen_later = widen_later and destination.rewrites
        written_at: dict[str, int] = {}  # for each partition, the last commit that added to it
        for number, part in enumerate(parts(_saved(plan, destination, progress))):
            with ExitStack() as work:
                run = start(replace(plan, intake=part.intake), destination, progress, work)
                change = _stage(run, part, total, first=not number)
                if change is None:
                    continue
                if plan.widen and not asked_to_widen:
                    _refuse_turning_to_text(run, change)
                total.add(publish(run, change, told=total.notices))
            if not part.last:
                progress.committed = False
            progress.outcome = f"{count(total.rows_written, 'row')} had been committed; no later row was."
            if destination.rewrites and not part.last:
                _merge_small_files(
                    plan, destination, progress, _to_look_at(written_at, change, number), total
                )
            total.notices = list(dict.fromkeys(total.notices))[-_MAX_NOTICES:]
            allowance = plan.max_rejects - run.result.rows_rejected
            proves = run.result.rows_read > 0 and not run.unseen  # Deletions may have only their keys.
            steps = replace(plan.steps, names_proven=plan.steps.names_proven or proves)
            plan = replace(plan, steps=steps, max_rejects=allowance, widen=widen_later, new_input=True)
    total.seconds = round(time.monotonic() - started, 3)
    return total


def _saved(plan: Plan, destination: Destination, progress: Progress) -> Saved:
    with ExitStack() as resources:
        run = start(plan, destination, progress, resources)
        if plan.output.if_exists == "append":
            gates.refuse_after_a_stop(run, stopped=bool(run.base and run.base.state.unfinished))
        if plan.commit_every:
            gates.refuse_without_state(run)
        cursor = incremental.open_cursor(run, resources)
        state = run.base.state.writer if run.base else None
        return Saved(state, cursor.since if cursor else None, run.form.format.needs == "rows")


def _stage(run: Run, part: Part, total: Result, *, first: bool) -> Change | None:
    """None if there is nothing to commit."""
    plan, own = run.plan, run.destination.is_own
    if plan.merge and plan.merge.deletes:
        raise UsageError("a commit of a Writer does not see every key", place="deletes=")
    change = stage(run)
    state = change.state
    if part.state is not None:
        state = replace(state, writer=part.state)
    elif run.result.rows_written:
        gates.refuse_without_state(run)
    exact = state.writer is not None or plan.incremental is not None or plan.output.if_exists == "merge"
    if plan.incremental and not (plan.key or plan.merge) and not part.last:
        cure = "Add --key, or equal rows on both sides of a commit would count as one."
        raise UsageError("a cursor over several commits needs a key", place="--cursor", cure=cure)
    if plan.steps.limit and not part.last:
        raise UsageError("it is for a run that publishes once", place="--limit")
    if not part.last and any(isinstance(step, Add) and step.reads("_line") for step in plan.steps.shaping):
        raise UsageError("_line would start anew with each commit", place="--add")
    if not (exact or part.last):
        # The marker shows a run that was killed between its last commit and its end.
        gates.refuse_after_a_stop(run, stopped=own)
        state = replace(state, unfinished=True)
    unchanged = not run.result.rows_read and run.base is not None and state == run.base.state
    if unchanged and not (first and part.last):
        return None
    so_far = Result(total.rows_read, total.rows_written, total.rows_rejected)
    so_far.add(run.result)
    gates.check_counts(plan, so_far)
    return replace(change, state=state)


def _refuse_turning_to_text(run: Run, change: Change) -> None:
    """The committed files no longer have the spelling of their values, so 1.50 would become "1.5"."""
    before = {each.name: each.type for each in run.base.schema} if run.base and run.base.rows else {}
    for column in change.schema:
        if column.type == pa.string() and before.get(column.name, pa.null()) not in (pa.null(), pa.string()):
            problem = f"column {column.name!r} holds text, and its committed rows have another type"
            option = shlex.quote(f"{column.name}=text")
            cure = f"--widen rewrites them as text. To keep their spelling, start anew with --type {option}."
            raise DataError(problem, place=run.plan.output.location, cure=cure)


def _to_look_at(written_at: dict[str, int], change: Change, commit: int) -> dict[str, int]:
    """The partitions that may be due for a merge, each with the least number of files that is worth one."""
    written = {file.partition for staged in change.add for file in staged.files}
    written_at.update(dict.fromkeys(written, commit))
    idle = [partition for partition, last in written_at.items() if commit - last >= _IDLE_COMMITS]
    for partition in idle:
        del written_at[partition]
    return dict.fromkeys(written, _FILES_PER_MERGE) | dict.fromkeys(idle, _FILES_PER_LAST_MERGE)


def _merge_small_files(
    plan: Plan, destination: Destination, progress: Progress, least: Mapping[str, int], total: Result
) -> None:
    """Keep the number of files, and with it the cost of a commit, from growing with the commits."""
    snapshot = destination.snapshot
    by_partition: dict[str, list[Entry]] = {partition: [] for partition in least}
    for entry in snapshot.files if snapshot else ():
        by_partition.get(entry.partition, []).append(entry)
    if destination.store is None or all(len(by_partition[each]) < least[each] for each in least):
        return
    with ExitStack() as work:
        run = start(replace(plan, rejects=None), destination, progress, work)
        if run.form.format.kind is None or run.form.stored["file_name"]:  # Somebody expects those names.
            return
        if not run.form.can_be_rewritten:
            return
        due = [entry for each in least for entry in _due(by_partition[each], least[each], run.form.rolling)]
        if not due:
            return
        run.engine.journal.begin(None)
        change = stage_merged(run, due)
        run.result.notices.clear()
        merged = publish(run, change)
    progress.committed = False
    gone = {f"{plan.output.location}/{entry.path}" for entry in due}
    total.files = [name for name in total.files if name not in gone] + merged.files


def _due(files: Sequence[Entry], least: int, rolling: Rolling) -> Sequence[Entry]:
    """A partition's last files, if there are enough.

    A large file joins only once those after it have as many rows, so a row is rewritten only a few times.
    """
    rows = number = 0
    for entry in reversed(files):
        large = entry.bytes >= min(_MERGED_BYTES, (rolling.max_bytes or 0) // 2)
        if large or (rolling.max_rows and 2 * entry.rows > rolling.max_rows):
            break
        if number >= least // 2 and entry.rows > rows:
            break
        rows += entry.rows
        number += 1
    return files[-number:] if number >= least else []
