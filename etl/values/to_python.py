"""Arrow columns as Python values, with nothing rounded on the way."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from datetime import UTC, date, datetime, time, timedelta, tzinfo
from decimal import Decimal
from itertools import pairwise, repeat
from typing import Any
from uuid import UUID

import pyarrow as pa

from etl.values import exact_json
from etl.values.arrays import UNITS_PER_SECOND, list_parts, ticks
from etl.values.render import suffixed
from etl.values.scalars import NanoDatetime, Row, without_collecting

_types = pa.types


def rows(batch: pa.RecordBatch) -> Iterator[Row]:
    return _records(batch.schema.names, batch.columns, batch.num_rows)


def _records(names: list[str], columns: list[pa.Array], count: int) -> Iterator[Row]:
    with without_collecting():
        cells = zip(*map(values, columns), strict=True) if columns else repeat((), count)
    return map(dict, map(zip, repeat(names), cells))


def values(array: pa.Array) -> list[Any]:
    type = array.type
    result: list[Any]
    if _types.is_struct(type):
        result = list(_records(type.names, array.flatten(), len(array)))
    elif _types.is_union(type):
        return [values(pa.repeat(each.value, 1))[0] if each.is_valid else None for each in array]
    elif _types.is_nested(type):
        result = _collections(array)
    elif _types.is_temporal(type):
        return _times(array)
    elif _types.is_decimal(type):
        return _parsed(array, Decimal)
    elif isinstance(type, pa.UuidType):
        return [each and UUID(bytes=each) for each in array.storage.cast(pa.binary()).to_pylist()]
    elif isinstance(type, pa.JsonType):
        return [None if each is None else exact_json.loads(each) for each in array.storage.to_pylist()]
    else:
        result = array.to_pylist()
        return result
    if array.null_count:
        return [
            each if valid else None for each, valid in zip(result, array.is_valid().to_pylist(), strict=True)
        ]
    return result


def _collections(array: pa.Array) -> list[Any]:
    offsets, items = list_parts(array)
    spans = pairwise(offsets.to_pylist())
    if not _types.is_map(array.type):
        flat = values(items)
        return [flat[start:end] for start, end in spans]
    flat = list(zip(*map(values, items.flatten()), strict=True))
    return [_mapping(flat[start:end]) for start, end in spans]


def _mapping(pairs: list[tuple[Any, Any]]) -> Any:
    """A dict, or a list of pairs where a dict would lose one."""
    if any(isinstance(key, list | dict | bytes) for key, _ in pairs) or len(dict(pairs)) < len(pairs):
        return [list(pair) for pair in pairs]
    return dict(pairs)


def _times(array: pa.Array) -> list[Any]:
    type = array.type
    if _types.is_interval(type):
        return [each if each.is_valid else None for each in array]
    try:
        if getattr(type, "unit", None) == "ns":
            return _nanoseconds(array)
        if _types.is_duration(type):
            micros = 10**6 // UNITS_PER_SECOND[type.unit]
            return [
                None if each is None else timedelta(0, 0, each * micros) for each in ticks(array).to_pylist()
            ]
        if _types.is_timestamp(type):
            return _datetimes(array)
        return _parsed(array, date.fromisoformat if _types.is_date(type) else time.fromisoformat)
    except (ValueError, OverflowError):  # beyond Python's years
        if len(array) == 1:
            return [array[0]]
        return _times(array[: len(array) // 2]) + _times(array[len(array) // 2 :])


def _datetimes(array: pa.Array) -> list[Any]:
    naive, zone = array.view(pa.timestamp(array.type.unit)), _zone_of(array.type)
    if zone is None:
        return _parsed(naive, datetime.fromisoformat)
    moments = _parsed(suffixed(naive.cast(pa.string()), "Z"), datetime.fromisoformat)
    return moments if zone is UTC else [each and each.astimezone(zone) for each in moments]


def _zone_of(type: pa.TimestampType) -> tzinfo | None:
    if type.tz in (None, "UTC"):  # A scalar would have pyarrow load pandas.
        return UTC if type.tz else None
    zone: tzinfo = pa.scalar(0, pa.timestamp("us", type.tz)).as_py().tzinfo
    return zone


def _parsed(array: pa.Array, parse: Callable[[str], Any]) -> list[Any]:
    """By way of text, values reach Python several times as quickly as through `to_pylist`."""
    texts = array.cast(pa.string()).to_pylist()
    return [each and parse(each) for each in texts] if array.null_count else list(map(parse, texts))


def _nanoseconds(array: pa.Array) -> list[Any]:
    type = array.type
    counts = ticks(array).to_pylist()
    if _types.is_timestamp(type):
        zone = _zone_of(type)
        epoch = datetime(1970, 1, 1, tzinfo=UTC if zone else None)

        def moment(count: int) -> datetime:
            whole = epoch + timedelta(microseconds=count // 1000)
            return NanoDatetime.of(whole.astimezone(zone) if zone else whole, count % 1000)

        return [None if count is None else moment(count) for count in counts]
    coarse = array.cast(
        pa.time64("us") if _types.is_time(type) else pa.duration("us"), safe=False
    ).to_pylist()
    return [array[at] if count and count % 1000 else coarse[at] for at, count in enumerate(counts)]
