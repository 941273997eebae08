"""A PyMySQL connection that streams results with SSCursor, every value as the bytes of its text.

PyMySQL has no public way to see a column's flags, to refuse a row before it is held whole, or to leave a
result unread. This file alone uses its private names, for those three things.
"""

from __future__ import annotations

import contextlib
import math
from collections.abc import Generator, Iterator, Sequence
from typing import Any

import pymysql
from pymysql.constants import FIELD_TYPE, FLAG

from etl.errors import DataError
from etl.sources.database.base import Limits, misread
from etl.sources.database.mysql_params import Statement, serious
from etl.values.frozen import frozen

NO_LIMIT = 2**64 - 1
_CANCEL_SECONDS = 2
_BINARY_CHARSET = 63
_FREE_SCALE = 31  # the scale of a DOUBLE that declares none
_BYTES = {FIELD_TYPE.BIT, FIELD_TYPE.VAR_STRING}


@frozen
class Field:
    """A column of a result, as the server declares it."""

    name: str
    type_code: int
    length: int
    scale: int
    is_unsigned: bool
    is_binary: bool
    origin: tuple[str, str] | None  # the schema and table, unless it is computed
    column: str

    @property
    def is_bits(self) -> bool:
        return self.type_code == FIELD_TYPE.BIT

    @property
    def is_rounded(self) -> bool:
        """Whether its text has fewer digits than its value."""
        has_scale = self.type_code == FIELD_TYPE.DOUBLE and self.scale < _FREE_SCALE
        return has_scale or self.type_code == FIELD_TYPE.FLOAT


class _RowTooLong(Exception):
    pass


class _Connection(pymysql.Connection):
    received_bytes = 0
    max_bytes = math.inf

    def _read_bytes(self, num_bytes: int) -> Any:
        self.received_bytes += num_bytes
        if self.received_bytes > self.max_bytes:
            raise _RowTooLong
        return super()._read_bytes(num_bytes)  # type: ignore[misc]


class Session:
    """One connection. `login` holds the arguments of `pymysql.connect`."""

    def __init__(self, login: dict[str, Any]) -> None:
        self._login = login
        no_decoders: Any = pymysql.converters.encoders
        self._connection = _Connection(**login, use_unicode=False, conv=no_decoders)
        self.is_mariadb = "MariaDB" in self._connection.get_server_info()

    @property
    def is_open(self) -> bool:
        return self._connection.open

    def close(self) -> None:
        if self.is_open:
            self._connection.close()

    def literal(self, value: object) -> str:
        return str(self._connection.cursor().mogrify("%s", (value,)))

    def rows(self, sql: str, params: Sequence[object] | None = None) -> list[Any]:
        """A small result, all at once, with each value as text."""
        with self._connection.cursor() as cursor:
            cursor.execute(sql, params)
            return [[None if each is None else each.decode() for each in row] for row in cursor]

    def warnings(self) -> list[str]:
        """The last statement's warnings that bear on its result."""
        return serious(self.rows("SHOW WARNINGS"))

    def complaints(self, sql: str) -> list[str]:
        try:
            self._assign("PREPARE etl FROM", sql)
        except pymysql.Error as error:
            if not self.is_open:
                raise
            return [str(error.args[-1])]
        return self.warnings()

    def _assign(self, statement: str, value: object) -> None:
        self.rows(f"{statement} %s", [value])

    def describe(self, statement: Statement) -> list[Field]:
        """The columns of a result. The server computes no rows, unless the statement has its own LIMIT."""
        self.rows("SET SESSION sql_select_limit = 0")
        try:
            with self._result(statement) as cursor:
                fields = _fields(cursor)
                cursor.fetchone()
                return fields
        finally:
            if self.is_open:
                self.rows(f"SET SESSION sql_select_limit = {NO_LIMIT}")

    def stream(
        self, statement: Statement, described: Sequence[Field], limits: Limits, place: str
    ) -> Generator[tuple[Sequence[bytes | None], int], None, None]:
        """Each row and its size. A warning from the server fails the result at its end."""
        connection = self._connection
        try:
            with self._result(statement) as cursor:
                _check_unchanged(described, _fields(cursor), place)
                connection.received_bytes, connection.max_bytes = 0, limits.max_record_bytes
                for row in cursor.fetchall_unbuffered():
                    yield row, connection.received_bytes
                    connection.received_bytes = 0
        except _RowTooLong:
            raise limits.record_too_long(place) from None
        if cursor.warning_count and (warnings := self.warnings()):
            raise misread(warnings[0], place)

    @contextlib.contextmanager
    def _result(self, statement: Statement) -> Iterator[Any]:
        cursor: Any = self._connection.cursor(pymysql.cursors.SSCursor)
        in_step = False  # whether the next byte from the server starts a packet
        try:
            cursor.execute(statement.prepared(self._assign) if statement.values else statement.sql)
            yield cursor
            in_step = True
        except (GeneratorExit, pymysql.Error, DataError):
            in_step = True
            raise
        finally:
            self._connection.max_bytes = math.inf
            self._end(cursor, in_step)

    def _end(self, cursor: Any, in_step: bool) -> None:
        """Stop an unfinished result. The snapshot survives only if the rest of it can be read away."""
        result = cursor._result
        if in_step and not (result and result.unbuffered_active):
            return
        try:
            if self._kill_query() and in_step and self.is_open:
                with contextlib.suppress(pymysql.Error):
                    cursor.close()
            else:
                self.close()
        finally:
            if result:
                result.unbuffered_active = False  # or collecting it would read from the closed socket

    def _kill_query(self) -> bool:
        # The protocol has no cancel message, so it takes a second connection.
        login: dict[str, Any] = self._login | {
            "connect_timeout": _CANCEL_SECONDS,
            "read_timeout": _CANCEL_SECONDS,
        }
        try:
            with pymysql.connect(**login) as other, other.cursor() as cursor:
                thread = self._connection.thread_id()  # type: ignore[no-untyped-call]
                cursor.execute("KILL QUERY %s", [thread])
        except pymysql.Error:
            return False
        return True


def _fields(cursor: Any) -> list[Field]:
    return [
        Field(
            name=each.name,
            type_code=each.type_code,
            length=each.length,
            scale=each.scale,
            is_unsigned=bool(each.flags & FLAG.UNSIGNED),
            is_binary=each.charsetnr == _BINARY_CHARSET,
            origin=(each.db.decode(), each.org_table)
            if each.db and each.org_table and each.org_name
            else None,
            column=each.org_name,
        )
        for each in (cursor._result.fields if cursor.description else ())
    ]


def _check_unchanged(described: Sequence[Field], found: Sequence[Field], place: str) -> None:
    for before, now in zip(described, found, strict=True):
        bits_differ = now.type_code not in _BYTES if before.is_bits else now.is_bits
        if bits_differ or now.type_code == FIELD_TYPE.FLOAT:
            raise DataError(
                "the server changed the column's type when the query ran",
                place=f"{place}, column {before.name}",
                cure="Fix its type with CAST in --query.",
            )
