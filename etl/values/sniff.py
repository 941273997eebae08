"""Types for columns of text in standard spelling, given only where no value is harmed."""

from __future__ import annotations

import re
from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace

import pyarrow as pa
import pyarrow.compute as pc

from etl.values import numerals, observe
from etl.values.arrays import all_match, all_null, bounds, join, ticks
from etl.values.convert import DATE, NUMBER, SPECIAL, STAMP, TIME, ZONE, Coercion
from etl.values.pictures import pictures
from etl.values.shape import NULL, TEXT, Shape

Sniffed = tuple[Shape, "pa.Array | None"]
_NOT_TYPED: Sniffed = (TEXT, None)
_YEAR_ONE_DAYS = -719_162
_NANOSECOND_MICROS = range(-9_214_560_000_000_000, 9_214_646_400_000_000)  # the years 1678 to 2261


def sniff(texts: pa.Array, *, measure: bool = True) -> Sniffed:
    """The column's shape and, where that came at no cost, its typed values.

    Counting the digits of floats is the slow part; it is skipped without `measure`.
    """
    if texts.null_count == len(texts):
        return NULL, None
    kind = kind_of(first_value(texts))
    if kind is not None:
        with suppress(pa.ArrowInvalid):
            return _READERS[kind](texts, measure)
    return _NOT_TYPED


def first_value(texts: pa.Array) -> str:
    """The first text that is not null. There must be one."""
    return str(texts[0].as_py() or texts[pc.index(texts.is_valid(), True).as_py()].as_py())


def kind_of(text: str) -> str | None:
    """Which family of typed text one value belongs to, if any."""
    match = _KINDS.fullmatch(text)
    return match.lastgroup if match else None


def looks_typed(text: str) -> bool:
    """Whether one value is a number, date, time or boolean in any spelling, rather than a word."""
    return kind_of(text) is not None or _DIGITS_AND_MARKS.fullmatch(text) is not None


def is_null_word(text: str) -> bool:
    """Whether people write this for a missing value."""
    return _NULL_WORD.fullmatch(text.strip()) is not None


def cast(texts: pa.Array, type: pa.DataType, coercion: Coercion) -> pa.Array | None:
    """The whole column as `type`. None if a value does not fit, or needs to be looked at by itself."""
    if texts.null_count == len(texts):
        return all_null(len(texts), type)
    if type == pa.float64():
        floats = numerals.to_floats(texts)
        if floats is None:
            return None
        may_round = coercion is Coercion.ASKED and not pc.is_inf(floats).true_count
        return floats if may_round or numerals.survive_doubles(texts, floats) else None
    if pa.types.is_decimal(type):
        return _decimals(texts, type)
    shape, typed = sniff(texts, measure=False)
    if typed is None or typed.type == type:
        return typed
    if (shape.int64 and pa.types.is_integer(type)) or _differ_in_unit(typed.type, type):
        with suppress(pa.ArrowInvalid):
            return None if shape.distant else typed.cast(type)
    return None


def _differ_in_unit(found: pa.DataType, wanted: pa.DataType) -> bool:
    return bool(found.id == wanted.id and getattr(found, "tz", None) == getattr(wanted, "tz", None))


def _decimals(texts: pa.Array, type: pa.DataType) -> pa.Array | None:
    decimals = numerals.to_decimals(texts, type)
    if decimals is None or numerals.have_scale(texts, type):
        return decimals
    # The cast drops zeros at the end, and lets a value of very many digits wrap round.
    size = observe.of_numerals(texts)
    return decimals if size.scale <= type.scale and size.digits <= type.precision - type.scale else None


def _numbers(texts: pa.Array, measure: bool) -> Sniffed:
    integers = numerals.to_integers(texts)
    if integers is not None:
        return observe.of_integers(*bounds(integers)), integers
    floats = numerals.to_floats(texts)
    if floats is None:
        return _NOT_TYPED
    if not numerals.survive_doubles(texts, floats):
        return observe.of_numerals(texts), None
    shape = observe.of_numerals(texts) if measure else Shape("numbers", digits=1)
    return replace(shape, double=True), floats


def _booleans(texts: pa.Array, measure: bool) -> Sniffed:
    if pc.min(pc.binary_length(texts)).as_py() < 4:  # Arrow's cast also takes 0 and 1
        return _NOT_TYPED
    return Shape("booleans"), texts.cast(pa.bool_())


def _dates(texts: pa.Array, measure: bool) -> Sniffed:
    dates = texts.cast(pa.date32())
    if pc.min(ticks(dates)).as_py() < _YEAR_ONE_DAYS:
        return _NOT_TYPED
    return Shape("dates"), dates


def _stamps(texts: pa.Array, zone: str | None) -> Sniffed:
    shortest, longest = bounds(pc.binary_length(texts))
    # Arrow's cast also takes a bare date or hour, which are never 19 characters long without a zone.
    if zone or (shortest, longest) != (19, 19):
        forms = pictures(texts).dictionary
        if not all_match(forms, STAMP + (ZONE if zone else "")):
            return _NOT_TYPED
        if pc.match_substring(forms, ".9999999").true_count:
            return _fine_stamps(texts, zone)
    return _of_stamps(texts.cast(pa.timestamp("us", zone)))


def _fine_stamps(texts: pa.Array, zone: str | None) -> Sniffed:
    """Timestamps with more than six decimals. They need nanoseconds unless the last ones are all zeros."""
    try:
        stamps = texts.cast(pa.timestamp("ns", zone))
    except pa.ArrowInvalid:
        coarse = pc.replace_substring_regex(texts, r"(\.[0-9]{6})[0-9]+", r"\1").cast(
            pa.timestamp("us", zone)
        )
    else:
        coarse = stamps.cast(pa.timestamp("us", zone), safe=False)
    shape, _ = _of_stamps(coarse)
    if shape is TEXT:
        return _NOT_TYPED
    if not pc.match_substring_regex(texts, r"\.[0-9]{6}0*[1-9]").true_count:
        return shape, coarse
    return replace(shape, nanos=True), None if shape.distant else stamps


def _of_stamps(stamps: pa.Array) -> Sniffed:
    low, high = bounds(ticks(stamps))
    if low < _YEAR_ONE_DAYS * 86_400 * 10**6:
        return _NOT_TYPED
    distant = low not in _NANOSECOND_MICROS or high not in _NANOSECOND_MICROS
    return Shape("zoned timestamps" if stamps.type.tz else "timestamps", distant=distant), stamps


def _times(texts: pa.Array, measure: bool) -> Sniffed:
    if not all_match(pictures(texts).dictionary, TIME):
        return _NOT_TYPED
    shape, stamps = _stamps(join("1970-01-01T", texts), None)
    assert stamps is not None
    return Shape("times", nanos=shape.nanos), stamps.view(pa.time64(stamps.type.unit))


_KINDS = re.compile(
    f"(?P<number>{NUMBER}|{SPECIAL})|(?P<boolean>(?ai:true|false))|(?P<date>{DATE})"
    f"|(?P<stamp>{STAMP})|(?P<zoned>{STAMP}{ZONE})|(?P<time>{TIME})"
)
_DIGITS_AND_MARKS = re.compile(r"[-+(−－]?\d[-\d.,．，:/ '’\u00a0\u202f]*\)?")
_NULL_WORD = re.compile(
    r"n[/.]?[ad]\.?|null|\(null\)|none|nil|nan|nat|missing|unknown|undefined|\\N|#[A-Z/0]+[!?]?|[-.?_*–—]*",
    re.IGNORECASE,
)
_READERS: dict[str, Callable[[pa.Array, bool], Sniffed]] = {
    "number": _numbers,
    "boolean": _booleans,
    "date": _dates,
    "stamp": lambda texts, _: _stamps(texts, None),
    "zoned": lambda texts, _: _stamps(texts, "UTC"),
    "time": _times,
}
