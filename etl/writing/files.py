"""Staged files: appending segments, rolling, closing. No file stays open between two appends."""

from __future__ import annotations

import hashlib
import struct
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from decimal import Decimal
from itertools import chain
from typing import TYPE_CHECKING, Any

import pyarrow as pa

from etl.core.encoder import Encoder, FileFacts, Segment
from etl.dataset.change import StagedFile
from etl.errors import DataError
from etl.storage import disk
from etl.units import KIB, show_size
from etl.values import totals
from etl.values.frozen import frozen
from etl.writing.workfiles import WorkFiles

if TYPE_CHECKING:
    from etl.writing.form import Sink

_NOTE = struct.Struct("<QI")  # a segment's position, and the length of its note
_NOTES_IN_MEMORY_BYTES = 8 * KIB


@frozen
class Rolling:
    max_rows: int | None = None
    max_bytes: int | None = None


@dataclass(slots=True)
class _OpenFile:
    name: str
    number: int
    rows: int = 0
    size: int = 0
    segments: int = 0
    notes: bytes = b""  # the newest; earlier ones are in a file beside it
    stored_notes_bytes: int = 0
    sums: Mapping[str, Decimal] = field(default_factory=dict)

    def sums_with(self, segment: Segment) -> Mapping[str, Decimal]:
        return {
            name: totals.add([self.sums.get(name, Decimal(0)), more]) for name, more in segment.sums.items()
        }


@dataclass
class FilesState:
    """All that is needed to go on after a kill, given the files themselves."""

    done: list[StagedFile] = field(default_factory=list)
    open: dict[str, _OpenFile] = field(default_factory=dict)
    numbers: dict[str, int] = field(default_factory=dict)  # the last of each partition that has rolled
    started: int = 0


class Files:
    """Used from one thread. If the sink has a stream, the one file goes there."""

    def __init__(self, encoder: Encoder, sink: Sink, work: WorkFiles, state: FilesState) -> None:
        self.encoder = encoder
        self.rolling = sink.form.rolling
        self.state = state
        self._sink = sink
        self._work = work
        self._queued: tuple[_OpenFile, list[Any]] | None = None  # A small file takes one system call.
        self._hashes = {file.name: self._hash_of(file.name) for file in state.open.values()}

    def add(self, partition: str, table: pa.Table, segment: Segment, *, last: bool = False) -> None:
        """Append rows, encoded as `segment`. Where they pass a limit, they are encoded again in parts."""
        row_bytes = (len(segment.data) + len(segment.note)) / table.num_rows
        whole: Segment | None = segment
        while table.num_rows:
            file = self.state.open.get(partition) or self._start(partition)
            rows, part = self._fitting(file, table, whole, row_bytes)
            if part is not None:
                self._append(file, rows, part)
            table, whole = table.slice(rows), None
            if table.num_rows or file.rows == self.rolling.max_rows:
                self.state.numbers[partition] = file.number
                self.close(partition)
        if last:
            self.close(partition)
        self._flush()

    def _fitting(
        self, file: _OpenFile, table: pa.Table, whole: Segment | None, row_bytes: float
    ) -> tuple[int, Segment | None]:
        """As many rows as the file has room for."""
        rows = (
            min(table.num_rows, self.rolling.max_rows - file.rows)
            if self.rolling.max_rows
            else table.num_rows
        )
        if self.rolling.max_bytes is None:
            return rows, whole if whole and rows == table.num_rows else self.encoder.encode(
                table.slice(0, rows)
            )
        free = self.rolling.max_bytes - len(self.encoder.joiner)
        used = self._used_bytes(file, rows, file.sums)
        rows = min(rows, max(int((free - used) / row_bytes), 0 if file.rows else 1))
        while rows:
            part = whole if whole and rows == table.num_rows else self.encoder.encode(table.slice(0, rows))
            size = len(part.data) + len(part.note)
            if part.sums:  # A total may grow longer with these rows.
                used = self._used_bytes(file, rows, file.sums_with(part))
            room = free - used
            if size <= room:
                return rows, part
            if rows == 1 and not file.rows:
                raise DataError(
                    f"a file with one row takes {show_size(used + size)}, more than --max-file-size",
                    cure="Raise --max-file-size.",
                )
            rows = max(min(int(rows * room / size * 0.98), rows - 1), 0 if file.rows else 1)
        return 0, None

    def _used_bytes(self, file: _OpenFile, more_rows: int, sums: Mapping[str, Decimal]) -> int:
        """What the file would take with more rows, apart from those rows themselves."""
        facts = self._facts(file)._replace(rows=file.rows + more_rows, sums=sums, tentative=True)
        return file.size + file.stored_notes_bytes + len(file.notes) + self.encoder.overhead_bytes(facts)

    def _facts(self, file: _OpenFile) -> FileFacts:
        return FileFacts(file.number, file.rows, file.segments, file.sums, self._sink.now)

    def _start(self, partition: str) -> _OpenFile:
        number = self.state.numbers.get(partition, self._sink.numbered_after.get(partition, 0)) + 1
        file = self.state.open[partition] = _OpenFile(str(self.state.started), number)
        self.state.started += 1
        self._hashes[file.name] = hashlib.sha256()
        self._queue(file, [b"" if self.encoder.rewrites else self.encoder.head(self._facts(file))])
        return file

    def _append(self, file: _OpenFile, rows: int, segment: Segment) -> None:
        joiner = self.encoder.joiner if file.segments else b""
        if segment.note:
            file.notes += _NOTE.pack(file.size + len(joiner), len(segment.note)) + segment.note
        if len(file.notes) > _NOTES_IN_MEMORY_BYTES:
            self._work.append(f"{file.name}-notes", [file.notes])
            file.stored_notes_bytes, file.notes = file.stored_notes_bytes + len(file.notes), b""
        self._queue(file, [joiner, segment.data])
        file.rows += rows
        file.segments += 1
        file.sums = file.sums_with(segment)

    def _queue(self, file: _OpenFile, parts: Iterable[Any]) -> None:
        self._queued = (file, [*(self._queued[1] if self._queued else ()), *self._counted(file, parts)])

    def _flush(self, closing: _OpenFile | None = None, tail: Iterable[Any] = ()) -> None:
        (file, queued), self._queued = self._queued or (closing, []), None
        if file is None:
            return
        parts = chain(queued, self._counted(file, tail))
        if stream := self._sink.stream:
            for part in parts:
                disk.write_fully(stream, part)
            stream.flush()
        else:
            self._work.append(file.name, parts, lasting=True)

    def _counted(self, file: _OpenFile, parts: Iterable[Any]) -> Iterator[Any]:
        for part in parts:
            file.size += len(part)
            if self._sink.checksums:
                self._hashes[file.name].update(part)
            yield part

    def _notes(self, file: _OpenFile) -> Iterator[tuple[int, bytes]]:
        if file.stored_notes_bytes:
            with open(self._work.path(f"{file.name}-notes"), "rb") as stored:
                while header := stored.read(_NOTE.size):
                    position, length = _NOTE.unpack(header)
                    yield position, stored.read(length)
        at = 0
        while at < len(file.notes):
            position, length = _NOTE.unpack_from(file.notes, at)
            at += _NOTE.size + length
            yield position, file.notes[at - length : at]

    def close(self, partition: str) -> None:
        if (file := self.state.open.pop(partition, None)) is None:
            return
        facts = self._facts(file)
        self._flush(file, self.encoder.tail(facts, self._notes(file)))
        name, size, digest = file.name, file.size, self._hashes.pop(file.name)
        if file.stored_notes_bytes:
            self._work.discard(f"{name}-notes")
        if self.encoder.rewrites:
            final = self._work.folder / f"{name}-final"
            self.encoder.rewrite(self._work.folder / name, final, facts)
            self._work.discard(name)
            self._work.adopt(final.name)
            name, size, digest = final.name, final.stat().st_size, self._hash_of(final.name)
        named_by = facts if self._sink.form.stored["file_name"] else None
        self.state.done.append(StagedFile(partition, name, file.rows, size, digest.hexdigest(), named_by))

    def close_all(self) -> None:
        for partition in list(self.state.open):
            self.close(partition)

    def add_empty(self, encoder: Encoder) -> None:
        """Write a file that has no rows."""
        self.encoder = encoder
        self._start("")
        self.close("")

    def _hash_of(self, name: str) -> Any:
        if not self._sink.checksums:
            return hashlib.sha256()
        with open(self._work.path(name), "rb") as file:
            return hashlib.file_digest(file, "sha256")
