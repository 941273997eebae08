"""What identifies a row to the cursor, and the rows that may end up in its window."""

from __future__ import annotations

import pickle
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

import pyarrow as pa
import pyarrow.compute as pc

from etl.core.batch import ArrowBatch, Batch
from etl.dataset.digest import digests
from etl.dataset.window import Window, keys_of
from etl.units import MIB
from etl.values.frozen import frozen
from etl.values.scalars import Row, pickled

_HELD_BYTES = 4 * MIB


@frozen
class Identity:
    """What makes two rows the same: the cursor's value and a key, or else their contents."""

    key: tuple[str, ...] = ()  # it starts with the cursor's column
    columns: tuple[str, ...] = ()  # of the contents; empty for all

    @classmethod
    def of(cls, column: str, key: tuple[str, ...]) -> Identity:
        return cls((column, *key) if key else ())

    @property
    def names(self) -> tuple[str, ...]:
        """The columns that it looks at; empty for all."""
        return self.key or self.columns

    def part(self, batch: Batch) -> Batch:
        return batch.select({name: (name,) for name in self.names}) if self.names else batch

    def keys(self, batch: Batch, positions: pa.Array) -> pa.Array:
        """The rows as a window knows them."""
        return keys_of(positions, digests(_data(self.part(batch)), self.key))

    def found(self, keys: pa.Array, window: Window) -> pa.Array:
        """Which of these rows the window has. With no key, equal rows are told apart by counting them."""
        return window.has(keys) if self.key else window.claim(keys)


def _data(batch: Batch) -> pa.RecordBatch | list[Row]:
    return batch.arrow if isinstance(batch, ArrowBatch) else list(batch.rows())


class _Part(NamedTuple):
    positions: pa.Array
    rows: pa.RecordBatch | list[Row] | None
    nbytes: int


class Recent:
    """Rows wait here undigested, since in a first export the floor soon moves past nearly all of them."""

    def __init__(self, folder: Path, identity: Identity) -> None:
        self._identity = identity
        self._held: list[tuple[int, _Part]] = []  # each with its greatest position
        self._file = tempfile.TemporaryFile(dir=folder)  # noqa: SIM115
        self._stored: list[tuple[int, int]] = []  # the greatest position and the offset of each part

    def close(self) -> None:
        self._file.close()

    def add(self, positions: pa.Array, batch: Batch | None, floor: int) -> None:
        """With no batch, the rows are only to be counted. The floor never falls."""
        within = pc.greater_equal(positions, floor)
        if not within.true_count:
            return
        positions = positions.filter(within)
        part = _Part(positions, None, positions.nbytes)
        if batch is not None:
            # A later function may change the rows that it is given, so these are copies.
            batch = self._identity.part(batch).filter(within).copy()
            part = _Part(positions, _data(batch), positions.nbytes + batch.nbytes)
        self._held = [each for each in self._held if each[0] >= floor]
        if sum(each.nbytes for _, each in self._held) > _HELD_BYTES:
            for greatest, each in self._held:
                self._stored.append((greatest, self._file.tell()))
                self._file.write(pickled(each))
            self._held = []
        self._held.append((pc.max(positions).as_py(), part))

    def count(self, floor: int) -> int:
        return sum(pc.greater_equal(part.positions, floor).true_count for part in self._parts(floor))

    def keys(self, floor: int) -> Iterator[pa.Array]:
        for positions, rows, _ in self._parts(floor):
            if rows is None:
                continue
            within = pc.indices_nonzero(pc.greater_equal(positions, floor))
            rows = [rows[at] for at in within.to_pylist()] if isinstance(rows, list) else rows.take(within)
            yield keys_of(positions.take(within), digests(rows, self._identity.key))

    def _parts(self, floor: int) -> Iterator[_Part]:
        for greatest, offset in self._stored:
            if greatest >= floor:
                self._file.seek(offset)
                yield pickle.load(self._file)
        yield from (part for _, part in self._held)
