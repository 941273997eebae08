"""A result's columns, and the making of batches from a driver's values."""

from __future__ import annotations

from collections.abc import Callable, Generator, Iterable, Sequence
from typing import Any

import pyarrow as pa

from etl.errors import DataError
from etl.sources.database.base import Batches, Limits
from etl.values.arrays import failing_rows
from etl.values.frozen import frozen
from etl.values.scalars import ConversionError

MAX_DECIMAL_DIGITS = 38
ZONED = pa.timestamp("us", "UTC")
NAIVE = pa.timestamp("us")


@frozen
class Column:
    name: str
    type: pa.DataType
    convert: Callable[[Any], pa.Array]  # raises ValueError if a value has no exact form in the type
    text_cast: str = ""  # the SQL that reads the column as text, for the cure
    notice: str = ""


def schema_of(columns: Iterable[Column]) -> pa.Schema:
    return pa.schema([(column.name, column.type) for column in columns])


def notices_of(columns: Iterable[Column]) -> tuple[str, ...]:
    return tuple(f"column {column.name} {column.notice}" for column in columns if column.notice)


def max_batch_rows(columns: Iterable[Column], chunk_bytes: int) -> int:
    """A cap on rows, since a null or a small number takes far more room decoded than on the wire."""
    widths = (16 if pa.types.is_decimal(column.type) or column.type == pa.uuid() else 8 for column in columns)
    return max(1, chunk_bytes // sum(widths))


def make_batch(columns: Sequence[Column], values: Iterable[Any], place: str) -> pa.RecordBatch:
    """A batch from one sequence of the driver's values for each column."""
    arrays = [_convert(column, each, place) for column, each in zip(columns, values, strict=True)]
    return pa.RecordBatch.from_arrays(arrays, schema=schema_of(columns))


def blocks_of(
    rows: Iterable[tuple[Sequence[Any], int]], max_rows: int, limits: Limits, place: str
) -> Generator[list[list[Any]], None, None]:
    """Gather rows, which each come with their size in bytes, into a list of values for each column."""
    values: list[Any] = []
    held_bytes = width = 0
    for row, row_bytes in rows:
        if row_bytes > limits.max_record_bytes:
            raise limits.record_too_long(place)
        values += row
        held_bytes += row_bytes
        width = len(row)
        if held_bytes >= limits.chunk_bytes or len(values) >= max_rows * width:
            yield [values[at::width] for at in range(width)]
            values, held_bytes = [], 0
    if values:
        yield [values[at::width] for at in range(width)]


def batches_from_rows(
    rows: Iterable[tuple[Sequence[Any], int]], columns: Sequence[Column], limits: Limits, place: str
) -> Batches:
    for block in blocks_of(rows, max_batch_rows(columns, limits.chunk_bytes), limits, place):
        yield make_batch(columns, block, place)


def _convert(column: Column, values: Any, place: str) -> pa.Array:
    def convert(some: Any) -> pa.Array:
        try:
            return column.convert(some)
        except ValueError as error:
            raise ConversionError(str(error)) from None

    try:
        return convert(values)
    except ConversionError:
        row, _ = next(failing_rows(values, convert))
    shown = values[row].decode(errors="replace") if isinstance(values[row], bytes) else str(values[row])
    raise DataError(
        f"the value {shown[:60]!r} has no exact form as {column.type}",
        place=f"{place}, column {column.name}",
        cure=f"Keep it as text by selecting {column.text_cast} in --query, or replace the value there.",
    )
