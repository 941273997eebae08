"""MySQL and MariaDB: statements, the catalog and the snapshot."""

from __future__ import annotations

import contextlib
import re
from dataclasses import replace

import pymysql

from etl.errors import DataError, Error, SourceError, UsageError
from etl.sources.database import (
    base,
    mysql_login,
    mysql_params,
    mysql_rewrite,
    mysql_types,
    query,
    since,
    url,
)
from etl.sources.database.base import Batches, Database, Limits, Records, Request, Table
from etl.sources.database.columns import Column, batches_from_rows, notices_of, schema_of
from etl.sources.database.mysql_params import Statement
from etl.sources.database.mysql_session import NO_LIMIT, Field, Session
from etl.values.names import distinct_names

_SETTINGS = (
    "time_zone = '+00:00'",
    # The server keeps only its first few warnings, so harmless ones must not crowd out the others.
    "sql_notes = 0",
    "sql_mode = REPLACE(REPLACE(@@sql_mode, 'ERROR_FOR_DIVISION_BY_ZERO', ''), "
    "'PAD_CHAR_TO_FULL_LENGTH', '')",
    # Both of these would cut a result short without an error.
    f"sql_select_limit = {NO_LIMIT}",
    "group_concat_max_len = 1073741824",
    # The server hangs up on a reader that pauses for a minute, and a slow writer makes us one.
    "net_write_timeout = 86400",
    "wait_timeout = 86400",
)
# A dump lasts as long as its writer needs.
_MARIADB_TIMEOUTS = ("max_statement_time", "idle_transaction_timeout", "idle_readonly_transaction_timeout")
_MYSQL_TIMEOUTS = ("max_execution_time",)
_SYSTEM_SCHEMAS = ("information_schema", "mysql", "performance_schema", "sys")
_START = "START TRANSACTION WITH CONSISTENT SNAPSHOT"
_OF_TABLE = "WHERE table_schema = %s AND table_name = %s"
# A comment that starts /*! or /*M! is code to the server.
_COMMENT = r"(?:#|--(?=\s|$))[^\n]*|/\*(?!M?!).*?\*/"

_LOST = {0, 1053, 1152, 1927, 2006, 2013, 4031}
_DENIED = {1044, 1142, 1143, 1227, 1370}
_PASSING = {1205, 1213, 1412}  # a lock, or a table that was altered after the snapshot
_READ_ONLY = 1792
_WRONG_VALUE = 1525
_BAD_SQL_STATES = ("42", "21", "23", "3D", "0A")


def connect(source: str, name: str, limits: Limits) -> Database:
    login = mysql_login.settings(url.parse(source), name)
    try:
        session = Session(login)
    except (pymysql.Error, OSError, RuntimeError, ValueError) as error:
        cure = "Check the URL and the server. The password can come from MYSQL_PWD or ~/.my.cnf."
        raise base.cannot_connect(_message(error), name, cure) from None
    return MySQL(name, limits, session)


class MySQL(Database):
    _driver_error = pymysql.Error
    _quote_mark = "`"

    def __init__(self, name: str, limits: Limits, session: Session) -> None:
        super().__init__(name, limits)
        self._session = session
        # Of the tables with no transactions, from before the snapshot.
        self._checksums: dict[tuple[str, str], str] = {}
        with contextlib.ExitStack() as on_failure, self._turn(name):
            on_failure.callback(session.close)
            timeouts = _MARIADB_TIMEOUTS if session.is_mariadb else _MYSQL_TIMEOUTS
            session.rows("SET SESSION " + ", ".join([*_SETTINGS, *(f"{each} = 0" for each in timeouts)]))
            session.rows("SET SESSION TRANSACTION ISOLATION LEVEL REPEATABLE READ, READ ONLY")
            session.rows(_START)
            [(self._schema, mode)] = session.rows("SELECT DATABASE(), @@sql_mode")
            on_failure.pop_all()
        self._syntax = _syntax(mode)

    def _disconnect(self) -> None:
        self._session.close()

    def _catalog(self) -> list[Table]:
        # A schema here is another database, so the URL's is the only one that is listed.
        rows = self._session.rows(
            "SELECT table_schema, table_name, table_type FROM information_schema.tables"
        )
        return [
            Table(schema, name, schema == self._schema, self._lists(schema) and _is_base_table(kind))
            for schema, name, kind in rows
        ]

    def _lists(self, schema: str) -> bool:
        return schema == self._schema if self._schema else schema not in _SYSTEM_SCHEMAS

    def _hold(self, tables: list[Table]) -> None:
        names = [(table.schema, table.name) for table in tables] if len(tables) > 1 else []
        self._checksums = {name: self._checksum(name) for name in names if self._plain_engine(name)}
        if self._checksums:  # If they are the same once they have been read, they fit this snapshot.
            self._session.rows(_START)
        # A transaction keeps ALTER and TRUNCATE off the tables that it has touched.
        for table in tables:
            self._session.rows(f"SELECT 1 FROM {self._quote(table.schema, table.name)} LIMIT 0")

    def _columns(self, table: Table) -> list[str]:
        sql = f"SELECT column_name FROM information_schema.columns {_OF_TABLE} ORDER BY ordinal_position"
        return self._names(sql, table.schema, table.name)

    def _primary_key(self, table: Table) -> list[str]:
        sql = (
            f"SELECT column_name FROM information_schema.statistics {_OF_TABLE} "
            "AND index_name = 'PRIMARY' ORDER BY seq_in_index"
        )
        return self._names(sql, table.schema, table.name)

    def _require_whole(self, table: Table, all_columns: bool, place: str) -> None:
        # The catalog lists only the columns that the user is granted, but the server refuses a `*`.
        try:
            if all_columns:
                self._session.rows(f"SELECT * FROM {self._quote(table.schema, table.name)} LIMIT 0")
        except pymysql.Error as error:
            if error.args[0] not in _DENIED:
                raise
            raise base.only_a_part(f"not all of its columns may be read: {_message(error)}", place) from None

    def _select(self, request: Request) -> Records:
        source = request.source
        if isinstance(source, Table):
            statement = Statement(self._table_sql(source, request.columns))
        else:
            statement = mysql_params.bind(source, self._session, request.place)
        unlimited = mysql_rewrite.without_limit(statement.sql, self._syntax)
        fields = self._session.describe(replace(statement, sql=unlimited))
        if not fields:
            raise query.not_a_read(request.place)
        origins = {field.origin for field in fields if field.origin}
        columns = self._typed(fields, origins)
        where = ""
        if request.since:
            at = since.position(request.since[0], [column.name for column in columns], request.place)
            where = since.where(self._quote(fields[at].name), columns[at].type, request.since[1])
        if isinstance(source, Table):
            selected = ", ".join(map(self._exactly, fields))
            statement = Statement(f"SELECT {selected} FROM {self._quote(source.schema, source.name)}{where}")
        else:
            self._refuse_computed_bits(fields, request.place)
            sql = mysql_rewrite.filtered(statement.sql, self._syntax, fields, where)
            statement = replace(statement, sql=mysql_rewrite.with_doubles(sql, self._syntax, fields))
        estimate = self._estimate(source) if isinstance(source, Table) and not request.since else None
        notices = notices_of(columns) + self._outside_snapshot(origins)
        batches = self._batches(statement, fields, columns, request.place)
        return Records(schema_of(columns), batches, estimate, notices)

    def _exactly(self, field: Field) -> str:
        """A table's column, in a form whose text has the whole value and only one reading."""
        name = self._quote(field.name)
        if field.is_bits:
            return f"UNHEX(LPAD(HEX(CAST({name} AS UNSIGNED)), 16, '0'))"
        return f"{name} * 1e0" if field.is_rounded else name

    def _refuse_computed_bits(self, fields: list[Field], place: str) -> None:
        """A stored BIT arrives as bytes, but a computed one may arrive as digits, and nothing says which."""
        sql = f"SELECT table_type FROM information_schema.tables {_OF_TABLE}"
        for field in fields:
            if not field.is_bits:
                continue
            if not field.origin or not any(map(_is_base_table, self._names(sql, *field.origin))):
                raise UsageError(
                    "the server sends a computed BIT value in an ambiguous form",
                    place=f"{place}, column {field.name}",
                    cure="Select it as CAST(... AS UNSIGNED).",
                )

    def _typed(self, fields: list[Field], origins: set[tuple[str, str]]) -> list[Column]:
        hidden = {
            (origin, column): kind
            for origin in origins
            if self._session.is_mariadb
            for column, kind in self._hidden_types(*origin).items()
        }
        kinds = [hidden.get((field.origin, field.column), "") if field.origin else "" for field in fields]
        return list(map(mysql_types.column, distinct_names(field.name for field in fields), fields, kinds))

    def _hidden_types(self, schema: str, table: str) -> dict[str, str]:
        """The UUID and JSON columns, which MariaDB describes to its clients as strings."""
        columns = f"SELECT column_name, data_type FROM information_schema.columns {_OF_TABLE}"
        checks = self._names(
            "SELECT check_clause FROM information_schema.check_constraints "
            "WHERE constraint_schema = %s AND table_name = %s",
            schema,
            table,
        )
        in_json_valid = (re.fullmatch(r'json_valid\([`"]?(.*?)[`"]?\)', check) for check in checks)
        json_columns = {match[1].replace("``", "`") for match in in_json_valid if match}
        return {
            name: "json" if name in json_columns and "text" in kind else kind
            for name, kind in self._session.rows(columns, (schema, table))
        }

    def _estimate(self, table: Table) -> int | None:
        sql = f"SELECT table_rows FROM information_schema.tables {_OF_TABLE}"
        return next((int(count) for count in self._names(sql, table.schema, table.name) if count), None)

    def _plain_engine(self, table: tuple[str, str]) -> str | None:
        """The table's engine, if that has no transactions."""
        sql = (
            "SELECT engine FROM information_schema.tables JOIN information_schema.engines USING (engine) "
            f"{_OF_TABLE} AND transactions = 'NO'"
        )
        return next(iter(self._names(sql, *table)), None)

    def _checksum(self, table: tuple[str, str]) -> str:
        return str(self._session.rows(f"CHECKSUM TABLE {self._quote(*table)}")[0][1])

    def _outside_snapshot(self, origins: set[tuple[str, str]]) -> tuple[str, ...]:
        return tuple(
            f"table {table[1]} is outside the snapshot because {engine} has no transactions"
            for table in sorted(origins - self._checksums.keys())
            if (engine := self._plain_engine(table))
        )

    def _batches(
        self, statement: Statement, fields: list[Field], columns: list[Column], place: str
    ) -> Batches:
        with contextlib.closing(self._session.stream(statement, fields, self._limits, place)) as rows:
            yield from batches_from_rows(rows, columns, self._limits, place)
        for table in self._checksums.keys() & {field.origin for field in fields if field.origin}:
            if self._checksum(table) != self._checksums[table]:
                raise SourceError(
                    "it has no transactions, and changed since the other tables' snapshot",
                    place=place,
                    cure="Dump it in a run of its own, or convert it to InnoDB.",
                    retryable=True,
                )

    def _names(self, sql: str, *params: str) -> list[str]:
        return [name for (name,) in self._session.rows(sql, params)]

    def _translate(self, error: Exception, place: str) -> Error:
        code = error.args[0] if error.args else 0
        state = getattr(error, "sqlstate", None) or ""
        if code in _LOST or not self._session.is_open:
            return base.connection_lost(_message(error) or "it is closed", place)
        if code in _PASSING:
            return SourceError(_message(error), place=place, cure="Run again.", retryable=True)
        if code == _READ_ONLY:
            return query.not_a_read(place)
        if code in _DENIED:
            return SourceError(_message(error), place=place, cure="Connect as a user who may read it.")
        if state.startswith(_BAD_SQL_STATES) or isinstance(error, pymysql.ProgrammingError):
            return UsageError(_message(error), place=place, cure="Correct the query.")
        if state.startswith("22") or code == _WRONG_VALUE or isinstance(error, pymysql.DataError):
            return DataError(_message(error), place=place, cure="Check the query and its parameters.")
        return SourceError(_message(error), place=place, cure="See the server's log, then run again.")


def _syntax(sql_mode: str) -> query.Syntax:
    def quoted(mark: str, backslashes: bool) -> str:
        return rf"{mark}(?:[^{mark}\\]|\\.)*{mark}" if backslashes else f"{mark}[^{mark}]*{mark}"

    backslashes = "NO_BACKSLASH_ESCAPES" not in sql_mode
    double = quoted('"', backslashes and "ANSI_QUOTES" not in sql_mode)
    return query.Syntax("|".join([quoted("'", backslashes), double, quoted("`", False)]), _COMMENT)


def _is_base_table(kind: str) -> bool:
    return kind in ("BASE TABLE", "SYSTEM VERSIONED")


def _message(error: Exception) -> str:
    if isinstance(error, UnicodeError):
        return "the URL is not valid text"
    return " ".join(str(error.args[-1]).split()) if error.args else ""
