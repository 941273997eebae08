"""Text columns of few values, spilled as one byte a row: quicker to sort, and smaller."""

from __future__ import annotations

from dataclasses import field

import pyarrow as pa
import pyarrow.compute as pc

from etl.values.frozen import frozen

_CODE = pa.uint8()
_MAX_VALUES = 256
_MAX_VALUE_BYTES = 64
_LEAST_REPEATS = 16  # of each value, on average: with fewer, later rows are likely to bring new ones


@frozen
class Codebook:
    values: dict[int, pa.Array] = field(default_factory=dict)  # by the column's position
    saved_bytes: int = 0  # in one row, at most

    @classmethod
    def of(cls, sample: pa.Table) -> Codebook:
        values, saved, most = {}, 0, min(len(sample) // _LEAST_REPEATS, _MAX_VALUES)
        for at, column in enumerate(map(_plain, sample.columns)):
            # A look at the first rows spares hashing all of a column that has many values.
            if column.type == pa.string() and len(pc.unique(column[: 4 * _MAX_VALUES])) <= most:
                distinct = pc.unique(column).drop_null()
                longest = pc.max(pc.binary_length(distinct)).as_py()
                if 0 < len(distinct) <= most and longest <= _MAX_VALUE_BYTES:
                    values[at], saved = distinct, saved + longest + 3  # its offset, less its code
        return cls(values, saved)

    def schema(self, schema: pa.Schema, *, coded: bool) -> pa.Schema:
        for at in self.values:
            schema = schema.set(at, schema.field(at).with_type(_CODE if coded else pa.string()))
        return schema

    def encode(self, columns: list[pa.ChunkedArray]) -> bool:
        """Changes the list. If a column has a value that is not in the book, all become plain text."""
        coded = {at: _codes(columns[at], values) for at, values in self.values.items()}
        fits = all(codes.null_count == columns[at].null_count for at, codes in coded.items())
        columns[:] = [coded[at] if fits and at in coded else _plain(each) for at, each in enumerate(columns)]
        return fits

    def decode(self, batch: pa.RecordBatch) -> pa.RecordBatch:
        """Plain rows stay as they are."""
        for at, values in self.values.items():
            if (column := batch.schema.field(at)).type == _CODE:
                texts = pc.array_take(values, batch[at], boundscheck=False)
                batch = batch.set_column(at, column.with_type(pa.string()), texts)
        return batch


def _codes(column: pa.ChunkedArray, values: pa.Array) -> pa.ChunkedArray:
    """Null for a value that is not among these."""
    if pa.types.is_dictionary(column.type):
        return pa.chunked_array(_codes(each.dictionary, values).take(each.indices) for each in column.chunks)
    return column if column.type == _CODE else pc.index_in(column, values).cast(_CODE, safe=False)


def _plain(column: pa.ChunkedArray) -> pa.ChunkedArray:
    return column.cast(pa.string()) if pa.types.is_dictionary(column.type) else column
