"""JSON in any layout, as splits that have one record on each line.

Lines that fit the known types go straight to columns. The others become dicts first.
"""

from __future__ import annotations

import re
import shlex
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from functools import partial
from itertools import islice
from typing import Any

import pyarrow as pa

from etl.core.batch import ArrowBatch, Batch, DictBatch
from etl.core.budget import Budget
from etl.core.log import Log, Origin
from etl.core.read_options import ReadOptions
from etl.core.source import Scan, Split, Wanted
from etl.errors import DataError
from etl.formats import json_layout, json_rows, json_sparse
from etl.formats.json_columns import ColumnReader
from etl.formats.json_split import Splitter
from etl.formats.text_input import HEAD_BYTES, TextInput, last_line_end
from etl.values import observe
from etl.values import shape as shapes
from etl.values.arrays import leaves
from etl.values.columns import Column, columns_of
from etl.values.scalars import ConversionError
from etl.values.shape import Shape

_CHUNKS_PER_BLOCK = 2  # half of JSON is keys and punctuation, which decoding drops
_MAX_CELLS = 800_000  # in one batch: a sparse row pays for every column that it lacks
_NARROW_COLUMNS = 64
_SPARSE_SHARE = 16  # rows are sparse if they have fewer than one in so many of the columns
_OBJECT_BYTES = 160  # a tiny object in Python, and on its way into Arrow
_STRING = re.compile(rb'"[^"\\]*+(?:\\.[^"\\]*+)*+"?')
_NAMED_AS_LINES = re.compile(r"\.(jsonl|ndjson)\b", re.IGNORECASE)
_LEADING_LINES = 500


def splits(
    text: TextInput, reading: ReadOptions, start: tuple[int, int], stop: int | None
) -> Iterator[Split]:
    """The text's records. If it is all one object that wraps a list of others, a message says so."""
    may_be_envelope = not (reading.records or start[0] or reading.names or _NAMED_AS_LINES.search(text.name))
    head = text.peek(HEAD_BYTES) if may_be_envelope else b""
    found = _splits(text, reading, start, stop)
    try:
        first = next(found, None)
    except DataError as error:
        if json_layout.is_unfinished(head) and (advice := _advice_on_records(head)):
            error.cure = f"{advice}\n  {error.cure}"
        raise
    if first is None:
        return
    if b"\n" not in first.data.strip() and not text.peek(1) and (advice := _advice_on_records(head)):
        first.notice = f"the file is one object, and so one row. {advice}"
    yield first
    del first  # It is not to be held while the others are read.
    yield from found


def _advice_on_records(head: bytes) -> str:
    path = json_layout.likely_records(head)
    return path and f"For a row for each object in its list {path!r}, give --records {shlex.quote(path)}."


def _splits(
    text: TextInput, reading: ReadOptions, start: tuple[int, int], stop: int | None
) -> Iterator[JsonSplit]:
    records, ours = reading.records, reading.names is not None
    size = _CHUNKS_PER_BLOCK * text.budget.chunk_bytes
    is_lines = not records and json_layout.is_lines(text)
    text.seek(*start)  # In any other layout this can only be where the file once ended.
    if is_lines:
        for block in text.blocks(last_line_end, size, stop):
            split = JsonSplit(text.name, block.data, range(block.line, block.line + block.lines), ours)
            split.require_room(text.budget)
            yield split
    else:
        for data, numbers in Splitter(text).blocks(records or "", size):
            split = JsonSplit(text.name, data, numbers, ours)
            split.require_room(text.budget)
            split.midway = True
            yield split


class JsonSplit(Split):
    """Lines that should each hold an object."""

    notice = ""

    def __init__(self, source: str, data: bytes, numbers: Sequence[int], ours: bool) -> None:
        self.source = source
        self.data = data
        self.ours = ours  # A dataset has the text of a JSON column as it was, even with a key twice.
        self.numbers = numbers  # the line in the file of each line in `data`
        # A long record is parsed whole, so it should have few others beside it.
        self.weight = len(data) // _CHUNKS_PER_BLOCK + 2 * len(data) // max(len(numbers), 1) + 1

    def require_room(self, budget: Budget) -> None:
        """Refuse a record that is within the size limit, but made of too many objects to be parsed."""
        # An object takes two bytes or more, so only a line that spans a whole stretch can have too many.
        stretch = budget.spare_bytes // (2 * _OBJECT_BYTES)
        starts = range(0, len(self.data) - stretch + 1, stretch)
        if all(self.data.find(b"\n", start, start + stretch) >= 0 for start in starts):
            return
        for number, line in zip(self.numbers, json_rows.lines(self.data), strict=False):
            if len(line) >= stretch:
                in_strings = sum(_parsed_bytes(string[0]) for string in _STRING.finditer(line))
                place = f"{self.source}, line {number:,}"
                budget.require(_parsed_bytes(line) - in_strings, "parsing this record", place)

    def survey(self, scan: Scan, log: Log) -> Shape:
        if (scan.shape and scan.shape.fields) or len(self.numbers) < 4 * _LEADING_LINES:
            return self._survey(scan, log)
        # What the first lines hold lets the others be read as columns.
        first = next(self._in_parts_of(_LEADING_LINES))
        others = self._part(self.data[len(first.data) :], self.numbers[len(first.numbers) :])
        found = first._survey(scan, log)
        return shapes.merge_records(found, others._survey(replace(scan, shape=found), log))

    def _survey(self, scan: Scan, log: Log) -> Shape:
        known = shapes.arrow_schema(scan.shape or shapes.EMPTY_RECORD)
        found = shapes.EMPTY_RECORD
        for columns in self._sampled_columns(known, scan, log):
            fields = {name: _observed(name, column, scan) for name, column in columns.items()}
            found = shapes.merge_records(found, Shape("objects", fields=fields))
        return found

    def _sampled_columns(self, known: pa.Schema, scan: Scan, log: Log) -> Iterator[Mapping[str, Column]]:
        """A survey has no need of the nulls."""
        if not self._is_sparse(known):
            yield from (columns for _, columns, _ in self._columns(known, scan, log))
            return
        for batch in self._rows(self._origin(), scan, log):
            present = json_sparse.present_values(json_rows.pruned(batch.dicts, scan.wanted))
            yield {name: column.values for name, column in present.items()}

    def _is_sparse(self, schema: pa.Schema) -> bool:
        cells = len(schema) * len(self.numbers)
        return len(schema) > _NARROW_COLUMNS and _SPARSE_SHARE * self.data.count(b'":') < cells

    def batches(self, scan: Scan, log: Log) -> Iterator[Batch]:
        if self.notice:
            log.notice(self.notice)
        if scan.schema is None:
            yield from self._rows(self._origin(), scan, log)
        elif scan.overlaid and scan.wanted is None and self._is_sparse(scan.schema):
            for batch in self._rows(self._origin(), scan, log):
                yield from _overlaid(batch, scan, log)
        else:
            for origin, columns, records in self._columns(scan.schema, scan, log):
                yield _fitted(columns, origin, records, scan, log)

    def _columns(
        self, schema: pa.Schema, scan: Scan, log: Log
    ) -> Iterator[tuple[Origin, Mapping[str, Column], range | pa.Array]]:
        """The wanted columns of a few rows at a time: arrays where they fit `schema`, and otherwise lists."""
        reader = ColumnReader(schema, scan.shape, scan.wanted)
        for part in self._in_parts_of(self._lines_at_a_time(reader)):
            origin = part._origin()
            if read := reader.read(part.data, len(part.numbers)):
                columns, records = read
                log.counts.read += len(records)
                log.counts.blank += len(part.numbers) - len(records)
                yield origin, columns, records
                continue
            for batch in part._rows(origin, scan, log):
                for columns, records in _as_lists(batch, scan.wanted):
                    yield origin, columns, records

    def _lines_at_a_time(self, reader: ColumnReader) -> int:
        """Fewer than all, where objects are many and the schema is wide, or values are held in Python."""
        lines = len(self.numbers)
        width = sum(1 for column in reader.schema for _ in leaves(column.type))
        objects = self.data.count(b"{") if width > _NARROW_COLUMNS else lines
        fitting = lines * _MAX_CELLS // max(objects * width, 1)
        if reader.makes_objects:
            return min(fitting, lines * json_rows.STRETCH_BYTES // max(len(self.data), 1))
        return fitting

    def _in_parts_of(self, count: int) -> Iterator[JsonSplit]:
        if not self.data:
            return
        if count >= len(self.numbers):
            yield self
            return
        lines, step = json_rows.lines(self.data), max(count, 1)
        for start in range(0, len(self.numbers), step):
            yield self._part(b"".join(islice(lines, step)), self.numbers[start : start + step])

    def _part(self, data: bytes, numbers: Sequence[int]) -> JsonSplit:
        return JsonSplit(self.source, data, numbers, self.ours)

    def _rows(self, origin: Origin, scan: Scan, log: Log) -> Iterator[DictBatch]:
        used = None if self.ours else partial(json_rows.only_wanted, wanted=scan.wanted)
        return json_rows.parse(self.data, origin, log, used)

    def _origin(self) -> Origin:
        return Origin(
            self.source, "line", lambda: (self.numbers, list(json_rows.lines(self.data))), self.numbers
        )


def _as_lists(
    batch: DictBatch, wanted: Wanted | None
) -> Iterator[tuple[dict[str, Column], range | pa.Array]]:
    rows = json_rows.pruned(batch.dicts, wanted)
    step = max(_MAX_CELLS // max(len(set().union(*rows)), 1), 1)
    for start in range(0, len(rows), step):
        yield dict(columns_of(rows[start : start + step])), batch.records[start : start + step]


def _fitted(
    columns: Mapping[str, Column], origin: Origin, records: range | pa.Array, scan: Scan, log: Log
) -> ArrowBatch:
    """The columns with the scan's types."""
    lists = {name: values for name, values in columns.items() if isinstance(values, list)}
    for name, values in lists.items():
        _confirm(name, values, scan, log)
    return scan.fit(columns, origin, records, log, scan.convert_loose if lists else scan.convert)


def _overlaid(batch: DictBatch, scan: Scan, log: Log) -> Iterator[ArrowBatch]:
    """Sparse rows with the scan's types, as many together as fit."""
    assert scan.schema is not None
    fields = {each.name: each for each in scan.schema}

    def convert(name: str, values: list[Any]) -> pa.Array:
        _confirm(name, values, scan, log)
        if name not in fields:
            raise ConversionError(f"the rows have no column {name!r}")
        return scan.convert_loose(fields[name], values)

    try:
        arrow = json_sparse.overlaid(batch.dicts, scan.schema, convert, _MAX_CELLS)
    except ConversionError:  # Whole columns show which rows are bad.
        step = _MAX_CELLS // len(fields) + 1
        for start in range(0, len(batch), step):
            for columns, records in _as_lists(batch[start : start + step], None):
                yield _fitted(columns, batch.origin, records, scan, log)
        return
    if arrow is not None:
        yield ArrowBatch(arrow, batch.origin, batch.records)
    else:
        half = len(batch) // 2
        yield from _overlaid(batch[:half], scan, log)
        yield from _overlaid(batch[half:], scan, log)


def _confirm(name: str, values: list[Any], scan: Scan, log: Log) -> None:
    """Raises WrongGuess if the values call for another type than was guessed."""
    if scan.guessed and scan.given(name) is None:
        shape = observe.of_column(values)
        scan.confirm(name, shape)
        both = Shape("objects", fields={name: shapes.merge(scan.known(name), shape)})
        for notice in shapes.explain(both):
            log.notice(notice)


def _observed(name: str, column: Column, scan: Scan) -> Shape:
    given = scan.given(name)
    return observe.of_column(column) if given is None else shapes.of_type(given)


def _parsed_bytes(data: bytes) -> int:
    return data.count(b"{") * _OBJECT_BYTES + data.count(b"[") * _OBJECT_BYTES // 2
