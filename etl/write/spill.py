"""Rows parked on disk in buckets, each holding whole partitions in the order in which they came."""

from __future__ import annotations

import os
import zlib
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from functools import lru_cache
from pathlib import Path
from typing import NamedTuple

import pyarrow as pa

from etl.storage import disk
from etl.write import frames, grouping
from etl.write.codebook import Codebook
from etl.write.keys import KEY

# More would mean smaller writes. A bucket that outgrows memory is split once more when it is read.
BUCKETS = 64
_SAMPLE_SHARE = 64


@lru_cache(maxsize=32_768)
def hashed(partition: str, buckets: int = BUCKETS) -> int:
    return zlib.crc32(partition.encode()) * 2654435761 % 2**32 * buckets >> 32


@dataclass
class SpillState:
    schema: pa.Schema | None = None
    codebook: Codebook | None = None  # of the marked frames
    all_coded: bool = True
    stored_bytes: dict[int, int] = field(default_factory=dict)  # by bucket
    decoded_bytes: dict[int, int] = field(default_factory=dict)
    rows: dict[str, int] = field(default_factory=dict)  # by partition


class Sorted(NamedTuple):
    """One window of rows, ready to be appended to the buckets."""

    schema: pa.Schema
    frames: list[tuple[int, frames.Frame, int]]  # bucket, frame, decoded bytes
    rows: dict[str, int]
    codebook: Codebook = Codebook()


def sort_into_buckets(
    batches: list[pa.RecordBatch], bucket_of: Callable[[str], int], codebook: Codebook, least_ratio: float
) -> Sorted:
    """Rows are sorted by partition within their bucket, so that a frame names each partition once."""
    import numpy as np

    from etl.types.vectors import as_arrow, vector

    (partitions, indices), schema = grouping.keys_of(batches), grouping.without_key(batches[0].schema)
    sizes = np.bincount(codes := vector(indices, "i4"))
    present = np.flatnonzero(sizes)
    names = partitions.take(as_arrow(present)).to_pylist()
    buckets = np.fromiter(map(bucket_of, names), np.int32)
    ranked = present[np.argsort(buckets, kind="stable")]
    ranks = np.empty(len(sizes), np.min_scalar_type(len(ranked)))  # narrow ones get a radix sort
    ranks[ranked] = np.arange(len(ranked))
    order = as_arrow(np.argsort(ranks.take(codes), kind="stable"))
    coded = codebook.encode(columns := grouping.take_columns(batches))
    ordered = grouping.reorder(columns, order, codebook.schema(schema, coded=coded))
    ends = np.cumsum(sizes[ranked], dtype=np.int32)
    keys = pa.RunEndEncodedArray.from_arrays(as_arrow(ends), partitions.take(as_arrow(ranked)))
    ordered, start, packed = ordered.append_column(KEY, keys), 0, []
    sample = ordered[: len(ordered) // _SAMPLE_SHARE + 1].serialize()
    compress = sample.size >= least_ratio * frames.pack(sample).size
    filled, members = np.unique(buckets, return_counts=True)
    for bucket, end in zip(filled.tolist(), ends[np.cumsum(members) - 1].tolist(), strict=True):
        message = ordered[start:end].serialize()
        decoded_bytes = message.size + (end - start) * (4 + codebook.saved_bytes * coded)
        packed.append((bucket, frames.pack(message, compress=compress, marked=coded), decoded_bytes))
        start = end
    return Sorted(ordered.schema, packed, dict(zip(names, sizes[present].tolist(), strict=True)), codebook)


class Spill:
    def __init__(self, folder: Path, state: SpillState | None = None) -> None:
        self.folder = folder
        self.state = state or SpillState()
        self.changed: set[str] = set()  # since the last receipt

    def path(self, bucket: int) -> Path:
        return self.folder / str(bucket)

    def add(self, window: Sorted) -> None:
        state = self.state
        state.schema, state.codebook = window.schema, window.codebook
        self.folder.mkdir(exist_ok=True)
        for bucket, frame, decoded_bytes in window.frames:
            disk.append(os.path.join(self.folder, str(bucket)), *frame)
            self.changed.add(str(bucket))
            state.all_coded &= frame.marked
            state.stored_bytes[bucket] = state.stored_bytes.get(bucket, 0) + frame.size
            state.decoded_bytes[bucket] = state.decoded_bytes.get(bucket, 0) + decoded_bytes
        for partition, rows in window.rows.items():
            state.rows[partition] = state.rows.get(partition, 0) + rows

    def read(self, bucket: int) -> Iterator[pa.RecordBatch]:
        """Rows stay coded if all are, since decoding is quicker for many at once."""
        state = self.state
        assert state.codebook is not None
        schemas = [state.codebook.schema(state.schema, coded=coded) for coded in (False, True)]
        with self.path(bucket).open("rb") as file:
            for frame in frames.read(file):
                batch = pa.ipc.read_record_batch(frame.unpack(), schemas[frame.marked])
                yield batch if state.all_coded else state.codebook.decode(batch)

    def remove(self, bucket: int) -> Path:
        """Forget a bucket, and give the file that is now to be deleted."""
        del self.state.stored_bytes[bucket], self.state.decoded_bytes[bucket]
        self.changed.discard(str(bucket))
        return self.path(bucket)
