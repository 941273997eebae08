"""Columns of numbers that are written as text. Arrow casts them, and checks prove that nothing is lost."""

from __future__ import annotations

import math
from functools import cache

import pyarrow as pa
import pyarrow.compute as pc
import stringzilla as sz

from etl.values import render
from etl.values.arrays import all_match, bounds, has_any, int32, made_of, payload
from etl.values.convert import NUMBER, SPECIAL
from etl.values.shape import SAFE_INTEGER

_PLAIN = b"0123456789-."
_SAFE_LENGTH = 15  # any number of so many digits survives a double
_MOST_DECIMALS = 23  # a double holds the powers of ten up to 10**22 exactly
_FIRST = 100
_PADDED_EXPONENTS = (b"e00", b"e-00", b"e+00", b"E00", b"E-00", b"E+00")


def to_integers(texts: pa.Array) -> pa.Array | None:
    """The column as int64, or None if a value is anything but a plain integer that fits."""
    if not made_of(texts, b"0123456789-"):
        return None
    # Arrow's cast checks the rest of the syntax, but it takes `007` and `-0`.
    if _has_leading_zero(texts, minus_zero=True):
        return None
    return _cast(texts, pa.int64())


def to_floats(texts: pa.Array) -> pa.Array | None:
    """The nearest doubles, or None if a value is no number, or is a code such as `007` or `+49`."""
    if _has_leading_zero(texts) or not made_of(texts, _PLAIN + b"+eENaIfinty"):
        return None
    floats = _cast(texts, pa.float64())
    if floats is None or made_of(texts, _PLAIN):
        return floats
    # The cast also takes a plus sign, an exponent of any length, and more words than we do.
    doubtful = texts
    if not any(sz.contains(memoryview(payload(texts)), each) for each in _PADDED_EXPONENTS):
        odd = _is_extreme(floats)
        if has_any(texts, b"+"):
            odd = pc.or_(odd, pc.less(texts, "-"))
        doubtful = texts.filter(odd)
    return floats if all_match(doubtful, f"{NUMBER}|{SPECIAL}") else None


def to_decimals(texts: pa.Array, type: pa.DataType) -> pa.Array | None:
    """The column as decimals. The caller has seen that the type has room for its digits."""
    if _has_leading_zero(texts) or not (made_of(texts, _PLAIN) or all_match(texts, NUMBER)):
        return None
    return _cast(texts, type)


def have_scale(texts: pa.Array, type: pa.DataType) -> bool:
    """Whether plain numbers all have just the type's decimals, and no more than its digits."""
    shortest, longest = bounds(pc.binary_length(texts))
    if shortest <= type.scale or longest > type.precision + 1 or not made_of(texts, _PLAIN):
        return False
    points = pc.equal(_bytes_from_end(texts, type.scale + 1), _byte("."))
    return not pc.and_not(texts.is_valid(), points).true_count


def survive_doubles(texts: pa.Array, floats: pa.Array) -> bool:
    """Whether each double, written in its shortest form, gives back the number that it was read from."""
    risky = pc.greater(pc.binary_length(texts), int32(_SAFE_LENGTH))
    if has_any(texts, b"eE"):
        risky = pc.or_(risky, _is_extreme(floats))
    if not risky.true_count:
        return True
    risky = pc.and_not(risky, _is_surely_shortest(texts, floats))
    if not risky.true_count:
        return True
    texts, floats = texts.filter(risky), floats.filter(risky)
    # A column of long decimals shows itself in its first values.
    return all(_print_alike(texts[rows], floats[rows]) for rows in (slice(0, _FIRST), slice(_FIRST, None)))


def _print_alike(texts: pa.Array, floats: pa.Array) -> bool:
    if not len(texts):
        return True
    # An integer this large may be an id, whose neighbours would not survive.
    large = texts.filter(pc.greater(pc.abs(floats), float(SAFE_INTEGER)))
    if pc.ascii_is_decimal(pc.ascii_ltrim(large, "-")).true_count:
        return False
    shortest = render.text(floats)
    if has_any(texts, b"e"):  # C pads its exponents, and this spares most of them the slow comparison.
        texts = pc.replace_substring(texts, "e-0", "e-")
    unlike = pc.and_not(pc.not_equal(texts, shortest), pc.is_in(texts, pa.array(["nan", "inf", "-inf"])))
    return bool(_significant(texts.filter(unlike)).equals(_significant(shortest.filter(unlike))))


def _is_surely_shortest(texts: pa.Array, floats: pa.Array) -> pa.Array:
    """Where arithmetic shows the text to be its double's shortest form, which is far quicker than printing.

    All is measured in units of the text's last decimal place but one. The text is the shortest form if no
    whole number of such units rounds to the double, and its last digit is the one nearest to the double.
    """
    units, last_digits = _tables()
    point = pc.find_substring(texts, ".")
    places = pc.subtract(pc.binary_length(texts), point)  # one more than the decimals
    if pc.min(point).as_py() < 0:
        places = pc.if_else(pc.less(point, int32(0)), int32(0), places)
    if has_any(texts, b"eE"):
        places = pc.if_else(_may_have_exponent(texts), int32(0), places)
    if pc.max(places).as_py() >= len(units):
        places = pc.if_else(pc.less(places, int32(len(units))), places, int32(0))

    # A double is its mantissa times the gap to the next one. Here a unit is 2**63 for the gap.
    bits = floats.view(pa.int64())
    mantissa = pc.bit_wise_or(pc.bit_wise_and(bits, 2**52 - 1), 2**52)
    gap = pc.multiply(pc.bit_wise_and(bits, 0x7FF << 52).view(pa.float64()), units.take(places))
    # Integers wrap round, so this product is exactly the distance to the nearest whole unit, times 2**64.
    whole_gap = gap.cast(pa.int64(), safe=False)
    distance = pc.multiply(mantissa, pc.add(whole_gap, whole_gap))

    none_shorter = pc.greater(pc.abs(distance.cast(pa.float64(), safe=False)), pc.multiply(gap, 1.0000002))
    error = pc.abs(pc.subtract(last_digits.take(_bytes_from_end(texts, 1)), distance))
    nearest = pc.less(error.view(pa.uint64()), pa.scalar(2**64 * 499_999 // 10**7, pa.uint64()))
    # Where doubles lie closer together than the last digit's steps, there is nothing to prove.
    return pc.or_(pc.less(gap, 0.099999 * 2**63), pc.and_(none_shorter, nearest))


@cache
def _tables() -> tuple[pa.Array, pa.Array]:
    """By a text's places, what turns a power of two into its gap; and by its last byte, that digit's worth.

    With no decimals the gap is NaN, which proves nothing.
    """
    units = [math.nan, math.nan, *(10.0**count * 2**11 for count in range(_MOST_DECIMALS))]
    digits = [(byte - ord("0")) % 10 * 2**64 // 10 for byte in range(256)]
    return pa.array(units), pa.array(digits, pa.uint64()).view(pa.int64())


def _offsets(texts: pa.Array) -> pa.Array:
    return pa.Array.from_buffers(pa.int32(), len(texts) + 1, [None, texts.buffers()[1]], offset=texts.offset)


def _bytes_at(texts: pa.Array, positions: pa.Array) -> pa.Array:
    """The positions rise. One that lies outside the texts' buffer, which is not empty, gives any byte."""
    data = texts.buffers()[2]
    if positions[0].as_py() < 0 or positions[-1].as_py() >= data.size:
        positions = pc.min_element_wise(pc.abs(positions), int32(data.size - 1))
    all_bytes = pa.Array.from_buffers(pa.uint8(), data.size, [None, data])
    return pc.array_take(all_bytes, positions, boundscheck=False)


def _bytes_from_end(texts: pa.Array, distance: int) -> pa.Array:
    return _bytes_at(texts, pc.subtract(_offsets(texts)[1:], int32(distance)))


def _may_have_exponent(texts: pa.Array) -> pa.Array:
    """The places where the letter can stand are tried, the likeliest first, until all letters are found."""
    letters, lengths = sz.count_byteset(memoryview(payload(texts)), b"eE"), pc.binary_length(texts)
    found = pa.repeat(False, len(texts))
    for distance in (4, 3, 5, 2):
        is_letter = pc.equal(pc.bit_wise_or(_bytes_from_end(texts, distance), _byte(" ")), _byte("e"))
        found = pc.or_(found, pc.and_(is_letter, pc.greater(lengths, int32(distance))))
        if found.true_count == letters:
            return found
    return pa.repeat(True, len(texts))


def _significant(texts: pa.Array) -> pa.Array:
    """The digits of numbers with no sign, point, exponent or outer zeros."""
    mantissas = pc.list_element(pc.split_pattern(pc.ascii_lower(texts), "e"), 0)
    return pc.ascii_trim(pc.replace_substring(mantissas, ".", ""), "-0")


def _is_extreme(floats: pa.Array) -> pa.Array:
    """Where a double is not finite, or may have lost digits at either end of its range."""
    size = pc.abs(floats)
    return pc.invert(pc.and_(pc.greater(size, 1e-300), pc.less(size, 1e300)))


def _has_leading_zero(texts: pa.Array, *, minus_zero: bool = False) -> bool:
    """As in `007` or `-01`. With `minus_zero`, any `-0` counts too."""
    if not payload(texts).size:
        return False
    starts, ends = _offsets(texts)[:-1], _offsets(texts)[1:]
    first = _bytes_at(texts, starts)
    if pc.min(first).as_py() > ord("0"):
        return False
    signed = pc.and_(pc.equal(first, _byte("-")), pc.less(starts, ends))
    if signed.true_count:
        starts = pc.add(starts, signed.cast(pa.int32()))
        first = _bytes_at(texts, starts)
    zeros = pc.and_(pc.equal(first, _byte("0")), texts.is_valid())
    if not zeros.true_count:
        return False
    if minus_zero and pc.and_(zeros, signed).true_count:
        return True
    nexts = pc.add(starts, int32(1))
    digits = pc.less(pc.subtract(_bytes_at(texts, nexts), _byte("0")), pa.scalar(10, pa.uint8()))
    return bool(pc.and_(pc.and_(zeros, digits), pc.less(nexts, ends)).true_count)


def _byte(character: str) -> pa.Scalar:
    return pa.scalar(ord(character), pa.uint8())


def _cast(texts: pa.Array, type: pa.DataType) -> pa.Array | None:
    try:
        return texts.cast(type)
    except pa.ArrowInvalid:
        return None
