"""Python rows as lines of JSON."""

from __future__ import annotations

import io
from collections.abc import Iterable
from contextlib import suppress
from datetime import UTC, date, datetime
from decimal import Decimal
from itertools import accumulate, repeat
from operator import countOf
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
_CONTAINERS = frozenset({dict, list})
_NAN = orjson.Fragment(exact_json.UNSETTLED_NAN)


class JsonLines:
    """Gathers the lines in one buffer. Each result of orjson's holds far more memory than its length."""

    def __init__(self) -> None:
        self._data = bytearray()
        self._ends = [0]
        self._nullable = ""  # the key that last held a row's only null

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
        data, ends, nullable = self._data, self._ends, self._nullable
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
                    if not _has_nones(row, nulls):
                        line = _careful_line(row)
                    elif nulls == 1:
                        nullable = next((name for name, value in row.items() if value is None), nullable)
            except ConversionError as error:
                raise BadItem(str(error), item) from None
            data += line
            ends.append(len(data))
        self._nullable = nullable

    def array(self) -> pa.Array:
        return as_array(self._data, self._ends).view(pa.string())


def _careful_line(row: Row) -> bytes:
    return exact_json.dumps(row, _NAN) + b"\n"


def _default(value: Any) -> Any:
    """The commonest of the values that orjson hands back, in a form that it writes exactly."""
    kind = type(value)
    if kind is date or (kind is datetime and value.tzinfo in (UTC, None)):
        return msgspec.to_builtins(value)
    if kind is Decimal and (text := str(value))[-1] <= "9" and "E" not in text and "N" not in text:
        return orjson.Fragment(text)
    return exact_json.default(value, _NAN)


def _has_nones(row: Row, wanted: int) -> bool:
    pending: list[Any] = [row]
    while pending and wanted:
        values = pending.pop()
        kinds = list(map(type, values.values() if type(values) is dict else values))
        wanted -= countOf(kinds, type(None))
        if wanted and not _CONTAINERS.isdisjoint(kinds):
            inner = values.values() if type(values) is dict else values
            pending += [value for value in inner if type(value) in _CONTAINERS]
    return not wanted
