"""Lines of CSV or JSON from columns (lines.c)."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

import pyarrow as pa
import pyarrow.compute as pc

from etl import native
from etl.types.arrays import UNITS_PER_SECOND, decoded, payload

_NOTHING, _TEXT, _CODED_TEXT, _INT32, _INT64, _DOUBLE, _DATE, _TIMESTAMP, _UTC_TIMESTAMP = range(9)
_KINDS = {pa.int32(): _INT32, pa.int64(): _INT64, pa.float64(): _DOUBLE, pa.date32(): _DATE}
_LONGEST = {_INT32: 11, _INT64: 20, _DOUBLE: 17, _DATE: 10, _TIMESTAMP: 29, _UTC_TIMESTAMP: 30}
_MAX_CODED_BYTES = 64  # every row gets room for the longest entry of a dictionary


class Field(NamedTuple):
    """Fixed text, then a value: finished text, which may be in a dictionary, or what `can_spell` takes."""

    before: str
    values: pa.Array
    quoted: bool = False


class _Part(NamedTuple):
    """The kernel's structure."""

    before: bytes
    before_size: int
    kind: int = _NOTHING
    quoted: bool = False
    per_second: int = 0
    first_row: int = 0
    valid: pa.Buffer | None = None
    values: pa.Buffer | None = None
    offsets: pa.Buffer | None = None
    text: pa.Buffer | None = None
    text_size: int = 0


def can_spell(column: pa.Array) -> bool:
    if not (native.library and (kind := _kind(column.type))):
        return False
    return kind in (_INT32, _INT64) or bool(
        native.call("lines_can_spell", native.structs([_part(Field("", column))[0]]), len(column))
    )


def join(fields: Sequence[Field], end: str, *, nulls_named: bool) -> pa.Array | None:
    """A null is `null`, or else empty. None where the kernel declines."""
    if not native.library:
        return None
    parts, sizes = zip(*map(_part, fields), (_Part(*native.padded(end.encode())), 0), strict=True)
    rows = len(fields[0].values)
    room = sum(sizes) + rows * sum(part.before_size + len("null") for part in parts)  # or two quote marks
    if room > native.MAX_BYTES:
        return None
    data, ends = (
        pa.allocate_buffer(room + native.SPARE_BYTES, resizable=True),
        pa.allocate_buffer(4 * rows + 4),
    )
    size = native.call("lines_join", native.structs(parts), len(parts), rows, nulls_named, data, ends)
    data.resize(size, shrink_to_fit=size < room // 2)  # buffers of one size are quicker to use again
    return pa.Array.from_buffers(pa.string(), rows, [None, ends, data])


def _kind(type: pa.DataType) -> int:
    if pa.types.is_timestamp(type):
        return _UTC_TIMESTAMP if type.tz else _TIMESTAMP
    return _KINDS.get(type, _NOTHING)


def _part(field: Field) -> tuple[_Part, int]:
    """Also gives the most that its values can take."""
    before, column, quoted = field
    type, (valid, values, *_) = column.type, column.buffers()
    offsets = text = None
    if type == pa.string():
        kind, size, (_, offsets, text) = _TEXT, payload(column).size, column.buffers()
    elif pa.types.is_dictionary(type):
        words = column.dictionary
        longest = pc.max(pc.binary_length(words)).as_py() or 0
        if longest > _MAX_CODED_BYTES or words.null_count or words.offset or type.index_type != pa.int32():
            return _part(field._replace(values=decoded(column)))
        kind, size, (_, offsets, text) = _CODED_TEXT, len(column) * longest, words.buffers()
    else:
        size = len(column) * _LONGEST[kind := _kind(type)]
    per_second = UNITS_PER_SECOND[type.unit] if pa.types.is_timestamp(type) else 0
    buffers = (valid if column.null_count else None, values, offsets, text, text.size if text else 0)
    return _Part(*native.padded(before.encode()), kind, quoted, per_second, column.offset, *buffers), size
