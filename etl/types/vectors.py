"""Between NumPy and Arrow, with no copies.

NumPy finds and compares bytes ten times as fast as Arrow's kernels. It takes 80 ms to load, so only
the work on large blocks imports this module.
"""

from __future__ import annotations

from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

Vector = np.ndarray[Any, np.dtype[Any]]


def spans(data: bytes | pa.Buffer, edges: Vector) -> pa.Array:
    """The stretches of `data` between rising int32 positions."""
    return pa.Array.from_buffers(pa.binary(), len(edges) - 1, [None, pa.py_buffer(edges), pa.py_buffer(data)])


def as_arrow(integers: Vector) -> pa.Array:
    """Of int32 or int64."""
    type = pa.int32() if integers.itemsize == 4 else pa.int64()
    return pa.Array.from_buffers(type, integers.size, [None, pa.py_buffer(integers)])


def take(array: pa.Array, positions: Vector) -> pa.Array:
    """`positions` are known to be in range."""
    return pc.array_take(array, as_arrow(positions), boundscheck=False)


def first_bytes(strings: pa.Array) -> Vector:
    """Arbitrary for a null or an empty string. The strings are not all so."""
    _, offsets, data = strings.buffers()
    starts = np.frombuffer(offsets, np.int32, len(strings), 4 * strings.offset)
    return np.frombuffer(data, np.uint8).take(starts, mode="clip")


def vector(array: pa.Array, kind: str) -> Vector:
    """The values of an array of fixed width. Where it has nulls, they are arbitrary."""
    return np.frombuffer(array.buffers()[1], kind, len(array), array.offset * array.type.byte_width)
