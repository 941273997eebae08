"""Parameters for MySQL, which reads a quoted number as a double, and compares text with a bare one as such.

So text from --param has to be written as the type that its place in the query needs. Only the server
knows that type, and each of the two tells it in its own way.
"""

from __future__ import annotations

import re
from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from datetime import UTC, datetime, time
from decimal import Decimal
from typing import Any, Protocol

from etl.errors import UsageError
from etl.sources.database.base import misread
from etl.sources.database.query import Query
from etl.units import excerpt
from etl.values.frozen import frozen

_NUMBER = re.compile(r"[-+]?(?:[0-9]+\.?[0-9]*|\.[0-9]+)(?:[eE][-+]?[0-9]{1,2})?")
_DOUBLE_DIGITS = 15
_SHORT_YEAR = re.compile(r"\s*(?:[0-9]{1,2}\D|[0-9]{1,7}\s*$|[0-9]{9,12}\s*$)")
_TAKES_A_COUNT = re.compile(r"\b(?:LIMIT(?:\s*:?\w+\s*,)?|OFFSET|FETCH\s+(?:FIRST|NEXT))$", re.IGNORECASE)
# MariaDB refuses a point beside a number or a time, and names that type. MySQL refuses this text as a date.
_MARIADB_PROBE, _MYSQL_PROBE = "POINT(RAND(), 0)", "'etl_probe'"
_WANTS_A_DAY = re.compile(
    r"(?:Incorrect|types|and) (?:date|datetime|timestamp|interval) |cast_as_date", re.IGNORECASE
)
_WANTS_A_NUMBER = re.compile(r"Illegal parameter data type(?!.*(?:char|text|blob|date|time|interval))")
_MISREAD = re.compile(r"(?:Truncated i|I)ncorrect \w+ value")
# These are about deprecated syntax, a division by zero, or the optimizer. Any other warning means that the
# server cut, misread or left out a value.
_HARMLESS_WARNINGS = {1287, 1681, 3719, 3778, 3962, 1365, 1064, 1739, 3126, 3127, 3128, 3170}

# The code before a parameter, or after it, if it is compared or calculated with directly.
_IN_LIST = r"\bIN\s*\((?!\s*SELECT\b)[^()]*"
_AFTER_OPERATOR = re.compile(rf"(?i)(?:[-=<>+*/%]|\b(?:BETWEEN|AND|LIKE|(?:CAST|CONVERT)\s*\()|{_IN_LIST})$")
_BEFORE_OPERATOR = re.compile(r"(?i)\s*(?:[-=<>!+*/%]|(?:IS|IN|NOT|BETWEEN)\b)")
_IN_RESULT_OR_BRANCH = re.compile(r"(?i)(?:(?:\(\s*SELECT\b|\b(?:IF|ELT)\s*\()[^(]*|\bTHEN|\bELSE)$")
_ORDERING = r"(?:[<>]=?|(?:NOT\s+)?BETWEEN(?:\s*\S+\s+AND)?)"
_EQUALITY = rf"(?:!?=|<=?>|(?:NOT\s+)?{_IN_LIST})"
_ARGUMENTS = r"\s*\((?:[^()]|\([^()]*\))*\)"
_JSON = rf"(?:\bJSON_EXTRACT{_ARGUMENTS}|->\s*'+)"
_JSON_TEXT = rf"(?:\bJSON_(?:VALUE|UNQUOTE)(?![^()]*RETURNING){_ARGUMENTS}|->>\s*'+)"


class Server(Protocol):
    is_mariadb: bool

    def literal(self, value: object) -> str | None:
        """The value as SQL, or None to have it bound."""

    def complaints(self, sql: str) -> list[str]:
        """Its error or its warnings on preparing a statement, which it does not run."""


@frozen
class Statement:
    """SQL, and a value for each `?` in it."""

    sql: str
    values: Sequence[object] = ()

    def prepared(self, assign: Callable[[str, object], object]) -> str:
        """What to execute, once `assign` has run each statement that it is given, with its one value."""
        variables = [f"@etl_{at}" for at in range(len(self.values))]
        for name, value in zip(variables, self.values, strict=True):
            assign(f"SET {name} =", value)
        assign("PREPARE etl FROM", self.sql)
        return f"EXECUTE etl USING {', '.join(variables)}" if variables else "EXECUTE etl"


def serious(warnings: Iterable[Sequence[Any]]) -> list[str]:
    """Of the rows of SHOW WARNINGS, the texts that bear on a result."""
    return [text for level, code, text in warnings if level != "Note" and int(code) not in _HARMLESS_WARNINGS]


def bind(query: Query, server: Server, place: str) -> Statement:
    """The query with each parameter written as the type that its place needs."""
    if "?" in query.code:
        raise UsageError("write :name for a parameter, not ?", place=place, cure="Correct the query.")
    markers: list[object] = []

    def write(value: object, before: str) -> str:
        value = _typed(value, query, before, server, place) if isinstance(value, str) else _in_utc(value)
        if isinstance(value, Decimal):
            return f" {value:f} "
        # MySQL gives a prepared statement's parameter the type of its place.
        is_open = isinstance(value, str) and (_NUMBER.fullmatch(value) or not value.strip())
        if (server.is_mariadb or not is_open) and (literal := server.literal(value)):
            return f" {literal} "
        markers.append(value)
        return " ? "

    sql = query.render(write)
    # A prepared statement's literals are converted once, and its runs do not repeat the warning.
    for complaint in filter(_MISREAD.search, server.complaints(sql) if query.params else ()):
        raise misread(complaint, place)
    return Statement(sql, markers)


def _typed(text: str, query: Query, before: str, server: Server, place: str) -> object:
    if _TAKES_A_COUNT.search(before) and re.fullmatch("[0-9]+", text):
        return Decimal(text)
    complaint = _probe(query, len(before), server)
    if _WANTS_A_DAY.search(complaint):
        return _day_or_time(text, place)
    if not _NUMBER.fullmatch(text):
        return text
    if _WANTS_A_NUMBER.search(complaint):
        return Decimal(text)
    after = re.sub(r"^\s*:\w+", "", query.code[len(before) :])
    if _beside_json(before, after, server) or _would_round(text, before, after, server):
        raise UsageError(
            f"nothing says whether the parameter {excerpt(text)} is a number or text",
            place=place,
            cure="Write it as CAST(:name AS DECIMAL(65,30)) or CAST(:name AS CHAR).",
        )
    return text


def _beside_json(before: str, after: str, server: Server) -> bool:
    """As text, 9 is above 10 and, in MySQL, not equal to JSON's 9. As a number, it is not equal to "9"."""
    pairs = [(f"(?:{_JSON}|{_JSON_TEXT})", _ORDERING), *([] if server.is_mariadb else [(_JSON, _EQUALITY)])]
    return any(
        re.search(rf"(?i){side}\s*{operator}$", before)
        or re.match(rf"(?i)\s*{operator}\s*(?:[\w.']+\s*(?=->))?{side}", after)
        for side, operator in pairs
    )


def _would_round(number: str, before: str, after: str, server: Server) -> bool:
    """MySQL's parameter stays text in a subquery's result or a branch, and meets a number as a double."""
    is_long = len(Decimal(number).as_tuple().digits) > _DOUBLE_DIGITS
    if not is_long or server.is_mariadb or _AFTER_OPERATOR.search(before) or _BEFORE_OPERATOR.match(after):
        return False
    while (shorter := re.sub(r"\([^()]*\)", " ", before)) != before:
        before = shorter
    return bool(_IN_RESULT_OR_BRANCH.search(before))


def _probe(query: Query, offset: int, server: Server) -> str:
    """What the server says to a misfit in the place of one parameter."""
    probe = _MARIADB_PROBE if server.is_mariadb else _MYSQL_PROBE

    def write(_value: object, before: str) -> str:
        if _TAKES_A_COUNT.search(before):
            return " 0 "
        return f" {probe} " if len(before) == offset else " NULL "

    # MySQL looks at the bounds of BETWEEN only once it has a row.
    between = rf"(?:NOT\s+)?BETWEEN\s+(?:\S+\s+AND\s+)?(?={_MYSQL_PROBE})"
    sql = re.sub(between, "= ", query.render(write), flags=re.IGNORECASE)
    return " ".join(text for text in server.complaints(sql) if server.is_mariadb or _MYSQL_PROBE in text)


def _day_or_time(text: str, place: str) -> object:
    if _SHORT_YEAR.match(text):  # the servers would read 31/01/26 as a day in 2031
        cure = "Write it like 2026-01-31 or '2026-01-31 12:00:00+02:00'."
        raise UsageError(f"the parameter {excerpt(text)} is not an ISO date or time", place=place, cure=cure)
    with suppress(ValueError):
        if (moment := datetime.fromisoformat(text)).tzinfo:
            return _in_utc(moment)
    return text


def _in_utc(value: object) -> object:
    """The drivers would drop an offset."""
    if isinstance(value, datetime) and value.tzinfo:
        return value.astimezone(UTC)
    if isinstance(value, time) and (offset := value.utcoffset()):
        return (datetime.combine(datetime(2000, 1, 2), value) - offset).time()
    return value
