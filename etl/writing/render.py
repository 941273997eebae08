"""The last step before the writer: each row gets its partition, and its line if the format has lines."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial

import pyarrow as pa
import pyarrow.compute as pc

from etl.core.batch import ArrowBatch, Batch
from etl.core.encoder import Encoder
from etl.core.log import Log
from etl.core.source import Scan
from etl.errors import DataError, UsageError
from etl.formats.template import Template, Total
from etl.units import MIB, excerpt
from etl.values import observe, render
from etl.values.arrays import has_any, join, leaves, weight
from etl.values.copies import LINE
from etl.values.frozen import frozen
from etl.values.scalars import ConversionError, plain
from etl.values.shape import Shape, of_schema
from etl.values.to_arrow import by_kind
from etl.values.totals import amounts
from etl.writing.partitioner import KEY, Partitioner

_MAX_GROWTH = 5  # chunks that rendering may add in one go
_NANOSECONDS = "Where OUT has no nanoseconds, keep them as text: --type COLUMN=text."


@frozen
class Rendered:
    """Rows for the writer: the columns that the encoder takes, and then each row's partition."""

    arrow: pa.RecordBatch
    keys: Shape | None = None  # what the partition columns held, where no schema says

    @cached_property
    def nbytes(self) -> int:
        return weight(self.arrow)

    def __len__(self) -> int:
        return int(self.arrow.num_rows)


@dataclass
class Render:
    """The finish of a pass that writes."""

    encoder: Encoder
    partitioner: Partitioner | None
    chunk_bytes: int
    schema: pa.Schema | None = None  # of the output, partition columns included
    template: Template | None = None
    as_text: bool = False  # each row is one line of plain text
    totals: Sequence[Total] = ()
    rows_done: int = 0  # for {_row}

    @property
    def ordered(self) -> bool:
        return bool(self.template and self.template.numbered)

    @property
    def in_python(self) -> bool:
        return bool(self.template and self.template.in_python)

    @property
    def in_arrow(self) -> bool:
        return not (self.encoder.columnar or self.makes_loose_json or self.in_python)

    @property
    def makes_loose_json(self) -> bool:
        """Whether its lines are JSON with no schema, which may hold a NaN that is yet to be settled."""
        return self.schema is None and not self.as_text

    def apply(self, batch: Batch, log: Log) -> Iterator[Rendered]:
        for share in self._shares(batch):
            fitted = self._conformed(share, log) if isinstance(share, ArrowBatch) else share
            try:
                good, arrow = fitted.attempt(self._render, log)
            except ConversionError as error:  # It is no one row's fault, as when {_row} outgrows its width.
                raise DataError(str(error), place=share.place(0), cure="Widen the field.") from None
            self.rows_done += len(good)
            if len(good):
                if self.partitioner:
                    self.partitioner.require_within_only(arrow[KEY], good)
                yield Rendered(arrow, self._keys(good))

    def _shares(self, batch: Batch) -> list[Batch]:
        """The batch, cut smaller if it would grow too much as text."""
        if not len(batch):
            return []
        added = len(batch) * self.template.least_bytes if self.template else 0
        if isinstance(batch, ArrowBatch) and not self.encoder.columnar:
            added += render.added_bytes(batch.names, batch.arrow.columns)
        count = added // (_MAX_GROWTH * max(self.chunk_bytes, MIB // 2)) + 1
        step = -(-len(batch) // count)
        return [batch[at : at + step] for at in range(0, len(batch), step)] if count > 1 else [batch]

    def _conformed(self, batch: ArrowBatch, log: Log) -> ArrowBatch:
        """Give the rows the columns of the dataset that they join."""
        schema = self.schema
        types = [
            each.value_type if pa.types.is_dictionary(each) else each for each in batch.arrow.schema.types
        ]
        if schema is None or (batch.names, types) == (schema.names, schema.types):
            return batch
        scan = Scan(schema, fixed=dict(zip(schema.names, schema.types, strict=True)))
        if any(getattr(each, "unit", None) == "ns" for type in types for each in leaves(type)):
            scan = replace(scan, cure=_NANOSECONDS)
        columns = dict(zip(batch.names, batch.arrow.columns, strict=True))

        def convert(column: pa.Field, array: pa.Array) -> pa.Array:
            fits = pa.types.is_dictionary(array.type) and array.type.value_type == column.type
            return array if fits else scan.convert(column, array)

        fitted = scan.fit(columns, batch.origin, batch.records, log, convert)
        if batch.verbatim is not None:
            spelled = [(batch.verbatim if name in columns else fitted.arrow)[name] for name in schema.names]
            fitted.verbatim = pa.record_batch(spelled, names=schema.names)
        return fitted

    def _render(self, batch: Batch) -> pa.RecordBatch:
        if not len(batch):
            return pa.record_batch({})
        if self.partitioner is None:
            return self._with_amounts(self._content(batch), batch)
        if self.as_text and batch.has((LINE,)):
            cure = "Return a dict, and use --template."
            raise DataError("a finished line has no columns to partition by", cure=cure)
        partitions = self.partitioner.partitions(batch)
        content = batch if self.template else batch.without(self.partitioner.consumed)
        return self._with_amounts(self._content(content), batch).append_column(KEY, partitions)

    def _with_amounts(self, content: pa.RecordBatch, batch: Batch) -> pa.RecordBatch:
        """Each row takes its amounts along, since it is not yet known which file it will be in."""
        for total in self.totals:
            content = content.append_column(total.name, _amounts(batch, total))
        return content

    def _content(self, batch: Batch) -> pa.RecordBatch:
        if self.as_text:
            return self.encoder.render_lines(self._text_lines(batch))
        if not isinstance(batch, ArrowBatch):
            return self.encoder.render_lines(batch.json_lines())
        if batch.names == [LINE]:
            return self.encoder.render_lines(batch.arrow[LINE])
        if not batch.names and not self.encoder.holds_empty_rows:
            raise DataError(
                "the rows have no columns", place=batch.origin.source, cure="Only JSON can hold empty rows."
            )
        if batch.verbatim is None:
            return self.encoder.render(batch.arrow)
        return self.encoder.render_spelled(batch.arrow, batch.verbatim)

    def _text_lines(self, batch: Batch) -> pa.Array:
        """A function may have finished some lines itself."""
        if not batch.has((LINE,)):
            return self._filled(batch)
        lines = _one_line_each(by_kind(batch.column((LINE,)), render.text))
        if not lines.null_count:
            return lines
        # The template fills all rows, so that each gets its own number.
        rest = self._filled(batch) if self.template else self._filled(batch.without([LINE]))
        return pc.coalesce(lines, rest)

    def _filled(self, batch: Batch) -> pa.Array:
        if self.template:
            return self.template.lines(batch, self.rows_done + 1)
        if len(names := batch.names) != 1:
            raise needs_template(list(map(str, names)))
        return _one_line_each(by_kind(batch.column((names[0],)), render.text).fill_null(""))

    def _keys(self, batch: Batch) -> Shape | None:
        if self.partitioner is None or self.schema is not None:
            return None
        consumed = self.partitioner.consumed
        if isinstance(batch, ArrowBatch):
            return of_schema(batch.arrow.select(consumed).schema)
        columns = {name: batch.column((name,)) for name in consumed}
        plainly = {name: plain(each) if isinstance(each, list) else each for name, each in columns.items()}
        return Shape("objects", fields={name: observe.of_column(each) for name, each in plainly.items()})


def _amounts(batch: Batch, total: Total) -> pa.Array:
    if batch.has((LINE,)):
        cure = "Return a dict, and use --template."
        raise DataError("a finished line has no columns to add up", place=total.option, cure=cure)
    try:
        return by_kind(batch.column(total.path, total.option), partial(amounts, places=total.places))
    except ConversionError as error:
        raise ConversionError(f"{{{total.name}}}: {error}") from None


def _one_line_each(texts: pa.Array) -> pa.Array:
    if has_any(texts, b"\r\n") and (broken := texts.filter(pc.match_substring_regex(texts, "[\r\n]"))):
        raise ConversionError(f"the line holds a line break: {excerpt(broken[0].as_py())}")
    return join(texts, "\n")


def needs_template(names: list[str]) -> UsageError:
    example = ",".join(f"{{{name}}}" for name in names[:3])
    return UsageError(
        f"text output takes one column, and the rows have {len(names)}",
        cure=f"Give the line's form, such as --template '{example}', or write CSV.",
    )
