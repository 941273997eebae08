"""A look into the pages of a column chunk, which Arrow's reader does not offer.

Field numbers and codes are those of parquet.thrift.
"""

from __future__ import annotations

import struct
from collections.abc import Iterator
from typing import BinaryIO

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from etl.formats import thrift
from etl.formats.parquet_footer import MAGIC, framed
from etl.formats.thrift import BINARY, I32, I64, LIST, STRUCT, count
from etl.units import KIB, MIB
from etl.values.frozen import frozen

SIZE, STORED_SIZE, CHECKSUM = 2, 3, 4  # fields of PageHeader
_DATA_HEADER, _DICTIONARY_HEADER, _DATA_HEADER_V2 = 5, 7, 8
_DATA_PAGE, _DICTIONARY_PAGE = 0, 2
_PLAIN, _RLE, _DELTA_BINARY_PACKED, _DELTA_BYTE_ARRAY, _RLE_DICTIONARY = 0, 3, 5, 7, 8
_INT32, _REQUIRED, _UNCOMPRESSED = 1, 0, 0
_LEVELS_A_STEP = 16_384


@frozen
class Page:
    header: bytes
    start: int  # of its body in the file
    size: int  # once it is decompressed
    stored_size: int
    checksum: int | None
    values: int  # nulls and empty lists included
    is_dictionary: bool
    shares_prefixes: bool  # each value repeats the start of the one before it
    level_sizes: tuple[int, int] | None  # in version 2, whose levels come first and are never compressed
    compressed: bool


def pages(file: BinaryIO, chunk: pq.ColumnChunkMetaData) -> Iterator[Page]:
    """Raises ArrowInvalid where a header is damaged."""
    at = min(chunk.dictionary_page_offset or chunk.data_page_offset, chunk.data_page_offset or 2**63)
    values = 0
    while values < chunk.num_values:
        page = _page_at(file, at, compressed=chunk.compression != "UNCOMPRESSED")
        yield page
        at = page.start + page.stored_size
        values += 0 if page.is_dictionary else page.values


def _page_at(file: BinaryIO, at: int, *, compressed: bool) -> Page:
    for size in (KIB, 64 * KIB, 16 * MIB):  # its statistics may hold two whole values
        file.seek(at)
        data = file.read(size)
        try:
            header = data[: thrift.skip(data, 0, STRUCT)]
            return _parsed(header, at + len(header), compressed=compressed)
        except (LookupError, RecursionError):
            continue
    raise pa.ArrowInvalid("a page's header is damaged")


def _parsed(header: bytes, start: int, *, compressed: bool) -> Page:
    fields = thrift.values(header)
    version_2 = _DATA_HEADER_V2 in fields
    details = fields.get(_DATA_HEADER) or fields.get(_DICTIONARY_HEADER) or fields[_DATA_HEADER_V2]
    numbers = {number: thrift.read_count(value) for number, value in thrift.values(details).items() if value}
    checksum = None
    if CHECKSUM in fields:
        zigzag = thrift.read_varint(fields[CHECKSUM], 0)[0]
        checksum = (zigzag >> 1 ^ -(zigzag & 1)) % 2**32
    if version_2:  # a boolean field has its value in the byte that names it, where 2 is false
        compressed &= not any(
            number == 7 and details[at - 1] % 16 == 2 for number, at, _ in thrift.fields(details)
        )
    return Page(
        header,
        start,
        size=thrift.read_count(fields[SIZE]),
        stored_size=thrift.read_count(fields[STORED_SIZE]),
        checksum=checksum,
        values=numbers[1],
        is_dictionary=_DICTIONARY_HEADER in fields,
        shares_prefixes=numbers[4 if version_2 else 2] == _DELTA_BYTE_ARRAY,
        level_sizes=(numbers[6], numbers[5]) if version_2 else None,
        compressed=compressed,
    )


class Body:
    """A data page's content: its repetition levels, its definition levels, and then its values."""

    def __init__(self, file: BinaryIO, page: Page, codec: str, leaf: pq.ColumnSchema) -> None:
        self._page, self._leaf = page, leaf
        file.seek(page.start)
        if page.compressed:
            plain = sum(page.level_sizes or ())
            if plain > min(page.size, page.stored_size) or page.size >= 2**31:
                raise pa.ArrowInvalid("a page's sizes are damaged")
            levels = file.read(plain)
            name = "lz4_raw" if codec.startswith("LZ4") else codec
            rest = pa.decompress(file.read(page.stored_size - plain), page.size - plain, name, asbytes=True)
            file = pa.BufferReader(levels + rest)
        self._file = file
        self._repetitions = self._levels(0, leaf.max_repetition_level)
        self._levels(1, leaf.max_definition_level)

    def _levels(self, which: int, highest: int) -> bytes:
        if self._page.level_sizes:
            return self._file.read(self._page.level_sizes[which])
        size = int.from_bytes(self._file.read(4), "little") if highest else 0
        return self._file.read(min(size, self._page.size))

    def rows_and_values(self) -> Iterator[tuple[int, int]]:
        """For each stretch of a list column's page, how many rows begin in it, and how many values it has."""
        width = self._leaf.max_repetition_level.bit_length()
        # Levels are encoded as indexes into a dictionary are, so each is looked up as itself.
        itself = _page(_DICTIONARY_PAGE, 2**width, _PLAIN, struct.pack(f"<{2**width}i", *range(2**width)))
        indexes = _page(_DATA_PAGE, self._page.values, _RLE_DICTIONARY, bytes([width]) + self._repetitions)
        for levels in _integers(itself + indexes, self._page.values):
            yield levels.cast(pa.bool_()).false_count, len(levels)

    def prefix_bytes(self) -> tuple[int, int]:
        """The longest of the prefixes that values share, and their sum."""
        data = self._file.read(min(5 * self._page.values + 4 * KIB, self._page.size))
        at = 0
        for _ in range(3):  # the third number of the lengths' header is their count
            values, at = thrift.read_varint(data, at)
        longest = total = 0
        for lengths in _integers(_page(_DATA_PAGE, values, _DELTA_BINARY_PACKED, data), values):
            longest = max(longest, pc.max(lengths).as_py())
            total += pc.sum(lengths).as_py()
        return longest, total


def _page(type: int, values: int, encoding: int, body: bytes) -> bytes:
    details = {1: count(values), 2: count(encoding)}
    if type == _DATA_PAGE:
        details |= {3: count(_RLE), 4: count(_RLE)}
    size = (I32, count(len(body)))
    inner = (STRUCT, thrift.struct({number: (I32, value) for number, value in details.items()}))
    field = _DATA_HEADER if type == _DATA_PAGE else _DICTIONARY_HEADER
    return thrift.struct({1: (I32, count(type)), SIZE: size, STORED_SIZE: size, field: inner}) + body


def _integers(encoded: bytes, values: int) -> Iterator[pa.Array]:
    """Have Arrow decode pages of integers, as the one column of a file."""
    name, one = b"\x01n", thrift.struct_list(1)
    size, rows, start = (I64, count(len(encoded))), (I64, count(values)), (I64, count(len(MAGIC)))
    root = thrift.struct({4: (BINARY, name), 5: (I32, count(1))})
    leaf = thrift.struct({1: (I32, count(_INT32)), 3: (I32, count(_REQUIRED)), 4: (BINARY, name)})
    described = {1: (I32, count(_INT32)), 2: (LIST, bytes([I32])), 3: (LIST, bytes([BINARY]))}
    column = thrift.struct(described | {4: (I32, count(_UNCOMPRESSED)), 5: rows, 6: size, 7: size, 9: start})
    group = thrift.struct({1: (LIST, one + thrift.struct({2: start, 3: (STRUCT, column)})), 2: size, 3: rows})
    schema = thrift.struct_list(2) + root + leaf
    footer = thrift.struct({1: (I32, count(1)), 2: (LIST, schema), 3: rows, 4: (LIST, one + group)})
    file = pq.ParquetFile(pa.BufferReader(MAGIC + encoded + framed(footer)), pre_buffer=False)
    for arrow in file.iter_batches(_LEVELS_A_STEP, use_threads=False):
        yield arrow.column(0)
