"""Parquet, a row group to a segment."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc

from etl.core.encoder import Encoder, FileFacts, Segment, WriteOptions
from etl.formats import parquet_footer
from etl.formats.parquet_footer import MAGIC, PLACEHOLDER
from etl.values import field_metadata, pandas_metadata
from etl.values.arrays import bounds, decoded, leaves, list_items, list_parts, single

_types = pa.types
_SAMPLE_ROWS = 4096
_LONG_ROW_BYTES = 4096
_SHORT_ROW_BYTES, _SHORT_ROWS_A_BATCH = 256, 4096  # for others, the default is 1,024
_PAGE_ROWS = 250_000  # Arrow's 20,000 make tiny pages of narrow columns, and each has a fixed cost.
_PAGE_BYTES = 256 * 1024  # a reader holds a page of every column


class ParquetEncoder(Encoder):
    columnar = True
    _options: dict[str, Any] | None = None
    _row_bytes = 0  # the most that any batch took, on average

    def __init__(self, writing: WriteOptions, schema: pa.Schema) -> None:
        super().__init__(writing, schema)
        # Most readers refuse a file with no columns, so it gets one that our own reader leaves out.
        self._stored = field_metadata.for_file(schema) if schema else pa.schema([(PLACEHOLDER, pa.null())])

    def render(self, batch: pa.RecordBatch) -> pa.RecordBatch:
        return pandas_metadata.stored_batch(batch, self.schema)

    def prepare(self, sample: pa.RecordBatch) -> None:
        self._row_bytes = max(self._row_bytes, sample.get_total_buffer_size() // max(sample.num_rows, 1))
        if self._options is None:
            self._options = self._choose_options(sample.slice(0, _SAMPLE_ROWS))

    def _choose_options(self, sample: pa.RecordBatch) -> dict[str, Any]:
        """Dictionaries only for few distinct values, and deltas for integers: quicker and smaller."""
        coded, deltas, ranged = [], [], []
        for name in self._stored.names:
            for path, leaf in _leaf_columns(name, decoded(sample[name])):
                whole = _types.is_integer(leaf.type) or _types.is_temporal(leaf.type)
                if _repeats(leaf, 16 if whole else 2):
                    coded.append(path)
                elif whole and "." not in name:  # a dotted name might also be another column's path
                    deltas.append(path)
                if not _is_shuffled_text(leaf):
                    ranged.append(path)
        compression = self.writing.compression or "none"
        return {
            "use_dictionary": coded,
            "column_encoding": dict.fromkeys(set(deltas) - set(coded), "DELTA_BINARY_PACKED"),
            "write_statistics": ranged,
            "compression": compression,
            "compression_level": 1 if compression == "zstd" else None,
            "data_page_size": _PAGE_BYTES,
            "max_rows_per_page": _PAGE_ROWS,
            "store_schema": any(map(_needs_arrow_schema, self._stored)),
            "write_page_checksum": True,
            "write_page_index": False,
        }

    def head(self, facts: FileFacts) -> bytes:
        return MAGIC

    def encode(self, table: pa.Table) -> Segment:
        import pyarrow.parquet as pq  # it loads every filesystem, which takes a twentieth of the start

        assert self._options is not None
        options = self._options
        # A page is cut only between batches of values. Measuring costs a tenth of a small file's time.
        if self._row_bytes < _SHORT_ROW_BYTES:
            options = options | {"write_batch_size": _SHORT_ROWS_A_BATCH}
        elif self._row_bytes > _LONG_ROW_BYTES and table.nbytes > _LONG_ROW_BYTES * table.num_rows:
            options = options | {"write_batch_size": max(1, _PAGE_BYTES * table.num_rows // table.nbytes)}
        sink = pa.BufferOutputStream()
        table, schema = self._with_dictionaries(table, options)
        with pq.ParquetWriter(sink, schema, **options) as writer:
            if self._stored.metadata:
                writer.add_key_value_metadata(self._stored.metadata)
            if table.num_rows:
                writer.write_table(table, row_group_size=table.num_rows)
        file = sink.getvalue()
        footer_start = file.size - 8 - int.from_bytes(file[-8:-4], "little")
        return Segment(file[len(MAGIC) : footer_start], file[footer_start:-8].to_pybytes())

    def _with_dictionaries(self, table: pa.Table, options: dict[str, Any]) -> tuple[pa.Table, pa.Schema]:
        """Arrow writes a dictionary array without hashing its values again, if it is in one piece."""
        schema = self._stored
        for at, type in enumerate(table.schema.types):
            if not _types.is_dictionary(type):
                continue
            column, field = single(table.column(at)), schema.field(at)
            # All of the dictionary is written, so one with the value of an erased row must not be.
            if field.name in options["use_dictionary"] and not options["store_schema"] and _all_used(column):
                schema = schema.set(at, field.with_type(type))
            else:
                column = decoded(column)
            table = table.set_column(at, field.name, column)
        return table, schema

    def tail(self, facts: FileFacts, notes: Iterable[tuple[int, bytes]]) -> Iterator[bytes]:
        if not facts.segments:
            empty = pa.record_batch([pa.nulls(0, each.type) for each in self._stored], self._stored)
            self.prepare(empty)
            notes = [(len(MAGIC), self.encode(pa.table(empty)).note)]
        length = 0
        for part in parquet_footer.merge(notes, max(facts.segments, 1), facts.rows):
            length += len(part)
            yield part
        yield length.to_bytes(4, "little") + MAGIC

    def overhead_bytes(self, facts: FileFacts) -> int:
        # Positions grow by a few bytes a column when they move, but every later note sheds a whole schema.
        return 32


def _leaf_columns(path: str, array: pa.Array) -> Iterator[tuple[str, pa.Array]]:
    if _types.is_struct(array.type):
        for name, child in zip(array.type.names, array.flatten(), strict=True):
            yield from _leaf_columns(f"{path}.{name}", child)
    elif _types.is_map(array.type):
        for name, child in zip(("key", "value"), list_parts(array)[1].flatten(), strict=True):
            yield from _leaf_columns(f"{path}.key_value.{name}", child)
    elif _types.is_list(array.type):
        yield from _leaf_columns(f"{path}.list.element", list_items(array)[:_SAMPLE_ROWS])
    else:
        yield path, array


def _all_used(coded: pa.DictionaryArray) -> bool:
    """Whether every value of its dictionary is in some row. The first rows mostly show that."""
    samples = (coded.indices[:_SAMPLE_ROWS], coded.indices)
    return any(len(pc.unique(each).drop_null()) == len(coded.dictionary) for each in samples)


def _repeats(array: pa.Array, times: int) -> bool:
    try:
        return bool(len(pc.unique(array)) * times <= len(array))
    except pa.ArrowNotImplementedError:
        return False


def _is_shuffled_text(array: pa.Array) -> bool:
    """The least and greatest of such values are costly to find, and let a reader skip nothing."""
    if not _types.is_string(array.type) or len(array) - array.null_count < 1000:
        return False
    array = array.drop_null()
    if pc.not_equal(array[1:], array[:-1]).true_count * 8 < len(array):  # long runs: it may be sorted
        return False
    middle = len(array) // 2
    (low, high), (later_low, later_high) = (
        bounds(each.view(pa.binary())) for each in (array[:middle], array[middle:])
    )
    shared = pc.and_(
        pc.greater_equal(array.view(pa.binary()), max(low, later_low)),
        pc.less_equal(array.view(pa.binary()), min(high, later_high)),
    )
    return bool(shared.true_count > 9 * shared.false_count)


def _needs_arrow_schema(field: pa.Field) -> bool:
    """Parquet's own schema says all there is to say of most types, in a third of the bytes."""
    for type in leaves(field.type):
        zoned = _types.is_timestamp(type) and type.tz not in (None, "UTC")
        if zoned or _types.is_duration(type) or _types.is_decimal256(type):
            return True
    return bool(field.metadata)
