"""The one thing that flows: some rows, each able to say where in the input it came from."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections import deque
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from itertools import chain, islice, repeat
from operator import contains
from typing import Any, Self, TypeVar

import pyarrow as pa
import pyarrow.compute as pc

from etl.core.log import Log, Origin
from etl.errors import UsageError
from etl.values import paths, render, to_python
from etl.values.arrays import batch_of, decoded, failing_rows, weight
from etl.values.columns import Column, column_of, take, values_of
from etl.values.copies import detached, weigh
from etl.values.paths import FieldPath
from etl.values.scalars import ConversionError, Row

T = TypeVar("T")


class Batch(ABC):
    """Steps see rows only through these methods, so each step is written once. No method changes a batch."""

    origin: Origin
    records: range | pa.Array  # for each row, its record's position in `origin`
    finite = False  # it is known that no float is NaN or infinite, so JSON can hold each as it is

    def __len__(self) -> int:
        return len(self.records)

    @property
    @abstractmethod
    def names(self) -> list[str]:
        """The columns that any row has, in the order in which they first occur."""

    @property
    @abstractmethod
    def nbytes(self) -> int:
        """About how much memory the rows hold."""

    @abstractmethod
    def column(self, path: FieldPath, option: str = "") -> Column:
        """One value for each row. Where there is a schema, an unknown name is an error in `option`."""

    @abstractmethod
    def has(self, path: FieldPath) -> bool:
        """Whether any row has this column or nested field, even as a null."""

    @abstractmethod
    def with_columns(self, columns: Mapping[str, Column], *, add_nulls: bool = False) -> Self:
        """Replace these columns, or add them at the end. A null adds a key only with `add_nulls`."""

    @abstractmethod
    def flattened(self) -> Self:
        """A column such as `who.mail` for each nested field. Raises ConversionError if names clash."""

    @property
    @abstractmethod
    def widest_row_bytes(self) -> int:
        """At least about what the largest row holds."""

    @abstractmethod
    def filled(self, name: str, value: pa.Array, spelling: str | None) -> Self:
        """Put one value, given as an array of one, wherever a row has none in this column."""

    @abstractmethod
    def without(self, names: Collection[str]) -> Self:
        """Leave out these columns, where the rows have them."""

    @abstractmethod
    def select(self, columns: Mapping[str, FieldPath], option: str = "") -> Self:
        """Only these columns or nested fields, each under its key's name."""

    @abstractmethod
    def rows(self) -> Iterator[Row]:
        """The rows as dicts."""

    def json_lines(self) -> pa.Array:
        """The rows as lines of JSON, each with its own keys."""
        from etl.values.json_lines import JsonLines

        return JsonLines.of(self.rows(), finite=self.finite)

    @abstractmethod
    def __getitem__(self, rows: slice) -> Self: ...

    @abstractmethod
    def _take(self, rows: pa.Array) -> Self:
        """As `take`, but `records` is left as it was."""

    def copy(self) -> Self:
        """Rows that a function which is later given this batch cannot change."""
        return self

    def filter(self, keep: pa.Array) -> Self:
        """The rows for which `keep` is true."""
        return self if keep.true_count == len(self) else self.take(pc.indices_nonzero(keep).view(pa.int64()))

    def take(self, rows: pa.Array) -> Self:
        """The rows at these positions. One that is taken twice shares its parts until `copy` is called."""
        taken = self._take(rows)
        if isinstance(self.records, range):
            taken.records = pc.add(rows, self.records.start)
        else:
            taken.records = self.records.take(rows)
        return taken

    def record(self, row: int) -> int:
        return self.records[row] if isinstance(self.records, range) else int(self.records[row].as_py())

    def record_list(self) -> Sequence[int]:
        return self.records if isinstance(self.records, range) else list(self.records.to_pylist())

    def place(self, row: int) -> str:
        """Where a row stands in the input, for a message."""
        return self.origin.place(self.record(row))

    def reject(self, reasons: Mapping[int, str], log: Log) -> Self:
        """Report these rows as bad, and give the others."""
        for row in sorted(reasons):
            log.reject(self.origin.bad(self.record(row), reasons[row], next(self[row : row + 1].rows())))
        return self.filter(pa.array([row not in reasons for row in range(len(self))], pa.bool_()))

    def attempt(self, work: Callable[[Self], T], log: Log) -> tuple[Self, T]:
        """Do work that raises ConversionError if any row is bad. Gives the good rows, and their result."""
        try:
            return self, work(self)
        except ConversionError:
            reasons = dict(islice(failing_rows(self, work), log.allowance + 1))
            if not reasons or not len(self):
                raise
        return self.reject(reasons, log).attempt(work, log)


@dataclass
class ArrowBatch(Batch):
    """Rows that have a schema."""

    arrow: pa.RecordBatch
    origin: Origin
    records: range | pa.Array
    verbatim: pa.RecordBatch | None = None  # the same rows as the CSV file spelled them
    # Columns that `arrow` does not hold as they were, such as those of mixed kinds. Steps see these instead.
    mixed: Mapping[str, Column] = field(default_factory=dict)
    observed: bool = False  # its types are only those that Python's values happened to have

    @classmethod
    def whole(cls, arrow: pa.RecordBatch, origin: Origin, first: int = 0) -> ArrowBatch:
        """Rows that are consecutive records of `origin`."""
        return cls(arrow, origin, range(first, first + arrow.num_rows))

    @property
    def names(self) -> list[str]:
        return list(self.arrow.schema.names)

    @property
    def nbytes(self) -> int:
        return (
            weight(self.arrow)
            + sum(map(weigh, self.mixed.values()))
            + (0 if self.verbatim is None else weight(self.verbatim))
        )

    def column(self, path: FieldPath, option: str = "") -> Column:
        if self.observed and not self.has(path):
            return pa.nulls(len(self))
        if path[0] not in self.mixed:
            return paths.column(self.arrow, path, option)
        if len(path) == 1 and self.observed:
            return self.mixed[path[0]]
        return column_of(paths.dig_all([{path[0]: each} for each in values_of(self.mixed[path[0]])], path))

    def has(self, path: FieldPath) -> bool:
        if self.observed and path[0] in self.mixed and len(path) > 1:
            return any(map(paths.has, self.rows(), repeat(path)))
        if len(path) == 1:
            return path[0] in self.names
        try:
            return bool(paths.resolve(self.arrow.schema, path, ""))
        except UsageError:
            return False

    def with_columns(self, columns: Mapping[str, Column], *, add_nulls: bool = False) -> Self:
        changed = replace(self, arrow=_with_arrays(self.arrow, columns))
        changed.mixed = {name: column for name, column in self.mixed.items() if name not in columns}
        if self.verbatim is not None:
            spelled = {name: render.text(column) for name, column in columns.items()}
            changed.verbatim = _with_arrays(self.verbatim, spelled)
        return changed

    def filled(self, name: str, value: pa.Array, spelling: str | None) -> Self:
        changed = replace(self, arrow=_filled(self.arrow, name, value))
        changed.mixed = {each: column for each, column in self.mixed.items() if each != name}
        if self.verbatim is not None:
            text = render.text(value) if spelling is None else pa.array([spelling])
            changed.verbatim = _filled(self.verbatim, name, text)
        return changed

    def without(self, names: Collection[str]) -> Self:
        present = [name for name in names if name in self.arrow.schema.names]
        return self.map(lambda arrow: arrow.drop_columns(present)) if present else self

    def select(self, columns: Mapping[str, FieldPath], option: str = "") -> Self:
        def selected(arrow: pa.RecordBatch) -> pa.RecordBatch:
            arrays = [paths.column(arrow, path, option) for path in columns.values()]
            return batch_of(arrays, list(columns), arrow.num_rows)

        mixed = {name: self.column(path) for name, path in columns.items() if path[0] in self.mixed}
        return replace(self.map(selected), mixed=mixed)

    def rows(self) -> Iterator[Row]:
        rows = to_python.rows(self.arrow)
        if self.observed and self.mixed:
            others = zip(*map(values_of, self.mixed.values()), strict=True)
            return (
                row | dict(zip(self.mixed, each, strict=True)) for row, each in zip(rows, others, strict=True)
            )
        return rows

    def __getitem__(self, rows: slice) -> Self:
        mixed = {name: column[rows] for name, column in self.mixed.items()}
        return replace(self.map(lambda arrow: arrow[rows]), records=self.records[rows], mixed=mixed)

    def _take(self, rows: pa.Array) -> Self:
        mixed = {name: take(column, rows.to_pylist()) for name, column in self.mixed.items()}
        return replace(self.map(lambda arrow: arrow.take(rows)), mixed=mixed)

    def flattened(self) -> Self:
        if not any(map(pa.types.is_struct, self.arrow.schema.types)):
            return self
        columns = _distinctly(_leaves(zip(self.names, self.arrow.columns, strict=True)))
        return replace(
            self, arrow=batch_of(list(columns.values()), list(columns), len(self)), verbatim=None, mixed={}
        )

    @property
    def widest_row_bytes(self) -> int:
        size = 0
        for _, column in _leaves(zip(self.names, self.arrow.columns, strict=True)):
            if column.type in (pa.string(), pa.binary()):
                size += (pc.max(pc.binary_length(column)).as_py() or 0) + 4
            elif pa.types.is_list(column.type) and (longest := pc.max(pc.list_value_length(column)).as_py()):
                size += column.nbytes * longest // pc.sum(pc.list_value_length(column)).as_py()
            else:
                size += column.nbytes // max(len(column), 1) + 1
        return size

    def map(self, change: Callable[[pa.RecordBatch], pa.RecordBatch]) -> Self:
        """Make one change to both the values and their spelling."""
        verbatim = None if self.verbatim is None else change(self.verbatim)
        return replace(self, arrow=change(self.arrow), verbatim=verbatim)


def _filled(arrow: pa.RecordBatch, name: str, value: pa.Array) -> pa.RecordBatch:
    own = arrow[name]
    if not own.null_count:
        return arrow
    column = value.take(pa.repeat(0, len(own)))
    return _with_arrays(
        arrow, {name: column if own.null_count == len(own) else pc.coalesce(decoded(own), column)}
    )


def _with_arrays(arrow: pa.RecordBatch, arrays: Mapping[str, pa.Array]) -> pa.RecordBatch:
    columns = dict(zip(arrow.schema.names, arrow.columns, strict=True)) | dict(arrays)
    return batch_of(list(columns.values()), list(columns), arrow.num_rows)


@dataclass
class DictBatch(Batch):
    """Rows that each have their own keys, as in JSON. Nobody else holds the dicts or their parts."""

    dicts: list[Row]
    origin: Origin
    records: range | pa.Array
    row_bytes: int  # about what one row holds
    finite: bool = False

    @property
    def names(self) -> list[str]:
        return list(dict.fromkeys(chain.from_iterable(self.dicts)))

    @property
    def nbytes(self) -> int:
        return self.row_bytes * len(self)

    def column(self, path: FieldPath, option: str = "") -> Column:
        if path not in self._columns:
            self._columns[path] = column_of(paths.dig_all(self.dicts, path))
        return self._columns[path]

    @cached_property
    def _columns(self) -> dict[FieldPath, Column]:
        return {}

    def has(self, path: FieldPath) -> bool:
        if len(path) == 1:
            return any(map(contains, self.dicts, repeat(path[0])))
        return any(map(paths.has, self.dicts, repeat(path)))

    def with_columns(self, columns: Mapping[str, Column], *, add_nulls: bool = False) -> Self:
        dicts = list(map(dict.copy, self.dicts))
        for name, column in columns.items():
            for row, value in zip(dicts, values_of(column), strict=True):
                if value is not None or add_nulls or name in row:
                    row[name] = value
        return replace(self, dicts=dicts, finite=False)

    def filled(self, name: str, value: pa.Array, spelling: str | None) -> Self:
        pair = {name: to_python.values(value)[0]}
        dicts = [row | pair if row.get(name) is None else row for row in self.dicts]
        return replace(self, dicts=dicts, finite=self.finite and not pa.types.is_floating(value.type))

    def without(self, names: Collection[str]) -> Self:
        dicts = list(map(dict.copy, self.dicts)) if names else self.dicts
        for name in names:
            deque(map(dict.pop, dicts, repeat(name), repeat(None)), maxlen=0)  # a loop with no Python in it
        return replace(self, dicts=dicts)

    def select(self, columns: Mapping[str, FieldPath], option: str = "") -> Self:
        values: list[list[Any]] = [paths.dig_all(self.dicts, path) for path in columns.values()]
        cells = zip(*values, strict=True) if values else repeat((), len(self))
        return replace(self, dicts=list(map(dict, map(zip, repeat(list(columns)), cells))))

    def rows(self) -> Iterator[Row]:
        return iter(self.dicts)

    def copy(self) -> Self:
        return replace(self, dicts=detached(self.dicts))

    def __getitem__(self, rows: slice) -> Self:
        return replace(self, dicts=self.dicts[rows], records=self.records[rows])

    def _take(self, rows: pa.Array) -> Self:
        return replace(self, dicts=list(map(self.dicts.__getitem__, rows.to_pylist())))

    def flattened(self) -> Self:
        return replace(self, dicts=[_distinctly(_leaves(row.items())) for row in self.dicts])

    @property
    def widest_row_bytes(self) -> int:
        return max(map(weigh, self.dicts), default=0)


def _leaves(pairs: Iterable[tuple[str, Any]], above: str = "") -> Iterator[tuple[str, Any]]:
    """The columns of a batch, or the values of a row, with each object replaced by its fields."""
    for name, value in pairs:
        if isinstance(value, pa.StructArray):
            yield from _leaves(zip(value.type.names, value.flatten(), strict=True), f"{above}{name}.")
        elif isinstance(value, dict) and value:
            yield from _leaves(value.items(), f"{above}{name}.")
        else:
            yield f"{above}{name}", value


def _distinctly(pairs: Iterable[tuple[str, Any]]) -> dict[str, Any]:
    named = {}
    for name, value in pairs:
        if name in named:
            raise ConversionError(f"two columns would be named {name!r}")
        named[name] = value
    return named
