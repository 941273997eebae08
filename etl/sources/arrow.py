"""Arrow tables, streams and batches that Python code hands over."""

from __future__ import annotations

from collections.abc import Iterator
from itertools import chain, islice
from typing import Any

import pyarrow as pa

from etl.core.source import Position, Scan, Source, Split, TableSplit
from etl.errors import UsageError
from etl.values.arrays import weight
from etl.values.standard import slices, standard_batch


def is_arrow(value: Any) -> bool:
    return isinstance(value, pa.RecordBatch) or hasattr(value, "__arrow_c_stream__")


def reader_of(value: Any) -> pa.RecordBatchReader:
    """The batches of a table or a data frame."""
    if isinstance(value, pa.RecordBatchReader):
        return value
    try:
        return pa.RecordBatchReader.from_stream(value)
    except (ValueError, pa.ArrowTypeError) as error:
        problem = f"Arrow finds no rows in this {type(value).__name__}: {'; '.join(map(str, error.args))}"
        cure = "Give a table or a data frame, not one of its columns, with one type in each column."
        raise UsageError(problem, cure=cure) from None


class ArrowSource(Source):
    """Batches that can be pulled only once. Without `schema`, theirs may differ."""

    def __init__(
        self, name: str, batches: Iterator[pa.RecordBatch], chunk_bytes: int, schema: pa.Schema | None = None
    ) -> None:
        self.name = name
        self.kind = "batches" if schema is None else "table"
        self._batches = batches
        self._chunk_bytes = chunk_bytes
        self._schema = schema

    def schema(self, scan: Scan) -> pa.Schema:
        return self._schema

    def splits(
        self, scan: Scan, start: Position | None = None, stop: Position | None = None
    ) -> Iterator[Split]:
        row = 1
        for batch in self._batches:
            for part in map(standard_batch, slices(batch, self._chunk_bytes)):
                if scan.portable and part.get_total_buffer_size() > 2 * weight(part):
                    part = pa.concat_batches([part])  # Pickling a slice would take all of its buffers.
                split = TableSplit(part, self.name, row)
                split.progress = part.num_rows
                row += part.num_rows
                yield split

    def first_split(self, scan: Scan) -> Split:
        first = list(islice(self._batches, 1))
        self._batches = chain(first, self._batches)
        return TableSplit(standard_batch(first[0].slice(0, 100)), self.name, 1) if first else Split()
