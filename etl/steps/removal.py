"""Leaving rows out of a dataset's files by their ordinals: their numbers, from 0, among all its rows."""

from __future__ import annotations

from bisect import bisect_left
from collections import Counter, deque
from collections.abc import Collection, Iterable, Iterator, Sequence
from functools import cached_property
from itertools import accumulate
from pathlib import Path

import pyarrow as pa
import pyarrow.compute as pc

from etl.core.batch import Batch
from etl.core.log import Log
from etl.core.sorting import Blocks, Sorter, latest
from etl.core.step import Gate
from etl.dataset.manifest import Entry
from etl.steps.keys import fingerprints
from etl.units import KIB, MIB

_SORT_BYTES = 4 * MIB
_BLOCK_BYTES = 64 * KIB


class Removal:
    """Some of the rows of `files`. Add them in any order, and only then ask.

    A row may be listed with the ordinal and the fingerprint of a new version. It stays if it equals that.
    """

    def __init__(self, folder: Path, files: Sequence[Entry]) -> None:
        self.starts = dict(zip(files, accumulate((entry.rows for entry in files), initial=0), strict=False))
        self._folder = folder
        self._sorter = Sorter(folder, _SORT_BYTES, latest)
        self._lasts: list[int] = []  # the last ordinal of each block
        self._listed: Counter[Entry] = Counter()
        self._certain: Counter[Entry] = Counter()

    def add(
        self, ordinals: pa.Array, successors: pa.Array | None = None, fingerprints: pa.Array | None = None
    ) -> None:
        nulls = pa.nulls(len(ordinals), pa.int64())
        columns = [ordinals, *(nulls if each is None else each for each in (successors, fingerprints))]
        self._sorter.add(pa.record_batch(columns, ["ordinal", "successor", "fingerprint"]))

    @cached_property
    def _blocks(self) -> Blocks:
        blocks, files = Blocks(self._folder), list(self.starts)
        ends = pa.array([start + entry.rows for entry, start in self.starts.items()], pa.int64())
        for part in self._sorter.sorted():
            blocks.extend([part], _BLOCK_BYTES)
            numbers = pc.search_sorted(ends, part["ordinal"], side="right")
            certain = numbers.filter(part["fingerprint"].is_null())
            for counter, counted in ((self._listed, numbers), (self._certain, certain)):
                for each in pc.value_counts(counted).to_pylist():
                    counter[files[each["values"]]] += each["counts"]
        self._lasts = [blocks.read(number)["ordinal"][-1].as_py() for number in range(len(blocks))]
        return blocks

    def listed(self) -> Counter[Entry]:
        """How many rows of each file are listed."""
        return self._listed if self._blocks else Counter()

    def certain(self) -> Counter[Entry]:
        """How many of them go whatever they hold."""
        return self._certain if self._blocks else Counter()

    def between(self, start: int, stop: int) -> Iterator[pa.RecordBatch]:
        blocks = self._blocks
        for number in range(bisect_left(self._lasts, start), len(blocks)):
            block = blocks.read(number)
            first, end = pc.search_sorted(block["ordinal"], pa.array([start, stop])).to_pylist()
            yield block[first:end]
            if self._lasts[number] >= stop:
                return


class Remove(Gate):
    """Carries out a removal while some of its files are read in order.

    `unchanged` gets the new versions that turn out to equal the old, apart from the `ignored` columns.
    """

    columns = ()
    takes_dictionaries = True

    def __init__(
        self,
        removal: Removal,
        files: Sequence[Entry],
        unchanged: Removal | None = None,
        ignored: Collection[str] = (),
    ) -> None:
        self._removal = removal
        self._files = files
        self._unchanged = unchanged
        self._ignored = ignored
        self.start()

    def start(self) -> None:
        starts = self._removal.starts
        self._ahead = deque(range(starts[entry], starts[entry] + entry.rows) for entry in self._files)

    def apply(self, batch: Batch, log: Log) -> Iterable[Batch]:
        parts = list(self._listed(len(batch)))
        if not any(parts):
            return [batch]
        listed = pa.concat_batches(parts)
        gone = listed["row"]
        if self._unchanged and (doubtful := listed.filter(listed["fingerprint"].is_valid())):
            found = fingerprints(batch.filter(_among(doubtful["row"], len(batch))), self._ignored)
            same = doubtful.filter(pc.equal(found, doubtful["fingerprint"]))
            self._unchanged.add(same["successor"])
            gone = gone.filter(pc.invert(pc.is_in(gone, same["row"])))
        return [batch.filter(pc.invert(_among(gone, len(batch))))]

    def _listed(self, rows: int) -> Iterator[pa.RecordBatch]:
        """What is listed of the next so many rows, each with its `row` among them."""
        done = 0
        while done < rows:
            span = self._ahead.popleft()
            span, rest = span[: rows - done], span[rows - done :]
            if rest:
                self._ahead.appendleft(rest)
            for part in self._removal.between(span.start, span.stop) if span else ():
                yield part.append_column("row", pc.add(part["ordinal"], done - span.start))
            done += len(span)


def _among(rows: pa.Array, length: int) -> pa.Array:
    """A mask that is true at these rows."""
    return pc.scatter(pa.repeat(True, len(rows)), rows, max_index=length - 1).fill_null(False)
