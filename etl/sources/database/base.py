"""What every database reader offers, and the part of it that no dialect changes."""

from __future__ import annotations

import contextlib
import fnmatch
import re
from abc import ABC, abstractmethod
from collections.abc import Generator, Mapping, Sequence
from dataclasses import field, replace
from datetime import timedelta
from glob import has_magic
from typing import TYPE_CHECKING, Self

from etl.errors import DataError, Error, SourceError, UsageError, unknown_name
from etl.sources.database import query as queries
from etl.values.frozen import frozen

if TYPE_CHECKING:
    import pyarrow as pa

Batches = Generator["pa.RecordBatch", None, None]

_PASSING = re.compile(
    "connection (refused|reset)|timed out|timeout expired|unreachable|no route|temporary failure|too many"
    "|server closed|lost connection|database system is|slots are reserved|could not set lock",
    re.IGNORECASE,
)


@frozen
class Selection:
    """A table or a query. With `since`, at least the rows whose column is null or not below the floor."""

    table: str | None = None
    query: str | None = None
    params: Mapping[str, object] = field(default_factory=dict)
    columns: tuple[str, ...] | None = None
    since: tuple[str, object] | None = None
    types: Mapping[str, pa.DataType] = field(default_factory=dict)  # those that earlier runs gave the columns
    guess: bool = False  # the first rows may settle the types; if they mislead, the batches raise WrongGuess


@frozen
class Records:
    """A result whose types are final. Its rows are not fetched until `batches` is pulled."""

    schema: pa.Schema
    batches: Batches
    estimated_rows: int | None
    notices: tuple[str, ...]


@frozen
class Limits:
    chunk_bytes: int
    max_record_bytes: int

    def record_too_long(self, place: str) -> DataError:
        return DataError(
            f"a row is longer than the limit of {self.max_record_bytes:,} bytes",
            place=place,
            cure="Raise --max-record-size, and --memory with it, or leave the long column out with --query.",
        )


@frozen
class Table:
    """A table or a view in the catalog."""

    schema: str
    name: str
    in_default_schema: bool
    listed: bool  # false for views and partitions, whose rows another table holds
    unreadable_because: str = ""
    has_heirs: bool = False  # other tables add their rows to it, and its constraints do not cover those

    @property
    def qualified(self) -> str:
        return f"{self.schema}.{self.name}"

    @property
    def spelling(self) -> str:
        return self.name if self.in_default_schema else self.qualified


@frozen
class Request:
    """A checked selection: either a query, or a table and its columns."""

    source: Table | queries.Query
    columns: Sequence[str]
    since: tuple[str, object] | None
    place: str
    types: Mapping[str, pa.DataType] = field(default_factory=dict)
    guess: bool = False


class Database(ABC):
    """One connection and its snapshot. It streams one result at a time: any later call ends that stream."""

    guesses = False  # whether `Selection.guess` saves a pass
    _syntax: queries.Syntax
    _driver_error: type[Exception]
    _quote_mark = '"'

    def __init__(self, name: str, limits: Limits) -> None:
        self.name = name
        self._limits = limits
        self._known_tables: list[Table] | None = None
        self._found: dict[str, Table] = {}
        self._streaming: Batches | None = None
        self._untold: list[str] = []  # notices about the whole database, which go out with the next result

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        try:
            self._end_stream()
        finally:
            self._disconnect()

    def tables(self, patterns: Sequence[str] = ("*",), excluded: Sequence[str] = ()) -> list[str]:
        """The tables that these names and patterns choose, spelled as `Selection.table` takes them."""
        with self._turn(self.name):
            left_out = {table for each in excluded for table in self._matching(each)}
            chosen: dict[Table, str] = {}
            for pattern in patterns:
                matching = self._matching(pattern)
                if not matching and pattern != "*":
                    self._find(pattern)  # its error suggests other names
                for table, name in matching.items():
                    if table in left_out:
                        continue
                    if table.unreadable_because and name != pattern:
                        self._untold.append(f"left out table {name}: {table.unreadable_because}")
                    else:
                        chosen.setdefault(table, name)
            self._hold([table for table in chosen if not table.unreadable_because])
            return sorted(chosen.values())

    def among(self, pattern: str, tables: Sequence[str]) -> list[str]:
        """Those of these tables that a name or a pattern stands for."""
        with self._turn(self.name):
            matching = self._matching(pattern, views=True)
            return [name for name in tables if self._find(name) in matching]

    def _matching(self, pattern: str, views: bool = False) -> dict[Table, str]:
        """A name gives its table or view, and a pattern gives base tables whatever their case."""
        tables = self._all_tables()
        if not has_magic(pattern) or any(pattern in (each.spelling, each.qualified) for each in tables):
            return {self._find(pattern): pattern}
        matches = re.compile(fnmatch.translate(pattern), re.IGNORECASE).match
        return {
            each: each.spelling
            for each in tables
            if (each.listed or views)
            and (matches(each.spelling) or ("." in pattern and matches(each.qualified)))
        }

    def columns(self, table: str) -> list[str]:
        with self._turn(self.name):
            return self._columns(self._find(table))

    def primary_key(self, table: str) -> tuple[str, ...]:
        """The key's columns in order; empty if there is none."""
        with self._turn(self.name):
            found = self._find(table)
            return () if found.has_heirs else tuple(self._primary_key(found))

    def shared_key(self, table: str) -> tuple[str, ...]:
        """A declared primary key whose values can repeat, because other tables inherit from this one."""
        with self._turn(self.name):
            found = self._find(table)
            return tuple(self._primary_key(found)) if found.has_heirs else ()

    def select(self, selection: Selection) -> Records:
        with self._turn(self.name):
            request = replace(self._request(selection), types=selection.types, guess=selection.guess)
        with self._turn(request.place):
            if isinstance(request.source, Table):
                self._require_whole(request.source, selection.columns is None, request.place)
            records = self._select(request)
        notices, self._untold = (*self._untold, *records.notices), []
        records = replace(records, batches=self._stream(records.batches, request.place), notices=notices)
        if selection.columns and len(request.columns) > len(selection.columns):
            return _without_last_column(records)
        return records

    def count(self, selection: Selection) -> int | None:
        """All rows of a table or query, whatever `since` says. None if the query cannot be nested."""
        with self._turn(self.name):
            source = self._request(replace(selection, since=None)).source
        rows = self._quote(source.schema, source.name) if isinstance(source, Table) else f"({source.text}) q"
        try:
            records = self.select(
                Selection(query=f"SELECT count(*) AS n FROM {rows}", params=selection.params)
            )
            return sum(int(batch[0][0].as_py()) for batch in records.batches)
        except UsageError:
            return None

    def oldest_transaction(self) -> timedelta:
        """For how long another transaction had been open when the snapshot was taken, if the server says."""
        return timedelta()

    def _request(self, selection: Selection) -> Request:
        if selection.query is not None and selection.table is None:
            place = f"{self.name}, query"
            query = queries.parse(selection.query, selection.params, self._syntax, place)
            return Request(query, (), selection.since, place)
        if selection.table is None or selection.query is not None:
            raise UsageError("a database needs either --table or --query", place=self.name)
        table = self._find(selection.table)
        place = f"{self.name}, table {table.spelling}"
        if table.unreadable_because:
            raise SourceError(table.unreadable_because, place=place, cure="Read it from the primary server.")
        queries.check_params([], selection.params, place)
        return Request(table, self._projection(table, selection, place), selection.since, place)

    def _projection(self, table: Table, selection: Selection, place: str) -> list[str]:
        known = self._columns(table)
        wanted = list(selection.columns or known)
        if selection.since and selection.since[0] not in wanted:
            wanted.append(selection.since[0])
        for name in wanted:
            if name not in known:
                raise unknown_name("column", name, known, place=place)
        return wanted

    def _find(self, name: str) -> Table:
        if name in self._found:
            return self._found[name]
        tables, folded = self._all_tables(), name.casefold()
        for matches in (
            [each for each in tables if each.in_default_schema and each.name == name],
            [each for each in tables if each.qualified == name],
            [each for each in tables if folded in (each.spelling.casefold(), each.qualified.casefold())],
        ):
            if len(matches) == 1:
                return self._found.setdefault(name, matches[0])
        choices = matches or [each for each in tables if each.in_default_schema or each.listed] or tables
        raise unknown_name("table", name, sorted(each.spelling for each in choices), place=self.name)

    def _all_tables(self) -> list[Table]:
        if self._known_tables is None:
            self._known_tables = self._catalog()
        return self._known_tables

    def _quote(self, *names: str) -> str:
        mark = self._quote_mark
        return ".".join(mark + name.replace(mark, mark * 2) + mark for name in names)

    def _table_sql(self, table: Table, columns: Sequence[str]) -> str:
        return f"SELECT {', '.join(map(self._quote, columns))} FROM {self._quote(table.schema, table.name)}"

    @contextlib.contextmanager
    def _turn(self, place: str) -> Generator[None, None, None]:
        """Have the connection for one piece of work, with the driver's errors turned into ours."""
        self._end_stream()
        try:
            yield
        except self._driver_error as error:
            # The driver's error can carry the connection's settings, so it stays out of the traceback.
            raise self._translate(error, place) from None

    def _stream(self, batches: Batches, place: str) -> Batches:
        with self._turn(place), contextlib.closing(batches):
            self._streaming = batches
            for batch in batches:
                yield batch
                if self._streaming is not batches:
                    raise SourceError(
                        "the connection was closed or reused in the middle of a result", place=place
                    )

    def _end_stream(self) -> None:
        batches, self._streaming = self._streaming, None
        if batches:
            batches.close()

    def _hold(self, tables: list[Table]) -> None:  # noqa: B027
        """Protect tables that are about to be read from changes that a snapshot does not hide."""

    def _require_whole(self, table: Table, all_columns: bool, place: str) -> None:  # noqa: B027
        """Fail if the server would silently show this user only a part of the table."""

    @abstractmethod
    def _catalog(self) -> list[Table]: ...

    @abstractmethod
    def _columns(self, table: Table) -> list[str]: ...

    @abstractmethod
    def _primary_key(self, table: Table) -> list[str]: ...

    @abstractmethod
    def _select(self, request: Request) -> Records: ...

    @abstractmethod
    def _translate(self, error: Exception, place: str) -> Error: ...

    @abstractmethod
    def _disconnect(self) -> None: ...


def connection_lost(detail: str, place: str) -> SourceError:
    cure = "Check the server, then run the same command."
    return SourceError(f"the connection was lost: {detail}", place=place, cure=cure, retryable=True)


def cannot_connect(detail: str, place: str, cure: str) -> SourceError:
    """Drivers have no common code for a server that is away or full, so its words must say if it may pass."""
    retryable = bool(_PASSING.search(detail))
    return SourceError(f"cannot connect: {detail}", place=place, cure=cure, retryable=retryable)


def misread(warning: str, place: str) -> DataError:
    return DataError(
        f"the server changed or misread a value: {warning}",
        place=place,
        cure="Write numbers like 1000.5 and dates like 2026-01-31."
        " If the value is in a table, leave it out of the conversion with CASE or WHERE.",
    )


def only_a_part(problem: str, place: str) -> SourceError:
    cure = "Connect as a user who may read all of it. To dump the part that this user sees, use --query."
    return SourceError(problem, place=place, cure=cure)


def _without_last_column(records: Records) -> Records:
    last = len(records.schema) - 1

    def batches() -> Batches:
        with contextlib.closing(records.batches):
            for batch in records.batches:
                yield batch.remove_column(last)

    return replace(records, schema=records.schema.remove(last), batches=batches())
