"""Finding, in a block of JSON, the fractions that a double might round.

A number with up to 15 digits, and up to two in its exponent, always survives one.
"""

from __future__ import annotations

import re
from contextlib import suppress

import pyarrow as pa
import pyarrow.compute as pc
import stringzilla as sz

from etl.values import numerals
from etl.values.arrays import as_array, bounds, has_any
from etl.values.shape import SAFE_INTEGER

_SAFE_DIGITS = 15
_WORTH_A_PROOF_BYTES = 32_768
_DIGITS_AS_ZERO = bytes.maketrans(b"123456789E", b"000000000e")
_POINT_AS_ZERO = bytes.maketrans(b".", b"0")
# The quote mark stays, to show which words begin a string.
_ALL_BUT_NUMBERS_AS_SPACE = bytes(byte if byte in b'0123456789+-.eE"' else ord(" ") for byte in range(256))
# A point among 16 digits has eight after it, or nine before it.
_LONG_HALVES = (b"." + b"0" * 8, b"0" * 9 + b".")
_LONG_FRACTION = b"0" * (_SAFE_DIGITS + 2)
_LONG_MANTISSA = b"0" * (_SAFE_DIGITS + 1) + b"e"
_TINY_EXPONENT = b"0e-000"
_REST_OF_NUMBER = re.compile(rb"[-+0.e]*([\s,\]}])?")
_NUMBER = r"^-?[0-9]+(\.[0-9]+)?([eE][-+]?[0-9]+)?$"


def may_round(data: bytes) -> bool:
    """Whether the text may hold a long or tiny number that is no integer. Text within strings can mislead."""
    marks = sz.translate(data, _DIGITS_AS_ZERO)
    if _has_exponent_like(marks, _TINY_EXPONENT, _LONG_MANTISSA):
        return True
    if not any(sz.contains(marks, half) for half in _LONG_HALVES):
        return False
    return _is_in_a_number(sz.translate(marks, _POINT_AS_ZERO), _LONG_FRACTION)


def _has_exponent_like(marks: bytes, *parts: bytes) -> bool:
    """The first search is several times as quick as the others, where digits are many."""
    return sz.contains(marks, b"0e") and any(_is_in_a_number(marks, part) for part in parts)


def _is_in_a_number(marks: bytes, part: bytes) -> bool:
    """Hashes and ids often look like numbers for a stretch, but do not end as numbers do."""
    start = sz.find(marks, part)
    while start >= 0:
        rest = _REST_OF_NUMBER.match(marks, start)
        assert rest is not None
        if rest[1]:
            return True
        start = sz.find(marks, part, rest.end())
    return False


def are_exact(columns: list[pa.Array], data: bytes) -> bool:
    """Whether these doubles, which were read from this text, are the very numbers that it has."""
    for column in columns:
        if any(abs(bound or 0) >= SAFE_INTEGER for bound in bounds(column)):
            return False  # It may have been an integer.
    if not columns or not may_round(data):
        return True
    texts, floats = _risky_numbers(data)
    if numerals.survive_doubles(texts, floats):
        return True
    # Those that do not survive may all stand in other columns.
    taken = pc.is_in(floats, pa.concat_arrays(columns))
    return numerals.survive_doubles(texts.filter(taken), floats.filter(taken))


def fractions_survive(data: bytes) -> bool:
    """Whether a double is sure to hold each number in the text that is no integer."""
    if not may_round(data):
        return True
    if len(data) < _WORTH_A_PROOF_BYTES:
        return False
    texts, floats = _risky_numbers(data)
    fractions = pc.invert(pc.ascii_is_decimal(pc.ascii_ltrim(texts, "-")))
    return numerals.survive_doubles(texts.filter(fractions), floats.filter(fractions))


def _risky_numbers(data: bytes) -> tuple[pa.Array, pa.Array]:
    """Their texts and their doubles. Some may come from within strings."""
    spaced = sz.translate(data, _ALL_BUT_NUMBERS_AS_SPACE)
    has_tiny = _has_exponent_like(sz.translate(data, _DIGITS_AS_ZERO), _TINY_EXPONENT)
    words = _long_words(spaced, 4 if has_tiny else _SAFE_DIGITS + 1)
    if has_any(words, b'"'):
        words = words.filter(pc.greater_equal(words, "-"))
    if not has_tiny:
        with suppress(pa.ArrowInvalid):
            return words, words.cast(pa.float64())
    words = words.filter(pc.match_substring_regex(words, _NUMBER))
    return words, words.cast(pa.float64())


def _long_words(text: bytes, least: int) -> pa.Array:
    """Those with at least so many bytes, a power of two. To cut out every word would take far longer."""
    padded = b"".join([b" " * least, text, b" " * least])
    all_bytes = pa.Array.from_buffers(pa.uint8(), len(padded), [None, pa.py_buffer(padded)])
    steps = [2**power for power in range(least.bit_length() - 1)]
    # First this marks the bytes at which `least` others than space begin, and then all of those and one more.
    marks = pc.not_equal(all_bytes, pa.scalar(ord(" "), pa.uint8()))
    for step in steps:
        marks = pc.and_(marks[:-step], marks[step:])
    for step in [*steps, 1]:
        marks = pc.or_(marks[:-step], marks[step:])
    kept = all_bytes[least : least + len(marks)].filter(marks)
    return pc.split_pattern(as_array(kept.buffers()[1][: len(kept)]).view(pa.string()), " ").values[:-1]
