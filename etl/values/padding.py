"""`format` for a whole column, as far as Arrow can pad text and count digits."""

from __future__ import annotations

import re
from datetime import UTC
from typing import NamedTuple

import pyarrow as pa
import pyarrow.compute as pc

from etl.values import render, time_patterns
from etl.values.arrays import UNITS_PER_SECOND, bounds, int32, longest_bytes, ticks
from etl.values.pictures import translate
from etl.values.sniff import sniff

_SPEC = re.compile(
    r"(?:([^\ud800-\udfff])?([<>^]))?(\+)?(0(?=\d))?([1-9]\d*)?(,)?(?:\.(\d|1[0-2])f|([sd]))?", re.DOTALL
)
_PADS = {"<": pc.utf8_rpad, ">": pc.utf8_lpad, "^": pc.utf8_center}
_EXACT_UNITS = 1e12  # Below this, scaling a float moves it by far less than a hundredth of a unit.
_PLAIN_PLACES = 6  # Arrow gives a decimal an exponent if its first digit comes later.
_TIME_CODES = re.compile(rf"(?:%[{time_patterns.DATE_CODES}HIpMSf]|[ -$&-~])+")
_USUAL_DAYS = range(-354_285, 2_932_897)  # the years 1000 to 9999
_T_AS_SPACE = bytes.maketrans(b"T", b" ")
_types = pa.types


class _Digits(NamedTuple):
    """Numbers as text, with no mark between their thousands."""

    texts: pa.Array
    doubtful: pa.Array | None = None  # those that Python must decide on


class Padding(NamedTuple):
    """A format spec that has only a fill, a side, a plus, a width, a thousands mark and decimals."""

    fill: str | None
    side: str | None
    plus: str
    zeros: bool
    width: int
    thousands: str
    places: int | None
    letter: str | None

    @classmethod
    def parse(cls, spec: str) -> Padding | None:
        match = _SPEC.fullmatch(spec)
        if match is None:
            return None
        fill, side, plus, zeros, width, thousands, places, letter = match.groups()
        if zeros and (side or thousands):
            return None
        decimals = None if places is None else int(places)
        return cls(fill, side, plus or "", bool(zeros), int(width or 0), thousands or "", decimals, letter)

    def apply(self, column: pa.Array) -> pa.Array | None:
        """Nulls stay null. None if the spec does not suit the column's type."""
        is_text = _types.is_string(column.type) or _types.is_temporal(column.type)
        texts = self._text(column) if is_text else self._number(column)
        if texts is None or not self.width:
            return texts
        if self.zeros:
            return pc.utf8_zero_fill(texts, self.width)
        return _PADS[self.side or ("<" if is_text else ">")](texts, self.width, self.fill or " ")

    def _text(self, column: pa.Array) -> pa.Array | None:
        if self.plus or self.zeros or self.thousands or self.places is not None or self.letter == "d":
            return None
        if _types.is_string(column.type):
            return column
        if not _is_usual_moment(column):
            return None
        texts = translate(render.text(column), _T_AS_SPACE)
        return pc.replace_substring(texts, "Z", "+00:00") if getattr(column.type, "tz", None) else texts

    def _number(self, column: pa.Array) -> pa.Array | None:
        digits = self._digits(column)
        if digits is None:
            return None
        texts, doubtful = digits
        if self.thousands:
            texts = _grouped(texts, self.thousands, self.places + 1 if self.places else 0)
        if self.plus:
            texts = pc.if_else(pc.starts_with(texts, "-"), texts, pc.binary_replace_slice(texts, 0, 0, "+"))
        if doubtful is None or not doubtful.true_count:
            return texts
        spec = self.plus + self.thousands + ("" if self.places is None else f".{self.places}f")
        others = [format(each, spec) for each in column.filter(doubtful).to_pylist()]
        return pc.replace_with_mask(texts, doubtful.fill_null(False), pa.array(others, pa.string()))

    def _digits(self, column: pa.Array) -> _Digits | None:
        type = column.type
        if _types.is_integer(type) and self.places is None and self.letter != "s":
            return _Digits(column.cast(pa.string()))
        if self.letter or (self.thousands and self.places is None):
            return None
        if type == pa.float64():
            return _shortest(column) if self.places is None else _fixed(column, self.places)
        if (
            _types.is_decimal128(type)
            and 0 <= type.scale <= _PLAIN_PLACES
            and self.places in (None, type.scale)
        ):
            return _Digits(column.cast(pa.string()))
        return None


def is_time_pattern(spec: str) -> bool:
    """Whether `strftime` can take it."""
    return _TIME_CODES.fullmatch(spec) is not None


def strftime(column: pa.Array, pattern: str) -> pa.Array | None:
    """Nulls stay null. None unless the column has dates, or times in UTC or no zone, or their ISO text."""
    if _types.is_string(column.type):
        typed = sniff(column, measure=False)[1]
        if typed is None or (getattr(typed.type, "tz", None) and pc.ends_with(column, "Z").false_count):
            return None
        column = typed
    return time_patterns.written(column, pattern, UTC) if _is_usual_moment(column) else None


def _is_usual_moment(column: pa.Array) -> bool:
    """C libraries differ on how to write a year before 1000."""
    type = column.type
    if not (type == pa.date32() or (_types.is_timestamp(type) and type.tz in (None, "UTC"))):
        return False
    per_day = 1 if type == pa.date32() else 86_400 * UNITS_PER_SECOND[type.unit]
    return all(tick is not None and tick // per_day in _USUAL_DAYS for tick in bounds(ticks(column)))


def _shortest(floats: pa.Array) -> _Digits:
    """Python has its own spelling for the values that take an exponent or are not finite."""
    size = pc.abs(floats)
    plain = pc.or_(pc.and_(pc.greater_equal(size, 1e-4), pc.less(size, 1e15)), pc.equal(size, 0.0))
    return _Digits(render.text(floats), pc.invert(plain))


def _fixed(floats: pa.Array, places: int) -> _Digits:
    """Python decides on the values next to a half, and on those that are huge, not finite, or round to -0."""
    scaled = pc.multiply(floats, 10.0**places)
    units = pc.round(scaled)
    clear = pc.and_(pc.less(pc.abs(pc.subtract(scaled, units)), 0.49), pc.less(pc.abs(units), _EXACT_UNITS))
    if places > _PLAIN_PLACES:
        clear = pc.and_(clear, pc.greater_equal(pc.abs(units), 10.0 ** (places - _PLAIN_PLACES)))
    elif (bounds(floats)[0] or 0) <= 0:
        clear = pc.and_not(clear, pc.and_(pc.equal(units, 0), pc.less(floats.view(pa.int64()), 0)))
    if clear.false_count:
        units = pc.if_else(clear, units, 0.0)
    texts = units.cast(pa.int64()).cast(pa.decimal128(19)).view(pa.decimal128(19, places)).cast(pa.string())
    return _Digits(texts, pc.invert(clear))


def _grouped(texts: pa.Array, mark: str, tail: int) -> pa.Array:
    """With the mark between the thousands. Each text ends in `tail` bytes of point and decimals."""
    lengths = pc.subtract(pc.binary_length(texts), pc.starts_with(texts, "-").cast(pa.int32()))
    for end in reversed(range(tail + 3, longest_bytes(texts), 3)):
        marked = pc.binary_replace_slice(texts, -end, -end, mark)
        texts = pc.if_else(pc.greater(lengths, int32(end)), marked, texts)
    return texts
