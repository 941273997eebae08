"""Any other database, through SQLAlchemy. Its driver makes the values, and reflection gives their types."""

from __future__ import annotations

import contextlib
import functools
import sys
import warnings
from collections.abc import Generator, Sequence
from datetime import date, datetime, time
from decimal import Decimal
from itertools import islice
from typing import Any

import pyarrow as pa
import sqlalchemy as sa

from etl.core.source import WrongGuess
from etl.errors import DataError, Error, SourceError, UsageError
from etl.sources.database import alchemy_params, base, mysql_params, query, since
from etl.sources.database.base import Batches, Database, Limits, Records, Request, Table
from etl.sources.database.columns import MAX_DECIMAL_DIGITS, NAIVE, ZONED, Column, blocks_of, make_batch
from etl.values import observe
from etl.values import shape as shapes
from etl.values.convert import Coercion
from etl.values.names import distinct_names
from etl.values.scalars import ConversionError, plain
from etl.values.standard import standard_batch
from etl.values.to_arrow import to_type

_FETCH_ROWS = 256
_ARROW_ROWS = 2048
_MYSQL_FLOAT = 4  # its type code in the protocol
_MYSQL = ("REPEATABLE READ", "START TRANSACTION WITH CONSISTENT SNAPSHOT, READ ONLY")
# For each dialect, the isolation level and the first statement that give one snapshot.
_SNAPSHOTS = {
    "postgresql": ("REPEATABLE READ", "SET TRANSACTION READ ONLY"),
    "mysql": _MYSQL,
    "mariadb": _MYSQL,
    "oracle": ("READ COMMITTED", "SET TRANSACTION READ ONLY"),
    "sqlite": ("", "SAVEPOINT etl"),
    "duckdb": ("", ""),
}
_ALLOWS_SNAPSHOTS = "SELECT snapshot_isolation_state FROM sys.databases WHERE name = DB_NAME()"
_PARENTS = """
SELECT nspname, relname FROM pg_inherits JOIN pg_class c ON c.oid = inhparent
JOIN pg_namespace n ON n.oid = relnamespace WHERE relkind = 'r'
"""
_DUCKDB_KEY = """
SELECT column_name FROM information_schema.key_column_usage
JOIN information_schema.table_constraints USING (constraint_name, table_catalog, table_schema, table_name)
WHERE constraint_type = 'PRIMARY KEY' AND table_schema = :schema AND table_name = :name
ORDER BY ordinal_position
"""
_TYPES = {
    bool: pa.bool_(),
    int: pa.int64(),
    str: pa.string(),
    bytes: pa.binary(),
    date: pa.date32(),
    time: pa.time64("us"),
}


def connect(source: str | sa.URL | sa.Engine, name: str, limits: Limits) -> Database:
    engine = source if isinstance(source, sa.Engine) else _engine(source, name)
    try:
        connection = engine.connect()
    except sa.exc.SQLAlchemyError as error:
        raise base.cannot_connect(_message(error, engine), name, "Check the URL and the server.") from None
    return Alchemy(name, limits, connection, is_own=engine is not source)


def _engine(source: str | sa.URL, name: str) -> sa.Engine:
    try:
        address = sa.make_url(source)
        # DuckDB would create a file that is missing.
        settings = {"read_only": True} if address.get_backend_name() == "duckdb" else {}
        return sa.create_engine(address, poolclass=sa.NullPool, connect_args=settings)
    except (sa.exc.NoSuchModuleError, ImportError) as error:
        cure = "Check the scheme, and install the package of its SQLAlchemy dialect and driver."
        raise UsageError(f"there is no driver for this URL: {error}", place=name, cure=cure) from None
    except (sa.exc.ArgumentError, ValueError):
        cure = "Write it as SQLAlchemy does, with %XX for any punctuation inside a part."
        raise UsageError("the database URL is malformed", place=name, cure=cure) from None


class Alchemy(Database):
    guesses = True
    _driver_error = Exception  # a driver's errors come unwrapped from its own cursor
    _syntax = query.Syntax(quoted=r"""'[^']*'|"[^"]*"|`[^`]*`""", comment=r"--[^\n]*|/\*.*?\*/")

    def __init__(self, name: str, limits: Limits, connection: sa.Connection, is_own: bool) -> None:
        super().__init__(name, limits)
        self._connection = connection
        self._is_own = is_own  # the settings of a caller's engine stay as they are
        self._dialect = connection.dialect.name
        with contextlib.ExitStack() as on_failure, self._turn(name):
            on_failure.callback(connection.close)
            self._take_snapshot()
            self._inspector = sa.inspect(connection)
            on_failure.pop_all()

    def _take_snapshot(self) -> None:
        connection, steps = self._connection, _SNAPSHOTS.get(self._dialect)
        if self._dialect == "mssql" and connection.exec_driver_sql(_ALLOWS_SNAPSHOTS).scalar() == 1:
            steps = ("SNAPSHOT", "")
        connection.rollback()
        if steps is None:
            self._untold.append("this database gives no snapshot, so changes during the dump may show in it")
            return
        isolation, statement = steps
        if isolation:
            connection.execution_options(isolation_level=isolation)
        connection.begin()
        if statement:
            connection.exec_driver_sql(statement)

    def _disconnect(self) -> None:
        self._connection.close()

    def _quote(self, *names: str) -> str:
        return ".".join(map(self._connection.dialect.identifier_preparer.quote, filter(None, names)))

    def _catalog(self) -> list[Table]:
        schema = self._inspector.default_schema_name or ""
        tables = self._inspector.get_table_names(schema or None)
        views = self._inspector.get_view_names(schema or None)
        return [self._table(schema, name, True, name not in views) for name in [*tables, *views]]

    def _table(self, schema: str, name: str, is_visible: bool, is_listed: bool) -> Table:
        return Table(schema, name, is_visible, is_listed, has_heirs=(schema, name) in self._parents)

    @functools.cached_property
    def _parents(self) -> set[tuple[str, str]]:
        rows = self._connection.exec_driver_sql(_PARENTS) if self._dialect == "postgresql" else ()
        return {(schema, name) for schema, name in rows}

    def _find(self, name: str) -> Table:
        """Other schemas can be very many, so they are not listed."""
        schema, _, table = name.rpartition(".")
        if schema and all(each.name != name for each in self._all_tables()):
            known = [*self._inspector.get_table_names(schema), *self._inspector.get_view_names(schema)]
            if table in known:
                return self._table(schema, table, False, False)
        return super()._find(name)

    def _columns(self, table: Table) -> list[str]:
        return list(self._declared(table))

    def _declared(self, table: Table) -> dict[str, Any]:
        if self._dialect == "duckdb":  # its dialect cannot reflect, and its results have their own types
            nothing = sa.select(sa.text("*")).select_from(_from(table)).limit(0)
            return dict.fromkeys(self._connection.execute(nothing).keys(), sa.types.NULLTYPE)
        with warnings.catch_warnings(action="ignore", category=sa.exc.SAWarning):  # of an unknown type
            return {
                each["name"]: each["type"] for each in self._inspector.get_columns(table.name, _schema(table))
            }

    def _primary_key(self, table: Table) -> list[str]:
        if self._dialect == "duckdb":
            names = {"schema": table.schema, "name": table.name}
            return list(self._connection.scalars(sa.text(_DUCKDB_KEY), names))
        return self._inspector.get_pk_constraint(table.name, _schema(table))["constrained_columns"]

    def _require_whole(self, table: Table, all_columns: bool, place: str) -> None:
        if self._dialect == "postgresql":
            self._connection.exec_driver_sql("SET LOCAL row_security = off")

    def _select(self, request: Request) -> Records:
        if isinstance(request.source, Table):
            statement, declared = self._of_table(request.source, request)
        else:
            statement, declared = alchemy_params.bind(request.source, self._connection, request.place), {}
        if self._dialect == "duckdb":
            return self._arrow_records(statement, request)
        names, seen = self._survey(statement, declared, request)
        columns = [
            _column(name, declared.get(name) or shapes.arrow_type(shape), name in declared)
            for name, shape in zip(names, seen, strict=True)
        ]
        schema = pa.schema([(column.name, column.type) for column in columns])
        notices = tuple(shapes.explain(shapes.Shape("objects", fields=dict(zip(names, seen, strict=True)))))
        return Records(schema, self._batches(statement, columns, declared, seen, request), None, notices)

    def _of_table(self, table: Table, request: Request) -> tuple[Any, dict[str, pa.DataType]]:
        reflected = self._declared(table)
        types = {name: _arrow_type(reflected[name]) for name in request.columns}
        selected = [self._exactly(name, reflected[name]) for name in request.columns]
        statement = sa.select(*selected).select_from(_from(table))
        if request.since and (floor := _floor(types[request.since[0]], request.since[1])) is not None:
            column = sa.column(request.since[0], reflected[request.since[0]])
            statement = statement.where(sa.or_(column >= floor, column.is_(None)))
        return statement, {name: type for name, type in types.items() if type is not None}

    def _exactly(self, name: str, reflected: Any) -> Any:
        """A column in a form that drivers keep whole. It is untyped, since SQLAlchemy's types round."""
        column: Any = sa.column(name)
        if _is_read_as_text(reflected):
            column = sa.cast(column, sa.Text)
        elif isinstance(reflected, sa.Float) and self._dialect in ("mysql", "mariadb"):
            column = column.op("*")(sa.literal_column("1e0"))  # a FLOAT's text has six digits
        return column.label(name)

    def _arrow_records(self, statement: Any, request: Request) -> Records:
        """DuckDB runs in this process. Only its own relations stream, and give every value exactly."""
        if self._is_own and isinstance(request.source, Table):  # or it would cache the whole table
            self._connection.exec_driver_sql(f"SET memory_limit = '{self._limits.max_record_bytes * 8}B'")
        compiled = statement.compile(self._connection)
        values = [compiled.params[name] for name in compiled.positiontup or ()]
        duckdb: Any = self._connection.connection.cursor()
        relation = duckdb.sql(str(compiled), params=values)
        names = distinct_names(relation.columns)

        def batches() -> Batches:
            for arrow in relation.to_arrow_reader(_ARROW_ROWS):
                yield standard_batch(arrow.rename_columns(names))

        empty = pa.RecordBatch.from_pylist([], relation.limit(0).to_arrow_reader().schema)
        return Records(standard_batch(empty.rename_columns(names)).schema, batches(), None, ())

    def _survey(
        self, statement: Any, declared: dict[str, pa.DataType], request: Request
    ) -> tuple[list[str], list[shapes.Shape]]:
        """The columns' names, and what those with no declared type hold."""
        if declared and declared.keys() == set(request.columns):
            return list(declared), [shapes.NULL] * len(declared)
        with self._execute(statement) as result:
            names = distinct_names(result.keys())
            if self._dialect in ("mysql", "mariadb"):
                _refuse_floats(result.cursor.description, request.place)
            seen = [shapes.NULL] * len(names)
            for block in islice(self._blocks(result, request.place), 1 if request.guess else None):
                seen = _with_block(seen, block, names, declared, request.place)
        return names, seen

    def _batches(
        self,
        statement: Any,
        columns: list[Column],
        declared: dict[str, pa.DataType],
        seen: list[shapes.Shape],
        request: Request,
    ) -> Batches:
        names, types = [column.name for column in columns], list(map(shapes.arrow_type, seen))
        with self._execute(statement) as result:
            for block in self._blocks(result, request.place):
                if request.guess:
                    seen = _with_block(seen, block, names, declared, request.place)
                    if list(map(shapes.arrow_type, seen)) != types:
                        raise WrongGuess
                yield make_batch(columns, block, request.place)

    def _execute(self, statement: Any) -> sa.CursorResult[Any]:
        return self._connection.execute(statement, execution_options={"yield_per": _FETCH_ROWS})

    def _blocks(self, result: sa.CursorResult[Any], place: str) -> Generator[list[list[Any]], None, None]:
        rows = ((row, sum(map(sys.getsizeof, row))) for row in result)
        yield from blocks_of(rows, self._limits.chunk_bytes, self._limits, place)
        if self._dialect in ("mysql", "mariadb"):
            for text in mysql_params.serious(self._connection.exec_driver_sql("SHOW WARNINGS")):
                raise base.misread(text, place)

    def _translate(self, error: Exception, place: str) -> Error:
        driver_error = getattr(self._connection.dialect.loaded_dbapi, "Error", ())
        if not isinstance(error, (sa.exc.SQLAlchemyError, driver_error, OSError)):
            raise error
        message = _message(error, self._connection.engine)
        if self._connection.invalidated or isinstance(error, sa.exc.InterfaceError):
            return base.connection_lost(message, place)
        if "row-level security" in message:
            return base.only_a_part(message, place)
        if isinstance(error, sa.exc.ProgrammingError):
            return UsageError(message, place=place, cure="Correct the query.")
        if isinstance(error, sa.exc.DataError):
            return DataError(message, place=place, cure="Check the query and its parameters.")
        return SourceError(message, place=place, cure="Check the query, and the server's log.")


def _schema(table: Table) -> str | None:
    return None if table.in_default_schema else table.schema


def _from(table: Table) -> Any:
    return sa.table(table.name, schema=_schema(table))


def _refuse_floats(description: Sequence[Sequence[Any]], place: str) -> None:
    for name, type_code, *_ in description:
        if type_code == _MYSQL_FLOAT:
            cure = f"Select it as {name} * 1e0, or give the database's URL in place of the engine."
            raise UsageError(
                "the server rounds a FLOAT to six digits", place=f"{place}, column {name}", cure=cure
            )


def _floor(type: pa.DataType | None, floor: object) -> object:
    if type is not None and (pa.types.is_timestamp(type) or pa.types.is_date(type)):
        start = since.moment(floor, since.ANY_OFFSET)
        return start.date() if start and pa.types.is_date(type) else start
    is_number = type is not None and (pa.types.is_integer(type) or pa.types.is_decimal(type))
    return since.whole_number(floor) if is_number else None


def _is_read_as_text(reflected: Any) -> bool:
    """Drivers round the numbers in JSON, and take a month for 30 days."""
    return isinstance(reflected, sa.JSON) or type(reflected).__name__ == "INTERVAL"


def _arrow_type(reflected: Any) -> pa.DataType | None:
    """None if only the values can tell."""
    if _is_read_as_text(reflected):
        return pa.json_() if isinstance(reflected, sa.JSON) else pa.string()
    if isinstance(reflected, sa.Float):
        return pa.float64()
    if isinstance(reflected, sa.Uuid):
        return pa.uuid()
    try:
        held = reflected.python_type
    except NotImplementedError:
        return None
    if held is Decimal and 0 <= (scale := reflected.scale or 0) <= (reflected.precision or -1):
        is_short = reflected.precision <= MAX_DECIMAL_DIGITS
        return pa.decimal128(reflected.precision, scale) if is_short else pa.string()
    if held is datetime:
        return ZONED if reflected.timezone else NAIVE
    if held is int and isinstance(reflected, sa.BigInteger) and getattr(reflected, "unsigned", False):
        return pa.uint64()
    return None if getattr(reflected, "timezone", False) else _TYPES.get(held)


def _with_block(
    seen: Sequence[shapes.Shape],
    block: list[list[Any]],
    names: list[str],
    declared: dict[str, Any],
    place: str,
) -> list[shapes.Shape]:
    merged = []
    for name, shape, values in zip(names, seen, block, strict=True):
        try:
            merged.append(
                shape if name in declared else shapes.merge(shape, observe.of_values(plain(values)))
            )
        except ConversionError as error:
            cure = "Cast it to text in --query."
            raise DataError(str(error), place=f"{place}, column {name}", cure=cure) from None
    return merged


def _column(name: str, type: pa.DataType, is_declared: bool) -> Column:
    return Column(name, type, functools.partial(_convert, type=type, is_declared=is_declared), "a CAST of it")


def _convert(values: list[Any], type: pa.DataType, is_declared: bool) -> pa.Array:
    if type == pa.json_():
        return pa.ExtensionArray.from_storage(type, pa.array(values, pa.string()))
    if type == pa.bool_() and is_declared:  # some drivers give 0 and 1
        return to_type(plain(values), type, Coercion.ASKED)
    return to_type(plain(values), type)


def _message(error: Exception, engine: sa.Engine) -> str:
    """The driver's own words. SQLAlchemy adds the statement and its parameters to them."""
    text = str(getattr(error, "orig", None) or error).partition("\n")[0]
    return text.replace(engine.url.password, "...") if engine.url.password else text
