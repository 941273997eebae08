"""Parameters for SQLite, where '5' is a number beside a column but count(*) > '5' is always false."""

from __future__ import annotations

import re
from datetime import date, time
from decimal import Decimal
from uuid import UUID

from etl.sources.database.query import Query

_NUMBER = re.compile(r"-?(?:0|[1-9][0-9]{0,17})(\.[0-9]+)?")
_AFTER_CALL = re.compile(r"\)\s*(?:[=!<>]+|BETWEEN(?:\s*:?\w+\s+AND)?)$", re.IGNORECASE)
_AFTER_ORDERING = re.compile(r"(?:(?<!<)>=?|<=?|\bBETWEEN(?:\s*:?\w+\s+AND)?)$", re.IGNORECASE)


def bind(query: Query) -> tuple[str, list[object]]:
    """The SQL with a marker for each parameter, and the markers' values."""
    values: list[object] = []

    def write(value: object, before: str) -> str:
        marker, bound = marker_and_value(value, before)
        values.append(bound)
        return f" {marker} "

    return query.render(write), values


def marker_and_value(value: object, before: str) -> tuple[str, object]:
    if isinstance(value, Decimal) or (isinstance(value, int) and value.bit_length() > 63):
        return "CAST(? AS NUMERIC)", str(value)
    if isinstance(value, date | time | UUID):
        return "?", str(value)
    if not isinstance(value, str) or not (match := _NUMBER.fullmatch(value)):
        return "?", value
    # A function may return a number or its text, as strftime('%Y', day) does. The cast compares with both.
    if _AFTER_CALL.search(before):
        return "CAST(? AS NUMERIC)", value
    number = float(value) if match[1] else int(value)
    return "?", number if str(number) == value or _AFTER_ORDERING.search(before) else value
