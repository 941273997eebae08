"""Passes that run on this machine."""

from __future__ import annotations

import copy
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import closing, contextmanager
from dataclasses import replace
from pathlib import Path
from typing import Any, NamedTuple, TypeVar

import pyarrow as pa

from etl import runtime, usercode
from etl.budget import Budget, peak_bytes
from etl.chunks import BadRow, Chunk, Counts, Emit, Log, Notice, Rows
from etl.engine.journal import Journal, Pass, Receipt
from etl.engine.tally import Tally, reject_line, too_many
from etl.executors.threads import Done, Threads, run_inline
from etl.formats.encoder import Encoder
from etl.pieces import Layout, Source, WrongGuess
from etl.publish.target import Staged
from etl.sources.files import File
from etl.steps.draft import Draft
from etl.steps.finish import Render
from etl.steps.flow import Flow, Read, Survey, Task
from etl.storage import Blob, LocalStore, disk
from etl.types.shape import EMPTY_RECORD, Shape, merge_records
from etl.units import MIB
from etl.watch import Watch
from etl.write.conveyor import Conveyor
from etl.write.files import Files
from etl.write.form import Sink
from etl.write.router import Router
from etl.write.spill import Spill

T = TypeVar("T")
# A kill costs the input since the last durable receipt: at most two of these spans.
_RECEIPT_BYTES = 24 * MIB  # for each worker
_CHUNKS_PER_RECEIPT = 24
_BYTES_PER_LISTED_FILE = 16_384
_WORTH_PROCESSES_BYTES = 32 * MIB


class Written(NamedTuple):
    staged: Staged
    keys: Shape  # what the partition columns held, where no schema says


class Engine:
    def __init__(self, budget: Budget, journal: Journal, watch: Watch, max_rejects: int = 0) -> None:
        self.budget = budget
        self.journal = journal
        self.watch = watch
        self.max_rejects = max_rejects
        self.counted: list[Pass] = []  # the passes whose rows count: no surveys, no wrong guesses
        self._tree_peak_bytes = 0
        self._start_bytes = runtime.resident_bytes()

    @property
    def receipt_bytes(self) -> int:
        return min(_CHUNKS_PER_RECEIPT * self.budget.chunk_bytes, _RECEIPT_BYTES) * self.budget.threads

    @property
    def workers_peak_bytes(self) -> int:
        """By how much the process tree's peak passed this process's own."""
        return max(self._tree_peak_bytes - peak_bytes(), 0)

    @property
    def allowance(self) -> int:
        return self.max_rejects - sum(each.receipt.tally.rejected for each in self.counted)

    @property
    def reject_files(self) -> list[Path]:
        return [each.folder / "rejects" for each in self.counted if each.receipt.tally.rejected]

    @contextmanager
    def new_pass(self, *, counts: bool = True) -> Iterator[Pass]:
        current = self.journal.next_pass()
        if current.receipt.wrong_guess:
            raise WrongGuess
        try:
            with runtime.Trimmer(self._start_bytes + self.budget.trim_bytes) as self._trimmer:
                yield current
        except WrongGuess:
            current.abandon()
            raise
        finally:
            self.watch.end()
        self.counted += [current] * counts

    def read_each(self, function: Callable[[File], T], files: Sequence[File]) -> Iterable[T]:
        """Work that reads whole files and gives little back."""
        return map(function, files)

    def survey(self, source: Source, layout: Layout) -> Shape:
        with self.new_pass(counts=False) as current:
            seen: list[Shape] = [current.receipt.state or layout.shape or EMPTY_RECORD]

            def take(shape: Shape) -> None:
                seen[0] = merge_records(seen[0], shape)

            def save(receipt: Receipt) -> None:
                current.save(replace(receipt, state=seen[0]), ())

            self._drive("finding types", current, source, Survey(layout, self.allowance, seen), take, save)
            save(replace(current.receipt, finished=True))
        return seen[0]

    def spool(self, source: Source, flow: Flow) -> tuple[list[Blob], Shape]:
        with self.new_pass() as current, (current.folder / "spool").open("ab") as file:
            shape: Shape = current.receipt.state or EMPTY_RECORD

            def take(draft: Draft) -> None:
                nonlocal shape
                shape = merge_records(shape, draft.shape)
                file.writelines(draft.frame)

            def save(receipt: Receipt) -> None:
                file.flush()
                current.save(replace(receipt, state=shape, sizes={"spool": file.tell()}), ["spool"])

            self._drive("reading", current, source, flow, take, save)
            save(replace(current.receipt, finished=True))
            return [Blob(LocalStore(current.folder), "spool", file.tell())], shape

    def feed(self, source: Source, flow: Flow, take: Emit) -> None:
        """A pass that leaves nothing to resume from."""
        with self.new_pass() as current:
            self._drive("reading", current, source, flow, take, lambda _: None)

    def write(self, source: Source, flow: Flow, sink: Sink) -> Written:
        render = flow.finish
        assert isinstance(render, Render)
        budget = self.budget.beside_processes() if self._uses_processes(source, flow) else self.budget
        with self.new_pass() as current:
            keys, render.rows_done, files_state, spill_state = current.receipt.state or (
                EMPTY_RECORD,
                0,
                None,
                None,
            )
            # A stream needs a folder only for the footer of a long Parquet file.
            folder = Path() if sink.stream and not render.encoder.columnar else current.folder
            files = open_files(render.encoder, sink, folder, current.discard, files_state)
            spill = Spill(folder / "spill", spill_state)
            with closing(Conveyor(budget.threads, budget.conveyor_bytes)) as conveyor:
                router = Router(files, spill, conveyor, budget, sink.form.max_partitions, current.discard)

                def take(item: pa.RecordBatch | Shape) -> None:
                    nonlocal keys
                    if isinstance(item, Shape):
                        keys = merge_records(keys, item)
                    else:
                        router.add(item)

                def save(receipt: Receipt) -> None:
                    router.flush()
                    state = (keys, render.rows_done, files.state, spill.state)
                    conveyor.then(lambda: _save_writer(current, replace(receipt, state=state), files, spill))

                self._drive("writing", current, source, flow, take, save)
                router.end_input()
                self._merge(router, current, save)
                conveyor.drain()
                files.close_all(at_least_one=False)
                if sink.at_least_one and not files.state.done:
                    files.encoder = replace(sink.form, partitioner=None).encoder(render.schema)
                    files.close_all(at_least_one=True)
                if current.resumable:
                    save(replace(current.receipt, finished=True))
                    conveyor.drain()
        return Written(Staged(LocalStore(folder), files.state.done), keys)

    def _merge(self, router: Router, current: Pass, save: Callable[[Receipt], None]) -> None:
        unsaved = 0

        def after_bucket(size: int, rows: int) -> None:
            nonlocal unsaved
            self.watch.check()
            self.watch.advance(size, rows)
            unsaved += size
            # A receipt lists every file so far.
            due = max(self.receipt_bytes, _BYTES_PER_LISTED_FILE * len(router.files.state.done))
            if current.resumable and unsaved >= due:
                save(current.receipt)
                unsaved = 0

        if total := sum(router.spill.state.decoded_bytes.values()):
            if current.resumable:
                save(current.receipt)
            runtime.release_memory()
            self.watch.begin("merging partitions", total)
            router.merge(after_bucket)

    def account(self, current: Pass, item: BadRow | Notice | Counts) -> None:
        tally: Tally = current.receipt.tally
        if isinstance(item, Counts):
            tally.counts.add(item)
        elif isinstance(item, Notice):
            tally.notice(item.text)
        elif tally.rejected >= self.allowance:
            raise too_many(item, self.max_rejects)
        else:
            disk.append(current.folder / "rejects", line := reject_line(item))
            tally.rejected += 1
            tally.rejects_bytes += len(line)

    def _drive(
        self,
        label: str,
        current: Pass,
        source: Source,
        task: Task,
        take: Emit,
        save: Callable[[Receipt], None],
    ) -> None:
        receipt = current.receipt
        if receipt.read:
            return
        self.watch.begin(label, source.total, receipt.progress)
        saved = receipt.progress

        def consume(item: Any) -> None:
            nonlocal saved
            self.watch.check()
            if isinstance(item, Chunk | Rows):
                assert isinstance(task, Flow)
                task.process(item, log)
            elif isinstance(item, BadRow | Notice):
                self.account(current, item)
            elif not isinstance(item, Done):
                take(item)
            else:
                item.counts.add(log.counts)
                log.counts = Counts()
                self.account(current, item.counts)
                self.watch.advance(item.progress, item.counts.read)
                receipt.progress += item.progress
                if current.resumable and item.after and receipt.progress - saved >= self.receipt_bytes:
                    saved = receipt.progress
                    save(replace(receipt, after=item.after, tally=copy.deepcopy(receipt.tally)))

        log = Log(consume, self.allowance)
        self._execute(source, task, receipt, consume)
        receipt.read = True

    def _uses_processes(self, source: Source, task: Task) -> bool:
        if not isinstance(task, Flow) or task.ordered or not self.budget.processes:
            return False
        large = (source.total or 0) > _WORTH_PROCESSES_BYTES and source.kind != "objects"
        return task.steps.has_functions or (large and _holds_the_gil(task))

    def _execute(self, source: Source, task: Task, receipt: Receipt, consume: Emit) -> None:
        budget = self.budget
        if self._uses_processes(source, task):
            assert isinstance(task, Flow)
            self._execute_in_processes(source, task, receipt, consume)
            return
        pieces = source.pieces(task.layout, receipt.after)
        if (isinstance(task, Flow) and task.layout.schema is None) or (
            source.total or MIB
        ) < budget.chunk_bytes // 8:
            run_inline(task, pieces, consume)
        elif isinstance(task, Flow) and (task.ordered or _holds_the_gil(task)):
            Threads(1, budget.queue_bytes, budget.chunk_bytes).run(
                Read(task.layout, task.max_rejects, task), pieces, consume
            )
        else:
            Threads(budget.threads, budget.queue_bytes, budget.chunk_bytes).run(task, pieces, consume)

    def _execute_in_processes(self, source: Source, flow: Flow, receipt: Receipt, consume: Emit) -> None:
        from etl.executors.processes import Processes

        budget, own = self.budget, self.budget.beside_processes()
        self._trimmer.limit(self._start_bytes + own.trim_bytes)
        flow = replace(flow, layout=replace(flow.layout, portable=True))
        workers = Processes(
            usercode.ship(flow), budget.processes, without_pandas=not flow.steps.batch_functions
        )
        with closing(workers):
            threads = Threads(budget.processes, own.queue_bytes, budget.chunk_bytes, workers.stop)
            threads.run(workers, source.pieces(flow.layout, receipt.after), consume)
            self._tree_peak_bytes = max(self._tree_peak_bytes, self._trimmer.peak_bytes + workers.peak_bytes)


def _holds_the_gil(flow: Flow) -> bool:
    plain_rows = flow.layout.schema is None or flow.finish.takes_lines
    return plain_rows or flow.steps.has_functions


def open_files(
    encoder: Encoder, sink: Sink, folder: Path, discard: Callable[[Path], None], state: Any = None
) -> Files:
    return Files(
        encoder,
        sink.form.rolling,
        folder,
        checksums=sink.checksums,
        discard=discard,
        numbered_after=sink.numbered_after,
        stream=sink.stream,
        state=state,
    )


def _save_writer(current: Pass, receipt: Receipt, files: Files, spill: Spill) -> None:
    buckets = {f"spill/{bucket}": size for bucket, size in spill.state.stored_bytes.items()}
    changed = [*files.changed, *(f"spill/{name}" for name in spill.changed)]
    files.changed, spill.changed = set(), set()
    current.save(replace(receipt, sizes=dict(files.state.sizes()) | buckets), changed)
