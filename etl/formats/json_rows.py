"""A block of JSON Lines as dicts, with every number exact."""

from __future__ import annotations

import codecs
import io
import re
from collections.abc import Callable, Iterator
from contextlib import suppress
from typing import Any

import msgspec
import pyarrow as pa
import stringzilla as sz

from etl.core.batch import DictBatch
from etl.core.log import Log, Origin
from etl.core.source import Wanted
from etl.formats import json_numbers
from etl.formats.text_input import count_lines
from etl.units import KIB
from etl.values import exact_json
from etl.values.arrays import count_bytes
from etl.values.scalars import ConversionError, Row, without_collecting

Used = Callable[[Any], Any]

STRETCH_BYTES = 128 * KIB  # held as Python objects at one time, which take up to 36 times as much
_LONGEST_STRETCH_BYTES = 512 * KIB
REFUSED = (ValueError, ArithmeticError, RecursionError)  # what a decoder raises for text that it cannot take
_GROWTH = 6  # how many times their text objects usually take
_KINDS = {list: "a list", str: "a string", bool: "a boolean", type(None): "null"}
_REMARK = re.compile(rb"\s*(//(\s|$)|```\w*\s*$)")  # The space tells a comment from the rest of a cut URL.
_QUICK = msgspec.json.Decoder(dict[str, Any])
_CAREFUL = msgspec.json.Decoder(dict[str, Any], float_hook=exact_json.number)


def lines(data: bytes) -> Iterator[bytes]:
    """The block's lines, each with its end."""
    return iter(data.splitlines(keepends=True)) if b"\r" in data else io.BytesIO(data)


def stretches(data: bytes, size: int = STRETCH_BYTES) -> Iterator[bytes]:
    """The block in pieces of whole lines."""
    start = 0
    while start < len(data):
        end = data.rfind(b"\n", start, start + size) + 1 or data.find(b"\n", start) + 1 or len(data)
        yield data[start:end]
        start = end


def breaks_between_objects(data: bytes, count: int) -> bool:
    """Whether `count` lines all meet as `}` and `{`, which no two parts of one valid value do.

    If so, and the text parses to as many objects, then each line holds exactly one.
    """
    return bool(sz.count(data, b"}\r\n{" if b"\r" in data else b"}\n{") == count - 1)


def parse(data: bytes, origin: Origin, log: Log, used: Used | None) -> Iterator[DictBatch]:
    """The block's rows, a stretch at a time. A record is a line's position in the block.

    A key may not have two values in the parts that are `used`.
    """
    # Each batch has a fixed cost. Blocks are as long as the budget allows, so the stretches follow them.
    size = min(max(len(data) // 4, STRETCH_BYTES), _LONGEST_STRETCH_BYTES)
    first = 0
    for stretch in stretches(data, size):
        count = count_lines(stretch) + (not stretch.endswith((b"\n", b"\r")))
        log.counts.read += count
        row_bytes = _GROWTH * len(stretch) // count
        decoder = _QUICK if json_numbers.fractions_survive(stretch) else _CAREFUL
        with without_collecting():
            rows = _objects(decoder, stretch) if breaks_between_objects(stretch, count) else []
        if len(rows) == count:
            yield DictBatch(rows, origin, range(first, first + count), row_bytes, finite=True)
        else:
            rows, records = [], []
            for record, line in enumerate(lines(stretch), first):
                found = _objects(decoder, line) or _second_try(line, record, origin, log, used)
                log.counts.read += max(len(found) - 1, 0)
                rows += found
                records += [record] * len(found)
            yield DictBatch(rows, origin, pa.array(records, pa.int64()), row_bytes)
        first += count


def _objects(decoder: msgspec.json.Decoder[Row], text: bytes) -> list[Row]:
    """The objects that follow each other in the text; none if anything else stands in it, or is lost."""
    with suppress(*REFUSED):
        rows = decoder.decode_lines(text)
        is_flat = bool(rows) and dict not in map(type, rows[0].values())
        if (is_flat and sum(map(len, rows)) == _most_keys(text)) or has_every_key(rows, text):
            return rows
    return []


def _most_keys(text: bytes) -> int:
    return sum(sz.count(text, end) for end in (b'":', b" :", b"\t:"))


def has_every_key(values: list[Any], text: bytes) -> bool:
    """Of a key that occurs twice, a decoder keeps one value. Written again, the text then lacks a colon."""
    escaped = sum(sz.count(text, colon) for colon in (rb"\u003a", rb"\u003A")) if b"\\" in text else 0
    return count_bytes(msgspec.json.encode(values), b":") == count_bytes(text, b":") + escaped


def _second_try(line: bytes, record: int, origin: Origin, log: Log, used: Used | None) -> list[Row]:
    """The standard library takes NaN too, and says better what is wrong."""
    line = line.removeprefix(codecs.BOM_UTF8)  # of files that were joined
    if not line.strip():
        log.counts.read -= 1
        log.counts.blank += 1
        return []
    if _REMARK.match(line):
        log.counts.read -= 1
        log.notice("skipped lines of JSON that are // comments or Markdown fences")
        return []
    try:
        value = exact_json.loads(line.rstrip(b"\r\n"), used)
        if isinstance(value, dict):
            return [value]
        reason = f"a row must be a JSON object, not {_KINDS.get(type(value), 'a number')}"
    except ConversionError as error:
        reason = exact_json.NOT_UTF8 if b"\0" in line[:4] else str(error)
    log.reject(origin.bad(record, reason))
    return []


def pruned(values: list[Any], wanted: Wanted | None) -> list[Any]:
    """The values with only their wanted fields."""
    return values if wanted is None else [only_wanted(value, wanted) for value in values]


def only_wanted(value: Any, wanted: Wanted | None) -> Any:
    if wanted is None:
        return value
    if not isinstance(value, dict):
        return None
    return {name: only_wanted(each, wanted[name]) for name, each in value.items() if name in wanted}
