"""How many rows of a row group can be decoded at once. A 5 KB file can decode to 600 MiB."""

from __future__ import annotations

from bisect import bisect_right
from collections.abc import Iterator
from dataclasses import dataclass, field
from itertools import islice
from typing import BinaryIO

import pyarrow as pa
import pyarrow.parquet as pq

from etl.formats.parquet_pages import Body, Page, pages
from etl.units import KIB, MIB
from etl.values.frozen import frozen

READ_BUFFER_BYTES = 64 * KIB
# So much of a row group may be decoded at once, however its bytes are spread over the rows.
_UNEXAMINED_BYTES = 16 * MIB
_USUAL_PAGE_BYTES = MIB
_LEVEL_BYTES = 4  # what the reader takes for each item of a list, besides its value
_WIDTHS = {"BOOLEAN": 1, "INT32": 4, "FLOAT": 4, "INT64": 8, "DOUBLE": 8, "INT96": 8}


@dataclass
class Growth:
    """A column's decoded bytes up to some of its rows. Between those, they grow evenly."""

    rows: list[int] = field(default_factory=lambda: [0])
    sizes: list[float] = field(default_factory=lambda: [0.0])

    def add(self, rows: int, size: float) -> None:
        self.rows.append(self.rows[-1] + rows)
        self.sizes.append(self.sizes[-1] + size)

    def before(self, row: int) -> float:
        at = bisect_right(self.rows, row)
        if at == len(self.rows):
            return self.sizes[-1]
        share = (row - self.rows[at - 1]) / (self.rows[at] - self.rows[at - 1])
        return self.sizes[at - 1] + share * (self.sizes[at] - self.sizes[at - 1])


@frozen
class Sizing:
    """What the rows of a group take once they are decoded."""

    row_bytes: float  # of the columns whose rows are all much alike
    uneven: list[Growth]

    def of(self, start: int, rows: int) -> float:
        uneven = sum(growth.before(start + rows) - growth.before(start) for growth in self.uneven)
        return rows * self.row_bytes + uneven

    def fitting(self, start: int, most: int, size: int) -> int:
        """How many rows from `start` take at most `size` bytes; at least one, and at most `most`."""
        return max(bisect_right(range(1, most + 1), float(size), key=lambda rows: self.of(start, rows)), 1)


class Chunk:
    """One column of one row group. Only the pages of a chunk that may be large or uneven are looked at."""

    def __init__(
        self, file: BinaryIO, details: pq.ColumnChunkMetaData, leaf: pq.ColumnSchema, small: int
    ) -> None:
        self._details, self._leaf = details, leaf
        self._size = details.total_uncompressed_size
        self._values = max(details.num_values, 1)
        self._is_list = leaf.max_repetition_level > 0
        self._is_text = details.physical_type == "BYTE_ARRAY"
        encodings = " ".join(details.encodings)
        has_dictionary = details.has_dictionary_page or "DICTIONARY" in encodings
        shares_prefixes = self._is_text and "DELTA_BYTE_ARRAY" in encodings
        first = list(islice(pages(file, details), 1)) if self._is_text and has_dictionary else []
        self._width: float = _WIDTHS.get(details.physical_type) or max(leaf.length, 0) + 4
        self._width += _LEVEL_BYTES * self._is_list + sum(each.size / max(each.values, 1) for each in first)
        self._decoded = self._width * self._values + self._size * self._is_text
        self._uneven = shares_prefixes or ((self._is_text or self._is_list) and self._decoded > small)
        # Arrow gathers every value into its dictionary, so that pays only where nearly all of them repeat.
        repeats = self._is_text and has_dictionary and self._size <= 4 * self._values
        self.coded = repeats and not self._is_list and "DELTA" not in encodings
        if self._uneven:
            self._pages = list(pages(file, details))
        elif self._size > 2 * _USUAL_PAGE_BYTES:
            self._pages = list(islice(pages(file, details), 2))
        else:
            self._pages = first

    @property
    def page_bytes(self) -> int:
        """What Arrow's reader holds of the pages, whatever the batch size."""
        page = max([min(self._size, _USUAL_PAGE_BYTES), *(each.size for each in self._pages)])
        return int(page + min(page, self._details.total_compressed_size))

    @property
    def fixed_bytes(self) -> int:
        """What it holds besides."""
        dictionary = sum(each.size for each in self._pages if each.is_dictionary)
        return int(dictionary + min(READ_BUFFER_BYTES, self._size) + 4 * KIB)

    def growth(self, file: BinaryIO, rows: int) -> Growth:
        growth = Growth()
        if self._uneven:
            try:
                for page in self._pages:
                    for stretch in () if page.is_dictionary else self._stretches(file, page):
                        growth.add(*stretch)
                return growth
            except (pa.ArrowException, OSError, LookupError, ValueError) as error:
                # Arrow's reader knows more codecs and encodings, and says what is wrong with a damaged page.
                if getattr(error, "errno", None):
                    raise
        return Growth([0, rows], [0, self._decoded])

    def _stretches(self, file: BinaryIO, page: Page) -> Iterator[tuple[int, float]]:
        """Runs of rows, each with its decoded bytes."""
        values = max(page.values, 1)
        width = self._width + self._is_text * page.size / values
        shares_prefixes = self._is_text and page.shares_prefixes
        if not (self._is_list or shares_prefixes):
            yield page.values, page.values * width
            return
        body = Body(file, page, self._details.compression, self._leaf)
        if shares_prefixes:
            longest, total = body.prefix_bytes()
            width += longest if total > 2 * _USUAL_PAGE_BYTES else total / values
        for rows, count in body.rows_and_values() if self._is_list else [(page.values, page.values)]:
            yield rows, count * width


def chunks_of(file: BinaryIO, metadata: pq.FileMetaData, group: int, columns: list[int]) -> list[Chunk]:
    """The chunks of these leaf columns."""
    details, leaves = metadata.row_group(group), [metadata.schema.column(at) for at in columns]
    varying = sum(leaf.physical_type == "BYTE_ARRAY" or leaf.max_repetition_level > 0 for leaf in leaves)
    small = _UNEXAMINED_BYTES // max(varying, 1)
    return [Chunk(file, details.column(at), leaf, small) for at, leaf in zip(columns, leaves, strict=True)]


def size_up(file: BinaryIO, chunks: list[Chunk], rows: int) -> Sizing:
    growths = [chunk.growth(file, rows) for chunk in chunks]
    even = sum(growth.sizes[-1] for growth in growths if len(growth.rows) <= 2)
    return Sizing(even / max(rows, 1), [growth for growth in growths if len(growth.rows) > 2])
