"""How rows become a file's bytes.

A file is a head, any number of segments, and a tail. Segments are encoded independently, on any
core, and appended in order.
"""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Iterable, Mapping
from dataclasses import field
from datetime import UTC, datetime
from decimal import Decimal
from pathlib import Path
from typing import Any, NamedTuple, Protocol

import pyarrow as pa

from etl.values.frozen import frozen
from etl.values.style import Style


class Caption(Protocol):
    """A header or footer, which may show facts of its file."""

    counts_files: bool
    needs_all_rows: bool

    def fill(self, facts: FileFacts) -> str: ...


@frozen
class WriteOptions:
    """How to write output."""

    format: str
    compression: str | None = None
    delimiter: str = ","
    encoding: str | None = None  # None is UTF-8
    newline: str = "\n"
    header: Caption | None = None
    footer: Caption | None = None
    name: Caption | None = None  # the file's, as far as it is known before it is published
    style: Style = field(default_factory=Style)


class Segment(NamedTuple):
    data: Any  # bytes, or any buffer
    note: bytes = b""  # what the tail needs to know of it
    sums: Mapping[str, Decimal] = {}  # by their fields' names, such as _sum.amount


class FileFacts(NamedTuple):
    """What a head, a tail or a name may show of a file."""

    number: int = 1  # from 1, within its partition
    rows: int = 0
    segments: int = 0
    sums: Mapping[str, Decimal] = {}
    now: datetime = datetime(2000, 1, 1, tzinfo=UTC)  # when the run began
    tentative: bool = False  # they only serve to find the file's size, so a field may overflow


class Encoder(ABC):
    columnar = False  # it wants large batches
    holds_empty_rows = False  # a row may have no columns
    rewrites = False  # a file takes its real form only in `rewrite`, once all of it is known
    joiner = b""  # between two segments

    def __init__(self, writing: WriteOptions, schema: pa.Schema | None) -> None:
        self.writing = writing
        self.schema = schema

    def render(self, batch: pa.RecordBatch) -> pa.RecordBatch:
        """The work on each row that can be done before it is routed. Raises ConversionError for a bad row."""
        return batch

    def render_spelled(self, batch: pa.RecordBatch, spelled: pa.RecordBatch) -> pa.RecordBatch:
        """As `render`, for a format that keeps spelling. `spelled` is the rows as the input had them."""
        raise NotImplementedError

    def render_lines(self, lines: pa.Array) -> pa.RecordBatch:
        """As `render`, for rows that are text already, each with its line feed."""
        raise NotImplementedError

    def prepare(self, sample: pa.RecordBatch) -> None:  # noqa: B027
        """Called with each rendered batch, in order, before any of it is encoded."""

    def head(self, facts: FileFacts) -> bytes:
        return b""

    @abstractmethod
    def encode(self, table: pa.Table) -> Segment:
        """Encode rendered rows."""

    def tail(self, facts: FileFacts, notes: Iterable[tuple[int, bytes]]) -> Iterable[bytes]:
        """`notes` has each segment's position in the file, and its note."""
        return ()

    def overhead_bytes(self, facts: FileFacts) -> int:
        """At most what the file takes besides its segments and their notes."""
        return 0

    def rewrite(self, draft: Path, final: Path, facts: FileFacts) -> None:
        raise NotImplementedError
