"""Logs that are caught in mid-line.

Where this run can tell, it leaves the line for the next. Where an earlier run took a line that has grown
since, its row is made again, looked up in the dataset, and removed.
"""

from __future__ import annotations

import copy
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from dataclasses import replace
from itertools import accumulate, islice

import pyarrow as pa

from etl.core.batch import Batch
from etl.core.log import Log
from etl.core.source import Source
from etl.core.step import Gate
from etl.dataset.manifest import Entry, Snapshot
from etl.engine import readback
from etl.engine.local import Engine
from etl.engine.stages import Stages
from etl.errors import DataError, TransformError, UsageError
from etl.operations.run import Run
from etl.sources.appended import Ledger, was_unfinished
from etl.sources.files import File, FileSource
from etl.steps.request import Steps
from etl.values.scalars import Row
from etl.writing.form import Sink


class Unfinished(Exception):
    """The last lines of these files are to be left out."""

    def __init__(self, places: set[str]) -> None:
        self.places = places


@contextmanager
def watching(run: Run, source: Source, ledger: Ledger) -> Iterator[None]:
    """Around the reading of a source. It raises Unfinished only where the run can safely start again."""
    if run.repeatable:
        with _blaming(ledger):
            yield
        if not ledger.unfinished and (growing := ledger.caught_growing()):
            raise Unfinished(growing)
        return
    if files := ledger.just_written_midway():  # A transform sees each row once, so try these without it.
        with _blaming(ledger):
            for _ in _without_functions(run, _part(source, files), run.plan.max_rejects):
                pass
    yield


@contextmanager
def _blaming(ledger: Ledger) -> Iterator[None]:
    try:
        yield
    except DataError as error:
        if places := ledger.caught_unfinished(error):
            raise Unfinished(places) from None
        raise


def _part(source: Source, files: Sequence[File]) -> FileSource:
    assert isinstance(source, FileSource)
    part = copy.copy(source)
    part.files = files
    return part


def _without_functions(run: Run, source: Source, max_rejects: int = 0) -> Iterator[Batch]:
    engine = Engine(run.engine.budget, run.engine.journal, run.engine.progress, max_rejects)
    stages = Stages(engine, source, Steps(run.steps.types, where=run.steps.where))
    return stages.batches(stages.decide(schema=False))


def refuse_cut_keys(run: Run, source: Source, ledger: Ledger, steps: Steps, key: Sequence[str]) -> None:
    """A merge replaces the rows of a cut line only if the whole line gives their keys too."""

    def keys(line: File) -> set[str]:
        engine = Engine(run.engine.budget, run.engine.journal, run.engine.progress)
        stages = Stages(engine, _part(source, [line]), replace(steps, gate=None, names_proven=True))
        try:
            rows = stages.rows(stages.decide(schema=False))
            return {ascii([row.get(name) for name in key]) for row in rows}
        except DataError:  # It is a bad row.
            return set()

    for cut, whole in zip(ledger.cut_lines, ledger.whole_lines, strict=True):
        with suppress(TransformError, UsageError):  # One row alone may have other types than among the rest.
            if whole and keys(cut) <= keys(whole):
                continue
        raise was_unfinished(cut.place, cut.start[1])


Positions = Mapping[Entry, Collection[int]]  # rows of a dataset, by their files


class Without(Gate):
    """Leaves some rows out while `files` are read in order."""

    columns = ()

    def __init__(self, positions: Positions, files: Sequence[Entry]) -> None:
        starts = accumulate((entry.rows for entry in files), initial=0)
        pairs = zip(files, starts, strict=False)
        self._unwanted = {start + row for entry, start in pairs for row in positions.get(entry, ())}

    def start(self) -> None:
        self._seen = 0

    def apply(self, batch: Batch, log: Log) -> Iterable[Batch]:
        rows = range(self._seen, self._seen + len(batch))
        self._seen += len(batch)
        if not any(row in rows for row in self._unwanted):
            return [batch]
        return [batch.filter(pa.array([row not in self._unwanted for row in rows], pa.bool_()))]


def find_rows(run: Run, source: Source, lines: Sequence[File]) -> Positions:
    """Each of `lines` is one of the source's files, from the start of its cut line to where that ended."""
    positions: dict[Entry, list[int]] = {}
    for line in lines:
        assert run.base is not None
        for partition, row, copied in _rows_made(run, run.base, _part(source, [line])):
            files = [entry for entry in run.base.files if entry.partition == partition]
            equal = (each for each in _matches(run, files, row) if each[1] not in positions.get(each[0], ()))
            # Equal rows cannot be told apart, so the last one will do.
            found = list(islice(equal, 1))
            if not found and copied:  # A transform may have added a value that changes, such as the time.
                found = list(islice(_matches(run, files, copied), 2))
            if len(found) != 1:
                raise was_unfinished(line.place, line.start[1])
            positions.setdefault(found[0][0], []).append(found[0][1])
        run.result.notices.append(f"{line.place}, line {line.start[1]:,} has grown, and is taken in anew")
    return positions


def _rows_made(run: Run, base: Snapshot, source: FileSource) -> list[tuple[str, Row, Row]]:
    """For each row that one line gives: its partition, itself, and the values that no function changed."""
    steps, (line,) = run.steps, source.files
    engine = Engine(run.engine.budget, run.engine.journal, run.engine.progress)
    try:
        given = [row for batch in _without_functions(run, source) for row in batch.rows()]
        if not given:
            return []
        sink = Sink(run.form)
        staged = Stages(engine, source, steps).write(sink, base.schema, open_schema=base.open_schema).staged
    except DataError:  # It was a bad row then too.
        return []
    if not staged.rows and not run.repeatable:
        cure = "If the transform keeps nothing between rows, add --stateless. Otherwise export again with"
        raise was_unfinished(line.place, line.start[1], f"{cure} --if-exists replace.")
    if run.form.format.kind is None:
        raise was_unfinished(line.place, line.start[1])
    made = []
    for entry in staged.entries():
        for row in readback.rows(run.engine, staged.store, base, [entry]):
            copied = {name: value for name, value in row.items() if given[0].get(name, ...) == value}
            made.append((entry.partition, row, copied if steps.has_functions else {}))
    return made


def _matches(run: Run, files: Sequence[Entry], values: Row) -> Iterator[tuple[Entry, int]]:
    """The file and the position of each row that has these values, from the last row back."""
    base, store, text = run.base, run.destination.store, ascii(list(values.values()))
    assert base is not None and store is not None
    for entry in reversed(files):
        rows = enumerate(readback.rows(run.engine, store, base, [entry]))
        # As text, NaN equals NaN.
        positions = [at for at, row in rows if ascii([row.get(name) for name in values]) == text]
        yield from ((entry, at) for at in reversed(positions))
