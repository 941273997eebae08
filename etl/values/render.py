"""Arrow columns as text and as JSON. A value's form never depends on its neighbours."""

from __future__ import annotations

from base64 import b64encode
from collections.abc import Callable
from decimal import Decimal

import orjson
import pyarrow as pa
import pyarrow.compute as pc
import stringzilla as sz

from etl.values.arrays import (
    UNITS_PER_SECOND,
    as_array,
    bounds,
    by_distinct,
    has_any,
    int32,
    join,
    list_parts,
    masked,
    payload,
    ticks,
)
from etl.values.scalars import ConversionError

# Text that is the same in every row, and columns of text. Each join copies all, so they are joined late.
_Pieces = list["pa.Array | str"]

_types = pa.types
_ESCAPED_IN_JSON = b'"' + bytes(range(32))  # besides the backslash
_SPACE_AS_T = bytes.maketrans(b" ", b"T")
_END = 2**31 - 1  # a position past the end of any text
_CELL_BYTES = 20
_FLOAT_PIECE_BYTES = 16_384  # More Python floats at once would have memory mapped and unmapped for them.
_MAX_DAYS = 11_000_000  # Arrow prints years up to about 32,000


def text(array: pa.Array) -> pa.Array:
    """Each value as a CSV field holds it, before quoting."""
    type = array.type
    if _types.is_string(type):
        return array
    if _types.is_dictionary(type):
        return text(array.dictionary).take(array.indices)
    if _types.is_floating(type):
        return _floats(array)
    if _types.is_decimal(type):
        return _decimals(array)
    if _types.is_duration(type):
        return by_distinct(ticks(array), lambda count: duration(count, type.unit))
    if _types.is_interval(type):
        return by_distinct(array, lambda span: interval(*span))
    if _types.is_temporal(type):
        return _times(array)
    if _types.is_binary(type) or _types.is_fixed_size_binary(type):
        return by_distinct(array, b64encode)
    if isinstance(type, pa.UuidType):
        return _uuids(array.storage)
    if isinstance(type, pa.JsonType):
        return array.storage
    return json_text(array) if _types.is_nested(type) else array.cast(pa.string())


def added_bytes(names: list[str], columns: list[pa.Array]) -> int:
    """About what rendering takes beyond the values' own size. One bit can become a long key and `false`."""
    size = 0
    for name, column in zip(names, columns, strict=True):
        size += len(column) * (len(name) + _CELL_BYTES)
        if _types.is_struct(column.type):
            size += added_bytes(column.type.names, column.flatten())
        elif _types.is_nested(column.type):
            size += added_bytes([""], [list_parts(column)[1]])
    return size


def duration(count: int, unit: str) -> str:
    """A span of time in the form of ISO 8601."""
    seconds = Decimal(count) / UNITS_PER_SECOND[unit]
    return f"PT{seconds.normalize():f}S"


def interval(months: int, days: int, nanos: int) -> str:
    """A span of the calendar in the form of ISO 8601."""
    return f"P{months}M{days}D{duration(nanos, 'ns')[1:]}"


def _floats(array: pa.Array) -> pa.Array:
    if not len(array):
        return array.cast(pa.string())
    if array.type != pa.float64():  # by way of its own shortest text, or 0.1 would grow nine digits
        array = array.cast(pa.float32()).cast(pa.string()).cast(pa.float64())
    # orjson is quicker at this than Arrow's cast, and writes 1.0 and 123456789012.5 as people do.
    raw = memoryview(array.buffers()[1]).cast("B")[8 * array.offset : 8 * (array.offset + len(array))]
    pieces = (raw[at : at + _FLOAT_PIECE_BYTES] for at in range(0, len(raw), _FLOAT_PIECE_BYTES))
    listed = b",".join(orjson.dumps(piece.cast("d").tolist())[1:-1] for piece in pieces)
    texts = pc.split_pattern(as_array(listed), ",").values.view(pa.string())
    if b"n" in listed:
        special = pc.if_else(pc.is_nan(array), "NaN", pc.if_else(pc.less(array, 0), "-Infinity", "Infinity"))
        return pc.if_else(pc.is_finite(array), texts, special)
    return masked(texts, array)


def _decimals(array: pa.Array) -> pa.Array:
    texts = array.cast(pa.string())
    if has_any(texts, b"E"):
        return by_distinct(texts, lambda value: format(Decimal(value), "f"))
    return texts


def _uuids(raw: pa.Array) -> pa.Array:
    digits = memoryview(raw.buffers()[1] or b"")[16 * raw.offset : 16 * (raw.offset + len(raw))].hex()
    texts = as_array(digits.encode(), range(0, len(digits) + 1, 32)).view(pa.string())
    for position in (20, 16, 12, 8):
        texts = _inserted(texts, position, "-")
    return masked(texts, raw)


def _times(array: pa.Array) -> pa.Array:
    type = array.type
    if _types.is_date(type):
        return _dates(array)
    if _types.is_time(type):
        return _with_needed_decimals(array, pa.time32("s"), pa.time64("ns" if type.unit == "ns" else "us"))
    _checked_range(array, 86_400 * UNITS_PER_SECOND[type.unit])
    naive = array.view(pa.timestamp(type.unit))
    finest = pa.timestamp("ns" if type.unit == "ns" else "us")
    spaced = _with_needed_decimals(naive, pa.timestamp("s"), finest)
    valid, offsets, data = spaced.buffers()
    iso = pa.py_buffer(sz.translate(memoryview(data), _SPACE_AS_T))
    texts = pa.Array.from_buffers(pa.string(), len(spaced), [valid, offsets, iso], offset=spaced.offset)
    return _inserted(texts, _END, "Z") if type.tz else texts


def _dates(array: pa.Array) -> pa.Array:
    """Many rows mostly span few days, and each of those is printed once."""
    days = _checked_range(array, 1)
    if not 0 < 4 * len(days) < len(array):
        return array.cast(pa.string())
    texts = pa.arange(days.start, days.stop).cast(pa.int32()).view(array.type).cast(pa.string())
    return pc.array_take(texts, pc.subtract(ticks(array), int32(days.start)), boundscheck=False)


def _checked_range(array: pa.Array, per_day: int) -> range:
    """From the first tick to the last."""
    low, high = bounds(ticks(array))
    if low is None:
        return range(0)
    if max(-low, high) > _MAX_DAYS * per_day:
        raise ConversionError("a date beyond the year 30000 has no text form; write Parquet")
    return range(low, high + 1)


def _with_needed_decimals(array: pa.Array, seconds: pa.DataType, finest: pa.DataType) -> pa.Array:
    """Times with no, six or nine decimals, whichever each needs."""
    in_seconds = array.cast(seconds, safe=False)
    is_whole = pc.equal(in_seconds.cast(array.type), array)
    if not is_whole.false_count:
        return in_seconds.cast(pa.string())
    texts = array.cast(finest).cast(pa.string())
    if finest.unit == "ns":
        texts = _shortened(texts, pc.ends_with(texts, "000"), len("000"))
    return _shortened(texts, is_whole, len(".000000"))


def _shortened(texts: pa.Array, where: pa.Array, length: int) -> pa.Array:
    if not where.true_count:
        return texts
    return pc.if_else(where, pc.binary_replace_slice(texts, -length, _END, ""), texts)


def _inserted(texts: pa.Array, position: int, addition: str) -> pa.Array:
    return pc.binary_replace_slice(texts, position, position, addition)


def suffixed(texts: pa.Array, suffix: str) -> pa.Array:
    """Each text with this after it. Nulls stay null."""
    return _inserted(texts, _END, suffix)


def quoted(texts: pa.Array) -> pa.Array:
    """Each text between quote marks. Nulls stay null."""
    return suffixed(_inserted(texts, 0, '"'), '"')


def recoded(array: pa.DictionaryArray, convert: Callable[[pa.Array], pa.Array]) -> pa.Array:
    """A dictionary array whose distinct values have been converted."""
    return pa.DictionaryArray.from_arrays(array.indices, convert(array.dictionary), safe=False)


def json_objects(names: list[str], columns: list[pa.Array], rows: int, end: str = "") -> pa.Array:
    """Each row as a JSON object, followed by `end`."""
    return _joined([*_object_pieces(names, columns), end], rows)


def json_text(array: pa.Array) -> pa.Array:
    """Each value as JSON. Nulls stay null."""
    match _json_pieces(array):
        case [pa.Array() as texts]:
            return texts
        case ['"', texts, '"']:
            return quoted(texts)
        case pieces:
            return masked(_joined(pieces, len(array)), array)


def _joined(pieces: _Pieces, rows: int) -> pa.Array:
    fixed = [piece for piece in pieces if isinstance(piece, str)]
    if len(fixed) == len(pieces):
        return pa.repeat("".join(fixed), rows)
    return join(*pieces, null="null")


def _object_pieces(names: list[str], columns: list[pa.Array]) -> _Pieces:
    pieces: _Pieces = ["{"]
    for position, (name, column) in enumerate(zip(names, columns, strict=True)):
        pieces.append(("," if position else "") + _json_string(name) + ":")
        # A null has no quote marks or brackets, so they cannot stand in every row.
        pieces += [json_text(column)] if column.null_count else _json_pieces(column)
    return [*pieces, "}"]


def _json_pieces(array: pa.Array) -> _Pieces:
    """What makes up the JSON of the values that are not null."""
    type = array.type
    if _types.is_dictionary(type):
        return [json_text(array.dictionary).take(array.indices)]
    if _types.is_string(type):
        return ['"', _escaped(array), '"']
    if _types.is_floating(type):
        texts = text(array)
        finite = pc.is_finite(array.cast(pa.float64()))
        return [pc.if_else(finite, texts, quoted(texts)) if finite.false_count else texts]
    if _types.is_integer(type) or _types.is_decimal(type) or _types.is_boolean(type) or _types.is_null(type):
        return [text(array)]
    if isinstance(type, pa.JsonType):
        return [pc.replace_substring_regex(array.storage, r"[\r\n]+", " ")]
    if _types.is_struct(type):
        return _object_pieces(type.names, array.flatten())
    if _types.is_map(type):
        return ["{", _json_items(array), "}"]
    if _types.is_nested(type):
        return ["[", _json_items(array), "]"]
    return ['"', text(array), '"']


def _json_items(array: pa.Array) -> pa.Array:
    """What stands between the brackets of each list or map."""
    offsets, items = list_parts(array)
    if _types.is_map(array.type):
        keys, values = items.flatten()
        texts = join(json_text(text(keys)), ":", json_text(values), null="null")
    else:
        texts = json_text(items)
    if texts.null_count:
        texts = texts.fill_null("null")
    return pc.binary_join(pa.ListArray.from_arrays(offsets, texts), ",")


def _escaped(texts: pa.Array) -> pa.Array:
    """Texts as they stand between JSON's quote marks. Each character that needs it takes one pass."""
    if has_any(texts, b"\\"):
        texts = pc.replace_substring(texts, "\\", "\\\\")
    unseen = _ESCAPED_IN_JSON
    while (position := sz.find_first_of(memoryview(payload(texts)), unseen)) >= 0:
        character = chr(payload(texts)[position])
        texts = pc.replace_substring(texts, character, _json_string(character)[1:-1])
        unseen = unseen.replace(character.encode(), b"")
    return texts


def _json_string(text: str) -> str:
    return orjson.dumps(text).decode()
