"""A block of text, cut into columns of strings (cells.h)."""

from __future__ import annotations

from array import array
from typing import Literal

import pyarrow as pa

from etl import native
from etl.types.arrays import is_utf8

_CELL_BYTES = 8
_MAX_GROWTH = 3  # cells may take this many times the text's size
_ALWAYS_BYTES = 2**22


def split(
    format: Literal["csv", "json"], data: bytes, lines: int, width: int, rules: native.Word
) -> list[pa.Array] | None:
    """None where the kernel declines. `rules` is the last argument of its function that finds the cells."""
    room = lines * width * _CELL_BYTES
    fits = len(data) <= native.MAX_BYTES and room <= max(_MAX_GROWTH * len(data), _ALWAYS_BYTES)
    if not (native.library and width and fits and is_utf8(data)):
        return None
    cells, sizes = pa.allocate_buffer(room), array("q", [0]) * width
    grid = native.structs([(data, len(data), lines, width, cells, pa.py_buffer(sizes))])
    if (rows := native.call(f"{format}_find", grid, rules)) < 0:
        return None
    columns = [
        list(map(pa.allocate_buffer, (-(-rows // 8), 4 * rows + 4, size + native.SPARE_BYTES)))
        for size in sizes
    ]
    native.call(f"{format}_copy", grid, rows, native.structs(columns))
    return [pa.Array.from_buffers(pa.string(), rows, buffers) for buffers in columns]
