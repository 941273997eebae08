"""Noticing rows that a cursor would pass over for ever: late ones, and those of a restored table.

A count raises the suspicion at little cost. The dataset's files then settle it, where they can.
"""

from __future__ import annotations

from contextlib import closing
from typing import TYPE_CHECKING, NamedTuple

import pyarrow as pa
import pyarrow.compute as pc

from etl.core.source import Source
from etl.dataset.manifest import CursorState
from etl.dataset.window import LEAST
from etl.engine.local import Engine
from etl.engine.stages import Stages
from etl.errors import DataError
from etl.operations.recall import Recall, positions_of_batch, recall_of
from etl.operations.run import Run
from etl.steps import positions
from etl.steps.cursor import Cursor
from etl.steps.request import Steps
from etl.units import count

if TYPE_CHECKING:
    from etl.sources.tables import TableSource

_MANY = 2**31
_ELSEWHERE = "To keep the dataset's rows, export to a new OUT. Or drop them, with --if-exists replace."
_LEAVE_OUT = (
    "If the dataset has had those rows, as when files overlap, give the present --lookback for good"
    " (by default 1d, or 10000 for a number). Such rows are then left out."
)


class ReadAgain(Exception):
    """A merge lacks rows that are behind its cursor. It starts again, and reads them all."""


class Missed(NamedTuple):
    rows: int
    oldest: int | None = None  # its position, if that is known


def check_late_rows(run: Run, cursor: Cursor, table: TableSource, behind: int) -> None:
    """`behind` rows of the table are behind the floor."""
    saved = cursor.saved
    if saved.behind is None:
        return
    missed = Missed(behind + cursor.seen.rows_recalled - saved.behind)
    if run.plan.merge and missed.rows > 0:
        raise _for_merge(run, _late(saved, missed, table.name))
    recall = None if is_erased(run) else recall_of(run, saved)
    if recall and missed.rows > 0:
        missed = _not_in_files(run, cursor, table, recall, LEAST, cursor.floor)
    if missed.rows > 0:
        raise _late(saved, missed, table.name)


def check_restore(run: Run, cursor: Cursor, table: TableSource, behind: int | None) -> None:
    """A table whose newest row is behind the cursor has lost rows, or is not the one that was exported."""
    saved, seen = cursor.saved, cursor.seen
    if saved.position is None or seen.newest >= saved.position:
        return
    has_near_rows = seen.rows > seen.rows_behind
    if has_near_rows and (run.plan.merge or set(saved.key) != {saved.column}):
        return  # New rows near the cursor have other digests, so they have been exported.
    if not has_near_rows and behind == 0:
        return
    recall = None if run.plan.merge else recall_of(run, saved, by_contents=True)
    floor = seen.newest if has_near_rows else LEAST
    if recall and not _not_in_files(run, cursor, table, recall, floor, saved.position).rows:
        return
    if run.plan.merge and run.repeatable and not is_erased(run):
        raise ReadAgain
    files_cannot_tell = recall is None or is_erased(run)
    if files_cannot_tell and (has_near_rows or (behind is not None and behind == saved.behind)):
        return
    keep = "Run once with --lookback all, which keeps the dataset's rows and adds those that it lacks."
    error = DataError(
        f"its rows end before the cursor ({saved.value}), and not all can be shown to have been exported."
        " It may have been restored, or number its rows anew",
        place=table.name,
        cure=_ELSEWHERE if files_cannot_tell else f"{keep} Or drop them, with --if-exists replace.",
    )
    raise _for_merge(run, error) if run.plan.merge else error


def is_erased(run: Run) -> bool:
    """Whether rows that the dataset lacks may have been erased, and so must not be fetched again."""
    return run.base is not None and run.base.state.erased


def _for_merge(run: Run, error: DataError) -> Exception:
    if run.repeatable and not is_erased(run):
        return ReadAgain()
    also = " That also brings back erased rows that the source still has." if is_erased(run) else ""
    cure = f"Run once with --lookback all.{also}\n  {_LEAVE_OUT}"
    return DataError(error.problem, place=error.place, cure=cure)


def check_late_input(run: Run, cursor: Cursor, source: Source) -> None:
    """For files and functions, which may give old rows again or only new ones."""
    saved, seen, window, base = cursor.saved, cursor.seen, cursor.window, run.base
    if base is None or not seen.rows_behind:
        return
    if run.plan.merge and seen.behind_in_new_files:  # A merge skips rows only to keep erased ones out.
        raise _for_merge(run, _late(saved, Missed(seen.behind_in_new_files), source.name))
    recall = recall_of(run, saved) if saved.passed == base.rows else None
    may_overlap = source.stamp is not None and not source.single  # Two files may both hold a row.
    missed = Missed(0)
    if recall:
        missed = _positions_not_in_files(run, cursor, recall, _MANY if may_overlap else 1)
    elif saved.passed is not None and window:
        exported, in_new_files = saved.passed - window.rows, seen.behind_in_new_files
        if in_new_files:  # Each may repeat all old rows.
            missed = Missed(in_new_files % exported if exported else in_new_files)
        elif not may_overlap:
            missed = Missed(seen.rows_behind - exported)
    if missed.rows > 0:
        raise _late(saved, missed, source.name)
    if not recall:
        behind = count(seen.rows_behind, "row")
        run.result.notices.append(f"took {behind} further behind the cursor than --lookback for exported")


def _not_in_files(
    run: Run, cursor: Cursor, table: TableSource, recall: Recall, start: int, stop: int
) -> Missed:
    """Read the table again, for its rows between these positions that the dataset should have and lacks."""
    saved, engine = cursor.saved, run.engine
    rows, oldest = 0, stop
    with closing(Cursor(0, saved, recall.memory(run, saved, start), run.destination.work.path)) as probe:
        reader = Engine(engine.budget, engine.journal, engine.progress, _MANY)
        steps = Steps(types=run.steps.types, gate=probe, where=run.steps.where)
        stages = Stages(reader, table.again(probe.since), steps)
        for batch in stages.batches(stages.decide(schema=False)):
            found = positions_of_batch(batch, saved)
            if found := found.filter(pc.less(found, stop)):
                rows, oldest = rows + len(found), min(oldest, pc.min(found).as_py())
    return Missed(rows, oldest)


def _positions_not_in_files(run: Run, cursor: Cursor, recall: Recall, weight: int) -> Missed:
    """Each of the dataset's rows makes up for `weight` rows that were skipped at its position."""
    saved, skipped = cursor.saved, cursor.seen.behind
    for batch in recall.batches(run, [saved.column]):
        found = positions_of_batch(batch, saved).drop_null()
        skipped.add(pa.record_batch({"position": found, "rows": pa.repeat(-weight, len(found))}))
    rows, oldest = 0, None
    for part in skipped.sorted():
        if late := part.filter(pc.greater(part["rows"], 0)):
            rows += pc.sum(late["rows"]).as_py()
            oldest = late["position"][0].as_py() if oldest is None else oldest
    return Missed(rows, oldest)


def _late(saved: CursorState, missed: Missed, place: str) -> DataError:
    assert saved.kind is not None and saved.position is not None
    if missed.oldest is None:
        cure = f"The files do not show which, so a longer --lookback cannot reach them now. {_ELSEWHERE}"
    elif unit := positions.per_second(saved.kind, saved.position):
        cure = f"Run once with --lookback {(saved.position - missed.oldest) // (86_400 * unit) + 1}d."
    else:
        cure = f"Run once with --lookback {saved.position - missed.oldest}."
    return DataError(
        f"{count(missed.rows, 'row')} came too far behind the cursor ({saved.value}) to be exported",
        place=place,
        cure=f"{cure}\n  {_LEAVE_OUT}",
    )
