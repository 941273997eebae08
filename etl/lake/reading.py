"""A table's Parquet files, whose columns may have been renamed, dropped or added since they were written."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace

import pyarrow as pa

from etl.core.batch import ArrowBatch, Batch
from etl.core.format import InputFile, Offset
from etl.core.log import Log
from etl.core.source import Scan, Split
from etl.formats.parquet import Parquet
from etl.formats.parquet_input import open_parquet
from etl.lake.types import child_arrays, children, field_id
from etl.values.arrays import all_null, list_parts
from etl.values.standard import standard_type
from etl.values.to_arrow import conform


@dataclass(eq=False)
class TableParquet(Parquet):
    """Gives each file's rows the table's columns: by field id where both have one, and otherwise by name."""

    declared: pa.Schema
    older_names: Mapping[int | None, Sequence[str]] = field(default_factory=dict)  # by field id
    # By file, the values that only its partition has, under keys that the table no longer has.
    constants: Mapping[str, Mapping[str, pa.Array]] = field(default_factory=dict)

    def splits(
        self, file: InputFile, scan: Scan, start: Offset, stop: int | None
    ) -> Iterator[tuple[Split, Offset]]:
        parquet = open_parquet(file.blob, file.place, file.budget)
        stored = list(parquet.stored)
        constants = self.constants.get(file.blob.name, {})
        if not constants and self._agree(stored, list(self.declared), partly=True):
            return parquet.splits(scan, start, stop)
        pairs = [(self._partner(each, stored), each) for each in self.declared if scan.wants(each.name)]
        found = [(own, wanted) for own, wanted in pairs if own is not None]
        schema = pa.schema([(own.name, standard_type(own.type)) for own, _ in found])
        inner = Scan(schema, wanted=dict.fromkeys(schema.names))
        splits = parquet.splits(inner, start, stop)
        return ((_Projected(split, inner, self, found, constants), after) for split, after in splits)

    def _partner(self, wanted: pa.Field, stored: Sequence[pa.Field]) -> pa.Field | None:
        number = field_id(wanted)
        names = [name.lower() for name in self.older_names.get(number, [wanted.name])]
        if number is not None and any(field_id(each) is not None for each in stored):
            return next((each for each in stored if field_id(each) == number), None)
        alike = [each for each in stored if each.name.lower() in names]
        return min(alike, key=lambda each: each.name != wanted.name, default=None)

    def _agree(self, stored: Sequence[pa.Field], declared: Sequence[pa.Field], *, partly: bool) -> bool:
        """Whether the file can be read as it is. If `partly`, it may lack some of the fields."""
        by_name = {each.name: each for each in stored}
        for wanted in declared:
            own = self._partner(wanted, stored)
            if own is not by_name.get(wanted.name):
                return False
            if not (partly if own is None else self._same(own.type, wanted.type)):
                return False
        return True

    def _same(self, own: pa.DataType, wanted: pa.DataType) -> bool:
        if standard_type(own) != standard_type(wanted):
            return False
        if pa.types.is_struct(wanted):
            return self._agree(children(own), children(wanted), partly=False)
        return all(self._same(a.type, b.type) for a, b in zip(children(own), children(wanted), strict=True))

    def projected(self, array: pa.Array, own: pa.DataType, wanted: pa.DataType) -> pa.Array:
        """A file's column of the type `own` as the table's of the type `wanted`."""
        type = standard_type(wanted)
        if not pa.types.is_nested(wanted) or not pa.types.is_nested(own):
            # Spark stores instants as INT96, which says nothing of a zone.
            are_times = pa.types.is_timestamp(own) and pa.types.is_timestamp(wanted)
            if are_times or isinstance(type, pa.UuidType):
                return array.cast(type, safe=False)
            return conform(array, type)
        stored, arrays = children(own), child_arrays(array)
        if pa.types.is_struct(wanted):
            fields = []
            for each in wanted:
                partner = self._partner(each, stored)
                if partner is None:
                    fields.append(all_null(len(array), standard_type(each.type)))
                else:
                    fields.append(self.projected(arrays[stored.index(partner)], partner.type, each.type))
            return pa.StructArray.from_arrays(fields, fields=list(type), mask=array.is_null())
        parts = zip(arrays, stored, children(wanted), strict=True)
        items = [self.projected(values, old.type, new.type) for values, old, new in parts]
        kind = pa.MapArray if pa.types.is_map(wanted) else pa.ListArray
        return kind.from_arrays(list_parts(array)[0], *items, mask=array.is_null())


class _Projected(Split):
    def __init__(
        self,
        inner: Split,
        scan: Scan,
        format: TableParquet,
        columns: Sequence[tuple[pa.Field, pa.Field]],
        constants: Mapping[str, pa.Array],
    ) -> None:
        self._inner, self._scan, self._format = inner, scan, format
        self._columns, self._constants = columns, constants
        self.weight, self.progress, self.midway = inner.weight, inner.progress, inner.midway

    def batches(self, scan: Scan, log: Log) -> Iterator[Batch]:
        for batch in self._inner.batches(replace(self._scan, portable=scan.portable), log):
            assert isinstance(batch, ArrowBatch)
            columns = {name: pa.repeat(value[0], len(batch)) for name, value in self._constants.items()}
            for own, wanted in self._columns:
                columns[wanted.name] = self._format.projected(batch.arrow[own.name], own.type, wanted.type)
            yield scan.fit(columns, batch.origin, batch.records, log)
