"""Reading the versions of keys from a dataset's files, and from those that a run has staged."""

from __future__ import annotations

from collections.abc import Iterator, Sequence

import pyarrow as pa
import pyarrow.compute as pc

from etl.core.batch import Batch
from etl.core.sorting import Blocks, Sorter, aligned
from etl.core.sorting import Run as SortedRun
from etl.dataset.manifest import Snapshot
from etl.dataset.window import LEAST
from etl.engine import readback
from etl.errors import DataError
from etl.operations.run import Run
from etl.steps.keys import RowKey
from etl.steps.newest import History, Newest
from etl.steps.positions import GREATEST, positions_in
from etl.steps.removal import Removal
from etl.storage import Store
from etl.values.frozen import frozen


@frozen
class Versions:
    """What identifies a row, and what says which of its versions is newer."""

    key: RowKey
    cursor: str | None = None  # its column in the files
    kind: str = ""
    reached: int = GREATEST  # the cursor's position before this run

    @property
    def names(self) -> list[str]:
        # Rows that have keys of their own are read whole, and need not have the cursor's.
        return (
            [*self.key.names, self.cursor]
            if self.cursor and self.key.schema is not None
            else [*self.key.names]
        )

    def positions(self, batch: Batch) -> pa.Array:
        """A row that has none is older than all others."""
        if self.cursor is None or not batch.has((self.cursor,)):
            return pa.repeat(LEAST, len(batch))
        return positions_in(batch.column((self.cursor,)), self.kind).fill_null(LEAST)

    def read(
        self, run: Run, store: Store, snapshot: Snapshot, names: Sequence[str], *, skips_nulls: bool = False
    ) -> Iterator[tuple[Batch, pa.RecordBatch]]:
        """The snapshot's rows, with at least these columns or else all, and the same as versions."""
        if not snapshot.rows:
            return
        done, paths = 0, readback.whole(names)
        for batch in filter(len, readback.batches(run.engine, store, snapshot, snapshot.files, paths)):
            nulls, ordinals = self.key.nulls(batch), pa.arange(done, done + len(batch))
            done += len(batch)
            for row, reason in () if skips_nulls else nulls.items():
                raise DataError(reason, place=batch.place(row), cure="Choose a --key that every row has.")
            if nulls:
                keyed = pa.array([row not in nulls for row in range(len(batch))], pa.bool_())
                batch, ordinals = batch.filter(keyed), ordinals.filter(keyed)
            if not len(batch):
                continue
            positions = self.positions(batch)
            yield (
                batch,
                pa.record_batch({"key": self.key.of(batch), "ordinal": ordinals, "position": positions}),
            )
            run.engine.progress.check()


class Stored:
    """The newest version of each key that the dataset has. The older ones are added to `removal`."""

    def __init__(self, run: Run, versions: Versions, removal: Removal) -> None:
        assert run.base is not None and run.destination.store is not None
        self._run, self._base, self._store = run, run.base, run.destination.store
        self._versions = versions
        self._removal = removal
        self.history = History(run.base, versions.reached)
        self.older_rows = 0
        self._skips_nulls = False

    def all(self) -> SortedRun:
        newest = self._sorter()
        for found in self._read():
            newest.add(found)
        return newest.sorted()

    def among(self, keys: pa.Array, *, settled: bool) -> SortedRun:
        """At least those with one of these sorted keys, which is quicker if no key has older versions.

        Unless the dataset is known to be `settled` so, only keys that rise from row to row show that.
        """
        newest, previous = self._sorter(), keys[:0]
        matches = []
        for found in self._read() if len(keys) or not settled else ():
            own = pa.concat_arrays([previous.cast(found["key"].type), found["key"]])
            rises, previous = not pc.less_equal(own[1:], own[:-1]).true_count, own[-1:]
            if not (settled or rises):
                return self.all()
            if len(keys):
                matches.append(_with_keys(found, keys, rises=rises))
        for found in matches:
            newest.add(found)
        return newest.sorted()

    def only(self, news: Blocks) -> SortedRun:
        """Just those with the key of one of these sorted rows. Other keys may repeat, or be null."""
        self._skips_nulls = True
        if len(news) <= 1:
            return self.among(news.read(0)["key"] if news else pa.array([], pa.int64()), settled=True)
        every = Sorter(self._run.destination.work.path, sort_bytes(self._run), lambda rows: rows)
        for found in self._read():
            every.add(found)
        newest, keys = self._sorter(), news.read(0)["key"][:0]
        for olds, new in aligned([every.sorted(), map(news.read, range(len(news)))], sort_bytes(self._run)):
            # The versions of the last key may go on in this range.
            keys = pa.concat_arrays([keys[-1:], new["key"]]) if new else keys[-1:]
            if olds:
                newest.add(olds.filter(pc.is_in(olds["key"], keys)))
        return newest.sorted()

    def _sorter(self) -> Newest:
        return Newest(self._run.destination.work.path, sort_bytes(self._run), self._lose, self.history)

    def _lose(self, ordinals: pa.Array) -> None:
        self.older_rows += len(ordinals)
        self._removal.add(ordinals)

    def _read(self) -> Iterator[pa.RecordBatch]:
        run, names = self._run, self._versions.names
        for _, found in self._versions.read(
            run, self._store, self._base, names, skips_nulls=self._skips_nulls
        ):
            yield found.append_column("doubtful", pa.repeat(False, found.num_rows))


def _with_keys(versions: pa.RecordBatch, keys: pa.Array, *, rises: bool) -> pa.RecordBatch:
    """The versions that have one of these sorted keys."""
    own = versions["key"]
    least, greatest = (own[0], own[-1]) if rises else pc.min_max(own).values()
    keys = keys[
        pc.search_sorted(keys, least).as_py() : pc.search_sorted(keys, greatest, side="right").as_py()
    ]
    if rises:  # Only the row at each key's place can have it.
        versions = versions.take(pc.unique(pc.search_sorted(own, keys)))
    return versions.filter(pc.is_in(versions["key"], keys))


def sort_bytes(run: Run) -> int:
    """For one of the three sorts of a merge. Sorting takes three times the bytes that are held."""
    return run.engine.budget.spare_bytes // 16
