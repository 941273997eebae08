"""The usual quoting of a large CSV block, checked on bitmaps in a tenth of a pattern's time."""

from __future__ import annotations

import numpy as np

from etl.types.vectors import Vector


def alternate(data: bytes, delimiter: bytes) -> bool:
    """Whether quotes open and close fields in turn."""
    codes = np.frombuffer(data, np.uint8)
    flags = np.empty(len(data) // 64 * 64 + 128, bool)  # the last word lies wholly past the end
    flags[len(data) :] = False

    def bits(mark: int) -> Vector:
        np.equal(codes, mark, out=flags[: len(data)])
        return np.packbits(flags, bitorder="little").view("<u8")

    quotes = bits(ord('"'))
    inside = _running_parity(quotes)
    if inside[-1]:
        return False
    inside |= quotes
    # What touches a quoted stretch from outside must be a separator or a line end.
    strays = inside << 1 | inside >> 1
    strays[1:] |= inside[:-1] >> 63
    strays[:-1] |= inside[1:] << 63
    strays &= ~inside
    strays[len(data) // 64] &= (1 << len(data) % 64) - 1  # or the end of the data
    for mark in delimiter + b"\n\r":
        strays &= ~bits(mark)
        if not strays.any():
            return True
    return False


def _running_parity(words: Vector) -> Vector:
    """For each position, whether an odd number of the bits up to it are set."""
    for step in (1, 2, 4, 8, 16, 32):
        words = words ^ words << step
    odd = words >> 63
    words ^= -(np.bitwise_xor.accumulate(odd) ^ odd)
    return words
