"""A file's first rows, by which it is recognised once it has been edited or written anew."""

from __future__ import annotations

import sys
import zlib
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from itertools import islice

import pyarrow as pa

from etl.core.batch import Batch
from etl.core.budget import Budget
from etl.core.log import Log
from etl.core.read_options import ReadOptions
from etl.core.source import Scan
from etl.errors import Error
from etl.formats.text import open_text
from etl.sources.files import File, FileSource
from etl.units import KIB
from etl.values import exact_json
from etl.values.scalars import ConversionError

_ROWS = 8
_LINES = 16  # with room for a header and a title
_MAX_COMMENT_LINES = 1000
# A program that saves the same rows again may change their separator, quotes and spaces.
_AS_COMMAS, _IGNORED = bytes.maketrans(b"\t;|", b",,,"), b"\r\n \"'"


def checksums(file: File, reading: ReadOptions, budget: Budget) -> list[int]:
    """One for each of the first few rows. A file that cannot be read has none, and is reported later.

    Finding a CSV file's dialect takes longer than dumping a small one, so its lines stand for its rows.
    """
    with suppress(Error, ConversionError):
        if _goes_by_lines(file):
            return list(_lines(file, reading, budget).values())
        rows = (row for batch in _batches(file, reading, budget) for row in batch[:_ROWS].rows())
        return [zlib.crc32(exact_json.dumps(row)) for row in islice(rows, _ROWS)]
    return []


def repeat(noted: Sequence[int], file: File, reading: ReadOptions, budget: Budget) -> bool:
    """Whether the file begins with most of the rows whose `checksums` were noted."""
    if _goes_by_lines(file):  # Every delivery has the same lines above its rows.
        found, above = [], 0
        with suppress(Error, ConversionError, StopIteration):
            lines = _lines(file, reading, budget)
            batch = next(filter(len, _batches(file, reading, budget)))
            first = batch.origin.number(batch.record(0))
            found, above = list(lines.values()), sum(line < first for line in lines)
    else:
        found, above = checksums(file, reading, budget), 0
    rows = set(noted[above:][:_ROWS])
    return 2 * len(rows.intersection(found[above:])) > len(rows)


def _goes_by_lines(file: File) -> bool:
    return file.format.kind == "csv" and not file.format.binary


def _lines(file: File, reading: ReadOptions, budget: Budget) -> dict[int, int]:
    """The checksums of the first lines, other than comments and blank ones, by their numbers."""
    comment = (reading.comment or "#").encode()
    found: dict[int, int] = {}
    with open_text(file.as_input(reading, budget)) as text:
        for number, line in enumerate(islice(iter(text.take_line, b""), _MAX_COMMENT_LINES), text.line):
            is_comment = line.startswith(comment) and (reading.comment or not found)
            if not is_comment and (bare := line.translate(_AS_COMMAS, _IGNORED)).strip(b","):
                found[number] = zlib.crc32(bare)
            if len(found) == _LINES:
                break
    return found


def _batches(file: File, reading: ReadOptions, budget: Budget) -> Iterator[Batch]:
    if file.packed and file.format.binary:
        return iter(())
    source = FileSource(file.place, [file], reading, replace(budget, asked_chunk_bytes=16 * KIB), file.format)
    scan, log = Scan(), Log(sys.maxsize)
    if source.kind == "table":
        scan = Scan(source.schema(scan))
    split = source.first_split(scan)
    if source.spelled:
        texts = dict.fromkeys(split.survey(scan, log).fields, pa.string())
        scan = Scan(pa.schema(texts), asked=texts)
    return split.batches(scan, log)
