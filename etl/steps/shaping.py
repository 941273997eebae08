"""--explode, --flatten, --exclude, --limit, and --type for the columns that shaping makes."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence
from itertools import chain
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc

from etl.core.batch import ArrowBatch, Batch
from etl.core.log import Log, Origin
from etl.core.step import Needs, Step
from etl.errors import UsageError
from etl.units import MIB, excerpt
from etl.values import paths
from etl.values.arrays import batch_of, decoded, list_parts
from etl.values.columns import Column, take
from etl.values.convert import Coercion
from etl.values.frozen import frozen
from etl.values.names import type_name
from etl.values.paths import FieldPath
from etl.values.scalars import ConversionError, plain
from etl.values.to_arrow import to_type

_EXPLODED_BYTES = 2 * MIB


def _schema_after(step: Step, given: pa.Schema) -> pa.Schema:
    """For a step whose columns do not depend on the values."""
    arrow = batch_of([pa.nulls(0, each.type) for each in given], given.names, 0)
    (result,) = step.apply(ArrowBatch.whole(arrow, Origin.numbered("", 1)), Log(0))
    assert isinstance(result, ArrowBatch)
    return result.arrow.schema


@frozen
class Explode(Step):
    """A row for each item of a list. An empty or null list keeps its row, with null."""

    name: str

    def needs(self, later: Needs) -> Needs:
        others = {path: option for path, option in later.names.items() if path[0] != self.name}
        return Needs(others, later.everything).plus({(self.name,): "--explode"})

    def source_of(self, name: str) -> str | None:
        return None if name == self.name else name

    def schema(self, given: pa.Schema) -> pa.Schema:
        type = paths.resolve(given, (self.name,), "--explode")[1]
        if not (pa.types.is_list(type) or pa.types.is_null(type)):
            cure = "In a CSV file, name the list's type, as in --type 'tags=list<text>'."
            raise UsageError(f"{self.name!r} is {type_name(type)}, and no list", place="--explode", cure=cure)
        return _schema_after(self, given)

    def apply(self, batch: Batch, log: Log) -> Iterator[Batch]:
        good, (lengths, items) = batch.attempt(self._items, log)
        ends = pc.cumulative_sum(pc.max_element_wise(lengths, 1))
        parents = pc.run_end_decode(pa.RunEndEncodedArray.from_arrays(ends, pa.arange(0, len(good))))
        filled = pc.greater(lengths, 0).take(parents)
        positions = pc.if_else(filled, pc.cumulative_sum(filled.cast(pa.int64()), start=-1), None)
        # The other columns are repeated for each item, so a long list is taken a part at a time.
        others = good.with_columns({self.name: pa.nulls(len(good))})
        step = max(_EXPLODED_BYTES // (others.widest_row_bytes + 1), 1)
        for at in range(0, max(len(parents), 1), step):
            some = positions[at : at + step]
            values = _picked(items, some.to_pylist()) if isinstance(items, list) else items.take(some)
            yield others.take(parents[at : at + step]).copy().with_columns({self.name: values})

    def _items(self, batch: Batch) -> tuple[pa.Array, Column]:
        """Each row's number of items, and all the items."""
        column = batch.arrow[self.name] if isinstance(batch, ArrowBatch) else batch.column((self.name,))
        if not isinstance(column, list) and pa.types.is_list(column.type):
            lengths = pc.list_value_length(column).fill_null(0).cast(pa.int64())
            return lengths, column.flatten() if pc.sum(lengths).as_py() else list_parts(column)[1][:0]
        lists = column if isinstance(column, list) else column.to_pylist()
        for value in lists:
            if not isinstance(value, list | tuple | None):
                raise ConversionError(
                    f"column {self.name!r}: {excerpt(value)} is no list, so it cannot be exploded"
                )
        lengths = pa.array([len(each or ()) for each in lists], pa.int64())
        return lengths, list(chain.from_iterable(filter(None, lists))) or pa.nulls(0)


def _picked(items: list[Any], positions: Sequence[int | None]) -> list[Any]:
    return [None if at is None else items[at] for at in positions]


class Flatten(Step):
    """Turns nested fields into columns such as `who.mail`."""

    def needs(self, later: Needs) -> Needs:
        return Needs({tuple(".".join(path).split(".")): option for path, option in later.names.items()})

    def source_of(self, name: str) -> str | None:
        return None if "." in name else name

    def schema(self, given: pa.Schema) -> pa.Schema:
        try:
            return _schema_after(self, given)
        except ConversionError as error:
            raise UsageError(
                str(error), place="--flatten", cure="Rename one of them at the source."
            ) from None

    def apply(self, batch: Batch, log: Log) -> Iterable[Batch]:
        return [batch.attempt(type(batch).flattened, log)[1]]


def stands_for_fields(name: str, type: pa.DataType, others: Iterable[str]) -> bool:
    """Whether it is an object that was null throughout, so that --flatten could not know it for one."""
    return pa.types.is_null(type) and any(other.startswith(name + ".") for other in others)


@frozen
class Cast(Step):
    """Gives its type to a column that the input does not have under this name."""

    name: str
    type: pa.DataType

    @property
    def _path(self) -> FieldPath:
        return tuple(self.name.split("."))

    def needs(self, later: Needs) -> Needs:
        return later.plus({self._path: "--type"})

    def source_of(self, name: str) -> str | None:
        return None if name == self.name else name

    def schema(self, given: pa.Schema) -> pa.Schema:
        return _schema_after(self, given)

    def apply(self, batch: Batch, log: Log) -> Iterable[Batch]:
        good, column = batch.attempt(self._converted, log)
        return [good.with_columns({self.name: column})]

    def _converted(self, batch: Batch) -> pa.Array:
        column = batch.column(self._path, "--type")
        try:
            return to_type(
                plain(column) if isinstance(column, list) else decoded(column), self.type, Coercion.ASKED
            )
        except ConversionError as error:
            hint = "; name it timestamptz" if "has a time zone" in str(error) else ""
            raise ConversionError(f"column {self.name!r}: {error}{hint}") from None


@frozen
class Exclude(Step):
    """Leaves out columns or nested fields."""

    paths: Sequence[FieldPath]
    flattened: bool = False  # an object's name stands for the columns that its fields have become

    def needs(self, later: Needs) -> Needs:
        return later.plus(dict.fromkeys(self.paths, "--exclude"))

    def covers(self, name: str) -> bool:
        return any(name in paths.whole_names(path) or self._lies_in(name, path) for path in self.paths)

    def _lies_in(self, name: str, path: FieldPath) -> bool:
        return self.flattened and name.startswith(".".join(path) + ".")

    def schema(self, given: pa.Schema) -> pa.Schema:
        for path in self.paths:
            if not any(self._lies_in(name, path) for name in given.names):
                paths.resolve(given, path, "--exclude")
        return _schema_after(self, given)

    def apply(self, batch: Batch, log: Log) -> Iterable[Batch]:
        if self.flattened:
            batch = batch.without(list(filter(self.covers, batch.names)))
        for path in self.paths:
            batch = batch.without(paths.whole_names(path))
            if len(path) > 1 and batch.has(path[:1]):
                column = batch.arrow[path[0]] if isinstance(batch, ArrowBatch) else batch.column(path[:1])
                batch = batch.with_columns({path[0]: _without_field(column, path, 1)})
        return [batch]


def _without_field(column: Column, path: FieldPath, depth: int) -> Column:
    name, last = path[depth], depth == len(path) - 1
    if isinstance(column, list):
        if any(isinstance(each, list) and each for each in column):
            raise _unreachable(path)
        records = [dict(each) if isinstance(each, dict) and name in each else each for each in column]
        for record in (each for each in records if isinstance(each, dict) and name in each):
            if last:
                del record[name]
            else:
                record[name] = take(_without_field([record[name]], path, depth + 1), [0])[0]
        return records
    if not pa.types.is_struct(column.type):
        if pa.types.is_nested(column.type):
            raise _unreachable(path)
        return column
    fields = dict(zip(column.type.names, column.flatten(), strict=True))
    if last:
        fields.pop(name, None)
    elif name in fields:
        fields[name] = _without_field(fields[name], path, depth + 1)
    if not fields:  # Parquet has no empty object, and other such columns are this text too.
        return pc.if_else(column.is_valid(), "{}", None)
    return pa.StructArray.from_arrays(list(fields.values()), list(fields), mask=column.is_null())


def _unreachable(path: FieldPath) -> UsageError:
    problem = f"{'.'.join(path)!r} lies in a list or a map"
    return UsageError(problem, place="--exclude", cure="Use --explode first, or a --transform.")


class Limit(Step):
    """Lets the first rows through. The engine reads no further once it has them."""

    ordered = True

    def __init__(self, rows: int) -> None:
        self.rows = self._left = rows

    @property
    def has_enough(self) -> bool:
        return not self._left

    def start(self) -> None:
        self._left = self.rows

    def apply(self, batch: Batch, log: Log) -> Iterable[Batch]:
        kept = batch[: self._left]
        self._left -= len(kept)
        log.counts.dropped += len(batch) - len(kept)
        return [kept]
