"""Gathers each partition's rows into large batches, spilling to disk when there are many partitions."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator
from functools import partial

import pyarrow as pa

from etl.core.budget import Budget
from etl.core.encoder import Segment
from etl.errors import DataError
from etl.units import MIB
from etl.values.arrays import decoding_bytes, weight
from etl.writing import grouping
from etl.writing import spill as spilling
from etl.writing.conveyor import Conveyor
from etl.writing.files import Files
from etl.writing.grouping import Gathered
from etl.writing.partitioner import KEY
from etl.writing.spill import Sorted, Spill

# Partitions in one window that need no spill. Row groups shrink with their number; lines do not care.
_FEW_COLUMNAR = 16
_FEW_LINES = 64
_MAX_UNSPILLED = 1000  # each costs memory until the end, since more of its rows may come
_MANY_KEYS = 50_000
_MAX_GATHERED_BATCHES = 512
_PARCEL_BYTES = MIB
_SMALL_COLUMN_BYTES = 1024  # its arrays, and its share of the footer


class Router:
    """Called on the coordinating thread. Files and buckets change only on the conveyor's."""

    def __init__(
        self,
        files: Files,
        spill: Spill,
        conveyor: Conveyor,
        budget: Budget,
        max_partitions: int,
        *,
        bucket_of: Callable[[str], int] = spilling.hashed,
    ) -> None:
        self.files = files
        self.spill = spill
        self._conveyor = conveyor
        self._max_partitions = max_partitions
        self._bucket_of = bucket_of
        self._budget = budget
        self._fit_in(budget)
        self._few = _FEW_COLUMNAR if files.encoder.columnar else _FEW_LINES
        self._window = Gathered()
        self._keys_in_window = 0  # at most
        self._gathered: dict[str, Gathered] = {}
        self._spilling = bool(spill.state.rows)
        self._unspilled = {file.partition for file in files.state.done} | set(files.state.open)
        self._rows_in_file = {partition: file.rows for partition, file in files.state.open.items()}

    def _fit_in(self, budget: Budget) -> None:
        self._window_bytes = budget.group_bytes
        self._batch_bytes = budget.group_bytes if self.files.encoder.columnar else budget.chunk_bytes // 2
        self._conveyor.max_bytes = budget.conveyor_bytes

    def add(self, batch: pa.RecordBatch, size: int) -> None:
        self.files.encoder.prepare(batch)
        if batch.schema.names[-1] != KEY:
            self._gather("", batch, size + decoding_bytes(batch))
            return
        self._window.add(batch, size + decoding_bytes(batch.drop_columns(KEY)))
        self._keys_in_window += len(getattr(batch[KEY], "dictionary", ()))
        # They are counted in Arrow, before each takes memory in Python.
        if self._keys_in_window > min(self._max_partitions, _MANY_KEYS):
            self._keys_in_window = 0
            self._check_count(keys := len(grouping.keys_of(self._window.batches)[0]))
            if keys > _MANY_KEYS:
                self._conveyor.drain()  # There is room for one such window, and it may be the last.
        if self._window.size >= self._window_bytes:
            self._route()

    def flush(self) -> None:
        """Send on all that is held, so that a checkpoint can cover it."""
        self._route()
        self._send_gathered()

    def _route(self, *, last: bool = False) -> None:
        window, self._window, self._keys_in_window = self._window, Gathered(), 0
        if not window.batches:
            return
        if not self._spilling:
            partitions = grouping.partitions_of(window.batches)
            few = len(partitions) <= self._few and len(self._unspilled) < _MAX_UNSPILLED
            if few or last:
                self._unspilled.update(partitions)
                self._check_count(len(self._unspilled))
                for partition, batch in (grouping.apart if few else grouping.by_partition)(window.batches):
                    if few:
                        self._gather(partition, batch)
                    else:
                        self._write(
                            partition, [*self._gathered.pop(partition, Gathered()).batches, batch], last=True
                        )
                return
            self._spilling = True
            self._send_gathered()
        self._conveyor.submit(self.spill.sorting(window.batches, self._bucket_of), self._park, window.size)

    def _park(self, window: Sorted) -> None:
        self.spill.add(window)
        rows = self.spill.state.rows
        self._check_count(len(rows) + sum(partition not in rows for partition in self._unspilled))

    def _check_count(self, partitions: int) -> None:
        if partitions > self._max_partitions:
            raise too_many_partitions(self._max_partitions)
        self._budget.require_files(partitions)

    def _gather(self, partition: str, batch: pa.RecordBatch, size: int | None = None) -> None:
        gathered = self._gathered.setdefault(partition, Gathered())
        gathered.add(batch, size)
        if gathered.size >= self._batch_bytes:
            self._send(partition)
        elif len(gathered.batches) > _MAX_GATHERED_BATCHES:  # a trickle, behind a strict filter
            self._gathered[partition] = Gathered()
            (joined,) = grouping.table_of(gathered.batches).combine_chunks().to_batches()
            self._gathered[partition].add(joined)
        while sum(each.size for each in self._gathered.values()) > 2 * self._window_bytes:
            self._send(max(self._gathered, key=lambda each: self._gathered[each].size))

    def _send(self, partition: str, *, last: bool = False) -> None:
        self._write(partition, self._gathered.pop(partition, Gathered()).batches, last=last)

    def _send_gathered(self) -> None:
        for partition in list(self._gathered):
            self._send(partition)

    def _write(self, partition: str, batches: list[pa.RecordBatch], *, last: bool = False) -> None:
        self._budget.require_files(len(self.files.state.done))
        if batches:
            for table in self._cut(partition, grouping.table_of(batches)):
                take = partial(self.files.add, partition, table)
                self._conveyor.submit(partial(self.files.encoder.encode, table), take, table.nbytes)
        if last:
            self._rows_in_file.pop(partition, None)
            self._conveyor.then(partial(self.files.close, partition))

    def _cut(self, partition: str, table: pa.Table) -> Iterator[pa.Table]:
        """Cut where files will roll by rows, which spares the writer encoding anything twice."""
        limit = self.files.rolling.max_rows
        if not limit:
            yield table
            return
        while table.num_rows:
            held = self._rows_in_file.get(partition, 0)
            part, table = table.slice(0, limit - held), table.slice(limit - held)
            self._rows_in_file[partition] = (held + part.num_rows) % limit
            yield part

    def end_input(self) -> None:
        self._route(last=not self._spilling)
        self._send_gathered()
        self._conveyor.drain()

    def merge(
        self,
    ) -> Iterator[tuple[int, int]]:
        """Write the spilled partitions, a bucket at a time. Gives each one's bytes and rows."""
        self._fit_in(self._budget.beside_files(len(self.spill.state.rows)))
        members: dict[int, dict[str, int]] = {}
        for partition, rows in self.spill.state.rows.items():
            members.setdefault(self._bucket_of(partition), {})[partition] = rows
        for bucket, size in sorted(self.spill.state.decoded_bytes.items()):
            self._merge_bucket(self.spill, bucket, members[bucket])
            self._conveyor.then(partial(self.spill.remove, bucket))
            yield size, sum(members.pop(bucket).values())

    def _merge_bucket(self, spill: Spill, bucket: int, rows: dict[str, int]) -> None:
        size, batches = spill.state.decoded_bytes[bucket], spill.read(bucket)
        if size <= self._window_bytes * 3 // 2:
            whole = [batch for window in self._windows(batches) for batch in window.batches]
            self._write_whole(grouping.by_partition(whole, self._restored), size // sum(rows.values()))
            return
        # A partition that fills a window streams straight out. The others go into buckets that should fit.
        max_rows, largest = sum(rows.values()) * self._window_bytes // size, max(rows, key=rows.__getitem__)
        if streams := rows[largest] > max_rows:
            batches = self._without(largest, batches)
            rows = {partition: count for partition, count in rows.items() if partition != largest}
        groups = _pack(rows, max_rows)
        bucket_of = {partition: number for number, group in enumerate(groups) for partition in group}
        finer = spill.finer(bucket)
        for window in self._windows(batches):
            self._conveyor.submit(
                finer.sorting(window.batches, bucket_of.__getitem__), finer.add, window.size
            )
        if streams:
            self._send(largest, last=True)
        self._conveyor.drain()
        for number, group in enumerate(groups):
            self._merge_bucket(finer, number, group)
            finer.remove(number)

    def _write_whole(self, partitions: Iterable[tuple[str, pa.RecordBatch]], row_bytes: int) -> None:
        """Small partitions travel together: a hand-over between threads costs as much as a file."""

        def encode(tables: list[tuple[str, pa.Table]]) -> list[tuple[str, pa.Table, Segment]]:
            return [(partition, table, self.files.encoder.encode(table)) for partition, table in tables]

        def take(encoded: list[tuple[str, pa.Table, Segment]]) -> None:
            for partition, table, segment in encoded:
                self.files.add(partition, table, segment, last=True)

        tables, size = [], 0
        for partition, batch in partitions:
            if batch.num_rows * row_bytes > _PARCEL_BYTES:
                self._write(partition, [batch], last=True)
                continue
            tables.append((partition, pa.Table.from_batches([batch])))
            size += batch.num_rows * row_bytes + batch.num_columns * _SMALL_COLUMN_BYTES
            if size > _PARCEL_BYTES:
                self._conveyor.submit(partial(encode, tables), take, size)
                tables, size = [], 0
        self._conveyor.submit(partial(encode, tables), take, size)

    def _restored(self, spilled: pa.RecordBatch) -> pa.RecordBatch:
        batch = self.spill.codebook.decode(spilled)
        self.files.encoder.prepare(batch)  # a run that goes on after a kill may have shown it no rows yet
        return batch

    def _without(self, partition: str, batches: Iterable[pa.RecordBatch]) -> Iterator[pa.RecordBatch]:
        """Gather the rows of one partition for writing, and give the others."""
        for batch in batches:
            own = ((start, end) for each, start, end in grouping.runs(batch[KEY]) if each == partition)
            if (run := next(own, None)) is None:
                yield batch
                continue
            start, end = run
            # Copies, or a few rows would keep the whole frame in memory.
            self._gather(partition, self._restored(pa.concat_batches([batch.drop_columns(KEY)[start:end]])))
            if end - start < len(batch):
                yield pa.concat_batches([batch[:start], batch[end:]])

    def _windows(self, batches: Iterable[pa.RecordBatch]) -> Iterator[Gathered]:
        """Spilled rows, weighed as they will be once decoded."""

        def weigh(batch: pa.RecordBatch) -> int:
            return weight(batch, sliced=False) + len(batch) * self.spill.codebook.saved_bytes

        return grouping.windows(batches, weigh, self._window_bytes)


def _pack(rows: dict[str, int], max_rows: int) -> list[dict[str, int]]:
    groups: list[dict[str, int]] = []
    held = 0
    for partition, count in rows.items():
        if not groups or held + count > max_rows:
            groups.append({})
            held = 0
        groups[-1][partition] = count
        held += count
    return groups


def too_many_partitions(limit: int) -> DataError:
    return DataError(
        f"the rows fall into more than {limit:,} partitions",
        place="--partition-by",
        cure="Use a coarser key, such as COLUMN:day, or raise --max-partitions.",
    )
