"""Checking the quotes of CSV with one bit for each byte, so that Arrow works on 64 bytes at a time."""

from __future__ import annotations

import sys

import pyarrow as pa
import pyarrow.compute as pc
import stringzilla as sz

from etl.units import KIB
from etl.values.arrays import marks_as_one

_WORD_BITS = 64
_PIECE_BYTES = 512 * KIB  # A whole copy of a long block would be felt in the budget.


def quotes_pair_up(data: bytes, delimiter: bytes) -> bool:
    """Whether the quotes open and close fields in turn. A doubled one counts as closing and opening."""
    if sys.byteorder != "little":  # A word would have its bytes in the other order.
        return False
    quotes = pc.equal(_as_numbers(data), pa.scalar(ord('"'), pa.uint8()))
    settled = pc.or_(_after_odd_count(quotes), _is_mark(data, delimiter))
    # The other bytes are the text of unquoted fields, and none of those may touch a quote.
    return not (
        quotes.true_count % 2
        or pc.and_not(quotes[1:], settled[:-1]).true_count
        or pc.and_not(quotes[:-1], settled[1:]).true_count
    )


def _is_mark(data: bytes, delimiter: bytes) -> pa.Array:
    pieces = (memoryview(data)[at : at + _PIECE_BYTES] for at in range(0, len(data), _PIECE_BYTES))
    flags = (sz.translate(piece, marks_as_one(delimiter + b'\r\n"')) for piece in pieces)
    return pa.concat_arrays([_as_numbers(each).cast(pa.bool_()) for each in flags])


def _as_numbers(data: bytes) -> pa.Array:
    return pa.Array.from_buffers(pa.uint8(), len(data), [None, pa.py_buffer(data)])


def _after_odd_count(flags: pa.Array) -> pa.Array:
    """Whether an odd number of flags are set up to each one."""
    count = len(flags) // _WORD_BITS + 1
    bits = flags.buffers()[1].to_pybytes().ljust(8 * count)
    words = pa.Array.from_buffers(pa.uint64(), count, [None, pa.py_buffer(bits)])
    for distance in (1, 2, 4, 8, 16, 32):
        words = pc.bit_wise_xor(words, pc.shift_left(words, _word(distance)))
    # That has counted within each word. One that follows an odd number in all earlier words is inverted.
    odd = pc.shift_right(words, _word(_WORD_BITS - 1))
    odd_before = pc.bit_wise_and(pc.subtract(pc.cumulative_sum(odd), odd), _word(1))
    words = pc.bit_wise_xor(words, pc.negate(odd_before))
    return pa.Array.from_buffers(pa.bool_(), len(flags), [None, words.buffers()[1]])


def _word(value: int) -> pa.Scalar:
    return pa.scalar(value, pa.uint64())
