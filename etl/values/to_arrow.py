"""Columns of a given type, from Python values or other columns. What does not fit raises ConversionError.

`pa.array` and `cast` truncate, drop keys and guess, so they only see values known to fit.
"""

from __future__ import annotations

import builtins
from collections.abc import Callable, Iterator
from contextlib import suppress
from datetime import UTC, date, datetime
from decimal import Decimal
from itertools import accumulate, chain, repeat
from operator import is_
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc

from etl.units import excerpt
from etl.values import exact_json, observe, render, sniff, to_python
from etl.values.arrays import FEW_VALUES, all_null, decoded
from etl.values.columns import Column, numerals_of, without_nans
from etl.values.convert import Coercion, converter, tick_count
from etl.values.names import type_name
from etl.values.scalars import HALF_A_PAIR, ConversionError, plain
from etl.values.shape import NULL, Shape, arrow_type, of_type

_types = pa.types
_NONE = type(None)
_NATIVE: list[tuple[pa.DataType, set[Any]]] = [
    (pa.string(), {str}),
    (pa.int64(), {int}),
    (pa.float64(), {float, int}),
    (pa.bool_(), {bool}),
    (pa.date32(), {date}),
]


def to_type(
    column: Column, type: pa.DataType, coercion: Coercion = Coercion.VALUES, seen: Shape | None = None
) -> pa.Array:
    """A column of plain values, or an array, as an array of this type.

    In values from Python or JSON, NaN may stand for a missing text or date. For those, give the shape that
    the column has been `seen` to have, since numbers that no numeric type holds are text too.
    """
    if seen and of_type(type).kind != "numbers" and (seen.kind != "numbers" or seen.only_nan):
        column = without_nans(column)
    if isinstance(column, list):
        return build(column, type, coercion, seen)
    return conform(column, type, coercion, seen)


def by_kind(column: Column, convert: Callable[[pa.Array], pa.Array]) -> pa.Array:
    """Apply `convert` to an array for each kind of value apart, and put the results back in their order."""
    if not isinstance(column, list):
        return convert(column)
    groups = list(kinds_apart([column]))
    results = [decoded(convert(array)) for _, (array,) in groups]
    order = pa.array(chain.from_iterable(rows for rows, _ in groups), pa.int64())
    return pa.concat_arrays(results).take(pc.sort_indices(order))


def kinds_apart(columns: list[Column]) -> Iterator[tuple[list[int], list[pa.Array]]]:
    """The rows in groups within which each column has one kind of value, and so is an array."""
    lists = [plain(each) if isinstance(each, list) else to_python.values(each) for each in columns]
    groups: dict[tuple[Any, ...], list[int]] = {}
    for row, values in enumerate(zip(*lists, strict=True)):
        kinds = tuple((type(value), bool(getattr(value, "tzinfo", None))) for value in values)
        groups.setdefault(kinds, []).append(row)
    for rows in groups.values():
        parts = [[values[row] for row in rows] for values in lists]
        shapes = map(observe.of_values, parts)
        yield (
            rows,
            [to_type(part, arrow_type(seen), seen=seen) for part, seen in zip(parts, shapes, strict=True)],
        )


def build(
    values: list[Any], type: pa.DataType, coercion: Coercion = Coercion.VALUES, seen: Shape | None = None
) -> pa.Array:
    kinds = set(map(builtins.type, values)) - {_NONE}
    if not kinds:
        return all_null(len(values), type)
    if _types.is_nested(type):
        if str in kinds and coercion >= Coercion.FIELDS:
            values = [
                (exact_json.loads(each, used=lambda value: value) if each else None)
                if isinstance(each, str)
                else each
                for each in values
            ]
        return (
            _structs(values, type, seen) if _types.is_struct(type) else _lists(values, type, coercion, seen)
        )
    try:
        with suppress(ArithmeticError, TypeError, ValueError):
            if (whole := _at_once(values, kinds, type, coercion)) is not None:
                return whole
        converted = list(map(converter(type, coercion), values))
        if _types.is_temporal(type):
            counts = [None if each is None else tick_count(each, type) for each in converted]
            return pa.array(counts, pa.int32() if type.bit_width == 32 else pa.int64()).view(type)
        if isinstance(type, pa.BaseExtensionType):
            stored = [getattr(each, "bytes", each) for each in converted]
            return pa.ExtensionArray.from_storage(type, pa.array(stored, type.storage_type))
        return (
            pa.array(converted, pa.float64()).cast(type)
            if _types.is_floating(type)
            else pa.array(converted, type)
        )
    except UnicodeEncodeError:
        raise ConversionError(HALF_A_PAIR) from None


def _at_once(values: list[Any], kinds: set[Any], type: pa.DataType, coercion: Coercion) -> pa.Array | None:
    """Values that need no conversion one by one. If one does not fit, this gives None or raises."""
    if kinds <= next((each for known, each in _NATIVE if known == type), set()):
        return pa.array(values, type)  # It refuses an integer that a double would round.
    if _types.is_decimal(type) and kinds <= {Decimal, int, float} and len(values) > FEW_VALUES:
        return sniff.cast(numerals_of(values), type, coercion)
    if kinds == {datetime} and _types.is_timestamp(type) and type.unit == "us":
        epoch = datetime(1970, 1, 1, tzinfo=UTC if type.tz else None)
        return pa.array([each and each - epoch for each in values], pa.duration("us")).view(type)
    return None


def _expect(values: list[Any], kind: Any, type: pa.DataType) -> pa.Array:
    """Check that all values are of one kind, and give the mask of the nulls."""
    for value in () if {kind, _NONE}.issuperset(map(builtins.type, values)) else values:
        if value is not None and not isinstance(value, kind):
            raise ConversionError(f"{excerpt(exact_json.text(value))} does not fit {type_name(type)}")
    return pa.array(list(map(is_, values, repeat(None))), pa.bool_())


def _structs(values: list[Any], type: pa.DataType, seen: Shape | None) -> pa.Array:
    nulls = _expect(values, dict, type)
    records = [each or {} for each in values]
    if extra := set().union(*records) - set(type.names):
        raise ConversionError(f"the key {min(extra)!r} is not in {type_name(type)}")
    children = []
    for each in type:
        inner = seen and seen.fields.get(each.name, NULL)
        children.append(to_type(list(map(dict.get, records, repeat(each.name))), each.type, seen=inner))
    return pa.StructArray.from_arrays(children, fields=list(type), mask=nulls)


def _lists(values: list[Any], type: pa.DataType, coercion: Coercion, seen: Shape | None) -> pa.Array:
    if _types.is_map(type):
        values = [list(each.items()) if isinstance(each, dict) else each for each in values]
    nulls = _expect(values, list, type)
    offsets = pa.array(accumulate((len(each or ()) for each in values), initial=0), pa.int32())
    items = list(chain.from_iterable(filter(None, values)))
    try:
        if _types.is_map(type):
            keys = build([key for key, _ in items], type.key_type, Coercion.FIELDS)
            entries = to_type([item for _, item in items], type.item_type, seen=seen and NULL)
            return pa.MapArray.from_arrays(offsets, keys, entries, type=type, mask=nulls)
        # Arrow's cast cuts a child of the null type short, so only fixed-size lists are left to it.
        varying = pa.list_(type.value_field)
        # Even in a CSV field the items are JSON, and have kinds of their own.
        coercion = coercion if coercion is Coercion.ASKED else Coercion.VALUES
        built = to_type(items, type.value_type, coercion, seen and (seen.item or NULL))
        lists = pa.ListArray.from_arrays(offsets, built, varying, mask=nulls)
        return lists if varying == type else lists.cast(type)
    except ConversionError:
        raise
    except (ValueError, TypeError):
        raise ConversionError(f"{excerpt(values[0])} does not fit {type_name(type)}") from None


def conform(
    array: pa.Array, type: pa.DataType, coercion: Coercion = Coercion.VALUES, seen: Shape | None = None
) -> pa.Array:
    if array.type == type:
        return array
    if array.null_count == len(array):
        return all_null(len(array), type)
    if _types.is_string(type) and not _types.is_union(array.type):
        return render.text(array)
    if (
        _types.is_primitive(type)
        and _types.is_primitive(array.type)
        and of_type(type).kind == of_type(array.type).kind
    ):
        with suppress(pa.ArrowInvalid, pa.ArrowNotImplementedError):
            cast = array.cast(type)
            if pc.all(pc.equal(cast.cast(array.type), array)).as_py():
                return cast
    return build(to_python.values(array), type, coercion, seen)
