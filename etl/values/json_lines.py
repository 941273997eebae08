"""Python rows as lines of JSON."""

from __future__ import annotations

import io
import re
from collections.abc import Iterable
from contextlib import suppress
from datetime import UTC, date, datetime, time, timedelta
from decimal import Decimal
from itertools import accumulate, repeat
from typing import Any

import msgspec
import orjson
import pyarrow as pa
import stringzilla as sz

from etl.values import exact_json
from etl.values.arrays import as_array
from etl.values.copies import BadItem, as_row
from etl.values.scalars import ConversionError, Row

_OPTIONS = exact_json.OPTIONS | orjson.OPT_APPEND_NEWLINE
_pack = msgspec.msgpack.Encoder(enc_hook=id).encode  # What it does not know has been through `_default`.
_CLOCKS, _NO_OFFSET = (datetime, time), (UTC, None)
_USUAL_OFFSETS = frozenset(timedelta(minutes=minutes) for minutes in range(-12 * 60, 15 * 60, 15))
_NOT_FINITE = re.compile(rb"\xcb[\x7f\xff][\xf0-\xff]")
_NAN = orjson.Fragment(exact_json.UNSETTLED_NAN)


class JsonLines:
    """Gathers the lines in one buffer. Each result of orjson's holds far more memory than its length."""

    def __init__(self) -> None:
        self._data = bytearray()
        self._ends = [0]

    @classmethod
    def of(cls, rows: Iterable[Row], *, finite: bool = False) -> pa.Array:
        """Raises ConversionError if a row has no form in JSON. `finite` rows need no search for NaN."""
        if finite:
            rows = list(rows)
            with suppress(TypeError):
                buffer = io.BytesIO()
                sizes = map(buffer.write, map(orjson.dumps, rows, repeat(_default), repeat(_OPTIONS)))
                ends = list(accumulate(sizes, initial=0))
                return as_array(buffer.getvalue(), ends).view(pa.string())
        lines = cls()
        lines.extend(rows)
        return lines.array()

    def __len__(self) -> int:
        return len(self._ends) - 1

    def last_bytes(self) -> int:
        return self._ends[-1] - self._ends[-2]

    def extend(self, items: Iterable[Any]) -> None:
        """Raises BadItem for one that cannot be written, after which it may be called again."""
        data, ends = self._data, self._ends
        nullable: Any = None  # a key that has held a null
        dumps, count, options = orjson.dumps, sz.count, _OPTIONS
        for item in items:
            try:
                row = item if type(item) is dict else as_row(item)
                try:
                    line = dumps(row, _default, options)
                except TypeError:
                    line = _careful_line(row)
                # orjson writes NaN as null, so each null in the line must be accounted for.
                nulls = count(line, b"null")
                if nulls and (nulls > 1 or row.get(nullable, 0) is not None):
                    if _may_hold_nan(row):
                        line = _careful_line(row)
                    elif nullable is None:
                        nullable = next((name for name, value in row.items() if value is None), "")
            except ConversionError as error:
                raise BadItem(str(error), item) from None
            data += line
            ends.append(len(data))

    def array(self) -> pa.Array:
        return as_array(self._data, self._ends).view(pa.string())


def _careful_line(row: Row) -> bytes:
    return exact_json.dumps(row, _NAN) + b"\n"


def _default(value: Any) -> Any:
    """The commonest of the values that orjson hands back, in a form that it writes exactly."""
    kind = type(value)
    if kind is date or (kind in _CLOCKS and (value.tzinfo in _NO_OFFSET or _has_usual_offset(value))):
        return msgspec.to_builtins(value)
    if kind is Decimal and (text := str(value))[-1] <= "9" and "E" not in text and "N" not in text:
        return orjson.Fragment(text)
    return exact_json.default(value, _NAN)


def _has_usual_offset(value: datetime | time) -> bool:
    """msgspec too would round any other to the minute."""
    return value.utcoffset() in _USUAL_OFFSETS


def _may_hold_nan(row: Row) -> bool:
    """MessagePack keeps the bits of a float. After its mark, those of NaN and infinity start with ones."""
    try:
        packed = _pack(row)
    except (TypeError, ValueError, OverflowError, RecursionError):
        return True
    return (0x7F in packed or 0xFF in packed) and _NOT_FINITE.search(packed) is not None
