"""Our state of a table, read from its records."""

from __future__ import annotations

from collections.abc import Collection, Mapping
from dataclasses import field, replace
from typing import Any

import pyarrow as pa

from etl.core.store import Store
from etl.dataset.manifest import State
from etl.errors import DataError
from etl.lake import records
from etl.lake.evidence import Evidence, tag
from etl.lake.table import Table, TableSnapshot
from etl.values.frozen import frozen

AFRESH = "Export it once more with --if-exists replace."


@frozen
class Saved:
    """What a table's log has no place for. Files go by their tags. The field names are keys on disk."""

    run: str = ""
    form: Mapping[str, Any] = field(default_factory=dict)  # the options that the log does not fix
    untyped: Collection[str] = ()  # columns that are text only because they have held nothing but nulls
    checksums: Mapping[str, str] = field(default_factory=dict)  # of every file, in the order of their rows
    unordered_files: int = 0
    shared: bool = False
    state: Mapping[str, Any] = field(default_factory=lambda: State().stored())


def read_saved(store: Store, number: int) -> Saved | None:
    """None if the log names a state that is gone."""
    stored = records.read(store, number, records.STATE) if number else {}
    try:
        saved = None if stored is None else Saved(**stored)
        if saved:
            State.of_stored(saved.state)
    except (KeyError, TypeError, ValueError):
        place = store.location(records.name_of(number, records.STATE))
        raise DataError("the file is damaged", place=place, cure=AFRESH) from None
    return saved


def read_evidence(store: Store, number: int) -> Evidence:
    """With none, whatever rows the table has are taken as right."""
    stored = records.read(store, number, records.ROWS) if number else None
    try:
        return Evidence(**stored) if stored else Evidence({}, {}, [])
    except TypeError:
        place = store.location(records.name_of(number, records.ROWS))
        raise DataError("the file is damaged", place=place, cure="Remove it.") from None


def with_saved(snapshot: TableSnapshot, saved: Saved) -> TableSnapshot:
    """The table's version together with what we know of it."""
    live = {tag(entry): entry for entry in snapshot.files}
    files = [live.pop(name)._replace(sha256=each) for name, each in saved.checksums.items() if name in live]
    was_rewritten = len(files) < len(saved.checksums)
    files += live.values()
    fixed = {"timezone": snapshot.form["timezone"]} if any(key.part for key in snapshot.keys) else {}
    return replace(
        snapshot,
        form={**snapshot.form, **saved.form, **fixed},
        schema=_without_stand_ins(snapshot, saved.untyped),
        files=files,
        state=State.of_stored(saved.state),
        unordered_files=len(files) if was_rewritten else saved.unordered_files,
        shared=saved.shared or bool(live),
    )


def _without_stand_ins(snapshot: TableSnapshot, untyped: Collection[str]) -> pa.Schema:
    """A column that is still null throughout may yet get any type."""
    ranges = snapshot.ranges(untyped) if untyped else {}

    def is_untyped(column: pa.Field) -> bool:
        known = (ranges.get(entry.path, {}).get(column.name) for entry in snapshot.files)
        return column.name in untyped and all(each == (None, None, True) for each in known)

    return pa.schema([each.with_type(pa.null()) if is_untyped(each) else each for each in snapshot.schema])


def peek(table: Table) -> TableSnapshot | None:
    """The current version for a reader, who can do without our state."""
    snapshot = table.read()
    return snapshot and with_saved(snapshot, read_saved(table.store, snapshot.state_number) or Saved())


def doubts(store: Store, snapshot: TableSnapshot) -> DataError | None:
    """Why a run must not go on from the saved state, if it must not."""
    number, state = snapshot.state_number, snapshot.state
    if number and not store.find(name := records.name_of(number, records.STATE)):
        problem = f"{name} is gone, which said what had been exported to it"
        return DataError(problem, place=store.location(), cure=f"Restore the file if you can. {AFRESH}")
    has_progress = state.cursor or state.inputs or state.writer is not None
    if has_progress and not read_evidence(store, number).holds(store, snapshot):
        return DataError(
            "another program has overwritten it, rolled it back or removed rows that etl counts as exported",
            place=store.location(),
            cure=f"{AFRESH} To go on without those rows instead,"
            f" remove {store.location(records.name_of(number, records.ROWS))}.",
        )
    return None
