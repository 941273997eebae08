"""A file's first rows, by which it is recognised once it has been edited or written anew."""

from __future__ import annotations

import sys
import zlib
from contextlib import suppress
from dataclasses import replace
from itertools import islice

import pyarrow as pa

from etl.core.budget import Budget
from etl.core.log import Log
from etl.core.read_options import ReadOptions
from etl.core.source import Scan
from etl.errors import Error
from etl.sources.files import File, FileSource
from etl.units import KIB
from etl.values import exact_json
from etl.values.scalars import ConversionError

_ROWS = 8


def checksums(file: File, reading: ReadOptions, budget: Budget) -> list[int]:
    """One for each of the first few rows. A file that cannot be read has none, and is reported later."""
    if file.packed and file.format.binary:
        return []
    source = FileSource(file.place, [file], reading, replace(budget, asked_chunk_bytes=16 * KIB), file.format)
    scan, log = Scan(), Log(sys.maxsize)
    with suppress(Error, ConversionError):
        if source.kind == "table":
            scan = Scan(source.schema(scan))
        split = source.first_split(scan)
        if source.spelled:
            texts = dict.fromkeys(split.survey(scan, log).fields, pa.string())
            scan = Scan(pa.schema(texts), asked=texts)
        rows = (row for batch in split.batches(scan, log) for row in batch[:_ROWS].rows())
        return [zlib.crc32(exact_json.dumps(row)) for row in islice(rows, _ROWS)]
    return []
