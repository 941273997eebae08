"""Rows parked on disk in buckets, each holding whole partitions in the order in which they came."""

from __future__ import annotations

import zlib
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from functools import lru_cache, partial
from typing import BinaryIO, NamedTuple

import pyarrow as pa
import pyarrow.compute as pc

from etl.writing import frames, grouping
from etl.writing.codebook import Codebook
from etl.writing.partitioner import KEY
from etl.writing.workfiles import WorkFiles

# More would mean smaller writes. A bucket that outgrows memory is split once more when it is read.
BUCKETS = 64
_SAMPLE_SHARE = 64
_WORTH_COMPRESSING = 2.5  # times smaller. Below that, lz4 costs more time than the disk would.


@lru_cache(maxsize=32_768)
def hashed(partition: str, buckets: int = BUCKETS) -> int:
    return zlib.crc32(partition.encode()) * 2654435761 % 2**32 * buckets >> 32


@dataclass
class SpillState:
    schema: pa.Schema | None = None
    codebook: Codebook | None = None  # of the marked frames
    all_coded: bool = True
    decoded_bytes: dict[int, int] = field(default_factory=dict)  # by bucket
    rows: dict[str, int] = field(default_factory=dict)  # by partition


class Sorted(NamedTuple):
    """One window of rows, ready to be appended to the buckets."""

    schema: pa.Schema
    frames: list[tuple[int, frames.Frame, int]]  # bucket, frame, decoded bytes
    rows: dict[str, int]


def _sort_into_buckets(
    batches: list[pa.RecordBatch], bucket_of: Callable[[str], int], codebook: Codebook, least_ratio: float
) -> Sorted:
    """Rows are sorted by partition within their bucket, so that a frame names each partition once."""
    (partitions, codes), names = grouping.keys_of(batches), batches[0].schema.names[:-1]
    ranked = pc.array_sort_indices(pa.array(map(bucket_of, partitions.to_pylist()), pa.int32()))
    ranks = pc.array_take(pc.array_sort_indices(ranked).cast(pa.int32()), codes, boundscheck=False)
    order, keys = grouping.sort(partitions.take(ranked), ranks)
    runs = list(grouping.runs(keys))
    coded = codebook.encode(columns := grouping.take_columns(batches))
    ordered = grouping.reorder(columns, order, names).append_column(KEY, keys)
    start, packed = 0, []
    sample = ordered[: len(ordered) // _SAMPLE_SHARE + 1].serialize()
    compress = sample.size >= least_ratio * frames.pack(sample).size
    for bucket, end in {bucket_of(partition): end for partition, _, end in runs}.items():
        message = ordered[start:end].serialize()
        decoded_bytes = message.size + (end - start) * (4 + codebook.saved_bytes * coded)
        packed.append((bucket, frames.pack(message, compress=compress, marked=coded), decoded_bytes))
        start = end
    return Sorted(ordered.schema, packed, {partition: end - start for partition, start, end in runs})


class Spill:
    """With `ships`, it is for other machines to read: always compressed, and with no codebook."""

    def __init__(
        self, work: WorkFiles, state: SpillState, prefix: str = "spill", *, ships: bool = False
    ) -> None:
        self.state = state
        self._work = work
        self._prefix = prefix
        self._ships = ships
        if ships:
            state.codebook = Codebook()

    @property
    def codebook(self) -> Codebook:
        assert self.state.codebook is not None
        return self.state.codebook

    def sorting(self, batches: list[pa.RecordBatch], bucket_of: Callable[[str], int]) -> Callable[[], Sorted]:
        """Work for any thread, whose result is for `add`. The first rows decide the codebook."""
        self.state.codebook = self.state.codebook or Codebook.of(grouping.table_of(batches).drop_columns(KEY))
        least_ratio = 1 if self._ships else _WORTH_COMPRESSING
        return partial(_sort_into_buckets, batches, bucket_of, self.codebook, least_ratio)

    def finer(self, bucket: int) -> Spill:
        """An empty spill, to split one bucket into."""
        return Spill(
            WorkFiles.within(self._work.folder), SpillState(codebook=self.codebook), self._name(bucket)
        )

    def _name(self, bucket: int) -> str:
        return f"{self._prefix}-{bucket}"

    def open(self, bucket: int) -> BinaryIO:
        return open(self._work.path(self._name(bucket)), "rb")

    def add(self, window: Sorted) -> None:
        state = self.state
        state.schema = window.schema
        for bucket, frame, decoded_bytes in window.frames:
            self._work.append(self._name(bucket), frame)
            state.all_coded &= frame.marked
            state.decoded_bytes[bucket] = state.decoded_bytes.get(bucket, 0) + decoded_bytes
        for partition, rows in window.rows.items():
            state.rows[partition] = state.rows.get(partition, 0) + rows

    def read(self, bucket: int) -> Iterator[pa.RecordBatch]:
        """Rows stay coded if all are, since decoding is quicker for many at once."""
        state = self.state
        schemas = [self.codebook.schema(state.schema, coded=coded) for coded in (False, True)]
        with self.open(bucket) as file:
            for frame in frames.read(file):
                batch = pa.ipc.read_record_batch(frame.unpack(), schemas[frame.marked])
                yield batch if state.all_coded else self.codebook.decode(batch)

    def remove(self, bucket: int) -> None:
        del self.state.decoded_bytes[bucket]
        self._work.discard(self._name(bucket))
