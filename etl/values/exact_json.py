"""JSON and text for Python values, without orjson's rounding of long numbers and loss of NaN."""

from __future__ import annotations

import json
import math
from base64 import b64encode
from collections.abc import Callable
from datetime import date, datetime, time, timedelta
from decimal import Decimal, InvalidOperation
from typing import Any
from uuid import UUID

import orjson
import pyarrow as pa

from etl.values import render
from etl.values.frozen import frozen
from etl.values.scalars import HALF_A_PAIR, TOO_DEEP, ConversionError, plain

# orjson would round an offset such as Amsterdam's +00:19:32 of 1930 to the minute.
OPTIONS = orjson.OPT_PASSTHROUGH_DATETIME | orjson.OPT_PASSTHROUGH_DATACLASS

# "NaN" in a spelling that no text is given. The writer decides whether it is a number or a missing value.
UNSETTLED_NAN = rb'"Na\u004e"'
NOT_UTF8 = "the text is not UTF-8; name its encoding, such as --encoding cp1252 or --encoding utf-16"


def number(text: str) -> float | Decimal:
    """A JSON number that is no integer: a float if its shortest form gives the number back."""
    value = float(text)
    shortest = repr(value)
    if shortest == text:
        return value
    exact = Decimal(text)
    return value if exact == Decimal(shortest) else exact


@frozen
class _Repeated:
    """Stands for the different values that an object has under one key."""

    key: str


def loads(data: bytes | str, used: Callable[[Any], Any] | None = None) -> Any:
    """Parse slowly and exactly: a number that no double holds becomes a Decimal.

    Of a key that occurs twice the last value counts, as PostgreSQL defines it for a JSON column. With
    `used`, which picks the parts that matter, two different values in those parts are refused.
    """
    repeats = []

    def record(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
        fields = dict(pairs)
        for key, value in pairs if len(fields) < len(pairs) else ():
            if _canonical(value) != _canonical(fields[key]):
                fields[key] = _Repeated(key)
                repeats.append(key)
        return fields

    try:
        text = data if isinstance(data, str) else data.decode()
        value = json.loads(text, parse_float=number, object_pairs_hook=used and record)
        if used and repeats:
            _refuse_repeats(value := used(value))
    except ConversionError:
        raise
    except UnicodeDecodeError:
        raise ConversionError(NOT_UTF8) from None
    except RecursionError:
        raise ConversionError(TOO_DEEP) from None
    except json.JSONDecodeError as error:
        problem = error.msg.removesuffix(" at")
        if text[: error.pos].rstrip().endswith(",") and text.startswith(("}", "]"), error.pos):
            problem = "a comma follows the last item, before the bracket"
        raise ConversionError(f"not valid JSON: {problem} at column {error.colno}") from None
    except (ValueError, InvalidOperation):
        raise ConversionError("a number has more than 4,300 digits") from None
    if "\\ud" in text or "\\uD" in text:
        dumps(value)  # refuses half of a surrogate pair
    return value


def _canonical(value: Any) -> str:
    return json.dumps(value, sort_keys=True, default=repr)


def _refuse_repeats(value: Any) -> None:
    if isinstance(value, _Repeated):
        cure = "to keep the last, pass the text through `jq -c .`"
        raise ConversionError(f"an object has the key {value.key!r} twice, with different values ({cure})")
    for inner in value.values() if isinstance(value, dict) else value if isinstance(value, list) else ():
        _refuse_repeats(inner)


def dumps(value: Any, nan: Any = "NaN") -> bytes:
    """Any value as JSON. Raises ConversionError if it has no such form."""
    try:
        return orjson.dumps(_encodable(plain(value), nan), option=OPTIONS)
    except orjson.JSONEncodeError as error:
        problem = HALF_A_PAIR if "surrogate" in str(error) else f"cannot be written as JSON: {error}"
        raise ConversionError(problem) from None


def default(value: Any, nan: Any = "NaN") -> Any:
    """orjson's hook for the types that it does not know."""
    return _iso(value) if value.__class__ in (date, datetime) else _encodable(plain(value), nan)


def _iso(value: date | time) -> str:
    iso = value.isoformat()
    return iso[:-6] + "Z" if iso.endswith("+00:00") else iso


def _encodable(value: Any, nan: Any = "NaN") -> Any:
    match value:
        case dict():
            return {key: _encodable(each, nan) for key, each in value.items()}
        case list():
            return [_encodable(each, nan) for each in value]
        case float() if not math.isfinite(value):
            return nan if math.isnan(value) else text(value)
        case Decimal():
            return orjson.Fragment(text(value)) if value.is_finite() else text(value)
        case int() if not -(2**63) <= value < 2**63:
            return orjson.Fragment(text(value))
        case pa.Scalar():
            return orjson.Fragment(render.json_text(pa.repeat(value, 1))[0].as_py())
        case bytes() | time() | timedelta() | date():
            return text(value)
    return value


def text(value: Any) -> str:
    """A plain value as it stands in a text column."""
    match value:
        case str():
            return value
        case bool():
            return "true" if value else "false"
        case int():
            return format(Decimal(value), "f")
        case float() if not math.isfinite(value):
            return str(Decimal(value))
        case Decimal():
            return format(value, "f") if abs(value.adjusted()) < 100 else str(value)
        case bytes():
            return b64encode(value).decode()
        case date() | time():
            return _iso(value)
        case timedelta():
            return render.duration(value // timedelta.resolution, "us")
        case UUID():
            return str(value)
        case pa.Scalar():
            return str(render.text(pa.repeat(value, 1))[0].as_py())
    return dumps(value).decode()
