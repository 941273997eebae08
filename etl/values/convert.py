"""One value into one type: exactly, or not at all."""

from __future__ import annotations

import binascii
import math
import re
import struct
from base64 import b64decode
from collections.abc import Callable
from datetime import UTC, date, datetime, time, timedelta
from decimal import Context, Decimal, Inexact, InvalidOperation
from enum import IntEnum
from functools import cache
from typing import Any
from uuid import UUID

import pyarrow as pa

from etl.units import excerpt
from etl.values import exact_json
from etl.values.arrays import UNITS_PER_SECOND
from etl.values.names import type_name
from etl.values.scalars import ConversionError, NanoDatetime
from etl.values.shape import SAFE_INTEGER

_types = pa.types


class Coercion(IntEnum):
    """How much text may be read as something else."""

    VALUES = 0  # only as the types that JSON has no form for, such as dates
    FIELDS = 1  # also as numbers and booleans, where no value is harmed: `7`, but not `007`
    ASKED = 2  # the user named the type: `007` is 7, `yes` is true, and a float may round


NUMBER = r"-?(?:(?:0|[1-9][0-9]*)(?:\.[0-9]*)?|\.[0-9]+)(?:[eE][-+]?[0-9]{1,4})?"
SPECIAL = r"NaN|nan|-?inf|-?Infinity"
DATE = r"[0-9]{4}-[0-9]{2}-[0-9]{2}"
TIME = r"[0-9]{2}:[0-9]{2}:[0-9]{2}(?:\.[0-9]{1,9})?"
STAMP = DATE + r"[T ][0-9]{2}:[0-9]{2}(?::[0-9]{2}(?:\.[0-9]{1,9})?)?"
ZONE = r"(?:Z|[-+][0-9]{2}(?::?[0-9]{2})?)"

_STRICT_NUMBER = re.compile(f"{NUMBER}|{SPECIAL}")
_LOOSE_NUMBER = re.compile(r"[-+]?(?:(?:\d+\.?\d*|\.\d+)(?:e[-+]?\d{1,4})?|nan|inf|infinity)", re.I | re.A)
_MOMENT = re.compile(f"{DATE}|{STAMP}(?: ?{ZONE}|[-+]{TIME}| UTC)?")
# Only as we write them: 0000-00-00 and its like stand for no date at all.
_DISTANT = re.compile(r"(?:0000|-[0-9]{4,5}|[12][0-9]{4})-(?!00)")
BOOLEANS = dict.fromkeys(["true", "t", "yes", "y", "1"], True) | dict.fromkeys(
    ["false", "f", "no", "n", "0"], False
)


def converter(type: pa.DataType, coercion: Coercion) -> Callable[[Any], Any]:
    """A function from a plain value, or None, to the value of a type that is not nested."""
    convert = next((each for matches, each in _CONVERTERS if matches(type)), _nothing)

    def checked(value: Any) -> Any:
        if value is None:
            return None
        trimmed = value
        if coercion is Coercion.ASKED and isinstance(value, str) and convert is not _text:
            trimmed = value.strip()
            if not trimmed:
                return None
        try:
            result = convert(trimmed, type, coercion)
        except ConversionError:
            raise
        except (ValueError, ArithmeticError, binascii.Error):
            result = None
        if result is None:
            shown = excerpt(value) if isinstance(value, str) else excerpt(exact_json.text(value)).strip("'")
            raise ConversionError(f"{shown} does not fit {type_name(type)}")
        return result

    return checked


def _nothing(value: Any, type: pa.DataType, coercion: Coercion) -> Any:
    return value if isinstance(value, pa.Scalar) and value.type == type else None


def _text(value: Any, type: pa.DataType, coercion: Coercion) -> str:
    return exact_json.text(value)


def _json(value: Any, type: pa.DataType, coercion: Coercion) -> str:
    if isinstance(value, str) and coercion >= Coercion.FIELDS:
        exact_json.loads(value)
        return value
    return exact_json.dumps(value).decode()


def _boolean(value: Any, type: pa.DataType, coercion: Coercion) -> bool | None:
    if isinstance(value, bool):
        return value
    word = str(value).lower()
    if coercion is Coercion.ASKED or (coercion is Coercion.FIELDS and word in ("true", "false")):
        return BOOLEANS.get(word)
    return None


def _number(value: Any, coercion: Coercion) -> Decimal:
    if isinstance(value, str):
        pattern = _LOOSE_NUMBER if coercion is Coercion.ASKED else _STRICT_NUMBER
        if pattern.fullmatch(value) and (coercion > Coercion.VALUES or not Decimal(value).is_finite()):
            return Decimal(value)
    elif isinstance(value, int | float | Decimal) and not isinstance(value, bool):
        return Decimal(repr(value)) if isinstance(value, float) else Decimal(value)
    raise ValueError(value)


def _integer(value: Any, type: pa.DataType, coercion: Coercion) -> int | None:
    number = _number(value, coercion)
    low = -(2 ** (type.bit_width - 1)) if _types.is_signed_integer(type) else 0
    return int(number) if low <= number < low + 2**type.bit_width and number == int(number) else None


def _float(value: Any, type: pa.DataType, coercion: Coercion) -> float | None:
    if type.bit_width == 64 and value.__class__ is int and abs(value) <= SAFE_INTEGER:
        return float(value)
    number = _number(value, coercion)
    result = float(number)
    if not number.is_finite():
        return result
    if type.bit_width < 64:
        code = "f" if type.bit_width == 32 else "e"
        narrow: float = struct.unpack(code, struct.pack(code, result))[0]
        shortest = pa.scalar(narrow, pa.float32()).cast(pa.string()).as_py()
        exact = coercion is Coercion.ASKED or narrow == result or Decimal(shortest) == number
        return narrow if exact and math.isfinite(narrow) else None
    exact = coercion is Coercion.ASKED or Decimal(repr(result)) == number
    return result if exact and math.isfinite(result) else None


@cache
def _exactly(precision: int) -> Context:
    return Context(prec=precision, traps=[Inexact, InvalidOperation])


def _decimal(value: Any, type: pa.DataType, coercion: Coercion) -> Decimal | None:
    number = _number(value, coercion)
    step = Decimal((0, (1,), -type.scale))
    return number.quantize(step, context=_exactly(type.precision)) if number.is_finite() else None


def _bytes(value: Any, type: pa.DataType, coercion: Coercion) -> bytes | None:
    raw = b64decode(value, validate=True) if isinstance(value, str) else value
    if not isinstance(raw, bytes) or (_types.is_fixed_size_binary(type) and len(raw) != type.byte_width):
        return None
    return raw


def _uuid(value: Any, type: pa.DataType, coercion: Coercion) -> UUID | None:
    parsed = UUID(value) if isinstance(value, str) else value
    return parsed if isinstance(parsed, UUID) else None


def parse_moment(text: str) -> datetime:
    """An ISO date or timestamp, with its nanoseconds. Raises ValueError for anything else."""
    if not _MOMENT.fullmatch(text):
        raise ValueError(text)
    moment = datetime.fromisoformat(text[:11] + text[11:].replace(" UTC", "Z").replace(" ", ""))
    nanos = len(text) > 26 and _nanos(text)
    return NanoDatetime.of(moment, nanos) if nanos else moment


def _nanos(text: str) -> int:
    match = re.search(r"\.[0-9]{6}([0-9]+)", text)
    return int(match[1].ljust(3, "0")) if match else 0


def nanoseconds(moment: datetime) -> int:
    """Nanoseconds since 1970; a time with no zone counts as it reads."""
    epoch = datetime(1970, 1, 1, tzinfo=None if moment.utcoffset() is None else UTC)
    return (moment - epoch) // timedelta.resolution * 1000 + getattr(moment, "nanosecond", 0)


def _distant(text: str, type: pa.DataType, coercion: Coercion) -> pa.Scalar:
    """A date or timestamp outside Python's years. The calendar repeats itself every 400."""
    end = text.index("-", 1)
    cycles, year = divmod(int(text[:end]) - 2000, 400)
    near = converter(type, coercion)(f"{2000 + year}{text[end:]}")
    per_day = 1 if _types.is_date(type) else 86_400 * UNITS_PER_SECOND[type.unit]
    return pa.scalar(tick_count(near, type) + cycles * 146_097 * per_day, type)


def _date(value: Any, type: pa.DataType, coercion: Coercion) -> Any:
    if isinstance(value, str) and _DISTANT.match(value):
        return _distant(value, type, coercion)
    if isinstance(value, str):
        value = date.fromisoformat(value) if re.fullmatch(DATE, value) else parse_moment(value)
    if isinstance(value, datetime):
        whole_day = value.tzinfo is None and not nanoseconds(value) % (86_400 * 10**9)
        return value.date() if whole_day and coercion is Coercion.ASKED else None
    return value if isinstance(value, date) else _nothing(value, type, coercion)


def _timestamp(value: Any, type: pa.DataType, coercion: Coercion) -> Any:
    if isinstance(value, str) and _DISTANT.match(value):
        return _distant(value, type, coercion)
    if isinstance(value, str):
        value = parse_moment(value)
    elif value.__class__ is date:
        value = datetime.combine(value, time())
    if isinstance(value, pa.TimestampScalar) and bool(value.type.tz) == bool(type.tz):
        return value.cast(type)
    return value if isinstance(value, datetime) else None


def _time(value: Any, type: pa.DataType, coercion: Coercion) -> Any:
    if isinstance(value, str) and re.fullmatch(TIME, value):
        whole, nanos = time.fromisoformat(value), _nanos(value)
        return pa.scalar(_since_midnight(whole) + nanos, pa.time64("ns")) if nanos else whole
    if isinstance(value, pa.Time64Scalar) or (isinstance(value, time) and value.tzinfo is None):
        return value
    return None


def _since_midnight(value: time) -> int:
    return nanoseconds(datetime.combine(date(1970, 1, 1), value))


def _duration(value: Any, type: pa.DataType, coercion: Coercion) -> Any:
    if isinstance(value, str) and re.fullmatch(r"PT-?[0-9]+(\.[0-9]{1,9})?S", value):
        count = Decimal(value[2:-1]) * UNITS_PER_SECOND[type.unit]
        return pa.scalar(int(count), type) if count == int(count) else None
    return value if isinstance(value, timedelta | pa.DurationScalar) else None


def tick_count(value: Any, type: pa.DataType) -> int:
    """The integer that Arrow stores for a converted date, time or duration."""
    if _types.is_date(type):
        return int(value.value if isinstance(value, pa.Scalar) else value.toordinal() - 719_163)
    if isinstance(value, pa.Scalar):
        nanos = value.value * (10**9 // UNITS_PER_SECOND[value.type.unit])
    elif isinstance(value, timedelta):
        nanos = value // timedelta.resolution * 1000
    elif isinstance(value, time):
        nanos = _since_midnight(value)
    elif (value.utcoffset() is None) == (type.tz is None):
        nanos = nanoseconds(value)
    else:
        has = "has no" if type.tz else "has a"
        raise ConversionError(f"{exact_json.text(value)} {has} time zone, and does not fit {type_name(type)}")
    count, rest = divmod(nanos, 10**9 // UNITS_PER_SECOND[type.unit])
    if rest or not -(2**63) <= count < 2**63:
        raise ConversionError(f"{exact_json.text(value)} does not fit {type_name(type)}")
    return int(count)


_CONVERTERS: list[tuple[Callable[[pa.DataType], bool], Callable[[Any, pa.DataType, Coercion], Any]]] = [
    (_types.is_string, _text),
    (_types.is_boolean, _boolean),
    (_types.is_integer, _integer),
    (_types.is_floating, _float),
    (_types.is_decimal, _decimal),
    (_types.is_date, _date),
    (_types.is_timestamp, _timestamp),
    (_types.is_time, _time),
    (_types.is_duration, _duration),
    (lambda type: _types.is_binary(type) or _types.is_fixed_size_binary(type), _bytes),
    (lambda type: isinstance(type, pa.UuidType), _uuid),
    (lambda type: isinstance(type, pa.JsonType), _json),
]
