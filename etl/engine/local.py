"""Passes that run on this machine."""

from __future__ import annotations

import copy
from collections.abc import Callable, Generator, Iterable, Iterator, Sequence
from contextlib import closing, contextmanager
from dataclasses import replace
from itertools import chain, groupby
from pathlib import Path
from typing import Any, NamedTuple, TypeVar

from etl.core import runtime, usercode
from etl.core.batch import Batch
from etl.core.budget import Budget, peak_bytes
from etl.core.progress import Progress
from etl.core.source import Position, Scan, Source, Split, WrongGuess
from etl.dataset.change import Staged
from etl.engine.checkpoints import Checkpoint, Journal, Pass
from etl.engine.executors.threads import Threads
from etl.engine.spool import Draft
from etl.engine.tally import REJECTS, Tally, too_many
from etl.engine.tasks import Flow, Part, Seen, Survey, T, Task
from etl.sources.files import File
from etl.storage import Blob, LocalStore
from etl.units import MIB
from etl.values.shape import EMPTY_RECORD, Shape
from etl.writing.form import Sink
from etl.writing.nans import Nans
from etl.writing.render import Render, Rendered
from etl.writing.writer import FileWriter

R = TypeVar("R")
Save = Callable[[Checkpoint], None]
# A kill costs the input since the last durable checkpoint: at most two of these spans.
_CHECKPOINT_BYTES = 24 * MIB  # for each worker
_CHUNKS_PER_CHECKPOINT = 24
_BYTES_PER_LISTED_FILE = 16_384
_WORTH_PROCESSES_BYTES = 32 * MIB
_WORTH_A_THREAD_ROWS = 4096


class Written(NamedTuple):
    staged: Staged
    keys: Shape  # what the partition columns held, where no schema says
    tally: Tally


class Spooled(NamedTuple):
    blobs: list[Blob]
    shape: Shape
    tally: Tally


class Engine:
    """Runs passes, and keeps their counts and bad rows in the source's order."""

    writes = True  # its files are real, so its work is worth resuming

    def __init__(self, budget: Budget, journal: Journal, progress: Progress, max_rejects: int = 0) -> None:
        self.budget = budget
        self.journal = journal
        self.progress = progress
        self.max_rejects = max_rejects
        self.counted: list[Pass] = []  # the passes whose rows count: no surveys, no wrong guesses
        self._tree_peak_bytes = 0
        self._start_bytes = budget.start_bytes or runtime.resident_bytes()

    @property
    def checkpoint_bytes(self) -> int:
        return min(_CHUNKS_PER_CHECKPOINT * self.budget.chunk_bytes, _CHECKPOINT_BYTES) * self.budget.threads

    @property
    def workers_peak_bytes(self) -> int:
        """By how much the process tree's peak passed this process's own."""
        return max(self._tree_peak_bytes - peak_bytes(), 0)

    @property
    def allowance(self) -> int:
        """How many more bad rows the run can bear."""
        return self.max_rejects - sum(each.checkpoint.tally.rejected for each in self.counted)

    @property
    def reject_files(self) -> list[Path]:
        return [each.files.folder / REJECTS for each in self.counted if each.checkpoint.tally.rejected]

    @contextmanager
    def new_pass(self, *, counts: bool = True) -> Iterator[Pass]:
        current = self.journal.next_pass()
        if current.was_damaged:
            self.progress.tell("a work file of the earlier run is damaged, so its work is done again")
        if current.checkpoint.wrong_guess:
            raise WrongGuess
        self.counted.append(current)
        try:
            with runtime.Trimmer(self.budget.trim_level(self._start_bytes)) as self._trimmer:
                yield current
        except WrongGuess:
            counts = False
            current.abandon()
            raise
        finally:
            self.progress.end()
            if not counts:
                self.counted.remove(current)

    def read_each(self, function: Callable[[File], R], files: Sequence[File]) -> Iterable[R]:
        """Work that reads whole files and gives little back."""
        return map(function, files)

    def survey(self, source: Source, scan: Scan) -> Shape:
        """What all of the source's columns hold."""
        with self.new_pass(counts=False) as current:
            seen = Seen(current.checkpoint.state or scan.shape or EMPTY_RECORD)
            task = Survey(scan, self.allowance, seen)
            found = self.outputs(
                "finding types", current, source, task, lambda at: current.save(at, seen.shape)
            )
            with closing(found):
                for each in found:
                    seen.add(each.shape)
            current.finish(seen.shape)
        return seen.shape

    def spool(self, source: Source, flow: Flow[Draft]) -> Spooled:
        """Set the flow's rows aside on disk."""
        drafts = self.fill_spool(source, flow)
        try:
            while True:
                next(drafts)
        except StopIteration as end:
            spooled: Spooled = end.value
            return spooled

    def may_overlap(self, source: Source, flow: Flow[Draft]) -> bool:
        """Whether the next pass can take this one's drafts as they come."""
        return self.journal.fingerprint is None and not self._uses_processes(source, flow)

    def fill_spool(self, source: Source, flow: Flow[Draft]) -> Generator[Draft, None, Spooled]:
        """As `spool`, giving each draft once it is on disk."""
        with self.new_pass() as current:
            seen, files = Seen(current.checkpoint.state or EMPTY_RECORD), current.files
            files.append("spool", [])
            drafts = self.outputs("reading", current, source, flow, lambda at: current.save(at, seen.shape))
            with closing(drafts):
                for draft in drafts:
                    seen.add(draft.shape)
                    files.append("spool", draft.frame(compress=False))
                    yield draft
            current.finish(seen.shape)
        blob = Blob(LocalStore(files.folder), "spool", (files.folder / "spool").stat().st_size)
        return Spooled([blob], seen.shape, current.checkpoint.tally)

    def write(self, source: Source, flow: Flow[Rendered], render: Render, sink: Sink) -> Written:
        """Write the flow's rows to staged files. `render` is its finish."""
        budget = self.budget.beside_processes() if self._uses_processes(source, flow) else self.budget
        with self.new_pass() as current:
            render.rows_done, numeric, state = current.checkpoint.state or (0, {}, None)
            nans = Nans(lambda: current.files.folder, numeric)
            with closing(FileWriter(render.encoder, sink, current.files, budget, state)) as writer:

                def save(checkpoint: Checkpoint) -> None:
                    done = render.rows_done, dict(nans.numeric)
                    if not nans.undecided:  # Otherwise some lines have yet to reach the writer.
                        writer.when_flushed(lambda state: current.save(checkpoint, (*done, state)))

                label = None if source.inline and source.kind == "table" else "writing"
                with closing(self.outputs(label, current, source, flow, save)) as outputs:
                    for rendered in nans.settle(outputs) if render.makes_loose_json else outputs:
                        writer.add(rendered)
                writer.end_input()
                self._merge(writer, current, save)
                files = writer.finish(render.schema)
                current.finish((render.rows_done, nans.numeric, writer.state))
        folder = Path() if sink.stream else current.files.folder
        return Written(Staged(LocalStore(folder), files), writer.keys, current.checkpoint.tally)

    def _merge(self, writer: FileWriter, current: Pass, save: Save) -> None:
        """Write the partitions that were spilled."""
        if not writer.spilled_bytes:
            return
        save(current.checkpoint)
        runtime.release_memory()
        self.progress.begin("merging partitions", writer.spilled_bytes)
        unsaved = 0
        for size, rows in writer.merge():
            self.progress.check()
            self.progress.advance(size, rows)
            unsaved += size
            # A checkpoint lists every file so far, so they grow rarer as the files grow many.
            if current.resumable and unsaved >= max(
                self.checkpoint_bytes, _BYTES_PER_LISTED_FILE * writer.files_done
            ):
                save(current.checkpoint)
                unsaved = 0

    def account(self, current: Pass, part: Part[Any]) -> None:
        """Take a part's report. The first bad row past the allowance fails the run."""
        tally = current.checkpoint.tally
        tally.note(part.notices, part.counts)
        if len(part.bad_rows) > self.allowance:
            raise too_many(part.bad_rows[self.allowance], self.max_rejects)
        if part.bad_rows:
            tally.set_aside(part.bad_rows, current.files.folder)

    def outputs(
        self,
        label: str | None,
        current: Pass,
        source: Source,
        task: Task[T],
        save: Save | None = None,
        *,
        inline: bool = False,
    ) -> Generator[T, None, None]:
        """The body of every pass. `save` is called when all that was given so far can be checkpointed."""
        checkpoint = current.checkpoint
        if checkpoint.all_read:
            return
        if label:
            self.progress.begin(label, source.total, checkpoint.progress)
        saved = checkpoint.progress
        with closing(self._execute(source, task, checkpoint.after, inline)) as parts:
            for part in parts:
                self.progress.check()
                self.account(current, part)
                if part.value is not None:
                    yield part.value
                if label and part.counts:
                    self.progress.advance(part.progress, part.counts.read)
                checkpoint.progress += part.progress
                if (
                    save
                    and current.resumable
                    and part.after
                    and checkpoint.progress - saved >= self.checkpoint_bytes
                ):
                    saved = checkpoint.progress
                    save(replace(checkpoint, after=part.after, tally=copy.deepcopy(checkpoint.tally)))
        checkpoint.all_read = True

    def _uses_processes(self, source: Source, task: Task[T]) -> bool:
        if not isinstance(task, Flow) or task.ordered or not self.budget.processes:
            return False
        large = (source.total or 0) > _WORTH_PROCESSES_BYTES and not source.inline
        return task.has_functions or (large and task.in_python)

    def _execute(
        self, source: Source, task: Task[T], start: Position | None, inline: bool
    ) -> Generator[Part[T], None, None]:
        """Choose where the task runs."""
        budget = self.budget
        if not inline and self._uses_processes(source, task):
            yield from self._in_processes(source, task, start)
            return
        splits = source.splits(task.scan, start)
        tiny = (source.total or MIB) < budget.chunk_bytes // 8
        if source.inline and not inline and isinstance(task, Flow) and task.may_finish_aside:
            yield from self._finishing_aside(task, splits)
        elif inline or tiny or source.inline or (isinstance(task, Flow) and task.scan.schema is None):
            for split in splits:
                yield from task.parts(split)
                if task.has_enough:
                    return
        elif isinstance(task, Flow) and (task.ordered or task.in_python):
            first, rest = task.halves()
            threads = 1 if task.in_python else budget.threads
            with closing(
                Threads[Batch](threads, budget.queue_bytes, budget.chunk_bytes).map(first.parts, splits)
            ) as parts:
                for part in parts:
                    yield from rest.go_on(part)
                    if part.counts and task.has_enough:
                        return
        else:
            yield from Threads[T](budget.threads, budget.queue_bytes, budget.chunk_bytes).map(
                task.parts, splits
            )

    def _finishing_aside(self, flow: Flow[T], splits: Iterator[Split]) -> Iterator[Part[T]]:
        """Finish batches on another thread while Python makes the next.

        Heavy ones would take too much memory so, and the short ones of a slow source must not wait.
        """
        first, rest = flow.cut(len(flow.steps))
        suited = False

        def suits(part: Part[Batch]) -> bool:
            nonlocal suited
            if part.value is not None:
                suited = len(part.value) >= _WORTH_A_THREAD_ROWS and part.weight < self.budget.queue_bytes
            return suited

        for aside, parts in groupby(chain.from_iterable(map(first.parts, splits)), suits):
            if aside:
                threads = Threads[T](1, self.budget.queue_bytes, self.budget.queue_bytes // 3)
                with runtime.short_turns():
                    yield from threads.map(rest.go_on, parts)
            else:
                yield from chain.from_iterable(map(rest.go_on, parts))

    def _in_processes(self, source: Source, task: Task[T], start: Position | None) -> Iterator[Part[T]]:
        from etl.engine.executors.processes import Processes

        budget, own = self.budget, self.budget.beside_processes()
        self._trimmer.limit(self._start_bytes + own.trim_bytes)
        task = replace(task, scan=replace(task.scan, portable=True))
        assert isinstance(task, Flow)
        workers = Processes[T](
            usercode.ship(task),
            budget.processes,
            has_own_code=task.has_functions,
            without_pandas=not any(step.takes_arrow for step in task.steps),
        )
        with closing(workers):
            threads = Threads[T](budget.processes, own.queue_bytes, budget.chunk_bytes, workers.stop)
            yield from threads.map(workers, source.splits(task.scan, start))
            self._tree_peak_bytes = max(self._tree_peak_bytes, self._trimmer.peak_bytes + workers.peak_bytes)
