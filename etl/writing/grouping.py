"""Rows put in the order of their partitions.

The last column is the key: a dictionary array or, for rows that come from a bucket, unsliced runs.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field

import pyarrow as pa
import pyarrow.compute as pc

from etl.values.arrays import decoded_weight, single
from etl.writing.partitioner import KEY

_LONG_RUN_ROWS = 250  # from here, copying whole runs is quicker than picking rows

Finish = Callable[[pa.RecordBatch], pa.RecordBatch]


@dataclass
class Gathered:
    """Batches that wait to be handled together."""

    batches: list[pa.RecordBatch] = field(default_factory=list)
    size: int = 0

    def add(self, batch: pa.RecordBatch, size: int | None = None) -> None:
        self.batches.append(batch)
        self.size += size or decoded_weight(batch)


def windows(
    batches: Iterable[pa.RecordBatch], weigh: Callable[[pa.RecordBatch], int], max_bytes: int
) -> Iterator[Gathered]:
    """The batches, in groups of about `max_bytes`."""
    window = Gathered()
    for batch in batches:
        window.add(batch, weigh(batch))
        if window.size >= max_bytes:
            if batch.num_columns > 100:  # A wide batch of few rows is mostly overhead.
                window.batches = [pa.concat_batches(window.batches)]
            yield window
            window = Gathered()
    if window.batches:
        yield window


def keys_of(batches: list[pa.RecordBatch]) -> tuple[pa.Array, pa.Array]:
    """The distinct partitions, and each row's index among them."""
    keys = pa.concat_arrays([batch[KEY] for batch in batches])
    if pa.types.is_dictionary(keys.type):
        return keys.dictionary, keys.indices
    coded = keys.values.dictionary_encode()
    runs = pa.RunEndEncodedArray.from_arrays(keys.run_ends, coded.indices)
    return coded.dictionary, pc.run_end_decode(runs)


def partitions_of(batches: list[pa.RecordBatch]) -> list[str]:
    partitions, codes = keys_of(batches)
    return list(partitions.take(pc.unique(codes)).to_pylist())


def sort(partitions: pa.Array, codes: pa.Array) -> tuple[pa.Array, pa.RunEndEncodedArray]:
    """The order that puts the rows in the order of `partitions`, and their keys once it has."""
    order = pc.array_sort_indices(codes)
    coded = pc.run_end_encode(pc.array_take(codes, order, boundscheck=False))
    return order, pa.RunEndEncodedArray.from_arrays(coded.run_ends, partitions.take(coded.values))


def runs(keys: pa.RunEndEncodedArray) -> Iterator[tuple[str, int, int]]:
    """Each partition, with the rows at which it starts and ends."""
    ends = keys.run_ends.to_pylist()
    return zip(keys.values.to_pylist(), [0, *ends], ends, strict=False)


def take_columns(batches: list[pa.RecordBatch]) -> list[pa.ChunkedArray]:
    """All but the key. Empties `batches`, so that each column can be freed on its own."""
    columns: list[pa.ChunkedArray] = table_of(batches).columns[:-1]
    batches.clear()
    return columns


def table_of(batches: list[pa.RecordBatch]) -> pa.Table:
    """A column that only some of the batches have as a dictionary array is decoded."""
    schema = first = batches[0].schema
    for other in (batch.schema for batch in batches if batch.schema != first):
        for at, column in enumerate(other):
            if column.type != schema.field(at).type:
                schema = schema.set(at, column.with_type(pa.string()))
    return pa.Table.from_batches([each if each.schema == schema else each.cast(schema) for each in batches])


def reorder(columns: list[pa.ChunkedArray], order: pa.Array, names: list[str]) -> pa.RecordBatch:
    """Empties `columns`, freeing each once it is copied."""
    taken = [pc.array_take(single(columns.pop(0)), order, boundscheck=False) for _ in names]
    return pa.RecordBatch.from_arrays(taken, names)


def by_partition(
    batches: list[pa.RecordBatch], finish: Finish = lambda batch: batch
) -> Iterator[tuple[str, pa.RecordBatch]]:
    """The rows of each partition, in their order, without the key column. All pass through `finish`."""
    in_runs = pa.types.is_run_end_encoded(batches[0].schema.field(KEY).type)
    if in_runs and sum(len(batch) - _LONG_RUN_ROWS * len(batch[KEY].values) for batch in batches) > 0:
        return _joined(batches, finish)
    return _sorted(batches, finish)


def _joined(batches: list[pa.RecordBatch], finish: Finish) -> Iterator[tuple[str, pa.RecordBatch]]:
    stretches: dict[str, list[tuple[pa.RecordBatch, int, int]]] = {}
    for batch in batches:
        rows = batch.drop_columns(KEY)
        for partition, start, end in runs(batch[KEY]):
            stretches.setdefault(partition, []).append((rows, start, end))
    for partition, own in stretches.items():
        yield partition, finish(pa.concat_batches([rows[start:end] for rows, start, end in own]))


def _sorted(batches: list[pa.RecordBatch], finish: Finish) -> Iterator[tuple[str, pa.RecordBatch]]:
    (partitions, codes), names = keys_of(batches), batches[0].schema.names[:-1]
    order, keys = sort(partitions, codes)
    ordered = finish(reorder(take_columns(batches), order, names))
    for partition, start, end in runs(keys):
        yield partition, ordered[start:end]


def apart(batches: list[pa.RecordBatch]) -> Iterator[tuple[str, pa.RecordBatch]]:
    """As `by_partition`, for a few partitions whose rows will wait. No two share a buffer."""
    (partitions, codes), names = keys_of(batches), batches[0].schema.names[:-1]
    order, keys = sort(partitions, codes)
    rows = {partition: order[start:end] for partition, start, end in runs(keys)}
    columns, taken = take_columns(batches), {partition: list[pa.Array]() for partition in rows}
    while columns:
        column = single(columns.pop(0))
        for partition, own in rows.items():
            taken[partition].append(pc.array_take(column, own, boundscheck=False))
    for partition in rows:
        yield partition, pa.RecordBatch.from_arrays(taken.pop(partition), names)
