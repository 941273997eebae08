"""Short, plain numbers from text, checked and read in one pass (numbers.c)."""

from __future__ import annotations

from array import array

import pyarrow as pa

from etl import native


def read(texts: pa.Array) -> tuple[pa.Array, int, int] | None:
    """Integers with the least and the greatest, or else doubles, which give every text's value back."""
    if not native.library or texts.type != pa.string() or texts.offset:
        return None
    valid, offsets, data = texts.buffers()
    out, bounds = pa.allocate_buffer(8 * len(texts)), array("q", [0, 0])
    column = native.structs([(len(texts), valid if texts.null_count else None, offsets, data)])
    type = (None, pa.int64(), pa.float64())[native.call("numbers_read", column, out, pa.py_buffer(bounds))]
    return type and (pa.Array.from_buffers(type, len(texts), [valid, out], texts.null_count), *bounds)
