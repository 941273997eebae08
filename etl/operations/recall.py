"""Learning from a dataset's files which rows the cursor has written, where its window does not say."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Mapping
from itertools import islice
from typing import NamedTuple

import pyarrow as pa
import pyarrow.compute as pc

from etl.core.batch import Batch
from etl.dataset.manifest import CursorState, require_whole
from etl.dataset.window import WindowWriter
from etl.engine import readback
from etl.operations.run import Run
from etl.steps.cursor import Memory
from etl.steps.positions import positions_in
from etl.steps.recent import Identity

_FIRST_ROWS = 1000


class Recall(NamedTuple):
    """How the source's rows can be recognised in the files."""

    identity: Identity
    columns: Mapping[str, str]  # the files' name for each column of the source; empty if all are the same

    def batches(self, run: Run, names: Iterable[str]) -> Iterator[Batch]:
        """These columns of the dataset, or all, under the source's names."""
        base, store = run.base, run.destination.store
        assert base is not None and store is not None
        columns = {name: self.columns.get(name, name) for name in names}
        for batch in readback.batches(run.engine, store, base, base.files, readback.whole(columns.values())):
            yield batch.select({name: (stored,) for name, stored in columns.items()}) if columns else batch

    def memory(self, run: Run, saved: CursorState, floor: int) -> Memory:
        """The dataset's rows from `floor` on."""
        assert run.base is not None and run.destination.store is not None
        require_whole(run.destination.store, run.base.files)
        writer = WindowWriter(run.destination.work.path)
        for keys in keys_from(self.batches(run, self.identity.names), saved, self.identity, floor):
            writer.add(keys)
        return Memory(writer.window(), self.identity, floor)


def recall_of(run: Run, saved: CursorState, *, by_contents: bool = False) -> Recall | None:
    """None if the files do not hold the source's rows as they were.

    `by_contents` is for a table that may be numbered anew, where a cursor that is the key says nothing.
    """
    steps, base = run.plan.steps, run.base
    if base is None or steps.has_functions or steps.pipe or not readback.can_read(base):
        return None
    from etl.steps.add import Add

    added = {step.name for step in steps.shaping if isinstance(step, Add)}
    if steps.shaping and (base.open_schema or not all(isinstance(step, Add) for step in steps.shaping)):
        return None
    is_table = bool(run.plan.intake.table or run.plan.intake.query)
    key = () if by_contents and is_table and set(saved.key) == {saved.column} else tuple(saved.key)
    # A column that --widen has added is null in the older rows, whatever the table has there now.
    unfilled = _null_at_first(run) if is_table and not key else set()
    if steps.select is None and not added and not unfilled:
        return Recall(Identity.of(saved.column, key), {})
    paths = steps.select.columns if steps.select else {name: (name,) for name in base.schema.names}
    columns = {path[0]: name for name, path in paths.items() if len(path) == 1 and path[0] not in added}
    columns = {
        own: name
        for own, name in columns.items()
        if name not in unfilled and own in (saved.columns or columns)
    }
    if saved.column not in columns:
        return None
    if key and columns.keys() >= set(key):
        return Recall(Identity.of(saved.column, key), columns)
    # The next window must then be made from the source's rows, and only a table gives them all again.
    return Recall(Identity(columns=tuple(columns)), columns) if is_table else None


def _null_at_first(run: Run) -> set[str]:
    """The columns in which the dataset's first rows have no value."""
    base, store = run.base, run.destination.store
    assert base is not None and store is not None
    rows = list(islice(readback.rows(run.engine, store, base, base.files[:1]), _FIRST_ROWS))
    return {name for name in base.schema.names if rows and all(row.get(name) is None for row in rows)}


def keys_from(
    batches: Iterable[Batch], saved: CursorState, identity: Identity, floor: int
) -> Iterator[pa.Array]:
    """The rows from `floor` on, as a window knows them."""
    for batch in batches:
        positions = positions_of_batch(batch, saved)
        near = pc.greater_equal(positions, floor).fill_null(False)
        if near.true_count:
            yield identity.keys(batch.filter(near), positions.filter(near))


def positions_of_batch(batch: Batch, saved: CursorState) -> pa.Array:
    """Null for a row that has no place."""
    return positions_in(batch.column((saved.column,), "--cursor"), saved.kind or "")
