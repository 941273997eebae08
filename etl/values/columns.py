"""Columns of Python values, and the Arrow arrays that hold them with nothing lost."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from contextlib import suppress
from datetime import UTC, date, datetime, time, timedelta
from decimal import Decimal
from itertools import accumulate, chain, repeat
from operator import attrgetter, countOf, is_, itemgetter
from typing import Any, TypeAlias
from uuid import UUID

import pyarrow as pa
import pyarrow.compute as pc

from etl.values import to_python
from etl.values.arrays import made_of
from etl.values.scalars import Row
from etl.values.shape import MAX_DIGITS, MAX_OBJECT_KEYS, check_width

# An Arrow array, or else the values themselves, where no one Arrow type would give them back as they are.
Column: TypeAlias = "pa.Array | list[Any]"

_SIMPLE = {str: pa.string(), int: pa.int64(), float: pa.float64(), bool: pa.bool_(), date: pa.date32()}
_SIMPLE |= {bytes: pa.binary()}
LONGEST_DURATION = timedelta(microseconds=2**63 - 1)
_SAMPLED_VALUES = 200
_MAX_DEPTH = 8  # each level is a few calls for the whole batch, which deeper values seldom repay


def columns_of(rows: list[Row]) -> dict[str, list[Any]]:
    """Rows turned into columns, in the order in which their names first occur. A missing value is null."""
    if rows and countOf(map(len, rows), len(rows[0])) == len(rows):
        with suppress(KeyError):
            return {name: list(map(itemgetter(name), rows)) for name in rows[0]}
    names = dict.fromkeys(chain.from_iterable(rows))
    check_width(len(names))
    return {name: list(map(dict.get, rows, repeat(name))) for name in names}


def column_of(values: list[Any]) -> Column:
    """An array if it would give back each value as it is: the same kind, keys, scale and zone."""
    try:
        return _array(values, 0)
    except (_Lossy, OverflowError, UnicodeEncodeError, pa.ArrowInvalid):
        return column_of(without_nans(values)) if _has_missing_nans(values) else values


def _has_missing_nans(values: list[Any]) -> bool:
    """Whether NaN stands among values that are not numbers, which is how pandas marks a missing one."""
    kinds = set(map(type, values)) - {type(None)}
    if float not in kinds or len(kinds) == 1 or int in kinds or Decimal in kinds:
        return False
    return all(each != each for each in values if type(each) is float)


def without_nans(column: Column) -> Column:
    """The column with null for each NaN."""
    if isinstance(column, list):
        if float not in set(map(type, column)):
            return column
        return [None if type(each) is float and each != each else each for each in column]
    if pa.types.is_floating(column.type):
        return pc.if_else(pc.is_nan(column), pa.scalar(None, column.type), column)
    return column


def numerals_of(numbers: list[Any]) -> pa.Array:
    """Python's own text for each number. Nulls stay null."""
    texts = pa.array(list(map(str, numbers)), pa.string())
    nulls = pc.equal(texts, "None")
    return texts if not nulls.true_count else _spread(texts.filter(pc.invert(nulls)), nulls)


def values_of(column: Column) -> list[Any]:
    """The column as Python values."""
    return column if isinstance(column, list) else to_python.values(column)


def take(column: Column, rows: Sequence[int]) -> Column:
    """The values at these positions."""
    if isinstance(column, list):
        return [column[row] for row in rows]
    return column.take(pa.array(rows, pa.int64()))


class _Lossy(Exception):
    pass


def _array(values: list[Any], depth: int) -> pa.Array:
    kinds = _kinds_of(values)
    has_nulls = type(None) in kinds
    kinds.discard(type(None))
    if not kinds:
        return pa.nulls(len(values))
    kind = kinds.pop()
    if not kinds and kind in _SIMPLE:
        return pa.array(values, _SIMPLE[kind])
    if kinds or kind not in _COMPOSITE or depth > _MAX_DEPTH:
        raise _Lossy
    if not has_nulls:
        return _COMPOSITE[kind](values, depth)
    present = _COMPOSITE[kind]([each for each in values if each is not None], depth)
    return _spread(present, pa.array(list(map(is_, values, repeat(None))), pa.bool_()))


def _kinds_of(values: list[Any]) -> set[type]:
    kinds = list(map(type, values))
    return set(kinds[:1] if kinds == kinds[:1] * len(kinds) else kinds)  # To compare is quicker than to hash.


def _spread(present: pa.Array, nulls: pa.Array) -> pa.Array:
    """Put nulls between the values."""
    positions = pc.cumulative_sum(pc.invert(nulls).cast(pa.int32()), start=-1)
    return present.take(pc.if_else(nulls, pa.scalar(None, pa.int32()), positions))


def _timestamps(values: list[datetime], depth: int) -> pa.Array:
    zone = values[0].tzinfo
    is_plain = zone in (None, UTC) or getattr(zone, "key", None) in ("UTC", "Etc/UTC")
    if not is_plain or countOf(map(attrgetter("tzinfo"), values), zone) < len(values):
        raise _Lossy
    return pa.array(values, pa.timestamp("us", zone and "UTC"))


def _times(values: list[time], depth: int) -> pa.Array:
    if countOf(map(attrgetter("tzinfo"), values), None) < len(values):
        raise _Lossy
    return pa.array(values, pa.time64("us"))


def _durations(values: list[timedelta], depth: int) -> pa.Array:
    if max(max(values), -min(values)) > LONGEST_DURATION:
        raise _Lossy
    return pa.array(values, pa.duration("us"))


def _uuids(values: list[UUID], depth: int) -> pa.Array:
    stored = b"".join(map(int.to_bytes, map(attrgetter("int"), values), repeat(16)))
    return pa.Array.from_buffers(pa.uuid(), len(values), [None, pa.py_buffer(stored)])


def _decimals(values: list[Decimal], depth: int) -> pa.Array:
    if not all(map(values[0].same_quantum, values[:_SAMPLED_VALUES])):
        raise _Lossy
    texts = numerals_of(values)
    if not made_of(texts, b"-.0123456789") or pc.max(pc.binary_length(texts)).as_py() > MAX_DIGITS:
        raise _Lossy
    decimals = texts.cast(pa.decimal128(MAX_DIGITS, -int(values[0].as_tuple().exponent)))
    if not decimals.cast(pa.string()).equals(texts):
        raise _Lossy
    return decimals


def _lists(values: list[list[Any]], depth: int) -> pa.Array:
    offsets = pa.array(list(accumulate(map(len, values), initial=0)), pa.int32())
    return pa.ListArray.from_arrays(offsets, _array(list(chain.from_iterable(values)), depth + 1))


def _structs(values: list[Row], depth: int) -> pa.Array:
    names = tuple(values[0])
    if not 0 < len(names) <= MAX_OBJECT_KEYS or countOf(map(tuple, values), names) < len(values):
        raise _Lossy
    if set(map(type, names)) != {str}:
        raise _Lossy
    children = [_array(list(map(itemgetter(name), values)), depth + 1) for name in names]
    return pa.StructArray.from_arrays(children, names)


_COMPOSITE: dict[type, Callable[[list[Any], int], pa.Array]] = {
    datetime: _timestamps,
    time: _times,
    timedelta: _durations,
    UUID: _uuids,
    Decimal: _decimals,
    list: _lists,
    dict: _structs,
}
