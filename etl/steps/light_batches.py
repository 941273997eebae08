"""Each batch has a fixed cost. Once rows are in Arrow their size is known, so light batches can join."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace

import pyarrow as pa

from etl.core.batch import ArrowBatch, Batch

_ENOUGH_ROWS = 25_000


def joined(batches: Iterator[Batch], max_bytes: int) -> Iterator[Batch]:
    """The same rows in the same order. A joined batch ends at about `max_bytes`."""
    held: list[ArrowBatch] = []
    try:
        for batch in batches:
            light = _if_light(batch, max_bytes // 2)
            if held and not (light and _follows(light, held[-1])):
                yield _as_one(held)
            if light is None:
                yield batch
                continue
            held.append(light)
            rows, size = sum(map(len, held)), sum(each.arrow.get_total_buffer_size() for each in held)
            if rows > _ENOUGH_ROWS or size > max_bytes:
                yield _as_one(held)
    except Exception:
        if held:  # These go first, since one of their rows may be bad.
            yield _as_one(held)
        raise
    if held:
        yield _as_one(held)


def _if_light(batch: Batch, max_bytes: int) -> ArrowBatch | None:
    if not isinstance(batch, ArrowBatch) or batch.mixed or not isinstance(batch.records, range):
        return None
    return batch if batch.arrow.get_total_buffer_size() < max_bytes else None


def _follows(batch: ArrowBatch, earlier: ArrowBatch) -> bool:
    return batch.record(0) == earlier.record(-1) + 1 and bool(batch.arrow.schema == earlier.arrow.schema)


def _as_one(held: list[ArrowBatch]) -> ArrowBatch:
    """Empties `held`."""
    whole = held[0]
    if len(held) > 1:
        records = range(whole.record(0), held[-1].record(-1) + 1)
        whole = replace(whole, arrow=pa.concat_batches([each.arrow for each in held]), records=records)
    held.clear()
    return whole
