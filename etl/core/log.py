"""What a task reports besides its rows: counts, notices, and bad rows with their places."""

from __future__ import annotations

import sys
from array import array
from bisect import bisect_right
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, NamedTuple

import pyarrow as pa
import pyarrow.compute as pc

from etl.errors import DataError
from etl.values import exact_json
from etl.values.frozen import frozen
from etl.values.scalars import ConversionError

# Each record's line or row number and, if the input is text, the record as it was written.
Records = tuple[Sequence[int], Sequence[bytes] | None]
_MAX_NAMES = 1000


@frozen
class BadRow:
    """A row that is set aside, as the file of bad rows has it."""

    source: str
    unit: str  # "line" or "row"
    number: int
    reason: str
    raw: str

    @property
    def place(self) -> str:
        return f"{self.source}, {self.unit} {self.number:,}"


class Stretch(NamedTuple):
    """Where one file's lines begin in a text that was joined from several."""

    first: int  # in the joined text
    source: str
    line: int  # the same line's number in its own file


def whereabouts(stretches: Sequence[Stretch], number: int) -> tuple[str, int]:
    """The file and the line that a line of joined text came from."""
    stretch = stretches[max(bisect_right(stretches, number, key=lambda each: each.first) - 1, 0)]
    return stretch.source, number - stretch.first + stretch.line


class Origin:
    """Where a run of records came from. Their line numbers and text are worked out only when asked for."""

    def __init__(
        self, source: str, unit: str, locate: Callable[[], Records], numbers: Sequence[int] | None = None
    ) -> None:
        """Give `numbers` if they are known at no cost, which spares a spool the call to `locate`."""
        self.source = source
        self.unit = unit
        self.stretches: Sequence[Stretch] = ()  # If it has any, `number` counts in the joined text.
        self.absent: Sequence[str] = ()  # the columns that they lack, which other parts of the input have
        self._locate = locate
        self._numbers = numbers

    @classmethod
    def numbered(cls, source: str, first: int, unit: str = "row") -> Origin:
        return cls(source, unit, lambda: (range(first, 2**62), None))

    @cached_property
    def _records(self) -> Records:
        return self._locate()

    def number(self, record: int) -> int:
        return (self._numbers or self._records[0])[record]

    def numbers(self, records: range | pa.Array) -> Sequence[int]:
        """The numbers of many records, in a form that is small to store."""
        known = self._numbers or self._records[0]
        if isinstance(records, range):
            return known[records.start : records.stop]
        if isinstance(known, range):
            return array("q", pc.add(records, known.start).to_pylist())
        return array("q", map(known.__getitem__, records.to_pylist()))

    def whereabouts(self, record: int) -> tuple[str, int]:
        """A record's own source, and its number there."""
        number = self.number(record)
        return whereabouts(self.stretches, number) if self.stretches else (self.source, number)

    def all_whereabouts(self, records: range | pa.Array) -> tuple[pa.Array, pa.Array]:
        """The same for many records: an array of sources, and one of numbers."""
        numbers = pa.array(self.numbers(records), pa.int64())
        if not self.stretches:
            return pa.repeat(self.source.encode(errors="backslashreplace").decode(), len(numbers)), numbers
        pairs = [whereabouts(self.stretches, number) for number in numbers.to_pylist()]
        return pa.array([each[0] for each in pairs], pa.string()), pa.array(
            [each[1] for each in pairs], pa.int64()
        )

    def place(self, record: int) -> str:
        source, number = self.whereabouts(record)
        return f"{source}, {self.unit} {number:,}"

    def bad(self, record: int, reason: str, row: Any = None) -> BadRow:
        """The record as a bad row. `row` stands for it where the input is not text."""
        texts = self._records[1]
        raw = (
            _shown(row) if texts is None else texts[record].rstrip(b"\r\n").decode(errors="backslashreplace")
        )
        raw = raw.encode(errors="backslashreplace").decode()
        source, number = self.whereabouts(record)
        return BadRow(source, self.unit, number, reason, raw)


def _shown(row: Any) -> str:
    try:
        return exact_json.text(row)
    except ConversionError:
        try:
            return repr(row)
        except (RecursionError, OverflowError):  # Arrow cannot show a date that Python has no form for.
            return object.__repr__(row)


@dataclass
class Counts:
    """What became of the rows of one split, or of a whole pass."""

    read: int = 0
    dropped: int = 0  # by --where, or by a transform
    skipped: int = 0  # by the cursor: already exported
    blank: int = 0  # empty rows of a text file, which are not counted as read
    found: set[str] = field(default_factory=set)  # which of the names that the options mention rows had
    names: dict[str, None] = field(default_factory=dict)  # some names that rows had, for suggestions

    def add(self, other: Counts) -> None:
        self.read += other.read
        self.dropped += other.dropped
        self.skipped += other.skipped
        self.blank += other.blank
        self.found |= other.found
        if len(self.names) < _MAX_NAMES:
            self.names |= other.names


class Log:
    """Gathers what the work on one split reports, until the engine takes it."""

    def __init__(self, allowance: int) -> None:
        # How many more bad rows the run can bear. Callers count to one more, which must fit a machine word.
        self.allowance = min(allowance, sys.maxsize - 1)
        self.counts = Counts()
        self.bad_rows: list[BadRow] = []
        self.notices: list[str] = []

    def notice(self, text: str) -> None:
        self.notices.append(text)

    def reject(self, bad: BadRow) -> None:
        self.bad_rows.append(bad)
        self.allowance -= 1
        if self.allowance < 0:  # The engine fails the run when it comes to this row, so the work can stop.
            raise DataError(bad.reason, place=bad.place)
