"""SQLite: a file opened read-only. Any column may hold any value, so the values settle the types."""

from __future__ import annotations

import contextlib
import marshal
import os
import re
import sqlite3
import time
from collections.abc import Generator, Sequence
from dataclasses import replace
from datetime import timedelta
from itertools import islice
from pathlib import Path
from typing import Any, NamedTuple
from urllib.parse import unquote

import pyarrow as pa

from etl.core.source import WrongGuess
from etl.errors import DataError, Error, SourceError, UsageError
from etl.sources.database import query, since, sqlite_params, url
from etl.sources.database.base import Batches, Database, Limits, Records, Request, Table
from etl.sources.database.columns import blocks_of
from etl.sources.database.sqlite_packing import Block, Packer
from etl.sources.database.sqlite_types import Evidence
from etl.values.frozen import frozen
from etl.values.names import distinct_names

_LOCK_WAIT_SECONDS = 60
_LOCK_POLL_SECONDS = 0.1  # SQLite's own wait is deaf to Ctrl-C
_STEPS_BETWEEN_SIGNAL_CHECKS = 100_000
_MIN_VALUE_LIMIT_BYTES = 1 << 20  # the limit applies to the schema's own text too
_MAX_VALUE_LIMIT_BYTES = 1_000_000_000
_GUESS_BLOCKS = 2
_IS_NULL = "IS (SELECT NULL)"  # on a NOT NULL column, a plain IS NULL keeps the other tests from their index


def connect(source: str, name: str, limits: Limits) -> Database:
    path = _path(source)
    if not path.is_file():
        raise SourceError(
            "there is no such file",
            place=name,
            cure="Write sqlite:///relative/path.db or sqlite:////absolute/path.db, or just the path.",
        )
    immutable = url.scheme(source) == "sqlite" and re.search(r"[?&]immutable=(1|true)\b", source)
    uri = _uri(path) + ("&immutable=1" if immutable else "")
    try:
        connection = sqlite3.connect(uri, uri=True, isolation_level=None, timeout=_LOCK_POLL_SECONDS)
    except sqlite3.Error as error:
        raise SourceError(str(error), place=name, cure="Check the file's permissions.") from None
    return SQLite(name, limits, connection)


def recognises(path: str) -> bool:
    """Whether this file is a database.

    Only SQLite may look: if we opened and closed the file, this process would lose its locks on it.
    """
    try:
        with contextlib.closing(sqlite3.connect(_uri(Path(path)), uri=True, timeout=0)) as connection:
            connection.execute("PRAGMA schema_version")
    except sqlite3.Error as error:
        return _code(error) != sqlite3.SQLITE_NOTADB
    return True


def _uri(path: Path) -> str:
    return f"{path.absolute().as_uri()}?mode=ro"


def _path(source: str) -> Path:
    if url.scheme(source) != "sqlite":
        return Path(source)
    path = unquote(source.partition(":")[2].partition("?")[0]).removeprefix("file:")
    if not path.startswith("///"):
        return Path(path.removeprefix("//"))
    # To SQLAlchemy three slashes start a relative path; to most other tools, an absolute one.
    relative, absolute = path[3:].removeprefix("file:"), path[2:]
    return Path(relative if os.path.exists(relative) else absolute)


@frozen
class _Relation:
    """Rows to read, as a SELECT that calls their columns c0, c1..."""

    sql: str
    values: Sequence[object]
    names: list[str]
    declared: list[str]
    packer: Packer | None = None  # a quicker way to the same rows


class _Survey(NamedTuple):
    evidence: list[Evidence]
    rows: int | None
    held: list[Block] | None  # all the rows, if they were few enough to keep


class SQLite(Database):
    guesses = True
    _driver_error = sqlite3.Error
    _syntax = query.Syntax(
        quoted=r"""'[^']*'|"[^"]*"|`[^`]*`|\[[^\]]*\]""", comment=r"--[^\n]*|/\*.*?(?:\*/|$)"
    )

    def __init__(self, name: str, limits: Limits, connection: sqlite3.Connection) -> None:
        super().__init__(name, limits)
        self._connection = connection
        self._interruption: BaseException | None = None
        self._watch_for_signals()
        longest = min(max(limits.max_record_bytes, _MIN_VALUE_LIMIT_BYTES), _MAX_VALUE_LIMIT_BYTES)
        connection.setlimit(sqlite3.SQLITE_LIMIT_LENGTH, longest)
        with contextlib.ExitStack() as on_failure, self._turn(name):
            on_failure.callback(connection.close)
            self._take_snapshot()
            on_failure.pop_all()

    def _watch_for_signals(self) -> None:
        """Let Python's signal handlers run inside a long statement.

        The sqlite3 module drops what a callback raises. A suspended generator is inside its `try` when the
        handler runs, so it can keep the exception for `_translate`.
        """

        def checks() -> Generator[bool, None, None]:
            try:
                while True:
                    yield False
            except GeneratorExit:
                raise
            except BaseException as interruption:
                self._interruption = interruption
            yield True

        watcher = checks()
        next(watcher)
        self._connection.set_progress_handler(watcher.__next__, _STEPS_BETWEEN_SIGNAL_CHECKS)

    def _take_snapshot(self) -> None:
        self._rows("BEGIN")
        deadline = time.monotonic() + _LOCK_WAIT_SECONDS
        while True:
            try:
                self._rows("SELECT count(*) FROM sqlite_master")
                return
            except sqlite3.OperationalError as error:
                if _code(error) != sqlite3.SQLITE_BUSY or time.monotonic() > deadline:
                    raise

    def _disconnect(self) -> None:
        self._connection.close()

    def _catalog(self) -> list[Table]:
        # A full-text index keeps its insides in shadow tables.
        shadows = {name for _, name, kind, *_ in self._rows("PRAGMA table_list") if kind == "shadow"}
        return [
            Table(
                "main", name, True, kind == "table" and name not in shadows and not name.startswith("sqlite_")
            )
            for name, kind in self._rows(
                "SELECT name, type FROM sqlite_master WHERE type IN ('table', 'view')"
            )
        ]

    def _columns(self, table: Table) -> list[str]:
        return list(self._declared(table.schema, table.name))

    def _declared(self, schema: str, table: str) -> dict[str, str]:
        return dict(
            self._rows("SELECT name, type FROM pragma_table_xinfo(?, ?) WHERE hidden <> 1", (table, schema))
        )

    def _primary_key(self, table: Table) -> list[str]:
        sql = "SELECT name FROM pragma_table_info(?) WHERE pk ORDER BY pk"
        return [name for (name,) in self._rows(sql, [table.name])]

    def _select(self, request: Request) -> Records:
        source, place = request.source, request.place
        whole = (
            self._of_table(source, request.columns) if isinstance(source, Table) else self._of_query(source)
        )
        relation = whole
        if request.since:
            at, floor = since.position(request.since[0], whole.names, place), request.since[1]
            packer = whole.packer and whole.packer.for_tail(_where(self._quote(request.columns[at]), floor))
            relation = replace(whole, sql=whole.sql + _where(f"c{at}", floor), packer=packer)
        # Every run must agree on the types. So rows below the floor count, unless the others agree already.
        evidence, count, held = self._survey(relation, request)
        if request.since and not all(each.agrees_with(request.types.get(each.name)) for each in evidence):
            evidence, _, _ = self._survey(whole, request)
        schema = pa.schema([(column.name, column.verdict[0]) for column in evidence])
        notices = tuple(filter(None, (column.verdict[1] for column in evidence)))
        blocks = self._blocks(relation, evidence, place) if held is None else (block for block in held)
        return Records(schema, _batches(blocks, evidence, schema, request), count, notices)

    def _survey(self, relation: _Relation, request: Request) -> _Survey:
        """Look at all rows, or for a guess at the first."""
        evidence = list(map(Evidence, relation.names, relation.declared))
        count = 0
        held: list[Block] | None = []
        with contextlib.closing(self._blocks(relation, evidence, request.place)) as blocks:
            for block in islice(blocks, _GUESS_BLOCKS if request.guess else None):
                held = None if count else [block]
                count += len(block[0])
                for column, values in zip(evidence, block, strict=True):
                    column.add(values)
        if held is None and request.guess:
            return _Survey(evidence, relation.packer.count() if relation.packer else None, None)
        return _Survey(evidence, count, held)

    def _of_table(self, table: Table, columns: Sequence[str]) -> _Relation:
        declared = self._declared(table.schema, table.name)
        sql = _renamed(self._table_sql(table, columns), len(columns))
        packer = None
        if len(columns) < self._connection.getlimit(sqlite3.SQLITE_LIMIT_COLUMN) and (
            rowid := self._rowid(table)
        ):
            quoted = list(map(self._quote, columns))
            packer = Packer(
                self._connection, self._quote(table.schema, table.name), rowid, quoted, self._limits
            )
        return _Relation(sql, (), distinct_names(columns), [declared[name] for name in columns], packer)

    def _rowid(self, table: Table) -> str | None:
        """A name for the rowid, if this is an ordinary table and its text is stored as UTF-8."""
        kinds = self._rows(f"PRAGMA main.table_list({self._quote(table.name)})")
        if [(kind, without_rowid) for _, _, kind, _, without_rowid, *_ in kinds] != [("table", 0)]:
            return None
        if self._rows("PRAGMA encoding") != [("UTF-8",)]:
            return None
        taken = set(map(str.lower, self._columns(table)))
        return next((name for name in ("rowid", "_rowid_", "oid") if name not in taken), None)

    def _of_query(self, source: query.Query) -> _Relation:
        # Python's sqlite3 hides a result's declared types, but those of a view can be looked up.
        self._rows("DROP VIEW IF EXISTS temp.etl_query")
        self._rows(f"CREATE TEMP VIEW etl_query AS {source.render(lambda *_: ' NULL ')}")
        declared = self._declared("temp", "etl_query")
        sql, values = sqlite_params.bind(source)
        names = distinct_names([_without_repeat_number(name, declared) for name in declared])
        return _Relation(_renamed(sql, len(names)), values, names, list(declared.values()))

    def _blocks(
        self, relation: _Relation, evidence: list[Evidence], place: str
    ) -> Generator[Block, None, None]:
        if not relation.packer:
            return self._by_rows(relation, place)
        width = len(relation.names)
        return relation.packer.blocks(
            evidence, lambda sql: self._by_rows(replace(relation, sql=_renamed(sql, width)), place)
        )

    def _by_rows(self, relation: _Relation, place: str) -> Generator[Block, None, None]:
        max_rows = max(1, self._limits.chunk_bytes // (8 * len(relation.names)))
        try:
            with contextlib.closing(self._connection.execute(relation.sql, relation.values)) as cursor:
                # Marshalling is the quickest way to weigh a row; version 2 counts a repeated value each time.
                rows = ((row, len(marshal.dumps(row, 2))) for row in cursor)
                yield from blocks_of(rows, max_rows, self._limits, place)
        except sqlite3.OperationalError as error:
            if not (match := re.match(r"Could not decode to UTF-8 column 'c(\d+)'", str(error))):
                raise
            name = relation.names[int(match[1])]
            raise DataError(
                "a value is not UTF-8 text",
                place=f"{place}, column {name}",
                cure=f"Keep its bytes by selecting CAST({self._quote(name)} AS BLOB) in --query.",
            ) from None

    def _rows(self, sql: str, values: Sequence[object] = ()) -> list[Any]:
        return self._connection.execute(sql, values).fetchall()

    def _translate(self, error: Exception, place: str) -> Error:
        code = _code(error)
        if code == sqlite3.SQLITE_INTERRUPT:
            interruption, self._interruption = self._interruption, None
            self._watch_for_signals()
            raise interruption or KeyboardInterrupt from None
        if code == sqlite3.SQLITE_TOOBIG:
            return self._limits.record_too_long(place)
        if code == sqlite3.SQLITE_BUSY:
            return SourceError(
                str(error), place=place, cure="Run again once its writer has committed.", retryable=True
            )
        if code == sqlite3.SQLITE_ERROR or isinstance(error, sqlite3.ProgrammingError):
            return UsageError(str(error), place=place, cure="Correct the query.")
        if code == sqlite3.SQLITE_MISMATCH:
            return DataError(str(error), place=place, cure="Check the query and its parameters.")
        if code in (sqlite3.SQLITE_CANTOPEN, sqlite3.SQLITE_READONLY):
            cure = (
                "Check the permissions. If nothing writes to the file, read it as sqlite:///PATH?immutable=1."
            )
            return SourceError(str(error), place=place, cure=cure)
        return SourceError(str(error), place=place, cure="Check the file with PRAGMA integrity_check.")


def _batches(
    blocks: Generator[Block, None, None], evidence: list[Evidence], schema: pa.Schema, request: Request
) -> Batches:
    verdicts = [column.verdict for column in evidence]
    with contextlib.closing(blocks):
        for block in blocks:
            arrays = list(map(Evidence.add, evidence, block))
            if request.guess and verdicts != [column.verdict for column in evidence]:
                raise WrongGuess
            for field, array in zip(schema, arrays, strict=True):
                if array.type != field.type:
                    raise DataError(
                        "the query gave another kind of value when it ran again",
                        place=f"{request.place}, column {field.name}",
                        cure="Fix its type with CAST in --query.",
                    )
            yield pa.RecordBatch.from_arrays(arrays, schema=schema)


def _code(error: Exception) -> int:
    return int(getattr(error, "sqlite_errorcode", 0)) & 0xFF


def _renamed(sql: str, width: int) -> str:
    return f"WITH etl_rows({', '.join(f'c{at}' for at in range(width))}) AS ({sql}) SELECT * FROM etl_rows"


def _without_repeat_number(name: str, names: dict[str, str]) -> str:
    """Undo a view's renaming of its second `a` to `a:1`."""
    first, _, number = name.rpartition(":")
    return first if number.isdecimal() and first.casefold() in map(str.casefold, names) else name


def _where(column: str, floor: object) -> str:
    """Drops only what is surely below the floor: smaller numbers, or text that starts with an earlier day.

    Each test is a range, so that an index can serve it. Numbers sort before text, which starts at ''.
    """
    if (number := since.whole_number(floor)) is not None:
        tests = [f">= {number}", ">= ''", _IS_NULL]
    elif start := since.moment(floor, since.ANY_OFFSET):
        tests = [f">= '{start.date()}'", "< '1900-'", "BETWEEN '1999-13' AND '2000-'", _IS_NULL]
    else:
        return ""
    ranges = " OR ".join(f"likelihood({column} {test}, 0.001)" for test in tests)
    return f" WHERE ({ranges}){_not_earlier(column, floor)}"


def _not_earlier(column: str, floor: object) -> str:
    """Narrows the days down to the second, for text that has a zone just if the floor has."""
    start = since.moment(floor, timedelta(seconds=1))
    if start is None:
        return ""
    zoned = "" if getattr(floor, "tzinfo", None) else "NOT "
    comparable = f"{column} GLOB '????-??-??*' AND substr({column}, 11) {zoned}GLOB '*[-+Z]*'"
    return f" AND NOT coalesce(julianday({column}) < julianday('{start}') AND {comparable}, 0)"
