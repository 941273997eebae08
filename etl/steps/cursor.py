"""--cursor: let through the rows that no earlier run has written.

Each run rereads the rows from a floor behind the cursor, for those that tie with it or commit late.
The window says which of them have been written.
"""

from __future__ import annotations

from collections.abc import Callable, Collection, Iterable, Sequence
from dataclasses import dataclass, field, replace
from datetime import timedelta
from pathlib import Path

import pyarrow as pa
import pyarrow.compute as pc

from etl.core.batch import Batch
from etl.core.log import Log
from etl.core.sorting import Sorter, summed
from etl.core.step import Gate, Needs, Step
from etl.dataset.manifest import CursorState
from etl.dataset.window import LEAST, Window, WindowWriter, keys_of, positions_of
from etl.errors import DataError, unknown_name
from etl.steps import positions as scale
from etl.steps.collect import Unchecked
from etl.steps.positions import Lookback
from etl.steps.recent import Identity, Recent
from etl.units import MIB
from etl.values.columns import values_of
from etl.values.frozen import frozen
from etl.values.scalars import ConversionError, plain

_LONG_TRANSACTION = timedelta(minutes=1)


@frozen
class Incremental:
    """The options of a cursor."""

    column: str
    key: tuple[str, ...]
    lookback: Lookback


@frozen
class Memory:
    """The rows that have been written. All rows behind the floor are taken to be among them."""

    window: Window | None = None
    identity: Identity = field(default_factory=Identity)
    floor: int = LEAST
    lost_column: str = ""  # its digests cover a column that is gone, so only its positions are of use


@dataclass
class Seen:
    """What one pass has shown the cursor."""

    behind: Sorter  # each position behind the floor, with its number of rows
    rows: int = 0
    rows_behind: int = 0
    behind_in_new_files: int = 0
    rows_passed: int = 0
    rows_recalled: int = 0  # written ones between a floor that has been lowered and the saved one
    newest: int = LEAST


@frozen
class NotAhead(Step):
    """Fails a backfill at a row that the cursor has yet to reach, and that it would write again."""

    saved: CursorState
    takes_columns = True

    def needs(self, later: Needs) -> Needs:
        """The input may lack the cursor's column, so that cannot be asked for by name."""
        return Needs(later.names)

    def apply(self, batch: Batch, log: Log) -> Iterable[Batch]:
        column, kind = self.saved.column, self.saved.kind or ""
        if not batch.has((column,)):
            return [batch]
        positions = scale.positions_in(batch.column((column,)), kind)
        ahead = pc.and_(
            pc.greater(positions, self.saved.position), pc.less_equal(positions, scale.horizon(kind))
        )
        if ahead.true_count:
            raise DataError(
                f"the row is ahead of the cursor ({column!r} is at {self.saved.value}) and could not be"
                " recognised in the files, so the next append would write it again",
                place=batch.place(pc.index(ahead, True).as_py()),
                cure="Run the append first, or leave out the rows past that value with --where.",
            )
        return [batch]


class Cursor(Gate):
    """Give it what the source knows of its rows before the first pass."""

    table_columns: Callable[[], Sequence[str]] | None = None  # set if the source is a table or a query
    new_files: Collection[str] = ()  # those that no earlier run has read
    remembers = True  # A merge needs no window, since a row that comes twice does it no harm.
    oldest_transaction = timedelta()  # its rows are not visible yet, and will be as old as it is

    def __init__(self, lookback: Lookback, saved: CursorState, memory: Memory, folder: Path) -> None:
        self.saved = saved
        self.key = tuple(saved.key)
        self.floor = memory.floor
        self.window = memory.window
        self._lookback = None if lookback == "all" else lookback
        self._given = memory
        self._folder = folder
        self._recent: Recent | None = None

    @property
    def since(self) -> tuple[str, object] | None:
        """The column, and the value from which the source must give every row."""
        if self.saved.kind is None or self.floor == LEAST:
            return None
        return self.saved.column, scale.value_at(self.saved.kind, self.floor)

    @property
    def columns(self) -> tuple[str, ...]:
        return (self.saved.column, *self.key, *self._given.identity.columns)

    @property
    def whole_rows(self) -> bool:
        recalls_all = self._given.window is not None and not self._given.identity.names
        return recalls_all or (self.remembers and not self.key)

    @property
    def identity(self) -> Identity:
        """That of the window which is saved."""
        return Identity.of(self.saved.column, self.key)

    def start(self) -> None:
        self.close()
        self._recent = Recent(self._folder, self.identity)
        self.seen = Seen(Sorter(self._folder, 2 * MIB, summed))
        self._state = self.saved._replace(key=list(self.key), floor=self._given.floor)
        self._memory = self._given
        if self._memory.window:
            self._memory.window.forget_claims()

    def close(self) -> None:
        if self._recent:
            self._recent.close()

    def apply(self, batch: Batch, log: Log) -> Iterable[Batch]:
        if isinstance(batch, Unchecked) and self.remembers:  # Only plain values have a digest.
            batch, _ = batch.attempt(lambda some: list(map(plain, self.identity.part(some).rows())), log)
        if not len(batch):
            return [batch]
        assert self._recent is not None
        if not self.seen.rows:
            self._meet(batch)
        positions = self._positions(batch)
        near = pc.greater_equal(positions, self.floor)
        new = pc.and_not(near, self._written(batch, positions, near))
        log.counts.skipped += new.false_count
        self._note(positions, near, new)
        if batch.origin.source in self.new_files:
            self.seen.behind_in_new_files += near.false_count
        floor = self._advance(positions)
        # The old window's records go into the next as they are, if they were made in the same way.
        unlisted = new if self._carries_window else near
        rows = batch.filter(unlisted) if self.remembers else None
        self._recent.add(positions.filter(unlisted), rows, floor)
        self._recent.add(positions.filter(pc.and_not(near, unlisted)), None, floor)
        return [batch.filter(new)]

    @property
    def _carries_window(self) -> bool:
        return self._memory.identity == self.identity and not self._memory.lost_column

    def _meet(self, batch: Batch) -> None:
        """Learn the cursor's kind and the table's columns from the first rows."""
        column = self.saved.column
        if self._state.kind is None:
            if not batch.has((column,)):
                raise unknown_name("column", column, batch.names, place="--cursor")
            try:
                kind, _ = scale.locate(plain(values_of(batch[:1].column((column,)))[0]))
            except ConversionError as error:
                raise self._unplaced(error, batch.place(0)) from None
            self._state = self._state._replace(kind=kind)
        if self.table_columns and self.remembers and not self.key:
            former, now = self.saved.columns, self.table_columns()
            self._state = self._state._replace(columns=now)
            if former and set(former) != set(now) and not self._memory.identity.names:
                lost = next((name for name in former if name not in now), "")
                identity = Identity(columns=tuple(former))
                self._memory = replace(self._memory, identity=identity, lost_column=lost)

    def _positions(self, batch: Batch) -> pa.Array:
        kind, column = self._state.kind or "", batch.column((self.saved.column,))
        positions = scale.positions_in(column, kind)
        if positions.null_count:
            row = pc.index(positions.is_null(), True).as_py()
            try:
                scale.position_of(values_of(column[row : row + 1])[0], kind)
            except ConversionError as error:
                raise self._unplaced(error, batch.place(row)) from None
        return positions

    def _unplaced(self, error: ConversionError, place: str) -> DataError:
        column = self.saved.column
        cure = f"Choose a column that every row has, or fill it in --query: COALESCE({column}, ...)."
        return DataError(f"the cursor {column!r} cannot place this row: {error}", place=place, cure=cure)

    def _written(self, batch: Batch, positions: pa.Array, near: pa.Array) -> pa.Array:
        """Which of the rows near the cursor the window has."""
        window, identity = self._memory.window, self._memory.identity
        doubtful = pc.and_(near, pc.less_equal(positions, window.greatest) if window else False)
        if window is None or not doubtful.true_count:
            return doubtful
        positions = positions.filter(doubtful)
        if self._memory.lost_column:
            found = self._written_by_position(window.by_position, positions, batch.origin.source)
        else:
            keys = identity.keys(identity.part(batch).filter(doubtful), positions)
            found = identity.found(keys, window)
        return pc.replace_with_mask(doubtful, doubtful, found)

    def _written_by_position(self, window: Window, positions: pa.Array, place: str) -> pa.Array:
        keys = keys_of(positions, bytes(16))
        found = window.claim(keys)
        if found.true_count < window.has(keys).true_count:
            raise DataError(
                f"it has lost the column {self._memory.lost_column!r} and has no key,"
                " so new rows cannot be told from written ones with the same cursor value",
                place=place,
                cure="Export once with --if-exists replace, if possible with --key.",
            )
        return found

    def _note(self, positions: pa.Array, near: pa.Array, new: pa.Array) -> None:
        seen = self.seen
        seen.rows += len(positions)
        seen.rows_behind += near.false_count
        seen.rows_passed += new.true_count
        seen.newest = max(seen.newest, pc.max(positions).as_py())
        if self.saved.floor is not None and self.floor < self.saved.floor:
            written = positions.filter(pc.and_not(near, new))
            seen.rows_recalled += pc.less(written, self.saved.floor).true_count
        if near.false_count and not self.table_columns:
            behind = positions.filter(pc.invert(near))
            seen.behind.add(pa.record_batch({"position": behind, "rows": pa.repeat(1, len(behind))}))

    def _advance(self, positions: pa.Array) -> int:
        """Move the cursor to the newest of these rows. Gives the floor of the next run."""
        state = self._state
        assert state.kind is not None and state.floor is not None
        position = pc.max(positions.filter(pc.less_equal(positions, scale.horizon(state.kind)))).as_py()
        if position is None or (state.position is not None and position < state.position):
            return state.floor
        floor = max(state.floor, self._floor_behind(state.kind, position))
        self._state = state._replace(position=position, floor=floor, value=scale.shown(state.kind, position))
        return floor

    def _floor_behind(self, kind: str, position: int) -> int:
        floor = position - scale.span(kind, position, self._lookback)
        if self.oldest_transaction < _LONG_TRANSACTION:
            return floor
        if scale.per_second(kind, position):
            return floor - scale.span(kind, position, self.oldest_transaction)
        # Nothing says which numbers that transaction has drawn, so the floor waits for it where it is.
        return floor if self.saved.floor is None else self._given.floor

    def rows_ahead(self) -> int:
        """How many of the rows seen the next run will read again."""
        assert self._recent is not None and self._state.floor is not None
        return self._recent.count(self._state.floor)

    def finish(self, run: str) -> tuple[CursorState, dict[str, Path]]:
        """The cursor to commit with the data, and the file that goes with it if that is a new one."""
        state, window = self._state, self._memory.window
        assert self._recent is not None and state.floor is not None
        if state.kind is None:
            return CursorState(state.column, state.key), {}
        unchanged = state == self.saved and self._carries_window and not self.seen.rows_passed
        if unchanged or not self.remembers:
            return state, {}
        writer = WindowWriter(self._folder)
        for part in window.records() if window and self._carries_window else ():
            part = part.filter(pc.greater_equal(positions_of(part["key"]), state.floor))
            writer.add(part["key"], part["rows"])
        for keys in self._recent.keys(state.floor):
            writer.add(keys)
        return writer.save(state, run)
