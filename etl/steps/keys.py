"""Rows' keys and contents, in forms that Arrow can sort and compare."""

from __future__ import annotations

from collections.abc import Collection, Iterable, Sequence

import pyarrow as pa
import pyarrow.compute as pc

from etl.core.batch import ArrowBatch, Batch
from etl.core.log import Log
from etl.core.step import Step
from etl.dataset.digest import digests
from etl.values import render
from etl.values.arrays import decoded, ticks
from etl.values.columns import Column
from etl.values.frozen import frozen
from etl.values.scalars import ConversionError
from etl.values.to_arrow import to_type


@frozen
class RowKey:
    """The columns that identify a row of a dataset."""

    names: tuple[str, ...]
    schema: pa.Schema | None  # None if the rows have keys of their own

    def of(self, batch: Batch) -> pa.Array:
        """Integers or bytes that are equal just where the typed values are. No value may be null."""
        if self.schema is None:
            return self.digests(batch)
        columns = [self._typed(batch, name) for name in self.names]
        if len(columns) > 1:
            return _joined(columns)
        (column,) = columns
        if pa.types.is_timestamp(column.type) or pa.types.is_date(column.type) or column.type == pa.uint64():
            column = ticks(column)
        return column.cast(pa.int64()) if pa.types.is_integer(column.type) else _bytes(column)

    def _typed(self, batch: Batch, name: str) -> pa.Array:
        assert self.schema is not None
        column = to_type(decoded(batch.column((name,))), self.schema.field(name).type)
        if pa.types.is_floating(column.type):
            return pc.add(column, pa.scalar(0, column.type))  # This makes 0 of -0.
        return column

    def digests(self, batch: Batch) -> pa.Array:
        """The form that may be stored, since it outlasts a change of type."""
        columns = {name: batch.column((name,)) for name in self.names}
        if any(isinstance(each, list) for each in columns.values()):
            return digests(list(batch.rows()), self.names)
        return digests(pa.record_batch(columns), self.names)

    def nulls(self, batch: Batch) -> dict[int, str]:
        """The rows that have no key, each with the reason."""
        reasons: dict[int, str] = {}
        for name in reversed(self.names) if len(batch) else ():
            reasons |= dict.fromkeys(_nulls(batch.column((name,), "--key")), f"the key {name!r} is null")
        return reasons


def _nulls(column: Column) -> list[int]:
    if isinstance(column, list):
        return [row for row, value in enumerate(column) if value is None]
    return list(pc.indices_nonzero(column.is_null()).to_pylist()) if column.null_count else []


@frozen
class RequireKey(Step):
    """A row with a null in its key is a bad one."""

    key: RowKey
    rejects: bool = True  # otherwise it is just left out

    def apply(self, batch: Batch, log: Log) -> Iterable[Batch]:
        reasons = self.key.nulls(batch)
        if reasons and not self.rejects:
            return [batch.filter(pa.array([row not in reasons for row in range(len(batch))]))]
        return [batch.reject(reasons, log) if reasons else batch]


def fingerprints(batch: Batch, ignored: Collection[str]) -> pa.Array:
    """A number for each row, for telling in this process whether two versions of it are the same.

    It is null where that cannot be told.
    """
    batch = batch.without(ignored)
    if not isinstance(batch, ArrowBatch):
        return pa.array([hash(ascii(sorted(row.items()))) for row in batch.rows()], pa.int64())
    try:
        contents = _joined([batch.arrow[name] for name in sorted(batch.names)])
    except ConversionError:
        return pa.nulls(len(batch), pa.int64())
    return pa.array(list(map(hash, contents.to_pylist())), pa.int64())


def _bytes(column: pa.Array) -> pa.Array:
    column = decoded(column)
    if isinstance(column, pa.ExtensionArray):
        column = column.storage
    type = column.type
    if pa.types.is_primitive(type) and type.id not in (pa.null().id, pa.bool_().id):
        column = column.view(pa.binary(type.byte_width))
    elif not (pa.types.is_binary(type) or pa.types.is_fixed_size_binary(type)):
        column = render.text(column)
    return column.cast(pa.binary())


def _joined(columns: Sequence[pa.Array]) -> pa.Array:
    """Each value follows its length, so that no two different rows give the same bytes."""
    parts = []
    for values in map(_bytes, columns):
        parts += [pc.binary_length(values).view(pa.binary(4)).cast(pa.binary()), values]
    # A null's length and value are both replaced, which together spells the length -1.
    return pc.binary_join_element_wise(*parts, b"", null_handling="replace", null_replacement=b"\xff\xff")
