"""--schema: the output's columns are declared, so no row has to wait for them."""

from __future__ import annotations

import shlex
from collections.abc import Iterable, Iterator

import pyarrow as pa

from etl.core.batch import ArrowBatch, Batch
from etl.core.log import Log
from etl.core.step import Needs, Step
from etl.errors import DataError
from etl.values import observe
from etl.values.arrays import batch_of, decoded, list_items
from etl.values.columns import Column, column_of, columns_of
from etl.values.frozen import frozen
from etl.values.names import type_name
from etl.values.scalars import ConversionError, plain
from etl.values.shape import NULL, Shape, of_type
from etl.values.standard import standard_schema
from etl.values.to_arrow import to_type

_ONE_SPELLING = (pa.null(), pa.string(), pa.int64(), pa.date32())
_ZONES = "; to keep the zone, add --type {}=timestamptz"


@frozen
class Declared(Step):
    """Gives rows the declared columns. A row that has others, or does not fit them, is a bad one."""

    fields: pa.Schema  # with the required ones marked
    read_as: pa.Schema | None = None  # the types that CSV fields had before a function saw them

    def needs(self, later: Needs) -> Needs:
        """It gives every declared column, and must see every other."""
        names = self.fields.names
        return Needs({path: option for path, option in later.names.items() if path[0] not in names})

    def schema(self, given: pa.Schema) -> pa.Schema:
        return standard_schema(self.fields)

    def apply(self, batch: Batch, log: Log) -> Iterable[Batch]:
        good, arrow = batch.attempt(self._fitted, log)
        return [ArrowBatch(arrow, good.origin, good.records)]

    def _fitted(self, batch: Batch) -> pa.RecordBatch:
        columns = _columns(batch)
        schema = standard_schema(self.fields)
        for name in [name for name in columns if name not in schema.names] if len(batch) else ():
            raise ConversionError(f"the schema has no column {name!r}")
        arrays = []
        for declared, type in zip(self.fields, schema.types, strict=True):
            column = columns.get(declared.name, pa.nulls(len(batch)))
            if type == pa.string() and self.read_as and declared.name in self.read_as.names:
                seen = observe.of_column(column, measure=False)
                refuse_respelling(self.read_as.field(declared.name), seen, "the schema", batch.origin.source)
            try:
                arrays.append(to_type(column, type, seen=NULL))
            except ConversionError as error:
                hint = _ZONES.format(declared.name) if "has a time zone" in str(error) else ""
                raise ConversionError(f"column {declared.name!r}: {error}{hint}") from None
            for name in _missing(declared, arrays[-1]):
                raise ConversionError(f"column {name!r} is required, and has no value")
        return batch_of(arrays, schema.names, len(batch))


def refuse_respelling(read_as: pa.Field, given: Shape, owner: str, place: str) -> None:
    """A transform that was given 1.5 cannot put the field `1.50` in a text column."""
    if read_as.type not in _ONE_SPELLING and given.kind == of_type(read_as.type).kind:
        problem = f"column {read_as.name!r} is text in {owner}, but was read as {type_name(read_as.type)}"
        option = shlex.quote(f"{read_as.name}=text")
        raise DataError(
            problem, place=place, cure=f"Give it to the transform as it is spelled: --type {option}"
        )


def _columns(batch: Batch) -> dict[str, Column]:
    if isinstance(batch, ArrowBatch) and batch.observed:
        return {name: batch.column((name,)) for name in batch.names}
    if isinstance(batch, ArrowBatch):
        return dict(zip(batch.names, map(decoded, batch.arrow.columns), strict=True))
    columns = {name: column_of(values) for name, values in columns_of(list(batch.rows())).items()}
    return {str(name): plain(each) if isinstance(each, list) else each for name, each in columns.items()}


def _missing(declared: pa.Field, array: pa.Array) -> Iterator[str]:
    """The required fields that are null, where what holds them is not."""
    if array.null_count and not declared.nullable:
        yield declared.name
    if pa.types.is_struct(declared.type) and pa.types.is_struct(array.type):
        for inner, values in zip(declared.type, array.drop_null().flatten(), strict=True):
            yield from (f"{declared.name}.{name}" for name in _missing(inner, values))
    elif pa.types.is_list(declared.type):
        yield from _missing(declared.type.value_field.with_name(f"{declared.name}[]"), list_items(array))
