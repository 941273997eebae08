"""What executors run. The last two arguments of each are the task's own input, and its attempt."""

from __future__ import annotations

from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from functools import partial
from pathlib import Path
from typing import Any

import pyarrow as pa

from etl.budget import Budget
from etl.chunks import Chunk, Emit, Log
from etl.engine.journal import Journal
from etl.engine.local import Engine, open_files
from etl.engine.spark.attempt import Attempt
from etl.engine.spark.shuffle import Parked, Portion, join_buckets
from etl.engine.spark.splits import Split, find_cuts
from etl.engine.spark.work import upload
from etl.pieces import Layout, Position, Source
from etl.publish.workspace import Workspace
from etl.sources.files import File
from etl.steps.draft import Draft
from etl.steps.finish import Render
from etl.steps.flow import Flow, Steps, Survey, Task
from etl.storage import Blob, LocalStore
from etl.types.shape import EMPTY_RECORD, Shape, merge_records
from etl.watch import Watch
from etl.write import frames
from etl.write.conveyor import Conveyor
from etl.write.files import StagedFile
from etl.write.form import Form, Sink
from etl.write.router import Router
from etl.write.spill import Sorted, Spill, hashed

_UPLOADS = 8


def _read(source: Source, task: Task, split: Split, attempt: Attempt, take: Emit) -> None:
    log = attempt.log(take, task.max_rejects)
    for piece in split.pieces(source, task.layout):
        task.run(piece, log)


def read_each(function: Callable[[File], Any], files: list[File], attempt: Attempt) -> list[Any]:
    return list(map(function, files))


def scan(source: Source, size: int, split: Split, attempt: Attempt) -> list[Position]:
    return find_cuts(split.of(source), size)


def survey(source: Source, layout: Layout, max_rejects: int, split: Split, attempt: Attempt) -> Shape:
    seen = [layout.shape or EMPTY_RECORD]

    def take(shape: Shape) -> None:
        seen[0] = merge_records(seen[0], shape)

    _read(source, Survey(layout, max_rejects, seen), split, attempt, take)
    return seen[0]


def spool(source: Source, flow: Flow, split: Split, attempt: Attempt) -> tuple[Blob | None, Shape]:
    shape = EMPTY_RECORD
    with (attempt.scratch / "spool").open("wb") as file:

        def take(draft: Draft) -> None:
            nonlocal shape
            shape = merge_records(shape, draft.shape)
            file.writelines(draft.frame)

        _read(source, flow, split, attempt, take)
        size = file.tell()
    return attempt.share("spool") if size else None, shape


def park(
    source: Source, flow: Flow, form: Form, budget: Budget, buckets: int, split: Split, attempt: Attempt
) -> tuple[Parked | None, Shape]:
    """Render a split into buckets. Also gives what the partition columns held."""
    assert isinstance(flow.finish, Render)
    keys, spill = EMPTY_RECORD, Spill(attempt.scratch / "buckets", ships=True)
    files = open_files(flow.finish.encoder, Sink(form), attempt.scratch, Path.unlink)
    with closing(Conveyor(budget.threads, budget.conveyor_bytes)) as conveyor:
        router = Router(
            files,
            spill,
            conveyor,
            budget,
            form.max_partitions,
            Path.unlink,
            bucket_of=partial(hashed, buckets=buckets),
        )

        def take(item: pa.RecordBatch | Shape) -> None:
            nonlocal keys
            if isinstance(item, Shape):
                keys = merge_records(keys, item)
            elif form.partitioner:
                router.add(item)
            elif item.num_rows:
                data = item.serialize()
                spill.add(Sorted(item.schema, [(0, frames.pack(data), data.size)], {"": item.num_rows}))

        _read(source, flow, split, attempt, take)
        router.end_input()
    if not (rows := sum(spill.state.rows.values())):
        return None, keys
    offsets = join_buckets(spill, buckets, attempt.scratch / "rows")
    return Parked(attempt.share("rows"), offsets, sum(spill.state.decoded_bytes.values()), rows), keys


class Rendered(Render):
    """The last step for rows that a read task has rendered already."""

    def of_chunk(self, chunk: Chunk, log: Log) -> None:
        log.emit(chunk.batch)


def write(
    render: Rendered, sink: Sink, budget: Budget, portion: Portion, attempt: Attempt
) -> list[StagedFile]:
    store, workspace = attempt.store, attempt.workspace
    if isinstance(store, LocalStore):  # files made there need no copy, and get the group that OUT gives
        workspace = attempt.enter_context(Workspace(store.root / f"{attempt.name}.open", attempt.name, ()))
    attempt.callback((journal := Journal(workspace)).close, keep=False)
    flow = Flow(Layout(), 0, Steps(), render, budget.chunk_bytes)
    staged = Engine(budget, journal, Watch()).write(portion, flow, sink).staged

    def hand_in(file: StagedFile) -> StagedFile:
        upload(store, Path(staged.store.location(file.name)), name := f"{attempt.name}/{file.name}")
        return file._replace(name=name)

    with ThreadPoolExecutor(1 if isinstance(store, LocalStore) else _UPLOADS, "etl-upload") as pool:
        return list(pool.map(hand_in, staged.files))
