"""A query's parameters for SQLAlchemy. MySQL and SQLite get them as they do by URL."""

from __future__ import annotations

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
        self.is_mariadb = "MariaDB" in connection.exec_driver_sql("SELECT VERSION()").scalar_one()

    def literal(self, value: object) -> str | None:
        """MySQL warns of a bad date only in a literal. In hexadecimal it needs no escapes."""
        return f"_utf8mb4 X'{value.encode().hex()}'" if isinstance(value, str) else None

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
