"""Python rows, gathered into batches as they are made. Each is copied before the next is asked for."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from decimal import Decimal
from functools import reduce
from gc import is_tracked
from itertools import islice, repeat
from operator import iadd, itemgetter
from typing import Any, TypeAlias

import pyarrow as pa

from etl.core.batch import ArrowBatch, Batch, DictBatch
from etl.core.log import Log, Origin
from etl.core.step import Step
from etl.errors import SourceError
from etl.steps.light_batches import joined
from etl.values import copies
from etl.values.arrays import batch_of
from etl.values.columns import Column, column_of
from etl.values.copies import LINE, Alike, BadItem
from etl.values.frozen import frozen
from etl.values.scalars import IMMUTABLE, ConversionError, Row, plain

_MAX_ROWS = 8192  # This alone bounds the large rows that are not weighed.
_MAX_GROUP_ROWS = 61  # One row of each group is weighed. A prime keeps in step with no pattern in the rows.
_PLAIN_KINDS = IMMUTABLE | {dict, list}
Records: TypeAlias = "range | pa.Array"


class Unchecked(DictBatch):
    """Some rows are as the caller gave them, and may have values that no file can hold."""


class Kept(ABC):
    """The copies that one batch is made of."""

    @abstractmethod
    def extend(self, items: Iterable[Any]) -> None:
        """Raises BadItem for one that cannot be kept, after which it may be called again."""

    @abstractmethod
    def __len__(self) -> int: ...

    @abstractmethod
    def last_bytes(self) -> int:
        """About what the last row holds."""

    @abstractmethod
    def batch(self, origin: Origin, records: Records, size: int) -> Batch: ...


class Dicts(Kept):
    """Each row as a dict of plain values."""

    copy_of: Callable[[Any], Any] = staticmethod(plain)

    def __init__(self) -> None:
        self._rows: list[Row] = []
        self._unchecked = False

    def extend(self, items: Iterable[Any]) -> None:
        rows, is_flat = self._rows, IMMUTABLE.issuperset
        for item in items:
            if type(item) is dict and is_flat(map(type, item.values())):
                rows.append(item.copy())
            else:
                rows.append(self._copy(item))

    def _copy(self, item: Any) -> Any:
        try:
            return self._copy_row(copies.as_row(item))
        except ConversionError as error:
            raise BadItem(str(error), item) from None

    def _copy_row(self, row: Row) -> Any:
        """A value that no file can hold does no harm if a later step leaves it out, so `Plain` judges it."""
        try:
            return self.copy_of(row)
        except ConversionError:
            self._unchecked = True
            return copies.detached(row)

    def __len__(self) -> int:
        return len(self._rows)

    def last_bytes(self) -> int:
        return copies.weigh(self._rows[-1])

    def batch(self, origin: Origin, records: Records, size: int) -> Batch:
        # The keys of flat rows have not been looked at yet, and may be numbers.
        if not all(type(name) is str and name.isprintable() for name in set().union(*self._rows) - {LINE}):
            self._rows = list(map(self._copy_row, self._rows))
        kind = Unchecked if self._unchecked else DictBatch
        return kind(self._rows, origin, records, size // len(self))


class Untouched(Dicts):
    """The same, with each value's own class, for a function that has yet to see them."""

    copy_of = staticmethod(copies.detached)

    def batch(self, origin: Origin, records: Records, size: int) -> Batch:
        return Unchecked(self._rows, origin, records, size // len(self))


class Cells(Dicts):
    """For rows that are to become columns. While all have the same keys, their values stand in one list."""

    def __init__(self) -> None:
        super().__init__()
        self._names: tuple[str, ...] = ()
        self._keys: frozenset[str] = frozenset()
        self._cells: list[Any] = []
        self._irregular = False

    @classmethod
    def of(cls, rows: Alike) -> Cells:
        """For rows that have been copied already."""
        kept = cls()
        kept._names, kept._cells = rows.names, reduce(iadd, rows.values, list[Any]())
        return kept

    def extend(self, items: Iterable[Any]) -> None:
        items = iter(items)
        if not (self._names or self._irregular):
            for item in islice(items, 1):
                self._begin(self._copy(item))
        if self._names and not self._irregular:
            self._extend_alike(items)
        super().extend(items)

    def _begin(self, row: Row) -> None:
        if len(row) > 1 and not self._unchecked:  # With one name, `itemgetter` gives no tuple.
            self._names, self._keys, self._cells = tuple(row), frozenset(row), list(row.values())
        else:
            self._irregular, self._rows = True, [row]

    def _extend_alike(self, items: Iterator[Any]) -> None:
        cells, width, values_of = self._cells, len(self._names), itemgetter(*self._names)
        looks_at_types = Decimal in map(type, cells[:width])  # Those are slow to hash.
        for item in items:
            # No value of the row can change if both tests pass. Python's collector tracks a dict that holds
            # any container or object of a class, and the mutable values that it does not track, such as a
            # bytearray or a NumPy array, have no hash. That is twice as quick as a look at each type.
            if type(item) is dict and len(item) == width:
                try:
                    values = values_of(item)
                    if looks_at_types or is_tracked(item):
                        values = plain([*values])
                    else:
                        hash(values)
                    cells += values
                    continue
                except (KeyError, TypeError, ValueError):
                    pass
            row = self._copy(item)
            if row.keys() == self._keys:
                cells += values_of(row)
            else:
                self._rows, self._irregular = [*self._dicts(), row], True
                return

    def _dicts(self) -> Iterator[Row]:
        return map(
            dict, map(zip, repeat(self._names), zip(*[iter(self._cells)] * len(self._names), strict=True))
        )

    def __len__(self) -> int:
        return len(self._rows) if self._irregular else len(self._cells) // max(len(self._names), 1)

    def last_bytes(self) -> int:
        if self._irregular:
            return super().last_bytes()
        return copies.weigh(tuple(self._cells[-len(self._names) :]))

    def batch(self, origin: Origin, records: Records, size: int) -> Batch:
        if not self._names:
            return super().batch(origin, records, size)
        if not self._irregular:
            with suppress(ConversionError):
                return self._columns(origin, records)
            self._rows = list(self._dicts())
        # The quick test has let through any value that cannot change, whether or not it is a plain one.
        alike = len(self._cells) // len(self._names)
        self._rows[:alike] = map(self._copy_row, self._rows[:alike])
        return super().batch(origin, records, size)

    def _columns(self, origin: Origin, records: Records) -> Batch:
        width = len(self._names)
        columns = {name: column_of(self._cells[at::width]) for at, name in enumerate(self._names)}
        mixed = {name: self._plain(each) for name, each in columns.items() if isinstance(each, list)}
        arrays = [pa.nulls(len(self)) if name in mixed else each for name, each in columns.items()]
        return ArrowBatch(
            batch_of(arrays, self._names, len(self)), origin, records, mixed=mixed, observed=True
        )

    def _plain(self, values: list[Any]) -> Column:
        """Dicts and lists were made plain when they were copied, unless some row could not be."""
        is_plain = not self._unchecked and _PLAIN_KINDS.issuperset(map(type, values))
        return values if is_plain else column_of(plain(values))


class Lines(Kept):
    """Each row as a line of JSON, which is the quickest copy of a row that will become one anyway."""

    def __init__(self) -> None:
        from etl.values.json_lines import JsonLines

        self._lines = JsonLines()

    def extend(self, items: Iterable[Any]) -> None:
        self._lines.extend(items)

    def __len__(self) -> int:
        return len(self._lines)

    def last_bytes(self) -> int:
        return self._lines.last_bytes()

    def batch(self, origin: Origin, records: Records, size: int) -> Batch:
        return ArrowBatch(pa.record_batch([self._lines.array()], [LINE]), origin, records)


@frozen
class Collector:
    """Ends a batch at about `max_bytes`."""

    keeping: type[Kept]
    max_bytes: int

    def batches(
        self, items: Iterable[Any], origin: Origin, log: Log, records: list[int] | None = None
    ) -> Iterator[Batch]:
        """Whoever makes the items appends each one's record to `records`. Without it, they count from 0."""
        if isinstance(items, Alike) and self.keeping is Cells:
            yield Cells.of(items).batch(origin, range(len(items)), items.nbytes)
        else:
            yield from joined(self._batches(items, origin, log, records), self.max_bytes // 2)

    def _batches(
        self, items: Iterable[Any], origin: Origin, log: Log, records: list[int] | None
    ) -> Iterator[Batch]:
        first, ended, items = 0, False, iter(items)
        while not ended:
            kept, bad = self.keeping(), dict[int, BadItem]()
            failure, size = None, 0
            try:
                size, ended = self._fill(items, kept, bad, log.allowance)
            except Exception as error:  # The rows before it go first, since one of them may be bad.
                failure = error
            count = len(kept) + len(bad)
            taken = range(first, first + count) if records is None else records[:count]
            first += count
            if records is not None:
                records.clear()
            for row, item in bad.items():
                _reject(item, origin, taken[row], log)
            if bad:
                taken = [record for row, record in enumerate(taken) if row not in bad]
            if len(kept):
                yield kept.batch(
                    origin, taken if isinstance(taken, range) else pa.array(taken, pa.int64()), size
                )
            if failure:
                raise failure

    def _fill(
        self, items: Iterator[Any], kept: Kept, bad: dict[int, BadItem], allowance: int
    ) -> tuple[int, bool]:
        """Gives about how much the kept rows hold, and whether the items have run out."""
        size, count, group, heaviest = 0, 0, 1, 1
        while size < self.max_bytes and count < _MAX_ROWS and len(bad) <= allowance:
            asked = group
            try:
                kept.extend(islice(items, asked))
            except BadItem as error:
                bad[len(kept) + len(bad)] = error
                asked = 0
            added = len(kept) - count
            if added:
                weight = kept.last_bytes()
                count, size, heaviest = count + added, size + weight * added, max(heaviest, weight)
                group = min(4 * group, _MAX_GROUP_ROWS, self.max_bytes // (4 * heaviest) + 1)
            if added < asked:
                return size, True
        return size, False


@frozen
class Plain(Step):
    """Rejects the rows that, after the other steps, still have a value which no file can hold."""

    wanted: frozenset[str] | None  # the columns that the output uses; None for all

    def apply(self, batch: Batch, log: Log) -> Iterable[Batch]:
        if not isinstance(batch, Unchecked):
            return [batch]
        if self.wanted is not None:
            batch = batch.without(set(batch.names) - self.wanted - {LINE})
        good, rows = batch.attempt(lambda some: list(map(plain, some.dicts)), log)
        return [DictBatch(rows, good.origin, good.records, good.row_bytes)]


def _reject(error: BadItem, origin: Origin, record: int, log: Log) -> None:
    if hasattr(error.item, "__arrow_c_stream__"):  # As one bad row, all of its rows would be lost.
        raise SourceError("an Arrow batch follows rows", place=origin.source, cure=copies.ONE_KIND)
    log.reject(origin.bad(record, str(error), error.item))
