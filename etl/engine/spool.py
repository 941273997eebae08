"""Rows set aside on disk until their types are known. No value is converted before then, so none is lost."""

from __future__ import annotations

import pickle
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import replace
from decimal import Decimal
from typing import Any, NamedTuple, SupportsIndex

import pyarrow as pa

from etl.core.batch import ArrowBatch, Batch
from etl.core.log import Log, Origin, Stretch
from etl.core.source import Position, Scan, Source, Split, WrongGuess
from etl.core.store import Blob
from etl.values import observe
from etl.values import shape as shapes
from etl.values.columns import Column, column_of, columns_of
from etl.values.frozen import frozen
from etl.values.scalars import pickled
from etl.values.shape import Shape
from etl.writing import frames

_MAX_CELLS = 400_000  # in one draft: a sparse row pays for every column that it lacks


@frozen
class Draft:
    """A batch as columns that have no final type yet."""

    shape: Shape
    columns: Mapping[str, Column]
    source: str
    unit: str
    numbers: Sequence[int]
    nbytes: int
    from_python: bool
    stretches: Sequence[Stretch]

    def __len__(self) -> int:
        return len(self.numbers)

    def frame(self, *, compress: bool) -> frames.Frame:
        columns = {
            name: _Decimals(each) if _has_decimals(each) else each for name, each in self.columns.items()
        }
        return frames.pack(pickled(replace(self, columns=columns)), compress=compress)


def _has_decimals(column: Column) -> bool:
    return isinstance(column, list) and {Decimal, type(None)}.issuperset(map(type, column))


class _Decimals(list[Decimal | None]):
    """Pickled as text, which is ten times as quick. They come back as a plain list."""

    def __reduce_ex__(self, protocol: SupportsIndex) -> tuple[Any, ...]:
        return _decimals_from, (" ".join(map(str, self)),)


def _decimals_from(text: str) -> list[Decimal | None]:
    return [None if each == "None" else Decimal(each) for each in text.split()]


class Drafting:
    """The finish of a pass that fills a spool."""

    ordered = in_python = in_arrow = False

    def apply(self, batch: Batch, log: Log) -> Iterator[Draft]:
        if isinstance(batch, ArrowBatch) and batch.observed:
            yield _observed(batch, {name: batch.column((name,)) for name in batch.names})
        elif isinstance(batch, ArrowBatch):
            # Concatenating copies a slice out of its buffers, all of which pickle would take.
            arrays = {name: pa.concat_arrays([batch.arrow[name]]) for name in batch.names}
            yield _draft(batch, shapes.of_schema(batch.arrow.schema), arrays)
        elif len(batch) > 1 and len(set().union(*batch.rows())) * len(batch) > _MAX_CELLS:
            yield from self.apply(batch[: len(batch) // 2], log)
            yield from self.apply(batch[len(batch) // 2 :], log)
        elif len(batch):
            good, lists = batch.attempt(_columns, log)
            yield _observed(good, {name: column_of(values) for name, values in lists.items()})


def _columns(batch: Batch) -> dict[str, list[object]]:
    return columns_of(list(batch.rows()))


def _observed(batch: Batch, columns: Mapping[str, Column]) -> Draft:
    fields = {name: observe.of_column(column, measure=False) for name, column in columns.items()}
    return _draft(batch, Shape("objects", fields=fields), columns, from_python=True)


def _draft(batch: Batch, shape: Shape, columns: Mapping[str, Column], *, from_python: bool = False) -> Draft:
    origin = batch.origin
    numbers = origin.numbers(batch.records)
    return Draft(
        shape, columns, origin.source, origin.unit, numbers, batch.nbytes, from_python, origin.stretches
    )


class Hints(NamedTuple):
    """What is known of the columns' types from before a spool."""

    types: Mapping[str, pa.DataType] = {}
    asked: Collection[str] = ()  # the columns whose type the user named


def hinted(shape: Shape, hints: Hints) -> Shape:
    """Keep the types that columns had before a transform, where Python's values do not show them."""
    fields, types = dict(shape.fields), hints.types
    for name in fields.keys() & types.keys():
        seen, type = fields[name], types[name]
        decimals = pa.types.is_decimal(type) and pa.types.is_decimal(shapes.arrow_type(seen))
        fits = decimals and seen.scale == type.scale and seen.digits <= type.precision - type.scale
        sized = name in hints.asked and _is_sized(type) and seen.kind == shapes.of_type(type).kind
        if seen.kind == "null" or fits or sized:
            fields[name] = shapes.of_type(type)
    return Shape("objects", fields=fields)


def _is_sized(type: pa.DataType) -> bool:
    """Whether its values, once in Python, would be taken for another type."""
    if pa.types.is_list(type):
        return _is_sized(type.value_type) or pa.types.is_decimal(type.value_type)
    is_number = pa.types.is_integer(type) or pa.types.is_floating(type)
    return type not in (pa.int64(), pa.float64()) if is_number else getattr(type, "unit", "") == "ns"


class SpoolSource(Source):
    """A finished spool, read back with the types that hold all of it."""

    kind = "table"
    stamp = "spool"

    def __init__(self, name: str, blobs: Sequence[Blob], shape: Shape) -> None:
        self.name = name
        self.shape: Shape = shape
        self.total = sum(blob.size for blob in blobs)
        self.empty = not self.total
        self._blobs = blobs

    def splits(
        self, scan: Scan, start: Position | None = None, stop: Position | None = None
    ) -> Iterator[Split]:
        first, offset, _ = start or (0, 0, 0)
        for number in range(first, stop[0] if stop else len(self._blobs)):
            with self._blobs[number].open() as file:
                file.seek(offset if number == first else 0)
                for frame in frames.read(file):
                    split = DraftSplit(frame)
                    split.weight = split.progress = frame.size
                    split.after = (number, file.tell(), 0)
                    yield split

    def cuts(self, size: int) -> list[Position] | None:
        return [(number, 0, 0) for number in range(len(self._blobs))] or [(0, 0, 0)]


class FillingSpool(Source):
    """A spool's drafts as they arrive, with the types of the first ones. It saves reading them back."""

    kind = "table"
    inline = True

    def __init__(self, name: str, drafts: Iterator[Draft], seen: Shape, hints: Hints) -> None:
        self.name = name
        self.shape: Shape = hinted(seen, hints)
        self._drafts = drafts
        self._seen = seen
        self._hints = hints

    def splits(
        self, scan: Scan, start: Position | None = None, stop: Position | None = None
    ) -> Iterator[Split]:
        for draft in self._drafts:
            seen, self._seen = self._seen, shapes.merge_records(self._seen, draft.shape)
            if self._seen != seen and not self._still_holds(hinted(self._seen, self._hints)):
                raise WrongGuess
            yield DraftSplit(draft)

    def _still_holds(self, now: Shape) -> bool:
        same_notices = list(shapes.explain(now)) == list(shapes.explain(self.shape))
        same_types = shapes.arrow_schema(now) == shapes.arrow_schema(self.shape)
        return same_types and same_notices and not shapes.needs_measuring(now)


class DraftSplit(Split):
    def __init__(self, content: Draft | frames.Frame) -> None:
        self._content = content

    def _draft(self) -> Draft:
        draft: Draft = (
            self._content if isinstance(self._content, Draft) else pickle.loads(self._content.unpack())
        )
        return draft

    def survey(self, scan: Scan, log: Log) -> Shape:
        draft = self._draft()
        if not draft.from_python:
            return draft.shape
        return Shape(
            "objects", fields={name: observe.of_column(each) for name, each in draft.columns.items()}
        )

    def batches(self, scan: Scan, log: Log) -> Iterator[Batch]:
        draft = self._draft()
        log.counts.read += len(draft)
        origin = Origin(draft.source, draft.unit, lambda: (draft.numbers, None))
        origin.stretches = draft.stretches
        convert = scan.convert_loose if draft.from_python else scan.convert
        assert scan.schema is not None
        # Later rows may have brought many columns, and these rows get a null in each.
        step = _MAX_CELLS // max(len(scan.schema) - len(draft.columns), 1)
        for start in range(0, max(len(draft), 1), step):
            rows = slice(start, start + step)
            columns = {name: column[rows] for name, column in draft.columns.items()}
            yield scan.fit(columns, origin, range(len(draft))[rows], log, convert)
