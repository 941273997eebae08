"""Parquet: row groups in batches of bounded size, skipping the columns and groups that cannot matter."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import lru_cache
from typing import Any

import pyarrow as pa
import pyarrow.parquet as pq

from etl.core.batch import ArrowBatch
from etl.core.budget import Budget
from etl.core.log import Log, Origin
from etl.core.source import Scan, Split, TableSplit
from etl.core.store import Blob
from etl.errors import DataError
from etl.formats import parquet_types
from etl.formats.mappings import release
from etl.formats.parquet_footer import PLACEHOLDER, footer_size, read_footer
from etl.formats.parquet_sizing import READ_BUFFER_BYTES, Sizing, chunks_of, size_up
from etl.formats.skipped import Skipped
from etl.values import field_metadata, pandas_metadata
from etl.values.names import distinct_names
from etl.values.scalars import ConversionError
from etl.values.shape import check_width
from etl.values.standard import slices, standard, standard_batch

_PARSED_FOOTER_FACTOR = 8
_MAX_BATCH_ROWS = 65_536


@contextmanager
def _reading(name: str) -> Iterator[None]:
    try:
        yield
    except ConversionError as error:
        raise DataError(str(error), place=name, cure="Have that column written as text.") from None
    except (ValueError, pa.ArrowNotImplementedError, OSError) as error:
        if isinstance(error, OSError) and error.errno:
            raise
        raise DataError(
            f"not a readable Parquet file: {str(error).strip()}",
            place=name,
            cure="Fetch it again if it was cut off, or name its real format with --input-format.",
        ) from None


class ParquetFile:
    """One file's footer, from which any worker can decode a row group."""

    def __init__(self, blob: Blob, name: str, budget: Budget) -> None:
        self.blob = blob
        self.name = name
        self.budget = budget
        self.metadata = _read_metadata(blob, name, budget)
        check_width(self.metadata.num_columns, name, "Have the file written with fewer.")
        leaves = list(self.metadata.schema)
        self._int96_unit = self._choose_int96_unit(leaves)
        with self._reader() as reader:
            paths, stored = reader.reader.column_paths, reader.schema_arrow
        self._paths = [path[0] for path in paths]
        self._variants = parquet_types.variants(self.metadata, paths)
        self._intervals = {each.path for each in leaves if each.converted_type == "INTERVAL"}
        self.stored = stored = stored.with_metadata(self.metadata.metadata or {})
        fields = [each.with_type(pa.string()) if each.name in self._intervals else each for each in stored]
        if stored.names == [PLACEHOLDER] and not self.metadata.num_rows:
            fields = []
        described = parquet_types.with_geometries(pa.schema(fields, stored.metadata), leaves)
        self.schema = field_metadata.from_file(described, self.metadata.num_rows)
        self._distinct = distinct_names(stored.names) == stored.names
        # The statistics of these columns are those of what is stored, and not of the text that it becomes.
        self._as_text = self._intervals | {
            each.name for each in self.schema if pandas_metadata.frequency(each)
        }

    def __reduce__(self) -> tuple[Any, ...]:
        return open_parquet, (self.blob, self.name, self.budget)

    @contextmanager
    def _reader(
        self, coded: list[int] | None = None, int96_unit: str | None = None
    ) -> Iterator[pq.ParquetFile]:
        local = self.blob.local_path()
        with _reading(self.name), pa.OSFile(str(local)) if local else self.blob.open() as file:
            yield pq.ParquetFile(
                file,
                metadata=self.metadata,
                read_dictionary=coded or None,
                buffer_size=READ_BUFFER_BYTES if local else 8 * READ_BUFFER_BYTES,
                pre_buffer=False,
                coerce_int96_timestamp_unit=int96_unit or self._int96_unit,
                page_checksum_verification=True,
            )

    def _choose_int96_unit(self, leaves: list[Any]) -> str:
        legacy = [at for at, leaf in enumerate(leaves) if leaf.physical_type == "INT96"]
        if not legacy or b"org.apache.spark.version" in (self.metadata.metadata or {}):
            return "us"  # all that Spark has
        with self._reader(int96_unit="us") as coarse, self._reader(int96_unit="ns") as exact:
            return parquet_types.int96_unit(coarse, exact, legacy, self.name)

    def splits(
        self, scan: Scan, start: tuple[int, int], stop: int | None
    ) -> Iterator[tuple[Split, tuple[int, int]]]:
        """Each split, with the row group and row that follow it."""
        groups = range(start[0], self.metadata.num_row_groups if stop is None else stop)
        first_row = 1 + sum(self.metadata.row_group(group).num_rows for group in range(start[0]))
        self._check_footer(groups)
        for group in groups:
            details = self.metadata.row_group(group)
            stored = sum(details.column(at).total_compressed_size for at in range(details.num_columns))
            done = start[1] if group == start[0] else 0
            if scan.where and not done and not scan.where(self._ranges(details, scan)):
                yield Skipped(details.num_rows, stored), (group + 1, 0)
            elif details.total_byte_size <= 2 * self.budget.group_bytes and not done:
                yield RowGroup(self, group, first_row, stored), (group + 1, 0)
            else:  # decoded here, so that one large reader is open at a time and workers share its rows
                row = 0
                for batch in self.decode(group, first_row, scan):
                    row += batch.num_rows
                    if row > done:
                        batch = standard_batch(batch.slice(max(batch.num_rows - (row - done), 0)))
                        split = TableSplit(batch, self.name, first_row + row - batch.num_rows)
                        split.progress = stored * batch.num_rows // details.num_rows
                        yield split, (group, row)
            first_row += details.num_rows

    def _check_footer(self, groups: range) -> None:
        """A look at a damaged chunk's metadata aborts the process. Reading no rows of it only raises."""
        with _reading(self.name), self.blob.open() as file:
            reader = pq.ParquetFile(file, metadata=self.metadata, buffer_size=64, pre_buffer=False).reader
            for group in groups:
                next(reader.iter_batches(0, [group], use_threads=False), None)

    def _ranges(self, group: Any, scan: Scan) -> dict[str, tuple[Any, Any, bool]]:
        """The least and greatest value of columns whose statistics can be trusted, and if any is null."""
        ranges = {}
        for at, name in enumerate(self._paths if self._distinct and self.schema else ()):
            type, statistics = self.schema.field(name).type, group.column(at).statistics
            trusted = _is_ordered(type) and name not in self._as_text and scan.given(name) is None
            if trusted and statistics and statistics.has_min_max:
                with suppress(ValueError, OverflowError):
                    # NaN is in no statistic, and compares as null does.
                    gaps = type == pa.float64() or not statistics.has_null_count or statistics.null_count > 0
                    ranges[name] = (statistics.min, statistics.max, gaps)
        return ranges

    def decode(self, group: int, first_row: int, scan: Scan) -> Iterator[pa.RecordBatch]:
        """The wanted columns of a row group, whose first row has this number in the file."""
        for name in filter(scan.wants, sorted(self._variants)):
            cure = "Leave it out with --select, or have the file written with that column as JSON."
            raise DataError(f"column {name!r} is a Variant, which cannot be read", place=self.name, cure=cure)
        columns = [at for at, name in enumerate(self._paths) if scan.wants(name) or not self._distinct]
        # Each column of each batch has a fixed cost. Text that stays coded leaves room for more rows.
        size = self.budget.chunk_bytes * (3 if len(columns) > 1000 or scan.coded else 1)
        with _reading(self.name):
            for arrow in self._batches(group, columns, size):
                arrow.validate(full=True)  # Parquet's reader does not check that text is UTF-8
                yield from slices(self._restored(arrow, first_row - 1), size)
                first_row += arrow.num_rows

    def _batches(self, group: int, columns: list[int], size: int) -> Iterator[pa.RecordBatch]:
        rows = self.metadata.row_group(group).num_rows
        with self.blob.open() as file:
            chunks = chunks_of(file, self.metadata, group, columns)
            coded = [at for at, chunk in zip(columns, chunks, strict=True) if chunk.coded]
            self.budget.require(
                sum(each.fixed_bytes for each in chunks), f"reading row group {group + 1}", self.name
            )
            if sum(each.page_bytes for each in chunks) <= self.budget.spare_bytes // 3:
                with self._reader(coded) as reader:
                    yield from self._sized(reader, group, columns, size_up(file, chunks, rows), size)
                return
            from etl.formats.parquet_unpacking import unpack

            mapping = unpack(file, self.blob.size, self.metadata, group, columns)
        unpacked = pa.BufferReader(pa.py_buffer(mapping))
        reader = pq.ParquetFile(
            unpacked,
            read_dictionary=coded or None,
            pre_buffer=False,
            coerce_int96_timestamp_unit=self._int96_unit,
        )
        sizing = size_up(unpacked, chunks_of(unpacked, reader.metadata, 0, columns), rows)
        for arrow in self._sized(reader, 0, columns, sizing, size):
            release(mapping)
            yield arrow

    def _sized(
        self, file: pq.ParquetFile, group: int, columns: list[int], sizing: Sizing, size: int
    ) -> Iterator[pa.RecordBatch]:
        """Batches of about `size` bytes each, however long their rows are."""
        done, rows = 0, file.metadata.row_group(group).num_rows
        while done < rows:
            count = sizing.fitting(done, min(rows - done, _MAX_BATCH_ROWS), size)
            self.budget.require(int(sizing.of(done, count)), "one row", self.name)
            if not done:  # Arrow sets the first size when it is asked for the first batch
                batches = file.reader.iter_batches(count, [group], columns, use_threads=False)
            file.reader.set_batch_size(count)
            arrow = next(batches, None)
            if arrow is None or not arrow.num_rows:
                raise pa.ArrowInvalid("a row group has fewer rows than the footer says")
            done += arrow.num_rows
            yield arrow

    def _restored(self, batch: pa.RecordBatch, first: int) -> pa.RecordBatch:
        for at, name in enumerate(batch.schema.names if self._intervals else ()):
            if name in self._intervals:
                batch = batch.set_column(at, name, parquet_types.intervals_as_text(batch.column(at)))
        if self._as_text or len(self.schema) > len(self.stored):
            return pandas_metadata.restored_batch(batch, self.stored, first, self.metadata.num_rows)
        return batch


def _is_ordered(type: pa.DataType) -> bool:
    """Whether statistics of this type reach Python exactly, and in the order that --where uses."""
    types = pa.types
    if types.is_timestamp(type):
        return bool(type.unit != "ns")
    return bool(
        types.is_integer(type)
        or types.is_decimal(type)
        or types.is_date(type)
        or type in (pa.string(), pa.float64())
    )


def _read_metadata(blob: Blob, name: str, budget: Budget) -> pq.FileMetaData:
    with _reading(name), blob.open() as file:
        budget.require(footer_size(file, blob.size) * _PARSED_FOOTER_FACTOR, "the file's footer", name)
        try:
            return pq.read_metadata(file)
        except pa.ArrowNotImplementedError as error:
            raise parquet_types.unknown_type(error, read_footer(file, blob.size), name) from None


@lru_cache(maxsize=1)
def open_parquet(blob: Blob, name: str, budget: Budget) -> ParquetFile:
    """Cached, so that a worker process parses a footer once rather than for each row group."""
    return ParquetFile(blob, name, budget)


class RowGroup(Split):
    def __init__(self, file: ParquetFile, group: int, first_row: int, stored_bytes: int) -> None:
        self.file = file
        self.group = group
        self.first_row = first_row
        self.progress = stored_bytes
        self.weight = 1

    def batches(self, scan: Scan, log: Log) -> Iterator[ArrowBatch]:
        def convert(column: pa.Field, array: pa.Array) -> pa.Array:
            coded = pa.types.is_dictionary(array.type) and array.type.value_type == column.type == pa.string()
            if coded and scan.coded and len(array.dictionary) * 8 < len(array):
                return array
            return scan.convert(column, standard(array))

        origin, row = Origin.numbered(self.file.name, self.first_row), 0
        for batch in self.file.decode(self.group, self.first_row, scan):
            log.counts.read += batch.num_rows
            columns = dict(zip(distinct_names(batch.schema.names), batch.columns, strict=True))
            yield scan.fit(columns, origin, range(row, row + batch.num_rows), log, convert)
            row += batch.num_rows
