"""An engine for dry runs. Rows are read and rendered as for writing, and then only counted."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator
from contextlib import closing
from dataclasses import dataclass, field, replace
from itertools import islice
from pathlib import Path
from typing import cast

import pyarrow as pa
import pyarrow.compute as pc

from etl.core.batch import ArrowBatch, Batch
from etl.core.log import Log
from etl.core.source import Source
from etl.dataset.change import Staged, StagedFile
from etl.engine.local import Engine, Written
from etl.engine.tasks import Flow
from etl.storage import LocalStore
from etl.values import exact_json, observe
from etl.values.arrays import decoded
from etl.values.columns import columns_of
from etl.values.copies import LINE
from etl.values.scalars import Row, plain
from etl.values.shape import EMPTY_RECORD, Shape, merge_records, of_schema
from etl.writing.form import Sink
from etl.writing.nans import Nans
from etl.writing.partitioner import KEY
from etl.writing.render import Render, Rendered
from etl.writing.router import too_many_partitions

FIRST_ROWS = 5
_ROWS_TO_TRY = 50


@dataclass
class Sample:
    """What some rows would put in OUT."""

    rows: list[Row] = field(default_factory=list)  # the first few
    lines: list[str] = field(default_factory=list)  # the same, as a text file would have them
    shape: Shape = EMPTY_RECORD  # where no schema says
    partitions: Counter[str] = field(default_factory=Counter)  # how many rows each would get
    nbytes = 0

    def __len__(self) -> int:
        return self.partitions.total()

    def add(self, later: Sample) -> None:
        self.rows = [*self.rows, *later.rows][:FIRST_ROWS]
        self.lines = [*self.lines, *later.lines][:FIRST_ROWS]
        self.shape = merge_records(self.shape, later.shape)
        self.partitions.update(later.partitions)


@dataclass
class _Sampling:
    """The finish of a dry run."""

    render: Render
    is_text: bool
    so_far: Sample
    in_arrow = False

    @property
    def ordered(self) -> bool:
        return self.render.ordered

    @property
    def in_python(self) -> bool:
        return self.render.in_python

    def apply(self, batch: Batch, log: Log) -> Iterator[Sample]:
        sample, trial = Sample(), replace(self.render)
        for rendered in (whole := list(self.render.apply(batch, log))):
            sample.partitions.update(_partitions(rendered.arrow))
        lines: list[Rendered] = []
        for row in range(min(len(batch), _ROWS_TO_TRY)):
            if FIRST_ROWS in (len(sample.rows), len(self.so_far.rows)):
                break
            for rendered in trial.apply(batch[row : row + 1], Log(1)):  # A bad row gives none.
                sample.rows += self._rows(batch[row : row + 1])
                if self.is_text:
                    lines.append(rendered)
        if self.render.makes_loose_json:
            lines = list(islice(Nans(lambda: None).settle([*lines, *whole]), len(lines)))
        for rendered in lines:
            sample.lines.append(rendered.arrow[0][0].as_py().decode().rstrip("\r\n"))
        if self.render.schema is None:
            sample.shape = self._shape(batch)
        yield sample

    def _rows(self, batch: Batch) -> list[Row]:
        """A function's results may be finished lines already."""
        unpack = (lambda line: {"line": line}) if self.render.as_text else exact_json.loads
        return [unpack(row[LINE]) if LINE in row else row for row in batch.rows()]

    def _shape(self, batch: Batch) -> Shape:
        if isinstance(batch, ArrowBatch) and not batch.has((LINE,)):
            return of_schema(batch.arrow.schema)
        columns = columns_of(self._rows(batch))
        return Shape(
            "objects", fields={name: observe.of_column(plain(each)) for name, each in columns.items()}
        )


def _partitions(arrow: pa.RecordBatch) -> dict[str, int]:
    if arrow.schema.names[-1:] != [KEY]:
        return {"": arrow.num_rows}
    return {each["values"]: each["counts"] for each in pc.value_counts(decoded(arrow[KEY])).to_pylist()}


class Rehearsal(Engine):
    """Its staged files do not exist. They stand for the partitions, one each."""

    writes = False
    sample: Sample

    def write(self, source: Source, flow: Flow[Rendered], render: Render, sink: Sink) -> Written:
        self.sample = Sample()
        finish = _Sampling(render, not sink.form.format.binary, self.sample)
        sampling = replace(cast(Flow[Sample], flow), finish=finish)
        with (
            self.new_pass() as current,
            closing(self.outputs("reading", current, source, sampling)) as samples,
        ):
            for sample in samples:
                self.sample.add(sample)
                if len(self.sample.partitions) > sink.form.max_partitions:
                    raise too_many_partitions(sink.form.max_partitions)
        files = [StagedFile(partition, "", rows, 0, "") for partition, rows in self.sample.partitions.items()]
        return Written(Staged(LocalStore(Path()), files), EMPTY_RECORD, current.checkpoint.tally)
