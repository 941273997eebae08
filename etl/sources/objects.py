"""Python iterables. They are pulled on the calling thread, and only once."""

from __future__ import annotations

import os
import pickle
import sys
import time
from collections.abc import Iterable, Iterator, Mapping, Sized
from contextlib import suppress
from itertools import chain, compress, islice, repeat
from operator import length_hint
from typing import Any

import pyarrow as pa

from etl.core.batch import Batch
from etl.core.log import Log, Origin
from etl.core.source import Position, Scan, Source, Split
from etl.errors import Error, SourceError, UsageError, from_user_code
from etl.formats import by_name
from etl.sources.arrow import ArrowSource, is_arrow, reader_of
from etl.sources.parcels import Items, Parcels
from etl.values import copies, field_metadata, pandas_metadata
from etl.values.columns import columns_of
from etl.values.copies import Alike
from etl.values.names import distinct_names
from etl.values.scalars import ConversionError, pickled, plain

_MAX_SPLIT_ROWS = 65_536
_SLOW_SPLIT_SECONDS = 0.2
_FETCH_ROWS = 1000
_END = object()


def open_objects(name: str, given: Any, chunk_bytes: int) -> Source:
    """An Arrow table or stream, a database cursor, or an iterable of rows, batches or anything else."""
    if is_arrow(given):
        schema, batches = _restored(name, given)
        return ArrowSource(name, batches, chunk_bytes, schema)
    if isinstance(given, Parcels):
        return _open_parcels(name, iter(given), chunk_bytes)
    if hasattr(given, "fetchmany") and getattr(given, "description", None):
        return _open_cursor(name, given, chunk_bytes)
    if isinstance(given, Mapping | bytes | bytearray | str) or not isinstance(given, Iterable):
        cure = "Give a path, a URL, a binary file object, or an iterable of rows or of Arrow batches."
        raise UsageError(f"a value of type {type(given).__name__} is not a source", place=name, cure=cure)
    if isinstance(given, list | tuple) and given and all(map(_is_data_file, given)):
        cure = "Name them with a glob or a folder. To write the names, give rows such as {'path': name}."
        raise UsageError("a list of files is not a source", place=name, cure=cure)
    items = _guarded(name, _streamed(given))
    first = list(islice(items, 1))
    if first and is_arrow(first[0]):
        return ArrowSource(name, _batches(name, chain(first, items)), chunk_bytes)
    source = ObjectSource(name, first, _stretches(chain(first, items)), chunk_bytes)
    source.total = len(given) if isinstance(given, list | tuple) else None
    return source


def _open_cursor(name: str, cursor: Any, chunk_bytes: int) -> Source:
    names = distinct_names(column[0] for column in cursor.description)
    items = _guarded(name, _cursor_rows(cursor, names))
    if first := list(islice(items, 1)):
        return ObjectSource(name, first, _stretches(chain(first, items)), chunk_bytes)
    source = ArrowSource(name, iter(()), chunk_bytes, pa.schema(dict.fromkeys(names, pa.null())))
    source.empty = True
    return source


def _open_parcels(name: str, parcels: Iterator[Items], chunk_bytes: int) -> Source:
    first = next(parcels, [])
    sample, parcels = list(islice(first, _FETCH_ROWS)), chain([first], parcels)
    if sample and is_arrow(sample[0]):
        return ArrowSource(name, _batches(name, chain.from_iterable(parcels)), chunk_bytes)
    stretches = (each if isinstance(each, Alike) else iter(each) for each in parcels)
    return ObjectSource(name, sample, stretches, chunk_bytes)


def _is_data_file(item: Any) -> bool:
    return isinstance(item, str | os.PathLike) and bool(by_name(os.fspath(item))) and os.path.isfile(item)


def _streamed(given: Any) -> Iterable[Any]:
    """Looped over as they are, the queries of SQLAlchemy and Django fetch and keep all of their rows."""
    package = {each.__module__.partition(".")[0] for each in type(given).__mro__}
    streamed: Iterable[Any] = given
    if "django" in package and hasattr(given, "iterator") and getattr(given, "_result_cache", None) is None:
        streamed = given.iterator(_FETCH_ROWS)
    elif "sqlalchemy" in package and hasattr(given, "yield_per") and hasattr(given, "statement"):
        streamed = _in_pages(given)
    return streamed


def _in_pages(query: Any) -> Iterator[Any]:
    from sqlalchemy.exc import InvalidRequestError

    try:
        rows = iter(query.yield_per(_FETCH_ROWS))
        first = list(islice(rows, 1))
    except InvalidRequestError:  # A query that joins collections must be fetched whole.
        rows, first = iter(query), []
    yield from chain(first, rows)


def _cursor_rows(cursor: Any, names: list[str]) -> Iterator[Any]:
    """The rows of a DB-API cursor, under the names in its description."""
    while rows := cursor.fetchmany(_FETCH_ROWS):
        is_tuple = type(rows[0]) in (tuple, list) or type(rows[0]).__name__ == "Row"
        yield from map(dict, map(zip, repeat(names), rows)) if is_tuple else rows


class _Counted:
    """Counts the items that are taken, with no line of Python and no new object for each."""

    def __init__(self, items: Iterable[Any]) -> None:
        self._ticks = repeat(True, sys.maxsize)
        self.items = compress(items, self._ticks)

    @property
    def taken(self) -> int:
        return sys.maxsize - length_hint(self._ticks)


def _guarded(name: str, items: Iterable[Any]) -> Iterator[Any]:
    """The items, with an exception of the user's turned into ours."""
    counted = _Counted(())
    try:
        counted = _Counted(items)  # `iter` may raise too
        yield from counted.items
    except Error:
        raise
    except (Exception, SystemExit) as error:
        place = f"{name}, item {counted.taken + 1:,}"
        raise from_user_code(SourceError, "the source", error, place) from error


def _restored(name: str, table: Any) -> tuple[pa.Schema, Iterator[pa.RecordBatch]]:
    """A table's schema and batches, with what pandas keeps in the metadata put back."""
    reader = reader_of(table)
    # An index that pandas keeps as its bounds holds only for a table of that very length.
    rows = len(table) if b"pandas" in (reader.schema.metadata or {}) and isinstance(table, Sized) else -1

    def batches() -> Iterator[pa.RecordBatch]:
        first = 0
        for batch in _guarded(name, reader):
            yield pandas_metadata.restored_batch(batch, reader.schema, first, rows)
            first += batch.num_rows

    return field_metadata.from_file(reader.schema, rows), batches()


def _batches(name: str, items: Iterator[Any]) -> Iterator[pa.RecordBatch]:
    for item in items:
        if not is_arrow(item):
            problem = f"a value of type {type(item).__name__} follows Arrow batches"
            raise SourceError(problem, place=name, cure=copies.ONE_KIND)
        yield from _restored(name, item)[1]


def _stretches(items: Iterator[Any]) -> Iterator[Iterator[Any]]:
    """Each must be used up before the next. They stay short if the source is slow, so that rows move on."""
    size = 16
    while (first := next(items, _END)) is not _END:
        started = time.monotonic()
        yield chain([first], islice(items, size - 1))
        slow = time.monotonic() - started > _SLOW_SPLIT_SECONDS
        size = max(size // 2, 1) if slow else min(2 * size, _MAX_SPLIT_ROWS)


class ObjectSource(Source):
    """Items, a stretch at a time."""

    kind = "objects"
    inline = True

    def __init__(
        self, name: str, first: list[Any], stretches: Iterator[Iterator[Any] | Alike], chunk_bytes: int
    ) -> None:
        self.name = name
        self.unformatted = any(type(copies.for_formatter(item)) is not dict for item in first[:1])
        self._first = first
        self._stretches = stretches
        self._chunk_bytes = chunk_bytes

    def items(self) -> Iterator[Any]:
        """One by one, in place of `splits`."""
        return chain.from_iterable(self._stretches)

    def first_split(self, scan: Scan) -> Split:
        return _Sample(self.name, self._first)

    def splits(
        self, scan: Scan, start: Position | None = None, stop: Position | None = None
    ) -> Iterator[Split]:
        row = 1
        for items in self._stretches:
            parts: Iterable[Any] = self._pickled(items) if scan.portable else [items]
            for part in parts:
                split = ObjectSplit(self.name, row, part)
                yield split
                row += len(part) if isinstance(part, list) else split.progress

    def _pickled(self, items: Iterable[Any]) -> Iterator[list[bytes]]:
        """The items, ready to go to another process."""
        held, size = [], 0
        for item in items:
            held.append(_for_worker(item))
            size += len(held[-1])
            if size > self._chunk_bytes // 2:
                yield held
                held, size = [], 0
        yield held


def _for_worker(item: Any) -> bytes:
    item = copies.for_formatter(item)
    with suppress(ConversionError):
        if type(item) is dict:
            return pickled(plain(item))
    from etl.core import usercode

    return usercode.ship(item)


class ObjectSplit(Split):
    """Items that are still to be pulled, or a list of pickled ones."""

    def __init__(self, source: str, first_row: int, items: Iterator[Any] | Alike | list[bytes]) -> None:
        self._start = (source, first_row)
        self._items = items
        self.weight = sum(map(len, items)) if isinstance(items, list) else 0

    def batches(self, scan: Scan, log: Log) -> Iterator[Batch]:
        assert scan.gather is not None
        items = map(pickle.loads, self._items) if isinstance(self._items, list) else self._items
        origin = Origin.numbered(*self._start)
        if isinstance(items, Alike):
            yield from scan.gather(items, origin, log)
            self.progress = len(items)
        else:
            counted = _Counted(items)
            yield from scan.gather(counted.items, origin, log)
            self.progress = counted.taken
        log.counts.read += self.progress


class _Sample(Split):
    """The first items, for a look at their values."""

    def __init__(self, source: str, items: list[Any]) -> None:
        self._source = source
        self._items = items

    def batches(self, scan: Scan, log: Log) -> Iterator[Batch]:
        rows = []
        for item in self._items:
            with suppress(ConversionError):
                rows.append(plain(copies.as_row(item)))
        yield scan.fit(columns_of(rows), Origin.numbered(self._source, 1), range(len(rows)), log)
