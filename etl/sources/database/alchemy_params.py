"""A query's parameters for SQLAlchemy. MySQL and SQLite get them as they do by URL."""

from __future__ import annotations

from datetime import UTC, date, datetime, time, tzinfo
from itertools import count
from typing import Any

import sqlalchemy as sa

from etl.sources.database import mysql_params, sqlite_params
from etl.sources.database.query import Query


def bind(query: Query, connection: sa.Connection, place: str) -> sa.TextClause:
    """The statement to execute on this connection."""
    dialect = connection.dialect.name
    if dialect in ("mysql", "mariadb") and query.params:
        server = _MySQL(connection)
        return sa.text(mysql_params.bind(query, server, place).prepared(server.assign))
    values: list[Any] = []

    def write(value: object, before: str) -> str:
        marker = "?"
        if dialect == "sqlite" and isinstance(value, str):
            marker, value = sqlite_params.marker_and_value(value, before)
        values.append(_parameter(f"p{len(values)}", value))
        return " " + marker.replace("?", f"\0{values[-1].key}") + " "

    # SQLAlchemy would take any other colon, even inside a string, for a parameter.
    return sa.text(query.render(write).replace(":", "\\:").replace("\0", ":")).bindparams(*values)


def _parameter(name: str, value: object) -> Any:
    """With no type, text is left for the database to convert."""
    return sa.bindparam(name, value, sa.types.NULLTYPE if isinstance(value, str) else None)


class _MySQL:
    def __init__(self, connection: sa.Connection) -> None:
        self._connection = connection
        self._numbers = count()
        version, mode = connection.exec_driver_sql("SELECT VERSION(), @@sql_mode").one()
        self.is_mariadb = "MariaDB" in version
        self._backslash = "\\" if "NO_BACKSLASH_ESCAPES" in mode else "\\\\"

    def literal(self, value: object) -> str | None:
        match value:
            case datetime(tzinfo=tzinfo()):  # The caller's session keeps its own zone.
                naive = self.literal(value.astimezone(UTC).replace(tzinfo=None))
                return f"CONVERT_TZ({naive}, '+00:00', @@session.time_zone)"
            case str() | date() | time():
                text = value if isinstance(value, str) else value.isoformat()
                return "'" + text.replace("\\", self._backslash).replace("'", "''") + "'"
            case None:
                return "NULL"
            case int():
                return str(int(value))
            case list() | tuple() | set() | frozenset():
                bound = (self.literal(each) or self._variable(each) for each in value)
                return f"({', '.join(bound)})"
        return None

    def _variable(self, value: object) -> str:
        name = f"@etl_item_{next(self._numbers)}"
        self.assign(f"SET {name} =", value)
        return name

    def assign(self, statement: str, value: object) -> None:
        self._connection.execute(sa.text(f"{statement} :value").bindparams(_parameter("value", value)))

    def complaints(self, sql: str) -> list[str]:
        try:
            self.assign("PREPARE etl FROM", sql)
        except sa.exc.DBAPIError as error:
            if error.connection_invalidated:
                raise
            return [str(error.orig)]
        return mysql_params.serious(self._connection.exec_driver_sql("SHOW WARNINGS"))
