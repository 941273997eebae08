"""Kernels in C for the usual forms of CSV and JSON. They run outside Python's lock.

Each declines what it is not sure of, and Arrow or orjson then does the work, as they do all of it
where the kernels have not been compiled.
"""

from __future__ import annotations

import ctypes
from array import array
from collections.abc import Iterable, Sequence
from contextlib import suppress
from itertools import chain
from typing import TypeAlias

import pyarrow as pa

from etl.native.build import library_path

SPARE_BYTES = 32  # after what a kernel writes, and after fixed text that it reads: it moves whole steps
MAX_BYTES = 2**30 - 1  # of the text that one call reads or writes

Word: TypeAlias = int | bytes | pa.Buffer | None

library = None
with suppress(OSError):  # absent, or compiled for another machine
    library = ctypes.CDLL(str(library_path()))


def _word(value: Word) -> int:
    if value is None or isinstance(value, int):
        return value or 0
    return int((pa.py_buffer(value) if isinstance(value, bytes) else value).address)


def padded(text: bytes) -> tuple[bytes, int]:
    """Fixed text for a kernel to read, and its size."""
    return text + bytes(SPARE_BYTES), len(text)


def structs(rows: Iterable[Sequence[Word]]) -> pa.Buffer:
    """An array of C structures, whose fields are all int64s or addresses. Keep what they point to alive."""
    return pa.py_buffer(array("q", map(_word, chain.from_iterable(rows))))


def call(kernel: str, *arguments: Word) -> int:
    function = getattr(library, kernel)
    function.restype = ctypes.c_int64
    return int(function(*(ctypes.c_int64(_word(each)) for each in arguments)))
