"""Small tools for Arrow arrays."""

from __future__ import annotations

import re
from array import array as typed_list
from collections.abc import Callable, Iterator, Sequence
from functools import cache
from typing import Any, TypeVar

import pyarrow as pa
import pyarrow.compute as pc
import stringzilla as sz

from etl.values.scalars import ConversionError

Values = TypeVar("Values", bound=Any)  # anything that has a length and can be sliced
UNITS_PER_SECOND = {"s": 1, "ms": 10**3, "us": 10**6, "ns": 10**9}
FEW_VALUES, _FEW_BYTES = 100, 2000  # Python is done with so few before a call of Arrow has begun.
_SHORT_TEXT_BYTES = 64  # Up to here, taking each row for the longest spares adding them up.
_CACHED_BYTES = 65_536
_COLUMN_BYTES = 600  # what an array costs before it holds any value


def payload(strings: pa.Array) -> pa.Buffer:
    """The bytes of all the strings, back to back, without a copy."""
    _, offsets, data = strings.buffers()
    if not len(strings) or data is None:
        return pa.py_buffer(b"")
    ends = memoryview(offsets).cast("B")[: 4 * (strings.offset + len(strings) + 1)].cast("i")
    return data.slice(ends[strings.offset], ends[-1] - ends[strings.offset])


def made_of(strings: pa.Array, alphabet: bytes) -> bool:
    """Whether the strings have no other bytes."""
    return bool(sz.find_first_not_of(memoryview(payload(strings)), alphabet) < 0)


def has_any(strings: pa.Array, marks: bytes) -> bool:
    return bool(sz.find_first_of(memoryview(payload(strings)), marks) >= 0)


def count_bytes(data: bytes, marks: bytes) -> int:
    """How many bytes are one of the marks. Unlike `count`, it takes no longer where they are many."""
    view, table = memoryview(data), marks_as_one(marks)
    starts = range(0, len(data), _CACHED_BYTES)
    return sum(sz.bytesum(sz.translate(view[at : at + _CACHED_BYTES], table)) for at in starts)


@cache
def marks_as_one(marks: bytes) -> bytes:
    """A table that translates these bytes to 1, and all others to 0."""
    return bytes(byte in marks for byte in range(256))


def as_array(data: bytes | bytearray | pa.Buffer, ends: Sequence[int] | None = None) -> pa.Array:
    """A binary array over `data`, without a copy: one value, or those between `ends`, which start at 0."""
    offsets = typed_list("i", ends or (0, len(data)))
    return pa.Array.from_buffers(
        pa.binary(), len(offsets) - 1, [None, pa.py_buffer(offsets), pa.py_buffer(data)]
    )


def is_utf8(data: bytes) -> bool:
    try:
        as_array(data).cast(pa.string())
    except pa.ArrowInvalid:
        return False
    return True


def has_match(data: bytes, pattern: str) -> bool:
    """Searches a whole block in linear time, outside Python's lock."""
    return bool(pc.match_substring_regex(as_array(data), pattern).true_count)


def all_match(texts: pa.Array, pattern: str) -> bool:
    """Nulls count as matching. Arrow compiles the pattern for each call, which a few values never repay."""
    if len(texts) < FEW_VALUES and payload(texts).size < _FEW_BYTES:
        return all(text is None or re.fullmatch(pattern, text, re.ASCII) for text in texts.to_pylist())
    return not pc.match_substring_regex(texts, f"^(?:{pattern})$").false_count


def by_distinct(array: pa.Array, convert: Callable[[Any], Any], type: pa.DataType | None = None) -> pa.Array:
    """Apply a Python function once to each distinct value. Nulls stay null."""
    coded = array.dictionary_encode()
    converted = pa.array([convert(value) for value in coded.dictionary.to_pylist()], type or pa.string())
    return converted.take(coded.indices)


def join(*parts: pa.Array | str, null: str | None = None) -> pa.Array:
    """Concatenate text row by row. A null part makes the row null, or stands as `null`."""
    merged: list[Any] = []
    for part in parts:
        if isinstance(part, str) and merged and isinstance(merged[-1], str):
            merged[-1] += part
        else:
            merged.append(part)
    if null is None:
        return pc.binary_join_element_wise(*merged, "")
    return pc.binary_join_element_wise(*merged, "", null_handling="replace", null_replacement=null)


def decoded(part: Any) -> Any:
    return part.dictionary.take(part.indices) if isinstance(part, pa.DictionaryArray) else part


def masked(values: pa.Array, like: pa.Array) -> pa.Array:
    """`values`, null wherever `like` is."""
    return pc.if_else(like.is_valid(), values, pa.scalar(None, values.type)) if like.null_count else values


def int32(value: int) -> pa.Scalar:
    """To compare lengths with. A bare integer would have the whole array cast to int64 first."""
    return pa.scalar(value, pa.int32())


def bounds(array: pa.Array) -> tuple[Any, Any]:
    extremes = pc.min_max(array)
    return extremes["min"].as_py(), extremes["max"].as_py()


def ticks(array: pa.Array) -> pa.Array:
    """The integers behind dates, times and durations."""
    return array.view(pa.int32() if array.type.bit_width == 32 else pa.int64())


def list_parts(array: pa.Array) -> tuple[pa.Array, pa.Array]:
    """Offsets from zero, and the items that they point into, of a list or map array."""
    if pa.types.is_fixed_size_list(array.type):
        array = array.cast(pa.list_(array.type.value_field))
    if not len(array):
        return pa.array([0], pa.int32()), array.values.slice(0, 0)
    start, end = array.offsets[0], array.offsets[-1]
    return pc.subtract(array.offsets, start), array.values.slice(start.as_py(), end.as_py() - start.as_py())


def list_items(array: pa.Array) -> pa.Array:
    """The items of the lists that are not null. Arrow cannot make an empty array of every type."""
    return array.flatten() if pc.sum(pc.list_value_length(array)).as_py() else array.values[:0]


def leaves(type: pa.DataType) -> Iterator[pa.DataType]:
    if not type.num_fields:
        yield type
    for index in range(type.num_fields):
        yield from leaves(type.field(index).type)


def weight(batch: pa.RecordBatch, *, sliced: bool = True) -> int:
    """About how much memory a batch holds. One that cannot be a slice is weighed ten times as fast."""
    size = batch.get_total_buffer_size()  # This counts a buffer once, however many columns share it.
    if sliced:
        size = min(size, batch.nbytes)
    return int(size + _COLUMN_BYTES * batch.num_columns)


def all_null(count: int, type: pa.DataType) -> pa.Array:
    """An array from `pa.nulls` has all buffers at one address, so `weight` would see only their bitmap."""
    return pa.concat_arrays([pa.nulls(count, type)])


def decoding_bytes(batch: pa.RecordBatch) -> int:
    """At most what decoding its dictionary arrays of text would add."""
    coded = [batch[at] for at, type in enumerate(batch.schema.types) if pa.types.is_dictionary(type)]
    size = 0
    for each in coded:
        longest = longest_bytes(each.dictionary)
        size += longest * len(each) if longest <= _SHORT_TEXT_BYTES else coded_text_bytes(each)
    return size


def coded_text_bytes(coded: pa.DictionaryArray) -> int:
    return int(pc.sum(pc.binary_length(coded.dictionary).take(coded.indices)).as_py() or 0)


def decoded_weight(batch: pa.RecordBatch) -> int:
    return weight(batch) + decoding_bytes(batch)


def longest_bytes(texts: pa.Array) -> int:
    return pc.max(pc.binary_length(texts)).as_py() or 0


def batch_of(columns: Sequence[pa.Array], names: Sequence[str], rows: int) -> pa.RecordBatch:
    """A record batch that keeps its row count even with no columns."""
    if columns:
        return pa.RecordBatch.from_arrays(list(columns), names=list(names))
    return pa.RecordBatch.from_arrays([pa.nulls(rows)], names=[""]).select([])


def single(column: pa.ChunkedArray) -> pa.Array:
    return column.chunk(0) if column.num_chunks == 1 else column.combine_chunks()


def failing_rows(
    values: Values, convert: Callable[[Values], Any], start: int = 0
) -> Iterator[tuple[int, str]]:
    """The positions on which `convert` fails, with the reasons, found by halving."""
    try:
        convert(values)
    except ConversionError as error:
        if len(values) <= 1:
            yield start, str(error)
            return
        half = len(values) // 2
        yield from failing_rows(values[:half], convert, start)
        yield from failing_rows(values[half:], convert, start + half)
