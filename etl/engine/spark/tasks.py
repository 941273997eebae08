"""What executors run. The last two arguments of each are the task's own input, and its attempt."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path
from typing import Any

import pyarrow as pa

from etl.core.batch import ArrowBatch, Batch
from etl.core.budget import Budget
from etl.core.log import Log
from etl.core.progress import Progress
from etl.core.source import Position, Scan, Source
from etl.dataset.change import StagedFile
from etl.destinations.workspace import Workspace
from etl.engine.checkpoints import Journal
from etl.engine.local import Engine
from etl.engine.spark.attempt import Attempt
from etl.engine.spark.shuffle import Parked, Portion, join_buckets
from etl.engine.spark.splits import Stretch, find_cuts
from etl.engine.spark.work import upload
from etl.engine.spool import Draft
from etl.engine.tasks import Flow, Seen, Survey
from etl.sources.files import File
from etl.storage import Blob
from etl.values.arrays import batch_of, decoded, decoded_weight
from etl.values.shape import EMPTY_RECORD, Shape
from etl.writing import frames, grouping
from etl.writing.form import Form, Sink
from etl.writing.render import Render, Rendered
from etl.writing.router import too_many_partitions
from etl.writing.spill import Sorted, Spill, SpillState, hashed


def read_each(function: Callable[[File], Any], files: list[File], attempt: Attempt) -> list[Any]:
    return list(map(function, files))


def cut(source: Source, size: int, stretch: Stretch, attempt: Attempt) -> list[Position]:
    return find_cuts(stretch.of(source), size)


def survey(source: Source, scan: Scan, allowance: int, stretch: Stretch, attempt: Attempt) -> Shape:
    seen = Seen(scan.shape or EMPTY_RECORD)
    for found in attempt.outputs(Survey(scan, allowance, seen), stretch.splits(source, scan)):
        seen.add(found.shape)
    return seen.shape


def spool(source: Source, flow: Flow[Draft], stretch: Stretch, attempt: Attempt) -> tuple[Blob | None, Shape]:
    seen = Seen()
    for draft in attempt.outputs(flow, stretch.splits(source, flow.scan)):
        seen.add(draft.shape)
        attempt.files.append("spool", draft.frame(compress=True))
    return attempt.share("spool") if (attempt.scratch / "spool").exists() else None, seen.shape


def park(
    source: Source,
    flow: Flow[Rendered],
    form: Form,
    budget: Budget,
    buckets: int,
    stretch: Stretch,
    attempt: Attempt,
) -> tuple[Parked | None, Shape]:
    """Render a stretch into buckets. Also gives what the partition columns held."""
    keys, spill = Seen(), Spill(attempt.files, SpillState(), ships=True)

    def batches() -> Iterator[pa.RecordBatch]:
        for rendered in attempt.outputs(flow, stretch.splits(source, flow.scan)):
            keys.add(rendered.keys or EMPTY_RECORD)
            yield rendered.arrow

    if form.partitioner:
        for window in grouping.windows(batches(), decoded_weight, budget.group_bytes):
            spill.add(spill.sorting(window.batches, partial(hashed, buckets=buckets))())
            if len(spill.state.rows) > form.max_partitions:
                raise too_many_partitions(form.max_partitions)
            budget.require_files(len(spill.state.rows))
    else:
        for arrow in batches():
            plain = batch_of(list(map(decoded, arrow.columns)), arrow.schema.names, len(arrow))
            data = plain.serialize()
            spill.add(Sorted(plain.schema, [(0, frames.pack(data), data.size)], {"": arrow.num_rows}))
    if not (rows := sum(spill.state.rows.values())):
        return None, keys.shape
    size = sum(spill.state.decoded_bytes.values())
    offsets = join_buckets(spill, buckets, attempt.scratch / "rows")
    return Parked(attempt.share("rows"), offsets, size, rows), keys.shape


class Rerender(Render):
    """The finish for rows that a read task has rendered already."""

    def apply(self, batch: Batch, log: Log) -> Iterator[Rendered]:
        assert isinstance(batch, ArrowBatch)
        yield Rendered(batch.arrow)


def write(
    render: Rerender, sink: Sink, budget: Budget, portion: Portion, attempt: Attempt
) -> list[StagedFile]:
    store, workspace = attempt.store, attempt.workspace
    if folder := store.local_path(
        f"{attempt.name}.open"
    ):  # files made there need no copy, and get the group that OUT gives
        workspace = attempt.enter_context(Workspace(folder, attempt.name, ()))
    attempt.callback((journal := Journal(workspace)).close, keep=False)
    staged = (
        Engine(budget, journal, Progress()).write(portion, Flow(Scan(), 0, (), render), render, sink).staged
    )

    def hand_in(file: StagedFile) -> StagedFile:
        upload(store, Path(staged.store.location(file.name)), name := f"{attempt.name}/{file.name}")
        return file._replace(name=name)

    with ThreadPoolExecutor(store.concurrency, "etl-upload") as pool:
        return list(pool.map(hand_in, staged.files))
