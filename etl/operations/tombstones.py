"""The keys that a merged dataset has lost within the lookback, so that no older version revives them.

They take the place of the cursor's window. A version must be at least at its key's position to count.
"""

from __future__ import annotations

from functools import cached_property
from pathlib import Path

import pyarrow as pa
import pyarrow.compute as pc

from etl.core.batch import Batch
from etl.dataset.manifest import CursorState
from etl.dataset.window import LEAST, Window, WindowWriter, keys_of, positions_of
from etl.steps.keys import RowKey
from etl.steps.positions import horizon


class Tombstones:
    """Takes the cursor as it is to be saved, and the tombstones that it has so far."""

    def __init__(self, folder: Path, key: RowKey, cursor: CursorState, saved: Window | None) -> None:
        self._folder = folder
        self._key = key
        self._cursor = cursor
        self._saved = saved
        self._floor = LEAST if cursor.floor is None else cursor.floor
        self._writer = WindowWriter(folder, counts=False)
        self._changed = False

    @cached_property
    def _by_key(self) -> Window:
        """Each key's latest position stands as its count. One in the future keeps out only itself."""
        writer = WindowWriter(self._folder, counts=False)
        for part in self._saved.records() if self._saved else ():
            part = part.filter(pc.less_equal(positions_of(part["key"]), horizon(self._cursor.kind or "")))
            digests = pc.binary_slice(part["key"], 8, 24)
            writer.add(keys_of(pa.repeat(0, part.num_rows), digests), positions_of(part["key"]))
        return writer.window()

    def outdate(self, batch: Batch, positions: pa.Array) -> pa.Array:
        """Which of these rows are older than their key's deletion."""
        doubtful = pc.less(positions, self._saved.greatest if self._saved else LEAST)
        if not doubtful.true_count:
            return doubtful
        assert self._saved is not None
        positions, digests = positions.filter(doubtful), self._key.digests(batch.filter(doubtful))
        older = pc.less(positions, self._by_key.count(keys_of(pa.repeat(0, len(digests)), digests)))
        erased = self._saved.has(keys_of(pc.add(positions, 1), digests))
        return pc.replace_with_mask(doubtful, doubtful, pc.or_(older.fill_null(False), erased))

    def add(self, batch: Batch, positions: pa.Array) -> None:
        near = pc.greater_equal(positions, self._floor)
        if near.true_count:
            self._changed = True
            self._writer.add(keys_of(positions.filter(near), self._key.digests(batch.filter(near))))

    def save(self, run: str) -> tuple[CursorState, dict[str, Path]]:
        """The cursor with them, and their file if that is a new one."""
        for part in self._saved.records() if self._saved else ():
            near = pc.greater_equal(positions_of(part["key"]), self._floor)
            self._changed |= near.false_count > 0
            self._writer.add(part["key"].filter(near))
        if self._changed:
            return self._writer.save(self._cursor, run)
        return self._cursor, {}
