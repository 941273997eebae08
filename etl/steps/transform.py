"""The user's own functions, applied to rows and to batches."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import field
from itertools import count
from typing import Any

import pyarrow as pa

from etl.core.batch import ArrowBatch, Batch
from etl.core.log import Log, Origin
from etl.core.step import Needs, Step
from etl.errors import Error, Reject, TransformError, from_user_code
from etl.steps.collect import Collector
from etl.steps.retype import Retype
from etl.values.copies import LINE, for_formatter
from etl.values.frozen import frozen
from etl.values.scalars import as_record
from etl.values.standard import slices, standard_batch

Function = Callable[[Any], Any]


def name_of(function: Function) -> str:
    return f"the transform {getattr(function, '__name__', type(function).__name__)}"


@frozen
class RowFunctions(Step):
    """Takes a batch apart, passes each row through the functions in turn, and gathers what they give."""

    functions: Sequence[Function]
    collector: Collector
    takes_lines: bool = False  # the last function may give a finished line in place of a row
    late_types: Mapping[str, pa.DataType] = field(default_factory=dict)  # for the columns that they add
    opaque = True

    def needs(self, later: Needs) -> Needs:
        return Needs()

    def apply(self, batch: Batch, log: Log) -> Iterator[Batch]:
        added = {name: type for name, type in self.late_types.items() if not batch.has((name,))}
        for made in self._gather(batch.rows(), batch.record_list(), batch.origin, log):
            yield from Retype(added).apply(made, log)

    def of_items(self, items: Iterable[Any], origin: Origin, log: Log) -> Iterator[Batch]:
        """Take a source's items straight from it. Each meets the functions before the next is pulled."""
        if not self.functions:
            return self.collector.batches(items, origin, log)
        return self._gather(map(for_formatter, items), count(), origin, log)

    def _gather(
        self, items: Iterator[Any], records: Iterable[int], origin: Origin, log: Log
    ) -> Iterator[Batch]:
        made_from: list[int] = []
        results = self._results(0, zip(records, items, strict=False), made_from, origin, log)
        return self.collector.batches(results, origin, log, made_from)

    def _results(
        self, number: int, inputs: Iterable[tuple[int, Any]], made_from: list[int], origin: Origin, log: Log
    ) -> Iterator[Any]:
        """What the functions from `number` on give. Each result's record is appended to `made_from`."""
        function = self.functions[number]
        last = number == len(self.functions) - 1
        for record, row in inputs:
            try:
                result = function(row)
                if last and type(result) is dict:
                    made_from.append(record)
                    yield result
                    continue
                dropped = True
                for each in _rows_of(result, lines=last and self.takes_lines):
                    dropped = False
                    if last:
                        made_from.append(record)
                        yield each
                    else:
                        yield from self._results(number + 1, [(record, each)], made_from, origin, log)
                log.counts.dropped += dropped
            except Reject as reason:
                log.reject(origin.bad(record, str(reason) or f"rejected by {name_of(function)}", row))
            except _NotARow as error:
                cure = (
                    "Return a dict or None, or yield dicts. Only text output takes a str, from the last step."
                )
                problem = f"{name_of(function)} gave {error}, which is not a row"
                raise TransformError(problem, place=origin.place(record), cure=cure) from None
            except (Exception, SystemExit) as error:
                if isinstance(error, Error) and (log.allowance < 0 or isinstance(error, TransformError)):
                    raise  # It comes from a later function, and has its place already.
                raise from_user_code(
                    TransformError, name_of(function), error, origin.place(record)
                ) from error


class _NotARow(Exception):
    pass


def _rows_of(result: Any, *, lines: bool) -> Iterable[Any]:
    if result is None:
        return ()
    if isinstance(result, dict | str | bytes) or not isinstance(result, Iterable):
        return (_as_row(result, lines),)
    if as_record(result) is not None:
        return (_as_row(result, lines),)
    return (_as_row(each, lines) for each in result if each is not None)


def _as_row(value: Any, lines: bool) -> Any:
    if type(value) is dict:
        return value
    if lines and isinstance(value, str):
        return {LINE: value.removesuffix("\n").removesuffix("\r")}
    if (record := as_record(value)) is None:
        if hasattr(value, "close"):  # A coroutine that is never awaited gives a warning.
            value.close()
        raise _NotARow(f"a value of type {type(value).__name__}")
    return dict(record)


@frozen
class BatchFunction(Step):
    """A function from one Arrow record batch to any number of them."""

    function: Function
    max_bytes: int
    opaque = True
    takes_arrow = True

    def needs(self, later: Needs) -> Needs:
        return Needs()

    def apply(self, batch: Batch, log: Log) -> Iterator[Batch]:
        assert isinstance(batch, ArrowBatch), "the passes give a batch function rows that have a schema"
        if not len(batch):
            return
        origin = batch.origin
        place = f"{origin.source}, the batch from {origin.unit} {origin.number(batch.record(0)):,}"
        given = 0
        try:
            for result in self._flattened(self.function(batch.arrow), place):
                for part in slices(result, self.max_bytes):
                    # Which row became which is unknown, so a place is a position in the result.
                    made = Origin.numbered(place, given + 1, "result row")
                    yield ArrowBatch.whole(standard_batch(part), made)
                    given += part.num_rows
        except Error:
            raise
        except (Exception, SystemExit) as error:
            raise from_user_code(TransformError, name_of(self.function), error, place) from error
        log.counts.dropped += max(len(batch) - given, 0)

    def _flattened(self, result: Any, place: str) -> Iterator[pa.RecordBatch]:
        if isinstance(result, pa.RecordBatch):
            yield result
        elif hasattr(result, "__arrow_c_stream__"):
            yield from pa.RecordBatchReader.from_stream(result)
        elif isinstance(result, list | Iterator):
            for each in result:
                yield from self._flattened(each, place)
        elif result is not None:
            problem = f"{name_of(self.function)} gave a value of type {type(result).__name__}"
            cure = "Return an Arrow record batch or table, or None to drop it."
            raise TransformError(problem, place=place, cure=cure)
