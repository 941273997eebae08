"""Rendered rows in, staged files out."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from dataclasses import dataclass, field, replace
from functools import partial

import pyarrow as pa

from etl.core.budget import Budget
from etl.core.encoder import Encoder
from etl.dataset.change import StagedFile
from etl.values.shape import EMPTY_RECORD, Shape, merge_records
from etl.writing.conveyor import Conveyor
from etl.writing.files import Files, FilesState
from etl.writing.form import Sink
from etl.writing.render import Rendered
from etl.writing.router import Router
from etl.writing.spill import Spill, SpillState
from etl.writing.workfiles import WorkFiles


@dataclass
class WriterState:
    """All that is needed to go on after a kill, given the work files themselves."""

    keys: Shape = EMPTY_RECORD
    files: FilesState = field(default_factory=FilesState)
    spill: SpillState = field(default_factory=SpillState)


class FileWriter:
    """Call `add` for all rows, then `end_input`, `merge` and `finish`. Encoding runs on other threads."""

    def __init__(
        self, encoder: Encoder, sink: Sink, work: WorkFiles, budget: Budget, state: WriterState | None = None
    ) -> None:
        self._sink = sink
        self._state = state = state or WriterState()
        self._files = Files(encoder, sink, work, state.files)
        self.spill = Spill(work, state.spill)
        self._conveyor = Conveyor(budget.threads, budget.conveyor_bytes)
        self._router = Router(self._files, self.spill, self._conveyor, budget, sink.form.max_partitions)
        self.keys = state.keys  # what the partition columns held, where no schema says

    @property
    def state(self) -> WriterState:
        return replace(self._state, keys=self.keys)

    @property
    def spilled_bytes(self) -> int:
        return sum(self._state.spill.decoded_bytes.values())

    @property
    def files_done(self) -> int:
        return len(self._state.files.done)

    def add(self, rendered: Rendered) -> None:
        if rendered.keys:
            self.keys = merge_records(self.keys, rendered.keys)
        self._router.add(rendered.arrow, rendered.nbytes)

    def when_flushed(self, action: Callable[[WriterState], None]) -> None:
        """Call `action` on the writing thread, once all rows so far are in the work files."""
        self._router.flush()
        self._conveyor.then(partial(action, self.state))

    def end_input(self) -> None:
        self._router.end_input()

    def merge(self) -> Iterator[tuple[int, int]]:
        """Write the spilled partitions. Gives the bytes and rows of each bucket, once it is on its way."""
        return self._router.merge()

    def finish(self, schema: pa.Schema | None) -> list[StagedFile]:
        """Close the files. An output with no rows gets one file with all of `schema`, if it must have one."""
        self._conveyor.drain()
        self._files.close_all()
        if self._sink.at_least_one and not self.files_done:
            self._files.add_empty(replace(self._sink.form, partitioner=None).encoder(schema))
        return self._state.files.done

    def close(self) -> None:
        self._conveyor.close()
