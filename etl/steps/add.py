"""--add: a column that is worked out from the others."""

from __future__ import annotations

import re
from collections.abc import Iterable
from datetime import tzinfo
from typing import Any, Self

import pyarrow as pa

from etl.core.batch import ArrowBatch, Batch
from etl.core.log import Log, Origin
from etl.core.step import Needs, Step
from etl.errors import UsageError
from etl.steps.expression import Expression
from etl.units import MIB
from etl.values.arithmetic import Mismatch
from etl.values.arrays import batch_of, decoded
from etl.values.columns import Column, values_of
from etl.values.paths import FieldPath
from etl.values.scalars import ConversionError
from etl.values.to_arrow import kinds_apart, to_type

_FILE, _LINE = ("_file",), ("_line",)
_MAX_LITERAL_BYTES = 2 * MIB
_NAMED = re.compile(r"\s*(`[^`]+`|[^=!<>]+?)\s*=(?!=)(.+)", re.DOTALL)


class Add(Step):
    """Adds one column at the end, or replaces the one of that name."""

    def __init__(self, name: str, text: str, zone: tzinfo) -> None:
        self.name = name
        self._expression = Expression(text, zone)

    @classmethod
    def parse(cls, text: str, zone: tzinfo) -> Add:
        if not (match := _NAMED.fullmatch(text)):
            cure = "Write it like 'total=price*quantity'."
            raise UsageError(f"{text!r} is not NAME=EXPRESSION", place="--add", cure=cure)
        return cls(match[1].strip("`"), match[2], zone)

    def in_zone(self, zone: tzinfo) -> Self:
        return type(self)(self.name, self._expression.text, zone)

    def needs(self, later: Needs) -> Needs:
        others = {path: option for path, option in later.names.items() if not self._gives(path)}
        own = {path: "--add" for path in self._expression.paths if path not in (_FILE, _LINE)}
        return Needs(others, later.everything).plus(own)

    def reads(self, name: str) -> bool:
        """Whether its expression names this column."""
        return name in map(".".join, self._expression.paths)

    def _gives(self, path: FieldPath) -> bool:
        return self.name in (path[0], ".".join(path))

    def source_of(self, name: str) -> str | None:
        return None if name == self.name else name

    def schema(self, given: pa.Schema) -> pa.Schema:
        arrow = batch_of([pa.nulls(0, each.type) for each in given], given.names, 0)
        try:
            column = self._column(ArrowBatch.whole(arrow, Origin.numbered("", 1)))
        except ConversionError as error:
            cure = "See `etl inspect` and --type. str(), int() and float() convert a value."
            raise UsageError(str(error), place="--add", cure=cure) from None
        assert not isinstance(column, list)
        return pa.schema(dict(zip(given.names, given.types, strict=True)) | {self.name: column.type})

    def apply(self, batch: Batch, log: Log) -> Iterable[Batch]:
        step = _MAX_LITERAL_BYTES // len(self._expression.text) + 1  # Each row may get all of its text.
        shares = (batch[at : at + step] for at in range(0, len(batch), step))
        for share in shares if len(batch) > step else [batch]:
            good, column = share.attempt(self._column, log)
            yield good.with_columns({self.name: column}, add_nulls=True)

    def _column(self, batch: Batch) -> Column:
        inputs = [_input(batch, path) for path in self._expression.paths]
        if not any(isinstance(each, list) for each in inputs):
            return self._evaluate(inputs, batch)
        results: list[Any] = [None] * len(batch)
        for rows, arrays in kinds_apart(inputs):
            some = batch.take(pa.array(rows, pa.int64()))
            for row, value in zip(rows, values_of(self._evaluate(arrays, some)), strict=True):
                results[row] = value
        if isinstance(batch, ArrowBatch):  # The column's type is the one that `schema` gave.
            stored = [_stored(batch[:0], path) for path in self._expression.paths]
            return to_type(results, self._evaluate(stored, batch[:0]).type)
        return results

    def _evaluate(self, inputs: list[pa.Array], batch: Batch) -> pa.Array:
        arrow = batch_of(inputs, list(map(str, range(len(inputs)))), len(batch))
        try:
            return self._expression.formula(ArrowBatch(arrow, batch.origin, batch.records))
        except pa.ArrowNotImplementedError:
            raise Mismatch.of(self._expression.text, *inputs) from None
        except ConversionError as error:
            raise ConversionError(f"{self.name}: {error}") from None


def _input(batch: Batch, path: FieldPath) -> Column:
    """A column of mixed kinds gives each value as it was, whatever the output's format."""
    is_mixed = isinstance(batch, ArrowBatch) and path[0] in batch.mixed
    return batch.column(path) if is_mixed else _stored(batch, path)


def _stored(batch: Batch, path: FieldPath) -> Column:
    if path in (_FILE, _LINE) and not batch.has(path):
        return batch.origin.all_whereabouts(batch.records)[path == _LINE]
    if isinstance(batch, ArrowBatch):
        return decoded(batch.select({"": path}, "--add").arrow[0])
    return batch.column(path)
