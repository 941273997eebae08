"""One job for several tables of a database, each with an OUT of its own."""

from __future__ import annotations

import resource
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import replace
from glob import has_magic
from typing import TYPE_CHECKING, TypeVar

from etl.dataset.hive import escape
from etl.errors import UsageError, unknown_name
from etl.operations.plan import Plan, Tables
from etl.sources import opening

if TYPE_CHECKING:
    from etl.sources.database import Database

T = TypeVar("T")
_DESCRIPTORS_PER_TABLE = 6  # Each table holds its locks to the end of the job.


@contextmanager
def each_table(plan: Plan) -> Iterator[list[Plan]]:
    """A plan for each table. Until the block ends, they read one snapshot of the database."""
    asked = plan.tables
    if not asked.patterns or not opening.is_database(plan.intake):
        yield [plan]
        return
    if len(asked.patterns) == 1 and not (asked.excluded or _by_table(asked) or has_magic(asked.patterns[0])):
        yield [_for_table(plan, asked.patterns[0])]  # It connects once OUT is locked.
        return
    with opening.connect(plan.intake, plan.budget) as database:
        names = database.tables(asked.patterns, asked.excluded)
        if asked.excluded and not names:
            raise UsageError("it leaves no table to dump", place="--exclude-table")
        is_one = tuple(names) == asked.patterns
        places = filter(None, (plan.output.location, plan.rejects, plan.output.state_dir))
        if not is_one and not all("{table}" in each for each in places):
            cure = "Write OUT like 'out/{table}.parquet', and --rejects and --state-dir likewise."
            raise UsageError("every table needs a place of its own", place="--table", cure=cure)
        _allow_open_files(_DESCRIPTORS_PER_TABLE * len(names) + 100)
        cursors = _cursors(asked, database, names)
        keys = _assigned(asked.keys, database, names)
        plans = []
        for table in names:
            each = replace(_for_table(plan, table), database=database, key=keys.get(table, ()))
            plans.append(_with_cursor(each, *cursors.get(table, ("", False))))
        yield plans


def require_one(plan: Plan) -> None:
    """For an operation that has no OUT."""
    if len(plan.tables.patterns) > 1 or plan.tables.excluded:
        raise UsageError("only a dump takes several tables", place="--table", cure="Name one table.")


def _by_table(asked: Tables) -> bool:
    return bool({*asked.cursors, *asked.keys} - {"*"})


def _assigned(values: Mapping[str, T], database: Database, tables: list[str]) -> dict[str, T]:
    """Each table's value: the one for its name, else for the last pattern that matches, else for `*`."""
    assigned: dict[str, T] = {}
    for pattern in sorted(values, key=lambda each: (each != "*", not has_magic(each))):
        assigned |= dict.fromkeys(database.among(pattern, tables), values[pattern])
    return assigned


def _cursors(asked: Tables, database: Database, tables: list[str]) -> dict[str, tuple[str, bool]]:
    """Each table's cursor, and whether it has that column. Some table must have each, or it is mistyped."""
    columns = {table: database.columns(table) for table in tables} if asked.cursors else {}
    for pattern, cursor in asked.cursors.items():
        known = dict.fromkeys(name for table in database.among(pattern, tables) for name in columns[table])
        if cursor and known and cursor not in known:
            raise unknown_name("column", cursor, known, place="--cursor")
    cursors = _assigned(asked.cursors, database, tables)
    return {table: (cursor, cursor in columns[table]) for table, cursor in cursors.items()}


def _with_cursor(plan: Plan, cursor: str, is_there: bool) -> Plan:
    if plan.incremental is None:
        return plan
    if is_there:
        return replace(plan, incremental=replace(plan.incremental, column=cursor, key=plan.key))
    # All of its rows come each time, so appending would repeat them.
    if_exists = "replace" if plan.output.if_exists == "append" else plan.output.if_exists
    reason = f"has no column {cursor!r}" if cursor else "has no --cursor"
    return replace(
        plan, incremental=None, whole_because=reason, output=replace(plan.output, if_exists=if_exists)
    )


def _for_table(plan: Plan, table: str) -> Plan:
    """OUT's own spelling has said whether it is a file, so a table named audit.log has no say."""
    name = escape(table)
    if name.startswith("."):  # Readers would pass over it.
        name = "%2E" + name[1:]
    state_dir = plan.output.state_dir and plan.output.state_dir.replace("{table}", name)
    return replace(
        plan,
        intake=replace(plan.intake, table=table),
        output=replace(
            plan.output, location=plan.output.location.replace("{table}", name), state_dir=state_dir
        ),
        rejects=plan.rejects and plan.rejects.replace("{table}", name),
    )


def _allow_open_files(needed: int) -> None:
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    if 0 < soft < needed:
        with suppress(ValueError, OSError):
            resource.setrlimit(resource.RLIMIT_NOFILE, (needed, hard))
