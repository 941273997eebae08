"""The contract between sources and the pipeline.

A source is cut into splits on the calling thread. Any worker can decode a split, given the layout.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import field
from functools import partial
from itertools import islice
from typing import Any, Literal

import pyarrow as pa

from etl.core.batch import ArrowBatch, Batch
from etl.core.log import Log, Origin
from etl.errors import DataError
from etl.values import shape as shapes
from etl.values.arrays import all_null, batch_of, failing_rows
from etl.values.columns import take
from etl.values.convert import Coercion
from etl.values.frozen import frozen
from etl.values.scalars import ConversionError
from etl.values.shape import Shape
from etl.values.to_arrow import to_type

Position = tuple[int, int, int]  # a file's number; then a byte and a line, or a row group and a row
Wanted = Mapping[str, "Wanted | None"]  # the columns in use; of a nested one, all (None) or some fields
Kind = Literal["table", "csv", "json", "objects", "batches"]
# Makes batches of a Python source's items.
Gather = Callable[[Iterable[Any], Origin, Log], Iterator[Batch]]
_RETYPE = (
    "--widen rewrites the older files with a type that holds both;"
    " to choose that type yourself, add --type as well."
)


class WrongGuess(Exception):
    """A split does not fit the types that the first split suggested."""


@frozen
class Scan:
    """How to decode every split of a source."""

    schema: pa.Schema | None = None  # None: rows stay as they are, each with its own keys
    shape: Shape | None = None  # what the input has been seen to hold
    guessed: bool = False  # only part of the input has been seen
    asked: Mapping[str, pa.DataType] = field(default_factory=dict)  # from --type
    fixed: Mapping[str, pa.DataType] = field(default_factory=dict)  # from the dataset that is appended to
    wanted: Wanted | None = None
    named: frozenset[str] = frozenset()  # the columns that the options mention
    where: Callable[[Mapping[str, tuple[Any, Any, bool]]], bool] | None = (
        None  # may rows in these ranges match?
    )
    verbatim: bool = False  # keep CSV fields as spelled, beside their values
    typed_values: bool = False  # the input's values have kinds of their own, which a column may mix
    coded: bool = False  # the next step takes dictionary arrays
    overlaid: bool = False  # nothing copies the rows, so columns may use each other's null slots
    portable: bool = False  # splits go to another process
    cure: str = _RETYPE  # for a value that does not fit a fixed type
    gather: Gather | None = None

    def wants(self, name: str) -> bool:
        return self.wanted is None or name in self.wanted

    def given(self, name: str) -> pa.DataType | None:
        return self.asked.get(name, self.fixed.get(name))

    def known(self, name: str) -> Shape:
        return self.shape.fields.get(name, shapes.NULL) if self.shape else shapes.NULL

    def confirm(self, name: str, shape: Shape) -> None:
        """Check a guess against what a later split holds."""
        assert self.shape is not None
        known = self.known(name)
        if name not in self.shape.fields or shapes.arrow_type(
            shapes.merge(known, shape)
        ) != shapes.arrow_type(known):
            raise WrongGuess

    def convert(self, column: pa.Field, values: Any, seen: Shape | None = None) -> pa.Array:
        coercion = Coercion.ASKED if column.name in self.asked else Coercion.VALUES
        return to_type(values, column.type, coercion, seen)

    def convert_loose(self, column: pa.Field, values: Any) -> pa.Array:
        """As `convert`, for values from Python or JSON, where NaN may stand for a missing text or date."""
        return self.convert(
            column, values, self.known(column.name) if self.given(column.name) is None else shapes.NULL
        )

    def fit(
        self,
        columns: Mapping[str, Any],
        origin: Origin,
        records: range | pa.Array,
        log: Log,
        convert: Callable[[pa.Field, Any], pa.Array] | None = None,
    ) -> ArrowBatch:
        """Give lists or arrays the schema's types. A value that does not fit makes its row a bad one."""
        assert self.schema is not None
        convert = convert or self.convert
        origin.absent = [name for name in self.schema.names if name not in columns]
        arrays, reasons = [], dict[int, str]()
        for column in self.schema:
            values = columns.get(column.name)
            try:
                arrays.append(
                    all_null(len(records), column.type) if values is None else convert(column, values)
                )
            except ConversionError:
                for row, why in islice(failing_rows(values, partial(convert, column)), log.allowance + 1):
                    reasons.setdefault(row, f"column {column.name!r}: {why}")
                    if column.name in self.fixed and column.name not in self.asked:
                        problem = f"{reasons[row]}, its type in the dataset"
                        raise DataError(
                            problem, place=origin.place(_number(records[row])), cure=self.cure
                        ) from None
                if not reasons:
                    raise
        if not reasons:
            mixed = {
                name: columns[name]
                for name in self.named & columns.keys()
                if self._is_mixed(name, columns[name])
            }
            return ArrowBatch(batch_of(arrays, self.schema.names, len(records)), origin, records, mixed=mixed)
        for row in sorted(reasons):
            values = {name: each[row] for name, each in columns.items()}
            log.reject(origin.bad(_number(records[row]), reasons[row], values))
        kept = [row for row in range(len(records)) if row not in reasons]
        rest = {name: take(each, kept) for name, each in columns.items()}
        return self.fit(rest, origin, take(pa.array(records, pa.int64()), kept), log, convert)

    def _is_mixed(self, name: str, values: Any) -> bool:
        assert self.schema is not None
        if not self.typed_values or self.given(name) is not None or name not in self.schema.names:
            return False
        made_text = isinstance(values, list) and self.schema.field(name).type == pa.string()
        return made_text or shapes.is_mixed(self.known(name))


def _number(record: Any) -> int:
    return int(record.as_py() if isinstance(record, pa.Scalar) else record)


class Split:
    """A stretch of input that decodes on its own. This base class is the empty one."""

    progress = 0  # its share of Source.total
    weight = 0  # the bytes of memory that it holds
    settled = False  # the rest of its file has the same columns
    plain = False  # its fields mean the same whatever their columns' types
    midway = False  # it ends at a place where reading cannot start
    after: Position | None = None  # where reading goes on after it, if it can start there

    def survey(self, scan: Scan, log: Log) -> Shape:
        """What the wanted columns hold."""
        return shapes.EMPTY_RECORD

    def batches(self, scan: Scan, log: Log) -> Iterator[Batch]:
        """The rows, with the scan's schema if it has one, and otherwise as they are."""
        return iter(())


class TableSplit(Split):
    """Rows that are already in Arrow form."""

    def __init__(self, batch: pa.RecordBatch, source: str, first_row: int, unit: str = "row") -> None:
        self.batch = batch
        self.start = (source, first_row, unit)
        self.weight = batch.nbytes

    def survey(self, scan: Scan, log: Log) -> Shape:
        return shapes.of_schema(self.batch.schema)

    def batches(self, scan: Scan, log: Log) -> Iterator[Batch]:
        log.counts.read += self.batch.num_rows
        origin = Origin.numbered(*self.start)
        if scan.schema is None:
            yield ArrowBatch.whole(self.batch, origin)
        else:
            columns = dict(zip(self.batch.schema.names, self.batch.columns, strict=True))
            yield scan.fit(columns, origin, range(self.batch.num_rows), log)


class Source:
    """Where records come from. Its kind says how they get their types:

    table: the schema is known before reading. csv and json: found by surveying the splits.
    objects: Python values that can be pulled only once, and only on the calling thread.
    batches: the same for Arrow batches, whose schemas may differ.
    """

    name: str
    kind: Kind
    total: int | None = None  # the sum of the splits' progress, for the time left
    stamp: str | None = None  # set if the source can be read again; differs once its content does
    empty = False  # it is known to have no rows, so no column's name can be called mistyped
    guesses = False  # of the kind "table": its first rows give a likely schema, and all rows a certain one
    single = False  # it is one file
    inline = False  # reading it is Python's work, which other threads would only slow down
    unformatted = False  # its items are no records, so the first transform, if any, makes the rows
    spelled = False  # its fields are text, whose spelling can be kept
    shape: Shape | None = None  # for the kind "table": what the values are known to be, beyond their types
    hidden: frozenset[str] = frozenset()  # columns that rows get only if the options name them
    key: tuple[str, ...] = ()  # the primary key
    notices: Sequence[str] = ()

    def schema(self, scan: Scan) -> pa.Schema:
        """For the kind "table": at least the wanted columns."""
        assert self.shape is not None
        return shapes.arrow_schema(self.shape)

    def splits(
        self, scan: Scan, start: Position | None = None, stop: Position | None = None
    ) -> Iterator[Split]:
        raise NotImplementedError

    def first_split(self, scan: Scan) -> Split:
        """A look ahead that takes nothing away from `splits`."""
        return next((split for split in self.splits(scan) if split.weight), Split())

    def replayable(self) -> Source:
        """The same records, from a source that can be read twice. For the kinds "csv" and "json"."""
        return self

    def cuts(self, size: int) -> list[Position] | None:
        """Starts of ranges of about `size` bytes that other machines can read; None if they cannot."""
        return None
