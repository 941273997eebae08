"""Tables and query results as Arrow batches, from one read-only snapshot."""

from __future__ import annotations

import importlib
import os
import pkgutil
from typing import Any

from etl import errors
from etl.sources.database import url
from etl.sources.database.base import Database, Limits, Records, Selection

__all__ = ["Database", "Records", "Selection", "connect", "is_database"]

_SQLITE_PAGE_BYTES = 512  # the least


# Each scheme's function `connect`, and the extra that installs its driver.
_READERS = {
    "postgresql": ("etl.sources.database.postgres:connect", "postgres"),
    "postgres": ("etl.sources.database.postgres:connect", "postgres"),
    "mysql": ("etl.sources.database.mysql:connect", "mysql"),
    "mariadb": ("etl.sources.database.mysql:connect", "mysql"),
    "sqlite": ("etl.sources.database.sqlite:connect", ""),
}
_OTHER_READER = ("etl.sources.database.alchemy:connect", "sqlalchemy")
_OTHER_SCHEMES = ("mssql", "oracle", "duckdb")  # any further scheme counts once --table or --query is given
_DRIVERS = {"postgres": "psycopg", "mysql": "pymysql", "sqlalchemy": "sqlalchemy"}


def is_database(source: str) -> bool:
    """Whether this is a database URL, or the path of a SQLite file."""
    return url.scheme(source) in (*_READERS, *_OTHER_SCHEMES) or _is_sqlite_file(source)


def connect(source: Any, *, chunk_bytes: int, max_record_bytes: int) -> Database:
    """Open the database and take its snapshot. Use the result as a context manager.

    `source` is a URL, the path of a SQLite file, or SQLAlchemy's Engine or URL.
    """
    location = source if isinstance(source, str) else str(getattr(source, "url", source))
    scheme = url.scheme(location)
    function, extra = _READERS.get(scheme or "sqlite", _OTHER_READER) if location is source else _OTHER_READER
    try:
        importlib.import_module(_DRIVERS.get(extra, "sqlite3"))
    except ImportError:
        raise errors.missing_extra(extra, f"reading a {scheme}:// URL") from None
    limits = Limits(chunk_bytes, max_record_bytes)
    database: Database = pkgutil.resolve_name(function)(source, errors.redact_url(location), limits)
    return database


def _is_sqlite_file(path: str) -> bool:
    # Peeking at a pipe would eat its first bytes, and on macOS /dev/stdin shares its position too.
    if not os.path.isfile(path) or path.startswith(("/dev/std", "/dev/fd/")):
        return False
    if os.path.getsize(path) < _SQLITE_PAGE_BYTES or not os.access(path, os.R_OK):
        return False
    from etl.sources.database import sqlite

    return sqlite.recognises(path)
