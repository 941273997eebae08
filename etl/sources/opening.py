"""From SOURCE as the user gave it to a source."""

from __future__ import annotations

import os
import re
import sys
from collections.abc import Callable, Mapping, Sequence
from contextlib import ExitStack
from dataclasses import dataclass, field
from pathlib import Path
from pkgutil import resolve_name
from typing import TYPE_CHECKING, Any

from etl import storage
from etl.core.budget import Budget
from etl.core.format import Format
from etl.core.read_options import ReadOptions
from etl.core.source import Source
from etl.errors import UsageError
from etl.formats import by_name
from etl.values.frozen import frozen
from etl.values.spelling import Spelling

if TYPE_CHECKING:
    from etl.sources.appended import Ledger
    from etl.sources.asynchronous import Host
    from etl.sources.database import Database

# Each function takes an Intake and an Opener, and gives None if the source is not of its sort.
# They are asked in this order, and each is imported only once it is reached.
SOURCES = {
    "database": "etl.sources.tables:open_table",
    "python": "etl.sources.python:open_python",
    "download": "etl.sources.streams:open_download",
    "pipe": "etl.sources.streams:open_pipe",
    "files": "etl.sources.folders:open_files",
}


@frozen
class Intake:
    """The options that say what to read."""

    given: Any
    format: Format | None = None
    reading: ReadOptions = field(default_factory=ReadOptions)
    table: str | None = None
    query: str | None = None
    params: Mapping[str, Any] = field(default_factory=dict)
    filesystem: Any = None
    catalog: str | None = None  # in which the source is a table's name
    host: Host | None = None  # the caller's event loop
    names_encoding: bool = False  # --encoding is given, even if as UTF-8, and outranks a server's charset

    @property
    def location(self) -> str:
        """The path or URL; empty if the source is a Python object."""
        return str(os.fspath(self.given)) if isinstance(self.given, str | os.PathLike) else ""


@dataclass
class Opener:
    """What a run lends to the source that it opens."""

    budget: Budget
    resources: ExitStack
    folder: Callable[[], Path]  # for input that must be read twice
    outputs: Sequence[str] = ()
    ledger: Ledger | None = None
    since: tuple[str, Any] | None = None  # the cursor's column, and where reading may start
    database: Database | None = None  # shared by the tables of one run

    def open(self, intake: Intake) -> Source:
        answers = (resolve_name(reference)(intake, self) for reference in SOURCES.values())
        source: Source = next(answer for answer in answers if answer is not None)
        if intake.reading.spelling != Spelling() and source.kind != "csv":
            idle = (
                "--null, --decimal and --date-format changed nothing: they are for CSV files from elsewhere"
            )
            source.notices = [*source.notices, idle]
        return source


def refuse_unknown_scheme(location: str, what: str) -> None:
    scheme, found, _ = location.partition("://")
    if found and "/" not in scheme:
        cure = "Use a path, s3://, az://, gs:// or sftp://. In Python, filesystem= reaches other stores."
        raise UsageError(f"{scheme}:// is not supported", place=what, cure=cure)


def is_database(intake: Intake) -> bool:
    location = intake.location
    if not location:
        alchemy = sys.modules.get("sqlalchemy")
        return alchemy is not None and isinstance(intake.given, alchemy.Engine | alchemy.URL)
    if intake.filesystem or (by_name(location) and "://" not in location):
        return False
    if re.match(r"(?i)(?!https?:)\w[\w+]*://", location) and (intake.table or intake.query):
        return not storage.is_remote(location)
    from etl.sources import database

    return database.is_database(location)


def connect(intake: Intake, budget: Budget) -> Database:
    from etl.sources import database

    source = intake.location or intake.given
    return database.connect(source, chunk_bytes=budget.chunk_bytes, max_record_bytes=budget.max_record_bytes)
