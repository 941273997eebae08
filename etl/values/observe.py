"""The shape of Python values, and of the Arrow columns that parsed JSON becomes."""

from __future__ import annotations

from dataclasses import replace
from datetime import date, datetime, time, timedelta
from decimal import Decimal
from functools import reduce
from itertools import chain, compress, repeat
from operator import attrgetter, is_, is_not
from typing import Any
from uuid import UUID

import pyarrow as pa
import pyarrow.compute as pc

from etl.values import render
from etl.values.arrays import FEW_VALUES, bounds, has_any, int32, list_items, made_of
from etl.values.columns import LONGEST_DURATION, Column, columns_of, numerals_of
from etl.values.scalars import NanoDatetime
from etl.values.shape import (
    MAP,
    MAX_DEPTH,
    MAX_OBJECT_KEYS,
    NANS,
    NULL,
    SAFE_INTEGER,
    TEXT,
    Shape,
    bounded,
    merge,
    mixed,
    of_type,
)

_SIMPLE = {
    str: TEXT,
    bool: Shape("booleans"),
    bytes: Shape("bytes"),
    date: Shape("dates"),
    UUID: Shape("UUIDs"),
}
_SCIENTIFIC = r"^-?[1-9][0-9.]*[eE][-+]?[0-9]{1,4}$"
_DENSE_SHARE = 4  # Objects are dense if they have one in so many of all their keys.
NANOSECOND_YEARS = range(1678, 2262)


def of_column(column: Column, *, measure: bool = True) -> Shape:
    """Without `measure`, the digits of floats are not counted."""
    return (
        of_values(column, measure=measure) if isinstance(column, list) else of_array(column, measure=measure)
    )


def of_values(values: list[Any], depth: int = 0, *, measure: bool = True) -> Shape:
    kinds = list(map(type, values))
    distinct, shape = dict.fromkeys(kinds), NULL
    for kind in distinct:
        if kind is not type(None):
            own = values if len(distinct) == 1 else list(compress(values, map(is_, kinds, repeat(kind))))
            shape = merge(shape, _of_kind(own, kind, depth, measure))
    return shape


def _of_kind(values: list[Any], kind: type, depth: int, measure: bool) -> Shape:
    if kind in _SIMPLE:
        return _SIMPLE[kind]
    if kind is int:
        return of_integers(min(values), max(values))
    if kind is float:
        return of_array(pa.array(values, pa.float64()), measure=measure)
    if kind is Decimal:
        return of_numerals(numerals_of(values)) if len(values) > FEW_VALUES else of_decimals(values)
    if kind in (datetime, NanoDatetime):
        zoned = set(map(is_not, map(datetime.utcoffset, values), repeat(None)))
        distant = any(year not in NANOSECOND_YEARS for year in set(map(attrgetter("year"), values)))
        shapes = (Shape("zoned timestamps" if each else "timestamps") for each in sorted(zoned))
        return replace(reduce(merge, shapes), nanos=kind is NanoDatetime, distant=distant)
    if kind is time:
        return (
            mixed("Parquet's times have no zone") if any(each.tzinfo for each in values) else Shape("times")
        )
    if kind is timedelta:
        too_long = max(map(abs, values)) > LONGEST_DURATION
        return mixed("a duration is too long for Parquet") if too_long else Shape("durations")
    if issubclass(kind, pa.Scalar):
        return reduce(merge, (_of_scalar(type) for type in {each.type for each in values}))
    if depth >= MAX_DEPTH:
        return mixed(f"it is nested more than {MAX_DEPTH} levels deep")
    if kind is list:
        return Shape("lists", item=of_values(list(chain.from_iterable(values)), depth + 1, measure=measure))
    names = set().union(*values)
    if len(names) > MAX_OBJECT_KEYS:
        return MAP
    fields: dict[str, list[Any]] = {}
    if len(names) * len(values) <= _DENSE_SHARE * sum(map(len, values)):
        fields = columns_of(values)
    else:
        for name, value in chain.from_iterable(map(dict.items, values)):
            fields.setdefault(name, []).append(value)
    inner = {name: of_values(each, depth + 1, measure=measure) for name, each in fields.items()}
    return bounded(Shape("objects", fields=inner))


def _of_scalar(type: pa.DataType) -> Shape:
    if not pa.types.is_temporal(type) or pa.types.is_interval(type):
        return mixed(f"it holds Arrow scalars of type {type}")
    return replace(of_type(type), distant=pa.types.is_timestamp(type) and type.unit != "ns")


def of_integers(low: int, high: int) -> Shape:
    largest = max(-low, high)
    return Shape(
        "numbers",
        digits=Decimal(largest).adjusted() + 1,
        int64=low >= -(2**63) and high < 2**63,
        double=largest <= SAFE_INTEGER,
    )


def of_decimals(values: list[Decimal]) -> Shape:
    finite = [each for each in values if each.is_finite()]
    return Shape(
        "numbers",
        digits=max((max(each.adjusted() + 1, 1) for each in finite), default=0),
        scale=max((max(-int(each.as_tuple().exponent), 0) for each in finite), default=0),
        special=len(finite) < len(values),
    )


def of_numerals(texts: pa.Array) -> Shape:
    """The digits of numbers that are written as text."""
    if made_of(texts, b"-.0123456789"):
        return _of_digits(texts)
    scientific = pc.match_substring_regex(texts, _SCIENTIFIC)
    halves = pc.split_pattern(pc.ascii_lower(texts.filter(scientific)), "e").values
    shape = _of_digits(halves[::2], pc.ascii_ltrim(halves[1::2], "+").cast(pa.int32()))
    texts = texts.filter(pc.invert(scientific))
    odd = pc.match_substring_regex(texts, "[eEnN]")
    if odd.true_count:
        shape = merge(shape, of_decimals(list(map(Decimal, texts.filter(odd).to_pylist()))))
    return merge(shape, _of_digits(texts.filter(pc.invert(odd))))


def _of_digits(texts: pa.Array, exponents: pa.Array | None = None) -> Shape:
    if texts.null_count == len(texts):
        return NULL
    unsigned = pc.ascii_ltrim(texts, "-") if has_any(texts, b"-") else texts
    lengths, points = pc.binary_length(unsigned), pc.find_substring(unsigned, ".")
    before = pc.if_else(pc.less(points, int32(0)), lengths, points)
    after = pc.max_element_wise(pc.subtract(lengths, before), int32(1), skip_nulls=False)  # with the point
    if exponents is not None:
        before, after = pc.add(before, exponents), pc.subtract(after, exponents)
    return Shape("numbers", digits=max(pc.max(before).as_py(), 1), scale=max(pc.max(after).as_py() - 1, 0))


def of_array(array: pa.Array, *, measure: bool = True) -> Shape:
    """The shape of a column that was made from JSON or from Python values."""
    type = array.type
    if array.null_count == len(array):
        return NULL
    if pa.types.is_integer(type):
        return of_integers(*bounds(array))
    if pa.types.is_decimal(type):
        return replace(of_decimals(list(bounds(array))), scale=type.scale)
    if pa.types.is_timestamp(type):
        distant = any(each.year not in NANOSECOND_YEARS for each in bounds(array))
        return replace(of_type(type), declared=None, distant=distant)
    if pa.types.is_floating(type) and pc.all(pc.is_nan(array)).as_py():
        return NANS
    if pa.types.is_floating(type) and not measure:
        return Shape("numbers", digits=1, double=True, unmeasured=True)
    if pa.types.is_floating(type):
        shape = of_numerals(render.text(array))
        return replace(shape, double=True, digits=max(shape.digits, 1))
    if pa.types.is_list(type):
        return Shape("lists", item=of_array(list_items(array), measure=measure))
    if pa.types.is_struct(type):
        inner = (of_array(each, measure=measure) for each in array.flatten())
        return bounded(Shape("objects", fields=dict(zip(type.names, inner, strict=True))))
    return replace(of_type(type), declared=None)
